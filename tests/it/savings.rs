//! Tests the record of what a cluster ran, and `headroomd savings`.

mod accuracy;
mod recording;

use std::sync::Arc;

use headroomd::model::{
    NodeUsage, RecordedSample, Resources, Span, Task, TaskChange, TaskEvent, TaskKind,
    TaskRequirements, Usage,
};
use serde_json::{Value, json};

use crate::daemon::state::execute;
use crate::rig::{TestDir, at};
use recording::{CAUSES, hour, nodes, state_of, two_days, with_store};

const HEAD: &str = "name = 'shop'\nmode = 'drive'\nplatform.kind = 'simulated'\n";
const POOL: &str = "[pools.main]\ninstance_type = 'm6a.xlarge'\nmax_nodes = 200\n";

/// Describes a task of one vCPU, whose times are in minutes from Monday at 00:00. It waits `wait`.
fn task(id: String, kind: TaskKind, [submit, wait, duration]: [i64; 3]) -> [TaskEvent; 3] {
    let requirements = Arc::new(TaskRequirements::requesting(Resources::request(1.0, 1024.0, 0.0)));
    let task = Task {
        id: id.into(),
        group: "app".into(),
        kind,
        requirements,
        created: None,
        protected: false,
    };
    let changes = [
        (TaskChange::Arrived, 0),
        (TaskChange::Started, wait),
        (TaskChange::Ended, wait + duration),
    ];
    changes.map(|(change, after)| TaskEvent {
        at: at("00:00") + Span::minutes(submit + after),
        change,
        task: task.clone(),
    })
}

/// Describes an hour of dry run on this many m6a.xlarge nodes at $0.20.
fn fixed(number: i64, count: f64, requested: f64) -> Usage {
    let (instance_type, capacity) = (Some("m6a.xlarge".into()), [4.0 * count, 15.0 * count, 0.0]);
    hour(
        number,
        false,
        NodeUsage { instance_type, capacity, ..nodes(count, count, requested, 0.2) },
    )
}

fn recorded(policy: &str, usage: &[Usage], tasks: Vec<[TaskEvent; 3]>) -> TestDir {
    let dir = TestDir::with_policy(&format!("{HEAD}{policy}"));
    with_store(&state_of(&dir), async |store| {
        store.record_usage("shop", usage).await.unwrap();
        store.record_history("shop", &tasks.concat()).await.unwrap();
    });
    dir
}

fn savings(dir: &TestDir, flags: &[&str]) -> Value {
    dir.run(&[&["savings", "--json"], flags].concat()).json()[0].take()
}

fn dollars(figure: &Value) -> f64 {
    figure["dollars"].as_f64().unwrap_or_else(|| panic!("{figure}"))
}

#[test]
fn an_oversized_office_cluster_gets_every_kind_of_recommendation() {
    let is_open = |number: i64| (9..17).contains(&number);
    let usage: Vec<Usage> =
        (-1..24).map(|it| fixed(it, 6.0, if is_open(it) { 21.0 } else { 1.0 })).collect();
    let job = |number: i64| {
        task(format!("job-{number}"), TaskKind::Job, [540 + 3 * number, number % 2, 60])
    };
    let mut tasks: Vec<_> = (0..138).map(job).collect();
    tasks.push(task("web".into(), TaskKind::Service, [-60, 0, 1500]));
    let dir = recorded(
        &format!("headroom.units = [{{ cpu = 4, count = 3 }}]\n{POOL}min_nodes = 6"),
        &usage,
        tasks,
    );
    dir.write(
        "offerings.csv",
        "instance_type,zone,cpu,memory_mib,on_demand_price,spot_price,interruption_band\n\
         m6a.xlarge,a,4,15360,0.2,0.08,0\nc6a.xlarge,a,4,7680,0.12,0.05,0\n",
    );
    let report = savings(&dir, &["--offerings=offerings.csv", "--report=report.html"]);
    assert!((dollars(&report["paid"]) - 25.0 * 6.0 * 0.2).abs() < 1e-6, "{report:#}");
    assert_eq!(report["paid"]["waits"]["p99_seconds"], 60.0);
    assert!(dollars(&report["would_have_paid"]) > dollars(&report["paid"]), "headroom costs money");
    assert_eq!(report["would_have_paid"]["trust"], "low");
    assert_eq!(report["saved"]["basis"][0], "The cluster is not live yet.");

    let all = report["recommendations"].as_array().unwrap();
    let of = |kind: &str| {
        all.iter().find(|it| it["change"] == kind).unwrap_or_else(|| panic!("{kind}: {report:#}"))
    };
    for (kind, line) in [
        ("choose", "choose.instance_types"),
        ("spot", "percentage = 50"),
        ("objective", "units = []"),
        ("shutdown_hours", "\"Mon:17:00-Tue:09:00\""),
        ("min_nodes", "min_nodes = 1"),
        ("commitment", "hourly_amount = 1.20"),
    ] {
        assert!(of(kind)["policy"].as_str().unwrap().contains(line), "{:#}", of(kind));
        assert!(of(kind)["monthly_saving"]["waits"]["percent_on_time"].is_number());
        assert!(dir.read("report.html").contains(of(kind)["title"].as_str().unwrap()));
    }
    assert!(all.iter().map(|it| -dollars(&it["monthly_saving"])).is_sorted());
    // A quarter off six nodes that never stop.
    assert!((dollars(&of("commitment")["monthly_saving"]) - 730.0 * 1.2 * 0.25).abs() < 1.0);
}

#[test]
fn found_pools_are_replayed_with_their_placeholders_on_nodes_that_hold_the_tasks() {
    let dir = TestDir::with_policy(
        "name = 'shop'\nmode = 'steer'\nplatform.kind = 'kubernetes'\n\
         headroom.units = [{ cpu = 4, count = 1 }]",
    );
    let found = |name: &str| json!({"name": name, "node_selector": {"pool": name}, "presence": {"present": {}}});
    let snapshot = json!({"time": at("00:00"), "pools": [found("main"), found("empty")]});
    dir.write("snapshot.json", &snapshot.to_string());
    dir.run(&["plan", "--snapshot=snapshot.json", "--state=state.db"]).exits(0);
    // Most of the money went on nodes that are too small for the task.
    let tiny = NodeUsage { capacity: [5.0, 20.0, 0.0], ..nodes(10.0, 0.0, 0.0, 0.1) };
    let mut usage: Vec<Usage> = (-1..24).map(|it| fixed(it, 1.0, 1.0)).collect();
    usage.iter_mut().for_each(|hour| hour.nodes.push(tiny.clone()));
    with_store(&state_of(&dir), async |store| {
        store.record_usage("shop", &usage).await.unwrap();
        let web = task("web".into(), TaskKind::Service, [-60, 0, 1500]);
        store.record_history("shop", &web).await.unwrap();
    });

    // One node runs the task, and another holds the placeholder.
    let report = savings(&dir, &[]);
    assert!((dollars(&report["would_have_paid"]) - 25.0 * 2.0 * 0.2).abs() < 0.1, "{report:#}");
    assert_eq!(report["notes"], json!([]), "spot and commitments cannot be set here");
}

#[test]
fn a_cluster_that_scales_on_a_metric_is_replayed_from_its_samples() {
    let usage: Vec<Usage> =
        (-1..24).map(|it| Usage { metric_node_hours: 3.0, ..fixed(it, 10.0, 0.0) }).collect();
    let policy =
        format!("spot.percentage = 80\nmetrics.cpu = {{ target = 60, max_age = '10m' }}\n{POOL}");
    let dir = recorded(&policy, &usage, Vec::new());
    assert!(
        savings(&dir, &[])["would_have_paid"]["basis"][0]
            .as_str()
            .unwrap()
            .contains("no recorded samples")
    );

    let sample = |step: i64| RecordedSample {
        time: at("00:00") + Span::minutes(5 * step),
        name: "cpu".into(),
        value: 17.0,
        nodes: 10,
    };
    let samples: Vec<RecordedSample> = (-12..288).map(sample).collect();
    with_store(&state_of(&dir), async |store| {
        store.record_samples("shop", &samples).await.unwrap()
    });
    let would = savings(&dir, &[])["would_have_paid"].take();
    assert!((dollars(&would) / (25.0 * 3.0 * 0.2) - 1.0).abs() < 0.02, "{would:#}");
    assert_eq!(would["percent_within_capacity"], 100.0);
}

#[test]
fn a_large_cluster_is_scaled_down_and_costs_about_the_same() {
    let usage: Vec<Usage> = (-1..24).map(|number| fixed(number, 1350.0, 100.0)).collect();
    let service =
        |number: i64| task(number.to_string(), TaskKind::Service, [-60 + number * 5, 0, 1500]);
    let policy = format!(
        "spot.percentage = 80\ncommitments = [{{ instance_types = ['*'], nodes = 90 }}]\n{POOL}min_nodes = 1"
    );
    let dir = recorded(&policy, &usage, (0..120).map(service).collect());
    let [quick, full] =
        ["quick", "full"].map(|it| savings(&dir, &["--replay", it])["would_have_paid"].take());
    assert!(quick["basis"].to_string().contains("1/3 of its size"), "{quick:#}");
    assert!(!full["basis"].to_string().contains("of its size"));
    assert!((dollars(&quick) / dollars(&full) - 1.0).abs() < 0.1, "{quick:#} {full:#}");
}

#[test]
fn a_replay_that_leaves_tasks_unserved_gives_no_figure() {
    let usage: Vec<Usage> = (-1..24).map(|number| fixed(number, 3.0, 12.0)).collect();
    let services =
        (0..12).map(|number| task(format!("{number}"), TaskKind::Service, [-60, 0, 1500]));
    let report = savings(&recorded(&POOL.replace("200", "1"), &usage, services.collect()), &[]);
    assert_eq!(report["would_have_paid"]["dollars"], Value::Null);
    assert!(report["would_have_paid"]["basis"][0].as_str().unwrap().contains("8 tasks unserved"));
}

/// Records two nodes on which the tasks request `requested` vCPUs, and eight services that run throughout.
fn eight_services(pool: &str, requested: f64) -> TestDir {
    let mut usage: Vec<Usage> = (-1..24).map(|number| fixed(number, 2.0, requested)).collect();
    usage.iter_mut().for_each(|hour| hour.nodes[0].requested[1] = requested);
    let services = (0..8).map(|it| task(format!("{it}"), TaskKind::Service, [-60, 0, 1500]));
    recorded(&format!("spot.percentage = 80\n{pool}"), &usage, services.collect())
}

#[test]
fn one_day_can_be_replayed_and_tasks_that_were_already_running_have_no_wait() {
    let report = savings(&eight_services(POOL, 8.0), &["--days=1"]);
    assert_eq!(report["paid"]["waits"], Value::Null);
    let would = &report["would_have_paid"];
    assert!((dollars(would) / dollars(&report["paid"]) - 1.0).abs() < 0.01, "{report:#}");
    let basis = would["basis"].to_string();
    assert!(!basis.contains("tasks request") && !basis.contains("prices are estimated"), "{basis}");
}

#[test]
fn tasks_outside_the_pools_and_a_type_with_no_price_are_pointed_out() {
    let dir = eight_services(&POOL.replace("m6a.xlarge", "m6a.2xlarge"), 4.0);
    let text = dir.run(&["savings"]).exits(0).split_whitespace().collect::<Vec<_>>().join(" ");
    for part in ["request 200% of the demand", "prices are estimated", "this has low trust"] {
        assert!(text.contains(part), "{part}: {text}");
    }
}

#[test]
fn a_folder_is_reported_in_every_form_and_names_stay_text() {
    let mut usage = two_days();
    usage[0].nodes[0].instance_type = Some("=<script>\u{1b}[2J".into());
    usage[0].nodes[0].pool = "=1+1".into();
    let dir = recorded(POOL, &usage, Vec::new());
    dir.write("all/shop.toml", &dir.read("policy.toml"));
    dir.write("all/blog.toml", &dir.read("policy.toml").replace("shop", "blog"));
    let run = |flags: &[&str]| dir.run(&[&["savings", "--config=all"], flags].concat());

    let json = run(&["--json"]).json();
    assert_eq!((&json[0]["cluster"], &json[0]["paid"]["dollars"]), (&"blog".into(), &Value::Null));
    for (cause, expected) in CAUSES {
        assert!((json[1]["saved"][cause].as_f64().unwrap() - expected).abs() < 0.01, "{cause}");
    }
    assert_eq!(json[1]["saved"]["trust"], "low", "demand doubled");

    let text = run(&["--report=all/report.html"]).exits(0);
    for part in [
        "in 1 of the 2 clusters. Going live saved $400.80",
        "no demand to replay",
        "Demand was 200%",
    ] {
        assert!(
            text.contains(part) && dir.read("all/report.html").contains(part),
            "{part}: {text}"
        );
    }
    assert!(!text.contains('\u{1b}') && !dir.read("all/report.html").contains("<script"));

    let table = run(&["--csv", "--report=all/report.html"]).exits(0);
    let rows: Vec<_> =
        csv::Reader::from_reader(table.as_bytes()).into_records().map(Result::unwrap).collect();
    assert!(rows.iter().any(|row| row.iter().take(4).eq([
        "shop",
        "saved_by_cause",
        "sleep",
        "120.00"
    ])));
    assert!(table.contains("'=1+1") && !rows.iter().flatten().any(|cell| cell.starts_with('=')));
    assert_eq!(run(&["--json", "--days=1"]).json()[1]["paid"]["hours"], 24.0);
}

#[test]
fn too_little_history_and_mistakes_are_named() {
    let dir = recorded(POOL, &[fixed(0, 1.0, 1.0), fixed(1, 1.0, 1.0)], Vec::new());
    assert!(
        dir.run(&["savings"])
            .exits(0)
            .contains("needs 25 whole hours of history in a row, and there are 2")
    );
    for (flag, code, message) in [
        ("--report=policy.toml", 2, "would overwrite the input"),
        ("--report=state.db", 2, "would overwrite the input"),
        ("--report=nowhere/report.html", 2, "a folder that exists"),
        ("--state=other.db", 1, "there is no state here"),
        ("--commitment-discount=0.3", 2, "from 1 to 90"),
        ("--days=90", 2, "1..=35"),
    ] {
        assert!(dir.run(&["savings", flag]).exits(code).contains(message), "{flag}");
    }
    execute(&dir.write("old.db", ""), include_str!("daemon/format-2.sql"));
    assert!(
        dir.run(&["savings", "--state=old.db"]).exits(0).contains("has no record of the cluster")
    );
}
