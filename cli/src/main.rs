//! The `hectare` program. What belongs to a whole process is here: the allocator, the limits and the signal handlers.

use std::process::{self, ExitCode};
use std::time::Duration;
use std::{env, io, thread};

use hectare::{LAST_SIGNAL, Mode, Process, SignalCount};

#[global_allocator]
static ALLOCATOR: mimalloc::MiMalloc = mimalloc::MiMalloc;

/// After the last signal a command has this long to tell its cluster. One that has nothing to tell leaves at once.
const LAST_WORDS: Duration = Duration::from_secs(2);

fn main() -> ExitCode {
    hectare_telemetry::raise_open_file_limit();
    ExitCode::from(hectare::run(Process {
        arguments: env::args_os().skip(1).collect(),
        environment: env::vars_os().collect(),
        mode: Mode::Program { catch_signals },
    }))
}

/// Counts signals on a thread of its own, since the command may keep its thread busy for long.
fn catch_signals(received: SignalCount) -> io::Result<()> {
    let runtime = tokio::runtime::Builder::new_current_thread().enable_io().build()?;
    let inside = runtime.enter();
    let mut signals = hectare_telemetry::termination_signals()?;
    drop(inside);
    let count = async move {
        for count in 1..=LAST_SIGNAL {
            signals.recv().await;
            received.send_replace(count);
        }
        thread::sleep(LAST_WORDS);
        process::exit(1)
    };
    thread::Builder::new().name("signals".into()).spawn(move || runtime.block_on(count)).map(drop)
}
