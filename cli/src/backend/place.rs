//! The backend that some settings name, opened.

use std::path::Path;
use std::sync::Arc;

use hectare_lang::functions::clean_path;
use hectare_lang::{Diagnostic, Diagnostics};
use hectare_store::{
    Adoptable, Backend, BackendKind, Cipher, LocalBackend, RemoteBackend, RemotePlace, Settings, StoreError,
};

use super::settings::invalid;
use crate::failure::{Result, failed};
use crate::workdir::Workdir;

#[derive(Clone)]
pub enum Place {
    Local(Arc<LocalBackend>),
    Remote(Arc<RemoteBackend>),
}

impl Place {
    pub fn open(settings: &Settings, cipher: &Cipher, workdir: &Workdir) -> Result<Place> {
        Ok(Place::of_root(settings, cipher.clone(), &workdir.folder, &workdir.data).map_err(invalid)?)
    }

    pub fn adoptable(&self, workspace: &str) -> Result<Box<dyn Adoptable>, StoreError> {
        Ok(match self {
            Place::Local(files) => Box::new(files.file(workspace)?),
            Place::Remote(remote) => Box::new(RemotePlace::new(RemoteBackend::clone(remote), workspace)?),
        })
    }

    pub fn usual() -> Place {
        Place::Local(Arc::new(LocalBackend::of(&Settings::default(), Path::new(""))))
    }

    pub fn backend(&self) -> Arc<dyn Backend> {
        match self {
            Place::Local(files) => files.clone(),
            Place::Remote(remote) => remote.clone(),
        }
    }

    /// What to call a state. Two states are one if their addresses are equal, or name the same file.
    pub fn address(&self, workspace: &str) -> Result<String, StoreError> {
        match self {
            Place::Local(files) => Ok(files.state_path(workspace)?.to_string_lossy().into()),
            Place::Remote(remote) => Ok(remote.address(workspace)),
        }
    }

    /// The paths in the settings start at `folder`. The error says what is wrong with the settings.
    pub fn of_root(settings: &Settings, cipher: Cipher, folder: &Path, data: &Path) -> Result<Place, String> {
        match settings.kind() {
            BackendKind::Local => Ok(Place::Local(Arc::new(LocalBackend::of(settings, folder).with_cipher(cipher)))),
            _ => Ok(Place::Remote(Arc::new(RemoteBackend::open(&settings.with_files_in(folder), cipher, data)?))),
        }
    }

    /// Such a workspace's variables are in the service, so a plan without them could destroy what they ask for.
    pub async fn refuse_remote_runs(&self, workspace: &str) -> Result {
        if !self.runs_remotely(workspace).await? {
            return Ok(());
        }
        let detail = format!(
            "The workspace {} runs its plans remotely, with variables that are kept there. hectare uses a workspace \
             only as a place for its state.",
            self.address(workspace)?
        );
        Err(failed("Remote runs are not supported", detail).hint(
            "put its variables into .tfvars files and the environment; then set its execution mode to local, or move \
             its state with `hectare init -migrate-state`",
        ))
    }

    /// For a workspace whose state has been moved away.
    pub async fn warn_of_variables_left(&self, workspace: &str) -> Result<Diagnostics> {
        let detail = format!("{} ran its plans remotely, and its variables stay there.", self.address(workspace)?);
        let warning = Diagnostic::warning("Variables have not been moved", detail)
            .hint("put them into .tfvars files and the environment before you plan");
        Ok(self.runs_remotely(workspace).await?.then_some(warning).into_iter().collect())
    }

    async fn runs_remotely(&self, workspace: &str) -> Result<bool> {
        match self {
            Place::Local(_) => Ok(false),
            Place::Remote(remote) => Ok(remote.runs_remotely(workspace).await?),
        }
    }
}

/// A text that is the same for all settings that name one state, whether or not that exists yet.
pub fn state_identity(settings: &Settings, folder: &Path, workspace: &str) -> Option<String> {
    if settings.kind() != BackendKind::Local {
        return Some(settings.pinned_in(folder).remote_address(workspace)?.object);
    }
    let path = std::path::absolute(LocalBackend::of(settings, folder).state_path(workspace).ok()?).ok()?;
    let resolve = |start: &Path| Some(start.canonicalize().ok()?.join(path.strip_prefix(start).ok()?));
    Some(clean_path(&path.ancestors().find_map(resolve)?.to_string_lossy()))
}

pub fn is_same_file(a: &Path, b: &Path) -> bool {
    a == b || a.canonicalize().is_ok_and(|a| b.canonicalize().is_ok_and(|b| a == b))
}
