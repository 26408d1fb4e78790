//! What functions may use before a run starts, in module sources and backend blocks.

use std::io;
use std::time::SystemTime;

use hectare_lang::functions::{FileKind, Host, Phase};
use hectare_run::{DiskFiles, Files};
use rand::RngCore;

use super::Workdir;

pub struct EarlyHost<'a> {
    workdir: &'a Workdir,
    files: DiskFiles,
    phase: Phase,
}

impl EarlyHost<'_> {
    pub fn new(workdir: &Workdir) -> EarlyHost<'_> {
        EarlyHost { workdir, files: DiskFiles { root: workdir.root.clone().into() }, phase: Phase::Validate }
    }

    /// A test's variables are evaluated once, so `uuid` and `timestamp` have values.
    pub fn for_tests(workdir: &Workdir) -> EarlyHost<'_> {
        EarlyHost { phase: Phase::Apply { timestamp: SystemTime::now() }, ..EarlyHost::new(workdir) }
    }
}

impl Host for EarlyHost<'_> {
    fn read_file(&self, path: &str) -> io::Result<Vec<u8>> {
        self.files.read_file(path)
    }

    fn file_kind(&self, path: &str) -> io::Result<FileKind> {
        self.files.file_kind(path)
    }

    fn list_files(&self, directory: &str) -> io::Result<Vec<String>> {
        self.files.list_files(directory)
    }

    fn cwd(&self) -> &str {
        &self.workdir.root
    }

    fn home(&self) -> Option<&str> {
        self.workdir.home.as_deref()
    }

    fn now(&self) -> SystemTime {
        SystemTime::now()
    }

    fn fill_random(&self, bytes: &mut [u8]) {
        rand::thread_rng().fill_bytes(bytes);
    }

    fn phase(&self) -> Phase {
        self.phase
    }
}
