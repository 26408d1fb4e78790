//! A runner: the process in which a cluster's run is evaluated, so that a run which crashes, or takes too much memory or
//! time, ends alone. It does one job at a time for its leader, and has no way to etcd, to a worker or to a secret of the
//! cluster. Between jobs it keeps a copy of one state and what the last plan has left, all of which can be dropped.
//!
//! This file reads the leader's messages. Each job has three more threads: `job` does its steps, the engine has its
//! own, and `leader` encodes and writes what goes back.

mod files;
mod gate;
mod job;
pub mod journalled;
mod leader;
mod other_states;
pub mod outline;
pub mod plan_files;
pub mod protocol;
pub mod restrictions;
pub mod showing;
mod stores;
pub mod watching;

use std::io::{BufReader, Read};
use std::os::unix::net::UnixStream;
use std::sync::{Arc, Mutex, MutexGuard, PoisonError, Weak};

use hectare_model::{State, codec};
use hectare_proto::cluster::{Changes, Tree};
use hectare_run::FingerprintTable;
use hectare_tree::{Listing, Pages, pages_of, read_page};
use prost::Message;

use crate::job::{Kept, OpenJob};
use crate::leader::Leader;
use crate::protocol::{Opening, ToRunner};

/// Values and configurations nest, and are walked by recursion.
const STACK_BYTES: usize = 64 << 20;

struct Runner {
    stream: Arc<UnixStream>,
    state: State,
    fingerprints: FingerprintTable,
    /// Those of the last job's tree.
    pages: Pages,
    kept: Arc<Kept>,
    /// A job is here from its opening until it begins, and then belongs to its thread.
    opened: Option<Arc<OpenJob>>,
    job: Weak<OpenJob>,
}

/// Returns when the leader hangs up. The caller then ends the process, whatever its other threads are doing.
pub fn serve(stream: UnixStream) -> anyhow::Result<()> {
    let stream = Arc::new(stream);
    let mut runner = Runner {
        stream: stream.clone(),
        state: State::default(),
        fingerprints: FingerprintTable::default(),
        pages: Pages::new(),
        kept: Arc::default(),
        opened: None,
        job: Weak::new(),
    };
    let read = move || {
        let mut input = BufReader::with_capacity(256 << 10, &*stream);
        while let Ok(message) = read_message(&mut input) {
            let decoded = codec::decode(&message)?;
            drop(message);
            runner.hear(decoded)?;
        }
        // Freeing a large state would only delay the end.
        std::mem::forget(runner);
        Ok(())
    };
    spawn("reader", read)?.join().unwrap_or_else(|_| anyhow::bail!("the runner has panicked"))
}

impl Runner {
    fn hear(&mut self, message: ToRunner) -> anyhow::Result<()> {
        match (message, self.job.upgrade()) {
            (ToRunner::State(patch), _) => self.state = patch.apply_to(std::mem::take(&mut self.state)),
            (ToRunner::Fingerprints(patch), _) => self.fingerprints = patch.apply_to(self.fingerprints.clone()),
            (ToRunner::Open(opening), _) => self.open(*opening)?,
            (ToRunner::Begin(job), _) => {
                let leader = self.opened.as_ref().map(|open| open.leader.clone());
                let leader = leader.map_or_else(|| Leader::start(self.stream.clone(), 0), Ok)?;
                let open = self.opened.take();
                let state = self.state.clone();
                let kept = self.kept.clone();
                spawn("job", move || job::perform(*job, &leader, open.as_deref(), state, &kept))?;
            }
            (ToRunner::Worker(id, news), Some(job)) => job.hear_of_worker(id, news),
            (ToRunner::Files(changes), Some(job)) => job.files.change(&Changes::decode(changes)?.entries),
            (ToRunner::Interrupt, Some(job)) => job.interrupt(),
            (ToRunner::ShareGate, Some(job)) => job.gate.share(),
            (ToRunner::Pace(pace), Some(job)) => job.set_pace(pace),
            (ToRunner::Answer(call, answer), Some(job)) => job.leader.hear_answer(call, answer),
            // It was on its way when the job ended.
            (_, None) => {}
        }
        Ok(())
    }

    fn open(&mut self, mut opening: Opening) -> anyhow::Result<()> {
        let tree = Tree::decode(opening.tree.clone())?;
        self.pages = pages_of(&tree).filter_map(|hash| self.pages.remove_entry(hash)).collect();
        for (hash, page) in std::mem::take(&mut opening.pages) {
            self.pages.insert(hash, Arc::new(read_page(page)?));
        }
        let mut listing = Listing::open(&tree, &self.pages)?;
        listing.change(&Changes::decode(opening.changes.clone())?.entries);
        let leader = Leader::start(self.stream.clone(), opening.edition)?;
        let job = Arc::new(OpenJob::new(opening, listing, leader, self.fingerprints.clone(), self.kept.clone()));
        self.job = Arc::downgrade(&job);
        self.opened = Some(job);
        Ok(())
    }
}

/// Its length comes first, in eight bytes.
pub fn read_message(input: &mut impl Read) -> std::io::Result<Vec<u8>> {
    let mut length = [0; 8];
    input.read_exact(&mut length)?;
    let mut message = vec![0; u64::from_le_bytes(length) as usize];
    input.read_exact(&mut message).map(|()| message)
}

/// A panic on the thread ends the process, since the leader would otherwise wait for ever.
fn spawn<T: Send + 'static>(
    name: &str,
    work: impl FnOnce() -> T + Send + 'static,
) -> std::io::Result<std::thread::JoinHandle<T>> {
    let guarded =
        || std::panic::catch_unwind(std::panic::AssertUnwindSafe(work)).unwrap_or_else(|_| std::process::exit(101));
    std::thread::Builder::new().name(name.into()).stack_size(STACK_BYTES).spawn(guarded)
}

fn lock<T>(mutex: &Mutex<T>) -> MutexGuard<'_, T> {
    mutex.lock().unwrap_or_else(PoisonError::into_inner)
}
