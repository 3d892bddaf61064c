variable "cluster_name" {}
variable "project_id" {}
variable "region" {}
variable "zones" { type = list(string) }
variable "regional" { default = false }
variable "remove_default_node_pool" { default = false }
variable "default_max_pods_per_node" { default = 110 }
variable "node_pools" { default = [{ name = "default-node-pool" }] }
variable "node_pools_labels" { default = { default-node-pool = { default-node-pool = "true" } } }

variable "node_pools_taints" {
  default = { default-node-pool = [{ key = "default-node-pool", value = "true", effect = "PREFER_NO_SCHEDULE" }] }
}

# The module declares these and never passes them on.
variable "maintenance_start_time" { default = null }
variable "maintenance_exclusions" { default = null }
variable "cluster_autoscaling" { default = null }
variable "initial_node_count" { default = null }

module "gke" {
  source = "terraform-google-modules/kubernetes-engine/google"

  name       = var.cluster_name
  project_id = var.project_id
  regional   = var.regional
  region     = var.region
  zones      = var.zones

  node_pools                = var.node_pools
  node_pools_labels         = var.node_pools_labels
  node_pools_taints         = var.node_pools_taints
  default_max_pods_per_node = var.default_max_pods_per_node
  remove_default_node_pool  = var.remove_default_node_pool
}
