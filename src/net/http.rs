//! Builds HTTP clients, and requests to a URL that the policy gives.

use std::path::{Path, PathBuf};
use std::time::Duration;

use reqwest::{Certificate, Client, Method, RequestBuilder, Response, Url, redirect};

use crate::model::error_chain;
use crate::policy::{Secret, read_secret};

pub const TIMEOUT: Duration = Duration::from_secs(10);

pub fn client(timeout: Duration) -> Result<Client, String> {
    client_trusting(None, timeout)
}

/// Builds a client that trusts `authorities`, if there are any, in place of the system's.
pub(super) fn client_trusting(
    authorities: Option<Vec<Certificate>>,
    timeout: Duration,
) -> Result<Client, String> {
    let mut client = Client::builder()
        .user_agent(concat!("headroomd/", env!("CARGO_PKG_VERSION")))
        // A redirect would turn a POST into a GET, whose success would be mistaken for a delivery.
        .redirect(redirect::Policy::none())
        .timeout(timeout);
    if let Some(authorities) = authorities {
        client = client.tls_certs_only(authorities);
    }
    client.build().map_err(describe)
}

/// Reads a response's body. Returns `None` if it is longer than `max_bytes`.
pub async fn bounded_body(
    mut response: Response,
    max_bytes: usize,
) -> Result<Option<Vec<u8>>, String> {
    let mut body = Vec::new();
    while let Some(chunk) = response.chunk().await.map_err(describe)? {
        body.extend_from_slice(&chunk);
        if body.len() > max_bytes {
            return Ok(None);
        }
    }
    Ok(Some(body))
}

/// Describes a failed HTTP request without its URL, which may contain a secret.
pub fn describe(error: reqwest::Error) -> String {
    error_chain(&error.without_url())
}

/// A URL and its optional bearer token. Errors never show the URL, since it may contain a secret.
pub struct Endpoint {
    client: Client,
    pub url: Url,
    token_file: Option<PathBuf>,
}

impl Endpoint {
    pub fn new(url: &Secret, token_file: Option<&Path>) -> Result<Endpoint, String> {
        Ok(Endpoint {
            client: client(TIMEOUT)?,
            url: url.expose().parse().map_err(|error| format!("`url` is not valid: {error}"))?,
            token_file: token_file.map(Path::to_owned),
        })
    }

    pub fn request(&self, method: Method) -> Result<RequestBuilder, String> {
        let request = self.client.request(method, self.url.clone());
        Ok(match &self.token_file {
            Some(path) => {
                let token = read_secret(path).map_err(|cause| format!("`token_file`: {cause}"))?;
                request.bearer_auth(token)
            }
            None => request,
        })
    }
}
