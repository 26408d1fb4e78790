//! What one run did on this worker, kept until the coordinator has made it durable. Receipts are also on disk.
//!
//! A run's folder holds the file `state`, which names its state, and a file for each receipt.

use std::fs::{self, File};
use std::io::{self, Write};
use std::path::{Path, PathBuf};
use std::sync::{Mutex, MutexGuard, PoisonError};

use hectare_model::task_log::TaskLog;
use hectare_model::{Outcome, Receipt, Task, TaskId, codec};
use hectare_proto::cluster::{Bundle, Changes};
use prost::Message;

const HEADER: &str = "state";
/// Each encoding of receipts only adds to the last. The first release named its folder by its version.
const ENCODING: u32 = 2;

pub struct Receipts {
    folder: PathBuf,
    /// With only the run and its state.
    header: Bundle,
    kept: Mutex<Kept>,
}

#[derive(Default)]
struct Kept {
    task_log: TaskLog,
    changes: Vec<Changes>,
}

impl Receipts {
    /// The folder for new receipts. Beside it are those of other encodings.
    pub fn home(work_dir: &Path) -> PathBuf {
        work_dir.join("hectare-receipts").join(ENCODING.to_string())
    }

    pub fn new(home: &Path, header: Bundle) -> Receipts {
        Receipts { folder: home.join(format!("{:032x}", rand::random::<u128>())), header, kept: Mutex::default() }
    }

    /// Those that earlier processes left, of this release or an earlier one. A later release's are left alone.
    pub fn left_beside(home: &Path) -> io::Result<Vec<Receipts>> {
        let mut found = Vec::new();
        for folder in fs::read_dir(home.parent().unwrap_or(home))? {
            let folder = folder?;
            let is_later = folder.file_name().to_string_lossy().parse().is_ok_and(|encoding: u32| encoding > ENCODING);
            if !is_later && folder.file_type()?.is_dir() {
                found.extend(Receipts::left_in(&folder.path())?);
            }
        }
        Ok(found)
    }

    /// One that its process was still writing is no receipt.
    fn left_in(home: &Path) -> io::Result<Vec<Receipts>> {
        let mut found = Vec::new();
        for folder in fs::read_dir(home)? {
            let folder = folder?.path();
            let mut receipts = Vec::new();
            let mut header = None;
            for file in fs::read_dir(&folder)? {
                let (name, contents) = file.and_then(|file| Ok((file.file_name(), fs::read(file.path())?)))?;
                match name.to_string_lossy().parse() {
                    Ok(task) => receipts.extend(codec::decode(&contents).map(|receipt| (TaskId(task), receipt))),
                    Err(_) if name == HEADER => header = Bundle::decode(&contents[..]).ok(),
                    Err(_) => {}
                }
            }
            let kept = Mutex::new(Kept { task_log: TaskLog::recovered(receipts), changes: Vec::new() });
            match header.filter(|header| header.state.is_some()) {
                Some(header) => found.push(Receipts { folder, header, kept }),
                None => fs::remove_dir_all(folder)?,
            }
        }
        Ok(found)
    }

    pub fn run(&self) -> &str {
        &self.header.run
    }

    /// In memory only: after a crash, nothing is concluded from a receipt that is missing.
    pub fn begin(&self, task: &Task) {
        self.kept().task_log.begin(task);
    }

    /// Gives what to `save`.
    pub fn end<'a>(&self, outcomes: impl Iterator<Item = &'a Outcome>) -> Vec<(TaskId, Vec<u8>)> {
        let task_log = &mut self.kept().task_log;
        outcomes.filter_map(|outcome| Some((outcome.id, encode(task_log.end(outcome)?)))).collect()
    }

    /// It blocks.
    pub fn save(&self, receipts: &[(TaskId, Vec<u8>)]) -> io::Result<()> {
        let write = |name: &str, contents: &[u8]| {
            let mut file = File::create(self.folder.join(name))?;
            file.write_all(contents).and_then(|()| file.sync_data())
        };
        if !self.folder.join(HEADER).exists() {
            fs::create_dir_all(&self.folder)?;
            write(HEADER, &self.header.encode_to_vec())?;
        }
        receipts.iter().try_for_each(|(task, encoded)| write(&task.0.to_string(), encoded))?;
        File::open(&self.folder)?.sync_all()
    }

    pub fn note_changes(&self, changes: Changes) {
        self.kept().changes.push(changes);
    }

    pub fn forget_changes(&self) {
        self.kept().changes.clear();
    }

    pub fn forget(&self, tasks: &[TaskId]) {
        for task in tasks.iter().filter(|task| self.kept().task_log.forget(**task)) {
            // A file that stays is only shown again, to no effect.
            let _ = fs::remove_file(self.folder.join(task.0.to_string()));
        }
    }

    pub fn forget_all(&self) {
        *self.kept() = Kept::default();
        let _ = fs::remove_dir_all(&self.folder);
    }

    pub fn is_empty(&self) -> bool {
        self.kept().task_log.receipts().next().is_none()
    }

    pub fn bundle(&self) -> Bundle {
        let Kept { task_log, changes } = &*self.kept();
        let receipts = task_log.receipts().map(|receipt| encode(receipt).into()).collect();
        Bundle {
            receipts,
            side_effects: Some(task_log.side_effects().into()),
            changes: changes.clone(),
            ..self.header.clone()
        }
    }

    fn kept(&self) -> MutexGuard<'_, Kept> {
        self.kept.lock().unwrap_or_else(PoisonError::into_inner)
    }
}

fn encode(receipt: &Receipt) -> Vec<u8> {
    codec::encode(receipt).expect("a receipt can be encoded")
}
