//! Replays one trace many times, to tune the native models and to compare them with the policy.

use std::ops::RangeInclusive;
use std::sync::atomic::{AtomicUsize, Ordering};

use parking_lot::Mutex;
use serde::Serialize;
use serde_json::json;

use super::native::{MAX_PLACEHOLDERS, Model};
use super::{Simulation, Summary};
use crate::model::Span;
use crate::policy::from_json;

const SWEPT_PERCENTS: [f64; 6] = [80.0, 90.0, 95.0, 98.0, 99.0, 99.7];
const PLOTTED_PERCENT: f64 = 99.5;
const ECS_MINIMUMS: [u32; 4] = [0, 2, 3, 4];
const KARPENTER_DELAYS: [Span; 4] =
    [Span::ZERO, Span::minutes(5), Span::minutes(20), Span::minutes(60)];
const SCALE_IN_DELAYS: [Span; 4] =
    [Span::minutes(1), Span::minutes(5), Span::minutes(15), Span::minutes(60)];
/// Target tracking is tuned within these percentages of a metric's own target.
const TARGET_PERCENTS: RangeInclusive<u32> = 10..=120;
/// Tuning stops adding spare capacity once a model costs this many times its cost with none.
const MAX_COST_RATIO: f64 = 8.0;

#[derive(Clone, Debug, Serialize)]
pub struct Trial {
    #[serde(skip)]
    pub model: Option<Model>,
    /// This is `headroomd` or the name of a model.
    pub autoscaler: &'static str,
    pub setting: String,
    #[serde(flatten)]
    pub summary: Summary,
}

/// A native model's results with its default settings, and with the best settings in hindsight.
#[derive(Clone, Debug, Serialize)]
pub struct Baseline {
    pub model: &'static str,
    pub default: Trial,
    /// The cheapest trial that reaches the goal, or else the trial that comes nearest.
    pub tuned: Trial,
    pub tuned_meets_goal: bool,
}

impl Trial {
    pub fn new(model: Option<Model>, summary: Summary) -> Trial {
        Trial {
            model,
            autoscaler: model.map_or("headroomd", |model| model.name()),
            setting: model.map_or_else(|| "the policy".to_owned(), |model| model.setting()),
            summary,
        }
    }

    pub fn title(&self) -> &'static str {
        self.model.map_or("headroomd", |model| model.title())
    }

    pub fn on_time(&self) -> f64 {
        self.summary.percent_on_time.unwrap_or(100.0)
    }

    /// Returns the percentage that models are tuned on: attainment if there are samples, or else `on_time`.
    pub fn service_level(&self) -> f64 {
        self.summary.attainment().unwrap_or(self.on_time())
    }

    /// A failed replay has no cost that can be compared.
    pub fn cost(&self) -> Option<f64> {
        (!self.summary.failed).then_some(self.summary.cost)
    }
}

/// A series of replays that one thread runs.
#[derive(Clone, Copy)]
enum Sweep {
    /// Adds spare capacity to a model until it starts this percentage of tasks on time.
    Model(Model, f64),
    /// Searches for the highest target at which a model of target tracking reaches the goal.
    Tracking(Model),
    /// Replays headroomd with an objective of this percentage.
    Objective(f64),
}

/// How many replays to run besides that of the policy itself.
#[derive(Clone, Copy, PartialEq)]
pub enum SweepScope {
    /// Runs enough replays to tune each model.
    Comparison,
    /// Runs enough replays to plot each autoscaler's cost against waiting.
    Frontiers,
}

impl Sweep {
    fn of_models(reach: f64) -> impl Iterator<Item = Sweep> {
        let ecs = ECS_MINIMUMS.map(|min_nodes| Model::Ecs { target_capacity: 100, min_nodes });
        let karpenter = KARPENTER_DELAYS
            .map(|consolidate_after| Model::Karpenter { placeholders: 0, consolidate_after });
        let autoscaler = [Model::ClusterAutoscaler { placeholders: 0 }];
        let models = karpenter.into_iter().chain(autoscaler).chain(ecs);
        models.map(move |model| Sweep::Model(model, reach))
    }

    fn of_tracking() -> impl Iterator<Item = Sweep> {
        let models = SCALE_IN_DELAYS.into_iter().flat_map(|scale_in_after| {
            let target_percent = 100;
            [
                Model::TargetTracking { target_percent, scale_in_after },
                Model::PredictiveScaling { target_percent, scale_in_after },
            ]
        });
        models.map(Sweep::Tracking)
    }
}

/// Gives a model `spare` placeholders, or for ECS `spare` percent. Returns `None` if that is too many.
fn with_spare(model: Model, spare: u32) -> Option<Model> {
    match model {
        Model::Ecs { min_nodes, .. } => {
            (spare < 100).then(|| Model::Ecs { target_capacity: 100 - spare, min_nodes })
        }
        _ if spare > MAX_PLACEHOLDERS => None,
        Model::ClusterAutoscaler { .. } => Some(Model::ClusterAutoscaler { placeholders: spare }),
        Model::Karpenter { consolidate_after, .. } => {
            Some(Model::Karpenter { placeholders: spare, consolidate_after })
        }
        Model::TargetTracking { .. } | Model::PredictiveScaling { .. } => None,
    }
}

impl Simulation {
    /// Returns the service level that models are tuned to: the objective, or the policy's result if lower.
    pub fn goal(&self, result: &Trial) -> f64 {
        let objective = match self.conditions.samples.metrics.as_slice() {
            [] => self.objective().map(|objective| objective.percent),
            metrics => metrics.iter().filter_map(|metric| metric.percent).reduce(f64::min),
        };
        objective.unwrap_or(100.0).min(result.service_level())
    }

    /// Runs the replays on every core. `progress` is given each share of the work as it finishes.
    pub fn sweep(
        &self,
        scope: SweepScope,
        goal: f64,
        progress: &(dyn Fn(f64) + Sync),
    ) -> Vec<Trial> {
        let mut sweeps = Vec::new();
        let mut reach = goal;
        if scope == SweepScope::Frontiers {
            sweeps.extend(SWEPT_PERCENTS.map(Sweep::Objective));
            reach = goal.max(PLOTTED_PERCENT);
        }
        match (self.chooses(), self.conditions.samples.metrics.is_empty()) {
            (true, _) => {}
            (false, true) => sweeps.extend(Sweep::of_models(reach)),
            (false, false) => sweeps.extend(Sweep::of_tracking()),
        }
        let (next, results) = (AtomicUsize::new(0), Mutex::new(Vec::new()));
        let work = || {
            loop {
                let index = next.fetch_add(1, Ordering::Relaxed);
                let trials = match sweeps.get(index) {
                    Some(&Sweep::Model(model, reach)) => self.tune(model, goal, reach),
                    Some(&Sweep::Tracking(model)) => self.tune_tracking(model, goal),
                    Some(&Sweep::Objective(percent)) => Vec::from_iter(self.try_objective(percent)),
                    None => return,
                };
                results.lock().push((index, trials));
                progress(1.0 / sweeps.len() as f64);
            }
        };
        std::thread::scope(|scope| {
            for _ in 0..std::thread::available_parallelism().map_or(1, usize::from) {
                scope.spawn(work);
            }
        });
        let mut results = results.into_inner();
        results.sort_by_key(|&(index, _)| index);
        results.into_iter().flat_map(|(_, trials)| trials).collect()
    }

    pub(super) fn trial(&self, model: Option<Model>) -> Trial {
        Trial::new(model, self.summarize(&self.replay(model, &|_| ())))
    }

    /// Adds spare capacity until `reach` percent are on time, then bisects for the least that meets `goal`.
    fn tune(&self, model: Model, goal: f64, reach: f64) -> Vec<Trial> {
        let mut trials: Vec<Trial> = Vec::new();
        let (mut too_little, mut enough) = (0, None);
        for spare in std::iter::successors(Some(0), |spare| Some(spare + 1 + spare * 2 / 3)) {
            let Some(model) = with_spare(model, spare) else { break };
            let trial = self.trial(Some(model));
            let most = trials.first().unwrap_or(&trial).summary.cost * MAX_COST_RATIO;
            let is_last = trial.on_time() >= reach || trial.summary.cost > most;
            match enough {
                None if trial.on_time() >= goal => enough = Some(spare),
                None => too_little = spare,
                Some(_) => {}
            }
            trials.push(trial);
            if is_last {
                break;
            }
        }
        while let Some(upper) = enough.filter(|upper| upper - too_little > 1) {
            let spare = too_little.midpoint(upper);
            let Some(model) = with_spare(model, spare) else { break };
            let trial = self.trial(Some(model));
            if trial.on_time() >= goal {
                enough = Some(spare);
            } else {
                too_little = spare;
            }
            trials.push(trial);
        }
        trials
    }

    /// Tries the model as it is, and then bisects.
    fn tune_tracking(&self, mut model: Model, goal: f64) -> Vec<Trial> {
        let (mut trials, mut untried) = (Vec::new(), TARGET_PERCENTS);
        while !untried.is_empty() {
            let trial = self.trial(Some(model));
            let (Model::TargetTracking { target_percent: percent, .. }
            | Model::PredictiveScaling { target_percent: percent, .. }) = &mut model
            else {
                break;
            };
            untried = if trial.service_level() >= goal {
                *percent + 1..=*untried.end()
            } else {
                *untried.start()..=*percent - 1
            };
            *percent = untried.start().midpoint(*untried.end());
            trials.push(trial);
        }
        trials
    }

    /// Sets the `percent` of the metrics that have samples, or else that of the objective for tasks.
    fn try_objective(&self, percent: f64) -> Option<Trial> {
        let metrics = &self.conditions.samples.metrics;
        let (key, set) = if metrics.is_empty() {
            let mut set =
                json!({"objective": {"start_within": self.start_within(), "percent": percent}});
            let own = self.policy.base().pools.iter().filter(|pool| pool.has_own_objective);
            for pool in own.filter(|pool| pool.objective.is_some()) {
                set["pools"][pool.name.as_str()] = json!({"objective": {"percent": percent}});
            }
            ("objective.percent", set)
        } else {
            let mut set = json!({});
            for metric in metrics {
                set["metrics"][metric.name.as_str()] = json!({"percent": percent});
            }
            ("percent", set)
        };
        let layer = from_json(&set).ok()?;
        let policy = self.policy.with_file(self.policy.file().under(&layer)).ok()?;
        let trial = Simulation { policy, ..self.clone() }.trial(None);
        Some(Trial { setting: format!("{key}={percent}"), ..trial })
    }
}

impl Baseline {
    pub fn among(trials: &[Trial], goal: f64) -> Vec<Baseline> {
        let baseline = |model: &Model| {
            let own = || trials.iter().filter(|trial| trial.autoscaler == model.name());
            let shortfall = |trial: &Trial| (goal - trial.service_level()).max(0.0);
            let tuned = own().min_by(|a, b| {
                let by_cost = a.summary.cost.total_cmp(&b.summary.cost);
                let by_shortfall = shortfall(a).total_cmp(&shortfall(b));
                a.summary.failed.cmp(&b.summary.failed).then(by_shortfall).then(by_cost)
            })?;
            Some(Baseline {
                model: model.name(),
                default: own().find(|trial| trial.model == Some(*model))?.clone(),
                tuned: tuned.clone(),
                tuned_meets_goal: !tuned.summary.failed && tuned.service_level() >= goal,
            })
        };
        Model::ALL.iter().filter_map(baseline).collect()
    }
}
