# Each module instance is given one map, with a key for every instance.
variable "size" { type = number }

resource "terraform_data" "seed" {}

locals {
  thousands = [for first in range(0, var.size, 1000) : range(first, min(var.size, first + 1000))]
  settings  = { for index in flatten(local.thousands) : "k${index}" => { index = index, seed = terraform_data.seed.id } }
}

module "reader" {
  source   = "./reader"
  for_each = local.settings
  name     = each.key
  settings = local.settings
}
