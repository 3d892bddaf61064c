//! Plots a day and a week of demand, capacity and cost, and each forecast against what came.

use maud::{Markup, html};

use super::layout::capitalized;
use super::plot::{Plot, Series};
use super::times::localized;
use crate::control::views::{Amounts, Trend};
use crate::model::{ForecastPoint, ForecastReport, Span, Time, Usage};
use crate::policy::{Interval, Zone};

const FORECAST_STEP: Span = Span::minutes(10);
const UNITS: [&str; 3] = ["vCPU", "GiB", "GPUs"];

#[derive(Clone, Copy)]
struct Step {
    during: Interval,
    demand: Amounts,
    capacity: Amounts,
    hourly_cost: f32,
}

/// The day is drawn by the minute since the loop started, and from the stored hours before that.
pub fn plots(trend: &Trend, usage: &[Usage], now: Time, zone: &Zone) -> Markup {
    let hour = |hour: &Usage| Step {
        during: Interval { start: hour.start, end: now.min(hour.start + Span::hours(1)) },
        demand: hour.demand().map(|amount| amount as f32),
        capacity: hour.capacity().map(|amount| amount as f32),
        hourly_cost: hour.hourly_cost() as f32,
    };
    let mut week: Vec<Step> = usage.iter().map(hour).collect();
    week.dedup_by_key(|step| step.during.start);
    let points = trend.points();
    let started = points.front().map_or(now, |first| first.time);
    // The hour in which the loop started may have no record from before that.
    let earlier =
        week.iter().filter(|it| now - Span::DAY <= it.during.start && it.during.end <= started);
    let ends = points.iter().skip(1).map(|next| next.time).chain([now]);
    let minutes = points.iter().zip(ends).map(|(point, end)| Step {
        during: Interval { start: point.time, end },
        demand: point.demand,
        capacity: point.capacity,
        hourly_cost: point.hourly_cost,
    });
    let day: Vec<Step> = earlier.copied().chain(minutes).collect();
    let resource = scarcest(&day);
    html! {
        @if day.is_empty() {
            p.quiet { "The plots begin with the first plan." }
        } @else {
            (period("The last day", &day, resource, zone))
        }
        @if week.len() > 1 {
            (period("The last week, by the hour", &week, resource, zone))
        } @else if !day.is_empty() {
            p.quiet { "The plots of the week begin in the second hour." }
        }
    }
}

fn period(title: &str, steps: &[Step], resource: usize, zone: &Zone) -> Markup {
    let series = |name: &'static str, class: &'static str, amount: &dyn Fn(&Step) -> f32| Series {
        name,
        class,
        steps: steps.iter().map(|step| (step.during, amount(step))).collect(),
    };
    let demand = series("Demand", "demand", &|step| step.demand[resource]);
    let capacity = series("Capacity", "capacity", &|step| step.capacity[resource]);
    let cost = series("Cost", "cost", &|step| step.hourly_cost);
    html! {
        h2 { (title) }
        .plots {
            (Plot { area: demand, line: Some(capacity), unit: UNITS[resource] }.draw(zone))
            (Plot { area: cost, line: None, unit: "dollars an hour" }.draw(zone))
        }
    }
}

/// Returns the index of the resource for which demand is highest relative to capacity.
fn scarcest(steps: &[Step]) -> usize {
    let share = |resource: usize| {
        let demand: f32 = steps.iter().map(|step| step.demand[resource]).sum();
        demand / steps.iter().map(|step| step.capacity[resource]).sum::<f32>().max(1.0)
    };
    (0..UNITS.len()).rev().max_by(|&a, &b| share(a).total_cmp(&share(b))).unwrap_or(0)
}

pub fn forecasts(forecasts: &[ForecastReport], zone: &Zone) -> Markup {
    let plot = |points: &[ForecastPoint]| {
        let during = |it: &ForecastPoint| Interval { start: it.time, end: it.time + FORECAST_STEP };
        let needed = points.iter().map(|point| (during(point), point.needed));
        let predicted = points.iter().filter_map(|point| Some((during(point), point.predicted?)));
        let area = Series { name: "Needed", class: "demand", steps: needed.collect() };
        let line = Series { name: "Forecast", class: "capacity", steps: predicted.collect() };
        Plot { area, line: Some(line), unit: "nodes" }.draw(zone)
    };
    html! {
        @for forecast in forecasts {
            h2 { "Forecast of " (forecast.metric) ", in pool " (forecast.pool) }
            p { (capitalized(&localized(&forecast.sentence(), zone))) "." }
            (plot(forecast.recent.as_slice()))
        }
    }
}
