//! Checks the permissions that ECS needs, and warns of risky settings in the cluster.

use std::collections::BTreeMap;

use aws_sdk_ecs::types::DesiredStatus;
use itertools::Itertools;

use super::Ecs;
use super::read::ReadCache;
use super::service::Deployment;
use super::view::{Provider, View};
use crate::model::{Lifecycle, Mode};
use crate::platform::asg::{Probe, Write, check_permissions, probe};
use crate::platform::{Finding, Severity};
use crate::policy::Settings;

/// A well-formed id that no task or container instance has.
const NO_SUCH_ID: &str = "00000000000000000000000000000000";
/// Application Auto Scaling refuses a caller who could not manage alarms, though none is touched.
const AUTOSCALER_WRITES: [&str; 4] = [
    "application-autoscaling:RegisterScalableTarget",
    "cloudwatch:DeleteAlarms",
    "cloudwatch:DescribeAlarms",
    "cloudwatch:PutMetricAlarm",
];

impl Ecs {
    pub(super) async fn access(&self) -> Vec<Finding> {
        let writes = async {
            let view = self.read(&mut ReadCache::default()).await?;
            Ok(self.writes(&view))
        };
        check_permissions(&self.query, &self.settings(), self.probes(), writes).await
    }

    /// Tries each read. A call that fails only because its made-up name does not exist passes.
    async fn probes(&self) -> Vec<Probe> {
        let (api, nothing) = (&self.api, &[NO_SUCH_ID.to_owned()]);
        let cluster = api.describe_cluster().await;
        let found = cluster.as_ref().ok().and_then(Option::as_ref);
        let names = found.map_or(&[][..], |cluster| cluster.capacity_providers()).to_vec();
        let unnoticed = Some("a group that serves another cluster may go unnoticed");
        let mut probes = vec![
            probe(cluster, None),
            probe(api.providers(if names.is_empty() { nothing } else { &names }).await, None),
            probe(api.list_instances(None).await, None),
            probe(api.instances(nothing).await, None),
            probe(api.list_tasks(DesiredStatus::Running, None).await, None),
            probe(api.tasks(nothing).await, None),
            probe(api.protections(nothing).await, None),
            probe(api.list_services().await, None),
            probe(api.services(nothing).await, None),
            probe(api.definition("headroomd-check:1").await, None),
            probe(api.trunking().await, Some("an empty pool is assumed to have no ENI trunking")),
            probe(api.list_clusters().await, unnoticed),
        ];
        if let Some(pool) = self.settings().pools.first() {
            probes.extend(self.asg.probes(&pool.group.name, &self.settings()).await);
            let refresh = self.asg.is_refreshing(&pool.group.name, true).await;
            probes.push(probe(refresh, Some("nodes may be removed during an instance refresh")));
        }
        probes
    }

    fn writes(&self, view: &View) -> Vec<Write> {
        let in_cluster = |action, resource: String| Write {
            action,
            resource,
            context: vec![("ecs:cluster".to_owned(), view.cluster_arn.clone())],
            if_missing: None,
        };
        let on_any = |action, kind: &str| {
            let all = view.cluster_arn.replacen(":cluster/", &format!(":{kind}/"), 1);
            in_cluster(action, format!("{all}/{NO_SUCH_ID}"))
        };
        let [update, mark, unmark] =
            ["ecs:UpdateContainerInstancesState", "ecs:PutAttributes", "ecs:DeleteAttributes"]
                .map(|action| on_any(action, "container-instance"));
        // IAM checks a deregistration against the cluster, and not the instance.
        let deregister = in_cluster("ecs:DeregisterContainerInstance", view.cluster_arn.clone());
        let optional = |write, loss| Write { if_missing: Some(loss), ..write };
        let mut writes = vec![
            update,
            optional(
                mark,
                "a drain is forgotten if the state is lost, and no instance is labelled with its lifecycle",
            ),
            optional(unmark, "an instance keeps its mark when its drain is undone"),
            optional(deregister, "a dead instance stays registered"),
        ];
        let is_needed = view.providers.iter().any(Provider::has_managed_draining);
        let if_missing =
            (!is_needed).then_some("tasks get no grace period when their instance must go");
        writes.push(Write { if_missing, ..on_any("ecs:StopTask", "task") });
        writes.extend(view.asg.writes(&self.settings()));
        writes.extend(workload_writes(view));
        for group in view.asg.groups.values() {
            let provider = view.provider_of(group).filter(|_| self.settings().mode == Mode::Steer);
            let arn = provider.map(|provider| provider.arn.clone());
            writes.extend(arn.map(|arn| in_cluster("ecs:UpdateCapacityProvider", arn)));
        }
        writes
    }
}

/// Lists the writes to one of the services that sleep. It is one with an autoscaler if there is any.
fn workload_writes(view: &View) -> Vec<Write> {
    let selected = view.workloads.workloads.listed.iter().filter(|(_, it)| it.selected);
    let Some((name, workload)) = selected.max_by_key(|(_, it)| it.autoscalers.len()) else {
        return Vec::new();
    };
    let Some(service) = view.services.get(name.as_str()) else { return Vec::new() };
    let tags = service.tags.iter();
    let tags = tags.map(|(key, value)| (format!("aws:ResourceTag/{key}"), value.to_string()));
    let context =
        Vec::from_iter(tags.chain([("ecs:cluster".to_owned(), view.cluster_arn.clone())]));
    let if_missing = Some("services cannot sleep");
    let write = |action, resource: &str| Write {
        action,
        resource: resource.to_owned(),
        context: context.clone(),
        if_missing,
    };
    let actions = ["ecs:UpdateService", "ecs:TagResource", "ecs:UntagResource"];
    let mut writes = Vec::from(actions.map(|action| write(action, &service.arn)));
    if !workload.autoscalers.is_empty() {
        writes.extend(AUTOSCALER_WRITES.map(|action| write(action, "*")));
    }
    writes
}

/// Warns of mixed groups without managed draining. When the spot share changes, such a group
/// replaces instances without draining their tasks.
pub fn undrained_replacements(view: &View, settings: &Settings) -> impl Iterator<Item = Finding> {
    let mixed = settings.pools.iter().filter(|pool| pool.lifecycle == Lifecycle::Mixed);
    // headroomd leaves the split of these pools alone unless their instances are drained.
    let mixed = mixed.filter(|pool| pool.choose.is_none() && !settings.spot.is_auto);
    let undrained = mixed.filter(|pool| {
        let provider = view.asg.groups.get(&pool.name).and_then(|group| view.provider_of(group));
        !provider.is_some_and(Provider::has_managed_draining)
    });
    undrained.map(|pool| {
        let message = format!(
            "pool {}: when its spot share changes, Auto Scaling replaces instances under their tasks; \
             give it a capacity provider with managed draining",
            pool.name
        );
        Finding::new(Severity::Warning, message)
    })
}

/// Warns of deployment circuit breakers, which can trip as no task starts in shutdown hours.
pub fn circuit_breakers(view: &View, settings: &Settings) -> Option<Finding> {
    let sleeps = settings.pools.iter().any(|pool| !pool.keep_on && pool.shutdown_hours.is_set());
    let keeps_its_count = |group: &str| {
        let workload = view.workloads.workloads.listed.get(group);
        workload.is_none_or(|workload| !workload.selected || workload.obstacle.is_some())
    };
    let services = view.services.iter().filter(|(group, _)| keeps_its_count(group));
    let guarded = services.map(|(_, service)| service).filter(|service| {
        let on_instances = |one: &Deployment| {
            view.runs_on_instances(one.launch_type.as_deref(), one.next_provider(&BTreeMap::new()))
        };
        service.has_circuit_breaker && service.deployments.iter().any(on_instances)
    });
    let names = guarded.map(|service| &service.name).join(", ");
    let message = format!(
        "the cluster: a deployment made in shutdown hours can trip the circuit breaker of {names}; \
         before one, run `headroomd set shutdown_hours.is_enabled=false --for 2h`"
    );
    (sleeps && !names.is_empty()).then(|| Finding::new(Severity::Warning, message))
}
