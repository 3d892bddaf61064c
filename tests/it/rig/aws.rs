//! Fakes ECS, Auto Scaling, EC2, STS and IAM, for the behaviour that moto lacks.
//!
//! The fake enforces AWS's documented page and batch sizes, places and drains tasks, models managed
//! scaling, fails on request, and records every call.

pub mod audit_log;
mod ecs_api;
mod fleet;
mod prices;
mod query_api;
mod records;
pub mod region;
mod scheduled;
mod scheduler;
mod world;

use std::collections::{BTreeMap, BTreeSet};
use std::fmt::Write;
use std::sync::{Arc, Mutex, MutexGuard, PoisonError};
use std::time::{Duration, Instant};

use axum::extract::State;
use axum::http::{HeaderMap, Method, StatusCode, Uri};
use serde_json::{Value, json};

pub use records::{Group, Needs, ScheduledAction, Service, Status};
pub use world::World;

use super::{TestClock, wait_for};
use crate::rig::http::HttpServer;

#[derive(Clone, Debug)]
pub struct Call {
    /// The action's name in IAM, such as `ecs:ListTasks`.
    pub action: String,
    pub input: Value,
    pub access_key: String,
    pub at: Instant,
}

impl Call {
    pub fn is_write(&self) -> bool {
        let verb = self.action.split_once(':').unwrap().1;
        !["Describe", "List", "Get", "Simulate", "Assume"].iter().any(|read| verb.starts_with(read))
    }
}

/// The failures that a test has asked for. The sets and maps are keyed by IAM action.
#[derive(Default)]
pub struct Faults {
    /// If this is set, every call fails with it.
    pub refusal: Option<Refusal>,
    pub denied: BTreeSet<String>,
    /// If this is set, every other action is denied.
    pub allowed: Option<BTreeSet<String>>,
    /// How many more calls are throttled.
    pub throttled: BTreeMap<&'static str, u32>,
    /// These actions take effect, and then answer HTTP 500.
    pub answer_lost: BTreeSet<&'static str>,
    /// These actions take effect, but are not answered until the test removes them from the set.
    pub held: BTreeSet<&'static str>,
}

/// An AWS error's code and message.
pub type Refusal = (&'static str, String);

pub struct FakeAws {
    pub url: String,
    pub clock: TestClock,
    world: Arc<Mutex<World>>,
    _server: HttpServer,
}

impl FakeAws {
    /// Serves the cluster `shop`. Any other cluster that a group names only lists its instances.
    pub fn start(clock: TestClock) -> FakeAws {
        let world = Arc::new(Mutex::new(World::new(clock)));
        let routes = axum::Router::new()
            .route("/", axum::routing::post(serve))
            .route("/metadata/{task}/task", axum::routing::get(ecs_api::task_metadata));
        let server = HttpServer::start(routes.with_state(world.clone()));
        FakeAws { url: server.url(), clock, world, _server: server }
    }

    /// Locks the fake's state, brought up to the present. No call is answered while the lock is
    /// held.
    pub fn world(&self) -> MutexGuard<'_, World> {
        present(&self.world)
    }

    #[track_caller]
    pub fn wait_until(&self, what: &str, holds: impl Fn(&World) -> bool) {
        wait_for(what, || {
            let world = self.world();
            if holds(&world) { Ok(()) } else { Err(world.to_string()) }
        });
    }

    /// Waits for a call that asks a group for this many nodes, and returns when it was made.
    pub fn time_of_resize(&self, nodes: u32) -> Instant {
        let wanted = json!(nodes.to_string());
        wait_for("the call", || {
            let world = self.world();
            let call = world.calls.iter().find(|call| call.input["DesiredCapacity"] == wanted);
            call.map(|call| call.at).ok_or("none yet")
        })
    }

    /// Writes a policy that points at this fake, followed by `rest`.
    pub fn policy(&self, mode: &str, rest: &str) -> String {
        let url = &self.url;
        format!(
            "name = 'shop'\nmode = '{mode}'\nplatform = {{ kind = 'ecs', endpoint = '{url}', poll_interval = '30s' }}\n{rest}"
        )
    }
}

fn present(world: &Mutex<World>) -> MutexGuard<'_, World> {
    let mut world = world.lock().unwrap_or_else(PoisonError::into_inner);
    world.catch_up();
    world
}

async fn serve(
    State(world): State<Arc<Mutex<World>>>,
    headers: HeaderMap,
    body: String,
) -> (StatusCode, String) {
    let header = |name: &str| headers.get(name).map(|value| value.to_str().unwrap());
    let scope: Vec<&str> =
        header("authorization").unwrap().split_once("Credential=").unwrap().1.split('/').collect();
    let (access_key, service) = (scope[0].to_owned(), scope[3]);
    let (name, input) = match header("x-amz-target") {
        Some(target) => {
            (target.split_once('.').unwrap().1.to_owned(), serde_json::from_str(&body).unwrap())
        }
        None => {
            let form = reqwest::Url::parse(&format!("form:?{body}")).unwrap();
            let input = Value::Object(
                form.query_pairs().map(|(key, value)| (key.into(), value.into())).collect(),
            );
            (input["Action"].as_str().unwrap().to_owned(), input)
        }
    };
    let group = input["InstanceId"]
        .as_str()
        .and_then(|id| present(&world).machines.get(id).map(|machine| machine.group.clone()));
    audit_log::log_call(&Method::POST, &Uri::from_static("/"), &headers, &body, group.as_deref());
    let call = Call { action: format!("{service}:{name}"), input, access_key, at: Instant::now() };
    let result = perform(&mut present(&world), service, &name, &call);
    while present(&world).faults.held.contains(call.action.as_str()) {
        tokio::time::sleep(Duration::from_millis(10)).await;
    }
    if present(&world).faults.answer_lost.contains(call.action.as_str()) {
        return (StatusCode::INTERNAL_SERVER_ERROR, String::new());
    }
    let status = if result.is_ok() { StatusCode::OK } else { StatusCode::BAD_REQUEST };
    let fault = |(code, message): Refusal| json!({"Error": {"Code": code, "Message": message}});
    let body = match (service, result) {
        ("ecs" | "pricing", Ok(output)) => output.to_string(),
        ("ecs" | "pricing" | "sqs", Err((code, message))) => {
            json!({"__type": code, "message": message}).to_string()
        }
        ("ec2", Ok(output)) => xml(&format!("{name}Response"), &output, "item"),
        ("ec2", Err(refusal)) => xml("Response", &json!({"Errors": fault(refusal)}), "item"),
        (_, Ok(output)) => {
            xml(&format!("{name}Response"), &json!({format!("{name}Result"): output}), "member")
        }
        (_, Err(refusal)) => xml("ErrorResponse", &fault(refusal), "member"),
    };
    (status, body)
}

fn perform(world: &mut World, service: &str, name: &str, call: &Call) -> Result<Value, Refusal> {
    world.calls.push(call.clone());
    if let Some(refusal) = &world.faults.refusal {
        return Err(refusal.clone());
    }
    let (denied, throttled) = match service {
        "ecs" | "pricing" => ("AccessDeniedException", "ThrottlingException"),
        "ec2" => ("UnauthorizedOperation", "RequestLimitExceeded"),
        _ => ("AccessDenied", "Throttling"),
    };
    let is_allowed = world.faults.allowed.as_ref().is_none_or(|only| only.contains(&call.action));
    if !is_allowed || world.faults.denied.contains(&call.action) {
        return Err((denied, "You are not authorized to perform this operation".into()));
    }
    if let Some(left @ 1..) = world.faults.throttled.get_mut(call.action.as_str()) {
        *left -= 1;
        return Err((throttled, "Rate exceeded".into()));
    }
    match service {
        "ecs" => ecs_api::perform(world, name, &call.input),
        "pricing" => prices::get_products(&call.input),
        _ => query_api::perform(world, name, &call.input),
    }
}

/// Renders a value as XML. `item` is the tag for the elements of a list.
fn xml(tag: &str, value: &Value, item: &str) -> String {
    let mut inner = String::new();
    match value {
        Value::Null => return inner,
        Value::Object(fields) => {
            inner.extend(fields.iter().map(|(tag, value)| xml(tag, value, item)))
        }
        Value::Array(values) => inner.extend(values.iter().map(|value| xml(item, value, item))),
        Value::String(text) => inner.push_str(&quick_xml::escape::escape(text)),
        plain => write!(inner, "{plain}").unwrap(),
    }
    format!("<{tag}>{inner}</{tag}>")
}

/// Returns the page that starts at `token`, and the token for the next page.
fn page<T>(items: Vec<T>, token: &Value, size: usize) -> (Vec<T>, Option<String>) {
    let start: usize = token.as_str().map_or(0, |token| token.parse().unwrap());
    let next = (start + size < items.len()).then(|| (start + size).to_string());
    (items.into_iter().skip(start).take(size).collect(), next)
}

/// Collects the actions of the statements with these `Sid`s, from the IAM policy in a manual page.
pub fn iam_actions(manual: &str, statements: &[&str]) -> BTreeSet<String> {
    let (_, rest) = manual.split_once("## IAM policy").unwrap();
    let json = rest.split("```").nth(1).unwrap().trim_start_matches("json");
    let policy: Value = serde_json::from_str(json).unwrap();
    let all = policy["Statement"].as_array().unwrap().iter();
    all.filter(|one| statements.contains(&one["Sid"].as_str().unwrap()))
        .flat_map(|one| one["Action"].as_array().unwrap())
        .map(|action| action.as_str().unwrap().to_owned())
        .collect()
}
