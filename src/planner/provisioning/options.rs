//! Compares the nodes that could be added next, by what each costs for the waiting tasks that it holds.

use super::choosing::Buyer;
use crate::model::round_up;
use crate::planner::placement::fill::{self, Backlog, Packing};
use crate::planner::simulation::{Phase, SchedulingSimulation};

/// When at most this many nodes' worth of tasks remain, total cost decides instead of unit price.
const NODES_LOOKED_AHEAD: f64 = 4.0;
/// When more distinct task sizes than this are waiting, only a shortlist of sources is compared.
const MANY_SIZES: usize = 100;
/// The shortlist is rebuilt each time that one in this many of the waiting sizes has been placed.
const COMPARE_EVERY: usize = 16;
const SHORTLIST_LENGTH: usize = 3;
/// A pool that chooses its types has this many of them packed and compared.
const TYPES_COMPARED: usize = 5;
/// Each node changes the risk and the split that the next is chosen by. So a plan buys one more of
/// the same offering in a row only for every this many nodes that it has bought and has yet to buy.
const NODES_PER_REPEAT: u32 = 12;

pub struct UnmetDemand {
    pub demand: usize,
    pub suits: Vec<bool>,
    pub may_launch: Vec<bool>,
    /// This pool chooses its types, and has no offering left for the demand.
    pub exhausted: Option<usize>,
}

/// This says where a node comes from.
#[derive(Clone, Copy, PartialEq)]
pub struct Source {
    pub pool: usize,
    pub offering: Option<usize>,
    /// This indexes the kinds of node that are on their way, and is `None` for a new launch.
    pub unclaimed: Option<usize>,
}

impl Source {
    pub fn launch_in(pool: usize) -> Source {
        Source { pool, offering: None, unclaimed: None }
    }
}

/// This is one more node, with the tasks that it would hold and the part of its cost that they bear.
#[derive(Clone)]
pub struct LaunchOption {
    pub source: Source,
    pub packing: Packing,
    price: f64,
}

impl LaunchOption {
    fn unit_price(&self) -> f64 {
        self.price / self.packing.worth
    }
}

pub struct Options {
    buyers: Vec<Option<Buyer>>,
    /// These pools did best in the last full comparison. When nearly all tasks differ, no packing
    /// repeats, and trying every pool for each new node would be slow.
    shortlist: Vec<usize>,
    /// The shortlist is valid while more task sizes than this are waiting.
    sizes_left: usize,
    bought: u32,
    /// This many more nodes of this offering may be bought before the offerings are ranked again.
    run: Option<(Source, u32)>,
    /// The run was chosen for the demand at this position, so it ends at a demand with other needs.
    run_lead: usize,
}

impl Options {
    pub fn new(sim: &mut SchedulingSimulation) -> Options {
        Options {
            buyers: Buyer::all(sim),
            shortlist: Vec::new(),
            sizes_left: 0,
            bought: 0,
            run: None,
            run_lead: 0,
        }
    }

    /// Plans a new node, and returns its index.
    pub fn launch(&mut self, sim: &mut SchedulingSimulation, source: Source) -> usize {
        let Some((buyer, offering)) = self.buyers[source.pool].as_mut().zip(source.offering) else {
            return sim.add_new_node(source.pool, Phase::Planned);
        };
        self.bought += 1;
        self.run = self.run.filter(|it| it.1 > 1).map(|(source, left)| (source, left - 1));
        buyer.buy(sim, offering)
    }

    /// Returns the next node to add, and how many like it to add before choosing again.
    pub fn cheapest(
        &mut self,
        sim: &SchedulingSimulation,
        unmet: &[UnmetDemand],
        backlog: &Backlog,
        sources: &[Source],
    ) -> Option<(LaunchOption, u32)> {
        let lead = backlog.waiting().next()?;
        let needs = |position: usize| {
            let requirements = &backlog.get(position).requirements;
            (requirements.requests.gpu > 0, &requirements.selector, &requirements.volumes)
        };
        self.run.take_if(|_| needs(lead) != needs(self.run_lead));
        if let Some((source, left)) =
            self.run.filter(|(it, _)| sources.contains(&Source::launch_in(it.pool)))
            && source.offering.is_some_and(|it| sim.room_by_offering(source.pool)(it) > 0)
            && let Some(packing) = pack(sim, unmet, backlog, source)
            && packing.counts.iter().any(|&(position, _)| position == lead)
        {
            return Some((LaunchOption { source, packing, price: 0.0 }, left));
        }
        let options = self.shortlisted(sim, unmet, backlog, sources);
        let (option, more_to_come) = cheapest(unmet, backlog, &options)?;
        self.run = None;
        if option.source.offering.is_none() || option.source.unclaimed.is_some() {
            return Some((option.clone(), more_to_come));
        }
        let nodes_left = (backlog.requests_left().worth() / option.packing.worth) as u32;
        let in_a_row = 1 + self.bought.min(4 * nodes_left.min(1 << 20)) / NODES_PER_REPEAT;
        (self.run, self.run_lead) = (Some((option.source, in_a_row)), lead);
        Some((option.clone(), more_to_come.min(in_a_row)))
    }

    /// Packs one node of each source that is worth trying.
    fn shortlisted(
        &mut self,
        sim: &SchedulingSimulation,
        unmet: &[UnmetDemand],
        backlog: &Backlog,
        sources: &[Source],
    ) -> Vec<LaunchOption> {
        let sizes_left = backlog.sizes_left();
        let listed: Vec<Source> =
            sources.iter().copied().filter(|it| self.shortlist.contains(&it.pool)).collect();
        let is_valid = sizes_left > self.sizes_left && !listed.is_empty();
        let mut options = Vec::new();
        for &source in if is_valid { &listed } else { sources } {
            self.add_options(sim, unmet, backlog, source, &mut options);
        }
        if !is_valid && sizes_left > MANY_SIZES {
            let mut ranked: Vec<&LaunchOption> = options.iter().collect();
            ranked.sort_by(|a, b| a.unit_price().total_cmp(&b.unit_price()));
            // How well a small node packs varies with the next few tasks, so the largest is listed too.
            let largest = options.iter().max_by(|a, b| a.packing.worth.total_cmp(&b.packing.worth));
            let best = ranked.into_iter().take(SHORTLIST_LENGTH).chain(largest);
            self.shortlist = best.map(|option| option.source.pool).collect();
            self.sizes_left = (sizes_left - sizes_left / COMPARE_EVERY).max(MANY_SIZES);
        }
        options
    }

    fn add_options(
        &mut self,
        sim: &SchedulingSimulation,
        unmet: &[UnmetDemand],
        backlog: &Backlog,
        source: Source,
        options: &mut Vec<LaunchOption>,
    ) {
        let buyer = self.buyers[source.pool].as_mut().filter(|_| source.unclaimed.is_none());
        let Some((buyer, lead)) = buyer.zip(backlog.waiting().next()) else {
            let option = |packing| LaunchOption { source, packing, price: price_of(sim, source) };
            return options.extend(pack(sim, unmet, backlog, source).map(option));
        };
        let (lead, first) = (&sim.demands[unmet[lead].demand], options.len());
        for (offering, cost) in
            buyer.shortlist(sim, lead, backlog.requests_left(), None, TYPES_COMPARED)
        {
            let source = Source { offering: Some(offering), ..source };
            let Some(packing) = pack(sim, unmet, backlog, source) else { continue };
            let instance_type = buyer.valuation.choices.offerings[offering].instance_type;
            let per_worth = buyer.per_worth(instance_type, lead, packing.worth, &packing.free);
            options.push(LaunchOption { source, price: cost * per_worth * packing.worth, packing });
        }
        let score = |option: &LaunchOption| Some((option.source.offering?, option.unit_price()));
        buyer.compared = options[first..].iter().filter_map(score).collect();
        buyer.compared.sort_by(|a, b| a.1.total_cmp(&b.1));
    }
}

fn pack(
    sim: &SchedulingSimulation,
    unmet: &[UnmetDemand],
    backlog: &Backlog,
    source: Source,
) -> Option<Packing> {
    let pool = &sim.pools[source.pool];
    let (template, size) = (pool.template.as_ref()?, pool.size_of(source.offering)?);
    let admits = |position: usize| {
        let requirements = &backlog.get(position).requirements;
        let offering = source.offering.filter(|_| requirements.depends_on_labels());
        unmet[position].suits[source.pool]
            && offering.is_none_or(|it| pool.offering_admits(it, requirements, &pool.taints))
    };
    let packing = backlog.fill(&size, template.room_in(size), template.extras.clone(), admits);
    (!packing.counts.is_empty()).then_some(packing)
}

fn price_of(sim: &SchedulingSimulation, source: Source) -> f64 {
    let pool = &sim.pools[source.pool];
    let price = match source.unclaimed {
        // These nodes are already bought, so the one that the tasks fill best is taken first.
        Some(_) if pool.choices.is_some() => {
            pool.size_of(source.offering).unwrap_or_default().worth()
        }
        Some(_) => pool.price(),
        None if sim.uncommitted.is_empty() => pool.price(),
        None => pool.price() * (1.0 - sim.coverable(&sim.new_node(source.pool, Phase::Planned))),
    };
    price.max(1e-9)
}

fn cheapest<'a>(
    unmet: &[UnmetDemand],
    backlog: &Backlog,
    options: &'a [LaunchOption],
) -> Option<(&'a LaunchOption, u32)> {
    let best = options.iter().min_by(|a, b| a.unit_price().total_cmp(&b.unit_price()))?;
    if options.len() == 1 {
        return Some((best, u32::MAX));
    }

    // Tasks beyond the repeats of this packing and the look-ahead cannot change the choice.
    let enough =
        (f64::from(backlog.repeats(&best.packing)) + NODES_LOOKED_AHEAD) * best.packing.worth;
    let mut worth_left = 0.0;
    for position in backlog.waiting() {
        if worth_left > enough {
            break;
        }
        if options.iter().any(|option| unmet[position].suits[option.source.pool]) {
            let candidate = backlog.get(position);
            worth_left += fill::worth(&candidate.requirements, candidate.count);
        }
    }
    let nodes_left = worth_left / best.packing.worth;
    if nodes_left > NODES_LOOKED_AHEAD {
        return Some((best, (nodes_left - NODES_LOOKED_AHEAD + 1.0) as u32));
    }
    let total = |option: &LaunchOption| {
        let rest = worth_left - option.packing.worth;
        let rest_on = |other: &LaunchOption| round_up(rest / other.packing.worth) * other.price;
        option.price + options.iter().map(rest_on).fold(f64::MAX, f64::min)
    };
    // If total costs are equal, the option with the best unit price wins.
    let cheapest = options
        .iter()
        .fold(best, |best, option| if total(option) < total(best) - 1e-9 { option } else { best });
    Some((cheapest, 1))
}
