//! What operators use of hectare's programs: logs, metrics, health, traces, limits, and the signals that stop them.

mod export;
mod listen;
mod memory;
pub mod metrics;
mod monitor;
mod open_files;
mod provider_call;
mod signals;
pub mod trace;

use std::net::SocketAddr;

use clap::{Args, ValueEnum};
pub use export::{finish_tracing, start_tracing};
pub use listen::listen;
pub use memory::{machine_memory, parse_size};
pub use monitor::Monitored;
pub use open_files::{raise_open_file_limit, restore_open_file_limit};
pub use provider_call::ProviderCall;
pub use signals::{termination_signals, termination_signals_but_hangups};
use tracing_subscriber::EnvFilter;

/// The flags that the coordinator and the worker share.
#[derive(Args, Clone, Copy)]
pub struct Telemetry {
    /// Serve /metrics and /health here, over plain HTTP and to anyone
    #[arg(long, value_name = "ADDR")]
    metrics_listen: Option<SocketAddr>,
    /// How to write the log on stderr; HECTARE_LOG sets its level
    #[arg(long, value_name = "FORMAT", default_value = "text")]
    log_format: LogFormat,
}

#[derive(Clone, Copy, ValueEnum)]
enum LogFormat {
    Text,
    Json,
}

impl Telemetry {
    /// Starts the log, and tracing if the environment asks for it.
    pub fn start(self, service: &'static str) {
        let filter = EnvFilter::try_from_env("HECTARE_LOG").unwrap_or_else(|_| "info".into());
        let log = tracing_subscriber::fmt().with_env_filter(filter).with_ansi(false).with_writer(std::io::stderr);
        match self.log_format {
            LogFormat::Text => log.init(),
            LogFormat::Json => log.json().flatten_event(true).init(),
        }
        if let Err(error) = start_tracing(service) {
            tracing::warn!("no traces will be sent: {error:#}");
        }
    }

    /// Opens the port, if one was asked for, and answers on it from then on.
    pub async fn monitor(self, program: impl Monitored) -> anyhow::Result<()> {
        match self.metrics_listen {
            Some(address) => monitor::serve(address, program).await,
            None => Ok(()),
        }
    }

    /// Ends the process at once, but for sending its last spans.
    pub fn exit(self, outcome: anyhow::Result<()>) -> ! {
        match (&outcome, self.log_format) {
            (Ok(()), _) => {}
            (Err(error), LogFormat::Text) => eprintln!("error: {error:#}"),
            (Err(error), LogFormat::Json) => tracing::error!("{error:#}"),
        }
        if let Err(error) = finish_tracing() {
            tracing::warn!("{error:#}");
        }
        std::process::exit(outcome.is_err().into())
    }
}
