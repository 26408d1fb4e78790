//! The copies of runs' files on this worker. A large one is kept for a while after its run, without what the run wrote,
//! so that the next run of the same token and repository fetches only what differs.

use std::io;
use std::os::unix::fs::PermissionsExt;
use std::path::{Path, PathBuf};
use std::sync::{Arc, Mutex, MutexGuard, PoisonError};
use std::time::{Duration, Instant};

use hectare_tree::{Layout, Mirror, Pages};
use tempfile::TempDir;

const KEPT_FOR: Duration = Duration::from_secs(600);
const MOST_KEPT: usize = 4;
/// A copy with fewer entries and bytes than these is quickly made again.
const LEAST_KEPT: (usize, u64) = (1000, 16 << 20);

pub struct Copies {
    pub folder: PathBuf,
    /// The oldest first, each with the time at which its run ended.
    idle: Mutex<Vec<(Instant, Contents)>>,
}

/// One run's copy. It outlives the run's providers, if what they wrote has yet to reach a coordinator.
pub struct FileCopy {
    pub mirror: Arc<Mutex<Mirror>>,
    pub pages: tokio::sync::Mutex<Pages>,
    sender: String,
    /// None once it is dropped.
    folder: Option<TempDir>,
    owner: Arc<Copies>,
}

struct Contents {
    mirror: Arc<Mutex<Mirror>>,
    pages: Pages,
    sender: String,
    areas: Vec<String>,
    folder: TempDir,
}

impl Copies {
    pub fn new(folder: PathBuf) -> Arc<Copies> {
        Arc::new(Copies { folder, idle: Mutex::default() })
    }

    /// It has the root module's folder, and may hold the files of an earlier run.
    pub fn take(self: &Arc<Self>, sender: String, layout: Layout) -> io::Result<FileCopy> {
        let kept = {
            let mut idle = lock(&self.idle);
            let fitting = idle.iter().rposition(|(_, kept)| kept.sender == sender && kept.areas == layout.areas());
            fitting.map(|index| idle.remove(index).1)
        };
        let (mirror, pages, folder) = match kept {
            Some(kept) if lock(&kept.mirror).enter(layout.clone()).is_ok() => (kept.mirror, kept.pages, kept.folder),
            _ => {
                let folder = self.private_folder()?;
                (Arc::new(Mutex::new(Mirror::new(layout, folder.path())?)), Pages::new(), folder)
            }
        };
        Ok(FileCopy { mirror, pages: pages.into(), sender, folder: Some(folder), owner: self.clone() })
    }

    pub fn private_folder(&self) -> io::Result<TempDir> {
        tempfile::Builder::new().prefix("").permissions(PermissionsExt::from_mode(0o700)).tempdir_in(&self.folder)
    }

    /// Removes the copies that have waited too long, and the oldest of too many. It blocks.
    pub fn remove_old(&self) {
        let mut idle = lock(&self.idle);
        let expired = idle.iter().take_while(|(since, _)| since.elapsed() > KEPT_FOR).count();
        let count = expired.max(idle.len().saturating_sub(MOST_KEPT));
        let removed: Vec<_> = idle.drain(..count).collect();
        drop(idle);
        drop(removed);
    }

    fn keep_or_remove(&self, contents: Contents) {
        let mut mirror = lock(&contents.mirror);
        let (entries, bytes) = mirror.size();
        let is_kept = (entries >= LEAST_KEPT.0 || bytes >= LEAST_KEPT.1) && mirror.discard_changes().is_ok();
        drop(mirror);
        if is_kept {
            lock(&self.idle).push((Instant::now(), contents));
            self.remove_old();
        }
    }
}

impl FileCopy {
    pub fn folder(&self) -> &Path {
        self.folder.as_ref().map_or(&self.owner.folder, TempDir::path)
    }
}

impl Drop for FileCopy {
    fn drop(&mut self) {
        let Some(folder) = self.folder.take() else { return };
        let mirror = self.mirror.clone();
        let owner = self.owner.clone();
        let pages = std::mem::take(self.pages.get_mut());
        let sender = std::mem::take(&mut self.sender);
        // The thread that drops it may be the one that keeps the worker's lease.
        let _ = std::thread::Builder::new().spawn(move || {
            let areas = lock(&mirror).layout().areas().to_vec();
            owner.keep_or_remove(Contents { mirror, pages, sender, areas, folder });
        });
    }
}

pub fn lock<T>(shared: &Mutex<T>) -> MutexGuard<'_, T> {
    shared.lock().unwrap_or_else(PoisonError::into_inner)
}
