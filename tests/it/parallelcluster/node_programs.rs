//! Tests the daemon beside ParallelCluster's own resume, suspend and management programs.

use super::on_slurm::{ALL_THREE_UP, THREE_NODES, compare_commands_with_slurmrestd};
use super::{ONE_SPARE, SATURDAY, WEEKEND, dir, roll, set, until_explained};
use crate::rig::slurm::HeadNode;
use crate::rig::{Daemon, TestClock, TestDir};

const AT_ONCE: &str = "[scaling]\nwarmup_period = 0\n[scale_down]\nevaluation_periods = 0\n";
const ALL_LAUNCHED: &str = "q1-dy-c5-1 q1-dy-c5-2 q1-st-c5-1";

/// The clock runs in real time, as ParallelCluster's does.
fn start(dir: &TestDir, time: &str) -> Daemon {
    dir.start(&TestClock::accelerated(time, 1.0), &[]).once_ready()
}

fn until_all_three_are_idle(head: &HeadNode) {
    THREE_NODES.iter().for_each(|node| head.slurm.until("idle", || head.slurm.node(node)));
    head.slurm.until(ALL_LAUNCHED, || head.launched());
}

#[test]
#[ignore = "slow; tests/long runs it"]
fn a_warm_node_launches_stays_up_takes_a_job_and_is_terminated_when_unwanted() {
    let head = HeadNode::start(&["q1-dy-c5-1", "q2-dy-c5-1"]);
    let slurm = &head.slurm;
    let pools = "[pools.q1]\nmin_nodes = 1\nmax_nodes = 1\n[pools.q2]\nmax_nodes = 1\n";
    let dir = dir(&head.keys(), &format!("{pools}{AT_ONCE}"));
    let report = dir.run(&["check", "--connect"]).exits(0);
    assert!(report.contains("may update nodes") && !report.contains("placeholder"), "{report}");
    let daemon = start(&dir, SATURDAY);
    slurm.until("q1-dy-c5-1", || head.exemptions());
    let warm = head.instances();
    assert_eq!(head.launched(), "q1-dy-c5-1");

    slurm.run("scontrol", &["reconfigure"]);
    daemon.wait_for_log("pool q1 lost 1 hold");
    // A node that nobody holds boots later than the warm one, and is terminated before it.
    slurm.boot("q2-dy-c5-1");
    slurm.until("q1-dy-c5-1", || head.launched());

    let job = slurm.submit("-p q1 --exclusive");
    slurm.until("RUNNING", || slurm.job(&job));
    slurm.finish(&job);
    slurm.until("COMPLETED", || slurm.job(&job));
    assert_eq!(head.instances(), warm);

    set(&daemon, "pools.q1.min_nodes=0");
    slurm.until("", || head.launched());
    slurm.until("idle~", || slurm.node("q1-dy-c5-1"));
    assert_eq!((head.exemptions().as_str(), slurm.boots("q1-dy-c5-1")), ("(null)", 1));
    assert!(!slurm.run("scontrol", &["show", "nodes"]).contains("headroomd"));
}

#[test]
#[ignore = "slow; tests/long runs it"]
fn a_shutdown_terminates_every_instance_after_its_job_and_the_wake_brings_them_back() {
    let head = HeadNode::start(&THREE_NODES);
    let slurm = &head.slurm;
    let dir = dir(&head.keys(), &format!("{ALL_THREE_UP}{WEEKEND}is_enabled = false"));
    let daemon = start(&dir, SATURDAY);
    until_all_three_are_idle(&head);
    let running = slurm.submit("-p q1 -w q1-dy-c5-1");
    slurm.until("RUNNING", || slurm.job(&running));

    set(&daemon, "shutdown_hours.is_enabled=true");
    slurm.until("down", || slurm.queue("q1"));
    // On a static node, this job would race with clustermgtd's relaunch of that node.
    let late = slurm.submit("-p q1 -w q1-dy-c5-2");
    slurm.until("q1-dy-c5-1 q1-st-c5-1", || head.launched());
    assert_eq!((slurm.job(&running), head.api.status()), ("RUNNING".into(), "RUNNING".into()));
    slurm.finish(&running);
    head.change_fleet(["STOP_REQUESTED", "STOPPING", "STOPPED"]);
    slurm.until("", || head.launched());
    assert_eq!([slurm.job(&running), slurm.job(&late)], ["COMPLETED", "PENDING"]);

    daemon.stop();
    let daemon = start(&dir, "2026-03-09T06:00:00Z");
    head.change_fleet(["START_REQUESTED", "STARTING", "RUNNING"]);
    slurm.finish(&late);
    slurm.until("COMPLETED", || slurm.job(&late));
    until_all_three_are_idle(&head);
    slurm.until("q1-dy-c5-[1-2],q1-st-c5-1", || head.exemptions());
    assert_eq!(head.api.requested(), ["STOP_REQUESTED", "START_REQUESTED"]);
    assert!(!daemon.log().contains("someone"), "our own wake was taken for drift");
}

#[test]
#[ignore = "slow; tests/long runs it"]
fn a_roll_replaces_every_instance_and_clustermgtd_spares_the_jobs_on_draining_nodes() {
    let head = HeadNode::start(&THREE_NODES);
    let slurm = &head.slurm;
    let dir = dir(&head.keys(), ALL_THREE_UP);
    let daemon = dir.start(&TestClock::wall(), &[]).once_ready();
    until_all_three_are_idle(&head);
    let job = slurm.submit("-p q1 -N2 -w q1-st-c5-1,q1-dy-c5-1");
    slurm.until("RUNNING", || slurm.job(&job));
    until_explained(&daemon, "it holds 1 job");
    let before = head.instances();
    let survivors = || head.instances().iter().filter(|one| before.contains(one)).count();

    daemon.ask(&["roll", "start", "--batch-size-percentage", "100"]).exits(0);
    slurm.until("2", || slurm.boots("q1-dy-c5-2").to_string());
    slurm.until("idle", || slurm.node("q1-dy-c5-2"));
    assert_eq!((slurm.job(&job).as_str(), survivors()), ("RUNNING", 2));

    slurm.finish(&job);
    slurm.until("finished 3/3: no node was left behind", || roll(&daemon));
    until_all_three_are_idle(&head);
    assert_eq!((slurm.job(&job).as_str(), survivors()), ("COMPLETED", 0));
}

#[test]
#[ignore = "slow; tests/long runs it"]
fn warming_waits_out_a_capacity_error() {
    let nodes = ["q1-dy-c5-1", "q1-dy-c5-2", "q1-dy-c5-3", "q1-dy-c5-4"];
    let head = HeadNode::start(&nodes);
    let slurm = &head.slurm;
    let placeholders = || slurm.run("squeue", &["--noheader", "--states=all"]).lines().count();
    head.fail_launches(Some("UnfulfillableCapacity"));
    let dir = dir(&head.keys(), &format!("[pools.q1]\nmax_nodes = 4\n{ONE_SPARE}"));
    let daemon = start(&dir, SATURDAY);
    until_explained(&daemon, "disabled its nodes after UnfulfillableCapacity");
    slurm.until("down~", || slurm.node("q1-dy-c5-4"));
    assert_eq!((placeholders(), head.launched().as_str()), (1, ""));

    // A fast clock shortens the daemon's own back-off, which outlasts the rig's clustermgtd.
    daemon.stop();
    head.fail_launches(None);
    dir.edit_policy("\"1s\"", "\"10s\"");
    let _daemon = dir.start(&TestClock::accelerated("2026-03-07T10:00:00Z", 10.0), &[]);
    slurm.until("idle~", || slurm.node("q1-dy-c5-4"));
    slurm.until("q1-dy-c5-1", || head.launched());
}

#[test]
#[ignore = "slow; tests/long runs it"]
fn warming_backs_off_when_clustermgtd_is_down() {
    let head = HeadNode::start(&["q1-dy-c5-1", "q1-dy-c5-2", "q1-dy-c5-3"]);
    let slurm = &head.slurm;
    head.stop_clustermgtd();
    let dir = dir(&head.keys(), &format!("[pools.q1]\nmax_nodes = 3\n{ONE_SPARE}"));
    let daemon = start(&dir, SATURDAY);
    until_explained(&daemon, "failed (Failure when resuming nodes), so it rests until");
    let down = slurm.run("sinfo", &["--noheader", "--Node", "--states=down"]);
    assert_eq!((down.lines().count(), head.instances().len()), (1, 0), "{down}");
}

#[test]
#[ignore = "slow; tests/long runs it"]
fn the_commands_and_slurmrestd_of_a_later_slurm_show_the_same_demand() {
    compare_commands_with_slurmrestd(&HeadNode::start(&["q1-dy-c5-1", "q1-dy-c5-2"]).slurm);
}
