//! Which tasks to put on one empty node.
//!
//! Taking the largest first runs out of one resource and strands the other. So each step takes the
//! shape whose proportions best match the room that is left.

use super::learn::Template;
use crate::model::{Resources, Shape};

/// How many shapes compete at each step, which bounds the work when nearly every task differs.
const WINDOW: usize = 48;
/// Between 0, where only size counts, and 1, where only proportions do.
const PROPORTION_WEIGHT: f64 = 0.9;

/// Tasks of one shape that could go on the node.
pub(super) struct Candidate<'a> {
    pub id: usize,
    pub shape: &'a Shape,
    pub count: u32,
    /// A lower rank is served in full before a higher one.
    pub rank: usize,
}

#[derive(Clone, Default)]
pub(super) struct Pattern {
    /// Candidates' ids, and how many of each.
    pub counts: Vec<(usize, u32)>,
    pub worth: f64,
}

/// Even a task that requests nothing is worth placing.
pub(super) fn worth(shape: &Shape, count: u32) -> f64 {
    (shape.requests.worth() + 1e-6) * f64::from(count)
}

struct Contender<'a> {
    candidate: Candidate<'a>,
    /// Its shares of the node, scaled so that their product with the free amounts is its score.
    pull: [f64; 3],
    taken: u32,
}

/// The first candidate that fits is sure to get a place.
pub(super) fn fill<'a>(
    template: &Template,
    candidates: impl Iterator<Item = Candidate<'a>>,
) -> Pattern {
    let (mut free, mut extras) = (template.room, template.extras.clone());
    let mut pattern = Pattern::default();
    let mut candidates = candidates.peekable();
    let mut window: Vec<Contender<'a>> = Vec::new();
    let mut is_first = true;
    while let Some(rank) = candidates.peek().map(|candidate| candidate.rank) {
        while window.len() < WINDOW
            && let Some(candidate) = candidates.next_if(|candidate| candidate.rank == rank)
        {
            if candidate.count > 0 && free.holds(&candidate.shape.requests) {
                window.push(Contender {
                    pull: pull(&candidate.shape.requests, &template.size),
                    candidate,
                    taken: 0,
                });
            }
        }
        while !window.is_empty() {
            let best = if is_first { 0 } else { best_match(&window, &free) };
            let alone = window.len() == 1;
            let Contender { candidate, taken: so_far, .. } = &mut window[best];
            let most = extras.copies(candidate.shape, &free).min(candidate.count - *so_far);
            // A part at a time, so that other shapes can restore the balance.
            let count = if alone { most } else { most.div_ceil(4) };
            if count > 0 {
                is_first = false;
                *so_far += count;
                free -= candidate.shape.requests.times(count);
                extras.take(candidate.shape, count);
            }
            if count == most {
                let done = window.remove(best);
                if done.taken > 0 {
                    pattern.counts.push((done.candidate.id, done.taken));
                    pattern.worth += worth(done.candidate.shape, done.taken);
                }
            }
        }
    }
    pattern
}

fn pull(requests: &Resources, size: &Resources) -> [f64; 3] {
    let wholes = [size.cpu, size.memory, size.gpu].map(|whole| whole.max(1) as f64);
    let shares = [
        requests.cpu as f64 / wholes[0],
        requests.memory as f64 / wholes[1],
        requests.gpu as f64 / wholes[2],
    ];
    let length = shares
        .iter()
        .map(|share| share * share)
        .sum::<f64>()
        .max(1e-18)
        .powf(PROPORTION_WEIGHT / 2.0);
    [0, 1, 2].map(|axis| shares[axis] / length / wholes[axis])
}

fn best_match(window: &[Contender<'_>], free: &Resources) -> usize {
    let free = [free.cpu as f64, free.memory as f64, free.gpu as f64];
    let mut best = (0, f64::MIN);
    for (index, contender) in window.iter().enumerate() {
        let score =
            contender.pull[0] * free[0] + contender.pull[1] * free[1] + contender.pull[2] * free[2];
        if score > best.1 {
            best = (index, score);
        }
    }
    best.0
}
