//! The HTTP routes.

mod access;
mod openapi;

use std::sync::Arc;
use std::time::Duration;

use axum::extract::rejection::QueryRejection;
use axum::extract::{Path, Query, Request, State};
use axum::http::{HeaderMap, StatusCode, header};
use axum::response::{IntoResponse, Response};
use axum::routing::{get, post};
use axum::{Json, Router, middleware};
use schemars::JsonSchema;
use secrecy::SecretString;
use serde::{Deserialize, Serialize};

pub use openapi::openapi;

use super::hub::{Cluster, Hub};
use super::views::{Explanation, Question, Status, TaskExplanation};
use super::{inbox, page, telemetry};
use crate::model::Time;
use crate::source::{
    self, CloudEventHeaders, Command, Context, Fault, Intake, MAX_BODY_BYTES, Origin, Rejection,
};
use crate::store::{Entry, StoreError};

const BODY_TIMEOUT: Duration = Duration::from_secs(30);
const MAX_COMMAND_BYTES: usize = 128 << 10;
const MOST_ENTRIES: u32 = 1_000;

pub(super) fn router(hub: Arc<Hub>, token: Option<SecretString>) -> Router {
    Router::new()
        .route("/", get(index))
        .route("/healthz", get(health))
        .route("/readyz", get(readiness))
        .route("/metrics", get(metrics))
        .route("/v1/openapi.json", get(async || Json(openapi())))
        .route("/v1/events", post(events))
        .route("/v1/clusters", get(async |State(hub): State<Arc<Hub>>| Json(hub.statuses())))
        .route("/v1/clusters/{cluster}", get(status))
        .route("/v1/clusters/{cluster}/explain", get(explain))
        .route("/v1/clusters/{cluster}/decisions", get(decisions))
        .route("/v1/clusters/{cluster}/commands", post(command))
        .fallback(async || {
            Refusal(
                StatusCode::NOT_FOUND,
                "there is no such route; /v1/openapi.json lists them".to_owned(),
            )
        })
        .layer(middleware::from_fn_with_state(Arc::new(access::Guard::new(token)), access::guard))
        .with_state(hub)
}

struct Refusal(StatusCode, String);

/// The body of every refusal.
#[derive(Serialize, Deserialize, JsonSchema)]
pub struct ErrorBody {
    pub error: String,
}

/// The answer to a command.
#[derive(Serialize, Deserialize, JsonSchema)]
pub struct Done {
    pub message: String,
}

#[derive(Serialize, JsonSchema)]
struct Accepted {
    /// How many events the request held.
    accepted: usize,
}

#[derive(Deserialize, JsonSchema)]
#[serde(deny_unknown_fields)]
struct Page {
    /// How many actions to list, 1000 at most. Default 50.
    limit: Option<u32>,
    /// The newest decision to list. Default: the latest.
    up_to: Option<i64>,
}

impl IntoResponse for Refusal {
    fn into_response(self) -> Response {
        let mut response = (self.0, Json(ErrorBody { error: self.1 })).into_response();
        let advice = match self.0 {
            StatusCode::UNAUTHORIZED => Some((header::WWW_AUTHENTICATE, "Bearer")),
            StatusCode::TOO_MANY_REQUESTS | StatusCode::SERVICE_UNAVAILABLE => {
                Some((header::RETRY_AFTER, "1"))
            }
            _ => None,
        };
        response
            .headers_mut()
            .extend(advice.map(|(name, value)| (name, header::HeaderValue::from_static(value))));
        response
    }
}

impl From<Rejection> for Refusal {
    fn from(rejection: Rejection) -> Refusal {
        let status = match rejection.fault {
            Fault::Malformed => StatusCode::BAD_REQUEST,
            Fault::Invalid | Fault::UnknownMetric => StatusCode::UNPROCESSABLE_ENTITY,
            Fault::TooLarge => StatusCode::PAYLOAD_TOO_LARGE,
            Fault::UnknownCluster => StatusCode::NOT_FOUND,
            Fault::Forbidden => StatusCode::FORBIDDEN,
            Fault::Conflict => StatusCode::CONFLICT,
            Fault::Unavailable | Fault::NotStored => StatusCode::SERVICE_UNAVAILABLE,
        };
        Refusal(status, rejection.message)
    }
}

impl From<StoreError> for Refusal {
    fn from(error: StoreError) -> Refusal {
        Refusal(StatusCode::SERVICE_UNAVAILABLE, error.to_string())
    }
}

impl From<QueryRejection> for Refusal {
    fn from(rejection: QueryRejection) -> Refusal {
        Refusal(StatusCode::BAD_REQUEST, rejection.body_text())
    }
}

async fn index(
    State(hub): State<Arc<Hub>>,
    only: Result<Query<Addressee>, QueryRejection>,
) -> Result<Response, Refusal> {
    let statuses = match only?.0.cluster {
        Some(name) => Vec::from_iter(hub.status(&*hub.cluster(&name)?)),
        None => hub.statuses(),
    };
    Ok(page::render(&hub, &statuses).await)
}

fn verdict(hub: &Hub, fault: &str, fails: impl Fn(&Cluster) -> bool) -> (StatusCode, String) {
    match hub.all().iter().find(|cluster| fails(cluster)) {
        Some(cluster) => {
            (StatusCode::SERVICE_UNAVAILABLE, format!("cluster {} {fault}\n", cluster.name))
        }
        None => (StatusCode::OK, "ok\n".to_owned()),
    }
}

async fn health(State(hub): State<Arc<Hub>>) -> (StatusCode, String) {
    verdict(&hub, "has a loop that is stuck", Cluster::is_stuck)
}

/// One cluster that cannot be read must not take the others' events out of a load balancer.
async fn readiness(State(hub): State<Arc<Hub>>) -> (StatusCode, String) {
    let is_read = |cluster: &Cluster| cluster.report().is_some_and(|report| report.plan.is_some());
    let any_read = hub.all().iter().any(|cluster| is_read(cluster));
    let has_failed =
        |cluster: &Cluster| cluster.report().is_some_and(|report| report.read_error.is_some());
    verdict(&hub, "has not been read yet", |cluster| {
        !(is_read(cluster) || any_read && has_failed(cluster))
    })
}

async fn metrics(State(hub): State<Arc<Hub>>) -> Result<Response, Refusal> {
    let page = telemetry::render(&hub)
        .map_err(|error| Refusal(StatusCode::INTERNAL_SERVER_ERROR, error.to_string()))?;
    Ok(([(header::CONTENT_TYPE, "text/plain; version=0.0.4; charset=utf-8")], page).into_response())
}

async fn body_of(
    request: Request,
    most: usize,
) -> Result<(HeaderMap, axum::body::Bytes), Rejection> {
    let too_large = || {
        Rejection::new(
            Fault::TooLarge,
            format!("the body may be {most} bytes at most, and must arrive whole"),
        )
    };
    let (parts, body) = request.into_parts();
    if axum::body::HttpBody::size_hint(&body).lower() > most as u64 {
        return Err(too_large());
    }
    let read = tokio::time::timeout(BODY_TIMEOUT, axum::body::to_bytes(body, most)).await;
    let body = read
        .map_err(|_| Rejection::new(Fault::Malformed, "the body did not arrive in time"))?
        .map_err(|_| too_large())?;
    Ok((parts.headers, body))
}

#[derive(Deserialize, JsonSchema)]
struct Addressee {
    /// For messages that name no cluster.
    cluster: Option<String>,
}

async fn events(
    State(hub): State<Arc<Hub>>,
    to: Result<Query<Addressee>, QueryRejection>,
    request: Request,
) -> Result<(StatusCode, Json<Accepted>), Refusal> {
    let to = to?.0.cluster;
    let taken = async {
        let default = to.map(|name| hub.cluster(&name)).transpose()?;
        let (headers, body) = body_of(request, MAX_BODY_BYTES).await?;
        if headers.get(header::CONTENT_ENCODING).is_some_and(|encoding| encoding != "identity") {
            return Err(Rejection::new(
                Fault::Malformed,
                "the body is compressed; send it as it is (Telegraf: content_encoding = \"identity\")",
            ));
        }
        let headers = CloudEventHeaders::from_lookup(|name| {
            Some(headers.get(name)?.to_str().ok()?.to_owned())
        });
        let default_cluster = default.as_ref().map(|cluster| &cluster.name);
        let events = source::decode(
            &body,
            &Context {
                clusters: &hub.clusters(),
                default_cluster,
                now: hub.clock.now(),
                origin: Origin::Http,
                headers: &headers,
            },
        )?;
        let accepted = events.len();
        hub.deliver(Origin::Http, events).await.map(|()| accepted)
    };
    let accepted = taken.await.inspect_err(|rejection| hub.rejected(Origin::Http, rejection))?;
    Ok((StatusCode::ACCEPTED, Json(Accepted { accepted })))
}

async fn command(
    State(hub): State<Arc<Hub>>,
    Path(name): Path<String>,
    request: Request,
) -> Result<Json<Done>, Refusal> {
    let obeyed = async {
        let cluster = hub.cluster(&name)?;
        let (_, body) = body_of(request, MAX_COMMAND_BYTES).await?;
        let command: Command = serde_json::from_slice(&body).map_err(|error| {
            Rejection::new(Fault::Malformed, format!("this is not a command: {error}"))
        })?;
        cluster.obey(command).await
    };
    let message = obeyed.await.inspect_err(|rejection| hub.rejected(Origin::Http, rejection))?;
    hub.telemetry.count_events(Origin::Http, "command", 1);
    Ok(Json(Done { message }))
}

fn not_read_yet(name: &str) -> Refusal {
    Refusal(
        StatusCode::SERVICE_UNAVAILABLE,
        format!("cluster {name} has not been read yet; `status` says why"),
    )
}

async fn status(
    State(hub): State<Arc<Hub>>,
    Path(name): Path<String>,
) -> Result<Json<Status>, Refusal> {
    hub.status(&*hub.cluster(&name)?).map(Json).ok_or_else(|| not_read_yet(&name))
}

async fn decisions(
    State(hub): State<Arc<Hub>>,
    Path(name): Path<String>,
    page: Result<Query<Page>, QueryRejection>,
) -> Result<Json<Vec<Entry>>, Refusal> {
    let (cluster, Query(page)) = (hub.cluster(&name)?, page?);
    Ok(Json(
        hub.store
            .entries(
                &cluster.name,
                page.up_to.unwrap_or(i64::MAX),
                page.limit.unwrap_or(50).min(MOST_ENTRIES),
            )
            .await?,
    ))
}

async fn explain(
    State(hub): State<Arc<Hub>>,
    Path(name): Path<String>,
    question: Result<Query<Question>, QueryRejection>,
) -> Result<Json<Explanation>, Refusal> {
    let (cluster, Query(mut question)) = (hub.cluster(&name)?, question?);
    let not_found = |message: String| Refusal(StatusCode::NOT_FOUND, message);
    let explanation = if question.decision.is_some() || question.at.is_some() {
        let found = hub
            .store
            .explanation(
                &name,
                question.decision.unwrap_or(i64::MAX),
                question.at.unwrap_or(Time::MAX),
            )
            .await?;
        let (_, stored) = found
            .filter(|&(id, _)| question.decision.is_none_or(|wanted| wanted == id))
            .ok_or_else(|| not_found("the journal has no such decision".to_owned()))?;
        serde_json::from_str(&stored).map_err(StoreError::from)?
    } else {
        let report = cluster.report().ok_or_else(|| not_read_yet(&name))?;
        let mut explanation =
            Explanation::of(&name, report.plan.as_ref().ok_or_else(|| not_read_yet(&name))?);
        let standing = [
            (report.settings.dry_run, "this is a dry run, so no action is taken"),
            (report.paused, "headroomd is paused, so no action is taken"),
        ];
        explanation.notes.splice(
            0..0,
            standing.into_iter().filter(|&(holds, _)| holds).map(|(_, note)| note.to_owned()),
        );
        if let Some(id) = question.task.clone()
            && let Some(node) =
                cluster.inbox.ask(|reply| inbox::Request::Locate(id.clone(), reply)).await?
        {
            explanation.tasks =
                vec![TaskExplanation { id, placed: true, reason: format!("it runs on {node}") }];
            question.node = Some(node.into());
        }
        explanation
    };
    explanation.narrow(&question).map(Json).map_err(not_found)
}
