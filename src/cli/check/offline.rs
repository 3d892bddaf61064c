//! The checks that need only the policy, and no connection.

use serde::Serialize;

use crate::model::{Clock, Lifecycle, Span, counted};
use crate::platform::prices::check_offerings;
use crate::platform::{Finding, Severity};
use crate::policy::{
    Interval, MetricGoal, Policy, ScheduledTask, Settings, ShutdownHours, Window, WindowLine,
};
use crate::source;

const HOURS_IN_A_WEEK: f64 = 168.0;
/// Longer shutdown hours leave the cluster on for under a day a week, which is probably a mistake.
const MAX_USUAL_SHUTDOWN_HOURS: f64 = 144.0;
/// A waiting period of this many seconds or fewer was probably meant as minutes.
const MAX_SUSPICIOUS_WAIT: Span = Span::seconds(20);
const MIN_USUAL_TARGET_CAPACITY: u32 = 10;

/// A summary of one week's shutdown hours, in the policy's time zone.
#[derive(Serialize)]
pub(super) struct WeeklyShutdown {
    hours_per_week: f64,
    /// The shutdown windows in words, with adjacent windows merged.
    windows: Vec<String>,
    timezone: String,
}

impl WeeklyShutdown {
    pub fn of(windows: &[Window], settings: &Settings) -> WeeklyShutdown {
        let joined = Window::gaps(&Window::gaps(windows));
        let seconds = joined.iter().fold(0.0, |sum, window| sum + window.length().as_seconds());
        WeeklyShutdown {
            hours_per_week: (seconds / 36.0).round() / 100.0,
            windows: joined.iter().map(Window::in_words).collect(),
            timezone: settings.timezone.name().to_owned(),
        }
    }

    fn finding(&self, when: &str, who: &str) -> Finding {
        let WeeklyShutdown { hours_per_week: hours, windows, timezone } = self;
        if windows.is_empty() {
            return Finding::new(
                Severity::Ok,
                format!("{when}there are no shutdown hours for {who}"),
            );
        }
        let message = format!(
            "{when}{who} is shut down for {hours} of the week's {HOURS_IN_A_WEEK} hours: {} ({timezone})",
            windows.join(", ")
        );
        if *hours > MAX_USUAL_SHUTDOWN_HOURS {
            let doubt = "that is nearly all week, so check each window's days";
            return Finding::new(Severity::Warning, format!("{message}; {doubt}"));
        }
        Finding::new(Severity::Ok, message)
    }
}

pub(super) fn findings(policy: &Policy) -> Vec<Finding> {
    let settings = policy.base();
    let dry_run = if settings.dry_run { ", as a dry run" } else { "" };
    let named = counted(settings.pools.len() as u64, "pool");
    let pools = match (settings.finds_pools, settings.pools.len()) {
        (false, _) => named,
        (true, 0) => "the pools that it finds".to_owned(),
        (true, _) => format!("{named} and the others that it finds"),
    };
    let valid =
        format!("the policy is valid: {} {pools} on {}{dry_run}", settings.mode, settings.kind);
    let mut findings = vec![Finding::new(Severity::Ok, valid)];
    findings.extend(shutdown_hours(policy));
    findings.extend(check_offerings(settings));
    findings.extend(spot_hints(settings));
    let unsupported = source::unsupported(settings);
    findings.extend(unsupported.map(|missing| Finding::new(Severity::Error, missing)));
    let idle = policy.idle_schedules().map(|(name, idle)| format!("schedule {name}: {idle}"));
    let messages = warnings(settings).into_iter().chain(purchase_warnings(settings)).chain(idle);
    findings.extend(messages.map(|message| Finding::new(Severity::Warning, message)));
    findings
}

fn shutdown_hours(policy: &Policy) -> Vec<Finding> {
    let settings = policy.base();
    let windows = &settings.shutdown_hours.windows;
    let mut findings = hours_findings("the cluster", &settings.shutdown_hours, settings);
    for name in policy.pools_with_own_hours(&[]) {
        let Some(pool) = settings.pool(&name) else { continue };
        if pool.keep_on {
            let message = format!("pool {name} has keep_on, so its shutdown hours have no effect");
            findings.push(Finding::new(Severity::Warning, message));
        } else {
            findings.extend(hours_findings(
                &format!("pool {name}"),
                &pool.shutdown_hours,
                settings,
            ));
        }
    }
    for (name, set) in policy.scheduled_sets().filter(|(_, set)| set.shutdown_hours.is_some()) {
        let hours = policy.file().under(set).shutdown_hours.unwrap_or_default();
        let theirs = hours.time_windows.filter(|_| hours.is_enabled != Some(false));
        let theirs = WindowLine::flatten(&theirs.unwrap_or_default());
        if theirs != *windows {
            let when = format!("while schedule {name} is in force, ");
            findings.push(WeeklyShutdown::of(&theirs, settings).finding(&when, "the cluster"));
        }
    }
    if settings.shutdown_hours.workloads.is_some() && !settings.shutdown_hours.is_set() {
        let message = "shutdown_hours.workloads follows the cluster's hours and not a pool's; \
                       it has none, so workloads stop only for `headroomd sleep` or an override";
        findings.push(Finding::new(Severity::Warning, message));
    }
    let exempt =
        settings.pools.iter().filter(|pool| pool.keep_on && settings.shutdown_hours.is_set());
    findings.extend(exempt.map(|pool| {
        Finding::new(Severity::Ok, format!("pool {} stays on in shutdown hours", pool.name))
    }));
    findings
}

/// Reads the weekly windows back, and the next of the dates and of the holidays.
fn hours_findings(who: &str, hours: &ShutdownHours, settings: &Settings) -> Vec<Finding> {
    let (now, zone, mut findings) = (Clock::WALL.now(), &settings.timezone, Vec::new());
    if !hours.windows.is_empty() || !hours.is_set() {
        findings.push(WeeklyShutdown::of(&hours.windows, settings).finding("", who));
    }
    let mut read_back = |source: &str, next: Option<(Interval, String)>| {
        findings.push(match next {
            Some((Interval { start, end }, name)) => {
                let (start, end) = (zone.show(start), zone.show(end));
                let next = format!("next from {start} until {end}{name}");
                Finding::new(Severity::Ok, format!("{who} is shut down by {source}, {next}"))
            }
            None => Finding::new(Severity::Warning, format!("no day of {source} is still to come")),
        });
    };
    if !hours.dates.is_empty() {
        let next = hours.dates.iter().filter(|during| during.end > now).min();
        read_back("shutdown_hours.dates", next.map(|&during| (during, String::new())));
    }
    if let Some(calendar) = &hours.calendar {
        let next = hours.holidays.iter().find(|holiday| holiday.during.end > now);
        read_back(calendar, next.map(|holiday| (holiday.during, format!(" ({})", holiday.name))));
    }
    findings
}

/// Warns of settings that are valid, but may not do what their author meant.
fn warnings(settings: &Settings) -> Vec<String> {
    let mut warnings = Vec::new();
    if (settings.spot.is_auto || settings.spot.percentage.is_some_and(|percentage| percentage > 0))
        && settings.pools.iter().all(|pool| pool.lifecycle == Lifecycle::OnDemand)
    {
        let warning =
            "spot.percentage has no effect, as no pool has lifecycle = \"spot\" or \"mixed\"";
        warnings.push(warning.to_owned());
    }
    for schedule in &settings.schedules {
        let since = match schedule.task {
            ScheduledTask::Override { duration, .. } => Clock::WALL.now() - duration,
            ScheduledTask::Roll(_) => Clock::WALL.now(),
        };
        if schedule.firings.next_after(since, &settings.timezone).is_none() {
            warnings.push(format!(
                "schedule {} is in the past; check its year, or remove it",
                schedule.name
            ));
        }
    }
    warnings.extend(short_wait("shutdown_hours.wake_early", settings.shutdown_hours.wake_early));
    for pool in &settings.pools {
        let name = &pool.name;
        let has_one_size = !settings.buys_offerings_for(pool);
        if has_one_size && pool.allocatable.is_none() && !settings.kind.capabilities().manages_nodes
        {
            warnings.push(format!(
                "the size of pool {name}'s nodes will be asked of the cloud; set `allocatable` to plan or simulate offline"
            ));
        }
        if has_one_size && settings.limits.max_hourly_cost.is_some() && pool.hourly_price.is_none()
        {
            warnings.push(format!(
                "limits.max_hourly_cost may count pool {name} at an estimated price; set its hourly_price"
            ));
        }
        let target = pool.scaling.target_capacity;
        if target < MIN_USUAL_TARGET_CAPACITY {
            warnings.push(format!(
                "pool {name}'s target_capacity is {target}%, so it keeps {} nodes for each that its tasks fill; 100 keeps none spare",
                100_u32.div_ceil(target.max(1))
            ));
        }
        let (warmup, cooldown) = (pool.scaling.warmup_period, pool.scale_down.cooldown);
        warnings.extend(short_wait(&format!("pool {name}'s warmup_period"), warmup));
        warnings.extend(short_wait(&format!("pool {name}'s cooldown"), Some(cooldown)));
    }
    for metric in &settings.metrics {
        if let MetricGoal::Target(target @ ..=1.0) = metric.goal {
            warnings.push(format!(
                "metrics.{}.target is {target}, which is right only if its samples are fractions too; for percentages write {:.0}",
                metric.name,
                target * 100.0
            ));
        }
    }
    warnings
}

/// Spot nodes are never bought unasked, so this tells a pool that chooses its types how to ask.
fn spot_hints(settings: &Settings) -> impl Iterator<Item = Finding> {
    let tables = settings.written.pools.iter().flatten();
    let unstated = tables.filter(|(_, table)| table.choose.is_some() && table.lifecycle.is_none());
    unstated.map(|(name, _)| {
        let hint = "set lifecycle = \"mixed\" to let it buy spot nodes too";
        Finding::new(Severity::Ok, format!("pool {name} chooses only on-demand nodes; {hint}"))
    })
}

/// Warns of commitments that have ended, and of patterns that name a family but none of its types.
fn purchase_warnings(settings: &Settings) -> Vec<String> {
    let ended = settings.ended_commitments(Clock::WALL.now()).map(|note| note.to_string());
    let written = &settings.written;
    let tables = written.pools.iter().flatten().filter_map(|(_, pool)| pool.choose.as_ref());
    let chosen = tables.flat_map(|choose| [&choose.instance_types, &choose.exclude]);
    let committed = written.commitments.iter().flatten().map(|one| &one.instance_types);
    // A simulated catalog may call a type anything, but every cloud's names have two parts.
    let is_family =
        |pattern: &&String| !settings.kind.is_simulated && !pattern.contains(['*', '.', '-', '_']);
    let families = chosen.chain(committed).flatten().flatten().filter(is_family).map(|family| {
        format!("`{family}` matches no instance type; for the whole family write \"{family}*\"")
    });
    ended.chain(families).collect()
}

fn short_wait(what: &str, wait: Option<Span>) -> Option<String> {
    let wait = wait.filter(|&wait| wait > Span::ZERO && wait <= MAX_SUSPICIOUS_WAIT)?;
    Some(format!("{what} is only {wait}; for minutes write \"{}m\"", wait.as_seconds()))
}
