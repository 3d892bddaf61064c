//! The platform adapter for Kubernetes. A [`NodeGroupProvider`] (EKS, GKE or AKS) supplies the
//! machines.
//!
//! Each folder imports only those before it: `objects` parses and stores, `snapshot` translates,
//! `cluster` connects and watches, and `writes` changes the cluster.

mod access;
mod cluster;
mod objects;
pub(super) mod policy;
mod snapshot;
pub(super) mod template;
mod workloads;
mod writes;

use std::sync::Arc;

use futures_util::{StreamExt, TryStreamExt, stream};
use parking_lot::Mutex;

pub use self::cluster::Scheduler;
pub use self::cluster::api::{Api, ApiError, client, parse};
pub use self::objects::node::WireTaint;
pub use self::objects::quantity::{Amounts, Quantity, to_resources};
use self::workloads::Workloads;
use self::writes::events::Events;
use self::writes::marks::Marks;
use super::node_groups::{Inventory, NodeGroupProvider};
use super::rest::CALLS_AT_ONCE;
use super::{Absorbed, Connected, Finding, Outcome, Platform, PlatformError};
use crate::model::{Clock, Mark, Name, Notice, Op, Plan, Sample, Snapshot, WakeUp};
use crate::policy::{NodeResource, Settings};

pub struct Kubernetes {
    settings: Mutex<Arc<Settings>>,
    scheduler: Scheduler,
    provider: Box<dyn NodeGroupProvider>,
    events: Events,
    workloads: Workloads,
    /// This is set if the provider cannot store marks itself.
    marks: Option<Marks>,
}

/// Builds the adapter over a provider. It makes no call, so it succeeds while the cluster is down.
pub async fn connect<Provider: NodeGroupProvider + 'static>(
    settings: Arc<Settings>,
    clock: Clock,
    new_provider: fn(Arc<Settings>, Clock) -> Result<Provider, PlatformError>,
) -> Connected {
    let provider = Box::new(new_provider(settings.clone(), clock)?);
    let client = client(&settings.platform).await?;
    Ok(Arc::new(Kubernetes::new(settings, clock, client, provider)))
}

impl Kubernetes {
    /// Takes an existing client, for a provider that also calls the API server.
    pub fn new(
        settings: Arc<Settings>,
        clock: Clock,
        client: kube::Client,
        provider: Box<dyn NodeGroupProvider>,
    ) -> Kubernetes {
        let scheduler = Scheduler::new(client, &settings.platform, clock);
        let marks = (!provider.keeps_marks())
            .then(|| Marks::new(scheduler.api.clone(), settings.cluster()));
        let events = Events::new(scheduler.api.clone());
        let workloads = Workloads::new(&scheduler);
        Kubernetes { settings: Mutex::new(settings), scheduler, provider, events, workloads, marks }
    }

    fn settings(&self) -> Arc<Settings> {
        self.settings.lock().clone()
    }

    /// Performs one write, or several writes that share one call.
    async fn write(&self, ops: &[Op]) -> Result<(), Outcome> {
        let policy = &self.settings().name;
        match ops {
            [Op::Set { pool, .. }, ..] => {
                let changes = ops.iter().filter_map(|op| match op {
                    Op::Set { setting, value, .. } => Some((*setting, value.clone())),
                    _ => None,
                });
                self.provider.set(pool, &changes.collect()).await
            }
            [Op::Terminate { .. }, ..] => {
                let nodes = ops.iter().filter_map(Op::node);
                let checks: Vec<_> = nodes.map(|id| self.scheduler.confirm_tasks_of(id)).collect();
                let machines: Vec<_> =
                    stream::iter(checks).buffered(CALLS_AT_ONCE).try_collect().await?;
                self.scheduler.evict_daemons(&machines).await;
                self.provider.terminate(&machines).await
            }
            [Op::Resize { pool, offering: Some(_), .. }]
            | [Op::UpdateGroup { pool, .. } | Op::DeleteGroup { pool, .. }] => {
                self.provider.write_offering(pool, &ops[0]).await
            }
            [Op::Resize { pool, to, zone, .. }] => {
                self.provider.resize(pool, *to, zone.as_ref()).await
            }
            [Op::Abort { pool }] => self.provider.abort(pool).await,
            [Op::Drain { node }] => {
                self.scheduler.cordon(node, policy).await?;
                self.scheduler.evict_expendable(node).await;
                Ok(())
            }
            [Op::Undrain { node }] => self.scheduler.uncordon(node).await,
            [Op::SoftCordon { node }] => self.scheduler.soft_cordon(node, policy).await,
            [Op::SoftUncordon { node }] => self.scheduler.soft_uncordon(node).await,
            [Op::Label { node, labels }] => self.scheduler.label(node, labels).await,
            [Op::Evict { node }] => self.scheduler.evict_services(node, &self.events).await,
            [Op::StopTasks { node }] => self.scheduler.stop_pods(node).await,
            [Op::Workload(op)] => self.workloads.write(op, &self.settings()).await,
            [Op::StartRoll { .. } | Op::StopRoll { .. } | Op::ProviderFlag(_)] => {
                Err(Outcome::Refused("this platform runs no rolls of its own".to_owned()))
            }
            [] | [_, _, ..] => Err(Outcome::Refused("these writes share no call".to_owned())),
        }
    }
}

#[async_trait::async_trait]
impl Platform for Kubernetes {
    async fn observe(&self) -> Result<Snapshot, PlatformError> {
        self.scheduler.listed().await?;
        if let Some(marks) = &self.marks {
            marks.read().await;
        }
        self.workloads.read(&self.settings()).await;
        if self.settings().kind.capabilities().holds_placeholders {
            self.provider.use_node_labels(self.scheduler.node_labels());
        }
        self.scheduler.set_inventory(self.provider.read().await?);
        self.cached().ok_or_else(|| PlatformError("the cluster has not been read".to_owned()))
    }

    async fn apply(&self, op: &Op) -> Outcome {
        self.apply_together(std::slice::from_ref(op)).await
    }

    fn shares_call(&self, first: &Op, next: &Op) -> bool {
        let state = self.scheduler.state();
        let pool_of = |node| state.registry.machine(node).map(|(machine, _)| &machine.pool);
        let is_alike = match (first, next) {
            (Op::Set { pool, .. }, Op::Set { pool: other, .. }) => pool == other,
            (Op::Terminate { node: a }, Op::Terminate { node: b }) => pool_of(a) == pool_of(b),
            _ => false,
        };
        is_alike && self.provider.takes_batches()
    }

    async fn apply_together(&self, ops: &[Op]) -> Outcome {
        self.write(ops).await.err().unwrap_or(Outcome::Accepted)
    }

    async fn leave_mark(&self, pool: &Name, mark: &Mark) -> Outcome {
        let state = self.scheduler.state().registry.pool(pool).cloned().unwrap_or_default();
        let written = match &self.marks {
            Some(marks) => marks.write(&state, mark).await,
            None => self.provider.leave_mark(pool, mark).await,
        };
        written.err().unwrap_or(Outcome::Accepted)
    }

    async fn schedule_wake_up(&self, pool: &Name, wake_up: Option<&WakeUp>) -> Outcome {
        self.provider.schedule_wake_up(pool, wake_up).await.err().unwrap_or(Outcome::Accepted)
    }

    fn use_settings(&self, settings: &Arc<Settings>) {
        *self.settings.lock() = settings.clone();
        self.provider.use_settings(settings);
        self.scheduler.wake();
    }

    fn absorb(&self, notice: &Notice) -> Absorbed {
        // Before the first read there is no inventory, and the provider keeps the notice for that read.
        let (mut state, mut none) = (self.scheduler.state(), Inventory::default());
        self.provider.absorb(notice, state.registry.inventory.as_mut().unwrap_or(&mut none))
    }

    async fn changed(&self) -> Absorbed {
        self.scheduler.changed().await
    }

    fn cached(&self) -> Option<Snapshot> {
        let mut snapshot = self.scheduler.snapshot(&self.settings())?;
        if let Some(marks) = &self.marks {
            marks.add_to(&mut snapshot);
        }
        self.workloads.add_to(&mut snapshot, &self.settings());
        Some(snapshot)
    }

    fn before_writes(&self, ops: &[&Op], view: &Snapshot) {
        let ending =
            ops.iter().filter(|op| matches!(op, Op::Terminate { .. } | Op::StopTasks { .. }));
        self.scheduler.expect_tasks(ending.filter_map(|op| view.nodes.get(op.node()?)));
        self.provider.before_writes(ops, view);
    }

    fn note_plan(&self, plan: &Plan) {
        self.events.note_plan(plan, &self.scheduler.state());
    }

    fn note_write(&self, op: &Op, reason: &str) {
        let node = op.node().and_then(|id| self.scheduler.state().registry.last_node_of(id));
        node.into_iter().for_each(|node| self.events.note_write(op, &node, reason));
    }

    async fn utilization(
        &self,
        pool: &Name,
        resource: NodeResource,
    ) -> Result<Vec<(Name, Sample)>, PlatformError> {
        self.scheduler.utilization(pool, resource).await
    }

    async fn wait_for_prices(&self) -> bool {
        self.provider.wait_for_prices().await
    }

    async fn other_actors(&self) -> Vec<Finding> {
        let mut findings = self.provider.other_actors().await;
        findings.extend(self.scheduler.check_resource_claims());
        findings
    }

    async fn check_access(&self) -> Vec<Finding> {
        let drains = !self.settings().kind.capabilities().manages_nodes;
        let mut findings = self.scheduler.check_access(&self.settings(), drains).await;
        if drains {
            findings.extend(self.scheduler.check_features(self.marks.is_some()).await);
        }
        findings.extend(self.scheduler.check_workloads(&self.settings()).await);
        findings.extend(self.provider.check_access().await);
        findings
    }

    fn how_to_enable_native(&self, pool: &str) -> Option<String> {
        self.provider.how_to_enable_native(pool)
    }
}
