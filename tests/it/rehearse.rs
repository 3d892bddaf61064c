//! Tests `headroomd rehearse` on every platform, and what it leaves behind when things go wrong.

mod faults;
mod platforms;

use std::fs::File;
use std::process::{Child, Command};

use headroomd::model::Span;
use tempfile::NamedTempFile;

use crate::rig::aws::{FakeAws, Group, Needs, Service};
use crate::rig::{Finished, TestClock, TestDir, at, wait_for};

const REHEARSE: [&str; 3] = ["rehearse", "--pool=general", "--yes"];
/// No step times out on a busy machine.
const PATIENT: &str = "scaling.launch_timeout = '4h'\npools.general.max_nodes = 10\n";

fn clock_at(speed: f64) -> TestClock {
    TestClock::accelerated(&at("09:00").to_string(), speed)
}

fn fast_clock() -> TestClock {
    clock_at(60.0)
}

/// Makes a command that runs on the test's clock.
fn command(dir: &TestDir, clock: &TestClock, arguments: &[&str]) -> Command {
    let mut command = dir.command(arguments);
    command.args(dir.run_command(clock).get_args().skip(1));
    command
}

/// Asserts that the output has a line for each of these results, in this order.
#[track_caller]
fn assert_results(printed: &str, results: &[&str]) {
    let mut lines =
        printed.lines().map(|line| line.split_whitespace().collect::<Vec<_>>().join(" "));
    for result in results {
        assert!(lines.any(|line| line.starts_with(result)), "no `{result}` in:\n{printed}");
    }
}

/// A command that runs while the test meddles. It is killed when dropped.
struct Running {
    child: Child,
    output: NamedTempFile,
}

impl Running {
    fn start(mut command: Command) -> Running {
        let output = NamedTempFile::new().unwrap();
        let sink = || File::options().append(true).open(output.path()).unwrap();
        Running { child: command.stdout(sink()).stderr(sink()).spawn().unwrap(), output }
    }

    fn printed(&self) -> String {
        std::fs::read_to_string(self.output.path()).unwrap()
    }

    #[track_caller]
    fn wait_to_print(&self, text: &str) {
        wait_for(text, || self.printed().contains(text).then_some(()).ok_or(self.printed()));
    }

    fn signal(&self, name: &str) {
        let kill = format!("kill -{name} {}", self.child.id());
        Finished::of(Command::new("sh").args(["-c", &kill])).exits(0);
    }

    fn has_ended(&mut self) -> bool {
        self.child.try_wait().unwrap().is_some()
    }

    #[track_caller]
    fn exits(mut self, code: i32) -> String {
        wait_for("the end", || if self.has_ended() { Ok(()) } else { Err(self.printed()) });
        assert_eq!(self.child.wait().unwrap().code(), Some(code), "{}", self.printed());
        self.printed()
    }
}

impl Drop for Running {
    fn drop(&mut self) {
        self.child.kill().and_then(|()| self.child.wait()).ok();
    }
}

/// An ECS cluster on the fake of AWS, whose two nodes are full.
struct Shop {
    aws: FakeAws,
    dir: TestDir,
    nodes: Vec<String>,
}

impl Shop {
    /// The group is at its maximum, so a rehearsal has to raise that.
    fn new(mode: &str, policy: &str) -> Shop {
        let group = Group { max: 2, ..Group::of(2) };
        // On a faster clock, managed scaling might remove the empty node first.
        let (clock, group, service) = match mode {
            "steer" => (clock_at(30.0), group.managed(), Service::of(4).on("general")),
            _ => (fast_clock(), group, Service::of(4)),
        };
        let aws = FakeAws::start(clock);
        aws.world().add_group("general", group);
        aws.world().add_service("web", Needs::half_a_node(), service);
        let nodes = aws.world().members("general");
        Shop { dir: TestDir::with_policy(&aws.policy(mode, policy)), aws, nodes }
    }

    fn run(&self, arguments: &[&str]) -> Finished {
        Finished::of(&mut command(&self.dir, &self.aws.clock, arguments))
    }

    /// Starts a rehearsal, and holds back the answer to its first call of `action`.
    fn start_until(&self, action: &'static str) -> Running {
        self.aws.world().faults.held.insert(action);
        let running = Running::start(command(&self.dir, &self.aws.clock, &REHEARSE));
        self.aws.wait_until(action, |world| !world.calls_of(action).is_empty());
        running
    }

    fn answer(&self) {
        self.aws.world().faults.held.clear();
    }

    #[track_caller]
    fn assert_as_before(&self) {
        self.aws.clock.sleep(Span::seconds(10));
        let mut world = self.aws.world();
        assert_eq!(world.members("general"), self.nodes, "{world}");
        assert_eq!((world.ready("general"), world.running("web")), (2, 4), "{world}");
        assert!(world.lost.is_empty(), "{world}");
        let group = world.group("general");
        assert_eq!((group.min, group.desired, group.max), (0, 2, 2));
        assert!(group.suspended.is_empty() && group.scheduled_actions.is_empty());
        assert!(group.tags.is_empty(), "{:?}", group.tags);
    }
}
