variable "name" { type = string }

resource "terraform_data" "account" { input = var.name }
resource "terraform_data" "network" { input = terraform_data.account.id }

resource "terraform_data" "subnet" {
  for_each = toset(["a", "b", "c", "d"])
  input    = { network = terraform_data.network.id, zone = each.key }
}

resource "terraform_data" "service" {
  for_each = terraform_data.subnet
  input    = each.value.id
}

output "network" { value = terraform_data.network.id }
