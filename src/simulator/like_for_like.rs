//! Replays a policy without its spot nodes and shutdown hours, since the models have neither.

use serde::Serialize;
use serde_json::{Value, json};

use super::{NodeSpec, Simulation, Trial};
use crate::model::{Lifecycle, Name, SPOT_DISCOUNT};
use crate::policy::{Pool, from_json};

#[derive(Serialize)]
pub struct LikeForLike {
    /// This has only on-demand nodes, and never shuts down.
    #[serde(skip)]
    pub simulation: Simulation,
    #[serde(flatten)]
    pub result: Trial,
    /// This is `None` if the policy has no shutdown hours, or if either replay failed.
    pub shutdown_hours_saving: Option<f64>,
    /// This comes on top of the saving from shutdown hours.
    pub spot_saving: Option<f64>,
    /// The on-demand prices of these spot pools were estimated from their spot prices.
    #[serde(skip)]
    pub estimated_pools: Vec<Name>,
}

impl Simulation {
    /// `result` is the policy's own. Returns `None` if the policy has neither spot nodes nor shutdown
    /// hours, and fails with the reason if it cannot be replayed without them.
    pub fn like_for_like(&self, result: &Trial) -> Result<Option<LikeForLike>, String> {
        let mut file = json!(self.policy.file());
        let (pools, mut estimated_pools) = (&self.policy.base().pools, Vec::new());
        let mut has_spot = false;
        for pool in pools.iter().filter(|pool| pool.lifecycle != Lifecycle::OnDemand) {
            has_spot = true;
            let (price, is_estimate) = self.on_demand_price(pool);
            estimated_pools.extend(is_estimate.then(|| pool.name.clone()));
            let written = &mut file["pools"][pool.name.as_str()];
            written["lifecycle"] = json!(Lifecycle::OnDemand);
            written["hourly_price"] = json!(price);
        }
        remove(&mut file, "spot");
        let on_demand = file.clone();
        let has_hours = remove(&mut file, "shutdown_hours");

        let setting = match (has_spot, has_hours) {
            (false, false) => return Ok(None),
            (true, false) => "the policy without spot",
            (false, true) => "the policy without shutdown hours",
            (true, true) => "the policy without spot or shutdown hours",
        };
        let simulation = self.with_policy(file)?;
        let plain = Trial { setting: setting.to_owned(), ..simulation.trial(None) };
        let with_hours = match (has_spot, has_hours) {
            (true, true) => self.with_policy(on_demand)?.trial(None),
            (true, false) => plain.clone(),
            (false, _) => result.clone(),
        };
        let saving = |before: &Trial, after: &Trial| Some(before.cost()? - after.cost()?);
        Ok(Some(LikeForLike {
            shutdown_hours_saving: saving(&plain, &with_hours).filter(|_| has_hours),
            spot_saving: saving(&with_hours, result).filter(|_| has_spot),
            simulation,
            result: plain,
            estimated_pools,
        }))
    }

    /// Returns the `hourly_price` for the pool's on-demand form, and whether that is an estimate.
    fn on_demand_price(&self, pool: &Pool) -> (Option<f64>, bool) {
        let Some(stated) = pool.hourly_price.filter(|_| pool.lifecycle == Lifecycle::Spot) else {
            return (pool.hourly_price, false);
        };
        let is_twin = |other: &&Pool| {
            other.lifecycle != Lifecycle::Spot
                && other.instance_types == pool.instance_types
                && other.allocatable == pool.allocatable
        };
        let twins = self.policy.base().pools.iter().filter(is_twin);
        let is_listed = |spec: &NodeSpec| !spec.offerings.is_empty();
        match twins.filter_map(|twin| twin.hourly_price).reduce(f64::min) {
            Some(price) => (Some(price), false),
            None if NodeSpec::find(&self.specs(), &pool.name).is_some_and(is_listed) => {
                (None, false)
            }
            None => (Some(stated / SPOT_DISCOUNT), true),
        }
    }

    fn with_policy(&self, file: Value) -> Result<Simulation, String> {
        let file = from_json(&file).map_err(|error| error.to_string())?;
        let policy = self
            .policy
            .with_file(file)
            .map_err(|problems| problems.first().map(ToString::to_string).unwrap_or_default())?;
        let (settings, catalog) = (policy.base(), self.conditions.catalog.as_deref());
        for pool in &settings.pools {
            NodeSpec::of(pool, settings.mode, catalog)
                .map_err(|cause| format!("pools.{}: {cause}", pool.name))?;
        }
        Ok(Simulation { policy, ..self.clone() })
    }
}

/// Removes a table from a policy, from its pools and from its schedules. Returns whether any had it.
fn remove(layer: &mut Value, table: &str) -> bool {
    let Some(keys) = layer.as_object_mut() else { return false };
    let mut found = keys.remove(table).is_some_and(|removed| !is_blank(&removed));
    if let Some(pools) = keys.get_mut("pools").and_then(Value::as_object_mut) {
        pools.values_mut().for_each(|pool| found |= remove(pool, table));
    }
    if let Some(schedules) = keys.get_mut("schedule").and_then(Value::as_array_mut) {
        schedules.retain_mut(|schedule| {
            let had_it = remove(&mut schedule["set"], table);
            found |= had_it;
            !(had_it && is_blank(&schedule["set"]))
        });
    }
    found
}

fn is_blank(value: &Value) -> bool {
    value.as_object().map_or(value.is_null(), |keys| keys.values().all(is_blank))
}
