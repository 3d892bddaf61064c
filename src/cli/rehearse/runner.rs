//! Makes the reads and writes of a rehearsal, and stores each write before it is made.

use std::cell::Cell;
use std::io::{self, Write as _};
use std::sync::Arc;

use serde_json::json;

use crate::cli::connect::connect;
use crate::cli::{Failure, output};
use crate::control::rehearsal::{Next, Run, StepReport, Verdict, Write};
use crate::control::views::Explanation;
use crate::control::{ControlState, MarkWrite, Released};
use crate::model::{Action, Clock, Reason, Snapshot, Span};
use crate::planner::PlannerState;
use crate::platform::{Outcome, Platform, PlatformError};
use crate::policy::{Policy, Settings};
use crate::store::{Decision, Document, Entry, Location, Store, StoreError};

/// The interval is short, because tasks can start on the node until a read shows that it has joined.
const POLL_INTERVAL: Span = Span::seconds(3);

/// Tells the user what is going on. A closed terminal must not keep things from being put back.
pub(super) fn tell(text: &str) {
    _ = writeln!(io::stderr(), "{}", output::printable(text));
}

/// Reads a cluster's state without locking it. A missing store gives the default state.
pub(super) async fn peek(location: &Location, cluster: &str) -> Result<ControlState, Failure> {
    let store = match Store::open_to_read(location).await {
        Err(StoreError::Missing(_)) => return Ok(ControlState::default()),
        opened => opened?,
    };
    let state = store.load_or_default(cluster, Document::ControlState).await;
    store.close().await;
    Ok(state?)
}

/// Adds the pools that the platform finds by itself, if the policy leaves that to it.
pub(super) async fn with_found_pools(policy: &Policy, clock: Clock) -> Result<Policy, Failure> {
    let mut found = None;
    if policy.base().finds_pools {
        let view = connect(policy.base().clone(), clock).await?.observe().await?;
        found = PlannerState::default().follow_pools(policy, &view);
    }
    Ok(found.unwrap_or_else(|| policy.clone()))
}

/// Runs `work` while no daemon can use the cluster's state.
pub(super) async fn exclusively<T>(
    location: &Location,
    settings: &Settings,
    work: impl AsyncFnOnce(&Store) -> Result<T, Failure>,
) -> Result<T, Failure> {
    let store = Store::open(location).await.map_err(|error| match error {
        // The usual advice to use another state would rehearse on a pool that a daemon scales.
        StoreError::InUse(state) => Failure::failed(format!(
            "{state}: another headroomd is using this state; stop it first, even if it is a dry run"
        )),
        error => error.into(),
    })?;
    let work = |store: Store| async move { work(&store).await };
    let done = store.with_exclusive_access(&settings.name, work).await;
    store.close().await;
    done
}

/// Puts back what a rehearsal that was cut short has left, or in a dry run lists that in the notes.
/// Returns `None` if there is no such rehearsal.
pub(in crate::cli) async fn finish(
    location: &Location,
    policy: &Policy,
    clock: Clock,
    dry_run: bool,
) -> Result<Option<Released>, Failure> {
    let state = peek(location, &policy.base().name).await?;
    let Some(rehearsal) = state.unfinished_rehearsal() else { return Ok(None) };
    let policy = with_found_pools(policy, clock).await?;
    let settings = Arc::new(Settings { mode: rehearsal.mode, ..(**policy.base()).clone() });
    let cut_short = format!("a rehearsal of pool {} is unfinished", rehearsal.pool);
    if settings.finds_pools && settings.pool(&rehearsal.pool).is_none() {
        // A found pool is listed for as long as it has anything of headroomd's.
        return Ok(None);
    } else if !rehearsal.is_for(&settings) {
        return Err(Failure::failed(format!("{cut_short}; pass the policy that it ran with")));
    }
    let platform = connect(settings.clone(), clock).await?;
    let view = read(&*platform, clock).await?;
    rehearsal.check_account(&settings, &view).map_err(Failure::failed)?;
    if dry_run {
        let mut notes = vec![format!("These steps put things back, as {cut_short}.")];
        notes.extend(Run::new(rehearsal.clone()).leftovers(&view).iter().map(StepReport::sentence));
        return Ok(Some(Released { notes, ..Released::default() }));
    }
    exclusively(location, &settings, async |store: &Store| {
        // The rehearsal may have gone on until the lock was taken.
        let state: ControlState =
            store.load_or_default(&settings.name, Document::ControlState).await?;
        let Some(rehearsal) = state.unfinished_rehearsal() else { return Ok(None) };
        tell(&format!("Putting things back, as {cut_short}."));
        let (mut run, mut notes) = (Run::new(rehearsal.clone()), Vec::new());
        let note = |report: StepReport| {
            let has_failed = report.undoes && report.result == Verdict::Fail;
            notes.extend(
                has_failed.then(|| format!("could not {}: {}", report.step, report.detail)),
            );
        };
        let runner = Runner { platform: &*platform, store, settings: &settings, clock };
        let entries = runner.carry_out(&mut run, &Cell::new(true), note).await?;
        Ok(Some(Released { entries, unfinished: notes.clone(), notes }))
    })
    .await
}

pub(super) struct Runner<'a> {
    pub platform: &'a dyn Platform,
    pub store: &'a Store,
    pub settings: &'a Settings,
    pub clock: Clock,
}

impl Runner<'_> {
    /// Runs every step, and returns the journal's entries for the writes that were accepted.
    pub async fn carry_out(
        &self,
        run: &mut Run,
        is_stopping: &Cell<bool>,
        mut report: impl FnMut(StepReport),
    ) -> Result<Vec<Entry>, Failure> {
        let Runner { store, settings, clock, .. } = *self;
        let name = &settings.name;
        let mut state: ControlState = store.load_or_default(name, Document::ControlState).await?;
        let (mut view, mut accepted, mut awaited) =
            (read(self.platform, clock).await?, Vec::new(), String::new());
        loop {
            run.is_stopping = is_stopping.get();
            let (next, stored) = (run.next(&view), state.clone());
            let is_finished = matches!(next, Next::End) && !run.has_leftovers;
            state.record_rehearsal(&run.rehearsal, is_finished, settings);
            let decision = self.decision(&next, &mut state);
            if state != stored {
                self.save(&state, decision.as_ref()).await?;
            }
            match next {
                Next::End => return Ok(accepted),
                Next::Report(ended) => {
                    report(ended);
                    continue;
                }
                Next::Wait(what) => {
                    if what != awaited {
                        tell(&format!("         waiting for {what}"));
                        awaited = what;
                    }
                    tokio::time::sleep(clock.real(POLL_INTERVAL)).await;
                }
                Next::Write(write) => {
                    let outcome = self.write(&write, &view).await;
                    for mut entry in decision.into_iter().flat_map(|decision| decision.entries) {
                        entry.outcome = <&str>::from(&outcome).to_owned();
                        entry.detail = outcome.fault().map(str::to_owned);
                        store.record_outcomes(name, 0, std::slice::from_ref(&entry)).await?;
                        accepted.extend(entry.detail.is_none().then_some(entry));
                    }
                    run.settle(write, outcome, clock.now());
                    // A refused launch is forgotten at once, or a crash could lead to another's node.
                    state.record_rehearsal(&run.rehearsal, false, settings);
                    self.save(&state, None).await?;
                }
            }
            view = self.read_patiently(run.rehearsal.timeout).await?;
        }
    }

    async fn save(
        &self,
        state: &ControlState,
        decision: Option<&Decision>,
    ) -> Result<(), StoreError> {
        let documents = vec![(Document::ControlState, json!(state).to_string())];
        self.store.save(&self.settings.name, self.clock.now(), &documents, decision).await
    }

    fn decision(&self, next: &Next, state: &mut ControlState) -> Option<Decision> {
        let Next::Write(Write::Op(op)) = next else { return None };
        let (id, time) = (state.next_decision(), self.clock.now());
        let action = Action { op: op.clone(), reason: Reason::Rehearsal };
        let entries = vec![Entry::new(id, time, &action, "intended")];
        let explanation = Explanation::of_release(&self.settings.name, id, time, &[action]);
        Some(Decision { id, time, entries, explanation: json!(explanation).to_string() })
    }

    async fn write(&self, write: &Write, view: &Snapshot) -> Outcome {
        match write {
            Write::Op(op) => {
                self.platform.before_writes(&[op], view);
                self.platform.apply(op).await
            }
            Write::Mark(MarkWrite::Mark(pool, mark)) => self.platform.leave_mark(pool, mark).await,
            Write::Mark(MarkWrite::WakeUp(pool, wake_up)) => {
                self.platform.schedule_wake_up(pool, wake_up.as_ref()).await
            }
        }
    }

    async fn read_patiently(&self, timeout: Span) -> Result<Snapshot, PlatformError> {
        let (deadline, mut has_told) = (self.clock.now() + timeout, false);
        loop {
            match read(self.platform, self.clock).await {
                Err(error) if self.clock.now() < deadline => {
                    if !std::mem::replace(&mut has_told, true) {
                        tell(&format!("         waiting for a read to succeed: {error}"));
                    }
                    tokio::time::sleep(self.clock.real(POLL_INTERVAL)).await;
                }
                read => return read,
            }
        }
    }
}

async fn read(platform: &dyn Platform, clock: Clock) -> Result<Snapshot, PlatformError> {
    let time = clock.now();
    whole(Snapshot { time, ..platform.observe().await? })
}

/// A partial read could hide a task or a node.
pub(super) fn whole(view: Snapshot) -> Result<Snapshot, PlatformError> {
    if view.partial {
        let problem = "the cluster could not be read in full; `check --connect` may say why";
        return Err(PlatformError(problem.to_owned()));
    }
    Ok(view)
}
