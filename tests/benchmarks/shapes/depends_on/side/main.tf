variable "size" { type = number }

resource "terraform_data" "node" {
  count = var.size
  input = count.index
}
