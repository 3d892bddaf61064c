//! Refuses the keys that the policy's platform does not have, or cannot honour.

use serde_json::{Value, json};

use super::{PlatformKind, PlatformKinds};
use crate::policy::error::unknown_key;
use crate::policy::rules::{self, Support, pool::PoolLayer};
use crate::policy::{AWS_KEYS, Checker, KeyGroup, Layer, PlatformKeys, PlatformSettings};

/// Checks the keys of `[platform]` and of each pool that belong to particular platforms.
pub fn check_own_keys(
    check: &mut Checker,
    layer: &Layer,
    kind: &PlatformKind,
    kinds: PlatformKinds,
) {
    // AWS's sources of events and metrics serve any platform, and need the AWS keys.
    let mut metrics = layer.metrics.iter().flatten();
    let reads_aws = layer.sqs.is_some()
        || layer.kafka.as_ref().is_some_and(|kafka| kafka.msk_iam)
        || metrics.any(|(_, metric)| {
            let is_signed = metric.prometheus.as_ref().is_some_and(|query| query.sigv4);
            is_signed || metric.sqs.is_some() || metric.cloudwatch.is_some()
        });
    let extra: &[KeyGroup] = if reads_aws || kind.is_simulated { &[AWS_KEYS] } else { &[] };
    if let Some(platform) = &layer.platform {
        let table = Table {
            kind,
            kinds,
            groups: |kind| kind.keys,
            extra,
            common: || json!(PlatformSettings::default()),
        };
        check.within("platform", |check| table.check(check, &platform.own));
    }
    let table = Table {
        kind,
        kinds,
        groups: |kind| kind.pool_keys,
        extra: &[],
        common: || json!(PoolLayer::default()),
    };
    check.each("pools", layer.pools.iter().flatten(), |check, _, pool| {
        table.check(check, &pool.own)
    });
}

/// Describes a table of the policy to which platforms add keys.
struct Table<'a> {
    kind: &'a PlatformKind,
    kinds: PlatformKinds,
    /// Selects the keys that a platform adds to this table.
    groups: fn(&PlatformKind) -> &'static [KeyGroup],
    /// These keys are accepted whatever the platform.
    extra: &'a [KeyGroup],
    /// Returns the keys that the table has on every platform.
    common: fn() -> Value,
}

impl Table<'_> {
    fn check(&self, check: &mut Checker, written: &PlatformKeys) {
        let accepts =
            |other: &&&PlatformKind| self.kind.is_simulated || other.name == self.kind.name;
        let accepted = || {
            self.kinds.iter().filter(accepts).flat_map(|kind| (self.groups)(kind)).chain(self.extra)
        };
        for (key, value) in &written.0 {
            match accepted().find(|group| group.names().contains(key)) {
                Some(group) => check.report((group.check)(&json!({ key: value }))),
                None => check.fail(key, self.refusal(key, accepted().flat_map(KeyGroup::names))),
            }
        }
    }

    fn refusal(&self, key: &String, accepted: impl Iterator<Item = String>) -> String {
        let group_of = |kind: &PlatformKind| {
            (self.groups)(kind).iter().find(|group| group.names().contains(key))
        };
        let (owners, groups): (Vec<&str>, Vec<&KeyGroup>) =
            self.kinds.iter().filter_map(|kind| Some((kind.name, group_of(kind)?))).unzip();
        let Some(group) = groups.first() else {
            let (common, accepted): (_, Vec<String>) = ((self.common)(), accepted.collect());
            let common = common.as_object().into_iter().flatten().map(|(name, _)| name);
            let known: Vec<&str> = common.chain(&accepted).map(String::as_str).collect();
            return unknown_key(key, &known);
        };
        let remedy = group.remedies.iter().find(|(name, _)| name == key);
        let remedy = remedy.map_or("remove it", |(_, remedy)| remedy);
        format!("it is for {}, not {}; {remedy}", owners.join(", "), self.kind)
    }
}

/// Refuses the keys of each feature that the platform does not support.
pub fn check_features(
    check: &mut Checker,
    layer: &Layer,
    kind: &PlatformKind,
    kinds: PlatformKinds,
) {
    let written = json!(layer);
    if !kind.runs_kubernetes {
        let able: Vec<&str> =
            kinds.iter().filter(|kind| kind.runs_kubernetes).map(|kind| kind.name).collect();
        let message = format!("it works only on {}; use another query", able.join(", "));
        fail_where_set(check, &written, "metrics.*.kubernetes", &message);
    }
    for feature in rules::features().filter(|_| !kind.is_simulated) {
        let Support::No(instead) = kind.support(feature) else { continue };
        for path in feature.keys {
            fail_where_set(check, &written, path, instead);
            fail_where_set(check, &written, &format!("pools.*.{path}"), instead);
        }
    }
}

/// Reports each value that `path` matches. [`rules::Feature::keys`] describes how a path is written.
fn fail_where_set(check: &mut Checker, table: &Value, path: &str, message: &str) {
    let (step, rest) = path.split_once('.').unwrap_or((path, ""));
    let (wanted, word) = step.split_once('=').unzip();
    let keyed = table.as_object().into_iter().flatten().map(|(key, value)| (key.clone(), value));
    let listed = table.as_array().into_iter().flatten().enumerate();
    let entries = keyed.chain(listed.map(|(index, value)| (index.to_string(), value)));
    for (key, value) in entries.filter(|(key, _)| step == "*" || wanted.unwrap_or(step) == key) {
        let is_set = ![json!(null), json!([]), json!({})].contains(value);
        if !rest.is_empty() {
            check.within(key, |check| fail_where_set(check, value, rest, message));
        } else if is_set && word.is_none_or(|word| value.to_string().trim_matches('"') == word) {
            check.fail(&key, message);
        }
    }
}
