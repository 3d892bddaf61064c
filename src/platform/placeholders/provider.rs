//! Stands in for a cloud under the Kubernetes adapter. Its pools have one setting, their placeholders.

use std::collections::BTreeMap;
use std::sync::Arc;

use itertools::Itertools;
use parking_lot::Mutex;
use smol_str::format_smolstr;
use tracing::info;

use super::deployments::{Deployment, Deployments, PriorityClass};
use super::node_pools::{self, KARPENTER_LABEL, NodePool, POOL_LABELS};
use super::policy::PoolKeys;
use super::shape::Placeholders;
use crate::model::{
    Clock, Labels, Mark, MarkedSetting, Name, PoolState, Presence, ProviderSetting,
    ProviderSettings,
};
use crate::platform::kubernetes::{Api, ApiError, Kubernetes, client};
use crate::platform::node_groups::{Inventory, Machine, NodeGroupProvider};
use crate::platform::prices::OfferingsFile;
use crate::platform::{Connected, Finding, Outcome, PlatformError, Severity};
use crate::policy::{Pool, Settings};

/// The found pool of the Nodes that have no pool's label has this name.
const UNLABELLED: Name = Name::new_static("unlabelled");

/// Holds each pool's selector, if that is known. A pool has a presence if the policy does not name it.
type Pools = BTreeMap<Name, (Option<Labels>, Option<Presence>)>;

struct Provider {
    api: Api,
    settings: Mutex<Arc<Settings>>,
    deployments: Deployments,
    offerings: Option<OfferingsFile>,
    node_labels: Mutex<Vec<Arc<Labels>>>,
    /// Holds the label that names each pool, so that a pool is still known once it has no Nodes.
    pool_labels: Mutex<BTreeMap<Name, &'static str>>,
}

pub async fn connect(settings: Arc<Settings>, clock: Clock) -> Connected {
    let client = client(&settings.platform).await?;
    let provider = Provider {
        api: Api(client.clone()),
        settings: Mutex::new(settings.clone()),
        deployments: Deployments::new(Api(client.clone()), &settings),
        offerings: OfferingsFile::of(&settings),
        node_labels: Mutex::default(),
        pool_labels: Mutex::default(),
    };
    Ok(Arc::new(Kubernetes::new(settings, clock, client, Box::new(provider))))
}

impl Provider {
    fn settings(&self) -> Arc<Settings> {
        self.settings.lock().clone()
    }

    /// Returns the labels that select a named pool's nodes, or `None` if the cluster has no such pool.
    fn selector(
        &self,
        pool: &Pool,
        node_pools: &BTreeMap<Name, NodePool>,
        deployments: &[Deployment],
    ) -> Option<Labels> {
        if let Some(stated) = stated_selector(pool) {
            return Some(stated);
        }
        let (name, nodes) = (&pool.name, self.node_labels.lock().clone());
        let own = deployments.iter().filter(|it| it.pool == *name);
        let seen = own.map(|it| &it.placeholders.shape.node_selector);
        let seen: Vec<&Labels> = seen.chain(nodes.iter().map(|labels| &**labels)).collect();
        let is_in_use = |key: &&str| seen.iter().any(|labels| labels.get(*key) == Some(name));
        let key = (node_pools.contains_key(name).then_some(KARPENTER_LABEL))
            .or_else(|| self.pool_labels.lock().get(name).copied())
            .or_else(|| POOL_LABELS.into_iter().find(is_in_use))?;
        self.pool_labels.lock().insert(name.clone(), key);
        Some(node_pools::selector(key, name))
    }

    /// Adds the pools that the policy does not name. One that was found before keeps its name.
    fn find_pools(
        &self,
        pools: &mut Pools,
        settings: &Settings,
        node_pools: &BTreeMap<Name, NodePool>,
    ) {
        let owner = |pools: &Pools, selector: &Labels| {
            let owner = pools.iter().find(|(_, (own, _))| own.as_ref() == Some(selector));
            owner.map(|(name, _)| name.clone())
        };
        for pool in settings.pools.iter().filter(|pool| pool.is_found) {
            let Some(selector) = stated_selector(pool) else { continue };
            // Only its Nodes show a node group, so an empty one cannot be told from a deleted one.
            let is_group = !selector.is_empty() && !selector.contains_key(KARPENTER_LABEL);
            let is_taken = owner(pools, &selector).is_some();
            let presence = if is_group && !is_taken { Presence::Unseen } else { Presence::Gone };
            pools.insert(pool.name.clone(), ((!is_taken).then_some(selector), Some(presence)));
        }
        let nodes = self.node_labels.lock().clone();
        for (selector, count) in node_pools::find(node_pools, &nodes) {
            let name = owner(pools, &selector).unwrap_or_else(|| {
                let (key, name) =
                    selector.clone().pop_first().unwrap_or(("any".into(), UNLABELLED));
                let domain = key.split('/').next().unwrap_or_default();
                if pools.contains_key(&name) { format_smolstr!("{name}:{domain}") } else { name }
            });
            if pools.get(&name).is_none_or(|(_, presence)| presence.is_some()) {
                let node_pool = selector.get(KARPENTER_LABEL).and_then(|name| node_pools.get(name));
                let max_nodes = node_pool.and_then(|node_pool| node_pool.max_nodes(count));
                pools.insert(name, (Some(selector), Some(Presence::Present { max_nodes })));
            }
        }
    }

    fn unmatched_selectors(&self, settings: &Settings) -> Vec<Finding> {
        let nodes = self.node_labels.lock();
        let is_unmatched = |pool: &&Pool| {
            let selector = stated_selector(pool).unwrap_or_default();
            let selects = |node: &Arc<Labels>| selector.iter().all(|(k, v)| node.get(k) == Some(v));
            !pool.is_found && !nodes.is_empty() && !nodes.iter().any(selects)
        };
        let warning = |pool: &Pool| {
            let message = format!(
                "no Node matches the node_selector of pool {} now; check it, unless the pool is just empty",
                pool.name
            );
            Finding::new(Severity::Warning, message)
        };
        settings.pools.iter().filter(is_unmatched).map(warning).collect()
    }

    async fn inventory(&self) -> Result<Inventory, ApiError> {
        let (all, node_pools, class) = tokio::try_join!(
            self.deployments.list(),
            node_pools::karpenter(&self.api),
            self.deployments.priority_class(),
        )?;
        let (settings, mut inventory) = (self.settings(), Inventory::default());
        let named = settings.pools.iter().filter(|pool| !pool.is_found);
        let mut pools: Pools = named
            .map(|pool| (pool.name.clone(), (self.selector(pool, &node_pools, &all), None)))
            .collect();
        if settings.finds_pools {
            self.find_pools(&mut pools, &settings, &node_pools);
            // Placeholders can outlive their pool while no daemon runs, and must still be removed.
            for deployment in &all {
                pools.entry(deployment.pool.clone()).or_insert((None, Some(Presence::Gone)));
            }
        }
        for (name, (selector, presence)) in pools {
            let own: Vec<&Deployment> = all.iter().filter(|it| it.pool == name).collect();
            let mut state = PoolState { name: name.clone(), presence, ..PoolState::default() };
            if selector.is_some() || presence.is_some() {
                describe_placeholders(&mut state, &own, &class);
            } else {
                let problem = "no NodePool or Node has this pool's name; use a name that `check --connect` \
                    lists, or set the pool's `node_selector`";
                state.problem = Some(problem.into());
            }
            if let Some(selector) = selector {
                describe_nodes(&mut state, selector, &node_pools);
            }
            if let Some((file, pool)) = self.offerings.as_ref().zip(settings.pool(&name)) {
                file.price_pool(&mut state, pool, &pool.instance_types);
            }
            inventory.pools.insert(name, state);
        }
        Ok(inventory)
    }
}

fn stated_selector(pool: &Pool) -> Option<Labels> {
    let stated = pool.own.get::<PoolKeys>().node_selector?;
    Some(stated.into_iter().map(|(key, value)| (key.into(), value.into())).collect())
}

fn describe_nodes(state: &mut PoolState, selector: Labels, node_pools: &BTreeMap<Name, NodePool>) {
    if let Some(node_pool) = selector.get(KARPENTER_LABEL).and_then(|name| node_pools.get(name)) {
        (state.labels, state.taints) = (node_pool.labels.clone(), node_pool.taints.clone());
    }
    state.labels.extend(selector.clone());
    state.node_selector = Some(selector);
}

fn describe_placeholders(state: &mut PoolState, own: &[&Deployment], class: &PriorityClass) {
    let obstacle = match class {
        PriorityClass::Unusable(problem) => Some(problem),
        PriorityClass::Usable(_) => own.iter().find_map(|deployment| deployment.failure.as_ref()),
    };
    state.closed = obstacle.map(|why| format!("its placeholders cannot run: {why}").into());
    let value = Placeholders::to_value(own.iter().map(|it| it.placeholders.clone()).collect());
    // Only headroomd makes placeholders, so they are their own mark, and a release removes them all.
    let marked =
        MarkedSetting { original: Placeholders::to_value(Vec::new()), ours: vec![value.clone()] };
    let provider_settings = [(ProviderSetting::Placeholders, marked)].into();
    state.mark = Some(Mark { provider_settings, ..Mark::default() });
    state.provider_settings.insert(ProviderSetting::Placeholders, value);
}

fn left_to_autoscaler() -> Outcome {
    Outcome::Refused("only the cluster's own autoscaler adds and removes nodes".to_owned())
}

#[async_trait::async_trait]
impl NodeGroupProvider for Provider {
    async fn read(&self) -> Result<Inventory, PlatformError> {
        let unread = |error| PlatformError(format!("the pools cannot be read: {error}"));
        self.inventory().await.map_err(unread)
    }

    async fn resize(&self, _: &Name, _: u32, _: Option<&Name>) -> Result<(), Outcome> {
        Err(left_to_autoscaler())
    }

    async fn terminate(&self, _: &[Machine]) -> Result<(), Outcome> {
        Err(left_to_autoscaler())
    }

    async fn set(&self, pool: &Name, changes: &ProviderSettings) -> Result<(), Outcome> {
        let wanted = changes.get(&ProviderSetting::Placeholders).and_then(Placeholders::from_value);
        self.deployments.set(pool, &wanted.ok_or_else(left_to_autoscaler)?).await
    }

    fn use_settings(&self, settings: &Arc<Settings>) {
        let before = std::mem::replace(&mut *self.settings.lock(), settings.clone());
        for (ours, theirs, change) in [(settings, &before, "found"), (&before, settings, "gone")] {
            for pool in
                ours.pools.iter().filter(|it| it.is_found && theirs.pool(&it.name).is_none())
            {
                info!("pool {} is {change}", pool.name);
            }
        }
    }

    fn use_node_labels(&self, labels: Vec<Arc<Labels>>) {
        *self.node_labels.lock() = labels;
    }

    fn keeps_marks(&self) -> bool {
        true
    }

    /// The Deployments already hold all that a release needs.
    async fn leave_mark(&self, _: &Name, _: &Mark) -> Result<(), Outcome> {
        Ok(())
    }

    async fn other_actors(&self) -> Vec<Finding> {
        let (settings, mut findings) = (self.settings(), Vec::new());
        if node_pools::are_hidden(&self.api).await {
            let message = "Karpenter's NodePools cannot be listed, so any that it has are known only by \
                their Nodes; allow listing nodepools.karpenter.sh";
            findings.push(Finding::new(Severity::Warning, message));
        }
        let deployments = self.deployments.list().await.unwrap_or_default();
        if let Some(why) = deployments.iter().find_map(|deployment| deployment.failure.as_ref()) {
            let message = format!("Kubernetes does not create some placeholders: {why}");
            findings.push(Finding::new(Severity::Warning, message));
        }
        let node_pools = node_pools::karpenter(&self.api).await.unwrap_or_default();
        findings.extend(self.unmatched_selectors(&settings));
        if settings.finds_pools {
            return findings;
        }
        let found = node_pools::find(&node_pools, &self.node_labels.lock());
        let names =
            found.iter().flat_map(|(selector, _)| selector.values()).sorted().dedup().join(", ");
        if !names.is_empty() {
            let message = format!(
                "the cluster has these node pools: {names}; only those that the policy selects get spare \
                 room, unless you set platform.find_pools = true"
            );
            findings.push(Finding::new(Severity::Ok, message));
        }
        for Deployment { name, pool, .. } in deployments {
            if settings.pool(&pool).is_none() {
                let namespace = &self.deployments.namespace;
                let message = format!(
                    "the Deployment {namespace}/{name} holds placeholders for pool {pool}, which this \
                     policy does not list; delete it if no other policy does"
                );
                findings.push(Finding::new(Severity::Warning, message));
            }
        }
        findings
    }

    async fn check_access(&self) -> Vec<Finding> {
        let obstacle = match self.deployments.priority_class().await {
            Ok(PriorityClass::Unusable(problem)) => Some(problem),
            _ => self.deployments.rehearse().await.err().map(|error| error.message),
        };
        let place = format!("in the namespace {}", self.deployments.namespace);
        let Some(why) = obstacle else {
            return vec![Finding::new(
                Severity::Ok,
                format!("placeholders can be written {place}"),
            )];
        };
        let (severity, when) = match self.settings().dry_run {
            true => (Severity::Warning, "before going live: "),
            false => (Severity::Error, ""),
        };
        vec![Finding::new(severity, format!("{when}placeholders cannot be written {place}: {why}"))]
    }

    fn how_to_enable_native(&self, _: &str) -> Option<String> {
        None
    }
}
