//! What the policy needs to know about a platform. Each platform fills this in for itself.

use std::fmt;

use super::Settings;
use crate::model::{Capabilities, Lifecycle};
use crate::policy::rules::{Feature, Support};
use crate::policy::{Checker, KeyGroup, Layer, NodeGroup, PlatformKeys, RollRequest};

/// Lists the platforms that a policy may name. `platform::kinds` returns those of this build.
pub type PlatformKinds = &'static [&'static PlatformKind];

/// A platform states what differs, and takes the rest from [`PlatformKind::DEFAULT`].
#[derive(Debug)]
pub struct PlatformKind {
    /// A policy chooses the platform by writing this as `platform.kind`.
    pub name: &'static str,
    /// The manual calls the platform this.
    pub title: &'static str,
    pub capabilities: fn() -> Capabilities,
    /// The platform adds these keys to the `[platform]` table.
    pub keys: &'static [KeyGroup],
    /// The platform adds these keys to each `[pools.NAME]` table.
    pub pool_keys: &'static [KeyGroup],
    /// The platform supports these features otherwise than most do.
    pub exceptions: &'static [(Feature, Support)],
    /// Finds a pool's machines from the pool's name, its own keys and the whole policy.
    pub node_group: fn(&str, &PlatformKeys, &Layer) -> NodeGroup,
    /// Says whether, under this policy, the adapter reports pools that the policy does not name.
    pub finds_pools: fn(&Layer) -> bool,
    pub default_lifecycle: Lifecycle,
    /// Reports the values and combinations that the platform cannot honour.
    pub check: fn(&mut Checker, &Settings),
    /// Reports what the platform cannot honour in a roll that a schedule or a command asks for.
    pub check_roll: fn(&mut Checker, &RollRequest),
    /// Two policies are for different accounts if both set one of these keys, to different values.
    pub account_keys: &'static [&'static str],
    pub ownership: Ownership,
    /// The platform is an AWS service, so `platform.endpoint` applies to every AWS call.
    pub uses_aws_endpoint: bool,
    /// The adapter takes EC2's events about single instances, such as spot warnings.
    pub takes_instance_events: bool,
    /// The adapter takes the ECS events that name its cluster.
    pub takes_cluster_events: bool,
    /// The adapter finds its nodes through a kubeconfig, and can answer a `kubernetes` metric query.
    pub runs_kubernetes: bool,
    /// No cloud is behind the platform. It accepts every platform's keys and every feature, so that
    /// any policy can be tried on it by changing `platform.kind` alone.
    pub is_simulated: bool,
}

/// Says what only one live policy may write to.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Ownership {
    /// Several policies may share a cluster, as long as each has its own node groups.
    NodeGroups,
    /// Some settings belong to the cluster as a whole, so two policies would overwrite each other.
    Cluster,
}

impl PlatformKind {
    pub const DEFAULT: PlatformKind = PlatformKind {
        name: "",
        title: "",
        capabilities: Capabilities::default,
        keys: &[],
        pool_keys: &[],
        exceptions: &[],
        node_group: |pool, _, _| NodeGroup::new("the pool", pool),
        finds_pools: |_| false,
        default_lifecycle: Lifecycle::OnDemand,
        check: |_, _| {},
        check_roll: |_, _| {},
        account_keys: &[],
        ownership: Ownership::NodeGroups,
        uses_aws_endpoint: false,
        takes_instance_events: false,
        takes_cluster_events: false,
        runs_kubernetes: false,
        is_simulated: false,
    };

    pub fn capabilities(&self) -> Capabilities {
        (self.capabilities)()
    }

    pub fn support(&self, feature: &Feature) -> Support {
        let exception = self.exceptions.iter().find(|(listed, _)| listed == feature);
        exception.map_or(feature.default_support, |&(_, support)| support)
    }
}

impl fmt::Display for PlatformKind {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str(self.name)
    }
}
