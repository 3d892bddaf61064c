//! The daemon: a supervised loop for each cluster, their sources, and the HTTP API.

mod announce;
mod api;
mod calls;
pub mod control;
mod demands;
mod drift;
mod gate;
pub mod handback;
mod hub;
mod inbox;
mod latches;
mod lately;
mod ledger;
mod page;
mod recent;
mod replica;
mod runner;
mod service;
mod telemetry;
mod term;
mod trend;
mod usage;
pub mod views;

use std::collections::BTreeMap;
use std::net::SocketAddr;
use std::sync::Arc;
use std::time::Duration;

use futures_util::future::OptionFuture;
use tokio::signal::unix::{Signal, SignalKind, signal};
use tokio::sync::broadcast;
use tokio::task::JoinSet;
use tracing::{error, info};

pub use api::{Done, ErrorBody, Listener, Tls, Tokens, openapi, read_pem};
pub use ledger::Ledger;
pub use telemetry::METRICS;

use crate::model::{Clock, Name, Tenure};
use crate::platform::{Platform, PlatformError};
use crate::policy::{Policy, Settings};
use crate::source;
use crate::store::{Entry, Store, StoreError};
use hub::{Cluster, Hub};
use inbox::Request;
use replica::Membership;

/// Writes under way get this long, which leaves time within the usual 30 s for the rest.
const STOP_TIMEOUT: Duration = Duration::from_secs(20);
const FLUSH_TIMEOUT: Duration = Duration::from_secs(2);

/// Where the daemon gets its clusters, at start-up and at each reload.
#[async_trait::async_trait]
pub trait Clusters: Send + Sync {
    fn policies(&self) -> Result<Vec<Policy>, String>;
    async fn connect(&self, settings: Arc<Settings>) -> Result<Arc<dyn Platform>, PlatformError>;

    /// Ends when the policies should be read again, though no signal says so.
    async fn changed(&self) {
        std::future::pending().await
    }
}

pub struct Options {
    pub clusters: Box<dyn Clusters>,
    pub store: Store,
    pub listener: Listener,
    /// The name among replicas, if the store is shared.
    pub replica: String,
    pub clock: Clock,
}

#[derive(Debug, thiserror::Error)]
pub enum StartError {
    #[error("{0}")]
    Policy(String),
    #[error("cluster {0}: {1}")]
    Platform(Name, PlatformError),
    #[error("cluster {0}: {1}")]
    Restore(Name, StoreError),
    #[error(transparent)]
    Store(#[from] StoreError),
    #[error(transparent)]
    Io(#[from] std::io::Error),
    #[error("the leases are no longer kept, which is a bug; the log has the cause")]
    LeasesUnkept,
}

pub struct Daemon {
    hub: Arc<Hub>,
    clusters: Arc<dyn Clusters>,
    running: BTreeMap<Name, Running>,
    address: SocketAddr,
    server: JoinSet<()>,
    /// Hang-up, terminate and interrupt.
    signals: [Signal; 3],
}

struct Running {
    cluster: Arc<Cluster>,
    settings: Arc<Settings>,
    /// Empty in a replica, where loops come and go with leases.
    supervisor: JoinSet<()>,
    stream: JoinSet<()>,
}

/// A view of the daemon for whoever embeds it.
#[derive(Clone)]
pub struct Watcher(Arc<Hub>);

impl Watcher {
    pub fn statuses(&self) -> Vec<views::Status> {
        self.0.statuses()
    }

    /// Each decision from now on, with its cluster, once its outcomes are known.
    pub fn decisions(&self) -> broadcast::Receiver<(Name, Arc<[Entry]>)> {
        self.0.decisions.subscribe()
    }
}

impl Daemon {
    /// Nothing is read or written until `run`.
    pub fn new(options: Options) -> Result<Daemon, StartError> {
        let signals = [
            signal(SignalKind::hangup())?,
            signal(SignalKind::terminate())?,
            signal(SignalKind::interrupt())?,
        ];
        let hub = Arc::new(Hub::new(options.clock, options.store, options.replica));
        let (address, mut server) = (options.listener.socket.local_addr()?, JoinSet::new());
        let serving = api::serve(hub.clone(), options.listener);
        let mut listed = hub.listed.subscribe();
        server.spawn(async move {
            // A request that came sooner would be told that its cluster does not exist.
            _ = listed.wait_for(|&listed| listed).await;
            serving.await
        });
        Ok(Daemon {
            hub,
            clusters: options.clusters.into(),
            running: BTreeMap::new(),
            address,
            server,
            signals,
        })
    }

    pub fn address(&self) -> SocketAddr {
        self.address
    }

    pub fn watcher(&self) -> Watcher {
        Watcher(self.hub.clone())
    }

    /// Runs until SIGTERM, SIGINT or `until`, and reloads on SIGHUP. Stopping leaves capacity as it is.
    pub async fn run(mut self, until: impl Future<Output = ()>) -> Result<(), StartError> {
        let mut membership = match self.hub.replica.clone() {
            Some(replica) => {
                Some(Membership::start(self.hub.clone(), replica, self.clusters.clone()).await?)
            }
            None => None,
        };
        self.load().await?;
        info!(address = %self.address, clusters = self.running.len(), version = env!("CARGO_PKG_VERSION"), "listening");
        service::ready(true);
        let mut watchdog = JoinSet::new();
        watchdog.spawn(service::feed_watchdog(self.hub.clone()));
        let mut until = std::pin::pin!(until);
        loop {
            let [hang_up, terminate, interrupt] = &mut self.signals;
            let unkept = OptionFuture::from(membership.as_mut().map(Membership::failed));
            tokio::select! {
                _ = hang_up.recv() => self.reload().await,
                () = self.clusters.changed() => self.reload().await,
                Some(error) = unkept => return Err(error),
                _ = terminate.recv() => break,
                _ = interrupt.recv() => break,
                () = &mut until => break,
            }
        }
        info!("stopping");
        service::stopping();
        self.server.abort_all();
        OptionFuture::from(membership.as_mut().map(Membership::leave)).await;
        futures_util::future::join_all(
            std::mem::take(&mut self.running).into_values().map(Running::stop),
        )
        .await;
        self.hub.store.close().await;
        Ok(())
    }

    async fn reload(&mut self) {
        service::reloading();
        let refusal = self.load().await.err().map(|error| error.to_string());
        match &refusal {
            Some(error) => error!(
                cause = error,
                "the policy was not reloaded, and the earlier one stays in force"
            ),
            None => info!(clusters = self.running.len(), "the policy was reloaded"),
        }
        service::ready(refusal.is_none());
        *self.hub.policy_error.lock() = refusal;
    }

    /// Everything that can fail comes first, so a bad load changes nothing.
    async fn load(&mut self) -> Result<(), StartError> {
        let (mut changed, mut added) = (Vec::new(), Vec::new());
        for policy in self.clusters.policies().map_err(StartError::Policy)? {
            let settings = policy.base().clone();
            let running = self.running.get(&settings.name);
            if running.is_some_and(|running| same_platform(&running.settings, &settings)) {
                changed.push((policy, None));
                continue;
            }
            let platform = self.clusters.connect(settings.clone()).await;
            let platform =
                platform.map_err(|error| StartError::Platform(settings.name.clone(), error))?;
            if running.is_some() {
                changed.push((policy, Some(platform)));
                continue;
            }
            let (cluster, mut control) = (Arc::new(Cluster::new(policy, platform)), None);
            if self.hub.replica.is_none() {
                let restored = runner::restore(&self.hub, &self.hub.store, &cluster).await;
                control = Some(
                    restored.map_err(|error| StartError::Restore(cluster.name.clone(), error))?,
                );
                term::begin(&cluster, Tenure::default());
            }
            added.push((control, cluster, settings));
        }
        let removed = self.running.extract_if(.., |name, _| {
            !changed.iter().any(|(policy, _)| policy.base().name == *name)
        });
        let removed: Vec<Running> = removed.map(|(_, running)| running).collect();
        let mut rewire = Vec::new();
        for (policy, platform) in changed {
            let Some(running) = self.running.get_mut(&policy.base().name) else { continue };
            let earlier = std::mem::replace(&mut running.settings, policy.base().clone());
            rewire.extend((!same_links(&earlier, &running.settings)).then(|| earlier.name.clone()));
            running.cluster.inbox.tell(Request::Reload(policy, platform));
        }
        for (_, cluster, settings) in &added {
            let running = Running {
                cluster: cluster.clone(),
                settings: settings.clone(),
                supervisor: JoinSet::new(),
                stream: JoinSet::new(),
            };
            self.running.insert(cluster.name.clone(), running);
            rewire.push(cluster.name.clone());
        }
        self.hub.list(
            self.running
                .values()
                .map(|running| (running.settings.clone(), running.cluster.clone()))
                .collect(),
        );
        futures_util::future::join_all(removed.into_iter().map(Running::stop)).await;
        self.running
            .values_mut()
            .filter(|running| rewire.contains(&running.cluster.name))
            .for_each(|running| running.wire(&self.hub));
        for (control, cluster, _) in added {
            if let Some((running, control)) = self.running.get_mut(&cluster.name).zip(control) {
                let (hub, store) = (self.hub.clone(), self.hub.store.clone());
                running.supervisor.spawn(runner::supervise(hub, store, cluster, control));
            }
        }
        Ok(())
    }
}

impl Running {
    /// Starts the cluster's sources and receivers, in place of any earlier ones.
    fn wire(&mut self, hub: &Arc<Hub>) {
        self.stream.abort_all();
        self.cluster.links.lock().retain(|link, _| link == "platform" || link == "state");
        self.stream =
            source::spawn_stream(self.settings.clone(), hub.clone(), hub.clock, hub.replica_name());
        term::wire(hub, &self.cluster);
    }

    async fn stop(mut self) {
        self.stream.abort_all();
        if self.supervisor.is_empty() {
            return;
        }
        term::stop_sources(&self.cluster);
        self.cluster.inbox.tell(Request::Stop);
        if tokio::time::timeout(STOP_TIMEOUT, self.supervisor.join_next()).await.is_err() {
            error!(cluster = %self.cluster.name, "a write was still under way; the next start reads what became of it");
        }
        term::settle(&self.cluster);
        term::flush(&self.cluster).await;
    }
}

/// Connecting again would lose what events have told the adapter, such as a reclaim notice.
fn same_platform(a: &Settings, b: &Settings) -> bool {
    a.platform == b.platform
        && (a.mode, a.roll.conditioned_roll) == (b.mode, b.roll.conditioned_roll)
        && a.pools.len() == b.pools.len()
        && a.pools.iter().zip(&b.pools).all(|(a, b)| a.has_same_machines(b))
}

/// Joining a Kafka group again costs seconds.
fn same_links(a: &Settings, b: &Settings) -> bool {
    (&a.kafka, &a.sqs, &a.webhook, &a.metrics, &a.platform, a.dry_run)
        == (&b.kafka, &b.sqs, &b.webhook, &b.metrics, &b.platform, b.dry_run)
}
