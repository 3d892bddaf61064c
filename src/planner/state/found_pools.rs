//! Remembers the pools that the platform finds by itself, and adds them to the policy.

use std::cmp::Reverse;
use std::collections::BTreeMap;

use itertools::Itertools;
use serde::{Deserialize, Serialize};
use serde_json::json;

use super::PlannerState;
use crate::model::{
    Labels, Lifecycle, Name, NodeState, PoolState, Presence, ProviderSetting, SettingValue,
    Snapshot, Span, Taint, Time, count_of,
};
use crate::policy::Policy;
use crate::policy::rules::headroom::HeadroomLayer;
use crate::policy::rules::objective::ObjectiveSwitch;
use crate::policy::rules::pool::{MAX_POOLS, PoolLayer};

/// A pool that may only be empty keeps its forecast for this long, which outlasts a long weekend.
const KEEP_UNSEEN: Span = Span::hours(4 * 24);
/// Spare room may double the most nodes that a pool's tasks have used, or add this many if that is
/// more. So a slip in the policy cannot buy nodes without end.
const MIN_SPARE_NODES: u32 = 20;
const NODE_SELECTOR: &str = "node_selector";

#[derive(Clone, Debug, Default, Serialize, Deserialize)]
#[serde(default)]
pub struct FoundPool {
    node_selector: Option<Labels>,
    taints: Vec<Taint>,
    has_gpus: bool,
    most_occupied: u32,
    max_nodes: u32,
    last_seen: Time,
}

impl FoundPool {
    fn see(&mut self, state: &PoolState, max_nodes: Option<u32>, snapshot: &Snapshot) {
        let ready = snapshot.nodes_of(&state.name).filter(|node| node.state == NodeState::Ready);
        let fewest_gpus = ready.filter_map(|node| Some(node.allocatable?.gpu)).min();
        // A pool with no working node may show neither its GPUs nor its taints.
        if fewest_gpus.is_some() || !state.taints.is_empty() {
            self.taints.clone_from(&state.taints);
        }
        self.has_gpus = fewest_gpus.map_or(self.has_gpus, |gpus| gpus > 0);
        self.node_selector.clone_from(&state.node_selector);
        let occupied = snapshot.nodes_of(&state.name).filter(|it| it.workloads().next().is_some());
        self.most_occupied = self.most_occupied.max(count_of(occupied.count()));
        let ceiling = self.most_occupied.saturating_add(self.most_occupied.max(MIN_SPARE_NODES));
        self.max_nodes = max_nodes.unwrap_or(ceiling).min(ceiling);
        self.last_seen = snapshot.time;
    }

    /// Spare room in a dedicated pool serves few tasks and can cost much, so such a pool is exempt
    /// from the cluster's rules until the user names it.
    fn table(&self) -> PoolLayer {
        let is_dedicated = self.has_gpus || self.taints.iter().any(|taint| taint.repels(&[]));
        let no_headroom = HeadroomLayer { auto_headroom_percentage: Some(0), units: None };
        PoolLayer {
            max_nodes: Some(self.max_nodes),
            lifecycle: Some(Lifecycle::Mixed),
            taints: Some(self.taints.clone()),
            objective: is_dedicated.then_some(ObjectiveSwitch::Switch(false)),
            headroom: is_dedicated.then_some(no_headroom),
            own: BTreeMap::from([(NODE_SELECTOR.to_owned(), json!(self.node_selector))]).into(),
            ..PoolLayer::default()
        }
    }
}

fn has_placeholders(state: &PoolState) -> bool {
    let held = state.provider_settings.get(&ProviderSetting::Placeholders);
    matches!(held, Some(SettingValue::List(all)) if !all.is_empty())
}

impl PlannerState {
    /// Follows the pools that appear and vanish. Returns the new policy, if its pools have changed.
    pub fn follow_pools(&mut self, policy: &Policy, snapshot: &Snapshot) -> Option<Policy> {
        let (settings, known) = (policy.base(), &mut self.learned.found_pools);
        if !settings.finds_pools {
            known.clear();
            return None;
        }
        let is_recent = |pool: &FoundPool| snapshot.time - pool.last_seen < KEEP_UNSEEN;
        known.retain(|name, pool| snapshot.pools.contains_key(name) || is_recent(pool));
        for (name, state) in &snapshot.pools {
            match state.presence {
                None => _ = known.remove(name),
                Some(Presence::Present { max_nodes }) => {
                    known.entry(name.clone()).or_default().see(state, max_nodes, snapshot)
                }
                Some(Presence::Unseen) if known.get(name).is_some_and(is_recent) => {}
                // A pool that has gone stays, with no room, until its placeholders have been removed.
                Some(_) if has_placeholders(state) => {
                    _ = known.insert(name.clone(), FoundPool::default())
                }
                Some(_) => _ = known.remove(name),
            }
        }
        self.add_found_pools(policy)
    }

    /// Returns the policy with the pools that were last found.
    pub fn with_found_pools(&self, policy: Policy) -> Policy {
        self.add_found_pools(&policy).unwrap_or(policy)
    }

    fn add_found_pools(&self, policy: &Policy) -> Option<Policy> {
        let file = policy.base().finds_pools.then(|| policy.file())?;
        let tables = || file.pools.iter().flatten();
        let named = || tables().filter(|(name, _)| !file.found_pools.contains(*name));
        // A pool of the file wins over a found pool that has its name or its nodes.
        let is_free = |(name, pool): &(&Name, &FoundPool)| {
            let selector = pool.table().own;
            named().all(|(other, table)| {
                other != name.as_str() && (pool.node_selector.is_none() || table.own != selector)
            })
        };
        let free = self.learned.found_pools.iter().filter(is_free);
        let latest = free.sorted_by_key(|(_, pool)| Reverse(pool.last_seen));
        let found: BTreeMap<String, PoolLayer> = latest
            .take(MAX_POOLS.saturating_sub(named().count()))
            .map(|(name, pool)| (name.to_string(), pool.table()))
            .collect();
        if tables().filter(|(name, _)| file.found_pools.contains(*name)).eq(&found) {
            return None;
        }
        let mut file = file.clone();
        let pools = file.pools.get_or_insert_default();
        pools.retain(|name, _| !file.found_pools.contains(name));
        file.found_pools = found.keys().cloned().collect();
        pools.extend(found);
        policy.with_file(file).ok()
    }
}
