//! Tests that a rehearsal passes on each platform, and leaves the pool as it was.

use serde_json::json;

use super::{PATIENT, REHEARSE, Running, Shop, assert_results, clock_at, command, fast_clock};
use crate::rig::aks::FakeAks;
use crate::rig::aws::{FakeAws, Group};
use crate::rig::gke::FakeGke;
use crate::rig::kubernetes::cloud::{PoolSpec, TestCloud};
use crate::rig::kubernetes::eks::MotoEks;
use crate::rig::kubernetes::test_env::{GENERAL, TestEnv, web};
use crate::rig::kubernetes::{Cluster, Kubelet};
use crate::rig::moto_ecs::MotoEcs;
use crate::rig::ocean::FakeOcean;
use crate::rig::slurm::{FakeSlurm, Slurm};
use crate::rig::{Finished, TestClock, TestDir, wait_for};

const ON_A_NODE: [&str; 5] = [
    "pass grow",
    "pass watch the node join",
    "pass drain",
    "pass undo the drain",
    "pass terminate",
];

fn rehearse(dir: &TestDir, clock: &TestClock) -> Finished {
    Finished::of(&mut command(dir, clock, &REHEARSE))
}

#[test]
#[ignore = "slow; tests/long runs it"]
fn ecs_in_steer_mode_grows_by_its_minimum_and_tries_the_writes_of_a_shutdown() {
    let hours = "shutdown_hours.time_windows = ['Sat:01:00-Sat:02:00']";
    let shop = Shop::new("steer", &format!("dry_run = true\n{PATIENT}{hours}"));
    let printed = shop.run(&REHEARSE).exits(0);
    assert_results(&printed, &ON_A_NODE);
    let settings = [
        "These writes are real",
        "pass restore warmup_period to 300",
        "pass restore native_scaling to true",
        "pass delete the wake-up",
        "pass grow by one node: set min_size of general to 3",
        "skipped shut the pool down",
    ];
    assert_results(&printed, &settings);
    shop.assert_as_before();
}

fn on_moto(name: &str, pool_keys: &str) -> String {
    let cloud = MotoEcs::create(name);
    let dir = TestDir::with_policy(&format!(
        "name = '{name}'\nmode = 'drive'\nscaling.launch_timeout = '4h'
        platform = {{ kind = 'ecs', offerings = 'offerings.csv' }}
        [pools.general]\nauto_scaling_group = '{name}'\nmax_nodes = 2\n{pool_keys}",
        name = cloud.name
    ));
    let offerings = "instance_type,zone,cpu,memory_mib,on_demand_price,spot_price
c5.xlarge,us-east-1a,4,7680,0.5,0.2\nc5a.xlarge,us-east-1a,4,7680,0.1,0.05\n";
    dir.write("offerings.csv", offerings);
    let mut running = Running::start(command(&dir, &fast_clock(), &REHEARSE));
    wait_for("the node to join", || {
        let has_joined = cloud.reconcile_once().instances == 1;
        (has_joined || running.has_ended()).then_some(()).ok_or("it has not")
    });
    let printed = running.exits(0);
    assert_results(&printed, &ON_A_NODE);
    let group = cloud.group();
    assert_eq!((group.desired_capacity, group.max_size), (Some(0), Some(1)));
    assert!(group.instances().is_empty() && group.tags().is_empty(), "{group:?}");
    assert!(group.suspended_processes().is_empty() && cloud.clones().is_empty(), "{group:?}");
    printed
}

#[test]
fn ecs_on_moto() {
    on_moto("rehearsed", "");
}

#[test]
#[ignore = "slow; tests/long runs it"]
fn a_pool_that_chooses_its_types_gets_a_group_for_the_best_one_and_loses_it_again() {
    let printed = on_moto("rehearsed-choice", "choose.instance_types = ['c5*']");
    assert!(printed.contains("at $0.1000 an hour"), "{printed}");
    let deleted = "pass delete the group that was created for c5a.xlarge";
    assert_results(&printed, &["pass label the node", deleted]);
}

#[test]
#[ignore = "slow; tests/long runs it"]
fn a_group_with_no_scheduler_has_no_drain() {
    let aws = FakeAws::start(fast_clock());
    aws.world().add_group("general", Group { cluster: "none", ..Group::of(1) });
    let before = aws.world().members("general");
    let pool = format!("{PATIENT}pools.general.min_nodes = 1");
    let dir = TestDir::with_policy(&aws.policy("drive", &pool).replace("'ecs'", "'asg'"));
    let results =
        ["pass grow", "skipped drain the node: the pool has no scheduler", "pass terminate"];
    assert_results(&rehearse(&dir, &aws.clock).exits(0), &results);
    let world = aws.world();
    assert_eq!((world.members("general"), world.launches), (before, 2));
}

fn on_clock<Cloud: TestCloud>(env: &TestEnv<Cloud>, dir: &TestDir, arguments: &[&str]) -> Finished {
    let start = format!("--clock-start={}", env.now());
    env.run(dir, &[arguments, &[start.as_str(), "--clock-speed=30"]].concat())
}

fn on_kubernetes<Cloud: TestCloud>(bounds: Option<(u32, u32)>) {
    let env = TestEnv::<Cloud>::full(PoolSpec { nodes: 1, bounds, ..GENERAL }, &web(2));
    let (dir, before) = (env.dir(""), env.observed());
    let printed = on_clock(&env, &dir, &REHEARSE).exits(0);
    assert_results(&printed, &ON_A_NODE);
    assert_results(&printed, &["pass soft-cordon the node", "pass lift the soft cordon"]);
    let after = env.wait_for_size(1, 2);
    assert!(after.machines.keys().eq(before.machines.keys()) && after.lost.is_empty(), "{after:?}");
    assert_eq!(after.launches, 2);
    bounds.into_iter().for_each(|bounds| env.wait_for_bounds("general", bounds));
    assert!(env.run(&dir, &["release"]).exits(0).contains("Nothing is left"));
}

#[test]
#[ignore = "slow; tests/long runs it"]
fn gke_in_steer_mode() {
    on_kubernetes::<FakeGke>(Some((1, 4)));
}

#[test]
#[ignore = "slow; tests/long runs it"]
fn gke_in_drive_mode() {
    on_kubernetes::<FakeGke>(None);
}

#[test]
#[ignore = "slow; tests/long runs it"]
fn a_waiting_pod_is_not_lost_with_the_node() {
    let env = TestEnv::<FakeGke>::full(PoolSpec { nodes: 1, ..GENERAL }, &web(2));
    env.scale_web(3);
    env.cluster.wait_for_pods(3, 1);
    let printed = on_clock(&env, &env.dir(""), &REHEARSE).exits(0);
    assert_results(&printed, &["warning: tasks are waiting", "skipped undo", "pass terminate"]);
    assert_eq!(env.wait_for_size(1, 2).lost, [""; 0]);
}

#[test]
#[ignore = "slow; tests/long runs it"]
fn aks_in_both_modes() {
    [None, Some((1, 4))].into_iter().for_each(on_kubernetes::<FakeAks>);
}

#[test]
#[ignore = "slow; tests/long runs it"]
fn eks_in_both_modes() {
    [None, Some((1, 4))].into_iter().for_each(on_kubernetes::<MotoEks>);
}

#[test]
#[ignore = "slow; tests/long runs it"]
fn any_kubernetes_gets_one_placeholder_and_loses_it_again() {
    let cluster = Cluster::lease();
    let (api, _kubelet) = (&cluster.api, Kubelet::start(&cluster));
    let metadata = json!({"name": "headroomd-placeholder"});
    api.create(&json!({"kind": "PriorityClass", "metadata": metadata, "value": -10}));
    let policy = |kubeconfig| {
        TestDir::with_policy(&format!(
            "name = 'shop'\nmode = 'steer'\npools.general = {{ max_nodes = 10, node_selector = {{}} }}
            platform = {{ kind = 'kubernetes', kubeconfig = {kubeconfig:?} }}"
        ))
    };
    let printed = rehearse(&policy(cluster.admin_kubeconfig()), &clock_at(1.0)).exits(0);
    let results = ["pass set placeholders", "pass restore placeholders to []", "skipped launch"];
    assert_results(&printed, &results);
    assert_eq!(json!(api.list("Deployment")), json!([]));
}

#[test]
fn ocean_has_its_maximum_changed_and_restored() {
    let ocean = FakeOcean::start(fast_clock());
    let (dir, before) = (ocean.dir("pools.general.max_nodes = 10"), ocean.world().cluster.clone());
    let printed = rehearse(&dir, &ocean.clock).exits(0);
    assert_results(&printed, &["pass set max_size", "pass restore max_size", "skipped launch"]);
    assert_eq!(ocean.world().writes().len(), 2);
    assert_eq!(ocean.world().cluster, before);

    ocean.world().traffic.denied.insert("PUT cluster");
    let printed = rehearse(&dir, &ocean.clock).exits(1);
    assert_results(&printed, &["fail set max_size"]);
    assert!(printed.contains("401") && !printed.contains(crate::rig::ocean::TOKEN), "{printed}");
}

fn slurm_dir(keys: &str) -> TestDir {
    TestDir::with_policy(&format!(
        "name = 'hpc'\nmode = 'steer'\npools.general.max_nodes = 2\n[platform]\nkind = 'parallelcluster'\n{keys}"
    ))
}

#[test]
fn parallelcluster_starts_a_node_holds_it_and_powers_it_down() {
    let slurm = FakeSlurm::with(&["general-st-c5-1", "general-dy-c5-1"]);
    let printed = rehearse(&slurm_dir(&slurm.keys()), &clock_at(10.0)).exits(0);
    let results = ["pass hold", "pass stop holding", "pass drain", "skipped undo the drain"];
    assert_results(&printed, &results);
    let updates = slurm.updates();
    assert!(updates.len() == 4 && updates.iter().all(|it| it.contains("-dy-c5-1")), "{updates:?}");
    assert_eq!(slurm.exemptions(), "general-st-c5-1");
}

#[test]
#[ignore = "slow; tests/long runs it"]
fn parallelcluster_on_a_real_slurm() {
    let slurm = Slurm::start(&["general-dy-c5-1"]);
    let clock = clock_at(5.0);
    let printed = rehearse(&slurm_dir(&slurm.keys()), &clock).exits(0);
    assert_results(&printed, &["pass watch the node join", "pass drain the node, and watch"]);
    assert_eq!(slurm.boots("general-dy-c5-1"), 1);
    slurm.until("idle~", || slurm.node("general-dy-c5-1"));
}

#[test]
fn the_simulated_platform_in_both_modes() {
    for mode in ["drive", "steer"] {
        let dir = TestDir::with_policy(&format!(
            "name = 'shop'\nmode = '{mode}'\nplatform.kind = 'simulated'
            {PATIENT}pools.general.instance_type = 'm5.large'"
        ));
        assert_results(&rehearse(&dir, &fast_clock()).exits(0), &ON_A_NODE);
    }
}
