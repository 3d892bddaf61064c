//! The rig behaves as a cluster does where other tests rely on it.

use serde_json::json;

use crate::rig::kubernetes::objects::{deployment, is_running, is_unschedulable, node};
use crate::rig::kubernetes::{Cluster, Kubelet};
use crate::rig::wait_for;

fn wait_for_pods(cluster: &Cluster, running: usize, unschedulable: usize) {
    wait_for("the pods", || {
        let pods = cluster.api.list("Pod");
        let seen =
            [is_running, is_unschedulable].map(|is| pods.iter().filter(|pod| is(pod)).count());
        (seen == [running, unschedulable]).then_some(()).ok_or(json!(seen))
    });
}

#[test]
fn pods_run_where_they_fit_and_the_next_test_finds_none() {
    for _ in 0..2 {
        let cluster = Cluster::lease();
        assert_eq!((cluster.api.list("Pod"), cluster.api.list("Node")), (vec![], vec![]));
        let _kubelet = Kubelet::start(&cluster);
        cluster.api.create(&deployment("web", 3, "900m"));
        cluster.api.create(&node("a", "2", "8Gi"));
        wait_for_pods(&cluster, 2, 1);
        cluster.api.create(&node("b", "2", "8Gi"));
        wait_for_pods(&cluster, 3, 0);
        cluster.api.delete("/api/v1/nodes/a");
        wait_for_pods(&cluster, 2, 1);
    }
}
