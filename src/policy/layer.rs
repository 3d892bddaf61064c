//! The policy as it is written. Every key is optional, so that one layer can be laid over another.

use std::collections::{BTreeMap, BTreeSet};

use schemars::JsonSchema;
use serde::{Deserialize, Serialize};
use serde_json::{Value, json};

use super::calendar::{CronLine, Zone};
use super::connections::{Kafka, Sqs, Webhook};
use super::dates::Moment;
use super::incidents::{Incidents, PagerDuty, Slack};
use super::parse::in_any_case;
use super::platform_keys::PlatformSettings;
use super::rules::{
    commitments, headroom, limits, maintenance, metrics, objective, pool, roll, scale_down,
    scaling, shutdown, spot,
};
use crate::model::{Mode, Span};

/// This is the policy of one cluster, or the part of it that an override sets.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize, JsonSchema)]
#[serde(deny_unknown_fields)]
pub struct Layer {
    /// Events, metrics and the stored state know the cluster by this name. Required.
    pub name: Option<String>,
    /// The policy inherits every key but `name` from this file, and its own keys win. A relative path
    /// starts at the policy's folder.
    pub extends: Option<String>,
    /// `--select`, the status page and alerts know the cluster by these tags, such as `{ env = "staging" }`.
    pub tags: Option<BTreeMap<String, String>>,
    /// `drive` sets node counts itself, and `steer` tunes the platform's own autoscaler. Required.
    #[serde(default, deserialize_with = "in_any_case")]
    pub mode: Option<Mode>,
    /// The daemon plans and reports, but writes nothing to the platform. Default: `false`.
    pub dry_run: Option<bool>,
    /// Every window, date and cron line is read in this IANA time zone. Default: `"UTC"`.
    #[schemars(with = "Option<String>")]
    pub timezone: Option<Zone>,
    /// Says where the cluster is and how to reach it. Required.
    pub platform: Option<PlatformSettings>,
    /// Each pool is a group of like nodes. A policy needs at least one, unless its platform finds them.
    pub pools: Option<BTreeMap<String, pool::PoolLayer>>,
    /// The platform found these of `pools`, and the file does not name them.
    #[serde(skip)]
    pub found_pools: BTreeSet<String>,
    /// Says how pools grow, and when a node counts as failed.
    pub scaling: Option<scaling::ScalingLayer>,
    /// Says when and how fast unneeded nodes are removed.
    pub scale_down: Option<scale_down::ScaleDownLayer>,
    /// Keeps a fixed amount of spare room.
    pub headroom: Option<headroom::HeadroomLayer>,
    /// Keeps as much spare room as it takes for tasks to start in time.
    pub objective: Option<objective::ObjectiveSwitch>,
    /// Splits the nodes between spot and on-demand.
    pub spot: Option<spot::SpotLayer>,
    /// Each commitment is on-demand capacity that is already paid for, so it is used before spot.
    pub commitments: Option<Vec<commitments::CommitmentLayer>>,
    /// Bounds the total of all the policy's pools. No limit is set by default.
    pub limits: Option<limits::Limits>,
    /// Each metric scales a pool on a utilization or a backlog. Its samples arrive as events, unless
    /// the table names one query.
    pub metrics: Option<BTreeMap<String, metrics::MetricLayer>>,
    /// Says when the cluster sleeps.
    pub shutdown_hours: Option<shutdown::ShutdownLayer>,
    /// Says when rolls and consolidation may move tasks.
    pub maintenance: Option<maintenance::MaintenanceLayer>,
    /// Says how nodes are replaced in a roll.
    pub roll: Option<roll::RollLayer>,
    /// Each schedule starts an override or a roll at set times.
    pub schedule: Option<Vec<ScheduleLayer>>,
    /// Connects to Kafka, to read events and to publish decisions.
    pub kafka: Option<Kafka>,
    /// Reads AWS events from a queue that EventBridge rules feed.
    pub sqs: Option<Sqs>,
    /// Posts each decision to a web address.
    pub webhook: Option<Webhook>,
    /// Says when an incident opens and is resolved.
    pub incidents: Option<Incidents>,
    /// Posts incidents to a Slack channel.
    pub slack: Option<Slack>,
    /// Triggers and resolves a PagerDuty alert for each incident.
    pub pagerduty: Option<PagerDuty>,
}

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize, JsonSchema)]
#[serde(deny_unknown_fields)]
pub struct ScheduleLayer {
    /// No other schedule of the policy may have this name.
    pub name: String,
    /// The schedule fires at these times. The line has five fields, in the policy's time zone. Set this
    /// or `start_time`.
    #[schemars(with = "Option<String>")]
    pub cron: Option<CronLine>,
    /// The schedule fires once, at this time, such as `"2026-11-27 06:00"`. It is in the policy's time
    /// zone, unless it has an offset.
    #[schemars(with = "Option<String>")]
    pub start_time: Option<Moment>,
    /// `set` applies from `start_time` until this time. A date alone means the end of that day.
    #[schemars(with = "Option<String>")]
    pub end_time: Option<Moment>,
    /// Set this to `false` to keep the schedule from firing. Default: `true`.
    pub is_enabled: Option<bool>,
    /// `set` applies for this long after each firing.
    pub duration: Option<Span>,
    /// These keys override the policy for `duration`, or until `end_time`. Set this or `roll`.
    pub set: Option<Layer>,
    /// Each firing starts this roll. Set this or `set`.
    pub roll: Option<roll::RollRequest>,
}

impl Layer {
    /// Raises each pool bound that this layer sets to at least its value in `below`.
    pub(super) fn keep_bounds_of(&mut self, below: &Layer) {
        for (name, pool) in self.pools.iter_mut().flatten() {
            let Some(below) = below.pools.as_ref().and_then(|pools| pools.get(name)) else {
                continue;
            };
            pool.min_nodes = pool.min_nodes.max(pool.min_nodes.and(below.min_nodes));
            pool.max_nodes = pool.max_nodes.max(pool.max_nodes.and(below.max_nodes));
        }
    }

    /// Returns this layer with `top` laid over it. Tables merge key by key, and any other value is replaced.
    pub fn under(&self, top: &Layer) -> Layer {
        let mut merged = json!(self);
        overlay(&mut merged, json!(top));
        let merged = super::from_json(&merged).unwrap_or_else(|_| self.clone());
        Layer { found_pools: self.found_pools.clone(), ..merged }
    }
}

fn overlay(bottom: &mut Value, top: Value) {
    match (bottom, top) {
        (_, Value::Null) => {}
        (Value::Object(bottom), Value::Object(top)) => {
            for (key, value) in top {
                overlay(bottom.entry(key).or_insert(Value::Null), value);
            }
        }
        (bottom, top) => *bottom = top,
    }
}
