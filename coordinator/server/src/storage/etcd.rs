//! etcd as the leader uses it: values are sealed, and every write is conditional on still leading.

use std::sync::{Arc, Once};
use std::time::Duration;

use async_trait::async_trait;
use etcd_client::{
    Client, Compare, CompareOp, DeleteOptions, GetOptions, GetResponse, KeyValue, KvClient, Txn, TxnOp, TxnOpResponse,
    TxnResponse,
};
use hectare_store::StoreError;
use prost::Message;
use tonic::Code;

use super::blob_store::BlobStore;
use super::connection::{Connection, is_forbidden};
use super::usage::Metrics;
use super::{Keyring, Stored, unreadable};

/// etcd's default limits are 128 operations and 1.5 MiB for a request.
const MOST_OPERATIONS: usize = 120;
const MOST_BYTES: usize = 1200 << 10;
const PAGE: i64 = 256;

pub struct Etcd {
    connection: Arc<Connection>,
    metrics: Arc<Metrics>,
    prefix: String,
    still_leading: Compare,
    pub keyring: Arc<Keyring>,
    quota: u64,
    /// Newer releases of etcd let only root compact, and the log says so once.
    compaction_refused: Once,
}

pub struct Found<T> {
    pub key: String,
    pub value: T,
    /// When it was last written.
    pub revision: i64,
}

/// One transaction. It may be sent more than once.
#[derive(Clone, Default)]
pub struct Write {
    guards: Vec<Compare>,
    operations: Vec<TxnOp>,
}

impl Etcd {
    pub(super) fn new(
        connection: Arc<Connection>,
        metrics: Arc<Metrics>,
        prefix: String,
        still_leading: Compare,
        keyring: Arc<Keyring>,
        quota: u64,
    ) -> Etcd {
        Etcd { connection, metrics, prefix, still_leading, keyring, quota, compaction_refused: Once::new() }
    }

    /// Also gives the revision of the whole store, at which more can be read.
    pub async fn get<T: Message + Default>(&self, key: &str) -> Stored<(Option<Found<T>>, i64)> {
        let answer = self.read(self.full(key).as_bytes(), &GetOptions::new()).await?;
        let found = answer.kvs().first().map(|found| self.decode(found)).transpose()?;
        Ok((found, answer.header().map_or(0, |header| header.revision())))
    }

    /// In the order of their keys. `prefix` ends in a slash; revision 0 is the present.
    pub async fn list<T: Message + Default>(&self, prefix: &str, revision: i64) -> Stored<Vec<Found<T>>> {
        let options = GetOptions::new().with_limit(PAGE).with_revision(revision);
        self.range(prefix, options).await?.iter().map(|found| self.decode(found)).collect()
    }

    /// Gives the revision that it made.
    pub async fn commit(&self, write: Write) -> Stored<i64> {
        let Write { mut guards, operations } = write;
        guards.push(self.still_leading.clone());
        let txn = Txn::new().when(guards).and_then(operations);
        let answer = self.transact(&txn).await?;
        match answer.header() {
            Some(header) if answer.succeeded() => Ok(header.revision()),
            _ => {
                Err(StoreError::Fenced("this coordinator no longer leads, or no longer holds the state's lock".into()))
            }
        }
    }

    /// The coordinator leads unless etcd says otherwise.
    pub async fn is_leading(&self) -> bool {
        !matches!(self.commit(Write::default()).await, Err(StoreError::Fenced(_)))
    }

    /// Returns once the election's key is gone. That can be while the lease lasts: a member that was cut off during an
    /// earlier attempt at the campaign deletes the key when it comes back.
    pub async fn deposed(&self) {
        while self.is_leading().await {
            tokio::time::sleep(Duration::from_secs(1)).await;
        }
    }

    pub async fn revision(&self) -> Stored<i64> {
        Ok(self.get::<()>("no such key").await?.1)
    }

    pub async fn compact(&self, revision: i64) -> Stored<()> {
        let compact = |mut client: Client| async move {
            match client.compact(revision, None).await {
                // Someone else has compacted further.
                Err(etcd_client::Error::GRpcStatus(status)) if status.code() == Code::OutOfRange => Ok(()),
                Err(error) if is_forbidden(&error) => {
                    let advice = "this user may not compact etcd, which therefore needs --auto-compaction-retention";
                    self.compaction_refused.call_once(|| tracing::warn!("{advice}"));
                    Ok(())
                }
                other => other.map(drop),
            }
        };
        self.connection.persist(compact).await
    }

    /// The bytes in use, and the quota.
    pub async fn usage(&self) -> Stored<(u64, u64)> {
        let status = |mut client: Client| async move {
            match client.status().await {
                Err(error) if is_forbidden(&error) => Ok(None),
                other => other.map(Some),
            }
        };
        let used = match self.connection.persist(status).await? {
            Some(status) => status.raft_used_db_size() as u64,
            None => self.metrics.used().await?,
        };
        Ok((used, self.quota))
    }

    async fn read(&self, key: &[u8], options: &GetOptions) -> Stored<GetResponse> {
        self.connection.persist(|client| async move { kv(&client).get(key, Some(options.clone())).await }).await
    }

    async fn transact(&self, txn: &Txn) -> Stored<TxnResponse> {
        self.connection.persist(|client| async move { kv(&client).txn(txn.clone()).await }).await
    }

    async fn range(&self, prefix: &str, options: GetOptions) -> Stored<Vec<KeyValue>> {
        let mut start = self.full(prefix).into_bytes();
        let mut all = Vec::new();
        let options = options.with_range(after(&start));
        loop {
            let mut page = self.read(&start, &options).await?;
            all.extend(page.take_kvs());
            match all.last().filter(|_| page.more()) {
                Some(last) => start = [last.key(), &[0]].concat(),
                None => return Ok(all),
            }
        }
    }

    async fn get_each(&self, keys: &[String], options: GetOptions) -> Stored<Vec<Option<Vec<u8>>>> {
        let mut values = Vec::with_capacity(keys.len());
        for keys in keys.chunks(MOST_OPERATIONS) {
            let gets: Vec<_> = keys.iter().map(|key| TxnOp::get(self.full(key), Some(options.clone()))).collect();
            let answer = self.transact(&Txn::new().and_then(gets)).await?;
            values.extend(answer.op_responses().into_iter().map(|response| match response {
                TxnOpResponse::Get(mut found) => found.take_kvs().pop().map(|found| found.into_key_value().1),
                _ => None,
            }));
        }
        Ok(values)
    }

    fn decode<T: Message + Default>(&self, found: &KeyValue) -> Stored<Found<T>> {
        let key = self.short(found);
        let value = T::decode(&self.keyring.open(&key, found.value())?[..]).map_err(|error| unreadable(&key, error))?;
        Ok(Found { key, value, revision: found.mod_revision() })
    }

    fn full(&self, key: &str) -> String {
        format!("{}{key}", self.prefix)
    }

    fn short(&self, found: &KeyValue) -> String {
        String::from_utf8_lossy(&found.key()[self.prefix.len()..]).into_owned()
    }
}

impl Write {
    /// Only if the key was last written at that revision, which is 0 if it does not exist.
    pub fn if_unchanged(mut self, etcd: &Etcd, key: &str, revision: i64) -> Write {
        self.guards.push(Compare::mod_revision(etcd.full(key), CompareOp::Equal, revision));
        self
    }

    pub fn put(mut self, etcd: &Etcd, key: &str, value: &impl Message) -> Write {
        self.operations.push(TxnOp::put(etcd.full(key), etcd.keyring.seal(key, &value.encode_to_vec()), None));
        self
    }

    pub fn delete(mut self, etcd: &Etcd, key: &str) -> Write {
        self.operations.push(TxnOp::delete(etcd.full(key), None));
        self
    }

    /// From `start` up to, but without, `end`.
    pub fn delete_range(mut self, etcd: &Etcd, start: &str, end: &str) -> Write {
        self.operations.push(TxnOp::delete(etcd.full(start), Some(DeleteOptions::new().with_range(etcd.full(end)))));
        self
    }

    pub fn delete_all(mut self, etcd: &Etcd, prefix: &str) -> Write {
        self.operations.push(TxnOp::delete(etcd.full(prefix), Some(DeleteOptions::new().with_prefix())));
        self
    }
}

#[async_trait]
impl BlobStore for Etcd {
    async fn put(&self, values: Vec<(String, Vec<u8>)>) -> Stored<()> {
        let mut write = Write::default();
        let mut bytes = 0;
        for (key, value) in values {
            if write.operations.len() == MOST_OPERATIONS || bytes + value.len() > MOST_BYTES {
                self.commit(std::mem::take(&mut write)).await?;
                bytes = 0;
            }
            bytes += value.len() + key.len();
            write.operations.push(TxnOp::put(self.full(&key), value, None));
        }
        if write.operations.is_empty() { Ok(()) } else { self.commit(write).await.map(drop) }
    }

    async fn fetch(&self, keys: &[String]) -> Stored<Vec<Option<Vec<u8>>>> {
        self.get_each(keys, GetOptions::new()).await
    }

    async fn holds(&self, keys: &[String]) -> Stored<Vec<bool>> {
        Ok(self.get_each(keys, GetOptions::new().with_keys_only()).await?.iter().map(Option::is_some).collect())
    }

    async fn keys(&self, prefix: &str) -> Stored<Vec<String>> {
        let found = self.range(prefix, GetOptions::new().with_keys_only().with_limit(16 * PAGE)).await?;
        Ok(found.iter().map(|found| self.short(found)).collect())
    }

    async fn remove(&self, keys: &[String]) -> Stored<()> {
        for keys in keys.chunks(MOST_OPERATIONS) {
            self.commit(keys.iter().fold(Write::default(), |write, key| write.delete(self, key))).await?;
        }
        Ok(())
    }
}

fn kv(client: &Client) -> KvClient {
    client.kv_client().max_decoding_message_size(512 << 20)
}

/// The first key that does not start with a prefix, which ends in a slash.
fn after(prefix: &[u8]) -> Vec<u8> {
    [&prefix[..prefix.len() - 1], b"0"].concat()
}
