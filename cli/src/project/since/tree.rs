//! The files of earlier commits, as their differences from the working tree. No commit is checked out.

use std::collections::{BTreeMap, BTreeSet, HashMap};
use std::fs;
use std::path::Path;

use hectare_config::is_config_file;
use hectare_lang::functions::clean_path;
use hectare_model::paths::is_within;
use hectare_model::{Commit, PastFile};

use super::git::{Blob, Changed, Git, Was};
use crate::failure::Result;
use crate::project::readers::read_folder;

/// How much of the commits' files a run is given, in all. Modules and variable files are read apart from this.
const MOST_BYTES: usize = 32 << 20;
const MOST_FILES: usize = 1000;

const OPAQUE: &str = "-since cannot read through a symbolic link or a submodule that has changed";

/// What all commits share. Paths are absolute.
pub struct History {
    git: Git,
    pub root: String,
    /// The data folder, whose files no commit has a say in.
    data: String,
    pub untracked: BTreeSet<String>,
    /// Each tracked symbolic link, with where it leads.
    links: Vec<(String, String)>,
    /// In the order in which they are read: the base's first, and of each commit those in the root's folder first.
    blobs: Vec<Blob>,
    /// By path and id, the positions in `blobs`.
    positions: HashMap<(String, String), usize>,
}

impl History {
    pub fn new(git: Git, root: String, data: String) -> Result<History> {
        let absolute = |path: String| format!("{}/{path}", git.top);
        let target = |link: String| Some((link.clone(), fs::canonicalize(link).ok()?.to_str()?.to_owned()));
        let links = git.links()?.into_iter().map(absolute).filter_map(target).collect();
        let untracked = Vec::from_iter(git.untracked()?.into_iter().map(absolute));
        let mut history = History {
            git,
            root,
            data,
            untracked: BTreeSet::new(),
            links,
            blobs: Vec::new(),
            positions: HashMap::new(),
        };
        history.untracked = untracked.iter().flat_map(|path| history.names_of(path)).collect();
        Ok(history)
    }

    /// The commit's files. Its configuration and variables are left empty.
    pub fn commit(&mut self, id: &str) -> Result<Commit> {
        let mut changed = self.git.changed_since(id)?;
        changed.sort_by_cached_key(|it| !is_within(&format!("{}/{}", self.git.top, it.path), &self.root));
        let mut commit = Commit::default();
        for Changed { path, was } in changed {
            let names = self.names_of(&format!("{}/{path}", self.git.top));
            let file = match was {
                Was::Absent => PastFile::Absent,
                Was::LinkOrSubmodule => PastFile::Opaque,
                Was::File(blob) => PastFile::Present(self.position_of(blob)),
            };
            commit.files.extend(names.into_iter().map(|name| (name, file)));
        }
        Ok(commit)
    }

    pub fn changed_between(&self, one: &str, other: &str) -> Result<BTreeSet<String>> {
        let paths = self.git.changed_between(one, other)?;
        Ok(paths.iter().flat_map(|path| self.names_of(&format!("{}/{path}", self.git.top))).collect())
    }

    /// A module's files at a commit. Those that git ignores are as in the working tree.
    pub fn read_folder(&self, commit: &Commit, directory: &str) -> Result<BTreeMap<String, Vec<u8>>, String> {
        let folder = self.absolute(directory);
        if commit.file(&folder) == Some(PastFile::Opaque) {
            return Err(OPAQUE.into());
        }
        let mut files = if Path::new(&folder).is_dir() { read_folder(&folder)? } else { BTreeMap::new() };
        files.retain(|name, _| {
            let path = format!("{folder}/{name}");
            commit.file(&path).is_none() && !self.untracked.contains(&path)
        });
        for (name, _) in commit.files_below(&folder).filter(|(name, _)| !name.contains('/') && is_config_file(name)) {
            files.extend(self.read(commit, &format!("{folder}/{name}"))?.map(|bytes| (name.to_owned(), bytes)));
        }
        Ok(files)
    }

    pub fn differs(&self, commit: &Commit, path: &str) -> bool {
        commit.file(&self.absolute(path)).is_some()
    }

    /// None if the commit has no such file. An untracked one is read from the working tree.
    pub fn read(&self, commit: &Commit, path: &str) -> Result<Option<Vec<u8>>, String> {
        let path = self.absolute(path);
        match commit.file(&path) {
            None => fs::read(&path).map(Some).map_err(|error| format!("{path}: {error}")),
            Some(PastFile::Absent) => Ok(None),
            Some(PastFile::Opaque) => Err(format!("{path}: {OPAQUE}")),
            Some(PastFile::Present(position)) => {
                self.git.checked_out(&self.blobs[position]).map(Some).map_err(|_| unreadable(&self.blobs[position]))
            }
        }
    }

    /// What `Since::contents` holds.
    pub fn contents(&self) -> Vec<Result<Vec<u8>, String>> {
        let mut bytes = 0;
        let read = |(position, blob): (usize, &Blob)| {
            let too_much = || {
                let limits = format!("{MOST_FILES} files and {} MiB", MOST_BYTES >> 20);
                format!("{} is past the limit of {limits} that -since takes from earlier commits", blob.path)
            };
            if position >= MOST_FILES {
                return Err(too_much());
            }
            // Nothing tells a cluster's run that a deleted file was encrypted, so it is never decrypted.
            let content = if blob.is_deleted { self.git.committed(blob) } else { self.git.checked_out(blob) };
            let content = content.map_err(|_| unreadable(blob))?;
            if bytes + content.len() > MOST_BYTES {
                return Err(too_much());
            }
            bytes += content.len();
            Ok(content)
        };
        self.blobs.iter().enumerate().map(read).collect()
    }

    fn position_of(&mut self, blob: Blob) -> usize {
        *self.positions.entry((blob.path.clone(), blob.id.clone())).or_insert_with(|| {
            self.blobs.push(blob);
            self.blobs.len() - 1
        })
    }

    /// The path itself, and those that lead to it through a link. None for what is installed.
    fn names_of(&self, path: &str) -> Vec<String> {
        if is_within(path, &self.data) || path.contains("/.terraform/") {
            return Vec::new();
        }
        let linked = self.links.iter().filter(|(_, target)| is_within(path, target));
        linked.map(|(link, target)| format!("{link}{}", &path[target.len()..])).chain([path.into()]).collect()
    }

    /// A path that the user gave may lead into the repository through a link.
    fn absolute(&self, path: &str) -> String {
        let joined = Path::new(&self.root).join(path);
        let folder = joined.parent().filter(|_| path.starts_with('/')).and_then(|folder| folder.canonicalize().ok());
        let resolved = folder.zip(joined.file_name()).map(|(folder, name)| folder.join(name));
        clean_path(&resolved.as_ref().unwrap_or(&joined).to_string_lossy())
    }
}

fn unreadable(blob: &Blob) -> String {
    format!("git cannot read the earlier version of {}", blob.path)
}
