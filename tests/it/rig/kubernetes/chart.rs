//! Installs the Helm chart, and runs its pods' containers as processes, since there is no kubelet.

use std::fs;
use std::path::{Path, PathBuf};
use std::process::Command;

use base64::Engine;
use serde_json::{Value, json};
use tempfile::TempDir;

use super::{Api, Cluster};
use crate::rig::{Finished, headroomd};

pub const CHART: &str = concat!(env!("CARGO_MANIFEST_DIR"), "/config/chart");
/// The chart's objects have this name, which sets them apart from the plain manifest's.
pub const NAME: &str = "chart-headroomd";
pub const NAMESPACE: &str = "headroomd";
/// A private mount puts the service account where the in-cluster configuration looks for it.
const ENTER_POD: &str = "at=/var/run/secrets/kubernetes.io; mount -t tmpfs none /var/run \
    && mkdir -p $at && ln -s \"$0\" $at/serviceaccount && exec \"$@\"";

/// Makes a command for Helm that can reach only the cluster of this kubeconfig.
pub fn helm(kubeconfig: &Path, arguments: &[&str]) -> Command {
    let mut command = Command::new("helm");
    command.env_clear().env("PATH", std::env::var_os("PATH").unwrap());
    command.env("HOME", "/nonexistent").env("KUBECONFIG", kubeconfig).args(arguments);
    command
}

fn decoded(text: &str) -> Vec<u8> {
    base64::prelude::BASE64_STANDARD.decode(text).unwrap()
}

pub struct Release {
    api: Api,
    kubeconfig: PathBuf,
    /// Each volume is a folder in here, and outlives the process that uses it.
    volumes: TempDir,
}

impl Release {
    pub fn install(cluster: &Cluster, policy: &str, values: &str) -> Release {
        let (api, kubeconfig) = (cluster.api.clone(), cluster.admin_kubeconfig());
        let release = Release { api, kubeconfig, volumes: TempDir::new().unwrap() };
        let file = release.volumes.path().join("given.toml");
        fs::write(&file, policy).unwrap();
        // Every pod of the chart, and every placeholder, must meet the strictest standard.
        let labels = json!({"pod-security.kubernetes.io/enforce": "restricted"});
        let metadata = json!({"name": NAMESPACE, "labels": labels});
        release.api.apply(&json!({"apiVersion": "v1", "kind": "Namespace", "metadata": metadata}));
        let (policy, values) =
            (format!("policy={}", file.display()), format!("image=app,{values}"));
        release.helm(&["install", NAME, CHART, "--set-file", &policy, "--set", &values]);
        release
    }

    #[track_caller]
    pub fn helm(&self, arguments: &[&str]) -> String {
        Finished::of(helm(&self.kubeconfig, arguments).args(["--namespace", NAMESPACE])).exits(0)
    }

    fn get(&self, plural: &str, name: &Value) -> Value {
        let path = format!("/api/v1/namespaces/{NAMESPACE}/{plural}/{}", name.as_str().unwrap());
        self.api.try_get(&path).unwrap()
    }

    pub fn lose_state(&self) {
        fs::remove_dir_all(self.volumes.path().join("state")).unwrap();
    }

    /// Makes the command of the daemon's container, with other arguments if any are given.
    pub fn daemon(&self, arguments: &[&str]) -> Command {
        let path = format!("/apis/apps/v1/namespaces/{NAMESPACE}/statefulsets/{NAME}");
        self.container(&self.api.try_get(&path).unwrap()["spec"]["template"]["spec"], arguments)
    }

    /// Makes the command of a pod's container. It gets the pod's variables, volumes and service account,
    /// and no other credentials.
    pub fn container(&self, pod: &Value, arguments: &[&str]) -> Command {
        let container = &pod["containers"][0];
        let list = |value: &Value| value.as_array().cloned().unwrap_or_default();
        list(&pod["volumes"]).iter().for_each(|volume| self.fill(volume));
        let mut moves = Vec::new();
        for mount in list(&container["volumeMounts"]) {
            let folder = self.volumes.path().join(mount["name"].as_str().unwrap());
            fs::create_dir_all(&folder).unwrap();
            moves.push((mount["mountPath"].as_str().unwrap().to_owned(), folder));
        }
        let on_host = |text: &str| {
            let moved =
                moves.iter().find_map(|(at, folder)| Some((folder, text.strip_prefix(at)?)));
            moved.map_or(text.to_owned(), |(folder, rest)| format!("{}{rest}", folder.display()))
        };

        let config: Value = serde_json::from_slice(&fs::read(&self.kubeconfig).unwrap()).unwrap();
        let server = &config["clusters"][0]["cluster"];
        let (host, port) =
            server["server"].as_str().unwrap()["https://".len()..].split_once(':').unwrap();
        let account = self.account(pod, server["certificate-authority"].as_str().unwrap());
        let mut command = Command::new("unshare");
        command.args(["--map-root-user", "--mount", "sh", "-c", ENTER_POD]).arg(account);
        command.arg(headroomd().get_program()).env_clear().envs([
            ("PATH", "/usr/bin:/bin"),
            ("HOME", "/nonexistent"),
            ("AWS_EC2_METADATA_DISABLED", "true"),
            ("KUBERNETES_SERVICE_HOST", host),
            ("KUBERNETES_SERVICE_PORT", port),
        ]);
        for variable in list(&container["env"]) {
            let source = &variable["valueFrom"]["secretKeyRef"];
            let secret = source["key"].as_str().map(|key| {
                let text = self.get("secrets", &source["name"])["data"][key].take();
                String::from_utf8(decoded(text.as_str().unwrap())).unwrap()
            });
            let Some(value) = secret.or(variable["value"].as_str().map(on_host)) else { continue };
            command.env(variable["name"].as_str().unwrap(), value);
        }
        if arguments.is_empty() {
            command.args(list(&container["args"]).iter().map(|it| on_host(it.as_str().unwrap())));
        }
        command.args(arguments);
        command
    }

    fn fill(&self, volume: &Value) {
        let folder = self.volumes.path().join(volume["name"].as_str().unwrap());
        fs::create_dir_all(&folder).unwrap();
        let is_secret = volume["secret"].is_object();
        let source = match is_secret {
            true => self.get("secrets", &volume["secret"]["secretName"]),
            false => self.get("configmaps", &volume["configMap"]["name"]),
        };
        for (name, text) in source["data"].as_object().unwrap() {
            let text = text.as_str().unwrap();
            fs::write(folder.join(name), if is_secret { decoded(text) } else { text.into() })
                .unwrap();
        }
    }

    /// Writes the files that Kubernetes mounts for the pod's service account, and returns their folder.
    fn account(&self, pod: &Value, certificate: &str) -> PathBuf {
        let name = pod["serviceAccountName"].as_str().unwrap();
        let folder = self.volumes.path().join(name);
        if !folder.exists() {
            let path = format!("/api/v1/namespaces/{NAMESPACE}/serviceaccounts/{name}/token");
            let granted = self.api.post(&path, &json!({"spec": {"expirationSeconds": 86_400}}));
            fs::create_dir(&folder).unwrap();
            fs::write(folder.join("token"), granted["status"]["token"].as_str().unwrap()).unwrap();
            fs::write(folder.join("namespace"), NAMESPACE).unwrap();
            fs::copy(certificate, folder.join("ca.crt")).unwrap();
        }
        folder
    }
}
