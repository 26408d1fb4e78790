//! The fingerprints of an embedded run, in the data folder.

use std::fs;
use std::io::{self, Write};
use std::path::PathBuf;

use async_trait::async_trait;
use hectare_run::FingerprintStore;

use crate::workdir::Workdir;

pub struct LocalFingerprintStore {
    folder: PathBuf,
    workspace: String,
}

impl LocalFingerprintStore {
    pub fn of(workdir: &Workdir) -> LocalFingerprintStore {
        LocalFingerprintStore { folder: workdir.data.join("fingerprints"), workspace: workdir.workspace.clone() }
    }

    /// A temporary file is for its owner alone.
    fn replace(&self, change: &dyn Fn(&[u8]) -> Vec<u8>) -> io::Result<()> {
        fs::create_dir_all(&self.folder)?;
        // A run with `-lock=false` may be here too.
        let folder = fs::File::open(&self.folder)?;
        folder.lock()?;
        let stored = fs::read(self.folder.join(&self.workspace)).unwrap_or_default();
        let mut file = tempfile::NamedTempFile::new_in(&self.folder)?;
        file.write_all(&change(&stored))?;
        file.persist(self.folder.join(&self.workspace))?;
        Ok(())
    }
}

#[async_trait]
impl FingerprintStore for LocalFingerprintStore {
    async fn read(&self) -> Vec<u8> {
        fs::read(self.folder.join(&self.workspace)).unwrap_or_default()
    }

    async fn update(&self, change: &(dyn for<'a> Fn(&'a [u8]) -> Vec<u8> + Sync)) {
        // The old ones may vouch for an object that has since been found to differ.
        if self.replace(change).is_err() {
            let _ = fs::remove_file(self.folder.join(&self.workspace));
        }
    }
}
