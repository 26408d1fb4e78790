//! What the engine needs of the world besides providers: files, other states, the clock and randomness.

use hectare_model::{Call, ProviderRelease, ProviderSetup, SetupId, Task};
use std::io;
use std::path::PathBuf;
use std::sync::Arc;
use std::time::SystemTime;

use async_trait::async_trait;
use hectare_engine::{Environment, RemoteStateRequest, Wanted};
use hectare_lang::functions::{FileKind, Host, Pattern, Phase};
use hectare_model::paths::PathGuard;
use hectare_model::{DeferralReason, Finding, InstanceAddr, Outcome, Reply, State};
use hectare_value::Value;
use rand::RngCore;

use crate::roots::PlannedOutputs;

/// Paths are as the configuration gave them: relative to the root module, or absolute.
pub trait Files: Send + Sync {
    fn read_file(&self, path: &str) -> io::Result<Vec<u8>>;
    fn file_kind(&self, path: &str) -> io::Result<FileKind>;
    /// The regular files at any depth, relative to `directory`. Those that do not match may be left out.
    fn list_files(&self, directory: &str, wanted: &Pattern) -> io::Result<Vec<String>>;

    /// There is no guard if no file is withheld.
    fn path_guard(&self) -> Option<&dyn PathGuard> {
        None
    }
}

#[async_trait]
pub trait RemoteStates: Send + Sync {
    /// `addr` is that of a `terraform_remote_state`, and `config` its argument: an object, a map or null, without marks.
    async fn read(
        &self,
        addr: &InstanceAddr,
        backend: &str,
        config: &Value,
        workspace: &str,
    ) -> Result<Option<State>, String>;

    /// What that state's outputs are about to be, if it is planned together with this one. It comes before `read`.
    async fn planned(
        &self,
        _backend: &str,
        _config: &Value,
        _workspace: &str,
    ) -> Result<Option<PlannedOutputs>, String> {
        Ok(None)
    }

    /// Whether that state is read by a worker instead, with the credentials that it has.
    async fn is_for_workers(&self, _backend: &str, _config: &Value, _workspace: &str) -> bool {
        false
    }
}

/// The files of this machine, wherever they are.
pub struct DiskFiles {
    pub root: PathBuf,
}

impl Files for DiskFiles {
    fn read_file(&self, path: &str) -> io::Result<Vec<u8>> {
        std::fs::read(self.root.join(path))
    }

    fn file_kind(&self, path: &str) -> io::Result<FileKind> {
        Ok(match self.root.join(path).metadata()? {
            found if found.is_file() => FileKind::File,
            found if found.is_dir() => FileKind::Directory,
            _ => FileKind::Other,
        })
    }

    fn list_files(&self, directory: &str, _: &Pattern) -> io::Result<Vec<String>> {
        let directory = self.root.join(directory);
        // As in the peers, what cannot be read holds no files.
        let entries = walkdir::WalkDir::new(&directory).follow_links(true).min_depth(1).into_iter().flatten();
        let files = entries.filter(|entry| entry.file_type().is_file());
        Ok(files
            .filter_map(|file| Some(file.path().strip_prefix(&directory).ok()?.to_string_lossy().into_owned()))
            .collect())
    }
}

/// The engine's environment in the product: the run's files, the system's clock and its randomness.
pub struct SystemEnvironment(pub Arc<dyn Files>);

impl Environment for SystemEnvironment {
    fn read_file(&self, path: &str) -> io::Result<Vec<u8>> {
        self.0.read_file(path)
    }

    fn file_kind(&self, path: &str) -> io::Result<FileKind> {
        self.0.file_kind(path)
    }

    fn list_files(&self, directory: &str, wanted: &Pattern) -> io::Result<Vec<String>> {
        self.0.list_files(directory, wanted)
    }

    fn now(&self) -> SystemTime {
        SystemTime::now()
    }

    fn fill_random(&self, bytes: &mut [u8]) {
        rand::thread_rng().fill_bytes(bytes);
    }

    fn path_guard(&self) -> Option<&dyn PathGuard> {
        self.0.path_guard()
    }
}

/// What functions may use before a run starts, in module sources and backend blocks.
pub struct EarlyHost<'a> {
    pub files: Arc<dyn Files>,
    pub root: &'a str,
    pub home: Option<&'a str>,
    pub phase: Phase,
}

impl Host for EarlyHost<'_> {
    fn read_file(&self, path: &str) -> io::Result<Vec<u8>> {
        self.files.read_file(path)
    }

    fn file_kind(&self, path: &str) -> io::Result<FileKind> {
        self.files.file_kind(path)
    }

    fn list_files(&self, directory: &str, wanted: &Pattern) -> io::Result<Vec<String>> {
        self.files.list_files(directory, wanted)
    }

    fn cwd(&self) -> &str {
        self.root
    }

    fn home(&self) -> Option<&str> {
        self.home
    }

    fn now(&self) -> SystemTime {
        SystemTime::now()
    }

    fn fill_random(&self, bytes: &mut [u8]) {
        rand::thread_rng().fill_bytes(bytes);
    }

    fn phase(&self) -> Phase {
        self.phase
    }
}

pub fn remote_state_task(RemoteStateRequest { id, addr, backend, config, workspace, .. }: RemoteStateRequest) -> Task {
    // The engine counts its own setups up from zero.
    let setup = ProviderSetup { id: SetupId(u32::MAX), release: ProviderRelease::builtin(), configured: None };
    Task { id, setup: Arc::new(setup), call: Call::RemoteState { addr, backend, config, workspace } }
}

pub async fn read_remote_state(states: Arc<dyn RemoteStates>, request: RemoteStateRequest) -> Outcome {
    let RemoteStateRequest { addr, backend, config, workspace, wanted, .. } = &request;
    let read = async {
        Ok::<_, String>(match states.planned(backend, config, workspace).await? {
            Some(PlannedOutputs::Values { planned, at_base }) if *wanted == Wanted::BranchOutputs => {
                Reply::Value(Value::object([("base".into(), Value::object(at_base)), ("planned".into(), planned)]))
            }
            _ if *wanted == Wanted::BranchOutputs => Reply::Value(Value::null()),
            Some(PlannedOutputs::Values { planned, .. }) => Reply::Value(planned),
            Some(PlannedOutputs::Deferred) => Reply::Deferred(DeferralReason::DeferredPrereq),
            None => Reply::Value(
                states.read(addr, backend, config, workspace).await?.map_or_else(Value::null, State::into_outputs),
            ),
        })
    };
    let (reply, findings) = match read.await {
        Ok(reply) => (reply, Vec::new()),
        Err(cause) => (Reply::Failed, vec![Finding::error("Cannot read the remote state", cause)]),
    };
    Outcome { id: request.id, reply, findings }
}
