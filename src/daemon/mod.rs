//! The daemon runs a control loop for each cluster, feeds it events, and serves the HTTP API.
//!
//! `cluster` and `context` hold the state that the tasks share. `runtime` runs the control loops,
//! `membership` decides which replica runs each loop, and `http` serves the API.

mod cluster;
mod context;
mod http;
mod membership;
mod release;
mod runtime;
mod status_page;
mod stored;
mod systemd;
mod telemetry;

use std::net::SocketAddr;
use std::sync::Arc;
use std::time::Duration;

use futures_util::future::OptionFuture;
use tokio::signal::unix::{Signal, SignalKind, signal};
use tokio::sync::broadcast;
use tokio::task::JoinSet;
use tracing::{error, info, warn};

pub use http::{Done, ErrorBody, Listener, Tls, Tokens, openapi, read_pem};
pub use release::{ReleaseError, Releaser, find_owner};
pub use telemetry::metrics::METRICS;

use crate::control::views::Status;
use crate::model::{Clock, Name};
use crate::platform::{Platform, PlatformError};
use crate::policy::{Policy, Settings};
use crate::store::{Entry, Store, StoreError};
use context::DaemonContext;
use membership::Membership;
use runtime::RunningClusters;

/// At shutdown, writes in flight get this long. The rest then fits in the usual 30 s grace period.
const STOP_TIMEOUT: Duration = Duration::from_secs(20);
const FLUSH_TIMEOUT: Duration = Duration::from_secs(2);
/// A cluster that failed to start, for example for lack of credentials, is retried this often.
const RETRY_START_AFTER: Duration = Duration::from_secs(30);

/// Says why a policy was refused, or why its cluster could not be started.
#[derive(Clone, Debug)]
pub struct PolicyProblem {
    /// This is unset for a file that has never loaded, whose cluster is therefore unknown.
    pub cluster: Option<Name>,
    pub message: String,
}

/// Supplies the daemon with its policies and platform connections, at start-up and at each reload.
#[async_trait::async_trait]
pub trait ClusterSource: Send + Sync {
    /// Loads the policies. This fails only if there is no usable policy at all.
    fn policies(&self) -> Result<Vec<Policy>, String>;

    /// The errors of the policies that the last call to `policies` could not load.
    fn problems(&self) -> Vec<PolicyProblem> {
        Vec::new()
    }

    /// Names where the policies come from, so that a later start can tell that one was removed.
    fn origin(&self) -> Option<String> {
        None
    }

    async fn connect(&self, settings: Arc<Settings>) -> Result<Arc<dyn Platform>, PlatformError>;

    /// Completes when the policies have changed and should be reloaded without a SIGHUP.
    async fn changed(&self) {
        std::future::pending().await
    }
}

pub struct Options {
    pub clusters: Box<dyn ClusterSource>,
    pub store: Store,
    pub listener: Listener,
    /// This replica's name, which is used only if the store is shared.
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
    LeaseManagerFailed,
}

pub struct Daemon {
    context: Arc<DaemonContext>,
    policies: Vec<Policy>,
    running: RunningClusters,
    address: SocketAddr,
    server: JoinSet<()>,
    /// SIGHUP, SIGTERM and SIGINT, in that order.
    signals: [Signal; 3],
}

/// A read-only view of a running daemon, for code in the same process such as the demo.
#[derive(Clone)]
pub struct Watcher(Arc<DaemonContext>);

impl Watcher {
    pub fn statuses(&self) -> Vec<Status> {
        self.0.statuses()
    }

    /// Subscribes to decisions. Each arrives with its cluster's name once its outcomes are known.
    pub fn decisions(&self) -> broadcast::Receiver<(Name, Arc<[Entry]>)> {
        self.0.telemetry.decisions.subscribe()
    }
}

impl Daemon {
    /// Prepares the daemon. No cluster is read or changed until `run` is called.
    pub fn new(options: Options) -> Result<Daemon, StartError> {
        let signals = [
            signal(SignalKind::hangup())?,
            signal(SignalKind::terminate())?,
            signal(SignalKind::interrupt())?,
        ];
        let Options { clusters, store, listener, replica, clock } = options;
        let context = Arc::new(DaemonContext::new(clock, store, clusters, replica));
        let (address, mut server) = (listener.socket.local_addr()?, JoinSet::new());
        let serving = http::serve(context.clone(), listener);
        let mut listed = context.listed.subscribe();
        server.spawn(async move {
            // Wait for the clusters to be listed, or early requests would get "no such cluster".
            _ = listed.wait_for(|&listed| listed).await;
            serving.await
        });
        let running = RunningClusters::new(context.clone());
        Ok(Daemon { context, policies: Vec::new(), running, address, server, signals })
    }

    pub fn address(&self) -> SocketAddr {
        self.address
    }

    pub fn watcher(&self) -> Watcher {
        Watcher(self.context.clone())
    }

    /// Runs until SIGTERM, SIGINT or the end of `until`. Stopping changes no cluster's size.
    pub async fn run(mut self, until: impl Future<Output = ()>) -> Result<(), StartError> {
        let mut membership = match self.context.replica.clone() {
            Some(replica) => Some(Membership::start(self.context.clone(), replica).await?),
            None => None,
        };
        self.policies = self.context.source.policies().map_err(StartError::Policy)?;
        let mut errors = self.follow_policies().await;
        if self.running.len() == 0 && !errors.is_empty() {
            return Err(errors.remove(0));
        }
        info!(address = %self.address, clusters = self.running.len(), version = env!("CARGO_PKG_VERSION"), "listening");
        if let Some(cause) = self.context.policy_error() {
            error!(cause, "a cluster was not started, and the others run");
        }
        systemd::ready(self.context.policy_error().is_none());
        let mut watchdog = JoinSet::new();
        watchdog.spawn(systemd::feed_watchdog(self.context.clone()));
        let (context, mut until) = (self.context.clone(), std::pin::pin!(until));
        loop {
            let [hang_up, terminate, interrupt] = &mut self.signals;
            let lease_failure = OptionFuture::from(membership.as_mut().map(Membership::failed));
            errors = tokio::select! {
                _ = hang_up.recv() => self.reload().await,
                () = context.source.changed() => self.reload().await,
                () = context.live_replica_appeared.notified() => self.follow_policies().await,
                () = tokio::time::sleep(RETRY_START_AFTER), if !errors.is_empty() => self.follow_policies().await,
                Some(error) = lease_failure => return Err(error),
                _ = terminate.recv() => break,
                _ = interrupt.recv() => break,
                () = &mut until => break,
            };
        }
        info!("stopping");
        let stop_warnings = self.stop_warnings();
        systemd::stopping(&stop_warnings);
        self.server.abort_all();
        OptionFuture::from(membership.as_mut().map(Membership::leave)).await;
        self.running.stop().await;
        context.store.close().await;
        stop_warnings.iter().for_each(|warning| warn!("{warning}"));
        Ok(())
    }

    async fn reload(&mut self) -> Vec<StartError> {
        systemd::reloading();
        if let Ok(policies) = self.context.source.policies() {
            self.policies = policies;
        }
        let errors = self.follow_policies().await;
        let refusal = self.context.policy_error();
        match &refusal {
            Some(error) => error!(
                cause = error,
                "the policy was not reloaded, and the earlier one stays in force for that cluster"
            ),
            None => info!(clusters = self.running.len(), "the policy was reloaded"),
        }
        systemd::ready(refusal.is_none());
        errors
    }

    async fn follow_policies(&mut self) -> Vec<StartError> {
        let errors = self.running.follow(&self.policies).await;
        let mut problems = self.context.source.problems();
        // Skip the search if a policy failed to load, as its cluster would look removed.
        if let Some(origin) = self.context.source.origin().filter(|_| problems.is_empty())
            && let Err(error) = self.running.removed.find_in_store(&self.policies, &origin).await
        {
            warn!(%error, "the state could not be searched for clusters whose policy was removed");
        }
        problems.extend(errors.iter().map(|error| PolicyProblem {
            cluster: match error {
                StartError::Platform(name, _) | StartError::Restore(name, _) => Some(name.clone()),
                _ => None,
            },
            message: error.to_string(),
        }));
        *self.context.policy_problems.lock() = problems;
        errors
    }

    /// Describes the pools that will stay shut down, and the clusters that will stay unreleased.
    fn stop_warnings(&mut self) -> Vec<String> {
        let mut warnings = Vec::new();
        let clusters = self.context.all_clusters();
        for cluster in clusters.iter().filter(|it| !self.context.has_successor_for(&it.name)) {
            let pools = cluster.report().map(|report| report.stays_off.clone()).unwrap_or_default();
            warnings.extend(pools.iter().map(|pool| format!("cluster {}: {pool}", cluster.name)));
        }
        for name in self.running.removed.unfinished() {
            warnings.push(format!("cluster {name} has left the policies, and is not yet released"));
        }
        let remedy = "start headroomd again in time, or run `headroomd release`";
        warnings.into_iter().map(|warning| format!("{warning}; {remedy}")).collect()
    }
}
