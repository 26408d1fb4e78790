//! Who the other machine is, and proving who we are.

use std::path::PathBuf;

use anyhow::{Context, Result, ensure};
use russh::client::{ChannelOpenHandle, Handle, Handler, KeyboardInteractiveAuthResponse as Dialogue, Msg, Session};
use russh::keys::agent::AgentIdentity;
use russh::keys::agent::client::AgentClient;
use russh::keys::ssh_key::certificate::CertType;
use russh::keys::{Algorithm, Certificate, HashAlg, PrivateKeyWithHashAlg, PublicKey, PublicKeyOrCertificate};
use russh::{Channel, Preferred};
use tokio::net::UnixStream;

use super::settings::{Agent, Machine};

const MOST_PROMPTS: usize = 4;

/// Answers what the server asks of us.
pub(super) struct Guard {
    host: String,
    host_key: Option<PublicKey>,
    forwarded_agent: Option<PathBuf>,
}

impl Guard {
    pub fn of(machine: &Machine) -> Guard {
        Guard { host: machine.host.clone(), host_key: machine.host_key.clone(), forwarded_agent: None }
    }

    pub fn forwarding(self, agent: Option<&Agent>) -> Guard {
        Guard { forwarded_agent: agent.map(|agent| agent.socket.clone()), ..self }
    }

    /// A server has keys of several types, so ask first for the type that we know.
    pub fn algorithms(&self) -> Preferred {
        let Some(known) = self.host_key.as_ref().map(PublicKey::algorithm) else { return Preferred::DEFAULT };
        let mut types = Preferred::DEFAULT.key.into_owned();
        types.sort_by_key(|found| !(*found == known || is_rsa(found) && is_rsa(&known)));
        Preferred { key: types.clone().into(), host_key_certificates: types.into(), ..Preferred::DEFAULT }
    }

    fn is_vouched_for(&self, certificate: &Certificate, authority: &PublicKey) -> bool {
        let names = certificate.valid_principals();
        certificate.cert_type() == CertType::Host
            && certificate.critical_options().is_empty()
            && (names.is_empty() || names.iter().any(|name| name.eq_ignore_ascii_case(&self.host)))
            && certificate.validate([&authority.fingerprint(HashAlg::Sha256)]).is_ok()
    }
}

impl Handler for Guard {
    type Error = anyhow::Error;

    async fn check_server_key(&mut self, offered: &PublicKeyOrCertificate) -> Result<bool> {
        let Some(known) = &self.host_key else { return Ok(true) };
        let key = match offered {
            PublicKeyOrCertificate::Certificate(found) if self.is_vouched_for(found, known) => return Ok(true),
            PublicKeyOrCertificate::Certificate(found) => found.public_key(),
            PublicKeyOrCertificate::PublicKey { key, .. } => key.key_data(),
        };
        let fingerprint = key.fingerprint(HashAlg::Sha256);
        ensure!(key == known.key_data(), "its key {fingerprint} is neither the given host key nor certified by it");
        Ok(true)
    }

    async fn server_channel_open_agent_forward(
        &mut self,
        channel: Channel<Msg>,
        reply: ChannelOpenHandle,
        _: &mut Session,
    ) -> Result<()> {
        if let Some(socket) = &self.forwarded_agent
            && let Ok(mut agent) = UnixStream::connect(socket).await
        {
            reply.accept().await;
            tokio::spawn(async move { tokio::io::copy_bidirectional(&mut channel.into_stream(), &mut agent).await });
        }
        Ok(())
    }
}

/// Tries the private key, the password and the agent, in that order.
pub(super) async fn authenticate(session: &mut Handle<Guard>, machine: &Machine, agent: Option<&Agent>) -> Result<()> {
    let is_in = with_key(session, machine).await?
        || with_password(session, machine).await?
        || with_agent(session, machine, agent).await?
        || session.authenticate_none(&machine.user).await?.success();
    ensure!(is_in, "it accepts no key or password given for the user {:?}", machine.user);
    Ok(())
}

async fn with_key(session: &mut Handle<Guard>, machine: &Machine) -> Result<bool> {
    let Some(key) = &machine.key else { return Ok(false) };
    let key = PrivateKeyWithHashAlg::new(key.clone(), hash_for(session, &key.algorithm()).await?);
    let result = match machine.certificate.clone() {
        Some(certificate) => session.authenticate_openssh_cert(&machine.user, key, certificate).await?,
        None => session.authenticate_publickey(&machine.user, key).await?,
    };
    Ok(result.success())
}

/// Many servers ask for a password only in a dialogue.
async fn with_password(session: &mut Handle<Guard>, machine: &Machine) -> Result<bool> {
    let Some(password) = &machine.password else { return Ok(false) };
    if session.authenticate_password(&machine.user, password).await?.success() {
        return Ok(true);
    }
    let mut turn = session.authenticate_keyboard_interactive_start(&machine.user, None).await?;
    for _ in 0..MOST_PROMPTS {
        let Dialogue::InfoRequest { prompts, .. } = &turn else { break };
        turn = session.authenticate_keyboard_interactive_respond(vec![password.clone(); prompts.len()]).await?;
    }
    Ok(matches!(turn, Dialogue::Success))
}

async fn with_agent(session: &mut Handle<Guard>, machine: &Machine, agent: Option<&Agent>) -> Result<bool> {
    let Some(Agent { socket, identity }) = agent else { return Ok(false) };
    let mut signer = AgentClient::connect_uds(socket).await.context("no key or password worked, nor does the agent")?;
    let mut keys = signer.request_identities().await?;
    // A server hangs up after a few wrong keys.
    if let Some(name) = identity {
        let file = PublicKey::read_openssh_file(format!("{}.pub", name.trim_end_matches(".pub"))).ok();
        let is_in_file =
            |key: &AgentIdentity| file.as_ref().is_some_and(|it| it.key_data() == key.public_key().key_data());
        keys.sort_by_key(|key| !(key.comment().ends_with(name.as_str()) || is_in_file(key)));
    }
    for key in keys {
        let user = &machine.user;
        let hash = hash_for(session, &key.public_key().algorithm()).await?;
        let result = match key {
            AgentIdentity::PublicKey { key, .. } => {
                session.authenticate_publickey_with(user, key, hash, &mut signer).await
            }
            AgentIdentity::Certificate { certificate, .. } => {
                session.authenticate_certificate_with(user, certificate, hash, &mut signer).await
            }
        };
        if result?.success() {
            return Ok(true);
        }
    }
    Ok(false)
}

/// Only RSA has a choice; none means SHA-1, which is all that a server too old to say can check.
async fn hash_for(session: &Handle<Guard>, algorithm: &Algorithm) -> Result<Option<HashAlg>> {
    Ok(if is_rsa(algorithm) { session.best_supported_rsa_hash().await?.flatten() } else { None })
}

fn is_rsa(algorithm: &Algorithm) -> bool {
    matches!(algorithm, Algorithm::Rsa { .. })
}
