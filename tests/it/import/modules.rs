//! The five modules, with their defaults and with every capacity input set.

use serde_json::{Value, json};

use super::{Imported, assert_has, driven, import, plan, project, refusal};

fn call(source: &str, inputs: &str) -> String {
    format!("module \"shop\" {{\n  source = \"{source}\"\n{inputs}\n}}\n")
}

const ECS: &str = "nullstone-modules/aws-ecs";
const ECS_GAPS: &[&str] = &["platform.cluster", "pools.nodes.auto_scaling_group"];

#[test]
fn ecs_with_defaults() {
    let imported = import(&call(ECS, ""));
    imported.assert_is(
        "pools.nodes = { instance_type = 'm6a.large', min_nodes = 0, max_nodes = 3 }
         scaling = { target_capacity = 80, min_scaling_step = 1, max_scaling_step = 5, warmup_period = '5m' }
         scale_down.consolidate = false",
    );
    assert_has(
        &imported.stderr,
        &["counts instances", "starts two instances", "ignore_changes", "`drive` needs"],
    );
    // One busy node at 80% asks for two, and the maximum holds.
    let (home, task) = (imported.filled(ECS_GAPS), json!({"requests": {"cpu": 2}}));
    assert_eq!(driven(&home, 1, task.clone()), json!({"nodes": 2}));
    assert_eq!(driven(&home, 9, task), json!({"nodes": 3}));
}

#[test]
fn ecs_with_every_input_is_known_by_them() {
    let imported = import(&call(
        "git::https://example.com/platform/cluster.git?ref=v2",
        "target_capacity = 80\nwarmup_period = 90\nmin_scaling_step = 2\nmax_scaling_step = 6
         min_node_count = 1\nmax_node_count = 40\nnode_instance_type = \"g5.xlarge\"\nnode_volume_size = 60",
    ));
    imported.assert_is(
        "pools.nodes = { instance_type = 'g5.xlarge', min_nodes = 1, max_nodes = 40, scaling.launch_timeout = '30m' }
         scaling = { target_capacity = 80, min_scaling_step = 2, max_scaling_step = 6, warmup_period = '1m30s' }",
    );
    assert_has(&imported.stderr, &["by its inputs", "left alone: node_volume_size"]);
    assert_has(&imported.text, &["main.tf:8"]);
    let (home, task) = (imported.filled(ECS_GAPS), json!({"requests": {"cpu": 4}}));
    assert_eq!(driven(&home, 4, task.clone()), json!({"nodes": 5}));
    assert_eq!(driven(&home, 12, task), json!({"nodes": 6}));
}

#[test]
fn a_modules_validation_holds_though_it_is_not_downloaded() {
    let message = refusal(&[("main.tf", &call(ECS, "target_capacity = 0"))], "tf");
    assert_has(&message, &["main.tf:3", "target_capacity", "1 to 100"]);
}

#[test]
fn a_modules_own_folder_imports_with_its_tfvars() {
    let variables =
        "variable \"target_capacity\" { default = 70 }\nvariable \"max_node_count\" {}\n";
    let home = project(&[("variables.tf", variables), ("terraform.tfvars", "max_node_count = 9")]);
    let imported = Imported::of(home.run(&["import", "tf"]));
    assert_eq!(imported.policy["scaling"]["target_capacity"], 70);
    imported
        .assert_is("pools.nodes = { instance_type = 'm6a.large', min_nodes = 0, max_nodes = 9 }");
    assert_has(&imported.text, &["terraform.tfvars:1", "variables.tf:1"]);
}

#[test]
fn a_downloaded_module_wins_over_what_we_know_of_it() {
    let module = r#"
        variable "max_scaling_step" { default = 5 }
        resource "aws_ecs_cluster" "c" { name = "real" }
        resource "aws_autoscaling_group" "g" {
          name     = "real-nodes"
          max_size = 17
        }
        resource "aws_ecs_capacity_provider" "p" {
          name = "p"
          auto_scaling_group_provider {
            auto_scaling_group_arn = aws_autoscaling_group.g.arn
            managed_scaling { target_capacity = 55 }
          }
        }"#;
    let home = project(&[
        ("main.tf", &call(ECS, "max_scaling_step = 8")),
        (
            ".terraform/modules/modules.json",
            r#"{"Modules": [{"Key": "shop", "Dir": ".terraform/modules/shop"}]}"#,
        ),
        (".terraform/modules/shop/main.tf", module),
    ]);
    let imported = Imported::of(home.run(&["import", "tf"]));
    imported.assert_is(
        "pools.p = { auto_scaling_group = 'real-nodes', max_nodes = 17 }
         scaling = { target_capacity = 55, warmup_period = '5m' }",
    );
    assert_has(&imported.text, &["# max_scaling_step = 8"]);
    assert_has(&imported.stderr, &["declares max_scaling_step and never uses it", "patch a copy"]);
}

fn gke(inputs: &str) -> Imported {
    let required = "cluster_name = \"shop\"\nproject_id = \"acme\"\nregion = \"europe-west1\"
                    zones = [\"europe-west1-b\", \"europe-west1-c\", \"europe-west1-d\"]\n";
    import(&call(
        "github.com/getupcloud/terraform-cluster-gke?ref=v2.2.5",
        &format!("{required}{inputs}"),
    ))
}

#[test]
fn gke_with_defaults() {
    let imported = gke("");
    imported.assert_is(
        "platform = { kind = 'gke', cluster = 'shop', project = 'acme', location = 'europe-west1-b' }
         [pools.default-node-pool]
         instance_type = 'e2-medium'
         min_nodes = 3
         max_nodes = 300
         max_tasks = 110
         zones = ['europe-west1-b', 'europe-west1-c', 'europe-west1-d']
         labels = { cluster_name = 'shop', node_pool = 'default-node-pool', default-node-pool = 'true' }
         taints = ['default-node-pool=true:PreferNoSchedule']",
    );
    assert_eq!(imported.policy["maintenance"]["time_windows"][0], "Mon:05:00-Mon:09:00");
    let (home, task) =
        (imported.filled(&[]), json!({"requests": {"cpu": 0.9, "memory_mib": 2000}}));
    assert_eq!(driven(&home, 0, task.clone()), json!({"default-node-pool": 3}));
    assert_eq!(driven(&home, 700, task), json!({"default-node-pool": 300}));
}

#[test]
fn gke_with_every_input() {
    let imported = gke(r#"
        regional                  = true
        default_max_pods_per_node = 64
        node_pools = [
          { name = "web", machine_type = "n2-standard-4", min_count = "2", max_count = "5", spot = "true", max_node_count = 9 },
          { name = "gpu", machine_type = "n1-standard-8", total_min_count = 0, total_max_count = 4,
            accelerator_type = "nvidia-tesla-t4", accelerator_count = 2, max_pods_per_node = 16 },
          { name = "fixed", autoscaling = false, node_count = 2, node_locations = "europe-west1-b,europe-west1-c", preemptible = true },
        ]
        node_pools_labels = { all = { team = "shop", tier = "any" }, web = { tier = "front" }, default_values = { cluster_name = false } }
        node_pools_taints = {
          all = [{ key = "shop", value = true, effect = "PREFER_NO_SCHEDULE" }]
          web = [{ key = "web", value = "only", effect = "NO_EXECUTE" }]
        }
        maintenance_start_time = "22:30"
        maintenance_exclusions = [{ name = "sale", start_time = "2026-11-25T00:00:00Z", end_time = "2026-12-01T00:00:00Z" }]
        initial_node_count     = 2
        cluster_autoscaling = {
          enabled = true, min_cpu_cores = 0, max_cpu_cores = 200, min_memory_gb = 0, max_memory_gb = 800
          gpu_resources = [{ resource_type = "nvidia-tesla-t4", minimum = 0, maximum = 8 }]
        }"#);
    imported.assert_is(
        "[pools.web]
         instance_type = 'n2-standard-4'
         lifecycle = 'spot'
         min_nodes = 6
         max_nodes = 15
         max_tasks = 64
         zones = ['europe-west1-b', 'europe-west1-c', 'europe-west1-d']
         labels = { node_pool = 'web', team = 'shop', tier = 'front' }
         taints = ['shop=true:PreferNoSchedule', 'web=only:NoExecute']
         [pools.gpu]
         instance_type = 'n1-standard-8'
         min_nodes = 0
         max_nodes = 4
         max_tasks = 16
         zones = ['europe-west1-b', 'europe-west1-c', 'europe-west1-d']
         labels = { node_pool = 'gpu', team = 'shop', tier = 'any' }
         taints = ['shop=true:PreferNoSchedule', 'nvidia.com/gpu=present:NoSchedule']
         gpu_model = 'nvidia-tesla-t4'
         allocatable = { cpu = 8, memory_mib = 28800, gpu = 2 }
         scaling.launch_timeout = '30m'
         [pools.fixed]
         instance_type = 'e2-medium'
         lifecycle = 'spot'
         min_nodes = 4
         max_nodes = 4
         max_tasks = 64
         zones = ['europe-west1-b', 'europe-west1-c']
         labels = { node_pool = 'fixed', team = 'shop', tier = 'any' }
         taints = ['shop=true:PreferNoSchedule']",
    );
    assert_eq!(imported.policy["platform"]["location"], "europe-west1");
    assert_has(&imported.stderr, &["ignores the key `max_node_count`", "for each zone"]);
    // The module never uses these four, so they are comments that work once uncommented.
    assert!(
        imported.policy.get("limits").is_none()
            && imported.policy["maintenance"].get("exclusions").is_none()
    );
    assert_eq!(imported.stderr.matches("never uses it").count(), 4);
    let kept = imported.text.lines().filter(|line| !line.starts_with("time_windows"));
    let text: String = kept.map(|line| format!("{}\n", line.trim_start_matches("# "))).collect();
    let taken = Imported { policy: toml::from_str(&text).unwrap(), text, stderr: String::new() };
    taken.assert_is(
        "limits = { max_vcpu = 200, max_memory_gib = 800, gpus.nvidia-tesla-t4.max = 8 }",
    );
    assert_eq!(taken.policy["maintenance"]["time_windows"][6], "Sun:22:30-Mon:02:30");
    assert_eq!(taken.policy["maintenance"]["exclusions"][0]["name"], "sale");
    taken.filled(&[]);
    let task = json!({"requests": {"gpu": 1}, "tolerations": ["nvidia.com/gpu"]});
    assert_eq!(driven(&imported.filled(&[]), 6, task), json!({"web": 6, "gpu": 3, "fixed": 4}));
}

fn aks(inputs: &str) -> String {
    call(
        "truefoundry/truefoundry-cluster/azure",
        &format!("name = \"ml\"\nresource_group_name = \"ml-rg\"\n{inputs}"),
    )
}

#[test]
fn aks_with_defaults() {
    let imported = import(&aks(r#"
        control_plane = true
        cpu_pools     = [{ name = "cpu", instance_type = "Standard_D4s_v5" }]
        gpu_pools     = [{ name = "a100", instance_type = "Standard_NC24ads_A100_v4", enable_on_demand_pool = false }]"#));
    imported.assert_is(
        "[pools]
         initial = { instance_type = 'Standard_D2s_v5', min_nodes = 1, max_nodes = 2, max_tasks = 32 }
         cpu = { instance_type = 'Standard_D4s_v5', min_nodes = 0, max_nodes = 2, max_tasks = 32 }
         [pools.cpusp]
         instance_type = 'Standard_D4s_v5'
         lifecycle = 'spot'
         min_nodes = 0
         max_nodes = 2
         max_tasks = 32
         taints = ['kubernetes.azure.com/scalesetpriority=spot:NoSchedule']
         [pools.a100sp]
         instance_type = 'Standard_NC24ads_A100_v4'
         lifecycle = 'spot'
         min_nodes = 0
         max_nodes = 2
         max_tasks = 32
         taints = ['kubernetes.azure.com/scalesetpriority=spot:NoSchedule', 'nvidia.com/gpu=Present:NoSchedule']
         scaling.launch_timeout = '30m'
         [pools.tfycp]
         instance_type = 'Standard_D2s_v5'
         lifecycle = 'spot'
         min_nodes = 0
         max_nodes = 4
         max_tasks = 32
         taints = ['kubernetes.azure.com/scalesetpriority=spot:NoSchedule', 'class.truefoundry.io/component=control-plane:NoSchedule']",
    );
    assert_has(
        &imported.stderr,
        &["four random characters", "`drive` needs a patched copy", "0.6.2"],
    );
    let home = imported.filled(&["platform.subscription_id"]);
    // A live daemon would ask Azure for this size.
    let sized = "[pools.a100sp]\nallocatable = { cpu = 24, memory_mib = 220000, gpu = 1 }";
    home.write("policy.toml", &home.read("policy.toml").replace("[pools.a100sp]", sized));
    let mut tolerations = vec!["kubernetes.azure.com/scalesetpriority"];
    let task = |tolerations: &[&str]| json!({"requests": {"cpu": 1.5}, "tolerations": tolerations});
    assert_eq!(driven(&home, 99, task(&[])), json!({"initial": 2, "cpu": 2}));
    assert_eq!(driven(&home, 99, task(&tolerations)), json!({"initial": 2, "cpu": 2, "cpusp": 2}));
    tolerations.extend(["nvidia.com/gpu", "class.truefoundry.io/component"]);
    let all = json!({"initial": 2, "cpu": 2, "cpusp": 2, "a100sp": 2, "tfycp": 4});
    assert_eq!(driven(&home, 99, task(&tolerations)), all);
}

#[test]
fn aks_with_every_input() {
    let imported = import(&aks(r#"
        version                     = "0.7.4"
        control_plane               = true
        control_plane_instance_type = "Standard_D8s_v5"
        max_pods_per_node           = 50
        initial_node_pool_max_count = 3
        cpu_pools = [{ name = "cpu", instance_type = "Standard_D4s_v5", min_count = "1", max_count = 5 }]
        gpu_pools = [{ name = "t4", instance_type = "Standard_NC4as_T4_v3", max_count = 3, enable_spot_pool = false }]"#));
    let pools = &imported.policy["pools"];
    let names: Vec<&String> = pools.as_object().unwrap().keys().collect();
    assert_eq!(names.len(), 6, "{names:?}");
    for twin in ["cpu", "cpusp"] {
        assert_eq!(
            [&pools[twin]["min_nodes"], &pools[twin]["max_nodes"], &pools[twin]["max_tasks"]],
            [1, 5, 50]
        );
    }
    assert_eq!(pools["t4"]["taints"], json!(["nvidia.com/gpu=Present:NoSchedule"]));
    assert_eq!(
        pools["tfycp"]["taints"],
        json!(["class.truefoundry.com/component=control-plane:NoSchedule"])
    );
    assert_eq!(
        (&pools["tfycp"]["instance_type"], pools["tfycp"].get("lifecycle")),
        (&json!("Standard_D8s_v5"), None)
    );
    assert_eq!([&pools["critical"]["max_nodes"], &pools["initial"]["max_nodes"]], [2, 3]);
    imported.assert_is(
        "scale_down = { evaluation_periods = 1, cooldown = '2m', draining_timeout = '3m' }",
    );
    assert_has(&imported.stderr, &["together they have 2 to 10 nodes"]);
    let home = imported.filled(&["platform.subscription_id"]);
    assert_eq!(driven(&home, 0, json!({})), json!({"initial": 1, "cpu": 1, "cpusp": 1}));
}

#[test]
fn aks_names_that_clash_or_are_too_long() {
    let with = |cpu: &[&str], gpu: &[&str]| {
        let list = |names: &[&str], size| {
            json!(
                names
                    .iter()
                    .map(|name| json!({"name": name, "instance_type": size}))
                    .collect::<Vec<_>>()
            )
        };
        aks(&format!(
            "control_plane = false\ncpu_pools = {}\ngpu_pools = {}",
            list(cpu, "Standard_D2s_v5"),
            list(gpu, "Standard_NC6s_v3")
        ))
    };
    assert_has(
        &refusal(&[("main.tf", &with(&["compute"], &[]))], "tf"),
        &["main.tf:6", "`computesp` is too long"],
    );
    assert_has(
        &refusal(&[("main.tf", &with(&["a", "a"], &[]))], "tf"),
        &["main.tf:6", "two items have the key"],
    );
    let imported = import(&with(&["a"], &["a"]));
    assert_eq!(imported.policy["pools"]["a"]["instance_type"], "Standard_NC6s_v3");
    assert_has(&imported.stderr, &["the later silently wins"]);
}

fn ocean(inputs: &str) -> Imported {
    import(&call(
        "spotinst/ocean-gcp-k8s/spotinst",
        &format!("cluster_name = \"shop\"\nlocation = \"us-east1\"\n{inputs}"),
    ))
}

#[test]
fn ocean_with_defaults() {
    let imported = ocean("");
    imported.assert_is(
        "platform = { kind = 'ocean', cluster = 'shop', provisioning_model = 'SPOT' }
         pools.cluster = { min_nodes = 0, max_nodes = 1000 }
         headroom.auto_headroom_percentage = 5
         scale_down = { evaluation_periods = 10, cooldown = '5m', draining_timeout = '2m' }
         roll = { should_roll = false, conditioned_roll = false, batch_size_percentage = 20, batch_min_healthy_percentage = 50, respect_pdb = false }",
    );
    let knobs = json!({"auto_headroom_percentage": 50, "cooldown": 900, "evaluation_periods": 10});
    let snapshot = json!({"time": "2026-03-02T12:00:00Z", "cluster": {"knobs": knobs}, "pools": [{"name": "cluster"}]});
    let plan = plan(&imported.filled(&[]), &snapshot);
    let set =
        |action: &Value| (action["knob"].as_str().unwrap().to_owned(), action["value"].clone());
    let sets: Value = plan["actions"].as_array().unwrap().iter().map(set).collect();
    assert_eq!(sets, json!({"auto_headroom_percentage": 5, "cooldown": 300}), "{plan}");
}

#[test]
fn ocean_with_every_input() {
    let imported = ocean(
        r#"
        min_size = 0
        max_size = "50"
        whitelist = ["n2-standard-4", "e2-standard-4"]
        autoscale_is_auto_config = false
        autoscale_cooldown = 240
        cpu_per_unit = 1500
        memory_per_unit = 2048
        gpu_per_unit = 1
        num_of_unit = 4
        evaluation_periods = 5
        max_scale_down_percentage = 30
        max_vcpu = 400
        max_memory_gib = 1600
        provisioning_model = "PREEMPTIBLE"
        preemptible_percentage = 70
        draining_timeout = 600
        should_roll = true
        batch_size_percentage = 25
        batch_min_healthy_percentage = 80
        shutdown_hours = { is_enabled = true, time_windows = ["Fri:15:30-Sat:18:30"] }
        tasks = [{
          is_enabled = true, task_type = "clusterRoll", cron_expression = "0 1 * * *"
          cluster_roll = [{ batch_size_percentage = 10, comment = "fresh \"nodes\"\n", respect_pdb = true }]
        }]"#,
    );
    imported.assert_is(
        r#"timezone = 'UTC'
         platform = { kind = 'ocean', cluster = 'shop', provisioning_model = 'PREEMPTIBLE', whitelist = ['n2-standard-4', 'e2-standard-4'] }
         pools.cluster = { min_nodes = 0, max_nodes = 50 }
         headroom = { auto_headroom_percentage = 0, units = [{ cpu = 1.5, memory_mib = 2048, gpu = 1, count = 4 }] }
         scale_down = { evaluation_periods = 5, cooldown = '4m', max_scale_down_percentage = 30, draining_timeout = '10m' }
         limits = { max_vcpu = 400, max_memory_gib = 1600 }
         spot.percentage = 70
         shutdown_hours = { time_windows = ['Fri:15:30-Sat:18:30'], is_enabled = true, stop_jobs = true, wake_early = '0s' }
         roll = { should_roll = true, conditioned_roll = false, batch_size_percentage = 25, batch_min_healthy_percentage = 80, respect_pdb = false }
         [[schedule]]
         name = 'roll'
         cron = '0 1 * * *'
         is_enabled = true
         roll = { batch_size_percentage = 10, batch_min_healthy_percentage = 50, respect_pdb = true, comment = 'fresh "nodes"' }"#,
    );
    assert_has(&imported.stderr, &["also rolls the cluster", "in UTC all year"]);
    let calendar =
        imported.filled(&[]).run(&["calendar", "--from=2026-03-06T00:00:00Z", "--json"]).exits(0);
    assert_has(
        &calendar,
        &["2026-03-06T01:00:00Z", "2026-03-06T15:30:00Z", "2026-03-07T18:30:00Z"],
    );
}

#[test]
fn what_ocean_ignores_is_commented_out() {
    let imported = ocean(
        r#"
        min_size = 1
        num_of_unit = 2
        cpu_per_unit = 2000
        enable_automatic_and_manual_headroom = true
        max_vcpu = 64
        shutdown_hours = { is_enabled = true, time_windows = ["Fri:15:30-Wed:14:30", "Sun:00:00-Sun:06:00"] }"#,
    );
    imported.assert_is("headroom.auto_headroom_percentage = 5");
    assert_has(
        &imported.text,
        &["# units = [{ cpu = 2, count = 2 }]", "# [limits]\n# max_vcpu = 64"],
    );
    assert_has(&imported.stderr, &["only if both are set", "min_size = 0", "overlap"]);
}

const CLUSTER_YAML: &str = "
Region: ${region}
HeadNode: { Networking: { SubnetId: '${subnet}' } }
Scheduling:
  Scheduler: slurm
  SlurmQueues:
    - Name: queue1
      Networking:
        SubnetIds:
          - ${subnet}
      ComputeResources:
        - { Name: compute, InstanceType: t3.small, MinCount: 1, MaxCount: ${max} }
";

fn parallelcluster(inputs: &str) -> String {
    let variables = "template_vars = { region = \"eu-west-1\", max = 5, subnet = aws_subnet.a.id }";
    call("aws-tf/parallelcluster/aws", &format!("{variables}\n{inputs}"))
        + "resource \"aws_subnet\" \"a\" {}"
}

#[test]
fn parallelcluster_with_defaults() {
    let queue = r#"{ Name = "q", ComputeResources = [{ Name = "c", InstanceType = "c5.large" }] }"#;
    let imported = import(&parallelcluster(&format!(
        "cluster_configs = {{ hpc = {{ configuration = {{ Scheduling = {{ SlurmQueues = [{queue}] }} }} }} }}"
    )));
    imported.assert_is(
        "platform = { kind = 'parallelcluster', cluster = 'hpc' }
         pools.q = { queue = 'q', compute_resource = 'c', instance_type = 'c5.large', min_nodes = 0, max_nodes = 10 }",
    );
    imported.filled(&[]);
}

#[test]
fn parallelcluster_from_objects_files_and_templates_gives_one_file_each() {
    let main = parallelcluster(
        r#"
        config_path = "files/clusters.yaml"
        cluster_configs = {
          templated = { configuration = "files/cluster.yaml", region = "us-east-2" }
          inline = { configuration = { Scheduling = { SlurmQueues = [{
            Name = "spot", CapacityType = "SPOT", Networking = { SubnetIds = [aws_subnet.a.id] }
            ComputeResources = [
              { Name = "a", MaxCount = "20", Instances = [{ InstanceType = "c5.large" }, { InstanceType = "c6i.large" }] },
              { Name = "b", InstanceType = "c5.metal" },
            ]
          }] } } }
        }
        json_configs = jsonencode({ ghost = { configuration = { Scheduling = { SlurmQueues = [
          { Name = "unread", ComputeResources = [{ Name = "c", InstanceType = "c5.large" }] }
        ] } } } })"#,
    );
    let home = project(&[
        ("main.tf", &main),
        (
            "files/clusters.yaml",
            "listed:\n  region: ${region}\n  configuration: files/cluster.yaml\n",
        ),
        ("files/cluster.yaml", CLUSTER_YAML),
    ]);
    assert_has(
        &home.run(&["import", "tf"]).exits(2),
        &["3 clusters (listed, inline, templated)", "--out"],
    );
    let printed = home.run(&["import", "tf", "--out=policies"]).exits(0);
    assert_has(&printed, &["declares json_configs and never uses it", "static"]);
    home.run(&["check", "--config=policies"]).exits(0);
    let policy =
        |name| toml::from_str::<Value>(&home.read(&format!("policies/{name}.toml"))).unwrap();
    let pools = json!({"queue1": {"queue": "queue1", "compute_resource": "compute", "instance_type": "t3.small", "min_nodes": 1, "max_nodes": 5}});
    for (name, region) in [("listed", "eu-west-1"), ("templated", "us-east-2")] {
        assert_eq!(
            (&policy(name)["pools"], &policy(name)["platform"]["region"]),
            (&pools, &json!(region))
        );
    }
    let pools = &policy("inline")["pools"];
    assert_eq!(
        pools["spot-a"],
        json!({"queue": "spot", "compute_resource": "a", "instance_types": ["c5.large", "c6i.large"], "lifecycle": "spot", "min_nodes": 0, "max_nodes": 20})
    );
    assert_eq!(pools["spot-b"]["scaling"]["launch_timeout"], "30m");
    assert_has(&home.read("policies/listed.toml"), &["files/cluster.yaml:12", "# [pools.unread]"]);
    assert_has(&home.run(&["import", "tf", "--out=policies"]).exits(2), &["exists", "--force"]);
    home.run(&["import", "tf", "--out=policies", "--force"]).exits(0);
}

#[test]
fn the_parallelcluster_modules_silent_failures_are_named() {
    let refused = |inputs: &str, listed: &str| {
        let files = [
            ("main.tf", &*parallelcluster(inputs)),
            ("list.yaml", listed),
            ("c.yaml", CLUSTER_YAML),
        ];
        refusal(&files, "tf")
    };
    let (path, listed) = ("config_path = \"list.yaml\"\n", "a: { configuration: c.yaml }");
    let both = format!("{path}cluster_configs = {{ a = {{ configuration = \"c.yaml\" }} }}");
    assert_has(&refused(&both, listed), &["`a` is declared twice"]);
    assert_has(
        &refused(path, "a: { configuration: '${typo}' }"),
        &["list.yaml:1", "`typo` is not defined"],
    );
    assert_has(
        &refused(path, "a: { configuration: missing.yaml }"),
        &["list.yaml:1", "neither an object nor the path"],
    );
    assert_has(
        &refused("config_path = \"none.yaml\"", listed),
        &["main.tf:4", "there is no file none.yaml"],
    );
    assert_has(&refused("cluster_configs = { a = {} }", listed), &["needs a `configuration`"]);
}
