//! Which tasks start on time.

use rustc_hash::FxHashMap;

use crate::model::{Name, Span, TaskChange, TaskEvent, Time};

#[derive(Clone, Debug, Default)]
pub struct Waits {
    /// The waiting tasks that can still be on time, and since when each has waited.
    waiting: FxHashMap<Name, Time>,
    tasks: f64,
    late: f64,
}

impl Waits {
    pub fn note(&mut self, event: &TaskEvent, start_within: Span) {
        match event.change {
            // A task that is moved can be late again, but earns no second allowance.
            TaskChange::Arrived | TaskChange::Evicted => {
                self.tasks += f64::from(event.change == TaskChange::Arrived);
                self.waiting.insert(event.task.id.clone(), event.at);
            }
            TaskChange::Started | TaskChange::Ended => {
                let since = self.waiting.remove(&event.task.id);
                self.late += f64::from(since.is_some_and(|since| event.at - since > start_within));
            }
        }
    }

    pub fn excuse(&mut self, task: &Name) {
        self.waiting.remove(task);
    }

    /// The tasks that came and those that proved late, since the last call.
    pub fn take(&mut self, now: Time, start_within: Span) -> (f64, f64) {
        let before = self.waiting.len();
        self.waiting.retain(|_, since| now - *since <= start_within);
        let overdue = (before - self.waiting.len()) as f64;
        (std::mem::take(&mut self.tasks), std::mem::take(&mut self.late) + overdue)
    }
}
