//! What is particular to EKS, on moto and a real cluster. `stories` has the rest.

mod access;
mod actors;
mod pools;

use serde_json::Value;

use crate::rig::Home;
use crate::rig::kubernetes::eks::MotoEks;

type Stage = crate::rig::kubernetes::stage::Stage<MotoEks>;

/// As `headroomd snapshot` shows it.
fn pool(home: &Home, name: &str) -> Value {
    let seen = home.run(&["snapshot"]).json();
    seen["pools"].as_array().unwrap().iter().find(|pool| pool["name"] == name).unwrap().clone()
}

fn edit_policy(home: &Home, old: &str, new: &str) {
    let policy = home.read("policy.toml");
    assert!(policy.contains(old), "{policy}");
    home.write("policy.toml", &policy.replacen(old, new, 1));
}
