//! An SSH connection to the machine that is being provisioned, perhaps by way of a proxy and a bastion.

mod exec;
mod scp;
mod settings;
mod trust;

use std::sync::Arc;
use std::time::Duration;

use anyhow::{Context, Result, ensure};
use hectare_retry::Backoff;
use russh::Disconnect;
use russh::client::{Config, Handle};
use tokio::io::{AsyncRead, AsyncReadExt, AsyncWrite, AsyncWriteExt};
use tokio::net::TcpStream;
use tokio::time::{Instant, sleep, timeout};

use super::{Fault, Stage};
pub(super) use scp::PackedOrder;
use settings::{Agent, Machine, Proxy};
pub(super) use settings::{Platform, Settings};
use trust::Guard;

/// A machine that is still booting may take a connection and say nothing.
const LONGEST_ATTEMPT: Duration = Duration::from_secs(30);
const BACKOFF: Backoff = Backoff::doubling(Duration::from_millis(250), Duration::from_secs(5));
const LONGEST_PROXY_ANSWER: usize = 16 << 10;

pub(super) struct Client<'a> {
    settings: &'a Settings,
    target: Handle<Guard>,
    bastion: Option<Handle<Guard>>,
}

impl<'a> Client<'a> {
    /// Every failure is tried again until the timeout: a new machine gets its keys and users some time after its port.
    pub async fn connect(settings: &'a Settings, stage: &Stage<'_>) -> Result<Client<'a>, Fault> {
        let started = Instant::now();
        let left = || settings.timeout.saturating_sub(started.elapsed());
        let address = settings.target.address();
        (stage.say)(&format!("Connecting to {address} as {} via SSH...", settings.target.user));
        let mut cause = String::from("it did not answer");
        for pause in BACKOFF.pauses() {
            match timeout(left().min(LONGEST_ATTEMPT), Client::attempt(settings)).await {
                Ok(Ok(client)) => {
                    (stage.say)("Connected!");
                    return Ok(client);
                }
                Ok(Err(error)) if cause != format!("{error:#}") => {
                    cause = format!("{error:#}");
                    (stage.say)(&format!("Still trying: {cause}"));
                }
                _ => {}
            }
            sleep(pause.min(left())).await;
            if left().is_zero() {
                break;
            }
        }
        Err(Fault::new(format!("No connection to {address} within {:?}: {cause}.", settings.timeout)))
    }

    pub async fn leave(self) {
        for session in [Some(self.target), self.bastion].into_iter().flatten() {
            let _ = session.disconnect(Disconnect::ByApplication, "", "en").await;
        }
    }

    async fn attempt(settings: &'a Settings) -> Result<Client<'a>> {
        let target = &settings.target;
        let agent = settings.agent.as_ref();
        let Some(bastion) = &settings.bastion else {
            let stream = dial(target, settings.proxy.as_ref()).await?;
            let target = sign_in(stream, target, Guard::of(target).forwarding(agent), agent).await?;
            return Ok(Client { settings, target, bastion: None });
        };
        let hop = async {
            let stream = dial(bastion, settings.proxy.as_ref()).await?;
            let session = sign_in(stream, bastion, Guard::of(bastion), agent).await?;
            let tunnel = session.channel_open_direct_tcpip(&target.host, target.port.into(), "127.0.0.1", 0).await?;
            anyhow::Ok((session, tunnel.into_stream()))
        };
        let (session, tunnel) = hop.await.with_context(|| format!("at the bastion {}", bastion.address()))?;
        let target = sign_in(tunnel, target, Guard::of(target).forwarding(agent), agent).await?;
        Ok(Client { settings, target, bastion: Some(session) })
    }
}

async fn sign_in<S>(stream: S, machine: &Machine, guard: Guard, agent: Option<&Agent>) -> Result<Handle<Guard>>
where
    S: AsyncRead + AsyncWrite + Unpin + Send + 'static,
{
    let config = Config {
        preferred: guard.algorithms(),
        keepalive_interval: Some(Duration::from_secs(15)),
        keepalive_max: 8,
        ..Config::default()
    };
    let mut session = russh::client::connect_stream(Arc::new(config), stream, guard).await?;
    trust::authenticate(&mut session, machine, agent).await?;
    Ok(session)
}

async fn dial(machine: &Machine, proxy: Option<&Proxy>) -> Result<TcpStream> {
    let stream = match proxy {
        Some(proxy) => {
            tunnel(proxy, &machine.address()).await.with_context(|| format!("at the proxy {}", proxy.host))?
        }
        None => TcpStream::connect((machine.host.as_str(), machine.port)).await?,
    };
    stream.set_nodelay(true)?;
    Ok(stream)
}

async fn tunnel(proxy: &Proxy, address: &str) -> Result<TcpStream> {
    let mut stream = TcpStream::connect((proxy.host.as_str(), proxy.port)).await?;
    let credentials = proxy.credentials.as_ref().map(|basic| format!("Proxy-Authorization: Basic {basic}\r\n"));
    let request = format!("CONNECT {address} HTTP/1.1\r\nHost: {address}\r\n{}\r\n", credentials.unwrap_or_default());
    stream.write_all(request.as_bytes()).await?;
    // Byte by byte, since the server's greeting follows at once.
    let mut head = Vec::new();
    while !head.ends_with(b"\r\n\r\n") && head.len() < LONGEST_PROXY_ANSWER {
        head.push(stream.read_u8().await?);
    }
    let head = String::from_utf8_lossy(&head);
    let status = head.lines().next().unwrap_or_default();
    ensure!(status.split(' ').nth(1).is_some_and(|code| code.starts_with('2')), "it answered {status:.100?}");
    Ok(stream)
}
