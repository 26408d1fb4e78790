//! A place for sealed values by name: etcd, a folder, or a bucket.

use std::io::{self, Write};
use std::path::{Path, PathBuf};
use std::sync::Arc;

use async_trait::async_trait;
use hectare_store::StoreError;

use super::bucket::Bucket;
use super::{Keyring, Stored, compute};

/// Names are parts joined by slashes, and no part needs escaping.
#[async_trait]
pub trait BlobStore: Send + Sync {
    /// Durable when it returns.
    async fn put(&self, values: Vec<(String, Vec<u8>)>) -> Stored<()>;
    async fn fetch(&self, keys: &[String]) -> Stored<Vec<Option<Vec<u8>>>>;
    async fn holds(&self, keys: &[String]) -> Stored<Vec<bool>>;
    /// `prefix` is empty or ends in a slash.
    async fn keys(&self, prefix: &str) -> Stored<Vec<String>>;
    async fn remove(&self, keys: &[String]) -> Stored<()>;
}

pub(super) async fn open(place: &str) -> anyhow::Result<Arc<dyn BlobStore>> {
    match place.split_once("://") {
        Some(("s3", place)) => Ok(Arc::new(Bucket::open(place).await?)),
        Some((scheme, _)) => anyhow::bail!("{scheme}:// is not supported; give a folder, or s3://BUCKET/PREFIX"),
        None => {
            std::fs::create_dir_all(place)?;
            Ok(Arc::new(Folder(Path::new(place).canonicalize()?)))
        }
    }
}

/// Seals anew all that an old key sealed, and counts it. Nothing else may be writing. It can be cut off and repeated.
pub(super) async fn reseal(blob_store: &dyn BlobStore, keyring: &Keyring) -> Stored<usize> {
    let mut count = 0;
    for keys in blob_store.keys("").await?.chunks(64) {
        let found = keys.iter().zip(blob_store.fetch(keys).await?).filter_map(|(key, value)| Some((key, value?)));
        let stale = found.filter(|(_, sealed)| !keyring.is_current(sealed));
        let fresh = stale.map(|(key, sealed)| Ok((key.clone(), keyring.seal(key, &keyring.open(key, &sealed)?))));
        let fresh: Vec<_> = fresh.collect::<Stored<_>>()?;
        count += fresh.len();
        blob_store.put(fresh).await?;
    }
    Ok(count)
}

/// Only blobs are kept outside etcd, and their place may hold other things beside them.
pub(super) fn within_blobs(prefix: &str) -> &str {
    if prefix.is_empty() { "blobs/" } else { prefix }
}

struct Folder(PathBuf);

impl Folder {
    async fn with<T: Send + 'static>(&self, work: impl FnOnce(&Path) -> io::Result<T> + Send + 'static) -> Stored<T> {
        let base = self.0.clone();
        compute(move || work(&base).map_err(|error| StoreError::Unavailable(format!("{}: {error}", base.display()))))
            .await
    }

    async fn each<T: Send + 'static>(
        &self,
        keys: &[String],
        work: fn(PathBuf) -> io::Result<T>,
    ) -> Stored<Vec<Option<T>>> {
        let keys = keys.to_vec();
        let absent = |error: &io::Error| error.kind() == io::ErrorKind::NotFound;
        let attempt =
            move |path| work(path).map(Some).or_else(|error| if absent(&error) { Ok(None) } else { Err(error) });
        self.with(move |base| keys.iter().map(|key| attempt(base.join(key))).collect()).await
    }
}

#[async_trait]
impl BlobStore for Folder {
    async fn put(&self, values: Vec<(String, Vec<u8>)>) -> Stored<()> {
        self.with(move |base| {
            let mut folders = std::collections::BTreeSet::new();
            for (key, value) in values {
                let path = base.join(key);
                let folder = path.parent().unwrap_or(base);
                std::fs::create_dir_all(folder)?;
                let mut file = tempfile::NamedTempFile::new_in(folder)?;
                file.write_all(&value)?;
                file.as_file().sync_all()?;
                file.persist(&path)?;
                folders.extend(folder.ancestors().take_while(|folder| folder.starts_with(base)).map(Path::to_owned));
            }
            folders.into_iter().try_for_each(|folder| std::fs::File::open(folder)?.sync_all())
        })
        .await
    }

    async fn fetch(&self, keys: &[String]) -> Stored<Vec<Option<Vec<u8>>>> {
        self.each(keys, std::fs::read).await
    }

    async fn holds(&self, keys: &[String]) -> Stored<Vec<bool>> {
        Ok(self.each(keys, std::fs::metadata).await?.iter().map(Option::is_some).collect())
    }

    async fn keys(&self, prefix: &str) -> Stored<Vec<String>> {
        let prefix = within_blobs(prefix).to_owned();
        self.with(move |base| {
            let mut keys = Vec::new();
            let start = base.join(prefix);
            for entry in start.exists().then(|| walkdir::WalkDir::new(start)).into_iter().flatten() {
                let entry = entry?;
                let is_partial = entry.file_name().as_encoded_bytes().starts_with(b".");
                let key = entry.path().strip_prefix(base).ok().and_then(Path::to_str).map(str::to_owned);
                keys.extend(key.filter(|_| entry.file_type().is_file() && !is_partial));
            }
            Ok(keys)
        })
        .await
    }

    async fn remove(&self, keys: &[String]) -> Stored<()> {
        self.each(keys, std::fs::remove_file).await.map(drop)
    }
}
