//! Tries the credentials and each permission, and changes nothing.

use aws_sdk_ecs::types::DesiredStatus;

use super::Ecs;
use super::read::Known;
use super::view::{Provider, View};
use crate::model::{Lifecycle, Mode};
use crate::platform::asg::{Probe, Write, check_permissions, probe};
use crate::platform::{Finding, Severity};
use crate::policy::Settings;

/// Has the form of a task's or container instance's id.
const NO_SUCH_ID: &str = "00000000000000000000000000000000";

impl Ecs {
    pub(super) async fn access(&self) -> Vec<Finding> {
        let writes = async {
            let view = self.read(&mut Known::default()).await?;
            Ok(self.writes(&view))
        };
        check_permissions(&self.query, &self.settings, self.probes(), writes).await
    }

    /// A call that is refused only because its made-up name does not exist has passed.
    async fn probes(&self) -> Vec<Probe> {
        let (api, nothing) = (&self.api, &[NO_SUCH_ID.to_owned()]);
        let providers = api
            .describe_cluster()
            .await
            .map(|cluster| cluster.and_then(|one| one.capacity_providers));
        let names = providers.clone().ok().flatten().unwrap_or_default();
        let mut probes = vec![
            probe(providers, None),
            probe(api.providers(if names.is_empty() { nothing } else { &names }).await, None),
            probe(api.list_instances().await, None),
            probe(api.instances(nothing).await, None),
            probe(api.list_tasks(DesiredStatus::Running, None).await, None),
            probe(api.tasks(nothing).await, None),
            probe(api.protections(nothing).await, None),
            probe(api.list_services().await, None),
            probe(api.services(nothing).await, None),
            probe(api.definition("headroomd-check:1").await, None),
            probe(api.trunking().await, Some("an empty pool is assumed to have no ENI trunking")),
        ];
        if let Some(pool) = self.settings.pools.first() {
            probes.extend(self.fleet.probes(&pool.auto_scaling_group).await);
        }
        probes
    }

    fn writes(&self, view: &View) -> Vec<Write> {
        let in_cluster = |action, resource: String| Write {
            action,
            resource,
            context: vec![("ecs:cluster".to_owned(), view.cluster_arn.clone())],
        };
        let on_any = |action, kind: &str| {
            let all = view.cluster_arn.replacen(":cluster/", &format!(":{kind}/"), 1);
            in_cluster(action, format!("{all}/{NO_SUCH_ID}"))
        };
        let mut writes = vec![on_any("ecs:UpdateContainerInstancesState", "container-instance")];
        if view.providers.iter().any(Provider::has_managed_draining) {
            writes.push(on_any("ecs:StopTask", "task"));
        }
        for group in view.fleet.groups.values() {
            writes.extend(group.writes());
            let provider = view.provider_of(group).filter(|_| self.settings.mode == Mode::Steer);
            writes.extend(
                provider.map(|one| in_cluster("ecs:UpdateCapacityProvider", one.arn.clone())),
            );
        }
        writes
    }
}

/// When a mixed group's split changes, the group itself replaces instances.
pub fn undrained_swaps(view: &View, settings: &Settings) -> impl Iterator<Item = Finding> {
    let mixed = settings.pools.iter().filter(|pool| pool.lifecycle == Lifecycle::Mixed);
    let undrained = mixed.filter(|pool| {
        let provider = view.fleet.groups.get(&pool.name).and_then(|group| view.provider_of(group));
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
