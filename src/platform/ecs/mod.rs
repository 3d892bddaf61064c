//! The adapter for Amazon ECS clusters whose instances come from Auto Scaling groups.

mod access;
mod api;
mod choose;
mod constraint;
mod definition;
mod identities;
mod interfaces;
mod notices;
mod other_clusters;
mod policy;
mod read;
mod scalable_targets;
mod service;
mod tasks;
mod translate;
mod view;
mod workloads;
mod write;

use std::sync::Arc;

use aws_sdk_autoscaling::types::ScalingPolicy;
use aws_sdk_ecs::Client;
use parking_lot::Mutex;

use self::api::Api;
use self::identities::TaskIdentities;
use self::notices::RecentEvents;
use self::read::ReadCache;
use self::view::View;
use super::asg::{AsgClient, choice_warnings, for_reads, for_writes};
use super::{Absorbed, Definition, Finding, Outcome, Platform, PlatformError, steering};
use crate::aws::{self, AwsError, QueryClient};
use crate::model::{Clock, Mark, Name, Notice, Op, Snapshot, WakeUp};
use crate::policy::Settings;

const TYPE_LABEL: &str = "ecs.instance-type";
const ARCHITECTURE_LABEL: &str = "ecs.cpu-architecture";
/// headroomd adds this label to nodes, so that a selector can require a capacity provider.
const PROVIDER_LABEL: &str = "headroomd/capacity-provider";
/// This attribute marks an instance that headroomd has drained. It is never shown as a label.
const DRAIN_MARK: &str = "headroomd/drained";

pub static DEFINITION: Definition = Definition {
    kind: policy::KIND,
    connect: |settings, clock| {
        Box::pin(async move { Ok(Arc::new(Ecs::connect(settings, clock).await?) as _) })
    },
    steer: steering::steer,
};

pub struct Ecs {
    settings: Mutex<Arc<Settings>>,
    clock: Clock,
    api: Api,
    writer: Client,
    query: QueryClient,
    asg: AsgClient,
    /// The lock is held for a whole read, so that reads do not overlap.
    cache: tokio::sync::Mutex<ReadCache>,
    state: Mutex<State>,
}

#[derive(Default)]
struct State {
    view: Option<View>,
    notices: RecentEvents,
    identities: TaskIdentities,
}

impl From<AwsError> for PlatformError {
    fn from(error: AwsError) -> PlatformError {
        PlatformError(error.message)
    }
}

impl Ecs {
    /// Makes no call to ECS, so it succeeds while ECS is down.
    pub async fn connect(settings: Arc<Settings>, clock: Clock) -> Result<Ecs, PlatformError> {
        let config = aws::load_config(&settings).await?;
        let (query, cluster) = (QueryClient::new(&config)?, settings.cluster().to_owned());
        Ok(Ecs {
            api: Api { client: Client::new(&for_reads(&config)), cluster },
            writer: Client::new(&for_writes(&config)),
            asg: AsgClient::new(&config, query.clone(), &settings, clock),
            query,
            settings: Mutex::new(settings),
            clock,
            cache: tokio::sync::Mutex::default(),
            state: Mutex::default(),
        })
    }

    fn settings(&self) -> Arc<Settings> {
        self.settings.lock().clone()
    }

    fn snapshot(
        &self,
        view: &View,
        notices: &RecentEvents,
        identities: &mut TaskIdentities,
    ) -> Snapshot {
        let mut snapshot = translate::translate(view, &self.settings(), identities, &self.clock);
        notices.mark_nodes(&mut snapshot, &self.clock);
        snapshot
    }
}

#[async_trait::async_trait]
impl Platform for Ecs {
    async fn observe(&self) -> Result<Snapshot, PlatformError> {
        let mut cache = self.cache.lock().await;
        let mut fresh = self.read(&mut cache).await?;
        let State { view, notices, identities } = &mut *self.state.lock();
        notices.catch_up(&mut fresh);
        identities.forget_all_but(&fresh);
        Ok(self.snapshot(view.insert(fresh), notices, identities))
    }

    async fn wait_for_prices(&self) -> bool {
        self.asg.wait_for_prices().await
    }

    fn before_writes(&self, ops: &[&Op], view: &Snapshot) {
        self.asg.before_writes(ops, view);
    }

    async fn apply(&self, op: &Op) -> Outcome {
        self.write(op).await.err().unwrap_or(Outcome::Accepted)
    }

    async fn leave_mark(&self, pool: &Name, mark: &Mark) -> Outcome {
        self.asg.mark_pool(&self.settings(), pool, mark).await
    }

    async fn schedule_wake_up(&self, pool: &Name, wake_up: Option<&WakeUp>) -> Outcome {
        self.asg.schedule_pool_wake_up(&self.settings(), pool, wake_up).await
    }

    fn use_settings(&self, settings: &Arc<Settings>) {
        *self.settings.lock() = settings.clone();
    }

    fn absorb(&self, notice: &Notice) -> Absorbed {
        let State { view, notices, .. } = &mut *self.state.lock();
        notices.absorb(view.as_mut(), notice, Clock::WALL.now())
    }

    fn cached(&self) -> Option<Snapshot> {
        let State { view, notices, identities } = &mut *self.state.lock();
        Some(self.snapshot(view.as_ref()?, notices, identities))
    }

    async fn other_actors(&self) -> Vec<Finding> {
        let (settings, now) = (self.settings(), self.clock.now());
        let is_native = |policy: &ScalingPolicy| {
            policy.policy_name().is_some_and(|name| name.starts_with("ECSManagedAutoScalingPolicy"))
        };
        let mut findings = self.asg.other_actors(&settings, &settings.pools, now, is_native).await;
        if let Some(view) = &self.state.lock().view {
            findings.extend(access::undrained_replacements(view, &settings));
            findings.extend(access::circuit_breakers(view, &settings));
            for pool in &settings.pools {
                let state = translate::pool_state(view, settings.mode, pool, &self.clock);
                findings.extend(choice_warnings(&state, pool, settings.mode));
            }
        }
        findings
    }

    async fn check_access(&self) -> Vec<Finding> {
        self.access().await
    }

    fn how_to_enable_native(&self, pool: &str) -> Option<String> {
        let state = self.state.lock();
        let view = state.view.as_ref()?;
        translate::how_to_enable_native(view, view.asg.groups.get(pool)?)
    }
}
