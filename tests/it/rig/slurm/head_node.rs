//! Runs ParallelCluster's own programs under Slurm 24.11, with a private moto as EC2.

use std::fs;
use std::path::Path;
use std::process::Command;
use std::time::{Duration, Instant};

use serde_json::json;

use super::{FleetApi, Slurm, rig_script};
use crate::rig::Finished;

/// clustermgtd's loop takes five seconds here, so its nodes take two loops to power down.
const SETTINGS: &str = "SuspendTime=20\nSuspendTimeout=12\n";
/// A moto takes longer to start on a busy machine than the usual waits allow.
const START_TIMEOUT: Duration = Duration::from_secs(600);

pub struct HeadNode {
    pub slurm: Slurm,
    pub api: FleetApi,
}

impl HeadNode {
    /// Installs the programs if they are missing. Every node is of the compute resource `c5`.
    pub fn start(nodes: &[&str]) -> HeadNode {
        let installed = Path::new(env!("CARGO_MANIFEST_DIR")).join("target/rig/parallelcluster");
        let mut install = Command::new(rig_script("install_parallelcluster.sh"));
        Finished::of(install.arg(&installed)).exits(0);
        let slurm = Slurm::start_with(nodes, SETTINGS, Some(&installed));
        let head = HeadNode { slurm, api: FleetApi::start() };
        let deadline = Instant::now() + START_TIMEOUT;
        while !head.slurm.path("heartbeat").exists() {
            assert!(Instant::now() < deadline, "clustermgtd did not start");
            std::thread::sleep(Duration::from_millis(250));
        }
        head
    }

    pub fn keys(&self) -> [String; 2] {
        [self.slurm.keys(), self.api.keys()]
    }

    /// Lists the instances that moto is running, each as its node and its id.
    pub fn instances(&self) -> Vec<String> {
        self.slurm.read("instances").lines().map(str::to_owned).collect()
    }

    /// Names the node of each instance that moto is running, separated by spaces.
    pub fn launched(&self) -> String {
        let instances = self.instances();
        let nodes: Vec<&str> = instances.iter().filter_map(|line| line.split(' ').next()).collect();
        nodes.join(" ")
    }

    /// Returns the value of `SuspendExcNodes`.
    pub fn exemptions(&self) -> String {
        let config = self.slurm.run("scontrol", &["show", "config"]);
        let line = config.lines().find(|line| line.starts_with("SuspendExcNodes")).unwrap();
        line.split_once("= ").unwrap().1.to_owned()
    }

    /// Makes every launch fail with this error code of EC2, or with `None` succeed again.
    pub fn fail_launches(&self, code: Option<&str>) {
        let file = self.slurm.path("launch-error");
        code.map_or_else(|| fs::remove_file(&file), |code| fs::write(&file, code)).unwrap();
    }

    /// Also removes its heartbeat, which would take five minutes to expire.
    pub fn stop_clustermgtd(&self) {
        fs::write(self.slurm.path("no-heartbeat"), "").unwrap();
        self.slurm.until("false", || self.slurm.path("heartbeat").exists().to_string());
    }

    /// Waits for the daemon to request a stop or a start, and carries it out as clusterstatusmgtd
    /// would. `statuses` are the request, the status meanwhile, and the result.
    #[track_caller]
    pub fn change_fleet(&self, statuses: [&str; 3]) {
        let [request, meanwhile, result] = statuses;
        let write = |name: &str, status: &str| {
            fs::write(self.slurm.path(name), json!({"status": status}).to_string()).unwrap();
        };
        self.slurm.until(request, || self.api.status());
        write("request", request);
        write("fleet", meanwhile);
        self.api.set_status(meanwhile);
        // A loop of clustermgtd that began earlier would take the stopped nodes for failed ones.
        let heartbeat = self.slurm.read("heartbeat");
        self.slurm.until("true", || (self.slurm.read("heartbeat") != heartbeat).to_string());
        let file = self.slurm.path("request").display().to_string();
        self.slurm.run("slurm_fleet_status_manager", &["--computefleet-status-data", &file]);
        write("fleet", result);
        self.api.set_status(result);
    }
}

impl Drop for HeadNode {
    fn drop(&mut self) {
        if std::thread::panicking() {
            for log in ["parallelcluster.log", "log/parallelcluster/slurm_resume.log"] {
                eprintln!("{log}:\n{}", self.slurm.read(log));
            }
        }
    }
}
