//! Parses a Node into the fields that decisions use.

use std::collections::BTreeSet;
use std::sync::Arc;

use serde::Deserialize;

use super::interner::Interner;
use super::metadata::{Condition, Object, condition, equals_word};
use super::quantity::{Amounts, to_resources};
use crate::model::{Extended, Labels, Lifecycle, Name, Resources, Taint, Time};
use crate::platform::kubeconfig::HOST_LABEL;

/// Kubernetes adds this taint to every cordoned node. It is dropped, so that the planner can see
/// that pods would fit a node once headroomd uncordons it.
const CORDON_TAINT: &str = "node.kubernetes.io/unschedulable";
/// These taints mean that another autoscaler is removing the node.
const REMOVAL_TAINTS: [&str; 2] = ["ToBeDeletedByClusterAutoscaler", "karpenter.sh/disrupted"];
/// A taint whose key starts with one of these prefixes is removed once the node can take pods.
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
pub const SOFT_CORDON_TAINT: &str = "headroomd/soft-cordon";
pub const BALANCER_LABEL: &str = "node.kubernetes.io/exclude-from-external-load-balancers";
/// Any value of `BALANCER_LABEL` excludes the node from load balancers. This value shows that
/// headroomd set the label and may remove it.
pub const BALANCER_LABEL_VALUE: &str = "headroomd";
/// This taint means that cluster-autoscaler finds the node unneeded, and will remove it if that lasts.
const UNNEEDED_TAINT: &str = "DeletionCandidateOfClusterAutoscaler";
/// These labels mark the nodes of Karpenter (which also runs EKS Auto Mode and AKS's
/// auto-provisioning), Spot Ocean and CAST AI.
const AUTOSCALER_LABELS: [&str; 4] = [
    "karpenter.sh/nodepool",
    "karpenter.sh/provisioner-name",
    "spotinst.io/node-lifecycle",
    "provisioner.cast.ai/managed-by",
];
const SPOT_LABELS: [(&str, &str); 9] = [
    ("karpenter.sh/capacity-type", "spot"),
    ("eks.amazonaws.com/capacityType", "spot"),
    ("node.kubernetes.io/lifecycle", "spot"),
    ("cloud.google.com/gke-spot", "true"),
    ("cloud.google.com/gke-preemptible", "true"),
    ("kubernetes.azure.com/priority", "spot"),
    ("kubernetes.azure.com/scalesetpriority", "spot"),
    ("spotinst.io/node-lifecycle", "spot"),
    ("scheduling.cast.ai/spot", "true"),
];

#[derive(PartialEq)]
pub struct KubeNode {
    pub info: NodeInfo,
    /// This is the last wall-clock time at which the node's kubelet is known to have run.
    pub last_alive: Option<Time>,
}

#[derive(PartialEq)]
pub struct NodeInfo {
    pub uid: Name,
    /// This is `spec.providerID` in lower case.
    pub provider_id: Name,
    /// Holds the Node's name, its host name and its addresses.
    names: Box<[Name]>,
    pub created: Option<Time>,
    pub labels: Arc<Labels>,
    pub taints: Arc<[Taint]>,
    pub allocatable: Resources,
    pub extended: Extended,
    pub is_ready: bool,
    has_start_up_taint: bool,
    pub is_unschedulable: bool,
    /// The Node is unschedulable, or another autoscaler is removing it.
    pub is_cordoned: bool,
    pub is_condemned: bool,
    is_unneeded: bool,
    pub is_soft_cordoned: bool,
    /// Names the machine that was behind this Node when headroomd cordoned it.
    pub drained_machine: Option<Name>,
    /// Names the policy that drained or soft-cordoned the Node.
    pub policy: Option<Name>,
    pub is_protected: bool,
}

impl std::ops::Deref for KubeNode {
    type Target = NodeInfo;
    fn deref(&self) -> &NodeInfo {
        &self.info
    }
}

/// Returns the taint's key, if the taint lasts only while a node starts.
pub fn start_up_key(taint: &Taint) -> Option<Name> {
    let taint = taint.to_string();
    let key = taint.split(['=', ':']).next()?;
    START_UP_TAINTS.iter().any(|prefix| key.starts_with(prefix)).then(|| key.into())
}

impl NodeInfo {
    /// Says whether the node could take pods, ignoring cordons and GPU drivers.
    pub fn is_up(&self) -> bool {
        self.is_ready && !self.has_start_up_taint
    }

    pub fn lifecycle(&self) -> Option<Lifecycle> {
        let has = |key: &str, word| self.labels.get(key).is_some_and(|it| equals_word(it, word));
        SPOT_LABELS.iter().any(|&(key, word)| has(key, word)).then_some(Lifecycle::Spot)
    }

    pub fn has_other_autoscaler(&self) -> bool {
        self.is_unneeded || AUTOSCALER_LABELS.iter().any(|&key| self.labels.contains_key(key))
    }

    /// Returns the Node's names and addresses other than `id`.
    pub fn aliases_of(&self, id: &Name) -> Vec<Name> {
        self.names.iter().filter(|&name| name != id).cloned().collect()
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
pub struct WireTaint {
    key: Name,
    value: Name,
    effect: Name,
}

impl WireTaint {
    /// A taint with an unknown effect is dropped, because the scheduler ignores it too.
    pub fn to_taint(&self) -> Option<Taint> {
        format!("{}={}:{}", self.key, self.value, self.effect).parse().ok()
    }
}

#[derive(Default, Deserialize)]
#[serde(default)]
struct Status {
    allocatable: Amounts,
    conditions: Vec<Condition>,
    addresses: Vec<Address>,
}

#[derive(Default, Deserialize)]
#[serde(default)]
struct Address {
    address: Name,
}

impl KubeNode {
    pub fn parse(json: &str, labels: &mut Interner<str>) -> serde_json::Result<KubeNode> {
        let Object::<Spec, Status> { mut metadata, spec, status } = serde_json::from_str(json)?;
        let (allocatable, extended) = to_resources(&status.allocatable);
        let ready = condition(&status.conditions, "Ready");
        let is_ready = ready.is_some_and(|ready| ready.status == "True");
        let became_ready = ready.filter(|_| is_ready).and_then(|ready| ready.last_transition_time);
        let heartbeat = ready.and_then(|ready| ready.last_heartbeat_time);
        let has_taint = |prefixes: &[&str]| {
            let mut keys = spec.taints.iter().map(|taint| &taint.key);
            keys.any(|key| prefixes.iter().any(|prefix| key.starts_with(prefix)))
        };
        let is_shown =
            |taint: &&WireTaint| ![CORDON_TAINT, SOFT_CORDON_TAINT].contains(&&*taint.key);
        let taints = spec.taints.iter().filter(is_shown).filter_map(WireTaint::to_taint);
        // The label that headroomd adds in a drain must not be learned as a label of the pool.
        metadata.labels.retain(|key, value| key != BALANCER_LABEL || value != BALANCER_LABEL_VALUE);
        let addresses = status.addresses.iter().map(|listed| &listed.address);
        let names = addresses.chain([&metadata.name]).chain(metadata.labels.get(HOST_LABEL));
        let names: BTreeSet<Name> = names.filter(|name| !name.is_empty()).cloned().collect();
        let notes = metadata.annotations;
        let info = NodeInfo {
            uid: metadata.uid.into(),
            provider_id: spec.provider_id.to_lowercase().into(),
            names: names.into_iter().collect(),
            created: metadata.creation_timestamp,
            labels: Arc::new(labels.intern_labels(&metadata.labels)),
            taints: taints.collect(),
            allocatable: Resources { enis: Resources::UNLIMITED, ..allocatable },
            extended,
            is_ready,
            has_start_up_taint: has_taint(&START_UP_TAINTS),
            is_unschedulable: spec.unschedulable,
            is_cordoned: spec.unschedulable || has_taint(&REMOVAL_TAINTS),
            is_condemned: has_taint(&REMOVAL_TAINTS),
            is_unneeded: has_taint(&[UNNEEDED_TAINT]),
            is_soft_cordoned: has_taint(&[SOFT_CORDON_TAINT]),
            is_protected: equals_word(&notes.scale_down_disabled, "true")
                || equals_word(&notes.do_not_disrupt, "true"),
            drained_machine: notes.drained_machine,
            policy: notes.policy,
        };
        Ok(KubeNode { last_alive: info.created.max(became_ready).max(heartbeat), info })
    }
}
