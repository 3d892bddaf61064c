//! Tells whether two policies, or two versions of one policy, are about the same machines.

use super::{Ownership, Settings};
use crate::policy::{AwsKeys, Pool};

impl Settings {
    /// A key that only one policy sets may come from the environment, so it counts as no difference.
    fn may_share_account(&self, other: &Settings) -> bool {
        self.kind.account_keys.iter().all(|key| {
            let values = self.platform.own.text(key).zip(other.platform.own.text(key));
            values.is_none_or(|(ours, theirs)| ours == theirs)
        })
    }

    /// Says whether both policies use the same AWS credentials, where that matters. Other
    /// credentials may lead to another account, which can have groups of the same names.
    pub fn signs_in_as(&self, other: &Settings) -> bool {
        let keys = |settings: &Settings| {
            let AwsKeys { region, profile, role_arn, .. } = settings.platform.own.get();
            [region, profile, role_arn, settings.platform.endpoint.clone()]
        };
        !self.kind.uses_aws_endpoint || self.kind.is_simulated || keys(self) == keys(other)
    }

    pub fn is_same_cluster(&self, other: &Settings) -> bool {
        (self.kind.name, self.cluster()) == (other.kind.name, other.cluster())
            && self.may_share_account(other)
    }

    /// Finds the pool of this policy that has the same machines as the pool `theirs` of `other`,
    /// whatever the two pools are called.
    pub fn pool_with_machines_of(&self, other: &Settings, theirs: &Pool) -> Option<&Pool> {
        let in_same_scope = self.is_same_cluster(other)
            || theirs.group.is_account_wide && self.may_share_account(other);
        self.pools.iter().find(|ours| in_same_scope && ours.group.overlaps(&theirs.group))
    }

    /// Finds an earlier pool of this policy that has some of the machines of `pool`.
    pub fn duplicate_of(&self, pool: &Pool) -> Option<&Pool> {
        self.pools.iter().find(|other| other.name < pool.name && other.group.overlaps(&pool.group))
    }

    /// Says whether an adapter that was built for these settings can also serve `other`.
    pub fn has_same_platform(&self, other: &Settings) -> bool {
        let [ours, theirs] = [self, other]
            .map(|settings| Vec::from_iter(settings.pools.iter().filter(|pool| !pool.is_found)));
        (&self.platform, self.finds_pools) == (&other.platform, other.finds_pools)
            && (self.mode, self.roll.conditioned_roll) == (other.mode, other.roll.conditioned_roll)
            && ours.len() == theirs.len()
            && ours.iter().zip(theirs).all(|(ours, theirs)| ours.has_same_machines(theirs))
    }

    /// Names what two policies of one folder share but may not: a name, or machines that both write to.
    pub(in crate::policy) fn clash(&self, other: &Settings) -> Option<String> {
        if self.name == other.name {
            return Some(format!("the name `{}`", self.name));
        }
        if self.dry_run || other.dry_run || self.kind.is_simulated || !self.signs_in_as(other) {
            return None;
        }
        let owns_all =
            self.kind.ownership == Ownership::Cluster || self.finds_pools || other.finds_pools;
        if owns_all && self.is_same_cluster(other) {
            return Some(format!("the {} cluster `{}`", self.kind.title, self.cluster()));
        }
        let shared = other.pools.iter().find_map(|pool| self.pool_with_machines_of(other, pool))?;
        Some(format!("{} `{}`", shared.group.noun, shared.group.name))
    }
}
