//! Fakes the compute fleet routes of the ParallelCluster API, for the cluster `hpc`.

use std::collections::VecDeque;
use std::sync::{Arc, Mutex};
use std::time::{Duration, UNIX_EPOCH};

use aws_credential_types::Credentials;
use aws_sigv4::http_request::{SignableBody, SignableRequest, SigningSettings, sign};
use aws_sigv4::sign::v4;
use axum::http::{HeaderMap, Method, StatusCode, Uri};
use serde_json::{Value, json};

use crate::rig::aws::audit_log::log_call;
use crate::rig::http::HttpServer;
use crate::rig::openapi::Spec;

const PATH: &str = "/v3/clusters/hpc/computefleet";

#[derive(Default)]
struct State {
    status: String,
    requested: Vec<String>,
    /// The statuses with which the next calls of each method fail.
    failures: VecDeque<(Method, u16)>,
    is_down: bool,
    faults: Vec<String>,
}

/// A request moves the fleet to `STOP_REQUESTED` or `START_REQUESTED`. The test sets later states.
pub struct FleetApi {
    address: std::net::SocketAddr,
    state: Arc<Mutex<State>>,
    _server: HttpServer,
}

impl FleetApi {
    pub fn start() -> FleetApi {
        let state = Arc::new(Mutex::new(State { status: "RUNNING".into(), ..State::default() }));
        let (shared, spec) =
            (state.clone(), Arc::new(Spec::load("parallelcluster-3.12.0.openapi.yaml")));
        let answer = async move |method: Method, uri: Uri, headers: HeaderMap, body: String| {
            log_call(&method, &uri, &headers, &body, None);
            let mut state = shared.lock().unwrap();
            if !is_signed(&method, &uri, &headers, &body) {
                state.faults.push(format!("{method} {uri} is not signed for execute-api"));
            }
            let path = uri.path().strip_prefix("/prod").unwrap_or_default();
            let body: Value = serde_json::from_str(&body).unwrap_or_default();
            let (status, reply) = state.answer(&method, path, uri.query(), &body);
            if let Some(spec) = &*spec {
                let query = uri.query().unwrap_or_default();
                state.faults.extend(spec.request_faults(method.as_str(), path, query, &body));
                // The description gives a PATCH both the status 204 and a body, which HTTP does not
                // allow.
                let described = if method == Method::PATCH && status == 200 { 204 } else { status };
                state.faults.extend(spec.reply_faults(method.as_str(), path, described, &reply));
            }
            (StatusCode::from_u16(status).unwrap(), axum::Json(reply))
        };
        let server = HttpServer::start(axum::Router::new().fallback(answer));
        FleetApi { address: server.address, state, _server: server }
    }

    /// Returns the line for a policy's `[platform]` table that points at this fake.
    pub fn keys(&self) -> String {
        format!("endpoint = \"http://{}/prod/\"", self.address)
    }

    pub fn status(&self) -> String {
        self.state.lock().unwrap().status.clone()
    }

    pub fn set_status(&self, status: &str) {
        self.state.lock().unwrap().status = status.to_owned();
    }

    /// Lists the fleet statuses that the daemon has successfully requested.
    pub fn requested(&self) -> Vec<String> {
        self.state.lock().unwrap().requested.clone()
    }

    /// Makes the next calls fail with these statuses. A PATCH that fails with 500 still takes
    /// effect.
    pub fn fail_next(&self, method: Method, statuses: &[u16]) {
        let failures = statuses.iter().map(|&status| (method.clone(), status));
        self.state.lock().unwrap().failures.extend(failures);
    }

    pub fn set_down(&self, is_down: bool) {
        self.state.lock().unwrap().is_down = is_down;
    }
}

impl State {
    fn answer(
        &mut self,
        method: &Method,
        path: &str,
        query: Option<&str>,
        body: &Value,
    ) -> (u16, Value) {
        if path != PATH || query != Some("region=us-east-1") {
            return (404, json!({"message": "Cluster does not exist"}));
        }
        if self.is_down {
            return (500, json!({"message": "Unexpected fatal exception"}));
        }
        let failure = self.failures.pop_front_if(|(failing, _)| failing == method).map(|one| one.1);
        if method == Method::PATCH && failure.is_none_or(|status| status == 500) {
            self.status = body["status"].as_str().unwrap().to_owned();
            self.requested.push(self.status.clone());
        }
        match failure {
            Some(status) => (status, json!({"message": "Rate exceeded, or worse"})),
            None => (
                200,
                json!({"status": self.status, "lastStatusUpdatedTime": "2026-03-02T09:00:00Z"}),
            ),
        }
    }
}

/// Verifies the request's SigV4 signature by signing the request again.
fn is_signed(method: &Method, uri: &Uri, headers: &HeaderMap, body: &str) -> bool {
    let header = |name: &str| headers.get(name).and_then(|value| value.to_str().ok());
    let check = || {
        let given = header("authorization")?;
        let names = given.split_once("SignedHeaders=")?.1.split(',').next()?.split(';');
        let signed = names.filter_map(|name| Some((name, header(name)?)));
        let time: jiff::Timestamp = header("x-amz-date")?.parse().ok()?;
        let identity = Credentials::new("test", "test", None, None, "test").into();
        let parameters = v4::SigningParams::builder()
            .identity(&identity)
            .region("us-east-1")
            .name("execute-api")
            .time(UNIX_EPOCH + Duration::from_secs(time.as_second().try_into().ok()?))
            .settings(SigningSettings::default());
        let (url, body) = (format!("http://{}{uri}", header("host")?), body.as_bytes());
        let request = SignableRequest::new(method.as_str(), url, signed, SignableBody::Bytes(body));
        let signature = sign(request.ok()?, &parameters.build().ok()?.into()).ok()?;
        Some(given.ends_with(signature.signature()))
    };
    check() == Some(true)
}

impl Drop for FleetApi {
    fn drop(&mut self) {
        if !std::thread::panicking() {
            assert_eq!(self.state.lock().unwrap().faults, Vec::<String>::new());
        }
    }
}
