//! Tests the daemon with real jobs on a real Slurm.

use super::{MONDAY, ONE_SPARE, SATURDAY, WEEKEND, dir, listed, roll, set, start, until_explained};
use crate::rig::slurm::{FleetApi, Slurm};
use crate::rig::{Finished, TestClock, wait_for};

pub const THREE_NODES: [&str; 3] = ["q1-st-c5-1", "q1-dy-c5-1", "q1-dy-c5-2"];
pub const ALL_THREE_UP: &str = "[pools.q1]\nmin_nodes = 3\nmax_nodes = 3\n";

#[test]
fn a_job_starts_on_a_warm_node_without_a_boot_and_waits_for_a_cold_one() {
    let slurm = Slurm::start(&["q1-dy-c5-1", "q2-dy-c5-1"]);
    let pools = format!("[pools.q1]\nmax_nodes = 1\n[pools.q2]\nmax_nodes = 1\n{ONE_SPARE}");
    let dir = dir(&[slurm.keys()], &pools);
    let daemon = start(&dir, MONDAY);
    slurm.until("idle", || slurm.node("q1-dy-c5-1"));
    assert_eq!(slurm.node("q2-dy-c5-1"), "idle~");

    slurm.hold_boots(true);
    let (warm, cold) = (slurm.submit("-p q1 -n2"), slurm.submit("-p q2 -n2"));
    slurm.until("RUNNING", || slurm.job(&warm));
    slurm.until("1", || slurm.boots("q2-dy-c5-1").to_string());
    slurm.finish(&warm);
    slurm.until("COMPLETED", || slurm.job(&warm));
    assert_eq!(slurm.job(&cold), "CONFIGURING");
    assert_eq!((slurm.boots("q1-dy-c5-1"), slurm.boots("q2-dy-c5-1")), (1, 1));
    assert!(!daemon.log().contains(r#""action":"hold""#), "22.05 was asked for a hold");
}

#[test]
fn a_placeholder_gives_way_to_a_job_while_its_node_boots() {
    let slurm = Slurm::start(&["q1-dy-c5-1"]);
    slurm.hold_boots(true);
    let dir = dir(&[slurm.keys()], &format!("[pools.q1]\nmax_nodes = 1\n{ONE_SPARE}"));
    let _daemon = start(&dir, MONDAY);
    wait_for("a boot", || {
        let node = slurm.run("scontrol", &["show", "node", "q1-dy-c5-1"]);
        assert!(!node.contains("InvalidNodenameError"), "{node}");
        (slurm.boots("q1-dy-c5-1") == 1).then_some(()).ok_or(node)
    });
    slurm.until("CANCELLED", || slurm.job("1"));
    let job = slurm.submit("-p q1 --exclusive");
    slurm.until("CONFIGURING", || slurm.job(&job));
    assert_eq!((job.as_str(), slurm.boots("q1-dy-c5-1")), ("2", 1));
}

#[test]
fn a_placeholder_is_no_task_and_ends_by_itself_if_the_daemon_dies() {
    let slurm = Slurm::start(&["q1-dy-c5-1"]);
    slurm.hold_boots(true);
    let dir = dir(&[slurm.keys()], &format!("[pools.q1]\nmax_nodes = 1\n{ONE_SPARE}"));
    // Without `scancel`, this daemon cannot cancel the job that it submits.
    std::fs::remove_file(slurm.path("bin/scancel")).unwrap();
    let daemon = start(&dir, MONDAY);
    slurm.until("1", || slurm.boots("q1-dy-c5-1").to_string());
    drop(daemon);
    assert_eq!(slurm.job("1"), "CONFIGURING");
    let snapshot = dir.run(&["snapshot"]).json();
    assert_eq!(listed(&snapshot["nodes"], "/state"), ["q1-dy-c5-1 starting"]);
    assert_eq!(listed(&snapshot["tasks"], "/node"), [""; 0]);

    slurm.hold_boots(false);
    slurm.until("COMPLETED", || slurm.job("1"));
    let job = slurm.submit("-p q1 --exclusive");
    slurm.until("RUNNING", || slurm.job(&job));
}

#[test]
fn stop_jobs_ends_the_jobs_of_a_sleeping_pool_and_not_those_of_one_that_stays_on() {
    let (slurm, api) = (Slurm::start(&["q1-dy-c5-1", "q2-dy-c5-1"]), FleetApi::start());
    ["q1-dy-c5-1", "q2-dy-c5-1"].iter().for_each(|node| slurm.boot(node));
    let jobs = [slurm.submit("-p q1"), slurm.submit("-p q2")];
    jobs.iter().for_each(|job| slurm.until("RUNNING", || slurm.job(job)));
    let tables = format!(
        "[pools.q1]\nmax_nodes = 1\n[pools.q2]\nmax_nodes = 1\nkeep_on = true\n\
         {WEEKEND}stop_jobs = true\n[scale_down]\ndraining_timeout = \"1m\""
    );
    let dir = dir(&[slurm.keys(), api.keys()], &tables);
    dir.edit_policy("\"1s\"", "\"10s\"");
    let _daemon = dir.start(&TestClock::accelerated(SATURDAY, 20.0), &[]).once_ready();
    slurm.until("idle~", || slurm.node("q1-dy-c5-1"));
    assert_eq!((slurm.job(&jobs[1]), api.requested()), ("RUNNING".into(), vec![]));
}

#[test]
fn a_roll_cycles_every_node_and_waits_for_a_job_that_spans_two() {
    let slurm = Slurm::start(&THREE_NODES);
    let dir = dir(&[slurm.keys()], ALL_THREE_UP);
    let daemon = dir.start(&TestClock::wall(), &[]).once_ready();
    slurm.boot("q1-st-c5-1");
    THREE_NODES.iter().for_each(|node| slurm.until("idle", || slurm.node(node)));
    let job = slurm.submit("-p q1 -N2 -w q1-st-c5-1,q1-dy-c5-1");
    slurm.until("RUNNING", || slurm.job(&job));
    until_explained(&daemon, "it holds 1 job");

    daemon.ask(&["roll", "start", "--batch-size-percentage", "100"]).exits(0);
    slurm
        .until("running 1/3: powering down 2 nodes of pool q1 as their jobs end", || roll(&daemon));
    slurm.until("draining!", || slurm.node("q1-st-c5-1"));
    assert_eq!(THREE_NODES.map(|node| slurm.boots(node)), [1, 1, 2]);

    // After a crash, the daemon still knows the roll and which drains are its own.
    drop(daemon);
    let daemon = dir.start(&TestClock::wall(), &[]).once_ready();
    assert_eq!(slurm.job(&job), "RUNNING");
    slurm.finish(&job);
    slurm.boot("q1-st-c5-1");
    slurm.until("finished 3/3: no node was left behind", || roll(&daemon));
    THREE_NODES.iter().for_each(|node| slurm.until("idle", || slurm.node(node)));
    assert_eq!(THREE_NODES.map(|node| slurm.boots(node)), [2, 2, 2]);
    assert_eq!(slurm.job(&job), "COMPLETED");
}

#[test]
fn a_shutdown_waits_for_the_running_job_and_keeps_the_one_submitted_meanwhile() {
    let (slurm, api) = (Slurm::start(&THREE_NODES), FleetApi::start());
    let tables = format!("{ALL_THREE_UP}{WEEKEND}is_enabled = false");
    let dir = dir(&[slurm.keys(), api.keys()], &tables);
    let daemon = start(&dir, SATURDAY);
    slurm.boot("q1-st-c5-1");
    THREE_NODES.iter().for_each(|node| slurm.until("idle", || slurm.node(node)));
    let running = slurm.submit("-p q1 -w q1-dy-c5-1");
    slurm.until("RUNNING", || slurm.job(&running));

    set(&daemon, "shutdown_hours.is_enabled=true");
    slurm.until("down", || slurm.queue("q1"));
    let late = slurm.submit("-p q1 -w q1-st-c5-1");
    slurm.until("idle~", || slurm.node("q1-dy-c5-2"));
    until_explained(&daemon, "the compute fleet is not stopped yet: there are jobs on 1 node");
    assert_eq!((slurm.node("q1-st-c5-1"), api.status()), ("idle".into(), "RUNNING".into()));

    slurm.finish(&running);
    slurm.until("STOP_REQUESTED", || api.status());
    slurm.stop_fleet("q1");
    api.set_status("STOPPED");
    slurm.until("idle~", || slurm.node("q1-st-c5-1"));
    assert_eq!([slurm.job(&running), slurm.job(&late)], ["COMPLETED", "PENDING"]);

    drop(daemon);
    let daemon = start(&dir, "2026-03-09T06:00:00Z");
    slurm.until("START_REQUESTED", || api.status());
    slurm.boot("q1-st-c5-1");
    slurm.start_fleet("q1");
    api.set_status("RUNNING");
    slurm.finish(&late);
    slurm.until("COMPLETED", || slurm.job(&late));
    slurm.until("idle", || slurm.node("q1-dy-c5-2"));
    assert_eq!(api.requested(), ["STOP_REQUESTED", "START_REQUESTED"]);
    assert!(!daemon.log().contains("someone"), "our own wake was taken for drift");
}

#[test]
fn the_commands_and_slurmrestd_show_the_same_demand() {
    compare_commands_with_slurmrestd(&Slurm::start(&["q1-dy-c5-1", "q1-dy-c5-2"]));
}

/// The cluster has two dynamic nodes in `q1`, and has had no job yet.
pub fn compare_commands_with_slurmrestd(slurm: &Slurm) {
    slurm.hold_boots(true);
    let configuring = slurm.submit("-p q1 -N2 -n4");
    slurm.until("CONFIGURING", || slurm.job(&configuring));
    for flags in ["-n4", "--hold", "--dependency=afterok:1", "--begin=now+1hour", "--array=1-3"] {
        slurm.submit(&format!("-p q1 {flags}"));
    }
    let reasons = || slurm.run("squeue", &["--noheader", "--sort=i", "--format=%r"]);
    slurm.until("None\nResources\nJobHeldUser\nDependency\nBeginTime\nPriority", reasons);

    let pool = "[pools.q1]\nmax_nodes = 2";
    let socket = slurm.path("slurmrestd.sock").display().to_string();
    let rest = format!(
        "slurmrestd = {{ url = \"unix:{socket}\", user = \"nobody\", token_file = \"jwt\" }}"
    );
    let (by_command, by_rest) = (dir(&[slurm.keys()], pool), dir(&[slurm.keys(), rest], pool));
    by_rest.write("jwt", &format!("\u{feff}{}\r\n", slurm.token("nobody")));
    for dir in [&by_command, &by_rest] {
        let snapshot =
            Finished::of(dir.command(&["snapshot"]).env("SQUEUE_USERS", "nobody")).json();
        assert_eq!(
            listed(&snapshot["nodes"], "/state"),
            ["q1-dy-c5-1 starting", "q1-dy-c5-2 starting"]
        );
        assert_eq!(
            listed(&snapshot["tasks"], "/node"),
            [
                "1 q1-dy-c5-1",
                "1/2 q1-dy-c5-2",
                "2 null",
                "2/2 null",
                "6_1 null",
                "6_2 null",
                "6_3 null"
            ]
        );
    }

    by_rest.write("jwt", "an.expired.token");
    let refusal = by_rest.run(&["snapshot"]).exits(1);
    assert!(refusal.contains("token_file") && !refusal.contains("an.expired"), "{refusal}");
}

#[test]
fn check_verifies_the_right_to_update_nodes_and_changes_nothing() {
    let slurm = Slurm::start(&["q1-dy-c5-1"]);
    let dir = dir(&[slurm.keys()], &format!("[pools.q1]\nmax_nodes = 1\n{ONE_SPARE}"));
    let before = slurm.run("scontrol", &["show", "nodes"]);
    let report = dir.run(&["check", "--connect"]).exits(0);
    assert!(report.contains("this user may update nodes"), "{report}");
    assert!(!report.contains("placeholder"), "{report}");
    assert!(report.contains("before 23.02; a warm node is powered down after 600"), "{report}");

    let token = slurm.token("nobody");
    let mut as_nobody = dir.command(&["check", "--connect"]);
    let report =
        Finished::of(as_nobody.env("SLURM_JWT", token.trim_start_matches("SLURM_JWT="))).exits(1);
    assert!(report.contains("this user may not update nodes"), "{report}");
    assert_eq!(slurm.run("scontrol", &["show", "nodes"]), before);

    // With the controller down, an empty answer must not be mistaken for an empty cluster.
    slurm.run("scontrol", &["shutdown"]);
    wait_for("the read to fail", || match dir.run(&["snapshot"]) {
        finished if finished.code == Some(1) && finished.stderr.contains("scontrol") => Ok(()),
        finished => Err(finished.stderr),
    });
}
