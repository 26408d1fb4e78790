//! The operator's file, `--config`: who may sign in, the rules that gate changes, and webhooks. No submitter has a say in it.
//!
//! `file` reads it into a [`Policy`], and [`Gate`] is what its rules ask of one run. Every decision takes the policy that is
//! in force at that moment, so a rule that is added also stops the runs that are waiting.

mod file;
mod gate;
mod reader;

use std::path::PathBuf;
use std::sync::{Arc, Mutex};
use std::time::Duration;

use anyhow::Context;
pub use gate::{Gate, Phase};
use globset::GlobSet;
use jsonwebtoken::Algorithm;
use tokio::signal::unix::{SignalKind, signal};

use crate::caller::Scope;
use crate::lock;

/// Without a file, its policy is empty.
pub struct PolicyFile {
    path: Option<PathBuf>,
    current: Mutex<Arc<Policy>>,
}

#[derive(Default)]
pub struct Policy {
    pub issuers: Vec<Issuer>,
    pub grants: Vec<ClaimGrant>,
    pub identity: Option<Identity>,
    pub webhooks: Vec<Webhook>,
    rules: Vec<Arc<Rule>>,
}

#[derive(Clone, PartialEq)]
pub struct Issuer {
    pub name: String,
    pub url: String,
    pub audiences: Vec<String>,
    pub algorithms: Vec<Algorithm>,
    pub name_claim: String,
    /// In place of the one that discovery gives.
    pub keys_url: Option<String>,
    /// The contents of `ca_file`.
    pub authority: Option<Vec<u8>>,
    /// Holds what the coordinator shows to read the keys, as Kubernetes asks.
    pub token_file: Option<PathBuf>,
    /// People sign in through the issuer that has one.
    pub client: Option<Client>,
}

#[derive(Clone, PartialEq)]
pub struct Client {
    pub id: String,
    pub secret: Option<String>,
    pub scopes: Vec<String>,
}

/// A `grant` block.
pub struct ClaimGrant {
    pub issuer: String,
    /// All must match.
    pub claims: Vec<ClaimPattern>,
    pub scope: Arc<Scope>,
}

pub struct ClaimPattern {
    /// A name, or a JSON pointer.
    pub claim: String,
    pub patterns: GlobSet,
    texts: Vec<String>,
}

/// The `identity` block: how runs' tokens are made.
pub struct Identity {
    pub url: String,
    pub audiences: Vec<String>,
    pub lifetime: Duration,
    pub file_variables: Vec<String>,
    pub token_variables: Vec<String>,
}

pub struct Rule {
    pub name: String,
    states: GlobSet,
    approvals: usize,
    /// Without these, anyone with the role may approve.
    approvers: Option<GlobSet>,
    editors: GlobSet,
    emergency: GlobSet,
    plan_pool: Option<String>,
    apply_pool: Option<String>,
    providers: Option<Vec<String>>,
    allows_provisioners: bool,
    forward_env: GlobSet,
    checks: Vec<Check>,
}

pub struct Check {
    pub name: String,
    pub command: Vec<String>,
    pub pool: String,
    pub timeout: Duration,
    pub is_advisory: bool,
}

pub struct Webhook {
    pub name: String,
    /// It may hold a secret, so no message has it.
    pub url: String,
    pub key: Vec<u8>,
    pub events: Vec<Event>,
    /// Without these, it is for all states.
    pub states: Option<GlobSet>,
    pub http: reqwest::Client,
}

/// What a webhook can be told of.
#[derive(Clone, Copy, PartialEq, Eq)]
pub enum Event {
    Drift,
    WatchFailure,
    Approval,
    Failure,
    Doubt,
}

impl Event {
    const ALL: [Event; 5] = [Event::Drift, Event::WatchFailure, Event::Approval, Event::Failure, Event::Doubt];

    pub fn word(self) -> &'static str {
        match self {
            Event::Drift => "drift",
            Event::WatchFailure => "watch_failed",
            Event::Approval => "awaiting_approval",
            Event::Failure => "run_failed",
            Event::Doubt => "doubt",
        }
    }
}

impl PolicyFile {
    pub fn open(path: Option<PathBuf>) -> anyhow::Result<Arc<PolicyFile>> {
        let policy = path.as_deref().map(file::read).transpose()?.unwrap_or_default();
        Ok(Arc::new(PolicyFile { path, current: Mutex::new(Arc::new(policy)) }))
    }

    pub fn current(&self) -> Arc<Policy> {
        lock(&self.current).clone()
    }

    /// A file with a mistake leaves the policy as it is.
    pub fn reload_on_hangups(self: &Arc<Self>) -> anyhow::Result<()> {
        let mut hangups = signal(SignalKind::hangup()).context("cannot catch SIGHUP")?;
        let file = self.clone();
        tokio::spawn(async move {
            while let Some((path, ())) = file.path.as_deref().zip(hangups.recv().await) {
                match file::read(path) {
                    Ok(policy) => file.replace(policy),
                    Err(error) => tracing::error!("the old rules stay in force: {error:#}"),
                }
            }
        });
        Ok(())
    }

    /// Whoever has signed in by a grant that is changed or gone must show their token again.
    fn replace(&self, mut new: Policy) {
        let mut current = lock(&self.current);
        for old in &current.grants {
            let has_same_issuer = current.issuer(&old.issuer) == new.issuer(&old.issuer);
            match new.grants.iter_mut().find(|grant| has_same_issuer && grant.is_same(old)) {
                Some(grant) => grant.scope = old.scope.clone(),
                None => old.scope.revoke(),
            }
        }
        *current = Arc::new(new);
        tracing::info!(target: "audit", "the rules have been reloaded");
    }
}

impl Policy {
    /// What all rules that match any of these states ask.
    pub fn gate<'a>(&self, states: impl IntoIterator<Item = &'a str>) -> Gate {
        let states = Vec::from_iter(states);
        let matching = self.rules.iter().filter(|rule| states.iter().any(|state| rule.states.is_match(state)));
        Gate { rules: matching.cloned().collect(), reserved_pools: self.reserved_pools().cloned().collect() }
    }

    /// Such a pool takes only the applies or the checks of its rules.
    pub fn is_reserved(&self, pool: &str) -> bool {
        self.reserved_pools().any(|reserved| reserved == pool)
    }

    fn reserved_pools(&self) -> impl Iterator<Item = &String> {
        self.rules.iter().flat_map(|rule| rule.apply_pool.iter().chain(rule.checks.iter().map(|check| &check.pool)))
    }

    fn issuer(&self, name: &str) -> Option<&Issuer> {
        self.issuers.iter().find(|issuer| issuer.name == name)
    }
}

impl ClaimGrant {
    fn is_same(&self, other: &ClaimGrant) -> bool {
        let texts =
            |grant: &ClaimGrant| Vec::from_iter(grant.claims.iter().map(|it| (it.claim.clone(), it.texts.clone())));
        self.issuer == other.issuer && self.scope.grant == other.scope.grant && texts(self) == texts(other)
    }
}

/// Keys and tokens must not cross a network in the clear.
pub fn check_url(text: &str) -> Result<(), String> {
    let url = url::Url::parse(text).map_err(|error| format!("{text:?} is no URL: {error}"))?;
    let is_loopback = match url.host() {
        Some(url::Host::Ipv4(address)) => address.is_loopback(),
        Some(url::Host::Ipv6(address)) => address.is_loopback(),
        host => host == Some(url::Host::Domain("localhost")),
    };
    match url.scheme() {
        "https" => Ok(()),
        "http" if is_loopback => Ok(()),
        _ => Err(format!("{text:?} must start with https://")),
    }
}

/// It follows no redirect, since only the operator says where the coordinator connects. `authority` is in PEM.
pub fn http_client(authority: Option<&[u8]>, timeout: Duration) -> reqwest::Result<reqwest::Client> {
    let builder = reqwest::Client::builder().timeout(timeout).redirect(reqwest::redirect::Policy::none());
    let certificates = reqwest::Certificate::from_pem_bundle(authority.unwrap_or_default())?;
    certificates.into_iter().fold(builder, reqwest::ClientBuilder::add_root_certificate).build()
}
