//! The node group provider for Amazon EKS, whose pools are Auto Scaling groups or managed node groups.

mod access;
mod autoscalers;
mod node_group;
mod policy;
mod read;
mod template;
mod translate;

use std::sync::Arc;

use itertools::Itertools;
use parking_lot::Mutex;

use self::read::View;
use super::asg::{self, FailureLog, SpotWarnings};
use super::kubernetes::{self, Api, Kubernetes};
use super::node_groups::{Inventory, Machine, NodeGroupProvider};
use super::{Absorbed, Connected, Definition, Finding, Outcome, PlatformError, steering};
use crate::aws::{self, QueryClient};
use crate::model::{Clock, Mark, Name, Notice, Op, ProviderSettings, Snapshot, WakeUp};
use crate::policy::Settings;

/// EKS puts this tag on the Auto Scaling group of each managed node group.
const CLUSTER_TAG: &str = "eks:cluster-name";

pub static DEFINITION: Definition = Definition {
    kind: policy::KIND,
    connect: |settings, clock| Box::pin(connect(settings, clock)),
    steer: steering::steer,
};

/// Makes no call, so it succeeds while AWS or the cluster is down.
pub async fn connect(settings: Arc<Settings>, clock: Clock) -> Connected {
    let config = aws::load_config(&settings).await?;
    let query = QueryClient::new(&config)?;
    let client = kubernetes::client(&settings.platform).await?;
    let provider = Eks {
        settings: Mutex::new(settings.clone()),
        clock,
        region: config.region().map(ToString::to_string).unwrap_or_default(),
        groups: asg::AsgClient::new(&config, query.clone(), &settings, clock),
        query,
        cluster: Api(client.clone()),
        state: Mutex::default(),
    };
    Ok(Arc::new(Kubernetes::new(settings, clock, client, Box::new(provider))))
}

struct Eks {
    settings: Mutex<Arc<Settings>>,
    clock: Clock,
    region: String,
    groups: asg::AsgClient,
    query: QueryClient,
    cluster: Api,
    state: Mutex<State>,
}

#[derive(Default)]
struct State {
    view: Arc<View>,
    warnings: SpotWarnings,
    gaps: FailureLog,
}

impl Eks {
    fn settings(&self) -> Arc<Settings> {
        self.settings.lock().clone()
    }

    /// Returns the result of the last read.
    fn view(&self) -> Arc<View> {
        self.state.lock().view.clone()
    }

    fn group_of(&self, pool: &Name) -> Result<String, Outcome> {
        let group = self.view().fleet.groups.get(pool).map(|group| group.name().to_owned());
        group.ok_or_else(|| Outcome::Refused(format!("pool `{pool}` has no Auto Scaling group")))
    }

    fn mark_warned(&self, inventory: &mut Inventory, warnings: &SpotWarnings) {
        for machine in &mut inventory.machines {
            (machine.reclaim_at, machine.at_risk) = warnings.about(&machine.id, &self.clock);
        }
    }
}

#[async_trait::async_trait]
impl NodeGroupProvider for Eks {
    async fn read(&self) -> Result<Inventory, PlatformError> {
        let started = Clock::WALL.now();
        let view = Arc::new(self.read_view().await?);
        let settings = self.settings();
        let mut inventory = translate::inventory(&view, &settings, &self.region, &self.clock);
        let mut state = self.state.lock();
        state.gaps.report(&settings.name, &view.gaps);
        state.warnings.forget_unknown(started, |id| view.fleet.has_member(id));
        self.mark_warned(&mut inventory, &state.warnings);
        state.view = view;
        Ok(inventory)
    }

    /// The zone is ignored, because an Auto Scaling group chooses the zone itself.
    async fn resize(&self, pool: &Name, to: u32, _zone: Option<&Name>) -> Result<(), Outcome> {
        self.groups.resize_own(pool, &self.group_of(pool)?, to).await
    }

    /// The policy names the group, because its clones may outlive it.
    async fn write_offering(&self, pool: &Name, op: &Op) -> Result<(), Outcome> {
        let source = self.settings().pool(pool).map(|pool| pool.group.name.clone());
        let unlisted = || Outcome::Refused(format!("the policy has no pool `{pool}`"));
        self.groups.write_clone(&source.ok_or_else(unlisted)?, op).await
    }

    async fn wait_for_prices(&self) -> bool {
        self.groups.wait_for_prices().await
    }

    fn before_writes(&self, ops: &[&Op], view: &Snapshot) {
        self.groups.before_writes(ops, view);
    }

    fn use_settings(&self, settings: &Arc<Settings>) {
        *self.settings.lock() = settings.clone();
    }

    async fn terminate(&self, machines: &[Machine]) -> Result<(), Outcome> {
        let [Machine { pool, id, .. }] = machines else {
            return Err(Outcome::Refused("a group terminates one instance at a time".to_owned()));
        };
        let group = self.view().fleet.group_with(id).map(|group| group.name().to_owned());
        self.groups.terminate(&group.map_or_else(|| self.group_of(pool), Ok)?, id).await
    }

    async fn set(&self, pool: &Name, changes: &ProviderSettings) -> Result<(), Outcome> {
        let Ok((&setting, value)) = changes.iter().exactly_one() else {
            return Err(Outcome::Refused("a group takes one setting at a time".to_owned()));
        };
        self.groups.set(&self.group_of(pool)?, setting, value).await
    }

    async fn leave_mark(&self, pool: &Name, mark: &Mark) -> Result<(), Outcome> {
        self.groups.leave_mark(&self.group_of(pool)?, mark).await
    }

    async fn schedule_wake_up(&self, pool: &Name, wake_up: Option<&WakeUp>) -> Result<(), Outcome> {
        self.groups.schedule_wake_up(&self.group_of(pool)?, wake_up).await
    }

    fn keeps_marks(&self) -> bool {
        true
    }

    fn takes_batches(&self) -> bool {
        false
    }

    fn absorb(&self, notice: &Notice, inventory: &mut Inventory) -> Absorbed {
        let State { view, warnings, .. } = &mut *self.state.lock();
        if view.fleet.is_subject_of(notice) {
            return Absorbed::ReadNeeded;
        }
        let absorbed = warnings.absorb(notice, |id| view.fleet.has_member(id), Clock::WALL.now());
        if absorbed == Absorbed::Updated {
            self.mark_warned(inventory, warnings);
        }
        absorbed
    }

    async fn other_actors(&self) -> Vec<Finding> {
        self.actors().await
    }

    async fn check_access(&self) -> Vec<Finding> {
        self.access().await
    }

    fn how_to_enable_native(&self, pool: &str) -> Option<String> {
        let view = self.view();
        let group = view.fleet.groups.get(pool)?;
        view.autoscalers.acting_on(group).is_none().then(|| autoscalers::how_to_enable(group))
    }
}
