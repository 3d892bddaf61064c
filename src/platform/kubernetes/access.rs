//! Asks the API server whether each call that we make would be allowed.

use serde::Deserialize;
use serde_json::json;

use super::api::{ApiError, parse};
use super::scheduler::{Scheduler, WATCHED};
use super::watch::plural;
use crate::platform::{Finding, Severity};
use crate::policy::Settings;

const REVIEWS: &str = "/apis/authorization.k8s.io/v1/selfsubjectaccessreviews";
const WRITES: [(&str, &str); 3] =
    [("patch", "nodes"), ("create", "pods/eviction"), ("create", "events")];

impl Scheduler {
    /// A review stores nothing, so this changes nothing.
    pub async fn check_access(&self, settings: &Settings, writes: bool) -> Vec<Finding> {
        let roles = self.check_roles(writes, settings.dry_run).await.unwrap_or_else(|error| {
            let message = format!("the Kubernetes API server cannot be used: {error}");
            Finding::new(Severity::Error, message)
        });
        [roles].into_iter().chain(self.check_metrics(settings).await).collect()
    }

    async fn check_roles(&self, writes: bool, dry_run: bool) -> Result<Finding, ApiError> {
        let mut denied = Vec::new();
        for (path, _) in WATCHED {
            let group = path.strip_prefix("/apis/").and_then(|rest| rest.split('/').next());
            for verb in ["list", "watch"] {
                if !self.may(verb, group.unwrap_or_default(), plural(path)).await? {
                    denied.push(format!("{verb} {}", plural(path)));
                }
            }
        }
        let severity =
            if dry_run && denied.is_empty() { Severity::Warning } else { Severity::Error };
        for (verb, resource) in WRITES {
            if writes && !self.may(verb, "", resource).await? {
                denied.push(format!("{verb} {resource}"));
            }
        }
        if denied.is_empty() {
            return Ok(Finding::new(Severity::Ok, "Kubernetes allows every call that is needed"));
        }
        let (denied, remedy) = (denied.join(", "), "bind the roles of config/kubernetes-rbac.yaml");
        Ok(Finding::new(severity, format!("Kubernetes does not allow: {denied}; {remedy}")))
    }

    async fn may(&self, verb: &str, group: &str, resource: &str) -> Result<bool, ApiError> {
        #[derive(Deserialize)]
        struct Review {
            status: Status,
        }
        #[derive(Deserialize)]
        struct Status {
            allowed: bool,
        }
        let (resource, part) = resource.split_once('/').unwrap_or((resource, ""));
        let call = json!({"verb": verb, "group": group, "resource": resource, "subresource": part});
        let answer =
            self.api.create(REVIEWS, &json!({"spec": {"resourceAttributes": call}})).await?;
        Ok(parse::<Review>(&answer)?.status.allowed)
    }
}
