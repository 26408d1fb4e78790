//! The blocks of the operator's file, and what must hold between them.

use std::collections::BTreeMap;
use std::path::Path;
use std::sync::Arc;
use std::time::Duration;

use anyhow::{Context, Result};
use base64::prelude::{BASE64_STANDARD, Engine};
use hectare_proto::cluster::{Grant, Role};
use jsonwebtoken::Algorithm;
use serde::Deserialize;

use super::reader::Reader;
use super::{
    Check, ClaimGrant, ClaimPattern, Client, Event, Identity, Issuer, Policy, Rule, Webhook, check_url, http_client,
};
use crate::caller::{Scope, patterns};
use crate::states::check_name;

const CHECK_TIMEOUT: Duration = Duration::from_secs(300);
const TOKEN_LIFETIME: Duration = Duration::from_secs(900);
const WEBHOOK_TIMEOUT: Duration = Duration::from_secs(15);
const SHORTEST_KEY: usize = 16;

#[derive(Deserialize)]
#[serde(untagged, expecting = "expected a string or a list of strings")]
enum Texts {
    One(String),
    Many(Vec<String>),
}

pub fn read(path: &Path) -> Result<Policy> {
    let text = std::fs::read_to_string(path).with_context(|| format!("cannot read {}", path.display()))?;
    let text = text.trim_start_matches('\u{feff}');
    let body = hcl::edit::parser::parse_body(text);
    let body = body.map_err(|it| anyhow::anyhow!("{}:{}: {}", path.display(), it.location().line(), it.message()))?;
    let mut file = Reader::of_file(path, text, &body);
    let issuers = file.named_blocks("issuer", issuer)?;
    let policy = Policy {
        grants: file.named_blocks("grant", |name, block| grant(name, block, &issuers))?,
        rules: file.named_blocks("rule", rule)?,
        identity: file.single_block("identity", identity)?,
        webhooks: file.named_blocks("webhook", webhook)?,
        issuers,
    };
    check_whole(&policy).map_err(|cause| file.error(cause))?;
    file.finish().map(|()| policy)
}

fn issuer(name: String, block: &mut Reader) -> Result<Issuer> {
    let secret = block.file("client_secret_file")?.map(|secret| String::from_utf8_lossy(&secret).trim().to_owned());
    let scopes = block.value("scopes")?.unwrap_or_else(|| ["openid", "email", "profile"].map(String::from).into());
    let client = block.value("client_id")?.map(|id| Client { id, secret, scopes });
    let mut audiences = block.optional("audience", Texts::some)?.unwrap_or_default();
    audiences.extend(client.iter().map(|client| client.id.clone()));
    let issuer = Issuer {
        url: block.required("url", url)?,
        algorithms: block.optional("algorithms", algorithms)?.unwrap_or(vec![Algorithm::RS256, Algorithm::ES256]),
        name_claim: block.value("name_claim")?.unwrap_or("sub".into()),
        keys_url: block.optional("keys_url", url)?,
        authority: authority(block)?,
        token_file: block.path("token_file")?,
        name,
        audiences,
        client,
    };
    match () {
        () if issuer.audiences.is_empty() => Err(block.error("an issuer needs an audience or a client_id")),
        () if issuer.name == "grant" => {
            Err(block.error("no issuer can be named \"grant\", since rules name grants so"))
        }
        () => Ok(issuer),
    }
}

fn grant(name: String, block: &mut Reader, issuers: &[Issuer]) -> Result<ClaimGrant> {
    let known_issuer = |given: String| match issuers.iter().any(|issuer| issuer.name == given) {
        true => Ok(given),
        false => Err(format!("there is no issuer {given:?}")),
    };
    let role =
        |word: String| Role::named(&word).ok_or("it is view, approve, read, plan, apply, admin or worker".into());
    let grant = Grant {
        name,
        role: block.required("role", role)?.into(),
        states: block.optional("states", Texts::some)?.unwrap_or_default(),
        pools: block.optional("pools", Texts::some)?.unwrap_or_default(),
        expires_at: None,
    };
    Ok(ClaimGrant {
        issuer: block.required("issuer", known_issuer)?,
        claims: block.required("claims", claims)?,
        scope: Arc::new(Scope::new(grant).map_err(|cause| block.error(cause))?),
    })
}

fn claims(given: BTreeMap<String, Texts>) -> Result<Vec<ClaimPattern>, String> {
    if given.is_empty() {
        return Err("it needs at least one, since anyone may have a token of a public issuer".into());
    }
    let pattern = |(claim, texts): (String, Texts)| {
        let texts = texts.some()?;
        Ok(ClaimPattern { claim, patterns: patterns(&texts)?, texts })
    };
    given.into_iter().map(pattern).collect()
}

fn rule(name: String, block: &mut Reader) -> Result<Arc<Rule>> {
    let rule = Rule {
        name,
        states: block.required("states", |texts: Texts| patterns(&texts.some()?))?,
        approvals: block.value("approvals")?.unwrap_or(0),
        approvers: block.optional("approvers", |texts: Texts| patterns(&texts.some()?))?,
        editors: block.patterns("editors")?.unwrap_or_default(),
        emergency: block.patterns("emergency")?.unwrap_or_default(),
        plan_pool: block.optional("plan_pool", pool)?,
        apply_pool: block.optional("apply_pool", pool)?,
        providers: block.optional("providers", |texts: Vec<String>| patterns(&texts).map(|_| texts))?,
        allows_provisioners: block.value("provisioners")?.unwrap_or(true),
        forward_env: block.patterns("forward_env")?.unwrap_or_default(),
        checks: block.named_blocks("check", check)?,
    };
    if rule.approvers.is_some() && rule.approvals == 0 {
        return Err(block.error("the rule has approvers, and asks for no approvals"));
    }
    Ok(Arc::new(rule))
}

fn check(name: String, block: &mut Reader) -> Result<Check> {
    Ok(Check {
        name,
        command: block.required("command", |words: Vec<String>| Texts::Many(words).some())?,
        pool: block.required("pool", pool)?,
        timeout: block.duration("timeout")?.unwrap_or(CHECK_TIMEOUT),
        is_advisory: block.value("advisory")?.unwrap_or(false),
    })
}

fn identity(block: &mut Reader) -> Result<Identity> {
    Ok(Identity {
        url: block.required("url", url)?.trim_end_matches('/').into(),
        audiences: block.required("audience", Texts::some)?,
        lifetime: block.duration("lifetime")?.unwrap_or(TOKEN_LIFETIME),
        file_variables: block.optional("file_variables", variables)?.unwrap_or_default(),
        token_variables: block.optional("token_variables", variables)?.unwrap_or_default(),
    })
}

fn webhook(name: String, block: &mut Reader) -> Result<Webhook> {
    let secret = block.file("secret_file")?.ok_or_else(|| block.error("the argument secret_file is missing"))?;
    let secret = secret.trim_ascii();
    let key =
        secret.strip_prefix(b"whsec_").map_or(Some(secret.into()), |encoded| BASE64_STANDARD.decode(encoded).ok());
    let weak = format!("secret_file must hold at least {SHORTEST_KEY} bytes, or whsec_ and as many in base64");
    let event = |word: &String| {
        let known = Event::ALL.into_iter().find(|event| event.word() == word);
        known.ok_or_else(|| format!("there is no event {word:?}, only {}", Event::ALL.map(Event::word).join(", ")))
    };
    Ok(Webhook {
        name,
        key: key.filter(|key: &Vec<u8>| key.len() >= SHORTEST_KEY).ok_or_else(|| block.error(weak))?,
        url: block
            .required("url", |text| url(text).map_err(|_| "it must be a URL that starts with https://".into()))?,
        events: block
            .optional("events", |texts: Texts| texts.some()?.iter().map(event).collect())?
            .unwrap_or(Event::ALL.into()),
        states: block.optional("states", |texts: Texts| patterns(&texts.some()?))?,
        http: http_client(authority(block)?.as_deref(), WEBHOOK_TIMEOUT).map_err(|error| block.error(error))?,
    })
}

fn authority(block: &mut Reader) -> Result<Option<Vec<u8>>> {
    let has_certificate = |pem: &Vec<u8>| reqwest::Certificate::from_pem_bundle(pem).is_ok_and(|all| !all.is_empty());
    let pem = block.file("ca_file")?;
    if pem.iter().all(has_certificate) { Ok(pem) } else { Err(block.error("ca_file holds no certificate in PEM")) }
}

fn check_whole(policy: &Policy) -> Result<(), String> {
    if policy.issuers.iter().filter(|issuer| issuer.client.is_some()).count() > 1 {
        return Err("only one issuer can have a client_id, since people sign in through that one".into());
    }
    if let Some(issuer) = policy.issuers.iter().find(|it| policy.identity.iter().any(|own| own.url == it.url)) {
        return Err(format!("the issuer {:?} is this cluster's own, so a run's code could sign in", issuer.name));
    }
    let is_for_applies = |pool: &String| policy.rules.iter().any(|rule| rule.apply_pool.as_ref() == Some(pool));
    let mut check_pools = policy.rules.iter().flat_map(|rule| &rule.checks).map(|check| &check.pool);
    if let Some(pool) = check_pools.find(|pool| is_for_applies(pool)) {
        return Err(format!("the pool {pool:?} is named for checks and for applies, whose code could sway the checks"));
    }
    match policy.rules.iter().flat_map(|rule| &rule.plan_pool).find(|pool| policy.is_reserved(pool)) {
        Some(pool) => Err(format!("the pool {pool:?} is named for plans, and takes only applies or checks")),
        None => Ok(()),
    }
}

fn url(text: String) -> Result<String, String> {
    check_url(&text).map(|()| text)
}

fn pool(name: String) -> Result<String, String> {
    check_name("pool", &name).map_err(|error| error.to_string()).map(|()| name)
}

fn variables(names: Vec<String>) -> Result<Vec<String>, String> {
    match names.iter().find(|name| name.is_empty() || name.contains(['=', '\0'])) {
        Some(name) => Err(format!("{name:?} cannot be the name of a variable")),
        None => Ok(names),
    }
}

/// With a shared secret as the algorithm, the public key would do to forge a token.
fn algorithms(names: Texts) -> Result<Vec<Algorithm>, String> {
    let known = |name: &String| name.parse().ok().filter(|_| !name.starts_with("HS"));
    let algorithm = |name| known(&name).ok_or_else(|| format!("{name} is no algorithm with a public key"));
    names.some()?.into_iter().map(algorithm).collect()
}

impl Texts {
    /// An empty list could be read as all or as none.
    fn some(self) -> Result<Vec<String>, String> {
        match self {
            Texts::One(text) => Ok(vec![text]),
            Texts::Many(texts) if texts.is_empty() => Err("the list must not be empty".into()),
            Texts::Many(texts) => Ok(texts),
        }
    }
}
