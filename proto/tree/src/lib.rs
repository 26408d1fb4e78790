//! A run's files, by their absolute paths on the submitter's machine.
//!
//! Every path is present, absent or withheld, and withheld is never taken for absent. The submitter chooses and uploads
//! the tree (`send`) and takes the run's changes back (`restore`). The coordinator holds it in memory (`listing`) and
//! checks the paths that leave the engine (`guard`). A worker keeps a copy on its disk (`mirror`).

pub mod chunks;
mod disk;
mod guard;
mod inventory;
mod listing;
mod mirror;
mod restore;
mod send;
#[cfg(test)]
mod tests;
mod transfer;
mod withheld;

use anyhow::ensure;
use bytes::Bytes;
pub use guard::{Guard, Mounts, Needs};
use hectare_lang::functions::clean_path;
pub use hectare_model::paths::is_within;
use hectare_proto::cluster::entry::Kind;
use hectare_proto::cluster::{Alias, Entry, Tree};
pub use inventory::{Pages, pages_of, read_page};
pub use listing::{Listing, Lookup};
pub use mirror::Mirror;
pub use restore::{Conflict, Restored, Restorer};
pub use send::{Choice, Include, repository_of, send, terragrunt_unit_of, without_withheld};
pub use transfer::ChunkClient;
pub use withheld::Refusal;

pub const MOST_ENTRIES: usize = 200_000;
pub const MOST_BYTES: u64 = 1 << 30;

/// Which part of the submitter's disk a tree covers.
#[derive(Clone, Debug)]
pub struct Layout {
    pub root: String,
    areas: Vec<String>,
    alias: Option<Alias>,
}

/// A tree is past a limit.
#[derive(Debug)]
pub enum TooLarge {
    Entries,
    Bytes,
}

impl Layout {
    /// Keeps the outermost of the paths.
    pub fn new(root: String, others: impl IntoIterator<Item = String>) -> anyhow::Result<Layout> {
        let mut paths: Vec<String> = others.into_iter().chain([root.clone()]).collect();
        ensure!(paths.iter().all(|path| is_clean(path)), "a run's folders must be absolute paths below /");
        // In this order, a folder comes directly before all that it holds.
        paths.sort_by(|one, other| one.split('/').cmp(other.split('/')));
        paths.dedup_by(|path, kept| is_within(path, kept));
        Ok(Layout { root, areas: paths, alias: None })
    }

    pub fn of(tree: &Tree) -> anyhow::Result<Layout> {
        let layout = Layout::new(tree.root.clone(), tree.areas.iter().cloned())?;
        ensure!(tree.alias.iter().all(|alias| layout.allows(alias)), "the other path of the run's folder is not valid");
        Ok(Layout { alias: tree.alias.clone(), ..layout })
    }

    pub fn alias(&self) -> Option<&Alias> {
        self.alias.as_ref()
    }

    /// The paths at which programs find the run's files: the areas, and the alias.
    pub fn entrances(&self) -> impl Iterator<Item = &String> {
        self.areas.iter().chain(self.alias.iter().map(|alias| &alias.path))
    }

    fn allows(&self, Alias { path, target }: &Alias) -> bool {
        let is_apart = |area: &String| !is_within(area, path) && !is_within(path, area);
        is_clean(path) && self.areas.iter().all(is_apart) && self.area_of(target).is_some()
    }

    pub fn areas(&self) -> &[String] {
        &self.areas
    }

    /// The area of a path that the tree may hold. Nothing else is ever read or written for a run.
    pub fn area_of(&self, path: &str) -> Option<&str> {
        self.areas.iter().find(|area| is_within(path, area)).filter(|_| is_clean(path)).map(String::as_str)
    }

    /// Whether a link to this path can be of use: it leads into an area, or to a folder with areas below it, as a link
    /// to shared modules does. A folder above the root is not such a one, since it may be the whole disk.
    fn is_link_target(&self, path: &str) -> bool {
        let holds_an_area = || self.areas.iter().any(|area| is_within(area, path)) && !is_within(&self.root, path);
        self.areas.iter().any(|area| is_within(path, area)) || is_clean(path) && holds_an_area()
    }

    /// Whether a run's change to this path counts. Any other stays on the worker that made it.
    pub fn may_change(&self, path: &str) -> bool {
        self.area_of(path).is_some_and(|area| !is_protected(&path[area.rfind('/').unwrap_or(0)..]))
    }

    pub fn check_changes(&self, changes: &[Entry]) -> anyhow::Result<()> {
        let is_allowed = |entry: &Entry| self.may_change(&entry.path) && !matches!(entry.kind, Some(Kind::Withheld(_)));
        match changes.iter().find(|entry| !is_allowed(entry)) {
            Some(stray) => anyhow::bail!("{:?} is not a path that a run may change", stray.path),
            None => Ok(()),
        }
    }

    /// A change that was made for a root at another path, at the same place relative to this root. One that lies in
    /// another area than the root's stays where it is.
    pub fn rebase(&self, entry: Entry, old_root: &str) -> Entry {
        match self.area_of(&entry.path) {
            Some(area) if !is_within(&self.root, area) => entry,
            _ => Entry { path: join(&self.root, &relative(old_root, &entry.path)), ..entry },
        }
    }

    /// A path as the `hectare.hcl` of the root module, or of its Terragrunt unit, would write it.
    pub fn show(&self, path: &str) -> String {
        let start = terragrunt_unit_of(self.root.as_ref()).to_str().unwrap_or(&self.root);
        let near = self.area_of(&self.root).map_or("", |area| parent(area).min(start));
        if !is_within(path, near) || near.is_empty() && self.area_of(path).is_none() {
            return path.into();
        }
        let shown = relative(start, path);
        // The names of the two folders in Terragrunt's cache differ from machine to machine.
        match shown.splitn(4, '/').collect::<Vec<_>>()[..] {
            [cache @ ".terragrunt-cache", _, _, rest] => format!("{cache}/*/*/{rest}"),
            _ => shown,
        }
    }
}

impl std::fmt::Display for TooLarge {
    fn fmt(&self, out: &mut std::fmt::Formatter<'_>) -> std::fmt::Result {
        match self {
            TooLarge::Entries => write!(out, "the run's files pass the limit of {MOST_ENTRIES} in number")?,
            TooLarge::Bytes => write!(out, "the run's files pass the limit of {} GiB", MOST_BYTES >> 30)?,
        }
        out.write_str("; name what the run does not need in .terraformignore")
    }
}

impl std::error::Error for TooLarge {}

/// The chunks of all the files among `entries`, in order.
pub fn chunks_of(entries: &[Entry]) -> impl Iterator<Item = &Bytes> {
    entries.iter().flat_map(|entry| match &entry.kind {
        Some(Kind::File(file)) => file.chunks.as_slice(),
        _ => &[],
    })
}

/// Tells one content of a file or a link from another. Nothing else has one.
pub fn digest(kind: &Kind) -> Option<Bytes> {
    match kind {
        Kind::File(file) => Some(chunks::hash(&file.chunks.concat())),
        Kind::Link(target) => Some(chunks::hash(format!("link {target}").as_bytes())),
        Kind::Directory(_) | Kind::Withheld(_) => None,
    }
}

fn check_size(entries: usize, bytes: u64) -> Result<(), TooLarge> {
    match (entries, bytes) {
        (..=MOST_ENTRIES, ..=MOST_BYTES) => Ok(()),
        (..=MOST_ENTRIES, _) => Err(TooLarge::Bytes),
        _ => Err(TooLarge::Entries),
    }
}

/// Where `path` leads from `folder`, judging by the text alone.
fn join(folder: &str, path: &str) -> String {
    if path.starts_with('/') { clean_path(path) } else { clean_path(&format!("{folder}/{path}")) }
}

/// The way from `folder` to `path`. Both are absolute and clean.
fn relative(folder: &str, path: &str) -> String {
    let shared = folder.split('/').zip(path.split('/')).take_while(|(one, other)| one == other).count();
    let up = folder.split('/').skip(shared).map(|_| "..");
    clean_path(&up.chain(path.split('/').skip(shared)).collect::<Vec<_>>().join("/"))
}

fn parent(path: &str) -> &str {
    &path[..path.rfind('/').unwrap_or(0)]
}

fn is_clean(path: &str) -> bool {
    let is_name = |name: &str| !matches!(name, "" | "." | "..") && !name.contains('\0');
    path.strip_prefix('/').is_some_and(|rest| rest.split('/').all(is_name))
}

/// Version control, states and our records. Case does not count, as on some file systems.
fn is_protected(path: &str) -> bool {
    let path = path.to_ascii_lowercase();
    let names: Vec<&str> = path.split('/').collect();
    names.windows(2).any(|pair| pair[0] == ".terraform" && is_record(pair[1]))
        || names.iter().any(|name| {
            matches!(*name, ".git" | "errored.tfstate") || name.trim_start_matches('.').starts_with("terraform.tfstate")
        })
}

/// Whether hectare or a peer keeps something of this name in the data folder. Configurations put their own files there too.
fn is_record(name: &str) -> bool {
    const NAMES: [&str; 7] = [
        "branch-writes.json",
        "computed-modules.json",
        "environment",
        "fingerprints",
        "journal",
        "plugins",
        "providers",
    ];
    NAMES.contains(&name) || name.starts_with("cluster-") || name.contains("tfstate")
}
