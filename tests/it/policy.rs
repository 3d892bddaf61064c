//! `check`, `schema` and `calendar`.

mod choosing;
mod slips;

use std::path::Path;

use headroomd::platform;
use headroomd::policy::{Policy, instance_size};
use serde_json::{Value, json};

use crate::rig::TestDir;

const HEAD: &str = "name = 'shop'\nmode = 'drive'\nplatform.kind = 'simulated'\n";
const POOL: &str = "[pools.web]\ninstance_type = 'm6a.large'\nmax_nodes = 3\n";

/// `lines` start on line 4.
fn policy(lines: &str) -> String {
    format!("{HEAD}{lines}\n{POOL}")
}

fn repository(path: &str) -> String {
    Path::new(env!("CARGO_MANIFEST_DIR")).join(path).display().to_string()
}

#[test]
fn an_error_gives_the_file_the_line_the_key_and_the_fix() {
    for (lines, expected) in [
        (
            "scaling.target_capacty = 80",
            "policy.toml:4: scaling.target_capacty: unknown key; did you mean `target_capacity`?",
        ),
        ("[Scaling]", "policy.toml:4: Scaling: unknown key; did you mean `scaling`?"),
        (
            "\nscaling.target_capacity = 0",
            "policy.toml:5: scaling.target_capacity: 0 is out of range; use 1 to 100",
        ),
        ("scaling.target_capacity = '80'", "expected a whole number, 0 or more, without quotes"),
        (
            "scale_down.cooldown = 'soon'",
            "policy.toml:4: scale_down.cooldown: `soon` is not a duration; write \"90s\"",
        ),
        ("limits.max_vcpu = nan", "policy.toml:4: limits.max_vcpu: NaN is out of range"),
        (
            "limits = { min_vcpu = 9, max_vcpu = 8 }",
            "limits.min_vcpu: 9 is above max_vcpu, which is 8",
        ),
        (
            "timezone = 'Europe/Berln'",
            "timezone: `Europe/Berln` is not a time zone; did you mean `Europe/Berlin`?",
        ),
        (
            "shutdown_hours.time_windows = ['20:00-06:00']",
            "shutdown_hours.time_windows.0: `20:00-06:00` is not a window",
        ),
        ("metrics.cpu = { pool = 'wbe', target = 70 }", "metrics.cpu.pool: there is no pool `wbe`"),
        ("metrics.cpu = { target = 70, per_node = 5 }", "metrics.cpu: give either `target`"),
        ("objective = { percent = 99 }", "objective.start_within: it is required"),
        (
            "schedule = [{ name = 'a', cron = '0 0 30 2 *', roll = {} }]",
            "schedule.0.cron: `0 0 30 2 *` never fires",
        ),
        ("schedule = [{ name = 'a', cron = '0 0 8 * * *', roll = {} }]", "is not a cron line"),
        (
            "schedule = [{ name = 'a', cron = '0 8 * * *', set = { spot.percentage = 5 } }]",
            "schedule.0.duration: it is required",
        ),
        (
            "[[schedule]]\nname = 'a'\ncron = '0 8 * * *'\nduration = 60\nset.mode = 'steer'",
            "policy.toml:8: schedule.0.set.mode: an override touches capacity settings only",
        ),
        (
            "schedule = [{ name = 'a', cron = '0 8 * * *', duration = 60, set.pools.web.min_nodes = 9 }]",
            "schedule.0.set.pools.web.min_nodes: 9 is above max_nodes",
        ),
        (
            "schedule = [{ name = 'a', cron = '0 8 * * *', duration = 60, set.limits.max_vcpu = inf }]",
            "policy.toml:4: schedule.0.set: a value is inf, nan",
        ),
        (
            "schedule = [{ name = 'a', cron = '0 8 * * *', duration = 60, set.scale_down.cooldown = 1e15 }]",
            "schedule.0.set.scale_down.cooldown: a value is inf, nan or far too large",
        ),
        ("dry_run\u{a0}= true", "policy.toml:4: the line has a non-breaking"),
        ("timezone = “UTC”", "policy.toml:4: the line has curly quotes"),
        ("```toml", "policy.toml:4: this is a Markdown fence"),
        ("dry_run = ", "policy.toml:4: "),
    ] {
        let printed = TestDir::with_policy(&policy(lines)).run(&["check"]).exits(2);
        assert!(printed.contains(expected), "{lines}\n{printed}");
    }
    let printed = TestDir::with_policy(&format!("{HEAD}\n[pools.web]\ninstance_type = 'x9.odd'\n"))
        .run(&["check"])
        .exits(2);
    assert!(printed.contains("policy.toml:5: pools.web.max_nodes: it is required"), "{printed}");
    assert!(
        printed.contains("policy.toml:5: pools.web.allocatable: the size of a node is unknown"),
        "{printed}"
    );
}

#[test]
fn an_error_never_repeats_a_secret() {
    for lines in [
        "kafka = { brokers = 'a:1', settings = { 'sasl.password' = 'hunter2' }, topcs = [] }",
        "webhook.url = 'ftp://user:hunter2@host'",
        "kafka = { brokers = 'a:1', settings = { sasl.password = 'hunter2' x } }",
        "kafka = { brokers = 'a:1', settings = 'sasl.password=hunter2' }",
        "webhook = 'https://host/hunter2'",
        "kafka = { brokers = 'a:1', settings = { 'sasl.password' = 80808080 } }",
        "kafka = { brokers = 'a:1', settings = { 'sasl.password' = 80808080.5 } }",
        "kafka = { brokers = 'a:1', settings = { 'sasl.password' = 808080808080808080808080 } }",
    ] {
        let printed = TestDir::with_policy(&policy(lines)).run(&["check"]).exits(2);
        assert!(!printed.contains("hunter2") && !printed.contains("80808080"), "{printed}");
    }
}

#[test]
fn a_file_saved_on_windows_with_words_in_another_case_is_the_same_policy() {
    let typed = policy("").replace("drive", "Drive").replace("simulated", "SIMULATED")
        + "lifecycle = 'On-Demand'";
    let saved = format!("\u{feff}{}", typed.replace('\n', "\r\n"));
    assert_eq!(
        TestDir::with_policy(&saved).run(&["check"]).exits(0),
        TestDir::with_policy(&policy("")).run(&["check"]).exits(0)
    );
}

#[test]
fn a_policy_and_a_snapshot_in_utf_16_give_the_same_plan() {
    let dir = TestDir::with_policy(&(policy("") + "min_nodes = 2"));
    dir.write("now.json", "{\"time\": \"2026-03-02T09:00:00Z\"}\n");
    let plan = || dir.run(&["plan", "--snapshot=now.json", "--json"]).json();
    let clean = plan();
    dir.save_as_utf16("policy.toml");
    dir.save_as_utf16("now.json");
    assert_eq!(plan(), clean);
}

#[test]
fn input_past_the_limits_is_refused() {
    let huge =
        TestDir::with_policy(&policy(&"# padding\n".repeat(110_000))).run(&["check"]).exits(2);
    assert!(huge.contains("1 MiB at most"), "{huge}");
    TestDir::with_policy(&policy(&format!("x = {}", "[".repeat(100_000)))).run(&["check"]).exits(2);
}

#[test]
fn a_command_for_one_cluster_takes_a_folder_that_has_only_one() {
    let dir = TestDir::with_policy("");
    dir.write("now.json", r#"{"time": "2026-03-02T09:00:00Z"}"#);
    let plan = || dir.run(&["plan", "--config=all", "--snapshot=now.json"]);
    dir.write("all/a.toml", &(policy("") + "min_nodes = 2"));
    assert!(plan().exits(0).contains("min_nodes is 2"));
    dir.write("all/b.toml", &policy("").replace("shop", "blog"));
    assert!(plan().exits(2).contains("the folder has 2 policies"));
}

#[test]
fn a_folder_may_not_name_a_cluster_twice() {
    let dir = TestDir::with_policy("");
    dir.write("all/a.toml", &policy(""));
    dir.write("all/.a.toml.swp", "not a policy");
    dir.write("all/b.toml", &policy("").replace("shop", "blog"));
    assert_eq!(dir.run(&["check", "--config=all", "--json"]).json().as_array().unwrap().len(), 2);
    dir.write("all/c.toml", &policy(""));
    assert!(
        dir.run(&["check", "--config=all"])
            .exits(2)
            .contains("the name `shop` is also in all/a.toml")
    );
}

#[test]
fn a_folder_may_not_name_a_group_of_one_account_twice() {
    let clash = |pool: &str, platform: &str| {
        let dir = TestDir::with_policy("");
        let write = |name: &str, pool: &str, platform: &str| {
            let keys =
                format!("platform = {{ {platform} }}\npools.web = {{ max_nodes = 3, {pool} }}");
            dir.write(
                &format!("all/{name}.toml"),
                &format!("name = '{name}'\nmode = 'drive'\n{keys}"),
            )
        };
        write("a", "node_group = 'web'", "kind = 'eks'");
        write("b", "auto_scaling_group = 'web'", "kind = 'ecs'");
        let last = write("c", pool, platform);
        Policy::load_all(last.parent().unwrap(), false, platform::kinds())
            .err()
            .map(|error| error.to_string())
    };
    let (group, node_group) = ("auto_scaling_group = 'web'", "node_group = 'web'");
    for (pool, platform, named) in [
        (group, "kind = 'ecs', poll_interval = '1m'", "the Auto Scaling group `web`"),
        (group, "kind = 'eks', cluster = 'other'", "the Auto Scaling group `web`"),
        (node_group, "kind = 'eks', cluster = 'a'", "the node group `web`"),
    ] {
        assert!(clash(pool, platform).is_some_and(|said| said.contains(named)), "{platform}");
    }
    assert_eq!(clash(group, "kind = 'ecs', region = 'eu-west-1'"), None);
    assert_eq!(clash(node_group, "kind = 'eks'"), None);
}

#[test]
fn a_dry_run_may_watch_the_group_of_another_policy() {
    let dir = TestDir::with_policy("");
    let keys = "mode = 'drive'\nplatform.kind = 'ecs'\npools.web.max_nodes = 3";
    dir.write("all/a.toml", &format!("name = 'live'\n{keys}"));
    let trial = dir.write("all/b.toml", &format!("name = 'trial'\ndry_run = true\n{keys}"));
    let loads = |as_dry_runs| {
        Policy::load_all(trial.parent().unwrap(), as_dry_runs, platform::kinds()).is_ok()
    };
    assert!(loads(false));
    dir.write("all/b.toml", &format!("name = 'trial'\n{keys}"));
    assert_eq!((loads(false), loads(true)), (false, true));
}

#[test]
fn the_examples_are_valid() {
    let checked = TestDir::with_policy("")
        .run(&["check", "--json", "--config", &repository("config")])
        .json();
    assert!(checked.as_array().unwrap().len() >= 3);
    assert!(!checked.to_string().contains("warning"), "{checked}");
}

#[test]
fn a_key_of_another_platform_or_of_none_is_refused_with_its_line() {
    let refusal = |kind: &str, line: &str| {
        let text = format!(
            "name = 'a'\nmode = 'steer'\nplatform.kind = '{kind}'\n{line}\npools.p.max_nodes = 1\npools.p.instance_type = 'm5.large'"
        );
        let parsed =
            headroomd::policy::Policy::parse(&text, "p.toml", headroomd::platform::kinds());
        parsed.err().map(|error| error.to_string()).unwrap_or_default()
    };
    for (kind, line, expected) in [
        ("ecs", "platform.regoin = 'x'", "platform.regoin: unknown key; did you mean `region`?"),
        (
            "ecs",
            "platform.location = 'x'",
            "platform.location: it is for gke, not ecs; remove it, or on AWS use `region`",
        ),
        (
            "gke",
            "platform.project = 7",
            "platform.project: found a whole number, expected text in quotes",
        ),
        ("ecs", "pools.p.max_node = 1", "pools.p.max_node: unknown key; did you mean `max_nodes`?"),
        (
            "ecs",
            "pools.p.queue = 'q'",
            "pools.p.queue: it is for parallelcluster, not ecs; remove it",
        ),
        (
            "parallelcluster",
            "platform.slurmrestd = { user = 'u' }",
            "platform.slurmrestd: `url` is required; add it",
        ),
        (
            "ecs",
            "pools.p.dry_run = true",
            "pools.p.dry_run: unknown key here; move it above the first table",
        ),
        (
            "ecs",
            "scaling.timezone = 'UTC'",
            "scaling.timezone: unknown key here; move it above the first table",
        ),
        ("simulated", "pools.p.quue = 'q'", "pools.p.quue: unknown key; did you mean `queue`?"),
    ] {
        assert_eq!(refusal(kind, line), format!("p.toml:4: {expected}"));
    }
    assert_eq!(refusal("simulated", "platform.project = 'x'\npools.p.queue = 'q'"), "");
    for source in [
        "sqs.queue_url = 'https://q'",
        "kafka = { brokers = 'b:9098', topics = ['t'], msk_iam = true }",
        "metrics.m = { per_node = 1, prometheus = { url = 'https://p', query = 'up', sigv4 = true } }",
    ] {
        assert_eq!(refusal("gke", &format!("platform.region = 'x'\n{source}")), "");
    }
    let unknown = refusal("ecss", "");
    assert_eq!(unknown, "p.toml:3: platform.kind: `ecss` is not supported; did you mean `ecs`?");
}

#[test]
fn the_schema_command_prints_the_published_schema() {
    let schema = TestDir::with_policy("").run(&["schema"]).json();
    let published: Value = serde_json::from_str(
        &std::fs::read_to_string(repository("config/policy.schema.json")).unwrap(),
    )
    .unwrap();
    assert!(schema == published, "run `UPDATE_MANUAL=1 cargo test --test it manual`");
}

#[test]
fn common_instance_types_are_sized_from_their_names() {
    let size = |name| {
        instance_size(name)
            .map(|size| (size.nominal.vcpus(), size.nominal.memory_gib(), size.nominal.gpus()))
    };
    assert_eq!(size("m6a.large"), Some((2.0, 8.0, 0.0)));
    assert_eq!(size("C7g.12xlarge"), Some((48.0, 96.0, 0.0)));
    assert_eq!(size("t3.micro"), Some((2.0, 1.0, 0.0)));
    assert_eq!(size("g5.12xlarge"), Some((48.0, 192.0, 4.0)));
    assert_eq!(size("e2-medium"), Some((2.0, 4.0, 0.0)));
    assert_eq!(size("n1-standard-4"), Some((4.0, 15.0, 0.0)));
    assert_eq!(size("n2-custom-6-20480"), Some((6.0, 20.0, 0.0)));
    assert_eq!(size("Standard_D4s_v5"), Some((4.0, 16.0, 0.0)));
    for unknown in
        ["c5n.large", "m5.metal", "x2idn.16xlarge", "Standard_NC6s_v3", "m5.99999xlarge", ""]
    {
        assert_eq!(size(unknown), None, "{unknown}");
    }
}

fn calendar(lines: &str, from: &str) -> Vec<Value> {
    let listed = TestDir::with_policy(&policy(lines))
        .run(&["calendar", "--json", "--days=3", "--from", from])
        .json();
    listed["entries"]
        .as_array()
        .unwrap()
        .iter()
        .map(|entry| json!([entry["kind"], entry["start"], entry["end"]]))
        .collect()
}

#[test]
fn windows_are_read_as_people_type_them() {
    for window in [
        "Fri:20:00-Mon:06:00",
        "fri:20:00-mon:06:00",
        "Friday:20:00 - Monday:06:00",
        " FRI 20:00 – MON 6:00 ",
        "Fri:20:00-Sat:24:00', 'Sun:00:00-Mon:06:00",
    ] {
        let entries = calendar(
            &format!("timezone = 'europe/berlin'\nshutdown_hours.time_windows = ['{window}']"),
            "2026-03-27T00:00:00Z",
        );
        // The clocks go forward on the Sunday.
        assert_eq!(
            entries,
            [json!(["shutdown", "2026-03-27T19:00:00Z", "2026-03-30T04:00:00Z"])],
            "{window}"
        );
    }
}

#[test]
fn a_skipped_time_fires_just_after_and_a_repeated_one_once() {
    let lines =
        "timezone = 'Europe/Berlin'\nschedule = [{ name = 'a', cron = '30 1,2 * * 0', roll = {} }]";
    let starts =
        |from| calendar(lines, from).iter().map(|entry| entry[1].clone()).collect::<Vec<_>>();
    assert_eq!(starts("2026-03-28T00:00:00Z"), ["2026-03-29T00:30:00Z", "2026-03-29T01:00:00Z"]);
    assert_eq!(starts("2026-10-24T00:00:00Z"), ["2026-10-24T23:30:00Z", "2026-10-25T00:30:00Z"]);
}

#[test]
fn the_calendar_shows_a_shutdown_that_a_schedule_lifts_in_both_times() {
    let lines = "timezone = 'Asia/Tokyo'\nshutdown_hours.time_windows = ['Sat:00:00-Sun:00:00']\n\
                 schedule = [{ name = 'backup', cron = '0 12 * * sat', duration = '2h', set.shutdown_hours.is_enabled = false }]";
    assert_eq!(
        calendar(lines, "2026-03-06T00:00:00Z"),
        [
            json!(["shutdown", "2026-03-06T15:00:00Z", "2026-03-07T03:00:00Z"]),
            json!(["override", "2026-03-07T03:00:00Z", "2026-03-07T05:00:00Z"]),
            json!(["shutdown", "2026-03-07T05:00:00Z", "2026-03-07T15:00:00Z"]),
        ]
    );
    let table = TestDir::with_policy(&policy(lines))
        .run(&["calendar", "--from=2026-03-06T00:00:00Z"])
        .exits(0);
    assert!(
        table.lines().any(|row| row.starts_with("override backup")
            && row.contains("Sat 2026-03-07 12:00 JST")
            && row.contains("2026-03-07 03:00")),
        "{table}"
    );
}
