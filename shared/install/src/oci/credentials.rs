//! The credentials for an OCI repository: from the CLI configuration, or from the files of `docker login` and its like.

use std::collections::BTreeMap;
use std::io::Write;
use std::path::{Path, PathBuf};
use std::process::{Command, Stdio};

use base64::prelude::{BASE64_STANDARD, Engine};
use serde::Deserialize;

use crate::{InstallError, Result, at, read_text};

/// A helper gives this as the user of a refresh token.
const TOKEN_USER: &str = "<token>";

#[derive(Default)]
pub struct OciCredentials {
    /// Each with the start of the repositories that it is for, which is empty for all.
    pub given: Vec<(String, Credential)>,
    pub files: Vec<PathBuf>,
}

#[derive(Clone)]
pub enum Credential {
    Password(String, String),
    Tokens {
        access: Option<String>,
        refresh: Option<String>,
    },
    /// The program `docker-credential-NAME` has it.
    Helper(String),
}

#[derive(Default, Deserialize)]
#[serde(default, rename_all = "camelCase")]
struct DockerFile {
    auths: BTreeMap<String, DockerLogin>,
    cred_helpers: BTreeMap<String, String>,
    creds_store: String,
}

#[derive(Default, Deserialize)]
#[serde(default)]
struct DockerLogin {
    auth: String,
    identitytoken: String,
}

impl OciCredentials {
    /// Never a helper's name, but what that answers. The closest match wins, and among equals the first.
    pub fn of(&self, host: &str, name: &str) -> Result<Option<Credential>> {
        let mut all = self.given.clone();
        for file in &self.files {
            all.extend(in_file(file)?);
        }
        let repository = format!("{host}/{name}/");
        all.retain(|(start, _)| start.is_empty() || repository.starts_with(&format!("{start}/")));
        match all.into_iter().rev().max_by_key(|(start, _)| start.len()) {
            Some((_, Credential::Helper(helper))) => ask(&helper, host),
            closest => Ok(closest.map(|(_, credential)| credential)),
        }
    }
}

fn in_file(path: &Path) -> Result<Vec<(String, Credential)>> {
    let Some(text) = read_text(path)?.filter(|text| !text.trim().is_empty()) else { return Ok(Vec::new()) };
    let damaged =
        |error: serde_json::Error| at(path)(format!("it is not as Docker writes it, on line {}", error.line()));
    let file = match path.ends_with(".dockercfg") {
        true => DockerFile { auths: serde_json::from_str(&text).map_err(damaged)?, ..DockerFile::default() },
        false => serde_json::from_str(&text).map_err(damaged)?,
    };
    let store = Some((String::new(), file.creds_store)).filter(|(_, helper)| !helper.is_empty());
    let helpers = file.cred_helpers.into_iter().chain(store).map(|(host, helper)| (host, Credential::Helper(helper)));
    let logins = file.auths.into_iter().filter_map(|(place, login)| Some((without_url(place), login.credential()?)));
    Ok(helpers.chain(logins).collect())
}

/// Docker may name a registry by a URL, and Docker Hub by its index.
fn without_url(place: String) -> String {
    match place.split_once("://").and_then(|(_, rest)| rest.split('/').next()) {
        Some("index.docker.io") => "docker.io".into(),
        Some(host) => host.into(),
        None => place,
    }
}

impl DockerLogin {
    /// None for the empty entry that stands for one in a helper's store.
    fn credential(self) -> Option<Credential> {
        if !self.identitytoken.is_empty() {
            return Some(Credential::Tokens { access: None, refresh: Some(self.identitytoken) });
        }
        let pair = String::from_utf8(BASE64_STANDARD.decode(self.auth).ok()?).ok()?;
        pair.split_once(':').map(|(user, password)| Credential::Password(user.into(), password.into()))
    }
}

/// An error never quotes an answer, which may hold a secret.
fn ask(helper: &str, host: &str) -> Result<Option<Credential>> {
    #[derive(Deserialize)]
    #[serde(rename_all = "PascalCase")]
    struct Answer {
        username: String,
        secret: String,
    }
    let program = format!("docker-credential-{helper}");
    let failed = |why: &dyn std::fmt::Display| InstallError::new(format!("{program} {why}"));
    let server = if host == "docker.io" { "https://index.docker.io/v1/" } else { host };
    let started = Command::new(&program).arg("get").stdin(Stdio::piped()).stdout(Stdio::piped()).spawn();
    let output = started.and_then(|mut child| {
        // A helper that has no use for the question may have ended already.
        _ = child.stdin.take().map(|mut input| input.write_all(server.as_bytes()));
        child.wait_with_output()
    });
    let output = output.map_err(|error| failed(&format!("cannot be run: {error}")))?;
    match serde_json::from_slice::<Answer>(&output.stdout).ok().filter(|_| output.status.success()) {
        Some(Answer { username, secret }) if username == TOKEN_USER => {
            Ok(Some(Credential::Tokens { access: None, refresh: Some(secret) }))
        }
        Some(Answer { username, secret }) => Ok(Some(Credential::Password(username, secret))),
        None if output.stdout.starts_with(b"credentials not found") => Ok(None),
        None => Err(failed(&format!("gave no credentials for {host} ({})", output.status))),
    }
}
