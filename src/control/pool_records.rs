//! What the control loop stores about each pool: its original settings, and the changes made to it.

use std::collections::BTreeMap;

use schemars::JsonSchema;
use serde::{Deserialize, Serialize};

use crate::model::{
    Name, ProviderSetting, SettingValue, Snapshot, Span, Time, WHOLE_CLUSTER, WakeUp,
};
use crate::policy::Settings;

/// A time that can be stored, unlike `Time::MIN`, and that makes any wake-up overdue.
const LONG_AGO: Time = Time::from_millis(0);

/// The keys come from `record_key`, so a record follows its machines when a pool is renamed.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
pub(crate) struct PoolRecords(pub BTreeMap<String, PoolRecord>);

/// The cluster as a whole also has such a record, under the name `WHOLE_CLUSTER`.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
#[serde(default)]
pub(crate) struct PoolRecord {
    #[serde(rename = "knobs")]
    pub settings: BTreeMap<ProviderSetting, SettingRecord>,
    /// The pool as of the last plan. A difference that headroomd did not cause is drift.
    #[serde(rename = "seen")]
    pub baseline: Option<Baseline>,
    /// The largest size that unconfirmed resizes or terminations explain, and when they began.
    #[serde(rename = "unsure_size")]
    pub unconfirmed_size: Option<(u32, Time)>,
    /// When headroomd last raised the minimum above the pool's target.
    pub raised_minimum: Option<Time>,
    /// The wake-up that is, or may be, scheduled on the platform.
    pub wake_up: Option<WakeUp>,
    /// These earlier wake-ups may still fire, because no write that replaces them is confirmed.
    #[serde(skip_serializing_if = "Vec::is_empty")]
    pub replaced_wake_ups: Vec<WakeUp>,
    /// A wake-up and when it was deleted. It may have fired first without a read showing that yet.
    pub deleted_wake_up: Option<(WakeUp, Time)>,
    #[serde(skip_serializing_if = "Option::is_none")]
    pub last_purchase: Option<LastPurchase>,
}

/// The latest launch of an offering by a pool that chooses its instance types.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize, JsonSchema)]
pub struct LastPurchase {
    pub time: Time,
    /// The instance type, zone and lifecycle, like `m5.large/us-east-1a/spot`.
    pub offering: String,
    /// Why this offering was bought, and not the runners-up.
    pub reason: String,
}

#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
pub(crate) struct Baseline {
    #[serde(skip_serializing_if = "Option::is_none")]
    pub account: Option<Name>,
    pub target: u32,
    /// This part of the target was asked for by offering.
    #[serde(default)]
    pub chosen: u32,
    pub raised_at: Option<Time>,
    #[serde(default)]
    pub upgrading: bool,
    #[serde(rename = "knobs")]
    pub values: BTreeMap<ProviderSetting, SettingValue>,
}

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub(crate) struct SettingRecord {
    /// The value that a release restores: the first one seen, or a later one that the policy accepted.
    pub original: SettingValue,
    pub written: Option<SettingValue>,
    /// The value of a write that may or may not have taken effect.
    #[serde(rename = "unsure")]
    pub unconfirmed: Option<SettingValue>,
}

impl SettingRecord {
    pub fn new(original: &SettingValue) -> SettingRecord {
        SettingRecord { original: original.clone(), written: None, unconfirmed: None }
    }

    pub fn was_written(&self) -> bool {
        self.written.is_some() || self.unconfirmed.is_some()
    }

    pub fn is_ours(&self, value: &SettingValue) -> bool {
        [self.written.as_ref(), self.unconfirmed.as_ref()].contains(&Some(value))
    }
}

pub(crate) fn record_key(settings: &Settings, pool: &str) -> String {
    let group = settings.pool(pool).map_or(pool, |pool| &pool.group.state_key);
    format!("{}/{group}", settings.cluster())
}

/// Fails if a pool was read from another account than before, where its name means other machines.
pub(crate) fn check_account(
    pool: &str,
    before: Option<&Name>,
    now: Option<&Name>,
) -> Result<(), String> {
    match before.zip(now).filter(|(before, now)| before != now) {
        Some((before, now)) => Err(format!(
            "the state is about pool {pool} of the account {before}, but these settings reach the account {now}, so nothing was changed; check the credentials, the region and the policy"
        )),
        None => Ok(()),
    }
}

pub(crate) fn is_bound(setting: ProviderSetting) -> bool {
    matches!(setting, ProviderSetting::MinSize | ProviderSetting::MaxSize)
}

/// Lists everything that can have provider settings: the whole cluster, and then each pool.
pub(crate) fn scopes(settings: &Settings) -> impl Iterator<Item = Name> {
    std::iter::once(WHOLE_CLUSTER).chain(settings.pools.iter().map(|pool| pool.name.clone()))
}

impl PoolRecords {
    pub fn get(&self, settings: &Settings, pool: &str) -> Option<&PoolRecord> {
        self.0.get(&record_key(settings, pool))
    }

    pub fn remove(&mut self, settings: &Settings, pool: &str) -> Option<PoolRecord> {
        self.0.remove(&record_key(settings, pool))
    }

    pub fn entry(&mut self, settings: &Settings, pool: &str) -> &mut PoolRecord {
        self.0.entry(record_key(settings, pool)).or_default()
    }

    pub fn setting(
        &self,
        settings: &Settings,
        pool: &str,
        setting: ProviderSetting,
    ) -> Option<&SettingRecord> {
        self.get(settings, pool)?.settings.get(&setting)
    }

    /// Returns the original value of each setting that still has a value that headroomd wrote.
    pub fn originals(
        &self,
        view: &Snapshot,
        settings: &Settings,
    ) -> BTreeMap<(Name, ProviderSetting), SettingValue> {
        let mut originals = BTreeMap::new();
        for pool in scopes(settings) {
            let stored = self.get(settings, &pool);
            for (&setting, record) in stored.iter().flat_map(|stored| &stored.settings) {
                if view.setting(&pool, setting).is_some_and(|value| record.is_ours(value)) {
                    originals.insert((pool.clone(), setting), record.original.clone());
                }
            }
        }
        originals
    }

    /// Records each setting's first value, so that a release never restores a temporary edit.
    pub fn note_first_values(&mut self, view: &Snapshot, settings: &Settings) {
        for pool in scopes(settings) {
            for (&setting, value) in view.provider_settings_of(&pool).into_iter().flatten() {
                let stored = self.entry(settings, &pool);
                let last = stored.baseline.as_ref().map(|baseline| &baseline.values);
                let original = last.and_then(|last| last.get(&setting)).unwrap_or(value);
                let record = stored.settings.entry(setting);
                record.or_insert_with(|| SettingRecord::new(original));
            }
        }
    }

    /// Takes a value that someone else set as the new original. Call this only when the plan wants
    /// no change. The size bounds are left out, because the policy always decides them.
    pub fn accept_foreign_values(&mut self, view: &Snapshot, settings: &Settings) {
        let is_steered =
            |pool: &Name| view.pools.get(pool).is_none_or(|state| !state.is_operating());
        for pool in scopes(settings).filter(is_steered) {
            let Some(stored) = self.0.get_mut(&record_key(settings, &pool)) else { continue };
            for (&setting, record) in &mut stored.settings {
                let Some(value) = view.setting(&pool, setting) else { continue };
                if *value != record.original && !record.is_ours(value) && !is_bound(setting) {
                    *record = SettingRecord::new(value);
                }
            }
        }
    }

    /// Notes that every resize and termination of the batch planned at `time` has a known outcome.
    pub fn confirm_sizes(&mut self, time: Time) {
        for stored in self.0.values_mut() {
            stored.unconfirmed_size.take_if(|(_, since)| *since == time);
        }
    }

    /// Assumes that any wake-up may have fired, because this clock may differ from the platform's.
    pub fn doubt_wake_up_times(&mut self) {
        for stored in self.0.values_mut() {
            (stored.deleted_wake_up.iter_mut().map(|(wake_up, _)| wake_up))
                .chain(&mut stored.replaced_wake_ups)
                .chain(&mut stored.wake_up)
                .for_each(|wake_up| wake_up.at = LONG_AGO);
        }
    }

    pub fn shift(&mut self, by: Span) {
        self.doubt_wake_up_times();
        for stored in self.0.values_mut() {
            (stored.deleted_wake_up.iter_mut().map(|(_, deleted)| deleted))
                .chain(stored.unconfirmed_size.iter_mut().map(|(_, since)| since))
                .chain(&mut stored.raised_minimum)
                .for_each(|time| *time = *time + by);
        }
    }
}
