//! The calls of S3's API on one bucket.

use async_trait::async_trait;
use bytes::Bytes;
use http::{Method, StatusCode};
use serde::Deserialize;
use url::{Host, Url};

use super::session::{AwsConfig, SignedClient};
use crate::Settings;
use crate::remote::client::{
    Headers, HttpResponse, Request, base64, decode_key, escape, escape_path, headers, md5, xml_error,
};
use crate::remote::{Objects, Result, Version};

pub struct Bucket {
    pub name: String,
    client: SignedClient,
    url: String,
    /// Two services can each have a bucket of this name.
    custom_endpoint: Option<String>,
    on_read: Headers,
    on_write: Headers,
}

#[derive(Deserialize)]
#[serde(rename_all = "PascalCase")]
struct Page {
    #[serde(default)]
    contents: Vec<Entry>,
    is_truncated: bool,
    next_continuation_token: Option<String>,
}

#[derive(Deserialize)]
#[serde(rename_all = "PascalCase")]
struct Entry {
    key: String,
    size: Option<u64>,
}

impl Bucket {
    pub fn new(settings: &Settings, session: &AwsConfig) -> Result<Bucket, String> {
        let name = settings.required("bucket")?;
        let custom_endpoint = session.custom_endpoint(settings, "s3", &["endpoints.s3", "endpoint"])?;
        let endpoint = custom_endpoint.clone().unwrap_or_else(|| session.usual_endpoint("s3"));
        let url = match endpoint.split_once("://") {
            Some((scheme, host)) if !needs_path_style(settings, &name, &endpoint) => {
                format!("{scheme}://{name}.{host}")
            }
            _ => format!("{endpoint}/{}", escape(&name)),
        };
        let (on_read, mut on_write) = encryption(settings)?;
        on_write.extend(settings.text("acl").map(|acl| ("x-amz-acl".into(), acl)));
        Ok(Bucket { name, client: session.client("s3", xml_error), url, custom_endpoint, on_read, on_write })
    }

    /// False if the object no longer has the version `old`.
    pub async fn put_json(&self, key: &str, content: Bytes, tags: &Headers, old: &Version) -> Result<bool> {
        let plain = || self.writing(key, "application/json", content.clone()).headers(tags);
        let conditional = match old {
            Version::Absent => plain().header("if-none-match", "*"),
            Version::Tagged(tag) => plain().header("if-match", tag),
            Version::Unknown => return self.send("write", key, plain()).await?.success().map(|_| true),
        };
        let answer = self.send("write", key, conditional).await?;
        match answer.status {
            StatusCode::PRECONDITION_FAILED | StatusCode::CONFLICT => Ok(false),
            // Not every service that speaks S3 has conditional writes.
            StatusCode::NOT_IMPLEMENTED => self.send("write", key, plain()).await?.success().map(|_| true),
            _ => answer.success().map(|_| true),
        }
    }

    pub async fn get_version(&self, key: &str, version: Option<&str>) -> Result<Option<Bytes>> {
        let request = self.request(Method::GET, key).headers(&self.on_read);
        let request = version.into_iter().fold(request, |request, version| request.query("versionId", version));
        let answer = self.send("read", key, request).await?;
        // A 404 for any other reason, such as a wrong endpoint, must not pass for an empty state.
        if answer.complains_of("NoSuchKey") { Ok(None) } else { Ok(Some(answer.success()?.body)) }
    }

    pub async fn version(&self, key: &str) -> Result<Version> {
        let answer = self.send("read", key, self.request(Method::HEAD, key).headers(&self.on_read)).await?;
        if answer.status == StatusCode::NOT_FOUND {
            return Ok(Version::Absent);
        }
        Ok(answer.success()?.header("etag").map_or(Version::Unknown, |tag| Version::Tagged(tag.into())))
    }

    /// False if the object exists, or another is making it.
    pub async fn create(&self, key: &str, content: Bytes, tags: &Headers) -> Result<bool> {
        let request = self.writing(key, "application/json", content).headers(tags).header("if-none-match", "*");
        let answer = self.send("write", key, request).await?;
        match answer.status {
            StatusCode::PRECONDITION_FAILED | StatusCode::CONFLICT => Ok(false),
            _ => answer.success().map(|_| true),
        }
    }

    async fn entries(&self, prefix: &str) -> Result<Vec<Entry>> {
        let first = || self.request(Method::GET, "").query("list-type", "2").query("prefix", prefix);
        let mut entries = Vec::new();
        let mut request = first();
        loop {
            let answer = self.send("list", prefix, request).await?.success()?;
            let page: Page = answer.xml()?;
            entries.extend(page.contents);
            if !page.is_truncated {
                return Ok(entries);
            }
            let token = page.next_continuation_token.ok_or_else(|| answer.unexpected())?;
            request = first().query("continuation-token", &token);
        }
    }

    fn writing(&self, key: &str, content_type: &str, content: Bytes) -> Request {
        self.request(Method::PUT, key).headers(&self.on_write).body(content_type, content).with_md5()
    }

    fn request(&self, method: Method, key: &str) -> Request {
        Request::new(method, format!("{}/{}", self.url, escape_path(key)))
    }

    async fn send(&self, verb: &str, key: &str, request: Request) -> Result<HttpResponse> {
        self.client.send(format!("{verb} {}", self.describe(key)), request).await
    }
}

#[async_trait]
impl Objects for Bucket {
    fn describe(&self, key: &str) -> String {
        let service = self.custom_endpoint.as_ref().map(|endpoint| format!(" at {endpoint}"));
        format!("s3://{}/{key}{}", self.name, service.unwrap_or_default())
    }

    async fn get(&self, key: &str) -> Result<Option<Bytes>> {
        self.get_version(key, None).await
    }

    async fn put(&self, key: &str, content: Bytes) -> Result<()> {
        self.send("write", key, self.writing(key, "application/octet-stream", content)).await?.success().map(drop)
    }

    async fn delete(&self, key: &str) -> Result<()> {
        self.send("delete", key, self.request(Method::DELETE, key)).await?.unless_absent("NoSuchBucket").map(drop)
    }

    async fn list(&self, prefix: &str) -> Result<Vec<String>> {
        Ok(self.entries(prefix).await?.into_iter().map(|entry| entry.key).collect())
    }

    async fn list_with_content(&self, prefix: &str) -> Result<Vec<String>> {
        let entries = self.entries(prefix).await?.into_iter();
        Ok(entries.filter(|entry| entry.size != Some(0)).map(|entry| entry.key).collect())
    }
}

/// A name with a dot does not fit the service's certificate, and an IP address has no subdomains.
fn needs_path_style(settings: &Settings, bucket: &str, endpoint: &str) -> bool {
    let is_label = bucket.chars().all(|c| c.is_ascii_lowercase() || c.is_ascii_digit() || c == '-');
    let has_domain = Url::parse(endpoint).is_ok_and(|url| matches!(url.host(), Some(Host::Domain(_))));
    settings.is_on("use_path_style") || settings.is_on("force_path_style") || !is_label || !has_domain
}

/// The headers for reads and for writes. As in the peers, a key counts only with `encrypt`.
fn encryption(settings: &Settings) -> Result<(Headers, Headers), String> {
    const ALGORITHM: &str = "x-amz-server-side-encryption";
    match (settings.text("kms_key_id"), settings.text("sse_customer_key")) {
        (Some(_), Some(_)) => Err("Give a kms_key_id or an sse_customer_key, not both.".into()),
        _ if !settings.is_on("encrypt") => Ok(Default::default()),
        (None, None) => Ok((Vec::new(), headers([(ALGORITHM, "AES256")]))),
        (Some(id), None) => {
            Ok((Vec::new(), headers([(ALGORITHM, "aws:kms"), ("x-amz-server-side-encryption-aws-kms-key-id", &id)])))
        }
        (None, Some(key)) => {
            let key = decode_key(&key, "sse_customer_key")?;
            let both = headers([
                ("x-amz-server-side-encryption-customer-algorithm", "AES256"),
                ("x-amz-server-side-encryption-customer-key", &base64(&key)),
                ("x-amz-server-side-encryption-customer-key-md5", &base64(&md5(&key))),
            ]);
            Ok((both.clone(), both))
        }
    }
}
