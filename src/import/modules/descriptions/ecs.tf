variable "cluster_name" { default = null }
variable "node_instance_type" { default = "m6a.large" }
variable "min_node_count" { default = 0 }
variable "max_node_count" { default = 3 }
variable "warmup_period" { default = 300 }

variable "target_capacity" {
  type    = number
  default = 80
  validation {
    condition     = !(var.target_capacity < 1 || var.target_capacity > 100)
    error_message = "use 1 to 100"
  }
}

variable "min_scaling_step" {
  type    = number
  default = 1
  validation {
    condition     = !(var.min_scaling_step < 1 || var.min_scaling_step > 10000)
    error_message = "use 1 to 10000"
  }
}

variable "max_scaling_step" {
  type    = number
  default = 5
  validation {
    condition     = !(var.max_scaling_step < 1 || var.max_scaling_step > 10000)
    error_message = "use 1 to 10000"
  }
}

resource "aws_ecs_cluster" "this" {
  name               = var.cluster_name
  capacity_providers = [aws_ecs_capacity_provider.nodes.name]
}

resource "aws_launch_template" "nodes" {
  instance_type = var.node_instance_type
}

resource "aws_autoscaling_group" "nodes" {
  launch_template       = { id = aws_launch_template.nodes.id }
  min_size              = var.min_node_count
  max_size              = var.max_node_count
  protect_from_scale_in = true
}

resource "aws_ecs_capacity_provider" "nodes" {
  auto_scaling_group_provider = {
    auto_scaling_group_arn         = aws_autoscaling_group.nodes.arn
    managed_termination_protection = "ENABLED"
    managed_scaling = {
      target_capacity           = var.target_capacity
      minimum_scaling_step_size = var.min_scaling_step
      maximum_scaling_step_size = var.max_scaling_step
      instance_warmup_period    = var.warmup_period
    }
  }
}
