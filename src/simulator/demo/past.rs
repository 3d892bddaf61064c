//! Simulates the two days before the demo begins, so that it has a saving to show at once.

use std::sync::Arc;

use super::story;
use crate::model::{
    Lifecycle, NodeUsage, Resources, Span, Task, TaskChange, TaskEvent, Time, Usage,
};
use crate::platform;
use crate::policy::rules::spot::SpotPercentage;
use crate::policy::{Layer, Policy};
use crate::simulator::native::Model;
use crate::simulator::{Conditions, NodeSpec, ReplayLog, Simulation};
use crate::store::{Store, StoreError};

const STEP: Span = Span::minutes(2);
/// In its dry run, the shop had only its on-demand pool, and kept room for a burst with placeholders.
const OLD_POOL: &str = "on-demand";
const OLD_AUTOSCALER: Model = Model::ClusterAutoscaler { placeholders: 6 };

/// Returns the plain policy with which the shop went live. It has no objective, whose forecast
/// would make the replays ten times slower.
pub(super) fn first_policy(today: &Policy) -> Policy {
    edited(today, |file| {
        (file.objective, file.headroom) = (None, None);
        file.spot.get_or_insert_default().percentage = Some(SpotPercentage::Fixed(50));
    })
}

fn edited(policy: &Policy, edit: impl FnOnce(&mut Layer)) -> Policy {
    let mut file = policy.file().clone();
    edit(&mut file);
    Policy::from_layer(file, platform::kinds()).unwrap_or_else(|_| policy.clone())
}

/// Stores a day of dry run beside the old autoscaler, and then a day under the policy.
pub(super) async fn record(store: &Store, policy: &Policy) -> Result<(), StoreError> {
    let old = edited(policy, |file| {
        file.pools.iter_mut().for_each(|pools| pools.retain(|name, _| name == OLD_POOL));
        file.spot = None;
    });
    for (day, policy, model) in [(-2, old, Some(OLD_AUTOSCALER)), (-1, policy.clone(), None)] {
        let trace = Arc::new(story::load(day..day + 1));
        let (start, name) = (trace.start, policy.base().name.clone());
        let simulation =
            Simulation { policy, trace, conditions: Conditions::default(), scored_from: start };
        let log = simulation.replay_until(model, Some(start + Span::DAY), &|_| ());
        store.record_usage(&name, &usage(&simulation, &log, model.is_none())).await?;
        store.record_history(&name, &task_events(&simulation, day)).await?;
    }
    Ok(())
}

fn usage(simulation: &Simulation, log: &ReplayLog, is_live: bool) -> Vec<Usage> {
    let mut hours: Vec<Usage> = Vec::new();
    let times = std::iter::successors(Some(simulation.trace.start), |&time| Some(time + STEP));
    let specs = simulation.specs();
    let on_demand = NodeSpec::find(&specs, OLD_POOL).map(|it| it.hourly_price(Lifecycle::OnDemand));
    for time in times.take_while(|&time| time < log.end) {
        let start = Usage::hour_of(time);
        let mut hour = hours.pop_if(|hour| hour.start == start).unwrap_or(Usage {
            start,
            is_live,
            ..Usage::default()
        });
        let is_asleep = is_live && simulation.policy.effective(time, &[]).shutdown.is_some();
        let rate = rate_at(time, simulation, log, is_asleep, on_demand.unwrap_or_default());
        hour.add(&rate, STEP.as_seconds() / 3600.0);
        hours.push(hour);
    }
    hours
}

/// Returns what the cluster would use in an hour if it stayed as it is at `time`.
fn rate_at(
    time: Time,
    simulation: &Simulation,
    log: &ReplayLog,
    is_asleep: bool,
    on_demand_cost: f64,
) -> Usage {
    let mut rate = Usage { hours: 1.0, asleep_hours: is_asleep.into(), ..Usage::default() };
    let machines = log.machines.iter().enumerate();
    for (index, machine) in
        machines.filter(|(_, it)| (it.launched..log.billed_until(it)).contains(&time))
    {
        let runs = log.task_runs(&simulation.trace);
        let runs =
            runs.filter(|(run, ..)| run.machine == index && (run.start..run.end).contains(&time));
        let requested: Resources = runs.map(|(_, task, _)| task.requirements.requests).sum();
        let nodes = NodeUsage {
            pool: machine.pool.clone(),
            instance_type: machine.instance_type.clone(),
            lifecycle: machine.lifecycle,
            is_asleep,
            node_hours: 1.0,
            joined_hours: 1.0,
            occupied_hours: (requested != Resources::ZERO).into(),
            cost: machine.hourly_price,
            on_demand_cost,
            capacity: Usage::amounts(machine.size),
            requested: Usage::amounts(requested),
            ..NodeUsage::default()
        };
        rate.add_nodes(&nodes, 1.0);
    }
    rate
}

/// The waits are left out, since the demo shows only those of replays.
fn task_events(simulation: &Simulation, day: i64) -> Vec<TaskEvent> {
    let mut events = Vec::new();
    for traced in &simulation.trace.tasks {
        let task = Task {
            id: format!("{}@{day}", traced.id).into(),
            group: traced.group.clone(),
            kind: traced.kind,
            requirements: traced.requirements.clone(),
            created: Some(traced.submit),
            protected: false,
        };
        let (start, end) = (traced.submit, traced.submit + traced.duration);
        let changes =
            [(TaskChange::Arrived, start), (TaskChange::Started, start), (TaskChange::Ended, end)];
        events.extend(changes.map(|(change, at)| TaskEvent { at, change, task: task.clone() }));
    }
    events
}
