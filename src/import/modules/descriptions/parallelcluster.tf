variable "template_vars" { default = {} }

variable "config_path" {
  type    = string
  default = ""
  validation {
    condition     = var.config_path == "" ? true : fileexists(var.config_path)
    error_message = "there is no file ${var.config_path}; the path starts at the root module's folder"
  }
}

variable "cluster_configs" {
  default = {}
  validation {
    condition     = alltrue([for cluster in var.cluster_configs : try(cluster.configuration, null) != null])
    error_message = "each cluster needs a `configuration`"
  }
}

# The module validates these two and never reads them.
variable "yaml_configs" {
  type    = string
  default = "{}"
  validation {
    condition     = try(alltrue([for cluster in yamldecode(var.yaml_configs) : can(cluster.configuration)]), false)
    error_message = "it must be YAML in which each cluster has a `configuration`"
  }
}

variable "json_configs" {
  type    = string
  default = "{}"
  validation {
    condition     = try(alltrue([for cluster in jsondecode(var.json_configs) : can(cluster.configuration)]), false)
    error_message = "it must be JSON in which each cluster has a `configuration`"
  }
}

locals {
  # A file that fails to render gives no clusters. The two sources are not merged.
  sources = [yamldecode(try(templatefile(var.config_path, var.template_vars), "{}")), var.cluster_configs]
  listed  = concat([for source in local.sources : [for name, cluster in source : merge(cluster, { name = name })]]...)
}

resource "aws-parallelcluster_cluster" "this" {
  count = length(local.listed)

  cluster_name = local.listed[count.index].name
  region       = try(local.listed[count.index].region, null)
  cluster_configuration = try(
    templatefile(local.listed[count.index].configuration, var.template_vars),
    jsonencode(local.listed[count.index].configuration),
  )
}
