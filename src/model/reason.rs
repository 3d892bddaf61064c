//! Says why the planner acted or held back. A reason is data, and becomes words only when it is shown.

use std::sync::Arc;

use derive_more::Display;
use serde::{Deserialize, Serialize, Serializer};

use super::{
    LaunchError, Lifecycle, Mismatches, Name, OfferingId, Purchase, Resources, Span, Time, counted,
};

/// Says why a node is being removed. If several reasons apply, the one that is listed last wins.
#[derive(
    Clone,
    Copy,
    Debug,
    PartialEq,
    Eq,
    PartialOrd,
    Ord,
    Serialize,
    Deserialize,
    Display,
    strum::IntoStaticStr,
)]
#[serde(rename_all = "snake_case")]
#[strum(serialize_all = "snake_case")]
pub enum DisruptionReason {
    #[display("it is not needed")]
    Unneeded,
    #[display("it is left to empty, as only jobs keep it")]
    Emptying,
    #[display("a cheaper node holds its tasks")]
    #[serde(rename = "too_dear")]
    #[strum(serialize = "too_dear")]
    CheaperReplacement,
    #[display("spot reclaims put the objective at risk")]
    SpotRisk,
    #[display("the spot mix is off")]
    SpotMix,
    #[display("the cloud expects to reclaim it")]
    AtRisk,
    #[display("it is being rolled")]
    Roll,
    #[display("it is unhealthy")]
    Unhealthy,
    #[display("shutdown hours have begun")]
    Shutdown,
    #[display("the cloud is reclaiming it")]
    Reclaim,
    #[display("it never joined the cluster")]
    NeverJoined,
}

impl DisruptionReason {
    /// Says whether headroomd chose the replacement freely, and so gives it up if it is not safe.
    pub fn is_optional(self) -> bool {
        self.is_repacking() || matches!(self, DisruptionReason::SpotMix | DisruptionReason::AtRisk)
    }

    /// Says whether the node is one of a set that a better set of nodes replaces.
    pub fn is_repacking(self) -> bool {
        matches!(self, DisruptionReason::CheaperReplacement | DisruptionReason::SpotRisk)
    }
}

/// Names a key of the policy's `[limits]` table.
#[derive(Clone, Debug, PartialEq, Eq, Display)]
pub enum Limit {
    #[display("vcpu")]
    Vcpu,
    #[display("memory_gib")]
    Memory,
    #[display("gpu")]
    Gpu,
    #[display("nodes")]
    Nodes,
    #[display("hourly_cost")]
    HourlyCost,
    #[display("{_0} GPUs")]
    GpuModel(Name),
}

#[derive(Clone, Debug, PartialEq, Display, strum::IntoStaticStr)]
#[strum(serialize_all = "snake_case")]
pub enum Reason {
    // The reasons in this group say what a rule asks of a pool.
    #[display("{} of {group} {} {}", counted(*tasks, "pending task"), if *tasks == 1 { "needs" } else { "need" }, counted(*nodes, "more node"))]
    PendingTasks { tasks: u32, group: Name, nodes: u32 },
    #[display("tasks occupy {}", counted(*nodes, "node"))]
    Occupied { nodes: u32 },
    #[display("tasks need {}, and target_capacity is {percent}%", counted(*needed, "node"))]
    TargetCapacity { needed: u32, percent: u32 },
    #[display("min_nodes is {_0}")]
    MinNodes(u32),
    #[display("it is a system pool, which keeps a node")]
    SystemPool,
    #[display("metric {name} is {value:.1} over {}, against a target of {target}", counted(*covered, "node"))]
    MetricTarget { name: Name, value: f64, covered: u32, target: f64 },
    #[display("metric {name} is {value:.1}, at {per_node} for each node")]
    MetricPerNode { name: Name, value: f64, per_node: f64 },
    #[display("metric {name} is forecast to need up to {}, because of {cause}", counted(*nodes, "node"))]
    MetricForecast { name: Name, nodes: u32, cause: &'static str },
    #[display("{_0}; one sample at most doubles a pool")]
    AtMostDoubled(Arc<Reason>),
    #[display("headroom of {_0} needs room beside the tasks")]
    Headroom(Resources),
    #[display("the start-time objective needs {_0} spare")]
    Objective(Resources),
    #[display("the cluster is held at its minimum of {_0}")]
    BelowMinimum(Limit),
    #[display("shutdown hours end at {ends}, and the pool had {} before", counted(*nodes, "node"))]
    Waking { nodes: u32, ends: Time },
    #[display("{node} needs a replacement: {cause}")]
    Replacement { node: Name, cause: DisruptionReason },
    #[display("the pool had {} before it lost some", counted(*_0, "node"))]
    LostNodes(u32),
    #[display("{asked}; min_scaling_step makes it {step}")]
    MinStep { asked: Arc<Reason>, step: u32 },

    #[display("{asked}; {purchase}")]
    Bought { asked: Arc<Reason>, purchase: Arc<Purchase> },

    // The reasons in this group keep a pool from growing, or a task from getting a node.
    #[display("needs {needs}; the largest pool offers {offers}{}", shortage(needs, offers))]
    TooLarge { needs: Resources, offers: Resources },
    #[display("{_0}")]
    NoPoolAdmits(Arc<Mismatches>),
    #[display("no pool that admits it is known to offer enough {_0}")]
    NoPoolOffers(Name),
    #[display("its affinity or spread rules allow no new node, in any zone that a pool has")]
    NoDomainAdmits,
    #[display("pool {_0} has no capacity in the zone")]
    ZoneFails(Name),
    #[display(
        "pool {_0} cannot choose a zone, and its new nodes landed in others than the task needs"
    )]
    ZoneMissed(Name),
    #[display("pool {pool} is at its max_nodes of {max}")]
    AtMaxNodes { pool: Name, max: u32 },
    #[display("another node would pass the limit on {_0}")]
    AtLimit(Limit),
    #[display("max_scaling_step allows {} starting at once", counted(*_0, "node"))]
    MaxStep(u32),
    #[display("pool {pool} backs off until {until} after failed launches")]
    BackingOff { pool: Name, until: Time },
    #[display("pool {pool} cannot launch: {error}")]
    LaunchRefused { pool: Name, error: LaunchError },
    #[display("pool {pool} has not delivered the nodes asked for at {since}")]
    LaunchOverdue { pool: Name, since: Time },
    #[display("the cloud cannot launch {offering}: {error}")]
    OfferingRefused { offering: OfferingId, error: LaunchError },
    #[display("{_0} is no longer worth waiting for")]
    NoLongerChosen(OfferingId),
    #[display("no instance type that pool {_0} may choose is on sale; widen its `choose` table")]
    NothingToChoose(Name),
    #[display(
        "every offering of pool {_0} that could hold it has lately failed, or would pass a limit"
    )]
    NoOffering(Name),
    #[display("the spot settings allow no {_0} node for it")]
    WrongLifecycle(Lifecycle),
    #[display("pool {pool} is shut down until {until}")]
    ShutDown { pool: Name, until: Time },
    #[display("pool {_0} does not grow, as the sleeping pools' tasks would take the room")]
    SpareWithheld(Name),
    #[display("pool {_0} is busy with another operation")]
    Busy(Name),
    #[display("the nodes that were asked for have not come, and the cloud has stopped trying")]
    AskedAgain,
    #[display("the platform keeps refusing to resize pool {_0}")]
    ResizeRefused(Name),
    #[display("pool {pool} cannot be scaled: {problem}")]
    PoolProblem { pool: Name, problem: Name },
    #[display("the native autoscaler of pool {pool} is on; {remedy}")]
    NativeAutoscaler { pool: Name, remedy: Name },
    #[display(
        "the scheduler knows no node of pool {pool}, which has {}, so the pool is left alone; unless they are only starting, check that `platform.cluster` names their cluster", counted(*machines, "machine")
    )]
    UnknownPool { pool: Name, machines: u32 },
    #[display(
        "pool {pool} has {} that the scheduler does not know, such as {example}; headroomd did not ask for any of them and never terminates them, so find out what they run", counted(*machines, "machine")
    )]
    UnknownMachines { pool: Name, machines: u32, example: Name },
    #[display("the size of pool {_0}'s nodes is unknown; set its `allocatable`")]
    SizeUnknown(Name),
    #[display("it has a constraint that cannot be modelled ({_0}), and gets one trial launch")]
    Unmodelled(Name),
    #[display("{} of headroom {} no place: {why}", counted(*units, "unit"), if *units == 1 { "has" } else { "have" })]
    HeadroomShort { units: u32, why: Arc<Reason> },
    #[display("the start-time objective is out of reach: {_0}")]
    ObjectiveUnreachable(Arc<Reason>),

    #[display("spare capacity gives way to tasks that a limit blocks")]
    SpareGivesWay,

    // The reasons in this group say where a pending task will go.
    #[display("it fits on {_0}, and waits for the scheduler")]
    FitsOn(Name),
    #[display("it waits for a node of pool {_0} to start")]
    AwaitsNode(Name),
    #[display("it needs a new node of pool {pool}, which is not requested because {why}")]
    LaunchWithheld { pool: Name, why: Arc<Reason> },

    // The reasons in this group keep a pool from shrinking, or a node from being removed.
    #[display("the cluster could not be read in full")]
    PartialRead,
    #[display("the platform is upgrading or repairing pool {_0}")]
    Upgrading(Name),
    #[display("metric {_0} is missing or stale")]
    MetricStale(Name),
    #[display("metric {_0} does not yet cover the nodes that are warming up")]
    MetricWarming(Name),
    #[display(
        "metric {name} is {value:.1}, over ten times its target of {target}, and more nodes have not lowered it; the pool stops growing for it, so check that both are in the same unit"
    )]
    MetricInWrongUnit { name: Name, value: f64, target: f64 },
    #[display(
        "metric {name} leaves out the samples of {} that no node of pool {pool} matches, such as {example}", counted(*hosts, "host")
    )]
    MetricOfOtherHosts { name: Name, pool: Name, hosts: u32, example: Name },
    #[display(
        "metric {name} has never been above 1, and stayed near 1 as nodes left, so it looks like a fraction; the pool keeps its earlier size, so check that it is in the same unit as its target of {target}"
    )]
    MetricLooksLikeFraction { name: Name, target: f64 },
    #[display("part of the stored forecast could not be read, so it is being learned again")]
    ForecastRelearned,
    #[display("scale-down is switched off")]
    ScaleDownOff,
    #[display("the native autoscaler removes empty nodes")]
    LeftToNative,
    #[display("{unhealthy} of {nodes} nodes are unhealthy, so none is terminated")]
    ManyUnhealthy { unhealthy: u32, nodes: u32 },
    #[display("it is starting")]
    Starting,
    #[display("it has been unhealthy since {_0}")]
    UnhealthySince(Time),
    #[display("someone else cordoned it")]
    Cordoned,
    #[display(
        "someone else cordoned node {node}, and it has been empty since {since}; it is still billed, so uncordon or remove it"
    )]
    CordonedAndEmpty { node: Name, since: Time },
    #[display(
        "the scheduler does not know it and headroomd did not ask for it, so it is left alone"
    )]
    UnknownMachine,
    #[display("the policy does not list its pool")]
    Unmanaged,
    #[display("it is protected")]
    ProtectedNode,
    #[display("headroomd runs on it, or needs it")]
    HostsDaemon,
    #[display("it holds {}", counted(*_0, "job"))]
    HoldsJobs(u32),
    #[display("it holds {}, and is left to empty because other nodes have room", counted(*_0, "job"))]
    LeftToEmpty(u32),
    #[display("it holds {}, and is left to empty because another node is better value", counted(*_0, "job"))]
    LeftForBetterValue(u32),
    #[display("it holds {}", counted(*_0, "protected task"))]
    HoldsProtected(u32),
    #[display("it holds a task whose constraints cannot be modelled")]
    HoldsUnmodelled,
    #[display("it holds a task that is not moved to save money ({_0})")]
    Anchored(Name),
    #[display("it holds tasks, and consolidation is switched off")]
    ConsolidationOff,
    #[display("moving tasks freed no node last time, and demand has not changed since")]
    ConsolidationFutile,
    #[display("maintenance exclusion {_0} is in force")]
    Excluded(Name),
    #[display("its tasks fit on no other node")]
    TasksFitNowhere,
    #[display("moving its tasks would put replicas together that prefer to be apart")]
    KeepsSpread,
    #[display("its tasks fit only on empty nodes that cost as much as it does")]
    NoSaving,
    #[display("it is unneeded, but its tasks could land on an empty node that goes first")]
    EmptyNodesFirst,
    #[display("tasks that need a place fit on it")]
    AwaitedByTasks,
    #[display("it takes the tasks of an emptier node")]
    TakesMovedTasks,
    #[display("it holds headroom")]
    HoldsHeadroom,
    #[display("the budget of {_0} allows no more disruptions")]
    Budget(Name),
    #[display("the pool needs it: {_0}")]
    Needed(Arc<Reason>),
    #[display("the spot settings need it as an on-demand node")]
    NeededOnDemand,
    #[display("its last removal was undone, so it is left alone until {_0}")]
    Resting(Time),
    #[display("it has not been looked at in this plan, to keep planning quick")]
    NotExamined,
    #[display("it has been unneeded since {since}, and may go at {due}")]
    UnneededSince { since: Time, due: Time },
    #[display("it is unneeded, but max_scale_down_percentage allows no more removals this minute")]
    Paced,

    // The reasons in this group say that a brake has stopped launches or removals.
    #[display(
        "limits.max_removals_per_hour is {_0}, and allows only empty, healthy nodes to go for now"
    )]
    RemovalCap(u32),
    #[display(
        "pool {pool} launches nothing until {until}, as nodes bought for pending tasks joined and took none"
    )]
    LaunchesInVain { pool: Name, until: Time },
    #[display(
        "running tasks fell from {before} to {after} at once, so no node goes before another read"
    )]
    TasksVanished { before: u32, after: u32 },

    // The reasons in this group describe the steps by which a node is removed.
    #[display("it has been unneeded for {}", Span::seconds(_0.millis() / 1000))]
    UnneededFor(Span),
    #[display("{_0}")]
    Leaving(DisruptionReason),
    #[display("{_0}; it waits for its replacement")]
    AwaitsReplacement(DisruptionReason),
    #[display("{_0}; it cannot be drained until it is ready")]
    AwaitsDrain(DisruptionReason),
    #[display("{cause}, but {why}")]
    RemovalHeld { cause: DisruptionReason, why: Arc<Reason> },
    #[display("{cause}; it is draining, with {} left", counted(*tasks, "task"))]
    Draining { cause: DisruptionReason, tasks: u32 },
    #[display("{_0}, and it is empty")]
    Drained(DisruptionReason),
    #[display("{cause}, and its tasks have had the draining_timeout of {timeout}")]
    DrainTimedOut { cause: DisruptionReason, timeout: Span },
    #[display("{cause}; its tasks are stopping, and have until {until}")]
    AwaitsStop { cause: DisruptionReason, until: Time },
    #[display("{cause}; it is empty, and its volumes have until {until} to detach")]
    AwaitsVolumes { cause: DisruptionReason, until: Time },
    #[display("it is about to go, so tasks that move should land elsewhere")]
    AboutToGo,
    #[display("it is no longer about to go")]
    StaysInService,
    #[display("its drain is still stuck after {_0}")]
    DrainStuck(Span),
    #[display("it is needed again")]
    NeededAgain,
    #[display("its removal no longer applies")]
    RemovalCancelled,
    #[display("the request is withdrawn: {_0}")]
    Withdrawn(Arc<Reason>),

    #[display(
        "a roll of pool {_0} failed; none starts until its version changes or an operator starts one"
    )]
    RollHalted(Name),

    #[display("the commitment for {instance_types} ended at {end}; renew it or remove it")]
    CommitmentEnded { instance_types: Name, end: Time },

    // The reasons in this group apply to a platform that launches and removes nodes itself.
    #[display("the platform decides when it goes")]
    LeftToPlatform,
    #[display("no present node can take it, so it waits for the cluster's own autoscaler")]
    AwaitsAutoscaler,
    #[display(
        "no placeholder holds room for it, as it has a constraint that cannot be modelled ({_0})"
    )]
    NoPlaceholder(Name),
    #[display(
        "pool {_0} has taints or GPUs, so the cluster's objective and headroom percentage leave it out; to include it, name it under [pools] and set platform.find_pools = true"
    )]
    DedicatedPool(Name),
    #[display("nothing is steered for now: {_0}")]
    ClusterProblem(Name),
    #[display("shutdown hours are refused: {_0}")]
    ShutdownRefused(Name),
    #[display("override `{_0}` is ignored, as the policy no longer has what it sets; clear it")]
    OverrideIgnored(Name),
    #[display("{_0}")]
    NotHonoured(Name),
    #[display("roll `{_0}` is due")]
    RollDue(Name),
    #[display("an operator stopped it")]
    RollStopped,
    #[display("no maintenance window is open")]
    OutsideMaintenance,
    #[display("no shutdown window is open")]
    Awake,

    // The reasons in this group apply to a scheduler that powers its own nodes up and down.
    #[display("pool {pool} cannot launch: {why}")]
    CannotLaunch { pool: Name, why: Name },
    #[display("it powers down when its jobs have ended, which cannot be undone")]
    DrainIsFinal,
    #[display("it is static, or someone else keeps it up")]
    AlwaysOn,
    #[display("it need not be kept warm any more")]
    NoLongerWarm,
    #[display("the compute fleet is not stopped yet: {_0}")]
    FleetNotStopped(Name),
    #[display("the compute fleet cannot be started yet: {_0}")]
    FleetNotStarted(Name),

    // The reasons in this group are about workloads that sleep in shutdown hours.
    #[display("shutdown hours have begun")]
    WorkloadSleeps,
    #[display("the cluster is waking")]
    WorkloadWakes,
    #[display("it is no longer among the workloads that sleep")]
    WorkloadNotSelected,
    #[display("{workload} stays on in shutdown hours, as {why}")]
    WorkloadKeptOn { workload: Name, why: Name },
    #[display(
        "someone else has scaled {workload} back to {replicas}, so it is left alone until the shutdown ends; if that was a deployment tool, make it ignore the count"
    )]
    WorkloadPutBack { workload: Name, replicas: u32 },
    #[display(
        "the mark on {_0} cannot be read, so it is left alone; scale it by hand, and remove its headroomd/asleep"
    )]
    WorkloadMarkDamaged(Name),
    #[display("no workload is scaled to zero for now: {_0}")]
    WorkloadsUnknown(Name),

    // The reasons in this group say why a provider setting is written.
    #[display("the policy in force asks for it")]
    PolicyAsks,
    #[display("the bound follows the pool's size, as nodes leave by name")]
    BoundFollowsSize,
    #[display("these types are the best value")]
    BestTypes,
    #[display("pool {pool} does not choose its instance types: {why}")]
    CannotChoose { pool: Name, why: Name },
    #[display("the spot share of pool {pool} is left as it is: {why}")]
    SplitKept { pool: Name, why: Name },
    #[display("tasks can then ask for its lifecycle")]
    LifecycleLabel,
    #[display("the pool's own group has changed")]
    GroupOutdated,
    #[display("the pool no longer uses its offering")]
    GroupUnused,
    #[display("headroomd chooses which nodes come and go")]
    OneWriter,
    #[display("the policy's own schedules and shutdown hours take over")]
    TakesOverSchedule,
    #[display("headroomd is paused")]
    Paused,
    #[display("this is a dry run")]
    DryRun,
    #[display("headroomd is stopping")]
    Stopping,
    #[display("someone else has put it back in service, so the mark of our drain is removed")]
    StaleDrainMark,
    #[display("{_0}")]
    LeftAsleep(Name),
    #[display("it had this value before headroomd's first write")]
    Released,
    #[display("the cluster is being handed back")]
    HandedBack,
    #[display("it had this size before its shutdown hours")]
    WokenOnRelease,
    #[display("it is a step of a rehearsal")]
    Rehearsal,
}

impl Reason {
    /// Returns a short name for the kind of reason. There are few names, so they suit a metric label.
    pub fn code(&self) -> &'static str {
        self.into()
    }
}

/// Names the scarce resource, which the printed amounts may leave out.
fn shortage(needs: &Resources, offers: &Resources) -> &'static str {
    let lacks = |amount: fn(&Resources) -> i64| amount(needs) > amount(offers).max(0);
    if lacks(|it| it.gpu) {
        ", which is too few GPUs"
    } else if lacks(|it| it.cpu) {
        ", which is too little CPU"
    } else if lacks(|it| it.memory) {
        ", which is too little memory"
    } else if lacks(|it| it.disk) {
        ", and too little disk"
    } else if lacks(|it| it.enis) {
        ", and no free network interface"
    } else if lacks(|it| it.slots) {
        ", and no place for a task beside its daemons"
    } else {
        ", but a daemon there holds a host port that it needs"
    }
}

impl Serialize for Reason {
    fn serialize<S: Serializer>(&self, serializer: S) -> Result<S::Ok, S::Error> {
        serializer.collect_str(self)
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_task_that_seems_to_fit_is_told_what_is_short() {
        let needs = Resources { disk: 2, enis: 1, ..Resources::request(1.0, 1024.0, 0.0) };
        let roomy = Resources::offer(4.0, 8192.0, 0.0);
        for (offers, ending) in [
            (Resources { disk: 1, ..roomy }, "too little disk"),
            (Resources { enis: 0, ..roomy }, "network interface"),
            (Resources { slots: 0, ..roomy }, "beside its daemons"),
            (roomy, "host port that it needs"),
            (Resources { cpu: 0, ..roomy }, "too little CPU"),
        ] {
            let said = Reason::TooLarge { needs, offers }.to_string();
            assert!(said.ends_with(ending), "{said}");
        }
    }
}
