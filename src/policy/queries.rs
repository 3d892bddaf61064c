//! The keys of the queries with which a `[metrics.NAME]` table can be polled.

use std::collections::BTreeMap;
use std::path::PathBuf;

use schemars::JsonSchema;
use serde::{Deserialize, Serialize};

use super::Secret;
use crate::model::Span;

#[derive(Clone, Debug, PartialEq)]
pub enum MetricQuery {
    Prometheus(PrometheusQuery),
    CloudWatch(CloudWatchQuery),
    SqsDepth(SqsDepth),
    KafkaLag(KafkaLag),
    /// The platform's adapter answers this query, and the module `source` answers the others.
    Kubernetes(KubernetesQuery),
}

impl MetricQuery {
    /// Says whether the query is known to give values from 0 to 100.
    pub(super) fn gives_percentages(&self) -> bool {
        let MetricQuery::CloudWatch(CloudWatchQuery { namespace, name, .. }) = self else {
            return matches!(self, MetricQuery::Kubernetes(_));
        };
        let name = name.to_lowercase();
        let agents = ["CWAgent", "ContainerInsights", "ECS/ContainerInsights"];
        let endings =
            ["cpuutilization", "memoryutilization", "_utilization", "reservation", "percent"];
        (namespace.starts_with("AWS/") || agents.contains(&namespace.as_str()))
            && (endings.iter().any(|end| name.ends_with(end)) || name.starts_with("cpu_usage_"))
    }
}

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize, JsonSchema)]
#[serde(deny_unknown_fields)]
pub struct PrometheusQuery {
    /// The server has this base address.
    pub url: Secret,
    /// This PromQL expression must give one number.
    pub query: String,
    /// This expression gives the number of nodes that `query` averages over. A metric with `target` and
    /// `percent` needs it to learn from the server's history.
    pub nodes_query: Option<String>,
    /// A bearer token is read from this file.
    pub token_file: Option<PathBuf>,
    /// Requests are signed with the daemon's AWS credentials, as Amazon Managed Service for
    /// Prometheus requires. Default: `false`.
    #[serde(default)]
    pub sigv4: bool,
}

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize, JsonSchema)]
#[serde(deny_unknown_fields)]
pub struct CloudWatchQuery {
    /// The metric is in this namespace, such as `AWS/ECS`.
    pub namespace: String,
    /// CloudWatch knows the metric by this name.
    pub name: String,
    /// The metric has these dimensions.
    #[serde(default)]
    pub dimensions: BTreeMap<String, String>,
    /// This statistic is read. Default: `"Average"`.
    pub statistic: Option<String>,
    /// Each data point covers this long. Default: `"60s"`.
    pub period: Option<Span>,
    /// This value is used when CloudWatch has no recent point. Default: 0 for a known metric that AWS
    /// leaves out while it is idle, such as a load balancer's. Any other metric goes stale.
    pub missing_value: Option<f64>,
    /// A metric with `target` and `percent` learns from the history of this group's
    /// `GroupInServiceInstances`. Default: the dimension `AutoScalingGroupName`.
    pub auto_scaling_group: Option<String>,
}

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize, JsonSchema)]
#[serde(deny_unknown_fields)]
pub struct SqsDepth {
    /// The queue of work has this address.
    pub queue_url: String,
    /// Messages that a consumer has taken and not yet deleted count too. Default: `true`.
    pub in_flight: Option<bool>,
}

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize, JsonSchema)]
#[serde(deny_unknown_fields)]
pub struct KafkaLag {
    /// The lag of this consumer group is read.
    pub group: String,
    /// The lag is summed over these topics.
    pub topics: Vec<String>,
}

#[derive(Clone, Copy, Debug, PartialEq, Serialize, Deserialize, JsonSchema)]
#[serde(deny_unknown_fields)]
pub struct KubernetesQuery {
    /// The use of this resource is read.
    #[serde(deserialize_with = "super::parse::in_any_case")]
    pub resource: NodeResource,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize, JsonSchema)]
#[serde(rename_all = "snake_case")]
pub enum NodeResource {
    Cpu,
    Memory,
}
