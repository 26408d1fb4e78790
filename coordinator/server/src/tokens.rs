//! The static tokens. Only their hashes are kept.

use std::collections::BTreeMap;
use std::sync::{Arc, Mutex};

use base64::prelude::{BASE64_URL_SAFE_NO_PAD, Engine};
use hectare_proto::cluster::{Grant, Role, TokenInfo};
use hectare_proto::stored::Token;
use sha2::{Digest, Sha256};
use subtle::ConstantTimeEq;
use tonic::Status;

use crate::caller::{Caller, Scope};
use crate::lock;
use crate::options::Secrets;
use crate::states::check_name;
use crate::status::{invalid, status};
use crate::storage::{Etcd, Write, escape};

/// The names of the two tokens that the environment gives.
const FIRST_ADMIN: &str = "admin";
const FIRST_WORKER: &str = "worker";

pub struct Tokens {
    etcd: Arc<Etcd>,
    by_name: Mutex<BTreeMap<String, Known>>,
    /// Held while the stored tokens change.
    changing: tokio::sync::Mutex<()>,
}

struct Known {
    token: Token,
    scope: Arc<Scope>,
    caller: Arc<Caller>,
}

impl Tokens {
    pub async fn open(etcd: Arc<Etcd>, secrets: &Secrets) -> anyhow::Result<Tokens> {
        let given =
            [(FIRST_ADMIN, Role::Admin, &secrets.admin_token), (FIRST_WORKER, Role::Worker, &secrets.worker_token)];
        let given = given.map(|(name, role, secret)| {
            record(Grant { name: name.into(), role: role.into(), ..Grant::default() }, secret, "the environment")
        });
        let stored = etcd.list::<Token>("tokens/", 0).await?.into_iter().map(|found| found.value);
        let known = stored.chain(given).map(|token| Known::of(token).map(|new| (new.caller.name().to_owned(), new)));
        Ok(Tokens { by_name: Mutex::new(known.collect::<Result<_, _>>()?), etcd, changing: Default::default() })
    }

    /// Takes the same time whichever token matches, and however nearly.
    pub fn identify(&self, secret: &str) -> Option<Arc<Caller>> {
        let hash = Sha256::digest(secret);
        let known = lock(&self.by_name);
        let matches = |known: &&Known| bool::from(known.token.sha256.ct_eq(&hash));
        known.values().filter(matches).fold(None, |_, known| Some(known.caller.clone()))
    }

    /// Also one that has expired, since its runs go on.
    pub fn named(&self, name: &str) -> Option<Arc<Caller>> {
        Some(lock(&self.by_name).get(name)?.caller.clone())
    }

    /// Gives the secret, which nobody can learn later.
    pub async fn create(&self, grant: Grant, by: &Caller) -> Result<String, Status> {
        check_name("token", &grant.name).map_err(status)?;
        let _changing = self.changing.lock().await;
        if lock(&self.by_name).contains_key(&grant.name) {
            return Err(Status::already_exists(format!("there is a token named {:?} already", grant.name)));
        }
        let secret = format!("hectare_{}", BASE64_URL_SAFE_NO_PAD.encode(rand::random::<[u8; 32]>()));
        let new = Known::of(record(grant, &secret, by.name()))?;
        let name = new.caller.name().to_owned();
        self.etcd.commit(Write::default().put(&self.etcd, &key(&name), &new.token)).await.map_err(status)?;
        lock(&self.by_name).insert(name, new);
        Ok(secret)
    }

    pub async fn revoke(&self, name: &str) -> Result<(), Status> {
        if [FIRST_ADMIN, FIRST_WORKER].contains(&name) {
            return Err(Status::failed_precondition(
                "that token comes from the coordinator's environment; change it there",
            ));
        }
        let _changing = self.changing.lock().await;
        self.named(name).ok_or_else(|| Status::not_found(format!("there is no token named {name:?}")))?;
        self.etcd.commit(Write::default().delete(&self.etcd, &key(name))).await.map_err(status)?;
        lock(&self.by_name).remove(name).inspect(|known| known.scope.revoke());
        Ok(())
    }

    pub fn list(&self) -> Vec<TokenInfo> {
        lock(&self.by_name).values().filter_map(|known| known.token.info.clone()).collect()
    }
}

impl Known {
    fn of(token: Token) -> Result<Known, Status> {
        let grant = token.info.clone().and_then(|info| info.grant).unwrap_or_default();
        let scope = Arc::new(Scope::new(grant).map_err(invalid)?);
        Ok(Known { caller: Arc::new(Caller::of_token(scope.clone(), token.sha256.to_vec())), scope, token })
    }
}

fn record(grant: Grant, secret: &str, creator: &str) -> Token {
    let info = TokenInfo { grant: Some(grant), created_by: creator.into(), created_at: crate::now() };
    Token { info: Some(info), sha256: Sha256::digest(secret).to_vec().into() }
}

fn key(name: &str) -> String {
    format!("tokens/{}", escape(name))
}
