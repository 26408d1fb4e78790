//! Uploads the pages of a tree that the coordinator lacks, after the chunks that it lacks of their files.

use std::collections::HashSet;
use std::fs;
use std::io;
use std::path::Path;

use bytes::Bytes;
use hectare_proto::cluster::entry::Kind;
use hectare_proto::cluster::{ChunkNames, Chunks, Page, Tree};
use tokio::sync::mpsc;
use tokio::task::spawn_blocking;
use tonic::{Code, Response, Status};

use crate::chunks::{MOST_AT_ONCE, MOST_NAMES};
use crate::transfer::patiently;
use crate::{ChunkClient, chunks_of, disk, pages_of, read_page};
use hectare_client::describe;

/// What was listed is no longer so: a file has changed, or another coordinator has taken over. Sending again mends it.
#[derive(Debug)]
pub(super) struct Outdated(String);

/// `pages` are those of its inventories, in order.
pub(super) async fn upload(tree: &Tree, pages: Vec<Bytes>, chunk_client: &ChunkClient) -> anyhow::Result<()> {
    let store = || chunk_client.connection.repository();
    let missing =
        find_missing(chunk_client, pages_of(tree), |names| async { store().find_missing_pages(names).await }).await?;
    let places = tree.inventories.iter().flat_map(|it| it.pages.iter().map(|hash| (&it.area, hash)));
    let mut encoded = Vec::new();
    let mut decoded = Vec::new();
    for ((area, _), page) in places.zip(pages).filter(|((_, hash), _)| missing.contains(*hash)) {
        decoded.push((area.clone(), read_page(page.clone())?));
        encoded.push(page);
    }
    if encoded.is_empty() {
        return Ok(());
    }
    let hashes = decoded.iter().flat_map(|(_, page)| chunks_of(&page.entries));
    let missing =
        find_missing(chunk_client, hashes, |names| async { store().find_missing_chunks(names).await }).await?;

    let (sender, chunks) = mpsc::channel(MOST_AT_ONCE);
    let read = spawn_blocking(move || read_missing(&decoded, missing, &sender));
    let (uploaded, read) = tokio::join!(put_chunks(chunk_client, chunks), read);
    uploaded?;
    read??;
    for batch in encoded.chunks(MOST_AT_ONCE) {
        let request = Chunks { scope: chunk_client.scope.clone(), chunks: batch.to_vec() };
        match patiently(chunk_client, || async { store().put_pages(request.clone()).await }).await {
            Err(status) if status.code() == Code::NotFound => return Err(Outdated(status.message().into()).into()),
            answer => answer.map_err(describe)?,
        };
    }
    Ok(())
}

async fn find_missing<F: Future<Output = Result<Response<ChunkNames>, Status>>>(
    chunk_client: &ChunkClient,
    hashes: impl Iterator<Item = &Bytes>,
    ask: impl Fn(ChunkNames) -> F,
) -> anyhow::Result<HashSet<Bytes>> {
    let hashes: Vec<_> = hashes.cloned().collect();
    let mut missing = HashSet::new();
    for batch in hashes.chunks(MOST_NAMES) {
        let names = ChunkNames { scope: chunk_client.scope.clone(), hashes: batch.to_vec() };
        missing.extend(patiently(chunk_client, || ask(names.clone())).await.map_err(describe)?.hashes);
    }
    Ok(missing)
}

async fn put_chunks(chunk_client: &ChunkClient, mut read: mpsc::Receiver<Bytes>) -> anyhow::Result<()> {
    loop {
        let mut request = Chunks { scope: chunk_client.scope.clone(), chunks: Vec::new() };
        while request.chunks.len() < MOST_AT_ONCE
            && let Some(chunk) = read.recv().await
        {
            request.chunks.push(chunk);
        }
        if request.chunks.is_empty() {
            return Ok(());
        }
        patiently(chunk_client, || async { chunk_client.connection.repository().put_chunks(request.clone()).await })
            .await
            .map_err(describe)?;
    }
}

/// Only chunks that were listed are sent, so a file that has become a secret since is not.
fn read_missing(
    pages: &[(String, Page)],
    mut missing: HashSet<Bytes>,
    to: &mpsc::Sender<Bytes>,
) -> Result<(), Outdated> {
    for (area, page) in pages {
        for entry in &page.entries {
            let Some(Kind::File(file)) = &entry.kind else { continue };
            if !file.chunks.iter().any(|hash| missing.contains(hash)) {
                continue;
            }
            let path = format!("{area}{}", entry.path);
            let mut keep = |hash, chunk| match missing.remove(&hash) {
                true => to.blocking_send(chunk).map_err(io::Error::other),
                false => Ok(()),
            };
            let read = fs::metadata(&path)
                .and_then(|metadata| disk::read_file(Path::new(&path), (&metadata).into(), &mut keep));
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
