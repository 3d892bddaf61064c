//! Tests `import --live` on moto, on the fakes of GKE, AKS and Ocean, and on a real control plane.

use std::fs;

use base64::prelude::{BASE64_STANDARD, Engine};
use serde_json::{Value, json};

use super::{Imported, assert_has, project};
use crate::rig::aks::{self, FakeAks};
use crate::rig::gke::FakeGke;
use crate::rig::kubernetes::cloud::{PoolSpec, TestCloud};
use crate::rig::kubernetes::eks::{MotoEks, SELF_MANAGED};
use crate::rig::kubernetes::objects::node;
use crate::rig::kubernetes::test_env::{GENERAL, GPU, SPOT, TestEnv};
use crate::rig::ocean::{self, FakeOcean};
use crate::rig::servers::unique;
use crate::rig::{Daemon, Finished, TestClock, TestDir, moto, wait_for};

/// No other test uses this region of moto, so its listings are short.
const REGION: &str = "eu-north-1";

fn call(service: &str) -> reqwest::blocking::RequestBuilder {
    let scope = format!("test/20260101/{REGION}/{service}/aws4_request");
    let signature = format!("AWS4-HMAC-SHA256 Credential={scope}, SignedHeaders=host, Signature=0");
    let client = reqwest::blocking::Client::builder().timeout(None).build().unwrap();
    client.post(moto()).header("authorization", signature)
}

#[track_caller]
fn send(request: reqwest::blocking::RequestBuilder) -> String {
    let response = request.send().unwrap();
    let (status, body) = (response.status(), response.text().unwrap());
    assert!(status.is_success(), "{body}");
    body
}

/// Takes `KEY=VALUE` pairs separated by spaces. `~` stands for a space in a value.
#[track_caller]
fn query(service: &str, action: &str, parameters: &str) -> String {
    let version = if service == "ec2" { "2016-11-15" } else { "2011-01-01" };
    let all = format!("Action={action} Version={version} {parameters}");
    let pairs = all.split_whitespace().map(|pair| pair.split_once('=').unwrap());
    let form: Vec<_> = pairs.map(|(key, value)| (key, value.replace('~', " "))).collect();
    send(call(service).form(&form))
}

#[track_caller]
fn ecs(action: &str, input: &Value) {
    let target = format!("AmazonEC2ContainerServiceV20141113.{action}");
    let request = call("ecs").header("content-type", "application/x-amz-json-1.1");
    send(request.header("x-amz-target", target).body(input.to_string()));
}

/// Creates a group with a launch template, and returns the id of its instance.
fn create_group(name: &str, user_data: &str) -> String {
    let template = format!(
        "LaunchTemplateName={name} LaunchTemplateData.ImageId=ami-760aaa0f
         LaunchTemplateData.InstanceType=c5.xlarge LaunchTemplateData.UserData={}",
        BASE64_STANDARD.encode(user_data)
    );
    query("ec2", "CreateLaunchTemplate", &template);
    launch(
        name,
        &format!("LaunchTemplate.LaunchTemplateName={name} LaunchTemplate.Version=$Latest"),
    )
}

/// Creates a group with a launch configuration, and returns the id of its instance.
fn create_legacy_group(name: &str) -> String {
    let named = format!("LaunchConfigurationName={name}");
    let configuration = format!("{named} ImageId=ami-760aaa0f InstanceType=c5.xlarge");
    query("autoscaling", "CreateLaunchConfiguration", &configuration);
    launch(name, &named)
}

/// The group may have 1 to 9 instances.
fn launch(name: &str, source: &str) -> String {
    let group = format!(
        "AutoScalingGroupName={name} {source} MinSize=1 MaxSize=9 AvailabilityZones.member.1={REGION}a"
    );
    query("autoscaling", "CreateAutoScalingGroup", &group);
    let described = describe(name);
    described.split_once("<InstanceId>").unwrap().1.split_once('<').unwrap().0.to_owned()
}

fn describe(group: &str) -> String {
    let name = format!("AutoScalingGroupNames.member.1={group}");
    let xml = query("autoscaling", "DescribeAutoScalingGroups", &name);
    xml[xml.find("<AutoScalingGroups").unwrap()..xml.find("</AutoScalingGroups").unwrap()]
        .to_owned()
}

fn schedule(group: &str, name: &str, parameters: &str) {
    let action = format!("AutoScalingGroupName={group} ScheduledActionName={name} {parameters}");
    query("autoscaling", "PutScheduledUpdateGroupAction", &action);
}

fn join(cluster: &str, instance: &str) {
    let identity = json!({"instanceId": instance}).to_string();
    ecs(
        "RegisterContainerInstance",
        &json!({"cluster": cluster, "instanceIdentityDocument": identity}),
    );
}

fn live(dir: &TestDir, flags: &[&str]) -> Finished {
    Finished::of(dir.command(&["import", "--live", "--region", REGION]).args(flags))
}

#[track_caller]
fn wait_for_plan(daemon: &Daemon, pool: &str) {
    wait_for("a plan", || {
        let shown = daemon.ask(&["explain"]).stdout;
        if shown.contains(pool) { Ok(()) } else { Err(shown) }
    });
}

#[test]
fn a_running_ecs_cluster_is_in_a_dry_run_after_two_commands() {
    let name = unique("shop");
    let [web, batch, legacy, vpn] =
        ["web", "batch", "legacy", "vpn"].map(|it| format!("{name}-{it}"));
    let instances = [create_group(&web, "true"), create_legacy_group(&legacy)];
    create_group(
        &batch,
        &format!("ECS_CLUSTER={name}\nECS_INSTANCE_ATTRIBUTES={{\"team\": \"data\"}}"),
    );
    create_group(&vpn, "true");
    let scaling = json!({"status": "ENABLED", "targetCapacity": 80, "instanceWarmupPeriod": 120});
    let provider = json!({"autoScalingGroupArn": web, "managedScaling": scaling});
    ecs("CreateCapacityProvider", &json!({"name": web, "autoScalingGroupProvider": provider}));
    ecs("CreateCluster", &json!({"clusterName": name, "capacityProviders": [web]}));
    instances.iter().for_each(|instance| join(&name, instance));
    schedule(&web, &format!("{name}-sale"), "StartTime=2090-11-27T06:00:00Z MinSize=7");
    schedule(&web, &format!("{name}-calm"), "StartTime=2090-11-30T23:00:00Z MinSize=1");
    schedule(&batch, &format!("{name}-night"), "Recurrence=0~1~*~*~* MaxSize=20");
    schedule(&batch, &format!("{name}-day"), "Recurrence=0~5~*~*~* MaxSize=9");
    let before = [&web, &batch, &legacy].map(|group| describe(group));

    let dir = TestDir::with_policy("");
    let imported = Imported::of(live(&dir, &["--cluster", &name]));
    dir.write("policy.toml", &imported.text);
    let daemon = dir.start(&TestClock::wall(), &[]).once_ready();

    wait_for_plan(&daemon, &web);
    daemon.stop();
    assert_eq!([&web, &batch, &legacy].map(|group| describe(group)), before);
    let sizes = "instance_type = 'c5.xlarge', min_nodes = 1, max_nodes = 9";
    imported.assert_is(&format!(
        "platform = {{ kind = 'ecs', cluster = '{name}', region = '{REGION}' }}
         [pools]
         {web} = {{ auto_scaling_group = '{web}', {sizes}, scaling = {{ target_capacity = 80, min_scaling_step = 1, max_scaling_step = 10000, warmup_period = '2m' }} }}
         {batch} = {{ auto_scaling_group = '{batch}', {sizes}, labels.team = 'data' }}
         {legacy} = {{ auto_scaling_group = '{legacy}', {sizes} }}"
    ));
    imported.assert_is(&format!(
        "schedule = [
           {{ name = '{name}-night', cron = '0 1 * * *', duration = '4h', set.pools.{batch}.max_nodes = 20 }},
           {{ name = '{name}-day', cron = '0 5 * * *', duration = '20h', set.pools.{batch}.max_nodes = 9 }},
           {{ name = '{name}-sale', start_time = '2090-11-27T06:00:00Z', end_time = '2090-11-30T23:00:00Z', set.pools.{web}.min_nodes = 7 }},
         ]"
    ));
    assert!(!imported.stderr.contains("terraform"), "{}", imported.stderr);

    let arn = format!("arn:aws:ecs:{REGION}:123456789012:cluster/{name}");
    let by_arn = Imported::of(dir.run(&["import", "--live", "--cluster", &arn]));
    assert_eq!(by_arn.policy, imported.policy);
    live(&dir, &["--out=all"]).exits(0);
    assert_eq!(dir.read(&format!("all/{name}.toml")), imported.text);
    assert_has(&live(&dir, &["--cluster=shpo"]).exits(2), &["no ECS cluster `shpo`", &name]);
}

#[test]
fn the_running_cluster_supplies_the_names_and_the_actions_that_the_code_lacks() {
    let name = unique("blog");
    let generated = format!("{name}-web-20260301120000000000000001");
    let [by_hand, ci] =
        ["web-spot", "nodegroup-ci-NodeGroup-1A2B3C4D5E6F"].map(|it| format!("eksctl-{name}-{it}"));
    for group in [&generated, &by_hand, &ci] {
        create_group(group, &format!("/etc/eks/bootstrap.sh {name}"));
    }
    schedule(&generated, &format!("{name}-launch"), "StartTime=2090-05-01T00:00:00Z MinSize=3");
    schedule(&generated, &format!("{name}-after"), "StartTime=2090-05-02T00:00:00Z MinSize=1");
    let main = format!(
        r#"
        variable "cluster" {{}}
        module "eks" {{
          source                   = "terraform-aws-modules/eks/aws"
          version                  = "21.0.0"
          name                     = var.cluster
          self_managed_node_groups = {{ web = {{ name = "{name}-web", max_size = 5 }} }}
        }}"#
    );
    let eksctl = format!(
        "apiVersion: eksctl.io/v1alpha5\nkind: ClusterConfig\nmetadata: {{name: {name}}}\nnodeGroups: [name: ci]"
    );
    let dir = project(&[("main.tf", &main), ("cluster.yaml", &eksctl)]);
    assert_has(&live(&dir, &["tf"]).exits(2), &["add --cluster NAME"]);

    let imported = Imported::of(live(&dir, &["tf", "--cluster", &name]));
    imported.assert_is(&format!(
        "name = '{name}'
         platform = {{ kind = 'eks', cluster = '{name}', region = '{REGION}' }}
         pools.web = {{ auto_scaling_group = '{generated}', instance_type = 'm6i.large', min_nodes = 1, max_nodes = 5 }}
         schedule = [{{ name = '{name}-launch', start_time = '2090-05-01T00:00:00Z', end_time = '2090-05-02T00:00:00Z', set.pools.web.min_nodes = 3 }}]"
    ));
    imported.filled(&[]);
    assert_has(
        &imported.stderr,
        &[&format!("group {by_hand}: it runs in the cluster"), "aws eks update-kubeconfig"],
    );

    let imported = Imported::of(live(&dir, &["tf/cluster.yaml"]));
    assert_eq!(imported.policy["pools"]["ci"]["auto_scaling_group"], json!(ci));
}

#[test]
fn a_running_eks_cluster_is_in_a_dry_run_after_two_commands() {
    let env = TestEnv::<MotoEks>::new(&[
        PoolSpec { nodes: 1, bounds: Some((1, 4)), ..SPOT },
        SELF_MANAGED,
    ]);
    let name = &env.cloud.cluster;
    env.cloud.tag(SELF_MANAGED.name, &format!("kubernetes.io/cluster/{name}"), "owned");
    let mut karpenters = node("burst-1", "2", "4Gi");
    karpenters["metadata"]["labels"]["karpenter.sh/nodepool"] = json!("burst");
    env.api.create(&karpenters);
    // The kubeconfig is as `aws eks update-kubeconfig` writes it, and its current context is another.
    let arn = format!("arn:aws:eks:us-east-1:123456789012:cluster/{name}");
    let mut config: Value =
        serde_json::from_slice(&fs::read(env.cluster.kubeconfig()).unwrap()).unwrap();
    config["clusters"][0]["name"] = json!(arn);
    config["contexts"][0]["context"]["cluster"] = json!(arn);
    config["current-context"] = json!("another");
    let dir = TestDir::with_policy("");
    let kubeconfig = dir.write("kubeconfig", &config.to_string());

    let mut import = dir.command(&["import", "--live", "--cluster", name]);
    let imported = Imported::of(Finished::of(import.env("KUBECONFIG", &kubeconfig)));
    dir.write("policy.toml", &imported.text);
    let daemon = Daemon::start(dir.run_command(&TestClock::wall()).env("KUBECONFIG", &kubeconfig));

    wait_for_plan(&daemon.once_ready(), "spot");
    let own = env.cloud.native_name(SELF_MANAGED.name);
    imported.assert_is(&format!(
        "platform = {{ kind = 'eks', cluster = '{name}', region = 'us-east-1', context = 'rig' }}
         [pools]
         {own} = {{ auto_scaling_group = '{own}', instance_type = 'm5.xlarge', lifecycle = 'on-demand', min_nodes = 0, max_nodes = 1, labels.pool = 'own' }}
         spot = {{ node_group = 'spot', instance_type = 'm5.xlarge', lifecycle = 'spot', min_nodes = 1, max_nodes = 4, labels.pool = 'spot', taints = ['shared:PreferNoSchedule'] }}"
    ));
    assert_has(&imported.stderr, &["Karpenter launches nodes", "NodePool burst"]);
}

fn import_from(cloud: &impl TestCloud, cluster: &str, url: &str) -> Imported {
    let (dir, endpoint) = (TestDir::with_policy(""), format!("endpoint={url}"));
    let mut command =
        dir.command(&["import", "--live", "--cluster", cluster, "--platform", &endpoint]);
    cloud.give_credentials(&mut command);
    let imported = Imported::of(Finished::of(&mut command));
    imported.filled(&[]);
    imported
}

#[test]
fn a_running_gke_cluster_gives_its_pools_and_its_maintenance_window() {
    let pools = [
        PoolSpec { nodes: 2, bounds: None, ..GENERAL },
        PoolSpec { nodes: 0, bounds: Some((0, 5)), ..SPOT },
    ];
    let gke = FakeGke::start(&pools, TestClock::wall());
    let first = json!({"startTime": "2026-03-01T02:00:00Z", "endTime": "2026-03-01T06:00:00Z"});
    let window =
        json!({"recurringWindow": {"window": first, "recurrence": "FREQ=WEEKLY;BYDAY=SU"}});
    gke.world().cluster["maintenancePolicy"] = json!({"window": window});
    let imported = import_from(&gke, "projects/acme/locations/us-central1/clusters/shop", &gke.url);
    let same = "instance_type = 'n2-standard-4', zones = ['us-central1-a'], max_tasks = 110";
    imported.assert_is(&format!(
        "maintenance.time_windows = ['Sun:02:00-Sun:06:00']
         pools.general = {{ {same}, min_nodes = 2, max_nodes = 2 }}
         pools.spot = {{ {same}, lifecycle = 'spot', min_nodes = 0, max_nodes = 5 }}"
    ));
    let world = gke.world();
    assert!(
        world
            .calls
            .iter()
            .all(|call| call.method == "GET" || call.is("POST /listManagedInstances"))
    );
}

#[test]
fn a_running_aks_cluster_gives_its_pools_and_its_autoscalers_profile() {
    let aks =
        FakeAks::start(&[PoolSpec { nodes: 1, bounds: Some((1, 6)), ..GPU }], TestClock::wall());
    aks.world().cluster["autoScalerProfile"] = json!({"scale-down-unneeded-time": "7m"});
    let imported = import_from(&aks, aks::CLUSTER, &aks.url);
    imported.assert_is(
        "scale_down.evaluation_periods = 7
         [pools.gpu3fa9]
         instance_type = 'Standard_NC4as_T4_v3'
         min_nodes = 1
         max_nodes = 6
         max_tasks = 32
         taints = ['nvidia.com/gpu=Present:NoSchedule']
         scaling.launch_timeout = '30m'",
    );
    assert_eq!(imported.policy["platform"]["resource_group"], "Shop(EU)");
    assert!(aks.world().calls.iter().all(|call| call.method == "GET"));
}

#[test]
fn a_running_ocean_cluster_gives_its_groups_and_its_shutdown_hours() {
    let fake = FakeOcean::start(TestClock::wall());
    let hours = json!({"isEnabled": true, "timeWindows": ["Sat:00:00-Sun:23:00"]});
    fake.world().cluster["scheduling"] = json!({"shutdownHours": hours});
    let limits = json!({"resourceLimits": {"minInstanceCount": 0, "maxInstanceCount": 12}});
    fake.world().add_group("web", &limits);
    let dir = TestDir::with_policy("");
    let mut import = dir.command(&["import", "--live", "--cluster=shop", "--platform=kind=ocean"]);
    import.arg(format!("--platform=endpoint={}", fake.url));
    import.arg(format!("--platform=account_id={}", ocean::ACCOUNT));
    let imported = Imported::of(Finished::of(import.env("SPOTINST_TOKEN", ocean::TOKEN)));
    imported.assert_is(
        "name = 'shop'
         pools.web = { virtual_node_group = 'ols-web', min_nodes = 0, max_nodes = 12 }
         headroom.auto_headroom_percentage = 5
         scale_down = { evaluation_periods = 10, cooldown = '5m', draining_timeout = '2m' }",
    );
    assert_eq!(imported.policy["shutdown_hours"]["time_windows"], hours["timeWindows"]);
    imported.filled(&[]);
    assert!(!imported.text.contains(ocean::TOKEN));
    assert!(fake.world().writes().is_empty());
}

#[test]
fn a_mistake_in_the_flags_says_what_to_do() {
    let dir = TestDir::with_policy("");
    for (flags, advice) in [
        (&["--cluster=a/b"][..], "projects/PROJECT/locations/LOCATION/clusters/NAME"),
        (&["--cluster=arn:aws:ecs:us-west-2:1:cluster/a"], "has the region `us-west-2`"),
        (&["--cluster="], "is empty"),
        (&["shop"], "name a running cluster with --cluster"),
        (&["--platform=eks"], "KEY=VALUE"),
        (&["--platform=role_ran=a"], "did you mean `role_arn`?"),
        (&["--platform=kind=gke", "--cluster=a"], "add --platform project=VALUE"),
        (&["--platform=kind=parallelcluster"], "pcluster describe-cluster"),
    ] {
        assert_has(&live(&dir, flags).exits(2), &[advice]);
    }
    assert_has(&dir.run(&["import", "--cluster=a", "."]).exits(2), &["--live"]);
}
