//! Runs a real slurmctld, slurmrestd and slurmd, with stand-ins for ParallelCluster's programs.

mod fake;
mod fleet_api;
mod head_node;

use std::fs::{self, File};
use std::path::{Path, PathBuf};
use std::process::{Child, Command, Stdio};
use std::time::Duration;

use serde_json::Value;
use tempfile::TempDir;

pub use fake::{FakeSlurm, job, number};
pub use fleet_api::FleetApi;
pub use head_node::HeadNode;

use super::{Finished, wait_for};

fn rig_script(name: &str) -> PathBuf {
    Path::new(env!("CARGO_MANIFEST_DIR")).join("tests/rig").join(name)
}

/// A Slurm cluster. Its processes end when it is dropped, or when the test's process dies.
pub struct Slurm {
    child: Child,
    folder: TempDir,
}

impl Slurm {
    /// Starts a cluster of powered-down nodes. Each has two CPUs, and its name starts with its
    /// queue's.
    pub fn start(nodes: &[&str]) -> Slurm {
        Slurm::start_with(nodes, "SuspendTime=600\nSuspendTimeout=1\n", None)
    }

    /// `settings` are lines of `slurm.conf`, and `installed` is the folder of another Slurm.
    fn start_with(nodes: &[&str], settings: &str, installed: Option<&Path>) -> Slurm {
        let folder = TempDir::new().unwrap();
        let mut conf = settings.to_owned();
        // ParallelCluster's programs give a node its address when they launch its instance.
        let address = if installed.is_some() { "" } else { "NodeAddr=127.0.0.1" };
        for (port, node) in (17000..).zip(nodes) {
            let weight = if node.contains("-st-") { 1 } else { 1000 };
            conf += &format!(
                "NodeName={node} {address} Port={port} CPUs=2 RealMemory=3891 State=CLOUD Weight={weight}\n"
            );
        }

        for chunk in nodes.chunk_by(|a, b| a.split('-').next() == b.split('-').next()) {
            let queue = chunk[0].split('-').next().unwrap();
            conf += &format!("PartitionName={queue} Nodes={}\n", chunk.join(","));
        }
        let statics: Vec<&str> =
            nodes.iter().copied().filter(|node| node.contains("-st-")).collect();
        if !statics.is_empty() {
            conf += &format!("SuspendExcNodes={}\n", statics.join(","));
        }
        fs::write(folder.path().join("cluster.conf"), conf).unwrap();
        let child = Command::new(rig_script("slurm.sh"))
            .arg(folder.path())
            .envs(installed.map(|folder| ("HEADROOMD_TEST_SLURM", folder)))
            .stdin(Stdio::piped())
            .stderr(File::create(folder.path().join("rig.log")).unwrap())
            .spawn();
        let mut slurm = Slurm { child: child.unwrap(), folder };
        wait_for("slurmctld", || {
            assert_eq!(slurm.child.try_wait().unwrap(), None, "{}", slurm.read("rig.log"));
            let is_up = slurm.path("slurmrestd.sock").exists()
                && slurm.attempt("scontrol", &["ping"]).stdout.contains("UP");
            is_up.then_some(()).ok_or("it is not up")
        });
        slurm
    }

    pub fn path(&self, name: &str) -> PathBuf {
        self.folder.path().join(name)
    }

    fn read(&self, name: &str) -> String {
        fs::read_to_string(self.path(name)).unwrap_or_default()
    }

    fn attempt(&self, program: &str, arguments: &[&str]) -> Finished {
        let mut command = Command::new(self.path("bin").join(program));
        Finished::of(command.args(arguments).current_dir(self.folder.path()))
    }

    #[track_caller]
    pub fn run(&self, program: &str, arguments: &[&str]) -> String {
        let finished = self.attempt(program, arguments);
        finished.exits(0);
        finished.stdout.trim().to_owned()
    }

    /// Submits a job that runs until `finish` is called for it. Returns its id.
    pub fn submit(&self, flags: &str) -> String {
        let script = "until [ -e finish-$SLURM_JOB_ID ]; do sleep 0.2; done";
        let mut arguments = vec!["--parsable", "--no-requeue", "--wrap", script];
        arguments.extend(flags.split(' '));
        self.run("sbatch", &arguments)
    }

    pub fn finish(&self, job: &str) {
        File::create(self.path(&format!("finish-{job}"))).unwrap();
    }

    pub fn job(&self, job: &str) -> String {
        self.run("squeue", &["--noheader", "--states=all", "--format=%T", "--jobs", job])
    }

    /// Returns a node's state as `sinfo` shows it, such as `idle~`.
    pub fn node(&self, node: &str) -> String {
        self.run("sinfo", &["--noheader", "--format=%T", "--nodes", node])
    }

    pub fn queue(&self, queue: &str) -> String {
        self.run("sinfo", &["--noheader", "--format=%a", "--partition", queue])
    }

    /// Counts how often Slurm has asked for an instance for the node.
    pub fn boots(&self, node: &str) -> usize {
        self.read("boots").lines().filter(|line| *line == node).count()
    }

    /// While boots are held, no new instance joins.
    pub fn hold_boots(&self, held: bool) {
        let flag = self.path("slow");
        if held { fs::write(flag, "") } else { fs::remove_file(flag) }.unwrap();
    }

    /// Waits for `seen` to give `wanted`. It asks only a few times a second, since each look may
    /// start a process.
    #[track_caller]
    pub fn until(&self, wanted: &str, seen: impl Fn() -> String) {
        wait_for(wanted, || match seen() {
            seen if seen == wanted => Ok(()),
            seen => {
                std::thread::sleep(Duration::from_millis(200));
                Err(seen)
            }
        });
    }

    /// Boots a node as soon as it is powered down, and waits until it is idle. A job then starts on
    /// it at once, whereas Slurm looks only every 30 seconds at a job that waits for a boot.
    #[track_caller]
    pub fn boot(&self, node: &str) {
        self.until("idle~", || self.node(node));
        if node.contains("-st-") {
            self.run("scontrol", &["update", &format!("NodeName={node}"), "State=POWER_UP"]);
        } else {
            let (queue, boots) = (node.split('-').next().unwrap(), self.boots(node) + 1);
            let job = self.submit(&format!("-p {queue} -w {node}"));
            self.until(&boots.to_string(), || self.boots(node).to_string());
            self.run("scancel", &[&job]);
        }
        self.until("idle", || self.node(node));
    }

    /// Stops a queue as ParallelCluster does when its fleet stops, which kills any job in it.
    pub fn stop_fleet(&self, queue: &str) {
        let nodes = self.run("sinfo", &["--noheader", "--format=%N", "--partition", queue]);
        let nodes = format!("NodeName={nodes}");
        self.run(
            "scontrol",
            &["update", &nodes, "State=POWER_DOWN_FORCE", "Reason=stopping cluster"],
        );
        self.run("scontrol", &["update", &format!("PartitionName={queue}"), "State=INACTIVE"]);
    }

    pub fn start_fleet(&self, queue: &str) {
        self.run("scontrol", &["update", &format!("PartitionName={queue}"), "State=UP"]);
    }

    /// Returns a token for `user`, as `scontrol token` prints it.
    pub fn token(&self, user: &str) -> String {
        self.run("scontrol", &["token", &format!("username={user}")])
    }

    /// Returns the line for a policy's `[platform]` table that points at this cluster.
    pub fn keys(&self) -> String {
        format!("slurm_bin_dir = {}", Value::from(self.path("bin").to_str()))
    }
}

impl Drop for Slurm {
    fn drop(&mut self) {
        // `wait` closes the script's standard input first, which makes it stop the servers.
        self.child.wait().ok();
        if std::thread::panicking() {
            eprintln!("slurmctld's log:\n{}", self.read("slurmctld.log"));
        }
    }
}
