//! A job's only way to the world.

use std::cell::{Cell, RefCell};
use std::rc::Rc;
use std::sync::Arc;

use futures::channel::oneshot;
use hectare_lang::functions::{FileKind, Pattern};
use hectare_model::paths::{PathGuard, Recipient};
use hectare_model::{
    Call, Configured, Finding, InstanceAddr, Outcome, ProviderRelease, ProviderSetup, Record, Reply, SetupId, Task,
    TaskId,
};
use hectare_value::Value;
use rustc_hash::FxHashMap;

use crate::fingerprints::Fingerprints;
use crate::plan_cache::PlanCache;
use crate::signal::{Admission, Window};

pub struct Port {
    pub fingerprints: Fingerprints,
    /// A plan replaces it by the one for the next. Without one, it makes none.
    pub plan_cache: RefCell<Option<Arc<PlanCache>>>,
    pub(crate) environment: Box<dyn Environment>,
    effects: RefCell<Vec<Effect>>,
    waiting: RefCell<FxHashMap<TaskId, oneshot::Sender<Outcome>>>,
    windows: RefCell<FxHashMap<SetupId, Rc<Window>>>,
    window_size: Cell<usize>,
    next_task: Cell<u64>,
    next_setup: Cell<u32>,
    stopped: Cell<bool>,
    on_stall: Cell<Option<oneshot::Sender<()>>>,
}

/// Files, time and randomness.
pub trait Environment {
    fn read_file(&self, path: &str) -> std::io::Result<Vec<u8>>;
    fn file_kind(&self, path: &str) -> std::io::Result<FileKind>;
    fn list_files(&self, directory: &str, wanted: &Pattern) -> std::io::Result<Vec<String>>;
    fn now(&self) -> std::time::SystemTime;
    fn fill_random(&self, bytes: &mut [u8]);

    /// None if providers and provisioners see all the files that the user has.
    fn path_guard(&self) -> Option<&dyn PathGuard> {
        None
    }
}

pub enum Effect {
    /// A write must not be sent before every earlier record is durable.
    Run(Ready),
    Record(Record),
    /// Answered by `Reply::Value` with the outputs as an object, or null if there is no state.
    ReadRemoteState(RemoteStateRequest),
}

pub struct Ready {
    pub task: Task,
    /// To be journalled when the task gets a slot, and durable before it is sent.
    pub intent: Option<Box<Record>>,
    /// The length of the longest chain of blocks that waits for it.
    pub urgency: u32,
}

pub struct RemoteStateRequest {
    pub id: TaskId,
    /// Of the data source.
    pub addr: InstanceAddr,
    pub backend: String,
    pub config: Value,
    pub workspace: String,
    pub wanted: Wanted,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Wanted {
    Outputs,
    /// For `-since`. If the state is planned together with this one: an object with its `planned` outputs, and in `base`
    /// those that the branch changes, as the merge base has them. Otherwise null.
    BranchOutputs,
}

impl Port {
    pub fn new(environment: Box<dyn Environment>) -> Rc<Port> {
        Rc::new(Port {
            fingerprints: Fingerprints::default(),
            plan_cache: RefCell::default(),
            environment,
            effects: RefCell::default(),
            waiting: RefCell::default(),
            windows: RefCell::default(),
            window_size: Cell::new(1),
            next_task: Cell::new(0),
            next_setup: Cell::new(0),
            stopped: Cell::new(false),
            on_stall: Cell::new(None),
        })
    }

    /// For a run whose earlier tasks another engine has numbered.
    pub fn number_tasks_from(&self, first: TaskId) {
        self.next_task.set(first.0);
    }

    pub fn take_effects(&self) -> Vec<Effect> {
        self.effects.take()
    }

    /// An outcome that nothing waits for is dropped, so one may be delivered twice.
    pub fn absorb(&self, outcome: Outcome) {
        if let Some(waiter) = self.waiting.borrow_mut().remove(&outcome.id) {
            let _ = waiter.send(outcome);
        }
    }

    /// How many instances of one provider configuration may be evaluated ahead of their outcomes.
    pub fn set_window(&self, size: usize) {
        if self.window_size.replace(size) < size {
            self.windows.borrow().values().for_each(|window| window.widen(size));
        }
    }

    /// Nothing new is asked for. What was already asked for must still be answered, if only by `NotStarted`.
    pub fn stop(&self) {
        self.stopped.set(true);
    }

    pub fn is_stopped(&self) -> bool {
        self.stopped.get()
    }

    /// Whether any request is still unanswered.
    pub fn is_waiting(&self) -> bool {
        !self.waiting.borrow().is_empty()
    }

    /// Ends when the job can do no more and has nothing to wait for.
    pub(crate) fn stalled(&self) -> oneshot::Receiver<()> {
        let (stall, stalled) = oneshot::channel();
        self.on_stall.set(Some(stall));
        stalled
    }

    pub(crate) fn announce_stall(&self) {
        if let Some(stall) = self.on_stall.take() {
            let _ = stall.send(());
        }
    }

    pub(crate) fn setup(&self, release: ProviderRelease, configured: Option<Configured>) -> Arc<ProviderSetup> {
        let id = SetupId(self.next_setup.replace(self.next_setup.get() + 1));
        Arc::new(ProviderSetup { id, release, configured })
    }

    pub(crate) async fn admit(&self, setup: &ProviderSetup, urgency: u32) -> Admission {
        let window = self.windows.borrow_mut().entry(setup.id).or_default().clone();
        window.enter(self.window_size.get(), urgency).await
    }

    pub(crate) fn check_paths(&self, recipient: Recipient, config: &Value) -> Option<Finding> {
        self.environment.path_guard()?.check(recipient, config).err().map(|refusal| *refusal)
    }

    pub(crate) fn rely_on_paths(&self, recipient: Recipient, config: &Value) {
        self.environment.path_guard().inspect(|guard| guard.rely_on(recipient, config));
    }

    pub(crate) fn record(&self, record: Record) {
        self.effects.borrow_mut().push(Effect::Record(record));
    }

    pub(crate) fn call(&self, setup: &Arc<ProviderSetup>, call: Call, urgency: u32) -> impl Future<Output = Outcome> {
        self.call_with_intent(setup, call, urgency, None)
    }

    pub(crate) fn call_with_intent(
        &self,
        setup: &Arc<ProviderSetup>,
        call: Call,
        urgency: u32,
        intent: Option<Box<Record>>,
    ) -> impl Future<Output = Outcome> + use<> {
        let id = self.new_id();
        self.ask(id, Effect::Run(Ready { task: Task { id, setup: setup.clone(), call }, intent, urgency }))
    }

    /// `arguments` are those of the data source, without marks.
    pub(crate) async fn read_remote_state(&self, addr: InstanceAddr, arguments: &Value, wanted: Wanted) -> Outcome {
        let text = |name| arguments.get(name).and_then(Value::as_str);
        let backend = text("backend").unwrap_or_default().to_owned();
        let workspace = text("workspace").unwrap_or("default").to_owned();
        let config = arguments.get("config").cloned().unwrap_or_else(Value::null);
        let id = self.new_id();
        self.ask(id, Effect::ReadRemoteState(RemoteStateRequest { id, addr, backend, config, workspace, wanted })).await
    }

    fn new_id(&self) -> TaskId {
        TaskId(self.next_task.replace(self.next_task.get() + 1))
    }

    fn ask(&self, id: TaskId, effect: Effect) -> impl Future<Output = Outcome> + use<> {
        let (answer, answered) = oneshot::channel();
        if !self.is_stopped() {
            self.waiting.borrow_mut().insert(id, answer);
            self.effects.borrow_mut().push(effect);
        }
        futures::FutureExt::map(answered, move |outcome| {
            outcome.unwrap_or(Outcome { id, reply: Reply::NotStarted, findings: Vec::new() })
        })
    }
}
