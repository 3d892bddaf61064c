//! One cluster's loop, as a function of time and inputs. Whoever runs it performs the effects.

mod brakes;
mod commands;
mod lag;
mod planning;
mod reads;
mod report;
mod retries;
mod writes;

use std::collections::{BTreeMap, BTreeSet, VecDeque};
use std::sync::Arc;

pub use super::gate::Gate;
pub use brakes::BrakeReport;
pub use report::Report;
pub use writes::{Batch, Write};

use super::demands::Demands;
use super::drift::Drift;
use super::ledger::Ledger;
use super::recent::{Epoch, RecentWrites};
use super::trend::Trend;
use crate::model::{Name, Op, Plan, Series, Snapshot, Span, TaskEvent, Time};
use crate::planner::Memory;
use crate::platform::{Outcome, PlatformError};
use crate::policy::Policy;
use crate::source::{Command, Demand, Rejection};
use crate::store::{Decision, Documents, Entry};
use reads::Reads;
use retries::Retries;

/// Senders choose node names, so their number must be bounded.
pub(super) const MOST_NODES_IN_A_SERIES: usize = 20_000;
const SAVE_EVERY: Span = Span::minutes(1);
const SAVE_CHANGES_EVERY: Span = Span::seconds(1);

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
}
