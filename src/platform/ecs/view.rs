//! Holds the cluster in ECS's own terms, from the last read and later events. Times are wall times.

use std::collections::{BTreeMap, BTreeSet};
use std::sync::Arc;

use aws_sdk_ecs::types::{
    self as sdk, AutoScalingGroupProvider, ManagedScaling, ManagedScalingStatus,
};
use serde::Deserialize;

use super::DRAIN_MARK;
use super::constraint::is_capability;
use super::definition::{Amounts, Definition};
use super::service::Service;
use crate::aws::{count, wall_time};
use crate::model::{Catalog, Labels, Name, Resources, Time};
use crate::platform::asg::{AsgView, Group};
use crate::platform::workloads::Listing;

#[derive(Default)]
pub struct View {
    /// The time when the read began.
    pub started: Time,
    pub partial: bool,
    pub cluster_arn: String,
    /// The container instances by ARN.
    pub instances: BTreeMap<String, Instance>,
    /// The tasks by ARN. One view shares the unchanged ones with the next.
    pub tasks: BTreeMap<String, Arc<Task>>,
    /// The time when each protected task's scale-in protection ends, by ARN.
    pub protections: BTreeMap<String, Time>,
    /// The services by the group name of their tasks, such as `service:web`.
    pub services: BTreeMap<String, Service>,
    pub workloads: Listing,
    pub definitions: BTreeMap<String, Arc<Definition>>,
    /// The cluster's capacity providers that are backed by an Auto Scaling group.
    pub providers: Vec<Provider>,
    /// The capacity providers of the cluster's default strategy.
    pub default_providers: Vec<String>,
    pub asg: AsgView,
    /// What each pool with `choose` could launch.
    pub catalogs: BTreeMap<Name, Arc<Catalog>>,
    /// The pools that have an instance refresh under way.
    pub refreshing: BTreeSet<Name>,
    /// The pools whose groups serve another cluster, each with an explanation.
    pub misplaced: BTreeMap<Name, String>,
    /// Whether the account has ENI trunking enabled for new instances.
    pub trunking: bool,
    /// The ARN of the task that headroomd itself runs in, or the id of its instance.
    pub own_id: Option<String>,
}

impl View {
    pub fn provider_of(&self, group: &Group) -> Option<&Provider> {
        self.providers.iter().find(|provider| provider.is_for(group))
    }

    pub fn is_for_instances(&self, task: &Task) -> bool {
        self.runs_on_instances(task.launch_type.as_deref(), task.provider.as_deref())
    }

    /// This is false for Fargate, Managed Instances and external machines, which need no nodes.
    pub fn runs_on_instances(&self, launch_type: Option<&str>, provider: Option<&str>) -> bool {
        match provider {
            Some(name) => self.providers.iter().any(|provider| provider.name == name),
            None => launch_type.is_none_or(|kind| kind == "EC2"),
        }
    }
}

#[derive(Clone, Debug)]
pub struct Provider {
    pub name: String,
    pub arn: String,
    pub is_updating: bool,
    pub settings: AutoScalingGroupProvider,
}

impl Provider {
    pub fn of(provider: sdk::CapacityProvider) -> Option<Provider> {
        Some(Provider {
            is_updating: provider.update_status
                == Some(sdk::CapacityProviderUpdateStatus::UpdateInProgress),
            name: provider.name?,
            arn: provider.capacity_provider_arn.unwrap_or_default(),
            settings: provider.auto_scaling_group_provider?,
        })
    }

    pub fn is_for(&self, group: &Group) -> bool {
        [group.arn(), group.name()].contains(&self.settings.auto_scaling_group_arn())
    }

    pub fn has_managed_draining(&self) -> bool {
        self.settings.managed_draining == Some(sdk::ManagedDraining::Enabled)
    }

    pub fn managed_scaling(&self) -> Option<&ManagedScaling> {
        let scaling = self.settings.managed_scaling();
        scaling.filter(|scaling| scaling.status == Some(ManagedScalingStatus::Enabled))
    }
}

/// An ECS task. It deserializes from the detail of a task state change event.
#[derive(Clone, Debug, Deserialize)]
#[serde(rename_all = "camelCase")]
pub struct Task {
    #[serde(rename = "taskArn")]
    pub arn: String,
    pub version: i64,
    #[serde(rename = "taskDefinitionArn")]
    pub definition: String,
    #[serde(default)]
    pub group: String,
    /// For a service's task, this is the id of its deployment or task set.
    pub started_by: Option<String>,
    pub last_status: String,
    pub desired_status: String,
    #[serde(rename = "containerInstanceArn")]
    pub instance: Option<String>,
    #[serde(rename = "capacityProviderName")]
    pub provider: Option<String>,
    pub launch_type: Option<String>,
    pub created_at: Option<Time>,
    pub stopping_at: Option<Time>,
    stop_code: Option<String>,
    stopped_reason: Option<String>,
    #[serde(default)]
    pub overrides: Amounts,
}

impl Task {
    pub fn of(task: sdk::Task) -> Option<Task> {
        Some(Task {
            created_at: wall_time(task.created_at()),
            stopping_at: wall_time(task.stopping_at()),
            stop_code: task.stop_code().map(|code| code.as_str().to_owned()),
            stopped_reason: task.stopped_reason.clone(),
            overrides: task.overrides().map(Amounts::from).unwrap_or_default(),
            launch_type: task.launch_type.map(|kind| kind.as_str().to_owned()),
            arn: task.task_arn?,
            version: task.version,
            definition: task.task_definition_arn?,
            group: task.group.unwrap_or_default(),
            started_by: task.started_by,
            last_status: task.last_status.unwrap_or_default(),
            desired_status: task.desired_status.unwrap_or_default(),
            instance: task.container_instance_arn.filter(|arn| !arn.is_empty()),
            provider: task.capacity_provider_name,
        })
    }

    pub fn id(&self) -> &str {
        self.arn.rsplit('/').next().unwrap_or_default()
    }

    pub fn is_running(&self) -> bool {
        self.last_status == "RUNNING" && self.is_wanted()
    }

    /// Whether the task has neither ended nor been told to stop.
    pub fn is_wanted(&self) -> bool {
        self.desired_status != "STOPPED" && !self.has_ended()
    }

    /// Whether the task was placed and then failed, rather than being stopped or losing its host.
    pub fn has_crashed(&self) -> bool {
        let reason = self.stopped_reason.as_deref().unwrap_or_default();
        let is_own_fault = match self.stop_code.as_deref() {
            Some("UserInitiated" | "SpotInterruption" | "TerminationNotice") => false,
            Some("ServiceSchedulerInitiated") => reason.contains("health check"),
            _ => !reason.starts_with("Host EC2"),
        };
        self.instance.is_some() && !self.is_wanted() && is_own_fault
    }

    pub fn has_ended(&self) -> bool {
        ["STOPPED", "DELETED"].contains(&self.last_status.as_str())
    }
}

#[derive(Clone, Debug)]
pub struct Instance {
    pub arn: String,
    pub version: i64,
    pub ec2_id: String,
    pub status: String,
    pub connected: bool,
    pub provider: Option<String>,
    pub registered: Resources,
    pub attributes: Labels,
    pub has_drain_mark: bool,
}

impl Instance {
    pub fn is_draining(&self) -> bool {
        self.status == "DRAINING"
    }

    pub fn has_left(&self) -> bool {
        ["INACTIVE", "DEREGISTERING"].contains(&self.status.as_str())
    }
}

/// The detail of a container instance state change event.
#[derive(Deserialize)]
#[serde(rename_all = "camelCase")]
pub struct InstanceDetail {
    container_instance_arn: String,
    version: i64,
    ec2_instance_id: String,
    status: String,
    agent_connected: bool,
    capacity_provider_name: Option<String>,
    registered_resources: Vec<Resource>,
    #[serde(default)]
    attributes: Vec<Attribute>,
}

#[derive(Deserialize)]
#[serde(rename_all = "camelCase")]
struct Resource {
    name: String,
    integer_value: Option<i32>,
    string_set_value: Option<Vec<String>>,
}

#[derive(Deserialize)]
struct Attribute {
    name: String,
    value: Option<String>,
}

impl From<sdk::ContainerInstance> for InstanceDetail {
    fn from(instance: sdk::ContainerInstance) -> InstanceDetail {
        let resources = instance.registered_resources.into_iter().flatten().map(|one| Resource {
            name: one.name.unwrap_or_default(),
            integer_value: Some(one.integer_value),
            string_set_value: one.string_set_value,
        });
        let attributes = instance.attributes.into_iter().flatten();
        let attributes = attributes.map(|one| Attribute { name: one.name, value: one.value });
        InstanceDetail {
            container_instance_arn: instance.container_instance_arn.unwrap_or_default(),
            version: instance.version,
            ec2_instance_id: instance.ec2_instance_id.unwrap_or_default(),
            status: instance.status.unwrap_or_default(),
            agent_connected: instance.agent_connected,
            capacity_provider_name: instance.capacity_provider_name,
            registered_resources: resources.collect(),
            attributes: attributes.collect(),
        }
    }
}

impl From<InstanceDetail> for Instance {
    fn from(detail: InstanceDetail) -> Instance {
        // GPUs are registered as a set of their ids.
        let amount = |name: &str| {
            let resource = detail.registered_resources.iter().find(|one| one.name == name);
            resource.map_or(0.0, |resource| {
                let listed = resource.string_set_value.as_ref().map_or(0, Vec::len);
                f64::from(count(resource.integer_value)).max(listed as f64)
            })
        };
        let has_drain_mark = detail.attributes.iter().any(|one| one.name == DRAIN_MARK);
        let labels = (detail.attributes.into_iter())
            .filter(|one| !is_capability(&one.name) && one.name != DRAIN_MARK)
            .map(|one| (one.name.into(), one.value.unwrap_or_default().into()));
        Instance {
            has_drain_mark,
            registered: Resources::offer(amount("CPU") / 1024.0, amount("MEMORY"), amount("GPU")),
            attributes: labels.collect(),
            arn: detail.container_instance_arn,
            version: detail.version,
            ec2_id: detail.ec2_instance_id,
            status: detail.status,
            connected: detail.agent_connected,
            provider: detail.capacity_provider_name,
        }
    }
}
