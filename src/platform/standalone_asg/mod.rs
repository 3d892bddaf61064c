//! The adapter for Auto Scaling groups that serve no scheduler, such as web servers or queue workers.

mod policy;
mod read;
mod target_health;
mod translate;
mod view;

use std::collections::BTreeSet;
use std::sync::Arc;

use parking_lot::Mutex;

use self::read::ReadCache;
use self::view::View;
use super::asg::policy::group_of;
use super::asg::{AsgClient, SpotWarnings, check_permissions, choice_warnings, probe};
use super::{Absorbed, Definition, Finding, Outcome, Platform, PlatformError, steering};
use crate::aws::{self, QueryClient};
use crate::model::{Clock, Mark, Name, NodeState, Notice, Op, Snapshot, WakeUp};
use crate::policy::Settings;

pub static DEFINITION: Definition = Definition {
    kind: policy::KIND,
    connect: |settings, clock| {
        Box::pin(async move { Ok(Arc::new(StandaloneAsg::connect(settings, clock).await?) as _) })
    },
    steer: steering::steer,
};

struct StandaloneAsg {
    settings: Mutex<Arc<Settings>>,
    clock: Clock,
    query: QueryClient,
    asg: AsgClient,
    /// The lock is held for a whole read, so that reads do not overlap.
    cache: tokio::sync::Mutex<ReadCache>,
    state: Mutex<State>,
}

#[derive(Default)]
struct State {
    view: Option<View>,
    warnings: SpotWarnings,
    /// A group drains an instance only once it is terminated. So a drain is only noted here, and
    /// leaves nothing to undo after a crash.
    drained: BTreeSet<Name>,
}

impl StandaloneAsg {
    /// Makes no call, so it succeeds while AWS is down.
    async fn connect(settings: Arc<Settings>, clock: Clock) -> Result<Self, PlatformError> {
        let config = aws::load_config(&settings).await?;
        let query = QueryClient::new(&config)?;
        Ok(StandaloneAsg {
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

    fn group_with(&self, node: &str) -> Result<String, Outcome> {
        let state = self.state.lock();
        let group = state.view.as_ref().and_then(|view| view.asg.group_with(node));
        let foreign = || Outcome::Refused(format!("{node} is in none of the policy's groups"));
        Ok(group.ok_or_else(foreign)?.name().to_owned())
    }

    async fn write(&self, op: &Op) -> Result<(), Outcome> {
        let settings = self.settings();
        match op {
            Op::Resize { pool, to, offering: None, .. } => {
                self.asg.resize_own(pool, &group_of(&settings, pool)?, *to).await
            }
            Op::Set { pool, setting, value } => {
                self.asg.set(&group_of(&settings, pool)?, *setting, value).await
            }
            Op::Drain { node } => {
                self.state.lock().drained.insert(node.clone());
                Ok(())
            }
            Op::Undrain { node } => {
                self.state.lock().drained.remove(node);
                Ok(())
            }
            Op::Terminate { node } => {
                self.asg.terminate_unless_protected(&self.group_with(node)?, node).await
            }
            _ => Err(Outcome::Refused(format!("an Auto Scaling group cannot {op}"))),
        }
    }
}

#[async_trait::async_trait]
impl Platform for StandaloneAsg {
    async fn observe(&self) -> Result<Snapshot, PlatformError> {
        let (mut cache, started) = (self.cache.lock().await, Clock::WALL.now());
        let fresh = self.read(&mut cache).await?;
        {
            let State { view, warnings, drained } = &mut *self.state.lock();
            warnings.forget_unknown(started, |id| fresh.asg.has_member(id));
            drained.retain(|id| fresh.asg.has_member(id));
            *view = Some(fresh);
        }
        self.cached().ok_or_else(|| PlatformError("the groups have not been read".to_owned()))
    }

    async fn wait_for_prices(&self) -> bool {
        self.asg.wait_for_prices().await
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
        let State { view, warnings, .. } = &mut *self.state.lock();
        if view.as_ref().is_some_and(|view| view.asg.is_subject_of(notice)) {
            return Absorbed::ReadNeeded;
        }
        let is_known = |id: &str| view.as_ref().is_some_and(|view| view.asg.has_member(id));
        warnings.absorb(notice, is_known, Clock::WALL.now())
    }

    fn cached(&self) -> Option<Snapshot> {
        let (settings, state) = (self.settings(), self.state.lock());
        let mut snapshot = translate::translate(state.view.as_ref()?, &settings, &self.clock);
        for node in snapshot.nodes.values_mut() {
            (node.reclaim_at, node.at_risk) = state.warnings.about(&node.id, &self.clock);
            if node.state == NodeState::Ready && state.drained.contains(&node.id) {
                node.state = NodeState::Cordoned;
            }
        }
        Some(snapshot)
    }

    async fn other_actors(&self) -> Vec<Finding> {
        let (settings, now) = (self.settings(), self.clock.now());
        // Every scaling policy is part of the native autoscaler, which the pool's state reports.
        let mut findings = self.asg.other_actors(&settings, &settings.pools, now, |_| true).await;
        let pools = self.cached().map(|snapshot| snapshot.pools).unwrap_or_default();
        for pool in &settings.pools {
            let state = pools.get(&pool.name).into_iter();
            findings.extend(state.flat_map(|state| choice_warnings(state, pool, settings.mode)));
        }
        findings
    }

    async fn check_access(&self) -> Vec<Finding> {
        let settings = self.settings();
        let probes = async {
            let Some(pool) = settings.pools.first() else { return Vec::new() };
            let mut probes = self.asg.probes(&pool.group.name, &settings).await;
            // Here the scaling policies are the native autoscaler, so they must be readable.
            for probe in &mut probes {
                let call = probe.error.as_ref().map(|error| error.call());
                probe.if_missing.take_if(|_| call == Some("autoscaling:DescribePolicies"));
            }
            let refresh = self.asg.is_refreshing(&pool.group.name, true).await;
            probes.push(probe(refresh, Some("nodes may be removed during an instance refresh")));
            let loss = "a new instance counts as ready before it passes its target groups' checks";
            probes.push(probe(target_health::probe(&self.query).await, Some(loss)));
            probes
        };
        let writes =
            async { Ok(self.read(&mut ReadCache::default()).await?.asg.writes(&settings)) };
        check_permissions(&self.query, &settings, probes, writes).await
    }

    fn how_to_enable_native(&self, pool: &str) -> Option<String> {
        let state = self.state.lock();
        let view = state.view.as_ref()?;
        translate::how_to_enable_native(view, view.asg.groups.get(pool)?)
    }
}
