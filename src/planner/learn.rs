//! What live nodes show of their pool: real sizes, labels, daemons' share and start-up time.

use std::sync::Arc;

use serde::{Deserialize, Serialize};

use super::memory::Memory;
use crate::model::{Labels, Name, Node, NodeState, PoolState, Resources, Snapshot, Span, TaskKind};
use crate::policy::{Pool, Settings, usable_part};

const START_UPS_KEPT: usize = 20;
/// After a longer gap between plans, nobody saw when a node became ready.
const LONGEST_USEFUL_GAP: Span = Span::minutes(2);

#[derive(Clone, Debug, Default, Serialize, Deserialize)]
#[serde(default)]
pub(super) struct LearnedPool {
    /// What the pool was said to be when the size and labels were seen. They lapse if it changes.
    basis: Basis,
    size: Option<Resources>,
    labels: Option<Arc<Labels>>,
    daemons: Resources,
    daemon_keys: Vec<Name>,
    start_ups: Vec<Span>,
}

#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
#[serde(default)]
struct Basis {
    allocatable: Option<Resources>,
    labels: Arc<Labels>,
    version: Option<Name>,
}

/// What a node launched now would be like.
#[derive(Clone, Debug)]
pub(super) struct Template {
    pub size: Resources,
    /// What daemon tasks leave of it.
    pub room: Resources,
    pub taken: Vec<Name>,
    /// One set for each zone that it may land in.
    pub labels: Vec<Arc<Labels>>,
}

impl LearnedPool {
    /// Long enough for four launches in five.
    pub fn start_up(&self) -> Option<Span> {
        let mut seen = self.start_ups.clone();
        seen.sort();
        seen.get(seen.len() * 4 / 5).copied()
    }

    /// `None` while nobody knows the pool's size.
    pub fn template(
        &self,
        pool: &Pool,
        state: Option<&PoolState>,
        zone_label: Option<&Name>,
    ) -> Option<Template> {
        let assumed = pool.allocatable.or_else(|| Some(usable_part(state?.size?.as_offer())));
        let mut size = match (self.size, assumed) {
            // The nodes that were seen may not have been the smallest type.
            (Some(seen), Some(assumed)) if pool.instance_types.len() > 1 => seen.least(assumed),
            (seen, assumed) => seen.or(assumed)?,
        };
        size.slots = size.slots.min(pool.max_tasks.map_or(i64::MAX, i64::from));
        if size.enis == Resources::UNLIMITED {
            size.enis = state.and_then(|state| state.enis).map_or(size.enis, i64::from);
        }
        let announced = state.and_then(|state| state.daemons).map(|daemons| daemons.as_request());
        let room = size - self.daemons.most(announced.unwrap_or_default());
        Some(Template {
            size,
            room,
            taken: self.daemon_keys.clone(),
            labels: self.labels_by_zone(pool, state, zone_label),
        })
    }

    fn labels_by_zone(
        &self,
        pool: &Pool,
        state: Option<&PoolState>,
        zone_label: Option<&Name>,
    ) -> Vec<Arc<Labels>> {
        let mut labels = self.labels.clone().unwrap_or_else(|| pool.labels.clone());
        for (key, value) in state.iter().flat_map(|state| &state.labels) {
            if !labels.contains_key(key) {
                Arc::make_mut(&mut labels).insert(key.clone(), value.clone());
            }
        }
        let zones = state
            .map(|state| &state.zones)
            .filter(|zones| !zones.is_empty())
            .unwrap_or(&pool.zones);
        let Some(zone_label) = zone_label.filter(|_| !zones.is_empty()) else {
            return vec![labels];
        };
        let in_zone = |zone: &Name| {
            let mut labels = (*labels).clone();
            labels.insert(zone_label.clone(), zone.clone());
            Arc::new(labels)
        };
        zones.iter().map(in_zone).collect()
    }

    fn observe(&mut self, pool: &Pool, state: Option<&PoolState>, ready: &[&Node]) {
        let version = state.and_then(|state| state.version.clone());
        let basis = Basis { allocatable: pool.allocatable, labels: pool.labels.clone(), version };
        if self.basis != basis {
            (self.basis, self.size, self.labels) = (basis, None, None);
        }
        let version = &self.basis.version;
        let current = || {
            ready.iter().filter(|node| {
                node.version.is_none() || version.is_none() || node.version == *version
            })
        };
        self.size =
            current().filter_map(|node| node.allocatable).reduce(Resources::least).or(self.size);
        if self.size.is_none()
            && pool.allocatable.is_none()
            && state.is_none_or(|state| state.size.is_none())
        {
            self.size = ready.iter().filter_map(|node| node.allocatable).reduce(Resources::least);
        }
        let shared =
            current().filter_map(|node| node.labels.clone()).reduce(|mut shared, other| {
                if shared.iter().any(|(key, value)| other.get(key) != Some(value)) {
                    Arc::make_mut(&mut shared).retain(|key, value| other.get(key) == Some(value));
                }
                shared
            });
        self.labels = shared.or(self.labels.take());
        // A node that has just joined may not run its daemons yet.
        if let Some(fullest) = ready.iter().max_by_key(|node| node.used_by_daemons()) {
            self.daemons = fullest.used_by_daemons();
            let daemons = fullest.tasks().iter().filter(|task| task.kind == TaskKind::Daemon);
            self.daemon_keys =
                daemons.flat_map(|task| task.shape.exclusive.iter().cloned()).collect();
        }
    }
}

pub(super) fn from_nodes(settings: &Settings, snapshot: &Snapshot, memory: &mut Memory) {
    let now = snapshot.time;
    let watched =
        memory.last_plan.replace(now).is_some_and(|last| now - last <= LONGEST_USEFUL_GAP);
    let mut ready: Vec<Vec<&Node>> = vec![Vec::new(); settings.pools.len()];
    for node in snapshot.nodes.values() {
        let Some(pool) = settings.pool_index(&node.pool) else { continue };
        if node.state == NodeState::Starting {
            memory.timers.starting.entry(node.id.clone()).or_insert(node.launched.unwrap_or(now));
        } else if node.state == NodeState::Ready {
            ready[pool].push(node);
            let Some(launched) = memory.timers.starting.remove(&node.id) else { continue };
            if let Some(record) = memory.commitments.launches.get_mut(&node.pool) {
                record.joined(launched, settings.pools[pool].lifecycle);
            }
            if watched {
                let start_ups =
                    &mut memory.learned.pools.entry(node.pool.clone()).or_default().start_ups;
                start_ups.push(now - launched);
                start_ups.drain(..start_ups.len().saturating_sub(START_UPS_KEPT));
            }
        }
    }
    for (pool, ready) in settings.pools.iter().zip(&ready) {
        memory.learned.pools.entry(pool.name.clone()).or_default().observe(
            pool,
            snapshot.pools.get(&pool.name),
            ready,
        );
    }
}
