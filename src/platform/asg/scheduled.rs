//! Manages a group's scheduled actions: headroomd's wake-up, and those that the policy replaces.

use std::collections::BTreeMap;

use aws_sdk_autoscaling::primitives::DateTime;
use aws_sdk_autoscaling::types::ScheduledUpdateGroupAction;
use itertools::Itertools;

use super::policy::group_of;
use super::{AsgClient, send_write, to_i32};
use crate::aws::{AwsError, count, failed, wall_time};
use crate::model::{Clock, ProviderSetting, ProviderSettings, SettingValue, Span, Time, WakeUp};
use crate::platform::Outcome;
use crate::platform::steering::RecurringAction;
use crate::policy::Settings;

/// Scheduled actions only run while this process of the group is not suspended.
pub const SCHEDULED_ACTIONS: &str = "ScheduledActions";
const PUT_ACTION: &str = "autoscaling:PutScheduledUpdateGroupAction";
const WAKE_UP_PREFIX: &str = "headroomd-wake-";
const MAX_NAME_CHARS: usize = 255;
/// Auto Scaling refuses a start in the past, so an overdue wake-up starts this long from now.
const LEAD_TIME: Span = Span::seconds(10);
/// Two actions of a group cannot start at the same time, so successive minutes are tried.
const MAX_START_ATTEMPTS: i64 = 5;
/// AWS cannot disable an action, so headroomd postpones its start and end by 400 years instead. The
/// calendar repeats after that span, and subtracting it restores the original times.
const POSTPONEMENT: Span = Span::hours(146_097 * 24);
/// An action counts as postponed if it starts within this margin of 400 years from now.
const POSTPONEMENT_MARGIN: Span = Span::hours(50 * 365 * 24);

/// A scheduled action other than headroomd's wake-up. Its times are by the wall clock.
#[derive(Clone)]
pub(super) struct ScheduledAction {
    pub name: String,
    pub start: Option<Time>,
    end: Option<Time>,
    /// This is `None` for an action that runs only once.
    pub recurring: Option<RecurringAction>,
}

impl ScheduledAction {
    fn of(action: ScheduledUpdateGroupAction) -> Option<ScheduledAction> {
        let (start, end) = (wall_time(action.start_time()), wall_time(action.end_time()));
        let name = action.scheduled_action_name.filter(|name| !name.starts_with(WAKE_UP_PREFIX))?;
        let recurring = action.recurrence.map(|cron| RecurringAction {
            cron,
            time_zone: action.time_zone,
            min: action.min_size.map(count),
            max: action.max_size.map(count),
            desired: action.desired_capacity.map(count),
        });
        Some(ScheduledAction { name, start, end, recurring })
    }

    fn is_disabled(&self) -> bool {
        let postponed = Clock::WALL.now() + POSTPONEMENT;
        let range = postponed - POSTPONEMENT_MARGIN..postponed + POSTPONEMENT_MARGIN;
        self.recurring.is_some() && self.start.is_some_and(|start| range.contains(&start))
    }
}

/// Describes a group's recurring actions as provider settings, or returns none if it has none.
pub(super) fn action_settings(actions: &[ScheduledAction]) -> ProviderSettings {
    let named = actions.iter().filter_map(|one| Some((&one.name, one.recurring.as_ref()?)));
    let recurring = BTreeMap::from_iter(named);
    let listed = serde_json::from_value(serde_json::json!(recurring)).ok();
    let Some(listed) = listed.filter(|_| !recurring.is_empty()) else {
        return ProviderSettings::new();
    };
    let disabled = actions.iter().filter(|action| action.is_disabled());
    let disabled = disabled.map(|action| SettingValue::Text(action.name.as_str().into()));
    ProviderSettings::from([
        (ProviderSetting::ScheduledTasks, listed),
        (ProviderSetting::DisabledActions, SettingValue::List(disabled.collect())),
    ])
}

fn wake_up_name(group: &str) -> String {
    WAKE_UP_PREFIX.chars().chain(group.chars()).take(MAX_NAME_CHARS).collect()
}

/// Rounds up to a whole second, because Auto Scaling stores nothing finer.
fn date_time(wall: Time) -> DateTime {
    DateTime::from_secs(wall.millis().saturating_add(999).div_euclid(1000))
}

fn is_refused_with(result: &Result<(), Outcome>, text: &str) -> bool {
    matches!(result, Err(Outcome::Refused(why)) if why.contains(text))
}

impl AsgClient {
    /// Returns the actions sorted by name.
    pub(super) async fn scheduled_actions(
        &self,
        group: &str,
    ) -> Result<Vec<ScheduledAction>, AwsError> {
        let call = self.writer.describe_scheduled_actions().auto_scaling_group_name(group);
        let listed = call.into_paginator().items().send().try_collect().await;
        let listed = listed.map_err(failed("autoscaling:DescribeScheduledActions"))?;
        let actions = listed.into_iter().filter_map(ScheduledAction::of);
        Ok(actions.sorted_by(|a, b| a.name.cmp(&b.name)).collect())
    }

    /// Disables the named recurring actions, and enables any others that headroomd had disabled.
    pub(super) async fn disable_actions(
        &self,
        group: &str,
        names: &[SettingValue],
    ) -> Result<(), Outcome> {
        let actions = self.scheduled_actions(group).await;
        let mut has_written = false;
        for action in actions.map_err(|error| Outcome::Refused(error.message))? {
            let disable = names.contains(&SettingValue::Text(action.name.as_str().into()));
            if disable == action.is_disabled() {
                continue;
            }
            match self.switch_action(group, action, disable).await {
                Err(Outcome::Refused(why)) if has_written => return Err(Outcome::Unknown(why)),
                result => result?,
            }
            has_written = true;
        }
        Ok(())
    }

    async fn switch_action(
        &self,
        group: &str,
        action: ScheduledAction,
        disable: bool,
    ) -> Result<(), Outcome> {
        let Some(recurring) = action.recurring else { return Ok(()) };
        let soonest = Clock::WALL.now() + LEAD_TIME;
        let moved = |time: Time| if disable { time + POSTPONEMENT } else { time - POSTPONEMENT };
        let end = action.end.map(moved);
        if end.is_some_and(|end| end < soonest) {
            // The action expired while disabled, and Auto Scaling would have deleted it then.
            return self.delete_action(group, &action.name).await;
        }
        // If no start is given, Auto Scaling uses the next time that the recurrence matches.
        let start = Some(moved(action.start.unwrap_or(soonest))).filter(|&start| start > soonest);
        let call = self.writer.put_scheduled_update_group_action().auto_scaling_group_name(group);
        let call = call
            .scheduled_action_name(action.name)
            .set_start_time(start.map(date_time))
            .set_end_time(end.map(date_time))
            .recurrence(recurring.cron)
            .set_time_zone(recurring.time_zone)
            .set_min_size(recurring.min.map(to_i32))
            .set_max_size(recurring.max.map(to_i32))
            .set_desired_capacity(recurring.desired.map(to_i32));
        send_write(PUT_ACTION, || call.clone().send()).await.map(drop)
    }

    /// Implements `Platform::schedule_wake_up`.
    pub async fn schedule_pool_wake_up(
        &self,
        settings: &Settings,
        pool: &str,
        wake_up: Option<&WakeUp>,
    ) -> Outcome {
        let sent = async { self.schedule_wake_up(&group_of(settings, pool)?, wake_up).await };
        sent.await.err().unwrap_or(Outcome::Accepted)
    }

    /// The wake-up sets only the bounds and not the desired capacity, so it removes no instance.
    pub async fn schedule_wake_up(
        &self,
        group: &str,
        wake_up: Option<&WakeUp>,
    ) -> Result<(), Outcome> {
        let name = wake_up_name(group);
        let Some(wake_up) = wake_up else { return self.delete_action(group, &name).await };
        let now = Clock::WALL.now();
        let start = Some(self.clock.wall_time_at(wake_up.at)).filter(|&start| start > now);
        let start = start.unwrap_or(now + LEAD_TIME);
        let call = self.writer.put_scheduled_update_group_action().auto_scaling_group_name(group);
        let call = call.scheduled_action_name(name);
        let call = call.min_size(to_i32(wake_up.min)).max_size(to_i32(wake_up.max));
        let mut result = Ok(());
        for delay in (0..MAX_START_ATTEMPTS).map(Span::minutes) {
            let call = call.clone().start_time(date_time(start + delay));
            result = send_write(PUT_ACTION, || call.clone().send()).await.map(drop);
            if !is_refused_with(&result, "AlreadyExists") {
                break;
            }
        }
        result
    }

    /// Auto Scaling deletes a one-off action once it has run, so a missing action is no failure.
    async fn delete_action(&self, group: &str, name: &str) -> Result<(), Outcome> {
        let call = self.writer.delete_scheduled_action().auto_scaling_group_name(group);
        let call = call.scheduled_action_name(name);
        let sent = send_write("autoscaling:DeleteScheduledAction", || call.clone().send());
        let result = sent.await.map(drop);
        if is_refused_with(&result, "not found") { Ok(()) } else { result }
    }
}
