# The keys of a for_each are known only once another object exists. Terraform and OpenTofu need -target for that.
#
#   hectare plan -allow-deferral     plans the network, and names what must wait
#   hectare apply -allow-deferral    goes on in rounds until all is made

resource "terraform_data" "network" {
  input = ["east", "west"]
}

resource "terraform_data" "subnet" {
  for_each = toset(terraform_data.network.output)
  input    = "subnet-${each.key}"
}

resource "terraform_data" "route" {
  for_each = toset([for subnet in terraform_data.subnet : subnet.output])
}

output "routes" {
  value = keys(terraform_data.route)
}
