//! The integration tests, as one binary. Run them with `tests/run`.

#[cfg(feature = "aws")]
mod ecs;
pub mod rig;
mod simulate;
