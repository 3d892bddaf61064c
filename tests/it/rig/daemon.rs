//! Runs the real binary in a temporary folder.

use std::fs::{self, File};
use std::path::PathBuf;
use std::process::{Child, Command};

use serde_json::Value;
use tempfile::TempDir;

use super::aws::audit_log;
use super::{TestClock, headroomd, wait_for};

/// A temporary folder with `policy.toml` and `state.db`, in which a test can run many commands.
pub struct TestDir(TempDir);

/// The exit code and the output of a command that has ended.
pub struct Finished {
    pub code: Option<i32>,
    pub stdout: String,
    pub stderr: String,
}

impl Finished {
    pub fn of(command: &mut Command) -> Finished {
        let output = command.output().unwrap();
        let text = |bytes: Vec<u8>| String::from_utf8(bytes).unwrap();
        Finished {
            code: output.status.code(),
            stdout: text(output.stdout),
            stderr: text(output.stderr),
        }
    }

    /// Asserts the exit code, and returns standard output followed by standard error.
    #[track_caller]
    pub fn exits(&self, code: i32) -> String {
        let printed = format!("{}{}", self.stdout, self.stderr);
        assert_eq!(self.code, Some(code), "{printed}");
        printed
    }

    #[track_caller]
    pub fn json(&self) -> Value {
        self.exits(0);
        serde_json::from_str(&self.stdout).unwrap()
    }
}

impl TestDir {
    pub fn with_policy(policy: &str) -> TestDir {
        let dir = TestDir(TempDir::new().unwrap());
        dir.write("policy.toml", policy);
        dir
    }

    pub fn write(&self, name: &str, text: &str) -> PathBuf {
        let path = self.0.path().join(name);
        fs::create_dir_all(path.parent().unwrap()).unwrap();
        if name.ends_with(".toml") {
            audit_log::log_policy(self.0.path(), text);
        }
        fs::write(&path, text).unwrap();
        path
    }

    /// Rewrites a file as UTF-16 with CRLF line ends, as PowerShell's `>` would save it.
    pub fn save_as_utf16(&self, name: &str) {
        let text = format!("\u{feff}{}", self.read(name).replace('\n', "\r\n"));
        let bytes: Vec<u8> = text.encode_utf16().flat_map(u16::to_le_bytes).collect();
        fs::write(self.0.path().join(name), bytes).unwrap();
    }

    pub fn read(&self, name: &str) -> String {
        fs::read_to_string(self.0.path().join(name)).unwrap()
    }

    /// Replaces the first `old` in the policy, and panics if there is none.
    #[track_caller]
    pub fn edit_policy(&self, old: &str, new: &str) {
        let policy = self.read("policy.toml");
        assert!(policy.contains(old), "{policy}");
        self.write("policy.toml", &policy.replacen(old, new, 1));
    }

    /// Makes a command that runs the binary with this folder's policy and state.
    pub fn command(&self, arguments: &[&str]) -> Command {
        let mut command = headroomd();
        command.current_dir(self.0.path()).args(arguments);
        command.env("HEADROOMD_CONFIG", "policy.toml").env("HEADROOMD_STATE", "state.db");
        audit_log::give_token(&mut command);
        command
    }

    pub fn run(&self, arguments: &[&str]) -> Finished {
        Finished::of(&mut self.command(arguments))
    }

    /// Starts `headroomd run` with these further flags.
    pub fn start(&self, clock: &TestClock, flags: &[&str]) -> Daemon {
        Daemon::start(self.run_command(clock).args(flags))
    }

    pub fn run_command(&self, clock: &TestClock) -> Command {
        let mut command = self.command(&["run"]);
        command.args(clock.flags());
        command
    }
}

/// A running daemon. It is killed when dropped, and its log is printed if the test fails.
pub struct Daemon {
    child: Child,
    log: tempfile::NamedTempFile,
    pub address: String,
    http: reqwest::blocking::Client,
}

impl Daemon {
    /// Spawns `run`, which is a `headroomd run` command, and waits until the daemon listens.
    pub fn start(run: &mut Command) -> Daemon {
        Daemon::start_at("127.0.0.1:0", run)
    }

    pub fn start_at(address: &str, run: &mut Command) -> Daemon {
        let log = tempfile::NamedTempFile::new().unwrap();
        let sink = || File::options().append(true).open(log.path()).unwrap();
        let run =
            run.args(["--listen", address, "--log-format=json"]).stdout(sink()).stderr(sink());
        audit_log::log_command(run);
        // The daemon closes connections that are idle for 30 s, which could race with a new
        // request.
        let http = reqwest::blocking::Client::builder()
            .pool_idle_timeout(std::time::Duration::from_secs(10));
        let http = http.no_proxy().build().unwrap();
        let mut daemon = Daemon { child: run.spawn().unwrap(), log, address: String::new(), http };
        daemon.address = wait_for("the daemon to listen", || {
            assert_eq!(daemon.child.try_wait().unwrap(), None, "the daemon ended");
            let log = daemon.log();
            let line = log.lines().find(|line| line.contains("listening")).ok_or("no such line")?;
            let line: Value = serde_json::from_str(line).map_err(|_| "half a line")?;
            let address = line["address"].as_str().or(line["fields"]["address"].as_str());
            address.map(str::to_owned).ok_or("no address")
        });
        daemon
    }

    /// Waits until the daemon has read every cluster.
    pub fn once_ready(self) -> Daemon {
        wait_for("the daemon to be ready", || match self.get("/readyz") {
            (200, _) => Ok(()),
            (_, body) => Err(body),
        });
        self
    }

    pub fn id(&self) -> u32 {
        self.child.id()
    }

    /// Sums the series of `headroomd_NAME` that have these labels. Returns `None` if there are
    /// none.
    pub fn metric(&self, name: &str, labels: &[(&str, &str)]) -> Option<f64> {
        let (page, name) = (self.get("/metrics").1, format!("headroomd_{name}"));
        let series = page.lines().filter(|line| {
            line.split(['{', ' ']).next() == Some(&name)
                && labels.iter().all(|(key, value)| line.contains(&format!("{key}=\"{value}\"")))
        });
        series.map(|line| line.rsplit(' ').next().unwrap().parse().unwrap()).reduce(|a, b| a + b)
    }

    /// Returns the peak resident memory, as the kernel reports it.
    pub fn peak_mb(&self) -> f64 {
        self.megabytes("VmHWM:")
    }

    /// Leaves out the pages of code, whose eviction could hide a leak.
    pub fn anonymous_mb(&self) -> f64 {
        self.megabytes("RssAnon:")
    }

    fn megabytes(&self, field: &str) -> f64 {
        let status = fs::read_to_string(format!("/proc/{}/status", self.id())).unwrap();
        let line = status.lines().find_map(|line| line.strip_prefix(field)).unwrap();
        line.trim_end_matches("kB").trim().parse::<f64>().unwrap() * 1024.0 / 1e6
    }

    pub fn log(&self) -> String {
        fs::read_to_string(self.log.path()).unwrap()
    }

    #[track_caller]
    pub fn wait_for_log(&self, text: &str) {
        wait_for(text, || self.log().contains(text).then_some(()).ok_or("not in the log"));
    }

    /// Returns the response's status and body.
    pub fn get(&self, path: &str) -> (u16, String) {
        answer(self.http.get(format!("http://{}{path}", self.address)))
    }

    /// Returns the status of the cluster `shop`.
    pub fn status(&self) -> Value {
        serde_json::from_str(&self.get("/v1/clusters/shop").1).unwrap()
    }

    pub fn post(&self, path: &str, body: &Value) -> (u16, String) {
        answer(self.http.post(format!("http://{}{path}", self.address)).json(body))
    }

    #[track_caller]
    pub fn send(&self, event: &Value) {
        let (status, body) = self.post("/v1/events", event);
        assert!((200..300).contains(&status), "{status}: {body}");
    }

    /// Runs a command that talks to this daemon, such as `pause`.
    pub fn ask(&self, arguments: &[&str]) -> Finished {
        Finished::of(headroomd().args(arguments).env("HEADROOMD_SERVER", &self.address))
    }

    /// Sends a signal. `name` is spelt as for `kill`, such as `HUP`.
    pub fn signal(&self, name: &str) {
        let kill = format!("kill -{name} {}", self.child.id());
        assert!(Command::new("sh").args(["-c", &kill]).status().unwrap().success());
    }

    /// Sets resource limits on the daemon. `limits` are flags for `prlimit`.
    pub fn limit(&self, limits: &[&str]) {
        Finished::of(Command::new("prlimit").arg(format!("--pid={}", self.id())).args(limits))
            .exits(0);
    }

    /// Sends SIGTERM, and asserts that the daemon exits successfully.
    #[track_caller]
    pub fn stop(mut self) {
        self.signal("TERM");
        let status =
            wait_for("the daemon to end", || self.child.try_wait().unwrap().ok_or("it runs"));
        assert!(status.success(), "{status}");
    }
}

fn answer(request: reqwest::blocking::RequestBuilder) -> (u16, String) {
    let response = request.send().unwrap();
    (response.status().as_u16(), response.text().unwrap())
}

impl Drop for Daemon {
    fn drop(&mut self) {
        self.child.kill().and_then(|()| self.child.wait()).ok();
        if std::thread::panicking() {
            eprintln!("The daemon's log:\n{}", self.log());
        }
    }
}
