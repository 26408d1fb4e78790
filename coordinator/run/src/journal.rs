//! The actor that writes an apply's journal.

use std::future::Future;
use std::sync::{Arc, OnceLock};
use std::time::Duration;

use actix::{Actor, Context, Handler, Message, ResponseFuture};
use hectare_model::{Plan, Record, Revision};
use hectare_store::{Store, StoreError};

/// How long a store may stay out of reach before the run gives up on it.
const PAUSES: [u64; 9] = [100, 200, 500, 1000, 2000, 4000, 8000, 15000, 30000];

#[derive(Clone)]
pub struct JournalTarget {
    pub store: Arc<dyn Store>,
    pub plan: Arc<Plan>,
    /// The revision of the snapshot that the records follow. Unless the stored one holds the objects of the plan's
    /// prior state, it is unset until the first append has stored that.
    pub base: Arc<OnceLock<Revision>>,
}

pub struct JournalWriter(JournalTarget);

pub struct Append(pub Vec<Record>);

impl Message for Append {
    type Result = Result<(), StoreError>;
}

impl JournalWriter {
    pub fn new(target: JournalTarget) -> JournalWriter {
        JournalWriter(target)
    }
}

impl Actor for JournalWriter {
    type Context = Context<Self>;
}

impl Handler<Append> for JournalWriter {
    type Result = ResponseFuture<Result<(), StoreError>>;

    fn handle(&mut self, Append(records): Append, _: &mut Context<Self>) -> Self::Result {
        let JournalTarget { store, plan, base } = self.0.clone();
        Box::pin(async move {
            if base.get().is_none() {
                let state = Arc::new(hectare_store::successor(plan.prior.clone()));
                persist(|| store.write(state.clone())).await?;
                let _ = base.set(state.revision.clone());
            }
            persist(|| store.append(records.clone())).await
        })
    }
}

/// Tries a write again while the store is out of reach. One that was not answered may have succeeded, so it must be
/// harmless to repeat.
pub async fn persist<F: Future<Output = Result<(), StoreError>>>(write: impl Fn() -> F) -> Result<(), StoreError> {
    for pause in PAUSES {
        match write().await {
            Err(StoreError::Unavailable(_)) => tokio::time::sleep(Duration::from_millis(pause)).await,
            result => return result,
        }
    }
    write().await
}
