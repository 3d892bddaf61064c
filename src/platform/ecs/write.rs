//! Carries out one operation.

use std::time::Duration;

use aws_sdk_ecs::types::{AutoScalingGroupProviderUpdate, ContainerInstanceStatus};

use super::Ecs;
use super::view::{Provider, View};
use crate::model::{Knob, KnobValue, Op};
use crate::platform::Outcome;
use crate::platform::asg::{signed, write};

/// A plan may set several of a provider's knobs, and ECS takes one update at a time.
const UPDATE_POLLS: u32 = 10;
const UPDATE_POLL_INTERVAL: Duration = Duration::from_millis(500);

impl Ecs {
    pub(super) async fn write(&self, op: &Op) -> Result<(), Outcome> {
        match op {
            Op::Resize { pool, to, .. } => self.fleet.resize(self.group_of(pool)?, *to).await,
            Op::Drain { node } => self.set_status(node, ContainerInstanceStatus::Draining).await,
            // ECS moves services off a draining instance by itself.
            Op::Evict { .. } => Ok(()),
            Op::Undrain { node } => self.set_status(node, ContainerInstanceStatus::Active).await,
            Op::Terminate { node } => self.terminate(node).await,
            Op::Set {
                pool,
                knob:
                    knob @ (Knob::TargetCapacity
                    | Knob::MinScalingStep
                    | Knob::MaxScalingStep
                    | Knob::WarmupPeriod),
                value: KnobValue::Number(value),
            } => self.tune(pool, *knob, *value).await,
            Op::Set { pool, knob, value } => {
                self.fleet.set(self.group_of(pool)?, *knob, value.clone()).await
            }
            Op::Abort { .. } | Op::StartRoll { .. } | Op::StopRoll { .. } | Op::Latch(_) => {
                Err(Outcome::Refused("ECS has no such write".to_owned()))
            }
        }
    }

    fn group_of(&self, pool: &str) -> Result<&str, Outcome> {
        let group = self.settings.pool(pool).map(|pool| pool.auto_scaling_group.as_str());
        group.ok_or_else(|| Outcome::Refused(format!("the policy has no pool `{pool}`")))
    }

    fn look_up<T>(
        &self,
        or_else: &str,
        find: impl FnOnce(&View) -> Option<T>,
    ) -> Result<T, Outcome> {
        self.state()
            .view
            .as_ref()
            .and_then(find)
            .ok_or_else(|| Outcome::Refused(or_else.to_owned()))
    }

    async fn terminate(&self, node: &str) -> Result<(), Outcome> {
        let foreign = format!("{node} is in none of the policy's groups");
        let (group, holding) = self.look_up(&foreign, |view| {
            let group = view
                .fleet
                .groups
                .values()
                .find(|group| group.members().any(|(id, _)| id == node))?;
            let has_hook = view.provider_of(group).is_some_and(Provider::has_managed_draining);
            Some((
                group.name().to_owned(),
                if has_hook { workloads_on(view, node) } else { Vec::new() },
            ))
        })?;
        // Managed draining keeps the instance for as long as a service cannot spare a task on it.
        // In a shutdown that is until its hook times out, up to two days later. They are stopped first,
        // since an instance that is terminating leaves the view, and after a crash nobody would.
        for task in holding {
            let call = self.writer.stop_task().cluster(&self.api.cluster).task(task);
            let call = call.reason("headroomd terminated its instance");
            if let Err(Outcome::Refused(error) | Outcome::Unknown(error)) =
                write("ecs:StopTask", || call.clone().send()).await
            {
                tracing::warn!(cluster = %self.settings.name, node, error, "a task may hold up the termination");
            }
        }
        self.fleet.terminate(&group, node).await
    }

    async fn set_status(&self, node: &str, status: ContainerInstanceStatus) -> Result<(), Outcome> {
        let arn = self.look_up(&format!("{node} is not in the cluster"), |view| {
            let own = view
                .instances
                .values()
                .filter(|instance| instance.ec2_id == node && !instance.has_left());
            own.max_by_key(|instance| instance.connected).map(|instance| instance.arn.clone())
        })?;
        let call = self.writer.update_container_instances_state().cluster(&self.api.cluster);
        let call = call.container_instances(arn).status(status);
        let name = "ecs:UpdateContainerInstancesState";
        match write(name, || call.clone().send()).await?.failures().first() {
            Some(failure) => {
                Err(Outcome::Refused(format!("{name}: {}", failure.reason().unwrap_or_default())))
            }
            None => Ok(()),
        }
    }

    /// Sends the whole block as it is now, since ECS may reset whatever is left out.
    async fn tune(&self, pool: &str, knob: Knob, value: u32) -> Result<(), Outcome> {
        let name = self.look_up(&format!("pool `{pool}` has no capacity provider"), |view| {
            Some(view.provider_of(view.fleet.groups.get(pool)?)?.name.clone())
        })?;
        let provider = self.settled_provider(&name).await?;
        let off = || Outcome::Refused(format!("managed scaling is off in `{name}`"));
        let mut scaling = provider.managed_scaling().ok_or_else(off)?.clone();
        *match knob {
            Knob::TargetCapacity => &mut scaling.target_capacity,
            Knob::MinScalingStep => &mut scaling.minimum_scaling_step_size,
            Knob::MaxScalingStep => &mut scaling.maximum_scaling_step_size,
            _ => &mut scaling.instance_warmup_period,
        } = Some(signed(value));
        let block = AutoScalingGroupProviderUpdate::builder()
            .managed_scaling(scaling)
            .set_managed_termination_protection(provider.settings.managed_termination_protection)
            .set_managed_draining(provider.settings.managed_draining);
        let call = self
            .writer
            .update_capacity_provider()
            .name(&name)
            .auto_scaling_group_provider(block.build());
        write("ecs:UpdateCapacityProvider", || call.clone().send()).await.map(drop)
    }

    async fn settled_provider(&self, name: &str) -> Result<Provider, Outcome> {
        for _ in 0..UPDATE_POLLS {
            let read = self.api.providers(&[name.to_owned()]).await;
            match read.map_err(|error| Outcome::Refused(error.message))?.pop() {
                Some(provider) if provider.is_updating => {
                    tokio::time::sleep(UPDATE_POLL_INTERVAL).await
                }
                Some(provider) => return Ok(provider),
                None => {
                    return Err(Outcome::Refused(format!(
                        "the capacity provider `{name}` is gone"
                    )));
                }
            }
        }
        Err(Outcome::Refused(format!(
            "the capacity provider `{name}` is still busy with an update"
        )))
    }
}

/// The ARNs of its tasks other than daemons.
fn workloads_on(view: &View, node: &str) -> Vec<String> {
    let tasks = view.tasks.values().filter(|task| {
        let instance = task.instance.as_ref().and_then(|arn| view.instances.get(arn));
        let is_daemon = view.services.get(&task.group).is_some_and(|service| service.is_daemon);
        task.is_wanted() && !is_daemon && instance.is_some_and(|instance| instance.ec2_id == node)
    });
    tasks.map(|task| task.arn.clone()).collect()
}
