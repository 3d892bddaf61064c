//! Tests refusals, missing permissions, signals, and what others do to the pool meanwhile.

use std::io::Write;
use std::process::Stdio;

use serde_json::Value;

use super::{PATIENT, REHEARSE, Running, Shop, assert_results, command};
use crate::rig::aws::Needs;
use crate::rig::postgres::Database;
use crate::rig::{isolated, wait_for};

const RESIZE: &str = "autoscaling:SetDesiredCapacity";
const DRAIN: &str = "ecs:UpdateContainerInstancesState";
const TERMINATE: &str = "autoscaling:TerminateInstanceInAutoScalingGroup";

/// Answers the first question with an empty line. `script` gives the command a terminal.
fn decline(shop: &Shop) -> String {
    let asking = command(&shop.dir, &shop.aws.clock, &[]);
    let line = format!("'{}' rehearse --pool=general", asking.get_program().display());
    let mut script = isolated("/usr/bin/script".as_ref());
    script.envs(asking.get_envs().filter_map(|(name, value)| Some((name, value?))));
    script.current_dir(asking.get_current_dir().unwrap()).args(["-qec", &line, "/dev/null"]);
    script.stdin(Stdio::piped());
    let mut running = Running::start(script);
    running.wait_to_print("Go ahead?");
    running.child.stdin.as_mut().unwrap().write_all(b"\n").unwrap();
    let printed = running.exits(1);
    assert!(printed.contains("none of these steps was taken"), "{printed}");
    printed
}

#[test]
fn nothing_is_written_without_a_yes() {
    let shop = Shop::new("drive", "pools.general = { max_nodes = 3, hourly_price = 0.4 }");
    assert!(shop.run(&REHEARSE[..2]).exits(2).contains("no terminal"));
    assert!(shop.run(&["rehearse", "--pool=generl"]).exits(2).contains("did you mean `general`"));
    let listed = shop.run(&["rehearse", "--pool=general", "--dry-run"]).exits(0);
    assert!(
        listed.contains("at most 30m at $0.4000 an hour, which costs at most $0.20"),
        "{listed}"
    );

    decline(&shop);

    shop.dir.edit_policy("max_nodes = 3", "max_nodes = 2");
    assert!(shop.run(&REHEARSE).exits(1).contains("raise `max_nodes`"));
    assert_eq!(shop.aws.world().writes(), [""; 0]);
}

#[test]
fn a_pool_that_a_daemon_holds_is_refused() {
    let shop = Shop::new("drive", PATIENT);
    let daemon = shop.dir.start(&shop.aws.clock, &[]).once_ready();
    shop.aws.wait_until("the daemon's writes", |world| {
        let group = &world.groups["general"];
        group.max == 10 && !group.suspended.is_empty() && !group.tags.is_empty()
    });
    assert!(shop.run(&REHEARSE).exits(1).contains("another headroomd is using this state"));
    let elsewhere = shop.run(&[&REHEARSE[..], &["--state=other.db"]].concat()).exits(1);
    assert!(elsewhere.contains("it has headroomd's marks"), "{elsewhere}");
    daemon.stop();
    assert!(shop.run(&REHEARSE).exits(1).contains("run `headroomd release` first"));
    shop.dir.edit_policy("name = 'shop'", "name = 'renamed'");
    shop.dir.edit_policy("kind = 'ecs'", "kind = 'ecs', cluster = 'shop'");
    assert!(shop.run(&REHEARSE).exits(1).contains("gone live on cluster shop"));
    assert_eq!(shop.aws.world().launches, 2);
}

#[test]
fn a_daemon_s_state_releases_no_pool_of_the_same_name_in_another_account() {
    let shop = Shop::new("drive", PATIENT);
    let daemon = shop.dir.start(&shop.aws.clock, &[]).once_ready();
    shop.aws.wait_until("the daemon's writes", |world| world.groups["general"].max == 10);
    daemon.stop();
    let ours = std::mem::replace(&mut shop.aws.world().account, "210987654321");
    let said = shop.run(&["release"]).exits(1);
    assert!(said.contains("pool general of the account 123456789012 in us-east-1"), "{said}");
    assert_eq!(shop.aws.world().group("general").max, 10);
    shop.aws.world().account = ours;
    shop.run(&["release"]).exits(0);
    shop.assert_as_before();
}

fn without_permission(action: &str, step: &str, is_unfinished: bool) {
    let shop = Shop::new("drive", PATIENT);
    shop.aws.world().faults.denied.insert(action.to_owned());
    let finished = shop.run(&[&REHEARSE[..], &["--json"]].concat());
    finished.exits(1);
    let report: Value = serde_json::from_str(&finished.stdout).unwrap();
    let failed = report["steps"].as_array().unwrap().iter().find(|it| it["result"] == "fail");
    let text = |field: &str| failed.unwrap()[field].as_str().unwrap();
    assert!(text("step").starts_with(step), "{report}");
    assert!(text("detail").starts_with(&format!("{action}: AccessDenied")), "{report}");
    assert!(report["warnings"].to_string().contains(&format!("missing permission {action}")));
    assert_eq!(report["unfinished"], is_unfinished, "{report}");

    shop.aws.world().faults.denied.clear();
    shop.run(&["release"]).exits(0);
    shop.assert_as_before();
}

#[test]
fn a_missing_permission_is_named_and_release_finishes_once_it_is_granted() {
    without_permission(TERMINATE, "terminate", true);
}

#[test]
#[ignore = "slow; tests/long runs it"]
fn the_permissions_to_grow_and_to_drain_are_named_too() {
    without_permission(RESIZE, "grow", false);
    without_permission(DRAIN, "drain", true);
}

fn stopped_by(signal: &str) {
    let shop = Shop::new("drive", PATIENT);
    let running = shop.start_until(RESIZE);
    running.signal(signal);
    running.wait_to_print("Putting everything back");
    shop.answer();
    let results = ["skipped undo the drain: the rehearsal was interrupted", "pass terminate"];
    assert_results(&running.exits(1), &results);
    shop.assert_as_before();
}

#[test]
fn ctrl_c_leaves_nothing_behind() {
    stopped_by("INT");
}

#[test]
#[ignore = "slow; tests/long runs it"]
fn sigterm_and_sighup_leave_nothing_behind() {
    ["TERM", "HUP"].into_iter().for_each(stopped_by);
}

fn killed_at(mode: &str, action: &'static str, next: &[&str]) {
    let shop = Shop::new(mode, PATIENT);
    drop(shop.start_until(action));
    shop.answer();
    assert!(shop.run(&["release", "--dry-run"]).exits(0).contains("is unfinished"));
    assert!(shop.run(next).exits(0).contains("set max_size of general to 2"));
    shop.assert_as_before();
    assert!(shop.run(&["release"]).exits(0).contains("Nothing is left"));
}

#[test]
fn release_finishes_after_a_kill() {
    killed_at("drive", RESIZE, &["release"]);
}

#[test]
fn what_a_kill_has_left_is_shown_and_stays_without_a_yes_or_from_another_account() {
    let shop = Shop::new("drive", &format!("dry_run = true\n{PATIENT}"));
    drop(shop.start_until(DRAIN));
    shop.answer();
    let (node, writes) = {
        let world = shop.aws.world();
        (world.members("general").pop().unwrap(), world.writes().len())
    };
    let terminate = format!("planned terminate the node, once it is drained and empty: {node}");
    let left = [terminate.as_str(), "planned restore max_size to 2", "planned remove the mark"];
    assert_results(&shop.run(&["release", "--dry-run"]).exits(0), &left);
    assert_results(&decline(&shop), &left);

    let daemon = shop.dir.start(&shop.aws.clock, &[]).once_ready();
    let status = daemon.get("/v1/clusters").1;
    assert!(status.contains("a rehearsal of pool general is unfinished"), "{status}");
    daemon.stop();

    let ours = std::mem::replace(&mut shop.aws.world().account, "210987654321");
    for arguments in [&["release"], &REHEARSE[..]] {
        let said = shop.run(arguments).exits(1);
        assert!(said.contains("reach the account 210987654321 in us-east-1"), "{said}");
    }
    assert_eq!(shop.aws.world().writes().len(), writes);
    shop.aws.world().account = ours;
    shop.run(&["release"]).exits(0);
    shop.assert_as_before();
}

#[test]
#[ignore = "slow; tests/long runs it"]
fn release_or_the_next_rehearsal_finishes_after_a_later_kill() {
    killed_at("steer", DRAIN, &REHEARSE);
    killed_at("drive", TERMINATE, &["release"]);
}

#[test]
#[ignore = "slow; tests/long runs it"]
fn the_marks_restore_the_settings_if_the_state_is_lost_too() {
    let shop = Shop::new("drive", PATIENT);
    drop(shop.start_until("autoscaling:UpdateAutoScalingGroup"));
    shop.answer();
    assert_eq!(shop.aws.world().group("general").max, 3);
    shop.run(&["release", "--state=lost.db"]).exits(0);
    shop.assert_as_before();
}

#[test]
#[ignore = "slow; tests/long runs it"]
fn a_kill_after_any_write_is_put_right_with_the_state_in_postgresql() {
    for action in [
        "autoscaling:CreateOrUpdateTags",
        "ecs:UpdateCapacityProvider",
        "autoscaling:SuspendProcesses",
        "autoscaling:PutScheduledUpdateGroupAction",
        "autoscaling:UpdateAutoScalingGroup",
        "ecs:DeleteAttributes",
        "autoscaling:DeleteTags",
    ] {
        let hours = "shutdown_hours.time_windows = ['Sat:01:00-Sat:02:00']";
        let (shop, database) =
            (Shop::new("steer", &format!("{PATIENT}{hours}")), Database::create());
        let state = format!("--state={}", database.url());
        let before = shop.aws.world().group("general").managed_scaling.unwrap().warmup;
        shop.aws.world().faults.held.insert(action);
        let rehearse = [&REHEARSE[..], &[state.as_str()]].concat();
        let running = Running::start(command(&shop.dir, &shop.aws.clock, &rehearse));
        shop.aws.wait_until(action, |world| !world.calls_of(action).is_empty());
        drop(running);
        shop.answer();
        // The killed process keeps its lease for this long.
        std::thread::sleep(headroomd::store::LEASE_TIME);
        wait_for("a release", || {
            let finished = shop.run(&["release", &state]);
            if finished.code == Some(0) { Ok(()) } else { Err(finished.stderr) }
        });
        shop.assert_as_before();
        assert_eq!(shop.aws.world().group("general").managed_scaling.unwrap().warmup, before);
    }
}

#[test]
#[ignore = "slow; tests/long runs it"]
fn a_job_on_the_node_keeps_it_until_the_job_ends() {
    let shop = Shop::new("drive", "scaling.launch_timeout = '8m'\npools.general.max_nodes = 10");
    let running = shop.start_until(RESIZE);
    shop.aws.wait_until("the node to join", |world| world.ready("general") == 3);
    let job = shop.aws.world().run_task("report", Needs::half_a_node(), None).unwrap();
    shop.answer();
    let printed = running.exits(1);
    assert_results(&printed, &["pass drain", "skipped undo the drain", "fail terminate"]);
    assert!(printed.contains("waiting for the tasks of family:report to leave"), "{printed}");
    assert_eq!(shop.aws.world().running("report"), 1);
    assert_eq!(shop.aws.world().ready("general"), 2, "the node stays drained");

    shop.aws.world().stop_task(&job);
    shop.run(&["release"]).exits(0);
    shop.assert_as_before();
}

#[test]
fn no_node_is_touched_if_someone_else_launches_one_at_the_same_time() {
    let shop = Shop::new("drive", PATIENT);
    let running = shop.start_until(RESIZE);
    shop.aws.world().update_group("general", 0, 4, 5);
    shop.answer();
    let printed = running.exits(1);
    assert!(printed.contains("none was touched; the pool has a size of 4, and had 2"), "{printed}");
    assert_results(
        &printed,
        &["skipped restore max_size to 2: someone else", "pass remove the mark"],
    );
    shop.aws.wait_until("both nodes to join", |world| world.ready("general") == 4);
    let world = shop.aws.world();
    assert!(world.calls_of(DRAIN).is_empty() && world.calls_of(TERMINATE).is_empty());
}

#[test]
#[ignore = "slow; tests/long runs it"]
fn a_node_that_someone_else_launches_later_stays() {
    let shop = Shop::new("drive", PATIENT);
    let running = shop.start_until(DRAIN);
    let ours = shop.aws.world().members("general").pop().unwrap();
    shop.aws.world().update_group("general", 0, 4, 5);
    shop.aws.wait_until("their node", |world| world.members("general").len() == 4);
    shop.answer();
    running.exits(0);
    let world = shop.aws.world();
    assert_eq!((world.ready("general"), world.groups["general"].desired), (3, 3));
    assert!(!world.members("general").contains(&ours) && world.chosen.is_empty());
}

#[test]
#[ignore = "slow; tests/long runs it"]
fn a_launch_that_finds_no_capacity_is_withdrawn() {
    let shop = Shop::new("drive", PATIENT);
    {
        let mut world = shop.aws.world();
        world.machines.values_mut().for_each(|machine| machine.spot = true);
        let group = world.group("general");
        (group.spot, group.spot_failure) = (true, Some("There is no Spot capacity available."));
    }
    let results = ["fail watch the node join: the cloud has no capacity", "pass terminate"];
    assert_results(&shop.run(&REHEARSE).exits(1), &results);
    shop.assert_as_before();
}

#[test]
#[ignore = "slow; tests/long runs it"]
fn a_node_that_never_joins_is_terminated_after_the_launch_timeout() {
    let shop = Shop::new("drive", "scaling.launch_timeout = '8m'\npools.general.max_nodes = 10");
    let running = shop.start_until(RESIZE);
    wait_for("the machine", || {
        let mut world = shop.aws.world();
        let id = world.members("general").get(2).cloned().ok_or("there is none")?;
        world.machines.get_mut(&id).unwrap().connected = false;
        Ok::<(), &str>(())
    });
    shop.answer();
    let results = ["fail watch the node join: gave up waiting", "skipped drain", "pass terminate"];
    assert_results(&running.exits(1), &results);
    shop.assert_as_before();
}
