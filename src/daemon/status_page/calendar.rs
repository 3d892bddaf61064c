//! Shows the overrides in force, and what the coming week holds.

use maud::{Markup, html};
use serde_json::Value;

use super::layout::{MAX_ROWS, table};
use super::times::local;
use crate::control::views::{Report, Status};
use crate::model::{Span, Time};
use crate::policy::{CalendarEntry, CalendarKind, Interval, Policy, ScheduledTask};

pub fn overrides(policy: &Policy, status: &Status, now: Time) -> Markup {
    let settings = policy.base();
    let row = |name: &String| {
        let (set, by, end) = match status.overrides.iter().find(|one| one.name == *name) {
            Some(one) => (
                one.set.clone(),
                one.by.as_deref().unwrap_or("a change by hand"),
                Some(one.expires),
            ),
            None => {
                let schedule = settings.schedules.iter().find(|it| it.name == name.as_str());
                let set = match schedule.map(|schedule| &schedule.task) {
                    Some(ScheduledTask::Override { set, .. }) => serde_json::json!(set),
                    _ => Value::Null,
                };
                let open = policy.calendar(Interval { start: now, end: now + Span::seconds(1) });
                let is_own = |it: &&CalendarEntry| {
                    it.kind == CalendarKind::Override && it.name.as_deref() == Some(name.as_str())
                };
                (set, "its schedule", open.iter().filter(is_own).filter_map(|it| it.end).max())
            }
        };
        html! {
            td { (name) }
            td data-label="by" { (by) }
            td.time data-label="until" { @if let Some(end) = end { (local(end, &settings.timezone)) } }
            td.wide { @for line in assignments("", &set) { div { code { (line) } } } }
        }
    };
    table(
        "Overrides in force",
        &["Name", "Set by", "Until", "Values"],
        status.effective.iter().map(row),
    )
}

/// Writes a partial policy in the form that `headroomd set` takes.
fn assignments(key: &str, value: &Value) -> Vec<String> {
    let dot = if key.is_empty() { "" } else { "." };
    match value {
        Value::Null => Vec::new(),
        Value::Object(table) => table
            .iter()
            .flat_map(|(inner, value)| assignments(&format!("{key}{dot}{inner}"), value))
            .collect(),
        value => vec![format!("{key}={value}")],
    }
}

pub fn coming_up(policy: &Policy, report: Option<&Report>, status: &Status, now: Time) -> Markup {
    let zone = &policy.base().timezone;
    let live: Vec<_> =
        report.iter().flat_map(|it| it.overrides.iter().chain(&it.booked)).cloned().collect();
    let planned = policy.calendar_with(Interval { start: now, end: now + Span::WEEK }, &live);
    let planned = planned.into_iter().map(|entry| {
        let name = entry.name.map(|name| format!(" {name}")).unwrap_or_default();
        let pool = entry.pool.map(|pool| format!(" of pool {pool}")).unwrap_or_default();
        (entry.start, entry.end, format!("{}{name}{pool}", entry.kind))
    });
    let booked =
        status.upcoming.iter().map(|it| (it.start, it.end, format!("booked: {}", it.what)));
    let mut entries: Vec<(Time, Option<Time>, String)> = planned.chain(booked).collect();
    entries.sort_by_key(|entry| entry.0);
    let row = |(start, end, what): &(Time, Option<Time>, String)| {
        html! {
            td.time { @if *start <= now { "now" } @else { (local(*start, zone)) } }
            td.time data-label=[end.map(|_| "until")] { @if let Some(end) = end { (local(*end, zone)) } }
            td.wide { (what) }
        }
    };
    html! {
        (table("Coming up", &["From", "Until", "What"], entries.iter().take(MAX_ROWS).map(row)))
        @if let Some((start, ..)) = entries.get(MAX_ROWS) {
            p.quiet { "The list is cut short at " (local(*start, zone)) "; " code { "headroomd calendar" } " and " code { "headroomd status" } " list the rest." }
        } @else if !entries.is_empty() {
            p.quiet { "This covers the next 7 days of the calendar, and every booked command." }
        }
    }
}
