//! Corrects snapshots for the writes that the platform has accepted but may not show yet.

use std::collections::{BTreeMap, BTreeSet};

use super::{Generation, MAX_READ_LAG, ReadStart};
use crate::control::targets::{part_changed_by, set_target};
use crate::model::{
    Name, NodeState, OfferingId, Op, Operation, PoolState, ProviderSetting, SettingValue, Snapshot,
    Span, Time,
};

/// Termination is asynchronous, so a terminated node may be listed unchanged for minutes.
const MAX_TERMINATION_LAG: Span = Span::minutes(5);

#[derive(Clone, Debug, Default, PartialEq)]
pub(super) struct AcceptedWrites {
    /// The target of each offering of a pool, and with no offering, of the pool's own group.
    targets: BTreeMap<(Name, Option<OfferingId>), Written<u32>>,
    /// How the target of each pool's own group is divided among zones.
    zone_targets: BTreeMap<Name, BTreeMap<Name, u32>>,
    settings: BTreeMap<(Name, ProviderSetting), Written<SettingValue>>,
    /// The value is true after a drain, and false after an undrain.
    drains: BTreeMap<Name, Written<bool>>,
    soft_cordons: BTreeMap<Name, Written<bool>>,
    terminations: BTreeMap<Name, Time>,
    /// Drains of unknown outcome, which may still take effect.
    possible_drains: BTreeMap<Name, Time>,
    /// The pools on which a write has begun a slow operation.
    operations: BTreeMap<Name, Generation>,
    /// Starts and stops of rolls. Neither can be undone, so they override every read for a while.
    rolls: Vec<(Op, Time)>,
    /// Labels and changes to groups and workloads, which a lagging read would make the next plan repeat.
    upkeep: Vec<(Op, Time)>,
    /// Reads show provider flags at once, so these writes override only a read that began earlier.
    flags: Vec<(Op, Generation)>,
}

#[derive(Clone, Debug, PartialEq)]
struct Written<T> {
    value: T,
    /// The old values that a lagging read may show. Any other value was set by someone else.
    superseded: Vec<T>,
    generation: Generation,
    at: Time,
}

fn record<K: Clone + Ord, T: PartialEq>(
    writes: &mut BTreeMap<K, Written<T>>,
    key: &K,
    (before, value): (T, T),
    (generation, at): (Generation, Time),
) {
    let mut superseded = writes.remove(key).map(|earlier| earlier.superseded).unwrap_or_default();
    superseded.push(before);
    superseded.retain(|old| *old != value);
    writes.insert(key.clone(), Written { value, superseded, generation, at });
}

impl<T: PartialEq> Written<T> {
    /// A read that shows the new value does not end the override, since the next read may lag more.
    fn overrides_read(&self, listed: &T, read: ReadStart) -> bool {
        let is_ours = *listed == self.value || self.superseded.contains(listed);
        read.generation < self.generation || is_ours && read.time - self.at < MAX_READ_LAG
    }
}

impl AcceptedWrites {
    pub fn accept(&mut self, op: &Op, view: &mut Snapshot, generation: Generation, now: Time) {
        let part = part_changed_by(op, view);
        let before: Vec<u32> = view.pools.values().map(|it| it.target_of(part.as_ref())).collect();
        let at = (generation, now);
        match op {
            Op::Drain { node } => record(&mut self.drains, node, (false, true), at),
            Op::Undrain { node } => record(&mut self.drains, node, (true, false), at),
            Op::SoftCordon { node } => record(&mut self.soft_cordons, node, (false, true), at),
            Op::SoftUncordon { node } => record(&mut self.soft_cordons, node, (true, false), at),
            Op::Terminate { node } => _ = self.terminations.insert(node.clone(), now),
            Op::Set { pool, setting, value } => {
                let change = (view.setting(pool, *setting).unwrap_or(value).clone(), value.clone());
                record(&mut self.settings, &(pool.clone(), *setting), change, at);
            }
            Op::StartRoll { .. } | Op::StopRoll { .. } => self.rolls.push((op.clone(), now)),
            Op::ProviderFlag(_) => self.flags.push((op.clone(), generation)),
            Op::Resize { .. } | Op::Abort { .. } | Op::Evict { .. } | Op::StopTasks { .. } => {}
            Op::Label { .. }
            | Op::UpdateGroup { .. }
            | Op::DeleteGroup { .. }
            | Op::Workload(_) => {
                self.upkeep.push((op.clone(), now));
            }
        }
        for pool in view.pools_occupied_by(op) {
            view.pools.entry(pool.clone()).or_default().operation = Some(Operation::Running);
            self.operations.insert(pool, generation);
        }
        view.assume(op);
        for (pool, before) in view.pools.values().zip(before) {
            let after = pool.target_of(part.as_ref());
            if after != before {
                self.zone_targets.insert(pool.name.clone(), pool.zone_targets.clone());
                record(&mut self.targets, &(pool.name.clone(), part.clone()), (before, after), at);
            }
        }
    }

    /// Corrects `view`, and forgets the expired writes. In a `doubted` pool, a target above the
    /// written one is kept, because it may come from a launch whose call timed out.
    pub fn correct(&mut self, view: &mut Snapshot, doubted: &BTreeSet<Name>, read: ReadStart) {
        let now = view.time;
        self.possible_drains.retain(|_, at| now - *at < MAX_TERMINATION_LAG);
        self.terminations.retain(|_, at| now - *at < MAX_TERMINATION_LAG);
        self.terminations.keys().for_each(|node| _ = view.nodes.remove(node));
        self.rolls.retain(|&(_, at)| now - at < MAX_TERMINATION_LAG);
        self.upkeep.retain(|&(_, at)| read.time - at < MAX_READ_LAG);
        self.rolls.iter().chain(&self.upkeep).for_each(|(op, _)| view.assume(op));
        self.flags.retain(|&(_, generation)| read.generation < generation);
        self.flags.iter().for_each(|(op, _)| view.assume(op));
        self.operations.retain(|pool, generation| {
            let state = view.pools.get_mut(pool).filter(|_| read.generation < *generation);
            state.map(|state| state.operation = Some(Operation::Running)).is_some()
        });
        // A changed setting may not show until the pool's operation ends.
        for ((pool, _), write) in &mut self.settings {
            if view.pools.get(pool).is_some_and(PoolState::is_operating) {
                write.at = now;
            }
        }
        self.targets.retain(|(pool, part), write| {
            let Some(state) = view.pools.get_mut(pool) else { return false };
            let listed = state.target_of(part.as_ref());
            if !write.overrides_read(&listed, read) {
                return false;
            }
            if listed > write.value && doubted.contains(pool) {
                return true;
            }
            set_target(state, part.as_ref(), write.value);
            if part.is_none() {
                let zones = self.zone_targets.entry(pool.clone()).or_default();
                // If a resize named no zone, the zones' targets are taken from a read that shows it.
                let divided = zones.values().copied().fold(0, u32::saturating_add);
                if divided != write.value && listed == write.value {
                    zones.clone_from(&state.zone_targets);
                }
                state.zone_targets.clone_from(zones);
            }
            true
        });
        self.zone_targets.retain(|pool, _| self.targets.contains_key(&(pool.clone(), None)));
        self.settings.retain(|(pool, setting), write| {
            let listed =
                view.provider_settings_of_mut(pool).and_then(|values| values.get_mut(setting));
            let listed = listed.filter(|listed| write.overrides_read(listed, read));
            // A read that shows some third value may be older still, so the write is kept for the next.
            listed.map(|listed| *listed = write.value.clone()).is_some()
                || read.time - write.at < MAX_READ_LAG
        });
        self.soft_cordons.retain(|id, write| {
            let listed = view.nodes.get_mut(id).map(|node| &mut node.soft_cordoned);
            let listed = listed.filter(|listed| write.overrides_read(listed, read));
            listed.map(|listed| *listed = write.value).is_some()
        });
        self.drains.retain(|id, write| {
            let Some(node) = view.nodes.get_mut(id) else { return false };
            let is_cordoned = node.state == NodeState::Cordoned;
            let is_running = is_cordoned || node.state == NodeState::Ready;
            if !is_running || !write.overrides_read(&is_cordoned, read) {
                return false;
            }
            let lags = read.generation < write.generation || node.state == NodeState::Ready;
            node.state = if write.value { NodeState::Cordoned } else { NodeState::Ready };
            node.unconfirmed = write.value && (lags || node.unconfirmed);
            true
        });
    }

    pub fn times(&mut self) -> impl Iterator<Item = &mut Time> {
        (self.targets.values_mut().map(|write| &mut write.at))
            .chain(self.settings.values_mut().map(|write| &mut write.at))
            .chain(self.drains.values_mut().map(|write| &mut write.at))
            .chain(self.soft_cordons.values_mut().map(|write| &mut write.at))
            .chain(self.terminations.values_mut())
            .chain(self.possible_drains.values_mut())
            .chain(self.rolls.iter_mut().chain(&mut self.upkeep).map(|(_, at)| at))
    }

    pub fn doubt_drain(&mut self, node: &Name, now: Time) {
        self.possible_drains.insert(node.clone(), now);
    }

    pub fn concerns_drain_of(&self, node: &str) -> bool {
        self.drains.contains_key(node) || self.possible_drains.contains_key(node)
    }
}
