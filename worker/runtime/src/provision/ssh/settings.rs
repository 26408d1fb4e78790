//! A `connection` block, with its defaults filled in and its keys read.

use std::path::PathBuf;
use std::sync::Arc;
use std::time::Duration;

use base64::prelude::{BASE64_STANDARD, Engine};
use hectare_value::Value;
use russh::keys::{Certificate, PrivateKey, PublicKey, decode_secret_key};

use crate::provision::{Fault, Stage, text};

pub(in crate::provision) struct Settings {
    pub(super) target: Machine,
    pub(super) bastion: Option<Machine>,
    pub(super) proxy: Option<Proxy>,
    pub(super) agent: Option<Agent>,
    pub(super) timeout: Duration,
    pub script_path: String,
    pub platform: Platform,
}

pub(super) struct Machine {
    pub host: String,
    pub port: u16,
    pub user: String,
    pub password: Option<String>,
    pub key: Option<Arc<PrivateKey>>,
    pub certificate: Option<Certificate>,
    /// Its own key or its authority's. Without one any is accepted, since the machine is usually new.
    pub host_key: Option<PublicKey>,
}

pub(super) struct Proxy {
    pub host: String,
    pub port: u16,
    /// For the `Basic` scheme.
    pub credentials: Option<String>,
}

pub(super) struct Agent {
    pub socket: PathBuf,
    /// The key to try first: its comment, or the path of its file.
    pub identity: Option<String>,
}

#[derive(Clone, Copy, PartialEq)]
pub(in crate::provision) enum Platform {
    Unix,
    Windows,
}

impl Settings {
    pub fn read(block: &Value, stage: &Stage) -> Result<Settings, Fault> {
        let (platform, script_path) = match text(block, "target_platform") {
            Some("windows") => (Platform::Windows, "C:/windows/temp/terraform_%RAND%.cmd"),
            _ => (Platform::Unix, "/tmp/terraform_%RAND%.sh"),
        };
        let timeout = text(block, "timeout").unwrap_or("5m").parse::<jiff::SignedDuration>().ok();
        Ok(Settings {
            target: machine(block, "")?.ok_or_else(|| Fault::new("The connection has no host."))?,
            bastion: machine(block, "bastion_")?,
            proxy: proxy(block)?,
            agent: agent(block, stage)?,
            timeout: timeout
                .and_then(|it| it.try_into().ok())
                .ok_or_else(|| invalid("timeout", "a duration such as 5m"))?,
            script_path: text(block, "script_path").unwrap_or(script_path).to_owned(),
            platform,
        })
    }
}

impl Machine {
    pub fn address(&self) -> String {
        let Machine { host, port, .. } = self;
        if host.contains(':') { format!("[{host}]:{port}") } else { format!("{host}:{port}") }
    }
}

impl Platform {
    /// The path as one word that the remote shell takes literally, and no program takes for an option.
    pub(super) fn word(self, path: &str) -> Result<String, Fault> {
        let refused = || Fault::new(format!("The path {path:?} cannot be given to the remote shell."));
        match self {
            // A session starts in the home folder.
            Platform::Unix => {
                let in_home = if path == "~" { "" } else { path.strip_prefix("~/").unwrap_or(path) };
                let path = if path.starts_with('/') { path.to_owned() } else { format!("./{in_home}") };
                shlex::try_quote(&path).map(String::from).map_err(|_| refused())
            }
            // Its two shells have no quoting in common that disarms these.
            Platform::Windows
                if path.starts_with('-') || path.contains(|c: char| c.is_control() || "\"%$`!".contains(c)) =>
            {
                Err(refused())
            }
            Platform::Windows if path.chars().all(|c| c.is_alphanumeric() || r":/\._-".contains(c)) => Ok(path.into()),
            Platform::Windows => Ok(format!("\"{}\"", path.replace('\\', "/"))),
        }
    }
}

/// The bastion takes the target's settings where it has none, but never its host key.
fn machine(block: &Value, prefix: &str) -> Result<Option<Machine>, Fault> {
    let own = |name: &str| text(block, &format!("{prefix}{name}"));
    let inherited = |name: &str| own(name).or(text(block, name));
    let unreadable = |name: &str, wanted: &str| invalid(&format!("{prefix}{name}"), wanted);
    let Some(host) = own("host") else { return Ok(None) };
    let key = inherited("private_key").map(|pem| {
        let lines: Vec<&str> = pem.lines().map(str::trim).collect();
        decode_secret_key(&lines.join("\n"), None).map_err(|_| {
            unreadable("private_key", "the text of an RSA, ECDSA or Ed25519 private key with no passphrase")
        })
    });
    let certificate = if own("private_key").is_some() { own("certificate") } else { inherited("certificate") };
    let certificate = certificate.map(|line| {
        let read = Certificate::from_openssh(line.trim()).ok().filter(|_| key.is_some());
        read.ok_or_else(|| unreadable("certificate", "an OpenSSH certificate for its private key"))
    });
    let host_key = own("host_key")
        .map(|line| PublicKey::from_openssh(line.trim()).map_err(|_| unreadable("host_key", "an OpenSSH public key")));
    Ok(Some(Machine {
        host: host_name(host, &format!("{prefix}host"))?,
        port: port(block, &format!("{prefix}port"))?.or(port(block, "port")?).unwrap_or(22),
        user: inherited("user").unwrap_or("root").to_owned(),
        password: inherited("password").map(String::from),
        key: key.transpose()?.map(Arc::new),
        certificate: certificate.transpose()?,
        host_key: host_key.transpose()?,
    }))
}

fn proxy(block: &Value) -> Result<Option<Proxy>, Fault> {
    let Some(host) = text(block, "proxy_host") else { return Ok(None) };
    let password = text(block, "proxy_user_password").unwrap_or_default();
    Ok(Some(Proxy {
        host: host_name(host, "proxy_host")?,
        port: port(block, "proxy_port")?.unwrap_or(80),
        credentials: text(block, "proxy_user_name").map(|user| BASE64_STANDARD.encode(format!("{user}:{password}"))),
    }))
}

fn agent(block: &Value, stage: &Stage) -> Result<Option<Agent>, Fault> {
    match (block.get("agent").and_then(Value::as_bool), stage.variable("SSH_AUTH_SOCK")) {
        (Some(true), None) => Err(Fault::new("The connection asks for an agent, but SSH_AUTH_SOCK is not set.")),
        (Some(false), _) | (None, None) => Ok(None),
        (_, Some(socket)) => {
            Ok(Some(Agent { socket: socket.into(), identity: text(block, "agent_identity").map(String::from) }))
        }
    }
}

fn host_name(given: &str, name: &str) -> Result<String, Fault> {
    let host = given.trim_start_matches('[').trim_end_matches(']');
    let is_one_word = !host.contains(|c: char| c.is_whitespace() || c.is_control());
    is_one_word.then(|| host.to_owned()).ok_or_else(|| invalid(name, "a host name or an address"))
}

/// Zero means the default.
fn port(block: &Value, name: &str) -> Result<Option<u16>, Fault> {
    let Some(number) = block.get(name).and_then(Value::as_number).filter(|it| !it.is_zero()) else { return Ok(None) };
    number.to_i64().and_then(|it| it.try_into().ok()).map(Some).ok_or_else(|| invalid(name, "between 1 and 65535"))
}

fn invalid(name: &str, wanted: &str) -> Fault {
    Fault::new(format!("The connection's {name} must be {wanted}."))
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_path_is_one_literal_word_or_refused() {
        let word = |platform: Platform, path| platform.word(path).ok();
        assert_eq!(word(Platform::Unix, "-r $(x)").unwrap(), "'./-r $(x)'");
        assert_eq!(word(Platform::Unix, "~/a").unwrap(), "./a");
        assert_eq!(word(Platform::Windows, "C:/temp/a_1.cmd").unwrap(), "C:/temp/a_1.cmd");
        assert_eq!(word(Platform::Windows, r"C:\a & b\").unwrap(), "\"C:/a & b/\"");
        assert_eq!(word(Platform::Windows, "%PATH%"), None);
    }
}
