# One block of independent instances.
variable "size" { type = number }

resource "terraform_data" "node" {
  count = var.size
  input = { index = count.index, name = format("node-%07d", count.index) }
}

output "total" { value = sum([for node in terraform_data.node : node.output.index]) }
