//! One pass over a configuration. Validating, planning and applying differ only in what they do with a resource.
//!
//! A cell is one node in one module instance. It waits for the cells that it needs, does its work, and seals: its
//! value is built once and shared by all who refer to it.

mod calls;
mod conditions;
mod connection;
mod expansion;
mod frame;
mod functions;
mod instance;
mod providers;
mod remote_state;
mod scope;
mod site;
mod stored;
mod values;

use std::cell::{Cell, RefCell};
use std::collections::BTreeMap;
use std::rc::Rc;

use futures::FutureExt;
use futures::future::{LocalBoxFuture, ready};
use hectare_config::{ImportBlock, ModuleId};
use hectare_lang::functions::Phase;
use hectare_model::{Inputs, InstanceAddr, Key, ModuleInstance};
use hectare_value::{Str, Value};
use rustc_hash::FxHashSet;

pub use conditions::{Checks, Rule};
pub use connection::connection;
pub use expansion::{Expansion, Repeat, Shape};
pub use frame::{Detail, Flags, Frame, Sealed};
pub use instance::{Deferrable, Instance, ignored_changes};
pub use providers::awaits_values;
pub use scope::Scope;
pub use site::Site;
pub use stored::{stored_resource, stored_value};

use crate::failure::{Attempt, Failed, Reports};
use crate::graph::{Graph, Kind, Name, Need, NodeId, ResourceNode, Selection, Via};
use crate::schemas::Providers;
use crate::signal::all;
use crate::{Environment, Port};

/// What all passes of one job share.
#[derive(Clone, Copy)]
pub struct Job<'a> {
    pub port: &'a Port,
    pub graph: &'a Graph,
    pub inputs: &'a Inputs,
    pub providers: &'a Providers,
    pub reports: &'a Reports,
}

pub struct Walk<'a> {
    pub job: Job<'a>,
    pub selection: &'a Selection,
    pub rules: Rules,
    /// What functions see. It is the port's, unless an earlier commit is walked.
    pub environment: &'a dyn Environment,
    pub root: Rc<Frame>,
    pub checks: Checks,
    /// Nodes with a mistake that is already reported.
    pub broken: FxHashSet<NodeId>,
    /// For each `terraform_remote_state` that was read, the names of its sensitive outputs.
    pub sensitive_outputs: RefCell<BTreeMap<InstanceAddr, Vec<Str>>>,
    functions: functions::FunctionCache,
    held_back: RefCell<Vec<(Rc<Frame>, NodeId)>>,
    instances: Cell<usize>,
}

#[derive(Clone, Copy)]
pub struct Rules {
    pub phase: Phase,
    pub unknown_keys: UnknownKeys,
    pub conditions: Conditions,
    pub configure: Configure,
}

/// What becomes of a `count` or `for_each` that is not known.
#[derive(Clone, Copy, PartialEq, Eq)]
pub enum UnknownKeys {
    Refuse,
    /// One instance with an unknown key stands for all.
    StandIn,
}

/// What becomes of a resource's or an output's condition that does not hold.
#[derive(Clone, Copy, PartialEq, Eq)]
pub enum Conditions {
    Enforce,
    Warn,
    Skip,
}

#[derive(Clone, Copy, PartialEq, Eq)]
pub enum Configure {
    /// Even a provider with no instances says what is wrong with its configuration.
    AtOnce,
    WhenFirstUsed,
}

pub type Sealing<'a> = LocalBoxFuture<'a, Attempt<Sealed>>;

pub trait Pass {
    fn resource<'a>(&'a self, site: &'a Site<'a>, resource: &'a ResourceNode) -> Sealing<'a>;

    /// The `action_trigger` blocks of a resource that has sealed.
    fn triggers<'a>(&'a self, _site: &'a Site<'a>, _resource: NodeId) -> Sealing<'a> {
        ready(Ok(Sealed::empty())).boxed_local()
    }

    /// The value that the plan has promised for an output of this module instance.
    fn planned_output(&self, _module: &ModuleInstance, _name: &Str) -> Option<Value> {
        None
    }

    fn import<'a>(&'a self, _site: &'a Site<'a>, _import: &'a ImportBlock) -> Sealing<'a> {
        ready(Ok(Sealed::empty())).boxed_local()
    }
}

impl<'a> Walk<'a> {
    pub fn new(job: Job<'a>, selection: &'a Selection, rules: Rules) -> Walk<'a> {
        Walk {
            job,
            selection,
            rules,
            environment: &*job.port.environment,
            root: Frame::root(job.graph),
            checks: Checks::default(),
            broken: FxHashSet::default(),
            functions: functions::FunctionCache::default(),
            sensitive_outputs: RefCell::default(),
            held_back: RefCell::default(),
            instances: Cell::new(0),
        }
    }

    /// Every selected cell but those of `check` blocks.
    pub async fn run(&self, pass: &dyn Pass) {
        self.run_frame(pass, self.root.clone()).await;
    }

    /// The cells of `check` blocks, once all else is done.
    pub async fn run_checks(&self, pass: &dyn Pass) {
        let held_back = self.held_back.take();
        all(held_back.iter().map(|(frame, node)| self.run_cell(pass, frame, *node))).await;
    }

    pub fn is_validating(&self) -> bool {
        self.rules.phase == Phase::Validate
    }

    pub fn is_applying(&self) -> bool {
        matches!(self.rules.phase, Phase::Apply { .. })
    }

    fn run_frame<'b>(&'b self, pass: &'b dyn Pass, frame: Rc<Frame>) -> LocalBoxFuture<'b, ()> {
        async move {
            let graph = self.job.graph;
            let nodes = graph.modules[frame.module].nodes.iter().copied();
            let selected = nodes.filter(|node| self.selection.has_cell(*node, &frame.addr));
            let (last, first): (Vec<_>, Vec<_>) = selected.partition(|node| graph.nodes[*node].kind.runs_last());
            self.held_back.borrow_mut().extend(last.into_iter().map(|node| (frame.clone(), node)));
            all(first.into_iter().map(|node| self.run_cell(pass, &frame, node))).await;
        }
        .boxed_local()
    }

    /// Kept small, since every cell of a large estate may be waiting here at once.
    async fn run_cell(&self, pass: &dyn Pass, frame: &Rc<Frame>, id: NodeId) {
        let mut upstream = Ok(Flags::default());
        let needs = &self.job.graph.nodes[id].needs;

        for need in needs.iter().filter(|need| need.via != Via::Inside) {
            upstream = match (upstream, self.wait_for(frame, need).await) {
                (Ok(so_far), Ok(flags)) => Ok(so_far.and(flags.downstream())),
                _ => Err(Failed),
            };
        }
        Box::pin(self.work(pass, frame, id, upstream)).await;
    }

    async fn wait_for(&self, frame: &Rc<Frame>, need: &Need) -> Attempt<Flags> {
        let node = &self.job.graph.nodes[need.node];
        let owner = frame.ancestor(node.module).ok_or(Failed)?;
        let cell = owner.cell(node).ok_or(Failed)?;
        let single = need.key.as_ref().filter(|_| self.is_applying()).and_then(|key| cell.instance(node, key));
        if let Some(instance) = single
            && instance.wait().await.as_ref().map_err(|_| Failed)?.is_some()
        {
            return Ok(Flags::default());
        }
        cell.sealed.wait().await.as_ref().map(|sealed| sealed.flags).map_err(|_| Failed)
    }

    async fn work(&self, pass: &dyn Pass, frame: &Rc<Frame>, id: NodeId, upstream: Attempt<Flags>) {
        let node = &self.job.graph.nodes[id];
        let Some(cell) = frame.cell(node) else { return };
        let sealed = match upstream {
            Ok(upstream) if !self.broken.contains(&id) => {
                let site = Site::new(self, frame.clone(), id, upstream);
                seal(pass, &site, &node.kind).await.map(|sealed| Sealed { flags: sealed.flags.and(upstream), ..sealed })
            }
            _ => Err(Failed),
        };
        // A check must never stop a run.
        if sealed.is_err() && !node.kind.runs_last() {
            self.job.reports.conclude(Attempt::<()>::Err(Failed));
        }
        cell.seal(sealed.or_else(|Failed| self.stand_in_for_failure(&node.kind)));
        if let Some(Ok(sealed)) = cell.sealed.get() {
            all(sealed.frames().iter().map(|child| self.run_frame(pass, child.clone()))).await;
        }
    }

    /// Validation goes on past a mistake with an unknown value, to find the independent ones behind it.
    fn stand_in_for_failure(&self, kind: &Kind) -> Attempt<Sealed> {
        let has_value = !matches!(kind, Kind::Expand(..));
        if self.is_validating() && has_value { Ok(Sealed::of(Value::dynamic())) } else { Err(Failed) }
    }

    /// None if the walk has made no such module instance.
    pub fn frame(&self, addr: &ModuleInstance) -> Option<&Rc<Frame>> {
        let graph = self.job.graph;
        addr.0.iter().try_fold(&self.root, |frame, step| {
            let call = graph.find(frame.module, &Name::Expand(step.name.clone()))?;
            frame.sealed(&graph.nodes[call])?.frame(&step.key)
        })
    }

    /// The frame of a module that is not repeated, as one that holds a provider configuration is not.
    pub async fn single_frame(&self, module: ModuleId) -> Attempt<Rc<Frame>> {
        let graph = self.job.graph;
        let mut frame = self.root.clone();
        for name in graph.config.modules[module].path.0.iter() {
            let expand = graph.find(frame.module, &Name::Expand(name.clone())).ok_or(Failed)?;
            let sealed = frame.cell(&graph.nodes[expand]).ok_or(Failed)?.sealed.wait().await;
            frame = sealed.as_ref().ok().and_then(|sealed| sealed.frame(&Key::None)).ok_or(Failed)?.clone();
        }
        Ok(frame)
    }
}

fn seal<'a>(pass: &'a dyn Pass, site: &'a Site<'a>, kind: &'a Kind) -> Sealing<'a> {
    if let Some(outputs) = site.graph().config.module_override(&site.frame.addr) {
        let value = if let Kind::Output(output) = kind { outputs.get(&output.name).cloned() } else { None };
        return ready(Ok(value.map_or_else(Sealed::empty, Sealed::of))).boxed_local();
    }
    match kind {
        Kind::Variable(variable) => values::variable(site, variable).boxed_local(),
        Kind::Validation(variable) => values::validation(site, variable).boxed_local(),
        Kind::Local(local) => values::local(site, local).boxed_local(),
        Kind::Output(output) => {
            values::output(site, output, pass.planned_output(&site.frame.addr, &output.name)).boxed_local()
        }
        Kind::Resource(resource) => pass.resource(site, resource),
        Kind::Triggers(resource) => pass.triggers(site, *resource),
        Kind::Provider(provider) => providers::configure(site, provider).boxed_local(),
        Kind::Expand(call, child) => calls::expand(site, call, *child).boxed_local(),
        Kind::CallOutput { expand, output } => calls::output(site, *expand, *output).boxed_local(),
        Kind::Close { expand } => calls::close(site, *expand).boxed_local(),
        Kind::Check(check) => conditions::check_block(site, check).boxed_local(),
        Kind::Import(import) => pass.import(site, import),
    }
}
