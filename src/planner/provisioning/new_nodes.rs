//! Chooses the cheapest mix of new nodes for the tasks that existing nodes cannot hold.
//!
//! Empty nodes that are already on their way are used first, and are filled in the same way as new
//! nodes. That is why planning again after a launch does not launch more.

use std::collections::BTreeMap;
use std::ops::Range;
use std::sync::Arc;

use super::options::{LaunchOption, Options, Source, UnmetDemand};
use super::spot::{self, LifecycleMix};
use crate::model::{DisruptionReason, Mismatches, Name, NodeState, Reason, count_of};
use crate::planner::placement::fill::{Backlog, WaitingTasks};
use crate::planner::simulation::{
    Demand, Purpose, SchedulingSimulation, SimulatedPool, TopologyLimits,
};

/// This lists the empty nodes on their way, by pool and offering.
struct UnclaimedNodes(Vec<UnclaimedKind>);

struct UnclaimedKind {
    pool: usize,
    offering: Option<usize>,
    may_never_launch: bool,
    nodes: Vec<usize>,
}

impl UnclaimedNodes {
    fn of(sim: &SchedulingSimulation) -> UnclaimedNodes {
        let mut by_kind: BTreeMap<_, Vec<usize>> = BTreeMap::new();
        for (index, node) in sim.nodes.iter().enumerate().rev() {
            if let Some(pool) = node.pool.filter(|_| node.is_unclaimed()) {
                by_kind
                    .entry((pool, node.offering, sim.may_never_launch(node)))
                    .or_default()
                    .push(index);
            }
        }
        let kind = |((pool, offering, may_never_launch), nodes)| UnclaimedKind {
            pool,
            offering,
            may_never_launch,
            nodes,
        };
        UnclaimedNodes(by_kind.into_iter().map(kind).collect())
    }

    /// Lists the kinds of node that could hold a task of `lead`.
    fn suiting(
        &self,
        sim: &SchedulingSimulation,
        lead: &UnmetDemand,
        may_never_launch: bool,
    ) -> Vec<Source> {
        let requirements = &sim.demands[lead.demand].requirements;
        let suits = |kind: &UnclaimedKind| {
            let pool = &sim.pools[kind.pool];
            kind.may_never_launch == may_never_launch
                && lead.suits[kind.pool]
                && kind.nodes.last().is_some_and(|&index| {
                    let node = &sim.nodes[index];
                    pool.choices.is_none()
                        || node.copies(requirements) > 0 && sim.admits(node, None, requirements)
                })
        };
        let kinds = self.0.iter().enumerate().filter(|(_, kind)| suits(kind));
        kinds
            .map(|(at, it)| Source { pool: it.pool, offering: it.offering, unclaimed: Some(at) })
            .collect()
    }
}

/// Returns whether to wait for a failing pool's existing request, because no working pool can launch.
pub fn reuses_failing_request(
    sim: &SchedulingSimulation,
    demand: &Demand,
    launchable: &[usize],
) -> bool {
    !demand.optional && launchable.iter().all(|&pool| sim.pools[pool].failing.is_some())
}

pub fn provision(sim: &mut SchedulingSimulation, range: Range<usize>, ranks: &[usize]) {
    let short = range.zip(ranks).filter(|&(demand, _)| {
        sim.demands[demand].left > 0 && sim.demands[demand].blocker.is_none()
    });
    let (mut unmet, mut candidates) = (Vec::new(), Vec::new());
    for (index, &rank) in short {
        let demand = &sim.demands[index];
        let (suits, requirements) = (suits(sim, demand), demand.requirements.clone());
        let may_launch = may_launch(sim, demand, &suits);
        unmet.push(UnmetDemand { demand: index, suits, may_launch, exhausted: None });
        candidates.push(WaitingTasks { requirements, count: demand.left, rank });
    }
    if unmet.is_empty() {
        return;
    }
    let (mut backlog, mut unclaimed) = (Backlog::new(candidates), UnclaimedNodes::of(sim));
    let (mut mix, zone_groups) = (LifecycleMix::of_separate_pools(sim), sim.zone_groups());
    let (mut options, mut replaced) = (Options::new(sim), empty_and_being_repacked(sim));
    loop {
        let Some(first) = backlog.waiting().next() else { return };
        let (lead, mut alternates_zones) = (&unmet[first], false);
        let mut sources = unclaimed.suiting(sim, lead, false);
        if sources.is_empty() {
            let demand = &sim.demands[lead.demand];
            let mut pools = spot::preferred_pools(sim, &lead.may_launch, demand.optional, mix);
            if reuses_failing_request(sim, demand, &pools) {
                sources = unclaimed.suiting(sim, lead, true);
            }
            if sources.is_empty() {
                alternates_zones = keep_smallest_zones(sim, &zone_groups, &mut pools);
                sources = pools.into_iter().map(Source::launch_in).collect();
            }
        }
        let Some((option, more_to_come)) = options.cheapest(sim, &unmet, &backlog, &sources) else {
            // If a pool has no offering left for these tasks, another pool may still have a node.
            let is_exhausted =
                |it: &&Source| it.unclaimed.is_none() && sim.pools[it.pool].choices.is_some();
            if let Some(source) = sources.iter().find(is_exhausted) {
                unmet[first].may_launch[source.pool] = false;
                unmet[first].exhausted = Some(source.pool);
                continue;
            }
            let exhausted = lead
                .exhausted
                .map(|pool| Reason::NoOffering(sim.settings.pools[pool].name.clone()));
            let other = || blocker(sim, &sim.demands[lead.demand], &lead.may_launch);
            sim.demands[lead.demand].blocker = Some(exhausted.unwrap_or_else(other));
            backlog.take(first, u32::MAX);
            continue;
        };
        let LaunchOption { source, packing, .. } = option;
        // If a repacking is replacing an empty node just like the new one, that node stays instead.
        let is_launch = source.unclaimed.is_none() && !sim.demands[lead.demand].optional;
        let is_twin = |index: &mut usize| {
            let node = &sim.nodes[*index];
            is_launch && (node.pool, node.offering) == (Some(source.pool), source.offering)
        };
        let twin = replaced.extract_if(.., is_twin).next();
        if let Some(index) = twin {
            sim.cancel_disruption(index, Reason::NeededAgain);
            sim.state.commitments.futile_repacking = Some(sim.total_demand());
            mix.add(sim.pools[source.pool].lifecycle());
            for &(position, count) in &packing.counts {
                let requirements = &sim.demands[unmet[position].demand].requirements;
                let count = count.min(sim.fits(index, requirements, &TopologyLimits::default()));
                sim.put(index, unmet[position].demand, count);
                backlog.take(position, count);
            }
            continue;
        }
        let mut launching = source.unclaimed.map(|kind| &mut unclaimed.0[kind].nodes);
        let available = match &launching {
            Some(launching) => count_of(launching.len()),
            // The next node may need the other lifecycle or another zone, so only one is added now.
            None if mix.is_set_by_policy(sim) || alternates_zones => 1,
            None => sim
                .room(source.pool)
                .0
                .min(source.offering.map_or(u32::MAX, sim.room_by_offering(source.pool))),
        };
        for _ in 0..backlog.repeats(&packing).min(available).min(more_to_come) {
            let index = launching.as_mut().and_then(|it| it.pop()).unwrap_or_else(|| {
                mix.add(sim.pools[source.pool].lifecycle());
                options.launch(sim, source)
            });
            for &(position, count) in &packing.counts {
                sim.put(index, unmet[position].demand, count);
                backlog.take(position, count);
            }
        }
    }
}

/// Lists the nodes that hold only spare room and wait in service for a repacking to replace them.
fn empty_and_being_repacked(sim: &SchedulingSimulation) -> Vec<usize> {
    let replaced = sim.managed_where(|sim_node, node| {
        sim_node.cause.is_some_and(DisruptionReason::is_repacking)
            && node.is_empty()
            && node.state == NodeState::Ready
    });
    replaced.into_iter().map(|(index, ..)| index).collect()
}

/// Keeps only the smallest of pools that differ only in zone, and returns whether it dropped any.
pub fn keep_smallest_zones(
    sim: &SchedulingSimulation,
    groups: &[usize],
    pools: &mut Vec<usize>,
) -> bool {
    let (all, size) = (pools.clone(), |pool: usize| (sim.pools[pool].staying, pool));
    pools
        .retain(|&pool| !all.iter().any(|&it| groups[it] == groups[pool] && size(it) < size(pool)));
    pools.len() < all.len()
}

/// Sets each pool's launch reason from what was placed on the nodes from index `first_new` on.
pub fn give_reasons(sim: &mut SchedulingSimulation, first_new: usize) {
    for pool in 0..sim.pools.len() {
        if let Some(reason) = launch_reason(sim, pool, first_new) {
            sim.pools[pool].launch_reason = Some(reason);
        }
    }
}

/// Returns, for each pool, whether a new node could hold one of the demand's tasks.
pub fn suits(sim: &SchedulingSimulation, demand: &Demand) -> Vec<bool> {
    let suits = |pool| demand.may_use(Some(pool)) && sim.pools[pool].suits(&demand.requirements);
    (0..sim.pools.len()).map(suits).collect()
}

/// Returns, for each pool, whether it may launch nodes for the demand. The demand may still use
/// leftover room in a suitable pool that may not.
pub fn may_launch(sim: &SchedulingSimulation, demand: &Demand, suits: &[bool]) -> Vec<bool> {
    let pools = || sim.pools.iter().enumerate().filter(|(_, pool)| pool.policy.max_nodes > 0);
    // Headroom that names a GPU pool belongs there, but a displaced task could stay in a non-GPU pool.
    let could_hold = |index: usize, pool: &SimulatedPool| {
        suits[index] || !demand.purpose.is_spare() && pool.suits(&demand.requirements)
    };
    let avoids_gpus = demand.requirements.requests.gpu == 0
        && pools().any(|(index, pool)| !pool.has_gpus() && could_hold(index, pool));
    let is_fit = |index: usize| suits[index] && !(avoids_gpus && sim.pools[index].has_gpus());
    // While the cluster is awake, other pools take the work of a pool that has hours of its own.
    let sleeps = sim.effective.shutdown.is_some()
        && pools().any(|(index, pool)| pool.shut_down && is_fit(index));
    let may_grow = |index: usize| {
        let pool = &sim.pools[index];
        if demand.purpose.is_spare() {
            !pool.launches_no_spare
        } else {
            !sleeps || pool.shut_down || demand.kept_on.contains(&index)
        }
    };
    (0..suits.len()).map(|index| is_fit(index) && may_grow(index)).collect()
}

pub fn blocker(sim: &SchedulingSimulation, demand: &Demand, suits: &[bool]) -> Reason {
    let suitable = || (0..sim.pools.len()).filter(|&pool| suits[pool]);
    if let Some(usable) = suitable().find(|&pool| sim.room(pool).0 > 0) {
        let pool = &sim.pools[usable];
        let failing = pool.failing.clone().filter(|_| demand.optional);
        return failing.unwrap_or(Reason::WrongLifecycle(pool.lifecycle()));
    }
    let asleep = suitable().find(|&pool| sim.pools[pool].shut_down);
    if let Some(full) = asleep.or_else(|| suitable().next()) {
        return sim.room(full).1;
    }
    let allowed = || (0..sim.pools.len()).filter(|&it| demand.may_use(Some(it)));
    let allowed = || allowed().map(|index| &sim.pools[index]);
    let requirements = &demand.requirements;
    if let Some(pool) = allowed().find(|pool| pool.launches_no_spare && pool.suits(requirements)) {
        return Reason::SpareWithheld(pool.policy.name.clone());
    }
    let admitting = allowed().filter(|pool| pool.admits(requirements));
    let rooms = admitting.flat_map(|pool| pool.largest_rooms().zip(pool.template.iter().cycle()));
    let largest = rooms.max_by(|a, b| a.0.worth().total_cmp(&b.0.worth()));
    let unknown = allowed()
        .find(|pool| pool.largest_rooms().next().is_none())
        .and_then(|it| it.closed.clone());
    match (unknown, largest) {
        (Some(unknown), _) => unknown,
        (None, Some((room, template)))
            if room.holds(&requirements.requests)
                && let Some(name) = template.extras.lacking(requirements) =>
        {
            Reason::NoPoolOffers(name.clone())
        }
        (None, Some((offers, _)))
            if requirements.pool.is_some()
                || !allowed().any(|pool| pool.holds_one(requirements)) =>
        {
            Reason::TooLarge { needs: requirements.requests, offers }
        }
        (None, _) => {
            let of_pool = |pool: &SimulatedPool| {
                Some((pool.policy.name.clone(), pool.mismatch(requirements)?))
            };
            Reason::NoPoolAdmits(Arc::new(Mismatches(allowed().filter_map(of_pool).collect())))
        }
    }
}

fn launch_reason(sim: &SchedulingSimulation, pool: usize, first_new: usize) -> Option<Reason> {
    let launched = || sim.nodes[first_new..].iter().filter(|node| node.pool == Some(pool));
    let placed = || launched().flat_map(|node| sim.placed_on(node));
    let room = || placed().map(|(it, count)| it.requirements.requests.times(count)).sum();
    let (lead, _) = placed().next()?;
    Some(match lead.purpose {
        Purpose::Pending => {
            let group = lead.tasks.first().map(|task| task.group.clone()).unwrap_or_default();
            let alike = placed().all(|(demand, _)| {
                let ends = [demand.tasks.first(), demand.tasks.last()];
                ends.iter().flatten().all(|task| task.group == group)
            });
            let group = match (alike, group.is_empty()) {
                (true, false) => group,
                (true, true) => Name::new_static("no group"),
                (false, _) => Name::new_static("several groups"),
            };
            let tasks = placed().map(|(_, count)| count).sum();
            Reason::PendingTasks { tasks, group, nodes: count_of(launched().count()) }
        }
        Purpose::Displaced(index) => {
            let leaving = &sim.nodes[index];
            let cause = leaving.cause.unwrap_or(DisruptionReason::Unneeded);
            Reason::Replacement { node: leaving.live?.id.clone(), cause }
        }
        Purpose::Headroom => Reason::Headroom(room()),
        Purpose::Objective(_) => Reason::Objective(room()),
    })
}
