//! A blob store in an S3 bucket.

use std::sync::Arc;

use anyhow::anyhow;
use async_trait::async_trait;
use futures::{StreamExt, TryStreamExt, stream};
use hectare_store::Objects;

use super::Stored;
use super::blob_store::{BlobStore, within_blobs};

const CALLS_AT_ONCE: usize = 16;

pub(super) struct Bucket {
    objects: Arc<dyn Objects>,
    /// Empty, or ends in a slash.
    prefix: String,
}

impl Bucket {
    /// `place` is `BUCKET` or `BUCKET/PREFIX`. A wrong name or wrong credentials show here, not in the first run.
    pub async fn open(place: &str) -> anyhow::Result<Bucket> {
        let (name, prefix) = place.split_once('/').unwrap_or((place, ""));
        let prefix = prefix.split('/').filter(|part| !part.is_empty()).map(|part| format!("{part}/")).collect();
        let bucket = Bucket { objects: hectare_store::s3_bucket(name).map_err(|cause| anyhow!(cause))?, prefix };
        bucket.keys("blobs/no such state/").await?;
        Ok(bucket)
    }

    fn name(&self, key: &str) -> String {
        format!("{}{key}", self.prefix)
    }
}

#[async_trait]
impl BlobStore for Bucket {
    async fn put(&self, values: Vec<(String, Vec<u8>)>) -> Stored<()> {
        let put =
            |(key, value): (String, Vec<u8>)| async move { self.objects.put(&self.name(&key), value.into()).await };
        several(values.into_iter().map(put).collect()).await.map(drop)
    }

    async fn fetch(&self, keys: &[String]) -> Stored<Vec<Option<Vec<u8>>>> {
        let get = |name: String| async move { Ok(self.objects.get(&name).await?.map(Vec::from)) };
        several(keys.iter().map(|key| get(self.name(key))).collect()).await
    }

    /// Listing a name moves no contents, and, unlike a HEAD, tells a missing object from a missing bucket.
    async fn holds(&self, keys: &[String]) -> Stored<Vec<bool>> {
        let find = |name: String| async move { Ok(self.objects.list(&name).await?.contains(&name)) };
        several(keys.iter().map(|key| find(self.name(key))).collect()).await
    }

    async fn keys(&self, prefix: &str) -> Stored<Vec<String>> {
        let names = self.objects.list(&self.name(within_blobs(prefix))).await?;
        Ok(names.iter().filter_map(|name| name.strip_prefix(&self.prefix)).map(String::from).collect())
    }

    async fn remove(&self, keys: &[String]) -> Stored<()> {
        let delete = |name: String| async move { self.objects.delete(&name).await };
        several(keys.iter().map(|key| delete(self.name(key))).collect()).await.map(drop)
    }
}

async fn several<T>(calls: Vec<impl Future<Output = Stored<T>>>) -> Stored<Vec<T>> {
    stream::iter(calls).buffered(CALLS_AT_ONCE).try_collect().await
}
