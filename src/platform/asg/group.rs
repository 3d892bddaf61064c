//! Translates one Auto Scaling group into a pool and its nodes.

use std::collections::BTreeMap;

use aws_sdk_autoscaling::types::{
    AutoScalingGroup, Instance, LaunchTemplateOverrides, LaunchTemplateSpecification,
};
use itertools::Itertools;

use super::activity::ActivityHistory;
use super::ec2::{Machine, Template};
use super::scheduled::{SCHEDULED_ACTIONS, ScheduledAction, action_settings};
use crate::aws::count;
use crate::model::ProviderSetting::{
    InstanceTypes, MaxSize, MinSize, OnDemandBase, OnDemandPercentage, ScheduledActions,
    ZoneRebalance,
};
use crate::model::{
    Clock, LaunchError, Lifecycle, Name, Node, NodeState, OfferingId, PoolState, ProviderSetting,
    ProviderSettings, Quantities, Resources, SettingValue, Time, count_of,
};
use crate::platform::prices::aws::Ec2Type;
use crate::policy::Pool;

/// Scaling policies act through this process, so suspending it turns them off.
pub const ALARM_PROCESS: &str = "AlarmNotification";
/// The provider settings that suspend or resume one of the group's processes.
pub const PROCESSES: [(ProviderSetting, &str); 2] =
    [(ZoneRebalance, "AZRebalance"), (ScheduledActions, SCHEDULED_ACTIONS)];

pub struct Group {
    pub(super) described: AutoScalingGroup,
    pub(super) history: ActivityHistory,
    /// The current launch templates. There are several if an instance type has its own template.
    pub(super) templates: Vec<Template>,
    pub(super) actions: Vec<ScheduledAction>,
    /// This is set if headroomd cloned the group from a pool's own group, to launch this offering.
    pub(super) offering: Option<OfferingId>,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Membership {
    /// The instance counts towards the desired capacity.
    Counted,
    /// The instance still runs, but someone has put it on standby or is detaching it.
    SetAside,
    /// The instance is terminating, or is in a warm pool.
    Gone,
}

impl Membership {
    pub fn of(member: &Instance) -> Membership {
        let state = member.lifecycle_state().map_or("", |state| state.as_str());
        if state.starts_with("Terminat") || state.starts_with("Warmed") {
            Membership::Gone
        } else if state.ends_with("Standby") || state.starts_with("Detach") {
            Membership::SetAside
        } else {
            Membership::Counted
        }
    }
}

impl Group {
    pub(super) fn new(described: AutoScalingGroup) -> Group {
        let (history, templates, actions) = Default::default();
        Group { described, history, templates, actions, offering: None }
    }

    pub fn name(&self) -> &str {
        self.described.auto_scaling_group_name().unwrap_or_default()
    }

    pub fn arn(&self) -> &str {
        self.described.auto_scaling_group_arn().unwrap_or_default()
    }

    pub fn zones(&self) -> &[String] {
        self.described.availability_zones()
    }

    pub fn target_groups(&self) -> &[String] {
        self.described.target_group_arns()
    }

    pub fn tags(&self) -> impl Iterator<Item = (&str, &str)> {
        let tags = self.described.tags().iter();
        tags.filter_map(|tag| Some((tag.key()?, tag.value().unwrap_or_default())))
    }

    pub fn tag(&self, key: &str) -> Option<&str> {
        self.tags().find(|&(name, _)| name == key).map(|(_, value)| value)
    }

    pub fn is_clone(&self) -> bool {
        self.offering.is_some()
    }

    /// Returns the limit on pods that the launch template gives to nodes of every type.
    #[cfg(feature = "kubernetes")]
    pub fn max_pods(&self) -> Option<u32> {
        self.templates.first()?.max_pods
    }

    /// Returns the EKS managed node group that owns this group, if any.
    pub fn node_group(&self) -> Option<&str> {
        self.tag("eks:nodegroup-name")
    }

    /// Returns the ECS cluster that new instances join, if all launch templates name the same one.
    pub fn ecs_cluster(&self) -> Option<&str> {
        self.templates.iter().map(|one| one.ecs_cluster.as_deref()).all_equal_value().ok()?
    }

    /// Whether the group is terminating an instance while it launches a replacement.
    #[cfg(feature = "kubernetes")]
    pub fn is_replacing(&self) -> bool {
        let has = |state: &str| self.members().any(|(_, member)| is_in_state(member, state));
        has("Terminating") && (self.is_short() || has("Pending"))
    }

    pub fn is_suspended(&self, process: &str) -> bool {
        self.described.suspended_processes().iter().any(|one| one.process_name() == Some(process))
    }

    /// Returns the command that suspends or resumes the group's scaling policies.
    pub fn alarm_command(&self, verb: &str) -> String {
        let name = self.name();
        let is_plain = name.chars().all(|c| c.is_ascii_alphanumeric() || "-_.".contains(c));
        let name =
            if is_plain { name.to_owned() } else { format!("'{}'", name.replace('\'', r"'\''")) };
        format!(
            "aws autoscaling {verb}-processes --auto-scaling-group-name {name} --scaling-processes AlarmNotification"
        )
    }

    pub fn members(&self) -> impl Iterator<Item = (&str, &Instance)> {
        self.described.instances().iter().filter_map(|member| Some((member.instance_id()?, member)))
    }

    pub fn counted(&self) -> impl Iterator<Item = (&str, &Instance)> {
        self.members().filter(|(_, member)| Membership::of(member) == Membership::Counted)
    }

    pub(super) fn size(&self) -> u32 {
        count_of(self.counted().count())
    }

    pub(super) fn desired(&self) -> u32 {
        count(self.described.desired_capacity)
    }

    pub(super) fn is_short(&self) -> bool {
        self.size() < self.desired()
    }

    pub(super) fn launch_error(&self) -> Option<LaunchError> {
        let cannot_launch = self.is_short() && self.is_suspended("Launch");
        self.history.error.or(cannot_launch.then_some(LaunchError::Other))
    }

    fn overrides(&self) -> &[LaunchTemplateOverrides] {
        let mixed = self.described.mixed_instances_policy();
        mixed.and_then(|mixed| mixed.launch_template()).map_or(&[], |template| template.overrides())
    }

    /// Returns the group's list of types, unless replacing that list would lose some other setting.
    pub(super) fn plain_types(&self) -> Option<Vec<Name>> {
        let plain = |one: &LaunchTemplateOverrides| {
            let bare = LaunchTemplateOverrides::builder().instance_type(one.instance_type()?);
            let bare =
                bare.set_weighted_capacity(one.weighted_capacity.clone().filter(|it| it == "1"));
            (bare.build() == *one).then_some(Name::from(one.instance_type()?))
        };
        self.overrides().iter().map(plain).collect::<Option<Vec<_>>>().filter(|it| !it.is_empty())
    }

    pub(super) fn named_templates(&self) -> Vec<&LaunchTemplateSpecification> {
        let mixed =
            self.described.mixed_instances_policy().and_then(|mixed| mixed.launch_template());
        let main = mixed.and_then(|mixed| mixed.launch_template_specification());
        let mut named = Vec::from_iter(main.or(self.described.launch_template()));
        for own in self.overrides().iter().filter_map(|one| one.launch_template_specification()) {
            if !named.contains(&own) {
                named.push(own);
            }
        }
        named
    }

    pub(super) fn member_types(&self) -> impl Iterator<Item = &str> {
        self.counted().filter_map(|(_, member)| member.instance_type())
    }

    /// Returns the instance types that the group may launch, from the most reliable source.
    pub fn launch_types<'a>(&'a self, pool: &'a Pool) -> Vec<&'a str> {
        let from_template = self.templates.iter().filter(|_| self.overrides().is_empty());
        let sources: [Vec<&str>; 4] = [
            self.overrides().iter().filter_map(|one| one.instance_type()).collect(),
            from_template.filter_map(|template| template.instance_type.as_deref()).collect(),
            pool.instance_types.iter().map(String::as_str).collect(),
            self.member_types().collect(),
        ];
        let types = sources.into_iter().find(|types| !types.is_empty()).unwrap_or_default();
        types.into_iter().sorted().dedup().collect()
    }

    fn account(&self) -> Option<Name> {
        let (region, account) = self.arn().split(':').skip(3).next_tuple()?;
        Some(format!("{account} in {region}").into())
    }

    /// Builds the part of a pool's state that the group knows. ECS or EKS adds the rest.
    pub(super) fn pool_state(
        &self,
        pool: &Pool,
        types: &BTreeMap<String, Ec2Type>,
        clock: &Clock,
    ) -> PoolState {
        let known = self.launch_types(pool).into_iter().filter_map(|name| types.get(name));
        let smallest = known.map(|described| described.nominal).reduce(Resources::least);
        PoolState {
            name: pool.name.clone(),
            account: self.account(),
            target: self.desired(),
            version: self.version(),
            error: self.launch_error(),
            problem: self.problem(pool).map(Name::from),
            raised_at: self.history.raised_at.map(|time| clock.at_wall_time(time)),
            provider_settings: self.provider_settings(),
            mark: Some(self.mark()),
            schedules_wake_up: !self.is_suspended(SCHEDULED_ACTIONS),
            size: smallest.as_ref().map(Quantities::of_offer),
            zones: self.zones().iter().map(Name::from).collect(),
            ..PoolState::default()
        }
    }

    /// Returns the wall time of the last raise of the size, not counting SetDesiredCapacity calls.
    #[cfg(feature = "kubernetes")]
    pub fn raised_by_update_at(&self) -> Option<Time> {
        self.history.raised_by_update_at
    }

    fn problem(&self, pool: &Pool) -> Option<String> {
        let mut weights = self.overrides().iter().filter_map(|one| one.weighted_capacity());
        let in_units = self.described.desired_capacity_type().is_some_and(|unit| unit != "units");
        let fault = if self.described.status().is_some() {
            "is being deleted"
        } else if in_units || weights.any(|weight| weight != "1") {
            "counts its capacity in weights, vCPUs or memory; make it count instances"
        } else if pool.lifecycle == Lifecycle::Mixed
            && pool.choose.is_none()
            && self.described.mixed_instances_policy().is_none()
        {
            "has no mixed instances policy; give it one, or change the pool's `lifecycle`"
        } else {
            return None;
        };
        Some(format!("the Auto Scaling group `{}` {fault}", self.name()))
    }

    fn provider_settings(&self) -> ProviderSettings {
        let number = |value: Option<i32>| SettingValue::Number(count(value));
        let mut values = action_settings(&self.actions);
        values.insert(MinSize, number(self.described.min_size));
        values.insert(MaxSize, number(self.described.max_size));
        if let Some(mixed) = self.described.mixed_instances_policy() {
            let split = mixed.instances_distribution();
            let percentage = split.and_then(|split| split.on_demand_percentage_above_base_capacity);
            values.insert(OnDemandBase, number(split.and_then(|it| it.on_demand_base_capacity)));
            values.insert(OnDemandPercentage, number(percentage.or(Some(100))));
        }
        if let Some(types) = self.plain_types() {
            let types = types.into_iter().map(SettingValue::Text).collect();
            values.insert(InstanceTypes, SettingValue::List(types));
        }
        for (setting, process) in PROCESSES {
            values.insert(setting, SettingValue::Switch(!self.is_suspended(process)));
        }
        values
    }

    /// A version looks like `lt-0abc:7`, or `lt-0abc:7/ami-0def` if a parameter names the image.
    fn version(&self) -> Option<Name> {
        let version = (self.templates.iter())
            .map(|one| version_name(&one.id, &one.version, one.current_image.as_deref()))
            .join("+");
        let version = Some(version).filter(|all| !all.is_empty());
        version.as_deref().or(self.described.launch_configuration_name()).map(Name::from)
    }

    /// Builds a node from what the group and EC2 know. The caller adds what the scheduler knows.
    pub fn node(
        &self,
        pool: &Name,
        member: &Instance,
        machine: Option<&Machine>,
        clock: &Clock,
    ) -> Node {
        let unhealthy =
            member.health_status().is_some_and(|health| health.eq_ignore_ascii_case("unhealthy"));
        let state = if unhealthy { NodeState::Unhealthy } else { NodeState::Starting };
        let mut node = Node::new(member.instance_id().unwrap_or_default(), pool.clone(), state);
        node.zone = member.availability_zone().map(Name::from);
        node.launched = self.entry_time(member, machine).map(|time| clock.at_wall_time(time));
        node.aliases = machine.iter().flat_map(|one| &one.addresses).map(Name::from).collect();
        node.lifecycle = machine.map(|machine| machine.lifecycle);
        node.instance_type = member.instance_type().map(Name::from);
        // EC2 may not show a new instance yet, and the node must still count towards its offering.
        if let Some(OfferingId { instance_type, zone, lifecycle }) = self.offering.clone() {
            (node.instance_type, node.zone) = (Some(instance_type), Some(zone));
            (node.lifecycle, node.is_chosen) = (Some(lifecycle), true);
        }
        node.version = machine.and_then(|machine| self.version_of(member, machine));
        // If the group protects every new instance, the flag says nothing about this one.
        node.protected = member.protected_from_scale_in() == Some(true)
            && self.described.new_instances_protected_from_scale_in() != Some(true);
        node
    }

    /// Returns when the instance entered the group, which may be long after its launch.
    fn entry_time(&self, member: &Instance, machine: Option<&Machine>) -> Option<Time> {
        let entered = self.history.entered.get(member.instance_id()?).copied();
        let may_be_warm =
            self.described.warm_pool_configuration().is_some() && is_in_state(member, "Pending");
        entered.max(machine.filter(|_| !may_be_warm).and_then(|machine| machine.launched))
    }

    fn version_of(&self, member: &Instance, machine: &Machine) -> Option<Name> {
        let Some(launched_from) = member.launch_template() else {
            return member.launch_configuration_name().or(machine.image.as_deref()).map(Name::from);
        };
        let id = launched_from.launch_template_id()?;
        let number = launched_from.version().filter(|version| !version.starts_with('$'));
        let number = number.or(machine.template_version.as_deref())?;
        let Some(current) = self.templates.iter().find(|one| one.id == id && one.version == number)
        else {
            return Some(version_name(id, number, None).into());
        };
        if current.current_image.is_some() && current.current_image != machine.image {
            return Some(version_name(id, number, machine.image.as_deref()).into());
        }
        self.version()
    }
}

/// Sub-states match too, so `Pending:Wait` counts as `Pending`.
fn is_in_state(member: &Instance, state: &str) -> bool {
    member.lifecycle_state().is_some_and(|own| own.as_str().starts_with(state))
}

pub(super) fn missing_group(pool: &Pool) -> PoolState {
    let problem = format!(
        "there is no Auto Scaling group `{}`; check `auto_scaling_group` and the region",
        pool.group.name
    );
    PoolState { name: pool.name.clone(), problem: Some(problem.into()), ..PoolState::default() }
}

fn version_name(template: &str, number: &str, image: Option<&str>) -> String {
    match image {
        Some(image) => format!("{template}:{number}/{image}"),
        None => format!("{template}:{number}"),
    }
}
