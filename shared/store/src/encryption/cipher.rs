//! Encrypts and decrypts files in OpenTofu's envelope: JSON with each key's metadata and the ciphertext, in base64.

use std::borrow::Cow;
use std::collections::BTreeMap;
use std::sync::{Arc, Mutex, PoisonError};

use aes_gcm::aead::consts::U12;
use aes_gcm::aead::{Aead, KeyInit, Payload};
use aes_gcm::aes::Aes192;
use aes_gcm::{Aes128Gcm, Aes256Gcm, AesGcm};
use base64::prelude::{BASE64_STANDARD, Engine};
use bytes::Bytes;
use hectare_model::{Revision, State};
use serde::{Deserialize, Serialize};

use super::key_provider::{Metadata, random};
use super::{KeyProvider, Method, Scheme};
use crate::StoreError;
use crate::adoption::to_file;

const ENVELOPE_VERSION: &str = "v0";
const NONCE_BYTES: usize = 12;

/// The default one leaves everything as it is. A call may block while it fetches or derives a key.
#[derive(Clone, Default)]
pub struct Cipher(Arc<Keyed>);

#[derive(Default)]
struct Keyed {
    scheme: Scheme,
    /// As in OpenTofu, one key encrypts all that one command writes.
    writing: Mutex<Option<Arc<NewKey>>>,
    /// By the key provider's name and the metadata of a file.
    reading: Mutex<BTreeMap<(String, Metadata), Vec<u8>>>,
}

struct NewKey {
    key: Vec<u8>,
    meta: Metadata,
}

pub struct Decrypted {
    pub content: Bytes,
    /// It took a fallback to read it, so it should be written again.
    pub is_outdated: bool,
}

#[derive(Serialize, Deserialize)]
struct Envelope<'a> {
    /// A backend's server may go by these two, so a state has them in the clear.
    #[serde(skip_serializing_if = "Option::is_none", skip_deserializing)]
    serial: Option<u64>,
    #[serde(skip_serializing_if = "Option::is_none", skip_deserializing)]
    lineage: Option<&'a str>,
    #[serde(default)]
    meta: Metadata,
    #[serde(borrow)]
    encrypted_data: Cow<'a, str>,
    encryption_version: String,
}

impl Cipher {
    pub fn new(scheme: Scheme) -> Cipher {
        Cipher(Arc::new(Keyed { scheme, ..Keyed::default() }))
    }

    pub fn scheme(&self) -> &Scheme {
        &self.0.scheme
    }

    pub fn encrypts(&self) -> bool {
        matches!(self.scheme().methods.first(), Some(Method::AesGcm { .. }))
    }

    pub fn is_encrypted(file: &[u8]) -> bool {
        Envelope::parse(file).is_ok()
    }

    /// Fetches the key for writing now, so that no later write can fail for lack of it.
    pub fn prepare(&self) -> Result<(), StoreError> {
        self.encrypt(Vec::new()).map(drop)
    }

    pub fn encrypt(&self, content: Vec<u8>) -> Result<Vec<u8>, StoreError> {
        self.encrypt_with(content, None)
    }

    /// The file of a state.
    pub fn encrypt_state(&self, state: &State) -> Result<Vec<u8>, StoreError> {
        self.encrypt_with(to_file(state)?, Some(&state.revision))
    }

    pub(crate) fn encrypt_with(&self, content: Vec<u8>, revision: Option<&Revision>) -> Result<Vec<u8>, StoreError> {
        let Some(Method::AesGcm { keys, aad }) = self.scheme().methods.first() else { return Ok(content) };
        let cannot = |error: StoreError| error.reworded(|why| format!("Cannot encrypt with {}: {why}", keys.name));
        let NewKey { key, meta } = &*self.key_for_writing(keys).map_err(cannot)?;
        let nonce = random(NONCE_BYTES)?;
        let ciphertext = aes_gcm(Direction::Encrypt, key, &nonce, Payload { msg: &content, aad }).map_err(cannot)?;
        drop(content);
        let envelope = Envelope {
            serial: revision.map(|it| it.serial),
            lineage: revision.map(|it| it.lineage.as_str()),
            meta: meta.clone(),
            encrypted_data: BASE64_STANDARD.encode([nonce, ciphertext].concat()).into(),
            encryption_version: ENVELOPE_VERSION.into(),
        };
        serde_json::to_vec(&envelope).map_err(|error| StoreError::Refused(error.to_string()))
    }

    /// An error completes "Cannot read FILE: ". Without a scheme, or if it is empty, the file is given back unread.
    pub fn decrypt(&self, file: Bytes) -> Result<Decrypted, StoreError> {
        if self.scheme().is_empty() || file.trim_ascii().is_empty() {
            return Ok(Decrypted { content: file, is_outdated: false });
        }
        match Envelope::parse(&file) {
            Ok(envelope) => self.open(&envelope),
            Err(_) if self.allows_unencrypted() => Ok(Decrypted { content: file, is_outdated: self.encrypts() }),
            Err(error) if error.is_eof() => Err(StoreError::Unreadable("it is cut short".into())),
            Err(_) => Err(StoreError::Unreadable(NOT_ENCRYPTED.into())),
        }
    }

    /// Whether a file in the clear may be read. Anyone who can write a file can forge such a one.
    pub(crate) fn allows_unencrypted(&self) -> bool {
        self.scheme().is_empty() || self.scheme().methods.contains(&Method::Unencrypted)
    }

    /// Does `work` where it may block.
    pub async fn run<T: Send + 'static>(
        &self,
        work: impl FnOnce(&Cipher) -> Result<T, StoreError> + Send + 'static,
    ) -> Result<T, StoreError> {
        if self.scheme().is_empty() {
            return work(self);
        }
        let cipher = self.clone();
        let done = tokio::task::spawn_blocking(move || work(&cipher)).await;
        done.map_err(|error| StoreError::Unavailable(format!("Encryption stopped: {error}")))?
    }

    fn open(&self, envelope: &Envelope) -> Result<Decrypted, StoreError> {
        if envelope.encryption_version != ENVELOPE_VERSION {
            return Err(StoreError::Unreadable("its encryption is of a later version than hectare reads".into()));
        }
        let data = BASE64_STANDARD.decode(&*envelope.encrypted_data).ok().filter(|data| data.len() >= NONCE_BYTES);
        let data = data.ok_or_else(|| StoreError::Unreadable("its encrypted_data is damaged".into()))?;
        let (nonce, msg) = data.split_at(NONCE_BYTES);
        let mut causes = String::new();
        let mut may_pass = false;
        for (position, method) in self.scheme().methods.iter().enumerate() {
            let Method::AesGcm { keys, aad } = method else { continue };
            let key = self.key_for_reading(keys, &envelope.meta);
            match key.and_then(|key| aes_gcm(Direction::Decrypt, &key, nonce, Payload { msg, aad })) {
                Ok(content) => return Ok(Decrypted { content: content.into(), is_outdated: position > 0 }),
                Err(error) => {
                    may_pass |= matches!(error, StoreError::Unavailable(_));
                    causes += &format!("\n  {}: {error}", keys.name);
                }
            }
        }
        let names = Vec::from_iter(envelope.meta.keys().map(|name| name.escape_debug().to_string())).join(" and ");
        let why = format!("it was encrypted with {names}, and no method of the encryption block decrypts it{causes}");
        Err(if may_pass { StoreError::Unavailable(why) } else { StoreError::Unreadable(why) })
    }

    fn key_for_writing(&self, keys: &KeyProvider) -> Result<Arc<NewKey>, StoreError> {
        let mut writing = self.0.writing.lock().unwrap_or_else(PoisonError::into_inner);
        if let Some(known) = &*writing {
            return Ok(known.clone());
        }
        let mut meta = Metadata::new();
        let key = keys.generate(&mut meta)?;
        let mut reading = self.0.reading.lock().unwrap_or_else(PoisonError::into_inner);
        reading.insert((keys.name.clone(), meta.clone()), key.clone());
        Ok(writing.insert(Arc::new(NewKey { key, meta })).clone())
    }

    fn key_for_reading(&self, keys: &KeyProvider, meta: &Metadata) -> Result<Vec<u8>, StoreError> {
        let mut reading = self.0.reading.lock().unwrap_or_else(PoisonError::into_inner);
        let id = (keys.name.clone(), meta.clone());
        if let Some(key) = reading.get(&id) {
            return Ok(key.clone());
        }
        keys.recover(meta).inspect(|key| drop(reading.insert(id, key.clone())))
    }
}

pub(crate) const NOT_ENCRYPTED: &str = "it is not encrypted. To encrypt it, give the encryption block a \
    `method \"unencrypted\"` as a fallback for one apply";

impl Envelope<'_> {
    fn parse(file: &[u8]) -> serde_json::Result<Envelope<'_>> {
        serde_json::from_slice(file.strip_prefix("\u{feff}".as_bytes()).unwrap_or(file))
    }
}

#[derive(Clone, Copy)]
enum Direction {
    Encrypt,
    Decrypt,
}

fn aes_gcm(direction: Direction, key: &[u8], nonce: &[u8], payload: Payload) -> Result<Vec<u8>, StoreError> {
    fn with<A: KeyInit + Aead>(direction: Direction, key: &[u8], nonce: &[u8], payload: Payload) -> Option<Vec<u8>> {
        let algorithm = A::new_from_slice(key).ok()?;
        match direction {
            Direction::Encrypt => algorithm.encrypt(nonce.try_into().ok()?, payload).ok(),
            Direction::Decrypt => algorithm.decrypt(nonce.try_into().ok()?, payload).ok(),
        }
    }
    let done = match key.len() {
        16 => with::<Aes128Gcm>(direction, key, nonce, payload),
        24 => with::<AesGcm<Aes192, U12>>(direction, key, nonce, payload),
        32 => with::<Aes256Gcm>(direction, key, nonce, payload),
        other => return Err(StoreError::Refused(format!("aes_gcm needs a key of 16, 24 or 32 bytes, not {other}"))),
    };
    done.ok_or_else(|| StoreError::Refused("the key is wrong, or the file has been changed".into()))
}
