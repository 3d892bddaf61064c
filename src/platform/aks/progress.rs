//! What we have asked of a pool, and how far it has got.

use reqwest::header::HeaderMap;
use reqwest::{Method, StatusCode, Url};
use serde_json::Value;

use super::Aks;
use super::api::{has_ended, is};
use crate::model::{LaunchError, Name, Span, Time};
use crate::platform::rest::Reply;

/// AKS allows a pool a burst of this many PUTs, and then one for each refill.
const PUT_BURST: i64 = 20;
const PUT_REFILL: Span = Span::minutes(1);
/// After this, an operation that cannot be followed is left to the pool's own state.
const FOLLOWED_FOR: Span = Span::hours(1);

#[derive(Default)]
pub struct Progress {
    pub underway: Option<Underway>,
    /// Why our last operation failed.
    pub failure: Option<LaunchError>,
    /// Since when the pool has been short of its count with no operation running.
    pub short_since: Option<Time>,
    /// When the whole burst of PUTs is allowed again.
    burst_is_whole: Option<Time>,
}

pub struct Underway {
    url: Url,
    pub since: Time,
    pub work: Work,
}

pub enum Work {
    Launch,
    Update,
    /// The pool may show the machines, and count them, until they are gone.
    Delete {
        names: Vec<Name>,
        leaves: u32,
    },
}

impl Progress {
    pub fn may_put(&self, now: Time) -> bool {
        self.burst_is_whole.is_none_or(|whole| whole - now <= PUT_REFILL.times(PUT_BURST - 1))
    }

    pub fn spend_put(&mut self, now: Time) {
        self.burst_is_whole =
            Some(self.burst_is_whole.map_or(now, |whole| whole.max(now)) + PUT_REFILL);
    }

    pub fn note_shortfall(&mut self, is_short: bool, now: Time) {
        let is_stalled = is_short && self.underway.is_none();
        self.short_since = is_stalled.then(|| self.short_since.unwrap_or(now));
    }
}

/// The telling code may be any of an error's nested details, or only quoted in its message.
pub fn launch_error(error: &Value) -> LaunchError {
    let text = error.to_string();
    let no_capacity = ["AllocationFailed", "Overconstrained", "SkuNotAvailable"];
    if no_capacity.iter().any(|code| text.contains(code)) {
        LaunchError::NoCapacity
    } else if text.to_lowercase().contains("quota") {
        LaunchError::Quota
    } else {
        LaunchError::Other
    }
}

impl Aks {
    pub(super) fn begin(&self, pool: &str, reply: &Reply, work: Work) {
        let header = |name: &&str| self.api.link(reply.headers.get(*name)?.to_str().ok()?);
        let url = ["azure-asyncoperation", "location"].iter().find_map(header);
        let since = self.api.rest.clock.now();
        let mut all = self.progress.lock();
        let progress = all.entry(pool.to_owned()).or_default();
        progress.underway = url.map(|url| Underway { url, since, work });
        (progress.failure, progress.short_since) = (None, None);
    }

    pub(super) async fn follow_operations(&self) {
        let urls: Vec<(String, Url)> = (self.progress.lock().iter())
            .filter_map(|(pool, progress)| {
                Some((pool.clone(), progress.underway.as_ref()?.url.clone()))
            })
            .collect();
        for (pool, url) in urls {
            let reply = self.api.rest.send(Method::GET, &url, HeaderMap::new(), None).await;
            let mut all = self.progress.lock();
            let Some(progress) = all.get_mut(&pool) else { continue };
            let now = self.api.rest.clock.now();
            let is_over = |ours: &Underway| match &reply {
                Ok(reply) => reply.status != StatusCode::ACCEPTED && has_ended(&state_in(reply)),
                Err(fault) => fault.is_lasting() || now - ours.since > FOLLOWED_FOR,
            };
            // A write may have begun another meanwhile.
            if progress.underway.take_if(|ours| ours.url == url && is_over(ours)).is_some()
                && let Ok(reply) = &reply
                && is(&state_in(reply), "Failed")
            {
                let error = &reply.body["error"];
                tracing::warn!(pool, %error, "an operation on the agent pool failed");
                progress.failure = Some(launch_error(error));
            }
        }
    }
}

fn state_in(operation: &Reply) -> Option<String> {
    operation.body["status"].as_str().map(str::to_owned)
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn twenty_puts_go_at_once_and_then_one_a_minute() {
        let mut progress = Progress::default();
        let mut allowed_at = |seconds: i64| {
            let now = Time::from_millis(seconds * 1000);
            (0..25)
                .filter(|_| progress.may_put(now).then(|| progress.spend_put(now)).is_some())
                .count()
        };
        assert_eq!([0, 59, 60, 119, 120, 86_400].map(&mut allowed_at), [20, 0, 1, 0, 1, 20]);
    }
}
