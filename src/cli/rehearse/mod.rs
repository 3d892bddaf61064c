//! `headroomd rehearse` tries each kind of write that a policy needs on one live pool.

mod runner;

use std::cell::Cell;
use std::io::{self, IsTerminal};
use std::path::PathBuf;

use serde::Serialize;
use tokio::signal::unix::{SignalKind, signal};

pub(super) use self::runner::finish;
use self::runner::{Runner, exclusively, peek, tell, whole, with_found_pools};
use super::connect::{connect, observe_with_prices};
use super::logging::{LogFormat, LogLevel, start_logging};
use super::options::{StateFlag, TestClock};
use super::{Failure, output};
use crate::control::ControlState;
use crate::control::rehearsal::{Run, Script, StepReport, Verdict};
use crate::daemon::find_owner;
use crate::model::{Clock, Mode, Name, counted, dollars};
use crate::platform::{self, Platform, Severity};
use crate::policy::{Policy, Pool, did_you_mean};
use crate::store::{Document, Location, Store};

#[derive(clap::Args)]
pub(super) struct Args {
    /// The cluster's policy file
    #[arg(long, env = "HEADROOMD_CONFIG", value_name = "FILE")]
    config: PathBuf,
    /// The pool to rehearse on, as the policy names it
    #[arg(long, value_name = "NAME")]
    pool: String,
    #[command(flatten)]
    state: StateFlag,
    /// Go ahead without asking. This is needed if there is no terminal
    #[arg(long)]
    yes: bool,
    /// List the steps and the most that they can cost, and change nothing
    #[arg(long, env = "HEADROOMD_DRY_RUN")]
    dry_run: bool,
    /// Print JSON instead of text
    #[arg(long, env = "HEADROOMD_JSON")]
    json: bool,
    #[command(flatten)]
    clock: TestClock,
}

/// Nothing here comes from the policy's secrets or from credentials, so it can go into a bug report.
#[derive(Serialize)]
struct Report {
    version: &'static str,
    platform: &'static str,
    mode: Mode,
    pool: Name,
    dry_run: bool,
    hourly_price: f64,
    price_is_estimate: bool,
    max_cost: Option<f64>,
    warnings: Vec<String>,
    steps: Vec<StepReport>,
    interrupted: bool,
    /// Something has yet to be put back, and `release` will try again.
    unfinished: bool,
}

pub(super) fn run(args: &Args) -> Result<(), Failure> {
    let policy = Policy::load(&args.config, platform::kinds())?;
    let runtime = super::runtime()?;
    let policy = runtime.block_on(with_found_pools(&policy, args.clock.clock()))?;
    let Some(pool) = policy.base().pool(&args.pool) else {
        let names: Vec<&str> = policy.base().named_pools().map(|(name, _)| name).collect();
        let hint = did_you_mean(&args.pool, &names);
        return Err(Failure::bad_input(format!("the policy has no pool `{}`{hint}", args.pool)));
    };
    if !args.yes && !args.dry_run && !io::stdin().is_terminal() {
        return Err(Failure::bad_input(
            "there is no terminal to ask on; see the steps with --dry-run, and agree to them with --yes",
        ));
    }
    // An adapter logs the failure of a call that it can do without.
    start_logging(LogFormat::Text, LogLevel::Warn);
    runtime.block_on(rehearse(args, &policy, pool))
}

async fn rehearse(args: &Args, policy: &Policy, pool: &Pool) -> Result<(), Failure> {
    let (settings, location, clock) = (policy.base(), args.state.location()?, args.clock.clock());
    finish_earlier(args, policy, &location).await?;
    let platform = connect(settings.clone(), clock).await?;
    if args.dry_run {
        refuse_if_live(&peek(&location, &settings.name).await?, &settings.name)?;
        let (_, report) = prepare(args, policy, pool, &*platform, clock).await?;
        return if args.json { output::json(&report) } else { Ok(()) };
    }
    exclusively(&location, settings, async |store: &Store| {
        let name = &settings.name;
        let state: ControlState = store.load_or_default(name, Document::ControlState).await?;
        refuse_if_live(&state, name)?;
        if state.unfinished_rehearsal().is_some() {
            return Err(Failure::failed(
                "a rehearsal is unfinished; run `headroomd release` first",
            ));
        }
        if let Some((owner, state)) = find_owner(store, settings, |_| true).await? {
            refuse_if_live(&state, &owner)?;
        }
        let (script, report) = prepare(args, policy, pool, &*platform, clock).await?;
        ask(args).await?;
        let runner = Runner { platform: &*platform, store, settings, clock };
        perform(args, &runner, Run::new(script.rehearsal), report).await
    })
    .await
}

/// Lists what an earlier rehearsal has left, and puts that back if the user agrees.
async fn finish_earlier(args: &Args, policy: &Policy, location: &Location) -> Result<(), Failure> {
    let clock = args.clock.clock();
    let Some(listed) = finish(location, policy, clock, true).await? else { return Ok(()) };
    listed.notes.iter().for_each(|note| tell(note));
    if args.dry_run {
        return Err(Failure::failed("a rehearsal is unfinished; run `headroomd release` first"));
    }
    ask(args).await?;
    let finished = finish(location, policy, clock, false).await?.unwrap_or_default();
    finished.entries.iter().for_each(|entry| tell(&entry.sentence()));
    if finished.notes.is_empty() { Ok(()) } else { Err(Failure::failed(finished.notes.join("\n"))) }
}

fn refuse_if_live(state: &ControlState, cluster: &str) -> Result<(), Failure> {
    if state.is_live() {
        return Err(Failure::failed(format!(
            "a daemon has gone live on cluster {cluster}, and holds its pools; stop it, and run `headroomd release` first"
        )));
    }
    Ok(())
}

/// Chooses the steps, and shows them with what they can cost.
async fn prepare(
    args: &Args,
    policy: &Policy,
    pool: &Pool,
    platform: &dyn Platform,
    clock: Clock,
) -> Result<(Script, Report), Failure> {
    let mut view = whole(observe_with_prices(platform).await?)?;
    view.time = clock.now();
    let script = Script::new(policy, pool, &view)
        .map_err(|why| Failure::failed(format!("pool {} cannot be rehearsed: {why}", pool.name)))?;
    let findings =
        platform.check_access().await.into_iter().filter(|it| it.severity != Severity::Ok);
    let report = Report {
        version: env!("CARGO_PKG_VERSION"),
        platform: policy.base().kind.name,
        mode: policy.base().mode,
        pool: pool.name.clone(),
        dry_run: args.dry_run,
        hourly_price: script.hourly_price,
        price_is_estimate: script.price_is_estimate,
        max_cost: script.longest_run.map(|span| script.hourly_price * span.as_seconds() / 3600.0),
        warnings: findings.map(|it| it.message).chain(script.warnings.clone()).collect(),
        steps: script.rehearsal.steps.iter().map(StepReport::planned).collect(),
        interrupted: false,
        unfinished: false,
    };
    let Report { version, platform, mode, pool, .. } = &report;
    let mut lines =
        vec![format!("headroomd {version} rehearses pool {pool} on {platform}, in {mode} mode.")];
    lines.extend(report.steps.iter().map(StepReport::sentence));
    lines.extend(report.warnings.iter().map(|warning| format!("warning: {warning}")));
    let estimated = if report.price_is_estimate { "an estimated " } else { "" };
    let price = format!("{estimated}${:.4} an hour", report.hourly_price);
    lines.extend(match script.longest_run.zip(report.max_cost) {
        Some((span, cost)) => [
            format!("One node runs for at most {span} at {price}, which costs at most {}.", dollars(cost.max(0.01))),
            "It stays longer only if work starts on it, a write is refused, someone else resizes the pool, or this command is killed.".to_owned(),
        ],
        None => [
            "headroomd launches no node here, so this normally costs nothing.".to_owned(),
            format!("If the pool is full, its own autoscaler may add a node at {price}, and remove it later."),
        ],
    });
    if policy.base().dry_run && !args.dry_run {
        lines.push("These writes are real, although the policy says dry_run = true.".to_owned());
    }
    for line in lines {
        if args.json { tell(&line) } else { output::line(line)? }
    }
    Ok((script, report))
}

/// The answer is read on another thread, so that a lease on the state is renewed meanwhile.
async fn ask(args: &Args) -> Result<(), Failure> {
    if args.yes {
        return Ok(());
    }
    tell("Go ahead? Type yes or no.");
    let answer = tokio::task::spawn_blocking(|| io::stdin().lines().next()).await;
    match answer {
        Ok(Some(Ok(text))) if ["y", "yes"].contains(&text.trim().to_lowercase().as_str()) => Ok(()),
        _ => Err(Failure::failed("the answer was not yes, so none of these steps was taken")),
    }
}

async fn perform(
    args: &Args,
    runner: &Runner<'_>,
    mut run: Run,
    mut report: Report,
) -> Result<(), Failure> {
    let mut interrupt = signal(SignalKind::interrupt())?;
    let (mut terminate, mut hang_up) =
        (signal(SignalKind::terminate())?, signal(SignalKind::hangup())?);
    let is_stopping = Cell::new(false);
    let signals = async {
        tokio::select! {
            _ = interrupt.recv() => {}
            _ = terminate.recv() => {}
            _ = hang_up.recv() => {}
        }
        is_stopping.set(true);
        tell("Putting everything back. Press Ctrl-C again to leave that to `headroomd release`.");
        interrupt.recv().await;
    };
    tell("");
    report.steps.clear();
    let note = |step: StepReport| {
        if !args.json {
            _ = output::line(step.sentence());
        }
        report.steps.push(step);
    };
    let ended = tokio::select! {
        ended = runner.carry_out(&mut run, &is_stopping, note) => ended.map(drop),
        () = signals => Err(Failure::failed("the rehearsal was stopped")),
    };
    (report.interrupted, report.unfinished) =
        (is_stopping.get(), ended.is_err() || run.has_leftovers);

    let count =
        |verdict: Verdict| report.steps.iter().filter(|it| it.result == verdict).count() as u64;
    let mut faults = Vec::new();
    if let Err(Failure::Failed(why)) = ended {
        faults.push(why);
    } else if report.interrupted {
        faults.push("the rehearsal was interrupted".to_owned());
    }
    if count(Verdict::Fail) > 0 {
        faults.push(format!("{} failed", counted(count(Verdict::Fail), "step")));
    }
    if report.unfinished {
        faults.push("not everything is put back; mend the cause, and run `headroomd release` with the same policy and state".to_owned());
    }
    let printed = match args.json {
        true => output::json(&report),
        false if faults.is_empty() => output::line(format!(
            "{} passed, and none failed.",
            counted(count(Verdict::Pass), "step")
        )),
        false => Ok(()),
    };
    if faults.is_empty() { printed } else { Err(Failure::failed(faults.join("\n"))) }
}
