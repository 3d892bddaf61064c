//! What is particular to GKE. `stories` tells what it shares with the other clouds.

mod access;
mod drive;
mod pools;
mod steer;

use serde_json::json;

use crate::rig::gke::{FakeGke, ZONES};
use crate::rig::kubernetes::cloud::PoolSpec;
use crate::rig::kubernetes::stage::Stage;

/// Each pool is in three zones, with `each` nodes in every one.
fn regional(pools: &[PoolSpec], each: u32) -> Stage<FakeGke> {
    let stage = Stage::<FakeGke>::new(pools);
    for pool in &mut stage.cloud.world().pools {
        pool.groups.clear();
        pool.resource["locations"] = json!(ZONES);
        ZONES.iter().for_each(|zone| drop(pool.add_group(zone, each)));
    }
    stage.wait_for_pods("agent", pools.len() * ZONES.len() * each as usize);
    stage
}
