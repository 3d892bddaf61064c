//! What ParallelCluster asks of a policy: its own keys, the features that it lacks, and its naming rules.

use std::path::PathBuf;

use schemars::JsonSchema;
use serde::{Deserialize, Serialize};

use crate::model::{Capabilities, Lifecycle};
use crate::policy::rules::Support::{No, Partly};
use crate::policy::rules::{
    self, Feature, Support, choose, commitments, limits, pool, roll, scale_down, scaling, shutdown,
    spot,
};
use crate::policy::{
    AWS_KEYS, Checker, KeyGroup, Layer, NodeGroup, PlatformKeys, PlatformKind, Pool, Settings,
};

pub const KIND: PlatformKind = PlatformKind {
    name: "parallelcluster",
    title: "ParallelCluster",
    capabilities: || Capabilities {
        boots_for_tasks: true,
        drain_is_final: true,
        reuses_names: true,
        stops_as_a_whole: true,
        ..Capabilities::default()
    },
    keys: &[AWS_KEYS, KeyGroup::of::<Keys>(&[])],
    pool_keys: &[KeyGroup::of::<PoolKeys>(&[])],
    exceptions: EXCEPTIONS,
    node_group,
    check,
    account_keys: &["region"],
    ..PlatformKind::DEFAULT
};

#[derive(Default, Serialize, Deserialize, JsonSchema)]
pub struct Keys {
    /// Slurm's commands, such as `scontrol` and `sbatch`, are in this folder. Default: `/opt/slurm/bin`, or else the `PATH`.
    pub slurm_bin_dir: Option<PathBuf>,
    /// Slurm's commands use this `slurm.conf`. Default: `$SLURM_CONF`, or else their own.
    pub slurm_conf: Option<PathBuf>,
    /// Slurm's nodes and jobs are read from this REST API, and not from its commands.
    pub slurmrestd: Option<Slurmrestd>,
}

#[derive(Clone, Serialize, Deserialize, JsonSchema)]
#[serde(deny_unknown_fields)]
pub struct Slurmrestd {
    /// The API has this address, such as `http://localhost:6820`, or `unix:` and the path of a socket.
    pub url: String,
    /// The token belongs to this user.
    pub user: Option<String>,
    /// A token from `scontrol token` is read from this file.
    pub token_file: Option<PathBuf>,
    /// This version of the API is used, such as `v0.0.40`. Default: the newest that the Slurm release has.
    pub version: Option<String>,
}

impl Slurmrestd {
    pub fn socket(&self) -> Option<&str> {
        self.url.trim().strip_prefix("unix:")
    }
}

#[derive(Default, Serialize, Deserialize, JsonSchema)]
struct PoolKeys {
    /// The pool is in this Slurm queue. Default: the name of the pool.
    queue: Option<String>,
    /// The pool is this compute resource of the queue. Default: the queue's only compute resource.
    compute_resource: Option<String>,
}

const UP_TO_MAX_COUNT: Support =
    No("Slurm starts nodes for jobs whatever this says; use each compute resource's MaxCount");
const EXCEPTIONS: &[(Feature, Support)] = &[
    (rules::DRIVE, No("the platform keeps its own autoscaler; use mode = \"steer\"")),
    (
        pool::BOUNDS,
        Partly("`max_nodes` bounds spare nodes, and Slurm starts nodes for jobs up to MaxCount"),
    ),
    (pool::MAX_TASKS, No("Slurm fills a node by its CPUs and memory; remove this")),
    (pool::LABELS, No("Slurm places jobs by queue; use a pool for each compute resource")),
    (pool::TAINTS, No("Slurm has no taints; use a queue of its own")),
    (scaling::STEPS, No("the platform sizes its own launches; use `max_nodes` or headroom")),
    (
        scaling::FAILED_LAUNCHES,
        Partly("warming backs off and a roll stops, and Slurm removes the node"),
    ),
    (scaling::UNHEALTHY_NODES, No("the platform replaces such nodes by itself; remove this")),
    (spot::PERCENTAGE, No("a queue is all spot or all on-demand; use the queue's CapacityType")),
    (
        choose::TYPES,
        No(
            "the cluster's configuration sets the types; list them under a compute resource's Instances",
        ),
    ),
    (spot::AUTO, No("a queue is all spot or all on-demand; use the queue's CapacityType")),
    (
        commitments::PREPAID,
        No(
            "Slurm chooses the nodes for jobs; keep what is paid for running with a compute resource's MinCount",
        ),
    ),
    (spot::FALLBACK, No("a queue is all spot or all on-demand; submit jobs to a queue of each")),
    (limits::MAX_SIZE, UP_TO_MAX_COUNT),
    (limits::GPUS_AND_COST, UP_TO_MAX_COUNT),
    (
        limits::REMOVALS,
        Partly("it counts the nodes that a roll drains, and not a stop of the fleet"),
    ),
    (
        scale_down::PACE,
        Partly("it says when a warm node is let go, and ScaledownIdletime does the rest"),
    ),
    (
        scale_down::MAX_PERCENTAGE,
        No("Slurm powers idle nodes down by itself; use ScaledownIdletime"),
    ),
    (scale_down::DISABLED, Partly("it holds every idle node, which needs Slurm 23.02")),
    (scale_down::NO_CONSOLIDATION, Partly("it is always off, as jobs are never moved")),
    (
        shutdown::HOURS,
        Partly(
            "the fleet stops as a whole, so `keep_on` or an unlisted queue keeps its static nodes up",
        ),
    ),
    (
        shutdown::OF_A_POOL,
        No(
            "the compute fleet stops as a whole; use [shutdown_hours], and `keep_on` for a pool that stays on",
        ),
    ),
    (spot::OF_A_POOL, No("a queue is all spot or all on-demand; use the queue's CapacityType")),
    (
        pool::PRIORITY,
        No("Slurm picks the nodes for jobs; use a compute resource's DynamicNodePriority"),
    ),
    (
        roll::MAX_AGE,
        No("nodes are power-cycled here, and not replaced by age; use a scheduled roll"),
    ),
    (shutdown::BUDGETS, No("only Kubernetes has disruption budgets; remove this")),
    (roll::ROLLS, Partly("nodes are power-cycled as their jobs end, and a drain cannot be undone")),
    (
        roll::TO_NEW_VERSION,
        No(
            "Slurm's nodes show no version; use a scheduled roll, or the cluster's QueueUpdateStrategy",
        ),
    ),
    (roll::CONDITIONED, No("no update starts a roll here; use a scheduled roll")),
];

/// A pool's group is its queue, and the group's `part` is its compute resource.
fn node_group(pool: &str, own: &PlatformKeys, _: &Layer) -> NodeGroup {
    let PoolKeys { queue, compute_resource } = own.get();
    NodeGroup {
        part: compute_resource.map(|name| name.trim().to_owned()),
        state_key: pool.to_owned(),
        ..NodeGroup::new("a compute resource of the queue", queue.as_deref().unwrap_or(pool))
    }
}

fn check(check: &mut Checker, settings: &Settings) {
    let platform = &settings.platform;
    check.within("platform", |check| {
        let cluster = settings.cluster().trim();
        if platform.endpoint.is_some() && !is_name(cluster, 60, char::is_ascii_alphabetic) {
            check.fail(
                "cluster",
                format!("`{cluster}` cannot be a cluster's name; set it as `pcluster list-clusters` shows it"),
            );
        }
        if let Some(rest) = &platform.own.get::<Keys>().slurmrestd {
            check.within("slurmrestd", |check| slurmrestd(check, rest));
        }
    });
    if platform.endpoint.is_none() && settings.shutdown_hours.is_set() {
        check.fail(
            "shutdown_hours",
            "they stop the compute fleet through the ParallelCluster API; add its address to [platform] as `endpoint`",
        );
    }
    check.each("pools", settings.named_pools(), |check, _, pool| {
        if pool.lifecycle == Lifecycle::Mixed {
            check.fail("lifecycle", "a queue is all spot or all on-demand; use its CapacityType");
        }
        names(check, pool, settings);
    });
}

fn is_name(name: &str, longest: usize, is_letter: fn(&char) -> bool) -> bool {
    name.len() <= longest
        && name.starts_with(|c| is_letter(&c))
        && name.chars().all(|c| is_letter(&c) || c.is_ascii_digit() || c == '-')
}

fn names(check: &mut Checker, pool: &Pool, settings: &Settings) {
    const RULE: &str = "ParallelCluster allows up to 25 lower-case letters, digits and `-`, starting with a letter";
    let is_valid = |name: &str| is_name(name, 25, char::is_ascii_lowercase);
    if !is_valid(&pool.group.name) {
        let names_queue = pool.own.text("queue").is_some();
        let remedy = if names_queue { "use" } else { "the table's name stands for it, so add" };
        check.fail("queue", format!("{RULE}; {remedy} the queue's Name"));
    }
    if pool.group.part.as_deref().is_some_and(|name| !is_valid(name)) {
        check.fail("compute_resource", format!("{RULE}; use the compute resource's Name"));
    }
    if let Some(other) = settings.duplicate_of(pool) {
        check.fail(
            "compute_resource",
            format!("pool `{}` has the same queue; give each its own compute resource", other.name),
        );
    }
}

fn slurmrestd(check: &mut Checker, rest: &Slurmrestd) {
    if rest.socket().is_none() {
        check.url("url", &rest.url);
    }
    let is_version = |version: &str| {
        version.trim().strip_prefix("v0.0.").is_some_and(|n| n.parse().is_ok_and(|n: u8| n >= 38))
    };
    if rest.version.as_deref().is_some_and(|version| !is_version(version)) {
        check.fail("version", "use \"v0.0.38\" or a later one, or remove it for Slurm's own");
    }
}
