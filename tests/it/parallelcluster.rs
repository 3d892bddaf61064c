//! Tests ParallelCluster against real Slurm, its own node programs, and a fake of Slurm's commands.

mod marks;
mod node_programs;
mod on_slurm;
mod policy;
mod reading;
mod rolls;
mod shutdown;
mod warm;

use serde_json::Value;

use crate::rig::{Daemon, TestClock, TestDir, wait_for};

/// `MONDAY` is outside the shutdown hours in `WEEKEND`, and `SATURDAY` is inside them.
const MONDAY: &str = "2026-03-02T09:00:00Z";
const SATURDAY: &str = "2026-03-07T09:00:00Z";
const WEEKEND: &str = "[shutdown_hours]\ntime_windows = [\"Fri:20:00-Mon:06:00\"]\n";
/// This headroom is for one job that fills a node of `q1`.
const ONE_SPARE: &str = "[headroom]\nunits = [{ cpu = 2, count = 1, pool = \"q1\" }]\n";

fn dir(platform: &[String], tables: &str) -> TestDir {
    TestDir::with_policy(&format!(
        "name = \"hpc\"\nmode = \"steer\"\n[platform]\nkind = \"parallelcluster\"\npoll_interval = \"1s\"\n{}\n{tables}",
        platform.join("\n")
    ))
}

/// The clock runs fast, because the tests mostly wait for the daemon's next few reads.
fn start(dir: &TestDir, time: &str) -> Daemon {
    dir.start(&TestClock::accelerated(time, 3.0), &[]).once_ready()
}

#[track_caller]
fn until(wanted: &str, seen: impl Fn() -> String) {
    wait_for(wanted, || Some(seen()).filter(|seen| seen == wanted).ok_or_else(&seen));
}

#[track_caller]
fn until_explained(daemon: &Daemon, text: &str) {
    wait_for(text, || {
        let explained = daemon.ask(&["explain"]).exits(0);
        if explained.contains(text) { Ok(()) } else { Err(explained) }
    });
}

fn set(daemon: &Daemon, setting: &str) {
    daemon.ask(&["set", setting, "--for", "1h"]).exits(0);
}

/// Describes the roll's status, like `running 1/3: what it waits for`.
fn roll(daemon: &Daemon) -> String {
    let status: Value = serde_json::from_str(&daemon.get("/v1/clusters/hpc").1).unwrap();
    let Some(roll) = status["roll"].as_object() else { return "none".to_owned() };
    let (state, detail) = (roll["state"].as_str().unwrap(), roll["detail"].as_str().unwrap());
    format!("{state} {}/{}: {detail}", roll["replaced"], roll["total"])
}

/// Lists each node or task of a snapshot as its id and one of its fields.
fn listed(records: &Value, field: &str) -> Vec<String> {
    let line = |record: &Value| {
        let value = record.pointer(field).unwrap_or(&Value::Null);
        format!("{} {}", record["id"], value).replace('"', "")
    };
    let mut lines: Vec<String> = records.as_array().into_iter().flatten().map(line).collect();
    lines.sort();
    lines
}
