//! Sign-in by OpenID Connect: checks an issuer's token, and gives it the grants that its claims match.
//!
//! `provider` speaks to one issuer, and `login` gets a person a token from it.

mod login;
mod provider;

use std::sync::{Arc, Mutex};

use jsonwebtoken::errors::ErrorKind;
use jsonwebtoken::{Validation, decode, decode_header};
use provider::Provider;
use serde_json::Value;
use sha2::{Digest, Sha256};
use tonic::Status;

use crate::caller::Caller;
use crate::lock;
use crate::policy::{ClaimPattern, Issuer, Policy, PolicyFile};

/// For the clocks of the issuer and the coordinator, in seconds.
const LEEWAY: u64 = 30;
const LONGEST_NAME: usize = 255;

pub struct SignIn {
    policy: Arc<PolicyFile>,
    providers: Mutex<Vec<Arc<Provider>>>,
}

impl SignIn {
    pub fn new(policy: Arc<PolicyFile>) -> SignIn {
        SignIn { policy, providers: Mutex::default() }
    }

    /// Gives none for what is no token of a known issuer. Two blocks may have one issuer, with different audiences.
    pub async fn identify(&self, token: &str) -> Option<Result<Caller, Status>> {
        let claimed: Value = jsonwebtoken::dangerous::insecure_decode_claims(token).ok()?;
        let policy = self.policy.current();
        let mut outcome = None;
        for issuer in policy.issuers.iter().filter(|issuer| claimed["iss"] == issuer.url) {
            match self.verify(issuer, token).await.and_then(|claims| caller_of(&policy, issuer, &claims)) {
                Ok(caller) => return Some(Ok(caller)),
                refused => outcome = Some(refused),
            }
        }
        outcome
    }

    /// Gives the claims.
    async fn verify(&self, issuer: &Issuer, token: &str) -> Result<Value, Status> {
        let refuse = |why: &str| Status::unauthenticated(format!("the token of the issuer {:?} {why}", issuer.name));
        let header = decode_header(token).ok().filter(|header| issuer.algorithms.contains(&header.alg));
        let header = header.ok_or_else(|| refuse("is not signed with one of its algorithms"))?;
        let mut validation = Validation::new(header.alg);
        validation.set_required_spec_claims(&["exp", "iss", "aud", "sub"]);
        validation.set_issuer(&[&issuer.url]);
        validation.set_audience(&issuer.audiences);
        validation.validate_nbf = true;
        validation.leeway = LEEWAY;
        let provider = self.provider(issuer)?;
        for may_be_stale in [true, false] {
            for key in provider.keys(header.kid.as_deref(), may_be_stale).await? {
                match decode::<Value>(token, &key, &validation).map_err(|error| error.into_kind()) {
                    Ok(verified) => return Ok(verified.claims),
                    Err(ErrorKind::ExpiredSignature) => return Err(refuse("has expired")),
                    Err(ErrorKind::ImmatureSignature) => return Err(refuse("is not valid yet")),
                    Err(ErrorKind::InvalidAudience) => return Err(refuse("is for another audience")),
                    Err(ErrorKind::MissingRequiredClaim(name)) => {
                        return Err(refuse(&format!("lacks the claim {name}")));
                    }
                    Err(_) => {}
                }
            }
        }
        Err(refuse("is not signed by any of its keys"))
    }

    /// What was fetched for an issuer is dropped when its block changes.
    fn provider(&self, issuer: &Issuer) -> Result<Arc<Provider>, Status> {
        let mut providers = lock(&self.providers);
        if let Some(known) = providers.iter().find(|known| known.issuer == *issuer) {
            return Ok(known.clone());
        }
        let new = Arc::new(Provider::new(issuer.clone())?);
        providers.retain(|known| known.issuer.name != issuer.name);
        providers.push(new.clone());
        Ok(new)
    }
}

fn caller_of(policy: &Policy, issuer: &Issuer, claims: &Value) -> Result<Caller, Status> {
    let is_name = |name: &&str| (1..=LONGEST_NAME).contains(&name.len()) && !name.chars().any(char::is_control);
    let name = claim(claims, &issuer.name_claim).and_then(Value::as_str).filter(is_name);
    let no_name = || format!("the token of the issuer {:?} has no usable claim {}", issuer.name, issuer.name_claim);
    let name = format!("{}:{}", issuer.name, name.ok_or_else(|| Status::unauthenticated(no_name()))?);
    let grants = policy.grants.iter().filter(|grant| grant.issuer == issuer.name);
    let matching = grants.filter(|grant| grant.claims.iter().all(|pattern| is_match(pattern, claims)));
    let scopes = Vec::from_iter(matching.map(|grant| grant.scope.clone()));
    if scopes.is_empty() {
        return Err(Status::permission_denied(format!("no grant matches the claims of {name:?}")));
    }
    let id = Sha256::digest(serde_json::json!([issuer.url, claims["sub"], name]).to_string());
    Ok(Caller::signed_in(name, id.to_vec(), scopes))
}

/// An address that the issuer has not verified is whatever its user has typed.
fn claim<'a>(claims: &'a Value, name: &str) -> Option<&'a Value> {
    let is_unverified = name == "email" && (claims["email_verified"] == false || claims["email_verified"] == "false");
    if name.starts_with('/') { claims.pointer(name) } else { claims.get(name).filter(|_| !is_unverified) }
}

/// A list, such as `groups`, matches if any of its elements does.
fn is_match(pattern: &ClaimPattern, claims: &Value) -> bool {
    let matches = |value: &Value| match value {
        Value::String(text) => pattern.patterns.is_match(text),
        Value::Bool(_) | Value::Number(_) => pattern.patterns.is_match(value.to_string()),
        _ => false,
    };
    claim(claims, &pattern.claim)
        .is_some_and(|value| matches(value) || value.as_array().is_some_and(|all| all.iter().any(matches)))
}
