//! The built-in functions, except those that need the evaluator: `try`, `can`, `convert` and the two that render templates.

mod call;
mod host;

use std::sync::LazyLock;

pub use call::{CallError, Function, Param};
pub use host::{FileKind, Host, Phase};
use rustc_hash::FxHashMap;

/// The function of that name, which may start with `core::`.
pub fn lookup(name: &str) -> Option<&'static Function> {
    static BY_NAME: LazyLock<FxHashMap<&str, &Function>> =
        LazyLock::new(|| all().iter().map(|function| (function.name, function)).collect());
    BY_NAME.get(name.strip_prefix("core::").unwrap_or(name)).copied()
}

/// Every function, by name.
pub fn all() -> &'static [Function] {
    static ALL: LazyLock<Vec<Function>> = LazyLock::new(|| {
        let families: [Vec<Function>; 0] = [];
        let mut all: Vec<Function> = families.into_iter().flatten().collect();
        all.sort_by_key(|function| function.name);
        all
    });
    &ALL
}
