//! Picks the part of a history to replay, so that even a large cluster's replays take seconds.
//!
//! A replay plans for every task and every few seconds, and each plan visits every node. So a history
//! that is too costly is first cut to its last weeks. If one week is still too costly, the cluster
//! is scaled down: one task in several is kept, and the policy's amounts shrink to match.

use std::sync::Arc;

use serde_json::{Value, json};

use super::history::History;
use crate::model::{Span, Time, Usage};
use crate::policy::{Layer, Settings, from_json};
use crate::simulator::{Samples, Trace, TraceTask};

/// The replay starts with no nodes, so at least this much of its start is not counted.
const MIN_WARM_UP: Span = Span::hours(1);
/// A plan costs as much as visiting this many more nodes.
const PLAN_OVERHEAD: f64 = 20.0;
/// An objective, which any change may add, has the planner run this often without any event.
const PLANS_A_MINUTE: f64 = 6.0;
/// This many visits to a node take about five seconds.
const MAX_WORK: f64 = 4.5e6;
const MAX_SCALE: u32 = 1000;

pub(super) struct Excerpt {
    pub trace: Arc<Trace>,
    pub samples: Arc<Samples>,
    /// The figures cover the time from `start` to `end`, which is whole weeks, or else whole days.
    pub start: Time,
    pub end: Time,
    /// The real cluster is this many times larger than the replayed one.
    pub scale: u32,
}

impl Excerpt {
    /// `hours` are the recorded hours of the period. An error says why they cannot be replayed.
    pub fn of(
        history: &History,
        hours: &[Usage],
        settings: &Settings,
        is_full: bool,
    ) -> Result<Excerpt, String> {
        // A day without a daemon would be replayed as a day without demand.
        let unbroken =
            hours.chunk_by(|a, b| b.start - a.start <= Span::DAY).last().unwrap_or_default();
        let after = |hour: &Usage| hour.start + Usage::HOUR;
        let is_whole = |hour: &&Usage| hour.hours > 0.99;
        let first = unbroken.iter().find(is_whole).map_or(Time::MAX, |hour| hour.start);
        let first = first.max(Usage::hour_of(history.complete_from) + Usage::HOUR);
        let end = unbroken.iter().rfind(is_whole).map_or(first, after);
        let usable = end - first - MIN_WARM_UP;
        let unit = if usable >= Span::WEEK { Span::WEEK } else { Span::DAY };
        let mut length = unit.times(usable.millis() / unit.millis());
        if length < Span::DAY {
            let recorded = ((end - first).millis() / Usage::HOUR.millis()).max(0);
            return Err(format!(
                "A replay needs 25 whole hours of history in a row, and there are {recorded}. Keep the daemon running."
            ));
        }

        let opening = |length: Span| first.max(end - length - Span::DAY);
        let work = |length: Span, scale: u32| {
            let (from, scale) = (opening(length), f64::from(scale));
            let earlier = history.tasks.partition_point(|(task, _)| task.submit < from);
            let tasks = (history.tasks.len() - earlier) as f64;
            let minutes = (end - from).as_seconds() / 60.0;
            let nodes = unbroken.iter().filter(|hour| hour.start >= from).flat_map(|it| &it.nodes);
            let nodes = nodes.map(|nodes| nodes.node_hours).sum::<f64>() * 60.0 / minutes;
            (minutes * PLANS_A_MINUTE + 2.0 * tasks / scale) * (PLAN_OVERHEAD + nodes / scale)
        };
        while !is_full && length > Span::WEEK && work(length, 1) > MAX_WORK {
            length = length - Span::WEEK;
        }
        let scale = (1..MAX_SCALE).find(|&scale| is_full || work(length, scale) <= MAX_WORK);
        let (from, scale) = (opening(length), scale.unwrap_or(MAX_SCALE));

        let mut samples = Samples::recorded(settings, &history.samples);
        samples.loads.retain(|load| (from..end).contains(&load.time));
        samples.loads.iter_mut().for_each(|load| load.total /= f64::from(scale));
        let is_sampled = |name| history.samples.iter().any(|it| it.name == name && it.time >= from);
        if let Some(metric) = settings.metrics.iter().find(|it| !is_sampled(it.name.clone())) {
            return Err(format!("The metric {} has no recorded samples to replay.", metric.name));
        }
        let tasks = thinned(clipped(history, from, end), scale);
        if tasks.is_empty() && samples.loads.is_empty() {
            return Err(
                "No task and no sample was recorded, so there is no demand to replay.".into()
            );
        }
        let trace = Arc::new(Trace { tasks, ..Trace::starting_at(from) });
        Ok(Excerpt { trace, samples: Arc::new(samples), start: end - length, end, scale })
    }

    pub fn hours(&self) -> usize {
        ((self.end - self.start).millis() / Usage::HOUR.millis()) as usize
    }

    /// Divides the policy's numbers of nodes and amounts of resources by the scale.
    pub fn scaled(&self, layer: Layer) -> Layer {
        if self.scale == 1 {
            return layer;
        }
        let mut keys = json!(layer);
        divide(&mut keys, self.scale.into());
        from_json(&keys).unwrap_or(layer)
    }
}

/// Lists the tasks that ran between the two times. One that was running at `from` arrives then.
fn clipped(history: &History, from: Time, end: Time) -> Vec<TraceTask> {
    let tasks = history.tasks.iter().map(|(task, _)| task);
    let tasks = tasks.filter(|task| task.submit < end && task.submit + task.duration > from);
    let clip = |task: &TraceTask| {
        let submit = task.submit.max(from);
        TraceTask { submit, duration: task.submit + task.duration - submit, ..task.clone() }
    };
    tasks.map(clip).collect()
}

/// Keeps one task in `scale`. Like tasks are counted off together, so that the mix of sizes and
/// durations, and the shape of each day, stay as they were.
fn thinned(mut tasks: Vec<TraceTask>, scale: u32) -> Vec<TraceTask> {
    if scale == 1 {
        return tasks;
    }
    tasks.sort_by_cached_key(|task| {
        (task.duration.millis().max(1).ilog2(), task.requirements.requests)
    });
    let (first, step) = (scale as usize / 2, scale as usize);
    let mut kept: Vec<TraceTask> = tasks.into_iter().skip(first).step_by(step).collect();
    kept.sort_by_key(|task| task.submit);
    kept
}

fn divide(keys: &mut Value, scale: f64) {
    if let Value::Array(items) = keys {
        return items.iter_mut().for_each(|item| divide(item, scale));
    }
    for (key, value) in keys.as_object_mut().into_iter().flatten() {
        let Some(share) = value.as_f64().map(|amount| amount / scale) else {
            // The bounds of `choose` are those of one node.
            if key != "choose" {
                divide(value, scale);
            }
            continue;
        };
        match key.as_str() {
            "min_nodes" | "on_demand_base" | "count" | "nodes" => {
                *value = json!(share.round() as u32)
            }
            "max_nodes" | "min_scaling_step" | "max_scaling_step" | "max_removals_per_hour" => {
                *value = json!(share.ceil() as u32)
            }
            "hourly_amount" | "vcpu" | "min_vcpu" | "max_vcpu" | "min_memory_gib"
            | "max_memory_gib" | "max_gpu" | "max_hourly_cost" => *value = json!(share),
            _ => {}
        }
    }
}
