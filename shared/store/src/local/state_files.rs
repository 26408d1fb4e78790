//! One state's snapshot, journal and backup, written in an order that survives a crash at any point.

use std::ffi::OsString;
use std::fs::{self, File, Permissions};
use std::io::{self, BufWriter, Write};
use std::os::unix::fs::{FileExt, MetadataExt, PermissionsExt};
use std::path::{Path, PathBuf};

use hectare_model::{Record, State, statefile};
use tempfile::NamedTempFile;

use super::lock::{self, Lock};
use super::{cannot, folder_of, sibling, sync_folder_of, unless_missing};
use crate::journal::{Batch, HEADER, Journal, SnapshotId};
use crate::snapshot::Snapshot;
use crate::{Cipher, LockRequest, StoreError};

/// How often a reader without the lock starts over because a writer got in between.
const READ_ATTEMPTS: usize = 20;

pub(super) struct StateFiles {
    path: PathBuf,
    /// Taken by the first write.
    pub backup: Option<PathBuf>,
    pub cipher: Cipher,
    /// It took a fallback to decrypt the snapshot, as last read.
    pub is_outdated: bool,
    lock: Option<Lock>,
    /// As last read or written.
    position: Option<Position>,
}

#[derive(Clone)]
struct Position {
    snapshot: SnapshotId,
    /// Zero if there is no journal.
    journal_length: u64,
}

impl StateFiles {
    pub fn new(path: PathBuf) -> StateFiles {
        let backup = Some(sibling("", &path, ".backup"));
        StateFiles { backup, path, cipher: Cipher::default(), is_outdated: false, lock: None, position: None }
    }

    pub fn lock(&mut self, request: &LockRequest) -> Result<(), StoreError> {
        self.lock = Some(Lock::acquire(&self.path, request)?);
        self.position = None;
        self.remove_unfinished_copies();
        Ok(())
    }

    pub fn unlock(&mut self) -> Result<(), StoreError> {
        self.lock = None;
        Ok(())
    }

    pub fn read(&mut self) -> Result<Option<State>, StoreError> {
        let holder_before = self.other_holder();
        let (snapshot, journal) = self.read_both()?;
        let Snapshot { mut state, file } = self.parse(snapshot)?;
        self.is_outdated = file.is_outdated;
        drop(file);
        let unusable =
            |problem| StoreError::Unreadable(format!("Cannot use {}: {problem}.", self.journal_path().display()));
        let journal = journal.map(|bytes| Journal::parse(&bytes, &self.cipher));
        let journal = journal.transpose().map_err(unusable)?.unwrap_or_default();
        let snapshot = SnapshotId::of(state.as_ref());
        let journal_length = journal.length;
        journal.replay(&snapshot, &mut state).map_err(unusable)?;
        self.position = Some(Position { snapshot, journal_length });
        if let Some(state) = &mut state {
            let holders = [holder_before, self.other_holder()];
            state.note_running_creates(|ticket| holders.iter().flatten().any(|id| ticket.worker == *id));
        }
        Ok(state)
    }

    /// Intents get the lock's id, by which a reader can tell a create that is running from one in doubt.
    pub fn append(&mut self, mut records: Vec<Record>) -> Result<(), StoreError> {
        for record in &mut records {
            if let (Record::Intent(_, intent), Some(lock)) = (record, &self.lock) {
                intent.ticket.worker = lock.id.as_str().into();
            }
        }
        let follows = self.position()?.snapshot;
        self.append_batch(&Batch { follows, starts_afresh: false, records })
    }

    pub fn write(&mut self, state: &State) -> Result<(), StoreError> {
        let opening = Batch::opening((&state.revision).into(), state);
        let has_journal = self.position()?.journal_length > 0 || !opening.records.is_empty();
        self.back_up()?;
        let encrypted = self.cipher.encrypts().then(|| self.cipher.encrypt_state(state)).transpose()?;
        let fill = |out: &mut BufWriter<&File>| match &encrypted {
            Some(file) => out.write_all(file),
            None => statefile::write(state, out),
        };
        let new = self.prepare(&self.real_path(), fill).map_err(cannot("write", &self.path))?;
        if has_journal {
            // A journal with only the next snapshot's records would seem stranded if the crash came now.
            if opening.names_an_object() && self.position()?.journal_length == 0 {
                self.append(Vec::new())?;
            }
            self.append_batch(&opening)?;
        }
        // After a failure from here on, only the files can tell which snapshot is in force.
        self.position = None;
        self.put_snapshot(new).map_err(cannot("write", &self.path))?;
        self.is_outdated = false;
        let journal_length = match &opening.records[..] {
            [] => unless_missing(fs::remove_file(self.journal_path())).map(|_| 0),
            _ => self.start_journal(&opening),
        };
        let journal_length = journal_length.map_err(cannot("replace", &self.journal_path()))?;
        self.position = Some(Position { snapshot: opening.follows, journal_length });
        Ok(())
    }

    fn parse(&self, file: Vec<u8>) -> Result<Snapshot, StoreError> {
        Snapshot::parse(file.into(), &self.cipher, &self.path.to_string_lossy())
    }

    /// The snapshot and the journal as they were at one moment.
    fn read_both(&self) -> Result<(Vec<u8>, Option<Vec<u8>>), StoreError> {
        let stamp =
            || fs::metadata(&self.path).ok().map(|file| (file.ino(), file.len(), file.ctime(), file.ctime_nsec()));
        let read = |path: &Path| unless_missing(fs::read(path)).map_err(cannot("read", path));
        for _ in 0..READ_ATTEMPTS {
            let before = stamp();
            let both = (read(&self.path)?.unwrap_or_default(), read(&self.journal_path())?);
            if stamp() == before {
                return Ok(both);
            }
        }
        Err(StoreError::Unavailable(format!("Cannot read {}: it keeps changing.", self.path.display())))
    }

    fn position(&mut self) -> Result<Position, StoreError> {
        loop {
            match &self.position {
                Some(position) => return Ok(position.clone()),
                None => drop(self.read()?),
            }
        }
    }

    fn append_batch(&mut self, batch: &Batch) -> Result<(), StoreError> {
        let position = self.position()?;
        let journal_length = match position.journal_length {
            0 => self.start_journal(batch),
            length => extend_journal(&self.journal_path(), length, &batch.to_frame(&self.cipher)?),
        };
        let journal_length = journal_length.map_err(cannot("write", &self.journal_path()))?;
        self.position = Some(Position { journal_length, ..position });
        Ok(())
    }

    /// Returns the journal's length.
    fn start_journal(&self, batch: &Batch) -> io::Result<u64> {
        let bytes = batch.to_journal(&self.cipher).map_err(io::Error::other)?;
        put(self.prepare(&self.journal_path(), |out| out.write_all(&bytes))?, &self.journal_path())?;
        Ok(bytes.len() as u64)
    }

    fn back_up(&mut self) -> Result<(), StoreError> {
        if let Some(backup) = &self.backup
            && fs::metadata(&self.path).is_ok_and(|file| file.len() > 0)
        {
            let renewed = self.is_outdated.then(|| self.encrypted_anew()).transpose()?;
            let copy = |out: &mut BufWriter<&File>| match &renewed {
                Some(file) => out.write_all(file),
                None => io::copy(&mut File::open(&self.path)?, out).map(drop),
            };
            self.prepare(backup, copy).and_then(|new| put(new, backup)).map_err(cannot("write", backup))?;
        }
        self.backup = None;
        Ok(())
    }

    /// A plain copy of the snapshot would stay in the clear, or under a key that is being retired.
    fn encrypted_anew(&self) -> Result<Vec<u8>, StoreError> {
        let Snapshot { state, file } = self.parse(fs::read(&self.path).map_err(cannot("read", &self.path))?)?;
        self.cipher.encrypt_with(file.content.into(), state.as_ref().map(|state| &state.revision))
    }

    fn put_snapshot(&mut self, new: NamedTempFile) -> io::Result<()> {
        let target = self.real_path();
        match &mut self.lock {
            Some(lock) => lock.replace_content(&target, new),
            None => put(new, &target),
        }
    }

    /// A state that is a symbolic link stays one.
    fn real_path(&self) -> PathBuf {
        if self.path.is_symlink() {
            self.path.canonicalize().unwrap_or_else(|_| self.path.clone())
        } else {
            self.path.clone()
        }
    }

    /// The journal lies beside the real file, so that every link to that finds it. The first release left it beside
    /// the link.
    pub fn journal_path(&self) -> PathBuf {
        let beside_link = sibling("", &self.path, ".journal");
        if beside_link.exists() { beside_link } else { sibling("", &self.real_path(), ".journal") }
    }

    fn other_holder(&self) -> Option<String> {
        self.lock.is_none().then(|| lock::holder_id(&self.path)).flatten()
    }

    /// A write that was killed leaves a copy, which may hold secrets. The caller has the lock, so no write is under way.
    fn remove_unfinished_copies(&self) {
        let prefix = self.temporary_prefix();
        let real_path = self.real_path();
        let folders = [&self.path, &real_path].into_iter().chain(&self.backup).map(|file| folder_of(file));
        for entry in folders.flat_map(fs::read_dir).flatten().flatten() {
            if entry.file_name().as_encoded_bytes().starts_with(prefix.as_encoded_bytes()) {
                _ = fs::remove_file(entry.path());
            }
        }
    }

    /// The name begins as a state's does, so that what keeps states out of git or a cluster keeps this out too.
    fn temporary_prefix(&self) -> OsString {
        let name = crc32fast::hash(self.real_path().file_name().unwrap_or_default().as_encoded_bytes());
        format!(".terraform.tfstate.{name:08x}.unfinished-").into()
    }

    /// A synced temporary file beside `path`, no more readable than the state is.
    fn prepare(
        &self,
        path: &Path,
        fill: impl FnOnce(&mut BufWriter<&File>) -> io::Result<()>,
    ) -> io::Result<NamedTempFile> {
        let permissions = fs::metadata(&self.path).map_or(Permissions::from_mode(0o666), |file| file.permissions());
        fs::create_dir_all(folder_of(path))?;
        let new = tempfile::Builder::new()
            .prefix(&self.temporary_prefix())
            .permissions(permissions)
            .tempfile_in(folder_of(path))?;
        let mut out = BufWriter::with_capacity(1 << 16, new.as_file());
        fill(&mut out)?;
        out.into_inner()?.sync_all()?;
        Ok(new)
    }
}

fn put(new: NamedTempFile, path: &Path) -> io::Result<()> {
    new.persist(path)?;
    sync_folder_of(path)
}

/// Writes over whatever a torn or failed append left after `length`, and returns the new length.
fn extend_journal(path: &Path, length: u64, frame: &[u8]) -> io::Result<u64> {
    let file = File::options().write(true).open(path)?;
    file.set_len(length)?;
    // The journal may be of an earlier version, whose readers must not take the new records for damage.
    file.write_all_at(HEADER, 0)?;
    file.write_all_at(frame, length)?;
    file.sync_data()?;
    Ok(length + frame.len() as u64)
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn the_next_lock_removes_what_a_killed_write_left_of_this_state_and_of_no_other() {
        let folder = tempfile::tempdir().unwrap();
        let [mut ours, theirs] = ["one", "other"].map(|name| StateFiles::new(folder.path().join(name)));
        let unfinished = |files: &StateFiles| files.prepare(&files.path, |_| Ok(())).unwrap().keep().unwrap().1;
        let copies = [unfinished(&ours), unfinished(&theirs)];
        ours.lock(&LockRequest { operation: "test".into(), who: "test".into(), timeout: Default::default() }).unwrap();
        assert_eq!(copies.map(|copy| copy.exists()), [false, true]);
    }
}
