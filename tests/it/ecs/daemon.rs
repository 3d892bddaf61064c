//! Tests the running daemon on ECS.

use headroomd::model::Span;
use serde_json::json;

use super::ONE_POOL;
use super::test_env::{Setup, TestEnv};
use crate::rig::aws::{FakeAws, Group, Needs, Service, World};
use crate::rig::{Daemon, TestClock, TestDir};

#[test]
fn a_dry_run_writes_nothing_and_leaves_nothing_behind() {
    let writes_once_live = |dry_run_first: bool| {
        let env = TestEnv::full(Setup::Drive, Group::of(0));
        env.aws.world().add_group("idle", Group::of(1));
        env.add_service(
            "arm",
            Needs::half_a_node(),
            Service { member_of: Some(("team", "web")), ..Service::of(5) },
        );
        env.aws.world().group("general").attributes.push(("team", "web"));
        let dir = env.dir(
            "pools.general = { max_nodes = 8, labels.team = 'web' }\npools.idle.max_nodes = 10",
        );
        // Nothing shrinks while the last read is older than two polls and two minutes. With the usual
        // interval that is 1.5 real seconds, which a busy machine's reads can always exceed.
        dir.edit_policy("poll_interval = '30s'", "poll_interval = '3m'");
        if dry_run_first {
            let daemon = dir.start(&env.aws.clock, &["--dry-run"]).once_ready();
            // This is long enough for a request to time out, and for the idle node to be drained.
            env.let_pass(Span::minutes(12));
            assert!(daemon.log().contains("resize general to 3"));
            daemon.stop();
            assert_eq!(env.aws.world().writes(), [""; 0]);
        }
        let _daemon = env.start(&dir);
        env.aws.wait_until("the work to be done", |world| {
            world.running("arm") == 5 && world.members("idle").is_empty()
        });
        let mut world = env.aws.world();
        let mut writes = world.writes();
        // A mark is rewritten for each batch, and timing decides the batches, so only its end counts.
        writes.retain(|write| !write.starts_with("autoscaling:CreateOrUpdateTags"));
        writes.sort();
        (writes, ["general", "idle"].map(|name| world.group(name).tags.clone()))
    };
    assert_eq!(writes_once_live(true), writes_once_live(false));
}

#[test]
fn the_wait_of_a_service_that_is_short_of_tasks_is_recorded() {
    let env = TestEnv::full(Setup::Drive, Group::of(0));
    env.add_service("web", Needs::half_a_node(), Service::of(2));
    let dir = env.dir(ONE_POOL);
    let daemon = env.start(&dir);
    env.aws.wait_until("the service to run", |world| world.running("web") == 2);
    env.let_pass(Span::minutes(3));
    daemon.stop();
    let paid = dir.run(&["savings", "--json"]).json()[0]["paid"].take();
    assert!(paid["dollars"].as_f64() > Some(0.0), "{paid:#}");
    assert!(paid["waits"]["p99_seconds"].as_f64() > Some(0.0), "{paid:#}");
}

#[test]
fn a_job_that_waits_in_the_queue_gets_a_node_and_keeps_it() {
    let env = TestEnv::full(Setup::DriveWithQueue, Group::of(0));
    let dir = env.dir(ONE_POOL);
    let _daemon = env.start(&dir);
    let job = env.aws.world().run_task("etl", Needs::half_a_node(), Some("general")).unwrap();
    env.aws.wait_until("the job to run", |world| world.running("etl") == 1);
    env.let_pass(Span::minutes(6));
    assert_eq!(env.aws.world().launches, 1);
    assert_eq!(env.aws.world().running("etl"), 1);
    env.aws.world().stop_task(&job);
    env.wait_for_size(0, 0);
    env.assert_nothing_lost();
}

#[test]
fn a_job_that_ecs_turned_down_gets_a_node_once_its_caller_says_so() {
    let env = TestEnv::full(Setup::Drive, Group::of(0));
    let dir = env.dir(ONE_POOL);
    let daemon = env.start(&dir);
    let run_task = || env.aws.world().run_task("etl", Needs::half_a_node(), None);
    assert_eq!(run_task(), Err("RESOURCE:CPU"));
    env.let_pass(Span::minutes(2));
    assert_eq!(env.aws.world().launches, 0);

    daemon.send(&json!({"demand": "etl", "requests": {"cpu": 1, "memory_mib": 2048}, "count": 3, "group": "family:etl", "for": "6h"}));
    env.wait_for_size(2, 0);
    for _ in 0..3 {
        run_task().unwrap();
    }
    env.let_pass(Span::minutes(3));
    let world = env.aws.world();
    assert_eq!((world.running("etl"), world.launches), (3, 2));
}

#[test]
fn events_bring_nodes_long_before_the_next_read() {
    let aws = FakeAws::start(TestClock::wall());
    aws.world().add_group("general", Group::of(1).queue_only());
    aws.world().add_service("web", Needs::half_a_node(), Service::of(2).on("general"));
    aws.world().freeze();
    let dir = TestDir::with_policy(&aws.policy("drive", ONE_POOL).replace("'30s'", "'10m'"));
    let daemon = dir.start(&aws.clock, &[]).once_ready();

    aws.world().service("web").desired = 3;
    aws.world().skip(Span::seconds(5));
    let waiting = aws.world().tasks_of("web").pop().unwrap();
    let event = aws.world().task_event(&waiting);
    daemon.send(&event);
    aws.wait_until("a node for the waiting task", |world| world.groups["general"].desired == 2);

    aws.world().add_service("api", Needs::half_a_node(), Service::of(3));
    let event = aws.world().placement_failure_event();
    daemon.send(&event);
    aws.wait_until("a node for the shortfall", |world| world.groups["general"].desired == 3);
}

#[test]
fn each_kind_of_task_gets_as_many_nodes_as_ecs_needs_for_it() {
    let env = TestEnv::full(Setup::Drive, Group::of(0));
    let kinds = [
        ("eni", Needs { awsvpc: true, ..Needs::tiny() }, false, 5, 3),
        ("port", Needs { host_port: Some(80), ..Needs::tiny() }, false, 2, 2),
        ("distinct", Needs::tiny(), true, 2, 2),
        ("gpu", Needs { gpus: 1, ..Needs::tiny() }, false, 2, 2),
        ("huge", Needs { memory: 8192, ..Needs::tiny() }, false, 1, 0),
    ];
    let mut pools = String::new();
    for (name, needs, distinct, tasks, _) in kinds.clone() {
        let instance_type = if needs.gpus > 0 { "p3.2xlarge" } else { "m5.large" };
        env.aws
            .world()
            .add_group(name, Group { instance_type, has_provider: true, ..Group::of(0) });
        env.aws.world().add_service(
            name,
            needs,
            Service { distinct, ..Service::of(tasks).on(name) },
        );
        pools += &format!("pools.{name}.max_nodes = 10\n");
    }
    let dir = env.dir(&pools);
    let _daemon = env.start(&dir);
    env.aws.wait_until("all that can run to run", |world| {
        kinds[..4].iter().all(|(name, _, _, tasks, _)| world.running(name) == *tasks)
    });
    let world = env.aws.world();
    assert_eq!(
        kinds.clone().map(|(name, ..)| world.members(name).len()),
        kinds.map(|(.., nodes)| nodes)
    );
}

#[test]
fn consolidation_moves_services_and_spares_a_protected_task_and_our_own() {
    let env = TestEnv::full(Setup::Drive, Group::of(4));
    let (protected, own) = {
        let world = &mut *env.aws.world();
        let tasks = world.tasks_of("web");
        // One small task is left on each node.
        tasks.iter().step_by(2).for_each(|id| world.stop_task(id));
        world.service("web").desired = 4;
        world.definitions.values_mut().for_each(|needs| *needs = Needs::tiny());
        world.tasks.get_mut(&tasks[3]).unwrap().protected_until = Some(world.now + Span::hours(48));
        (tasks[3].clone(), tasks[5].clone())
    };
    let dir = env.dir(ONE_POOL);
    let metadata = format!("{}/metadata/{own}", env.aws.url);
    let _daemon = Daemon::start(
        dir.run_command(&env.aws.clock).env("ECS_CONTAINER_METADATA_URI_V4", metadata),
    );
    env.wait_for_size(2, 4);
    env.let_pass(Span::minutes(6));
    env.assert_nothing_lost();
    let world = env.aws.world();
    assert!(world.tasks[&protected].is_wanted() && world.tasks[&own].is_wanted());
    assert_eq!((world.launches, world.services["web"].low_water, world.chosen.len()), (4, 4, 0));
}

#[test]
fn a_node_that_someone_else_drains_gets_a_replacement_and_is_left_alone() {
    let env = TestEnv::full(Setup::DriveWithQueue, Group::of(1));
    let dir = env.dir(ONE_POOL);
    let _daemon = env.start(&dir);
    let drained = env.aws.world().members("general").remove(0);
    env.aws.world().machines.get_mut(&drained).unwrap().draining = true;
    env.aws.wait_until("its tasks to move", |world| world.tasks_on(&drained).count() == 0);
    env.let_pass(Span::minutes(6));
    let world = env.aws.world();
    assert!(world.machines[&drained].draining && world.machines[&drained].terminating.is_none());
    assert_eq!((world.launches, world.running("web")), (2, 2));
}

#[test]
fn a_crash_loop_and_a_brief_disconnect_change_nothing() {
    let env = TestEnv::full(Setup::Drive, Group::of(2));
    env.aws.world().service("web").desired = 3;
    env.aws.world().skip(Span::minutes(1));
    env.add_service("broken", Needs::half_a_node(), Service { crashes: true, ..Service::of(0) });
    env.aws.world().service("broken").desired = 20;
    env.aws.world().skip(Span::seconds(20));
    let dir = env.dir("pools.general = { max_nodes = 10, scaling.unhealthy_after = '1h' }");
    let _daemon = env.start(&dir);
    let node = env.aws.world().members("general").remove(0);
    for connected in [false, true] {
        env.aws.world().machines.get_mut(&node).unwrap().connected = connected;
        env.let_pass(Span::minutes(4));
    }
    let world = env.aws.world();
    assert_eq!((world.launches, world.ready("general")), (2, 2));
}

#[test]
fn drive_keeps_off_a_pool_while_managed_scaling_acts_on_it() {
    let env = TestEnv::full(Setup::DriveWithQueue, Group::of(1));
    env.aws.world().group("general").suspended.clear();
    let dir = env.dir("pools.general = { min_nodes = 3, max_nodes = 8 }");
    let daemon = env.start(&dir);
    daemon.wait_for_log("--scaling-processes AlarmNotification");
    env.let_pass(Span::minutes(2));
    assert_eq!(env.aws.world().writes(), [""; 0]);

    env.aws.world().group("general").suspended.insert("AlarmNotification".into());
    env.wait_for_size(3, 2);
}

#[test]
fn steer_holds_headroom_and_corrects_drift() {
    let env = TestEnv::full(Setup::Steer, Group::of(1));
    let dir = env.dir(
        "
        pools.general = { max_nodes = 8, scaling = { target_capacity = 90, max_scaling_step = 4 } }
        headroom.units = [{ cpu = 2, memory_mib = 1024, count = 2 }]
    ",
    );
    let daemon = env.start(&dir);
    let is_tuned = |world: &World| {
        let (group, tuning) =
            (&world.groups["general"], world.groups["general"].managed_scaling.unwrap());
        (group.min, group.max, tuning.target_capacity, tuning.max_step, tuning.warmup)
            == (3, 8, 90, 4, Span::minutes(1))
    };
    env.aws.wait_until("the knobs to be set", is_tuned);
    env.wait_for_size(3, 2);
    env.let_pass(Span::minutes(5));

    // Resets the settings, as a Terraform apply would.
    env.aws.world().group("general").managed_scaling = Some(Default::default());
    env.aws.world().update_group("general", 0, 3, 5);
    env.aws.wait_until("the knobs to be set again", is_tuned);
    daemon.wait_for_log("someone");
    assert!(env.aws.world().calls_of("autoscaling:SetDesiredCapacity").is_empty());
}

#[test]
fn a_throttled_and_forgetful_cloud_ends_at_the_right_size() {
    let env = TestEnv::full(Setup::Drive, Group::of(0));
    let writes = [
        "autoscaling:SetDesiredCapacity",
        "autoscaling:TerminateInstanceInAutoScalingGroup",
        "ecs:UpdateContainerInstancesState",
    ];
    env.aws.world().faults.answer_lost = writes.into();
    env.aws.world().faults.throttled = writes.map(|write| (write, 2)).into();
    env.aws.world().service("web").desired = 6;
    let dir = env.dir(ONE_POOL);
    let _daemon = env.start(&dir);
    env.wait_for_size(3, 6);
    env.aws.world().service("web").desired = 2;
    env.wait_for_size(1, 2);
    env.assert_nothing_lost();
    let world = env.aws.world();
    assert_eq!((world.launches, world.groups["general"].desired, world.chosen.len()), (3, 1, 0));
}

#[test]
fn each_cluster_of_a_folder_has_its_own_credentials_and_outlives_the_others_outage() {
    let stages = [0, 1].map(|_| TestEnv::full(Setup::Drive, Group::of(0)));
    let dir = TestDir::with_policy("");
    let signs_in = [
        "profile = 'east'",
        "role_arn = 'arn:aws:iam::123456789012:role/west', external_id = 'word'",
    ];
    for ((name, env), keys) in ["east", "west"].iter().zip(&stages).zip(signs_in) {
        let platform = format!(
            "platform = {{ kind = 'ecs', cluster = 'shop', endpoint = '{}', {keys} }}",
            env.aws.url
        );
        dir.write(
            &format!("clusters/{name}.toml"),
            &format!("name = '{name}'\nmode = 'drive'\n{platform}\n{ONE_POOL}"),
        );
        env.aws.world().service("web").desired = 2;
    }
    let credentials = dir.write(
        "credentials",
        "[east]\naws_access_key_id = east-key\naws_secret_access_key = east-secret\n",
    );
    let [east, west] = &stages;
    east.aws.world().faults.denied.insert("ecs:DescribeClusters".into());
    let mut run = dir.run_command(&east.aws.clock);
    let daemon = Daemon::start(
        run.env("HEADROOMD_CONFIG", "clusters").env("AWS_SHARED_CREDENTIALS_FILE", credentials),
    );
    west.wait_for_size(1, 2);
    assert_eq!((daemon.get("/healthz").0, east.aws.world().launches), (200, 0));
    east.aws.world().faults.denied.clear();
    east.wait_for_size(1, 2);

    assert!(east.aws.world().calls.iter().all(|call| call.access_key == "east-key"));
    for call in &west.aws.world().calls {
        let signs_in = call.action == "sts:AssumeRole";
        assert_eq!(call.access_key, if signs_in { "test" } else { "assumed-west" });
        assert_eq!(call.input["ExternalId"] == "word", signs_in);
    }
    assert!(!daemon.log().contains("east-secret"));
}

#[test]
fn explain_finds_a_service_a_task_and_a_node_by_the_names_that_ecs_shows() {
    let env = TestEnv::full(Setup::Drive, Group::of(0));
    env.add_service("checkout", Needs::half_a_node(), Service::of(3));
    let daemon = env.start(&env.dir("pools.general.max_nodes = 1"));
    let find = |name: &str| daemon.ask(&["explain", "--json", name]).json();
    let found = crate::rig::wait_for("two tasks to run", || {
        let found = find("checkout");
        let tasks = found["tasks"].as_array().unwrap();
        let running = tasks.iter().filter(|task| task["node"].is_string()).count();
        if (running, tasks.len()) == (2, 3) { Ok(found) } else { Err(found) }
    });
    assert_eq!(found["tasks"][0]["reason"], "pool general is at its max_nodes of 1");
    let (node, task) = (&found["nodes"][0], env.aws.world().tasks_of("checkout").remove(0));
    let arn = format!("arn:aws:ecs:us-east-1:123456789012:task/shop/{task}");
    for (name, tasks) in [
        ("--service=checkout", 3),
        ("service:checkout", 3),
        (" Check", 3),
        (task.as_str(), 1),
        (arn.as_str(), 1),
        (node["name"].as_str().unwrap(), 2),
        (node["id"].as_str().unwrap(), 2),
    ] {
        let found = find(name);
        assert_eq!(found["tasks"].as_array().unwrap().len(), tasks, "{name}: {found}");
        assert_eq!(found["nodes"][0]["id"], node["id"], "{name}");
    }
    assert!(daemon.ask(&["explain", "chekout"]).exits(2).contains("did you mean `checkout`?"));
}

#[test]
fn a_dry_run_warns_when_the_native_autoscaler_leaves_tasks_waiting() {
    let env = TestEnv::full(Setup::Drive, Group::of(0));
    env.add_service("checkout", Needs::half_a_node(), Service::of(3));
    let daemon = env.dir(ONE_POOL).start(&env.aws.clock, &["--dry-run"]).once_ready();
    crate::rig::wait_for("a warning", || {
        let attention = daemon.status()["attention"].to_string();
        attention.contains("3 tasks pending for over 15m").then_some(()).ok_or(attention)
    });
    let summary = daemon.status()["pools"][0]["summary"].to_string();
    assert!(summary.contains("would grow to 2") && summary.contains("dry run"), "{summary}");
}
