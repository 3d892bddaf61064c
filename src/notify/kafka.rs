//! Writes decisions to a Kafka topic.

use std::time::Duration;

use rdkafka::message::{Header, OwnedHeaders};
use rdkafka::producer::{FutureProducer, FutureRecord};
use tokio::sync::OnceCell;

use super::CONTENT_TYPE;
use super::receiver::{Failure, Receiver};
use crate::model::Name;
use crate::net::kafka::{Brokers, Connection, Context};
use crate::policy::Rotating;

const DEFAULTS: &[(&str, &str)] = &[("message.timeout.ms", "10000"), ("linger.ms", "0")];

type Writer = Connection<FutureProducer<Context>>;

pub struct DecisionsTopic {
    brokers: Brokers,
    topic: String,
    /// This is the record's key, which keeps a cluster's decisions in one partition and in order.
    cluster: Name,
    producer: OnceCell<Rotating<Writer>>,
}

impl DecisionsTopic {
    pub fn new(brokers: Brokers, topic: String, cluster: Name) -> DecisionsTopic {
        DecisionsTopic { brokers, topic, cluster, producer: OnceCell::new() }
    }
}

#[async_trait::async_trait]
impl Receiver for DecisionsTopic {
    async fn send(&self, event: &str) -> Result<(), Failure> {
        let open = || async {
            Writer::rotating(&self.brokers, |brokers| Writer::open(brokers, DEFAULTS, &[]))
        };
        let producer = self.producer.get_or_try_init(open).await?.current();
        let header = Header { key: "content-type", value: Some(CONTENT_TYPE) };
        let record = FutureRecord::to(&self.topic)
            .key(self.cluster.as_str())
            .headers(OwnedHeaders::new().insert(header))
            .payload(event);
        let sent = producer.client()?.send(record, Duration::ZERO).await;
        sent.map_err(|(error, _)| producer.errors.explain(&error))?;
        producer.errors.note_success();
        Ok(())
    }
}
