# Three roots, each with a state of its own. The other two read this one. In the folder above:
#
#   hectare apply -recursive                          makes all three, in order
#   hectare plan -recursive -var=range=10.1.0.0/16    shows what a new range does to the others

terraform {
  backend "local" {}
}

variable "range" {
  default = "10.0.0.0/16"
}

resource "terraform_data" "network" {
  input            = cidrsubnet(var.range, 8, 1)
  triggers_replace = var.range
}

output "subnet" {
  value = terraform_data.network.output
}
