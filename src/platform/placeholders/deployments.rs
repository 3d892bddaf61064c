//! Reads and writes the Deployments that run the placeholders. Each one says in its annotations whose
//! it is, so a daemon that has lost its state finds them all.

use std::hash::BuildHasher;

use kube::core::Request;
use kube::core::params::{DeleteParams, GetParams, ListParams, Patch, PatchParams};
use rustc_hash::FxBuildHasher;
use serde::Deserialize;
use serde_json::{Value, json};

use super::policy::Keys;
use super::shape::{Placeholders, Shape};
use crate::model::Name;
use crate::platform::Outcome;
use crate::platform::kubeconfig::PLACEHOLDER_LABEL;
use crate::platform::kubernetes::{Api, ApiError, parse};
use crate::policy::Settings;

const PRIORITY_CLASSES: &str = "/apis/scheduling.k8s.io/v1/priorityclasses";
/// cluster-autoscaler buys no node for a pod below this priority.
const MIN_PRIORITY: i64 = -10;
/// A container cannot be started under a much lower limit than this.
const MIN_MEMORY_LIMIT_MIB: u32 = 32;
const CLUSTER: &str = "headroomd/cluster";
const POOL: &str = "headroomd/pool";
const SHAPE: &str = "headroomd/shape";

pub struct Deployments {
    api: Api,
    cluster: String,
    pub namespace: String,
    priority_class: String,
    image: String,
}

pub struct Deployment {
    pub name: String,
    pub pool: Name,
    pub placeholders: Placeholders,
    /// This says why Kubernetes does not create the pods, such as a spent quota.
    pub failure: Option<String>,
}

pub enum PriorityClass {
    /// The class is fit for placeholders. It has this uid, unless headroomd may not read it.
    Usable(Option<Value>),
    Unusable(String),
}

impl Deployments {
    pub fn new(api: Api, settings: &Settings) -> Deployments {
        let Keys { placeholder_namespace, placeholder_priority_class, placeholder_image, .. } =
            settings.platform.own.get();
        Deployments {
            cluster: settings.cluster().to_owned(),
            namespace: placeholder_namespace.unwrap_or_else(|| api.0.default_namespace().into()),
            priority_class: placeholder_priority_class.unwrap_or("headroomd-placeholder".into()),
            image: placeholder_image.unwrap_or("registry.k8s.io/pause:3.10".into()),
            api,
        }
    }

    fn path(&self) -> String {
        format!("/apis/apps/v1/namespaces/{}/deployments", self.namespace)
    }

    /// Lists the placeholders of this cluster's policy, in all its pools.
    pub async fn list(&self) -> Result<Vec<Deployment>, ApiError> {
        let params = ListParams::default().labels(PLACEHOLDER_LABEL);
        let list: Value = self.api.list(&self.path(), &params).await?;
        let items = list["items"].as_array().into_iter().flatten();
        Ok(items.filter_map(|item| self.read(item)).collect())
    }

    fn read(&self, item: &Value) -> Option<Deployment> {
        let metadata = &item["metadata"];
        let annotation = |key: &str| metadata["annotations"][key].as_str();
        if annotation(CLUSTER)? != self.cluster || !metadata["deletionTimestamp"].is_null() {
            return None;
        }
        let (name, pool) = (metadata["name"].as_str()?, annotation(POOL)?);
        let shape = serde_json::from_str(annotation(SHAPE).unwrap_or_default()).unwrap_or_default();
        let count = u32::deserialize(&item["spec"]["replicas"]).unwrap_or(0);
        let outdated = name != self.name_of(pool, &shape);
        let mut conditions = item["status"]["conditions"].as_array().into_iter().flatten();
        let failure =
            conditions.find(|it| it["type"] == "ReplicaFailure" && it["status"] == "True");
        Some(Deployment {
            name: name.to_owned(),
            pool: pool.into(),
            placeholders: Placeholders { shape, count, outdated },
            failure: failure.and_then(|it| it["message"].as_str()).map(|it| format!("{it:.500}")),
        })
    }

    /// The name changes with the pods' template, so a Deployment never rolls, and only scales.
    fn name_of(&self, pool: &str, shape: &Shape) -> String {
        let template = json!([self.cluster, pool, shape, self.priority_class, self.image]);
        let hash = FxBuildHasher.hash_one(template.to_string());
        let plain = pool.chars().filter(char::is_ascii_alphanumeric).take(20).collect::<String>();
        format!("placeholder-{}-{:010x}", plain.to_lowercase(), hash % (1 << 40))
    }

    pub async fn priority_class(&self) -> Result<PriorityClass, ApiError> {
        let name = &self.priority_class;
        let request = Request::new(PRIORITY_CLASSES).get(name, &GetParams::default());
        let remedy = "the Helm chart creates one with the value -10";
        let mut class: Value = match self.api.call(request).await {
            Err(ApiError { code: Some(403), .. }) => return Ok(PriorityClass::Usable(None)),
            Err(ApiError { code: Some(404), .. }) => {
                let problem = format!("the PriorityClass {name} does not exist; {remedy}");
                return Ok(PriorityClass::Unusable(problem));
            }
            answer => parse(&answer?)?,
        };
        let value = class["value"].as_i64().unwrap_or(0);
        let effect = match value {
            0.. => "ordinary pods could not preempt placeholders",
            ..MIN_PRIORITY => "autoscalers may buy no node for placeholders",
            _ => {
                return Ok(PriorityClass::Usable(
                    class.pointer_mut("/metadata/uid").map(Value::take),
                ));
            }
        };
        Ok(PriorityClass::Unusable(format!(
            "the PriorityClass {name} has the value {value}, so {effect}; {remedy}"
        )))
    }

    /// Makes the pool's Deployments match `wanted`. Placeholders are removed before others are added,
    /// so that the autoscaler buys no node for the overlap.
    pub async fn set(&self, pool: &Name, wanted: &[Placeholders]) -> Result<(), Outcome> {
        let unread = |error: ApiError| Outcome::Refused(error.message);
        let mut present = self.list().await.map_err(unread)?;
        present.retain(|deployment| deployment.pool == *pool);
        let mut changes = Vec::new();
        for placeholders in wanted {
            let name = self.name_of(pool, &placeholders.shape);
            let index = present.iter().position(|deployment| deployment.name == name);
            let before = index.map(|index| present.swap_remove(index).placeholders.count);
            if before != Some(placeholders.count) {
                changes.push((before < Some(placeholders.count), placeholders));
            }
        }
        changes.sort_by_key(|&(grows, _)| grows);
        let mut owner = None;
        if !changes.is_empty() {
            owner = match self.priority_class().await.map_err(unread)? {
                PriorityClass::Usable(uid) => uid,
                PriorityClass::Unusable(problem) => return Err(Outcome::Refused(problem)),
            };
        }

        // A refusal after the first call leaves the change half made.
        let failed = |error: ApiError, calls_made: usize| match calls_made {
            0 => Outcome::from(error),
            _ => Outcome::Unknown(error.message),
        };
        for (index, Deployment { name, .. }) in present.iter().enumerate() {
            self.delete(name, false).await.map_err(|error| failed(error, index))?;
        }
        for (index, (_, placeholders)) in changes.into_iter().enumerate() {
            let applied = self.apply(pool, placeholders, owner.as_ref(), false).await;
            applied.map_err(|error| failed(error, present.len() + index))?;
        }
        Ok(())
    }

    /// Has the API server check each kind of write, with its permissions and admission rules, and
    /// store nothing.
    pub async fn rehearse(&self) -> Result<(), ApiError> {
        let shape = Shape { millicores: 100, memory_mib: 100, ..Shape::default() };
        self.delete(&self.name_of("check", &shape), true).await?;
        self.apply("check", &Placeholders { shape, count: 1, outdated: false }, None, true).await
    }

    async fn delete(&self, name: &str, dry_run: bool) -> Result<(), ApiError> {
        let params = DeleteParams { dry_run, ..DeleteParams::background() };
        match self.api.call(Request::new(self.path()).delete(name, &params)).await {
            Err(error) if error.code != Some(404) => Err(error),
            _ => Ok(()),
        }
    }

    async fn apply(
        &self,
        pool: &str,
        Placeholders { shape, count, .. }: &Placeholders,
        owner: Option<&Value>,
        dry_run: bool,
    ) -> Result<(), ApiError> {
        let name = self.name_of(pool, shape);
        let labels = json!({PLACEHOLDER_LABEL: name, "app.kubernetes.io/managed-by": "headroomd"});
        // Kubernetes deletes the placeholders with their class, even if no release is ever run.
        let owners = owner.map(|uid| {
            let version = "scheduling.k8s.io/v1";
            json!({"apiVersion": version, "kind": "PriorityClass", "name": self.priority_class, "uid": uid})
        });
        let deployment = json!({
            "apiVersion": "apps/v1",
            "kind": "Deployment",
            "metadata": {
                "name": name,
                "labels": labels,
                "annotations": {CLUSTER: self.cluster, POOL: pool, SHAPE: json!(shape).to_string()},
                "ownerReferences": Vec::from_iter(owners),
            },
            "spec": {
                "replicas": count,
                "selector": {"matchLabels": {PLACEHOLDER_LABEL: name}},
                "template": {
                    "metadata": {
                        "labels": labels,
                        "annotations": {
                            "cluster-autoscaler.kubernetes.io/safe-to-evict": "true",
                            "sidecar.istio.io/inject": "false",
                            "linkerd.io/inject": "disabled",
                        },
                    },
                    "spec": self.pod_spec(shape),
                },
            },
        });
        let params = PatchParams { dry_run, ..PatchParams::apply("headroomd").force() };
        let request = Request::new(self.path()).patch(&name, &params, &Patch::Apply(deployment));
        self.api.call(request).await.map(drop)
    }

    /// The pod meets the `restricted` Pod Security Standard.
    fn pod_spec(&self, shape: &Shape) -> Value {
        let mut requests = json!(shape.other_requests);
        let mut limits = requests.clone();
        requests["cpu"] = format!("{}m", shape.millicores).into();
        requests["memory"] = format!("{}Mi", shape.memory_mib).into();
        limits["memory"] = format!("{}Mi", shape.memory_mib.max(MIN_MEMORY_LIMIT_MIB)).into();
        let mut spec = json!({
            "priorityClassName": self.priority_class,
            "terminationGracePeriodSeconds": 0,
            "automountServiceAccountToken": false,
            "enableServiceLinks": false,
            "nodeSelector": shape.node_selector,
            "tolerations": shape.tolerations,
            "securityContext": {
                "runAsNonRoot": true,
                "runAsUser": 65535,
                "seccompProfile": {"type": "RuntimeDefault"},
            },
            "containers": [{
                "name": "pause",
                "image": self.image,
                // A GPU needs a limit. CPU has none, since a Guaranteed pod may be given whole cores.
                "resources": {"requests": requests, "limits": limits},
                "securityContext": {
                    "allowPrivilegeEscalation": false,
                    "readOnlyRootFilesystem": true,
                    "capabilities": {"drop": ["ALL"]},
                },
            }],
        });
        if !shape.node_affinity.is_empty() {
            let terms = shape.node_affinity.iter().map(|term| json!({"matchExpressions": term}));
            spec["affinity"]["nodeAffinity"]["requiredDuringSchedulingIgnoredDuringExecution"] =
                json!({"nodeSelectorTerms": Vec::from_iter(terms)});
        }
        spec
    }
}
