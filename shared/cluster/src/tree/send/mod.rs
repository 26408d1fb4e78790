//! The submitter's side of a tree: chooses its files, and uploads what the coordinator lacks of them.

mod git;
mod include;
mod index;
mod rules;
mod secrets;
mod upload;
mod walk;

use std::path::{Path, PathBuf};
use std::sync::Arc;

pub use git::{repository_of, terragrunt_unit_of};
use hectare_proto::cluster::Tree;
pub use include::Include;
use tokio::task::spawn_blocking;

use self::git::Repository;
use self::index::Index;
use self::rules::Rules;
use self::upload::Outdated;
use super::inventory::{self, EncodedPage};
use super::{Depot, disk};

/// How often the files are read, if they keep changing before they are uploaded.
const ATTEMPTS: u32 = 3;

/// What decides a run's tree. Paths are absolute and free of links.
#[derive(Clone, Default)]
pub struct Choice {
    pub root: String,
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
    /// Each after its area.
    pub pages: Vec<(String, EncodedPage)>,
    index_place: PathBuf,
}

/// Gives the tree once all that it names is stored.
pub async fn send(choice: Choice, depot: &Depot) -> anyhow::Result<Tree> {
    let choice = Arc::new(choice);
    let mut attempt = 1;
    loop {
        let chosen = choice.clone();
        let Snapshot { tree, pages, index_place } = spawn_blocking(move || snapshot(&chosen)).await??;
        match upload::upload(pages, depot).await {
            Err(error) if error.is::<Outdated>() && attempt < ATTEMPTS => drop(std::fs::remove_file(index_place)),
            uploaded => return uploaded.map(|()| tree),
        }
        attempt += 1;
    }
}

pub(super) fn snapshot(choice: &Choice) -> anyhow::Result<Snapshot> {
    let repository = Repository::read(&choice.root, choice.home.as_deref());
    let index_place = match &repository {
        Some(repository) => repository.git_folder.join("hectare-index"),
        None => Path::new(&choice.data).join("cluster-index"),
    };
    let mut rules = Rules::new(choice, repository.as_ref())?;
    let (layout, absent) = rules.layout()?;
    let now = disk::now();
    let (listed, mut index) = std::thread::scope(|scope| {
        let index = scope.spawn(|| Index::load(&index_place));
        let listed = walk::list(&layout, &rules).or_else(|_| {
            rules.is_repository_too_large = true;
            walk::list(&layout, &rules)
        });
        (listed, index.join().unwrap_or_default())
    });
    let mut reader = walk::Reader { layout: &layout, rules: &rules, index: &mut index, now };
    let mut tree = Tree { root: layout.root.clone(), areas: layout.areas().to_vec(), absent, ..Tree::default() };
    let mut pages = Vec::new();
    for (area, found) in layout.areas().iter().zip(listed?) {
        anyhow::ensure!(!found.is_empty(), "cannot read {area}");
        let entries = found.into_iter().map(|found| reader.entry(area, found)).collect();
        let (inventory, encoded) = inventory::write(area, entries);
        tree.inventories.push(inventory);
        pages.extend(encoded.into_iter().map(|page| (area.clone(), page)));
    }
    // A checkout may be read-only.
    let _ = index.save(&index_place);
    Ok(Snapshot { tree, pages, index_place })
}
