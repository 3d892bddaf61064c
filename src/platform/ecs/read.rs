//! Reads the whole ECS cluster into a view.

use std::collections::{BTreeMap, BTreeSet};
use std::sync::Arc;
use std::time::Duration;

use aws_sdk_ecs::types::DesiredStatus;
use futures_util::{StreamExt, stream};
use itertools::Itertools;

use super::api::in_batches;
use super::definition::Definition;
use super::other_clusters::OtherClusters;
use super::service::Service;
use super::view::{Task, View};
use super::{Ecs, TYPE_LABEL, choose};
use crate::aws::{AwsError, with_causes};
use crate::model::Clock;
use crate::platform::asg::{CALLS_AT_ONCE, FailureLog, OptionalRead};
use crate::platform::variable;

/// If more instances are draining, one listing for the cluster is cheaper than one per instance.
const MAX_SEPARATE_LISTINGS: usize = 3;

#[derive(Default)]
pub struct ReadCache {
    definitions: BTreeMap<String, Arc<Definition>>,
    trunking: Option<bool>,
    own_id: Option<String>,
    refreshes: OptionalRead<bool>,
    other_clusters: OtherClusters,
    failure_log: FailureLog,
}

impl Ecs {
    /// Fails if the instances, tasks, services or groups cannot be listed. Most other failures only
    /// make the view partial.
    pub(super) async fn read(&self, cache: &mut ReadCache) -> Result<View, AwsError> {
        let settings = self.settings();
        let mut view = View { started: Clock::WALL.now(), ..View::default() };
        let Some(cluster) = self.api.describe_cluster().await? else {
            return Err(AwsError::new(format!(
                "there is no ECS cluster `{}`; check the region, and `platform.cluster`, which is the policy's `name` unless set",
                self.api.cluster
            )));
        };
        view.cluster_arn = cluster.cluster_arn().unwrap_or_default().to_owned();
        let strategy = cluster.default_capacity_provider_strategy().iter();
        view.default_providers = strategy.map(|item| item.capacity_provider().to_owned()).collect();
        // Instances are read before tasks, so that every task of a draining instance is listed.
        let instances = async { self.api.instances(&self.api.list_instances(None).await?).await };
        let (providers, instances) =
            tokio::try_join!(self.api.providers(cluster.capacity_providers()), instances)?;
        (view.providers, view.instances) = (providers, instances.into_iter().collect());

        let types = view.instances.values().filter(|instance| instance.ec2_id.starts_with("i-"));
        let types =
            types.filter_map(|instance| Some(instance.attributes.get(TYPE_LABEL)?.to_string()));
        let (stopped_failure, crashes_failure);
        (view.asg, (view.tasks, stopped_failure), (view.services, crashes_failure)) = tokio::try_join!(
            self.asg.read(&settings, &settings.pools, types.collect()),
            self.read_tasks(&view),
            self.read_services()
        )?;
        let unended = view.tasks.values().filter(|task| !task.has_ended());
        let hosts = unended.filter_map(|task| task.instance.clone());
        let late: BTreeSet<String> =
            hosts.filter(|arn| !view.instances.contains_key(arn)).collect();
        view.instances.extend(self.api.instances(&Vec::from_iter(late)).await?);

        let mut failures = std::mem::take(&mut view.asg.failures);
        failures.extend(stopped_failure.into_iter().chain(crashes_failure));
        self.read_refreshes(&mut view, cache).await;
        self.search_other_clusters(&view, &mut cache.other_clusters).await;
        let evidence = view.asg.groups.iter().filter_map(|(pool, group)| {
            Some((pool.clone(), cache.other_clusters.evidence(&view, group, &self.api.cluster)?))
        });
        view.misplaced = evidence.collect();
        failures.extend(self.read_definitions(&mut view, cache).await);
        failures.extend(self.read_protections(&mut view).await.err());
        failures.extend(self.find_own_id(cache).await.err());
        if cache.trunking.is_none() {
            // The permission is optional, so a denial is cached as "no trunking".
            let read = self.api.trunking().await;
            cache.trunking = read.map_or_else(|error| error.is_denied().then_some(false), Some);
        }
        (view.trunking, view.own_id) = (cache.trunking == Some(true), cache.own_id.clone());
        view.workloads = self.read_workloads(&view, &settings).await;
        view.catalogs = choose::catalogs(&view, self.state.lock().view.as_ref());
        view.partial = !failures.is_empty();
        cache.failure_log.report(&settings.name, &failures);
        Ok(view)
    }

    /// A failure to list the stopping tasks is returned beside the tasks, and is not fatal.
    async fn read_tasks(
        &self,
        view: &View,
    ) -> Result<(BTreeMap<String, Arc<Task>>, Option<AwsError>), AwsError> {
        let arns = self.api.list_tasks(DesiredStatus::Running, None).await?;
        let stopped = self.list_stopped(view).await;
        let failure = stopped.as_ref().err().cloned();
        let stopped: BTreeSet<String> = stopped.into_iter().flatten().collect();
        let mut tasks: BTreeMap<String, Arc<Task>> = BTreeMap::new();
        // A running task does not change until it is told to stop, and an ended task never changes,
        // so both are reused from the last view.
        if let Some(earlier) = &self.state.lock().view {
            let running = arns.iter().filter(|arn| !stopped.contains(*arn));
            let running = running.filter_map(|arn| earlier.tasks.get(arn));
            let ended = stopped.iter().filter_map(|arn| earlier.tasks.get(arn));
            let unchanged =
                running.filter(|it| it.is_running()).chain(ended.filter(|it| it.has_ended()));
            tasks.extend(unchanged.map(|task| (task.arn.clone(), task.clone())));
        }
        let unread = arns.into_iter().chain(stopped).filter(|arn| !tasks.contains_key(arn));
        let arns: Vec<String> = unread.sorted().dedup().collect();
        tasks.extend(self.api.tasks(&arns).await?);
        Ok((tasks, failure))
    }

    /// Lists the tasks that were told to stop on draining instances. Such a task may take minutes
    /// to finish its requests, and its instance must stay until then.
    async fn list_stopped(&self, view: &View) -> Result<Vec<String>, AwsError> {
        let draining = view.instances.values().filter(|instance| instance.is_draining());
        let draining: Vec<String> = draining.map(|instance| instance.arn.clone()).collect();
        if draining.len() > MAX_SEPARATE_LISTINGS {
            return self.api.list_tasks(DesiredStatus::Stopped, None).await;
        }
        in_batches(&draining, 1, |mut one| self.api.list_tasks(DesiredStatus::Stopped, one.pop()))
            .await
    }

    /// A failure to look for crashed tasks is returned beside the services, and is not fatal.
    async fn read_services(
        &self,
    ) -> Result<(BTreeMap<String, Service>, Option<AwsError>), AwsError> {
        let described = self.api.services(&self.api.list_services().await?).await?;
        let suspects = described.iter().filter(|service| Service::may_be_crashing(service));
        let suspects: Vec<String> = suspects.filter_map(|one| one.service_name.clone()).collect();
        let crashed = in_batches(&suspects, 1, |mut one| async move {
            self.api.crashed_deployments(&one.pop().unwrap_or_default()).await
        })
        .await;
        let failure = crashed.as_ref().err().cloned();
        let crashed: BTreeSet<String> = crashed.into_iter().flatten().collect();
        let services = described.iter().filter_map(|service| Service::of(service, &crashed));
        Ok((services.map(|one| (format!("service:{}", one.name), one)).collect(), failure))
    }

    /// This runs after the groups are read, so that a refresh's extra instances are never seen
    /// without the refresh that explains them.
    async fn read_refreshes(&self, view: &mut View, cache: &mut ReadCache) {
        let names = view.asg.groups.values().map(|group| group.name().to_owned()).collect();
        let read = |group: String| async move { self.asg.is_refreshing(&group, true).await };
        cache.refreshes.update(names, read).await;
        for (pool, group) in &view.asg.groups {
            if cache.refreshes.get(group.name()) == Some(&true) {
                view.refreshing.insert(pool.clone());
            }
        }
    }

    /// A revision of a task definition never changes, so each is read only once.
    async fn read_definitions(&self, view: &mut View, cache: &mut ReadCache) -> Vec<AwsError> {
        let tasks = view.tasks.values().filter(|task| task.is_wanted());
        let tasks = tasks.filter(|task| task.instance.is_some() || view.is_for_instances(task));
        let deployments = view.services.values().flat_map(|service| &service.deployments);
        let in_use =
            tasks.map(|task| &task.definition).chain(deployments.map(|one| &one.definition));
        let in_use: BTreeSet<&String> = in_use.collect();
        // Some unused definitions are kept, so that the next run of a job needs no read.
        if cache.definitions.len() > in_use.len() + 1000 {
            cache.definitions.retain(|arn, _| in_use.contains(arn));
        }
        let unread = in_use.into_iter().filter(|arn| !cache.definitions.contains_key(*arn));
        let calls: Vec<_> = unread
            .map(|arn| async move { (arn.clone(), self.api.definition(arn).await) })
            .collect();
        let mut failures = Vec::new();
        for (arn, result) in stream::iter(calls).buffered(CALLS_AT_ONCE).collect::<Vec<_>>().await {
            match result {
                Ok(found) => cache.definitions.extend(found.map(|one| (arn, Arc::new(one)))),
                Err(error) => failures.push(error),
            }
        }
        view.definitions = cache.definitions.clone();
        failures
    }

    /// Reads scale-in protection, which only the tasks of a service can have.
    async fn read_protections(&self, view: &mut View) -> Result<(), AwsError> {
        let candidates = view.tasks.values().filter(|task| {
            let of_replicas =
                view.services.get(&task.group).is_some_and(|service| !service.is_daemon);
            of_replicas && task.is_wanted() && task.instance.is_some()
        });
        let arns: Vec<String> = candidates.map(|task| task.arn.clone()).collect();
        let read = self.api.protections(&arns).await.map(BTreeMap::from_iter);
        let earlier = || self.state.lock().view.as_ref().map(|earlier| earlier.protections.clone());
        view.protections = read.clone().ok().or_else(earlier).unwrap_or_default();
        read.map(drop)
    }

    async fn find_own_id(&self, cache: &mut ReadCache) -> Result<(), AwsError> {
        cache.own_id = cache.own_id.take().or_else(|| variable("HEADROOMD_NODE"));
        if let (None, Some(metadata)) = (&cache.own_id, variable("ECS_CONTAINER_METADATA_URI_V4")) {
            let failed = |error| AwsError::new(format!("task metadata: {}", with_causes(&error)));
            cache.own_id = Some(own_task(&metadata).await.map_err(failed)?);
        }
        Ok(())
    }
}

/// Asks ECS's task metadata endpoint for the ARN of the task that this process runs in.
async fn own_task(metadata: &str) -> reqwest::Result<String> {
    #[derive(serde::Deserialize)]
    struct Metadata {
        #[serde(rename = "TaskARN")]
        arn: String,
    }
    let client = reqwest::Client::builder().no_proxy().timeout(Duration::from_secs(2)).build()?;
    let answer = client.get(format!("{metadata}/task")).send().await?.error_for_status()?;
    Ok(answer.json::<Metadata>().await?.arn)
}
