//! Tries the credentials and each permission, and changes nothing.

use aws_sdk_ecs::types::DesiredStatus;
use serde::Deserialize;

use super::Ecs;
use super::read::Known;
use super::view::{Provider, View};
use crate::aws::{AwsError, Service};
use crate::model::{Lifecycle, Mode, count_of, counted};
use crate::platform::asg::{self, Probe, probe};
use crate::platform::{Finding, Severity};
use crate::policy::Settings;

/// Has the form of a task's or container instance's id.
const NO_SUCH_ID: &str = "00000000000000000000000000000000";

impl Ecs {
    pub(super) async fn access(&self) -> Vec<Finding> {
        let caller =
            match self.query.call::<CallerReply>(Service::STS, "GetCallerIdentity", &[]).await {
                Ok(reply) => reply.get_caller_identity_result.arn,
                Err(error) => {
                    return vec![Finding::new(
                        Severity::Error,
                        format!("the credentials do not work: {error}"),
                    )];
                }
            };
        let mut findings = vec![Finding::new(Severity::Ok, format!("signed in as {caller}"))];
        let probes = self.probes().await;
        let total = count_of(probes.len());
        findings.extend(probes.into_iter().filter_map(shortcoming));
        if findings.len() == 1 {
            findings.push(Finding::new(
                Severity::Ok,
                format!("all {} are allowed", counted(total, "read")),
            ));
        }
        match self.read(&mut Known::default()).await {
            Ok(view) => findings.extend(self.check_writes(&caller, &view).await),
            Err(error) => findings.push(Finding::new(
                Severity::Error,
                format!("writes were not checked, as the cluster cannot be read: {error}"),
            )),
        }
        findings
    }

    /// A call that is refused only because its made-up name does not exist has passed.
    async fn probes(&self) -> Vec<Probe> {
        let (api, nothing) = (&self.api, &[NO_SUCH_ID.to_owned()]);
        let providers = api
            .describe_cluster()
            .await
            .map(|cluster| cluster.and_then(|one| one.capacity_providers));
        let names = providers.clone().ok().flatten().unwrap_or_default();
        let mut probes = vec![
            probe(providers, None),
            probe(api.providers(if names.is_empty() { nothing } else { &names }).await, None),
            probe(api.list_instances().await, None),
            probe(api.instances(nothing).await, None),
            probe(api.list_tasks(DesiredStatus::Running, None).await, None),
            probe(api.tasks(nothing).await, None),
            probe(api.protections(nothing).await, None),
            probe(api.list_services().await, None),
            probe(api.services(nothing).await, None),
            probe(api.definition("headroomd-check:1").await, None),
            probe(api.trunking().await, Some("an empty pool is assumed to have no ENI trunking")),
        ];
        if let Some(pool) = self.settings.pools.first() {
            probes.extend(self.fleet.probes(pool).await);
        }
        probes
    }

    /// Each write with a resource that it would be made on.
    fn writes(&self, view: &View) -> Vec<(&'static str, String)> {
        let steers = self.settings.mode == Mode::Steer;
        let instances = view.cluster_arn.replacen(":cluster/", ":container-instance/", 1);
        let mut writes =
            vec![("ecs:UpdateContainerInstancesState", format!("{instances}/{NO_SUCH_ID}"))];
        if view.providers.iter().any(Provider::has_managed_draining) {
            let tasks = view.cluster_arn.replacen(":cluster/", ":task/", 1);
            writes.push(("ecs:StopTask", format!("{tasks}/{NO_SUCH_ID}")));
        }
        for group in view.fleet.groups.values() {
            writes.extend(asg::WRITES.map(|action| (action, group.arn().to_owned())));
            let provider = view.provider_of(group).filter(|_| steers);
            writes.extend(
                provider.map(|provider| ("ecs:UpdateCapacityProvider", provider.arn.clone())),
            );
        }
        writes
    }

    async fn check_writes(&self, caller: &str, view: &View) -> Vec<Finding> {
        let principal = self.settings.platform.role_arn.clone().unwrap_or_else(|| role_of(caller));
        let severity = if self.settings.dry_run { Severity::Warning } else { Severity::Error };
        let writes = self.writes(view);
        let mut findings = Vec::new();
        for (action, resource) in &writes {
            match self.simulate(principal.trim(), action, resource, &view.cluster_arn).await {
                Ok(true) => {}
                Ok(false) => findings.push(Finding::new(
                    severity,
                    format!("missing permission {action} on {resource}"),
                )),
                Err(error) => {
                    let mut actions: Vec<&str> = writes.iter().map(|&(action, _)| action).collect();
                    actions.sort_unstable();
                    actions.dedup();
                    let message = format!(
                        "these writes could not be verified: {} ({error})",
                        actions.join(", ")
                    );
                    return vec![Finding::new(Severity::Warning, message)];
                }
            }
        }
        if findings.is_empty() {
            findings.push(Finding::new(Severity::Ok, "IAM's simulator allows every write"));
        }
        findings
    }

    async fn simulate(
        &self,
        principal: &str,
        action: &str,
        resource: &str,
        cluster: &str,
    ) -> Result<bool, AwsError> {
        let query = [
            ("PolicySourceArn", principal),
            ("ActionNames.member.1", action),
            ("ResourceArns.member.1", resource),
            ("ContextEntries.member.1.ContextKeyName", "ecs:cluster"),
            ("ContextEntries.member.1.ContextKeyType", "string"),
            ("ContextEntries.member.1.ContextKeyValues.member.1", cluster),
        ];
        let query = query.map(|(key, value)| (key.to_owned(), value.to_owned()));
        let reply: SimulationReply =
            self.query.call(Service::IAM, "SimulatePrincipalPolicy", &query).await?;
        Ok(reply.simulate_principal_policy_result.evaluation_results.member.eval_decision
            == "allowed")
    }
}

/// When a mixed group's split changes, the group itself replaces instances.
pub fn undrained_swaps(view: &View, settings: &Settings) -> impl Iterator<Item = Finding> {
    let mixed = settings.pools.iter().filter(|pool| pool.lifecycle == Lifecycle::Mixed);
    let undrained = mixed.filter(|pool| {
        let provider = view.fleet.groups.get(&pool.name).and_then(|group| view.provider_of(group));
        !provider.is_some_and(Provider::has_managed_draining)
    });
    undrained.map(|pool| {
        let message = format!(
            "pool {}: when its spot share changes, Auto Scaling replaces instances under their tasks; \
             give it a capacity provider with managed draining",
            pool.name
        );
        Finding::new(Severity::Warning, message)
    })
}

fn shortcoming(Probe { error, or_else }: Probe) -> Option<Finding> {
    let error = error.filter(|error| error.is_denied() || error.is_transient())?;
    let call = error.message.split(": ").next().unwrap_or_default();
    Some(match or_else {
        _ if !error.is_denied() => {
            Finding::new(Severity::Warning, format!("could not try {error}"))
        }
        Some(loss) => Finding::new(
            Severity::Warning,
            format!("missing optional permission {call}, so {loss}"),
        ),
        None => Finding::new(Severity::Error, format!("missing permission {call}")),
    })
}

/// IAM simulates a role, not one of its sessions.
fn role_of(caller: &str) -> String {
    match caller.split_once(":assumed-role/") {
        Some((account, session)) => {
            let role = session.split('/').next().unwrap_or_default();
            format!("{}:role/{role}", account.replacen(":sts:", ":iam:", 1))
        }
        None => caller.to_owned(),
    }
}

#[derive(Deserialize)]
#[serde(rename_all = "PascalCase")]
struct CallerReply {
    get_caller_identity_result: Caller,
}

#[derive(Deserialize)]
#[serde(rename_all = "PascalCase")]
struct Caller {
    arn: String,
}

#[derive(Deserialize)]
#[serde(rename_all = "PascalCase")]
struct SimulationReply {
    simulate_principal_policy_result: Simulation,
}

#[derive(Deserialize)]
#[serde(rename_all = "PascalCase")]
struct Simulation {
    evaluation_results: Evaluations,
}

#[derive(Deserialize)]
struct Evaluations {
    member: Evaluation,
}

#[derive(Deserialize)]
#[serde(rename_all = "PascalCase")]
struct Evaluation {
    eval_decision: String,
}
