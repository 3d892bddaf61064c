//! Tests incoming events and metrics, and outgoing decisions, on a simulated cluster.

mod decisions;
mod http;
mod kafka;
mod queries;
mod sign_in;
mod sqs;

use serde_json::{Value, json};

use crate::rig::{Daemon, TestClock, TestDir, wait_for};

/// Writes a policy with one pool, and a metric `queue` that asks for one node per 10 items.
fn policy(name: &str, rest: &str) -> String {
    format!(
        "name = '{name}'\nmode = 'drive'\nplatform.kind = 'simulated'\n\
         pools.general = {{ instance_type = 'm6a.large', max_nodes = 100 }}\n\
         {rest}\n[metrics.queue]\nper_node = 10\n"
    )
}

fn start(dir: &TestDir) -> Daemon {
    dir.start(&TestClock::wall(), &[])
}

/// Starts a daemon with one policy for each pair of a name and further keys.
fn start_clusters(clusters: &[(&str, String)]) -> (TestDir, Daemon) {
    let dir = TestDir::with_policy("");
    for (name, rest) in clusters {
        dir.write(&format!("clusters/{name}.toml"), &policy(name, rest));
    }
    let daemon = dir.start(&TestClock::wall(), &["--config=clusters"]);
    (dir, daemon)
}

fn sample(value: f64) -> Value {
    json!({"name": "queue", "value": value})
}

fn cloud_event(id: &str, data: Value) -> Value {
    json!({"specversion": "1.0", "id": id, "source": "/ci", "type": "com.example.scale", "data": data})
}

fn set_min_nodes(nodes: u32) -> Value {
    json!({"command": "set", "name": "floor", "set": {"pools": {"general": {"min_nodes": nodes}}}, "for": "1h"})
}

#[track_caller]
fn expect(daemon: &Daemon, name: &str, labels: &[(&str, &str)], wanted: f64) {
    wait_for(&format!("{name} {labels:?} to be {wanted}"), || match daemon.metric(name, labels) {
        Some(value) if value == wanted => Ok(()),
        seen => Err(format!("{seen:?}")),
    });
}

#[track_caller]
fn expect_nodes(daemon: &Daemon, cluster: &str, nodes: u32) {
    expect(daemon, "pool_size_nodes", &[("cluster", cluster)], nodes.into());
}

/// Waits for the named connection to fail, and returns the cause that `status` shows.
#[track_caller]
fn problem_of(daemon: &Daemon, link: &str) -> String {
    wait_for(&format!("{link} to fail"), || {
        let (_, body) = daemon.get("/v1/clusters/shop");
        let status: Value = serde_json::from_str(&body).unwrap();
        status["problems"][link].as_str().map(String::from).ok_or(body)
    })
}
