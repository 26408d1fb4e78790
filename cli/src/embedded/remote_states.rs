//! Serves `terraform_remote_state` in an embedded run.

use std::path::Path;

use async_trait::async_trait;
use hectare_model::State;
use hectare_run::RemoteStates;
use hectare_store::{Backend, BackendKind, Marker, Settings};
use hectare_value::Value;

use crate::backend::Place;
use crate::cluster;
use crate::process::Environment;

pub struct OtherStates(pub Environment);

#[async_trait]
impl RemoteStates for OtherStates {
    async fn read(&self, backend: &str, config: &Value, workspace: &str) -> Result<Option<State>, String> {
        if backend == cluster::BACKEND {
            return cluster::read_state_of_cluster(&self.0, config, workspace).await;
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
            Some(marker) if settings.kind() == BackendKind::Local || cluster::is_readable(&self.0) => {
                cluster::read_adopted_state(&self.0, &marker.claim).await
            }
            _ => Ok(state),
        }
    }
}
