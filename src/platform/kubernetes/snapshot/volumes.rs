//! Works out where a pod's persistent volumes let it run, and where volumes are still attached.

use rustc_hash::FxHashSet;

use super::super::objects::selector::{NodeSelector, Requirement};
use super::super::objects::store::Objects;
use crate::model::{LabelExpr, Name};
use crate::platform::kubeconfig::{REGION_LABEL, ZONE_LABEL};

pub enum VolumeProblem {
    /// The claim or its volume is missing, or the claim binds without waiting for a pod. A new node
    /// would not help the pod.
    AwaitsVolume,
    Unmodelled(&'static str),
}

/// Returns the conditions that a node must meet to mount the claim, which is named as `namespace/name`.
pub fn volume_node_conditions(
    claim: &Name,
    objects: &Objects,
    host_of: &dyn Fn(&Name) -> Name,
) -> Result<Vec<LabelExpr>, VolumeProblem> {
    let claim = objects.claims.rows.get(claim).ok_or(VolumeProblem::AwaitsVolume)?;
    if !claim.volume_name.is_empty() {
        let volume =
            objects.volumes.rows.get(&claim.volume_name).ok_or(VolumeProblem::AwaitsVolume)?;
        let affinity = volume.affinity.iter().map(|affinity| affinity.to_expr(host_of));
        return Ok(affinity.chain(volume.labels.iter().map(unless_unzoned)).collect());
    }
    let class = claim.storage_class_name.as_ref().and_then(|name| objects.classes.rows.get(name));
    let class = class.filter(|class| class.volume_binding_mode == "WaitForFirstConsumer");
    let class = class.ok_or(VolumeProblem::AwaitsVolume)?;
    if class.provisioner == "kubernetes.io/no-provisioner" {
        return Err(VolumeProblem::Unmodelled("a claim on a volume that is made by hand"));
    }
    let selector = NodeSelector { node_selector_terms: Some(class.allowed_topologies.clone()) };
    Ok(Vec::from_iter((!class.allowed_topologies.is_empty()).then(|| selector.to_expr(host_of))))
}

/// Returns the Nodes that have an attached volume which none of their pods uses.
pub fn detaching_from(objects: &Objects) -> impl Iterator<Item = &Name> {
    let attached = objects.attachments.rows.values().filter_map(|attachment| {
        Some((&attachment.node_name, attachment.source.persistent_volume_name.as_ref()?))
    });
    let mut unused: FxHashSet<(&Name, &Name)> = attached.collect();
    if !unused.is_empty() {
        for pod in objects.pods.rows.values() {
            let Some(node) = pod.bound_to() else { continue };
            let names = pod.class.claims.iter().chain(&pod.extras.ephemeral_claims);
            for claim in names.filter_map(|name| objects.claims.rows.get(name)) {
                unused.remove(&(node, &claim.volume_name));
            }
        }
    }
    unused.into_iter().map(|(node, _)| node)
}

/// Requires a volume's zone or region label, except on a node that has neither a zone nor a region.
fn unless_unzoned(label: &Requirement) -> LabelExpr {
    let zoned = [ZONE_LABEL, REGION_LABEL].map(|key| LabelExpr::Exists { key: key.into() });
    LabelExpr::Any(vec![label.on_node(), LabelExpr::Not(Box::new(LabelExpr::Any(zoned.into())))])
}
