//! What no trace holds: protection, disruption budgets, and nodes that go wrong.
//! Only tests bring these about.

use super::{Due, World};
use crate::model::{Name, NodeState, Task, count_of};

impl World {
    /// For the tasks of `group` that arrive from now on.
    pub fn protect(&mut self, group: &str) {
        self.protected.push(group.into());
    }

    /// A drain stops no service of `group` while `most_waiting` of them have no node.
    pub fn set_budget(&mut self, group: &str, most_waiting: u32) {
        self.budgets.insert(group.into(), most_waiting);
    }

    /// The node stays `Starting` until someone terminates it.
    pub fn strand(&mut self, node: &Name) {
        self.agenda.retain(|(_, due)| *due != Due::NodeJoins(node.clone()));
    }

    /// An unhealthy node keeps its tasks, and takes no more.
    pub fn set_health(&mut self, node: &Name, healthy: bool) {
        let node = self.snapshot.nodes.get_mut(node);
        if let Some(node) =
            node.filter(|it| matches!(it.state, NodeState::Ready | NodeState::Unhealthy))
        {
            node.state = if healthy { NodeState::Ready } else { NodeState::Unhealthy };
        }
        self.schedule();
    }

    fn allowed(&self, group: &Name) -> Option<u32> {
        let most = self.budgets.get(group)?;
        let waiting = self.snapshot.pending.iter().filter(|task| task.group == *group);
        Some(most.saturating_sub(count_of(waiting.count())))
    }

    /// Stops the node's services, as far as their budgets allow. Says whether it stopped any.
    pub(super) fn move_services(&mut self, node: &Name) -> bool {
        let tasks = self.snapshot.nodes.get(node).into_iter().flat_map(|node| node.tasks());
        let services: Vec<Task> = tasks.filter(|task| task.is_movable()).cloned().collect();
        let before = self.waiting.len();
        for service in services {
            if self.allowed(&service.group) != Some(0) {
                self.evict(node, |task| task.id == service.id);
            }
        }
        self.waiting.len() > before
    }

    /// Goes on with the drains that budgets held up, and shows what is left of each budget.
    pub(super) fn follow_budgets(&mut self) {
        if self.budgets.is_empty() {
            return;
        }
        let draining =
            self.snapshot.nodes.values().filter(|node| node.state == NodeState::Draining);
        let draining: Vec<Name> = draining.map(|node| node.id.clone()).collect();
        if draining.iter().any(|node| self.move_services(node)) {
            return self.schedule();
        }
        let left =
            self.budgets.keys().filter_map(|group| Some((group.clone(), self.allowed(group)?)));
        self.snapshot.budgets = left.collect();
    }
}
