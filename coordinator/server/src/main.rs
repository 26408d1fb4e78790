//! `hectare-coordinator`: takes runs from submitters, hands their tasks to workers, and keeps states in etcd.
//!
//! Each module uses only those after it: `api` and `monitor`, `leader`, `inventory`, `runs`, `runners`,
//! `watches`, `webhooks`, `origin_copies`, `registry`, `run_identity`, `sign_in`, `tokens`, `policy`, `caller`, `options`, `states`, `storage`.

mod api;
mod caller;
mod inventory;
mod leader;
mod monitor;
mod options;
mod origin_copies;
mod policy;
mod registry;
mod relay;
mod run_identity;
mod runners;
mod runs;
mod sign_in;
mod states;
mod status;
mod storage;
mod tls;
mod tokens;
mod watches;
mod webhooks;

use std::ffi::CString;
use std::os::unix::ffi::OsStringExt;
use std::sync::{Arc, Mutex, MutexGuard, PoisonError};

use anyhow::Context;
use clap::Parser;
use futures::future::OptionFuture;
use hectare_telemetry::{termination_signals, termination_signals_but_hangups};
use tokio::sync::mpsc;

use crate::leader::Leader;
use crate::monitor::Monitor;
use crate::options::{Options, Secrets};
use crate::policy::PolicyFile;
use crate::runners::Supervisor;
use crate::runners::hosting::Offer;
use crate::runs::Runs;
use crate::storage::Candidate;

#[global_allocator]
static ALLOCATOR: mimalloc::MiMalloc = mimalloc::MiMalloc;

/// Values and configurations nest, and are walked by recursion.
const STACK_BYTES: usize = 64 << 20;

fn main() {
    if std::env::args_os().skip(1).eq([runners::ARGUMENT]) {
        runners::become_runner();
    }
    if std::env::args_os().skip(1).eq([inventory::ARGUMENT]) {
        inventory::become_index();
    }
    hectare_telemetry::raise_open_file_limit();
    let options = Options::parse();
    let telemetry = options.telemetry;
    telemetry.start("hectare-coordinator");
    let system = actix::System::with_tokio_rt(|| threads("calls").expect("the system gives a new process threads"));
    // Waits for no thread: a run that is still going has lost the right to save anything.
    telemetry.exit(system.block_on(run(options)))
}

fn threads(name: &str) -> std::io::Result<tokio::runtime::Runtime> {
    tokio::runtime::Builder::new_multi_thread().enable_all().thread_name(name).thread_stack_size(STACK_BYTES).build()
}

async fn run(options: Options) -> anyhow::Result<()> {
    options.leases.check()?;
    let secrets = Secrets::from_environment()?;
    let tls = options.tls()?;
    let policy = PolicyFile::open(options.config.clone())?;
    let mut signals = match options.config {
        Some(_) => policy.reload_on_hangups().and(Ok(termination_signals_but_hangups()?))?,
        None => termination_signals()?,
    };
    let monitor = Monitor::default();
    options.telemetry.monitor(monitor.clone()).await?;
    let candidate = tokio::select! {
        candidate = Candidate::connect(&options.etcd, options.leases.leader()) => candidate?,
        _ = signals.recv() => return Ok(()),
    };
    monitor.has_lease();
    if let Some(host) = &options.advertise {
        candidate.advertise(&format!("{host}:{}", options.listen.port())).await?;
    }
    let supervisor = Supervisor::start(options.runs.runner_memory).context("cannot open its own program")?;
    let offer = Offer {
        supervisor: supervisor.clone(),
        slots: options.runs.max_active_runs,
        token: secrets.keyring.hosting_token().into(),
        timing: options.leases.workers(),
    };
    let outcome = async {
        let relay = options.advertise.as_ref().map(|_| relay::relay(&candidate, options.listen));
        let etcd = tokio::select! {
            etcd = candidate.campaign(secrets.keyring.clone()) => etcd?,
            Some(error) = OptionFuture::from(relay) => return Err(error),
            never = offer.keep_up(async || leaders_urls(&candidate, &options).await) => match never {},
            _ = signals.recv() => return Ok(()),
        };
        let leading = async {
            let coordinator =
                Arc::new(Leader::begin(etcd.clone(), &options, &secrets, supervisor.clone(), policy).await?);
            monitor.leads(coordinator.clone());
            tokio::select! {
                served = api::serve(tls, options.listen, coordinator.clone()) => served,
                () = wind_down(&coordinator.runs, &candidate, &mut signals) => Ok(()),
            }
        };
        tokio::select! {
            outcome = leading => if outcome.is_ok() || etcd.is_leading().await { return outcome },
            () = etcd.deposed() => {}
        }
        Err(start_again(&supervisor))
    };
    let outcome = tokio::select! {
        outcome = outcome => outcome,
        () = candidate.keep_lease() => return Err(start_again(&supervisor)),
    };
    candidate.resign().await;
    outcome
}

/// Where a standby looks for the leader.
async fn leaders_urls(candidate: &Candidate, options: &Options) -> Vec<String> {
    match std::env::var("HECTARE_COORDINATOR").ok().filter(|urls| !urls.is_empty()) {
        Some(urls) => urls.split(',').map(String::from).collect(),
        None if options.advertise.is_none() => Vec::new(),
        None => {
            let address = candidate.leaders_address().await.ok().flatten();
            Vec::from_iter(address.map(|address| format!("{}://{}", options.url_scheme(), bracketed(&address))))
        }
    }
}

/// An advertised IPv6 address is stored without the brackets that a URL needs.
fn bracketed(address: &str) -> String {
    match address.rsplit_once(':') {
        Some((host, port)) if host.contains(':') => format!("[{host}]:{port}"),
        _ => address.into(),
    }
}

/// Drops every run and connection at once, as a crash would, and stands for election anew. Returns only if it cannot.
fn start_again(supervisor: &Supervisor) -> anyhow::Error {
    tracing::error!("its lease or its key in etcd is gone, so another coordinator may lead now; starting again");
    supervisor.kill_all();
    let Err(error) = replace_process();
    anyhow::Error::from(error).context("cannot start again")
}

/// `Command::exec` would first stop ignoring SIGPIPE, which then kills the process if another thread writes to a
/// broken connection.
fn replace_process() -> std::io::Result<std::convert::Infallible> {
    let program = CString::new(std::env::current_exe()?.into_os_string().into_vec())?;
    let arguments = std::env::args_os().map(|it| CString::new(it.into_vec())).collect::<Result<Vec<_>, _>>()?;
    let pointers: Vec<_> = arguments.iter().map(|it| it.as_ptr()).chain([std::ptr::null()]).collect();
    // SAFETY: the strings outlive the call, and their list ends with a null pointer.
    unsafe { libc::execv(program.as_ptr(), pointers.as_ptr()) };
    Err(std::io::Error::last_os_error())
}

/// Returns at the first signal if another coordinator will go on with the runs. Otherwise each signal is to every run
/// what Ctrl-C is to one, and it returns when they have saved their states.
async fn wind_down(runs: &Runs, candidate: &Candidate, signals: &mut mpsc::UnboundedReceiver<()>) {
    signals.recv().await;
    if candidate.has_successor().await {
        return tracing::info!("handing over to the next coordinator");
    }
    loop {
        tracing::info!("cancelling every run, to shut down");
        tokio::select! {
            () = runs.close() => return,
            _ = signals.recv() => {}
        }
    }
}

fn now() -> i64 {
    std::time::UNIX_EPOCH.elapsed().unwrap_or_default().as_secs() as i64
}

fn now_in_milliseconds() -> i64 {
    std::time::UNIX_EPOCH.elapsed().unwrap_or_default().as_millis() as i64
}

/// A panic in one run must not take the others with it.
fn lock<T>(mutex: &Mutex<T>) -> MutexGuard<'_, T> {
    mutex.lock().unwrap_or_else(PoisonError::into_inner)
}
