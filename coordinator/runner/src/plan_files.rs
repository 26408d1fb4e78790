//! Ties a saved plan to its files. The plan's file lists what planning wrote, which the apply gets back, and what
//! planning relied on, which the apply's tree must still have. So a plan applies whole, or not at all.

use std::collections::BTreeSet;

use bytes::Bytes;
use hectare_lang::functions::Pattern;
use hectare_proto::cluster::Entry;
use hectare_proto::cluster::entry::Kind;
use hectare_proto::cluster::plan_files::Dependency;
use hectare_proto::cluster::plan_files::dependency::Kind as Reliance;
use hectare_tree::chunks;
use hectare_tree::{Listing, Lookup, Refusal, digest};

/// Each has a path and a pattern. A path that a function did not find is never noted: it may be a secret.
#[derive(Default)]
pub(crate) struct Dependencies(BTreeSet<(Reliance, String, String)>);

/// Why a plan does not fit a tree.
#[derive(Debug)]
pub enum Mismatch {
    Changed(String),
    Missing(String),
    Withheld(Refusal),
}

impl Dependencies {
    pub fn add(&mut self, kind: Reliance, path: &str, pattern: &str) {
        self.0.insert((kind, path.into(), pattern.into()));
    }

    pub fn describe(&self, listing: &Listing) -> Vec<Dependency> {
        let describe = |(kind, path, pattern): &(Reliance, String, String)| {
            let mut dependency = Dependency { path: path.clone(), pattern: pattern.clone(), ..Dependency::default() };
            dependency.set_kind(*kind);
            Some(Dependency { digest: observe(listing, &dependency)?, ..dependency })
        };
        self.0.iter().filter_map(describe).collect()
    }
}

pub fn compare(listing: &Listing, dependencies: &[Dependency]) -> Result<(), Mismatch> {
    let Some(other) = dependencies.iter().find(|it| observe(listing, it).as_ref() != Some(&it.digest)) else {
        return Ok(());
    };
    Err(match (listing.incompleteness(&other.path), listing.look_up(&other.path)) {
        (_, Lookup::Folder(_)) if other.kind() == Reliance::Matches => Mismatch::Changed(other.path.clone()),
        (Some(refusal), _) => Mismatch::Withheld(refusal),
        (None, Lookup::File(..) | Lookup::Folder(_)) => Mismatch::Changed(other.path.clone()),
        (None, _) => Mismatch::Missing(other.path.clone()),
    })
}

/// Those of the written files that the tree does not have as they were written, moved to its root.
pub fn lacking(listing: &Listing, written: Vec<Entry>, old_root: &str) -> Result<Vec<Entry>, Mismatch> {
    let mut lacking = Vec::new();
    for entry in written.into_iter().map(|entry| listing.layout.rebase(entry, old_root)) {
        let is_there = match (listing.get(&entry.path), &entry.kind) {
            (Some(Kind::Directory(_)), Some(Kind::Directory(_))) | (None | Some(Kind::Withheld(_)), None) => true,
            // What else the folder holds would seem to be absent.
            (Some(Kind::Withheld(withheld)), Some(Kind::Directory(_))) => {
                return Err(Mismatch::Withheld(listing.refusal(&entry.path, withheld.reason())));
            }
            (found, wanted) => found == wanted.as_ref(),
        };
        match listing.look_up(&entry.path) {
            _ if is_there => {}
            Lookup::Hidden(path, reason) => return Err(Mismatch::Withheld(listing.refusal(&path, reason))),
            _ => lacking.push(entry),
        }
    }
    Ok(lacking)
}

/// None if it is not there.
fn observe(listing: &Listing, dependency: &Dependency) -> Option<Bytes> {
    let path = &dependency.path;
    match dependency.kind() {
        Reliance::Content => digest(&Kind::File(listing.file(path).ok()?.1.clone())),
        Reliance::Existence => listing.kind(path).ok().map(|_| Bytes::new()),
        Reliance::Argument => listing.file(path).ok().map(|_| Bytes::new()),
        Reliance::NotWithheld => listing.incompleteness(path).is_none().then(Bytes::new),
        Reliance::Matches => {
            let names = listing.search(path, &Pattern::new(&dependency.pattern)?).ok()?;
            Some(chunks::hash(names.join("\0").as_bytes()))
        }
    }
}

impl std::fmt::Display for Mismatch {
    fn fmt(&self, out: &mut std::fmt::Formatter<'_>) -> std::fmt::Result {
        match self {
            Mismatch::Changed(path) => write!(out, "The plan was made from {path:?}, which has changed since."),
            Mismatch::Missing(path) => write!(out, "The plan needs {path:?}, which is not here."),
            Mismatch::Withheld(refusal) => write!(out, "The plan needs a file, but {refusal}."),
        }
    }
}

impl std::error::Error for Mismatch {}
