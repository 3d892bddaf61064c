//! Models an Auto Scaling group's target tracking, with or without predictive scaling.

use std::cmp::Reverse;
use std::collections::{BTreeMap, VecDeque};

use super::EcsModel;
use crate::model::{Node, NodeState, Op, Sample, Snapshot, Span, Time, count_of, round_up};
use crate::policy::{Metric, MetricGoal};
use crate::simulator::{Autoscaler, Decision, NodeSpec};

/// Predictive scaling forecasts from this many days.
const FORECAST_DAYS: i64 = 14;

pub struct TargetTracking {
    /// The model holds each metric at this share of its `target` or `per_node`.
    share: f64,
    scale_in_after: Span,
    /// Predictive scaling launches nodes this long before their hour. It is off if this is `None`.
    buffer: Option<Span>,
    trackers: Vec<Tracker>,
    /// If there are tasks too, managed scaling sizes the pools, and the metrics set their minimums.
    for_tasks: Option<EcsModel>,
}

/// Follows one metric. Every amount is a number of nodes.
struct Tracker {
    metric: Metric,
    /// These are the recent needs that no later need has exceeded, so the first is the highest.
    recent: VecDeque<(Time, f64)>,
    /// For each hour since the Unix epoch, this holds the sum of its needs and their count.
    hours: BTreeMap<i64, (f64, f64)>,
    wanted: u32,
}

fn hour_of(time: Time) -> i64 {
    time.millis().div_euclid(Span::hours(1).millis())
}

impl Tracker {
    /// Returns the new sample's time, or `None` if there is no new sample.
    fn read(&mut self, snapshot: &Snapshot, window: Span) -> Option<Time> {
        let Sample { value, time } = snapshot.metrics.get(&self.metric.name)?.whole?;
        if self.recent.back().is_some_and(|&(last, _)| last == time) {
            return None;
        }
        let ready = snapshot.nodes_of(&self.metric.pool).filter(|it| it.state == NodeState::Ready);
        let needed = match (self.metric.goal, ready.count()) {
            (MetricGoal::Target(target), 0) => f64::from(value > target),
            (goal, ready) => goal.nodes_for(value, ready as f64),
        };
        self.recent.retain(|&(at, earlier)| earlier > needed && time - at < window);
        self.recent.push_back((time, needed));
        let (sum, count) = self.hours.entry(hour_of(time)).or_default();
        (*sum, *count) = (*sum + needed, *count + 1.0);
        Some(time)
    }

    /// Returns the mean need in the same hour of the earlier days.
    fn forecast(&self, time: Time) -> f64 {
        let days =
            (1..=FORECAST_DAYS).filter_map(|day| self.hours.get(&(hour_of(time) - 24 * day)));
        let (total, days) =
            days.fold((0.0, 0.0), |(total, days), (sum, count)| (total + sum / count, days + 1.0));
        total / f64::max(days, 1.0)
    }
}

impl TargetTracking {
    pub fn new(
        target_percent: u32,
        scale_in_after: Span,
        buffer: Option<Span>,
        metrics: &[Metric],
        has_tasks: bool,
    ) -> TargetTracking {
        let tracker = |metric: &Metric| Tracker {
            metric: metric.clone(),
            recent: VecDeque::new(),
            hours: BTreeMap::new(),
            wanted: 0,
        };
        TargetTracking {
            share: f64::from(target_percent) / 100.0,
            scale_in_after,
            buffer,
            trackers: metrics.iter().map(tracker).collect(),
            for_tasks: has_tasks.then(|| EcsModel::fixed(100, 0)),
        }
    }
}

impl Autoscaler for TargetTracking {
    fn decide(&mut self, snapshot: &mut Snapshot, specs: &[NodeSpec]) -> Decision {
        for tracker in &mut self.trackers {
            let Some(now) = tracker.read(snapshot, self.scale_in_after) else { continue };
            let ahead = |buffer| tracker.forecast(now).max(tracker.forecast(now + buffer));
            let highest = tracker.recent.front().map_or(0.0, |&(_, needed)| needed);
            let needed = self.buffer.map_or(0.0, ahead).max(highest);
            tracker.wanted = round_up(needed / self.share) as u32;
        }
        let size = |spec: &NodeSpec| {
            let own = self.trackers.iter().filter(|tracker| tracker.metric.pool == spec.pool);
            own.map(|tracker| tracker.wanted).fold(spec.min_nodes, u32::max).min(spec.max_nodes)
        };
        if let Some(for_tasks) = &mut self.for_tasks {
            let mut raised = specs.to_vec();
            raised.iter_mut().for_each(|spec| spec.min_nodes = size(spec));
            return for_tasks.decide(snapshot, &raised);
        }
        let mut ops = Vec::new();
        for spec in specs {
            let size = size(spec);
            if snapshot.pools.get(&spec.pool).is_some_and(|pool| pool.target != size) {
                // The newest nodes leave first, since they may not be serving yet.
                let mut nodes: Vec<&Node> = snapshot.nodes_of(&spec.pool).collect();
                nodes.sort_by_key(|node| Reverse(node.launched));
                nodes.truncate(count_of(nodes.len()).saturating_sub(size) as usize);
                ops.extend(nodes.iter().map(|node| Op::Terminate { node: node.id.clone() }));
                ops.push(Op::resize(spec.pool.clone(), size));
            }
        }
        Decision { ops, wake: Time::MAX }
    }
}
