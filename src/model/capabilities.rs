//! Describes what a platform can do, so that the planner never needs to know its name.

use schemars::JsonSchema;
use serde::{Deserialize, Serialize};

use super::{Name, is_default};

#[derive(
    Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize, JsonSchema, derive_more::Display,
)]
#[serde(rename_all = "snake_case")]
pub enum Mode {
    /// headroomd sets the node counts itself, in place of the platform's own autoscaler.
    #[display("drive")]
    Drive,
    /// headroomd tunes the platform's own autoscaler, which goes on setting the node counts.
    #[display("steer")]
    Steer,
}

#[serde_with::apply(_ => #[serde(skip_serializing_if = "is_default")])]
#[derive(Clone, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
#[serde(default)]
pub struct Capabilities {
    /// The scheduler moves services off a cordoned node by itself, so room must be ready for them.
    pub cordon_evicts: bool,
    /// A cordon moves no task, so a drain must continue with `evict` actions.
    pub evicts_by_call: bool,
    /// A `stop_tasks` action ends a drained node's tasks with their grace periods.
    pub stops_tasks: bool,
    /// The scheduler can be told to use a node only for tasks that fit nowhere else.
    pub soft_cordons: bool,
    /// Only the platform launches, drains and removes nodes. headroomd asks for spare room and rolls.
    pub manages_nodes: bool,
    /// Spare room is held by placeholders, which are idle tasks that real tasks preempt. The native
    /// autoscaler picks each node's size.
    pub holds_placeholders: bool,
    /// The platform reports each node's total use as one task, so arrivals and ends cannot be seen.
    pub sums_tasks: bool,
    /// The scheduler boots nodes for its own tasks, and powers idle nodes down. It has no minimum size,
    /// so headroomd starts spare nodes with a resize and then holds each one by name.
    pub boots_for_tasks: bool,
    /// A drained node powers down by itself when its tasks end. The drain cannot be undone, and
    /// headroomd never terminates a node.
    pub drain_is_final: bool,
    /// A node comes back under the same name, so a roll power-cycles it.
    pub reuses_names: bool,
    /// The platform relaunches some nodes if they are removed, so shutdown hours stop all its nodes at
    /// once.
    pub stops_as_a_whole: bool,
    /// No scheduler places tasks on the nodes, so only metrics and minimums size a pool.
    pub has_no_tasks: bool,
    /// This label has a different value on every node.
    pub host_label: Option<Name>,
    /// This label holds the node's zone.
    pub zone_label: Option<Name>,
}
