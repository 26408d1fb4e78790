//! The other states that a run may read on the coordinator: those that its submitter may read.

use std::io;
use std::sync::Arc;

use async_trait::async_trait;
use hectare_model::{State, statefile};
use hectare_proto::cluster::{Role, StateRef};
use hectare_run::{Files, RemoteStates};
use hectare_store::Store;
use hectare_value::Value;

use super::RunFiles;
use crate::states::{DEFAULT_WORKSPACE, Place, States};
use crate::tokens::Caller;

/// Serves `terraform_remote_state`.
pub(super) struct Neighbours {
    pub states: Arc<States>,
    pub files: Arc<RunFiles>,
    pub submitter: Arc<Caller>,
}

#[async_trait]
impl RemoteStates for Neighbours {
    async fn read(&self, backend: &str, config: &Value, workspace: &str) -> Result<Option<State>, String> {
        let setting = |name| config.get(name).and_then(Value::as_str);
        match backend {
            "etcd" => self.on_cluster(setting("name").ok_or("config must give the state's name")?, workspace).await,
            _ if workspace == DEFAULT_WORKSPACE => self.in_tree(setting("path").unwrap_or("terraform.tfstate")),
            _ => self.in_tree(&format!(
                "{}/{workspace}/terraform.tfstate",
                setting("workspace_dir").unwrap_or("terraform.tfstate.d")
            )),
        }
    }

    /// A backend's settings can name files, programs and hosts, and those of the coordinator are not the run's to use.
    fn is_for_workers(&self, backend: &str) -> bool {
        !matches!(backend, "etcd" | "local")
    }
}

impl Neighbours {
    async fn on_cluster(&self, name: &str, workspace: &str) -> Result<Option<State>, String> {
        self.submitter.require_on(Role::Read, name).map_err(|denial| denial.message().to_owned())?;
        let place = Place::new(StateRef { name: name.into(), workspace: workspace.into() });
        let read = async { self.states.store(place?, "").read().await };
        read.await.map_err(|error| error.to_string())
    }

    fn in_tree(&self, path: &str) -> Result<Option<State>, String> {
        let unreadable = |cause: &dyn std::fmt::Display| format!("cannot read {path}: {cause}");
        match self.files.read_file(path).map(|file| statefile::read(&file)) {
            Err(error) if error.kind() == io::ErrorKind::NotFound => Ok(None),
            Ok(Err(statefile::StateFileError::Empty)) => Ok(None),
            other => other.map_err(|error| unreadable(&error))?.map(Some).map_err(|error| unreadable(&error)),
        }
    }
}
