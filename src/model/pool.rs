//! What a platform says of a pool.

use std::collections::BTreeMap;
use std::sync::Arc;

use serde::{Deserialize, Serialize};

use super::is_default;
use super::{
    Catalog, Extended, Labels, Mark, Name, OfferingId, OneAtATime, Op, Operation, ProviderSettings,
    Quantities, Taint, Time,
};

#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize, derive_more::Display)]
#[serde(rename_all = "snake_case")]
pub enum LaunchError {
    #[display("the cloud has no capacity")]
    NoCapacity,
    #[display("a quota is spent")]
    Quota,
    /// This covers every other failure, such as a broken launch template.
    #[display("the cloud refuses its launches")]
    #[serde(other)]
    Other,
}

/// A group that headroomd created beside a pool's own group, to launch one offering.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct OfferingGroup {
    pub offering: OfferingId,
    #[serde(default)]
    pub machines: u32,
    /// This is set while the group is unused. It says when the group should be deleted.
    #[serde(default, skip_serializing_if = "is_default")]
    pub expires: Option<Time>,
    /// The pool's own group has changed since this group was copied from it.
    #[serde(default, skip_serializing_if = "is_default")]
    pub is_outdated: bool,
}

/// Says whether a pool that the platform has found by itself still exists.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
pub enum Presence {
    Present {
        /// The native autoscaler's own limits allow about this many nodes.
        max_nodes: Option<u32>,
    },
    /// The pool has no node, and the platform cannot tell whether it has been deleted.
    Unseen,
    Gone,
}

/// A snapshot file holds this struct as it is, so its JSON names must not change.
#[serde_with::apply(_ => #[serde(skip_serializing_if = "is_default")])]
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
#[serde(default)]
pub struct PoolState {
    #[serde_with(skip_apply)]
    pub name: Name,
    /// Where the credentials decide which account is read, this names that account and its region.
    #[serde(skip)]
    pub account: Option<Name>,
    /// The cloud has been asked for this many nodes. Some may not be listed yet.
    #[serde_with(skip_apply)]
    pub target: u32,
    /// A node that was launched now would have this version.
    pub version: Option<Name>,
    /// This is set for as long as launches fail.
    pub error: Option<LaunchError>,
    /// The pool cannot be written to for now.
    pub busy: bool,
    /// The platform is upgrading or repairing the pool. The pool may grow, but none of its nodes is
    /// removed.
    pub upgrading: bool,
    /// This is set if a write to the pool starts a slow operation.
    pub serial: Option<OneAtATime>,
    pub operation: Option<Operation>,
    /// A maximum of zero turns the native autoscaler off, and removes no node.
    pub zero_max_suspends: bool,
    /// The native autoscaler does not grow the pool when its minimum is raised.
    pub passive_minimum: bool,
    /// The cluster cannot run without this pool, so it always keeps a node and ignores shutdown hours.
    pub system: bool,
    /// This is filled in if a resize can name a zone. The values add up to `target`.
    pub zone_targets: BTreeMap<Name, u32>,
    /// Launches fail in these zones, and may still work in the others.
    pub failing_zones: Vec<Name>,
    /// This is set if the pool chooses its instance types, and the platform can launch them.
    pub catalog: Option<Arc<Catalog>>,
    /// This part of `target` was asked for by offering. The rest belongs to the pool's own group.
    pub offering_targets: BTreeMap<OfferingId, u32>,
    /// The cloud refuses the outstanding requests for these offerings.
    pub failing_offerings: BTreeMap<OfferingId, LaunchError>,
    /// The platform launches offerings through these groups. The key is the group's name.
    pub offering_groups: BTreeMap<Name, OfferingGroup>,
    /// This says why the pool cannot choose its instance types for now, although its policy asks it to.
    pub choice_obstacle: Option<Name>,
    /// This says why the pool's split between spot and on-demand must be left as it is.
    pub split_obstacle: Option<Name>,
    /// This says why the pool cannot be scaled at all, for example because its group does not exist.
    pub problem: Option<Name>,
    /// This says why the pool cannot launch for now. Its existing nodes can still be steered.
    pub closed: Option<Name>,
    /// On a platform with a fixed set of nodes, this many more can be started.
    pub startable: Option<u32>,
    /// This is set while the native autoscaler acts on the pool. The text says how to turn that off.
    pub native_autoscaler: Option<Name>,
    /// A person or headroomd last raised the target at this time. Raises by an autoscaler do not count.
    pub raised_at: Option<Time>,
    /// The pool has these settings, with these present values.
    #[serde(rename = "knobs")]
    pub provider_settings: ProviderSettings,
    /// This is unset if the platform keeps no marks, or if they could not be read.
    pub mark: Option<Mark>,
    /// The platform can restore the bounds at a set time, with no daemon running.
    pub schedules_wake_up: bool,
    /// This is the nominal size of a new node. It is used if the policy does not give a size.
    pub size: Option<Quantities>,
    /// A new node would offer this much to tasks, by the platform's own formula.
    pub allocatable: Option<Quantities>,
    /// A new node can run this many tasks, including daemons.
    pub max_tasks: Option<u32>,
    pub extended: Extended,
    /// A new node offers this many network interfaces to tasks.
    pub enis: Option<u32>,
    /// Daemon tasks would take this much of a new node.
    pub daemons: Option<Quantities>,
    /// A new node would run this many daemon tasks.
    pub daemon_tasks: u32,
    /// Those daemon tasks would hold these exclusive keys, such as host ports.
    pub daemon_keys: Vec<Name>,
    /// The platform gives every new node these taints.
    pub taints: Vec<Taint>,
    /// The platform gives every new node these labels.
    pub labels: Labels,
    pub zones: Vec<Name>,
    /// If no cloud lists the pool's machines, the pool is the nodes that have all of these labels.
    pub node_selector: Option<Labels>,
    /// This is set if the platform has found the pool, and the policy does not name it.
    pub presence: Option<Presence>,
    /// If the native autoscaler launches unlike nodes, it may copy any of these nodes' labels.
    #[serde(skip)]
    pub node_labels: Vec<Arc<Labels>>,
    /// In a mixed pool, this is the price of an on-demand node.
    pub hourly_price: Option<f64>,
    /// In a mixed pool, this is the price of a spot node.
    pub spot_price: Option<f64>,
    /// This is the published rate of reclaims of the pool's spot nodes, as in a catalog.
    pub interruption_band: Option<u8>,
}

impl PoolState {
    pub fn offering_target(&self, id: &OfferingId) -> u32 {
        self.offering_targets.get(id).copied().unwrap_or(0)
    }

    /// Returns the part of `target` that was asked for by offering.
    pub fn chosen_target(&self) -> u32 {
        self.offering_targets.values().copied().fold(0, u32::saturating_add)
    }

    /// Returns the part of `target` that is one offering's, or with `None` the pool's own group's.
    pub fn target_of(&self, part: Option<&OfferingId>) -> u32 {
        let own = || self.target.saturating_sub(self.chosen_target());
        part.map_or_else(own, |id| self.offering_target(id))
    }

    /// Sets one offering's target, and leaves `target` to the caller. A target of zero is not listed.
    pub fn set_offering_target(&mut self, id: &OfferingId, nodes: u32) {
        if nodes == 0 {
            self.offering_targets.remove(id);
        } else {
            self.offering_targets.insert(id.clone(), nodes);
        }
    }

    /// Lowers by one each target that a terminated node counted towards.
    pub fn lower_targets(&mut self, zone: Option<&Name>, offering: Option<&OfferingId>) {
        self.target = self.target.saturating_sub(1);
        if let Some(target) = zone.and_then(|zone| self.zone_targets.get_mut(zone)) {
            *target = target.saturating_sub(1);
        }
        if let Some(id) = offering {
            self.set_offering_target(id, self.offering_target(id).saturating_sub(1));
        }
    }

    pub fn is_operating(&self) -> bool {
        matches!(self.operation, Some(Operation::Running | Operation::Launching))
    }

    /// Says whether the write must wait for the pool's present operation to end.
    pub fn holds_back(&self, op: &Op) -> bool {
        self.is_operating() && self.starts_operation(op)
    }

    /// Says whether this write would start a slow operation on the pool.
    pub fn starts_operation(&self, op: &Op) -> bool {
        match self.serial {
            Some(OneAtATime::Writes) => {
                matches!(op, Op::Set { .. } | Op::Resize { .. } | Op::Terminate { .. })
            }
            Some(OneAtATime::ProviderSettings) => matches!(op, Op::Set { .. }),
            None => false,
        }
    }
}
