//! Tests what the Helm chart renders. `placeholders.rs` installs it in a cluster.

use std::path::Path;

use serde_json::{Value, json};

use super::read;
use crate::manual::assert_current;
use crate::rig::kubernetes::chart::{CHART, helm};
use crate::rig::{Finished, TestDir};

const RBAC_HEADER: &str = "\
# These roles are for a daemon that runs outside an EKS, GKE or AKS cluster. Inside one, use the Helm chart.
#   kubectl apply -f config/kubernetes-rbac.yaml
";
const WORKLOADS_HEADER: &str = "\
# This role adds to kubernetes-rbac.yaml, and is needed only for [shutdown_hours.workloads]:
#   kubectl apply -f config/workloads-rbac.yaml
# `patch` allows any change to a workload, because Kubernetes has no narrower right for an annotation.
";
const GENERATED: &str =
    "# This file is generated from config/chart, with: UPDATE_MANUAL=1 tests/run shipping::chart\n";

fn template(flags: &[&str]) -> Finished {
    let arguments = ["template", "headroomd", CHART, "--namespace=kube-system", "--set=image=app"];
    Finished::of(helm(Path::new("/dev/null"), &arguments).args(flags))
}

fn objects(flags: &[&str]) -> Vec<Value> {
    let rendered = template(flags);
    rendered.exits(0);
    serde_saphyr::from_multiple(&rendered.stdout).unwrap()
}

fn on_platform(kind: &str) -> String {
    format!("--set-literal=policy=platform.kind = '{kind}'")
}

#[test]
fn the_chart_passes_lint_and_refuses_mistaken_values() {
    Finished::of(&mut helm(Path::new("/dev/null"), &["lint", "--strict", CHART])).exits(0);
    for (flag, expected) in [
        ("--set=dryrun=false", "dryrun"),
        ("--set=dryRun=no", "boolean"),
        ("--set=image=", "--set image="),
        ("--set=replicas=2", "state.postgresSecret"),
        ("--set=policy=shop.toml", "not valid TOML"),
    ] {
        let said = template(&[flag]).exits(1);
        assert!(said.contains(expected), "{said}");
    }
}

#[test]
fn each_mode_may_write_only_what_it_needs() {
    let written = |flags: &[&str]| {
        let of_daemon =
            objects(flags).into_iter().filter(|it| it["metadata"]["annotations"].is_null());
        let rules = of_daemon.flat_map(|it| it["rules"].as_array().cloned().unwrap_or_default());
        let reads = |verb: &Value| ["get", "list", "watch"].iter().any(|read| verb == read);
        let writes = rules.filter(|rule| !rule["verbs"].as_array().unwrap().iter().all(reads));
        let mut names =
            Vec::from_iter(writes.map(|it| it["resources"][0].as_str().unwrap().to_owned()));
        names.sort();
        names.join(" ")
    };
    let live = "--set=dryRun=false";
    assert_eq!(written(&["--set=rbac.sleepWorkloads=true"]), "");
    assert_eq!(written(&[&on_platform("gke")]), "");
    assert_eq!(written(&[live, &on_platform("ocean")]), "");
    assert_eq!(written(&[live]), "deployments events");
    assert_eq!(written(&[live, &on_platform("eks")]), "events nodes pods pods/eviction");
}

#[test]
fn on_a_cloud_the_daemon_stays_off_spot_nodes_and_off_those_that_it_chose_too() {
    let all = objects(&[&on_platform("eks")]);
    let daemon = all.iter().find(|object| object["kind"] == "StatefulSet").unwrap();
    let affinity = &daemon["spec"]["template"]["spec"]["affinity"]["nodeAffinity"];
    let terms = &affinity["requiredDuringSchedulingIgnoredDuringExecution"]["nodeSelectorTerms"];
    let [term] = terms.as_array().unwrap().as_slice() else { panic!("{affinity}") };
    for (key, spot) in [("eks.amazonaws.com/capacityType", "SPOT"), ("headroomd/lifecycle", "spot")]
    {
        let rule = json!({"key": key, "operator": "NotIn", "values": [spot]});
        assert!(term["matchExpressions"].as_array().unwrap().contains(&rule), "{term}");
    }
}

#[test]
fn on_a_cloud_a_live_release_is_undone_under_the_daemons_identity() {
    let hooks = |flags: &[&str]| {
        let is_hook = |it: &Value| it["metadata"]["annotations"]["helm.sh/hook"] == "post-delete";
        Vec::from_iter(objects(flags).into_iter().filter(is_hook))
    };
    assert!(hooks(&[&on_platform("gke")]).is_empty());
    let values = "--set=dryRun=false,serviceAccount.annotations.identity=ours";
    let all = hooks(&[&on_platform("gke"), values]);
    let of_kind = |kind: &str| all.iter().find(|object| object["kind"] == kind).unwrap();
    assert_eq!(of_kind("Job")["spec"]["template"]["spec"]["serviceAccountName"], "headroomd");
    assert_eq!(of_kind("ServiceAccount")["metadata"]["annotations"]["identity"], "ours");
    let names = json!(Vec::from_iter(all.iter().map(|it| &it["metadata"]["name"]))).to_string();
    for role in ["read", "write", "marks", "workloads"] {
        assert!(names.contains(&format!("headroomd-release-{role}")), "{names}");
    }
}

#[test]
fn the_default_policy_is_valid_and_the_monitoring_objects_hold_the_shipped_files() {
    let all = objects(&[
        "--set=serviceMonitor.enabled=true,prometheusRule.enabled=true,dashboards.enabled=true",
    ]);
    let file = |name: &str| all.iter().find_map(|object| object["data"][name].as_str()).unwrap();
    let of_kind = |kind: &str| all.iter().find(|object| object["kind"] == kind).unwrap();
    let checked = TestDir::with_policy(file("policy.toml")).run(&["check"]).exits(0);
    assert!(!checked.contains("warning"), "{checked}");
    assert_eq!(file("headroomd-fleet.json"), read("dashboards/fleet.json"));
    let alerts: Value = serde_saphyr::from_str(&read("dashboards/alerts.yml")).unwrap();
    assert_eq!(of_kind("PrometheusRule")["spec"], alerts);
    let (monitor, service) = (&of_kind("ServiceMonitor")["spec"], of_kind("Service"));
    assert_eq!(monitor["selector"], json!({"matchLabels": service["metadata"]["labels"]}));
    assert_eq!(monitor["endpoints"][0]["port"], service["spec"]["ports"][0]["name"]);
}

#[test]
fn the_plain_roles_are_those_of_the_chart() {
    let values = "--set=dryRun=false,rbac.sleepWorkloads=true";
    let rendered = template(&[values, &on_platform("gke"), "--show-only=templates/rbac.yaml"]);
    let lines =
        rendered.stdout.lines().filter(|line| !line.is_empty() && !line.starts_with("# Source"));
    let text: String = lines.skip(1).flat_map(|line| [line, "\n"]).collect();
    let (workloads, others): (Vec<_>, Vec<_>) =
        text.split("---\n").partition(|object| object.contains("name: headroomd-workloads"));
    for (path, header, objects) in [
        ("config/kubernetes-rbac.yaml", RBAC_HEADER, others),
        ("config/workloads-rbac.yaml", WORKLOADS_HEADER, workloads),
    ] {
        assert_current(path, &format!("{header}{GENERATED}{}", objects.join("---\n")));
    }
}
