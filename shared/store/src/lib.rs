//! Where a state lives: its lock, its journal and its snapshots.

mod adoption;
mod encryption;
mod journal;
mod local;
mod lock_info;
mod remote;
mod settings;
mod snapshot;

use std::sync::Arc;
use std::time::Duration;

pub use adoption::{Adoptable, Claim, Contents, Marker, holds_anything};
use async_trait::async_trait;
pub use encryption::{Cipher, Decrypted, KeyProvider, Method, RemoteStateSchemes, Scheme};
use hectare_model::{InstanceAddr, Intent, Record, State};
pub use local::{LocalBackend, LocalStore};
pub use remote::{CloudBuckets, CopyState, Objects, RemoteBackend, RemotePlace, s3_bucket};
pub use settings::{BackendKind, OriginSettings, RemoteAddress, Settings};

const DEFAULT_WORKSPACE: &str = "default";

/// A place that holds one state for each workspace.
#[async_trait]
pub trait Backend: Send + Sync {
    /// Sorted, with `default` first. Only a hosted backend can lack that one.
    async fn workspaces(&self) -> Result<Vec<String>, StoreError>;
    async fn create_workspace(&self, name: &str) -> Result<(), StoreError>;
    async fn delete_workspace(&self, name: &str) -> Result<(), StoreError>;
    fn store(&self, workspace: &str) -> Result<Arc<dyn Store>, StoreError>;
}

/// One state.
#[async_trait]
pub trait Store: Send + Sync {
    /// The snapshot with the journal replayed over it; none if nothing was ever stored. Needs no lock.
    async fn read(&self) -> Result<Option<State>, StoreError>;

    /// Keeps every other writer out until `unlock`, or, unless `lock_outlives_holder`, until this process ends.
    async fn lock(&self, request: &LockRequest) -> Result<(), StoreError>;

    async fn unlock(&self) -> Result<(), StoreError>;

    /// Whether the lock of a process that was killed stays until `force_unlock`.
    fn lock_outlives_holder(&self) -> bool {
        false
    }

    /// Removes another's lock, if it has this ID.
    async fn force_unlock(&self, _id: &str) -> Result<(), StoreError> {
        Err(StoreError::Refused("This state's lock ends with the run that holds it.".into()))
    }

    /// Adds to the journal that follows the snapshot last read or written. Durable when it returns.
    async fn append(&self, records: Vec<Record>) -> Result<(), StoreError>;

    /// Makes `state`, with the lineage and serial that it has, the snapshot. The journal starts afresh, with
    /// `state.opening_records()`. Durable when it returns, and a crash on the way leaves the old state or the new.
    async fn write(&self, state: Arc<State>) -> Result<(), StoreError>;

    /// Whether the snapshot that was last read needed a fallback of its encryption. Writing it again mends that.
    fn has_outdated_encryption(&self) -> bool {
        false
    }

    /// Whether the journal is on this machine while the snapshot is elsewhere, so that other machines see only that.
    fn has_journal_apart(&self) -> bool {
        false
    }

    /// Like `write`. To a reader who lacks the journal, these creates are in doubt too, since they may be sent before
    /// the next write. Unless the journal is apart, there is no such reader.
    async fn write_naming(&self, state: Arc<State>, _upcoming: Vec<(InstanceAddr, Intent)>) -> Result<(), StoreError> {
        self.write(state).await
    }
}

#[derive(Clone, Debug)]
pub struct LockRequest {
    /// `apply`, `state-mv`.
    pub operation: String,
    /// `user@host`.
    pub who: String,
    pub timeout: Duration,
}

#[derive(Debug, thiserror::Error)]
pub enum StoreError {
    /// Says who holds the lock.
    #[error("{0}")]
    Locked(String),
    /// What is stored cannot be used, and was left as it is.
    #[error("{0}")]
    Unreadable(String),
    /// The store did not answer, or is full. A write may have succeeded all the same, and can be repeated.
    #[error("{0}")]
    Unavailable(String),
    /// This writer has lost the state's lock, or its coordinator no longer leads. Nothing was written.
    #[error("{0}")]
    Fenced(String),
    /// The store keeps the room that is left for something more important. Nothing was written.
    #[error("{0}")]
    NoRoom(String),
    /// The service answered 403. `code` is how it names the cause, such as `AccessDenied`.
    #[error("{message}")]
    Forbidden { code: Option<String>, message: String },
    /// The request is not allowed for any other reason. Nothing was written.
    #[error("{0}")]
    Refused(String),
}

impl StoreError {
    /// Whether the store has said no, so that nothing was written and a repeat would not help.
    pub fn is_refusal(&self) -> bool {
        match self {
            StoreError::Fenced(_) | StoreError::NoRoom(_) | StoreError::Forbidden { .. } | StoreError::Refused(_) => {
                true
            }
            StoreError::Locked(_) | StoreError::Unreadable(_) | StoreError::Unavailable(_) => false,
        }
    }

    /// The same kind of error in other words.
    pub fn reworded(mut self, reword: impl FnOnce(&str) -> String) -> StoreError {
        let (StoreError::Locked(message)
        | StoreError::Unreadable(message)
        | StoreError::Unavailable(message)
        | StoreError::Fenced(message)
        | StoreError::NoRoom(message)
        | StoreError::Forbidden { message, .. }
        | StoreError::Refused(message)) = &mut self;
        *message = reword(message);
        self
    }
}

/// Stores `state` as the successor of the revision that it names, and returns it with its new revision. An apply that
/// was cut off cannot be resumed after this.
pub async fn commit(store: &dyn Store, mut state: State) -> Result<Arc<State>, StoreError> {
    state.progress = Default::default();
    let state = Arc::new(successor(state));
    store.write(state.clone()).await?;
    Ok(state)
}

/// `state` with the revision that it will have once it is written.
pub fn successor(mut state: State) -> State {
    if state.revision.lineage.is_empty() {
        state.revision.lineage = uuid::Uuid::new_v4().to_string();
    }
    state.revision.serial = state.revision.serial.saturating_add(1);
    state.revision.journal_position = state.opening_records().count() as u64;
    state
}

fn check_workspace_name(workspace: &str) -> Result<(), StoreError> {
    let is_url_safe = workspace.chars().all(|c| c.is_ascii_alphanumeric() || "-_.~$&+=:@".contains(c));
    if !is_url_safe || matches!(workspace, "" | "." | "..") {
        let rule = "it must need no escaping in a URL and hold no path separator";
        return Err(StoreError::Refused(format!("The workspace name {workspace:?} is not allowed: {rule}.")));
    }
    Ok(())
}
