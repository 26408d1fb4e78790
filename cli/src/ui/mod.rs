//! The terminal: where output, diagnostics and questions go, as text or as the stream of JSON events.

mod bar;
mod progress;
mod prompt;

use std::cell::{Cell, OnceCell, RefCell};
use std::io::{self, BufWriter, Write};

use hectare_lang::{Diagnostic, Diagnostics};
use hectare_model::Event;
use serde::Serialize;

use self::progress::{Extras, Progress};
pub use self::prompt::Echo;
use crate::failure::{Failure, Result, cannot, of_output};
use crate::flags::{self, Args};
use crate::interrupt::Signals;
use crate::json;
use crate::process::{Environment, Input, Output, Streams};
use crate::render::diagnostic::{self, Quotable};
use crate::render::timeline::Timeline;
use crate::render::{Colour, GREEN};

pub type EventSink = Box<dyn FnMut(Vec<Event>) + Send>;

pub struct Ui {
    pub format: Format,
    pub colour: Colour,
    pub signals: Signals,
    pub stdin: Input,
    stdout: Output,
    pub stderr: Output,
    /// Stdout is a terminal that can move its cursor.
    is_screen: bool,
    /// `TF_IN_AUTOMATION` is set.
    pub is_automated: bool,
    error_colour: Colour,
    compact_warnings: bool,
    may_ask: bool,
    asks_on_stderr: bool,
    quotable: RefCell<Quotable>,
    extras: Cell<Extras>,
    progress: OnceCell<Progress>,
}

#[derive(Clone, Copy, PartialEq, Eq)]
pub enum Format {
    /// Text, with warnings among it and errors on stderr.
    Text,
    /// Stdout is for a program to read, so all else goes to stderr.
    Data,
    /// One JSON event a line, diagnostics too.
    Events,
}

/// Whether a command tells of its work as it goes, or prints one result.
#[derive(Clone, Copy)]
pub enum JsonOutput {
    Stream,
    Document,
}

impl Ui {
    /// Takes the bare words, since a mistake in them must be shown too.
    pub fn new(words: &[String], environment: &Environment, streams: Streams, signals: Signals) -> Ui {
        let Streams { stdin, stdout, stderr } = streams;
        let wanted =
            !words.iter().any(|word| word == "-no-color") && environment.get("NO_COLOR").is_none_or(|it| it.is_empty());
        let colour = |is_terminal| if wanted && is_terminal { Colour::On } else { Colour::Off };
        Ui {
            format: Format::Data,
            colour: colour(stdout.is_terminal()),
            error_colour: colour(stderr.is_terminal()),
            compact_warnings: false,
            may_ask: !matches!(environment.text("TF_INPUT"), Some("0" | "false" | "FALSE" | "False" | "f" | "F")),
            asks_on_stderr: false,
            quotable: RefCell::default(),
            extras: Cell::default(),
            progress: OnceCell::new(),
            is_screen: stdout.is_terminal() && environment.get("TERM").is_some_and(|kind| kind != "dumb"),
            is_automated: environment.get("TF_IN_AUTOMATION").is_some_and(|value| !value.is_empty()),
            signals,
            stdin,
            stdout,
            stderr,
        }
    }

    pub fn configure(&mut self, json: JsonOutput, args: &Args) -> Result {
        if args.is_on(flags::NO_COLOR) {
            self.colour = Colour::Off;
            self.error_colour = Colour::Off;
        }
        self.compact_warnings = args.is_on(flags::COMPACT_WARNINGS);
        self.may_ask &= !args.is_off(flags::INPUT) && !args.is_on(flags::JSON);
        self.asks_on_stderr = args.is_on(flags::DETACH);
        self.format = match json {
            JsonOutput::Stream if args.is_on(flags::JSON) => Format::Events,
            // Stdout is for the run's id.
            JsonOutput::Stream if args.is_on(flags::DETACH) => Format::Data,
            JsonOutput::Stream => Format::Text,
            JsonOutput::Document => Format::Data,
        };
        let bar = self.format == Format::Text && self.is_screen && !self.is_automated;
        self.extras.set(Extras { bar, timeline: args.value(flags::REPORT).is_some() });
        if self.format == Format::Events { self.write(json::events::version) } else { Ok(()) }
    }

    pub fn read_stdin(&self) -> Result<Vec<u8>> {
        self.stdin.read_to_end().map_err(|error| cannot("read", "stdin", error))
    }

    /// Writes to stdout, after all progress so far.
    pub fn write(&self, write: impl FnOnce(&mut dyn Write) -> io::Result<()>) -> Result {
        self.progress.get().inspect(|progress| progress.catch_up());
        let mut out = BufWriter::with_capacity(1 << 16, self.stdout.lock());
        of_output(write(&mut out).and_then(|()| out.flush()))
    }

    pub fn print(&self, text: &str) -> Result {
        self.write(|out| out.write_all(text.as_bytes()))
    }

    /// A line for people, which is a `log` event in the stream.
    pub fn say(&self, message: &str) -> Result {
        self.write(|out| match self.format {
            Format::Events => json::events::log(message.trim(), out),
            Format::Text | Format::Data => writeln!(out, "{message}"),
        })
    }

    /// A line for people beside the data on stdout.
    pub fn remark(&self, message: &str) {
        // A failure to report has nowhere to be reported.
        let _ = self.write(|_| writeln!(self.stderr.lock(), "{message}"));
    }

    pub fn say_success(&self, message: &str) -> Result {
        let colour = if self.format == Format::Events { Colour::Off } else { self.colour };
        self.say(&colour.paint(GREEN.bold(), message).to_string())
    }

    pub fn print_json(&self, document: &impl Serialize) -> Result {
        self.write(|out| {
            // A concrete buffer, as the many small writes are slow through `dyn`.
            let mut out = BufWriter::with_capacity(1 << 16, out);
            serde_json::to_writer(&mut out, document)?;
            writeln!(out).and_then(|()| out.flush())
        })
    }

    pub fn print_indented_json(&self, document: &impl Serialize) -> Result {
        self.write(|out| {
            serde_json::to_writer_pretty(&mut *out, document).map_err(Into::into).and_then(|()| writeln!(out))
        })
    }

    /// Shows a run's progress. It goes to stderr if stdout is for data.
    pub fn events(&self) -> EventSink {
        let output = if self.format == Format::Data { &self.stderr } else { &self.stdout };
        self.progress
            .get_or_init(|| Progress::start(self.format, self.colour, self.extras.get(), output.clone()))
            .sink()
    }

    /// Prints a line for each step, and no bar, however large the run is. This must come before `events`.
    pub fn show_every_step(&self) {
        self.extras.set(Extras { bar: false, ..self.extras.get() });
    }

    /// The timeline of all runs so far. It is kept only under `-report`.
    pub fn take_timeline(&self) -> Timeline {
        self.progress.get().map(Progress::take_timeline).unwrap_or_default()
    }

    /// The files that later diagnostics point into.
    pub fn quote_from(&self, quotable: Quotable) {
        self.quotable.replace(quotable);
    }

    pub fn quotable(&self) -> Quotable {
        self.quotable.borrow().clone()
    }

    /// Shows the diagnostics, and fails if one is an error.
    pub fn check(&self, diagnostics: Diagnostics) -> Result {
        let result = if diagnostics.has_errors() { Err(Failure::default()) } else { Ok(()) };
        self.report(diagnostics);
        result
    }

    /// Shows the diagnostics with the warnings first, so that the errors end the output.
    pub fn report(&self, mut diagnostics: Diagnostics) {
        diagnostics.sort_by_key(Diagnostic::is_error);
        let quotable = self.quotable.borrow();
        // A failure to report has nowhere to be reported.
        let _ = self.write(|out| diagnostics.iter().try_for_each(|diagnostic| self.show(diagnostic, &quotable, out)));
    }

    fn show(&self, diagnostic: &Diagnostic, quotable: &Quotable, out: &mut dyn Write) -> io::Result<()> {
        let text = if self.compact_warnings && !diagnostic.is_error() { diagnostic::brief } else { diagnostic::whole };
        match self.format {
            Format::Events => json::events::diagnostic(diagnostic, quotable, out),
            Format::Text if !diagnostic.is_error() => out.write_all(text(diagnostic, quotable, self.colour).as_bytes()),
            Format::Text | Format::Data => {
                let _ = out.flush();
                self.stderr.lock().write_all(text(diagnostic, quotable, self.error_colour).as_bytes())
            }
        }
    }
}

impl Drop for Ui {
    /// All progress is printed before the command returns.
    fn drop(&mut self) {
        self.progress.get().inspect(|progress| progress.catch_up());
    }
}
