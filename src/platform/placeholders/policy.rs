//! Declares the policy keys, the supported features and the checks of the platform `kubernetes`.

use std::collections::BTreeMap;

use schemars::JsonSchema;
use serde::{Deserialize, Serialize};

use crate::model::Capabilities;
use crate::platform::kubeconfig;
use crate::policy::rules::Support::{No, Partly, Yes};
use crate::policy::rules::{
    self, Feature, Support, choose, commitments, limits, pool, roll, scale_down, scaling, shutdown,
    spot, workloads,
};
use crate::policy::{Checker, KeyGroup, PlatformKind, Pool, Settings};

pub const KIND: PlatformKind = PlatformKind {
    name: "kubernetes",
    title: "Any Kubernetes",
    capabilities: || Capabilities {
        manages_nodes: true,
        holds_placeholders: true,
        ..kubeconfig::capabilities()
    },
    keys: &[KeyGroup::of::<Keys>(&[]), kubeconfig::KEYS],
    pool_keys: &[KeyGroup::of::<PoolKeys>(&[])],
    exceptions: EXCEPTIONS,
    finds_pools: |policy| {
        let keys = policy.platform.as_ref().map(|platform| platform.own.get::<Keys>());
        let names_none = policy.pools.as_ref().is_none_or(BTreeMap::is_empty);
        keys.and_then(|keys| keys.find_pools).unwrap_or(names_none)
    },
    check,
    check_roll: |check, _| check.fail("", NO_ROLLS),
    account_keys: &["kubeconfig", "context"],
    runs_kubernetes: true,
    ..PlatformKind::DEFAULT
};

const NO_ROLLS: &str =
    "the cluster's own autoscaler replaces the nodes; use its drift, expiry or upgrade settings";
const BUYS_NODES: Support = No("the cluster's own autoscaler buys the nodes; set this there");
const REMOVES_NODES: Support = No("the cluster's own autoscaler removes the nodes; set this there");
const LIMITS_NODES: Support =
    No("placeholders cannot limit a cluster; use the limits of its own autoscaler");
const NO_MINIMUM: Support = No("placeholders are held in pools; use a pool's `min_nodes`");

const EXCEPTIONS: &[(Feature, Support)] = &[
    (rules::DRIVE, No("the cluster's own autoscaler stays in charge; use mode = \"steer\"")),
    (
        pool::BOUNDS,
        Partly(
            "`max_nodes` bounds only the placeholders, and `min_nodes` holds that many nodes' worth of room",
        ),
    ),
    (choose::TYPES, BUYS_NODES),
    (
        scaling::TARGET_CAPACITY,
        No("placeholders are sized like pods; use headroom.auto_headroom_percentage"),
    ),
    (scaling::STEPS, BUYS_NODES),
    (scaling::WARMUP, Partly("it only keeps a new node's samples out of a metric")),
    (scaling::FAILED_LAUNCHES, REMOVES_NODES),
    (scaling::UNHEALTHY_NODES, REMOVES_NODES),
    (spot::PERCENTAGE, BUYS_NODES),
    (spot::AUTO, BUYS_NODES),
    (spot::FALLBACK, BUYS_NODES),
    (spot::OF_A_POOL, BUYS_NODES),
    (pool::PRIORITY, BUYS_NODES),
    (commitments::PREPAID, BUYS_NODES),
    (limits::MIN_NODES, NO_MINIMUM),
    (limits::MIN_RESOURCES, NO_MINIMUM),
    (limits::MAX_SIZE, LIMITS_NODES),
    (limits::GPUS_AND_COST, LIMITS_NODES),
    (limits::REMOVALS, REMOVES_NODES),
    (
        scale_down::PACE,
        Partly("only `evaluation_periods` applies, and says how long surplus placeholders stay"),
    ),
    (scale_down::MAX_PERCENTAGE, REMOVES_NODES),
    (scale_down::DISABLED, REMOVES_NODES),
    (scale_down::NO_CONSOLIDATION, REMOVES_NODES),
    (
        shutdown::HOURS,
        Partly(
            "the placeholders go and the chosen workloads sleep, and the cluster's own autoscaler removes the nodes",
        ),
    ),
    (shutdown::OF_A_POOL, Partly("only that pool's placeholders go")),
    (shutdown::BUDGETS, No("no pod is evicted here, so no budget applies; remove this")),
    (workloads::BY_TAG, Yes),
    (workloads::BY_NAMESPACE, Yes),
    (roll::ROLLS, No(NO_ROLLS)),
    (roll::TO_NEW_VERSION, No(NO_ROLLS)),
    (roll::MAX_AGE, No(NO_ROLLS)),
    (roll::CONDITIONED, No(NO_ROLLS)),
];

#[derive(Default, Serialize, Deserialize, JsonSchema)]
pub struct Keys {
    /// headroomd finds the cluster's pools itself, and adds them to any that the policy names.
    /// Default: `true` if the policy names no pool.
    pub find_pools: Option<bool>,
    /// The placeholders run in this namespace. Default: headroomd's own, or that of the kubeconfig's
    /// context.
    pub placeholder_namespace: Option<String>,
    /// The placeholders have this PriorityClass, whose value must be from -10 to -1.
    /// Default: `"headroomd-placeholder"`.
    pub placeholder_priority_class: Option<String>,
    /// The placeholders run this image. Default: `"registry.k8s.io/pause:3.10"`.
    pub placeholder_image: Option<String>,
}

#[derive(Default, Serialize, Deserialize, JsonSchema)]
pub struct PoolKeys {
    /// The pool is the nodes that have all these labels, and `{}` takes every node that no other pool
    /// has. Default: the nodes of the NodePool or node group that has the pool's name.
    pub node_selector: Option<BTreeMap<String, String>>,
}

fn check(check: &mut Checker, settings: &Settings) {
    let keys: Keys = settings.platform.own.get();
    check.within("platform", |check| {
        let is_name = |name: &str| {
            is_label_text(name)
                && !name.is_empty()
                && !name.contains(|c: char| c.is_uppercase() || c == '_')
        };
        for (key, name) in [
            ("placeholder_namespace", &keys.placeholder_namespace),
            ("placeholder_priority_class", &keys.placeholder_priority_class),
        ] {
            if !name.as_deref().is_none_or(is_name) {
                check.fail(key, "use 1 to 63 lower-case letters, digits, hyphens and dots");
            }
        }
        let is_image = |image: &str| !image.is_empty() && !image.contains(char::is_whitespace);
        if !keys.placeholder_image.as_deref().is_none_or(is_image) {
            check.fail("placeholder_image", "write an image, like \"registry.k8s.io/pause:3.10\"");
        }
    });
    check.each("pools", settings.named_pools(), |check, _, pool| check_pool(check, pool, settings));
}

fn check_pool(check: &mut Checker, pool: &Pool, settings: &Settings) {
    let selector_of = |pool: &Pool| pool.own.get::<PoolKeys>().node_selector;
    let selector = selector_of(pool);
    for (key, value) in selector.iter().flatten() {
        let (domain, name) = key.split_once('/').unwrap_or(("", key));
        let is_key =
            domain.split('.').all(is_label_text) && is_label_text(name) && !name.is_empty();
        if !is_key || !is_label_text(value) {
            let (key, value) = (key.escape_debug(), value.escape_debug());
            let example = "{ \"karpenter.sh/nodepool\" = \"default\" }";
            check.fail(
                "node_selector",
                format!("`{key}={value}` is not a label; write it like {example}"),
            );
        }
    }
    let mut earlier = settings.pools.iter().filter(|other| other.name < pool.name);
    if let Some(other) = earlier.find(|other| selector.is_some() && selector_of(other) == selector)
    {
        let message =
            format!("pool `{}` selects the same nodes; give each pool its own", other.name);
        check.fail("node_selector", message);
    }
    let has_metric = settings.metrics.iter().any(|metric| metric.pool == pool.name);
    if (has_metric || pool.min_nodes > 0) && pool.allocatable.is_none() {
        check.fail(
            "allocatable",
            "`min_nodes` and metrics count nodes, and the cluster's autoscaler may pick any size; \
             add allocatable = { cpu = 4, memory_mib = 15000 }, or a common instance_type",
        );
    }
}

/// Says whether the text may be the value of a label.
fn is_label_text(text: &str) -> bool {
    let is_mark = |c: char| "-_.".contains(c);
    text.len() <= 63
        && text.chars().all(|c| c.is_ascii_alphanumeric() || is_mark(c))
        && text.trim_matches(is_mark) == text
}
