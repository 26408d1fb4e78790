//! The error of a conversion or an encoding: what is wrong, and where in the value.

use crate::{MAX_DEPTH, Path, PathStep};

/// Displays as the message alone, in the peers' words. The message holds no part of a marked value.
#[derive(Clone, Debug, PartialEq, thiserror::Error)]
#[error("{message}")]
pub struct ValueError {
    pub path: Path,
    pub message: String,
}

pub type ConvertError = ValueError;

impl ValueError {
    pub fn new(message: impl Into<String>) -> Self {
        Self { path: Path::default(), message: message.into() }
    }

    /// The same error, seen from the collection that holds the offending value at `step`.
    pub fn within(mut self, step: PathStep) -> Self {
        self.path.0.insert(0, step);
        self
    }

    /// The message after its path, as in `.tags["a"]: string required`.
    pub fn with_path(&self) -> String {
        if self.path.0.is_empty() { self.message.clone() } else { format!("{}: {}", self.path, self.message) }
    }

    pub(crate) fn too_deep() -> Self {
        Self::new(format!("value is nested more than {MAX_DEPTH} levels deep"))
    }

    pub(crate) fn marked() -> Self {
        Self::new("value is sensitive or ephemeral, so it cannot be serialized")
    }

    pub(crate) fn required(ty: &crate::Type) -> Self {
        Self::new(format!("{} required", ty.constraint_name()))
    }
}
