//! States' locks. The queue for one is in the leader's memory; the key in etcd is what fences writes.

use std::collections::HashMap;
use std::sync::{Arc, Mutex, Weak};
use std::time::Duration;

use hectare_proto::stored::Lock;
use hectare_store::StoreError;
use tokio::runtime::Handle;
use tokio::sync::OwnedMutexGuard;

use super::Place;
use crate::lock;
use crate::storage::{Etcd, Found, Stored, Write};

const RUN: &str = "run ";

pub(super) struct Locks {
    etcd: Arc<Etcd>,
    /// By key.
    queues: Mutex<HashMap<String, Weak<Queue>>>,
    /// Those that the last leader left.
    inherited: Vec<Found<Lock>>,
    runtime: Handle,
}

#[derive(Default)]
struct Queue {
    /// First come, first served.
    turn: Arc<tokio::sync::Mutex<()>>,
    holder: Mutex<Option<Lock>>,
}

/// Dropping it releases it too, in the background.
pub(super) struct Held {
    pub record: Lock,
    /// When it was taken. Later holders have higher ones.
    pub revision: i64,
    key: String,
    etcd: Arc<Etcd>,
    queue: Arc<Queue>,
    turn: Option<OwnedMutexGuard<()>>,
    runtime: Handle,
}

/// Who takes a state's lock.
#[derive(Clone)]
pub enum Holder {
    Run(String),
    StateCommand,
    LateResults,
    /// The store is only read.
    Nobody,
}

impl Holder {
    /// The id in the lock's record, which messages show.
    pub fn id(&self) -> String {
        match self {
            Holder::Run(id) => format!("{RUN}{id}"),
            Holder::StateCommand => "a state command".into(),
            Holder::LateResults => "a worker with late results".into(),
            Holder::Nobody => String::new(),
        }
    }

    pub fn run(&self) -> Option<&str> {
        if let Holder::Run(id) = self { Some(id) } else { None }
    }

    /// Decodes a stored record, as far as a run holds it.
    pub fn run_in(record: &Lock) -> Option<&str> {
        record.id.strip_prefix(RUN)
    }
}

impl Locks {
    pub async fn inherit(etcd: Arc<Etcd>) -> Stored<Locks> {
        let inherited = etcd.list("locks/", 0).await?;
        Ok(Locks { etcd, queues: Mutex::default(), inherited, runtime: Handle::current() })
    }

    pub fn was_holding(&self, holder: &Holder) -> bool {
        self.inherited.iter().any(|left| left.value.id == holder.id())
    }

    /// Removes those that nobody has taken again. Nobody else may have been served yet.
    pub async fn clear_inherited(&self) -> Stored<()> {
        for left in self.inherited.iter().filter(|left| lock(&self.queue(&left.key).holder).is_none()) {
            self.etcd.commit(Write::default().delete(&self.etcd, &left.key)).await?;
        }
        Ok(())
    }

    pub async fn acquire(&self, place: &Place, mut record: Lock, patience: Duration) -> Stored<Held> {
        let key = place.lock();
        let etcd = &self.etcd;
        let queue = self.queue(&key);
        let Ok(turn) = tokio::time::timeout(patience, queue.turn.clone().lock_owned()).await else {
            let holder = self.holder(place).unwrap_or_else(|| "another command".into());
            return Err(StoreError::Locked(format!("the state {} is locked by {holder}", place.state)));
        };
        record.since = crate::now();
        record.nonce = rand::random();
        let revision = self.put(&key, &record).await?;
        *lock(&queue.holder) = Some(record.clone());
        Ok(Held { record, revision, key, etcd: etcd.clone(), queue, turn: Some(turn), runtime: self.runtime.clone() })
    }

    pub fn holder(&self, place: &Place) -> Option<String> {
        let Lock { id, operation, who, since, .. } = lock(&self.queue(&place.lock()).holder).clone()?;
        Some(format!("{id} ({operation} by {who}, for {} s now)", crate::now() - since))
    }

    pub fn run_holding(&self, place: &Place) -> Option<String> {
        lock(&self.queue(&place.lock()).holder).as_ref().and_then(Holder::run_in).map(String::from)
    }

    /// Gives the key's revision. A transaction may be sent twice, and if the first copy came second, an unguarded put
    /// would raise the revision that fences its own holder's writes. Only this very record is taken for that first copy:
    /// a new leader that kept the last one's revision would write over its journal.
    async fn put(&self, key: &str, record: &Lock) -> Stored<i64> {
        let etcd = &self.etcd;
        let mut expected = 0;
        loop {
            match etcd.commit(Write::default().if_unchanged(etcd, key, expected).put(etcd, key, record)).await {
                Err(fenced @ StoreError::Fenced(_)) => match etcd.get::<Lock>(key).await?.0 {
                    Some(found) if found.value == *record && etcd.is_leading().await => return Ok(found.revision),
                    found => {
                        // If the key is as expected, it is the leadership that is gone.
                        let revision = found.map_or(0, |found| found.revision);
                        if std::mem::replace(&mut expected, revision) == revision {
                            return Err(fenced);
                        }
                    }
                },
                other => return other,
            }
        }
    }

    fn queue(&self, key: &str) -> Arc<Queue> {
        let mut queues = lock(&self.queues);
        queues.retain(|_, queue| queue.strong_count() > 0);
        let queue = queues.get(key).and_then(Weak::upgrade).unwrap_or_default();
        queues.insert(key.into(), Arc::downgrade(&queue));
        queue
    }
}

impl Held {
    /// A write that succeeds only while this lock stands.
    pub fn fence(&self) -> Write {
        Write::default().if_unchanged(&self.etcd, &self.key, self.revision)
    }

    pub async fn release(mut self) {
        self.removal().await;
    }

    /// If the key cannot be deleted, the next holder writes over it.
    fn removal(&mut self) -> impl Future<Output = ()> + use<> {
        let etcd = self.etcd.clone();
        let queue = self.queue.clone();
        let turn = self.turn.take();
        let deletion = self.fence().delete(&etcd, &self.key);
        async move {
            if let Err(error) = etcd.commit(deletion).await {
                tracing::warn!(%error, "cannot delete a lock's key");
            }
            *lock(&queue.holder) = None;
            drop(turn);
        }
    }
}

impl Drop for Held {
    fn drop(&mut self) {
        if self.turn.is_some() {
            let removal = self.removal();
            self.runtime.spawn(removal);
        }
    }
}
