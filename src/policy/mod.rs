//! The policy: a file, and the schedules and live overrides that are laid over it.
//!
//! A [`Layer`] holds the keys as they are written, and [`Settings`] is a layer that has been validated
//! and has its defaults filled in. The folder `rules` has one file for each table.

mod assignments;
mod calendar;
mod checker;
mod connections;
mod dates;
mod document;
mod effective;
mod error;
mod gaps;
mod holidays;
mod incidents;
mod ineffective;
mod instance;
mod layer;
mod load;
mod mistakes;
mod node_group;
mod overrides;
mod parse;
mod platform_keys;
mod provenance;
mod queries;
mod rotation;
pub mod rules;
mod schema;
mod secret;
mod settings;
mod tags;
mod taints;

use std::collections::BTreeMap;
use std::path::Path;
use std::sync::Arc;

pub use assignments::read_assignments;
pub use calendar::{CronLine, Interval, Window, WindowLine, Zone};
pub use checker::Checker;
pub use connections::{Kafka, Sqs, Webhook};
pub use dates::{DateRange, Moment};
use document::Document;
pub use effective::{CalendarEntry, CalendarKind, EffectivePolicy};
pub use error::{PolicyError, Problem, did_you_mean};
pub use gaps::GAP;
pub use holidays::Holiday;
pub use incidents::{Incidents, PagerDuty, Slack};
pub use instance::{InstanceSize, instance_size, usable_part};
pub use layer::Layer;
pub use mistakes::missing_unit;
pub use node_group::NodeGroup;
pub use overrides::{MAX_OVERRIDE, Override, mask_forbidden};
pub use parse::{from_json, in_any_case};
pub use platform_keys::{AWS_KEYS, AwsKeys, KeyGroup, PlatformKeys, PlatformSettings};
pub use provenance::TracedValues;
pub use queries::{
    CloudWatchQuery, KafkaLag, KubernetesQuery, MetricQuery, NodeResource, PrometheusQuery,
    SqsDepth,
};
pub use rotation::Rotating;
pub use rules::choose::Choose;
pub use rules::commitments::Commitment;
pub use rules::headroom::{Headroom, HeadroomUnit};
pub use rules::limits::{GpuBounds, Limits};
pub use rules::maintenance::{Exclusion, Maintenance};
pub use rules::metrics::{Metric, MetricGoal};
pub use rules::objective::Objective;
pub use rules::pool::Pool;
pub use rules::roll::{Roll, RollRequest};
pub use rules::scale_down::ScaleDown;
pub use rules::scaling::Scaling;
pub use rules::shutdown::ShutdownHours;
pub use rules::spot::Spot;
pub use schema::schema;
pub use secret::{MASK, Secret, read_secret, unreadable};
use serde_json::{Value, json};
pub use settings::{
    Firings, Ownership, PlatformKind, PlatformKinds, Schedule, ScheduledTask, Settings,
};
pub use taints::is_transient;

/// This is one cluster's validated policy file.
#[derive(Clone, Debug)]
pub struct Policy {
    base: Arc<Settings>,
    kinds: PlatformKinds,
    /// Holds the events of each holiday calendar, by the path that the file gives.
    calendars: BTreeMap<String, Arc<[Holiday]>>,
}

impl Policy {
    /// Reads and validates a policy. Error messages call the text `origin`.
    pub fn parse(text: &str, origin: &str, kinds: PlatformKinds) -> Result<Policy, PolicyError> {
        Policy::from_document(&Document::of(text, origin), kinds)
    }

    fn from_document(document: &Document, kinds: PlatformKinds) -> Result<Policy, PolicyError> {
        let written = document.as_json();
        for problems in [gaps::find(&written), mistakes::find(&written, mistakes::in_file)] {
            if !problems.is_empty() {
                return Err(document.locate(problems));
            }
        }
        Policy::from_layer(document.deserialize()?, kinds)
            .map_err(|problems| document.locate(problems))
    }

    pub fn from_layer(file: Layer, kinds: PlatformKinds) -> Result<Policy, Vec<Problem>> {
        let (base, mut problems) = settings::resolve(file, kinds);
        let policy = Policy { base: Arc::new(base), kinds, calendars: BTreeMap::new() };
        if problems.is_empty() {
            problems = policy.check_schedules();
        }
        if problems.is_empty() { Ok(policy) } else { Err(problems) }
    }

    /// Validates an edited copy of the file, which keeps the holidays that have been read.
    pub fn with_file(&self, file: Layer) -> Result<Policy, Vec<Problem>> {
        let edited = Policy::from_layer(file, self.kinds)?;
        let base = Arc::new(self.with_holidays(Arc::unwrap_or_clone(edited.base)));
        Ok(Policy { base, ..self.clone() })
    }

    /// Reads the holiday calendars that the policy names, whose paths start at `folder`.
    fn with_calendars(mut self, folder: &Path) -> Result<Policy, Vec<Problem>> {
        let (file, mut check) = (self.base.written.clone(), Checker::default());
        let pools = file.pools.iter().flatten();
        let own = pools.map(|(name, pool)| (vec!["pools", name.as_str()], &pool.shutdown_hours));
        for (table, hours) in [(Vec::new(), &file.shutdown_hours)].into_iter().chain(own) {
            let named = hours.as_ref().and_then(|hours| hours.calendar.as_ref());
            let Some(name) = named.filter(|&name| !self.calendars.contains_key(name)) else {
                continue;
            };
            let path = folder.join(name);
            let read = if name.contains("://") {
                // A calendar's address is often its only password, so it is not repeated.
                Err("it must be a file; download the calendar, and name that file".to_owned())
            } else {
                holidays::read(&path, &self.base.timezone)
                    .map_err(|why| format!("{}: {why}", path.display()))
            };
            match read {
                Ok(events) => _ = self.calendars.insert(name.clone(), events.into()),
                Err(why) => {
                    check.fail_at(&[table, vec!["shutdown_hours", "calendar"]].concat(), why)
                }
            }
        }
        self.base = Arc::new(self.with_holidays(Settings::clone(&self.base)));
        if check.problems.is_empty() { Ok(self) } else { Err(check.problems) }
    }

    fn with_holidays(&self, mut settings: Settings) -> Settings {
        let own = settings.pools.iter_mut().map(|pool| &mut pool.shutdown_hours);
        for hours in own.chain([&mut settings.shutdown_hours]) {
            let events = hours.calendar.as_ref().and_then(|name| self.calendars.get(name));
            hours.holidays = events.cloned().unwrap_or_default();
        }
        settings
    }

    /// Says whether two policies have the same keys and the same holidays.
    pub fn is_same_as(&self, other: &Policy) -> bool {
        self.file() == other.file() && self.calendars == other.calendars
    }

    /// Compares the holidays alone, wherever their files are.
    pub fn has_same_holidays(&self, other: &Policy) -> bool {
        self.calendars.values().eq(other.calendars.values())
    }

    /// Returns the settings of the file alone, with no schedule or override laid over them.
    pub fn base(&self) -> &Arc<Settings> {
        &self.base
    }

    /// Returns the file as it was written, without defaults.
    pub fn file(&self) -> &Layer {
        &self.base.written
    }

    pub fn into_dry_run(mut self) -> Policy {
        let base = Arc::make_mut(&mut self.base);
        (base.dry_run, Arc::make_mut(&mut base.written).dry_run) = (true, Some(true));
        self
    }

    /// Returns the part of the file that says where the machines are. It holds no secret, so it can be stored.
    pub fn machines_as_json(&self) -> Value {
        let Layer { name, mode, platform, mut pools, .. } = self.file().clone();
        for pool in pools.iter_mut().flat_map(|pools| pools.values_mut()) {
            (pool.scaling, pool.scale_down, pool.headroom, pool.objective) = Default::default();
            (pool.spot, pool.shutdown_hours, pool.priority) = Default::default();
        }
        json!(Layer { name, mode, platform, pools, ..Layer::default() })
    }

    /// Reads what `machines_as_json` stored. Problems are ignored, since validation may have become
    /// stricter and the machines must still be released.
    pub fn from_machines(stored: &Value, kinds: PlatformKinds) -> Option<Policy> {
        let (base, _) = settings::resolve(from_json(stored).ok()?, kinds);
        kinds.iter().any(|kind| kind.name == base.kind.name).then(|| Policy {
            base: base.into(),
            kinds,
            calendars: BTreeMap::new(),
        })
    }
}
