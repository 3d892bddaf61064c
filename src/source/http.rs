//! Requests to an address that the policy gives. No error names it, since it may hold a secret.

use std::path::{Path, PathBuf};
use std::time::Duration;

use reqwest::{Client, Method, RequestBuilder, Url};

use crate::net;
use crate::policy::{Secret, read_secret};

const TIMEOUT: Duration = Duration::from_secs(10);

pub struct Endpoint {
    client: Client,
    pub url: Url,
    token_file: Option<PathBuf>,
}

impl Endpoint {
    pub fn new(url: &Secret, token_file: Option<&Path>) -> Result<Endpoint, String> {
        Ok(Endpoint {
            client: net::client(TIMEOUT)?,
            url: url.expose().parse().map_err(|error| format!("`url` is not valid: {error}"))?,
            token_file: token_file.map(Path::to_owned),
        })
    }

    pub fn request(&self, method: Method) -> Result<RequestBuilder, String> {
        let request = self.client.request(method, self.url.clone());
        Ok(match &self.token_file {
            Some(path) => request.bearer_auth(read_secret(path)?),
            None => request,
        })
    }
}
