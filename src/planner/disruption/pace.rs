//! Limits how soon and how fast nodes are removed voluntarily.

use crate::model::{Node, Span, Time};
use crate::planner::forecast::MIN_CHURN_WINDOW;
use crate::planner::simulation::{ScaleDownRateLimit, SchedulingSimulation};
use crate::policy::ScaleDown;

/// A moved task is paid for without doing useful work for about this long, as it stops and warms up.
const MOVE_MINUTES: f64 = 3.0;
/// Restarts hurt more the more often they come, so a move costs twice as much for each further this
/// many recent moves per task that arrived.
const DOUBLING_CHURN: f64 = 0.17;
const MAX_DOUBLINGS: f64 = 8.0;
const PACING_WINDOW: Span = Span::minutes(1);

impl SchedulingSimulation<'_> {
    /// Pools share one cooldown and one rate limit, unless either pool has its own.
    fn paced_with(&self, pool: usize, other: usize) -> bool {
        let is_alone = |pool: usize| self.pools[pool].policy.scale_down.paced_alone;
        pool == other || !is_alone(pool) && !is_alone(other)
    }

    /// Returns when a node may go, given that it has been unneeded or replaceable from `since` on.
    pub fn earliest_removal(&self, node: &Node, index: usize, since: Time) -> Time {
        let pool = &self.pools[index];
        let scale_ups = self.state.commitments.launches.iter().filter_map(|(name, record)| {
            Some((record.last_scale_up?, self.settings.pool_index(name)?))
        });
        let cooled = scale_ups
            .filter(|&(_, other)| self.paced_with(index, other))
            .map(|(at, _)| at + pool.policy.scale_down.cooldown)
            .max();
        let warm = node.launched.map(|launched| launched + pool.warmup);
        cooled.into_iter().chain(warm).fold(since + pool.evaluation_period, Time::max)
    }

    /// Returns what moving a task costs, as a length of time for which its share of a node is paid.
    pub fn move_time(&self) -> Span {
        let recent =
            self.state.commitments.moves_made as f64 - self.state.learned.load.moves_forgotten;
        let churn = recent.max(0.0) / self.state.learned.load.churn_window.max(MIN_CHURN_WINDOW);
        let doublings = (churn / DOUBLING_CHURN).min(MAX_DOUBLINGS);
        Span::from_seconds(60.0 * MOVE_MINUTES * doublings.exp2())
    }

    /// Returns how long an unneeded node takes to waste as much as moving its tasks would cost. It is
    /// zero unless the objective sets the pace.
    pub fn time_to_repay_moves(&self, index: usize, pool: usize) -> Span {
        let node = &self.nodes[index];
        let load = node.live.map_or(0.0, |live| (live.used() - live.used_by_daemons()).worth());
        let share = if self.pools[pool].objective_times_scale_down {
            load / node.size.worth().max(1e-9)
        } else {
            0.0
        };
        Span::from_seconds((self.move_time().as_seconds() * share).round())
    }

    pub fn count_moves(&mut self, node: &Node) {
        let made = &mut self.state.commitments.moves_made;
        *made = made.saturating_add(node.workload_count().into());
    }

    /// Takes one of the removals that the rate limit allows this minute. Returns false if none is left.
    pub fn claim_scale_down(&mut self, pool: usize) -> bool {
        let mut rate_limits = self.rate_limits.take().unwrap_or_else(|| self.recent_scale_downs());
        let peers = || {
            let all = self.pools.iter().zip(&rate_limits).enumerate();
            all.filter(|&(other, _)| self.paced_with(pool, other)).map(|(_, peer)| peer)
        };
        let nodes: u64 = peers().map(|(peer, _)| u64::from(peer.listed)).sum();
        let stated = self.pools[pool].policy.scale_down.max_percentage;
        let percentage = stated.unwrap_or(ScaleDown::DEFAULT_MAX_PERCENTAGE);
        let allowed = (nodes * u64::from(percentage) / 100).max(1);
        let is_allowed = peers().map(|(_, limit)| limit.taken).sum::<u64>() < allowed;
        if is_allowed {
            rate_limits[pool].add(self.now);
            let name = self.pools[pool].policy.name.clone();
            self.state.commitments.recent_removals.push((self.now, name));
        } else if let Some(first) = peers().filter_map(|(_, limit)| limit.first).min() {
            self.is_due(first + PACING_WINDOW);
        }
        self.rate_limits = Some(rate_limits);
        is_allowed
    }

    /// Counts each pool's recent removals. It runs once per plan, as thousands of nodes may need it.
    fn recent_scale_downs(&mut self) -> Vec<ScaleDownRateLimit> {
        let (now, recent) = (self.now, &mut self.state.commitments.recent_removals);
        recent.retain(|&(at, _)| at <= now && now - at < PACING_WINDOW);
        let mut rate_limits = vec![ScaleDownRateLimit::default(); self.pools.len()];
        // The removals of a pool that has left the policy still count against the shared limit.
        let shared = self.pools.iter().position(|pool| !pool.policy.scale_down.paced_alone);
        for (at, name) in recent {
            if let Some(pool) = self.settings.pool_index(name).or(shared) {
                rate_limits[pool].add(*at);
            }
        }
        rate_limits
    }
}
