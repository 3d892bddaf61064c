//! Words the errors of deserializing TOML and JSON, so that they name the key and say what to write.

use serde::de::{self, Deserialize, DeserializeOwned, Deserializer};
use serde_json::{Value, json};
use serde_path_to_error::Segment;

use super::error::{Problem, did_you_mean, unknown_key};

/// Reads one of a few fixed words in any letter case, such as `Steer` or `ECS`.
pub fn in_any_case<'de, D: Deserializer<'de>, T: DeserializeOwned>(from: D) -> Result<T, D::Error> {
    let word = Option::<String>::deserialize(from)?.map(|word| word.trim().to_lowercase());
    serde_json::from_value(json!(word)).map_err(de::Error::custom)
}

/// Text from a web page or a chat often has characters that look right and are not.
pub(super) fn pasted_character(text: &str, offset: usize) -> Option<&'static str> {
    let start = text.get(..offset)?.rfind('\n').map_or(0, |newline| newline + 1);
    let line = text.get(start..)?.split(['\n', '#']).next()?.trim_start_matches(' ');
    if line.starts_with("```") {
        Some("this is a Markdown fence; delete the line")
    } else if line.contains(|c: char| c.is_whitespace() && !c.is_ascii()) {
        Some("the line has a non-breaking or other special space; replace it with a plain one")
    } else if line.contains(['“', '”', '‘', '’']) {
        Some("the line has curly quotes; replace them with straight ones")
    } else {
        None
    }
}

/// Every `Layer` in JSON is read through this, as each other way would compile its large parser again.
pub fn from_json<T: DeserializeOwned>(value: &Value) -> Result<T, Problem> {
    serde_path_to_error::deserialize(value)
        .map_err(|error| problem_at(error.path(), &error.inner().to_string()))
}

pub(super) fn problem_at(path: &serde_path_to_error::Path, message: &str) -> Problem {
    Problem { key: key_of(path), message: reworded(message) }
}

fn key_of(path: &serde_path_to_error::Path) -> Vec<String> {
    let part = |segment: &Segment| match segment {
        Segment::Seq { index } => Some(index.to_string()),
        Segment::Map { key } => Some(key.clone()),
        Segment::Enum { .. } | Segment::Unknown => None,
    };
    path.iter().filter_map(part).collect()
}

/// Rewrites serde's messages in the words that the author of a policy knows.
fn reworded(message: &str) -> String {
    let quoted: Vec<&str> = message.split('`').skip(1).step_by(2).collect();
    match quoted.as_slice() {
        [typed, known @ ..] if message.starts_with("unknown field") => unknown_key(typed, known),
        [typed, known @ ..] if message.starts_with("unknown variant") => {
            format!("`{typed}` is not supported{}", did_you_mean(typed, known))
        }
        [key] if message.starts_with("missing field") => format!("`{key}` is required; add it"),
        _ => without_value(message)
            .replace("expected a string", "expected text in quotes")
            .replace("expected u32", "expected a whole number, 0 or more, without quotes")
            .replace("expected f64", "expected a number without quotes")
            .replace("expected a boolean", "expected true or false, without quotes")
            .replace("expected a sequence", "expected a list in square brackets"),
    }
}

/// Takes the value out of a type error, because it may be a password or a webhook's secret address.
fn without_value(message: &str) -> String {
    let parts = message.strip_prefix("invalid type: ").and_then(|it| it.rsplit_once(", expected"));
    let Some((found, wanted)) = parts else { return message.to_owned() };
    let found = match found.split(' ').next() {
        Some("string") => "text",
        Some("integer") => "a whole number",
        Some("floating") => "a decimal number",
        _ => found,
    };
    // serde names a table by its type in Rust.
    let wanted = if wanted.starts_with(" struct ") { " a table of keys" } else { wanted };
    format!("found {found}, expected{wanted}")
}
