//! The backend that some settings name, opened.

use std::path::{Path, PathBuf};
use std::sync::Arc;

use async_trait::async_trait;
use hectare_model::State;
use hectare_run::RemoteStates;
use hectare_store::{
    Adoptable, Backend, BackendKind, LocalBackend, LocalStore, Marker, RemoteBackend, RemotePlace, Settings, StoreError,
};
use hectare_value::Value;

use super::settings::invalid;
use crate::failure::Outcome;
use crate::process::Environment;
use crate::project::Workdir;

#[derive(Clone)]
pub enum Place {
    Local(Arc<LocalBackend>),
    Remote(Arc<RemoteBackend>),
}

impl Place {
    pub fn open(settings: &Settings, workdir: &Workdir) -> Outcome<Place> {
        Place::with_data(settings, &workdir.data)
    }

    pub fn with_data(settings: &Settings, data: &Path) -> Outcome<Place> {
        Ok(Place::in_data_folder(settings, data).map_err(invalid)?)
    }

    pub fn adoptable(&self, workspace: &str) -> Result<Box<dyn Adoptable>, StoreError> {
        Ok(match self {
            Place::Local(files) => Box::new(LocalStore::new(files.state_path(workspace)?)),
            Place::Remote(remote) => Box::new(RemotePlace::new(RemoteBackend::clone(remote), workspace)?),
        })
    }

    pub fn usual() -> Place {
        Place::local(&Settings::default())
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

    fn in_data_folder(settings: &Settings, data: &Path) -> Result<Place, String> {
        match settings.kind() {
            BackendKind::Local => Ok(Place::local(settings)),
            _ => Ok(Place::Remote(Arc::new(RemoteBackend::open(settings, data)?))),
        }
    }

    fn local(settings: &Settings) -> Place {
        let [path, workspace_dir] = local_paths(settings);
        Place::Local(Arc::new(LocalBackend::new(path, workspace_dir)))
    }
}

/// Of a local backend: the default workspace's state, and the folder of the others.
pub fn local_paths(settings: &Settings) -> [PathBuf; 2] {
    [("path", "terraform.tfstate"), ("workspace_dir", "terraform.tfstate.d")]
        .map(|(name, usual)| settings.text(name).unwrap_or(usual.into()).into())
}

/// Serves `terraform_remote_state`.
pub struct OtherStates(pub Environment);

#[async_trait]
impl RemoteStates for OtherStates {
    async fn read(&self, backend: &str, config: &Value, workspace: &str) -> Result<Option<State>, String> {
        if backend == crate::cluster::BACKEND {
            return crate::cluster::read_state_of_cluster(&self.0, config, workspace).await;
        }
        let settings = Settings::of_remote_state(backend, config)?;
        // No journal is read, so no data folder is needed.
        let state = match Place::in_data_folder(&settings, Path::new(""))? {
            Place::Local(files) => async { files.store(workspace)?.read().await }.await,
            Place::Remote(remote) => remote.snapshot(workspace).await,
        };
        let state = state.map_err(|error| error.to_string())?;
        match state.as_ref().and_then(Marker::of) {
            // The cluster keeps a remote copy up to date, but cannot reach a file.
            Some(marker) if settings.kind() == BackendKind::Local || crate::cluster::is_readable(&self.0) => {
                crate::cluster::read_adopted_state(&self.0, &marker.claim).await
            }
            _ => Ok(state),
        }
    }
}
