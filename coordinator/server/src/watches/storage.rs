//! Watches in etcd: the settings, each configuration and the findings have keys of their own.

use std::collections::{BTreeMap, HashSet};
use std::sync::{Arc, Mutex};
use std::time::Duration;

use hectare_model::{Coverage, WatchSettings};
use hectare_proto::stored::{self, FindingsHead, WatchedConfiguration};
use prost::Message;

use super::{Configuration, Findings, Watch, Watches, key_of};
use crate::lock;
use crate::states::{Place, state_in};
use crate::storage::{ChunkStore, Storage, Stored, Write, unreadable};

const SETTINGS: &str = "watches";
const CONFIGURATIONS: &str = "watched";
const FINDINGS: &str = "findings";
const FINDINGS_CHUNKS: &str = "findings-chunks";

impl Watches {
    pub async fn open(storage: Storage) -> Stored<Arc<Watches>> {
        let etcd = storage.etcd.clone();
        let mut by_state = BTreeMap::new();
        for found in etcd.list::<stored::Watch>(&format!("{SETTINGS}/"), 0).await? {
            let state = state_in(&found.key).unwrap_or_default();
            let every = Duration::from_millis(found.value.every_milliseconds);
            let settings = WatchSettings { every, reads_per_second: found.value.reads_per_second };
            by_state.insert(key_of(&state), Arc::new(Watch::new(Place::new(state)?, settings)));
        }
        let watches = Watches { storage, by_state: Mutex::new(by_state), writing: Default::default() };
        let watch_of = |key: &str| watches.get(&state_in(key)?);
        for found in etcd.list::<WatchedConfiguration>(&format!("{CONFIGURATIONS}/"), 0).await? {
            let number = found.key.rsplit('/').next().unwrap_or_default().parse();
            let number = number.map_err(|error| unreadable(&found.key, error))?;
            if let Some(watch) = watch_of(&found.key) {
                let mut memory = watch.memory();
                memory.oldest_reading = memory.oldest_reading.into_iter().chain(found.value.read_at).min();
                memory.configurations.push(Arc::new(Configuration {
                    number,
                    record: found.value,
                    coverage: Default::default(),
                }));
            }
        }
        for found in etcd.list::<FindingsHead>(&format!("{FINDINGS}/"), 0).await? {
            let Some(watch) = watch_of(&found.key) else { continue };
            let encoded = watches.chunks(&watch.place).load(&found.value.chunks).await?;
            let stored = stored::Findings::decode(&encoded[..]).map_err(|error| unreadable(&found.key, error))?;
            watch.memory().findings = Findings::from_stored(stored);
        }
        Ok(Arc::new(watches))
    }

    /// Gives the watch, and whether it is new.
    pub async fn begin(&self, place: &Place, settings: WatchSettings) -> Stored<(Arc<Watch>, bool)> {
        let _alone = self.writing.lock().await;
        let known = self.get(&place.state);
        if known.as_ref().is_none_or(|watch| watch.memory().settings != settings) {
            let every_milliseconds = settings.every.as_millis() as u64;
            let stored = stored::Watch { every_milliseconds, reads_per_second: settings.reads_per_second };
            let etcd = &self.storage.etcd;
            etcd.commit(Write::default().put(etcd, &place.key_in(SETTINGS), &stored)).await?;
        }
        let watch = known.clone().unwrap_or_else(|| Arc::new(Watch::new(place.clone(), settings)));
        watch.memory().settings = settings;
        lock(&self.by_state).insert(key_of(&place.state), watch.clone());
        Ok((watch, known.is_none()))
    }

    pub async fn end(&self, place: &Place) -> Stored<()> {
        let _alone = self.writing.lock().await;
        let Some(watch) = self.get(&place.state) else { return Ok(()) };
        let etcd = &self.storage.etcd;
        let mut write = Write::default().delete(etcd, &place.key_in(SETTINGS)).delete(etcd, &place.key_in(FINDINGS));
        for folder in [CONFIGURATIONS, FINDINGS_CHUNKS] {
            write = write.delete_all(etcd, &format!("{}/", place.key_in(folder)));
        }
        etcd.commit(write).await?;
        lock(&self.by_state).remove(&key_of(&place.state));
        watch.ended.cancel();
        Ok(())
    }

    /// It becomes the newest.
    pub async fn add(&self, watch: &Watch, record: WatchedConfiguration, coverage: Coverage) -> Stored<()> {
        let _alone = self.writing.lock().await;
        let number = watch.memory().configurations.last().map_or(0, |last| last.number + 1);
        let is_unread = record.read_at.is_none();
        let new = Arc::new(Configuration { number, record, coverage: Arc::new(coverage).into() });
        self.put(watch, &new).await?;
        let mut memory = watch.memory();
        memory.has_unread |= is_unread;
        memory.configurations.push(new);
        Ok(())
    }

    /// It keeps its place and its coverage.
    pub async fn replace(&self, watch: &Watch, old: &Arc<Configuration>, record: WatchedConfiguration) -> Stored<()> {
        let _alone = self.writing.lock().await;
        let Some(position) = watch.memory().configurations.iter().position(|it| Arc::ptr_eq(it, old)) else {
            return Ok(());
        };
        let new = Arc::new(Configuration { number: old.number, record, coverage: old.coverage.clone() });
        self.put(watch, &new).await?;
        watch.memory().configurations[position] = new;
        Ok(())
    }

    /// For one that judges no object any more.
    pub async fn remove(&self, watch: &Watch, old: &Arc<Configuration>) -> Stored<()> {
        let _alone = self.writing.lock().await;
        if !watch.ended.is_cancelled() {
            let etcd = &self.storage.etcd;
            etcd.commit(Write::default().delete(etcd, &configuration_key(watch, old))).await?;
            watch.memory().configurations.retain(|kept| !Arc::ptr_eq(kept, old));
        }
        Ok(())
    }

    /// What is found is shown even if it cannot be stored. `before_storing` gets the old findings and the new, if they differ.
    pub async fn amend_findings(
        &self,
        watch: &Watch,
        change: impl FnOnce(&mut Findings),
        before_storing: impl AsyncFnOnce(&Findings, &Findings),
    ) {
        let _alone = self.writing.lock().await;
        let old = watch.memory().findings.clone();
        let mut new = old.clone();
        change(&mut new);
        if !new.is_stored_as(&old) && !watch.ended.is_cancelled() {
            before_storing(&old, &new).await;
            if let Err(error) = self.store_findings(&watch.place, &new).await {
                tracing::warn!(%error, state = %watch.place.state, "cannot store what its watch has found");
            }
        }
        watch.memory().findings = new;
    }

    async fn store_findings(&self, place: &Place, findings: &Findings) -> Stored<()> {
        let etcd = &self.storage.etcd;
        let key = place.key_in(FINDINGS);
        let mut chunks = Vec::new();
        if *findings == Findings::default() {
            etcd.commit(Write::default().delete(etcd, &key)).await?;
        } else {
            chunks = self.chunks(place).save(findings.to_stored().encode_to_vec().into()).await?;
            etcd.commit(Write::default().put(etcd, &key, &FindingsHead { chunks: chunks.clone() })).await?;
        }
        self.chunks(place).keep_only(&HashSet::from_iter(chunks)).await
    }

    async fn put(&self, watch: &Watch, configuration: &Configuration) -> Stored<()> {
        let etcd = &self.storage.etcd;
        if watch.ended.is_cancelled() {
            return Ok(());
        }
        etcd.commit(Write::default().put(etcd, &configuration_key(watch, configuration), &configuration.record))
            .await
            .map(drop)
    }

    fn chunks(&self, place: &Place) -> ChunkStore {
        self.storage.snapshots.section(format!("{}/", place.key_in(FINDINGS_CHUNKS)))
    }
}

fn configuration_key(watch: &Watch, configuration: &Configuration) -> String {
    format!("{}/{:020}", watch.place.key_in(CONFIGURATIONS), configuration.number)
}
