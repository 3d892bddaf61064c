//! Answers librdkafka's callbacks: supplies tokens, and turns failures into words without secrets.

use std::cmp::Reverse;
use std::error::Error;
use std::sync::Arc;
use std::time::SystemTime;

use parking_lot::Mutex;
use rdkafka::ClientContext;
use rdkafka::client::OAuthToken;
use rdkafka::config::RDKafkaLogLevel;
use rdkafka::consumer::ConsumerContext;
use rdkafka::error::{KafkaError, RDKafkaErrorCode};
use tokio::runtime::Handle;

use super::token::TokenSource;

const NO_TOKEN_SOURCE: &str =
    "OAUTHBEARER needs either `msk_iam = true` or the setting `sasl.oauthbearer.method` = \"oidc\"";

/// The callbacks of one client.
#[derive(Clone)]
pub struct Context {
    secrets: Arc<[String]>,
    tokens: Option<Arc<TokenSource>>,
    runtime: Handle,
    seen: Arc<Mutex<Seen>>,
}

#[derive(Default)]
struct Seen {
    last_error: Option<String>,
    /// The outcome of the last request for a token.
    token: Option<Result<String, String>>,
    has_worked: bool,
    callbacks: u64,
}

impl Context {
    pub(super) fn new(
        mut secrets: Vec<String>,
        tokens: Option<TokenSource>,
        runtime: Handle,
    ) -> Context {
        secrets.retain(|secret| !secret.is_empty());
        // Longer secrets are redacted first, since one secret may contain another.
        secrets.sort_by_key(|secret| Reverse(secret.len()));
        let tokens = tokens.map(Arc::new);
        Context { secrets: secrets.into(), tokens, runtime, seen: Arc::default() }
    }

    /// Describes an error with librdkafka's last cause, since a failed call often says only "timed out".
    pub fn explain(&self, error: &KafkaError) -> String {
        let text = match error {
            KafkaError::ClientConfig(_, problem, key, _) => format!("setting `{key}`: {problem}"),
            other => other.to_string(),
        };
        let (cause, token) = {
            let seen = self.seen.lock();
            (seen.last_error.clone(), seen.token.clone())
        };
        if let Some(Err(problem)) = token {
            return problem;
        }
        let reason = cause.as_ref().unwrap_or(&text);
        match (self.refusal(reason), &cause) {
            (Some(refusal), _) => format!("{refusal} ({})", self.redact(reason)),
            (None, Some(cause)) => self.redact(&format!("{text}; last error: {cause}")),
            (None, None) => self.redact(&text),
        }
    }

    pub fn knows_a_cause(&self) -> bool {
        self.seen.lock().last_error.is_some()
    }

    pub fn note_success(&self) {
        let mut seen = self.seen.lock();
        seen.last_error = None;
        seen.has_worked = true;
    }

    /// Counts the callbacks so far. A poll returns nothing after one, as it does when it is idle.
    pub(super) fn callbacks(&self) -> u64 {
        self.seen.lock().callbacks
    }

    /// Says in plain words why a connection was refused, and what to check.
    fn refusal(&self, cause: &str) -> Option<&'static str> {
        let says = |words: &str| cause.contains(words);
        Some(if says("certificate verify failed") {
            "the broker's certificate is not trusted; check `ssl.ca.location`, and that the \
             certificate names the broker's host"
        } else if says("alert") && (says("certificate") || says("unknown ca")) {
            "the broker refused the client's certificate; check `ssl.certificate.location` and \
             `ssl.key.location`"
        } else if says("key values mismatch") {
            "the client's key does not belong to its certificate"
        } else if says("SASL mechanism GSSAPI")
            || says("Unsupported SASL mechanism: ") && !says("handshake")
        {
            "set `sasl.mechanism` to PLAIN, SCRAM-SHA-256 or SCRAM-SHA-512"
        } else if says("mechanism handshake failed") {
            "the broker does not offer this way to sign in; check `sasl.mechanism` and the port"
        } else if says("SASL authentication error") {
            match self.tokens.as_deref() {
                None => "the broker refused the sign-in; check `sasl.username` and `sasl.password`",
                Some(TokenSource::Oidc(_)) => {
                    "the broker refused the OIDC token; check the issuer, audience and scope that \
                     it expects"
                }
                Some(TokenSource::MskIam(_)) => {
                    "the broker refused the AWS credentials; check the region, and that they allow \
                     kafka-cluster:Connect"
                }
            }
        } else if says("Disconnected") && !self.seen.lock().has_worked {
            // A broker just hangs up on a client that leaves out the TLS or the SASL that it expects.
            "the broker closed the connection; check that `security.protocol` suits its port"
        } else {
            return None;
        })
    }

    fn redact(&self, text: &str) -> String {
        // After a wrong signature AWS quotes the request, which holds the session token.
        let text = text.split_once("The Canonical String").map_or(text, |(said, _)| said);
        let text = text.trim_end_matches(|c: char| !c.is_ascii_graphic());
        let token = self.seen.lock().token.clone().and_then(Result::ok);
        let secrets = token.iter().chain(self.secrets.iter());
        secrets.fold(text.to_owned(), |text, secret| text.replace(secret, "<secret>"))
    }
}

impl ClientContext for Context {
    const ENABLE_REFRESH_OAUTH_TOKEN: bool = true;

    fn log(&self, _: RDKafkaLogLevel, facility: &str, message: &str) {
        tracing::debug!(facility, "librdkafka: {}", self.redact(message));
        let mut seen = self.seen.lock();
        seen.callbacks += 1;
        // A connection that the broker closes is only logged, and is not reported as an error.
        if facility == "FAIL" {
            seen.last_error.get_or_insert_with(|| message.to_owned());
        }
    }

    fn error(&self, error: KafkaError, reason: &str) {
        // `AllBrokersDown` follows the error that gives the real cause, and would overwrite it.
        if error.rdkafka_error_code() != Some(RDKafkaErrorCode::AllBrokersDown) {
            self.seen.lock().last_error = Some(reason.to_owned());
        }
    }

    /// librdkafka calls this before each token expires, and ten seconds after a failure.
    fn generate_oauth_token(&self, _: Option<&str>) -> Result<OAuthToken, Box<dyn Error>> {
        let source = self.tokens.clone().ok_or_else(|| NO_TOKEN_SOURCE.to_owned());
        let fetched = source.and_then(|source| source.fetch(&self.runtime));
        let mut seen = self.seen.lock();
        seen.callbacks += 1;
        seen.token = Some(fetched.clone().map(|(token, _)| token));
        let (token, expiry) = fetched?;
        let lifetime_ms = expiry.duration_since(SystemTime::UNIX_EPOCH)?.as_millis().try_into()?;
        // The brokers take the principal from the token, and never see this name.
        Ok(OAuthToken { token, principal_name: "headroomd".to_owned(), lifetime_ms })
    }
}

impl ConsumerContext for Context {}
