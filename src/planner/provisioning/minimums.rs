//! Keeps pools and the cluster at their minimum sizes, and puts tasks before spare room at a limit.

use std::collections::BTreeSet;

use super::spot::LifecycleMix;
use super::{choosing, new_nodes, spot};
use crate::model::{Reason, Rule};
use crate::planner::simulation::{
    Demand, Phase, Purpose, SchedulingSimulation, SimulatedPool, Totals, weight,
};

pub fn keep_min_nodes(sim: &mut SchedulingSimulation) {
    for pool in 0..sim.pools.len() {
        let min = sim.pools[pool].policy.min_nodes;
        sim.ask(pool, Rule::MinNodes, min, Reason::MinNodes(min));
        if sim.pools[pool].min_nodes() > min {
            sim.ask(pool, Rule::MinNodes, 1, Reason::SystemPool);
        }
    }
}

/// Meets the asks that `ask` left open, in the pools that choose their types.
pub fn meet_asks(sim: &mut SchedulingSimulation) {
    for index in 0..sim.pools.len() {
        let pool = &sim.pools[index];
        let Some(ask) = pool.choices.as_ref().and(pool.largest_ask(|_| true)).cloned() else {
            continue;
        };
        let lacking = sim.lacking(index, ask.rule, ask.nodes);
        if lacking > 0 {
            choosing::grow(sim, index, lacking, &ask.reason);
        }
    }
}

pub fn keep_minimums(sim: &mut SchedulingSimulation) {
    for (limit, min) in sim.minimums().collect::<Vec<_>>() {
        let reason = Reason::BelowMinimum(limit.clone());
        let mut helps: Vec<bool> =
            sim.pools.iter().map(|pool| weight(pool, &limit) > 0.0).collect();
        let zone_groups = sim.zone_groups();
        while sim.shortfall(&limit, min) > 0.0 {
            let shortfall = sim.shortfall(&limit, min);
            let unit_price = |&pool: &usize| {
                sim.pools[pool].price() / weight(&sim.pools[pool], &limit).min(shortfall)
            };
            let mix = LifecycleMix::of_separate_pools(sim);
            let mut choices = spot::preferred_pools(sim, &helps, false, mix);
            let alternates_zones = new_nodes::keep_smallest_zones(sim, &zone_groups, &mut choices);
            let cheapest =
                choices.into_iter().min_by(|a, b| unit_price(a).total_cmp(&unit_price(b)));
            let Some(pool) = cheapest else {
                sim.plan.notes.push(reason.clone());
                break;
            };
            let whole_nodes = (shortfall / weight(&sim.pools[pool], &limit)) as u32;
            let one_by_one = mix.is_set_by_policy(sim) || alternates_zones;
            choosing::grow(sim, pool, if one_by_one { 1 } else { whole_nodes.max(1) }, &reason);
            helps[pool] = sim.shortfall(&limit, min) < shortfall;
        }
    }
}

/// Gives up spare nodes if only they keep a pending task or a pool's minimum from fitting a limit.
pub fn put_tasks_first(sim: &mut SchedulingSimulation) {
    let is_blocked = |demand: &&Demand| {
        let is_limit = matches!(
            demand.blocker,
            Some(Reason::AtLimit(_) | Reason::AtMaxNodes { .. } | Reason::NoOffering(_))
        );
        demand.purpose == Purpose::Pending && is_limit
    };
    let is_short = |pool: &SimulatedPool| pool.closed.is_none() && pool.size < pool.min_nodes();
    if !sim.demands.iter().any(|demand| is_blocked(&demand)) && !sim.pools.iter().any(is_short) {
        return;
    }
    let now = launchable(sim);
    let freed = without_spare_nodes(sim, launchable);
    let frees = |&(index, offering): &(usize, Option<usize>)| {
        let (pool, node) = (&sim.pools[index], sim.node_of(index, offering, Phase::Planned));
        // The spare nodes of a pool that chooses may be too small for a task that a new node holds.
        let serves = |demand: &Demand| {
            (offering.is_some() || matches!(demand.blocker, Some(Reason::AtLimit(_))))
                && node.copies(&demand.requirements) > 0
                && sim.admits(&node, None, &demand.requirements)
        };
        is_short(pool) && sim.room(index).0 == 0
            || sim.demands.iter().filter(is_blocked).any(serves)
    };
    sim.spare_is_preempted = freed.difference(&now).any(frees);
    sim.plan.notes.extend(sim.spare_is_preempted.then_some(Reason::SpareGivesWay));
}

/// Lists each pool that the limits let launch a node. A pool that chooses has an entry per offering.
fn launchable(sim: &SchedulingSimulation) -> BTreeSet<(usize, Option<usize>)> {
    let mut launchable = BTreeSet::new();
    for pool in (0..sim.pools.len()).filter(|&pool| sim.room(pool).0 > 0) {
        let Some(choices) = &sim.pools[pool].choices else {
            launchable.insert((pool, None));
            continue;
        };
        let room = sim.room_by_offering(pool);
        let is_open = |&at: &usize| choices.offerings[at].domain.is_some() && room(at) > 0;
        launchable.extend((0..choices.offerings.len()).filter(is_open).map(|at| (pool, Some(at))));
    }
    launchable
}

/// Calls `judge` while the unused nodes that could be removed do not count against the limits.
fn without_spare_nodes<T>(
    sim: &mut SchedulingSimulation,
    judge: impl FnOnce(&SchedulingSimulation) -> T,
) -> T {
    let before: Vec<(u32, Totals)> = sim.pools.iter().map(|it| (it.size, it.totals)).collect();
    for node in sim.nodes.iter().filter(|node| node.phase != Phase::Cordoned && node.is_unused()) {
        let Some(pool) = node.pool.map(|pool| &mut sim.pools[pool]) else { continue };
        if pool.policy.scale_down.is_enabled && pool.size > pool.floor() {
            pool.size -= 1;
            pool.totals.remove(pool.totals_of(node));
        }
    }
    let judged = judge(sim);
    for (pool, before) in sim.pools.iter_mut().zip(before) {
        (pool.size, pool.totals) = before;
    }
    judged
}
