//! Follows changes of policy. Machines that leave the policy are queued for release, because
//! nothing else would wake or undrain them.

use std::collections::BTreeMap;

use serde::{Deserialize, Serialize};
use serde_json::Value;

use super::ControlState;
use crate::control::pool_records::{PoolRecord, check_account, record_key, scopes};
use crate::model::{Name, Snapshot, Time, WHOLE_CLUSTER, scope_of};
use crate::planner::PlannerState;
use crate::platform;
use crate::policy::{Policy, Settings};

/// Everything that a release needs. It stays in the control state until the release ends.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct PendingRelease {
    /// The policy that named the machines, as `Policy::machines_as_json` gives it.
    pub(crate) policy: Value,
    /// The pools to release, and `WHOLE_CLUSTER` if the cluster is released too.
    pub(crate) scopes: Vec<Name>,
    #[serde(rename = "ledger")]
    pub(crate) state: ControlState,
    pub(crate) sizes_before_shutdown: BTreeMap<Name, u32>,
    pub(crate) since: Time,
}

impl PendingRelease {
    /// Returns the policy that named the machines, if this build can read it.
    pub(crate) fn stored_policy(&self) -> Option<Policy> {
        parse(&self.policy)
    }

    pub(crate) fn new(
        policy: &Policy,
        scopes: Vec<Name>,
        (state, planner): (&ControlState, &PlannerState),
        now: Time,
    ) -> PendingRelease {
        let size = |pool: &Name| Some((pool.clone(), planner.size_before_shutdown(pool)?));
        let (has_written, pools) = (state.has_written, state.pools.clone());
        let mut records = ControlState { has_written, pools, ..ControlState::default() };
        records.writes.drains = state.writes.drains.clone();
        if scopes.contains(&WHOLE_CLUSTER) {
            records.writes.flags = state.writes.flags.clone();
            records.writes.workloads = state.writes.workloads.clone();
        } else {
            let keys: Vec<String> = scopes.iter().map(|it| record_key(policy.base(), it)).collect();
            records.pools.0.retain(|key, _| keys.contains(key));
        }
        PendingRelease {
            policy: policy.machines_as_json(),
            sizes_before_shutdown: scopes.iter().filter_map(size).collect(),
            scopes,
            state: records,
            since: now,
        }
    }

    /// Names what is released in a message, such as `pool a` or `the cluster`.
    pub(crate) fn subject(&self) -> String {
        if self.scopes.contains(&WHOLE_CLUSTER) {
            return scope_of(&WHOLE_CLUSTER);
        }
        self.scopes.iter().map(|pool| scope_of(pool)).collect::<Vec<_>>().join(" and ")
    }

    pub(crate) fn check_account(&self, settings: &Settings, view: &Snapshot) -> Result<(), String> {
        self.scopes.iter().try_for_each(|pool| {
            let baseline = self.state.pools.get(settings, pool).and_then(|it| it.baseline.as_ref());
            let now = view.pools.get(pool).and_then(|state| state.account.as_ref());
            check_account(pool, baseline.and_then(|it| it.account.as_ref()), now)
        })
    }

    /// Drops the pools that the live policy `other` scales. That policy adopts their marks.
    pub(crate) fn leave_to(&mut self, other: &Settings) {
        let policy = self.stored_policy().filter(|_| !other.dry_run);
        let Some(policy) = policy else { return };
        let (settings, before) = (policy.base(), self.scopes.len());
        let is_taken = |pool| other.pool_with_machines_of(settings, pool).is_some();
        self.scopes.retain(|name| !settings.pool(name).is_some_and(is_taken));
        if self.scopes.len() < before && settings.is_same_cluster(other) {
            self.scopes.retain(|name| *name != WHOLE_CLUSTER);
        }
    }
}

impl ControlState {
    /// Returns the policy that the cluster last ran under, if it is stored and this build can read it.
    pub(crate) fn stored_policy(&self) -> Option<Policy> {
        parse(self.policy.as_ref()?)
    }

    /// Switches to a live policy. A renamed pool keeps its records, and the machines that the
    /// policy does not list become a pending release.
    pub(crate) fn adopt_policy(&mut self, policy: &Policy, planner: &mut PlannerState, now: Time) {
        let settings = policy.base();
        let stored = self.policy.replace(policy.machines_as_json());
        let Some(earlier) = stored.as_ref().and_then(parse) else {
            return self.rekey_node_groups(settings);
        };
        let before = earlier.base();
        let successor = |name: &Name| match before.pool(name) {
            Some(pool) => Some(settings.pool_with_machines_of(before, pool)?.name.clone()),
            None => settings.is_same_cluster(before).then_some(WHOLE_CLUSTER),
        };
        let renames: BTreeMap<Name, Name> =
            scopes(before).filter_map(|old| Some((old.clone(), successor(&old)?))).collect();
        let gone: Vec<Name> = scopes(before).filter(|old| !renames.contains_key(old)).collect();
        let pending = PendingRelease::new(&earlier, gone, (self, planner), now);

        let mut records = Vec::new();
        for old in scopes(before) {
            if !renames.contains_key(&old) {
                planner.forget_size_before_shutdown(&old);
            }
            if !renames.contains_key(&old) || !settings.is_same_cluster(before) {
                planner.forget_launches(&old);
            }
            let record = self.pools.remove(before, &old);
            records.extend(renames.get(&old).map(|new| record_key(settings, new)).zip(record));
        }
        self.pools.0.extend(records);
        let renames = renames.into_iter().filter(|(old, new)| old != new).collect();
        planner.rename_pools(&renames);
        rename_in_overrides(planner, &renames);
        if pending.scopes.contains(&WHOLE_CLUSTER) {
            (self.writes.flags, self.writes.workloads) = Default::default();
        }
        self.take_back_pools(settings, planner, now);
        if self.has_written && pending.scopes.iter().any(|scope| *scope != WHOLE_CLUSTER) {
            self.pending_releases.push(pending);
        }
    }

    /// A pool that returns to the policy before it is released gets its records back.
    fn take_back_pools(&mut self, settings: &Settings, planner: &mut PlannerState, now: Time) {
        for pending in &mut self.pending_releases {
            let Some(earlier) = pending.stored_policy() else { continue };
            let before = earlier.base();
            for old in pending.scopes.iter().filter_map(|name| before.pool(name)) {
                let Some(new) = settings.pool_with_machines_of(before, old) else { continue };
                // The release may have begun, and its writes must not pass for someone else's.
                let record = pending.state.pools.remove(before, &old.name);
                let record = record.map(|record| PoolRecord { baseline: None, ..record });
                self.pools.0.extend(record.map(|record| (record_key(settings, &new.name), record)));
                if let Some(&nodes) = pending.sizes_before_shutdown.get(&old.name) {
                    planner.remember_size_before_shutdown(&new.name, nodes, now);
                }
            }
            pending.leave_to(settings);
        }
        self.pending_releases.retain(|pending| !pending.scopes.is_empty());
    }

    /// Moves records from their keys in state format 1, which lacked the `node-group/` prefix.
    fn rekey_node_groups(&mut self, settings: &Settings) {
        for pool in &settings.pools {
            let Some(name) = pool.group.state_key.strip_prefix("node-group/") else { continue };
            let old = format!("{}/{name}", settings.cluster());
            let is_taken = scopes(settings).any(|other| record_key(settings, &other) == old);
            let record = if is_taken { None } else { self.pools.0.remove(&old) };
            self.pools.0.extend(record.map(|record| (record_key(settings, &pool.name), record)));
        }
    }
}

fn parse(machines: &Value) -> Option<Policy> {
    Policy::from_machines(machines, platform::kinds())
}

/// Renames the pools in each override, so that the override stays with the same machines.
fn rename_in_overrides(planner: &mut PlannerState, renames: &BTreeMap<Name, Name>) {
    for mut one in planner.overrides().to_vec() {
        if let Some(Value::Object(pools)) = one.set.get_mut("pools") {
            let rename = |(old, keys): (String, Value)| {
                (renames.get(&*old).map_or(old.clone(), Name::to_string), keys)
            };
            *pools = std::mem::take(pools).into_iter().map(rename).collect();
        }
        planner.add_override(one);
    }
}
