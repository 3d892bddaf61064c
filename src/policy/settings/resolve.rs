//! Turns a merged layer into settings, and finds what is wrong with it.
//!
//! The settings always come out usable, with bad values clamped. Two overrides that are each valid
//! can contradict one another, and the planner must still run.

use std::sync::Arc;

use super::{PlatformKind, PlatformKinds, Settings, combinations, schedule, support};
use crate::model::{Mode, Span};
use crate::policy::rules::pool::MAX_POOLS;
use crate::policy::rules::{
    commitments, headroom, limits, maintenance, metrics, objective, pool, roll, scale_down,
    scaling, shutdown, spot,
};
use crate::policy::{
    AwsKeys, Checker, Layer, Objective, PlatformSettings, Pool, Problem, ScaleDown, Scaling,
    ShutdownHours, Zone, connections, did_you_mean, incidents, tags,
};

pub fn resolve(layer: Layer, kinds: PlatformKinds) -> (Settings, Vec<Problem>) {
    let (layer, mut checker) = (Arc::new(layer), Checker::default());
    let check = &mut checker;
    let name =
        check.required("name", layer.name.as_deref(), "name = \"shop\"").unwrap_or("unnamed");
    check.plain_name("name", name);
    let mode = check.required("mode", layer.mode, "mode = \"drive\" or mode = \"steer\"");
    let platform = check.required(
        "platform",
        layer.platform.as_ref(),
        "a [platform] table with kind = \"ecs\"",
    );
    let known_kind = platform.and_then(|platform| {
        check.within("platform", |check| check_platform(check, platform, kinds))
    });
    let kind = known_kind.unwrap_or(&PlatformKind::DEFAULT);
    if known_kind.is_some() {
        // This comes early, since a misspelt key is often the cause of the problems that follow.
        support::check_own_keys(check, &layer, kind, kinds);
    }
    let pool_names: Vec<&str> =
        layer.pools.iter().flatten().map(|(name, _)| name.as_str()).collect();
    let objective = objective::resolve(check, layer.objective.as_ref(), None);
    let timezone = layer.timezone.clone().unwrap_or_default();
    let shutdown_hours = shutdown::resolve(check, layer.shutdown_hours.as_ref(), None, &timezone);
    let pools = pools(check, &layer, kind, objective, (&shutdown_hours, &timezone), &pool_names);
    let settings = Settings {
        name: name.into(),
        tags: layer.tags.clone().unwrap_or_default(),
        mode: mode.unwrap_or(Mode::Drive),
        dry_run: layer.dry_run.unwrap_or(false),
        headroom: headroom::resolve(check, layer.headroom.as_ref(), &pool_names),
        objective,
        spot: spot::resolve(check, layer.spot.as_ref()),
        commitments: commitments::resolve(check, layer.commitments.as_ref(), &timezone),
        limits: limits::resolve(check, layer.limits.as_ref(), &pools),
        metrics: check.each("metrics", layer.metrics.iter().flatten(), |check, name, table| {
            metrics::resolve(check, name, table, &pool_names, layer.kafka.is_some())
        }),
        shutdown_hours,
        maintenance: maintenance::resolve(check, layer.maintenance.as_ref()),
        roll: roll::resolve(check, layer.roll.as_ref()),
        schedules: schedule::resolve(check, &layer, kind, &timezone, &pool_names),
        kafka: layer.kafka.clone(),
        sqs: layer.sqs.clone(),
        webhook: layer.webhook.clone(),
        incidents: layer.incidents.clone().unwrap_or_default(),
        slack: layer.slack.clone(),
        pagerduty: layer.pagerduty.clone(),
        platform: platform.cloned().unwrap_or_default(),
        finds_pools: !layer.found_pools.is_empty() || (kind.finds_pools)(&layer),
        written: layer.clone(),
        timezone,
        kind,
        pools,
    };
    connections::check(check, layer.kafka.as_ref(), layer.sqs.as_ref(), layer.webhook.as_ref());
    incidents::check(check, &settings.incidents, layer.slack.as_ref(), layer.pagerduty.as_ref());
    tags::check(check, &settings.tags);
    if known_kind.is_some() {
        (kind.check)(check, &settings);
        support::check_features(check, &layer, kind, kinds);
    }
    combinations::check(check, &settings);
    (settings, checker.problems)
}

fn check_platform(
    check: &mut Checker,
    platform: &PlatformSettings,
    kinds: PlatformKinds,
) -> Option<&'static PlatformKind> {
    let kind = kinds.iter().copied().find(|kind| kind.name == platform.kind);
    if kind.is_none() {
        let (typed, names): (_, Vec<&str>) =
            (&platform.kind, kinds.iter().map(|kind| kind.name).collect());
        check.fail("kind", format!("`{typed}` is not supported{}", did_you_mean(typed, &names)));
    }
    check.ranged("poll_interval", platform.poll_interval, Span::seconds(1)..=Span::minutes(10));
    if let Some(endpoint) = &platform.endpoint {
        check.url("endpoint", endpoint);
    }
    if let AwsKeys { external_id: Some(_), role_arn: None, .. } = platform.own.get() {
        check.fail("external_id", "it has no use without role_arn; add that or remove this");
    }
    kind
}

fn pools(
    check: &mut Checker,
    layer: &Layer,
    kind: &PlatformKind,
    objective: Option<Objective>,
    (shutdown_hours, zone): (&ShutdownHours, &Zone),
    pool_names: &[&str],
) -> Vec<Pool> {
    let inherited = pool::Inherited {
        scaling: scaling::resolve(check, layer.scaling.as_ref(), Scaling::DEFAULT),
        scale_down: scale_down::resolve(check, layer.scale_down.as_ref(), ScaleDown::DEFAULT),
        objective,
        lifecycle: kind.default_lifecycle,
        shutdown_hours,
        zone,
        needs_size: kind.is_simulated,
        pool_names,
    };
    let fewest = if (kind.finds_pools)(layer) { 0 } else { 1 };
    if !(fewest..=MAX_POOLS).contains(&pool_names.len()) {
        let message = format!(
            "list 1 to {MAX_POOLS} pools, each as a table like [pools.general] with max_nodes"
        );
        check.fail("pools", message);
        return Vec::new();
    }
    check.each("pools", layer.pools.iter().flatten(), |check, name, table| {
        let group = (kind.node_group)(name, &table.own, layer);
        let is_found = layer.found_pools.contains(name);
        Pool { is_found, ..pool::resolve(check, name, table, group, &inherited) }
    })
}
