//! Tests holiday calendars in the forms that calendar programs export.

use super::{assert_refused, dir, listed};
use crate::rig::TestDir;

/// Each event is given as its lines, with `|` between them.
fn calendar(events: &[&str]) -> String {
    let events: Vec<_> = events.iter().map(|it| format!("BEGIN:VEVENT|{it}|END:VEVENT")).collect();
    format!("BEGIN:VCALENDAR|VERSION:2.0|{}|END:VCALENDAR|", events.join("|")).replace('|', "\r\n")
}

fn with_file(text: &str) -> TestDir {
    let dir = dir("shutdown_hours.calendar = 'holidays.ics'");
    dir.write("holidays.ics", text);
    dir
}

#[test]
fn a_whole_day_is_local_however_it_is_exported() {
    for times in [
        "DTSTART;VALUE=DATE:20261025|DTEND;VALUE=DATE:20261026",
        "DTSTART;VALUE=DATE:20261025|DTEND;VALUE=DATE:20261025",
        "dtstart:20261025",
        "DTSTART;VALUE=DATE:20261025|DURATION:P1D|BEGIN:VALARM|DURATION:PT5M|END:VALARM",
        "DTSTART;TZID=\"Pacific Standard Time\":20261025T000000|DTEND;TZID=\"Pacific Standard Time\":20261026T000000",
        "DTSTART:20261025T000000Z|DTEND:20261026T000000Z|X-MICROSOFT-CDO-ALLDAYEVENT:TRUE",
        "DTSTART:20261024T220000Z|DTEND:20261025T230000Z",
        "DTSTART;TZID=Europe/London:20261024T230000|DTEND;TZID=Europe/London:20261025T230000",
        "DTSTART;VALUE=DATE:19761025|RRULE:FREQ=YEARLY",
    ] {
        let event = format!("SUMMARY;LANGUAGE=en:Founders\\, frien| ds|{times}");
        let dir = with_file(&calendar(&[&event]));
        // The clocks go back on this day, so it has 25 hours.
        let day = ["shutdown 2026-10-25T00:00 2026-10-26T00:00 Founders, friends"];
        assert_eq!(listed(&dir, "2026-10-20", "14"), day, "{times}");
    }
}

#[test]
fn repeats_are_followed_with_their_exceptions() {
    let dir = with_file(&calendar(&[
        "UID:t|SUMMARY:Thanksgiving|DTSTART;VALUE=DATE:20201126|RRULE:FREQ=YEARLY;BYDAY=TH;BYMONTH=11;BYSETPOS=4",
        "UID:f|SUMMARY:Friday|DTSTART;VALUE=DATE:20261023|RRULE:FREQ=WEEKLY;UNTIL=20261113|EXDATE;VALUE=DATE:20261030",
        "UID:f|SUMMARY:Moved|RECURRENCE-ID;VALUE=DATE:20261106|DTSTART;VALUE=DATE:20261109",
        "SUMMARY:Half day|DTSTART:20261201T120000|DTEND:20261201T180000|RRULE:FREQ=DAILY;COUNT=2|RDATE:20261204T120000",
        "SUMMARY:Called off|DTSTART;VALUE=DATE:20261117|STATUS:CANCELLED",
        "SUMMARY:Halloween|DTSTART;VALUE=DATE:20261031|DESCRIPTION:Observance\\nTo hide observances\\, go to Settings",
    ]));
    dir.save_as_utf16("holidays.ics");
    assert_eq!(
        listed(&dir, "2026-10-20", "60"),
        [
            "shutdown 2026-10-23T00:00 2026-10-24T00:00 Friday",
            "shutdown 2026-11-09T00:00 2026-11-10T00:00 Moved",
            "shutdown 2026-11-13T00:00 2026-11-14T00:00 Friday",
            "shutdown 2026-11-26T00:00 2026-11-27T00:00 Thanksgiving",
            "shutdown 2026-12-01T12:00 2026-12-01T18:00 Half day",
            "shutdown 2026-12-02T12:00 2026-12-02T18:00 Half day",
            "shutdown 2026-12-04T12:00 2026-12-04T18:00 Half day",
        ]
    );
}

#[test]
fn a_calendar_that_cannot_be_used_gets_a_message_that_names_the_cause() {
    let event = |lines: &str| calendar(&[&format!("SUMMARY:Party|{lines}")]);
    for (text, cause) in [
        (String::new(), "it is empty"),
        ("<!DOCTYPE html>".to_owned(), "it is a web page"),
        ("Subject,Start Date\n".to_owned(), "does not start with BEGIN:VCALENDAR"),
        (calendar(&[]), "it has no events"),
        (event("DTSTART:20261224").replace("END:VCALENDAR", ""), "may be cut short"),
        (event("DTSTART:20261224|stray words"), "Line 6"),
        (event("DTSTART:12/01/2026"), "the event `Party`: `12/01/2026` is not a date"),
        (event("DTEND:20261224"), "it has no DTSTART"),
        (event("DTSTART:20261224|DTEND:20261201"), "it ends before it starts"),
        (event("DTSTART;TZID=Romance Standard Time:20261224T120000"), "is not an IANA name"),
        (event("DTSTART:20261224|RRULE:FREQ=SECONDLY"), "it repeats within a day"),
        (event("DTSTART:20261224|RRULE:FREQ=SOMETIMES"), "is not valid"),
        (event("DTSTART:18001224|RRULE:FREQ=DAILY"), "occur over 50000 times"),
        (event(&format!("DTSTART:20261224{}", "|RRULE:FREQ=DAILY".repeat(999))), "occur over"),
        (event(&format!("DTSTART:20261224{}", "|RRULE:FREQ=YEARLY".repeat(1001))), "1000 rules"),
    ] {
        assert_refused(&with_file(&text), cause);
    }
    let missing = dir("shutdown_hours.calendar = 'holidays.ics'");
    assert_refused(&missing, "policy.toml:6: shutdown_hours.calendar: ");
    let said = dir("shutdown_hours.calendar = 'https://x/private-4f2a/basic.ics'")
        .run(&["check"])
        .exits(2);
    assert!(said.contains("download the calendar") && !said.contains("4f2a"), "{said}");
    let stale = with_file(&event("DTSTART:20201224")).run(&["check"]).exits(0);
    assert!(stale.contains("no day of") && stale.contains("is still to come"), "{stale}");
}
