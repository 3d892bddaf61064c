//! Tests how spare nodes are started, held and released.

use serde_json::json;

use super::{MONDAY, ONE_SPARE, dir, set, start, until, until_explained};
use crate::rig::slurm::{FakeSlurm, FleetApi, job, number};
use crate::rig::{TestClock, TestDir};

const NODES: [&str; 4] = ["q1-st-c5-1", "q1-dy-c5-1", "q1-dy-c5-2", "q1-dy-c5-3"];
const POOL: &str = "[pools.q1]\nmax_nodes = 4\n";
const AT_ONCE: &str = "[scaling]\nwarmup_period = 0\n[scale_down]\nevaluation_periods = 0\n";

fn with_spare(slurm: &FakeSlurm, nodes: u32, tables: &str) -> TestDir {
    dir(
        &[slurm.keys()],
        &format!("{POOL}{tables}[headroom]\nunits = [{{ cpu = 2, count = {nodes} }}]"),
    )
}

#[test]
fn headroom_follows_the_jobs_and_never_touches_a_static_node() {
    let slurm = FakeSlurm::with(&NODES);
    let dir = with_spare(&slurm, 1, AT_ONCE);
    let _daemon = start(&dir, MONDAY);
    slurm.let_daemon_look();
    assert_eq!(slurm.updates(), [""; 0]);

    slurm.occupy("q1-st-c5-1");
    until("q1-dy-c5-1 q1-st-c5-1", || slurm.exemptions());
    slurm.vacate("q1-st-c5-1");
    until("q1-st-c5-1", || slurm.exemptions());
    slurm.let_daemon_look();
    assert_eq!(
        slurm.updates(),
        ["warm q1-dy-c5-1", "<SuspendExcNodes+=q1-dy-c5-1>", "<SuspendExcNodes-=q1-dy-c5-1>"]
    );
}

#[test]
fn a_hold_outlasts_the_need_by_the_evaluation_period() {
    let slurm = FakeSlurm::with(&NODES);
    let dir = dir(
        &[slurm.keys()],
        &format!("{POOL}min_nodes = 2\n[scale_down]\nevaluation_periods = 30"),
    );
    let daemon = start(&dir, MONDAY);
    until("q1-dy-c5-1 q1-st-c5-1", || slurm.exemptions());
    set(&daemon, "pools.q1.min_nodes=0");
    until_explained(&daemon, "may go at");
    slurm.let_daemon_look();
    assert_eq!(slurm.exemptions(), "q1-dy-c5-1 q1-st-c5-1");
    set(&daemon, "scale_down.evaluation_periods=0");
    until("q1-st-c5-1", || slurm.exemptions());
}

#[test]
fn holds_come_back_after_a_reconfigure() {
    let slurm = FakeSlurm::with(&NODES);
    let dir = with_spare(&slurm, 2, "");
    let daemon = start(&dir, MONDAY);
    until("q1-dy-c5-1 q1-st-c5-1", || slurm.exemptions());
    slurm.let_daemon_look();
    slurm.reconfigure();
    daemon.wait_for_log("pool q1 lost 1 hold");
    until("q1-dy-c5-1 q1-st-c5-1", || slurm.exemptions());
}

#[test]
fn an_operators_exemption_counts_as_spare_and_outlives_a_crash_and_a_release() {
    let slurm = FakeSlurm::with(&NODES);
    slurm.set_node("q1-dy-c5-2", "IDLE", json!({}));
    slurm.exempt("q1-dy-c5-[2]");
    let dir = with_spare(&slurm, 3, AT_ONCE);
    let daemon = start(&dir, MONDAY);
    until("q1-dy-c5-1 q1-dy-c5-[2] q1-st-c5-1", || slurm.exemptions());
    drop(daemon);

    let dry_run = dir.run(&["release", "--dry-run"]).exits(0);
    assert!(dry_run.contains("stop holding q1-dy-c5-1"), "{dry_run}");
    dir.run(&["release"]).exits(0);
    assert_eq!(slurm.exemptions(), "q1-dy-c5-[2] q1-st-c5-1");
    assert_eq!(slurm.updates().len(), 3, "{:?}", slurm.updates());
}

#[test]
fn a_crash_between_the_journal_and_the_answer_leaves_no_hold_behind() {
    let slurm = FakeSlurm::with(&NODES);
    // This call outlives the daemon. The hook makes it exit, or else it would set the hold again.
    slurm.just_before(
        "update SuspendExcNodes+=*",
        "touch exempt/q1-dy-c5-1; until [ ! -e calls ] || [ -e go ]; do sleep 0.1; done; exit 1",
    );
    let dir = with_spare(&slurm, 2, "");
    let daemon = start(&dir, MONDAY);
    until("q1-dy-c5-1 q1-st-c5-1", || slurm.exemptions());
    drop(daemon);
    slurm.write("go", "");
    dir.run(&["release"]).exits(0);
    assert_eq!(slurm.exemptions(), "q1-st-c5-1");
}

#[test]
fn a_node_that_an_operator_exempts_after_us_is_theirs() {
    let slurm = FakeSlurm::with(&NODES);
    let dir = dir(&[slurm.keys()], &format!("{POOL}min_nodes = 2\n{AT_ONCE}"));
    let daemon = start(&dir, MONDAY);
    until("q1-dy-c5-1 q1-st-c5-1", || slurm.exemptions());
    set(&daemon, "pools.q1.min_nodes=0");
    until("q1-st-c5-1", || slurm.exemptions());
    slurm.exempt("q1-dy-c5-1");
    slurm.let_daemon_look();
    daemon.stop();
    dir.run(&["release"]).exits(0);
    assert_eq!(slurm.exemptions(), "q1-dy-c5-1 q1-st-c5-1");
}

#[test]
fn a_node_that_an_operator_exempts_between_our_read_and_our_write_is_theirs() {
    let slurm = FakeSlurm::with(&NODES);
    slurm.set_node("q1-dy-c5-1", "IDLE", json!({}));
    slurm.just_before("--all --json --states=all", "touch exempt/q1-dy-c5-1");
    let dir = with_spare(&slurm, 2, "");
    let daemon = start(&dir, MONDAY);
    daemon.wait_for_log("someone else has just exempted it");
    slurm.let_daemon_look();
    daemon.stop();
    dir.run(&["release"]).exits(0);
    assert_eq!(slurm.updates(), [""; 0]);
}

#[test]
fn nodes_that_a_capacity_error_disabled_are_left_alone() {
    let slurm = FakeSlurm::with(&NODES);
    let fail = |code: &str| {
        let reason = json!({"reason": format!("(Code:{code})Failure when resuming nodes")});
        slurm.set_node("q1-dy-c5-1", "DOWN+POWERING_UP+NOT_RESPONDING", reason);
    };
    fail("InsufficientInstanceCapacity");
    let dir = with_spare(&slurm, 2, "");
    let daemon = start(&dir, MONDAY);
    until_explained(&daemon, "disabled its nodes after InsufficientInstanceCapacity");
    fail("UnfulfillableCapacity");
    until_explained(&daemon, "disabled its nodes after UnfulfillableCapacity");
    slurm.let_daemon_look();
    assert_eq!(slurm.updates(), [""; 0]);

    slurm.set_node("q1-dy-c5-1", "IDLE+POWERING_DOWN", json!({}));
    until("q1-dy-c5-2 q1-st-c5-1", || slurm.exemptions());
}

#[test]
fn a_failed_boot_is_not_repeated_at_once() {
    let slurm = FakeSlurm::with(&NODES);
    let fail = |reason: &str| {
        let now = number(jiff::Timestamp::now().as_second());
        let failure = json!({"reason": reason, "reason_changed_at": now});
        slurm.set_node("q1-dy-c5-1", "DOWN+POWERED_DOWN", failure);
    };
    fail("ResumeTimeout reached");
    let dir = with_spare(&slurm, 2, "");
    let daemon = start(&dir, MONDAY);
    until_explained(&daemon, "q1-dy-c5-1 failed (ResumeTimeout reached), so it rests until");
    fail("Failure when resuming nodes");
    until_explained(&daemon, "q1-dy-c5-1 failed (Failure when resuming nodes), so it rests until");
    slurm.let_daemon_look();
    assert_eq!(slurm.updates(), [""; 0]);
}

#[test]
fn no_node_is_started_for_a_job_that_slurm_has_not_started_one_for() {
    let slurm = FakeSlurm::with(&NODES);
    let wide = json!({"state_reason": "Resources", "node_count": number(5), "cpus": number(10)});
    slurm.set_jobs(&[job(1, "PENDING", wide)]);
    let dir = dir(&[slurm.keys()], POOL);
    let _daemon = start(&dir, MONDAY);
    slurm.let_daemon_look();
    assert_eq!(slurm.updates(), [""; 0]);
}

#[test]
fn metrics_warm_nodes_up_to_those_that_exist() {
    let slurm = FakeSlurm::with(&NODES);
    let dir = dir(&[slurm.keys()], "[pools.q1]\nmax_nodes = 9\n[metrics.backlog]\nper_node = 10");
    let daemon = start(&dir, MONDAY);
    daemon.send(&json!({"cluster": "hpc", "name": "backlog", "value": 80}));
    until("q1-dy-c5-1 q1-dy-c5-2 q1-dy-c5-3 q1-st-c5-1", || slurm.exemptions());
    until_explained(&daemon, "no more nodes that are free to start");
}

#[test]
fn the_objective_counts_a_boot_as_a_wait_and_warms_a_node() {
    let slurm = FakeSlurm::with(&NODES[1..]);
    let dir = dir(
        &[slurm.keys()],
        "[pools.q1]\nmax_nodes = 3\n[objective]\nstart_within = \"5s\"\npercent = 99",
    );
    dir.edit_policy("\"1s\"", "\"15s\"");
    let daemon = dir.start(&TestClock::accelerated(MONDAY, 60.0), &[]).once_ready();
    for id in 1..=20 {
        let on_node = json!({"nodes": "q1-dy-c5-3", "eligible_time": number(None)});
        slurm.set_jobs(&[job(id, "RUNNING+CONFIGURING", on_node.clone())]);
        slurm.set_node("q1-dy-c5-3", "ALLOCATED+POWERING_UP", json!({}));
        slurm.let_daemon_look();
        slurm.set_node("q1-dy-c5-3", "ALLOCATED", json!({}));
        slurm.set_jobs(&[job(id, "RUNNING", on_node)]);
        slurm.let_daemon_look();
        if slurm.exemptions().contains("q1-dy-c5-1") {
            break;
        }
        slurm.set_node("q1-dy-c5-3", "IDLE+POWERED_DOWN", json!({}));
        slurm.set_jobs(&[]);
    }
    assert!(slurm.exemptions().contains("q1-dy-c5-1"), "{}", daemon.ask(&["explain"]).exits(0));
    assert_eq!(daemon.metric("objective_attainment_ratio", &[]), Some(0.0));
}

#[test]
fn a_dry_run_and_a_protected_fleet_get_no_write() {
    let (slurm, api) = (FakeSlurm::with(&NODES[1..]), FleetApi::start());
    let dir = dir(&[slurm.keys(), api.keys()], &format!("{POOL}{ONE_SPARE}"));
    let daemon = dir.start(&TestClock::wall(), &["--dry-run"]).once_ready();
    until_explained(&daemon, "resize q1 to 1");
    daemon.stop();

    api.set_status("PROTECTED");
    let daemon = start(&dir, MONDAY);
    until_explained(&daemon, "the compute fleet is PROTECTED");
    slurm.let_daemon_look();
    assert_eq!((slurm.updates(), api.requested()), (vec![], vec![]));
    assert!(dir.run(&["check", "--connect"]).exits(1).contains("PROTECTED"));

    // Nodes are still warmed while the API is down.
    api.set_down(true);
    until("q1-dy-c5-1", || slurm.exemptions());
}
