//! Stores headroomd's mark on a group as JSON, split over as many numbered tags as it needs.

use aws_sdk_autoscaling::types::Tag;
use serde::Deserialize;

use super::policy::group_of;
use super::{AsgClient, Group, send_write};
use crate::model::Mark;
use crate::platform::Outcome;
use crate::policy::Settings;

const KEY_PREFIX: &str = "headroomd/mark-";
const MAX_VALUE_CHARS: usize = 256;
const MAX_TAGS: usize = 50;

fn key(part: usize) -> String {
    format!("{KEY_PREFIX}{part}")
}

impl Group {
    /// A damaged mark is read as empty, so the next write replaces it.
    pub(super) fn mark(&self) -> Mark {
        let json: String = (1..).map_while(|part| self.tag(&key(part))).collect();
        // Any text after the JSON value is left over from a longer mark, and is ignored.
        Mark::deserialize(&mut serde_json::Deserializer::from_str(&json)).unwrap_or_default()
    }
}

/// Returns the keys and values of the tags that hold the mark.
fn encode(mark: &Mark) -> Result<Vec<(String, String)>, Outcome> {
    if *mark == Mark::default() {
        return Ok(Vec::new());
    }
    let json = serde_json::to_string(mark).map_err(|error| Outcome::Refused(error.to_string()))?;
    // Spaces are escaped, because AWS might trim a space at either end of a tag's value.
    let chars: Vec<char> = json.replace(' ', r"\u0020").chars().collect();
    Ok((1..).map(key).zip(chars.chunks(MAX_VALUE_CHARS).map(String::from_iter)).collect())
}

impl AsgClient {
    /// Implements `Platform::leave_mark`.
    pub async fn mark_pool(&self, settings: &Settings, pool: &str, mark: &Mark) -> Outcome {
        let sent = async { self.leave_mark(&group_of(settings, pool)?, mark).await };
        sent.await.err().unwrap_or(Outcome::Accepted)
    }

    pub async fn leave_mark(&self, group: &str, mark: &Mark) -> Result<(), Outcome> {
        let (parts, current) = (encode(mark)?, self.read_group(group).await?);
        // AWS's own tags do not count against the limit.
        let keys = current.tags().map(|(key, _)| key).filter(|key| !key.starts_with("aws:"));
        let (mut stale, others): (Vec<&str>, Vec<&str>) =
            keys.partition(|key| key.starts_with(KEY_PREFIX));
        stale.retain(|old| parts.iter().all(|(key, _)| key != old));
        let (taken, needed) = (others.len(), parts.len());
        if taken + needed > MAX_TAGS {
            return Err(Outcome::Refused(format!(
                "`{group}` has {taken} of the {MAX_TAGS} tags that a group may have, and the mark needs {needed}; remove some"
            )));
        }
        let tag = |key: &str| {
            Tag::builder().resource_id(group).resource_type("auto-scaling-group").key(key)
        };
        if !parts.is_empty() {
            let tags = parts.iter().map(|(key, value)| tag(key).value(value));
            let tags = tags.map(|tag| tag.propagate_at_launch(false).build());
            let call = self.writer.create_or_update_tags().set_tags(Some(tags.collect()));
            send_write("autoscaling:CreateOrUpdateTags", || call.clone().send()).await?;
        }
        if !stale.is_empty() {
            let tags = stale.into_iter().map(|key| tag(key).build());
            let call = self.writer.delete_tags().set_tags(Some(tags.collect()));
            let deleted = send_write("autoscaling:DeleteTags", || call.clone().send()).await;
            // Reads ignore tags that follow a new mark, so failing to delete them is harmless.
            if parts.is_empty() {
                deleted?;
            }
        }
        Ok(())
    }
}
