//! The API token for a host: one that the user gave, or else what the `credentials_helper` has.

use std::collections::BTreeMap;
use std::path::PathBuf;
use std::process::{Command, Stdio};
use std::sync::{Mutex, PoisonError};

use serde::Deserialize;

use crate::names_in;

pub struct Tokens {
    /// By lowercase host. The helper's answers are added, so that it runs once for each.
    known: Mutex<BTreeMap<String, Option<String>>>,
    helper: Option<Helper>,
}

#[derive(Clone)]
pub struct Helper {
    pub name: String,
    pub args: Vec<String>,
    /// Where its program may be.
    pub folders: Vec<PathBuf>,
}

#[derive(Deserialize)]
struct Credentials {
    token: Option<String>,
}

impl Tokens {
    pub fn new(given: &BTreeMap<String, String>, helper: Option<Helper>) -> Tokens {
        let known = given.iter().map(|(host, token)| (host.clone(), Some(token.clone()))).collect();
        Tokens { known: Mutex::new(known), helper }
    }

    pub fn of(&self, host: &str) -> Result<Option<String>, String> {
        let host = host.to_lowercase();
        let mut known = self.known.lock().unwrap_or_else(PoisonError::into_inner);
        if let Some(helper) = self.helper.as_ref().filter(|_| !known.contains_key(&host)) {
            let token = helper.ask(&host).map_err(|why| format!("the credentials_helper {:?} {why}", helper.name))?;
            known.insert(host.clone(), token);
        }
        Ok(known.get(&host).cloned().flatten())
    }
}

impl Helper {
    /// An error never quotes the standard output, which may hold a token.
    fn ask(&self, host: &str) -> Result<Option<String>, String> {
        let output = Command::new(self.program()?).args(&self.args).args(["get", host]).stdin(Stdio::null()).output();
        let output = output.map_err(|error| format!("cannot be run: {error}"))?;
        if !output.status.success() {
            return Err(format!("failed for {host}: {}", String::from_utf8_lossy(&output.stderr).trim()));
        }
        let answer = serde_json::from_slice::<Credentials>(&output.stdout);
        Ok(answer.map_err(|_| format!("gave no JSON object for {host}"))?.token)
    }

    /// The newest, if the names end in versions.
    fn program(&self) -> Result<PathBuf, String> {
        let wanted = format!("terraform-credentials-{}", self.name);
        let version = |name: &str| match name.strip_prefix(&wanted)? {
            "" => Some(semver::Version::new(0, 0, 0)),
            rest => rest.strip_prefix("_v")?.split('_').next()?.parse().ok(),
        };
        let files = self.folders.iter().flat_map(|folder| {
            let names = names_in(folder).unwrap_or_default().into_iter();
            names.filter_map(|name| Some((version(&name)?, folder.join(name))))
        });
        let newest = files.max().map(|(_, path)| path);
        newest.ok_or_else(|| format!("is not installed: there is no {wanted} in ~/.terraform.d/plugins"))
    }
}
