//! A batch whose nodes are power-cycled: they go first, and those that are needed come back.

use std::collections::BTreeSet;

use serde::{Deserialize, Serialize};

use super::RollRun;
use super::batch::{Batch, Progress};
use crate::model::{Name, Node, NodeState, Time, count_of, counted};
use crate::planner::draft::Draft;

/// The nodes that start once a batch has gone.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub(super) struct Comeback {
    pub since: Time,
    starting: BTreeSet<Name>,
    failed: u32,
    /// Whatever starts from now on is not for the batch.
    all_shown: bool,
}

/// The name is the same, and the machine is a new one.
pub(super) fn is_renewed(draft: &Draft<'_>, node: &Node, roll_started: Time) -> bool {
    draft.snapshot.capabilities.reuses_names
        && (node.state == NodeState::Starting || node.launched > Some(roll_started))
}

pub(super) fn batch_size(draft: &Draft<'_>, pool: usize, percentage: u32) -> Result<u32, String> {
    let (policy, staying) = (draft.pools[pool].policy, draft.pools[pool].staying);
    // As after a pause, which drops the batch and cannot undo its drains.
    match draft.snapshot.nodes_of(&policy.name).find(|node| node.state == NodeState::Draining) {
        Some(node) => Err(format!("waiting for {} to power down", node.id)),
        None => Ok(staying.saturating_mul(percentage).div_ceil(100)),
    }
}

pub(super) fn follow(
    draft: &mut Draft<'_>,
    run: &mut RollRun,
    batch: &mut Batch,
    pool: usize,
) -> Progress {
    let (name, snapshot) = (&batch.pool, draft.snapshot);
    if !batch.nodes.is_empty() {
        let nodes = counted(count_of(batch.nodes.len()), "node");
        run.detail = format!("powering down {nodes} of pool {name} as their jobs end");
        return Progress::Underway;
    }
    let begun =
        Comeback { since: draft.now, starting: BTreeSet::new(), failed: 0, all_shown: false };
    let Comeback { since, starting, failed, all_shown } = batch.comeback.get_or_insert(begun);
    let overdue = draft.is_due(*since + draft.pools[pool].policy.scaling.launch_timeout);
    if !*all_shown {
        let nodes = snapshot.nodes_of(name).filter(|node| node.state == NodeState::Starting);
        starting.extend(nodes.map(|node| node.id.clone()));
        // One plan asks for the nodes that are needed again, and a later read shows them.
        *all_shown = draft.is_due(*since + draft.settings.platform.poll_interval().times(2))
            && (overdue || draft.pools[pool].actual() == draft.pools[pool].listed);
    }
    starting.retain(|id| match snapshot.nodes.get(id).map(|node| node.state) {
        Some(NodeState::Starting) if !overdue => true,
        None | Some(NodeState::Starting | NodeState::Unhealthy) => {
            *failed = failed.saturating_add(1);
            false
        }
        Some(_) => false,
    });
    if !*all_shown || !starting.is_empty() {
        run.detail = format!("waiting for the nodes of pool {name} to come back");
        return Progress::Underway;
    }
    let healthy = batch.size.saturating_sub(*failed);
    let least = run.rules(draft.settings).batch_min_healthy_percentage;
    if u64::from(healthy) * 100 >= u64::from(batch.size) * u64::from(least) {
        return Progress::Done;
    }
    let size = counted(batch.size, "node");
    Progress::Failed(format!("{healthy} of {size} in pool {name} came back healthy"))
}
