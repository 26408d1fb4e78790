# Limits for each account's provider. Terraform and OpenTofu do not read this file.

provider "aws.account" {
  writes = 5
  reads  = 20
}
