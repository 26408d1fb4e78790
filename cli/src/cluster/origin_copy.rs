//! Writes those copies in an origin that no worker can, from the submitter, after the state has changed.

use std::time::Duration;

use hectare_lang::Diagnostic;
use hectare_store::{Marker, RemoteBackend, RemotePlace};

use super::target::{Strictness, Target};
use crate::backend::Place;
use crate::context::Context;
use crate::failure::{Failure, Result};

/// Another command in this folder may be writing the file.
const WAIT_FOR_FILE: Duration = Duration::from_secs(5);

impl Target {
    /// Follows a run that may write. One that failed needs this too, since it may have changed the state all the same.
    pub async fn update_origin_copy(&self, context: Context<'_>) {
        if let Err(failure) = self.write_origin_copy(&context.workdir.workspace).await {
            let warn = |it: Diagnostic| Diagnostic::warning("Cannot write the copy of the state from here", it.detail);
            context.ui.report(failure.0.into_iter().map(warn).collect());
        }
    }

    pub async fn write_origin_copy(&self, workspace: &str) -> Result {
        match self.root.place() {
            _ if !self.has_root => Ok(()),
            Ok(place @ Place::Local(_)) => self.update_file(&place, workspace).await,
            Ok(Place::Remote(backend)) if !self.root.has_own_block() => self.guard(&backend, workspace).await,
            _ => Ok(()),
        }
    }

    async fn update_file(&self, place: &Place, workspace: &str) -> Result {
        let file = place.adoptable(workspace)?;
        if !file.read().await.is_ok_and(|contents| contents.marker.is_some()) {
            return Ok(());
        }
        let located = self.locate(workspace, Strictness::Lenient).await?;
        let claim = self.claim(workspace, &located);
        file.lock(&claim, WAIT_FOR_FILE).await?;
        let update = async {
            if file.read().await?.is_behind(&claim, located.generation) {
                let state = self.read_cluster(workspace, None).await?.unwrap_or_default();
                file.write(Marker::put(state, &claim, located.generation)?).await?;
            }
            Ok::<_, Failure>(())
        };
        update.await.and(file.unlock(&claim).await.map_err(Failure::from))
    }

    /// If no worker has got to a new state's origin yet, it looks empty, and an apply there would make everything again.
    async fn guard(&self, backend: &RemoteBackend, workspace: &str) -> Result {
        // Without a leader there is nothing to copy, and the command has said what became of its change.
        let Ok(located) = self.locate(workspace, Strictness::Strict).await else { return Ok(()) };
        let binding = located.binding.clone().unwrap_or_default();
        if binding.copy_place().is_none() || binding.copied.is_some() || binding.has_conflict || !located.exists {
            return Ok(());
        }
        let state = self.read_cluster(workspace, None).await?.unwrap_or_default();
        let place = RemotePlace::new(backend.clone(), workspace)?;
        Ok(place.update(&self.claim(workspace, &located), false, located.generation, state).await.map(drop)?)
    }
}
