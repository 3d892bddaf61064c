//! Runs one cluster's loop: feeds it inputs, and performs its effects.

mod asked;
mod write;

use std::collections::VecDeque;
use std::sync::Arc;
use std::sync::atomic::{AtomicBool, Ordering};
use std::time::Duration;

use tokio::task::JoinSet;
use tokio::time::{Instant, sleep, sleep_until, timeout};
use tracing::{Instrument, error, info, warn};

use self::asked::Asked;
use self::write::Writer;
use super::announce;
use super::control::{Control, Effect, Events, Input};
use super::hub::{Cluster, Hub};
use super::inbox::Request;
use crate::model::{JumpWatch, Op, TaskEvent, Tenure};
use crate::planner::Memory;
use crate::platform::{Platform, PlatformError, Severity};
use crate::source::{Command, Intake, Order};
use crate::store::{Document, Documents, Store, StoreError};

const READ_TIMEOUT: Duration = Duration::from_secs(300);

/// A burst of events gets one plan in this time, or longer if plans are slow.
const COALESCE: Duration = Duration::from_millis(20);
/// So that the loop shows a heartbeat, and notices a clock that was set.
const LONGEST_SLEEP: Duration = Duration::from_secs(5);
const RESTART_AFTER: Duration = Duration::from_secs(5);
const HISTORY_EVERY: Duration = Duration::from_secs(2);
/// A large cluster's first read has a great many events, and plans must get their turn between them.
const HISTORY_AT_ONCE: usize = 2_000;
const PRUNE_EVERY: Duration = Duration::from_secs(3_600);

/// Reads a cluster's stored state into a loop that is ready to step.
pub(super) async fn restore(
    hub: &Hub,
    store: &Store,
    cluster: &Cluster,
) -> Result<Control, StoreError> {
    let memory: Memory = store.load(&cluster.name, Document::Memory).await?.unwrap_or_default();
    let ledger = store.load(&cluster.name, Document::Ledger).await?.unwrap_or_default();
    if let Some(last_seen) = memory.last_plan() {
        hub.note_stored(cluster, store.close_history(&cluster.name, last_seen).await);
    }
    let mut control = Control::new(cluster.policy(), memory, ledger, hub.clock.now());
    *cluster.report.lock() = Some(Arc::new(control.report(hub.clock.now())));
    Ok(control)
}

/// A panic in one cluster's loop restarts that loop from its stored state, and touches no other.
pub(super) async fn supervise(
    hub: Arc<Hub>,
    store: Store,
    cluster: Arc<Cluster>,
    mut control: Control,
) {
    let span = tracing::info_span!("loop", cluster = %cluster.name);
    let mut start_up = JoinSet::new();
    start_up.spawn(name_other_actors(cluster.platform()).instrument(span.clone()));
    for restarts in 0_u64.. {
        let runner =
            Runner::new(hub.clone(), store.clone(), cluster.clone(), control, restarts > 0);
        let mut running = JoinSet::new();
        running.spawn(Tenure::current().bound(runner.run()).instrument(span.clone()));
        let Some(Err(failure)) = running.join_next().await else { return };
        error!(cluster = %cluster.name, %failure, "the loop failed, and restarts from its stored state");
        control = loop {
            sleep(RESTART_AFTER).await;
            match restore(&hub, &store, &cluster).await {
                Ok(control) => break control,
                Err(error) => error!(cluster = %cluster.name, %error, "cannot restart the loop"),
            }
        };
    }
}

async fn name_other_actors(platform: Arc<dyn Platform>) {
    for finding in platform.other_actors().await {
        if finding.severity == Severity::Ok {
            info!("{}", finding.message)
        } else {
            warn!("{}", finding.message)
        }
    }
}

struct Runner {
    hub: Arc<Hub>,
    /// Under the lease, if the state is shared.
    store: Store,
    cluster: Arc<Cluster>,
    control: Control,
    /// The read and the batch of writes that are under way.
    calls: JoinSet<Input>,
    /// Set to end the batch under way after its present call.
    cut_short: Arc<AtomicBool>,
    /// Since the last read began.
    view_has_changed: bool,
    history: VecDeque<TaskEvent>,
    history_due: Instant,
    prune_due: Instant,
    announcer: announce::Changes,
    jumps: JumpWatch,
    restarted: bool,
}

impl Runner {
    fn new(
        hub: Arc<Hub>,
        store: Store,
        cluster: Arc<Cluster>,
        control: Control,
        restarted: bool,
    ) -> Runner {
        Runner {
            hub,
            store,
            cluster,
            control,
            calls: JoinSet::new(),
            cut_short: Arc::default(),
            view_has_changed: false,
            history: VecDeque::new(),
            history_due: Instant::now(),
            prune_due: Instant::now(),
            announcer: announce::Changes::default(),
            jumps: JumpWatch::default(),
            restarted,
        }
    }

    async fn run(mut self) {
        let (mut stopping, mut mail_due) = (false, Instant::now());
        while !stopping || self.control.is_writing() {
            // A loop that fails in every plan restarts for ever, and must not pass for healthy.
            if self.cluster.report().is_some_and(|report| {
                report.plan.is_some() || report.read_error.is_some() || !self.restarted
            }) {
                *self.cluster.heartbeat.lock() = Instant::now();
            }
            let nap = if stopping {
                LONGEST_SLEEP
            } else if self.history.len() > HISTORY_AT_ONCE {
                COALESCE
            } else {
                self.hub
                    .clock
                    .real(self.control.next_wake() - self.hub.clock.now())
                    .min(LONGEST_SLEEP)
            };
            let (cluster, platform) = (self.cluster.clone(), self.cluster.platform());
            tokio::select! {
                change = platform.changed() => cluster.inbox.absorbed(change),
                Some(done) = self.calls.join_next() => match done {
                    Ok(Input::Read(Ok(read))) => {
                        // The loop may already have seen a later view than the one that the read made.
                        let later = self.view_has_changed.then(|| platform.cached());
                        self.step(Input::Read(Ok(later.flatten().unwrap_or(read))), None).await;
                    }
                    Ok(input) => self.step(input, None).await,
                    Err(failure) => std::panic::resume_unwind(Box::new(failure.to_string())),
                },
                () = async { sleep_until(mail_due).await; cluster.inbox.wait().await } => {
                    let began = Instant::now();
                    stopping |= self.read_mail().await;
                    mail_due = Instant::now() + began.elapsed().clamp(COALESCE, Duration::from_secs(1));
                }
                () = sleep(nap) => self.step(Input::Tick, None).await,
            }
            self.keep_house(stopping).await;
        }
    }

    /// Says whether it was told to stop.
    async fn read_mail(&mut self) -> bool {
        let mail = self.cluster.inbox.take();
        self.view_has_changed |= mail.view_changed;
        let view = if mail.view_changed { self.cluster.platform().cached() } else { None };
        if view.is_some()
            || mail.read_needed
            || !mail.samples.is_empty()
            || !mail.demands.is_empty()
        {
            let events = Events {
                samples: mail.samples,
                demands: mail.demands.into_values().collect(),
                view,
                read_needed: mail.read_needed,
            };
            self.step(Input::Events(events), None).await;
        }
        let mut stops = false;
        for request in mail.requests {
            match request {
                Request::Command(command, asker, reply) => {
                    let (asked, now) = (Asked::new(&command, asker, reply), self.hub.clock.now());
                    if let Some(asked) =
                        asked.unless_echo(&self.store, &self.cluster.name, now).await
                    {
                        self.step(Input::Command(command), Some(asked)).await
                    }
                }
                Request::Locate(id, reply) => {
                    let mut tasks = self.control.view().into_iter().flat_map(|view| view.tasks());
                    let found = tasks
                        .find(|(task, _)| task.id == id || task.id.rsplit('/').next() == Some(&id));
                    _ = reply.send(found.and_then(|(_, node)| Some(node?.id.clone())));
                }
                Request::Reload(policy, platform) => {
                    self.cluster.reload(policy.clone(), platform);
                    self.step(Input::Reload(policy), None).await;
                }
                Request::Stop => {
                    stops = true;
                    self.step(Input::Stop, None).await;
                }
            }
        }
        stops
    }

    async fn step(&mut self, input: Input, asked: Option<Asked>) {
        if let Some(by) = self.jumps.check(&self.hub.clock) {
            warn!("the clock jumped by {by}");
            self.perform(Input::ClockJumped(by), None).await;
        }
        self.perform(input, asked).await;
    }

    async fn perform(&mut self, input: Input, mut asked: Option<Asked>) {
        let (hub, cluster) = (self.hub.clone(), self.cluster.clone());
        if let Input::Stop
        | Input::Reload(_)
        | Input::Command(Command { order: Order::Pause { .. }, .. }) = input
        {
            self.cut_short.store(true, Ordering::Relaxed);
        }
        if let Input::Read(read) = &input {
            hub.link_state(
                &cluster.name,
                "platform",
                read.as_ref().map(drop).map_err(PlatformError::to_string),
            );
            hub.telemetry.count_read(&cluster.name, read.is_ok());
        }
        let (began, now) = (Instant::now(), hub.clock.now());
        let mut effects: VecDeque<Effect> = self.control.step(now, input).into();
        hub.telemetry.observe_step(began.elapsed());
        let report = Arc::new(self.control.report(now));
        *cluster.report.lock() = Some(report.clone());
        let mut of_command = Documents::new();
        while let Some(effect) = effects.pop_front() {
            match effect {
                Effect::Read => {
                    self.view_has_changed = false;
                    self.calls.spawn(read(cluster.platform()).in_current_span());
                }
                Effect::Write(mut batch) => {
                    self.cut_short = Arc::default();
                    let writer = Writer {
                        hub: hub.clone(),
                        store: self.store.clone(),
                        cluster: cluster.clone(),
                        cut_short: self.cut_short.clone(),
                    };
                    // Stored here, not beside the calls, so that no later save can overtake it.
                    let journalled = writer.journal(&mut batch, now).await;
                    if let Some(view) = self.control.view() {
                        let ops: Vec<&Op> = batch.writes.iter().map(|write| &write.op).collect();
                        cluster.platform().before_writes(&ops, view);
                    }
                    let calls = Tenure::current().bound(writer.write(batch, journalled));
                    self.calls
                        .spawn(async { calls.await.unwrap_or(Input::Tick) }.in_current_span());
                }
                // A command's effect is stored with its record.
                Effect::Save(documents, None)
                    if matches!(effects.front(), Some(Effect::Reply(_))) =>
                {
                    of_command = documents
                }
                Effect::Save(documents, decision) => {
                    let saved = self.store.save(&cluster.name, now, &documents, decision.as_ref());
                    hub.note_stored(&cluster, saved.await);
                }
                Effect::Reply(answer) => {
                    if let Some(asked) = asked.take() {
                        asked.settle(&hub, &self.store, &cluster, &of_command, answer).await;
                    }
                }
                Effect::Decided(entries) => {
                    hub.note_stored(
                        &cluster,
                        self.store.record_outcomes(&cluster.name, &entries).await,
                    );
                    announce::decision(&hub, &cluster, entries);
                }
                Effect::Blocked(op, why) => {
                    hub.telemetry.count_blocked(&cluster.name);
                    error!("the gate stopped `{op}`: {why}");
                }
                Effect::Drift(drift) => announce::drift(&hub, &cluster, &drift),
                Effect::History(events) => self.history.extend(events),
            }
        }
        self.announcer.announce(&hub, &cluster, &report, self.control.view());
    }

    async fn keep_house(&mut self, stopping: bool) {
        let (hub, name, now) = (&self.hub, &self.cluster.name, self.hub.clock.now());
        if !self.history.is_empty() && (stopping || self.history_due <= Instant::now()) {
            let most = if stopping { usize::MAX } else { HISTORY_AT_ONCE };
            let events: Vec<TaskEvent> =
                self.history.drain(..most.min(self.history.len())).collect();
            let stored = self.store.record_history(name, &events).await;
            if !hub.note_stored(&self.cluster, stored) || self.history.is_empty() {
                (self.history, self.history_due) =
                    (VecDeque::new(), Instant::now() + HISTORY_EVERY);
            }
        }
        if self.prune_due <= Instant::now() {
            hub.note_stored(&self.cluster, self.store.prune(name, now).await);
            self.prune_due = Instant::now() + PRUNE_EVERY;
        }
    }
}

async fn read(platform: Arc<dyn Platform>) -> Input {
    let late = |_| {
        Err(PlatformError(format!(
            "reading the cluster took more than {} s",
            READ_TIMEOUT.as_secs()
        )))
    };
    Input::Read(timeout(READ_TIMEOUT, platform.observe()).await.unwrap_or_else(late))
}
