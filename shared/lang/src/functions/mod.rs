//! The built-in functions, except those that need the evaluator: `try`, `can`, `convert` and the two that render templates.

mod assume;
mod call;
mod charset;
mod conversion;
mod crypto;
mod encoding;
mod files;
mod format;
mod glob;
mod gzip;
mod host;
mod lists;
mod maps;
mod network;
mod numbers;
mod patterns;
mod re2;
mod sets;
mod strings;
mod time;
mod yaml;

use std::sync::LazyLock;

pub use call::{CallError, Function, Param};
pub use files::clean_path;
pub use glob::Pattern;
pub use host::{EmptyHost, FileKind, Host, Phase, Withheld};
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
        let families = [
            assume::functions(),
            conversion::functions(),
            crypto::functions(),
            encoding::functions(),
            files::functions(),
            format::functions(),
            lists::functions(),
            maps::functions(),
            network::functions(),
            numbers::functions(),
            patterns::functions(),
            sets::functions(),
            strings::functions(),
            time::functions(),
        ];
        let mut all: Vec<Function> = families.into_iter().flatten().collect();
        all.sort_by_key(|function| function.name);
        all
    });
    &ALL
}
