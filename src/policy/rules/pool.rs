//! The `[pools.NAME]` tables. Each pool inherits the cluster's rules unless it has its own.

use std::collections::BTreeMap;
use std::sync::Arc;

use schemars::JsonSchema;
use serde::{Deserialize, Serialize};

use super::Feature;
use super::choose::{self, Choose, ChooseLayer};
use super::headroom::{self, HeadroomLayer, HeadroomUnit};
use super::objective::{self, Objective, ObjectiveSwitch};
use super::scale_down::{self, ScaleDown, ScaleDownLayer};
use super::scaling::{self, Scaling, ScalingLayer};
use super::shutdown::{self, ShutdownHours, ShutdownLayer};
use super::spot::{self, SpotLayer};
use crate::model::{Labels, Lifecycle, Name, Quantities, Resources, Taint};
use crate::policy::parse::in_any_case;
use crate::policy::{
    Checker, InstanceSize, NodeGroup, PlatformKeys, Zone, instance_size, usable_part,
};

pub const BOUNDS: Feature =
    Feature::new("Pool bounds", &["pools.*.min_nodes", "pools.*.max_nodes"]);
pub const SEVERAL_TYPES: Feature =
    Feature::new("Several instance types", &["pools.*.instance_types"]);
pub const MAX_TASKS: Feature = Feature::new("Tasks on a node", &["pools.*.max_tasks"]);
pub const LABELS: Feature = Feature::new("Labels and zones", &["pools.*.labels", "pools.*.zones"]);
pub const TAINTS: Feature = Feature::new("Taints", &["pools.*.taints"]);
pub const PRIORITY: Feature =
    Feature::new("An order among pools, in drive mode", &["pools.*.priority"]);
pub(super) const FEATURES: &[Feature] =
    &[BOUNDS, SEVERAL_TYPES, MAX_TASKS, LABELS, TAINTS, PRIORITY];

pub const MAX_POOLS: usize = 500;
const MAX_NODES: u32 = 100_000;

#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize, JsonSchema)]
pub struct PoolLayer {
    /// The pool launches machines of this type. Default: the type that the cloud reports.
    pub instance_type: Option<String>,
    /// Use this in place of `instance_type` for a pool with several types. Tasks are fitted to the
    /// smallest type, and limits count the largest.
    pub instance_types: Option<Vec<String>>,
    /// headroomd picks each node's instance type, zone and lifecycle by value, within these bounds.
    /// It buys spot nodes only if `lifecycle` allows them.
    pub choose: Option<ChooseLayer>,
    /// One node offers this much to tasks, until live nodes report otherwise.
    /// Default: the size of the instance type, with 15/16 of its memory.
    pub allocatable: Option<Quantities>,
    /// The pool launches this kind of node, and `mixed` means both kinds.
    /// Default: `"on-demand"`, or `"mixed"` on Ocean.
    #[serde(default, deserialize_with = "in_any_case")]
    pub lifecycle: Option<Lifecycle>,
    /// The pool keeps at least this many nodes, except in shutdown hours. Default: 0.
    pub min_nodes: Option<u32>,
    /// The pool never grows past this many nodes, which may be up to 100,000. Required.
    pub max_nodes: Option<u32>,
    /// One node runs at most this many tasks. Default: no limit.
    pub max_tasks: Option<u32>,
    /// One node costs this much per hour. Default: the platform's price, or else an estimate.
    pub hourly_price: Option<f64>,
    /// `limits.gpus` counts the pool's GPUs under this name. Default: the value of a label that ends
    /// in `accelerator`, or else the instance type's GPU.
    pub gpu_model: Option<String>,
    /// The pool launches nodes in these zones.
    pub zones: Option<Vec<String>>,
    /// A new node has these labels.
    pub labels: Option<BTreeMap<String, String>>,
    /// A new node has these taints, each written as `key=value:Effect`.
    #[schemars(with = "Option<Vec<String>>")]
    pub taints: Option<Vec<Taint>>,
    /// The pool keeps running in shutdown hours. Default: `false`.
    pub keep_on: Option<bool>,
    /// Of the pools that suit a task, one with a higher number grows first, whatever it costs. This
    /// needs drive mode. Default: 0.
    pub priority: Option<u32>,
    /// These keys replace those of `[spot]` for this pool, whose `lifecycle` must be `"mixed"`.
    pub spot: Option<SpotLayer>,
    /// These keys replace those of `[shutdown_hours]` for this pool.
    pub shutdown_hours: Option<ShutdownLayer>,
    /// These keys replace those of `[scaling]` for this pool.
    pub scaling: Option<ScalingLayer>,
    /// These keys replace those of `[scale_down]` for this pool.
    pub scale_down: Option<ScaleDownLayer>,
    /// These keys replace those of `[headroom]` for this pool.
    pub headroom: Option<HeadroomLayer>,
    /// These keys replace those of `[objective]` for this pool. `false` exempts the pool.
    pub objective: Option<ObjectiveSwitch>,
    #[serde(flatten)]
    #[schemars(skip)]
    pub own: PlatformKeys,
}

#[derive(Clone, Debug)]
pub struct Pool {
    pub name: Name,
    pub group: NodeGroup,
    /// The platform found the pool, and the policy's file does not name it.
    pub is_found: bool,
    /// Holds the keys of the pool that only its platform has.
    pub own: PlatformKeys,
    pub instance_types: Vec<String>,
    pub choose: Option<Choose>,
    /// A new node is assumed to offer this much. If it is unset, the platform must report a size.
    pub allocatable: Option<Resources>,
    /// This is true if the policy sets `allocatable`, and false if the instance type implies it.
    pub states_allocatable: bool,
    /// One node counts as this much against the limits. If it is unset, the platform must report it.
    pub nominal: Option<Resources>,
    pub lifecycle: Lifecycle,
    pub min_nodes: u32,
    pub max_nodes: u32,
    pub max_tasks: Option<u32>,
    pub hourly_price: Option<f64>,
    pub gpu_model: Option<Name>,
    pub zones: Vec<Name>,
    pub labels: Arc<Labels>,
    pub taints: Vec<Taint>,
    pub keep_on: bool,
    pub priority: u32,
    /// Holds only the pool's own keys. `Spot::under` lays them over the cluster's.
    pub spot: SpotLayer,
    /// These are the pool's own hours if it has any, and otherwise the cluster's.
    pub shutdown_hours: ShutdownHours,
    pub scaling: Scaling,
    pub scale_down: ScaleDown,
    /// This is set only if the pool has its own percentage.
    pub auto_headroom_percentage: Option<u32>,
    /// This is set only if the pool has its own units.
    pub headroom_units: Option<Vec<HeadroomUnit>>,
    /// This is the pool's own objective if it has one, and otherwise the cluster's.
    pub objective: Option<Objective>,
    pub has_own_objective: bool,
}

impl Pool {
    /// Returns what one node counts as against the limits. `listed` is the size that the platform
    /// reports, which may include GPUs that the name of the instance type does not reveal.
    pub fn nominal_given(&self, listed: Option<Resources>) -> Option<Resources> {
        let gpu = listed.map_or(0, |listed| listed.gpu);
        self.nominal.map(|nominal| Resources { gpu: nominal.gpu.max(gpu), ..nominal }).or(listed)
    }

    /// Says whether two versions of a pool differ only in how many nodes they ask for, and when.
    pub fn has_same_machines(&self, other: &Pool) -> bool {
        (&self.name, &self.group, &self.instance_types, &self.choose)
            == (&other.name, &other.group, &other.instance_types, &other.choose)
            && (self.allocatable, self.lifecycle, self.hourly_price)
                == (other.allocatable, other.lifecycle, other.hourly_price)
            && (&self.labels, &self.taints, &self.zones)
                == (&other.labels, &other.taints, &other.zones)
    }
}

/// Holds what every pool inherits from the rest of the policy and from the platform.
pub struct Inherited<'a> {
    pub scaling: Scaling,
    pub scale_down: ScaleDown,
    pub objective: Option<Objective>,
    pub lifecycle: Lifecycle,
    pub shutdown_hours: &'a ShutdownHours,
    pub zone: &'a Zone,
    /// No cloud will report the size of a node, so the policy must give it.
    pub needs_size: bool,
    pub pool_names: &'a [&'a str],
}

pub fn resolve(
    check: &mut Checker,
    name: &str,
    table: &PoolLayer,
    group: NodeGroup,
    cluster: &Inherited<'_>,
) -> Pool {
    check.plain_name("", name);
    let example = "the most nodes that the pool may have, like max_nodes = 10";
    let max_nodes = check.required("max_nodes", table.max_nodes, example);
    let max_nodes = check.ranged("max_nodes", max_nodes, 0..=MAX_NODES);
    check.ordered(("min_nodes", table.min_nodes), ("max_nodes", max_nodes));
    if table.instance_type.is_some() && table.instance_types.is_some() {
        check.fail("instance_types", "`instance_type` is set too; keep one of them");
    }
    let instance_types: Vec<String> =
        table.instance_type.iter().chain(table.instance_types.iter().flatten()).cloned().collect();
    let sizes: Option<Vec<InstanceSize>> =
        instance_types.iter().map(|name| instance_size(name)).collect();
    let sizes = sizes.unwrap_or_default();
    let stated = table.allocatable.map(|size| size.as_offer());
    check_size(
        check,
        table.allocatable,
        cluster.needs_size && sizes.is_empty() && table.choose.is_none(),
    );
    let nominals = || sizes.iter().map(|size| size.nominal);
    // If the policy names a type that cannot be sized from its name, the platform reports its size.
    let stated_is_nominal = instance_types.is_empty() || cluster.needs_size;
    let labels = table.labels.iter().flatten();
    let accelerator = labels.clone().find(|(key, _)| key.ends_with("accelerator"));
    let gpu_model = table.gpu_model.as_ref().or(accelerator.map(|(_, model)| model));
    let headroom = headroom::checked(check, table.headroom.as_ref(), cluster.pool_names);
    let scale_down = table.scale_down.as_ref();
    let lifecycle = table.lifecycle.unwrap_or(cluster.lifecycle);
    check_spot(check, table.spot.as_ref(), lifecycle);
    let hours = table.shutdown_hours.as_ref();
    Pool {
        name: name.into(),
        group,
        is_found: false,
        own: table.own.clone(),
        choose: table.choose.as_ref().map(|own| choose::resolve(check, own)),
        allocatable: stated.or(nominals().reduce(Resources::least).map(usable_part)),
        states_allocatable: stated.is_some(),
        nominal: nominals().reduce(Resources::most).or(stated.filter(|_| stated_is_nominal)),
        lifecycle,
        min_nodes: table.min_nodes.unwrap_or(0).min(max_nodes.unwrap_or(0)),
        max_nodes: max_nodes.unwrap_or(0),
        max_tasks: check.ranged("max_tasks", table.max_tasks, 1..=1_000_000),
        hourly_price: check.amount("hourly_price", table.hourly_price),
        gpu_model: gpu_model.map(Name::from).or_else(|| sizes.first()?.gpu_model.map(Name::from)),
        zones: table.zones.iter().flatten().map(Name::from).collect(),
        labels: Arc::new(labels.map(|(key, value)| (key.into(), value.into())).collect()),
        keep_on: table.keep_on.unwrap_or(false),
        priority: table.priority.unwrap_or(0),
        spot: table.spot.unwrap_or_default(),
        shutdown_hours: shutdown::resolve(check, hours, Some(cluster.shutdown_hours), cluster.zone),
        scaling: scaling::resolve(check, table.scaling.as_ref(), cluster.scaling),
        scale_down: ScaleDown {
            paced_alone: scale_down.is_some_and(|own| {
                own.cooldown.is_some() || own.max_scale_down_percentage.is_some()
            }),
            ..scale_down::resolve(check, scale_down, cluster.scale_down)
        },
        auto_headroom_percentage: headroom.auto_headroom_percentage,
        headroom_units: headroom.units,
        objective: objective::resolve(check, table.objective.as_ref(), cluster.objective),
        has_own_objective: table.objective.is_some(),
        taints: table.taints.clone().unwrap_or_default(),
        instance_types,
    }
}

fn check_spot(check: &mut Checker, own: Option<&SpotLayer>, lifecycle: Lifecycle) {
    if own.is_some() && lifecycle != Lifecycle::Mixed {
        let remedy = "set lifecycle = \"mixed\", or use [spot] to split the nodes between pools";
        check.fail("spot", format!("all of this pool's nodes are {lifecycle}; {remedy}"));
    }
    if spot::resolve(check, own).is_auto {
        let message = "\"auto\" works for the whole cluster; give a number, or move it to [spot]";
        check.fail_at(&["spot", "percentage"], message.to_owned());
    }
}

fn check_size(check: &mut Checker, allocatable: Option<Quantities>, is_required: bool) {
    match allocatable {
        Some(size) => {
            if let Err(cause) = size.check() {
                check.fail("allocatable", cause);
            } else if size.cpu <= 0.0 || size.memory_mib <= 0.0 {
                check.fail("allocatable", "give both cpu and memory_mib, like { cpu = 2, memory_mib = 7680 }");
            }
        }
        None if is_required => check.fail(
            "allocatable",
            "the size of a node is unknown; add allocatable = { cpu = 2, memory_mib = 7680 }, or a common instance_type",
        ),
        None => {}
    }
}
