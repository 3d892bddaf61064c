//! Chooses the cheapest mix of new nodes for what existing nodes cannot hold.
//!
//! Empty nodes that are already on their way are stock, used before anything is bought and filled
//! in the same way. That is why planning again after a launch buys nothing more.

use std::ops::Range;

use super::draft::{Draft, Stage};
use super::fill::{self, Candidate, Pattern, fill};
use super::packing::{Demand, Purpose};
use super::spot::{self, Mix};
use crate::model::{Cause, Name, Reason, Resources, count_of};

/// A demand that still has tasks without a place.
struct Open {
    demand: usize,
    rank: usize,
    suits: Vec<bool>,
}

/// Near the end of a purchase, whole nodes matter more than the best value.
const NODES_LOOKED_AHEAD: f64 = 4.0;

/// Empty bins on their way, by pool: first those that can be counted on, then the doubtful ones.
struct Stock([Vec<Vec<usize>>; 2]);

impl Stock {
    fn of(draft: &Draft<'_>) -> Stock {
        let mut stock = Stock([(); 2].map(|()| vec![Vec::new(); draft.pools.len()]));
        for (index, bin) in draft.bins.iter().enumerate().rev() {
            if let Some(pool) = bin.pool.filter(|_| bin.is_stock()) {
                stock.0[usize::from(draft.is_doubtful(bin))][pool].push(index);
            }
        }
        stock
    }

    /// The pools to take the next node from, and from which stock if it need not be bought.
    fn choices(&self, draft: &Draft<'_>, lead: &Open, mix: Mix) -> (Option<usize>, Vec<usize>) {
        let stocked = |source: usize| {
            let pools = (0..draft.pools.len())
                .filter(|&pool| lead.suits[pool] && !self.0[source][pool].is_empty());
            Some((Some(source), pools.collect::<Vec<usize>>()))
                .filter(|(_, pools)| !pools.is_empty())
        };
        stocked(0).unwrap_or_else(|| {
            let demand = &draft.demands[lead.demand];
            let for_sale = spot::preferred_pools(draft, &lead.suits, demand.optional, mix);
            stocked(1)
                .filter(|_| takes_doubtful(draft, demand, &for_sale))
                .unwrap_or((None, for_sale))
        })
    }
}

/// Whether a request that a failing pool already has goes before buying from one of `for_sale`.
pub(super) fn takes_doubtful(draft: &Draft<'_>, demand: &Demand<'_>, for_sale: &[usize]) -> bool {
    !demand.optional && for_sale.iter().all(|&pool| draft.pools[pool].failing.is_some())
}

pub(super) fn buy(draft: &mut Draft<'_>, range: Range<usize>, ranks: &[usize]) {
    let short = range.zip(ranks).filter(|&(demand, _)| {
        draft.demands[demand].left > 0 && draft.demands[demand].blocker.is_none()
    });
    let mut open: Vec<Open> = short
        .map(|(demand, &rank)| Open { demand, rank, suits: suits(draft, &draft.demands[demand]) })
        .collect();
    if open.is_empty() {
        return;
    }
    let mut stock = Stock::of(draft);

    let mut mix = Mix::of_separate_pools(draft);
    while let Some(lead) = open.first() {
        let (source, choices) = stock.choices(draft, lead, mix);
        let Some((pool, pattern, more_to_come)) = cheapest(draft, &open, &choices) else {
            draft.demands[lead.demand].blocker =
                Some(blocker(draft, &draft.demands[lead.demand], &lead.suits));
            open.remove(0);
            continue;
        };
        let mut shelf = source.map(|source| &mut stock.0[source][pool]);
        let available = match &shelf {
            Some(shelf) => count_of(shelf.len()),
            // The next node may have to be of the other lifecycle.
            None if mix.is_governed(draft) => 1,
            None => draft.room(pool).0,
        };
        let available = available.min(more_to_come);
        let repeats = pattern
            .counts
            .iter()
            .map(|&(demand, count)| draft.demands[demand].left / count)
            .fold(available, u32::min);
        for _ in 0..repeats {
            let bin = shelf.as_mut().and_then(|shelf| shelf.pop()).unwrap_or_else(|| {
                mix.add(draft.pools[pool].policy.lifecycle);
                draft.add_bin(pool, Stage::New)
            });
            pattern.counts.iter().for_each(|&(demand, count)| draft.put(bin, demand, count));
        }
        open.retain(|open| draft.demands[open.demand].left > 0);
    }
}

/// Says what the bins from `first_new` on were bought for.
pub(super) fn give_reasons(draft: &mut Draft<'_>, first_new: usize) {
    for pool in 0..draft.pools.len() {
        if let Some(reason) = launch_reason(draft, pool, first_new) {
            draft.pools[pool].launch_reason = Some(reason);
        }
    }
}

/// By pool: whether a new node could hold one of the demand.
pub(super) fn suits(draft: &Draft<'_>, demand: &Demand<'_>) -> Vec<bool> {
    let pools = draft.pools.iter().enumerate();
    pools.map(|(index, pool)| demand.may_use(Some(index)) && pool.suits(&demand.shape)).collect()
}

/// The pool to take the next node from, what that holds, and how many like it to take before choosing again.
fn cheapest(draft: &Draft<'_>, open: &[Open], pools: &[usize]) -> Option<(usize, Pattern, u32)> {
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

    let suited = open
        .iter()
        .filter(|open| offers.iter().any(|(pool, _)| open.suits[*pool]))
        .map(|open| &draft.demands[open.demand]);
    let worth_left: f64 = suited.map(|demand| fill::worth(&demand.shape, demand.left)).sum();
    let nodes_left = worth_left / best.1.worth;
    if nodes_left > NODES_LOOKED_AHEAD || offers.len() == 1 {
        let before_the_end =
            if offers.len() == 1 { f64::MAX } else { nodes_left - NODES_LOOKED_AHEAD + 1.0 };
        return Some((best.0, best.1.clone(), before_the_end as u32));
    }
    let total = |(pool, pattern): &(usize, Pattern)| {
        let rest_on = |(other, holds): &(usize, Pattern)| {
            ((worth_left - pattern.worth) / holds.worth - 1e-9).ceil().max(0.0) * price(*other)
        };
        price(*pool) + offers.iter().map(rest_on).fold(f64::MAX, f64::min)
    };
    // On a tie, the best value.
    let cheapest = offers
        .iter()
        .fold(best, |best, offer| if total(offer) < total(best) - 1e-9 { offer } else { best });
    Some((cheapest.0, cheapest.1.clone(), 1))
}

pub(super) fn blocker(draft: &Draft<'_>, demand: &Demand<'_>, suits: &[bool]) -> Reason {
    let suitable = || (0..draft.pools.len()).filter(|&pool| suits[pool]);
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
    let largest = admitting.max_by(|a, b| a.room.worth().total_cmp(&b.room.worth()));
    match (
        allowed().find(|pool| pool.template.is_none()).and_then(|pool| pool.closed.clone()),
        largest,
    ) {
        (Some(unknown), _) => unknown,
        (None, Some(largest))
            if largest.room.holds(&demand.shape.requests)
                && let Some(name) = largest.extras.lacking(&demand.shape) =>
        {
            Reason::NoPoolOffers(name.clone())
        }
        (None, Some(largest)) => {
            Reason::TooLarge { needs: demand.shape.requests, offers: largest.room }
        }
        (None, None) => Reason::NoPoolAdmits,
    }
}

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
