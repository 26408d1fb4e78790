//! Uploads by talking to `scp -t` on the other machine, as the peers do: it needs no SFTP subsystem.

use std::ffi::OsStr;
use std::os::unix::ffi::OsStrExt;
use std::path::{Path, PathBuf};

use anyhow::{Context, Result, bail, ensure};
use russh::client::Msg;
use russh::{Channel, ChannelMsg};
use tokio::io::{AsyncRead, AsyncReadExt};
use walkdir::WalkDir;

use super::Client;
use crate::provision::Fault;

const LONGEST_COMPLAINT: usize = 4 << 10;

pub(in crate::provision) enum PackedOrder<'a> {
    /// The name counts only if the destination is a folder.
    Bytes {
        name: &'a str,
        content: &'a [u8],
        mode: u32,
    },
    File(PathBuf),
    Folder(PathBuf),
    /// What a folder holds, without the folder.
    Contents(PathBuf),
}

struct Sink(Channel<Msg>);

impl Client<'_> {
    pub async fn upload(&self, packed: PackedOrder<'_>, destination: &str) -> Result<(), Fault> {
        // With -d a missing destination is an error; without, each file would be written to that one name.
        let flags = match packed {
            PackedOrder::Contents(_) => "-rdt",
            PackedOrder::Folder(_) => "-rt",
            _ => "-t",
        };
        let command = format!("scp {flags} {}", self.settings.platform.word(destination)?);
        let sent = self.send(packed, command).await;
        sent.map_err(|error| Fault::new(format!("The upload to {destination:?} failed: {error:#}.")))
    }

    async fn send(&self, packed: PackedOrder<'_>, command: String) -> Result<()> {
        let mut sink = Sink(self.target.channel_open_session().await?);
        sink.0.exec(true, command).await?;
        sink.acknowledged().await?;
        match packed {
            PackedOrder::Bytes { name, content, mode } => {
                sink.put(name.as_ref(), mode, content.len() as u64, content).await?
            }
            PackedOrder::File(path) => sink.put_file(&path).await?,
            PackedOrder::Folder(path) => sink.put_tree(&path, 0).await?,
            PackedOrder::Contents(path) => sink.put_tree(&path, 1).await?,
        }
        // A script cannot be run until scp has closed it.
        sink.0.eof().await?;
        while sink.0.wait().await.is_some() {}
        Ok(())
    }
}

impl Sink {
    async fn put_tree(&mut self, root: &Path, first_depth: usize) -> Result<()> {
        let mut depth = first_depth;
        for entry in WalkDir::new(root).follow_links(true).min_depth(first_depth).sort_by_file_name() {
            let entry = entry?;
            for _ in entry.depth()..depth {
                self.tell(b"E\n").await?;
            }
            depth = entry.depth();
            if entry.file_type().is_dir() {
                self.announce("D0755 0", entry.file_name()).await?;
                depth += 1;
            } else {
                self.put_file(entry.path()).await?;
            }
        }
        for _ in first_depth..depth {
            self.tell(b"E\n").await?;
        }
        Ok(())
    }

    async fn put_file(&mut self, path: &Path) -> Result<()> {
        let unreadable = || format!("cannot read {path:?}");
        let found = tokio::fs::metadata(path).await.with_context(unreadable)?;
        ensure!(found.is_file(), "{path:?} is neither a file nor a folder");
        let file = tokio::fs::File::open(path).await.with_context(unreadable)?;
        self.put(path.file_name().unwrap_or_default(), 0o644, found.len(), file).await
    }

    async fn put(&mut self, name: &OsStr, mode: u32, length: u64, content: impl AsyncRead + Unpin) -> Result<()> {
        self.announce(&format!("C{mode:04o} {length}"), name).await?;
        let mut content = content.take(length);
        self.0.data(&mut content).await?;
        ensure!(content.limit() == 0, "{name:?} became shorter while it was read");
        self.tell(b"\0").await
    }

    async fn announce(&mut self, head: &str, name: &OsStr) -> Result<()> {
        ensure!(!name.as_bytes().contains(&b'\n'), "scp cannot carry the name {name:?}");
        self.tell(&[head.as_bytes(), b" ", name.as_bytes(), b"\n"].concat()).await
    }

    async fn tell(&mut self, message: &[u8]) -> Result<()> {
        self.0.data(message).await?;
        self.acknowledged().await
    }

    /// The answer to each message is a zero byte, or another and a line that says what is wrong.
    async fn acknowledged(&mut self) -> Result<()> {
        let mut answer = Vec::new();
        let mut noise = Vec::new();
        while !answer.contains(&b'\n') && answer.len() + noise.len() < LONGEST_COMPLAINT {
            match self.0.wait().await {
                Some(ChannelMsg::Data { data }) if answer.is_empty() && *data == [0] => return Ok(()),
                Some(ChannelMsg::Data { data }) => answer.extend(data),
                Some(ChannelMsg::ExtendedData { data, .. }) => noise.extend(data),
                Some(ChannelMsg::Failure) => bail!("the server refused to run scp"),
                Some(_) => {}
                None => break,
            }
        }
        let complaint = String::from_utf8_lossy(if answer.is_empty() { &noise } else { &answer });
        match complaint.trim_matches(|c: char| c.is_control() || c == ' ') {
            "" => bail!("scp on that machine ended without an answer"),
            complaint => bail!("{complaint}"),
        }
    }
}
