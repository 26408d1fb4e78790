//! A tree in memory, in which paths resolve as they would on the submitter's disk. It shares its pages with other runs,
//! and keeps its own changes apart.

use std::collections::BTreeMap;
use std::io;
use std::sync::{Arc, OnceLock};

use anyhow::ensure;
use hectare_lang::functions::{FileKind, Pattern};
use hectare_proto::cluster::entry::Kind;
use hectare_proto::cluster::withheld::{Reason, Shape};
use hectare_proto::cluster::{Entry, File, Page, Tree, Withheld};

use super::{Layout, MOST_ENTRIES, Pages, Refusal, TooLarge, check_size, inventory, is_within, parent};

const MOST_LINKS: usize = 40;

/// Configurations name it where they need an empty file, and every machine has it.
const NULL_DEVICE: &str = "/dev/null";
static EMPTY_FILE: File = File { mode: 0o666, size: 0, chunks: Vec::new() };

/// A search that finds none of these in `.git` is not looking for git's own files.
const GIT_SAMPLES: [&str; 6] =
    ["HEAD", "config", "hooks/pre-commit.sample", "objects/00/00", "objects/pack/pack-0.pack", "refs/heads/main"];

pub struct Listing {
    pub layout: Layout,
    /// The pages of each area that has any.
    inventories: BTreeMap<String, Vec<Arc<Page>>>,
    absent: Vec<String>,
    /// None is a deletion.
    overlay: BTreeMap<String, Option<Kind>>,
    /// The withheld paths among the inventories, sorted.
    withheld: OnceLock<Vec<String>>,
}

/// Where a path leads. Each variant has the path that was reached, through links.
pub enum Lookup<'a> {
    File(String, &'a File),
    Folder(String),
    Absent(String),
    /// The path itself.
    Withheld(String, Withheld),
    /// Something on the way to the path, or a path outside the areas.
    Hidden(String, Reason),
    Broken(io::Error),
}

impl Listing {
    pub fn open(tree: &Tree, pages: &Pages) -> anyhow::Result<Listing> {
        let layout = Layout::of(tree)?;
        let mut inventories = BTreeMap::new();
        let mut count = tree.entries.len();
        for inventory in &tree.inventories {
            count += inventory.modified.len();
            check_size(count, 0)?;
            ensure!(layout.areas.contains(&inventory.area), "{:?} is not an area of the tree", inventory.area);
            inventories.insert(inventory.area.clone(), inventory::open(inventory, pages)?);
        }
        let entries = inventories.values().flatten().flat_map(|page| &page.entries).chain(&tree.entries);
        let sizes = entries.map(|entry| if let Some(Kind::File(file)) = &entry.kind { file.size } else { 0 });
        check_size(count, sizes.fold(0, u64::saturating_add))?;
        layout.check_changes(&tree.entries)?;
        let absent = tree.absent.clone();
        let mut listing = Listing { layout, inventories, absent, overlay: BTreeMap::new(), withheld: OnceLock::new() };
        listing.change(&tree.entries);
        Ok(listing)
    }

    pub fn change(&mut self, changes: &[Entry]) {
        self.overlay.extend(changes.iter().map(|entry| (entry.path.clone(), entry.kind.clone())));
    }

    /// Whether what lies at this path is not the inventory's.
    pub fn is_changed(&self, path: &str) -> bool {
        self.overlay.contains_key(path)
    }

    /// What lies at exactly this clean path.
    pub fn get(&self, path: &str) -> Option<&Kind> {
        if let Some(changed) = self.overlay.get(path) {
            return changed.as_ref();
        }
        let (rest, mut entries) = self.inventory_from(path)?;
        entries.next().filter(|entry| entry.path == rest)?.kind.as_ref()
    }

    /// Follows a path from the root module's folder.
    pub fn look_up(&self, path: &str) -> Lookup<'_> {
        let mut ahead: Vec<&str> = path.rsplit('/').collect();
        let mut here = if path.starts_with('/') { String::new() } else { self.layout.root.clone() };
        let mut links = 0;
        while let Some(name) = ahead.pop() {
            let parent_length = here.len();
            match name {
                "" | "." => continue,
                ".." => here.truncate(parent(&here).len()),
                _ => here.extend(["/", name]),
            }
            let goes_on = ahead.iter().any(|name| !matches!(*name, "" | "."));
            if let Some(alias) = self.layout.alias().filter(|alias| alias.path == here) {
                here.clone_from(&alias.target);
            }
            match self.get(&here) {
                Some(Kind::Link(_)) if links == MOST_LINKS => {
                    return Lookup::Broken(io::Error::other("too many levels of symbolic links"));
                }
                Some(Kind::Link(target)) => {
                    links += 1;
                    here.truncate(if target.starts_with('/') { 0 } else { parent_length });
                    ahead.extend(target.rsplit('/'));
                }
                Some(Kind::Withheld(withheld)) if goes_on => return Lookup::Hidden(here, withheld.reason()),
                Some(Kind::File(_)) if goes_on => return Lookup::Broken(io::ErrorKind::NotADirectory.into()),
                _ => {}
            }
        }
        match self.get(&here) {
            Some(Kind::File(file)) => Lookup::File(here, file),
            Some(Kind::Withheld(withheld)) => Lookup::Withheld(here, *withheld),
            Some(Kind::Directory(_) | Kind::Link(_)) => Lookup::Folder(here),
            None if here == NULL_DEVICE => Lookup::File(here, &EMPTY_FILE),
            None if self.layout.area_of(&here).is_some() => Lookup::Absent(here),
            None if self.absent.iter().any(|absent| is_within(&here, absent)) => Lookup::Absent(here),
            None => Lookup::Hidden(if here.is_empty() { "/".into() } else { here }, Reason::NotIncluded),
        }
    }

    pub fn file(&self, path: &str) -> io::Result<(String, &File)> {
        match self.look_up(path) {
            Lookup::File(path, file) => Ok((path, file)),
            other => Err(self.error(other)),
        }
    }

    /// A withheld file's name is known, so that it exists can be told.
    pub fn kind(&self, path: &str) -> io::Result<FileKind> {
        match self.look_up(path) {
            Lookup::File(path, _) if path == NULL_DEVICE => Ok(FileKind::Other),
            Lookup::File(..) => Ok(FileKind::File),
            Lookup::Withheld(_, withheld) if withheld.shape() == Shape::File => Ok(FileKind::File),
            Lookup::Folder(_) => Ok(FileKind::Directory),
            other => Err(self.error(other)),
        }
    }

    /// The files below a folder that match, relative to it. It fails if a withheld folder might hold one.
    pub fn search(&self, folder: &str, wanted: &Pattern) -> io::Result<Vec<String>> {
        let mut search = Search { listing: self, wanted, found: Vec::new(), visited: 0, linked: Vec::new() };
        match self.look_up(folder) {
            Lookup::Folder(folder) => search.below(&folder, "")?,
            Lookup::File(..) => {}
            other => return Err(self.error(other)),
        }
        search.found.sort();
        Ok(search.found)
    }

    /// What is withheld at any depth below a folder.
    pub(super) fn withheld_below(&self, folder: &str) -> impl Iterator<Item = (&str, Reason)> {
        let all = self.withheld.get_or_init(|| self.list_withheld());
        let prefix = format!("{folder}/");
        let below = all[all.partition_point(|path| *path < prefix)..].iter();
        below.take_while(move |path| path.starts_with(&prefix)).filter_map(|path| match self.get(path)? {
            Kind::Withheld(withheld) => Some((path.as_str(), withheld.reason())),
            _ => None,
        })
    }

    /// Why a program would not find all that the submitter has at a path. The root and the folders above it always hold
    /// something withheld, and so does one with a tool's data, so those do not count.
    pub fn incompleteness(&self, path: &str) -> Option<Refusal> {
        match self.look_up(path) {
            Lookup::Withheld(path, withheld) => Some(self.refusal(&path, withheld.reason())),
            Lookup::Hidden(path, reason) => Some(self.refusal(&path, reason)),
            Lookup::Folder(folder) if !is_within(&self.layout.root, &folder) => {
                let (path, reason) = self.withheld_below(&folder).find(|(_, reason)| *reason != Reason::ToolData)?;
                Some(self.refusal(path, reason))
            }
            _ => None,
        }
    }

    pub fn refusal(&self, path: &str, reason: Reason) -> Refusal {
        Refusal { path: self.layout.show(path), reason }
    }

    fn error(&self, lookup: Lookup) -> io::Error {
        match lookup {
            Lookup::File(..) => io::ErrorKind::NotADirectory.into(),
            Lookup::Folder(_) => io::ErrorKind::IsADirectory.into(),
            Lookup::Absent(_) => io::ErrorKind::NotFound.into(),
            Lookup::Withheld(path, withheld) => self.refusal(&path, withheld.reason()).into(),
            Lookup::Hidden(path, reason) => self.refusal(&path, reason).into(),
            Lookup::Broken(error) => error,
        }
    }

    fn list_withheld(&self) -> Vec<String> {
        let mut paths = Vec::new();
        for (area, pages) in &self.inventories {
            let entries = pages.iter().flat_map(|page| &page.entries);
            let withheld = entries.filter(|entry| matches!(entry.kind, Some(Kind::Withheld(_))));
            paths.extend(withheld.map(|entry| format!("{area}{}", entry.path)));
        }
        paths.sort();
        paths
    }

    /// Everything at any depth below a folder, relative to it.
    fn below<'a>(&'a self, folder: &str) -> Vec<(&'a str, &'a Kind)> {
        let prefix = format!("{folder}/");
        let changed =
            self.overlay.range(prefix.clone()..).map_while(|(path, kind)| Some((path.strip_prefix(&prefix)?, kind)));
        let changed: BTreeMap<_, _> = changed.collect();
        let mut found: Vec<_> = changed.iter().filter_map(|(path, kind)| Some((*path, kind.as_ref()?))).collect();
        if let Some((rest, entries)) = self.inventory_from(&prefix) {
            let sent = entries.map_while(|entry| Some((entry.path.strip_prefix(rest)?, entry.kind.as_ref()?)));
            found.extend(sent.filter(|(path, _)| !changed.contains_key(path)));
        }
        found
    }

    /// What follows the area in `path`, and the area's entries from there on.
    fn inventory_from<'a, 'p>(&'a self, path: &'p str) -> Option<(&'p str, impl Iterator<Item = &'a Entry> + use<'a>)> {
        let (area, pages) = self.inventories.iter().find(|(area, _)| is_within(path, area))?;
        let rest = &path[area.len()..];
        let is_before = |entry: &Entry| entry.path.as_str() < rest;
        let pages = &pages[pages.partition_point(|page| page.entries.last().is_some_and(is_before))..];
        let (first, later) = pages.split_first()?;
        let start = &first.entries[first.entries.partition_point(is_before)..];
        Some((rest, start.iter().chain(later.iter().flat_map(|page| &page.entries))))
    }
}

struct Search<'a> {
    listing: &'a Listing,
    wanted: &'a Pattern,
    found: Vec<String>,
    visited: usize,
    /// The links to folders that are being followed.
    linked: Vec<String>,
}

impl Search<'_> {
    /// `prefix` goes before each name that is found.
    fn below(&mut self, folder: &str, prefix: &str) -> io::Result<()> {
        for (rest, kind) in self.listing.below(folder) {
            self.visited += 1;
            if self.visited > 10 * MOST_ENTRIES {
                return Err(io::Error::other(TooLarge::Entries));
            }
            let name = format!("{prefix}{rest}");
            match kind {
                Kind::Directory(_) => {}
                Kind::File(_) => self.add(name),
                Kind::Link(_) | Kind::Withheld(_) => self.follow(format!("{folder}/{rest}"), name)?,
            }
        }
        Ok(())
    }

    fn follow(&mut self, path: String, name: String) -> io::Result<()> {
        match self.listing.look_up(&path) {
            Lookup::File(..) => self.add(name),
            Lookup::Withheld(_, withheld) if withheld.shape() == Shape::File => self.add(name),
            Lookup::Absent(_) | Lookup::Broken(_) => {}
            Lookup::Folder(target) => {
                let is_loop = self.linked.iter().chain([&path]).any(|link| is_within(link, &target));
                if !is_loop && self.linked.len() < MOST_LINKS && self.wanted.may_match_below(&name) {
                    self.linked.push(path);
                    self.below(&target, &format!("{name}/"))?;
                    self.linked.pop();
                }
            }
            unseen => {
                let is_folder = matches!(&unseen, Lookup::Withheld(_, withheld) if withheld.shape() == Shape::Folder);
                if self.may_match_below(&name) || !is_folder && self.wanted.matches(&name) {
                    return Err(self.listing.error(unseen));
                }
            }
        }
        Ok(())
    }

    fn may_match_below(&self, folder: &str) -> bool {
        match folder.rsplit('/').next() {
            Some(".git") => GIT_SAMPLES.iter().any(|sample| self.wanted.matches(&format!("{folder}/{sample}"))),
            _ => self.wanted.may_match_below(folder),
        }
    }

    fn add(&mut self, name: String) {
        if self.wanted.matches(&name) {
            self.found.push(name);
        }
    }
}
