//! Tests the daemon when the system clock is changed while it runs.

use std::path::PathBuf;
use std::process::Command;

use headroomd::model::{Clock, Span, Time};
use serde_json::json;

use super::{POLICY, wait_for_status};
use crate::rig::{Daemon, Finished, TestClock, TestDir, wait_for};

/// Compiles a C library for `LD_PRELOAD`.
pub fn compile(dir: &TestDir, source: &str) -> PathBuf {
    let source = dir.write("clock.c", source);
    let library = source.with_extension("so");
    Finished::of(Command::new("cc").args(["-shared", "-fPIC", "-o"]).arg(&library).arg(source))
        .exits(0);
    library
}

#[test]
fn a_clock_that_is_set_back_stalls_no_read_and_prolongs_no_pause() {
    let dir = TestDir::with_policy(POLICY);
    let library = compile(&dir, include_str!("clock.c"));
    let daemon =
        Daemon::start(dir.run_command(&TestClock::wall()).env("LD_PRELOAD", library)).once_ready();
    let time_of = |key: &str| daemon.status()[key].as_str().unwrap().parse::<Time>().unwrap();
    daemon.ask(&["pause", "--for=1h"]).exits(0);
    let until = time_of("paused_until");

    let jumped = Clock::WALL.now() - Span::hours(24);
    dir.write("set-back", "");
    daemon.wait_for_log("the clock jumped");
    wait_for("a read by the new clock", || match time_of("last_read") {
        read if (jumped..jumped + Span::hours(1)).contains(&read) => Ok(()),
        read => Err(read),
    });
    let hours_sooner = (until - time_of("paused_until")).as_seconds() / 3_600.0;
    assert_eq!(hours_sooner.round(), 24.0);

    daemon.ask(&["resume"]).exits(0);
    daemon.send(&json!({"name": "queue", "value": 30}));
    wait_for_status(&daemon, "/pools/0/size", json!(3));
}
