//! What one run's creates came to, kept in memory and on disk until the coordinator has made it durable.
//!
//! A run's folder holds the file `state`, which names its state, and a file for each receipt.

use std::collections::HashMap;
use std::fs::{self, File};
use std::io::{self, Write};
use std::path::{Path, PathBuf};
use std::sync::{Mutex, MutexGuard, PoisonError};

use bytes::Bytes;
use hectare_cluster::link::VERSION;
use hectare_model::{Made, Receipt, TaskId, codec};
use hectare_proto::cluster::Bundle;
use prost::Message;

const HEADER: &str = "state";

pub struct Receipts {
    folder: PathBuf,
    /// With no receipts.
    header: Bundle,
    kept: Mutex<HashMap<String, Bytes>>,
}

impl Receipts {
    /// Receipts have the encoding of one version, so each has its own folder.
    pub fn home(work_dir: &Path) -> PathBuf {
        work_dir.join("hectare-receipts").join(VERSION)
    }

    pub fn new(home: &Path, header: Bundle) -> Receipts {
        Receipts { folder: home.join(format!("{:032x}", rand::random::<u128>())), header, kept: Mutex::default() }
    }

    /// Those that an earlier process left. One that it was still writing is no receipt.
    pub fn left_in(home: &Path) -> io::Result<Vec<Receipts>> {
        let mut found = Vec::new();
        for folder in fs::read_dir(home)? {
            let (folder, mut kept) = (folder?.path(), HashMap::new());
            for file in fs::read_dir(&folder)? {
                let file = file?;
                kept.insert(file.file_name().to_string_lossy().into_owned(), Bytes::from(fs::read(file.path())?));
            }
            let header = kept.remove(HEADER).and_then(|header| Bundle::decode(header).ok());
            kept.retain(|_, encoded| codec::decode::<Receipt>(encoded).is_ok());
            match header.filter(|header| header.state.is_some()) {
                Some(header) => found.push(Receipts { folder, header, kept: Mutex::new(kept) }),
                None => fs::remove_dir_all(folder)?,
            }
        }
        Ok(found)
    }

    pub fn run(&self) -> &str {
        &self.header.run
    }

    /// In memory only: after a crash, nothing is concluded from a receipt that is missing.
    pub fn note(&self, task: TaskId, receipt: &Receipt) {
        self.kept().insert(task.0.to_string(), codec::encode(receipt).expect("a receipt can be encoded").into());
    }

    /// Writes what was noted of these tasks to the disk. It blocks.
    pub fn save(&self, tasks: &[TaskId]) -> io::Result<()> {
        let write = |name: &str, contents: &[u8]| {
            let mut file = File::create(self.folder.join(name))?;
            file.write_all(contents).and_then(|()| file.sync_data())
        };
        if !self.folder.join(HEADER).exists() {
            fs::create_dir_all(&self.folder)?;
            write(HEADER, &self.header.encode_to_vec())?;
        }
        for name in tasks.iter().map(|task| task.0.to_string()) {
            let encoded = self.kept().get(&name).cloned();
            encoded.map_or(Ok(()), |encoded| write(&name, &encoded))?;
        }
        File::open(&self.folder)?.sync_all()
    }

    /// That of an unanswered create stays, or the create would seem never to have been sent.
    pub fn forget(&self, tasks: &[TaskId]) {
        let is_answer =
            |encoded: &Bytes| codec::decode(encoded).is_ok_and(|it: Receipt| !matches!(it.made, Made::Unknown));
        let mut kept = self.kept();
        for name in tasks.iter().map(|task| task.0.to_string()) {
            if kept.get(&name).is_some_and(is_answer) {
                kept.remove(&name);
                // A file that stays is only shown again, to no effect.
                let _ = fs::remove_file(self.folder.join(name));
            }
        }
    }

    pub fn forget_all(&self) {
        self.kept().clear();
        let _ = fs::remove_dir_all(&self.folder);
    }

    pub fn is_empty(&self) -> bool {
        self.kept().is_empty()
    }

    pub fn bundle(&self) -> Bundle {
        Bundle { receipts: self.kept().values().cloned().collect(), ..self.header.clone() }
    }

    fn kept(&self) -> MutexGuard<'_, HashMap<String, Bytes>> {
        self.kept.lock().unwrap_or_else(PoisonError::into_inner)
    }
}
