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
use hectare_proto::cluster::{Entry, Opening};
use hectare_runtime::{Binaries, MemoryBudget, Session, SessionSetup, default_schema_cache};
use tempfile::TempDir;
use tokio::sync::Semaphore;
use tokio::sync::mpsc::UnboundedSender;

/// What all runs on this worker share.
pub struct Premises {
    pub runs: PathBuf,
    pub receipts: PathBuf,
    pub binaries: Binaries,
    pub memory: Arc<MemoryBudget>,
    pub slots: Arc<Semaphore>,
}

pub struct Workplace {
    pub session: Session,
    depot: Depot,
    mirror: Arc<Mutex<Mirror>>,
    /// Changes made elsewhere. They are fetched only for a task that may need them.
    expected: RefCell<Vec<Entry>>,
    is_used: Cell<bool>,
    /// Held while files come or go.
    moving: tokio::sync::Mutex<()>,
    _folder: TempDir,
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
        let setup = SessionSetup {
            directory: mirror.root(),
            environment: environment.into_iter().collect(),
            binaries: premises.binaries.clone(),
            schema_cache: default_schema_cache(),
            reports: Box::new(move |report| drop(reports.send(report))),
        };
        Ok(Workplace {
            session: Session::start_within(setup, premises.memory.clone()),
            depot,
            mirror: Arc::new(Mutex::new(mirror)),
            expected: RefCell::new(tree.entries),
            is_used: Cell::new(false),
            moving: Default::default(),
            _folder: folder,
        })
    }

    pub fn expect(&self, changes: &[Entry]) {
        self.expected.borrow_mut().extend_from_slice(changes);
    }

    /// After a failure, the next call tries the same changes again.
    pub async fn fetch(&self) -> anyhow::Result<()> {
        let changes = self.expected.borrow().clone();
        if !changes.is_empty() {
            let (_moving, count) = (self.moving.lock().await, changes.len());
            self.depot.pull(&self.mirror, changes).await?;
            self.expected.borrow_mut().drain(..count);
        }
        self.is_used.set(true);
        Ok(())
    }

    /// What has changed here. Its contents are with the coordinator when this returns.
    pub async fn collect(&self) -> anyhow::Result<Vec<Entry>> {
        let _moving = self.moving.lock().await;
        if self.is_used.get() { self.depot.push(&self.mirror).await } else { Ok(Vec::new()) }
    }
}
