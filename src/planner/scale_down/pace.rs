//! When, and how fast, nodes may leave by our own choice.

use crate::model::{Node, Span, Time};
use crate::planner::draft::Draft;
use crate::policy::ScaleDown;

const PACING_WINDOW: Span = Span::minutes(1);

/// The removals that a pool began in the last minute.
#[derive(Clone, Copy, Default)]
pub(in crate::planner) struct Turns {
    taken: u64,
    first: Option<Time>,
}

impl Turns {
    fn add(&mut self, at: Time) {
        self.taken += 1;
        self.first.get_or_insert(at);
    }
}

impl Draft<'_> {
    /// Pools share a cooldown and a pace, unless one has its own.
    fn paced_with(&self, pool: usize, other: usize) -> bool {
        let is_alone = |pool: usize| self.pools[pool].policy.scale_down.paced_alone;
        pool == other || !is_alone(pool) && !is_alone(other)
    }

    /// For a node that has been unneeded, or too dear, from `since` on.
    pub fn earliest_removal(&self, node: &Node, index: usize, since: Time) -> Time {
        let pool = &self.pools[index];
        let scale_ups = self.memory.commitments.launches.iter().filter_map(|(name, record)| {
            Some((record.last_scale_up?, self.settings.pool_index(name)?))
        });
        let cooled = scale_ups
            .filter(|&(_, other)| self.paced_with(index, other))
            .map(|(at, _)| at + pool.policy.scale_down.cooldown)
            .max();
        let warm = node.launched.map(|launched| launched + pool.warmup);
        cooled.into_iter().chain(warm).fold(since + self.evaluation_period(node, index), Time::max)
    }

    /// Claims one of this minute's removals, if any is left.
    pub fn take_turn(&mut self, pool: usize) -> bool {
        let mut turns = self.turns.take().unwrap_or_else(|| self.recent_turns());
        let peers = || {
            let all = self.pools.iter().zip(&turns).enumerate();
            all.filter(|&(other, _)| self.paced_with(pool, other)).map(|(_, peer)| peer)
        };
        let nodes: u64 = peers().map(|(peer, _)| u64::from(peer.listed)).sum();
        let stated = self.pools[pool].policy.scale_down.max_percentage;
        let percentage = stated.unwrap_or(ScaleDown::DEFAULT_MAX_PERCENTAGE);
        let allowed = (nodes * u64::from(percentage) / 100).max(1);
        let has_turn = peers().map(|(_, turns)| turns.taken).sum::<u64>() < allowed;
        if has_turn {
            turns[pool].add(self.now);
            let name = self.pools[pool].policy.name.clone();
            self.memory.commitments.recent_removals.push((self.now, name));
        } else if let Some(first) = peers().filter_map(|(_, turns)| turns.first).min() {
            self.is_due(first + PACING_WINDOW);
        }
        self.turns = Some(turns);
        has_turn
    }

    /// By pool. Counted once in a plan, since thousands of nodes may ask for a turn.
    fn recent_turns(&mut self) -> Vec<Turns> {
        let (now, recent) = (self.now, &mut self.memory.commitments.recent_removals);
        recent.retain(|&(at, _)| at <= now && now - at < PACING_WINDOW);
        let mut turns = vec![Turns::default(); self.pools.len()];
        for (at, name) in recent {
            if let Some(pool) = self.settings.pool_index(name) {
                turns[pool].add(*at);
            }
        }
        turns
    }
}
