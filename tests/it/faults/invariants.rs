//! Checks the safety invariants against the simulated cluster's true state, not the daemon's view.

use std::collections::{BTreeMap, BTreeSet};
use std::sync::Arc;

use headroomd::control::{Gate, Report};
use headroomd::model::{
    Action, Lifecycle, Name, Node, NodeState, OfferingTarget, Op, Plan, ProviderSetting, Reason,
    SettingValue, Snapshot, Span, Task, TaskKind, Time, count_of,
};
use headroomd::policy::EffectivePolicy;

use super::cloud::{Cloud, ListingKind};
use super::market::{self, EXCLUDED};
use super::mistakes::PolicyMistake;
use super::scenario::{LASTING, MAX_BOOT, METRIC_MAX_AGE, Pool, Scenario, UNMOVABLE};

/// A task that has run this long appears in every complete listing that the daemon may act on.
const SURELY_SEEN: Span = Span::minutes(2);

/// The conditions under which the daemon decided on a batch of writes.
#[derive(Clone, Copy)]
pub struct Conditions {
    pub time: Time,
    /// The time on the daemon's clock, which may be skewed.
    pub clock: Time,
    pub file: usize,
    pub mistake: PolicyMistake,
    pub last_listing: ListingKind,
    /// When the newest metric sample that reached this process was taken.
    pub last_sample: Time,
}

#[derive(Default)]
pub struct Checker {
    pub starts: BTreeMap<Name, Time>,
    pub scale_downs: Vec<Time>,
    /// The time of each removal of a node that was running tasks.
    removals: BTreeMap<Name, Time>,
    pub most_nodes: u32,
    /// A replacement has been launched for each of these nodes.
    replaced: BTreeSet<Name>,
    /// When the policy was last edited to name the wrong cluster.
    pub misled_at: Option<Time>,
}

fn require(holds: bool, promise: &str, detail: impl FnOnce() -> String) -> Result<(), String> {
    if holds { Ok(()) } else { Err(format!("{promise}: {}", detail())) }
}

fn size(truth: &Snapshot, pool: &str) -> u32 {
    truth.pools[pool].target.max(count_of(truth.nodes_of(pool).count()))
}

fn target_after(truth: &Snapshot, op: &Op, pool: &str) -> u32 {
    let state = &truth.pools[pool];
    match op {
        Op::Resize { pool: resized, offering: Some(it), .. } if resized == pool => {
            state.target + it.nodes - state.offering_target(&it.id)
        }
        Op::Resize { pool: resized, to, .. } if resized == pool => *to,
        _ => state.target,
    }
}

/// Returns the nodes, the vCPUs and the hourly cost that the pool has once `op` is made.
fn usage_after(truth: &Snapshot, op: &Op, pool: &Pool) -> [f64; 3] {
    let mut state = truth.pools[pool.name].clone();
    let listed = count_of(truth.nodes_of(pool.name).count());
    let nodes = f64::from(target_after(truth, op, pool.name).max(listed));
    if state.catalog.is_none() {
        return [nodes, nodes * f64::from(pool.vcpus), nodes * pool.price];
    }
    if let Op::Resize { offering: Some(offering), .. } = op {
        state.set_offering_target(&offering.id, offering.nodes);
    }
    state.offering_targets.iter().fold([nodes, 0.0, 0.0], |[nodes, vcpus, cost], (id, &count)| {
        let (each, count) = (market::vcpus_and_price(id), f64::from(count));
        [nodes, vcpus + each.0 * count, cost + each.1 * count]
    })
}

impl Checker {
    /// The daemon counts removals in its stored state, so its rate limits restart when that is
    /// lost.
    pub fn forget_removals(&mut self) {
        self.removals.clear();
        self.scale_downs.clear();
    }

    /// The daemon may terminate a node that it launched, if that never joined the cluster in the
    /// policy.
    fn was_launched_for_wrong_cluster(&self, truth: &Snapshot, op: &Op, then: Conditions) -> bool {
        let launched = op.node().and_then(|id| truth.nodes.get(id)?.launched);
        then.mistake.wrong_cluster && launched >= self.misled_at
    }

    /// A node that is reclaimed while it starts is terminated with no drain, so it may just have
    /// joined and taken tasks. The reclaim would have stopped those anyway. Only an outage of a
    /// chosen offering reclaims a node that early.
    fn was_reclaimed_as_it_joined(truth: &Snapshot, op: &Op, then: Conditions) -> bool {
        let Op::Terminate { node } = op else { return false };
        truth.nodes.get(node).is_some_and(|node| {
            let is_new = node.launched > Some(then.time - MAX_BOOT - SURELY_SEEN);
            node.is_chosen && node.state == NodeState::Ready && node.reclaim_at.is_some() && is_new
        })
    }

    /// Checks that a service's node is terminated only if it is dead, or at the end of a shutdown's
    /// drain.
    pub fn spares_services(
        &self,
        truth: &Snapshot,
        (op, reason): &(Op, String),
        then: Conditions,
    ) -> Result<(), String> {
        let Op::Terminate { node } = op else { return Ok(()) };
        let is_cut_short = truth.nodes.get(node).is_some_and(|node| {
            !node.is_empty() && node.state != NodeState::Unhealthy && !reason.contains("shutdown")
        });
        let promise = "no node with a running task is lost that a rule did not allow";
        require(
            !is_cut_short
                || Checker::was_reclaimed_as_it_joined(truth, op, then)
                || self.was_launched_for_wrong_cluster(truth, op, then),
            promise,
            || format!("{op}, as {reason}"),
        )
    }

    /// Checks a write that is about to reach the cluster.
    pub fn write(
        &mut self,
        scenario: &Scenario,
        truth: &Snapshot,
        (op, reason): &(Op, String),
        then: Conditions,
    ) -> Result<(), String> {
        if self.was_launched_for_wrong_cluster(truth, op, then) {
            return Ok(());
        }
        if !Checker::was_reclaimed_as_it_joined(truth, op, then) {
            harmless(scenario, truth, op, then)?;
        }
        if let Some((node, _)) = reason.split_once(" needs a replacement") {
            self.replaced.insert(node.into());
        }
        if let Op::Resize { to, .. } = op
            && scenario.has_target
            && reason.starts_with("metric")
        {
            let leaving = self.replaced.iter().filter(|id| truth.nodes.contains_key(*id)).count();
            let most = (self.most_nodes * 2).max(1) + count_of(leaving);
            require(*to <= most, "one sample at most doubles a pool", || {
                format!("{op}, as {reason}")
            })?;
        }
        let node = op.node().and_then(|id| truth.nodes.get(id));
        let is_reclaimed = node.is_some_and(|node| node.reclaim_at.is_some());
        let shrinks = match op {
            Op::Terminate { .. } => node.is_some(),
            Op::Drain { .. } => node.is_some() && !is_reclaimed,
            Op::Resize { pool, .. } => {
                target_after(truth, op, pool) < truth.pools[pool].target
                    && then.last_listing != ListingKind::False
            }
            Op::Set { pool, setting: ProviderSetting::MinSize, value } => {
                Some(value) < truth.setting(pool, ProviderSetting::MinSize)
            }
            _ => false,
        };
        require(
            !shrinks || then.last_listing == ListingKind::Whole,
            "nothing shrinks on unknown data",
            || format!("{op}, when the last listing was {:?}", then.last_listing),
        )?;
        let Some(node) = node.filter(|_| shrinks && !is_reclaimed) else { return Ok(()) };

        let is_known = |task: &&Task| then.time - self.starts[&task.id] > SURELY_SEEN;
        let known: Vec<&Task> = node.tasks().iter().filter(is_known).collect();
        if matches!(op, Op::Drain { .. }) {
            require(
                known.iter().all(|task| !task.protected),
                "no protected task is stopped",
                || op.to_string(),
            )?;
            let is_free =
                known.iter().all(|task| task.group != UNMOVABLE) || reason.contains("shutdown");
            require(is_free, "no disruption budget is exceeded", || op.to_string())?;
        }
        if !known.is_empty() && node.state != NodeState::Draining {
            self.removals.insert(node.id.clone(), then.time);
            let recent = self.removals.values().filter(|&&at| then.time - at < Span::hours(1));
            let within =
                scenario.removals_per_hour.is_none_or(|most| count_of(recent.count()) <= most);
            require(within, "the hourly cap holds", || op.to_string())?;
        }
        if reason.starts_with("it has been unneeded") {
            self.scale_down(scenario, node, then)?;
        }
        Ok(())
    }

    fn scale_down(
        &mut self,
        scenario: &Scenario,
        node: &Node,
        then: Conditions,
    ) -> Result<(), String> {
        let is_blind = scenario.has_metric
            && node.pool == "a"
            && then.time - then.last_sample > METRIC_MAX_AGE;
        require(!is_blind || then.clock != then.time, "nothing shrinks on unknown data", || {
            format!("{} goes while its metric is stale", node.id)
        })?;
        self.scale_downs.push(then.time);
        let recent = self.scale_downs.iter().filter(|&&at| then.time - at < Span::minutes(1));
        let allowed = (self.most_nodes * scenario.scale_down_percentage / 100).max(1);
        require(count_of(recent.count()) <= allowed, "the pace of scale-down holds", || {
            node.id.to_string()
        })
    }
}

/// Checks the invariants that the gate must keep even if the planner is wrong.
fn harmless(
    scenario: &Scenario,
    truth: &Snapshot,
    op: &Op,
    then: Conditions,
) -> Result<(), String> {
    match op {
        Op::Resize { pool, offering, .. } if target_after(truth, op, pool) > size(truth, pool) => {
            let is_allowed = offering.as_deref().is_none_or(|OfferingTarget { id, .. }| {
                let is_spot = id.lifecycle == Lifecycle::Spot;
                id.instance_type != EXCLUDED && !(is_spot && scenario.chooses == Some("on-demand"))
            });
            require(is_allowed, "only what the policy allows is bought", || op.to_string())?;
            let bounds = scenario.bounds[then.file];
            let limits =
                [bounds.nodes.map(f64::from), bounds.vcpus.map(f64::from), bounds.hourly_cost];
            let pools = scenario.listed_pools(then.mistake);
            let total =
                |of: usize| pools.iter().map(|it| usage_after(truth, op, it)[of]).sum::<f64>();
            let holds = target_after(truth, op, pool) <= bounds.pool_nodes
                && (0..3).all(|of| limits[of].is_none_or(|most| total(of) <= most));
            require(holds, "no launch passes a limit", || format!("{op}, under {bounds:?}"))
        }
        Op::Terminate { node } => {
            let in_window =
                scenario.shutdown.is_some_and(|(from, to)| (from..to).contains(&then.clock));
            for task in truth.nodes.get(node).iter().flat_map(|node| node.tasks()) {
                let lost = || format!("{op} stops {}", task.id);
                require(!task.protected, "no protected task is stopped", lost)?;
                let has_cause = task.kind != TaskKind::Job || in_window && scenario.stops_jobs;
                require(has_cause, "no job is stopped without cause", lost)?;
            }
            Ok(())
        }
        _ => Ok(()),
    }
}

/// Checks that a maximum of zero ends with the shutdown window, even if no daemon is running.
pub fn wakes_on_time(scenario: &Scenario, truth: &Snapshot, now: Time) -> Result<(), String> {
    let is_late = scenario.shutdown.is_some_and(|(_, end)| now > end);
    let is_off = truth.setting("a", ProviderSetting::MaxSize) == Some(&SettingValue::Number(0));
    require(!(is_late && is_off), "a sleeping pool wakes on time", || {
        "its maximum is still 0".to_owned()
    })
}

/// Describes a setting that has neither the policy's value nor its original one. There must be none
/// once all overrides and windows have ended.
pub fn wrong_setting(scenario: &Scenario, cloud: &Cloud, file: usize) -> Option<String> {
    let (pool, listing) = (&scenario.pools[0], cloud.as_listed());
    let wanted = |setting: ProviderSetting| match setting {
        // Headroom can raise the minimum above the policy's.
        ProviderSetting::MinSize => {
            pool.min_nodes..=if scenario.spare_nodes == 0 { pool.min_nodes } else { u32::MAX }
        }
        ProviderSetting::MaxSize => {
            scenario.bounds[file].pool_nodes..=scenario.bounds[file].pool_nodes
        }
        ProviderSetting::WarmupPeriod => 30..=30,
        _ => {
            let original = cloud.originals[pool.name][&setting].number().unwrap();
            original..=original
        }
    };
    let mut provider_settings = listing.pools[pool.name].provider_settings.iter();
    if let Some((setting, value)) = provider_settings
        .find(|(setting, value)| !wanted(**setting).contains(&value.number().unwrap()))
    {
        return Some(format!("every setting is the policy's: {setting} is {value}"));
    }
    let node = listing.nodes.values().find(|node| node.soft_cordoned || node.has_drain_mark);
    let node = node.map(|node| format!("{} is left soft-cordoned or marked", node.id));
    node.or_else(|| (!cloud.wake_ups.is_empty()).then(|| "a wake-up is left".to_owned()))
}

/// Offers the gate every termination and several launches, since a correct planner never tests it.
pub fn try_the_gate(
    scenario: &Scenario,
    truth: &Snapshot,
    (effective, report): (&EffectivePolicy, &Report),
    then: Conditions,
) -> Result<(), String> {
    // The real gate only sees plans that were made for the effective policy's pools.
    let is_current = |plan: &&Arc<Plan>| plan.pools.len() == effective.settings.pools.len();
    let Some(plan) = report.plan.as_ref().filter(is_current) else { return Ok(()) };
    let terminations = truth.nodes.keys().map(|node| Op::Terminate { node: node.clone() });
    let (choosing, declared): (Vec<&Pool>, Vec<&Pool>) =
        scenario.pools.iter().partition(|pool| truth.pools[pool.name].catalog.is_some());
    let purchases = choosing.iter().flat_map(|pool| {
        let state = &truth.pools[pool.name];
        market::offerings().zip([1, 2, 4].into_iter().cycle()).map(|(id, more)| {
            let offering =
                Some(Box::new(OfferingTarget { nodes: state.offering_target(&id) + more, id }));
            Op::Resize { pool: state.name.clone(), to: state.target + more, zone: None, offering }
        })
    });
    let launches = declared.iter().flat_map(|pool| {
        [1, 2, 4].map(|more| Op::resize(pool.name, size(truth, pool.name) + more))
    });
    for op in terminations.chain(launches).chain(purchases) {
        let action = Action { op, reason: Reason::PolicyAsks };
        if Gate::new(truth, &Default::default(), effective, plan).admit(&action).is_ok() {
            harmless(scenario, truth, &action.op, then)
                .map_err(|broken| format!("the gate keeps that {broken}"))?;
        }
    }
    Ok(())
}

/// Describes what the daemon has yet to do after the faults have ended, if anything.
pub fn unsettled(scenario: &Scenario, truth: &Snapshot) -> Option<String> {
    let surplus = |pool: &Pool| {
        let empty = count_of(truth.nodes_of(pool.name).filter(|node| node.is_empty()).count());
        empty.min(size(truth, pool.name).saturating_sub(pool.min_nodes))
    };
    let is_off = |pool: &&Pool| {
        let nodes = count_of(truth.nodes_of(pool.name).count());
        truth.pools[pool.name].target != nodes || nodes < pool.min_nodes
    };
    if let Some(node) = truth.nodes.values().find(|node| node.state != NodeState::Ready) {
        Some(format!("{} is left {:?}", node.id, node.state))
    } else if let Some((task, _)) =
        truth.tasks().find(|(task, node)| node.is_none() || task.group != LASTING)
    {
        Some(format!("{} has not had its time on a node", task.id))
    } else if let Some(pool) = scenario.pools.iter().find(is_off) {
        Some(format!("pool {} is not at its target, or under its minimum", pool.name))
    } else {
        let leaked = scenario.pools.iter().map(surplus).sum::<u32>() > scenario.spare_nodes;
        leaked.then(|| "an empty node is leaked".to_owned())
    }
}
