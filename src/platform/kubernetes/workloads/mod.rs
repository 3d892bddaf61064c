//! Scales Deployments and StatefulSets to zero for shutdown hours, and back.
//!
//! A HorizontalPodAutoscaler leaves a workload at zero alone, so only KEDA must be paused.

mod objects;
mod obstacles;

use std::collections::BTreeSet;
use std::sync::Arc;
use std::time::Duration;

use kube::core::Request;
use kube::core::params::{Patch, PatchParams};
use parking_lot::Mutex;
use serde_json::{Value, json};
use tokio::time::timeout;

use self::objects::{
    Controller, KINDS, Metadata, PAUSED_REPLICAS, ScaledObject, get, list, workload_name,
};
use self::obstacles::Obstacles;
use super::access::call;
use super::cluster::Scheduler;
use super::cluster::api::{Api, ApiError};
use crate::model::{self, Clock, Name, SleepPhase, Snapshot, Span, Time, WorkloadMark, WorkloadOp};
use crate::platform::workloads::{Listing, MARK_KEY, describe, mark_text};
use crate::platform::{Finding, Outcome, Severity};
use crate::policy::Settings;

/// Listing is costly, and events can make reads frequent.
const LIST_EVERY: Span = Span::minutes(1);
/// The nodes are read after the workloads, and must not wait long for them.
const READ_TIMEOUT: Duration = Duration::from_secs(30);
const REMEDY: &str = "apply config/workloads-rbac.yaml, or set the chart's rbac.sleepWorkloads";

pub struct Workloads {
    api: Api,
    clock: Clock,
    last: Mutex<LastRead>,
}

#[derive(Default)]
struct LastRead {
    listing: Listing,
    /// This is unset before the first read, and after a write.
    began: Option<Time>,
}

impl Workloads {
    pub fn new(scheduler: &Scheduler) -> Workloads {
        Workloads { api: scheduler.api.clone(), clock: scheduler.clock, last: Mutex::default() }
    }

    /// A failure here only keeps workloads from sleeping.
    pub async fn read(&self, settings: &Settings) {
        if !self.begin_read_if_due(settings) {
            return;
        }
        let mut workloads = model::Workloads::default();
        let read = timeout(READ_TIMEOUT, self.list_into(&mut workloads, settings)).await;
        let read = read.unwrap_or_else(|_| Err(ApiError::new("listing them took too long")));
        let listing = &mut self.last.lock().listing;
        if let Err(ApiError { code, message }) = read {
            let is_denied = code == Some(403);
            // A role needs no permission on workloads unless the policy selects some.
            if !is_denied || settings.shutdown_hours.workloads.is_some() {
                let problem = if is_denied { format!("{message}; {REMEDY}") } else { message };
                workloads.problem = Some(problem.into());
            }
            // The role may have gone with the policy's selector, and what sleeps must not be forgotten.
            let is_stranded = settings.shutdown_hours.workloads.is_none()
                && listing.workloads.marks().next().is_some();
            if workloads.listed.is_empty() && (!is_denied || is_stranded) {
                workloads.listed = Arc::unwrap_or_clone(listing.workloads.clone()).listed;
            }
        }
        *listing = Listing::new(settings, workloads);
    }

    /// A policy that selects no workloads reads only until it has found none of its marks.
    fn begin_read_if_due(&self, settings: &Settings) -> bool {
        let (LastRead { listing, began }, now) = (&mut *self.last.lock(), self.clock.now());
        let is_idle = settings.shutdown_hours.workloads.is_none()
            && *listing.workloads == model::Workloads::default();
        let is_recent = |began: Time| (began..began + LIST_EVERY).contains(&now);
        let is_current =
            began.is_some_and(|began| is_idle || is_recent(began)) && listing.is_for(settings);
        if !is_current {
            *began = Some(now);
        }
        !is_current
    }

    /// The workloads are listed first, so that they can wake even if a later call fails.
    async fn list_into(
        &self,
        workloads: &mut model::Workloads,
        settings: &Settings,
    ) -> Result<(), ApiError> {
        let mut controllers: Vec<(Name, Controller)> = Vec::new();
        for kind in KINDS {
            let path = format!("/apis/apps/v1/{kind}s");
            for controller in list::<Controller>(&self.api, &path).await? {
                let Metadata { namespace, name, .. } = &controller.metadata;
                controllers.push((workload_name(kind, namespace, name), controller));
            }
        }
        let mut namespaces = BTreeSet::new();
        for (name, controller) in &controllers {
            let Metadata { namespace, labels, .. } = &controller.metadata;
            let (replicas, mark) = (controller.spec.replicas, controller.mark());
            if let Some(workload) = describe(settings, (namespace.as_str(), labels), replicas, mark)
            {
                namespaces.extend(workload.selected.then_some(namespace));
                workloads.listed.insert(name.clone(), workload);
            }
        }
        if settings.shutdown_hours.workloads.is_none() {
            return Ok(());
        }
        let obstacles = Obstacles::read(&self.api, &controllers, &namespaces).await?;
        for (name, controller) in &controllers {
            let workload = workloads.listed.get_mut(name);
            workload
                .into_iter()
                .for_each(|it| it.obstacle = obstacles.of(controller).map(Name::from));
        }
        for scaled in
            list::<ScaledObject>(&self.api, "/apis/keda.sh/v1alpha1/scaledobjects").await?
        {
            let workload = scaled.active_target().and_then(|name| workloads.listed.get_mut(&name));
            workload.into_iter().for_each(|it| it.autoscalers.push(scaled.metadata.name.clone()));
        }
        Ok(())
    }

    pub fn add_to(&self, snapshot: &mut Snapshot, settings: &Settings) {
        self.last.lock().listing.add_to(snapshot, settings);
    }

    pub async fn write(&self, op: &WorkloadOp, settings: &Settings) -> Result<(), Outcome> {
        let written = self.scale(op, &settings.name).await;
        self.last.lock().began = None;
        written
    }

    /// The mark is written first and removed last, so a write that is cut short can be finished.
    async fn scale(&self, op: &WorkloadOp, policy: &str) -> Result<(), Outcome> {
        let [kind, namespace, name] = op.workload().split('/').collect::<Vec<_>>()[..] else {
            return Err(Outcome::Refused(format!("there is no workload {}", op.workload())));
        };
        let path = format!("/apis/apps/v1/namespaces/{namespace}/{kind}s");
        let current = get::<Controller>(&self.api, &path, name).await;
        let current = current.map_err(|error| Outcome::Refused(error.message))?;
        let is_stopped = current.spec.replicas == 0;
        let marked = |mark: Option<WorkloadMark>| json!({"metadata": {"annotations": {MARK_KEY: mark.map(|it| mark_text(&it, policy))}}});
        let replicas = match op {
            WorkloadOp::Sleep { replicas, held, .. } => {
                if is_stopped && *replicas > 0 && current.mark().is_none() {
                    return Err(Outcome::Refused(format!("someone else has stopped `{name}`")));
                }
                if !held.is_empty() {
                    let begun =
                        op.mark().map(|it| WorkloadMark { phase: SleepPhase::Stopping, ..it });
                    self.patch(&path, name, marked(begun)).await?;
                    self.pause_keda(namespace, held, Some("0")).await?;
                }
                Some(0)
            }
            WorkloadOp::Wake { replicas, held, .. } => {
                self.pause_keda(namespace, held, None).await?;
                is_stopped.then_some(*replicas)
            }
            WorkloadOp::Leave { held, .. } => {
                self.pause_keda(namespace, held, None).await?;
                None
            }
        };
        let mut change = marked(op.mark());
        if let Some(replicas) = replicas {
            change["spec"] = json!({"replicas": replicas});
        }
        Ok(self.patch(&path, name, change).await?)
    }

    /// With no `replicas`, this resumes the ScaledObjects.
    async fn pause_keda(
        &self,
        namespace: &str,
        scaled_objects: &[Name],
        replicas: Option<&str>,
    ) -> Result<(), ApiError> {
        let path = format!("/apis/keda.sh/v1alpha1/namespaces/{namespace}/scaledobjects");
        for name in scaled_objects {
            let change = json!({"metadata": {"annotations": {PAUSED_REPLICAS: replicas}}});
            match self.patch(&path, name, change).await {
                Err(ApiError { code: Some(404), .. }) => {}
                patched => patched?,
            }
        }
        Ok(())
    }

    async fn patch(&self, path: &str, name: &str, change: Value) -> Result<(), ApiError> {
        let params = PatchParams { field_manager: Some("headroomd".into()), ..Default::default() };
        self.api
            .call(Request::new(path).patch(name, &params, &Patch::Merge(change)))
            .await
            .map(drop)
    }
}

impl Scheduler {
    /// Checks the calls that a write to a workload makes. A read reports its own denials.
    pub async fn check_workloads(&self, settings: &Settings) -> Option<Finding> {
        settings.shutdown_hours.workloads.as_ref()?;
        let mut calls = vec![call("patch", "keda.sh", "scaledobjects")];
        for resource in ["deployments", "statefulsets"] {
            calls.extend(["get", "patch"].map(|verb| call(verb, "apps", resource)));
        }
        let denied = self.denied(calls).await.ok().filter(|denied| !denied.is_empty())?.join(", ");
        let message = format!("Kubernetes denies {denied}, so workloads cannot sleep; {REMEDY}");
        Some(Finding::new(Severity::Warning, message))
    }
}
