//! Tests that mistakes which would cause an outage are refused in a file, a schedule or an
//! override.

use serde_json::{Value, json};

use super::policy;
use crate::rig::{TestClock, TestDir};

/// Each mistaken setting, with text that its error message must contain.
const SLIPS: [(&str, &str); 17] = [
    ("shutdown_hours.time_windows = ['Mon:20:00-Mon:06:00']", "`Mon:20:00-Tue:06:00`"),
    ("shutdown_hours.time_windows = ['sun:18:00-sun:00:00']", "`Sun:18:00-Mon:00:00`"),
    (
        "shutdown_hours.time_windows = ['Thu:19:00-Thu:07:00', 'Fri:19:00-Fri:07:00']",
        "`Fri:19:00-Sat:07:00`",
    ),
    (
        "shutdown_hours.time_windows = ['Mon:00:00-Fri:00:00', 'Thu:00:00-Tue:00:00']",
        "never leave the cluster on",
    ),
    ("shutdown_hours.time_windows = ['Mon:00:00-Sun:23:59']", "never leave the cluster on"),
    ("maintenance.time_windows = ['Sat:22:00-Sat:04:00']", "`Sat:22:00-Sun:04:00`"),
    ("scaling.launch_timeout = 10", "\"10m\""),
    ("scaling.launch_timeout = '59s'", "60s or more"),
    ("scaling.unhealthy_after = 5", "\"5m\""),
    ("scaling.unhealthy_after = 0", "60s or more"),
    ("scale_down.draining_timeout = 15", "\"15m\""),
    ("scale_down.draining_timeout = '15'", "\"15m\""),
    ("spot.fallback_after = 3", "\"3m\""),
    ("metrics.cpu.max_age = 5", "\"5m\""),
    ("objective = { start_within = '30s', percent = 0.99 }", "did you mean 99?"),
    ("scaling.target_capacity = 0.7", "did you mean 70?"),
    ("spot.percentage = 0.5", "did you mean 50?"),
];
const METRIC: &str = "metrics.cpu.target = 50";

fn check(lines: &str, code: i32) -> String {
    TestDir::with_policy(&policy(lines)).run(&["check"]).exits(code)
}

#[test]
fn a_slip_in_the_file_or_a_schedule_is_refused_with_a_suggestion() {
    let schedule = "[[schedule]]\nname = 'a'\ncron = '0 8 * * *'";
    for (slip, suggestion) in SLIPS {
        for lines in [slip.to_owned(), format!("{schedule}\nduration = '1h'\nset.{slip}")] {
            let printed = check(&format!("{METRIC}\n{lines}"), 2);
            assert!(printed.contains(suggestion), "{lines}\n{printed}");
        }
    }
    let printed = check(&format!("{schedule}\nduration = 3\nset.limits.max_nodes = 1"), 2);
    assert!(printed.contains("policy.toml:7: schedule.0.duration") && printed.contains("\"3h\""));
}

#[test]
fn a_slip_in_a_live_override_is_refused_with_a_suggestion() {
    let dir = TestDir::with_policy(&policy(METRIC));
    let daemon = dir.start(&TestClock::wall(), &[]).once_ready();
    for (slip, suggestion) in SLIPS {
        let printed = daemon.ask(&["set", slip, "--for=1h"]).exits(2);
        assert!(printed.contains(suggestion), "{slip}\n{printed}");
    }
}

#[test]
fn what_is_unusual_but_deliberate_still_loads() {
    for lines in [
        "scaling.launch_timeout = 600",
        "scale_down.draining_timeout = '30s'",
        "shutdown_hours.time_windows = ['Mon:19:00-Sun:19:00']",
        "shutdown_hours.time_windows = ['Mon:20:00-Thu:00:00', 'Thu:00:00-Mon:06:00']",
        "maintenance.time_windows = ['Mon:00:00-Fri:00:00', 'Fri:00:00-Mon:00:00']",
    ] {
        check(lines, 0);
    }
    for (lines, doubt) in [
        ("shutdown_hours.time_windows = ['Sat:14:00-Sat:10:00']", "164 of the week's 168 hours"),
        ("metrics.cpu.target = 0.7", "for percentages write 70"),
        ("scale_down.cooldown = 5", "\"5m\""),
        ("scaling.target_capacity = 1", "keeps 100 nodes for each"),
    ] {
        let printed = check(lines, 0);
        let mut warnings = printed.lines().filter(|line| line.contains("warning"));
        assert!(warnings.any(|line| line.contains(doubt)), "{printed}");
    }
}

#[test]
fn a_period_that_cloudwatch_refuses_is_refused() {
    let with_period = |period: &str| {
        let query = format!("namespace = 'AWS/EC2', name = 'CPUUtilization', period = '{period}'");
        format!("metrics.cpu = {{ target = 70, cloudwatch = {{ {query} }} }}")
    };
    assert!(check(&with_period("90s"), 2).contains("metrics.cpu.cloudwatch.period"));
    check(&with_period("30s"), 0);
    check(&with_period("5m"), 0);
}

#[test]
fn a_fraction_is_no_target_for_a_source_of_percentages() {
    let query = "cloudwatch = { namespace = 'AWS/EC2', name = 'CPUUtilization' }";
    let printed = check(&format!("metrics.cpu = {{ target = 0.7, {query} }}"), 2);
    assert!(printed.contains("metrics.cpu.target") && printed.contains("did you mean 70?"));
}

#[test]
fn check_gives_the_weeks_shutdown_hours_in_words() {
    let windows = "['Sat:12:00-Mon:06:00', 'Fri:20:00-Sun:00:00', 'Tue:22:30-Wed:06:00']";
    let dir = TestDir::with_policy(&policy(&format!("shutdown_hours.time_windows = {windows}")));
    let words = ["Tuesday 22:30 to Wednesday 06:00", "Friday 20:00 to Monday 06:00"];
    let printed = dir.run(&["check"]).exits(0);
    let line = format!("65.5 of the week's 168 hours: {} (UTC)", words.join(", "));
    assert!(printed.contains(&line), "{printed}");
    assert_eq!(
        dir.run(&["check", "--json"]).json()[0]["shutdown_hours"],
        json!({"hours_per_week": 65.5, "windows": words, "timezone": "UTC"})
    );
}

#[test]
fn an_override_that_can_do_nothing_is_refused() {
    let dir =
        TestDir::with_policy(&(policy("limits.max_nodes = 2") + "scale_down.cooldown = '1h'"));
    let daemon = dir.start(&TestClock::wall(), &[]).once_ready();
    let post = |set: &Value| {
        daemon.post("/v1/events", &json!({"command": "set", "for": "1h", "set": set}))
    };
    for set in [
        json!({"limits": {"max_nodes": null}}),
        json!({"limits": {"max_nodes": null, "max_vcpu": 9}}),
        json!({"scaling": {}}),
        json!({"pools": {"web": {}}}),
        json!({"spot": {"percentage": 50}}),
        json!({"shutdown_hours": {"stop_jobs": true}}),
        json!({"pools": {"web": {"keep_on": true}}}),
        json!({"scale_down": {"cooldown": "5m"}}),
    ] {
        let (status, body) = post(&set);
        assert_eq!(status, 422, "{set}: {body}");
    }
    assert_eq!(daemon.ask(&["status", "--json"]).json()[0]["overrides"], json!([]));
    for set in [json!({"limits": {"max_nodes": 2}}), json!({"headroom": {"units": []}})] {
        assert_eq!(post(&set).0, 202, "{set}");
    }
}

#[test]
fn a_stored_override_that_would_now_be_refused_stays_in_force() {
    let dir = TestDir::with_policy(&policy(""));
    let daemon = dir.start(&TestClock::wall(), &[]).once_ready();
    daemon.ask(&["set", "limits.max_nodes=77", "--for=1h", "--name=old"]).exits(0);
    daemon.stop();
    let old = r#""max_nodes":null},"scaling":{"launch_timeout":10},"spot":{},"pools":{"web":{"min_nodes":2}"#;
    crate::daemon::state::execute(
        &dir.write("unused", "").with_file_name("state.db"),
        &format!("UPDATE documents SET body = replace(body, '\"max_nodes\":77', '{old}')"),
    );
    dir.start(&TestClock::wall(), &[]).wait_for_log("resize web to 2");
}

#[test]
fn a_node_group_and_an_auto_scaling_group_may_share_a_name() {
    let text = "name = 'shop'\nmode = 'drive'\nplatform.kind = 'eks'\n\
                pools.a = { node_group = 'web', max_nodes = 1 }\n\
                pools.b = { auto_scaling_group = 'web', max_nodes = 1 }";
    TestDir::with_policy(text).run(&["check"]).exits(0);
    let twins = TestDir::with_policy(&text.replace("auto_scaling_group", "node_group"));
    assert!(twins.run(&["check"]).exits(2).contains("the same group"));
}

#[test]
fn import_says_what_check_will_refuse_even_beside_a_gap() {
    for max_size in ["5", "var.unset"] {
        let dir = TestDir::with_policy("");
        dir.write(
            "tf/main.tf",
            &format!(
                "variable \"unset\" {{}}\nmodule \"ocean\" {{\nsource = \"spotinst/ocean-gcp-k8s/spotinst\"\n\
                 cluster_name = \"shop\"\nlocation = \"us-east1\"\nmax_size = {max_size}\n\
                 shutdown_hours = {{ is_enabled = true, time_windows = [\"Mon:20:00-Mon:06:00\"] }}\n}}\n"
            ),
        );
        let printed = dir.run(&["import", "tf"]).exits(0);
        assert!(
            printed.contains("`check` will refuse") && printed.contains("Tue:06:00"),
            "{printed}"
        );
    }
}
