//! AWS's credential chain. A source that is set up and fails is an error: the next one would be another identity.
//!
//! `aws-config` is not used, since it takes the instance's role when a shared file is unreadable or lacks the profile.

use std::sync::Arc;

use reqsign_aws_v4::{
    AssumeRoleCredentialProvider, AssumeRoleWithWebIdentityCredentialProvider, Credential, ECSCredentialProvider,
    RequestSigner, StaticCredentialProvider,
};
use reqsign_core::{Context, Error, ProvideCredential, Signer, SigningCredential};
use tokio::sync::Mutex;

use super::login;
use super::shared_files::{DEFAULT_PROFILE, Section, SharedFiles};
use super::sources::{self, invalid, required};
use crate::Settings;

type Result<T, E = Error> = std::result::Result<T, E>;

const SESSION_NAME: &str = "hectare";
const PROFILES_IN_A_CHAIN: usize = 20;

/// One chain for all services, asked again only when its answer is about to expire.
#[derive(Clone)]
pub struct Shared(Arc<(Chain, Mutex<Option<Credential>>)>);

pub struct Chain {
    files: Arc<SharedFiles>,
    issuers: Issuers,
    /// `access_key` and `secret_key`.
    given: Option<Credential>,
    /// The backend's own `profile` comes before the environment's keys.
    names_profile: bool,
    web_identity: Option<AssumeRoleWithWebIdentityCredentialProvider>,
    role: Option<Role>,
}

/// The services that hand out credentials.
pub struct Issuers {
    pub sts: Sts,
    /// The SSO portal's URL, if it is not the usual one.
    pub sso_url: Option<String>,
    pub sign_in_url: String,
}

#[derive(Clone)]
pub struct Sts {
    pub url: String,
    pub region: String,
}

#[derive(Clone, Default)]
struct Role {
    arn: String,
    session_name: Option<String>,
    external_id: Option<String>,
    seconds: Option<u32>,
    policy: Option<String>,
    policy_arns: Vec<String>,
    tags: Vec<(String, String)>,
}

impl Shared {
    pub fn new(chain: Chain) -> Shared {
        Shared(Arc::new((chain, Mutex::new(None))))
    }
}

impl std::fmt::Debug for Shared {
    fn fmt(&self, out: &mut std::fmt::Formatter) -> std::fmt::Result {
        out.write_str("AWS credentials")
    }
}

impl ProvideCredential for Shared {
    type Credential = Credential;

    async fn provide_credential(&self, context: &Context) -> Result<Option<Credential>> {
        let (chain, last) = &*self.0;
        let mut last = last.lock().await;
        if !last.is_valid() {
            let source = chain.source(context).await?;
            *last = Some(match &chain.role {
                Some(role) => chain.issuers.sts.assume(context, role.clone(), source).await?,
                None => source,
            });
        }
        Ok(last.clone())
    }
}

impl Chain {
    pub fn new(settings: &Settings, files: Arc<SharedFiles>, issuers: Issuers) -> Result<Chain, String> {
        let given = match (settings.text("access_key"), settings.text("secret_key")) {
            (Some(access_key_id), Some(secret_access_key)) => Some(Credential {
                access_key_id,
                secret_access_key,
                session_token: settings.text("token"),
                expires_in: None,
            }),
            (None, None) => None,
            _ => return Err("Give both an access_key and a secret_key, or neither.".into()),
        };
        let web_identity = web_identity(settings, &issuers.sts)?;
        let role = role(settings)?;
        Ok(Chain { files, issuers, given, names_profile: settings.text("profile").is_some(), web_identity, role })
    }

    async fn source(&self, context: &Context) -> Result<Credential> {
        if let Some(web_identity) = &self.web_identity {
            return required(web_identity, context, "assume_role_with_web_identity").await;
        }
        if let Some(given) = &self.given {
            return Ok(given.clone());
        }
        if !self.names_profile {
            if let Some(found) = sources::of_environment(context) {
                return Ok(found);
            }
            if context.env_var("AWS_WEB_IDENTITY_TOKEN_FILE").is_some() {
                return required(&self.issuers.sts.web_identity(), context, "AWS_WEB_IDENTITY_TOKEN_FILE").await;
            }
        }
        if let Some(problem) = &self.files.unreadable {
            return Err(Error::config_invalid(problem.clone()));
        }
        let profile = self.files.chosen_profile();
        match (self.of_profile(context, profile).await?, &self.files.skipped_line) {
            (Some(found), _) => Ok(found),
            (None, Some(line)) => Err(invalid(profile, &format!("has no credentials, and {line} is not understood"))),
            (None, None) if profile.name != DEFAULT_PROFILE && profile.get("region").is_none() => Err(empty(profile)),
            (None, None) => sources::of_machine(context).await,
        }
    }

    /// Follows `source_profile` to a profile with credentials of its own, then assumes each role on the way back.
    async fn of_profile<'a>(&'a self, context: &Context, mut profile: Section<'a>) -> Result<Option<Credential>> {
        let sts = &self.issuers.sts;
        let mut roles = Vec::new();
        let mut credential = loop {
            if let Some(keys) = sources::keys_of(profile)?.filter(|_| !roles.is_empty()) {
                break keys;
            }
            let Some(role) = role_of(profile)? else {
                match self.own_credentials(context, profile).await? {
                    Some(found) => break found,
                    None if roles.is_empty() => return Ok(None),
                    None => return Err(empty(profile)),
                }
            };
            if let Some(file) = profile.get("web_identity_token_file") {
                let provider = sts.web_identity().with_role_arn(role.arn).with_web_identity_token_file(file);
                let provider = provider.with_role_session_name(role.session_name.unwrap_or(SESSION_NAME.into()));
                break required(&provider, context, "web_identity_token_file").await?;
            }
            roles.push(role);
            match profile.get("source_profile").filter(|source| *source != profile.name) {
                _ if roles.len() > PROFILES_IN_A_CHAIN => return Err(invalid(profile, "is part of a cycle")),
                Some(_) if profile.get("credential_source").is_some() => {
                    return Err(invalid(profile, "has both a source_profile and a credential_source"));
                }
                Some(source) => profile = self.files.section("profile", source),
                None => {
                    let own = self.own_credentials(context, profile).await?;
                    break own.ok_or_else(|| invalid(profile, "has no credentials to assume its role_arn with"))?;
                }
            }
        };
        for role in roles.into_iter().rev() {
            credential = sts.assume(context, role, credential).await?;
        }
        Ok(Some(credential))
    }

    async fn own_credentials(&self, context: &Context, profile: Section<'_>) -> Result<Option<Credential>> {
        let sso_keys = ["sso_session", "sso_start_url", "sso_account_id", "sso_role_name"];
        let found = if let Some(keys) = sources::keys_of(profile)? {
            keys
        } else if let Some(source) = profile.get("credential_source") {
            of_credential_source(context, profile, source).await?
        } else if sso_keys.iter().any(|key| profile.get(key).is_some()) {
            sources::of_sso(context, &self.files, profile, self.issuers.sso_url.as_deref()).await?
        } else if let Some(session) = profile.get("login_session") {
            login::credentials(context, session, &self.issuers.sign_in_url).await?
        } else if let Some(command) = profile.get("credential_process") {
            sources::of_process(command).await?
        } else {
            return Ok(None);
        };
        Ok(Some(found))
    }
}

impl Sts {
    async fn assume(&self, context: &Context, role: Role, source: Credential) -> Result<Credential> {
        let mut keys = StaticCredentialProvider::new(&source.access_key_id, &source.secret_access_key);
        if let Some(token) = &source.session_token {
            keys = keys.with_session_token(token);
        }
        let signer = Signer::new(context.clone(), keys, RequestSigner::new("sts", &self.region));
        let provider = AssumeRoleCredentialProvider::new(role.arn.clone(), signer)
            .with_region(self.region.clone())
            .with_sts_endpoint(&self.url)
            .with_role_session_name(role.session_name.unwrap_or(SESSION_NAME.into()));
        let provider = role.external_id.into_iter().fold(provider, |it, id| it.with_external_id(id));
        let provider = role.seconds.into_iter().fold(provider, |it, seconds| it.with_duration_seconds(seconds));
        let provider = role.policy.into_iter().fold(provider, |it, policy| it.with_policy(policy));
        let provider = non_empty(role.policy_arns).fold(provider, |it, arns| it.with_policy_arns(arns));
        let provider = non_empty(role.tags).fold(provider, |it, tags| it.with_tags(tags));
        required(&provider, context, &format!("the role {}", role.arn)).await
    }

    /// Unless told otherwise, it takes the role and the token from the environment.
    fn web_identity(&self) -> AssumeRoleWithWebIdentityCredentialProvider {
        AssumeRoleWithWebIdentityCredentialProvider::new().with_region(self.region.clone()).with_sts_endpoint(&self.url)
    }
}

async fn of_credential_source(context: &Context, profile: Section<'_>, source: &str) -> Result<Credential> {
    match source {
        "Environment" => sources::of_environment(context).ok_or_else(|| invalid(profile, "needs AWS_ACCESS_KEY_ID")),
        "EcsContainer" => required(&ECSCredentialProvider::new(), context, source).await,
        "Ec2InstanceMetadata" => sources::of_instance(context).await,
        _ => Err(invalid(profile, "has an unknown credential_source")),
    }
}

fn role(settings: &Settings) -> Result<Option<Role>, String> {
    if settings.given("assume_role").is_some() {
        return Ok(Some(Role {
            arn: settings.required("assume_role.role_arn")?,
            session_name: settings.text("assume_role.session_name"),
            external_id: settings.text("assume_role.external_id"),
            seconds: seconds(settings, "assume_role.duration")?,
            policy: settings.text("assume_role.policy"),
            policy_arns: settings.list("assume_role.policy_arns"),
            tags: settings.map("assume_role.tags").into_iter().collect(),
        }));
    }
    let seconds = settings.number("assume_role_duration_seconds")?.map(|it| it.try_into().unwrap_or(u32::MAX));
    Ok(settings.text("role_arn").map(|arn| Role {
        arn,
        session_name: settings.text("session_name"),
        external_id: settings.text("external_id"),
        seconds,
        policy: settings.text("assume_role_policy"),
        policy_arns: settings.list("assume_role_policy_arns"),
        tags: settings.map("assume_role_tags").into_iter().collect(),
    }))
}

fn role_of(profile: Section<'_>) -> Result<Option<Role>> {
    let Some(arn) = profile.get("role_arn") else {
        let needs_role = ["source_profile", "credential_source", "web_identity_token_file"];
        let stray = needs_role.into_iter().find(|key| profile.get(key).is_some());
        return stray.map_or(Ok(None), |key| Err(invalid(profile, &format!("has a {key} but no role_arn"))));
    };
    if profile.get("mfa_serial").is_some() {
        return Err(invalid(profile, "has an mfa_serial, and hectare asks for no code"));
    }
    let seconds = profile.get("duration_seconds").map(str::parse).transpose();
    Ok(Some(Role {
        arn: arn.into(),
        session_name: profile.get("role_session_name").map(String::from),
        external_id: profile.get("external_id").map(String::from),
        seconds: seconds.map_err(|_| invalid(profile, "has a duration_seconds that is not a number"))?,
        ..Role::default()
    }))
}

fn web_identity(settings: &Settings, sts: &Sts) -> Result<Option<AssumeRoleWithWebIdentityCredentialProvider>, String> {
    if settings.given("assume_role_with_web_identity").is_none() {
        return Ok(None);
    }
    let name = |member: &str| format!("assume_role_with_web_identity.{member}");
    let provider = sts.web_identity().with_role_arn(settings.required(&name("role_arn"))?);
    let provider = provider.with_role_session_name(settings.text(&name("session_name")).unwrap_or(SESSION_NAME.into()));
    let provider = match settings.text(&name("web_identity_token")) {
        Some(token) => provider.with_subject_token(token),
        None => provider.with_web_identity_token_file(settings.required(&name("web_identity_token_file"))?),
    };
    let provider =
        seconds(settings, &name("duration"))?.into_iter().fold(provider, |it, n| it.with_duration_seconds(n));
    let provider = settings.text(&name("policy")).into_iter().fold(provider, |it, policy| it.with_policy(policy));
    Ok(Some(non_empty(settings.list(&name("policy_arns"))).fold(provider, |it, arns| it.with_policy_arns(arns))))
}

fn seconds(settings: &Settings, argument: &str) -> Result<Option<u32>, String> {
    let parse = |text: String| text.parse::<jiff::SignedDuration>().ok()?.as_secs().try_into().ok();
    let invalid = || format!("The {argument} must be a duration such as 1h30m.");
    settings.text(argument).map(|text| parse(text).ok_or_else(invalid)).transpose()
}

fn non_empty<T>(list: Vec<T>) -> impl Iterator<Item = Vec<T>> {
    (!list.is_empty()).then_some(list).into_iter()
}

fn empty(profile: Section<'_>) -> Error {
    invalid(profile, if profile.exists() { "has no credentials" } else { "does not exist" })
}
