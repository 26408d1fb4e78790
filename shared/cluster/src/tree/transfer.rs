//! Moves a mirror's changes to and from the coordinator, in bounded batches.

use std::collections::HashSet;
use std::io;
use std::sync::{Arc, Mutex, PoisonError};
use std::time::{Duration, Instant};

use anyhow::ensure;
use bytes::Bytes;
use hectare_proto::cluster::{ChunkNames, Chunks, Entry};
use tokio::sync::mpsc;
use tokio::task::spawn_blocking;
use tonic::{Response, Status};

use super::{Mirror, chunks_of};
use crate::chunks::{self, MOST_AT_ONCE};
use crate::link::LEASE;
use crate::{Connection, describe, is_transient};

/// The coordinator's store of chunks, for one state or one run.
#[derive(Clone)]
pub struct Depot {
    pub connection: Connection,
    pub scope: String,
}

impl Depot {
    /// What has changed on the mirror's disk. Its contents are durable when this returns.
    pub async fn push(&self, mirror: &Arc<Mutex<Mirror>>) -> anyhow::Result<Vec<Entry>> {
        let (sender, chunks) = mpsc::channel(MOST_AT_ONCE);
        let scanning = mirror.clone();
        let scan = spawn_blocking(move || {
            let mut keep = |hash, chunk| sender.blocking_send((hash, chunk)).map_err(io::Error::other);
            scanning.lock().unwrap_or_else(PoisonError::into_inner).scan(&mut keep)
        });
        let (uploaded, scanned) = tokio::join!(self.upload(chunks), scan);
        uploaded?;
        let (changes, known) = scanned??;
        mirror.lock().unwrap_or_else(PoisonError::into_inner).remember(known);
        Ok(changes)
    }

    /// Writes changes that were made elsewhere to the mirror's disk.
    pub async fn pull(&self, mirror: &Arc<Mutex<Mirror>>, changes: Vec<Entry>) -> anyhow::Result<()> {
        let (sender, mut chunks) = mpsc::channel(MOST_AT_ONCE);
        let (hashes, mirror) = (chunks_of(&changes).cloned().collect(), mirror.clone());
        let write = spawn_blocking(move || {
            let mut next = || chunks.blocking_recv().ok_or_else(|| io::ErrorKind::UnexpectedEof.into());
            mirror.lock().unwrap_or_else(PoisonError::into_inner).write(&changes, &mut next)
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
        let missing = patiently(|| async { self.connection.files().find_missing(names.clone()).await }).await?;
        let mut missing: HashSet<Bytes> = missing.hashes.into_iter().collect();
        let chunks: Vec<Bytes> =
            batch.into_iter().filter(|(hash, _)| missing.remove(hash)).map(|(_, chunk)| chunk).collect();
        if !chunks.is_empty() {
            let request = Chunks { scope: self.scope.clone(), chunks };
            patiently(|| async { self.connection.files().put(request.clone()).await }).await?;
        }
        Ok(())
    }

    async fn download(&self, hashes: Vec<Bytes>, to: mpsc::Sender<Bytes>) -> anyhow::Result<()> {
        for batch in hashes.chunks(MOST_AT_ONCE) {
            let found = patiently(|| async { self.connection.files().get(self.names(batch.to_vec())).await }).await?;
            let is_right = found.chunks.iter().map(|chunk| chunks::hash(chunk)).eq(batch.iter().cloned());
            ensure!(is_right, "the coordinator sent other contents than were asked for");
            for chunk in found.chunks {
                if to.send(chunk).await.is_err() {
                    // The writer has failed, and says why.
                    return Ok(());
                }
            }
        }
        Ok(())
    }

    fn names(&self, hashes: Vec<Bytes>) -> ChunkNames {
        ChunkNames { scope: self.scope.clone(), hashes }
    }
}

/// Outlasts any break that a worker's link outlasts.
async fn patiently<T, F: Future<Output = Result<Response<T>, Status>>>(call: impl Fn() -> F) -> anyhow::Result<T> {
    let deadline = Instant::now() + LEASE;
    loop {
        match call().await {
            Err(status) if is_transient(&status) && Instant::now() < deadline => {}
            answer => return answer.map(Response::into_inner).map_err(describe),
        }
        tokio::time::sleep(Duration::from_millis(300)).await;
    }
}
