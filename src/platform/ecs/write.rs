//! Carries out a plan's operations on ECS and its Auto Scaling groups.

use std::time::Duration;

use aws_sdk_ecs::types::{Attribute, AutoScalingGroupProviderUpdate, ContainerInstanceStatus};

use super::view::{Instance, Provider, View};
use super::{DRAIN_MARK, Ecs};
use crate::model::ProviderSetting::{MaxScalingStep, MinScalingStep, TargetCapacity, WarmupPeriod};
use crate::model::{Op, ProviderSetting, SettingValue};
use crate::platform::Outcome;
use crate::platform::asg::policy::group_of;
use crate::platform::asg::{send_write, to_i32};

/// ECS takes one update of a capacity provider at a time, so a write polls until it is idle.
const MAX_UPDATE_POLLS: u32 = 10;
const UPDATE_POLL_INTERVAL: Duration = Duration::from_millis(500);

impl Ecs {
    pub(super) async fn write(&self, op: &Op) -> Result<(), Outcome> {
        let settings = self.settings();
        match op {
            Op::Resize { pool, to, offering: None, .. } => {
                self.asg.resize_own(pool, &group_of(&settings, pool)?, *to).await
            }
            Op::Resize { pool, .. }
            | Op::UpdateGroup { pool, .. }
            | Op::DeleteGroup { pool, .. } => {
                self.asg.write_clone(&group_of(&settings, pool)?, op).await
            }
            Op::Label { node, labels } => {
                let labels = labels.iter().map(|(key, value)| (key.as_str(), value.as_str()));
                self.put_attributes(&self.instance_of(node)?, labels.collect()).await
            }
            Op::Drain { node } => self.drain(node).await,
            // ECS moves services off a draining instance by itself.
            Op::Evict { .. } => Ok(()),
            Op::Undrain { node } => self.undrain(node).await,
            Op::Terminate { node } => self.terminate(node).await,
            Op::Set {
                pool,
                setting: setting @ (TargetCapacity | MinScalingStep | MaxScalingStep | WarmupPeriod),
                value: SettingValue::Number(value),
            } => self.set_managed_scaling(pool, *setting, *value).await,
            Op::Set { pool, setting, value } => {
                self.asg.set(&group_of(&settings, pool)?, *setting, value).await
            }
            Op::StopTasks { node } => self.stop_tasks(node).await,
            Op::Workload(op) => self.scale_workload(op).await,
            Op::SoftCordon { .. }
            | Op::SoftUncordon { .. }
            | Op::Abort { .. }
            | Op::StartRoll { .. }
            | Op::StopRoll { .. }
            | Op::ProviderFlag(_) => Err(Outcome::Refused("ECS has no such write".to_owned())),
        }
    }

    fn look_up<T>(
        &self,
        if_absent: &str,
        find: impl FnOnce(&View) -> Option<T>,
    ) -> Result<T, Outcome> {
        let found = self.state.lock().view.as_ref().and_then(find);
        found.ok_or_else(|| Outcome::Refused(if_absent.to_owned()))
    }

    async fn terminate(&self, node: &str) -> Result<(), Outcome> {
        let foreign = format!("{node} is in none of the policy's groups");
        let (group, has_hook, cluster, named) = self.look_up(&foreign, |view| {
            let group = view.asg.group_with(node)?;
            let has_hook = view.provider_of(group).is_some_and(Provider::has_managed_draining);
            let named = group.ecs_cluster().map(str::to_owned);
            Some((group.name().to_owned(), has_hook, view.cluster_arn.clone(), named))
        })?;
        let registrations = self.registrations_of(node);
        if registrations.is_empty()
            && let Some(other) = self.cluster_of(node, &cluster, named.as_deref()).await
        {
            let why = format!("{node} has joined the cluster `{other}`, and may run tasks there");
            return Err(Outcome::Refused(why));
        }
        // Managed draining keeps an instance while a service cannot spare a task on it, which in a
        // shutdown lasts up to two days. The tasks are stopped first, because a terminating
        // instance leaves the view, and after a crash of headroomd nothing would stop them.
        if has_hook {
            let stopped = self.stop_tasks(node).await;
            self.log_failure(stopped, node, "a task may hold up the termination");
        }
        self.asg.terminate(&group, node).await?;
        // ECS deregisters a terminated instance by itself only if its agent is connected.
        for instance in registrations.into_iter().filter(|instance| !instance.connected) {
            let call = self.writer.deregister_container_instance().cluster(&self.api.cluster);
            let call = call.container_instance(instance.arn).force(true);
            let sent = send_write("ecs:DeregisterContainerInstance", || call.clone().send());
            self.log_failure(sent.await, node, "the terminated instance stays registered");
        }
        Ok(())
    }

    /// Each task gets its stop timeout. If one call fails, the other tasks are still stopped.
    async fn stop_tasks(&self, node: &str) -> Result<(), Outcome> {
        let tasks =
            self.look_up("the cluster has not been read", |view| Some(workloads_on(view, node)))?;
        let (mut failure, mut has_stopped) = (None, false);
        for task in tasks {
            let call = self.writer.stop_task().cluster(&self.api.cluster).task(task);
            let call = call.reason("headroomd is removing its instance");
            match send_write("ecs:StopTask", || call.clone().send()).await {
                Ok(_) => has_stopped = true,
                Err(outcome) => failure = Some(outcome),
            }
        }
        match failure {
            None => Ok(()),
            Some(Outcome::Refused(why)) if has_stopped => Err(Outcome::Unknown(why)),
            Some(outcome) => Err(outcome),
        }
    }

    /// An agent that lost its state registers again, so an instance may have several registrations.
    fn registrations_of(&self, node: &str) -> Vec<Instance> {
        let state = self.state.lock();
        let all = state.view.iter().flat_map(|view| view.instances.values());
        all.filter(|one| one.ec2_id == node && !one.has_left()).cloned().collect()
    }

    fn instance_of(&self, node: &str) -> Result<Instance, Outcome> {
        let newest = self.registrations_of(node).into_iter().max_by_key(|one| one.connected);
        newest.ok_or_else(|| Outcome::Refused(format!("{node} is not in the cluster")))
    }

    /// The mark is written first, so that a crash between the two calls leaves no unmarked drain.
    async fn drain(&self, node: &str) -> Result<(), Outcome> {
        let instance = self.instance_of(node)?;
        let marked = self.put_attributes(&instance, vec![(DRAIN_MARK, "true")]).await;
        let loss = "the drain has no mark, so only the stored state records it";
        self.log_failure(marked, node, loss);
        self.set_status(&instance.arn, ContainerInstanceStatus::Draining).await
    }

    async fn undrain(&self, node: &str) -> Result<(), Outcome> {
        let instance = self.instance_of(node)?;
        // The status is always set, because the last read may be older than headroomd's drain.
        self.set_status(&instance.arn, ContainerInstanceStatus::Active).await?;
        let call = self.writer.delete_attributes().cluster(&self.api.cluster);
        let call = call.attributes(attribute(&instance, DRAIN_MARK, "true")?);
        let unmarked = send_write("ecs:DeleteAttributes", || call.clone().send()).await;
        if instance.has_drain_mark && !instance.is_draining() {
            // The instance was already active, so the result depends only on removing the mark.
            return unmarked.map(drop);
        }
        if instance.has_drain_mark {
            let loss = "the instance is back in service, but keeps its drain mark";
            self.log_failure(unmarked, node, loss);
        }
        Ok(())
    }

    async fn put_attributes(
        &self,
        instance: &Instance,
        pairs: Vec<(&str, &str)>,
    ) -> Result<(), Outcome> {
        let mut call = self.writer.put_attributes().cluster(&self.api.cluster);
        for (name, value) in pairs {
            call = call.attributes(attribute(instance, name, value)?);
        }
        send_write("ecs:PutAttributes", || call.clone().send()).await.map(drop)
    }

    /// Logs the failure of a call that the operation can do without.
    fn log_failure<Reply>(&self, result: Result<Reply, Outcome>, node: &str, loss: &str) {
        if let Err(Outcome::Refused(error) | Outcome::Unknown(error)) = result {
            tracing::warn!(cluster = %self.settings().name, node, error, "{loss}");
        }
    }

    async fn set_status(&self, arn: &str, status: ContainerInstanceStatus) -> Result<(), Outcome> {
        let call = self.writer.update_container_instances_state().cluster(&self.api.cluster);
        let call = call.container_instances(arn).status(status);
        let name = "ecs:UpdateContainerInstancesState";
        let reply = send_write(name, || call.clone().send()).await?;
        let Some(failure) = reply.failures().first() else { return Ok(()) };
        Err(Outcome::Refused(format!("{name}: {}", failure.reason().unwrap_or_default())))
    }

    /// Changes one value but sends the whole block, since ECS may reset whatever is left out.
    async fn set_managed_scaling(
        &self,
        pool: &str,
        setting: ProviderSetting,
        value: u32,
    ) -> Result<(), Outcome> {
        let name = self.look_up(&format!("pool `{pool}` has no capacity provider"), |view| {
            Some(view.provider_of(view.asg.groups.get(pool)?)?.name.clone())
        })?;
        let provider = self.wait_for_provider(&name).await?;
        let off = || Outcome::Refused(format!("managed scaling is off in `{name}`"));
        let mut scaling = provider.managed_scaling().ok_or_else(off)?.clone();
        *match setting {
            TargetCapacity => &mut scaling.target_capacity,
            MinScalingStep => &mut scaling.minimum_scaling_step_size,
            MaxScalingStep => &mut scaling.maximum_scaling_step_size,
            _ => &mut scaling.instance_warmup_period,
        } = Some(to_i32(value));
        let block = AutoScalingGroupProviderUpdate::builder()
            .managed_scaling(scaling)
            .set_managed_termination_protection(provider.settings.managed_termination_protection)
            .set_managed_draining(provider.settings.managed_draining);
        let call = self.writer.update_capacity_provider().name(&name);
        let call = call.auto_scaling_group_provider(block.build());
        send_write("ecs:UpdateCapacityProvider", || call.clone().send()).await.map(drop)
    }

    async fn wait_for_provider(&self, name: &str) -> Result<Provider, Outcome> {
        let refused = |fact| Outcome::Refused(format!("the capacity provider `{name}` is {fact}"));
        for _ in 0..MAX_UPDATE_POLLS {
            let read = self.api.providers(&[name.to_owned()]).await;
            let provider = read.map_err(|error| Outcome::Refused(error.message))?.pop();
            let provider = provider.ok_or_else(|| refused("gone"))?;
            if !provider.is_updating {
                return Ok(provider);
            }
            tokio::time::sleep(UPDATE_POLL_INTERVAL).await;
        }
        Err(refused("still busy with an update"))
    }
}

fn attribute(instance: &Instance, name: &str, value: &str) -> Result<Attribute, Outcome> {
    let attribute = Attribute::builder().name(name).value(value).target_id(&instance.arn);
    attribute.build().map_err(|error| Outcome::Refused(error.to_string()))
}

/// Returns the ARNs of the node's tasks, except for daemon tasks and those already stopping.
fn workloads_on(view: &View, node: &str) -> Vec<String> {
    let tasks = view.tasks.values().filter(|task| {
        let instance = task.instance.as_ref().and_then(|arn| view.instances.get(arn));
        let is_daemon = view.services.get(&task.group).is_some_and(|service| service.is_daemon);
        task.is_wanted() && !is_daemon && instance.is_some_and(|instance| instance.ec2_id == node)
    });
    tasks.map(|task| task.arn.clone()).collect()
}
