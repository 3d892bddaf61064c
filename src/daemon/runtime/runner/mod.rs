//! Runs one cluster's control loop, by passing inputs to `Control` and performing its effects.

mod command;
mod history;
mod inputs;
mod learning;
mod recorder;
mod write;

use std::collections::VecDeque;
use std::sync::Arc;
use std::sync::atomic::{AtomicBool, Ordering};
use std::time::Duration;

use tokio::task::JoinSet;
use tokio::time::{Instant, sleep, sleep_until, timeout};
use tracing::{Instrument, error, info, warn};

use self::command::PendingCommand;
use self::history::History;
use self::learning::Learning;
use self::recorder::Recorder;
use self::write::Writer;
use crate::control::{Control, Effect, Input};
use crate::daemon::cluster::Cluster;
use crate::daemon::context::DaemonContext;
use crate::daemon::stored::StoredState;
use crate::daemon::telemetry::{announce, metrics};
use crate::model::{JumpWatch, LeaseDeadline, Op, Span};
use crate::platform::{Platform, PlatformError, Severity};
use crate::policy::Settings;
use crate::source::{Command, EventSink, Order, Timing};
use crate::store::{Document, Documents, Store, StoreError};

const READ_TIMEOUT: Duration = Duration::from_secs(300);

/// The inbox is emptied at most this often, so that a burst of events leads to one plan.
const COALESCE_INTERVAL: Duration = Duration::from_millis(20);
/// An idle loop wakes this often, to update its heartbeat and to notice a jump of the clock.
const MAX_SLEEP: Duration = Duration::from_secs(5);
const RESTART_AFTER: Duration = Duration::from_secs(5);
/// A read is never reported as overdue sooner than this, however short the poll interval is.
const MIN_READ_GRACE: Duration = Duration::from_secs(10);
/// With more nodes and tasks than this, a step may be slow, so it runs in `block_in_place`.
const LARGE_CLUSTER_SIZE: u64 = 500;
const PRUNE_EVERY: Span = Span::hours(1);
/// This spaces out the pruning under a fast clock.
const MIN_PRUNE_PAUSE: Duration = Duration::from_secs(2);

/// Loads a cluster's stored state into a control loop that is ready to step.
pub(super) async fn restore(
    context: &DaemonContext,
    store: &Store,
    cluster: &Cluster,
) -> Result<Control, StoreError> {
    let mut state = StoredState::load(store, &cluster.name).await?;
    let received = store.load_or_default(&cluster.name, Document::Received).await?;
    state.control.origin = context.source.origin();
    if let Some(last_seen) = state.planner.last_plan {
        context.note_stored(cluster, store.close_history(&cluster.name, last_seen).await);
    }
    let mut control =
        Control::new(cluster.policy(), state.planner, state.control, context.clock.now());
    control.restore(received);
    control.notices().for_each(|notice| _ = cluster.platform().absorb(notice));
    *cluster.report.lock() = Some(Arc::new(control.report(context.clock.now())));
    Ok(control)
}

/// Runs a control loop until it is stopped. After a panic, the loop restarts from its stored state.
pub(super) async fn supervise(
    context: Arc<DaemonContext>,
    store: Store,
    cluster: Arc<Cluster>,
    mut control: Control,
) {
    let span = tracing::info_span!("loop", cluster = %cluster.name);
    let mut start_up = JoinSet::new();
    start_up.spawn(log_other_actors(cluster.platform()).instrument(span.clone()));
    for restarts in 0_u64.. {
        let runner = Runner {
            context: context.clone(),
            store: store.clone(),
            cluster: cluster.clone(),
            control,
            calls: JoinSet::new(),
            stop_batch: Arc::default(),
            view_has_changed: false,
            release: JoinSet::new(),
            read_due: None,
            last_read_took: Duration::ZERO,
            settings: None,
            last_save_failed: false,
            history: History::default(),
            recorder: Recorder::default(),
            learning: Learning::default(),
            prune_due: Instant::now(),
            announcer: announce::Changes::default(),
            jumps: JumpWatch::default(),
            restarted: restarts > 0,
        };
        let mut running = JoinSet::new();
        running.spawn(LeaseDeadline::current().bound(runner.run()).instrument(span.clone()));
        let Some(Err(failure)) = running.join_next().await else { return };
        error!(cluster = %cluster.name, %failure, "the loop failed, and restarts from its stored state");
        control = loop {
            sleep(RESTART_AFTER).await;
            match restore(&context, &store, &cluster).await {
                Ok(control) => break control,
                Err(error) => error!(cluster = %cluster.name, %error, "cannot restart the loop"),
            }
        };
    }
}

async fn log_other_actors(platform: Arc<dyn Platform>) {
    for finding in platform.other_actors().await {
        if finding.severity == Severity::Ok {
            info!("{}", finding.message)
        } else {
            warn!("{}", finding.message)
        }
    }
}

struct Runner {
    context: Arc<DaemonContext>,
    /// If the store is shared, this handle carries the cluster's lease.
    store: Store,
    cluster: Arc<Cluster>,
    control: Control,
    /// The read and the batch of writes that are in flight.
    calls: JoinSet<Input>,
    /// Setting this stops the batch of writes after the call that is in flight.
    stop_batch: Arc<AtomicBool>,
    /// Whether an event has updated the adapter's cached view since the latest read began.
    view_has_changed: bool,
    /// The release in progress, if any, of machines that were removed from the policy.
    release: JoinSet<Input>,
    /// The time at which the read in flight becomes overdue, and the time at which it began.
    read_due: Option<(Instant, Instant)>,
    last_read_took: Duration,
    /// The settings that the adapter was last given.
    settings: Option<Arc<Settings>>,
    last_save_failed: bool,
    history: History,
    recorder: Recorder,
    learning: Learning,
    prune_due: Instant,
    announcer: announce::Changes,
    jumps: JumpWatch,
    restarted: bool,
}

impl Runner {
    async fn run(mut self) {
        let (mut stopping, mut inbox_due) = (false, Instant::now());
        while !stopping || self.control.is_writing() {
            // A restarted loop gives no heartbeat until it has a plan or a read error, so that a
            // loop which panics in every plan shows as stuck.
            if self.cluster.report().is_some_and(|report| {
                report.plan.is_some() || report.read_error.is_some() || !self.restarted
            }) {
                *self.cluster.heartbeat.lock() = Instant::now();
            }
            let idle_time = if stopping {
                MAX_SLEEP
            } else if self.history.is_behind() {
                COALESCE_INTERVAL
            } else {
                let until_wake = self.control.next_wake() - self.context.clock.now();
                self.context.clock.real(until_wake).min(MAX_SLEEP)
            };
            let (cluster, platform) = (self.cluster.clone(), self.cluster.platform());
            tokio::select! {
                change = platform.changed() => cluster.inbox.absorbed(change),
                Some(done) = self.calls.join_next() => match done {
                    Ok(Input::Read(Ok(read))) => {
                        // If events arrived during the read, the adapter's cached view is newer.
                        let later = self.view_has_changed.then(|| platform.cached());
                        self.step(Input::Read(Ok(later.flatten().unwrap_or(read))), None).await;
                    }
                    Ok(input) => self.step(input, None).await,
                    Err(failure) => std::panic::resume_unwind(Box::new(failure.to_string())),
                },
                Some(Ok(input)) = self.release.join_next() => self.step(input, None).await,
                Some(learned) = self.learning.tasks.join_next() => if let Ok(Some(input)) = learned {
                    self.step(input, None).await
                },
                () = async { sleep_until(inbox_due).await; cluster.inbox.wait().await } => {
                    let began = Instant::now();
                    stopping |= self.process_inbox().await;
                    inbox_due = Instant::now() + began.elapsed().clamp(COALESCE_INTERVAL, Duration::from_secs(1));
                }
                () = sleep(idle_time) => self.step(Input::Tick, None).await,
            }
            self.do_maintenance(stopping).await;
        }
    }

    async fn step(&mut self, input: Input, pending: Option<PendingCommand>) {
        if let Some(by) = self.jumps.check(&self.context.clock) {
            warn!("the clock jumped by {by}");
            self.perform(Input::TimeJumped(by), None).await;
        }
        self.perform(input, pending).await;
    }

    async fn perform(&mut self, input: Input, mut pending: Option<PendingCommand>) {
        let (context, cluster) = (self.context.clone(), self.cluster.clone());
        if let Input::Stop
        | Input::Reload(_)
        | Input::Command(Command { order: Order::Pause(Timing { at: None, .. }), .. }) = input
        {
            self.stop_batch.store(true, Ordering::Relaxed);
        }
        if let Input::Read(read) = &input {
            let state = read.as_ref().map(drop).map_err(PlatformError::to_string);
            context.link_state(&cluster.name, "platform", state);
            let outcome = if read.is_ok() { "ok" } else { "failed" };
            context.telemetry.count(metrics::READS, [&cluster.name, outcome]);
            if let Some((_, began)) = self.read_due.take().filter(|_| read.is_ok()) {
                self.last_read_took = began.elapsed();
            }
        }
        let (began, now) = (Instant::now(), context.clock.now());
        let is_large = self.control.size() + input.size() > LARGE_CLUSTER_SIZE;
        let step = || VecDeque::from(self.control.step(now, input));
        let mut effects = if is_large { tokio::task::block_in_place(step) } else { step() };
        context.telemetry.step_seconds.observe(began.elapsed().as_secs_f64());
        let report = Arc::new(self.control.report(now));
        *cluster.report.lock() = Some(report.clone());
        self.learning.follow(&self.control, &report.settings, &self.store, context.clock);
        self.recorder.follow(&cluster, &report, self.control.view(), now);
        if self.settings.as_ref().is_none_or(|told| !Arc::ptr_eq(told, &report.settings)) {
            // During a reload, `Control` keeps the old policy until its write in flight ends. The
            // new adapter must not be given that old policy's settings.
            if report.settings.has_same_platform(cluster.policy().base()) {
                cluster.platform().use_settings(self.settings.insert(report.settings.clone()));
            }
        }
        let mut command_documents = Documents::new();
        while let Some(effect) = effects.pop_front() {
            match effect {
                Effect::Read => {
                    let interval = context.clock.real(report.settings.platform.poll_interval());
                    let grace = MIN_READ_GRACE.max(interval * 2).max(self.last_read_took * 3);
                    self.read_due = Some((Instant::now() + grace, Instant::now()));
                    self.view_has_changed = false;
                    self.calls.spawn(read(cluster.platform()).in_current_span());
                }
                Effect::Write(mut batch) => {
                    self.stop_batch = Arc::default();
                    let writer = Writer {
                        context: context.clone(),
                        store: self.store.clone(),
                        cluster: cluster.clone(),
                        stop_batch: self.stop_batch.clone(),
                    };
                    // Journal the batch before spawning it, so that no later save can overtake it.
                    let journalled = writer.journal(&mut batch, now).await;
                    self.note_saved(journalled);
                    if let Some(view) = self.control.view() {
                        let ops: Vec<&Op> = batch.writes.iter().map(|write| &write.op).collect();
                        cluster.platform().before_writes(&ops, view);
                    }
                    let calls = LeaseDeadline::current().bound(writer.write(batch, journalled));
                    self.calls
                        .spawn(async { calls.await.unwrap_or(Input::Tick) }.in_current_span());
                }
                // A command's changes are saved in one transaction with its audit record.
                Effect::Save(documents, None)
                    if matches!(effects.front(), Some(Effect::Reply(_))) =>
                {
                    command_documents = documents
                }
                Effect::Save(documents, decision) => {
                    let saved = self.store.save(&cluster.name, now, &documents, decision.as_ref());
                    let saved = context.note_stored(&cluster, saved.await);
                    self.note_saved(saved);
                }
                Effect::Reply(answer) => {
                    if let Some(pending) = pending.take() {
                        self.record_and_reply(pending, &command_documents, answer).await;
                    }
                }
                Effect::Decided(entries) => {
                    let stored = self.store.record_outcomes(&cluster.name, 0, &entries).await;
                    context.note_stored(&cluster, stored);
                    announce::decision(&context.telemetry, &cluster, entries);
                }
                Effect::Blocked(op, why) => {
                    context.telemetry.count(metrics::GATE_BLOCKED, [&cluster.name]);
                    error!("the gate stopped `{op}`: {why}");
                }
                Effect::Release(departure) => {
                    let context = context.clone();
                    let release = async move { context.releaser().machines(&departure).await };
                    let release = LeaseDeadline::current().bound(release);
                    let release = async { release.await.map_or(Input::Tick, Input::Released) };
                    self.release.spawn(release.in_current_span());
                }
                Effect::Warn(message) => warn!("{message}"),
                Effect::Drift(drift) => announce::drift(&context.telemetry, &cluster, &drift),
                Effect::Incident(incident) => announce::incident(&cluster, &incident),
                Effect::History(events) => self.history.extend(events),
            }
        }
        self.announcer.announce(context.clock, &cluster, &report, self.control.view());
    }

    fn note_saved(&mut self, saved: bool) {
        self.last_save_failed = !saved;
        if !saved {
            self.control.note_failed_save();
        } else if !self.history.is_failing {
            self.cluster.set_link("state", Ok(()));
        }
    }

    async fn do_maintenance(&mut self, stopping: bool) {
        let (context, name, now) = (&self.context, &self.cluster.name, self.context.clock.now());
        if let Some((_, began)) = self.read_due.filter(|&(due, _)| due <= Instant::now()) {
            let waited = began.elapsed().as_secs();
            self.cluster
                .set_link("platform", Err(format!("a read has had no answer for {waited} s")));
        }
        self.history.note_samples(self.control.latest_samples());
        let stored = self.history.store_if_due(&self.store, name, stopping).await;
        context.note_stored(&self.cluster, stored);
        let view = self.control.view();
        let stored = self.recorder.store_if_due(&self.store, &self.cluster, view, now, stopping);
        context.note_stored(&self.cluster, stored.await);
        if self.cluster.is_failing("state") && !self.last_save_failed {
            // Request another save, because only a successful save clears the `state` problem.
            self.control.note_failed_save();
        }
        if self.prune_due <= Instant::now() {
            context.note_stored(&self.cluster, self.store.prune(name, now).await);
            self.prune_due = Instant::now() + context.clock.real(PRUNE_EVERY).max(MIN_PRUNE_PAUSE);
        }
    }
}

async fn read(platform: Arc<dyn Platform>) -> Input {
    let seconds = READ_TIMEOUT.as_secs();
    let late = |_| Err(PlatformError(format!("reading the cluster took more than {seconds} s")));
    Input::Read(timeout(READ_TIMEOUT, platform.observe()).await.unwrap_or_else(late))
}
