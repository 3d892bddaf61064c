//! A rehearsal tries each kind of write that a policy needs on one pool, and then undoes it.
//!
//! `script` chooses the steps, `launch` tells which node is the rehearsal's own, `goals` says what
//! each step still needs, and `run` goes through the steps.

mod goals;
mod launch;
mod run;
mod script;

pub(crate) use goals::Write;
pub(crate) use run::{Next, Run, StepReport, Verdict};
pub(crate) use script::Script;
