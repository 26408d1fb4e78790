//! The supervisor of one provider configuration. It has one process at a time, and replaces one that ends or leaks.

use std::cell::{Cell, RefCell};
use std::ops::Deref;
use std::rc::Rc;
use std::time::{Duration, Instant};

use futures::future::{OptionFuture, join};
use hectare_plugin::{CallResult, Exchange};
use tokio::sync::Mutex;

use super::process::{Growth, RunningProvider};
use super::release::Release;

/// New tasks wait this long for a oversized process to finish its calls. One call can take an hour, so then they go on.
const DRAIN_PATIENCE: Duration = Duration::from_secs(3);
/// The same at its ceiling. It is not for ever, since a call may be waiting for what another task will make.
const LAST_DRAIN_PATIENCE: Duration = Duration::from_secs(600);
const DRAIN_PAUSE: Duration = Duration::from_secs(30);

pub(super) struct Supervisor {
    pub release: Rc<Release>,
    /// Whether it belongs to a configuration.
    pub is_taken: Cell<bool>,
    current: RefCell<Option<Rc<RunningProvider>>>,
    /// Held by the task that is finding a process for all the others.
    starting: Mutex<()>,
    failed_drain: Cell<Option<(Growth, Instant)>>,
}

/// Keeps a process from being ended while a task uses it.
pub(crate) struct ProviderGuard(Rc<RunningProvider>);

impl Supervisor {
    pub fn new(release: Rc<Release>) -> Supervisor {
        let failed_drain = Cell::new(None);
        Supervisor {
            release,
            is_taken: Cell::new(false),
            current: RefCell::default(),
            starting: Mutex::new(()),
            failed_drain,
        }
    }

    pub fn current(&self) -> Option<Rc<RunningProvider>> {
        self.current.borrow().clone()
    }

    pub async fn acquire(&self, exchange: &mut Exchange) -> CallResult<ProviderGuard> {
        let _starting = self.starting.lock().await;
        let old = self.current();
        if let Some(running) = &old
            && running.is_running()
            && !self.drain(running).await
        {
            return Ok(ProviderGuard::new(running.clone()));
        }
        // The new process starts while the old one ends. It is configured only after that.
        let retiring = OptionFuture::from(old.as_ref().map(|running| running.retire()));
        let running = Rc::new(join(retiring, self.release.start(exchange)).await.1?);
        self.current.replace(Some(running.clone()));
        Ok(ProviderGuard::new(running))
    }

    /// Whether the process has finished its calls and should go.
    async fn drain(&self, running: &RunningProvider) -> bool {
        let growth = running.growth();
        let patience = match growth {
            Growth::Normal => return false,
            _ if self.failed_drain.get().is_some_and(|(at, when)| at == growth && when.elapsed() < DRAIN_PAUSE) => {
                return false;
            }
            Growth::Oversized => DRAIN_PATIENCE,
            Growth::AtCeiling => LAST_DRAIN_PATIENCE,
        };
        let is_drained = tokio::time::timeout(patience, running.usage.until_idle()).await.is_ok();
        self.failed_drain.set((!is_drained).then(|| (growth, Instant::now())));
        is_drained
    }
}

impl ProviderGuard {
    fn new(running: Rc<RunningProvider>) -> ProviderGuard {
        running.usage.enter();
        ProviderGuard(running)
    }

    pub(super) fn running(&self) -> Rc<RunningProvider> {
        self.0.clone()
    }
}

impl Deref for ProviderGuard {
    type Target = RunningProvider;

    fn deref(&self) -> &RunningProvider {
        &self.0
    }
}

impl Drop for ProviderGuard {
    fn drop(&mut self) {
        self.0.usage.leave();
    }
}
