//! Runs Slurm's commands. Each is started directly, so no shell interprets its arguments.

use std::path::{Path, PathBuf};
use std::process::Stdio;
use std::time::Duration;

use tokio::process::Command;

use super::config::{Config, RELEASE_23_02};
use super::partitions::{self, Partition};
use super::policy::Keys;
use crate::platform::Outcome;

/// ParallelCluster installs Slurm's commands here, which is not on a service's `PATH`.
const DEFAULT_BIN_DIR: &str = "/opt/slurm/bin";
const TIMEOUT: Duration = Duration::from_secs(60);
/// These phrases show that slurmctld refused a change, so that it certainly did not happen.
const REFUSALS: [&str; 5] = [
    "Invalid",
    "Access/permission denied",
    "Permission denied",
    "not supported",
    "No valid entity",
];

const OPTION_PREFIXES: [&str; 5] = ["SQUEUE_", "SINFO_", "SCONTROL_", "SBATCH_", "SCANCEL_"];

pub struct Commands {
    folder: PathBuf,
    conf: Option<PathBuf>,
}

impl Commands {
    pub fn new(keys: &Keys) -> Commands {
        let usual = || Some(PathBuf::from(DEFAULT_BIN_DIR)).filter(|folder| folder.is_dir());
        Commands {
            folder: keys.slurm_bin_dir.clone().or_else(usual).unwrap_or_default(),
            conf: keys.slurm_conf.clone(),
        }
    }

    pub async fn config(&self) -> Result<Config, String> {
        Config::parse(&self.query("scontrol", &["show", "config"]).await?).ok_or_else(|| {
            "`scontrol show config` lacks SLURM_VERSION, SuspendTime or SuspendExcNodes".to_owned()
        })
    }

    pub async fn partitions(&self) -> Result<Vec<Partition>, String> {
        let text = self.query("scontrol", &["--all", "--oneliner", "show", "partition"]).await?;
        partitions::parse(&text)
    }

    /// Since Slurm 23.02, `sinfo --json` summarizes nodes, so `scontrol` lists them instead.
    pub async fn nodes(&self, config: &Config) -> Result<String, String> {
        if config.release < RELEASE_23_02 {
            self.query("sinfo", &["--all", "--json"]).await
        } else {
            self.query("scontrol", &["--all", "--json", "show", "nodes"]).await
        }
    }

    /// Jobs that have ended are listed too, as slurmrestd lists them, because a placeholder may
    /// have ended since its node was read.
    pub async fn jobs(&self) -> Result<String, String> {
        self.query("squeue", &["--all", "--json", "--states=all"]).await
    }

    pub async fn update(&self, settings: &[&str]) -> Result<(), Outcome> {
        self.run("scontrol", &[&["update"], settings].concat()).await.map(drop)
    }

    /// Returns the job's id, unless `sbatch` was only asked to test the arguments.
    pub async fn submit(&self, arguments: &[String]) -> Result<Option<u32>, Outcome> {
        let arguments: Vec<&str> = arguments.iter().map(String::as_str).collect();
        let answer = self.run("sbatch", &arguments).await?;
        Ok(answer.trim().split(';').next().and_then(|job| job.parse().ok()))
    }

    pub async fn cancel(&self, jobs: &[u32]) -> Result<(), String> {
        let jobs: Vec<String> = jobs.iter().map(u32::to_string).collect();
        self.query("scancel", &jobs.iter().map(String::as_str).collect::<Vec<_>>()).await.map(drop)
    }

    async fn query(&self, program: &str, arguments: &[&str]) -> Result<String, String> {
        let answer = self.run(program, arguments).await;
        answer.map_err(|outcome| outcome.fault().unwrap_or_default().to_owned())
    }

    async fn run(&self, program: &str, arguments: &[&str]) -> Result<String, Outcome> {
        let path = self.folder.join(program);
        let child = self.command(&path).args(arguments).spawn().map_err(|error| {
            Outcome::Refused(format!(
                "cannot run {}: {error}; set `slurm_bin_dir` to the folder of Slurm's commands",
                path.display()
            ))
        })?;
        let failed = |cause: &str| format!("`{program} {}` failed: {cause}", arguments.join(" "));
        let output = tokio::time::timeout(TIMEOUT, child.wait_with_output())
            .await
            .map_err(|_| Outcome::Unknown(failed("it did not end within a minute")))?
            .map_err(|error| Outcome::Unknown(failed(&error.to_string())))?;
        if output.status.success() {
            return Ok(String::from_utf8_lossy(&output.stdout).into_owned());
        }
        let message = [output.stderr, output.stdout].concat();
        let message = String::from_utf8_lossy(&message);
        let words: Vec<&str> = message.split_whitespace().take(60).collect();
        let cause = if words.is_empty() { output.status.to_string() } else { words.join(" ") };
        let is_refusal = REFUSALS.iter().any(|refusal| cause.contains(refusal));
        Err(if is_refusal { Outcome::Refused } else { Outcome::Unknown }(failed(&cause)))
    }

    fn command(&self, path: &Path) -> Command {
        let mut command = Command::new(path);
        // An operator's own defaults, such as SQUEUE_USERS, would hide jobs.
        for (key, _) in std::env::vars_os() {
            let name = key.to_string_lossy();
            if OPTION_PREFIXES.iter().any(|prefix| name.starts_with(prefix)) {
                command.env_remove(&key);
            }
        }
        // Without this, Slurm cuts off a job array's list of tasks at 64 characters.
        command.env("SLURM_BITSTR_LEN", "4096");
        command.envs(self.conf.iter().map(|conf| ("SLURM_CONF", conf)));
        command.stdin(Stdio::null()).stdout(Stdio::piped()).stderr(Stdio::piped());
        command.kill_on_drop(true);
        command
    }
}
