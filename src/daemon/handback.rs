//! Stepping aside: for a while in a pause, and for good in a release.

use super::ledger::{Ledger, fleet_key};
use crate::model::{
    Action, Knob, KnobValue, NodeState, Op, Plan, PoolState, Reason, Snapshot, count_of,
};
use crate::planner::Memory;
use crate::policy::{Pool, Settings};

/// What `release` does, and what it leaves.
#[derive(Debug, Default)]
pub struct Release {
    pub actions: Vec<Action>,
    pub notes: Vec<String>,
}

/// Marks the cordoned nodes that the ledger knows to be our drains.
pub fn claim_drains(ledger: &Ledger, view: &mut Snapshot) {
    for id in &ledger.drains {
        if let Some(node) = view.nodes.get_mut(id).filter(|node| node.state == NodeState::Cordoned)
        {
            node.state = NodeState::Draining;
        }
    }
}

/// A node that the cloud is taking back stays drained.
fn undrains(view: &Snapshot, reason: Reason) -> impl Iterator<Item = Action> {
    let ours = view
        .nodes
        .values()
        .filter(|node| node.state == NodeState::Draining && node.reclaim_at.is_none());
    ours.map(move |node| Action {
        op: Op::Undrain { node: node.id.clone() },
        reason: reason.clone(),
    })
}

fn set(pool: &Pool, knob: Knob, value: KnobValue, reason: Reason) -> Action {
    Action { op: Op::Set { pool: pool.name.clone(), knob, value }, reason }
}

/// Undoes our drains and lifts our shutdown, so that others can add nodes.
pub(super) fn pause(
    ledger: &Ledger,
    view: &Snapshot,
    settings: &Settings,
    plan: &Plan,
) -> Vec<Action> {
    let shut_down = settings.pools.iter().zip(&plan.pools).filter(|(_, report)| report.shut_down);
    let lifts = shut_down.flat_map(|(pool, _)| {
        let open = [
            (Knob::MaxSize, KnobValue::Number(pool.max_nodes)),
            (Knob::NativeScaling, KnobValue::Switch(true)),
        ];
        open.into_iter().filter_map(move |(knob, lifted)| {
            let current = *view.pools.get(&pool.name)?.knobs.get(&knob)?;
            let ours = ledger.knob(settings, &pool.name, knob)?.is_ours(current);
            (ours && current < lifted).then(|| set(pool, knob, lifted, Reason::Paused))
        })
    });
    lifts.chain(undrains(view, Reason::Paused)).collect()
}

/// Restores each setting that still holds our value, undoes our drains and wakes what we shut down.
pub fn release(ledger: &Ledger, memory: &Memory, view: &Snapshot, settings: &Settings) -> Release {
    let mut release =
        Release { actions: undrains(view, Reason::HandedBack).collect(), notes: Vec::new() };
    for pool in &settings.pools {
        if let Some(state) = view.pools.get(&pool.name) {
            release_pool(&mut release, ledger, memory, view, settings, (pool, state));
        }
    }
    for (key, fleet) in &ledger.fleets {
        let pool = settings.pools.iter().find(|pool| fleet_key(settings, &pool.name) == *key);
        let shown = pool.and_then(|pool| view.pools.get(&pool.name));
        let missed = fleet
            .knobs
            .iter()
            .filter(|(knob, _)| shown.is_none_or(|state| !state.knobs.contains_key(knob)));
        let originals: Vec<String> =
            missed.map(|(knob, record)| format!("{knob} = {}", record.original)).collect();
        if !originals.is_empty() {
            let why = if pool.is_some() {
                "does not show these settings now"
            } else {
                "is no longer in the policy"
            };
            release
                .notes
                .push(format!("{key} {why}, so they were not restored: {}", originals.join(", ")));
        }
    }
    release
}

fn release_pool(
    release: &mut Release,
    ledger: &Ledger,
    memory: &Memory,
    view: &Snapshot,
    settings: &Settings,
    (pool, state): (&Pool, &PoolState),
) {
    let size = state.target.max(count_of(view.nodes_of(&pool.name).count()));
    let mut values = state.knobs.clone();
    for (&knob, value) in &mut values {
        let Some(record) =
            ledger.knob(settings, &pool.name, knob).filter(|record| record.original != *value)
        else {
            continue;
        };
        if !record.is_ours(*value) {
            release.notes.push(format!(
                "{knob} of pool {} was changed by someone else, and stays at {value}",
                pool.name
            ));
        } else if knob == Knob::MaxSize && record.original < KnobValue::Number(size) {
            *value = KnobValue::Number(size);
            release.notes.push(format!("max_size of pool {} was {}, and is left at its size of {size} so that no node is removed", pool.name, record.original));
        } else {
            *value = record.original;
        }
    }
    let max = values.get(&Knob::MaxSize).and_then(|max| max.number()).unwrap_or(pool.max_nodes);
    let min = values.get(&Knob::MinSize).and_then(|min| min.number()).unwrap_or(0);
    let mut changes: Vec<(Knob, KnobValue)> =
        values.into_iter().filter(|(knob, value)| state.knobs.get(knob) != Some(value)).collect();
    // An upper bound rises first and falls last, so that it is never under its lower one.
    changes.sort_by_key(|&(knob, value)| match knob {
        Knob::MaxSize | Knob::MaxScalingStep if Some(&value) > state.knobs.get(&knob) => 0,
        Knob::MaxSize | Knob::MaxScalingStep => 2,
        _ => 1,
    });
    release
        .actions
        .extend(changes.into_iter().map(|(knob, value)| set(pool, knob, value, Reason::Released)));
    if let Some(to) = memory
        .size_before_shutdown(&pool.name)
        .map(|before| before.min(max))
        .filter(|&to| to > size.max(min))
    {
        release
            .actions
            .push(Action { op: Op::resize(pool.name.clone(), to), reason: Reason::WokenOnRelease });
    }
}
