//! `terraform.tfstate`, version 4, as Terraform (0.13 and later) and OpenTofu read and write it.

mod checks;
mod doubts;
mod fields;
mod read;
#[cfg(test)]
mod tests;
mod write;

pub use read::read;
pub use write::write;

/// The release of Terraform that hectare gives as its own wherever a format asks for one.
pub const TERRAFORM_VERSION: &str = "1.17.0";

const FORMAT_VERSION: u64 = 4;

#[derive(Debug, PartialEq, Eq, thiserror::Error)]
pub enum StateFileError {
    /// The peers leave such a file when they lock a state that does not exist, and when they are killed.
    #[error("it is empty")]
    Empty,
    #[error("it is encoded as UTF-16, as PowerShell's `>` writes files; convert it to UTF-8")]
    Utf16,
    #[error("it is not UTF-8 text: there is an invalid byte on line {line}")]
    NotUtf8 { line: usize },
    #[error("it is encrypted, and neither an encryption block nor TF_ENCRYPTION gives a method for it")]
    Encrypted,
    #[error("it has format version {0}, which is newer than the version 4 that hectare reads")]
    Newer(u64),
    #[error("it has format version {0}, from before Terraform 0.12; apply it once with Terraform 0.13 to upgrade it")]
    Older(u64),
    #[error("it has no \"version\", so it is not a state file (the output of `show -json` is not one)")]
    Unversioned,
    #[error("it is cut short: the JSON stops on line {line}")]
    Truncated { line: usize },
    /// Ends with the line and column.
    #[error("it is damaged: {0}")]
    Damaged(String),
}
