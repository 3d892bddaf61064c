//! What a platform can do, as data, so that the planner never needs its name.

use schemars::JsonSchema;
use serde::{Deserialize, Serialize};

use super::Name;

#[derive(
    Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize, JsonSchema, derive_more::Display,
)]
#[serde(rename_all = "snake_case")]
pub enum Mode {
    /// Set node counts.
    #[display("drive")]
    Drive,
    /// Tune the native autoscaler.
    #[display("steer")]
    Steer,
}

#[derive(Clone, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
#[serde(default)]
pub struct Capabilities {
    /// Whether the scheduler honours taints.
    pub taints: bool,
    /// The scheduler moves services off a cordoned node by itself, so they need a place.
    #[serde(skip_serializing_if = "super::wire::is_default")]
    pub cordon_evicts: bool,
    /// A cordon moves nothing, so a drain goes on with `evict` actions.
    #[serde(skip_serializing_if = "super::wire::is_default")]
    pub evicts_by_call: bool,
    /// The platform alone launches, drains and removes nodes. It is asked for spare room and for rolls.
    #[serde(skip_serializing_if = "super::wire::is_default")]
    pub manages_nodes: bool,
    /// Each node's one task stands for all that run on it, so none is seen to arrive or end.
    #[serde(skip_serializing_if = "super::wire::is_default")]
    pub sums_tasks: bool,
    /// The label that has another value on every node, if there is one.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub host_label: Option<Name>,
    /// The label that names a node's zone, if there is one.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub zone_label: Option<Name>,
}
