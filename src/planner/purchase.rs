//! Chooses the cheapest mix of new nodes for what existing nodes cannot hold.
//!
//! Empty nodes that are already on their way are stock, used before anything is bought and filled
//! in the same way. That is why planning again after a launch buys nothing more.

use std::ops::Range;

use super::draft::{Draft, Stage};
use super::fill::{Candidate, Pattern, fill};
use super::packing::{Demand, Purpose};
use super::spot::{self, Mix};
use crate::model::{Cause, Name, Reason, Resources, count_of};

/// A demand that still has tasks without a place.
struct Open {
    demand: usize,
    rank: usize,
    /// By pool: whether a new node could hold one.
    suits: Vec<bool>,
}

pub(super) fn buy(draft: &mut Draft<'_>, range: Range<usize>, ranks: &[usize]) {
    let short = range.zip(ranks).filter(|&(demand, _)| draft.demands[demand].left > 0);
    let mut open: Vec<Open> = short
        .map(|(demand, &rank)| Open { demand, rank, suits: suits(draft, &draft.demands[demand]) })
        .collect();
    if open.is_empty() {
        return;
    }
    let mut stock: Vec<Vec<usize>> = vec![Vec::new(); draft.pools.len()];
    for (index, bin) in draft.bins.iter().enumerate().rev() {
        if matches!(bin.stage, Stage::Coming | Stage::New)
            && bin.placed.is_empty()
            && !bin.has_workloads()
        {
            bin.pool.into_iter().for_each(|pool| stock[pool].push(index));
        }
    }
    let first_new = draft.bins.len();
    let mut mix = Mix::of_separate_pools(draft);
    while let Some(lead) = open.first() {
        let in_stock: Vec<usize> =
            (0..stock.len()).filter(|&pool| lead.suits[pool] && !stock[pool].is_empty()).collect();
        let for_sale = in_stock.is_empty();
        let choices = if for_sale {
            spot::preferred_pools(draft, &lead.suits, draft.demands[lead.demand].optional, mix)
        } else {
            in_stock
        };
        let Some((pool, pattern)) = cheapest(draft, &open, &choices) else {
            draft.demands[lead.demand].blocker = Some(blocker(draft, lead));
            open.remove(0);
            continue;
        };
        let available = match (for_sale, mix.is_governed(draft)) {
            (false, _) => count_of(stock[pool].len()),
            // The next node may have to be of the other lifecycle.
            (true, true) => 1,
            (true, false) => draft.room(pool).0,
        };
        let repeats = pattern
            .counts
            .iter()
            .map(|&(demand, count)| draft.demands[demand].left / count)
            .fold(available, u32::min);
        for _ in 0..repeats {
            let bin = stock[pool].pop().unwrap_or_else(|| {
                mix.add(draft.pools[pool].policy.lifecycle);
                draft.add_bin(pool, Stage::New)
            });
            pattern.counts.iter().for_each(|&(demand, count)| draft.put(bin, demand, count));
        }
        open.retain(|open| draft.demands[open.demand].left > 0);
    }
    for pool in 0..draft.pools.len() {
        if let Some(reason) = launch_reason(draft, pool, first_new) {
            draft.pools[pool].launch_reason = Some(reason);
        }
    }
}

fn suits(draft: &Draft<'_>, demand: &Demand<'_>) -> Vec<bool> {
    let pools = draft.pools.iter().enumerate();
    pools
        .map(|(index, pool)| {
            demand.may_use(Some(index))
                && pool.holds_one(&demand.shape)
                && pool.admits(&demand.shape)
        })
        .collect()
}

/// The pool whose next node holds the most for its price, and what it holds.
fn cheapest(draft: &Draft<'_>, open: &[Open], pools: &[usize]) -> Option<(usize, Pattern)> {
    let price = |pool: usize| draft.pools[pool].price.max(1e-9);
    let offers: Vec<(usize, Pattern)> = pools
        .iter()
        .filter_map(|&pool| {
            let candidates = open.iter().filter(|open| open.suits[pool]).map(|open| {
                let demand = &draft.demands[open.demand];
                Candidate {
                    id: open.demand,
                    shape: &demand.shape,
                    count: demand.left,
                    rank: open.rank,
                }
            });
            Some((pool, fill(draft.pools[pool].template.as_ref()?, candidates)))
        })
        .collect();
    let unit_price = |(pool, pattern): &(usize, Pattern)| price(*pool) / pattern.worth;
    let best = offers.iter().min_by(|a, b| unit_price(a).total_cmp(&unit_price(b)))?;

    // Near the end, one node that takes everything can beat the best value plus another for the rest.
    let tasks_left: u64 = open.iter().map(|open| u64::from(draft.demands[open.demand].left)).sum();
    let takes_all = offers
        .iter()
        .filter(|(_, pattern)| pattern.tasks() == tasks_left)
        .min_by(|a, b| price(a.0).total_cmp(&price(b.0)));
    let least_price = draft.pools.iter().map(|pool| pool.price).fold(f64::MAX, f64::min);
    let better = takes_all.filter(|(pool, all)| {
        let rest = ((all.worth - best.1.worth) * unit_price(best)).max(least_price);
        best.1.tasks() < tasks_left && price(*pool) <= price(best.0) + rest
    });
    Some(better.unwrap_or(best).clone())
}

fn blocker(draft: &Draft<'_>, open: &Open) -> Reason {
    let demand = &draft.demands[open.demand];
    let suitable = || (0..draft.pools.len()).filter(|&pool| open.suits[pool]);
    if let Some(usable) = suitable().find(|&pool| draft.room(pool).0 > 0) {
        let pool = &draft.pools[usable];
        return pool
            .failing
            .clone()
            .filter(|_| demand.optional)
            .unwrap_or(Reason::WrongLifecycle(pool.policy.lifecycle));
    }
    if let Some(full) = suitable().next() {
        return draft.room(full).1;
    }
    let allowed = || {
        draft
            .pools
            .iter()
            .enumerate()
            .filter(|&(index, _)| demand.may_use(Some(index)))
            .map(|(_, pool)| pool)
    };
    let admitting = allowed()
        .filter(|pool| pool.admits(&demand.shape))
        .filter_map(|pool| pool.template.as_ref());
    let largest =
        admitting.map(|template| template.room).max_by(|a, b| a.worth().total_cmp(&b.worth()));
    match (
        allowed().find(|pool| pool.template.is_none()).and_then(|pool| pool.closed.clone()),
        largest,
    ) {
        (Some(unknown), _) => unknown,
        (None, Some(offers)) => Reason::TooLarge { needs: demand.shape.requests, offers },
        (None, None) => Reason::NoPoolAdmits,
    }
}

/// What the bins bought from `first_new` on are for.
fn launch_reason(draft: &Draft<'_>, pool: usize, first_new: usize) -> Option<Reason> {
    let bought = || draft.bins[first_new..].iter().filter(|bin| bin.pool == Some(pool));
    let placed = || {
        bought().flat_map(|bin| &bin.placed).map(|&(demand, count)| (&draft.demands[demand], count))
    };
    let room =
        || placed().map(|(demand, count)| demand.shape.requests.times(count)).sum::<Resources>();
    let (lead, _) = placed().next()?;
    Some(match lead.purpose {
        Purpose::Pending => {
            let group = lead.tasks.first().map(|task| task.group.clone()).unwrap_or_default();
            let alike = placed().all(|(demand, _)| {
                [demand.tasks.first(), demand.tasks.last()]
                    .iter()
                    .flatten()
                    .all(|task| task.group == group)
            });
            let group = match (alike, group.is_empty()) {
                (true, false) => group,
                (true, true) => Name::new_static("no group"),
                (false, _) => Name::new_static("several groups"),
            };
            Reason::PendingTasks {
                tasks: placed().map(|(_, count)| count).sum(),
                group,
                nodes: count_of(bought().count()),
            }
        }
        Purpose::Displaced(bin) => {
            let bin = &draft.bins[bin];
            Reason::Replacement {
                node: bin.node?.id.clone(),
                cause: bin.cause.unwrap_or(Cause::Unneeded),
            }
        }
        Purpose::Headroom => Reason::Headroom(room()),
        Purpose::Objective(_) => Reason::Objective(room()),
    })
}
