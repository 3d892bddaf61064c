//! Asks for whole spare nodes, in proportion to the nodes that tasks need.

use std::sync::Arc;

use super::spot::{self, LifecycleMix};
use crate::model::{Ask, Lifecycle, Reason, Resources, Rule, TaskRequirements, Topology, count_of};
use crate::planner::placement::fill::{Backlog, WaitingTasks};
use crate::planner::placement::grouping::{by_requirements, larger_first};
use crate::planner::simulation::{SchedulingSimulation, SimulatedNode, SimulatedPool};
use crate::planner::template::ExtraResources;

pub fn ask(sim: &mut SchedulingSimulation) {
    for pool in 0..sim.pools.len() {
        let percent = sim.pools[pool].policy.scaling.target_capacity;
        if percent == 100 || sim.pools[pool].gives_up_spare || sim.pools[pool].shut_down {
            continue;
        }
        let peers = lifecycle_peers(sim, pool);
        if peers.first() != Some(&pool) {
            continue;
        }
        let needed: u32 = peers.iter().map(|&peer| tightly_packed(sim, peer)).sum();
        let may_grow = !peers.iter().any(|&peer| sim.pools[peer].launches_no_spare);
        let at_most = if may_grow { u32::MAX } else { sim.staying_in(&peers) };
        let nodes = needed.saturating_mul(100).div_ceil(percent).min(at_most);
        let reason = Reason::TargetCapacity { needed, percent };
        if peers.len() == 1 {
            sim.ask(pool, Rule::TargetCapacity, nodes, reason);
        } else {
            ask_together(sim, peers, Ask { rule: Rule::TargetCapacity, nodes, reason });
        }
    }
}

/// Returns the pools that differ from this one only in lifecycle, if a spot percentage applies. Tasks
/// may run in any of them, so they share their spare nodes instead of each keeping its own.
fn lifecycle_peers(sim: &SchedulingSimulation, index: usize) -> Vec<usize> {
    let kind = |index: usize| {
        let SimulatedPool { policy, nominal, shut_down, .. } = &sim.pools[index];
        let splits =
            sim.spot.percentage.is_some() && policy.lifecycle != Lifecycle::Mixed && !shut_down;
        splits.then_some((nominal, &policy.labels, &policy.taints, policy.scaling.target_capacity))
    };
    let alike: Vec<usize> = (0..sim.pools.len())
        .filter(|&other| kind(other).is_some() && kind(other) == kind(index))
        .collect();
    let lifecycle = |pool: usize| sim.pools[pool].lifecycle();
    let is_split = alike.iter().any(|&other| lifecycle(other) != lifecycle(index));
    if is_split { alike } else { vec![index] }
}

fn ask_together(sim: &mut SchedulingSimulation, pools: Vec<usize>, ask: Ask) {
    let members: Vec<bool> = (0..sim.pools.len()).map(|pool| pools.contains(&pool)).collect();
    while sim.staying_in(&pools) < ask.nodes {
        let mix = LifecycleMix::of_separate_pools(sim);
        let choices = spot::preferred_pools(sim, &members, false, mix).into_iter();
        let cheapest =
            choices.min_by(|&a, &b| sim.pools[a].price().total_cmp(&sim.pools[b].price()));
        let Some(pool) = cheapest else { break };
        sim.grow(pool, 1, &ask.reason);
    }
    sim.shared_asks.push((pools, ask));
}

/// Counts the nodes that the pool would need if its movable tasks were packed tightly.
fn tightly_packed(sim: &SchedulingSimulation, pool: usize) -> u32 {
    let occupied: Vec<&SimulatedNode> = sim
        .nodes_in(pool)
        .filter(|node| node.phase.stays() && (node.has_workloads() || !node.placed.is_empty()))
        .collect();
    let Some(template) = &sim.pools[pool].template else { return count_of(occupied.len()) };

    let tasks = occupied.iter().filter_map(|node| node.live).flat_map(|node| node.workloads());
    let running = by_requirements(tasks.filter(|task| task.is_movable()));
    let running =
        running.iter().map(|(requirements, tasks)| (*requirements, count_of(tasks.len())));
    let placed = occupied.iter().flat_map(|node| sim.placed_on(node));
    let placed = placed.map(|(demand, count)| (&demand.requirements, count));
    let mut loose: Vec<(&Arc<TaskRequirements>, u32)> = running.chain(placed).collect();
    loose.sort_by(|a, b| larger_first(a.0, b.0));
    loose.dedup_by(|later, earlier| {
        let same = later.0 == earlier.0;
        earlier.1 += if same { later.1 } else { 0 };
        same
    });

    let has_self_anti_affinity = |requirements: &TaskRequirements| {
        requirements.topology.iter().any(
            |rule| matches!(rule, Topology::Apart { set, .. } if requirements.sets.contains(set)),
        )
    };
    let kept_apart = loose.iter().filter(|(requirements, _)| has_self_anti_affinity(requirements));
    let least = kept_apart.map(|&(_, count)| count).max().unwrap_or(0);

    let waiting = |requirements, count| WaitingTasks { requirements, count, rank: 0 };
    let candidates = loose.into_iter().map(|(it, count)| waiting(it.clone(), count));
    let mut backlog = Backlog::new(candidates.collect());
    let mut needed = 0;
    for (sim_node, node) in occupied.iter().filter_map(|node| Some((node, node.live?))) {
        if node.job_count() + node.protected_count() + node.unmodelled_count() == 0 {
            continue;
        }
        needed += 1;
        let fixed = || node.tasks().iter().filter(|task| !task.is_movable());
        let mut free =
            sim_node.size - fixed().map(|task| task.requirements.requests).sum::<Resources>();
        let mut extras =
            ExtraResources::beside(&node.extended, fixed().map(|task| &*task.requirements));
        let mut start = 0;
        while let Some(position) = backlog.next_within(start, &free) {
            let WaitingTasks { requirements, count: left, .. } = backlog.get(position);
            let count = extras.copies(requirements, &free).min(*left);
            if count > 0 {
                free -= requirements.requests.times(count);
                extras.take(requirements, count);
                backlog.take(position, count);
            }
            start = position + 1;
        }
    }
    while backlog.waiting().next().is_some() {
        let packing = backlog.fill_new(template, |_| true);
        let repeats = backlog.repeats(&packing);
        if repeats == 0 {
            // The remaining tasks run on nodes that are larger than a new node would be.
            return count_of(occupied.len());
        }
        for &(position, count) in &packing.counts {
            backlog.take(position, count * repeats);
        }
        needed += repeats;
    }
    needed.max(least).min(count_of(occupied.len()))
}
