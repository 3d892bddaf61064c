//! What the clouds have in common when they describe a node that does not exist yet.

use crate::model::Name;

/// What EKS and GKE withhold of a node's CPU.
pub fn reserved_millicores(millicores: u64) -> u64 {
    tiered(millicores, &[(1000, 600), (2000, 100), (4000, 50), (u64::MAX, 25)])
}

/// Each tier is where it ends, and the ten-thousandths that are taken of what falls in it.
pub fn tiered(amount: u64, tiers: &[(u64, u64)]) -> u64 {
    let (_, taken) = tiers.iter().fold((0, 0_u64), |(start, taken), &(end, share)| {
        (end, taken.saturating_add(amount.min(end).saturating_sub(start).saturating_mul(share)))
    });
    taken / 10_000
}

/// The labels that have a value.
pub fn known_labels<'a>(
    labels: impl IntoIterator<Item = (&'a str, Option<&'a str>)>,
) -> impl Iterator<Item = (Name, Name)> {
    labels.into_iter().filter_map(|(key, value)| Some((key.into(), value?.into())))
}

/// Kubernetes' name for a taint's effect, from that in the APIs of EKS and GKE.
pub fn taint_effect(declared: &str) -> Option<&'static str> {
    match declared {
        "NO_SCHEDULE" => Some("NoSchedule"),
        "NO_EXECUTE" => Some("NoExecute"),
        "PREFER_NO_SCHEDULE" => Some("PreferNoSchedule"),
        _ => None,
    }
}
