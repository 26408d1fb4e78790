//! Reads another state's outputs for a run. A process of its own does that, with the run's environment and folder, so
//! that it has the credentials of the run's providers and no others.

use std::io::{Read, Write};
use std::path::Path;
use std::process::Stdio;

use anyhow::Context;
use hectare_model::{State, codec};
use hectare_store::{
    Backend, BackendKind, Cipher, LocalBackend, Marker, RemoteBackend, RemoteStateSchemes, Settings, StoreError,
};
use hectare_value::Value;
use serde::{Deserialize, Serialize};
use tokio::io::AsyncWriteExt;
use tokio::process::Command;

/// The only argument of that process.
pub const COMMAND: &str = "read-remote-state";

/// A `terraform_remote_state`, with its arguments.
#[derive(Serialize, Deserialize)]
pub struct Question {
    pub address: String,
    pub backend: String,
    pub config: Value,
    pub workspace: String,
}

/// `command` starts this program where the run's providers would start.
pub async fn ask(mut command: Command, question: Question) -> anyhow::Result<Value> {
    let mut child = command.arg(COMMAND).stdin(Stdio::piped()).stdout(Stdio::piped()).kill_on_drop(true).spawn()?;
    child.stdin.take().context("no input")?.write_all(&codec::encode(&question)?).await?;
    let answer: Result<Value, String> =
        codec::decode(&child.wait_with_output().await?.stdout).context("it broke down")?;
    answer.map_err(anyhow::Error::msg)
}

pub async fn answer() -> anyhow::Result<()> {
    let mut question = Vec::new();
    std::io::stdin().read_to_end(&mut question)?;
    let answer = codec::encode(&outputs(codec::decode(&question)?).await)?;
    let mut out = std::io::stdout();
    Ok(out.write_all(&answer).and_then(|()| out.flush())?)
}

async fn outputs(Question { address, backend, config, workspace }: Question) -> Result<Value, String> {
    // The cause could quote a secret.
    let schemes =
        std::env::var(RemoteStateSchemes::VARIABLE).map_or(Ok(Default::default()), |it| serde_json::from_str(&it));
    let schemes: RemoteStateSchemes = schemes.map_err(|_| "the run's encryption cannot be read")?;
    let cipher = Cipher::new(schemes.of(&address).clone().without_missing_files());
    let settings = Settings::of_remote_state(&backend, &config)?;
    let state = match settings.kind() {
        BackendKind::Local => {
            read_file(LocalBackend::of(&settings, Path::new("")).with_cipher(cipher), &workspace).await
        }
        // No journal is read, so no data folder is needed.
        _ => RemoteBackend::open(&settings, cipher, Path::new(""))?.snapshot(&workspace).await,
    };
    Ok(state.map_err(|error| error.to_string())?.map_or_else(Value::null, State::into_outputs))
}

/// The coordinator reads a file itself, unless it is encrypted.
async fn read_file(files: LocalBackend, workspace: &str) -> Result<Option<State>, StoreError> {
    let state = files.store(workspace)?.read().await?;
    match state.as_ref().and_then(Marker::of) {
        Some(Marker { claim, .. }) => Err(StoreError::Refused(format!(
            "The file is an encrypted copy of the cluster's state {:?}, and may be behind. Read that state itself, with \
             the backend \"etcd\".",
            claim.state
        ))),
        None => Ok(state),
    }
}
