//! Answers ECS's JSON API from the fake's state.

use std::collections::BTreeSet;

use axum::extract::Path;
use headroomd::model::{Span, Time};
use headroomd::simulator::native::Tuning;
use serde_json::{Value, json};

use super::query_api::group_arn;
use super::records::{Machine, Service, Status};
use super::world::World;
use super::{Refusal, page};

const PREFIX: &str = "arn:aws:ecs:us-east-1:123456789012";
const PROVIDER_UPDATE: Span = Span::seconds(5);

fn arn(kind: &str, name: &str) -> String {
    match kind {
        "task" | "container-instance" | "service" => format!("{PREFIX}:{kind}/shop/{name}"),
        _ => format!("{PREFIX}:{kind}/{name}"),
    }
}

fn name_in(arn: &Value) -> &str {
    arn.as_str().unwrap().rsplit('/').next().unwrap()
}

fn invalid(message: impl Into<String>) -> Refusal {
    ("InvalidParameterException", message.into())
}

pub(super) async fn task_metadata(Path(task): Path<String>) -> axum::Json<Value> {
    axum::Json(json!({"Cluster": "shop", "TaskARN": arn("task", &task)}))
}

pub(super) fn perform(world: &mut World, action: &str, input: &Value) -> Result<Value, Refusal> {
    match input["cluster"].as_str() {
        None | Some("shop") => {}
        Some(other) if world.clusters().contains(other) => {
            return read_other_cluster(world, other, action, input);
        }
        Some(_) => return Err(("ClusterNotFoundException", "Cluster not found.".into())),
    }
    match action {
        "ListClusters" => list(
            input,
            "clusterArns",
            100,
            world.clusters().iter().map(|name| arn("cluster", name)),
        ),
        "DescribeClusters" => describe(input, "clusters", "clusters", 100, |name| {
            let own = world
                .groups
                .iter()
                .filter(|(_, group)| group.has_provider && group.cluster == name)
                .map(|(name, _)| name.as_str());
            let providers = Vec::from_iter(own.chain(["FARGATE"]));
            world.clusters().contains(name).then(|| json!({"clusterArn": arn("cluster", name), "status": "ACTIVE", "capacityProviders": providers}))
        }),
        "DescribeCapacityProviders" => {
            let mut output =
                describe(input, "capacityProviders", "capacityProviders", 100, |name| {
                    world.provider_json(name)
                })?;
            let (items, token) = page(
                output["capacityProviders"].as_array().unwrap().clone(),
                &input["nextToken"],
                10,
            );
            (output["capacityProviders"], output["nextToken"]) = (items.into(), token.into());
            Ok(output)
        }
        "ListContainerInstances" => {
            let registered = world.machines.iter().filter(|(_, machine)| machine.registered);
            list(
                input,
                "containerInstanceArns",
                100,
                registered.map(|(id, _)| arn("container-instance", id)),
            )
        }
        "DescribeContainerInstances" => {
            describe(input, "containerInstances", "containerInstances", 100, |id| {
                world.instance_json(id)
            })
        }
        "ListTasks" => {
            let on = input.get("containerInstance").map(name_in);
            let tasks = world.tasks.iter().filter(|(_, task)| {
                input["desiredStatus"] == desired_status(task.is_wanted())
                    && input["serviceName"]
                        .as_str()
                        .is_none_or(|name| task.group == format!("service:{name}"))
                    && on.is_none_or(|on| task.machine.as_deref() == Some(on))
            });
            list(input, "taskArns", 100, tasks.map(|(id, _)| arn("task", id)))
        }
        "DescribeTasks" => describe(input, "tasks", "tasks", 100, |id| world.task_json(id)),
        "GetTaskProtection" => describe(input, "tasks", "protectedTasks", 10, |id| {
            let until = world.tasks.get(id)?.protected_until.filter(|&until| until > world.now);
            Some(
                json!({"taskArn": arn("task", id), "protectionEnabled": until.is_some(), "expirationDate": until.map(|until| world.epoch(until))}),
            )
        }),
        "ListServices" => {
            list(input, "serviceArns", 10, world.services.keys().map(|name| arn("service", name)))
        }
        "DescribeServices" => describe(input, "services", "services", 10, |name| {
            Some(world.service_json(name, world.services.get(name)?))
        }),
        "DescribeTaskDefinition" => {
            let definition = world.definition_json(name_in(&input["taskDefinition"]));
            Ok(
                json!({"taskDefinition": definition.ok_or(("ClientException", "Unable to describe task definition.".into()))?}),
            )
        }
        "ListAccountSettings" => Ok(
            json!({"settings": [{"name": "awsvpcTrunking", "value": if world.trunking { "enabled" } else { "disabled" }}]}),
        ),
        "UpdateContainerInstancesState" => {
            describe(input, "containerInstances", "containerInstances", 10, |id| {
                let machine = world.machines.get_mut(id).filter(|machine| machine.registered)?;
                (machine.draining, machine.revision) =
                    (input["status"] == "DRAINING", machine.revision + 1);
                world.instance_json(id)
            })
        }
        "PutAttributes" | "DeleteAttributes" => {
            for attribute in input["attributes"].as_array().unwrap() {
                let machine = world.machines.get_mut(name_in(&attribute["targetId"]));
                let machine = machine.filter(|machine| machine.registered);
                let machine = machine.ok_or(("TargetNotFoundException", "Not found.".into()))?;
                let text = |key: &str| attribute[key].as_str().unwrap_or_default().to_owned();
                machine.attributes.remove(&text("name"));
                if action == "PutAttributes" {
                    machine.attributes.insert(text("name"), text("value"));
                }
            }
            Ok(json!({"attributes": input["attributes"]}))
        }
        "DeregisterContainerInstance" => {
            world.machines.get_mut(name_in(&input["containerInstance"])).unwrap().registered =
                false;
            Ok(json!({}))
        }
        "StopTask" => {
            world.stop_task(name_in(&input["task"]));
            Ok(json!({}))
        }
        "UpdateCapacityProvider" => update_provider(world, input),
        _ => Err(("UnknownOperationException", action.into())),
    }
}

/// Answers for a cluster other than `shop`, which has only the instances that joined it.
fn read_other_cluster(
    world: &World,
    cluster: &str,
    action: &str,
    input: &Value,
) -> Result<Value, Refusal> {
    match action {
        "ListContainerInstances" => {
            let own = world.machines.iter().filter(|(id, machine)| {
                machine.cluster == cluster
                    && input["filter"].as_str().is_none_or(|it| it.contains(&format!("'{id}'")))
            });
            list(
                input,
                "containerInstanceArns",
                100,
                own.map(|(id, _)| arn("container-instance", id)),
            )
        }
        "DescribeContainerInstances" => {
            describe(input, "containerInstances", "containerInstances", 100, |id| {
                Some(
                    json!({"containerInstanceArn": arn("container-instance", id), "ec2InstanceId": id, "status": "ACTIVE"}),
                )
            })
        }
        _ => Err(invalid("the daemon has no business with this cluster")),
    }
}

fn list(
    input: &Value,
    key: &str,
    default: u64,
    arns: impl Iterator<Item = String>,
) -> Result<Value, Refusal> {
    let size = input["maxResults"].as_u64().unwrap_or(default);
    if size > 100 {
        return Err(invalid("maxResults is at most 100"));
    }
    let (arns, token) = page(arns.collect(), &input["nextToken"], size as usize);
    Ok(json!({key: arns, "nextToken": token}))
}

fn describe(
    input: &Value,
    asked: &str,
    key: &str,
    most: usize,
    mut find: impl FnMut(&str) -> Option<Value>,
) -> Result<Value, Refusal> {
    let names = input[asked].as_array().filter(|names| (1..=most).contains(&names.len()));
    let (mut found, mut failures) = (Vec::new(), Vec::new());
    for name in names.ok_or_else(|| invalid(format!("{asked} takes 1 to {most} items")))? {
        match find(name_in(name)) {
            Some(item) => found.push(item),
            None => failures.push(json!({"arn": name, "reason": "MISSING"})),
        }
    }
    Ok(json!({key: found, "failures": failures}))
}

/// A field that is left out returns to its default, which is the stricter reading of the API.
fn update_provider(world: &mut World, input: &Value) -> Result<Value, Refusal> {
    let (name, block, now) =
        (name_in(&input["name"]), &input["autoScalingGroupProvider"], world.now);
    let group = world.group(name);
    if now < group.inner.updating_until {
        return Err((
            "UpdateInProgressException",
            "The capacity provider is being updated.".into(),
        ));
    }
    if block["managedTerminationProtection"] != "ENABLED" || block["managedDraining"] != "ENABLED" {
        return Err(invalid("this would turn off termination protection or managed draining"));
    }
    let field = |key: &str, default: u32| {
        block["managedScaling"][key].as_u64().map_or(default, |value| value as u32)
    };
    let tuning = Tuning {
        target_capacity: field("targetCapacity", 100),
        min_step: field("minimumScalingStepSize", 1),
        max_step: field("maximumScalingStepSize", 10_000),
        warmup: Span::seconds(field("instanceWarmupPeriod", 300).into()),
        ..Tuning::default()
    };
    if !(1..=100).contains(&tuning.target_capacity)
        || !(1..=tuning.max_step).contains(&tuning.min_step)
    {
        return Err(invalid("managedScaling is out of range"));
    }
    group.managed_scaling = (block["managedScaling"]["status"] == "ENABLED").then_some(tuning);
    group.inner.updating_until = now + PROVIDER_UPDATE;
    Ok(json!({"capacityProvider": world.provider_json(name)}))
}

fn desired_status(is_wanted: bool) -> &'static str {
    if is_wanted { "RUNNING" } else { "STOPPED" }
}

fn deployment_id(definition: &str) -> String {
    format!("ecs-svc/{}", definition.split_once(':').unwrap().1)
}

impl World {
    fn clusters(&self) -> BTreeSet<&'static str> {
        let joined = self.machines.values().map(|machine| machine.cluster);
        self.groups.values().map(|group| group.cluster).chain(joined).chain(["shop"]).collect()
    }

    /// Makes the EventBridge event that reports the task's present state.
    pub fn task_event(&self, id: &str) -> Value {
        let mut detail = self.task_json(id).unwrap();
        detail["createdAt"] = json!(self.clock.on_the_wall(self.tasks[id].created));
        if detail["stoppingAt"].is_number() {
            detail["stoppingAt"] = json!(self.clock.on_the_wall(self.tasks[id].since));
        }
        self.event("aws.ecs", "ECS Task State Change", detail)
    }

    pub fn instance_event(&self, id: &str) -> Value {
        let mut detail = self.instance_json(id).unwrap();
        detail["clusterArn"] = arn("cluster", "shop").into();
        self.event("aws.ecs", "ECS Container Instance State Change", detail)
    }

    pub fn placement_failure_event(&self) -> Value {
        let detail = json!({
            "eventType": "ERROR", "eventName": "SERVICE_TASK_PLACEMENT_FAILURE",
            "clusterArn": arn("cluster", "shop"), "reason": "RESOURCE:CPU",
        });
        self.event("aws.ecs", "ECS Service Action", detail)
    }

    fn epoch(&self, time: Time) -> f64 {
        self.clock.on_the_wall(time).epoch_seconds()
    }

    fn provider_json(&self, name: &str) -> Option<Value> {
        let mut provider = json!({"name": name, "capacityProviderArn": arn("capacity-provider", name), "status": "ACTIVE"});
        if name == "FARGATE" {
            return Some(provider);
        }
        let group = self.groups.get(name).filter(|group| group.has_provider)?;
        let switch = if group.managed_scaling.is_some() { "ENABLED" } else { "DISABLED" };
        let tuning = group.managed_scaling.unwrap_or_default();
        provider["updateStatus"] = if self.now < group.inner.updating_until {
            "UPDATE_IN_PROGRESS"
        } else {
            "UPDATE_COMPLETE"
        }
        .into();
        provider["autoScalingGroupProvider"] = json!({
            "autoScalingGroupArn": group_arn(self.account, name), "managedTerminationProtection": switch, "managedDraining": "ENABLED",
            "managedScaling": {
                "status": switch, "targetCapacity": tuning.target_capacity,
                "minimumScalingStepSize": tuning.min_step, "maximumScalingStepSize": tuning.max_step,
                "instanceWarmupPeriod": tuning.warmup.millis() / 1000,
            },
        });
        Some(provider)
    }

    fn instance_json(&self, id: &str) -> Option<Value> {
        let machine = self.machines.get(id).filter(|machine| machine.registered)?;
        let [cpu, memory, gpus] = Machine::registers(machine.instance_type);
        let attributes = self
            .attributes(machine)
            .into_iter()
            .map(|(name, value)| (name.to_owned(), value.to_owned()))
            .chain(machine.attributes.clone())
            .map(|(name, value)| json!({"name": name, "value": value}));
        Some(json!({
            "containerInstanceArn": arn("container-instance", id), "ec2InstanceId": id, "version": machine.revision,
            "capacityProviderName": self.groups[&machine.group].has_provider.then_some(&machine.group),
            "status": if machine.draining { "DRAINING" } else { "ACTIVE" }, "agentConnected": machine.connected,
            "attributes": Vec::from_iter(attributes),
            "registeredResources": [
                {"name": "CPU", "type": "INTEGER", "integerValue": cpu},
                {"name": "MEMORY", "type": "INTEGER", "integerValue": memory},
                {"name": "PORTS", "type": "STRINGSET", "stringSetValue": ["22", "2375", "2376", "51678", "51679"]},
                {"name": "GPU", "type": "STRINGSET", "stringSetValue": Vec::from_iter((0..gpus).map(|n| format!("GPU-{n}")))},
            ],
        }))
    }

    fn task_json(&self, id: &str) -> Option<Value> {
        let task = self.tasks.get(id)?;
        Some(json!({
            "taskArn": arn("task", id), "clusterArn": arn("cluster", "shop"), "group": task.group,
            "taskDefinitionArn": arn("task-definition", &task.definition), "overrides": task.overrides,
            "startedBy": self.service_of(task).map(|_| deployment_id(&task.definition)),
            "lastStatus": format!("{:?}", task.status).to_uppercase(), "desiredStatus": desired_status(task.is_wanted()),
            "stopCode": task.stop_code, "stoppingAt": task.stop_code.map(|_| self.epoch(task.since)),
            "version": task.status as u32 + 1, "createdAt": self.epoch(task.created),
            "containerInstanceArn": task.machine.as_ref().map(|id| arn("container-instance", id)),
            "capacityProviderName": task.provider, "launchType": if task.provider == Some("FARGATE") { "FARGATE" } else { "EC2" },
        }))
    }

    fn service_json(&self, name: &str, service: &Service) -> Value {
        let strategy = service.strategy.iter().map(|(provider, base, weight)| json!({"capacityProvider": provider, "base": base, "weight": weight}));
        let (strategy, launch_type) =
            (Vec::from_iter(strategy), service.strategy.is_empty().then_some("EC2"));
        let deployments = service.deployments.iter().enumerate().map(|(age, (definition, created))| {
            let tasks = self.tasks.values().filter(|task| task.definition == *definition && task.status == Status::Running);
            json!({
                "id": deployment_id(definition), "status": if age == 0 { "PRIMARY" } else { "ACTIVE" },
                "taskDefinition": arn("task-definition", definition), "createdAt": self.epoch(*created),
                "desiredCount": service.desired, "runningCount": tasks.count(),
                "capacityProviderStrategy": strategy, "launchType": launch_type,
            })
        });
        let member_of = service.member_of.map(|(key, value)| json!({"type": "memberOf", "expression": format!("attribute:{key} == {value}")}));
        let constraints = member_of
            .into_iter()
            .chain(service.distinct.then(|| json!({"type": "distinctInstance"})));
        json!({
            "serviceName": name, "serviceArn": arn("service", name), "status": "ACTIVE",
            "desiredCount": service.desired, "runningCount": self.running(name),
            "schedulingStrategy": if service.daemon { "DAEMON" } else { "REPLICA" },
            "deploymentConfiguration": {"minimumHealthyPercent": service.percentages.0, "maximumPercent": service.percentages.1,
                "deploymentCircuitBreaker": {"enable": service.circuit_breaker, "rollback": false}},
            "deployments": Vec::from_iter(deployments), "placementConstraints": Vec::from_iter(constraints),
            "capacityProviderStrategy": strategy, "launchType": launch_type,
            "events": Vec::from_iter(service.events.iter().map(|(at, message)| json!({"createdAt": self.epoch(*at), "message": message}))),
        })
    }

    fn definition_json(&self, name: &str) -> Option<Value> {
        let needs = self.definitions.get(name)?;
        let gpus =
            (needs.gpus > 0).then(|| json!({"type": "GPU", "value": needs.gpus.to_string()}));
        let mut definition = json!({
            "taskDefinitionArn": arn("task-definition", name), "networkMode": if needs.awsvpc { "awsvpc" } else { "bridge" },
            "containerDefinitions": [{
                "name": "app", "cpu": needs.cpu, "memory": needs.memory, "resourceRequirements": Vec::from_iter(gpus),
                "portMappings": [{"containerPort": 8080, "hostPort": needs.host_port.unwrap_or(0), "protocol": "tcp"}],
            }],
        });
        definition
            .as_object_mut()?
            .extend(needs.described_as.as_object().cloned().unwrap_or_default());
        Some(definition)
    }
}
