//! Decides which marks and scheduled wake-ups are written along with a plan's actions.

use std::collections::BTreeMap;
use std::sync::Arc;

use super::Control;
use crate::control::ownership::marks::MarkWrite;
use crate::control::ownership::release;
use crate::control::pool_records::scopes;
use crate::model::{
    Action, Adjustments, Mode, Node, NodeState, Op, Plan, PoolReport, ProviderSetting, Reason,
    SettingValue, SleepPhase, Snapshot, Time, WakeUp, counted,
};
use crate::policy::Settings;

impl Control {
    /// The batch's intents must be recorded first. `wanted` includes the actions that must wait.
    pub(super) fn mark_writes(
        &mut self,
        plan: &Plan,
        wanted: &[Action],
        view: &Snapshot,
        settings: &Settings,
    ) -> Vec<MarkWrite> {
        let (mut writes, mut settings_at) = (Vec::new(), BTreeMap::new());
        let listed = self.reads.last_start().time;
        for pool in scopes(settings) {
            let report = plan.pools.iter().find(|report| report.name == pool);
            let is_hands_off = report.is_some_and(|report| report.hands_off);
            let state = view.pools.get(&pool);
            let has_native = state.is_some_and(|state| state.native_autoscaler.is_some());
            // A pool that is paused, or back with its native autoscaler, must still lose its wake-up.
            let is_taken_back = settings.mode == Mode::Drive && has_native;
            let is_paused = !self.is_acting() && view.unknown_machines(&pool).is_none();
            if is_hands_off && !is_taken_back && !is_paused {
                continue;
            }
            if let Some(report) = report.filter(|_| state.is_some_and(|it| it.schedules_wake_up)) {
                let wake_up = self.wake_up(report, view, settings, &mut settings_at);
                let wake_up = wake_up.filter(|_| !is_hands_off);
                // The wake-up stays scheduled until headroomd has restored the bounds itself.
                let wakes = |it: &Action| matches!(&it.op, Op::Set { pool: of, .. } if *of == pool);
                if wake_up.is_some() || !wanted.iter().any(wakes) {
                    let stored = self.state.pools.entry(settings, &pool);
                    writes.extend(self.marks.wake_up_write(&pool, stored, wake_up, view.time));
                }
            }
            if !is_hands_off {
                let records = (&self.state, &self.planner);
                writes.extend(self.marks.mark_write(&pool, records, (view, listed), settings));
            }
        }
        writes
    }

    /// `settings_at` caches the effective settings by wake-up time, which most pools share.
    fn wake_up(
        &mut self,
        report: &PoolReport,
        view: &Snapshot,
        settings: &Settings,
        settings_at: &mut BTreeMap<Time, Arc<Settings>>,
    ) -> Option<WakeUp> {
        let at = report.wakes_at.filter(|_| report.shut_down && self.is_acting())?;
        let resolve = || self.policy.effective(at, self.planner.overrides()).settings;
        let then = settings_at.entry(at).or_insert_with(resolve);
        let (pool, limits) = (then.pool(&report.name)?, &then.limits);
        let mut max = pool.max_nodes;
        let amounts =
            [limits.max_vcpu, limits.max_memory_gib, limits.max_gpu, limits.max_hourly_cost];
        let is_limited = amounts.iter().any(Option::is_some)
            || limits.max_nodes.is_some()
            || !limits.gpus.is_empty();
        if is_limited && settings.mode == Mode::Steer {
            // The old maximum was this pool's share of the cluster's limits, so it caps the wake-up.
            let noted = self.state.pools.entry(settings, &pool.name).wake_up;
            let shown = view.setting(&pool.name, ProviderSetting::MaxSize);
            let share = noted.map(|wake_up| wake_up.max).or(shown.and_then(SettingValue::number));
            max = share.filter(|&share| share > 0).map_or(max, |share| share.min(max));
        }
        // In drive mode, no native autoscaler would grow the pool from zero.
        let had_nodes =
            self.planner.size_before_shutdown(&pool.name).is_some_and(|nodes| nodes > 0);
        let min = pool.min_nodes.max((had_nodes && settings.mode == Mode::Drive).into());
        // A maximum below the pool's size would make the platform terminate nodes that run jobs.
        Some(WakeUp { at, min: min.min(max), max: max.max(report.size) })
    }

    /// Removes drain marks from nodes in service, where they would hide who made a later cordon.
    pub(super) fn stale_drain_marks(
        &mut self,
        view: &Snapshot,
        settings: &Settings,
    ) -> Vec<Action> {
        let is_stale = |node: &&Node| {
            node.has_drain_mark
                && node.state == NodeState::Ready
                && settings.pool(&node.pool).is_some()
                && !self.state.writes.tracks_drain_of(&node.id)
        };
        let cleared = &mut self.drain_marks_cleared;
        cleared.retain(|id| view.nodes.get(id).is_some_and(|node| node.has_drain_mark));
        let stale = view.nodes.values().filter(is_stale).map(|node| node.id.clone());
        let undrain = |node| Action { op: Op::Undrain { node }, reason: Reason::StaleDrainMark };
        stale.filter(|id| cleared.insert(id.clone())).map(undrain).collect()
    }

    /// A scheduled wake-up restores only a pool's bounds. So when the daemon stops during shutdown
    /// hours, this undrains the remaining nodes and resumes a suspended native autoscaler.
    pub(super) fn prepare_for_stop(&mut self, now: Time) {
        let is_asleep = |pool: &&PoolReport| pool.shut_down && !pool.hands_off;
        let sleeps = |plan: &&Plan| self.is_acting() && plan.pools.iter().any(|it| is_asleep(&it));
        let Some(mut plan) = self.plan.as_deref().filter(sleeps).cloned() else { return };
        let Some(mut view) = self.view.take() else { return };
        let (setting, mut ops) = (ProviderSetting::NativeScaling, Vec::new());
        for PoolReport { name, .. } in plan.pools.iter().filter(is_asleep) {
            let record = self.state.pools.setting(self.policy.base(), name, setting);
            if record.is_some_and(|record| record.is_ours(&SettingValue::Switch(false))) {
                let value = SettingValue::Switch(true);
                ops.push(Op::Set { pool: name.clone(), setting, value });
            }
            let drained = release::undoable_drains(&view).filter(|node| node.pool == *name);
            ops.extend(drained.map(|node| Op::Undrain { node: node.id.clone() }));
        }
        plan.actions = ops.into_iter().map(|op| Action { op, reason: Reason::Stopping }).collect();
        (plan.time, view.time) = (now, now);
        self.marks.renew_wake_ups();
        let tasks_vanished = self.task_loss.map(|loss| loss.counts);
        self.act_on(&plan, &view, &Adjustments { tasks_vanished, ..Adjustments::default() });
        self.view = Some(view);
    }

    /// Warns of the pools and workloads that would stay off after shutdown hours if the daemon stopped now.
    pub(super) fn stays_off(&self) -> Vec<String> {
        let pools = self.plan.iter().filter(|_| self.is_acting()).flat_map(|plan| &plan.pools);
        let asleep =
            pools.filter(|it| it.shut_down && !it.hands_off && !self.marks.is_scheduled(&it.name));
        let warning = "is in shutdown hours, and will stay off after they end";
        let mut warnings = Vec::from_iter(asleep.map(|it| format!("pool {} {warning}", it.name)));
        let marks = self.view.iter().flat_map(|view| view.cluster.workloads.marks());
        let stopped = marks.filter(|(_, mark)| mark.phase == SleepPhase::Asleep).count();
        if stopped > 0 && self.is_acting() {
            let stopped = counted(stopped as u64, "workload");
            warnings.push(format!("{stopped} will stay at zero after shutdown hours end"));
        }
        warnings
    }
}
