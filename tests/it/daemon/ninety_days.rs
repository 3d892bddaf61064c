//! Runs the daemon through 90 simulated days, and checks that nothing in it keeps growing.

use std::collections::BTreeMap;
use std::fmt::Write;
use std::fs;
use std::path::Path;

use headroomd::model::{Span, Time};
use serde_json::json;

use super::clock::compile;
use super::state::execute;
use crate::rig::{Daemon, TestClock, TestDir, wait_for};

/// The times of a trace count from this Monday.
const START: &str = "2026-01-05T00:00:00Z";
/// At this speed, the 6 ms of `ninety_days.c` are two minutes.
const SPEED: f64 = 20_000.0;
/// The history is kept for five weeks, so it is full from the sixth.
const FULL_FROM_WEEK: usize = 6;
const WEEKS: usize = 13;

const POLICY: &str = "name = 'shop'
mode = 'drive'
timezone = 'Europe/Berlin'
platform = { kind = 'simulated', poll_interval = '10m' }
objective = { start_within = '60s', percent = 90 }
spot = { percentage = 50, fallback_after = '1h' }
scaling.launch_timeout = '6h'
scale_down = { evaluation_periods = 1, draining_timeout = '1h' }
shutdown_hours.time_windows = ['Mon-Sun 23:00-05:00']
metrics.requests = { pool = 'web', per_node = 100, percent = 95, max_age = '6h' }
schedule = [{ name = 'patch', cron = '0 9 * * 2,5', roll = { batch_size_percentage = 50 } }]
pools.web = { instance_type = 'm6a.large', lifecycle = 'mixed', max_nodes = 4 }
pools.batch = { instance_type = 'm6a.xlarge', lifecycle = 'mixed', max_nodes = 4 }
";

/// A job arrives every 20 minutes of each working day, and every day's jobs are of a new group.
fn trace() -> String {
    let mut trace = "id,submit,duration,cpu,memory_mib,group\n".to_owned();
    for day in 0..7 * WEEKS {
        for job in 0..36 {
            let (submit, cpu) = (day * 86_400 + 6 * 3_600 + job * 1_200, 1 + job % 3);
            writeln!(trace, "job-{day}-{job},{submit},5400,{cpu},1024,etl-{day}").unwrap();
        }
    }
    trace
}

/// The journal is bounded by a count that a small cluster takes years to reach. So its first
/// decisions are copied, under lower numbers, until it is full.
fn fill_journal(state: &Path) {
    let copies = |count: u32| {
        format!(
            "WITH RECURSIVE copies(n) AS (SELECT 0 UNION ALL SELECT n + 1 FROM copies WHERE n < {count}),
             made(count) AS (SELECT MAX(decision) FROM journal)"
        )
    };
    let (entries, explanations) = (copies(20_000), copies(2_000));
    let statements = format!(
        "{entries} INSERT INTO journal SELECT cluster, -n, position, time, action, reason, outcome, detail
         FROM copies, made CROSS JOIN journal ON cluster = 'shop' AND decision = 1 + n % count ORDER BY n DESC;
         {explanations} INSERT INTO decisions SELECT cluster, -n, time, explanation
         FROM copies, made CROSS JOIN decisions ON cluster = 'shop' AND id = 1 + n % count ORDER BY n DESC"
    );
    execute(state, &statements);
}

fn query(state: &Path, statement: &'static str) -> Vec<(String, i64)> {
    tokio::runtime::Runtime::new().unwrap().block_on(async {
        let url = format!("sqlite://{}?mode=ro", state.display());
        let pool = sqlx::SqlitePool::connect(&url).await.unwrap();
        let rows = sqlx::query_as(statement).fetch_all(&pool).await.unwrap();
        pool.close().await;
        rows
    })
}

type Figures = BTreeMap<String, f64>;

/// Measures everything that could grow.
fn sizes(daemon: &Daemon, state: &Path) -> Figures {
    let stored = query(
        state,
        "SELECT 'bytes of document ' || kind, length(body) FROM documents
         UNION SELECT 'tasks', count(*) FROM demand UNION SELECT 'samples', count(*) FROM samples
         UNION SELECT 'hours of usage', count(*) FROM node_usage
         UNION SELECT 'explanations', count(*) FROM decisions
         UNION SELECT 'decisions', count(DISTINCT decision) FROM journal",
    );
    let megabytes = |ending| fs::metadata(state.with_extension(ending)).unwrap().len() as f64 / 1e6;
    let measured = [
        ("MB of memory", daemon.anonymous_mb()),
        ("MB of state", megabytes("db")),
        ("MB of WAL", megabytes("db-wal")),
        ("open files", fs::read_dir(format!("/proc/{}/fd", daemon.id())).unwrap().count() as f64),
        ("lines of metrics", daemon.get("/metrics").1.lines().count() as f64),
    ];
    let stored = stored.into_iter().map(|(name, size)| (name, size as f64));
    stored.chain(measured.map(|(name, size)| (name.to_owned(), size))).collect()
}

/// Counts what the daemon has done so far.
fn work(daemon: &Daemon) -> Figures {
    let done = |action| [("action", action), ("outcome", "accepted")];
    [
        ("reads", daemon.metric("reads_total", &[("outcome", "ok")])),
        ("steps", daemon.metric("step_duration_seconds_count", &[])),
        ("resizes", daemon.metric("actions_total", &done("resize"))),
        ("terminations", daemon.metric("actions_total", &done("terminate"))),
    ]
    .map(|(name, count)| (name.to_owned(), count.unwrap_or(0.0)))
    .into()
}

/// Sends a sample each hour, and looks at the status page when the day ends.
fn pass_day(daemon: &Daemon, now: impl Fn() -> Time, day: usize) {
    let midnight = START.parse::<Time>().unwrap() + Span::hours(24 * day as i64);
    for hour in 0..24_i64 {
        let due = midnight + Span::hours(hour);
        wait_for("the next hour", || if now() >= due { Ok(()) } else { Err(now()) });
        if now() < due + Span::hours(1) {
            daemon.send(&json!({"name": "requests", "value": 300 - 20 * (hour - 13).abs()}));
        }
    }
    assert_eq!(daemon.get("/").0, 200);
}

#[test]
#[ignore = "slow; tests/long runs it"]
fn memory_and_the_state_level_off() {
    let dir = TestDir::with_policy(POLICY);
    dir.write("trace.csv", &trace());
    // A disk could not flush each minute's save as fast as these minutes pass.
    let memory = tempfile::tempdir_in("/dev/shm").unwrap();
    let (state, clock) = (memory.path().join("state.db"), TestClock::accelerated(START, SPEED));
    let flags = ["--test-trace=trace.csv", "--state", state.to_str().unwrap()];
    let library = compile(&dir, include_str!("ninety_days.c"));
    let (shared, anchor) = (dir.write("now", ""), clock.on_the_wall(START.parse().unwrap()));
    fs::write(&shared, (anchor.millis() * 1_000_000).to_ne_bytes()).unwrap();
    let now = || {
        let nanoseconds = i64::from_ne_bytes(fs::read(&shared).unwrap().try_into().unwrap());
        clock.clock().at_wall_time(Time::from_millis(nanoseconds / 1_000_000))
    };
    let daemon =
        Daemon::start(dir.run_command(&clock).args(flags).env("LD_PRELOAD", library)).once_ready();

    let (mut weeks, mut done) = (Vec::new(), work(&daemon));
    for day in 0..7 * WEEKS {
        pass_day(&daemon, now, day);
        match day {
            // Savings are measured against a dry run.
            2 | 4 => {
                dir.write("policy.toml", &format!("dry_run = {}\n{POLICY}", day == 2));
                daemon.signal("HUP");
            }
            13 => fill_journal(&state),
            _ => {}
        }
        if day % 7 == 6 {
            let before = std::mem::replace(&mut done, work(&daemon));
            weeks.push(sizes(&daemon, &state));
            println!("week {}: {:.1?} after {done:?}", weeks.len(), weeks[weeks.len() - 1]);
            for (name, count) in &done {
                assert!(*count > before[name], "no {name} in week {}", weeks.len());
            }
        }
    }

    let status = daemon.status();
    assert!(status["spend"]["saving"]["total"].is_number(), "{status}");
    assert!(status["spend"]["hours"].as_f64().unwrap() > 600.0, "{status}");
    assert!(status["roll"].is_object() && status["forecasts"][0].is_object(), "{status}");
    let on_spot = "SELECT 'hours', count(*) FROM node_usage WHERE body LIKE '%spot%'";
    assert!(query(&state, on_spot)[0].1 > 0);

    // What grew steadily from the start would be a third larger in the later weeks.
    let (earlier, later) = weeks[FULL_FROM_WEEK - 1..].split_at(4);
    assert!(later[0]["tasks"] > 0.0 && later[0]["samples"] > 0.0);
    for name in later[0].keys() {
        let earlier = earlier.iter().filter_map(|week| week.get(name).copied()).fold(0.0, f64::max);
        let later = later[2..].iter().map(|week| week[name]).fold(f64::MAX, f64::min);
        let allowed = match name.as_str() {
            // Much of each of these is there from the start, so a share of it would hide a leak.
            "MB of memory" => 1.0,
            "MB of state" => 0.3,
            "decisions" | "explanations" => 100.0,
            "open files" => 2.0,
            _ => earlier * 0.1,
        };
        assert!(later <= earlier + allowed, "{name} grew from {earlier} to {later}");
    }
    daemon.stop();
}
