//! Divides a pool's target into parts. A part is one offering, or `None` for the pool's own group.
//! Each resize sets one part, so the parts are tracked apart.

use crate::model::{OfferingId, Op, PoolState, Snapshot};

/// Sets one part of the target, and moves the pool's whole target with it.
pub(super) fn set_target(pool: &mut PoolState, part: Option<&OfferingId>, nodes: u32) {
    pool.target = pool.target.saturating_sub(pool.target_of(part)).saturating_add(nodes);
    if let Some(id) = part {
        pool.set_offering_target(id, nodes);
    }
}

/// Returns the part that a resize or a termination changes.
pub(super) fn part_changed_by(op: &Op, view: &Snapshot) -> Option<OfferingId> {
    match op {
        Op::Resize { offering, .. } => Some(offering.as_ref()?.id.clone()),
        Op::Terminate { node } => view.nodes.get(node)?.chosen_offering(),
        _ => None,
    }
}

/// Returns the offering that `op` asks for more of, if it does.
pub(super) fn offering_bought_by<'a>(op: &'a Op, view: &Snapshot) -> Option<&'a OfferingId> {
    let Op::Resize { pool, offering: Some(offering), .. } = op else { return None };
    (offering.nodes > view.pools.get(pool)?.offering_target(&offering.id)).then_some(&offering.id)
}
