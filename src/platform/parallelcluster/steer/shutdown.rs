//! Shutdown hours: close the queues, power down idle nodes, and stop the fleet once it has no job.
//!
//! A closed queue still takes jobs and starts none, so nothing can start under the stop.

use super::{is_always_on, latch};
use crate::model::{
    Action, Cause, Latch, LatchOp, Name, NodeState, Op, Plan, Reason, Snapshot, Span, Time, counted,
};
use crate::policy::{Interval, Settings, Window};

pub(super) fn steer(plan: &mut Plan, snapshot: &Snapshot, settings: &Settings) -> Vec<Action> {
    let cluster = &snapshot.cluster;
    let asleep: Vec<Name> =
        plan.pools.iter().filter(|pool| pool.shut_down).map(|pool| pool.name.clone()).collect();
    let all_asleep = |pools: &[Name]| pools.iter().all(|pool| asleep.contains(pool));
    let fleet_sleeps = !asleep.is_empty()
        && settings.pools.iter().all(|pool| {
            asleep.contains(&pool.name) || pool.keep_on && settings.shutdown_hours.stop_jobs
        });
    let stays_set = |set: &Latch| match set {
        Latch::Hold(_) => true,
        Latch::Queue(_) => cluster.latches.get(set).is_some_and(|queue| all_asleep(&queue.pools)),
        Latch::Fleet => fleet_sleeps,
    };
    plan.on_pause.extend(cluster.lifts(|set| !matches!(set, Latch::Hold(_))).map(Op::Latch));
    let mut actions: Vec<Action> =
        cluster.lifts(|set| !stays_set(set)).map(|op| latch(op, Reason::Awake)).collect();
    if !fleet_sleeps && cluster.is_ours(&Latch::Fleet) {
        plan.notes.extend(cluster.obstacle(&Latch::Fleet).cloned().map(Reason::FleetNotStarted));
    }
    if asleep.is_empty() || snapshot.is_doubted() {
        return actions;
    }

    let is_writable =
        |name: &Name| plan.pools.iter().any(|one| one.name == *name && !one.hands_off);
    let writable: Vec<Name> = asleep.iter().filter(|pool| is_writable(pool)).cloned().collect();
    let shutdown = Reason::Leaving(Cause::Shutdown);
    for (queue, state) in &cluster.latches {
        if let Latch::Queue(name) = queue
            && cluster.is_unset(queue)
            && state.pools.iter().all(|pool| writable.contains(pool))
        {
            actions.push(latch(LatchOp::CloseQueue { queue: name.clone() }, shutdown.clone()));
        }
    }
    if !cluster.is_set(&Latch::Fleet) {
        match why_fleet_runs(snapshot, settings, &asleep) {
            None if fleet_sleeps => {
                let stop_jobs = settings.shutdown_hours.stop_jobs;
                actions.push(latch(LatchOp::StopFleet { stop_jobs }, shutdown));
                return actions;
            }
            why => plan.notes.extend(why.map(|why| Reason::FleetNotStopped(why.into()))),
        }
    }
    // A busy node is not drained: that cannot be undone, and its job may outlast the window.
    for report in plan.nodes.iter_mut().filter(|report| writable.contains(&report.pool)) {
        let is_idle = snapshot.nodes.get(&report.node).is_some_and(|node| {
            node.state == NodeState::Ready && node.is_empty() && !node.hosts_daemon
        });
        if is_idle && !is_always_on(&report.node, snapshot) {
            report.reason = shutdown.clone();
            let op = Op::Drain { node: report.node.clone() };
            actions.push(Action { op, reason: shutdown.clone() });
        }
    }
    actions
}

fn why_fleet_runs(snapshot: &Snapshot, settings: &Settings, asleep: &[Name]) -> Option<String> {
    let cluster = &snapshot.cluster;
    let Some(fleet) = cluster.latches.get(&Latch::Fleet) else {
        return Some("its status is unknown".to_owned());
    };
    if let Some(why) = &fleet.obstacle {
        return Some(why.to_string());
    }
    if !cluster.is_unset(&Latch::Fleet) {
        return Some("its status is changing".to_owned());
    }
    if let Some(own) = snapshot.nodes.values().find(|node| node.hosts_daemon) {
        return Some(format!("headroomd runs on {}", own.id));
    }
    if let Some(pool) = snapshot.pools.values().find(|pool| pool.problem.is_some()) {
        return Some(format!("pool {} cannot be scaled", pool.name));
    }
    let busy = snapshot.nodes.values().filter(|node| !node.is_empty()).count() as u64;
    if settings.shutdown_hours.stop_jobs {
        let due = jobs_stop_at(snapshot, settings);
        return (busy > 0 && snapshot.time < due).then(|| format!("its jobs have until {due}"));
    }
    if let Some(pool) = fleet.pools.iter().find(|pool| !asleep.contains(pool)) {
        return Some(match settings.pool(pool) {
            Some(pool) if pool.keep_on => format!("pool {} has keep_on", pool.name),
            Some(pool) => format!("pool {} is waking", pool.name),
            None => format!("the policy does not list {pool}"),
        });
    }
    let open = cluster.latches.keys().find_map(|latch| match latch {
        Latch::Queue(name) if cluster.is_unset(latch) => Some(format!("queue {name} is open")),
        _ => None,
    });
    (busy > 0).then(|| format!("there are jobs on {}", counted(busy, "node"))).or(open)
}

/// Jobs get the draining timeout from when the queues closed, which may be well into the window.
fn jobs_stop_at(snapshot: &Snapshot, settings: &Settings) -> Time {
    let (now, cluster) = (snapshot.time, &snapshot.cluster);
    let around = Interval { start: now, end: now + Span::seconds(1) };
    let window = Window::occurrences(&settings.shutdown_hours.windows, &settings.timezone, around);
    let closings = cluster.latches.iter().filter_map(|(latch, state)| {
        let is_closing = cluster.is_unset(latch)
            && state.pools.iter().all(|name| settings.pool(name).is_some_and(|pool| !pool.keep_on));
        let closed = if is_closing { Some(now) } else { cluster.ours_since.get(latch).copied() };
        closed.filter(|_| matches!(latch, Latch::Queue(_)))
    });
    let since = closings.fold(window.first().map_or(now, |window| window.start), Time::max);
    let timeouts = settings.pools.iter().map(|pool| pool.scale_down.draining_timeout);
    since + timeouts.max().unwrap_or_default()
}
