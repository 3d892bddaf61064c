variable "ocean_id" {}
variable "name" { default = null }
variable "node_pool_name" { default = null }
variable "instance_types" { default = null }
variable "labels" { default = null }
variable "taints" { default = null }
variable "restrict_scale_down" { default = false }
variable "preemptible_percentage" { default = 100 }
variable "min_instance_count" { default = 0 }
variable "max_instance_count" { default = 1000 }
variable "auto_headroom_percentage" { default = null }
variable "num_of_units" { default = null }
variable "cpu_per_unit" { default = null }
variable "memory_per_unit" { default = null }
variable "gpu_per_unit" { default = null }
variable "scheduling_task" { default = null }

locals {
  unit = {
    num_of_units = var.num_of_units, cpu_per_unit = var.cpu_per_unit
    gpu_per_unit = var.gpu_per_unit, memory_per_unit = var.memory_per_unit
  }
}

resource "spotinst_ocean_gke_launch_spec" "this" {
  ocean_id            = var.ocean_id
  name                = var.name
  node_pool_name      = var.node_pool_name
  instance_types      = var.instance_types
  labels              = var.labels
  taints              = var.taints
  restrict_scale_down = var.restrict_scale_down
  strategy            = { preemptible_percentage = var.preemptible_percentage }
  resource_limits     = { min_instance_count = var.min_instance_count, max_instance_count = var.max_instance_count }
  scheduling_task     = [for task in var.scheduling_task[*] : merge(task, { task_headroom = task })]

  # The unit is sent only if all four of its inputs are set.
  autoscale_headrooms           = contains(values(local.unit), null) ? null : local.unit
  autoscale_headrooms_automatic = { auto_headroom_percentage = var.auto_headroom_percentage }
}
