//! A running provider, and the actor that looks after its process: it watches the memory, renews and closes ephemeral
//! resources, and ends it. Calls do not pass through the actor's mailbox.

use std::cell::Cell;
use std::rc::Rc;
use std::sync::Arc;
use std::time::{Duration, SystemTime};

use actix::{Actor, ActorFutureExt, Addr, AsyncContext, Context, Handler, Message, ResponseFuture, WrapFuture};
use hectare_lang::Span;
use hectare_model::{Configured, Finding};
use hectare_plugin::{Catalog, Exchange, Handle, Kind, Plugin, Provider};
use tokio::sync::{Notify, OnceCell};

use super::memory::Share;
use crate::secrets::Secrets;

const TICK: Duration = Duration::from_millis(200);
/// Many providers leak with every call. One may reach this size, or four times its first size if that is more.
const SIZE_ALLOWED: u64 = 640 << 20;
/// Growth comes with tasks, so it is looked for after this many and not by the clock.
const TASKS_PER_WEIGHING: u32 = 8;
/// An idle process hardly changes, and weighing thousands at every tick would take a whole core.
const IDLE_TICKS_PER_WEIGHING: u64 = 50;
const SHORTEST_RENEWAL: Duration = Duration::from_millis(100);

pub(crate) struct RunningProvider {
    pub provider: Rc<dyn Provider>,
    pub catalog: Rc<Catalog>,
    pub(super) usage: Rc<Usage>,
    /// Its memory just after it was configured.
    pub(super) configured_size: Cell<u64>,
    first_size: u64,
    growth: Cell<Growth>,
    unweighed_tasks: Cell<u32>,
    process: Option<(Rc<Plugin>, Addr<ProcessActor>)>,
    configured: OnceCell<Vec<Finding>>,
}

#[derive(Clone, Copy, PartialEq)]
pub(super) enum Growth {
    Normal,
    Oversized,
    /// A quarter more than is allowed.
    AtCeiling,
}

/// What the tasks and the actor know of each other.
#[derive(Default)]
pub(super) struct Usage {
    tasks: Cell<usize>,
    idle: Notify,
    used_since_tick: Cell<bool>,
    holds_ephemerals: Cell<bool>,
    is_shut_down: Cell<bool>,
}

/// An open ephemeral resource.
pub(crate) struct OpenEphemeral {
    pub kind: Arc<Kind>,
    pub handle: Handle,
    pub place: Span,
    pub secrets: Secrets,
}

impl OpenEphemeral {
    fn tell(&self, findings: Vec<Finding>) -> impl Iterator<Item = Finding> {
        self.secrets.hide_in(findings).into_iter().map(|finding| Finding { place: Some(self.place), ..finding })
    }
}

impl RunningProvider {
    pub(super) fn in_process(provider: Rc<dyn Provider>, catalog: Rc<Catalog>) -> RunningProvider {
        RunningProvider {
            provider,
            catalog,
            usage: Rc::default(),
            configured_size: Cell::new(0),
            first_size: 0,
            growth: Cell::new(Growth::Normal),
            unweighed_tasks: Cell::new(0),
            process: None,
            configured: OnceCell::new(),
        }
    }

    pub(super) fn supervising(plugin: Plugin, catalog: Rc<Catalog>, share: Share) -> RunningProvider {
        let plugin = Rc::new(plugin);
        let running = RunningProvider::in_process(plugin.clone(), catalog);
        running.usage.used_since_tick.set(true);
        let first_size = plugin.resident_memory().unwrap_or_default();
        let actor = ProcessActor {
            plugin: plugin.clone(),
            usage: running.usage.clone(),
            estimate: share.bytes(),
            idle_ticks: 0,
            share,
            open: Vec::new(),
            findings: Vec::new(),
        };
        RunningProvider { process: Some((plugin, actor.start())), first_size, ..running }
    }

    /// Validates and configures, the first time; after that it only repeats what the provider said.
    pub async fn configure(&self, configured: &Configured) -> &[Finding] {
        let attempt = || async {
            let mut exchange = Exchange { allow_deferral: configured.allow_deferral, ..Exchange::default() };
            let config = configured.config.unmark_deep();
            let ty = self.catalog.config.implied_type();
            if self.provider.validate_provider((&config, &ty), &mut exchange).await.is_ok() {
                let _ = self.provider.configure((&config, &ty), &mut exchange).await;
            }
            self.configured_size.set(self.size());
            exchange.findings
        };
        self.configured.get_or_init(|| Box::pin(attempt())).await
    }

    pub(super) fn is_running(&self) -> bool {
        !self.usage.is_shut_down.get() && self.process.as_ref().is_none_or(|(plugin, _)| !plugin.has_ended())
    }

    /// Asked before each task.
    pub(super) fn growth(&self) -> Growth {
        self.unweighed_tasks.set((self.unweighed_tasks.get() + 1) % TASKS_PER_WEIGHING);
        if self.unweighed_tasks.get() == 0 {
            let allowed = SIZE_ALLOWED.max(4 * self.first_size.max(self.configured_size.get()));
            self.growth.set(match self.size() {
                size if size > allowed + allowed / 4 => Growth::AtCeiling,
                size if size > allowed => Growth::Oversized,
                _ => Growth::Normal,
            });
        }
        self.growth.get()
    }

    /// It gets no more tasks. If it holds ephemeral resources, it stays to renew and close them.
    pub(super) async fn retire(&self) {
        if !(self.usage.holds_ephemerals.get() && self.is_running()) {
            self.end().await;
        }
    }

    pub(super) async fn hold(&self, ephemeral: OpenEphemeral) {
        self.usage.holds_ephemerals.set(true);
        self.ask(ephemeral).await;
    }

    /// Also gives what went wrong in renewing.
    pub(super) async fn close_newest(&self) -> Vec<Finding> {
        self.ask(CloseNewest).await.unwrap_or_default()
    }

    /// Returns once the process is gone.
    pub(super) async fn end(&self) {
        self.ask(End).await;
    }

    fn size(&self) -> u64 {
        self.process.as_ref().and_then(|(plugin, _)| plugin.resident_memory()).unwrap_or(0)
    }

    async fn ask<M: Message<Result: Send> + Send + 'static>(&self, message: M) -> Option<M::Result>
    where
        ProcessActor: Handler<M>,
    {
        self.process.as_ref()?.1.send(message).await.ok()
    }
}

impl Usage {
    pub fn enter(&self) {
        self.tasks.set(self.tasks.get() + 1);
        self.used_since_tick.set(true);
    }

    pub fn leave(&self) {
        self.tasks.set(self.tasks.get() - 1);
        self.used_since_tick.set(true);
        if self.tasks.get() == 0 {
            self.idle.notify_waiters();
        }
    }

    pub async fn until_idle(&self) {
        while self.tasks.get() > 0 {
            self.idle.notified().await;
        }
    }
}

struct ProcessActor {
    plugin: Rc<Plugin>,
    usage: Rc<Usage>,
    share: Share,
    /// What it was admitted for, and may not have grown to yet.
    estimate: u64,
    idle_ticks: u64,
    open: Vec<OpenEphemeral>,
    findings: Vec<Finding>,
}

struct CloseNewest;
struct End;

impl Message for OpenEphemeral {
    type Result = ();
}

impl Message for CloseNewest {
    type Result = Vec<Finding>;
}

impl Message for End {
    type Result = ();
}

impl Actor for ProcessActor {
    type Context = Context<Self>;

    fn started(&mut self, context: &mut Context<Self>) {
        context.run_interval(TICK, ProcessActor::watch_memory);
    }
}

impl ProcessActor {
    fn watch_memory(&mut self, context: &mut Context<Self>) {
        // The timer would otherwise keep the actor alive after its provider is dropped.
        if !context.connected() {
            return actix::ActorContext::stop(context);
        }
        if self.plugin.has_ended() {
            return self.share.set(0);
        }
        let is_free = !self.usage.holds_ephemerals.get();
        let is_idle = !self.usage.used_since_tick.replace(false) && self.usage.tasks.get() == 0;
        self.idle_ticks = if is_idle { self.idle_ticks + 1 } else { 0 };
        if self.idle_ticks.is_multiple_of(IDLE_TICKS_PER_WEIGHING) {
            self.share.set(self.plugin.resident_memory().unwrap_or(0).max(self.estimate));
        }
        if is_free && is_idle && self.share.is_wanted_back() && !self.usage.is_shut_down.get() {
            context.spawn(self.shut_down().into_actor(self));
        }
    }

    fn shut_down(&mut self) -> ResponseFuture<()> {
        self.usage.is_shut_down.set(true);
        let plugin = self.plugin.clone();
        Box::pin(async move { plugin.shut_down().await })
    }

    fn schedule_renewal(&mut self, index: usize, context: &mut Context<Self>) {
        let Some(due) = self.open.get(index).and_then(|ephemeral| ephemeral.handle.renew_at) else { return };
        let delay = due.duration_since(SystemTime::now()).unwrap_or_default().max(SHORTEST_RENEWAL);
        context.run_later(delay, move |actor, context| actor.renew(index, context));
    }

    fn renew(&mut self, index: usize, context: &mut Context<Self>) {
        let Some(ephemeral) = self.open.get(index) else { return };
        let plugin = self.plugin.clone();
        let kind = ephemeral.kind.clone();
        let handle = ephemeral.handle.clone();
        let call = async move {
            let mut exchange = Exchange::default();
            (plugin.renew(&kind, &handle, &mut exchange).await, exchange.findings)
        };
        // The mailbox waits, so that a close cannot overtake this and use old private bytes.
        context.wait(call.into_actor(self).map(move |(renewed, findings), actor, context| {
            let ephemeral = &mut actor.open[index];
            actor.findings.extend(ephemeral.tell(findings));
            if let Ok(handle) = renewed {
                ephemeral.handle = handle;
                actor.schedule_renewal(index, context);
            }
        }));
    }
}

impl Handler<OpenEphemeral> for ProcessActor {
    type Result = ();

    fn handle(&mut self, ephemeral: OpenEphemeral, context: &mut Context<Self>) {
        self.open.push(ephemeral);
        self.schedule_renewal(self.open.len() - 1, context);
    }
}

impl Handler<CloseNewest> for ProcessActor {
    type Result = ResponseFuture<Vec<Finding>>;

    fn handle(&mut self, _: CloseNewest, _: &mut Context<Self>) -> Self::Result {
        let plugin = self.plugin.clone();
        let ephemeral = self.open.pop();
        let mut findings = std::mem::take(&mut self.findings);
        let usage = self.usage.clone();
        usage.enter();
        Box::pin(async move {
            if let Some(ephemeral) = ephemeral {
                let mut exchange = Exchange::default();
                let _ = plugin.close(&ephemeral.kind, &ephemeral.handle, &mut exchange).await;
                findings.extend(ephemeral.tell(exchange.findings));
            }
            usage.leave();
            findings
        })
    }
}

impl Handler<End> for ProcessActor {
    type Result = ResponseFuture<()>;

    fn handle(&mut self, _: End, _: &mut Context<Self>) -> Self::Result {
        self.shut_down()
    }
}
