//! A provider's process: starting it, reading its handshake, and seeing it end.

use std::ffi::{OsStr, OsString};
use std::io;
use std::path::{Path, PathBuf};
use std::process::Stdio;
use std::time::Duration;

use tempfile::TempDir;
use tokio::io::{AsyncBufReadExt, AsyncReadExt, BufReader};
use tokio::process::{Child, ChildStdout, Command};
use tokio::sync::{mpsc, watch};
use tokio::time::timeout;

use crate::log::{Log, Tail};
use crate::terminal::{kill_with_descendants, shield_from_interrupts};

const MAGIC_COOKIE: &str = "d602bf8f470bc67ca7faa0386276bbdd4330efaf76d1a219cb4d6991ca9872b2";
const HANDSHAKE_TIMEOUT: Duration = Duration::from_secs(120);
const LONGEST_HANDSHAKE: u64 = 16 << 10;

pub struct Launch<'a> {
    pub binary: &'a Path,
    /// The last part of the provider's source address.
    pub name: &'a str,
    /// A program and its arguments that start the binary in turn, if there is one.
    pub launcher: &'a [OsString],
    pub directory: &'a Path,
    /// The whole environment.
    pub environment: &'a [(OsString, OsString)],
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Protocol {
    Five = 5,
    Six = 6,
}

#[derive(Clone, Debug, PartialEq)]
pub(crate) struct Handshake {
    pub protocol: Protocol,
    pub url: String,
}

/// Dropping it kills the process.
pub(crate) struct Process {
    pid: Option<u32>,
    kill: mpsc::Sender<()>,
    /// How it ended and the last that it wrote, once it has been waited for.
    obituary: watch::Receiver<Option<String>>,
    socket: Option<PathBuf>,
    _sockets: TempDir,
}

impl Process {
    /// On Linux the process dies with the thread that calls this, so call it from one that outlives the provider.
    pub async fn start(launch: &Launch<'_>, log: Log) -> Result<(Process, Handshake), String> {
        let sockets = socket_folder().map_err(|error| format!("Cannot make a folder for its socket: {error}."))?;
        let mut child = command(launch, sockets.path(), &log)
            .spawn()
            .map_err(|error| format!("Cannot run {}: {error}.", launch.binary.display()))?;
        let stdout = child.stdout.take();
        let pid = child.id();
        let (kill, killed) = mpsc::channel(1);
        let (announce, obituary) = watch::channel(None);
        tokio::spawn(async move { announce.send_replace(Some(supervise(child, killed, log).await)) });
        let mut process = Process { pid, kill, obituary, socket: None, _sockets: sockets };
        match timeout(HANDSHAKE_TIMEOUT, first_line(stdout)).await {
            Ok(Some(line)) => {
                let handshake = parse_handshake(&line)?;
                process.socket = handshake.url.strip_prefix("unix://").map(PathBuf::from);
                Ok((process, handshake))
            }
            Ok(None) => Err(format!("Before its handshake, {}", process.end(Duration::from_secs(2)).await)),
            Err(_) => Err(format!("It gave no handshake in {} seconds.", HANDSHAKE_TIMEOUT.as_secs())),
        }
    }

    /// Waits for it to end by itself, kills it after `patience`, and says how it ended.
    pub async fn end(&self, patience: Duration) -> String {
        let mut obituary = self.obituary.clone();
        if timeout(patience, obituary.wait_for(Option::is_some)).await.is_err() {
            let _ = self.kill.try_send(());
        }
        obituary.wait_for(Option::is_some).await.ok().and_then(|text| text.clone()).unwrap_or_default()
    }

    pub fn has_ended(&self) -> bool {
        self.obituary.borrow().is_some()
    }

    /// In bytes; none where the system does not tell.
    pub fn resident_memory(&self) -> Option<u64> {
        hectare_os::resident_memory(self.pid?)
    }
}

impl Drop for Process {
    // Old providers put their socket in TMPDIR, outside our folder.
    fn drop(&mut self) {
        use std::os::unix::fs::FileTypeExt;
        let is_socket = |path: &&PathBuf| path.symlink_metadata().is_ok_and(|found| found.file_type().is_socket());
        if let Some(socket) = self.socket.as_ref().filter(is_socket) {
            let _ = std::fs::remove_file(socket);
        }
    }
}

fn socket_folder() -> io::Result<TempDir> {
    use std::os::unix::fs::PermissionsExt;
    // A socket's whole path must fit in about 100 bytes.
    let parent = Some(std::env::temp_dir()).filter(|path| path.is_absolute() && path.as_os_str().len() < 60);
    tempfile::Builder::new()
        .prefix("hectare-")
        .permissions(std::fs::Permissions::from_mode(0o700))
        .tempdir_in(parent.unwrap_or_else(|| "/tmp".into()))
}

/// A command that runs `program`, through the launcher unless that is empty, with the user's limit on open files.
pub fn launched(launcher: &[OsString], program: &OsStr) -> Command {
    let mut words = launcher.iter().map(OsString::as_os_str).chain([program]);
    let mut command = Command::new(words.next().unwrap_or(program));
    command.args(words);
    // SAFETY: between fork and exec this makes one system call and allocates nothing.
    unsafe {
        command.pre_exec(|| {
            hectare_telemetry::restore_open_file_limit();
            Ok(())
        });
    }
    command
}

fn command(launch: &Launch, sockets: &Path, log: &Log) -> Command {
    let mut command = launched(launch.launcher, launch.binary.as_os_str());
    command.env_clear().env("GOGC", "400");
    if log.is_off() {
        let own_logger = format!("TF_LOG_PROVIDER_{}", launch.name.to_uppercase().replace('-', "_"));
        command.env("TF_LOG_SDK", "off").env(own_logger, "off");
    }
    command
        .envs(launch.environment.iter().map(|(name, value)| (name, value)))
        .env_remove("PLUGIN_CLIENT_CERT")
        .env("TF_PLUGIN_MAGIC_COOKIE", MAGIC_COOKIE)
        .env("PLUGIN_PROTOCOL_VERSIONS", "5,6")
        .env("PLUGIN_UNIX_SOCKET_DIR", OsStr::new(sockets))
        .current_dir(launch.directory)
        .stdin(Stdio::null())
        .stdout(Stdio::piped())
        .stderr(Stdio::piped())
        .kill_on_drop(true);
    shield_from_interrupts(&mut command);
    hectare_os::die_with_parent(command.as_std_mut());
    command
}

/// Drains stderr, which would otherwise block the provider, and reaps the process.
async fn supervise(mut child: Child, mut killed: mpsc::Receiver<()>, log: Log) -> String {
    let tail = Tail::default();
    let drain = child.stderr.take().map(|stderr| tokio::spawn(tail.clone().follow(stderr, log)));
    let status = tokio::select! {
        status = child.wait() => status,
        _ = killed.recv() => {
            child.id().into_iter().for_each(kill_with_descendants);
            child.wait().await
        }
    };
    if let Some(drain) = drain {
        // A child of the provider may hold the pipe open for ever.
        let _ = timeout(Duration::from_millis(200), drain).await;
    }
    let ending = status.map_or_else(|error| error.to_string(), |status| status.to_string());
    match tail.text().trim_end() {
        "" => format!("its process ended ({ending})."),
        text => format!("its process ended ({ending}). The end of its stderr:\n\n{text}"),
    }
}

async fn first_line(stdout: Option<ChildStdout>) -> Option<String> {
    let mut stdout = BufReader::new(stdout?);
    let mut line = Vec::new();
    (&mut stdout).take(LONGEST_HANDSHAKE).read_until(b'\n', &mut line).await.ok().filter(|length| *length > 0)?;
    tokio::spawn(async move { tokio::io::copy(&mut stdout, &mut tokio::io::sink()).await });
    Some(String::from_utf8_lossy(&line).trim().to_owned())
}

pub(crate) fn parse_handshake(line: &str) -> Result<Handshake, String> {
    let ["1", version, network, address, ref rest @ ..] = line.split('|').collect::<Vec<_>>()[..] else {
        return Err(format!("It is not a provider plugin: in place of a handshake it printed {line:.200?}."));
    };
    let protocol = match version {
        "5" => Protocol::Five,
        "6" => Protocol::Six,
        _ => return Err(format!("It speaks plugin protocol {version}; hectare speaks 5 and 6.")),
    };
    match (network, rest.first()) {
        ("unix", Some(&"grpc")) => Ok(Handshake { protocol, url: format!("unix://{address}") }),
        ("tcp", Some(&"grpc")) => Ok(Handshake { protocol, url: format!("http://{address}") }),
        _ => Err("It does not offer gRPC over a Unix socket or TCP.".into()),
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_handshake_names_protocol_and_socket() {
        let expected = Handshake { protocol: Protocol::Six, url: "unix:///tmp/p".into() };
        assert_eq!(parse_handshake("1|6|unix|/tmp/p|grpc|"), Ok(expected));
        assert!(parse_handshake("1|4|unix|/tmp/p|netrpc").unwrap_err().contains("protocol 4"));
        assert!(parse_handshake("hello").unwrap_err().contains("not a provider"));
    }

    #[tokio::test]
    async fn an_early_end_is_reported_with_stderr() {
        let launch = Launch {
            binary: Path::new("/bin/mkdir"),
            name: "x",
            launcher: &[],
            directory: Path::new("/"),
            environment: &[],
        };
        let error = Process::start(&launch, Log::new(&launch)).await.err().unwrap();
        assert!(error.contains("Before its handshake") && error.contains("mkdir"), "{error}");
    }
}
