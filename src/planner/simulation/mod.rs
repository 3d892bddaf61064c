//! Holds the working copy of the cluster that every rule reads and changes during one plan. Pools,
//! nodes and demands refer to one another by their index in the simulation's lists.

mod checkpoint;
mod commitments;
mod demand;
mod disruptions;
mod limits;
mod node;
mod pool;
mod topology;
mod totals;

use std::collections::BTreeMap;
use std::sync::Arc;

use super::state::{LaunchRecord, PlannerState};
use super::template::ExtraResources;
use crate::model::{
    Action, Adjustments, Ask, Lifecycle, Mode, Name, Node, NodeState, Op, Plan, Reason, Rule,
    Snapshot, Span, Taint, Task, TaskRequirements, Time, count_of,
};
use crate::policy::{EffectivePolicy, Settings, Spot};
pub use commitments::MOSTLY;
pub use demand::{Demand, Purpose};
pub use disruptions::ScaleDownRateLimit;
pub use limits::weight;
pub use node::{Phase, SimulatedNode};
pub use pool::{ASSUMED_START_UP, SimulatedPool};
use topology::TopologyCounts;
pub use topology::{SetMembers, TopologyLimits};
pub use totals::Totals;

/// The next plan is due within this time, even if no rule has set a deadline.
const MAX_SLEEP: Span = Span::minutes(1);

pub struct SchedulingSimulation<'a> {
    pub now: Time,
    pub effective: &'a EffectivePolicy,
    pub settings: &'a Settings,
    pub snapshot: &'a Snapshot,
    pub adjustments: &'a Adjustments,
    pub state: &'a mut PlannerState,
    /// These are the policy's spot settings, with `auto` and the commitments worked in.
    pub spot: Spot,
    /// This is what the nodes leave of each of the policy's commitments.
    pub uncommitted: Vec<f64>,
    /// The pools are in the order of `settings.pools`.
    pub pools: Vec<SimulatedPool<'a>>,
    /// The snapshot's nodes come first, in order of id, followed by nodes that do not exist yet.
    pub nodes: Vec<SimulatedNode<'a>>,
    pub demands: Vec<Demand<'a>>,
    pub topology: TopologyCounts,
    /// This is what current and planned drains leave of each task group's disruption budget.
    pub budgets: BTreeMap<Name, u32>,
    /// This has one entry per pool, and is filled in when a rule first wants to remove a node.
    pub rate_limits: Option<Vec<ScaleDownRateLimit>>,
    /// Each of these asks is met by the listed pools together.
    pub shared_asks: Vec<(Vec<usize>, Ask)>,
    pub plan: Plan,
}

impl<'a> SchedulingSimulation<'a> {
    pub fn new(
        effective: &'a EffectivePolicy,
        snapshot: &'a Snapshot,
        adjustments: &'a Adjustments,
        state: &'a mut PlannerState,
    ) -> SchedulingSimulation<'a> {
        let (settings, now) = (&*effective.settings, snapshot.time);
        let pool = |policy| SimulatedPool::new(policy, effective, snapshot, adjustments, state);
        let wake = effective.valid.end.min(now + MAX_SLEEP);
        let mut sim = SchedulingSimulation {
            now,
            effective,
            settings,
            snapshot,
            adjustments,
            spot: settings.spot,
            uncommitted: Vec::new(),
            pools: settings.pools.iter().map(pool).collect(),
            state,
            nodes: Vec::with_capacity(snapshot.nodes.len() + 4),
            demands: Vec::new(),
            topology: TopologyCounts::default(),
            budgets: snapshot.budgets.clone(),
            rate_limits: None,
            shared_asks: Vec::new(),
            plan: Plan { time: now, wake, ..Plan::default() },
        };
        for node in snapshot.nodes.values() {
            sim.add_live_node(node);
        }
        sim
    }

    /// Says whether the read was incomplete or is out of date, in which case nothing may shrink.
    pub fn is_partial(&self) -> bool {
        self.adjustments.is_partial(self.snapshot)
    }

    pub fn is_doubted(&self) -> bool {
        self.adjustments.is_doubted(self.snapshot)
    }

    /// Lists the tasks that have no node, followed by the jobs that callers have announced.
    pub fn pending(&self) -> impl Iterator<Item = &'a Task> + Clone + use<'a> {
        self.snapshot.pending.iter().chain(&self.adjustments.announced_tasks)
    }

    fn add_live_node(&mut self, node: &'a Node) {
        let index = self.settings.pool_index(&node.pool);
        let pool = index.map(|index| &self.pools[index]);
        let template = pool.and_then(|pool| pool.template.as_ref());
        let offering = pool.and_then(|pool| pool.choices.as_ref()?.offering_of(node));
        let assumed = pool.and_then(|pool| pool.size_of(offering));
        let mut size = node.allocatable.or(assumed).unwrap_or_default();
        size.slots =
            size.slots.min(pool.and_then(|pool| pool.policy.max_tasks).map_or(i64::MAX, i64::from));
        let (free, extras) = match template
            .filter(|_| node.state == NodeState::Starting && node.is_empty())
        {
            Some(template) => (template.room_in(assumed.unwrap_or(size)), template.extras.clone()),
            None => (size - node.used(), ExtraResources::of(node)),
        };
        let lifecycle = match (pool.map(|pool| pool.lifecycle()), node.lifecycle) {
            (Some(Lifecycle::Mixed) | None, Some(own)) => own,
            (of_pool, _) => of_pool.unwrap_or_default(),
        };
        let phase = Phase::of(node.state);
        let zone = pool.and_then(|pool| match &pool.choices {
            Some(choices) => choices.offerings[offering?].domain,
            None => pool.offerings.zone_index(node.zone.as_ref()?),
        });
        let hourly_price = pool.map_or(0.0, |pool| {
            if self.snapshot.capabilities.holds_placeholders {
                // The native autoscaler launches nodes of any size, which are priced in proportion.
                let times = size.worth() / pool.policy.allocatable.unwrap_or(pool.nominal).worth();
                return pool.price_of(None, lifecycle)
                    * if times.is_finite() { times } else { 1.0 };
            }
            // A node that is larger than the pool's own type is assumed to cost more in proportion.
            let times = pool.is_unlisted(offering).then(|| size.worth() / pool.nominal.worth());
            pool.price_of(offering, lifecycle)
                * times.filter(|it| it.is_finite()).unwrap_or(1.0).max(1.0)
        });
        if let Some(index) = index {
            let pool = &mut self.pools[index];
            pool.listed += 1;
            pool.spot_nodes += u32::from(lifecycle == Lifecycle::Spot);
            pool.on_demand_nodes += u32::from(lifecycle == Lifecycle::OnDemand);
        }
        let located = SimulatedNode { live: Some(node), pool: index, zone, ..Default::default() };
        self.push(SimulatedNode {
            phase,
            lifecycle,
            offering,
            hourly_price,
            size,
            free,
            extras,
            ..located
        });
    }

    /// Adds a node that does not exist yet, and returns its index.
    pub fn add_new_node(&mut self, pool: usize, phase: Phase) -> usize {
        self.add_offering(pool, None, phase)
    }

    /// Works like `add_new_node`, for one of the offerings of a pool that chooses its types.
    pub fn add_offering(&mut self, pool: usize, offering: Option<usize>, phase: Phase) -> usize {
        self.push(self.node_of(pool, offering, phase));
        self.commit(self.nodes.len() - 1);
        self.nodes.len() - 1
    }

    pub fn new_node(&self, pool: usize, phase: Phase) -> SimulatedNode<'a> {
        self.node_of(pool, None, phase)
    }

    pub fn node_of(
        &self,
        index: usize,
        offering: Option<usize>,
        phase: Phase,
    ) -> SimulatedNode<'a> {
        let pool = &self.pools[index];
        let choice = pool.choices.as_ref().zip(offering).map(|(all, at)| &all.offerings[at]);
        let lifecycle = choice.map_or(pool.lifecycle(), |choice| choice.id.lifecycle);
        let mut node =
            SimulatedNode { pool: Some(index), phase, lifecycle, offering, ..Default::default() };
        (node.zone, node.hourly_price) =
            (choice.and_then(|it| it.domain), pool.price_of(offering, lifecycle));
        if let Some((template, size)) = pool.template.as_ref().zip(pool.size_of(offering)) {
            (node.size, node.free) = (size, template.room_in(size));
            node.extras = template.extras.clone();
        }
        node
    }

    fn push(&mut self, node: SimulatedNode<'a>) {
        if let Some(pool) = node.pool.map(|pool| &mut self.pools[pool]) {
            let totals = pool.totals_of(&node);
            pool.size += 1;
            pool.totals.add(totals);
            if node.phase.stays() {
                pool.staying += 1;
                pool.staying_totals.add(totals);
            }
        }
        self.nodes.push(node);
    }

    pub fn set_phase(&mut self, index: usize, phase: Phase) {
        let node = &mut self.nodes[index];
        if let Some(pool) = node.pool.filter(|_| phase.stays() != node.phase.stays()) {
            let pool = &mut self.pools[pool];
            let totals = pool.totals_of(node);
            if phase.stays() {
                pool.staying += 1;
                pool.staying_totals.add(totals);
            } else {
                pool.staying -= 1;
                pool.staying_totals.remove(totals);
            }
        }
        node.phase = phase;
    }

    /// Lists each live node of the policy's pools, as its index, the node, and its pool's index.
    pub fn managed(&self) -> impl Iterator<Item = (usize, &'a Node, usize)> + use<'_, 'a> {
        self.nodes.iter().enumerate().filter_map(|(index, it)| Some((index, it.live?, it.pool?)))
    }

    pub fn managed_where(
        &self,
        wanted: impl Fn(&SimulatedNode<'a>, &Node) -> bool,
    ) -> Vec<(usize, &'a Node, usize)> {
        self.managed().filter(|&(index, node, _)| wanted(&self.nodes[index], node)).collect()
    }

    pub fn nodes_in(&self, pool: usize) -> impl Iterator<Item = &SimulatedNode<'a>> {
        self.nodes.iter().filter(move |node| node.pool == Some(pool))
    }

    pub fn live_nodes_in(&self, pool: usize) -> impl Iterator<Item = &'a Node> {
        self.nodes_in(pool).filter_map(|node| node.live)
    }

    pub fn count_in(&self, pool: usize, counts: impl Fn(&SimulatedNode<'a>) -> bool) -> u32 {
        count_of(self.nodes_in(pool).filter(|node| counts(node)).count())
    }

    /// Lists the demands that this plan has placed on the node, with the number of tasks of each.
    pub fn placed_on(&self, node: &SimulatedNode) -> impl Iterator<Item = (&Demand<'a>, u32)> {
        node.placed.iter().map(|&(demand, count)| (&self.demands[demand], count))
    }

    /// Maps each pool to the first pool that differs from it only in zone, or else to itself.
    pub fn zone_groups(&self) -> Vec<usize> {
        let first_twin = |(index, pool): (usize, &SimulatedPool)| {
            let earlier = self.pools[..index].iter().position(|it| it.differs_only_in_zone(pool));
            earlier.unwrap_or(index)
        };
        let mut groups: Vec<usize> = self.pools.iter().enumerate().map(first_twin).collect();
        (0..groups.len()).for_each(|pool| groups[pool] = groups[groups[pool]]);
        groups
    }

    /// Returns what the node adds to the hourly bill, beyond the commitments.
    pub fn price_of(&self, index: usize) -> f64 {
        self.nodes[index].hourly_price * (1.0 - self.nodes[index].committed)
    }

    /// Returns the node's price plus the expected cost of its reclaims, where that is known.
    pub fn cost_of(&self, index: usize) -> f64 {
        let node = &self.nodes[index];
        let risk = || self.state.markets.get(&node.live?.pool)?.risks.get(&node.offering?);
        self.price_of(index) + risk().unwrap_or(&0.0)
    }

    /// Returns whether the node exists only as a request to a pool whose launches fail.
    pub fn may_never_launch(&self, node: &SimulatedNode) -> bool {
        node.live.is_none() && node.pool.is_some_and(|pool| self.pools[pool].failing.is_some())
    }

    /// Returns how many more tasks the node can take, given its room, labels, taints and topology.
    #[inline]
    pub fn fits(
        &self,
        index: usize,
        requirements: &TaskRequirements,
        limits: &TopologyLimits,
    ) -> u32 {
        self.fits_in(index, &self.nodes[index], self.nodes[index].zone, requirements, limits)
    }

    /// Works like `fits` as if the node were in `zone`. The node need not be in the simulation yet.
    #[inline]
    pub fn fits_in(
        &self,
        index: usize,
        node: &SimulatedNode,
        zone: Option<usize>,
        requirements: &TaskRequirements,
        limits: &TopologyLimits,
    ) -> u32 {
        let copies = node.copies(requirements);
        let fits = copies > 0 && self.admits(node, zone, requirements);
        if fits { copies.min(limits.allow(index, node, zone)) } else { 0 }
    }

    pub fn admits(
        &self,
        node: &SimulatedNode,
        zone: Option<usize>,
        requirements: &TaskRequirements,
    ) -> bool {
        let pool = node.pool.map(|pool| &self.pools[pool]);
        let only = requirements.pool.as_ref();
        if only.is_some() && only != pool.map(|it| &it.policy.name) {
            return false;
        }
        let taints = self.taints_of(node);
        match (node.labels(), pool.and_then(|pool| pool.template.as_ref())) {
            (Some(labels), _) => requirements.admitted_by(labels, taints),
            (None, Some(_)) if let Some((pool, offering)) = pool.zip(node.offering) => {
                pool.offering_admits(offering, requirements, taints)
            }
            (None, Some(template)) => template.labels.iter().enumerate().any(|(index, labels)| {
                zone.is_none_or(|zone| zone == index) && requirements.admitted_by(labels, taints)
            }),
            (None, None) => requirements.admitted_by(&BTreeMap::new(), taints),
        }
    }

    pub fn taints_of<'b>(&'b self, sim_node: &SimulatedNode<'b>) -> &'b [Taint] {
        let own = sim_node.live.and_then(|node| node.taints.as_deref());
        own.or(sim_node.pool.map(|pool| &self.pools[pool].taints[..])).unwrap_or_default()
    }

    /// Records that a rule wants `nodes` nodes in the pool, and grows the pool as far as limits allow.
    pub fn ask(&mut self, pool: usize, rule: Rule, nodes: u32, reason: Reason) {
        if nodes == 0 || self.pools[pool].shut_down {
            return;
        }
        // A pool that chooses its types buys for the tasks first, since those nodes count too.
        if self.pools[pool].staying < nodes && self.pools[pool].choices.is_none() {
            let lacking = self.lacking(pool, rule, nodes);
            let leaving = || self.nodes_in(pool).filter(|node| node.phase == Phase::Leaving);
            let replaced = leaving().next().filter(|_| leaving().count() >= lacking as usize);
            let replacement = replaced.and_then(SimulatedNode::replacement);
            self.grow(pool, lacking, replacement.as_ref().unwrap_or(&reason));
        }
        self.pools[pool].asks.push(Ask { rule, nodes, reason });
    }

    /// Returns how many more nodes the pool needs in order to meet an ask.
    pub fn lacking(&self, pool: usize, rule: Rule, nodes: u32) -> u32 {
        // A cordoned node still counts towards the pool's minimum size.
        let cordoned =
            self.count_in(pool, |node| rule == Rule::MinNodes && node.phase == Phase::Cordoned);
        nodes.saturating_sub(self.pools[pool].staying).saturating_sub(cordoned)
    }

    /// Undoes up to `nodes` of the pool's drains, and returns how many it undid.
    pub fn revive(&mut self, pool: usize, nodes: u32) -> u32 {
        let revivable =
            self.managed_where(|node, _| node.pool == Some(pool) && node.phase == Phase::Draining);
        let revived = nodes.min(self.pools[pool].below_max()).min(count_of(revivable.len()));
        for (index, ..) in revivable.into_iter().take(revived as usize) {
            self.cancel_disruption(index, Reason::NeededAgain);
        }
        revived
    }

    /// Adds up to `nodes` nodes of the pool's own type, undoing drains before it launches any.
    pub fn grow(&mut self, pool: usize, nodes: u32, reason: &Reason) {
        let lacking = nodes - self.revive(pool, nodes);
        let (room, blocker) = self.room(pool);
        if room < lacking && !self.pools[pool].holds.contains(&blocker) {
            self.pools[pool].holds.push(blocker);
        }
        for _ in 0..room.min(lacking) {
            self.add_new_node(pool, Phase::Planned);
            self.pools[pool].launch_reason = Some(reason.clone());
        }
    }

    pub fn put(&mut self, index: usize, demand: usize, count: u32) {
        if count == 0 {
            return;
        }
        if self.nodes[index].phase == Phase::Draining {
            self.cancel_disruption(index, Reason::NeededAgain);
        }
        self.topology.add(index, &self.demands[demand].requirements, count);
        let node = &mut self.nodes[index];
        node.placed.push((demand, count));
        let demand = &mut self.demands[demand];
        node.take(&demand.requirements, count);
        demand.left -= count;
        if node.phase == Phase::Ready {
            demand.on_ready_nodes += count;
        }
    }

    pub fn staying_in(&self, pools: &[usize]) -> u32 {
        pools.iter().map(|&pool| self.pools[pool].staying).sum()
    }

    /// Returns the shared ask that removing one of the pool's nodes would break.
    pub fn shared_ask_reached(&self, pool: usize) -> Option<&Ask> {
        let reached = |(pools, ask): &&(Vec<usize>, Ask)| {
            pools.contains(&pool) && self.staying_in(pools) <= ask.nodes
        };
        self.shared_asks.iter().find(reached).map(|(_, ask)| ask)
    }

    /// Returns why the pool's unfilled requests are to be withdrawn, if they are.
    pub fn why_requests_are_withdrawn(&self, pool: usize) -> Option<Reason> {
        let pool = &self.pools[pool];
        let why = pool.failing.as_ref().or(pool.closed.as_ref().filter(|_| pool.shut_down))?;
        (pool.hands_off.is_none() && !self.is_partial()).then(|| Reason::Withdrawn(because(why)))
    }

    pub fn launch_record(&mut self, pool: usize) -> &mut LaunchRecord {
        self.state.commitments.launches.entry(self.pools[pool].policy.name.clone()).or_default()
    }

    pub fn act(&mut self, op: Op, reason: Reason) {
        self.plan.actions.push(Action { op, reason });
    }

    /// Returns whether `deadline` has come. If it has not, the next plan is scheduled no later than it.
    pub fn is_due(&mut self, deadline: Time) -> bool {
        if deadline > self.now {
            self.plan.wake = self.plan.wake.min(deadline);
        }
        deadline <= self.now
    }

    /// Returns the cluster's spot settings with the pool's own laid over them.
    pub fn spot_of(&self, pool: usize) -> Spot {
        self.spot.under(&self.pools[pool].policy.spot)
    }

    pub fn steers(&self) -> bool {
        self.settings.mode == Mode::Steer
    }
}

pub fn because(reason: &Reason) -> Arc<Reason> {
    Arc::new(reason.clone())
}
