//! The HTTP API's routes, and the handlers that only read.

mod access;
mod body;
mod intake;
mod openapi;
mod page;
mod server;
mod tls;

use std::num::NonZeroU32;
use std::sync::Arc;

use axum::extract::rejection::QueryRejection;
use axum::extract::{Path, Query, State};
use axum::http::{StatusCode, header};
use axum::response::{IntoResponse, Response};
use axum::routing::{get, post};
use axum::{Extension, Json, Router, middleware};
use schemars::JsonSchema;
use serde::{Deserialize, Serialize};
use tokio::net::TcpListener;

pub use access::Tokens;
pub use openapi::openapi;
pub use tls::{Tls, read_pem};

use super::cluster::Cluster;
use super::context::{Call, DaemonContext};
use crate::control::views::{Explanation, Question, Status};
use crate::model::Time;
use crate::policy::Rotating;
use crate::source::{Fault, Rejection};
use crate::store::{CommandRecord, Entry, StoreError};

const MAX_ENTRIES: u32 = 1_000;

/// The socket that the API is served on, and its access controls.
pub struct Listener {
    pub socket: TcpListener,
    pub tls: Option<Tls>,
    pub tokens: Option<Rotating<Tokens>>,
    /// The most requests per second that are accepted.
    pub rate_limit: NonZeroU32,
}

pub(super) async fn serve(context: Arc<DaemonContext>, listener: Listener) {
    let guard = access::Guard::new(listener.tokens, listener.rate_limit);
    server::serve(listener.socket, listener.tls, router(context, guard)).await
}

fn router(context: Arc<DaemonContext>, guard: access::Guard) -> Router {
    Router::new()
        .route("/", get(page::index))
        .route("/healthz", get(health))
        .route("/readyz", get(readiness))
        .route("/metrics", get(metrics))
        .route("/v1/openapi.json", get(async || Json(openapi())))
        .route("/v1/events", post(intake::events))
        .route("/v1/problems", get(problems))
        .route("/v1/clusters", get(statuses))
        .route("/v1/clusters/{cluster}", get(status))
        .route("/v1/clusters/{cluster}/explain", get(explain))
        .route("/v1/clusters/{cluster}/decisions", get(decisions))
        .route("/v1/clusters/{cluster}/commands", get(commands).post(intake::command))
        .fallback(async || {
            let message = "there is no such route; /v1/openapi.json lists them";
            ApiError(StatusCode::NOT_FOUND, message.to_owned())
        })
        .method_not_allowed_fallback(async || {
            let message = "this route takes another method; /v1/openapi.json lists them";
            ApiError(StatusCode::METHOD_NOT_ALLOWED, message.to_owned())
        })
        .layer(middleware::from_fn_with_state(Arc::new(guard), access::guard))
        .layer(middleware::from_fn(page::errors_as_pages))
        .layer(Extension(Arc::new(body::BodyLimiter::default())))
        .with_state(context)
}

type Shared = State<Arc<DaemonContext>>;
/// A handler unwraps its query itself, so that a bad query gets a JSON error like any other.
type Parameters<T> = Result<Query<T>, QueryRejection>;
type Reply<T> = Result<T, ApiError>;

#[derive(Clone)]
struct ApiError(StatusCode, String);

/// The body of every error response.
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
struct DecisionsQuery {
    /// How many actions to list. The default is 50, and the maximum is 1000.
    limit: Option<u32>,
    /// The number of the newest decision to list. The default is the latest decision.
    up_to: Option<i64>,
}

#[derive(Deserialize, JsonSchema)]
#[serde(deny_unknown_fields)]
struct CommandsQuery {
    /// How many commands to list. The default is 50, and the maximum is 1000.
    limit: Option<u32>,
}

impl IntoResponse for ApiError {
    fn into_response(self) -> Response {
        let advice = match self.0 {
            StatusCode::UNAUTHORIZED => Some([(header::WWW_AUTHENTICATE, "Bearer")]),
            StatusCode::TOO_MANY_REQUESTS | StatusCode::SERVICE_UNAVAILABLE => {
                Some([(header::RETRY_AFTER, "1")])
            }
            _ => None,
        };
        (self.0, advice, Extension(self.clone()), Json(ErrorBody { error: self.1 })).into_response()
    }
}

impl From<Rejection> for ApiError {
    fn from(rejection: Rejection) -> ApiError {
        let status = match rejection.fault {
            Fault::Malformed => StatusCode::BAD_REQUEST,
            Fault::Invalid | Fault::UnknownMetric => StatusCode::UNPROCESSABLE_ENTITY,
            Fault::TooLarge => StatusCode::PAYLOAD_TOO_LARGE,
            Fault::UnknownCluster | Fault::NotFound => StatusCode::NOT_FOUND,
            Fault::Busy | Fault::TooManySeries => StatusCode::TOO_MANY_REQUESTS,
            Fault::Forbidden => StatusCode::FORBIDDEN,
            Fault::Conflict => StatusCode::CONFLICT,
            Fault::Unavailable | Fault::NotRead | Fault::NotStored => {
                StatusCode::SERVICE_UNAVAILABLE
            }
        };
        ApiError(status, rejection.message)
    }
}

impl From<StoreError> for ApiError {
    fn from(error: StoreError) -> ApiError {
        ApiError(StatusCode::SERVICE_UNAVAILABLE, error.to_string())
    }
}

impl From<QueryRejection> for ApiError {
    fn from(rejection: QueryRejection) -> ApiError {
        ApiError(StatusCode::BAD_REQUEST, rejection.body_text())
    }
}

fn probe_response(problem: Option<String>) -> (StatusCode, String) {
    match problem {
        Some(problem) => (StatusCode::SERVICE_UNAVAILABLE, problem + "\n"),
        None => (StatusCode::OK, "ok\n".to_owned()),
    }
}

async fn health(State(context): Shared) -> (StatusCode, String) {
    let stuck = context.all_clusters().into_iter().find(|cluster| cluster.is_stuck());
    probe_response(stuck.map(|it| format!("cluster {} has a loop that is stuck", it.name)))
}

/// A cluster whose read fails does not make the daemon unready if another cluster has been read.
/// Otherwise a load balancer would stop sending events for the healthy clusters too.
async fn readiness(State(context): Shared) -> (StatusCode, String) {
    // A replica can relay any request, so it is ready whenever it can reach the database.
    if let Some(replica) = &context.replica {
        return probe_response(replica.replicas().err().map(|refusal| refusal.message));
    }
    let is_read = |cluster: &Cluster| cluster.report().is_some_and(|report| report.plan.is_some());
    let any_read = context.all_clusters().iter().any(|cluster| is_read(cluster));
    let has_failed =
        |cluster: &Cluster| cluster.report().is_some_and(|report| report.read_error.is_some());
    let is_ready = |cluster: &Cluster| is_read(cluster) || any_read && has_failed(cluster);
    let unready = context.all_clusters().into_iter().find(|cluster| !is_ready(cluster));
    probe_response(unready.map(|it| format!("cluster {} has not been read yet", it.name)))
}

async fn metrics(State(context): Shared) -> Reply<Response> {
    let replicas = context.replica.as_ref().map(|_| context.known_replicas().members.len());
    let policy_is_ok = context.policy_error().is_none();
    let page = (context.telemetry.render(&context.all_clusters(), policy_is_ok, replicas))
        .map_err(|error| ApiError(StatusCode::INTERNAL_SERVER_ERROR, error.to_string()))?;
    Ok(([(header::CONTENT_TYPE, "text/plain; version=0.0.4; charset=utf-8")], page).into_response())
}

#[derive(Deserialize, JsonSchema)]
struct ClusterQuery {
    /// The cluster for messages that do not name a cluster themselves.
    cluster: Option<String>,
}

async fn statuses(State(context): Shared) -> Json<Vec<Status>> {
    Json(context.find_statuses().await)
}

async fn problems(State(context): Shared) -> Json<Vec<String>> {
    Json(context.unstarted())
}

async fn status(State(context): Shared, Path(name): Path<String>) -> Reply<Json<Status>> {
    Ok(Json(context.find_status(&*context.cluster(&name)?).await))
}

async fn decisions(
    State(context): Shared,
    Path(name): Path<String>,
    page: Parameters<DecisionsQuery>,
) -> Reply<Json<Vec<Entry>>> {
    let (cluster, Query(page)) = (context.cluster(&name)?, page?);
    let (up_to, limit) = (page.up_to.unwrap_or(i64::MAX), page.limit.unwrap_or(50));
    Ok(Json(context.store_of(&name).entries(&cluster.name, up_to, limit.min(MAX_ENTRIES)).await?))
}

async fn commands(
    State(context): Shared,
    Path(name): Path<String>,
    latest: Parameters<CommandsQuery>,
) -> Reply<Json<Vec<CommandRecord>>> {
    let (cluster, limit) = (context.cluster(&name)?, latest?.limit.unwrap_or(50));
    Ok(Json(context.store_of(&name).commands(&cluster.name, limit.min(MAX_ENTRIES)).await?))
}

async fn explain(
    State(context): Shared,
    Path(name): Path<String>,
    question: Parameters<Question>,
) -> Reply<Response> {
    let (cluster, Query(question)) = (context.cluster(&name)?, question?);
    if question.decision.is_none() && question.at.is_none() {
        let latest = context.call(&cluster, Call::Explain(question)).await?;
        return Ok(([(header::CONTENT_TYPE, "application/json")], latest).into_response());
    }
    let not_found = |message: String| ApiError(StatusCode::NOT_FOUND, message);
    let (id, time) = (question.decision.unwrap_or(i64::MAX), question.at.unwrap_or(Time::MAX));
    let (_, stored) = (context.store_of(&name).explanation(&name, id, time).await?)
        .filter(|&(id, _)| question.decision.is_none_or(|wanted| wanted == id))
        .ok_or_else(|| not_found("the journal has no such decision".to_owned()))?;
    let explanation: Explanation = serde_json::from_str(&stored).map_err(StoreError::from)?;
    Ok(Json(explanation.narrow(&question).map_err(not_found)?).into_response())
}
