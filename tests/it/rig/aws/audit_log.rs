//! Logs each AWS call with the command that made it, for tests/rig/audit.py to check after the run.
//!
//! Each command gets a session token of its own, which every signed call then carries.

use std::collections::BTreeSet;
use std::fs::{self, File};
use std::hash::{DefaultHasher, Hash, Hasher};
use std::io::Write;
use std::path::Path;
use std::process::Command;
use std::sync::Mutex;

use axum::http::{HeaderMap, Method, Uri};
use serde_json::{Value, json};

const LOG: &str = "HEADROOMD_TEST_AWS_CALLS";
const TOKEN: &str = "AWS_SESSION_TOKEN";

pub fn give_token(command: &mut Command) {
    command.env(TOKEN, format!("rig-{:x}", fastrand::u64(..)));
    log_command(command);
}

/// A later entry for the same command replaces an earlier one, which may lack some flags.
pub fn log_command(command: &Command) {
    let token = command.get_envs().find_map(|(name, value)| value.filter(|_| name == TOKEN));
    let (Some(token), Some(folder)) = (token, command.get_current_dir()) else { return };
    // The binary writes a policy too, when it imports one.
    if let Ok(text) = fs::read_to_string(folder.join("policy.toml")) {
        log_policy(folder, &text);
    }
    let arguments = Vec::from_iter(command.get_args().map(|word| word.to_string_lossy()));
    append(&json!({"token": token.to_str(), "folder": folder, "arguments": arguments}));
}

pub fn log_policy(folder: &Path, text: &str) {
    append(&json!({"folder": folder, "policy": text}));
}

/// `group` is the Auto Scaling group of the instance that the call names, if it names one.
pub fn log_call(method: &Method, uri: &Uri, headers: &HeaderMap, body: &str, group: Option<&str>) {
    let header = |name: &str| headers.get(name).and_then(|value| value.to_str().ok());
    append(&json!({
        "token": header("x-amz-security-token"),
        "service": header("authorization").and_then(|text| text.split('/').nth(3)),
        "method": method.as_str(),
        "path": uri.path(),
        "target": header("x-amz-target"),
        "body": body,
        "group": group,
    }));
}

/// A daemon repeats the same few calls, so an entry that is already in the log is left out.
fn append(entry: &Value) {
    static LOGGED: Mutex<BTreeSet<u64>> = Mutex::new(BTreeSet::new());
    let Some(path) = std::env::var_os(LOG) else { return };
    let (line, mut hasher) = (format!("{entry}\n"), DefaultHasher::new());
    line.hash(&mut hasher);
    let mut logged = LOGGED.lock().unwrap();
    if logged.insert(hasher.finish()) {
        let mut log = File::options().create(true).append(true).open(path).unwrap();
        log.write_all(line.as_bytes()).unwrap();
    }
}
