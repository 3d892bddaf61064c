//! Opens and closes Kafka clients, and replaces them when their secrets are rotated.

mod brokers;
mod context;
mod oidc;
mod token;

use std::collections::BTreeSet;
use std::sync::mpsc;
use std::thread;
use std::time::Duration;

use rdkafka::config::FromClientConfigAndContext;
use rdkafka::consumer::{BaseConsumer, Consumer};
use rdkafka::error::{KafkaError, KafkaResult};
use rdkafka::{Offset, TopicPartitionList};

pub use self::brokers::Brokers;
pub use self::context::Context;
use crate::model::counted;
use crate::policy::{Rotating, Settings};

pub const REQUEST_TIMEOUT: Duration = Duration::from_secs(5);

pub struct Connection<T: Send + 'static> {
    client: Option<T>,
    pub errors: Context,
}

impl<T: FromClientConfigAndContext<Context> + Send> Connection<T> {
    /// The policy's settings override `defaults`, and `fixed` overrides both.
    pub fn open(
        brokers: &Brokers,
        defaults: &[(&str, &str)],
        fixed: &[(&str, &str)],
    ) -> Result<Self, String> {
        // This stops OpenSSL from freeing its state at exit, which would crash a client that is closing.
        openssl_sys::init();
        let (config, errors) = brokers.configure(defaults, fixed)?;
        let client =
            config.create_with_context(errors.clone()).map_err(|error| errors.explain(&error))?;
        Ok(Connection { client: Some(client), errors })
    }

    /// Calls `open` again when a secret's file changes, since a client cannot change certificates.
    pub fn rotating(
        brokers: &Brokers,
        open: impl Fn(&Brokers) -> Result<Self, String> + Send + Sync + 'static,
    ) -> Result<Rotating<Self>, String> {
        let brokers = brokers.clone();
        Rotating::new("Kafka sign-in", brokers.files(), move || open(&brokers))
    }
}

impl<T: Send> Connection<T> {
    pub fn client(&self) -> Result<&T, String> {
        self.client.as_ref().ok_or_else(|| "the connection is closed".to_owned())
    }

    /// Closes the client on another thread, since closing can take a minute if a broker is down.
    pub fn close(&mut self, wait: Duration) {
        let Some(client) = self.client.take() else { return };
        let (closing, closed) = mpsc::channel::<()>();
        let _ = thread::Builder::new().name("kafka-close".into()).spawn(|| drop((client, closing)));
        let _ = closed.recv_timeout(wait);
    }
}

impl<T: Send> Drop for Connection<T> {
    fn drop(&mut self) {
        self.close(Duration::ZERO);
    }
}

pub type Client = BaseConsumer<Context>;
pub type Reader = Connection<Client>;

impl Reader {
    /// Opens a consumer that can query a group without joining it or committing automatically.
    pub fn non_member(brokers: &Brokers, group: &str) -> Result<Reader, String> {
        Reader::open(brokers, &[], &[("group.id", group), ("enable.auto.commit", "false")])
    }

    /// Makes a call as a non-member. Only a poll renews the token or takes the errors that pile up.
    pub fn query<T>(&self, call: impl FnOnce(&Client) -> KafkaResult<T>) -> Result<T, String> {
        let consumer = self.client()?;
        self.drain(consumer);
        let outcome = call(consumer);
        self.drain(consumer);
        outcome.map_err(|error| self.errors.explain(&error)).inspect(|_| self.errors.note_success())
    }

    fn drain(&self, consumer: &Client) {
        loop {
            let before = self.errors.callbacks();
            if consumer.poll(Duration::ZERO).is_none() && self.errors.callbacks() == before {
                return;
            }
        }
    }

    /// Lists every partition of the topics. Only a non-member may call this, since it polls.
    pub fn partitions(&self, topics: &[String]) -> Result<TopicPartitionList, String> {
        let mut all = TopicPartitionList::new();
        for topic in topics.iter().collect::<BTreeSet<_>>() {
            let ids = self.query(|consumer| partition_ids(consumer, topic, REQUEST_TIMEOUT));
            for id in ids.map_err(|problem| format!("topic `{topic}`: {problem}"))? {
                all.add_partition(topic, id);
            }
        }
        Ok(all)
    }
}

/// A topic's name and a partition's number.
pub type Partition = (String, i32);

pub fn single_partition((topic, id): &Partition, at: Offset) -> KafkaResult<TopicPartitionList> {
    let mut list = TopicPartitionList::new();
    list.add_partition_offset(topic, *id, at)?;
    Ok(list)
}

pub fn partition_ids(consumer: &Client, topic: &str, timeout: Duration) -> KafkaResult<Vec<i32>> {
    let metadata = consumer.fetch_metadata(Some(topic), timeout)?;
    if let Some(error) = metadata.topics().iter().find_map(|topic| topic.error()) {
        return Err(KafkaError::MetadataFetch(error.into()));
    }
    let partitions = metadata.topics().iter().flat_map(|topic| topic.partitions());
    Ok(partitions.map(|partition| partition.id()).collect())
}

pub fn group_of(cluster: &Settings) -> String {
    if cluster.dry_run { dry_run_group_of(cluster) } else { live_group_of(cluster) }
}

/// A dry run uses a separate consumer group, so that it takes no partitions from a live daemon.
pub fn dry_run_group_of(cluster: &Settings) -> String {
    live_group_of(cluster) + "-dry-run"
}

fn live_group_of(cluster: &Settings) -> String {
    let stated = cluster.kafka.as_ref().and_then(|kafka| kafka.group.clone());
    stated.unwrap_or_else(|| format!("headroomd-{}", cluster.name))
}

/// Checks that the topics and the group's offsets can be read, without joining the group.
pub async fn check(
    settings: &Settings,
    brokers: Brokers,
    topics: Vec<String>,
) -> Result<String, String> {
    let group = group_of(settings);
    blocking(move || {
        let reader = Reader::non_member(&brokers, &group)?;
        let partitions = reader.partitions(&topics)?;
        let count = counted(partitions.count() as u64, "partition");
        if topics == brokers.kafka.topics {
            let offsets =
                reader.query(|consumer| consumer.committed_offsets(partitions, REQUEST_TIMEOUT));
            offsets.map_err(|problem| format!("group `{group}`: {problem}"))?;
        }
        Ok(format!("{count} of `{}`", topics.join("`, `")))
    })
    .await
}

pub async fn blocking<T: Send + 'static>(
    calls: impl FnOnce() -> Result<T, String> + Send + 'static,
) -> Result<T, String> {
    tokio::task::spawn_blocking(calls).await.map_err(|error| error.to_string())?
}
