//! Says what a step still needs. Each answer comes from the latest read, so a step that puts
//! something back can be run again by any process.

use itertools::Itertools;

use super::launch::{Launched, is_steady};
use crate::control::ownership::marks::MarkWrite;
use crate::control::state::rehearsal::{Rehearsal, Step};
use crate::control::write_tracker::MAX_READ_LAG;
use crate::model::{
    FlagOp, LaunchError, Mark, Name, Node, NodeState, OfferingId, Op, Operation, PoolState,
    ProviderFlag, ProviderSetting, SettingValue, Snapshot, Task, Time, WHOLE_CLUSTER, counted,
};
use crate::platform::Outcome;

#[derive(Clone, Debug, PartialEq)]
pub(crate) enum Write {
    Op(Op),
    Mark(MarkWrite),
}

pub(super) struct Sent {
    pub write: Write,
    pub at: Time,
    pub outcome: Outcome,
}

pub(super) enum Progress {
    Done(String),
    /// The write must be made if it has not been, and a read must then show it.
    Needs(Write),
    WaitsFor(String),
    /// There seems to be nothing to do, which is certain only once reads have caught up.
    Unneeded,
    Skips(String),
    Fails(String),
    /// The step fails, and another try would not help.
    Abandons(String),
}

use Progress::{Abandons, Done, Fails, Needs, Skips, Unneeded, WaitsFor};

pub(super) struct Goals<'a> {
    pub rehearsal: &'a Rehearsal,
    pub view: &'a Snapshot,
    pub state: &'a PoolState,
    /// The present step has made these writes.
    pub sent: &'a [Sent],
    pub cordoned_since: Option<Time>,
}

impl Goals<'_> {
    pub fn of(&self, step: &Step) -> Progress {
        let Goals { rehearsal, state, sent, .. } = *self;
        let pool = || rehearsal.pool.clone();
        let mark = |mark: &Mark| Write::Mark(MarkWrite::Mark(pool(), mark.clone()));
        let wake_up = |wake_up| Write::Mark(MarkWrite::WakeUp(pool(), wake_up));
        let is_accepted = sent.iter().any(|it| it.outcome == Outcome::Accepted);
        let has_mark = |ours: &Mark| state.mark.as_ref() == Some(ours);
        match step {
            Step::Skip { why, .. } => Skips(why.clone()),
            Step::Mark(ours) => self.make(mark(ours), has_mark(ours)),
            Step::Unmark(ours) => self.undo(mark(&Mark::default()), !has_mark(ours)),
            Step::Set { setting, value } | Step::Grow(Op::Set { setting, value, .. })
                if sent.is_empty() && self.has_changed(*setting, value) =>
            {
                Fails(format!("someone else has changed {setting} since the steps were listed"))
            }
            Step::Set { setting, value } => match &state.closed {
                Some(why) => Fails(why.to_string()),
                None => {
                    let is_shown = state.provider_settings.get(setting) == Some(value);
                    self.make(self.set(*setting, value), is_shown)
                }
            },
            Step::Restore { setting, ours, original } => self.restore(*setting, ours, original),
            Step::ScheduleWakeUp(at) => self.make(wake_up(Some(*at)), is_accepted),
            Step::DeleteWakeUp => {
                self.undo(wake_up(None), is_accepted || !rehearsal.written.wake_up)
            }
            Step::Grow(op) => self.grow(op),
            Step::Join => self.join(),
            Step::Drain => self.on_node(|node, id| {
                self.make(Write::Op(Op::Drain { node: id }), node.state == NodeState::Cordoned)
            }),
            Step::Label => self.on_node(|node, id| {
                let labels = node.missing_labels.clone();
                self.undo(Write::Op(Op::Label { node: id, labels }), node.missing_labels.is_empty())
            }),
            Step::SoftCordon => self.on_node(|node, id| {
                self.make(Write::Op(Op::SoftCordon { node: id }), node.soft_cordoned)
            }),
            Step::SoftUncordon => self.on_node(|node, id| {
                self.undo(Write::Op(Op::SoftUncordon { node: id }), !node.soft_cordoned)
            }),
            Step::Undrain => self.on_node(|node, id| self.undrain(node, id)),
            Step::Hold => self.on_node(|_, id| self.hold(id)),
            Step::Unhold => self.unhold(),
            Step::Terminate | Step::PowerDown => self.remove(),
            Step::DeleteGroup(offering) => self.delete_group(offering),
        }
    }

    /// The write is what is being tried, so it is made even if the read already shows its result.
    fn make(&self, write: Write, is_shown: bool) -> Progress {
        if is_shown && self.has_sent(&write) { Done(String::new()) } else { Needs(write) }
    }

    fn undo(&self, write: Write, is_undone: bool) -> Progress {
        if is_undone { self.undone(String::new()) } else { Needs(write) }
    }

    fn undone(&self, detail: String) -> Progress {
        if self.sent.is_empty() { Unneeded } else { Done(detail) }
    }

    fn has_sent(&self, write: &Write) -> bool {
        self.sent.iter().any(|sent| sent.write == *write)
    }

    fn set(&self, setting: ProviderSetting, value: &SettingValue) -> Write {
        Write::Op(Op::Set { pool: self.rehearsal.pool.clone(), setting, value: value.clone() })
    }

    /// A setting that no step restores is written with the value that it had.
    fn has_changed(&self, setting: ProviderSetting, value: &SettingValue) -> bool {
        let original = self.rehearsal.steps.iter().find_map(|step| match step {
            Step::Restore { setting: restored, original, .. } if *restored == setting => {
                Some(original)
            }
            _ => None,
        });
        self.state.provider_settings.get(&setting) != original.or(Some(value))
    }

    fn restore(
        &self,
        setting: ProviderSetting,
        ours: &SettingValue,
        original: &SettingValue,
    ) -> Progress {
        let size = self.state.target_of(None);
        let cuts =
            setting == ProviderSetting::MaxSize && original.number().is_some_and(|max| max < size);
        match self.state.provider_settings.get(&setting) {
            None => Fails("the pool does not show this setting now".to_owned()),
            Some(value) if value != ours && value != original => {
                Skips(format!("someone else has changed it to {value}, and that stays"))
            }
            Some(value) if value == ours && cuts => {
                let nodes = counted(size, "node");
                let why =
                    format!("it stays at {ours}, or the cloud would pick one of {nodes} to remove");
                if self.rehearsal.written.launch.is_some() { Fails(why) } else { Abandons(why) }
            }
            Some(value) => self.undo(self.set(setting, original), value == original),
        }
    }

    fn grow(&self, op: &Op) -> Progress {
        let (size, target) = (self.rehearsal.size, self.state.target);
        match (self.rehearsal.launched(self.view), &self.state.closed) {
            (Launched::Nothing, Some(why)) => Fails(why.to_string()),
            (Launched::Nothing, _) if self.sent.is_empty() && target != size => {
                Fails(format!("someone else has resized the pool from {size} to {target}"))
            }
            (Launched::Nothing, _)
                if self.sent.is_empty() && !is_steady(self.view, &self.state.name) =>
            {
                WaitsFor("the pool to be steady".to_owned())
            }
            (Launched::Nothing, _) => Needs(Write::Op(op.clone())),
            _ => Done(String::new()),
        }
    }

    fn launch_error(&self) -> Option<LaunchError> {
        self.state.error.or(self.state.failing_offerings.values().next().copied())
    }

    fn join(&self) -> Progress {
        match self.rehearsal.launched(self.view) {
            Launched::Nothing => Unneeded,
            Launched::Ambiguous => {
                Fails("someone else changed the pool at the same time".to_owned())
            }
            Launched::Gone(id) => Fails(format!("{id} has left the pool")),
            Launched::Requested => match self.launch_error() {
                Some(error) => Fails(error.to_string()),
                None => WaitsFor("the cloud to launch a machine".to_owned()),
            },
            Launched::Node(node) if has_joined(node) => Done(node.id.to_string()),
            Launched::Node(node) if node.launch_failed => {
                Fails(format!("{} did not start", node.id))
            }
            Launched::Node(node) => {
                // Where a node can be cordoned before it is ready, no task gets a chance to start on it.
                let drain = Write::Op(Op::Drain { node: node.id.clone() });
                if self.view.capabilities.evicts_by_call && node.registered && self.sent.is_empty()
                {
                    return Needs(drain);
                }
                WaitsFor(format!("{} to join the cluster", node.id))
            }
        }
    }

    fn on_node(&self, goal: impl FnOnce(&Node, Name) -> Progress) -> Progress {
        match self.rehearsal.launched(self.view) {
            Launched::Node(node) if has_joined(node) => goal(node, node.id.clone()),
            _ => Skips("there is no node to try it on".to_owned()),
        }
    }

    fn undrain(&self, node: &Node, id: Name) -> Progress {
        if self.sent.is_empty() && node.state != NodeState::Cordoned {
            Skips("the node is not drained".to_owned())
        } else if self.sent.is_empty() && !(self.view.pending.is_empty() && node.is_empty()) {
            Skips("tasks run on the node or wait for room, so it stays drained".to_owned())
        } else {
            self.make(Write::Op(Op::Undrain { node: id }), node.state == NodeState::Ready)
        }
    }

    /// Returns the write that adds the flag to the cluster's mark or takes it out, if one is needed.
    fn mark_flag(&self, flag: &ProviderFlag, is_wanted: bool) -> Option<Write> {
        let mut mark = self.view.cluster.mark.clone()?;
        let flags = &mut mark.flags;
        let changes = if is_wanted { flags.insert(flag.clone()) } else { flags.remove(flag) };
        changes.then_some(Write::Mark(MarkWrite::Mark(WHOLE_CLUSTER, mark)))
    }

    fn hold(&self, node: Name) -> Progress {
        let (op, cluster) = (FlagOp::Hold { node }, &self.view.cluster);
        let flag = op.flag();
        if self.sent.is_empty() && !cluster.is_unset(&flag) {
            return Skips("the scheduler cannot hold this node".to_owned());
        }
        match self.mark_flag(&flag, true) {
            Some(write) => Needs(write),
            None => self.make(Write::Op(Op::ProviderFlag(op)), cluster.is_set(&flag)),
        }
    }

    fn unhold(&self) -> Progress {
        let written = &self.rehearsal.written;
        let node = written.launch.as_ref().and_then(|launch| launch.node.clone());
        let Some(flag) = node.map(ProviderFlag::Hold) else { return Unneeded };
        if written.hold && self.view.cluster.is_set(&flag) {
            return Needs(Write::Op(Op::ProviderFlag(flag.lift())));
        }
        self.mark_flag(&flag, false).map_or_else(|| self.undone(String::new()), Needs)
    }

    fn remove(&self) -> Progress {
        let (size, target) = (self.rehearsal.size, self.state.target);
        let sizes = format!("the pool has a size of {target}, and had {size} before");
        let remedy = "remove any node that you do not need";
        match self.rehearsal.launched(self.view) {
            Launched::Ambiguous => Abandons(format!(
                "it is not certain which node is the rehearsal's, so none was touched; {sizes}; {remedy}"
            )),
            Launched::Gone(id) if self.sent.is_empty() && target > size => {
                Abandons(format!("{id} has gone already, but {sizes}; {remedy}"))
            }
            Launched::Nothing | Launched::Gone(_) => self.undone(sizes),
            Launched::Requested => self.give_up(self.launch_error().is_some(), self.withdrawal()),
            Launched::Node(node) if !self.view.capabilities.drain_is_final => self.terminate(node),
            Launched::Node(node) if node.has_drain_mark => {
                WaitsFor(format!("{} to end its jobs and power down", node.id))
            }
            Launched::Node(node) => Needs(Write::Op(Op::Drain { node: node.id.clone() })),
        }
    }

    /// Each adapter refuses this resize if a machine has come meanwhile, so the cloud picks no node.
    fn withdrawal(&self) -> Op {
        let mut offering = self.rehearsal.steps.iter().find_map(|step| match step {
            Step::Grow(Op::Resize { offering, .. }) => offering.clone(),
            _ => None,
        });
        offering.iter_mut().for_each(|target| target.nodes = 0);
        Op::Resize { pool: self.state.name.clone(), to: self.rehearsal.size, zone: None, offering }
    }

    /// Ends a launch with `op`, but not while the node may be about to join.
    fn give_up(&self, has_failed: bool, op: Op) -> Progress {
        let is_overdue = self.view.time >= self.rehearsal.after_timeouts(1);
        if !has_failed && !is_overdue && self.sent.is_empty() {
            WaitsFor("the launch to succeed or fail".to_owned())
        } else if self.state.operation == Some(Operation::Launching) {
            Needs(Write::Op(Op::Abort { pool: self.state.name.clone() }))
        } else {
            Needs(Write::Op(op))
        }
    }

    fn terminate(&self, node: &Node) -> Progress {
        let id = &node.id;
        let evict = Write::Op(Op::Evict { node: id.clone() });
        let can_evict = self.view.capabilities.evicts_by_call && !self.has_sent(&evict);
        let is_confirmed =
            self.cordoned_since.is_some_and(|at| self.view.time - at >= MAX_READ_LAG);
        if node.state == NodeState::Ready {
            Needs(Write::Op(Op::Drain { node: id.clone() }))
        } else if can_evict && node.needing_a_place().any(Task::is_movable) {
            Needs(evict)
        } else if !node.is_empty() {
            let groups = node.workloads().map(|task| &task.group).unique().take(3).join(", ");
            WaitsFor(format!("the tasks of {groups} to leave {id}"))
        } else if node.protected {
            WaitsFor(format!("{id} to lose its protection from scale-in"))
        } else if self.state.upgrading {
            WaitsFor("the upgrade of the pool to end".to_owned())
        } else if !has_joined(node) {
            self.give_up(node.launch_failed, Op::Terminate { node: id.clone() })
        } else if !is_confirmed || node.unconfirmed {
            WaitsFor(format!("later reads to confirm that {id} is empty"))
        } else {
            Needs(Write::Op(Op::Terminate { node: id.clone() }))
        }
    }

    fn delete_group(&self, offering: &OfferingId) -> Progress {
        match self.state.offering_groups.iter().find(|(_, group)| group.offering == *offering) {
            None => self.undone(String::new()),
            Some((name, group)) if group.machines > 0 => {
                Fails(format!("{name} still has a machine"))
            }
            Some((name, _)) => {
                let (pool, group) = (self.state.name.clone(), name.clone());
                Needs(Write::Op(Op::DeleteGroup { pool, group }))
            }
        }
    }
}

fn has_joined(node: &Node) -> bool {
    matches!(node.state, NodeState::Ready | NodeState::Cordoned)
}
