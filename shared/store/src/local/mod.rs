//! States in local files, shared safely with the peers: `terraform.tfstate`, and `terraform.tfstate.d` for workspaces.

mod lock;
mod state_files;
#[cfg(test)]
mod tests;

use std::path::{Path, PathBuf};
use std::sync::{Arc, Mutex, PoisonError};
use std::time::{Duration, Instant};
use std::{fs, io};

use async_trait::async_trait;
use hectare_model::{Record, State};
use state_files::StateFiles;

use crate::{Backend, Cipher, DEFAULT_WORKSPACE, LockRequest, Settings, Store, StoreError, check_workspace_name};

const LOCK_RETRY_INTERVAL: Duration = Duration::from_millis(100);

pub struct LocalBackend {
    default_state: PathBuf,
    workspace_dir: PathBuf,
    cipher: Cipher,
}

pub struct LocalStore(Arc<Mutex<StateFiles>>);

impl LocalBackend {
    /// Usually `terraform.tfstate` and `terraform.tfstate.d` in the root module's folder.
    pub fn new(default_state: impl Into<PathBuf>, workspace_dir: impl Into<PathBuf>) -> LocalBackend {
        LocalBackend {
            default_state: default_state.into(),
            workspace_dir: workspace_dir.into(),
            cipher: Cipher::default(),
        }
    }

    /// The paths in the settings start at `folder`.
    pub fn of(settings: &Settings, folder: &Path) -> LocalBackend {
        let [default_state, workspace_dir] = settings.local_paths(folder);
        LocalBackend::new(default_state, workspace_dir)
    }

    pub fn with_cipher(self, cipher: Cipher) -> LocalBackend {
        LocalBackend { cipher, ..self }
    }

    pub fn file(&self, workspace: &str) -> Result<LocalStore, StoreError> {
        Ok(LocalStore::new(self.state_path(workspace)?).with_cipher(self.cipher.clone()))
    }

    pub fn state_path(&self, workspace: &str) -> Result<PathBuf, StoreError> {
        match workspace {
            DEFAULT_WORKSPACE => Ok(self.default_state.clone()),
            _ => Ok(self.folder(workspace)?.join("terraform.tfstate")),
        }
    }

    fn folder(&self, workspace: &str) -> Result<PathBuf, StoreError> {
        check_workspace_name(workspace)?;
        Ok(self.workspace_dir.join(workspace))
    }
}

#[async_trait]
impl Backend for LocalBackend {
    async fn workspaces(&self) -> Result<Vec<String>, StoreError> {
        let entries = match fs::read_dir(&self.workspace_dir).and_then(Iterator::collect) {
            Err(error) if error.kind() == io::ErrorKind::NotFound => Vec::new(),
            listed => listed.map_err(cannot("list", &self.workspace_dir))?,
        };
        let folders = entries.into_iter().filter(|entry| entry.path().is_dir());
        let mut names: Vec<_> = folders.filter_map(|entry| entry.file_name().into_string().ok()).collect();
        names.retain(|name| name != DEFAULT_WORKSPACE);
        names.sort();
        names.insert(0, DEFAULT_WORKSPACE.to_owned());
        Ok(names)
    }

    async fn create_workspace(&self, name: &str) -> Result<(), StoreError> {
        if name == DEFAULT_WORKSPACE {
            return Ok(());
        }
        let folder = self.folder(name)?;
        fs::create_dir_all(&folder).map_err(cannot("create", &folder))
    }

    async fn delete_workspace(&self, name: &str) -> Result<(), StoreError> {
        if name == DEFAULT_WORKSPACE {
            return Err(StoreError::Refused("The default workspace cannot be deleted.".into()));
        }
        let folder = self.folder(name)?;
        fs::remove_dir_all(&folder).map_err(cannot("delete", &folder))
    }

    fn store(&self, workspace: &str) -> Result<Arc<dyn Store>, StoreError> {
        Ok(Arc::new(self.file(workspace)?))
    }
}

impl LocalStore {
    pub fn new(path: impl Into<PathBuf>) -> LocalStore {
        LocalStore(Arc::new(Mutex::new(StateFiles::new(path.into()))))
    }

    /// Where the first write keeps the state that it replaces, if anywhere. By default, `PATH.backup`.
    pub fn with_backup(self, backup: Option<PathBuf>) -> LocalStore {
        self.0.lock().unwrap_or_else(PoisonError::into_inner).backup = backup;
        self
    }

    pub fn with_cipher(self, cipher: Cipher) -> LocalStore {
        self.0.lock().unwrap_or_else(PoisonError::into_inner).cipher = cipher;
        self
    }

    pub fn has_journal(&self) -> bool {
        self.0.lock().unwrap_or_else(PoisonError::into_inner).journal_path().exists()
    }

    async fn with_files<T: Send + 'static>(
        &self,
        work: impl FnOnce(&mut StateFiles) -> Result<T, StoreError> + Send + 'static,
    ) -> Result<T, StoreError> {
        let files = self.0.clone();
        let task = tokio::task::spawn_blocking(move || work(&mut files.lock().unwrap_or_else(PoisonError::into_inner)));
        task.await.map_err(|error| StoreError::Unavailable(format!("Work on the state file stopped: {error}")))?
    }
}

#[async_trait]
impl Store for LocalStore {
    async fn read(&self) -> Result<Option<State>, StoreError> {
        self.with_files(StateFiles::read).await
    }

    async fn lock(&self, request: &LockRequest) -> Result<(), StoreError> {
        let started = Instant::now();
        loop {
            let attempt = request.clone();
            match self.with_files(move |files| files.lock(&attempt)).await {
                Err(StoreError::Locked(_)) if started.elapsed() < request.timeout => {
                    tokio::time::sleep(LOCK_RETRY_INTERVAL).await
                }
                outcome => return outcome,
            }
        }
    }

    async fn unlock(&self) -> Result<(), StoreError> {
        self.with_files(StateFiles::unlock).await
    }

    async fn append(&self, records: Vec<Record>) -> Result<(), StoreError> {
        self.with_files(move |files| files.append(records)).await
    }

    async fn write(&self, state: Arc<State>) -> Result<(), StoreError> {
        self.with_files(move |files| files.write(&state)).await
    }

    fn has_outdated_encryption(&self) -> bool {
        self.0.lock().unwrap_or_else(PoisonError::into_inner).is_outdated
    }
}

pub(crate) fn cannot(verb: &str, path: &Path) -> impl FnOnce(io::Error) -> StoreError {
    move |error| StoreError::Unavailable(format!("Cannot {verb} {}: {error}", path.display()))
}

fn folder_of(path: &Path) -> &Path {
    path.parent().filter(|folder| !folder.as_os_str().is_empty()).unwrap_or(Path::new("."))
}

/// The file beside `path` whose name is that of `path` between `prefix` and `suffix`.
fn sibling(prefix: &str, path: &Path, suffix: &str) -> PathBuf {
    let mut name = std::ffi::OsString::from(prefix);
    name.extend([path.file_name().unwrap_or_default(), suffix.as_ref()]);
    path.with_file_name(name)
}

pub(crate) fn unless_missing<T>(result: io::Result<T>) -> io::Result<Option<T>> {
    match result {
        Err(error) if error.kind() == io::ErrorKind::NotFound => Ok(None),
        other => other.map(Some),
    }
}

/// Makes a rename or a removal of `path` durable.
fn sync_folder_of(path: &Path) -> io::Result<()> {
    fs::File::open(folder_of(path))?.sync_all()
}
