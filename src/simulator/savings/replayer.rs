//! Replays an excerpt under a policy, on nodes of the sizes and prices that were recorded.

use std::cell::Cell;
use std::collections::BTreeMap;
use std::sync::Arc;

use super::excerpt::Excerpt;
use super::figures::{Service, Waits};
use crate::model::{
    Catalog, Lifecycle, Name, NodeUsage, Quantities, SPOT_DISCOUNT, Span, TaskKind, Time, Usage,
};
use crate::platform::prices::Price;
use crate::policy::rules::Support;
use crate::policy::rules::spot::{PERCENTAGE, SpotPercentage};
use crate::policy::{Policy, Pool, Problem, Settings};
use crate::simulator::{Conditions, NodeSpec, ReplayLog, Scheduler, Simulation};

/// A spot node is taken to be reclaimed this many times a day, as in `simulate`.
pub(super) const RECLAIM_RATE: f64 = 0.1;
const STOCKOUT: Span = Span::minutes(10);
/// A task that still waits at the end counts as unserved only if it has waited this long.
const UNSERVED_AFTER: Span = Span::hours(1);

pub(super) struct Replayer {
    pub excerpt: Excerpt,
    /// This adds up the period's nodes by pool, type and lifecycle, most typical first.
    pub nodes: Vec<NodeUsage>,
    pub conditions: Conditions,
}

/// Costs and counts are those of the real cluster, whatever the excerpt's scale.
pub(super) struct Outcome {
    /// These are the costs of each hour, at list prices.
    pub hourly: Vec<f64>,
    pub hourly_on_demand: Vec<f64>,
    /// This leaves out what the policy's commitments cover.
    pub cost: f64,
    pub covered: f64,
    pub service: Service,
    pub unserved: usize,
    pub job_interruptions: usize,
    pub uses_spot: bool,
    /// The replay bought nodes that neither the record nor the policy has a price for.
    pub estimates_new_nodes: bool,
}

/// Adds up the hours' nodes by pool, type and lifecycle, costliest first.
pub(super) fn node_totals(hours: &[Usage]) -> Vec<NodeUsage> {
    let mut totals = BTreeMap::new();
    for nodes in hours.iter().flat_map(|hour| &hour.nodes) {
        let key = (&nodes.pool, &nodes.instance_type, nodes.lifecycle);
        let add = |total: &mut NodeUsage| total.add(nodes, 1.0);
        totals.entry(key).and_modify(add).or_insert_with(|| nodes.clone());
    }
    let mut totals: Vec<NodeUsage> = totals.into_values().collect();
    totals.retain(|nodes| nodes.node_hours > 0.0);
    totals.sort_by(|a, b| b.cost.total_cmp(&a.cost));
    totals
}

/// Returns the whole percentage of the tasks that do not fit on one of these nodes.
fn percent_too_large(excerpt: &Excerpt, nodes: &NodeUsage) -> usize {
    let (tasks, room) = (&excerpt.trace.tasks, nodes.room().unwrap_or_default());
    let requests = tasks.iter().map(|task| Usage::amounts(task.requirements.requests));
    let too_large = requests.filter(|asked| asked.iter().zip(room).any(|(&it, room)| it > room));
    100 * too_large.count() / tasks.len().max(1)
}

pub(super) fn first_problem(problems: Vec<Problem>) -> String {
    problems.first().map(Problem::to_string).unwrap_or_default()
}

impl Replayer {
    pub fn new(
        excerpt: Excerpt,
        mut nodes: Vec<NodeUsage>,
        mut catalog: Option<Catalog>,
        boot: Span,
        settings: &Settings,
    ) -> Replayer {
        // A replay has no daemon tasks, so their share is taken off each type.
        let mut all = NodeUsage::default();
        nodes.iter().for_each(|nodes| all.add(nodes, 1.0));
        let [cpu, memory_gib, _] = all.daemons.map(|total| total / all.joined_hours.max(1e-9));
        if let Some(catalog) = &mut catalog {
            catalog.instance_types.retain_mut(|listed| {
                listed.allocatable.cpu -= cpu;
                listed.allocatable.memory_mib -= memory_gib * 1024.0;
                listed.allocatable.cpu > 0.0 && listed.allocatable.memory_mib > 0.0
            });
        }
        // The native autoscaler would buy a larger node for a task that the costliest type cannot hold.
        if settings.kind.capabilities().holds_placeholders {
            nodes.sort_by_cached_key(|nodes| percent_too_large(&excerpt, nodes));
        }
        let spreads = settings.kind.runs_kubernetes && !settings.kind.is_simulated;
        let conditions = Conditions {
            boot,
            reclaim_rate: RECLAIM_RATE,
            stockout: STOCKOUT,
            scheduler: if spreads { Scheduler::Spread } else { Scheduler::Binpack },
            catalog: catalog.map(Arc::new),
            samples: excerpt.samples.clone(),
            ..Conditions::default()
        };
        Replayer { excerpt, nodes, conditions }
    }

    /// Returns the percentage of the recorded node-hours that were spot.
    pub fn spot_percentage(&self) -> f64 {
        let spot = self.nodes.iter().filter(|nodes| nodes.lifecycle == Lifecycle::Spot);
        let all: f64 = self.nodes.iter().map(|nodes| nodes.node_hours).sum();
        100.0 * spot.fold(0.0, |hours, nodes| hours + nodes.node_hours) / all.max(1e-9)
    }

    /// Returns the recorded nodes that stand for a pool's: the first that it may still launch.
    pub fn typical(&self, pool: &Pool) -> Option<&NodeUsage> {
        let is_declared = |name: &Name| {
            let types = &pool.instance_types;
            types.is_empty() || types.iter().any(|own| own.eq_ignore_ascii_case(name))
        };
        let mut own = self.nodes.iter().filter(|nodes| nodes.pool == pool.name);
        own.find(|nodes| nodes.instance_type.as_ref().is_none_or(is_declared))
    }

    /// Lists the recorded nodes of each lifecycle that have this pool and type.
    fn alike<'a>(&'a self, to: &'a NodeUsage) -> impl Iterator<Item = &'a NodeUsage> {
        self.nodes
            .iter()
            .filter(move |it| it.pool == to.pool && it.instance_type == to.instance_type)
    }

    /// Returns the recorded price of a pool's node, or else one that follows from the other lifecycle's.
    fn price(&self, pool: &Pool, lifecycle: Lifecycle) -> Option<f64> {
        let typical = self.typical(pool)?;
        let on_demand = typical.on_demand_cost / typical.node_hours;
        if lifecycle != Lifecycle::Spot {
            return Some(on_demand);
        }
        let spot = self.alike(typical).find(|it| it.lifecycle == Lifecycle::Spot);
        let listed = || {
            let types = [typical.instance_type.as_deref()?];
            let price = Price::listed(self.conditions.catalog.as_ref()?, &types, &pool.zones);
            Some(price.spot? / price.on_demand.filter(|&price| price > 0.0)?)
        };
        let assumed = || on_demand * listed().unwrap_or(SPOT_DISCOUNT);
        Some(spot.map_or_else(assumed, |nodes| nodes.cost / nodes.node_hours))
    }

    /// Writes into the policy what the platform would have told the daemon.
    fn fitted(&self, policy: &Policy) -> Result<Policy, String> {
        let (settings, mut layer) = (policy.base(), policy.file().clone());
        let declared = || settings.pools.iter().filter(|pool| !settings.buys_offerings_for(pool));
        let can_split = !matches!(settings.kind.support(&PERCENTAGE), Support::No(_));
        for pool in declared() {
            let table = layer.pools.as_mut().and_then(|pools| pools.get_mut(pool.name.as_str()));
            let Some((table, typical)) = table.zip(self.typical(pool)) else { continue };
            if let Some([cpu, memory_gib, gpu]) = typical.room().filter(|it| it[0].min(it[1]) > 0.0)
            {
                let memory_mib = memory_gib * 1024.0;
                table.allocatable =
                    Some(Quantities { cpu, memory_mib, gpu, ..Quantities::default() });
            }
            if pool.instance_types.is_empty() {
                table.instance_type = typical.instance_type.as_deref().map(str::to_owned);
            }
            table.hourly_price = self.price(pool, pool.lifecycle);
            // Where a policy cannot state the split, the pool's nodes all get its mean price.
            if pool.lifecycle == Lifecycle::Mixed && !can_split {
                let mut all = NodeUsage::default();
                self.alike(typical).for_each(|nodes| all.add(nodes, 1.0));
                table.hourly_price = Some(all.cost / all.node_hours);
                table.lifecycle = Some(Lifecycle::OnDemand);
            }
        }
        // With no percentage in the policy, a mixed pool keeps the split that its group has.
        if can_split && declared().any(|pool| pool.lifecycle == Lifecycle::Mixed) {
            let recorded = SpotPercentage::Fixed(self.spot_percentage().round() as u32);
            layer.spot.get_or_insert_default().percentage.get_or_insert(recorded);
        }
        policy.with_file(self.excerpt.scaled(layer)).map_err(first_problem)
    }

    /// `progress` is given each share of the replay as it is done.
    pub fn replay(&self, policy: &Policy, progress: &dyn Fn(f64)) -> Result<Outcome, String> {
        let (policy, Excerpt { start, end, scale, .. }) = (self.fitted(policy)?, &self.excerpt);
        let settings = policy.base().clone();
        let mut conditions = self.conditions.clone();
        if !settings.pools.iter().any(|pool| settings.buys_offerings_for(pool)) {
            // The pools need a catalog only for what the record and the policy do not say.
            let is_known = |pool: &Pool| pool.states_allocatable && pool.hourly_price.is_some();
            conditions.catalog.take_if(|_| settings.pools.iter().all(is_known));
        }
        for pool in
            settings.pools.iter().filter(|pool| self.nodes.iter().any(|it| it.pool == pool.name))
        {
            let spec = NodeSpec::of(pool, settings.mode, conditions.catalog.as_deref());
            spec.map_err(|why| format!("pools.{}: {why}", pool.name))?;
        }
        let trace = self.excerpt.trace.clone();
        let (length, told) = ((*end - trace.start).as_seconds(), Cell::new(trace.start));
        let simulation = Simulation { policy, trace, conditions, scored_from: *start };
        let tell = |now: Time| progress((now - told.replace(now)).as_seconds() / length);
        let mut log = simulation.replay_until(None, Some(*end), &tell);
        // A policy cannot state the spot price of a mixed pool.
        for machine in log.machines.iter_mut().filter(|it| it.lifecycle == Lifecycle::Spot) {
            let pool = settings.pool(&machine.pool).filter(|it| !settings.buys_offerings_for(it));
            let recorded = pool.and_then(|pool| self.price(pool, Lifecycle::Spot));
            machine.hourly_price = recorded.unwrap_or(machine.hourly_price);
        }
        let (summary, times) = (simulation.summarize(&log), f64::from(*scale));
        let (waits, unserved) = self.waits(&log, &simulation.policy);
        let is_guess = |spec: &NodeSpec| {
            spec.price_is_estimate
                && settings.pool(&spec.pool).is_some_and(|pool| self.typical(pool).is_none())
                && log.machines.iter().any(|machine| machine.pool == spec.pool)
        };
        Ok(Outcome {
            hourly: self.hourly(&log, |_| true),
            hourly_on_demand: self.hourly(&log, |lifecycle| lifecycle != Lifecycle::Spot),
            cost: summary.cost * times,
            covered: summary.covered_by_commitments * times,
            service: Service {
                waits: Waits::of(waits, simulation.start_within()),
                percent_within_capacity: summary.attainment(),
            },
            unserved: unserved * *scale as usize,
            job_interruptions: self.job_interruptions(&log) * *scale as usize,
            uses_spot: log.machines.iter().any(|machine| machine.lifecycle == Lifecycle::Spot),
            estimates_new_nodes: simulation.specs().iter().any(is_guess),
        })
    }

    fn hourly(&self, log: &ReplayLog, counts: fn(Lifecycle) -> bool) -> Vec<f64> {
        let Excerpt { start, scale, .. } = self.excerpt;
        let mut costs = vec![0.0; self.excerpt.hours()];
        for machine in log.machines.iter().filter(|machine| counts(machine.lifecycle)) {
            let [from, to] = [machine.launched, log.billed_until(machine)]
                .map(|time| ((time - start).as_seconds() / 3600.0).max(0.0));
            let hours = costs.iter_mut().enumerate().take(to.ceil() as usize).skip(from as usize);
            for (hour, cost) in hours {
                let share = to.min(hour as f64 + 1.0) - from.max(hour as f64);
                *cost += share * machine.hourly_price * f64::from(scale);
            }
        }
        costs
    }

    /// Returns the waits of the tasks that arrived after the warm-up, and how many tasks never started.
    fn waits(&self, log: &ReplayLog, policy: &Policy) -> (Vec<Span>, usize) {
        let Excerpt { trace, start, end, .. } = &self.excerpt;
        let mut starts = vec![*end; trace.tasks.len()];
        log.runs.iter().for_each(|run| starts[run.task] = starts[run.task].min(run.start));
        let tasks = || trace.tasks.iter().map(|task| task.submit).zip(starts.iter().copied());
        // Tasks that arrive in the last shutdown would start after it.
        let awake_until = policy.effective(*end, &[]).shutdown.map_or(*end, |window| window.start);
        let unserved =
            tasks().filter(|&(submit, at)| at == *end && awake_until - submit > UNSERVED_AFTER);
        let waits = tasks().filter(|(submit, _)| submit >= start).map(|(submit, at)| at - submit);
        (waits.collect(), unserved.count())
    }

    /// The end of the replay interrupts every task that still runs, which is not counted.
    fn job_interruptions(&self, log: &ReplayLog) -> usize {
        let Excerpt { trace, start, end, .. } = &self.excerpt;
        let jobs = log.task_runs(trace).filter(|(_, task, _)| task.kind == TaskKind::Job);
        jobs.filter(|(run, ..)| run.interrupted && (*start..*end).contains(&run.end)).count()
    }
}
