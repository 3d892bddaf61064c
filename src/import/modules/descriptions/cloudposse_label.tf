variable "context" { default = {} }
variable "enabled" { default = null }
variable "namespace" { default = null }
variable "tenant" { default = null }
variable "environment" { default = null }
variable "stage" { default = null }
variable "name" { default = null }
variable "attributes" { default = null }
variable "tags" { default = null }
variable "delimiter" { default = null }
variable "label_order" { default = null }
variable "label_value_case" { default = null }
variable "regex_replace_chars" { default = null }
variable "id_length_limit" { default = null }

locals {
  own = {
    enabled          = var.enabled, namespace = var.namespace, tenant = var.tenant, stage = var.stage, name = var.name
    environment      = var.environment, delimiter = var.delimiter, label_order = var.label_order
    label_value_case = var.label_value_case, regex_replace_chars = var.regex_replace_chars, id_length_limit = var.id_length_limit
  }
  inherited = { for key, value in local.own : key => value == null ? try(var.context[key], null) : value }
  context = merge(local.inherited, {
    enabled    = coalesce(local.inherited.enabled, true)
    attributes = distinct(concat(coalesce(try(var.context.attributes, null), []), coalesce(var.attributes, [])))
    tags       = merge(try(var.context.tags, null), var.tags)
  })

  order     = coalescelist(local.context.label_order, ["namespace", "environment", "stage", "name", "attributes"])
  unwanted  = coalesce(local.context.regex_replace_chars, "/[^a-zA-Z0-9-]/")
  delimiter = local.context.delimiter == null ? "-" : local.context.delimiter
  bare      = compact([for word in flatten([for key in local.order : local.context[key]]) : word == null ? "" : replace(word, local.unwanted, "")])
  cased = {
    none  = local.bare
    lower = [for word in local.bare : lower(word)]
    upper = [for word in local.bare : upper(word)]
    title = [for word in local.bare : title(lower(word))]
  }
  whole = join(local.delimiter, local.cased[coalesce(local.context.label_value_case, "lower")])
  limit = coalesce(local.context.id_length_limit, 0)
}

# An id over the limit ends in a hash, which is left unknown.
output "id" { value = !local.context.enabled ? "" : local.limit == 0 || length(local.whole) <= local.limit ? local.whole : md5(local.whole) }
output "enabled" { value = local.context.enabled }
output "delimiter" { value = local.delimiter }
output "context" { value = local.context }
