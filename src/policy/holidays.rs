//! Reads a holiday calendar in the iCalendar format (RFC 5545), as calendar programs export it.

use std::collections::BTreeSet;
use std::fs::File;
use std::path::Path;

use ical::property::{Property, PropertyParser};
use jiff::civil::{self, Date, DateTime};
use jiff::tz::TimeZone;

use super::calendar::{Interval, Zone};
use crate::model::{Name, Span, Time};
use crate::text;

const MAX_FILE_BYTES: u64 = 4 << 20;
const MAX_HOLIDAYS: usize = 50_000;
/// These two bound the work of expanding rules, whose repeats may all be duplicates or be dropped.
const MAX_RULES: usize = 1_000;
const MAX_REPEATS: usize = 4 * MAX_HOLIDAYS;
const MAX_NAME_CHARS: usize = 80;
/// An event that repeats for ever is expanded up to this time.
const LAST_REPEAT: &str = "21000101T000000Z";

/// This is one occurrence of an event.
#[derive(Clone, Debug, PartialEq)]
pub struct Holiday {
    pub name: Name,
    pub during: Interval,
}

/// Lists the file's holidays in order. Whole days, and times that name no zone, are local to `zone`.
pub(super) fn read(path: &Path, zone: &Zone) -> Result<Vec<Holiday>, String> {
    if path.metadata().is_ok_and(|found| !found.is_file()) {
        return Err("it is not a file; name the calendar's .ics file".to_owned());
    }
    let text = File::open(path).and_then(|file| text::read_lossy(file, MAX_FILE_BYTES));
    let text = text.map_err(|error| format!("it cannot be read: {error}"))?;
    parse(&text.ok_or("a calendar may be 4 MiB at most; export only the holidays")?, zone)
}

fn parse(text: &str, zone: &Zone) -> Result<Vec<Holiday>, String> {
    check_format(text.trim_start())?;
    let events = events(text)?;
    if events.is_empty() {
        return Err("it has no events; export the calendar that holds the holidays".to_owned());
    }
    if events.iter().flat_map(|event| event.all("RRULE")).count() > MAX_RULES {
        return Err(format!("it has over {MAX_RULES} rules that repeat; export only the holidays"));
    }
    // An event with a RECURRENCE-ID takes the place of one occurrence of the event with its UID.
    let mut replaced: BTreeSet<(Option<&str>, Time)> = BTreeSet::new();
    for event in &events {
        let original = event.first_time("RECURRENCE-ID", zone).map_err(|why| event.blame(why))?;
        replaced.extend(original.map(|original| (event.text("UID"), original.instant())));
    }
    let (mut holidays, mut repeated) = (Vec::<Holiday>::new(), 0);
    for event in events.iter().filter(|event| event.is_day_off()) {
        let (name, uid) = (event.name(), event.text("UID"));
        let is_replacement = event.text("RECURRENCE-ID").is_some();
        let all =
            event.occurrences(zone, &mut repeated).map_err(|why| event.blame(why))?.into_iter();
        let kept = all.filter(|during| is_replacement || !replaced.contains(&(uid, during.start)));
        holidays.extend(kept.map(|during| Holiday { name: name.clone(), during }));
        if holidays.len() > MAX_HOLIDAYS || repeated > MAX_REPEATS {
            return Err(format!(
                "its events occur over {MAX_HOLIDAYS} times; export only the holidays"
            ));
        }
    }
    holidays.sort_by_key(|holiday| holiday.during);
    Ok(holidays)
}

/// Names the usual ways in which a download goes wrong.
fn check_format(text: &str) -> Result<(), String> {
    let header = "BEGIN:VCALENDAR";
    let cause = match text {
        _ if text.get(..header.len()).is_some_and(|it| it.eq_ignore_ascii_case(header)) => {
            return Ok(());
        }
        "" => "it is empty",
        _ if text.starts_with('<') => "it is a web page, perhaps one that asks you to sign in",
        _ if text.starts_with("PK") => "it is a zip archive, so unpack it first",
        _ => "it does not start with BEGIN:VCALENDAR",
    };
    Err(format!("{cause}; export the calendar as an iCalendar (.ics) file"))
}

/// Collects the events, and passes over every other component, such as an event's alarms.
fn events(text: &str) -> Result<Vec<Event>, String> {
    let (mut events, mut open) = (Vec::new(), Vec::<(String, Vec<Property>)>::new());
    for property in PropertyParser::from_reader(text.trim().as_bytes()) {
        let property = property.map_err(|error| format!("it is not iCalendar. {error}"))?;
        let component = || property.value.as_deref().unwrap_or_default().trim().to_uppercase();
        match property.name.to_uppercase().as_str() {
            "BEGIN" => open.push((component(), Vec::new())),
            "END" => match open.pop().filter(|(name, _)| *name == component()) {
                Some((name, properties)) if name == "VEVENT" => events.push(Event(properties)),
                Some(_) => {}
                None => {
                    return Err(format!(
                        "END:{:.40} does not match the BEGIN before it",
                        component()
                    ));
                }
            },
            _ => open.last_mut().into_iter().for_each(|(_, all)| all.push(property.clone())),
        }
    }
    match open.last() {
        Some((name, _)) => {
            Err(format!("BEGIN:{name:.40} has no END, so the file may be cut short"))
        }
        None => Ok(events),
    }
}

/// This is a time as the file states it.
struct Stated {
    clock: DateTime,
    zone: Zone,
    is_day: bool,
}

impl Stated {
    /// `named` is the value's TZID, and `local` is the zone of a value that has none.
    fn read(text: &str, named: Option<&str>, local: &Zone) -> Result<Stated, String> {
        let text = text.trim();
        let bare = text.trim_end_matches(['Z', 'z']);
        let is_day = !bare.contains(['T', 't']);
        let clock = if is_day { bare.parse::<Date>().map(DateTime::from) } else { bare.parse() };
        let clock = clock.map_err(|_| format!("`{text:.40}` is not a date like 20261224"))?;
        // Outlook writes a whole day as midnight to midnight, in a zone that only Windows knows.
        let is_midnight = clock.time() == civil::Time::midnight();
        let zone = match named.map(|name| (name, Zone::named(name))) {
            _ if is_day => local.clone(),
            _ if bare != text => Zone::default(),
            Some((_, Some(zone))) => zone,
            Some((name, None)) if !is_midnight => {
                return Err(format!(
                    "its time zone `{name:.80}` is not an IANA name like Europe/Berlin; make it an \
                     all-day event, or put it in `dates`"
                ));
            }
            _ => local.clone(),
        };
        Ok(Stated { clock, zone, is_day })
    }

    fn instant(&self) -> Time {
        self.zone.instant(self.clock)
    }
}

struct Event(Vec<Property>);

impl Event {
    fn all(&self, name: &'static str) -> impl Iterator<Item = &Property> {
        self.0.iter().filter(move |found| found.name.eq_ignore_ascii_case(name))
    }

    fn text(&self, name: &'static str) -> Option<&str> {
        self.all(name).find_map(|found| found.value.as_deref()).map(str::trim)
    }

    fn says(&self, name: &'static str, word: &str) -> bool {
        self.text(name).is_some_and(|found| found.eq_ignore_ascii_case(word))
    }

    fn name(&self) -> Name {
        let summary = self.text("SUMMARY").unwrap_or("holiday").replace("\\n", " ");
        let shown = summary.chars().filter(|&c| c != '\\' && !c.is_control());
        shown.take(MAX_NAME_CHARS).collect::<String>().into()
    }

    fn blame(&self, why: String) -> String {
        format!("the event `{}`: {why}", self.name())
    }

    /// Google's national calendars also list working days such as Halloween, as observances.
    fn is_day_off(&self) -> bool {
        let is_observance =
            self.text("DESCRIPTION").is_some_and(|text| text.starts_with("Observance"));
        !self.says("STATUS", "CANCELLED") && !is_observance
    }

    fn times(&self, name: &'static str, local: &Zone) -> Result<Vec<Stated>, String> {
        let mut times = Vec::new();
        let is_all_day = self.says("X-MICROSOFT-CDO-ALLDAYEVENT", "TRUE");
        for property in self.all(name) {
            let named = property.params.iter().flatten().find(|(key, _)| key == "TZID");
            let named = named.and_then(|(_, values)| values.first()).map(String::as_str);
            for value in property.value.iter().flat_map(|values| values.split(',')) {
                let mut time = Stated::read(value, named, local)?;
                let is_midnight = time.clock.time() == civil::Time::midnight();
                if is_midnight && is_all_day {
                    (time.zone, time.is_day) = (local.clone(), true);
                }
                times.push(time);
            }
        }
        Ok(times)
    }

    fn first_time(&self, name: &'static str, local: &Zone) -> Result<Option<Stated>, String> {
        Ok(self.times(name, local)?.into_iter().next())
    }

    /// Returns the length by the local clock, so that a whole day stays whole when the clocks change.
    fn length(&self, start: &Stated, local: &Zone) -> Result<Span, String> {
        let stated = match (self.first_time("DTEND", local)?, self.text("DURATION")) {
            (Some(end), _) => {
                let end = start.zone.local(end.instant()).datetime();
                Span::seconds(end.duration_since(start.clock).as_secs())
            }
            (None, Some(duration)) => duration
                .parse::<Span>()
                .map_err(|_| format!("`{duration:.40}` is not a duration like P1D"))?,
            (None, None) => Span::ZERO,
        };
        if stated < Span::ZERO {
            return Err("it ends before it starts".to_owned());
        }
        // The end is exclusive, but many programs end a single day on that same day.
        Ok(if start.is_day && stated == Span::ZERO { Span::hours(24) } else { stated })
    }

    /// Adds the number of times that the event's rules repeat to `repeated`.
    fn occurrences(&self, local: &Zone, repeated: &mut usize) -> Result<Vec<Interval>, String> {
        let start = self.first_time("DTSTART", local)?.ok_or("it has no DTSTART")?;
        let length = jiff::SignedDuration::from_millis(self.length(&start, local)?.millis());
        let mut starts = BTreeSet::from([start.clock]);
        for rule in self.all("RRULE").filter_map(|rule| rule.value.as_deref()) {
            let clocks = repeats(rule, &start)?;
            *repeated += clocks.len();
            starts.extend(clocks);
            if *repeated > MAX_REPEATS {
                break;
            }
        }
        let as_start = |other: &Stated| {
            if other.is_day {
                other.clock.date().to_datetime(start.clock.time())
            } else if start.is_day {
                other.clock.date().into()
            } else {
                start.zone.local(other.instant()).datetime()
            }
        };
        starts.extend(self.times("RDATE", local)?.iter().map(as_start));
        self.times("EXDATE", local)?.iter().for_each(|one| _ = starts.remove(&as_start(one)));
        let during = |clock: DateTime| Interval {
            start: start.zone.instant(clock),
            end: start.zone.instant(clock.saturating_add(length)),
        };
        Ok(starts.into_iter().map(during).filter(|during| during.start < during.end).collect())
    }
}

/// Expands a rule by the local clock, which the library is given as if it were UTC.
fn repeats(rule: &str, start: &Stated) -> Result<Vec<DateTime>, String> {
    let (upper, mut until, mut parts) = (rule.trim().to_uppercase(), Time::MAX, Vec::new());
    for part in upper.split(';').filter(|part| !part.is_empty()) {
        match part.split_once('=') {
            Some(("UNTIL", last)) => {
                let last = Stated::read(last, None, &start.zone)?;
                let through_day = last.clock.date().to_datetime(civil::Time::MAX);
                until = if last.is_day { last.zone.instant(through_day) } else { last.instant() };
            }
            Some(("FREQ", "HOURLY" | "MINUTELY" | "SECONDLY"))
            | Some(("BYHOUR" | "BYMINUTE" | "BYSECOND", _)) => {
                return Err("it repeats within a day; use `time_windows` for that".to_owned());
            }
            _ => parts.push(part),
        }
    }
    let first = start.clock.strftime("%Y%m%dT%H%M%SZ");
    let text = format!("DTSTART:{first}\nRRULE:{};UNTIL={LAST_REPEAT}", parts.join(";"));
    let set: rrule::RRuleSet =
        text.parse().map_err(|error| format!("its rule `{rule:.80}` is not valid ({error})"))?;
    let set = set.limit();
    let mut clocks = (&set)
        .into_iter()
        .filter_map(|time| jiff::Timestamp::from_second(time.timestamp()).ok())
        .map(|time| TimeZone::UTC.to_datetime(time))
        .peekable();
    if clocks.peek().is_none() {
        return Err(format!("its rule `{rule:.80}` matches no day"));
    }
    let within = clocks.take_while(|&clock| start.zone.instant(clock) <= until);
    Ok(within.take(MAX_HOLIDAYS + 1).collect())
}
