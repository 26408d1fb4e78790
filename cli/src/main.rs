//! Plans and applies Terraform and OpenTofu configurations.

fn main() {}
