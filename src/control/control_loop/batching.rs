//! Gathers the later tasks of a burst, so that one plan chooses machines for all of them.

use itertools::Itertools;
use rustc_hash::FxHashSet;

use super::Control;
use crate::model::{Name, Node, Plan, Span, Time};

/// A deployment creates its tasks within about this long, which is little beside a node's start-up.
const BATCH_WINDOW: Span = Span::seconds(2);

impl Control {
    /// The first task of a burst never waits, as only a launch for pending tasks opens the window.
    pub(super) fn open_batch_window(&mut self, plan: &Plan) {
        let is_writing = self.writing.is_some() && !plan.actions.is_empty();
        let launches = plan.tasks.iter().any(|task| task.launch_in.is_some());
        if is_writing && launches && self.has_choice_of_sizes() {
            self.batch_window_ends = plan.time + BATCH_WINDOW;
        }
    }

    /// With one size of node, a later plan would buy the same nodes, so waiting gains nothing.
    fn has_choice_of_sizes(&self) -> bool {
        let pools = &self.policy.base().pools;
        pools.iter().any(|pool| pool.choose.is_some())
            || !pools.iter().map(|pool| (&pool.instance_types, pool.allocatable)).all_equal()
    }

    /// Says whether the next plan waits for the window to end. It does if the waiting snapshot has
    /// new pending tasks, and no news of a reclaim.
    pub(super) fn is_batching(&self, now: Time) -> bool {
        let views = self.view.as_ref().zip(self.next_view.as_ref());
        let Some((view, next)) = views.filter(|_| now < self.batch_window_ends) else {
            return false;
        };
        let known: FxHashSet<&Name> = view.pending.iter().map(|task| &task.id).collect();
        let is_newly_reclaimed = |node: &Node| {
            node.reclaim_at.is_some()
                && view.nodes.get(&node.id).is_none_or(|before| before.reclaim_at.is_none())
        };
        next.pending.iter().any(|task| !known.contains(&task.id))
            && !next.nodes.values().any(is_newly_reclaimed)
    }
}
