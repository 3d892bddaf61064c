//! The state machine of one cluster. `Control::step` takes the time and an input, and returns the
//! effects that the daemon must perform.

mod batching;
mod brakes;
mod commands;
mod marks;
mod messages;
mod planning;
mod reads;
mod releases;
mod report;
mod timing;
mod writes;

use std::collections::{BTreeMap, BTreeSet, VecDeque};
use std::sync::Arc;

pub use messages::{Batch, Effect, Events, Input, Write};
pub(crate) use releases::{GIVE_UP_RELEASE_AFTER, RETRY_RELEASE_AFTER};

use crate::control::ownership::drift::Drift;
use crate::control::ownership::marks::Marks;
use crate::control::pool_records::PoolRecords;
use crate::control::state::received::ReceivedEvents;
use crate::control::state::{ControlState, as_json};
use crate::control::views::{BrakeReport, Reclaims, Trend};
use crate::control::write_tracker::Generation;
use crate::model::{Name, Notice, Op, Plan, RecordedSample, Sample, Series, Snapshot, Span, Time};
use crate::planner::{HistoryLearner, PlannerState};
use crate::policy::Policy;
use crate::store::{Decision, Document, Documents};
use reads::Reads;

/// The senders of metrics choose the node names, so this bounds the memory that they can use.
pub(crate) const MAX_NODES_IN_A_SERIES: usize = 20_000;
const SAVE_EVERY: Span = Span::minutes(1);
const SAVE_CHANGES_EVERY: Span = Span::seconds(1);

pub struct Control {
    policy: Policy,
    planner: PlannerState,
    state: ControlState,
    /// The latest snapshot, corrected for recent writes that the platform may not show yet.
    view: Option<Snapshot>,
    /// A newer snapshot, which waits here until no write is in flight.
    next_view: Option<Snapshot>,
    samples: Arc<BTreeMap<Name, Series>>,
    received: ReceivedEvents,
    received_is_unsaved: bool,
    /// When the previous process last saved its state. The first snapshot clears this.
    stopped_at: Option<Time>,
    marks: Marks,
    drain_marks_cleared: BTreeSet<Name>,
    releases: releases::Releases,
    /// After an operator starts a roll, planning waits for a read of this generation.
    roll_needs_read_from: Generation,
    /// The snapshot must be checked for other people's changes before the next plan.
    review_is_due: bool,
    reads: Reads,
    task_loss: Option<brakes::TaskLoss>,
    brakes: [BrakeReport; 3],
    /// Raising this, and waiting for a read of the new value, guarantees fresh data.
    generation: Generation,
    writing: Option<writes::BatchInFlight>,
    /// The pool records as of the last batch that reached the journal.
    journalled: PoolRecords,
    /// Nodes to terminate without a drain, each with the generation of the read it waits for.
    pending_terminations: BTreeMap<Name, Generation>,
    /// A reloaded policy, which takes effect once no write is in flight.
    next_policy: Option<Policy>,
    /// The actions of the last plan that a dry run recorded.
    withheld: Vec<Op>,
    plan: Option<Arc<Plan>>,
    plan_due: Time,
    /// Until this time, new pending tasks are gathered for one plan.
    batch_window_ends: Time,
    last_save: Time,
    has_unsaved_changes: bool,
    drifts: VecDeque<Drift>,
    trend: Trend,
    reclaims: Reclaims,
    stopping: bool,
    has_prepared_stop: bool,
    /// The effects that the current step has asked for so far.
    effects: Vec<Effect>,
}

impl Control {
    pub fn new(
        policy: Policy,
        mut planner: PlannerState,
        mut state: ControlState,
        now: Time,
    ) -> Control {
        if let Some(stored) = state.stored_at.filter(|&stored| stored > now) {
            planner.shift(now - stored);
            state.shift(now - stored);
        }
        state.writes.sent.restart(now);
        let policy = planner.with_found_pools(policy);
        if !policy.base().dry_run {
            state.adopt_policy(&policy, &mut planner, now);
        }
        Control {
            stopped_at: state.stored_at,
            policy,
            planner,
            journalled: state.pools.clone(),
            state,
            view: None,
            next_view: None,
            samples: Arc::default(),
            received: ReceivedEvents::default(),
            received_is_unsaved: false,
            marks: Marks::default(),
            drain_marks_cleared: BTreeSet::new(),
            releases: Default::default(),
            roll_needs_read_from: 0,
            review_is_due: false,
            reads: Reads::new(now),
            task_loss: None,
            brakes: BrakeReport::all(),
            generation: 0,
            writing: None,
            pending_terminations: BTreeMap::new(),
            next_policy: None,
            withheld: Vec::new(),
            plan: None,
            plan_due: Time::MAX,
            batch_window_ends: Time::MIN,
            last_save: Time::MIN,
            has_unsaved_changes: false,
            drifts: VecDeque::new(),
            trend: Trend::default(),
            reclaims: Reclaims::default(),
            stopping: false,
            has_prepared_stop: false,
            effects: Vec::new(),
        }
    }

    /// Restores the demands, notices and samples that an earlier process stored.
    pub fn restore(&mut self, mut received: ReceivedEvents) {
        for (metric, node, value, time) in std::mem::take(&mut received.samples) {
            let series = Arc::make_mut(&mut self.samples).entry(metric).or_default();
            series.record(node.as_ref(), Sample { value, time });
            // The next save drops the stored samples, so that a later crash cannot restore them again.
            self.received_is_unsaved = true;
        }
        self.received = received;
    }

    /// Lists the reclaim notices that must be replayed to a newly connected adapter.
    pub fn notices(&self) -> impl Iterator<Item = &Notice> {
        self.received.notices()
    }

    /// Skips the last writes before a stop, because another replica takes over at once.
    pub fn expect_successor(&mut self) {
        self.has_prepared_stop = true;
    }

    /// Schedules another save of every document.
    pub fn note_failed_save(&mut self) {
        (self.has_unsaved_changes, self.received_is_unsaved) = (true, true);
    }

    /// Estimates the work of a plan as a number of nodes and pending tasks.
    pub fn size(&self) -> u64 {
        let listed = self.view.as_ref().map_or(0, |view| view.nodes.len() + view.pending.len());
        listed as u64 + self.received.demands.jobs()
    }

    pub fn step(&mut self, now: Time, input: Input) -> Vec<Effect> {
        if !matches!(input, Input::Tick | Input::Store) {
            self.plan_due = now;
        }
        if matches!(input, Input::Command(_) | Input::Reload(_) | Input::TimeJumped(_)) {
            self.batch_window_ends = Time::MIN;
        }
        match input {
            Input::Tick => {}
            Input::Read(read) => {
                read.iter().for_each(|listing| self.state.writes.record_full_read(listing));
                self.next_view =
                    self.reads.finish(read, now, self.poll_interval()).or(self.next_view.take())
            }
            Input::Events(events) => self.take_events(events, now),
            Input::Command(command) => {
                let reply = self.handle_command(command, now);
                self.save(None, now);
                self.effects.push(Effect::Reply(reply));
            }
            Input::Written { journalled, outcomes, marks } => {
                self.finish_writes(journalled, outcomes, &marks, now)
            }
            Input::Released(released) => self.finish_release(released, now),
            Input::Store if self.received_is_unsaved => self.save(None, now),
            Input::Store => {}
            Input::Reload(policy) => {
                (self.next_policy, self.releases) = (Some(policy), Default::default());
            }
            Input::Learned(history) => history.adopt(&mut self.planner),
            Input::TimeJumped(by) => self.follow_clock(by, now),
            Input::Stop => self.stop(),
        }
        if let Some(policy) = self.next_policy.take_if(|_| self.writing.is_none()) {
            self.reload(policy, now);
        }
        if self.writing.is_none() {
            self.start_booked_pauses(now);
        }
        if self.state.paused_until().is_some_and(|until| until <= now) {
            self.resume();
        }
        if !self.stopping && self.writing.is_none() && self.plan_due <= now {
            if self.is_batching(now) {
                self.plan_due = self.batch_window_ends;
            } else {
                self.plan_due = Time::MAX;
                self.decide(now);
            }
        }
        if self.stopping && self.writing.is_none() && !self.has_prepared_stop {
            self.has_prepared_stop = true;
            self.prepare_for_stop(now);
        }
        if !self.stopping && self.next_policy.is_none() {
            self.begin_release_if_due(now);
        }
        if !self.stopping && self.reads.begin_if_due(now, self.generation) {
            self.effects.push(Effect::Read);
        }
        if self.writing.is_none() && (self.stopping || self.save_due() <= now) {
            self.save(None, now);
        }
        std::mem::take(&mut self.effects)
    }

    pub fn next_wake(&self) -> Time {
        let pause_ends = self.state.paused_until().unwrap_or(Time::MAX);
        let booked = self.state.booked_pauses.iter().map(|pause| pause.starts);
        let next = booked.fold(self.plan_due.min(self.save_due()), Time::min);
        let when_idle = if self.writing.is_none() { next } else { Time::MAX };
        self.reads.next_due().min(pause_ends).min(when_idle)
    }

    /// Lists the forecasts that would gain from reading their metric's history.
    pub fn history_learners(&self) -> Vec<HistoryLearner> {
        HistoryLearner::all(self.policy.base(), &self.planner)
    }

    pub fn is_writing(&self) -> bool {
        self.writing.is_some()
    }

    pub fn view(&self) -> Option<&Snapshot> {
        self.view.as_ref()
    }

    pub fn latest_samples(&self) -> impl Iterator<Item = RecordedSample> {
        self.planner.latest_samples()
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

    /// Asks the daemon to store the state, and then to publish the decision if there is one.
    fn save(&mut self, decision: Option<Decision>, now: Time) {
        let decided = decision.as_ref().map(|decision| Effect::Decided(decision.entries.clone()));
        let saved = Effect::Save(self.documents(now), decision);
        self.effects.extend([saved].into_iter().chain(decided));
    }

    fn documents(&mut self, now: Time) -> Documents {
        (self.last_save, self.has_unsaved_changes) = (now, false);
        (self.state.stored_at, self.state.is_dry_run) = (Some(now), self.is_dry_run());
        let mut documents = if self.is_dry_run() {
            self.state.documents_with(&self.planner.without_timers())
        } else {
            self.state.documents_with(&self.planner)
        };
        let is_unsaved = std::mem::take(&mut self.received_is_unsaved);
        documents.extend(is_unsaved.then(|| (Document::Received, as_json(&self.received))));
        documents
    }

    fn stop(&mut self) {
        self.received.samples.clear();
        for (metric, series) in self.samples.iter() {
            let by_node = series.by_node.iter().map(|(node, sample)| (Some(node.clone()), sample));
            for (node, sample) in series.whole.iter().map(|sample| (None, sample)).chain(by_node) {
                self.received.samples.push((metric.clone(), node, sample.value, sample.time));
            }
        }
        self.received_is_unsaved |= !self.samples.is_empty();
        self.stopping = true;
    }

    fn reload(&mut self, policy: Policy, now: Time) {
        let policy = self.planner.with_found_pools(policy);
        let (was_dry_run, is_dry_run) = (self.is_dry_run(), policy.base().dry_run);
        if was_dry_run && !is_dry_run {
            self.planner = self.planner.without_timers();
        }
        if !is_dry_run {
            self.state.adopt_policy(&policy, &mut self.planner, now);
        }
        // A fresh read is needed if the policy names other machines, or a dry run starts or ends.
        if !self.policy.base().has_same_platform(policy.base()) || was_dry_run != is_dry_run {
            (self.next_view, self.marks) = (None, Marks::default());
            self.generation += 1;
            self.reads.require_read_from(self.generation);
        }
        (self.policy, self.has_unsaved_changes, self.review_is_due) = (policy, true, true);
        self.reads.expedite(now, self.poll_interval());
    }

    /// Keeps every wait as long as it was before the clock jumped, and asks for a fresh read.
    fn follow_clock(&mut self, by: Span, now: Time) {
        self.planner.shift(by);
        self.state.shift(by);
        self.reads.times().chain(self.received.demands.times()).for_each(|at| *at = *at + by);
        self.samples = Arc::default();
        (self.received_is_unsaved, self.last_save) = (true, Time::MIN);
        self.generation += 1;
        self.reads.require_read_from(self.generation);
        self.reads.expedite(now, self.poll_interval());
    }

    fn take_events(&mut self, events: Events, now: Time) {
        for (name, news) in events.samples {
            let series = Arc::make_mut(&mut self.samples).entry(name).or_default();
            news.whole.into_iter().for_each(|sample| series.record(None, sample));
            for (node, sample) in news.by_node {
                let has_room = series.by_node.len() < MAX_NODES_IN_A_SERIES;
                if has_room || series.by_node.contains_key(&node) {
                    series.record(Some(&node), sample);
                }
            }
        }
        if !events.demands.is_empty() || !events.notices.is_empty() {
            self.received.demands.add(events.demands, now);
            self.received.add_notices(events.notices, now);
            (self.received_is_unsaved, self.has_unsaved_changes) = (true, true);
        }
        self.next_view = events.view.or(self.next_view.take());
        if events.read_needed {
            self.reads.expedite(now, self.poll_interval());
        }
    }
}
