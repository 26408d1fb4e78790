# One module waits for the whole of another.
variable "size" { type = number }

module "first" {
  source = "./side"
  size   = var.size / 2
}

module "second" {
  source     = "./side"
  size       = var.size / 2
  depends_on = [module.first]
}
