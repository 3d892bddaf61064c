//! What the loops, the sources and the API share.

use std::collections::BTreeMap;
use std::num::NonZeroU32;
use std::sync::Arc;
use std::sync::atomic::{AtomicBool, Ordering};
use std::time::Duration;

use governor::{DefaultDirectRateLimiter, Quota, RateLimiter};
use parking_lot::Mutex;
use tokio::sync::{broadcast, watch};
use tokio::time::Instant;
use tracing::{info, warn};

use super::calls::{Asker, Call};
use super::control::Report;
use super::inbox::Inbox;
use super::replica::{Outbox, Replica};
use super::telemetry::Telemetry;
use super::term::Term;
use super::views::Status;
use crate::model::{Clock, Name, Span, Tenure, Time};
use crate::platform::Platform;
use crate::policy::{Policy, Settings, did_you_mean};
use crate::source::{Event, Fault, Intake, Origin, Publisher, Rejection};
use crate::store::{Entry, Store, StoreError};

/// A loop steps every few seconds, whatever the cloud does.
const STUCK_AFTER: Duration = Duration::from_secs(120);
const BAD_MESSAGES_LOGGED_A_MINUTE: NonZeroU32 = NonZeroU32::new(10).unwrap();

pub(super) struct Hub {
    pub clock: Clock,
    pub store: Store,
    /// Set if the state is shared.
    pub replica: Option<Arc<Replica>>,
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
    pub outbox: Outbox,
    /// Set while this daemon runs the cluster.
    pub term: Mutex<Option<Term>>,
    pub setup: Mutex<(Policy, Arc<dyn Platform>)>,
    pub platform_is_used: AtomicBool,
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
            outbox: Outbox::default(),
            term: Mutex::default(),
            platform_is_used: AtomicBool::new(false),
            setup: Mutex::new((policy, platform)),
            report: Mutex::default(),
            heartbeat: Mutex::new(Instant::now()),
            publisher: Mutex::default(),
            links: Mutex::default(),
        }
    }

    pub fn policy(&self) -> Policy {
        self.setup.lock().0.clone()
    }

    pub fn platform(&self) -> Arc<dyn Platform> {
        self.setup.lock().1.clone()
    }

    pub fn report(&self) -> Option<Arc<Report>> {
        let report = self.report.lock().clone();
        report.filter(|_| self.is_held())
    }

    pub fn reload(&self, policy: Policy, platform: Option<Arc<dyn Platform>>) {
        let setup = &mut *self.setup.lock();
        setup.0 = policy;
        if let Some(platform) = platform {
            setup.1 = platform;
            self.platform_is_used.store(self.is_held(), Ordering::Relaxed);
        }
    }

    pub fn is_held(&self) -> bool {
        self.term.lock().as_ref().is_some_and(|term| term.tenure.holds())
    }

    pub fn is_stuck(&self) -> bool {
        self.is_held() && self.heartbeat.lock().elapsed() > STUCK_AFTER
    }

    pub fn publish(&self, id: String, kind: &str, time: Time, data: serde_json::Value) {
        if let Some(publisher) = &*self.publisher.lock() {
            publisher.publish(id, kind, time, data);
        }
    }

    /// For any event but a command, which is a call.
    pub fn take(&self, event: Event) -> Result<(), Rejection> {
        match event {
            Event::Sample { metric, node, sample } => {
                self.inbox.sample(metric, node.as_ref(), sample)
            }
            Event::Demand(demand) => self.inbox.demand(demand)?,
            Event::Notice(notice) => self.inbox.absorbed(self.platform().absorb(&notice)),
            Event::Command(_) => {}
        }
        Ok(())
    }

    /// Senders choose node names, so their number must be bounded.
    fn admit(&self, event: &Event, clock: Clock) -> Result<(), Rejection> {
        let Event::Sample { metric, node: Some(node), sample } = event else { return Ok(()) };
        self.inbox.admit(metric, node, *sample, || {
            let settings = self.setup.lock().0.base().clone();
            let table = settings.metrics.iter().find(|table| table.name == *metric);
            (clock.now(), table.map_or(Span::ZERO, |table| table.max_age))
        })
    }

    pub fn is_failing(&self, link: &str) -> bool {
        self.links.lock().get(link).is_some_and(Option::is_some)
    }

    pub fn set_link(&self, link: &str, state: Result<(), String>) {
        let (cluster, fault) = (&self.name, state.err());
        match (self.links.lock().insert(link.to_owned(), fault.clone()).flatten(), fault) {
            (None, Some(fault)) => warn!(%cluster, link, "{link} is failing: {fault}"),
            (Some(_), None) => info!(%cluster, link, "{link} works again"),
            _ => {}
        }
    }
}

impl Hub {
    pub fn new(clock: Clock, store: Store, replica: String) -> Hub {
        Hub {
            clock,
            replica: store.is_shared().then(|| Arc::new(Replica::new(replica))),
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
        *self.directory.lock() = Directory { clusters, settings };
        self.listed.send_replace(true);
    }

    pub fn all(&self) -> Vec<Arc<Cluster>> {
        self.directory.lock().clusters.values().cloned().collect()
    }

    pub fn cluster(&self, name: &str) -> Result<Arc<Cluster>, Rejection> {
        let clusters = &self.directory.lock().clusters;
        clusters.get(name).cloned().ok_or_else(|| {
            let (name, known) =
                (format!("{name:.128}"), clusters.keys().map(Name::as_str).collect::<Vec<_>>());
            Rejection::new(
                Fault::UnknownCluster,
                format!("there is no cluster `{name}`{}", did_you_mean(&name, &known)),
            )
        })
    }

    pub fn replica_name(&self) -> Option<String> {
        self.replica.as_ref().map(|replica| replica.member.name.clone())
    }

    pub fn problems(&self, cluster: &Cluster) -> BTreeMap<String, String> {
        let links = cluster.links.lock().clone().into_iter();
        let links = links.chain([("policy".to_owned(), self.policy_error.lock().clone())]);
        links.filter_map(|(link, fault)| Some((link, fault?))).collect()
    }

    /// Only of a cluster that runs here.
    pub fn status(&self, cluster: &Cluster) -> Option<Status> {
        let status = Status::of(&*cluster.report()?, self.problems(cluster));
        Some(Status { replica: self.replica_name(), ..status })
    }

    pub fn statuses(&self) -> Vec<Status> {
        self.all().iter().filter_map(|cluster| self.status(cluster)).collect()
    }

    /// Reports how a use of the store went, and says whether it worked.
    pub fn note_stored(&self, cluster: &Cluster, stored: Result<(), StoreError>) -> bool {
        if let Err(StoreError::Deposed) = stored {
            Tenure::current().end();
        }
        let worked = stored.is_ok();
        cluster.set_link("state", stored.map_err(|error| error.to_string()));
        worked
    }
}

#[async_trait::async_trait]
impl Intake for Hub {
    fn clusters(&self) -> Arc<[Arc<Settings>]> {
        self.directory.lock().settings.clone()
    }

    async fn deliver(&self, origin: Origin, events: Vec<(Name, Event)>) -> Result<(), Rejection> {
        let mut counts: BTreeMap<&'static str, u64> = BTreeMap::new();
        let delivered = async {
            let (mut last, mut left_out): (Option<Arc<Cluster>>, _) = (None, Ok(()));
            for (name, event) in events {
                let cluster = match last.take().filter(|cluster| cluster.name == name) {
                    Some(cluster) => last.insert(cluster),
                    None => last.insert(self.cluster(&name)?),
                };
                let kind: &'static str = (&event).into();
                if let Err(refusal) = cluster.admit(&event, self.clock) {
                    left_out = Err(refusal);
                    continue;
                }
                match (event, &self.replica) {
                    (Event::Command(command), replica) => {
                        let asker =
                            Asker { name: origin.to_string(), is_echoed: replica.is_some() };
                        self.call(cluster, Call::Command(command, asker)).await?;
                    }
                    (event, Some(replica)) if !cluster.is_held() => {
                        replica.pass_on(cluster, origin, event)?
                    }
                    (event, _) => cluster.take(event)?,
                }
                *counts.entry(kind).or_default() += 1;
            }
            left_out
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
