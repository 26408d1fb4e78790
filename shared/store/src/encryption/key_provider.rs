//! Key providers. Each makes a new key for writing, with metadata that is stored in the clear beside the ciphertext,
//! and gets the same key back from that metadata.

use std::collections::BTreeMap;
use std::num::NonZeroU32;

use base64::prelude::{BASE64_STANDARD, Engine};
use ring::pbkdf2::{PBKDF2_HMAC_SHA256, PBKDF2_HMAC_SHA512};
use ring::rand::{SecureRandom, SystemRandom};
use serde::de::DeserializeOwned;
use serde::{Deserialize, Serialize};
use serde_json::{Map, Value, json};

use crate::remote::{aws_kms, base64, block_on, openbao};
use crate::settings::Form;
use crate::{BackendKind, Settings, StoreError};

const SHORTEST_PASSPHRASE: usize = 16;
const FEWEST_ITERATIONS: u32 = 200_000;
/// A file says how many it needs, so a damaged one could keep a command busy for hours.
const MOST_ITERATIONS: u32 = 100_000_000;
const LONGEST_KEY: usize = 1024;

/// The arguments of the `s3` backend that are about its bucket, which `aws_kms` therefore lacks.
const OF_A_BUCKET: &[&str] = &[
    "bucket",
    "key",
    "workspace_key_prefix",
    "use_lockfile",
    "dynamodb_table",
    "acl",
    "state_tags",
    "lock_tags",
    "encrypt",
    "sse_customer_key",
];

/// By each key provider's name, its JSON in base64.
pub type Metadata = BTreeMap<String, String>;

#[derive(Clone, PartialEq, Serialize, Deserialize)]
pub struct KeyProvider {
    /// What its metadata is stored under: its `encrypted_metadata_alias`, or else `key_provider.TYPE.NAME`.
    pub name: String,
    source: Source,
}

#[derive(Clone, PartialEq, Serialize, Deserialize)]
enum Source {
    Pbkdf2 { passphrase: Passphrase, salt_length: usize, derivation: Derivation },
    AwsKms(AwsKms),
    OpenBao(OpenBao),
}

#[derive(Clone, PartialEq, Serialize, Deserialize)]
enum Passphrase {
    Given(String),
    Chain(Box<KeyProvider>),
    /// It was left out, being secret.
    Withheld,
}

#[derive(Clone, PartialEq, Serialize, Deserialize)]
struct Derivation {
    /// In base64. Each key has its own.
    salt: String,
    iterations: u32,
    hash_function: String,
    key_length: usize,
}

#[derive(Clone, PartialEq, Serialize, Deserialize)]
pub struct AwsKms {
    pub key_id: String,
    pub key_spec: String,
    pub context: BTreeMap<String, String>,
    /// The region and the credentials, which are given as for the `s3` backend.
    pub settings: Settings,
}

#[derive(Clone, PartialEq, Serialize, Deserialize)]
pub struct OpenBao {
    pub key_name: String,
    pub address: Option<String>,
    pub token: Option<String>,
    pub transit_engine_path: String,
    pub key_length: usize,
    pub associated_data: Option<String>,
}

/// What a key service makes.
pub struct DataKey {
    pub key: Vec<u8>,
    /// The key, encrypted by the service.
    pub wrapped: Vec<u8>,
}

/// The arguments of a block that have not been read yet. No error quotes a value.
struct Arguments(Map<String, Value>);

impl KeyProvider {
    /// From a block's labels and arguments. `chain` is the provider that its argument of that name refers to.
    pub fn new(
        kind: &str,
        name: &str,
        arguments: Map<String, Value>,
        chain: Option<KeyProvider>,
    ) -> Result<KeyProvider, String> {
        let mut arguments = Arguments(arguments.into_iter().filter(|(_, value)| !value.is_null()).collect());
        let alias = arguments.take::<String>("encrypted_metadata_alias", Form::Text)?.filter(|it| !it.is_empty());
        let name = alias.unwrap_or(format!("key_provider.{kind}.{name}"));
        // One's metadata would replace the other's, and nothing could be decrypted again.
        if std::iter::successors(chain.as_ref(), |it| it.chained()).any(|chained| chained.name == name) {
            return Err("Two key providers of a chain have the same encrypted_metadata_alias.".into());
        }
        let source = match (kind, chain) {
            ("pbkdf2", chain) => arguments.pbkdf2(chain)?,
            ("aws_kms", None) => Source::AwsKms(arguments.aws_kms()?),
            ("openbao", None) => Source::OpenBao(arguments.openbao()?),
            ("aws_kms" | "openbao", Some(_)) => return Err("Only pbkdf2 takes a chain.".into()),
            _ => return Err(format!("hectare has the key providers pbkdf2, aws_kms and openbao, and not {kind:?}.")),
        };
        match arguments.0.keys().next() {
            Some(unknown) => Err(format!("The key provider {kind} has no argument {unknown:?}.")),
            None => Ok(KeyProvider { name, source }),
        }
    }

    /// Makes a key, and adds to `meta` what `recover` needs for it.
    pub(super) fn generate(&self, meta: &mut Metadata) -> Result<Vec<u8>, StoreError> {
        let (key, stored) = match &self.source {
            Source::Pbkdf2 { passphrase, salt_length, derivation } => {
                let derivation = Derivation { salt: base64(&random(*salt_length)?), ..derivation.clone() };
                (derivation.derive(&passphrase.bytes(|chained| chained.generate(meta))?)?, json!(derivation))
            }
            Source::AwsKms(kms) => {
                let DataKey { key, wrapped } = block_on(aws_kms::generate(kms.clone()))?;
                (key, json!({"ciphertext_blob": base64(&wrapped)}))
            }
            Source::OpenBao(bao) => {
                let DataKey { key, wrapped } = block_on(openbao::generate(bao.clone()))?;
                (key, json!({"ciphertext": base64(&wrapped)}))
            }
        };
        meta.insert(self.name.clone(), base64(stored.to_string().as_bytes()));
        Ok(key)
    }

    pub(super) fn recover(&self, meta: &Metadata) -> Result<Vec<u8>, StoreError> {
        let stored = meta.get(&self.name).ok_or_else(|| refused("the file has no metadata under this name"))?;
        let stored: Value = serde_json::from_slice(&decode(stored)?).map_err(|_| damaged())?;
        let wrapped = |field| decode(stored.get(field).and_then(Value::as_str).ok_or_else(damaged)?);
        match &self.source {
            Source::Pbkdf2 { passphrase, .. } => {
                let derivation = Derivation::deserialize(&stored).map_err(|_| damaged())?;
                derivation.derive(&passphrase.bytes(|chained| chained.recover(meta))?)
            }
            Source::AwsKms(kms) => block_on(aws_kms::recover(kms.clone(), wrapped("ciphertext_blob")?)),
            Source::OpenBao(bao) => block_on(openbao::recover(bao.clone(), wrapped("ciphertext")?)),
        }
    }

    fn chained(&self) -> Option<&KeyProvider> {
        match &self.source {
            Source::Pbkdf2 { passphrase: Passphrase::Chain(chained), .. } => Some(chained),
            _ => None,
        }
    }

    pub(super) fn remove_secrets(&mut self) {
        match &mut self.source {
            Source::Pbkdf2 { passphrase: Passphrase::Chain(chained), .. } => chained.remove_secrets(),
            Source::Pbkdf2 { passphrase, .. } => *passphrase = Passphrase::Withheld,
            Source::AwsKms(kms) => kms.settings = kms.settings.without_secrets(),
            Source::OpenBao(bao) => bao.token = None,
        }
    }

    pub(super) fn change_aws(&mut self, change: &dyn Fn(Settings) -> Settings) {
        match &mut self.source {
            Source::Pbkdf2 { passphrase: Passphrase::Chain(chained), .. } => chained.change_aws(change),
            Source::AwsKms(kms) => kms.settings = change(std::mem::take(&mut kms.settings)),
            Source::Pbkdf2 { .. } | Source::OpenBao(_) => {}
        }
    }
}

impl Passphrase {
    fn bytes(&self, key_of: impl FnOnce(&KeyProvider) -> Result<Vec<u8>, StoreError>) -> Result<Vec<u8>, StoreError> {
        match self {
            Passphrase::Given(text) => Ok(text.clone().into()),
            Passphrase::Chain(chained) => key_of(chained),
            Passphrase::Withheld => Err(refused("the passphrase is not stored; the next apply brings it again")),
        }
    }
}

impl Derivation {
    fn derive(&self, passphrase: &[u8]) -> Result<Vec<u8>, StoreError> {
        let (algorithm, iterations) = self.checked().map_err(StoreError::Refused)?;
        let mut key = vec![0; self.key_length];
        ring::pbkdf2::derive(algorithm, iterations, &decode(&self.salt)?, passphrase, &mut key);
        Ok(key)
    }

    fn checked(&self) -> Result<(ring::pbkdf2::Algorithm, NonZeroU32), String> {
        let algorithm = match self.hash_function.as_str() {
            "sha256" => PBKDF2_HMAC_SHA256,
            "sha512" => PBKDF2_HMAC_SHA512,
            _ => return Err("The hash_function must be sha256 or sha512.".into()),
        };
        if !(1..=LONGEST_KEY).contains(&self.key_length) {
            return Err(format!("The key_length must be from 1 to {LONGEST_KEY}."));
        }
        match NonZeroU32::new(self.iterations).filter(|it| (FEWEST_ITERATIONS..=MOST_ITERATIONS).contains(&it.get())) {
            Some(iterations) => Ok((algorithm, iterations)),
            None => Err(format!("The iterations must be from {FEWEST_ITERATIONS} to {MOST_ITERATIONS}.")),
        }
    }
}

impl Arguments {
    fn pbkdf2(&mut self, chain: Option<KeyProvider>) -> Result<Source, String> {
        let passphrase = match (self.take::<String>("passphrase", Form::Text)?, chain) {
            (Some(text), None) if text.len() >= SHORTEST_PASSPHRASE => Passphrase::Given(text),
            (Some(_), None) => return Err(format!("The passphrase needs {SHORTEST_PASSPHRASE} characters or more.")),
            (None, Some(chained)) => Passphrase::Chain(Box::new(chained)),
            _ => return Err("Give either a passphrase or a chain.".into()),
        };
        let derivation = Derivation {
            salt: String::new(),
            iterations: self.take("iterations", Form::Number)?.unwrap_or(600_000),
            hash_function: self.take("hash_function", Form::Text)?.unwrap_or("sha512".into()),
            key_length: self.take("key_length", Form::Number)?.unwrap_or(32),
        };
        derivation.checked()?;
        match self.take("salt_length", Form::Number)?.unwrap_or(32) {
            salt_length @ 1..=LONGEST_KEY => Ok(Source::Pbkdf2 { passphrase, salt_length, derivation }),
            _ => Err(format!("The salt_length must be from 1 to {LONGEST_KEY}.")),
        }
    }

    fn aws_kms(&mut self) -> Result<AwsKms, String> {
        let mut kms = AwsKms {
            key_id: self.required("kms_key_id")?,
            key_spec: self.required("key_spec")?,
            context: self.take("encryption_context", Form::Map)?.unwrap_or_default(),
            settings: Settings::new(BackendKind::S3),
        };
        for (name, value) in std::mem::take(&mut self.0) {
            match kms.settings.has_argument(&name) && !OF_A_BUCKET.contains(&name.as_str()) {
                true => kms.settings.set(&name, value)?,
                false => drop(self.0.insert(name, value)),
            }
        }
        Ok(kms)
    }

    fn openbao(&mut self) -> Result<OpenBao, String> {
        Ok(OpenBao {
            key_name: self.required("key_name")?,
            address: self.take("address", Form::Text)?,
            token: self.take("token", Form::Text)?,
            transit_engine_path: self.take("transit_engine_path", Form::Text)?.unwrap_or("/transit".into()),
            key_length: match self.take("key_length", Form::Number)?.unwrap_or(32) {
                length @ (16 | 32 | 64) => length,
                _ => return Err("The key_length must be 16, 32 or 64.".into()),
            },
            associated_data: self.take("associated_data", Form::Text)?,
        })
    }

    fn take<T: DeserializeOwned>(&mut self, name: &str, form: Form) -> Result<Option<T>, String> {
        let convert = |value| serde_json::from_value(form.convert(value)?).ok();
        let misshapen = || format!("The {name} must be {}.", form.describe());
        self.0.remove(name).map(|value| convert(value).ok_or_else(misshapen)).transpose()
    }

    fn required(&mut self, name: &str) -> Result<String, String> {
        self.take(name, Form::Path)?.ok_or_else(|| format!("The argument {name} is required."))
    }
}

pub(super) fn random(length: usize) -> Result<Vec<u8>, StoreError> {
    let mut bytes = vec![0; length];
    SystemRandom::new().fill(&mut bytes).map(|()| bytes).map_err(|_| refused("the system gives no random numbers"))
}

fn decode(text: &str) -> Result<Vec<u8>, StoreError> {
    BASE64_STANDARD.decode(text).map_err(|_| damaged())
}

fn damaged() -> StoreError {
    refused("its metadata in the file is damaged")
}

fn refused(why: &str) -> StoreError {
    StoreError::Refused(why.into())
}
