//! Writes a run's changes to the submitter's disk. Nothing there is replaced or removed unless it is still what was
//! sent, or what this run wrote; otherwise the run's version is put beside it. All of it blocks.

use std::collections::{BTreeMap, HashMap};
use std::fs;
use std::io::{self, Write};
use std::os::unix::fs::symlink;
use std::path::Path;

use bytes::Bytes;
use hectare_proto::cluster::Entry;
use hectare_proto::cluster::entry::Kind;
use tempfile::NamedTempFile;

use super::disk::{self, Next};
use super::{Layout, digest, is_within, parent};

/// In the data folder.
const RECORD_FILE: &str = "cluster-files";

pub struct Restorer {
    layout: Layout,
    data: String,
    /// What the name of a version that is put aside ends with.
    suffix: String,
    /// The digests of the versions that this run has had at each path.
    versions: HashMap<String, Vec<Bytes>>,
    /// The folders that were put aside, and where.
    moved: Vec<(String, String)>,
}

#[derive(Default)]
pub struct Restored {
    /// How many paths are different now.
    pub count: usize,
    pub conflicts: Vec<Conflict>,
    /// Each path that could not be written, with the cause.
    pub failures: Vec<String>,
}

/// The submitter has something else at a path than the run started from. Paths are as the root module would write them.
pub struct Conflict {
    pub path: String,
    /// Where the run's version is; none if the run deleted the path.
    pub other_version: Option<String>,
}

/// The digest, in hexadecimal, of what runs have brought back to each path; empty for a folder that they made. Such a
/// file came from the cluster, so it may go there again, also if it looks like a secret or git ignores it.
#[derive(Default)]
pub(super) struct Returned(BTreeMap<String, String>);

/// What the disk has at a path.
enum Local {
    Nothing,
    Folder,
    /// A digest; none for what is neither a file nor a link.
    Other(Option<Bytes>),
}

impl Restorer {
    pub fn new(layout: Layout, data: String, run: &str) -> Restorer {
        Restorer { layout, data, suffix: format!(".run-{run}"), versions: HashMap::new(), moved: Vec::new() }
    }

    /// What a run's successive changes come to. The disk may hold any of their versions, from an earlier pull.
    pub fn combine(&mut self, changes: Vec<Entry>) -> Vec<Entry> {
        let mut latest = BTreeMap::new();
        for entry in changes {
            self.versions.entry(entry.path.clone()).or_default().extend(entry.kind.as_ref().and_then(digest));
            latest.insert(entry.path.clone(), entry);
        }
        let (mut deletions, writes): (Vec<_>, Vec<_>) = latest.into_values().partition(|entry| entry.kind.is_none());
        deletions.reverse();
        [deletions, writes].concat()
    }

    /// One path that fails does not keep the others from being written.
    pub(super) fn write(&mut self, changes: &[Entry], next: Next) -> io::Result<Restored> {
        let mut restored = Restored::default();
        let mut returned = Returned::load(&self.data);
        for entry in changes {
            let mut unread = super::chunks_of(std::slice::from_ref(entry)).count();
            let mut counted = || next().inspect(|_| unread -= 1);
            if let Err(error) = self.write_entry(entry, &mut counted, &mut restored, &mut returned) {
                restored.failures.push(format!("{}: {error}", self.layout.show(&entry.path)));
            }
            (0..unread).try_for_each(|_| next().map(drop))?;
        }
        let is_folder =
            |entry: &&Entry| matches!(entry.kind, Some(Kind::Directory(_))) && self.check_way(&entry.path).is_ok();
        for Entry { path, modified, .. } in changes.iter().filter(is_folder) {
            // Another user may own the folder.
            let _ = modified.filter(|_| Path::new(path).is_dir()).map(|time| disk::set_times(Path::new(path), time));
        }
        if restored.count > 0
            && let Err(error) = returned.save(&self.data)
        {
            restored.failures.push(format!("{}/{RECORD_FILE}: {error}", self.layout.show(&self.data)));
        }
        Ok(restored)
    }

    fn write_entry(
        &mut self,
        entry: &Entry,
        next: Next,
        restored: &mut Restored,
        returned: &mut Returned,
    ) -> io::Result<()> {
        let moved = self.moved.iter().find(|(folder, _)| is_within(&entry.path, folder));
        let mut path =
            moved.map_or_else(|| entry.path.clone(), |(old, new)| format!("{new}{}", &entry.path[old.len()..]));
        self.check_way(&path)?;
        let new = entry.kind.as_ref().and_then(digest);
        let is_free = match (self.look_at(&path)?, &entry.kind) {
            (_, Some(Kind::Withheld(_))) | (Local::Nothing, None) | (Local::Folder, Some(Kind::Directory(_))) => {
                return Ok(());
            }
            (Local::Nothing, _) => true,
            // A folder that still holds something, which the run never saw, stays.
            (Local::Folder, _) => !is_within(&self.layout.root, &path) && fs::remove_dir(&path).is_ok(),
            (Local::Other(None), _) => false,
            (Local::Other(Some(old)), _) => {
                let is_this_runs = self.versions.get(&entry.path).is_some_and(|versions| versions.contains(&old));
                old == entry.replaces || Some(&old) == new.as_ref() || is_this_runs
            }
        };
        if !is_free {
            let other_version = entry.kind.as_ref().map(|_| format!("{path}{}", self.suffix));
            if entry.kind.is_some() || !Path::new(&path).is_dir() || Path::new(&path).is_symlink() {
                let shown = other_version.as_ref().map(|other| self.layout.show(other));
                restored.conflicts.push(Conflict { path: self.layout.show(&path), other_version: shown });
            }
            let Some(other_version) = other_version else { return Ok(()) };
            if matches!(entry.kind, Some(Kind::Directory(_))) {
                self.moved.push((entry.path.clone(), other_version.clone()));
            }
            path = other_version;
        }
        put(&path, entry, next)?;
        restored.count += 1;
        self.versions.entry(entry.path.clone()).or_default().extend(new.clone());
        returned.0.insert(path, new.map(hex::encode).unwrap_or_default());
        Ok(())
    }

    fn check_way(&self, path: &str) -> io::Result<()> {
        let area = self.layout.area_of(path).filter(|_| self.layout.may_change(path));
        let area = area.ok_or_else(|| io::Error::other("it is not a path that a run may change"))?;
        disk::check_way(Path::new(area), Path::new(path))
    }

    fn look_at(&self, path: &str) -> io::Result<Local> {
        let place = Path::new(path);
        // An area may be a link to a folder.
        if self.layout.areas.iter().any(|area| area == path) && place.is_dir() {
            return Ok(Local::Folder);
        }
        let kind = match disk::look_at(place)? {
            None => return Ok(Local::Nothing),
            Some(found) if found.is_dir() => return Ok(Local::Folder),
            Some(found) if found.is_symlink() => Some(Kind::Link(fs::read_link(place)?.display().to_string())),
            Some(found) if found.is_file() => {
                disk::read_file(place, (&found).into(), &mut |_, _| Ok(())).ok().map(Kind::File)
            }
            Some(_) => None,
        };
        Ok(Local::Other(kind.as_ref().and_then(digest)))
    }
}

/// What is there may be replaced.
fn put(path: &str, entry: &Entry, next: Next) -> io::Result<()> {
    let place = Path::new(path);
    let clear = || fs::remove_file(place).or_else(|error| if disk::is_gone(&error) { Ok(()) } else { Err(error) });
    if entry.kind.is_some() {
        fs::create_dir_all(parent(path))?;
    }
    match &entry.kind {
        None | Some(Kind::Withheld(_)) => return clear(),
        Some(Kind::Directory(_)) if place.is_dir() && !place.is_symlink() => {}
        Some(Kind::Directory(directory)) => {
            clear().and_then(|()| fs::create_dir(place))?;
            disk::set_mode(place, directory)?;
        }
        Some(Kind::Link(target)) => clear().and_then(|()| symlink(target, place))?,
        Some(Kind::File(file)) => disk::write_beside(place, file, next)?.persist(place)?,
    }
    entry.modified.map_or(Ok(()), |time| disk::set_times(place, time))
}

impl Returned {
    pub fn load(data: &str) -> Returned {
        let record = fs::read(Path::new(data).join(RECORD_FILE)).unwrap_or_default();
        Returned(serde_json::from_slice(&record).unwrap_or_default())
    }

    pub fn digest(&self, path: &str) -> Option<Bytes> {
        hex::decode(self.0.get(path)?).ok().map(Bytes::from)
    }

    pub fn has_any_within(&self, folder: &str) -> bool {
        let prefix = format!("{folder}/");
        self.0.contains_key(folder)
            || self.0.range(prefix.clone()..).next().is_some_and(|(it, _)| it.starts_with(&prefix))
    }

    fn save(mut self, data: &str) -> io::Result<()> {
        self.0.retain(|path, _| Path::new(path).symlink_metadata().is_ok());
        fs::create_dir_all(data)?;
        let mut file = NamedTempFile::new_in(data)?;
        file.write_all(&serde_json::to_vec(&self.0)?)?;
        file.persist(Path::new(data).join(RECORD_FILE))?;
        Ok(())
    }
}
