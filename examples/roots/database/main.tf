terraform {
  backend "local" {}
}

data "terraform_remote_state" "network" {
  backend = "local"
  config  = { path = "../network/terraform.tfstate" }
}

resource "terraform_data" "server" {
  input            = cidrhost(data.terraform_remote_state.network.outputs.subnet, 5)
  triggers_replace = data.terraform_remote_state.network.outputs.subnet
}

output "address" {
  value = terraform_data.server.output
}
