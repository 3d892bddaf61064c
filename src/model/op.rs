//! The writes that headroomd can make to a platform.

use schemars::JsonSchema;
use serde::{Deserialize, Serialize};

use super::{
    FlagOp, Labels, Name, OfferingId, ProviderSetting, RollOrder, SettingValue, WorkloadOp,
};

/// Placeholders are shown by number and size alone, since their selectors can fill a screen.
fn worded(setting: &ProviderSetting, value: &SettingValue) -> String {
    let (ProviderSetting::Placeholders, SettingValue::List(all)) = (setting, value) else {
        return value.to_string();
    };
    let shapes = all.iter().map(|one| {
        let one = serde_json::json!(one);
        let vcpus = one["millicores"].as_f64().unwrap_or(0.0) / 1000.0;
        let others = one["other_requests"].as_object().into_iter().flatten();
        let others =
            others.map(|(name, amount)| format!(", {} {name}", amount.as_str().unwrap_or("?")));
        format!(
            "{} of {vcpus} vCPU, {} MiB{}",
            one["count"],
            one["memory_mib"],
            String::from_iter(others)
        )
    });
    if all.is_empty() { "none".to_owned() } else { Vec::from_iter(shapes).join(" and ") }
}

/// One write to the platform. It states a result and not a change, so repeating it does no harm.
#[derive(
    Clone,
    Debug,
    PartialEq,
    Eq,
    Serialize,
    Deserialize,
    JsonSchema,
    derive_more::Display,
    strum::IntoStaticStr,
)]
#[serde(tag = "action", rename_all = "snake_case")]
#[strum(serialize_all = "snake_case")]
pub enum Op {
    /// Sets a pool's size. It never goes below the nodes that exist, because nodes are removed by name.
    #[display("resize {pool} to {to}{}", placement(zone.as_ref(), offering.as_deref()))]
    Resize {
        pool: Name,
        /// This is the size of the whole pool, even if a zone is named.
        to: u32,
        /// The added nodes go to this zone. If it is unset, the platform chooses.
        #[serde(default, skip_serializing_if = "Option::is_none")]
        zone: Option<Name>,
        /// In a pool that chooses its instance types, only this offering's number of nodes changes.
        #[serde(default, skip_serializing_if = "Option::is_none")]
        offering: Option<Box<OfferingTarget>>,
    },
    /// Ends the operation that launches the pool's nodes, so that its target can be lowered.
    #[display("abort the launch in {pool}")]
    Abort { pool: Name },
    #[display("drain {node}")]
    Drain { node: Name },
    /// Asks the services on a drained node to stop, as far as their disruption budgets allow.
    #[display("evict the services of {node}")]
    Evict { node: Name },
    /// Stops every task on a drained node except the daemons, regardless of disruption budgets. Each
    /// task gets its grace period.
    #[display("stop the tasks of {node}")]
    StopTasks { node: Name },
    #[display("undrain {node}")]
    Undrain { node: Name },
    /// Tells the scheduler to use the node only for tasks that fit nowhere else.
    #[display("soft-cordon {node}")]
    SoftCordon { node: Name },
    /// Undoes a soft cordon.
    #[display("lift the soft cordon of {node}")]
    SoftUncordon { node: Name },
    /// Adds labels to the node, where the scheduler sees them.
    #[display("label {node}")]
    Label { node: Name, labels: Labels },
    /// Makes a group that headroomd created launch what its pool's own group now launches.
    #[display("update the group {group}")]
    UpdateGroup { pool: Name, group: Name },
    /// Deletes a group that headroomd created. A group that has a machine is never deleted.
    #[display("delete the empty group {group}")]
    DeleteGroup { pool: Name, group: Name },
    /// Terminates the node, and lowers its pool's target by one so that it is not replaced.
    #[display("terminate {node}")]
    Terminate { node: Name },
    #[display("set {setting} of {} to {}", if pool.is_empty() { "the cluster" } else { pool }, worded(setting, value))]
    Set {
        /// This is left out for a setting of the whole cluster.
        #[serde(default, skip_serializing_if = "str::is_empty")]
        pool: Name,
        #[serde(rename = "knob")]
        setting: ProviderSetting,
        value: SettingValue,
    },
    /// Starts a roll on a platform that replaces nodes itself.
    #[display("start a roll of {}", if roll.nodes.is_empty() { roll.pools.join(", ") } else { roll.nodes.join(", ") })]
    StartRoll { roll: Box<RollOrder> },
    #[display("stop the roll")]
    StopRoll { tag: Name },
    #[serde(untagged)]
    #[strum(transparent)]
    ProviderFlag(FlagOp),
    #[serde(untagged)]
    #[strum(transparent)]
    Workload(WorkloadOp),
}

/// Says how many nodes a pool should have of one offering.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize, JsonSchema)]
pub struct OfferingTarget {
    #[schemars(with = "String")]
    pub id: OfferingId,
    pub nodes: u32,
}

fn placement(zone: Option<&Name>, offering: Option<&OfferingTarget>) -> String {
    match (offering, zone) {
        (Some(OfferingTarget { id, nodes }), _) => format!(", so that it has {nodes} of {id}"),
        (None, Some(zone)) => format!(" in {zone}"),
        (None, None) => String::new(),
    }
}

impl Op {
    pub fn resize(pool: impl Into<Name>, to: u32) -> Op {
        Op::Resize { pool: pool.into(), to, zone: None, offering: None }
    }

    pub fn node(&self) -> Option<&Name> {
        match self {
            Op::Drain { node }
            | Op::Evict { node }
            | Op::StopTasks { node }
            | Op::Undrain { node }
            | Op::SoftCordon { node }
            | Op::SoftUncordon { node }
            | Op::Label { node, .. }
            | Op::Terminate { node } => Some(node),
            Op::Resize { .. }
            | Op::Abort { .. }
            | Op::UpdateGroup { .. }
            | Op::DeleteGroup { .. }
            | Op::Set { .. }
            | Op::StartRoll { .. }
            | Op::StopRoll { .. }
            | Op::ProviderFlag(_)
            | Op::Workload(_) => None,
        }
    }
}
