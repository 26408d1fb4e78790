//! The cluster's inventory. The leader keeps an index of all states in a process of its own, and only in memory.
//!
//! The first query ever starts it, so a cluster that is never asked pays nothing. From then on each new leader builds it
//! in the background. A query first brings the states that its caller may see up to date.

mod link;
mod process;
mod update;

use std::collections::HashMap;
use std::sync::Arc;
use std::time::{Duration, Instant};

use hectare_inventory::{Query, warning_of_schemas};
use hectare_proto::cluster::{Role, SqlTable, StateRef};
use link::Link;
use process::Reply;
pub use process::{ARGUMENT, become_index};
use tokio::sync::{Mutex, Semaphore};
use tonic::Status;
use update::Indexed;

use crate::caller::Caller;
use crate::runners::Supervisor;
use crate::runs::Runs;
use crate::states::{Place, States};
use crate::status::status;
use crate::storage::{Etcd, Stored, Write};

/// It is there once the inventory has been used.
const USED_KEY: &str = "inventory-used";
const QUERIES_AT_ONCE: usize = 4;
/// Between these, others get their turn at the index.
const STATES_AT_ONCE: usize = 16;
const PAUSE: Duration = Duration::from_secs(5);
const LONGEST_QUERY: usize = 100_000;

pub struct Inventory {
    etcd: Arc<Etcd>,
    states: Arc<States>,
    runs: Arc<Runs>,
    supervisor: Arc<Supervisor>,
    most_bytes: u64,
    index: Mutex<Option<OpenIndex>>,
    queries: Semaphore,
}

struct OpenIndex {
    link: Link,
    /// Tells it from one that has replaced it, and is still being built.
    started: Instant,
    indexed: HashMap<StateRef, Indexed>,
}

impl Inventory {
    pub async fn open(
        etcd: Arc<Etcd>,
        states: Arc<States>,
        runs: Arc<Runs>,
        supervisor: Arc<Supervisor>,
        most_bytes: u64,
    ) -> Stored<Arc<Inventory>> {
        let is_used = etcd.get::<()>(USED_KEY).await?.0.is_some();
        let queries = Semaphore::new(QUERIES_AT_ONCE);
        let inventory =
            Arc::new(Inventory { etcd, states, runs, supervisor, most_bytes, index: Mutex::default(), queries });
        tokio::spawn(inventory.clone().keep_up(is_used));
        Ok(inventory)
    }

    pub async fn query(
        self: &Arc<Self>,
        caller: Arc<Caller>,
        sql: String,
        parameters: Vec<String>,
    ) -> Result<SqlTable, Status> {
        caller.require(Role::Read)?;
        if sql.len() > LONGEST_QUERY {
            return Err(Status::invalid_argument(format!("a query has at most {LONGEST_QUERY} bytes")));
        }
        // Apart from the call, since a request that was only half sent would spoil the link.
        let answering = tokio::spawn(self.clone().answer(caller, sql, parameters));
        answering.await.map_err(|error| Status::internal(error.to_string()))?
    }

    async fn answer(
        self: Arc<Self>,
        caller: Arc<Caller>,
        sql: String,
        parameters: Vec<String>,
    ) -> Result<SqlTable, Status> {
        let may_see = |state: &StateRef| caller.may(Role::Read, &state.name);
        let started = self.start().await?;
        self.catch_up(&may_see).await?;
        let _turn = self.queries.acquire().await;
        let mut slot = self.index.lock().await;
        let index = slot.as_mut().filter(|index| index.started == started).ok_or_else(|| lost("it has ended"))?;
        let seen = Vec::from_iter(index.indexed.iter().filter(|(state, _)| may_see(state)));
        let bare = seen.iter().filter(|(_, indexed)| indexed.lacks_schemas).map(|(state, _)| state.to_string());
        let troubles = seen.iter().filter_map(|(_, indexed)| indexed.trouble.clone());
        let warnings = troubles.chain(warning_of_schemas(bare.collect())).collect();
        let names = || seen.iter().map(|(state, _)| state.name.clone()).collect();
        let scope = (seen.len() < index.indexed.len()).then(names);
        self.update_watches(index).await.map_err(lost)?;
        let reply = index.link.ask(Query { sql, parameters, scope }).await.map_err(lost)?;
        drop(slot);
        match reply.await {
            Reply::Answered(answer) => Ok(SqlTable { columns: answer.columns, rows: answer.rows, warnings }),
            Reply::Refused(cause) => Err(Status::invalid_argument(cause)),
            Reply::Broken(cause) => {
                *self.index.lock().await = None;
                let most = self.most_bytes >> 20;
                Err(Status::resource_exhausted(format!(
                    "the index cannot be built within the coordinator's --index-memory of {most} MiB: {cause}"
                )))
            }
        }
    }

    async fn keep_up(self: Arc<Self>, is_used: bool) {
        let mut outcome = if is_used { self.start().await.map(drop) } else { Ok(()) };
        // A state that is being applied changes again at once.
        let is_quiet = |state: &StateRef| Place::new(state.clone()).is_ok_and(|it| self.states.claims(&it).is_empty());
        loop {
            if let Err(status) = outcome.and(self.catch_up(&is_quiet).await) {
                tracing::warn!(cause = status.message(), "cannot bring the index up to date");
            }
            if let Some(index) = &mut *self.index.lock().await {
                index.indexed.iter_mut().for_each(|(state, indexed)| indexed.trim(|| self.states.is_in_memory(state)));
            }
            tokio::time::sleep(PAUSE).await;
            outcome = Ok(());
        }
    }

    /// Starts the process unless it runs. Every state is then to be indexed.
    async fn start(&self) -> Result<Instant, Status> {
        let mut slot = self.index.lock().await;
        slot.take_if(|index| !index.link.is_alive());
        if let Some(index) = &*slot {
            return Ok(index.started);
        }
        if self.etcd.get::<()>(USED_KEY).await.map_err(status)?.0.is_none() {
            // Without the key, the next leader only builds the index later.
            let _ = self.etcd.commit(Write::default().put(&self.etcd, USED_KEY, &())).await;
        }
        self.states.names().await.map_err(status)?.iter().for_each(|state| self.states.to_index.add(state));
        let link = Link::start(&self.supervisor, self.most_bytes).await.map_err(lost)?;
        Ok(slot.insert(OpenIndex { link, started: Instant::now(), indexed: HashMap::new() }).started)
    }

    /// Indexes the wanted ones among the states that have changed until now.
    async fn catch_up(&self, is_wanted: &(dyn Fn(&StateRef) -> bool + Sync)) -> Result<(), Status> {
        // With the lock, no state is on its way from the feed into the index.
        let mut changed = match &*self.index.lock().await {
            Some(_) => self.states.to_index.list(),
            None => return Ok(()),
        };
        changed.retain(is_wanted);
        for batch in changed.chunks(STATES_AT_ONCE) {
            let mut slot = self.index.lock().await;
            let index = slot.as_mut().ok_or_else(|| lost("it has ended"))?;
            let batch = Vec::from_iter(batch.iter().filter(|state| self.states.to_index.remove(state)));
            if let Err(error) = self.update_states(index, &batch).await {
                batch.into_iter().for_each(|state| self.states.to_index.add(state));
                return Err(error);
            }
        }
        Ok(())
    }
}

fn lost(cause: impl std::fmt::Display) -> Status {
    Status::aborted(format!("the process with the index is lost ({cause}); the next query starts another"))
}
