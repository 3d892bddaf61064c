//! The `[metrics.NAME]` tables, which scale a pool on a utilization or on a backlog.

use std::collections::BTreeMap;

use schemars::JsonSchema;
use serde::{Deserialize, Serialize};

use super::Feature;
use crate::model::{Name, Span};
use crate::policy::{
    Checker, CloudWatchQuery, KafkaLag, KubernetesQuery, MetricQuery, PrometheusQuery, SqsDepth,
    mistakes,
};

pub(super) const FEATURES: &[Feature] = &[Feature::new("Metrics", &["metrics"])];

#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize, JsonSchema)]
#[serde(deny_unknown_fields)]
pub struct MetricLayer {
    /// The metric scales this pool. Default: the only pool.
    pub pool: Option<String>,
    /// The pool is sized so that the metric stays at this utilization. Set this or `per_node`.
    pub target: Option<f64>,
    /// One node serves this much of a queue or of a request rate. Set this or `target`.
    pub per_node: Option<f64>,
    /// The metric is forecast, so that this percentage of its samples finds enough capacity, from 50 to
    /// 99.999. Default: the pool only reacts to each sample.
    pub percent: Option<f64>,
    /// A sample that is older than this is stale. Default: `"3m"`, or longer for a CloudWatch metric
    /// with a long `period`. It is at least `"15m"` for the namespace `AWS/EC2`.
    pub max_age: Option<Span>,
    /// Samples arrive under this name. Default: the name of the table.
    pub sample_name: Option<String>,
    /// A sample counts only if it has these labels or tags.
    pub sample_labels: Option<BTreeMap<String, String>>,
    /// A query is polled this often. Default: `"30s"`.
    pub interval: Option<Span>,
    /// Reads the metric from Prometheus.
    pub prometheus: Option<PrometheusQuery>,
    /// Reads the metric from CloudWatch.
    pub cloudwatch: Option<CloudWatchQuery>,
    /// Reads the number of messages in an SQS queue.
    pub sqs: Option<SqsDepth>,
    /// Reads a consumer group's lag from the brokers of `[kafka]`.
    pub kafka_lag: Option<KafkaLag>,
    /// Reads each node's use from `metrics.k8s.io`, as a percentage of what the node offers to pods.
    pub kubernetes: Option<KubernetesQuery>,
}

#[derive(Clone, Debug, PartialEq)]
pub struct Metric {
    pub name: Name,
    pub pool: Name,
    pub goal: MetricGoal,
    /// If this is set, the metric is forecast so that this percentage of its samples finds enough nodes.
    pub percent: Option<f64>,
    pub max_age: Span,
    pub sample_name: String,
    pub sample_labels: BTreeMap<String, String>,
    /// If there is no query, the samples arrive as events.
    pub query: Option<MetricQuery>,
    pub interval: Span,
}

#[derive(Clone, Copy, Debug, PartialEq)]
pub enum MetricGoal {
    Target(f64),
    PerNode(f64),
}

impl MetricGoal {
    pub fn amount(self) -> f64 {
        let (MetricGoal::Target(amount) | MetricGoal::PerNode(amount)) = self;
        amount
    }

    /// Returns how many nodes, with their fraction, a reading over `covered` nodes needs.
    pub fn nodes_for(self, value: f64, covered: f64) -> f64 {
        match self {
            MetricGoal::Target(target) => covered * value / target,
            MetricGoal::PerNode(per_node) => value / per_node,
        }
    }
}

pub fn resolve(
    check: &mut Checker,
    name: &str,
    metric: &MetricLayer,
    pools: &[&str],
    has_kafka: bool,
) -> Metric {
    check.plain_name("", name);
    let only_pool = if let [only] = pools { Some(*only) } else { None };
    let pool = metric.pool.as_deref().or(only_pool);
    if let Some(pool) = check.required("pool", pool, "the name of the pool that it scales") {
        check.known_pool("pool", pool, pools);
    }
    let target = check.ranged("target", metric.target, 1e-9..=1e15);
    let goal = match (target, check.ranged("per_node", metric.per_node, 1e-9..=1e15)) {
        (Some(target), None) => MetricGoal::Target(target),
        (None, Some(per_node)) => MetricGoal::PerNode(per_node),
        _ => {
            let message =
                "give either `target`, for a utilization, or `per_node`, for a queue or a rate";
            check.fail("", message);
            MetricGoal::PerNode(f64::MAX)
        }
    };
    let query = query(check, metric, has_kafka);
    // Other metrics may be fractions, so a small target is refused only if the query gives percentages.
    if query.as_ref().is_some_and(MetricQuery::gives_percentages)
        && let MetricGoal::Target(target) = goal
        && let Some(message) = mistakes::fraction(target)
    {
        check.fail("target", message);
    }
    let max_age = check.span("max_age", metric.max_age, Span::seconds(1));
    let max_age = max_age.unwrap_or_else(|| default_max_age(metric.cloudwatch.as_ref()));
    let interval = check.span("interval", metric.interval, Span::seconds(1));
    check.ordered(("interval", interval), ("max_age", Some(max_age)));
    Metric {
        name: name.into(),
        pool: Name::from(pool.unwrap_or_default()),
        goal,
        percent: check.ranged("percent", metric.percent, 50.0..=99.999),
        max_age,
        sample_name: metric.sample_name.clone().unwrap_or_else(|| name.to_owned()),
        sample_labels: metric.sample_labels.clone().unwrap_or_default(),
        query,
        interval: interval.unwrap_or(Span::seconds(30).min(max_age)),
    }
}

fn query(check: &mut Checker, metric: &MetricLayer, has_kafka: bool) -> Option<MetricQuery> {
    if let Some(query) = &metric.prometheus {
        check.within("prometheus", |check| check.url("url", query.url.expose()));
    }
    if let Some(query) = &metric.cloudwatch {
        check.within("cloudwatch", |check| {
            let is_offered = |period: Span| {
                [1, 5, 10, 20, 30].map(Span::seconds).contains(&period)
                    || (period > Span::ZERO && period.millis() % 60_000 == 0)
            };
            if !query.period.is_none_or(is_offered) {
                check.fail("period", "CloudWatch takes 1s, 5s, 10s, 20s, 30s or whole minutes");
            }
            check.amount("missing_value", query.missing_value)
        });
    }
    if let Some(depth) = &metric.sqs {
        check.within("sqs", |check| check.url("queue_url", &depth.queue_url));
    }
    if metric.kafka_lag.is_some() && !has_kafka {
        check.fail("kafka_lag", "it needs a [kafka] table with `brokers`");
    }
    if metric.kubernetes.is_some() && metric.per_node.is_some() {
        check.fail("kubernetes", "it gives a percentage; use `target` in place of `per_node`");
    }
    let queries = [
        metric.prometheus.clone().map(MetricQuery::Prometheus),
        metric.cloudwatch.clone().map(MetricQuery::CloudWatch),
        metric.sqs.clone().map(MetricQuery::SqsDepth),
        metric.kafka_lag.clone().map(MetricQuery::KafkaLag),
        metric.kubernetes.map(MetricQuery::Kubernetes),
    ];
    if queries.iter().flatten().count() > 1 {
        let message = "it names several queries; keep one of prometheus, cloudwatch, sqs, kafka_lag and kubernetes";
        check.fail("", message);
    }
    queries.into_iter().flatten().next()
}

/// A CloudWatch data point must stay fresh until the next one, which CloudWatch publishes late.
fn default_max_age(cloudwatch: Option<&CloudWatchQuery>) -> Span {
    let gap = cloudwatch.map_or(Span::ZERO, |query| {
        // Without detailed monitoring, EC2 publishes a point every five minutes whatever the period.
        let published = if query.namespace == "AWS/EC2" { Span::minutes(5) } else { Span::ZERO };
        query.period.unwrap_or(Span::ZERO).max(published)
    });
    (gap + gap.min(Span::minutes(5)).times(2)).max(Span::minutes(3))
}
