//! Reports a control loop's decisions and findings in the log, the metrics and outgoing events.

use std::collections::{BTreeMap, BTreeSet};
use std::sync::Arc;

use serde_json::json;
use tracing::{info, warn};

use super::{Telemetry, metrics};
use crate::control::{Drift, Report};
use crate::daemon::cluster::Cluster;
use crate::model::{
    Clock, Incident, Mode, Name, Plan, PoolReport, Reason, RollReport, RollState, Snapshot, Time,
    counted,
};
use crate::store::Entry;

pub fn decision(telemetry: &Telemetry, cluster: &Cluster, entries: Vec<Entry>) {
    for entry in &entries {
        let Entry { decision, op, outcome, detail, .. } = entry;
        let action: &str = op.into();
        telemetry.count(metrics::ACTIONS, [&cluster.name, action, outcome]);
        if outcome == "accepted" {
            cluster.platform().note_write(op, &entry.reason);
        }
        match detail {
            Some(_) => warn!(decision, action, outcome, "{}", entry.sentence()),
            None => info!(decision, action, outcome, "{}", entry.sentence()),
        }
    }
    let Some(&Entry { decision, time, .. }) = entries.first() else { return };
    let data = json!({"cluster": cluster.name, "decision": decision, "dry_run": cluster.policy().base().dry_run, "actions": entries});
    cluster.publish(format!("{decision}-{}", time.millis()), "decision", time, data);
    _ = telemetry.decisions.send((cluster.name.clone(), entries.into()));
}

pub fn drift(telemetry: &Telemetry, cluster: &Cluster, drift: &Drift) {
    let Drift { time, pool, setting, message } = drift;
    warn!(%pool, setting, "{message}");
    telemetry.count(metrics::DRIFT, [&cluster.name, pool, setting]);
    let data =
        json!({"cluster": cluster.name, "pool": pool, "setting": setting, "message": message});
    cluster.publish(format!("drift-{pool}-{setting}-{}", time.millis()), "drift", *time, data);
}

pub fn incident(cluster: &Cluster, incident: &Incident) {
    let (kind, title) = (incident.kind.code(), incident.kind.title());
    match incident.resolved {
        Some(_) => info!(kind, "an incident is resolved: {title}"),
        None => warn!(kind, "an incident has opened: {title}: {}", incident.detail),
    }
    cluster.publisher.lock().iter().for_each(|publisher| publisher.tell(incident));
}

/// Resolves the open incidents of a cluster whose policy is removed, as nothing else ever would.
pub fn end_of_incidents(cluster: &Cluster, now: Time) {
    let Some(report) = cluster.report() else { return };
    for open in report.incidents.iter().filter(|it| it.resolved.is_none()) {
        incident(cluster, &Incident { resolved: Some(now), ..open.clone() });
    }
}

/// Remembers what has been logged, so that a lasting condition is not logged with every plan.
#[derive(Default)]
pub struct Changes {
    plan: Option<Arc<Plan>>,
    conditions: BTreeSet<(Name, &'static str)>,
    sizes: BTreeMap<Name, (u32, u32)>,
    /// The start time and the state of the latest roll.
    roll: Option<(Time, RollState)>,
}

impl Changes {
    pub fn announce(
        &mut self,
        clock: Clock,
        cluster: &Cluster,
        report: &Report,
        view: Option<&Snapshot>,
    ) {
        let is_announced = |plan| self.plan.as_ref().is_some_and(|last| Arc::ptr_eq(last, plan));
        let Some(plan) = report.plan.as_ref().filter(|&plan| !is_announced(plan)) else { return };
        let earlier = self.plan.replace(plan.clone());
        self.announce_conditions(plan, report, view);
        if earlier.as_ref().map_or(&[][..], |earlier| &earlier.overrides) != plan.overrides {
            info!(overrides = plan.overrides.join(", "), "the overrides in force have changed");
        }
        for pool in plan.pools.iter().filter(|_| report.settings.dry_run) {
            let sizes = (pool.size, pool.wanted);
            if self.sizes.insert(pool.name.clone(), sizes) != Some(sizes) {
                info!(pool = %pool.name, size = pool.size, wanted = pool.wanted, "dry run: pool {} has {}, and would have {}", pool.name, counted(pool.size, "node"), pool.wanted);
            }
        }
        if report.settings.dry_run || report.paused {
            return;
        }
        cluster.platform().note_plan(plan);
        let Some(roll) = &plan.roll else { return };
        let RollReport { started, state, replaced, detail, .. } = roll;
        let is_new_stage = self.roll.replace((*started, *state)) != Some((*started, *state));
        // A roll that ended before this control loop started is not reported again.
        if is_new_stage && (earlier.is_some() || *state == RollState::Running) {
            let total = counted(roll.total, "node");
            info!(roll = roll.name, "roll {state}, with {replaced} of {total} replaced: {detail}");
            let data = json!({"cluster": cluster.name, "roll": roll});
            let id = format!("roll-{}-{state}", started.millis());
            cluster.publish(id, "roll", clock.now(), data);
        }
    }

    fn announce_conditions(&mut self, plan: &Plan, report: &Report, view: Option<&Snapshot>) {
        let earlier = std::mem::take(&mut self.conditions);
        let mut is_new = |scope: &Name, code: &'static str| {
            self.conditions.insert((scope.clone(), code))
                && !earlier.contains(&(scope.clone(), code))
        };
        let whole = Name::default();
        for PoolReport { name: pool, holds, .. } in &plan.pools {
            for hold in holds.iter().filter(|hold| is_new(pool, hold.code())) {
                match hold {
                    Reason::MetricWarming(_) | Reason::Busy(_) => {}
                    Reason::ShutDown { .. } | Reason::MaxStep(_) | Reason::DedicatedPool(_) => {
                        info!(%pool, "{hold}")
                    }
                    _ => warn!(%pool, "{hold}"),
                }
            }
        }
        for note in plan.notes.iter().filter(|note| is_new(&whole, note.code())) {
            warn!("{note}");
        }
        for task in plan.unplaced().filter(|task| !matches!(task.reason, Reason::ShutDown { .. })) {
            if is_new(&whole, task.reason.code()) {
                warn!(task = %task.task, "a pending task has no place: {}", task.reason);
            }
        }
        let beside_native = report.settings.dry_run && report.settings.mode == Mode::Drive;
        for state in view.iter().filter(|_| beside_native).flat_map(|view| view.pools.values()) {
            if let Some(remedy) =
                state.native_autoscaler.as_ref().filter(|_| is_new(&state.name, "beside_native"))
            {
                warn!(pool = %state.name, "outside a dry run this pool would be refused, as its native autoscaler is on; {remedy}");
            }
        }
    }
}
