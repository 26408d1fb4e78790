//! Reads the packages of modules from S3 and Google Cloud Storage, with the credentials that the backends find.

use hectare_install::{BucketObject, BucketService, Buckets};

use super::gcs::Gcs;
use super::s3::{AwsConfig, Bucket};
use super::transport::block_on;
use super::{Objects, Result};
use crate::{BackendKind, Settings, StoreError};

pub struct CloudBuckets;

enum Opened {
    S3(Bucket),
    Gcs(Gcs),
}

impl Buckets for CloudBuckets {
    fn file(&self, object: &BucketObject) -> Result<Vec<u8>, String> {
        let bucket = Opened::new(object)?;
        let BucketObject { key, version, .. } = object.clone();
        block_on(async move { bucket.get(&key, version.as_deref()).await }).map_err(|error| error.to_string())
    }

    fn folder(&self, object: &BucketObject) -> Result<Vec<(String, Vec<u8>)>, String> {
        let bucket = Opened::new(object)?;
        let prefix = format!("{}/", object.key.trim_end_matches('/'));
        let read = async move {
            let keys = match &bucket {
                Opened::S3(s3) => s3.list(&prefix).await?,
                Opened::Gcs(gcs) => gcs.names(&prefix, "").await?,
            };
            let mut files = Vec::new();
            // Consoles make an empty object for each folder.
            for key in keys.iter().filter(|key| !key.ends_with('/')) {
                files.push((key.strip_prefix(&prefix).unwrap_or(key).to_owned(), bucket.get(key, None).await?));
            }
            Ok(files)
        };
        block_on(read).map_err(|error| error.to_string())
    }
}

impl Opened {
    fn new(object: &BucketObject) -> Result<Opened, String> {
        let kind = if object.service == BucketService::S3 { BackendKind::S3 } else { BackendKind::Gcs };
        let mut settings = Settings::new(kind);
        settings.set("bucket", object.bucket.as_str().into())?;
        object.arguments.iter().try_for_each(|(name, value)| settings.set(name, value.as_str().into()))?;
        Ok(match object.service {
            BucketService::S3 => Opened::S3(Bucket::new(&settings, &AwsConfig::new(&settings)?)?),
            BucketService::Gcs => Opened::Gcs(Gcs::new(&settings)?.without_customer_key()),
        })
    }

    async fn get(&self, key: &str, version: Option<&str>) -> Result<Vec<u8>> {
        let (found, name) = match self {
            Opened::S3(s3) => (s3.get_version(key, version).await?, s3.describe(key)),
            Opened::Gcs(gcs) => (gcs.get_generation(key, version).await?, gcs.describe(key)),
        };
        found.map(Vec::from).ok_or_else(|| StoreError::Refused(format!("there is no object {name}")))
    }
}
