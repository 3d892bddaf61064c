variable "name" {}
variable "max" {}

module "inner" {
  source = "../pool"
  name   = upper(var.name)
  max    = var.max
}

output "name" { value = module.inner.name }
output "doubled" { value = module.inner.doubled }
