//! A run's tree on the coordinator: what its functions read, and the changes that its workers make.

use std::collections::{BTreeMap, HashMap, HashSet};
use std::io;
use std::sync::{Arc, Mutex, OnceLock};

use bytes::Bytes;
use hectare_lang::functions::{FileKind, Pattern};
use hectare_model::Finding;
use hectare_model::paths::{PathGuard, Recipient};
use hectare_proto::cluster::plan_files::dependency::Kind as Reliance;
use hectare_proto::cluster::{Changes, Entry, Hello, PlanFiles, Tree};
use hectare_proto::stored::Progress;
use hectare_run::{Files, WorkerId};
use hectare_tree::{Guard, Listing, Mounts, Needs, Pages, chunks_of, digest};
use hectare_value::Value;
use tokio::runtime::Handle;

use super::RunSpec;
use super::plan_files::{self, Dependencies, Mismatch};
use super::repository::OpenTree;
use crate::lock;
use crate::storage::{ChunkStore, Stored};

const CACHE_BYTES: usize = 64 << 20;

pub struct RunFiles {
    pub state_name: String,
    pub sender: String,
    submitted: Tree,
    pages: Arc<Pages>,
    /// The hashes of those pages and of their files' chunks, which are the repository's. All others are the state's.
    sent_chunks: OnceLock<HashSet<Bytes>>,
    repository_store: ChunkStore,
    state_store: ChunkStore,
    runtime: Handle,
    tree: Mutex<CurrentFiles>,
    cache: Mutex<Cache>,
    dependencies: Mutex<Dependencies>,
    /// For the guard.
    files_with_paths: Mutex<HashSet<String>>,
    pool: String,
    /// Those with a worker that has the files at another path than the submitter.
    pools_without_namespaces: Mutex<HashSet<String>>,
}

struct CurrentFiles {
    listing: Listing,
    /// Each with the worker that made it.
    changes: Vec<(Option<WorkerId>, Entry)>,
    /// What each changed path replaces on the submitter's disk.
    replaced: HashMap<String, Bytes>,
    /// How many batches of changes have come from each session.
    batches: HashMap<String, u64>,
}

/// Every instance of a block may read the same file.
#[derive(Default)]
struct Cache {
    contents: HashMap<Vec<Bytes>, Vec<u8>>,
    bytes: usize,
}

impl RunFiles {
    /// `runtime` must have other threads than the one that reads files.
    pub fn new(spec: &RunSpec, open: OpenTree, state_store: ChunkStore, runtime: Handle) -> RunFiles {
        let tree = CurrentFiles {
            listing: open.listing,
            changes: Vec::new(),
            replaced: HashMap::new(),
            batches: HashMap::new(),
        };
        RunFiles {
            state_name: spec.place.state.name.clone(),
            sender: open.sender,
            submitted: spec.tree.clone(),
            pages: open.pages,
            sent_chunks: OnceLock::new(),
            repository_store: open.chunk_store,
            state_store,
            runtime,
            tree: Mutex::new(tree),
            cache: Mutex::default(),
            dependencies: Mutex::default(),
            files_with_paths: Mutex::default(),
            pool: spec.pool().into(),
            pools_without_namespaces: Mutex::default(),
        }
    }

    /// With the number of changes that it includes.
    pub fn tree(&self) -> (Tree, usize) {
        let (changes, count) = self.changes_since(0, None);
        let mut tree = self.submitted.clone();
        tree.entries.extend(changes);
        (tree, count)
    }

    pub fn note_worker(&self, hello: &Hello) {
        if !hello.makes_mount_namespaces {
            lock(&self.pools_without_namespaces).insert(hello.pool.clone());
        }
    }

    pub fn accept(&self, author: WorkerId, session_id: String, changes: Vec<Entry>) -> anyhow::Result<()> {
        let mut tree = lock(&self.tree);
        tree.change(Some(author), changes)?;
        *tree.batches.entry(session_id).or_default() += 1;
        Ok(())
    }

    /// Takes up what an earlier leader stored, and then the batches that its workers have shown and it did not store.
    pub fn inherit(&self, stored: Progress, shown: BTreeMap<String, Vec<Changes>>) -> anyhow::Result<()> {
        let mut tree = lock(&self.tree);
        tree.take_over(stored.changes)?;
        tree.batches = stored.batches;
        for (session_id, batches) in shown {
            let known = tree.batches.get(&session_id).copied().unwrap_or(0);
            tree.batches.insert(session_id, known.max(batches.len() as u64));
            batches.into_iter().skip(known as usize).try_for_each(|batch| tree.change(None, batch.entries))?;
        }
        Ok(())
    }

    /// The changes after the first `seen`, and how many there are now.
    pub fn progress_since(&self, seen: usize) -> (Progress, usize) {
        let tree = lock(&self.tree);
        let changes = tree.changes_since(seen, None);
        let batches = if changes.is_empty() { HashMap::new() } else { tree.batches.clone() };
        (Progress { changes, batches, ..Progress::default() }, tree.changes.len())
    }

    /// What a saved plan must know of the files, now that planning is over.
    pub(super) fn for_plan(&self, run: &str) -> PlanFiles {
        let tree = lock(&self.tree);
        let dependencies = lock(&self.dependencies).describe(&tree.listing);
        let root = tree.listing.layout.root.clone();
        PlanFiles { run: run.into(), root, written: tree.changes_since(0, None), dependencies }
    }

    /// Those of a saved plan's written files that the tree lacks, at their places in this tree.
    pub(super) fn lacking(&self, written: Vec<Entry>, old_root: &str) -> Result<Vec<Entry>, Mismatch> {
        plan_files::lacking(&lock(&self.tree).listing, written, old_root)
    }

    /// Adds those, and checks that the plan's dependencies are then as they were.
    pub(super) fn restore(&self, lacking: Vec<Entry>, plan: &PlanFiles) -> anyhow::Result<()> {
        let mut tree = lock(&self.tree);
        tree.take_over(lacking)?;
        Ok(plan_files::compare(&tree.listing, &plan.dependencies)?)
    }

    /// What the changes after the first `seen` come to, less the reader's own, and how many there are now.
    pub fn changes_since(&self, seen: usize, reader: Option<WorkerId>) -> (Vec<Entry>, usize) {
        let tree = lock(&self.tree);
        (tree.changes_since(seen, reader), tree.changes.len())
    }

    /// For a worker, which may have anything of the tree or of the state's runs.
    pub async fn chunks(&self, hashes: &[Bytes]) -> Stored<Vec<Bytes>> {
        let (sent, written): (Vec<_>, Vec<_>) = hashes.iter().cloned().partition(|hash| self.is_sent(hash));
        let mut sent = self.repository_store.get(&sent).await?.into_iter();
        let mut written = self.state_store.get(&written).await?.into_iter();
        Ok(hashes.iter().filter_map(|hash| if self.is_sent(hash) { sent.next() } else { written.next() }).collect())
    }

    fn is_sent(&self, hash: &Bytes) -> bool {
        let named = self.pages.values().flat_map(|page| chunks_of(&page.entries));
        self.sent_chunks.get_or_init(|| named.chain(self.pages.keys()).cloned().collect()).contains(hash)
    }

    fn guard(&self, recipient: Recipient, config: &Value) -> Result<Needs, Box<Finding>> {
        let arguments = recipient.path_arguments(config);
        if arguments.is_empty() {
            return Ok(Needs::default());
        }
        let mounts = match lock(&self.pools_without_namespaces).contains(recipient.pool().unwrap_or(&self.pool)) {
            true => Mounts::Elsewhere,
            false => Mounts::AtSubmittersPaths,
        };
        let files_with_paths = &mut lock(&self.files_with_paths);
        Guard { listing: &lock(&self.tree).listing, mounts, recipient, config, files_with_paths }.check(&arguments)
    }

    fn contents(&self, chunks: Vec<Bytes>, chunk_store: &ChunkStore) -> io::Result<Vec<u8>> {
        if let Some(contents) = lock(&self.cache).contents.get(&chunks) {
            return Ok(contents.clone());
        }
        let chunk_store = chunk_store.clone();
        let wanted = chunks.clone();
        let (sender, receiver) = std::sync::mpsc::channel();
        self.runtime.spawn(async move { sender.send(chunk_store.load(&wanted).await) });
        let contents = receiver.recv().map_err(io::Error::other)?.map_err(io::Error::other)?;
        let mut cache = lock(&self.cache);
        if cache.bytes + contents.len() <= CACHE_BYTES {
            cache.bytes += contents.len();
            cache.contents.insert(chunks, contents.clone());
        }
        Ok(contents)
    }
}

impl CurrentFiles {
    /// What a change replaces is not for its author to say.
    fn change(&mut self, author: Option<WorkerId>, mut changes: Vec<Entry>) -> anyhow::Result<()> {
        self.listing.layout.check_changes(&changes)?;
        for entry in &mut changes {
            let sent = || self.listing.get(&entry.path).and_then(digest).unwrap_or_default();
            entry.replaces = self.replaced.entry(entry.path.clone()).or_insert_with(sent).clone();
        }
        self.listing.change(&changes);
        self.changes.extend(changes.into_iter().map(|entry| (author, entry)));
        Ok(())
    }

    /// For changes that a coordinator has accepted before.
    fn take_over(&mut self, changes: Vec<Entry>) -> anyhow::Result<()> {
        self.replaced.extend(changes.iter().map(|entry| (entry.path.clone(), entry.replaces.clone())));
        self.change(None, changes)
    }

    fn changes_since(&self, seen: usize, reader: Option<WorkerId>) -> Vec<Entry> {
        let latest: BTreeMap<_, _> = self.changes[seen..].iter().map(|change| (&change.1.path, change)).collect();
        let news = latest.into_values().filter(|(author, _)| reader.is_none() || *author != reader);
        let (mut deletions, writes): (Vec<_>, Vec<_>) =
            news.map(|(_, entry)| entry.clone()).partition(|entry| entry.kind.is_none());
        // A folder's contents go before it does.
        deletions.reverse();
        [deletions, writes].concat()
    }
}

impl Files for RunFiles {
    fn read_file(&self, path: &str) -> io::Result<Vec<u8>> {
        let (chunks, chunk_store) = {
            let tree = lock(&self.tree);
            let (found, file) = tree.listing.file(path)?;
            let chunk_store = if tree.listing.is_changed(&found) { &self.state_store } else { &self.repository_store };
            (file.chunks.clone(), chunk_store)
        };
        lock(&self.dependencies).add(Reliance::Content, path, "");
        self.contents(chunks, chunk_store)
    }

    fn file_kind(&self, path: &str) -> io::Result<FileKind> {
        let kind = lock(&self.tree).listing.kind(path)?;
        lock(&self.dependencies).add(Reliance::Existence, path, "");
        Ok(kind)
    }

    fn list_files(&self, directory: &str, wanted: &Pattern) -> io::Result<Vec<String>> {
        let found = lock(&self.tree).listing.search(directory, wanted)?;
        lock(&self.dependencies).add(Reliance::Matches, directory, wanted.as_str());
        Ok(found)
    }

    fn path_guard(&self) -> Option<&dyn PathGuard> {
        Some(self)
    }
}

impl PathGuard for RunFiles {
    fn check(&self, recipient: Recipient, config: &Value) -> Result<(), Box<Finding>> {
        self.guard(recipient, config).map(drop)
    }

    fn rely_on(&self, recipient: Recipient, config: &Value) {
        let needs = self.guard(recipient, config).unwrap_or_default();
        let mut dependencies = lock(&self.dependencies);
        needs.files.iter().for_each(|path| dependencies.add(Reliance::Argument, path, ""));
        needs.named.iter().for_each(|path| dependencies.add(Reliance::NotWithheld, path, ""));
    }
}
