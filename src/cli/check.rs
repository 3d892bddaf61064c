//! `headroomd check`

use std::path::PathBuf;

use serde::Serialize;

use super::connect::connect;
use super::{Failure, output};
use crate::model::{Clock, Lifecycle, Mode, Name, Reason, Snapshot, counted};
use crate::planner::{self, Memory};
use crate::platform::{Finding, Severity, steer};
use crate::policy::{Policy, Settings};
use crate::source;

#[derive(clap::Args)]
pub(super) struct Args {
    /// One cluster's policy, or a folder of them
    #[arg(long, env = "HEADROOMD_CONFIG", value_name = "PATH")]
    config: PathBuf,
    /// Also try credentials, permissions and sources, read-only
    #[arg(long, env = "HEADROOMD_CONNECT")]
    connect: bool,
    /// Print JSON
    #[arg(long, env = "HEADROOMD_JSON")]
    json: bool,
}

#[derive(Serialize)]
struct Checked {
    cluster: Name,
    findings: Vec<Finding>,
}

pub(super) fn run(args: &Args) -> Result<(), Failure> {
    let policies = Policy::load_all(&args.config, false)?;
    let runtime = args.connect.then(super::runtime).transpose()?;
    let check = |policy: &Policy| {
        let mut findings = offline(policy.base());
        findings.extend(runtime.iter().flat_map(|runtime| runtime.block_on(online(policy))));
        Checked { cluster: policy.base().name.clone(), findings }
    };
    let checked: Vec<Checked> = policies.iter().map(check).collect();
    let findings = || {
        checked.iter().flat_map(|checked| {
            checked.findings.iter().map(move |finding| (&checked.cluster, finding))
        })
    };
    if args.json {
        output::json(&checked)?;
    } else {
        findings().try_for_each(|(cluster, finding)| {
            output::line(format!("{cluster}: {}: {}", finding.severity, finding.message))
        })?;
    }
    match findings().filter(|(_, finding)| finding.severity == Severity::Error).count() {
        0 => Ok(()),
        errors => Err(Failure::failed(format!("{} found", counted(errors as u64, "error")))),
    }
}

fn offline(settings: &Settings) -> Vec<Finding> {
    let dry_run = if settings.dry_run { ", as a dry run" } else { "" };
    let pools = counted(settings.pools.len() as u64, "pool");
    let valid = format!(
        "the policy is valid: {} {pools} on {}{dry_run}",
        settings.mode, settings.platform.kind
    );
    let mut findings = vec![Finding::new(Severity::Ok, valid)];
    findings.extend(
        source::unsupported(settings).map(|missing| Finding::new(Severity::Error, missing)),
    );
    let mut warn = |message: String| findings.push(Finding::new(Severity::Warning, message));
    if settings.spot.percentage.is_some_and(|percentage| percentage > 0)
        && settings.pools.iter().all(|pool| pool.lifecycle == Lifecycle::OnDemand)
    {
        warn(
            "spot.percentage has no effect, as no pool has lifecycle = \"spot\" or \"mixed\""
                .to_owned(),
        );
    }
    for pool in &settings.pools {
        if pool.allocatable.is_none() && !settings.platform.kind.capabilities().manages_nodes {
            warn(format!(
                "the size of pool {}'s nodes will be asked of the cloud; set `allocatable` to plan or simulate offline",
                pool.name
            ));
        }
        if settings.limits.max_hourly_cost.is_some() && pool.hourly_price.is_none() {
            warn(format!(
                "limits.max_hourly_cost may count pool {} at an estimated price; set its hourly_price",
                pool.name
            ));
        }
    }
    findings
}

async fn online(policy: &Policy) -> Vec<Finding> {
    let mut findings = try_platform(policy).await;
    for (link, state) in source::check(policy.base().clone(), Clock::WALL).await {
        let (severity, message) =
            state.map_or_else(|fault| (Severity::Error, fault), |seen| (Severity::Ok, seen));
        findings.push(Finding::new(severity, format!("{link}: {message}")));
    }
    findings
}

async fn try_platform(policy: &Policy) -> Vec<Finding> {
    let platform = match connect(policy.base().clone(), Clock::WALL).await {
        Ok(platform) => platform,
        Err(error) => return vec![Finding::new(Severity::Error, error.0)],
    };
    let mut findings = platform.check_access().await;
    match platform.observe().await {
        Ok(snapshot) => {
            findings.extend(judge(policy, &snapshot));
            findings.extend(platform.other_actors().await);
        }
        Err(error) => findings
            .push(Finding::new(Severity::Error, format!("the cluster cannot be read: {error}"))),
    }
    findings
}

/// What would keep the policy from working on the cluster as it stands.
fn judge(policy: &Policy, snapshot: &Snapshot) -> Vec<Finding> {
    let settings = policy.base();
    let nodes = counted(snapshot.nodes.len() as u64, "node");
    let tasks = counted(snapshot.tasks().count() as u64, "task");
    let mut findings =
        vec![Finding::new(Severity::Ok, format!("the cluster has {nodes} and {tasks}"))];
    if snapshot.partial {
        findings.push(Finding::new(Severity::Warning, Reason::PartialRead.to_string()));
    }

    let mut plan = planner::plan(policy, snapshot, &mut Memory::default());
    steer(&mut plan, snapshot, settings);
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

fn needs_an_operator(hold: &Reason) -> bool {
    matches!(
        hold,
        Reason::PoolProblem { .. }
            | Reason::NativeAutoscaler { .. }
            | Reason::SizeUnknown(_)
            | Reason::ClusterProblem(_)
            | Reason::ShutdownRefused(_)
            | Reason::NotHonoured(_)
    )
}
