//! What can be told of all states at once, without reading a snapshot: their versions, locks and doubts.

use std::collections::{BTreeMap, HashMap, HashSet};
use std::sync::Arc;

use futures::{StreamExt, TryStreamExt, stream};
use hectare_model::InstanceAddr;
use hectare_proto::cluster::{StateRef, Version};
use hectare_proto::stored::{Lock, Manifest};

use super::Holder;
use super::{Place, States};
use crate::lock;
use crate::storage::{BlobStore, Stored, unescape};

const JOURNALS_AT_ONCE: usize = 16;

/// The creates of one state that were sent and never answered.
pub struct Doubts {
    pub state: StateRef,
    pub addresses: Vec<InstanceAddr>,
    /// The last key of the journal that they were read from.
    as_of: String,
}

impl States {
    pub async fn usage(&self) -> Stored<(u64, u64)> {
        self.storage.etcd.usage().await
    }

    /// Each workspace that exists, with its snapshot if it has one.
    pub async fn all(&self) -> Stored<Vec<(StateRef, Option<Version>)>> {
        let heads = self.storage.etcd.list::<Manifest>("states/", 0).await?;
        Ok(heads.into_iter().filter_map(|head| Some((state_in(&head.key)?, head.value.version))).collect())
    }

    /// Also those that have only a journal.
    pub async fn names(&self) -> Stored<HashSet<StateRef>> {
        let etcd = &self.storage.etcd;
        let (heads, entries) = tokio::try_join!(etcd.keys("states/"), etcd.keys("journal/"))?;
        Ok(heads.iter().chain(&entries).filter_map(|key| state_in(key)).collect())
    }

    /// Of each workspace that has an origin. One that was never written has 0.
    pub async fn generations(&self) -> Stored<HashMap<StateRef, u64>> {
        let bound = self.storage.etcd.keys("origins/").await?;
        let mut generations: HashMap<_, _> = bound.iter().filter_map(|key| Some((state_in(key)?, 0))).collect();
        for head in self.storage.etcd.list::<Manifest>("states/", 0).await? {
            if let Some(generation) = state_in(&head.key).and_then(|state| generations.get_mut(&state)) {
                *generation = head.value.generation;
            }
        }
        Ok(generations)
    }

    pub async fn held_locks(&self) -> Stored<Vec<(StateRef, Lock)>> {
        let locks = self.storage.etcd.list::<Lock>("locks/", 0).await?;
        Ok(locks.into_iter().filter_map(|held| Some((state_in(&held.key)?, held.value))).collect())
    }

    /// While a state is locked its open intents may be creates under way, so it keeps the doubts that it had before.
    pub async fn doubts(self: &Arc<Self>) -> Stored<Vec<Arc<Doubts>>> {
        let keys = self.storage.etcd.keys("journal/").await?;
        let locked: HashSet<_> = self.held_locks().await?.into_iter().map(|(state, _)| state).collect();
        let mut last_keys = BTreeMap::new();
        for (state, key) in keys.into_iter().filter_map(|key| Some((state_in(&key)?, key))) {
            last_keys.insert((state.name, state.workspace), key);
        }
        let of_state = async |((name, workspace), as_of): ((String, String), String)| {
            let place = Place::new(StateRef { name, workspace })?;
            let known = lock(&self.doubts).get(&place.path).cloned();
            if locked.contains(&place.state) || known.as_ref().is_some_and(|known| known.as_of == as_of) {
                return Stored::Ok(known);
            }
            let addresses = self.store(place.clone(), Holder::Nobody).open_intents().await?;
            if self.locks.is_held(&place) {
                return Ok(None);
            }
            let found = Arc::new(Doubts { state: place.state, addresses, as_of });
            lock(&self.doubts).insert(place.path, found.clone());
            Ok(Some(found))
        };
        let all: Vec<_> = stream::iter(last_keys).map(of_state).buffered(JOURNALS_AT_ONCE).try_collect().await?;
        let all = Vec::from_iter(all.into_iter().flatten());
        let journalled: HashSet<_> = all.iter().map(|doubts| &doubts.state).collect();
        lock(&self.doubts).retain(|_, known| journalled.contains(&known.state));
        Ok(all)
    }
}

/// `key` is `FOLDER/NAME/WORKSPACE`, and perhaps more.
pub fn state_in(key: &str) -> Option<StateRef> {
    let mut parts = key.split('/').skip(1).map(unescape);
    Some(StateRef { name: parts.next()?, workspace: parts.next()? })
}
