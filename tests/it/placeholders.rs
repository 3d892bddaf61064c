//! Tests the platform `kubernetes` on a real control plane, with a stand-in for the autoscaler.

use std::sync::Arc;
use std::sync::atomic::{AtomicBool, Ordering};

use headroomd::model::{Clock, Span};
use serde_json::{Value, json};

use crate::rig::kubernetes::chart::{CHART, NAME, NAMESPACE, Release};
use crate::rig::kubernetes::objects::{
    deployment, is_running, is_unschedulable, name_of, node, pod,
};
use crate::rig::kubernetes::{Api, Cluster, Kubelet, Repeating, path_of};
use crate::rig::postgres::Database;
use crate::rig::{Daemon, Finished, TestClock, TestDir, at, wait_for};

const HEAD: &str =
    "name = 'shop'\nmode = 'steer'\nplatform.kind = 'kubernetes'\nplatform.poll_interval = '1s'\n";
const FOUR_CPUS: &str = "headroom.units = [{ cpu = 1, memory_mib = 256, count = 4 }]\n";
const NAMED: &str = "pools.all = { node_selector = {}, max_nodes = 10 }
    pools.ops = { node_selector.team = 'ops', max_nodes = 1, keep_on = true, \
    headroom.units = [{ cpu = 1, memory_mib = 256, count = 1 }] }";
const PLACEHOLDER: &str = "headroomd/placeholder";
/// The stand-in autoscaler adds a node once pods have waited through this many of its passes.
const BOOT_PASSES: u32 = 8;

fn labelled(api: &Api, kind: &str, label: &str) -> Vec<Value> {
    let mut objects = api.list(kind);
    objects.retain(|object| object["metadata"]["labels"][label].is_string());
    objects
}

/// Waits until this many pods with the label run, and this many are unschedulable.
#[track_caller]
fn wait_for_pods(api: &Api, label: &str, wanted: [usize; 2]) -> Vec<Value> {
    wait_for(&format!("{wanted:?} pods with the label {label}"), || {
        let pods = labelled(api, "Pod", label);
        let seen = [is_running, is_unschedulable].map(|is| pods.iter().filter(|it| is(it)).count());
        (seen == wanted && pods.len() == wanted[0] + wanted[1]).then_some(pods).ok_or(json!(seen))
    })
}

/// While `is_on`, this adds a node of 4 CPUs for pods that go on waiting.
fn autoscaler(api: &Api, is_on: &Arc<AtomicBool>) -> Repeating {
    let (api, is_on, mut passes) = (api.clone(), is_on.clone(), 0);
    Repeating::start(move || {
        let pods = [PLACEHOLDER, "app"].map(|label| labelled(&api, "Pod", label)).concat();
        let nodes = api.list("Node");
        let is_short = pods.len() > 4 * nodes.len() && pods.iter().any(is_unschedulable);
        passes = if is_short && is_on.load(Ordering::SeqCst) { passes + 1 } else { 0 };
        if passes == BOOT_PASSES {
            api.create(&node(&format!("node-{}", nodes.len()), "4100m", "16Gi"));
            passes = 0;
        }
    })
}

fn let_read(daemon: &Daemon) {
    let reads = || daemon.metric("reads_total", &[]).unwrap_or(0.0);
    let before = reads();
    wait_for("two more reads", || (reads() >= before + 2.0).then_some(()).ok_or("too few"));
}

/// Uninstalls the release, and runs the container of its last Job.
fn uninstall(api: &Api, release: &Release) {
    std::thread::scope(|scope| {
        let helm = scope.spawn(|| release.helm(&["uninstall", NAME, "--timeout=2m"]));
        let pod = wait_for("the Job's pod", || {
            labelled(api, "Pod", "job-name").into_iter().find(is_running).ok_or("none runs")
        });
        Finished::of(&mut release.container(&pod["spec"], &[])).exits(0);
        api.patch(&format!("{}/status", path_of(&pod)), &json!({"status": {"phase": "Succeeded"}}));
        helm.join().unwrap();
    });
}

#[test]
fn the_chart_holds_room_for_a_burst_under_its_own_service_account_and_leaves_nothing_behind() {
    let cluster = Cluster::lease();
    let (api, is_on) = (&cluster.api, Arc::new(AtomicBool::new(true)));
    let _stand_ins = (Kubelet::start(&cluster), autoscaler(api, &is_on));
    let web = api.create(&deployment("web", 2, "1"));
    let scale = |replicas: u32| api.patch(&path_of(&web), &json!({"spec": {"replicas": replicas}}));
    wait_for_pods(api, "app", [2, 0]);

    let options = "networkPolicy.enabled=true,dashboards.enabled=true";
    let release = Release::install(&cluster, &format!("{HEAD}{FOUR_CPUS}"), options);
    wait_for("the daemon's pod", || {
        labelled(api, "Pod", "app.kubernetes.io/component").pop().ok_or("none")
    });
    let daemon = Daemon::start(&mut release.daemon(&[])).once_ready();
    daemon.wait_for_log("set placeholders of unlabelled to 4 of 1 vCPU, 256 MiB");
    let checked = Finished::of(&mut release.daemon(&["check", "--connect"])).exits(0);
    assert!(checked.contains("placeholders cannot be written"), "{checked}");
    assert!(labelled(api, "Deployment", PLACEHOLDER).is_empty());
    daemon.stop();

    release.helm(&["upgrade", NAME, CHART, "--reuse-values", "--set=dryRun=false"]);
    let checked = Finished::of(&mut release.daemon(&["check", "--connect"])).exits(0);
    assert!(!checked.contains("warning"), "{checked}");
    let daemon = Daemon::start(&mut release.daemon(&[])).once_ready();
    wait_for_pods(api, PLACEHOLDER, [4, 0]);
    assert_eq!(api.list("Node").len(), 2);

    // No node can be added, so the burst starts only by preempting the placeholders.
    is_on.store(false, Ordering::SeqCst);
    scale(9);
    wait_for_pods(api, "app", [8, 1]);
    wait_for_pods(api, PLACEHOLDER, [0, 4]);
    let snapshot = Finished::of(&mut release.daemon(&["snapshot"])).json();
    assert!(!snapshot["tasks"].to_string().contains("placeholder"), "{snapshot}");
    wait_for("an Event for the pod that got no room", || {
        let is_it = |event: &Value| {
            event["reason"] == "NoHeadroom" && event["involvedObject"]["namespace"] == "default"
        };
        api.list("Event").into_iter().find(is_it).ok_or("none")
    });
    is_on.store(true, Ordering::SeqCst);
    wait_for_pods(api, "app", [9, 0]);
    let held = wait_for_pods(api, PLACEHOLDER, [4, 0]);
    assert_eq!(api.list("Node").len(), 4);

    // Dropping a daemon kills it with SIGKILL.
    drop(daemon);
    release.lose_state();
    let daemon = Daemon::start(&mut release.daemon(&[])).once_ready();
    let_read(&daemon);
    assert_eq!(labelled(api, "Pod", PLACEHOLDER), held);
    assert_eq!(daemon.metric("actions_total", &[("action", "set")]).unwrap_or(0.0), 0.0);

    drop(daemon);

    // The policy now names its pools. In shutdown hours the workload sleeps, and only the pool that
    // stays on has a placeholder.
    let [from, to] = [-24, 48].map(|hours| {
        (Clock::WALL.now() + Span::hours(hours)).timestamp().strftime("%a:%H:%M").to_string()
    });
    let policy = format!(
        "--set-literal=policy={HEAD}{FOUR_CPUS}{NAMED}
        shutdown_hours = {{ time_windows = ['{from}-{to}'], workloads.namespaces = ['*'] }}"
    );
    release.helm(&["upgrade", NAME, CHART, "--reuse-values", &policy]);
    let daemon = Daemon::start(&mut release.daemon(&[])).once_ready();
    wait_for_pods(api, "app", [0, 0]);
    wait_for_pods(api, PLACEHOLDER, [0, 1]);

    // A policy that stops putting workloads to sleep keeps the role that wakes them.
    let awake = format!("--set-literal=policy={HEAD}{FOUR_CPUS}{NAMED}");
    release.helm(&["upgrade", NAME, CHART, "--reuse-values", &awake]);
    assert!(
        api.list("ClusterRole").iter().any(|role| name_of(role) == format!("{NAME}-workloads"))
    );

    // The first revision is a dry run, and its policy knows of no sleep. The daemon still runs, as it
    // does while its pod terminates.
    release.helm(&["rollback", NAME, "1"]);
    uninstall(api, &release);
    wait_for_pods(api, "app", [9, 0]);
    wait_for_pods(api, PLACEHOLDER, [0, 0]);
    assert!(api.list("ClusterRole").iter().all(|role| !name_of(role).starts_with(NAME)));
    drop(daemon);

    // With PostgreSQL the state needs no volume. This release writes nothing, and must still uninstall.
    let database = Database::create();
    let secret =
        json!({"metadata": {"generateName": "state-"}, "stringData": {"url": database.url()}});
    let secret = api.post(&format!("/api/v1/namespaces/{NAMESPACE}/secrets"), &secret);
    let options = format!("replicas=2,state.postgresSecret={}", name_of(&secret));
    let release = Release::install(&cluster, &format!("{HEAD}{FOUR_CPUS}"), &options);
    assert!(api.list("StatefulSet")[0]["spec"]["volumeClaimTemplates"].is_null());
    let daemon = Daemon::start(&mut release.daemon(&[])).once_ready();
    daemon.wait_for_log("would set placeholders of unlabelled");
    daemon.stop();
    let history = Finished::of(&mut release.daemon(&["history"])).exits(0);
    assert!(history.contains("default/web"), "{history}");
    uninstall(api, &release);
}

#[test]
fn a_slip_in_the_headroom_cannot_grow_a_found_pool_without_end() {
    let units = "headroom.units = [{ cpu = 1, memory_mib = 512, count = 5000 }]";
    let dir = TestDir::with_policy(&format!("{HEAD}{units}"));
    let pool = json!({"name": "a", "target": 1, "node_selector": {}, "presence": {"present": {}}, "knobs": {"placeholders": []}});
    let node = json!({"id": "one", "pool": "a", "state": "ready", "allocatable": {"cpu": 4, "memory_mib": 8192}});
    let snapshot = json!({"time": at("09:00"), "pools": [pool], "nodes": [node]});
    dir.write("snapshot.json", &snapshot.to_string());
    let plan = dir.run(&["plan", "--snapshot=snapshot.json"]).exits(0);
    assert!(plan.contains("a to 80 of 1 vCPU") && plan.contains("max_nodes of 20"), "{plan}");
}

#[test]
fn found_pools_follow_the_clusters_hours_and_cannot_be_simulated() {
    let dir = TestDir::with_policy(&format!(
        "{HEAD}shutdown_hours.time_windows = ['Mon:20:00-Tue:06:00']"
    ));
    let drawn = dir.run(&["calendar"]).exits(0);
    assert!(drawn.contains("# shut down   . on"), "{drawn}");
    dir.write("trace.csv", "id,submit,duration,cpu,memory_mib\na,0,60,1,100\n");
    let refusal = dir.run(&["simulate", "--trace=trace.csv"]).stderr;
    assert!(refusal.contains("no cluster in which to find pools"), "{refusal}");
}

fn priority_class(value: i32) -> Value {
    json!({"kind": "PriorityClass", "metadata": {"name": "headroomd-placeholder"}, "value": value})
}

fn policy(cluster: &Cluster, rest: &str) -> TestDir {
    let kubeconfig = cluster.admin_kubeconfig();
    TestDir::with_policy(&format!("{HEAD}platform.kubeconfig = {kubeconfig:?}\n{rest}"))
}

const DEFINITIONS: &str = "/apis/apiextensions.k8s.io/v1/customresourcedefinitions";
const NODE_POOLS: &str = "/apis/karpenter.sh/v1/nodepools";

fn define_node_pools(api: &Api) {
    let schema = json!({"openAPIV3Schema": {"type": "object", "x-kubernetes-preserve-unknown-fields": true}});
    api.post(DEFINITIONS, &json!({"metadata": {"name": "nodepools.karpenter.sh"}, "spec": {
        "group": "karpenter.sh", "scope": "Cluster", "names": {"plural": "nodepools", "kind": "NodePool"},
        "versions": [{"name": "v1", "served": true, "storage": true, "schema": schema}],
    }}));
    wait_for("NodePools to be served", || api.try_get(NODE_POOLS));
}

fn create_node_pool(api: &Api, name: &str, spec: &Value) {
    let (version, metadata) = ("karpenter.sh/v1", json!({"name": name}));
    let pool =
        json!({"apiVersion": version, "kind": "NodePool", "metadata": metadata, "spec": spec});
    api.post(NODE_POOLS, &pool);
}

#[track_caller]
fn wait_for_pools(daemon: &Daemon, wanted: &[&str]) {
    wait_for(&format!("the pools {wanted:?}"), || {
        let status = daemon.status();
        let pools = status["pools"].as_array().into_iter().flatten();
        let names = Value::from_iter(pools.map(|pool| pool["name"].clone()));
        (names == json!(wanted)).then_some(()).ok_or(names)
    });
}

#[test]
fn placeholders_take_the_shapes_of_their_pools_and_pods_and_follow_them_until_a_release() {
    let cluster = Cluster::lease();
    let (api, _kubelet) = (&cluster.api, Kubelet::start(&cluster));
    api.create(&priority_class(-10));
    let taint = json!({"key": "team", "value": "ml", "effect": "NoSchedule"});
    define_node_pools(api);
    create_node_pool(api, "gpu", &json!({"template": {"spec": {"taints": [taint]}}}));
    for (name, zone) in [("one", "a"), ("two", "b")] {
        let mut node = node(name, "8", "32Gi");
        node["metadata"]["labels"]["cloud.google.com/gke-nodepool"] = json!("web");
        node["metadata"]["labels"]["topology.kubernetes.io/zone"] = json!(zone);
        node["spec"]["taints"] = json!([{"key": "web", "effect": "NoSchedule"}]);
        api.create(&node);
    }
    let mut web = deployment("web", 4, "750m");
    web["spec"]["template"]["spec"]["nodeSelector"] = json!({"topology.kubernetes.io/zone": "b"});
    web["spec"]["template"]["spec"]["tolerations"] = json!([{"operator": "Exists"}]);
    api.create(&web);
    wait_for_pods(api, "app", [4, 0]);

    let dir = policy(&cluster, "scale_down.evaluation_periods = 1
        pools.web = { max_nodes = 5, headroom.auto_headroom_percentage = 50 }
        pools.gpu = { max_nodes = 5, headroom.units = [{ cpu = 2, memory_mib = 4096, gpu = 1, count = 1 }] }");
    let checked = dir.run(&["check", "--connect"]).exits(0);
    assert!(checked.contains("these node pools: gpu, web"), "{checked}");
    let daemon =
        dir.start(&TestClock::accelerated(&at("09:00").to_string(), 10.0), &[]).once_ready();
    let pods = wait_for_pods(api, PLACEHOLDER, [2, 1]);
    let [gpu, of_web] = [&pods[0]["spec"], &pods[1]["spec"]];
    let tolerated = |spec: &Value| {
        let all = spec["tolerations"].as_array().unwrap().iter();
        let mut keys = Vec::from_iter(all.map(|it| it["key"].as_str().unwrap_or("*").to_owned()));
        keys.retain(|key| !key.starts_with("node.kubernetes.io/"));
        keys
    };
    assert_eq!(gpu["nodeSelector"], json!({"karpenter.sh/nodepool": "gpu"}));
    assert_eq!(tolerated(gpu), ["nvidia.com/gpu", "team"]);
    let requests = |spec: &Value| spec["containers"][0]["resources"]["requests"].clone();
    assert_eq!(requests(gpu), json!({"cpu": "2", "memory": "4Gi", "nvidia.com/gpu": "1"}));
    assert_eq!(requests(of_web), json!({"cpu": "750m", "memory": "256Mi"}));
    assert_eq!(tolerated(of_web), ["web"]);
    assert!(pods[1..].iter().all(|pod| pod["spec"]["nodeName"] == "two"));

    // Someone deletes the placeholders, and they come back. Then the pods that they follow go.
    labelled(api, "Deployment", PLACEHOLDER).iter().for_each(|it| api.delete(&path_of(it)));
    daemon.wait_for_log("someone changed placeholders");
    api.patch(&path_of(&web), &json!({"spec": {"replicas": 2}}));
    wait_for_pods(api, PLACEHOLDER, [1, 1]);

    // The policy stops naming pools. Both are tainted, so the percentage leaves them out, and the
    // units are held once, by placeholders that may go only where an ordinary pod may.
    let mut general = node("three", "4", "16Gi");
    general["metadata"]["labels"]["eks.amazonaws.com/nodegroup"] = json!("general");
    let general = api.create(&general);
    let found = policy(
        &cluster,
        "scale_down.evaluation_periods = 1
        headroom.auto_headroom_percentage = 50
        headroom.units = [{ cpu = 1, memory_mib = 256, count = 2 }]",
    );
    dir.write("policy.toml", &found.read("policy.toml"));
    daemon.signal("HUP");
    wait_for_pools(&daemon, &["general", "gpu", "web"]);
    daemon.wait_for_log("set placeholders of web to none");
    for pod in wait_for_pods(api, PLACEHOLDER, [2, 0]) {
        assert_eq!(pod["spec"]["nodeName"], "three");
        assert!(pod["spec"]["nodeSelector"].is_null() && tolerated(&pod["spec"]).is_empty());
    }
    let checked = dir.run(&["check", "--connect"]).exits(0);
    for line in ["found pool general, with 1 node\n", "pool web has taints", "pool gpu has taints"]
    {
        assert!(checked.contains(line), "{checked}");
    }
    dir.write("snapshot.json", &dir.run(&["snapshot"]).stdout);
    let plan = dir.run(&["plan", "--snapshot=snapshot.json", "--json"]).json();
    assert_eq!((plan["pools"].as_object().unwrap().len(), &plan["actions"]), (3, &json!([])));

    // An override can ask for room in a found pool, and that room goes when the pool is deleted.
    daemon.ask(&["set", "pools.gpu.headroom.units=[{cpu=2,count=1}]", "--for=9h"]).exits(0);
    wait_for_pods(api, PLACEHOLDER, [2, 1]);
    api.delete(&format!("{NODE_POOLS}/gpu"));
    wait_for_pods(api, PLACEHOLDER, [2, 0]);

    // An empty node group stays. A NodePool that shares its name, and whose limits allow no node, is
    // a pool of its own.
    api.delete(&path_of(&general));
    create_node_pool(api, "general", &json!({"limits": {"cpu": 0, "memory": "64Gi"}}));
    wait_for_pools(&daemon, &["general", "general:karpenter.sh", "web"]);
    wait_for_pods(api, PLACEHOLDER, [0, 2]);
    daemon.stop();
    let limited = dir.run(&["snapshot"]).json()["pools"][0]["presence"].take();
    assert_eq!(limited, json!({"present": {"max_nodes": 0}}));

    // With no state and no NodePool, only the placeholders themselves tell of their pool.
    api.delete(&format!("{NODE_POOLS}/general"));
    let released = dir.run(&["release", "--state=lost.db"]).exits(0);
    assert!(released.contains("placeholders of general to none"), "{released}");
    wait_for_pods(api, PLACEHOLDER, [0, 0]);
    api.delete(&format!("{DEFINITIONS}/nodepools.karpenter.sh"));
}

#[test]
fn check_names_a_pool_that_does_not_exist_and_a_priority_that_would_not_work() {
    let cluster = Cluster::lease();
    let check = |rest: &str| policy(&cluster, rest).run(&["check", "--connect"]).exits(1);
    assert!(check(FOUR_CPUS).contains("the PriorityClass headroomd-placeholder does not exist"));
    let class = cluster.api.create(&priority_class(0));
    assert!(check(FOUR_CPUS).contains("ordinary pods could not preempt"));

    let daemon = policy(&cluster, FOUR_CPUS).start(&TestClock::wall(), &[]).once_ready();
    daemon.wait_for_log("ordinary pods could not preempt");
    assert!(labelled(&cluster.api, "Deployment", PLACEHOLDER).is_empty());
    assert!(daemon.ask(&["roll", "start"]).stderr.contains("own autoscaler replaces the nodes"));
    drop(daemon);

    cluster.api.delete(&path_of(&class));
    cluster.api.create(&priority_class(-10));
    assert!(check("pools.typo.max_nodes = 3").contains("no NodePool or Node has this pool's name"));
}

#[test]
fn an_objective_shapes_placeholders_like_the_pods_and_a_launch_dates_from_the_pod_that_waited() {
    let cluster = Cluster::lease();
    let (api, _kubelet) = (&cluster.api, Kubelet::start(&cluster));
    api.create(&priority_class(-10));
    api.create(&node("first", "64", "256Gi"));
    let dir = policy(&cluster, "objective = { start_within = '30s', percent = 99 }");
    let daemon =
        dir.start(&TestClock::accelerated(&at("09:00").to_string(), 10.0), &[]).once_ready();
    api.create(&deployment("web", 4, "300m"));
    let held = wait_for("a placeholder", || {
        labelled(api, "Pod", PLACEHOLDER).into_iter().find(is_running).ok_or("none")
    });
    assert_eq!(held["spec"]["containers"][0]["resources"]["requests"]["cpu"], "300m");
    daemon.stop();
    let history = dir.run(&["history"]).exits(0);
    assert!(history.contains("default/web") && !history.contains("placeholder"), "{history}");
    let paid = dir.run(&["savings", "--json"]).json()[0]["paid"]["nodes"][0].take();
    let of_web = 100.0 * 4.0 * 0.3 / 64.0 + 1e-6;
    assert!(
        paid["pool"] == "unlabelled" && paid["percent_used"].as_f64() <= Some(of_web),
        "{paid}"
    );

    let waiting = api.create(&pod("vast", "100"))["metadata"]["creationTimestamp"].take();
    wait_for_pods(api, "app", [4, 1]);
    // Kubernetes gives times in whole seconds.
    std::thread::sleep(std::time::Duration::from_secs(1));
    api.create(&node("second", "8", "32Gi"));
    let snapshot = dir.run(&["snapshot"]).json();
    assert_eq!(snapshot["nodes"][1]["launched"], waiting, "{snapshot}");
}
