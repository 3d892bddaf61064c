//! What is stored about a rehearsal, so that another process can finish it after a crash.

use std::collections::BTreeSet;

use itertools::Itertools;
use serde::{Deserialize, Serialize};

use super::ControlState;
use crate::control::pool_records::{SettingRecord, check_account, record_key};
use crate::model::{
    Mark, Mode, Name, OfferingId, Op, ProviderSetting, SettingValue, Snapshot, Span, Time, WakeUp,
};
use crate::policy::Settings;

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub(crate) struct Rehearsal {
    pub pool: Name,
    /// This names the pool's machines, as `record_key` does.
    pub key: String,
    /// This is what `account_of` gave. Another account may have a pool of the same name.
    pub account: Option<Name>,
    /// Some platforms show a pool's settings in only one mode.
    pub mode: Mode,
    /// The pool had this size before the first step.
    pub size: u32,
    /// No step waits for longer than this.
    pub timeout: Span,
    pub steps: Vec<Step>,
    pub written: Written,
}

/// Holds what no read of the cluster could tell. It is stored before each write is made.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
#[serde(default)]
pub(crate) struct Written {
    /// This is the time of the last write that may have taken effect.
    pub last: Option<Time>,
    pub launch: Option<Launch>,
    pub wake_up: bool,
    pub hold: bool,
}

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub(crate) struct Launch {
    pub asked: Time,
    /// The pool had these nodes just before it was asked for one more.
    pub earlier: BTreeSet<Name>,
    pub node: Option<Name>,
    /// Someone else changed the pool before the node was known, so no node is taken to be ours.
    pub is_ambiguous: bool,
}

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize, derive_more::Display)]
#[serde(rename_all = "snake_case")]
pub(crate) enum Step {
    #[display("leave a mark on the pool")]
    Mark(Mark),
    #[display("remove the mark")]
    Unmark(Mark),
    #[display("set {setting} to {value}")]
    Set { setting: ProviderSetting, value: SettingValue },
    #[display("restore {setting} to {original}")]
    Restore { setting: ProviderSetting, ours: SettingValue, original: SettingValue },
    #[display("schedule a wake-up for tomorrow")]
    ScheduleWakeUp(WakeUp),
    #[display("delete the wake-up")]
    DeleteWakeUp,
    #[display("grow by one node: {_0}")]
    Grow(Op),
    #[display("watch the node join")]
    Join,
    #[display("drain the node")]
    Drain,
    #[display("label the node")]
    Label,
    #[display("soft-cordon the node")]
    SoftCordon,
    #[display("lift the soft cordon")]
    SoftUncordon,
    #[display("undo the drain")]
    Undrain,
    #[display("hold the node warm")]
    Hold,
    #[display("stop holding the node")]
    Unhold,
    #[display("terminate the node, once it is drained and empty")]
    Terminate,
    #[display("drain the node, and watch it power down")]
    PowerDown,
    #[display("delete the group that was created for {_0}")]
    DeleteGroup(OfferingId),
    #[display("{what}")]
    Skip { what: String, why: String },
}

impl Step {
    /// Says whether the step puts something back. If it fails, the rehearsal stays unfinished.
    pub fn undoes(&self) -> bool {
        matches!(
            self,
            Step::Unmark(_)
                | Step::Restore { .. }
                | Step::DeleteWakeUp
                | Step::Unhold
                | Step::Terminate
                | Step::PowerDown
                | Step::DeleteGroup(_)
        )
    }
}

impl Rehearsal {
    pub fn is_for(&self, settings: &Settings) -> bool {
        settings.pool(&self.pool).is_some() && record_key(settings, &self.pool) == self.key
    }

    pub fn check_account(&self, settings: &Settings, view: &Snapshot) -> Result<(), String> {
        let now = account_of(settings, view, &self.pool);
        check_account(&self.pool, self.account.as_ref(), now.as_ref())
    }
}

/// Names the pool's account as the platform shows it, or else as the policy does.
pub(crate) fn account_of(settings: &Settings, view: &Snapshot, pool: &str) -> Option<Name> {
    let keys = settings.kind.account_keys.iter();
    let stated = keys.filter_map(|key| settings.platform.own.text(key)).join(", ");
    let shown = view.pools.get(pool).and_then(|state| state.account.clone());
    shown.or((!stated.is_empty()).then(|| stated.into()))
}

impl ControlState {
    /// A live daemon takes over what a rehearsal has left, and may put the node to work.
    pub(crate) fn unfinished_rehearsal(&self) -> Option<&Rehearsal> {
        self.rehearsal.as_deref().filter(|_| !self.is_live())
    }

    /// The original settings also go into the pool's record, where a live daemon would look for them.
    pub(crate) fn record_rehearsal(
        &mut self,
        rehearsal: &Rehearsal,
        is_finished: bool,
        settings: &Settings,
    ) {
        let records = &mut self.pools.entry(settings, &rehearsal.pool).settings;
        for step in &rehearsal.steps {
            let Step::Restore { setting, ours, original } = step else { continue };
            if is_finished {
                records.remove(setting);
            } else {
                let unconfirmed = Some(ours.clone());
                records.insert(
                    *setting,
                    SettingRecord { unconfirmed, ..SettingRecord::new(original) },
                );
            }
        }
        self.rehearsal = (!is_finished).then(|| Box::new(rehearsal.clone()));
        self.has_written = true;
    }
}
