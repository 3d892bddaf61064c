//! What the daemon makes of a pool.

use serde_json::{Value, json};

use super::regional;
use crate::rig::TestClock;
use crate::rig::gke::{CLUSTER, FakeGke, ZONES};
use crate::rig::kubernetes::cloud::{PoolSpec, TestCloud};
use crate::rig::kubernetes::stage::{GENERAL, GPU, SPOT, Stage, pool};
use crate::rig::rest::{Cloud, merge};

#[test]
fn a_pool_at_zero_is_known_from_its_settings() {
    let named = |name| PoolSpec { name, ..GENERAL };
    let stage = Stage::<FakeGke>::new(&[named("small"), named("arm"), SPOT, GPU]);

    let sharing = json!({"maxSharedClientsPerGpu": "2"});
    for (name, config) in [
        (
            "small",
            json!({"machineType": "e2-medium", "diskSizeGb": 300, "labels": {"team": "web"}}),
        ),
        (
            "arm",
            json!({"machineType": "t2a-standard-4", "taints": [{"key": "soft", "effect": "PREFER_NO_SCHEDULE"}]}),
        ),
        (
            "gpu",
            json!({"machineType": "a2-highgpu-2g", "taints": null, "accelerators": [{
                "acceleratorCount": "2", "acceleratorType": "nvidia-tesla-a100",
                "gpuPartitionSize": "2g.10gb", "gpuSharingConfig": sharing,
            }]}),
        ),
    ] {
        merge(&mut stage.cloud.world().pool_mut(name).resource["config"], &config);
    }
    let snapshot = stage.run(&stage.home("pools.gone.max_nodes = 1"), &["snapshot"]).json();

    let small = pool(&snapshot, "small");
    assert_eq!(small["allocatable"], json!({"cpu": 0.94, "memory_mib": 2817.0, "disk_gib": 170.0}));
    assert_eq!((&small["max_tasks"], &small["zones"]), (&json!(110), &json!([ZONES[0]])));
    assert_eq!(small["labels"]["team"], "web");
    assert_eq!(small["labels"]["cloud.google.com/gke-nodepool"], "small");
    let arm = pool(&snapshot, "arm");
    assert_eq!(arm["labels"]["kubernetes.io/arch"], "arm64");
    assert_eq!(
        arm["taints"],
        json!(["kubernetes.io/arch=arm64:NoSchedule", "soft:PreferNoSchedule"])
    );
    let spot = pool(&snapshot, "spot");
    assert_eq!(
        (&spot["labels"]["cloud.google.com/gke-spot"], &spot["taints"]),
        (&json!("true"), &Value::Null)
    );
    let gpu = pool(&snapshot, "gpu");
    assert_eq!((&gpu["size"]["gpu"], &gpu["allocatable"]["gpu"]), (&json!(2.0), &json!(12.0)));
    assert_eq!(gpu["taints"], json!(["nvidia.com/gpu=present:NoSchedule"]));
    assert_eq!(gpu["labels"]["cloud.google.com/gke-accelerator"], "nvidia-tesla-a100");
    assert!(pool(&snapshot, "gone")["problem"].as_str().unwrap().contains("no such node pool"));
}

#[test]
fn sizes_and_bounds_count_every_zone() {
    let stage = regional(&[PoolSpec { bounds: Some((1, 4)), ..GENERAL }], 2);
    let home = stage.home("");
    let read = || {
        let snapshot = stage.run(&home, &["snapshot"]).json();
        let (pool, nodes) = (&snapshot["pools"][0], snapshot["nodes"].as_array().unwrap());
        assert_eq!(pool["target"], nodes.len());
        json!([pool["target"], pool["knobs"]["min_size"], pool["knobs"]["max_size"]])
    };
    assert_eq!(read(), json!([6, 3, 12]));

    {
        let mut world = stage.cloud.world();
        let pool = world.pool_mut("general");
        (pool.groups, pool.resource["locations"]) = (Vec::new(), json!(ZONES[..2]));
        ZONES[..2].iter().for_each(|zone| drop(pool.add_group(zone, 4)));
    }
    stage.wait_for_size(8, 0);
    assert_eq!(read(), json!([8, 2, 8]));
    let pages = stage.cloud.world().calls_of("POST /listManagedInstances");
    assert!(pages.iter().any(|page| page.query("pageToken").is_some()));
}

#[test]
fn upgrades_repairs_and_unknown_states_keep_a_pool_s_nodes() {
    let stage = Stage::<FakeGke>::new(&[PoolSpec { nodes: 1, ..GENERAL }]);
    let home = stage.home("");
    let read = || {
        let snapshot = stage.run(&home, &["snapshot"]).json();
        assert_eq!(snapshot["nodes"][0]["state"], "ready");
        json!([snapshot["pools"][0]["upgrading"], snapshot["pools"][0]["operation"]])
    };
    assert_eq!(read(), json!([null, null]), "another cluster's upgrade is not ours");
    stage.cloud.world().begin_operation("AUTO_REPAIR_NODES", "general/node/one");
    assert_eq!(read(), json!([true, null]));
    stage.cloud.world().end_operations();
    stage.cloud.world().begin_operation("UPGRADE_NODES", "other");
    assert_eq!(read(), json!([null, "running"]));
    stage.cloud.world().end_operations();
    stage.cloud.world().novelties = vec!["HIBERNATING", "quantum"];
    let novel = json!({"status": "HIBERNATING", "config": {"quantum": [1]}});
    merge(&mut stage.cloud.world().pool_mut("general").resource, &novel);
    assert_eq!(read(), json!([true, null]));
}

#[test]
fn the_fake_notices_what_the_discovery_documents_lack() {
    let fake = FakeGke::start(&[GENERAL], TestClock::wall());
    let faults = |method: &str, path: &str, body: Value| {
        fake.call(method, &format!("{CLUSTER}/nodePools/general{path}"), &body);
        std::mem::take(&mut fake.world().spec_faults).join("\n")
    };
    let off = json!({"autoscaling": {"enabled": false}});
    assert_eq!(faults("POST", ":setAutoscaling", off.clone()), "");
    let (status, busy) =
        fake.call("POST", &format!("{CLUSTER}/nodePools/general:setAutoscaling"), &off);
    assert_eq!((status, &busy["error"]["status"]), (400, &json!("FAILED_PRECONDITION")));
    fake.world().pool_mut("general").resource["maxPodsConstraint"]["maxPodsPerNode"] = json!(110);
    for (found, fault) in [
        (
            faults("POST", ":setAutoscaling", json!({"autoscaling": {"maxNodes": 3}})),
            "`maxNodes` is not",
        ),
        (
            faults("POST", ":setAutoscaling", json!({"autoscaling": {"locationPolicy": "NEAR"}})),
            "breaks enum",
        ),
        (faults("POST", ":setBounds", off), "is not in the description"),
        (faults("GET", "?verbose=1", Value::Null), "has no parameter verbose"),
        (faults("GET", "", Value::Null), "110 breaks type \"string\""),
    ] {
        assert_eq!(found.contains(fault), crate::rig::gke::Gke::spec().is_some(), "{found}");
    }
}
