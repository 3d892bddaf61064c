//! Holds what the planner carries from one plan to the next. It is stored as JSON, so a renamed field
//! must keep its stored spelling, and a new field needs a default.

mod brakes;
mod disruption;
mod found_pools;
mod launches;
pub mod learned_pool;
mod metric_reading;
pub mod origins;
mod roll;
mod unit_check;

use std::collections::{BTreeMap, BTreeSet};
use std::sync::Arc;

use serde::{Deserialize, Serialize};

use super::forecast::LearnedLoad;
use super::market::{Choices, MarketCache, SpotHistory};
use super::renames::{rename_keys, renamed};
use crate::model::{
    Adjustments, Name, RecordedSample, Resources, RollState, Snapshot, Span, TaskRequirements, Time,
};
use crate::policy::{EffectivePolicy, Override, Policy, RollRequest, Settings};
use brakes::Brakes;
pub use brakes::LaunchOutcomes;
pub use disruption::{Destination, Disruption};
use found_pools::FoundPool;
pub use launches::LaunchRecord;
use learned_pool::LearnedPool;
pub use metric_reading::MetricReading;
pub use origins::Origin;
pub use roll::{Batch, DueRoll, HaltedRoll, RestartingNodes, RollRun};
pub use unit_check::{UnitCheck, UnitMismatch};

/// If the clock goes back further than this, its date was wrong, so scheduled rolls are recomputed.
const MAX_CORRECTION: Span = Span::hours(24);

#[derive(Clone, Debug, Default, Serialize, Deserialize)]
#[serde(default)]
pub struct PlannerState {
    pub(super) learned: Learned,
    pub(super) timers: Timers,
    pub(super) commitments: Commitments,
    overrides: Vec<Override>,
    pub last_plan: Option<Time>,
    /// This caches the effective policy, together with the base settings that it was computed from.
    #[serde(skip)]
    effective: Option<(Arc<Settings>, Arc<EffectivePolicy>)>,
    /// There is an entry for each pool that chooses its instance types and has a catalog.
    #[serde(skip)]
    pub(super) markets: BTreeMap<Name, MarketCache>,
}

/// These are facts about the cluster, which stay true no matter who scales it.
#[derive(Clone, Debug, Default, Serialize, Deserialize)]
#[serde(default)]
pub struct Learned {
    pub pools: BTreeMap<Name, LearnedPool>,
    pub load: LearnedLoad,
    pub spot: SpotHistory,
    #[serde(skip_serializing_if = "BTreeMap::is_empty")]
    found_pools: BTreeMap<Name, FoundPool>,
}

/// These record when a condition began, such as a node being unhealthy or unneeded.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
#[serde(default)]
pub struct Timers {
    pub starting: BTreeMap<Name, Time>,
    pub unhealthy: BTreeMap<Name, Time>,
    pub unneeded: BTreeMap<Name, Time>,
    #[serde(rename = "too_dear")]
    pub replaceable: BTreeMap<Name, Time>,
    /// Only jobs keep these nodes, and their jobs would fit on the other nodes.
    pub surplus: BTreeMap<Name, Time>,
    /// Only jobs keep these nodes, and a new node would be much better value.
    pub overpriced: BTreeMap<Name, Time>,
    /// Repacking and job nodes are too slow to review in every plan, so these times pace the reviews.
    #[serde(skip)]
    pub next_repacking: Option<Time>,
    #[serde(skip)]
    pub last_job_review: Option<Time>,
    /// These nodes are empty and were cordoned by someone else.
    pub idle_cordons: BTreeMap<Name, Time>,
    pub mix_off: Option<Time>,
    /// For a pool sized by metrics, this is when it began to lose nodes, and how many it had before.
    pub before_loss: BTreeMap<Name, (Time, u32)>,
    pub metrics: BTreeMap<Name, MetricReading>,
    pub rolls_due: BTreeMap<Name, DueRoll>,
    #[serde(skip_serializing_if = "BTreeMap::is_empty")]
    pub placeholders: BTreeMap<Name, HeldPlaceholders>,
}

/// These are the placeholders that one pool should have.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
#[serde(default)]
pub struct HeldPlaceholders {
    pub shapes: Vec<(Arc<TaskRequirements>, u32)>,
    /// The rules have asked for less room than this since then.
    pub surplus_since: Option<Time>,
}

/// These follow from the plan's writes, so they are rolled back if the writes are not made.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
#[serde(default)]
pub struct Commitments {
    pub launches: BTreeMap<Name, LaunchRecord>,
    /// These are the sorted node names of the last full read. After a restart, launch times are used.
    #[serde(skip)]
    pub listed: Option<Arc<[Name]>>,
    #[serde(rename = "removals")]
    pub disruptions: BTreeMap<Name, Disruption>,
    /// Each entry is the start time and the pool of a voluntary removal in the last minute.
    pub recent_removals: Vec<(Time, Name)>,
    /// This counts the tasks that have been moved to save money.
    pub moves_made: u64,
    /// For each node whose disruption was abandoned, this is when it may be chosen again.
    #[serde(rename = "resting")]
    pub retry_after: BTreeMap<Name, Time>,
    /// For each group of unmodelled tasks that has had a trial launch, this is how many were pending.
    pub trials: BTreeMap<Name, u32>,
    pub before_shutdown: BTreeMap<Name, SizeBeforeShutdown>,
    /// This is when each pool began to wake, and the end of the shutdown window that it woke for.
    pub waking: BTreeMap<Name, (Time, Time)>,
    /// For each pool that stays on, these are the services that ran on it when shutdown hours began.
    pub services_kept_on: Option<BTreeMap<Name, BTreeSet<Name>>>,
    /// This is the time, excess node count and total demand of the last attempt to restore the spot mix.
    #[serde(rename = "last_mix_swap")]
    pub last_mix_replacement: Option<(Time, u32, Resources)>,
    /// This is the total demand at which a node was emptied and then needed again, because the
    /// scheduler put its tasks where headroom was. Consolidation pauses until the demand changes.
    pub futile_consolidation: Option<Resources>,
    /// This is the total demand at which a repacking would have bought its own empty node again. No
    /// empty node is repacked until the demand changes.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub futile_repacking: Option<Resources>,
    pub roll: Option<RollRun>,
    pub halted_rolls: BTreeMap<Name, HaltedRoll>,
    /// A roll returned these nodes to service because their drains were blocked.
    pub skipped_by_roll: BTreeSet<Name>,
    pub brakes: Brakes,
}

#[derive(Clone, Copy, Debug, PartialEq, Serialize, Deserialize)]
pub struct SizeBeforeShutdown {
    pub nodes: u32,
    pub window_ends: Time,
}

impl PlannerState {
    /// Runs `plan` for a caller that will make none of its writes, so none is remembered as made.
    pub fn plan_without_acting<T>(&mut self, plan: impl FnOnce(&mut PlannerState) -> T) -> T {
        let before = self.commitments.clone();
        let planned = plan(self);
        self.commitments = before;
        planned
    }

    /// Runs `plan`, and also returns whether it changed anything that a crash must not lose.
    pub fn plan_and_compare<T>(&mut self, plan: impl FnOnce(&mut PlannerState) -> T) -> (T, bool) {
        let before = (self.commitments.clone(), self.timers.rolls_due.clone());
        let planned = plan(self);
        (planned, before.0 != self.commitments || before.1 != self.timers.rolls_due)
    }

    /// Returns the state that a dry run may store, so that going live acts as a fresh start would.
    pub fn without_timers(&self) -> PlannerState {
        PlannerState { timers: Timers::default(), ..self.clone() }
    }

    /// Restarts the timers, so that time in which nobody watched the cluster counts against no node.
    pub fn restart_waiting_periods(&mut self) {
        self.timers.unneeded.clear();
        self.timers.unhealthy.clear();
        self.timers.replaceable.clear();
        self.timers.surplus.clear();
        self.timers.overpriced.clear();
        (self.timers.next_repacking, self.timers.last_job_review) = (None, None);
        self.timers.idle_cordons.clear();
        self.timers.mix_off = None;
    }

    /// Moves stored times after the clock has jumped by `by`. Times set by the calendar do not move.
    pub fn shift(&mut self, by: Span) {
        self.restart_waiting_periods();
        let (timers, commitments) = (&mut self.timers, &mut self.commitments);
        timers.metrics.values_mut().for_each(MetricReading::forget_sample);
        (timers.starting.values_mut())
            .chain(timers.before_loss.values_mut().map(|(since, _)| since))
            .chain(commitments.launches.values_mut().flat_map(LaunchRecord::times))
            .chain(commitments.disruptions.values_mut().flat_map(Disruption::times))
            .chain(commitments.recent_removals.iter_mut().map(|(at, _)| at))
            .chain(commitments.retry_after.values_mut())
            .chain(commitments.last_mix_replacement.iter_mut().map(|(at, ..)| at))
            .chain(commitments.roll.iter_mut().flat_map(RollRun::times))
            .chain(commitments.brakes.times())
            .chain(&mut self.last_plan)
            .for_each(|time| *time = *time + by);
        // A suspended machine also looks like a forward jump, which must not prolong an override.
        let in_force = self.overrides.iter_mut().filter(|one| one.starts.is_none());
        in_force.for_each(|one| one.expires = one.expires + by.min(Span::ZERO));
        if by + MAX_CORRECTION < Span::ZERO {
            timers.rolls_due.clear();
        }
        self.effective = None;
    }

    /// Restarts the waiting periods and extends the roll's deadlines, so downtime cannot fail a roll.
    pub fn extend_after_downtime(&mut self, absence: Span) {
        self.restart_waiting_periods();
        let batches = self.commitments.roll.iter_mut().flat_map(RollRun::batch_times);
        batches.for_each(|since| *since = *since + absence);
    }

    /// Drops every disruption under way, for a caller that undoes the drains itself.
    pub fn abandon_removals(&mut self) {
        self.commitments.disruptions.clear();
        if let Some(roll) = &mut self.commitments.roll {
            roll.abandon_batch();
        }
    }

    /// Drops everything except what was learned. Call it once the cluster has been handed back.
    pub fn release(&mut self) {
        *self =
            PlannerState { learned: std::mem::take(&mut self.learned), ..PlannerState::default() };
    }

    /// Returns the earlier size of a pool that is shut down or has only just woken.
    pub fn size_before_shutdown(&self, pool: &str) -> Option<u32> {
        self.commitments.before_shutdown.get(pool).map(|before| before.nodes)
    }

    /// Sets the size that the pool wakes to, after the state was lost. An existing record is kept.
    pub fn remember_size_before_shutdown(&mut self, pool: &Name, nodes: u32, now: Time) {
        let before = SizeBeforeShutdown { nodes, window_ends: now };
        self.commitments.before_shutdown.entry(pool.clone()).or_insert(before);
    }

    /// Moves what is known of each pool from its old name to its new one. Two pools may swap names.
    pub fn rename_pools(&mut self, renames: &BTreeMap<Name, Name>) {
        let commitments = &mut self.commitments;
        rename_keys(&mut self.learned.pools, renames);
        self.learned.load.learner.rename_pools(renames);
        rename_keys(&mut self.learned.spot.spare_tasks, renames);
        rename_keys(&mut self.timers.before_loss, renames);
        rename_keys(&mut commitments.launches, renames);
        rename_keys(&mut commitments.before_shutdown, renames);
        rename_keys(&mut commitments.halted_rolls, renames);
        commitments.services_kept_on.iter_mut().for_each(|kept| rename_keys(kept, renames));
        rename_keys(&mut commitments.brakes.launches, renames);
        commitments.roll.iter_mut().for_each(|roll| roll.rename_pools(renames));
        (commitments.disruptions.values_mut().filter_map(Disruption::destination_pool))
            .chain(commitments.recent_removals.iter_mut().map(|(_, pool)| pool))
            .for_each(|pool| *pool = renamed(pool, renames));
    }

    /// Forgets the pool's requests. Call it when the pool's name comes to mean other machines, so that
    /// those are not mistaken for machines that headroomd requested.
    pub fn forget_launches(&mut self, pool: &str) {
        self.commitments.launches.remove(pool);
    }

    pub fn forget_size_before_shutdown(&mut self, pool: &str) {
        self.commitments.before_shutdown.remove(pool);
    }

    /// Lists the latest sample of each metric that has had one.
    pub fn latest_samples(&self) -> impl Iterator<Item = RecordedSample> {
        let read = self.timers.metrics.iter().filter(|(_, it)| it.time != Time::default());
        read.map(|(name, &MetricReading { time, value, covered, .. })| RecordedSample {
            time,
            name: name.clone(),
            value,
            nodes: covered,
        })
    }

    /// Lists the live overrides, including those that are booked for later.
    pub fn overrides(&self) -> &[Override] {
        &self.overrides
    }

    /// Adds an override, which takes precedence over all earlier overrides.
    pub fn add_override(&mut self, new: Override) {
        self.remove_override(&new.name);
        self.overrides.push(new);
    }

    /// Returns whether an override with this name existed.
    pub fn remove_override(&mut self, name: &str) -> bool {
        self.effective = None;
        self.overrides.extract_if(.., |one| one.name == name).count() > 0
    }

    pub fn is_rolling(&self) -> bool {
        self.commitments.roll.as_ref().is_some_and(|roll| roll.state == RollState::Running)
    }

    /// Starts an operator's roll, and lifts any halt that an earlier roll left on its pools.
    pub fn start_roll(&mut self, request: RollRequest, now: Time) {
        let is_covered = |pool: &Name| {
            request.pools.as_ref().is_none_or(|pools| pools.iter().any(|one| one == pool))
        };
        self.commitments.halted_rolls.retain(|pool, _| !is_covered(pool));
        self.commitments.roll = Some(RollRun::new("manual".into(), request, now));
    }

    pub fn stop_roll(&mut self) {
        if let Some(roll) = &mut self.commitments.roll {
            roll.stop_requested = true;
        }
    }

    /// Returns the policy with the schedules and overrides that are active at `now` applied to it.
    pub fn effective(&mut self, policy: &Policy, now: Time) -> Arc<EffectivePolicy> {
        if let Some((base, effective)) = &self.effective
            && Arc::ptr_eq(base, policy.base())
            && effective.valid.contains(now)
        {
            return effective.clone();
        }
        self.overrides.retain(|one| one.expires > now);
        let is_due = |one: &mut Override| one.starts.is_some_and(|starts| starts <= now);
        let mut due: Vec<Override> = self.overrides.extract_if(.., is_due).collect();
        due.sort_by_key(|one| one.starts);
        self.overrides.extend(due.into_iter().map(|one| Override { starts: None, ..one }));
        let effective = Arc::new(policy.effective(now, &self.overrides));
        self.effective = Some((policy.base().clone(), effective.clone()));
        effective
    }

    /// Indexes the catalog of each pool that chooses its types, unless the last index still holds.
    pub(super) fn index_catalogs(&mut self, settings: &Arc<Settings>, snapshot: &Snapshot) {
        let mut earlier = std::mem::take(&mut self.markets);
        for pool in settings.pools.iter().filter(|pool| pool.choose.is_some()) {
            let catalog = snapshot.pools.get(&pool.name).and_then(|it| it.catalog.as_ref());
            let Some((catalog, learned)) = catalog.zip(self.learned.pools.get(&pool.name)) else {
                continue;
            };
            let sizes = &learned.sizes_by_type;
            let kept = earlier.remove(&pool.name);
            let kept = kept.filter(|it| it.choices.is_built_from(catalog, settings, sizes));
            let new = || MarketCache::new(Choices::new(catalog, settings, pool, sizes));
            self.markets.insert(pool.name.clone(), kept.unwrap_or_else(new));
        }
    }

    pub(super) fn forget_what_is_gone(
        &mut self,
        snapshot: &Snapshot,
        adjustments: &Adjustments,
        settings: &Settings,
    ) {
        let (timers, commitments) = (&mut self.timers, &mut self.commitments);
        let is_pool = |pool: &Name| settings.pool_index(pool).is_some();
        self.learned.pools.retain(|pool, _| is_pool(pool));
        self.learned.spot.spare_tasks.retain(|pool, _| is_pool(pool));
        timers.before_loss.retain(|pool, _| is_pool(pool));
        commitments.launches.retain(|pool, _| is_pool(pool));
        commitments.halted_rolls.retain(|pool, _| is_pool(pool));
        commitments.before_shutdown.retain(|pool, _| is_pool(pool));
        commitments.retry_after.retain(|_, until| *until > snapshot.time);
        timers.metrics.retain(|name, _| settings.metrics.iter().any(|metric| metric.name == *name));
        let is_forecast = |name: &Name| {
            settings.metrics.iter().any(|it| it.name == *name && it.percent.is_some())
        };
        self.learned.load.metrics.retain(|name, _| is_forecast(name));
        timers.rolls_due.retain(|name, _| settings.schedules.iter().any(|it| it.name == *name));
        if adjustments.is_partial(snapshot) {
            return;
        }
        let exists = |node: &Name| snapshot.nodes.contains_key(node);
        timers.starting.retain(|node, _| exists(node));
        timers.unhealthy.retain(|node, _| exists(node));
        commitments.disruptions.retain(|node, _| exists(node));
        commitments.skipped_by_roll.retain(exists);
    }
}
