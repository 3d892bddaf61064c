//! What the loop has written and been told. It is stored with each decision, before the calls.

use std::collections::{BTreeMap, BTreeSet, VecDeque};

use serde::{Deserialize, Serialize};

use super::latches::Latches;
use super::lately::Lately;
use crate::model::{Knob, KnobValue, Name, Op, Snapshot, Span, Time, WHOLE_CLUSTER};
use crate::planner::Memory;
use crate::policy::Settings;
use crate::store::{Document, Documents};

const COMMANDS_REMEMBERED_FOR: Span = Span::hours(24);
const MOST_COMMANDS_REMEMBERED: usize = 2_000;

#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
#[serde(default)]
pub struct Ledger {
    last_decision: i64,
    has_written: bool,
    /// By the machines' own name, so that renaming or repointing a pool mixes nothing up.
    pub(super) fleets: BTreeMap<String, FleetRecord>,
    /// Nodes that we drained, as opposed to those that someone else did.
    pub(super) drains: BTreeSet<Name>,
    pub(super) latches: Latches,
    pub(super) lately: Lately,
    /// At the last count, so that the first view after a restart has something to be compared with.
    pub(super) running_tasks: u32,
    /// If the clock shows less at a restart, it has been set back.
    pub(super) stored_at: Option<Time>,
    pub(super) pause: Option<Pause>,
    commands: VecDeque<(Time, String)>,
}

#[derive(Clone, Copy, Debug, PartialEq, Serialize, Deserialize)]
pub(super) struct Pause {
    pub until: Option<Time>,
}

#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
#[serde(default)]
pub(super) struct FleetRecord {
    pub knobs: BTreeMap<Knob, KnobRecord>,
    /// As of the last plan. What differs from it, and is not our doing, is someone else's.
    pub seen: Option<Seen>,
    /// While resizes or terminations may or may not have happened: the largest size that they explain, and since when.
    pub unsure_size: Option<(u32, Time)>,
    pub raised_minimum: Option<Time>,
}

#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
pub(super) struct Seen {
    pub target: u32,
    pub raised_at: Option<Time>,
    #[serde(default)]
    pub upgrading: bool,
    pub knobs: BTreeMap<Knob, KnobValue>,
}

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub(super) struct KnobRecord {
    /// Before our first write.
    pub original: KnobValue,
    pub written: Option<KnobValue>,
    /// A write that may or may not have happened.
    pub unsure: Option<KnobValue>,
}

impl KnobRecord {
    pub fn is_ours(&self, value: &KnobValue) -> bool {
        [self.written.as_ref(), self.unsure.as_ref()].contains(&Some(value))
    }
}

#[expect(clippy::expect_used, reason = "only a map whose keys are not text could fail")]
fn as_json(document: &impl Serialize) -> String {
    serde_json::to_string(document).expect("a document is JSON")
}

pub(super) fn fleet_key(settings: &Settings, pool: &str) -> String {
    let group = settings
        .pool(pool)
        .map_or(pool, |pool| pool.virtual_node_group.as_ref().unwrap_or(&pool.auto_scaling_group));
    format!("{}/{group}", settings.cluster())
}

/// Whatever can have knobs: the cluster, then each pool.
pub(super) fn scopes(settings: &Settings) -> impl Iterator<Item = Name> {
    std::iter::once(WHOLE_CLUSTER).chain(settings.pools.iter().map(|pool| pool.name.clone()))
}

impl Ledger {
    pub fn has_written(&self) -> bool {
        self.has_written
    }

    pub fn next_decision(&mut self) -> i64 {
        self.last_decision += 1;
        self.last_decision
    }

    /// All that is stored of a cluster, but for its journal and history.
    pub fn documents_with(&self, memory: &Memory) -> Documents {
        vec![(Document::Memory, as_json(memory)), (Document::Ledger, as_json(self))]
    }

    pub(super) fn fleet(&mut self, settings: &Settings, pool: &str) -> &mut FleetRecord {
        self.fleets.entry(fleet_key(settings, pool)).or_default()
    }

    pub(super) fn knob(&self, settings: &Settings, pool: &str, knob: Knob) -> Option<&KnobRecord> {
        self.fleets.get(&fleet_key(settings, pool))?.knobs.get(&knob)
    }

    /// What each knob that still holds a value of ours had before.
    pub(super) fn originals(
        &self,
        view: &Snapshot,
        settings: &Settings,
    ) -> BTreeMap<(Name, Knob), KnobValue> {
        let mut originals = BTreeMap::new();
        for pool in scopes(settings) {
            let fleet = self.fleets.get(&fleet_key(settings, &pool));
            for (&knob, record) in fleet.iter().flat_map(|fleet| &fleet.knobs) {
                if view.knob(&pool, knob).is_some_and(|value| record.is_ours(value)) {
                    originals.insert((pool.clone(), knob), record.original.clone());
                }
            }
        }
        originals
    }

    /// Notes a write that is about to be made.
    pub(super) fn intend(&mut self, op: &Op, view: &Snapshot, settings: &Settings) {
        self.has_written = true;
        self.lately.intend(op, view);
        match op {
            Op::Drain { node } => _ = self.drains.insert(node.clone()),
            Op::Resize { pool, to, .. } => self.doubt_size(pool, *to, view, settings),
            Op::Terminate { node } => view
                .nodes
                .get(node)
                .into_iter()
                .for_each(|node| self.doubt_size(&node.pool, 0, view, settings)),
            Op::Set { pool, knob, value } => {
                let Some(current) = view.knob(pool, *knob) else {
                    return;
                };
                let fleet = self.fleet(settings, pool);
                let record = fleet.knobs.entry(*knob).or_insert(KnobRecord {
                    original: current.clone(),
                    written: None,
                    unsure: None,
                });
                if record.unsure.as_ref() == Some(current) {
                    record.written = Some(current.clone());
                }
                record.unsure = Some(value.clone());
                // Only a minimum above the target moves it, and so shows as a request.
                let target = view.pools.get(pool).map(|state| state.target);
                if *knob == Knob::MinSize && value.number() > target {
                    fleet.raised_minimum = Some(view.time);
                }
            }
            Op::Latch(op) => self.latches.intend(op, view.time),
            Op::Abort { .. }
            | Op::Evict { .. }
            | Op::Undrain { .. }
            | Op::StartRoll { .. }
            | Op::StopRoll { .. } => {}
        }
    }

    fn doubt_size(&mut self, pool: &str, asked: u32, view: &Snapshot, settings: &Settings) {
        let unsure = &mut self.fleet(settings, pool).unsure_size;
        let before = view
            .pools
            .get(pool)
            .map_or(0, |state| state.target)
            .max(unsure.map_or(0, |(most, _)| most));
        *unsure = Some((before.max(asked), view.time));
    }

    /// Notes that an intended write was accepted. A refusal undoes nothing here, since an earlier
    /// try of the same write may have happened.
    pub(super) fn confirm(&mut self, op: &Op, settings: &Settings) {
        if let Op::Set { pool, knob, value } = op
            && let Some(record) = self.fleet(settings, pool).knobs.get_mut(knob)
        {
            (record.written, record.unsure) = (Some(value.clone()), None);
        }
    }

    /// Notes that no write of the last batch, begun at `time`, is in doubt.
    pub(super) fn trust_sizes(&mut self, time: Time) {
        self.fleets
            .values_mut()
            .for_each(|fleet| _ = fleet.unsure_size.take_if(|(_, since)| *since == time));
    }

    /// As `Memory::shift`.
    pub(super) fn shift(&mut self, by: Span) {
        let of_fleets = self.fleets.values_mut().flat_map(|fleet| {
            fleet.unsure_size.iter_mut().map(|(_, since)| since).chain(&mut fleet.raised_minimum)
        });
        (of_fleets.chain(self.lately.times()).chain(self.latches.times()))
            .chain(self.commands.iter_mut().map(|(at, _)| at))
            .for_each(|time| *time = *time + by);
        if let Some(Pause { until: Some(until) }) = &mut self.pause {
            *until = *until + by.min(Span::ZERO);
        }
    }

    pub(super) fn has_obeyed(&self, id: &str, now: Time) -> bool {
        self.commands.iter().any(|(at, seen)| seen == id && now - *at < COMMANDS_REMEMBERED_FOR)
    }

    pub(super) fn note_obeyed(&mut self, id: String, now: Time) {
        self.commands.push_back((now, id));
        self.commands.retain(|&(at, _)| now - at < COMMANDS_REMEMBERED_FOR);
        self.commands.drain(..self.commands.len().saturating_sub(MOST_COMMANDS_REMEMBERED));
    }

    /// Forgets the settings that `view` shows, which have been handed back. The others keep their originals.
    pub fn release(&mut self, settings: &Settings, view: &Snapshot) {
        for pool in scopes(settings) {
            let Some(shown) = view.knobs_of(&pool) else { continue };
            let fleet = self.fleet(settings, &pool);
            fleet.knobs.retain(|knob, _| !shown.contains_key(knob));
            *fleet =
                FleetRecord { knobs: std::mem::take(&mut fleet.knobs), ..FleetRecord::default() };
        }
        self.drains.clear();
        self.lately = Lately::default();
        self.latches = Latches::default();
        self.pause = None;
    }
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::model::{Latch, LatchOp};

    #[test]
    fn a_latch_keeps_its_age_when_the_clock_jumps() {
        let (mut ledger, mut view) = (Ledger::default(), Snapshot::default());
        let (set, jump) = (Time::from_millis(1_000), Span::hours(5));
        ledger.latches.intend(&LatchOp::StopFleet { stop_jobs: false }, set);
        ledger.shift(jump);
        ledger.latches.claim(&mut view);
        assert_eq!(view.cluster.ours_since[&Latch::Fleet], set + jump);
    }
}
