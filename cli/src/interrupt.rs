//! Ctrl-C and SIGTERM. Until something is `relay`ed they end the process at once, as nothing is at stake yet.

use std::pin::pin;
use std::sync::LazyLock;
use std::{io, process, thread};

use tokio::signal::unix::{SignalKind, signal};
use tokio::sync::watch;

/// The journal keeps what was done, so a user who insists can always leave.
const SIGNALS_BEFORE_EXIT: u32 = 3;

/// How many signals have come. If they cannot be caught, they keep their usual effect.
static RECEIVED: LazyLock<watch::Sender<u32>> = LazyLock::new(|| {
    let received = watch::Sender::new(0);
    let _ = listen(received.clone());
    received
});

/// Waits for `work`, and calls `interrupt` with the count of signals at each one.
pub async fn relay<T>(work: impl Future<Output = T>, mut interrupt: impl FnMut(u32)) -> T {
    let mut signals = RECEIVED.subscribe();
    let mut work = pin!(work);
    loop {
        tokio::select! {
            result = &mut work => return result,
            Ok(()) = signals.changed() => interrupt(*signals.borrow_and_update()),
        }
    }
}

/// None if a signal comes first, or has come already.
pub async fn unless_interrupted<T>(work: impl Future<Output = T>) -> Option<T> {
    let mut signals = RECEIVED.subscribe();
    tokio::select! {
        biased;
        _ = signals.wait_for(|&count| count > 0) => None,
        result = work => Some(result),
    }
}

pub fn happened() -> bool {
    *RECEIVED.borrow() > 0
}

/// On a thread of its own, since the run may keep its thread busy for long.
fn listen(received: watch::Sender<u32>) -> io::Result<()> {
    let runtime = tokio::runtime::Builder::new_current_thread().enable_io().build()?;
    let (mut interrupts, mut terminations) = {
        let _inside = runtime.enter();
        (signal(SignalKind::interrupt())?, signal(SignalKind::terminate())?)
    };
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
