variable "cluster_name" {}
variable "min_size" { default = 0 }
variable "max_size" { default = 1000 }
variable "whitelist" { default = null }
variable "use_as_template_only" { default = false }
variable "enable_integrity_monitoring" { default = false }
variable "enable_secure_boot" { default = false }

variable "autoscale_is_enabled" { default = true }
variable "autoscale_is_auto_config" { default = true }
variable "auto_headroom_percentage" { default = 5 }
variable "enable_automatic_and_manual_headroom" { default = false }
variable "num_of_unit" { default = 0 }
variable "cpu_per_unit" { default = 0 }
variable "memory_per_unit" { default = 0 }
variable "gpu_per_unit" { default = 0 }

variable "autoscale_cooldown" { default = 300 }
variable "evaluation_periods" { default = 10 }
variable "max_scale_down_percentage" { default = null }
variable "draining_timeout" { default = 120 }
variable "max_vcpu" { default = null }
variable "max_memory_gib" { default = null }
variable "provisioning_model" { default = "SPOT" }
variable "preemptible_percentage" { default = null }

variable "should_roll" { default = false }
variable "conditioned_roll" { default = false }
variable "batch_size_percentage" { default = 20 }
variable "batch_min_healthy_percentage" { default = 50 }
variable "launch_spec_ids" { default = null }

variable "shutdown_hours" {
  type    = object({ is_enabled = bool, time_windows = list(string) })
  default = null
}

variable "tasks" {
  default = null
  type = list(object({
    is_enabled = bool, task_type = string, cron_expression = string
    cluster_roll = optional(list(object({
      batch_size_percentage = optional(number), batch_min_healthy_percentage = optional(number)
      respect_pdb           = optional(bool), comment = optional(string)
    })), [])
  }))
}

locals {
  limits = { max_vcpu = var.max_vcpu, max_memory_gib = var.max_memory_gib }
  unit = {
    num_of_units = var.num_of_unit, cpu_per_unit = var.cpu_per_unit
    gpu_per_unit = var.gpu_per_unit, memory_per_unit = var.memory_per_unit
  }
  batches = {
    batch_size_percentage        = var.batch_size_percentage
    batch_min_healthy_percentage = var.batch_min_healthy_percentage
    launch_spec_ids              = var.launch_spec_ids
  }
}

resource "spotinst_ocean_gke_import" "this" {
  cluster_name         = var.cluster_name
  min_size             = var.min_size
  max_size             = var.max_size
  whitelist            = var.whitelist
  use_as_template_only = var.use_as_template_only

  shielded_instance_config = { enable_secure_boot = var.enable_secure_boot, enable_integrity_monitoring = var.enable_integrity_monitoring }
  update_policy            = { should_roll = var.should_roll, conditioned_roll = var.conditioned_roll, roll_config = local.batches }
  strategy = {
    preemptible_percentage = var.preemptible_percentage, provisioning_model = var.provisioning_model
    draining_timeout       = var.draining_timeout
  }

  autoscaler {
    is_enabled      = var.autoscale_is_enabled
    cooldown        = var.autoscale_cooldown
    down            = { evaluation_periods = var.evaluation_periods, max_scale_down_percentage = var.max_scale_down_percentage }
    resource_limits = contains(values(local.limits), null) ? null : local.limits
    headroom        = local.unit

    is_auto_config                       = var.autoscale_is_auto_config
    auto_headroom_percentage             = var.auto_headroom_percentage
    enable_automatic_and_manual_headroom = var.enable_automatic_and_manual_headroom
  }

  scheduled_task {
    shutdown_hours = var.shutdown_hours
    tasks          = [for task in coalesce(var.tasks, []) : merge(task, { task_parameters = task })]
  }
}

output "ocean_id" { value = spotinst_ocean_gke_import.this.id }

# These do not concern capacity. They are here for a copy of the module that lacks its variables.
variable "location" { default = null }
variable "controller_cluster_id" { default = null }
variable "desired_capacity" { default = 1 }
variable "root_volume_type" { default = null }
variable "backend_service" { default = null }
