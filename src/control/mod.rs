//! The control loop of one cluster. It has no clock and does no I/O, so tests can replay any fault.
//!
//! Start at `control_loop`. It corrects each snapshot with `write_tracker`, calls the planner, and
//! passes the plan's actions through `gate`. The corrected snapshot is called the view.

mod control_loop;
mod gate;
mod incidents;
mod ownership;
mod pool_records;
pub(crate) mod rehearsal;
mod state;
mod targets;
pub mod views;
mod write_tracker;

pub use control_loop::{Batch, Control, Effect, Events, Input, Write};
pub(crate) use control_loop::{GIVE_UP_RELEASE_AFTER, MAX_NODES_IN_A_SERIES, RETRY_RELEASE_AFTER};
pub use gate::Gate;
pub use ownership::drift::Drift;
pub use ownership::marks::MarkWrite;
pub use ownership::release::Released;
pub(crate) use ownership::release::{ReleasePlan, plan_release};
pub use pool_records::LastPurchase;
pub(crate) use pool_records::scopes;
pub use state::ControlState;
pub(crate) use state::demands::{MAX_DEMANDS, MAX_TASKS};
pub use state::pending_release::PendingRelease;
pub use state::received::ReceivedEvents;
pub use views::Report;
