variable "name" { type = string }
variable "settings" { type = map(object({ index = number, seed = string })) }

resource "terraform_data" "own" {
  input = { own = var.settings[var.name], found = lookup(var.settings, "k0"), count = length(var.settings) }
}
