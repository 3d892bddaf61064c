//! Asks for nodes ahead of each metric that has a `percent`.

use crate::model::{ForecastReport, NodeState, Reason, Rule, Span, Time, count_of, counted};
use crate::planner::forecast::{MAX_LEAD, MetricContext, MetricForecast, MetricSample};
use crate::planner::simulation::{ASSUMED_START_UP, SchedulingSimulation};
use crate::planner::state::MetricReading;
use crate::policy::{Metric, MetricGoal, Pool, Zone};

/// A utilization within this share of 100%, or of 1, may hide any amount of load.
const SATURATION: f64 = 0.02;

/// Chooses the settings that the policy leaves unset, for each pool whose metrics are all forecast.
pub fn choose_settings(sim: &mut SchedulingSimulation) {
    for index in 0..sim.pools.len() {
        let policy = sim.pools[index].policy;
        let metrics = || sim.settings.metrics.iter().filter(|metric| metric.pool == policy.name);
        let forecasts = &sim.state.learned.load.metrics;
        let is_forecast =
            |it: &Metric| forecasts.get(&it.name).and_then(MetricForecast::nodes).is_some();
        if metrics().next().is_none() || !metrics().all(is_forecast) {
            continue;
        }
        // The forecast itself keeps the nodes that a metric will soon need, but it knows nothing of tasks.
        let has_tasks =
            policy.objective.is_some() || sim.live_nodes_in(index).any(|it| !it.is_empty());
        let hold = if has_tasks { lead(policy, sim.pools[index].start_up) } else { Span::ZERO };
        sim.pools[index].choose_warmup();
        // A native autoscaler has its own metrics, so it is left to remove nodes.
        if !sim.steers() {
            sim.pools[index].choose_evaluation_period(hold);
        }
    }
}

/// Learns from the reading, and asks for the nodes that are forecast. With no reading it only reports.
pub fn ask(
    sim: &mut SchedulingSimulation,
    metric: &Metric,
    pool: usize,
    reading: Option<&MetricReading>,
) {
    let (policy, start_up) = (sim.pools[pool].policy, sim.pools[pool].start_up);
    let Some(context) = context(metric, policy, start_up, sim.settings.dry_run) else { return };
    let ready = count_of(sim.live_nodes_in(pool).filter(|it| it.state == NodeState::Ready).count());
    let sample = reading.and_then(|reading| {
        let served_by =
            if matches!(metric.goal, MetricGoal::Target(_)) { reading.covered } else { ready };
        let sample = sample(
            metric,
            policy,
            &sim.settings.timezone,
            reading.time,
            reading.value,
            reading.covered,
        )?;
        Some(MetricSample {
            seen: sim.now.max(sample.time),
            served_by: Some(served_by.into()),
            ..sample
        })
    });
    let Some(sample) = sample else { return report(sim, metric, None) };
    let forecast = sim.state.learned.load.metrics.entry(metric.name.clone()).or_default();
    forecast.observe(&sample, &context);
    if let Some((nodes, cause)) = forecast.nodes().zip(forecast.main_cause()) {
        // Nodes that are still starting cannot stand in for ready ones, so they come on top of those kept.
        let staying = sim.pools[pool].staying;
        let keep = nodes.keep.max(sample.level.ceil()) + f64::from(staying.saturating_sub(ready));
        let nodes = nodes.launch.max(keep.min(staying.into())) as u32;
        sim.ask(
            pool,
            Rule::Metric,
            nodes,
            Reason::MetricForecast { name: metric.name.clone(), nodes, cause },
        );
    }
    report(sim, metric, Some(context.lead));
}

/// Adds the metric's forecast to the plan. `lead` is unset if the metric has no sample to go by.
pub fn report(sim: &mut SchedulingSimulation, metric: &Metric, lead: Option<Span>) {
    let Some(percent) = metric.percent else { return };
    let forecast = &*sim.state.learned.load.metrics.entry(metric.name.clone()).or_default();
    let ahead = lead.and(forecast.nodes()).map(|nodes| nodes.launch);
    let detail = match (lead, ahead.zip(forecast.main_cause())) {
        (None, _) => "nothing is forecast until there is a sample to go by".to_owned(),
        (_, None) => "the pool only reacts until an hour of samples has been learned".to_owned(),
        (Some(lead), Some((nodes, cause))) => {
            format!(
                "up to {} may be needed in {lead}, because of {cause}",
                counted(nodes as u32, "node")
            )
        }
    };
    sim.plan.forecasts.push(ForecastReport {
        metric: metric.name.to_string(),
        pool: metric.pool.to_string(),
        goal: percent / 100.0,
        attainment: forecast.attainment(),
        needed: forecast.needed,
        predicted: forecast.predicted,
        ahead,
        detail,
        recent: forecast.points.clone(),
    });
}

/// Returns how long a new node takes to serve. A written warm-up says that it takes longer than its boot.
fn lead(pool: &Pool, start_up: Option<Span>) -> Span {
    let start_up = start_up.unwrap_or(ASSUMED_START_UP);
    start_up.max(pool.scaling.warmup_period.unwrap_or_default()).clamp(Span::seconds(1), MAX_LEAD)
}

pub fn context(
    metric: &Metric,
    pool: &Pool,
    start_up: Option<Span>,
    is_dry_run: bool,
) -> Option<MetricContext> {
    let allowed = 1.0 - metric.percent? / 100.0;
    Some(MetricContext {
        per_node: metric.goal.amount(),
        lead: lead(pool, start_up),
        allowed,
        is_dry_run,
    })
}

/// Returns what a reading says of the load, or `None` for a utilization that covers no node.
pub fn sample(
    metric: &Metric,
    pool: &Pool,
    zone: &Zone,
    time: Time,
    value: f64,
    covered: u32,
) -> Option<MetricSample> {
    let ceiling = match metric.goal {
        MetricGoal::Target(_) if covered == 0 => return None,
        MetricGoal::Target(target) if target < 1.0 => 1.0,
        MetricGoal::Target(target) if target < 100.0 => 100.0,
        _ => f64::INFINITY,
    };
    // Load far beyond `max_nodes` can never be served, and would only distort what is learned.
    let most = 2.0 * f64::from(pool.max_nodes) + 1.0;
    Some(MetricSample {
        time,
        seen: time,
        local_seconds: time.millis().div_euclid(1000) + zone.offset_seconds(time),
        level: metric.goal.nodes_for(value, covered.into()).min(most),
        served_by: None,
        is_saturated: (value / ceiling - 1.0).abs() <= SATURATION,
    })
}
