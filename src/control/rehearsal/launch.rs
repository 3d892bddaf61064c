//! Tells which node a rehearsal launched. No cloud says which request a machine answers, so a node
//! counts as ours only if it is the one new node of a pool that nobody else has changed.

use crate::control::state::rehearsal::{Launch, Rehearsal};
use crate::model::{Name, Node, NodeState, Snapshot, Time, count_of};

#[derive(Clone, Copy)]
pub(super) enum Launched<'a> {
    Nothing,
    /// The pool's target is raised, and no machine is listed yet.
    Requested,
    Node(&'a Node),
    Gone(&'a Name),
    Ambiguous,
}

/// In a steady pool, no launch or replacement is under way that could be mistaken for ours.
pub(super) fn is_steady(view: &Snapshot, pool: &str) -> bool {
    let is_changing = |node: &Node| {
        matches!(node.state, NodeState::Starting | NodeState::Unhealthy)
            || node.condemned
            || node.reclaim_at.is_some()
    };
    let nodes = count_of(view.nodes_of(pool).count());
    view.pools.get(pool).is_some_and(|state| state.target == nodes && !state.upgrading)
        && !view.nodes_of(pool).any(is_changing)
}

impl Launch {
    pub(super) fn new(view: &Snapshot, pool: &str) -> Launch {
        let earlier = view.nodes_of(pool).map(|node| node.id.clone()).collect();
        Launch { asked: view.time, earlier, node: None, is_ambiguous: false }
    }
}

impl Rehearsal {
    /// Claims the node when it first appears. The answer never changes afterwards.
    pub(super) fn identify(&mut self, view: &Snapshot) {
        let (target, latest) = (self.target(view), self.after_timeouts(2));
        let is_open = |launch: &&mut Launch| launch.node.is_none() && !launch.is_ambiguous;
        let Some(launch) = self.written.launch.as_mut().filter(is_open) else { return };
        let (stayed, new): (Vec<&Node>, Vec<&Node>) =
            view.nodes_of(&self.pool).partition(|node| launch.earlier.contains(&node.id));
        launch.is_ambiguous = target > self.size.saturating_add(1)
            || new.len() > 1
            || stayed.len() < launch.earlier.len()
            || new.iter().any(|node| node.launched.unwrap_or(view.time) > latest);
        if !launch.is_ambiguous && target > self.size {
            launch.node = new.first().map(|node| node.id.clone());
        }
    }

    pub(super) fn launched<'a>(&'a self, view: &'a Snapshot) -> Launched<'a> {
        let Some(launch) = &self.written.launch else { return Launched::Nothing };
        // The scheduler may still list a machine that has left the pool. And long after a crash, a
        // reused name may belong to a machine that someone else started.
        let is_same = |node: &&Node| {
            let is_later = node.launched.unwrap_or(view.time) > self.after_timeouts(2);
            node.pool == self.pool && !(view.capabilities.reuses_names && is_later)
        };
        match &launch.node {
            Some(id) => {
                view.nodes.get(id).filter(is_same).map_or(Launched::Gone(id), Launched::Node)
            }
            None if launch.is_ambiguous => Launched::Ambiguous,
            None if self.target(view) > self.size => Launched::Requested,
            None => Launched::Nothing,
        }
    }

    pub(super) fn target(&self, view: &Snapshot) -> u32 {
        view.pools.get(&self.pool).map_or(0, |state| state.target)
    }

    /// Returns the time at which this many timeouts have passed since the node was asked for.
    pub(super) fn after_timeouts(&self, count: i64) -> Time {
        let launch = self.written.launch.as_ref();
        launch.map_or(Time::MAX, |launch| launch.asked + self.timeout.times(count))
    }
}
