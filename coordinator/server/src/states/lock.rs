//! States' locks. The queue for one is in the leader's memory; each writer's key in etcd is what fences its writes.

use std::collections::{HashMap, HashSet};
use std::fmt::{self, Display, Formatter};
use std::sync::{Arc, Mutex, Weak};
use std::time::Duration;

use hectare_model::{InstanceAddr, Overlap};
use hectare_proto::stored::Lock;
use hectare_run::queue::{Claim, Queue};
use hectare_store::StoreError;
use tokio::runtime::Handle;
use tokio::sync::watch;

use super::Place;
use crate::lock;
use crate::storage::{Etcd, Found, Stored, Write};

const RUN: &str = "run ";

pub(super) struct Locks {
    etcd: Arc<Etcd>,
    /// By the state's path.
    queues: Mutex<HashMap<String, Weak<watch::Sender<Queue<Lock>>>>>,
    /// Those that the last leader left, and the keys among them that this one has taken again.
    inherited: Vec<Found<Lock>>,
    taken_again: Mutex<HashSet<String>>,
    runtime: Handle,
}

/// A place in one state's queue. Dropping it leaves the queue.
pub struct Ticket {
    place: Place,
    queue: Arc<watch::Sender<Queue<Lock>>>,
    number: u64,
    record: Lock,
}

/// Whom a writer waits for, in the form that messages show.
pub struct Blocker {
    pub record: Lock,
    pub overlap: Option<Overlap>,
}

/// Dropping it releases it too, in the background.
pub(super) struct Held {
    pub record: Lock,
    /// Other runs may hold other parts of the state.
    pub is_shared: bool,
    /// When it was taken.
    revision: i64,
    key: String,
    etcd: Arc<Etcd>,
    ticket: Option<Arc<Ticket>>,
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
        let (queues, taken_again) = Default::default();
        Ok(Locks { etcd, queues, inherited, taken_again, runtime: Handle::current() })
    }

    pub fn was_holding(&self, holder: &Holder) -> bool {
        self.inherited.iter().any(|left| left.value.id == holder.id())
    }

    /// Removes those that nobody has taken again. Nobody else may have been served yet.
    pub async fn clear_inherited(&self) -> Stored<()> {
        for left in self.inherited.iter().filter(|left| !lock(&self.taken_again).contains(&left.key)) {
            self.etcd.commit(Write::default().delete(&self.etcd, &left.key)).await?;
        }
        Ok(())
    }

    pub fn join(&self, place: &Place, record: Lock) -> Arc<Ticket> {
        let queue = self.queue(place);
        let record = Lock { since: crate::now(), ..record };
        let mut number = 0;
        queue.send_modify(|queue| number = queue.join(record.clone()));
        Arc::new(Ticket { place: place.clone(), queue, number, record })
    }

    /// The ticket's claim has been granted. Each run that shares the state has a key of its own.
    pub async fn take_key(&self, ticket: Arc<Ticket>, sharing_run: Option<&str>) -> Stored<Held> {
        let whole = ticket.place.lock();
        let key = sharing_run.map_or(whole.clone(), |run| format!("{whole}/{run}"));
        let record = Lock { since: crate::now(), nonce: rand::random(), ..ticket.record.clone() };
        let revision = self.put(&key, &record).await?;
        if self.inherited.iter().any(|left| left.key == key) {
            lock(&self.taken_again).insert(key.clone());
        }
        ticket.queue.send_modify(|queue| queue.note_key(ticket.number, record.clone()));
        let (etcd, runtime) = (self.etcd.clone(), self.runtime.clone());
        Ok(Held { record, is_shared: sharing_run.is_some(), revision, key, etcd, ticket: Some(ticket), runtime })
    }

    pub fn is_held(&self, place: &Place) -> bool {
        self.queue(place).borrow().holders().next().is_some()
    }

    pub fn runs_holding(&self, place: &Place) -> Vec<String> {
        self.queue(place).borrow().holders().filter_map(Holder::run_in).map(String::from).collect()
    }

    pub fn claims(&self, place: &Place) -> Vec<(Lock, Claim)> {
        self.queue(place).borrow().claims()
    }

    /// Tells whether a writer other than `holder` has reserved an instance.
    pub fn reserved_by_others(&self, place: &Place, holder: &Holder) -> impl Fn(&InstanceAddr) -> bool + use<> {
        self.queue(place).borrow().parts_of_others(&|record: &Lock| record.id == holder.id())
    }

    /// Gives the key's revision. A transaction may be sent twice, and if the first copy came second, an unguarded put
    /// would raise the revision that fences its own holder's writes. Only this very record is taken for that first copy.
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

    fn queue(&self, place: &Place) -> Arc<watch::Sender<Queue<Lock>>> {
        let mut queues = lock(&self.queues);
        queues.retain(|_, queue| queue.strong_count() > 0);
        let queue = queues.get(&place.path).and_then(Weak::upgrade).unwrap_or_default();
        queues.insert(place.path.clone(), Arc::downgrade(&queue));
        queue
    }
}

impl Ticket {
    /// Returns once the claim is granted. `note_wait` hears whom it waits for, whenever that changes.
    pub async fn claim(&self, claim: Claim, patience: Duration, mut note_wait: impl FnMut(&Blocker)) -> Stored<()> {
        self.queue.send_modify(|queue| queue.claim(self.number, claim));
        let mut changes = self.queue.subscribe();
        let mut deadline = std::pin::pin!(tokio::time::sleep(patience));
        let mut last = None;
        loop {
            let mut answer = None;
            // A grant can only make others wait longer, so nobody is woken for it.
            self.queue.send_if_modified(|queue| {
                answer = queue.grant(self.number).map(|it| Blocker { record: it.record, overlap: it.overlap });
                false
            });
            let Some(blocker) = answer else { return Ok(()) };
            if last.replace(blocker.record.id.clone()).as_ref() != Some(&blocker.record.id) {
                note_wait(&blocker);
            }
            tokio::select! {
                biased;
                () = &mut deadline => {
                    return Err(StoreError::Locked(format!("the state {} is locked by {blocker}", self.place.state)));
                }
                _ = changes.changed() => {}
            }
        }
    }

    pub fn leave(&self) {
        self.queue.send_modify(|queue| queue.leave(self.number));
    }
}

impl Drop for Ticket {
    fn drop(&mut self) {
        self.leave();
    }
}

impl Display for Blocker {
    fn fmt(&self, f: &mut Formatter) -> fmt::Result {
        let Lock { id, operation, who, since, .. } = &self.record;
        write!(f, "{id} ({operation} by {who}, for {} s now)", crate::now() - since)?;
        self.overlap.iter().try_for_each(|overlap| write!(f, ", which also needs {overlap}"))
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

    /// If the key cannot be deleted, the next holder of that key writes over it, or the next leader removes it.
    fn removal(&mut self) -> impl Future<Output = ()> + use<> {
        let etcd = self.etcd.clone();
        let ticket = self.ticket.take();
        let deletion = self.fence().delete(&etcd, &self.key);
        async move {
            if let Err(error) = etcd.commit(deletion).await {
                tracing::warn!(%error, "cannot delete a lock's key");
            }
            ticket.inspect(|ticket| ticket.leave());
        }
    }
}

impl Drop for Held {
    fn drop(&mut self) {
        if self.ticket.is_some() {
            let removal = self.removal();
            self.runtime.spawn(removal);
        }
    }
}
