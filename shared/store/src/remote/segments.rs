//! A journal as numbered objects. An object cannot be appended to, so each batch is a small journal of its own.
//!
//! The peers need no right to delete. Where that is missing, an object is emptied instead, which counts the same.

use std::sync::Arc;
use std::sync::atomic::AtomicBool;
use std::sync::atomic::Ordering::Relaxed;

use bytes::Bytes;
use futures::{StreamExt, TryStreamExt, stream};
use hectare_model::State;

use super::{Objects, Result};
use crate::journal::{Batch, Journal, SnapshotId};
use crate::{Cipher, StoreError};

const REQUESTS_AT_ONCE: usize = 16;

pub struct Segments {
    objects: Arc<dyn Objects>,
    prefix: String,
    cipher: Cipher,
    is_beside_state: bool,
    is_deleting_forbidden: AtomicBool,
}

pub struct Replayed {
    /// The numbers of the segments that have content, ascending.
    pub numbers: Vec<u64>,
    /// Whether any of them follows the snapshot.
    pub is_begun: bool,
}

impl Segments {
    pub fn beside_state(objects: Arc<dyn Objects>, prefix: String, cipher: Cipher) -> Segments {
        Segments { objects, prefix, cipher, is_beside_state: true, is_deleting_forbidden: false.into() }
    }

    pub fn apart(objects: Arc<dyn Objects>, cipher: Cipher) -> Segments {
        Segments { is_beside_state: false, ..Segments::beside_state(objects, String::new(), cipher) }
    }

    pub fn is_apart(&self) -> bool {
        !self.is_beside_state
    }

    /// An object store gives back the very bytes, so that another's state of the same serial is told from ours.
    /// A server behind an HTTP address may give back other JSON of the same meaning.
    pub fn identify(&self, state: Option<&State>, bytes: &[u8]) -> SnapshotId {
        if self.is_beside_state { SnapshotId::of(state).with_content(bytes) } else { SnapshotId::of(state) }
    }

    /// Ascending. Some may be of emptied objects.
    pub async fn numbers(&self) -> Result<Vec<u64>> {
        let names = self.objects.list_with_content(&self.prefix).await.map_err(|error| self.explain(error))?;
        let number = |name: &String| name.strip_prefix(&self.prefix)?.parse().ok().filter(|it| self.name(*it) == *name);
        let mut numbers: Vec<u64> = names.iter().filter_map(number).collect();
        numbers.sort_unstable();
        Ok(numbers)
    }

    /// Brings `state`, which is `snapshot`, up to date.
    pub async fn replay(&self, snapshot: &SnapshotId, state: &mut Option<State>) -> Result<Replayed> {
        let reads = stream::iter(self.numbers().await?).map(|number| self.get(number)).buffered(REQUESTS_AT_ONCE);
        let found: Vec<_> = reads.try_collect().await?;
        let (numbers, batches): (Vec<u64>, Vec<Batch>) = found.into_iter().flatten().unzip();
        let is_begun = batches.iter().any(|batch| batch.follows == *snapshot);
        let start = batches.iter().rposition(|batch| batch.follows == *snapshot && batch.starts_afresh);
        let is_whole = start.is_some_and(|start| numbers[start..].windows(2).all(|pair| pair[0] + 1 == pair[1]));
        if is_begun && !is_whole {
            return Err(self.unusable(&self.prefix, "some of its objects have been removed".into()));
        }
        // The journal knows which of the creates that the snapshot names were really sent.
        if is_begun && let Some(state) = state {
            state.doubts.clear();
        }
        Journal { batches, length: 0 }.replay(snapshot, state).map_err(|why| self.unusable(&self.prefix, why))?;
        Ok(Replayed { numbers, is_begun })
    }

    pub async fn put(&self, number: u64, batch: &Batch) -> Result<()> {
        self.cipher.run(Cipher::prepare).await?;
        let bytes = batch.to_journal(&self.cipher)?;
        self.objects.put(&self.name(number), bytes.into()).await.map_err(|error| self.explain(error))
    }

    pub async fn delete(&self, numbers: &[u64]) -> Result<()> {
        let deletions =
            stream::iter(numbers.to_vec()).map(|number| self.remove(number)).buffer_unordered(REQUESTS_AT_ONCE);
        deletions.try_collect().await.map_err(|error| self.explain(error))
    }

    async fn remove(&self, number: u64) -> Result<()> {
        let name = self.name(number);
        if !self.is_deleting_forbidden.load(Relaxed) {
            match self.objects.delete(&name).await {
                Err(StoreError::Forbidden { .. }) => self.is_deleting_forbidden.store(true, Relaxed),
                outcome => return outcome,
            }
        }
        self.objects.put(&name, Bytes::new()).await
    }

    /// An object is written whole or not at all, so unlike a file it is never torn, only damaged.
    async fn get(&self, number: u64) -> Result<Option<(u64, Batch)>> {
        let name = self.name(number);
        let bytes = self.objects.get(&name).await?.ok_or_else(|| self.unusable(&name, "it has gone".into()))?;
        if bytes.is_empty() {
            return Ok(None);
        }
        let length = bytes.len() as u64;
        let journal = self.cipher.run(move |cipher| Ok(Journal::parse(&bytes, cipher))).await?;
        let journal = journal.map_err(|why| self.unusable(&name, why))?;
        match <[Batch; 1]>::try_from(journal.batches) {
            Ok([batch]) if journal.length == length => Ok(Some((number, batch))),
            _ => Err(self.unusable(&name, "it is damaged".into())),
        }
    }

    fn name(&self, number: u64) -> String {
        format!("{}{number:010}", self.prefix)
    }

    fn unusable(&self, name: &str, why: String) -> StoreError {
        StoreError::Unreadable(format!("Cannot use the journal {}: {why}.", self.objects.describe(name)))
    }

    /// A policy written for the peers may cover the state's own name and no other.
    fn explain(&self, error: StoreError) -> StoreError {
        match error {
            StoreError::Forbidden { code, message } if self.is_beside_state => {
                let message = format!(
                    "{message}\nhectare keeps the journal of an apply under {}. Allow listing, reading and writing \
                     there, or set HECTARE_JOURNAL=local to keep it in the working directory.",
                    self.objects.describe(&self.prefix)
                );
                StoreError::Forbidden { code, message }
            }
            other => other,
        }
    }
}
