variable "name" { type = string }

variable "max" {
  type    = number
  default = 3
}

output "name" { value = "${var.name}@${path.module}" }
output "doubled" { value = var.max * 2 }
