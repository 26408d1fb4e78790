//! Applying: does what a plan decided, in its order, and records each result before anything builds on it.

mod actions;
mod destroy;
mod operations;
mod provision;
mod resume;
mod warm;
mod write;

pub use resume::Reached;
use std::cell::RefCell;
use std::collections::BTreeMap;
use std::sync::Arc;
use std::time::{Duration, UNIX_EPOCH};

use futures::FutureExt;
use futures::future::{Either, join3, select};
use hectare_config::Config;
use hectare_lang::functions::Phase;
use hectare_lang::{Diagnostic, Diagnostics, Severity};
use hectare_model::{
    Action, ApplyProgress, Change, ConfigResource, DeposedKey, Exposed, Inputs, InstanceAddr, Mode, ModuleInstance,
    ObjectCheck, OutputState, Plan, PlanMode, Record, SideEffects, State, Tally, Variables,
};
use hectare_value::{Str, Value};
use rustc_hash::{FxHashMap, FxHashSet};

use crate::Port;
use crate::console::root_values;
use crate::failure::{Attempt, Failed, Reports};
use crate::graph::{Graph, Name, NodeId, ResourceNode, Selection, StoredDependencies, Upstream, spread_flag};
use crate::plan::{DestroySet, store_output};
use crate::schemas::Providers;
use crate::signal::all;
use crate::walk::{Conditions, Configure, Job, Pass, Rules, Sealing, Site, UnknownKeys, Walk};
use operations::Operations;

pub struct Applied {
    /// With the revision of the plan's prior state.
    pub state: State,
    pub tally: Tally,
    pub diagnostics: Diagnostics,
    /// For a test's assertions, which must see what `uuid` or `timestamp` gave here: `local` and `module`.
    pub root_values: BTreeMap<Str, Value>,
}

/// The records that it makes follow `plan.prior`. `variables` gives the ephemeral ones again. `reached` is what an
/// earlier attempt at this plan came to, if there was one; the records then follow its state.
pub async fn apply(
    port: &Port,
    config: Arc<Config>,
    plan: &Plan,
    variables: Variables,
    reached: Option<Reached>,
) -> Applied {
    let reports = Reports::default();
    let providers = Providers::of_plan(port, plan);
    let is_resumed = reached.is_some();
    let Reached { mut state, side_effects } =
        reached.unwrap_or_else(|| Reached { state: plan.prior.clone(), side_effects: SideEffects::default() });
    let earlier = std::mem::take(&mut state.progress);
    let exposed = RefCell::new(Exposed::new(plan.exposed_secrets.iter().cloned().chain(state.exposed_secrets())));
    let state = RefCell::new(state);
    let tally = RefCell::default();
    let applied = async {
        let inputs = with_ephemeral_variables(&config, plan, variables, &reports)?;
        let (graph, _) = Graph::build(config, plan.schemas.clone(), &plan.prior, &Reports::default())
            .map_err(|Failed| reports.fail(unusable()))?;
        let job = Job { port, graph: &graph, inputs: &inputs, providers: &providers, reports: &reports };
        if side_effects.may_lack_some && !plan.invocations.is_empty() {
            let detail =
                "It is not known which of its actions have run, and none may run twice. What it made is in the state.";
            return Err(reports.fail(Diagnostic::error("Cannot resume this apply", detail).hint("plan again")));
        }
        Ok(Applier { is_resumed, earlier, side_effects, ..Applier::new(job, plan, &state, &tally, &exposed)? }
            .run()
            .await)
    };
    let root_values = reports.conclude(applied.await).unwrap_or_default();
    let state = state.into_inner();
    let is_touched = |addr: &InstanceAddr| plan.footprint.as_ref().is_none_or(|it| it.instances.contains_key(addr));
    reports.extend(crate::doubts::describe(&state, Severity::Error, is_touched));
    if port.is_stopped() && !reports.has_reported_error() {
        reports.add(Diagnostic::interrupted("The apply was stopped. All that it had done is in the state."));
    }
    let diagnostics = exposed.borrow().hide_in_diagnostics(reports.take());
    Applied { state, tally: tally.into_inner(), diagnostics, root_values }
}

struct Applier<'a> {
    job: Job<'a>,
    plan: &'a Plan,
    is_resumed: bool,
    /// What earlier attempts have put in the journal, and their provisioners and actions.
    earlier: ApplyProgress,
    side_effects: SideEffects,
    stored_dependencies: StoredDependencies,
    /// By node: `create_before_destroy`. As in the peers, it spreads only from blocks that this plan writes.
    eager: Vec<bool>,
    /// The change of each current object, by its place in the plan.
    changes: FxHashMap<&'a InstanceAddr, usize>,
    deferred: FxHashSet<ConfigResource>,
    /// The blocks with any change. Only actions ask.
    changing: std::cell::OnceCell<FxHashSet<ConfigResource>>,
    /// The outputs of modules whose values the plan knew.
    outputs: FxHashMap<(&'a ModuleInstance, &'a Str), &'a Value>,
    operations: Operations,
    state: &'a RefCell<State>,
    tally: &'a RefCell<Tally>,
    exposed: &'a RefCell<Exposed>,
    /// Where each replacement that creates first has put the old object.
    deposed: RefCell<FxHashMap<usize, DeposedKey>>,
}

impl Pass for Applier<'_> {
    fn resource<'a>(&'a self, site: &'a Site<'a>, resource: &'a ResourceNode) -> Sealing<'a> {
        match resource.block.name.mode {
            Mode::Action => self.apply_action(site, resource).boxed_local(),
            _ => self.apply_resource(site, resource).boxed_local(),
        }
    }

    fn triggers<'a>(&'a self, site: &'a Site<'a>, resource: NodeId) -> Sealing<'a> {
        self.invoke_after_writes(site, resource).boxed_local()
    }

    fn planned_output(&self, module: &ModuleInstance, name: &Str) -> Option<Value> {
        if !module.is_root() {
            return self.outputs.get(&(module, name)).copied().cloned();
        }
        let change = &self.plan.outputs[self.plan.outputs.binary_search_by(|output| output.name.cmp(name)).ok()?];
        (self.mode() == PlanMode::Normal && change.after.is_wholly_known()).then(|| change.after.clone())
    }
}

impl<'a> Applier<'a> {
    fn new(
        job: Job<'a>,
        plan: &'a Plan,
        state: &'a RefCell<State>,
        tally: &'a RefCell<Tally>,
        exposed: &'a RefCell<Exposed>,
    ) -> Attempt<Applier<'a>> {
        let current = plan.changes.iter().enumerate().filter(|(_, change)| change.deposed.is_none());

        let mut written = vec![false; job.graph.nodes.len()];
        for change in plan.changes.iter().filter(|change| change.action.writes()) {
            let Some((id, block)) =
                job.graph.find_resource(&change.addr.config()).and_then(|id| Some((id, job.graph.resource(id)?)))
            else {
                continue;
            };
            written[id] |= block.is_create_before_destroy() || change.action == Action::CreateThenDelete;
        }
        Ok(Applier {
            eager: spread_flag(job.graph, |id| written[id]),
            job,
            plan,
            is_resumed: false,
            earlier: ApplyProgress::default(),
            side_effects: SideEffects::default(),
            changing: Default::default(),
            stored_dependencies: StoredDependencies::of(job.graph, &[]),
            changes: current.map(|(index, change)| (&change.addr, index)).collect(),
            deferred: plan.deferred.iter().map(|deferred| deferred.change.addr.config()).collect(),
            outputs: plan.module_outputs.iter().map(|it| ((&it.module, &it.name), &it.value)).collect(),
            operations: Operations::new(plan).ok_or_else(|| job.reports.fail(unusable()))?,
            state,
            tally,
            exposed,
            deposed: RefCell::default(),
        })
    }

    fn mode(&self) -> PlanMode {
        self.plan.inputs.options.mode
    }

    async fn run(&self) -> BTreeMap<Str, Value> {
        if self.mode() == PlanMode::RefreshOnly && self.plan.invocations.is_empty() {
            self.adopt_planned_outputs();
            return BTreeMap::new();
        }
        let selection = self.select();
        let walk = Walk::new(self.job, &selection, self.rules());
        walk.checks.expect_as_planned(self.job.graph, &self.plan.checks, |id, it| self.skips(&selection, id, it));
        self.tally.borrow_mut().imported =
            self.plan.changes.iter().filter(|change| change.import.is_some()).count() as u64;
        self.forget();
        let destroys = self.plan.changes.iter().enumerate().filter(|(_, change)| change.action.destroys());
        let work =
            join3(self.warm_providers(), walk.run(self), all(destroys.map(|(index, _)| self.destroy(&walk, index))))
                .boxed_local();
        // What waits for a write that a failed cell never came to would wait for ever.
        if let Either::Right((_, work)) = select(work, self.job.port.stalled().boxed_local()).await {
            self.operations.abandon_the_rest();
            work.await;
        }
        walk.run_checks(self).await;
        self.check_all_was_done();
        self.store_results(&walk);
        if self.job.graph.config.is_under_test { root_values(&walk) } else { BTreeMap::new() }
    }

    fn select(&self) -> Selection {
        let graph = self.job.graph;
        if let Some(delta) = &self.plan.delta {
            return Selection::of_cells(graph, Upstream::of_apply(graph, self.plan, &delta.cells));
        }
        let mut selection = match self.mode() {
            PlanMode::Destroy => Selection::needed_by(graph, []),
            _ => Selection::of(graph, &self.plan.inputs.options),
        };
        // A test's assertions may read a module call that nothing in the configuration reads.
        if graph.config.is_under_test && self.mode() == PlanMode::Normal && selection.filter.is_empty() {
            let calls = graph.config.root().module.calls.keys();
            selection.include(graph, calls.filter_map(|name| graph.find(0, &Name::Close(name.clone()))));
        }
        let providers: FxHashSet<_> = self.plan.providers_of_destroys_and_actions().collect();
        selection.include(graph, providers.into_iter().filter_map(|provider| graph.providers.get(provider).copied()));
        selection
    }

    /// Whether a delta leaves out a check that the apply of the whole plan would repeat.
    fn skips(&self, selection: &Selection, id: NodeId, check: &ObjectCheck) -> bool {
        let is_left_out = || match self.job.graph.resource(id).map(|resource| &resource.block.name) {
            Some(name) => {
                let addr =
                    InstanceAddr { module: check.module.clone(), resource: name.clone(), key: check.key.clone() };
                let is_visited = selection.has_cell(id, &check.module) && self.changes.contains_key(&addr);
                name.mode == Mode::Managed && !is_visited
            }
            None => !selection.has_cell(id, &check.module),
        };
        self.plan.delta.is_some() && self.mode() == PlanMode::Normal && is_left_out()
    }

    fn rules(&self) -> Rules {
        let is_normal = self.mode() == PlanMode::Normal && self.plan.inputs.options.invoke.is_none();
        Rules {
            phase: Phase::Apply { timestamp: UNIX_EPOCH + Duration::from_secs(self.plan.timestamp) },
            unknown_keys: if is_normal && !self.plan.inputs.options.allow_deferral {
                UnknownKeys::Refuse
            } else {
                UnknownKeys::StandIn
            },
            conditions: if is_normal { Conditions::Enforce } else { Conditions::Skip },
            configure: Configure::WhenFirstUsed,
        }
    }

    fn record(&self, record: Record) {
        self.state.borrow_mut().replay_objects(record.clone());
        self.job.port.record(record);
    }

    /// Objects that leave the state and nothing else, as a `removed` block or `destroy = false` asks.
    fn forget(&self) {
        for change in self.plan.changes.iter().filter(|change| change.action == Action::Forget) {
            self.put_object(change, change.deposed.as_ref(), None);
            self.tally.borrow_mut().forgotten += 1;
        }
    }

    /// An apply that reports no error has done all of its plan.
    fn check_all_was_done(&self) {
        if self.job.reports.has_errors() || self.job.port.is_stopped() {
            return;
        }
        let graph = self.job.graph;
        // Only a normal apply reads, and the read of a check may fail.
        let is_owed = |change: &&Change| {
            let block = graph.find_resource(&change.addr.config()).and_then(|id| graph.resource(id));
            change.addr.resource.mode == Mode::Managed
                || self.mode() == PlanMode::Normal && block.is_none_or(|resource| resource.block.check.is_none())
        };
        let undone = self.operations.undone().map(|index| &self.plan.changes[index]).find(is_owed);
        let left = (self.plan.invocations.len() as u64).saturating_sub(self.tally.borrow().invoked);
        let detail = match undone {
            Some(change) => {
                format!("The plan changes {}, but the configuration no longer comes to that instance.", change.addr)
            }
            None if left > 0 && self.plan.deferred.is_empty() => {
                format!("The configuration no longer comes to {left} of the actions that the plan invokes.")
            }
            None => return,
        };
        let hint = "something that count or for_each is computed from, such as a file, has changed; plan again";
        self.job.reports.add(Diagnostic::error("The plan no longer fits", detail).hint(hint));
    }

    fn store_results(&self, walk: &Walk) {
        let graph = self.job.graph;
        let mut state = self.state.borrow_mut();
        for change in &self.plan.outputs {
            let cell =
                graph.find(0, &Name::Output(change.name.clone())).and_then(|id| walk.root.sealed(&graph.nodes[id]));
            let declared = graph.config.root().module.outputs.get(&change.name);
            match cell.zip(declared) {
                _ if change.action == Action::Delete => drop(state.outputs.remove(&change.name)),
                Some((sealed, output)) if !sealed.flags.deferred => {
                    let value = sealed.value.unmark_deep();
                    store_output(&mut state.outputs, &change.name, OutputState { value, sensitive: output.sensitive });
                }
                _ => {}
            }
        }
        if self.mode() == PlanMode::Destroy {
            let destroy_set = DestroySet::of(&self.plan.inputs.options, &self.plan.prior);
            let data =
                self.plan.prior.instances().map(|(addr, ..)| addr).filter(|addr| addr.resource.mode == Mode::Data);
            data.filter(|addr| destroy_set.contains(addr)).for_each(|addr| drop(state.remove(&addr)));
        }
        state.note_sensitive_outputs(walk.sensitive_outputs.take());
        let planned: FxHashSet<_> = self
            .plan
            .checks
            .iter()
            .filter(|it| it.objects.is_empty() && it.status == hectare_model::CheckStatus::Pass)
            .map(|it| (&it.module, &it.subject))
            .collect();
        state.checks = walk.checks.results(graph, |_| false);
        for result in
            state.checks.iter_mut().filter(|it| it.objects.is_empty() && planned.contains(&(&it.module, &it.subject)))
        {
            result.status = hectare_model::CheckStatus::Pass;
        }
    }

    fn adopt_planned_outputs(&self) {
        let mut state = self.state.borrow_mut();
        for change in &self.plan.outputs {
            let output = OutputState { value: change.after.unmark_deep(), sensitive: change.after.contains_marks() };
            store_output(&mut state.outputs, &change.name, output);
        }
        state.checks = self.plan.checks.clone();
    }
}

fn with_ephemeral_variables(config: &Config, plan: &Plan, mut given: Variables, reports: &Reports) -> Attempt<Inputs> {
    let mut inputs = plan.inputs.clone();
    for variable in config.root().module.variables.values().filter(|variable| variable.ephemeral) {
        match given.remove(&variable.name) {
            Some(value) => drop(inputs.variables.insert(variable.name.clone(), value)),
            None if plan.apply_time_variables.contains(&variable.name) => {
                let detail = format!(
                    "The ephemeral variable {:?} was set for the plan, and a plan does not store it.",
                    variable.name
                );
                reports.add(
                    Diagnostic::error("No value for required variable", detail).at(variable.span).hint("set it again"),
                );
            }
            None if variable.default.is_none() => {
                inputs
                    .variables
                    .insert(variable.name.clone(), hectare_model::InputValue { value: Value::null(), span: None });
            }
            None => {}
        }
    }
    if reports.has_errors() { Err(Failed) } else { Ok(inputs) }
}

fn unusable() -> Diagnostic {
    Diagnostic::error("Unusable plan", "The parts of this plan do not agree with each other.").hint("plan again")
}
