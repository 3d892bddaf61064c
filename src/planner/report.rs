//! Writes the simulation out as a plan: what each rule asked for, and what holds each pool back.

use super::provisioning::choosing::steering;
use super::provisioning::{spot, warm};
use super::simulation::{Phase, Purpose, SchedulingSimulation, SimulatedNode};
use crate::model::{
    Ask, Lifecycle, Name, NodeReport, NodeState, Plan, PoolReport, ProviderSetting, Reason,
    Resources, Rule, SettingValue, Span, TaskKind, TaskReport, count_of,
};
use crate::policy::Pool;

pub fn finish(mut sim: SchedulingSimulation) -> Plan {
    spot::follow_fallbacks(&mut sim);
    sim.plan.pools = pools(&sim);
    for pool in 0..sim.pools.len() {
        sim.plan.pools[pool].best_types = steering::best_types(&mut sim, pool);
    }
    sim.plan.spot_percentage = spot_percentage(&sim);
    note_raised_minimums(&mut sim);
    let pools = &sim.settings.pools;
    sim.plan.nodes = sim.nodes.iter_mut().filter_map(|it| node(it, pools)).collect();
    report_pending(&mut sim);
    sim.plan.overrides.clone_from(&sim.effective.overrides);
    let live = sim.state.overrides().iter().filter(|one| one.starts.is_none());
    let live = live.map(|one| Name::from(&one.name));
    let ignored = live.filter(|name| !sim.effective.overrides.contains(name));
    sim.plan.notes.extend(ignored.map(Reason::OverrideIgnored));
    sim.plan.roll = sim.state.commitments.roll.as_ref().map(|roll| roll.report());
    if !sim.plan.actions.is_empty() {
        sim.is_due(sim.now + Span::seconds(1));
    }
    sim.plan
}

/// Under `auto`, a pool that chooses has no percentage to follow, so its actual share is reported.
fn spot_percentage(sim: &SchedulingSimulation) -> Option<u32> {
    let totals = sim.pools.iter().map(|pool| (pool.staying_totals.spot, pool.staying));
    let (spot, all) =
        totals.fold((0_u64, 0_u64), |sum, it| (sum.0 + u64::from(it.0), sum.1 + u64::from(it.1)));
    let actual = (100 * spot).checked_div(all).and_then(|it| u32::try_from(it).ok());
    sim.spot.percentage.or(actual.filter(|_| sim.spot.is_auto))
}

/// In steer mode, a minimum above the pool's size launches machines, so it is recorded as a request.
fn note_raised_minimums(sim: &mut SchedulingSimulation) {
    for index in 0..sim.pools.len() {
        let (pool, min) = (&sim.pools[index], sim.plan.pools[index].min);
        // A pool is below its present minimum only in a read that lags.
        let present = sim.snapshot.setting(&pool.policy.name, ProviderSetting::MinSize);
        let size = pool.actual().max(present.and_then(SettingValue::number).unwrap_or(0));
        if sim.steers() && pool.hands_off.is_none() && min > size {
            let (more, unlisted) = (min - size, min - pool.listed);
            sim.launch_record(index).origins.request(more, unlisted);
        }
    }
}

fn node(sim_node: &mut SimulatedNode, pools: &[Pool]) -> Option<NodeReport> {
    let node = sim_node.live?;
    let reason = match (sim_node.verdict.take(), sim_node.pool, sim_node.phase) {
        (Some(verdict), ..) => verdict,
        (None, None, _) => Reason::Unmanaged,
        (None, _, Phase::Cordoned) => Reason::Cordoned,
        (None, _, Phase::Launching) => Reason::Starting,
        (None, ..) => Reason::NeededAgain,
    };
    let (pool, state) = (node.pool.clone(), node.state);
    let policy = sim_node.pool.and_then(|index| pools.get(index));
    let only_type = policy.map(|it| &it.instance_types).filter(|types| types.len() == 1);
    let declared = policy.map(|it| it.lifecycle).filter(|&it| it != Lifecycle::Mixed);
    Some(NodeReport {
        node: node.id.clone(),
        name: node.name.clone(),
        pool,
        state,
        instance_type: node.instance_type.clone().or_else(|| only_type?.first().map(Name::from)),
        zone: node.zone.clone(),
        lifecycle: node.lifecycle.or(declared),
        is_reclaimed: node.reclaim_at.is_some(),
        hourly_price: sim_node.pool.map(|_| sim_node.hourly_price),
        reason,
    })
}

/// Reports where each pending task will run. Within a demand, the oldest tasks get places first.
fn report_pending(sim: &mut SchedulingSimulation) {
    let pending = sim.pending().filter(|task| task.kind != TaskKind::Daemon);
    sim.plan.pending = pending.clone().map(|task| task.requirements.requests).sum();
    sim.plan.oldest_pending = pending.filter_map(|task| task.created).min();
    let mut reported = vec![0; sim.demands.len()];
    for sim_node in &sim.nodes {
        for &(index, count) in &sim_node.placed {
            let joined = sim_node.live.filter(|_| sim_node.phase != Phase::Launching);
            let reason = match (joined, sim_node.pool) {
                (Some(node), _) => Reason::FitsOn(node.name.as_ref().unwrap_or(&node.id).clone()),
                (None, Some(pool)) => Reason::AwaitsNode(sim.pools[pool].policy.name.clone()),
                (None, None) => Reason::Starting,
            };
            let launches = sim_node.pool.filter(|_| sim_node.phase == Phase::Planned);
            let launch_in = launches.map(|pool| &sim.pools[pool].policy.name);
            let tasks = sim.demands[index].tasks.iter().skip(reported[index]).take(count as usize);
            sim.plan.tasks.extend(tasks.map(|task| TaskReport {
                task: task.id.clone(),
                group: task.group.clone(),
                waits_since: task.waits_since(),
                placed: true,
                launch_in: launch_in.cloned(),
                reason: reason.clone(),
            }));
            reported[index] += count as usize;
        }
    }
    for (demand, reported) in sim.demands.iter().zip(reported) {
        let Some(reason) = &demand.blocker else { continue };
        let tasks = demand.tasks.iter().skip(reported);
        sim.plan.tasks.extend(tasks.map(|task| TaskReport {
            task: task.id.clone(),
            group: task.group.clone(),
            waits_since: task.waits_since(),
            placed: false,
            launch_in: None,
            reason: reason.clone(),
        }));
    }
}

#[derive(Clone, Default)]
struct PoolTotals {
    with_tasks: u32,
    with_tasks_or_headroom: u32,
    with_tasks_or_spare: u32,
    being_replaced: u32,
    takes_displaced: bool,
    allocatable: Resources,
    requested: Resources,
    spare: Resources,
    /// This is the part of `spare` that is held for an objective.
    for_objective: Resources,
}

fn pool_totals(sim: &SchedulingSimulation) -> Vec<PoolTotals> {
    let mut pool_totals = vec![PoolTotals::default(); sim.pools.len()];
    for (sim_node, pool) in sim.nodes.iter().filter_map(|node| Some((node, node.pool?))) {
        let totals = &mut pool_totals[pool];
        let (mut has_tasks, mut has_headroom) = (sim_node.has_workloads(), false);
        for (demand, count) in sim.placed_on(sim_node) {
            has_tasks |= !demand.purpose.is_spare();
            has_headroom |= demand.purpose == Purpose::Headroom;
            totals.takes_displaced |= matches!(demand.purpose, Purpose::Displaced(_));
            if demand.purpose.is_spare() {
                totals.spare += demand.requirements.requests.times(count);
            }
            if matches!(demand.purpose, Purpose::Objective(_)) {
                totals.for_objective += demand.requirements.requests.times(count);
            }
        }
        if sim_node.phase.stays() {
            totals.with_tasks += u32::from(has_tasks);
            totals.with_tasks_or_headroom += u32::from(has_tasks || has_headroom);
            totals.with_tasks_or_spare += u32::from(has_tasks || !sim_node.placed.is_empty());
        }
        // Raising the minimum for a node that the native autoscaler is removing would block the removal.
        let is_idled =
            sim_node.phase == Phase::Cordoned && sim_node.live.is_some_and(|node| !node.condemned);
        totals.being_replaced += u32::from(sim_node.phase == Phase::Leaving || is_idled);
        let Some(node) = sim_node.live else { continue };
        totals.requested += node.used();
        if node.state == NodeState::Ready {
            totals.allocatable += sim_node.size;
        }
    }
    pool_totals
}

fn pools(sim: &SchedulingSimulation) -> Vec<PoolReport> {
    let maximums = maximums(sim);
    let reports = sim.pools.iter().zip(pool_totals(sim)).zip(maximums).enumerate();
    reports
        .map(|(index, ((pool, totals), max))| PoolReport {
            name: pool.policy.name.clone(),
            size: pool.actual(),
            wanted: pool.staying,
            asks: asks(sim, index, &totals),
            holds: [&pool.closed, &pool.failing, &pool.frozen, &pool.many_unhealthy]
                .into_iter()
                .flatten()
                .chain(pool.holds.iter().filter(|&hold| pool.closed.as_ref() != Some(hold)))
                .cloned()
                .collect(),
            min: minimum(sim, index, &totals),
            max,
            hands_off: pool.hands_off.is_some(),
            shut_down: pool.shut_down,
            wakes_at: pool.wakes_at,
            on_demand: spot::on_demand_split(sim, index),
            spot_nodes: pool.spot_nodes,
            spot_fallback: spot::has_fallen_back(sim, index),
            best_types: Vec::new(),
            target_capacity: pool.policy.scaling.target_capacity,
            min_scaling_step: pool.policy.scaling.min_scaling_step,
            max_scaling_step: pool.policy.scaling.max_scaling_step,
            warmup_period: pool.warmup,
            hourly_price: pool.price(),
            price_is_estimate: has_estimated_price(sim, index),
            hourly_cost: hourly_cost(sim, index),
            allocatable: totals.allocatable,
            requested: totals.requested,
            headroom: totals.spare,
            node_size: pool.template.as_ref().map(|template| template.size),
            for_objective: objective_asks(sim, index),
            placeholders: (sim.state.timers.placeholders.get(&pool.policy.name))
                .map_or_else(Vec::new, |held| held.shapes.clone()),
        })
        .collect()
}

fn has_estimated_price(sim: &SchedulingSimulation, index: usize) -> bool {
    let pool = &sim.pools[index];
    let Some(choices) = &pool.choices else { return pool.price_is_estimate };
    let is_estimate = |offering: Option<usize>| {
        offering.map_or(pool.price_is_estimate, |it| choices.listing_of(it).price_is_estimate)
    };
    is_estimate(choices.cheapest) || sim.nodes_in(index).any(|node| is_estimate(node.offering))
}

/// Returns the cost of the present and the requested nodes.
fn hourly_cost(sim: &SchedulingSimulation, index: usize) -> f64 {
    let pool = &sim.pools[index];
    if pool.choices.is_none() && !sim.snapshot.capabilities.holds_placeholders {
        return pool.hourly_cost(pool.actual());
    }
    let exists = sim.nodes_in(index).filter(|node| node.phase != Phase::Planned);
    exists.fold(0.0, |cost, node| cost + node.hourly_price)
}

/// Lists the objective's spare room even if unplaced, as the platform may find a machine for it.
fn objective_asks(sim: &SchedulingSimulation, pool: usize) -> Vec<(Resources, u32)> {
    if !sim.snapshot.capabilities.manages_nodes {
        return Vec::new();
    }
    let placed = sim.nodes.iter().flat_map(|node| node.placed.iter().copied());
    let unplaced = sim.demands.iter().map(|demand| demand.left).enumerate();
    let asks = placed.chain(unplaced).map(|(demand, count)| (&sim.demands[demand], count));
    asks.filter(|&(demand, count)| count > 0 && demand.purpose == Purpose::Objective(pool))
        .map(|(demand, count)| (demand.requirements.requests, count))
        .collect()
}

fn asks(sim: &SchedulingSimulation, index: usize, totals: &PoolTotals) -> Vec<Ask> {
    let (pool, mut asks) = (&sim.pools[index], Vec::new());
    let mut add = |rule, nodes, reason| asks.push(Ask { rule, nodes, reason });
    if !sim.snapshot.capabilities.has_no_tasks || totals.with_tasks > 0 {
        add(Rule::Demand, totals.with_tasks, Reason::Occupied { nodes: totals.with_tasks });
    } else if pool.asks.is_empty() {
        // Every pool has at least one ask, which explains its size.
        add(Rule::MinNodes, 0, Reason::MinNodes(pool.policy.min_nodes));
    }
    if totals.spare != totals.for_objective {
        let reason = Reason::Headroom(totals.spare - totals.for_objective);
        add(Rule::Headroom, totals.with_tasks_or_headroom, reason);
    }
    if totals.for_objective != Resources::ZERO {
        add(Rule::Objective, totals.with_tasks_or_spare, Reason::Objective(totals.for_objective));
    }
    pool.asks.iter().for_each(|ask| add(ask.rule, ask.nodes, ask.reason.clone()));
    if let Some(limit) = sim.minimum_reached(index).filter(|_| pool.staying > 0) {
        add(Rule::Limits, pool.staying, Reason::BelowMinimum(limit));
    }
    if let Some(ask) = sim.shared_ask_reached(index) {
        add(ask.rule, pool.staying, ask.reason.clone());
    }
    asks.sort_by_key(|ask| std::cmp::Reverse(ask.nodes));
    asks
}

/// Returns the minimum size for the platform to keep. In drive mode that is just `min_nodes`. In steer
/// mode it stands for everything except pending tasks, which the native autoscaler sees.
fn minimum(sim: &SchedulingSimulation, index: usize, totals: &PoolTotals) -> u32 {
    let pool = &sim.pools[index];
    let at_most = pool.planned.saturating_sub(pool.terminated);
    if pool.shut_down {
        return 0;
    }
    if sim.snapshot.capabilities.boots_for_tasks {
        return warm::nodes_to_keep(sim, index).min(pool.policy.max_nodes);
    }
    if !sim.steers() {
        return pool.min_nodes().min(at_most);
    }
    let floor = pool.largest_ask(|rule| rule != Rule::TargetCapacity).map_or(0, |ask| ask.nodes);
    // Under an objective, tasks cannot wait for the native autoscaler to notice them.
    let is_urgent = pool.waking || pool.policy.objective.is_some();
    let packed = totals.spare != Resources::ZERO || totals.takes_displaced || is_urgent;
    // The native autoscaler has its own data, so a partial read is no reason to pin the pool's size.
    let is_frozen = pool.frozen.is_some() && !sim.is_partial() && pool.upgrade().is_none();
    let held = is_frozen || sim.minimum_reached(index).is_some();
    let for_packing = if packed { totals.with_tasks_or_spare } else { 0 };
    let least = floor.max(for_packing).max(if held { pool.staying } else { 0 });
    let leaving = if least > 0 { totals.being_replaced.saturating_sub(pool.terminated) } else { 0 };
    least.saturating_add(leaving).min(at_most).min(pool.policy.max_nodes)
}

/// Shares the room under the cluster's limits among pools, as a native autoscaler knows only pools.
fn maximums(sim: &SchedulingSimulation) -> Vec<u32> {
    if !sim.steers() {
        return sim.pools.iter().map(|pool| pool.policy.max_nodes).collect();
    }
    let mut sizes: Vec<u32> = sim.pools.iter().map(|pool| pool.size.max(pool.actual())).collect();
    let awake: Vec<usize> = (0..sizes.len()).filter(|&pool| !sim.pools[pool].shut_down).collect();
    // The first round gives each pool an equal part, and the second hands out what is left.
    for fair in [true, false] {
        for (turn, &pool) in awake.iter().enumerate() {
            let room = sim.room_at(pool, |other| sizes[other]).0;
            sizes[pool] += if fair { room / count_of(awake.len() - turn) } else { room };
        }
    }
    let sizes = sizes.into_iter().zip(&sim.pools);
    sizes.map(|(size, it)| if it.shut_down { 0 } else { size.min(it.policy.max_nodes) }).collect()
}
