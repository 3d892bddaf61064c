//! Whole spare nodes, in proportion to the nodes that tasks need.

use std::sync::Arc;

use super::draft::{Bin, Draft};
use super::fill::{Candidate, fill};
use super::packing::{by_shape, larger_first};
use crate::model::{Name, Reason, Resources, Rule, Shape, TaskKind, count_of};

pub(super) fn ask(draft: &mut Draft<'_>) {
    for pool in 0..draft.pools.len() {
        let percent = draft.pools[pool].policy.scaling.target_capacity;
        if percent < 100 {
            let needed = tightly_packed(draft, pool);
            let nodes = needed.saturating_mul(100).div_ceil(percent);
            draft.ask(
                pool,
                Rule::TargetCapacity,
                nodes,
                Reason::TargetCapacity { needed, percent },
            );
        }
    }
}

/// The nodes that the pool's tasks need, with jobs where they are and the rest packed tightly.
fn tightly_packed(draft: &Draft<'_>, pool: usize) -> u32 {
    let occupied: Vec<&Bin<'_>> = draft
        .bins_of(pool)
        .filter(|bin| bin.stage.stays() && (bin.has_workloads() || !bin.placed.is_empty()))
        .collect();
    let Some(template) = &draft.pools[pool].template else { return count_of(occupied.len()) };

    let running = by_shape(
        occupied
            .iter()
            .filter_map(|bin| bin.node)
            .flat_map(|node| node.workloads())
            .filter(|task| task.is_movable()),
    );
    let placed = occupied
        .iter()
        .flat_map(|bin| &bin.placed)
        .map(|&(demand, count)| (&draft.demands[demand].shape, count));
    let mut loose: Vec<(&Arc<Shape>, u32)> = running
        .iter()
        .map(|(shape, tasks)| (*shape, count_of(tasks.len())))
        .chain(placed)
        .collect();
    loose.sort_by(|a, b| larger_first(a.0, b.0));
    loose.dedup_by(|later, earlier| {
        let same = later.0 == earlier.0;
        earlier.1 += if same { later.1 } else { 0 };
        same
    });

    let mut needed = 0;
    for (bin, node) in occupied.iter().filter_map(|bin| Some((bin, bin.node?))) {
        if node.job_count() + node.protected_count() + node.unmodelled_count() == 0 {
            continue;
        }
        needed += 1;
        let fixed = || {
            node.tasks().iter().filter(|task| task.kind == TaskKind::Daemon || !task.is_movable())
        };
        let mut free = bin.size - fixed().map(|task| task.shape.requests).sum::<Resources>();
        let mut taken: Vec<Name> =
            fixed().flat_map(|task| task.shape.exclusive.iter().cloned()).collect();
        for (shape, left) in &mut loose {
            let count = shape.copies_in(&free, &taken).min(*left);
            if count > 0 {
                (free, *left) = (free - shape.requests.times(count), *left - count);
                taken.extend(shape.exclusive.iter().cloned());
            }
        }
    }
    while loose.iter().any(|&(_, left)| left > 0) {
        let candidates = loose.iter().enumerate().map(|(id, &(shape, count))| Candidate {
            id,
            shape,
            count,
            rank: 0,
        });
        let pattern = fill(template, candidates);
        // What is left runs on nodes larger than a new one would be.
        let Some(repeats) = pattern.counts.iter().map(|&(id, count)| loose[id].1 / count).min()
        else {
            return count_of(occupied.len());
        };
        pattern.counts.iter().for_each(|&(id, count)| loose[id].1 -= count * repeats);
        needed += repeats;
    }
    needed.min(count_of(occupied.len()))
}
