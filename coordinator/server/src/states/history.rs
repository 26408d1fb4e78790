//! The versions that are kept of a state, and the dropping of old ones.

use std::collections::{BTreeSet, HashSet};

use hectare_model::State;
use hectare_proto::cluster::Version;
use hectare_proto::stored::{JournalEntry, Manifest};

use super::{Place, States};
use crate::storage::{Stored, Write};

impl States {
    /// The newest first.
    pub async fn versions(&self, place: &Place) -> Stored<Vec<Version>> {
        Ok(self.manifests(place).await?.into_iter().take(self.history).filter_map(|it| it.version).collect())
    }

    pub async fn read_version(&self, place: &Place, serial: u64) -> Stored<Option<State>> {
        let has_serial = |manifest: &Manifest| manifest.version.as_ref().is_some_and(|found| found.serial == serial);
        match self.manifests(place).await?.into_iter().take(self.history).find(has_serial) {
            Some(manifest) => self.state_at(place, &manifest).await,
            None => Ok(None),
        }
    }

    /// Drops the oldest versions. The caller is the state's owner, so nothing is being written.
    pub(super) async fn prune(&self, place: &Place) {
        if let Err(error) = self.try_prune(place).await {
            tracing::warn!(%error, state = %place.state, "cannot drop old versions");
        }
    }

    async fn try_prune(&self, place: &Place) -> Stored<()> {
        let etcd = &self.storage.etcd;
        let mut kept = self.manifests(place).await?;
        let (used, quota) = etcd.usage().await?;
        // History and the bases of plans give way to the present. One earlier version stays, for whoever is reading it.
        let is_tight = used > quota / 2;
        let older = kept.split_off(kept.len().min(if is_tight { 2 } else { self.history }));
        let mut needed: BTreeSet<_> = kept.iter().filter_map(|manifest| manifest.snapshot_generation).collect();
        needed.extend(self.bases.positions(place).iter().filter(|_| !is_tight).map(|base| base.generation));
        let (bases, dropped): (Vec<_>, Vec<_>) = older.into_iter().partition(|it| needed.contains(&it.generation));
        for manifest in &dropped {
            let write = Write::default().delete(etcd, &place.version(manifest.generation));
            etcd.commit(write.delete_all(etcd, &place.journal(manifest.generation))).await?;
        }
        // Collecting reads every kept journal, so it waits until a snapshot has come or gone.
        if dropped.is_empty() || dropped.iter().chain(kept.first()).all(|manifest| manifest.chunks.is_empty()) {
            return Ok(());
        }
        let entries = etcd.list::<JournalEntry>(&place.journals(), 0).await?;
        let of_versions = kept.into_iter().chain(bases).flat_map(|manifest| [manifest.chunks, manifest.outputs]);
        let live: HashSet<_> =
            of_versions.chain(entries.into_iter().map(|entry| entry.value.chunks)).flatten().collect();
        self.chunks(place).keep_only(&live).await
    }

    async fn manifests(&self, place: &Place) -> Stored<Vec<Manifest>> {
        Ok(self.storage.etcd.list(&place.history(), 0).await?.into_iter().rev().map(|found| found.value).collect())
    }
}
