//! Tests the reading of Slurm's current JSON, and of ParallelCluster's node names.

use serde_json::{Value, json};

use super::{dir, listed};
use crate::rig::slurm::{FakeSlurm, job, number};

const POOL: &str = "[pools.q1]\nmax_nodes = 4";

fn snapshot(slurm: &FakeSlurm, pools: &str) -> Value {
    dir(&[slurm.keys()], pools).run(&["snapshot"]).json()
}

#[test]
fn the_last_mark_in_a_name_decides_its_queue_and_whether_it_is_static() {
    let names = [
        "queue-1-st-c5xlarge-1",
        "queue1-st-dy-c5xlarge-1",
        "queue1-st-c5.xlarge-1",
        "queue_1-st-c5-xlarge-1",
    ];
    let slurm = FakeSlurm::with(&[]);
    names.iter().for_each(|name| slurm.set_node(name, "IDLE", json!({})));
    let seen = snapshot(
        &slurm,
        "[pools.a]\nqueue = \"queue-1\"\ncompute_resource = \"c5xlarge\"\nmax_nodes = 1",
    );
    assert_eq!(
        listed(&seen["nodes"], "/pool"),
        ["queue-1-st-c5xlarge-1 a", "queue1-st-dy-c5xlarge-1 queue1-st/c5xlarge"]
    );
    let flags: Vec<&String> = seen["cluster"]["latches"].as_object().unwrap().keys().collect();
    assert_eq!(flags, ["fleet", "hold/queue1-st-dy-c5xlarge-1"]);
}

#[test]
fn a_compute_resource_is_its_static_and_its_dynamic_nodes_at_slurms_size() {
    let dynamic = (1..=4).map(|n| format!("queue1-dy-compute-{n}")).collect::<Vec<_>>();
    let names: Vec<&str> =
        dynamic.iter().map(String::as_str).chain(["queue1-st-compute-1"]).collect();
    let seen = snapshot(&FakeSlurm::with(&names), "[pools.queue1]\nmin_nodes = 1\nmax_nodes = 5");
    let pool = &seen["pools"][0];
    assert_eq!((&pool["target"], &pool["startable"]), (&json!(1), &json!(4)));
    assert_eq!(pool["allocatable"], json!({"cpu": 2.0, "memory_mib": 3891.0}));
}

#[test]
fn states_say_which_nodes_have_an_instance() {
    let cases = [
        ("IDLE", Some("ready")),
        ("MIXED", Some("ready")),
        ("IDLE+PLANNED", Some("ready")),
        ("IDLE+POWERED_DOWN", None),
        ("IDLE+POWERING_DOWN", None),
        ("DOWN+POWERED_DOWN", None),
        ("IDLE+POWERED_DOWN+POWER_UP", Some("starting")),
        ("IDLE+POWER_UP", Some("ready")),
        ("MIXED+POWERED_DOWN", Some("starting")),
        ("ALLOCATED+POWERING_UP+NOT_RESPONDING", Some("starting")),
        ("ALLOCATED+POWER_DOWN", Some("cordoned")),
        ("IDLE+DRAIN", Some("cordoned")),
        ("IDLE+MAINTENANCE+RESERVED", Some("cordoned")),
        ("MIXED+NOT_RESPONDING", Some("unhealthy")),
    ];
    let (slurm, mut expected) = (FakeSlurm::with(&["q1-st-c5-1"]), Vec::new());
    for (number, (state, seen)) in (10..).zip(cases) {
        slurm.set_node(&format!("q1-dy-c5-{number}"), state, json!({}));
        expected.extend(seen.map(|seen| format!("q1-dy-c5-{number} {seen}")));
    }
    slurm.set_node("q1-st-c5-1", "DOWN", json!({}));
    expected.push("q1-st-c5-1 starting".into());
    slurm.set_node("q1-st-c5-2", "IDLE+POWERED_DOWN+MAINTENANCE+RESERVED", json!({}));
    assert_eq!(listed(&snapshot(&slurm, POOL)["nodes"], "/state"), expected);
}

#[test]
fn only_jobs_that_wait_for_nodes_are_demand() {
    let demand = ["Resources", "Priority", "ReqNodeNotAvail", "NodeDown", "None"];
    let others = "BeginTime Dependency DependencyNeverSatisfied JobHeldUser JobHeldAdmin \
        JobArrayTaskLimit Licenses Reservation BadConstraints PartitionDown AssocGrpCpuLimit \
        QOSMaxJobsPerUserLimit SomeLaterReason";
    let reasons = demand.into_iter().chain(others.split(' '));
    let mut jobs: Vec<Value> = (1..)
        .zip(reasons)
        .map(|(id, why)| job(id, "PENDING", json!({"state_reason": why})))
        .collect();
    jobs.push(job(99, "COMPLETED", json!({"nodes": "q1-st-c5-1"})));
    let slurm = FakeSlurm::with(&["q1-st-c5-1"]);
    slurm.set_jobs(&jobs);
    let tasks = listed(&snapshot(&slurm, POOL)["tasks"], "/node");
    assert_eq!(tasks, ["1 null", "2 null", "3 null", "4 null", "5 null"]);
}

#[test]
fn an_array_counts_for_its_tasks_up_to_its_limit() {
    let slurm = FakeSlurm::with(&["q1-st-c5-1"]);
    let running =
        json!({"nodes": "q1-st-c5-1", "array_job_id": number(5), "array_task_id": number(0)});
    for (tasks, limit, pending) in [
        ("1-3,7", 0, 4),
        ("1-99:7", 0, 15),
        ("1-50%3", 3, 2),
        ("1,3,4-6,1...", 0, 5),
        ("1-4000000", 0, 10_000),
        ("9-1,1-5:0,x", 0, 0),
    ] {
        let array = json!({"array_job_id": number(5), "array_task_string": tasks, "array_max_tasks": number(limit)});
        slurm.set_jobs(&[job(6, "RUNNING", running.clone()), job(5, "PENDING", array)]);
        let tasks = listed(&snapshot(&slurm, POOL)["tasks"], "/node");
        assert_eq!((tasks[0].as_str(), tasks.len() - 1), ("5_0 q1-st-c5-1", pending));
    }
}

#[test]
fn a_job_that_spans_nodes_has_on_each_what_the_node_says() {
    let slurm = FakeSlurm::with(&["q1-dy-c5-1"]);
    let gpus = |cpus: i64, used: &str| json!({"cpus": 8, "effective_cpus": 8, "alloc_cpus": cpus, "alloc_memory": cpus * 100, "gres": "gpu:t4:4(S:0-1)", "gres_used": used});
    slurm.set_node("q1-dy-c5-1", "MIXED", gpus(6, "gpu:t4:2(IDX:0,2)"));
    slurm.set_node("q1-dy-c5-2", "MIXED", gpus(1, "gpu:t4:2(IDX:0-1)"));
    let spanning = json!({"nodes": "q1-dy-c5-[1-2]", "cpus": number(5), "memory_per_cpu": number(100), "tres_per_node": "gres/gpu:t4:2"});
    let small = json!({"nodes": "q1-dy-c5-1", "memory_per_node": number(200)});
    slurm.set_jobs(&[job(1, "RUNNING", spanning), job(2, "RUNNING", small)]);
    let seen = snapshot(&slurm, POOL);
    assert_eq!(listed(&seen["nodes"], "/allocatable/gpu"), ["q1-dy-c5-1 4.0", "q1-dy-c5-2 4.0"]);
    assert_eq!(listed(&seen["tasks"], "/requests/cpu"), ["1 4.0", "1/2 1.0", "2 2.0"]);
    assert_eq!(listed(&seen["tasks"], "/requests/gpu"), ["1 2.0", "1/2 2.0", "2 null"]);
}

#[test]
fn a_pending_job_is_planned_onto_its_own_queues_and_features() {
    let slurm = FakeSlurm::with(&["q1-st-c5-1", "q2-st-c5-1"]);
    slurm.set_node("q2-st-c5-1", "IDLE", json!({"features": ["efa", "c5"]}));
    slurm.set_jobs(&[
        job(1, "PENDING", json!({"partition": "q1,q2", "features": "efa&c5"})),
        job(2, "PENDING", json!({"features": "efa|gpu"})),
    ]);
    let dir = dir(&[slurm.keys()], "[pools.q1]\nmax_nodes = 1\n[pools.q2]\nmax_nodes = 1");
    dir.write("snapshot.json", &dir.run(&["snapshot"]).exits(0));
    let plan = dir.run(&["plan", "--snapshot", "snapshot.json", "--json"]).json();
    assert_eq!(plan["unplaced"].as_array().unwrap().len(), 1, "{plan}");
    assert_eq!(plan["unplaced"][0]["task"], "2");
}

#[test]
fn an_answer_that_is_broken_or_carries_an_error_is_no_empty_cluster() {
    let slurm = FakeSlurm::with(&["q1-st-c5-1"]);
    let deep = format!("{{\"jobs\": [{{\"job_id\": 1, \"job_state\": {}", "[".repeat(100_000));
    for (answer, cause) in [
        (
            r#"{"jobs": [], "errors": [{"error": "Unable to contact slurm controller"}]}"#,
            "Unable to contact",
        ),
        (r#"{"errors": []}"#, "no list of them"),
        (r#"{"jobs": [{"job_id": 1}]}"#, "jobs[0]: missing field `job_state`"),
        ("JOBID PARTITION", "expected value"),
        (&deep, "recursion limit"),
    ] {
        slurm.write("jobs.json", answer);
        let message = dir(&[slurm.keys()], POOL).run(&["snapshot"]).exits(1);
        assert!(
            message.contains("cannot read Slurm's jobs") && message.contains(cause),
            "{message}"
        );
    }
}

#[test]
fn placeholders_are_neither_tasks_nor_demand_but_a_long_job_of_the_same_name_is() {
    let names = ["q1-dy-c5-1", "q1-dy-c5-2", "q1-dy-c5-3", "q1-dy-c5-4"];
    let slurm = FakeSlurm::with(&names);
    let named = |id, state: &str, minutes| {
        let node = names[id as usize - 1];
        let nodes = if state == "PENDING" { "" } else { node };
        let fields = json!({"name": "headroomd-warm", "time_limit": number(minutes), "required_nodes": node, "nodes": nodes});
        job(id, state, fields)
    };
    let mut limited = named(4, "PENDING", 1);
    limited["state_reason"] = json!("AssocMaxJobsLimit");
    slurm.set_jobs(&[
        named(1, "PENDING", 1),
        named(2, "RUNNING", 1),
        named(3, "RUNNING", 60),
        limited,
    ]);
    slurm.set_node(names[1], "ALLOCATED", json!({"address": "10.0.0.2", "hostname": names[1]}));
    slurm.set_node(names[2], "ALLOCATED", json!({}));
    let seen = snapshot(&slurm, POOL);
    assert_eq!(listed(&seen["tasks"], "/node"), ["3 q1-dy-c5-3"]);
    let states = ["q1-dy-c5-1 starting", "q1-dy-c5-2 ready", "q1-dy-c5-3 ready"];
    assert_eq!(listed(&seen["nodes"], "/state"), states);
    assert_eq!(seen["nodes"][1]["aliases"], json!(["10.0.0.2"]));
    assert!(seen["pools"][0]["closed"].as_str().unwrap().contains("AssocMaxJobsLimit"));
}
