//! Who else acts on a group, and whether we may read it.

use aws_sdk_autoscaling::types::{ScalingPolicy, ScheduledUpdateGroupAction};

use super::{ALARMS, Fleet, Group, Probe, Write, probe};
use crate::aws::{AwsError, failed};
use crate::model::{Mode, Span};
use crate::platform::{Finding, Severity};
use crate::policy::Pool;

const WRITES: [&str; 5] = [
    "autoscaling:SetDesiredCapacity",
    "autoscaling:UpdateAutoScalingGroup",
    "autoscaling:TerminateInstanceInAutoScalingGroup",
    "autoscaling:SuspendProcesses",
    "autoscaling:ResumeProcesses",
];

impl Group {
    /// With its tags, by which an IAM policy may pick it out.
    pub fn writes(&self) -> [Write; WRITES.len()] {
        let context = self.tags().flat_map(|(key, value)| {
            ["aws", "autoscaling"].map(|of| (format!("{of}:ResourceTag/{key}"), value.to_owned()))
        });
        let context: Vec<_> = context.collect();
        WRITES.map(|action| Write {
            action,
            resource: self.arn().to_owned(),
            context: context.clone(),
        })
    }
}

impl Fleet {
    /// Tries each read once, with made-up names where the real ones take another read to learn.
    pub async fn probes(&self, group: &str) -> Vec<Probe> {
        let template = aws_sdk_autoscaling::types::LaunchTemplateSpecification::builder()
            .launch_template_name("headroomd-check")
            .build();
        let unseen = Some("other actors on the groups go unreported");
        vec![
            probe(self.describe(vec![group.to_owned()]).await, None),
            probe(self.activities(group).await, None),
            probe(self.policies(group).await, unseen),
            probe(self.scheduled_actions(group).await, unseen),
            probe(self.ec2.machines(&["i-00000000000000000".to_owned()]).await, None),
            probe(self.ec2.instance_types(&["m5.large".to_owned()]).await, None),
            probe(self.ec2.template(&template).await, None),
            probe(self.ec2.spot_price(&["m5.large"], &[]).await, Some("spot prices are estimates")),
        ]
    }

    /// `is_native` tells the scaling policy of the autoscaler that the scheduler reports itself.
    pub async fn other_actors(
        &self,
        pools: &[Pool],
        mode: Mode,
        is_native: fn(&ScalingPolicy) -> bool,
    ) -> Vec<Finding> {
        let unknown = |error: AwsError| format!("cannot tell who else acts on it: {error}");
        let mut groups = match self.describe_pools(pools).await {
            Ok(groups) => groups,
            Err(error) => {
                return vec![Finding::new(
                    Severity::Warning,
                    format!("the cluster: {}", unknown(error)),
                )];
            }
        };
        let mut findings = Vec::new();
        for pool in pools {
            let Some(group) = groups.remove(&pool.auto_scaling_group).map(Group::new) else {
                continue;
            };
            let mut actors = built_in_actors(&group, mode);
            match self.policies(group.name()).await {
                Ok(policies) => {
                    let others = policies.iter().filter(|policy| !is_native(policy));
                    actors.extend(others.filter_map(|policy| policy_actor(&group, policy)));
                }
                Err(error) => actors.push(unknown(error)),
            }
            match self.scheduled_actions(group.name()).await {
                Ok(_) if group.is_suspended("ScheduledActions") => {}
                Ok(actions) => actors.extend(actions.iter().map(|action| {
                    let name = action.scheduled_action_name().unwrap_or_default();
                    format!(
                        "the scheduled action `{name}` changes its size; move it to a [[schedule]]"
                    )
                })),
                Err(error) => actors.push(unknown(error)),
            }
            let warn =
                |actor| Finding::new(Severity::Warning, format!("pool {}: {actor}", pool.name));
            findings.extend(actors.into_iter().map(warn));
        }
        findings
    }

    async fn policies(&self, group: &str) -> Result<Vec<ScalingPolicy>, AwsError> {
        let call = self.reader.describe_policies().auto_scaling_group_name(group);
        let policies = call.into_paginator().items().send().try_collect().await;
        policies.map_err(failed("autoscaling:DescribePolicies"))
    }

    async fn scheduled_actions(
        &self,
        group: &str,
    ) -> Result<Vec<ScheduledUpdateGroupAction>, AwsError> {
        let call = self.reader.describe_scheduled_actions().auto_scaling_group_name(group);
        let actions = call.into_paginator().items().send().try_collect().await;
        actions.map_err(failed("autoscaling:DescribeScheduledActions"))
    }
}

fn policy_actor(group: &Group, policy: &ScalingPolicy) -> Option<String> {
    // A predictive policy acts through no alarm.
    let needs_alarms = policy.policy_type() != Some("PredictiveScaling");
    let is_off = policy.enabled() == Some(false) || (needs_alarms && group.is_suspended(ALARMS));
    let name = policy.policy_name().unwrap_or_default();
    (!is_off).then(|| {
        format!(
            "the scaling policy `{name}` changes its size; delete it, or use a [metrics.*] table"
        )
    })
}

fn built_in_actors(group: &Group, mode: Mode) -> Vec<String> {
    let mut actors = Vec::new();
    if group.zones().len() > 1 && !group.is_suspended("AZRebalance") {
        let remedy = if mode == Mode::Drive && group.node_group().is_none() {
            "; drive suspends it"
        } else {
            ""
        };
        actors.push(format!("AZRebalance replaces instances to even out its zones{remedy}"));
    }
    if let Some(seconds) = group.described.max_instance_lifetime().filter(|&seconds| seconds > 0) {
        let lifetime = Span::seconds(seconds.into());
        actors.push(format!("its maximum instance lifetime replaces instances after {lifetime}; a scheduled roll drains them first"));
    }
    if group.described.capacity_rebalance() == Some(true) {
        actors.push("Capacity Rebalancing replaces spot instances that are at risk".to_owned());
    }
    for process in ["Launch", "Terminate"].into_iter().filter(|process| group.is_suspended(process))
    {
        actors.push(format!("someone has suspended its {process} process"));
    }
    actors
}
