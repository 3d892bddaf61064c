variable "resource_group_name" {}
variable "cluster_name" { default = null }
variable "cluster_name_random_suffix" { default = false }
variable "prefix" { default = "" }
variable "node_pools" { default = {} }
variable "maintenance_window" { default = null }

variable "auto_scaling_enabled" { default = false }
variable "enable_auto_scaling" { default = false } # its name before version 11
variable "agents_pool_name" { default = "nodepool" }
variable "agents_size" { default = "Standard_D2s_v3" }
variable "agents_count" { default = 2 }
variable "agents_min_count" { default = null }
variable "agents_max_count" { default = null }
variable "agents_max_pods" { default = null }
variable "agents_labels" { default = null }
variable "agents_taints" { default = null }
variable "agents_availability_zones" { default = null }
variable "only_critical_addons_enabled" { default = null }

variable "auto_scaler_profile_enabled" { default = false }
variable "auto_scaler_profile_max_graceful_termination_sec" { default = 600 }
variable "auto_scaler_profile_max_node_provisioning_time" { default = "15m" }
variable "auto_scaler_profile_scale_down_delay_after_add" { default = "10m" }
variable "auto_scaler_profile_scale_down_unneeded" { default = "10m" }
variable "auto_scaler_profile_scale_down_unready" { default = "20m" }

resource "azurerm_kubernetes_cluster" "this" {
  name                = var.cluster_name_random_suffix ? null : coalesce(var.cluster_name, trim("${var.prefix}-aks", "-"))
  resource_group_name = var.resource_group_name
  maintenance_window  = var.maintenance_window

  default_node_pool {
    name                         = var.agents_pool_name
    vm_size                      = var.agents_size
    auto_scaling_enabled         = var.auto_scaling_enabled || var.enable_auto_scaling
    node_count                   = var.agents_count
    min_count                    = var.agents_min_count
    max_count                    = var.agents_max_count
    max_pods                     = var.agents_max_pods
    node_labels                  = var.agents_labels
    node_taints                  = var.agents_taints
    zones                        = var.agents_availability_zones
    only_critical_addons_enabled = var.only_critical_addons_enabled
  }

  auto_scaler_profile = !var.auto_scaler_profile_enabled ? null : {
    max_graceful_termination_sec = var.auto_scaler_profile_max_graceful_termination_sec
    max_node_provisioning_time   = var.auto_scaler_profile_max_node_provisioning_time
    scale_down_delay_after_add   = var.auto_scaler_profile_scale_down_delay_after_add
    scale_down_unneeded          = var.auto_scaler_profile_scale_down_unneeded
    scale_down_unready           = var.auto_scaler_profile_scale_down_unready
  }
}

resource "azurerm_kubernetes_cluster_node_pool" "this" {
  for_each = var.node_pools

  # A pool that is replaced by creating the new one first needs a new name each time.
  name                  = try(each.value.create_before_destroy, true) == false ? each.value.name : "${each.value.name}${uuid()}"
  kubernetes_cluster_id = azurerm_kubernetes_cluster.this.id
  vm_size               = each.value.vm_size
  auto_scaling_enabled  = try(each.value.auto_scaling_enabled, each.value.enable_auto_scaling, null)
  node_count            = try(each.value.node_count, null)
  min_count             = try(each.value.min_count, null)
  max_count             = try(each.value.max_count, null)
  max_pods              = try(each.value.max_pods, null)
  priority              = try(each.value.priority, null)
  os_type               = try(each.value.os_type, null)
  zones                 = try(each.value.zones, null)
  node_labels           = try(each.value.node_labels, null)
  node_taints           = try(each.value.node_taints, null)
}

output "aks_id" { value = azurerm_kubernetes_cluster.this.id }
output "aks_name" { value = azurerm_kubernetes_cluster.this.name }
