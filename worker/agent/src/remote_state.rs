//! Reads another state's outputs for a run. A process of its own does that, with the run's environment and folder, so
//! that it has the credentials of the run's providers and no others.

use std::io::{Read, Write};
use std::path::Path;
use std::process::Stdio;

use anyhow::Context;
use hectare_model::{State, codec};
use hectare_store::{RemoteBackend, Settings};
use hectare_value::Value;
use tokio::io::AsyncWriteExt;
use tokio::process::Command;

/// The only argument of that process.
pub const COMMAND: &str = "read-remote-state";

/// The backend, its configuration and the workspace.
pub type Question = (String, Value, String);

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

async fn outputs((backend, config, workspace): Question) -> Result<Value, String> {
    // No journal is read, so no data folder is needed.
    let backend = RemoteBackend::open(&Settings::of_remote_state(&backend, &config)?, Path::new(""))?;
    let state = backend.snapshot(&workspace).await.map_err(|error| error.to_string())?;
    Ok(state.map_or_else(Value::null, State::into_outputs))
}
