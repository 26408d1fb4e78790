//! Who is calling, and what their roles and scopes let them do.

use std::sync::Arc;
use std::sync::atomic::{AtomicBool, Ordering};

use globset::{Glob, GlobSet};
use hectare_proto::cluster::{Grant, Role, StateRef};
use hectare_proto::stored::Principal;
use tonic::Status;

use crate::states::Place;
use crate::status::invalid;

/// A static token has one scope. Someone who has signed in has one for each grant that their claims match.
pub struct Caller {
    name: String,
    id: Vec<u8>,
    scopes: Vec<Arc<Scope>>,
    has_signed_in: bool,
}

/// A role on some states and pools. Scopes never combine: one of them must allow all of what is asked.
pub struct Scope {
    pub grant: Grant,
    states: GlobSet,
    pools: GlobSet,
    revoked: AtomicBool,
}

impl Scope {
    pub fn new(grant: Grant) -> Result<Scope, String> {
        Role::try_from(grant.role).map_err(|_| "there is no such role")?;
        Ok(Scope { states: patterns(&grant.states)?, pools: patterns(&grant.pools)?, grant, revoked: false.into() })
    }

    pub fn revoke(&self) {
        self.revoked.store(true, Ordering::Relaxed);
    }

    fn has(&self, role: Role) -> bool {
        self.grant.role().includes(role)
    }

    fn covers_state(&self, state: &str) -> bool {
        self.states.is_empty() || self.states.is_match(state)
    }

    fn covers_pool(&self, pool: &str) -> bool {
        self.pools.is_empty() || self.pools.is_match(pool)
    }
}

impl Caller {
    pub fn of_token(scope: Arc<Scope>, hash: Vec<u8>) -> Caller {
        Caller { name: scope.grant.name.clone(), id: hash, scopes: vec![scope], has_signed_in: false }
    }

    pub fn signed_in(name: String, id: Vec<u8>, scopes: Vec<Arc<Scope>>) -> Caller {
        Caller { name, id, scopes, has_signed_in: true }
    }

    /// With the grants that it had when it submitted its run.
    pub fn of_principal(Principal { name, id, grants }: Principal) -> Result<Caller, String> {
        let scopes: Result<_, _> = grants.into_iter().map(|grant| Scope::new(grant).map(Arc::new)).collect();
        Ok(Caller::signed_in(name, id.into(), scopes?))
    }

    /// None for a static token, which the next leader finds by its name.
    pub fn principal(&self) -> Option<Principal> {
        self.has_signed_in.then(|| self.lasting_principal())
    }

    /// For what outlives even a static token.
    pub fn lasting_principal(&self) -> Principal {
        let grants = self.scopes.iter().map(|scope| scope.grant.clone()).collect();
        Principal { name: self.name.clone(), id: self.id.clone().into(), grants }
    }

    pub fn name(&self) -> &str {
        &self.name
    }

    /// All that a rule may know it by.
    pub fn names(&self) -> Vec<String> {
        let grants = self.scopes.iter().filter(|_| self.has_signed_in).map(|it| format!("grant:{}", it.grant.name));
        [self.name.clone()].into_iter().chain(grants).collect()
    }

    /// Tells it from an earlier token of the same name, and stays when an issuer's token is renewed.
    pub fn id(&self) -> &[u8] {
        &self.id
    }

    pub fn is(&self, other: &Caller) -> bool {
        self.id == other.id
    }

    /// All that it has on any state, the greatest first.
    pub fn roles(&self) -> Vec<Role> {
        Role::ALL.into_iter().filter(|role| self.scopes_with(*role).next().is_some()).collect()
    }

    /// For the record: the caller's name, which is proven, and the user's, which is only claimed.
    pub fn signature(&self, user: &str) -> String {
        let user: String = user.chars().filter(|c| !c.is_control()).take(100).collect();
        if user.is_empty() { self.name().into() } else { format!("{} ({user})", self.name()) }
    }

    pub fn is_revoked(&self) -> bool {
        self.scopes.iter().any(|scope| scope.revoked.load(Ordering::Relaxed))
    }

    /// Only of a static token. An issuer's token is checked when it is shown.
    pub fn has_expired(&self) -> bool {
        self.scopes.iter().any(|scope| scope.grant.expires_at.is_some_and(|end| end <= crate::now()))
    }

    pub fn is_worker(&self) -> bool {
        self.scopes_with(Role::Worker).next().is_some()
    }

    pub fn may(&self, role: Role, state: &str) -> bool {
        self.scopes_with(role).any(|scope| scope.covers_state(state))
    }

    pub fn may_use_pool(&self, role: Role, state: &str, pool: &str) -> bool {
        self.scopes_with(role).any(|scope| scope.covers_state(state) && scope.covers_pool(pool))
    }

    /// On any state.
    pub fn covers_pool(&self, role: Role, pool: &str) -> bool {
        self.scopes_with(role).any(|scope| scope.covers_pool(pool))
    }

    pub fn require(&self, role: Role) -> Result<(), Status> {
        if self.scopes_with(role).next().is_some() {
            return Ok(());
        }
        let own = self.roles().first().map_or("none".into(), |own| own.word());
        Err(self.denial(format_args!("has the role {own}, and this needs {}", role.word())))
    }

    pub fn require_on(&self, role: Role, state: &str) -> Result<(), Status> {
        self.require(role)?;
        if self.may(role, state) {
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

    pub fn require_pool(&self, role: Role, state: &str, pool: &str) -> Result<(), Status> {
        if self.may_use_pool(role, state, pool) { Ok(()) } else { Err(self.lacks_pool(pool)) }
    }

    pub fn lacks_pool(&self, pool: &str) -> Status {
        self.denial(format_args!("does not cover the pool {pool:?}"))
    }

    /// An admin with a scope could otherwise make a token without one.
    pub fn require_unscoped_admin(&self) -> Result<(), Status> {
        self.require(Role::Admin)?;
        let is_unscoped = self.scopes_with(Role::Admin).any(|it| it.states.is_empty() && it.pools.is_empty());
        if is_unscoped { Ok(()) } else { Err(self.denial(format_args!("has a scope, so it cannot manage tokens"))) }
    }

    pub fn denial(&self, reason: std::fmt::Arguments) -> Status {
        let message = format!("the token {:?} {reason}", self.name());
        tracing::info!(target: "audit", "refused: {message}");
        Status::permission_denied(message)
    }

    fn scopes_with(&self, role: Role) -> impl Iterator<Item = &Arc<Scope>> {
        self.scopes.iter().filter(move |scope| scope.has(role))
    }
}

pub fn patterns(texts: &[String]) -> Result<GlobSet, String> {
    let globs: Result<Vec<_>, _> = texts.iter().map(|text| Glob::new(text)).collect();
    globs.and_then(GlobSet::new).map_err(|error| error.to_string())
}
