//! The submitter's side of a tree: chooses its files, and uploads what the coordinator lacks of them.

mod contents;
mod git;
mod history;
mod include;
mod index;
mod rules;
mod secrets;
mod upload;
mod walk;

use std::path::{Path, PathBuf};
use std::sync::Arc;

use anyhow::Context;
use bytes::Bytes;
pub use git::{repository_of, terragrunt_unit_of};
use hectare_proto::cluster::{Alias, Tree};
pub use history::without_withheld;
pub use include::Include;
use tokio::task::spawn_blocking;

use self::contents::Contents;
use self::git::{GitOutput, git_folder_of};
use self::index::Index;
use self::rules::Rules;
use self::upload::Outdated;
use self::walk::Walk;
use super::{ChunkClient, Layout, disk, is_within};

/// How often the files are read, if they keep changing before they are uploaded.
const ATTEMPTS: u32 = 3;

/// What decides a run's tree. Paths are absolute and free of links.
#[derive(Clone, Default)]
pub struct Choice {
    pub root: String,
    /// `path.cwd`, which alone may have links in it.
    pub started_in: String,
    /// The folders of the modules that it calls.
    pub modules: Vec<String>,
    /// `.terraform`, or `TF_DATA_DIR`.
    pub data: String,
    pub home: Option<String>,
    /// Those that the run has loaded.
    pub variable_files: Vec<String>,
    pub includes: Vec<Include>,
}

pub(super) struct Snapshot {
    pub tree: Tree,
    /// Those of the tree's inventories, in order.
    pub pages: Vec<Bytes>,
    index_place: PathBuf,
}

/// Gives the tree once all that it names is stored.
pub async fn send(choice: Choice, chunk_client: &ChunkClient) -> anyhow::Result<Tree> {
    let choice = Arc::new(choice);
    let mut attempt = 1;
    loop {
        let chosen = choice.clone();
        let Snapshot { tree, pages, index_place } = spawn_blocking(move || snapshot(&chosen)).await??;
        match upload::upload(&tree, pages, chunk_client).await {
            Err(error) if error.is::<Outdated>() && attempt < ATTEMPTS => drop(std::fs::remove_file(index_place)),
            uploaded => return uploaded.map(|()| tree),
        }
        attempt += 1;
    }
}

pub(super) fn snapshot(choice: &Choice) -> anyhow::Result<Snapshot> {
    let index_place = match git_folder_of(Path::new(&choice.root)) {
        Some(folder) => folder.join("hectare-index"),
        None => Path::new(&choice.data).join("cluster-index"),
    };
    let mut index_file = Vec::new();
    let load_index = || {
        index_file = std::fs::read(&index_place).unwrap_or_default();
    };
    let (answers, ()) = rayon::join(|| GitOutput::get(&choice.root, choice.home.as_deref()), load_index);
    let (repository, index) = rayon::join(|| answers.as_ref().map(GitOutput::repository), || Index::of(&index_file));
    let rules = Rules::new(choice, repository.as_ref())?;
    let (layout, absent) = rules.layout()?;
    let now = disk::now();
    let narrower;
    let listed = match Walk::list(layout.areas(), &rules, &index) {
        Ok(listed) => listed,
        Err(_) => {
            narrower = Rules::new(choice, repository.as_ref())?.without_repository();
            Walk::list(layout.areas(), &narrower, &index)?
        }
    };
    let tops = layout.areas().iter().zip(listed).map(|(area, top)| top.with_context(|| format!("cannot read {area}")));
    let tops: Vec<_> = tops.collect::<anyhow::Result<_>>()?;

    let mut contents = Contents::new(&layout, &rules, now);
    let mut tree = Tree { root: layout.root.clone(), areas: layout.areas().to_vec(), absent, ..Tree::default() };
    tree.alias = alias(&choice.started_in, &layout);
    let mut pages = Vec::new();
    for (area, top) in layout.areas().iter().zip(&tops) {
        let (inventory, encoded) = contents.inventory(area, top);
        tree.inventories.push(inventory);
        pages.extend(encoded);
    }
    let records = contents.records(&tops);
    if !records.is_empty() {
        // A checkout may be read-only.
        let _ = index.save(&index_place, &records);
    }
    Ok(Snapshot { tree, pages, index_place })
}

/// The other path that the root's area has, if the command was started in a folder that a link outside it leads to.
fn alias(started_in: &str, layout: &Layout) -> Option<Alias> {
    let area = layout.area_of(&layout.root)?;
    let candidate = |folder: &Path| {
        let real = folder.canonicalize().ok()?.into_os_string().into_string().ok()?;
        let below = area.strip_prefix(&real).filter(|_| is_within(area, &real)).unwrap_or_default();
        Some(Alias { path: format!("{}{below}", folder.to_str()?), target: format!("{real}{below}") })
    };
    Path::new(started_in).ancestors().filter_map(candidate).filter(|alias| layout.allows(alias)).last()
}
