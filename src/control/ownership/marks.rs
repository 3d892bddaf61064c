//! Writes marks, which copy the control state onto the pools, and wake-ups, which the platform runs
//! on a schedule. With both, neither a lost state nor a dead daemon leaves a pool shut down.

use std::collections::{BTreeMap, BTreeSet};

use crate::control::pool_records::{PoolRecord, PoolRecords, SettingRecord, is_bound, scopes};
use crate::control::state::ControlState;
use crate::control::write_tracker::MAX_READ_LAG;
use crate::model::{
    Mark, MarkedSetting, Name, NodeState, ProviderFlag, ProviderSetting, Reason, SettingValue,
    Snapshot, Span, Time, WHOLE_CLUSTER, WakeUp, scope_of,
};
use crate::planner::PlannerState;
use crate::platform::Outcome;
use crate::policy::Settings;

/// A refusal most often means a missing permission, so retries back off a long way.
const FIRST_RETRY: Span = Span::seconds(15);
const MAX_RETRY: Span = Span::minutes(30);
/// A wake-up is written again this often, in case someone has deleted it.
const RENEW_WAKE_UP_EVERY: Span = Span::minutes(10);
/// The platform's clock may run this far ahead of the daemon's.
const WAKE_UP_SKEW: Span = Span::minutes(1);

/// A write of a mark or a wake-up. It changes no capacity, so its failure blocks nothing else.
#[derive(Clone, Debug, PartialEq)]
pub enum MarkWrite {
    Mark(Name, Mark),
    /// With `None`, this deletes the wake-up that headroomd scheduled.
    WakeUp(Name, Option<WakeUp>),
}

impl MarkWrite {
    fn subject(&self) -> (&'static str, Name) {
        match self {
            MarkWrite::Mark(pool, _) => ("mark", pool.clone()),
            MarkWrite::WakeUp(pool, _) => ("wake-up", pool.clone()),
        }
    }

    pub fn failure(&self, why: &str) -> String {
        match self {
            MarkWrite::Mark(pool, _) => format!(
                "our mark on {} cannot be written, so its original settings are known only to the state: {why}",
                scope_of(pool)
            ),
            MarkWrite::WakeUp(pool, Some(_)) => format!(
                "no wake-up can be scheduled for pool {pool}, so it wakes only if headroomd is running: {why}"
            ),
            MarkWrite::WakeUp(pool, None) => {
                format!("the scheduled wake-up of pool {pool} cannot be deleted: {why}")
            }
        }
    }
}

/// Tracks the marks and wake-ups that this process has read and written.
#[derive(Debug, Default)]
pub(crate) struct Marks {
    /// The pools, and the cluster, whose marks have been merged into the control state.
    adopted: BTreeSet<Name>,
    drains_are_adopted: bool,
    /// Recently written marks, which are trusted over a read that may not show them yet.
    written: BTreeMap<Name, (Mark, Time)>,
    /// Each accepted wake-up and when it was accepted. Without a time, it is due for renewal.
    scheduled: BTreeMap<Name, (WakeUp, Option<Time>)>,
    failures: BTreeMap<(&'static str, Name), Failure>,
    /// For these pools, the write in flight schedules another wake-up than the one before it.
    rescheduled: BTreeSet<Name>,
}

#[derive(Debug)]
struct Failure {
    retry_at: Time,
    count: u32,
    message: Option<String>,
}

pub(crate) fn mark_of<'a>(view: &'a Snapshot, pool: &str) -> Option<&'a Mark> {
    if pool == WHOLE_CLUSTER {
        view.cluster.mark.as_ref()
    } else {
        view.pools.get(pool)?.mark.as_ref()
    }
}

/// Builds the mark that a pool or the cluster should carry, from the control state alone.
pub(super) fn recorded_mark(state: &ControlState, settings: &Settings, pool: &str) -> Mark {
    let flags = state.writes.flags.ours().filter(|_| pool == WHOLE_CLUSTER);
    let mut mark = Mark { flags: flags.cloned().collect(), ..Mark::default() };
    let Some(stored) = state.pools.get(settings, pool) else { return mark };
    mark.wake_up = stored.wake_up;
    for (&setting, record) in &stored.settings {
        // A bound that someone changed by hand is marked too, because headroomd will put it back.
        let last = stored.baseline.as_ref().and_then(|it| it.values.get(&setting));
        let has_moved = last.is_some_and(|last| *last != record.original);
        if record.was_written() || is_bound(setting) && has_moved {
            let ours = record.written.iter().chain(&record.unconfirmed).cloned().collect();
            let marked = MarkedSetting { original: record.original.clone(), ours };
            mark.provider_settings.insert(setting, marked);
        }
    }
    mark
}

/// Says whether the flag concerns this policy, as several policies may share a cluster's mark.
pub(crate) fn is_flag_of(settings: &Settings, view: &Snapshot, flag: &ProviderFlag) -> bool {
    let pools = view.cluster.flags.get(flag).map_or(&[][..], |state| &state.pools);
    pools.is_empty() || pools.iter().any(|pool| settings.pool(pool).is_some())
}

impl Marks {
    /// Merges each mark into the control state once, since the state may be lost or out of date.
    pub fn adopt(
        &mut self,
        state: &mut ControlState,
        planner: &mut PlannerState,
        view: &Snapshot,
        settings: &Settings,
    ) {
        if !self.drains_are_adopted {
            let marked = view.nodes.values().filter(|node| {
                node.has_drain_mark
                    && node.state != NodeState::Ready
                    && settings.pool(&node.pool).is_some()
            });
            state.writes.drains.extend(marked.map(|node| node.id.clone()));
            self.drains_are_adopted = !view.partial;
        }
        for pool in scopes(settings) {
            let mark = mark_of(view, &pool).filter(|_| self.adopted.insert(pool.clone()));
            let Some(mark) = mark else { continue };
            let stored = state.pools.entry(settings, &pool);
            let is_new = !stored.settings.values().any(SettingRecord::was_written);
            for (&setting, marked) in &mark.provider_settings {
                let record =
                    stored.settings.entry(setting).or_insert(SettingRecord::new(&marked.original));
                record.original = marked.original.clone();
                let ours = view.setting(&pool, setting).filter(|value| marked.ours.contains(value));
                if ours.is_some_and(|value| !record.is_ours(value)) || !record.was_written() {
                    record.written = ours.or(marked.ours.last()).cloned();
                }
            }
            stored.wake_up = stored.wake_up.or(mark.wake_up);
            if let Some(nodes) = mark.size_before_shutdown.filter(|_| is_new) {
                planner.remember_size_before_shutdown(&pool, nodes, view.time);
            }
            let flags = mark.flags.iter().filter(|flag| is_flag_of(settings, view, flag));
            for flag in flags.filter(|flag| !view.cluster.is_unset(flag)) {
                state.writes.flags.adopt(flag, view.time);
            }
            state.has_written |= *mark != Mark::default();
        }
    }

    /// Returns the write that schedules `wanted`, if one is due, and records the intent in `stored`.
    pub fn wake_up_write(
        &mut self,
        pool: &Name,
        stored: &mut PoolRecord,
        wanted: Option<WakeUp>,
        now: Time,
    ) -> Option<MarkWrite> {
        let write = MarkWrite::WakeUp(pool.clone(), wanted);
        let scheduled = self.scheduled.get(pool);
        let is_recent = |at: Time| (at..at + RENEW_WAKE_UP_EVERY).contains(&now);
        let is_fresh = scheduled.is_none_or(|&(_, at)| at.is_some_and(is_recent));
        if wanted == stored.wake_up && wanted == scheduled.map(|&(wake_up, _)| wake_up) && is_fresh
        {
            self.failures.remove(&write.subject());
            return None;
        }
        self.is_due(&write, now).then(|| {
            if wanted.is_some() && wanted != stored.wake_up {
                stored.replaced_wake_ups.extend(std::mem::replace(&mut stored.wake_up, wanted));
                self.rescheduled.insert(pool.clone());
            }
            write
        })
    }

    /// Returns the write that updates the mark, if one is due. `listed` is when the last read began.
    pub fn mark_write(
        &mut self,
        pool: &Name,
        (state, planner): (&ControlState, &PlannerState),
        (view, listed): (&Snapshot, Time),
        settings: &Settings,
    ) -> Option<MarkWrite> {
        self.written.retain(|_, (_, at)| listed - *at < MAX_READ_LAG);
        let shown = mark_of(view, pool).filter(|_| self.adopted.contains(pool))?;
        let shown = self.written.get(pool).map_or(shown, |(mark, _)| mark);
        let mut wanted = recorded_mark(state, settings, pool);
        wanted.size_before_shutdown = planner.size_before_shutdown(pool);
        let others = shown.flags.iter().filter(|flag| !is_flag_of(settings, view, flag));
        wanted.flags.extend(others.cloned());
        let is_current = covers(shown, &wanted);
        let write = MarkWrite::Mark(pool.clone(), wanted);
        if is_current {
            self.failures.remove(&write.subject());
        }
        (!is_current && self.is_due(&write, view.time)).then_some(write)
    }

    fn is_due(&self, write: &MarkWrite, now: Time) -> bool {
        let waits = |failure: &Failure| (now..=now + MAX_RETRY).contains(&failure.retry_at);
        !self.failures.get(&write.subject()).is_some_and(waits)
    }

    /// Records an outcome, or `None` for an untried write. Returns a warning for a first failure.
    pub fn settle(
        &mut self,
        write: MarkWrite,
        outcome: Option<&Outcome>,
        pools: &mut PoolRecords,
        settings: &Settings,
        now: Time,
    ) -> Option<String> {
        let is_accepted = outcome == Some(&Outcome::Accepted);
        match &write {
            MarkWrite::Mark(pool, mark) if is_accepted => {
                self.written.insert(pool.clone(), (mark.clone(), now));
            }
            MarkWrite::Mark(..) => {}
            MarkWrite::WakeUp(pool, wake_up) => {
                let is_rescheduled = self.rescheduled.remove(pool);
                self.scheduled.remove(pool);
                let accepted = wake_up.filter(|_| is_accepted);
                self.scheduled.extend(accepted.map(|it| (pool.clone(), (it, Some(now)))));
                let stored = pools.entry(settings, pool);
                match outcome {
                    Some(Outcome::Accepted) => {
                        let deleted = stored.wake_up.take_if(|_| wake_up.is_none());
                        let ended = deleted.or(std::mem::take(&mut stored.replaced_wake_ups).pop());
                        stored.deleted_wake_up =
                            ended.map(|ended| (ended, now)).or(stored.deleted_wake_up);
                    }
                    Some(Outcome::Refused(_)) | None if is_rescheduled => {
                        stored.wake_up = stored.replaced_wake_ups.pop();
                    }
                    _ => {}
                }
            }
        }
        if is_accepted {
            self.failures.remove(&write.subject());
            return None;
        }
        let first = Failure { retry_at: now, count: 0, message: None };
        let failure = self.failures.entry(write.subject()).or_insert(first);
        failure.retry_at = now + FIRST_RETRY.times(1 << failure.count.min(8)).min(MAX_RETRY);
        let message = write.failure(outcome?.fault()?);
        failure.count += 1;
        failure.message.replace(message.clone()).is_none().then_some(message)
    }

    pub fn notes(&self) -> impl Iterator<Item = Reason> {
        let messages = self.failures.values().filter_map(|failure| failure.message.as_ref());
        messages.map(|message| Reason::NotHonoured(message.into()))
    }

    /// Makes the next batch write every wake-up again.
    pub fn renew_wake_ups(&mut self) {
        self.scheduled.values_mut().for_each(|(_, at)| *at = None);
    }

    pub fn is_scheduled(&self, pool: &str) -> bool {
        self.scheduled.contains_key(pool)
    }
}

/// Says whether `shown` is up to date. An extra old value in it is not worth a write.
fn covers(shown: &Mark, wanted: &Mark) -> bool {
    let has = |(setting, wanted): (&ProviderSetting, &MarkedSetting)| {
        shown.provider_settings.get(setting).is_some_and(|shown| {
            shown.original == wanted.original
                && wanted.ours.iter().all(|it| shown.ours.contains(it))
        })
    };
    shown.provider_settings.len() == wanted.provider_settings.len()
        && wanted.provider_settings.iter().all(has)
        && (shown.size_before_shutdown, shown.wake_up, &shown.flags)
            == (wanted.size_before_shutdown, wanted.wake_up, &wanted.flags)
}

/// Records the bounds that a scheduled wake-up has set as headroomd's own, so that they do not
/// count as drift. `listed` is when the read of `view` began.
pub fn claim_wake_ups(pools: &mut PoolRecords, view: &Snapshot, listed: Time, settings: &Settings) {
    for pool in &settings.pools {
        let stored = pools.entry(settings, &pool.name);
        let scheduled = stored.wake_up.iter().chain(&stored.replaced_wake_ups);
        let last_chances: Vec<(WakeUp, Time)> =
            scheduled.map(|&it| (it, view.time)).chain(stored.deleted_wake_up).collect();
        stored.deleted_wake_up.take_if(|(_, deleted)| listed - *deleted >= MAX_READ_LAG);
        let fired = last_chances.into_iter().filter(|(it, until)| it.at - WAKE_UP_SKEW <= *until);
        for (WakeUp { min, max, .. }, _) in fired {
            let bounds = [(ProviderSetting::MinSize, min), (ProviderSetting::MaxSize, max)];
            for (setting, nodes) in bounds {
                let Some(record) = stored.settings.get_mut(&setting) else { continue };
                let Some(value) = view.setting(&pool.name, setting) else { continue };
                if *value == SettingValue::Number(nodes) && !record.is_ours(value) {
                    record.unconfirmed = Some(value.clone());
                    stored.raised_minimum = Some(view.time);
                    stored.unconfirmed_size = stored.unconfirmed_size.max(Some((min, view.time)));
                }
                // Reads may alternate between the values from before and after the wake-up.
                let Some(baseline) = &mut stored.baseline else { continue };
                if record.is_ours(value) || baseline.values.get(&setting) > Some(value) {
                    baseline.values.insert(setting, value.clone());
                }
            }
        }
    }
}
