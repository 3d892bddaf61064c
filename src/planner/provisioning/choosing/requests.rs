//! Follows the requests for chosen offerings, withdraws those that fail, and makes the new ones.

use std::collections::BTreeMap;

use crate::model::{
    Action, LaunchError, Lifecycle, Node, OfferingId, OfferingTarget, Op, PoolState, Reason, Span,
};
use crate::planner::simulation::{Phase, SchedulingSimulation, because};

/// An offering that was refused or reclaimed is not bought for this long.
const AVOID_OFFERING: Span = Span::minutes(10);
const AVOID_LIFECYCLE: Span = Span::minutes(5);
/// When this many offerings of a lifecycle have failed, the tasks stop waiting for it.
const MAX_FAILED_OFFERINGS: usize = 4;

impl SchedulingSimulation<'_> {
    pub fn avoid_offering(&mut self, pool: usize, id: OfferingId) {
        let until = self.now + AVOID_OFFERING;
        self.launch_record(pool).avoided_offerings.insert(id, until);
    }

    pub fn avoid_lifecycle(&mut self, pool: usize, lifecycle: Lifecycle) {
        let until = self.now + AVOID_LIFECYCLE;
        self.launch_record(pool).avoided_lifecycles.insert(lifecycle, until);
    }
}

/// Simulates or withdraws each unfilled request for an offering, up to `outstanding` nodes in all.
/// Returns how many nodes that leaves for the pool's own group.
pub fn review(sim: &mut SchedulingSimulation, pool: usize, mut outstanding: u32) -> u32 {
    let (now, observed) = (sim.now, sim.pools[pool].observed);
    let record = sim.launch_record(pool);
    record.avoided_offerings.retain(|_, until| *until > now);
    record.avoided_lifecycles.retain(|_, until| *until > now);
    let earlier = std::mem::take(&mut record.requested_offerings);
    let Some(observed) = observed.filter(|_| outstanding > 0) else { return outstanding };
    let may_withdraw = sim.pools[pool].hands_off.is_none() && !sim.is_partial() && !sim.steers();
    for (id, unfilled) in unfilled(sim, pool, observed) {
        let unfilled = unfilled.min(outstanding);
        outstanding -= unfilled;
        let since = earlier.get(&id).copied().unwrap_or(now);
        sim.launch_record(pool).requested_offerings.insert(id.clone(), since);
        let offering = sim.pools[pool].choices.as_ref().and_then(|it| it.index_of(&id));
        match may_withdraw.then(|| why_withdrawn(sim, pool, &id, offering)).flatten() {
            Some(why) if unfilled > 0 => {
                sim.pools[pool].withdrawn_offerings.push((id, unfilled, why))
            }
            _ => (0..unfilled).for_each(|_| _ = sim.add_offering(pool, offering, Phase::Launching)),
        }
    }
    outstanding
}

fn unfilled(
    sim: &SchedulingSimulation,
    pool: usize,
    observed: &PoolState,
) -> BTreeMap<OfferingId, u32> {
    let mut unfilled = observed.offering_targets.clone();
    if !unfilled.is_empty() {
        for id in sim.live_nodes_in(pool).filter_map(Node::chosen_offering) {
            unfilled.entry(id).and_modify(|nodes| *nodes = nodes.saturating_sub(1));
        }
    }
    unfilled.retain(|_, nodes| *nodes > 0);
    unfilled
}

fn why_withdrawn(
    sim: &mut SchedulingSimulation,
    index: usize,
    id: &OfferingId,
    offering: Option<usize>,
) -> Option<Reason> {
    let pool = &sim.pools[index];
    let (name, timeout) = (pool.policy.name.clone(), pool.policy.scaling.launch_timeout);
    if pool.shut_down {
        return pool.closed.clone();
    }
    if pool
        .choices
        .as_ref()
        .zip(offering)
        .is_none_or(|(all, at)| all.offerings[at].domain.is_none())
    {
        return Some(Reason::NoLongerChosen(id.clone()));
    }
    if let Some(&error) = pool.observed?.failing_offerings.get(id) {
        sim.avoid_offering(index, id.clone());
        let failed = sim.launch_record(index).avoided_offerings.keys();
        let failed = failed.filter(|other| other.lifecycle == id.lifecycle).count();
        if error == LaunchError::Quota || failed >= MAX_FAILED_OFFERINGS {
            sim.avoid_lifecycle(index, id.lifecycle);
        }
        return Some(Reason::OfferingRefused { offering: id.clone(), error });
    }
    let record = sim.launch_record(index);
    if record.avoided_offerings.contains_key(id) {
        // The cloud itself asks for a node in place of one that it reclaimed.
        return Some(Reason::NoLongerChosen(id.clone()));
    }
    let since = *record.requested_offerings.get(id)?;
    let spot = sim.spot_of(index);
    let falls_back = spot.fallback && id.lifecycle == Lifecycle::Spot;
    let patience = if falls_back { timeout.min(spot.fallback_after) } else { timeout };
    sim.is_due(since + patience).then(|| {
        sim.avoid_offering(index, id.clone());
        if falls_back {
            sim.avoid_lifecycle(index, Lifecycle::Spot);
        }
        Reason::LaunchOverdue { pool: name, since }
    })
}

fn resize(
    sim: &SchedulingSimulation,
    pool: usize,
    to: u32,
    id: &OfferingId,
    change: impl Fn(u32) -> u32,
) -> Op {
    let pool = &sim.pools[pool];
    let nodes = change(pool.observed.map_or(0, |observed| observed.offering_target(id)));
    let offering = Some(Box::new(OfferingTarget { id: id.clone(), nodes }));
    Op::Resize { pool: pool.policy.name.clone(), to, zone: None, offering }
}

/// Returns the writes that withdraw the pool's failed requests, and lowers `size` to match.
pub fn withdrawals(sim: &SchedulingSimulation, index: usize, size: &mut u32) -> Vec<Action> {
    let (pool, mut actions) = (&sim.pools[index], Vec::new());
    for (id, unfilled, why) in &pool.withdrawn_offerings {
        *size -= unfilled;
        let op = resize(sim, index, *size, id, |target| target - unfilled);
        actions.push(Action { op, reason: Reason::Withdrawn(because(why)) });
    }
    // A new offering does not take the place of a failed request in the pool's own group.
    if let Some(why) = pool.choices.as_ref().and(sim.why_requests_are_withdrawn(index)) {
        let kept = pool.size - sim.count_in(index, |node| node.phase == Phase::Planned);
        if kept + pool.surplus < *size {
            *size = kept;
            actions.push(Action { op: Op::resize(pool.policy.name.clone(), kept), reason: why });
        }
    }
    actions
}

/// Returns one write for each offering that the plan buys, which together grow the pool to `to`.
pub fn purchases(
    sim: &SchedulingSimulation,
    index: usize,
    from: u32,
    to: u32,
    asked: &Reason,
) -> Vec<Action> {
    let (pool, mut size, mut actions) = (&sim.pools[index], from, Vec::new());
    for purchase in &pool.purchases {
        let offering = pool.choices.as_ref().and_then(|it| it.index_of(&purchase.offering));
        let planned =
            sim.count_in(index, |it| it.phase == Phase::Planned && it.offering == offering);
        let added = planned.min(to.saturating_sub(size));
        if added > 0 {
            size += added;
            let withdrawn = pool
                .withdrawn_offerings
                .iter()
                .find(|it| it.0 == purchase.offering)
                .map_or(0, |it| it.1);
            let op = resize(sim, index, size, &purchase.offering, |target| {
                (target - withdrawn).saturating_add(added)
            });
            actions.push(Action {
                op,
                reason: Reason::Bought { asked: because(asked), purchase: purchase.clone() },
            });
        }
    }
    actions
}
