//! The fingerprints of an embedded run, in the data folder.

use std::fs;
use std::io::{self, Write};
use std::path::PathBuf;

use async_trait::async_trait;
use hectare_run::{FingerprintChange, FingerprintStore, FingerprintTable};

use crate::workdir::Workdir;

pub struct LocalFingerprintStore {
    folder: PathBuf,
    workspace: String,
}

impl LocalFingerprintStore {
    pub fn of(workdir: &Workdir) -> LocalFingerprintStore {
        LocalFingerprintStore { folder: workdir.data.join("fingerprints"), workspace: workdir.workspace.clone() }
    }

    fn stored(&self) -> FingerprintTable {
        FingerprintTable::from_bytes(fs::read(self.folder.join(&self.workspace)).unwrap_or_default())
    }

    /// A temporary file is for its owner alone.
    fn replace(&self, changes: &[FingerprintChange]) -> io::Result<()> {
        fs::create_dir_all(&self.folder)?;
        // A run with `-lock=false` may be here too.
        let folder = fs::File::open(&self.folder)?;
        folder.lock()?;
        let mut table = self.stored();
        table.merge(changes);
        let mut file = tempfile::NamedTempFile::new_in(&self.folder)?;
        file.write_all(&table.to_bytes())?;
        file.persist(self.folder.join(&self.workspace))?;
        Ok(())
    }
}

#[async_trait]
impl FingerprintStore for LocalFingerprintStore {
    async fn read(&self) -> FingerprintTable {
        self.stored()
    }

    async fn merge(&self, changes: Vec<FingerprintChange>) {
        // The old ones may vouch for an object that has since been found to differ.
        if self.replace(&changes).is_err() {
            let _ = fs::remove_file(self.folder.join(&self.workspace));
        }
    }
}
