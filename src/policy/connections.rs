//! The `[kafka]`, `[sqs]` and `[webhook]` tables, which say where events come from and decisions go.

use std::collections::BTreeMap;
use std::path::PathBuf;

use schemars::JsonSchema;
use serde::{Deserialize, Serialize};

use super::{Checker, Secret};

#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize, JsonSchema)]
#[serde(deny_unknown_fields)]
pub struct Kafka {
    /// Each broker is written as `host:port`, with commas between brokers.
    pub brokers: String,
    /// Samples and events are read from these topics.
    #[serde(default)]
    pub topics: Vec<String>,
    /// The daemon joins this consumer group. Default: `headroomd-` followed by the policy's name.
    pub group: Option<String>,
    /// Commands, such as overrides and rolls, are accepted from the topics. Default: `false`.
    #[serde(default)]
    pub commands: bool,
    /// Decisions are written to this topic as CloudEvents.
    pub decisions_topic: Option<String>,
    /// The daemon signs in to Amazon MSK with its AWS credentials. Default: `false`.
    #[serde(default)]
    pub msk_iam: bool,
    /// These settings are passed to librdkafka, such as `"security.protocol" = "SASL_SSL"`.
    #[serde(default)]
    pub settings: BTreeMap<String, Secret>,
    /// Each of these librdkafka settings, such as `"sasl.password"`, is read from a file.
    #[serde(default)]
    pub setting_files: BTreeMap<String, PathBuf>,
}

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize, JsonSchema)]
#[serde(deny_unknown_fields)]
pub struct Sqs {
    /// Events are read from the queue at this address.
    pub queue_url: String,
}

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize, JsonSchema)]
#[serde(deny_unknown_fields)]
pub struct Webhook {
    /// Decisions are posted to this address as CloudEvents.
    pub url: Secret,
    /// A bearer token is read from this file.
    pub token_file: Option<PathBuf>,
}

pub(super) fn check(
    check: &mut Checker,
    kafka: Option<&Kafka>,
    sqs: Option<&Sqs>,
    webhook: Option<&Webhook>,
) {
    if let Some(kafka) = kafka {
        check.within("kafka", |check| {
            if kafka.brokers.trim().is_empty() {
                let message = "it is empty; write \"host:9092\", with commas between brokers";
                check.fail("brokers", message);
            }
            if kafka.decisions_topic.as_ref().is_some_and(|topic| kafka.topics.contains(topic)) {
                let message =
                    "it is also in `topics`, so decisions would be read back; use another topic";
                check.fail("decisions_topic", message);
            }
        });
    }
    if let Some(sqs) = sqs {
        check.within("sqs", |check| check.url("queue_url", &sqs.queue_url));
    }
    if let Some(webhook) = webhook {
        check.within("webhook", |check| check.url("url", webhook.url.expose()));
    }
}
