//! Chooses between spot and on-demand for the next node, following the policy's split.

use std::cmp::Reverse;

use crate::model::{Lifecycle, ProviderSetting};
use crate::planner::simulation::{SchedulingSimulation, Totals};
use crate::policy::Spot;
use crate::policy::rules::spot::SpotLayer;

/// This counts the staying nodes of each lifecycle, in the pools that share one split.
#[derive(Clone, Copy, Debug, Default)]
pub struct LifecycleMix {
    on_demand: u32,
    spot: u32,
    /// A mixed pool may have an on-demand base of its own.
    base: Option<u32>,
    /// A mixed pool may have spot settings of its own.
    own: SpotLayer,
    /// Above the base, the value of each offering decides, and no percentage does.
    goes_by_value: bool,
}

impl LifecycleMix {
    /// Counts the nodes of all pure spot and pure on-demand pools. Each mixed pool has its own split.
    pub fn of_separate_pools(sim: &SchedulingSimulation) -> LifecycleMix {
        let of = |lifecycle: Lifecycle| {
            sim.pools.iter().filter(|it| it.lifecycle() == lifecycle).map(|it| it.staying).sum()
        };
        LifecycleMix {
            on_demand: of(Lifecycle::OnDemand),
            spot: of(Lifecycle::Spot),
            ..LifecycleMix::default()
        }
    }

    /// Returns the mix that the pool's nodes count towards.
    pub fn around(sim: &SchedulingSimulation, pool: usize) -> LifecycleMix {
        if sim.pools[pool].lifecycle() != Lifecycle::Mixed {
            return LifecycleMix::of_separate_pools(sim);
        }
        let pool = &sim.pools[pool];
        let Totals { on_demand, spot, .. } = pool.staying_totals;
        let own = pool.policy.spot;
        let goes_by_value = sim.spot.under(&own).is_auto && pool.choices.is_some();
        LifecycleMix { on_demand, spot, base: Some(pool.split.0), own, goes_by_value }
    }

    fn percentage(&self, sim: &SchedulingSimulation) -> Option<u32> {
        sim.spot.under(&self.own).percentage.filter(|_| !self.goes_by_value)
    }

    /// Returns how many of `nodes` must be on-demand.
    fn on_demand_of(&self, sim: &SchedulingSimulation, nodes: u32) -> u32 {
        let spot = sim.spot;
        let on_demand_base = self.base.unwrap_or(spot.on_demand_base);
        Spot { on_demand_base, percentage: self.percentage(sim), ..spot }.on_demand_of(nodes)
    }

    pub fn add(&mut self, lifecycle: Lifecycle) {
        self.on_demand += u32::from(lifecycle == Lifecycle::OnDemand);
        self.spot += u32::from(lifecycle == Lifecycle::Spot);
    }

    /// Returns whether the policy, rather than price alone, decides the next node's lifecycle.
    pub fn is_set_by_policy(&self, sim: &SchedulingSimulation) -> bool {
        self.next(sim).is_some() && sim.pools.iter().any(|pool| pool.lifecycle() == Lifecycle::Spot)
    }

    pub fn next(&self, sim: &SchedulingSimulation) -> Option<Lifecycle> {
        if self.on_demand < self.on_demand_of(sim, self.on_demand + self.spot + 1) {
            Some(Lifecycle::OnDemand)
        } else {
            self.percentage(sim).map(|_| Lifecycle::Spot)
        }
    }

    pub fn can_lose_on_demand(&self, sim: &SchedulingSimulation) -> bool {
        self.on_demand > self.on_demand_of(sim, (self.on_demand + self.spot).saturating_sub(1))
    }

    pub fn is_above_base(&self, sim: &SchedulingSimulation) -> bool {
        self.on_demand > self.base.unwrap_or(sim.spot.on_demand_base)
    }

    /// Returns the lifecycle that has too many nodes, and the size of the excess.
    pub fn surplus(&self, sim: &SchedulingSimulation) -> Option<(Lifecycle, u32)> {
        let wanted = self.on_demand_of(sim, self.on_demand + self.spot);
        if self.on_demand < wanted {
            Some((Lifecycle::Spot, wanted - self.on_demand))
        } else {
            // Without a spot percentage in the policy, running tasks are never moved to spot.
            (self.on_demand > wanted && self.percentage(sim).is_some())
                .then_some((Lifecycle::OnDemand, self.on_demand - wanted))
        }
    }
}

/// Narrows the pools flagged in `suit` to the best that can launch. Working pools beat failing pools,
/// then the wanted lifecycle beats the other lifecycle, and then the higher priority wins.
pub fn preferred_pools(
    sim: &SchedulingSimulation,
    suit: &[bool],
    optional: bool,
    mix: LifecycleMix,
) -> Vec<usize> {
    let (spot, next) = (sim.spot, mix.next(sim));
    let suitable = || sim.pools.iter().enumerate().filter(|&(index, _)| suit[index]);
    let any = |lifecycle: Lifecycle, failing: bool| {
        suitable()
            .any(|(_, pool)| pool.lifecycle() == lifecycle && (!failing || pool.failing.is_some()))
    };
    let waits_for_spot =
        !spot.fallback && next != Some(Lifecycle::OnDemand) && any(Lifecycle::Spot, next.is_none());
    let avoids_spot = spot.percentage == Some(0) && any(Lifecycle::OnDemand, false);
    let spot_has_failed = any(Lifecycle::Spot, true);
    let tier = |index: usize| {
        let pool = &sim.pools[index];
        let lifecycle = pool.lifecycle();
        let barred = match lifecycle {
            Lifecycle::OnDemand => waits_for_spot,
            Lifecycle::Spot => avoids_spot,
            Lifecycle::Mixed => false,
        };
        let wanted = next.or(spot_has_failed.then_some(Lifecycle::Spot));
        let second_choice =
            lifecycle != Lifecycle::Mixed && wanted.is_some_and(|wanted| wanted != lifecycle);
        // Among failing pools, the pool that already has an outstanding request is preferred.
        let has_request = pool.size < pool.actual();
        let usable = !barred && (!optional || pool.failing.is_none()) && sim.room(index).0 > 0;
        let is_failing = pool.failing.is_some();
        usable.then_some((
            is_failing,
            is_failing && !has_request,
            second_choice,
            Reverse(pool.policy.priority),
        ))
    };
    let tiers: Vec<_> = suitable().filter_map(|(index, _)| Some((tier(index)?, index))).collect();
    let best = tiers.iter().map(|&(tier, _)| tier).min();
    tiers.into_iter().filter(|&(tier, _)| Some(tier) == best).map(|(_, index)| index).collect()
}

/// Returns the on-demand base and percentage to set on a mixed pool, or `None` to leave them alone.
pub fn on_demand_split(sim: &SchedulingSimulation, index: usize) -> Option<(u32, u32)> {
    let pool = &sim.pools[index];
    if pool.choices.is_some() {
        return None;
    }
    if pool.is_falling_back() {
        // The on-demand base excludes the existing spot nodes, or the cloud would replace some of them.
        return Some((pool.size - pool.spot_nodes, 0));
    }
    let record = sim.state.commitments.launches.get(&pool.policy.name);
    let is_asked = sim.spot_of(index).percentage.is_some()
        || pool.policy.spot.on_demand_base.or(sim.effective.on_demand_base).is_some()
        || pool.has_committed_base
        || record.is_some_and(|record| record.split_before_fallback.is_some());
    (pool.lifecycle() == Lifecycle::Mixed && is_asked).then_some(pool.split)
}

/// Returns whether on-demand nodes are launched in place of the pool's spot nodes.
pub fn has_fallen_back(sim: &SchedulingSimulation, index: usize) -> bool {
    let pool = &sim.pools[index];
    let of = |lifecycle| sim.pools.iter().filter(move |it| it.lifecycle() == lifecycle);
    match pool.lifecycle() {
        _ if pool.shut_down || !pool.falls_back => false,
        Lifecycle::OnDemand => false,
        Lifecycle::Spot => {
            of(Lifecycle::Spot).all(|it| it.failing.is_some())
                && of(Lifecycle::OnDemand).next().is_some()
        }
        Lifecycle::Mixed => {
            let record = sim.state.commitments.launches.get(&pool.policy.name);
            pool.is_falling_back()
                || record.is_some_and(|it| it.avoided_lifecycles.contains_key(&Lifecycle::Spot))
        }
    }
}

/// Remembers each mixed pool's split from the start of a fallback until the split is restored.
pub fn follow_fallbacks(sim: &mut SchedulingSimulation) {
    for index in 0..sim.pools.len() {
        let pool = &sim.pools[index];
        if pool.lifecycle() != Lifecycle::Mixed {
            continue;
        }
        let (split, is_falling_back) = (pool.split, pool.is_falling_back());
        let shows = |setting, own: u32| {
            let shown = sim.snapshot.setting(&pool.policy.name, setting);
            shown.is_none_or(|value| value.number() == Some(own))
        };
        let is_restored = shows(ProviderSetting::OnDemandBase, split.0)
            && shows(ProviderSetting::OnDemandPercentage, split.1);
        let before = &mut sim.launch_record(index).split_before_fallback;
        if is_falling_back {
            before.get_or_insert(split);
        } else if is_restored {
            *before = None;
        }
    }
}
