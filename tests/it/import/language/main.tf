variable "from_default" { default = "default" }
variable "from_tfvars" { default = "default" }
variable "from_auto" { default = "default" }
variable "from_var_file" { default = "default" }
variable "from_flag" { type = list(number) }
variable "untyped_flag" {}
variable "overridden" { default = "base" }

variable "never_null" {
  default  = 7
  nullable = false
}

variable "pools" {
  type = map(object({
    max    = number
    min    = optional(number, 0)
    spot   = optional(bool)
    labels = optional(map(string), {})
    zones  = optional(set(string), ["b", "a"])
    disk   = optional(object({ size = optional(number, 100), kind = optional(string) }), {})
    taints = optional(list(object({ key = string, effect = optional(string, "NoSchedule") })), [])
  }))
}

variable "string_maps" { type = list(map(string)) }
variable "anything" { type = map(any) }
variable "pair" { type = tuple([string, number]) }

locals {
  replaced = "base"
  sizes    = yamldecode(file("${path.module}/sizes.yaml"))

  over_lines = { for name, pool in var.pools :
    name => pool.spot == true ? # a comment
    "spot" :
    "on-demand"
    if pool.max
    > 0
  }

  plain = <<EOT
  indented ${var.from_default}
EOT in the middle, $${escaped}
EOT

  empty = <<EOT
EOT

  flush = <<-EOT
    first
      second ${local.replaced}

    %{for name in keys(var.pools)~}
    - ${name}
    %{endfor~}
    %{~if true} last %{endif}
  EOT
}

module "counted" {
  source = "./modules/pool"
  count  = 2
  name   = "n${count.index}"
  max    = "${count.index + 1}"
}

module "each" {
  source   = "./modules/wrapper"
  for_each = var.pools
  name     = each.key
  max      = each.value.max + module.counted[1].doubled
}

module "none" {
  source = "./modules/pool"
  count  = 0
  name   = "none"
}

output "precedence" {
  value = [
    var.from_default, var.from_tfvars, var.from_auto, var.from_var_file, var.from_flag,
    var.untyped_flag, var.overridden, var.never_null, local.replaced,
  ]
}
output "typed" { value = [var.pools, var.string_maps, var.anything, var.pair] }
output "text" { value = [local.over_lines, local.plain, local.empty, local.flush] }
output "counted" { value = [module.counted[*].doubled, length(module.none), one(module.none[*].name)] }
output "each" { value = { for key, module in module.each : key => merge(module, {}) } }
output "files" { value = [local.sizes, fileset(path.module, "modules/**/*.tf"), fileexists("none")] }
output "rendered" { value = templatefile("pools.tftpl", { pools = var.pools, title = "all" }) }
output "from_json" { value = [local.repeated, local.in_json, var.declared_in_json] }
output "workspace" { value = terraform.workspace }
