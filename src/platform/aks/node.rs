//! What a new node of a pool would be like, for when the pool has none to show.

use super::api::is;
use super::pool::Live;
use super::sizes::Size;
use crate::model::{Lifecycle, PoolState, Quantities};
use crate::platform::kubernetes::template::known_labels;

pub const IMAGE_LABEL: &str = "kubernetes.azure.com/node-image-version";
const SPOT_TAINT: &str = "kubernetes.azure.com/scalesetpriority=spot:NoSchedule";
const USUAL_MAX_PODS: u32 = 110;
const EVICTION_MIB: f64 = 100.0;
const WINDOWS_MIB: f64 = 2048.0;
/// AKS does not document the kernel's share, so this errs on the small side.
const LEFT_BY_KERNEL: f64 = 0.96;

fn reserved_millicores(cores: f64) -> f64 {
    (20.0 + 40.0 * cores).min(60.0 + 20.0 * cores).min(100.0 + 10.0 * cores)
}

fn reserved_mib(nominal_mib: f64, max_pods: u32) -> f64 {
    (20.0 * f64::from(max_pods) + 50.0).min(nominal_mib / 4.0)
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
    state.labels =
        properties.node_labels.clone().into_iter().flatten().chain(known_labels(implied)).collect();
    let own = properties.node_taints.iter().flatten().map(String::as_str);
    let taints = own.filter(|&taint| taint != SPOT_TAINT).chain(is_spot.then_some(SPOT_TAINT));
    state.taints = taints.filter_map(|taint| taint.parse().ok()).collect();
    state.max_tasks = properties.max_pods;

    let Some(Size { nominal, .. }) = size else { return };
    let max_pods = properties.max_pods.unwrap_or(USUAL_MAX_PODS);
    let for_windows = if is_windows { WINDOWS_MIB } else { 0.0 };
    let withheld = reserved_mib(nominal.memory_mib, max_pods) + EVICTION_MIB + for_windows;
    let partitions = match properties.gpu_instance_profile.as_deref() {
        Some("MIG1g") => 7.0,
        Some("MIG2g") => 3.0,
        Some("MIG3g") => 2.0,
        _ => 1.0,
    };
    state.size = Some(nominal);
    state.allocatable = Some(Quantities {
        cpu: (nominal.cpu * 1000.0 - reserved_millicores(nominal.cpu)).max(0.0) / 1000.0,
        memory_mib: (nominal.memory_mib * LEFT_BY_KERNEL - withheld).floor().max(0.0),
        gpu: nominal.gpu * partitions,
        ..Quantities::default()
    });
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn what_aks_withholds_matches_its_documentation() {
        assert_eq!(8000.0 - reserved_mib(8000.0, 30) - EVICTION_MIB, 7250.0);
        assert_eq!([reserved_mib(4000.0, 70), reserved_mib(16_000.0, 32)], [1000.0, 690.0]);
        let millicores = [1.0, 2.0, 4.0, 8.0, 16.0, 32.0, 64.0].map(reserved_millicores);
        assert_eq!(millicores, [60.0, 100.0, 140.0, 180.0, 260.0, 420.0, 740.0]);
    }
}
