//! Reads a region's Auto Scaling groups, with their launch templates and scheduled actions.

use aws_sdk_autoscaling::Client;
use aws_sdk_autoscaling::types::{AutoScalingGroup, LaunchTemplateOverrides};
use futures_util::{StreamExt, stream};
use serde_json::{Value as Json, json};

use crate::aws::{AwsError, QueryClient, failed, wall_time};
use crate::import::live::{Cluster, Object};
use crate::import::platforms::user_data::UserData;
use crate::platform::asg::{template_query, template_version};

const CALLS_AT_ONCE: usize = 4;
/// The daemon starts the names of its own tags and scheduled actions with this.
const OURS: &str = "headroomd";

pub struct Groups {
    pub all: Vec<Group>,
    pub query: QueryClient,
    client: Client,
}

pub struct Group {
    pub described: AutoScalingGroup,
    /// The launch template or launch configuration. It is not read for a managed node group.
    pub launch: Result<Option<Object>, AwsError>,
    pub user_data: UserData,
}

impl Groups {
    /// Leaves out the groups that are being deleted, and those that the daemon has cloned.
    pub async fn read(client: Client, query: QueryClient) -> Result<Groups, AwsError> {
        let call = client.describe_auto_scaling_groups().into_paginator();
        let listed = call.items().send().try_collect().await;
        let listed = listed.map_err(failed("autoscaling:DescribeAutoScalingGroups"))?;
        let mut groups = Groups { all: Vec::new(), query, client };
        let all = listed.into_iter().map(|described| Group {
            described,
            launch: Ok(None),
            user_data: UserData::default(),
        });
        let kept =
            all.filter(|it| it.described.status().is_none() && it.own_tag("clone-of").is_none());
        let reads = kept.map(|group| groups.with_launch(group));
        let all = stream::iter(reads).buffered(CALLS_AT_ONCE).collect().await;
        groups.all = all;
        Ok(groups)
    }

    async fn with_launch(&self, group: Group) -> Group {
        if group.node_group().is_some() {
            return group;
        }
        let described = group.described;
        let mixed = described.mixed_instances_policy().and_then(|it| it.launch_template());
        let mixed = mixed.and_then(|it| it.launch_template_specification());
        let template = mixed.or(described.launch_template());
        let launch = match (template, described.launch_configuration_name()) {
            (Some(it), _) => {
                self.template(it.launch_template_id(), it.launch_template_name(), it.version())
                    .await
            }
            (None, Some(name)) => self.launch_configuration(name).await,
            (None, None) => Ok(None),
        };
        let found = launch.as_ref().ok().and_then(Option::as_ref);
        let user_data = found.and_then(|it| it.body["user_data"].as_str()).map(UserData::decode);
        Group { described, user_data: user_data.unwrap_or_default(), launch }
    }

    pub async fn template(
        &self,
        id: Option<&str>,
        name: Option<&str>,
        version: Option<&str>,
    ) -> Result<Option<Object>, AwsError> {
        let found = template_version(&self.query, template_query(id, name, version)).await?;
        Ok(found.map(|found| {
            let (name, data) = (found.launch_template_name, found.launch_template_data);
            let title = format!("launch template {name} version {}", found.version_number);
            let market = data.instance_market_options.and_then(|options| options.market_type);
            let body = json!({
                "id": title,
                "image_id": data.image_id,
                "instance_type": data.instance_type,
                "user_data": data.user_data,
                "instance_market_options": {"market_type": market},
            });
            Object { kind: "aws_launch_template", title, body }
        }))
    }

    async fn launch_configuration(&self, name: &str) -> Result<Option<Object>, AwsError> {
        let call = self.client.describe_launch_configurations().launch_configuration_names(name);
        let reply =
            call.send().await.map_err(failed("autoscaling:DescribeLaunchConfigurations"))?;
        Ok(reply.launch_configurations().first().map(|found| {
            let title = format!("launch configuration {name}");
            let body = json!({
                "id": title,
                "image_id": found.image_id(),
                "instance_type": found.instance_type(),
                "user_data": found.user_data(),
                "spot_price": found.spot_price(),
            });
            Object { kind: "aws_launch_configuration", title, body }
        }))
    }

    /// Adds a self-managed group to a cluster.
    pub async fn add(&self, group: &Group, cluster: &mut Cluster) {
        let (described, title) = (&group.described, format!("group {}", group.name()));
        let mixed = described.mixed_instances_policy();
        let split = mixed.and_then(|mixed| mixed.instances_distribution()).map(|split| {
            json!({
                "on_demand_base_capacity": split.on_demand_base_capacity,
                "on_demand_percentage_above_base_capacity": split.on_demand_percentage_above_base_capacity,
            })
        });
        let one_override = |it: &LaunchTemplateOverrides| {
            let weight = it.weighted_capacity().filter(|weight| *weight != "1");
            json!({"instance_type": it.instance_type(), "weighted_capacity": weight})
        };
        let overrides: Json = group.overrides().iter().map(one_override).collect();
        let tags: Json = group.tags().map(|(key, it)| json!({"key": key, "value": it})).collect();
        let mut body = json!({
            "name": group.name(),
            "arn": described.auto_scaling_group_arn(),
            "min_size": described.min_size,
            "max_size": described.max_size,
            "protect_from_scale_in": described.new_instances_protected_from_scale_in,
            "max_instance_lifetime": described.max_instance_lifetime,
            "warm_pool": described.warm_pool_configuration().map(|_| json!({})),
            "tag": tags,
            "mixed_instances_policy": {
                "instances_distribution": split,
                "launch_template": {"override": overrides},
            },
        });
        body[format!("{}_cluster", cluster.kind)] = json!(cluster.name);
        add_launch(group.launch.clone(), &title, &mut body, cluster);
        cluster.objects.push(Object { kind: "aws_autoscaling_group", title, body });
        self.add_actions(group, cluster).await;
    }

    /// Adds the group's scheduled actions. The permission to read them is optional.
    pub async fn add_actions(&self, group: &Group, cluster: &mut Cluster) {
        let name = group.name();
        if group.own_tag("mark-1").is_some() {
            cluster.warnings.push(format!(
                "group {name}: headroomd has changed its settings, so they may not be your own; \
                 run `headroomd release` and import again"
            ));
        }
        let call = self.client.describe_scheduled_actions().auto_scaling_group_name(name);
        let listed = call.into_paginator().items().send().try_collect().await;
        let listed = listed.map_err(failed("autoscaling:DescribeScheduledActions"));
        let mut actions = listed.unwrap_or_else(|error| {
            let warning = format!("group {name}: its scheduled actions are not imported: {error}");
            cluster.warnings.push(warning);
            Vec::new()
        });
        let own_prefix = format!("{OURS}-wake-");
        actions
            .retain(|it| it.scheduled_action_name().is_some_and(|it| !it.starts_with(&own_prefix)));
        if !actions.is_empty() && group.is_suspended("ScheduledActions") {
            let warning = format!(
                "group {name}: its scheduled actions are suspended, so they are not imported"
            );
            return cluster.warnings.push(warning);
        }
        for action in actions {
            let time = |time| wall_time(time).map(|time| time.to_string());
            let own_name = action.scheduled_action_name().unwrap_or_default();
            // Terraform writes -1 for a size that an action leaves as it is.
            let body = json!({
                "scheduled_action_name": own_name,
                "autoscaling_group_name": name,
                "node_group_name": group.node_group(),
                "cluster_name": cluster.name,
                "recurrence": action.recurrence(),
                "time_zone": action.time_zone(),
                "start_time": time(action.start_time()),
                "end_time": time(action.end_time()),
                "min_size": action.min_size.unwrap_or(-1),
                "max_size": action.max_size.unwrap_or(-1),
                "desired_capacity": action.desired_capacity.unwrap_or(-1),
            });
            let title = format!("scheduled action {own_name} of {name}");
            cluster.objects.push(Object { kind: "aws_autoscaling_schedule", title, body });
        }
    }
}

/// Adds a launch template or configuration to the cluster, and makes `body` refer to it.
pub fn add_launch(
    launch: Result<Option<Object>, AwsError>,
    title: &str,
    body: &mut Json,
    cluster: &mut Cluster,
) {
    match launch {
        Ok(Some(launch)) => {
            match launch.kind {
                "aws_launch_template" => body["launch_template"] = json!({"id": launch.title}),
                _ => body["launch_configuration"] = json!(launch.title),
            }
            cluster.objects.push(launch);
        }
        Ok(None) => {}
        Err(error) => cluster.warnings.push(format!(
            "{title}: the type and the user data of its instances are not imported: {error}"
        )),
    }
}

impl Group {
    pub fn name(&self) -> &str {
        self.described.auto_scaling_group_name().unwrap_or_default()
    }

    pub fn tags(&self) -> impl Iterator<Item = (&str, &str)> {
        let tags = self.described.tags().iter();
        tags.filter_map(|tag| Some((tag.key()?, tag.value().unwrap_or_default())))
    }

    pub fn tag(&self, wanted: &str) -> Option<&str> {
        self.tags().find(|&(key, _)| key == wanted).map(|(_, value)| value)
    }

    fn own_tag(&self, name: &str) -> Option<&str> {
        self.tag(&format!("{OURS}/{name}"))
    }

    /// Returns the EKS managed node group that owns this group, if any.
    pub fn node_group(&self) -> Option<&str> {
        self.tag("eks:nodegroup-name")
    }

    pub fn overrides(&self) -> &[LaunchTemplateOverrides] {
        let mixed = self.described.mixed_instances_policy();
        mixed.and_then(|mixed| mixed.launch_template()).map_or(&[], |it| it.overrides())
    }

    fn is_suspended(&self, process: &str) -> bool {
        self.described.suspended_processes().iter().any(|it| it.process_name() == Some(process))
    }
}
