//! The `hectare` command: finds the subcommand, runs it, and reports how it ended.

mod args;
mod backend;
mod cluster;
mod commands;
mod edit;
mod engine;
mod failure;
mod install;
mod interrupt;
mod json;
mod project;
mod testing;
mod ui;

use std::process::ExitCode;
use std::{env, thread};

use hectare_lang::Diagnostic;
use hectare_render as render;
use hectare_telemetry::trace::Span;
use hectare_telemetry::{finish_tracing, start_tracing};

use crate::args::Invocation;
use crate::commands::Context;
use crate::failure::{Outcome, failed, sentence};
use crate::ui::Ui;

#[global_allocator]
static ALLOCATOR: mimalloc::MiMalloc = mimalloc::MiMalloc;

/// Parsing and evaluation recurse, up to stated limits. Only the part that is used takes memory.
const STACK_BYTES: usize = 128 << 20;

fn main() -> ExitCode {
    match thread::Builder::new().name("main".into()).stack_size(STACK_BYTES).spawn(run_and_report) {
        // A panic has printed its own message. The peers use this code for theirs.
        Ok(work) => work.join().map_or(ExitCode::from(11), ExitCode::from),
        Err(error) => {
            eprintln!("Error: Cannot start a thread: {error}");
            ExitCode::FAILURE
        }
    }
}

fn run_and_report() -> u8 {
    let words: Result<Vec<_>, _> = env::args_os().skip(1).map(|word| word.into_string()).collect();
    let words = words.map_err(|word| failed("Invalid argument", format!("{word:?} is not UTF-8 text.")));
    let mut ui = Ui::new(words.as_deref().unwrap_or_default());
    let outcome = words.and_then(|words| run(words, &mut ui));
    outcome.unwrap_or_else(|failure| {
        ui.report(failure.0);
        1
    })
}

fn run(words: Vec<String>, ui: &mut Ui) -> Outcome<u8> {
    match args::parse(words, &|name| env::var(name).ok())? {
        Invocation::Help(text) => ui.print(&text).map(|()| 0),
        Invocation::Command { command, args, directory } => {
            ui.configure(command.json, &args)?;
            let workdir = project::Workdir::enter(directory.as_deref())?;
            let context = Context { args: &args, ui, workdir: &workdir, installed: &Default::default() };
            traced(command.name, ui, || actix::System::new().block_on((command.run)(context)))
        }
    }
}

/// Trouble with traces never fails a command.
fn traced(name: &str, ui: &Ui, command: impl FnOnce() -> Outcome<u8>) -> Outcome<u8> {
    let warn = |error| ui.report(Diagnostic::warning("Cannot send traces", sentence(format_args!("{error:#}"))).into());
    start_tracing("hectare").unwrap_or_else(warn);
    let span = Span::of_process(|| (format!("hectare {name}").into(), Vec::new()));
    let (_inside, outcome) = (span.enter(), command());
    span.fail_if(|| outcome.is_err());
    drop(span);
    finish_tracing().unwrap_or_else(warn);
    outcome
}
