# Many instances of a module of ten objects.
variable "size" { type = number }

module "tenant" {
  source = "./tenant"
  count  = var.size / 10
  name   = "tenant-${count.index}"
}

output "total" { value = length([for tenant in module.tenant : tenant.network]) }
