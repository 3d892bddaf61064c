//! Turns utilization and backlog metrics into asks for nodes.

mod forecasts;
mod history;
mod samples;

pub use history::{HistoryLearner, LearnedHistory};

use crate::model::{
    DisruptionReason, Node, NodeState, Reason, Rule, Span, Time, count_of, round_up,
};
use crate::planner::simulation::{SchedulingSimulation, SimulatedNode, because};
use crate::planner::state::{MetricReading, UnitCheck, UnitMismatch};
use crate::policy::{Metric, MetricGoal};
use samples::{Measurement, Samples, covers, is_average};

/// A lost node is replaced for at most this long, so it cannot fix its pool's size for ever.
const MAX_REPLACEMENT: Span = Span::minutes(30);

/// A backlog that jumps to this many times what `max_nodes` can serve needs a second sample.
const IMPLAUSIBLE_JUMP: f64 = 100.0;

pub fn ask(sim: &mut SchedulingSimulation) {
    forecasts::choose_settings(sim);
    for metric in &sim.settings.metrics {
        let Some(pool) = sim.settings.pool_index(&metric.pool) else { continue };
        if sim.pools[pool].shut_down {
            if let Some(reading) = sim.state.timers.metrics.get_mut(&metric.name) {
                reading.forget_sample();
            }
            forecasts::report(sim, metric, None);
            continue;
        }
        let (reading, is_fresh) = read(sim, metric, pool);
        let name = || metric.name.clone();
        let hold = if is_fresh {
            sim.is_due(reading.time + metric.max_age + Span::from_millis(1));
            is_warming(sim, metric, pool, reading.time).then(|| Reason::MetricWarming(name()))
        } else {
            Some(Reason::MetricStale(name()))
        };
        if !is_fresh || is_average(metric) {
            replace_lost_nodes(sim, pool);
        }
        sim.pools[pool].frozen = sim.pools[pool].frozen.take().or(hold);

        let mismatch = mismatch(metric, &reading);
        sim.pools[pool].holds.extend(mismatch.iter().map(|(_, reason)| reason.clone()));
        // A forecast from history would fill the pool before the check of the unit could end.
        let is_on_trial = reading.unit.and_then(|it| it.trial_size(metric.goal.amount())).is_some();
        let is_trusted = is_fresh && mismatch.is_none() && !is_on_trial;
        let (nodes, reason) = mismatch.unwrap_or_else(|| within_limit(metric, &reading));
        // A stale sample can keep the pool at its current size, but cannot grow it.
        let max = if is_fresh { u32::MAX } else { sim.pools[pool].actual() };
        sim.ask(pool, Rule::Metric, nodes.min(max), reason);
        forecasts::ask(sim, metric, pool, is_trusted.then_some(&reading));
    }
}

/// Updates the metric's reading, and returns it with whether there is a fresh sample.
fn read(sim: &mut SchedulingSimulation, metric: &Metric, pool: usize) -> (MetricReading, bool) {
    let mut reading = sim.state.timers.metrics.get(&metric.name).copied().unwrap_or_default();
    let listed = sim.pools[pool].listed;
    if std::mem::replace(&mut reading.listed, listed) > listed {
        reading.shrank_at = Some(sim.now);
    }

    let mut samples = Samples::of(sim, metric, sim.pools[pool].warmup);
    reading.is_sent_by_nodes |= samples.is_sent_by_nodes;
    if !is_average(metric) && !reading.is_sent_by_nodes {
        samples.count_unknown_hosts();
    }
    // A host that has been silent since the pool shrank is probably the node that left.
    samples.unknown_hosts.retain(|(_, sample)| Some(sample.time) > reading.shrank_at);
    if let Some(&(example, _)) = samples.unknown_hosts.first() {
        sim.pools[pool].holds.push(Reason::MetricOfOtherHosts {
            name: metric.name.clone(),
            pool: metric.pool.clone(),
            hosts: count_of(samples.unknown_hosts.len()),
            example: example.clone(),
        });
    }

    let latest = samples.latest(metric);
    if let Some(measurement) = latest {
        reading = updated(sim, metric, pool, reading, measurement);
    }
    sim.state.timers.metrics.insert(metric.name.clone(), reading);
    (reading, latest.is_some())
}

fn updated(
    sim: &SchedulingSimulation,
    metric: &Metric,
    pool: usize,
    earlier: MetricReading,
    Measurement { value, time, peak_time }: Measurement,
) -> MetricReading {
    let source = &sim.pools[pool];
    let nodes = || sim.live_nodes_in(pool);
    let covered_at = |time| count_of(nodes().filter(|it| covers(it, time, source.warmup)).count());
    let covered = if earlier.time == time { earlier.covered } else { covered_at(time) };
    // The most nodes that a sample may ask for is fixed once, so that new nodes cannot raise the cap.
    let known = earlier.limit.filter(|&(at, _)| at == peak_time);
    let double = |nodes: u32| (peak_time, nodes.saturating_mul(2).max(1));
    let (limit, unit) = match metric.goal {
        MetricGoal::Target(target) => (
            known.or_else(|| Some(double(covered_at(peak_time).min(covered)))),
            Some(UnitCheck::after(earlier.unit, covered, value, target)),
        ),
        MetricGoal::PerNode(per_node) => {
            let plausible = per_node * f64::from(source.policy.max_nodes) * IMPLAUSIBLE_JUMP;
            let has_jumped = earlier.time != Time::default() && earlier.value <= plausible;
            let limit = known.or_else(|| has_jumped.then(|| double(source.staying)));
            (limit.filter(|_| value > plausible), None)
        }
    };
    MetricReading { time, value, covered, limit, unit, ..earlier }
}

/// If the metric seems to be in the wrong unit, returns the size to hold its pool at, and why.
fn mismatch(metric: &Metric, reading: &MetricReading) -> Option<(u32, Reason)> {
    let MetricGoal::Target(target) = metric.goal else { return None };
    let (name, value) = (metric.name.clone(), reading.value);
    Some(match reading.unit?.mismatch? {
        UnitMismatch::TooHigh => {
            (reading.covered.max(1), Reason::MetricInWrongUnit { name, value, target })
        }
        UnitMismatch::Fraction { nodes } => {
            (nodes, Reason::MetricLooksLikeFraction { name, target })
        }
    })
}

/// Returns the nodes that the reading asks for, capped by how far a single sample is trusted.
fn within_limit(metric: &Metric, reading: &MetricReading) -> (u32, Reason) {
    let (name, MetricReading { value, covered, .. }) = (metric.name.clone(), *reading);
    let (nodes, trial_size, reason) = match metric.goal {
        MetricGoal::Target(target) => (
            metric.goal.nodes_for(value, covered.into()).max(f64::from(value > target)),
            reading.unit.and_then(|unit| unit.trial_size(target)),
            Reason::MetricTarget { name, value, covered, target },
        ),
        MetricGoal::PerNode(per_node) => {
            (value / per_node, None, Reason::MetricPerNode { name, value, per_node })
        }
    };
    let nodes = round_up(nodes) as u32;
    let limit = reading.limit.map(|(_, limit)| limit).into_iter().chain(trial_size).min();
    // The limit only stops growth. It must never make the pool shrink.
    match limit.map(|limit| limit.max(covered)).filter(|&limit| limit < nodes) {
        Some(limit) => (limit, Reason::AtMostDoubled(because(&reason))),
        None => (nodes, reason),
    }
}

/// Replaces lost nodes one for one, because a utilization shows the loss late and a stale metric never
/// does. Scale-down removes a replacement that turns out to be unneeded.
fn replace_lost_nodes(sim: &mut SchedulingSimulation, pool: usize) {
    let is_lost = |node: &&SimulatedNode| {
        matches!(node.cause, Some(DisruptionReason::Reclaim | DisruptionReason::Unhealthy))
    };
    let lost: Vec<Reason> =
        sim.nodes_in(pool).filter(is_lost).filter_map(SimulatedNode::replacement).collect();
    let (name, staying, now) = (&sim.pools[pool].policy.name, sim.pools[pool].staying, sim.now);
    if !lost.is_empty() {
        let live = sim.count_in(pool, |node| node.live.is_some() && node.phase.stays());
        let had = live + count_of(lost.len());
        sim.state.timers.before_loss.entry(name.clone()).or_insert((now, had));
    }
    let before_loss = &mut sim.state.timers.before_loss;
    let Some(&(since, had)) = before_loss.get(name) else { return };
    let is_recent = now - since < MAX_REPLACEMENT;
    if lost.is_empty() && (staying >= had || !is_recent) {
        before_loss.remove(name);
    } else if is_recent {
        let reason = lost.into_iter().next().unwrap_or(Reason::LostNodes(had));
        sim.ask(pool, Rule::Replacement, had, reason);
    }
}

fn is_warming(sim: &SchedulingSimulation, metric: &Metric, pool: usize, sampled: Time) -> bool {
    let warming = |node: &Node| {
        matches!(node.state, NodeState::Starting | NodeState::Ready)
            && !covers(node, sampled, sim.pools[pool].warmup)
    };
    is_average(metric) && sim.live_nodes_in(pool).any(warming)
}
