# Work that any worker can do: many objects that each take a while. On a cluster, kill a worker while it applies.

variable "objects" {
  type    = number
  default = 120
}

variable "duration" {
  type    = string
  default = "3s"
}

resource "time_sleep" "slow" {
  count           = var.objects
  create_duration = var.duration
}

resource "random_id" "after" {
  count       = var.objects
  byte_length = 8
  keepers     = { slow = time_sleep.slow[count.index].id }
}

output "made" {
  value = length(toset(random_id.after[*].hex))
}
