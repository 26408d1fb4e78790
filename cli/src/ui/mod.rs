//! The terminal: where output, diagnostics and questions go, as text or as the stream of JSON events.

mod bar;
mod diagnostics;
mod labelled;
mod progress;
mod prompt;

use std::cell::{Cell, OnceCell, RefCell};
use std::io::{self, BufWriter, Write};
use std::sync::{Arc, Mutex};

use hectare_lang::{Diagnostic, DiagnosticKind, Diagnostics};
use hectare_model::Event;
use serde::Serialize;

use self::diagnostics::DiagnosticFilter;
use self::progress::{Extras, Progress};
pub use self::prompt::Echo;
use crate::failure::{Failure, Result, cannot, create_privately, of_output};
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
    filter: DiagnosticFilter,
    /// Stdout has JSON, and no text.
    prints_json: bool,
    /// The command's JSON is a stream of events.
    has_events: bool,
    /// The file of `-json-into`, and what writes a run's progress there.
    json_file: Option<(Output, Progress)>,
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
    /// It prints one result as text, and events as JSON.
    Listing,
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
            filter: DiagnosticFilter::default(),
            prints_json: false,
            has_events: false,
            json_file: None,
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
        self.prints_json = args.is_on(flags::JSON);
        self.has_events = !matches!(json, JsonOutput::Document);
        self.format = match json {
            _ if self.prints_json && self.has_events => Format::Events,
            // With -detach, stdout is for the run's id.
            JsonOutput::Stream if !args.is_on(flags::DETACH) => Format::Text,
            _ => Format::Data,
        };
        let is_concise = args.is_on(flags::CONCISE) && self.format == Format::Text;
        let bar = self.format == Format::Text && self.is_screen && !self.is_automated && !is_concise;
        self.extras.set(Extras { bar, is_concise, timeline: args.value(flags::REPORT).is_some() });
        self.write_event(json::events::version)?;
        self.filter = DiagnosticFilter::of(args)?;
        args.at_most_one(&[&flags::JSON, &flags::JSON_INTO])
    }

    /// Opens the file of `-json-into`. Its path starts in the working directory, so that must have been entered.
    pub fn open_json_file(&mut self, args: &Args) -> Result {
        let Some(path) = args.value(flags::JSON_INTO) else { return Ok(()) };
        let file = create_privately(path).map_err(|error| cannot("write", path, error))?;
        let output = Output::Given(Arc::new(Mutex::new(file)));
        self.json_file =
            Some((output.clone(), Progress::start(Format::Events, Colour::Off, Extras::default(), output)));
        self.write_event(json::events::version)
    }

    /// For one of many roots: each line names it, and nothing is asked.
    pub fn for_root(&self, root: &str) -> Ui {
        let label = if self.prints_json { labelled::events } else { labelled::text };
        let json_file = self.json_file.as_ref().map(|(file, _)| {
            let file = labelled::events(file, root);
            (file.clone(), Progress::start(Format::Events, Colour::Off, Extras::default(), file))
        });
        Ui {
            signals: self.signals.clone(),
            stdin: self.stdin.clone(),
            stdout: label(&self.stdout, root),
            stderr: labelled::text(&self.stderr, root),
            filter: self.filter.clone(),
            json_file,
            may_ask: false,
            quotable: RefCell::default(),
            extras: Cell::new(Extras { bar: false, ..self.extras.get() }),
            progress: OnceCell::new(),
            ..*self
        }
    }

    /// Whether anything takes what `write_json` writes.
    pub fn wants_json(&self) -> bool {
        self.prints_json || self.json_file.is_some()
    }

    /// Whether that is a stream of events.
    pub fn has_events(&self) -> bool {
        self.has_events && self.wants_json()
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

    /// Writes to stdout, unless that is for JSON.
    pub fn write_text(&self, write: impl FnOnce(&mut dyn Write) -> io::Result<()>) -> Result {
        if self.prints_json { Ok(()) } else { self.write(write) }
    }

    /// Writes to stdout under `-json`, to the file of `-json-into`, and else nowhere.
    pub fn write_json(&self, write: impl FnOnce(&mut dyn Write) -> io::Result<()>) -> Result {
        let Some((file, progress)) = &self.json_file else {
            return if self.prints_json { self.write(write) } else { Ok(()) };
        };
        progress.catch_up();
        let mut out = BufWriter::with_capacity(1 << 16, file.lock());
        of_output(write(&mut out).and_then(|()| out.flush()))
    }

    pub fn print(&self, text: &str) -> Result {
        self.write(|out| out.write_all(text.as_bytes()))
    }

    pub fn print_text(&self, text: &str) -> Result {
        self.write_text(|out| out.write_all(text.as_bytes()))
    }

    /// A line for people, which is a `log` event in the stream.
    pub fn say(&self, message: &str) -> Result {
        self.say_each([message])
    }

    pub fn say_each(&self, lines: impl IntoIterator<Item: AsRef<str>> + Clone) -> Result {
        self.write_event(|out| {
            lines.clone().into_iter().try_for_each(|it| json::events::log(it.as_ref().trim(), out))
        })?;
        self.write_text(|out| lines.into_iter().try_for_each(|line| writeln!(out, "{}", line.as_ref())))
    }

    /// Like `say_each`, but on stderr if stdout is for data.
    pub fn tell_each(&self, lines: &[String]) -> Result {
        if self.format != Format::Data {
            return self.say_each(lines);
        }
        lines.iter().for_each(|line| self.remark(line));
        Ok(())
    }

    /// A line for people beside the data on stdout.
    pub fn remark(&self, message: &str) {
        // A failure to report has nowhere to be reported.
        let _ = self.write(|_| writeln!(self.stderr.lock(), "{message}"));
    }

    pub fn say_success(&self, message: &str) -> Result {
        self.write_event(|out| json::events::log(message.trim(), out))?;
        self.print_success(message)
    }

    /// The same, where the stream has an event of its own.
    pub fn print_success(&self, message: &str) -> Result {
        self.write_text(|out| writeln!(out, "{}", self.colour.paint(GREEN.bold(), message)))
    }

    pub fn print_json(&self, document: &impl Serialize) -> Result {
        self.write_json(|out| {
            // A concrete buffer, as the many small writes are slow through `dyn`.
            let mut out = BufWriter::with_capacity(1 << 16, out);
            serde_json::to_writer(&mut out, document)?;
            writeln!(out).and_then(|()| out.flush())
        })
    }

    pub fn print_indented_json(&self, document: &impl Serialize) -> Result {
        self.write_json(|out| {
            serde_json::to_writer_pretty(&mut *out, document).map_err(Into::into).and_then(|()| writeln!(out))
        })
    }

    /// Shows a run's progress. It goes to stderr if stdout is for data.
    pub fn events(&self) -> EventSink {
        let output = if self.format == Format::Data { &self.stderr } else { &self.stdout };
        let start = || Progress::start(self.format, self.colour, self.extras.get(), output.clone());
        let mut shown = self.progress.get_or_init(start).sink();
        let Some((_, progress)) = self.json_file.as_ref().filter(|_| self.has_events) else { return shown };
        let mut written = progress.sink();
        Box::new(move |events| {
            written(events.clone());
            shown(events);
        })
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
    pub fn report(&self, diagnostics: Diagnostics) {
        let mut diagnostics = self.wanted(diagnostics);
        diagnostics.sort_by_key(Diagnostic::is_error);
        let quotable = self.quotable.borrow();
        // A failure to report has nowhere to be reported.
        let _ =
            self.write_event(|out| diagnostics.iter().try_for_each(|it| json::events::diagnostic(it, &quotable, out)));
        if self.format != Format::Events {
            let diagnostics = self.filter.consolidated(diagnostics);
            let _ = self.write(|out| diagnostics.iter().try_for_each(|it| self.show(it, &quotable, out)));
        }
    }

    pub fn silence(&mut self, kind: DiagnosticKind) {
        self.filter.silenced.push(kind);
    }

    /// Leaves out the warnings that `-deprecation` silences.
    pub fn wanted(&self, diagnostics: Diagnostics) -> Diagnostics {
        self.filter.wanted(diagnostics)
    }

    fn write_event(&self, write: impl FnOnce(&mut dyn Write) -> io::Result<()>) -> Result {
        if self.has_events { self.write_json(write) } else { Ok(()) }
    }

    fn show(&self, diagnostic: &Diagnostic, quotable: &Quotable, out: &mut dyn Write) -> io::Result<()> {
        let text = if self.compact_warnings && !diagnostic.is_error() { diagnostic::brief } else { diagnostic::whole };
        if self.format == Format::Text && !diagnostic.is_error() {
            return out.write_all(text(diagnostic, quotable, self.colour).as_bytes());
        }
        let _ = out.flush();
        self.stderr.lock().write_all(text(diagnostic, quotable, self.error_colour).as_bytes())
    }
}

impl Drop for Ui {
    /// All progress is printed before the command returns.
    fn drop(&mut self) {
        self.progress.get().into_iter().chain(self.json_file.as_ref().map(|(_, it)| it)).for_each(Progress::catch_up);
    }
}
