//! What every receiver of notifications has in common.

use std::path::Path;
use std::time::Duration;

use reqwest::{Response, StatusCode, Url, header};

use crate::model::{Incident, Span};
use crate::policy::{Secret, Settings, read_secret};

const MAX_RETRY_AFTER: Duration = Duration::from_secs(300);
const MAX_TAGS_CHARACTERS: usize = 300;

#[async_trait::async_trait]
pub(super) trait Receiver: Send + Sync {
    async fn send(&self, event: &str) -> Result<(), Failure>;
}

pub(super) struct Failure {
    pub problem: String,
    pub is_transient: bool,
    /// The receiver asked for a pause of this length before the next try.
    pub retry_after: Option<Duration>,
}

impl From<String> for Failure {
    fn from(problem: String) -> Failure {
        Failure { problem, is_transient: true, retry_after: None }
    }
}

impl Failure {
    /// Returns `None` if the response reports success.
    pub fn of(response: &Response) -> Option<Failure> {
        let status = response.status();
        let asked = response.headers().get(header::RETRY_AFTER);
        let seconds = asked.and_then(|value| value.to_str().ok()?.trim().parse::<u64>().ok());
        (!status.is_success()).then(|| Failure {
            problem: format!("it answered {status}"),
            is_transient: status.is_server_error()
                || matches!(status, StatusCode::REQUEST_TIMEOUT | StatusCode::TOO_MANY_REQUESTS),
            retry_after: seconds.map(|seconds| Duration::from_secs(seconds).min(MAX_RETRY_AFTER)),
        })
    }
}

/// Returns a secret that the policy either holds in `key` or keeps in a file.
pub(super) fn secret(
    key: &str,
    written: Option<&Secret>,
    file: Option<&Path>,
) -> Result<String, String> {
    match file {
        Some(path) => {
            read_secret(path).map_err(|cause| format!("the file that `{key}_file` names: {cause}"))
        }
        None => Ok(written.map_or("", Secret::expose).trim().to_owned()),
    }
}

/// An incident in the words that people read, as plain text.
pub(super) struct Message {
    pub text: String,
    pub tags: String,
    /// This is the address of the cluster's status page.
    pub link: String,
}

impl Message {
    pub fn of(incident: &Incident, settings: &Settings) -> Message {
        let (cluster, title) = (&settings.name, incident.kind.title());
        let text = match incident.resolved {
            None => format!("{cluster}: {title}: {}", incident.detail),
            Some(resolved) => {
                let lasted = Span::minutes((resolved - incident.opened).millis().max(0) / 60_000);
                let about = Some(&incident.subject).filter(|subject| !subject.is_empty());
                let about = about.map(|subject| format!(" ({subject})")).unwrap_or_default();
                format!("{cluster}: resolved after {lasted}: {title}{about}")
            }
        };
        let tags: Vec<_> = settings.tags.iter().map(|(key, tag)| format!("{key}={tag}")).collect();
        let page = settings.incidents.page_url.as_deref().and_then(|url| Url::parse(url).ok());
        let link = page.map(|mut url| {
            url.query_pairs_mut().append_pair("cluster", cluster);
            String::from(url)
        });
        Message {
            text: text.replace(char::is_control, " "),
            tags: format!("{:.MAX_TAGS_CHARACTERS$}", tags.join(", ")),
            link: link.unwrap_or_default(),
        }
    }
}
