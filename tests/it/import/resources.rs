//! Plain resources, and the community modules that are made of them.

use serde_json::json;

use super::{Imported, assert_has, import, project};
use crate::rig::Ran;

const ECS: &str = r#"
provider "aws" { region = "eu-west-2" }
resource "aws_ecs_cluster" "shop" { name = "shop" }
resource "aws_ecs_cluster_capacity_providers" "shop" {
  cluster_name       = aws_ecs_cluster.shop.name
  capacity_providers = ["FARGATE", aws_ecs_capacity_provider.nodes.name]
}
data "aws_ami" "ecs" { name_regex = "^Windows_Server-2022" }
resource "aws_launch_template" "nodes" {
  image_id      = data.aws_ami.ecs.id
  instance_type = "m6a.large"
  key_name      = "ops"
}
resource "aws_autoscaling_group" "nodes" {
  name     = "shop-nodes"
  min_size = 1
  max_size = 10
  mixed_instances_policy {
    instances_distribution {
      on_demand_base_capacity                  = 2
      on_demand_percentage_above_base_capacity = 30
    }
    launch_template {
      launch_template_specification { launch_template_id = aws_launch_template.nodes.id }
      dynamic "override" {
        for_each = toset(["m6a.large", "m5.large"])
        iterator = type
        content { instance_type = type.value }
      }
    }
  }
  lifecycle { ignore_changes = [desired_capacity] }
}
resource "aws_ecs_capacity_provider" "nodes" {
  name = "nodes"
  auto_scaling_group_provider {
    auto_scaling_group_arn         = aws_autoscaling_group.nodes.arn
    managed_termination_protection = "ENABLED"
    managed_scaling { target_capacity = 90 }
  }
  lifecycle { ignore_changes = [auto_scaling_group_provider] }
}
"#;

#[test]
fn an_ecs_capacity_provider_with_its_group_and_template() {
    let imported = import(ECS);
    imported.assert_is(
        "platform = { kind = 'ecs', cluster = 'shop', region = 'eu-west-2' }
         scaling = { target_capacity = 90, warmup_period = '5m' }
         spot = { percentage = 70, on_demand_base = 2 }
         scale_down.consolidate = false
         [pools.nodes]
         auto_scaling_group = 'shop-nodes'
         instance_types = ['m5.large', 'm6a.large']
         lifecycle = 'mixed'
         min_nodes = 1
         max_nodes = 10
         scaling.launch_timeout = '30m'",
    );
    imported.filled(&[]);
    assert_has(
        &imported.stderr,
        &[
            "ignore_changes = [desired_capacity, min_size, max_size, suspended_processes, mixed_instances_policy[0].instances_distribution]",
            "at main.tf:14",
            "needs protect_from_scale_in",
            "smallest type",
        ],
    );
    assert_eq!(imported.stderr.matches("ignore_changes").count(), 1, "the provider has its own");
    assert_eq!(imported.stderr.matches("key_name").count(), 1);
}

#[test]
fn scheduled_actions_last_until_the_next_one() {
    let imported = import(&format!(
        "{ECS}{}",
        r#"
        resource "aws_autoscaling_schedule" "hours" {
          for_each               = { morning = [7, 4], evening = [19, 0] }
          scheduled_action_name  = each.key
          autoscaling_group_name = aws_autoscaling_group.nodes.name
          recurrence             = "0 ${each.value[0]} * * MON-FRI"
          time_zone              = "Europe/London"
          min_size               = each.value[1]
          max_size               = -1
        }"#
    ));
    imported.assert_is(
        "timezone = 'Europe/London'
         schedule = [
           { name = 'evening', cron = '0 19 * * 1,2,3,4', duration = '12h', set.pools.nodes.min_nodes = 0 },
           { name = 'evening-2', cron = '0 19 * * 5', duration = '60h', set.pools.nodes.min_nodes = 0 },
           { name = 'morning', cron = '0 7 * * MON-FRI', duration = '12h', set.pools.nodes.min_nodes = 4 },
         ]",
    );
    let home = imported.filled(&[]);
    for (time, nodes) in [("02T08", 4), ("03T02", 0), ("06T18", 4), ("08T12", 0)] {
        let plan = super::plan(&home, &json!({"time": format!("2026-03-{time}:00:00Z")}));
        assert_eq!(plan["pools"]["nodes"]["wanted"], nodes, "{time}: {plan}");
    }
}

#[test]
fn what_only_an_apply_can_know_is_a_gap_with_its_line_and_remedy() {
    let main = ECS
        .replace("max_size = 10", "max_size = data.aws_ssm_parameter.max.value + 1")
        .replace("min_size = 1", "min_size = try(var.least, 0)")
        .replace("\"shop-nodes\"", "module.names.group")
        + "data \"aws_ssm_parameter\" \"max\" {}\nvariable \"least\" {}\nmodule \"names\" { source = \"acme/names/aws\" }";
    let home = project(&[("main.tf", &main)]);
    let imported = Imported::of(home.run(&["import", "tf"]));
    assert_eq!(
        imported.gaps(),
        ["pools.nodes.auto_scaling_group", "pools.nodes.max_nodes", "pools.nodes.min_nodes"]
    );
    assert_has(
        &imported.stderr,
        &[
            "main.tf:17: pools.nodes.max_nodes: only an apply can know data.aws_ssm_parameter.max.value; import the output of `terraform show -json`",
            "main.tf:15: pools.nodes.auto_scaling_group: module.names.group is from a module that is not downloaded; run `terraform get`",
            "`--var least=VALUE`",
        ],
    );
    home.write("policy.toml", &imported.text);
    assert_has(
        &home.run(&["check"]).exits(2),
        &["pools.nodes.max_nodes: `import` left this to be filled in"],
    );
    let least = |ran| Imported::of(ran).policy["pools"]["nodes"]["min_nodes"].clone();
    assert_eq!(least(Ran::of(home.command(&["import", "tf"]).env("TF_VAR_least", "2"))), 2);
    home.write("big.tfvars", "least = 3");
    assert_eq!(least(home.run(&["import", "tf", "--var-file=big.tfvars"])), 3);
    assert_eq!(least(home.run(&["import", "tf", "--var-file=big.tfvars", "--var", "least=4"])), 4);
    assert_has(
        &home.run(&["import", "tf", "--var", "lest=4"]).exits(2),
        &["did you mean `least`?"],
    );
}

#[test]
fn an_unknown_number_of_pools_is_a_gap() {
    let imported = import(
        r#"
        data "aws_subnets" "all" {}
        resource "aws_eks_node_group" "zonal" {
          for_each        = toset(data.aws_subnets.all.ids)
          cluster_name    = "shop"
          node_group_name = "nodes-${each.key}"
          scaling_config { max_size = 4 }
        }"#,
    );
    assert_eq!(imported.gaps(), ["pools.zonal.node_group", "pools.zonal.todo"]);
    assert_eq!(imported.policy["pools"]["zonal"]["max_nodes"], 4);
}

#[test]
fn eks_node_groups_in_nested_local_modules_follow_the_workspace() {
    let home = project(&[
        (
            "main.tf",
            r#"
            provider "aws" { region = "us-east-1" }
            provider "aws" {
              alias  = "west"
              region = "us-west-2"
            }
            module "cluster" {
              source    = "./cluster"
              providers = { aws = aws.west }
              groups    = jsondecode(file("groups.json"))[terraform.workspace]
            }"#,
        ),
        ("groups.json", r#"{"prod": {"web": {"max": 9}, "ml": {"max": "2", "gpu": true}}}"#),
        (
            "cluster/main.tf",
            r#"
            variable "groups" { type = map(object({ max = number, gpu = optional(bool, false) })) }
            resource "aws_eks_cluster" "this" { name = "shop-${terraform.workspace}" }
            module "group" {
              source   = "../group"
              for_each = var.groups
              cluster  = aws_eks_cluster.this.id
              spec     = merge(each.value, { name = each.key })
            }"#,
        ),
        (
            "group/main.tf",
            r#"
            variable "cluster" {}
            variable "spec" {}
            resource "aws_eks_node_group" "this" {
              cluster_name    = var.cluster
              node_group_name = var.spec.name
              capacity_type   = var.spec.gpu ? "SPOT" : null
              instance_types  = var.spec.gpu ? ["g5.xlarge"] : null
              labels          = { role = var.spec.name }
              scaling_config {
                min_size = 0
                max_size = var.spec.max
              }
              dynamic "taint" {
                for_each = var.spec.gpu ? ["nvidia.com/gpu"] : []
                content {
                  key    = taint.value
                  effect = "NO_SCHEDULE"
                }
              }
            }"#,
        ),
    ]);
    assert_has(
        &home.run(&["import", "tf"]).exits(2),
        &["main.tf:10", "no element `default`", "--workspace"],
    );
    let imported = Imported::of(home.run(&["import", "tf", "--workspace=prod"]));
    imported.assert_is(
        "platform = { kind = 'eks', cluster = 'shop-prod', region = 'us-west-2' }
         pools.web = { node_group = 'web', instance_type = 't3.medium', min_nodes = 0, max_nodes = 9, labels.role = 'web' }
         [pools.ml]
         node_group = 'ml'
         instance_type = 'g5.xlarge'
         lifecycle = 'spot'
         min_nodes = 0
         max_nodes = 2
         labels.role = 'ml'
         taints = ['nvidia.com/gpu:NoSchedule']
         scaling.launch_timeout = '30m'",
    );
    assert_has(&imported.text, &["groups.json:1"]);
    imported.filled(&[]);
}

#[test]
fn a_gke_cluster_with_its_default_pool_limits_and_windows() {
    let imported = import(
        r#"
        provider "google" { project = "acme" }
        resource "google_container_cluster" "shop" {
          name               = "shop"
          location           = "us-central1-a"
          node_locations     = ["us-central1-b"]
          initial_node_count = 1
          cluster_autoscaling {
            enabled = true
            resource_limits {
              resource_type = "cpu"
              maximum       = 64
            }
          }
          maintenance_policy {
            recurring_window {
              start_time = "2026-01-03T22:00:00Z"
              end_time   = "2026-01-04T04:00:00Z"
              recurrence = "FREQ=WEEKLY;BYDAY=SA,SU"
            }
          }
        }
        resource "google_container_node_pool" "web" {
          name    = "web"
          cluster = google_container_cluster.shop.id
          autoscaling {
            min_node_count = 1
            max_node_count = 4
          }
          node_config { image_type = "WINDOWS_LTSC_CONTAINERD" }
        }"#,
    );
    imported.assert_is(
        "platform = { kind = 'gke', cluster = 'shop', project = 'acme', location = 'us-central1-a' }
         limits.max_vcpu = 64
         maintenance.time_windows = ['Sat:22:00-Sun:04:00', 'Sun:22:00-Mon:04:00']
         [pools]
         default-pool = { instance_type = 'e2-medium', min_nodes = 2, max_nodes = 2, zones = ['us-central1-a', 'us-central1-b'] }
         web = { instance_type = 'e2-medium', min_nodes = 2, max_nodes = 8, zones = ['us-central1-a', 'us-central1-b'], scaling.launch_timeout = '30m' }",
    );
    assert_has(
        &imported.stderr,
        &["auto-provisioning", "ignore_changes = [autoscaling, node_count]"],
    );
    imported.filled(&[]);
}

#[test]
fn an_aks_cluster_with_either_providers_names() {
    let imported = import(
        r#"
        provider "azurerm" { subscription_id = "00000000-0000-0000-0000-000000000001" }
        resource "azurerm_resource_group" "main" { name = "shop-rg" }
        resource "azurerm_kubernetes_cluster" "shop" {
          name                = "shop"
          resource_group_name = azurerm_resource_group.main.name
          default_node_pool {
            name                         = "system"
            vm_size                      = "Standard_D2s_v5"
            node_count                   = 2
            only_critical_addons_enabled = true
          }
          auto_scaler_profile { scale_down_unneeded = "90s" }
          maintenance_window {
            allowed {
              day   = "Sunday"
              hours = [23, 1, 2]
            }
          }
        }
        resource "azurerm_kubernetes_cluster_node_pool" "user" {
          count                 = 2
          name                  = "user${count.index}"
          kubernetes_cluster_id = azurerm_kubernetes_cluster.shop.id
          vm_size               = "Standard_D4s_v5"
          enable_auto_scaling   = count.index == 0 ? true : null
          auto_scaling_enabled  = count.index == 1 ? true : null
          priority              = ["Spot", "Regular"][count.index]
          os_type               = ["Linux", "Windows"][count.index]
          zones                 = [1, 2]
          min_count             = 0
          max_count             = 6
        }"#,
    );
    imported.assert_is(
        "platform = { kind = 'aks', cluster = 'shop', resource_group = 'shop-rg', subscription_id = '00000000-0000-0000-0000-000000000001' }
         scale_down.evaluation_periods = 2
         maintenance.time_windows = ['Sun:01:00-Sun:03:00', 'Sun:23:00-Mon:00:00']
         [pools]
         system = { instance_type = 'Standard_D2s_v5', min_nodes = 2, max_nodes = 2, taints = ['CriticalAddonsOnly=true:NoSchedule'] }
         user0 = { instance_type = 'Standard_D4s_v5', lifecycle = 'spot', min_nodes = 0, max_nodes = 6, zones = ['1', '2'], taints = ['kubernetes.azure.com/scalesetpriority=spot:NoSchedule'] }
         user1 = { instance_type = 'Standard_D4s_v5', min_nodes = 0, max_nodes = 6, zones = ['1', '2'], scaling.launch_timeout = '30m' }",
    );
    imported.filled(&[]);
}

#[test]
fn oceans_launch_specs_are_pools_and_its_gke_cluster_is_not_a_second_policy() {
    let main = r#"
        resource "google_container_cluster" "shop" {
          name               = "shop"
          initial_node_count = 1
        }
        resource "spotinst_ocean_gke_import" "shop" {
          cluster_name = google_container_cluster.shop.name
          max_size     = 30
          autoscaler { enable_automatic_and_manual_headroom = true }
        }
        resource "spotinst_ocean_gke_launch_spec" "group" {
          for_each            = { web = 100, db = 0 }
          ocean_id            = spotinst_ocean_gke_import.shop.id
          name                = each.key
          restrict_scale_down = each.key == "db"
          strategy { preemptible_percentage = each.value }
          labels {
            key   = "role"
            value = each.key
          }
          autoscale_headrooms {
            num_of_units    = 2
            cpu_per_unit    = 2000
            memory_per_unit = 2048
          }
          dynamic "scheduling_task" {
            for_each = each.key == "web" ? { "0 8 * * *" = 5, "0 18 * * *" = 1 } : {}
            content {
              is_enabled      = true
              cron_expression = scheduling_task.key
              task_headroom {
                num_of_units = scheduling_task.value
                cpu_per_unit = 500
              }
            }
          }
        }"#;
    let imported = import(main);
    imported.assert_is(
        "limits.max_nodes = 30
         headroom.auto_headroom_percentage = 5
         schedule = [
           { name = 'web-headroom', cron = '0 18 * * *', duration = '14h', set.pools.web.headroom.units = [{ cpu = 0.5, count = 1 }] },
           { name = 'web-headroom-2', cron = '0 8 * * *', duration = '10h', set.pools.web.headroom.units = [{ cpu = 0.5, count = 5 }] },
         ]
         [pools]
         web = { virtual_node_group = 'web', lifecycle = 'spot', max_nodes = 30, labels.role = 'web', headroom.units = [{ cpu = 2, memory_mib = 2048, count = 2 }] }
         db = { virtual_node_group = 'db', lifecycle = 'on-demand', max_nodes = 30, labels.role = 'db', scale_down.consolidate = false, headroom.units = [{ cpu = 2, memory_mib = 2048, count = 2 }] }",
    );
    imported.filled(&[]);
    let automatic_only = import(&main.replace("manual_headroom = true", "manual_headroom = false"));
    assert!(automatic_only.policy["pools"]["web"].get("headroom").is_none());
    assert_has(&automatic_only.stderr, &["ignores a group's manual headroom"]);
}

#[test]
fn community_modules_need_no_download() {
    let main = r#"
        module "label" {
          source     = "cloudposse/label/null"
          namespace  = "Acme"
          name       = "shop!"
          attributes = ["blue"]
        }
        module "ecs" {
          source       = "terraform-aws-modules/ecs/aws"
          cluster_name = module.label.id
          autoscaling_capacity_providers = {
            a = { auto_scaling_group_arn = module.a.autoscaling_group_arn, managed_scaling = { target_capacity = 60 } }
            b = { auto_scaling_group_arn = module.b.autoscaling_group_arn, managed_scaling = { target_capacity = 70 } }
          }
        }
        module "a" {
          source          = "terraform-aws-modules/autoscaling/aws"
          name            = "a-nodes"
          use_name_prefix = false
          instance_type   = "t3.large"
          max_size        = 5
        }
        module "b" {
          source        = "cloudposse/ec2-autoscale-group/aws"
          context       = module.label.context
          instance_type = "t3.small"
          min_size      = 1
          max_size      = 2
        }"#;
    let imported = import(main);
    imported.assert_is(
        "platform = { kind = 'ecs', cluster = 'acme-shop-blue' }
         [pools]
         a = { auto_scaling_group = 'a-nodes', instance_type = 't3.large', max_nodes = 5, scaling = { target_capacity = 60, warmup_period = '5m' } }
         b = { instance_type = 't3.small', min_nodes = 1, max_nodes = 2, scaling = { target_capacity = 70, warmup_period = '5m' } }",
    );
    imported.filled(&["pools.b.auto_scaling_group"]);
    let imported = import(
        r#"
        module "eks" {
          source                          = "terraform-aws-modules/eks/aws"
          cluster_name                    = "shop"
          eks_managed_node_group_defaults = { instance_types = ["m6a.large"] }
          eks_managed_node_groups = {
            web = { max_size = 8, taints = { web = { key = "web", value = "yes", effect = "NO_EXECUTE" } } }
          }
        }"#,
    );
    imported.assert_is("pools.web = { instance_type = 'm6a.large', min_nodes = 1, max_nodes = 8, taints = ['web=yes:NoExecute'] }");
    imported.filled(&["pools.web.node_group"]);
}
