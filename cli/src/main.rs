//! The `hectare` program. What belongs to a whole process is here: the allocator and the signal handlers.

use std::process::{self, ExitCode};
use std::{env, io, thread};

use hectare::{Mode, Process, SignalCount};
use tokio::signal::unix::{SignalKind, signal};

#[global_allocator]
static ALLOCATOR: mimalloc::MiMalloc = mimalloc::MiMalloc;

/// The journal keeps what was done, so a user who insists can always leave.
const SIGNALS_BEFORE_EXIT: u32 = 3;

fn main() -> ExitCode {
    ExitCode::from(hectare::run(Process {
        arguments: env::args_os().skip(1).collect(),
        environment: env::vars_os().collect(),
        mode: Mode::Program { catch_signals },
    }))
}

/// Counts Ctrl-C and SIGTERM on a thread of its own, since the command may keep its thread busy for long.
fn catch_signals(received: SignalCount) -> io::Result<()> {
    let runtime = tokio::runtime::Builder::new_current_thread().enable_io().build()?;
    let inside = runtime.enter();
    let mut interrupts = signal(SignalKind::interrupt())?;
    let mut terminations = signal(SignalKind::terminate())?;
    drop(inside);
    let count = async move {
        for count in 1..=SIGNALS_BEFORE_EXIT {
            tokio::select! {
                _ = interrupts.recv() => {}
                _ = terminations.recv() => {}
            }
            received.send_replace(count);
        }
        process::exit(1)
    };
    thread::Builder::new().name("signals".into()).spawn(move || runtime.block_on(count)).map(drop)
}
