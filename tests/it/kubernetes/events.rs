//! Tests what the cluster's users can ask for with annotations, and what `kubectl describe` tells them.

use std::path::Path;

use headroomd::model::{Clock, Op, Span};
use headroomd::platform::{Outcome, eks};
use serde_json::{Value, json};

use super::test_env::{GENERAL, TestEnv, find, with, with_pods};
use crate::rig::kubernetes::Kubelet;
use crate::rig::kubernetes::chart::{CHART, helm};
use crate::rig::kubernetes::objects::{budget, daemon_set, deployment, is_running, name_of, pod};
use crate::rig::{Finished, wait_for};

fn annotated(key: &str, value: &str) -> Value {
    json!({"metadata": {"annotations": {key: value}}})
}

/// Grants the chart's optional role for restarting Deployments.
fn allow_restarts(env: &TestEnv) {
    let values = "--set=image=app,dryRun=false,rbac.replaceBeforeEvicting=true";
    let policy = "--set-literal=policy=platform.kind = 'eks'";
    let arguments = ["template", "headroomd", CHART, "--namespace=kube-system", values, policy];
    let rendered = Finished::of(&mut helm(Path::new("/dev/null"), &arguments)).stdout;
    let objects: Vec<Value> = serde_saphyr::from_multiple(&rendered).unwrap();
    for object in objects.iter().filter(|object| name_of(object) == "headroomd-restart") {
        env.cluster.api.apply(object);
    }
}

#[test]
fn a_single_replica_is_replaced_before_it_stops_and_events_say_what_happens_to_each_pod() {
    let env = TestEnv::with_nodes(2, 60.0);
    let (api, kubelet) = (&env.cluster.api, Kubelet::start(&env.cluster));
    allow_restarts(&env);
    let [leaving, staying] = [0, 1].map(|index| format!("node-{}", env.machines()[index]));
    let host = json!({"key": "kubernetes.io/hostname", "operator": "In", "values": [leaving]});
    let preference = json!([{"weight": 100, "preference": {"matchExpressions": [host]}}]);
    let affinity =
        json!({"nodeAffinity": {"preferredDuringSchedulingIgnoredDuringExecution": preference}});
    let on_leaving =
        |name| with_pods(deployment(name, 1, "100m"), json!({"spec": {"affinity": affinity}}));
    for object in [
        with_pods(on_leaving("solo"), annotated("headroomd/replace-before-evicting", "true")),
        budget("solo", 0),
        on_leaving("plain"),
        with_pods(
            with_pods(deployment("pinned", 1, "100m"), json!({"spec": {"nodeName": staying}})),
            annotated("karpenter.sh/do-not-disrupt", "true"),
        ),
    ] {
        api.create(&object);
    }
    env.wait_for_pods(3, 0);
    let pods_of = |app: &str| {
        Vec::from_iter(
            api.list("Pod").into_iter().filter(|it| it["metadata"]["labels"]["app"] == app),
        )
    };
    let [solo, plain, pinned] = ["solo", "plain", "pinned"].map(|app| pods_of(app).remove(0));

    // With no kubelet the replacement never becomes ready, so the old pod must go on running.
    drop(kubelet);
    let _running = env.start("");
    env.wait_for_event(&format!("{}: Replacing: headroomd drains node {leaving}", name_of(&solo)));
    env.wait_for_event(&format!("{}: Evicted", name_of(&plain)));
    env.wait_for_event(&format!(
        "{staying}: DisruptionBlocked: headroomd cannot remove the node, as it holds 1 protected"
    ));
    env.wait_for_event(&format!(
        "{}: DisruptionBlocked: this pod keeps node {staying}",
        name_of(&pinned)
    ));
    wait_for("the replacement", || (pods_of("solo").len() == 2).then_some(()).ok_or("none"));
    env.let_pass(Span::minutes(1));
    assert_eq!(Vec::from_iter(pods_of("solo").into_iter().filter(is_running)), [solo]);
    assert_eq!(env.events().iter().filter(|event| event.contains(": Replacing")).count(), 1);

    let _kubelet = Kubelet::start(&env.cluster);
    env.wait_for_target(1);
    assert_eq!(pods_of("solo")[0]["spec"]["nodeName"], staying);
}

#[test]
fn a_delayed_pod_gets_no_node_yet_and_check_names_pods_with_resource_claims() {
    let env = TestEnv::with_nodes(1, 1.0);
    let delayed = |name, delay| {
        with(
            pod(name, "5"),
            annotated("cluster-autoscaler.kubernetes.io/pod-scale-up-delay", delay),
        )
    };
    let claims = json!({"spec": {"resourceClaims": [{"name": "gpu", "resourceClaimName": "gpu"}]}});
    for pod in
        [delayed("patient", "1h30m"), delayed("due", "0s"), with(pod("trainer", "1"), claims)]
    {
        env.cluster.api.create(&pod);
    }
    env.wait_for_pods(0, 2);
    let tasks = env.snapshot()["tasks"].take();
    let is_listed = |name| find(&tasks, "id", name).is_object();
    assert_eq!(["default/patient", "default/due"].map(is_listed), [false, true]);

    let said = env.dir(GENERAL).run(&["check", "--connect"]).stdout;
    let warning = "warning: dynamic resource allocation is used by 1 pod, such as default/trainer";
    assert!(said.contains(warning), "{said}");
}

/// This test calls the adapter directly, since no plan would drain a node that a budget holds.
#[test]
fn a_blocked_eviction_and_a_soft_cordon_are_reported_and_only_daemons_that_ask_are_evicted() {
    let env = TestEnv::with_nodes(1, 1.0);
    let (api, id) = (&env.cluster.api, env.machines().remove(0));
    let kubelet = Kubelet::start(&env.cluster);
    let asks = |value| annotated("cluster-autoscaler.kubernetes.io/enable-ds-eviction", value);
    for object in [
        with_pods(daemon_set("logs", "100m"), asks("true")),
        with_pods(daemon_set("storage", "100m"), asks("false")),
        daemon_set("network", "100m"),
        deployment("guarded", 1, "100m"),
        budget("guarded", 0),
    ] {
        api.create(&object);
    }
    env.wait_for_pods(4, 0);
    // With no kubelet, an evicted pod stays in the list.
    drop(kubelet);
    let runtime = tokio::runtime::Runtime::new().unwrap();
    let platform = runtime.block_on(eks::connect(env.settings(), Clock::WALL)).unwrap();
    let view = runtime.block_on(platform.observe()).unwrap();
    let node = || id.as_str().into();
    for op in [
        Op::SoftCordon { node: node() },
        Op::SoftUncordon { node: node() },
        Op::Evict { node: node() },
        Op::Terminate { node: node() },
    ] {
        platform.before_writes(&[&op], &view);
        runtime.block_on(async {
            assert_eq!(platform.apply(&op).await, Outcome::Accepted, "{op}");
            platform.note_write(&op, "the plan says so");
        });
    }
    env.wait_for_event(&format!("node-{id}: SoftCordoned: the plan says so"));
    env.wait_for_event(&format!("node-{id}: SoftCordonLifted"));
    let guarded = api.list("Pod").into_iter().find(|pod| name_of(pod).starts_with("guarded"));
    env.wait_for_event(&format!("{}: EvictionBlocked", name_of(&guarded.unwrap())));
    let stopped =
        api.list("Pod").into_iter().filter(|pod| pod["metadata"]["deletionTimestamp"].is_string());
    assert_eq!(
        Vec::from_iter(stopped.map(|pod| pod["metadata"]["labels"]["app"].clone())),
        ["logs"]
    );
}
