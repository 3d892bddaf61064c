//! What is kept of a Node.

use std::sync::Arc;

use serde::Deserialize;

use super::objects::{Condition, Object, Objects, condition, says};
use super::quantity::{self, Amounts};
use super::scheduler::State;
use super::watch::{Kind, Table};
use crate::model::{Extended, Labels, Name, Resources, Taint, Time};

/// It follows `spec.unschedulable`, and would hide that a node of ours can be put back in service.
const CORDON_TAINT: &str = "node.kubernetes.io/unschedulable";
/// Another autoscaler is removing the node.
const REMOVAL_TAINTS: [&str; 2] = ["ToBeDeletedByClusterAutoscaler", "karpenter.sh/disrupted"];
/// Keys that start with one of these are removed once the node can take pods.
const START_UP_TAINTS: [&str; 11] = [
    "startup-taint.cluster-autoscaler.kubernetes.io/",
    "ignore-taint.cluster-autoscaler.kubernetes.io/",
    "node.cloudprovider.kubernetes.io/uninitialized",
    "node.kubernetes.io/not-ready",
    "node.kubernetes.io/unreachable",
    "node.kubernetes.io/network-unavailable",
    "karpenter.sh/unregistered",
    "node.cilium.io/agent-not-ready",
    "ebs.csi.aws.com/agent-not-ready",
    "efs.csi.aws.com/agent-not-ready",
    "disk.csi.azure.com/agent-not-ready",
];
const GPU_LABELS: [&str; 3] = [
    "cloud.google.com/gke-accelerator",
    "kubernetes.azure.com/accelerator",
    "k8s.amazonaws.com/accelerator",
];
/// Such a node offers its GPUs through resource claims, and never as an allocatable amount.
const CLAIMED_GPU_LABEL: &str = "cloud.google.com/gke-gpu-dra-driver";

#[derive(PartialEq)]
pub struct KubeNode {
    pub facts: Facts,
    /// By the wall clock, the last time that its kubelet is known to have run.
    pub last_alive: Option<Time>,
}

#[derive(PartialEq)]
pub struct Facts {
    pub uid: Name,
    /// In lower case.
    pub provider_id: Name,
    pub created: Option<Time>,
    pub labels: Arc<Labels>,
    pub taints: Arc<[Taint]>,
    pub allocatable: Resources,
    pub extended: Extended,
    pub is_ready: bool,
    has_start_up_taint: bool,
    pub is_cordoned: bool,
    pub is_condemned: bool,
    /// The machine that it stood for when we cordoned it.
    pub drained_machine: Option<Name>,
    pub is_protected: bool,
}

impl std::ops::Deref for KubeNode {
    type Target = Facts;
    fn deref(&self) -> &Facts {
        &self.facts
    }
}

/// Its key, if the taint lasts only while a node starts.
pub fn start_up_key(taint: &Taint) -> Option<Name> {
    let taint = taint.to_string();
    let key = taint.split(['=', ':']).next()?;
    START_UP_TAINTS.iter().any(|prefix| key.starts_with(prefix)).then(|| key.into())
}

impl Facts {
    /// A node is ready before its GPU driver is, and would otherwise be bought a second time.
    pub fn takes_pods(&self, pool_has_gpus: bool) -> bool {
        let should_have_gpus =
            pool_has_gpus || GPU_LABELS.iter().any(|&label| self.labels.contains_key(label));
        let is_gpu = |name: &Name| name.starts_with("nvidia.com/") || name.contains("gpu");
        let has_gpus = self.allocatable.gpu > 0
            || self.extended.keys().any(is_gpu)
            || self.labels.contains_key(CLAIMED_GPU_LABEL);
        self.is_ready && !self.has_start_up_taint && (has_gpus || !should_have_gpus)
    }
}

#[derive(Default, Deserialize)]
#[serde(default)]
struct Spec {
    #[serde(rename = "providerID")]
    provider_id: Name,
    unschedulable: bool,
    taints: Vec<WireTaint>,
}

#[derive(Default, Deserialize)]
#[serde(default)]
struct WireTaint {
    key: Name,
    value: Name,
    effect: Name,
}

#[derive(Default, Deserialize)]
#[serde(default)]
struct Status {
    allocatable: Amounts,
    conditions: Vec<Condition>,
}

impl Kind for KubeNode {
    const PATH: &str = "/api/v1/nodes";

    fn read(json: &str, _: &mut Objects) -> serde_json::Result<KubeNode> {
        let Object::<Spec, Status> { metadata, spec, status } = serde_json::from_str(json)?;
        let (allocatable, extended) = quantity::lower(&status.allocatable);
        let ready = condition(&status.conditions, "Ready");
        let is_ready = ready.is_some_and(|ready| ready.status == "True");
        let became_ready = ready.filter(|_| is_ready).and_then(|ready| ready.last_transition_time);
        let heartbeat = ready.and_then(|ready| ready.last_heartbeat_time);
        let has_taint = |prefixes: &[&str]| {
            let mut keys = spec.taints.iter().map(|taint| &taint.key);
            keys.any(|key| prefixes.iter().any(|prefix| key.starts_with(prefix)))
        };
        // The scheduler ignores an effect that it does not know, and so does this.
        let taints = spec.taints.iter().filter(|taint| taint.key != CORDON_TAINT).filter_map(
            |WireTaint { key, value, effect }| format!("{key}={value}:{effect}").parse().ok(),
        );
        let notes = metadata.annotations;
        let facts = Facts {
            uid: metadata.uid.into(),
            provider_id: spec.provider_id.to_lowercase().into(),
            created: metadata.creation_timestamp,
            labels: Arc::new(metadata.labels),
            taints: taints.collect(),
            allocatable: Resources { enis: Resources::UNLIMITED, ..allocatable },
            extended,
            is_ready,
            has_start_up_taint: has_taint(&START_UP_TAINTS),
            is_cordoned: spec.unschedulable || has_taint(&REMOVAL_TAINTS),
            is_condemned: has_taint(&REMOVAL_TAINTS),
            is_protected: says(&notes.scale_down_disabled, "true")
                || says(&notes.do_not_disrupt, "true"),
            drained_machine: notes.drained_machine.filter(|_| spec.unschedulable),
        };
        Ok(KubeNode { last_alive: facts.created.max(became_ready).max(heartbeat), facts })
    }

    fn table(objects: &mut Objects) -> &mut Table<KubeNode> {
        &mut objects.nodes
    }

    fn is_news(before: Option<&KubeNode>, after: Option<&KubeNode>) -> bool {
        before.map(|node| &node.facts) != after.map(|node| &node.facts)
    }

    fn outdates_fleet(before: Option<&KubeNode>, after: Option<&KubeNode>, state: &State) -> bool {
        let is_listed = |node: &KubeNode| state.roster.lists(&node.provider_id);
        match (before, after) {
            (Some(before), Some(after)) if before.provider_id == after.provider_id => false,
            (_, Some(after)) => !is_listed(after),
            (before, None) => before.is_some_and(is_listed),
        }
    }
}
