//! The places that AWS credentials come from without a call to STS: keys, a program, SSO and the machine.

use std::io::{self, IsTerminal};
use std::process::Stdio;
use std::time::Duration;

use bytes::Bytes;
use http::{Method, StatusCode};
use reqsign_aws_v4::{Credential, ECSCredentialProvider, IMDSv2CredentialProvider, SSOCredentialProvider};
use reqsign_core::{Context, Error, FileRead, HttpSend, ProvideCredential, Result, StaticEnv};
use serde::Deserialize;

use super::shared_files::{Section, SharedFiles};
use crate::remote::signing::explain;

/// Where the hop limit keeps the answer to IMDSv2's token request out of a container, none ever comes.
const METADATA_TOKEN_PATIENCE: Duration = Duration::from_secs(2);
const SSO_CONFIG_PATH: &str = "the SSO settings";

pub fn of_environment(context: &Context) -> Option<Credential> {
    Some(Credential {
        access_key_id: context.env_var("AWS_ACCESS_KEY_ID").or(context.env_var("AWS_ACCESS_KEY"))?,
        secret_access_key: context.env_var("AWS_SECRET_ACCESS_KEY").or(context.env_var("AWS_SECRET_KEY"))?,
        session_token: context.env_var("AWS_SESSION_TOKEN"),
        expires_in: None,
    })
}

pub fn keys_of(profile: Section<'_>) -> Result<Option<Credential>> {
    match (profile.get("aws_access_key_id"), profile.get("aws_secret_access_key")) {
        (Some(id), Some(secret)) => Ok(Some(Credential {
            access_key_id: id.into(),
            secret_access_key: secret.into(),
            session_token: profile.get("aws_session_token").map(String::from),
            expires_in: None,
        })),
        (None, None) => Ok(None),
        _ => Err(invalid(profile, "has only one of aws_access_key_id and aws_secret_access_key")),
    }
}

/// The command goes to a shell, and may talk to the user. An error quotes neither it nor its output.
pub async fn of_process(command: &str) -> Result<Credential> {
    #[derive(Deserialize)]
    #[serde(rename_all = "PascalCase")]
    struct Printed {
        version: u8,
        access_key_id: String,
        secret_access_key: String,
        session_token: Option<String>,
        expiration: Option<String>,
    }
    let failed = |why: &str| Error::credential_invalid(format!("credential_process {why}"));
    // From a pipe, it would take the input that is meant for hectare.
    let input = if io::stdin().is_terminal() { Stdio::inherit() } else { Stdio::null() };
    let mut shell = tokio::process::Command::new("/bin/sh");
    shell.args(["-c", command]).stdin(input).stdout(Stdio::piped()).kill_on_drop(true);
    let output = async { shell.spawn()?.wait_with_output().await }.await;
    let output = output.map_err(|error| failed(&format!("cannot be run: {error}")))?;
    if !output.status.success() {
        return Err(failed(&format!("failed ({})", output.status)));
    }
    let printed = serde_json::from_slice::<Printed>(&output.stdout).ok().filter(|printed| printed.version == 1);
    let printed = printed.ok_or_else(|| failed("did not print credentials of Version 1 as JSON"))?;
    let expiration = printed.expiration.map(|time| time.parse()).transpose();
    Ok(Credential {
        access_key_id: printed.access_key_id,
        secret_access_key: printed.secret_access_key,
        session_token: printed.session_token.filter(|token| !token.is_empty()),
        expires_in: expiration.map_err(|_| failed("printed an Expiration that is not a time"))?,
    })
}

/// reqsign takes an `sso_session` only from a config file, and reads another dialect. So it is shown a plain one.
pub async fn of_sso(
    context: &Context,
    files: &SharedFiles,
    profile: Section<'_>,
    endpoint: Option<&str>,
) -> Result<Credential> {
    let entries = |section: Section<'_>| {
        let keys = ["sso_account_id", "sso_role_name", "sso_region", "sso_start_url", "sso_session"];
        keys.iter().filter_map(|key| Some(format!("{key} = {}\n", section.get(key)?))).collect::<String>()
    };
    let mut config = format!("[profile sso]\n{}", entries(profile));
    if let Some(name) = profile.get("sso_session") {
        config += &format!("[sso-session {name}]\n{}", entries(files.section("sso-session", name)));
    }
    let mut envs = context.env_vars();
    envs.insert("AWS_CONFIG_FILE".into(), SSO_CONFIG_PATH.into());
    let shown = context.clone().with_env(StaticEnv { home_dir: context.home_dir(), envs });
    let shown = shown.with_file_read(WithSsoConfig { config, others: context.clone() });
    let provider = SSOCredentialProvider::new().with_profile("sso");
    let provider = endpoint.iter().fold(provider, |it, url| it.with_endpoint(format!("{url}/federation/credentials")));
    required(&provider, &shown, "SSO").await
}

/// The container's role, or else the instance's.
pub async fn of_machine(context: &Context) -> Result<Credential> {
    if let Some(found) = ECSCredentialProvider::new().provide_credential(context).await? {
        return Ok(found);
    }
    of_instance(context).await.map_err(|error| {
        Error::credential_invalid(format!(
            "there are no AWS credentials in the backend's arguments, the environment, the shared files, or a \
             container's or instance's role ({})",
            explain(&error)
        ))
    })
}

/// The instance's role by IMDSv2, or by IMDSv1 where no session token is to be had.
pub async fn of_instance(context: &Context) -> Result<Credential> {
    let provider = IMDSv2CredentialProvider::new();
    let found = if context.env_var("AWS_EC2_METADATA_V1_DISABLED").is_some_and(|it| it.eq_ignore_ascii_case("true")) {
        provider.provide_credential(context).await?
    } else {
        let impatient = context.clone().with_http_send(SilenceRefusesToken(context.clone()));
        provider.with_imdsv1_fallback().provide_credential(&impatient).await?
    };
    found.ok_or_else(|| Error::credential_invalid("instance metadata is switched off"))
}

pub async fn required(
    provider: &impl ProvideCredential<Credential = Credential>,
    context: &Context,
    source: &str,
) -> Result<Credential> {
    let failed = |why: String| Error::credential_invalid(format!("{source} gave no credentials: {why}"));
    let found = provider.provide_credential(context).await;
    let found = found.map_err(|error| failed(explain(&error)).set_retryable(error.is_retryable()))?;
    found.ok_or_else(|| failed("its settings are incomplete".into()))
}

pub fn invalid(profile: Section<'_>, problem: &str) -> Error {
    Error::config_invalid(format!("the AWS profile {:?} {problem}", profile.name))
}

#[derive(Debug)]
struct WithSsoConfig {
    config: String,
    others: Context,
}

impl FileRead for WithSsoConfig {
    async fn file_read(&self, path: &str) -> Result<Vec<u8>> {
        if path == SSO_CONFIG_PATH { Ok(self.config.clone().into()) } else { self.others.file_read(path).await }
    }
}

/// reqsign goes on to IMDSv1 only if the request for a token is refused.
#[derive(Debug)]
struct SilenceRefusesToken(Context);

impl HttpSend for SilenceRefusesToken {
    async fn http_send(&self, request: http::Request<Bytes>) -> Result<http::Response<Bytes>> {
        if request.method() != Method::PUT {
            return self.0.http_send(request).await;
        }
        match tokio::time::timeout(METADATA_TOKEN_PATIENCE, self.0.http_send(request)).await {
            Ok(Ok(answer)) => Ok(answer),
            _ => Ok(http::Response::builder().status(StatusCode::METHOD_NOT_ALLOWED).body(Bytes::new())?),
        }
    }
}
