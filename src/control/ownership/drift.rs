//! Detects changes that other people made. Capacity that a person added by hand is kept for a
//! while, but an infrastructure tool's reset to the original values is reversed.

use std::collections::BTreeMap;

use serde_json::{Map, Value, json};

use crate::control::pool_records::{Baseline, PoolRecord, PoolRecords};
use crate::model::{
    Lifecycle, Mode, Name, OneAtATime, PoolState, ProviderFlag, ProviderSetting, ProviderSettings,
    SettingValue, Snapshot, Span, Time, WHOLE_CLUSTER, counted, scope_of,
};
use crate::planner::PlannerState;
use crate::policy::{EffectivePolicy, Override, Pool};

const MANUAL_CHANGE_LASTS: Span = Span::hours(1);
/// A resize or a raised minimum by headroomd can look like someone else's for this long.
const MAX_OWN_RAISE_LAG: Span = Span::minutes(2);
const SET_AGAIN: &str = "the policy's value is set again, if it has one";
const NO_SHUTDOWN: &str = "shutdown_hours.is_enabled=false";

/// A change to the cluster or to a managed pool that headroomd did not make.
#[derive(Clone, Debug, PartialEq)]
pub struct Drift {
    pub time: Time,
    pub pool: Name,
    /// The name of the provider setting or flag that changed, or `size`.
    pub setting: &'static str,
    pub message: String,
}

/// Makes the snapshot the new baseline, and reports none of its differences as drift.
pub fn reset_baseline(pools: &mut PoolRecords, view: &Snapshot, effective: &EffectivePolicy) {
    let settings = &effective.settings;
    if !view.cluster.provider_settings.is_empty() {
        let baseline = pools.entry(settings, &WHOLE_CLUSTER).baseline.get_or_insert_default();
        baseline.values.extend(view.cluster.provider_settings.clone());
    }
    for pool in &settings.pools {
        if let Some(state) = view.pools.get(&pool.name).filter(|state| state.problem.is_none()) {
            let baseline = pools.entry(settings, &pool.name).baseline.get_or_insert_default();
            (baseline.target, baseline.upgrading) = (state.target, state.upgrading);
            (baseline.chosen, baseline.account) = (state.chosen_target(), state.account.clone());
            baseline.raised_at = state.raised_at.max(baseline.raised_at);
            baseline.values.extend(state.provider_settings.clone());
        }
    }
}

/// Reports each change since the baseline, and adds an override to keep each manual raise.
pub(crate) fn review(
    pools: &mut PoolRecords,
    planner: &mut PlannerState,
    view: &Snapshot,
    effective: &EffectivePolicy,
) -> Vec<Drift> {
    let settings = &effective.settings;
    let mut drifts = review_cluster(pools, planner, view, effective);
    for pool in &settings.pools {
        let Some(state) = view.pools.get(&pool.name).filter(|state| state.problem.is_none()) else {
            continue;
        };
        let stored = pools.entry(settings, &pool.name);
        let Some(baseline) = &stored.baseline.clone() else { continue };
        // An upgrade may raise the size and the maximum to make room for its surge nodes.
        if state.upgrading || settings.mode == Mode::Drive && state.native_autoscaler.is_some() {
            continue;
        }
        let mut manual =
            ManualOverride::of(pool, planner, effective.shutdown_of(&pool.name).is_some());
        let mut report = |setting: &'static str, message: String| {
            drifts.push(Drift { time: view.time, pool: pool.name.clone(), setting, message })
        };
        let mut minimum_changed = false;
        for change in changes(stored, &state.provider_settings) {
            minimum_changed |= change.setting == ProviderSetting::MinSize;
            // An infrastructure tool restores the original value, while a person picks a new one.
            let stands = change.restores_original != Some(true) && manual.follow_bound(&change);
            let outcome = if stands { manual.notice() } else { SET_AGAIN.to_owned() };
            report(change.setting.into(), change.message(&pool.name, &outcome));
        }
        let minimum = state.provider_settings.get(&ProviderSetting::MinSize);
        let dragged = minimum_changed && minimum == Some(&SettingValue::Number(state.target));
        if !dragged && was_resized_by_hand(stored, baseline, state, settings.mode, view.time) {
            let raised = settings.mode == Mode::Steer || state.target > baseline.target;
            let stands = manual.follow_size(state.target, raised);
            let outcome =
                if stands { manual.notice() } else { "the policy decides what follows".to_owned() };
            // A spot pool with serial writes shrinks whenever a node is reclaimed, which is not drift.
            let may_be_reclaim =
                pool.lifecycle == Lifecycle::Spot && state.serial == Some(OneAtATime::Writes);
            if stands || !may_be_reclaim {
                let (name, size) = (&pool.name, state.target);
                report("size", format!("someone set the size of pool {name} to {size}; {outcome}"));
            }
        }
        let has_moved = state.target != baseline.target;
        let is_old = |since: Time| view.time - since > MAX_OWN_RAISE_LAG;
        stored.unconfirmed_size.take_if(|(_, since)| has_moved || is_old(*since));
        manual.store(planner, view.time);
    }
    reset_baseline(pools, view, effective);
    drifts
}

fn review_cluster(
    pools: &PoolRecords,
    planner: &mut PlannerState,
    view: &Snapshot,
    effective: &EffectivePolicy,
) -> Vec<Drift> {
    let Some(stored) = pools.get(&effective.settings, &WHOLE_CLUSTER) else {
        return Vec::new();
    };
    let drift = |change: Change| {
        let by_hand = change.restores_original == Some(false);
        let wakes = change.before.is_enabled() && !change.value.is_enabled();
        let mut outcome = SET_AGAIN.to_owned();
        if by_hand && wakes && effective.shutdown.is_some() {
            for pool in &effective.settings.pools {
                let mut manual = ManualOverride::of(pool, planner, true);
                manual.set("keep_on", true);
                manual.store(planner, view.time);
            }
            outcome = how_to_keep(NO_SHUTDOWN);
        }
        let message = change.message(&WHOLE_CLUSTER, &outcome);
        Drift { time: view.time, pool: WHOLE_CLUSTER, setting: change.setting.into(), message }
    };
    changes(stored, &view.cluster.provider_settings).into_iter().map(drift).collect()
}

/// Reports the provider flags that someone else lifted. The next plan sets lost holds again, but a
/// shutdown that someone undid is suspended for `MANUAL_CHANGE_LASTS`.
pub(crate) fn review_lifted_flags(
    lifted: &[ProviderFlag],
    view: &Snapshot,
    planner: &mut PlannerState,
) -> Vec<Drift> {
    let (time, mut drifts) = (view.time, Vec::new());
    let mut holds: BTreeMap<&Name, u32> = BTreeMap::new();
    for flag in lifted {
        let what = match flag {
            ProviderFlag::Fleet => "started the compute fleet".to_owned(),
            ProviderFlag::Queue(queue) => format!("opened queue {queue}"),
            ProviderFlag::Hold(_) => {
                let of_hold = view.cluster.flags.get(flag).into_iter().flat_map(|hold| &hold.pools);
                of_hold.for_each(|pool| *holds.entry(pool).or_default() += 1);
                continue;
            }
        };
        planner.add_override(Override {
            name: "woken-by-hand".to_owned(),
            set: json!({"shutdown_hours": {"is_enabled": false}}),
            expires: time + MANUAL_CHANGE_LASTS,
            ..Override::default()
        });
        let message = format!("someone {what}; {}", how_to_keep(NO_SHUTDOWN));
        drifts.push(Drift { time, pool: WHOLE_CLUSTER, setting: flag.into(), message });
    }
    for (pool, count) in holds {
        let lost = counted(count, "hold");
        let message = format!(
            "pool {pool} lost {lost}, as a reconfigure makes it; what is still needed is held again"
        );
        drifts.push(Drift { time, pool: pool.clone(), setting: "hold", message });
    }
    drifts
}

fn how_to_keep(assignments: &str) -> String {
    format!(
        "that stands for {MANUAL_CHANGE_LASTS}. To keep it longer: headroomd set {assignments} --for 8h"
    )
}

struct Change {
    setting: ProviderSetting,
    before: SettingValue,
    value: SettingValue,
    /// This is `None` if the setting's original value was never recorded.
    restores_original: Option<bool>,
}

impl Change {
    fn message(&self, pool: &str, outcome: &str) -> String {
        let Change { setting, before, value, .. } = self;
        let scope = scope_of(pool);
        format!("someone changed {setting} of {scope} from {before} to {value}; {outcome}")
    }
}

/// Lists the settings that differ from the baseline, unless an unconfirmed write explains it.
fn changes(stored: &PoolRecord, provider_settings: &ProviderSettings) -> Vec<Change> {
    let changed = |(&setting, value): (&ProviderSetting, &SettingValue)| {
        let before = stored.baseline.as_ref()?.values.get(&setting)?;
        let record = stored.settings.get(&setting);
        let unconfirmed = record.and_then(|record| record.unconfirmed.as_ref());
        let restores_original = record.map(|record| record.original == *value);
        let change =
            || Change { setting, before: before.clone(), value: value.clone(), restores_original };
        (before != value && unconfirmed != Some(value)).then(change)
    };
    provider_settings.iter().filter_map(changed).collect()
}

fn was_resized_by_hand(
    stored: &PoolRecord,
    baseline: &Baseline,
    state: &PoolState,
    mode: Mode,
    now: Time,
) -> bool {
    match mode {
        Mode::Drive => {
            // The cloud may lower an offering's target when it takes a node away.
            let is_own_lower =
                state.target_of(None) < baseline.target.saturating_sub(baseline.chosen);
            !baseline.upgrading
                && (state.target > baseline.target || is_own_lower)
                && stored.unconfirmed_size.is_none_or(|(most, _)| state.target > most)
        }
        // The native autoscaler also moves the target, so only the platform knows who raised it.
        Mode::Steer => state.raised_at.is_some_and(|at| {
            let echoes_ours =
                stored.raised_minimum.is_some_and(|ours| at < ours + MAX_OWN_RAISE_LAG);
            Some(at) > baseline.raised_at && now - at < MANUAL_CHANGE_LASTS && !echoes_ours
        }),
    }
}

/// Builds the override that keeps one pool as a person left it.
struct ManualOverride<'a> {
    pool: &'a Pool,
    in_shutdown: bool,
    keys: Map<String, Value>,
    changed: bool,
}

impl<'a> ManualOverride<'a> {
    fn of(pool: &'a Pool, planner: &PlannerState, in_shutdown: bool) -> ManualOverride<'a> {
        let is_own = |one: &&Override| one.name.strip_prefix("by-hand-") == Some(&pool.name);
        let earlier = planner.overrides().iter().find(is_own).and_then(|one| one.set.get("pools"));
        let keys = earlier.and_then(|pools| pools.get(pool.name.as_str())?.as_object().cloned());
        ManualOverride { pool, in_shutdown, keys: keys.unwrap_or_default(), changed: false }
    }

    fn number(&self, key: &str) -> Option<u64> {
        self.keys.get(key).and_then(Value::as_u64)
    }

    fn set(&mut self, key: &str, value: impl Into<Value>) {
        self.keys.insert(key.to_owned(), value.into());
        self.changed = true;
    }

    /// Keeps a raised size, or lowers a size that is already kept. Returns false if it does neither.
    fn follow_size(&mut self, nodes: u32, raised: bool) -> bool {
        if !raised && self.number("min_nodes").is_none_or(|held| held <= u64::from(nodes)) {
            return false;
        }
        self.set("min_nodes", nodes);
        self.set("keep_on", true);
        let exceeds_kept = self.number("max_nodes").is_none_or(|held| held < u64::from(nodes));
        if exceeds_kept && self.pool.max_nodes < nodes {
            self.set("max_nodes", nodes);
        }
        true
    }

    fn follow_bound(&mut self, Change { setting, before, value, .. }: &Change) -> bool {
        match (setting, value.number()) {
            (ProviderSetting::MinSize, Some(nodes)) => {
                self.follow_size(nodes, Some(nodes) > before.number())
            }
            (ProviderSetting::MaxSize, Some(nodes))
                if value > before && (nodes > self.pool.max_nodes || self.in_shutdown) =>
            {
                self.set("max_nodes", nodes.max(self.pool.min_nodes));
                if self.in_shutdown {
                    self.set("keep_on", true);
                }
                true
            }
            _ => false,
        }
    }

    fn notice(&self) -> String {
        let name = &self.pool.name;
        let table =
            if name.contains(['.', ':']) { format!("'\"{name}\"'") } else { name.to_string() };
        let keys: Vec<String> =
            self.keys.iter().map(|(key, value)| format!("pools.{table}.{key}={value}")).collect();
        how_to_keep(&keys.join(" "))
    }

    fn store(self, planner: &mut PlannerState, now: Time) {
        if self.changed {
            let name = self.pool.name.as_str();
            planner.add_override(Override {
                name: format!("by-hand-{name}"),
                set: json!({"pools": {name: self.keys}}),
                expires: now + MANUAL_CHANGE_LASTS,
                at_least: true,
                ..Override::default()
            });
        }
    }
}
