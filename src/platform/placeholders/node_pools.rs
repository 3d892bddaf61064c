//! Finds node pools, among Karpenter's NodePools and the labels that clouds put on Nodes.

use std::collections::BTreeMap;
use std::sync::Arc;

use kube::core::params::ListParams;
use serde::Deserialize;
use serde_json::Value;

use crate::model::{Labels, Name, Taint, round_up};
use crate::platform::kubernetes::{Api, ApiError, Quantity, WireTaint};

const NODE_POOLS: &str = "/apis/karpenter.sh/v1/nodepools";
pub const KARPENTER_LABEL: &str = "karpenter.sh/nodepool";
/// The value of each of these labels is the name of the Node's pool. The first that a Node has counts.
pub const POOL_LABELS: [&str; 8] = [
    KARPENTER_LABEL,
    "eks.amazonaws.com/nodegroup",
    "alpha.eksctl.io/nodegroup-name",
    "cloud.google.com/gke-nodepool",
    "cloud.google.com/compute-class",
    "kubernetes.azure.com/agentpool",
    "kops.k8s.io/instancegroup",
    "doks.digitalocean.com/node-pool",
];

/// Every node of a NodePool has these labels and taints.
#[derive(Default)]
pub struct NodePool {
    pub labels: Labels,
    pub taints: Vec<Taint>,
    limits: Amounts,
    used: Amounts,
}

/// A custom resource may write a quantity as a number or as text.
type Amounts = BTreeMap<Name, Value>;

#[derive(Default, Deserialize)]
#[serde(default)]
struct List {
    items: Option<Vec<Object<PoolSpec>>>,
}

#[derive(Default, Deserialize)]
#[serde(default)]
struct Object<Spec: Default> {
    metadata: Metadata,
    spec: Spec,
    status: Status,
}

#[derive(Default, Deserialize)]
#[serde(default)]
struct Metadata {
    name: Name,
    labels: Labels,
}

#[derive(Default, Deserialize)]
#[serde(default)]
struct Status {
    resources: Amounts,
}

#[derive(Default, Deserialize)]
#[serde(default)]
struct PoolSpec {
    template: Object<NodeSpec>,
    limits: Amounts,
}

#[derive(Default, Deserialize)]
#[serde(default)]
struct NodeSpec {
    taints: Vec<WireTaint>,
    requirements: Vec<Requirement>,
}

#[derive(Default, Deserialize)]
#[serde(default)]
struct Requirement {
    key: Name,
    operator: Name,
    values: Vec<Name>,
}

impl NodePool {
    /// Estimates how many nodes the pool's limits allow, if new nodes are like the `nodes` that it has.
    pub fn max_nodes(&self, nodes: u32) -> Option<u32> {
        let amount = |value: &Value| {
            value.as_f64().or_else(|| Some(value.as_str()?.parse::<Quantity>().ok()?.approximate()))
        };
        let allowed = self.limits.iter().filter_map(|(resource, limit)| {
            let limit = amount(limit)?;
            let used = self.used.get(resource).and_then(amount).filter(|&used| used > 0.0);
            match (resource.as_str(), used) {
                ("nodes", _) => Some(limit),
                ("cpu" | "memory", _) if limit <= 0.0 => Some(0.0),
                (_, Some(used)) if nodes > 0 => Some(limit / used * f64::from(nodes)),
                _ => None,
            }
        });
        Some((round_up(allowed.reduce(f64::min)?) as u32).max(nodes))
    }
}

/// Lists Karpenter's NodePools by name. There are none if the cluster lacks them or hides them.
pub async fn karpenter(api: &Api) -> Result<BTreeMap<Name, NodePool>, ApiError> {
    let list = match api.list::<List>(NODE_POOLS, &ListParams::default()).await {
        Err(ApiError { code: Some(403 | 404), .. }) => List::default(),
        listed => listed?,
    };
    let pools = list.items.into_iter().flatten().map(|Object { metadata, spec, status }| {
        let PoolSpec { template, limits } = spec;
        let mut labels = template.metadata.labels;
        for Requirement { key, operator, values } in template.spec.requirements {
            if let ("In", [only]) = (operator.as_str(), &values[..]) {
                labels.insert(key, only.clone());
            }
        }
        let taints = template.spec.taints.iter().filter_map(WireTaint::to_taint).collect();
        (metadata.name, NodePool { labels, taints, limits, used: status.resources })
    });
    Ok(pools.collect())
}

/// Says whether the service account may not list NodePools, whether or not the cluster has any.
pub async fn are_hidden(api: &Api) -> bool {
    let listed = api.list::<List>(NODE_POOLS, &ListParams::default().limit(1)).await;
    matches!(listed, Err(ApiError { code: Some(403), .. }))
}

pub fn selector(key: &str, pool: &Name) -> Labels {
    Labels::from([(key.into(), pool.clone())])
}

/// Lists the selector of each pool with its number of Nodes, NodePools first. The empty selector stands
/// for the Nodes that are in no pool, and is the only one of a cluster that shows no pool.
pub fn find(node_pools: &BTreeMap<Name, NodePool>, nodes: &[Arc<Labels>]) -> Vec<(Labels, u32)> {
    let mut counts: BTreeMap<Labels, u32> =
        node_pools.keys().map(|name| (selector(KARPENTER_LABEL, name), 0)).collect();
    for labels in nodes {
        let named = |key: &str| labels.get(key).filter(|name| !name.is_empty());
        let own = POOL_LABELS.into_iter().find_map(|key| Some(selector(key, named(key)?)));
        *counts.entry(own.unwrap_or_default()).or_default() += 1;
    }
    if counts.is_empty() {
        counts.insert(Labels::new(), 0);
    }
    let mut found = Vec::from_iter(counts);
    found.sort_by_key(|(selector, _)| !selector.contains_key(KARPENTER_LABEL));
    found
}
