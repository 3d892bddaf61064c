//! Shutdown hours: pools drain to zero inside a window, and wake in time for its end.

use super::draft::{ASSUMED_START_UP, Draft};
use super::memory::SizeBeforeShutdown;
use crate::model::{Cause, NodeState, Reason, Rule, Span};
use crate::policy::MetricGoal;

/// Added to a learned start-up time, for tasks to start and for a launch a little slower than usual.
const WAKE_MARGIN: Span = Span::seconds(30);

pub(super) fn close_pools(draft: &mut Draft<'_>) {
    if let Some(why) = &draft.snapshot.cluster.shutdown_refusal {
        let is_wanted = !draft.settings.shutdown_hours.windows.is_empty();
        draft.plan.notes.extend(is_wanted.then(|| Reason::ShutdownRefused(why.clone())));
    } else if let Some(window) = draft.in_force.shutdown {
        for index in 0..draft.pools.len() {
            let pool = &draft.pools[index];
            if pool.policy.keep_on || pool.is_system() {
                continue;
            }
            let learned = pool.start_up.map_or(ASSUMED_START_UP, |start_up| start_up + WAKE_MARGIN);
            let wake = window.end - draft.settings.shutdown_hours.wake_early.unwrap_or(learned);
            let awake = draft.is_due(wake);
            let pool = &mut draft.pools[index];
            (pool.shut_down, pool.waking) = (!awake, awake);
            if pool.shut_down {
                let name = pool.policy.name.clone();
                let before = SizeBeforeShutdown { nodes: pool.actual(), window_ends: window.end };
                draft
                    .memory
                    .commitments
                    .before_shutdown
                    .entry(name.clone())
                    .or_insert(before)
                    .window_ends = window.end;
                pool.closed = Some(Reason::ShutDown { pool: name, until: wake });
            }
        }
    }
}

pub(super) fn mark(draft: &mut Draft<'_>) {
    close_pools(draft);
    if draft.snapshot.capabilities.stops_as_a_whole {
        return;
    }
    let affected =
        |cause: Option<Cause>| draft.in_force.shutdown.is_some() || cause == Some(Cause::Shutdown);
    for (bin, node, pool) in
        draft.managed_where(|bin, node| affected(bin.cause) && node.state != NodeState::Cordoned)
    {
        if draft.pools[pool].shut_down && !node.hosts_daemon && !node.protected {
            draft.mark(bin, Cause::Shutdown);
        } else if draft.bins[bin].cause == Some(Cause::Shutdown) {
            draft.put_back(bin, Reason::RemovalCancelled);
        }
    }
}

/// A utilization says nothing of a pool with no nodes, so such a pool wakes to its earlier size.
pub(super) fn ask(draft: &mut Draft<'_>) {
    for index in 0..draft.pools.len() {
        let (pool, now) = (&draft.pools[index], draft.now);
        let name = &pool.policy.name;
        let Some(before) =
            draft.memory.commitments.before_shutdown.get_mut(name).filter(|_| !pool.shut_down)
        else {
            continue;
        };
        if !pool.waking {
            // An override may have ended the window early.
            before.window_ends = before.window_ends.min(now);
        }
        let (SizeBeforeShutdown { nodes, window_ends: ends }, warmup) = (*before, pool.warmup);
        let tracks_target = draft
            .settings
            .metrics
            .iter()
            .any(|metric| metric.pool == *name && matches!(metric.goal, MetricGoal::Target(_)));
        if tracks_target {
            draft.ask(index, Rule::Shutdown, nodes, Reason::Waking { nodes, ends });
        }
        if draft.is_due(ends + warmup) {
            draft.memory.commitments.before_shutdown.remove(name);
        }
    }
}
