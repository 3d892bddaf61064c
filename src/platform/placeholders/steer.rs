//! Turns a plan into changes to each pool's placeholders.

use rustc_hash::FxHashMap;

use super::shape::{Placeholders, Shape};
use crate::model::{
    Action, Adjustments, Op, Plan, PoolReport, ProviderSetting, Reason, Rule, Snapshot, Taint,
    TaskRequirements,
};
use crate::policy::{Pool, Settings};

pub fn steer(plan: &mut Plan, snapshot: &Snapshot, adjustments: &Adjustments, settings: &Settings) {
    for (pool, report) in settings.pools.iter().zip(&mut plan.pools) {
        let is_pinned = !pool.is_found || has_own_room(pool, settings);
        if !is_pinned {
            withhold_costly_room(pool, report, settings);
        }
        plan.actions.extend(change(pool, is_pinned, report, snapshot, adjustments));
        // Fixed headroom needs no node size, since the native autoscaler picks the machines.
        let is_fixed = report.size == 0 && !report.placeholders.is_empty();
        if pool.objective.is_none() || pool.is_found || is_fixed {
            report.holds.retain(|hold| !matches!(hold, Reason::SizeUnknown(_)));
        }
    }
    plan.notes.retain(|note| match note {
        Reason::HeadroomShort { why, .. } => matches!(**why, Reason::AtMaxNodes { .. }),
        _ => true,
    });
    leave_tasks_to_autoscaler(plan, snapshot);
}

/// Says whether a rule asks for room in this very pool, as an override can for a found pool.
fn has_own_room(pool: &Pool, settings: &Settings) -> bool {
    pool.has_own_objective && pool.objective.is_some()
        || pool.auto_headroom_percentage > Some(0)
        || pool.headroom_units.is_some()
        || settings.headroom.units.iter().any(|unit| unit.pool.as_deref() == Some(&*pool.name))
}

/// A found pool holds no GPU that the policy does not ask for, and says so if it is exempt altogether.
fn withhold_costly_room(pool: &Pool, report: &mut PoolReport, settings: &Settings) {
    if settings.headroom.units.iter().all(|unit| unit.gpu <= 0.0) {
        report.placeholders.retain(|(task, _)| task.requests.gpu == 0);
    }
    let has_shared_rule = settings.objective.is_some() || settings.headroom.auto_percentage > 0;
    if has_shared_rule && pool.has_own_objective && pool.auto_headroom_percentage == Some(0) {
        report.holds.push(Reason::DedicatedPool(pool.name.clone()));
    }
}

/// A placeholder that `is_pinned` selects its pool. Any other may go wherever its task may, so the
/// autoscaler buys for it what it would buy for the task, and a pool that cannot grow traps none.
fn change(
    pool: &Pool,
    is_pinned: bool,
    report: &PoolReport,
    snapshot: &Snapshot,
    adjustments: &Adjustments,
) -> Option<Action> {
    let state = snapshot.pools.get(&pool.name).filter(|_| !report.hands_off)?;
    let present = state.provider_settings.get(&ProviderSetting::Placeholders)?;
    let selector = state.node_selector.clone().filter(|_| is_pinned).unwrap_or_default();
    let tolerated = |task: &TaskRequirements| -> Vec<Taint> {
        let is_tolerated = |taint: &&Taint| is_pinned || !taint.repels(&task.tolerations);
        pool.taints.iter().chain(&state.taints).filter(is_tolerated).cloned().collect()
    };
    let wanted = report.placeholders.iter().map(|(task, count)| Placeholders {
        shape: Shape::of(task, &selector, &tolerated(task)),
        count: *count,
        outdated: false,
    });
    let wanted: Vec<Placeholders> = wanted.collect();

    let worth = |all: &[Placeholders]| all.iter().map(Placeholders::worth).sum::<f64>();
    let is_unknown =
        |hold: &Reason| matches!(hold, Reason::MetricStale(_) | Reason::MetricWarming(_));
    let is_unsure = adjustments.is_doubted(snapshot) || report.holds.iter().any(is_unknown);
    if is_unsure && worth(&wanted) < worth(&Placeholders::from_value(present).unwrap_or_default()) {
        return None;
    }
    let value = Some(Placeholders::to_value(wanted)).filter(|value| value != present)?;
    let shutdown = report.holds.iter().find(|hold| matches!(hold, Reason::ShutDown { .. }));
    let ask = report.asks.iter().find(|ask| ask.rule != Rule::Demand).map(|ask| &ask.reason);
    Some(Action {
        op: Op::Set { pool: pool.name.clone(), setting: ProviderSetting::Placeholders, value },
        reason: shutdown.or(ask).cloned().unwrap_or(Reason::PolicyAsks),
    })
}

/// headroomd launches nothing here, and cannot know which machines the native autoscaler will find.
/// So it neither promises a waiting task a node nor says that none can take it.
fn leave_tasks_to_autoscaler(plan: &mut Plan, snapshot: &Snapshot) {
    let unmodelled: FxHashMap<_, _> = (snapshot.pending.iter())
        .filter_map(|task| Some((&task.id, task.requirements.unmodelled.as_ref()?)))
        .collect();
    for task in plan.tasks.iter_mut().filter(|task| !matches!(task.reason, Reason::FitsOn(_))) {
        (task.placed, task.launch_in) = (true, None);
        task.reason = match unmodelled.get(&task.task) {
            Some(&constraint) => Reason::NoPlaceholder(constraint.clone()),
            None => Reason::AwaitsAutoscaler,
        };
    }
}
