//! Authenticates API requests and limits their rate.

use std::net::IpAddr;
use std::num::NonZeroU32;
use std::sync::Arc;

use axum::Extension;
use axum::extract::{Request, State};
use axum::http::uri::Authority;
use axum::http::{HeaderMap, HeaderValue, Method, StatusCode, header};
use axum::middleware::Next;
use axum::response::{IntoResponse, Response};
use base64::Engine;
use base64::prelude::BASE64_STANDARD;
use governor::{DefaultDirectRateLimiter, Quota, RateLimiter};
use secrecy::{ExposeSecret, SecretString};
use subtle::ConstantTimeEq;

use super::ApiError;
use super::server::{MAX_CONNECTIONS, Peer};
use crate::policy::Rotating;

/// Health checks and scrapes need no token and are not rate-limited, so a flood cannot block them.
const OPEN_ROUTES: [&str; 3] = ["/healthz", "/readyz", "/metrics"];

pub struct Tokens {
    pub full: SecretString,
    pub read_only: Option<SecretString>,
}

pub(super) struct Guard {
    tokens: Option<Rotating<Tokens>>,
    rate: DefaultDirectRateLimiter,
    rate_limit: NonZeroU32,
}

impl Guard {
    pub fn new(tokens: Option<Rotating<Tokens>>, rate_limit: NonZeroU32) -> Guard {
        Guard { tokens, rate: RateLimiter::direct(Quota::per_second(rate_limit)), rate_limit }
    }

    fn admit(&self, request: &Request, peer: Peer) -> Result<(), ApiError> {
        if self.tokens.is_none() && is_from_a_web_page(request) {
            return Err(ApiError(StatusCode::FORBIDDEN, "without a token, the API serves only programs that call it as localhost or by a loopback address".to_owned()));
        }
        if OPEN_ROUTES.contains(&request.uri().path()) {
            return Ok(());
        }
        self.tokens.as_ref().map_or(Ok(()), |tokens| tokens.current().admit(request))?;
        let busy = |what: String| {
            let message = format!("more than {what}; send events in batches");
            ApiError(StatusCode::TOO_MANY_REQUESTS, message)
        };
        if peer.is_overflow {
            return Err(busy(format!("{MAX_CONNECTIONS} connections")));
        }
        self.rate.check().map_err(|_| busy(format!("{} requests a second", self.rate_limit)))
    }
}

pub(super) async fn guard(
    State(guard): State<Arc<Guard>>,
    Extension(peer): Extension<Peer>,
    request: Request,
    next: Next,
) -> Response {
    let Err(refusal) = guard.admit(&request, peer) else { return next.run(request).await };
    let mut response = refusal.into_response();
    if response.status() == StatusCode::UNAUTHORIZED && request.uri().path() == "/" {
        let prompt = HeaderValue::from_static("Basic realm=\"headroomd\"");
        response.headers_mut().insert(header::WWW_AUTHENTICATE, prompt);
    }
    response
}

impl Tokens {
    fn admit(&self, request: &Request) -> Result<(), ApiError> {
        let only_reads = [Method::GET, Method::HEAD].contains(request.method());
        let given = given_token(request.headers(), only_reads).unwrap_or_default();
        let is_given = |token: &SecretString| given.ct_eq(token.expose_secret().as_bytes()).into();
        let is_read_only = self.read_only.as_ref().is_some_and(is_given);
        let (status, message) = match (is_given(&self.full), is_read_only) {
            (true, _) => return Ok(()),
            (_, true) if only_reads => return Ok(()),
            (_, true) => (StatusCode::FORBIDDEN, "this token may only read"),
            _ if !given.is_empty() => (StatusCode::UNAUTHORIZED, "this is not the daemon's token"),
            _ => (
                StatusCode::UNAUTHORIZED,
                "send the daemon's token, as `Authorization: Bearer TOKEN` or with --token-file",
            ),
        };
        Err(ApiError(status, message.to_owned()))
    }
}

/// Extracts the token. Basic authentication is accepted only for reads, because a browser resends
/// that password with requests from any web page.
fn given_token(headers: &HeaderMap, only_reads: bool) -> Option<Vec<u8>> {
    let (scheme, given) = headers.get(header::AUTHORIZATION)?.to_str().ok()?.split_once(' ')?;
    match scheme.to_ascii_lowercase().as_str() {
        "bearer" => Some(given.trim().into()),
        "basic" if only_reads => {
            let pair = BASE64_STANDARD.decode(given.trim()).ok()?;
            Some(pair.splitn(2, |&byte| byte == b':').nth(1)?.trim_ascii().into())
        }
        _ => None,
    }
}

/// Detects cross-site requests by their `Origin` and `Sec-Fetch-Site` headers, and DNS rebinding by
/// a `Host` that is not loopback. A URL that the operator types into the address bar is allowed.
/// So is a link to the status page, which changes nothing and which the linking site cannot read.
fn is_from_a_web_page(request: &Request) -> bool {
    let headers = request.headers();
    let has = |name: &str, value: &str| headers.get(name).is_some_and(|given| given == value);
    let follows_link = *request.method() == Method::GET
        && request.uri().path() == "/"
        && has("sec-fetch-mode", "navigate")
        && has("sec-fetch-dest", "document");
    let is_other_site = |site: &HeaderValue| site != "none" && site != "same-origin";
    let is_loopback = |host: &HeaderValue| {
        Authority::try_from(host.as_bytes()).is_ok_and(|authority| {
            let host = authority.host().trim_matches(['[', ']']);
            host.eq_ignore_ascii_case("localhost")
                || host.parse::<IpAddr>().is_ok_and(|address| address.is_loopback())
        })
    };
    headers.contains_key(header::ORIGIN)
        || headers.get("sec-fetch-site").is_some_and(is_other_site) && !follows_link
        || headers.get(header::HOST).is_some_and(|host| !is_loopback(host))
}
