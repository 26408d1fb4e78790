//! Writes the copy of a state in its origin. A process of its own does that, with this worker's environment and what
//! the submitter forwarded, outside any run's folder: a copy needs none of a run's files.

use std::io::{Read, Write};
use std::path::Path;
use std::process::Stdio;

use anyhow::{Context, bail, ensure};
use hectare_link::copy_time_limit;
use hectare_proto::cluster::copy_report::Found;
use hectare_proto::cluster::{CopyOrder, CopyReport, Empty};
use hectare_store::{Cipher, Claim, CopyState, OriginSettings, RemoteBackend, RemotePlace, StoreError};
use prost::Message;
use tokio::io::AsyncWriteExt;
use tokio::process::Command;

/// The only argument of that process.
pub const COMMAND: &str = "copy-state";

/// The process ends with the future, so a worker that has lost its lease writes nothing more.
pub async fn carry_out(order: CopyOrder) -> CopyReport {
    let limit = copy_time_limit(&order);
    match tokio::time::timeout(limit, ask(order)).await {
        Ok(report) => report.unwrap_or_else(failure),
        Err(_) => failure(anyhow::anyhow!("the backend gave no answer in {} seconds", limit.as_secs())),
    }
}

async fn ask(order: CopyOrder) -> anyhow::Result<CopyReport> {
    let forwarded = order.secrets.iter().flat_map(|secrets| &secrets.environment);
    let environment = std::env::vars_os().chain(forwarded.map(|(name, value)| (name.into(), value.into())));
    let is_kept = |name: &[u8]| !name.starts_with(b"HECTARE_") || name == b"HECTARE_AZURE_BLOB_ENDPOINT";
    let mut command = Command::new(std::env::current_exe()?);
    command.arg(COMMAND).current_dir("/").stdin(Stdio::piped()).stdout(Stdio::piped()).kill_on_drop(true);
    command.env_clear().envs(environment.filter(|(name, _)| is_kept(name.as_encoded_bytes())));
    let mut child = command.spawn()?;
    child.stdin.take().context("no input")?.write_all(&order.encode_to_vec()).await?;
    let report = CopyReport::decode(&child.wait_with_output().await?.stdout[..]).ok();
    report.filter(|report| report.found.is_some()).context("the process that writes the copy broke down")
}

pub async fn answer() -> anyhow::Result<()> {
    let mut order = Vec::new();
    std::io::stdin().read_to_end(&mut order)?;
    let report = match copy(CopyOrder::decode(&order[..])?).await {
        Ok(CopyState::Vacant) => CopyReport { found: Some(Found::Vacant(Empty {})) },
        Ok(CopyState::Copy(generation)) => CopyReport { found: Some(Found::Copy(generation)) },
        Ok(CopyState::Foreign) => CopyReport { found: Some(Found::Foreign(Empty {})) },
        Err(error) => match error.downcast_ref() {
            Some(StoreError::Locked(holder)) => CopyReport { found: Some(Found::Locked(holder.clone())) },
            _ => failure(error),
        },
    };
    let mut out = std::io::stdout();
    Ok(out.write_all(&report.encode_to_vec()).and_then(|()| out.flush())?)
}

async fn copy(order: CopyOrder) -> anyhow::Result<CopyState> {
    let state = order.state.unwrap_or_default();
    let place = order.place.unwrap_or_default();
    let with_secrets = order.secrets.map(|secrets| secrets.origin_settings).filter(|it| !it.is_empty());
    // The cause could quote a secret.
    let settings = serde_json::from_str(with_secrets.as_ref().unwrap_or(&place.settings)).ok();
    let OriginSettings { backend, encryption } = settings.context("the backend's settings cannot be read")?;
    let settings = backend.pinned().without_missing_files();
    if let Some(name) = place.needed.iter().find(|name| settings.text(name).is_none()) {
        bail!("the backend's {name} is secret, so it is not stored, and the worker's environment does not give it");
    }
    let object = settings.remote_address(&state.workspace).map(|address| address.object);
    ensure!(object.as_ref() == Some(&place.object), "the worker's environment points the backend at another place");

    let cipher = Cipher::new(encryption.without_missing_files());
    // No journal is touched, so no data folder is needed.
    let backend = RemoteBackend::open(&settings, cipher, Path::new("")).map_err(anyhow::Error::msg)?;
    let origin = RemotePlace::new(backend, &state.workspace)?;
    let claim =
        Claim { id: order.claim, state: state.name, workspace: state.workspace, coordinator: place.coordinator };
    Ok(match order.snapshot {
        Some(snapshot) => origin.update(&claim, order.was_copied, order.generation, snapshot.unpack()?).await?,
        None => origin.inspect(&claim, order.was_copied).await?,
    })
}

fn failure(error: anyhow::Error) -> CopyReport {
    CopyReport { found: Some(Found::Failure(format!("{error:#}"))) }
}
