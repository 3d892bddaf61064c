//! Lists a policy's values as dotted keys, each with the place that it comes from.

use std::collections::BTreeMap;
use std::path::Path;

use serde::{Deserialize, Serialize};
use serde_json::Value;
use toml::Spanned;
use toml::de::{DeValue, ValueDeserializer};

use super::document::{Document, name_of};
use super::secret::is_surely_a_path;
use super::{MASK, Policy, PolicyError, schema};
use crate::model::Time;

/// The defaults of these tables apply even if the policy leaves the table out.
const TABLES_WITH_DEFAULTS: [&str; 5] = ["scaling", "scale_down", "headroom", "spot", "roll"];

#[derive(Clone, Serialize)]
pub struct TracedValue {
    /// This is the value in TOML, or a mask if it may be a secret.
    pub value: String,
    /// This is a file and a line, or else it starts with `default`.
    pub from: String,
    /// A change to a secret must be noticed, although the secret is never shown.
    #[serde(skip)]
    unmasked: String,
}

impl TracedValue {
    pub fn has_same_value(&self, other: &TracedValue) -> bool {
        self.unmasked == other.unmasked
    }
}

pub type TracedValues = BTreeMap<String, TracedValue>;

impl Policy {
    /// Lists the values that the policy at `path` writes or inherits.
    pub fn written_values(path: &Path) -> Result<TracedValues, PolicyError> {
        let (document, mut values) = (Document::read(path)?, TracedValues::new());
        for (key, value) in document.merged()?.get_ref().iter() {
            flatten(&document, &[key.get_ref().as_ref()], value, &mut values);
        }
        Ok(values)
    }

    /// Lays the schedules that apply at `now` over the written values, and adds the defaults.
    pub fn values_in_force(&self, written: &TracedValues, now: Time) -> TracedValues {
        let mut values = defaults(&schema(self.kinds));
        values.extend(written.clone());
        for name in self.effective(now, &[]).overrides {
            let prefix = dotted(&["schedule", &name, "set"]) + ".";
            for (key, traced) in written {
                let Some(key) = key.strip_prefix(&prefix) else { continue };
                let from = format!("{}, while schedule {name} is in force", traced.from);
                values.insert(key.to_owned(), TracedValue { from, ..traced.clone() });
            }
        }
        values
    }
}

fn flatten(
    document: &Document,
    key: &[&str],
    value: &Spanned<DeValue<'_>>,
    values: &mut TracedValues,
) {
    match (key, value.get_ref()) {
        (["schedule", _, "name"], _) => {}
        (["schedule"], DeValue::Array(schedules)) => {
            for schedule in schedules.iter() {
                let name = name_of(schedule.get_ref()).unwrap_or_default();
                flatten(document, &["schedule", name], schedule, values);
            }
        }
        (_, DeValue::Table(table)) if !table.is_empty() => {
            for (inner, value) in table.iter() {
                flatten(document, &[key, &[inner.get_ref().as_ref()]].concat(), value, values);
            }
        }
        _ => {
            let plain = toml::Value::deserialize(ValueDeserializer::from(value.clone()));
            let unmasked = plain.as_ref().map(toml::Value::to_string).unwrap_or_default();
            let text = plain.as_ref().ok().and_then(toml::Value::as_str).unwrap_or(&unmasked);
            let shown = if may_be_secret(key, text) { MASK } else { &unmasked }.to_owned();
            let from = document.place(value.span().start);
            values.insert(dotted(key), TracedValue { value: shown, from, unmasked });
        }
    }
}

fn may_be_secret(key: &[&str], value: &str) -> bool {
    match key {
        [.., "url" | "routing_key" | "external_id"] | ["kafka", "settings", ..] => true,
        ["kafka", "setting_files", _] => !is_surely_a_path(Path::new(value)),
        [.., last] if last.ends_with("_file") => !is_surely_a_path(Path::new(value)),
        _ => value.contains("://") && value.contains(['@', '?']),
    }
}

fn dotted(key: &[&str]) -> String {
    let is_bare = |part: &str| part.chars().all(|c| c.is_ascii_alphanumeric() || "-_".contains(c));
    let part = |part: &&str| if is_bare(part) { (*part).to_owned() } else { format!("{part:?}") };
    key.iter().map(part).collect::<Vec<_>>().join(".")
}

/// Takes the defaults from the schema's descriptions, so that they agree with the manual.
fn defaults(schema: &Value) -> TracedValues {
    let keys_of = |table: &str| {
        let reference = schema["properties"][table]["anyOf"][0]["$ref"].as_str()?;
        Some((format!("{table}."), schema.pointer(reference.strip_prefix('#')?)?))
    };
    let mut values = TracedValues::new();
    for (prefix, table) in
        TABLES_WITH_DEFAULTS.into_iter().filter_map(keys_of).chain([(String::new(), schema)])
    {
        for (key, property) in table["properties"].as_object().into_iter().flatten() {
            let stated = property["description"].as_str().and_then(stated_default);
            values.extend(stated.map(|default| (format!("{prefix}{key}"), default)));
        }
    }
    values
}

/// Reads an ending such as "Default: 10, unless an objective chooses a value."
fn stated_default(description: &str) -> Option<TracedValue> {
    let stated = description.rsplit_once("Default:")?.1.replace('\n', " ");
    let stated = stated.trim().trim_end_matches('.');
    let (value, caveat) = stated.split_at(stated.find(',').unwrap_or(stated.len()));
    let value = value.trim_matches('`').parse::<toml::Value>().ok()?.to_string();
    Some(TracedValue { unmasked: value.clone(), value, from: format!("default{caveat}") })
}
