//! Applies EventBridge events to the view, and keeps them until a read is sure to include them.

use std::collections::BTreeMap;

use serde::Deserialize;

use super::view::{Instance, InstanceDetail, Task, View};
use crate::model::{Clock, Notice, Snapshot, Span, Time};
use crate::platform::Absorbed;
use crate::platform::asg::{MAX_EVENT_LAG, MAX_EVENTS, SpotWarnings};

/// Event times have whole seconds and come from AWS's clock, so they may be off by this much.
const MAX_CLOCK_SKEW: Span = Span::seconds(5);

#[derive(Default)]
pub struct RecentEvents {
    tasks: BTreeMap<String, Received<Task>>,
    instances: BTreeMap<String, Received<Instance>>,
    warnings: SpotWarnings,
}

struct Received<T> {
    record: T,
    /// The wall time when the event arrived.
    at: Time,
}

impl RecentEvents {
    /// `now` must be a wall time.
    pub fn absorb(&mut self, view: Option<&mut View>, notice: &Notice, now: Time) -> Absorbed {
        let field = |name: &str| notice.detail.get(name).and_then(|value| value.as_str());
        let sent = notice.time.unwrap_or(now).min(now);
        if notice.source == "aws.ec2" {
            let is_known = |id: &str| view.as_deref().is_some_and(|view| knows(view, id));
            return self.warnings.absorb(notice, is_known, now);
        }
        let Some(view) = view else { return Absorbed::Ignored };
        let is_recent = sent + MAX_CLOCK_SKEW >= view.started;
        let is_ours = match notice.source.as_str() {
            "aws.ecs" => field("clusterArn") == Some(&view.cluster_arn),
            _ => view.asg.is_subject_of(notice),
        };
        let applied = match notice.detail_type.as_str() {
            _ if !is_ours => return Absorbed::Ignored,
            "ECS Task State Change" => Task::deserialize(&notice.detail)
                .ok()
                .map(|task| self.task_changed(view, task, is_recent, now)),
            "ECS Container Instance State Change" => InstanceDetail::deserialize(&notice.detail)
                .ok()
                .map(|detail| self.instance_changed(view, detail.into(), is_recent, now)),
            "ECS Service Action" if field("eventType") == Some("INFO") => Some(Absorbed::Ignored),
            _ => None,
        };
        applied.unwrap_or(if is_recent { Absorbed::ReadNeeded } else { Absorbed::Ignored })
    }

    fn task_changed(
        &mut self,
        view: &mut View,
        task: Task,
        is_recent: bool,
        now: Time,
    ) -> Absorbed {
        let seen = view.tasks.get(&task.arn).map(|known| known.version);
        let received = self.tasks.get(&task.arn).map(|received| received.record.version);
        if is_outdated(task.version, seen.max(received), is_recent) {
            return Absorbed::Ignored;
        }
        if self.tasks.len() >= MAX_EVENTS {
            return Absorbed::ReadNeeded;
        }
        let absorbed = apply_task(view, &task);
        self.tasks.insert(task.arn.clone(), Received { record: task, at: now });
        absorbed
    }

    fn instance_changed(
        &mut self,
        view: &mut View,
        mut instance: Instance,
        is_recent: bool,
        now: Time,
    ) -> Absorbed {
        let seen = view.instances.get(&instance.arn);
        let received = self.instances.get(&instance.arn).map(|received| received.record.version);
        let latest = seen.map(|known| known.version).max(received);
        if is_outdated(instance.version, latest, is_recent) {
            return Absorbed::Ignored;
        }
        instance.provider = instance.provider.or(seen.and_then(|known| known.provider.clone()));
        // Only a full read can tell a new machine's pool, or whether a machine that left still runs.
        let is_full = self.instances.len() >= MAX_EVENTS;
        if !knows(view, &instance.ec2_id) || instance.has_left() || is_full {
            return Absorbed::ReadNeeded;
        }
        view.instances.insert(instance.arn.clone(), instance.clone());
        self.instances.insert(instance.arn.clone(), Received { record: instance, at: now });
        Absorbed::Updated
    }

    /// Applies to a fresh view the events that its read was too early to include.
    pub fn catch_up(&mut self, view: &mut View) {
        let started = view.started;
        let is_ahead = |seen: Option<i64>, version: i64, at: Time| {
            seen.map_or(at >= started, |seen| seen < version)
        };
        self.instances.retain(|_, received| received.at + MAX_EVENT_LAG > started);
        for Received { record: instance, at } in self.instances.values() {
            let seen = view.instances.get(&instance.arn).map(|seen| seen.version);
            if is_ahead(seen, instance.version, *at) {
                view.instances.insert(instance.arn.clone(), instance.clone());
            }
        }
        self.tasks.retain(|_, received| received.at + MAX_EVENT_LAG > started);
        for Received { record: task, at } in self.tasks.values() {
            if is_ahead(view.tasks.get(&task.arn).map(|seen| seen.version), task.version, *at) {
                apply_task(view, task);
            }
        }
        self.warnings.forget_unknown(started, |id| knows(view, id));
    }

    pub fn mark_nodes(&self, snapshot: &mut Snapshot, clock: &Clock) {
        for node in snapshot.nodes.values_mut() {
            (node.reclaim_at, node.at_risk) = self.warnings.about(&node.id, clock);
        }
    }
}

/// An event about an object with no known version is judged by whether it is newer than the read.
fn is_outdated(version: i64, latest: Option<i64>, is_recent: bool) -> bool {
    latest.map_or(!is_recent, |latest| latest >= version)
}

fn knows(view: &View, ec2_id: &str) -> bool {
    view.asg.has_member(ec2_id) || view.instances.values().any(|one| one.ec2_id == ec2_id)
}

fn apply_task(view: &mut View, task: &Task) -> Absorbed {
    let is_new_service =
        task.group.starts_with("service:") && !view.services.contains_key(&task.group);
    let needs_no_instance = !view.is_for_instances(task);
    let is_understood = needs_no_instance
        || (view.definitions.contains_key(&task.definition)
            && task.instance.as_ref().is_none_or(|arn| view.instances.contains_key(arn))
            && !is_new_service);
    if task.is_wanted() && !is_understood {
        return Absorbed::ReadNeeded;
    }
    let earlier = view.tasks.insert(task.arn.clone(), task.clone().into());
    // No event reports a lower desired count, so a stop counts as a scale-in until the next read.
    if earlier.is_some_and(|earlier| earlier.is_wanted()) && !task.is_wanted() {
        let service = view.services.get_mut(&task.group);
        for deployment in service.into_iter().flat_map(|service| &mut service.deployments) {
            if task.started_by.as_ref().is_none_or(|id| *id == deployment.id) {
                deployment.desired = deployment.desired.saturating_sub(1);
            }
        }
    }
    Absorbed::Updated
}
