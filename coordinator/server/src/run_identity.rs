//! The coordinator as an issuer: signs a token for each job of a run, so that a cloud can tell plans from applies.

use std::sync::Arc;
use std::time::Duration;

use anyhow::Context;
use hectare_proto::cluster::{RunIdentity, RunInfo};
use jsonwebtoken::jwk::{Jwk, PublicKeyUse, ThumbprintHash};
use jsonwebtoken::{Algorithm, EncodingKey, Header};
use rsa::RsaPrivateKey;
use rsa::pkcs1::EncodeRsaPrivateKey;
use serde_json::{Value, json};
use tokio::sync::OnceCell;

use crate::policy::{Phase, PolicyFile};
use crate::storage::{Etcd, Write};

const STORED_KEY: &str = "signing-key";
/// Of the large clouds, Azure takes no other.
const ALGORITHM: Algorithm = Algorithm::RS256;
const KEY_BITS: usize = 2048;

pub struct RunIdentities {
    etcd: Arc<Etcd>,
    policy: Arc<PolicyFile>,
    /// It is made when it is first needed.
    key: OnceCell<(EncodingKey, Jwk)>,
}

impl RunIdentities {
    pub fn new(etcd: Arc<Etcd>, policy: Arc<PolicyFile>) -> RunIdentities {
        RunIdentities { etcd, policy, key: OnceCell::new() }
    }

    /// Also gives the time after which to sign another. Gives none without an `identity` block.
    pub async fn sign(&self, run: &RunInfo, phase: Phase) -> anyhow::Result<Option<(RunIdentity, Duration)>> {
        let policy = self.policy.current();
        let Some(identity) = &policy.identity else { return Ok(None) };
        let (key, public) = self.key().await?;
        let state = run.state.clone().unwrap_or_default();
        // A name must not pass for the parts that follow it.
        let [name, workspace] =
            [&state.name, &state.workspace].map(|part| part.replace('%', "%25").replace(':', "%3A"));
        let now = crate::now();
        let claims = json!({
            "iss": identity.url,
            "sub": format!("state:{name}:workspace:{workspace}:phase:{}", phase.word()),
            "aud": if let [only] = &identity.audiences[..] { json!(only) } else { json!(identity.audiences) },
            "iat": now,
            "nbf": now,
            "exp": now + identity.lifetime.as_secs() as i64,
            "jti": format!("{:032x}", rand::random::<u128>()),
            "state": state.name,
            "workspace": state.workspace,
            "phase": phase.word(),
            "submitter": run.authors.first(),
            "run": run.id,
        });
        let header = Header { kid: public.common.key_id.clone(), ..Header::new(ALGORITHM) };
        let token = tokio::task::block_in_place(|| jsonwebtoken::encode(&header, &claims, key))?;
        let file_variables = identity.file_variables.clone();
        let signed = RunIdentity { token, file_variables, token_variables: identity.token_variables.clone() };
        Ok(Some((signed, identity.lifetime / 3)))
    }

    pub fn metadata(&self) -> Option<Value> {
        let url = self.policy.current().identity.as_ref()?.url.clone();
        Some(json!({
            "jwks_uri": format!("{url}/.well-known/jwks.json"),
            "issuer": url,
            "response_types_supported": ["id_token"],
            "subject_types_supported": ["public"],
            "id_token_signing_alg_values_supported": [ALGORITHM],
            "claims_supported": ["iss", "sub", "aud", "iat", "nbf", "exp", "jti", "state", "workspace", "phase", "submitter", "run"],
        }))
    }

    pub async fn public_keys(&self) -> anyhow::Result<Option<Value>> {
        if self.policy.current().identity.is_none() {
            return Ok(None);
        }
        Ok(Some(json!({"keys": [&self.key().await?.1]})))
    }

    async fn key(&self) -> anyhow::Result<&(EncodingKey, Jwk)> {
        let load = async || {
            let key = EncodingKey::from_rsa_der(&self.stored_key().await?);
            let mut public = Jwk::from_encoding_key(&key, ALGORITHM)?;
            public.common.key_id = Some(public.thumbprint(ThumbprintHash::SHA256)?);
            public.common.public_key_use = Some(PublicKeyUse::Signature);
            anyhow::Ok((key, public))
        };
        self.key.get_or_try_init(load).await.context("cannot use the key that signs runs' tokens")
    }

    async fn stored_key(&self) -> anyhow::Result<Vec<u8>> {
        if let Some(found) = self.etcd.get(STORED_KEY).await?.0 {
            return Ok(found.value);
        }
        let new = tokio::task::spawn_blocking(|| RsaPrivateKey::new(&mut rand::thread_rng(), KEY_BITS)).await??;
        let encoded = new.to_pkcs1_der()?.as_bytes().to_vec();
        self.etcd.commit(Write::default().put(&self.etcd, STORED_KEY, &encoded)).await?;
        Ok(encoded)
    }
}
