//! Secrets as an object store beside one state. The peers see none of them, since they lack the label `tfstate`.
//!
//! A Secret holds 1 MiB. The rest of a larger object goes into further pieces, which are named by its digest and are
//! written first, so that the object still changes in one step.

use std::collections::{BTreeMap, BTreeSet};
use std::sync::Arc;

use async_trait::async_trait;
use base64::prelude::{BASE64_STANDARD, Engine};
use bytes::Bytes;
use serde_json::{Value, json};
use tokio::sync::Mutex;

use super::api::{Api, Kind};
use crate::StoreError;
use crate::remote::client::base64;
use crate::remote::signing::sha256;
use crate::remote::{Objects, Result};

pub const LARGEST_SECRET: usize = 1 << 20;
const OWNER_LABEL: &str = "hectareJournal";
/// Names the further pieces, with blanks between them.
const PIECES_ANNOTATION: &str = "hectare-pieces";
const DATA_KEY: &str = "journal";
const PIECE: &str = ".piece-";
const ATTEMPTS: usize = 5;

pub struct Secrets {
    api: Arc<Api>,
    owner: String,
    labels: BTreeMap<String, String>,
    /// Those that were listed or written, which go with their object.
    pieces: Mutex<BTreeSet<String>>,
}

/// What a Secret is to hold.
pub struct Content<'a> {
    pub labels: &'a BTreeMap<String, String>,
    pub annotation: (&'a str, &'a str),
    pub key: &'a str,
    pub data: &'a [u8],
}

impl Secrets {
    /// `state` is the name of the state's Secret, and `labels` are the user's.
    pub fn beside(api: Arc<Api>, state: &str, mut labels: BTreeMap<String, String>) -> Secrets {
        let owner = short_digest(state.as_bytes());
        labels.insert(OWNER_LABEL.into(), owner.clone());
        Secrets { api, owner, labels, pieces: Mutex::default() }
    }

    async fn put_one(&self, name: &str, data: &[u8], pieces: &str) -> Result<()> {
        let content = Content { labels: &self.labels, annotation: (PIECES_ANNOTATION, pieces), key: DATA_KEY, data };
        // It is new, unless an earlier attempt got through.
        match self.api.put(Kind::Secret, &content.added_to(new_secret(name))).await? {
            true => Ok(()),
            false => write(&self.api, name, &content).await,
        }
    }
}

#[async_trait]
impl Objects for Secrets {
    fn describe(&self, name: &str) -> String {
        format!("the Secrets {}", self.api.describe(name))
    }

    async fn get(&self, name: &str) -> Result<Option<Bytes>> {
        let Some(first) = self.api.get(Kind::Secret, name).await? else { return Ok(None) };
        let mut content = data_of(&self.api, &first, DATA_KEY)?;
        for piece in first["metadata"]["annotations"][PIECES_ANNOTATION].as_str().unwrap_or_default().split_whitespace()
        {
            let Some(secret) = self.api.get(Kind::Secret, piece).await? else { return Ok(None) };
            content.extend(data_of(&self.api, &secret, DATA_KEY)?);
        }
        Ok(Some(content.into()))
    }

    async fn put(&self, name: &str, content: Bytes) -> Result<()> {
        let (first, rest) = content.split_at(content.len().min(LARGEST_SECRET));
        let digest = short_digest(rest);
        let mut pieces = Vec::new();
        for (number, data) in rest.chunks(LARGEST_SECRET).enumerate() {
            let piece = format!("{name}{PIECE}{digest}-{number}");
            self.pieces.lock().await.insert(piece.clone());
            self.put_one(&piece, data, "").await?;
            pieces.push(piece);
        }
        self.put_one(name, first, &pieces.join(" ")).await
    }

    async fn delete(&self, name: &str) -> Result<()> {
        self.api.delete(Kind::Secret, name).await?;
        let start = format!("{name}{PIECE}");
        let pieces = Vec::from_iter(self.pieces.lock().await.extract_if(.., |piece| piece.starts_with(&start)));
        for piece in pieces {
            self.api.delete(Kind::Secret, &piece).await?;
        }
        Ok(())
    }

    async fn list(&self, prefix: &str) -> Result<Vec<String>> {
        let all = self.api.list_secrets(&format!("{OWNER_LABEL}={}", self.owner)).await?;
        let names = all.iter().filter_map(|metadata| metadata["name"].as_str());
        let names = names.filter_map(|name| Some((name, name.strip_prefix(prefix)?.contains(PIECE))));
        let (pieces, objects): (Vec<_>, Vec<_>) = names.partition(|(_, is_piece)| *is_piece);
        self.pieces.lock().await.extend(pieces.into_iter().map(|(name, _)| name.to_owned()));
        Ok(objects.into_iter().map(|(name, _)| name.to_owned()).collect())
    }
}

impl Content<'_> {
    fn added_to(&self, mut secret: Value) -> Value {
        for (name, value) in self.labels {
            set(&mut secret, &["metadata", "labels", name], value.as_str().into());
        }
        set(&mut secret, &["metadata", "annotations", self.annotation.0], self.annotation.1.into());
        set(&mut secret, &["data", self.key], base64(self.data).into());
        secret
    }
}

/// Keeps what others have put on the Secret.
pub async fn write(api: &Api, name: &str, content: &Content<'_>) -> Result<()> {
    for _ in 0..ATTEMPTS {
        let secret = api.get(Kind::Secret, name).await?.unwrap_or_else(|| new_secret(name));
        if api.put(Kind::Secret, &content.added_to(secret)).await? {
            return Ok(());
        }
    }
    Err(StoreError::Unavailable(format!("Cannot write {}: it keeps changing.", api.describe(name))))
}

pub fn data_of(api: &Api, secret: &Value, key: &str) -> Result<Vec<u8>> {
    BASE64_STANDARD.decode(secret["data"][key].as_str().unwrap_or_default()).map_err(|_| {
        let name = secret["metadata"]["name"].as_str().unwrap_or_default();
        StoreError::Unreadable(format!("Cannot read {}: its data is not in base64.", api.describe(name)))
    })
}

/// Sets a member of an object in an object, whatever a server has put on the way to it.
pub fn set(document: &mut Value, path: &[&str], value: Value) {
    let place = path.iter().fold(document, |outer, name| {
        if !outer.is_object() {
            *outer = json!({});
        }
        &mut outer[name]
    });
    *place = value;
}

pub fn short_digest(bytes: &[u8]) -> String {
    hex::encode(&sha256(bytes)[..12])
}

fn new_secret(name: &str) -> Value {
    json!({"apiVersion": "v1", "kind": "Secret", "metadata": {"name": name}})
}
