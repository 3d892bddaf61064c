//! Tests the state file.

use std::fs;
use std::path::Path;

use super::{POLICY, accelerated, wait_for_status};
use crate::rig::{Daemon, TestClock, TestDir};

pub fn execute(path: &Path, statements: &str) {
    let url = format!("sqlite://{}?mode=rwc", path.display());
    tokio::runtime::Runtime::new().unwrap().block_on(async {
        let pool = sqlx::SqlitePool::connect(&url).await.unwrap();
        sqlx::raw_sql(sqlx::AssertSqlSafe(statements)).execute(&pool).await.unwrap();
        pool.close().await;
    });
}

const RUN: [&str; 2] = ["run", "--listen=127.0.0.1:0"];

#[test]
fn a_bad_policy_exits_2_before_anything_is_written() {
    let dir = TestDir::with_policy("");
    let folder = dir.write("policy.toml", &format!("{POLICY}colour = 'red'")).with_file_name("");
    dir.run(&RUN).exits(2);
    assert_eq!(fs::read_dir(folder).unwrap().count(), 1);
}

#[test]
fn a_second_daemon_is_refused_and_history_is_not() {
    let dir = TestDir::with_policy(POLICY);
    let daemon = dir.start(&accelerated(), &[]).once_ready();
    assert!(dir.run(&RUN).exits(1).contains("another headroomd is using this state"));
    assert!(dir.run(&["release"]).exits(1).contains("using this state; stop the daemon, and then"));
    assert_eq!(
        dir.run(&["history"]).exits(0),
        "id,submit,duration,cpu,memory_mib,gpu,kind,group\n"
    );
    daemon.stop();
    assert!(dir.run(&["release"]).exits(1).contains("nothing to hand back"));
    assert!(dir.run(&["release", "--state=other.db"]).exits(1).contains("there is no state here"));
}

#[test]
fn a_newer_foreign_or_damaged_file_is_refused_and_left_as_it_is() {
    let dir = TestDir::with_policy(POLICY);
    dir.start(&accelerated(), &[]).once_ready().stop();
    let damaged = dir.write("damaged.db", &"not a database ".repeat(100));
    let (newer, foreign) =
        (damaged.with_file_name("state.db"), damaged.with_file_name("foreign.db"));
    let mut torn = fs::read(&newer).unwrap();
    let last_page = torn.len() - 4096;
    torn[last_page..].fill(0xa5);
    let torn_path = damaged.with_file_name("torn ?#%41.db");
    fs::write(&torn_path, torn).unwrap();
    let garbled = damaged.with_file_name("garbled.db");
    fs::copy(&newer, &garbled).unwrap();
    execute(&garbled, "UPDATE documents SET body = '{' WHERE kind = 'memory'");
    execute(&newer, "UPDATE headroomd_format SET version = 999");
    execute(&foreign, "CREATE TABLE recipes (name TEXT)");
    for (path, refusal) in [
        (newer, "has format 999"),
        (foreign, "not a headroomd state"),
        (damaged, "cannot open the state"),
        (torn_path, "it is damaged"),
        (garbled, "cluster shop: the stored state is damaged"),
    ] {
        let before = fs::read(&path).unwrap();
        let printed = dir.run(&[&RUN[..], &["--state", path.to_str().unwrap()]].concat()).exits(1);
        assert!(printed.contains(refusal), "{printed}");
        assert!(fs::read(&path).unwrap() == before, "{} was changed", path.display());
    }
}

#[test]
fn a_state_that_is_not_a_file_is_refused_with_the_cause() {
    let dir = TestDir::with_policy(POLICY);
    let folder = dir.write("data/.keep", "").with_file_name("");
    let _socket = std::os::unix::net::UnixListener::bind(folder.join("socket")).unwrap();
    for (state, cause) in [
        ("data", "it is a folder; name a file in it, such as data/state.db"),
        ("data/socket", "name an ordinary file"),
    ] {
        for command in [&RUN[..], &["history"]] {
            let printed = dir.run(&[command, &["--state", state]].concat()).exits(1);
            assert!(printed.contains(cause), "{printed}");
        }
    }
    assert!(dir.run(&[&RUN[..], &["--state=new/"]].concat()).exits(1).contains("it is a folder"));
    assert!(!folder.with_file_name("data.lock").exists());
}

#[test]
fn the_state_goes_to_the_services_folder_by_default() {
    let dir = TestDir::with_policy(POLICY);
    let folder = dir.write("service/.keep", "").with_file_name("");
    Daemon::start(
        dir.run_command(&accelerated())
            .env_remove("HEADROOMD_STATE")
            .env("STATE_DIRECTORY", &folder),
    )
    .once_ready()
    .stop();
    assert!(folder.join("state.db").exists());
}

#[test]
fn every_format_has_a_sample_for_each_database() {
    let root = Path::new(env!("CARGO_MANIFEST_DIR"));
    let files = fs::read_dir(root.join("src/store/migrations")).unwrap();
    let is_sql = |file: &fs::DirEntry| file.path().extension().is_some_and(|it| it == "sql");
    for format in 1..=files.flatten().filter(is_sql).count() {
        for sample in [format!("format-{format}.sql"), format!("format-{format}.postgres.sql")] {
            assert!(root.join("tests/it/daemon").join(&sample).exists(), "{sample}");
        }
    }
}

#[test]
fn a_file_of_format_1_opens_whole() {
    let dir = TestDir::with_policy("");
    let path = dir.write("state.db", "");
    execute(&path, include_str!("format-1.sql"));
    assert_sample_is_whole(path.to_str().unwrap());
}

/// Checks a sample state from an earlier format, which must never be edited. Each sample is from a
/// daemon that was paused during a roll, with an active override.
pub fn assert_sample_is_whole(state: &str) {
    let dir = TestDir::with_policy(POLICY);
    let history = dir.run(&["history", "--state", state]).exits(0);
    assert_eq!(
        history.lines().nth(1),
        Some("etl-1,2026-03-02T09:00:00Z,90.0,0.5,1024.0,0.0,job,etl")
    );

    let daemon =
        dir.start(&TestClock::accelerated("2026-03-02T10:00:00Z", 1.0), &["--state", state]);
    wait_for_status(&daemon, "/pools/0/name", "web".into());
    let status = daemon.status();
    assert_eq!(
        (status["paused"].as_bool(), status["overrides"][0]["name"].as_str()),
        (Some(true), Some("sale"))
    );
    assert_eq!(status["roll"]["comment"], "fresh nodes");
    assert!(
        daemon
            .ask(&["explain", "--decision=1"])
            .exits(0)
            .contains("resize web to 2: min_nodes is 2")
    );
    assert!(daemon.get("/v1/clusters/shop/decisions").1.contains(r#""outcome":"accepted""#));
    assert!(daemon.get("/v1/clusters/shop/commands").1.contains(r#""by":"ops at 127.0.0.1""#));
}
