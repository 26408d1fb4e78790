//! What a provider prints: passed on when `TF_LOG` asks for it, and kept in part to explain a crash.

use std::collections::VecDeque;
use std::fs::OpenOptions;
use std::io::Write;
use std::os::unix::fs::OpenOptionsExt;
use std::sync::{Arc, Mutex, PoisonError};

use tokio::io::{AsyncBufReadExt, AsyncRead, AsyncReadExt, BufReader};

use crate::Launch;

const TAIL_BYTES: usize = 6 << 10;

#[derive(Clone)]
pub(crate) struct Log {
    name: Arc<str>,
    sink: Option<Arc<Mutex<dyn Write + Send>>>,
}

impl Log {
    pub fn new(launch: &Launch) -> Log {
        let variable = |wanted: &str| {
            launch.environment.iter().find(|(name, value)| name == wanted && !value.is_empty()).map(|(_, value)| value)
        };
        let level = variable("TF_LOG_PROVIDER").or_else(|| variable("TF_LOG"));
        let sink = level.filter(|level| !level.eq_ignore_ascii_case("off")).map(|_| -> Arc<Mutex<dyn Write + Send>> {
            let open =
                |path| OpenOptions::new().append(true).create(true).mode(0o600).open(launch.directory.join(path));
            match variable("TF_LOG_PATH").map(open) {
                Some(Ok(file)) => Arc::new(Mutex::new(file)),
                _ => Arc::new(Mutex::new(std::io::stderr())),
            }
        });
        Log { name: launch.name.into(), sink }
    }

    pub fn is_off(&self) -> bool {
        self.sink.is_none()
    }

    pub fn write(&self, output: &[u8]) {
        if let Some(sink) = &self.sink {
            let line = format!("provider {}: {}\n", self.name, String::from_utf8_lossy(output).trim_end());
            let _ = sink.lock().unwrap_or_else(PoisonError::into_inner).write_all(line.as_bytes());
        }
    }
}

/// The last lines of stderr or, after a panic, its first lines: they name the cause, and the rest is other threads.
#[derive(Clone, Default)]
pub(crate) struct Tail(Arc<Mutex<Lines>>);

#[derive(Default)]
struct Lines {
    bytes: VecDeque<u8>,
    panicked: bool,
}

impl Tail {
    pub async fn follow(self, stderr: impl AsyncRead + Unpin, log: Log) {
        let mut stderr = BufReader::new(stderr);
        let mut line = Vec::new();
        while (&mut stderr).take(1 << 20).read_until(b'\n', &mut line).await.is_ok_and(|length| length > 0) {
            log.write(&line);
            self.0.lock().unwrap_or_else(PoisonError::into_inner).push(&line);
            line.clear();
        }
    }

    pub fn text(&self) -> String {
        let mut lines = self.0.lock().unwrap_or_else(PoisonError::into_inner);
        String::from_utf8_lossy(lines.bytes.make_contiguous()).into_owned()
    }
}

impl Lines {
    fn push(&mut self, line: &[u8]) {
        // Structured log lines can hold whole requests, and with them secrets.
        if line.starts_with(b"{\"@") {
            return;
        }
        if !self.panicked && (line.starts_with(b"panic: ") || line.starts_with(b"fatal error: ")) {
            *self = Lines { bytes: VecDeque::new(), panicked: true };
        }
        self.bytes.extend(line);
        if self.panicked {
            self.bytes.truncate(TAIL_BYTES);
        } else {
            self.bytes.drain(..self.bytes.len().saturating_sub(TAIL_BYTES));
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_long_trace_keeps_its_cause() {
        let mut lines = Lines::default();
        lines.push(b"earlier\n");
        lines.push(b"panic: nil map\n");
        (0..10_000).for_each(|_| lines.push(b"goroutine 7 [select]\n"));
        assert!(lines.bytes.make_contiguous().starts_with(b"panic: nil map\n"));
        assert_eq!(lines.bytes.len(), TAIL_BYTES);
    }
}
