//! The actor that writes an apply's journal.

use std::future::Future;
use std::sync::{Arc, Mutex, PoisonError};
use std::time::{Duration, Instant};

use actix::{Actor, Context, Handler, Message, ResponseFuture};
use hectare_model::{Plan, Record, Revision, State};
use hectare_store::{Store, StoreError};
use hectare_telemetry::metrics::JOURNAL_APPENDS;

/// How long a store may stay out of reach before the run gives up on it.
const PAUSES: [u64; 9] = [100, 200, 500, 1000, 2000, 4000, 8000, 15000, 30000];

/// A shorter journal is never folded into the snapshot before the apply ends.
const WORTH_FOLDING: usize = 250_000;

#[derive(Clone)]
pub struct JournalTarget {
    pub store: Arc<dyn Store>,
    pub plan: Arc<Plan>,
    /// The revision of the snapshot that the records follow. Unless the stored one holds the objects of the plan's
    /// prior state, it is unset until the first append has stored that.
    pub base: Arc<Mutex<Option<Revision>>>,
}

pub struct JournalWriter {
    target: JournalTarget,
    /// How many objects the snapshot has at most, and how many records follow it.
    objects: usize,
    records: usize,
}

impl JournalTarget {
    pub fn base(&self) -> Option<Revision> {
        self.base.lock().unwrap_or_else(PoisonError::into_inner).clone()
    }

    async fn start_from(&self, state: State) -> Result<(), StoreError> {
        let state = Arc::new(hectare_store::successor(state));
        // Even a write that fails may have used up this serial.
        *self.base.lock().unwrap_or_else(PoisonError::into_inner) = Some(state.revision.clone());
        persist(|| self.store.write(state.clone())).await
    }
}

pub struct Append(pub Vec<Record>);

impl Message for Append {
    type Result = Result<(), StoreError>;
}

impl JournalWriter {
    pub fn new(target: JournalTarget) -> JournalWriter {
        JournalWriter { objects: target.plan.prior.instances().count(), records: 0, target }
    }
}

impl Actor for JournalWriter {
    type Context = Context<Self>;
}

impl Handler<Append> for JournalWriter {
    type Result = ResponseFuture<Result<(), StoreError>>;

    fn handle(&mut self, Append(records): Append, _: &mut Context<Self>) -> Self::Result {
        let target = self.target.clone();
        self.records += records.len();
        // Each fold waits for twice the records of the last, so all of them together cost a constant for each record.
        let is_long = self.records > WORTH_FOLDING.max(2 * self.objects);
        if is_long {
            self.objects += std::mem::take(&mut self.records);
        }
        Box::pin(async move {
            if target.base().is_none() {
                target.start_from(target.plan.prior.clone()).await?;
            }
            let since = Instant::now();
            persist(|| target.store.append(records.clone())).await?;
            JOURNAL_APPENDS.observe([], since.elapsed());
            // A fold that cannot read can wait: the records are safe.
            match if is_long { target.store.read().await.ok().flatten() } else { None } {
                Some(state) => target.start_from(state).await,
                None => Ok(()),
            }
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
