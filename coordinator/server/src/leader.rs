//! The parts of a coordinator that leads, and how it comes to have them.

use std::sync::Arc;
use std::time::Duration;

use crate::inventory::Inventory;
use crate::options::{Options, Secrets};
use crate::policy::PolicyFile;
use crate::registry::WorkerRegistry;
use crate::runners::{Runners, Supervisor};
use crate::runs::Runs;
use crate::sign_in::SignIn;
use crate::states::States;
use crate::storage::{Etcd, Storage};
use crate::tokens::Tokens;

pub struct Leader {
    pub tokens: Tokens,
    pub sign_in: SignIn,
    pub states: Arc<States>,
    pub registry: Arc<WorkerRegistry>,
    pub runs: Arc<Runs>,
    pub inventory: Arc<Inventory>,
    pub hosting_token: String,
}

impl Leader {
    /// Call this once the election is won. It takes over the runs that the previous leader left.
    pub async fn begin(
        etcd: Arc<Etcd>,
        options: &Options,
        secrets: &Secrets,
        supervisor: Arc<Supervisor>,
        policy: Arc<PolicyFile>,
    ) -> anyhow::Result<Leader> {
        let storage = Storage::open(etcd, options.blobs.as_deref()).await?;
        let states =
            States::open(storage.clone(), options.history.into(), u64::from(options.state_cache) << 20).await?;
        let registry = WorkerRegistry::open(storage.etcd.clone(), options.leases.workers()).await?;
        let tokens = Tokens::open(storage.etcd.clone(), secrets).await?;
        let absence = options.leases.submitter_absence();
        let runners = Runners::new(supervisor.clone(), options.runs.max_active_runs.into());
        let runs = Runs::open(
            storage.clone(),
            states.clone(),
            registry.clone(),
            runners,
            policy.clone(),
            options.runs,
            absence,
        )
        .await?;
        runs.take_over(&tokens).await?;
        runs.watches.all().into_iter().for_each(|watch| runs.begin_watching(watch));
        let index_memory = options.index_memory.unwrap_or(hectare_telemetry::machine_memory() / 4);
        let inventory =
            Inventory::open(storage.etcd.clone(), states.clone(), runs.clone(), supervisor, index_memory).await?;
        tokio::spawn(keep_up(storage.etcd.clone(), runs.clone(), options.runs.upkeep_period()));
        Ok(Leader {
            tokens,
            sign_in: SignIn::new(policy),
            states,
            registry,
            runs,
            inventory,
            hosting_token: secrets.keyring.hosting_token().into(),
        })
    }
}

/// etcd keeps every value that was ever replaced until someone compacts it.
async fn keep_up(etcd: Arc<Etcd>, runs: Arc<Runs>, period: Duration) {
    loop {
        let revision = etcd.revision().await;
        tokio::time::sleep(period).await;
        let started = std::time::Instant::now();
        runs.runners.drop_unused_for(period);
        runs.trim_caches();
        let collected = runs.archive.collect_garbage().await.and(runs.repository.collect_garbage().await);
        match async { etcd.compact(revision?).await }.await.and(collected) {
            Ok(()) => tracing::info!(milliseconds = started.elapsed().as_millis(), "upkeep has ended"),
            Err(error) => tracing::warn!(%error, "upkeep failed"),
        }
    }
}
