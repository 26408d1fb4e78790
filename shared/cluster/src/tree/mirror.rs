//! A tree on a disk: finds what has changed there, and writes what has changed elsewhere. All of it blocks.

use std::collections::BTreeMap;
use std::fs::{self, Metadata, Permissions};
use std::io::{self, Read, Write};
use std::os::unix::fs::{MetadataExt, PermissionsExt};
use std::path::{Path, PathBuf};
use std::time::{Duration, SystemTime};

use anyhow::{Context, bail, ensure};
use bytes::Bytes;
use hectare_proto::cluster::entry::Kind;
use hectare_proto::cluster::{Empty, Entry, File};
use ignore::gitignore::{Gitignore, GitignoreBuilder};
use walkdir::{DirEntry, WalkDir};

use super::{Layout, check_size};
use crate::chunks;

/// File times are coarse: a file this fresh could change again and keep its time.
const CLOCK_STEP: Duration = Duration::from_millis(20);

pub struct Mirror {
    layout: Layout,
    /// What comes before the tree's paths: nothing on the submitter.
    base: PathBuf,
    withheld: Option<Withheld>,
    known: Known,
}

/// What the disk held when last seen.
pub(super) type Known = BTreeMap<String, (Kind, Option<Stamp>)>;

/// While this is the same, so is the file.
type Stamp = (u64, u64, i64, i64);

/// What a submitter keeps to itself.
struct Withheld {
    ignored: Gitignore,
    variable_files: Vec<PathBuf>,
}

impl Mirror {
    /// The submitter's own disk. Variable files are left out by their usual names, and as listed.
    pub fn original(layout: Layout, variable_files: Vec<PathBuf>) -> anyhow::Result<Mirror> {
        let mut rules = GitignoreBuilder::new(&layout.root);
        let file = Path::new(&layout.root).join(".terraformignore");
        if let Some(error) = file.exists().then(|| rules.add(&file)).flatten() {
            return Err(error).context("cannot read .terraformignore");
        }
        let withheld = Some(Withheld { ignored: rules.build()?, variable_files });
        Ok(Mirror { layout, base: PathBuf::new(), withheld, known: Known::new() })
    }

    /// A copy below `base`, which starts out with only the folders of the areas.
    pub fn copy(layout: Layout, base: PathBuf) -> io::Result<Mirror> {
        let mut mirror = Mirror { layout, base, withheld: None, known: Known::new() };
        for area in &mirror.layout.areas {
            fs::create_dir_all(mirror.on_disk(area))?;
            mirror.known.insert(area.clone(), (Kind::Directory(Empty {}), None));
        }
        fs::create_dir_all(mirror.root())?;
        Ok(mirror)
    }

    pub fn layout(&self) -> &Layout {
        &self.layout
    }

    /// Where the root module's folder is on this disk.
    pub fn root(&self) -> PathBuf {
        self.on_disk(&self.layout.root)
    }

    /// The changes since the last `remember` or `write`. Each chunk that it reads goes to `keep`.
    pub(super) fn scan(
        &self,
        keep: &mut dyn FnMut(Bytes, Bytes) -> io::Result<()>,
    ) -> anyhow::Result<(Vec<Entry>, Known)> {
        let (mut changes, mut now) = (Vec::new(), Known::new());
        for (path, metadata) in self.walk()? {
            let (before, stamp) = (self.known.get(&path), stamp(&metadata));
            let kind = match before {
                Some((kind, Some(old))) if Some(*old) == stamp => kind.clone(),
                _ => match self.read(&path, &metadata, keep) {
                    Err(error) if error.kind() == io::ErrorKind::NotFound => continue,
                    other => other.with_context(|| format!("cannot read {path}"))?,
                },
            };
            if before.is_none_or(|(old, _)| *old != kind) {
                changes.push(Entry { path: path.clone(), kind: Some(kind.clone()) });
            }
            now.insert(path, (kind, stamp));
        }
        // A folder's contents go before it does.
        let gone = self.known.keys().rev().filter(|path| !now.contains_key(*path));
        Ok((gone.map(|path| Entry { path: path.clone(), kind: None }).chain(changes).collect(), now))
    }

    pub(super) fn remember(&mut self, known: Known) {
        self.known = known;
    }

    /// `next` gives the chunks of the files, in order.
    pub(super) fn write(
        &mut self,
        changes: &[Entry],
        next: &mut dyn FnMut() -> io::Result<Bytes>,
    ) -> anyhow::Result<()> {
        for Entry { path, kind } in changes {
            let written = self.check_way(path).and_then(|()| Ok(self.write_one(path, kind.as_ref(), next)?));
            written.with_context(|| format!("cannot write {path}"))?;
            match kind {
                Some(kind) => self.known.insert(path.clone(), (kind.clone(), None)),
                None => self.known.remove(path),
            };
        }
        Ok(())
    }

    fn on_disk(&self, path: &str) -> PathBuf {
        let mut whole = self.base.clone().into_os_string();
        whole.push(path);
        whole.into()
    }

    /// The tree's path for a place on this disk, if it lies below the base.
    fn in_tree<'a>(&self, place: &'a Path) -> Option<&'a str> {
        place.to_str()?.strip_prefix(self.base.to_str()?).filter(|path| path.starts_with('/'))
    }

    /// Reads no file's contents, so that a tree past the limit is refused quickly.
    fn walk(&self) -> anyhow::Result<Vec<(String, Metadata)>> {
        let (mut found, mut bytes) = (Vec::new(), 0);
        let walk =
            |area: &String| WalkDir::new(self.on_disk(area)).into_iter().filter_entry(|entry| self.covers(entry));
        for entry in self.layout.areas.iter().flat_map(walk) {
            let (entry, metadata) = match entry.and_then(|entry| entry.metadata().map(|metadata| (entry, metadata))) {
                Err(error) if error.io_error().is_some_and(|error| error.kind() == io::ErrorKind::NotFound) => continue,
                other => other?,
            };
            let Some(path) = self.in_tree(entry.path()) else {
                bail!("the name of {} is not UTF-8; rename it, or name it in .terraformignore", entry.path().display());
            };
            bytes += if metadata.is_file() { metadata.len() } else { 0 };
            found.push((path.to_owned(), metadata));
            check_size(found.len(), bytes)?;
        }
        Ok(found)
    }

    fn covers(&self, entry: &DirEntry) -> bool {
        let kind = entry.file_type();
        (kind.is_dir() || kind.is_file() || kind.is_symlink())
            && self.in_tree(entry.path()).is_none_or(|path| self.layout.area_of(path).is_some())
            && !self.withheld.as_ref().is_some_and(|withheld| withheld.holds(entry, &self.layout))
    }

    fn read(
        &self,
        path: &str,
        metadata: &Metadata,
        keep: &mut dyn FnMut(Bytes, Bytes) -> io::Result<()>,
    ) -> io::Result<Kind> {
        let place = self.on_disk(path);
        if metadata.is_dir() {
            return Ok(Kind::Directory(Empty {}));
        }
        if metadata.is_symlink() {
            let target = fs::read_link(place)?;
            return Ok(Kind::Link(
                self.in_tree(&target).map_or_else(|| target.to_string_lossy().into(), str::to_owned),
            ));
        }
        let mut file = File { mode: metadata.mode() & 0o777, ..File::default() };
        let mut add = |chunk: Bytes| {
            file.size += chunk.len() as u64;
            file.chunks.push(chunks::hash(&chunk));
            keep(file.chunks[file.chunks.len() - 1].clone(), chunk)
        };
        if metadata.len() <= chunks::LARGEST_CHUNK as u64 {
            chunks::split(&fs::read(place)?.into()).into_iter().try_for_each(add)?;
        } else {
            chunks::split_stream(fs::File::open(place)?.take(metadata.len())).try_for_each(|chunk| add(chunk?))?;
        }
        Ok(Kind::File(file))
    }

    /// A change must lie in an area, and not be reached through a link, which could lead anywhere.
    fn check_way(&self, path: &str) -> anyhow::Result<()> {
        let area = self.layout.area_of(path).context("it lies outside the run's folders")?;
        for parent in Path::new(path).ancestors().skip(1).take_while(|parent| parent.as_os_str().len() >= area.len()) {
            ensure!(!self.on_disk(&parent.to_string_lossy()).is_symlink(), "{} is a symbolic link", parent.display());
        }
        Ok(())
    }

    fn write_one(
        &self,
        path: &str,
        kind: Option<&Kind>,
        next: &mut dyn FnMut() -> io::Result<Bytes>,
    ) -> io::Result<()> {
        let place = self.on_disk(path);
        let is_folder = place.symlink_metadata().is_ok_and(|found| found.is_dir());
        match kind {
            Some(Kind::Directory(_)) if is_folder => Ok(()),
            Some(Kind::Directory(_)) => remove(&place).and_then(|()| fs::create_dir_all(&place)),
            // The area's own folder stays a folder: its parent is not the run's to change.
            _ if self.layout.areas.iter().any(|area| area == path) => Ok(()),
            None => remove(&place),
            Some(Kind::Link(target)) => {
                let target = if target.starts_with('/') { self.on_disk(target) } else { target.into() };
                remove(&place).and_then(|()| std::os::unix::fs::symlink(target, &place))
            }
            Some(Kind::File(file)) => {
                if is_folder {
                    remove(&place)?;
                }
                replace_file(&place, file, next)
            }
        }
    }
}

impl Withheld {
    fn holds(&self, entry: &DirEntry, layout: &Layout) -> bool {
        let (place, name) = (entry.path(), entry.file_name().to_string_lossy());
        // The rules are the root module's, and do not reach the modules that were installed for it.
        let is_ruled =
            entry.depth() > 0 && place.strip_prefix(&layout.root).is_ok_and(|rest| !rest.starts_with(".terraform"));
        is_ruled && self.ignored.matched(place, entry.file_type().is_dir()).is_ignore()
            || entry.file_type().is_file()
                && (name.ends_with(".tfvars")
                    || name.ends_with(".tfvars.json")
                    || self.variable_files.iter().any(|file| file == place)
                    || is_plan(place))
    }
}

/// Ours, or a peer's: a zip archive whose first member is `tfplan`.
fn is_plan(place: &Path) -> bool {
    let mut start = [0; 36];
    fs::File::open(place).and_then(|mut file| file.read_exact(&mut start)).is_ok()
        && (start.starts_with(b"hectare plan\n") && start[14..17] == [0; 3]
            || start.starts_with(b"PK\x03\x04") && start.ends_with(b"tfplan"))
}

fn stamp(metadata: &Metadata) -> Option<Stamp> {
    let changed =
        SystemTime::UNIX_EPOCH + Duration::new(metadata.ctime().try_into().ok()?, metadata.ctime_nsec() as u32);
    let has_settled = changed.elapsed().is_ok_and(|age| age > CLOCK_STEP);
    has_settled.then(|| (metadata.ino(), metadata.len(), metadata.ctime(), metadata.ctime_nsec()))
}

/// A folder that still holds something, which the run never saw, stays.
fn remove(place: &Path) -> io::Result<()> {
    use io::ErrorKind::{DirectoryNotEmpty, NotADirectory, NotFound};
    let is_folder = place.symlink_metadata().is_ok_and(|found| found.is_dir());
    match if is_folder { fs::remove_dir(place) } else { fs::remove_file(place) } {
        Err(error) if matches!(error.kind(), NotFound | NotADirectory | DirectoryNotEmpty) => Ok(()),
        other => other,
    }
}

fn replace_file(place: &Path, file: &File, next: &mut dyn FnMut() -> io::Result<Bytes>) -> io::Result<()> {
    let folder = place.parent().unwrap_or(place);
    fs::create_dir_all(folder)?;
    let mut partial = tempfile::NamedTempFile::new_in(folder)?;
    for _ in &file.chunks {
        partial.write_all(&next()?)?;
    }
    partial.as_file().set_permissions(Permissions::from_mode(file.mode & 0o777))?;
    // Closed first: a script that is still open for writing cannot be run.
    Ok(partial.into_temp_path().persist(place)?)
}
