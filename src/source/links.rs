//! Starts or tests the incoming links that a policy names: Kafka, SQS and metric queries.

use std::sync::Arc;

use futures_util::FutureExt;
use futures_util::future::{BoxFuture, join_all};
use tokio::task::JoinSet;

use super::EventSink;
use super::poll::Poller;
use crate::model::{Clock, LeaseDeadline};
use crate::policy::{MetricQuery, Settings};

/// Starts a cluster's Kafka consumer, which every replica runs. Dropping the set stops it.
#[cfg_attr(not(feature = "kafka"), expect(unused))]
pub fn spawn_stream(
    settings: Arc<Settings>,
    sink: Arc<dyn EventSink>,
    clock: Clock,
    replica: Option<String>,
) -> JoinSet<()> {
    let mut tasks = JoinSet::new();
    #[cfg(feature = "kafka")]
    if let Some(kafka) = settings.kafka.clone().filter(|kafka| !kafka.topics.is_empty()) {
        tasks.spawn(super::kafka::consume(settings, kafka, sink, clock, replica));
    }
    tasks
}

/// Starts the SQS reader and the pollers. They run until the set is dropped or the lease expires.
pub fn spawn(
    settings: Arc<Settings>,
    sink: Arc<dyn EventSink>,
    clock: Clock,
    deadline: &LeaseDeadline,
) -> JoinSet<()> {
    let mut tasks = JoinSet::new();
    #[cfg(feature = "aws")]
    if let Some(sqs) = settings.sqs.clone() {
        let reading = super::sqs::consume(settings.clone(), sqs, sink.clone(), clock);
        tasks.spawn(deadline.clone().bound(reading).map(drop));
    }
    for poller in Poller::all(&settings, clock) {
        tasks.spawn(deadline.clone().bound(poller.run(sink.clone())).map(drop));
    }
    tasks
}

/// Tests each link without changing anything. Returns each link's name and outcome.
pub async fn check(settings: Arc<Settings>, clock: Clock) -> Vec<(String, Result<String, String>)> {
    let mut tries: Vec<(String, BoxFuture<'_, Result<String, String>>)> = Vec::new();
    #[cfg(feature = "kafka")]
    if let Some(kafka) = settings.kafka.as_ref().filter(|kafka| !kafka.topics.is_empty()) {
        let brokers = crate::net::kafka::Brokers::new(&settings, kafka);
        let seen = crate::net::kafka::check(&settings, brokers, kafka.topics.clone());
        tries.push(("kafka".to_owned(), seen.boxed()));
    }
    #[cfg(feature = "aws")]
    if let Some(sqs) = &settings.sqs {
        tries.push(("sqs".to_owned(), super::sqs::check(&settings, sqs).boxed()));
    }
    for mut poller in Poller::all(&settings, clock) {
        let link = poller.link();
        let seen = async move { Ok(format!("the query gives {}", poller.sample().await?.value)) };
        tries.push((link, seen.boxed()));
    }
    join_all(tries.into_iter().map(|(link, seen)| async { (link, seen.await) })).await
}

/// Returns an error message if the policy needs a Cargo feature that this build lacks.
pub fn unsupported(settings: &Settings) -> Option<String> {
    let lacks = |table: &str, feature: &str| {
        format!("[{table}] needs the `{feature}` feature; build with `--features {feature}`")
    };
    if settings.kafka.is_some() && !cfg!(feature = "kafka") {
        return Some(lacks("kafka", "kafka"));
    }
    if cfg!(feature = "aws") {
        return None;
    }
    if settings.sqs.is_some() {
        return Some(lacks("sqs", "aws"));
    }
    let metric = settings.metrics.iter().find(|metric| match &metric.query {
        Some(MetricQuery::Prometheus(query)) => query.sigv4,
        other => matches!(other, Some(MetricQuery::CloudWatch(_) | MetricQuery::SqsDepth(_))),
    })?;
    Some(lacks(&format!("metrics.{}", metric.name), "aws"))
}
