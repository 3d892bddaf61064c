//! The cluster at one instant, indexed for planning and cheap to update in place.

use std::collections::BTreeMap;
use std::sync::Arc;

use rustc_hash::FxHashMap;
use schemars::JsonSchema;
use serde::{Deserialize, Serialize};

use super::wire::is_default;
use super::{
    Capabilities, ClusterState, Extended, Knob, KnobValue, Knobs, Labels, Name, NativeRoll, Op,
    Operation, Quantities, Resources, RollState, Serial, Shape, Taint, Time, WHOLE_CLUSTER,
};

#[derive(Clone, Debug, Default)]
pub struct Snapshot {
    pub time: Time,
    pub capabilities: Capabilities,
    /// Part of the read failed or is out of date, so nothing may shrink on its word.
    pub partial: bool,
    /// Set by the loop until another read bears it out: how many tasks ran before, and how many now.
    pub tasks_vanished: Option<(u32, u32)>,
    pub cluster: ClusterState,
    pub pools: BTreeMap<Name, PoolState>,
    pub nodes: BTreeMap<Name, Node>,
    /// Tasks that have no node.
    pub pending: Vec<Task>,
    /// How many more tasks of each group may be disrupted. A group not listed has no limit.
    pub budgets: BTreeMap<Name, u32>,
    pub metrics: BTreeMap<Name, Series>,
    /// What tasks did since the last plan, oldest first. Whoever calls the planner clears it.
    pub events: Vec<TaskEvent>,
}

#[derive(
    Clone,
    Copy,
    Debug,
    Default,
    PartialEq,
    Eq,
    PartialOrd,
    Ord,
    Serialize,
    Deserialize,
    JsonSchema,
    derive_more::Display,
)]
#[serde(rename_all = "kebab-case")]
pub enum Lifecycle {
    #[default]
    #[display("on-demand")]
    #[serde(alias = "on_demand")]
    OnDemand,
    #[display("spot")]
    Spot,
    /// A pool that launches both. A node is never mixed.
    #[display("mixed")]
    Mixed,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize, derive_more::Display)]
#[serde(rename_all = "snake_case")]
pub enum LaunchError {
    #[display("the cloud has no capacity")]
    NoCapacity,
    #[display("a quota is spent")]
    Quota,
    /// Any other failure, such as a broken launch template.
    #[display("the cloud refuses its launches")]
    #[serde(other)]
    Other,
}

/// What the platform says of a pool. It has the same form in a snapshot file.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
#[serde(default)]
pub struct PoolState {
    pub name: Name,
    /// The size that the cloud was asked for. Its nodes may not be listed yet.
    pub target: u32,
    /// What a node launched now would run.
    #[serde(skip_serializing_if = "is_default")]
    pub version: Option<Name>,
    /// Set while launches fail.
    #[serde(skip_serializing_if = "is_default")]
    pub error: Option<LaunchError>,
    /// The pool takes no write for now.
    #[serde(skip_serializing_if = "is_default")]
    pub busy: bool,
    /// The platform is upgrading or repairing it. It may grow, but none of its nodes is removed.
    #[serde(skip_serializing_if = "is_default")]
    pub upgrading: bool,
    /// Set if its writes are slow operations.
    #[serde(skip_serializing_if = "is_default")]
    pub serial: Option<Serial>,
    #[serde(skip_serializing_if = "is_default")]
    pub operation: Option<Operation>,
    /// A maximum of zero turns the native autoscaler off, and removes no node.
    #[serde(skip_serializing_if = "is_default")]
    pub zero_max_suspends: bool,
    /// The native autoscaler does not grow it to a raised minimum.
    #[serde(skip_serializing_if = "is_default")]
    pub passive_minimum: bool,
    /// The cluster needs it: it keeps a node, and shutdown hours pass it by.
    #[serde(skip_serializing_if = "is_default")]
    pub system: bool,
    /// Set if a resize can name a zone. They add up to `target`.
    #[serde(skip_serializing_if = "is_default")]
    pub zone_targets: BTreeMap<Name, u32>,
    /// Where launches fail, while other zones may work.
    #[serde(skip_serializing_if = "is_default")]
    pub failing_zones: Vec<Name>,
    /// Set by the loop while its resizes keep failing.
    #[serde(skip)]
    pub refuses_resize: bool,
    /// Why the pool cannot be scaled at all, such as a group that does not exist.
    #[serde(skip_serializing_if = "is_default")]
    pub problem: Option<Name>,
    /// Why it launches nothing for now, though its nodes can still be steered.
    #[serde(skip_serializing_if = "is_default")]
    pub closed: Option<Name>,
    /// How many more nodes it has to start, where the platform has a fixed set of them.
    #[serde(skip_serializing_if = "is_default")]
    pub startable: Option<u32>,
    /// Set while the native autoscaler acts on the pool: how to turn it off.
    #[serde(skip_serializing_if = "is_default")]
    pub native_autoscaler: Option<Name>,
    /// When someone last raised the target directly, as opposed to an autoscaler. It may be us.
    #[serde(skip_serializing_if = "is_default")]
    pub raised_at: Option<Time>,
    /// The settings that the pool has, with their present values.
    #[serde(skip_serializing_if = "is_default")]
    pub knobs: Knobs,
    /// The nominal size of a new node, for a pool that the policy cannot size.
    #[serde(skip_serializing_if = "is_default")]
    pub size: Option<Quantities>,
    /// What a new node would offer to tasks, by the platform's formula.
    #[serde(skip_serializing_if = "is_default")]
    pub allocatable: Option<Quantities>,
    /// The most tasks on a new node, daemons included.
    #[serde(skip_serializing_if = "is_default")]
    pub max_tasks: Option<u32>,
    #[serde(skip_serializing_if = "is_default")]
    pub extended: Extended,
    /// Network interfaces that a new node offers to tasks.
    #[serde(skip_serializing_if = "is_default")]
    pub enis: Option<u32>,
    /// What daemon tasks would take of a new node.
    #[serde(skip_serializing_if = "is_default")]
    pub daemons: Option<Quantities>,
    /// How many daemon tasks a new node would run.
    #[serde(skip_serializing_if = "is_default")]
    pub daemon_tasks: u32,
    /// The exclusive keys that they would hold.
    #[serde(skip_serializing_if = "is_default")]
    pub daemon_keys: Vec<Name>,
    /// Taints that every new node gets from the platform.
    #[serde(skip_serializing_if = "is_default")]
    pub taints: Vec<Taint>,
    /// Labels that every new node gets from the platform.
    #[serde(skip_serializing_if = "is_default")]
    pub labels: Labels,
    #[serde(skip_serializing_if = "is_default")]
    pub zones: Vec<Name>,
    #[serde(skip_serializing_if = "is_default")]
    pub hourly_price: Option<f64>,
}

#[derive(
    Clone,
    Copy,
    Debug,
    Default,
    PartialEq,
    Eq,
    PartialOrd,
    Ord,
    Hash,
    Serialize,
    Deserialize,
    JsonSchema,
    strum::IntoStaticStr,
)]
#[serde(rename_all = "snake_case")]
#[strum(serialize_all = "snake_case")]
pub enum NodeState {
    Starting,
    #[default]
    Ready,
    /// By us.
    Draining,
    /// By someone else.
    Cordoned,
    Unhealthy,
}

#[derive(Clone, Debug, Default)]
pub struct Node {
    /// Names one incarnation of a machine.
    pub id: Name,
    pub pool: Name,
    pub state: NodeState,
    pub launched: Option<Time>,
    /// Unknown while the node starts.
    pub allocatable: Option<Resources>,
    pub extended: Extended,
    pub zone: Option<Name>,
    pub version: Option<Name>,
    /// Unknown means the pool's.
    pub lifecycle: Option<Lifecycle>,
    /// Unknown means the pool's.
    pub labels: Option<Arc<Labels>>,
    /// Unknown means the pool's.
    pub taints: Option<Arc<[Taint]>>,
    pub protected: bool,
    /// This process runs on it, or something that it cannot do without, such as cluster DNS.
    pub hosts_daemon: bool,
    pub reclaim_at: Option<Time>,
    /// The cloud recommends replacing this spot node before it is reclaimed.
    pub at_risk: bool,
    /// It is cordoned because another autoscaler is removing it.
    pub condemned: bool,
    /// It is starting, but the cloud has given up on it.
    pub launch_failed: bool,
    /// Its tasks were listed before our drain took hold, so the list may be short.
    pub unconfirmed: bool,
    tasks: Vec<Task>,
    load: Load,
}

/// Totals over a node's tasks, kept so that a plan need not visit each one.
#[derive(Clone, Debug, Default)]
struct Load {
    used: Resources,
    by_daemons: Resources,
    by_stopping: Resources,
    /// The least, so that the order of the tasks does not matter.
    anchor: Option<Name>,
    exclusive: Vec<Name>,
    workloads: u32,
    jobs: u32,
    protected: u32,
    unmodelled: u32,
}

impl Load {
    fn add(&mut self, task: &Task) {
        self.used += task.shape.requests;
        self.exclusive.extend(task.shape.exclusive.iter().cloned());
        if task.kind == TaskKind::Daemon {
            self.by_daemons += task.shape.requests;
            return;
        }
        self.workloads += 1;
        if task.shape.stopping {
            self.by_stopping += task.shape.requests;
        } else if let Some(anchor) = &task.shape.anchor
            && self.anchor.as_ref().is_none_or(|known| anchor < known)
        {
            self.anchor = Some(anchor.clone());
        }
        self.jobs += u32::from(task.kind == TaskKind::Job);
        self.protected += u32::from(task.protected);
        self.unmodelled += u32::from(task.shape.unmodelled.is_some());
    }
}

impl Node {
    pub fn new(id: impl Into<Name>, pool: impl Into<Name>, state: NodeState) -> Node {
        Node { id: id.into(), pool: pool.into(), state, ..Node::default() }
    }

    pub fn tasks(&self) -> &[Task] {
        &self.tasks
    }

    /// Its tasks other than daemons.
    pub fn workloads(&self) -> impl Iterator<Item = &Task> {
        self.tasks.iter().filter(|task| task.kind != TaskKind::Daemon)
    }

    /// Its workloads, but for those that are stopping.
    pub fn needing_a_place(&self) -> impl Iterator<Item = &Task> {
        self.workloads().filter(|task| !task.shape.stopping)
    }

    pub fn add_task(&mut self, task: Task) {
        self.load.add(&task);
        self.tasks.push(task);
    }

    pub fn remove_task(&mut self, id: &str) -> Option<Task> {
        let index = self.tasks.iter().position(|task| task.id == id)?;
        let task = self.tasks.remove(index);
        self.load = Load::default();
        self.tasks.iter().for_each(|task| self.load.add(task));
        Some(task)
    }

    pub fn used(&self) -> Resources {
        self.load.used
    }

    pub fn used_by_daemons(&self) -> Resources {
        self.load.by_daemons
    }

    pub fn used_by_stopping(&self) -> Resources {
        self.load.by_stopping
    }

    /// Why one of its tasks is not moved to save money.
    pub fn anchor(&self) -> Option<&Name> {
        self.load.anchor.as_ref()
    }

    pub fn exclusive_keys(&self) -> &[Name] {
        &self.load.exclusive
    }

    pub fn workload_count(&self) -> u32 {
        self.load.workloads
    }

    pub fn job_count(&self) -> u32 {
        self.load.jobs
    }

    pub fn protected_count(&self) -> u32 {
        self.load.protected
    }

    pub fn unmodelled_count(&self) -> u32 {
        self.load.unmodelled
    }

    /// Daemons alone do not keep a node.
    pub fn is_empty(&self) -> bool {
        self.load.workloads == 0
    }
}

#[derive(
    Clone,
    Copy,
    Debug,
    Default,
    PartialEq,
    Eq,
    PartialOrd,
    Ord,
    Hash,
    Serialize,
    Deserialize,
    JsonSchema,
    strum::IntoStaticStr,
)]
#[serde(rename_all = "snake_case")]
#[strum(serialize_all = "snake_case")]
pub enum TaskKind {
    /// Can be moved.
    Service,
    /// Runs to its end. The safe guess for a task of unknown kind.
    #[default]
    Job,
    /// Runs on every node.
    Daemon,
}

#[derive(Clone, Debug)]
pub struct Task {
    pub id: Name,
    pub group: Name,
    pub kind: TaskKind,
    pub shape: Arc<Shape>,
    pub created: Option<Time>,
    pub protected: bool,
}

impl Task {
    pub fn is_movable(&self) -> bool {
        self.kind == TaskKind::Service && !self.protected && self.shape.unmodelled.is_none()
    }
}

#[derive(Clone, Debug)]
pub struct TaskEvent {
    pub at: Time,
    pub change: TaskChange,
    pub task: Task,
}

/// A task arrives once and ends once, and starts each time it gets a node. Daemons are left out.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum TaskChange {
    Arrived,
    Started,
    /// It lost its node and waits for another.
    Evicted,
    Ended,
}

#[derive(Clone, Copy, Debug, PartialEq)]
pub struct Sample {
    pub value: f64,
    pub time: Time,
}

/// The latest samples of one metric.
#[derive(Clone, Debug, Default, PartialEq)]
pub struct Series {
    /// For the pool as a whole.
    pub whole: Option<Sample>,
    pub by_node: BTreeMap<Name, Sample>,
}

impl Series {
    /// Keeps the sample unless a later one is already there.
    pub fn record(&mut self, node: Option<&Name>, sample: Sample) {
        let latest = match node {
            Some(node) => self.by_node.entry(node.clone()).or_insert(sample),
            None => self.whole.get_or_insert(sample),
        };
        if latest.time <= sample.time {
            *latest = sample;
        }
    }
}

impl Snapshot {
    /// Whether it may lack tasks that exist.
    pub fn is_doubted(&self) -> bool {
        self.partial || self.tasks_vanished.is_some()
    }

    /// Every task, with its node if it has one.
    pub fn tasks(&self) -> impl Iterator<Item = (&Task, Option<&Node>)> {
        let placed = self
            .nodes
            .values()
            .flat_map(|node| node.tasks.iter().map(move |task| (task, Some(node))));
        placed.chain(self.pending.iter().map(|task| (task, None)))
    }

    pub fn nodes_of<'a>(&'a self, pool: &'a str) -> impl Iterator<Item = &'a Node> {
        self.nodes.values().filter(move |node| node.pool == pool)
    }

    /// The settings of a pool, or of `WHOLE_CLUSTER`.
    pub fn knobs_of(&self, pool: &str) -> Option<&Knobs> {
        if pool == WHOLE_CLUSTER {
            Some(&self.cluster.knobs)
        } else {
            Some(&self.pools.get(pool)?.knobs)
        }
    }

    pub fn knobs_of_mut(&mut self, pool: &str) -> Option<&mut Knobs> {
        if pool == WHOLE_CLUSTER {
            Some(&mut self.cluster.knobs)
        } else {
            Some(&mut self.pools.get_mut(pool)?.knobs)
        }
    }

    pub fn knob(&self, pool: &str, knob: Knob) -> Option<&KnobValue> {
        self.knobs_of(pool)?.get(&knob)
    }

    /// What a knob had before our first write, if it still holds a value of ours.
    pub fn original(&self, pool: &Name, knob: Knob) -> Option<&KnobValue> {
        self.cluster.originals.get(&(pool.clone(), knob))
    }

    /// Takes over the events of the view that this one replaces, and adds what differs between them.
    pub fn succeed(&mut self, mut earlier: Snapshot) {
        if self.capabilities.sums_tasks {
            return;
        }
        let events = std::mem::take(&mut earlier.events);
        let is_workload = |(task, _): &(&Task, Option<&Node>)| task.kind != TaskKind::Daemon;
        // A task that was given a node that has yet to boot is still waiting.
        let boots = self.capabilities.boots_for_tasks;
        let runs = |node: Option<&Node>| {
            node.is_some_and(|node| !(boots && node.state == NodeState::Starting))
        };
        let mut before: FxHashMap<&Name, (&Task, bool)> = earlier
            .tasks()
            .filter(is_workload)
            .map(|(task, node)| (&task.id, (task, runs(node))))
            .collect();
        let mut news = Vec::new();
        let mut note = |at: Time, change: TaskChange, task: &Task| {
            news.push(TaskEvent { at, change, task: task.clone() });
        };
        for (task, node) in self.tasks().filter(is_workload) {
            match (before.remove(&task.id).map(|(_, placed)| placed), runs(node)) {
                (None, placed) => {
                    let arrived =
                        task.created.unwrap_or(self.time).max(earlier.time).min(self.time);
                    note(arrived, TaskChange::Arrived, task);
                    if placed {
                        // It was never seen waiting, so the time between two reads is no wait.
                        note(arrived, TaskChange::Started, task);
                    }
                }
                (Some(false), true) => note(self.time, TaskChange::Started, task),
                (Some(true), false) => note(self.time, TaskChange::Evicted, task),
                _ => {}
            }
        }
        before.values().for_each(|(task, _)| note(self.time, TaskChange::Ended, task));
        news.sort_by(|a, b| (a.at, &a.task.id).cmp(&(b.at, &b.task.id)));
        news.splice(..0, events);
        self.events = news;
    }

    /// Shows the cluster as it will be once the platform has accepted `op`.
    pub fn assume(&mut self, op: &Op) {
        match op {
            Op::Resize { pool, to, zone } => {
                let state = self.pools.entry(pool.clone()).or_default();
                if let Some(target) =
                    zone.as_ref().and_then(|zone| state.zone_targets.get_mut(zone))
                {
                    *target = target.saturating_add(*to).saturating_sub(state.target);
                }
                (state.name, state.target) = (pool.clone(), *to);
            }
            Op::Drain { node } | Op::Undrain { node } => {
                if let Some(node) = self.nodes.get_mut(node) {
                    node.unconfirmed = matches!(op, Op::Drain { .. });
                    node.state =
                        if node.unconfirmed { NodeState::Draining } else { NodeState::Ready };
                }
            }
            Op::Evict { .. } | Op::Abort { .. } => {}
            Op::Latch(op) => self.cluster.assume(op),
            Op::Terminate { node } => {
                if let Some(pool) =
                    self.nodes.remove(node).and_then(|node| self.pools.get_mut(&node.pool))
                {
                    pool.target = pool.target.saturating_sub(1);
                }
            }
            Op::Set { pool, knob, value } => {
                if let Some(knobs) = self.knobs_of_mut(pool) {
                    knobs.insert(*knob, value.clone());
                }
            }
            Op::StartRoll { roll } => {
                if self.cluster.roll(&roll.tag).is_none() {
                    let tag = Some(roll.tag.clone());
                    self.cluster.rolls.push(NativeRoll { tag, ..NativeRoll::default() });
                }
            }
            Op::StopRoll { tag } => {
                let rolls = self.cluster.rolls.iter_mut();
                rolls
                    .filter(|roll| {
                        roll.tag.as_ref() == Some(tag) && roll.state == RollState::Running
                    })
                    .for_each(|roll| roll.state = RollState::Stopped);
            }
        }
    }
}
