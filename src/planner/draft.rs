//! The scratch copy of the cluster that every rule works on.

use std::collections::BTreeMap;
use std::sync::Arc;

use super::learn::Template;
use super::memory::Memory;
use super::packing::Demand;
use super::scale_down::Turns;
use crate::model::{
    Action, Ask, Cause, Lifecycle, Mode, Name, Node, NodeState, Op, Plan, PoolState, Reason,
    Resources, Rule, Shape, Snapshot, Span, Time,
};
use crate::policy::{InForce, Pool, ScaleDown, Scaling, Settings};

/// Plan at least this often, so that a deadline nobody announced is late by no more.
const LONGEST_SLEEP: Span = Span::minutes(1);
/// Until a launch has been seen.
pub(super) const ASSUMED_START_UP: Span = Span::minutes(5);
/// What spot costs beside on-demand, for a pool with no known price.
pub const SPOT_DISCOUNT: f64 = 0.35;

pub(super) struct Draft<'a> {
    pub now: Time,
    pub in_force: &'a InForce,
    pub settings: &'a Settings,
    pub snapshot: &'a Snapshot,
    pub memory: &'a mut Memory,
    /// In the order of `settings.pools`.
    pub pools: Vec<PoolDraft<'a>>,
    /// The snapshot's nodes in order of id, then nodes that do not exist yet.
    pub bins: Vec<Bin<'a>>,
    pub demands: Vec<Demand<'a>>,
    /// What the drains under way and those planned leave of each group's budget.
    pub budgets: BTreeMap<Name, u32>,
    /// By pool. Unset until a node first asks for its turn to leave.
    pub turns: Option<Vec<Turns>>,
    /// A limit blocks tasks, and would not without the spare nodes.
    pub spare_gives_way: bool,
    /// Asks that several pools meet together.
    pub shared_asks: Vec<(Vec<usize>, Ask)>,
    pub plan: Plan,
}

pub(super) struct PoolDraft<'a> {
    pub policy: &'a Pool,
    pub state: Option<&'a PoolState>,
    pub template: Option<Template>,
    pub nominal: Resources,
    pub price: f64,
    pub price_is_estimate: bool,
    pub start_up: Option<Span>,
    pub warmup: Span,
    pub evaluation_period: Span,
    pub max_scale_down_percentage: u32,
    /// The objective chose its evaluation period.
    pub released_by_objective: bool,
    /// Nodes that exist.
    pub listed: u32,
    /// Its bins, which is what counts against the limits.
    pub size: u32,
    /// Its bins that are not on their way out.
    pub staying: u32,
    pub unneeded: u32,
    /// The target that this plan's resize leaves, before terminations.
    pub planned: u32,
    pub terminated: u32,
    pub asks: Vec<Ask>,
    pub launch_reason: Option<Reason>,
    /// Why it takes no write at all.
    pub hands_off: Option<Reason>,
    /// Why it may not launch.
    pub closed: Option<Reason>,
    /// Why it is only a last resort.
    pub failing: Option<Reason>,
    /// Why it may not shrink.
    pub frozen: Option<Reason>,
    /// Why its unhealthy nodes are not terminated.
    pub many_unhealthy: Option<Reason>,
    pub holds: Vec<Reason>,
    pub shut_down: bool,
    pub waking: bool,
}

/// A node, present or planned, as a place to put tasks.
#[derive(Clone)]
pub(super) struct Bin<'a> {
    pub node: Option<&'a Node>,
    /// Unset for a pool that the policy does not list.
    pub pool: Option<usize>,
    pub stage: Stage,
    pub lifecycle: Lifecycle,
    pub size: Resources,
    pub free: Resources,
    pub taken: Vec<Name>,
    /// Demands, and how many of each.
    pub placed: Vec<(usize, u32)>,
    /// Set while the removal state machine has the node.
    pub cause: Option<Cause>,
    pub verdict: Option<Reason>,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(super) enum Stage {
    Ready,
    /// Starting, or asked for and not yet listed.
    Coming,
    /// This plan buys it.
    New,
    /// Unhealthy, but not yet for long enough to be replaced.
    Sick,
    /// Ready, and not needed by this plan's packing.
    Unneeded,
    /// Draining because it was unneeded, so it can be put back.
    Draining,
    /// Going for any other cause.
    Leaving,
    Cordoned,
}

impl Stage {
    pub fn stays(self) -> bool {
        matches!(self, Stage::Ready | Stage::Coming | Stage::New | Stage::Sick)
    }

    pub fn of(state: NodeState) -> Stage {
        match state {
            NodeState::Starting => Stage::Coming,
            NodeState::Ready => Stage::Ready,
            NodeState::Draining => Stage::Draining,
            NodeState::Cordoned => Stage::Cordoned,
            NodeState::Unhealthy => Stage::Sick,
        }
    }
}

impl<'a> PoolDraft<'a> {
    fn new(
        policy: &'a Pool,
        settings: &Settings,
        snapshot: &'a Snapshot,
        memory: &Memory,
    ) -> PoolDraft<'a> {
        let state = snapshot.pools.get(&policy.name);
        let learned = memory.learned.pools.get(&policy.name);
        let template = learned.and_then(|learned| {
            learned.template(policy, state, snapshot.capabilities.zone_label.as_ref())
        });
        let from_platform = state.and_then(|state| state.size).map(|size| size.as_offer());
        let nominal = policy
            .nominal
            .or(from_platform)
            .or(template.as_ref().map(|template| template.size))
            .unwrap_or_default();
        let price = policy.hourly_price.or(state.and_then(|state| state.hourly_price));
        let discount = if policy.lifecycle == Lifecycle::Spot { SPOT_DISCOUNT } else { 1.0 };
        let hands_off = state.and_then(|state| hands_off(state, settings));
        PoolDraft {
            policy,
            state,
            closed: hands_off
                .clone()
                .or_else(|| {
                    state
                        .filter(|state| state.refuses_resize)
                        .map(|state| Reason::ResizeRefused(state.name.clone()))
                })
                .or_else(|| template.is_none().then(|| Reason::SizeUnknown(policy.name.clone()))),
            template,
            nominal,
            price: price.unwrap_or(nominal.worth() * discount),
            price_is_estimate: price.is_none(),
            start_up: learned.and_then(|learned| learned.start_up()),
            warmup: policy.scaling.warmup_period.unwrap_or(Scaling::DEFAULT_WARMUP),
            evaluation_period: policy
                .scale_down
                .evaluation_period
                .unwrap_or(ScaleDown::DEFAULT_EVALUATION),
            max_scale_down_percentage: policy
                .scale_down
                .max_percentage
                .unwrap_or(ScaleDown::DEFAULT_MAX_PERCENTAGE),
            released_by_objective: false,
            listed: 0,
            size: 0,
            staying: 0,
            unneeded: 0,
            planned: 0,
            terminated: 0,
            asks: Vec::new(),
            launch_reason: None,
            hands_off,
            failing: None,
            frozen: snapshot.partial.then_some(Reason::PartialRead),
            many_unhealthy: None,
            holds: Vec::new(),
            shut_down: false,
            waking: false,
        }
    }

    /// The size that the cloud was asked for, or the nodes that exist if they are more.
    pub fn actual(&self) -> u32 {
        self.state.map_or(0, |state| state.target).max(self.listed)
    }

    /// The largest ask for a number of nodes, by the rules that `counts` selects.
    pub fn largest_ask(&self, counts: impl Fn(Rule) -> bool) -> Option<&Ask> {
        self.asks.iter().filter(|ask| counts(ask.rule)).max_by_key(|ask| ask.nodes)
    }

    /// The ask that losing one more node would break.
    pub fn floor_reached(&self) -> Option<&Ask> {
        self.largest_ask(|_| true)
            .filter(|ask| self.staying <= ask.nodes.min(self.policy.max_nodes))
    }

    /// Whether a new node's labels and taints would let it take the shape.
    pub fn admits(&self, shape: &Shape) -> bool {
        let by_zone = self.template.iter().flat_map(|template| &template.labels);
        shape.pool.as_ref().is_none_or(|only| *only == self.policy.name)
            && by_zone.into_iter().any(|labels| shape.admitted_by(labels, &self.policy.taints))
    }

    pub fn holds_one(&self, shape: &Shape) -> bool {
        self.template
            .as_ref()
            .is_some_and(|template| shape.copies_in(&template.room, &template.taken) > 0)
    }
}

fn hands_off(state: &PoolState, settings: &Settings) -> Option<Reason> {
    let pool = state.name.clone();
    // A dry run is meant to run beside the native autoscaler.
    let native = state
        .native_autoscaler
        .clone()
        .filter(|_| settings.mode == Mode::Drive && !settings.dry_run);
    match (state.problem.clone(), native) {
        (Some(problem), _) => Some(Reason::PoolProblem { pool, problem }),
        (None, Some(remedy)) => Some(Reason::NativeAutoscaler { pool, remedy }),
        (None, None) => state.busy.then_some(Reason::Busy(pool)),
    }
}

impl Bin<'_> {
    pub fn has_workloads(&self) -> bool {
        self.node.is_some_and(|node| !node.is_empty())
    }

    /// The sum of its free shares: the less, the fuller.
    pub fn room_left(&self) -> f64 {
        self.free.share_of(&self.size)
    }

    pub fn take(&mut self, shape: &Shape, count: u32) {
        self.free -= shape.requests.times(count);
        self.taken.extend(shape.exclusive.iter().cloned());
    }
}

impl<'a> Draft<'a> {
    pub fn new(in_force: &'a InForce, snapshot: &'a Snapshot, memory: &'a mut Memory) -> Draft<'a> {
        let (settings, now) = (&*in_force.settings, snapshot.time);
        let mut draft = Draft {
            now,
            in_force,
            settings,
            snapshot,
            pools: settings
                .pools
                .iter()
                .map(|pool| PoolDraft::new(pool, settings, snapshot, memory))
                .collect(),
            memory,
            bins: Vec::with_capacity(snapshot.nodes.len() + 4),
            demands: Vec::new(),
            budgets: snapshot.budgets.clone(),
            turns: None,
            spare_gives_way: false,
            shared_asks: Vec::new(),
            plan: Plan {
                time: now,
                wake: in_force.valid.end.min(now + LONGEST_SLEEP),
                ..Plan::default()
            },
        };
        for node in snapshot.nodes.values() {
            draft.add_node(node);
        }
        draft
    }

    fn add_node(&mut self, node: &'a Node) {
        let index = self.settings.pool_index(&node.pool);
        let pool = index.map(|index| &self.pools[index]);
        let template = pool.and_then(|pool| pool.template.as_ref());
        let mut size =
            node.allocatable.or(template.map(|template| template.size)).unwrap_or_default();
        size.slots =
            size.slots.min(pool.and_then(|pool| pool.policy.max_tasks).map_or(i64::MAX, i64::from));
        let (free, taken) =
            match template.filter(|_| node.state == NodeState::Starting && node.is_empty()) {
                Some(template) => (template.room, template.taken.clone()),
                None => (size - node.used(), node.exclusive_keys().to_vec()),
            };
        let lifecycle = match (pool.map(|pool| pool.policy.lifecycle), node.lifecycle) {
            (Some(Lifecycle::Mixed) | None, Some(own)) => own,
            (of_pool, _) => of_pool.unwrap_or_default(),
        };
        let stage = Stage::of(node.state);
        if let Some(index) = index {
            self.pools[index].listed += 1;
        }
        self.push(Bin {
            node: Some(node),
            pool: index,
            stage,
            lifecycle,
            size,
            free,
            taken,
            placed: Vec::new(),
            cause: None,
            verdict: None,
        });
    }

    /// Adds a node that does not exist yet.
    pub fn add_bin(&mut self, pool: usize, stage: Stage) -> usize {
        let template = self.pools[pool].template.as_ref();
        self.push(Bin {
            node: None,
            pool: Some(pool),
            stage,
            lifecycle: self.pools[pool].policy.lifecycle,
            size: template.map(|template| template.size).unwrap_or_default(),
            free: template.map(|template| template.room).unwrap_or_default(),
            taken: template.map(|template| template.taken.clone()).unwrap_or_default(),
            placed: Vec::new(),
            cause: None,
            verdict: None,
        });
        self.bins.len() - 1
    }

    fn push(&mut self, bin: Bin<'a>) {
        if let Some(pool) = bin.pool {
            self.pools[pool].size += 1;
            self.pools[pool].staying += u32::from(bin.stage.stays());
        }
        self.bins.push(bin);
    }

    pub fn set_stage(&mut self, bin: usize, stage: Stage) {
        let bin = &mut self.bins[bin];
        if let Some(pool) = bin.pool {
            let staying = &mut self.pools[pool].staying;
            *staying = *staying + u32::from(stage.stays()) - u32::from(bin.stage.stays());
        }
        bin.stage = stage;
    }

    /// Each node of a listed pool, as its bin, itself and its pool.
    pub fn managed(&self) -> impl Iterator<Item = (usize, &'a Node, usize)> + use<'_, 'a> {
        self.bins.iter().enumerate().filter_map(|(index, bin)| Some((index, bin.node?, bin.pool?)))
    }

    pub fn managed_where(
        &self,
        wanted: impl Fn(&Bin<'a>, &Node) -> bool,
    ) -> Vec<(usize, &'a Node, usize)> {
        self.managed().filter(|&(bin, node, _)| wanted(&self.bins[bin], node)).collect()
    }

    pub fn bins_of(&self, pool: usize) -> impl Iterator<Item = &Bin<'a>> {
        self.bins.iter().filter(move |bin| bin.pool == Some(pool))
    }

    /// Asked of a pool whose launches fail.
    pub fn is_doubtful(&self, bin: &Bin<'_>) -> bool {
        bin.node.is_none() && bin.pool.is_some_and(|pool| self.pools[pool].failing.is_some())
    }

    /// How many more tasks of this shape the bin takes. Every rule asks this one question.
    #[inline]
    pub fn fits(&self, bin: usize, shape: &Shape) -> u32 {
        let bin = &self.bins[bin];
        let copies = shape.copies_in(&bin.free, &bin.taken);
        if copies > 0 && self.admits(bin, shape) { copies } else { 0 }
    }

    pub fn admits(&self, bin: &Bin<'_>, shape: &Shape) -> bool {
        let pool = bin.pool.map(|pool| &self.pools[pool]);
        if shape.pool.is_some() && shape.pool.as_ref() != pool.map(|pool| &pool.policy.name) {
            return false;
        }
        let own_taints = bin.node.and_then(|node| node.taints.as_deref());
        let taints = own_taints.or(pool.map(|pool| &pool.policy.taints[..])).unwrap_or_default();
        match (
            bin.node.and_then(|node| node.labels.as_ref()),
            pool.and_then(|pool| pool.template.as_ref()),
        ) {
            (Some(labels), _) => shape.admitted_by(labels, taints),
            (None, Some(template)) => {
                template.labels.iter().any(|labels| shape.admitted_by(labels, taints))
            }
            (None, None) => shape.admitted_by(&BTreeMap::new(), taints),
        }
    }

    /// Records that a rule wants `nodes` nodes in the pool, and adds what it lacks and may have.
    pub fn ask(&mut self, pool: usize, rule: Rule, nodes: u32, reason: Reason) {
        if nodes == 0 || self.pools[pool].shut_down {
            return;
        }
        if self.pools[pool].staying < nodes {
            // A cordoned node still makes up the pool's minimum size.
            let cordoned = self
                .bins_of(pool)
                .filter(|bin| rule == Rule::MinNodes && bin.stage == Stage::Cordoned)
                .count();
            let lacking =
                (nodes - self.pools[pool].staying).saturating_sub(crate::model::count_of(cordoned));
            let leaving = || self.bins_of(pool).filter(|bin| bin.stage == Stage::Leaving);
            let replaced = leaving().next().filter(|_| leaving().count() >= lacking as usize);
            let replacement = replaced.and_then(|bin| {
                Some(Reason::Replacement { node: bin.node?.id.clone(), cause: bin.cause? })
            });
            self.grow(pool, lacking, replacement.as_ref().unwrap_or(&reason));
        }
        self.pools[pool].asks.push(Ask { rule, nodes, reason });
    }

    /// Adds up to `nodes` to the pool, putting drained nodes back before buying. Says how many.
    pub fn grow(&mut self, pool: usize, nodes: u32, reason: &Reason) -> u32 {
        let revivable =
            self.managed_where(|bin, _| bin.pool == Some(pool) && bin.stage == Stage::Draining);
        let mut added = 0;
        for (bin, ..) in revivable.into_iter().take(nodes as usize) {
            self.put_back(bin, Reason::NeededAgain);
            added += 1;
        }
        let (room, blocker) = self.room(pool);
        if room < nodes - added && !self.pools[pool].holds.contains(&blocker) {
            self.pools[pool].holds.push(blocker);
        }
        for _ in 0..room.min(nodes - added) {
            self.add_bin(pool, Stage::New);
            self.pools[pool].launch_reason = Some(reason.clone());
            added += 1;
        }
        added
    }

    pub fn act(&mut self, op: Op, reason: Reason) {
        self.plan.actions.push(Action { op, reason });
    }

    /// Whether `deadline` has come. If not, the plan asks to be woken for it.
    pub fn is_due(&mut self, deadline: Time) -> bool {
        if deadline > self.now {
            self.plan.wake = self.plan.wake.min(deadline);
        }
        deadline <= self.now
    }

    pub fn steers(&self) -> bool {
        self.settings.mode == Mode::Steer
    }
}

pub(super) fn because(reason: &Reason) -> Arc<Reason> {
    Arc::new(reason.clone())
}
