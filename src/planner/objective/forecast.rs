//! How many tasks a second will need more than a given capacity, one lead time from now.
//!
//! The forecast is a sum over the guesses. Each has a histogram of where tasks really landed, in
//! multiples of its scale. A task is shared out among the guesses by how well each foresaw it
//! (online expectation-maximisation), so a guess that explains nothing fades away.

use serde::{Deserialize, Serialize};

use super::average::fade;
use super::signals::{CAUSES, Guess, Guesses};

const BINS: usize = 40;
/// The bins before this one are for tasks that landed below a guess's base.
const ZERO_BIN: f64 = 8.0;
/// Bins widen with their distance from the base: this many for each factor of e.
const BINS_PER_E: f64 = 4.0;
/// Bins are of even width up to about this multiple of the scale.
const FINEST: f64 = 0.3;

#[derive(Clone, Debug, Default, Serialize, Deserialize)]
pub struct Forecast {
    histograms: [Histogram; CAUSES.len()],
}

#[derive(Clone, Debug, Default, Serialize, Deserialize)]
struct Histogram {
    tasks: Vec<f32>,
    /// How many tasks the guess's rate has promised.
    promised: f64,
    /// For each bin, the tasks in it and above for each one promised.
    #[serde(skip)]
    tail: Vec<f64>,
}

impl Forecast {
    pub fn rate_above(&self, guesses: &Guesses, capacity: f64) -> f64 {
        self.parts_above(guesses, capacity).sum()
    }

    /// What contributes most to [`Forecast::rate_above`].
    pub fn main_cause(&self, guesses: &Guesses, capacity: f64) -> Option<&'static str> {
        let parts = self.parts_above(guesses, capacity).zip(CAUSES);
        parts.max_by(|a, b| a.0.total_cmp(&b.0)).map(|(_, cause)| cause)
    }

    fn parts_above(&self, guesses: &Guesses, capacity: f64) -> impl Iterator<Item = f64> {
        self.histograms.iter().zip(guesses).map(move |(histogram, guess)| {
            if guess.rate <= 0.0 {
                return 0.0;
            }
            let position = position(guess, capacity);
            let (from, to) = histogram.tail_around(position as usize);
            guess.rate * (from + (to - from) * position.fract())
        })
    }

    /// Notes that these guesses stood for `elapsed` seconds.
    pub fn promise(&mut self, guesses: &Guesses, elapsed: f64) {
        for (histogram, guess) in self.histograms.iter_mut().zip(guesses) {
            histogram.promised += guess.rate * elapsed;
        }
    }

    /// Learns from a task that needed `capacity`, one lead time after these guesses were made.
    pub fn learn(&mut self, guesses: &Guesses, capacity: f64) {
        let mut fits = [(0, 0.0); CAUSES.len()];
        for ((fit, histogram), guess) in fits.iter_mut().zip(&self.histograms).zip(guesses) {
            let bin = position(guess, capacity) as usize;
            let (from, to) = histogram.tail_around(bin);
            let width = guess.scale * (edge(bin + 1) - edge(bin));
            *fit = (bin, guess.rate * (from - to) / width);
        }
        let total: f64 = fits.iter().map(|(_, density)| density).sum();
        if total <= 0.0 {
            return;
        }
        for (histogram, (bin, density)) in self.histograms.iter_mut().zip(fits) {
            // Spread over the neighbours, so that a few tasks make a smooth curve.
            let (below, above) = (bin.saturating_sub(1), (bin + 1).min(BINS - 1));
            for (bin, part) in [(below, 0.25), (bin, 0.5), (above, 0.25)] {
                if let Some(tasks) = histogram.tasks.get_mut(bin) {
                    *tasks += (part * density / total) as f32;
                }
            }
        }
    }

    /// Keeps `share` of the history, and brings what was learned into the forecast.
    pub fn refresh(&mut self, share: f64) {
        for Histogram { tasks, promised, tail } in &mut self.histograms {
            fade(promised, share);
            tasks.resize(BINS, 0.0);
            tail.resize(BINS + 1, 0.0);
            // The prior counts as one task, and has each guess explain an equal part of the load.
            let weight = promised.max(0.0) + CAUSES.len() as f64;
            let mut above = 0.0;
            for (bin, (tasks, tail)) in tasks.iter_mut().zip(tail).enumerate().rev() {
                *tasks *= share as f32;
                above += f64::from(*tasks) + prior_above(edge(bin)) - prior_above(edge(bin + 1));
                *tail = above / weight;
            }
        }
    }
}

impl Histogram {
    fn tail_around(&self, bin: usize) -> (f64, f64) {
        let at = |bin: usize| self.tail.get(bin).copied().unwrap_or(0.0);
        (at(bin), at(bin + 1))
    }
}

/// The bin that `capacity` falls in, and how far into it.
fn position(guess: &Guess, capacity: f64) -> f64 {
    let multiple = (capacity - guess.base) / (guess.scale * FINEST);
    let distance = (1.0 + multiple.abs()).ln() * BINS_PER_E;
    (ZERO_BIN + distance.copysign(multiple)).clamp(0.0, BINS as f64 - 1e-6)
}

/// The multiple of the scale at which a bin starts.
fn edge(bin: usize) -> f64 {
    let distance = bin as f64 - ZERO_BIN;
    (FINEST * ((distance.abs() / BINS_PER_E).exp() - 1.0)).copysign(distance)
}

/// The share of tasks assumed to land above a multiple. Its heavy tail makes a new cluster cautious.
fn prior_above(multiple: f64) -> f64 {
    let beyond = 0.5 / (1.0 + multiple.abs()).powi(2);
    if multiple < 0.0 { 1.0 - beyond } else { beyond }
}
