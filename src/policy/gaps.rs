//! The values that `import` could not know, and left for the user to fill in.

use toml::{Table, Value};

use super::error::{PolicyError, Problem};

/// A gap is text that starts with this and a colon, whatever the key's type.
pub const GAP: &str = "FILL IN";

pub(super) fn refuse(text: &str, origin: &str) -> Result<(), PolicyError> {
    let mut gaps = Vec::new();
    if let Some(Ok(file)) = text.contains(GAP).then(|| text.parse::<Table>()) {
        collect(&Value::Table(file), &[], &mut gaps);
    }
    if gaps.is_empty() { Ok(()) } else { Err(PolicyError::locate(gaps, text, origin)) }
}

fn collect(value: &Value, key: &[String], gaps: &mut Vec<Problem>) {
    let mut within = |part: String, inner| collect(inner, &[key, &[part]].concat(), gaps);
    match value {
        Value::Table(all) => all.iter().for_each(|(name, inner)| within(name.clone(), inner)),
        Value::Array(all) => {
            all.iter().enumerate().for_each(|(at, inner)| within(at.to_string(), inner))
        }
        Value::String(text) => {
            let cause = text.strip_prefix(GAP).and_then(|rest| rest.strip_prefix(':'));
            let message = cause.map(|cause| format!("`import` left this to be filled in:{cause}"));
            gaps.extend(message.map(|message| Problem { key: key.to_vec(), message }));
        }
        _ => {}
    }
}
