//! Forgetting, at a pace that does not depend on how often the planner runs.

pub const MINUTE: f64 = 60.0;
pub const HOUR: f64 = 60.0 * MINUTE;
pub const DAY: f64 = 24.0 * HOUR;

/// How long history counts for: long enough to span a week, short enough to follow a change.
pub const HISTORY: f64 = 10.0 * DAY;

/// The share of a memory with time constant `span` that is left after `elapsed`, both in seconds.
pub fn kept(elapsed: f64, span: f64) -> f64 {
    (-elapsed / span).exp()
}

/// The share of what was learned that is left after `elapsed`, at an `age` of so many seconds.
///
/// A young learner forgets sooner. What surprised it at first, such as a daily burst, would
/// otherwise be feared at every hour for weeks.
pub fn lessons_kept(elapsed: f64, age: f64) -> f64 {
    kept(elapsed, (age / 1.5).clamp(3.0 * HOUR, HISTORY))
}

/// Moves a running average towards `value`, which held for `elapsed` seconds.
pub fn follow(average: &mut f64, value: f64, elapsed: f64, span: f64) {
    *average = flush(value + (*average - value) * kept(elapsed, span));
}

/// Keeps `share` of a running total.
pub fn fade(total: &mut f64, share: f64) {
    *total = flush(*total * share);
}

/// Left to fade, a number would reach the range in which arithmetic is many times slower.
fn flush(number: f64) -> f64 {
    if number.abs() < 1e-12 { 0.0 } else { number }
}
