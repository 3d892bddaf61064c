//! Finds the nodes that are not needed, and drains them at the pace that the policy allows.

use std::collections::{BTreeMap, VecDeque};

use super::relocation::Relocation;
use crate::model::{DisruptionReason, Lifecycle, Name, Node, Reason, Time};
use crate::planner::provisioning::spot::LifecycleMix;
use crate::planner::simulation::{Phase, SchedulingSimulation, SimulatedNode};

#[derive(Clone, Copy)]
struct Candidate<'a> {
    index: usize,
    node: &'a Node,
    pool: usize,
    since: Option<Time>,
}

pub fn choose(sim: &mut SchedulingSimulation) {
    let earlier = std::mem::take(&mut sim.state.timers.unneeded);
    time_idle_launches(sim, &earlier);
    if sim.state.commitments.futile_consolidation.is_some_and(|then| then != sim.total_demand()) {
        sim.state.commitments.futile_consolidation = None;
    }
    let mut candidates = Vec::new();
    for (index, node, pool) in sim.managed_where(|node, _| node.phase == Phase::Ready) {
        let since = earlier.get(&node.id).copied();
        match why_kept(sim, index, node, pool) {
            Some(reason) => sim.nodes[index].verdict = Some(reason),
            None => candidates.push(Candidate { index, node, pool, since }),
        }
    }
    let draining = sim.managed_where(|node, _| node.phase == Phase::Draining);
    if candidates.is_empty() && draining.is_empty() {
        return;
    }
    sort_most_removable_first(sim, &mut candidates);
    let mut relocation = Relocation::new(sim, candidates.iter().map(|candidate| candidate.index));
    for candidate in candidates.iter().filter(|candidate| candidate.node.is_empty()) {
        let is_needed_on_demand = sim.nodes[candidate.index].lifecycle == Lifecycle::OnDemand
            && sim.spot_of(candidate.pool).on_demand_of(1) > 0
            && !LifecycleMix::around(sim, candidate.pool).can_lose_on_demand(sim);
        if why_needed(sim, candidate).is_none() && !is_needed_on_demand {
            relocation.charge_for(candidate.index, sim.price_of(candidate.index));
        }
    }
    for (index, node, _) in draining {
        if !sim.is_partial() && relocation.move_off(sim, index, node).is_err() {
            sim.cancel_and_back_off(index, Reason::NeededAgain);
        }
    }

    // On-demand nodes go first while the spot mix allows it, so the mix needs no repair afterwards.
    let by_lifecycle = sim.pools.iter().any(|pool| pool.lifecycle() != Lifecycle::OnDemand);
    let (mut on_demand, mut others): (VecDeque<_>, VecDeque<_>) =
        candidates.into_iter().partition(|candidate| {
            by_lifecycle && sim.nodes[candidate.index].lifecycle == Lifecycle::OnDemand
        });
    let mut empty_nodes_wait = false;
    loop {
        let mix = on_demand.front().map(|next| LifecycleMix::around(sim, next.pool));
        let can_spare = mix.is_some_and(|mix| mix.can_lose_on_demand(sim));
        let empty_first = others.front().is_some_and(|other| other.node.is_empty())
            && on_demand.front().is_some_and(|next| !next.node.is_empty());
        let next =
            if can_spare && !empty_first { on_demand.pop_front() } else { others.pop_front() };
        let next = next.or_else(|| on_demand.pop_front_if(|it| only_pads_the_mix(sim, it)));
        if let Some(candidate) = next {
            let verdict = why_needed(sim, &candidate)
                .or_else(|| relocation.move_off(sim, candidate.index, candidate.node).err());
            relocation.charge_for(candidate.index, 0.0);
            let verdict =
                verdict.unwrap_or_else(|| remove_when_due(sim, &candidate, empty_nodes_wait));
            empty_nodes_wait |= candidate.node.is_empty()
                && matches!(verdict, Reason::UnneededSince { .. } | Reason::Paced);
            sim.nodes[candidate.index].verdict = Some(verdict);
        } else if let Some(kept) = on_demand.pop_front() {
            sim.nodes[kept.index].verdict = Some(Reason::NeededOnDemand);
        } else {
            return;
        }
    }
}

/// A chosen node that is left empty may be too small for any task, so it does not count towards the
/// on-demand share. In its place, `spot_mix` launches one that holds the tasks of a spot node.
fn only_pads_the_mix(sim: &SchedulingSimulation, candidate: &Candidate) -> bool {
    let node = &sim.nodes[candidate.index];
    node.offering.is_some()
        && node.is_unused()
        && LifecycleMix::around(sim, candidate.pool).is_above_base(sim)
}

/// Starts the unneeded timer of booting nodes that nothing waits for, because an objective launches
/// nodes for tasks that may never come. Such a node is still removed only once it is ready.
fn time_idle_launches(sim: &mut SchedulingSimulation, earlier: &BTreeMap<Name, Time>) {
    let is_idle =
        |node: &SimulatedNode, _: &Node| node.phase == Phase::Launching && node.placed.is_empty();
    for (_, node, pool) in sim.managed_where(is_idle) {
        let pool = &sim.pools[pool];
        if pool.objective_times_scale_down
            && pool.frozen.is_none()
            && pool.floor_reached().is_none()
        {
            let since = earlier.get(&node.id).copied().unwrap_or(sim.now);
            sim.state.timers.unneeded.insert(node.id.clone(), since);
        }
    }
}

/// Returns a reason to keep the node that does not depend on which other nodes are removed.
fn why_kept(sim: &SchedulingSimulation, index: usize, node: &Node, pool: usize) -> Option<Reason> {
    let (sim_node, pool) = (&sim.nodes[index], &sim.pools[pool]);
    let policy = pool.policy.scale_down;
    if let Some(reason) = sim.why_immovable(node) {
        return Some(reason);
    }
    // Headroom does not keep a pool above a lowered `max_nodes`.
    let over_max = pool.staying > pool.policy.max_nodes;
    if sim_node.placed.iter().any(|&(demand, _)| !sim.demands[demand].purpose.is_spare()) {
        Some(Reason::AwaitedByTasks)
    } else if !sim_node.placed.is_empty() && !over_max {
        Some(Reason::HoldsHeadroom)
    } else if !policy.is_enabled {
        Some(Reason::ScaleDownOff)
    } else if !node.is_empty() && !policy.consolidate {
        Some(Reason::ConsolidationOff)
    } else if !node.is_empty() && sim.state.commitments.futile_consolidation.is_some() {
        Some(Reason::ConsolidationFutile)
    } else if !node.is_empty() && sim.effective.exclusion.is_some() {
        sim.effective.exclusion.clone().map(Reason::Excluded)
    } else {
        pool.frozen.clone()
    }
}

/// Returns a reason to keep the node, given the nodes that this plan has already found unneeded.
fn why_needed(sim: &SchedulingSimulation, candidate: &Candidate) -> Option<Reason> {
    let pool = &sim.pools[candidate.pool];
    if !sim.nodes[candidate.index].placed.is_empty() && pool.staying <= pool.policy.max_nodes {
        return Some(Reason::HoldsHeadroom);
    }
    sim.why_at_floor(candidate.index)
}

fn remove_when_due(
    sim: &mut SchedulingSimulation,
    candidate: &Candidate,
    empty_nodes_wait: bool,
) -> Reason {
    let &Candidate { index, node, pool, since } = candidate;
    let since = since.unwrap_or(sim.now);
    sim.state.timers.unneeded.insert(node.id.clone(), since);
    sim.set_phase(index, Phase::Unneeded);
    // If the scheduler boots its own nodes, the node is held until it is due and then left to idle out.
    let is_held = sim.snapshot.capabilities.boots_for_tasks;
    if sim.steers() && !is_held && node.is_empty() && !sim.pools[pool].objective_times_scale_down {
        return Reason::LeftToNative;
    }
    let due =
        sim.earliest_removal(node, pool, since).max(since + sim.time_to_repay_moves(index, pool));
    if !sim.is_due(due) {
        return Reason::UnneededSince { since, due };
    }
    if is_held {
        return Reason::LeftToNative;
    }
    // Without soft cordons, this node's tasks could land on empty nodes that are about to go, so those
    // drain first. The wait is bounded, because a busy cluster may always have such a node.
    let may_refill =
        empty_nodes_wait && !node.is_empty() && !sim.snapshot.capabilities.soft_cordons;
    if may_refill && !sim.is_due(due + sim.pools[pool].evaluation_period) {
        return Reason::EmptyNodesFirst;
    }
    let budget = || sim.spent_budget(node).map(Reason::Budget);
    let hold = sim.pools[pool].hands_off.clone().or_else(budget).or_else(|| sim.why_braked(node));
    if let Some(hold) = hold {
        return hold;
    }
    if !sim.claim_scale_down(pool) {
        return Reason::Paced;
    }
    sim.count_moves(node);
    sim.mark(index, DisruptionReason::Unneeded);
    let reason = Reason::UnneededFor(sim.now - since);
    sim.drain(index, reason.clone());
    reason
}

/// Sorts the most expensive nodes first. Ties go to empty nodes, then to nodes in the largest zones,
/// then to the longest unneeded, and then to the emptiest.
fn sort_most_removable_first(sim: &SchedulingSimulation, candidates: &mut [Candidate<'_>]) {
    let class = |candidate: &Candidate| {
        // Where nodes come in many sizes, the saving for each task that must move is what counts.
        let is_chosen = sim.pools[candidate.pool].choices.is_some();
        let load = if is_chosen { sim.nodes[candidate.index].load().worth() + 1e-3 } else { 1.0 };
        let by_price = -(sim.cost_of(candidate.index) / load * 1e6) as i64;
        let priority = sim.pools[candidate.pool].policy.priority;
        (
            !sim.nodes[candidate.index].placed.is_empty(),
            priority,
            by_price,
            !candidate.node.is_empty(),
        )
    };
    candidates.sort_by_cached_key(|candidate| {
        let emptiest = -(sim.nodes[candidate.index].room_left() * 1e6) as i64;
        (class(candidate), candidate.since.unwrap_or(Time::MAX), emptiest, candidate.node.launched)
    });
    if candidates.iter().all(|candidate| candidate.node.zone.is_none()) {
        return;
    }
    // Pools that differ only in zone are balanced as if they were one pool.
    let groups = sim.zone_groups();
    let mut sizes: BTreeMap<usize, BTreeMap<Option<&Name>, u32>> = BTreeMap::new();
    for (_, node, pool) in sim.managed().filter(|&(index, ..)| sim.nodes[index].phase.stays()) {
        *sizes.entry(groups[pool]).or_default().entry(node.zone.as_ref()).or_default() += 1;
    }
    let largest = sizes.iter().map(|(&group, zones)| (group, *zones.values().max().unwrap_or(&0)));
    let largest: BTreeMap<usize, u32> = largest.collect();
    let mut ranks = vec![0; sim.nodes.len()];
    for candidate in candidates.iter() {
        let group = groups[candidate.pool];
        let Some(zones) = sizes.get_mut(&group).filter(|zones| zones.len() > 1) else { continue };
        let size = zones.entry(candidate.node.zone.as_ref()).or_default();
        ranks[candidate.index] = largest.get(&group).map_or(0, |largest| largest - *size);
        *size = size.saturating_sub(1);
    }
    candidates.sort_by_cached_key(|candidate| (class(candidate), ranks[candidate.index]));
}
