//! Lists the machines of pools that no cloud lists, by selecting Nodes with each pool's labels.

use std::cmp::Reverse;

use super::super::objects::node::KubeNode;
use super::super::objects::pod::Placement;
use super::super::objects::store::Objects;
use super::registry::NodeRegistry;
use crate::model::{Clock, Name, PoolState, Span, Time, count_of};
use crate::platform::node_groups::Machine;
use crate::policy::is_transient;

const INSTANCE_TYPE_LABEL: &str = "node.kubernetes.io/instance-type";
/// A pod that has waited longer than this for a Node is stuck, and did not cause its launch.
const MAX_BOOT: Span = Span::minutes(10);

/// Replaces the inventory's machines with the present Nodes. A Node that several pools select
/// belongs to the pool that asks for the most labels, and then to one that the policy names.
pub fn list_machines(objects: &Objects, registry: &mut NodeRegistry, clock: &Clock) {
    let Some(mut inventory) = registry.inventory.take() else { return };
    let known = std::mem::take(&mut registry.launch_times);
    inventory.machines.clear();
    inventory.pools.values_mut().for_each(|pool| pool.node_labels.clear());
    let mut waiting = None;
    for (name, node) in &objects.nodes.rows {
        let selecting = inventory.pools.values_mut().filter(|pool| selects(pool, node));
        let labels = |pool: &PoolState| pool.node_selector.as_ref().map(|labels| labels.len());
        let Some(pool) =
            selecting.min_by_key(|pool| (Reverse(labels(pool)), pool.presence.is_some()))
        else {
            continue;
        };
        let launched = known.get(&node.uid).copied().unwrap_or_else(|| {
            launch_time(node, waiting.get_or_insert_with(|| waiting_since(objects)))
        });
        registry.launch_times.insert(node.uid.clone(), launched);
        pool.node_labels.push(node.labels.clone());
        inventory.machines.push(Machine {
            id: name.clone(),
            name: name.clone(),
            pool: pool.name.clone(),
            launched: launched.map(|at| clock.at_wall_time(at)),
            lifecycle: node.lifecycle(),
            instance_type: node.labels.get(INSTANCE_TYPE_LABEL).cloned(),
            ..Machine::default()
        });
    }
    for pool in inventory.pools.values_mut() {
        pool.target = count_of(pool.node_labels.len());
        let name = pool.name.clone();
        let members = inventory.machines.iter().filter(|machine| machine.pool == name);
        adopt_taints(pool, members.map(|machine| &machine.name), objects);
    }
    registry.update(inventory, clock);
    registry.forget_unlisted();
}

fn selects(pool: &PoolState, node: &KubeNode) -> bool {
    let has = |(key, value)| node.labels.get::<Name>(key) == Some(value);
    pool.node_selector.as_ref().is_some_and(|labels| labels.iter().all(has))
}

fn waiting_since(objects: &Objects) -> Vec<Time> {
    let waiting = objects.pods.rows.values().filter(|pod| pod.place == Placement::Unschedulable);
    waiting.filter_map(|pod| pod.created).collect()
}

/// A Node appears only when its machine has booted. So the launch is dated from the oldest pod that
/// waits as the Node appears, or else nodes would seem to start in seconds.
fn launch_time(node: &KubeNode, waiting: &[Time]) -> Option<Time> {
    let created = node.created?;
    let causes = waiting.iter().copied().filter(|&since| created - since <= MAX_BOOT);
    Some(causes.fold(created, Time::min))
}

/// Gives a pool that declares no taints the lasting taints that all its working Nodes have. A pool
/// that takes any Node gets none, since its only Nodes may be those that are kept for the system.
fn adopt_taints<'a>(
    pool: &mut PoolState,
    names: impl Iterator<Item = &'a Name>,
    objects: &Objects,
) {
    if !pool.taints.is_empty() || pool.node_selector.as_ref().is_none_or(|it| it.is_empty()) {
        return;
    }
    let mut nodes = names.filter_map(|name| objects.nodes.rows.get(name)).filter(|it| it.is_up());
    let first = nodes.next().into_iter().flat_map(|node| node.taints.iter());
    pool.taints = first.filter(|taint| !is_transient(taint)).cloned().collect();
    nodes.for_each(|node| pool.taints.retain(|taint| node.taints.contains(taint)));
}
