//! Constraints on where a task runs in relation to other tasks.
//!
//! An adapter names each set of tasks that a constraint counts, and lists in each shape the sets that
//! its tasks belong to. A *domain* is all the nodes that have one value of a label.

use serde::{Deserialize, Serialize};

use super::Name;

#[derive(Clone, Debug, PartialEq, Eq, PartialOrd, Ord, Hash, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
pub enum Topology {
    /// No task of `set` runs in the node's domain. A node without the label passes.
    Apart {
        set: Name,
        key: Name,
    },
    /// A task of `set` runs in the node's domain of every key. While none runs in any such domain,
    /// a task that is in the set itself may go to any node that has the labels.
    Beside {
        set: Name,
        keys: Vec<Name>,
    },
    Spread(Spread),
}

/// With the task placed, its domain has at most `max_skew` more of `set` than the emptiest domain.
/// Only nodes that have the key of each of the shape's spreads count, or take the task.
#[derive(Clone, Debug, PartialEq, Eq, PartialOrd, Ord, Hash, Serialize, Deserialize)]
pub struct Spread {
    pub set: Name,
    pub key: Name,
    pub max_skew: u32,
    /// With fewer domains than this, the emptiest counts as holding none.
    #[serde(default)]
    pub min_domains: u32,
    /// Nodes that the shape's selector refuses count too.
    #[serde(default)]
    pub ignores_selector: bool,
    /// Nodes whose taints repel the shape do not count.
    #[serde(default)]
    pub honours_taints: bool,
}
