//! The peers' lock on a state file: an `fcntl` lock on the file itself, and a note beside it of who holds it.

use std::fs::{self, File};
use std::io::{self, Seek};
use std::os::fd::AsRawFd;
use std::os::unix::fs::{FileExt, MetadataExt};
use std::path::{Path, PathBuf};

use tempfile::NamedTempFile;

use super::{cannot, folder_of, sibling, sync_folder_of, unless_missing};
use crate::lock_info::LockInfo;
use crate::{LockRequest, StoreError};

/// Held until it is dropped or the process ends.
pub(super) struct Lock {
    pub id: String,
    file: File,
    path: PathBuf,
    /// There was no state, and the file exists only to be locked.
    created: bool,
}

impl Lock {
    pub fn acquire(path: &Path, request: &LockRequest) -> Result<Lock, StoreError> {
        fs::create_dir_all(folder_of(path)).map_err(cannot("create the folder of", path))?;
        loop {
            let created = !path.exists();
            let file = File::options().read(true).write(true).create(true).truncate(false).open(path);
            let file = file.map_err(cannot("open", path))?;
            if !try_lock(&file).map_err(cannot("lock", path))? {
                return Err(StoreError::Locked(describe_holder(path)));
            }
            // The last holder may have removed the file between our opening and locking it.
            if is_at(&file, path).map_err(cannot("lock", path))? {
                let info = LockInfo::new(request, path.display().to_string());
                let lock = Lock { id: info.id.clone(), file, path: path.to_owned(), created };
                return fs::write(info_path(path), info.to_json())
                    .map(|()| lock)
                    .map_err(cannot("write", &info_path(path)));
            }
        }
    }

    /// Atomically puts the synced file `new` in the place of `target`, which is the locked file's real path.
    ///
    /// A peer that waits for the lock keeps the file open, so after a plain rename it would come to lock, and write
    /// its state to, a file with no name. So `new` stands in only until the original has the same content.
    pub fn replace_content(&mut self, target: &Path, new: NamedTempFile) -> io::Result<()> {
        let spare_name = sibling(".", target, ".swap");
        unless_missing(fs::remove_file(&spare_name))?;
        let can_swap_back = fs::hard_link(target, &spare_name).is_ok();
        try_lock(new.as_file())?;
        let mut other = std::mem::replace(&mut self.file, new.persist(target)?);
        sync_folder_of(target)?;
        // The new state is durable now. If the copy fails, for want of space, the stand-in stays.
        if can_swap_back && copy_content(&self.file, &other).and_then(|()| fs::rename(&spare_name, target)).is_ok() {
            std::mem::swap(&mut self.file, &mut other);
            sync_folder_of(target)?;
        }
        unless_missing(fs::remove_file(&spare_name))?;
        spoil(&other);
        Ok(())
    }
}

impl Drop for Lock {
    fn drop(&mut self) {
        _ = fs::remove_file(info_path(&self.path));
        let is_unused = self.created && self.file.metadata().is_ok_and(|metadata| metadata.len() == 0);
        if is_unused && is_at(&self.file, &self.path).unwrap_or(false) && fs::remove_file(&self.path).is_ok() {
            spoil(&self.file);
        }
        // A child that is between fork and exec shares the open file, and would keep the lock past its closing.
        _ = set_lock(&self.file, libc::F_UNLCK as _);
    }
}

/// The id of the lock that a living process has on the state. A killed one leaves its note, but not its lock.
pub(super) fn holder_id(state: &Path) -> Option<String> {
    let id = LockInfo::from_json(&fs::read(info_path(state)).ok()?).id;
    let file = File::open(state).ok()?;
    // SAFETY: all zeros is a valid `flock`, and means the whole file.
    let mut asked = libc::flock { l_type: libc::F_RDLCK as _, ..unsafe { std::mem::zeroed() } };
    // SAFETY: the descriptor is open, and the call writes only to `asked`.
    let has_answered = unsafe { libc::fcntl(file.as_raw_fd(), libc::F_OFD_GETLK, &mut asked) } != -1;
    (has_answered && asked.l_type != libc::F_UNLCK as libc::c_short && !id.is_empty()).then_some(id)
}

fn try_lock(file: &File) -> io::Result<bool> {
    match set_lock(file, libc::F_WRLCK as _) {
        Err(error) if matches!(error.raw_os_error(), Some(libc::EAGAIN | libc::EACCES)) => Ok(false),
        other => other.map(|()| true),
    }
}

/// This kind of lock conflicts with the peers' classic one, but does not end when the process closes the same
/// file elsewhere, as it does after `terraform_remote_state` or `file()` reads it.
fn set_lock(file: &File, kind: libc::c_short) -> io::Result<()> {
    // SAFETY: all zeros is a valid `flock`, and means the whole file.
    let whole_file = libc::flock { l_type: kind, ..unsafe { std::mem::zeroed() } };
    // SAFETY: the descriptor is open, and the call only reads `whole_file`.
    match unsafe { libc::fcntl(file.as_raw_fd(), libc::F_OFD_SETLK, &whole_file) } {
        -1 => Err(io::Error::last_os_error()),
        _ => Ok(()),
    }
}

fn is_at(file: &File, path: &Path) -> io::Result<bool> {
    let held = file.metadata()?;
    Ok(unless_missing(fs::metadata(path))?.is_some_and(|named| (named.dev(), named.ino()) == (held.dev(), held.ino())))
}

fn copy_content(mut from: &File, mut to: &File) -> io::Result<()> {
    from.rewind()?;
    to.rewind()?;
    let length = io::copy(&mut from, &mut to)?;
    to.set_len(length)?;
    to.sync_all()
}

/// Makes a file that has lost its name unreadable as a state, so that a peer which still has it open stops.
fn spoil(file: &File) {
    if file.metadata().is_ok_and(|metadata| metadata.nlink() == 0) {
        _ = file.write_all_at(b"This state file was replaced; run the command again.\n", 0);
    }
}

fn info_path(state: &Path) -> PathBuf {
    let is_hidden = state.file_name().is_some_and(|name| name.as_encoded_bytes().starts_with(b"."));
    sibling(if is_hidden { "" } else { "." }, state, ".lock.info")
}

fn describe_holder(state: &Path) -> String {
    let info = fs::read(info_path(state)).ok().and_then(|bytes| serde_json::from_slice::<LockInfo>(&bytes).ok());
    let holder = info.map_or("another process".into(), |info| info.to_string());
    format!(
        "The state {} is locked by {holder}. The lock ends with that process; -lock-timeout waits for it.",
        state.display()
    )
}
