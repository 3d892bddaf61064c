//! Replaces a set of nodes with a better set, if the saving is clear and repays the change.
//!
//! The nodes of worst value are taken out of the simulation, and their tasks and spare room are placed
//! as any others would be. What that placement launches is then compared with what it replaces.

use std::collections::BTreeMap;

use crate::model::{DisruptionReason, Lifecycle, Name, Node, Span, Time};
use crate::planner::provisioning::choosing::Buyer;
use crate::planner::provisioning::spot::LifecycleMix;
use crate::planner::provisioning::tasks;
use crate::planner::simulation::{
    ASSUMED_START_UP, Demand, Phase, SchedulingSimulation, SimulatedPool,
};
use crate::planner::state::Destination;

/// The next review comes when a set falls due, within these bounds. A reclaim brings it at once.
const MIN_REVIEW_INTERVAL: Span = Span::seconds(30);
const REVIEW_INTERVAL: Span = Span::minutes(10);
/// The new nodes must cost less than this share of the old ones, or moving the tasks is not worth it.
const MAX_COST_RATIO: f64 = 0.85;
const MAX_SET_SIZE: usize = 100;
/// A trial tries each task on each pool, so a set has no more tasks than this divided by the pools.
const MAX_TASKS_BY_POOLS: usize = 8000;
/// Each trial copies the simulation, so a review copies about this many nodes at most.
const MAX_EFFORT: usize = 15_000;
const MIN_TRIALS: usize = 3;
const MAX_SETS: usize = 24;

#[derive(Clone, Copy)]
struct Candidate<'a> {
    index: usize,
    node: &'a Node,
    pool: usize,
    /// This is the node's hourly cost, with the expected cost of its reclaims.
    cost: f64,
    /// This is what the node's load would cost on full nodes of the best value.
    ideal_cost: f64,
}

struct Proposal<'a> {
    nodes: Vec<Candidate<'a>>,
    destination: Destination,
    cause: DisruptionReason,
    hourly_saving: f64,
    /// This pays for the time in which both sets run, and for moving the tasks.
    change_cost: f64,
}

pub fn repack(sim: &mut SchedulingSimulation) {
    let has_alternatives = sim.pools.len() > 1 || sim.pools.iter().any(|it| it.choices.is_some());
    if !has_alternatives || sim.effective.exclusion.is_some() {
        return sim.state.timers.replaceable.clear();
    }
    let next = sim.state.timers.next_repacking.filter(|&next| next - sim.now <= REVIEW_INTERVAL);
    // A launch must not wait for a review, and one repacking must finish before the next is judged.
    let is_busy = sim.nodes.iter().any(|it| {
        it.phase == Phase::Planned
            || it.cause.is_some_and(DisruptionReason::is_repacking)
                && it.live.is_some_and(|it| !it.is_empty())
    });
    if next.is_some_and(|next| !sim.is_due(next)) || is_busy {
        return;
    }
    if sim.state.commitments.futile_repacking.is_some_and(|then| then != sim.total_demand()) {
        sim.state.commitments.futile_repacking = None;
    }
    let mut buyers = Buyer::all(sim);
    buyers.iter().flatten().for_each(|buyer| buyer.valuation.remember_risks(sim));
    let proposals = propose(sim, &mut buyers);
    let earlier = std::mem::take(&mut sim.state.timers.replaceable);
    let timer =
        |it: &Candidate| (it.node.id.clone(), earlier.get(&it.node.id).copied().unwrap_or(sim.now));
    let timers: BTreeMap<Name, Time> =
        proposals.iter().flat_map(|it| &it.nodes).map(timer).collect();

    let mut next = sim.now + REVIEW_INTERVAL;
    let due = proposals.into_iter().filter(|proposal| {
        let due = due_at(sim, proposal, &timers);
        next = next.min(due.max(sim.now + MIN_REVIEW_INTERVAL));
        due <= sim.now
    });
    let gain_in_an_hour = |it: &Proposal| it.hourly_saving - it.change_cost;
    let best = due.max_by(|a, b| gain_in_an_hour(a).total_cmp(&gain_in_an_hour(b)));
    (sim.state.timers.replaceable, sim.state.timers.next_repacking) = (timers, Some(next));
    sim.is_due(next);
    if let Some(Proposal { nodes, destination, cause, .. }) = best {
        nodes.iter().for_each(|it| sim.count_moves(it.node));
        replace(sim, &nodes, &destination, cause);
    }
}

/// A saving is expected to last as long as it has lasted, so a set waits until that repays the change.
fn due_at(sim: &SchedulingSimulation, proposal: &Proposal, timers: &BTreeMap<Name, Time>) -> Time {
    let payback =
        Span::from_seconds((3600.0 * proposal.change_cost / proposal.hourly_saving).round());
    let due = |it: &Candidate| {
        let since = timers.get(&it.node.id).copied().unwrap_or(sim.now);
        sim.earliest_removal(it.node, it.pool, since).max(since + payback)
    };
    proposal.nodes.iter().map(due).max().unwrap_or(Time::MAX)
}

/// Tries ever larger sets of the nodes of worst value, and returns those with a clear saving.
fn propose<'a>(
    sim: &mut SchedulingSimulation<'a>,
    buyers: &mut [Option<Buyer>],
) -> Vec<Proposal<'a>> {
    let mut sets: Vec<(usize, Destination, Vec<Candidate>)> = Vec::new();
    for (destination, candidates) in ranked_candidates(sim, buyers) {
        // In a growing cluster every set has a new node, so the nodes that have waited are tried too.
        let has_waited = |it: &&Candidate| sim.state.timers.replaceable.contains_key(&it.node.id);
        let mut waited: Vec<Candidate> = candidates.iter().filter(has_waited).copied().collect();
        waited.truncate(largest_set(sim, &waited));
        if (1..candidates.len()).contains(&waited.len()) {
            sets.push((0, destination.clone(), waited));
        }
        let most = largest_set(sim, &candidates);
        let sizes =
            std::iter::successors(Some(1), |&size| (size < most).then(|| most.min(2 * size)));
        // The whole list is tried early, so that it is reached however few trials there is time for.
        let turn = |size: usize| if size == most { 0 } else { size };
        sets.extend(
            sizes.map(|size| (turn(size), destination.clone(), candidates[..size].to_vec())),
        );
    }
    sets.sort_by_key(|(turn, ..)| *turn);
    sets.truncate(MAX_SETS);
    let mut trials_left = (MAX_EFFORT / sim.nodes.len().max(1)).max(MIN_TRIALS);
    sets.into_iter()
        .filter_map(|(_, destination, nodes)| {
            try_set(sim, buyers, nodes, destination, &mut trials_left)
        })
        .collect()
}

/// Returns how many of the first candidates one set may have. All its replacements are launched at
/// once, so it has no more nodes than `limits.max_removals_per_hour` still allows.
fn largest_set(sim: &SchedulingSimulation, candidates: &[Candidate]) -> usize {
    let removed = sim.state.commitments.brakes.removals.len();
    let allowed = sim
        .settings
        .limits
        .max_removals_per_hour
        .map(|max| (max as usize).saturating_sub(removed).max(1));
    let mut effort = 0;
    let affordable = candidates.iter().take_while(|it| {
        let has_time = effort < MAX_TASKS_BY_POOLS;
        effort += it.node.workload_count() as usize * sim.pools.len();
        has_time
    });
    affordable.take(allowed.unwrap_or(MAX_SET_SIZE).min(MAX_SET_SIZE)).count()
}

/// Lists the nodes that could be replaced by something better, with the worst value first. There is
/// a list for each destination, and one for each pool, so that no pool's nodes hide another's.
fn ranked_candidates<'a>(
    sim: &SchedulingSimulation<'a>,
    buyers: &mut [Option<Buyer>],
) -> Vec<(Destination, Vec<Candidate<'a>>)> {
    let unit_cost = |(index, buyer): (usize, &mut Option<Buyer>)| {
        let pool = &sim.pools[index];
        let declared = || Some(pool.price() / pool.largest_rooms().next()?.worth().max(1e-9));
        let is_open = pool.failing.is_none() && sim.room(index).0 > 0;
        buyer.as_mut().map_or_else(declared, |it| it.best_unit_cost(sim)).filter(|_| is_open)
    };
    let unit_costs: Vec<Option<f64>> = buyers.iter_mut().enumerate().map(unit_cost).collect();
    let mut lists: Vec<(Destination, Vec<Candidate>)> = Vec::new();
    for (pool, source) in sim.pools.iter().enumerate().filter(|(_, pool)| may_shrink(pool)) {
        let Some(destination) = destination_of(source) else { continue };
        let allowed = destination.pools(sim.settings).unwrap_or_default();
        let open = unit_costs
            .iter()
            .zip(&*allowed)
            .filter_map(|(cost, &allowed)| cost.filter(|_| allowed));
        let Some(unit_cost) = open.reduce(f64::min) else { continue };
        let movable =
            sim.managed().filter(|&(index, node, of)| of == pool && may_replace(sim, index, node));
        let candidates = movable.map(|(index, node, pool)| Candidate {
            index,
            node,
            pool,
            cost: sim.cost_of(index),
            ideal_cost: sim.nodes[index].load().worth() * unit_cost,
        });
        let candidates: Vec<Candidate> =
            candidates.filter(|it| it.ideal_cost < it.cost * MAX_COST_RATIO).collect();
        if !candidates.is_empty() {
            lists.push((destination, candidates));
        }
    }
    for lifecycle in [Lifecycle::OnDemand, Lifecycle::Spot] {
        let destination = Destination::Lifecycle(lifecycle);
        let alike = lists.iter().filter(|(other, _)| *other == destination);
        if alike.clone().count() > 1 {
            let candidates = alike.flat_map(|(_, candidates)| candidates.iter().copied()).collect();
            lists.insert(0, (destination, candidates));
        }
    }
    for (_, candidates) in &mut lists {
        candidates.sort_by(|a, b| (a.ideal_cost / a.cost).total_cmp(&(b.ideal_cost / b.cost)));
    }
    lists
}

fn may_shrink(pool: &SimulatedPool) -> bool {
    let policy = pool.policy.scale_down;
    pool.listed > 0
        && policy.is_enabled
        && policy.consolidate
        && pool.frozen.is_none()
        && pool.hands_off.is_none()
}

/// Tasks keep their lifecycle, which `spot_mix` decides, unless their pool chooses lifecycles too.
fn destination_of(pool: &SimulatedPool) -> Option<Destination> {
    match pool.lifecycle() {
        Lifecycle::Mixed => {
            pool.choices.as_ref().map(|_| Destination::Pool(pool.policy.name.clone()))
        }
        lifecycle => Some(Destination::Lifecycle(lifecycle)),
    }
}

fn may_replace(sim: &SchedulingSimulation, index: usize, node: &Node) -> bool {
    let sim_node = &sim.nodes[index];
    let is_mixed =
        sim_node.pool.is_some_and(|pool| sim.pools[pool].lifecycle() == Lifecycle::Mixed);
    let spot = sim_node.pool.map_or(sim.spot, |pool| sim.spot_of(pool));
    // Without a spot percentage in the policy, running tasks are never moved to spot.
    let would_go_to_spot = is_mixed
        && sim_node.lifecycle != Lifecycle::Spot
        && spot.percentage.is_none()
        && !spot.is_auto;
    sim_node.phase == Phase::Ready
        && !(sim_node.is_unused() || would_go_to_spot)
        && sim.placed_on(sim_node).all(|(demand, _)| demand.purpose.is_spare())
        && sim.why_immovable(node).is_none()
        && !(node.is_empty() && sim.state.commitments.futile_repacking.is_some())
        && (sim_node.offering.is_some() || sim.why_at_floor(index).is_none())
}

/// Marks the nodes, and places their tasks and their spare room. Returns whether all found a place.
fn replace(
    sim: &mut SchedulingSimulation,
    nodes: &[Candidate],
    destination: &Destination,
    cause: DisruptionReason,
) -> bool {
    let allowed = destination.pools(sim.settings).unwrap_or_default();
    let mut demands = Vec::new();
    for &Candidate { index, .. } in nodes {
        sim.mark_for(index, cause, destination.clone());
        demands.extend(tasks::displaced(sim, index));
        for (spare, count) in std::mem::take(&mut sim.nodes[index].placed) {
            let spare = &sim.demands[spare];
            let pools =
                (0..allowed.len()).map(|pool| allowed[pool] && spare.may_use(Some(pool))).collect();
            demands.push(Demand {
                pools: Some(pools),
                optional: true,
                ..Demand::new(spare.requirements.clone(), count, spare.purpose)
            });
        }
    }
    // A node that is draining would be kept if it got a task, so it offers no room here.
    let draining = sim.managed_where(|node, _| node.phase == Phase::Draining);
    draining.iter().for_each(|&(index, ..)| sim.set_phase(index, Phase::Leaving));
    let placed = sim.place(demands);
    draining.iter().for_each(|&(index, ..)| sim.set_phase(index, Phase::Draining));
    sim.demands[placed].iter().all(|demand| demand.left == 0)
}

fn try_set<'a>(
    sim: &mut SchedulingSimulation<'a>,
    buyers: &mut [Option<Buyer>],
    mut nodes: Vec<Candidate<'a>>,
    destination: Destination,
    trials_left: &mut usize,
) -> Option<Proposal<'a>> {
    *trials_left = trials_left.checked_sub(1)?;
    let (saved, first_new) = (sim.checkpoint(), sim.nodes.len());
    let (risk_before, strain_before) = (total_risk(sim, buyers), strain(sim));
    let is_placed = replace(sim, &nodes, &destination, DisruptionReason::CheaperReplacement);
    // No saving moves tasks to a pool that the policy prefers less.
    let priority = |pool: usize| sim.pools[pool].policy.priority;
    let highest = nodes.iter().map(|it| priority(it.pool)).max();
    let is_sound = is_placed
        && sim.nodes[first_new..].iter().all(|it| it.pool.map(priority) >= highest)
        && strain(sim) <= strain_before
        && keeps_spread(&nodes, sim.nodes.len() - first_new);
    let (price, risk) = (launch_price(sim, first_new), total_risk(sim, buyers));
    let kinds: Vec<_> = sim.nodes[first_new..].iter().map(|it| (it.pool, it.offering)).collect();
    sim.restore(saved);
    if !is_sound {
        return None;
    }
    // A node is not replaced with one just like it. The best of such nodes stay, and the rest are tried.
    let before = nodes.len();
    for kind in kinds {
        let twin =
            nodes.iter().rposition(|it| (Some(it.pool), sim.nodes[it.index].offering) == kind);
        twin.into_iter().for_each(|position| _ = nodes.remove(position));
    }
    if nodes.len() < before {
        return if nodes.is_empty() {
            None
        } else {
            try_set(sim, buyers, nodes, destination, trials_left)
        };
    }
    let sum = |amount: &dyn Fn(&Candidate) -> f64| nodes.iter().map(amount).sum::<f64>();
    let old_price = sum(&|it| sim.price_of(it.index));
    let hourly_saving = old_price - price + risk_before - risk;
    let start_up = sim.pools[nodes.first()?.pool].start_up.unwrap_or(ASSUMED_START_UP);
    let moved = sum(&|it| if it.node.is_empty() { 0.0 } else { it.ideal_cost });
    let change_cost =
        (price * start_up.as_seconds() + moved * sim.move_time().as_seconds()) / 3600.0;
    let is_cheaper = price < old_price * MAX_COST_RATIO;
    let cause = if is_cheaper || risk >= risk_before {
        DisruptionReason::CheaperReplacement
    } else {
        DisruptionReason::SpotRisk
    };
    let is_clear = hourly_saving > (1.0 - MAX_COST_RATIO) * sum(&|it| it.cost);
    is_clear.then_some(Proposal { nodes, destination, cause, hourly_saving, change_cost })
}

fn total_risk(sim: &SchedulingSimulation, buyers: &mut [Option<Buyer>]) -> f64 {
    let risks = buyers.iter_mut().flatten().map(|Buyer { valuation, .. }| {
        valuation.recount(sim);
        valuation.total_risk()
    });
    risks.sum()
}

/// Returns the hourly price of the nodes from `first_new` on. A pool that keeps spare nodes or has a
/// minimum step would launch more than those.
fn launch_price(sim: &SchedulingSimulation, first_new: usize) -> f64 {
    let price_in = |(pool, source): (usize, &SimulatedPool)| {
        let new = (first_new..sim.nodes.len()).filter(|&index| sim.nodes[index].pool == Some(pool));
        let (count, price) = new
            .fold((0_u32, 0.0), |(count, price), index| (count + 1, price + sim.price_of(index)));
        let scaling = source.policy.scaling;
        let launched = count
            .saturating_mul(100)
            .div_ceil(scaling.target_capacity)
            .max(scaling.min_scaling_step);
        price * f64::from(launched) / f64::from(count.max(1))
    };
    sim.pools.iter().enumerate().map(price_in).sum()
}

/// Measures how far the cluster is from its minimums and its spot split. Other rules would repair
/// any rise in this, at a cost that the trial does not show.
fn strain(sim: &SchedulingSimulation) -> f64 {
    let of_pool = |(index, pool): (usize, &SimulatedPool)| {
        let off_split = LifecycleMix::around(sim, index).surplus(sim).map_or(0, |(_, nodes)| nodes);
        f64::from(pool.floor().saturating_sub(pool.staying)) + f64::from(off_split)
    };
    let shared = sim
        .shared_asks
        .iter()
        .map(|(pools, ask)| f64::from(ask.nodes.saturating_sub(sim.staying_in(pools))));
    let minimums = sim.minimums().map(|(limit, min)| sim.shortfall(&limit, min).max(0.0));
    sim.pools.iter().enumerate().map(of_pool).chain(shared).chain(minimums).sum()
}

/// Replicas that prefer to be apart must get as many nodes as they leave.
fn keeps_spread(nodes: &[Candidate], launched: usize) -> bool {
    let prefers_spread = |it: &&Candidate| {
        it.node.workloads().any(|task| !task.requirements.preferred_topology.is_empty())
    };
    nodes.iter().filter(prefers_spread).count() <= launched
}
