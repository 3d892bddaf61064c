//! Summaries of recent demand, and the guesses at coming demand that follow from them.

use serde::{Deserialize, Serialize};

use super::average::{HISTORY, HOUR, MINUTE, fade, follow, kept};
use super::rhythm::{Daily, Weekly};

/// One way in which tasks may come: at about `rate` a second, taking demand to `base` plus some
/// multiple of `scale`. The forecast learns which multiples, and how far to trust each guess.
#[derive(Clone, Copy, Debug, Default)]
pub struct Guess {
    pub base: f64,
    pub scale: f64,
    pub rate: f64,
}

pub type Guesses = [Guess; CAUSES.len()];

/// What each guess stands for, in the words that `explain` uses.
pub const CAUSES: [&str; 9] = [
    "the usual arrivals",
    "the arrivals of the last minute",
    "a rise in the last minutes",
    "a rise in the last hours",
    "a return to the recent average",
    "a return to the recent peak",
    "the usual load at this time of day",
    "the usual load at this time of the week",
    "growth in proportion to the load",
];

/// The time constants of the arrival rates, in seconds.
const RATE_SPANS: [f64; 5] = [MINUTE, 10.0 * MINUTE, HOUR, 6.0 * HOUR, HISTORY];
/// The time constants of the largest rises.
const RISE_SPANS: [f64; 3] = [10.0 * MINUTE, 6.0 * HOUR, HISTORY];
/// The time constant of the recent average and peak.
const LEVEL_SPAN: f64 = 30.0 * MINUTE;
/// Before anything is learned, a running task is taken to bring another once in this many seconds.
const TURNOVER: f64 = 3.0 * HOUR;

/// Demand at one instant. Amounts are in nodes.
#[derive(Clone, Copy, Debug)]
pub struct Moment {
    pub demand: f64,
    /// How far demand has risen in the last `lead` seconds.
    pub rise: f64,
    /// Arrivals since the last bucket closed.
    pub arrivals: f64,
    /// The size of the commonest task.
    pub unit: f64,
    pub lead: f64,
    pub local_seconds: i64,
}

#[derive(Clone, Debug, Default, Serialize, Deserialize)]
pub struct Signals {
    /// Seconds observed.
    age: f64,
    rates: [f64; RATE_SPANS.len()],
    rises: [f64; RISE_SPANS.len()],
    average: f64,
    peak: f64,
    daily: Daily,
    weekly: Weekly,
}

impl Signals {
    /// Closes a bucket that lasted `elapsed` seconds.
    pub fn record(&mut self, now: &Moment, elapsed: f64) {
        if self.age == 0.0 {
            self.average = now.demand;
        }
        self.age += elapsed;
        for (rate, span) in self.rates.iter_mut().zip(RATE_SPANS) {
            follow(rate, now.arrivals / elapsed, elapsed, span.min(self.age.max(MINUTE)));
        }
        for (rise, span) in self.rises.iter_mut().zip(RISE_SPANS) {
            fade(rise, kept(elapsed, span));
            *rise = rise.max(now.rise);
        }
        follow(&mut self.average, now.demand, elapsed, LEVEL_SPAN);
        follow(&mut self.peak, now.demand, elapsed, LEVEL_SPAN);
        self.peak = self.peak.max(now.demand);
        self.daily.record(now.local_seconds, now.arrivals, now.rise);
        self.weekly.record(now.local_seconds, now.arrivals, now.rise);
    }

    pub fn age(&self) -> f64 {
        self.age
    }

    /// The largest rise within one lead time that is still remembered.
    pub fn largest_rise(&self) -> f64 {
        let [.., largest] = self.rises;
        largest
    }

    /// In the order of [`CAUSES`].
    pub fn guesses(&self, now: &Moment) -> Guesses {
        let Moment { demand, unit, lead, .. } = *now;
        let [last_minute, last_minutes, last_hour, last_hours, usual] = self.rates;
        let [rise_of_minutes, rise_of_hours, _] = self.rises;
        let last_minute = last_minute + now.arrivals / MINUTE;
        let rising = |by: f64, rate: f64| Guess { base: demand, scale: unit + by, rate };
        // A node asked for now serves the tasks that come a little over one lead time on.
        let then = now.local_seconds.saturating_add((1.5 * lead) as i64);
        let ((daily_rate, daily_rise), (weekly_rate, weekly_rise)) =
            (self.daily.usual(then), self.weekly.usual(then));
        [
            rising(2.0 * unit, usual),
            rising(last_minute * lead * unit, last_minute),
            rising(rise_of_minutes.max(now.rise), last_minutes),
            rising(rise_of_hours, last_hours),
            Guess { base: self.average, ..rising((self.average * unit).sqrt(), last_hour) },
            rising((self.peak - demand).max(0.0), last_hour),
            rising(daily_rise, daily_rate),
            rising(weekly_rise, weekly_rate),
            rising(0.1 * demand, demand / unit / TURNOVER),
        ]
    }
}
