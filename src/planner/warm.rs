//! For a scheduler that boots nodes for its own tasks: only the nodes beyond those are asked for.

use super::draft::{Bin, Draft, Stage};
use crate::model::{Reason, count_of};

/// The nodes to keep up. One that only pending tasks want is left out: if the scheduler could use
/// it, it would boot it.
pub(super) fn kept(draft: &Draft<'_>, index: usize) -> u32 {
    let pool = &draft.pools[index];
    let only_awaited = |bin: &&Bin<'_>| {
        let is_spare = |&(demand, _): &(usize, u32)| draft.demands[demand].purpose.is_spare();
        bin.stage.stays()
            && !bin.has_workloads()
            && !bin.placed.is_empty()
            && !bin.placed.iter().any(is_spare)
    };
    let floor = pool.largest_ask(|_| true).map_or(0, |ask| ask.nodes);
    let awaited = count_of(draft.bins_of(index).filter(only_awaited).count());
    (pool.staying - awaited).max(floor.min(pool.staying))
}

/// Cuts a resize down to the nodes that are kept, and that can be had. None is ever withdrawn.
pub(super) fn target(draft: &mut Draft<'_>, index: usize, to: u32) -> u32 {
    let present = draft.bins_of(index).filter(|bin| bin.stage.stays() && bin.stage != Stage::New);
    let lacking = kept(draft, index).saturating_sub(count_of(present.count()));
    let pool = &mut draft.pools[index];
    let (actual, startable) = (pool.actual(), pool.state.and_then(|state| state.startable));
    let wanted = to.min(actual.saturating_add(lacking));
    let most = pool.listed.saturating_add(startable.unwrap_or(u32::MAX));
    if wanted > most.max(actual) {
        let why = "it has no more nodes that are free to start".into();
        pool.holds.push(Reason::CannotLaunch { pool: pool.policy.name.clone(), why });
    }
    wanted.min(most).max(actual)
}
