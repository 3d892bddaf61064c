//! Reads and changes EC2 Auto Scaling groups, which serve ECS or EKS, or stand alone.

mod access;
mod activity;
mod choose;
mod ec2;
mod group;
mod mark;
mod optional;
mod permissions;
pub mod policy;
mod scheduled;
mod sdk;
mod spot_warnings;
mod write;

use std::collections::{BTreeMap, BTreeSet};
use std::time::Duration;

use aws_config::SdkConfig;
use aws_sdk_autoscaling::Client;
use aws_sdk_autoscaling::operation::describe_auto_scaling_groups::builders::DescribeAutoScalingGroupsFluentBuilder;
use aws_sdk_autoscaling::types::{Activity, Filter};
use futures_util::{StreamExt, stream};
use tokio::sync::Mutex;

pub use access::choice_warnings;
pub use choose::own_labels;
pub use ec2::{Machine, template_query, template_version};
pub use group::{ALARM_PROCESS, Group, Membership};
pub use optional::OptionalRead;
pub use permissions::{Probe, Write, check_permissions, probe};
pub use sdk::{for_reads, for_writes, send_write, to_i32};
pub use spot_warnings::{MAX_EVENT_LAG, MAX_EVENTS, SpotWarnings};

use self::activity::ActivityHistory;
use self::choose::{Choice, ChoiceCache, CloneCache, LIFECYCLE_LABEL, Launches};
use self::ec2::{Ec2, Template};
use self::group::missing_group;
use self::scheduled::ScheduledAction;
use super::prices::aws::{AwsPrices, Ec2Type};
use crate::aws::{AwsError, QueryClient, failed};
use crate::model::{Clock, Lifecycle, Name, Notice, PoolState, Time};
use crate::policy::{Pool, Settings};

/// A read makes at most this many calls of one kind concurrently.
pub const CALLS_AT_ONCE: usize = 4;
/// The first read of a pool that chooses waits this long for prices. Otherwise the pool would buy its
/// own group's type after every restart.
const WAIT_FOR_CATALOG: Duration = Duration::from_secs(20);
const VALUES_PER_FILTER: usize = 5;
const GROUP_NAMES_PER_CALL: usize = 50;
const RECENT_ACTIVITIES: i32 = 20;

pub struct AsgClient {
    reader: Client,
    /// This client never retries. It also makes the optional reads, so that they cause no delay.
    writer: Client,
    ec2: Ec2,
    prices: AwsPrices,
    clock: Clock,
    launches: parking_lot::Mutex<Launches>,
    cache: Mutex<ReadCache>,
    /// The desired capacity of each group, as headroomd last read or wrote it.
    desired: parking_lot::Mutex<BTreeMap<String, u32>>,
}

#[derive(Default)]
struct ReadCache {
    machines: BTreeMap<String, Machine>,
    types: BTreeMap<String, Ec2Type>,
    templates: BTreeMap<Name, Vec<Template>>,
    histories: BTreeMap<Name, ActivityHistory>,
    clones: CloneCache,
    choices: ChoiceCache,
    has_waited_for_catalog: bool,
    actions: OptionalRead<Vec<ScheduledAction>>,
}

#[derive(Default)]
pub struct AsgView {
    /// The groups by pool name. A group that does not exist is left out.
    pub groups: BTreeMap<Name, Group>,
    pub machines: BTreeMap<String, Machine>,
    pub types: BTreeMap<String, Ec2Type>,
    /// The clones of each pool's group. They are listed even if that group no longer exists.
    clones: BTreeMap<Name, Vec<Group>>,
    /// The wall time since which each clone has been unused, by the clone's name.
    unused_since: BTreeMap<String, Time>,
    /// Each pool with `choose` has what it can choose from, or the reason why it cannot choose.
    choices: BTreeMap<Name, Result<Choice, String>>,
    split_obstacles: BTreeMap<Name, String>,
    /// These states hold what the pools' own groups know, with their prices.
    states: BTreeMap<Name, PoolState>,
    /// The calls that failed. The data that they would have returned is missing or out of date.
    pub failures: Vec<AwsError>,
}

impl AsgView {
    /// Returns the pool's own group, followed by its clones.
    pub fn groups_of(&self, pool: &str) -> impl Iterator<Item = &Group> {
        self.groups.get(pool).into_iter().chain(self.clones.get(pool).into_iter().flatten())
    }

    pub fn all_groups(&self) -> impl Iterator<Item = &Group> {
        self.groups.values().chain(self.clones.values().flatten())
    }

    pub fn group_with(&self, instance: &str) -> Option<&Group> {
        self.all_groups().find(|group| group.members().any(|(member, _)| member == instance))
    }

    pub fn has_member(&self, id: &str) -> bool {
        self.group_with(id).is_some()
    }

    /// Builds the part of a pool's state that Auto Scaling knows. ECS or EKS adds the rest.
    pub fn pool_state(&self, pool: &Pool, clock: &Clock) -> PoolState {
        let mut state = self.states.get(&pool.name).cloned().unwrap_or_else(|| missing_group(pool));
        self.add_clones(&mut state, clock);
        state
    }

    /// Whether the notice is an Auto Scaling event about one of these groups.
    pub fn is_subject_of(&self, notice: &Notice) -> bool {
        let named = notice.detail.get("AutoScalingGroupName").and_then(|name| name.as_str());
        notice.source == "aws.autoscaling"
            && self.all_groups().any(|group| named == Some(group.name()))
    }
}

/// Remembers which calls failed in the last read, so that a lasting failure is logged only once.
#[derive(Default)]
pub struct FailureLog(BTreeSet<String>);

impl FailureLog {
    pub fn report(&mut self, cluster: &str, failures: &[AwsError]) {
        let mut failing = BTreeSet::new();
        for failure in failures {
            let call = failure.call().to_owned();
            if failing.insert(call.clone()) && !self.0.contains(&call) {
                tracing::warn!(cluster, error = %failure, "the read is partial, so nothing will shrink");
            }
        }
        self.0 = failing;
    }
}

impl AsgClient {
    pub fn new(
        config: &SdkConfig,
        query: QueryClient,
        settings: &Settings,
        clock: Clock,
    ) -> AsgClient {
        AsgClient {
            reader: Client::new(&for_reads(config)),
            writer: Client::new(&for_writes(config)),
            prices: AwsPrices::new(config, query.clone(), settings, clock),
            ec2: Ec2(query),
            clock,
            launches: parking_lot::Mutex::default(),
            cache: Mutex::default(),
            desired: parking_lot::Mutex::default(),
        }
    }

    /// `types` are extra instance types to look up, for nodes that are in none of the groups.
    pub async fn read(
        &self,
        settings: &Settings,
        pools: &[Pool],
        mut types: BTreeSet<String>,
    ) -> Result<AsgView, AwsError> {
        let cache = &mut *self.cache.lock().await;
        // Activities are read first, so that none is newer than the group size it is compared with.
        let calls: Vec<_> = pools.iter().map(|pool| self.activities(&pool.group.name)).collect();
        let activities: Vec<_> = stream::iter(calls).buffered(CALLS_AT_ONCE).collect().await;
        let mut described = self.describe_pools(pools).await?;
        let names = described.keys().cloned().collect();
        let read = |group: String| async move { self.scheduled_actions(&group).await };
        cache.actions.update(names, read).await;
        let mut view = AsgView::default();
        for (pool, activities) in pools.iter().zip(activities) {
            let Some(mut group) = described.remove(&pool.group.name) else { continue };
            self.desired.lock().insert(group.name().to_owned(), group.desired());
            let history = cache.histories.entry(pool.name.clone()).or_default();
            match activities {
                Ok(activities) => history.update(&activities, group.is_short()),
                Err(error) => view.failures.push(error),
            }
            history.entered.retain(|id, _| group.members().any(|(member, _)| member == id));
            group.actions = cache.actions.get(group.name()).cloned().unwrap_or_default();
            let templates = cache.templates.entry(pool.name.clone()).or_default();
            match self.templates(&group).await {
                Ok(current) => *templates = current,
                Err(error) => view.failures.push(error),
            }
            (group.history, group.templates) = (history.clone(), templates.clone());
            let used = group.launch_types(pool).into_iter().chain(group.member_types());
            types.extend(used.map(str::to_owned));
            view.groups.insert(pool.name.clone(), group);
        }
        self.read_clones(&mut cache.clones, &mut view, pools).await?;
        types.extend(
            view.clones.values().flatten().flat_map(Group::member_types).map(str::to_owned),
        );
        types.retain(|name| !cache.types.contains_key(name));
        match self.ec2.instance_types(&Vec::from_iter(types)).await {
            Ok(described) => cache.types.extend(described),
            Err(error) => view.failures.push(error),
        }
        view.failures.extend(self.cache_machines(cache, &view).await.err());
        (view.machines, view.types) = (cache.machines.clone(), cache.types.clone());
        let chooses = pools.iter().any(|pool| pool.choose.is_some());
        if chooses && !std::mem::replace(&mut cache.has_waited_for_catalog, true) {
            drop(self.prices.catalog());
            _ = tokio::time::timeout(WAIT_FOR_CATALOG, self.prices.wait()).await;
        }
        self.read_choices(&mut cache.choices, &mut view, settings, pools).await;
        for pool in pools {
            let Some(group) = view.groups.get(&pool.name) else { continue };
            let mut state = group.pool_state(pool, &view.types, &self.clock);
            self.prices.price_pool(&mut state, pool, &group.launch_types(pool));
            // Even while the pool cannot choose, its new nodes get their label.
            if settings.buys_offerings_for(pool) && pool.lifecycle != Lifecycle::Mixed {
                state.labels.insert(LIFECYCLE_LABEL.into(), pool.lifecycle.to_string().into());
            }
            view.states.insert(pool.name.clone(), state);
        }
        Ok(view)
    }

    /// Implements `Platform::wait_for_prices`.
    pub async fn wait_for_prices(&self) -> bool {
        self.prices.wait().await
    }

    async fn describe_pools(&self, pools: &[Pool]) -> Result<BTreeMap<String, Group>, AwsError> {
        let mut groups = Vec::new();
        for batch in pools.chunks(GROUP_NAMES_PER_CALL) {
            let names = batch.iter().map(|pool| pool.group.name.clone()).collect();
            groups.extend(self.describe(names).await?);
        }
        Ok(groups.into_iter().map(|group| (group.name().to_owned(), group)).collect())
    }

    async fn describe(&self, names: Vec<String>) -> Result<Vec<Group>, AwsError> {
        let call = self.reader.describe_auto_scaling_groups();
        all_groups(call.set_auto_scaling_group_names(Some(names))).await
    }

    /// Returns the groups whose tag `key` has one of these values.
    pub async fn tagged(&self, key: &str, values: &[&str]) -> Result<Vec<Group>, AwsError> {
        let mut groups = Vec::new();
        for batch in values.chunks(VALUES_PER_FILTER) {
            let values = batch.iter().map(|&value| value.to_owned()).collect();
            let filter = Filter::builder().name(format!("tag:{key}")).set_values(Some(values));
            let call = self.reader.describe_auto_scaling_groups().filters(filter.build());
            groups.extend(all_groups(call).await?);
        }
        Ok(groups)
    }

    /// Whether an instance refresh is running. Only the newest refresh can be, so one is read.
    pub async fn is_refreshing(&self, group: &str, is_optional: bool) -> Result<bool, AwsError> {
        let client = if is_optional { &self.writer } else { &self.reader };
        let call = client.describe_instance_refreshes().auto_scaling_group_name(group);
        let reply = call.max_records(1).send().await;
        let reply = reply.map_err(failed("autoscaling:DescribeInstanceRefreshes"))?;
        let under_way = ["Pending", "InProgress", "Baking", "Cancelling", "RollbackInProgress"];
        let mut statuses = reply.instance_refreshes().iter().filter_map(|one| one.status());
        Ok(statuses.any(|status| under_way.contains(&status.as_str())))
    }

    /// Returns the group's recent activities, newest first.
    async fn activities(&self, group: &str) -> Result<Vec<Activity>, AwsError> {
        let call = self.reader.describe_scaling_activities().auto_scaling_group_name(group);
        let reply = call.max_records(RECENT_ACTIVITIES).send().await;
        let reply = reply.map_err(failed("autoscaling:DescribeScalingActivities"))?;
        Ok(reply.activities.unwrap_or_default())
    }

    async fn templates(&self, group: &Group) -> Result<Vec<Template>, AwsError> {
        let mut templates = Vec::new();
        for named in group.named_templates() {
            templates.extend(self.ec2.template(named).await?);
        }
        Ok(templates)
    }

    /// The fields of a `Machine` never change, so each instance is looked up only once.
    async fn cache_machines(&self, cache: &mut ReadCache, view: &AsgView) -> Result<(), AwsError> {
        let members = view.all_groups().flat_map(Group::members);
        let mut ids: BTreeSet<String> = members.map(|(id, _)| id.to_owned()).collect();
        cache.machines.retain(|id, _| ids.remove(id));
        cache.machines.extend(self.ec2.machines(&Vec::from_iter(ids)).await?);
        Ok(())
    }
}

async fn all_groups(call: DescribeAutoScalingGroupsFluentBuilder) -> Result<Vec<Group>, AwsError> {
    let groups = call.into_paginator().items().send().try_collect().await;
    let groups = groups.map_err(failed("autoscaling:DescribeAutoScalingGroups"))?;
    Ok(groups.into_iter().map(Group::new).collect())
}
