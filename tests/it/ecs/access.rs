//! Tests `check --connect`, and the IAM policy that the manual gives.

use std::collections::BTreeSet;
use std::process::Command;

use super::{ONE_POOL, cloud};
use crate::rig::aws::{FakeAws, Group, Needs, ScheduledAction, Service, iam_actions};
use crate::rig::{Finished, TestDir};

const PLAIN_GROUPS: &str = include_str!("../../../docs/reference/platforms/asg.md");

fn documented(statements: &[&str]) -> BTreeSet<String> {
    iam_actions(include_str!("../../../docs/reference/platforms/ecs.md"), statements)
}

fn shop(mode: &str) -> (FakeAws, TestDir) {
    let aws = cloud(|world| {
        world.add_group(
            "general",
            if mode == "steer" { Group::of(1).managed() } else { Group::of(1).queue_only() },
        );
        world.add_service("web", Needs::tiny(), Service::of(1));
    });
    let dir = TestDir::with_policy(&aws.policy(mode, ONE_POOL));
    (aws, dir)
}

/// Lists the actions that were called or simulated.
fn tried(aws: &FakeAws) -> BTreeSet<String> {
    let world = aws.world();
    assert_eq!(world.writes(), [""; 0]);
    let simulated =
        world.calls.iter().filter_map(|call| call.input["ActionNames.member.1"].as_str());
    let called = world.calls.iter().map(|call| call.action.as_str());
    // `GetCallerIdentity` needs no permission, and EC2 calls `GetParameters` for the daemon.
    let all = called.chain(simulated).chain(["ssm:GetParameters"]);
    all.filter(|&action| action != "sts:GetCallerIdentity").map(str::to_owned).collect()
}

#[test]
fn the_documented_policy_is_what_the_check_tries() {
    let mut in_either_mode = BTreeSet::new();
    for mode in ["drive", "steer"] {
        let (aws, dir) = shop(mode);
        assert!(dir.run(&["check", "--connect"]).exits(0).contains("allows every write"));
        in_either_mode.extend(tried(&aws));
    }
    assert_eq!(
        in_either_mode,
        documented(&[
            "Read",
            "Optional",
            "Groups",
            "Cluster",
            "OptionalOnGroups",
            "OptionalOnCluster"
        ])
    );
}

#[test]
fn the_documented_policy_of_plain_groups_is_what_the_check_tries() {
    let aws = cloud(|world| world.add_group("general", Group::of(1)));
    let policy = aws.policy("drive", "pools.general = { min_nodes = 1, max_nodes = 8 }");
    let dir = TestDir::with_policy(&policy.replace("'ecs'", "'asg'"));
    assert!(dir.run(&["check", "--connect"]).exits(0).contains("allows every write"));
    assert_eq!(
        tried(&aws),
        iam_actions(PLAIN_GROUPS, &["Read", "Groups", "OptionalOnGroups", "Optional"])
    );
}

#[test]
fn the_audit_of_calls_refuses_each_kind_of_bad_call() {
    let script = concat!(env!("CARGO_MANIFEST_DIR"), "/tests/rig/test_audit.py");
    Finished::of(Command::new("python").args(["-B", script])).exits(0);
}

#[test]
fn a_dry_run_needs_only_the_read_statement() {
    let pool = "pools.general = { min_nodes = 3, max_nodes = 8 }";
    for (kind, read) in
        [("'ecs'", documented(&["Read"])), ("'asg'", iam_actions(PLAIN_GROUPS, &["Read"]))]
    {
        let aws = cloud(|world| world.add_group("general", Group::of(1)));
        aws.world().faults.allowed = Some(read);
        let dir = TestDir::with_policy(&aws.policy("drive", pool).replace("'ecs'", kind));
        assert_ne!(dir.run(&["snapshot"]).json()["partial"], true, "{kind}");
        let daemon = dir.start(&aws.clock, &["--dry-run"]);
        daemon.wait_for_log("resize general to 3");
    }
}

#[test]
fn each_missing_permission_is_named() {
    let (aws, dir) = shop("drive");
    for (statements, code) in [(&["Read"][..], 1), (&["Groups", "Cluster"], 1), (&["Optional"], 0)]
    {
        let mut denied = documented(statements);
        aws.world().faults.denied = denied.clone();
        let printed = dir.run(&["check", "--connect"]).exits(code);
        denied.retain(|action| {
            !["ecs:UpdateCapacityProvider", "ssm:GetParameters"].contains(&action.as_str())
        });
        assert!(denied.iter().all(|action| printed.contains(action)), "{denied:?}\n{printed}");
        assert_eq!(printed.contains("could not be verified"), code == 0, "{printed}");
    }
}

#[test]
fn the_session_token_that_aws_quotes_back_is_not_shown() {
    let (aws, direct) = shop("drive");
    let message = "The request signature we calculated does not match.\n\n\
        The Canonical String for this request should have been\n'POST\n/\nx-amz-security-token:hunter2'";
    aws.world().faults.refusal = Some(("InvalidSignatureException", message.into()));
    let role = "kind = 'ecs', role_arn = 'arn:aws:iam::123456789012:role/other'";
    let by_role =
        TestDir::with_policy(&aws.policy("drive", ONE_POOL).replace("kind = 'ecs'", role));
    for dir in [direct, by_role] {
        for command in [&["snapshot"][..], &["check", "--connect"]] {
            let finished = dir.run(command);
            let printed = format!("{}{}", finished.stdout, finished.stderr);
            assert!(
                printed.contains("does not match") && !printed.contains("hunter2"),
                "{printed}"
            );
        }
    }
    let queue = format!("sqs.queue_url = '{}/123456789012/events'\n{ONE_POOL}", aws.url);
    let printed =
        TestDir::with_policy(&aws.policy("drive", &queue)).run(&["check", "--connect"]).exits(1);
    assert!(printed.contains("sqs:GetQueueAttributes: InvalidSignatureException"), "{printed}");
    assert!(!printed.contains("hunter2"), "{printed}");
}

#[test]
fn other_actors_are_named() {
    let aws = cloud(|world| {
        world.add_group(
            "general",
            Group {
                policies: vec!["cpu-70"],
                scheduled_actions: [("nightly".to_owned(), ScheduledAction::default())].into(),
                ..Group::of(0).managed()
            },
        );
        world.add_group("mixed", Group { split: Some((0, 0)), ..Group::of(0) });
    });
    let pools = format!("{ONE_POOL}pools.mixed = {{ max_nodes = 1, lifecycle = 'mixed' }}");
    let printed =
        TestDir::with_policy(&aws.policy("drive", &pools)).run(&["check", "--connect"]).exits(1);
    for actor in ["`cpu-70`", "`nightly`", "AZRebalance", "suspend-processes", "managed draining"] {
        assert!(printed.contains(actor), "{actor}: {printed}");
    }
    assert!(!printed.contains("ECSManagedAutoScalingPolicy"), "{printed}");
}

#[test]
fn a_wrong_name_and_nothing_to_steer_each_say_what_to_do() {
    let aws = cloud(|world| {
        world.add_group("general", Group::of(0));
        world.add_group("off", Group { has_provider: true, ..Group::of(0) });
    });
    for (policy, advice) in [
        (aws.policy("steer", ONE_POOL), "create-capacity-provider"),
        (aws.policy("steer", "pools.off.max_nodes = 1"), "update-capacity-provider"),
        (aws.policy("drive", "pools.genral.max_nodes = 1"), "no Auto Scaling group `genral`"),
        (aws.policy("drive", ONE_POOL).replace("'shop'", "'shpo'"), "no ECS cluster `shpo`"),
    ] {
        let printed = TestDir::with_policy(&policy).run(&["check", "--connect"]).exits(1);
        assert!(printed.contains(advice), "{printed}");
    }
}

#[test]
fn a_role_without_the_optional_writes_gets_a_warning_for_each() {
    let (aws, dir) = shop("drive");
    let denied = documented(&["OptionalOnGroups", "OptionalOnCluster"]);
    aws.world().faults.denied = denied.clone();
    let printed = dir.run(&["check", "--connect"]).exits(0);
    for action in denied {
        assert!(printed.contains(&format!("missing optional permission {action}")), "{printed}");
    }
}

#[test]
fn a_circuit_breaker_is_named_where_shutdown_hours_could_trip_it() {
    let (aws, awake) = shop("drive");
    aws.world().service("web").circuit_breaker = true;
    let hours = format!("{ONE_POOL}shutdown_hours.time_windows = ['Fri:20:00-Mon:06:00']");
    let warns = [awake, TestDir::with_policy(&aws.policy("drive", &hours))]
        .map(|dir| dir.run(&["check", "--connect"]).exits(0).contains("circuit breaker of web"));
    assert_eq!(warns, [false, true]);
}

#[test]
fn a_pool_that_chooses_is_warned_of_each_permission_that_it_lacks() {
    let (aws, dir) = shop("drive");
    dir.edit_policy(ONE_POOL, &format!("{ONE_POOL}pools.general.choose.instance_types = ['m*']"));
    let denied = documented(&["ChooseReads", "ChooseClones", "ChooseLaunches"]);
    aws.world().faults.denied = denied.clone();
    // The role may still write to the pool's own group, but the fake cannot tell groups apart.
    let printed = dir.run(&["check", "--connect"]).exits(1);
    for action in denied {
        assert!(
            printed.contains(&format!("missing optional permission {action}")),
            "{action}\n{printed}"
        );
    }
    assert!(printed.contains("autoScalingGroupName/general-headroomd-"), "{printed}");
}

#[test]
fn a_service_with_a_strategy_keeps_a_driven_pool_from_choosing() {
    let (aws, dir) = shop("drive");
    dir.edit_policy(ONE_POOL, &format!("{ONE_POOL}pools.general.choose.instance_types = ['m*']"));
    aws.world().add_service("api", Needs::tiny(), Service::of(1).on("general"));
    let printed = dir.run(&["check", "--connect"]).exits(0);
    assert!(
        printed.contains("the service `api` uses the capacity provider `general`"),
        "{printed}"
    );
}
