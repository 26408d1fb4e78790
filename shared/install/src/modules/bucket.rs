//! Module sources in buckets: which object an `s3::` or `gcs::` URL names.

use percent_encoding::percent_decode_str;
use url::Url;

use crate::http::authority;
use crate::{InstallError, Result};

/// The parameters of an `s3::` URL, with the names that the `s3` backend has for them.
const S3_PARAMETERS: &[(&str, &str)] = &[
    ("aws_access_key_id", "access_key"),
    ("aws_access_key_secret", "secret_key"),
    ("aws_access_token", "token"),
    ("aws_profile", "profile"),
    ("region", "region"),
];

/// Reads buckets with the clouds' credentials. Each call blocks.
pub trait Buckets: Send + Sync {
    fn file(&self, object: &BucketObject) -> Result<Vec<u8>, String>;
    /// The objects below the key, each with the rest of its name.
    fn folder(&self, object: &BucketObject) -> Result<Vec<(String, Vec<u8>)>, String>;
}

#[derive(Clone, Copy, Debug, PartialEq)]
pub enum BucketService {
    S3,
    Gcs,
}

/// It may hold credentials, so it is not `Debug`.
#[derive(Clone)]
pub struct BucketObject {
    pub service: BucketService,
    pub bucket: String,
    pub key: String,
    pub version: Option<String>,
    /// As the service's backend takes them.
    pub arguments: Vec<(&'static str, String)>,
}

impl BucketObject {
    pub(super) fn at(service: BucketService, url: &Url) -> Result<BucketObject> {
        let path = percent_decode_str(url.path().trim_start_matches('/')).decode_utf8_lossy();
        let found = if service == BucketService::S3 { in_s3(url, &path)? } else { in_gcs(url, &path) };
        let forms = match service {
            BucketService::S3 => "https://HOST/BUCKET/KEY, or https://BUCKET.s3.REGION.amazonaws.com/KEY",
            BucketService::Gcs => "https://www.googleapis.com/storage/v1/BUCKET/NAME",
        };
        let found = found.filter(|object| !object.bucket.is_empty() && !object.key.is_empty());
        found.ok_or_else(|| InstallError::new(format!("its source must have the form {forms}")))
    }

    fn in_path(service: BucketService, path: &str) -> Option<BucketObject> {
        let (bucket, key) = path.split_once('/')?;
        Some(BucketObject { service, bucket: bucket.into(), key: key.into(), version: None, arguments: Vec::new() })
    }
}

fn in_s3(url: &Url, path: &str) -> Result<Option<BucketObject>> {
    let host = url.host_str().unwrap_or_default();
    let at_aws = [".amazonaws.com", ".amazonaws.com.cn"].iter().find_map(|domain| host.strip_suffix(domain));
    let mut arguments = vec![("region", "us-east-1".to_owned())];
    let mut path = path.to_owned();
    // The labels are the bucket's if it has any, then `s3` or `s3-REGION`, and then perhaps the region.
    let labels = Vec::from_iter(at_aws.unwrap_or_default().split('.').filter(|label| *label != "dualstack"));
    match labels.iter().rposition(|label| *label == "s3" || label.starts_with("s3-")) {
        Some(service) if !labels.contains(&"vpce") => {
            let region = labels.get(service + 1).copied().or(labels[service].strip_prefix("s3-"));
            arguments.extend(region.map(|region| ("region", region.into())));
            if service > 0 {
                path = format!("{}/{path}", labels[..service].join("."));
            }
        }
        vpc_endpoint => {
            arguments
                .extend(vpc_endpoint.and_then(|at| labels.get(at + 1)).map(|region| ("region", region.to_string())));
            arguments.push(("endpoint", format!("{}://{}", url.scheme(), authority(url))));
            arguments.push(("use_path_style", "true".into()));
        }
    }
    let mut version = None;
    for (name, value) in url.query_pairs() {
        match S3_PARAMETERS.iter().find(|(known, _)| *known == name) {
            Some((_, argument)) => arguments.push((argument, value.into())),
            None if name == "version" => version = Some(value.into()),
            None => return Err(InstallError::new(format!("an s3 source has no parameter {name:?}"))),
        }
    }
    Ok(BucketObject::in_path(BucketService::S3, &path).map(|object| BucketObject { version, arguments, ..object }))
}

/// The fragment is the object's generation.
fn in_gcs(url: &Url, path: &str) -> Option<BucketObject> {
    // Google's credentials go to no other host.
    url.host_str().filter(|host| host.ends_with(".googleapis.com") && url.query().is_none())?;
    let (_api_version, rest) = path.strip_prefix("storage/")?.split_once('/')?;
    Some(BucketObject { version: url.fragment().map(String::from), ..BucketObject::in_path(BucketService::Gcs, rest)? })
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn each_form_of_an_s3_url_gives_its_bucket_and_region() {
        for (url, expected) in [
            ("https://s3.amazonaws.com/b/a/m.zip", "b a/m.zip us-east-1"),
            ("https://s3-eu-west-1.amazonaws.com/b/m.zip", "b m.zip eu-west-1"),
            ("https://s3.eu-west-1.amazonaws.com/b/a%20b.zip", "b a b.zip eu-west-1"),
            ("https://s3-logs.s3.amazonaws.com/m.zip", "s3-logs m.zip us-east-1"),
            ("https://b.c.s3-eu-west-1.amazonaws.com/m.zip", "b.c m.zip eu-west-1"),
            ("https://b.s3.dualstack.cn-north-1.amazonaws.com.cn/m", "b m cn-north-1"),
            ("https://bucket.vpce-1.s3.eu-west-1.vpce.amazonaws.com/b/m", "b m eu-west-1"),
            ("http://127.0.0.1:9000/b/m.zip?region=r", "b m.zip r"),
        ] {
            let object = BucketObject::at(BucketService::S3, &url.parse().unwrap()).unwrap();
            let (_, region) = object.arguments.iter().rfind(|(name, _)| *name == "region").unwrap();
            assert_eq!(format!("{} {} {region}", object.bucket, object.key), expected);
        }
    }
}
