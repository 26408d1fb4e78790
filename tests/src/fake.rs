//! The test provider, as the tests of the binaries use it. See `provider/README.md`.

use std::ffi::OsString;
use std::sync::LazyLock;

pub use hectare_test_provider::{Call, Cloud, environment_for, lives, peak};

/// With these, hectare and the peers find the test provider beside the real ones.
pub fn environment() -> Vec<(&'static str, OsString)> {
    static FOUND: LazyLock<Vec<(&str, OsString)>> =
        LazyLock::new(|| environment_for(&crate::binary("terraform-provider-fake")));
    FOUND.clone()
}
