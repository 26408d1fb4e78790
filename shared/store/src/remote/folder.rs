//! A folder as an object store, for the journal of a state whose backend has no place for one.

use std::fs::{self, File};
use std::io::{self, Write};
use std::path::PathBuf;

use async_trait::async_trait;
use bytes::Bytes;

use super::{Objects, Result};
use crate::StoreError;
use crate::local::{cannot, unless_missing};

const UNFINISHED: &str = ".unfinished";

pub struct Folder(pub PathBuf);

#[async_trait]
impl Objects for Folder {
    fn describe(&self, name: &str) -> String {
        self.0.join(name).display().to_string()
    }

    async fn get(&self, name: &str) -> Result<Option<Bytes>> {
        let path = self.0.join(name);
        Ok(unless_missing(tokio::fs::read(&path).await).map_err(cannot("read", &path))?.map(Bytes::from))
    }

    async fn put(&self, name: &str, content: Bytes) -> Result<()> {
        let folder = self.0.clone();
        let path = self.0.join(name);
        let write = move || {
            let is_new = !folder.exists();
            fs::create_dir_all(&folder)?;
            // The name is always the same, so that the next write replaces what a killed one left.
            unless_missing(fs::remove_file(folder.join(UNFINISHED)))?;
            let mut new = tempfile::Builder::new().prefix(UNFINISHED).rand_bytes(0).tempfile_in(&folder)?;
            new.write_all(&content)?;
            new.as_file().sync_all()?;
            new.persist(path)?;
            // The folder, and its parent in the data folder, may both be new.
            let mut changed = folder.ancestors().take(if is_new { 3 } else { 1 }).filter(|folder| folder.is_dir());
            changed.try_for_each(|folder| File::open(folder)?.sync_all())
        };
        tokio::task::spawn_blocking(write)
            .await
            .map_err(io::Error::other)
            .flatten()
            .map_err(cannot("write in", &self.0))
    }

    async fn delete(&self, name: &str) -> Result<()> {
        let path = self.0.join(name);
        unless_missing(tokio::fs::remove_file(&path).await).map(drop).map_err(cannot("remove", &path))
    }

    async fn list(&self, prefix: &str) -> Result<Vec<String>, StoreError> {
        let entries = unless_missing(fs::read_dir(&self.0).and_then(Iterator::collect::<io::Result<Vec<_>>>));
        let entries = entries.map_err(cannot("list", &self.0))?.into_iter().flatten();
        Ok(entries
            .filter_map(|entry| entry.file_name().into_string().ok())
            .filter(|it| it.starts_with(prefix))
            .collect())
    }
}
