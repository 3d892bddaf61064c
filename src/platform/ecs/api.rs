//! Wraps the read calls of ECS, and handles their paging and batch sizes.

use std::sync::Arc;

use aws_sdk_ecs::Client;
use aws_sdk_ecs::types::{self as sdk, DesiredStatus, Failure, SettingName};
use futures_util::{StreamExt, TryStreamExt, stream};

use super::definition::Definition;
use super::view::{Instance, InstanceDetail, Provider, Task};
use crate::aws::{AwsError, failed, wall_time};
use crate::model::Time;
use crate::platform::asg::CALLS_AT_ONCE;

const PAGE: i32 = 100;

pub struct Api {
    pub client: Client,
    pub cluster: String,
}

/// Makes one call for every `size` names, and runs a few of the calls concurrently.
pub async fn in_batches<Item, Reply>(
    names: &[String],
    size: usize,
    call: impl Fn(Vec<String>) -> Reply,
) -> Result<Vec<Item>, AwsError>
where
    Reply: Future<Output = Result<Vec<Item>, AwsError>>,
{
    let calls: Vec<Reply> = names.chunks(size).map(|batch| call(batch.to_vec())).collect();
    stream::iter(calls).buffered(CALLS_AT_ONCE).try_concat().await
}

/// Fails if any item could not be described, unless the item has merely gone since it was listed.
fn check(call: &str, failures: &[Failure]) -> Result<(), AwsError> {
    let harmless = ["MISSING", "INACTIVE", "TASK_NOT_VALID"];
    for failure in failures {
        let reason = failure.reason().unwrap_or_default();
        if !harmless.contains(&reason) {
            let arn = failure.arn().unwrap_or_default();
            return Err(AwsError::new(format!("{call}: {arn}: {reason}")));
        }
    }
    Ok(())
}

impl Api {
    pub async fn describe_cluster(&self) -> Result<Option<sdk::Cluster>, AwsError> {
        Ok(self.clusters(std::slice::from_ref(&self.cluster)).await?.pop())
    }

    /// Describes the named clusters, and leaves out those that do not exist.
    pub async fn clusters(&self, names: &[String]) -> Result<Vec<sdk::Cluster>, AwsError> {
        in_batches(names, 100, |batch| async move {
            let reply = self.client.describe_clusters().set_clusters(Some(batch)).send().await;
            let all = reply.map_err(failed("ecs:DescribeClusters"))?.clusters.unwrap_or_default();
            Ok(all.into_iter().filter(|one| one.status() != Some("INACTIVE")).collect())
        })
        .await
    }

    pub async fn list_clusters(&self) -> Result<Vec<String>, AwsError> {
        let call = self.client.list_clusters().max_results(PAGE);
        call.into_paginator().items().send().try_collect().await.map_err(failed("ecs:ListClusters"))
    }

    pub async fn providers(&self, names: &[String]) -> Result<Vec<Provider>, AwsError> {
        // A page holds ten providers, so a batch of ten needs no paging.
        in_batches(names, 10, |batch| async move {
            let call =
                self.client.describe_capacity_providers().set_capacity_providers(Some(batch));
            let reply = call.send().await.map_err(failed("ecs:DescribeCapacityProviders"))?;
            check("ecs:DescribeCapacityProviders", reply.failures())?;
            Ok(reply.capacity_providers.into_iter().flatten().filter_map(Provider::of).collect())
        })
        .await
    }

    /// `filter` is an expression in ECS's cluster query language.
    pub async fn list_instances(&self, filter: Option<String>) -> Result<Vec<String>, AwsError> {
        let call = self.client.list_container_instances().cluster(&self.cluster).max_results(PAGE);
        let arns = call.set_filter(filter).into_paginator().items().send().try_collect().await;
        arns.map_err(failed("ecs:ListContainerInstances"))
    }

    pub async fn instances(&self, arns: &[String]) -> Result<Vec<(String, Instance)>, AwsError> {
        in_batches(arns, 100, |batch| async move {
            let call = self.client.describe_container_instances().cluster(&self.cluster);
            let reply = call.set_container_instances(Some(batch)).send().await;
            let reply = reply.map_err(failed("ecs:DescribeContainerInstances"))?;
            check("ecs:DescribeContainerInstances", reply.failures())?;
            let instances =
                reply.container_instances.into_iter().flatten().map(InstanceDetail::from);
            Ok(instances.map(Instance::from).map(|one| (one.arn.clone(), one)).collect())
        })
        .await
    }

    /// Tasks that wait for an instance are listed under `RUNNING`, which is their desired status.
    pub async fn list_tasks(
        &self,
        desired: DesiredStatus,
        instance: Option<String>,
    ) -> Result<Vec<String>, AwsError> {
        let call = self.client.list_tasks().cluster(&self.cluster).max_results(PAGE);
        let call = call.desired_status(desired).set_container_instance(instance);
        call.into_paginator().items().send().try_collect().await.map_err(failed("ecs:ListTasks"))
    }

    /// Returns the ids of the service's deployments that have a task which was placed and then
    /// failed. One page of stopped tasks is enough to tell.
    pub async fn crashed_deployments(&self, service: &str) -> Result<Vec<String>, AwsError> {
        let call = self.client.list_tasks().cluster(&self.cluster).service_name(service);
        let reply = call.desired_status(DesiredStatus::Stopped).max_results(PAGE).send().await;
        let stopped = self.tasks(reply.map_err(failed("ecs:ListTasks"))?.task_arns()).await?;
        let crashed = stopped.into_iter().filter(|(_, task)| task.has_crashed());
        Ok(crashed.filter_map(|(_, task)| task.started_by.clone()).collect())
    }

    pub async fn tasks(&self, arns: &[String]) -> Result<Vec<(String, Arc<Task>)>, AwsError> {
        in_batches(arns, 100, |batch| async move {
            let call = self.client.describe_tasks().cluster(&self.cluster).set_tasks(Some(batch));
            let reply = call.send().await.map_err(failed("ecs:DescribeTasks"))?;
            check("ecs:DescribeTasks", reply.failures())?;
            let tasks = reply.tasks.into_iter().flatten().filter_map(Task::of);
            Ok(tasks.map(|task| (task.arn.clone(), Arc::new(task))).collect())
        })
        .await
    }

    /// Returns the tasks that have scale-in protection, each with the time when it expires.
    pub async fn protections(&self, arns: &[String]) -> Result<Vec<(String, Time)>, AwsError> {
        in_batches(arns, 10, |batch| async move {
            let call =
                self.client.get_task_protection().cluster(&self.cluster).set_tasks(Some(batch));
            let reply = call.send().await.map_err(failed("ecs:GetTaskProtection"))?;
            check("ecs:GetTaskProtection", reply.failures())?;
            let protected = reply.protected_tasks().iter().filter(|task| task.protection_enabled);
            let end =
                |task: &sdk::ProtectedTask| wall_time(task.expiration_date()).unwrap_or(Time::MAX);
            Ok(protected.filter_map(|task| Some((task.task_arn.clone()?, end(task)))).collect())
        })
        .await
    }

    pub async fn list_services(&self) -> Result<Vec<String>, AwsError> {
        let call = self.client.list_services().cluster(&self.cluster).max_results(PAGE);
        call.into_paginator().items().send().try_collect().await.map_err(failed("ecs:ListServices"))
    }

    pub async fn services(&self, arns: &[String]) -> Result<Vec<sdk::Service>, AwsError> {
        in_batches(arns, 10, |batch| async move {
            let call =
                self.client.describe_services().cluster(&self.cluster).set_services(Some(batch));
            let reply = call.include(sdk::ServiceField::Tags).send().await;
            let reply = reply.map_err(failed("ecs:DescribeServices"))?;
            check("ecs:DescribeServices", reply.failures())?;
            Ok(reply.services.unwrap_or_default())
        })
        .await
    }

    pub async fn definition(&self, arn: &str) -> Result<Option<Definition>, AwsError> {
        let reply = self.client.describe_task_definition().task_definition(arn).send().await;
        let reply = reply.map_err(failed("ecs:DescribeTaskDefinition"))?;
        Ok(reply.task_definition().map(Definition::from))
    }

    pub async fn trunking(&self) -> Result<bool, AwsError> {
        let call = self.client.list_account_settings().name(SettingName::AwsvpcTrunking);
        let reply = call.effective_settings(true).send().await;
        let reply = reply.map_err(failed("ecs:ListAccountSettings"))?;
        Ok(reply.settings().iter().any(|setting| setting.value() == Some("enabled")))
    }
}
