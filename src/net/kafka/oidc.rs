//! Fetches tokens with OAuth's client credentials grant. The settings have librdkafka's names, but
//! its own implementation needs libcurl, which is not built in.

use std::path::Path;
use std::time::{Duration, SystemTime};

use base64::Engine;
use base64::prelude::BASE64_URL_SAFE_NO_PAD;
use rdkafka::ClientConfig;
use reqwest::{Certificate, Client, Url};
use serde_json::Value;

use crate::net::http::{TIMEOUT, bounded_body, client_trusting, describe};
use crate::policy::read_secret;

const MAX_ANSWER_BYTES: usize = 1 << 20;
/// A token that does not say when it expires is taken to last this long.
const DEFAULT_LIFETIME: Duration = Duration::from_secs(300);
const MAX_LIFETIME: Duration = Duration::from_secs(24 * 3600);

pub struct Oidc {
    client: Client,
    url: Url,
    client_id: String,
    client_secret: String,
    scope: Option<String>,
}

impl Oidc {
    /// Takes OIDC's settings out of `config`. Returns `None` if they do not ask for OIDC.
    pub fn take_from(config: &mut ClientConfig) -> Result<Option<Oidc>, String> {
        let method = take(config, "sasl.oauthbearer.method");
        if !method.is_some_and(|method| method.eq_ignore_ascii_case("oidc")) {
            return Ok(None);
        }
        if config.get("sasl.oauthbearer.extensions").is_some() {
            return Err(
                "headroomd cannot send `sasl.oauthbearer.extensions`; if the brokers need \
                        them, as Confluent Cloud's do, sign in with an API key and PLAIN"
                    .to_owned(),
            );
        }
        let mut required = |key: &str| take(config, key).ok_or(format!("OIDC needs `{key}`"));
        let url = required("sasl.oauthbearer.token.endpoint.url")?;
        let client_id = required("sasl.oauthbearer.client.id")?;
        let client_secret = required("sasl.oauthbearer.client.secret")?;
        let url = Url::parse(&url).ok().filter(|url| ["http", "https"].contains(&url.scheme()));
        let url = url.ok_or("`sasl.oauthbearer.token.endpoint.url` must start with https://")?;
        let authorities = take(config, "https.ca.location").filter(|path| path != "probe");
        let authorities = authorities.map(|path| certificates(Path::new(&path))).transpose()?;
        let client = client_trusting(authorities, TIMEOUT)?;
        let scope = take(config, "sasl.oauthbearer.scope");
        Ok(Some(Oidc { client, url, client_id, client_secret, scope }))
    }

    /// Returns a token and its expiry.
    pub async fn token(&self) -> Result<(String, SystemTime), String> {
        let mut form = vec![("grant_type", "client_credentials")];
        form.extend(self.scope.as_deref().map(|scope| ("scope", scope)));
        let request = self.client.post(self.url.clone()).form(&form);
        let request = request.basic_auth(&self.client_id, Some(&self.client_secret));
        let response = request.header("accept", "application/json").send().await;
        let response = response.map_err(|error| {
            format!("the OIDC token endpoint cannot be reached: {}", describe(error))
        })?;
        let status = response.status();
        let body = bounded_body(response, MAX_ANSWER_BYTES).await?.unwrap_or_default();
        let answer: Value = serde_json::from_slice(&body).unwrap_or_default();
        let is_word =
            |text: &&str| !text.is_empty() && text.bytes().all(|byte| byte.is_ascii_graphic());
        if let Some(token) = answer["access_token"].as_str().filter(is_word) {
            return Ok((token.to_owned(), SystemTime::now() + lifetime(&answer, token)));
        }
        // The error's description is left out, because some providers quote the request in it.
        let (code, keys) = match answer["error"].as_str().filter(is_word) {
            Some(code @ "invalid_scope") => (code, "`sasl.oauthbearer.scope`"),
            Some(code) => (code, "`sasl.oauthbearer.client.id` and its secret"),
            None => ("no token", "`sasl.oauthbearer.token.endpoint.url`"),
        };
        Err(format!("the OIDC token endpoint answered {status} ({code:.64}); check {keys}"))
    }
}

fn take(config: &mut ClientConfig, key: &str) -> Option<String> {
    let value = config.get(key).map(|value| value.trim().to_owned());
    config.remove(key);
    value.filter(|value| !value.is_empty())
}

fn certificates(path: &Path) -> Result<Vec<Certificate>, String> {
    let pem = read_secret(path).map_err(|cause| format!("`https.ca.location`: {cause}"))?;
    let found = Certificate::from_pem_bundle(pem.as_bytes()).ok().filter(|all| !all.is_empty());
    found.ok_or_else(|| format!("{} holds no certificate in PEM", path.display()))
}

/// `expires_in` is optional, and some providers write it as text. A JWT has its own expiry too.
fn lifetime(answer: &Value, token: &str) -> Duration {
    let stated = &answer["expires_in"];
    let stated = stated.as_u64().or_else(|| stated.as_str()?.parse().ok());
    let claimed = || {
        let claims = BASE64_URL_SAFE_NO_PAD.decode(token.split('.').nth(1)?).ok()?;
        let expiry = serde_json::from_slice::<Value>(&claims).ok()?["exp"].as_u64()?;
        expiry.checked_sub(SystemTime::UNIX_EPOCH.elapsed().ok()?.as_secs())
    };
    stated.or_else(claimed).map_or(DEFAULT_LIFETIME, Duration::from_secs).min(MAX_LIFETIME)
}
