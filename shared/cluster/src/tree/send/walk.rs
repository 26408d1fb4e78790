//! Lists the submitter's disk by the rules, and hashes the files that are sent. All of it blocks.

use std::fs::{self, Metadata};
use std::io;
use std::os::unix::fs::MetadataExt;
use std::path::Path;

use bytes::Bytes;
use hectare_proto::cluster::entry::Kind;
use hectare_proto::cluster::withheld::{Reason, Shape};
use hectare_proto::cluster::{Entry, File, Withheld};

use super::index::{Index, Indexed};
use super::rules::{Rules, Surrounding, Verdict};
use super::secrets::has_secret_content;
use crate::tree::disk::{self, Stamp};
use crate::tree::{Layout, TooLarge, check_size, digest, join, parent};

/// Links are followed in the data folder alone, and may form a circle.
const DEEPEST_LINKED_FOLDER: usize = 64;

pub(super) struct Found {
    path: String,
    metadata: Metadata,
    /// None for a folder whose files are listed.
    verdict: Option<Verdict>,
}

/// Reads no file's contents, so that a tree past the limit is refused quickly. Gives what each area has, sorted.
pub(super) fn list(layout: &Layout, rules: &Rules) -> Result<Vec<Vec<Found>>, TooLarge> {
    let mut walk = Walk { rules, found: Vec::new(), count: 0, bytes: 0 };
    let list_area = |area: &String| {
        let name = &area[parent(area).len() + 1..];
        match fs::metadata(area) {
            Ok(metadata) => walk.visit(area.clone(), name, metadata, Surrounding::default())?,
            Err(_) => return Ok(Vec::new()),
        }
        walk.found.sort_by(|one, other| one.path.cmp(&other.path));
        // Two names that are not UTF-8 may be shown alike.
        walk.found.dedup_by(|one, other| one.path == other.path);
        Ok(std::mem::take(&mut walk.found))
    };
    layout.areas().iter().map(list_area).collect()
}

struct Walk<'a> {
    rules: &'a Rules<'a>,
    found: Vec<Found>,
    count: usize,
    bytes: u64,
}

impl Walk<'_> {
    fn visit(&mut self, path: String, name: &str, metadata: Metadata, around: Surrounding) -> Result<(), TooLarge> {
        let verdict = if metadata.is_dir() {
            match self.rules.enter(&path, name, around) {
                Ok(inside) => self.visit_children(&path, inside)?,
                // Git knows no empty folders, but does not ignore them either.
                Err(Reason::IgnoredByGit) if fs::read_dir(&path).is_ok_and(|mut all| all.next().is_none()) => None,
                Err(reason) => Some(Verdict::Withhold(reason)),
            }
        } else if metadata.is_file() || metadata.is_symlink() {
            Some(self.rules.judge(&path, name, around))
        } else {
            Some(Verdict::Withhold(Reason::Unreadable))
        };
        // Providers are installed as links to a cache.
        if metadata.is_symlink()
            && matches!(verdict, Some(Verdict::Withhold(Reason::ToolData)))
            && path.split('/').count() < DEEPEST_LINKED_FOLDER
            && let Some(target) = fs::metadata(&path).ok().filter(Metadata::is_dir)
        {
            return self.visit(path, name, target, around);
        }
        self.add(Found { path, metadata, verdict })
    }

    /// Gives a verdict if the folder cannot be listed.
    fn visit_children(&mut self, folder: &str, inside: Surrounding) -> Result<Option<Verdict>, TooLarge> {
        let look = |child: io::Result<fs::DirEntry>| child.and_then(|child| Ok((child.file_name(), child.metadata()?)));
        let is_there = |child: &io::Result<_>| !child.as_ref().is_err_and(disk::is_gone);
        let listed =
            fs::read_dir(folder).and_then(|all| all.map(look).filter(is_there).collect::<io::Result<Vec<_>>>());
        let Ok(children) = listed else { return Ok(Some(Verdict::Withhold(Reason::Unreadable))) };
        for (name, metadata) in children {
            let path = [folder, "/", &name.to_string_lossy()].concat();
            match name.to_str() {
                Some(name) => self.visit(path, name, metadata, inside)?,
                None => self.add(Found { path, metadata, verdict: Some(Verdict::Withhold(Reason::Unreadable)) })?,
            }
        }
        Ok(None)
    }

    fn add(&mut self, found: Found) -> Result<(), TooLarge> {
        self.count += 1;
        if matches!(found.verdict, Some(Verdict::Send | Verdict::SendUnlessSecret)) {
            self.bytes += found.metadata.len();
        }
        self.found.push(found);
        check_size(self.count, self.bytes)
    }
}

pub(super) struct Reader<'a> {
    pub layout: &'a Layout,
    pub rules: &'a Rules<'a>,
    pub index: &'a mut Index,
    /// When the listing began.
    pub now: i64,
}

impl Reader<'_> {
    /// Its entry, with a path that is what follows `area`.
    pub fn entry(&mut self, area: &str, Found { mut path, metadata, verdict }: Found) -> Entry {
        let kind = match verdict {
            None => Ok(disk::directory(&metadata)),
            Some(verdict) => self.content(&path, &metadata, verdict),
        };
        let kind = kind.unwrap_or_else(|reason| withheld(&path, &metadata, reason));
        path.drain(..area.len());
        Entry { path, kind: Some(kind), modified: Some(disk::modified(&metadata)), replaces: Bytes::new() }
    }

    fn content(&mut self, path: &str, metadata: &Metadata, verdict: Verdict) -> Result<Kind, Reason> {
        // What a run of this root has written, and is still the same, was on the cluster before.
        let returned = self.rules.returned.digest(path).filter(|_| metadata.is_file() || metadata.is_symlink());
        match verdict {
            Verdict::Withhold(reason) if returned.is_none() || reason == Reason::VariableFile => return Err(reason),
            _ => {}
        }
        let (kind, is_secret) = self.read(path, metadata).map_err(|_| Reason::Unreadable)?;
        match (verdict, kind) {
            (_, kind) if returned.is_some() && digest(&kind) == returned => Ok(kind),
            (Verdict::Withhold(reason), _) => Err(reason),
            (Verdict::SendUnlessSecret, _) if is_secret => Err(Reason::Secret),
            (_, Kind::Link(target)) => self.link(path, target),
            (_, kind) => Ok(kind),
        }
    }

    fn link(&self, path: &str, target: String) -> Result<Kind, Reason> {
        if self.layout.area_of(&join(parent(path), &target)).is_some() {
            return Ok(Kind::Link(target));
        }
        // It may come back into the tree through another link.
        let end = Path::new(path).canonicalize().ok().and_then(|end| end.into_os_string().into_string().ok());
        end.filter(|end| self.layout.area_of(end).is_some()).map(Kind::Link).ok_or(Reason::LinkLeavesTree)
    }

    /// Also says whether its content is a secret.
    fn read(&mut self, path: &str, metadata: &Metadata) -> io::Result<(Kind, bool)> {
        if metadata.is_symlink() {
            let target = fs::read_link(path)?.into_os_string().into_string();
            return Ok((Kind::Link(target.map_err(|_| io::ErrorKind::InvalidFilename)?), false));
        }
        let stamp = Stamp::of(metadata, self.now);
        if let Some(Indexed { size, chunks, is_secret, .. }) = stamp.and_then(|stamp| self.index.get(path, stamp)) {
            let chunks = chunks.chunks(32).map(|hash| chunks.slice_ref(hash)).collect();
            return Ok((Kind::File(File { mode: metadata.mode() & 0o777, size: *size, chunks }), *is_secret));
        }
        let mut is_secret = None;
        let file = disk::read_file(Path::new(path), metadata, &mut |_, chunk| {
            is_secret.get_or_insert_with(|| has_secret_content(path, &chunk));
            Ok(())
        })?;
        let is_secret = is_secret.unwrap_or(false);
        if let Some(stamp) = stamp {
            self.index.insert(path, Indexed { stamp, size: file.size, chunks: file.chunks.concat().into(), is_secret });
        }
        Ok((Kind::File(file), is_secret))
    }
}

fn withheld(path: &str, metadata: &Metadata, reason: Reason) -> Kind {
    let target = if metadata.is_symlink() { fs::metadata(path).ok() } else { Some(metadata.clone()) };
    let shape = match target {
        Some(target) if target.is_dir() => Shape::Folder,
        Some(target) if target.is_file() && reason != Reason::Unreadable => Shape::File,
        _ => Shape::Unknown,
    };
    Kind::Withheld(Withheld { reason: reason.into(), shape: shape.into() })
}
