//! Requests to a storage service: signed, retried, and reported without their secrets.

use std::time::Duration;

use base64::prelude::{BASE64_STANDARD, Engine};
use bytes::Bytes;
use hectare_retry::Backoff;
use http::{HeaderMap, Method, StatusCode, Uri};
use md5::{Digest, Md5};
use percent_encoding::{AsciiSet, NON_ALPHANUMERIC, utf8_percent_encode};
use serde::de::DeserializeOwned;
use url::Url;

use super::Result;
use super::signing::{Sign, explain};
use super::transport::{Exchange, Transport};
use crate::StoreError;

const ESCAPED: &AsciiSet = &NON_ALPHANUMERIC.remove(b'-').remove(b'.').remove(b'_').remove(b'~');

pub type Headers = Vec<(String, String)>;

pub struct Client<T = Transport> {
    pub transport: T,
    pub signer: Option<Box<dyn Sign>>,
    pub retries: Retries,
    /// What of an error's body is safe to show.
    pub read_error: fn(&[u8]) -> Option<String>,
}

#[derive(Clone, Copy)]
pub struct Retries {
    pub count: u64,
    pub backoff: Backoff,
}

pub struct Request {
    method: Method,
    url: String,
    headers: Headers,
    body: Bytes,
}

pub struct HttpResponse {
    pub status: StatusCode,
    pub headers: HeaderMap,
    pub body: Bytes,
    /// Completes "Cannot ".
    purpose: String,
    /// The service's own words, if it refused.
    complaint: String,
}

impl<T: Exchange> Client<T> {
    /// `purpose` completes "Cannot ". Any lasting answer is `Ok`, whatever its status.
    pub async fn send(&self, purpose: String, request: Request) -> Result<HttpResponse> {
        for (_, pause) in (0..self.retries.count).zip(self.retries.backoff.pauses()) {
            match self.attempt(&purpose, &request).await {
                Err(StoreError::Unavailable(_)) => tokio::time::sleep(pause).await,
                outcome => return outcome,
            }
        }
        self.attempt(&purpose, &request).await
    }

    async fn attempt(&self, purpose: &str, request: &Request) -> Result<HttpResponse> {
        let cannot = |why: &dyn std::fmt::Display| format!("Cannot {purpose}: {why}");
        let (mut head, body) = request.to_http().map_err(|error| StoreError::Refused(cannot(&error)))?.into_parts();
        if let Some(signer) = &self.signer {
            signer.sign(&mut head).await.map_err(|error| match error.is_retryable() {
                true => StoreError::Unavailable(cannot(&explain(&error))),
                false => StoreError::Refused(cannot(&explain(&error))),
            })?;
            head.uri = keeping_dots(&head.uri).unwrap_or(head.uri);
        }
        let response = self.transport.send(http::Request::from_parts(head, body)).await;
        let (head, body) = response.map_err(|why| StoreError::Unavailable(cannot(&why)))?.into_parts();
        let complaint = if head.status.is_success() { None } else { (self.read_error)(&body) }.unwrap_or_default();
        let answer =
            HttpResponse { status: head.status, headers: head.headers, body, purpose: purpose.into(), complaint };
        if answer.is_passing_fault() { Err(StoreError::Unavailable(answer.describe())) } else { Ok(answer) }
    }
}

impl Default for Retries {
    fn default() -> Retries {
        Retries { count: 5, backoff: Backoff::doubling(Duration::from_millis(100), Duration::from_secs(20)) }
    }
}

impl Request {
    pub fn new(method: Method, url: impl Into<String>) -> Request {
        Request { method, url: url.into(), headers: Vec::new(), body: Bytes::new() }
    }

    pub fn query(mut self, name: &str, value: &str) -> Request {
        let separator = if self.url.contains('?') { '&' } else { '?' };
        self.url += &format!("{separator}{name}={}", escape(value));
        self
    }

    pub fn query_unless_given(self, name: &str, value: &str) -> Request {
        let is_given = Url::parse(&self.url).is_ok_and(|url| url.query_pairs().any(|(key, _)| key == name));
        if is_given { self } else { self.query(name, value) }
    }

    pub fn header(mut self, name: &str, value: impl Into<String>) -> Request {
        self.headers.push((name.into(), value.into()));
        self
    }

    pub fn headers(mut self, headers: &[(String, String)]) -> Request {
        self.headers.extend_from_slice(headers);
        self
    }

    pub fn body(self, content_type: &str, body: impl Into<Bytes>) -> Request {
        Request { body: body.into(), ..self }.header("content-type", content_type)
    }

    /// Lets the service refuse a body that changed on the way.
    pub fn with_md5(self) -> Request {
        let digest = base64(&md5(&self.body));
        self.header("content-md5", digest)
    }

    pub fn content(&self) -> &[u8] {
        &self.body
    }

    pub fn to_http(&self) -> Result<http::Request<Bytes>, http::Error> {
        let mut request = http::Request::builder().method(&self.method).uri(&self.url);
        if !matches!(self.method, Method::GET | Method::HEAD | Method::DELETE) || !self.body.is_empty() {
            request = request.header("content-length", self.body.len());
        }
        self.headers.iter().fold(request, |request, (name, value)| request.header(name, value)).body(self.body.clone())
    }
}

impl HttpResponse {
    pub fn success(self) -> Result<HttpResponse> {
        match self.status {
            status if status.is_success() => Ok(self),
            StatusCode::FORBIDDEN => {
                let code = self.complaint.split_once(':').map(|(code, _)| code.to_owned());
                Err(StoreError::Forbidden { code, message: self.describe() })
            }
            _ => Err(StoreError::Refused(self.describe())),
        }
    }

    /// None for a 404, unless the service complains of `missing_container`: that must never pass for an empty state.
    pub fn unless_absent(self, missing_container: &str) -> Result<Option<HttpResponse>> {
        match self.status {
            StatusCode::NOT_FOUND if !self.complains_of(missing_container) => Ok(None),
            _ => self.success().map(Some),
        }
    }

    pub fn complains_of(&self, words: &str) -> bool {
        self.complaint.contains(words)
    }

    pub fn header(&self, name: &str) -> Option<&str> {
        self.headers.get(name)?.to_str().ok()
    }

    pub fn json<T: DeserializeOwned>(&self) -> Result<T> {
        serde_json::from_slice(&self.body).map_err(|_| self.unexpected())
    }

    /// The bytes that the JSON has in base64 at this pointer.
    pub fn base64_at(&self, pointer: &str) -> Result<Vec<u8>> {
        let document: serde_json::Value = self.json()?;
        let text = document.pointer(pointer).and_then(|it| it.as_str());
        text.and_then(|text| BASE64_STANDARD.decode(text).ok()).ok_or_else(|| self.unexpected())
    }

    pub fn xml<T: DeserializeOwned>(&self) -> Result<T> {
        from_xml(&self.body).ok_or_else(|| self.unexpected())
    }

    pub fn unexpected(&self) -> StoreError {
        StoreError::Refused(format!("Cannot {}: the answer is not what the service's API describes.", self.purpose))
    }

    fn is_passing_fault(&self) -> bool {
        let is_slowed = ["Throttling", "ThroughputExceeded", "RequestTimeout"].iter().any(|it| self.complains_of(it));
        matches!(self.status.as_u16(), 408 | 429 | 500 | 502..=599) || is_slowed
    }

    fn describe(&self) -> String {
        let complaint = if self.complaint.is_empty() { String::new() } else { format!(" ({})", self.complaint) };
        format!("Cannot {}: {}{complaint}", self.purpose, self.status)
    }
}

/// The code and message of an error from S3, STS or Azure. The rest of it can quote a signed request.
pub fn xml_error(body: &[u8]) -> Option<String> {
    #[derive(serde::Deserialize)]
    #[serde(rename_all = "PascalCase")]
    struct Error {
        code: String,
        #[serde(default)]
        message: String,
    }
    #[derive(serde::Deserialize)]
    #[serde(rename_all = "PascalCase")]
    struct Wrapped {
        error: Error,
    }
    let error = from_xml::<Error>(body).or_else(|| Some(from_xml::<Wrapped>(body)?.error))?;
    Some(format!("{}: {}", error.code, error.message.lines().next().unwrap_or_default()))
}

/// The same for DynamoDB, Google, and Azure's management and sign-in services.
pub fn json_error(body: &[u8]) -> Option<String> {
    let error: serde_json::Value = serde_json::from_slice(body).ok()?;
    let places = ["/__type", "/message", "/Message", "/error/message", "/error_description"];
    let parts = places.iter().filter_map(|place| error.pointer(place)?.as_str()?.lines().next());
    Some(parts.collect::<Vec<_>>().join(": "))
}

/// Without its final slash. One without a scheme is HTTPS.
pub fn endpoint(text: &str, argument: &str) -> Result<String, String> {
    let text = if text.contains("://") { text.to_owned() } else { format!("https://{text}") };
    let is_plain = |url: &Url| url.username().is_empty() && url.query().is_none() && url.fragment().is_none();
    let url = Url::parse(&text).ok().filter(|url| matches!(url.scheme(), "http" | "https") && is_plain(url));
    let url = url.ok_or_else(|| format!("The {argument} must be an HTTP or HTTPS URL with no user and no query."))?;
    Ok(url.as_str().trim_end_matches('/').into())
}

/// A URL's path cannot hold these parts, so such a name would stand for another object than it does for the peers.
pub fn check_object_name(name: &str, argument: &str) -> Result<(), String> {
    match name.split('/').any(|part| part.is_empty() || is_dots(part)) {
        true => {
            Err(format!("The {argument} must not start or end with a slash, or have a part that is empty, . or .."))
        }
        false => Ok(()),
    }
}

pub fn is_dots(part: &str) -> bool {
    matches!(part, "." | "..")
}

/// Our HTTP client resolves the parts . and .. of a path, unless the slash after them is escaped. S3 unescapes a path
/// before it checks the signature, so this comes after signing.
fn keeping_dots(uri: &Uri) -> Option<Uri> {
    let escaped = |part: &str| part.strip_suffix('/').filter(|it| is_dots(it)).map(|dots| format!("{dots}%2F"));
    let path: String = uri.path().split_inclusive('/').map(|part| escaped(part).unwrap_or(part.into())).collect();
    (path != uri.path()).then(|| uri.to_string().replacen(uri.path(), &path, 1).parse().ok())?
}

/// A customer's AES-256 key, from base64.
pub fn decode_key(text: &str, argument: &str) -> Result<Vec<u8>, String> {
    let key = BASE64_STANDARD.decode(text.trim()).ok().filter(|key| key.len() == 32);
    key.ok_or_else(|| format!("The {argument} must be 32 bytes in base64."))
}

pub fn headers<const N: usize>(pairs: [(&str, &str); N]) -> Headers {
    pairs.into_iter().map(|(name, value)| (name.into(), value.into())).collect()
}

pub fn escape(text: &str) -> String {
    utf8_percent_encode(text, ESCAPED).to_string()
}

pub fn escape_path(path: &str) -> String {
    path.split('/').map(escape).collect::<Vec<_>>().join("/")
}

pub fn md5(bytes: &[u8]) -> [u8; 16] {
    Md5::digest(bytes).into()
}

pub fn base64(bytes: &[u8]) -> String {
    BASE64_STANDARD.encode(bytes)
}

fn from_xml<T: DeserializeOwned>(body: &[u8]) -> Option<T> {
    quick_xml::de::from_str(std::str::from_utf8(body).ok()?.trim_start_matches('\u{feff}')).ok()
}
