//! The policy with its layers merged and its defaults filled in.

mod combinations;
mod kind;
mod machines;
mod resolve;
mod schedule;
mod support;

use std::collections::BTreeMap;
use std::sync::Arc;

pub use kind::{Ownership, PlatformKind, PlatformKinds};
pub(super) use resolve::resolve;
pub(super) use schedule::check_roll;
pub use schedule::{Firings, Schedule, ScheduledTask};

use super::{
    Commitment, Headroom, Incidents, Kafka, Layer, Limits, Maintenance, Metric, Objective,
    PagerDuty, PlatformSettings, Pool, Roll, ShutdownHours, Slack, Spot, Sqs, Webhook, Zone,
};
use crate::model::{Mode, Name, Reason, Time};

#[derive(Clone, Debug)]
pub struct Settings {
    pub name: Name,
    pub tags: BTreeMap<String, String>,
    pub mode: Mode,
    pub dry_run: bool,
    pub timezone: Zone,
    pub kind: &'static PlatformKind,
    pub platform: PlatformSettings,
    /// The pools are sorted by name.
    pub pools: Vec<Pool>,
    /// The platform finds pools by itself, and they join `pools` once the cluster has been read.
    pub finds_pools: bool,
    /// This applies to the pools that have no headroom of their own.
    pub headroom: Headroom,
    /// This applies to the pools that have no objective of their own.
    pub objective: Option<Objective>,
    pub spot: Spot,
    pub commitments: Vec<Commitment>,
    pub limits: Limits,
    pub metrics: Vec<Metric>,
    pub shutdown_hours: ShutdownHours,
    pub maintenance: Maintenance,
    pub roll: Roll,
    /// Only enabled schedules are listed, in the order of the file.
    pub schedules: Vec<Schedule>,
    pub kafka: Option<Kafka>,
    pub sqs: Option<Sqs>,
    pub webhook: Option<Webhook>,
    pub incidents: Incidents,
    pub slack: Option<Slack>,
    pub pagerduty: Option<PagerDuty>,
    /// These settings were resolved from this layer, which shows what the user left unset.
    pub written: Arc<Layer>,
}

impl Settings {
    pub fn pool_index(&self, name: &str) -> Option<usize> {
        self.pools.binary_search_by(|pool| pool.name.as_str().cmp(name)).ok()
    }

    pub fn pool(&self, name: &str) -> Option<&Pool> {
        self.pools.get(self.pool_index(name)?)
    }

    pub fn named_pools(&self) -> impl Iterator<Item = (&str, &Pool)> {
        self.pools.iter().map(|pool| (pool.name.as_str(), pool))
    }

    /// Says whether the cluster or any pool ever shuts down.
    pub fn has_shutdown_hours(&self) -> bool {
        self.shutdown_hours.is_set() || self.pools.iter().any(|pool| pool.shutdown_hours.is_set())
    }

    /// Returns a note for each commitment that has ended.
    pub fn ended_commitments(&self, now: Time) -> impl Iterator<Item = Reason> {
        self.commitments.iter().filter_map(move |commitment| commitment.ended(now))
    }

    /// Says whether headroomd itself buys the pool's nodes by type, so that they differ in size.
    pub fn buys_offerings_for(&self, pool: &Pool) -> bool {
        self.mode == Mode::Drive && pool.choose.is_some()
    }

    /// Lists the indexes of the commitments that cover the instance type.
    pub fn commitments_covering(&self, instance_type: &str) -> Vec<usize> {
        let covers =
            |&index: &usize| self.commitments[index].instance_types.match_type(instance_type);
        (0..self.commitments.len()).filter(covers).collect()
    }

    /// Returns the name by which the platform knows the cluster.
    pub fn cluster(&self) -> &str {
        self.platform.cluster.as_deref().unwrap_or(&self.name)
    }
}
