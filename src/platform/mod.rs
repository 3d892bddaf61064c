//! Connects the daemon to the clouds. Each platform has a folder with a [`Definition`] and a
//! [`Platform`] adapter, and `registry.rs` lists them.

#[cfg(feature = "kubernetes")]
pub mod aks;
#[cfg(feature = "aws")]
pub(crate) mod asg;
#[cfg(feature = "aws")]
pub mod ecs;
#[cfg(all(feature = "aws", feature = "kubernetes"))]
pub mod eks;
#[cfg(feature = "kubernetes")]
pub mod gke;
pub mod kubeconfig;
#[cfg(feature = "kubernetes")]
pub mod kubernetes;
pub mod node_groups;
#[cfg(feature = "kubernetes")]
pub mod ocean;
#[cfg(feature = "aws")]
pub mod parallelcluster;
#[cfg(feature = "kubernetes")]
mod permissions;
pub mod placeholders;
pub mod prices;
mod registry;
#[cfg(feature = "kubernetes")]
mod rest;
pub mod simulated;
#[cfg(feature = "aws")]
pub mod standalone_asg;
pub mod steering;
pub mod workloads;

use std::sync::Arc;

use futures_util::future::BoxFuture;
pub use registry::{connect, kinds, steer};
use serde::Serialize;

use crate::model::{Adjustments, Clock, Mark, Name, Notice, Op, Plan, Sample, Snapshot, WakeUp};
use crate::policy::{NodeResource, PlatformKind, Settings};

/// A node that is in none of the policy's pools is put in this pool. No policy can use the name.
pub const UNLISTED: &str = "(unlisted)";

/// This is a platform's entry in the registry.
pub struct Definition {
    /// Tells the policy loader which keys and features the platform has.
    pub kind: PlatformKind,
    /// Builds the adapter. It should make no call, so that the daemon starts while the cloud is down.
    pub connect: fn(Arc<Settings>, Clock) -> BoxFuture<'static, Connected>,
    /// Turns a plan's asks into actions on the platform's own settings. It must do no I/O.
    pub steer: fn(&mut Plan, &Snapshot, &Adjustments, &Settings),
}

pub type Connected = Result<Arc<dyn Platform>, PlatformError>;

/// Says whether an event must be stored. A spot warning comes only once, and no later read shows it.
pub fn must_be_stored(notice: &Notice) -> bool {
    // Real spot warnings are far smaller than this limit.
    const MAX_BYTES: usize = 4 << 10;
    ["EC2 Spot Instance Interruption Warning", "EC2 Instance Rebalance Recommendation"]
        .contains(&notice.detail_type.as_str())
        && serde_json::json!(notice).to_string().len() <= MAX_BYTES
}

/// Reads an environment variable. A blank one counts as unset.
#[cfg(any(feature = "aws", feature = "kubernetes"))]
fn variable(name: &str) -> Option<String> {
    let value = std::env::var(name).ok()?.trim().to_owned();
    (!value.is_empty()).then_some(value)
}

#[async_trait::async_trait]
pub trait Platform: Send + Sync {
    /// Reads the whole cluster. Every drained node must be reported as cordoned, because only the
    /// control loop can tell which drains are headroomd's own.
    async fn observe(&self) -> Result<Snapshot, PlatformError>;

    /// Waits for the prices that a read began to fetch, for a command that would read only once.
    /// Returns true if another read would show any.
    async fn wait_for_prices(&self) -> bool {
        false
    }

    /// The daemon calls this before a batch of writes, with the snapshot on which they were planned.
    fn before_writes(&self, _ops: &[&Op], _view: &Snapshot) {}

    /// Makes one write. It may run during a read, but never at the same time as another write.
    async fn apply(&self, op: &Op) -> Outcome;

    /// Says whether a single API call can make two consecutive writes.
    fn shares_call(&self, _first: &Op, _next: &Op) -> bool {
        false
    }

    /// Makes the writes that `shares_call` has grouped, in one API call.
    async fn apply_together(&self, ops: &[Op]) -> Outcome {
        match ops {
            [op] => self.apply(op).await,
            _ => Outcome::Refused("these writes share no call".to_owned()),
        }
    }

    /// Replaces the mark on a pool, or on `WHOLE_CLUSTER`. The default mark removes it. This is called
    /// only where the last read had `mark` set, and never during another write.
    async fn leave_mark(&self, _pool: &Name, _mark: &Mark) -> Outcome {
        Outcome::Refused("this platform keeps no marks".to_owned())
    }

    /// Replaces the wake-up that headroomd has scheduled for a pool, or deletes it if `wake_up` is
    /// `None`. This is called only for a pool that has `schedules_wake_up`.
    async fn schedule_wake_up(&self, _pool: &Name, _wake_up: Option<&WakeUp>) -> Outcome {
        Outcome::Refused("this platform cannot schedule a wake-up".to_owned())
    }

    /// Gives the adapter the effective settings whenever a reload or an override changes them. They
    /// always name the same machines as the settings that the adapter was built with.
    fn use_settings(&self, _settings: &Arc<Settings>) {}

    /// Applies an event to the adapter's copy of the last read, with no API call.
    fn absorb(&self, _notice: &Notice) -> Absorbed {
        Absorbed::Ignored
    }

    /// Waits for a change that the adapter notices by itself, as through a watch. No change may be lost
    /// if the wait is cancelled.
    async fn changed(&self) -> Absorbed {
        std::future::pending().await
    }

    /// Returns the last read with the later events applied, with no API call.
    fn cached(&self) -> Option<Snapshot> {
        None
    }

    /// Lets the adapter show a plan to the platform's own users, for example as events. It must not
    /// block.
    fn note_plan(&self, _plan: &Plan) {}

    /// Lets the adapter show an accepted write to the platform's own users. It must not block.
    fn note_write(&self, _op: &Op, _reason: &str) {}

    /// Returns the percentage of `resource` that is in use on each node of the pool.
    async fn utilization(
        &self,
        _pool: &Name,
        _resource: NodeResource,
    ) -> Result<Vec<(Name, Sample)>, PlatformError> {
        Err(PlatformError("this platform does not measure its nodes".to_owned()))
    }

    /// Reports every other autoscaler or schedule that acts on the pools. It must write nothing.
    async fn other_actors(&self) -> Vec<Finding> {
        Vec::new()
    }

    /// Tests the credentials and each permission. It must write nothing.
    async fn check_access(&self) -> Vec<Finding> {
        Vec::new()
    }

    /// Says how to turn the native autoscaler on, for a pool that `release` leaves with no autoscaler.
    fn how_to_enable_native(&self, _pool: &str) -> Option<String> {
        None
    }
}

#[derive(Clone, Debug, PartialEq, thiserror::Error)]
#[error("{0}")]
pub struct PlatformError(pub String);

#[derive(Clone, Debug, PartialEq, strum::IntoStaticStr)]
#[strum(serialize_all = "snake_case")]
pub enum Outcome {
    Accepted,
    /// The write certainly changed nothing.
    Refused(String),
    /// The write may or may not have happened, so the cluster must be read before it is tried again.
    Unknown(String),
}

impl Outcome {
    pub fn fault(&self) -> Option<&str> {
        match self {
            Outcome::Accepted => None,
            Outcome::Refused(why) | Outcome::Unknown(why) => Some(why),
        }
    }
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Absorbed {
    /// The event is about something else, or is out of date.
    Ignored,
    Updated,
    /// Something changed, but the event does not say enough.
    ReadNeeded,
}

/// This is one line in the output of `check --connect`.
#[derive(Clone, Debug, PartialEq, Serialize)]
pub struct Finding {
    pub severity: Severity,
    pub message: String,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Serialize, strum::Display)]
#[serde(rename_all = "snake_case")]
#[strum(serialize_all = "snake_case")]
pub enum Severity {
    Ok,
    Warning,
    Error,
}

impl Finding {
    pub fn new(severity: Severity, message: impl Into<String>) -> Finding {
        Finding { severity, message: message.into() }
    }
}
