//! A root's states on a cluster as a `Backend`, for the commands that read or edit one without a run. Beyond
//! `store`, it keeps each state tied to its origin, and reads the origin of one that is not on the cluster.

use std::sync::{Arc, Mutex, PoisonError};
use std::time::Duration;

use async_trait::async_trait;
use hectare_model::{Event, Record, State};
use hectare_proto::cluster::bind_request::Step as BindStep;
use hectare_proto::cluster::{BindRequest, Binding, Secrets, UpdateCopyRequest};
use hectare_store::{Backend, LockRequest, Marker, Store, StoreError};

use super::store::{ClusterBackend, error};
use super::submit::forwarded_environment;
use super::target::{StateStatus, Strictness, Target};
use crate::failure::{Failure, Result};
use crate::ui::EventSink;

#[derive(Clone)]
pub struct RootBackend {
    target: Target,
    /// The selected workspace, whose status is known already.
    selected: (String, StateStatus),
    notices: Arc<Mutex<EventSink>>,
}

struct RootStore {
    backend: RootBackend,
    workspace: String,
    cluster: Arc<dyn Store>,
}

impl RootBackend {
    pub fn new(target: Target, selected: (String, StateStatus), notices: EventSink) -> RootBackend {
        RootBackend { target, selected, notices: Arc::new(Mutex::new(notices)) }
    }

    fn cluster(&self) -> ClusterBackend {
        self.target.states()
    }

    async fn status(&self, workspace: &str) -> Result<StateStatus, StoreError> {
        match &self.selected {
            (selected, status) if selected == workspace => Ok(status.clone()),
            _ => self.target.status(workspace).await.map_err(refused),
        }
    }

    async fn require_usable(&self, workspace: &str) -> Result<(), StoreError> {
        self.status(workspace).await?.require_usable().map_err(refused)
    }

    /// A new state takes its origin first, so that a conflict there stops the change.
    async fn prepare_change(&self, workspace: &str) -> Result<(), StoreError> {
        self.require_usable(workspace).await?;
        if !self.target.has_root {
            return Ok(());
        }
        self.target.refuse_unrelated(workspace).await.map_err(refused)?;
        let binding = self.bind(workspace, BindStep::Use).await?;
        if binding.copy_place().is_none() || binding.copied.is_some() {
            return Ok(());
        }
        let binding = update_copy(&self.target, workspace).await.map_err(refused)?;
        binding
            .obstacle_to_first_change(&self.target.state(workspace))
            .map_or(Ok(()), |why| Err(StoreError::Refused(why)))
    }

    /// Updates the origin's copy after a change of the state. The change stands whatever comes of this.
    async fn follow_change(&self, workspace: &str) {
        let updated = async {
            let binding = update_copy(&self.target, workspace).await?;
            self.target.write_origin_copy(workspace).await?;
            Ok::<_, Failure>(binding.trouble(&self.target.state(workspace)))
        };
        if let Some(trouble) = updated.await.unwrap_or_else(|failure| Some(refused(failure).to_string())) {
            let notice = format!("Warning: The copy in the backend is not up to date. {trouble}");
            self.notices.lock().unwrap_or_else(PoisonError::into_inner)(vec![Event::Notice(notice)]);
        }
    }

    async fn bind(&self, workspace: &str, step: BindStep) -> Result<Binding, StoreError> {
        let request = BindRequest {
            state: Some(self.target.state(workspace)),
            origin: Some(self.target.root.origin(workspace)),
            step: step.into(),
            ..BindRequest::default()
        };
        Ok(self.target.connection.coordinator().bind(request).await.map_err(error)?.into_inner())
    }

    /// Deletes the workspace in the origin too, if all that it holds there is the cluster's copy.
    async fn delete_copy(&self, workspace: &str) -> Result {
        let located = self.target.locate(workspace, Strictness::Strict).await?;
        let has_copy = located.binding.as_ref().is_some_and(|binding| binding.copy_place().is_some());
        if !self.target.has_root || !has_copy && !self.target.root.is_local() {
            return Ok(());
        }
        let backend = self.target.root.place()?;
        let place = backend.adoptable(workspace)?;
        let claim = self.target.claim(workspace, &located);
        let is_copy = place.read().await?.copy_of(&claim).is_some();
        if has_copy {
            // No worker may write the copy again.
            self.bind(workspace, BindStep::Name).await?;
            place.lock(&claim, Duration::ZERO).await?;
            place.unlock(&claim).await?;
        }
        if is_copy {
            backend.backend().delete_workspace(workspace).await?;
        }
        Ok(())
    }
}

#[async_trait]
impl Backend for RootBackend {
    /// Until the root's state is on the cluster, those of its own backend count too.
    async fn workspaces(&self) -> Result<Vec<String>, StoreError> {
        let mut names = self.cluster().workspaces().await?;
        let (selected, status) = &self.selected;
        let located = self.target.locate(selected, Strictness::Lenient).await.map_err(refused)?;
        // A hosted backend may have no default workspace, and then the others tell whether it has been adopted.
        let is_unusable = self.target.root.settings().is_ok_and(|it| it.check_workspace(selected).is_err());
        let is_new = located.binding.is_none() && !located.exists && !(is_unusable && names.len() > 1);
        if self.target.has_root && self.target.root.is_known() && (is_new || matches!(status, StateStatus::InOrigin(_)))
        {
            names.extend(self.target.root.place().map_err(refused)?.backend().workspaces().await?);
        }
        Ok(in_order(names))
    }

    async fn create_workspace(&self, name: &str) -> Result<(), StoreError> {
        self.prepare_change(name).await?;
        self.cluster().create_workspace(name).await
    }

    async fn delete_workspace(&self, name: &str) -> Result<(), StoreError> {
        self.require_usable(name).await?;
        self.delete_copy(name).await.map_err(refused)?;
        self.cluster().delete_workspace(name).await
    }

    fn store(&self, workspace: &str) -> Result<Arc<dyn Store>, StoreError> {
        let cluster = self.cluster().store(workspace)?;
        Ok(Arc::new(RootStore { backend: self.clone(), workspace: workspace.into(), cluster }))
    }
}

#[async_trait]
impl Store for RootStore {
    async fn read(&self) -> Result<Option<State>, StoreError> {
        match self.backend.status(&self.workspace).await? {
            StateStatus::InOrigin(_) => {
                Ok(self.backend.target.read_origin(&self.workspace).await.map_err(refused)?.state)
            }
            StateStatus::OnCluster | StateStatus::ReadOnly(_) => self.cluster.read().await,
        }
    }

    async fn lock(&self, request: &LockRequest) -> Result<(), StoreError> {
        self.backend.require_usable(&self.workspace).await?;
        // The copy in the origin follows each change.
        self.backend.target.root.cipher().map_err(refused)?;
        self.cluster.lock(request).await
    }

    async fn unlock(&self) -> Result<(), StoreError> {
        self.cluster.unlock().await
    }

    async fn append(&self, records: Vec<Record>) -> Result<(), StoreError> {
        self.cluster.append(records).await
    }

    async fn write(&self, mut state: Arc<State>) -> Result<(), StoreError> {
        if Marker::of(&state).is_some() {
            Marker::take(Arc::make_mut(&mut state));
        }
        self.backend.prepare_change(&self.workspace).await?;
        self.cluster.write(state).await?;
        self.backend.follow_change(&self.workspace).await;
        Ok(())
    }
}

/// Has a worker try once to write the origin's copy, and gives the binding as it is then.
pub async fn update_copy(target: &Target, workspace: &str) -> Result<Binding> {
    let environment = forwarded_environment(&target.root.environment)?;
    let secrets = Secrets { environment, origin_settings: target.root.secret_settings(), ..Secrets::default() };
    let request = UpdateCopyRequest { state: Some(target.state(workspace)), secrets: Some(secrets) };
    Ok(target.connection.coordinator().update_copy(request).await?.into_inner())
}

/// Each workspace once, with the default one first.
pub fn in_order(mut names: Vec<String>) -> Vec<String> {
    names.sort_by_key(|name| (name != crate::workdir::DEFAULT_WORKSPACE, name.clone()));
    names.dedup();
    names
}

fn refused(failure: Failure) -> StoreError {
    let describe = |it: hectare_lang::Diagnostic| {
        let hint = it.hint.map(|hint| format!("\nhint: {hint}\n")).unwrap_or_default();
        format!("{}. {}{hint}", it.summary, it.detail)
    };
    StoreError::Refused(failure.0.into_iter().map(describe).collect::<Vec<_>>().join("\n"))
}
