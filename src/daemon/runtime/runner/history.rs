//! Buffers task events and samples, and writes them to the store's history in batches.

use std::collections::{BTreeMap, VecDeque};
use std::time::Duration;

use tokio::time::Instant;
use tracing::warn;

use crate::model::{Name, RecordedSample, Span, TaskEvent};
use crate::store::{Store, StoreError};

const STORE_EVERY: Duration = Duration::from_secs(2);
/// A large cluster's first read gives very many events, so batches leave time for plans in between.
const MAX_BATCH: usize = 5_000;
/// While the store fails, the oldest events beyond this many are dropped.
const MAX_WAITING: usize = 200_000;
/// One sample of each metric is kept for each such period, which bounds the size of the history.
const SAMPLE_PERIOD: Span = Span::minutes(1);

#[derive(Default)]
pub(super) struct History {
    events: VecDeque<TaskEvent>,
    samples: Vec<RecordedSample>,
    /// For each metric, this numbers the last period that has a sample.
    sampled: BTreeMap<Name, i64>,
    next_attempt: Option<Instant>,
    pub is_failing: bool,
    has_dropped: bool,
}

impl History {
    pub fn extend(&mut self, events: Vec<TaskEvent>) {
        self.events.extend(events);
        if self.is_failing && self.events.len() > MAX_WAITING {
            self.events.drain(..self.events.len() - MAX_WAITING);
            if !std::mem::replace(&mut self.has_dropped, true) {
                warn!(
                    "the history of demand has a gap, since the state has been failing for too long"
                );
            }
        }
    }

    /// Keeps each period's first sample. Keeping its highest would overstate the load.
    pub fn note_samples(&mut self, latest: impl Iterator<Item = RecordedSample>) {
        for sample in latest {
            let period = sample.time.millis().div_euclid(SAMPLE_PERIOD.millis());
            let is_new = self.sampled.insert(sample.name.clone(), period) != Some(period);
            if is_new && self.samples.len() < MAX_WAITING {
                self.samples.push(sample);
            }
        }
    }

    pub fn is_behind(&self) -> bool {
        self.events.len() > MAX_BATCH && !self.is_failing
    }

    /// Writes the next batch if it is due. A batch that fails stays queued for the next attempt.
    pub async fn store_if_due(
        &mut self,
        store: &Store,
        cluster: &str,
        stopping: bool,
    ) -> Result<(), StoreError> {
        let is_empty = self.events.is_empty() && self.samples.is_empty();
        if is_empty || !stopping && self.next_attempt > Some(Instant::now()) {
            return Ok(());
        }
        let count = self.events.len().min(if stopping { usize::MAX } else { MAX_BATCH });
        let events: Vec<TaskEvent> = self.events.range(..count).cloned().collect();
        let mut stored = store.record_history(cluster, &events).await;
        if stored.is_ok() {
            self.events.drain(..count);
            self.has_dropped = false;
            stored = store.record_samples(cluster, &self.samples).await;
        }
        if stored.is_ok() {
            self.samples = Vec::new();
        }
        self.is_failing = stored.is_err();
        if self.is_failing || self.events.is_empty() {
            self.next_attempt = Some(Instant::now() + STORE_EVERY);
        }
        self.events.shrink_to_fit();
        stored
    }
}
