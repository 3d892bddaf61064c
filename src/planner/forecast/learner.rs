//! Feeds task events to each pool's forecast and to each objective's error budget.

use std::collections::BTreeMap;
use std::sync::Arc;

use rustc_hash::FxHashMap;
use serde::de::DeserializeOwned;
use serde::{Deserialize, Serialize};
use serde_json::Value;

use super::error_budget::ErrorBudget;
use super::pool_profile::{PoolProfile, home_of};
use super::series::ForecastContext;
use super::size_classes::{self, DemandByClass, SizeClasses, SpareTasks};
use super::waits::WaitTracker;
use crate::model::{Adjustments, Name, Snapshot, Span, TaskChange, TaskKind, Time};
use crate::planner::renames::rename_keys;
use crate::policy::{Objective, Zone};

const BUCKET: Span = Span::seconds(10);
const BUDGET_INTERVAL: Span = Span::minutes(1);
/// Demand is recounted from the snapshot at this interval, which makes up for any lost event.
const RECOUNT_INTERVAL: Span = Span::minutes(10);
/// After a longer gap between plans, the changes in it say nothing about how fast tasks arrive.
const MAX_GAP: Span = Span::minutes(5);
/// The lead time is capped, because every forecast is kept for that long to be checked.
pub const MAX_LEAD: Span = Span::hours(1);

#[derive(Clone, Debug, Default, Serialize)]
pub struct Learner {
    pools: BTreeMap<Name, SizeClasses>,
    accounts: BTreeMap<Name, Account>,
    #[serde(skip)]
    last_runs: Option<LastRuns>,
}

#[derive(Clone, Debug, Default, Serialize, Deserialize)]
struct Account {
    budget: ErrorBudget,
    #[serde(skip)]
    waits: WaitTracker,
    /// This counts the tasks that arrived since the last bucket closed.
    #[serde(skip)]
    arrivals: f64,
}

/// This records when each periodic job last ran.
#[derive(Clone, Copy, Debug)]
struct LastRuns {
    bucket: Time,
    budgets: Time,
    recount: Time,
    /// The policy's time zone is this many seconds ahead of UTC.
    zone_offset: i64,
    /// This counts the pools that had an objective. Tasks are tracked only in those pools.
    pools_followed: usize,
}

impl Learner {
    /// Reads every stored forecast and budget that it can. The flag is false if any was unreadable.
    pub fn salvage(stored: &Value) -> (Learner, bool) {
        let (pools, has_all_pools) = readable(&stored["pools"]);
        let (accounts, has_all_accounts) = readable(&stored["accounts"]);
        (Learner { pools, accounts, last_runs: None }, has_all_pools && has_all_accounts)
    }

    pub fn rename_pools(&mut self, renames: &BTreeMap<Name, Name>) {
        rename_keys(&mut self.pools, renames);
        rename_keys(&mut self.accounts, renames);
        self.pools.values_mut().for_each(|classes| classes.rename_pools(renames));
    }

    /// Learns from the snapshot's events, and returns the latest time at which to call it again.
    pub fn observe(
        &mut self,
        snapshot: &Snapshot,
        adjustments: &Adjustments,
        pools: &[PoolProfile],
        zone: &Zone,
    ) -> Time {
        let now = snapshot.time;
        let is_partial = adjustments.is_partial(snapshot);
        let is_unbroken = |last_runs: &LastRuns| {
            (Span::ZERO..=MAX_GAP).contains(&(now - last_runs.bucket))
                && last_runs.pools_followed == followed(pools)
        };
        if let Some(mut last_runs) = self.last_runs.filter(is_unbroken) {
            if period(now, BUCKET) > period(last_runs.bucket, BUCKET) {
                self.close_bucket(pools, now, &last_runs);
                last_runs.bucket = now;
            }
            let opened_class = self.note_events(snapshot, pools);
            if period(now, BUDGET_INTERVAL) > period(last_runs.budgets, BUDGET_INTERVAL) {
                self.update_budgets(pools, now, now - last_runs.budgets);
                (last_runs.budgets, last_runs.zone_offset) = (now, zone.offset_seconds(now));
            }
            if opened_class || now - last_runs.recount >= RECOUNT_INTERVAL && !is_partial {
                self.recount(snapshot, adjustments, pools);
                last_runs.recount = now;
            }
            self.last_runs = Some(last_runs);
        } else if !is_partial {
            self.resume(pools, now, zone);
            self.recount(snapshot, adjustments, pools);
        }
        Time::from_millis(period(now, BUCKET).saturating_mul(BUCKET.millis())) + BUCKET
    }

    /// Returns the spare room that the pool's tasks need, with the largest tasks first. The room is
    /// worth `at_least` as much.
    pub fn spare(&mut self, pool: &PoolProfile, at_least: f64, now: Time) -> Vec<SpareTasks> {
        let Some(objective) = pool.objective else { return Vec::new() };
        let Some(last_runs) = &self.last_runs else { return Vec::new() };
        let Some(classes) = self.pools.get_mut(pool.name) else { return Vec::new() };
        let Some(account) = self.accounts.get(&pool.account()) else { return Vec::new() };
        let is_in_debt = account.budget.balance().is_some_and(|balance| balance < 0.0);
        let mut spare = Vec::new();
        if pool.start_up > objective.start_within || is_in_debt {
            spare = classes.spare(&context(pool, objective, &account.budget, now, last_runs));
        }
        let held: f64 =
            spare.iter().map(|it| it.requirements.requests.times(it.count).worth()).sum();
        if let Some(requirements) = classes.commonest().filter(|_| at_least > held).cloned() {
            let count = ((at_least - held) / requirements.requests.worth().max(1e-3)).ceil() as u32;
            spare.push(SpareTasks { requirements, count });
        }
        spare
    }

    pub fn budget(&self, pool: &PoolProfile) -> Option<&ErrorBudget> {
        self.accounts.get(&pool.account()).map(|account| &account.budget)
    }

    pub fn set_miss_price(&mut self, pool: &PoolProfile, price: f64) {
        if let Some(account) = self.accounts.get_mut(&pool.account()) {
            account.budget.miss_price = price;
        }
    }

    pub fn note_interruptions(&mut self, pool: &PoolProfile, jobs: u32) {
        if pool.counts_interruptions && pool.objective.is_some() {
            self.accounts.entry(pool.account()).or_default().budget.book_interruptions(jobs.into());
        }
    }

    pub fn main_cause(&self, pool: &PoolProfile) -> Option<&'static str> {
        self.pools.get(pool.name)?.main_cause()
    }

    /// Restarts after a gap. It keeps the history but drops recent events, so a recount must follow.
    fn resume(&mut self, pools: &[PoolProfile], now: Time, zone: &Zone) {
        self.pools.values_mut().for_each(SizeClasses::forget_recent);
        self.accounts.values_mut().for_each(|account| account.waits = WaitTracker::default());
        self.update_budgets(pools, now, Span::ZERO);
        self.last_runs = Some(LastRuns {
            bucket: now,
            budgets: now,
            recount: now,
            zone_offset: zone.offset_seconds(now),
            pools_followed: followed(pools),
        });
    }

    /// Returns whether an arriving task was the first of its size class.
    fn note_events(&mut self, snapshot: &Snapshot, pools: &[PoolProfile]) -> bool {
        let mut opened_class = false;
        for event in &snapshot.events {
            let Some((home, size)) = home_of(pools, &event.task.requirements) else { continue };
            let Some(pool) = pools.get(home) else { continue };
            let Some(Objective { start_within, .. }) = pool.objective else { continue };
            let classes = self.pools.entry(pool.name.clone()).or_default();
            let account = self.accounts.entry(pool.account()).or_default();
            if event.change == TaskChange::Arrived {
                opened_class |= classes.note_requirements(&event.task.requirements, size);
                account.arrivals += 1.0;
            }
            classes.note(event, size, start_within);
            // An interrupted job was counted as a miss when its node got the notice.
            let is_interrupted =
                event.change == TaskChange::Evicted && event.task.kind == TaskKind::Job;
            if pool.is_closed || pool.counts_interruptions && is_interrupted {
                account.waits.excuse(&event.task.id);
            } else {
                account.waits.note(event, start_within);
            }
        }
        opened_class
    }

    fn close_bucket(&mut self, pools: &[PoolProfile], now: Time, last_runs: &LastRuns) {
        let elapsed = (now - last_runs.bucket).as_seconds();
        for pool in pools {
            let Some(objective) = pool.objective else { continue };
            let Some(classes) = self.pools.get_mut(pool.name) else { continue };
            let Some(account) = self.accounts.get_mut(&pool.account()) else { continue };
            let context = context(pool, objective, &account.budget, now, last_runs);
            account.budget.note_arrivals(now, std::mem::take(&mut account.arrivals), context.lead);
            classes.close_bucket(&context, elapsed, &mut account.budget);
        }
    }

    fn update_budgets(&mut self, pools: &[PoolProfile], now: Time, elapsed: Span) {
        let objectives: BTreeMap<Name, Objective> =
            pools.iter().filter_map(|pool| Some((pool.account(), pool.objective?))).collect();
        self.accounts.retain(|name, _| name.is_empty() || has_pool(pools, name));
        for (name, objective) in objectives {
            let Account { budget, waits, .. } = self.accounts.entry(name).or_default();
            let allowed = (1.0 - objective.percent / 100.0).max(1e-6);
            let (tasks, late) = waits.take(now, objective.start_within);
            budget.book(tasks, late, allowed);
            budget.refresh(elapsed.as_seconds(), allowed);
        }
    }

    fn recount(&mut self, snapshot: &Snapshot, adjustments: &Adjustments, pools: &[PoolProfile]) {
        let has_objective = |pool: &&PoolProfile| pool.objective.is_some();
        // A pool keeps its history while an override temporarily exempts it from the objective.
        self.pools.retain(|name, _| has_pool(pools, name));
        let is_unknown: Vec<bool> =
            pools.iter().map(|pool| !self.pools.contains_key(pool.name)).collect();
        let mut demand = vec![DemandByClass::default(); pools.len()];
        let mut homes = FxHashMap::default();
        let tasks = snapshot.tasks().map(|(task, _)| task).chain(&adjustments.announced_tasks);
        for task in tasks.filter(|task| task.kind != TaskKind::Daemon) {
            let home = homes
                .entry(Arc::as_ptr(&task.requirements))
                .or_insert_with(|| home_of(pools, &task.requirements));
            let Some((home, size)) = *home else { continue };
            let Some(pool) = pools.get(home).filter(has_objective) else { continue };
            if let Some(demand) = demand.get_mut(home) {
                size_classes::add_to(demand, size);
            }
            // A pool with no history assumes that future tasks will resemble the current ones.
            if is_unknown.get(home) == Some(&true) {
                let classes = self.pools.entry(pool.name.clone()).or_default();
                classes.note_requirements(&task.requirements, size);
            }
        }
        for (pool, demand) in pools.iter().zip(demand).filter(|(pool, _)| has_objective(pool)) {
            if let Some(classes) = self.pools.get_mut(pool.name) {
                classes.recount(pool, demand);
            }
        }
    }
}

/// Returns the readable entries of a stored map, and whether every entry was readable.
pub fn readable<T: DeserializeOwned>(stored: &Value) -> (BTreeMap<Name, T>, bool) {
    let read = |(name, entry): (&String, &Value)| Some((name.into(), T::deserialize(entry).ok()?));
    let entries: BTreeMap<Name, T> =
        stored.as_object().into_iter().flatten().filter_map(read).collect();
    let is_whole = stored.as_object().is_some_and(|all| all.len() == entries.len());
    (entries, is_whole)
}

fn followed(pools: &[PoolProfile]) -> usize {
    pools.iter().filter(|pool| pool.objective.is_some()).count()
}

fn has_pool(pools: &[PoolProfile], name: &Name) -> bool {
    pools.iter().any(|pool| pool.name == name)
}

/// Returns how long before a task arrives its node must be requested for the task to start on time.
pub fn lead_time(pool: &PoolProfile, objective: Objective) -> Span {
    (pool.start_up - objective.start_within).clamp(BUCKET, MAX_LEAD)
}

fn context(
    pool: &PoolProfile,
    objective: Objective,
    budget: &ErrorBudget,
    now: Time,
    last_runs: &LastRuns,
) -> ForecastContext {
    ForecastContext {
        now,
        local_seconds: period(now, Span::seconds(1)) + last_runs.zone_offset,
        start_within: objective.start_within.min(MAX_LEAD),
        lead: lead_time(pool, objective),
        hourly_price: pool.price(),
        threshold: budget.threshold.for_price(pool.price()),
    }
}

fn period(time: Time, length: Span) -> i64 {
    time.millis().div_euclid(length.millis())
}
