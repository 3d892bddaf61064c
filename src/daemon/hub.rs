//! What the loops, the sources and the API share.

use std::collections::BTreeMap;
use std::num::NonZeroU32;
use std::sync::{Arc, Mutex};
use std::time::Duration;

use governor::{DefaultDirectRateLimiter, Quota, RateLimiter};
use tokio::sync::{broadcast, watch};
use tokio::time::Instant;
use tracing::{info, warn};

use super::control::Report;
use super::inbox::{Inbox, Request};
use super::locked;
use super::telemetry::Telemetry;
use super::views::Status;
use crate::model::{Clock, Name, Time};
use crate::platform::Platform;
use crate::policy::{Policy, Settings, did_you_mean};
use crate::source::{Command, Event, Fault, Intake, Origin, Publisher, Rejection};
use crate::store::{Entry, Store, StoreError};

/// A loop steps every few seconds, whatever the cloud does.
const STUCK_AFTER: Duration = Duration::from_secs(120);
const BAD_MESSAGES_LOGGED_A_MINUTE: NonZeroU32 = NonZeroU32::new(10).unwrap();

pub(super) struct Hub {
    pub clock: Clock,
    pub store: Store,
    pub telemetry: Telemetry,
    pub decisions: broadcast::Sender<(Name, Arc<[Entry]>)>,
    /// Whether the clusters have been listed yet.
    pub listed: watch::Sender<bool>,
    /// Why the last reload was refused.
    pub policy_error: Mutex<Option<String>>,
    directory: Mutex<Directory>,
    bad_message_log: DefaultDirectRateLimiter,
}

#[derive(Default)]
struct Directory {
    clusters: BTreeMap<Name, Arc<Cluster>>,
    settings: Arc<[Arc<Settings>]>,
}

pub(super) struct Cluster {
    pub name: Name,
    pub inbox: Inbox,
    pub setup: Mutex<(Policy, Arc<dyn Platform>)>,
    pub report: Mutex<Option<Arc<Report>>>,
    pub heartbeat: Mutex<Instant>,
    pub publisher: Mutex<Option<Publisher>>,
    /// Each link's fault, if it has one.
    pub links: Mutex<BTreeMap<String, Option<String>>>,
}

impl Cluster {
    pub fn new(policy: Policy, platform: Arc<dyn Platform>) -> Cluster {
        Cluster {
            name: policy.base().name.clone(),
            inbox: Inbox::default(),
            setup: Mutex::new((policy, platform)),
            report: Mutex::default(),
            heartbeat: Mutex::new(Instant::now()),
            publisher: Mutex::default(),
            links: Mutex::default(),
        }
    }

    pub fn policy(&self) -> Policy {
        locked(&self.setup).0.clone()
    }

    pub fn platform(&self) -> Arc<dyn Platform> {
        locked(&self.setup).1.clone()
    }

    pub fn report(&self) -> Option<Arc<Report>> {
        locked(&self.report).clone()
    }

    pub fn is_stuck(&self) -> bool {
        locked(&self.heartbeat).elapsed() > STUCK_AFTER
    }

    pub fn publish(&self, id: String, kind: &str, time: Time, data: serde_json::Value) {
        if let Some(publisher) = &*locked(&self.publisher) {
            publisher.publish(id, kind, time, data);
        }
    }

    pub async fn obey(&self, command: Command) -> Result<String, Rejection> {
        self.inbox.ask(|reply| Request::Command(command, reply)).await?
    }

    fn set_link(&self, link: &str, state: Result<(), String>) {
        let (cluster, fault) = (&self.name, state.err());
        match (locked(&self.links).insert(link.to_owned(), fault.clone()).flatten(), fault) {
            (None, Some(fault)) => warn!(%cluster, link, "{link} is failing: {fault}"),
            (Some(_), None) => info!(%cluster, link, "{link} works again"),
            _ => {}
        }
    }
}

impl Hub {
    pub fn new(clock: Clock, store: Store) -> Hub {
        Hub {
            clock,
            store,
            telemetry: Telemetry::default(),
            decisions: broadcast::Sender::new(256),
            listed: watch::Sender::new(false),
            policy_error: Mutex::default(),
            directory: Mutex::default(),
            bad_message_log: RateLimiter::direct(Quota::per_minute(BAD_MESSAGES_LOGGED_A_MINUTE)),
        }
    }

    pub fn list(&self, clusters: Vec<(Arc<Settings>, Arc<Cluster>)>) {
        let settings = clusters.iter().map(|(settings, _)| settings.clone()).collect();
        let clusters =
            clusters.into_iter().map(|(_, cluster)| (cluster.name.clone(), cluster)).collect();
        *locked(&self.directory) = Directory { clusters, settings };
        self.listed.send_replace(true);
    }

    pub fn all(&self) -> Vec<Arc<Cluster>> {
        locked(&self.directory).clusters.values().cloned().collect()
    }

    pub fn cluster(&self, name: &str) -> Result<Arc<Cluster>, Rejection> {
        let clusters = &locked(&self.directory).clusters;
        clusters.get(name).cloned().ok_or_else(|| {
            let (name, known) =
                (format!("{name:.128}"), clusters.keys().map(Name::as_str).collect::<Vec<_>>());
            Rejection::new(
                Fault::UnknownCluster,
                format!("there is no cluster `{name}`{}", did_you_mean(&name, &known)),
            )
        })
    }

    pub fn status(&self, cluster: &Cluster) -> Option<Status> {
        let links = locked(&cluster.links)
            .clone()
            .into_iter()
            .chain([("policy".to_owned(), locked(&self.policy_error).clone())]);
        Some(Status::of(
            &*cluster.report()?,
            links.filter_map(|(link, fault)| Some((link, fault?))).collect(),
        ))
    }

    pub fn statuses(&self) -> Vec<Status> {
        self.all().iter().filter_map(|cluster| self.status(cluster)).collect()
    }

    /// Reports how a use of the store went, and says whether it worked.
    pub fn note_stored(&self, cluster: &Cluster, stored: Result<(), StoreError>) -> bool {
        let worked = stored.is_ok();
        cluster.set_link("state", stored.map_err(|error| error.to_string()));
        worked
    }
}

#[async_trait::async_trait]
impl Intake for Hub {
    fn clusters(&self) -> Arc<[Arc<Settings>]> {
        locked(&self.directory).settings.clone()
    }

    async fn deliver(&self, origin: Origin, events: Vec<(Name, Event)>) -> Result<(), Rejection> {
        let mut counts: BTreeMap<&'static str, u64> = BTreeMap::new();
        let delivered = async {
            let mut last: Option<Arc<Cluster>> = None;
            for (name, event) in events {
                let cluster = match last.take().filter(|cluster| cluster.name == name) {
                    Some(cluster) => last.insert(cluster),
                    None => last.insert(self.cluster(&name)?),
                };
                let kind: &'static str = (&event).into();
                match event {
                    Event::Sample { metric, node, sample } => {
                        cluster.inbox.sample(metric, node.as_ref(), sample)
                    }
                    Event::Demand(demand) => cluster.inbox.demand(demand)?,
                    Event::Notice(notice) => {
                        cluster.inbox.absorbed(cluster.platform().absorb(&notice))
                    }
                    Event::Command(command) => _ = cluster.obey(command).await?,
                }
                *counts.entry(kind).or_default() += 1;
            }
            Ok(())
        }
        .await;
        counts
            .into_iter()
            .for_each(|(kind, count)| self.telemetry.count_events(origin, kind, count));
        delivered
    }

    fn rejected(&self, origin: Origin, rejection: &Rejection) {
        self.telemetry.count_rejected(origin, rejection.fault);
        if self.bad_message_log.check().is_ok() {
            warn!(source = %origin, cause = ?rejection.message, "a message was refused");
        }
    }

    fn link_state(&self, cluster: &Name, link: &str, state: Result<(), String>) {
        if let Ok(cluster) = self.cluster(cluster) {
            cluster.set_link(link, state);
        }
    }

    fn decision_dropped(&self, cluster: &Name, link: &str) {
        self.telemetry.count_dropped(cluster, link);
    }
}
