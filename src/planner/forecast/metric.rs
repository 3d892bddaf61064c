//! Follows one metric, and works out the nodes with which enough of its samples find capacity.

use std::collections::VecDeque;
use std::sync::Arc;

use serde::{Deserialize, Serialize};

use super::average::{DAY, HISTORY, HOUR, MINUTE, history_retained, kept_share};
use super::error_budget::ErrorBudget;
use super::metric_signals::{CAUSES, MetricSignals, Prediction, Timing};
use super::mixture::Forecast;
use super::value_curve::ValueCurve;
use crate::model::{ForecastPoint, MAX_SKEW, Span, Time, round_up};

/// Samples are learned from once in this period, by the highest of them.
const BUCKET: Span = Span::minutes(1);
/// After a gap of this many usual intervals, and of more than the lead time, recent levels are forgotten.
const MAX_GAP: f64 = 3.0;
/// The budget keeps a reserve for as many late samples as have ever come within this time.
const BAD_SPELL: Span = Span::hours(12);
/// Samples may come this share of their interval early or late.
const JITTER: f64 = 0.05;
/// A node that is already there has no start-up to pay for, so it is kept at this share of the threshold.
const KEEP_SHARE: f64 = 0.4;
/// If `per_node` or `target` changes by a larger factor, the metric is learned again.
const MAX_GOAL_CHANGE: f64 = 4.0;
/// Late samples come in runs, so the budget aims to spend only this share of the allowance.
const AIM: f64 = 0.92;
/// No sample is risked by more than this multiple of the allowance, so a likely rise is always met.
const MAX_RISK: f64 = 12.0;
/// A sample that is lower than the steady level by this factor may be a fault of the monitoring.
const MAX_FALL: f64 = 4.0;
const POINT: Span = Span::minutes(10);
/// Spare nodes are valued in groups of this share of the usual level, so that large pools work alike.
const UNIT_SHARE: f64 = 1.0 / 32.0;

#[derive(Clone, Copy, Debug)]
pub struct MetricSample {
    pub time: Time,
    /// The sample was acted on at this time.
    pub seen: Time,
    pub local_seconds: i64,
    /// The sample needs this many nodes.
    pub level: f64,
    /// This many nodes served the sample. It is `None` for a sample from before headroomd ran.
    pub served_by: Option<f64>,
    /// The utilization is at its ceiling, so the real level may be any higher.
    pub is_saturated: bool,
}

#[derive(Clone, Copy, Debug)]
pub struct MetricContext {
    /// This is the policy's `per_node` or `target`.
    pub per_node: f64,
    /// A new node takes this long to serve.
    pub lead: Span,
    /// This share of samples may find too few nodes.
    pub allowed: f64,
    pub is_dry_run: bool,
}

#[derive(Clone, Debug, Default, Serialize, Deserialize)]
pub struct MetricForecast {
    signals: MetricSignals,
    forecast: Forecast<{ CAUSES.len() }>,
    budget: ErrorBudget,
    /// Levels are learned under this goal. A node under it is `scale` nodes under the present goal.
    per_node: f64,
    scale: f64,
    last_sample: Option<Time>,
    last_bucket: Time,
    /// This is the usual number of seconds between two buckets that have samples.
    interval: Option<f64>,
    /// These count the samples that real nodes served, and those that found too few. Both decay.
    samples: f64,
    late: f64,
    pub points: Arc<Vec<ForecastPoint>>,
    /// The rest is not stored, because it is rebuilt within minutes of a restart.
    #[serde(skip)]
    past: VecDeque<PastForecast>,
    #[serde(skip)]
    bucket: Bucket,
    /// While a sudden fall is in doubt, this holds its time and the level before it.
    #[serde(skip)]
    fall: Option<(Time, f64)>,
    /// The last sample needed this many nodes, and `predicted` had been forecast for it.
    #[serde(skip)]
    pub needed: f64,
    #[serde(skip)]
    pub predicted: Option<f64>,
}

#[derive(Clone, Copy, Debug, Default)]
struct Bucket {
    highest: f64,
    samples: f64,
    late: f64,
}

#[derive(Clone, Debug)]
struct PastForecast {
    at: Time,
    prediction: Prediction,
    /// The curve gives the value of each `unit` nodes above `base`.
    base: f64,
    unit: f64,
    value: ValueCurve,
    nodes: ForecastNodes,
    main_cause: Option<&'static str>,
}

#[derive(Clone, Copy, Debug)]
pub struct ForecastNodes {
    /// The pool should grow to this size.
    pub launch: f64,
    /// The pool should not shrink below this size.
    pub keep: f64,
}

impl MetricForecast {
    pub fn observe(&mut self, sample: &MetricSample, context: &MetricContext) {
        self.follow_goal(context.per_node);
        let elapsed = self.last_sample.map(|last| sample.time - last);
        // Every plan sees the latest sample again. One that is much older means that the clock was set.
        let is_known = |elapsed: Span| elapsed <= Span::ZERO && elapsed + MAX_SKEW > Span::ZERO;
        if elapsed.is_some_and(is_known) && !self.past.is_empty() {
            return;
        }
        self.last_sample = Some(sample.time);
        self.doubt_fall(sample, context.lead);
        let max_gap = self.interval.map_or(HOUR, |it| MAX_GAP * it).max(context.lead.as_seconds());
        let is_unbroken = elapsed.is_some_and(|it| (0.0..=max_gap).contains(&it.as_seconds()));
        if !is_unbroken {
            (self.past, self.bucket) = Default::default();
            self.signals.restart(sample.level / self.scale, sample.local_seconds);
        }
        let made_by = self.past.partition_point(|past| past.at <= sample.time - context.lead);
        self.past.drain(..made_by.saturating_sub(1));
        let past = self.past.front().filter(|_| made_by > 0).cloned();
        self.needed = sample.level;
        self.predicted = past.as_ref().map(|past| (past.nodes.launch * self.scale).ceil());

        let is_above = |nodes: f64| f64::from(round_up(sample.level) > nodes);
        // Nodes that someone else chose say nothing about how well the forecast does.
        let own_nodes = sample.served_by.filter(|_| !context.is_dry_run).or(self.predicted);
        self.bucket.highest = self.bucket.highest.max(sample.level / self.scale);
        self.bucket.samples += 1.0;
        self.bucket.late += own_nodes.map_or(0.0, is_above);
        if let Some(nodes) = sample.served_by {
            let share = kept_share(elapsed.unwrap_or_default().as_seconds().abs(), HISTORY);
            self.samples = self.samples * share + 1.0;
            self.late = self.late * share + is_above(nodes);
        }
        self.plot(sample);
        let period = |time: Time| time.millis().div_euclid(BUCKET.millis());
        if self.past.is_empty() || period(self.last_bucket) < period(sample.time) {
            let gap = sample.time - std::mem::replace(&mut self.last_bucket, sample.time);
            let gap = elapsed.map(|_| gap.as_seconds().min(max_gap).clamp(MINUTE, HOUR));
            // One gap moves the interval little, but a source that is always slow is soon followed.
            self.interval = gap.map(|gap| self.interval.map_or(gap, |it| it + (gap - it) / 8.0));
            self.close_bucket(sample, past.as_ref(), gap.unwrap_or(MINUTE), context);
        }
    }

    /// Returns the nodes to have, or `None` while there is too little history to do more than react.
    pub fn nodes(&self) -> Option<ForecastNodes> {
        let ForecastNodes { launch, keep } =
            self.past.back().filter(|_| self.budget.is_settled())?.nodes;
        let keep = self.fall.map_or(keep, |(_, before)| keep.max(before));
        Some(ForecastNodes {
            launch: (launch * self.scale).ceil(),
            keep: (keep * self.scale).ceil(),
        })
    }

    /// Returns how much time the samples so far have covered.
    pub fn age(&self) -> Span {
        Span::from_seconds(self.signals.age)
    }

    /// Returns whether what was learned still holds under this goal. If not, the metric's unit seems to be new.
    pub fn fits(&self, per_node: f64) -> bool {
        (1.0 / MAX_GOAL_CHANGE..=MAX_GOAL_CHANGE).contains(&(self.per_node / per_node))
    }

    /// Takes over the attainment of a forecast that this one replaces.
    pub fn succeed(&mut self, earlier: &MetricForecast) {
        (self.samples, self.late) = (earlier.samples, earlier.late);
    }

    pub fn main_cause(&self) -> Option<&'static str> {
        self.past.back()?.main_cause
    }

    pub fn attainment(&self) -> Option<f64> {
        (self.samples > 0.0).then(|| 1.0 - self.late / self.samples)
    }

    /// Keeps what was learned through a change of the goal, if it still fits.
    pub fn follow_goal(&mut self, per_node: f64) {
        if !self.fits(per_node) {
            *self = MetricForecast { per_node, ..MetricForecast::default() };
        }
        self.scale = self.per_node / per_node;
    }

    /// Doubts a sudden fall for `lead`, which is how long it would take to get the nodes back.
    fn doubt_fall(&mut self, sample: &MetricSample, lead: Span) {
        let (since, before) = self.fall.unwrap_or((sample.time, self.signals.steady()));
        let has_fallen = MAX_FALL * sample.level / self.scale < before;
        let is_recent = (Span::ZERO..lead).contains(&(sample.time - since));
        self.fall = (has_fallen && is_recent).then_some((since, before));
    }

    /// Learns from the samples of the last `elapsed` seconds, for which `past` was the forecast.
    fn close_bucket(
        &mut self,
        sample: &MetricSample,
        past: Option<&PastForecast>,
        elapsed: f64,
        context: &MetricContext,
    ) {
        let (lead, allowed) = (context.lead, AIM * context.allowed);
        let Bucket { highest, samples, late } = std::mem::take(&mut self.bucket);
        let wait = (lead + (sample.seen - sample.time)).as_seconds();
        let interval = self.interval.unwrap_or(MINUTE);
        let horizon = (wait / interval - JITTER).ceil().max(1.0) * interval;
        let timing = Timing { local_seconds: sample.local_seconds, elapsed, horizon };
        let level = self.signals.believed(highest);
        if let Some(past) = past {
            self.budget.book(1.0, late / samples, allowed);
            self.budget.note_arrivals(sample.time, late / samples, BAD_SPELL);
            self.score(past, highest);
            if !sample.is_saturated {
                self.forecast.add_predictions(&past.prediction.components, 1.0);
                self.forecast.learn(&past.prediction.components, highest);
                self.signals.learn(&past.prediction, level, timing);
            }
        }
        self.budget.refresh(elapsed, allowed);
        self.forecast.refresh(history_retained(elapsed, self.signals.age));
        let prediction =
            self.signals.record(level, highest, past.map(|past| &past.prediction), timing);
        let forecast = self.forecast(prediction, sample.seen, allowed);
        self.past.push_back(forecast);
    }

    /// Tells the budget what the forecast had thought of the last node that `level` needed.
    fn score(&mut self, past: &PastForecast, level: f64) {
        let needed = round_up(level);
        let spare = needed - 1.0 - past.base;
        let value = if spare < 0.0 { f64::INFINITY } else { past.value.at(spare / past.unit) };
        self.budget.score(value, needed <= past.nodes.launch);
    }

    fn forecast(&self, prediction: Prediction, at: Time, allowed: f64) -> PastForecast {
        let threshold = self.budget.threshold.for_price(1.0);
        let unit = (UNIT_SHARE * self.signals.usual).max(1.0);
        let base = prediction.expected.floor();
        let risk =
            |spare: f64| self.forecast.rate_above(&prediction.components, base + spare * unit);
        let interval = self.interval.unwrap_or(MINUTE);
        let value = ValueCurve::new(1.0, threshold / 100.0, |spare| risk(spare) / interval);
        let least = value.spare_where(|spare| risk(spare) <= MAX_RISK * allowed);
        let most = self.signals.most(prediction.expected);
        let nodes =
            |threshold: f64| (base + value.spare_for(threshold).max(least) * unit).min(most).ceil();
        let launch = nodes(threshold);
        let nodes = ForecastNodes { launch, keep: nodes(threshold * KEEP_SHARE) };
        let main_cause = self.forecast.main_cause(&prediction.components, launch - 1.0);
        let main_cause = main_cause.and_then(|index| CAUSES.get(index).copied());
        PastForecast { at, prediction, base, unit, value, nodes, main_cause }
    }

    fn plot(&mut self, sample: &MetricSample) {
        let time = sample.time - Span::from_millis(sample.time.millis().rem_euclid(POINT.millis()));
        let (needed, predicted) = (sample.level as f32, self.predicted.map(|it| it as f32));
        let points = Arc::make_mut(&mut self.points);
        match points.last_mut().filter(|last| last.time == time) {
            Some(last) => {
                last.needed = last.needed.max(needed);
                last.predicted = last.predicted.into_iter().chain(predicted).reduce(f32::max);
            }
            None => {
                points.retain(|point| (1.0..DAY).contains(&(time - point.time).as_seconds()));
                points.push(ForecastPoint { time, needed, predicted });
            }
        }
    }
}
