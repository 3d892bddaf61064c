//! What a new node of a pool would be like, for when the pool has none to show.

use super::api::is;
use super::pool::Live;
use super::sizes::Size;
use crate::model::{Lifecycle, Name, PoolState, Quantities};

pub const IMAGE_LABEL: &str = "kubernetes.azure.com/node-image-version";
const SPOT_TAINT: &str = "kubernetes.azure.com/scalesetpriority=spot:NoSchedule";
const USUAL_MAX_PODS: u32 = 110;
const WINDOWS_MIB: f64 = 2048.0;
/// AKS does not document the kernel's share, so this errs on the small side.
const LEFT_BY_KERNEL: f64 = 0.96;

/// What AKS withholds from pods.
#[derive(Clone, Copy, Debug, PartialEq)]
pub struct Reserved {
    pub millicores: f64,
    pub memory_mib: f64,
    pub eviction_mib: f64,
}

impl Reserved {
    pub fn of(cores: f64, memory_mib: f64, max_pods: u32) -> Reserved {
        Reserved {
            millicores: (20.0 + 40.0 * cores).min(60.0 + 20.0 * cores).min(100.0 + 10.0 * cores),
            memory_mib: (20.0 * f64::from(max_pods) + 50.0).min(memory_mib / 4.0),
            eviction_mib: 100.0,
        }
    }
}

pub fn describe(state: &mut PoolState, live: &Live<'_>, size: Option<Size>) {
    let (pool, properties) = (live.pool, &live.pool.properties);
    let is_spot = pool.lifecycle() == Lifecycle::Spot;
    let is_windows = is(&properties.os_type, "Windows");
    let has_gpu = size.is_some_and(|size| size.nominal.gpu > 0.0);
    let implied = [
        ("kubernetes.io/os", Some(if is_windows { "windows" } else { "linux" })),
        ("kubernetes.io/arch", size.map(|size| if size.is_arm { "arm64" } else { "amd64" })),
        ("node.kubernetes.io/instance-type", Some(pool.vm_size())),
        ("topology.kubernetes.io/region", Some(&*live.cluster.location)),
        ("agentpool", Some(&*pool.name)),
        ("kubernetes.azure.com/agentpool", Some(&*pool.name)),
        ("kubernetes.azure.com/role", Some("agent")),
        ("kubernetes.azure.com/mode", Some(if state.system { "system" } else { "user" })),
        ("kubernetes.azure.com/priority", Some(if is_spot { "spot" } else { "regular" })),
        ("kubernetes.azure.com/scalesetpriority", is_spot.then_some("spot")),
        ("accelerator", has_gpu.then_some("nvidia")),
        ("kubernetes.azure.com/accelerator", has_gpu.then_some("nvidia")),
        (IMAGE_LABEL, properties.node_image_version.as_deref()),
    ];
    let implied =
        implied.into_iter().filter_map(|(key, value)| Some((key.into(), Name::from(value?))));
    state.labels = properties.node_labels.clone().into_iter().flatten().chain(implied).collect();
    let own = properties.node_taints.iter().flatten().map(String::as_str);
    let taints = own.filter(|&taint| taint != SPOT_TAINT).chain(is_spot.then_some(SPOT_TAINT));
    state.taints = taints.filter_map(|taint| taint.parse().ok()).collect();
    state.max_tasks = properties.max_pods;

    let Some(Size { nominal, .. }) = size else { return };
    let max_pods = properties.max_pods.unwrap_or(USUAL_MAX_PODS);
    let reserved = Reserved::of(nominal.cpu, nominal.memory_mib, max_pods);
    let withheld =
        reserved.memory_mib + reserved.eviction_mib + if is_windows { WINDOWS_MIB } else { 0.0 };
    let partitions = match properties.gpu_instance_profile.as_deref() {
        Some("MIG1g") => 7.0,
        Some("MIG2g") => 3.0,
        Some("MIG3g") => 2.0,
        _ => 1.0,
    };
    state.size = Some(nominal);
    state.allocatable = Some(Quantities {
        cpu: (nominal.cpu * 1000.0 - reserved.millicores).max(0.0) / 1000.0,
        memory_mib: (nominal.memory_mib * LEFT_BY_KERNEL - withheld).floor().max(0.0),
        gpu: nominal.gpu * partitions,
        ..Quantities::default()
    });
}
