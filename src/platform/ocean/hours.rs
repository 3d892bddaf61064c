//! Reads and builds Ocean's shutdown hours, which are weekly windows in UTC.

use serde_json::json;

use super::fields::{from_json, list, to_json};
use crate::model::{SettingValue, Span, Time};
use crate::policy::{Interval, Window, Zone};

/// A window is written at least this long before it begins, so that Ocean sees it begin.
const LEAD_TIME: Span = Span::seconds(30);
/// Shorter windows are not started. Otherwise a start-up time that is learned while the cluster
/// wakes could shut it down again.
const MIN_LENGTH: Span = Span::minutes(5);
const MINUTE: Span = Span::minutes(1);

fn floor(time: Time, step: Span) -> Time {
    time - Span::from_millis(time.millis().rem_euclid(step.millis()))
}

/// Returns the first window that overlaps `start` to `end`, if the shutdown hours are enabled.
pub(super) fn window_during(hours: &SettingValue, start: Time, end: Time) -> Option<Interval> {
    let written = to_json(hours);
    let texts = list(&written["timeWindows"]).filter(|_| hours.is_enabled());
    let windows: Vec<Window> =
        texts.filter_map(|text| text.as_str()?.to_owned().try_into().ok()).collect();
    Window::occurrences(&windows, &Zone::default(), Interval { start, end }).first().copied()
}

/// Returns the window that is open or is about to open.
pub(super) fn current_window(hours: &SettingValue, now: Time) -> Option<Interval> {
    window_during(hours, now, now + LEAD_TIME + MINUTE.times(2))
}

/// Builds hours that keep the cluster off until `wake`, or returns `None` if that is too soon.
pub(super) fn until(wake: Time, present: &SettingValue, now: Time) -> Option<SettingValue> {
    // A weekly window must be shorter than a week, so a longer shutdown is written in parts.
    let end = floor(wake, MINUTE).min(floor(now, Span::DAY) + Span::DAY.times(6));
    let start = match current_window(present, now) {
        Some(window) if window.end == end => return Some(present.clone()),
        Some(window) if window.contains(now) => floor(now, MINUTE),
        _ if end - now < MIN_LENGTH => return None,
        _ => floor(now + LEAD_TIME, MINUTE) + MINUTE,
    };
    let point = |time: Time| Zone::default().local(time).strftime("%a:%H:%M").to_string();
    let window = format!("{}-{}", point(start), point(end));
    (start < end)
        .then(|| from_json(&json!({SettingValue::IS_ENABLED: true, "timeWindows": [window]})))
}

/// Keeps the windows, because Ocean requires them even when shutdown hours are disabled.
pub(super) fn switched_off(hours: &SettingValue) -> SettingValue {
    let mut off = hours.clone();
    if let SettingValue::Table(keys) = &mut off {
        keys.insert(SettingValue::IS_ENABLED.to_owned(), SettingValue::Switch(false));
    }
    off
}
