//! Tests the ways in which headroomd is installed, run and monitored.

mod alerts;
mod chart;
mod dashboards;
mod image;
mod manifests;
mod packages;
mod page;
mod service;

use std::path::{Path, PathBuf};
use std::process::Command;

use crate::rig::Finished;

const SANDBOX: &str = "name = 'shop'\nmode = 'drive'\nplatform.kind = 'simulated'\n\
                       [pools.main]\ninstance_type = 'm6a.large'\nmax_nodes = 3\n";

fn shipped(path: &str) -> PathBuf {
    Path::new(env!("CARGO_MANIFEST_DIR")).join(path)
}

fn read(path: &str) -> String {
    std::fs::read_to_string(shipped(path)).unwrap()
}

/// Runs a program that must succeed, and returns what it printed.
#[track_caller]
fn succeeds(command: &mut Command) -> String {
    Finished::of(command).exits(0)
}
