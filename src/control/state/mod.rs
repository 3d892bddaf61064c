//! The state that the control loop stores with each decision, before it calls the platform.

mod command_log;
pub mod demands;
pub mod pending_release;
pub mod received;
pub mod rehearsal;

use serde::{Deserialize, Serialize};
use serde_json::Value;

use super::incidents::IncidentTracker;
use super::pool_records::{PoolRecord, PoolRecords, scopes};
use super::write_tracker::WriteTracker;
use crate::model::{Snapshot, Span, Time};
use crate::planner::PlannerState;
use crate::policy::Settings;
use crate::store::{Document, Documents};
use command_log::CommandLog;
use pending_release::PendingRelease;
use rehearsal::Rehearsal;

#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
#[serde(default)]
pub struct ControlState {
    last_decision: i64,
    pub(crate) has_written: bool,
    /// The last live policy, as `Policy::machines_as_json` gives it. A release clears it.
    pub(crate) policy: Option<Value>,
    /// The file or folder that the policy came from.
    pub(crate) origin: Option<String>,
    /// A dry run stored this state last, so its policy can be removed without a release.
    pub(crate) is_dry_run: bool,
    #[serde(rename = "departures")]
    pub(crate) pending_releases: Vec<PendingRelease>,
    /// A rehearsal that is under way, or that has yet to put everything back.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub(super) rehearsal: Option<Box<Rehearsal>>,
    #[serde(rename = "fleets")]
    pub(super) pools: PoolRecords,
    #[serde(flatten)]
    pub(super) writes: WriteTracker,
    /// The last count of running tasks, which lets the brake on vanished tasks work after a restart.
    pub(super) running_tasks: u32,
    /// If the clock shows an earlier time than this at a restart, it has been set back.
    pub(super) stored_at: Option<Time>,
    pub(super) pause: Option<Pause>,
    pub(super) booked_pauses: Vec<BookedPause>,
    pub(super) incidents: IncidentTracker,
    #[serde(flatten)]
    pub(super) commands: CommandLog,
}

#[derive(Clone, Copy, Debug, PartialEq, Serialize, Deserialize)]
pub(super) struct Pause {
    pub until: Option<Time>,
}

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub(super) struct BookedPause {
    pub name: String,
    pub starts: Time,
    pub until: Option<Time>,
}

#[expect(clippy::expect_used, reason = "only a map whose keys are not text could fail")]
pub(crate) fn as_json(document: &impl Serialize) -> String {
    serde_json::to_string(document).expect("a document is JSON")
}

impl ControlState {
    /// Says whether a live daemon has run the cluster since the cluster was last released.
    pub(crate) fn is_live(&self) -> bool {
        self.policy.is_some() || self.pools.0.values().any(|stored| stored.baseline.is_some())
    }

    pub(super) fn paused_until(&self) -> Option<Time> {
        self.pause?.until
    }

    pub fn next_decision(&mut self) -> i64 {
        self.last_decision += 1;
        self.last_decision
    }

    /// Serializes this state and the planner's state for the store.
    pub fn documents_with(&self, planner: &PlannerState) -> Documents {
        vec![(Document::PlannerState, as_json(planner)), (Document::ControlState, as_json(self))]
    }

    /// Moves the stored times to follow a jump of the clock.
    pub(crate) fn shift(&mut self, by: Span) {
        self.pools.shift(by);
        self.writes.shift(by);
        self.commands.shift(by);
        self.incidents.shift(by);
        if let Some(Pause { until: Some(until) }) = &mut self.pause {
            *until = *until + by.min(Span::ZERO);
        }
    }

    /// A copy of the state must not resolve the incidents that the live daemon has opened.
    pub(crate) fn forget_incidents(&mut self) {
        self.incidents = IncidentTracker::default();
    }

    /// Resets the state after another policy takes its machines. Decision numbers are never reused.
    pub(crate) fn forget_machines(&mut self) {
        *self = ControlState { last_decision: self.last_decision, ..ControlState::default() };
    }

    /// Forgets what a release has restored. A setting that `view` does not show keeps its record.
    pub fn release(&mut self, settings: &Settings, view: &Snapshot) {
        for pool in scopes(settings) {
            let Some(shown) = view.provider_settings_of(&pool) else { continue };
            let stored = self.pools.entry(settings, &pool);
            stored.settings.retain(|setting, _| !shown.contains_key(setting));
            let kept = std::mem::take(&mut stored.settings);
            *stored = PoolRecord { settings: kept, ..PoolRecord::default() };
        }
        self.writes = WriteTracker::default();
        (self.pause, self.policy, self.rehearsal) = (None, None, None);
        self.booked_pauses.clear();
    }
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::model::{FlagOp, ProviderFlag};

    #[test]
    fn a_provider_flag_keeps_its_age_when_the_clock_jumps() {
        let (mut state, mut view) = (ControlState::default(), Snapshot::default());
        let (set, jump) = (Time::from_millis(1_000), Span::hours(5));
        state.writes.flags.intend(&FlagOp::StopFleet { stop_jobs: false }, set);
        state.shift(jump);
        state.writes.flags.claim(&mut view);
        assert_eq!(view.cluster.owned_since[&ProviderFlag::Fleet], set + jump);
    }
}
