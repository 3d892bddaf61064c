//! Ocean with the cluster's own pods in place of its totals. Nothing is written to Kubernetes.

use super::Ocean;
use super::view::View;
use crate::model::{Capabilities, Name, Op, Sample, Snapshot};
use crate::platform::fleet::{Inventory, Machine};
use crate::platform::kubernetes::Scheduler;
use crate::platform::{Absorbed, Finding, Outcome, Platform, PlatformError};
use crate::policy::{NodeResource, PlatformKind};

pub(super) struct WithPods {
    ocean: Ocean,
    scheduler: Scheduler,
}

impl WithPods {
    pub async fn connect(ocean: Ocean) -> Result<WithPods, PlatformError> {
        Ok(WithPods {
            scheduler: Scheduler::connect(&ocean.settings.platform, ocean.clock).await?,
            ocean,
        })
    }
}

fn inventory(view: &View, seen: Snapshot) -> Inventory {
    let machines = view.nodes.iter().filter_map(|listed| {
        let node = seen.nodes.get(&listed.instance_name)?;
        Some(Machine {
            id: node.id.clone(),
            name: listed.node_name.clone().unwrap_or_else(|| node.id.clone()),
            pool: node.pool.clone(),
            launched: node.launched,
            zone: node.zone.clone(),
            version: node.version.clone(),
            lifecycle: node.lifecycle,
            ..Machine::default()
        })
    });
    Inventory {
        machines: machines.collect(),
        pools: seen.pools,
        partial: seen.partial,
        ..Inventory::default()
    }
}

#[async_trait::async_trait]
impl Platform for WithPods {
    fn capabilities(&self) -> Capabilities {
        PlatformKind::Ocean.capabilities()
    }

    /// Ocean can be steered, and woken above all, while Kubernetes cannot be read.
    async fn observe(&self) -> Result<Snapshot, PlatformError> {
        let (seen, listed) = tokio::join!(self.ocean.observe(), self.scheduler.listed());
        let seen = seen?;
        if let Err(error) = listed {
            tracing::warn!("{error}");
            return Ok(Snapshot { partial: true, ..seen });
        }
        self.scheduler.set_inventory(inventory(&self.ocean.last_read().unwrap_or_default(), seen));
        self.cached()
            .ok_or_else(|| PlatformError("the cluster's pods are not listed yet".to_owned()))
    }

    async fn apply(&self, op: &Op) -> Outcome {
        self.ocean.apply(op).await
    }

    async fn changed(&self) -> Absorbed {
        self.scheduler.changed().await
    }

    fn cached(&self) -> Option<Snapshot> {
        let cluster = self.ocean.snapshot(&*self.ocean.last_read()?).cluster;
        Some(Snapshot { cluster, ..self.scheduler.snapshot(&self.ocean.settings)? })
    }

    async fn utilization(
        &self,
        pool: &Name,
        resource: NodeResource,
    ) -> Result<Vec<(Name, Sample)>, PlatformError> {
        self.scheduler.utilization(pool, resource).await
    }

    async fn other_actors(&self) -> Vec<Finding> {
        self.ocean.other_actors().await
    }

    async fn check_access(&self) -> Vec<Finding> {
        let mut findings = self.ocean.check_access().await;
        findings.extend(self.scheduler.check_access(&self.ocean.settings, false).await);
        findings
    }
}
