variable "overridden" { default = "override" }

locals {
  replaced = "override"
}
