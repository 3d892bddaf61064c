//! Tests EKS credentials, `check --connect`, and the IAM policy that the manual gives.

use std::collections::BTreeSet;
use std::sync::{Arc, Mutex};

use axum::http::{HeaderMap, Method, StatusCode, Uri};
use axum::response::{IntoResponse, Response};
use headroomd::model::Span;
use serde_json::json;

use super::TestEnv;
use crate::rig::aws::iam_actions;
use crate::rig::http::HttpServer;
use crate::rig::kubernetes::cloud::PoolSpec;
use crate::rig::kubernetes::test_env::{GENERAL, web};
use crate::rig::{TestClock, TestDir, moto};

fn documented(statements: &[&str]) -> BTreeSet<String> {
    iam_actions(include_str!("../../../docs/reference/platforms/eks.md"), statements)
}

#[derive(Default)]
struct Actions {
    /// The actions that were called or simulated.
    tried: BTreeSet<String>,
    denied: BTreeSet<String>,
}

/// A proxy that enforces permissions, since moto allows everything and has no policy simulator.
struct Iam {
    actions: Arc<Mutex<Actions>>,
    _server: HttpServer,
}

impl Iam {
    fn guarding(dir: &TestDir) -> Iam {
        let actions = Arc::<Mutex<Actions>>::default();
        let (shared, http) = (actions.clone(), reqwest::Client::new());
        let answer = async move |method: Method, uri: Uri, headers: HeaderMap, body: String| {
            let verdict = shared.lock().unwrap().intercept(&headers, &body);
            if let Some(verdict) = verdict {
                return verdict;
            }
            let request = http.request(method, format!("{}{uri}", moto())).headers(headers);
            let passed = request.body(body).send().await.unwrap();
            (passed.status(), passed.headers().clone(), passed.bytes().await.unwrap())
                .into_response()
        };
        let server = HttpServer::start(axum::Router::new().fallback(answer));
        dir.edit_policy("[platform]", &format!("[platform]\nendpoint = '{}'", server.url()));
        Iam { actions, _server: server }
    }

    fn deny(&self, actions: BTreeSet<String>) {
        self.actions.lock().unwrap().denied = actions;
    }
}

impl Actions {
    /// Answers a call in place of moto, or returns `None` to pass the call on.
    fn intercept(&mut self, headers: &HeaderMap, form: &str) -> Option<Response> {
        let field = |key: &str| form.split('&').find_map(|pair| pair.strip_prefix(key));
        let service = headers["authorization"].to_str().unwrap().split('/').nth(3).unwrap();
        let target =
            headers.get("x-amz-target").and_then(|it| it.to_str().unwrap().rsplit('.').next());
        let action =
            format!("{service}:{}", field("Action=").or(target).unwrap_or("DescribeNodegroup"));
        self.tried.insert(action.clone());
        if self.denied.contains(&action) {
            let kind = [("x-amzn-errortype", "AccessDeniedException:http://internal")];
            let xml = "<ErrorResponse><Error><Code>AccessDenied</Code></Error></ErrorResponse>";
            return Some(match service {
                "eks" => (StatusCode::FORBIDDEN, kind, r#"{"message":"no"}"#).into_response(),
                _ => (StatusCode::FORBIDDEN, xml).into_response(),
            });
        }
        let simulated = field("ActionNames.member.1=")?.replace("%3A", ":");
        // The manual's IAM policy selects groups by this tag.
        let has_context = form.contains("aws%3AResourceTag%2Feks%3Acluster-name");
        let is_allowed = has_context && !self.denied.contains(&simulated);
        self.tried.insert(simulated);
        let decision = if is_allowed { "allowed" } else { "implicitDeny" };
        let reply = format!(
            "<Reply><SimulatePrincipalPolicyResult><EvaluationResults><member><EvalDecision>{decision}\
             </EvalDecision></member></EvaluationResults></SimulatePrincipalPolicyResult></Reply>"
        );
        Some(reply.into_response())
    }
}

#[test]
fn the_documented_policy_is_what_the_check_tries_and_names() {
    let env = TestEnv::new(&[GENERAL]);
    let dir = env.dir("");
    let iam = Iam::guarding(&dir);
    assert!(dir.run(&["check", "--connect"]).exits(0).contains("allows every write"));
    let mut tried = iam.actions.lock().unwrap().tried.clone();
    // `GetCallerIdentity` needs no permission, and EC2 calls `GetParameters` for the daemon.
    tried.remove("sts:GetCallerIdentity");
    tried.insert("ssm:GetParameters".into());
    assert_eq!(
        tried,
        documented(&["Read", "NodeGroups", "Groups", "OptionalOnGroups", "Optional"])
    );

    for (statement, code) in
        [("Read", 1), ("NodeGroups", 1), ("Groups", 1), ("OptionalOnGroups", 0), ("Optional", 0)]
    {
        let mut denied = documented(&[statement]);
        denied.remove("ssm:GetParameters");
        iam.deny(denied.clone());
        let printed = dir.run(&["check", "--connect"]).exits(code);
        assert!(denied.iter().all(|action| printed.contains(action)), "{denied:?}\n{printed}");
    }
}

#[test]
fn a_dry_run_needs_only_the_two_statements_that_read() {
    let env = TestEnv::new(&[GENERAL]);
    let dir = env.dir("");
    dir.edit_policy("max_nodes = 8", "max_nodes = 8\nmin_nodes = 3");
    let iam = Iam::guarding(&dir);
    iam.deny(documented(&["Groups", "OptionalOnGroups", "Optional"]));
    assert_ne!(dir.run(&["snapshot"]).json()["partial"], true);
    dir.start(&TestClock::wall(), &["--dry-run"]).wait_for_log("resize general to 3");
}

#[test]
fn while_an_update_cannot_be_ruled_out_the_pool_grows_and_does_not_shrink() {
    let env = TestEnv::full(PoolSpec { nodes: 1, ..GENERAL }, &web(2));
    let dir = env.dir("");
    let iam = Iam::guarding(&dir);
    let daemon = env.start(&dir);
    iam.deny(documented(&["NodeGroups"]));
    daemon.wait_for_log("eks:DescribeNodegroup: AccessDeniedException: no");
    env.scale_web(4);
    env.wait_for_size(2, 4);
    env.scale_web(0);
    env.let_pass(&daemon, Span::minutes(3));
    assert_eq!(env.observed().machines.len(), 2);
    iam.deny(BTreeSet::new());
    env.wait_for_size(0, 0);
}

/// The plugin plays the part of `aws eks get-token`, whose tokens last 15 minutes.
#[test]
fn a_credential_plugin_is_asked_again_when_its_token_expires() {
    let env = TestEnv::new(&[GENERAL]);
    let dir = env.dir("");
    let version = "client.authentication.k8s.io/v1beta1";
    let grant = |token: &str, expires: &str| {
        let status = json!({"token": token, "expirationTimestamp": expires});
        let credential = json!({"kind": "ExecCredential", "apiVersion": version, "status": status});
        dir.write("credential.json", &credential.to_string())
    };
    let file = grant("expired-token", "2020-01-01T00:00:00Z");
    let plugin = json!({"exec": {"apiVersion": version, "command": "/bin/cat", "args": [file]}});
    env.cluster.kubeconfig_of("plugin", &plugin);
    dir.edit_policy("headroomd.kubeconfig", "plugin.kubeconfig");
    let daemon = dir.start(&TestClock::accelerated("2026-03-02T09:00:00Z", 30.0), &[]);
    daemon.wait_for_log("(401)");

    let token = env.cluster.token();
    grant(&token, "2100-01-01T00:00:00Z");
    env.api.create(&web(1));
    env.wait_for_size(1, 1);
    assert!(!daemon.log().contains(&token) && !daemon.log().contains("expired-token"));
}
