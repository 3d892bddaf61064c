//! What utilization and backlog metrics ask of their pools.

use serde::{Deserialize, Serialize};

use super::draft::{Bin, Draft};
use crate::model::{Cause, Node, NodeState, Reason, Rule, Sample, Span, Time, count_of};
use crate::policy::{Metric, MetricGoal};

/// Keeps 3.0000000001 nodes from becoming 4.
const ROUNDING: f64 = 1e-9;

/// A lost node that cannot be terminated must not hold its pool at one size for ever.
const LONGEST_REPLACEMENT: Span = Span::minutes(30);

/// The last sample that was acted on.
#[derive(Clone, Copy, Debug, PartialEq, Serialize, Deserialize)]
pub(super) struct Reading {
    time: Time,
    value: f64,
    /// The nodes behind it. Counted once, since some may leave while it is still the latest.
    covered: u32,
}

pub(super) fn ask(draft: &mut Draft<'_>) {
    for metric in &draft.settings.metrics {
        let Some(pool) = draft.settings.pool_index(&metric.pool) else { continue };
        if draft.pools[pool].shut_down {
            draft.memory.timers.metrics.remove(&metric.name);
            continue;
        }
        let earlier = draft.memory.timers.metrics.get(&metric.name).copied();
        let fresh = latest(draft, metric, pool).map(|Sample { value, time }| {
            let covered =
                earlier.filter(|earlier| earlier.time == time).map(|earlier| earlier.covered);
            let count = || {
                count_of(
                    nodes(draft, pool)
                        .filter(|node| covers(node, time, draft.pools[pool].warmup))
                        .count(),
                )
            };
            Reading { time, value, covered: covered.unwrap_or_else(count) }
        });
        let name = metric.name.clone();
        let hold = match fresh {
            None => Some(Reason::MetricStale(name.clone())),
            Some(reading) => {
                draft.is_due(reading.time + metric.max_age + Span::from_millis(1));
                draft.memory.timers.metrics.insert(name.clone(), reading);
                is_warming(draft, metric, pool, reading.time)
                    .then(|| Reason::MetricWarming(name.clone()))
            }
        };
        if fresh.is_none() || matches!(metric.goal, MetricGoal::Target(_)) {
            replace_lost_nodes(draft, pool);
        }
        draft.pools[pool].frozen = draft.pools[pool].frozen.take().or(hold);

        let Some(Reading { value, covered, .. }) = fresh.or(earlier) else { continue };
        let (nodes, reason) = match metric.goal {
            MetricGoal::Target(target) => (
                f64::from(covered) * value / target,
                Reason::MetricTarget { name, value, covered, target },
            ),
            MetricGoal::PerNode(per_node) => {
                (value / per_node, Reason::MetricPerNode { name, value, per_node })
            }
        };
        // A stale sample still has lost nodes replaced, but grows nothing.
        let most = if fresh.is_some() { u32::MAX } else { draft.pools[pool].actual() };
        draft.ask(pool, Rule::Metric, ((nodes - ROUNDING).ceil() as u32).min(most), reason);
    }
}

/// A utilization shows a lost node only later, and a missing metric never does. So each is replaced
/// one for one, and scale-down takes the replacement if it proves unneeded.
fn replace_lost_nodes(draft: &mut Draft<'_>, pool: usize) {
    let is_lost = |bin: &&Bin<'_>| matches!(bin.cause, Some(Cause::Reclaim | Cause::Unhealthy));
    let lost: Vec<Reason> =
        draft.bins_of(pool).filter(is_lost).filter_map(Bin::replacement).collect();
    let (name, staying, now) =
        (&draft.pools[pool].policy.name, draft.pools[pool].staying, draft.now);
    let before_loss = &mut draft.memory.timers.before_loss;
    if !lost.is_empty() {
        let had = count_of(
            draft
                .bins
                .iter()
                .filter(|bin| bin.pool == Some(pool) && bin.node.is_some() && bin.stage.stays())
                .count()
                + lost.len(),
        );
        before_loss.entry(name.clone()).or_insert((now, had));
    }
    let Some(&(since, had)) = before_loss.get(name) else { return };
    let is_recent = now - since < LONGEST_REPLACEMENT;
    if lost.is_empty() && (staying >= had || !is_recent) {
        before_loss.remove(name);
    } else if is_recent {
        draft.ask(
            pool,
            Rule::Replacement,
            had,
            lost.into_iter().next().unwrap_or(Reason::LostNodes(had)),
        );
    }
}

fn nodes<'a>(draft: &Draft<'a>, pool: usize) -> impl Iterator<Item = &'a Node> {
    draft.bins_of(pool).filter_map(|bin| bin.node)
}

fn covers(node: &Node, time: Time, warmup: Span) -> bool {
    node.state == NodeState::Ready && node.launched.is_none_or(|launched| launched + warmup <= time)
}

fn is_warming(draft: &Draft<'_>, metric: &Metric, pool: usize, sampled: Time) -> bool {
    let warming = |node: &Node| {
        matches!(node.state, NodeState::Starting | NodeState::Ready)
            && !covers(node, sampled, draft.pools[pool].warmup)
    };
    matches!(metric.goal, MetricGoal::Target(_)) && nodes(draft, pool).any(warming)
}

/// The newer of the pool's own sample and the one that its nodes' samples add up to.
fn latest(draft: &Draft<'_>, metric: &Metric, pool: usize) -> Option<Sample> {
    let series = draft.snapshot.metrics.get(&metric.name)?;
    let is_fresh = |sample: &Sample| draft.now - sample.time <= metric.max_age;
    let is_utilization = matches!(metric.goal, MetricGoal::Target(_));
    // Collectors often name a node by its host name, which cannot be matched; such samples count.
    let counted = series.by_node.iter().filter(|(name, sample)| {
        let of_pool = |node: &Node| {
            node.pool == metric.pool
                && (!is_utilization || covers(node, sample.time, draft.pools[pool].warmup))
        };
        is_fresh(sample) && draft.snapshot.nodes.get(*name).is_none_or(of_pool)
    });
    let (count, sum, time) = counted
        .fold((0.0, 0.0, Time::MIN), |(count, sum, time), (_, sample)| {
            (count + 1.0, sum + sample.value, time.max(sample.time))
        });
    let of_nodes = (count > 0.0).then(|| Sample {
        value: if is_utilization { sum / count } else { sum }.min(f64::MAX),
        time,
    });
    of_nodes.into_iter().chain(series.whole.filter(is_fresh)).max_by_key(|sample| sample.time)
}
