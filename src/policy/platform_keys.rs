//! The `[platform]` table, and the keys that each platform declares for itself.

use std::collections::BTreeMap;
use std::path::PathBuf;

use schemars::{JsonSchema, Schema, SchemaGenerator};
use serde::de::DeserializeOwned;
use serde::{Deserialize, Serialize};
use serde_json::{Value, json};

use super::error::Problem;
use super::parse::{from_json, in_any_case};
use crate::model::Span;

#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize, JsonSchema)]
pub struct PlatformSettings {
    /// The cluster runs on this platform.
    #[serde(deserialize_with = "in_any_case")]
    pub kind: String,
    /// The platform knows the cluster by this name. Default: the policy's `name`.
    pub cluster: Option<String>,
    /// This replaces the platform's usual API address. On ParallelCluster it is the address of the
    /// ParallelCluster API.
    pub endpoint: Option<String>,
    /// The whole cluster is read this often, from 1 second to 10 minutes. Default: `"15s"`.
    pub poll_interval: Option<Span>,
    /// Prices come from this CSV file instead of the cloud. It is read again whenever it changes.
    pub offerings: Option<PathBuf>,
    #[serde(flatten)]
    #[schemars(skip)]
    pub own: PlatformKeys,
}

impl PlatformSettings {
    pub fn poll_interval(&self) -> Span {
        self.poll_interval.unwrap_or(Span::seconds(15))
    }
}

/// Holds the keys of a table that only some platforms have, as they were written.
/// They are checked against the platform's [`KeyGroup`]s when the policy is resolved.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
#[serde(from = "BTreeMap<String, Value>")]
pub struct PlatformKeys(pub(super) BTreeMap<String, Value>);

impl From<BTreeMap<String, Value>> for PlatformKeys {
    /// A stored policy may spell an unset key as a null.
    fn from(mut keys: BTreeMap<String, Value>) -> PlatformKeys {
        keys.retain(|_, value| !value.is_null());
        PlatformKeys(keys)
    }
}

impl PlatformKeys {
    /// Reads the keys of one group. This cannot fail for a valid policy, so it returns no error.
    pub fn get<T: DeserializeOwned + Default>(&self) -> T {
        serde_json::from_value(json!(self)).unwrap_or_default()
    }

    /// Reads one key that holds text.
    pub fn text(&self, key: &str) -> Option<&str> {
        self.0.get(key)?.as_str()
    }
}

/// Describes a struct of optional keys that one or more platforms accept.
#[derive(Clone, Copy, Debug)]
pub struct KeyGroup {
    /// Returns every key of the group, each with a null value.
    pub(super) blank: fn() -> Value,
    pub(super) check: fn(&Value) -> Option<Problem>,
    pub(super) schema: fn(&mut SchemaGenerator) -> Schema,
    /// For some keys, this tells a user of another platform what to write instead.
    pub(super) remedies: &'static [(&'static str, &'static str)],
}

impl KeyGroup {
    pub const fn of<T: Default + Serialize + DeserializeOwned + JsonSchema>(
        remedies: &'static [(&'static str, &'static str)],
    ) -> KeyGroup {
        let (blank, check) = (|| json!(T::default()), |keys: &Value| from_json::<T>(keys).err());
        KeyGroup { blank, check, schema: T::json_schema, remedies }
    }

    pub fn names(&self) -> Vec<String> {
        (self.blank)().as_object().into_iter().flatten().map(|(name, _)| name.clone()).collect()
    }
}

/// These keys say how to reach AWS. AWS's sources of events and metrics use them on any platform.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize, JsonSchema)]
pub struct AwsKeys {
    /// Calls go to this AWS region. Default: the region of the usual AWS settings.
    pub region: Option<String>,
    /// Credentials come from this profile of the AWS configuration files.
    pub profile: Option<String>,
    /// The daemon assumes this role for the cluster.
    pub role_arn: Option<String>,
    /// This external id is sent when `role_arn` is assumed.
    pub external_id: Option<String>,
}

pub const AWS_KEYS: KeyGroup =
    KeyGroup::of::<AwsKeys>(&[("region", "remove it, or on gke use `location`")]);
