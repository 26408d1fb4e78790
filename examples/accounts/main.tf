# One baseline in many AWS accounts, in one run. On a cluster the accounts spread over the workers.
#
#   hectare apply -var='accounts={ dev = "111111111111", prod = "222222222222" }'
#
# Your credentials must be able to assume var.role in each. To retire an account, first name it in var.retired and
# apply: destroying its objects still needs its provider.

terraform {
  required_providers {
    aws = { source = "hashicorp/aws", version = "~> 6.0" }
  }
}

variable "accounts" {
  description = "The id of each account, by its name."
  type        = map(string)
}

variable "retired" {
  type    = set(string)
  default = []
}

variable "role" {
  type    = string
  default = "OrganizationAccountAccessRole"
}

provider "aws" {
  alias               = "account"
  for_each            = var.accounts
  region              = "us-east-1"
  allowed_account_ids = [each.value]
  assume_role {
    role_arn = "arn:aws:iam::${each.value}:role/${var.role}"
  }
}

module "baseline" {
  source    = "./baseline"
  for_each  = setsubtract(keys(var.accounts), var.retired)
  providers = { aws = aws.account[each.key] }
  name      = each.key
}

output "audit_roles" {
  value = { for name, baseline in module.baseline : name => baseline.audit_role }
}
