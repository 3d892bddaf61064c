//! Connects to the API server, watches the cluster, and serves snapshots from the watched objects.

pub mod api;
pub mod cache;
mod usage;
pub mod watch;

use std::sync::atomic::Ordering;
use std::sync::{Arc, OnceLock};

use futures_util::FutureExt;
use futures_util::future::BoxFuture;
use kube::Client;
use parking_lot::MutexGuard;
use tokio::task::JoinSet;
use tracing::Instrument;

use self::api::{Api, client, cluster_entry};
use self::cache::{Cache, State};
use self::watch::{follow, plural};
use super::objects::node::KubeNode;
use super::objects::other_kinds::{DaemonSet, DisruptionBudget, Namespace, ResourceSlice};
use super::objects::pod::Pod;
use super::objects::store::Kind;
use super::objects::volume::{Attachment, Claim, StorageClass, Volume};
use super::snapshot::identity::wrong_cluster;
use super::snapshot::{OwnLocation, build_snapshot};
use crate::model::{Clock, Labels, Snapshot};
use crate::platform::node_groups::Inventory;
use crate::platform::{Absorbed, PlatformError};
use crate::policy::{PlatformSettings, Settings};

pub(super) struct Watched {
    pub path: &'static str,
    /// This is set for an optional kind. It says what is lost if the kind cannot be read.
    pub if_unavailable: Option<&'static str>,
    follow: fn(Api, Arc<Cache>) -> BoxFuture<'static, ()>,
}

const fn watched<K: Kind>() -> Watched {
    Watched {
        path: K::PATH,
        if_unavailable: K::IF_UNAVAILABLE,
        follow: |api, cache| follow::<K>(api, cache).boxed(),
    }
}

pub(super) const WATCHED: [Watched; 10] = [
    watched::<Pod>(),
    watched::<KubeNode>(),
    watched::<DaemonSet>(),
    watched::<DisruptionBudget>(),
    watched::<Namespace>(),
    watched::<Claim>(),
    watched::<Volume>(),
    watched::<StorageClass>(),
    watched::<Attachment>(),
    watched::<ResourceSlice>(),
];

pub struct Scheduler {
    pub(super) api: Api,
    pub(super) clock: Clock,
    own_location: OwnLocation,
    /// This is the cluster's name in the kubeconfig.
    entry: Option<String>,
    cache: Arc<Cache>,
    /// The first read starts the watches.
    watches: OnceLock<JoinSet<()>>,
}

impl Scheduler {
    /// Makes no call to the cluster.
    pub async fn connect(
        settings: &PlatformSettings,
        clock: Clock,
    ) -> Result<Scheduler, PlatformError> {
        Ok(Scheduler::new(client(settings).await?, settings, clock))
    }

    pub(super) fn new(client: Client, settings: &PlatformSettings, clock: Clock) -> Scheduler {
        let own_location = OwnLocation {
            namespace: client.default_namespace().into(),
            host_name: std::env::var("HOSTNAME").unwrap_or_default().into(),
        };
        Scheduler {
            api: Api(client),
            clock,
            own_location,
            entry: cluster_entry(settings),
            cache: Arc::default(),
            watches: OnceLock::new(),
        }
    }

    pub(super) fn state(&self) -> MutexGuard<'_, State> {
        self.cache.state()
    }

    /// Starts the watches, and waits until each has listed its objects or failed. It returns an
    /// error only if pods or Nodes have never been listed.
    pub async fn listed(&self) -> Result<(), PlatformError> {
        self.watches.get_or_init(|| {
            let start = |kind: &Watched| {
                (kind.follow)(self.api.clone(), self.cache.clone()).in_current_span()
            };
            WATCHED.iter().map(start).collect()
        });
        let mut health = self.cache.health.subscribe();
        _ = health.wait_for(|all| all.len() == WATCHED.len()).await;
        for path in [KubeNode::PATH, Pod::PATH] {
            let unlisted = health.borrow().get(path).filter(|it| !it.has_listed).cloned();
            if let Some(fault) = unlisted.and_then(|health| health.fault) {
                return Err(PlatformError(format!("cannot list {}: {fault}", plural(path))));
            }
        }
        let State { objects, registry, .. } = &mut *self.state();
        registry.nodes_before_read = Arc::new(objects.nodes.rows.keys().cloned().collect());
        Ok(())
    }

    pub(super) fn node_labels(&self) -> Vec<Arc<Labels>> {
        self.state().objects.nodes.rows.values().map(|node| node.labels.clone()).collect()
    }

    pub fn set_inventory(&self, inventory: Inventory) {
        self.state().registry.update(inventory, &self.clock);
    }

    /// Builds a snapshot with no API call. Returns `None` until there is an inventory.
    pub fn snapshot(&self, settings: &Settings) -> Option<Snapshot> {
        let is_broken = WATCHED.iter().filter(|kind| kind.if_unavailable.is_none()).any(|kind| {
            self.cache.health.borrow().get(kind.path).is_some_and(|health| health.fault.is_some())
        });
        let State { objects, registry, .. } = &mut *self.state();
        objects.interners.forget_unused();
        let mut snapshot =
            build_snapshot(objects, registry, settings, &self.own_location, &self.clock)?;
        snapshot.partial |= is_broken || objects.has_unreadable();
        if let Some(problem) = wrong_cluster(objects, registry, settings, self.entry.as_deref()) {
            for pool in snapshot.pools.values_mut() {
                pool.problem.get_or_insert_with(|| problem.as_str().into());
            }
        }
        Some(snapshot)
    }

    /// Makes the current or the next call of `changed` return.
    pub(super) fn wake(&self) {
        self.cache.wake(false);
    }

    /// Waits until a snapshot may differ from the last. It asks for a read of the provider only
    /// when a Node has appeared or disappeared.
    pub async fn changed(&self) -> Absorbed {
        self.cache.change_signal.notified().await;
        if self.cache.inventory_is_outdated.swap(false, Ordering::Relaxed) {
            Absorbed::ReadNeeded
        } else {
            Absorbed::Updated
        }
    }
}
