//! What functions need from outside: files, time and randomness.

use std::io;
use std::time::SystemTime;

use super::Pattern;

/// Paths are relative to the root module's folder, or absolute; `~` has been expanded.
pub trait Host {
    fn read_file(&self, path: &str) -> io::Result<Vec<u8>>;
    /// Follows symbolic links. A path that does not exist is [`io::ErrorKind::NotFound`].
    fn file_kind(&self, path: &str) -> io::Result<FileKind>;
    /// The regular files at any depth below `directory`, relative to it, with forward slashes. Those that do not
    /// match `wanted` may be left out.
    fn list_files(&self, directory: &str, wanted: &Pattern) -> io::Result<Vec<String>>;
    /// The absolute path that relative ones start from.
    fn cwd(&self) -> &str;
    fn home(&self) -> Option<&str>;
    fn now(&self) -> SystemTime;
    fn fill_random(&self, bytes: &mut [u8]);
    fn phase(&self) -> Phase;

    /// Whether the configuration asks for a release after Terraform 1.15 or OpenTofu 1.11. The few expressions whose
    /// results those releases have changed go by this.
    fn is_later_release(&self) -> bool {
        false
    }
}

/// A host with no files and no randomness, for a configuration that is only loaded.
pub struct EmptyHost;

impl Host for EmptyHost {
    fn read_file(&self, _: &str) -> io::Result<Vec<u8>> {
        Err(io::ErrorKind::NotFound.into())
    }

    fn file_kind(&self, _: &str) -> io::Result<FileKind> {
        Err(io::ErrorKind::NotFound.into())
    }

    fn list_files(&self, _: &str, _: &Pattern) -> io::Result<Vec<String>> {
        Ok(Vec::new())
    }

    fn cwd(&self) -> &str {
        "/"
    }

    fn home(&self) -> Option<&str> {
        None
    }

    fn now(&self) -> SystemTime {
        SystemTime::UNIX_EPOCH
    }

    fn fill_random(&self, _: &mut [u8]) {}

    fn phase(&self) -> Phase {
        Phase::Validate
    }
}

/// The error of a host that was not given a file which may exist. It says which file, and how to send it. `try` and
/// `can` pass it on, since taking the file for absent could plan a destroy.
#[derive(Debug)]
pub struct Withheld(pub String);

impl Withheld {
    pub const SUMMARY: &str = "File not sent to the cluster";
    /// Said instead when the path is a secret.
    pub const UNNAMED: &str = "a sensitive path is not among the files that a run has on a cluster; to send it, name it in \
                               `files { include = [...] }` in hectare.hcl";

    pub fn of(error: &io::Error) -> Option<&Withheld> {
        error.get_ref()?.downcast_ref()
    }
}

impl std::fmt::Display for Withheld {
    fn fmt(&self, out: &mut std::fmt::Formatter<'_>) -> std::fmt::Result {
        out.write_str(&self.0)
    }
}

impl std::error::Error for Withheld {}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum FileKind {
    File,
    Directory,
    Other,
}

/// Impure functions are unknown until apply. `timestamp` is when the plan was made, which `plantimestamp` returns.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Phase {
    Validate,
    Plan { timestamp: SystemTime },
    Apply { timestamp: SystemTime },
}
