//! Who is calling, and what they may do. Only the hashes of tokens are kept.

use std::collections::BTreeMap;
use std::sync::atomic::{AtomicBool, Ordering};
use std::sync::{Arc, Mutex};

use base64::prelude::{BASE64_URL_SAFE_NO_PAD, Engine};
use globset::{Glob, GlobSet};
use hectare_proto::cluster::{Grant, Role, StateRef, TokenInfo};
use hectare_proto::stored::Token;
use sha2::{Digest, Sha256};
use subtle::ConstantTimeEq;
use tonic::Status;

use crate::lock;
use crate::options::Secrets;
use crate::states::{Place, check_name};
use crate::status::{invalid, status};
use crate::storage::{Etcd, Write, escape};

/// The names of the two tokens that the environment gives.
const FIRST_ADMIN: &str = "admin";
const FIRST_WORKER: &str = "worker";

pub struct Tokens {
    etcd: Arc<Etcd>,
    by_name: Mutex<BTreeMap<String, Arc<Caller>>>,
    /// Held while the stored tokens change.
    changing: tokio::sync::Mutex<()>,
}

pub struct Caller {
    token: Token,
    grant: Grant,
    states: GlobSet,
    pools: GlobSet,
    revoked: AtomicBool,
}

impl Tokens {
    pub async fn open(etcd: Arc<Etcd>, secrets: &Secrets) -> anyhow::Result<Tokens> {
        let given =
            [(FIRST_ADMIN, Role::Admin, &secrets.admin_token), (FIRST_WORKER, Role::Worker, &secrets.worker_token)];
        let given = given.map(|(name, role, secret)| {
            record(Grant { name: name.into(), role: role.into(), ..Grant::default() }, secret, "the environment")
        });
        let stored = etcd.list::<Token>("tokens/", 0).await?.into_iter().map(|found| found.value);
        let callers =
            stored.chain(given).map(|token| Caller::new(token).map(|new| (new.name().to_owned(), Arc::new(new))));
        Ok(Tokens { by_name: Mutex::new(callers.collect::<Result<_, _>>()?), etcd, changing: Default::default() })
    }

    /// Takes the same time whichever token matches, and however nearly.
    pub fn identify(&self, secret: &str) -> Option<Arc<Caller>> {
        let hash = Sha256::digest(secret);
        let callers = lock(&self.by_name);
        let matches = |caller: &&Arc<Caller>| bool::from(caller.token.sha256.ct_eq(&hash));
        callers.values().filter(matches).fold(None, |_, caller| Some(caller.clone()))
    }

    pub fn named(&self, name: &str) -> Option<Arc<Caller>> {
        lock(&self.by_name).get(name).cloned()
    }

    /// Gives the secret, which nobody can learn later.
    pub async fn create(&self, grant: Grant, by: &Caller) -> Result<String, Status> {
        check_name("token", &grant.name).map_err(status)?;
        let _changing = self.changing.lock().await;
        if lock(&self.by_name).contains_key(&grant.name) {
            return Err(Status::already_exists(format!("there is a token named {:?} already", grant.name)));
        }
        let secret = format!("hectare_{}", BASE64_URL_SAFE_NO_PAD.encode(rand::random::<[u8; 32]>()));
        let caller = Caller::new(record(grant, &secret, by.name()))?;
        self.etcd.commit(Write::default().put(&self.etcd, &key(caller.name()), &caller.token)).await.map_err(status)?;
        lock(&self.by_name).insert(caller.name().into(), Arc::new(caller));
        Ok(secret)
    }

    pub async fn revoke(&self, name: &str) -> Result<(), Status> {
        if [FIRST_ADMIN, FIRST_WORKER].contains(&name) {
            return Err(Status::failed_precondition(
                "that token comes from the coordinator's environment; change it there",
            ));
        }
        let _changing = self.changing.lock().await;
        let caller = lock(&self.by_name).get(name).cloned();
        let caller = caller.ok_or_else(|| Status::not_found(format!("there is no token named {name:?}")))?;
        self.etcd.commit(Write::default().delete(&self.etcd, &key(name))).await.map_err(status)?;
        caller.revoked.store(true, Ordering::Relaxed);
        lock(&self.by_name).remove(name);
        Ok(())
    }

    pub fn list(&self) -> Vec<TokenInfo> {
        lock(&self.by_name).values().filter_map(|caller| caller.token.info.clone()).collect()
    }
}

impl Caller {
    fn new(token: Token) -> Result<Caller, Status> {
        let grant = token.info.clone().and_then(|info| info.grant).unwrap_or_default();
        Role::try_from(grant.role).map_err(|_| Status::invalid_argument("there is no such role"))?;
        let states = patterns(&grant.states)?;
        let pools = patterns(&grant.pools)?;
        Ok(Caller { token, grant, states, pools, revoked: AtomicBool::new(false) })
    }

    pub fn name(&self) -> &str {
        &self.grant.name
    }

    /// Tells it from an earlier token of the same name.
    pub fn hash(&self) -> &[u8] {
        &self.token.sha256
    }

    pub fn role(&self) -> Role {
        self.grant.role()
    }

    /// For the record: the token's name, which is proven, and the user's, which is only claimed.
    pub fn signature(&self, user: &str) -> String {
        let user: String = user.chars().filter(|c| !c.is_control()).take(100).collect();
        if user.is_empty() { self.name().into() } else { format!("{} ({user})", self.name()) }
    }

    pub fn is_revoked(&self) -> bool {
        self.revoked.load(Ordering::Relaxed)
    }

    pub fn is_worker(&self) -> bool {
        self.grant.role() == Role::Worker
    }

    pub fn require(&self, role: Role) -> Result<(), Status> {
        if self.is_worker() == (role == Role::Worker) && self.grant.role() >= role {
            return Ok(());
        }
        Err(self.denial(format_args!("has the role {}, and this needs {}", self.grant.role().word(), role.word())))
    }

    pub fn require_on(&self, role: Role, state: &str) -> Result<(), Status> {
        self.require(role)?;
        if self.covers_state(state) {
            Ok(())
        } else {
            Err(self.denial(format_args!("does not cover the state {state:?}")))
        }
    }

    /// This is the only way from a request to a state.
    pub fn place(&self, role: Role, state: Option<StateRef>) -> Result<Place, Status> {
        let state = state.unwrap_or_default();
        self.require_on(role, &state.name)?;
        Place::new(state).map_err(invalid)
    }

    pub fn require_pool(&self, pool: &str) -> Result<(), Status> {
        if self.covers_pool(pool) { Ok(()) } else { Err(self.denial(format_args!("does not cover the pool {pool:?}"))) }
    }

    /// An admin with a scope could otherwise make a token without one.
    pub fn require_unscoped_admin(&self) -> Result<(), Status> {
        self.require(Role::Admin)?;
        let is_unscoped = self.grant.states.is_empty() && self.grant.pools.is_empty();
        if is_unscoped { Ok(()) } else { Err(self.denial(format_args!("has a scope, so it cannot manage tokens"))) }
    }

    pub fn covers_state(&self, state: &str) -> bool {
        self.states.is_empty() || self.states.is_match(state)
    }

    pub fn covers_pool(&self, pool: &str) -> bool {
        self.pools.is_empty() || self.pools.is_match(pool)
    }

    fn denial(&self, reason: std::fmt::Arguments) -> Status {
        let message = format!("the token {:?} {reason}", self.name());
        tracing::info!(target: "audit", "refused: {message}");
        Status::permission_denied(message)
    }
}

fn record(grant: Grant, secret: &str, creator: &str) -> Token {
    let info = TokenInfo { grant: Some(grant), created_by: creator.into(), created_at: crate::now() };
    Token { info: Some(info), sha256: Sha256::digest(secret).to_vec().into() }
}

fn patterns(texts: &[String]) -> Result<GlobSet, Status> {
    let globs: Result<Vec<_>, _> = texts.iter().map(|text| Glob::new(text)).collect();
    globs.and_then(GlobSet::new).map_err(|error| Status::invalid_argument(error.to_string()))
}

fn key(name: &str) -> String {
    format!("tokens/{}", escape(name))
}
