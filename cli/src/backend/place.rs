//! The backend that some settings name, opened.

use std::path::{Path, PathBuf};
use std::sync::Arc;

use hectare_lang::functions::clean_path;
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
        Ok(Place::of_root(settings, &workdir.folder, &workdir.data).map_err(invalid)?)
    }

    pub fn adoptable(&self, workspace: &str) -> Result<Box<dyn Adoptable>, StoreError> {
        Ok(match self {
            Place::Local(files) => Box::new(LocalStore::new(files.state_path(workspace)?)),
            Place::Remote(remote) => Box::new(RemotePlace::new(RemoteBackend::clone(remote), workspace)?),
        })
    }

    pub fn usual() -> Place {
        Place::local(&Settings::default(), Path::new(""))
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
    pub fn of_root(settings: &Settings, folder: &Path, data: &Path) -> Result<Place, String> {
        match settings.kind() {
            BackendKind::Local => Ok(Place::local(settings, folder)),
            _ => Ok(Place::Remote(Arc::new(RemoteBackend::open(&settings.with_files_in(folder), data)?))),
        }
    }

    fn local(settings: &Settings, folder: &Path) -> Place {
        let [path, workspace_dir] = local_paths(settings, folder);
        Place::Local(Arc::new(LocalBackend::new(path, workspace_dir)))
    }
}

/// A text that is the same for all settings that name one state, whether or not that exists yet.
pub fn state_identity(settings: &Settings, folder: &Path, workspace: &str) -> Option<String> {
    if settings.kind() != BackendKind::Local {
        return Some(settings.pinned().remote_address(workspace)?.object);
    }
    let path = std::path::absolute(Place::local(settings, folder).address(workspace).ok()?).ok()?;
    let resolve = |start: &Path| Some(start.canonicalize().ok()?.join(path.strip_prefix(start).ok()?));
    Some(clean_path(&path.ancestors().find_map(resolve)?.to_string_lossy()))
}

/// A local backend's two paths: the default workspace's state, and the folder of the others.
pub fn local_paths(settings: &Settings, folder: &Path) -> [PathBuf; 2] {
    [("path", "terraform.tfstate"), ("workspace_dir", "terraform.tfstate.d")]
        .map(|(name, usual)| folder.join(settings.text(name).unwrap_or(usual.into())))
}

pub fn is_same_file(a: &Path, b: &Path) -> bool {
    a == b || a.canonicalize().is_ok_and(|a| b.canonicalize().is_ok_and(|b| a == b))
}
