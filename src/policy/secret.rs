//! Secrets that the policy keeps in files.

use std::path::Path;

/// Read at each use, so that a rotated secret needs no reload. What an editor adds is left out.
pub fn read_secret(path: &Path) -> Result<String, String> {
    let text = std::fs::read_to_string(path)
        .map_err(|error| format!("cannot read {}: {error}", path.display()))?;
    Ok(text.trim_start_matches('\u{feff}').trim().to_owned())
}
