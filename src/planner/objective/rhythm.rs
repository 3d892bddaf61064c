//! What happened at the same time on earlier days, or in earlier weeks.

use serde::{Deserialize, Serialize};

/// A slot is the average of about this many visits.
const VISITS_REMEMBERED: u8 = 4;

/// A cycle of `SLOTS` slots, each `WIDTH` seconds of local time.
#[derive(Clone, Debug, Default, Serialize, Deserialize)]
pub struct Rhythm<const WIDTH: i64, const SLOTS: i64> {
    slots: Vec<Slot>,
    /// The slot being filled, counted from the epoch.
    current: i64,
    arrivals: f64,
    rise: f64,
}

pub type Daily = Rhythm<900, 96>;
pub type Weekly = Rhythm<3600, 168>;

/// Arrivals a second, the largest rise in demand, and the visits behind the two.
#[derive(Clone, Copy, Debug, Default, Serialize, Deserialize)]
struct Slot(f32, f32, u8);

impl<const WIDTH: i64, const SLOTS: i64> Rhythm<WIDTH, SLOTS> {
    pub fn record(&mut self, local_seconds: i64, arrivals: f64, rise: f64) {
        self.arrivals += arrivals;
        self.rise = self.rise.max(rise);
        let now = local_seconds.div_euclid(WIDTH);
        if now == self.current {
            return;
        }
        let is_first = self.slots.is_empty();
        self.slots.resize(SLOTS as usize, Slot::default());
        if let Some(Slot(rate, rise, visits)) = self.slots.get_mut(Self::index(self.current))
            && !is_first
        {
            *visits = visits.saturating_add(1).min(VISITS_REMEMBERED);
            *rate += ((self.arrivals / WIDTH as f64) as f32 - *rate) / f32::from(*visits);
            *rise += (self.rise as f32 - *rise) / f32::from(*visits);
        }
        (self.current, self.arrivals, self.rise) = (now, 0.0, 0.0);
    }

    /// The usual arrivals a second at that time, and the usual largest rise.
    pub fn usual(&self, local_seconds: i64) -> (f64, f64) {
        let slot = self.slots.get(Self::index(local_seconds.div_euclid(WIDTH)));
        slot.map_or((0.0, 0.0), |&Slot(rate, rise, _)| (rate.into(), rise.into()))
    }

    fn index(slot: i64) -> usize {
        slot.rem_euclid(SLOTS) as usize
    }
}
