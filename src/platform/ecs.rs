//! Amazon ECS as the scheduler, over a fleet of Auto Scaling groups.

mod access;
mod api;
mod constraint;
mod definition;
mod interfaces;
mod notices;
mod read;
mod roster;
mod service;
mod tasks;
mod translate;
mod view;
mod write;

use std::sync::Arc;

use aws_sdk_ecs::Client;
use parking_lot::{Mutex, MutexGuard};

use self::api::Api;
use self::notices::Notices;
use self::read::Known;
use self::roster::Roster;
use self::view::View;
use super::asg::{Fleet, for_reads, for_writes};
use super::{Absorbed, Finding, Outcome, Platform, PlatformError};
use crate::aws::{self, AwsError, QueryClient};
use crate::model::{Capabilities, Clock, Notice, Op, Snapshot};
use crate::policy::{PlatformKind, Settings};

const TYPE_LABEL: &str = "ecs.instance-type";
const ARCHITECTURE_LABEL: &str = "ecs.cpu-architecture";
/// Ours, not an attribute: it lets a selector stand for a capacity provider strategy.
const PROVIDER_LABEL: &str = "headroomd/capacity-provider";

pub struct Ecs {
    settings: Arc<Settings>,
    clock: Clock,
    api: Api,
    writer: Client,
    query: QueryClient,
    fleet: Fleet,
    /// Held for the whole of a read.
    known: tokio::sync::Mutex<Known>,
    state: Mutex<State>,
}

#[derive(Default)]
struct State {
    view: Option<View>,
    notices: Notices,
    roster: Roster,
}

impl From<AwsError> for PlatformError {
    fn from(error: AwsError) -> PlatformError {
        PlatformError(error.message)
    }
}

impl Ecs {
    /// Makes no call to ECS, so it succeeds while ECS is down.
    pub async fn connect(settings: Arc<Settings>, clock: Clock) -> Result<Ecs, PlatformError> {
        let config = aws::load_config(&settings.platform).await?;
        let query = QueryClient::new(&config)?;
        Ok(Ecs {
            api: Api {
                client: Client::new(&for_reads(&config)),
                cluster: settings.cluster().to_owned(),
            },
            writer: Client::new(&for_writes(&config)),
            fleet: Fleet::new(&config, query.clone()),
            query,
            settings,
            clock,
            known: tokio::sync::Mutex::default(),
            state: Mutex::default(),
        })
    }

    fn state(&self) -> MutexGuard<'_, State> {
        self.state.lock()
    }

    fn snapshot(&self, view: &View, notices: &Notices, roster: &mut Roster) -> Snapshot {
        let mut snapshot =
            translate::translate(view, &self.settings, roster, &self.clock, self.clock.now());
        notices.mark_nodes(&mut snapshot, &self.clock);
        snapshot
    }
}

#[async_trait::async_trait]
impl Platform for Ecs {
    fn capabilities(&self) -> Capabilities {
        PlatformKind::Ecs.capabilities()
    }

    async fn observe(&self) -> Result<Snapshot, PlatformError> {
        let mut known = self.known.lock().await;
        let mut fresh = self.read(&mut known).await?;
        let State { view, notices, roster } = &mut *self.state();
        notices.catch_up(&mut fresh);
        roster.forget_all_but(&fresh);
        Ok(self.snapshot(view.insert(fresh), notices, roster))
    }

    async fn apply(&self, op: &Op) -> Outcome {
        self.write(op).await.err().unwrap_or(Outcome::Accepted)
    }

    fn absorb(&self, notice: &Notice) -> Absorbed {
        let State { view, notices, .. } = &mut *self.state();
        notices.absorb(view.as_mut(), notice, Clock::WALL.now())
    }

    fn cached(&self) -> Option<Snapshot> {
        let State { view, notices, roster } = &mut *self.state();
        Some(self.snapshot(view.as_ref()?, notices, roster))
    }

    async fn other_actors(&self) -> Vec<Finding> {
        let mut findings = self
            .fleet
            .other_actors(&self.settings.pools, self.settings.mode, |policy| {
                policy
                    .policy_name()
                    .is_some_and(|name| name.starts_with("ECSManagedAutoScalingPolicy"))
            })
            .await;
        let state = self.state();
        findings.extend(
            state.view.iter().flat_map(|view| access::undrained_swaps(view, &self.settings)),
        );
        findings
    }

    async fn check_access(&self) -> Vec<Finding> {
        self.access().await
    }

    fn how_to_enable_native(&self, pool: &str) -> Option<String> {
        let state = self.state();
        let view = state.view.as_ref()?;
        translate::how_to_enable_native(view, view.fleet.groups.get(pool)?)
    }
}
