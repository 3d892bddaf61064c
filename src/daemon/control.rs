//! One cluster's loop, as a function of time and inputs. Whoever runs it performs the effects.

mod brakes;
mod commands;
mod lag;
mod reads;
mod writes;

use std::collections::{BTreeMap, BTreeSet, VecDeque};
use std::sync::Arc;

pub use super::gate::Gate;
pub use brakes::BrakeReport;
pub use writes::{Batch, Write};

use super::demands::Demands;
use super::drift::{self, Drift};
use super::gate::Retries;
use super::handback;
use super::latches;
use super::ledger::Ledger;
use super::recent::{Epoch, RecentWrites};
use super::trend::Trend;
use crate::model::{Name, Op, Plan, Sample, Series, Snapshot, Span, TaskEvent, Time};
use crate::planner::{self, Memory};
use crate::platform::{self, Outcome, PlatformError};
use crate::policy::{Override, Policy, Settings};
use crate::source::{Command, Demand, Rejection};
use crate::store::{Decision, Documents, Entry};
use reads::Reads;

/// Senders choose node names, so their number must be bounded.
pub(super) const MOST_NODES_IN_A_SERIES: usize = 20_000;
/// After a longer absence, the waiting periods start again.
const LONGEST_ABSENCE: Span = Span::minutes(2);
const SAVE_EVERY: Span = Span::minutes(1);
const SAVE_CHANGES_EVERY: Span = Span::seconds(1);
/// How soon to plan again when the last plan's writes were held back.
const HELD_BACK_FOR: Span = Span::seconds(5);
const DRIFTS_KEPT: usize = 20;

pub enum Input {
    /// The time that `next_wake` named has come.
    Tick,
    Read(Result<Snapshot, PlatformError>),
    Events(Events),
    Command(Command),
    /// One outcome for each write of the batch; `None` for one that was not tried.
    Written {
        journalled: bool,
        outcomes: Vec<Option<Outcome>>,
    },
    Reload(Policy),
    /// The clock was set, or the machine slept. `now` is by the new clock.
    ClockJumped(Span),
    /// Start nothing more, and store what there is.
    Stop,
}

/// Whatever arrived since the last step.
#[derive(Default)]
pub struct Events {
    pub samples: BTreeMap<Name, Series>,
    pub demands: Vec<Demand>,
    /// The platform's last read, with its events folded in.
    pub view: Option<Snapshot>,
    pub read_needed: bool,
}

pub enum Effect {
    /// Answer with `Input::Read`.
    Read,
    /// Store the batch, make its writes in order, and answer with `Input::Written`.
    Write(Batch),
    /// With a decision, it is one that a dry run withheld.
    Save(Documents, Option<Decision>),
    /// Answers the command, once the `Save` before it has succeeded.
    Reply(Result<String, Rejection>),
    /// A decision's entries with their outcomes, to be stored and made known.
    Decided(Vec<Entry>),
    /// The gate stopped an action, which means a bug in the planner.
    Blocked(Op, String),
    Drift(Drift),
    History(Vec<TaskEvent>),
}

/// How the cluster stands, for `status`, `explain` and the metrics.
#[derive(Clone, Debug)]
pub struct Report {
    /// With the overrides in force.
    pub settings: Arc<Settings>,
    /// Unset until the cluster has been read.
    pub plan: Option<Arc<Plan>>,
    pub paused: bool,
    pub paused_until: Option<Time>,
    pub overrides: Vec<Override>,
    pub last_read: Option<Time>,
    pub read_error: Option<String>,
    pub samples: Vec<(Name, Sample)>,
    pub drifts: Vec<Drift>,
    pub brakes: [BrakeReport; 3],
    pub trend: Trend,
}

pub struct Control {
    policy: Policy,
    memory: Memory,
    ledger: Ledger,
    /// What the planner sees: the platform's word, corrected by our own recent writes.
    view: Option<Snapshot>,
    /// The platform's latest word, held until no write is under way.
    unseen: Option<Snapshot>,
    samples: BTreeMap<Name, Series>,
    demands: Demands,
    reads: Reads,
    recent: RecentWrites,
    /// The nodes that the last full read showed as drained.
    listed_drains: BTreeSet<Name>,
    vanishing: Option<brakes::Vanishing>,
    brakes: [BrakeReport; 3],
    retries: Retries,
    epoch: Epoch,
    /// The entries of the batch that is being written.
    writing: Option<Vec<Entry>>,
    /// The ledger as it was last journalled.
    journalled: Ledger,
    /// Nodes to terminate with no drain, and the epoch from which a read must confirm each.
    condemned: BTreeMap<Name, Epoch>,
    /// It takes effect once no write is under way.
    next_policy: Option<Policy>,
    withheld: Vec<Op>,
    plan: Option<Arc<Plan>>,
    plan_due: Time,
    last_save: Time,
    has_unsaved_changes: bool,
    drifts: VecDeque<Drift>,
    trend: Trend,
    stopping: bool,
}

impl Control {
    pub fn new(policy: Policy, mut memory: Memory, mut ledger: Ledger, now: Time) -> Control {
        if let Some(stored) = ledger.stored_at.filter(|&stored| stored > now) {
            memory.shift(now - stored);
            ledger.shift(now - stored);
        }
        ledger.lately.restart(now);
        Control {
            policy,
            memory,
            journalled: ledger.clone(),
            ledger,
            view: None,
            unseen: None,
            samples: BTreeMap::new(),
            demands: Demands::default(),
            reads: Reads::new(now),
            recent: RecentWrites::default(),
            listed_drains: BTreeSet::new(),
            vanishing: None,
            brakes: BrakeReport::all(),
            retries: Retries::default(),
            epoch: 0,
            writing: None,
            condemned: BTreeMap::new(),
            next_policy: None,
            withheld: Vec::new(),
            plan: None,
            plan_due: Time::MAX,
            last_save: Time::MIN,
            has_unsaved_changes: false,
            drifts: VecDeque::new(),
            trend: Trend::default(),
            stopping: false,
        }
    }

    pub fn step(&mut self, now: Time, input: Input) -> Vec<Effect> {
        let mut effects = Vec::new();
        if !matches!(input, Input::Tick) {
            self.plan_due = now;
        }
        match input {
            Input::Tick => {}
            Input::Read(read) => {
                read.iter().for_each(|listing| self.note_listed_drains(listing));
                self.unseen =
                    self.reads.finish(read, now, self.poll_interval()).or(self.unseen.take())
            }
            Input::Events(events) => self.take_events(events, now),
            Input::Command(command) => {
                let reply = self.obey(command, now);
                effects.extend(reply.is_ok().then(|| Effect::Save(self.documents(now), None)));
                effects.push(Effect::Reply(reply));
            }
            Input::Written { journalled, outcomes } => {
                self.finish_writes(journalled, outcomes, now, &mut effects)
            }
            Input::Reload(policy) => self.next_policy = Some(policy),
            Input::ClockJumped(by) => self.follow_clock(by, now),
            Input::Stop => self.stopping = true,
        }
        if let Some(policy) = self.next_policy.take_if(|_| self.writing.is_none()) {
            self.reload(policy, now);
        }
        if self.ledger.pause.is_some_and(|pause| pause.until.is_some_and(|until| until <= now)) {
            self.resume();
        }
        if !self.stopping && self.writing.is_none() && self.plan_due <= now {
            self.plan_due = Time::MAX;
            self.decide(now, &mut effects);
        }
        if !self.stopping && self.reads.begin_if_due(now, self.epoch) {
            effects.push(Effect::Read);
        }
        if self.writing.is_none() && (self.stopping || self.save_due() <= now) {
            effects.push(Effect::Save(self.documents(now), None));
        }
        effects
    }

    pub fn next_wake(&self) -> Time {
        let pause_ends = self.ledger.pause.and_then(|pause| pause.until).unwrap_or(Time::MAX);
        let when_idle =
            if self.writing.is_none() { self.plan_due.min(self.save_due()) } else { Time::MAX };
        self.reads.next_due().min(pause_ends).min(when_idle)
    }

    pub fn is_writing(&self) -> bool {
        self.writing.is_some()
    }

    pub fn view(&self) -> Option<&Snapshot> {
        self.view.as_ref()
    }

    pub fn report(&mut self, now: Time) -> Report {
        let latest = |series: &Series| {
            series
                .whole
                .iter()
                .chain(series.by_node.values())
                .max_by_key(|sample| sample.time)
                .copied()
        };
        Report {
            settings: self.memory.in_force(&self.policy, now).settings.clone(),
            plan: self.plan.clone(),
            paused: self.ledger.pause.is_some(),
            paused_until: self.ledger.pause.and_then(|pause| pause.until),
            overrides: self.memory.overrides().to_vec(),
            last_read: self.reads.last_success(),
            read_error: self.reads.error(),
            samples: self
                .samples
                .iter()
                .filter_map(|(name, series)| Some((name.clone(), latest(series)?)))
                .collect(),
            drifts: self.drifts.iter().cloned().collect(),
            brakes: self.brakes,
            trend: self.trend.clone(),
        }
    }

    fn is_dry_run(&self) -> bool {
        self.policy.base().dry_run
    }

    fn poll_interval(&self) -> Span {
        self.policy.base().platform.poll_interval()
    }

    fn save_due(&self) -> Time {
        self.last_save + if self.has_unsaved_changes { SAVE_CHANGES_EVERY } else { SAVE_EVERY }
    }

    fn documents(&mut self, now: Time) -> Documents {
        (self.last_save, self.has_unsaved_changes) = (now, false);
        self.ledger.stored_at = Some(now);
        if self.is_dry_run() {
            self.ledger.documents_with(&self.memory.without_timers())
        } else {
            self.ledger.documents_with(&self.memory)
        }
    }

    fn reload(&mut self, policy: Policy, now: Time) {
        if self.is_dry_run() && !policy.base().dry_run {
            self.memory = self.memory.without_timers();
        }
        // The view may be of other pools, or of another cluster altogether.
        (self.policy, self.unseen, self.epoch) = (policy, None, self.epoch + 1);
        self.reads.await_one_from(self.epoch);
        self.reads.hurry(now, self.poll_interval());
    }

    fn take_events(&mut self, events: Events, now: Time) {
        for (name, news) in events.samples {
            let series = self.samples.entry(name).or_default();
            news.whole.into_iter().for_each(|sample| series.record(None, sample));
            for (node, sample) in news.by_node {
                if series.by_node.len() < MOST_NODES_IN_A_SERIES
                    || series.by_node.contains_key(&node)
                {
                    series.record(Some(&node), sample);
                }
            }
        }
        events.demands.into_iter().for_each(|demand| self.demands.add(demand, now));
        self.unseen = events.view.or(self.unseen.take());
        if events.read_needed {
            self.reads.hurry(now, self.poll_interval());
        }
    }

    /// Makes the platform's latest word the view.
    fn see(&mut self, mut view: Snapshot, now: Time, effects: &mut Vec<Effect>) {
        view.time = now;
        self.allow_for_lag(&mut view, now);
        self.count_tasks(&view, now);
        handback::claim_drains(&self.ledger, &mut view);

        let is_first = self.view.is_none();
        view.succeed(self.view.take().unwrap_or(Snapshot { time: now, ..Snapshot::default() }));
        // Those of the first view belong in the history, but they did not arrive just now.
        let events = if is_first { std::mem::take(&mut view.events) } else { view.events.clone() };
        effects.extend((!events.is_empty()).then_some(Effect::History(events)));
        self.demands.settle(&view.events);

        let lifted = if view.partial { Vec::new() } else { self.ledger.latches.review(&view) };
        self.has_unsaved_changes |= !lifted.is_empty();
        let in_force = self.memory.in_force(&self.policy, now);
        if self.is_dry_run() {
            self.ledger.fleets.values_mut().for_each(|fleet| fleet.seen = None);
        } else if self.ledger.pause.is_some() {
            drift::rebase(&mut self.ledger, &view, &in_force);
        } else {
            let mut drifts = drift::review(&mut self.ledger, &mut self.memory, &view, &in_force);
            drifts.extend(latches::report(&lifted, &view, &mut self.memory));
            for drift in drifts {
                self.has_unsaved_changes = true;
                self.drifts.truncate(DRIFTS_KEPT - 1);
                self.drifts.push_front(drift.clone());
                effects.push(Effect::Drift(drift));
            }
        }
        self.view = Some(view);
    }

    fn decide(&mut self, now: Time, effects: &mut Vec<Effect>) {
        if self.reads.is_awaited() {
            return;
        }
        if let Some(view) = self.unseen.take() {
            self.see(view, now, effects);
        }
        let Some(mut view) = self.view.take() else { return };
        if let Some(last) = self.memory.last_plan().filter(|&last| now - last > LONGEST_ABSENCE) {
            self.memory.excuse_absence(now - last);
        }
        let (listed_pending, listed_partial) = (view.pending.len(), view.partial);
        for pool in view.pools.values_mut() {
            pool.refuses_resize =
                self.retries.keeps_failing(&Op::resize(pool.name.clone(), 0), now);
        }

        view.cluster.originals = self.ledger.originals(&view, self.policy.base());
        self.ledger.latches.claim(&mut view);

        // The plan also sees what the platform does not report. That is taken out again below.
        self.forget_old_samples(now);
        (view.time, view.metrics) = (now, std::mem::take(&mut self.samples));
        view.partial |= self.reads.is_stale(now, self.poll_interval());
        view.pending.extend(self.demands.pending(now));
        view.tasks_vanished = self.vanishing.map(|vanishing| vanishing.counts);
        let launches = !self.is_dry_run() && self.ledger.pause.is_none();
        let listed_targets =
            if launches { self.ledger.lately.assume_launches(&mut view) } else { Vec::new() };

        let plan = self.plan_for(&view);
        self.plan_due = plan.wake;
        self.act_on(&plan, &view, effects);
        if self.writing.is_none() && !plan.actions.is_empty() {
            self.plan_due = now + HELD_BACK_FOR;
        }
        self.trend.record(&plan);
        self.brakes.iter_mut().for_each(|brake| brake.follow(&plan));
        self.plan = Some(Arc::new(plan));

        view.pending.truncate(listed_pending);
        for (pool, target) in listed_targets {
            view.pools.entry(pool).and_modify(|state| state.target = target);
        }
        (view.partial, self.samples) = (listed_partial, std::mem::take(&mut view.metrics));
        view.events.clear();
        self.view = Some(view);
    }

    fn plan_for(&mut self, view: &Snapshot) -> Plan {
        let policy = &self.policy;
        let plan = |memory: &mut Memory| planner::plan(policy, view, memory);
        let mut plan = if self.policy.base().dry_run || self.ledger.pause.is_some() {
            self.memory.plan_without_acting(plan)
        } else {
            let (plan, changed) = self.memory.plan_and_compare(plan);
            self.has_unsaved_changes |= changed;
            plan
        };
        platform::steer(&mut plan, view, &self.memory.in_force(policy, view.time).settings);
        plan
    }

    fn forget_old_samples(&mut self, now: Time) {
        let in_force = self.memory.in_force(&self.policy, now);
        self.samples.retain(|name, series| {
            let metric = in_force.settings.metrics.iter().find(|metric| metric.name == *name);
            metric
                .inspect(|metric| {
                    series.by_node.retain(|_, sample| now - sample.time <= metric.max_age)
                })
                .is_some()
        });
    }
}
