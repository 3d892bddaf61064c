//! Interprets the states and reasons that Slurm reports for a ParallelCluster node.

use super::json::{BUSY, Node};
use crate::model::{Name, NodeState, Resources, Time};

/// headroomd gives this reason when it drains a node, and Slurm shows it until the next boot.
pub const DRAIN_REASON: &str = "headroomd: power down after its jobs";

/// After one of these errors, ParallelCluster disables the compute resource for ten minutes.
const CAPACITY_ERRORS: [&str; 8] = [
    "InsufficientInstanceCapacity",
    "InsufficientHostCapacity",
    "InsufficientReservedInstanceCapacity",
    "MaxSpotInstanceCountExceeded",
    "Unsupported",
    "SpotMaxPriceTooLow",
    "UnfulfillableCapacity",
    "InsufficientCapacity",
];
/// A node's reason starts with one of these if it failed to launch, to boot or to stay up.
/// The resume program gives no code if it crashes, or if it finds that clustermgtd is not running.
const FAILURES: [&str; 4] = [
    "(Code:",
    "Failure when resuming nodes",
    "ResumeTimeout reached",
    "Scheduler health check failed",
];

impl Node {
    pub fn is_busy(&self) -> bool {
        self.is(&BUSY)
    }

    /// Whether the node has no instance or is losing it. A busy node may still be about to boot.
    fn is_off(&self) -> bool {
        let asleep = self.is(&["POWERED_DOWN"]) && !self.is(&["POWER_UP"]);
        !self.is_busy() && (asleep || self.is(&["DOWN", "POWERING_DOWN", "FUTURE"]))
    }

    /// Returns `None` for a node with no instance, unless `is_relaunched` promises it one.
    pub fn state(&self, is_relaunched: bool) -> Option<NodeState> {
        // A drained node stays listed until it can start again, so that a roll waits for that.
        let is_drain_ending = self.is(&["POWERING_DOWN"]) && self.reason() == DRAIN_REASON;
        let cordons = ["DRAIN", "POWER_DOWN", "MAINTENANCE", "RESERVED", "REBOOT_REQUESTED"];
        Some(if self.is_off() && !is_drain_ending {
            // ParallelCluster keeps the nodes of an inactive Capacity Block off, in maintenance.
            (is_relaunched && !self.is(&["MAINTENANCE"])).then_some(NodeState::Starting)?
        } else if is_drain_ending || self.is(&cordons) {
            NodeState::Cordoned
        } else if self.is(&["POWERED_DOWN", "POWERING_UP"]) {
            // `POWER_UP` alone does not count, since Slurm 22.05 can leave it on a booted node.
            NodeState::Starting
        } else if self.is(&["NOT_RESPONDING", "FAIL", "INVALID_REG", "ERROR", "UNKNOWN"]) {
            NodeState::Unhealthy
        } else {
            NodeState::Ready
        })
    }

    pub fn has_drain_mark(&self) -> bool {
        self.is(&["POWER_DOWN", "POWERING_DOWN"]) && self.reason() == DRAIN_REASON
    }

    /// Whether every job that is still on the node has been told to end.
    pub fn is_only_completing(&self) -> bool {
        self.is(&["COMPLETING"]) && !self.is(&["ALLOCATED", "MIXED"])
    }

    pub fn aliases(&self) -> Vec<Name> {
        let all = [&self.hostname, &self.address, &self.instance_id].into_iter().flatten();
        all.filter(|alias| !alias.is_empty() && **alias != self.name).map(Name::from).collect()
    }

    /// Whether the node is powered down, and has no other flag such as `DRAIN` or `RESERVED`.
    pub fn can_start(&self) -> bool {
        let is_plain = |state: &str| {
            let plain = ["IDLE", "CLOUD", "POWERED_DOWN", "NOT_RESPONDING"];
            plain.iter().any(|one| one.eq_ignore_ascii_case(state))
        };
        self.is(&["POWERED_DOWN"]) && self.states().all(is_plain)
    }

    pub fn capacity_error(&self) -> Option<&str> {
        let (code, _) = self.reason().strip_prefix("(Code:")?.split_once(')')?;
        Some(code).filter(|code| self.is(&["DOWN"]) && CAPACITY_ERRORS.contains(code))
    }

    /// Returns the wall time when the node failed, if a failure is why it is off.
    pub fn failed_at(&self) -> Option<Time> {
        let failed = self.is_off() && FAILURES.iter().any(|start| self.reason().starts_with(start));
        self.reason_changed_at.wall_time().filter(|_| failed)
    }

    pub fn offer(&self) -> Resources {
        Resources::offer(self.cpus(), self.real_memory.or_zero(), self.gres.gpus())
    }

    /// Returns the resources that the node reports as allocated to jobs.
    pub fn allocated(&self) -> Resources {
        let (cpus, memory) = (self.alloc_cpus.or_zero(), self.alloc_memory.or_zero());
        Resources::request(cpus, memory, self.gres_used.gpus())
    }
}
