//! The backend that some settings name, opened.

use std::path::{Path, PathBuf};
use std::sync::Arc;

use hectare_store::{
    Adoptable, Backend, BackendKind, LocalBackend, LocalStore, RemoteBackend, RemotePlace, Settings, StoreError,
};

use super::settings::invalid;
use crate::failure::Result;
use crate::workdir::Workdir;

#[derive(Clone)]
pub enum Place {
    Local(Arc<LocalBackend>),
    Remote(Arc<RemoteBackend>),
}

impl Place {
    pub fn open(settings: &Settings, workdir: &Workdir) -> Result<Place> {
        Place::with_data(settings, &workdir.data)
    }

    pub fn with_data(settings: &Settings, data: &Path) -> Result<Place> {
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

    /// The error says what is wrong with the settings.
    pub fn in_data_folder(settings: &Settings, data: &Path) -> Result<Place, String> {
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

/// A local backend's two paths: the default workspace's state, and the folder of the others.
pub fn local_paths(settings: &Settings) -> [PathBuf; 2] {
    [("path", "terraform.tfstate"), ("workspace_dir", "terraform.tfstate.d")]
        .map(|(name, usual)| settings.text(name).unwrap_or(usual.into()).into())
}

pub fn is_same_file(a: &Path, b: &Path) -> bool {
    a == b || a.canonicalize().is_ok_and(|a| b.canonicalize().is_ok_and(|b| a == b))
}
