//! Parses a pod into the fields that decisions use.

use std::sync::Arc;

use serde::Deserialize;
use smol_str::format_smolstr;
use uuid::Uuid;

use super::constraints::PodConstraints;
use super::interner::Interner;
use super::metadata::{Condition, Metadata, Object, Owner, condition, equals_word};
use super::pod_spec::{PodSpec, PodStatus};
use crate::model::{Name, Span, TaskKind, Time};
use crate::platform::kubeconfig::PLACEHOLDER_LABEL;

/// A pod of lower priority is expendable, as in cluster-autoscaler: no node is launched or kept for it.
const MIN_PRIORITY: i32 = -10;
pub const SYSTEM_NAMESPACE: &str = "kube-system";

#[derive(PartialEq)]
pub struct Pod {
    pub uid: Option<Uuid>,
    pub class: Arc<EquivalenceClass>,
    pub place: Placement,
    pub created: Option<Time>,
    pub extras: Arc<PodExtras>,
    pub serves_dns: bool,
}

/// Holds the fields that few pods use. All other pods share one allocation of the defaults.
#[derive(PartialEq, Eq, Hash)]
pub struct PodExtras {
    /// The pod must not be evicted before this wall-clock time.
    pub protected_until: Time,
    /// No node is launched for the pod before this wall-clock time.
    pub delayed_until: Time,
    /// If the pod has been deleted, its grace period ends at this wall-clock time.
    pub stops_by: Option<Time>,
    /// These volume claims were created for this pod alone, and are deleted with it.
    pub ephemeral_claims: Box<[Name]>,
}

#[derive(PartialEq)]
pub enum Placement {
    On(Arc<Name>),
    /// The pod waits for the pods that it preempts on this node to stop.
    Nominated(Arc<Name>),
    /// The scheduler found no node for the pod.
    Unschedulable,
    /// The pod has a scheduling gate, is being deleted, or has not been tried by the scheduler yet.
    Undecided,
}

/// Holds everything that decides how a pod is scheduled. Equivalent pods share one allocation.
#[derive(Debug, PartialEq, Eq, Hash)]
pub struct EquivalenceClass {
    pub namespace: Name,
    /// The labels are sorted by key.
    pub labels: Box<[(Name, Name)]>,
    pub group: Name,
    pub kind: TaskKind,
    pub constraints: Arc<PodConstraints>,
    /// Names each volume claim as `namespace/name`.
    pub claims: Box<[Name]>,
    pub has_local_storage: bool,
    pub is_safe_to_evict: bool,
    /// The pod asks that its Deployment start a replacement, in place of an eviction.
    pub is_replaced_first: bool,
    /// The pod is a daemon that asks to be evicted before its machine is deleted.
    pub is_evicted_last: bool,
    pub is_stopping: bool,
    pub is_expendable: bool,
    /// The pod is bound to a node, and is not ready.
    pub is_unready: bool,
    /// The pod is bound to a node, and its phase is still `Pending`.
    pub is_unstarted: bool,
}

/// Holds the values that many pods or nodes share.
#[derive(Default)]
pub struct Interners {
    pub classes: Interner<EquivalenceClass>,
    pub constraints: Interner<PodConstraints>,
    pub extras: Interner<PodExtras>,
    pub node_names: Interner<Name>,
    /// These are the keys and values of the labels of both pods and nodes.
    pub labels: Interner<str>,
}

impl Interners {
    pub fn forget_unused(&mut self) {
        self.classes.forget_unused();
        self.constraints.forget_unused();
        self.extras.forget_unused();
        self.node_names.forget_unused();
        self.labels.forget_unused();
    }
}

impl EquivalenceClass {
    pub fn label(&self, key: &Name) -> Option<&Name> {
        let index = self.labels.binary_search_by(|(own, _)| own.cmp(key)).ok()?;
        self.labels.get(index).map(|(_, value)| value)
    }
}

impl Pod {
    pub fn bound_to(&self) -> Option<&Name> {
        if let Placement::On(node) = &self.place { Some(node) } else { None }
    }

    fn new(
        wire: Object<PodSpec, PodStatus>,
        fault: Option<Name>,
        interners: &mut Interners,
    ) -> Pod {
        let Object { metadata, mut spec, status } = wire;
        let is_stopping = metadata.deletion_timestamp.is_some();
        let refusal = condition(&status.conditions, "PodScheduled")
            .filter(|scheduled| scheduled.status == "False" && scheduled.reason == "Unschedulable");
        let is_bound = !spec.node_name.is_empty();
        let place = match &status.nominated_node_name {
            _ if is_bound => Placement::On(interners.node_names.intern(spec.node_name.clone())),
            _ if is_stopping || refusal.is_none() => Placement::Undecided,
            node if node.is_empty() => Placement::Unschedulable,
            node => Placement::Nominated(interners.node_names.intern(node.clone())),
        };
        let kind = kind(&metadata, &spec, fault.is_some());
        if kind == TaskKind::Daemon {
            // A daemon's node affinity names its own node, so keeping it would give every such pod
            // its own class.
            spec.affinity.node_affinity = Default::default();
        }
        let mut constraints = PodConstraints::of(&metadata, &spec, &status);
        // Only the scheduler's message reveals that nodes have run out of volume attachments.
        let attachments = refusal.filter(|refusal| refusal.message.contains("max volume count"));
        constraints.unmodelled = (fault.or(constraints.unmodelled))
            .or(attachments.map(|_| "a limit on attached volumes".into()));
        let is_ready = condition(&status.conditions, "Ready").is_some_and(|it| it.status == "True");
        let serves_dns = metadata.namespace == SYSTEM_NAMESPACE
            && metadata.labels.get("k8s-app").is_some_and(|app| app == "kube-dns")
            && is_ready;
        let (mut claims, mut ephemeral_claims) = claims(&metadata, &spec);
        // A bound pod's ephemeral claims are left out, because its replacement gets new claims.
        if !is_bound {
            claims.append(&mut ephemeral_claims);
        }
        let class = EquivalenceClass {
            group: format_smolstr!("{}/{}", metadata.namespace, workload(&metadata)),
            kind,
            constraints: interners.constraints.intern(constraints),
            // A replacement on another node could not mount a volume that this pod still holds.
            is_replaced_first: equals_word(&metadata.annotations.replace_first, "true")
                && controller(&metadata).is_some_and(|owner| owner.kind == "ReplicaSet")
                && claims.is_empty(),
            claims: claims.into(),
            has_local_storage: has_local_storage(&metadata, &spec),
            is_safe_to_evict: equals_word(&metadata.annotations.safe_to_evict, "true"),
            is_evicted_last: kind == TaskKind::Daemon
                && metadata.annotations.mirror.is_none()
                && equals_word(&metadata.annotations.enable_ds_eviction, "true"),
            is_stopping,
            is_expendable: spec.priority < MIN_PRIORITY
                || metadata.labels.contains_key(PLACEHOLDER_LABEL),
            is_unready: is_bound && !is_ready,
            is_unstarted: is_bound && status.phase == "Pending",
            labels: interners.labels.intern_labels(&metadata.labels),
            namespace: metadata.namespace.clone(),
        };
        let delay = metadata.annotations.scale_up_delay.parse::<Span>().ok();
        let extras = PodExtras {
            protected_until: protected_until(&metadata, &status),
            delayed_until: (metadata.creation_timestamp.zip(delay))
                .map_or(Time::MIN, |(created, delay)| created + delay),
            stops_by: metadata.deletion_timestamp,
            ephemeral_claims: ephemeral_claims.into(),
        };
        Pod {
            uid: metadata.uid.parse().ok(),
            class: interners.classes.intern(class),
            place,
            created: metadata.creation_timestamp,
            extras: interners.extras.intern(extras),
            serves_dns: serves_dns && !is_stopping,
        }
    }

    pub fn parse(json: &str, interners: &mut Interners) -> serde_json::Result<Pod> {
        let error = match serde_json::from_str(json) {
            Ok(wire) => return Ok(Pod::new(wire, None, interners)),
            Err(error) => error.to_string(),
        };
        let cause = format_smolstr!("{:.200}", error.split(" at line ").next().unwrap_or_default());
        Ok(Pod::new(parse_placement_only(json)?, Some(cause), interners))
    }
}

/// Reads only the metadata, node and conditions of a pod whose full spec cannot be parsed.
fn parse_placement_only(json: &str) -> serde_json::Result<Object<PodSpec, PodStatus>> {
    #[derive(Default, Deserialize)]
    #[serde(default, rename_all = "camelCase")]
    struct Part {
        node_name: Name,
        conditions: Vec<Condition>,
    }
    let partial: Object<Part, Part> = serde_json::from_str(json)?;
    let spec = PodSpec { node_name: partial.spec.node_name, ..PodSpec::default() };
    let status = PodStatus { conditions: partial.status.conditions, ..PodStatus::default() };
    Ok(Object { metadata: partial.metadata, spec, status })
}

fn controller(pod: &Metadata) -> Option<&Owner> {
    pod.owner_references.iter().find(|owner| owner.controller)
}

fn kind(pod: &Metadata, spec: &PodSpec, is_unreadable: bool) -> TaskKind {
    let (notes, controller) = (&pod.annotations, controller(pod));
    let comes_back =
        controller.is_some() && !["Never", "OnFailure"].contains(&&*spec.restart_policy);
    if controller.is_some_and(|owner| owner.kind == "DaemonSet")
        || notes.mirror.is_some()
        || equals_word(&notes.daemonset_pod, "true")
    {
        TaskKind::Daemon
    } else if pod.deletion_timestamp.is_some() {
        // A deleted pod on a lost node never finishes stopping. As a job it would keep that node
        // for ever.
        TaskKind::Service
    } else if is_unreadable || equals_word(&notes.safe_to_evict, "on-completion") {
        TaskKind::Job
    } else if comes_back || equals_word(&notes.safe_to_evict, "true") {
        TaskKind::Service
    } else {
        TaskKind::Job
    }
}

/// Returns the name of the pod's Deployment, CronJob or other owner, which stays the same across
/// rollouts.
fn workload(pod: &Metadata) -> &str {
    let Some(owner) = controller(pod) else {
        let stem = pod.generate_name.trim_end_matches('-');
        return if stem.is_empty() { &pod.name } else { stem };
    };
    let is_generated = |suffix: &str| match owner.kind.as_str() {
        "ReplicaSet" => pod.labels.get("pod-template-hash").is_some_and(|hash| hash == suffix),
        // A CronJob names each Job with the time of the run in minutes, which has eight digits.
        "Job" => suffix.len() == 8 && suffix.bytes().all(|byte| byte.is_ascii_digit()),
        _ => false,
    };
    let split = owner.name.rsplit_once('-').filter(|(_, suffix)| is_generated(suffix));
    split.map_or(&owner.name, |(stem, _)| stem)
}

/// Returns the claims that the pod names, and separately the claims of its ephemeral volumes.
fn claims(pod: &Metadata, spec: &PodSpec) -> (Vec<Name>, Vec<Name>) {
    let named = spec.volumes.iter().filter_map(|volume| volume.persistent_volume_claim.as_ref());
    let named = named.map(|source| format_smolstr!("{}/{}", pod.namespace, source.claim_name));
    let own = spec.volumes.iter().filter(|volume| volume.ephemeral.is_some());
    let own = own.map(|volume| format_smolstr!("{}/{}-{}", pod.namespace, pod.name, volume.name));
    (named.collect(), own.collect())
}

fn has_local_storage(pod: &Metadata, spec: &PodSpec) -> bool {
    spec.volumes.iter().any(|volume| {
        let on_disk = volume.empty_dir.as_ref().is_some_and(|source| source.medium != "Memory");
        (on_disk || volume.host_path.is_some())
            && !pod.annotations.safe_volumes.split(',').any(|name| name.trim() == volume.name)
    })
}

fn protected_until(pod: &Metadata, status: &PodStatus) -> Time {
    let notes = &pod.annotations;
    if pod.deletion_timestamp.is_some() {
        return Time::MIN;
    }
    if equals_word(&notes.safe_to_evict, "false") || equals_word(&notes.do_not_disrupt, "true") {
        return Time::MAX;
    }
    let span = notes.do_not_disrupt.parse::<Span>();
    span.map_or(Time::MIN, |span| status.start_time.map_or(Time::MAX, |start| start + span))
}
