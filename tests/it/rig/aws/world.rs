//! Holds the state of the fake of AWS, with methods for tests to set it up and inspect it.

use std::collections::BTreeMap;
use std::fmt;

use headroomd::model::{Span, Time};
use serde_json::{Value, json};

use super::records::{Group, Machine, Needs, Service, Status, Task};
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
    /// The groups' ARNs name this account.
    pub account: &'static str,
    pub faults: Faults,
    pub calls: Vec<Call>,
    /// The tasks that were running or stopping when their instance was terminated.
    pub lost: Vec<String>,
    /// The instances that a group picked for termination because its desired capacity fell.
    pub chosen: Vec<String>,
    /// The number of instances ever launched.
    pub launches: usize,
    serial: u64,
    frozen: bool,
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
            account: "123456789012",
            faults: Faults::default(),
            calls: Vec::new(),
            lost: Vec::new(),
            chosen: Vec::new(),
            launches: 0,
            serial: 0,
            frozen: false,
        }
    }

    /// Advances the simulation to the clock's time in fixed steps, however seldom it is called.
    pub(super) fn catch_up(&mut self) {
        if !self.frozen {
            self.skip(self.clock.now() - self.now);
        }
    }

    /// Stops following the clock, so that time passes only through `skip`.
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

    /// Adds a group whose instances have been in the cluster for an hour.
    pub fn add_group(&mut self, name: &str, group: Group) {
        let desired = group.desired;
        self.groups.insert(name.to_owned(), group);
        for _ in 0..desired {
            let id = self.launch(name).unwrap();
            let machine = self.machines.get_mut(&id).unwrap();
            (machine.launched, machine.registered) =
                (self.now - Span::hours(1), machine.cluster == "shop");
        }
    }

    /// Adds a service. The tasks that fit are running at once.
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

    /// Does what `RunTask` does, and returns the task's id or the reason for the failure.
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

    /// Makes EventBridge's spot interruption warning. The fake does not terminate the instance.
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

    /// Lists the group's instances that are not terminating, oldest first.
    pub fn members(&self, group: &str) -> Vec<String> {
        let members =
            self.machines.iter().filter(|(_, one)| one.group == group && one.terminating.is_none());
        members.map(|(id, _)| id.clone()).collect()
    }

    /// Counts the group's instances that accept tasks.
    pub fn ready(&self, group: &str) -> usize {
        self.members(group).iter().filter(|id| self.machines[*id].takes_tasks()).count()
    }

    /// Lists the tasks of a service or a task family that have not stopped.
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
