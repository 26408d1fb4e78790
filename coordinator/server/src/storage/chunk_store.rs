//! Chunks by their SHA-256, compressed and sealed. In the blob store they go by a keyed hash, which tells nothing of them.

use std::collections::HashSet;
use std::sync::Arc;

use bytes::Bytes;
use hectare_store::StoreError;
use hectare_tree::chunks::{self, LARGEST_CHUNK, MOST_AT_ONCE};
use hmac::{Hmac, Mac};
use sha2::Sha256;

use super::blob_store::BlobStore;
use super::{Keyring, Stored, compute, unreadable};

const COMPRESSION_LEVEL: i32 = 3;

#[derive(Clone)]
pub struct ChunkStore {
    blob_store: Arc<dyn BlobStore>,
    keyring: Arc<Keyring>,
    naming_key: Arc<[u8]>,
    prefix: String,
}

impl ChunkStore {
    pub(super) fn new(blob_store: Arc<dyn BlobStore>, keyring: Arc<Keyring>, naming_key: Vec<u8>) -> ChunkStore {
        ChunkStore { blob_store, keyring, naming_key: naming_key.into(), prefix: String::new() }
    }

    /// A part that shares no chunk with any other. `prefix` ends in a slash.
    pub fn section(&self, prefix: String) -> ChunkStore {
        ChunkStore { prefix, ..self.clone() }
    }

    /// Stores contents of any size, and gives their chunks' hashes.
    pub async fn save(&self, contents: Bytes) -> Stored<Vec<Bytes>> {
        let hashed =
            move || Ok(chunks::split(&contents).into_iter().map(|chunk| (chunks::hash(&chunk), chunk)).unzip());
        let (hashes, pieces): (Vec<_>, Vec<_>) = compute(hashed).await?;
        let mut missing: HashSet<_> = self.missing(&hashes).await?.into_iter().collect();
        let new: Vec<_> = hashes.iter().cloned().zip(pieces).filter(|(hash, _)| missing.remove(hash)).collect();
        for batch in new.chunks(MOST_AT_ONCE) {
            self.put(batch.to_vec()).await?;
        }
        Ok(hashes)
    }

    pub async fn load(&self, hashes: &[Bytes]) -> Stored<Vec<u8>> {
        let mut contents = Vec::new();
        for batch in hashes.chunks(MOST_AT_ONCE) {
            self.get(batch).await?.iter().for_each(|chunk| contents.extend_from_slice(chunk));
        }
        Ok(contents)
    }

    pub async fn missing(&self, hashes: &[Bytes]) -> Stored<Vec<Bytes>> {
        let held = self.blob_store.holds(&self.keys(hashes)).await?;
        Ok(hashes.iter().zip(held).filter(|(_, held)| !held).map(|(hash, _)| hash.clone()).collect())
    }

    /// Each chunk comes after its hash.
    pub async fn put(&self, chunks: Vec<(Bytes, Bytes)>) -> Stored<()> {
        let chunk_store = self.clone();
        let seal = move |(hash, chunk): (Bytes, Bytes)| {
            let compressed = zstd::bulk::compress(&chunk, COMPRESSION_LEVEL);
            let key = chunk_store.key(&hash);
            let sealed =
                chunk_store.keyring.seal(&key, &compressed.map_err(|error| StoreError::Refused(error.to_string()))?);
            Ok((key, sealed))
        };
        // etcd refuses a transaction that writes one key twice.
        let mut seen = HashSet::new();
        let distinct = chunks.into_iter().filter(move |(hash, _)| seen.insert(hash.clone()));
        self.blob_store.put(compute(move || distinct.map(seal).collect()).await?).await
    }

    pub async fn get(&self, hashes: &[Bytes]) -> Stored<Vec<Bytes>> {
        let keys = self.keys(hashes);
        let keyring = self.keyring.clone();
        let found = self.blob_store.fetch(&keys).await?;
        let open = move |(key, sealed): (String, Option<Vec<u8>>)| {
            let compressed = keyring.open(&key, &sealed.ok_or_else(|| unreadable(&key, "it is missing"))?)?;
            let mut chunk =
                zstd::bulk::decompress(&compressed, LARGEST_CHUNK).map_err(|error| unreadable(&key, error))?;
            chunk.shrink_to_fit();
            Ok(chunk.into())
        };
        compute(move || keys.into_iter().zip(found).map(open).collect()).await
    }

    /// Removes every other chunk of the section.
    pub async fn keep_only(&self, hashes: &HashSet<Bytes>) -> Stored<()> {
        let kept: HashSet<String> = hashes.iter().map(|hash| self.key(hash)).collect();
        let mut unwanted = self.blob_store.keys(&self.prefix).await?;
        unwanted.retain(|key| !kept.contains(key));
        self.blob_store.remove(&unwanted).await
    }

    fn keys(&self, hashes: &[Bytes]) -> Vec<String> {
        hashes.iter().map(|hash| self.key(hash)).collect()
    }

    /// A name for some bytes that tells nothing of them.
    pub fn pseudonym(&self, bytes: &[u8]) -> String {
        let mac = Hmac::<Sha256>::new_from_slice(&self.naming_key).expect("HMAC takes a key of any length");
        format!("{:x}", mac.chain_update(&self.prefix).chain_update(bytes).finalize().into_bytes())
    }

    fn key(&self, hash: &[u8]) -> String {
        format!("{}{}", self.prefix, self.pseudonym(hash))
    }
}
