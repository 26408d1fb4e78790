//! Serves `terraform_remote_state` in an embedded run.

use std::path::{Path, PathBuf};
use std::sync::Arc;

use async_trait::async_trait;
use hectare_model::{InstanceAddr, State};
use hectare_run::RemoteStates;
use hectare_run::roots::PlannedOutputs;
use hectare_store::{Backend, BackendKind, Cipher, Marker, RemoteStateSchemes, Settings};
use hectare_value::Value;

use crate::backend::{Place, state_identity};
use crate::cluster;
use crate::context::{Context, OtherRoots};
use crate::process::Environment;
use crate::project::Encryption;

pub struct OtherStates {
    environment: Environment,
    /// Where the paths in a data source's `config` start.
    folder: PathBuf,
    other_roots: Option<Arc<dyn OtherRoots>>,
    schemes: RemoteStateSchemes,
}

impl OtherStates {
    pub fn of(context: Context, encryption: &Encryption) -> OtherStates {
        OtherStates {
            schemes: encryption.remote_states.clone(),
            environment: context.environment.clone(),
            folder: context.workdir.folder.clone(),
            other_roots: context.estate.map(|estate| estate.other_roots.clone()),
        }
    }

    /// Gives none for settings that name no state, which reading it then says.
    pub fn identity(&self, backend: &str, config: &Value, workspace: &str) -> Option<String> {
        if backend == cluster::BACKEND {
            return Some(cluster::state_identity(config.get("name")?.as_str()?, workspace));
        }
        state_identity(&Settings::of_remote_state(backend, config).ok()?, &self.folder, workspace)
    }
}

#[async_trait]
impl RemoteStates for OtherStates {
    async fn planned(&self, backend: &str, config: &Value, workspace: &str) -> Result<Option<PlannedOutputs>, String> {
        let Some(other_roots) = &self.other_roots else { return Ok(None) };
        let Some(identity) = self.identity(backend, config, workspace) else { return Ok(None) };
        other_roots.outputs(&identity).await
    }

    async fn read(
        &self,
        addr: &InstanceAddr,
        backend: &str,
        config: &Value,
        workspace: &str,
    ) -> Result<Option<State>, String> {
        if backend == cluster::BACKEND {
            return cluster::read_state_of_cluster(&self.environment, config, workspace).await;
        }
        let settings = Settings::of_remote_state(backend, config)?;
        let cipher = Cipher::new(self.schemes.of(&addr.to_string()).clone());
        // No journal is read, so no data folder is needed.
        let state = match Place::of_root(&settings, cipher, &self.folder, Path::new(""))? {
            Place::Local(files) => async { files.store(workspace)?.read().await }.await,
            Place::Remote(remote) => remote.snapshot(workspace).await,
        };
        let state = state.map_err(|error| error.to_string())?;
        match state.as_ref().and_then(Marker::of) {
            // The cluster keeps a remote copy up to date, but cannot reach a file.
            Some(marker) if settings.kind() == BackendKind::Local || cluster::is_readable(&self.environment) => {
                cluster::read_adopted_state(&self.environment, &marker.claim).await
            }
            _ => Ok(state),
        }
    }
}
