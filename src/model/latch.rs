//! Switches that are set by name and that others set too, so only the journal knows which are ours.

use schemars::JsonSchema;
use serde::{Deserialize, Serialize};

use super::{ClusterState, Name};

/// A fleet sorts first, since it is started before its queues open.
#[derive(
    Clone,
    Debug,
    PartialEq,
    Eq,
    PartialOrd,
    Ord,
    Serialize,
    Deserialize,
    derive_more::Display,
    strum::IntoStaticStr,
)]
#[serde(try_from = "String", into = "String")]
#[strum(serialize_all = "snake_case")]
pub enum Latch {
    /// Set, every node of the cluster is stopped.
    #[display("fleet")]
    Fleet,
    /// Set, the queue takes jobs and starts none.
    #[display("queue/{_0}")]
    Queue(Name),
    /// Set, the node stays up while it is idle.
    #[display("hold/{_0}")]
    Hold(Name),
}

impl Latch {
    pub fn lift(&self) -> LatchOp {
        match self.clone() {
            Latch::Fleet => LatchOp::StartFleet,
            Latch::Queue(queue) => LatchOp::OpenQueue { queue },
            Latch::Hold(node) => LatchOp::Unhold { node },
        }
    }
}

impl TryFrom<String> for Latch {
    type Error = String;
    fn try_from(text: String) -> Result<Latch, String> {
        match text.split_once('/') {
            None if text == "fleet" => Ok(Latch::Fleet),
            Some(("queue", name)) => Ok(Latch::Queue(name.into())),
            Some(("hold", name)) => Ok(Latch::Hold(name.into())),
            _ => Err(format!("`{text}` is not a latch; write fleet, queue/NAME or hold/NODE")),
        }
    }
}

impl From<Latch> for String {
    fn from(latch: Latch) -> String {
        latch.to_string()
    }
}

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct LatchState {
    pub position: Position,
    /// Whose nodes it acts on.
    #[serde(default)]
    pub pools: Vec<Name>,
    /// Why it cannot be moved for now.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub obstacle: Option<Name>,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
pub enum Position {
    Unset,
    Set,
    /// It cannot be read, or cannot be moved for now.
    Unknown,
}

#[derive(
    Clone,
    Debug,
    PartialEq,
    Eq,
    Serialize,
    Deserialize,
    JsonSchema,
    derive_more::Display,
    strum::IntoStaticStr,
)]
#[serde(tag = "action", rename_all = "snake_case")]
#[strum(serialize_all = "snake_case")]
pub enum LatchOp {
    #[display("hold {node} warm")]
    Hold {
        #[schemars(with = "String")]
        node: Name,
    },
    #[display("stop holding {node}")]
    Unhold {
        #[schemars(with = "String")]
        node: Name,
    },
    #[display("close queue {queue}")]
    CloseQueue {
        #[schemars(with = "String")]
        queue: Name,
    },
    #[display("open queue {queue}")]
    OpenQueue {
        #[schemars(with = "String")]
        queue: Name,
    },
    #[display("stop the compute fleet{}", if *stop_jobs { ", and any jobs on it" } else { "" })]
    StopFleet { stop_jobs: bool },
    #[display("start the compute fleet")]
    StartFleet,
}

impl LatchOp {
    pub fn latch(&self) -> Latch {
        match self.clone() {
            LatchOp::Hold { node } | LatchOp::Unhold { node } => Latch::Hold(node),
            LatchOp::CloseQueue { queue } | LatchOp::OpenQueue { queue } => Latch::Queue(queue),
            LatchOp::StopFleet { .. } | LatchOp::StartFleet => Latch::Fleet,
        }
    }

    pub fn sets(&self) -> bool {
        *self != self.latch().lift()
    }
}

impl ClusterState {
    fn position(&self, latch: &Latch) -> Option<Position> {
        self.latches.get(latch).map(|state| state.position)
    }

    pub fn obstacle(&self, latch: &Latch) -> Option<&Name> {
        self.latches.get(latch)?.obstacle.as_ref()
    }

    pub fn is_set(&self, latch: &Latch) -> bool {
        self.position(latch) == Some(Position::Set)
    }

    pub fn is_unset(&self, latch: &Latch) -> bool {
        self.position(latch) == Some(Position::Unset)
    }

    /// We set it, and it has not been seen unset since.
    pub fn is_ours(&self, latch: &Latch) -> bool {
        self.ours_since.contains_key(latch)
            && self.position(latch).is_some_and(|position| position != Position::Unset)
    }

    /// Lifts those of ours that `chosen` selects. No queue opens while our stop of the fleet
    /// stands, as that would kill what the queue starts.
    pub fn lifts(&self, chosen: impl Fn(&Latch) -> bool) -> impl Iterator<Item = LatchOp> {
        let waits = |latch: &Latch| matches!(latch, Latch::Queue(_)) && self.is_ours(&Latch::Fleet);
        let ours = self.ours_since.keys();
        ours.filter(move |latch| self.is_set(latch) && !waits(latch) && chosen(latch))
            .map(Latch::lift)
    }

    pub(super) fn assume(&mut self, op: &LatchOp) {
        if let Some(state) = self.latches.get_mut(&op.latch()) {
            state.position = match op {
                // It takes a while.
                LatchOp::StopFleet { .. } | LatchOp::StartFleet => Position::Unknown,
                _ if op.sets() => Position::Set,
                _ => Position::Unset,
            };
        }
    }
}
