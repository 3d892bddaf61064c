//! The vocabulary that every other module shares: what a cluster is, and what a plan says.

mod adjustments;
mod capabilities;
mod catalog;
mod clock;
mod cluster;
mod error_chain;
mod incident;
mod lease_deadline;
mod lifecycle;
mod mark;
mod mismatch;
mod node;
mod notice;
mod offering;
mod op;
mod operation;
mod plan;
mod pool;
mod provider_flag;
mod provider_setting;
mod purchase;
mod reason;
mod requirements;
mod resources;
mod roll;
mod sample;
mod snapshot;
mod task;
mod time;
mod topology;
mod usage;
pub mod wire;
mod workload;

pub use adjustments::Adjustments;
pub use capabilities::{Capabilities, Mode};
pub use catalog::{Catalog, InstanceType, OfferingId, ZonePrices};
pub use clock::{Clock, JumpWatch};
pub use cluster::ClusterState;
pub use error_chain::error_chain;
pub use incident::{Incident, IncidentKind};
pub use lease_deadline::LeaseDeadline;
pub use lifecycle::Lifecycle;
pub use mark::{Mark, MarkedSetting, WakeUp};
pub use mismatch::{Mismatch, Mismatches};
pub use node::{Node, NodeState};
pub use notice::Notice;
pub use offering::{Offering, Offerings, SPOT_DISCOUNT};
pub use op::{OfferingTarget, Op};
pub use operation::{OneAtATime, Operation};
pub use plan::{
    Action, Ask, ForecastPoint, ForecastReport, NodeReport, ObjectiveReport, Plan, PoolReport,
    Rule, TaskReport,
};
pub use pool::{LaunchError, OfferingGroup, PoolState, Presence};
pub use provider_flag::{FlagOp, FlagPosition, FlagState, ProviderFlag};
pub use provider_setting::{
    ProviderSetting, ProviderSettings, SettingValue, WHOLE_CLUSTER, WriteOrder, scope_of,
};
pub use purchase::{Drawback, Purchase};
pub use reason::{DisruptionReason, Limit, Reason};
pub use requirements::{
    Comparison, Extended, LabelExpr, Labels, Pattern, RequirementsInterner, Taint, TaskRequirements,
};
pub use resources::{Quantities, Resources};
pub use roll::{NativeRoll, RollOrder, RollOutcome, RollReport, RollState};
pub use sample::{MAX_SKEW, RecordedSample, Sample, Series};
pub use snapshot::Snapshot;
pub use task::{Task, TaskChange, TaskEvent, TaskKind};
pub use time::{Span, Time};
pub use topology::{Spread, Topology};
pub use usage::{NodeUsage, Usage, dollars};
pub use workload::{SleepPhase, Workload, WorkloadMark, WorkloadOp, Workloads};

/// This names a cluster, pool, node, task or group. Cloning a name never allocates.
pub type Name = smol_str::SmolStr;

/// Writes a count with its noun, such as `3 nodes` or `1 node`.
pub fn counted(count: impl Into<u64>, noun: &str) -> String {
    match count.into() {
        1 => format!("1 {noun}"),
        count => format!("{count} {noun}s"),
    }
}

/// Converts a length to a count of nodes or tasks, and saturates if it is too large.
pub fn count_of(length: usize) -> u32 {
    u32::try_from(length).unwrap_or(u32::MAX)
}

/// Rounds up to a whole number of nodes or tasks, but does not let 3.0000000001 need a fourth.
pub fn round_up(amount: f64) -> f64 {
    (amount - 1e-9).ceil().max(0.0)
}

/// Lets serde leave a field out of the JSON while it has its default value.
fn is_default<T: Default + PartialEq>(value: &T) -> bool {
    *value == T::default()
}
