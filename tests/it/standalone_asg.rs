//! Tests Auto Scaling groups that serve no scheduler, with the real daemon on moto.

use headroomd::model::Span;
use regex_lite::Regex;
use serde_json::{Value, json};

use crate::rig::servers::unique;
use crate::rig::{Daemon, TestClock, TestDir, call_moto, query_moto, wait_for};

const POLICY: &str = "name = 'shop'
mode = 'drive'
platform = { kind = 'asg', poll_interval = '10s' }
scaling = { warmup_period = '30s', launch_timeout = '2h' }
scale_down = { evaluation_periods = 1, max_scale_down_percentage = 100 }
metrics.queue = { per_node = 100, max_age = '6h' }
";

struct Group(String);

/// Returns the text of each element with this name.
fn texts(xml: &str, element: &str) -> Vec<String> {
    let pattern = Regex::new(&format!("<{element}>([^<]*)<")).unwrap();
    pattern.captures_iter(xml).map(|found| found[1].to_owned()).collect()
}

impl Group {
    /// The group's bounds are 0 and 5.
    fn create(name: &str, size: u32) -> Group {
        // All tests share one moto, and the prefix keeps these names apart from those of the ECS tests.
        let name = unique(&format!("plain-{name}"));
        let data =
            "LaunchTemplateData.ImageId=ami-760aaa0f LaunchTemplateData.InstanceType=c5.large";
        query_moto("ec2", "CreateLaunchTemplate", &format!("LaunchTemplateName={name} {data}"))
            .unwrap();
        let group = Group(name.clone());
        group.call(
            "CreateAutoScalingGroup",
            &format!(
                "LaunchTemplate.LaunchTemplateName={name} LaunchTemplate.Version=$Latest MinSize=0
                MaxSize=5 DesiredCapacity={size} AvailabilityZones.member.1=us-east-1a"
            ),
        );
        group
    }

    fn call(&self, action: &str, parameters: &str) -> String {
        let parameters = format!("AutoScalingGroupName={} {parameters}", self.0);
        query_moto("autoscaling", action, &parameters).unwrap()
    }

    fn tag(&self, key: &str, value: &str) {
        let fields = [("ResourceId", &*self.0), ("Key", key), ("Value", value)];
        let fields = fields.map(|(field, text)| format!("Tags.member.1.{field}={text}"));
        self.call("CreateOrUpdateTags", &fields.join(" "));
    }

    fn shows(&self, element: &str) -> Vec<String> {
        let names = format!("AutoScalingGroupNames.member.1={}", self.0);
        texts(&self.call("DescribeAutoScalingGroups", &names), element)
    }

    #[track_caller]
    fn wait_for(&self, element: &str, wanted: &[&str]) {
        wait_for(&format!("{element} to be {wanted:?}"), || {
            let mut seen = self.shows(element);
            seen.sort();
            (seen == wanted).then_some(()).ok_or(json!(seen))
        });
    }

    fn protect(&self, instance: &str, is_on: bool) {
        let parameters = format!("InstanceIds.member.1={instance} ProtectedFromScaleIn={is_on}");
        self.call("SetInstanceProtection", &parameters);
    }

    fn track_cpu(&self) {
        self.call(
            "PutScalingPolicy",
            "PolicyName=cpu PolicyType=TargetTrackingScaling TargetTrackingConfiguration.TargetValue=50
            TargetTrackingConfiguration.PredefinedMetricSpecification.PredefinedMetricType=ASGAverageCPUUtilization",
        );
    }

    fn dir(&self, keys: &str) -> TestDir {
        let pool = format!("pools.web = {{ auto_scaling_group = '{}', max_nodes = 8 }}", self.0);
        TestDir::with_policy(&format!("{POLICY}{pool}\n{keys}"))
    }
}

fn start(dir: &TestDir) -> (Daemon, TestClock) {
    let clock = TestClock::accelerated("2026-03-02T09:00:00Z", 30.0);
    (dir.start(&clock, &[]).once_ready(), clock)
}

fn queue(messages: u32) -> Value {
    json!({"name": "queue", "value": messages})
}

#[test]
fn a_metric_sizes_the_group_and_release_hands_it_back() {
    let group = Group::create("workers", 2);
    group.call("UpdateAutoScalingGroup", "NewInstancesProtectedFromScaleIn=true");
    let dir = group.dir("");
    let (daemon, clock) = start(&dir);
    clock.sleep(Span::seconds(90));
    assert_eq!(group.shows("DesiredCapacity"), ["2"], "nothing shrinks before the first sample");

    let printed = daemon.ask(&["explain"]).exits(0) + &daemon.ask(&["status"]).exits(0);
    assert!(printed.contains("min_nodes is 0") && !printed.contains("occupy"), "{printed}");

    daemon.send(&queue(250));
    group.wait_for("LifecycleState", &["InService"; 3]);
    let instances = group.shows("InstanceId");
    let busy = &instances[1];
    instances.iter().for_each(|id| group.protect(id, id == busy));
    daemon.send(&queue(0));
    group.wait_for("InstanceId", &[busy]);
    clock.sleep(Span::seconds(90));
    assert_eq!(group.shows("InstanceId"), [busy.as_str()]);
    assert!(daemon.ask(&["explain"]).exits(0).contains("it is protected"));

    drop(daemon);
    assert_eq!(group.shows("MaxSize"), ["8"]);
    let printed = group.dir("").run(&["release"]).exits(0);
    assert!(printed.contains("a target tracking scaling policy"), "{printed}");
    assert_eq!([group.shows("MaxSize"), group.shows("DesiredCapacity")], [["5"], ["1"]]);
    assert!(group.shows("Key").is_empty() && group.shows("ProcessName").is_empty());
}

#[test]
fn hooks_and_target_groups_decide_when_an_instance_is_ready_and_gone() {
    let group = Group::create("web", 0);
    let vpc = texts(&query_moto("ec2", "DescribeVpcs", "").unwrap(), "vpcId").remove(0);
    let form = [
        ("Action", "CreateTargetGroup"),
        ("Version", "2015-12-01"),
        ("Name", &group.0),
        ("Protocol", "HTTP"),
        ("Port", "80"),
        ("VpcId", &vpc),
    ];
    let created = call_moto("elasticloadbalancing", "").form(&form).send().unwrap();
    let arn = texts(&created.text().unwrap(), "TargetGroupArn").remove(0);
    group.call("AttachLoadBalancerTargetGroups", &format!("TargetGroupARNs.member.1={arn}"));
    for hook in ["LAUNCHING", "TERMINATING"] {
        let transition = format!("LifecycleTransition=autoscaling:EC2_INSTANCE_{hook}");
        group.call("PutLifecycleHook", &format!("LifecycleHookName={hook} {transition}"));
    }
    group.tag("rig/hooks", "true");
    let complete = |hook: &str, id: &str| {
        let action = format!("LifecycleHookName={hook} LifecycleActionResult=CONTINUE");
        group.call("CompleteLifecycleAction", &format!("{action} InstanceId={id}"));
    };
    let dir = group.dir("");
    let state = || dir.run(&["snapshot"]).json()["nodes"][0]["state"].clone();
    let (daemon, clock) = start(&dir);

    daemon.send(&queue(100));
    group.wait_for("LifecycleState", &["Pending:Wait"]);
    assert_eq!(state(), "starting");
    let instance = group.shows("InstanceId").remove(0);
    group.tag("rig/targets", "initial");
    complete("LAUNCHING", &instance);
    assert_eq!(state(), "starting");
    group.tag("rig/targets", "healthy");
    assert_eq!(state(), "ready");

    daemon.send(&queue(0));
    group.wait_for("LifecycleState", &["Terminating:Wait"]);
    // An instance that is leaving serves nothing, so new load gets a new instance.
    daemon.send(&queue(100));
    group.wait_for("LifecycleState", &["Pending:Wait", "Terminating:Wait"]);
    clock.sleep(Span::minutes(1));
    assert!(group.shows("InstanceId").contains(&instance), "only the hook ends the instance");
    complete("TERMINATING", &instance);
    assert_eq!(group.shows("DesiredCapacity"), ["1"]);
}

#[test]
fn steer_raises_the_minimum_under_the_groups_own_policy() {
    let group = Group::create("steered", 1);
    let dir = group.dir("");
    dir.edit_policy("'drive'", "'steer'");
    assert!(dir.run(&["check", "--connect"]).exits(1).contains("steer needs a scaling policy"));
    group.track_cpu();
    let (daemon, _) = start(&dir);
    daemon.send(&queue(300));
    group.wait_for("MinSize", &["3"]);
    daemon.send(&queue(100));
    group.wait_for("MinSize", &["1"]);
    assert_eq!(group.shows("DesiredCapacity"), ["3"], "the group's own policy scales in");
}

#[test]
fn a_roll_replaces_outdated_instances_and_shutdown_hours_empty_the_group() {
    let group = Group::create("rolled", 2);
    let dir = group.dir("roll.should_roll = true");
    let (daemon, _) = start(&dir);
    daemon.send(&queue(200));
    let old = group.shows("InstanceId");
    let data = "LaunchTemplateData.ImageId=ami-760aaa0f LaunchTemplateData.InstanceType=c5.xlarge";
    let version = format!("LaunchTemplateName={} {data}", group.0);
    query_moto("ec2", "CreateLaunchTemplateVersion", &version).unwrap();
    wait_for("two new instances", || {
        let now = group.shows("InstanceId");
        assert!(now.len() >= 2, "the roll took capacity away");
        let is_done = now.len() == 2 && now.iter().all(|id| !old.contains(id));
        is_done.then_some(()).ok_or(json!(now))
    });

    let window = "shutdown_hours.time_windows=['Mon:08:00-Mon:23:00']";
    daemon.ask(&["set", window, "--for", "12h", "--name", "night"]).exits(0);
    group.wait_for("InstanceId", &[]);
    daemon.ask(&["set", "--clear", "night"]).exits(0);
    daemon.send(&queue(200));
    group.wait_for("LifecycleState", &["InService"; 2]);
}

#[test]
fn check_names_what_would_make_driving_the_group_unsafe() {
    let group = Group::create("checked", 1);
    let dir = group.dir("");
    let check = |code| dir.run(&["check", "--connect"]).exits(code);
    assert!(check(0).contains("signed in as"));
    group.track_cpu();
    assert!(check(1).contains("suspend-processes"));
    group.call("SuspendProcesses", "ScalingProcesses.member.1=AlarmNotification");
    check(0);
    group.tag("AmazonECSManaged", "true");
    assert!(check(1).contains("use kind = \"ecs\""));

    dir.edit_policy("metrics.queue", "# metrics.queue");
    assert!(dir.run(&["check"]).exits(2).contains("nothing says how many instances it needs"));
    let example = concat!(env!("CARGO_MANIFEST_DIR"), "/config/asg.toml");
    dir.run(&["check", "--config", example]).exits(0);
}
