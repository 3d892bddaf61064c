//! Learns how tasks arrive and how metrics move, and forecasts the capacity that an objective needs.
//!
//! Tasks and metrics each have their own signals. Both feed the same `mixture`, `value_curve` and
//! `error_budget`.
//!
//! Events are summed in ten-second buckets. The lead time is how long before a task arrives its node
//! must be requested. Sizes and demand are measured in nodes.

mod average;
mod error_budget;
mod learner;
mod metric;
mod metric_signals;
mod mixture;
mod pool_profile;
mod regression;
mod seasonality;
mod series;
mod signals;
mod size_classes;
mod value_curve;
mod waits;

use std::collections::BTreeMap;

use serde::{Deserialize, Serialize};
use serde_json::Value;

use crate::model::{Name, Time};
pub use error_budget::ErrorBudget;
pub use learner::{Learner, MAX_LEAD, lead_time};
pub use metric::{MetricContext, MetricForecast, MetricSample};
pub use pool_profile::{PoolProfile, home_of};

/// Churn is measured over at least this many arrivals, so that a small cluster can be repacked.
pub const MIN_CHURN_WINDOW: f64 = 300.0;

#[derive(Clone, Debug, Default, Serialize, Deserialize)]
#[serde(from = "Value")]
pub struct LearnedLoad {
    pub learner: Learner,
    pub metrics: BTreeMap<Name, MetricForecast>,
    /// This many of `Commitments::moves_made` are too long ago to count as churn.
    #[serde(rename = "moves_earned")]
    pub moves_forgotten: f64,
    /// Churn is measured over about this many task arrivals.
    #[serde(skip)]
    pub churn_window: f64,
    /// This is set when part of the stored forecast could not be read.
    #[serde(skip)]
    pub is_relearning: bool,
    #[serde(skip)]
    pub relearning_since: Option<Time>,
}

/// A forecast can be learned again, so an unreadable one must not make the whole state unreadable.
impl From<Value> for LearnedLoad {
    fn from(stored: Value) -> LearnedLoad {
        let (learner, is_whole) = Learner::salvage(&stored["learner"]);
        LearnedLoad {
            learner,
            metrics: learner::readable(&stored["metrics"]).0,
            churn_window: 0.0,
            moves_forgotten: stored["moves_earned"].as_f64().unwrap_or_default(),
            is_relearning: !(is_whole && stored.is_object()),
            relearning_since: None,
        }
    }
}
