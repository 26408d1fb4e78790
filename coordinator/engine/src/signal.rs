//! How the parts of a job wait for each other, on one thread.

use std::cell::{Cell, OnceCell, RefCell};
use std::cmp::Reverse;
use std::collections::BTreeMap;
use std::future::{Future, poll_fn};
use std::rc::Rc;
use std::task::{Poll, Waker};

use futures::StreamExt;
use futures::channel::oneshot;
use futures::stream::FuturesUnordered;

/// A value that is set once and awaited by any number.
pub struct Once<T> {
    value: OnceCell<T>,
    waiting: RefCell<Vec<Waker>>,
}

impl<T> Default for Once<T> {
    fn default() -> Self {
        Once { value: OnceCell::new(), waiting: RefCell::default() }
    }
}

impl<T> Once<T> {
    /// The first value wins.
    pub fn set(&self, value: T) {
        if self.value.set(value).is_ok() {
            self.waiting.take().into_iter().for_each(Waker::wake);
        }
    }

    pub fn get(&self) -> Option<&T> {
        self.value.get()
    }

    pub fn wait(&self) -> impl Future<Output = &T> {
        // A future here keeps one waker for life, so it need not sign up again when it is polled for another reason.
        let mut signed_up = false;
        poll_fn(move |context| match self.value.get() {
            Some(value) => Poll::Ready(value),
            None => {
                if !std::mem::replace(&mut signed_up, true) {
                    self.waiting.borrow_mut().push(context.waker().clone());
                }
                Poll::Pending
            }
        })
    }
}

/// Bounds how many instances are evaluated and not yet answered. The most urgent goes first, then the oldest.
#[derive(Default)]
pub struct Window {
    open: Cell<usize>,
    arrivals: Cell<u64>,
    waiting: RefCell<BTreeMap<Rank, oneshot::Sender<()>>>,
}

/// Urgency, then the order of arrival.
type Rank = (Reverse<u32>, u64);

pub struct Admission(Rc<Window>);

impl Window {
    pub async fn enter(self: Rc<Self>, size: usize, urgency: u32) -> Admission {
        if self.open.get() < size {
            self.open.set(self.open.get() + 1);
        } else {
            let (admit, admitted) = oneshot::channel();
            let place = self.arrivals.replace(self.arrivals.get() + 1);
            self.waiting.borrow_mut().insert((Reverse(urgency), place), admit);
            let _ = admitted.await;
        }
        Admission(self)
    }

    /// Lets more in after the size has grown.
    pub fn widen(&self, size: usize) {
        while self.open.get() < size && self.admit_next() {
            self.open.set(self.open.get() + 1);
        }
    }

    fn admit_next(&self) -> bool {
        let next = self.waiting.borrow_mut().pop_first();
        next.is_some_and(|(_, admit)| admit.send(()).is_ok())
    }
}

impl Drop for Admission {
    fn drop(&mut self) {
        if !self.0.admit_next() {
            self.0.open.set(self.0.open.get().saturating_sub(1));
        }
    }
}

/// Runs all at once, and gives their results in the order of the input.
pub async fn all<T, F: Future<Output = T>>(futures: impl IntoIterator<Item = F>) -> Vec<T> {
    let mut futures = futures.into_iter().peekable();
    let Some(first) = futures.next() else { return Vec::new() };
    if futures.peek().is_none() {
        return vec![Box::pin(first).await];
    }
    let numbered = |(index, future): (usize, F)| futures::FutureExt::map(future, move |result| (index, result));
    let mut running: FuturesUnordered<_> = [first].into_iter().chain(futures).enumerate().map(numbered).collect();
    let mut results: Vec<Option<T>> = std::iter::repeat_with(|| None).take(running.len()).collect();
    while let Some((index, result)) = running.next().await {
        results[index] = Some(result);
    }
    results.into_iter().flatten().collect()
}
