//! The states that a cluster keeps under one name, as a `Backend` that knows nothing of their origin.

use std::sync::Arc;

use async_trait::async_trait;
use hectare_client::{Connection, describe, is_transient};
use hectare_model::{Record, State};
use hectare_proto::cluster::{self as wire, LocateRequest, LockRef, ReadStateRequest, StateRef, WriteStateRequest};
use hectare_store::{Backend, Claim, LockRequest, Store, StoreError};
use hectare_value::Value;
use tokio::sync::Mutex;
use tonic::{Code, Status, Streaming};

use super::credentials;
use crate::process::Environment;

/// Names the coordinators for a run that is embedded, but reads states of a cluster.
const READER_VARIABLE: &str = "HECTARE_REMOTE_STATE_COORDINATOR";

pub struct ClusterBackend {
    connection: Connection,
    name: String,
}

struct ClusterStore {
    connection: Connection,
    state: StateRef,
    /// The lock ends with its stream, and so with this process.
    lock: Mutex<Option<(LockRef, Streaming<LockRef>)>>,
}

impl ClusterBackend {
    pub fn new(connection: Connection, name: String) -> ClusterBackend {
        ClusterBackend { connection, name }
    }

    pub fn state(&self, workspace: &str) -> StateRef {
        StateRef { name: self.name.clone(), workspace: workspace.into() }
    }
}

#[async_trait]
impl Backend for ClusterBackend {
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
        Ok(Arc::new(ClusterStore {
            connection: self.connection.clone(),
            state: self.state(workspace),
            lock: Mutex::new(None),
        }))
    }
}

#[async_trait]
impl Store for ClusterStore {
    async fn read(&self) -> Result<Option<State>, StoreError> {
        read(&self.connection, self.state.clone(), None).await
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

pub async fn read(connection: &Connection, state: StateRef, serial: Option<u64>) -> Result<Option<State>, StoreError> {
    let request = ReadStateRequest { state: Some(state), serial };
    let state = connection.coordinator().read_state(request).await.map_err(error)?.into_inner().state;
    let unreadable = |cause| StoreError::Unreadable(format!("cannot read the state from the coordinator: {cause}"));
    state.map(|state| state.unpack().map_err(unreadable)).transpose()
}

/// Reads a cluster's state for `terraform_remote_state` in a run on this machine.
pub async fn read_state_of_cluster(
    environment: &Environment,
    config: &Value,
    workspace: &str,
) -> Result<Option<State>, String> {
    let name = config.get("name").and_then(Value::as_str).ok_or("config must give the state's name")?;
    read_current(environment, StateRef { name: name.into(), workspace: workspace.into() }, None).await
}

/// Reads the cluster's state where `terraform_remote_state` names a place that holds only a copy of it.
pub async fn read_adopted_state(environment: &Environment, claim: &Claim) -> Result<Option<State>, String> {
    read_current(environment, StateRef { name: claim.state.clone(), workspace: claim.workspace.clone() }, Some(claim))
        .await
}

/// Whether a run on this machine can read a cluster's states.
pub fn is_readable(environment: &Environment) -> bool {
    reader(environment).is_some()
}

/// The coordinators' URLs, if there is a token for them.
fn reader(environment: &Environment) -> Option<String> {
    let urls = environment.setting("HECTARE_COORDINATOR").or(environment.setting(READER_VARIABLE));
    urls.filter(|urls| credentials::has_token(environment, urls))
}

async fn read_current(
    environment: &Environment,
    state: StateRef,
    claim: Option<&Claim>,
) -> Result<Option<State>, String> {
    let urls = reader(environment)
        .ok_or(format!("The state {state} is a cluster's: set {READER_VARIABLE} and HECTARE_TOKEN."))?;
    let connection = async { credentials::dialer(environment, &urls).await?.connect_patiently().await };
    let connection = connection.await.map_err(|error| format!("{error:#}"))?;
    let request = LocateRequest { state: Some(state.clone()), ..LocateRequest::default() };
    let located = connection.coordinator().locate(request).await.map_err(|it| describe(it).to_string())?.into_inner();
    if let Some(claim) = claim.filter(|claim| claim.id != located.claim) {
        return Err(format!("The state {state} is on another cluster, at {}.", claim.coordinator));
    }
    if let Some(why) = located.binding.and_then(|binding| binding.obstacle(&state)) {
        return Err(why);
    }
    read(&connection, state, None).await.map_err(|error| error.to_string())
}

pub fn error(status: Status) -> StoreError {
    let kind = match status.code() {
        _ if is_transient(&status) => StoreError::Unavailable,
        Code::Aborted => StoreError::Locked,
        Code::DataLoss => StoreError::Unreadable,
        _ => StoreError::Refused,
    };
    kind(describe(status).to_string())
}
