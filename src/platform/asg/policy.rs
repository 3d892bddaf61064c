//! The policy key that names a pool's Auto Scaling group, which several platforms share.

use schemars::JsonSchema;
use serde::{Deserialize, Serialize};

use crate::platform::Outcome;
use crate::policy::{Checker, KeyGroup, NodeGroup, PlatformKeys, Pool, Settings};

#[derive(Default, Serialize, Deserialize, JsonSchema)]
struct PoolKeys {
    /// The pool is this Auto Scaling group. Default: the name of the pool.
    auto_scaling_group: Option<String>,
}

pub const POOL_KEYS: KeyGroup =
    KeyGroup::of::<PoolKeys>(&[("auto_scaling_group", "name the table after the pool")]);

pub fn node_group(pool: &str, keys: &PlatformKeys) -> NodeGroup {
    let name = keys.get::<PoolKeys>().auto_scaling_group;
    NodeGroup {
        is_account_wide: true,
        ..NodeGroup::new("the Auto Scaling group", name.as_deref().unwrap_or(pool))
    }
}

/// Returns the name of the pool's own group, for a write to it.
pub fn group_of(settings: &Settings, pool: &str) -> Result<String, Outcome> {
    let group = settings.pool(pool).map(|pool| pool.group.name.clone());
    group.ok_or_else(|| Outcome::Refused(format!("the policy has no pool `{pool}`")))
}

/// Refuses a pool whose group, which `key` names, already belongs to another pool.
pub fn check_own_group(check: &mut Checker, settings: &Settings, pool: &Pool, key: &str) {
    if let Some(other) = settings.duplicate_of(pool) {
        check
            .fail(key, format!("pool `{}` has the same group; give each pool its own", other.name));
    }
}
