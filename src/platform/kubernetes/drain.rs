//! Cordons, evictions, and the last look before a machine is deleted.

use futures_util::{StreamExt, stream};
use kube::core::Request;
use kube::core::params::{ListParams, Patch, PatchParams, PostParams};
use serde_json::json;
use tracing::debug;
use uuid::Uuid;

use super::api::{ApiError, parse};
use super::node::KubeNode;
use super::pod::Pod;
use super::scheduler::{Scheduler, State};
use super::watch::{Header, Kind, Page};
use crate::model::{Clock, Name, Node, TaskKind};
use crate::platform::Outcome;
use crate::platform::fleet::Machine;

const EVICTIONS_AT_ONCE: usize = 16;

fn refused(why: &str) -> Outcome {
    Outcome::Refused(why.to_owned())
}

impl Scheduler {
    /// The name and the uid of a machine's Node. An unlisted node goes by its name.
    fn node_of(&self, id: &Name) -> Option<(Name, Name)> {
        let state = self.state();
        let name = state.roster.machine(id).map_or(Some(id), |(_, name)| name)?;
        Some((name.clone(), state.objects.nodes.rows.get(name)?.uid.clone()))
    }

    pub(super) async fn cordon(&self, id: &Name, cordoned: bool) -> Result<(), Outcome> {
        let Some((name, uid)) = self.node_of(id) else {
            return if cordoned { Err(refused("the machine has no Node")) } else { Ok(()) };
        };
        // With the uid, the server refuses to change another Node of the same name.
        let patch = Patch::Merge(json!({
            "metadata": {
                "uid": uid,
                "annotations": {"headroomd/drained-machine": cordoned.then_some(id)},
            },
            "spec": {"unschedulable": cordoned},
        }));
        let request = Request::new(KubeNode::PATH).patch(&name, &PatchParams::default(), &patch);
        match self.api.call(request).await {
            Err(error) if cordoned || error.code != Some(404) => Err(error.into()),
            _ => Ok(()),
        }
    }

    pub(super) async fn evict_services(&self, id: &Name) -> Result<(), Outcome> {
        let Some((node, _)) = self.node_of(id) else { return Ok(()) };
        let now = Clock::WALL.now();
        let services: Vec<(Name, Option<Uuid>)> = (self.state().objects.pods_on(&node))
            .filter(|(_, pod)| pod.profile.kind == TaskKind::Service)
            .filter(|(_, pod)| !pod.profile.is_stopping && pod.protected_until <= now)
            .map(|(key, pod)| (key.clone(), pod.uid))
            .collect();
        let evictions = stream::iter(services).map(|(key, uid)| self.evict(key, uid));
        // One pod that cannot be evicted must not keep the others.
        let results: Vec<_> = evictions.buffer_unordered(EVICTIONS_AT_ONCE).collect().await;
        Ok(results.into_iter().collect::<Result<(), ApiError>>()?)
    }

    async fn evict(&self, key: Name, uid: Option<Uuid>) -> Result<(), ApiError> {
        let (namespace, name) = key.split_once('/').unwrap_or_default();
        let eviction = json!({
            "apiVersion": "policy/v1",
            "kind": "Eviction",
            "metadata": {"namespace": namespace, "name": name},
            "deleteOptions": {"preconditions": {"uid": uid.map(|uid| uid.to_string())}},
        });
        let request = Request::new(format!("/api/v1/namespaces/{namespace}/pods"))
            .create_subresource(
                "eviction",
                name,
                &PostParams::default(),
                eviction.to_string().into(),
            );
        let Err(error) = self.api.call(request).await else { return Ok(()) };
        let says = |words: &str| error.message.contains(words);
        match error.code {
            // It is gone, another pod has its name, or its namespace is being deleted.
            Some(404 | 409) => {}
            Some(403) if says("being terminated") => {}
            // A budget holds it for now, and the planner asks again.
            Some(429) => debug!("{key} is not evicted yet: {error}"),
            Some(500) if says("PodDisruptionBudget") => debug!("{key} is not evicted: {error}"),
            _ => return Err(ApiError { message: format!("evicting {key}: {error}"), ..error }),
        }
        Ok(())
    }

    /// Keeps what the plan saw on each node that it terminates.
    pub(super) fn expect_tasks<'a>(&self, nodes: impl Iterator<Item = &'a Node>) {
        let tasks = nodes.flat_map(|node| node.workloads().map(|task| (node.id.clone(), task)));
        self.state().expected =
            tasks.map(|(node, task)| ((node, task.id.clone()), task.protected)).collect();
    }

    /// The watch of pods may lag, or have silently died, and a pod may have come since the plan. So
    /// the server itself must confirm that the node runs nothing that the plan did not see.
    pub(super) async fn confirm_tasks_of(&self, id: &Name) -> Result<Machine, Outcome> {
        let (machine, node) = {
            let state = self.state();
            let found = state.roster.machine(id);
            let (machine, node) = found.ok_or_else(|| refused("there is no such machine"))?;
            (machine.clone(), node.cloned())
        };
        let unconfirmed = |error| Outcome::Refused(format!("its pods cannot be listed: {error}"));
        let name = node.as_ref().unwrap_or(&machine.name);
        let fields = format!("{},spec.nodeName={name}", Pod::FIELDS.unwrap_or_default());
        let request = Request::new(Pod::PATH).list(&ListParams::default().fields(&fields));
        let answer = self.api.call(request).await.map_err(unconfirmed)?;
        let items = parse::<Page<'_>>(&answer).map_err(unconfirmed)?.items;
        let State { objects, expected, .. } = &mut *self.state();
        for json in items.into_iter().flatten().map(|item| item.get()) {
            let key = Header::of(json).map_err(unconfirmed)?.key();
            let live = Pod::read(json, objects).map_err(ApiError::new).map_err(unconfirmed)?;
            let is_protected = live.protected_until > Clock::WALL.now();
            let is_known =
                expected.get(&(id.clone(), key.clone())).is_some_and(|&was| was || !is_protected);
            let is_leaving = live.profile.is_stopping || live.profile.is_expendable;
            if !is_known && !is_leaving && live.profile.kind != TaskKind::Daemon {
                return Err(refused(&format!("pod {key} has just come to it, or been protected")));
            }
        }
        Ok(machine)
    }
}
