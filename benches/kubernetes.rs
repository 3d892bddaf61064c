//! Measures the real binary on Kubernetes, on loopback, with the fake of Auto Scaling as its cloud.
//!
//! Run it with `tests/run --shell cargo bench --bench kubernetes`. After `--`, the words `latency`
//! and `memory` select parts, and `small` divides the sizes by ten. It fails if a goal is missed.

#[allow(dead_code, unused_imports)]
#[path = "../tests/it"]
mod it {
    pub mod kubernetes {
        pub mod test_env;
    }
    pub mod rig;
}
#[path = "kubernetes/large.rs"]
mod large;

use std::process::ExitCode;
use std::thread::sleep;
use std::time::{Duration, Instant};

use it::kubernetes::test_env::{GENERAL, TestEnv, policy};
use it::rig;
use large::LargeCluster;
use rig::aws::{FakeAws, Group};
use rig::kubernetes::Kubelet;
use rig::kubernetes::objects::{deployment, pod};
use rig::{Daemon, TestClock, TestDir};

const LATENCY_GOAL: Duration = Duration::from_millis(250);
const MEMORY_GOAL_MB: f64 = 300.0;
const POOLS: u32 = 20;

/// Measures latency on a real control plane. The time starts before the pod is created, so it
/// includes the scheduler's time.
fn latency(shrink: u32) -> bool {
    let (nodes, trials) = (100 / shrink, 200 / shrink);
    let env = TestEnv::with_nodes(nodes, 1.0);
    let kubelet = Kubelet::start(&env.cluster);
    for service in 0..20 {
        env.cluster.api.create(&deployment(&format!("web-{service}"), nodes as usize / 2, "300m"));
    }
    env.wait_for_pods(nodes as usize * 10, 0);
    // The simulated kubelet lists every pod five times a second, which would disturb the
    // measurement.
    drop(kubelet);
    let dir = env.dir(GENERAL);
    let _daemon = dir.start(&env.aws.clock, &[]).once_ready();
    let mut random = fastrand::Rng::with_seed(1);
    let mut times = Vec::new();
    for trial in 1..=trials {
        sleep(Duration::from_millis(random.u64(100..300)));
        env.aws.world().calls.clear();
        let began = Instant::now();
        env.cluster.api.create(&pod(&format!("large-{trial}"), "4"));
        times.push(env.aws.time_of_resize(nodes + trial) - began);
    }
    times.sort();
    let [median, p99, most] =
        [50, 99, 100].map(|percent| times[(times.len() * percent).div_ceil(100) - 1]);
    println!(
        "new pod to cloud call, on {nodes} nodes: median {median:.0?}, p99 {p99:.0?}, most {most:.0?}"
    );
    p99 < LATENCY_GOAL
}

fn memory(shrink: u32) -> bool {
    let (aws, nodes) = (FakeAws::start(TestClock::wall()), 5000 / shrink);
    aws.world().freeze();
    let mut pools = "objective = { start_within = '30s', percent = 99 }\n".to_owned();
    for pool in 0..POOLS {
        let group = Group { instance_type: "m5.xlarge", max: 1000, ..Group::of(nodes / POOLS) };
        aws.world().add_group(&format!("pool-{pool}"), group);
        pools += &GENERAL.replace("general", &format!("pool-{pool}"));
    }
    let machines = aws.world().machines.iter().map(|(id, one)| (id.clone(), one.zone)).collect();
    let cluster = LargeCluster::start(machines);
    let dir = TestDir::with_policy("");
    let kubeconfig = dir.write("kubeconfig", &cluster.kubeconfig());
    dir.write("policy.toml", &policy(&aws, &kubeconfig, &pools));

    let began = Instant::now();
    let daemon = dir.start(&aws.clock, &[]);
    wait_until_all_held(&daemon, &cluster);
    let (first_plan, listed) = (began.elapsed(), daemon.peak_mb());
    sleep(Duration::from_secs(60) / shrink);
    let churned = daemon.peak_mb();
    cluster.expire_watch();
    wait_long("the second list", || daemon.log().contains("the watch of pods works again"));
    sleep(Duration::from_secs(20) / shrink);
    wait_until_all_held(&daemon, &cluster);
    let peak = daemon.peak_mb();
    println!(
        "memory, with {nodes} nodes and {} pods: peak {listed:.0} MB at the first plan, after \
         {first_plan:.1?}; {churned:.0} MB after churn; {peak:.0} MB after a second list; {} pods replaced",
        cluster.pods(),
        cluster.replaced(),
    );
    peak < MEMORY_GOAL_MB
}

/// Waits until the daemon knows every pod. All pods request the same CPU, so the total counts them.
fn wait_until_all_held(daemon: &Daemon, cluster: &LargeCluster) {
    wait_long("every pod to be counted on a ready node", || {
        let cores = daemon.metric("pool_cpu_cores", &[("kind", "requested")]).unwrap_or(0.0);
        (cores / large::POD_CORES).round() as usize == cluster.pods()
    });
}

/// Waits longer than `wait_for`, since a debug build takes minutes to read one list.
fn wait_long(what: &str, is_done: impl Fn() -> bool) {
    let began = Instant::now();
    while !is_done() {
        assert!(began.elapsed() < Duration::from_secs(900), "gave up waiting for {what}");
        sleep(Duration::from_millis(250));
    }
}

fn main() -> ExitCode {
    let words: Vec<String> = std::env::args().skip(1).collect();
    let says = |word: &str| words.iter().any(|said| said == word);
    let shrink = if says("small") { 10 } else { 1 };
    let missed_latency = (says("latency") || !says("memory")) && !latency(shrink);
    let missed_memory = (says("memory") || !says("latency")) && !memory(shrink);
    if missed_latency || missed_memory {
        println!("a goal is missed");
        return ExitCode::FAILURE;
    }
    ExitCode::SUCCESS
}
