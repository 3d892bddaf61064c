//! Builds the `Dockerfile`, and runs its image as each manifest in `config/` does.

use std::collections::BTreeMap;
use std::fs::{self, Permissions};
use std::os::unix::fs::{MetadataExt, PermissionsExt, chown};
use std::path::{Path, PathBuf};
use std::process::{Child, Command};
use std::sync::LazyLock;

use base64::Engine;
use serde_json::Value;
use tempfile::NamedTempFile;

use super::{SANDBOX, read, shipped, succeeds};
use crate::rig::kubernetes::chart::{CHART, helm};
use crate::rig::moto_ecs::{Counts, MotoEcs};
use crate::rig::postgres::Database;
use crate::rig::{Finished, free_port, isolated, wait_for};

const USER: u32 = 65532;
const ROOT: &str = "target/rig/image/root";

/// Sets up a read-only root as a container engine would, and starts the command in it as process 1.
/// The arguments are a source, a path and `ro` or `rw` for each volume, then `--` and the command.
const ENTER: &str = r#"
    mount --bind "$0" "$0"
    mount -t proc proc "$0/proc"
    mount -t tmpfs -o mode=755 none "$0/dev" && cp -a /dev/null /dev/urandom "$0/dev"
    while [ "$1" != -- ]; do mkdir -p "$0$2"; mount --bind -o "$3" "$1" "$0$2"; shift 3; done
    mount -o remount,bind,ro "$0"
    [ -n "$(ip link show lo up)" ] || ip link set lo up
    exec setpriv --no-new-privs --clear-groups unshare --root="$0" --setuid=65532 --setgid=65532 "$@"
"#;

/// The settings of the image, which is built once for all the tests.
static IMAGE: LazyLock<Value> = LazyLock::new(|| {
    succeeds(&mut Command::new(shipped("tests/rig/image.sh")));
    let image: Value = serde_json::from_str(&read("target/rig/image/image.json")).unwrap();
    image["Docker"]["config"].clone()
});

fn text(value: &Value) -> String {
    value.as_str().unwrap().to_owned()
}

fn texts(list: &Value) -> Vec<String> {
    list.as_array().unwrap().iter().map(text).collect()
}

/// What a manifest asks of the container engine.
struct Spec {
    arguments: Vec<String>,
    variables: BTreeMap<String, String>,
    volumes: Vec<(PathBuf, String, &'static str)>,
    /// A container with a network of its own can listen on the image's own address.
    has_own_network: bool,
}

impl Spec {
    fn of_image() -> Spec {
        let pair = |line: String| line.split_once('=').map(|(k, v)| (k.to_owned(), v.to_owned()));
        let mut variables = BTreeMap::from_iter(texts(&IMAGE["Env"]).into_iter().filter_map(pair));
        let no_accounts = isolated(Path::new("headroomd"));
        for (name, value) in no_accounts.get_envs() {
            variables.insert(name.display().to_string(), value.unwrap().display().to_string());
        }
        Spec { arguments: texts(&IMAGE["Cmd"]), variables, volumes: vec![], has_own_network: true }
    }

    fn set(&mut self, name: &str, value: &str) {
        self.variables.insert(name.to_owned(), value.to_owned());
    }

    /// Sets those of these variables whose values are written in the manifest.
    fn set_listed(&mut self, list: &Value) {
        for variable in list.as_array().unwrap().iter().filter(|it| it["value"].is_string()) {
            self.set(&text(&variable["name"]), &text(&variable["value"]));
        }
    }

    fn command(&self) -> Command {
        let mut command = Command::new("unshare");
        command.env_clear().envs(&self.variables).args(self.has_own_network.then_some("--net"));
        command.args(["--mount", "--pid", "--fork", "sh", "-ec", ENTER]).arg(shipped(ROOT));
        for (source, path, mode) in &self.volumes {
            command.arg(source).arg(path).arg(mode);
        }
        command.arg("--").args(texts(&IMAGE["Entrypoint"])).args(&self.arguments);
        command
    }

    fn start(&self) -> Container<'_> {
        let log = NamedTempFile::new().unwrap();
        let sink = || log.as_file().try_clone().unwrap();
        let parent = self.command().stdout(sink()).stderr(sink()).spawn().unwrap();
        let children = format!("/proc/{0}/task/{0}/children", parent.id());
        let mut container = Container { spec: self, parent, id: String::new(), log };
        wait_for("the entry point to start", || {
            assert_eq!(container.parent.try_wait().unwrap(), None, "the container ended");
            container.id = fs::read_to_string(&children).unwrap().trim().to_owned();
            let name = fs::read_to_string(format!("/proc/{}/comm", container.id));
            name.ok().filter(|name| name == "headroomd\n").ok_or("it has not")
        });
        container
    }
}

struct Container<'a> {
    spec: &'a Spec,
    parent: Child,
    /// The host's id for the container's process 1.
    id: String,
    log: NamedTempFile,
}

impl Container<'_> {
    /// Runs a command in the container, as `kubectl exec` does.
    fn exec(&self, command: &[impl AsRef<std::ffi::OsStr>]) -> Finished {
        let mut enter = Command::new("nsenter");
        enter.env_clear().envs(&self.spec.variables).args(["--target", &self.id]);
        enter.args(["--mount", "--net", "--pid", "--root", "--wd"]);
        Finished::of(enter.args([format!("-S{USER}"), format!("-G{USER}")]).args(command))
    }

    /// Waits until a health check passes. `check` is in Docker's form, which begins with `CMD`.
    fn wait_until_healthy(&self, check: &Value) {
        let check = texts(check);
        assert_eq!(check[0], "CMD", "the image has no shell");
        self.wait_for_output(&check[1..], "ok");
    }

    fn wait_for_output(&self, command: &[impl AsRef<std::ffi::OsStr>], expected: &str) {
        wait_for(expected, || match self.exec(command) {
            Finished { code: Some(0), stdout, .. } if stdout.contains(expected) => Ok(()),
            other => Err(other.stdout + &other.stderr),
        });
    }

    fn signal(&self, name: &str) {
        Command::new("kill").args([name, &self.id]).status().unwrap();
    }

    /// Sends SIGTERM, asserts that the container exits with success, and returns its log.
    fn stop(mut self) -> String {
        self.signal("-TERM");
        let status = wait_for("its end", || self.parent.try_wait().unwrap().ok_or("it runs"));
        assert!(status.success(), "{status}");
        fs::read_to_string(self.log.path()).unwrap()
    }
}

impl Drop for Container<'_> {
    fn drop(&mut self) {
        if let Ok(None) = self.parent.try_wait() {
            self.signal("-KILL");
            self.parent.wait().ok();
        }
        if std::thread::panicking() {
            eprintln!("The log:\n{}", fs::read_to_string(self.log.path()).unwrap_or_default());
        }
    }
}

/// Renders the chart, and makes each of its pod's volumes in `folder` as the kubelet would.
fn pod_of_chart(policy: &str, folder: &Path) -> Spec {
    let flags = ["template", "headroomd", CHART, "--set=image=app,dryRun=false"];
    let mut template = helm(Path::new("/dev/null"), &flags);
    let rendered = Finished::of(template.arg(format!("--set-literal=policy={policy}")));
    rendered.exits(0);
    let objects: Vec<Value> = serde_saphyr::from_multiple(&rendered.stdout).unwrap();
    let of_kind = |kind: &str| objects.iter().find(|object| object["kind"] == kind).unwrap();
    let pod = &of_kind("StatefulSet")["spec"]["template"]["spec"];
    assert_eq!(pod["securityContext"]["runAsUser"], USER);
    assert_eq!(pod["securityContext"]["fsGroup"], USER);

    let (container, mut spec) = (&pod["containers"][0], Spec::of_image());
    spec.arguments = texts(&container["args"]);
    spec.set_listed(&container["env"]);
    for mount in container["volumeMounts"].as_array().unwrap() {
        let volume = folder.join(text(&mount["name"]));
        fs::create_dir(&volume).unwrap();
        chown(&volume, None, Some(USER)).unwrap();
        fs::set_permissions(&volume, Permissions::from_mode(0o2775)).unwrap();
        let mode = if mount["readOnly"] == true { "ro" } else { "rw" };
        spec.volumes.push((volume, text(&mount["mountPath"]), mode));
    }
    let token = base64::prelude::BASE64_STANDARD.decode(text(&of_kind("Secret")["data"]["token"]));
    fs::write(folder.join("token/token"), token.unwrap()).unwrap();
    let policy = text(&of_kind("ConfigMap")["data"]["policy.toml"]);
    fs::write(folder.join("policy/policy.toml"), policy).unwrap();
    spec
}

/// This takes no build, so it catches the commonest break of the image in the ordinary run.
#[test]
fn cargo_accepts_the_files_that_the_dockerfile_copies() {
    let (folder, dockerfile) = (tempfile::tempdir().unwrap(), read("Dockerfile"));
    let copies = dockerfile.lines().filter_map(|line| line.strip_prefix("COPY "));
    for copy in copies.filter(|copy| !copy.starts_with("--from")) {
        let (sources, _) = copy.rsplit_once(' ').unwrap();
        for source in sources.split(' ') {
            assert!(read(".dockerignore").contains(&format!("!{source}\n")), "{source}");
            let mut cp = Command::new("cp");
            succeeds(
                cp.current_dir(shipped("")).args(["-r", "--parents", source]).arg(folder.path()),
            );
        }
    }
    let mut cargo = Command::new(env!("CARGO"));
    cargo.args(["metadata", "--no-deps", "--offline", "--format-version=1"]);
    succeeds(cargo.current_dir(folder.path()));
}

#[test]
#[ignore = "slow; tests/long runs it"]
fn the_charts_pod_keeps_its_state_on_the_volume_and_exports_a_long_history() {
    let folder = tempfile::tempdir().unwrap();
    let spec = pod_of_chart(&format!("timezone = 'Asia/Kolkata'\n{SANDBOX}"), folder.path());
    let pod = spec.start();
    pod.wait_for_output(&["headroomd", "health", "--ready"], "ok");
    pod.exec(&["headroomd", "pause"]).exits(0);
    for line in pod.stop().lines() {
        let entry: Value = serde_json::from_str(line).unwrap();
        assert_eq!(entry["level"], "INFO", "{line}");
    }

    // SQLite sorts this many rows in a temporary file.
    let fill = "import sqlite3, sys, time
rows = ((f'task-{n}', int(time.time() * 1000) - n) for n in range(100_000))
state = sqlite3.connect(sys.argv[1])
state.executemany('''INSERT INTO demand (cluster, task, submitted, started, ended, cpu, memory_mib, gpu, kind, task_group)
    VALUES ('shop', ?1, ?2, ?2, ?2, 1, 512, 0, 'job', 'batch')''', rows)
state.commit()
state.close()";
    succeeds(Command::new("python").args(["-c", fill]).arg(folder.path().join("state/state.db")));
    let pod = spec.start();
    pod.wait_for_output(&["headroomd", "status"], "paused");
    assert_eq!(pod.exec(&["headroomd", "history"]).exits(0).matches("task-").count(), 100_000);
    pod.stop();
}

#[test]
#[ignore = "slow; tests/long runs it"]
fn the_ecs_task_scales_a_cluster_with_its_state_in_postgresql() {
    let definition: Value = serde_json::from_str(&read("config/ecs-task-definition.json")).unwrap();
    let (container, mut spec) = (&definition["containerDefinitions"][0], Spec::of_image());
    assert_eq!(container["user"], IMAGE["User"]);
    let (cloud, database) = (MotoEcs::create("fargate"), Database::create());
    let name = &cloud.name;
    let policy = format!(
        "name = '{name}'\nmode = 'drive'\nplatform.kind = 'ecs'\npools.{name}.max_nodes = 3"
    );
    let secrets = [("policy", policy), ("postgres-url", database.url()), ("token", "t".repeat(32))];
    let secrets = BTreeMap::from(secrets);
    spec.set_listed(&container["environment"]);
    for secret in container["secrets"].as_array().unwrap() {
        let parameter = secret["valueFrom"].as_str().unwrap().rsplit('/').next().unwrap();
        spec.set(&text(&secret["name"]), &secrets[parameter]);
    }
    spec.variables.remove("HEADROOMD_DRY_RUN").unwrap();
    // moto and PostgreSQL are on the host's loopback.
    spec.has_own_network = false;
    spec.set("HEADROOMD_LISTEN", &format!("127.0.0.1:{}", free_port()));

    cloud.scale_service(3);
    let task = spec.start();
    task.wait_until_healthy(&container["healthCheck"]["command"]);
    cloud.reconcile_until(Counts { instances: 2, tasks: 3 });
    task.stop();
    assert_ne!(database.sql("SELECT COUNT(*) FROM journal"), "0");
}

#[test]
#[ignore = "slow; tests/long runs it"]
fn the_compose_service_runs_the_demo_and_passes_the_images_health_check() {
    let compose: Value = serde_saphyr::from_str(&read("config/compose.yaml")).unwrap();
    let (service, mut spec) = (&compose["services"]["headroomd"], Spec::of_image());
    spec.arguments = texts(&service["command"]);
    for (name, value) in service["environment"].as_object().unwrap() {
        spec.set(name, &text(value));
    }
    let demo = spec.start();
    demo.wait_until_healthy(&IMAGE["Healthcheck"]["Test"]);
    demo.wait_for_output(&["headroomd", "status"], "spot");
    let status = fs::read_to_string(format!("/proc/{}/status", demo.id)).unwrap();
    assert!(status.contains("CapEff:\t0000000000000000"), "{status}");
    demo.stop();
}

#[test]
#[ignore = "slow; tests/long runs it"]
fn with_nothing_mounted_the_image_says_what_is_missing() {
    let said = Finished::of(&mut Spec::of_image().command()).exits(2);
    assert!(said.contains("/etc/headroomd"), "{said}");
    assert_eq!(IMAGE["User"], format!("{USER}:{USER}"));
    assert!(!shipped(ROOT).join("bin/sh").exists());
    // Docker gives a new volume the owner that its folder has in the image.
    assert_eq!(fs::metadata(shipped(ROOT).join("var/lib/headroomd")).unwrap().uid(), USER);
}
