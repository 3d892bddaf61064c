//! Runs one cluster's loop: feeds it inputs, and performs its effects.

use std::collections::VecDeque;
use std::sync::Arc;
use std::sync::atomic::{AtomicBool, Ordering};
use std::time::Duration;

use tokio::sync::oneshot;
use tokio::task::JoinSet;
use tokio::time::{Instant, sleep, sleep_until, timeout};
use tracing::{Instrument, error, info, warn};

use super::control::{Batch, Control, Effect, Events, Input};
use super::hub::{Cluster, Hub};
use super::inbox::Request;
use super::{announce, locked};
use crate::model::{Op, Span, TaskEvent, Time};
use crate::planner::Memory;
use crate::platform::{Outcome, Platform, PlatformError, Severity};
use crate::source::{Command, Fault, Intake, Order, Rejection};
use crate::store::{Document, StoreError};

const READ_TIMEOUT: Duration = Duration::from_secs(300);
const WRITE_TIMEOUT: Duration = Duration::from_secs(60);
/// A burst of events gets one plan in this time, or longer if plans are slow.
const COALESCE: Duration = Duration::from_millis(20);
/// So that the loop shows a heartbeat, and notices a clock that was set.
const LONGEST_SLEEP: Duration = Duration::from_secs(5);
const RESTART_AFTER: Duration = Duration::from_secs(5);
const HISTORY_EVERY: Duration = Duration::from_secs(2);
const PRUNE_EVERY: Span = Span::hours(1);

type Reply = oneshot::Sender<Result<String, Rejection>>;

/// Reads a cluster's stored state into a loop that is ready to step.
pub(super) async fn restore(hub: &Hub, cluster: &Cluster) -> Result<Control, StoreError> {
    let memory: Memory = hub.store.load(&cluster.name, Document::Memory).await?.unwrap_or_default();
    let ledger = hub.store.load(&cluster.name, Document::Ledger).await?.unwrap_or_default();
    if let Some(last_seen) = memory.last_plan() {
        hub.note_stored(cluster, hub.store.close_history(&cluster.name, last_seen).await);
    }
    let mut control = Control::new(cluster.policy(), memory, ledger, hub.clock.now());
    *locked(&cluster.report) = Some(Arc::new(control.report(hub.clock.now())));
    Ok(control)
}

/// A panic in one cluster's loop restarts that loop from its stored state, and touches no other.
pub(super) async fn supervise(hub: Arc<Hub>, cluster: Arc<Cluster>, mut control: Control) {
    let span = tracing::info_span!("loop", cluster = %cluster.name);
    let mut start_up = JoinSet::new();
    start_up.spawn(name_other_actors(cluster.platform()).instrument(span.clone()));
    for restarts in 0_u64.. {
        let runner = Runner::new(hub.clone(), cluster.clone(), control, restarts > 0);
        let mut running = JoinSet::new();
        running.spawn(runner.run().instrument(span.clone()));
        let Some(Err(failure)) = running.join_next().await else { return };
        error!(cluster = %cluster.name, %failure, "the loop failed, and restarts from its stored state");
        control = loop {
            sleep(RESTART_AFTER).await;
            match restore(&hub, &cluster).await {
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
    cluster: Arc<Cluster>,
    control: Control,
    /// The read and the batch of writes that are under way.
    calls: JoinSet<Input>,
    /// Set to end the batch under way after its present call.
    cut_short: Arc<AtomicBool>,
    /// Since the last read began.
    view_has_changed: bool,
    history: Vec<TaskEvent>,
    history_due: Instant,
    prune_due: Time,
    announcer: announce::Changes,
    restarted: bool,
}

impl Runner {
    fn new(hub: Arc<Hub>, cluster: Arc<Cluster>, control: Control, restarted: bool) -> Runner {
        let (history_due, announcer) = (Instant::now(), announce::Changes::default());
        Runner {
            hub,
            cluster,
            control,
            calls: JoinSet::new(),
            cut_short: Arc::default(),
            view_has_changed: false,
            history: Vec::new(),
            history_due,
            prune_due: Time::MIN,
            announcer,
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
                *locked(&self.cluster.heartbeat) = Instant::now();
            }
            let nap = if stopping {
                LONGEST_SLEEP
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
                Request::Command(command, reply) => {
                    self.step(Input::Command(command), Some(reply)).await
                }
                Request::Locate(id, reply) => {
                    let mut tasks = self.control.view().into_iter().flat_map(|view| view.tasks());
                    let found = tasks
                        .find(|(task, _)| task.id == id || task.id.rsplit('/').next() == Some(&id));
                    _ = reply.send(found.and_then(|(_, node)| Some(node?.id.clone())));
                }
                Request::Reload(policy, platform) => {
                    *locked(&self.cluster.setup) = (policy.clone(), platform);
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

    async fn step(&mut self, input: Input, mut reply: Option<Reply>) {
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
        *locked(&cluster.report) = Some(report.clone());
        let mut stored = true;
        while let Some(effect) = effects.pop_front() {
            match effect {
                Effect::Read => {
                    self.view_has_changed = false;
                    self.calls.spawn(read(cluster.platform()).in_current_span());
                }
                Effect::Write(batch) => {
                    // Stored here, not beside the calls, so that no later save can overtake it.
                    let journalled = hub.note_stored(
                        &cluster,
                        hub.store
                            .save(&cluster.name, now, &batch.documents, Some(&batch.decision))
                            .await,
                    );
                    if let Some(view) = self.control.view() {
                        let ops: Vec<&Op> = batch.writes.iter().map(|write| &write.op).collect();
                        cluster.platform().before_writes(&ops, view);
                    }
                    self.cut_short = Arc::default();
                    self.calls.spawn(
                        write(cluster.platform(), batch, journalled, self.cut_short.clone())
                            .in_current_span(),
                    );
                }
                Effect::Save(documents, decision) => {
                    stored = hub.note_stored(
                        &cluster,
                        hub.store.save(&cluster.name, now, &documents, decision.as_ref()).await,
                    )
                }
                Effect::Reply(answer) => {
                    let unstored = || {
                        Rejection::new(
                            Fault::NotStored,
                            "the command is in force, but could not be stored and will not survive a restart",
                        )
                    };
                    answer.iter().for_each(|done| info!("{done}"));
                    reply.take().into_iter().for_each(|reply| {
                        _ = reply.send(
                            answer
                                .clone()
                                .and_then(|done| stored.then_some(done).ok_or_else(unstored)),
                        )
                    });
                }
                Effect::Decided(entries) => {
                    hub.note_stored(
                        &cluster,
                        hub.store.record_outcomes(&cluster.name, &entries).await,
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
            hub.note_stored(
                &self.cluster,
                hub.store.record_history(name, &std::mem::take(&mut self.history)).await,
            );
            self.history_due = Instant::now() + HISTORY_EVERY;
        }
        if self.prune_due <= now {
            hub.note_stored(&self.cluster, hub.store.prune(name, now).await);
            self.prune_due = now + PRUNE_EVERY;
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

async fn write(
    platform: Arc<dyn Platform>,
    batch: Batch,
    journalled: bool,
    cut_short: Arc<AtomicBool>,
) -> Input {
    let mut outcomes = vec![None; batch.writes.len()];
    let allowed = (batch.writes.into_iter().zip(&mut outcomes))
        .filter(|(write, _)| journalled || write.may_go_unjournalled);
    let (ops, slots): (Vec<Op>, Vec<_>) = allowed.map(|(write, slot)| (write.op, slot)).unzip();
    let mut slots = slots.into_iter();
    for run in ops.chunk_by(|first, next| platform.shares_call(first, next)) {
        if cut_short.load(Ordering::Relaxed) {
            break;
        }
        let outcome = timeout(WRITE_TIMEOUT, platform.apply_together(run)).await;
        let outcome =
            outcome.unwrap_or_else(|_| Outcome::Unknown("no answer came in time".to_owned()));
        slots.by_ref().take(run.len()).for_each(|slot| *slot = Some(outcome.clone()));
        if outcome != Outcome::Accepted {
            break;
        }
    }
    Input::Written { journalled, outcomes }
}
