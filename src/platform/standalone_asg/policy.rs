//! Declares the policy keys, the supported features and the checks of standalone groups.

use crate::model::{Capabilities, Mode};
use crate::platform::asg;
use crate::policy::rules::Support::{No, Partly};
use crate::policy::rules::{headroom, limits, objective, pool, scaling, shutdown, spot};
use crate::policy::{AWS_KEYS, Checker, PlatformKind, Settings};

const NO_TASKS: &str = "no scheduler places tasks on these instances; remove this";
const USE_A_METRIC: &str =
    "there are no tasks to keep room for; use a metric's `target` or `per_node`";

pub const KIND: PlatformKind = PlatformKind {
    name: "asg",
    title: "Auto Scaling group",
    capabilities: || Capabilities { has_no_tasks: true, ..Capabilities::default() },
    keys: &[AWS_KEYS],
    pool_keys: &[asg::policy::POOL_KEYS],
    exceptions: &[
        (pool::MAX_TASKS, No(NO_TASKS)),
        (pool::LABELS, No(NO_TASKS)),
        (pool::TAINTS, No(NO_TASKS)),
        (scaling::TARGET_CAPACITY, No(USE_A_METRIC)),
        (scaling::STEPS, Partly("in steer mode the group's scaling policies size each launch")),
        (headroom::HEADROOM, No(USE_A_METRIC)),
        (objective::START_TIME, No(USE_A_METRIC)),
        (spot::AUTO, No("it needs an objective for tasks, and there are none; give a number")),
        (
            limits::REMOVALS,
            No("it counts nodes that hold tasks; use scale_down.max_scale_down_percentage"),
        ),
        (shutdown::BUDGETS, No("only Kubernetes has disruption budgets; remove this")),
    ],
    node_group: |pool, keys, _| asg::policy::node_group(pool, keys),
    check,
    account_keys: &["region"],
    uses_aws_endpoint: true,
    takes_instance_events: true,
    ..PlatformKind::DEFAULT
};

fn check(check: &mut Checker, settings: &Settings) {
    check.each("pools", settings.named_pools(), |check, name, pool| {
        asg::policy::check_own_group(check, settings, pool, "auto_scaling_group");
        let written = settings.written.pools.as_ref().and_then(|pools| pools.get(name));
        let is_sized = settings.metrics.iter().any(|metric| metric.pool == name)
            || written.is_some_and(|written| written.min_nodes.is_some());
        if settings.mode == Mode::Drive && !is_sized {
            let message = "nothing says how many instances it needs, so all would be removed; \
                           give it a [metrics.NAME] table, or set `min_nodes`";
            check.fail("", message);
        }
    });
}
