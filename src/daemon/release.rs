//! Carries out a release, which restores the settings that headroomd changed. Both the `release`
//! command and the daemon, when machines are removed from its policies, use this.

use std::sync::Arc;

use serde_json::json;

use super::ClusterSource;
use super::stored::{self, StoredState};
use crate::control::views::Explanation;
use crate::control::{
    ControlState, MarkWrite, PendingRelease, ReleasePlan, Released, plan_release, scopes,
};
use crate::model::{Action, Clock, Name, Op, Snapshot, Span};
use crate::platform::{Outcome, Platform, PlatformError};
use crate::policy::{Policy, Settings};
use crate::store::{Decision, Entry, Store, StoreError};

/// How long a write may wait for a cloud operation that is blocking it.
const MAX_WAIT: Span = Span::minutes(10);
const POLL_INTERVAL: Span = Span::seconds(5);

#[derive(Debug, thiserror::Error)]
pub enum ReleaseError {
    #[error("{0}")]
    Platform(#[from] PlatformError),
    #[error(transparent)]
    Store(#[from] StoreError),
    #[error(
        "the journal has no write to cluster {0}, and no pool has our mark, so there is nothing to hand back"
    )]
    NothingWritten(Name),
    #[error("its machines are scaled by the policy `{0}` in this state, so release that one")]
    ScaledBy(Name),
}

pub struct Releaser<'a> {
    pub clusters: &'a dyn ClusterSource,
    pub clock: Clock,
    pub dry_run: bool,
    /// The policies that are still running. Machines that they manage are not released.
    pub running: Arc<[Arc<Settings>]>,
    /// Tells the user that the release is waiting for a cloud operation.
    pub report_wait: fn(&str),
}

struct Prepared {
    platform: Arc<dyn Platform>,
    view: Snapshot,
    release: ReleasePlan,
}

impl Releaser<'_> {
    /// Releases a cluster that no control loop runs. Without a store, it relies on the marks that
    /// headroomd left on the pools.
    pub async fn cluster(
        &self,
        policy: &Policy,
        store: Option<&Store>,
    ) -> Result<Released, ReleaseError> {
        let (name, now) = (&policy.base().name, self.clock.now());
        let mut state = match store {
            Some(store) => StoredState::load(store, name).await?,
            None => StoredState::default(),
        };
        let mut policy = state.planner.with_found_pools(policy.clone());
        if policy.base().finds_pools {
            let view = self.clusters.connect(policy.base().clone()).await?.observe().await?;
            policy = state.planner.follow_pools(&policy, &view).unwrap_or(policy);
        }
        let (policy, settings) = (&policy, policy.base());
        if let Some(store) = store.filter(|_| !state.control.has_written)
            && let Some((owner, _)) = find_owner(store, settings, |_| true).await?
        {
            return Err(ReleaseError::ScaledBy(owner));
        }
        state.control.adopt_policy(policy, &mut state.planner, now);
        let scopes = scopes(settings).collect();
        let whole = PendingRelease::new(policy, scopes, (&state.control, &state.planner), now);
        let whole = self.prepare(&whole, policy).await?;
        if !whole.release.has_written {
            return Err(ReleaseError::NothingWritten(name.clone()));
        }
        state.control.has_written = true;
        let shown = whole.view.clone();
        let (mut parts, mut released) = (vec![whole], Released::default());
        let mut unreachable = Vec::new();
        for pending in &state.control.pending_releases {
            match self.prepare_pending(pending).await {
                Ok(prepared) => parts.push(prepared),
                Err(error) => {
                    let subject = pending.subject();
                    let note = format!("{subject} of an earlier policy was not released: {error}");
                    released.notes.push(note);
                    unreachable.push(pending.clone());
                }
            }
        }

        let store = store.filter(|_| !self.dry_run);
        let actions: Vec<Action> =
            parts.iter().flat_map(|part| part.release.actions.clone()).collect();
        let id = state.control.next_decision();
        if let Some(store) = store {
            let entries = actions.iter().map(|it| Entry::new(id, now, it, "intended")).collect();
            let explanation = json!(Explanation::of_release(name, id, now, &actions)).to_string();
            let decision = Decision { id, time: now, entries, explanation };
            state.save(store, name, now, Some(&decision)).await?;
        }
        for part in parts {
            let done = self.carry_out(part, id).await;
            released.entries.extend(done.entries);
            released.notes.extend(done.notes);
            released.unfinished.extend(done.unfinished);
        }
        if let Some(store) = store {
            store.record_outcomes(name, 0, &released.entries).await?;
            if released.failures().next().is_none() {
                state.control.release(settings, &shown);
                state.control.pending_releases = unreachable;
                state.planner.release();
                state.save(store, name, now, None).await?;
            }
        }
        Ok(released)
    }

    /// Releases machines that were removed from a running cluster's policy. The cluster's control
    /// loop numbers and journals the returned entries.
    pub async fn machines(&self, pending: &PendingRelease) -> Result<Released, PlatformError> {
        Ok(self.carry_out(self.prepare_pending(pending).await?, 0).await)
    }

    async fn prepare_pending(&self, pending: &PendingRelease) -> Result<Prepared, PlatformError> {
        let unreadable = || PlatformError("its stored policy cannot be read".to_owned());
        self.prepare(pending, &pending.stored_policy().ok_or_else(unreadable)?).await
    }

    async fn prepare(
        &self,
        pending: &PendingRelease,
        policy: &Policy,
    ) -> Result<Prepared, PlatformError> {
        let (settings, mut pending) = (policy.base(), pending.clone());
        let neighbours = self.running.iter().filter(|other| settings.signs_in_as(other));
        let neighbours = neighbours.filter(|other| settings.is_same_cluster(other));
        neighbours.for_each(|other| pending.leave_to(other));
        let platform = self.clusters.connect(settings.clone()).await?;
        let mut view = platform.observe().await?;
        if view.partial {
            let problem =
                "the cluster could not be read in full, so nothing was changed; try again";
            return Err(PlatformError(problem.to_owned()));
        }
        pending.check_account(settings, &view).map_err(PlatformError)?;
        view.time = self.clock.now();
        let mut release = plan_release(pending, &mut view, settings);
        for pool in std::mem::take(&mut release.left_unscaled) {
            release.notes.extend(platform.how_to_enable_native(&pool).map(|remedy| {
                format!("Pool {pool} is left with no autoscaler. To turn one on: {remedy}")
            }));
        }
        Ok(Prepared { platform, view, release })
    }

    /// Makes the planned writes. It continues after a failure, to restore as much as possible.
    async fn carry_out(&self, Prepared { platform, view, release }: Prepared, id: i64) -> Released {
        let entry = |action: &Action| Entry::new(id, view.time, action, "withheld");
        let mut done = Released {
            entries: release.actions.iter().map(entry).collect(),
            notes: release.notes,
            unfinished: release.obstacles.clone(),
        };
        done.notes.extend(release.obstacles);
        if self.dry_run {
            return done;
        }
        platform.before_writes(&Vec::from_iter(done.entries.iter().map(|entry| &entry.op)), &view);
        let mut may_wait = true;
        let shares_call = |first: &Entry, next: &Entry| platform.shares_call(&first.op, &next.op);
        for run in done.entries.chunk_by_mut(shares_call) {
            let ops: Vec<Op> = run.iter().map(|entry| entry.op.clone()).collect();
            if let Some(op) = ops.first().filter(|op| !view.pools_occupied_by(op).is_empty()) {
                may_wait = may_wait && self.wait_until_writable(&*platform, op).await;
            }
            let outcome = platform.apply_together(&ops).await;
            for entry in run {
                entry.outcome = <&str>::from(&outcome).to_owned();
                entry.detail = outcome.fault().map(str::to_owned);
            }
        }
        for write in release.marks {
            // After a failure, keep the marks, because the next attempt may need them.
            if done.failures().next().is_some() {
                break;
            }
            let failure =
                write_mark(&*platform, &write).await.fault().map(|why| write.failure(why));
            if let MarkWrite::WakeUp(..) = write {
                done.unfinished.extend(failure.clone());
            }
            done.notes.extend(failure);
        }
        done
    }

    /// Waits until no cloud operation blocks `op`. Returns false if the wait timed out.
    async fn wait_until_writable(&self, platform: &dyn Platform, op: &Op) -> bool {
        let is_held =
            |view: Snapshot| view.pool_written_by(op).is_some_and(|pool| pool.holds_back(op));
        for attempt in 0..MAX_WAIT.millis() / POLL_INTERVAL.millis() {
            if !platform.observe().await.is_ok_and(is_held) {
                return true;
            } else if attempt == 0 {
                let message = format!("Waiting up to {MAX_WAIT} for an operation to end, to {op}");
                (self.report_wait)(&message);
            }
            tokio::time::sleep(self.clock.real(POLL_INTERVAL)).await;
        }
        false
    }
}

/// Finds another cluster in the store whose policy manages some of the same machines as `settings`.
pub async fn find_owner(
    store: &Store,
    settings: &Settings,
    is_candidate: impl Fn(&Name) -> bool,
) -> Result<Option<(Name, ControlState)>, StoreError> {
    for name in store.clusters().await? {
        if name == settings.name || !is_candidate(&name) {
            continue;
        }
        let state = stored::control_state(store, &name).await?;
        let Some(other) = state.stored_policy() else { continue };
        let other = other.base();
        let is_shared =
            other.pools.iter().any(|pool| settings.pool_with_machines_of(other, pool).is_some());
        if is_shared && settings.signs_in_as(other) && settings.is_same_cluster(other) {
            return Ok(Some((name, state)));
        }
    }
    Ok(None)
}

pub(super) async fn write_mark(platform: &dyn Platform, write: &MarkWrite) -> Outcome {
    match write {
        MarkWrite::Mark(pool, mark) => platform.leave_mark(pool, mark).await,
        MarkWrite::WakeUp(pool, wake_up) => platform.schedule_wake_up(pool, wake_up.as_ref()).await,
    }
}
