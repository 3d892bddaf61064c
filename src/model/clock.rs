//! The one place that reads the time.

use std::time::Duration;

use super::{Span, Time};

/// The wall clock, or one that starts at another date and runs faster, for the demo and for tests.
#[derive(Clone, Copy, Debug)]
pub struct Clock {
    /// What this clock shows when the wall clock shows `anchor`.
    start: Time,
    anchor: Time,
    speed: f64,
}

impl Clock {
    pub const WALL: Clock =
        Clock { start: Time::from_millis(0), anchor: Time::from_millis(0), speed: 1.0 };

    /// Processes that are given the same `anchor` agree on the time. It defaults to the present.
    pub fn hurried(start: Option<Time>, anchor: Option<Time>, speed: f64) -> Clock {
        let anchor = anchor.unwrap_or_else(|| Clock::WALL.now());
        Clock { start: start.unwrap_or(anchor), anchor, speed }
    }

    pub fn now(&self) -> Time {
        self.at_wall_time(jiff::Timestamp::now().into())
    }

    /// What this clock showed at a time that a cloud reports.
    pub fn at_wall_time(&self, wall: Time) -> Time {
        self.start + Span::from_millis(((wall - self.anchor).millis() as f64 * self.speed) as i64)
    }

    /// How long `span` takes by the wall clock.
    pub fn real(&self, span: Span) -> Duration {
        Span::from_millis((span.millis() as f64 / self.speed).ceil() as i64).to_std()
    }
}
