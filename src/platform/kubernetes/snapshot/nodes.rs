//! Decides the state of each machine, and of each Node that is outside the policy's pools.

use rustc_hash::{FxHashMap, FxHashSet};

use super::super::objects::node::KubeNode;
use super::super::objects::store::Objects;
use super::gpu::{Gpus, has_allocatable_gpus};
use super::registry::{MachineRecord, NodeRegistry, node_of};
use crate::model::{Clock, Name, Node, NodeState, Snapshot, Span, TaskKind, Time};
use crate::platform::UNLISTED;
use crate::platform::kubeconfig::ZONE_LABEL;
use crate::platform::node_groups::Machine;
use crate::policy::Settings;

/// The wait for a GPU driver ends this long before `launch_timeout`, at which a starting node is
/// terminated.
const DRIVER_MARGIN: Span = Span::minutes(1);

/// The key is the name of the Kubernetes Node.
pub type NodesByName<'a> = FxHashMap<&'a Name, Node>;

/// Adds the machines that have no Node to the snapshot, and returns the nodes that do have one.
pub fn add_nodes<'a>(
    snapshot: &mut Snapshot,
    objects: &'a Objects,
    registry: &mut NodeRegistry,
    settings: &Settings,
    clock: &Clock,
) -> NodesByName<'a> {
    let (mut nodes_by_name, mut claimed) = (NodesByName::default(), FxHashMap::default());
    nodes_by_name.reserve(objects.nodes.rows.len());
    let gpus = Gpus::new(objects);
    for (name, kube) in &objects.nodes.rows {
        if let Some(address) = registry.claim_on(name, kube) {
            let latest: &mut (&Name, &KubeNode) = claimed.entry(address).or_insert((name, kube));
            if kube.last_alive > latest.1.last_alive {
                *latest = (name, kube);
            }
        } else {
            let mut node = unlisted(name, kube, settings, clock);
            describe(&mut node, kube, kube.is_up() && !gpus.are_missing(name, kube, false));
            // The inventory predates this Node, so its room is ignored, or it might be counted twice.
            if !registry.was_read_after(name) {
                node.state = NodeState::Cordoned;
            }
            nodes_by_name.insert(name, node);
        }
    }
    registry.has_matched |= !claimed.is_empty();
    let mut with_gpus = FxHashSet::default();
    registry.for_each_machine(|machine, record| {
        let own = node_of(machine, record, &claimed, clock);
        if own.is_some_and(|(_, kube)| has_allocatable_gpus(kube)) {
            with_gpus.insert(machine.pool.clone());
        }
    });
    let mut evaluator = NodeEvaluator { objects, settings, gpus, with_gpus, busy: None };
    let version_label = registry.inventory.as_ref().and_then(|it| it.version_label.clone());
    registry.for_each_machine(|machine, record| {
        let own = node_of(machine, record, &claimed, clock);
        let registered = own.and_then(|(_, kube)| kube.created).map(|at| clock.at_wall_time(at));
        let mut node = starting(machine, record, registered);
        record.node = own.map(|(name, _)| name.clone());
        if let Some((name, kube)) = own {
            node.version =
                node.version.or_else(|| kube.labels.get(version_label.as_ref()?).cloned());
            node.protected = kube.is_protected || machine.is_protected;
            evaluator.evaluate(&mut node, (name, kube), record, snapshot);
            node.expect_labels(&machine.labels, &kube.labels);
            nodes_by_name.insert(name, node);
        } else {
            node.launch_failed = machine.launch_failed && !record.is_inherited;
            if record.has_joined {
                node.state = NodeState::Unhealthy;
            }
            snapshot.nodes.insert(node.id.clone(), node);
        }
    });
    nodes_by_name
}

fn unlisted(name: &Name, kube: &KubeNode, settings: &Settings, clock: &Clock) -> Node {
    let mut node = Node::new(name.clone(), UNLISTED, NodeState::Unhealthy);
    node.launched = kube.created.map(|created| clock.at_wall_time(created));
    (node.protected, node.lifecycle) = (kube.is_protected, kube.lifecycle());
    node.managed_elsewhere = kube.has_other_autoscaler();
    node.aliases = kube.aliases_of(name);
    if kube.policy.as_ref().is_some_and(|policy| *policy == settings.name) {
        copy_marks(&mut node, kube);
    }
    node
}

fn starting(machine: &Machine, record: &MachineRecord, registered: Option<Time>) -> Node {
    let mut node = Node::new(machine.id.clone(), machine.pool.clone(), NodeState::Starting);
    let first_seen = record.first_listed;
    // A Node that an earlier machine left behind does not show when this machine was launched.
    let registered = registered.filter(|_| record.predecessor_listed.is_none());
    let registered = registered.unwrap_or(first_seen);
    node.launched = machine.launched.or(Some(registered.min(first_seen)));
    (node.zone, node.version) = (machine.zone.clone(), machine.version.clone());
    (node.lifecycle, node.reclaim_at) = (machine.lifecycle, machine.reclaim_at);
    (node.instance_type, node.is_chosen) = (machine.instance_type.clone(), machine.is_chosen);
    node.at_risk = machine.at_risk;
    node
}

struct NodeEvaluator<'a> {
    objects: &'a Objects,
    settings: &'a Settings,
    gpus: Gpus<'a>,
    /// In these pools some node lists its GPUs, so the other nodes should list theirs too.
    with_gpus: FxHashSet<Name>,
    /// These Nodes run pods other than daemons. The set is seldom needed, so it is built on first use.
    busy: Option<FxHashSet<&'a Name>>,
}

impl NodeEvaluator<'_> {
    fn evaluate(
        &mut self,
        node: &mut Node,
        (name, kube): (&Name, &KubeNode),
        record: &mut MachineRecord,
        snapshot: &Snapshot,
    ) {
        let (pool, state) = (self.settings.pool(&node.pool), snapshot.pools.get(&node.pool));
        let promised = state.and_then(|state| state.allocatable).map(|offer| offer.as_offer());
        let promised = pool.and_then(|pool| pool.allocatable).or(promised);
        let deadline = pool.zip(node.launched).map(|(pool, at)| at + pool.scaling.launch_timeout);
        let is_overdue = |time: Time| deadline.is_some_and(|deadline| time >= deadline);

        let lacks_gpus = self.gpus.are_missing(name, kube, promised.is_some_and(|it| it.gpu > 0));
        record.works_without_gpus = kube.is_up()
            && lacks_gpus
            && (self.gpus.may_be_unseen(kube) && !self.with_gpus.contains(&node.pool)
                || self.runs_workloads(name));
        let has_waited = record.has_joined || is_overdue(snapshot.time + DRIVER_MARGIN);
        let takes_pods = kube.is_up() && !lacks_gpus || record.works_without_gpus && has_waited;
        // A machine that was past its launch timeout when first seen is not treated as still starting.
        record.has_joined |= takes_pods || is_overdue(record.first_listed);
        (node.registered, node.aliases) = (!record.has_joined, kube.aliases_of(&node.id));
        node.name = (*name != node.id).then(|| name.clone());
        copy_marks(node, kube);
        if record.has_joined {
            describe(node, kube, takes_pods);
            // headroomd cordoned this Node for an earlier machine, and must still undo that cordon.
            if kube.is_unschedulable && kube.drained_machine.iter().any(|id| *id != node.id) {
                node.state = NodeState::Draining;
            }
        }
    }

    fn runs_workloads(&mut self, name: &Name) -> bool {
        let pods = self.objects.pods.rows.values();
        let workloads = pods.filter(|pod| pod.class.kind != TaskKind::Daemon);
        let nodes = || workloads.filter_map(|pod| pod.bound_to()).collect();
        self.busy.get_or_insert_with(nodes).contains(name)
    }
}

fn copy_marks(node: &mut Node, kube: &KubeNode) {
    node.has_drain_mark = kube.drained_machine.is_some();
    node.soft_cordoned = kube.is_soft_cordoned;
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
