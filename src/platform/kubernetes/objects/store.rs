//! Stores the cluster's objects in one table for each kind, and says how each kind is listed and
//! parsed.

use std::collections::{BTreeMap, BTreeSet};

use rustc_hash::FxHashSet;
use serde::de::DeserializeOwned;
use tracing::warn;

use super::metadata::Object;
use super::node::KubeNode;
use super::other_kinds::{DaemonSet, DisruptionBudget, Namespace, ResourceSlice};
use super::pod::{Interners, Placement, Pod};
use super::volume::{Attachment, Claim, StorageClass, Volume};
use crate::model::Name;

#[derive(Default)]
pub struct Objects {
    pub pods: Table<Pod>,
    pub nodes: Table<KubeNode>,
    pub daemon_sets: Table<DaemonSet>,
    pub budgets: Table<DisruptionBudget>,
    pub namespaces: Table<Namespace>,
    pub claims: Table<Claim>,
    pub volumes: Table<Volume>,
    pub classes: Table<StorageClass>,
    pub attachments: Table<Attachment>,
    pub slices: Table<ResourceSlice>,
    pub interners: Interners,
}

impl Objects {
    pub fn has_unreadable(&self) -> bool {
        [
            &self.pods.unreadable,
            &self.nodes.unreadable,
            &self.daemon_sets.unreadable,
            &self.budgets.unreadable,
            &self.namespaces.unreadable,
            &self.claims.unreadable,
            &self.volumes.unreadable,
            &self.classes.unreadable,
        ]
        .iter()
        .any(|keys| !keys.is_empty())
    }

    pub fn pods_on<'a>(&'a self, node: &'a Name) -> impl Iterator<Item = (&'a Name, &'a Pod)> {
        let pods = self.pods.rows.iter().map(|(key, pod)| (key, &**pod));
        pods.filter(move |(_, pod)| pod.bound_to() == Some(node))
    }
}

/// A kind of object that is watched and stored.
pub trait Kind: PartialEq + Send + Sized + 'static {
    /// This is the kind's API path, such as `/apis/apps/v1/daemonsets`.
    const PATH: &str;
    const FIELDS: Option<&str> = None;
    /// This is set for an optional kind. It says what is lost if the kind cannot be read.
    const IF_UNAVAILABLE: Option<&str> = None;

    fn read(json: &str, objects: &mut Objects) -> serde_json::Result<Self>;

    fn table(objects: &mut Objects) -> &mut Table<Self>;

    /// Says whether this change to an object could change the snapshot.
    fn affects_snapshot(before: Option<&Self>, after: Option<&Self>) -> bool {
        before != after
    }

    /// Returns the provider ID of a Node. Other kinds have none.
    fn provider_id(&self) -> Option<&Name> {
        None
    }
}

/// Holds the objects of one kind by `namespace/name`, or by name if the kind has no namespace.
pub struct Table<K> {
    /// The objects are boxed, because a tree that is filled in order leaves half of its slots empty.
    pub rows: BTreeMap<Name, Box<K>>,
    pub unreadable: BTreeSet<Name>,
    /// The kind has been listed, and its watch has not failed since.
    pub is_current: bool,
}

impl<K> Default for Table<K> {
    fn default() -> Table<K> {
        Table { rows: BTreeMap::new(), unreadable: BTreeSet::new(), is_current: false }
    }
}

impl<K> Table<K> {
    pub fn keys(&self) -> FxHashSet<Name> {
        self.rows.keys().chain(&self.unreadable).cloned().collect()
    }

    pub fn remove_all(&mut self, keys: &FxHashSet<Name>) {
        self.rows.retain(|key, _| !keys.contains(key));
        self.unreadable.retain(|key| !keys.contains(key));
    }

    pub fn put(&mut self, key: Name, read: serde_json::Result<K>) {
        match read {
            Ok(object) => {
                self.unreadable.remove(&key);
                self.rows.insert(key, Box::new(object));
            }
            Err(error) if self.unreadable.insert(key.clone()) => {
                warn!("{key} cannot be read, so nothing shrinks while it exists: {error}");
            }
            Err(_) => {}
        }
    }
}

impl Kind for Pod {
    const PATH: &str = "/api/v1/pods";
    const FIELDS: Option<&str> = Some("status.phase!=Succeeded,status.phase!=Failed");

    fn read(json: &str, objects: &mut Objects) -> serde_json::Result<Pod> {
        Pod::parse(json, &mut objects.interners)
    }

    fn table(objects: &mut Objects) -> &mut Table<Pod> {
        &mut objects.pods
    }

    fn affects_snapshot(before: Option<&Pod>, after: Option<&Pod>) -> bool {
        let is_shown = |pod: &&Pod| pod.place != Placement::Undecided;
        before.filter(is_shown) != after.filter(is_shown)
    }
}

impl Kind for KubeNode {
    const PATH: &str = "/api/v1/nodes";

    fn read(json: &str, objects: &mut Objects) -> serde_json::Result<KubeNode> {
        KubeNode::parse(json, &mut objects.interners.labels)
    }

    fn table(objects: &mut Objects) -> &mut Table<KubeNode> {
        &mut objects.nodes
    }

    fn affects_snapshot(before: Option<&KubeNode>, after: Option<&KubeNode>) -> bool {
        before.map(|node| &node.info) != after.map(|node| &node.info)
    }

    fn provider_id(&self) -> Option<&Name> {
        Some(&self.info.provider_id)
    }
}

/// Implements [`Kind`] from a table, a parser and a path. Any further items override the defaults.
macro_rules! kind {
    ($kind:ty, $table:ident, $parse:expr, $path:literal $(, { $($item:item)* })?) => {
        impl Kind for $kind {
            const PATH: &str = $path;

            fn read(json: &str, _: &mut Objects) -> serde_json::Result<Self> {
                $parse(json)
            }

            fn table(objects: &mut Objects) -> &mut Table<Self> {
                &mut objects.$table
            }

            $($($item)*)?
        }
    };
}

kind!(DaemonSet, daemon_sets, DaemonSet::parse, "/apis/apps/v1/daemonsets");
kind!(DisruptionBudget, budgets, DisruptionBudget::parse, "/apis/policy/v1/poddisruptionbudgets");
kind!(Namespace, namespaces, Namespace::parse, "/api/v1/namespaces");
kind!(Claim, claims, parse_spec, "/api/v1/persistentvolumeclaims");
kind!(Volume, volumes, Volume::parse, "/api/v1/persistentvolumes");
kind!(StorageClass, classes, serde_json::from_str, "/apis/storage.k8s.io/v1/storageclasses");
kind!(Attachment, attachments, parse_spec, "/apis/storage.k8s.io/v1/volumeattachments", {
    const IF_UNAVAILABLE: Option<&str> = Some("a machine may be deleted before its volumes detach");
});
kind!(ResourceSlice, slices, parse_spec, "/apis/resource.k8s.io/v1/resourceslices", {
    const IF_UNAVAILABLE: Option<&str> = Some("a node with DRA GPUs counts as starting for longer");
});

fn parse_spec<Spec: Default + DeserializeOwned>(json: &str) -> serde_json::Result<Spec> {
    Ok(serde_json::from_str::<Object<Spec>>(json)?.spec)
}
