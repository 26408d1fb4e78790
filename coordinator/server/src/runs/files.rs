//! What a run may read on the coordinator: its own tree.

use std::collections::{BTreeMap, HashMap};
use std::io;
use std::sync::Mutex;

use bytes::Bytes;
use hectare_cluster::tree::{Layout, Listing};
use hectare_lang::functions::FileKind;
use hectare_proto::cluster::entry::Kind;
use hectare_proto::cluster::{Changes, Entry, Tree};
use hectare_proto::stored::Progress;
use hectare_run::{Files, WorkerId};
use tokio::runtime::Handle;

use crate::lock;
use crate::storage::Vault;

const CACHE_BYTES: usize = 64 << 20;

pub struct RunFiles {
    pub state_name: String,
    vault: Vault,
    runtime: Handle,
    tree: Mutex<Evolving>,
    cache: Mutex<Cache>,
}

struct Evolving {
    listing: Listing,
    /// Each with the worker that made it.
    changes: Vec<(Option<WorkerId>, Entry)>,
    /// How many batches of those have come from each tour.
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
    pub fn new(state_name: String, (layout, entries): (Layout, &[Entry]), vault: Vault, runtime: Handle) -> RunFiles {
        let mut listing = Listing::new(layout);
        listing.change(entries);
        let tree = Mutex::new(Evolving { listing, changes: Vec::new(), batches: HashMap::new() });
        RunFiles { state_name, vault, runtime, tree, cache: Mutex::default() }
    }

    pub fn layout(&self) -> Layout {
        lock(&self.tree).listing.layout.clone()
    }

    /// With the number of changes that it includes.
    pub fn tree(&self) -> (Tree, usize) {
        let tree = lock(&self.tree);
        (tree.listing.layout.with(tree.listing.entries()), tree.changes.len())
    }

    pub fn accept(&self, author: WorkerId, tour: String, changes: Vec<Entry>) -> anyhow::Result<()> {
        let mut tree = lock(&self.tree);
        tree.change(Some(author), changes)?;
        *tree.batches.entry(tour).or_default() += 1;
        Ok(())
    }

    /// Takes up what an earlier leader stored, and then the batches that its workers have shown and it did not store.
    pub fn inherit(&self, stored: Progress, shown: HashMap<String, Vec<Changes>>) -> anyhow::Result<()> {
        let mut tree = lock(&self.tree);
        tree.change(None, stored.changes)?;
        tree.batches = stored.batches;
        for (tour, batches) in shown {
            let known = tree.batches.get(&tour).copied().unwrap_or(0);
            tree.batches.insert(tour, known.max(batches.len() as u64));
            batches.into_iter().skip(known as usize).try_for_each(|batch| tree.change(None, batch.entries))?;
        }
        Ok(())
    }

    /// The changes after the first `seen`, and how many there are now.
    pub fn progress_since(&self, seen: usize) -> (Progress, usize) {
        let tree = lock(&self.tree);
        let changes = tree.changes_since(seen, None);
        let batches = if changes.is_empty() { HashMap::new() } else { tree.batches.clone() };
        (Progress { changes, batches, deeds: None }, tree.changes.len())
    }

    /// Adds those that lie where the tree has nothing.
    pub fn fill_in(&self, mut entries: Vec<Entry>) -> anyhow::Result<()> {
        let mut tree = lock(&self.tree);
        let listing = &tree.listing;
        entries.retain(|entry| {
            entry.kind.is_some() && !listing.contains(&entry.path) && listing.layout.area_of(&entry.path).is_some()
        });
        tree.change(None, entries)
    }

    /// What the changes after the first `seen` come to, less the reader's own, and how many there are now.
    pub fn changes_since(&self, seen: usize, reader: Option<WorkerId>) -> (Vec<Entry>, usize) {
        let tree = lock(&self.tree);
        (tree.changes_since(seen, reader), tree.changes.len())
    }

    fn contents(&self, chunks: Vec<Bytes>) -> io::Result<Vec<u8>> {
        if let Some(contents) = lock(&self.cache).contents.get(&chunks) {
            return Ok(contents.clone());
        }
        let (vault, wanted, (sender, receiver)) = (self.vault.clone(), chunks.clone(), std::sync::mpsc::channel());
        self.runtime.spawn(async move { sender.send(vault.load(&wanted).await) });
        let contents = receiver.recv().map_err(io::Error::other)?.map_err(io::Error::other)?;
        let mut cache = lock(&self.cache);
        if cache.bytes + contents.len() <= CACHE_BYTES {
            cache.bytes += contents.len();
            cache.contents.insert(chunks, contents.clone());
        }
        Ok(contents)
    }
}

impl Evolving {
    fn change(&mut self, author: Option<WorkerId>, changes: Vec<Entry>) -> anyhow::Result<()> {
        self.listing.layout.check(&changes)?;
        self.listing.change(&changes);
        self.changes.extend(changes.into_iter().map(|entry| (author, entry)));
        Ok(())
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
        let kind = lock(&self.tree).listing.resolve(path)?.1.clone();
        if let Kind::File(file) = kind { self.contents(file.chunks) } else { Err(io::ErrorKind::IsADirectory.into()) }
    }

    fn file_kind(&self, path: &str) -> io::Result<FileKind> {
        let is_file = matches!(lock(&self.tree).listing.resolve(path)?.1, Kind::File(_));
        Ok(if is_file { FileKind::File } else { FileKind::Directory })
    }

    fn list_files(&self, directory: &str) -> io::Result<Vec<String>> {
        lock(&self.tree).listing.files_below(directory)
    }
}
