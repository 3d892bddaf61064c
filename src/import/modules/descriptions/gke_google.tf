variable "name" {}
variable "project_id" {}
variable "region" {}
variable "regional" { default = true }
variable "zones" { default = [] }
variable "remove_default_node_pool" { default = false }
variable "initial_node_count" { default = 0 }
variable "default_max_pods_per_node" { default = 110 }
variable "node_pools_labels" { default = {} }
variable "node_pools_taints" { default = {} }
variable "windows_node_pools" { default = [] }
variable "cluster_autoscaling" { default = null }
variable "maintenance_start_time" { default = "05:00" }
variable "maintenance_end_time" { default = "" }
variable "maintenance_recurrence" { default = "" }
variable "maintenance_exclusions" { default = [] }

variable "node_pools" {
  type    = list(map(string))
  default = [{ name = "default-node-pool" }]
}

locals {
  defaults = {
    machine_type      = "e2-medium", image_type = null, spot = false, preemptible = false
    autoscaling       = true, node_count = 1, min_count = 1, max_count = 100
    total_min_count   = null, total_max_count = null, node_locations = null, max_pods_per_node = null
    accelerator_count = 0, accelerator_type = null
  }
  pools = merge(
    { for pool in var.node_pools : pool.name => merge(local.defaults, pool) },
    { for pool in var.windows_node_pools : pool.name => merge(local.defaults, { image_type = "WINDOWS" }, pool) },
  )
  # `default_values` can switch these two labels off.
  automatic = merge({ cluster_name = true, node_pool = true }, try(var.node_pools_labels.default_values, {}))
  recurs    = var.maintenance_recurrence != "" && var.maintenance_end_time != ""
  limits    = var.cluster_autoscaling
}

resource "google_container_cluster" "this" {
  name                      = var.name
  project                   = var.project_id
  location                  = var.regional ? var.region : var.zones[0]
  node_locations            = var.zones
  default_max_pods_per_node = var.default_max_pods_per_node
  remove_default_node_pool  = var.remove_default_node_pool

  node_pool = {
    name               = "default-pool"
    initial_node_count = var.initial_node_count
    node_config        = { machine_type = try(var.node_pools[0].machine_type, null) }
  }

  maintenance_policy = {
    daily_maintenance_window = local.recurs ? null : { start_time = var.maintenance_start_time }
    recurring_window = !local.recurs ? null : {
      start_time = var.maintenance_start_time
      end_time   = var.maintenance_end_time
      recurrence = var.maintenance_recurrence
    }
    maintenance_exclusion = [for one in var.maintenance_exclusions : merge(one, { exclusion_name = one.name })]
  }

  cluster_autoscaling = local.limits == null ? null : {
    enabled = try(local.limits.enabled, false)
    resource_limits = concat(try(local.limits.gpu_resources, []), [
      { resource_type = "cpu", minimum = try(local.limits.min_cpu_cores, null), maximum = try(local.limits.max_cpu_cores, null) },
      { resource_type = "memory", minimum = try(local.limits.min_memory_gb, null), maximum = try(local.limits.max_memory_gb, null) },
    ])
  }
}

resource "google_container_node_pool" "this" {
  for_each = local.pools

  name              = each.value.name
  cluster           = google_container_cluster.this.name
  node_locations    = each.value.node_locations == null ? var.zones : compact(split(",", each.value.node_locations))
  node_count        = each.value.node_count
  max_pods_per_node = each.value.max_pods_per_node

  # Each total cancels only its own count for a zone.
  autoscaling = !each.value.autoscaling ? null : {
    min_node_count       = each.value.total_min_count == null ? each.value.min_count : null
    max_node_count       = each.value.total_max_count == null ? each.value.max_count : null
    total_min_node_count = each.value.total_min_count
    total_max_node_count = each.value.total_max_count
  }

  node_config {
    machine_type      = each.value.machine_type
    image_type        = each.value.image_type
    spot              = each.value.spot
    preemptible       = each.value.preemptible
    guest_accelerator = { type = each.value.accelerator_type, count = each.value.accelerator_count }
    taint             = concat(try(var.node_pools_taints.all, []), try(var.node_pools_taints[each.key], []))
    labels = merge(
      { for key, value in { cluster_name = var.name, node_pool = each.key } : key => value if local.automatic[key] },
      try(var.node_pools_labels.all, {}),
      try(var.node_pools_labels[each.key], {}),
    )
  }
}

output "name" { value = google_container_cluster.this.name }
output "location" { value = google_container_cluster.this.location }
output "cluster_id" { value = google_container_cluster.this.id }
