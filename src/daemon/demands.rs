//! Jobs that a caller could not start and has told us of, since the platform does not show them.

use std::sync::Arc;

use crate::model::{Name, Shape, Task, TaskChange, TaskEvent, TaskKind, Time};
use crate::source::Demand;

/// Past either, the oldest are dropped.
pub(super) const MOST_DEMANDS: usize = 10_000;
pub(super) const MOST_TASKS: u64 = 100_000;

#[derive(Debug, Default)]
pub(super) struct Demands(Vec<Entry>);

#[derive(Debug)]
struct Entry {
    id: Name,
    group: Option<Name>,
    expires: Time,
    /// Those that have not started.
    tasks: Vec<Task>,
}

impl Demands {
    pub fn add(&mut self, demand: Demand, now: Time) {
        self.0.retain(|entry| entry.id != demand.id);
        let shape = Arc::new(Shape {
            pool: demand.pool,
            announced: true,
            ..Shape::requesting(demand.requests)
        });
        let task = |number: u32| Task {
            id: format!("{}/{number}", demand.id).into(),
            group: demand.group.clone().unwrap_or_else(|| demand.id.clone()),
            kind: TaskKind::Job,
            shape: shape.clone(),
            created: Some(now),
            protected: false,
        };
        let tasks = (1..=demand.count).take(MOST_TASKS as usize).map(task).collect();
        self.0.push(Entry {
            id: demand.id,
            group: demand.group,
            expires: now + demand.expires_in,
            tasks,
        });
        let mut excess = self
            .0
            .iter()
            .map(|entry| entry.tasks.len() as u64)
            .sum::<u64>()
            .saturating_sub(MOST_TASKS);
        while excess > 0 || self.0.len() > MOST_DEMANDS {
            excess = excess.saturating_sub(self.0.remove(0).tasks.len() as u64);
        }
    }

    /// A job that appears is the caller's retry, and must not be counted twice.
    pub fn settle(&mut self, events: &[TaskEvent]) {
        let jobs = events.iter().filter(|event| {
            event.change == TaskChange::Arrived && event.task.kind == TaskKind::Job
        });
        for TaskEvent { task: job, .. } in jobs {
            let size = |task: &Task| {
                (task.shape.requests.cpu, task.shape.requests.memory, task.shape.requests.gpu)
            };
            let answers = |entry: &&mut Entry| {
                // ECS puts `family:` before the name that a caller knows.
                let in_group = |group: &Name| {
                    job.group == *group
                        || job.group.split_once(':').is_some_and(|(_, name)| name == group)
                };
                entry.tasks.last().is_some_and(|task| {
                    entry.group.as_ref().map_or(size(task) == size(job), in_group)
                })
            };
            if let Some(entry) = self.0.iter_mut().find(answers) {
                entry.tasks.pop();
            }
        }
    }

    pub fn times(&mut self) -> impl Iterator<Item = &mut Time> {
        self.0.iter_mut().map(|entry| &mut entry.expires)
    }

    pub fn pending(&mut self, now: Time) -> impl Iterator<Item = Task> {
        self.0.retain(|entry| entry.expires > now && !entry.tasks.is_empty());
        self.0.iter().flat_map(|entry| entry.tasks.iter().cloned())
    }
}
