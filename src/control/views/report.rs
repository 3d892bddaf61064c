//! What the control loop reports about itself, for `status`, `explain` and the metrics.

use std::collections::BTreeMap;
use std::sync::Arc;

use schemars::JsonSchema;
use serde::{Deserialize, Serialize};

use super::Trend;
use crate::control::ownership::drift::Drift;
use crate::control::pool_records::LastPurchase;
use crate::model::{Incident, Name, Plan, Reason, Sample, Time};
use crate::policy::{Override, Settings};

#[derive(Clone, Debug)]
pub struct Report {
    /// The effective settings, which include schedules and overrides.
    pub settings: Arc<Settings>,
    /// There is no plan until the cluster has been read.
    pub plan: Option<Arc<Plan>>,
    pub paused: bool,
    pub paused_until: Option<Time>,
    pub overrides: Vec<Override>,
    /// These overrides start later.
    pub booked: Vec<Override>,
    pub upcoming: Vec<Upcoming>,
    pub last_read: Option<Time>,
    pub read_error: Option<String>,
    pub samples: Vec<(Name, Sample)>,
    pub drifts: Vec<Drift>,
    pub brakes: [BrakeReport; 3],
    pub incidents: Vec<Incident>,
    pub trend: Trend,
    /// The last purchase of each pool that chooses its instance types.
    pub purchases: BTreeMap<Name, LastPurchase>,
    /// How many spot nodes were reclaimed in each instance type and zone since this loop started.
    pub reclaims: BTreeMap<(Name, Name), u32>,
    /// A warning for each pool that would stay off after shutdown hours if the daemon stopped now.
    pub stays_off: Vec<String>,
    /// A rehearsal of this pool has yet to put everything back.
    pub unfinished_rehearsal: Option<Name>,
}

/// A command that is booked for a later time.
#[derive(Clone, Debug, Serialize, Deserialize, JsonSchema)]
pub struct Upcoming {
    /// `unset` cancels the command by this name.
    pub name: String,
    /// This is `pause`, `sleep`, `wake`, or `set` with its keys.
    pub what: String,
    pub start: Time,
    pub end: Option<Time>,
}

impl Upcoming {
    pub(crate) fn of(booked: &Override) -> Upcoming {
        let what = match booked.name.split_once('@') {
            Some((command @ ("sleep" | "wake"), _)) => command.to_owned(),
            _ => format!("set {}", booked.set),
        };
        let (start, end) = (booked.starts.unwrap_or_default(), Some(booked.expires));
        Upcoming { name: booked.name.clone(), what, start, end }
    }
}

#[derive(Clone, Copy, Debug)]
pub struct BrakeReport {
    pub name: &'static str,
    pub is_on: bool,
    /// How many times the brake has engaged since this control loop started.
    pub engagements: u32,
    is_reason: fn(&Reason) -> bool,
}

impl BrakeReport {
    pub(crate) fn all() -> [BrakeReport; 3] {
        let off = |name, is_reason| BrakeReport { name, is_on: false, engagements: 0, is_reason };
        [
            off("removal_cap", |reason| matches!(reason, Reason::RemovalCap(_))),
            off("launches_in_vain", |reason| matches!(reason, Reason::LaunchesInVain { .. })),
            off("tasks_vanished", |reason| matches!(reason, Reason::TasksVanished { .. })),
        ]
    }

    pub(crate) fn reason_in<'a>(&self, plan: &'a Plan) -> Option<&'a Reason> {
        let holds = plan.pools.iter().flat_map(|pool| &pool.holds);
        plan.notes.iter().chain(holds).find(|reason| (self.is_reason)(reason))
    }

    pub(crate) fn follow(&mut self, plan: &Plan) {
        let is_on = self.reason_in(plan).is_some();
        self.engagements = self.engagements.saturating_add((is_on && !self.is_on).into());
        self.is_on = is_on;
    }
}
