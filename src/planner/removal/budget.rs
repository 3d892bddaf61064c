//! The one disruption budget, from which every drain takes.

use std::collections::BTreeMap;

use crate::model::{Name, Node, NodeState, TaskKind};
use crate::planner::draft::Draft;

fn groups(node: &Node) -> impl Iterator<Item = &Name> {
    node.workloads().filter(|task| task.kind == TaskKind::Service).map(|task| &task.group)
}

/// A group with more services on the node than its budget lets move.
pub(super) fn exceeded(budgets: &BTreeMap<Name, u32>, node: &Node) -> Option<Name> {
    if budgets.is_empty() {
        return None;
    }
    let mut counts: BTreeMap<&Name, u32> = BTreeMap::new();
    groups(node).for_each(|group| *counts.entry(group).or_default() += 1);
    counts
        .into_iter()
        .find(|(group, count)| budgets.get(*group).is_some_and(|allowed| allowed < count))
        .map(|(group, _)| group.clone())
}

/// Services on nodes that are already draining are about to be disrupted.
pub(in crate::planner) fn reserve_budgets(draft: &mut Draft<'_>) {
    if !draft.budgets.is_empty() {
        for (_, node, _) in draft
            .managed_where(|bin, node| node.state == NodeState::Draining && bin.cause.is_some())
        {
            draft.spend_budget(node);
        }
    }
}

impl Draft<'_> {
    /// A group that cannot now afford to lose all its services on the node.
    pub fn short_budget(&self, node: &Node) -> Option<Name> {
        exceeded(&self.budgets, node)
    }

    /// A group that cannot now afford to lose any. A roll goes ahead with less than scale-down does,
    /// since the scheduler then moves the services one by one.
    pub fn spent_budget(&self, node: &Node) -> Option<Name> {
        groups(node).filter(|group| self.budgets.get(*group) == Some(&0)).min().cloned()
    }

    pub(super) fn spend_budget(&mut self, node: &Node) {
        for group in groups(node) {
            if let Some(allowed) = self.budgets.get_mut(group) {
                *allowed = allowed.saturating_sub(1);
            }
        }
    }
}
