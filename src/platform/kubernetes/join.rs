//! Makes one snapshot of the cluster's objects and the fleet's machines.

use rustc_hash::{FxHashMap, FxHashSet};
use smol_str::format_smolstr;

use super::ZONE_LABEL;
use super::lower::Lowering;
use super::node::KubeNode;
use super::objects::Objects;
use super::pod::{Place, Pod};
use super::roster::{Record, Roster, node_of};
use crate::model::{
    Clock, Name, Node, NodeState, PoolState, Quantities, Resources, Shape, Snapshot, Task,
    TaskKind, Time,
};
use crate::platform::UNLISTED;
use crate::platform::fleet::Machine;
use crate::policy::{Pool, Settings};

/// What would name this process's pod, or its node, if it runs in the cluster.
pub struct Home {
    pub namespace: Name,
    pub host_name: Name,
}

/// By the name of their Node.
type Joined<'a> = FxHashMap<&'a Name, Node>;

pub fn join(
    objects: &Objects,
    roster: &mut Roster,
    settings: &Settings,
    home: &Home,
    clock: &Clock,
) -> Option<Snapshot> {
    let inventory = roster.inventory.as_ref()?;
    let mut snapshot = Snapshot {
        time: clock.now(),
        capabilities: settings.platform.kind.capabilities(),
        partial: inventory.partial,
        pools: inventory.pools.clone(),
        ..Snapshot::default()
    };
    let mut joined = add_nodes(&mut snapshot, objects, roster, settings, clock);
    let written = settings.pools.iter().flat_map(|pool| &pool.taints);
    let declared: Vec<_> =
        written.chain(snapshot.pools.values().flat_map(|pool| &pool.taints)).collect();
    let (mut lowering, wall_time) = (Lowering::new(objects, &declared), Clock::WALL.now());
    for (id, pod) in objects.pods.rows.iter().filter(|(_, pod)| !pod.profile.is_expendable) {
        let (node, may_wait) = match &pod.place {
            Place::On(node) => (joined.get_mut(&**node), false),
            Place::Nominated(node) => (joined.get_mut(&**node), true),
            Place::Unschedulable => (None, true),
            Place::Undecided => continue,
        };
        let lowered = lowering.of(&pod.profile);
        let task = Task {
            id: id.clone(),
            group: pod.profile.group.clone(),
            kind: pod.profile.kind,
            shape: lowered.shape,
            created: pod.created.map(|created| clock.at_wall_time(created)),
            protected: pod.protected_until > wall_time,
        };
        match node {
            Some(node) => node.add_task(task),
            None if may_wait && task.kind != TaskKind::Daemon && !lowered.awaits_volume => {
                snapshot.pending.push(task);
            }
            None => {}
        }
    }
    let daemon_sets = objects.daemon_sets.rows.values();
    let daemons: Vec<Shape> = daemon_sets.map(|daemon_set| lowering.alone(&daemon_set.0)).collect();
    for pool in &settings.pools {
        if let Some(state) = snapshot.pools.get_mut(&pool.name) {
            add_daemons(state, pool, &daemons);
        }
    }
    keep_home_up(&mut joined, objects, &snapshot, settings, home);
    snapshot.budgets = lowering.disruptions_allowed;
    snapshot.nodes.extend(joined.into_values().map(|node| (node.id.clone(), node)));
    Some(snapshot)
}

/// Adds the machines that have no Node yet, and gives the rest.
fn add_nodes<'a>(
    snapshot: &mut Snapshot,
    objects: &'a Objects,
    roster: &mut Roster,
    settings: &Settings,
    clock: &Clock,
) -> Joined<'a> {
    let (mut joined, mut claimed) = (Joined::default(), FxHashMap::default());
    for (name, kube) in &objects.nodes.rows {
        if let Some(address) = roster.claim_on(name, kube) {
            let latest: &mut (&Name, &KubeNode) = claimed.entry(address).or_insert((name, kube));
            if kube.last_alive > latest.1.last_alive {
                *latest = (name, kube);
            }
        } else {
            let mut node = Node::new(name.clone(), UNLISTED, NodeState::Unhealthy);
            node.launched = kube.created.map(|created| clock.at_wall_time(created));
            node.protected = kube.is_protected;
            describe(&mut node, kube, kube.takes_pods(false));
            // It may yet turn out to be one of ours, and its room would then count twice.
            if !roster.was_read_after(name) {
                node.state = NodeState::Cordoned;
            }
            joined.insert(name, node);
        }
    }
    let (mut matched, mut strangers) = (FxHashSet::default(), FxHashSet::default());
    let version_label = roster.inventory.as_ref().and_then(|it| it.version_label.clone());
    roster.for_each_machine(|machine, record| {
        let mut node = Node::new(machine.id.clone(), machine.pool.clone(), NodeState::Starting);
        let own = node_of(machine, record, &claimed, clock);
        let registered = own.and_then(|(_, kube)| kube.created).map(|at| clock.at_wall_time(at));
        let first_seen = record.first_listed;
        // A Node may be older than its machine.
        let registered = registered.filter(|_| !record.has_predecessor()).unwrap_or(first_seen);
        node.launched = machine.launched.or(Some(registered.min(first_seen)));
        (node.zone, node.version) = (machine.zone.clone(), machine.version.clone());
        (node.lifecycle, node.reclaim_at) = (machine.lifecycle, machine.reclaim_at);
        node.at_risk = machine.at_risk;
        record.node = own.map(|(name, _)| name.clone());
        if own.is_some() || record.has_joined {
            matched.insert(machine.pool.clone());
        } else if record.is_inherited && is_overdue(&node, snapshot.time, settings) {
            strangers.insert(machine.pool.clone());
        }
        match own {
            Some((name, kube)) => {
                node.version =
                    node.version.or_else(|| kube.labels.get(version_label.as_ref()?).cloned());
                show_node(&mut node, kube, machine, record, snapshot, settings);
                joined.insert(name, node);
            }
            None => {
                node.launch_failed = machine.launch_failed && !record.is_inherited;
                if record.has_joined {
                    node.state = NodeState::Unhealthy;
                }
                snapshot.nodes.insert(node.id.clone(), node);
            }
        }
    });
    // With the credentials of another cluster, machines at work would all pass for failed launches.
    for pool in strangers.difference(&matched) {
        let problem =
            "none of its machines is a Node of this cluster; check `kubeconfig` and `context`";
        if let Some(state) = snapshot.pools.get_mut(pool) {
            state.problem.get_or_insert(problem.into());
        }
    }
    joined
}

/// Whether its pool's `launch_timeout` has passed by `time`.
fn is_overdue(node: &Node, time: Time, settings: &Settings) -> bool {
    let pool = settings.pool(&node.pool);
    pool.zip(node.launched)
        .is_some_and(|(pool, launched)| time - launched >= pool.scaling.launch_timeout)
}

fn show_node(
    node: &mut Node,
    kube: &KubeNode,
    machine: &Machine,
    record: &mut Record,
    snapshot: &Snapshot,
    settings: &Settings,
) {
    let (pool, state) = (settings.pool(&machine.pool), snapshot.pools.get(&machine.pool));
    let promised = state.and_then(|state| state.allocatable).map(|offer| offer.as_offer());
    let promised = pool.and_then(|pool| pool.allocatable).or(promised);
    let takes_pods = kube.takes_pods(promised.is_some_and(|offer| offer.gpu > 0));
    // Of a machine that was already old when first seen, nothing says that it is still starting.
    record.has_joined |= takes_pods || is_overdue(node, record.first_listed, settings);
    node.protected = kube.is_protected || machine.is_protected;
    if record.has_joined {
        describe(node, kube, takes_pods);
        // Our cordon of an earlier machine is still ours to undo.
        if kube.drained_machine.as_ref().is_some_and(|drained| *drained != machine.id) {
            node.state = NodeState::Draining;
        }
    }
}

fn describe(node: &mut Node, kube: &KubeNode, takes_pods: bool) {
    node.state = match (kube.is_cordoned, takes_pods) {
        (true, _) => NodeState::Cordoned,
        (false, true) => NodeState::Ready,
        (false, false) => NodeState::Unhealthy,
    };
    node.condemned = kube.is_condemned;
    (node.allocatable, node.extended) = (Some(kube.allocatable), kube.extended.clone());
    (node.labels, node.taints) = (Some(kube.labels.clone()), Some(kube.taints.clone()));
    node.zone = node.zone.take().or_else(|| kube.labels.get(ZONE_LABEL).cloned());
}

/// The share of a new node that DaemonSets would take, in the zone where it is largest.
fn add_daemons(state: &mut PoolState, pool: &Pool, daemons: &[Shape]) {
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

/// Inside the cluster this process needs its own node, and cluster DNS to reach the cloud.
fn keep_home_up(
    joined: &mut Joined<'_>,
    objects: &Objects,
    snapshot: &Snapshot,
    settings: &Settings,
    home: &Home,
) {
    let own_pod = objects.pods.rows.get(&format_smolstr!("{}/{}", home.namespace, home.host_name));
    // A pod on the host's network has its node's name.
    let own_node = own_pod.and_then(Pod::bound_to).unwrap_or(&home.host_name);
    let Some((&own_node, _)) = joined.get_key_value(own_node) else { return };
    let stays_on = |name: &Name, node: &Node| {
        name == own_node
            || node.protected
            || settings.pool(&node.pool).is_none_or(|pool| pool.keep_on)
            || snapshot.pools.get(&node.pool).is_some_and(|state| state.system)
    };
    let servers = objects.pods.rows.values().filter(|pod| pod.serves_dns).filter_map(|pod| {
        let (&name, node) = joined.get_key_value(pod.bound_to()?)?;
        Some((node.state != NodeState::Ready, !stays_on(name, node), pod.created, name))
    });
    let dns_node = servers.min().map(|(.., name)| name);
    for name in dns_node.into_iter().chain([own_node]) {
        joined.get_mut(name).into_iter().for_each(|node| node.hosts_daemon = true);
    }
}
