//! The place of one provider configuration, which holds one process at a time and replaces it when it must.

use std::cell::{Cell, RefCell};
use std::ops::Deref;
use std::rc::Rc;
use std::time::{Duration, Instant};

use futures::future::{OptionFuture, join};
use hectare_plugin::{Answer, Exchange};
use tokio::sync::Mutex;

use super::keeper::{Growth, Host};
use super::release::Release;

/// New tasks wait this long for a swollen process to finish its calls. One call can take an hour, so then they go on.
const DRAIN_PATIENCE: Duration = Duration::from_secs(3);
/// The same at its ceiling. It is not for ever, since a call may be waiting for what another task will make.
const LAST_DRAIN_PATIENCE: Duration = Duration::from_secs(600);
const DRAIN_PAUSE: Duration = Duration::from_secs(30);

pub(super) struct Seat {
    pub release: Rc<Release>,
    /// Whether it belongs to a configuration.
    pub is_taken: Cell<bool>,
    occupant: RefCell<Option<Rc<Host>>>,
    /// Held by the task that is finding a process for all the others.
    door: Mutex<()>,
    failed_drain: Cell<Option<(Growth, Instant)>>,
}

/// Keeps a process from being ended while a task uses it.
pub(crate) struct Lease(Rc<Host>);

impl Seat {
    pub fn new(release: Rc<Release>) -> Seat {
        let failed_drain = Cell::new(None);
        Seat { release, is_taken: Cell::new(false), occupant: RefCell::default(), door: Mutex::new(()), failed_drain }
    }

    pub fn occupant(&self) -> Option<Rc<Host>> {
        self.occupant.borrow().clone()
    }

    pub async fn lease(&self, exchange: &mut Exchange) -> Answer<Lease> {
        let _door = self.door.lock().await;
        let old = self.occupant();
        if let Some(host) = &old
            && host.is_running()
            && !self.drain(host).await
        {
            return Ok(Lease::new(host.clone()));
        }
        // The new process starts while the old one ends. It is configured only after that.
        let retiring = OptionFuture::from(old.as_ref().map(|host| host.retire()));
        let host = Rc::new(join(retiring, self.release.start(exchange)).await.1?);
        self.occupant.replace(Some(host.clone()));
        Ok(Lease::new(host))
    }

    /// Whether the process has finished its calls and should go.
    async fn drain(&self, host: &Host) -> bool {
        let growth = host.growth();
        let patience = match growth {
            Growth::Normal => return false,
            _ if self.failed_drain.get().is_some_and(|(at, when)| at == growth && when.elapsed() < DRAIN_PAUSE) => {
                return false;
            }
            Growth::Swollen => DRAIN_PATIENCE,
            Growth::AtCeiling => LAST_DRAIN_PATIENCE,
        };
        let is_drained = tokio::time::timeout(patience, host.usage.until_idle()).await.is_ok();
        self.failed_drain.set((!is_drained).then(|| (growth, Instant::now())));
        is_drained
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
