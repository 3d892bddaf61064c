//! What the loop has written and been told. It is stored with each decision, before the calls.

use std::collections::{BTreeMap, BTreeSet, VecDeque};

use serde::{Deserialize, Serialize};
use serde_json::json;

use crate::model::{Knob, KnobValue, Name, Op, Snapshot, Span, Time};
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
    /// A resize that may or may not have happened.
    pub unsure_target: Option<u32>,
    pub raised_minimum: Option<Time>,
}

#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
pub(super) struct Seen {
    pub target: u32,
    pub raised_at: Option<Time>,
    pub knobs: BTreeMap<Knob, KnobValue>,
}

#[derive(Clone, Copy, Debug, PartialEq, Serialize, Deserialize)]
pub(super) struct KnobRecord {
    /// Before our first write.
    pub original: KnobValue,
    pub written: Option<KnobValue>,
    /// A write that may or may not have happened.
    pub unsure: Option<KnobValue>,
}

impl KnobRecord {
    pub fn is_ours(&self, value: KnobValue) -> bool {
        [self.written, self.unsure].contains(&Some(value))
    }
}

pub(super) fn fleet_key(settings: &Settings, pool: &str) -> String {
    let group = settings.pool(pool).map_or(pool, |pool| &pool.auto_scaling_group);
    format!("{}/{group}", settings.cluster())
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
        vec![
            (Document::Memory, json!(memory).to_string()),
            (Document::Ledger, json!(self).to_string()),
        ]
    }

    pub(super) fn fleet(&mut self, settings: &Settings, pool: &str) -> &mut FleetRecord {
        self.fleets.entry(fleet_key(settings, pool)).or_default()
    }

    pub(super) fn knob(&self, settings: &Settings, pool: &str, knob: Knob) -> Option<&KnobRecord> {
        self.fleets.get(&fleet_key(settings, pool))?.knobs.get(&knob)
    }

    /// Notes a write that is about to be made.
    pub(super) fn intend(&mut self, op: &Op, view: &Snapshot, settings: &Settings) {
        self.has_written = true;
        match op {
            Op::Drain { node } => _ = self.drains.insert(node.clone()),
            Op::Resize { pool, to } => self.fleet(settings, pool).unsure_target = Some(*to),
            Op::Set { pool, knob, value } => {
                let Some(&current) = view.pools.get(pool).and_then(|state| state.knobs.get(knob))
                else {
                    return;
                };
                let fleet = self.fleet(settings, pool);
                let record = fleet.knobs.entry(*knob).or_insert(KnobRecord {
                    original: current,
                    written: None,
                    unsure: None,
                });
                if record.unsure == Some(current) {
                    record.written = Some(current);
                }
                record.unsure = Some(*value);
                // Only a minimum above the target moves it, and so shows as a request.
                let target = view.pools.get(pool).map(|state| state.target);
                if *knob == Knob::MinSize && value.number() > target {
                    fleet.raised_minimum = Some(view.time);
                }
            }
            Op::Undrain { .. } | Op::Terminate { .. } => {}
        }
    }

    /// Notes that an intended write certainly was, or certainly was not, made.
    pub(super) fn settle(&mut self, op: &Op, made: bool, settings: &Settings) {
        match op {
            Op::Drain { node } if !made => _ = self.drains.remove(node),
            Op::Resize { pool, .. } => self.fleet(settings, pool).unsure_target = None,
            Op::Set { pool, knob, value } => {
                let knobs = &mut self.fleet(settings, pool).knobs;
                if let Some(record) = knobs.get_mut(knob) {
                    (record.written, record.unsure) =
                        (made.then_some(*value).or(record.written), None);
                }
                knobs.retain(|_, record| record.written.is_some() || record.unsure.is_some());
            }
            Op::Drain { .. } | Op::Undrain { .. } | Op::Terminate { .. } => {}
        }
    }

    pub(super) fn has_obeyed(&self, id: &str) -> bool {
        self.commands.iter().any(|(_, seen)| seen == id)
    }

    pub(super) fn note_obeyed(&mut self, id: String, now: Time) {
        self.commands.push_back((now, id));
        self.commands.retain(|&(at, _)| now - at < COMMANDS_REMEMBERED_FOR);
        self.commands.drain(..self.commands.len().saturating_sub(MOST_COMMANDS_REMEMBERED));
    }

    /// Forgets what has been handed back. A pool that has left the policy still has its originals here.
    pub fn release(&mut self, settings: &Settings) {
        settings
            .pools
            .iter()
            .for_each(|pool| _ = self.fleets.remove(&fleet_key(settings, &pool.name)));
        self.drains.clear();
        self.pause = None;
    }
}
