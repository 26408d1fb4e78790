//! Reading and writing single entries on a disk, for submitters and workers alike. All of it blocks.

use std::fs::{self, Metadata, Permissions};
use std::io::{self, Read, Write};
use std::os::unix::fs::{MetadataExt, PermissionsExt};
use std::path::Path;
use std::time::SystemTime;

use bytes::Bytes;
use hectare_proto::cluster::entry::Kind;
use hectare_proto::cluster::{Directory, File};
use rustix::fs::{AtFlags, CWD, FileType, Stat, Timespec, Timestamps};
use serde::{Deserialize, Serialize};
use tempfile::{NamedTempFile, TempPath};

use crate::chunks;

const SECOND: i64 = 1_000_000_000;

/// Takes each chunk that is read, after its hash.
pub(super) type Keep<'a> = &'a mut dyn FnMut(Bytes, Bytes) -> io::Result<()>;
/// Gives the chunks of the files that are written, in order.
pub(super) type Next<'a> = &'a mut dyn FnMut() -> io::Result<Bytes>;

/// What the file system says of an entry. While that is the same, so is the entry, once it has settled.
#[derive(Clone, Copy, Default, PartialEq, Eq, Serialize, Deserialize)]
pub(super) struct Stamp {
    inode: u64,
    pub size: u64,
    mode: u32,
    pub modified: i64,
    changed: i64,
}

impl Stamp {
    /// False for an entry so fresh at `now` that it could be written again and keep its time.
    pub fn has_settled(&self, now: i64) -> bool {
        // Some file systems count whole seconds, or two; the others follow the kernel's tick.
        let clock_step = if self.changed % SECOND == 0 { 2 * SECOND } else { SECOND / 50 };
        self.modified.min(self.changed) < now - clock_step
    }

    pub fn file_type(&self) -> FileType {
        FileType::from_raw_mode(self.mode as _)
    }

    /// Its owner may always write to a copy of a folder.
    pub fn directory(&self) -> Kind {
        Kind::Directory(Directory { mode: self.mode & 0o777 | 0o700 })
    }
}

impl From<&Metadata> for Stamp {
    fn from(found: &Metadata) -> Stamp {
        let modified = nanoseconds(found.mtime(), found.mtime_nsec());
        let changed = nanoseconds(found.ctime(), found.ctime_nsec());
        Stamp { inode: found.ino(), size: found.len(), mode: found.mode(), modified, changed }
    }
}

impl From<Stat> for Stamp {
    // The fields have other types on other systems.
    #[allow(clippy::unnecessary_cast)]
    fn from(found: Stat) -> Stamp {
        let modified = nanoseconds(found.st_mtime as i64, found.st_mtime_nsec as i64);
        let changed = nanoseconds(found.st_ctime as i64, found.st_ctime_nsec as i64);
        Stamp { inode: found.st_ino as u64, size: found.st_size as u64, mode: found.st_mode as u32, modified, changed }
    }
}

pub(super) fn now() -> i64 {
    SystemTime::UNIX_EPOCH.elapsed().map_or(0, |since| since.as_nanos() as i64)
}

pub(super) fn read_file(place: &Path, stamp: Stamp, keep: Keep) -> io::Result<File> {
    let mut file = File { mode: stamp.mode & 0o777, ..File::default() };
    let mut add = |chunk: Bytes| {
        let hash = chunks::hash(&chunk);
        file.size += chunk.len() as u64;
        file.chunks.push(hash.clone());
        keep(hash, chunk)
    };
    if stamp.size <= chunks::LARGEST_CHUNK as u64 {
        chunks::split(&fs::read(place)?.into()).into_iter().try_for_each(add)?;
    } else {
        chunks::split_stream(fs::File::open(place)?.take(stamp.size)).try_for_each(|chunk| add(chunk?))?;
    }
    Ok(file)
}

/// Writes a file beside its place, closed: a script that is still open for writing cannot be run.
pub(super) fn write_beside(place: &Path, file: &File, next: Next) -> io::Result<TempPath> {
    let mut partial = NamedTempFile::new_in(place.parent().unwrap_or(place))?;
    for _ in &file.chunks {
        partial.write_all(&next()?)?;
    }
    partial.as_file().set_permissions(Permissions::from_mode(file.mode & 0o777))?;
    Ok(partial.into_temp_path())
}

pub(super) fn set_mode(place: &Path, directory: &Directory) -> io::Result<()> {
    match directory.mode {
        0 => Ok(()),
        mode => fs::set_permissions(place, Permissions::from_mode(mode & 0o777 | 0o700)),
    }
}

/// Sets the time of access too. A link is not followed.
pub(super) fn set_times(place: &Path, time: i64) -> io::Result<()> {
    let time = Timespec { tv_sec: time.div_euclid(SECOND), tv_nsec: time.rem_euclid(SECOND) };
    let times = Timestamps { last_access: time, last_modification: time };
    Ok(rustix::fs::utimensat(CWD, place, &times, AtFlags::SYMLINK_NOFOLLOW)?)
}

/// None if nothing is there. A link is not followed.
pub(super) fn look_at(place: &Path) -> io::Result<Option<Metadata>> {
    match place.symlink_metadata() {
        Err(error) if is_gone(&error) => Ok(None),
        other => other.map(Some),
    }
}

pub(super) fn is_gone(error: &io::Error) -> bool {
    matches!(error.kind(), io::ErrorKind::NotFound | io::ErrorKind::NotADirectory)
}

/// Fails if the way from `area` to the folder that holds `place` has a link, which could lead anywhere.
pub(super) fn check_way(area: &Path, place: &Path) -> io::Result<()> {
    let mut way = place.ancestors().skip(1).take_while(|folder| folder.starts_with(area) && *folder != area);
    match way.find(|folder| folder.is_symlink()) {
        Some(link) => Err(io::Error::other(format!("{} is a symbolic link", link.display()))),
        None => Ok(()),
    }
}

fn nanoseconds(seconds: i64, fraction: i64) -> i64 {
    seconds.saturating_mul(SECOND).saturating_add(fraction)
}
