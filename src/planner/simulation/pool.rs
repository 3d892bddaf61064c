//! Holds what one plan knows and has decided about one pool.

use std::sync::Arc;

use itertools::Itertools;

use super::{SimulatedNode, Totals};
use crate::model::{
    Adjustments, Ask, Capabilities, Labels, Lifecycle, Mismatch, Mode, Name, Node, Offering,
    OfferingId, Offerings, PoolState, ProviderSetting, Purchase, Reason, Resources, Rule,
    SPOT_DISCOUNT, Snapshot, Span, Taint, TaskRequirements, Time, count_of,
};
use crate::planner::forecast::PoolProfile;
use crate::planner::market::Choices;
use crate::planner::state::{LaunchRecord, PlannerState};
use crate::planner::template::NodeTemplate;
use crate::policy::{EffectivePolicy, Pool, ScaleDown, Scaling, Settings};

/// A node is assumed to take this long to start until a launch has been timed.
pub const ASSUMED_START_UP: Span = Span::minutes(5);

pub struct SimulatedPool<'a> {
    pub policy: &'a Pool,
    pub observed: Option<&'a PoolState>,
    /// This is the cloud's target size, including a launch that may have happened.
    target: u32,
    /// These nodes are listed beyond the target of their offering, or of the pool's own group. They
    /// do not fill the requests for other offerings.
    pub surplus: u32,
    /// In a pool that chooses its types, each offering's size replaces that of the template.
    pub template: Option<NodeTemplate>,
    /// This is set if headroomd launches the types of its choice in this pool.
    pub choices: Option<Arc<Choices>>,
    /// This says why each offering that this plan buys was chosen.
    pub purchases: Vec<Arc<Purchase>>,
    /// This plan withdraws this many requests for each of these offerings.
    pub withdrawn_offerings: Vec<(OfferingId, u32, Reason)>,
    /// A newly launched node would have these taints.
    pub taints: Vec<Taint>,
    pub nominal: Resources,
    pub offerings: Offerings,
    pub price_is_estimate: bool,
    /// This is a mixed pool's on-demand base and percentage, ignoring any fallback to on-demand.
    pub split: (u32, u32),
    pub falls_back: bool,
    /// Commitments have raised the on-demand base of `split`.
    pub has_committed_base: bool,
    /// Jobs that a reclaim stops count against the objective.
    counts_interruptions: bool,
    /// This and `on_demand_nodes` count the live nodes that are known to have each lifecycle.
    pub spot_nodes: u32,
    pub on_demand_nodes: u32,
    pub start_up: Option<Span>,
    pub warmup: Span,
    pub evaluation_period: Span,
    /// This is set if an objective, and not the policy, chose `evaluation_period`.
    pub objective_times_scale_down: bool,
    /// This counts the pool's nodes in the snapshot.
    pub listed: u32,
    /// This counts all its simulated nodes, including those yet to launch. Limits apply to this number.
    pub size: u32,
    /// This counts the simulated nodes that are not cordoned or on their way out.
    pub staying: u32,
    /// These sum the nodes that `size` and `staying` count.
    pub totals: Totals,
    pub staying_totals: Totals,
    /// These are the unfilled requests in each zone that has no capacity.
    pub stuck: Vec<(Name, u32)>,
    /// This is the target size after this plan's resize, and before its terminations.
    pub planned: u32,
    pub terminated: u32,
    pub asks: Vec<Ask>,
    pub launch_reason: Option<Reason>,
    /// If set, headroomd may not change the pool at all.
    pub hands_off: Option<Reason>,
    /// If set, the pool may not launch nodes.
    pub closed: Option<Reason>,
    /// If set, the pool's launches are failing, so it is used only as a last resort.
    pub failing: Option<Reason>,
    /// If set, the pool may not scale down.
    pub frozen: Option<Reason>,
    /// If set, the pool's unhealthy nodes are not terminated.
    pub many_unhealthy: Option<Reason>,
    pub holds: Vec<Reason>,
    pub shut_down: bool,
    pub wakes_at: Option<Time>,
    pub waking: bool,
    /// This is set if the pool stays on, and the tasks of sleeping pools would fill any spare room.
    pub launches_no_spare: bool,
    /// This is set when the pool's spare nodes must go, so that tasks fit under a limit.
    pub gives_up_spare: bool,
}

impl<'a> SimulatedPool<'a> {
    pub fn new(
        policy: &'a Pool,
        effective: &EffectivePolicy,
        snapshot: &'a Snapshot,
        adjustments: &Adjustments,
        state: &PlannerState,
    ) -> SimulatedPool<'a> {
        let (settings, observed) = (&*effective.settings, snapshot.pools.get(&policy.name));
        let learned = state.learned.pools.get(&policy.name);
        let capabilities = &snapshot.capabilities;
        let has_zones = capabilities.zone_label.is_some();
        let zones: &[Name] = if has_zones { declared_zones(policy, observed) } else { &[] };
        let market = state.markets.get(&policy.name).filter(|_| settings.mode == Mode::Drive);
        let choices = market.map(|market| market.choices.clone());
        let zones: &[Name] = if choices.is_some() { &[] } else { zones };
        let cheapest = choices.as_ref().and_then(|it| Some(it.type_of(it.cheapest?)));
        let smallest = cheapest.map(|it| it.size);
        let mut template =
            learned.and_then(|it| it.template(policy, observed, capabilities, zones, smallest));
        if let Some((template, choices)) = template.as_mut().zip(choices.as_ref()) {
            template.labels = labels_by_domain(&template.labels[0], choices, capabilities);
        }
        let zones: &[Name] = if template.is_some() { zones } else { &[] };
        let from_platform = observed.and_then(|it| it.size).map(|size| size.as_offer());
        let nominal = policy
            .nominal_given(from_platform)
            .or(template.as_ref().map(|template| template.size))
            .unwrap_or_default();
        let price = policy.hourly_price.or(observed.and_then(|it| it.hourly_price));
        let discount = if policy.lifecycle == Lifecycle::Spot { SPOT_DISCOUNT } else { 1.0 };
        let hourly_price = price.unwrap_or(nominal.worth() * discount);
        let record = state.commitments.launches.get(&policy.name);
        let hands_off = observed
            .and_then(|it| hands_off(it, settings))
            .or_else(|| unknown_pool(&policy.name, snapshot, record));
        let name = || policy.name.clone();
        let resizes_fail = adjustments.failing_resizes.contains(&policy.name);
        let closed = (hands_off.clone())
            .or_else(|| resizes_fail.then(|| Reason::ResizeRefused(name())))
            .or_else(|| Some(Reason::CannotLaunch { pool: name(), why: observed?.closed.clone()? }))
            .or_else(|| {
                (choices.is_some() && cheapest.is_none()).then(|| Reason::NothingToChoose(name()))
            })
            .or_else(|| template.is_none().then(|| Reason::SizeUnknown(name())));
        let evaluation_period = policy.scale_down.evaluation_period;
        let spot_price = observed.and_then(|it| it.spot_price);
        let mut offerings = Offerings::new(zones, policy.lifecycle, hourly_price, spot_price);
        if let Some(choices) = &choices {
            offerings = offerings.choosing_from(&choices.domains);
        }
        let partial_read = adjustments.is_partial(snapshot).then_some(Reason::PartialRead);
        let mut taints = policy.taints.to_vec();
        taints.extend(observed.iter().flat_map(|observed| observed.taints.clone()));
        taints.extend(learned.iter().flat_map(|learned| learned.taints.clone()));
        SimulatedPool {
            policy,
            observed,
            target: observed.map_or(0, |observed| adjustments.target(observed)),
            surplus: observed
                .filter(|_| policy.choose.is_some())
                .map_or(0, |it| surplus(it, snapshot)),
            closed,
            template,
            choices,
            purchases: Vec::new(),
            withdrawn_offerings: Vec::new(),
            taints,
            nominal,
            offerings,
            price_is_estimate: price.is_none(),
            split: split(policy, effective, snapshot, adjustments, record),
            falls_back: settings.spot.under(&policy.spot).fallback,
            has_committed_base: false,
            counts_interruptions: settings.spot.under(&policy.spot).is_auto,
            spot_nodes: 0,
            on_demand_nodes: 0,
            start_up: learned.and_then(|learned| learned.start_up()),
            warmup: policy.scaling.warmup_period.unwrap_or(Scaling::DEFAULT_WARMUP),
            evaluation_period: evaluation_period.unwrap_or(ScaleDown::DEFAULT_EVALUATION),
            objective_times_scale_down: false,
            listed: 0,
            size: 0,
            staying: 0,
            totals: Totals::default(),
            staying_totals: Totals::default(),
            stuck: Vec::new(),
            planned: 0,
            terminated: 0,
            asks: Vec::new(),
            launch_reason: None,
            hands_off,
            failing: None,
            frozen: partial_read.or_else(|| upgrade(observed)),
            many_unhealthy: None,
            holds: Vec::new(),
            shut_down: false,
            wakes_at: None,
            waking: false,
            launches_no_spare: false,
            gives_up_spare: false,
        }
    }

    /// Takes the learned start-up time as the warm-up period, unless the policy sets one.
    pub fn choose_warmup(&mut self) {
        // Whole minutes keep a steered provider setting from being rewritten after every launch.
        let minutes = self.start_up.map(|span| (span.as_seconds() / 60.0).ceil() as i64);
        let written = self.policy.scaling.warmup_period;
        self.warmup = written.or(minutes.map(Span::minutes)).unwrap_or(self.warmup);
    }

    /// Keeps an unneeded node for `hold`, unless the policy says for how long.
    pub fn choose_evaluation_period(&mut self, hold: Span) {
        let written = self.policy.scale_down.evaluation_period;
        self.evaluation_period = written.unwrap_or(hold);
        self.objective_times_scale_down = written.is_none();
    }

    pub fn lifecycle(&self) -> Lifecycle {
        self.offerings.lifecycle()
    }

    /// Returns the hourly price of a new node. For a mixed pool this is the on-demand price, and for a
    /// pool that chooses its types it is the lowest price.
    pub fn price(&self) -> f64 {
        self.price_of(self.cheapest_offering(), Lifecycle::OnDemand)
    }

    pub fn cheapest_offering(&self) -> Option<usize> {
        self.choices.as_ref()?.cheapest
    }

    /// This and the next two methods describe a chosen offering, or else the pool's own type.
    pub fn price_of(&self, offering: Option<usize>, lifecycle: Lifecycle) -> f64 {
        match self.choices.as_ref().zip(offering) {
            Some((choices, offering)) => choices.offerings[offering].hourly_price,
            None => self.offerings.price_of(lifecycle),
        }
    }

    pub fn nominal_of(&self, offering: Option<usize>) -> Resources {
        self.choices
            .as_ref()
            .zip(offering)
            .map_or(self.nominal, |(all, at)| all.type_of(at).nominal)
    }

    pub fn size_of(&self, offering: Option<usize>) -> Option<Resources> {
        let chosen = self.choices.as_ref().zip(offering).map(|(all, at)| all.type_of(at).size);
        chosen.or(self.template.as_ref().map(|template| template.size))
    }

    pub fn totals_of(&self, node: &SimulatedNode) -> Totals {
        let nominal = self.nominal_of(node.offering);
        let nominal =
            if self.is_unlisted(node.offering) { nominal.most(node.size) } else { nominal };
        Totals::of_node(node.lifecycle, nominal, node.hourly_price)
    }

    /// Says whether the pool may have nodes of many types, and the catalog does not list this one.
    pub fn is_unlisted(&self, offering: Option<usize>) -> bool {
        self.policy.choose.is_some() && offering.is_none()
    }

    /// Raises a mixed pool's on-demand base to the number of nodes that commitments cover.
    pub fn commit_to(&mut self, nodes: u32) {
        self.has_committed_base = nodes > self.split.0;
        self.split.0 = self.split.0.max(nodes);
    }

    /// Lists the most room that a new node could offer. Only a pool that chooses has several entries.
    pub fn largest_rooms(&self) -> impl Iterator<Item = Resources> {
        self.template.iter().flat_map(|template| {
            let own = std::slice::from_ref(&template.size);
            let sizes = self.choices.as_ref().map_or(own, |choices| &choices.largest_sizes);
            sizes.iter().map(|&size| template.room_in(size))
        })
    }

    /// Counts the live nodes, and those that have been requested and are not listed yet.
    pub fn actual(&self) -> u32 {
        self.target.saturating_add(self.surplus).max(self.listed)
    }

    /// Returns whether this is a mixed pool that launches on-demand nodes because spot has failed.
    pub fn is_falling_back(&self) -> bool {
        let uses_spot = self.lifecycle() == Lifecycle::Mixed && self.split.1 < 100;
        uses_spot && self.falls_back && self.failing.is_some() && self.choices.is_none()
    }

    /// Returns the pool's cost with `size` nodes. In a mixed pool, future nodes follow its split.
    pub fn hourly_cost(&self, size: u32) -> f64 {
        if self.choices.is_some() {
            return self.totals.hourly_cost
                + self.price() * (f64::from(size) - f64::from(self.size));
        }
        if self.lifecycle() != Lifecycle::Mixed {
            return self.price() * f64::from(size);
        }
        let (base, percentage) = if self.is_falling_back() { (0, 100) } else { self.split };
        let above_base = u64::from(size.saturating_sub(base)) * u64::from(percentage.min(100));
        let wanted = size.min(base) + u32::try_from(above_base.div_ceil(100)).unwrap_or(0);
        let on_demand =
            wanted.min(size.saturating_sub(self.spot_nodes)).max(self.on_demand_nodes.min(size));
        self.price() * f64::from(on_demand)
            + self.offerings.price_of(Lifecycle::Spot) * f64::from(size - on_demand)
    }

    pub fn profile(&self) -> PoolProfile<'_> {
        let template = self.template.as_ref().filter(|_| self.policy.max_nodes > 0);
        PoolProfile {
            name: &self.policy.name,
            objective: template.and(self.policy.objective),
            has_own_objective: self.policy.has_own_objective,
            template,
            node_labels: self.observed.map_or(&[][..], |observed| &observed.node_labels),
            taints: &self.taints,
            hourly_price: if self.choices.is_some() {
                Resources { gpu: 0, ..PoolProfile::reference_node() }.worth()
            } else {
                self.price()
            },
            start_up: self.start_up.unwrap_or(ASSUMED_START_UP),
            is_closed: self.shut_down || self.waking,
            largest_sizes: self.choices.as_ref().map(|choices| &choices.largest_sizes[..]),
            counts_interruptions: self.counts_interruptions,
        }
    }

    pub fn has_gpus(&self) -> bool {
        self.size_of(self.cheapest_offering()).is_some_and(|size| size.gpu > 0)
    }

    pub fn differs_only_in_zone(&self, other: &SimulatedPool) -> bool {
        let size = |pool: &SimulatedPool| pool.template.as_ref().map(|template| template.size);
        self.zones() != other.zones()
            && self.choices.is_none()
            && other.choices.is_none()
            && (self.price() - other.price()).abs() < 1e-9
            && (self.lifecycle(), size(self)) == (other.lifecycle(), size(other))
            && self.policy.taints == other.policy.taints
            && self.labels_but_zone().eq(other.labels_but_zone())
    }

    pub fn zones(&self) -> &[Name] {
        declared_zones(self.policy, self.observed)
    }

    fn labels_but_zone(&self) -> impl Iterator<Item = (&Name, &Name)> {
        self.policy.labels.iter().filter(|(_, value)| !self.zones().contains(value))
    }

    /// Returns how many more nodes may stay without exceeding `max_nodes`.
    pub fn below_max(&self) -> u32 {
        self.policy.max_nodes.saturating_sub(self.staying)
    }

    /// Returns the largest ask among the rules that `counts` selects.
    pub fn largest_ask(&self, counts: impl Fn(Rule) -> bool) -> Option<&Ask> {
        self.asks.iter().filter(|ask| counts(ask.rule)).max_by_key(|ask| ask.nodes)
    }

    /// Returns the most nodes that any rule asks for.
    pub fn floor(&self) -> u32 {
        self.largest_ask(|_| true).map_or(0, |ask| ask.nodes)
    }

    /// Returns the ask that removing one more node would break.
    pub fn floor_reached(&self) -> Option<&Ask> {
        self.largest_ask(|_| true)
            .filter(|ask| self.staying <= ask.nodes.min(self.policy.max_nodes))
    }

    /// Returns whether a new node's labels and taints would allow the task, ignoring its size.
    pub fn admits(&self, requirements: &TaskRequirements) -> bool {
        let mut by_zone = self.template.iter().flat_map(|template| &template.labels);
        requirements.pool.as_ref().is_none_or(|only| *only == self.policy.name)
            && match self.choices.as_ref().filter(|_| requirements.depends_on_labels()) {
                Some(choices) => (0..choices.offerings.len()).any(|offering| {
                    choices.offerings[offering].domain.is_some()
                        && self.offering_admits(offering, requirements, &self.taints)
                }),
                None => by_zone.any(|labels| requirements.admitted_by(labels, &self.taints)),
            }
    }

    /// Returns whether a new node of a chosen offering, with these taints, would allow the task.
    pub fn offering_admits(
        &self,
        offering: usize,
        requirements: &TaskRequirements,
        taints: &[Taint],
    ) -> bool {
        let Some((choices, template)) = self.choices.as_ref().zip(self.template.as_ref()) else {
            return false;
        };
        let domain = choices.offerings[offering].domain.and_then(|at| template.labels.get(at));
        let of_type = &choices.listing_of(offering).labels;
        requirements.admitted_with(of_type, domain.unwrap_or(&self.policy.labels), taints)
    }

    /// Says what keeps the task off a new node. Of the pool's zones and offerings, the one that gets
    /// furthest is taken, so that a label which only some of them lack is not blamed.
    pub fn mismatch(&self, requirements: &TaskRequirements) -> Option<Mismatch> {
        if let Some(only) = requirements.pool.as_ref().filter(|&only| *only != self.policy.name) {
            return Some(Mismatch::OtherPool(only.clone()));
        }
        if self.admits(requirements) {
            return (!self.holds_one(requirements)).then_some(Mismatch::TooSmall);
        }
        let (by_zone, none) = (&self.template.as_ref()?.labels, Labels::new());
        let mut nodes: Vec<(&Labels, &Labels)> = by_zone.iter().map(|it| (&none, &**it)).collect();
        if let Some(choices) = self.choices.as_ref().filter(|_| requirements.depends_on_labels()) {
            let of_offering = |index: usize| {
                let labels: &Labels = by_zone.get(choices.offerings[index].domain?)?;
                let of_type: &Labels = &choices.listing_of(index).labels;
                Some((of_type, labels))
            };
            nodes = (0..choices.offerings.len()).filter_map(of_offering).collect();
        }
        let conditions = || requirements.selector.iter().chain(&requirements.volumes);
        let met = |&(top, labels): &(&Labels, &Labels)| {
            conditions().take_while(|expr| expr.holds_with(top, labels)).count()
        };
        Mismatch::find(requirements, nodes.into_iter().max_by_key(met)?, &self.taints)
    }

    pub fn holds_one(&self, requirements: &TaskRequirements) -> bool {
        let Some(NodeTemplate { extras, .. }) = &self.template else { return false };
        self.largest_rooms().any(|room| extras.copies(requirements, &room) > 0)
    }

    /// Returns whether a new node would both allow the task and have room for it.
    pub fn suits(&self, requirements: &TaskRequirements) -> bool {
        self.holds_one(requirements) && self.admits(requirements)
    }

    pub fn upgrade(&self) -> Option<Reason> {
        upgrade(self.observed)
    }

    pub fn is_system(&self) -> bool {
        self.observed.is_some_and(|it| it.system)
    }

    pub fn min_nodes(&self) -> u32 {
        self.policy.min_nodes.max(self.is_system().into())
    }

    /// A pool that names no zone counts as having one zone, and a pool of unknown size has none.
    pub fn zone_count(&self) -> usize {
        if self.template.is_some() { self.offerings.by_zone().len() } else { 0 }
    }

    pub fn zone_name(&self, zone: usize) -> Option<&Name> {
        self.offerings.by_zone().get(zone)?.zone.as_ref()
    }

    /// Returns whether a resize of this pool can name a zone.
    pub fn chooses_zones(&self) -> bool {
        self.choices.is_some() || self.observed.is_some_and(|it| !it.zone_targets.is_empty())
    }

    /// Returns whether launches fail in some zones, but not in the pool as a whole.
    pub fn has_failing_zones(&self) -> bool {
        self.observed.is_some_and(|it| !it.failing_zones.is_empty() && it.error.is_none())
    }

    pub fn zone_fails(&self, zone: usize) -> bool {
        let named = self.observed.zip(self.zone_name(zone)).filter(|_| self.has_failing_zones());
        named.is_some_and(|(observed, zone)| observed.failing_zones.contains(zone))
    }
}

fn surplus(observed: &PoolState, snapshot: &Snapshot) -> u32 {
    let listed = snapshot.nodes_of(&observed.name).counts_by(Node::chosen_offering);
    let beyond = listed.into_iter().map(|(offering, nodes)| {
        count_of(nodes).saturating_sub(observed.target_of(offering.as_ref()))
    });
    beyond.sum()
}

/// Returns the labels of a new node for each zone and lifecycle that the pool may choose.
fn labels_by_domain(
    shared: &Arc<Labels>,
    choices: &Choices,
    capabilities: &Capabilities,
) -> Vec<Arc<Labels>> {
    let in_domain = |Offering { zone, lifecycle, .. }: &Offering| {
        let zone = capabilities.zone_label.clone().zip(zone.clone());
        let lifecycle =
            choices.catalog.lifecycle_label.clone().map(|key| (key, lifecycle.to_string().into()));
        let mut labels = shared.clone();
        for (key, value) in zone.into_iter().chain(lifecycle) {
            Arc::make_mut(&mut labels).insert(key, value);
        }
        labels
    };
    choices.domains.iter().map(in_domain).collect()
}

/// Returns the on-demand base and percentage. A value that the policy leaves unset stays as the
/// platform had it, and a pool that shows no values counts as all on-demand.
fn split(
    policy: &Pool,
    effective: &EffectivePolicy,
    snapshot: &Snapshot,
    adjustments: &Adjustments,
    record: Option<&LaunchRecord>,
) -> (u32, u32) {
    let pool = &policy.name;
    let before_fallback = record.and_then(|record| record.split_before_fallback);
    let own = |setting: ProviderSetting, before_fallback: Option<u32>| {
        let original = adjustments.original(pool, setting).and_then(|value| value.number());
        original.or(before_fallback).or_else(|| snapshot.setting(pool, setting)?.number())
    };
    let base = own(ProviderSetting::OnDemandBase, before_fallback.map(|split| split.0));
    let percentage = own(ProviderSetting::OnDemandPercentage, before_fallback.map(|split| split.1));
    let stated = effective.settings.spot.under(&policy.spot).percentage;
    let stated = stated.map(|spot| 100 - spot.min(100));
    (
        policy.spot.on_demand_base.or(effective.on_demand_base).or(base).unwrap_or(0),
        stated.or(percentage).unwrap_or(100),
    )
}

/// Unexplained machines in a pool with no known node suggest that the policy names the wrong cluster.
fn unknown_pool(pool: &Name, snapshot: &Snapshot, record: Option<&LaunchRecord>) -> Option<Reason> {
    let machines = snapshot.unknown_machines(pool)?;
    let is_explained = |node| record.is_some_and(|record| record.origins.explains(node));
    (!snapshot.nodes_of(pool).all(is_explained))
        .then(|| Reason::UnknownPool { pool: pool.clone(), machines })
}

fn upgrade(observed: Option<&PoolState>) -> Option<Reason> {
    observed.filter(|it| it.upgrading).map(|it| Reason::Upgrading(it.name.clone()))
}

fn hands_off(observed: &PoolState, settings: &Settings) -> Option<Reason> {
    let pool = observed.name.clone();
    // A dry run is meant to run beside the native autoscaler, so the two do not conflict.
    let drives = settings.mode == Mode::Drive && !settings.dry_run;
    let native = observed.native_autoscaler.clone().filter(|_| drives);
    match (observed.problem.clone(), native) {
        (Some(problem), _) => Some(Reason::PoolProblem { pool, problem }),
        (None, Some(remedy)) => Some(Reason::NativeAutoscaler { pool, remedy }),
        (None, None) => observed.busy.then_some(Reason::Busy(pool)),
    }
}

fn declared_zones<'a>(policy: &'a Pool, observed: Option<&'a PoolState>) -> &'a [Name] {
    let listed = observed.map(|observed| &observed.zones).filter(|zones| !zones.is_empty());
    listed.unwrap_or(&policy.zones)
}
