//! Moves the changes of a run's files between a disk and the coordinator, in bounded batches.

use std::collections::HashSet;
use std::io;
use std::sync::{Arc, Mutex, MutexGuard, PoisonError};
use std::time::{Duration, Instant};

use anyhow::ensure;
use bytes::Bytes;
use hectare_proto::cluster::{ChunkNames, Chunks, Entry, Tree};
use hectare_retry::jittered;
use tokio::sync::mpsc;
use tokio::task::spawn_blocking;
use tonic::{Response, Status};

use super::disk::Next;
use super::{Mirror, Pages, Restored, Restorer, chunks_of, pages_of, read_page};
use crate::chunks::{self, MOST_AT_ONCE};
use hectare_client::{Connection, describe, is_transient};

/// The coordinator's store of chunks, for one state or one run.
#[derive(Clone)]
pub struct ChunkClient {
    pub connection: Connection,
    pub scope: String,
}

impl ChunkClient {
    /// What has changed on the mirror's disk. Its contents are durable when this returns.
    pub async fn push(&self, mirror: &Arc<Mutex<Mirror>>) -> anyhow::Result<Vec<Entry>> {
        let (sender, chunks) = mpsc::channel(MOST_AT_ONCE);
        let scanning = mirror.clone();
        let scan = spawn_blocking(move || {
            let mut keep = |hash, chunk| sender.blocking_send((hash, chunk)).map_err(io::Error::other);
            lock(&scanning).scan(&mut keep)
        });
        let (uploaded, scanned) = tokio::join!(self.upload(chunks), scan);
        uploaded?;
        Ok(lock(mirror).remember(scanned??))
    }

    /// Makes the mirror hold the tree's inventories. `pages` are those at hand; it is left with the tree's.
    pub async fn check_out(&self, mirror: &Arc<Mutex<Mirror>>, tree: &Tree, pages: &mut Pages) -> anyhow::Result<()> {
        let wanted: HashSet<_> = pages_of(tree).collect();
        pages.retain(|hash, _| wanted.contains(hash));
        let missing: Vec<_> = wanted.into_iter().filter(|hash| !pages.contains_key(*hash)).cloned().collect();
        for batch in missing.chunks(MOST_AT_ONCE) {
            for (hash, page) in batch.iter().zip(self.get(batch).await?) {
                pages.insert(hash.clone(), Arc::new(read_page(page)?));
            }
        }
        let comparing = mirror.clone();
        let tree = tree.clone();
        let pages = pages.clone();
        let changes = spawn_blocking(move || lock(&comparing).changes_to_reach(&tree, &pages)).await??;
        let mirror = mirror.clone();
        self.download_for(changes, move |changes, next| lock(&mirror).write_sent(changes, next)).await
    }

    /// Writes changes that were made elsewhere to the mirror's disk.
    pub async fn pull(&self, mirror: &Arc<Mutex<Mirror>>, changes: Vec<Entry>) -> anyhow::Result<()> {
        let mirror = mirror.clone();
        self.download_for(changes, move |changes, next| lock(&mirror).write_changes(changes, next)).await
    }

    /// Writes a run's changes to the submitter's disk.
    pub async fn restore(&self, restorer: &Arc<Mutex<Restorer>>, changes: Vec<Entry>) -> anyhow::Result<Restored> {
        let restorer = restorer.clone();
        self.download_for(changes, move |changes, next| Ok(lock(&restorer).write(changes, next)?)).await
    }

    /// Has `write` block on another thread while the chunks of the changes arrive.
    async fn download_for<T: Send + 'static>(
        &self,
        changes: Vec<Entry>,
        write: impl FnOnce(&[Entry], Next) -> anyhow::Result<T> + Send + 'static,
    ) -> anyhow::Result<T> {
        let (sender, mut chunks) = mpsc::channel(MOST_AT_ONCE);
        let hashes = chunks_of(&changes).cloned().collect();
        let write = spawn_blocking(move || {
            write(&changes, &mut || chunks.blocking_recv().ok_or_else(|| io::ErrorKind::UnexpectedEof.into()))
        });
        let (downloaded, written) = tokio::join!(self.download(hashes, sender), write);
        downloaded.and(written?)
    }

    async fn upload(&self, mut found: mpsc::Receiver<(Bytes, Bytes)>) -> anyhow::Result<()> {
        let mut batch = Vec::new();
        loop {
            let next = found.recv().await;
            let is_last = next.is_none();
            batch.extend(next);
            if batch.len() == MOST_AT_ONCE || is_last && !batch.is_empty() {
                self.upload_missing(std::mem::take(&mut batch)).await?;
            }
            if is_last {
                return Ok(());
            }
        }
    }

    async fn upload_missing(&self, batch: Vec<(Bytes, Bytes)>) -> anyhow::Result<()> {
        let names = self.names(batch.iter().map(|(hash, _)| hash.clone()).collect());
        let missing = patiently(self, || async { self.connection.files().find_missing(names.clone()).await }).await;
        let mut missing: HashSet<Bytes> = missing.map_err(describe)?.hashes.into_iter().collect();
        let chunks: Vec<Bytes> =
            batch.into_iter().filter(|(hash, _)| missing.remove(hash)).map(|(_, chunk)| chunk).collect();
        if !chunks.is_empty() {
            let request = Chunks { scope: self.scope.clone(), chunks };
            patiently(self, || async { self.connection.files().put(request.clone()).await }).await.map_err(describe)?;
        }
        Ok(())
    }

    async fn download(&self, hashes: Vec<Bytes>, to: mpsc::Sender<Bytes>) -> anyhow::Result<()> {
        for batch in hashes.chunks(MOST_AT_ONCE) {
            for chunk in self.get(batch).await? {
                if to.send(chunk).await.is_err() {
                    // The writer has failed, and says why.
                    return Ok(());
                }
            }
        }
        Ok(())
    }

    async fn get(&self, hashes: &[Bytes]) -> anyhow::Result<Vec<Bytes>> {
        let found = patiently(self, || async { self.connection.files().get(self.names(hashes.to_vec())).await }).await;
        let found = found.map_err(describe)?.chunks;
        let is_right = found.iter().map(|chunk| chunks::hash(chunk)).eq(hashes.iter().cloned());
        ensure!(is_right, "the coordinator sent other contents than were asked for");
        Ok(found)
    }

    fn names(&self, hashes: Vec<Bytes>) -> ChunkNames {
        ChunkNames { scope: self.scope.clone(), hashes }
    }
}

/// Repeats a call whose connection fails, for as long as the connection's patience lasts.
pub(super) async fn patiently<T, F: Future<Output = Result<Response<T>, Status>>>(
    chunk_client: &ChunkClient,
    call: impl Fn() -> F,
) -> Result<T, Status> {
    let deadline = Instant::now() + chunk_client.connection.patience;
    loop {
        match call().await {
            Err(status) if is_transient(&status) && Instant::now() < deadline => {}
            answer => return answer.map(Response::into_inner),
        }
        tokio::time::sleep(jittered(Duration::from_millis(300))).await;
    }
}

fn lock<T>(shared: &Mutex<T>) -> MutexGuard<'_, T> {
    shared.lock().unwrap_or_else(PoisonError::into_inner)
}
