//! Fuzzes the parsing of Kubernetes objects, and their translation into a snapshot.

#[path = "../../../src/platform/kubernetes/objects/mod.rs"]
mod objects;
#[path = "../../../src/platform/kubernetes/policy.rs"]
mod policy;
#[path = "../../../src/platform/placeholders/shape.rs"]
mod shape;
#[path = "../../../src/platform/kubernetes/snapshot/mod.rs"]
mod snapshot;

use self::objects::other_kinds::{DaemonSet, DisruptionBudget, Namespace, ResourceSlice};
use self::objects::store::{Kind, Objects};
use self::objects::volume::{Attachment, Claim, StorageClass, Volume};
use self::objects::{node, pod, quantity};
use self::snapshot::registry::NodeRegistry;
use self::snapshot::{OwnLocation, build_snapshot, identity};
use crate::model::{Clock, PoolState};
use crate::platform::node_groups::{Inventory, Machine};

pub fn read_quantity(text: &str) {
    let Ok(amount) = text.parse::<quantity::Quantity>() else { return };
    let names = ["cpu", "memory", "pods", "ephemeral-storage", "nvidia.com/gpu", "example.com/x"];
    quantity::to_resources(&names.map(|name| (name.into(), amount.plus(amount))).into());
}

/// Reads the annotation of a Deployment of placeholders.
pub fn read_shape(text: &str) -> Option<Vec<shape::Placeholders>> {
    let shape = serde_json::from_str(text).ok()?;
    let placeholders = shape::Placeholders { shape, count: u32::MAX, outdated: false };
    placeholders.worth();
    shape::Placeholders::from_value(&shape::Placeholders::to_value(vec![placeholders; 2]))
}

fn add<K: Kind>(key: &str, json: &str, objects: &mut Objects) {
    if let Ok(object) = K::read(json, objects) {
        K::table(objects).rows.insert(key.into(), Box::new(object));
    }
}

/// Each line of the input holds a kind, a key and an object.
pub fn read_objects(text: &str) {
    let mut objects = Objects::default();
    objects.slices.is_current = true;
    for line in text.lines() {
        let [kind, key, json] = line.splitn(3, ' ').collect::<Vec<_>>()[..] else { continue };
        let add = match kind {
            "node" => add::<node::KubeNode>,
            "daemonset" => add::<DaemonSet>,
            "budget" => add::<DisruptionBudget>,
            "namespace" => add::<Namespace>,
            "claim" => add::<Claim>,
            "volume" => add::<Volume>,
            "class" => add::<StorageClass>,
            "attachment" => add::<Attachment>,
            "slice" => add::<ResourceSlice>,
            _ => add::<pod::Pod>,
        };
        add(key, json, &mut objects);
    }
    let pool = PoolState { name: "general".into(), target: 1, ..PoolState::default() };
    let machine = Machine {
        name: "n1".into(),
        provider_id: "i-1".into(),
        pool: pool.name.clone(),
        ..Machine::default()
    };
    let inventory = Inventory {
        pools: [(pool.name.clone(), pool)].into(),
        machines: vec![machine],
        ..Inventory::default()
    };
    let mut registry = NodeRegistry::default();
    registry.update(inventory, &Clock::WALL);
    let own_location = OwnLocation { namespace: "shop".into(), host_name: "n1".into() };
    if let Some(snapshot) =
        build_snapshot(&objects, &mut registry, crate::POLICY.base(), &own_location, &Clock::WALL)
    {
        identity::wrong_cluster(&objects, &registry, crate::POLICY.base(), text.lines().next());
        crate::planner::plan(&crate::POLICY, &snapshot, &mut Default::default());
    }
}
