//! Uploads the pages of a tree that the coordinator lacks, after the chunks that it lacks of their files.

use std::collections::HashSet;
use std::fs;
use std::io;
use std::path::Path;

use bytes::Bytes;
use hectare_proto::cluster::entry::Kind;
use hectare_proto::cluster::{ChunkNames, Chunks};
use tokio::sync::mpsc;
use tokio::task::spawn_blocking;
use tonic::{Code, Response, Status};

use crate::chunks::{MOST_AT_ONCE, MOST_NAMES};
use crate::describe;
use crate::tree::inventory::EncodedPage;
use crate::tree::transfer::patiently;
use crate::tree::{Depot, chunks_of, disk};

/// What was listed is no longer so: a file has changed, or another coordinator has taken over. Sending again mends it.
#[derive(Debug)]
pub(super) struct Outdated(String);

pub(super) async fn upload(mut pages: Vec<(String, EncodedPage)>, depot: &Depot) -> anyhow::Result<()> {
    let store = || depot.connection.repository();
    let hashes = pages.iter().map(|(_, page)| &page.hash);
    let missing = find_missing(depot, hashes, |names| async { store().find_missing_pages(names).await }).await?;
    pages.retain(|(_, page)| missing.contains(&page.hash));
    if pages.is_empty() {
        return Ok(());
    }
    let hashes = pages.iter().flat_map(|(_, page)| chunks_of(&page.page.entries));
    let missing = find_missing(depot, hashes, |names| async { store().find_missing_chunks(names).await }).await?;
    let encoded: Vec<_> = pages.iter().map(|(_, page)| page.bytes.clone()).collect();

    let (sender, chunks) = mpsc::channel(MOST_AT_ONCE);
    let read = spawn_blocking(move || read_missing(&pages, missing, &sender));
    let (uploaded, read) = tokio::join!(put_chunks(depot, chunks), read);
    uploaded?;
    read??;
    for batch in encoded.chunks(MOST_AT_ONCE) {
        let request = Chunks { scope: depot.scope.clone(), chunks: batch.to_vec() };
        match patiently(|| async { store().put_pages(request.clone()).await }).await {
            Err(status) if status.code() == Code::NotFound => return Err(Outdated(status.message().into()).into()),
            answer => answer.map_err(describe)?,
        };
    }
    Ok(())
}

async fn find_missing<F: Future<Output = Result<Response<ChunkNames>, Status>>>(
    depot: &Depot,
    hashes: impl Iterator<Item = &Bytes>,
    ask: impl Fn(ChunkNames) -> F,
) -> anyhow::Result<HashSet<Bytes>> {
    let hashes: Vec<_> = hashes.cloned().collect();
    let mut missing = HashSet::new();
    for batch in hashes.chunks(MOST_NAMES) {
        let names = ChunkNames { scope: depot.scope.clone(), hashes: batch.to_vec() };
        missing.extend(patiently(|| ask(names.clone())).await.map_err(describe)?.hashes);
    }
    Ok(missing)
}

async fn put_chunks(depot: &Depot, mut read: mpsc::Receiver<Bytes>) -> anyhow::Result<()> {
    loop {
        let mut request = Chunks { scope: depot.scope.clone(), chunks: Vec::new() };
        while request.chunks.len() < MOST_AT_ONCE
            && let Some(chunk) = read.recv().await
        {
            request.chunks.push(chunk);
        }
        if request.chunks.is_empty() {
            return Ok(());
        }
        patiently(|| async { depot.connection.repository().put_chunks(request.clone()).await })
            .await
            .map_err(describe)?;
    }
}

/// Only chunks that were listed are sent, so a file that has become a secret since is not.
fn read_missing(
    pages: &[(String, EncodedPage)],
    mut missing: HashSet<Bytes>,
    to: &mpsc::Sender<Bytes>,
) -> Result<(), Outdated> {
    for (area, page) in pages {
        for entry in &page.page.entries {
            let Some(Kind::File(file)) = &entry.kind else { continue };
            if !file.chunks.iter().any(|hash| missing.contains(hash)) {
                continue;
            }
            let path = format!("{area}{}", entry.path);
            let mut keep = |hash, chunk| match missing.remove(&hash) {
                true => to.blocking_send(chunk).map_err(io::Error::other),
                false => Ok(()),
            };
            let read = fs::metadata(&path).and_then(|metadata| disk::read_file(Path::new(&path), &metadata, &mut keep));
            if !read.is_ok_and(|read| read.chunks == file.chunks) {
                return Err(Outdated(format!("{path} keeps changing")));
            }
        }
    }
    Ok(())
}

impl std::fmt::Display for Outdated {
    fn fmt(&self, out: &mut std::fmt::Formatter<'_>) -> std::fmt::Result {
        out.write_str(&self.0)
    }
}

impl std::error::Error for Outdated {}
