//! Publishes CloudEvents to a webhook and a Kafka topic, and incidents to Slack and PagerDuty. Each
//! receiver has its own queue, so a slow receiver delays neither the daemon nor another receiver.

#[cfg(feature = "kafka")]
mod kafka;
mod pagerduty;
mod receiver;
mod slack;
mod webhook;

use std::sync::Arc;
use std::time::Duration;

use backon::{ExponentialBuilder, Retryable};
use futures_util::future::{BoxFuture, join_all};
use serde_json::{Value, json};
use tokio::sync::mpsc;
use tokio::task::JoinHandle;

use self::pagerduty::PagerDuty;
use self::receiver::Receiver;
use self::slack::Slack;
use self::webhook::Webhook;
use crate::model::{Incident, IncidentKind, LeaseDeadline, Name, Time};
use crate::net::DECISION_SOURCE_PREFIX;
use crate::net::retry::RETRIES;
use crate::policy::Settings;

const CONTENT_TYPE: &str = "application/cloudevents+json; charset=utf-8";
const QUEUE_LENGTH: usize = 1000;

/// Learns how deliveries go. `link` is `webhook`, `decisions_topic`, `slack` or `pagerduty`.
pub trait DeliveryObserver: Send + Sync {
    /// Reports the outcome of the latest attempt to deliver a decision.
    fn delivery_state(&self, cluster: &Name, link: &str, state: Result<(), String>);

    fn decision_dropped(&self, cluster: &Name, link: &str);
}

/// After a publisher is dropped, its queues drain until a receiver fails or the lease expires.
pub struct Publisher {
    settings: Arc<Settings>,
    deadline: LeaseDeadline,
    observer: Arc<dyn DeliveryObserver>,
    destinations: Vec<Destination>,
}

#[derive(Clone, Copy, PartialEq)]
enum Format {
    CloudEvents,
    Slack,
    PagerDuty,
}

struct Destination {
    link: &'static str,
    format: Format,
    queue: mpsc::Sender<Arc<str>>,
    task: JoinHandle<Option<()>>,
}

impl Publisher {
    pub fn start(
        settings: Arc<Settings>,
        observer: Arc<dyn DeliveryObserver>,
        deadline: &LeaseDeadline,
    ) -> Publisher {
        let (deadline, destinations) = (deadline.clone(), Vec::new());
        let mut publisher =
            Publisher { settings: settings.clone(), deadline, observer, destinations };
        if let Some(slack) = &settings.slack {
            publisher.add("slack", Format::Slack, Slack::new(slack));
        }
        if let Some(pagerduty) = &settings.pagerduty {
            publisher.add("pagerduty", Format::PagerDuty, PagerDuty::new(pagerduty));
        }
        if let Some(webhook) = &settings.webhook {
            publisher.add("webhook", Format::CloudEvents, Webhook::new(webhook));
        }
        #[cfg(feature = "kafka")]
        if let Some(kafka) = &settings.kafka
            && let Some(topic) = &kafka.decisions_topic
        {
            let brokers = crate::net::kafka::Brokers::new(&settings, kafka);
            let topic = kafka::DecisionsTopic::new(brokers, topic.clone(), settings.name.clone());
            publisher.add("decisions_topic", Format::CloudEvents, topic);
        }
        publisher
    }

    /// Queues a CloudEvent without waiting. If a queue is full, the event is counted as dropped.
    pub fn publish(&self, id: String, kind: &str, time: Time, data: Value) {
        let mut destinations = self.taking(Format::CloudEvents).peekable();
        if destinations.peek().is_none() {
            return;
        }
        let event = json!({
            "specversion": "1.0",
            "id": id,
            "source": format!("{DECISION_SOURCE_PREFIX}{}", self.settings.name),
            "type": format!("dev.headroomd.{kind}"),
            "time": time,
            "datacontenttype": "application/json",
            "data": data,
        });
        self.enqueue(destinations, &event);
    }

    /// Tells every receiver that an incident has opened or been resolved.
    pub fn tell(&self, incident: &Incident) {
        let settings = &self.settings;
        let stage = if incident.resolved.is_some() { "resolved" } else { "opened" };
        let data = json!({"cluster": settings.name, "tags": settings.tags, "incident": incident});
        let time = incident.resolved.unwrap_or(incident.opened);
        self.publish(format!("incident-{}-{stage}", incident.id()), "incident", time, data);
        if settings.slack.as_ref().is_some_and(|it| is_listed(incident, it.kinds.as_deref())) {
            self.enqueue(self.taking(Format::Slack), &slack::message(incident, settings));
        }
        self.catch_up(std::slice::from_ref(incident));
    }

    /// Sends incidents to PagerDuty, which folds repeats. A new publisher sends those that it finds
    /// stored, since the last one may have ended before it could deliver them.
    pub fn catch_up(&self, incidents: &[Incident]) {
        let Some(table) = &self.settings.pagerduty else { return };
        for incident in incidents.iter().filter(|it| is_listed(it, table.kinds.as_deref())) {
            self.enqueue(
                self.taking(Format::PagerDuty),
                &pagerduty::event(incident, &self.settings),
            );
        }
    }

    fn taking(&self, format: Format) -> impl Iterator<Item = &Destination> {
        self.destinations.iter().filter(move |destination| destination.format == format)
    }

    fn enqueue<'a>(&self, destinations: impl Iterator<Item = &'a Destination>, event: &Value) {
        let event: Arc<str> = event.to_string().into();
        for destination in destinations {
            if destination.queue.try_send(event.clone()).is_err() {
                self.observer.decision_dropped(&self.settings.name, destination.link);
            }
        }
    }

    /// Waits up to `within` for the queued decisions to be sent, before the process exits.
    pub async fn close(self, within: Duration) {
        let tasks: Vec<_> =
            self.destinations.into_iter().map(|destination| destination.task).collect();
        let _ = tokio::time::timeout(within, join_all(tasks)).await;
    }

    fn add(&mut self, link: &'static str, format: Format, receiver: impl Receiver + 'static) {
        let (queue, events) = mpsc::channel(QUEUE_LENGTH);
        // Incidents are few and each one matters, so they wait out an outage of any length.
        let retries =
            if format == Format::CloudEvents { RETRIES } else { RETRIES.without_max_times() };
        let (observer, cluster) = (self.observer.clone(), self.settings.name.clone());
        let sending = forward(events, receiver, retries, observer, cluster, link);
        let task = tokio::spawn(self.deadline.clone().bound(sending));
        self.destinations.push(Destination { link, format, queue, task });
    }
}

fn is_listed(incident: &Incident, kinds: Option<&[IncidentKind]>) -> bool {
    kinds.is_none_or(|kinds| kinds.contains(&incident.kind))
}

/// Tests each receiver without sending it a decision. Returns each link's name and outcome.
pub async fn check(settings: &Arc<Settings>) -> Vec<(String, Result<String, String>)> {
    let mut tries: Vec<(&str, BoxFuture<'_, Result<String, String>>)> = Vec::new();
    #[cfg(feature = "kafka")]
    if let Some(kafka) = &settings.kafka
        && let Some(topic) = &kafka.decisions_topic
    {
        let brokers = crate::net::kafka::Brokers::new(settings, kafka);
        let seen = crate::net::kafka::check(settings, brokers, vec![topic.clone()]);
        tries.push(("decisions_topic", Box::pin(seen)));
    }
    if let Some(webhook) = &settings.webhook {
        tries.push(("webhook", Box::pin(async { Webhook::new(webhook).check().await })));
    }
    if let Some(slack) = &settings.slack {
        tries.push(("slack", Box::pin(async { Slack::new(slack).check().await })));
    }
    if let Some(pagerduty) = &settings.pagerduty {
        tries.push(("pagerduty", Box::pin(async { PagerDuty::new(pagerduty).check().await })));
    }
    join_all(tries.into_iter().map(|(link, seen)| async { (link.to_owned(), seen.await) })).await
}

async fn forward(
    mut events: mpsc::Receiver<Arc<str>>,
    receiver: impl Receiver,
    retries: ExponentialBuilder,
    observer: Arc<dyn DeliveryObserver>,
    cluster: Name,
    link: &str,
) {
    while let Some(event) = events.recv().await {
        let report = |state| observer.delivery_state(&cluster, link, state);
        let outcome = (|| receiver.send(&event))
            .retry(retries)
            .when(|failure| failure.is_transient && !events.is_closed())
            .adjust(|failure, pause| Some(pause?.max(failure.retry_after.unwrap_or_default())))
            .notify(|failure, _| report(Err(failure.problem.clone())))
            .await;
        if outcome.is_err() && events.is_closed() {
            // A reload has replaced this receiver, so the new receiver reports the link's state.
            (0..=events.len()).for_each(|_| observer.decision_dropped(&cluster, link));
            return;
        }
        if outcome.is_err() {
            observer.decision_dropped(&cluster, link);
        }
        report(outcome.map_err(|failure| failure.problem));
    }
}
