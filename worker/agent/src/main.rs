//! `hectare-worker`: joins a coordinator, and runs the tasks that it sends.

mod agent;
mod check;
mod copies;
mod handover;
mod monitor;
mod namespace;
mod origin_copy;
mod receipts;
mod remote_state;
mod run_environment;
mod session;
mod stream;

use std::fs::{self, File};
use std::os::unix::fs::DirBuilderExt;
use std::path::{Path, PathBuf};
use std::sync::Arc;
use std::time::Duration;

use anyhow::{Context, anyhow};
use clap::{Parser, value_parser};
use hectare_client::Dialer;
use hectare_install::Installer;
use hectare_link::VERSION;
use hectare_proto::cluster::{DEFAULT_POOL, Hello};
use hectare_runtime::MemoryBudget;
use hectare_telemetry::Telemetry;
use tokio::sync::Semaphore;

use crate::copies::Copies;
use crate::handover::PendingHandover;
use crate::monitor::Monitor;
use crate::receipts::Receipts;
use crate::run_environment::WorkerResources;

#[global_allocator]
static ALLOCATOR: mimalloc::MiMalloc = mimalloc::MiMalloc;

/// Joins the coordinator at HECTARE_COORDINATOR with HECTARE_WORKER_TOKEN, and runs the tasks that it sends.
///
/// HECTARE_WORKER_TOKEN_FILE may name a file with the token instead, which is read at each call.
/// Providers and provisioners get this process's environment, less the variables that start with HECTARE_. SIGTERM
/// lets running tasks finish; a second one stops them.
#[derive(Parser)]
#[command(version)]
struct Options {
    /// What to call this worker; no other may have the name
    #[arg(long)]
    name: String,
    /// A folder of its own, for the files of runs
    #[arg(long, value_name = "DIR")]
    work_dir: PathBuf,
    /// Take the work of this pool
    #[arg(long, default_value = DEFAULT_POOL)]
    pool: String,
    /// How many tasks to run at once, of all runs together
    #[arg(long, value_name = "N", default_value_t = 256, value_parser = value_parser!(u16).range(1..))]
    slots: u16,
    /// How much memory providers may use together, such as 8G [default: half of the machine's]
    #[arg(long, value_name = "SIZE", value_parser = hectare_telemetry::parse_size)]
    memory: Option<u64>,
    /// Map the submitter's paths for provisioners, although mount namespaces can be made; in those, sudo may not work
    #[arg(long)]
    no_mount_namespace: bool,
    #[command(flatten)]
    telemetry: Telemetry,
}

fn main() {
    if std::env::args_os().nth(1).is_some_and(|first| first == namespace::COMMAND) {
        namespace::run_launcher();
    }
    hectare_telemetry::raise_open_file_limit();
    serve();
}

#[tokio::main(flavor = "current_thread")]
async fn serve() {
    if std::env::args_os().nth(1).is_some_and(|first| first == remote_state::COMMAND) {
        std::process::exit(remote_state::answer().await.is_err().into());
    }
    if std::env::args_os().nth(1).is_some_and(|first| first == origin_copy::COMMAND) {
        std::process::exit(origin_copy::answer().await.is_err().into());
    }
    let options = Options::parse();
    let telemetry = options.telemetry;
    telemetry.start("hectare-worker");
    // Waits for no download that a run has started.
    telemetry.exit(run(options).await)
}

async fn run(options: Options) -> anyhow::Result<()> {
    let dialer = Dialer::from_environment("HECTARE_WORKER_TOKEN")?.context("HECTARE_COORDINATOR is not set")?;
    hide_from_children()?;
    let claimed = claim(&options.work_dir);
    let (_claim, runs) = claimed.with_context(|| format!("cannot use {}", options.work_dir.display()))?;
    let installer = Installer::from_environment()?.on_progress(|line| tracing::info!("{line}"));
    let receipts = Receipts::home(&options.work_dir.canonicalize()?);
    fs::DirBuilder::new().recursive(true).mode(0o700).create(&receipts)?;
    for left in Receipts::left_beside(&receipts).context("cannot read the receipts of an earlier start")? {
        tokio::spawn(PendingHandover::of(Arc::new(left)).hand_over(dialer.clone()));
    }
    let mut resources = WorkerResources {
        receipts,
        copies: Copies::new(runs),
        makes_mount_namespaces: false,
        binaries: Arc::new(move |release| installer.binary(release).map_err(|error| error.to_string())),
        memory: Arc::new(options.memory.map_or_else(MemoryBudget::default, MemoryBudget::new)),
        slots: Arc::new(Semaphore::new(options.slots.into())),
        slot_count: options.slots.into(),
    };
    if !options.no_mount_namespace {
        let tried = resources.try_mount_namespace();
        resources.makes_mount_namespaces =
            tried.inspect_err(|error| tracing::info!("paths will be mapped: {error:#}")).is_ok();
    }
    tokio::spawn(remove_old_copies(resources.copies.clone()));
    options.telemetry.monitor(Monitor { slots: options.slots, free_slots: resources.slots.clone() }).await?;
    let Options { name, pool, slots, .. } = options;
    let hello = Hello {
        version: VERSION.into(),
        makes_mount_namespaces: resources.makes_mount_namespaces,
        name,
        pool,
        slots: slots.into(),
        ..Hello::default()
    };
    agent::serve(dialer, hello, Arc::new(resources)).await
}

async fn remove_old_copies(copies: Arc<Copies>) {
    loop {
        tokio::time::sleep(Duration::from_secs(60)).await;
        let copies = copies.clone();
        let _ = tokio::task::spawn_blocking(move || copies.remove_old()).await;
    }
}

/// Locks the folder, and clears away what a killed worker left. Gives the folder for runs.
fn claim(work_dir: &Path) -> anyhow::Result<(File, PathBuf)> {
    fs::create_dir_all(work_dir)?;
    let lock = File::create(work_dir.join("hectare.lock"))?;
    lock.try_lock().map_err(|_| anyhow!("another worker is using it"))?;
    let runs = work_dir.canonicalize()?.join("hectare-runs");
    if runs.exists() {
        fs::remove_dir_all(&runs)?;
    }
    fs::create_dir(&runs)?;
    Ok((lock, runs))
}

/// A run's processes have this one's user, and could otherwise read its token from /proc.
fn hide_from_children() -> std::io::Result<()> {
    #[cfg(target_os = "linux")]
    rustix::process::set_dumpable_behavior(rustix::process::DumpableBehavior::NotDumpable)?;
    Ok(())
}
