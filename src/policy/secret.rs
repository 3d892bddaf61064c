//! Keeps secrets out of logs, and reads those that the policy keeps in files.

use std::fmt;
use std::fs::File;
use std::io;
use std::path::{Component, Path};

use crate::text;

use schemars::JsonSchema;
use serde::{Deserialize, Serialize};

/// This text may hold a credential, so it is never logged.
#[derive(Clone, Default, PartialEq, Eq, Serialize, Deserialize, JsonSchema)]
#[serde(transparent)]
pub struct Secret(String);

impl Secret {
    pub fn expose(&self) -> &str {
        &self.0
    }
}

impl fmt::Debug for Secret {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str("<secret>")
    }
}

/// This is stored and shown in place of a value that may be a secret.
pub const MASK: &str = "***";

/// Reads a secret without the whitespace around it. Callers read it at each use, so that a rotated
/// secret needs no reload.
pub fn read_secret(path: &Path) -> Result<String, String> {
    let text = File::open(path)
        .and_then(|file| io::read_to_string(text::decoder(file)))
        .map_err(|error| unreadable(path, &error))?;
    Ok(text.trim().to_owned())
}

/// Says why a secret's file cannot be read.
pub fn unreadable(path: &Path, error: &io::Error) -> String {
    if is_surely_a_path(path) {
        format!("cannot read {}: {error}", path.display())
    } else {
        "there is no such file; its name is not shown, in case it is the secret itself".to_owned()
    }
}

/// People paste a secret where its file's name belongs. So a name is shown only if the file exists,
/// or at least the first folder on the way to it.
pub(super) fn is_surely_a_path(path: &Path) -> bool {
    let is_named = |start: &&Path| {
        start.components().any(|part| !matches!(part, Component::RootDir | Component::CurDir))
    };
    path.ancestors().filter(is_named).any(Path::exists)
}
