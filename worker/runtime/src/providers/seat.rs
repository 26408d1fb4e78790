//! The place of one provider configuration, which holds one process at a time and replaces it when it must.

use std::cell::{Cell, RefCell};
use std::ops::Deref;
use std::rc::Rc;
use std::time::{Duration, Instant};

use hectare_plugin::{Answer, Exchange};
use tokio::sync::Mutex;

use super::keeper::Host;
use super::release::Release;

/// New tasks wait this long for a swollen process to finish its calls. One call can take an hour, so then they go on.
const DRAIN_PATIENCE: Duration = Duration::from_secs(3);
const DRAIN_PAUSE: Duration = Duration::from_secs(30);

pub(super) struct Seat {
    pub release: Rc<Release>,
    /// Whether it belongs to a configuration.
    pub is_taken: Cell<bool>,
    occupant: RefCell<Option<Rc<Host>>>,
    /// Held by the task that is finding a process for all the others.
    door: Mutex<()>,
    next_drain: Cell<Instant>,
}

/// Keeps a process from being ended while a task uses it.
pub(crate) struct Lease(Rc<Host>);

impl Seat {
    pub fn new(release: Rc<Release>) -> Seat {
        let next_drain = Cell::new(Instant::now());
        Seat { release, is_taken: Cell::new(false), occupant: RefCell::default(), door: Mutex::new(()), next_drain }
    }

    pub fn occupant(&self) -> Option<Rc<Host>> {
        self.occupant.borrow().clone()
    }

    pub async fn lease(&self, exchange: &mut Exchange) -> Answer<Lease> {
        let _door = self.door.lock().await;
        if let Some(host) = self.occupant() {
            if host.is_running() && !(host.is_swollen() && self.drain(&host).await) {
                return Ok(Lease::new(host));
            }
            host.end().await;
        }
        let host = Rc::new(self.release.start(exchange).await?);
        self.occupant.replace(Some(host.clone()));
        Ok(Lease::new(host))
    }

    /// Whether the process has finished its calls and should go.
    async fn drain(&self, host: &Host) -> bool {
        if Instant::now() < self.next_drain.get() {
            return false;
        }
        if tokio::time::timeout(DRAIN_PATIENCE, host.usage.until_idle()).await.is_err() {
            self.next_drain.set(Instant::now() + DRAIN_PAUSE);
            return false;
        }
        // One of those calls may have opened an ephemeral resource.
        host.is_swollen()
    }
}

impl Lease {
    fn new(host: Rc<Host>) -> Lease {
        host.usage.enter();
        Lease(host)
    }

    pub(super) fn host(&self) -> Rc<Host> {
        self.0.clone()
    }
}

impl Deref for Lease {
    type Target = Host;

    fn deref(&self) -> &Host {
        &self.0
    }
}

impl Drop for Lease {
    fn drop(&mut self) {
        self.0.usage.leave();
    }
}
