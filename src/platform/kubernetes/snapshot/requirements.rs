//! Translates pods into the planner's task requirements.
//!
//! A pod's labels are not copied. The requirements name only the pod sets that the pod belongs to.

use std::collections::{BTreeMap, BTreeSet};
use std::sync::Arc;

use rustc_hash::FxHashMap;
use smol_str::format_smolstr;

use super::super::objects::constraints::{AntiAffinityTerm, PodConstraints};
use super::super::objects::node::start_up_key;
use super::super::objects::other_kinds::DisruptionBudget;
use super::super::objects::pod::{EquivalenceClass, SYSTEM_NAMESPACE};
use super::super::objects::pod_set::PodSet;
use super::super::objects::store::Objects;
use super::super::policy::ConsolidationKeys;
use super::matching::SelectorIndex;
use super::volumes::{VolumeProblem, volume_node_conditions};
use crate::model::{Name, RequirementsInterner, Span, Taint, TaskKind, TaskRequirements, Topology};
use crate::platform::kubeconfig::HOST_LABEL;
use crate::platform::node_groups::Inventory;

/// cluster-autoscaler and GKE's autoscaler move a `kube-system` pod that has no disruption budget
/// once it is this old.
const SYSTEM_POD_TIMEOUT: Span = Span::hours(1);

pub struct RequirementsBuilder<'a> {
    objects: &'a Objects,
    keys: ConsolidationKeys,
    inventory: &'a Inventory,
    counted: SelectorIndex<'a, &'a PodSet>,
    avoided: SelectorIndex<'a, &'a AntiAffinityTerm>,
    budgets: SelectorIndex<'a, &'a DisruptionBudget>,
    /// Lists, for each host port, the specific IP addresses on which some pod binds it.
    addresses: BTreeMap<&'a Name, BTreeSet<&'a Name>>,
    /// Pools declare these taints but their nodes lose them while starting, so every pod tolerates
    /// them.
    start_up_taints: Vec<Name>,
    interner: RequirementsInterner,
    /// Caches results by the pod's class, and by whether the pod is kept in place as a system pod.
    built: FxHashMap<(*const EquivalenceClass, bool), PodRequirements>,
    /// Holds the evictions that disruption budgets allow for each task group translated so far.
    pub disruptions_allowed: BTreeMap<Name, u32>,
}

#[derive(Clone)]
pub struct PodRequirements {
    pub requirements: Arc<TaskRequirements>,
    pub awaits_volume: bool,
}

impl<'a> RequirementsBuilder<'a> {
    pub fn new(
        objects: &'a Objects,
        declared: &[&Taint],
        keys: ConsolidationKeys,
        inventory: &'a Inventory,
    ) -> RequirementsBuilder<'a> {
        let (mut counted, mut avoided) = (FxHashMap::default(), FxHashMap::default());
        let mut addresses: BTreeMap<&Name, BTreeSet<&Name>> = BTreeMap::new();
        let templates = objects.daemon_sets.rows.values().map(|daemon_set| &daemon_set.0);
        let all = || objects.interners.constraints.iter();
        for port in all().chain(templates).flat_map(|pod| &pod.ports) {
            addresses.entry(&port.port).or_default().extend(&port.address);
        }
        for constraints in all() {
            let preferred = constraints.preferred.iter().filter(|_| respects_preferences(keys));
            let sets = (constraints.pod_affinity.iter().map(|(set, _)| set))
                .chain(constraints.anti_affinity.iter().map(|term| &term.avoided))
                .chain(constraints.spreads.iter().map(|(set, _)| set))
                .chain(preferred.map(|(set, _)| set));
            counted.extend(sets.map(|set| (&set.name, set)));
            avoided.extend(constraints.anti_affinity.iter().map(|term| (&term.owners_set, term)));
        }
        let avoided = avoided.into_values().map(|term| (term.avoided.selector(), term));
        let budgets = objects.budgets.rows.values().map(Box::as_ref);
        let start_up_taints = declared.iter().copied().filter_map(start_up_key).collect();
        RequirementsBuilder {
            objects,
            keys,
            inventory,
            counted: SelectorIndex::new(counted.into_values().map(|set| (set.selector(), set))),
            avoided: SelectorIndex::new(avoided),
            budgets: SelectorIndex::new(budgets.map(|budget| (budget.selector.as_ref(), budget))),
            addresses,
            start_up_taints: sorted_unique(start_up_taints),
            interner: RequirementsInterner::default(),
            built: FxHashMap::default(),
            disruptions_allowed: BTreeMap::new(),
        }
    }

    pub fn for_pod(&mut self, pod: &'a EquivalenceClass, age: Option<Span>) -> PodRequirements {
        let is_system = pod.namespace == SYSTEM_NAMESPACE && self.keeps_system_pod(age);
        let key = (std::ptr::from_ref(pod), is_system);
        self.built.get(&key).cloned().unwrap_or_else(|| {
            let built = self.build(pod, is_system);
            self.built.insert(key, built.clone());
            built
        })
    }

    fn keeps_system_pod(&self, age: Option<Span>) -> bool {
        let is_old = age.is_some_and(|age| age >= SYSTEM_POD_TIMEOUT);
        let has_lapsed = self.inventory.moves_old_system_pods && is_old;
        self.keys.skip_nodes_with_system_pods.unwrap_or(!has_lapsed)
    }

    /// Returns the requirements that do not depend on other pods' labels.
    pub fn own_requirements(&self, constraints: &PodConstraints) -> TaskRequirements {
        let affinity = constraints.node_affinity.as_ref();
        let affinity = affinity.map(|affinity| affinity.to_expr(&|node| self.host_of(node)));
        TaskRequirements {
            requests: constraints.requests,
            extended: constraints.extended.clone(),
            selector: constraints.labels.iter().cloned().chain(affinity).collect(),
            tolerations: [&constraints.tolerations[..], &self.start_up_taints].concat(),
            exclusive: self.port_keys(constraints),
            unmodelled: constraints.unmodelled.clone(),
            ..TaskRequirements::default()
        }
    }

    fn build(&mut self, pod: &'a EquivalenceClass, is_system: bool) -> PodRequirements {
        let mut built = self.own_requirements(&pod.constraints);
        let mut awaits_volume = false;
        (built.sets, built.topology) = (self.sets_of(pod), self.topology_of(pod));
        for claim in &pod.claims {
            match volume_node_conditions(claim, self.objects, &|node| self.host_of(node)) {
                Ok(conditions) => built.volumes.extend(conditions),
                Err(VolumeProblem::Unmodelled(why)) => built.unmodelled = Some(why.into()),
                Err(VolumeProblem::AwaitsVolume) => {
                    (built.unmodelled, awaits_volume) = (Some("an unbound claim".into()), true);
                }
            }
        }
        if pod.is_stopping || pod.kind == TaskKind::Daemon {
            // A stopping or daemon pod is never placed again, so only what it takes from others matters.
            let TaskRequirements { requests, extended, exclusive, sets, .. } = built;
            built = TaskRequirements { requests, extended, exclusive, sets, ..Default::default() };
            built.stopping = pod.is_stopping;
        } else if pod.kind == TaskKind::Service {
            let has_budget = self.note_budget(pod, &mut built);
            let skips = self.keys.skip_nodes_with_local_storage;
            let skips = skips.unwrap_or(!self.inventory.moves_local_storage);
            let anchor = ((pod.has_local_storage && skips).then_some("local storage"))
                .or((is_system && !has_budget).then_some("no budget, in kube-system"));
            if respects_preferences(self.keys) {
                let preferred = pod.constraints.preferred.iter().map(|(_, rule)| rule.clone());
                built.preferred_topology = sorted_unique(preferred.collect());
            }
            built.anchor = anchor.filter(|_| !pod.is_safe_to_evict).map(Name::from);
        }
        PodRequirements { requirements: self.interner.intern(built), awaits_volume }
    }

    fn host_of(&self, node: &Name) -> Name {
        let known = self.objects.nodes.rows.get(node);
        known.and_then(|known| known.labels.get(HOST_LABEL)).unwrap_or(node).clone()
    }

    /// Returns the exclusive keys for a pod's host ports. A port that is bound on all addresses
    /// conflicts with the same port on any single address.
    fn port_keys(&self, constraints: &PodConstraints) -> Vec<Name> {
        let mut keys = Vec::new();
        for held in &constraints.ports {
            let on = |address: &Name| format_smolstr!("{}@{address}", held.port);
            let all = self.addresses.get(&held.port).into_iter().flatten().copied();
            match &held.address {
                Some(address) => keys.push(on(address)),
                None => keys.extend(all.map(on).chain([held.port.clone()])),
            }
        }
        sorted_unique(keys)
    }

    fn sets_of(&self, pod: &'a EquivalenceClass) -> Vec<Name> {
        let counted = self.counted.candidates(pod).filter(|set| set.contains(pod, self.objects));
        let owned = pod.constraints.anti_affinity.iter().map(|term| term.owners_set.clone());
        sorted_unique(counted.map(|set| set.name.clone()).chain(owned).collect())
    }

    fn topology_of(&self, pod: &'a EquivalenceClass) -> Vec<Topology> {
        let PodConstraints { pod_affinity, anti_affinity, spreads, .. } = &*pod.constraints;
        let from = |set: &Name, term: &AntiAffinityTerm| Topology::Apart {
            set: set.clone(),
            key: term.key.clone(),
        };
        let avoiding =
            self.avoided.candidates(pod).filter(|term| term.avoided.contains(pod, self.objects));
        let all = (pod_affinity.iter())
            .map(|(set, keys)| Topology::Beside { set: set.name.clone(), keys: keys.clone() })
            .chain(anti_affinity.iter().map(|term| from(&term.avoided.name, term)))
            .chain(avoiding.map(|term| from(&term.owners_set, term)))
            .chain(spreads.iter().map(|(_, spread)| Topology::Spread(spread.clone())));
        sorted_unique(all.collect())
    }

    /// Records the disruption budget that covers the pod, and returns whether there is one.
    fn note_budget(&mut self, pod: &'a EquivalenceClass, built: &mut TaskRequirements) -> bool {
        let mut covering = self.budgets.candidates(pod).filter(|budget| {
            budget.namespace == pod.namespace
                && budget.selector.iter().any(|selector| selector.matches(|key| pod.label(key)))
        });
        let Some(budget) = covering.next() else { return false };
        // The Eviction API always evicts a pod that has not started. It refuses any other pod that
        // two budgets cover.
        let has_two = covering.next().is_some();
        if pod.is_unstarted || pod.is_unready && budget.releases_unready && !has_two {
            built.ignores_budget = true;
            return true;
        }
        let allowed = if has_two { 0 } else { budget.allowed };
        // Starting the replacement first keeps to any budget, so the drain may begin.
        let allowed = allowed.max(pod.is_replaced_first.into());
        let least = self.disruptions_allowed.entry(pod.group.clone()).or_insert(allowed);
        *least = allowed.min(*least);
        true
    }
}

fn respects_preferences(keys: ConsolidationKeys) -> bool {
    keys.respect_preferred_spread.unwrap_or(true)
}

fn sorted_unique<T: Ord>(mut items: Vec<T>) -> Vec<T> {
    items.sort();
    items.dedup();
    items
}
