//! Finds what has changed in a worker's copy. It looks where the watcher has heard of something, or else everywhere.

use std::collections::BTreeMap;
use std::fs::{self, Metadata};
use std::io;
use std::os::unix::fs::MetadataExt;

use anyhow::{Context, bail};
use hectare_proto::cluster::entry::Kind;
use hectare_proto::cluster::withheld::{Reason, Shape};
use hectare_proto::cluster::{Entry, Withheld};

use super::{Known, Mirror};
use crate::disk::{self, Keep, Stamp};
use crate::{check_size, parent};

pub(crate) struct Scan {
    /// Those that the run may make. A folder's contents go before it does, and come after it.
    pub changes: Vec<Entry>,
    /// What was seen at each path that was looked at.
    seen: Vec<(String, Option<Known>)>,
}

/// What the disk has at the paths that were looked at.
#[derive(Default)]
struct Walk {
    found: BTreeMap<String, Option<Metadata>>,
    bytes: u64,
}

impl Mirror {
    /// The changes since the last `remember`. Each chunk of theirs goes to `keep`.
    pub(crate) fn scan(&mut self, keep: Keep) -> anyhow::Result<Scan> {
        match self.watcher.as_mut().and_then(|watcher| watcher.changes()) {
            Some(heard) => heard.into_iter().for_each(|it| *self.dirty.entry(it.path).or_default() |= it.is_replaced),
            None => self.suspect_everything(),
        }
        let now = disk::now();
        let mut walk = self.walk()?;
        // A file with two names changes under both, and the watcher hears of one.
        let has_other_names = |found: &Metadata| found.is_file() && found.nlink() > 1;
        if self.watcher.is_some() && walk.found.values().flatten().any(has_other_names) {
            self.suspect_everything();
            walk = self.walk()?;
        }
        let mut deletions = Vec::new();
        let mut writes = Vec::new();
        let mut seen = Vec::new();
        for (path, metadata) in walk.found {
            let before = self.known.get(&path);
            let after = match metadata.map(|metadata| self.read(&path, &metadata, now, keep)) {
                Some(Err(error)) if disk::is_gone(&error) => None,
                read => read.transpose().with_context(|| format!("cannot read {path}"))?,
            };
            match (before, &after) {
                _ if !self.layout.may_change(&path) => {}
                (Some(_), None) => deletions.push(Entry { path: path.clone(), ..Entry::default() }),
                (None, None) | (_, Some(Known { kind: Kind::Withheld(_), .. })) => {}
                (Some(old), Some(new)) if old.kind == new.kind && old.modified == new.modified => {}
                (_, Some(new)) => {
                    let kind = Some(new.kind.clone());
                    writes.push(Entry { path: path.clone(), kind, modified: new.modified, ..Entry::default() });
                }
            }
            seen.push((path, after));
        }
        deletions.reverse();
        Ok(Scan { changes: [deletions, writes].concat(), seen })
    }

    pub(crate) fn remember(&mut self, scan: Scan) -> Vec<Entry> {
        self.dirty.clear();
        self.changed.extend(scan.changes.iter().map(|entry| entry.path.clone()));
        for (path, known) in scan.seen {
            match known {
                Some(known) => self.known.insert(path, known),
                None => self.known.remove(&path),
            };
        }
        scan.changes
    }

    fn suspect_everything(&mut self) {
        self.dirty = self.layout.areas.iter().map(|area| (area.clone(), true)).collect();
    }

    /// Reads no file's contents, so that a tree past the limit is refused quickly.
    fn walk(&mut self) -> anyhow::Result<Walk> {
        let mut walk = Walk::default();
        for (path, is_replaced) in self.dirty.clone() {
            let mut above =
                std::iter::successors(Some(parent(&path)), |it| Some(parent(it))).take_while(|it| !it.is_empty());
            if above.any(|folder| self.dirty.get(folder) == Some(&true)) {
                continue;
            }
            if is_replaced {
                let prefix = format!("{path}/");
                let below = self.known.range(prefix.clone()..).take_while(|(known, _)| known.starts_with(&prefix));
                walk.found.extend(below.map(|(known, _)| (known.clone(), None)));
                self.walk_below(path, &mut walk)?;
            } else {
                let found = disk::look_at(&self.on_disk(&path))?;
                walk.add(path, found)?;
            }
        }
        Ok(walk)
    }

    fn walk_below(&mut self, start: String, walk: &mut Walk) -> anyhow::Result<()> {
        let mut ahead = vec![start];
        while let Some(path) = ahead.pop() {
            let place = self.on_disk(&path);
            let found = disk::look_at(&place)?;
            let is_folder = found.as_ref().is_some_and(Metadata::is_dir);
            // The watch comes before the listing, so that nothing falls between them.
            if is_folder || found.is_some() && self.layout.areas.contains(&path) {
                self.watcher.take_if(|watcher| watcher.add(&place, &path).is_err());
            }
            let children = match is_folder.then(|| fs::read_dir(&place)).transpose() {
                Err(error) if disk::is_gone(&error) => None,
                listed => listed.with_context(|| format!("cannot read {path}"))?,
            };
            for child in children.into_iter().flatten() {
                match child?.file_name().into_string() {
                    Ok(name) => ahead.push(format!("{path}/{name}")),
                    Err(name) => bail!("the name of {path}/{} is not UTF-8", name.display()),
                }
            }
            walk.add(path, found)?;
        }
        Ok(())
    }

    fn read(&self, path: &str, metadata: &Metadata, now: i64, keep: Keep) -> io::Result<Known> {
        let place = self.on_disk(path);
        let stamp = Stamp::from(metadata);
        let kind = match self.known.get(path) {
            Some(known) if known.stamp == Some(stamp) => known.kind.clone(),
            _ if metadata.is_dir() => stamp.directory(),
            known if metadata.is_symlink() => match (fs::read_link(place)?, known) {
                (target, Some(known @ Known { kind: Kind::Withheld(_), .. })) if target == self.trap => {
                    known.kind.clone()
                }
                (target, _) if target == self.trap => Kind::Withheld(Withheld::default()),
                (target, _) => match target.strip_prefix(&self.base) {
                    Ok(path) => Kind::Link(format!("/{}", path.display())),
                    Err(_) => Kind::Link(target.display().to_string()),
                },
            },
            _ if metadata.is_file() && self.layout.may_change(path) => {
                Kind::File(disk::read_file(&place, stamp, keep)?)
            }
            // It stays here, and is only known so that it is gone before another run.
            _ => Kind::Withheld(Withheld { reason: Reason::ToolData.into(), shape: Shape::Unknown.into() }),
        };
        Ok(Known::new(kind, stamp, now))
    }
}

impl Walk {
    fn add(&mut self, path: String, found: Option<Metadata>) -> anyhow::Result<()> {
        self.bytes += found.iter().filter(|found| found.is_file()).map(Metadata::len).sum::<u64>();
        self.found.insert(path, found);
        Ok(check_size(self.found.len(), self.bytes)?)
    }
}
