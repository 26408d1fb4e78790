//! Drives one job without a runtime: outcomes in, effects out.

use std::future::Future;
use std::rc::Rc;
use std::sync::Arc;
use std::sync::atomic::{AtomicBool, Ordering};
use std::task::{Context, Poll, Wake, Waker};

use futures::FutureExt;
use futures::future::LocalBoxFuture;

use crate::Port;

pub struct Engine<T> {
    port: Rc<Port>,
    job: LocalBoxFuture<'static, T>,
    woken: Arc<Woken>,
}

impl<T> Engine<T> {
    pub fn new<F: Future<Output = T> + 'static>(port: &Rc<Port>, job: impl FnOnce(Rc<Port>) -> F) -> Engine<T> {
        Engine {
            port: port.clone(),
            job: job(port.clone()).boxed_local(),
            woken: Arc::new(Woken(AtomicBool::new(true))),
        }
    }

    /// Does all that can be done without another outcome. Must not be called once it has returned the result.
    pub fn advance(&mut self) -> Option<T> {
        let waker = Waker::from(self.woken.clone());
        while self.woken.0.swap(false, Ordering::Relaxed) {
            if let Poll::Ready(result) = self.job.poll_unpin(&mut Context::from_waker(&waker)) {
                return Some(result);
            }
            if !self.woken.0.load(Ordering::Relaxed) && !self.port.is_waiting() {
                self.port.announce_stall();
            }
        }
        None
    }
}

struct Woken(AtomicBool);

impl Wake for Woken {
    fn wake(self: Arc<Self>) {
        self.wake_by_ref();
    }

    fn wake_by_ref(self: &Arc<Self>) {
        self.0.store(true, Ordering::Relaxed);
    }
}
