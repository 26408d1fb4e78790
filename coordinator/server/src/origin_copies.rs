//! Keeps the copy of each adopted state in its origin up to date.
//!
//! A worker writes the copy, since a backend's settings can name files, programs and hosts. Whoever wrote a snapshot
//! waits for the first attempt. What is still behind after that is tried again in the background, also by the next
//! leader: a binding says which generation was copied last, and the copy itself says whose it is.

use std::collections::HashMap;
use std::sync::{Arc, Mutex, Weak};
use std::time::{Duration, Instant};

use futures::{StreamExt, stream};
use hectare_proto::cluster::bind_request::Step;
use hectare_proto::cluster::copy_report::Found;
use hectare_proto::cluster::{self as wire, Binding, CopyOrder, DEFAULT_POOL, Origin, Role, Secrets, StateRef};
use hectare_retry::Backoff;
use hectare_store::StoreError;
use tokio::sync::OwnedMutexGuard;

use crate::caller::Caller;
use crate::lock;
use crate::policy::PolicyFile;
use crate::registry::WorkerRegistry;
use crate::states::{Bind, Place, States};
use crate::storage::{Stored, compute};

/// A new snapshot is left to its writer for this long, as only that has the submitter's credentials.
const FIRST_PAUSE: Duration = Duration::from_secs(2);
const BACKOFF: Backoff = Backoff::doubling(Duration::from_millis(1500), Duration::from_secs(60));
const TICK: Duration = Duration::from_millis(500);
const RETRIES_AT_ONCE: usize = 16;

pub struct OriginCopies {
    states: Arc<States>,
    registry: Arc<WorkerRegistry>,
    policy: Arc<PolicyFile>,
    behind: Mutex<HashMap<StateRef, Retry>>,
    /// Held during an attempt, and while the binding changes.
    turns: Mutex<HashMap<StateRef, Weak<tokio::sync::Mutex<()>>>>,
}

struct Retry {
    at: Instant,
    failures: u32,
    /// Those of the last writer, with the pool that it gave them to. They are only ever in memory.
    secrets: Option<(String, Secrets)>,
}

/// What a caller asks of a state's binding.
pub struct Request {
    pub origin: Origin,
    pub step: Step,
    pub replaces: bool,
    pub generation: u64,
    pub pool: Option<String>,
}

impl OriginCopies {
    pub async fn open(
        states: Arc<States>,
        registry: Arc<WorkerRegistry>,
        policy: Arc<PolicyFile>,
    ) -> Stored<Arc<OriginCopies>> {
        let copies =
            Arc::new(OriginCopies { states, registry, policy, behind: Mutex::default(), turns: Mutex::default() });
        let generations = copies.states.generations().await?;
        for (state, generation) in generations {
            if copies.binding(&state).is_some_and(|binding| binding.copied != Some(generation)) {
                copies.note_behind(state);
            }
        }
        tokio::spawn(copies.clone().retry_for_ever());
        Ok(copies)
    }

    /// Waits for an attempt that is under way, so that none follows a handing back.
    pub async fn bind(&self, place: &Place, caller: &Caller, request: Request) -> Stored<Binding> {
        let Request { origin, step, replaces, generation, pool } = request;
        let _turn = if step == Step::Use { None } else { Some(self.turn(&place.state).await) };
        let head = self.states.head(place).await?;
        let serial = head.version.map_or(0, |version| version.serial);
        let pool = self.pool_for(&place.state, caller, pool);
        let bind = Bind { origin, step, replaces, exists: head.exists, serial, generation, pool };
        let before = self.binding(&place.state);
        let binding = self.states.origins.bind(place, bind).await?;
        if step != Step::Use {
            [&self.states.to_watch, &self.states.to_index].into_iter().for_each(|feed| feed.add(&place.state));
        }
        // New settings may ask for the copy under another key.
        let has_new_settings = step == Step::Use && before.is_some_and(|it| it.copy_place() != binding.copy_place());
        if binding.copied != Some(head.generation) || has_new_settings {
            self.note_behind(place.state.clone());
        }
        Ok(binding)
    }

    pub async fn is_behind(&self, place: &Place) -> Stored<bool> {
        let Some(binding) = self.binding(&place.state) else { return Ok(false) };
        let is_noted = lock(&self.behind).contains_key(&place.state);
        Ok(is_noted || binding.copied != Some(self.states.head(place).await?.generation))
    }

    /// One attempt, with the caller's secrets if it may use the pool. The binding then says what came of it.
    pub async fn update(&self, place: &Place, caller: &Caller, secrets: Secrets) -> Stored<()> {
        let pool = self
            .binding(&place.state)
            .map(|binding| binding.pool)
            .filter(|pool| self.may_use(caller, &place.state, pool));
        let secrets = pool.filter(|_| secrets != Secrets::default()).map(|pool| (pool, secrets));
        self.attempt(place, Retry { at: Instant::now(), failures: 0, secrets }).await
    }

    /// Whether someone else has written to the origin, as far as a worker of `pool` can tell. Nothing is recorded,
    /// since anyone who may plan chooses the environment that this looks with.
    pub async fn finds_conflict(&self, place: &Place, pool: &str, secrets: Secrets) -> Stored<bool> {
        let Some(binding) = self.binding(&place.state) else { return Ok(false) };
        let found = self.copy(pool, self.order(place, &binding, Some(secrets))).await;
        let generation = self.states.head(place).await?.generation;
        match found {
            Found::Foreign(_) => return Ok(true),
            // etcd has been restored from a backup, and the copy is the later of the two.
            Found::Copy(copied) if copied > generation => return Ok(true),
            Found::Vacant(_) if binding.copied.is_some() => self.note_behind(place.state.clone()),
            Found::Copy(_) | Found::Vacant(_) | Found::Failure(_) | Found::Locked(_) => {}
        }
        Ok(false)
    }

    async fn retry_for_ever(self: Arc<Self>) {
        loop {
            tokio::time::sleep(TICK).await;
            self.states.to_copy.take_all().into_iter().for_each(|state| self.note_behind(state));
            let due: Vec<_> = lock(&self.behind).extract_if(|_, retry| retry.at <= Instant::now()).collect();
            let retry = async |(state, retry)| {
                if let Err(error) = async { self.attempt(&Place::new(state)?, retry).await }.await {
                    tracing::warn!(%error, "cannot record an attempt to copy a state");
                }
            };
            stream::iter(due).for_each_concurrent(RETRIES_AT_ONCE, retry).await;
        }
    }

    async fn attempt(&self, place: &Place, mut retry: Retry) -> Stored<()> {
        let _turn = self.turn(&place.state).await;
        // Before the snapshot is read, so that a later one is noted again.
        self.states.to_copy.remove(&place.state);
        let earlier = lock(&self.behind).remove(&place.state);
        let Some(binding) = self.binding(&place.state) else { return Ok(()) };
        retry.secrets = retry.secrets.or(earlier.and_then(|it| it.secrets)).filter(|(pool, _)| *pool == binding.pool);
        // Forwarded credentials expire, so every other retry goes by the worker's own.
        let secrets = retry.secrets.clone().filter(|_| retry.failures.is_multiple_of(2)).map(|(_, secrets)| secrets);
        let (generation, found) = match self.with_snapshot(place, self.order(place, &binding, secrets)).await {
            Ok(order) => (order.generation, self.copy(&binding.pool, order).await),
            Err(error) => (0, Found::Failure(error.to_string())),
        };
        let has_failed = matches!(found, Found::Failure(_) | Found::Locked(_));
        let recorded =
            self.states.origins.amend(place, |binding| record(binding, &place.state, generation, found)).await;
        if has_failed || recorded.is_err() {
            retry.at = Instant::now() + BACKOFF.pause(retry.failures);
            retry.failures = retry.failures.saturating_add(1);
            lock(&self.behind).insert(place.state.clone(), retry);
        }
        recorded
    }

    fn order(&self, place: &Place, binding: &Binding, secrets: Option<Secrets>) -> CopyOrder {
        CopyOrder {
            state: Some(place.state.clone()),
            place: binding.copy_place().cloned(),
            claim: self.states.origins.claim(place),
            was_copied: binding.copied.is_some(),
            secrets: secrets.map(|secrets| Secrets { variables: Default::default(), ..secrets }),
            ..CopyOrder::default()
        }
    }

    async fn with_snapshot(&self, place: &Place, order: CopyOrder) -> Stored<CopyOrder> {
        let (generation, state) = self.states.snapshot(place).await?;
        let pack = || wire::State::pack(&state.unwrap_or_default()).map_err(|it| StoreError::Refused(it.to_string()));
        Ok(CopyOrder { generation, snapshot: Some(compute(pack).await?), ..order })
    }

    /// None unless a copy is to be written.
    fn binding(&self, state: &StateRef) -> Option<Binding> {
        self.states.origins.get(state).filter(|binding| binding.copy_place().is_some() && !binding.has_conflict)
    }

    fn note_behind(&self, state: StateRef) {
        if self.binding(&state).is_some() {
            let retry = Retry { at: Instant::now() + FIRST_PAUSE, failures: 0, secrets: None };
            lock(&self.behind).entry(state).or_insert(retry);
        }
    }

    /// The pool that was asked for, or else the state's present one, the default one, or any that has a worker.
    fn pool_for(&self, state: &StateRef, caller: &Caller, wanted: Option<String>) -> Option<String> {
        let present = self.states.origins.get(state).map(|binding| binding.pool).filter(|pool| !pool.is_empty());
        let staffed = self.registry.list().into_iter().map(|worker| worker.pool);
        let mut pools = wanted.into_iter().chain(present).chain([DEFAULT_POOL.into()]).chain(staffed);
        pools.find(|pool| self.may_use(caller, state, pool))
    }

    fn may_use(&self, caller: &Caller, state: &StateRef, pool: &str) -> bool {
        caller.may_use_pool(Role::Apply, &state.name, pool) && !self.policy.current().is_reserved(pool)
    }

    /// A backend's settings can name programs, and nobody has reviewed them.
    async fn copy(&self, pool: &str, order: CopyOrder) -> Found {
        if self.policy.current().is_reserved(pool) {
            return Found::Failure(format!(
                "a rule keeps the pool {pool:?} for applies or checks; choose another with `init -pool`"
            ));
        }
        self.registry.copy(pool, order).await
    }

    async fn turn(&self, state: &StateRef) -> OwnedMutexGuard<()> {
        let turn = {
            let mut turns = lock(&self.turns);
            turns.retain(|_, turn| turn.strong_count() > 0);
            let turn = turns.get(state).and_then(Weak::upgrade).unwrap_or_default();
            turns.insert(state.clone(), Arc::downgrade(&turn));
            turn
        };
        turn.lock_owned().await
    }
}

fn record(binding: &mut Binding, state: &StateRef, generation: u64, found: Found) {
    binding.is_locked_out = matches!(found, Found::Locked(_));
    match found {
        Found::Copy(copied) if copied == generation => {
            binding.copied = Some(copied);
            binding.failure = None;
        }
        Found::Failure(cause) | Found::Locked(cause) => {
            tracing::warn!(%state, cause, "cannot write the copy of a state in its origin");
            binding.failure = Some(cause);
        }
        Found::Copy(_) | Found::Foreign(_) | Found::Vacant(_) => {
            tracing::error!(%state, "someone else has written to the origin of a state; its runs are stopped");
            binding.has_conflict = true;
        }
    }
}
