//! Keeps a daemon that goes live from carrying out the commands that were sent to its dry run. The
//! committed offsets of the dry run's consumer group show which commands those are.

use std::collections::BTreeMap;
use std::panic::{AssertUnwindSafe, catch_unwind};
use std::sync::mpsc;
use std::thread;
use std::time::Duration;

use rdkafka::consumer::{CommitMode, Consumer};
use rdkafka::message::BorrowedMessage;
use rdkafka::{Message, Offset, TopicPartitionList};

use crate::model::Clock;
use crate::net::kafka::{
    Brokers, Partition, REQUEST_TIMEOUT, Reader, dry_run_group_of, single_partition,
};
use crate::policy::Settings;

/// A dry run attaches this metadata to the offsets that it commits as it stops.
const STOPPED: &str = "stopped";
const COMMIT_TIMEOUT: Duration = Duration::from_secs(1);

#[derive(Clone, Copy, Default)]
struct Progress {
    next: i64,
    has_stopped: bool,
}

/// Lets a live daemon recognize the commands that a dry run has already read.
pub struct DryRunFilter<'a> {
    brokers: &'a Brokers,
    group: String,
    /// When the live consumer started, in Unix milliseconds. This is `None` in a dry run.
    live_since: Option<i64>,
    progress: BTreeMap<Partition, Progress>,
}

impl<'a> DryRunFilter<'a> {
    pub fn new(settings: &Settings, brokers: &'a Brokers) -> DryRunFilter<'a> {
        DryRunFilter {
            brokers,
            group: dry_run_group_of(settings),
            live_since: (!settings.dry_run).then(|| Clock::WALL.now().millis()),
            progress: BTreeMap::new(),
        }
    }

    /// A dry run that keeps running beside a live daemon also reads the commands sent while that daemon
    /// restarts. So a command is the dry run's only if the dry run stopped or the live group is new.
    pub fn was_for_dry_run(&mut self, command: &BorrowedMessage<'_>, is_new_group: bool) -> bool {
        let sent = command.timestamp().to_millis().zip(self.live_since);
        if sent.is_none_or(|(sent, live_since)| sent >= live_since) {
            return false;
        }
        let partition = (command.topic().to_owned(), command.partition());
        let (brokers, group) = (self.brokers, &self.group);
        let progress = *self.progress.entry(partition).or_insert_with_key(|partition| {
            read_progress(brokers, group, partition).unwrap_or_else(|problem| {
                tracing::warn!(group, problem, "cannot tell which commands a dry run has read");
                Progress::default()
            })
        });
        command.offset() < progress.next && (is_new_group || progress.has_stopped)
    }
}

fn read_progress(
    brokers: &Brokers,
    group: &str,
    partition: &Partition,
) -> Result<Progress, String> {
    Reader::non_member(brokers, group)?.query(|consumer| {
        let asked = single_partition(partition, Offset::Invalid)?;
        let committed = consumer.committed_offsets(asked, REQUEST_TIMEOUT)?;
        let entries = committed.elements();
        let Some(entry) = entries.first() else { return Ok(Progress::default()) };
        entry.error()?;
        // rdkafka panics on metadata that is not UTF-8, which another client may have committed.
        let has_stopped = catch_unwind(AssertUnwindSafe(|| entry.metadata() == STOPPED));
        Ok(match entry.offset() {
            Offset::Offset(next) => Progress { next, has_stopped: has_stopped.unwrap_or(false) },
            _ => Progress::default(),
        })
    })
}

/// Records how far a dry run has read, for the live daemon that follows it.
pub struct DryRunRecorder<'a> {
    brokers: &'a Brokers,
    /// A replica also commits to this consumer group, as the live daemon does not know the replica's.
    shared_group: Option<String>,
    next: BTreeMap<Partition, i64>,
}

impl<'a> DryRunRecorder<'a> {
    pub fn new(
        settings: &Settings,
        brokers: &'a Brokers,
        group: &str,
    ) -> Option<DryRunRecorder<'a>> {
        let shared_group = Some(dry_run_group_of(settings)).filter(|shared| shared != group);
        settings.dry_run.then(|| DryRunRecorder { brokers, shared_group, next: BTreeMap::new() })
    }

    pub fn note_handled(&mut self, offsets: &TopicPartitionList, has_commands: bool) {
        for entry in offsets.elements() {
            if let Offset::Offset(next) = entry.offset() {
                self.next.insert((entry.topic().to_owned(), entry.partition()), next);
            }
        }
        if has_commands {
            self.share(self.offsets(""));
        }
    }

    pub fn stop(&self, reader: &Reader) {
        let offsets = self.offsets(STOPPED);
        if offsets.count() == 0 {
            return;
        }
        if self.shared_group.is_some() {
            self.share(offsets);
        } else if let Ok(consumer) = reader.client()
            // Closing the consumer commits the stored offsets, which would overwrite a direct commit.
            && let Err(error) = consumer.store_offsets(&offsets)
        {
            tracing::warn!(%error, "the end of the dry run was not recorded");
        }
    }

    fn offsets(&self, metadata: &str) -> TopicPartitionList {
        let mut list = TopicPartitionList::new();
        for ((topic, id), &next) in &self.next {
            let mut entry = list.add_partition(topic, *id);
            entry.set_metadata(metadata);
            // This fails only for a negative offset.
            let _ = entry.set_offset(Offset::Offset(next));
        }
        list
    }

    /// Commits to the shared group on another thread, since a commit has no timeout.
    fn share(&self, offsets: TopicPartitionList) {
        let Some(group) = self.shared_group.clone() else { return };
        let (brokers, (committing, committed)) = (self.brokers.clone(), mpsc::channel::<()>());
        let _ = thread::Builder::new().name("kafka-commit".into()).spawn(move || {
            let outcome = Reader::non_member(&brokers, &group)
                .and_then(|reader| reader.query(|it| it.commit(&offsets, CommitMode::Sync)));
            if let Err(problem) = outcome {
                tracing::warn!(group, problem, "the dry run's offsets were not committed");
            }
            drop(committing);
        });
        let _ = committed.recv_timeout(COMMIT_TIMEOUT);
    }
}
