//! Ctrl-C, SIGTERM and SIGHUP. Until a command first asks about them they end the process at once, as nothing is at stake yet.

use std::cell::LazyCell;
use std::io;
use std::pin::pin;
use std::rc::Rc;

use tokio::sync::watch;

/// This one ends the process. The journal keeps what was done, so a user who insists can always leave.
pub const LAST_SIGNAL: u32 = 3;

/// How many signals have come.
pub type SignalCount = watch::Sender<u32>;

/// The signals of one command.
#[derive(Clone)]
pub struct Signals(Rc<LazyCell<SignalCount, StartCatching>>);

type StartCatching = Box<dyn FnOnce() -> SignalCount>;

impl Signals {
    /// If `catch` fails, signals keep their usual effect.
    pub fn caught_by(catch: fn(SignalCount) -> io::Result<()>) -> Signals {
        Signals(Rc::new(LazyCell::new(Box::new(move || {
            let received = SignalCount::new(0);
            let _ = catch(received.clone());
            received
        }))))
    }

    /// Waits for `work`, and calls `interrupt` with the count of signals at each one.
    pub async fn relay<T>(&self, work: impl Future<Output = T>, mut interrupt: impl FnMut(u32)) -> T {
        let mut signals = self.0.subscribe();
        let mut work = pin!(work);
        loop {
            tokio::select! {
                result = &mut work => return result,
                Ok(()) = signals.changed() => interrupt(*signals.borrow_and_update()),
            }
        }
    }

    /// Gives the result of `work`, or none if a signal comes first or has come already.
    pub async fn unless_interrupted<T>(&self, work: impl Future<Output = T>) -> Option<T> {
        let mut signals = self.0.subscribe();
        tokio::select! {
            biased;
            _ = signals.wait_for(|&count| count > 0) => None,
            result = work => Some(result),
        }
    }

    pub fn have_come(&self) -> bool {
        *self.0.borrow() > 0
    }
}
