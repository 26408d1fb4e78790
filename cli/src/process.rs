//! What a command is given by the process that runs it: arguments, environment variables and streams.

use std::ffi::{OsStr, OsString};
use std::io::{self, BufRead, Cursor, IsTerminal, Read, Write};
use std::sync::{Arc, Mutex, MutexGuard, PoisonError};

use crate::interrupt::{SignalCount, Signals};

/// Parsing and evaluation recurse, up to stated limits. Only the part of a stack that is used takes memory.
pub const STACK_BYTES: usize = 128 << 20;

pub struct Process {
    /// The command line, without the program's name.
    pub arguments: Vec<OsString>,
    /// The variables that the command reads (`TF_VAR_*`, `TF_WORKSPACE`, `HECTARE_*` and so on), and that providers and
    /// provisioners get. The installer, the schema cache, remote backends and TLS read the real environment instead.
    pub environment: Vec<(OsString, OsString)>,
    pub mode: Mode,
}

pub enum Mode {
    /// The command is all that the process does. It uses the standard streams, sends traces, and leaves its largest
    /// values for the exit to free.
    Program {
        /// Called once the command has something to lose, so that until then a signal ends the process at once.
        catch_signals: fn(SignalCount) -> io::Result<()>,
    },
    /// The command is one call among others. It has no terminal, and gets no signals.
    Call { stdin: Vec<u8>, stdout: Sink, stderr: Sink },
}

/// Takes a command's output. One sink may serve as both stdout and stderr.
pub type Sink = Arc<Mutex<dyn Write + Send>>;

impl Mode {
    pub(crate) fn signals(&self) -> Signals {
        match self {
            Mode::Program { catch_signals } => Signals::caught_by(*catch_signals),
            Mode::Call { .. } => Signals::caught_by(|_| Ok(())),
        }
    }
}

#[derive(Clone)]
pub struct Environment(Arc<[(OsString, OsString)]>);

impl Environment {
    pub fn new(variables: Vec<(OsString, OsString)>) -> Environment {
        Environment(variables.into())
    }

    pub fn all(&self) -> impl Iterator<Item = (OsString, OsString)> {
        self.0.iter().cloned()
    }

    pub fn get(&self, name: &str) -> Option<&OsStr> {
        self.0.iter().find(|(known, _)| known == name).map(|(_, value)| &**value)
    }

    /// A value that is not UTF-8 counts as none.
    pub fn text(&self, name: &str) -> Option<&str> {
        self.get(name)?.to_str()
    }

    /// An empty value counts as none.
    pub fn setting(&self, name: &str) -> Option<String> {
        self.text(name).filter(|value| !value.is_empty()).map(String::from)
    }
}

pub struct Streams {
    pub stdin: Input,
    pub stdout: Output,
    pub stderr: Output,
}

impl Streams {
    pub fn of(mode: &Mode) -> Streams {
        match mode {
            Mode::Program { .. } => Streams { stdin: Input::Stdin, stdout: Output::Stdout, stderr: Output::Stderr },
            Mode::Call { stdin, stdout, stderr } => Streams {
                stdin: Input::Given(Arc::new(Mutex::new(Cursor::new(stdin.clone())))),
                stdout: Output::Given(stdout.clone()),
                stderr: Output::Given(stderr.clone()),
            },
        }
    }
}

#[derive(Clone)]
pub enum Input {
    Stdin,
    Given(Arc<Mutex<Cursor<Vec<u8>>>>),
}

impl Input {
    pub fn is_terminal(&self) -> bool {
        matches!(self, Input::Stdin) && io::stdin().is_terminal()
    }

    pub fn read_to_end(&self) -> io::Result<Vec<u8>> {
        let mut bytes = Vec::new();
        self.with_reader(|reader| Read::read_to_end(reader, &mut bytes)).map(|_| bytes)
    }

    /// Adds a line with its ending to `text`, and gives its length, which is zero at the end of the input.
    pub fn read_line(&self, text: &mut String) -> io::Result<usize> {
        self.with_reader(|reader| reader.read_line(text))
    }

    /// The next line without its ending. None at the end of the input.
    pub fn next_line(&self) -> Option<io::Result<String>> {
        self.with_reader(|reader| reader.lines().next())
    }

    fn with_reader<T>(&self, read: impl FnOnce(&mut dyn BufRead) -> T) -> T {
        match self {
            Input::Stdin => read(&mut io::stdin().lock()),
            Input::Given(bytes) => read(&mut *lock(bytes)),
        }
    }
}

#[derive(Clone)]
pub enum Output {
    Stdout,
    Stderr,
    Given(Sink),
}

impl Output {
    pub fn is_terminal(&self) -> bool {
        match self {
            Output::Stdout => io::stdout().is_terminal(),
            Output::Stderr => io::stderr().is_terminal(),
            Output::Given(_) => false,
        }
    }

    /// A standard stream is kept from other threads for as long as the writer lives.
    pub fn lock(&self) -> Box<dyn Write + '_> {
        match self {
            Output::Stdout => Box::new(io::stdout().lock()),
            Output::Stderr => Box::new(io::stderr().lock()),
            Output::Given(sink) => Box::new(SinkWriter(sink)),
        }
    }
}

/// Locks the sink for each write alone, since an error is written to stderr while a writer of stdout lives.
struct SinkWriter<'a>(&'a Sink);

impl Write for SinkWriter<'_> {
    fn write(&mut self, bytes: &[u8]) -> io::Result<usize> {
        lock(self.0).write(bytes)
    }

    fn flush(&mut self) -> io::Result<()> {
        lock(self.0).flush()
    }
}

fn lock<T: ?Sized>(mutex: &Mutex<T>) -> MutexGuard<'_, T> {
    mutex.lock().unwrap_or_else(PoisonError::into_inner)
}
