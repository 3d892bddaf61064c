//! Tests the running daemon on the simulated platform, through its commands and its API.

mod access;
mod choosing;
mod clock;
mod commands;
mod control;
mod input;
mod limits;
mod ninety_days;
pub mod state;
mod timed;

use std::io::Write;
use std::process::{Command, Stdio};

use serde_json::{Value, json};

use crate::rig::{Daemon, TestClock, TestDir, wait_for};

const POLICY: &str = "name = 'shop'\nmode = 'drive'\nplatform.kind = 'simulated'\nmetrics.queue = { per_node = 10, max_age = '24h' }\n\
                      [pools.web]\ninstance_type = 'm6a.large'\nmax_nodes = 9\n";

fn accelerated() -> TestClock {
    TestClock::accelerated("2026-03-02T09:00:00Z", 200.0)
}

#[track_caller]
fn wait_for_status(daemon: &Daemon, pointer: &str, expected: Value) {
    wait_for(&format!("{pointer} to be {expected}"), || {
        let status = daemon.status();
        if status.pointer(pointer) == Some(&expected) { Ok(()) } else { Err(status) }
    });
}

#[test]
fn the_metrics_pass_promtool() {
    let policy = format!(
        "objective = {{ start_within = '30s', percent = 99 }}\nspot.percentage = 50\n{POLICY}"
    );
    let daemon = TestDir::with_policy(&policy).start(&accelerated(), &[]).once_ready();
    daemon.send(&json!({"name": "queue", "value": 25}));
    assert_eq!(daemon.post("/v1/events", &json!({"name": "queue", "value": -1})).0, 422);
    wait_for_status(&daemon, "/pools/0/ready", json!(3));
    daemon.ask(&["roll", "start"]).exits(0);
    let page = daemon.get("/metrics").1;
    for line in [
        r#"headroomd_pool_ask_nodes{cluster="shop",pool="web",rule="metric"} 3.0"#,
        r#"headroomd_events_total{source="http",kind="sample"} 1.0"#,
        r#"headroomd_events_rejected_total{source="http",fault="invalid"} 1.0"#,
        r#"headroomd_roll_state{cluster="shop",state="running"} 1.0"#,
        "# TYPE headroomd_actions_total counter",
    ] {
        assert!(page.lines().any(|other| other == line), "{line}\n{page}");
    }
    let mut promtool = Command::new("promtool")
        .args(["check", "metrics"])
        .stdin(Stdio::piped())
        .stderr(Stdio::piped())
        .spawn()
        .unwrap();
    promtool.stdin.take().unwrap().write_all(page.as_bytes()).unwrap();
    let checked = promtool.wait_with_output().unwrap();
    assert!(checked.status.success(), "{}", String::from_utf8_lossy(&checked.stderr));
}

#[test]
fn a_reload_takes_a_good_file_and_keeps_the_old_policy_on_a_bad_one() {
    let dir = TestDir::with_policy(POLICY);
    let daemon = dir.start(&accelerated(), &[]).once_ready();
    dir.write("policy.toml", &format!("{POLICY}min_nodes = 2"));
    daemon.signal("HUP");
    wait_for_status(&daemon, "/pools/0/size", json!(2));

    dir.write("policy.toml", &format!("{POLICY}min_ndoes = 5"));
    daemon.signal("HUP");
    daemon.wait_for_log("the earlier one stays in force");
    wait_for("the metric", || {
        daemon
            .get("/metrics")
            .1
            .contains("headroomd_policy_reload_ok 0.0")
            .then_some(())
            .ok_or("it is 1")
    });
    assert!(
        daemon.status()["problems"]["policy"]
            .as_str()
            .unwrap()
            .contains("did you mean `min_nodes`")
    );
    assert_eq!(daemon.status()["pools"][0]["reason"], "min_nodes is 2");

    dir.write("policy.toml", POLICY);
    daemon.signal("HUP");
    wait_for_status(&daemon, "/problems", json!({}));
    daemon.stop();
}

#[test]
fn a_reload_adds_and_drops_the_clusters_of_a_folder() {
    let dir = TestDir::with_policy("");
    let shop = dir.write("all/shop.toml", POLICY);
    let daemon = dir.start(&accelerated(), &["--config=all"]).once_ready();
    dir.write("all/blog.toml", &POLICY.replace("shop", "blog"));
    daemon.signal("HUP");
    daemon.wait_for_log("the policy was reloaded");
    assert!(daemon.ask(&["pause"]).exits(2).contains("pass --cluster with one of blog, shop"));
    daemon.ask(&["pause", "--cluster=blog"]).exits(0);
    assert_eq!(daemon.status()["paused"], false);

    std::fs::remove_file(shop).unwrap();
    daemon.signal("HUP");
    wait_for("shop to go", || {
        (daemon.get("/v1/clusters/shop").0 == 404).then_some(()).ok_or("it is there")
    });
    assert_eq!(daemon.ask(&["status", "--json"]).json()[0]["paused"], true);
}

#[test]
fn a_dry_run_shows_the_size_that_it_would_ask_for_beside_the_actual_one() {
    let dir = TestDir::with_policy(POLICY);
    let daemon =
        Daemon::start(dir.run_command(&accelerated()).env("HEADROOMD_DRY_RUN", "1")).once_ready();
    daemon.send(&json!({"name": "queue", "value": 35}));
    daemon.wait_for_log("dry run: pool web has 0 nodes, and would have 4");
    let printed = daemon.ask(&["status"]).exits(0);
    assert!(
        printed.contains("WOULD ASK") && printed.contains("would resize web to 4"),
        "{printed}"
    );
    assert_eq!(daemon.status()["pools"][0]["size"], 0);
}

#[test]
fn every_route_of_the_openapi_description_exists() {
    let daemon = TestDir::with_policy(POLICY).start(&accelerated(), &[]).once_ready();
    let text = daemon.get("/v1/openapi.json").1;
    let description: Value = serde_json::from_str(&text).unwrap();
    assert_eq!(description["paths"].as_object().unwrap().len(), 7);
    for (path, methods) in description["paths"].as_object().unwrap() {
        let path = path.replace("{cluster}", "shop");
        let (status, body) = if methods.get("get").is_some() {
            daemon.get(&path)
        } else {
            daemon.post(&path, &json!({"command": "resume"}))
        };
        assert!((200..300).contains(&status), "{path}: {status} {body}");
    }
    for reference in
        text.split(r##""$ref":"#"##).skip(1).map(|rest| rest.split('"').next().unwrap())
    {
        assert!(description.pointer(reference).is_some(), "{reference}");
    }
}
