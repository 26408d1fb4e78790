//! A cluster's states as a `Backend`, for the commands that read or edit one without a run.

use std::sync::Arc;

use async_trait::async_trait;
use hectare_cluster::{Connection, Dialer, describe, is_transient};
use hectare_model::{Record, State};
use hectare_proto::cluster::{self as wire, LockRef, ReadStateRequest, StateRef, WriteStateRequest};
use hectare_store::{Backend, LockRequest, Store, StoreError};
use hectare_value::Value;
use tokio::sync::Mutex;
use tonic::{Code, Status, Streaming};

use super::setting;

pub struct RemoteBackend {
    pub connection: Connection,
    pub name: String,
}

struct RemoteStore {
    connection: Connection,
    state: StateRef,
    /// The lock ends with its stream, and so with this process.
    lock: Mutex<Option<(LockRef, Streaming<LockRef>)>>,
}

impl RemoteBackend {
    fn state(&self, workspace: &str) -> StateRef {
        StateRef { name: self.name.clone(), workspace: workspace.into() }
    }
}

#[async_trait]
impl Backend for RemoteBackend {
    async fn workspaces(&self) -> Result<Vec<String>, StoreError> {
        Ok(self.connection.coordinator().list_workspaces(self.state("")).await.map_err(error)?.into_inner().workspaces)
    }

    async fn create_workspace(&self, name: &str) -> Result<(), StoreError> {
        self.connection.coordinator().create_workspace(self.state(name)).await.map(drop).map_err(error)
    }

    async fn delete_workspace(&self, name: &str) -> Result<(), StoreError> {
        self.connection.coordinator().delete_workspace(self.state(name)).await.map(drop).map_err(error)
    }

    fn store(&self, workspace: &str) -> Result<Arc<dyn Store>, StoreError> {
        Ok(Arc::new(RemoteStore {
            connection: self.connection.clone(),
            state: self.state(workspace),
            lock: Mutex::new(None),
        }))
    }
}

#[async_trait]
impl Store for RemoteStore {
    async fn read(&self) -> Result<Option<State>, StoreError> {
        read(&self.connection, ReadStateRequest { state: Some(self.state.clone()), serial: None }).await
    }

    async fn lock(&self, request: &LockRequest) -> Result<(), StoreError> {
        let request = wire::LockRequest {
            state: Some(self.state.clone()),
            operation: request.operation.clone(),
            user: request.who.clone(),
            timeout_milliseconds: request.timeout.as_millis().try_into().unwrap_or(u64::MAX),
        };
        let mut stream = self.connection.coordinator().lock_state(request).await.map_err(error)?.into_inner();
        let granted = stream.message().await.map_err(error)?;
        let granted =
            granted.ok_or_else(|| StoreError::Unavailable("the coordinator did not grant the lock".into()))?;
        *self.lock.lock().await = Some((granted, stream));
        Ok(())
    }

    async fn unlock(&self) -> Result<(), StoreError> {
        let Some((held, _stream)) = self.lock.lock().await.take() else { return Ok(()) };
        self.connection.coordinator().unlock_state(held).await.map(drop).map_err(error)
    }

    async fn append(&self, _: Vec<Record>) -> Result<(), StoreError> {
        Err(StoreError::Refused("only a run on the cluster can add to the journal of a cluster's state".into()))
    }

    async fn write(&self, state: Arc<State>) -> Result<(), StoreError> {
        let held = self.lock.lock().await.as_ref().map(|(held, _)| held.clone());
        let request = WriteStateRequest {
            lock: Some(held.unwrap_or_else(|| LockRef { state: Some(self.state.clone()), id: String::new() })),
            state: Some(wire::State::pack(&state).map_err(|cause| StoreError::Refused(cause.to_string()))?),
        };
        self.connection.coordinator().write_state(request).await.map(drop).map_err(error)
    }
}

pub async fn read(connection: &Connection, request: ReadStateRequest) -> Result<Option<State>, StoreError> {
    let state = connection.coordinator().read_state(request).await.map_err(error)?.into_inner().state;
    let unreadable = |cause| StoreError::Unreadable(format!("cannot read the state from the coordinator: {cause}"));
    state.map(|state| state.unpack().map_err(unreadable)).transpose()
}

/// For `terraform_remote_state` in a run on this machine.
pub async fn read_state_of_cluster(config: &Value, workspace: &str) -> Result<Option<State>, String> {
    const WHERE: &str = "HECTARE_REMOTE_STATE_COORDINATOR";
    let name = config.get("name").and_then(Value::as_str).ok_or("config must give the state's name")?;
    let found = setting("HECTARE_COORDINATOR").or(setting(WHERE)).zip(setting("HECTARE_TOKEN"));
    let (urls, token) = found.ok_or(format!("A state in \"etcd\" is a cluster's: set {WHERE} and HECTARE_TOKEN."))?;
    let connection = async { Dialer::new(&urls, &token)?.connect_patiently().await };
    let request =
        ReadStateRequest { state: Some(StateRef { name: name.into(), workspace: workspace.into() }), serial: None };
    read(&connection.await.map_err(|error| format!("{error:#}"))?, request).await.map_err(|error| error.to_string())
}

fn error(status: Status) -> StoreError {
    let kind = match status.code() {
        _ if is_transient(&status) => StoreError::Unavailable,
        Code::Aborted => StoreError::Locked,
        Code::DataLoss => StoreError::Unreadable,
        _ => StoreError::Refused,
    };
    kind(describe(status).to_string())
}
