//! Reports decisions as Kubernetes Events. Posting an Event never delays or fails a write.

use std::collections::{BTreeMap, BTreeSet};
use std::fmt::Display;
use std::sync::OnceLock;
use std::time::Duration;

use parking_lot::Mutex;
use serde_json::{Value, json};
use tokio::sync::mpsc;
use tracing::{Instrument, warn};
use uuid::Uuid;

use crate::model::{Clock, LeaseDeadline, Name, NodeReport, Op, Plan, Reason, TaskKind};
use crate::platform::kubernetes::cluster::api::Api;
use crate::platform::kubernetes::cluster::cache::State;

/// Other events may fill only half of the queue, which leaves room for those about writes to nodes.
const MAX_WAITING: usize = 1000;
const POST_INTERVAL: Duration = Duration::from_millis(20);

pub struct Events {
    api: Api,
    /// The first event starts the task that posts events, and dropping this sender ends that task.
    queue: OnceLock<mpsc::Sender<Value>>,
    /// Holds each pod's uid and the code that was last reported for it, so that no event is repeated.
    last_reasons: Mutex<BTreeMap<Name, (Option<Uuid>, &'static str)>>,
    /// Holds the code of what was last reported to keep each machine in place.
    blocked_nodes: Mutex<BTreeMap<Name, &'static str>>,
}

/// Says what became of a pod on a drained node. The variant's name is the Event's reason.
#[derive(Clone, Copy, strum::IntoStaticStr)]
pub enum PodEvent {
    Evicted,
    EvictionBlocked,
    Replacing,
}

impl Events {
    pub fn new(api: Api) -> Events {
        let (last_reasons, blocked_nodes) = Default::default();
        Events { api, queue: OnceLock::new(), last_reasons, blocked_nodes }
    }

    pub fn note_plan(&self, plan: &Plan, state: &State) {
        let pods = &state.objects.pods.rows;
        self.last_reasons
            .lock()
            .retain(|id, (uid, _)| pods.get(id).is_some_and(|it| it.uid == *uid));
        for task in &plan.tasks {
            let (kind, reason) = match task.reason {
                Reason::AwaitsNode(_) => ("Normal", "TriggeredScaleUp"),
                Reason::AwaitsAutoscaler | Reason::NoPlaceholder(_) => ("Normal", "NoHeadroom"),
                _ if task.placed => continue,
                _ => ("Warning", "NotTriggerScaleUp"),
            };
            let Some(pod) = pods.get(&task.task) else { continue };
            self.send_on_pod(
                (&task.task, pod.uid),
                task.reason.code(),
                (kind, reason),
                &task.reason,
            );
        }
        self.note_blocked_nodes(plan, state);
    }

    /// Reports each node that something of the user's keeps in place, and the pods that do so.
    fn note_blocked_nodes(&self, plan: &Plan, State { objects, registry, .. }: &State) {
        let mut reported = self.blocked_nodes.lock();
        let mut earlier = std::mem::take(&mut *reported);
        let mut newly_blocked = BTreeSet::new();
        for NodeReport { node: id, reason, .. } in &plan.nodes {
            let mut last = earlier.remove(id);
            if let Some(why) = blocker(reason).filter(|why| last != Some(why.code()))
                && self.has_room()
                && let Some(node) = registry.last_node_of(id)
            {
                let message = format!("headroomd cannot remove the node, as {why}");
                self.send_on_node(&node, "DisruptionBlocked", &message);
                newly_blocked.insert(node);
                last = Some(why.code());
            }
            reported.extend(last.map(|code| (id.clone(), code)));
        }
        if newly_blocked.is_empty() {
            return;
        }
        let now = Clock::WALL.now();
        for (id, pod) in objects.pods.rows.iter().filter(|it| it.1.class.kind != TaskKind::Daemon) {
            let Some(node) = pod.bound_to().filter(|node| newly_blocked.contains(*node)) else {
                continue;
            };
            let why = match &pod.class.constraints.unmodelled {
                _ if pod.extras.protected_until > now => {
                    "an annotation forbids its eviction".to_owned()
                }
                Some(constraint) => {
                    format!("headroomd cannot tell where else it fits ({constraint})")
                }
                None => continue,
            };
            let message = format!("this pod keeps node {node} running, as {why}");
            self.send_on_pod(
                (id, pod.uid),
                "keeps_node",
                ("Normal", "DisruptionBlocked"),
                &message,
            );
        }
    }

    pub fn note_drained_pod(&self, id: &Name, uid: Option<Uuid>, node: &Name, event: PodEvent) {
        let (kind, what) = match event {
            PodEvent::Evicted => ("Normal", "has evicted this pod"),
            PodEvent::EvictionBlocked => {
                ("Warning", "waits for a disruption budget to let this pod go")
            }
            PodEvent::Replacing => {
                ("Normal", "has this pod's Deployment start a replacement first")
            }
        };
        let message =
            format!("headroomd drains node {node}, and {what}; the node's Events say why");
        let reason: &'static str = event.into();
        self.send_on_pod((id, uid), reason, (kind, reason), &message);
    }

    pub fn note_write(&self, op: &Op, node: &Name, why: &str) {
        let reason = match op {
            Op::Drain { .. } => "Draining",
            Op::Undrain { .. } => "DrainUndone",
            Op::SoftCordon { .. } => "SoftCordoned",
            Op::SoftUncordon { .. } => "SoftCordonLifted",
            Op::StopTasks { .. } => "StoppingPods",
            Op::Terminate { .. } => "Terminating",
            _ => return,
        };
        self.send_on_node(node, reason, why);
    }

    fn has_room(&self) -> bool {
        self.queue().capacity() >= MAX_WAITING / 2
    }

    fn send_on_node(&self, node: &Name, reason: &str, message: &str) {
        // The kubelet also uses the Node's name as the uid, and `kubectl describe node` searches by it.
        self.send(json!({"kind": "Node", "name": node, "uid": node}), "Normal", reason, message);
    }

    /// Sends the event, unless the pod's last event had the same `code`.
    fn send_on_pod(
        &self,
        (id, uid): (&Name, Option<Uuid>),
        code: &'static str,
        (kind, reason): (&str, &str),
        message: &dyn Display,
    ) {
        let mut last_reasons = self.last_reasons.lock();
        if last_reasons.get(id) == Some(&(uid, code)) || !self.has_room() {
            return;
        }
        last_reasons.insert(id.clone(), (uid, code));
        let (namespace, name) = id.split_once('/').unwrap_or_default();
        let uid = uid.map(|uid| uid.to_string());
        let subject = json!({"kind": "Pod", "namespace": namespace, "name": name, "uid": uid});
        self.send(subject, kind, reason, &message.to_string());
    }

    fn send(&self, mut subject: Value, kind: &str, reason: &str, message: &str) {
        subject["apiVersion"] = "v1".into();
        let now = Clock::WALL.now().to_string();
        _ = self.queue().try_send(json!({
            "metadata": {"generateName": "headroomd-"},
            "involvedObject": subject,
            "type": kind,
            "reason": reason,
            "message": format!("{message:.1000}"),
            "source": {"component": "headroomd"},
            "firstTimestamp": now,
            "lastTimestamp": now,
            "count": 1,
        }));
    }

    fn queue(&self) -> &mpsc::Sender<Value> {
        self.queue.get_or_init(|| {
            let (queue, waiting) = mpsc::channel(MAX_WAITING);
            let posting = LeaseDeadline::current().bound(post(self.api.clone(), waiting));
            tokio::spawn(posting.in_current_span());
            queue
        })
    }
}

/// Returns the reason why a node stays, if it is one that the cluster's users can do something about.
fn blocker(reason: &Reason) -> Option<&Reason> {
    match reason {
        Reason::RemovalHeld { why, .. } => blocker(why),
        Reason::ProtectedNode
        | Reason::HoldsProtected(_)
        | Reason::HoldsUnmodelled
        | Reason::Anchored(_)
        | Reason::Budget(_) => Some(reason),
        _ => None,
    }
}

async fn post(api: Api, mut waiting: mpsc::Receiver<Value>) {
    let mut works = true;
    while let Some(event) = waiting.recv().await {
        let namespace = event["involvedObject"]["namespace"].as_str().unwrap_or("default");
        let posted = api.create(&format!("/api/v1/namespaces/{namespace}/events"), &event).await;
        if let (Err(error), true) = (&posted, works) {
            warn!("Kubernetes Events cannot be written: {error}");
        }
        works = posted.is_ok();
        tokio::time::sleep(POST_INTERVAL).await;
    }
}
