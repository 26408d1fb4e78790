//! All that `hectare` does in one way on Linux and in another on macOS. Each system's module has the same items.
//!
//! The coordinator and the worker are for Linux alone, and call it directly.

#[cfg_attr(target_os = "linux", path = "linux.rs")]
#[cfg_attr(target_os = "macos", path = "macos.rs")]
mod system;

pub use system::{Watcher, children_of, container_memory, die_with_parent, resident_memory};

/// A path where a [`Watcher`] has seen something happen.
pub struct Change {
    pub path: String,
    /// It has come or gone, with all that it holds.
    pub is_replaced: bool,
}

#[cfg(test)]
mod tests {
    use std::process::{Command, Stdio};

    #[test]
    fn a_child_is_found_with_its_memory() {
        let mut child = Command::new("cat").stdin(Stdio::piped()).spawn().unwrap();
        assert!(super::children_of(std::process::id()).contains(&child.id()));
        assert!(super::children_of(child.id()).is_empty());
        assert!(super::resident_memory(std::process::id()).is_some_and(|bytes| bytes > 100_000));
        child.wait().unwrap();
        assert_eq!(super::resident_memory(child.id()), None);
    }
}
