//! GKE's node pools as a fleet. Nodes come and go through each zone's managed instance group, which
//! works while the cluster is busy with an operation.

mod access;
mod api;
mod credentials;
mod group;
mod node;
mod pool;
mod write;

use std::collections::BTreeMap;
use std::slice;
use std::sync::{Arc, Mutex};

use futures_util::{StreamExt, stream};

pub use node::{Reserved, usable_disk_gib};

use self::api::{Api, Cluster, MachineType, NodePool};
use self::group::Group;
use self::pool::{History, Live};
use super::fleet::{Bulk, Fleet, Inventory, Machine};
use super::rest::{CALLS_AT_ONCE, Fault, lock, outcome};
use super::{Finding, Outcome, PlatformError};
use crate::model::{Clock, Knob, KnobValue, Knobs, Name, PoolState};
use crate::policy::{Settings, did_you_mean};

pub struct Gke {
    settings: Arc<Settings>,
    api: Api,
    machine_types: Mutex<BTreeMap<String, MachineType>>,
    histories: Mutex<BTreeMap<Name, History>>,
}

impl Gke {
    pub fn connect(settings: Arc<Settings>, clock: Clock) -> Result<Gke, PlatformError> {
        let api = Api::new(&settings, clock)?;
        Ok(Gke { settings, api, machine_types: Mutex::default(), histories: Mutex::default() })
    }

    async fn groups(&self, pool: &NodePool) -> Result<Vec<Group>, Fault> {
        let calls: Vec<_> =
            pool.instance_group_urls.iter().map(|url| Group::read(&self.api, pool, url)).collect();
        let groups = futures_util::future::try_join_all(calls).await?;
        let mut groups: Vec<Group> = groups.into_iter().flatten().collect();
        groups.sort_by(|a, b| a.zone.cmp(&b.zone));
        Ok(groups)
    }

    /// If it cannot be had, the policy or a live node may still give the size.
    async fn machine_type(&self, pool: &NodePool) -> Option<MachineType> {
        let name = &pool.config.machine_type;
        if let Some(known) = lock(&self.machine_types).get(name) {
            return Some(known.clone());
        }
        let found = self.api.machine_type(pool.locations.first()?, name).await;
        let found = found.inspect_err(|fault| tracing::debug!(%fault, "no machine type")).ok()?;
        lock(&self.machine_types).insert(name.clone(), found.clone());
        Some(found)
    }

    async fn read_pool(
        &self,
        name: &Name,
        cluster: &Cluster,
        operations: &[api::Operation],
    ) -> Result<(PoolState, Vec<Machine>), Fault> {
        let Some(pool) = cluster.node_pools.iter().find(|pool| pool.name == *name) else {
            let names: Vec<&str> = cluster.node_pools.iter().map(|pool| &*pool.name).collect();
            let problem = format!("there is no such node pool{}", did_you_mean(name, &names));
            let (name, problem) = (name.clone(), Some(problem.into()));
            return Ok((PoolState { name, problem, ..PoolState::default() }, Vec::new()));
        };
        let (groups, machine_type) = (self.groups(pool).await?, self.machine_type(pool).await);
        let live = Live { cluster, operations, pool, groups: &groups };
        let mut histories = lock(&self.histories);
        let history = histories.entry(name.clone()).or_default();
        history.update(&live, self.api.rest.clock);
        let mut state = live.state(history, self.settings.mode);
        node::describe(&mut state, &live, machine_type.as_ref());
        state.native_autoscaler = pool.autoscaling.enabled.then(|| {
            format!("turn it off with `{} --no-enable-autoscaling`", self.update_command(name))
                .into()
        });
        Ok((state, live.machines()))
    }

    fn update_command(&self, pool: &str) -> String {
        let Api { project, location, .. } = &self.api;
        let cluster = self.settings.cluster();
        format!(
            "gcloud container node-pools update {pool} --cluster {cluster} --location {location} --project {project}"
        )
    }
}

#[async_trait::async_trait]
impl Fleet for Gke {
    async fn read(&self) -> Result<Inventory, PlatformError> {
        let (operations, cluster) = tokio::try_join!(self.api.operations(), self.api.cluster())?;
        let calls: Vec<_> = (self.settings.pools.iter())
            .map(|pool| self.read_pool(&pool.name, &cluster, &operations))
            .collect();
        let pools: Vec<_> = stream::iter(calls).buffered(CALLS_AT_ONCE).collect().await;
        Ok(pools.into_iter().collect::<Result<_, Fault>>()?)
    }

    async fn resize(&self, pool: &Name, to: u32, zone: Option<&Name>) -> Outcome {
        outcome(self.resize_groups(pool, to, zone).await)
    }

    async fn terminate(&self, machine: &Machine) -> Outcome {
        outcome(self.delete(slice::from_ref(machine)).await)
    }

    async fn set(&self, pool: &Name, knob: Knob, value: KnobValue) -> Outcome {
        outcome(self.set_autoscaling(pool, &Knobs::from([(knob, value)])).await)
    }

    fn bulk(&self) -> Option<&dyn Bulk> {
        Some(self)
    }

    async fn other_actors(&self) -> Vec<Finding> {
        self.actors().await
    }

    async fn check_access(&self) -> Vec<Finding> {
        self.access().await
    }

    fn how_to_enable_native(&self, pool: &str) -> Option<String> {
        let (command, pool) = (self.update_command(pool), self.settings.pool(pool)?);
        Some(format!(
            "{command} --enable-autoscaling --total-min-nodes {} --total-max-nodes {}",
            pool.min_nodes, pool.max_nodes
        ))
    }
}

#[async_trait::async_trait]
impl Bulk for Gke {
    async fn set_all(&self, pool: &Name, knobs: &Knobs) -> Outcome {
        outcome(self.set_autoscaling(pool, knobs).await)
    }

    async fn terminate_all(&self, machines: &[Machine]) -> Outcome {
        outcome(self.delete(machines).await)
    }
}
