//! Where one run's providers work: a private copy of its files, and an environment without the worker's secrets.

use std::cell::{Cell, RefCell};
use std::collections::BTreeMap;
use std::ffi::OsString;
use std::os::unix::fs::PermissionsExt;
use std::path::PathBuf;
use std::sync::{Arc, Mutex};

use anyhow::Context;
use hectare_cluster::tree::{Depot, Layout, Mirror};
use hectare_model::Report;
use hectare_proto::cluster::{Entry, Load, Opening};
use hectare_runtime::{Binaries, MemoryBudget, Session, SessionSetup, default_schema_cache};
use tempfile::TempDir;
use tokio::process::Command;
use tokio::sync::Semaphore;
use tokio::sync::mpsc::UnboundedSender;

/// What all runs on this worker share.
pub struct Premises {
    pub runs: PathBuf,
    pub receipts: PathBuf,
    pub binaries: Binaries,
    pub memory: Arc<MemoryBudget>,
    pub slots: Arc<Semaphore>,
    pub slot_count: usize,
}

pub struct Workplace {
    pub session: Session,
    depot: Depot,
    copy: Arc<FileCopy>,
    environment: Vec<(OsString, OsString)>,
    /// Changes made elsewhere. They are fetched only for a task that may need them.
    expected: RefCell<Vec<Entry>>,
    is_used: Cell<bool>,
    /// Held while files come or go.
    moving: tokio::sync::Mutex<()>,
}

/// It outlives the run's providers, if what they wrote has yet to reach a coordinator.
pub struct FileCopy {
    pub mirror: Arc<Mutex<Mirror>>,
    root: PathBuf,
    _folder: TempDir,
}

impl Premises {
    pub fn load(&self) -> Load {
        let (memory_used, memory_limit) = self.memory.usage();
        Load { tasks: (self.slot_count - self.slots.available_permits()) as u32, memory_used, memory_limit }
    }
}

impl Workplace {
    pub fn new(
        opening: Opening,
        depot: Depot,
        premises: &Premises,
        reports: UnboundedSender<Report>,
    ) -> anyhow::Result<Workplace> {
        let tree = opening.tree.context("the coordinator sent no files")?;
        let folder = tempfile::Builder::new()
            .prefix("")
            .permissions(PermissionsExt::from_mode(0o700))
            .tempdir_in(&premises.runs)?;
        let mirror = Mirror::copy(Layout::of(&tree)?, folder.path().into())?;
        let forwarded = opening.environment.into_iter().map(|(name, value)| (name.into(), value.into()));
        let mut environment: BTreeMap<OsString, OsString> = std::env::vars_os().chain(forwarded).collect();
        environment.retain(|name, _| !name.as_encoded_bytes().starts_with(b"HECTARE_"));
        environment.insert("PWD".into(), mirror.root().into());
        let environment: Vec<_> = environment.into_iter().collect();
        let setup = SessionSetup {
            directory: mirror.root(),
            environment: environment.clone(),
            binaries: premises.binaries.clone(),
            schema_cache: default_schema_cache(),
            reports: Box::new(move |report| drop(reports.send(report))),
        };
        Ok(Workplace {
            session: Session::start_within(setup, premises.memory.clone()),
            depot,
            copy: Arc::new(FileCopy { root: mirror.root(), mirror: Arc::new(Mutex::new(mirror)), _folder: folder }),
            environment,
            expected: RefCell::new(tree.entries),
            is_used: Cell::new(false),
            moving: Default::default(),
        })
    }

    /// None if no task has had its files.
    pub fn used_copy(&self) -> Option<Arc<FileCopy>> {
        self.is_used.get().then(|| self.copy.clone())
    }

    /// Starts the worker's own program as it would a provider.
    pub fn own_command(&self) -> std::io::Result<Command> {
        let mut command = Command::new(std::env::current_exe()?);
        command.current_dir(&self.copy.root).env_clear().envs(self.environment.clone());
        Ok(command)
    }

    pub fn expect(&self, changes: &[Entry]) {
        self.expected.borrow_mut().extend_from_slice(changes);
    }

    /// After a failure, the next call tries the same changes again.
    pub async fn fetch(&self) -> anyhow::Result<()> {
        let changes = self.expected.borrow().clone();
        if !changes.is_empty() {
            let (_moving, count) = (self.moving.lock().await, changes.len());
            self.depot.pull(&self.copy.mirror, changes).await?;
            self.expected.borrow_mut().drain(..count);
        }
        self.is_used.set(true);
        Ok(())
    }

    /// What has changed here. Its contents are with the coordinator when this returns.
    pub async fn collect(&self) -> anyhow::Result<Vec<Entry>> {
        let _moving = self.moving.lock().await;
        if self.is_used.get() { self.depot.push(&self.copy.mirror).await } else { Ok(Vec::new()) }
    }
}
