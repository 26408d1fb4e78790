//! One state's fingerprints for `-refresh=changed`. They are written without the lock, since plans take none.

use std::sync::Arc;

use async_trait::async_trait;
use hectare_proto::stored::Fingerprints;
use hectare_run::FingerprintStore;
use hectare_store::StoreError;

use super::{Place, States};
use crate::storage::{ChunkStore, Stored, Write};

struct EtcdFingerprintStore {
    states: Arc<States>,
    place: Place,
}

impl States {
    pub fn fingerprint_store(self: &Arc<Self>, place: Place) -> Arc<dyn FingerprintStore> {
        Arc::new(EtcdFingerprintStore { states: self.clone(), place })
    }
}

#[async_trait]
impl FingerprintStore for EtcdFingerprintStore {
    async fn read(&self) -> Vec<u8> {
        self.load().await.unwrap_or_default().0
    }

    async fn update(&self, change: &(dyn for<'a> Fn(&'a [u8]) -> Vec<u8> + Sync)) {
        let attempt = async || {
            let (stored, revision) = self.load().await?;
            self.save(change(&stored), revision).await
        };
        let mut saved = attempt().await;
        // Another run has written in between.
        if let Err(StoreError::Fenced(_)) = saved {
            saved = attempt().await;
        }
        if let Err(error) = saved {
            tracing::warn!(%error, state = %self.place.state, "cannot store the fingerprints");
            // The old ones may vouch for an object that has since been found to differ.
            let etcd = &self.states.storage.etcd;
            let _ = etcd.commit(Write::default().delete(etcd, &self.key())).await;
        }
    }
}

impl EtcdFingerprintStore {
    /// Also gives the revision at which they were written.
    async fn load(&self) -> Stored<(Vec<u8>, i64)> {
        let Some(found) = self.states.storage.etcd.get::<Fingerprints>(&self.key()).await?.0 else {
            return Ok((Vec::new(), 0));
        };
        Ok((self.chunks().load(&found.value.chunks).await?, found.revision))
    }

    async fn save(&self, fingerprints: Vec<u8>, revision: i64) -> Stored<()> {
        self.states.check_room(2 * fingerprints.len() as u64).await?;
        let etcd = &self.states.storage.etcd;
        let record = Fingerprints { chunks: self.chunks().save(fingerprints.into()).await? };
        etcd.commit(Write::default().if_unchanged(etcd, &self.key(), revision).put(etcd, &self.key(), &record)).await?;
        self.chunks().keep_only(&record.chunks.into_iter().collect()).await
    }

    fn key(&self) -> String {
        format!("{}list", self.place.fingerprints())
    }

    fn chunks(&self) -> ChunkStore {
        self.states.storage.snapshots.section(format!("{}chunks/", self.place.fingerprints()))
    }
}
