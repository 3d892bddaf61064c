//! Turns the platform's latest snapshot into a plan.

use std::sync::Arc;

use super::{Control, Effect};
use crate::control::incidents::Observation;
use crate::control::ownership::drift;
use crate::control::ownership::marks::{self, Marks};
use crate::control::state::ControlState;
use crate::model::{
    Adjustments, Name, Op, Plan, PoolReport, Reason, Snapshot, Span, TaskChange, Time, WorkloadOp,
    counted,
};
use crate::planner::{PlannerState, plan_adjusted};
use crate::platform;

/// After a longer gap between two plans, the planner's waiting periods start again.
const MAX_ABSENCE: Span = Span::minutes(2);
/// The control loop plans again after this long if all of a plan's writes had to wait.
const REPLAN_AFTER: Span = Span::seconds(5);
const MAX_DRIFTS: usize = 20;

impl Control {
    /// Corrects a new snapshot for recent writes, and makes it the one that plans use.
    fn accept_view(&mut self, mut view: Snapshot, now: Time) {
        view.time = now;
        if let Some(policy) = self.planner.follow_pools(&self.policy, &view) {
            if !self.is_dry_run() {
                self.state.adopt_policy(&policy, &mut self.planner, now);
            }
            (self.policy, self.marks, self.has_unsaved_changes) = (policy, Marks::default(), true);
        }
        if !self.is_dry_run() {
            self.marks.adopt(&mut self.state, &mut self.planner, &view, self.policy.base());
        }
        let ControlState { writes, pools, .. } = &mut self.state;
        let (settings, read) = (self.policy.base(), self.reads.last_start());
        let needs_read = writes.correct(&mut view, pools, settings, read, self.generation);
        writes.sent.read_due().into_iter().for_each(|due| self.reads.begin_by(due));
        if needs_read {
            self.reads.expedite(now, self.poll_interval());
        }
        self.count_tasks(&view, now);
        self.state.writes.claim(&mut view);

        let is_first = self.view.is_none();
        view.derive_events(
            self.view.take().unwrap_or(Snapshot { time: now, ..Snapshot::default() }),
        );
        // The first snapshot's tasks go into the history, but must not count as new arrivals.
        let events = if is_first { std::mem::take(&mut view.events) } else { view.events.clone() };
        self.effects.extend((!events.is_empty()).then_some(Effect::History(events)));
        let arrivals = view.events.iter().filter(|event| event.change == TaskChange::Arrived);
        let stopped_at = self.stopped_at.take();
        let tasks = view.tasks().map(|(task, _)| task).take(if is_first { usize::MAX } else { 0 });
        let came_while_down =
            tasks.filter(|task| stopped_at.is_some() && task.created > stopped_at);
        if self.received.demands.settle(arrivals.map(|event| &event.task).chain(came_while_down)) {
            (self.received_is_unsaved, self.has_unsaved_changes) = (true, true);
        }
        (self.view, self.review_is_due) = (Some(view), true);
    }

    /// Compares the snapshot with the control state, to find what someone else has changed.
    fn review(&mut self, view: &Snapshot, now: Time) {
        let lifted = if view.partial { Vec::new() } else { self.state.writes.flags.review(view) };
        self.has_unsaved_changes |= !lifted.is_empty();
        let effective = self.planner.effective(&self.policy, now);
        if self.is_dry_run() {
            self.state.pools.0.values_mut().for_each(|stored| stored.baseline = None);
            return;
        }
        self.state.pools.note_first_values(view, &effective.settings);
        let listed = self.reads.last_start().time;
        marks::claim_wake_ups(&mut self.state.pools, view, listed, &effective.settings);
        // A pause freezes the baseline, so changes made during it are reviewed when it ends.
        if self.state.pause.is_some() {
            return;
        }
        let mut drifts = drift::review(&mut self.state.pools, &mut self.planner, view, &effective);
        drifts.extend(drift::review_lifted_flags(&lifted, view, &mut self.planner));
        for drift in drifts {
            self.has_unsaved_changes = true;
            self.drifts.truncate(MAX_DRIFTS - 1);
            self.drifts.push_front(drift.clone());
            self.effects.push(Effect::Drift(drift));
        }
    }

    pub(super) fn decide(&mut self, now: Time) {
        let roll_waits =
            self.reads.generation() < self.roll_needs_read_from && self.reads.error().is_none();
        if self.reads.is_read_required() || roll_waits {
            return;
        }
        if let Some(view) = self.next_view.take() {
            self.accept_view(view, now);
        }
        let Some(mut view) = self.view.take() else { return };
        view.time = now;
        if std::mem::take(&mut self.review_is_due) {
            self.review(&view, now);
        }
        if let Some(last) = self.planner.last_plan.filter(|&last| now - last > MAX_ABSENCE) {
            self.planner.extend_after_downtime(now - last);
        }
        self.state.writes.flags.claim(&mut view);
        self.forget_old_samples(now);

        let adjustments = self.adjustments(&view);
        let mut plan = self.plan_for(&view, &adjustments);
        self.plan_due = plan.wake;
        self.act_on(&plan, &view, &adjustments);
        self.open_batch_window(&plan);
        self.add_own_reasons(&mut plan);
        plan.notes.extend(self.workloads_left_asleep(&plan, &view));
        if self.writing.is_none() && !plan.actions.is_empty() {
            self.plan_due = now + REPLAN_AFTER;
        }
        self.trend.record(&plan);
        self.reclaims.record(&plan);
        self.brakes.iter_mut().for_each(|brake| brake.follow(&plan));
        self.follow_incidents(&plan, &view, &adjustments);
        self.plan = Some(Arc::new(plan));
        view.events.clear();
        self.view = Some(view);
    }

    fn follow_incidents(&mut self, plan: &Plan, view: &Snapshot, adjustments: &Adjustments) {
        let effective = self.planner.effective(&self.policy, plan.time);
        let brakes = self.brakes.iter().filter_map(|it| Some((it.name, it.reason_in(plan)?)));
        let changes = self.state.incidents.follow(&Observation {
            plan,
            settings: &effective.settings,
            pending: [&view.pending, &adjustments.announced_tasks],
            brakes: brakes.collect(),
            is_doubted: view.partial || adjustments.is_stale,
            is_paused: self.state.pause.is_some(),
        });
        if !changes.is_empty() {
            // A save is due at once, so that a restart does not tell people again.
            self.last_save = Time::MIN;
        }
        self.effects.extend(changes.into_iter().map(Effect::Incident));
    }

    fn adjustments(&mut self, view: &Snapshot) -> Adjustments {
        let possible_targets = self.is_acting().then(|| self.state.writes.sent.possible_targets());
        Adjustments {
            is_stale: self.reads.is_stale(view.time, self.poll_interval()),
            tasks_vanished: self.task_loss.map(|loss| loss.counts),
            announced_tasks: self.received.demands.pending(view.time).collect(),
            metrics: Some(self.samples.clone()),
            possible_targets: possible_targets.unwrap_or_default(),
            failing_resizes: self.state.writes.failing_resizes(view),
            originals: self.state.pools.originals(view, self.policy.base()),
        }
    }

    /// Adds the notes that the planner cannot know, such as that a dry run withholds its launches.
    fn add_own_reasons(&self, plan: &mut Plan) {
        plan.notes.extend(self.marks.notes().chain(self.release_note()));
        plan.notes.extend(self.policy.base().ended_commitments(plan.time));
        if self.is_acting() {
            return;
        }
        plan.withhold_launches(if self.is_dry_run() { Reason::DryRun } else { Reason::Paused });
        let was_shut_down =
            |pool: &&PoolReport| self.planner.size_before_shutdown(&pool.name).is_some();
        let asleep = plan.pools.iter().filter(|_| self.is_dry_run()).filter(was_shut_down);
        plan.notes.extend(asleep.map(|PoolReport { name, .. }| {
            let remedy = "go live again, or run `headroomd release`";
            let problem =
                format!("a live run shut pool {name} down, and a dry run will not wake it");
            Reason::LeftAsleep(format!("{problem}; {remedy}").into())
        }));
    }

    /// Reports the workloads that are at zero and that this daemon cannot wake.
    fn workloads_left_asleep(&self, plan: &Plan, view: &Snapshot) -> Option<Reason> {
        let (asleep, why): (Vec<&Name>, &str) = if self.is_dry_run() {
            let marked = view.cluster.workloads.marks().filter(|_| self.state.has_written);
            (marked.map(|(name, _)| name).collect(), "a dry run wakes nothing; go live again")
        } else {
            let ops = plan.actions.iter().map(|action| &action.op);
            let failing = ops.filter(|op| self.state.writes.keeps_failing(op, plan.time));
            let wakes = failing.filter_map(|op| match op {
                Op::Workload(WorkloadOp::Wake { workload, .. }) => Some(workload),
                _ => None,
            });
            (wakes.collect(), "waking keeps failing; the log says why")
        };
        let (first, all) = (asleep.first()?, counted(asleep.len() as u64, "workload"));
        Some(Reason::LeftAsleep(format!("{all} left asleep, such as {first}: {why}").into()))
    }

    pub(super) fn is_acting(&self) -> bool {
        !self.is_dry_run() && self.state.pause.is_none()
    }

    fn plan_for(&mut self, view: &Snapshot, adjustments: &Adjustments) -> Plan {
        let policy = &self.policy;
        let plan = |state: &mut PlannerState| plan_adjusted(policy, view, adjustments, state);
        let mut plan = if self.is_acting() {
            let (plan, changed) = self.planner.plan_and_compare(plan);
            self.has_unsaved_changes |= changed;
            plan
        } else {
            self.planner.plan_without_acting(plan)
        };
        let effective = self.planner.effective(policy, view.time);
        platform::steer(&mut plan, view, adjustments, &effective.settings);
        plan
    }

    fn forget_old_samples(&mut self, now: Time) {
        let effective = self.planner.effective(&self.policy, now);
        Arc::make_mut(&mut self.samples).retain(|name, series| {
            let metric = effective.settings.metrics.iter().find(|metric| metric.name == *name);
            let Some(metric) = metric else { return false };
            series.by_node.retain(|_, sample| now - sample.time <= metric.max_age);
            true
        });
    }
}
