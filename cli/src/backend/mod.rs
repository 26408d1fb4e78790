//! Where an embedded run keeps its states: the `local` backend, and the flags that name a state file.

mod migrate;
mod settings;

use std::path::{Path, PathBuf};
use std::sync::Arc;
use std::sync::atomic::{AtomicBool, Ordering};

use async_trait::async_trait;
use hectare_lang::Diagnostic;
use hectare_model::{Plan, Record, State};
use hectare_run::RemoteStates;
use hectare_store::{Backend, LocalBackend, LocalStore, LockRequest, Store, StoreError};
use hectare_value::Value;
use serde::{Deserialize, Serialize};

pub use self::migrate::{copy_state, holds_anything, initialise, local_files};
use self::settings::Settings;
use crate::args::Args;
use crate::commands::Context;
use crate::failure::{Outcome, failed};
use crate::project::Project;

#[derive(Clone, Default, Serialize, Deserialize)]
pub struct Location {
    local: Settings,
    /// `-state`, which stands for the state of whatever workspace is selected.
    state: Option<PathBuf>,
    #[serde(skip)]
    state_out: Option<PathBuf>,
    #[serde(skip)]
    backup: Option<String>,
    /// Once the source has been copied, all later reads are of the `-state-out` file.
    #[serde(skip)]
    is_copied: Arc<AtomicBool>,
}

impl Location {
    pub fn of_project(context: Context, project: &Project) -> Outcome<Location> {
        let location =
            Location { local: migrate::settled(context, project)?, ..Location::default() }.with_flags(context.args);
        context.ui.report(Vec::from_iter(emptied(&location.path(&context.workdir.workspace)?)).into());
        Ok(location)
    }

    pub fn of_plan(context: Context, plan: &Plan) -> Outcome<Location> {
        let elsewhere =
            |_| failed("Cannot apply this plan", "It was made for a state that is not kept in local files.");
        Ok(serde_json::from_str::<Location>(&plan.backend).map_err(elsewhere)?.with_flags(context.args))
    }

    pub fn of_file(path: &str) -> Location {
        Location { state: Some(path.into()), ..Location::default() }
    }

    /// What `of_plan` reads back.
    pub fn describe(&self) -> String {
        serde_json::to_string(self).unwrap_or_default()
    }

    pub fn open(&self) -> Arc<dyn Backend> {
        Arc::new(self.clone())
    }

    fn with_flags(self, args: &Args) -> Location {
        let state = args.value("state").map(PathBuf::from).or(self.state);
        let (state_out, backup) = (args.value("state-out").map(PathBuf::from), args.value("backup").map(String::from));
        Location { state, state_out, backup, local: self.local, is_copied: self.is_copied }
    }

    fn path(&self, workspace: &str) -> Result<PathBuf, StoreError> {
        self.state.clone().map_or_else(|| self.files().state_path(workspace), Ok)
    }

    fn files(&self) -> LocalBackend {
        self.local.open()
    }
}

/// An empty file counts as no state, but it is also what the peers leave when they are killed while writing one.
fn emptied(state: &Path) -> Option<Diagnostic> {
    let (length, backup) = (|path: &Path| Some(path.metadata().ok()?.len()), state.with_added_extension("backup"));
    (length(state)? == 0 && length(&backup)? > 0).then(|| {
        let detail = format!("{} is empty, so it holds no object, but {} is not.", state.display(), backup.display());
        Diagnostic::warning("Empty state file", detail).hint("if the state was lost, start again from the backup")
    })
}

#[async_trait]
impl Backend for Location {
    async fn workspaces(&self) -> Result<Vec<String>, StoreError> {
        self.files().workspaces().await
    }

    async fn create_workspace(&self, name: &str) -> Result<(), StoreError> {
        self.files().create_workspace(name).await
    }

    async fn delete_workspace(&self, name: &str) -> Result<(), StoreError> {
        self.files().delete_workspace(name).await
    }

    fn store(&self, workspace: &str) -> Result<Arc<dyn Store>, StoreError> {
        let path = self.path(workspace)?;
        let written = LocalStore::new(self.state_out.as_ref().unwrap_or(&path));
        let written = match self.backup.as_deref() {
            None => written,
            Some("-") => written.with_backup(None),
            Some(backup) => written.with_backup(Some(backup.into())),
        };
        Ok(match &self.state_out {
            Some(out) if *out != path => {
                Arc::new(Redirected { source: LocalStore::new(path), written, is_copied: self.is_copied.clone() })
            }
            _ => Arc::new(written),
        })
    }
}

/// `-state-out`. The file starts as a copy of the source, so that its journal has a snapshot to follow.
struct Redirected {
    source: LocalStore,
    written: LocalStore,
    is_copied: Arc<AtomicBool>,
}

#[async_trait]
impl Store for Redirected {
    async fn read(&self) -> Result<Option<State>, StoreError> {
        if self.is_copied.swap(true, Ordering::Relaxed) {
            return self.written.read().await;
        }
        let state = self.source.read().await?;
        match (&state, self.written.read().await?) {
            (_, Some(old)) if !old.doubts.is_empty() => {
                return Err(StoreError::Refused(
                    "The -state-out file has objects in doubt; recover them first.".into(),
                ));
            }
            (None, None) => {}
            _ => self.written.write(Arc::new(state.clone().unwrap_or_default())).await?,
        }
        Ok(state)
    }

    async fn lock(&self, request: &LockRequest) -> Result<(), StoreError> {
        self.written.lock(request).await
    }

    async fn unlock(&self) -> Result<(), StoreError> {
        self.written.unlock().await
    }

    async fn append(&self, records: Vec<Record>) -> Result<(), StoreError> {
        self.written.append(records).await
    }

    async fn write(&self, state: Arc<State>) -> Result<(), StoreError> {
        self.written.write(state).await
    }
}

/// Serves `terraform_remote_state`.
pub struct LocalStates;

#[async_trait]
impl RemoteStates for LocalStates {
    async fn read(&self, backend: &str, config: &Value, workspace: &str) -> Result<Option<State>, String> {
        if backend != settings::LOCAL {
            return Err(format!("hectare cannot read states from the backend {backend:?}, only from \"local\"."));
        }
        let mut settings = Settings::default();
        for (name, value) in config.as_entries().into_iter().flatten() {
            settings.set(name, value)?;
        }
        let store = settings.open().store(workspace).map_err(|error| error.to_string())?;
        store.read().await.map_err(|error| error.to_string())
    }
}
