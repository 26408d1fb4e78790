//! A worker's copy of a tree: writes what has changed elsewhere, and finds what has changed here. All of it blocks.
//!
//! A withheld path is a link to a link to itself, so that opening it fails with another error than "no such file". The
//! kernel notes when that second link is followed, which shows that a program has looked for a withheld file.

mod scan;

use std::collections::{BTreeMap, BTreeSet};
use std::fs;
use std::io;
use std::os::unix::fs::{MetadataExt, symlink};
use std::path::{Path, PathBuf};

use anyhow::Context;
use hectare_os::Watcher;
use hectare_proto::cluster::entry::Kind;
use hectare_proto::cluster::withheld::Reason;
use hectare_proto::cluster::{Directory, Entry, Tree};

use super::disk::{self, Next, Stamp};
use super::{Layout, Pages, Refusal, inventory, is_within, parent};

pub struct Mirror {
    layout: Layout,
    /// What comes before the tree's paths.
    base: PathBuf,
    /// The link to itself.
    trap: PathBuf,
    /// What the disk held when last seen.
    known: BTreeMap<String, Known>,
    /// None before the first `write`, and where the system has no watches to spare. Then a scan looks at everything.
    watcher: Option<Watcher>,
    /// What the next scan must look at, and whether also below it.
    dirty: BTreeMap<String, bool>,
    /// The paths that the run has changed, here or elsewhere.
    changed: BTreeSet<String>,
}

#[derive(Clone)]
struct Known {
    kind: Kind,
    modified: Option<i64>,
    stamp: Option<Stamp>,
}

impl Known {
    /// `stamp` was taken after `now`.
    fn new(kind: Kind, stamp: Stamp, now: i64) -> Known {
        Known { kind, modified: Some(stamp.modified), stamp: stamp.has_settled(now).then_some(stamp) }
    }
}

impl Mirror {
    /// An empty copy in `folder`, but for the root module's folder.
    pub fn new(layout: Layout, folder: &Path) -> io::Result<Mirror> {
        let trap = folder.join("withheld");
        symlink(&trap, &trap)?;
        disk::set_times(&trap, 0)?;
        let mut mirror = Mirror {
            layout: layout.clone(),
            base: folder.join("tree"),
            trap,
            known: BTreeMap::new(),
            watcher: None,
            dirty: BTreeMap::new(),
            changed: BTreeSet::new(),
        };
        mirror.enter(layout)?;
        Ok(mirror)
    }

    /// Takes another root module of the same areas, and makes its folder.
    pub fn enter(&mut self, layout: Layout) -> io::Result<()> {
        let root = &layout.root;
        let ends = root.match_indices('/').map(|(end, _)| end).chain([root.len()]);
        for folder in ends.map(|end| &root[..end]) {
            let place = self.on_disk(folder);
            if !disk::look_at(&place)?.is_some_and(|found| found.is_dir()) {
                remove(&place).and_then(|()| fs::create_dir(&place))?;
                if self.layout.area_of(folder).is_some() {
                    let kind = Kind::Directory(Directory::default());
                    self.known.insert(folder.into(), Known { kind, modified: None, stamp: None });
                }
            }
        }
        if let Some(alias) = layout.alias() {
            let place = self.on_disk(&alias.path);
            fs::create_dir_all(self.on_disk(crate::parent(&alias.path)))?;
            remove(&place).and_then(|()| symlink(self.on_disk(&alias.target), &place))?;
        }
        self.layout = layout;
        Ok(())
    }

    pub fn layout(&self) -> &Layout {
        &self.layout
    }

    pub fn base(&self) -> &Path {
        &self.base
    }

    /// Where the root module's folder is on this disk.
    pub fn root(&self) -> PathBuf {
        self.on_disk(&self.layout.root)
    }

    /// How many entries it has, and how many bytes.
    pub fn size(&self) -> (usize, u64) {
        let sizes = self.known.values().map(|known| if let Kind::File(file) = &known.kind { file.size } else { 0 });
        (self.known.len(), sizes.sum())
    }

    /// The withheld paths that programs have tried to open since the last call.
    pub fn take_withheld_reads(&self) -> io::Result<Vec<Refusal>> {
        let was_followed =
            |place: &Path| place.symlink_metadata().is_ok_and(|link| link.is_symlink() && link.atime() != 0);
        let mut refusals = Vec::new();
        if !was_followed(&self.trap) {
            return Ok(refusals);
        }
        disk::set_times(&self.trap, 0)?;
        for (path, known) in &self.known {
            if let Kind::Withheld(withheld) = &known.kind
                && was_followed(&self.on_disk(path))
            {
                disk::set_times(&self.on_disk(path), 0)?;
                refusals.push(Refusal { path: self.layout.show(path), reason: withheld.reason() });
            }
        }
        // A program that walks through a folder meets these, and does not want the providers.
        refusals.retain(|refusal| refusal.reason != Reason::ToolData || !refusal.path.contains("/providers/"));
        refusals.sort_by_key(|refusal| refusal.reason == Reason::ToolData);
        Ok(refusals)
    }

    /// Removes the files that the run has written, so that the copy can wait for the next run.
    pub fn discard_changes(&mut self) -> anyhow::Result<()> {
        self.catch_up()?;
        for path in std::mem::take(&mut self.changed) {
            if self.known.get(&path).is_some_and(|known| !matches!(known.kind, Kind::Directory(_))) {
                self.known.remove(&path);
                remove(&self.on_disk(&path))?;
            }
        }
        self.take_withheld_reads()?;
        Ok(self.remove_outside_areas("")?)
    }

    /// The changes that make it hold the tree's inventories and nothing else.
    pub(super) fn changes_to_reach(&mut self, tree: &Tree, pages: &Pages) -> anyhow::Result<Vec<Entry>> {
        if self.watcher.is_some() || self.known.values().any(|known| known.modified.is_some()) {
            self.catch_up()?;
        }
        let mut wanted = Vec::new();
        for inventory in &tree.inventories {
            wanted.extend(inventory::expand(inventory, pages)?);
        }
        wanted.sort_by(|one, other| one.path.cmp(&other.path));
        let is_wanted = |path: &str| {
            is_within(&self.layout.root, path) || wanted.binary_search_by(|entry| entry.path.as_str().cmp(path)).is_ok()
        };
        let unwanted = self.known.keys().rev().filter(|path| !is_wanted(path));
        let mut changes: Vec<_> = unwanted.map(|path| Entry { path: path.clone(), ..Entry::default() }).collect();
        for entry in wanted {
            match self.known.get(&entry.path).filter(|known| Some(&known.kind) == entry.kind.as_ref()) {
                None => changes.push(entry),
                Some(known) if known.modified == entry.modified || matches!(known.kind, Kind::Withheld(_)) => {}
                Some(known) => self.note_written(&entry.path, known.kind.clone(), entry.modified)?,
            }
        }
        Ok(changes)
    }

    /// Writes what the submitter sent.
    pub(super) fn write_sent(&mut self, changes: &[Entry], next: Next) -> anyhow::Result<()> {
        let mut folders = BTreeSet::new();
        let mut safe_folder = None;
        for entry in changes {
            let folder = parent(&entry.path);
            let checked = if safe_folder == Some(folder) { Ok(()) } else { self.prepare_way(&entry.path) };
            checked
                .and_then(|()| self.write_entry(entry, next))
                .with_context(|| format!("cannot write {}", entry.path))?;
            safe_folder = self.layout.area_of(folder).map(|_| folder);
            folders.insert(folder);
        }
        // Writing in a folder has changed its time.
        for folder in folders {
            if let Some(known) = self.known.get(folder).filter(|known| matches!(known.kind, Kind::Directory(_))) {
                self.note_written(folder, known.kind.clone(), known.modified)?;
            }
        }
        self.watch_new_folders();
        Ok(())
    }

    /// Writes what the run has changed elsewhere.
    pub(super) fn write_changes(&mut self, changes: &[Entry], next: Next) -> anyhow::Result<()> {
        self.changed.extend(changes.iter().map(|entry| entry.path.clone()));
        self.write_sent(changes, next)
    }

    fn prepare_way(&self, path: &str) -> io::Result<()> {
        let area = self.layout.area_of(path).ok_or_else(|| io::Error::other("it lies outside the run's folders"))?;
        disk::check_way(&self.base, &self.on_disk(path))?;
        if self.known.contains_key(parent(path)) && path != area {
            return Ok(());
        }
        fs::create_dir_all(self.on_disk(parent(path)))
    }

    fn write_entry(&mut self, Entry { path, kind, modified, .. }: &Entry, next: Next) -> io::Result<()> {
        let place = self.on_disk(path);
        let is_folder = self.known.contains_key(path) && disk::look_at(&place)?.is_some_and(|found| found.is_dir());
        match kind {
            Some(Kind::Directory(directory)) => {
                if !is_folder && !place.symlink_metadata().is_ok_and(|found| found.is_dir()) {
                    remove(&place).and_then(|()| fs::create_dir(&place))?;
                }
                disk::set_mode(&place, directory)?;
            }
            // Processes are running there.
            _ if is_within(&self.layout.root, path) => return Err(io::Error::other("it must stay a folder")),
            Some(Kind::File(file)) => {
                let written = disk::write_beside(&place, file, next)?;
                if is_folder {
                    remove(&place)?;
                }
                written.persist(&place)?;
            }
            Some(Kind::Link(target)) => {
                let target = if self.layout.is_link_target(target) { self.on_disk(target) } else { target.into() };
                remove(&place).and_then(|()| symlink(target, &place))?;
            }
            Some(Kind::Withheld(_)) => remove(&place).and_then(|()| symlink(&self.trap, &place))?,
            None => remove(&place)?,
        }
        match kind {
            Some(kind) => self.note_written(path, kind.clone(), *modified),
            None => {
                self.known.remove(path);
                Ok(())
            }
        }
    }

    fn note_written(&mut self, path: &str, kind: Kind, modified: Option<i64>) -> io::Result<()> {
        let place = self.on_disk(path);
        if let Some(time) = if matches!(kind, Kind::Withheld(_)) { Some(0) } else { modified } {
            disk::set_times(&place, time)?;
        }
        self.known.insert(path.into(), Known::new(kind, (&place.symlink_metadata()?).into(), disk::now()));
        Ok(())
    }

    /// Once it is watching, a scan finds new folders by itself.
    fn watch_new_folders(&mut self) {
        if self.watcher.is_some() {
            return;
        }
        let is_watched =
            |path: &String, known: &Known| matches!(known.kind, Kind::Directory(_)) || self.layout.areas.contains(path);
        let watching = Watcher::new().and_then(|mut watcher| {
            let mut watched = self.known.iter().filter(|(path, known)| is_watched(path, known));
            watched.try_for_each(|(path, _)| watcher.add(&self.on_disk(path), path))?;
            Ok(watcher)
        });
        self.watcher = watching.ok();
        // Without watches, a task may have changed anything since the last scan.
        if !self.changed.is_empty() {
            self.dirty.extend(self.layout.areas.iter().map(|area| (area.clone(), true)));
        }
    }

    /// Takes the disk as it is, and tells nobody.
    fn catch_up(&mut self) -> anyhow::Result<()> {
        let scan = self.scan(&mut |_, _| Ok(()))?;
        self.remember(scan);
        Ok(())
    }

    fn remove_outside_areas(&self, folder: &str) -> io::Result<()> {
        for child in fs::read_dir(self.on_disk(folder))? {
            let child = child?;
            let path = format!("{folder}/{}", child.file_name().to_string_lossy());
            if self.layout.areas.contains(&path) {
                continue;
            }
            match child.file_type()?.is_dir() && self.layout.areas.iter().any(|area| is_within(area, &path)) {
                true => self.remove_outside_areas(&path)?,
                false => remove(&child.path())?,
            }
        }
        Ok(())
    }

    fn on_disk(&self, path: &str) -> PathBuf {
        let mut whole = self.base.clone().into_os_string();
        whole.push(path);
        whole.into()
    }
}

/// Removes whatever is there.
fn remove(place: &Path) -> io::Result<()> {
    match disk::look_at(place)? {
        Some(found) if found.is_dir() => fs::remove_dir_all(place),
        Some(_) => fs::remove_file(place),
        None => Ok(()),
    }
}
