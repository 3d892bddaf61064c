//! `headroomd calendar` lists what a policy has scheduled, and draws the week.

use std::collections::BTreeSet;
use std::path::PathBuf;

use jiff::civil::DateTime;
use jiff::{SignedDuration, ToSpan};
use serde_json::json;

use super::{Failure, output};
use crate::model::{Clock, Name, Span, Time, counted};
use crate::platform;
use crate::policy::{CalendarEntry, CalendarKind, Interval, Moment, Policy, Pool};

#[derive(clap::Args)]
pub(super) struct Args {
    /// The cluster's policy file
    #[arg(long, env = "HEADROOMD_CONFIG", value_name = "FILE")]
    config: PathBuf,
    /// How many days to list
    #[arg(long, env = "HEADROOMD_DAYS", default_value_t = 14, value_parser = clap::value_parser!(u16).range(1..=366))]
    days: u16,
    /// Start the list at this date or time, in the policy's time zone [default: now]
    #[arg(long, env = "HEADROOMD_FROM", value_name = "TIME")]
    from: Option<Moment>,
    /// Print JSON instead of text
    #[arg(long, env = "HEADROOMD_JSON")]
    json: bool,
}

pub(super) fn run(args: &Args) -> Result<(), Failure> {
    let policy = Policy::load(&args.config, platform::kinds())?;
    let zone = &policy.base().timezone;
    let start = args.from.map_or(Ok(Clock::WALL.now()), |from| from.as_start(zone));
    let start = start.map_err(|why| Failure::bad_input(format!("--from: {why}")))?;
    let range = Interval { start, end: start + Span::hours(24).times(args.days.into()) };
    let entries = policy.calendar(range);
    let cut_short = policy.cut_short(&entries, range);
    if args.json {
        let local = |time: Time| zone.local(time).strftime("%FT%T%:z").to_string();
        let entries = entries.iter().map(|entry| {
            json!({
                "kind": entry.kind,
                "name": entry.name,
                "pool": entry.pool,
                "start": entry.start,
                "end": entry.end,
                "local_start": local(entry.start),
                "local_end": entry.end.map(local),
            })
        });
        let entries: Vec<_> = entries.collect();
        let listing = json!({"timezone": zone.name(), "entries": entries, "cut_short": cut_short});
        return output::json(&listing);
    }
    if entries.is_empty() {
        let days = counted(args.days, "day");
        return output::line(format!("Nothing is scheduled in the next {days}."));
    }
    let local = |time: Time| zone.show(time);
    let utc = |time: Time| time.timestamp().strftime("%F %H:%M").to_string();
    let rows = entries.iter().map(|CalendarEntry { kind, name, pool, start, end }| {
        let pool = pool.as_ref().map(|pool| format!(" of pool {pool}")).unwrap_or_default();
        let name = name.as_ref().map(|name| format!(" {name}")).unwrap_or_default();
        let what = format!("{kind}{pool}{name}");
        let (local_end, utc_end) = end.map(|end| (local(end), utc(end))).unwrap_or_default();
        [what, local(*start), local_end, utc(*start), utc_end]
    });
    let from = format!("FROM ({})", zone.name());
    output::table(["WHAT", &from, "UNTIL", "FROM (UTC)", "UNTIL (UTC)"], rows)?;
    cut_short.iter().try_for_each(|name| {
        output::line(format!("Later firings of schedule {name} are left out; --from lists them."))
    })?;
    draw_week(&policy, start, args.days.min(7))
}

/// Draws a row for each local day, with a mark for each half hour.
fn draw_week(policy: &Policy, from: Time, days: u16) -> Result<(), Failure> {
    let zone = &policy.base().timezone;
    let own_hours = policy.pools_with_own_hours(&[]);
    let hours: String = (0..24).step_by(3).map(|hour| format!("{hour:02}    ")).collect();
    output::line("")?;
    output::line(format!("{:12}{}", "", hours.trim_end()))?;
    let mut used = BTreeSet::new();
    for date in zone.local(from).date().series(1.day()).take(days.into()) {
        let edge = |half_hours: i64| {
            let since_midnight = SignedDuration::from_mins(30 * half_hours);
            zone.instant(DateTime::from(date).saturating_add(since_midnight))
        };
        let entries = policy.calendar(Interval { start: edge(0), end: edge(48) });
        let mark = |half_hour: i64| {
            let cell = Interval { start: edge(half_hour), end: edge(half_hour + 1) };
            let covers = |entry: &&CalendarEntry| {
                let end = entry.end.unwrap_or(entry.start + Span::seconds(1));
                Interval { start: entry.start, end }.overlaps(cell)
            };
            let open: Vec<_> = entries.iter().filter(covers).collect();
            let has = |kind: CalendarKind| open.iter().any(|entry| entry.kind == kind);
            let is_shut_down = |own: Option<&Name>| {
                let mut shutdowns = open.iter().filter(|it| it.kind == CalendarKind::Shutdown);
                shutdowns.any(|entry| entry.pool.as_ref() == own)
            };
            let sleeps = |pool: &Pool| !pool.keep_on && is_shut_down(own_hours.get(&pool.name));
            // The pools that the daemon will find follow the cluster's hours.
            let found = policy.base().finds_pools.then(|| is_shut_down(None));
            let asleep: Vec<bool> = policy.base().pools.iter().map(sleeps).chain(found).collect();
            let marks = [
                (has(CalendarKind::Roll), ('R', "roll")),
                (!asleep.contains(&false), ('#', "shut down")),
                (asleep.contains(&true), ('=', "some pools shut down")),
                (has(CalendarKind::Override), ('+', "override")),
                (has(CalendarKind::Exclusion), ('x', "exclusion")),
                (has(CalendarKind::Maintenance), ('m', "maintenance")),
            ];
            marks.into_iter().find(|&(applies, _)| applies).map_or(('.', "on"), |(_, mark)| mark)
        };
        let marks: Vec<(char, &str)> = (0..48).map(mark).collect();
        let row: String = marks.iter().map(|&(symbol, _)| symbol).collect();
        output::line(format!("{}  {row}", date.strftime("%a %d %b")))?;
        used.extend(marks);
    }
    let key: Vec<_> = used.iter().map(|(symbol, meaning)| format!("{symbol} {meaning}")).collect();
    output::line(format!("{:12}{}", "", key.join("   ")))
}
