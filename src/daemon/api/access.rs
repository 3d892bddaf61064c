//! Who may use the API, and how much.

use std::net::IpAddr;
use std::num::NonZeroU32;
use std::sync::Arc;

use axum::extract::{Request, State};
use axum::http::uri::Authority;
use axum::http::{HeaderMap, Method, StatusCode, header};
use axum::middleware::Next;
use axum::response::Response;
use governor::{DefaultDirectRateLimiter, Quota, RateLimiter};
use secrecy::{ExposeSecret, SecretString};
use subtle::ConstantTimeEq;
use tokio::sync::Semaphore;

use super::Refusal;

const REQUESTS_A_SECOND: NonZeroU32 = NonZeroU32::new(5_000).unwrap();
/// With the body limit, this bounds the memory that senders can take.
const MOST_BODIES_AT_ONCE: usize = 64;
/// Probes and scrapers carry no token, and a flood must not starve them.
const OPEN_ROUTES: [&str; 3] = ["/healthz", "/readyz", "/metrics"];

pub(super) struct Guard {
    token: Option<SecretString>,
    rate: DefaultDirectRateLimiter,
    bodies: Semaphore,
}

impl Guard {
    pub fn new(token: Option<SecretString>) -> Guard {
        Guard {
            token,
            rate: RateLimiter::direct(Quota::per_second(REQUESTS_A_SECOND)),
            bodies: Semaphore::new(MOST_BODIES_AT_ONCE),
        }
    }
}

pub(super) async fn guard(
    State(guard): State<Arc<Guard>>,
    request: Request,
    next: Next,
) -> Result<Response, Refusal> {
    let is_open = OPEN_ROUTES.contains(&request.uri().path());
    match &guard.token {
        Some(token) if !is_open && !bears(request.headers(), token) => {
            return Err(Refusal(
                StatusCode::UNAUTHORIZED,
                "send the daemon's token, as `Authorization: Bearer TOKEN` or with --token-file"
                    .to_owned(),
            ));
        }
        None if is_from_a_web_page(request.headers()) => {
            return Err(Refusal(StatusCode::FORBIDDEN, "without a token, the API serves only programs that call it as localhost or by a loopback address".to_owned()));
        }
        _ => {}
    }
    let busy = |what: String| {
        Refusal(StatusCode::TOO_MANY_REQUESTS, format!("more than {what}; send events in batches"))
    };
    if !is_open {
        guard.rate.check().map_err(|_| busy(format!("{REQUESTS_A_SECOND} requests a second")))?;
    }
    let permit = (request.method() == Method::POST).then(|| guard.bodies.try_acquire()).transpose();
    let _permit = permit.map_err(|_| busy(format!("{MOST_BODIES_AT_ONCE} bodies at once")))?;
    Ok(next.run(request).await)
}

fn bears(headers: &HeaderMap, token: &SecretString) -> bool {
    let given =
        headers.get(header::AUTHORIZATION).and_then(|value| value.to_str().ok()?.split_once(' '));
    given.is_some_and(|(scheme, given)| {
        scheme.eq_ignore_ascii_case("bearer")
            && given.trim().as_bytes().ct_eq(token.expose_secret().as_bytes()).into()
    })
}

/// A browser names the page behind a request, and a page that points its own host name at
/// 127.0.0.1 still sends that name. What the operator types into the address bar passes.
fn is_from_a_web_page(headers: &HeaderMap) -> bool {
    let is_loopback = |host: &header::HeaderValue| {
        Authority::try_from(host.as_bytes()).is_ok_and(|authority| {
            let host = authority.host().trim_matches(['[', ']']);
            host.eq_ignore_ascii_case("localhost")
                || host.parse::<IpAddr>().is_ok_and(|address| address.is_loopback())
        })
    };
    headers.contains_key(header::ORIGIN)
        || headers.get("sec-fetch-site").is_some_and(|site| site != "none" && site != "same-origin")
        || headers.get(header::HOST).is_some_and(|host| !is_loopback(host))
}
