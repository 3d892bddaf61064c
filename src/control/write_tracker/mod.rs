//! Follows each write from the moment it is sent until it is confirmed, fails or expires.
//!
//! A platform's API can return old data after a change, and a call that times out may still take
//! effect. The tracker corrects each snapshot for such writes, and says which writes must wait.

mod accepted;
mod flags;
mod retries;
mod sent;
mod workloads;

use std::collections::BTreeSet;

use serde::{Deserialize, Serialize};

use super::pool_records::{PoolRecords, SettingRecord};
use crate::model::{Adjustments, Name, NodeState, Op, ProviderSetting, Snapshot, Span, Time};
use crate::platform::Outcome;
use crate::policy::Settings;
use accepted::AcceptedWrites;
use flags::OwnedFlags;
use retries::Retries;
use sent::SentWrites;
use workloads::WorkloadMarks;

/// For this long after a write, a read that shows the old value is assumed to be out of date.
pub(super) const MAX_READ_LAG: Span = Span::seconds(30);

/// A counter that orders reads against other events. The control loop raises it after each batch of
/// writes, and whenever else it needs a fresh read. Each read carries the value at which it began.
pub(super) type Generation = u64;

/// When a full read of the cluster began.
#[derive(Clone, Copy)]
pub(super) struct ReadStart {
    pub time: Time,
    pub generation: Generation,
}

/// The skipped fields describe only what this process has seen. The others survive a restart.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
#[serde(default)]
pub(super) struct WriteTracker {
    /// The nodes that headroomd drained, as opposed to nodes that someone else cordoned.
    pub drains: BTreeSet<Name>,
    #[serde(rename = "latches")]
    pub flags: OwnedFlags,
    #[serde(rename = "lately")]
    pub sent: SentWrites,
    pub workloads: WorkloadMarks,
    #[serde(skip)]
    accepted: AcceptedWrites,
    #[serde(skip)]
    retries: Retries,
    /// The nodes that the last full read showed as cordoned.
    #[serde(skip)]
    listed_drains: BTreeSet<Name>,
}

impl WriteTracker {
    /// Says whether `op` is backing off after a failure, or could undo a write of unknown outcome.
    pub fn must_wait(&self, op: &Op, view: &Snapshot, adjustments: &Adjustments) -> bool {
        self.retries.must_wait(op, view.time)
            || self.sent.may_undo_cut(op, view, adjustments)
            || self.sent.mixes_with_doubt(op)
            || adjustments.is_doubted(view) && self.sent.may_undo_raise(op)
    }

    /// Records a write before its call is made, so that the write is known after a crash.
    pub fn record_intent(
        &mut self,
        op: &Op,
        view: &Snapshot,
        adjustments: &Adjustments,
        pools: &mut PoolRecords,
        settings: &Settings,
    ) {
        self.sent.intend(op, view);
        let target = |pool: &Name| view.pools.get(pool).map(|state| adjustments.target(state));
        let mut doubt_size = |pool: &Name, asked: u32| {
            let unconfirmed = &mut pools.entry(settings, pool).unconfirmed_size;
            let before = target(pool).unwrap_or(0).max(unconfirmed.map_or(0, |(most, _)| most));
            *unconfirmed = Some((before.max(asked), view.time));
        };
        match op {
            Op::Drain { node } => _ = self.drains.insert(node.clone()),
            Op::Resize { pool, to, .. } => doubt_size(pool, *to),
            Op::Terminate { node } => {
                view.nodes.get(node).into_iter().for_each(|node| doubt_size(&node.pool, 0));
            }
            Op::Set { pool, setting, value } => {
                let Some(current) = view.setting(pool, *setting) else { return };
                let stored = pools.entry(settings, pool);
                let record = stored.settings.entry(*setting);
                let record = record.or_insert_with(|| SettingRecord::new(current));
                if record.unconfirmed.as_ref() == Some(current) {
                    record.written = Some(current.clone());
                }
                record.unconfirmed = Some(value.clone());
                // A minimum above the target raises the target, which then looks like a manual resize.
                if *setting == ProviderSetting::MinSize && value.number() > target(pool) {
                    stored.raised_minimum = Some(view.time);
                }
            }
            Op::ProviderFlag(op) => self.flags.intend(op, view.time),
            Op::Abort { .. }
            | Op::Evict { .. }
            | Op::StopTasks { .. }
            | Op::SoftCordon { .. }
            | Op::SoftUncordon { .. }
            | Op::Label { .. }
            | Op::UpdateGroup { .. }
            | Op::DeleteGroup { .. }
            | Op::Undrain { .. }
            | Op::StartRoll { .. }
            | Op::StopRoll { .. }
            | Op::Workload(_) => {}
        }
    }

    /// Applies an accepted write to `view`, and remembers it for the snapshots that follow.
    pub fn record_accepted(
        &mut self,
        op: &Op,
        view: &mut Snapshot,
        pools: &mut PoolRecords,
        settings: &Settings,
        generation: Generation,
        now: Time,
    ) {
        self.accepted.accept(op, view, generation, now);
        self.retries.succeeded(op);
        match op {
            Op::Set { pool, setting, value } => {
                let stored = pools.entry(settings, pool);
                if let Some(record) = stored.settings.get_mut(setting) {
                    (record.written, record.unconfirmed) = (Some(value.clone()), None);
                }
                if let Some(baseline) = &mut stored.baseline {
                    baseline.values.insert(*setting, value.clone());
                }
            }
            Op::ProviderFlag(op) => self.flags.settle(op, Some(&Outcome::Accepted)),
            Op::Workload(op) => self.workloads.accept(op),
            _ => {}
        }
    }

    /// Records a write that was refused, got no answer or, with no `outcome`, was not tried.
    /// The pool's record keeps the intent, because an earlier try may have taken effect.
    pub fn record_not_accepted(
        &mut self,
        op: &Op,
        outcome: Option<&Outcome>,
        backs_off: bool,
        now: Time,
    ) {
        if backs_off {
            self.retries.failed(op, now);
        }
        match (op, outcome) {
            (Op::ProviderFlag(op), _) => self.flags.settle(op, outcome),
            (Op::Drain { node }, Some(Outcome::Unknown(_))) => self.accepted.doubt_drain(node, now),
            _ => {}
        }
    }

    pub fn record_full_read(&mut self, listing: &Snapshot) {
        let drained = listing.nodes.values().filter(|node| node.state == NodeState::Cordoned);
        self.listed_drains = drained.map(|node| node.id.clone()).collect();
    }

    /// Corrects `view` for the writes that `read` may not show, and forgets the expired writes.
    /// `generation` is the present generation. Returns true if a drain needs a full read to confirm it.
    pub fn correct(
        &mut self,
        view: &mut Snapshot,
        pools: &mut PoolRecords,
        settings: &Settings,
        read: ReadStart,
        generation: Generation,
    ) -> bool {
        // After a write of unknown outcome, a change to the pool cannot be blamed on someone else.
        for pool in self.sent.pools_in_doubt() {
            pools.entry(settings, &pool).baseline = None;
        }
        self.sent.forget_expired(read.time);
        let needs_read = self.flag_unconfirmed_drains(view);
        self.accepted.correct(view, &self.sent.pools_in_doubt(), read);
        self.sent.assume_purchases(view);
        self.workloads.review(view);

        // A drain of unknown outcome may still appear, so only an up-to-date read can rule it out.
        let trusted = !view.partial && read.generation == generation;
        self.drains.retain(|id| {
            let in_service = view.nodes.get(id).is_none_or(|node| node.state == NodeState::Ready);
            !(trusted && in_service)
                || self.accepted.concerns_drain_of(id)
                || self.sent.concerns(id)
        });
        needs_read
    }

    /// A drained node's task list is complete only if a full read has shown the present drain.
    /// An event that reports the drain is not enough, because earlier events may have been lost.
    fn flag_unconfirmed_drains(&self, view: &mut Snapshot) -> bool {
        let undrained: BTreeSet<&Name> = self.sent.undrained().collect();
        let mut needs_read = false;
        for id in &self.drains {
            let node = view.nodes.get_mut(id).filter(|node| node.state == NodeState::Cordoned);
            let Some(node) = node else { continue };
            let is_listed = self.listed_drains.contains(id);
            node.unconfirmed |= !is_listed || undrained.contains(id);
            needs_read |= !is_listed;
        }
        needs_read
    }

    /// Labels the cordoned nodes, provider flags and workloads in `view` that headroomd itself set.
    pub fn claim(&self, view: &mut Snapshot) {
        self.workloads.claim(view);
        self.flags.claim(view);
        for id in &self.drains {
            let node = view.nodes.get_mut(id).filter(|node| node.state == NodeState::Cordoned);
            node.into_iter().for_each(|node| node.state = NodeState::Draining);
        }
    }

    /// Says whether headroomd has drained the node, or has just written to the node's drain.
    pub fn tracks_drain_of(&self, node: &Name) -> bool {
        self.drains.contains(node) || self.accepted.concerns_drain_of(node)
    }

    pub fn keeps_failing(&self, op: &Op, now: Time) -> bool {
        self.retries.keeps_failing(op, now)
    }

    pub fn failing_resizes(&self, view: &Snapshot) -> BTreeSet<Name> {
        let fails =
            |pool: &Name| self.retries.keeps_failing(&Op::resize(pool.clone(), 0), view.time);
        view.pools.keys().filter(|pool| fails(pool)).cloned().collect()
    }

    /// Follows a jump of the clock. Failed writes may then be tried again at once.
    pub fn shift(&mut self, by: Span) {
        let times = self.sent.times().chain(self.flags.times()).chain(self.accepted.times());
        times.for_each(|time| *time = *time + by);
        self.retries = Retries::default();
    }
}
