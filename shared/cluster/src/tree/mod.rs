//! A run's files: a listing by absolute path on the submitter's machine, and copies of it on disks.

mod listing;
mod mirror;
#[cfg(test)]
mod tests;
mod transfer;

use anyhow::ensure;
use hectare_proto::cluster::entry::Kind;
use hectare_proto::cluster::{Entry, Tree};
pub use listing::Listing;
pub use mirror::Mirror;
pub use transfer::Depot;

pub const MOST_ENTRIES: usize = 200_000;
pub const MOST_BYTES: u64 = 1 << 30;

/// Which part of the submitter's disk a tree covers.
#[derive(Clone, Debug)]
pub struct Layout {
    pub root: String,
    areas: Vec<String>,
}

impl Layout {
    /// Keeps the outermost of the folders.
    pub fn new(root: String, modules: impl IntoIterator<Item = String>) -> anyhow::Result<Layout> {
        let mut folders: Vec<String> = modules.into_iter().chain([root.clone()]).collect();
        ensure!(folders.iter().all(|folder| is_clean(folder)), "a run's folders must be absolute paths below /");
        folders.sort_by_key(String::len);
        let mut areas: Vec<String> = Vec::new();
        for folder in folders {
            if !areas.iter().any(|area| is_within(&folder, area)) {
                areas.push(folder);
            }
        }
        Ok(Layout { root, areas })
    }

    pub fn of(tree: &Tree) -> anyhow::Result<Layout> {
        Layout::new(tree.root.clone(), tree.areas.iter().cloned())
    }

    pub fn with(&self, entries: Vec<Entry>) -> Tree {
        Tree { root: self.root.clone(), areas: self.areas.clone(), entries }
    }

    /// The area of a path that the tree may hold. Nothing else is ever read or written for a run.
    pub fn area_of(&self, path: &str) -> Option<&str> {
        let area = self.areas.iter().find(|area| is_within(path, area))?;
        (is_clean(path) && !is_private(&path[area.len()..])).then_some(area)
    }

    /// Whether the text starts as a path into one of the areas does.
    pub fn is_above(&self, text: &str) -> bool {
        self.areas.iter().any(|area| is_within(text, area))
    }

    pub fn check(&self, entries: &[Entry]) -> anyhow::Result<()> {
        match entries.iter().find(|entry| self.area_of(&entry.path).is_none()) {
            Some(stray) => anyhow::bail!("{:?} is not a path that a run may change", stray.path),
            None => Ok(()),
        }
    }
}

/// The chunks of all the files among `entries`, in order.
pub fn chunks_of(entries: &[Entry]) -> impl Iterator<Item = &bytes::Bytes> {
    entries.iter().flat_map(|entry| match &entry.kind {
        Some(Kind::File(file)) => file.chunks.as_slice(),
        _ => &[],
    })
}

/// What lies below one root, moved to below another. All else stays where it is.
pub fn rebase(entry: Entry, old_root: &str, new_root: &str) -> Entry {
    match is_within(&entry.path, old_root) {
        true => Entry { path: format!("{new_root}{}", &entry.path[old_root.len()..]), ..entry },
        false => entry,
    }
}

pub fn check_size(entries: usize, bytes: u64) -> anyhow::Result<()> {
    let hint = "name what the run does not need in .terraformignore";
    ensure!(entries <= MOST_ENTRIES, "the run's files pass the limit of {MOST_ENTRIES} in number; {hint}");
    ensure!(bytes <= MOST_BYTES, "the run's files pass the limit of {} GiB; {hint}", MOST_BYTES >> 30);
    Ok(())
}

pub fn is_within(path: &str, folder: &str) -> bool {
    path.strip_prefix(folder).is_some_and(|rest| rest.is_empty() || rest.starts_with('/'))
}

fn is_clean(path: &str) -> bool {
    let is_name = |name: &str| !matches!(name, "" | "." | "..") && !name.contains('\0');
    path.strip_prefix('/').is_some_and(|rest| rest.split('/').all(is_name))
}

/// Version control, installed providers and states. Case does not count, as on some file systems.
fn is_private(path: &str) -> bool {
    let path = path.to_ascii_lowercase();
    let names: Vec<&str> = path.split('/').collect();
    names.windows(2).any(|pair| pair[0] == ".terraform" && pair[1] != "modules")
        || names.iter().any(|name| {
            matches!(*name, ".git" | "errored.tfstate") || name.trim_start_matches('.').starts_with("terraform.tfstate")
        })
}
