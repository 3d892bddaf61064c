//! The cluster at one instant, indexed for planning and cheap to update in place.

use std::collections::BTreeMap;
use std::sync::Arc;

use rustc_hash::FxHashMap;

use super::{
    Capabilities, ClusterState, Name, NativeRoll, Node, NodeState, OneAtATime, Op, PoolState,
    ProviderSetting, ProviderSettings, RollState, Series, SettingValue, Task, TaskChange,
    TaskEvent, TaskKind, Time, WHOLE_CLUSTER, count_of,
};

/// Planning code reads `partial`, `pending`, `metrics` and the pools' targets with `Adjustments`.
#[derive(Clone, Debug, Default)]
pub struct Snapshot {
    pub time: Time,
    pub capabilities: Capabilities,
    /// Part of the read failed or is out of date, so no node may be removed on the basis of this
    /// snapshot.
    pub partial: bool,
    pub cluster: ClusterState,
    pub pools: BTreeMap<Name, PoolState>,
    pub nodes: BTreeMap<Name, Node>,
    /// These tasks have no node yet.
    pub pending: Vec<Task>,
    /// This maps the platform's id of a task to the task's id here, where the two differ.
    pub task_aliases: BTreeMap<Name, Name>,
    /// Each disruption budget allows this many more tasks of its group to be stopped. A group that is
    /// not listed has no limit.
    pub budgets: BTreeMap<Name, u32>,
    pub metrics: BTreeMap<Name, Series>,
    /// This lists what tasks did since the last plan, oldest first. The planner's caller clears it.
    pub events: Vec<TaskEvent>,
}

impl Snapshot {
    /// Lists every task, with its node if it has one.
    pub fn tasks(&self) -> impl Iterator<Item = (&Task, Option<&Node>)> {
        let placed = self
            .nodes
            .values()
            .flat_map(|node| node.tasks().iter().map(move |task| (task, Some(node))));
        placed.chain(self.pending.iter().map(|task| (task, None)))
    }

    pub fn nodes_of<'a>(&'a self, pool: &'a str) -> impl Iterator<Item = &'a Node> {
        self.nodes.values().filter(move |node| node.pool == pool)
    }

    /// Returns the number of the pool's machines if the scheduler knows none of them, which suggests
    /// that the policy names the wrong cluster.
    pub fn unknown_machines(&self, pool: &str) -> Option<u32> {
        // A platform that starts nodes itself lists machines and tasks together, so they always agree.
        let has_one_source = self.capabilities.boots_for_tasks || self.capabilities.manages_nodes;
        if has_one_source || self.nodes_of(pool).any(Node::is_known_to_scheduler) {
            return None;
        }
        Some(count_of(self.nodes_of(pool).count())).filter(|&machines| machines > 0)
    }

    /// Finds the pool that a write affects, directly or through one of its nodes.
    pub fn pool_touched_by<'a>(&'a self, op: &'a Op) -> Option<&'a Name> {
        match op {
            Op::Resize { pool, .. }
            | Op::Set { pool, .. }
            | Op::Abort { pool }
            | Op::UpdateGroup { pool, .. }
            | Op::DeleteGroup { pool, .. } => Some(pool),
            op => Some(&self.nodes.get(op.node()?)?.pool),
        }
    }

    /// Finds the pool whose machines or settings a write changes. Calls to the scheduler, such as a
    /// drain, have none.
    pub fn pool_written_by(&self, op: &Op) -> Option<&PoolState> {
        let is_scheduler_call = op.node().is_some() && !matches!(op, Op::Terminate { .. });
        self.pools.get(self.pool_touched_by(op).filter(|_| !is_scheduler_call)?)
    }

    /// Lists the pools whose next writes must wait once this write is accepted.
    pub fn pools_occupied_by(&self, op: &Op) -> Vec<Name> {
        let starts =
            |pool: &&PoolState| pool.starts_operation(op) || matches!(op, Op::Abort { .. });
        let Some(written) = self.pool_written_by(op).filter(starts) else { return Vec::new() };
        let shares = |pool: &&PoolState| {
            pool.name == written.name
                || [pool.serial, written.serial] == [Some(OneAtATime::ProviderSettings); 2]
        };
        self.pools.values().filter(shares).map(|pool| pool.name.clone()).collect()
    }

    /// Returns the provider settings of a pool, or of `WHOLE_CLUSTER`.
    pub fn provider_settings_of(&self, pool: &str) -> Option<&ProviderSettings> {
        if pool == WHOLE_CLUSTER {
            Some(&self.cluster.provider_settings)
        } else {
            Some(&self.pools.get(pool)?.provider_settings)
        }
    }

    pub fn provider_settings_of_mut(&mut self, pool: &str) -> Option<&mut ProviderSettings> {
        if pool == WHOLE_CLUSTER {
            Some(&mut self.cluster.provider_settings)
        } else {
            Some(&mut self.pools.get_mut(pool)?.provider_settings)
        }
    }

    pub fn setting(&self, pool: &str, setting: ProviderSetting) -> Option<&SettingValue> {
        self.provider_settings_of(pool)?.get(&setting)
    }

    /// Fills in `events` by comparing the tasks with those of the `earlier` snapshot, whose own events
    /// are kept.
    pub fn derive_events(&mut self, mut earlier: Snapshot) {
        if self.capabilities.sums_tasks {
            return;
        }
        let events = std::mem::take(&mut earlier.events);
        let is_workload = |(task, _): &(&Task, Option<&Node>)| task.kind != TaskKind::Daemon;
        // A task that was given a node that has yet to boot is still waiting.
        let boots = self.capabilities.boots_for_tasks;
        let runs = |node: Option<&Node>| {
            node.is_some_and(|node| !(boots && node.state == NodeState::Starting))
        };
        let workloads = || earlier.tasks().filter(is_workload);
        let mut before: FxHashMap<&Name, (&Task, bool)> = FxHashMap::default();
        before.reserve(workloads().count());
        before.extend(workloads().map(|(task, node)| (&task.id, (task, runs(node)))));
        let mut news = Vec::new();
        let mut note = |at: Time, change: TaskChange, task: &Task| {
            news.push(TaskEvent { at, change, task: task.clone() });
        };
        for (task, node) in self.tasks().filter(is_workload) {
            match (before.remove(&task.id).map(|(_, placed)| placed), runs(node)) {
                (None, placed) => {
                    let arrived =
                        task.created.unwrap_or(self.time).max(earlier.time).min(self.time);
                    note(arrived, TaskChange::Arrived, task);
                    if placed {
                        // The task was never seen pending, so it counts as having started on arrival.
                        note(arrived, TaskChange::Started, task);
                    }
                }
                (Some(false), true) => note(self.time, TaskChange::Started, task),
                (Some(true), false) => note(self.time, TaskChange::Evicted, task),
                _ => {}
            }
        }
        before.values().for_each(|(task, _)| note(self.time, TaskChange::Ended, task));
        news.sort_by(|a, b| (a.at, &a.task.id).cmp(&(b.at, &b.task.id)));
        news.splice(..0, events);
        self.events = news;
    }

    /// Updates the snapshot to what it will be once the platform has accepted `op`.
    pub fn assume(&mut self, op: &Op) {
        match op {
            Op::Resize { pool, to, zone, offering } => {
                let state = self.pools.entry(pool.clone()).or_default();
                if let Some(target) =
                    zone.as_ref().and_then(|zone| state.zone_targets.get_mut(zone))
                {
                    *target = target.saturating_add(*to).saturating_sub(state.target);
                }
                let mut to = *to;
                // `to` counts on the plan's earlier resizes, which may not have been made.
                if let Some(offering) = offering {
                    let others = state.target.saturating_sub(state.offering_target(&offering.id));
                    to = others.saturating_add(offering.nodes);
                    state.set_offering_target(&offering.id, offering.nodes);
                }
                (state.name, state.target) = (pool.clone(), to);
            }
            Op::Drain { node } | Op::Undrain { node } => {
                if let Some(node) = self.nodes.get_mut(node) {
                    node.unconfirmed = matches!(op, Op::Drain { .. });
                    node.state =
                        if node.unconfirmed { NodeState::Draining } else { NodeState::Ready };
                }
            }
            Op::SoftCordon { node } | Op::SoftUncordon { node } => {
                if let Some(node) = self.nodes.get_mut(node) {
                    node.soft_cordoned = matches!(op, Op::SoftCordon { .. });
                }
            }
            Op::Label { node, .. } => {
                self.nodes.get_mut(node).into_iter().for_each(|node| node.missing_labels.clear());
            }
            Op::UpdateGroup { pool, group } | Op::DeleteGroup { pool, group } => {
                let Some(state) = self.pools.get_mut(pool) else { return };
                if let Op::DeleteGroup { .. } = op {
                    state.offering_groups.remove(group);
                } else if let Some(updated) = state.offering_groups.get_mut(group) {
                    updated.is_outdated = false;
                }
            }
            Op::Evict { .. } | Op::StopTasks { .. } | Op::Abort { .. } => {}
            Op::ProviderFlag(op) => self.cluster.assume(op),
            Op::Workload(op) => Arc::make_mut(&mut self.cluster.workloads).assume(op),
            Op::Terminate { node } => {
                if let Some(node) = self.nodes.remove(node)
                    && let Some(pool) = self.pools.get_mut(&node.pool)
                {
                    pool.lower_targets(node.zone.as_ref(), node.chosen_offering().as_ref());
                }
            }
            Op::Set { pool, setting, value } => {
                if let Some(provider_settings) = self.provider_settings_of_mut(pool) {
                    provider_settings.insert(*setting, value.clone());
                }
            }
            Op::StartRoll { roll } => {
                if self.cluster.roll(&roll.tag).is_none() {
                    let tag = Some(roll.tag.clone());
                    self.cluster.rolls.push(NativeRoll { tag, ..NativeRoll::default() });
                }
            }
            Op::StopRoll { tag } => {
                let rolls = self.cluster.rolls.iter_mut();
                rolls
                    .filter(|roll| {
                        roll.tag.as_ref() == Some(tag) && roll.state == RollState::Running
                    })
                    .for_each(|roll| roll.state = RollState::Stopped);
            }
        }
    }
}
