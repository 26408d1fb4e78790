//! Runs an uploaded script, passing on its output line by line.

use anyhow::{Result, bail};
use russh::client::Msg;
use russh::{Channel, ChannelMsg, Pty};
use tokio::io::{AsyncWrite, AsyncWriteExt};

use super::{Client, Platform};
use crate::provision::{Fault, Stage, relay};

impl Client<'_> {
    pub async fn run_script(&self, path: &str, stage: &Stage<'_>) -> Result<(), Fault> {
        let word = self.settings.platform.word(path)?;
        let (writer, reader) = tokio::io::duplex(1 << 16);
        let (ended, tail) = tokio::join!(self.run(&word, writer), relay(reader, stage));
        let evidence = format!("Output: {}", tail.unwrap_or_default());
        ended.map_err(|error| Fault { cause: format!("The script {path:?} failed: {error:#}."), evidence })
    }

    async fn run(&self, script: &str, output: impl AsyncWrite + Unpin) -> Result<()> {
        let channel = self.target.channel_open_session().await?;
        if self.settings.agent.is_some() {
            channel.agent_forward(false).await?;
        }
        if self.settings.platform == Platform::Windows {
            channel.exec(true, script).await?;
        } else {
            // With a terminal `sudo` works under `requiretty`, and the script ends if the connection does.
            channel.request_pty(false, "xterm", 80, 40, 0, 0, &[(Pty::ECHO, 0)]).await?;
            // An upload leaves the mode of a file that was there before.
            channel.exec(true, format!("chmod u+x {script} && {script}")).await?;
        }
        channel.eof().await?;
        follow(channel, output).await
    }
}

async fn follow(mut channel: Channel<Msg>, mut output: impl AsyncWrite + Unpin) -> Result<()> {
    let mut status = None;
    while let Some(message) = channel.wait().await {
        match message {
            ChannelMsg::Data { data } | ChannelMsg::ExtendedData { data, .. } => output.write_all(&data).await?,
            ChannelMsg::ExitStatus { exit_status } => status = Some(exit_status),
            ChannelMsg::ExitSignal { signal_name, .. } => bail!("it was ended by the signal {signal_name:?}"),
            ChannelMsg::Failure => bail!("the server refused to run it"),
            _ => {}
        }
    }
    match status {
        Some(0) => Ok(()),
        Some(code) => bail!("it exited with status {code}"),
        None => bail!("the connection ended before it did"),
    }
}
