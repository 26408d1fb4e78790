//! One state's fingerprints for `-refresh=changed`: a list of all, and the changes since. Its owner keeps them in
//! memory. They are written without the state's lock, since plans take none.

use std::sync::Arc;

use async_trait::async_trait;
use hectare_model::codec;
use hectare_proto::stored::{FingerprintChanges, Fingerprints};
use hectare_run::{FingerprintChange, FingerprintStore, FingerprintTable};
use hectare_store::StoreError;

use super::owner::{LoadedFingerprints, Owner};
use super::{Place, States};
use crate::storage::{ChunkStore, Stored, Write, unreadable};

/// Past these the list is written anew, so that a new leader reads few keys, and each of them is small.
const MOST_APPENDS: usize = 4096;
const LARGEST_APPEND: usize = 4096;

struct EtcdFingerprintStore {
    states: Arc<States>,
    place: Place,
    owner: Arc<Owner>,
}

impl States {
    pub fn fingerprint_store(self: &Arc<Self>, place: Place) -> Arc<dyn FingerprintStore> {
        Arc::new(EtcdFingerprintStore { states: self.clone(), owner: self.owners.of(&place), place })
    }
}

#[async_trait]
impl FingerprintStore for EtcdFingerprintStore {
    async fn read(&self) -> FingerprintTable {
        let mut slot = self.owner.fingerprints.lock().await;
        *slot = self.take(&mut slot).await.ok();
        slot.as_ref().map(|loaded| loaded.table.clone()).unwrap_or_default()
    }

    async fn merge(&self, changes: Vec<FingerprintChange>) {
        let mut slot = self.owner.fingerprints.lock().await;
        let saved = async { self.save(self.take(&mut slot).await?, &changes).await }.await;
        if let Err(error) = &saved {
            tracing::warn!(%error, state = %self.place.state, "cannot store the fingerprints");
            // The old ones may vouch for an object that has since been found to differ.
            let etcd = &self.states.storage.etcd;
            let _ = etcd.commit(Write::default().delete_all(etcd, &self.place.fingerprints())).await;
        }
        *slot = Some(saved.unwrap_or_default());
    }
}

impl EtcdFingerprintStore {
    async fn take(&self, slot: &mut Option<LoadedFingerprints>) -> Stored<LoadedFingerprints> {
        if let Some(loaded) = slot.take() {
            return Ok(loaded);
        }
        let etcd = &self.states.storage.etcd;
        let (Some(list), now) = etcd.get::<Fingerprints>(&self.list_key()).await? else {
            return Ok(LoadedFingerprints::default());
        };
        let mut table = FingerprintTable::from_bytes(self.chunks().load(&list.value.chunks).await?);
        let appended = etcd.list::<FingerprintChanges>(&self.changes_folder(), now).await?;
        for found in &appended {
            let changes: Vec<_> = codec::decode(&found.value.changes).map_err(|error| unreadable(&found.key, error))?;
            table.merge(&changes);
        }
        Ok(LoadedFingerprints { table, revision: list.revision, appends: appended.len() })
    }

    /// Each write is conditional on the list that it follows, so one that arrives late changes nothing.
    async fn save(&self, mut loaded: LoadedFingerprints, changes: &[FingerprintChange]) -> Stored<LoadedFingerprints> {
        let etcd = &self.states.storage.etcd;
        let write = Write::default().if_unchanged(etcd, &self.list_key(), loaded.revision);
        loaded.table.merge(changes);
        if !loaded.table.is_worth_folding() && loaded.appends < MOST_APPENDS && changes.len() <= LARGEST_APPEND {
            let changes = codec::encode(changes).map_err(|error| StoreError::Refused(error.to_string()))?.into();
            let key = format!("{}{:04}", self.changes_folder(), loaded.appends);
            etcd.commit(write.put(etcd, &key, &FingerprintChanges { changes })).await?;
            return Ok(LoadedFingerprints { appends: loaded.appends + 1, ..loaded });
        }
        let bytes = loaded.table.to_bytes();
        self.states.check_room(2 * bytes.len() as u64).await?;
        let list = Fingerprints { chunks: self.chunks().save(bytes.clone().into()).await? };
        let revision =
            etcd.commit(write.put(etcd, &self.list_key(), &list).delete_all(etcd, &self.changes_folder())).await?;
        self.chunks().keep_only(&list.chunks.into_iter().collect()).await?;
        Ok(LoadedFingerprints { table: FingerprintTable::from_bytes(bytes), revision, appends: 0 })
    }

    fn list_key(&self) -> String {
        format!("{}list", self.place.fingerprints())
    }

    fn changes_folder(&self) -> String {
        format!("{}changes/", self.place.fingerprints())
    }

    fn chunks(&self) -> ChunkStore {
        self.states.storage.snapshots.section(format!("{}chunks/", self.place.fingerprints()))
    }
}
