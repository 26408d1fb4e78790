//! The `hectare` command as a library: [`run`] finds the subcommand, runs it, and reports how it ended.
//!
//! The modules are layers, and each uses only those below it:
//!
//! | Modules | What they hold |
//! |---|---|
//! | `args` | The command line, read against the table of commands |
//! | `commands` | That table, and a function for each command |
//! | `roots` | Finding the roots of `-recursive`, and working on them in order |
//! | `dispatch` | The choice between this process and a cluster |
//! | `embedded` | Runs in this process |
//! | `cluster` | Runs and states on a cluster |
//! | `executor`, `backend` | What those two have in common: their trait, and backends with their locks |
//! | `project`, `install` | The configuration with its variables, modules and providers |
//! | `context` | What every command is given |
//! | `ui`, `workdir`, `flags` | The parts of the context |
//! | `process`, `interrupt`, `failure` | Streams, environment, signals and errors |

mod args;
mod backend;
mod cluster;
mod commands;
mod context;
mod dispatch;
mod embedded;
mod executor;
mod failure;
mod flags;
mod install;
mod interrupt;
mod process;
mod project;
mod roots;
mod ui;
mod workdir;

use std::io::Write;
use std::{env, thread};

use hectare_json as json;
use hectare_lang::Diagnostic;
use hectare_render as render;
use hectare_telemetry::trace::Span;
use hectare_telemetry::{finish_tracing, start_tracing};

use crate::args::Invocation;
use crate::context::Context;
use crate::failure::{Result, failed, sentence};
pub use crate::interrupt::{LAST_SIGNAL, SignalCount};
use crate::process::{Environment, STACK_BYTES, Streams};
pub use crate::process::{Mode, Process, Sink};
use crate::ui::Ui;
use crate::workdir::Workdir;

/// The exit code after a panic, which has printed its own message. The peers use this code for theirs.
const PANICKED: u8 = 11;

/// Runs one whole command in the process's current directory, and gives its exit code.
///
/// It may be called any number of times, and keeps nothing from one call to the next. `-chdir` changes the current
/// directory until the call returns, so calls that use it must not overlap with others.
pub fn run(process: Process) -> u8 {
    let directory = env::current_dir();
    let streams = Streams::of(&process.mode);
    let stderr = streams.stderr.clone();
    let builder = thread::Builder::new().name("main".into()).stack_size(STACK_BYTES);
    let code = match builder.spawn(move || run_and_report(process, streams)) {
        Ok(command) => command.join().unwrap_or(PANICKED),
        Err(error) => {
            let _ = writeln!(stderr.lock(), "Error: Cannot start a thread: {error}");
            1
        }
    };
    // The folder may be gone by now, and that is no failure of the command.
    let _ = directory.and_then(env::set_current_dir);
    code
}

fn run_and_report(Process { arguments, environment, mode }: Process, streams: Streams) -> u8 {
    let environment = Environment::new(environment);
    let words: Result<Vec<_>, _> = arguments.into_iter().map(|word| word.into_string()).collect();
    let words = words.map_err(|word| failed("Invalid argument", format!("{word:?} is not UTF-8 text.")));
    let mut ui = Ui::new(words.as_deref().unwrap_or_default(), &environment, streams, mode.signals());
    let result = words.and_then(|words| run_command(words, &environment, &mode, &mut ui));
    result.unwrap_or_else(|failure| {
        ui.report(failure.0);
        1
    })
}

fn run_command(words: Vec<String>, environment: &Environment, mode: &Mode, ui: &mut Ui) -> Result<u8> {
    match args::parse(words, environment)? {
        Invocation::Help(text) => ui.print(&text).map(|()| 0),
        Invocation::Command { command, args, directory } => {
            ui.configure(command.json, &args)?;
            let workdir = Workdir::enter(directory.as_deref(), environment)?;
            ui.open_json_file(&args)?;
            let is_program = matches!(mode, Mode::Program { .. });
            let installed = &Default::default();
            let context = Context {
                command: command.kind,
                args: &args,
                environment,
                ui,
                workdir: &workdir,
                installed,
                estate: None,
                is_program,
            };
            let run = || actix::System::new().block_on((command.run)(context));
            if is_program { traced(command.name, ui, run) } else { run() }
        }
    }
}

/// Trouble with traces never fails a command.
fn traced(name: &str, ui: &Ui, command: impl FnOnce() -> Result<u8>) -> Result<u8> {
    let warn = |error| ui.report(Diagnostic::warning("Cannot send traces", sentence(format_args!("{error:#}"))).into());
    start_tracing("hectare").unwrap_or_else(warn);
    let span = Span::of_process(|| (format!("hectare {name}").into(), Vec::new()));
    let _inside = span.enter();
    let result = command();
    span.fail_if(|| result.is_err());
    drop(span);
    finish_tracing().unwrap_or_else(warn);
    result
}
