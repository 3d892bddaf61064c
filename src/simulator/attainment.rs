//! Computes how well a replay's nodes kept up with the load on its metrics.

use itertools::Itertools;
use serde::Serialize;

use super::log::Reading;
use super::{ReplayLog, Simulation};
use crate::model::{Name, Span, Time, round_up};

#[derive(Clone, Debug, Serialize)]
pub struct Attainment {
    pub name: Name,
    pub samples: usize,
    /// This share of the samples found enough ready nodes.
    pub percent_within_capacity: f64,
    pub objective_percent: Option<f64>,
    /// A shortfall lasts from a sample that found too few nodes until one finds enough.
    pub longest_shortfall_seconds: f64,
}

/// Says what all the metrics need from this time until the next step.
pub(super) struct LoadStep {
    pub time: Time,
    pub whole_nodes: f64,
    /// This is the hourly price of the ready capacity that the load fills.
    pub hourly_cost: f64,
}

impl Reading {
    pub(super) fn whole_nodes(&self) -> f64 {
        round_up(self.needed)
    }

    pub(super) fn is_short(&self) -> bool {
        self.whole_nodes() > f64::from(self.ready)
    }
}

impl Simulation {
    /// Leaves out a metric that has no sample in the scored period.
    pub(super) fn attainments(&self, log: &ReplayLog) -> Vec<Attainment> {
        let metrics = self.conditions.samples.metrics.iter().enumerate();
        let attainments = metrics.filter_map(|(index, metric)| {
            let (mut samples, mut within, mut longest, mut short_since) = (0, 0, Span::ZERO, None);
            let own = log.readings.iter().filter(|reading| reading.metric == index);
            for reading in own.filter(|reading| reading.time >= self.scored_from) {
                longest = longest.max(reading.time - short_since.unwrap_or(reading.time));
                short_since = reading.is_short().then(|| short_since.unwrap_or(reading.time));
                samples += 1;
                within += usize::from(!reading.is_short());
            }
            (samples > 0).then(|| Attainment {
                name: metric.name.clone(),
                samples,
                percent_within_capacity: 100.0 * within as f64 / samples as f64,
                objective_percent: metric.percent,
                longest_shortfall_seconds: longest.as_seconds(),
            })
        });
        attainments.collect()
    }

    /// Returns a step for each sample. A pool needs the most that any of its metrics needs.
    pub(super) fn load_steps(&self, log: &ReplayLog) -> Vec<LoadStep> {
        let metrics = &self.conditions.samples.metrics;
        let pools: Vec<&Name> = metrics.iter().map(|metric| &metric.pool).unique().collect();
        let mut latest: Vec<Option<&Reading>> = vec![None; metrics.len()];
        let mut steps = Vec::with_capacity(log.readings.len());
        for reading in &log.readings {
            latest[reading.metric] = Some(reading);
            let mut step = LoadStep { time: reading.time, whole_nodes: 0.0, hourly_cost: 0.0 };
            for pool in &pools {
                let own = latest.iter().flatten().filter(|it| metrics[it.metric].pool == **pool);
                if let Some(most) = own.max_by(|a, b| a.needed.total_cmp(&b.needed)) {
                    let filled = (most.needed / f64::from(most.ready.max(1))).min(1.0);
                    step.whole_nodes += most.whole_nodes();
                    step.hourly_cost += filled * most.hourly_cost;
                }
            }
            steps.push(step);
        }
        steps
    }
}
