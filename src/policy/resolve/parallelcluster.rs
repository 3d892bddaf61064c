//! ParallelCluster's names, and what its rules need.

use super::Checker;
use crate::model::Lifecycle;
use crate::policy::{Layer, PlatformKind, Pool, Settings, Slurmrestd};

pub(super) fn check(check: &mut Checker, layer: &Layer, settings: &Settings) {
    let platform = &settings.platform;
    if platform.kind != PlatformKind::Parallelcluster {
        return;
    }
    check.within("platform", |check| {
        let cluster = settings.cluster().trim();
        if platform.endpoint.is_some() && !is_name(cluster, 60, char::is_ascii_alphabetic) {
            check.fail(
                "cluster",
                format!("`{cluster}` cannot be a cluster's name; set it as `pcluster list-clusters` shows it"),
            );
        }
        if let Some(rest) = &platform.slurmrestd {
            check.within("slurmrestd", |check| slurmrestd(check, rest));
        }
    });
    if platform.endpoint.is_none() && !settings.shutdown_hours.windows.is_empty() {
        check.fail(
            "shutdown_hours",
            "they stop the compute fleet through the ParallelCluster API; add its address to [platform] as `endpoint`",
        );
    }
    check.within("pools", |check| {
        for pool in &settings.pools {
            if pool.lifecycle == Lifecycle::Mixed {
                check.within(&pool.name, |check| {
                    check.fail(
                        "lifecycle",
                        "a queue is all spot or all on-demand; use its CapacityType",
                    )
                });
            }
            let table = layer.pools.as_ref().and_then(|pools| pools.get(pool.name.as_str()));
            let names_queue = table.is_some_and(|table| table.queue.is_some());
            check.within(&pool.name, |check| names(check, pool, names_queue, settings));
        }
    });
}

fn is_name(name: &str, longest: usize, is_letter: fn(&char) -> bool) -> bool {
    name.len() <= longest
        && name.starts_with(|c| is_letter(&c))
        && name.chars().all(|c| is_letter(&c) || c.is_ascii_digit() || c == '-')
}

fn names(check: &mut Checker, pool: &Pool, names_queue: bool, settings: &Settings) {
    const RULE: &str = "ParallelCluster allows up to 25 lower-case letters, digits and `-`, starting with a letter";
    let is_valid = |name: &str| is_name(name, 25, char::is_ascii_lowercase);
    if !is_valid(&pool.queue) {
        let remedy = if names_queue { "use" } else { "the table's name stands for it, so add" };
        check.fail("queue", format!("{RULE}; {remedy} the queue's Name"));
    }
    if pool.compute_resource.as_deref().is_some_and(|name| !is_valid(name)) {
        check.fail("compute_resource", format!("{RULE}; use the compute resource's Name"));
    }
    let overlaps = |other: &&Pool| {
        let resources = other.compute_resource.as_ref().zip(pool.compute_resource.as_ref());
        other.name < pool.name && other.queue == pool.queue && resources.is_none_or(|(a, b)| a == b)
    };
    if let Some(twin) = settings.pools.iter().find(overlaps) {
        check.fail(
            "compute_resource",
            format!("pool `{}` has the same queue; give each its own compute resource", twin.name),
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
