//! One state's snapshot, journal and backup, written in an order that survives a crash at any point.

use std::fs::{self, File, Permissions};
use std::io::{self, BufWriter, Write};
use std::os::unix::fs::{FileExt, MetadataExt, PermissionsExt};
use std::path::{Path, PathBuf};

use hectare_model::statefile::{self, StateFileError};
use hectare_model::{Record, State};
use tempfile::NamedTempFile;

use super::lock::Lock;
use super::{cannot, folder_of, sibling, sync_folder_of, unless_missing};
use crate::journal::{Batch, Journal, SnapshotId};
use crate::{LockRequest, StoreError};

/// How often a reader without the lock starts over because a writer got in between.
const READ_ATTEMPTS: usize = 20;

pub(super) struct StateFiles {
    path: PathBuf,
    journal_path: PathBuf,
    /// Taken by the first write.
    pub backup: Option<PathBuf>,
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
        let (journal_path, backup) = (sibling("", &path, ".journal"), sibling("", &path, ".backup"));
        StateFiles { path, journal_path, backup: Some(backup), lock: None, position: None }
    }

    pub fn lock(&mut self, request: &LockRequest) -> Result<(), StoreError> {
        self.lock = Some(Lock::acquire(&self.path, request)?);
        self.position = None;
        Ok(())
    }

    pub fn unlock(&mut self) -> Result<(), StoreError> {
        self.lock = None;
        Ok(())
    }

    pub fn read(&mut self) -> Result<Option<State>, StoreError> {
        let (snapshot, journal) = self.read_both()?;
        let mut state = match statefile::read(&snapshot) {
            Ok(state) => Some(state),
            Err(StateFileError::Empty) => None,
            Err(error) => return Err(StoreError::Unreadable(format!("Cannot read {}: {error}", self.path.display()))),
        };
        let unusable =
            |problem| StoreError::Unreadable(format!("Cannot use {}: {problem}.", self.journal_path.display()));
        let journal = journal.map(|bytes| Journal::parse(&bytes)).transpose().map_err(unusable)?.unwrap_or_default();
        let (snapshot, journal_length) = (SnapshotId::of(state.as_ref()), journal.length);
        journal.replay(&snapshot, &mut state).map_err(unusable)?;
        self.position = Some(Position { snapshot, journal_length });
        Ok(state)
    }

    pub fn append(&mut self, records: Vec<Record>) -> Result<(), StoreError> {
        let follows = self.position()?.snapshot;
        self.append_batch(&Batch { follows, starts_afresh: false, records })
    }

    pub fn write(&mut self, state: &State) -> Result<(), StoreError> {
        let opening = Batch { follows: (&state.revision).into(), starts_afresh: true, records: state.open_intents() };
        let has_journal = self.position()?.journal_length > 0 || !opening.records.is_empty();
        self.back_up()?;
        let new =
            self.prepare(&self.real_path(), |out| statefile::write(state, out)).map_err(cannot("write", &self.path))?;
        if has_journal {
            self.append_batch(&opening)?;
        }
        // After a failure from here on, only the files can tell which snapshot is in force.
        self.position = None;
        self.put_snapshot(new).map_err(cannot("write", &self.path))?;
        let journal_length = match &opening.records[..] {
            [] => unless_missing(fs::remove_file(&self.journal_path)).map(|_| 0),
            _ => self.start_journal(&opening),
        };
        let journal_length = journal_length.map_err(cannot("replace", &self.journal_path))?;
        self.position = Some(Position { snapshot: opening.follows, journal_length });
        Ok(())
    }

    /// The snapshot and the journal as they were at one moment.
    fn read_both(&self) -> Result<(Vec<u8>, Option<Vec<u8>>), StoreError> {
        let stamp =
            || fs::metadata(&self.path).ok().map(|file| (file.ino(), file.len(), file.ctime(), file.ctime_nsec()));
        let read = |path: &Path| unless_missing(fs::read(path)).map_err(cannot("read", path));
        for _ in 0..READ_ATTEMPTS {
            let before = stamp();
            let both = (read(&self.path)?.unwrap_or_default(), read(&self.journal_path)?);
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
            length => extend_journal(&self.journal_path, length, batch),
        };
        let journal_length = journal_length.map_err(cannot("write", &self.journal_path))?;
        self.position = Some(Position { journal_length, ..position });
        Ok(())
    }

    /// Returns the journal's length.
    fn start_journal(&self, batch: &Batch) -> io::Result<u64> {
        let bytes = batch.to_journal().map_err(io::Error::other)?;
        put(self.prepare(&self.journal_path, |out| out.write_all(&bytes))?, &self.journal_path)?;
        Ok(bytes.len() as u64)
    }

    fn back_up(&mut self) -> Result<(), StoreError> {
        if let Some(backup) = &self.backup
            && fs::metadata(&self.path).is_ok_and(|file| file.len() > 0)
        {
            let copy = |out: &mut BufWriter<&File>| io::copy(&mut File::open(&self.path)?, out).map(drop);
            self.prepare(backup, copy).and_then(|new| put(new, backup)).map_err(cannot("write", backup))?;
        }
        self.backup = None;
        Ok(())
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
        self.path.canonicalize().unwrap_or_else(|_| self.path.clone())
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
            .prefix(".terraform.tfstate.")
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
fn extend_journal(path: &Path, length: u64, batch: &Batch) -> io::Result<u64> {
    let frame = batch.to_frame().map_err(io::Error::other)?;
    let file = File::options().write(true).open(path)?;
    file.set_len(length)?;
    file.write_all_at(&frame, length)?;
    file.sync_data()?;
    Ok(length + frame.len() as u64)
}
