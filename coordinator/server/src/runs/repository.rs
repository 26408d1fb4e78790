//! The pages and chunks of submitted trees, stored once for all states.
//!
//! To each token the store seems to hold only what that token has sent. So a token can neither put another's files into
//! its own tree nor learn whether they are stored, and it still sends a repository only once for all its states.
//!
//! What a token sent is remembered by its last tree for each state. Anything else is collected once no run or watch uses
//! it and the upload window has passed.

use std::collections::{HashMap, HashSet};
use std::sync::{Arc, Mutex, Weak};
use std::time::Instant;

use bytes::Bytes;
use hectare_proto::cluster::{Page, Tree};
use hectare_proto::stored::LastTree;
use hectare_tree::chunks::{self, MOST_AT_ONCE};
use hectare_tree::{Listing, Pages, chunks_of, pages_of, read_page};
use tokio::sync::RwLock;
use tonic::Status;

use crate::caller::Caller;
use crate::lock;
use crate::options::RunLimits;
use crate::status::status;
use crate::storage::{ChunkStore, Storage, Stored, Write, compute, unreadable};
use crate::watches::Watches;

const DAY: i64 = 24 * 3600;
/// A state's last tree is dropped when its token has not submitted for this long.
const LAST_TREE_LIFE: i64 = 30 * DAY;
/// No escaped name of a state starts with a dot.
const SECTION: &str = "blobs/.repository/";

pub struct Repository {
    storage: Storage,
    chunk_store: ChunkStore,
    watches: Arc<Watches>,
    limits: RunLimits,
    opened_at: Instant,
    memory: Mutex<Memory>,
    /// Taken to write while chunks are collected.
    collecting: RwLock<()>,
}

#[derive(Default)]
struct Memory {
    /// By their keys in etcd.
    last_trees: HashMap<String, LastTree>,
    /// By sender.
    sent: HashMap<String, Sent>,
    decoded: Pages,
    /// For each chunk, the decoded pages that name it. One token may have sent the trees of thousands of states.
    holders: HashMap<Bytes, Vec<Bytes>>,
    in_use: Vec<Weak<Pages>>,
    /// When each was last stored or asked about.
    recent_pages: HashMap<Bytes, Instant>,
    recent_chunks: HashMap<Bytes, Instant>,
    /// The pages and recent chunks at the last collection, if there has been one.
    last_kept: Option<HashSet<Bytes>>,
}

/// All of it is stored.
#[derive(Default)]
struct Sent {
    pages: HashSet<Bytes>,
    /// Those of the pages that may not be decoded yet.
    unread: HashSet<Bytes>,
    /// Beside those of the pages' files.
    chunks: HashSet<Bytes>,
}

/// A run's tree. Its pages and their chunks stay for as long as `pages` does.
pub struct OpenTree {
    pub listing: Listing,
    pub pages: Arc<Pages>,
    pub chunk_store: ChunkStore,
    pub sender: String,
}

impl Repository {
    pub(super) async fn open(storage: Storage, watches: Arc<Watches>, limits: RunLimits) -> Stored<Repository> {
        let mut memory = Memory::default();
        for found in storage.etcd.list::<LastTree>("trees/", 0).await? {
            let sender = found.key.split('/').nth(1).unwrap_or_default();
            memory.sent.entry(sender.into()).or_default().add_pages(&found.value.pages);
            memory.last_trees.insert(found.key, found.value);
        }
        Ok(Repository {
            chunk_store: storage.blobs.section(SECTION.into()),
            storage,
            watches,
            limits,
            opened_at: Instant::now(),
            memory: Mutex::new(memory),
            collecting: RwLock::default(),
        })
    }

    pub async fn missing_pages(&self, token: &Caller, hashes: Vec<Bytes>) -> Vec<Bytes> {
        let _kept = self.collecting.read().await;
        let mut memory = lock(&self.memory);
        let sent = memory.sent.entry(self.sender(token)).or_default();
        let (held, missing): (Vec<_>, Vec<_>) = hashes.into_iter().partition(|hash| sent.pages.contains(hash));
        touch(&mut memory.recent_pages, &held);
        missing
    }

    pub async fn missing_chunks(&self, token: &Caller, hashes: Vec<Bytes>) -> Stored<Vec<Bytes>> {
        let _kept = self.collecting.read().await;
        let missing = self.unsent(token, hashes.iter()).await?;
        touch(&mut lock(&self.memory).recent_chunks, hashes.iter().filter(|hash| !missing.contains(*hash)));
        Ok(missing.into_iter().collect())
    }

    pub async fn put_chunks(&self, token: &Caller, chunks: Vec<Bytes>) -> Stored<()> {
        let _kept = self.collecting.read().await;
        let hashes = self.store(chunks).await?;
        let mut memory = lock(&self.memory);
        touch(&mut memory.recent_chunks, &hashes);
        memory.sent.entry(self.sender(token)).or_default().chunks.extend(hashes);
        Ok(())
    }

    pub async fn put_pages(&self, token: &Caller, encoded: Vec<Bytes>) -> Result<(), Status> {
        let _kept = self.collecting.read().await;
        let pages: anyhow::Result<Vec<_>> = encoded.iter().cloned().map(read_page).collect();
        let pages = pages.map_err(|error| Status::invalid_argument(error.to_string()))?;
        let named = pages.iter().flat_map(|page| chunks_of(&page.entries));
        if !self.unsent(token, named).await.map_err(status)?.is_empty() {
            return Err(not_uploaded());
        }
        let hashes = self.store(encoded).await.map_err(status)?;
        let mut memory = lock(&self.memory);
        touch(&mut memory.recent_pages, &hashes);
        memory.sent.entry(self.sender(token)).or_default().add_pages(&hashes);
        Ok(())
    }

    /// Opens the tree of a new run, and remembers it as the token's last for the state.
    pub(super) async fn admit(&self, token: &Caller, state: &str, tree: &Tree) -> Result<OpenTree, Status> {
        let pages: Vec<_> = pages_of(tree).map(|hash| Bytes::copy_from_slice(hash)).collect();
        if !self.missing_pages(token, pages.clone()).await.is_empty() {
            return Err(not_uploaded());
        }
        let open = self.reopen(token, tree).await?;
        let key = format!("trees/{}/{}", open.sender, self.chunk_store.pseudonym(state.as_bytes()));
        let last = LastTree { pages, sent_at: crate::now() };
        let is_stored = |stored: &LastTree| stored.pages == last.pages && stored.sent_at > last.sent_at - DAY;
        if !last.pages.is_empty() && !lock(&self.memory).last_trees.get(&key).is_some_and(is_stored) {
            let etcd = &self.storage.etcd;
            etcd.commit(Write::default().put(etcd, &key, &last)).await.map_err(status)?;
            lock(&self.memory).last_trees.insert(key, last);
        }
        Ok(open)
    }

    /// Opens the tree of a run that was admitted before.
    pub(super) async fn reopen(&self, token: &Caller, tree: &Tree) -> Result<OpenTree, Status> {
        let _kept = self.collecting.read().await;
        let pages = Arc::new(self.load(pages_of(tree).cloned().collect()).await.map_err(status)?);
        lock(&self.memory).in_use.push(Arc::downgrade(&pages));
        let listing = Listing::open(tree, &pages).map_err(|error| Status::invalid_argument(error.to_string()))?;
        Ok(OpenTree { listing, pages, chunk_store: self.chunk_store.clone(), sender: self.sender(token) })
    }

    pub async fn collect_garbage(&self) -> Stored<()> {
        // Until then, the last leader's uploads and runs may not have been heard of.
        if self.opened_at.elapsed() < self.limits.upload_window() {
            return Ok(());
        }
        let _alone = self.collecting.write().await;
        self.drop_old_trees().await?;
        let (mut pages, recent_chunks) = lock(&self.memory).roots(self.limits);
        pages.extend(self.watches.pages());
        let kept: HashSet<_> = pages.union(&recent_chunks).cloned().collect();
        if lock(&self.memory).last_kept.as_ref().is_none_or(|before| !before.is_subset(&kept)) {
            let decoded = self.load(pages).await?;
            let mut live = kept.clone();
            live.extend(decoded.values().flat_map(|page| chunks_of(&page.entries)).cloned());
            lock(&self.memory).keep_only(decoded, &recent_chunks);
            self.chunk_store.keep_only(&live).await?;
        }
        lock(&self.memory).last_kept = Some(kept);
        Ok(())
    }

    async fn drop_old_trees(&self) -> Stored<()> {
        let is_old = |tree: &LastTree| tree.sent_at < crate::now() - LAST_TREE_LIFE;
        let old: Vec<_> =
            lock(&self.memory).last_trees.iter().filter(|it| is_old(it.1)).map(|it| it.0.clone()).collect();
        for key in old {
            self.storage.etcd.commit(Write::default().delete(&self.storage.etcd, &key)).await?;
            lock(&self.memory).last_trees.remove(&key);
        }
        Ok(())
    }

    /// Those among the hashes of chunks that the token has not sent.
    async fn unsent(&self, token: &Caller, hashes: impl Iterator<Item = &Bytes>) -> Stored<HashSet<Bytes>> {
        let (mut unsent, unread) = {
            let mut memory = lock(&self.memory);
            let sent = memory.sent.entry(self.sender(token)).or_default();
            (hashes.filter(|hash| !sent.chunks.contains(*hash)).cloned().collect::<HashSet<_>>(), sent.unread.clone())
        };
        if !unsent.is_empty() {
            let read = self.load(unread).await?;
            let Memory { sent, holders, .. } = &mut *lock(&self.memory);
            let sent = sent.entry(self.sender(token)).or_default();
            sent.unread.retain(|page| !read.contains_key(page));
            unsent.retain(|chunk| !holders.get(chunk).into_iter().flatten().any(|page| sent.pages.contains(page)));
        }
        Ok(unsent)
    }

    /// Gives their hashes.
    async fn store(&self, contents: Vec<Bytes>) -> Stored<Vec<Bytes>> {
        self.storage.check_room_for_blobs(contents.iter().map(Bytes::len).sum()).await?;
        let named = compute(|| Ok(contents.into_iter().map(|chunk| (chunks::hash(&chunk), chunk)).collect()));
        let mut named: Vec<(Bytes, Bytes)> = named.await?;
        let hashes: Vec<_> = named.iter().map(|(hash, _)| hash.clone()).collect();
        let mut missing: HashSet<_> = self.chunk_store.missing(&hashes).await?.into_iter().collect();
        // One is written in any case, since a call that wrote nothing would show by its speed that all were stored.
        missing.extend(hashes.first().cloned());
        named.retain(|(hash, _)| missing.contains(hash));
        self.chunk_store.put(named).await.map(|()| hashes)
    }

    async fn load(&self, hashes: HashSet<Bytes>) -> Stored<Pages> {
        let mut pages = Pages::new();
        let mut missing = Vec::new();
        for hash in hashes {
            match lock(&self.memory).decoded.get_key_value(&hash) {
                Some((hash, page)) => drop(pages.insert(hash.clone(), page.clone())),
                None => missing.push(Bytes::copy_from_slice(&hash)),
            }
        }
        for batch in missing.chunks(MOST_AT_ONCE) {
            for (hash, encoded) in batch.iter().zip(self.chunk_store.get(batch).await?) {
                let page = Arc::new(read_page(encoded).map_err(|error| unreadable("a page of a tree", error))?);
                lock(&self.memory).add_decoded(hash, &page);
                pages.insert(hash.clone(), page);
            }
        }
        Ok(pages)
    }

    fn sender(&self, token: &Caller) -> String {
        self.chunk_store.pseudonym(token.id())
    }
}

impl Sent {
    fn add_pages(&mut self, hashes: &[Bytes]) {
        self.pages.extend(hashes.iter().cloned());
        self.unread.extend(hashes.iter().cloned());
    }
}

impl Memory {
    fn add_decoded(&mut self, hash: &Bytes, page: &Arc<Page>) {
        if self.decoded.insert(hash.clone(), page.clone()).is_none() {
            for chunk in chunks_of(&page.entries) {
                self.holders.entry(chunk.clone()).or_insert_with(|| Vec::with_capacity(1)).push(hash.clone());
            }
        }
    }

    /// The pages that must stay, and the chunks that must although no page may name them yet.
    fn roots(&mut self, limits: RunLimits) -> (HashSet<Bytes>, HashSet<Bytes>) {
        self.recent_pages.retain(|_, touched| touched.elapsed() < limits.upload_window());
        self.recent_chunks.retain(|_, touched| touched.elapsed() < limits.upload_window());
        self.in_use.retain(|pages| pages.strong_count() > 0);
        let mut pages: HashSet<_> = self.recent_pages.keys().cloned().collect();
        pages.extend(self.last_trees.values().flat_map(|tree| &tree.pages).cloned());
        self.in_use.iter().filter_map(Weak::upgrade).for_each(|used| pages.extend(used.keys().cloned()));
        (pages, self.recent_chunks.keys().cloned().collect())
    }

    fn keep_only(&mut self, pages: Pages, chunks: &HashSet<Bytes>) {
        self.sent.retain(|_, sent| {
            sent.pages.retain(|hash| pages.contains_key(hash));
            sent.unread.clear();
            sent.chunks.retain(|hash| chunks.contains(hash));
            !sent.pages.is_empty() || !sent.chunks.is_empty()
        });
        (self.decoded, self.holders) = Default::default();
        pages.iter().for_each(|(hash, page)| self.add_decoded(hash, page));
    }
}

fn touch<'a>(recent: &mut HashMap<Bytes, Instant>, hashes: impl IntoIterator<Item = &'a Bytes>) {
    // Copies, which do not keep whole requests in memory.
    let now = Instant::now();
    recent.extend(hashes.into_iter().map(|hash| (Bytes::copy_from_slice(hash), now)));
}

fn not_uploaded() -> Status {
    Status::not_found("the contents of some files have not been uploaded with this token")
}
