//! `headroomd check` validates policies, and can test them against the live cluster.

mod changes;
mod offline;

use std::path::PathBuf;

use serde::Serialize;
use tokio::runtime::Runtime;

use self::changes::Changes;
use self::offline::WeeklyShutdown;
use super::connect::{connect, observe_with_prices};
use super::{Failure, output};
use crate::model::{Clock, Mode, Name, Reason, Snapshot, Time, counted};
use crate::notify;
use crate::planner::{self, PlannerState};
use crate::platform::{self, Finding, Severity, steer};
use crate::policy::{Policy, Pool, Settings, TracedValues};
use crate::source;

#[derive(clap::Args)]
pub(super) struct Args {
    /// A policy file, or a folder with one policy file per cluster
    #[arg(long, env = "HEADROOMD_CONFIG", value_name = "PATH")]
    config: PathBuf,
    /// Also test the credentials, the permissions and the event sources, without changing anything
    #[arg(long, env = "HEADROOMD_CONNECT")]
    connect: bool,
    /// Check the policies as `run --dry-run` would use them
    #[arg(long, env = "HEADROOMD_DRY_RUN")]
    dry_run: bool,
    /// Also print the policy in force, with the file and line that each value comes from
    #[arg(long, env = "HEADROOMD_SHOW")]
    show: bool,
    /// Also list what differs from the earlier policy file or folder at this path. With --connect,
    /// show what the edit would do to the live cluster
    #[arg(long, env = "HEADROOMD_AGAINST", value_name = "PATH")]
    against: Option<PathBuf>,
    /// Print JSON instead of text
    #[arg(long, env = "HEADROOMD_JSON")]
    json: bool,
}

#[derive(Serialize)]
struct Checked {
    cluster: Name,
    shutdown_hours: WeeklyShutdown,
    findings: Vec<Finding>,
    #[serde(skip_serializing_if = "Option::is_none")]
    values: Option<TracedValues>,
    #[serde(skip_serializing_if = "Option::is_none")]
    changes: Option<Changes>,
}

impl Checked {
    fn new(policy: &Policy, findings: Vec<Finding>) -> Checked {
        let settings = policy.base();
        let shutdown_hours = WeeklyShutdown::of(&settings.shutdown_hours.windows, settings);
        let cluster = settings.name.clone();
        Checked { cluster, shutdown_hours, findings, values: None, changes: None }
    }

    fn print(&self) -> Result<(), Failure> {
        let cluster = &self.cluster;
        for Finding { severity, message, .. } in &self.findings {
            output::line(format!("{cluster}: {severity}: {message}"))?;
        }
        let values = self.values.iter().flatten();
        let rows = values.map(|(key, it)| [key.clone(), it.value.clone(), it.from.clone()]);
        output::table(["KEY", "VALUE", "FROM"], rows)?;
        self.changes.iter().try_for_each(|changes| changes.print(cluster))
    }
}

pub(super) fn run(args: &Args) -> Result<(), Failure> {
    let load = |path: &PathBuf| Policy::load_by_file(path, args.dry_run, platform::kinds());
    let policies = load(&args.config)?;
    let mut earlier = args.against.as_ref().map(load).transpose()?.unwrap_or_default();
    let runtime = args.connect.then(super::runtime).transpose()?;
    let mut checked = Vec::new();
    for (file, policy) in &policies {
        let old = earlier.extract_if(.., |_, old| old.base().name == policy.base().name).next();
        checked.push(check(args, (file, policy), old, runtime.as_ref())?);
    }
    // One file says nothing about the other clusters of a folder.
    let is_whole = args.config.is_dir() || args.against.as_ref().is_some_and(|it| !it.is_dir());
    for removed in earlier.values().filter(|_| is_whole) {
        let effect = if removed.base().dry_run {
            "its policy is removed, so its dry run would end"
        } else {
            "its policy is removed, so it would be released unless another policy takes its pools"
        };
        let changes = Some(Changes::only(effect));
        checked.push(Checked { changes, ..Checked::new(removed, Vec::new()) });
    }
    if args.json {
        output::json(&checked)?;
    } else {
        checked.iter().try_for_each(Checked::print)?;
    }
    let findings = checked.iter().flat_map(|checked| &checked.findings);
    match findings.filter(|finding| finding.severity == Severity::Error).count() {
        0 => Ok(()),
        errors => Err(Failure::failed(format!("{} found", counted(errors as u64, "error")))),
    }
}

/// Checks one policy. `old` is the file and the policy that it replaces, if there is one.
fn check(
    args: &Args,
    (file, policy): (&PathBuf, &Policy),
    old: Option<(PathBuf, Policy)>,
    runtime: Option<&Runtime>,
) -> Result<Checked, Failure> {
    let mut checked = Checked::new(policy, offline::findings(policy));
    let snapshot = runtime.and_then(|it| it.block_on(online(policy, &mut checked.findings)));
    if args.show {
        let written = Policy::written_values(file)?;
        checked.values = Some(policy.values_in_force(&written, Clock::WALL.now()));
    }
    let Some((old_file, old)) = old else {
        checked.changes = args.against.as_ref().map(|_| Changes::only("its policy is new"));
        return Ok(checked);
    };
    let mut changes =
        Changes::between(&Policy::written_values(&old_file)?, &Policy::written_values(file)?);
    changes.effects = changes::removed_pools(&old, policy);
    if !old.has_same_holidays(policy) {
        changes.effects.push("its holidays differ; `headroomd calendar` lists them".to_owned());
    }
    if let Some((runtime, snapshot)) = runtime.zip(snapshot).filter(|_| !changes.is_empty()) {
        match runtime.block_on(changes::effects(&old, policy, &snapshot)) {
            Ok(effects) => changes.effects.extend(effects),
            Err(error) => {
                let message = format!("the earlier policy cannot read the cluster: {error}");
                checked.findings.push(Finding::new(Severity::Warning, message));
            }
        }
    }
    Ok(Checked { changes: Some(changes), ..checked })
}

/// Adds what the live cluster and the other connections show. Returns the cluster, if it can be read.
async fn online(policy: &Policy, findings: &mut Vec<Finding>) -> Option<Snapshot> {
    let snapshot = try_platform(policy, findings).await;
    let settings = policy.base();
    let (mut links, outgoing) =
        tokio::join!(source::check(settings.clone(), Clock::WALL), notify::check(settings));
    links.extend(outgoing);
    // The connections that poll metrics are not named in `order`, so they are listed last.
    let order = ["kafka", "decisions_topic", "sqs", "webhook", "slack", "pagerduty"];
    links.sort_by_key(|(link, _)| order.iter().take_while(|name| *name != link).count());
    for (link, state) in links {
        let (severity, message) =
            state.map_or_else(|fault| (Severity::Error, fault), |seen| (Severity::Ok, seen));
        findings.push(Finding::new(severity, format!("{link}: {message}")));
    }
    snapshot
}

async fn try_platform(policy: &Policy, findings: &mut Vec<Finding>) -> Option<Snapshot> {
    let connected = connect(policy.base().clone(), Clock::WALL).await;
    let platform =
        connected.map_err(|error| findings.push(Finding::new(Severity::Error, error.0))).ok()?;
    findings.extend(platform.check_access().await);
    match observe_with_prices(&*platform).await {
        Ok(snapshot) => {
            findings.extend(check_cluster(policy, &snapshot));
            findings.extend(platform.other_actors().await);
            Some(snapshot)
        }
        Err(error) => {
            let message = format!("the cluster cannot be read: {error}");
            findings.push(Finding::new(Severity::Error, message));
            None
        }
    }
}

/// Finds what would keep the policy from working on the cluster in its present state.
fn check_cluster(policy: &Policy, snapshot: &Snapshot) -> Vec<Finding> {
    let found = PlannerState::default().follow_pools(policy, snapshot);
    let policy = found.as_ref().unwrap_or(policy);
    let settings = policy.base();
    let nodes = counted(snapshot.nodes.len() as u64, "node");
    let tasks = counted(snapshot.tasks().count() as u64, "task");
    let mut findings =
        vec![Finding::new(Severity::Ok, format!("the cluster has {nodes} and {tasks}"))];
    if snapshot.partial {
        findings.push(Finding::new(Severity::Warning, Reason::PartialRead.to_string()));
    }

    findings.extend(settings.pools.iter().flat_map(|pool| check_pool(settings, pool, snapshot)));
    findings.extend(crate::platform::workloads::findings(settings, &snapshot.cluster.workloads));

    let mut plan = planner::plan(policy, snapshot, &mut PlannerState::default());
    steer(&mut plan, snapshot, &Default::default(), settings);
    for (pool, report) in settings.pools.iter().zip(&plan.pools).filter(|(pool, _)| pool.is_found) {
        let message = format!("found pool {}, with {}", pool.name, counted(report.size, "node"));
        let exemption = report.holds.iter().filter(|it| matches!(it, Reason::DedicatedPool(_)));
        let messages = [message].into_iter().chain(exemption.map(Reason::to_string));
        findings.extend(messages.map(|message| Finding::new(Severity::Ok, message)));
    }
    for note in plan.notes.iter().filter(|_| settings.finds_pools) {
        if let Reason::HeadroomShort { .. } = note {
            let message = format!("{note}; ask for less, or name the pool to set its max_nodes");
            findings.push(Finding::new(Severity::Warning, message));
        }
    }
    let holds = plan.pools.iter().flat_map(|pool| &pool.holds).chain(&plan.notes);
    for hold in holds.filter(|hold| needs_an_operator(hold)) {
        findings.push(Finding::new(Severity::Error, hold.to_string()));
    }

    if settings.dry_run && settings.mode == Mode::Drive {
        for pool in snapshot.pools.values() {
            let Some(remedy) = pool.native_autoscaler.clone() else { continue };
            let refusal = Reason::NativeAutoscaler { pool: pool.name.clone(), remedy };
            findings.push(Finding::new(Severity::Warning, format!("before going live: {refusal}")));
        }
    }
    findings
}

fn check_pool(settings: &Settings, pool: &Pool, snapshot: &Snapshot) -> Vec<Finding> {
    let name = &pool.name;
    let mut findings = Vec::new();
    if let Some(problem) = snapshot.pools.get(name).and_then(|state| state.problem.clone()) {
        let problem = Reason::PoolProblem { pool: name.clone(), problem };
        findings.push(Finding::new(Severity::Error, problem.to_string()));
    }
    if let Some(machines) = snapshot.unknown_machines(name) {
        let remedy = if settings.kind.runs_kubernetes {
            "platform.cluster, and that the kubeconfig and its context lead to the cluster"
        } else {
            "that platform.cluster names the cluster"
        };
        let message = format!(
            "pool {name} has {}, and cluster {} knows none of them; check {remedy} that they join, or try again if they have only just been launched",
            counted(machines, "machine"),
            settings.cluster()
        );
        findings.push(Finding::new(Severity::Error, message));
        return findings;
    }
    for node in snapshot.nodes_of(name).filter(|node| !node.is_known_to_scheduler()) {
        let is_overdue = |launched: &Time| snapshot.time - *launched > pool.scaling.launch_timeout;
        if let Some(launched) = node.launched.filter(is_overdue) {
            let message = format!(
                "machine {} of pool {name} was launched at {launched} and has not joined the cluster; it is billed, so repair or terminate it",
                node.id
            );
            findings.push(Finding::new(Severity::Warning, message));
        }
    }
    findings
}

fn needs_an_operator(hold: &Reason) -> bool {
    matches!(
        hold,
        Reason::NativeAutoscaler { .. }
            | Reason::SizeUnknown(_)
            | Reason::ClusterProblem(_)
            | Reason::ShutdownRefused(_)
            | Reason::NotHonoured(_)
    )
}
