//! What the stories need of a cloud.

use std::collections::BTreeMap;
use std::process::Command;

use crate::rig::TestClock;

/// Each has machines of 4 vCPUs and about 16 GiB or more.
#[derive(Clone, Copy, Debug, PartialEq)]
pub enum PoolKind {
    General,
    /// With whatever taint the cloud adds.
    Spot,
    /// One GPU, and the taint `nvidia.com/gpu`.
    Gpu,
}

#[derive(Clone, Copy, Debug)]
pub struct PoolSpec {
    pub name: &'static str,
    pub kind: PoolKind,
    /// At the start.
    pub nodes: u32,
    /// Of the whole pool. Set if the native autoscaler is on.
    pub bounds: Option<(u32, u32)>,
}

#[derive(Clone, Debug, PartialEq)]
pub struct Machine {
    /// Its Node's name.
    pub name: String,
    /// Differs when a machine comes back under its name.
    pub incarnation: String,
    pub provider_id: String,
    /// By the policy's name.
    pub pool: String,
    pub version: String,
    pub labels: BTreeMap<String, String>,
    /// Each as `key=value:NoSchedule`.
    pub taints: Vec<String>,
}

pub trait TestCloud: Send + Sync + 'static {
    /// Whether its native autoscaler grows a pool to a raised minimum.
    const GROWS_TO_MINIMUM: bool;

    fn start(pools: &[PoolSpec], clock: TestClock) -> Self;

    /// Lines for `[platform]`, without `kubeconfig` and `poll_interval`.
    fn platform_keys(&self) -> String;

    /// Lines for the pool's table, without `lifecycle`, `min_nodes` and `max_nodes`.
    fn pool_keys(&self, pool: &PoolSpec) -> String;

    /// Dummy credentials and loopback token endpoints, as the binary's environment.
    fn give_credentials(&self, command: &mut Command);

    /// Those that run now. It is called several times a second, so it may also advance operations.
    fn machines(&self) -> Vec<Machine>;

    /// The size that the whole pool was asked for.
    fn target(&self, pool: &str) -> u32;

    fn set_sold_out(&self, pool: &str, sold_out: bool);

    /// An upgrade that lasts until it is told to end, and replaces no machine.
    fn set_upgrading(&self, pool: &str, upgrading: bool);

    /// New machines get a newer version, and the existing ones are behind.
    fn publish_version(&self, pool: &str);

    /// `None` while the native autoscaler is off.
    fn bounds(&self, pool: &str) -> Option<(u32, u32)>;

    /// As a Terraform apply does. It turns the native autoscaler on.
    fn set_bounds(&self, pool: &str, bounds: (u32, u32));

    /// What the native autoscaler calls the pool in its status.
    fn native_name(&self, pool: &str) -> String {
        pool.to_owned()
    }

    /// As the native autoscaler does.
    fn grow(&self, pool: &str, to: u32);

    /// As the native autoscaler does: deletes the machine, and lowers the target.
    fn remove(&self, machine: &Machine);
}
