//! Evicts pods, and checks a node's pods one last time before its machine is deleted.

use futures_util::{StreamExt, stream};
use kube::core::Request;
use kube::core::params::{DeleteParams, ListParams, PostParams, Preconditions};
use serde_json::json;
use tracing::debug;
use uuid::Uuid;

use super::events::{Events, PodEvent};
use crate::model::{Clock, Name, Node, TaskKind};
use crate::platform::Outcome;
use crate::platform::kubernetes::cluster::Scheduler;
use crate::platform::kubernetes::cluster::api::{ApiError, parse};
use crate::platform::kubernetes::cluster::cache::State;
use crate::platform::kubernetes::cluster::watch::{Header, Page};
use crate::platform::kubernetes::objects::pod::Pod;
use crate::platform::kubernetes::objects::store::Kind;
use crate::platform::node_groups::Machine;

const MAX_CONCURRENT_EVICTIONS: usize = 16;

fn refused(why: &str) -> Outcome {
    Outcome::Refused(why.to_owned())
}

/// Identifies a pod to stop. The uid makes the server refuse to stop a newer pod of the same name.
struct Target {
    key: Name,
    uid: Option<Uuid>,
    /// If the pod asks to be replaced before it stops, this names its Deployment as `namespace/name`.
    deployment: Option<Name>,
}

impl Target {
    /// Returns a request builder for the pod's namespace, and the pod's name.
    fn address(&self) -> (Request, &str) {
        let (namespace, name) = self.key.split_once('/').unwrap_or_default();
        (Request::new(format!("/api/v1/namespaces/{namespace}/pods")), name)
    }
}

/// Makes the call for every pod even if some calls fail, and then returns the first error.
async fn for_each<Call>(pods: Vec<Target>, call: impl Fn(Target) -> Call) -> Result<(), ApiError>
where
    Call: Future<Output = Result<(), ApiError>>,
{
    let calls: Vec<Call> = pods.into_iter().map(call).collect();
    let results: Vec<_> =
        stream::iter(calls).buffer_unordered(MAX_CONCURRENT_EVICTIONS).collect().await;
    results.into_iter().collect()
}

impl Scheduler {
    /// Returns the name and uid of a machine's Node. For a node outside the policy's pools, `id` is
    /// already the Node's name.
    pub(crate) fn node_of(&self, id: &Name) -> Option<(Name, Name)> {
        let state = self.state();
        let name = state.registry.machine(id).map_or(Some(id), |(_, name)| name)?;
        Some((name.clone(), state.objects.nodes.rows.get(name)?.uid.clone()))
    }

    pub(crate) async fn evict_services(&self, id: &Name, events: &Events) -> Result<(), Outcome> {
        let now = Clock::WALL.now();
        let services = self.running_on(id, |_, pod| {
            pod.class.kind == TaskKind::Service && pod.extras.protected_until <= now
        });
        let node = &self.node_of(id).unwrap_or_default().0;
        let evict = |pod: Target| async move {
            let is_replaced = match &pod.deployment {
                Some(deployment) => self.start_replacement(deployment, pod.uid).await?,
                None => false,
            };
            let event = if is_replaced {
                PodEvent::Replacing
            } else if self.evict(&pod).await? {
                PodEvent::Evicted
            } else {
                PodEvent::EvictionBlocked
            };
            events.note_drained_pod(&pod.key, pod.uid, node, event);
            Ok::<(), ApiError>(())
        };
        Ok(for_each(services, evict).await?)
    }

    /// Evicts pods whose priority is too low to count. The planner does not see them, so they would
    /// otherwise be killed with their machine.
    pub(crate) async fn evict_expendable(&self, id: &Name) {
        let pods = self.running_on(id, |_, pod| pod.class.is_expendable);
        let evicted = for_each(pods, |pod| async move { self.evict(&pod).await.map(drop) }).await;
        evicted.unwrap_or_else(|error| debug!("an expendable pod stays: {error}"));
    }

    /// Evicts the daemons that ask for it. As in cluster-autoscaler, a daemon never holds up the
    /// removal of its node, so nothing waits for them to stop.
    pub(crate) async fn evict_daemons(&self, machines: &[Machine]) {
        let mut pods = Vec::new();
        for machine in machines {
            pods.extend(self.pods_where(&machine.id, |_, pod| pod.class.is_evicted_last));
        }
        let evicted = for_each(pods, |pod| async move { self.evict(&pod).await.map(drop) }).await;
        evicted.unwrap_or_else(|error| debug!("a daemon goes down with its node: {error}"));
    }

    /// Evicts the node's pods, and deletes those that cannot be evicted. A pod that arrived after
    /// the plan was made, or that is protected, is left for the next plan.
    pub(crate) async fn stop_pods(&self, id: &Name) -> Result<(), Outcome> {
        let (now, expected) = (Clock::WALL.now(), self.state().expected.clone());
        let pods = self.running_on(id, |key, pod| {
            pod.class.is_expendable
                || pod.extras.protected_until <= now
                    && expected.contains_key(&(id.clone(), key.clone()))
        });
        let stop = |pod| async move {
            match self.evict(&pod).await {
                Ok(true) => Ok(()),
                _ => self.delete(&pod).await,
            }
        };
        Ok(for_each(pods, stop).await?)
    }

    /// Returns the wanted pods on the node, except for daemons and pods that are already stopping.
    fn running_on(&self, id: &Name, is_wanted: impl Fn(&Name, &Pod) -> bool) -> Vec<Target> {
        self.pods_where(id, |key, pod| pod.class.kind != TaskKind::Daemon && is_wanted(key, pod))
    }

    fn pods_where(&self, id: &Name, is_wanted: impl Fn(&Name, &Pod) -> bool) -> Vec<Target> {
        let Some((node, _)) = self.node_of(id) else { return Vec::new() };
        (self.state().objects.pods_on(&node))
            .filter(|(key, pod)| !pod.class.is_stopping && is_wanted(key, pod))
            .map(|(key, pod)| Target {
                key: key.clone(),
                uid: pod.uid,
                deployment: pod.class.is_replaced_first.then(|| pod.class.group.clone()),
            })
            .collect()
    }

    /// Returns true if the pod was evicted or is already going away, and false if the eviction must
    /// wait.
    async fn evict(&self, pod: &Target) -> Result<bool, ApiError> {
        let (Target { key, uid, .. }, (pods, name)) = (pod, pod.address());
        let eviction = json!({
            "apiVersion": "policy/v1",
            "kind": "Eviction",
            "metadata": {"name": name},
            "deleteOptions": {"preconditions": {"uid": uid.map(|uid| uid.to_string())}},
        });
        let body = eviction.to_string().into();
        let request = pods.create_subresource("eviction", name, &PostParams::default(), body);
        let Err(error) = self.api.call(request).await else { return Ok(true) };
        let mentions = |words: &str| error.message.contains(words);
        match error.code {
            // The pod is gone, another pod has its name, or its namespace is being deleted.
            Some(404 | 409) => return Ok(true),
            Some(403) if mentions("being terminated") => return Ok(true),
            // A disruption budget blocks the eviction for now, and the planner will try again.
            Some(429) => debug!("{key} is not evicted yet: {error}"),
            Some(500) if mentions("PodDisruptionBudget") => debug!("{key} is not evicted: {error}"),
            _ => return Err(ApiError { message: format!("evicting {key}: {error}"), ..error }),
        }
        Ok(false)
    }

    /// The request sets no grace period, so the pod's own grace period applies.
    async fn delete(&self, pod: &Target) -> Result<(), ApiError> {
        let (pods, name) = pod.address();
        let same =
            Preconditions { uid: pod.uid.map(|uid| uid.to_string()), resource_version: None };
        match self.api.call(pods.delete(name, &DeleteParams::default().preconditions(same))).await {
            Err(error) if !matches!(error.code, Some(404 | 409)) => {
                Err(ApiError { message: format!("deleting {}: {error}", pod.key), ..error })
            }
            _ => Ok(()),
        }
    }

    /// Records the pods that the plan saw on the nodes that it is about to terminate or empty.
    pub(crate) fn expect_tasks<'a>(&self, nodes: impl Iterator<Item = &'a Node>) {
        let tasks = nodes.flat_map(|node| node.workloads().map(|task| (node.id.clone(), task)));
        self.state().expected =
            tasks.map(|(node, task)| ((node, task.id.clone()), task.protected)).collect();
    }

    /// Asks the API server to confirm that the node runs no pod that the plan did not see. The
    /// watch of pods may lag or have silently died, and a pod may have arrived since the plan.
    pub(crate) async fn confirm_tasks_of(&self, id: &Name) -> Result<Machine, Outcome> {
        let (machine, node) = {
            let state = self.state();
            let found = state.registry.machine(id);
            let (machine, node) = found.ok_or_else(|| refused("there is no such machine"))?;
            // The plan may have taken this working node for a failed launch that never got its GPU
            // driver.
            let kube = node.and_then(|node| state.objects.nodes.rows.get(node));
            if state.registry.works_without_gpus(machine) && kube.is_some_and(|it| !it.is_cordoned)
            {
                return Err(refused("its Node is ready, and has not been drained"));
            }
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
            let current = Pod::read(json, objects).map_err(ApiError::new).map_err(unconfirmed)?;
            let is_protected = current.extras.protected_until > Clock::WALL.now();
            let is_known =
                expected.get(&(id.clone(), key.clone())).is_some_and(|&was| was || !is_protected);
            let is_leaving = current.class.is_stopping || current.class.is_expendable;
            if !is_known && !is_leaving && current.class.kind != TaskKind::Daemon {
                return Err(refused(&format!("pod {key} has just come to it, or been protected")));
            }
        }
        Ok(machine)
    }
}
