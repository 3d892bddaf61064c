//! Turns the spare room and the nodes that the rules ask for into each pool's placeholders.

use std::collections::BTreeMap;
use std::sync::Arc;

use crate::model::{
    Name, NodeState, Reason, Resources, TaskRequirements, Time, count_of, round_up,
};
use crate::planner::placement::grouping::larger_first;
use crate::planner::simulation::{Demand, Phase, Purpose, SchedulingSimulation, SimulatedNode};
use crate::planner::state::HeldPlaceholders;

/// An ask for nodes is held in parts of a node, because a real task preempts a whole placeholder.
const PARTS_OF_A_NODE: u32 = 4;
/// Each part is a little under a quarter, so that four fit on a node that is smaller than stated.
const PART: f64 = 0.225;
/// Room that fits on no known node is held too, since the native autoscaler may find a machine for
/// it. `max_nodes` cannot bound such room, so this does.
const MAX_UNPLACED: u32 = 100;
/// An unneeded node is not worth filling with more placeholders than this.
const MAX_ON_UNNEEDED: u32 = 32;

type Shapes = [(Arc<TaskRequirements>, u32)];

/// Adds placeholders at once, and gives them up once they have been surplus for the pool's
/// evaluation period. Each change restarts the native autoscaler's own wait to remove a node.
pub fn hold(sim: &mut SchedulingSimulation) {
    if !sim.snapshot.capabilities.holds_placeholders {
        return;
    }
    let mut earlier = std::mem::take(&mut sim.state.timers.placeholders);
    let unneeded = std::mem::take(&mut sim.state.timers.unneeded);
    for (index, spare) in spare_by_pool(sim).into_iter().enumerate() {
        let pool = &sim.pools[index];
        if pool.shut_down || pool.policy.max_nodes == 0 {
            continue;
        }
        let (name, period) = (pool.policy.name.clone(), pool.evaluation_period);
        let all = spare.into_iter().chain(for_asks(sim, index)).filter(|(_, count)| *count > 0);
        let mut shapes: Vec<_> = all.map(|(shape, count)| (Arc::new(shape), count)).collect();
        shapes.sort_by(|a, b| larger_first(&a.0, &b.0));

        let mut held = earlier.remove(&name).unwrap_or_default();
        let may_stay = has_room_for(sim, index, total(&held.shapes) - total(&shapes));
        if let Some((largest, _)) = shapes.first().or(held.shapes.first()).cloned() {
            let more = on_unneeded_nodes(sim, index, &largest, &unneeded);
            match shapes.first_mut() {
                Some((_, count)) => *count = count.saturating_add(more),
                None => shapes.extend((more > 0).then_some((largest, more))),
            }
        }
        let since = held.surplus_since.map_or(sim.now, |since| since.min(sim.now));
        let is_surplus = held.shapes != shapes && covers(&held.shapes, &shapes);
        if is_surplus && may_stay && !sim.is_due(since + period) {
            held.surplus_since = Some(since);
        } else {
            held = HeldPlaceholders { shapes, surplus_since: None };
        }
        sim.state.timers.placeholders.insert(name, held);
    }
}

fn total(shapes: &Shapes) -> Resources {
    let sum: Resources = shapes.iter().map(|(shape, count)| shape.requests.times(*count)).sum();
    Resources { slots: 0, ..sum }
}

/// Says whether surplus placeholders fit beside all that is needed, so that no node is bought for them.
fn has_room_for(sim: &SchedulingSimulation, pool: usize, surplus: Resources) -> bool {
    let nodes = sim.nodes_in(pool).filter(|node| node.live.is_some() && node.phase.stays());
    nodes.map(|node| node.free.most(Resources::ZERO)).sum::<Resources>().holds(&surplus)
}

/// Counts the placeholders that fill the nodes which have only just become unneeded. An objective
/// keeps such a node to bridge a dip in demand, and the native autoscaler may remove it at once.
fn on_unneeded_nodes(
    sim: &mut SchedulingSimulation,
    pool: usize,
    shape: &TaskRequirements,
    earlier: &BTreeMap<Name, Time>,
) -> u32 {
    if sim.pools[pool].policy.objective.is_none() {
        return 0;
    }
    let is_unneeded = |it: &SimulatedNode| {
        it.pool == Some(pool)
            && it.is_unused()
            && matches!(it.phase, Phase::Ready | Phase::Launching)
    };
    let mut count = 0;
    for (index, node, _) in sim.managed_where(|it, _| is_unneeded(it)) {
        let since = earlier.get(&node.id).copied().unwrap_or(sim.now);
        sim.state.timers.unneeded.insert(node.id.clone(), since);
        let is_over = sim.is_due(since + sim.pools[pool].evaluation_period);
        if !is_over && sim.admits(&sim.nodes[index], None, shape) {
            count += sim.nodes[index].copies(shape).min(MAX_ON_UNNEEDED);
        }
    }
    count
}

/// Says whether the held placeholders keep at least the room that the wanted ones would.
fn covers(held: &Shapes, wanted: &Shapes) -> bool {
    let serves = |held: &TaskRequirements, wanted: &TaskRequirements| {
        (&held.selector, &held.tolerations, &held.extended)
            == (&wanted.selector, &wanted.tolerations, &wanted.extended)
            && held.requests.holds(&wanted.requests)
    };
    wanted.iter().all(|(wanted, _)| held.iter().any(|(held, _)| serves(held, wanted)))
        && total(held).holds(&total(wanted))
}

/// Counts the spare room of each pool by shape. Room stays with its home pool while that pool can
/// grow, even if the plan found it elsewhere, so that placeholders do not move between pools.
fn spare_by_pool(sim: &SchedulingSimulation) -> Vec<BTreeMap<TaskRequirements, u32>> {
    let mut pools = vec![BTreeMap::new(); sim.pools.len()];
    let homes: Vec<Option<usize>> = sim.demands.iter().map(|it| home_of(sim, it)).collect();
    let mut counts: BTreeMap<(usize, usize), u32> = BTreeMap::new();
    let can_grow = |pool: &usize| sim.pools[*pool].below_max() > 0;
    for node in &sim.nodes {
        for &(demand, count) in &node.placed {
            let Some(home) = homes[demand] else { continue };
            if let Some(pool) = Some(home).filter(can_grow).or(node.pool) {
                *counts.entry((pool, demand)).or_default() += count;
            }
        }
    }
    for (index, demand) in sim.demands.iter().enumerate() {
        let is_limited =
            matches!(demand.blocker, Some(Reason::AtMaxNodes { .. } | Reason::AtLimit(_)));
        if let Some(home) = homes[index].filter(can_grow).filter(|_| !is_limited) {
            *counts.entry((home, index)).or_default() += demand.left.min(MAX_UNPLACED);
        }
    }
    for ((pool, demand), count) in counts {
        let TaskRequirements { requests, selector, tolerations, extended, .. } =
            &*sim.demands[demand].requirements;
        let shape = TaskRequirements {
            selector: selector.clone(),
            tolerations: tolerations.clone(),
            extended: extended.clone(),
            ..TaskRequirements::requesting(*requests)
        };
        let held: &mut u32 = pools[pool].entry(shape).or_default();
        *held = held.saturating_add(count);
    }
    pools
}

/// Returns the pool that should hold a demand's placeholders, or `None` if none can stand for it.
fn home_of(sim: &SchedulingSimulation, demand: &Demand) -> Option<usize> {
    let requirements = &*demand.requirements;
    let takes_room = requirements.requests.worth() > 0.0 || !requirements.extended.is_empty();
    if !takes_room || requirements.unmodelled.is_some() {
        return None;
    }
    let misfit = |&index: &usize| {
        let pool = &sim.pools[index];
        let mut labels = pool.observed.iter().flat_map(|observed| &observed.node_labels);
        (
            !pool.suits(requirements),
            !requirements.tolerates(&pool.taints),
            !labels.any(|labels| requirements.selects(labels)),
            pool.has_gpus() != (requirements.requests.gpu > 0),
        )
    };
    match demand.purpose {
        Purpose::Pending | Purpose::Displaced(_) => None,
        Purpose::Objective(home) => Some(home),
        Purpose::Headroom => {
            (0..sim.pools.len()).filter(|&pool| demand.may_use(Some(pool))).min_by_key(misfit)
        }
    }
}

/// Fills the nodes that `min_nodes` or a metric asks for, beside the tasks and the spare room.
///
/// A node counts at the size that the policy states. Going by the size of real nodes would run away,
/// because the native autoscaler may buy one large node for many placeholders.
fn for_asks(sim: &SchedulingSimulation, index: usize) -> Option<(TaskRequirements, u32)> {
    let pool = &sim.pools[index];
    let template = pool.template.as_ref().filter(|_| !pool.asks.is_empty())?;
    let room = template.room_in(pool.policy.allocatable?);
    let part = Resources::request(room.vcpus() * PART, room.memory_mib() * PART, 0.0);
    if part.cpu == 0 {
        return None;
    }
    let parts_of = |size: Resources| template.room_in(size).copies_of(&part);
    let ready = || sim.live_nodes_in(index).filter(|node| node.state == NodeState::Ready);
    let asked = pool.asks.iter().map(|ask| match (&ask.reason, count_of(ready().count())) {
        // Utilization was measured on the present nodes, so their average size counts.
        (&Reason::MetricTarget { value, covered, target, .. }, nodes @ 1..) => {
            let parts = ready().filter_map(|node| node.allocatable).map(parts_of);
            let average = parts.map(f64::from).sum::<f64>() / f64::from(nodes);
            let needed = (f64::from(covered) * value / target).min(ask.nodes.into());
            round_up(average * needed) as u32
        }
        _ => ask.nodes.saturating_mul(PARTS_OF_A_NODE),
    });
    let asked = asked.max()?.min(pool.policy.max_nodes.saturating_mul(PARTS_OF_A_NODE));
    let in_use = sim.nodes_in(index).filter(|node| !node.is_unused());
    let taken = in_use.map(|node| parts_of(node.size).saturating_sub(node.free.copies_of(&part)));
    Some((TaskRequirements::requesting(part), taken.fold(asked, u32::saturating_sub)))
}
