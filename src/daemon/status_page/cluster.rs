//! One cluster's page.

use axum::response::Response;
use maud::{Markup, html};

use super::layout::{
    self, Frame, MAX_ROWS, Search, badges, capitalized, href, left_out, table, tile,
};
use super::times::{local, localized};
use super::{calendar, found, history, money};
use crate::control::views::{ActionExplanation, Explanation, Severity, Status};
use crate::daemon::cluster::Cluster;
use crate::model::{Span, Time, count_of, counted};
use crate::policy::Zone;
use crate::store::{Entry, Store};

/// Renders the top of the page above `body`, which is the cluster's `section` or a search's result.
pub fn page(
    status: &Status,
    unstarted: &[String],
    search: Search<'_>,
    body: &Markup,
    (now, zone): (Time, &Zone),
) -> Response {
    let is_critical = status.attention.iter().any(|it| it.severity == Severity::Critical);
    let class = if is_critical && status.unplaced_tasks > 0 { "critical" } else { "" };
    let (pending, unplaced) =
        (status.pending_tasks, format!("{} with no place", status.unplaced_tasks));
    let page = html! {
        h1 {
            (status.name) " "
            @match status.attention.first() {
                Some(worst) => { span class={ "badge " (worst.severity) } { (worst.severity) } }
                None if status.last_read.is_some() => { span.badge.healthy { "healthy" } }
                None => {}
            }
            (badges(status))
        }
        p.quiet {
            @match status.last_read {
                Some(read) => { "Read " (local(read, zone)) ". " }
                None => "Not read yet. ",
            }
            @if let Some(until) = status.paused_until { "Paused until " (local(until, zone)) ". " }
            @if let Some(replica) = &status.replica { "Run by " (replica) ". " }
            "Times are in " (zone.name()) ". "
            @for (key, value) in &status.tags {
                @let tag = format!("{key}={value}");
                a.badge href=(href(&[("filter", tag.as_str())])) { (tag) } " "
            }
        }
        @for concern in status.attention.iter().take(MAX_ROWS) {
            p class={ "concern " (concern.severity) } { (capitalized(&localized(&concern.message, zone))) }
        }
        (left_out(status.attention.len(), "headroomd status"))
        (layout::unstarted(unstarted))
        .tiles { (money::tiles(&[status])) (tile("Pending tasks", &pending.to_string(), &unplaced, class)) }
        (search.field("find", "Find a service, task or node", &[("cluster", status.name.as_str())]))
        (body)
    };
    let clock = local(now, zone);
    Frame { title: &status.name, home: "./", clock: &clock, refreshes: !search.is_typing }
        .around(&page)
}

/// Renders the part of the page that only the replica that runs the cluster knows.
pub async fn section(cluster: &Cluster, store: &Store, status: &Status, now: Time) -> Markup {
    let (report, policy) = (cluster.report(), cluster.policy());
    let (report, zone) = (report.as_deref(), &policy.base().timezone);
    let entries = store.entries(&status.name, i64::MAX, count_of(MAX_ROWS + 1)).await;
    let usage = store.usage(&status.name, now - Span::WEEK).await;
    let plan = report.and_then(|report| report.plan.as_deref());
    let explained = plan.map(|plan| Explanation::of(&status.name, plan)).unwrap_or_default();
    let trend = report.map(|report| report.trend.clone()).unwrap_or_default();
    html! {
        (history::plots(&trend, usage.as_deref().unwrap_or_default(), now, zone))
        @if let Err(error) = &usage { p.critical { "The record of the week cannot be read: " (error) } }
        (found::pools(status.pools.iter(), zone))
        (progress(status, zone))
        (history::forecasts(&explained.forecasts, zone))
        (found::tasks(&counted(status.pending_tasks, "pending task"), &explained, zone))
        (withheld(status, zone))
        (calendar::overrides(&policy, status, now))
        (calendar::coming_up(&policy, report, status, now))
        @match entries {
            Ok(entries) => (decisions(&entries, &explained, zone)),
            Err(error) => p.critical { "The journal cannot be read: " (error) },
        }
        (found::nodes(&explained, zone))
    }
}

fn progress(status: &Status, zone: &Zone) -> Markup {
    let is_new = |note: &&String| status.attention.iter().all(|it| it.message != **note);
    html! {
        @for note in status.notes.iter().filter(is_new) { p { (capitalized(&localized(note, zone))) "." } }
        @for objective in &status.objectives {
            p {
                b { "Objective" @if let Some(pool) = &objective.pool { " of " (pool) } ": " }
                @if let Some(attained) = objective.attainment {
                    (format!("{:.2}% on time, against a goal of {:.2}%. ", attained * 100.0, objective.goal * 100.0))
                }
                "It " (localized(&objective.detail, zone)) "."
            }
        }
        @if let Some(roll) = &status.roll {
            p { b { "Roll " (roll.state) ": " } (roll.replaced) " of " (roll.total) " replaced; " (localized(&roll.detail, zone)) "." }
            @if !roll.skipped.is_empty() { p.warning { "It has left behind: " (roll.skipped.join(", ")) } }
        }
    }
}

fn withheld(status: &Status, zone: &Zone) -> Markup {
    let row =
        |it: &ActionExplanation| html! { td { (it.op) } td.wide { (localized(&it.reason, zone)) } };
    html! {
        (table("Withheld by the dry run", &["Action", "Why"], status.withheld.iter().take(MAX_ROWS).map(row)))
        (left_out(status.withheld.len(), "headroomd status"))
    }
}

fn decisions(entries: &[Entry], latest: &Explanation, zone: &Zone) -> Markup {
    let row = |entry: &Entry| {
        let node =
            entry.op.node().and_then(|id| latest.nodes.iter().find(|it| it.id == id.as_str()));
        html! {
            td.time { (local(entry.time, zone)) }
            td {
                (entry.op)
                @if let Some(name) = node.and_then(|node| node.name.as_ref()) { " (" (name) ")" }
                @if entry.outcome != "accepted" { " " span.badge.warning { (entry.outcome) } }
            }
            td.wide { (localized(&entry.reason, zone)) @if let Some(detail) = &entry.detail { div.critical { (detail) } } }
        }
    };
    let mut newest_first: Vec<&Entry> =
        entries.iter().skip(entries.len().saturating_sub(MAX_ROWS)).collect();
    newest_first.sort_by_key(|entry| std::cmp::Reverse(entry.decision));
    html! {
        (table("Recent decisions", &["When", "Action", "Why"], newest_first.into_iter().map(row)))
        @if entries.len() > MAX_ROWS { p.quiet { "Earlier actions are left out." } }
    }
}
