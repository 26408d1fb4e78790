//! A run's tree as its functions read it, and as the arguments of its providers are checked against it.

use std::collections::{HashMap, HashSet};
use std::io;
use std::sync::{Arc, Mutex};

use bytes::Bytes;
use hectare_lang::functions::{FileKind, Pattern};
use hectare_model::Finding;
use hectare_model::paths::{PathGuard, Recipient};
use hectare_proto::cluster::Entry;
use hectare_proto::cluster::plan_files::Dependency;
use hectare_proto::cluster::plan_files::dependency::Kind as Reliance;
use hectare_run::Files;
use hectare_tree::{Guard, Listing, Mounts, Needs};
use hectare_value::Value;

use crate::leader::Leader;
use crate::lock;
use crate::plan_files::Dependencies;
use crate::protocol::{Answer, Call};

const CACHE_BYTES: usize = 64 << 20;

pub struct JobFiles {
    leader: Arc<Leader>,
    listing: Mutex<Listing>,
    cache: Mutex<Cache>,
    dependencies: Mutex<Dependencies>,
    /// For the guard.
    files_with_paths: Mutex<HashSet<String>>,
    pool: String,
    /// Those with a worker that has the files at another path than the submitter.
    pools_without_namespaces: Mutex<HashSet<String>>,
}

/// Every instance of a block may read the same file.
#[derive(Default)]
struct Cache {
    contents: HashMap<Vec<Bytes>, Bytes>,
    bytes: usize,
}

impl JobFiles {
    pub fn new(leader: Arc<Leader>, listing: Listing, pool: String) -> JobFiles {
        JobFiles {
            leader,
            listing: Mutex::new(listing),
            cache: Mutex::default(),
            dependencies: Mutex::default(),
            files_with_paths: Mutex::default(),
            pool,
            pools_without_namespaces: Mutex::default(),
        }
    }

    pub fn change(&self, changes: &[Entry]) {
        lock(&self.listing).change(changes);
    }

    pub fn note_pool_without_namespaces(&self, pool: String) {
        lock(&self.pools_without_namespaces).insert(pool);
    }

    /// What the job has relied on so far.
    pub fn dependencies(&self) -> Vec<Dependency> {
        let listing = lock(&self.listing);
        lock(&self.dependencies).describe(&listing)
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
        Guard { listing: &lock(&self.listing), mounts, recipient, config, files_with_paths }.check(&arguments)
    }

    fn contents(&self, chunks: Vec<Bytes>, is_changed: bool) -> io::Result<Vec<u8>> {
        if let Some(contents) = lock(&self.cache).contents.get(&chunks) {
            return Ok(contents.to_vec());
        }
        let read: Answer<Bytes> = self.leader.call_blocking(Call::ReadFile { chunks: chunks.clone(), is_changed });
        let contents = read.map_err(io::Error::other)?;
        let mut cache = lock(&self.cache);
        if cache.bytes + contents.len() <= CACHE_BYTES {
            cache.bytes += contents.len();
            cache.contents.insert(chunks, contents.clone());
        }
        Ok(contents.into())
    }
}

impl Files for JobFiles {
    fn read_file(&self, path: &str) -> io::Result<Vec<u8>> {
        let (chunks, is_changed) = {
            let listing = lock(&self.listing);
            let (found, file) = listing.file(path)?;
            (file.chunks.clone(), listing.is_changed(&found))
        };
        lock(&self.dependencies).add(Reliance::Content, path, "");
        self.contents(chunks, is_changed)
    }

    fn file_kind(&self, path: &str) -> io::Result<FileKind> {
        let kind = lock(&self.listing).kind(path)?;
        lock(&self.dependencies).add(Reliance::Existence, path, "");
        Ok(kind)
    }

    fn list_files(&self, directory: &str, wanted: &Pattern) -> io::Result<Vec<String>> {
        let found = lock(&self.listing).search(directory, wanted)?;
        lock(&self.dependencies).add(Reliance::Matches, directory, wanted.as_str());
        Ok(found)
    }

    fn path_guard(&self) -> Option<&dyn PathGuard> {
        Some(self)
    }
}

impl PathGuard for JobFiles {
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
