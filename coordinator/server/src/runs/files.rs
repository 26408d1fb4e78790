//! A run's tree in the leader: what was submitted, and the changes that its workers make.

use std::collections::{BTreeMap, HashMap, HashSet};
use std::sync::{Arc, Mutex, OnceLock};

use bytes::Bytes;
use hectare_proto::cluster::{Changes, Entry, PlanFiles, Tree};
use hectare_proto::stored::Progress;
use hectare_run::WorkerId;
use hectare_runner::plan_files::{self, Mismatch};
use hectare_tree::{Listing, Pages, chunks_of, digest};

use super::RunSpec;
use super::repository::OpenTree;
use crate::lock;
use crate::storage::{ChunkStore, Stored};

pub struct RunFiles {
    pub state_name: String,
    pub sender: String,
    submitted: Tree,
    pub pages: Arc<Pages>,
    /// The hashes of those pages and of their files' chunks, which are the repository's. All others are the state's.
    sent_chunks: OnceLock<HashSet<Bytes>>,
    repository_store: ChunkStore,
    state_store: ChunkStore,
    tree: Mutex<CurrentFiles>,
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

impl RunFiles {
    pub fn new(spec: &RunSpec, open: OpenTree, state_store: ChunkStore) -> RunFiles {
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
            tree: Mutex::new(tree),
        }
    }

    /// With the number of changes that it includes.
    pub fn tree(&self) -> (Tree, usize) {
        let (changes, count) = self.changes_since(0, None);
        let mut tree = self.submitted.clone();
        tree.entries.extend(changes);
        (tree, count)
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

    /// What a saved plan must know of the files, but for those that planning has relied on.
    pub(super) fn for_plan(&self, run: &str) -> PlanFiles {
        let tree = lock(&self.tree);
        let root = tree.listing.layout.root.clone();
        PlanFiles { run: run.into(), root, written: tree.changes_since(0, None), dependencies: Vec::new() }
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

    /// For a runner, which knows from its own listing whether the file is a changed one.
    pub(super) async fn contents(&self, chunks: &[Bytes], is_changed: bool) -> Stored<Vec<u8>> {
        if is_changed { &self.state_store } else { &self.repository_store }.load(chunks).await
    }

    fn is_sent(&self, hash: &Bytes) -> bool {
        let named = self.pages.values().flat_map(|page| chunks_of(&page.entries));
        self.sent_chunks.get_or_init(|| named.chain(self.pages.keys()).cloned().collect()).contains(hash)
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
