//! Finds what a person should look into, and ranks it.

use std::collections::BTreeMap;

use schemars::JsonSchema;
use serde::{Deserialize, Serialize};

use super::report::Report;
use crate::model::{NodeState, Plan, Reason, RollState, Span, TaskReport, count_of, counted};

/// Waiting tasks are summed up by their reason, and this many reasons are shown.
const MAX_REASONS: usize = 3;
/// Any autoscaler would have started a node in this time, unless something holds it back.
const LONG_WAIT: Span = Span::minutes(15);

#[derive(
    Clone,
    Copy,
    Debug,
    PartialEq,
    Eq,
    PartialOrd,
    Ord,
    Serialize,
    Deserialize,
    JsonSchema,
    strum::Display,
)]
#[serde(rename_all = "snake_case")]
#[strum(serialize_all = "snake_case")]
pub enum Severity {
    /// Tasks wait that nothing will start, or headroomd cannot scale the cluster.
    Critical,
    Warning,
}

#[derive(Clone, Debug, Serialize, Deserialize, JsonSchema)]
pub struct Concern {
    pub severity: Severity,
    pub message: String,
}

fn critical(message: String) -> Concern {
    Concern { severity: Severity::Critical, message }
}

fn warning(message: String) -> Concern {
    Concern { severity: Severity::Warning, message }
}

/// Lists the cluster's concerns, worst first.
pub(super) fn concerns(report: &Report, problems: &BTreeMap<String, String>) -> Vec<Concern> {
    let failure = |(link, fault): (&String, &String)| match link.as_str() {
        "platform" | "state" | "lease" => critical(format!("{link} is failing: {fault}")),
        "policy" => warning(format!("its policy was refused, so the earlier one applies: {fault}")),
        _ => warning(format!("{link} is failing: {fault}")),
    };
    let mut all: Vec<Concern> = problems.iter().map(failure).collect();
    if let Some(plan) = &report.plan {
        all.extend(waiting_tasks(plan));
        all.extend(long_waits(plan));
        all.extend(holds(plan));
        all.extend(missed_goals(plan));
        let failed = plan.roll.iter().filter(|roll| roll.state == RollState::Failed);
        all.extend(failed.map(|roll| warning(format!("a roll failed: {}", roll.detail))));
        let unhealthy = plan.nodes.iter().filter(|node| node.state == NodeState::Unhealthy);
        let unhealthy = count_of(unhealthy.count());
        all.extend((unhealthy > 0).then(|| warning(counted(unhealthy, "unhealthy node"))));
    }
    all.extend(report.unfinished_rehearsal.iter().map(|pool| {
        warning(format!(
            "a rehearsal of pool {pool} is unfinished; stop the daemon, and run `headroomd release`"
        ))
    }));
    all.extend(report.paused.then(|| warning("it is paused, so nothing is scaled".to_owned())));
    all.sort_by_key(|concern| concern.severity);
    all
}

/// Tasks are expected to wait through shutdown hours, so those are no concern.
fn waiting_tasks(plan: &Plan) -> impl Iterator<Item = Concern> {
    let mut by_kind: BTreeMap<&str, (u32, &Reason)> = BTreeMap::new();
    for task in plan.unplaced().filter(|task| !matches!(task.reason, Reason::ShutDown { .. })) {
        by_kind.entry(task.reason.code()).or_insert((0, &task.reason)).0 += 1;
    }
    let mut counts: Vec<(u32, &Reason)> = by_kind.into_values().collect();
    let passes = |reason: &Reason| matches!(reason, Reason::MaxStep(_) | Reason::Busy(_));
    counts.sort_by_key(|&(tasks, reason)| (passes(reason), std::cmp::Reverse(tasks)));
    counts.into_iter().take(MAX_REASONS).map(move |(tasks, reason)| {
        let first = plan.unplaced().find(|task| task.reason == *reason);
        let example = first.map(|task| task.task.as_str()).unwrap_or_default();
        let message = match tasks {
            1 => format!("task {example} has no place: {reason}"),
            _ => format!("{tasks} tasks have no place, such as {example}: {reason}"),
        };
        if passes(reason) { warning(message) } else { critical(message) }
    })
}

/// Finds the tasks that seem to have a place but still wait, as under a native autoscaler's cap.
/// Those whose node is starting are left out, as they may have waited through shutdown hours.
fn long_waits(plan: &Plan) -> Option<Concern> {
    let is_stuck = |task: &&TaskReport| {
        let is_old = task.waits_since.is_some_and(|since| plan.time - since > LONG_WAIT);
        is_old && task.placed && !matches!(task.reason, Reason::AwaitsNode(_))
    };
    let stuck = plan.tasks.iter().filter(is_stuck);
    let TaskReport { task, reason, .. } = stuck.clone().min_by_key(|task| task.waits_since)?;
    let tasks = counted(count_of(stuck.count()), "task");
    Some(warning(format!("{tasks} pending for over {LONG_WAIT}, such as {task}: {reason}")))
}

fn holds(plan: &Plan) -> Vec<Concern> {
    let mut reasons: Vec<&Reason> = Vec::new();
    for reason in plan.pools.iter().flat_map(|pool| &pool.holds).chain(&plan.notes) {
        if !reasons.contains(&reason) && plan.unplaced().all(|task| task.reason != *reason) {
            reasons.push(reason);
        }
    }
    let concern = |reason: &Reason| match reason {
        Reason::PoolProblem { .. }
        | Reason::ClusterProblem(_)
        | Reason::UnknownPool { .. }
        | Reason::ResizeRefused(_)
        | Reason::LaunchesInVain { .. }
        | Reason::ManyUnhealthy { .. }
        | Reason::LeftAsleep(_) => Some(critical(reason.to_string())),
        Reason::AtMaxNodes { .. }
        | Reason::AtLimit(_)
        | Reason::BackingOff { .. }
        | Reason::LaunchRefused { .. }
        | Reason::LaunchOverdue { .. }
        | Reason::CannotLaunch { .. }
        | Reason::NothingToChoose(_)
        | Reason::NativeAutoscaler { .. }
        | Reason::UnknownMachines { .. }
        | Reason::SizeUnknown(_)
        | Reason::HeadroomShort { .. }
        | Reason::ObjectiveUnreachable(_)
        | Reason::PartialRead
        | Reason::MetricStale(_)
        | Reason::MetricInWrongUnit { .. }
        | Reason::MetricLooksLikeFraction { .. }
        | Reason::RemovalCap(_)
        | Reason::TasksVanished { .. }
        | Reason::RollHalted(_)
        | Reason::CordonedAndEmpty { .. }
        | Reason::CommitmentEnded { .. }
        | Reason::ShutdownRefused(_)
        | Reason::WorkloadPutBack { .. }
        | Reason::WorkloadMarkDamaged(_)
        | Reason::WorkloadsUnknown(_)
        | Reason::OverrideIgnored(_) => Some(warning(reason.to_string())),
        _ => None,
    };
    reasons.into_iter().filter_map(concern).collect()
}

/// Attainment hovers around its goal by design, so only twice the allowed misses are a concern.
fn missed_goals(plan: &Plan) -> impl Iterator<Item = Concern> {
    let missed = |what: String, attainment: Option<f64>, goal: f64| {
        let share = attainment.filter(|share| 1.0 - share > 2.0 * (1.0 - goal))?;
        let (share, goal) = (100.0 * share, 100.0 * goal);
        Some(warning(format!("only {share:.2}% of {what}, against a goal of {goal:.2}%")))
    };
    let objectives = plan.objectives.iter().filter_map(move |objective| {
        let pool = objective.pool.as_ref().map(|pool| format!(" of pool {pool}"));
        let what = format!("tasks{} started on time", pool.unwrap_or_default());
        missed(what, objective.attainment, objective.goal)
    });
    objectives.chain(plan.forecasts.iter().filter_map(move |forecast| {
        let what = format!("the samples of metric {} found enough nodes", forecast.metric);
        missed(what, forecast.attainment, forecast.goal)
    }))
}
