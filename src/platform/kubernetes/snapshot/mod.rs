//! Builds a snapshot from the cluster's objects and the provider's machines. Nothing here does I/O.

mod gpu;
pub mod identity;
mod matching;
mod nodes;
pub mod registry;
mod requirements;
mod selected;
mod volumes;

use smol_str::format_smolstr;

use self::nodes::{NodesByName, add_nodes};
use self::registry::NodeRegistry;
use self::requirements::RequirementsBuilder;
use self::volumes::detaching_from;
use super::objects::pod::Placement;
use super::objects::store::Objects;
use crate::model::{
    Clock, Name, Node, NodeState, PoolState, Quantities, Resources, Snapshot, Task, TaskKind,
    TaskRequirements,
};
use crate::platform::kubeconfig::ZONE_LABEL;
use crate::policy::{Pool, Settings};

/// Identifies headroomd's own pod or node, in case it runs inside the cluster.
pub struct OwnLocation {
    pub namespace: Name,
    pub host_name: Name,
}

pub fn build_snapshot(
    objects: &Objects,
    registry: &mut NodeRegistry,
    settings: &Settings,
    own_location: &OwnLocation,
    clock: &Clock,
) -> Option<Snapshot> {
    if settings.kind.capabilities().holds_placeholders {
        selected::list_machines(objects, registry, clock);
    }
    let inventory = registry.inventory.as_ref()?;
    let mut snapshot = Snapshot {
        time: clock.now(),
        capabilities: settings.kind.capabilities(),
        partial: inventory.partial,
        pools: inventory.pools.clone(),
        ..Snapshot::default()
    };
    let mut nodes_by_name = add_nodes(&mut snapshot, objects, registry, settings, clock);
    let written = settings.pools.iter().flat_map(|pool| &pool.taints);
    let declared: Vec<_> =
        written.chain(snapshot.pools.values().flat_map(|pool| &pool.taints)).collect();
    let (keys, inventory) = (settings.platform.own.get(), registry.inventory.as_ref()?);
    let mut builder = RequirementsBuilder::new(objects, &declared, keys, inventory);
    let wall_time = Clock::WALL.now();
    for (id, pod) in &objects.pods.rows {
        let (node, may_wait) = match &pod.place {
            Placement::On(node) => (nodes_by_name.get_mut(&**node), false),
            Placement::Nominated(node) => (nodes_by_name.get_mut(&**node), true),
            Placement::Unschedulable => (None, pod.extras.delayed_until <= wall_time),
            Placement::Undecided => continue,
        };
        // An expendable pod counts only while it is stopping on a node that headroomd drains, so
        // that the pod gets its grace period.
        let is_drained = node.as_ref().is_some_and(|node| node.has_drain_mark);
        if pod.class.is_expendable && !(pod.class.is_stopping && is_drained) {
            continue;
        }
        let created = pod.created.map(|created| clock.at_wall_time(created));
        let built = builder.for_pod(&pod.class, created.map(|created| snapshot.time - created));
        let task = Task {
            id: id.clone(),
            group: pod.class.group.clone(),
            kind: pod.class.kind,
            requirements: built.requirements,
            created,
            protected: pod.extras.protected_until > wall_time,
        };
        match node {
            Some(node) => {
                let deadline = pod.extras.stops_by.filter(|_| task.kind != TaskKind::Daemon);
                let deadline = deadline.map(|deadline| clock.at_wall_time(deadline));
                node.stopping_until = node.stopping_until.max(deadline);
                node.add_task(task);
            }
            None if may_wait && task.kind != TaskKind::Daemon && !built.awaits_volume => {
                snapshot.pending.push(task);
            }
            None => {}
        }
    }
    for name in detaching_from(objects) {
        nodes_by_name.get_mut(name).into_iter().for_each(|node| node.detaching_volumes = true);
    }
    let daemon_sets = objects.daemon_sets.rows.values();
    let daemons: Vec<TaskRequirements> =
        daemon_sets.map(|daemon_set| builder.own_requirements(&daemon_set.0)).collect();
    for pool in &settings.pools {
        if let Some(state) = snapshot.pools.get_mut(&pool.name) {
            add_daemons(state, pool, &daemons);
        }
    }
    mark_own_nodes(&mut nodes_by_name, objects, &snapshot, settings, own_location);
    snapshot.budgets = builder.disruptions_allowed;
    snapshot.nodes.extend(nodes_by_name.into_values().map(|node| (node.id.clone(), node)));
    Some(snapshot)
}

/// Records how much of a new node DaemonSets would take, in the zone where they take the most.
fn add_daemons(state: &mut PoolState, pool: &Pool, daemons: &[TaskRequirements]) {
    let mut labels = state.labels.clone();
    labels.extend(pool.labels.iter().map(|(key, value)| (key.clone(), value.clone())));
    let taints = [&pool.taints[..], &state.taints].concat();
    let zones = if state.zones.is_empty() { &pool.zones } else { &state.zones };
    let mut share = Resources::ZERO;
    for zone in zones.iter().map(Some).chain(zones.is_empty().then_some(None)) {
        labels.extend(zone.map(|zone| (ZONE_LABEL.into(), zone.clone())));
        let running = || daemons.iter().filter(|daemon| daemon.admitted_by(&labels, &taints));
        share = share.most(running().map(|daemon| daemon.requests).sum());
        state.daemon_keys.extend(running().flat_map(|daemon| daemon.exclusive.iter().cloned()));
    }
    state.daemon_keys.sort();
    state.daemon_keys.dedup();
    state.daemon_tasks = u32::try_from(share.slots).unwrap_or(u32::MAX);
    state.daemons = (share.slots > 0).then(|| Quantities::of_request(&share));
}

/// Marks the nodes that headroomd needs when it runs inside the cluster: its own node, and one node
/// that serves cluster DNS, without which it cannot reach the cloud.
fn mark_own_nodes(
    nodes_by_name: &mut NodesByName<'_>,
    objects: &Objects,
    snapshot: &Snapshot,
    settings: &Settings,
    OwnLocation { namespace, host_name }: &OwnLocation,
) {
    let own_pod = objects.pods.rows.get(&format_smolstr!("{namespace}/{host_name}"));
    // The host name of a pod on the host's network is the name of its node.
    let own_node = own_pod.and_then(|pod| pod.bound_to()).unwrap_or(host_name);
    let Some((&own_node, _)) = nodes_by_name.get_key_value(own_node) else { return };
    let stays_on = |name: &Name, node: &Node| {
        name == own_node
            || node.protected
            || settings.pool(&node.pool).is_none_or(|pool| pool.keep_on)
            || snapshot.pools.get(&node.pool).is_some_and(|state| state.system)
    };
    let servers = objects.pods.rows.values().filter(|pod| pod.serves_dns).filter_map(|pod| {
        let (&name, node) = nodes_by_name.get_key_value(pod.bound_to()?)?;
        Some((node.state != NodeState::Ready, !stays_on(name, node), pod.created, name))
    });
    let dns_node = servers.min().map(|(.., name)| name);
    for name in dns_node.into_iter().chain([own_node]) {
        nodes_by_name.get_mut(name).into_iter().for_each(|node| node.hosts_daemon = true);
    }
}
