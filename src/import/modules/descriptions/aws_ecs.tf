variable "create" { default = true }
variable "cluster_name" { default = null }
variable "name" { default = null } # in the cluster submodule

# Version 7 renamed the first, and nested its settings.
variable "autoscaling_capacity_providers" { default = {} }
variable "capacity_providers" { default = {} }

locals {
  all       = merge(var.autoscaling_capacity_providers, try(merge(var.capacity_providers), {}))
  providers = { for key, provider in local.all : key => provider if var.create && !can(provider.managed_instances_provider) }
}

resource "aws_ecs_cluster" "this" {
  name               = var.name == null ? var.cluster_name : var.name
  capacity_providers = [for provider in aws_ecs_capacity_provider.this : provider.name]
}

resource "aws_ecs_capacity_provider" "this" {
  for_each = local.providers

  name                        = coalesce(try(each.value.name, null), each.key)
  auto_scaling_group_provider = try(each.value.auto_scaling_group_provider, each.value)
}

output "name" { value = aws_ecs_cluster.this.name }
output "cluster_name" { value = aws_ecs_cluster.this.name }
