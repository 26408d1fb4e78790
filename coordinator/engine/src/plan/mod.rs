//! Planning: compares the configuration with the state and the world, and decides every change.

mod actions;
mod data;
mod delta;
mod destroy_set;
mod doubts;
mod footprint;
mod import_command;
mod imports;
mod leftovers;
mod managed;
mod moves;
mod outputs;
mod provisioners;
mod relevant;
mod retention;
mod reuse;
mod since;
mod stored;
mod trust;

use std::cell::{Cell, RefCell};
use std::sync::Arc;
use std::time::{Duration, UNIX_EPOCH};

use futures::FutureExt;
use hectare_config::{Config, ImportBlock};
use hectare_lang::functions::Phase;
use hectare_lang::{Diagnostic, Diagnostics};
use hectare_model::{
    Action, Change, ConfigResource, DeferralReason, DeferredChange, Exposed, Inputs, InstanceAddr, Invocation, Key,
    Mode, Plan, PlanMode, ProviderConfig, Refresh, ResourceAddr, State,
};
use hectare_value::{Str, Value};
use rustc_hash::{FxHashMap, FxHashSet};

pub use actions::{action_instance, is_before};
pub use data::data_instance;
pub use destroy_set::DestroySet;
pub use import_command::import;
pub use outputs::store as store_output;

use self::delta::{Reduction, Unsettled};
use self::reuse::Reuse;
use crate::failure::{Attempt, Failed, Reports};
use crate::graph::{Kind, NodeId, ResourceNode, Selection, StoredDependencies, spread_flag};
use crate::schemas::Providers;
use crate::validate::valid_graph;
use crate::walk::{
    Checks, Conditions, Configure, Detail, Expansion, Flags, Job, Pass, Rules, Sealed, Sealing, Site, UnknownKeys, Walk,
};
use crate::{Port, order};

pub async fn plan(port: &Port, config: Arc<Config>, inputs: Inputs, state: State) -> (Plan, Diagnostics) {
    let reports = Reports::default();
    let providers = Providers::new(port, &inputs.providers, Some(&config), &state);
    let timestamp = port.environment.now().duration_since(UNIX_EPOCH).unwrap_or_default().as_secs();
    let mut plan = Plan { config: config.snapshot.clone(), timestamp, ..Plan::default() };
    plan.inputs.options = inputs.options.clone();
    if let Some(graph) =
        reports.conclude(valid_graph(port, config.clone(), &inputs, &providers, &state, &reports).await)
    {
        let job = Job { port, graph: &graph, inputs: &inputs, providers: &providers, reports: &reports };
        let stored = inputs.options.shares_state.then(|| state.clone());
        let reduction = reports.conclude(decide(job, state, &mut plan).await);
        if let Some((stored, reduction)) = stored.zip(reduction).filter(|_| !reports.has_errors()) {
            let mut id = [0; 16];
            port.environment.fill_random(&mut id);
            let footprint = footprint::of(&graph, &stored, &plan, u128::from_le_bytes(id));
            delta::reduce(&graph, &stored, &mut plan, &footprint, reduction);
            plan.footprint = Some(Arc::new(footprint));
        }
        plan.schemas = graph.schemas;
    }
    if port.is_stopped() {
        reports.add(Diagnostic::interrupted("The plan was stopped before it was complete."));
    }
    plan.errored = reports.has_errors();
    plan.inputs = Inputs { since: None, ..inputs };
    for variable in config.root().module.variables.values().filter(|variable| variable.ephemeral) {
        if plan.inputs.variables.remove(&variable.name).is_some_and(|given| !given.value.is_null()) {
            plan.apply_time_variables.insert(variable.name.clone());
        }
    }
    let diagnostics = Exposed::new(plan.exposed_secrets.clone()).hide_in_diagnostics(reports.take());
    (plan, diagnostics)
}

async fn decide(job: Job<'_>, state: State, plan: &mut Plan) -> Attempt<Reduction> {
    let base = match &job.inputs.since {
        Some(since) => Some(Box::pin(since::Base::load(job, since)).await?),
        None => None,
    };
    let (mut start, moves) = moves::apply(job.graph, base.as_ref().map(since::Base::config), state, job.reports);
    start.resources.retain(|_, resource| !resource.instances.is_empty());
    start.checks.clear();
    start.progress = Default::default();
    let comparison = match base {
        Some(base) => Some(Box::pin(base.compare(job, &start, plan.timestamp)).await?),
        None => None,
    };
    let reuse = Reuse::begin(job, start.doubts.keys().map(InstanceAddr::resource_addr));
    let mut planner = Planner { comparison: comparison.as_ref(), reuse, ..Planner::new(job, &start, moves) };
    let selection = planner.select()?;
    let walk = Walk::new(job, &selection, planner.rules(plan.timestamp));
    walk.run(&planner).await;
    planner.plan_leftovers(&walk).await;
    if planner.mode != PlanMode::Destroy {
        walk.run_checks(&planner).await;
    }
    if !job.reports.has_errors() && !job.port.is_stopped() {
        planner.plan_unclaimed_imports(&walk).await;
        crate::refactoring::check_sources_are_gone(&walk);
        planner.check_options_were_met();
    }

    plan.outputs = planner.plan_outputs(&walk);
    plan.since = Box::pin(planner.conclude_since(&walk, &plan.outputs)).await;
    if planner.mode == PlanMode::Normal {
        plan.module_outputs = outputs::of_modules(&walk);
    }
    planner.prior.borrow_mut().note_sensitive_outputs(walk.sensitive_outputs.take());
    if planner.mode == PlanMode::Destroy {
        plan.checks = Checks::of_destroy(job.graph).results(job.graph, |_| false);
    } else {
        let is_whole = !job.reports.has_errors() && planner.deferred.borrow().is_empty();
        plan.checks = walk.checks.results(job.graph, |id| is_whole && selection.nodes[id]);
    }
    let module_outputs = if planner.mode != PlanMode::Destroy && selection.filter.is_empty() {
        relevant::module_outputs(&walk)
    } else {
        Vec::new()
    };
    let is_reduced = job.inputs.options.shares_state && planner.mode == PlanMode::Normal;
    let unsettled = if is_reduced { Unsettled::of(&walk, plan) } else { Unsettled::default() };
    drop(walk);
    let has_seen_all = planner.mode == PlanMode::Normal
        && planner.refreshes()
        && job.inputs.options.refresh != Refresh::Minimal
        && selection.filter.is_empty()
        && comparison.is_none()
        && !planner.reuse.as_ref().is_some_and(Reuse::has_reused)
        && !job.reports.has_errors()
        && !job.port.is_stopped();
    if has_seen_all {
        job.port.fingerprints.keep_confirmed();
    }
    plan.oldest_trusted_reading = job.port.fingerprints.oldest_reading().filter(|_| planner.trusted.get() > 0);
    if has_seen_all && planner.trusted.get() == 0 || job.port.fingerprints.are_none_stored() {
        job.port.fingerprints.note_oldest_reading(plan.timestamp);
    }
    let reused = planner.reuse.take().map(|reuse| reuse.finish(job)).unwrap_or_default();
    planner.finish(plan);
    if !job.reports.has_errors() {
        plan.relevant_attributes = relevant::attributes(job.graph, plan, module_outputs);
        plan.order = order::decide(job.graph, &start, plan).map_err(|cycle| job.reports.fail(cycle))?;
    }
    Ok(Reduction { unsettled, reused })
}

struct Planner<'a> {
    job: Job<'a>,
    /// `-invoke` makes it refresh-only.
    mode: PlanMode,
    stored_dependencies: StoredDependencies,
    /// By node: `create_before_destroy`, as the selected blocks spread it.
    eager: Vec<bool>,
    /// By node: in a destroy, whether an output or a data source rests on it.
    watched: Vec<bool>,
    /// By node: whether a provider configuration rests on it.
    feeds_provider: Vec<bool>,
    /// The previous run's state, after the moves.
    start: &'a State,
    moves: moves::Moves,
    /// `-since`: the branch and its merge base.
    comparison: Option<&'a since::Comparison<'a>>,
    reuse: Option<Reuse>,
    destroy_set: DestroySet,
    /// The blocks that an object in doubt may depend on. None of their objects is destroyed until that is settled.
    needed_by_doubts: FxHashSet<ConfigResource>,
    forced: FxHashSet<&'a InstanceAddr>,
    /// `start`, as the refresh corrects it.
    prior: RefCell<State>,
    changes: RefCell<Vec<Change>>,
    drift: RefCell<Vec<Change>>,
    deferred: RefCell<Vec<DeferredChange>>,
    invocations: RefCell<Vec<Invocation>>,
    imports: RefCell<imports::Pending>,
    /// The ids of imports that are sensitive.
    secret_ids: RefCell<Vec<Str>>,
    trusted: Cell<u64>,
    /// For resources with action triggers: the deletions of instances that their block no longer has.
    deletions: RefCell<FxHashMap<ResourceAddr, Vec<usize>>>,
}

/// What became of one instance.
struct Decision {
    value: Value,
    /// Its place among the changes.
    change: Option<usize>,
    flags: Flags,
}

impl Pass for Planner<'_> {
    fn resource<'a>(&'a self, site: &'a Site<'a>, resource: &'a ResourceNode) -> Sealing<'a> {
        match (resource.block.name.mode, self.mode) {
            (Mode::Managed, PlanMode::Normal) => self.plan_managed(site, resource).boxed_local(),
            (Mode::Managed, _) => self.observe_managed(site, resource).boxed_local(),
            (Mode::Action, _) => self.plan_action(site, resource).boxed_local(),
            (Mode::Data | Mode::Ephemeral | Mode::List, _) => self.plan_reads(site, resource).boxed_local(),
        }
    }

    fn triggers<'a>(&'a self, site: &'a Site<'a>, resource: NodeId) -> Sealing<'a> {
        self.plan_triggers(site, resource).boxed_local()
    }

    fn import<'a>(&'a self, site: &'a Site<'a>, import: &'a ImportBlock) -> Sealing<'a> {
        self.expand_import(site, import).boxed_local()
    }
}

impl<'a> Planner<'a> {
    fn new(job: Job<'a>, start: &'a State, moves: moves::Moves) -> Planner<'a> {
        let options = &job.inputs.options;
        let graph = job.graph;
        let selected = Selection::of(graph, options).nodes;
        let blocks = start.resources.keys().filter(|addr| !addr.module.is_root()).map(ResourceAddr::config);
        let orphans: FxHashSet<_> = blocks.filter(|block| graph.find_resource(block).is_none()).collect();
        let is_shown = |id: &NodeId| match &graph.nodes[*id].kind {
            Kind::Output(_) => graph.nodes[*id].module == 0,
            Kind::Resource(resource) => resource.addr.resource.mode == Mode::Data && resource.block.check.is_none(),
            _ => false,
        };
        let stored_dependencies = StoredDependencies::of(graph, &orphans.into_iter().collect::<Vec<_>>());
        Planner {
            needed_by_doubts: doubts::blocks_needed(graph, &stored_dependencies, start),
            eager: spread_flag(graph, |id| {
                selected[id] && graph.resource(id).is_some_and(ResourceNode::is_create_before_destroy)
            }),
            watched: Selection::needed_by(graph, (0..graph.nodes.len()).filter(is_shown)).nodes,
            feeds_provider: Selection::needed_by(graph, graph.providers.values().copied()).nodes,
            job,
            mode: if options.invoke.is_some() { PlanMode::RefreshOnly } else { options.mode },
            stored_dependencies,
            start,
            moves,
            comparison: None,
            reuse: None,
            destroy_set: DestroySet::of(options, start),
            forced: options.replace.iter().collect(),
            prior: RefCell::new(start.clone()),
            changes: RefCell::default(),
            drift: RefCell::default(),
            deferred: RefCell::default(),
            invocations: RefCell::default(),
            imports: RefCell::default(),
            secret_ids: RefCell::default(),
            trusted: Cell::new(0),
            deletions: RefCell::default(),
        }
    }

    fn refreshes(&self) -> bool {
        match self.job.inputs.options.refresh {
            Refresh::All | Refresh::Changed => true,
            Refresh::Minimal => self.mode != PlanMode::Destroy,
            Refresh::Skip => false,
        }
    }

    /// A destroy that refreshes nothing needs no more of the configuration than its providers do.
    fn needs_only_providers(&self) -> bool {
        self.mode == PlanMode::Destroy && (!self.refreshes() || self.start.resources.is_empty())
    }

    fn select(&self) -> Attempt<Selection> {
        let graph = self.job.graph;
        let mut selection = Selection::of(graph, &self.job.inputs.options);
        if self.needs_only_providers() {
            let is_kept = |id: &NodeId| match &graph.nodes[*id].kind {
                Kind::Variable(_) | Kind::Validation(_) => graph.nodes[*id].module == 0,
                Kind::Triggers(resource) => graph.resource(*resource).is_some_and(actions::fires_at_destroy),
                _ => false,
            };
            selection = Selection {
                filter: selection.filter,
                ..Selection::needed_by(graph, (0..graph.nodes.len()).filter(is_kept))
            };
        }
        selection.include(graph, self.guarded_by_expressions());
        self.moves.check_are_selected(&selection.filter, self.job.reports)?;
        let providers = self.providers_of_stored_objects(&selection)?;
        selection.include(graph, providers.into_iter().chain(imports::providers_of_undeclared(graph)));
        Ok(selection)
    }

    fn rules(&self, timestamp: u64) -> Rules {
        let may_be_unknown = self.job.inputs.options.allow_deferral || self.mode != PlanMode::Normal;
        Rules {
            phase: Phase::Plan { timestamp: UNIX_EPOCH + Duration::from_secs(timestamp) },
            unknown_keys: if may_be_unknown { UnknownKeys::StandIn } else { UnknownKeys::Refuse },
            conditions: if self.mode == PlanMode::Normal { Conditions::Enforce } else { Conditions::Warn },
            configure: Configure::AtOnce,
        }
    }

    /// A change that does nothing, for the caller to fill in.
    fn change(&self, addr: &InstanceAddr, (provider, provider_key): (&ProviderConfig, &Key)) -> Change {
        Change {
            // To the peers, the moves of a destroy belong to the refresh before it.
            previous_addr: self
                .moves
                .previous(addr)
                .filter(|_| self.mode != PlanMode::Destroy || !self.refreshes())
                .cloned()
                .map(Box::new),
            ..Change::without_values(addr.clone(), provider.clone(), provider_key.clone())
        }
    }

    fn decide_now(&self, change: Change) -> Decision {
        let flags = flags_of(&change);
        let mut changes = self.changes.borrow_mut();
        let decision = Decision { value: change.after.clone(), change: Some(changes.len()), flags };
        changes.push(change);
        decision
    }

    fn decide_later(&self, reason: DeferralReason, change: Change) -> Decision {
        let flags = Flags { deferred: true, ..Flags::default() };
        let decision = Decision { value: change.after.clone(), change: None, flags };
        self.deferred.borrow_mut().push(DeferredChange { reason, change });
        decision
    }

    fn check_options_were_met(&self) {
        let options = &self.job.inputs.options;
        let reports = self.job.reports;
        if let Some(action) = options.invoke.as_ref().filter(|_| self.invocations.borrow().is_empty()) {
            reports.add(Diagnostic::error(
                "Action not found",
                format!("The configuration has no action {action}, or the state has no caller for it."),
            ));
        }
        for addr in &options.replace {
            let stored = self.start.resources.get(&addr.resource_addr());
            if addr.key == Key::None && stored.is_some_and(|resource| !resource.instances.contains_key(&Key::None)) {
                let detail = format!("-replace={addr} names no instance, since that resource has keys.");
                reports
                    .add(Diagnostic::warning("Nothing to replace", detail).hint("give one -replace for each instance"));
            }
        }
        if options.invoke.is_none() && !options.targets.is_empty() || !options.excludes.is_empty() {
            let detail =
                "With -target or -exclude, this plan may not hold all the changes that the configuration asks for.";
            reports.add(Diagnostic::warning("Resource targeting is in effect", detail));
        }
        reports.extend(crate::doubts::describe(&self.prior.borrow(), hectare_lang::Severity::Warning, |_| true));
    }

    fn finish(self, plan: &mut Plan) {
        self.defer_deletions_that_must_wait();
        let by_address = |a: &Change, b: &Change| (&a.addr, &a.deposed).cmp(&(&b.addr, &b.deposed));
        plan.changes = self.changes.into_inner();
        plan.changes.sort_unstable_by(by_address);
        plan.drift = self.drift.into_inner();
        plan.drift.sort_unstable_by(by_address);
        plan.deferred = self.deferred.into_inner();
        plan.deferred.sort_unstable_by(|a, b| by_address(&a.change, &b.change));
        plan.invocations = self.invocations.into_inner();
        plan.invocations.sort_by(|a, b| actions::rank(a).cmp(&actions::rank(b)));
        plan.prior = self.prior.into_inner();
        plan.exposed_secrets = self.start.exposed_secrets();
        plan.exposed_secrets.extend(plan.prior.exposed_secrets().into_iter().chain(self.secret_ids.into_inner()));
        plan.trusted = self.trusted.get();
    }

    /// An object that a deferred one, or one in doubt, depends on must outlive this round.
    fn defer_deletions_that_must_wait(&self) {
        let blocks: FxHashSet<_> =
            self.deferred.borrow().iter().map(|deferred| deferred.change.addr.config()).collect();
        // An import in this plan may have settled a doubt by now.
        let needed_by_doubts = doubts::blocks_needed(self.job.graph, &self.stored_dependencies, &self.prior.borrow());
        if blocks.is_empty() && needed_by_doubts.is_empty() {
            return;
        }
        let waiting = self.start.resources.iter().filter(|(addr, _)| blocks.contains(&addr.config()));
        let objects =
            waiting.flat_map(|(_, resource)| resource.instances.values()).flat_map(|instance| instance.objects());
        let needed: FxHashSet<_> =
            objects.flat_map(|(_, object)| object.dependencies.iter()).chain(&needed_by_doubts).collect();
        let must_wait = |change: &mut Change| change.action == Action::Delete && needed.contains(&change.addr.config());
        for change in self.changes.borrow_mut().extract_if(.., must_wait) {
            self.decide_later(DeferralReason::DeferredPrereq, change);
        }
    }
}

impl Decision {
    fn unchanged(value: Value) -> Decision {
        Decision { value, change: None, flags: Flags::default() }
    }
}

fn flags_of(change: &Change) -> Flags {
    Flags {
        changes: change.action != Action::NoOp && change.addr.resource.mode == Mode::Managed,
        updates: change.action == Action::Update || change.action.is_replace(),
        ..Flags::default()
    }
}

/// Seals a resource from the decisions for the instances of its expansion, in order, and those for other objects.
fn seal(expansion: Expansion, declared: Vec<Attempt<Decision>>, others: Vec<Attempt<Decision>>) -> Attempt<Sealed> {
    let mut flags = Flags { deferred: !expansion.is_known(), ..Flags::default() };
    for decision in declared.iter().chain(&others) {
        flags = flags.and(decision.as_ref().map_err(|_| Failed)?.flags);
    }
    let (values, changes) = declared.into_iter().flatten().map(|decision| (decision.value, decision.change)).unzip();
    let value = expansion.assemble(values);
    Ok(Sealed { value, flags, detail: Detail::Instances(expansion.into(), changes) })
}
