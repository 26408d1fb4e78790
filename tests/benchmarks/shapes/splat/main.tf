# Half of the instances each read a splat of the other half.
variable "size" { type = number }

resource "terraform_data" "source" {
  count = var.size / 2
  input = count.index
}

resource "terraform_data" "reader" {
  count = var.size / 2
  input = {
    own   = element(terraform_data.source[*].id, count.index)
    next  = (terraform_data.source[*].output)[(count.index + 1) % (var.size / 2)]
    count = length(terraform_data.source[*].id)
  }
}
