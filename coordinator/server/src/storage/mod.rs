//! All that the coordinator stores, encrypted: records in etcd, and chunks in etcd or in a blob store.

mod blob_store;
mod bucket;
mod chunk_store;
mod connection;
mod election;
mod etcd;
mod keyring;
mod usage;

use std::sync::Arc;

use anyhow::Context;
pub use blob_store::BlobStore;
pub use chunk_store::ChunkStore;
pub use connection::EtcdOptions;
pub use election::Candidate;
pub use etcd::{Etcd, Found, Write};
use futures::future::OptionFuture;
use hectare_store::StoreError;
pub use keyring::Keyring;
use percent_encoding::{AsciiSet, NON_ALPHANUMERIC, percent_decode_str, utf8_percent_encode};
use sha2::{Digest, Sha256};

pub type Stored<T> = Result<T, StoreError>;

/// Holds the key that names chunks. It is never replaced, so that the state key can be.
const NAMING_KEY: &str = "naming-key";

/// Holds the version of the keys and their values. Version 1 has no such key.
const FORMAT_KEY: &str = "format";
const FORMAT: u32 = 2;

#[derive(Clone)]
pub struct Storage {
    pub etcd: Arc<Etcd>,
    /// For states, which are always in etcd.
    pub snapshots: ChunkStore,
    /// For files, plans and logs.
    pub blobs: ChunkStore,
    blobs_are_in_etcd: bool,
    /// Tells this cluster from any other, also after a restore or a new state key.
    pub cluster_id: [u8; 32],
}

impl Storage {
    pub async fn open(etcd: Arc<Etcd>, blobs: Option<&str>) -> anyhow::Result<Storage> {
        let naming_key = naming_key(&etcd).await?;
        claim_format(&etcd).await?;
        let elsewhere =
            OptionFuture::from(blobs.map(blob_store::open)).await.transpose().context("cannot use --blobs")?;
        if etcd.keyring.has_old_keys() {
            for blob_store in elsewhere.iter().cloned().chain([etcd.clone() as Arc<dyn BlobStore>]) {
                let count = blob_store::reseal(blob_store.as_ref(), &etcd.keyring)
                    .await
                    .context("cannot replace the state key")?;
                tracing::info!(count, "encrypted values anew with the present key");
            }
        }
        let chunk_store =
            |blob_store: Arc<dyn BlobStore>| ChunkStore::new(blob_store, etcd.keyring.clone(), naming_key.clone());
        Ok(Storage {
            cluster_id: Sha256::new().chain_update("cluster id").chain_update(&naming_key).finalize().into(),
            snapshots: chunk_store(etcd.clone()),
            blobs_are_in_etcd: elsewhere.is_none(),
            blobs: chunk_store(elsewhere.unwrap_or_else(|| etcd.clone())),
            etcd,
        })
    }

    /// The rest of etcd is for states.
    pub async fn check_room_for_blobs(&self, bytes: usize) -> Stored<()> {
        if !self.blobs_are_in_etcd {
            return Ok(());
        }
        let (used, quota) = self.etcd.usage().await?;
        if used + bytes as u64 <= quota / 2 {
            return Ok(());
        }
        Err(StoreError::NoRoom(
            "etcd is half full, so it takes no more files or logs; give the coordinator --blobs".into(),
        ))
    }
}

/// Reading it also shows, before anything is written, that the state key is the right one.
async fn naming_key(etcd: &Etcd) -> Stored<Vec<u8>> {
    if let Some(found) = etcd.get(NAMING_KEY).await?.0 {
        return Ok(found.value);
    }
    let key = rand::random::<[u8; 32]>().to_vec();
    etcd.commit(Write::default().put(etcd, NAMING_KEY, &key)).await?;
    Ok(key)
}

/// Later versions only add keys and fields, so there is nothing to migrate. What a later release has added, this one
/// would ignore, or drop when it writes.
async fn claim_format(etcd: &Etcd) -> anyhow::Result<()> {
    let stored: u32 = etcd.get(FORMAT_KEY).await?.0.map_or(1, |found| found.value);
    anyhow::ensure!(
        stored <= FORMAT,
        "etcd holds format version {stored}, and this release reads versions up to {FORMAT}"
    );
    if stored < FORMAT {
        etcd.commit(Write::default().put(etcd, FORMAT_KEY, &FORMAT)).await?;
    }
    Ok(())
}

/// A user's name as one part of a key or of a path.
pub fn escape(name: &str) -> String {
    const SPECIAL: &AsciiSet = &NON_ALPHANUMERIC.remove(b'-').remove(b'_');
    utf8_percent_encode(name, SPECIAL).to_string()
}

/// A state's name as one part of a file's path, which may have 255 bytes. A name that is too long gives a digest,
/// after a character that `escape` never leaves.
pub fn path_part(name: &str) -> String {
    Some(escape(name)).filter(|part| part.len() <= 255).unwrap_or_else(|| format!("~{:x}", Sha256::digest(name)))
}

pub fn unescape(part: &str) -> String {
    percent_decode_str(part).decode_utf8_lossy().into_owned()
}

pub fn unreadable(what: &str, cause: impl std::fmt::Display) -> StoreError {
    StoreError::Unreadable(format!("cannot read {what}: {cause}"))
}

/// Keeps long computations off the threads that answer calls.
pub async fn compute<T: Send + 'static>(work: impl FnOnce() -> Stored<T> + Send + 'static) -> Stored<T> {
    tokio::task::spawn_blocking(work).await.map_err(|error| StoreError::Unavailable(error.to_string()))?
}
