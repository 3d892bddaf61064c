//! When, and how fast, nodes may leave by our own choice.

use crate::model::{Name, Node, Span, Time};
use crate::planner::draft::Draft;

const PACING_WINDOW: Span = Span::minutes(1);

impl Draft<'_> {
    /// Pools share a cooldown and a pace, unless one has its own.
    fn paced_with(&self, pool: usize, other: &Name) -> bool {
        let policy = self.pools[pool].policy;
        policy.name == *other
            || !policy.scale_down.paced_alone
                && self.settings.pool(other).is_some_and(|other| !other.scale_down.paced_alone)
    }

    /// For a node that has been unneeded, or too dear, from `since` on.
    pub fn earliest_removal(&self, node: &Node, index: usize, since: Time) -> Time {
        let pool = &self.pools[index];
        let records = self
            .memory
            .commitments
            .launches
            .iter()
            .filter(|(name, _)| self.paced_with(index, name));
        let cooled = records
            .filter_map(|(_, record)| record.last_scale_up)
            .max()
            .map(|at| at + pool.policy.scale_down.cooldown);
        let warm = node.launched.map(|launched| launched + pool.warmup);
        cooled.into_iter().chain(warm).fold(since + self.evaluation_period(node, index), Time::max)
    }

    /// Claims one of this minute's removals, if any is left.
    pub fn take_turn(&mut self, pool: usize) -> bool {
        let now = self.now;
        self.memory
            .commitments
            .recent_removals
            .retain(|&(at, _)| at <= now && now - at < PACING_WINDOW);
        let peers = self.pools.iter().filter(|other| self.paced_with(pool, &other.policy.name));
        let nodes: u64 = peers.map(|other| u64::from(other.listed)).sum();
        let allowed = (nodes * u64::from(self.pools[pool].max_scale_down_percentage) / 100).max(1);
        let mut recent = self
            .memory
            .commitments
            .recent_removals
            .iter()
            .filter(|(_, other)| self.paced_with(pool, other));
        let first = recent.next().map(|&(at, _)| at);
        if let Some(first) = first.filter(|_| 1 + recent.count() as u64 >= allowed) {
            self.is_due(first + PACING_WINDOW);
            return false;
        }
        self.memory.commitments.recent_removals.push((now, self.pools[pool].policy.name.clone()));
        true
    }
}
