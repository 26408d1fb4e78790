//! Runs one program for a provisioner, passing on its output line by line.

use std::io;
use std::process::{ExitStatus, Stdio};

use hectare_plugin::{kill_with_descendants, shield_from_interrupts};
use tokio::net::unix::pipe;
use tokio::process::Command;

use super::{Stage, relay};

pub(super) struct Ended {
    pub status: ExitStatus,
    /// The end of what it printed.
    pub tail: String,
}

/// A program that runs in the session's directory and environment, and reads nothing.
pub(super) fn command(program: &str, stage: &Stage) -> Command {
    let process_settings = &stage.job.providers.settings;
    let mut command = process_settings.relocation.command(program);
    command.current_dir(&process_settings.directory).env_clear().envs(process_settings.whole_environment());
    command.stdin(Stdio::null()).kill_on_drop(true);
    shield_from_interrupts(&mut command);
    command
}

pub(super) async fn run(mut command: Command, stage: &Stage<'_>) -> io::Result<Ended> {
    // One pipe for both, so that their lines keep their order.
    let (reader, writer) = io::pipe()?;
    let mut child = command.stdout(writer.try_clone()?).stderr(writer).spawn()?;
    drop(command);
    let finished = async {
        let tail = relay(pipe::Receiver::from_owned_fd(reader.into())?, stage).await?;
        Ok(Ended { status: child.wait().await?, tail })
    };
    if let Some(ended) = stage.job.stop.run_until_cancelled(finished).await {
        return ended;
    }
    child.id().into_iter().for_each(kill_with_descendants);
    child.wait().await?;
    Err(io::Error::other("the run was stopped"))
}
