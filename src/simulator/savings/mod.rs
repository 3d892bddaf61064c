//! Works out what a cluster paid, would have paid and saved, and which changes would save more.

mod changes;
mod excerpt;
mod figures;
mod history;
mod html;
mod recommend;
mod replayer;
mod table;
mod text;
mod wording;

use std::collections::BTreeMap;

pub use figures::Savings;
pub use history::History;
pub use html::html;
pub use table::csv;
pub use text::text;

use crate::control::views::{Saving, Spend};
use crate::model::{Catalog, Mode, NodeUsage, Span, Time, Usage, counted, dollars};
use crate::policy::{Policy, Settings};
use crate::simulator::replay::start_within;
use changes::Evidence;
use excerpt::Excerpt;
use figures::{Day, Figure, NodeCost, Paid, Service, Trust, Waits};
use replayer::{Outcome, RECLAIM_RATE, Replayer, node_totals};

/// With more than this share of the period missing, a figure may not stand for the whole of it.
const MAX_GAPS: f64 = 0.1;
/// Cost follows demand only roughly, so a larger change of demand makes a saving doubtful.
const MAX_DEMAND_CHANGE: f64 = 1.25;
/// The recorded tasks should request what the recorded hours say, to within this factor.
const MAX_DEMAND_MISMATCH: f64 = 1.1;
/// The policy's own replay runs alone, so it takes about this share of the time.
const BASE_SHARE: f64 = 0.25;

#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, clap::ValueEnum)]
pub enum Replay {
    /// Replay fewer days of a large cluster, or a scaled-down copy of it
    #[default]
    Quick,
    /// Replay every task, however long that takes
    Full,
    /// Report only what was paid and saved
    None,
}

pub struct Options {
    /// The report covers this much time, up to the end of the record.
    pub period: Span,
    pub replay: Replay,
    /// These take the place of the instance types that the daemon recorded.
    pub offerings: Option<Catalog>,
    /// A commitment is taken to cost this many percent less than on-demand nodes.
    pub commitment_discount: f64,
}

impl Default for Options {
    fn default() -> Options {
        Options {
            period: Spend::PERIOD,
            replay: Replay::Quick,
            offerings: None,
            commitment_discount: 25.0,
        }
    }
}

impl Savings {
    /// `progress` is given each share of the work as it is done.
    pub fn of(
        policy: &Policy,
        history: &History,
        options: Options,
        progress: &(dyn Fn(f64) + Sync),
    ) -> Savings {
        let settings = policy.base();
        let end = history.usage.last().map(|hour| hour.start + Usage::HOUR);
        let since = end.unwrap_or_default() - options.period;
        let hours = history.usage_between(since, Time::MAX);
        let date = |hour: &Usage| settings.timezone.local(hour.start).date();
        let spend = Spend::of(&history.usage, since, &settings.timezone);
        let nodes = node_totals(hours);
        let mut savings = Savings {
            cluster: settings.name.clone(),
            is_live: hours.last().is_some_and(|hour| hour.is_live),
            start: hours.first().map(|hour| hour.start),
            end,
            period: hours.first().zip(hours.last()).map_or_else(String::new, |(first, last)| {
                format!("{} to {} ({})", date(first), date(last), settings.timezone.name())
            }),
            paid: paid(settings, history, hours, &spend, &nodes),
            would_have_paid: Figure::unknown("Nothing was replayed, because of --replay none."),
            saved: saved(history, spend),
            recommendations: Vec::new(),
            notes: Vec::new(),
            days: Vec::new(),
        };
        let mut replayed = Vec::new();
        if options.replay != Replay::None {
            match savings.replay(policy, history, hours, nodes, options, progress) {
                Ok(costs) => replayed = costs,
                Err(why) => savings.would_have_paid = Figure::unknown(why),
            }
        }
        let mut days = BTreeMap::new();
        for (index, hour) in hours.iter().enumerate() {
            let date = date(hour);
            let day = days.entry(date).or_insert(Day { date, paid: 0.0, would_have_paid: None });
            day.paid += hour.cost();
            day.would_have_paid =
                replayed.get(index).map(|cost| cost + day.would_have_paid.unwrap_or(0.0));
        }
        Savings { days: days.into_values().collect(), ..savings }
    }

    /// Fills in what rests on replays, and returns what each of `hours` would have cost.
    fn replay(
        &mut self,
        policy: &Policy,
        history: &History,
        hours: &[Usage],
        nodes: Vec<NodeUsage>,
        options: Options,
        progress: &(dyn Fn(f64) + Sync),
    ) -> Result<Vec<f64>, String> {
        let settings = policy.base();
        // The replay may warm up before the period, whose last hour may also be unfinished.
        let lead = self.end.unwrap_or_default() - options.period - Usage::HOUR.times(2);
        let usable = history.usage_between(lead, Time::MAX);
        let excerpt = Excerpt::of(history, usable, settings, options.replay == Replay::Full)?;
        let catalog = options.offerings.or_else(|| history.catalog.clone());
        let replayer = Replayer::new(excerpt, nodes, catalog, history.boot, settings);
        let base = replayer.replay(policy, &|share| progress(share * BASE_SHARE));
        let base = base.map_err(|why| format!("The policy cannot be replayed: {why}."))?;
        let Excerpt { start, end, .. } = replayer.excerpt;
        if base.unserved > 0
            && base.unserved * 100
                >= replayer.excerpt.trace.tasks.len() * replayer.excerpt.scale as usize
        {
            return Err(format!(
                "The replay left {} unserved, so its cost would mislead. Check that the policy's pools, limits and shutdown hours let them run, and that `launch_timeout` allows the {} that a node takes to start.",
                counted(base.unserved as u64, "task"),
                wording::wait(history.boot.as_seconds())
            ));
        }
        let costs = replayed_costs(hours, start, &base.hourly);
        let total = costs.iter().sum::<f64>();
        self.would_have_paid = would_have_paid(settings, hours, &replayer, &base, total);
        let within = history.usage_between(start, end);
        doubt_demand(&mut self.would_have_paid, history, within);
        let commitment_discount = options.commitment_discount;
        let evidence = Evidence {
            settings,
            history,
            hours: within,
            replayer: &replayer,
            base: &base,
            commitment_discount,
        };
        let trust = self.would_have_paid.trust.unwrap_or(Trust::Low);
        let progress = |share: f64| progress(share * (1.0 - BASE_SHARE));
        (self.recommendations, self.notes) =
            recommend::recommend(policy, &evidence, trust, &progress);
        Ok(costs)
    }
}

fn doubt_prices<T>(figure: &mut Figure<T>, is_estimate: bool) {
    if is_estimate {
        let why = "Some prices are estimated from the nodes' size. Set `hourly_price` or `platform.offerings`. \
                   The hours that are already recorded keep their prices.";
        figure.doubt(Trust::Low, why);
    }
}

/// The history has every task of the cluster, but only the nodes of the policy's pools are paid for.
fn doubt_demand<T>(figure: &mut Figure<T>, history: &History, hours: &[Usage]) {
    let Some((first, last)) = hours.first().zip(hours.last()) else { return };
    let (start, end) = (first.start, last.start + Usage::HOUR);
    let of_tasks = history.tasks.iter().map(|(task, wait)| {
        let overlap = end.min(task.submit + *wait + task.duration) - start.max(task.submit);
        task.requirements.requests.worth() * overlap.as_seconds().max(0.0)
    });
    let of_tasks = of_tasks.sum::<f64>() / (end - start).as_seconds();
    let recorded = hours.iter().map(|hour| Usage::worth(hour.demand()) * hour.hours).sum::<f64>();
    let ratio = of_tasks * hours.iter().map(|hour| hour.hours).sum::<f64>() / recorded;
    let cause = match ratio {
        _ if of_tasks <= 0.0 || !ratio.is_finite() => return,
        _ if ratio > MAX_DEMAND_MISMATCH => {
            "Some tasks may run on nodes outside the policy, whose cost is not in what was paid."
        }
        _ if ratio < 1.0 / MAX_DEMAND_MISMATCH => "Tasks that never started are not replayed.",
        _ => return,
    };
    let why = format!(
        "The replayed tasks request {:.0}% of the demand that was recorded in the policy's pools. {cause}",
        100.0 * ratio
    );
    figure.doubt(Trust::Low, why);
}

/// Returns the hours between the first and the last record in which no daemon was recording.
fn missing_hours(hours: &[Usage]) -> Option<f64> {
    let inner = hours.get(1..hours.len().saturating_sub(1))?;
    let length = (inner.last()?.start + Usage::HOUR - inner.first()?.start).as_seconds() / 3600.0;
    let missing = length - inner.iter().map(|hour| hour.hours).sum::<f64>();
    (missing > MAX_GAPS * length).then_some(missing)
}

fn paid(
    settings: &Settings,
    history: &History,
    hours: &[Usage],
    spend: &Spend,
    nodes: &[NodeUsage],
) -> Figure<Paid> {
    let Some(first) = hours.first() else {
        return Figure::unknown(
            "This state has no record of the cluster's nodes. A daemon stores the first one after five minutes, in a dry run too. \
             If yours has run for longer, check --state and the policy's `name`.",
        );
    };
    // The tasks that were already running at the first read did not arrive then.
    let first_read = history.tasks.first().map(|(task, _)| (task.submit, Span::ZERO));
    let arrived = history.tasks.iter().filter(|(task, _)| task.submit >= first.start);
    let arrived = arrived.filter(|(task, wait)| Some((task.submit, *wait)) != first_read);
    let waits = Waits::of(arrived.map(|&(_, wait)| wait).collect(), start_within(settings));
    let cost = |nodes: &NodeUsage| {
        let shares =
            nodes.requested.iter().zip(nodes.capacity).map(|(used, all)| used / all.max(1e-9));
        NodeCost {
            pool: nodes.pool.clone(),
            instance_type: nodes.instance_type.clone(),
            lifecycle: nodes.lifecycle,
            node_hours: nodes.node_hours,
            dollars: nodes.cost,
            percent_used: 100.0 * shares.fold(0.0, f64::max),
        }
    };
    let service = Service { waits, percent_within_capacity: None };
    let detail = Paid { hours: spend.hours, service, nodes: nodes.iter().map(cost).collect() };
    let method = "This adds up the time that each node of the policy's pools was seen to run, at its list price. \
                  It leaves out disks, traffic and discounts.";
    let mut figure = Figure::new(spend.paid, detail, method);
    doubt_prices(&mut figure, spend.price_is_estimate);
    if !settings.commitments.is_empty() {
        figure.doubt(
            Trust::Medium,
            "Nodes that your commitments cover count at the on-demand price.",
        );
    }
    if let Some(missing) = missing_hours(hours) {
        let why = format!(
            "For {} nothing was recorded, and that time is left out.",
            wording::length(missing)
        );
        figure.doubt(Trust::Medium, why);
    }
    figure
}

fn saved(history: &History, spend: Spend) -> Figure<Saving> {
    let Some(saving) = spend.saving else {
        let dry_run = history.usage.iter().filter(|hour| !hour.is_live);
        let dry_run = dry_run.fold(0.0, |hours, hour| hours + hour.hours);
        return Figure::unknown(match history.usage.last() {
            Some(last) if last.is_live && dry_run < Saving::MIN_HOURS => format!(
                "A saving is measured against a dry run of a day or more, and {} of dry run came before going live.",
                wording::length(dry_run)
            ),
            Some(last) if last.is_live => {
                "The cluster has been live for less than a day.".to_owned()
            }
            _ => "The cluster is not live yet.".to_owned(),
        });
    };
    let Saving { total, expected, live_hours, dry_run_hours, demand_ratio, .. } = saving;
    let method = format!(
        "At the rates of the dry run ({}), the same hours of the week would have cost {}. They cost {}.",
        wording::length(dry_run_hours),
        dollars(expected),
        dollars(expected - total)
    );
    let mut figure = Figure::new(total, saving, method);
    match demand_ratio {
        Some(ratio) => {
            let is_near = (1.0 / MAX_DEMAND_CHANGE..=MAX_DEMAND_CHANGE).contains(&ratio);
            let why = format!(
                "Demand was {:.0}% of the dry run's, and the old cost is taken to follow it in proportion.",
                100.0 * ratio
            );
            figure.doubt(if is_near { Trust::High } else { Trust::Low }, why);
        }
        None => figure
            .doubt(Trust::Low, "No demand was recorded, so the figure is not adjusted for it."),
    }
    if live_hours.min(dry_run_hours) < 6.5 * 24.0 {
        figure.doubt(Trust::Medium, "One side of the comparison is shorter than a week.");
    }
    doubt_prices(&mut figure, spend.price_is_estimate);
    figure
}

/// Returns what each recorded hour would have cost. An hour that was not replayed is estimated from
/// its demand, on the straight line that best fits the replayed hours.
fn replayed_costs(hours: &[Usage], start: Time, hourly: &[f64]) -> Vec<f64> {
    let has_metrics = hours.iter().any(|hour| hour.metric_node_hours > 0.0);
    let demand = |hour: &Usage| match has_metrics {
        true => hour.metric_node_hours / hour.hours.max(1e-9),
        false => Usage::worth(hour.demand()),
    };
    let replayed = |hour: &Usage| {
        let index = (hour.start - start).millis().div_euclid(Usage::HOUR.millis());
        hourly.get(usize::try_from(index).ok()?).copied()
    };
    let points: Vec<(f64, f64)> =
        hours.iter().filter_map(|it| Some((demand(it), replayed(it)?))).collect();
    let mean = |of: &dyn Fn(f64, f64) -> f64| {
        points.iter().map(|&(x, y)| of(x, y)).sum::<f64>() / points.len().max(1) as f64
    };
    let (mean_x, mean_y) = (mean(&|x, _| x), mean(&|_, y| y));
    let variance = mean(&|x, _| (x - mean_x).powi(2));
    let slope = (mean(&|x, y| (x - mean_x) * (y - mean_y)) / variance.max(1e-9)).max(0.0);
    let estimate = |hour: &Usage| (mean_y + slope * (demand(hour) - mean_x)).max(0.0);
    hours.iter().map(|hour| hour.hours * replayed(hour).unwrap_or_else(|| estimate(hour))).collect()
}

fn would_have_paid(
    settings: &Settings,
    hours: &[Usage],
    replayer: &Replayer,
    base: &Outcome,
    total: f64,
) -> Figure<Service> {
    let Excerpt { start, end, scale, .. } = replayer.excerpt;
    let method = format!(
        "The last {} of demand were replayed under the policy, on nodes of the recorded sizes and prices, which \
         take {} to start. The other hours are estimated from their demand.",
        wording::length(replayer.excerpt.hours() as f64),
        wording::wait(replayer.conditions.boot.as_seconds())
    );
    let mut figure = Figure::new(total, base.service.clone(), method);
    let limits = "A replay knows no anti-affinity, spread rules, ports or disruption budgets, which can each need more nodes.";
    if !replayer.excerpt.trace.tasks.is_empty() {
        figure.doubt(Trust::Medium, limits);
    }
    if end - start < Span::WEEK {
        figure.doubt(
            Trust::Low,
            "Less than a week was replayed, so the figure may miss the week's pattern.",
        );
    }
    if scale > 1 {
        let why = format!(
            "To save time the cluster was replayed at 1/{scale} of its size, which overstates the spare room and \
             blurs the waits. --replay full replays all of it."
        );
        figure.doubt(Trust::Medium, why);
    }
    if settings.mode == Mode::Steer {
        let why = "In steer mode, a model stands in for your own autoscaler.";
        figure.doubt(Trust::Low, why);
    }
    if base.uses_spot {
        let why =
            format!("A spot node is taken to be reclaimed once in {} days.", 1.0 / RECLAIM_RATE);
        figure.doubt(Trust::Medium, why);
    }
    if base.unserved > 0 {
        let tasks = counted(base.unserved as u64, "task");
        figure.doubt(
            Trust::Low,
            format!("The replay left {tasks} unserved, and does not pay for them."),
        );
    }
    if missing_hours(hours).is_some() {
        figure
            .doubt(Trust::Low, "The replay lacks the demand of the hours that were not recorded.");
    }
    let was_estimate = replayer.nodes.iter().any(|nodes| nodes.price_is_estimate);
    doubt_prices(&mut figure, was_estimate || base.estimates_new_nodes);
    figure
}
