terraform {
  backend "local" {}
}

data "terraform_remote_state" "database" {
  backend = "local"
  config  = { path = "../database/terraform.tfstate" }
}

resource "terraform_data" "service" {
  input = "postgres://${data.terraform_remote_state.database.outputs.address}/app"
}

output "database_url" {
  value = terraform_data.service.output
}
