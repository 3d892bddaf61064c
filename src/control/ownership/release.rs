//! Plans how to hand a cluster back: for a while in a pause, and for good in a release.

use super::marks::{self, MarkWrite, Marks};
use crate::control::pool_records::{is_bound, record_key, scopes};
use crate::control::state::ControlState;
use crate::control::state::pending_release::PendingRelease;
use crate::model::{
    Action, Adjustments, Mark, Name, Node, NodeState, OfferingTarget, OneAtATime, Op, Plan,
    PoolState, ProviderFlag, ProviderSetting, Reason, SettingValue, Snapshot, WHOLE_CLUSTER,
    WorkloadOp, WriteOrder, count_of, counted, scope_of,
};
use crate::planner::PlannerState;
use crate::policy::Settings;
use crate::store::Entry;

#[derive(Debug, Default)]
pub struct ReleasePlan {
    pub actions: Vec<Action>,
    pub notes: Vec<String>,
    /// These writes remove headroomd's marks and wake-ups, once the actions have succeeded.
    pub marks: Vec<MarkWrite>,
    /// The pools that will have no autoscaler after the release.
    pub left_unscaled: Vec<Name>,
    /// The journal or a mark shows that headroomd has written to the cluster.
    pub has_written: bool,
    /// The reasons why pools that headroomd has changed cannot be released.
    pub obstacles: Vec<String>,
}

#[derive(Debug, Default)]
pub struct Released {
    pub entries: Vec<Entry>,
    pub notes: Vec<String>,
    /// Failures that have no entry, such as a wake-up that could not be deleted.
    pub unfinished: Vec<String>,
}

impl Released {
    pub fn failures(&self) -> impl Iterator<Item = String> {
        let failed = self.entries.iter().filter(|entry| entry.detail.is_some());
        failed.map(Entry::sentence).chain(self.unfinished.iter().cloned())
    }
}

/// Lists headroomd's drains that can be undone. A node that is being reclaimed stays drained.
pub(crate) fn undoable_drains(view: &Snapshot) -> impl Iterator<Item = &Node> {
    let is_ours = |node: &&Node| node.state == NodeState::Draining && node.reclaim_at.is_none();
    view.nodes.values().filter(is_ours).filter(|_| !view.capabilities.drain_is_final)
}

/// Undoes headroomd's drains and soft cordons, and stops its rolls.
fn halt_removals(view: &Snapshot, reason: Reason) -> impl Iterator<Item = Action> {
    let undrains = undoable_drains(view).map(|node| Op::Undrain { node: node.id.clone() });
    let tags = view.cluster.running_rolls().filter_map(|roll| roll.tag.clone());
    let stops = tags.map(|tag| Op::StopRoll { tag });
    let soft_cordoned = view.nodes.values().filter(|node| node.soft_cordoned);
    let lifts = soft_cordoned.map(|node| Op::SoftUncordon { node: node.id.clone() });
    undrains.chain(lifts).chain(stops).map(move |op| Action { op, reason: reason.clone() })
}

fn wake_workloads(view: &Snapshot, reason: Reason) -> impl Iterator<Item = Action> {
    let wakes = view.cluster.workloads.marks().map(|(name, mark)| WorkloadOp::wake(name, mark));
    wakes.map(move |op| Action { op: Op::Workload(op), reason: reason.clone() })
}

/// Undoes headroomd's drains and lifts its shutdown, so that other people can add nodes.
pub(crate) fn pause_actions(
    view: &Snapshot,
    adjustments: &Adjustments,
    settings: &Settings,
    plan: &Plan,
) -> Vec<Action> {
    let shut_down = settings.pools.iter().zip(&plan.pools).filter(|(_, report)| report.shut_down);
    let lifts = shut_down.flat_map(|(pool, _)| {
        let open = [
            (ProviderSetting::MaxSize, SettingValue::Number(pool.max_nodes)),
            (ProviderSetting::NativeScaling, SettingValue::Switch(true)),
        ];
        open.into_iter()
            .filter(|(setting, lifted)| view.setting(&pool.name, *setting) < Some(lifted))
            .map(|(setting, value)| Op::Set { pool: pool.name.clone(), setting, value })
    });
    let changes_ours = |op: &Op| {
        let Op::Set { pool, setting, value } = op else { return true };
        // `PerZoneBounds` is restored whenever the maximum size is restored.
        let is_per_zone = *setting == ProviderSetting::PerZoneBounds;
        let owner = if is_per_zone { ProviderSetting::MaxSize } else { *setting };
        adjustments.original(pool, owner).is_some() && view.setting(pool, *setting) != Some(value)
    };
    let lifts = plan.on_pause.iter().cloned().chain(lifts).filter(changes_ours);
    // Even a pause must not write to a pool that may serve another cluster.
    let unknown =
        plan.pools.iter().filter(|it| it.hands_off && view.unknown_machines(&it.name).is_some());
    let unknown: Vec<&Name> = unknown.map(|report| &report.name).collect();
    let is_known = |op: &Op| view.pool_touched_by(op).is_none_or(|pool| !unknown.contains(&pool));
    let lifts = lifts.map(|op| Action { op, reason: Reason::Paused });
    let undone = halt_removals(view, Reason::Paused).chain(wake_workloads(view, Reason::Paused));
    lifts.chain(undone).filter(|it| is_known(&it.op)).collect()
}

/// Plans a release from its stored records and the marks, and narrows `view` to its pools.
pub(crate) fn plan_release(
    pending: PendingRelease,
    view: &mut Snapshot,
    settings: &Settings,
) -> ReleasePlan {
    let PendingRelease { scopes: mut leaving, mut state, sizes_before_shutdown, .. } = pending;
    // A pool that reports a problem may serve another cluster, so it is not released.
    let mut obstacles = Vec::new();
    leaving.retain(|pool| {
        let listed = view.pools.get(pool).filter(|state| !state.provider_settings.is_empty());
        let Some(problem) = listed.and_then(|state| state.problem.as_ref()) else { return true };
        let is_marked = marks::mark_of(view, pool).is_some_and(|mark| *mark != Mark::default());
        let has_groups = listed.is_some_and(|state| !state.offering_groups.is_empty());
        let is_recorded = marks::recorded_mark(&state, settings, pool) != Mark::default();
        if is_marked || has_groups || is_recorded {
            obstacles.push(format!("pool {pool} was not released: {problem}"));
        }
        false
    });
    let is_whole = leaving.contains(&WHOLE_CLUSTER);
    let stays =
        |pool: &Name| !leaving.contains(pool) && (!is_whole || settings.pool(pool).is_some());
    view.pools.retain(|name, _| !stays(name));
    view.nodes.retain(|_, node| !stays(&node.pool));
    for pool in scopes(settings).filter(|pool| !leaving.contains(pool)) {
        state.pools.remove(settings, &pool);
    }
    if !is_whole {
        view.cluster = Default::default();
    }
    let mut planner = PlannerState::default();
    for (pool, nodes) in sizes_before_shutdown {
        planner.remember_size_before_shutdown(&pool, nodes, view.time);
    }
    Marks::default().adopt(&mut state, &mut planner, view, settings);
    state.pools.doubt_wake_up_times();
    marks::claim_wake_ups(&mut state.pools, view, view.time, settings);
    state.writes.claim(view);
    let mut release = release(&state, &planner, view, settings);
    let has_groups = view.pools.values().any(|pool| !pool.offering_groups.is_empty());
    release.has_written =
        state.has_written || has_groups || !release.actions.is_empty() || !obstacles.is_empty();
    let unread = view.cluster.workloads.problem.as_ref().filter(|_| release.has_written);
    obstacles.extend(unread.map(|why| format!("some workloads may still be asleep: {why}")));
    release.obstacles = obstacles;
    for pool in leaving {
        let listed = view.pools.get(&pool);
        if listed.is_some_and(|it| it.schedules_wake_up)
            && state.pools.entry(settings, &pool).wake_up.is_some()
        {
            release.marks.push(MarkWrite::WakeUp(pool.clone(), None));
        }
        if let Some(shown) = marks::mark_of(view, &pool) {
            let others = shown.flags.iter().filter(|it| !marks::is_flag_of(settings, view, it));
            let mut left = Mark { flags: others.cloned().collect(), ..Mark::default() };
            // A setting that this read does not show has not been restored, so it stays marked.
            left.provider_settings = shown.provider_settings.clone();
            left.provider_settings.retain(|&setting, _| view.setting(&pool, setting).is_none());
            release.marks.extend((left != *shown).then(|| MarkWrite::Mark(pool.clone(), left)));
        }
        if listed.is_some_and(|state| !ends_autoscaled(state, &release.actions)) {
            release.left_unscaled.push(pool);
        }
    }
    release
}

fn ends_autoscaled(state: &PoolState, actions: &[Action]) -> bool {
    let switched = actions.iter().rev().find_map(|action| {
        let Op::Set { pool, setting, value } = &action.op else { return None };
        match (setting, value) {
            _ if *pool != state.name => None,
            (ProviderSetting::NativeScaling, SettingValue::Switch(true)) => Some(true),
            (ProviderSetting::MaxSize, _) if state.zero_max_suspends => {
                Some(*value != SettingValue::Number(0))
            }
            _ => None,
        }
    });
    switched.unwrap_or(state.native_autoscaler.is_some())
}

/// Restores each setting that still has headroomd's value, undoes drains and wakes pools.
fn release(
    state: &ControlState,
    planner: &PlannerState,
    view: &Snapshot,
    settings: &Settings,
) -> ReleasePlan {
    let actions = halt_removals(view, Reason::HandedBack).collect();
    let mut release = ReleasePlan { actions, ..ReleasePlan::default() };
    let ours = view.cluster.owned_since.keys().filter(|flag| view.cluster.is_ours(flag));
    // Starting a stopped cluster also opens the queues that stopping it had closed.
    let lifted = ours.filter(|flag| **flag == ProviderFlag::Fleet || view.cluster.is_set(flag));
    let lifts = lifted.map(|flag| Op::ProviderFlag(flag.lift()));
    release.actions.extend(lifts.map(|op| Action { op, reason: Reason::HandedBack }));
    if view.capabilities.drain_is_final {
        let drained = view.nodes.values().filter(|node| node.state == NodeState::Draining);
        release.notes.extend(drained.map(|node| format!("{}: {}", node.id, Reason::DrainIsFinal)));
    }
    for pool in scopes(settings) {
        release_scope(&mut release, state, planner, view, settings, &pool);
    }
    view.pools.values().for_each(|pool| release_groups(&mut release, pool));
    release.actions.extend(wake_workloads(view, Reason::HandedBack));
    // Pools' settings may depend on the cluster's, so some cluster settings change last.
    release.actions.sort_by_key(|action| {
        matches!(&action.op, Op::Set { pool, setting, value }
            if *pool == WHOLE_CLUSTER && setting.write_order(view.setting(pool, *setting), value) == WriteOrder::Late)
    });
    for (key, stored) in &state.pools.0 {
        let pool = scopes(settings).find(|pool| record_key(settings, pool) == *key);
        let shown = pool.as_ref().and_then(|pool| view.provider_settings_of(pool));
        let missed = stored.settings.iter().filter(|(setting, record)| {
            record.was_written() && shown.is_none_or(|shown| !shown.contains_key(setting))
        });
        let originals: Vec<String> =
            missed.map(|(setting, record)| format!("{setting} = {}", record.original)).collect();
        if !originals.is_empty() {
            let why = match pool {
                Some(_) => "does not show these settings now",
                None => "is no longer in the policy",
            };
            let originals = originals.join(", ");
            release.notes.push(format!("{key} {why}, so they were not restored: {originals}"));
        }
    }
    release
}

/// Withdraws the unfilled requests of the groups that headroomd created, deletes the groups that
/// have no machine, and names the others.
fn release_groups(release: &mut ReleasePlan, state: &PoolState) {
    let woken = release.actions.iter().find_map(|action| match &action.op {
        Op::Resize { pool, to, .. } if *pool == state.name => Some(*to),
        _ => None,
    });
    let (pool, mut to) = (&state.name, woken.unwrap_or(state.target));
    for (name, group) in &state.offering_groups {
        let mut add = |op| release.actions.push(Action { op, reason: Reason::HandedBack });
        let unfilled = state.offering_target(&group.offering).saturating_sub(group.machines);
        if unfilled > 0 {
            to = to.saturating_sub(unfilled);
            let offering = OfferingTarget { id: group.offering.clone(), nodes: group.machines };
            add(Op::Resize { pool: pool.clone(), to, zone: None, offering: Some(offering.into()) });
        }
        if group.machines == 0 {
            add(Op::DeleteGroup { pool: pool.clone(), group: name.clone() });
        } else {
            release.notes.push(format!(
                "Pool {pool} still has {} in the group {name}, which headroomd created and no autoscaler will shrink. Drain and terminate them, and then delete the group or run release again.",
                counted(group.machines, "machine")
            ));
        }
    }
}

fn release_scope(
    release: &mut ReleasePlan,
    state: &ControlState,
    planner: &PlannerState,
    view: &Snapshot,
    settings: &Settings,
    pool: &Name,
) {
    let Some(shown) = view.provider_settings_of(pool) else { return };
    let (listed, nodes) = (view.pools.get(pool), count_of(view.nodes_of(pool).count()));
    let size = listed.map_or(view.cluster.size, |state| state.target.max(nodes));
    // The bounds do not apply to the groups that headroomd created.
    let own_size = size.saturating_sub(listed.map_or(0, PoolState::chosen_target));
    let is_off = |max: &SettingValue| {
        listed.is_some_and(|state| state.zero_max_suspends) && *max == SettingValue::Number(0)
    };
    let (scope, mut values) = (scope_of(pool), shown.clone());
    for (&setting, value) in &mut values {
        // Only headroomd adds to this list of disabled actions, so a release empties it.
        if setting == ProviderSetting::DisabledActions {
            *value = SettingValue::List(Vec::new());
            continue;
        }
        let record = state.pools.setting(settings, pool, setting);
        let Some(record) = record.filter(|record| record.original != *value) else { continue };
        if !record.is_ours(value) {
            let is_news = record.was_written() || is_bound(setting);
            release.notes.extend(is_news.then(|| {
                format!("{setting} of {scope} was changed by someone else, and stays at {value}")
            }));
        } else if setting == ProviderSetting::MaxSize
            && record.original < SettingValue::Number(own_size)
            && !is_off(&record.original)
        {
            *value = SettingValue::Number(own_size);
            release.notes.push(format!("max_size of {scope} was {}, and is left at its size of {own_size} so that no node is removed", record.original));
        } else {
            *value = record.original.clone();
        }
    }
    let max = values.get(&ProviderSetting::MaxSize).filter(|max| !is_off(max));
    let by_policy = settings.pool(pool).map_or(0, |pool| pool.max_nodes);
    let max = max.and_then(SettingValue::number).unwrap_or(by_policy);
    let min = values.get(&ProviderSetting::MinSize).and_then(SettingValue::number).unwrap_or(0);
    let mut changes: Vec<(ProviderSetting, SettingValue)> =
        values.into_iter().filter(|(setting, value)| shown.get(setting) != Some(value)).collect();
    changes.sort_by_key(|(setting, value)| setting.write_order(shown.get(setting), value));
    let mut actions: Vec<Action> = changes
        .into_iter()
        .map(|(setting, value)| Op::Set { pool: pool.clone(), setting, value })
        .map(|op| Action { op, reason: Reason::Released })
        .collect();
    let was_off = shown.get(&ProviderSetting::MaxSize).is_some_and(is_off);
    let grows_itself = listed.is_none_or(|state| !state.passive_minimum);
    // A pool with serial writes cannot be resized while its native autoscaler is on. That autoscaler
    // then wakes the pool when tasks arrive.
    let is_locked = listed
        .is_some_and(|it| it.serial == Some(OneAtATime::Writes) && it.native_autoscaler.is_some());
    let is_resizable = !view.capabilities.stops_as_a_whole && !view.capabilities.manages_nodes;
    let can_wake = is_resizable && (was_off || !is_locked);
    let woken = planner.size_before_shutdown(pool).map(|before| before.min(max).max(min));
    if let Some(to) = woken.filter(|&to| can_wake && to > size && (to > min || !grows_itself)) {
        let wake = Action { op: Op::resize(pool.clone(), to), reason: Reason::WokenOnRelease };
        actions.insert(if was_off { 0 } else { actions.len() }, wake);
    }
    release.actions.append(&mut actions);
}
