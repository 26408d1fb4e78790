//! Version constraints such as `>= 1.2, ~> 1.4.0`, whose operators mean something else in the semver crate.
//!
//! There is one syntax, and the peers read it by two sets of rules:
//!
//! | | [`LanguageConstraints`] | [`PackageConstraints`] |
//! |---|---|---|
//! | Chooses among | Releases of the language, for `required_version` | Releases of a provider or a module |
//! | `~> 1` | Has no upper bound | Stays below 2 |
//! | A version | Has any count of numbers | Has at most three, and a suffix that semver allows |
//! | An empty text | Is invalid | Allows every release |

mod language;
mod package;
mod syntax;
#[cfg(test)]
mod tests;

pub use language::LanguageConstraints;
pub use package::{PackageConstraints, parse_version};
pub use syntax::InvalidConstraint;
