//! What functions need from outside: files, time and randomness.

use std::io;
use std::time::SystemTime;

/// Paths are relative to the root module's folder, or absolute; `~` has been expanded.
pub trait Host {
    fn read_file(&self, path: &str) -> io::Result<Vec<u8>>;
    /// Follows symbolic links. A path that does not exist is [`io::ErrorKind::NotFound`].
    fn file_kind(&self, path: &str) -> io::Result<FileKind>;
    /// The regular files at any depth below `directory`, relative to it, with forward slashes.
    fn list_files(&self, directory: &str) -> io::Result<Vec<String>>;
    /// The absolute path that relative ones start from.
    fn cwd(&self) -> &str;
    fn home(&self) -> Option<&str>;
    fn now(&self) -> SystemTime;
    fn fill_random(&self, bytes: &mut [u8]);
    fn phase(&self) -> Phase;
}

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
