//! From the platform's latest word to a view, and from the view to a plan.

use std::sync::Arc;

use super::{Control, Effect};
use crate::daemon::{drift, handback, latches};
use crate::model::{Op, Plan, Snapshot, Span, Time};
use crate::planner::{self, Memory};
use crate::platform;

/// After a longer absence, the waiting periods start again.
const LONGEST_ABSENCE: Span = Span::minutes(2);
/// How soon to plan again when the last plan's writes were held back.
const HELD_BACK_FOR: Span = Span::seconds(5);
const DRIFTS_KEPT: usize = 20;

impl Control {
    /// Makes the platform's latest word the view.
    fn see(&mut self, mut view: Snapshot, now: Time, effects: &mut Vec<Effect>) {
        view.time = now;
        self.allow_for_lag(&mut view, now);
        self.count_tasks(&view, now);
        handback::claim_ours(&self.ledger, &mut view);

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

    pub(super) fn decide(&mut self, now: Time, effects: &mut Vec<Effect>) {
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
        let listed_targets =
            if self.acts() { self.ledger.lately.assume_launches(&mut view) } else { Vec::new() };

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

    fn acts(&self) -> bool {
        !self.is_dry_run() && self.ledger.pause.is_none()
    }

    fn plan_for(&mut self, view: &Snapshot) -> Plan {
        let policy = &self.policy;
        let plan = |memory: &mut Memory| planner::plan(policy, view, memory);
        let mut plan = if self.acts() {
            let (plan, changed) = self.memory.plan_and_compare(plan);
            self.has_unsaved_changes |= changed;
            plan
        } else {
            self.memory.plan_without_acting(plan)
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
