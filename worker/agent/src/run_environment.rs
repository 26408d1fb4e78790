//! Where one run's providers work: a private copy of its files, and an environment without the worker's secrets.

use std::cell::{Cell, RefCell};
use std::collections::BTreeMap;
use std::ffi::OsString;
use std::io::Write;
use std::path::{Path, PathBuf};
use std::sync::Arc;

use anyhow::Context;
use hectare_model::Report;
use hectare_proto::cluster::{Entry, Load, Opening, RunIdentity, Tree};
use hectare_runtime::{Binaries, MemoryBudget, OutputBacklog, Relocation, Session, SessionSetup, default_schema_cache};
use hectare_store::RemoteStateSchemes;
use hectare_tree::{ChunkClient, Layout, Refusal};
use tokio::process::Command;
use tokio::sync::Semaphore;
use tokio::sync::mpsc::UnboundedSender;
use tokio::task::spawn_blocking;

use crate::copies::{Copies, FileCopy, lock};
use crate::namespace::Mounts;

const TOKEN_FILE: &str = "identity-token";
const TOKEN_FILE_VARIABLE: &str = "HECTARE_IDENTITY_TOKEN_FILE";

/// What all runs on this worker share.
pub struct WorkerResources {
    pub copies: Arc<Copies>,
    pub receipts: PathBuf,
    pub makes_mount_namespaces: bool,
    pub binaries: Binaries,
    pub memory: Arc<MemoryBudget>,
    pub slots: Arc<Semaphore>,
    pub slot_count: usize,
}

pub struct RunEnvironment {
    pub session: Session,
    pub output_backlog: OutputBacklog,
    chunk_client: ChunkClient,
    copy: Arc<FileCopy>,
    /// The root module's folder in the copy.
    directory: PathBuf,
    relocation: Relocation,
    environment: Vec<(OsString, OsString)>,
    /// How other states are encrypted, as JSON.
    remote_state_schemes: Option<String>,
    /// The variables of the run's token.
    identity: RefCell<Vec<(OsString, OsString)>>,
    /// What the submitter sent, until a task that may need it has fetched it.
    unfetched: RefCell<Option<Tree>>,
    /// Changes made elsewhere, which are fetched likewise.
    expected: RefCell<Vec<Entry>>,
    is_used: Cell<bool>,
    /// Held while files come or go.
    moving: tokio::sync::Mutex<()>,
}

impl WorkerResources {
    pub fn load(&self) -> Load {
        let (memory_used, memory_limit) = self.memory.usage();
        Load { tasks: (self.slot_count - self.slots.available_permits()) as u32, memory_used, memory_limit }
    }

    /// Fails with the reason if this system lets the worker make no mount namespace.
    pub fn try_mount_namespace(&self) -> anyhow::Result<()> {
        let folder = self.copies.private_folder()?;
        let base = folder.path().join("tree");
        // A file directly in / is the hardest area to mount.
        let area = "hectare-trial";
        std::fs::create_dir(&base).and_then(|()| std::fs::write(base.join(area), ""))?;
        self.mounts(folder.path(), &base, &[format!("/{area}")]).try_out()
    }

    fn relocation(&self, copy: &FileCopy) -> anyhow::Result<Relocation> {
        let mirror = lock(&copy.mirror);
        let areas: Vec<_> = mirror.layout().entrances().cloned().collect();
        // An area that is mounted over one of these would take the providers, their sockets or the credentials away.
        let own = [
            Some(self.copies.folder.clone()),
            Some(std::env::temp_dir()),
            std::env::home_dir(),
            default_schema_cache(),
        ];
        let mut own = own.into_iter().chain([std::env::current_exe().ok()]).flatten();
        let covers_own = own.any(|folder| areas.iter().any(|area| folder.starts_with(area)));
        let launcher = match self.makes_mount_namespaces && !covers_own {
            true => {
                let alias = mirror.layout().alias().map(|alias| alias.path.clone().into());
                Mounts { alias, ..self.mounts(copy.folder(), mirror.base(), mirror.layout().areas()) }.launcher()
            }
            false => Vec::new(),
        };
        let base = mirror.base().to_str().context("the name of the worker's folder is not UTF-8")?.into();
        Ok(Relocation { areas, base, launcher })
    }

    fn mounts(&self, folder: &Path, base: &Path, areas: &[String]) -> Mounts {
        Mounts {
            folder: folder.into(),
            base: base.into(),
            areas: areas.iter().map(PathBuf::from).collect(),
            alias: None,
            hidden: vec![self.copies.folder.clone(), self.receipts.clone()],
            program: Vec::new(),
        }
    }
}

impl RunEnvironment {
    pub fn new(
        opening: Opening,
        chunk_client: ChunkClient,
        resources: &WorkerResources,
        reports: UnboundedSender<Report>,
    ) -> anyhow::Result<RunEnvironment> {
        let mut tree = opening.tree.context("the coordinator sent no files")?;
        let copy = resources.copies.take(opening.sender, Layout::of(&tree)?)?;
        let relocation = resources.relocation(&copy)?;
        let directory = lock(&copy.mirror).root();
        let remote_state_schemes = opening.environment.get(RemoteStateSchemes::VARIABLE).cloned();
        let forwarded = opening.environment.into_iter().map(|(name, value)| (name.into(), value.into()));
        let mut environment: BTreeMap<OsString, OsString> = std::env::vars_os().chain(forwarded).collect();
        environment.retain(|name, _| !name.as_encoded_bytes().starts_with(b"HECTARE_"));
        let seen = if relocation.launcher.is_empty() { directory.clone() } else { tree.root.clone().into() };
        environment.insert("PWD".into(), seen.into());
        let environment: Vec<_> = environment.into_iter().collect();
        let setup = SessionSetup {
            directory: directory.clone(),
            relocation: relocation.clone(),
            environment: environment.clone(),
            binaries: resources.binaries.clone(),
            attached: Default::default(),
            schema_cache: default_schema_cache(),
            reports: Box::new(move |report| drop(reports.send(report))),
        };
        let session = Session::start_within(setup, resources.memory.clone());
        let output_backlog = OutputBacklog::default();
        session.pace_output(output_backlog.clone());
        Ok(RunEnvironment {
            session,
            output_backlog,
            chunk_client,
            copy: Arc::new(copy),
            directory,
            relocation,
            environment,
            remote_state_schemes,
            identity: RefCell::default(),
            expected: RefCell::new(std::mem::take(&mut tree.entries)),
            unfetched: RefCell::new(Some(tree)),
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
        let mut command = self.relocation.command(std::env::current_exe()?);
        command
            .current_dir(&self.directory)
            .env_clear()
            .envs(self.environment.clone())
            .envs(self.remote_state_schemes.iter().map(|json| (RemoteStateSchemes::VARIABLE, json)))
            .envs(self.identity.borrow().clone());
        Ok(command)
    }

    /// The file is replaced in one step, since a provider may read it at any time. Other runs cannot see its folder.
    pub fn set_identity(&self, identity: &RunIdentity) {
        let path = self.copy.folder().join(TOKEN_FILE);
        let mut variables = Vec::new();
        if identity.token.is_empty() {
            let _ = std::fs::remove_file(&path);
        } else {
            let write = || {
                let mut file = tempfile::NamedTempFile::new_in(self.copy.folder())?;
                file.write_all(identity.token.as_bytes())?;
                std::io::Result::Ok(file.persist(&path)?)
            };
            let _ = write().inspect_err(|error| tracing::error!(%error, "cannot write a run's token"));
            let file_variables = identity.file_variables.iter().map(String::as_str).chain([TOKEN_FILE_VARIABLE]);
            variables.extend(file_variables.map(|name| (name.into(), path.clone().into())));
            variables.extend(identity.token_variables.iter().map(|name| (name.into(), identity.token.clone().into())));
        }
        self.session.add_to_environment(variables.clone());
        self.identity.replace(variables);
    }

    pub fn expect(&self, changes: &[Entry]) {
        self.expected.borrow_mut().extend_from_slice(changes);
    }

    /// After a failure, the next call tries the same changes again.
    pub async fn fetch(&self) -> anyhow::Result<()> {
        let unfetched = self.unfetched.borrow().clone();
        if let Some(tree) = unfetched {
            let _moving = self.moving.lock().await;
            self.chunk_client.check_out(&self.copy.mirror, &tree, &mut *self.copy.pages.lock().await).await?;
            self.unfetched.take();
        }
        let changes = self.expected.borrow().clone();
        if !changes.is_empty() {
            let _moving = self.moving.lock().await;
            let count = changes.len();
            self.chunk_client.pull(&self.copy.mirror, changes).await?;
            self.expected.borrow_mut().drain(..count);
        }
        self.is_used.set(true);
        Ok(())
    }

    /// The first withheld path that a program has tried to open since the last call.
    pub async fn withheld_read(&self) -> Option<Refusal> {
        let mirror = self.is_used.get().then(|| self.copy.mirror.clone())?;
        spawn_blocking(move || lock(&mirror).take_withheld_reads()).await.ok()?.ok()?.into_iter().next()
    }

    /// What has changed here. Its contents are with the coordinator when this returns.
    pub async fn collect(&self) -> anyhow::Result<Vec<Entry>> {
        let _moving = self.moving.lock().await;
        if self.is_used.get() { self.chunk_client.push(&self.copy.mirror).await } else { Ok(Vec::new()) }
    }
}

impl Drop for RunEnvironment {
    /// The folder may be kept for another run.
    fn drop(&mut self) {
        let _ = std::fs::remove_file(self.copy.folder().join(TOKEN_FILE));
    }
}
