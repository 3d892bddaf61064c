//! Keeps pools and the cluster at their minimum sizes, and puts tasks before spare room at a limit.

use itertools::Itertools;

use super::choosing::Buyer;
use super::spot::LifecycleMix;
use super::{choosing, new_nodes, spot};
use crate::model::{Reason, Rule};
use crate::planner::simulation::{
    Demand, Phase, Purpose, SchedulingSimulation, SimulatedNode, Totals, weight,
};

/// Each demand that is tried ranks a pool's offerings, so this bounds the time of a plan at a limit.
const MAX_BLOCKED_DEMANDS: usize = 4;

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
    for index in 0..sim.pools.len() {
        let (room, blocker) = sim.room(index);
        let pool = &sim.pools[index];
        let is_at_max = room == 0 && matches!(blocker, Reason::AtMaxNodes { .. });
        // Only in a pool that chooses could a new node hold a task that the spare nodes do not.
        if pool.closed.is_some() || pool.choices.is_none() && (room > 0 || is_at_max) {
            continue;
        }
        let is_short = room == 0 && pool.size < pool.min_nodes();
        let blocked = blocked_demands(sim, index);
        let blocked = without_launch(sim, index, &blocked);
        let frees = |sim: &mut SchedulingSimulation| {
            is_short && sim.room(index).0 > 0
                || without_launch(sim, index, &blocked).len() < blocked.len()
        };
        if (is_short || !blocked.is_empty()) && without_spare_nodes(sim, frees) {
            for (other, pool) in sim.pools.iter_mut().enumerate() {
                pool.gives_up_spare |= other == index || !is_at_max;
            }
        }
    }
    let gives_way = sim.pools.iter().any(|pool| pool.gives_up_spare);
    sim.plan.notes.extend(gives_way.then_some(Reason::SpareGivesWay));
}

/// Lists the first few pending demands that a limit may have blocked, and that the pool could serve.
fn blocked_demands(sim: &SchedulingSimulation, pool: usize) -> Vec<usize> {
    let is_blocked = |demand: &Demand| {
        let is_limit = matches!(
            demand.blocker,
            Some(Reason::AtLimit(_) | Reason::AtMaxNodes { .. } | Reason::NoOffering(_))
        );
        is_limit
            && demand.purpose == Purpose::Pending
            && sim.pools[pool].suits(&demand.requirements)
            && new_nodes::may_launch(sim, demand, &new_nodes::suits(sim, demand))[pool]
    };
    sim.demands.iter().positions(is_blocked).take(MAX_BLOCKED_DEMANDS).collect()
}

/// Lists those of the demands for which the pool could launch no node.
fn without_launch(sim: &mut SchedulingSimulation, pool: usize, demands: &[usize]) -> Vec<usize> {
    if demands.is_empty() || sim.room(pool).0 == 0 {
        return demands.to_vec();
    }
    let Some(mut buyer) = Buyer::of(sim, pool) else { return Vec::new() };
    let has_no_offering = |&demand: &usize| {
        let demand = &sim.demands[demand];
        buyer.shortlist(sim, demand, demand.requirements.requests, None, 1).is_empty()
    };
    demands.iter().copied().filter(has_no_offering).collect()
}

/// Calls `judge` while the unused nodes that could be removed do not count against the limits.
fn without_spare_nodes(
    sim: &mut SchedulingSimulation,
    judge: impl FnOnce(&mut SchedulingSimulation) -> bool,
) -> bool {
    let before: Vec<(u32, Totals)> = sim.pools.iter().map(|it| (it.size, it.totals)).collect();
    let is_spare = |node: &&SimulatedNode| {
        let is_kept = node.live.is_some_and(|live| live.protected || live.hosts_daemon);
        node.phase != Phase::Cordoned && node.is_unused() && !is_kept
    };
    for node in sim.nodes.iter().filter(is_spare) {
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
