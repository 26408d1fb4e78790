//! Runs a rule's check: the operator's program, with a plan on its stdin. It sees none of a run's files.

use std::io::Read;
use std::process::Stdio;
use std::time::Duration;

use anyhow::Context;
use hectare_proto::cluster::{CheckOrder, CheckReport};
use rustix::process::{Pid, Signal, kill_process_group};
use tokio::io::{AsyncRead, AsyncReadExt, AsyncWriteExt};
use tokio::net::unix::pipe;
use tokio::process::{ChildStdin, Command};

const MOST_WORDS: u64 = 16 << 10;

/// Ends the check with all that it has started, also when the future is dropped.
struct ProcessGroup(Option<Pid>);

pub async fn carry_out(order: CheckOrder) -> CheckReport {
    let limit = Duration::from_millis(order.timeout_milliseconds);
    let mut words = Vec::new();
    let failure = match tokio::time::timeout(limit, run(order, &mut words)).await {
        Ok(Ok(status)) if status.success() => None,
        Ok(Ok(status)) => Some(format!("it ended with {status}")),
        Ok(Err(error)) => Some(format!("it could not be run: {error:#}")),
        Err(_) => Some(format!("it did not end within {} s", limit.as_secs())),
    };
    CheckReport { failure, words: String::from_utf8_lossy(&words).into() }
}

async fn run(order: CheckOrder, words: &mut Vec<u8>) -> anyhow::Result<std::process::ExitStatus> {
    let (program, arguments) = order.command.split_first().context("it has no command")?;
    let folder = tempfile::tempdir()?;
    let (output, printed) = std::io::pipe()?;
    let own = std::env::vars_os().filter(|(name, _)| !name.as_encoded_bytes().starts_with(b"HECTARE_"));
    let mut command = Command::new(program);
    command.args(arguments).current_dir(&folder).env_clear().envs(own).envs(order.environment).process_group(0);
    command.stdin(Stdio::piped()).stdout(printed.try_clone()?).stderr(printed);
    let mut child = command.spawn().with_context(|| program.clone())?;
    // It holds the pipe's other end.
    drop(command);
    let group = ProcessGroup(child.id().and_then(|id| Pid::from_raw(id as i32)));
    let input = child.stdin.take().context("it has no input")?;
    let end = async {
        let status = child.wait().await;
        drop(group);
        status
    };
    let output = pipe::Receiver::from_owned_fd(output.into())?;
    let (status, fed, _) = tokio::join!(end, feed(input, &order.plan), keep_start(output, words));
    fed.context("the plan is damaged")?;
    Ok(status?)
}

/// A check need not read its input.
async fn feed(mut input: ChildStdin, compressed: &[u8]) -> std::io::Result<()> {
    let mut plan = zstd::Decoder::new(compressed)?;
    let mut piece = vec![0; 64 << 10];
    loop {
        let length = plan.read(&mut piece)?;
        if length == 0 || input.write_all(&piece[..length]).await.is_err() {
            return Ok(());
        }
    }
}

async fn keep_start(mut output: impl AsyncRead + Unpin, words: &mut Vec<u8>) -> std::io::Result<u64> {
    (&mut output).take(MOST_WORDS).read_to_end(words).await?;
    tokio::io::copy(&mut output, &mut tokio::io::sink()).await
}

impl Drop for ProcessGroup {
    fn drop(&mut self) {
        self.0.inspect(|group| _ = kill_process_group(*group, Signal::KILL));
    }
}
