//! AWS's credential chain. A source that is set up and fails is an error: the next one would be another identity.

use std::sync::Arc;

use reqsign_aws_v4::{
    AssumeRoleCredentialProvider, AssumeRoleWithWebIdentityCredentialProvider, Credential, ECSCredentialProvider,
    EnvCredentialProvider, IMDSv2CredentialProvider, ProcessCredentialProvider, Profile, RequestSigner,
    SSOCredentialProvider, SharedConfig, StaticCredentialProvider,
};
use reqsign_core::{Context, Error, ProvideCredential, Signer, SigningCredential};
use tokio::sync::Mutex;

use crate::Settings;
use crate::remote::signing::explain;

type Result<T, E = Error> = std::result::Result<T, E>;

const SESSION_NAME: &str = "hectare";
const PROFILES_IN_A_CHAIN: usize = 20;

/// One chain for all services, asked again only when its answer is about to expire.
#[derive(Clone)]
pub struct Shared(Arc<(Chain, Mutex<Option<Credential>>)>);

pub struct Chain {
    sts: Sts,
    /// `access_key` and `secret_key`.
    given: Option<Credential>,
    /// The backend's own `profile` comes before the environment's keys.
    names_profile: bool,
    web_identity: Option<AssumeRoleWithWebIdentityCredentialProvider>,
    role: Option<Role>,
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
                Some(role) => chain.sts.assume(context, role.clone(), source).await?,
                None => source,
            });
        }
        Ok(last.clone())
    }
}

impl Chain {
    pub fn new(settings: &Settings, sts: Sts) -> Result<Chain, String> {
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
        let web_identity = web_identity(settings, &sts)?;
        let role = role(settings)?;
        Ok(Chain { sts, given, names_profile: settings.text("profile").is_some(), web_identity, role })
    }

    async fn source(&self, context: &Context) -> Result<Credential> {
        if let Some(web_identity) = &self.web_identity {
            return required(web_identity, context, "assume_role_with_web_identity").await;
        }
        if let Some(given) = &self.given {
            return Ok(given.clone());
        }
        if !self.names_profile {
            if let Some(found) = EnvCredentialProvider::new().provide_credential(context).await? {
                return Ok(found);
            }
            if let Some(found) = self.sts.web_identity().provide_credential(context).await? {
                return Ok(found);
            }
        }
        let profile = SharedConfig::new().load(context).await?;
        match self.of_profile(context, profile.clone()).await? {
            Some(found) => Ok(found),
            None if profile.name() != "default" && profile.get("region").is_none() => Err(empty_profile(&profile)),
            None => of_machine(context).await,
        }
    }

    /// Follows `source_profile` to a profile with credentials of its own, then assumes each role on the way back.
    async fn of_profile(&self, context: &Context, mut profile: Profile) -> Result<Option<Credential>> {
        let mut roles = Vec::new();
        let mut credential = loop {
            let has_keys = profile.get("aws_access_key_id").is_some();
            let Some(role) = role_of(&profile)?.filter(|_| roles.is_empty() || !has_keys) else {
                match own_credentials(context, &profile).await? {
                    Some(found) => break found,
                    None if roles.is_empty() => return Ok(None),
                    None => return Err(empty_profile(&profile)),
                }
            };
            if let Some(file) = profile.get("web_identity_token_file") {
                let provider = self.sts.web_identity().with_role_arn(role.arn).with_web_identity_token_file(file);
                let provider = provider.with_role_session_name(role.session_name.unwrap_or(SESSION_NAME.into()));
                break required(&provider, context, "web_identity_token_file").await?;
            }
            roles.push(role);
            match (profile.get("source_profile"), profile.get("credential_source")) {
                _ if roles.len() > PROFILES_IN_A_CHAIN => return Err(invalid(&profile, "is part of a cycle")),
                (Some(source), None) => profile = SharedConfig::new().with_profile(source).load(context).await?,
                (None, Some(source @ "Environment")) => {
                    break required(&EnvCredentialProvider::new(), context, source).await?;
                }
                (None, Some("EcsContainer" | "Ec2InstanceMetadata")) => break of_machine(context).await?,
                _ => return Err(invalid(&profile, "needs one source_profile or credential_source for its role_arn")),
            }
        };
        for role in roles.into_iter().rev() {
            credential = self.sts.assume(context, role, credential).await?;
        }
        Ok(Some(credential))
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

async fn own_credentials(context: &Context, profile: &Profile) -> Result<Option<Credential>> {
    if let (Some(id), Some(secret)) = (profile.get("aws_access_key_id"), profile.get("aws_secret_access_key")) {
        let session_token = profile.get("aws_session_token").map(String::from);
        return Ok(Some(Credential {
            access_key_id: id.into(),
            secret_access_key: secret.into(),
            session_token,
            expires_in: None,
        }));
    }
    if profile.get("sso_session").or(profile.get("sso_start_url")).is_some() {
        return required(&SSOCredentialProvider::new().with_profile(profile.name()), context, "SSO").await.map(Some);
    }
    let Some(command) = profile.get("credential_process") else { return Ok(None) };
    required(&ProcessCredentialProvider::new().with_command(command), context, "credential_process").await.map(Some)
}

/// The container's role, or else the instance's.
async fn of_machine(context: &Context) -> Result<Credential> {
    if let Some(found) = ECSCredentialProvider::new().provide_credential(context).await? {
        return Ok(found);
    }
    let cause = match IMDSv2CredentialProvider::new().provide_credential(context).await {
        Ok(Some(found)) => return Ok(found),
        Ok(None) => "instance metadata is switched off".into(),
        Err(error) => explain(&error),
    };
    Err(Error::credential_invalid(format!(
        "there are no AWS credentials in the backend's arguments, the environment, the shared files, or a \
         container's or instance's role ({cause})"
    )))
}

async fn required(
    provider: &impl ProvideCredential<Credential = Credential>,
    context: &Context,
    source: &str,
) -> Result<Credential> {
    let failed = |why: String| Error::credential_invalid(format!("{source} gave no credentials: {why}"));
    let found = provider.provide_credential(context).await;
    let found = found.map_err(|error| failed(explain(&error)).set_retryable(error.is_retryable()))?;
    found.ok_or_else(|| failed("its settings are incomplete".into()))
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

fn role_of(profile: &Profile) -> Result<Option<Role>> {
    let Some(arn) = profile.get("role_arn") else { return Ok(None) };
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

fn empty_profile(profile: &Profile) -> Error {
    invalid(profile, "does not exist, or has no credentials")
}

fn invalid(profile: &Profile, problem: &str) -> Error {
    Error::config_invalid(format!("the AWS profile {:?} {problem}", profile.name()))
}
