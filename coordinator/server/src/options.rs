//! The coordinator's command line, and the secrets that it reads from the environment.

use std::net::SocketAddr;
use std::path::PathBuf;
use std::sync::Arc;
use std::time::Duration;

use anyhow::{Context, ensure};
use clap::{Args, Parser, value_parser};
use hectare_link::Timing;
use hectare_telemetry::Telemetry;
use tokio_rustls::TlsAcceptor;

use crate::storage::{EtcdOptions, Keyring};
use crate::tls::read;

const SHORTEST_TOKEN: usize = 16;

/// Takes runs from submitters, hands their tasks to workers, and keeps states in etcd.
///
/// Reads HECTARE_TOKEN, HECTARE_WORKER_TOKEN and HECTARE_STATE_KEY (32 bytes in base64) from the environment; also
/// HECTARE_OLD_STATE_KEYS while a key is being replaced, and HECTARE_ETCD_PASSWORD. A standby hosts runners for the
/// leader, which it finds by HECTARE_COORDINATOR as a worker does, or else by --advertise.
#[derive(Parser)]
#[command(version)]
pub struct Options {
    /// Where submitters, workers and browsers connect
    #[arg(long, value_name = "ADDR", default_value = "127.0.0.1:7420")]
    pub listen: SocketAddr,
    /// The file of issuers, grants, rules and webhooks. SIGHUP reads it again
    #[arg(long, value_name = "FILE")]
    pub config: Option<PathBuf>,
    /// This machine's name or address. With it, standbys listen too, and pass connections on to the leader
    #[arg(long, value_name = "HOST")]
    pub advertise: Option<String>,
    /// The certificate to serve TLS with, in PEM
    #[arg(long, value_name = "FILE", requires = "tls_key")]
    tls_cert: Option<PathBuf>,
    /// Its private key
    #[arg(long, value_name = "FILE", requires = "tls_cert")]
    tls_key: Option<PathBuf>,
    /// Also require of every client a certificate that this authority signed
    #[arg(long, value_name = "FILE", requires = "tls_cert")]
    tls_client_ca: Option<PathBuf>,
    /// Serve without TLS although the address is not loopback
    #[arg(long)]
    allow_plaintext: bool,
    #[command(flatten)]
    pub etcd: EtcdOptions,
    /// Keep files, plans and logs here rather than in etcd: s3://BUCKET/PREFIX, or a folder that all coordinators share
    #[arg(long, value_name = "PLACE")]
    pub blobs: Option<String>,
    /// How many versions of each state to keep
    #[arg(long, value_name = "N", default_value_t = 20, value_parser = value_parser!(u16).range(2..))]
    pub history: u16,
    /// How much of the states that no run is using to keep in memory, by the size of their state files. The one that
    /// was used last stays even if it is larger, unless this is 0
    #[arg(long, value_name = "MIB", default_value_t = 256)]
    pub state_cache: u32,
    /// The memory of the index that `hectare sql` queries, such as 8G [default: a quarter of the machine's]
    #[arg(long, value_name = "SIZE", value_parser = hectare_telemetry::parse_size)]
    pub index_memory: Option<u64>,
    #[command(flatten)]
    pub runs: RunLimits,
    #[command(flatten)]
    pub leases: Leases,
    #[command(flatten)]
    pub telemetry: Telemetry,
}

#[derive(Args, Clone, Copy)]
pub struct RunLimits {
    /// How many runs may plan or apply at once on this coordinator. Each standby adds as many as it is given
    #[arg(long, value_name = "N", default_value_t = 64, value_parser = value_parser!(u16).range(1..))]
    pub max_active_runs: u16,
    /// How many states may be read for drift at once. These take no place of a run
    #[arg(long, value_name = "N", default_value_t = 8, value_parser = value_parser!(u16).range(1..))]
    pub max_active_watches: u16,
    /// The memory of one run's runner process, such as 8G [default: half of the machine's]
    #[arg(long, value_name = "SIZE", value_parser = hectare_telemetry::parse_size)]
    pub runner_memory: Option<u64>,
    /// The CPU time of one plan or apply. Waiting for providers does not count
    #[arg(long, value_name = "SECONDS", default_value_t = 3600, value_parser = value_parser!(u32).range(1..))]
    runner_cpu_time: u32,
    /// How many unfinished runs there may be; one state may have a tenth of them
    #[arg(long, value_name = "N", default_value_t = 1000, value_parser = value_parser!(u16).range(1..))]
    pub max_queued_runs: u16,
    /// How many finished plans of each state to keep, and how many finished applies
    #[arg(long, value_name = "N", default_value_t = 50)]
    pub kept_runs: u16,
    /// How often to compact etcd and collect unused chunks
    #[arg(long, value_name = "SECONDS", default_value_t = 300, value_parser = value_parser!(u16).range(1..))]
    upkeep: u16,
}

/// How long a silent party is waited for. The other times of failover follow from these two.
#[derive(Args, Clone, Copy)]
pub struct Leases {
    /// How long a leader that has died or lost etcd keeps the next one from leading
    #[arg(long, value_name = "SECONDS", default_value_t = 10, value_parser = value_parser!(u32).range(2..=60))]
    leader_lease: u32,
    /// How long a worker goes on without hearing from a leader. It must be longer than --leader-lease
    #[arg(long, value_name = "SECONDS", default_value_t = Timing::DEFAULT_LEASE_SECONDS, value_parser = value_parser!(u32).range(3..=600))]
    worker_lease: u32,
}

pub struct Secrets {
    pub admin_token: String,
    pub worker_token: String,
    pub keyring: Arc<Keyring>,
}

impl Options {
    pub fn url_scheme(&self) -> &'static str {
        if self.tls_cert.is_some() { "https" } else { "http" }
    }

    pub fn tls(&self) -> anyhow::Result<Option<TlsAcceptor>> {
        let Some((certificate, key)) = self.tls_cert.as_ref().zip(self.tls_key.as_ref()) else {
            ensure!(
                self.listen.ip().is_loopback() || self.allow_plaintext,
                "{} is not loopback, and tokens and states would cross the network in the clear\n\
                 hint: give --tls-cert and --tls-key, or --allow-plaintext if something else encrypts the traffic",
                self.listen
            );
            return Ok(None);
        };
        let authority = self.tls_client_ca.as_deref().map(read).transpose()?;
        let acceptor = crate::tls::acceptor(&read(certificate)?, &read(key)?, authority.as_deref());
        acceptor.map(Some).context("cannot use the TLS certificate and key")
    }
}

impl RunLimits {
    pub fn cpu_time(&self) -> Duration {
        Duration::from_secs(self.runner_cpu_time.into())
    }

    pub fn upkeep_period(&self) -> Duration {
        Duration::from_secs(self.upkeep.into())
    }

    /// How long a chunk that was asked about or stored is kept for the submission that is about to name it.
    pub fn upload_window(&self) -> Duration {
        12 * self.upkeep_period()
    }
}

impl Leases {
    pub fn check(&self) -> anyhow::Result<()> {
        let Leases { leader_lease, worker_lease } = self;
        ensure!(
            worker_lease > leader_lease,
            "--worker-lease ({worker_lease}) must be longer than --leader-lease ({leader_lease}), \
             or workers would stop their tasks before the next leader is elected"
        );
        Ok(())
    }

    pub fn leader(&self) -> Duration {
        Duration::from_secs(self.leader_lease.into())
    }

    pub fn workers(&self) -> Timing {
        Timing::from_lease_seconds(self.worker_lease)
    }

    /// How long a run that needs its submitter waits for it to come back.
    pub fn submitter_absence(&self) -> Duration {
        2 * self.leader()
    }
}

impl Secrets {
    pub fn from_environment() -> anyhow::Result<Secrets> {
        let admin_token = token("HECTARE_TOKEN")?;
        let worker_token = token("HECTARE_WORKER_TOKEN")?;
        ensure!(admin_token != worker_token, "HECTARE_TOKEN and HECTARE_WORKER_TOKEN must differ");
        let old_keys = std::env::var("HECTARE_OLD_STATE_KEYS").unwrap_or_default();
        let keyring = Keyring::new(&secret("HECTARE_STATE_KEY")?, old_keys.split(',').filter(|key| !key.is_empty()))?;
        Ok(Secrets { admin_token, worker_token, keyring: Arc::new(keyring) })
    }
}

fn token(variable: &str) -> anyhow::Result<String> {
    let token = secret(variable)?;
    ensure!(token.len() >= SHORTEST_TOKEN, "{variable} must have at least {SHORTEST_TOKEN} characters");
    Ok(token)
}

fn secret(variable: &str) -> anyhow::Result<String> {
    let missing = || format!("{variable} is not set\nhint: `openssl rand -base64 32` makes one");
    Ok(std::env::var(variable).ok().with_context(missing)?.trim().to_owned())
}
