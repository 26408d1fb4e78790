//! `-since`: what a run is told of a branch's history, and what its plan says of the part that it left out.
//!
//! A commit is given as its differences from the working tree, since the run has that already.

use std::collections::{BTreeMap, BTreeSet};

use bytes::Bytes;
use hectare_value::{Str, Value};
use serde::{Deserialize, Serialize};

use crate::{ConfigSnapshot, Variables};

/// A digest of one argument's value that an apply of a branch has written or replaced. It is never of a sensitive value.
pub type WriteDigest = u128;

#[derive(Clone, Debug, Default, Serialize, Deserialize)]
pub struct Since {
    pub branch: Branch,
    /// The root module's folder. This and all paths here are absolute, and free of links.
    pub root: String,
    /// The merge base.
    pub base: Commit,
    /// The branch's commits after the base, the newest first.
    pub own: Vec<Commit>,
    /// The files that git neither tracks nor ignores.
    pub untracked: BTreeSet<String>,
    /// The files that the ref has changed since the merge base.
    pub changed_on_ref: BTreeSet<String>,
    /// What the commits' files hold, or why that is not given. Commits that have a file in common share its entry.
    pub contents: Vec<Result<Bytes, String>>,
    /// What earlier applies of this branch have written from this working directory.
    pub written: BTreeSet<WriteDigest>,
}

#[derive(Clone, Debug, Default, Serialize, Deserialize)]
pub struct Branch {
    /// What the user gave to `-since`.
    pub reference: String,
    /// The branch that is checked out, or else its commit.
    pub name: String,
    pub merge_base: String,
}

#[derive(Clone, Debug, Default, Serialize, Deserialize)]
pub struct Commit {
    /// It lacks the folders that are as in the working tree.
    pub config: ConfigSnapshot,
    /// It lacks the ephemeral ones.
    pub variables: Variables,
    /// The tracked paths that differ from the working tree.
    pub files: BTreeMap<String, PastFile>,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub enum PastFile {
    Absent,
    /// A position in [`Since::contents`].
    Present(usize),
    /// A symbolic link or a submodule, so nothing at or below this path can be read.
    Opaque,
}

/// A plan keeps this, and nothing of the commits.
#[derive(Clone, Debug, Default, Serialize, Deserialize)]
pub struct BranchSummary {
    pub branch: Branch,
    /// How many instances of managed resources were left out.
    pub left_out: u64,
    /// The instances and outputs that were left out although the state differs from the branch, by address.
    pub differing: BTreeMap<String, Difference>,
    /// What an apply of this plan adds to [`Since::written`].
    pub writes: BTreeSet<WriteDigest>,
    /// What it adds too if it fails halfway.
    pub writes_on_failure: BTreeSet<WriteDigest>,
    /// The addresses of the `terraform_remote_state` instances that were not left out.
    pub states_read: BTreeSet<String>,
    /// Each output that the branch changes, as the merge base has it. Only other roots need it, so no plan file has it.
    #[serde(skip)]
    pub outputs_at_base: BTreeMap<Str, Value>,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub enum Difference {
    OtherValues,
    OnlyInState,
    NotInState,
}

impl Branch {
    /// `main (merge base 1a2b3c4d)`
    pub fn describe_base(&self) -> String {
        format!("{} (merge base {})", self.reference, self.merge_base.get(..8).unwrap_or(&self.merge_base))
    }
}

impl Commit {
    /// None if the path is as in the working tree.
    pub fn file(&self, path: &str) -> Option<PastFile> {
        let folders = path.rmatch_indices('/').map(|(end, _)| &path[..end]);
        let around = || match folders.filter_map(|folder| self.files.get(folder)).next()? {
            PastFile::Opaque => Some(PastFile::Opaque),
            PastFile::Absent | PastFile::Present(_) => Some(PastFile::Absent),
        };
        self.files.get(path).copied().or_else(around)
    }

    /// The differing paths at any depth in a folder, relative to it.
    pub fn files_below<'a>(&'a self, folder: &str) -> impl Iterator<Item = (&'a str, PastFile)> + use<'a> {
        let prefix = format!("{}/", folder.trim_end_matches('/'));
        self.files.range(prefix.clone()..).map_while(move |(path, file)| Some((path.strip_prefix(&prefix)?, *file)))
    }
}

impl Difference {
    pub fn as_str(self) -> &'static str {
        match self {
            Difference::OtherValues => "other_values",
            Difference::OnlyInState => "only_in_state",
            Difference::NotInState => "not_in_state",
        }
    }
}
