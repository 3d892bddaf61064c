//! Answers the Query APIs (Auto Scaling, EC2, STS and IAM) from the fake's state.

use base64::prelude::{BASE64_STANDARD, Engine};
use serde_json::{Value, json};

use super::records::{Group, Machine};
use super::scheduler::architecture;
use super::world::{World, ZONES};
use super::{Refusal, page, prices};

/// AWS may return a short page at any time. Tiny pages prove that the daemon follows every token.
const SHORT_PAGE: usize = 2;
const IMAGE_PARAMETER: &str = "resolve:ssm:/images/ecs";

pub(super) fn group_arn(account: &str, name: &str) -> String {
    format!(
        "arn:aws:autoscaling:us-east-1:{account}:autoScalingGroup:0000:autoScalingGroupName/{name}"
    )
}

pub(super) fn invalid(message: impl Into<String>) -> Refusal {
    ("ValidationError", message.into())
}

pub(super) struct Form<'a>(&'a Value);

impl<'a> Form<'a> {
    pub(super) fn text(&self, key: &str) -> &'a str {
        self.0[key].as_str().unwrap_or_default()
    }

    pub(super) fn number(&self, key: &str) -> Option<u32> {
        self.text(key).parse().ok()
    }

    fn list(&self, key: &str) -> Vec<&'a str> {
        (1..).map_while(|n| self.0[format!("{key}.{n}")].as_str()).collect()
    }
}

pub(super) fn perform(world: &mut World, action: &str, input: &Value) -> Result<Value, Refusal> {
    let form = Form(input);
    let paged = |key: &str, token_key: &str, items: Vec<Value>| {
        let (items, token) = page(items, &input["NextToken"], SHORT_PAGE);
        json!({key: items, token_key: token})
    };
    Ok(match action {
        "DescribeAutoScalingGroups" => {
            let names = form.list("AutoScalingGroupNames.member");
            if names.len() > 50 {
                return Err(invalid("at most 50 names"));
            }
            let groups = names
                .iter()
                .filter_map(|name| Some(world.group_json(name, world.groups.get(*name)?)));
            paged("AutoScalingGroups", "NextToken", groups.collect())
        }
        "TerminateInstanceInAutoScalingGroup" => terminate(world, &form)?,
        "CreateOrUpdateTags" | "DeleteTags" => retag(world, &form, action == "DeleteTags")?,
        "DescribeInstances" => {
            let ids = form.list("Filter.1.Value");
            if ids.len() > 200 {
                return Err(("FilterLimitExceeded", "at most 200 values".into()));
            }
            paged(
                "reservationSet",
                "nextToken",
                ids.iter().filter_map(|id| world.reservation_json(id)).collect(),
            )
        }
        "DescribeInstanceTypes" => {
            let names = Some(form.list("InstanceType")).filter(|names| !names.is_empty());
            let types: Option<Vec<Value>> =
                names.unwrap_or(prices::TYPES.into()).into_iter().map(type_json).collect();
            paged(
                "instanceTypeSet",
                "nextToken",
                types.ok_or(("InvalidInstanceType", "no such type".into()))?,
            )
        }
        "DescribeLaunchTemplateVersions" => template(world, &form)?,
        "DescribeInstanceTypeOfferings" => {
            let offerings = prices::offerings(input["Filter.1.Value.1"].as_str());
            paged("instanceTypeOfferingSet", "nextToken", offerings)
        }
        "DescribeSpotPriceHistory" => {
            let history = prices::spot_prices(input["InstanceType.1"].as_str());
            paged("spotPriceHistorySet", "nextToken", history)
        }
        "GetCallerIdentity" => {
            json!({"Arn": "arn:aws:sts::123456789012:assumed-role/headroomd/session"})
        }
        "AssumeRole" => json!({"Credentials": {
            "AccessKeyId": format!("assumed-{}", form.text("RoleArn").rsplit('/').next().unwrap()),
            "SecretAccessKey": "secret", "SessionToken": "token", "Expiration": "2100-01-01T00:00:00Z",
        }}),
        "SimulatePrincipalPolicy"
            if !form.text("PolicySourceArn").starts_with("arn:aws:iam::123456789012:role/") =>
        {
            return Err(("InvalidInput", "not a user, group or role".into()));
        }
        "SimulatePrincipalPolicy" => {
            let denied = world.faults.denied.contains(form.text("ActionNames.member.1"));
            json!({"EvaluationResults": [{"EvalDecision": if denied { "implicitDeny" } else { "allowed" }}]})
        }
        _ => on_one_group(world, action, &form)?,
    })
}

fn on_one_group(world: &mut World, action: &str, form: &Form) -> Result<Value, Refusal> {
    let name = form.text("AutoScalingGroupName");
    let group =
        world.groups.get_mut(name).ok_or_else(|| invalid("AutoScalingGroup name not found"))?;
    let processes = form.list("ScalingProcesses.member");
    match action {
        "DescribeScalingActivities" => {
            let newest = group
                .inner
                .activities
                .iter()
                .rev()
                .take(form.number("MaxRecords").unwrap_or(100) as usize);
            return Ok(json!({"Activities": Vec::from_iter(newest)}));
        }
        "DescribePolicies" => {
            let names = group
                .policies
                .iter()
                .chain(group.managed_scaling.map(|_| &"ECSManagedAutoScalingPolicy-0000"));
            return Ok(
                json!({"ScalingPolicies": Vec::from_iter(names.map(|name| json!({"PolicyName": name, "Enabled": true})))}),
            );
        }
        "DescribeInstanceRefreshes" => {
            let newest = group.refresh.map(|status| json!({"Status": status}));
            return Ok(json!({"InstanceRefreshes": Vec::from_iter(newest)}));
        }
        "DescribeScheduledActions" => return Ok(world.actions_json(name)),
        "PutScheduledUpdateGroupAction" => world.put_action(name, form)?,
        "DeleteScheduledAction" => {
            let deleted = group.scheduled_actions.remove(form.text("ScheduledActionName"));
            deleted.ok_or_else(|| invalid("Scheduled action name not found"))?;
        }
        "SuspendProcesses" | "ResumeProcesses" if processes.is_empty() => {
            return Err(invalid("this would mean every process"));
        }
        "SuspendProcesses" => group.suspended.extend(processes.into_iter().map(str::to_owned)),
        "ResumeProcesses" => {
            group.suspended.retain(|process| !processes.contains(&process.as_str()))
        }
        "SetDesiredCapacity" => {
            let desired = form
                .number("DesiredCapacity")
                .filter(|desired| (group.min..=group.max).contains(desired));
            let desired = desired.ok_or_else(|| {
                invalid("New SetDesiredCapacity value is outside the group's bounds")
            })?;
            world.set_desired(
                name,
                desired,
                "a user request explicitly set group desired capacity",
            );
        }
        "UpdateAutoScalingGroup" => {
            let (min, max) = (
                form.number("MinSize").unwrap_or(group.min),
                form.number("MaxSize").unwrap_or(group.max),
            );
            if min > max {
                return Err(invalid("Max bound must be greater than or equal to min bound"));
            }
            let split = |key: &str| {
                form.number(&format!("MixedInstancesPolicy.InstancesDistribution.{key}"))
            };
            group.split = group.split.map(|(base, percentage)| {
                (
                    split("OnDemandBaseCapacity").unwrap_or(base),
                    split("OnDemandPercentageAboveBaseCapacity").unwrap_or(percentage),
                )
            });
            let desired = group.desired.clamp(min, max);
            world.update_group(name, min, desired, max);
        }
        _ => return Err(("InvalidAction", action.into())),
    }
    Ok(json!({}))
}

fn retag(world: &mut World, form: &Form, deletes: bool) -> Result<Value, Refusal> {
    let field = |n: u32, name: &str| form.text(&format!("Tags.member.{n}.{name}"));
    let group = world.groups.get_mut(field(1, "ResourceId"));
    let group = group.ok_or_else(|| invalid("AutoScalingGroup name not found"))?;
    let mut tags = group.tags.clone();
    for n in (1..).take_while(|&n| !field(n, "Key").is_empty()) {
        if deletes {
            tags.remove(field(n, "Key"));
        } else if field(n, "Value").chars().count() > 256 {
            return Err(invalid("a tag's value has at most 256 characters"));
        } else if field(n, "PropagateAtLaunch") != "false" {
            return Err(invalid("this would tag every new instance"));
        } else {
            tags.insert(field(n, "Key").to_owned(), field(n, "Value").to_owned());
        }
    }
    if tags.len() > 50 {
        return Err(("LimitExceeded", "a group has at most 50 tags".into()));
    }
    group.tags = tags;
    Ok(json!({}))
}

fn terminate(world: &mut World, form: &Form) -> Result<Value, Refusal> {
    let id = form.text("InstanceId");
    let name =
        world.machines.get(id).ok_or_else(|| invalid("Instance Id not found"))?.group.clone();
    let group = world.group(&name);
    if form.text("ShouldDecrementDesiredCapacity") == "true" {
        if group.desired <= group.min {
            return Err(invalid(
                "Terminating instance without replacement will violate group's min size constraint",
            ));
        }
        group.desired -= 1;
    }
    world.terminate(id);
    Ok(json!({}))
}

fn template(world: &World, form: &Form) -> Result<Value, Refusal> {
    let id = form.text("LaunchTemplateId");
    let group = id.strip_prefix("lt-").and_then(|name| world.groups.get(name));
    let group =
        group.ok_or(("InvalidLaunchTemplateName.NotFoundException", "no such template".into()))?;
    let image = match form.text("ResolveAlias") {
        "true" if world.faults.denied.contains("ssm:GetParameters") => {
            return Err(("SsmAccessDenied", "denied".into()));
        }
        "true" => group.image,
        _ => IMAGE_PARAMETER,
    };
    let version = if form.text("LaunchTemplateVersion.1") == "$Latest" { group.version } else { 1 };
    Ok(json!({"launchTemplateVersionSet": [{
        "launchTemplateId": id, "versionNumber": version,
        "launchTemplateData": {"imageId": image, "instanceType": group.instance_type, "userData": group.user_data.map(|script| BASE64_STANDARD.encode(script))},
    }]}))
}

fn type_json(name: &str) -> Option<Value> {
    let (vcpus, memory, gpus, interfaces) = Machine::size(name)?;
    Some(json!({
        "instanceType": name, "vCpuInfo": {"defaultVCpus": vcpus}, "memoryInfo": {"sizeInMiB": memory},
        "networkInfo": {"maximumNetworkInterfaces": interfaces}, "processorInfo": {"supportedArchitectures": [architecture(name)]},
        "gpuInfo": (gpus > 0).then(|| json!({"gpus": [{"count": gpus}]})),
    }))
}

impl World {
    fn reservation_json(&self, id: &str) -> Option<Value> {
        let machine = self.machines.get(id)?;
        let host = u8::from_str_radix(&id[id.len() - 2..], 16).unwrap();
        Some(json!({"instancesSet": [{
            "privateDnsName": format!("ip-10-0-0-{host}.ec2.internal"), "privateIpAddress": format!("10.0.0.{host}"),
            "instanceId": id, "imageId": machine.image, "launchTime": self.clock.on_the_wall(machine.launched),
            "instanceLifecycle": machine.spot.then_some("spot"),
        }]}))
    }

    fn group_json(&self, name: &str, group: &Group) -> Value {
        let template =
            |version: &str| json!({"LaunchTemplateId": format!("lt-{name}"), "Version": version});
        let is_protected = group.managed_scaling.is_some();
        let members = self.machines.iter().filter(|(_, machine)| machine.group == name).map(|(id, machine)| {
            json!({
                "InstanceId": id, "InstanceType": machine.instance_type, "AvailabilityZone": machine.zone,
                "LifecycleState": if machine.terminating.is_some() { "Terminating" } else { "InService" },
                "HealthStatus": "Healthy", "ProtectedFromScaleIn": is_protected,
                "LaunchTemplate": template(&machine.version.to_string()),
            })
        });
        let mixed = group.split.map(|(base, percentage)| {
            json!({
                "InstancesDistribution": {"OnDemandBaseCapacity": base, "OnDemandPercentageAboveBaseCapacity": percentage},
                "LaunchTemplate": {
                    "LaunchTemplateSpecification": template("$Latest"),
                    "Overrides": [{"InstanceType": group.instance_type, "WeightedCapacity": group.weight}],
                },
            })
        });
        json!({
            "AutoScalingGroupName": name, "AutoScalingGroupARN": group_arn(self.account, name), "AvailabilityZones": ZONES,
            "MinSize": group.min, "MaxSize": group.max, "DesiredCapacity": group.desired,
            "LaunchTemplate": mixed.is_none().then(|| template("$Latest")), "MixedInstancesPolicy": mixed,
            "NewInstancesProtectedFromScaleIn": is_protected, "Instances": Vec::from_iter(members),
            "Tags": Vec::from_iter(group.tags.iter().map(|(key, value)| json!({"Key": key, "Value": value}))),
            "SuspendedProcesses": Vec::from_iter(group.suspended.iter().map(|process| json!({"ProcessName": process}))),
        })
    }
}
