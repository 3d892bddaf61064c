//! The fake's state, and the ways in which a test sets it up and looks at it.

use std::collections::{BTreeMap, BTreeSet};
use std::fmt;

use headroomd::model::{Span, Time};
use headroomd::simulator::native::{ManagedScaling, Tuning};
use serde_json::{Value, json};

use super::{Call, Faults};
use crate::rig::TestClock;

pub const ZONES: [&str; 2] = ["us-east-1a", "us-east-1b"];
const STEP: Span = Span::seconds(5);

pub struct World {
    pub clock: TestClock,
    pub now: Time,
    pub groups: BTreeMap<String, Group>,
    pub machines: BTreeMap<String, Machine>,
    pub services: BTreeMap<String, Service>,
    pub tasks: BTreeMap<String, Task>,
    pub definitions: BTreeMap<String, Needs>,
    pub trunking: bool,
    pub faults: Faults,
    pub calls: Vec<Call>,
    /// Tasks that ran or were still stopping when their instance went.
    pub lost: Vec<String>,
    /// Instances that a group chose to remove because its desired capacity fell.
    pub chosen: Vec<String>,
    /// Every instance ever launched.
    pub launches: usize,
    serial: u64,
    frozen: bool,
}

pub struct Group {
    pub min: u32,
    pub max: u32,
    pub desired: u32,
    pub instance_type: &'static str,
    pub spot: bool,
    /// On-demand nodes as a base, and as a percentage of the rest.
    pub split: Option<(u32, u32)>,
    pub weight: Option<u32>,
    pub suspended: BTreeSet<String>,
    /// Of its launch template, which it names as `$Latest`.
    pub version: u32,
    /// The value of the parameter that the template names as its image.
    pub image: &'static str,
    pub attributes: Vec<(&'static str, &'static str)>,
    /// It has a capacity provider of the same name, with managed draining.
    pub has_provider: bool,
    /// The bounds in here are not used.
    pub managed_scaling: Option<Tuning>,
    /// Why spot launches fail, while they do.
    pub spot_failure: Option<&'static str>,
    pub policies: Vec<&'static str>,
    pub scheduled_actions: Vec<&'static str>,
    pub inner: GroupState,
}

#[derive(Default)]
pub struct GroupState {
    pub(super) model: ManagedScaling,
    pub(super) next_reading: Time,
    pub(super) next_launch: Time,
    pub(super) updating_until: Time,
    pub(super) cause: String,
    /// Oldest first.
    pub(super) activities: Vec<Value>,
}

impl Group {
    /// On-demand `m5.large`, with no capacity provider.
    pub fn of(desired: u32) -> Group {
        Group {
            min: 0,
            max: desired.max(10),
            desired,
            instance_type: "m5.large",
            spot: false,
            split: None,
            weight: None,
            suspended: BTreeSet::new(),
            version: 1,
            image: "ami-1",
            attributes: Vec::new(),
            has_provider: false,
            managed_scaling: None,
            spot_failure: None,
            policies: Vec::new(),
            scheduled_actions: Vec::new(),
            inner: GroupState::default(),
        }
    }

    pub fn managed(self) -> Group {
        Group { has_provider: true, managed_scaling: Some(Tuning::default()), ..self }
    }

    /// Tasks wait as `PROVISIONING`, and nothing acts on it.
    pub fn queue_only(self) -> Group {
        Group { suspended: ["AlarmNotification".to_owned()].into(), ..self.managed() }
    }
}

#[derive(Clone)]
pub struct Machine {
    pub group: String,
    pub instance_type: &'static str,
    pub zone: &'static str,
    pub spot: bool,
    pub launched: Time,
    pub version: u32,
    pub image: &'static str,
    pub registered: bool,
    pub connected: bool,
    pub draining: bool,
    pub trunked: bool,
    pub terminating: Option<Time>,
    /// ECS's `version`.
    pub revision: u32,
}

impl Machine {
    /// vCPUs, nominal MiB, GPUs and network interfaces.
    pub fn size(instance_type: &str) -> Option<(u32, u32, u32, u32)> {
        match instance_type {
            "m5.large" | "m6g.large" => Some((2, 8192, 0, 3)),
            "m5.xlarge" => Some((4, 16_384, 0, 4)),
            "p3.2xlarge" => Some((8, 62_464, 1, 4)),
            _ => None,
        }
    }

    /// What the agent registers: CPU units, MiB and GPUs.
    pub fn registers(instance_type: &str) -> [u32; 3] {
        let (vcpus, memory, gpus, _) = Machine::size(instance_type).unwrap();
        [vcpus * 1024, memory - 207, gpus]
    }

    pub fn takes_tasks(&self) -> bool {
        self.registered && self.connected && !self.draining
    }
}

/// A task definition.
#[derive(Clone, Default)]
pub struct Needs {
    pub cpu: u32,
    pub memory: u32,
    pub gpus: u32,
    pub awsvpc: bool,
    pub host_port: Option<u16>,
    /// Replaces parts of the definition as described, and does not bear on placement here.
    pub described_as: Value,
}

impl Needs {
    /// Two fill an `m5.large`.
    pub fn half_a_node() -> Needs {
        Needs { cpu: 1024, memory: 2048, ..Needs::default() }
    }

    pub fn tiny() -> Needs {
        Needs { cpu: 16, memory: 32, ..Needs::default() }
    }
}

#[derive(Clone)]
pub struct Service {
    pub desired: u32,
    /// `minimumHealthyPercent` and `maximumPercent`.
    pub percentages: (u32, u32),
    /// Each provider with its base and weight. Empty means the EC2 launch type.
    pub strategy: Vec<(&'static str, u32, u32)>,
    pub daemon: bool,
    pub distinct: bool,
    /// An attribute and its value.
    pub member_of: Option<(&'static str, &'static str)>,
    /// Its tasks fail as they start.
    pub crashes: bool,
    /// The fewest tasks that have been running since a test last set this.
    pub low_water: u32,
    /// Newest first.
    pub events: Vec<(Time, String)>,
    /// Each is its definition and its start. Newest first.
    pub deployments: Vec<(String, Time)>,
}

impl Service {
    pub fn of(desired: u32) -> Service {
        Service {
            desired,
            percentages: (100, 200),
            strategy: Vec::new(),
            daemon: false,
            distinct: false,
            member_of: None,
            crashes: false,
            low_water: u32::MAX,
            events: Vec::new(),
            deployments: Vec::new(),
        }
    }

    pub fn on(self, provider: &'static str) -> Service {
        Service { strategy: vec![(provider, 0, 1)], ..self }
    }
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub enum Status {
    Provisioning,
    Pending,
    Running,
    Deactivating,
    Stopped,
}

#[derive(Clone)]
pub struct Task {
    pub group: String,
    pub definition: String,
    pub provider: Option<&'static str>,
    pub machine: Option<String>,
    pub status: Status,
    pub since: Time,
    pub created: Time,
    pub protected_until: Option<Time>,
    pub overrides: Value,
}

impl Task {
    pub fn is_wanted(&self) -> bool {
        self.status <= Status::Running
    }

    pub fn enter(&mut self, status: Status, now: Time) {
        (self.status, self.since) = (status, now);
    }
}

impl World {
    pub(super) fn new(clock: TestClock) -> World {
        World {
            clock,
            now: clock.now(),
            groups: BTreeMap::new(),
            machines: BTreeMap::new(),
            services: BTreeMap::new(),
            tasks: BTreeMap::new(),
            definitions: BTreeMap::new(),
            trunking: false,
            faults: Faults::default(),
            calls: Vec::new(),
            lost: Vec::new(),
            chosen: Vec::new(),
            launches: 0,
            serial: 0,
            frozen: false,
        }
    }

    /// Time passes in even steps, however seldom anyone looks.
    pub(super) fn catch_up(&mut self) {
        if !self.frozen {
            self.skip(self.clock.now() - self.now);
        }
    }

    /// From now on, only `skip` lets time pass.
    pub fn freeze(&mut self) {
        self.frozen = true;
    }

    pub fn skip(&mut self, span: Span) {
        let end = self.now + span;
        while self.now + STEP <= end {
            self.now = self.now + STEP;
            self.run_fleet();
            self.run_scheduler();
        }
    }

    pub(super) fn next_id(&mut self) -> u64 {
        self.serial += 1;
        self.serial
    }

    /// Its instances have been in the cluster for an hour.
    pub fn add_group(&mut self, name: &str, group: Group) {
        let desired = group.desired;
        self.groups.insert(name.to_owned(), group);
        for _ in 0..desired {
            let id = self.launch(name).unwrap();
            let machine = self.machines.get_mut(&id).unwrap();
            (machine.launched, machine.registered) = (self.now - Span::hours(1), true);
        }
    }

    /// Those of its tasks that fit are running at once.
    pub fn add_service(&mut self, name: &str, needs: Needs, service: Service) {
        self.services.insert(name.to_owned(), service);
        self.deploy(name, needs);
        self.run_scheduler();
        let starting = self.tasks.values_mut().filter(|task| task.status == Status::Pending);
        starting.for_each(|task| task.status = Status::Running);
        self.service(name).low_water = u32::MAX;
    }

    pub fn deploy(&mut self, service: &str, needs: Needs) {
        let deployment = (self.register(service, needs), self.now);
        self.service(service).deployments.insert(0, deployment);
    }

    /// `RunTask`: the task's id, or the reason in `failures`.
    pub fn run_task(
        &mut self,
        family: &str,
        needs: Needs,
        provider: Option<&'static str>,
    ) -> Result<String, &'static str> {
        let definition = self.register(family, needs);
        self.create_task(format!("family:{family}"), definition, provider, None)
            .ok_or("RESOURCE:CPU")
    }

    fn register(&mut self, family: &str, needs: Needs) -> String {
        let name = format!("{family}:{}", self.next_id());
        self.definitions.insert(name.clone(), needs);
        name
    }

    /// EventBridge's warning. The instance stays until someone terminates it.
    pub fn interruption_warning(&self, id: &str) -> Value {
        let detail = json!({"instance-id": id, "instance-action": "terminate"});
        self.event("aws.ec2", "EC2 Spot Instance Interruption Warning", detail)
    }

    pub fn event(&self, source: &str, kind: &str, detail: Value) -> Value {
        json!({
            "version": "0", "id": format!("event-{}", fastrand::u64(..)), "source": source, "detail-type": kind,
            "account": "123456789012", "region": "us-east-1", "resources": [],
            "time": self.clock.on_the_wall(self.clock.now()), "detail": detail,
        })
    }

    pub fn group(&mut self, name: &str) -> &mut Group {
        self.groups.get_mut(name).unwrap()
    }

    pub fn service(&mut self, name: &str) -> &mut Service {
        self.services.get_mut(name).unwrap()
    }

    /// The group's instances that are not terminating, oldest first.
    pub fn members(&self, group: &str) -> Vec<String> {
        let members =
            self.machines.iter().filter(|(_, one)| one.group == group && one.terminating.is_none());
        members.map(|(id, _)| id.clone()).collect()
    }

    /// How many of them take tasks.
    pub fn ready(&self, group: &str) -> usize {
        self.members(group).iter().filter(|id| self.machines[*id].takes_tasks()).count()
    }

    /// Those of a service or a family that have not stopped.
    pub fn tasks_of(&self, name: &str) -> Vec<String> {
        let tasks = self.tasks.iter().filter(|(_, task)| task.status != Status::Stopped);
        let own = tasks.filter(|(_, task)| task.group.split_once(':').unwrap().1 == name);
        own.map(|(id, _)| id.clone()).collect()
    }

    pub fn running(&self, name: &str) -> u32 {
        self.tasks_of(name).iter().filter(|id| self.tasks[*id].status == Status::Running).count()
            as u32
    }

    pub fn calls_of(&self, action: &str) -> Vec<&Call> {
        self.calls.iter().filter(|call| call.action == action).collect()
    }

    pub fn writes(&self) -> Vec<String> {
        self.calls
            .iter()
            .filter(|call| call.is_write())
            .map(|call| format!("{} {}", call.action, call.input))
            .collect()
    }
}

impl fmt::Display for World {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        writeln!(f, "at {}", self.now)?;
        for (name, Group { min, desired, max, split, .. }) in &self.groups {
            writeln!(f, "group {name}: min {min}, desired {desired}, max {max}, split {split:?}")?;
        }
        for (id, Machine { group, spot, version, draining, registered, .. }) in &self.machines {
            writeln!(
                f,
                "{id} of {group}: v{version} spot={spot} registered={registered} draining={draining}"
            )?;
        }
        let mut tasks = self.tasks.values().filter(|task| task.status != Status::Stopped);
        tasks.try_for_each(|task| {
            writeln!(f, "{} {:?} on {:?}", task.group, task.status, task.machine)
        })
    }
}
