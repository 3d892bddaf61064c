//! Reads nodes and jobs from slurmrestd, Slurm's REST API.

use std::time::Duration;

use reqwest::header::HeaderValue;

use super::config::Config;
use super::policy::Slurmrestd;
use crate::net::describe;
use crate::policy::read_secret;

const TIMEOUT: Duration = Duration::from_secs(60);
/// The API version that each Slurm release added. A release also serves the two versions before.
const VERSIONS: [((u32, u32), &str); 8] = [
    ((26, 5), "v0.0.45"),
    ((25, 11), "v0.0.44"),
    ((25, 5), "v0.0.43"),
    ((24, 11), "v0.0.42"),
    ((24, 5), "v0.0.41"),
    ((23, 11), "v0.0.40"),
    ((23, 2), "v0.0.39"),
    ((0, 0), "v0.0.38"),
];

pub struct RestClient {
    http: reqwest::Client,
    base: String,
    settings: Slurmrestd,
}

impl RestClient {
    pub fn new(settings: &Slurmrestd) -> Result<RestClient, String> {
        let builder =
            reqwest::Client::builder().timeout(TIMEOUT).redirect(reqwest::redirect::Policy::none());
        let (builder, base) = match settings.socket() {
            Some(path) => (builder.unix_socket(path), "http://localhost"),
            None => (builder, settings.url.trim().trim_end_matches('/')),
        };
        let http = builder.build().map_err(describe)?;
        Ok(RestClient { http, base: base.to_owned(), settings: settings.clone() })
    }

    /// `what` is `nodes` or `jobs`.
    pub async fn get(&self, what: &str, config: &Config) -> Result<String, String> {
        let own = VERSIONS.iter().find(|(since, _)| config.release >= *since).map(|one| one.1);
        let version = self.settings.version.as_deref().or(own).unwrap_or_default().trim();
        let path = format!("/slurm/{version}/{what}");
        self.fetch(&path).await.map_err(|cause| format!("slurmrestd {path}: {cause}"))
    }

    async fn fetch(&self, path: &str) -> Result<String, String> {
        let mut request = self.http.get(format!("{}{path}", self.base));
        if let Some(user) = &self.settings.user {
            request = request.header("X-SLURM-USER-NAME", user.trim());
        }
        if let Some(file) = &self.settings.token_file {
            // The file may hold the bare token, or the output of `scontrol token`.
            let token = HeaderValue::from_str(read_secret(file)?.trim_start_matches("SLURM_JWT="));
            let mut token =
                token.map_err(|_| format!("{} should hold one token", file.display()))?;
            token.set_sensitive(true);
            request = request.header("X-SLURM-USER-TOKEN", token);
        }

        let response = request.send().await.map_err(describe)?;
        let status = response.status();
        let advice = match status.as_u16() {
            200..300 => return response.text().await.map_err(describe),
            404 => "set `version` to one that it serves",
            _ => "check `user`, and that the token in `token_file` has not expired",
        };
        Err(format!("HTTP {status}; {advice}"))
    }
}
