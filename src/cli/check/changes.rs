//! Compares an edited policy with an earlier one: the keys that differ, and what that does to the cluster.

use std::collections::BTreeSet;

use serde::Serialize;

use crate::cli::connect::{connect, observe_with_prices};
use crate::cli::{Failure, output};
use crate::model::{Clock, Plan, PoolReport, Reason, Snapshot, count_of, counted};
use crate::planner::{self, PlannerState};
use crate::platform::{PlatformError, steer};
use crate::policy::{Policy, TracedValues};

#[derive(Default, Serialize)]
pub(super) struct Changes {
    settings: Vec<ChangedKey>,
    /// What the edit does to the cluster, in sentences.
    pub effects: Vec<String>,
}

#[derive(Serialize)]
struct ChangedKey {
    key: String,
    before: Option<String>,
    after: Option<String>,
}

impl Changes {
    pub fn between(before: &TracedValues, after: &TracedValues) -> Changes {
        let keys: BTreeSet<&String> = before.keys().chain(after.keys()).collect();
        let settings = keys.into_iter().filter_map(|key| {
            let (before, after) = (before.get(key), after.get(key));
            let is_same = before.zip(after).is_some_and(|(old, new)| old.has_same_value(new));
            let [before, after] = [before, after].map(|it| it.map(|it| it.value.clone()));
            (!is_same).then(|| ChangedKey { key: key.clone(), before, after })
        });
        Changes { settings: settings.collect(), effects: Vec::new() }
    }

    pub fn only(effect: &str) -> Changes {
        Changes { settings: Vec::new(), effects: vec![effect.to_owned()] }
    }

    pub fn is_empty(&self) -> bool {
        self.settings.is_empty() && self.effects.is_empty()
    }

    /// Prints the keys as a diff does, so that a pull request can colour them.
    pub fn print(&self, cluster: &str) -> Result<(), Failure> {
        if self.is_empty() {
            return output::line(format!("{cluster}: the edit changes nothing"));
        }
        for ChangedKey { key, before, after } in &self.settings {
            for (sign, value) in [('-', before), ('+', after)] {
                let Some(value) = value else { continue };
                output::line(format!("{sign} {cluster}: {key} = {value}"))?;
            }
        }
        self.effects.iter().try_for_each(|effect| output::line(format!("{cluster}: {effect}")))
    }
}

pub(super) fn removed_pools(old: &Policy, new: &Policy) -> Vec<String> {
    let (old, new) = (old.base(), new.base());
    let pools = old.pools.iter().filter(|_| !old.dry_run && !new.finds_pools);
    let removed = pools.filter(|pool| new.pool_with_machines_of(old, pool).is_none());
    let found = (old.finds_pools && !new.finds_pools && !old.dry_run).then(|| {
        "each found pool that the policy does not name would be released, unless you set platform.find_pools = true".to_owned()
    });
    removed.map(|pool| format!("pool {} would be released", pool.name)).chain(found).collect()
}

/// Plans the cluster under both policies. `snapshot` is the cluster as the new policy reads it.
pub(super) async fn effects(
    old: &Policy,
    new: &Policy,
    snapshot: &Snapshot,
) -> Result<Vec<String>, PlatformError> {
    let before = if old.base().has_same_platform(new.base()) {
        plan(old, snapshot)
    } else {
        let platform = connect(old.base().clone(), Clock::WALL).await?;
        plan(old, &observe_with_prices(&*platform).await?)
    };
    let after = plan(new, snapshot);
    let mut effects = Vec::new();
    for pool in &after.pools {
        let earlier = before.pools.iter().find(|earlier| earlier.name == pool.name);
        effects.extend(new_size(earlier.map_or(pool.size, |earlier| earlier.wanted), pool));
    }
    let missing_from = |plan: &Plan, other: &Plan, verb: &str| -> Vec<String> {
        let is_missing = |op: &_| other.actions.iter().all(|action| action.op != *op);
        let actions = plan.actions.iter().filter(|action| is_missing(&action.op));
        actions.map(|action| format!("{verb} {}: {}", action.op, action.reason)).collect()
    };
    effects.extend(missing_from(&after, &before, "would"));
    effects.extend(missing_from(&before, &after, "would no longer"));
    let [earlier, unplaced] = [&before, &after].map(|plan| count_of(plan.unplaced().count()));
    if earlier != unplaced {
        let why = after.unplaced().next().map(|task| format!(": {}", task.reason));
        let (tasks, why) = (counted(unplaced, "pending task"), why.unwrap_or_default());
        effects.push(format!("{tasks} would have no place, instead of {earlier}{why}"));
    }
    let known = holds(&before);
    effects.extend(holds(&after).difference(&known).map(|hold| format!("would report: {hold}")));
    if effects.is_empty() {
        effects.push("nothing would change on the cluster right now".to_owned());
    }
    if !new.base().metrics.is_empty() || !after.objectives.is_empty() {
        effects.push("this leaves out metric samples and what the daemon has learned".to_owned());
    }
    Ok(effects)
}

/// Plans as a daemon that has just started would. A dry run leaves every pool as it is.
fn plan(policy: &Policy, snapshot: &Snapshot) -> Plan {
    let found = PlannerState::default().follow_pools(policy, snapshot);
    let policy = found.as_ref().unwrap_or(policy);
    let mut plan = planner::plan(policy, snapshot, &mut PlannerState::default());
    let effective = policy.effective(snapshot.time, &[]);
    steer(&mut plan, snapshot, &Default::default(), &effective.settings);
    if policy.base().dry_run {
        plan.actions.clear();
        plan.pools.iter_mut().for_each(|pool| pool.wanted = pool.size);
    }
    plan
}

fn new_size(earlier: u32, pool: &PoolReport) -> Option<String> {
    let PoolReport { name, size, wanted, hourly_price, .. } = pool;
    let cost = (f64::from(*wanted) - f64::from(earlier)) * hourly_price;
    let nodes = counted(*size, "node");
    (earlier != *wanted).then(|| {
        format!(
            "pool {name} has {nodes}, and would head for {wanted} instead of {earlier} (about {cost:+.2} an hour)"
        )
    })
}

fn holds(plan: &Plan) -> BTreeSet<String> {
    let holds = plan.pools.iter().flat_map(|pool| &pool.holds).chain(&plan.notes);
    holds.filter(|hold| !matches!(hold, Reason::MetricStale(_))).map(Reason::to_string).collect()
}
