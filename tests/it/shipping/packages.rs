//! Installs headroomd outside the checkout in each way that is offered, and uses what was installed.

use std::fs;
use std::os::unix::fs::PermissionsExt;
use std::path::{Path, PathBuf};
use std::process::Command;

use serde_json::Value;

use super::{read, shipped, succeeds};
use crate::demo::Demo;
use crate::rig::moto_ecs::{Counts, MotoEcs};
use crate::rig::{Daemon, Finished, TestDir, isolated};

const VERSION: &str = env!("CARGO_PKG_VERSION");

fn runs_the_demo_and_drives_moto(binary: &Path, name: &str) {
    Demo::start_with(isolated(binary), "600").line_with(&["resize spot"]);
    let cloud = MotoEcs::create(name);
    let name = &cloud.name;
    let dir = TestDir::with_policy("");
    let policy = format!(
        "name = '{name}'\nmode = 'drive'\nplatform.kind = 'ecs'\npools.{name}.max_nodes = 3"
    );
    let policy = dir.write("policy.toml", &policy);
    cloud.scale_service(3);
    let mut run = isolated(binary);
    run.args(["run", "--config"]).arg(&policy).env("STATE_DIRECTORY", policy.parent().unwrap());
    let daemon = Daemon::start(&mut run);
    cloud.reconcile_until(Counts { instances: 2, tasks: 3 });
    daemon.stop();
}

fn only_file(folder: &Path, suffix: &str) -> PathBuf {
    let files = fs::read_dir(folder).unwrap().map(|entry| entry.unwrap().path());
    files.into_iter().find(|file| file.to_str().unwrap().ends_with(suffix)).unwrap()
}

/// Runs `install`, runs it again as an upgrade, and checks the result.
fn installs_and_upgrades(root: &Path, mut install: impl FnMut()) {
    install();
    for file in [
        "usr/lib/systemd/system/headroomd.service",
        "usr/share/man/man1/headroomd.1.gz",
        "usr/share/man/man1/headroomd-run.1.gz",
        "usr/share/bash-completion/completions/headroomd",
        "usr/share/headroomd/dashboards/alerts.yml",
        "usr/share/doc/headroomd/docs/guides/runbook.md",
    ] {
        assert!(fs::metadata(root.join(file)).unwrap().len() > 100, "{file}");
    }
    let config = root.join("etc/headroomd");
    succeeds(isolated(&root.join("usr/bin/headroomd")).args(["check", "--config"]).arg(&config));
    let token = fs::read_to_string(config.join("token")).unwrap();
    let mode = fs::metadata(config.join("token")).unwrap().permissions().mode();
    assert_eq!((token.len(), mode & 0o777), (64, 0o600));

    fs::create_dir_all(root.join("var/lib/headroomd")).unwrap();
    fs::remove_file(config.join("policy.toml")).unwrap();
    let kept = [config.join("shop.toml"), root.join("var/lib/headroomd/state.db")];
    kept.iter().for_each(|file| fs::write(file, "the operator's").unwrap());
    install();
    kept.iter().for_each(|file| assert_eq!(fs::read_to_string(file).unwrap(), "the operator's"));
    assert_eq!(fs::read_to_string(config.join("token")).unwrap(), token);
    assert!(!config.join("policy.toml").exists(), "the example came back");
}

#[test]
fn the_deb_and_the_tarball_install_run_and_keep_the_policy_and_state() {
    let folder = tempfile::tempdir().unwrap();
    let folder = folder.path();
    let binary = folder.join("headroomd");
    succeeds(Command::new("strip").arg("-o").arg(&binary).arg(env!("CARGO_BIN_EXE_headroomd")));
    let mut package = Command::new(shipped("systemd/package"));
    succeeds(package.arg(folder).arg(&binary).env("COMPRESSION_LEVEL", "1"));

    let root = folder.join("debian");
    fs::create_dir_all(root.join("var/lib/dpkg")).unwrap();
    let mut dpkg = Command::new("dpkg");
    dpkg.args(["--force-depends,script-chrootless,not-root,bad-path", "--log=/dev/null", "--root"]);
    dpkg.arg(&root).arg("--install").arg(only_file(folder, ".deb"));
    installs_and_upgrades(&root, || drop(succeeds(&mut dpkg)));
    runs_the_demo_and_drives_moto(&root.join("usr/bin/headroomd"), "deb");
    // dpkg stops to ask about such a file when both the operator and the package have changed it.
    let asked_about = fs::read_to_string(root.join("var/lib/dpkg/info/headroomd.conffiles"));
    assert_eq!(asked_about.unwrap(), "/etc/default/headroomd\n");

    let (root, tarball) = (folder.join("amazon"), only_file(folder, ".tar.gz"));
    succeeds(Command::new("tar").arg("-C").arg(folder).arg("-xf").arg(&tarball));
    let mut install = Command::new(tarball.with_extension("").with_extension("").join("install"));
    installs_and_upgrades(&root, || drop(succeeds(install.env("DESTDIR", &root))));
}

#[test]
#[ignore = "builds the crate twice; tests/long runs it"]
fn cargo_installs_it_from_the_packaged_crate_and_from_git() {
    let folder = tempfile::tempdir().unwrap();
    let target = shipped("target/installs");
    let cargo = |arguments: &[&str]| {
        let mut cargo = Command::new(env!("CARGO"));
        cargo.args(arguments).args(["--locked", "--target-dir"]).arg(&target);
        cargo
    };
    succeeds(cargo(&["package", "--no-verify", "--allow-dirty"]).current_dir(shipped("")));
    let packaged = target.join(format!("package/headroomd-{VERSION}.crate"));
    succeeds(Command::new("tar").arg("-C").arg(folder.path()).arg("-xf").arg(packaged));
    let unpacked = folder.path().join(format!("headroomd-{VERSION}")).display().to_string();
    let repository = format!("file://{}", env!("CARGO_MANIFEST_DIR"));
    for (name, source) in [("crate", ["--path", &unpacked]), ("git", ["--git", &repository])] {
        let root = folder.path().join(name);
        let mut install = cargo(&["install", "--debug", "headroomd"]);
        succeeds(install.args(source).arg("--root").arg(&root).current_dir(folder.path()));
        runs_the_demo_and_drives_moto(&root.join("bin/headroomd"), name);
    }
}

#[test]
fn a_release_refuses_a_tag_that_differs_from_the_crates_or_the_charts_version() {
    let workflow: Value = serde_saphyr::from_str(&read(".github/workflows/release.yml")).unwrap();
    let script = workflow["jobs"]["check"]["steps"][1]["run"].as_str().unwrap();
    let check = |tag: &str, chart: &str| {
        let dir = TestDir::with_policy("");
        dir.write("config/chart/Chart.yaml", chart);
        let manifest = dir.write("Cargo.toml", &read("Cargo.toml"));
        let mut bash = Command::new("bash");
        bash.current_dir(manifest.parent().unwrap()).env("GITHUB_REF_NAME", tag);
        Finished::of(bash.args(["-ec", script]))
    };
    let (tag, chart) = (format!("v{VERSION}"), read("config/chart/Chart.yaml"));
    check(&tag, &chart).exits(0);
    assert!(check(&format!("{tag}1"), &chart).exits(1).contains("Cargo.toml"));
    for key in ["version", "appVersion"] {
        let other = chart.replace(&format!("\n{key}: "), &format!("\n{key}: 9"));
        assert!(check(&tag, &other).exits(1).contains(&format!("{key}: {VERSION}")));
    }
}
