//! Places the spare room that the policy asks for, as fixed units or as a percentage of the tasks.

use std::collections::BTreeMap;
use std::sync::Arc;

use crate::model::{Name, Reason, Resources, TaskRequirements, count_of, round_up};
use crate::planner::placement::grouping::by_requirements;
use crate::planner::simulation::{Demand, Purpose, SchedulingSimulation, because};
use crate::policy::{HeadroomUnit, Pool};

pub fn place(sim: &mut SchedulingSimulation) {
    let settings = sim.settings;
    let mut demands = Vec::new();
    for (index, pool) in settings.pools.iter().enumerate() {
        for unit in pool.headroom_units.iter().flatten() {
            let named = unit.pool.as_ref().and_then(|name| settings.pool_index(name));
            demands.extend(of_unit(sim, unit, Some(named.unwrap_or(index))));
        }
        if let Some(percent) = pool.auto_headroom_percentage {
            demands.extend(automatic(sim, percent, |other| other.name == pool.name));
        }
    }
    for unit in &settings.headroom.units {
        let named = unit.pool.as_ref().and_then(|name| settings.pool_index(name));
        if named.is_none_or(|pool| settings.pools[pool].headroom_units.is_none()) {
            demands.extend(of_unit(sim, unit, named));
        }
    }
    let inherits = |pool: &Pool| pool.auto_headroom_percentage.is_none();
    demands.extend(automatic(sim, settings.headroom.auto_percentage, inherits));

    let range = sim.place(demands);
    let short = sim.demands[range].iter().filter_map(|it| Some((it.left, it.blocker.as_ref()?)));
    let total = short.reduce(|(units, why), (more, _)| (units.saturating_add(more), why));
    if let Some((units, why)) = total {
        sim.plan.notes.push(Reason::HeadroomShort { units, why: because(why) });
    }
}

impl<'a> SchedulingSimulation<'a> {
    /// Builds a demand for spare room in the pools that `scope` selects. There is no demand if a
    /// suitable pool is shut down, because the room would only move to a pool that stays on.
    pub fn spare(
        &self,
        requirements: Arc<TaskRequirements>,
        count: u32,
        purpose: Purpose,
        scope: impl Fn(&Pool) -> bool,
    ) -> Option<Demand<'a>> {
        let allowed: Arc<[bool]> =
            self.pools.iter().map(|pool| scope(pool.policy) && !pool.gives_up_spare).collect();
        let mut sleeping = self.pools.iter().filter(|pool| pool.shut_down && scope(pool.policy));
        let asleep = sleeping.any(|pool| pool.suits(&requirements));
        let wanted = count > 0 && allowed.contains(&true) && !asleep;
        wanted.then(|| Demand {
            pools: allowed.contains(&false).then_some(allowed),
            ..Demand::new(requirements, count, purpose)
        })
    }
}

fn of_unit<'a>(
    sim: &SchedulingSimulation<'a>,
    unit: &HeadroomUnit,
    pool: Option<usize>,
) -> Option<Demand<'a>> {
    let mut requirements =
        TaskRequirements::requesting(Resources::request(unit.cpu, unit.memory_mib, unit.gpu));
    // A unit that names its pool stands for tasks that tolerate the pool's taints.
    requirements.tolerations.extend(pool.map(|_| Name::new_static("*")));
    sim.spare(Arc::new(requirements), unit.count, Purpose::Headroom, |candidate| match pool {
        Some(pool) => candidate.name == sim.settings.pools[pool].name,
        None => candidate.headroom_units.is_none(),
    })
}

fn automatic<'a>(
    sim: &SchedulingSimulation<'a>,
    percent: u32,
    scope: impl Fn(&Pool) -> bool,
) -> Vec<Demand<'a>> {
    if percent == 0 {
        return Vec::new();
    }
    let in_scope = |pool: Option<usize>| pool.is_some_and(|pool| scope(sim.pools[pool].policy));
    let nodes = || sim.nodes.iter().filter(|node| in_scope(node.pool));
    let running = nodes().filter_map(|node| node.live).flat_map(|node| node.needing_a_place());
    let pending = (nodes().flat_map(|node| sim.placed_on(node)))
        .filter(|(demand, _)| demand.purpose == Purpose::Pending)
        .flat_map(|(demand, count)| demand.tasks.iter().take(count as usize));
    let tasks = running.chain(pending.copied()).filter(|it| it.requirements.unmodelled.is_none());

    // Rounding up for each kind of task would hold far too much when most kinds are rare. So the
    // surplus from rounding is subtracted from the next smaller kinds that can use the same nodes.
    let mut surplus = BTreeMap::new();
    let mut demands = Vec::new();
    for (requirements, tasks) in by_requirements(tasks) {
        let worth = requirements.requests.worth().max(1e-9);
        let TaskRequirements { pool, selector, tolerations, requests, .. } = &**requirements;
        let key = (pool, selector, tolerations, requests.gpu > 0);
        let surplus: &mut f64 = surplus.entry(key).or_default();
        let owed = f64::from(count_of(tasks.len())) * f64::from(percent) / 100.0 - *surplus / worth;
        let count = round_up(owed);
        *surplus = (count - owed) * worth;
        demands.extend(sim.spare(requirements.clone(), count as u32, Purpose::Headroom, &scope));
    }
    demands
}
