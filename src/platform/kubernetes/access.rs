//! Asks the API server whether each call that we make would be allowed.

use serde::Deserialize;
use serde_json::json;

use super::api::{ApiError, parse};
use super::scheduler::{Scheduler, WATCHED};
use super::watch::plural;
use crate::platform::{Finding, Severity};

const REVIEWS: &str = "/apis/authorization.k8s.io/v1/selfsubjectaccessreviews";
const WRITES: [(&str, &str); 3] =
    [("patch", "nodes"), ("create", "pods/eviction"), ("create", "events")];

impl Scheduler {
    /// A review stores nothing, so this changes nothing.
    pub async fn check_access(&self, writes: bool) -> Vec<Finding> {
        let reads = WATCHED.iter().flat_map(|(path, _)| {
            let group = path.strip_prefix("/apis/").and_then(|rest| rest.split('/').next());
            ["list", "watch"].map(|verb| (verb, group.unwrap_or_default(), plural(path)))
        });
        let writes = WRITES.iter().filter(|_| writes).map(|&(verb, resource)| (verb, "", resource));
        let mut denied = Vec::new();
        for (verb, group, resource) in reads.chain(writes).collect::<Vec<_>>() {
            match self.may(verb, group, resource).await {
                Ok(true) => {}
                Ok(false) => denied.push(format!("{verb} {resource}")),
                Err(error) => {
                    let message = format!("the Kubernetes API server cannot be used: {error}");
                    return vec![Finding::new(Severity::Error, message)];
                }
            }
        }
        vec![if denied.is_empty() {
            Finding::new(Severity::Ok, "Kubernetes allows every call that is needed")
        } else {
            let denied = denied.join(", ");
            let remedy = "bind the roles of config/kubernetes-rbac.yaml";
            Finding::new(Severity::Error, format!("Kubernetes does not allow: {denied}; {remedy}"))
        }]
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
