//! The calls that move chunks: those of a state's runs, and those of submitted trees.

use std::sync::Arc;

use bytes::Bytes;
use hectare_proto::cluster::files_server::Files;
use hectare_proto::cluster::repository_server::Repository;
use hectare_proto::cluster::{ChunkNames, Chunks, Empty, Role};
use hectare_tree::chunks::{self, LARGEST_CHUNK, MOST_AT_ONCE, MOST_NAMES};
use tonic::{Request, Response, Status};

use super::{Api, Reply, invalid, open, status};
use crate::caller::Caller;
use crate::states::check_state_name;
use crate::storage::compute;

const HASH_BYTES: usize = 32;

#[tonic::async_trait]
impl Files for Api {
    async fn find_missing(&self, request: Request<ChunkNames>) -> Reply<ChunkNames> {
        let (caller, ChunkNames { scope, hashes }) = open(request)?;
        let state = self.state_to_add_to(&caller, &scope)?;
        check_batch(&hashes, MOST_AT_ONCE, HASH_BYTES)?;
        let hashes = self.parts.runs.archive.missing(&state, &hashes).await.map_err(status)?;
        Ok(Response::new(ChunkNames { scope, hashes }))
    }

    async fn put(&self, request: Request<Chunks>) -> Reply<Empty> {
        let (caller, Chunks { scope, chunks }) = open(request)?;
        let state = self.state_to_add_to(&caller, &scope)?;
        check_batch(&chunks, MOST_AT_ONCE, LARGEST_CHUNK)?;
        let named = compute(|| Ok(chunks.into_iter().map(|chunk| (chunks::hash(&chunk), chunk)).collect()));
        self.parts.runs.archive.put(&state, named.await.map_err(status)?).await.map_err(status)?;
        Ok(Response::new(Empty {}))
    }

    async fn get(&self, request: Request<ChunkNames>) -> Reply<Chunks> {
        let (caller, ChunkNames { scope, hashes }) = open(request)?;
        let state = self.state_of(&caller, Role::Read, &scope)?;
        check_batch(&hashes, MOST_AT_ONCE, HASH_BYTES)?;
        let chunks = match self.parts.runs.worker_sessions(&scope).filter(|_| caller.is_worker()) {
            Some(run) => run.checkpoint.files.chunks(&hashes).await,
            None => self.parts.runs.archive.chunk_store(&state).get(&hashes).await,
        };
        Ok(Response::new(Chunks { scope, chunks: chunks.map_err(status)? }))
    }
}

#[tonic::async_trait]
impl Repository for Api {
    async fn find_missing_pages(&self, request: Request<ChunkNames>) -> Reply<ChunkNames> {
        let (caller, ChunkNames { scope, hashes }) = open(request)?;
        caller.require_on(Role::Plan, &scope).and(check_batch(&hashes, MOST_NAMES, HASH_BYTES))?;
        let hashes = self.parts.runs.repository.missing_pages(&caller, hashes).await;
        Ok(Response::new(ChunkNames { scope, hashes }))
    }

    async fn find_missing_chunks(&self, request: Request<ChunkNames>) -> Reply<ChunkNames> {
        let (caller, ChunkNames { scope, hashes }) = open(request)?;
        caller.require_on(Role::Plan, &scope).and(check_batch(&hashes, MOST_NAMES, HASH_BYTES))?;
        let hashes = self.parts.runs.repository.missing_chunks(&caller, hashes).await.map_err(status)?;
        Ok(Response::new(ChunkNames { scope, hashes }))
    }

    async fn put_chunks(&self, request: Request<Chunks>) -> Reply<Empty> {
        let (caller, Chunks { scope, chunks }) = open(request)?;
        caller.require_on(Role::Plan, &scope).and(check_batch(&chunks, MOST_AT_ONCE, LARGEST_CHUNK))?;
        self.parts.runs.repository.put_chunks(&caller, chunks).await.map_err(status)?;
        Ok(Response::new(Empty {}))
    }

    async fn put_pages(&self, request: Request<Chunks>) -> Reply<Empty> {
        let (caller, Chunks { scope, chunks }) = open(request)?;
        caller.require_on(Role::Plan, &scope).and(check_batch(&chunks, MOST_AT_ONCE, LARGEST_CHUNK))?;
        self.parts.runs.repository.put_pages(&caller, chunks).await?;
        Ok(Response::new(Empty {}))
    }
}

impl Api {
    /// The last leader's workers may add to a run that is waiting for them. Only they have been told its id.
    fn state_to_add_to(&self, caller: &Arc<Caller>, scope: &str) -> Result<String, Status> {
        let awaited = self
            .parts
            .registry
            .previous_workers
            .takeover()
            .state_of(scope)
            .map(String::from)
            .filter(|state| caller.may(Role::Worker, state));
        awaited.map_or_else(|| self.state_of(caller, Role::Plan, scope), Ok)
    }

    /// A submitter names a state, and needs `role` on it. A worker names a run that has given it work.
    fn state_of(&self, caller: &Arc<Caller>, role: Role, scope: &str) -> Result<String, Status> {
        if !caller.is_worker() {
            caller.require_on(role, scope)?;
            return check_state_name(scope).map(|()| scope.into()).map_err(invalid);
        }
        let run = self.parts.runs.worker_sessions(scope).filter(|run| run.employs(caller));
        run.map(|run| run.checkpoint.files.state_name.clone())
            .ok_or_else(|| Status::permission_denied("that run has given this worker no work"))
    }
}

fn check_batch(items: &[Bytes], most: usize, longest: usize) -> Result<(), Status> {
    if items.len() <= most && items.iter().all(|item| item.len() <= longest) {
        return Ok(());
    }
    Err(invalid(format!("one call takes at most {most} items, of at most {longest} bytes each")))
}
