//! The parts of the JSON that all kinds of Kubernetes object have in common.

use serde::Deserialize;

use crate::model::{Labels, Name, Time};

/// Most Kubernetes objects have this form.
#[derive(Default, Deserialize)]
#[serde(default)]
pub struct Object<Spec: Default, Status: Default = serde::de::IgnoredAny> {
    pub metadata: Metadata,
    pub spec: Spec,
    pub status: Status,
}

#[derive(Default, Deserialize)]
#[serde(default, rename_all = "camelCase")]
pub struct Metadata {
    pub name: Name,
    pub generate_name: Name,
    pub namespace: Name,
    pub uid: String,
    pub generation: i64,
    pub creation_timestamp: Option<Time>,
    pub deletion_timestamp: Option<Time>,
    pub labels: Labels,
    pub annotations: Annotations,
    pub owner_references: Vec<Owner>,
}

#[derive(Default, Deserialize)]
#[serde(default)]
pub struct Annotations {
    #[serde(rename = "cluster-autoscaler.kubernetes.io/safe-to-evict")]
    pub safe_to_evict: Name,
    #[serde(rename = "cluster-autoscaler.kubernetes.io/safe-to-evict-local-volumes")]
    pub safe_volumes: Name,
    #[serde(rename = "cluster-autoscaler.kubernetes.io/daemonset-pod")]
    pub daemonset_pod: Name,
    #[serde(rename = "cluster-autoscaler.kubernetes.io/enable-ds-eviction")]
    pub enable_ds_eviction: Name,
    #[serde(rename = "cluster-autoscaler.kubernetes.io/scale-down-disabled")]
    pub scale_down_disabled: Name,
    #[serde(rename = "cluster-autoscaler.kubernetes.io/pod-scale-up-delay")]
    pub scale_up_delay: Name,
    #[serde(rename = "headroomd/replace-before-evicting")]
    pub replace_first: Name,
    #[serde(rename = "karpenter.sh/do-not-disrupt")]
    pub do_not_disrupt: Name,
    #[serde(rename = "kubernetes.io/config.mirror")]
    pub mirror: Option<Name>,
    #[serde(rename = "headroomd/drained-machine")]
    pub drained_machine: Option<Name>,
    #[serde(rename = "headroomd/policy")]
    pub policy: Option<Name>,
}

/// Compares a value that a person may have typed, ignoring case and surrounding spaces.
pub fn equals_word(value: &str, word: &str) -> bool {
    value.trim().eq_ignore_ascii_case(word)
}

#[derive(Default, Deserialize)]
#[serde(default)]
pub struct Owner {
    pub kind: Name,
    pub name: Name,
    pub controller: bool,
}

#[derive(Default, Deserialize)]
#[serde(default, rename_all = "camelCase")]
pub struct Condition {
    pub r#type: Name,
    pub status: Name,
    pub reason: Name,
    pub message: String,
    pub last_heartbeat_time: Option<Time>,
    pub last_transition_time: Option<Time>,
}

pub fn condition<'a>(conditions: &'a [Condition], kind: &str) -> Option<&'a Condition> {
    conditions.iter().find(|condition| condition.r#type == kind)
}
