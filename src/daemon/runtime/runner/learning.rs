//! Learns each forecast from its metric's history, away from the control loop.

use std::sync::Arc;

use futures_util::FutureExt;
use tokio::task::{JoinSet, spawn_blocking};
use tracing::{Instrument, info, warn};

use crate::control::{Control, Input};
use crate::model::{Clock, Name, RecordedSample, Span};
use crate::planner::HistoryLearner;
use crate::policy::{Metric, Settings};
use crate::source::Poller;
use crate::store::Store;

/// A source that was down at start-up is asked again this often, and at most this many times.
const RETRY_AFTER: Span = Span::minutes(5);
const MAX_ATTEMPTS: u32 = 12;

#[derive(Default)]
pub(super) struct Learning {
    /// The learning was started for these metrics.
    metrics: Vec<Metric>,
    pub tasks: JoinSet<Option<Input>>,
}

impl Learning {
    /// Starts again if the policy's metrics have changed.
    pub fn follow(
        &mut self,
        control: &Control,
        settings: &Arc<Settings>,
        store: &Store,
        clock: Clock,
    ) {
        if self.metrics == settings.metrics {
            return;
        }
        *self = Learning { metrics: settings.metrics.clone(), tasks: JoinSet::new() };
        let recorded = recorded_samples(store.clone(), settings.name.clone()).boxed().shared();
        for learner in control.history_learners().into_iter().map(Arc::new) {
            let poller = Poller::new(settings.clone(), learner.metric.clone(), clock);
            self.tasks.spawn(from_store(learner.clone(), recorded.clone()));
            self.tasks.spawn(from_source(learner, poller, clock).in_current_span());
        }
    }
}

async fn recorded_samples(store: Store, cluster: Name) -> Option<Arc<Vec<RecordedSample>>> {
    store.samples(&cluster).await.ok().map(Arc::new)
}

async fn from_store(
    learner: Arc<HistoryLearner>,
    recorded: impl Future<Output = Option<Arc<Vec<RecordedSample>>>>,
) -> Option<Input> {
    let samples = recorded.await?;
    spawn_blocking(move || Input::Learned(learner.learn(&samples))).await.ok()
}

async fn from_source(learner: Arc<HistoryLearner>, poller: Poller, clock: Clock) -> Option<Input> {
    let name = learner.metric.name.clone();
    for attempt in 0..MAX_ATTEMPTS {
        match poller.history().await {
            Ok(samples) if samples.is_empty() => return None,
            Ok(samples) => {
                let learned = spawn_blocking(move || learner.learn(&samples)).await.ok()?;
                let hours = learned.age().as_seconds() / 3600.0;
                info!("learned metric {name} from {hours:.0} hours of its source's history");
                return Some(Input::Learned(learned));
            }
            Err(why) if attempt == 0 => {
                warn!(
                    "cannot read the history of metric {name}, so it is learned from new samples: {why}"
                )
            }
            Err(_) => {}
        }
        tokio::time::sleep(clock.real(RETRY_AFTER)).await;
    }
    None
}
