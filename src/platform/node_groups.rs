//! The interface between the Kubernetes adapter and the cloud that owns the cluster's machines.

use std::collections::BTreeMap;
use std::sync::Arc;

use super::{Absorbed, Finding, Outcome, PlatformError};
use crate::model::{
    Labels, Lifecycle, Mark, Name, Node, Notice, Op, PoolState, ProviderSettings, Snapshot, Time,
    WakeUp,
};
use crate::policy::Settings;

/// A write that does not succeed returns its `Outcome` as the error.
#[async_trait::async_trait]
pub trait NodeGroupProvider: Send + Sync {
    /// Reads the policy's pools. A pool that does not exist is returned with its `problem` set.
    async fn read(&self) -> Result<Inventory, PlatformError>;

    /// Sets the size of the whole pool. New nodes go to `zone`, and a lower size withdraws only
    /// requests that have no machine yet.
    async fn resize(&self, pool: &Name, to: u32, zone: Option<&Name>) -> Result<(), Outcome>;

    /// Deletes machines of one pool, and lowers the pool's target by their number.
    async fn terminate(&self, machines: &[Machine]) -> Result<(), Outcome>;

    async fn set(&self, pool: &Name, changes: &ProviderSettings) -> Result<(), Outcome>;

    /// Says whether `terminate` takes several machines, and `set` several settings, in one call.
    fn takes_batches(&self) -> bool {
        true
    }

    /// Aborts the operation that is launching the pool's nodes.
    async fn abort(&self, _pool: &Name) -> Result<(), Outcome> {
        Err(Outcome::Refused("a launch here cannot be aborted".to_owned()))
    }

    /// Resizes, updates or deletes the group through which a pool launches one offering.
    async fn write_offering(&self, _pool: &Name, _op: &Op) -> Result<(), Outcome> {
        Err(Outcome::Refused("these pools cannot choose their instance types".to_owned()))
    }

    /// Implements `Platform::before_writes`.
    fn before_writes(&self, _ops: &[&Op], _view: &Snapshot) {}

    /// Implements `Platform::use_settings`.
    fn use_settings(&self, _settings: &Arc<Settings>) {}

    /// Before each read, this gives the labels of every Node to a provider that holds placeholders.
    fn use_node_labels(&self, _labels: Vec<Arc<Labels>>) {}

    /// Says whether the provider stores marks itself. If it does not, they go in a ConfigMap.
    fn keeps_marks(&self) -> bool {
        false
    }

    /// Implements `Platform::leave_mark`. It is called only if `keeps_marks` returns true.
    async fn leave_mark(&self, _pool: &Name, _mark: &Mark) -> Result<(), Outcome> {
        Err(Outcome::Refused("these machines keep no marks".to_owned()))
    }

    /// Implements `Platform::schedule_wake_up`.
    async fn schedule_wake_up(&self, _pool: &Name, _: Option<&WakeUp>) -> Result<(), Outcome> {
        Err(Outcome::Refused("no wake-up can be scheduled for these machines".to_owned()))
    }

    /// Applies an event, such as a reclaim notice, to the last inventory with no API call. Before
    /// the first read the inventory is empty, and the provider must keep the event for that read.
    fn absorb(&self, _notice: &Notice, _inventory: &mut Inventory) -> Absorbed {
        Absorbed::Ignored
    }

    /// Implements `Platform::wait_for_prices`.
    async fn wait_for_prices(&self) -> bool {
        false
    }

    async fn other_actors(&self) -> Vec<Finding>;

    async fn check_access(&self) -> Vec<Finding>;

    fn how_to_enable_native(&self, pool: &str) -> Option<String>;
}

#[derive(Clone, Debug, Default)]
pub struct Inventory {
    /// The key is the pool's name in the policy.
    pub pools: BTreeMap<Name, PoolState>,
    pub machines: Vec<Machine>,
    /// Part of the read failed, so no node may be removed on the basis of this inventory.
    pub partial: bool,
    /// If a machine has no `version`, this label of its Node gives the version.
    pub version_label: Option<Name>,
    /// The provider's own autoscaler evicts pods with local storage, so by default headroomd does too.
    pub moves_local_storage: bool,
    /// The provider's own autoscaler evicts a `kube-system` pod with no budget once it is an hour old.
    pub moves_old_system_pods: bool,
}

/// Describes a pool that the policy names and the cloud does not have.
pub fn missing_pool(name: &Name, problem: String) -> (PoolState, Vec<Machine>) {
    let problem = Some(problem.into());
    (PoolState { name: name.clone(), problem, ..PoolState::default() }, Vec::new())
}

impl From<&Node> for Machine {
    fn from(node: &Node) -> Machine {
        Machine {
            id: node.id.clone(),
            name: node.id.clone(),
            pool: node.pool.clone(),
            launched: node.launched,
            zone: node.zone.clone(),
            version: node.version.clone(),
            lifecycle: node.lifecycle,
            instance_type: node.instance_type.clone(),
            is_chosen: node.is_chosen,
            ..Machine::default()
        }
    }
}

impl FromIterator<(PoolState, Vec<Machine>)> for Inventory {
    fn from_iter<I: IntoIterator<Item = (PoolState, Vec<Machine>)>>(pools: I) -> Inventory {
        let mut inventory = Inventory::default();
        for (state, machines) in pools {
            inventory.pools.insert(state.name.clone(), state);
            inventory.machines.extend(machines);
        }
        inventory
    }
}

/// A machine that exists, whether or not it has joined the cluster. Its times are by the daemon's
/// clock.
#[derive(Clone, Debug, Default)]
pub struct Machine {
    /// This becomes the node's id. It differs even between machines that the cloud gives the same name.
    pub id: Name,
    /// This is the cloud's name for the machine.
    pub name: Name,
    /// This is its Node's `spec.providerID` in lower case. If it is empty, the Node is matched by
    /// `name`.
    pub provider_id: Name,
    pub pool: Name,
    /// If this is unknown, the time when the machine was first seen or its Node was created is used.
    pub launched: Option<Time>,
    pub zone: Option<Name>,
    /// The machine is out of date if this differs from the pool's `version`.
    pub version: Option<Name>,
    pub lifecycle: Option<Lifecycle>,
    pub instance_type: Option<Name>,
    /// The machine counts towards one of its pool's `offering_targets`.
    pub is_chosen: bool,
    /// headroomd gives the machine's Node these labels.
    pub labels: Labels,
    /// The cloud is deleting the machine. It is not part of the pool's target, and its Node offers
    /// no room.
    pub is_leaving: bool,
    /// Someone has protected the machine from scale-in in the cloud.
    pub is_protected: bool,
    pub reclaim_at: Option<Time>,
    pub at_risk: bool,
    /// The pool's launch has failed, so if this machine has no Node yet it will never get one.
    pub launch_failed: bool,
}
