//! Evaluates one version of the configuration against the state. Providers are asked only for schemas and functions.

use std::cell::RefCell;
use std::sync::Arc;
use std::time::{Duration, UNIX_EPOCH};

use futures::FutureExt;
use hectare_config::{Config, ImportBlock, LoadOptions, Purpose, Resource, SnapshotReader, VariableSource};
use hectare_lang::Diagnostics;
use hectare_lang::functions::{EmptyHost, Phase};
use hectare_model::{
    Commit, ConfigResource, InputValue, Inputs, InstanceAddr, Mode, OutputState, ProviderSetup, ResourceSchema, Since,
    State, contract,
};
use hectare_value::{Marks, Str, Value};
use rustc_hash::{FxHashMap, FxHashSet};

use super::compare::{Reading, argument, is_part_of, output_as_object};
use super::files::SurveyEnvironment;
use crate::failure::{Attempt, Reports};
use crate::graph::{Graph, Name, ResourceNode, Selection};
use crate::plan::{imports, moves};
use crate::schemas::fetch;
use crate::walk::{Conditions, Configure, Job, Pass, Rules, Sealed, Sealing, Site, UnknownKeys, Walk, stored_value};

/// The working tree or a commit, evaluated. Its instances have the addresses that the working tree's moves give them.
pub struct Version {
    survey: Survey,
    /// The same with impure functions known. None if that would make no difference.
    pinned: Option<Survey>,
    /// Of the working tree: each read of a root whose outputs the branch changes, with its value at the base.
    pub reads_at_base: FxHashMap<InstanceAddr, Value>,
}

/// What one walk found.
#[derive(Default)]
pub struct Survey {
    pub instances: FxHashMap<InstanceAddr, Declared>,
    pub outputs: FxHashMap<Str, Value>,
    /// The blocks whose instances the state is not enough to tell.
    undecided: FxHashSet<ConfigResource>,
    imports: FxHashSet<InstanceAddr>,
}

/// All that a provider would be given for one instance.
#[derive(Clone)]
pub struct Declared {
    pub config: Value,
    pub block: Arc<Resource>,
    pub schema: Arc<ResourceSchema>,
    pub setup: Arc<ProviderSetup>,
    pub meta: Option<Value>,
}

/// A commit that is ready to be walked. Its errors are text, since the run's diagnostics cannot quote its files.
pub struct Past<'a> {
    pub graph: Graph,
    inputs: Inputs,
    since: &'a Since,
    commit: &'a Commit,
}

/// Gives the value that dependents see of an instance, from its address and its configuration.
pub type ValueOf<'a> = &'a dyn Fn(&InstanceAddr, &ResourceNode, &Value) -> Value;

/// One walk of a configuration.
pub struct Surveyor<'a> {
    pub job: Job<'a>,
    /// None for the working tree.
    pub past: Option<(&'a Since, &'a Commit)>,
    pub phase: Phase,
    pub address_of: &'a dyn Fn(InstanceAddr) -> InstanceAddr,
    pub value_of: ValueOf<'a>,
}

const PINNED: Phase = Phase::Apply { timestamp: UNIX_EPOCH };

pub fn planning_at(timestamp: u64) -> Phase {
    Phase::Plan { timestamp: UNIX_EPOCH + Duration::from_secs(timestamp) }
}

impl Version {
    /// What fails here is left out of the survey. If it is a mistake, the plan's own walk reports it.
    pub async fn of_head(job: Job<'_>, state: &State, timestamp: u64) -> Version {
        let job = Job { reports: &Reports::default(), ..job };
        let value_of: ValueOf = &|addr, resource, _| stored_value(state, resource, addr);
        let surveyor = Surveyor { job, past: None, phase: planning_at(timestamp), address_of: &|addr| addr, value_of };
        let survey = surveyor.run().await;
        let mut pinned = None;
        if survey.may_be_impure(&job.graph.config) {
            pinned = Some(Surveyor { phase: PINNED, ..surveyor }.run().await);
        }
        Version { survey, pinned, reads_at_base: FxHashMap::default() }
    }

    pub fn declared(&self, addr: &InstanceAddr) -> Option<&Declared> {
        self.survey.instances.get(addr)
    }

    pub fn instances(&self) -> impl Iterator<Item = (&InstanceAddr, &Declared)> {
        self.survey.instances.iter()
    }

    pub fn may_declare(&self, addr: &InstanceAddr) -> bool {
        self.declared(addr).is_some() || self.survey.undecided.contains(&addr.config())
    }

    pub fn imports(&self, addr: &InstanceAddr) -> bool {
        self.survey.imports.contains(addr)
    }

    pub fn config(&self, addr: &InstanceAddr) -> Option<Reading> {
        self.read(|survey| Some(survey.instances.get(addr)?.config.clone()))
    }

    pub fn provider_config(&self, addr: &InstanceAddr) -> Option<Reading> {
        self.read(|survey| Some(survey.instances.get(addr)?.provider_config()))
    }

    pub fn output(&self, name: &Str) -> Option<Reading> {
        self.read(|survey| survey.outputs.get(name).cloned().map(output_as_object))
    }

    fn read(&self, find: impl Fn(&Survey) -> Option<Value>) -> Option<Reading> {
        let value = find(&self.survey)?;
        Some(Reading { pinned: self.pinned.as_ref().and_then(find).unwrap_or_else(|| value.clone()), value })
    }
}

impl Survey {
    /// Impure functions are unknown in a plan, except for `plantimestamp`.
    fn may_be_impure(&self, config: &Config) -> bool {
        let mut values = self.instances.values().map(|declared| &declared.config).chain(self.outputs.values());
        let mut texts = config.snapshot.folders.values().flat_map(|files| files.values());
        values.any(|value| !value.is_wholly_known()) || texts.any(|text| text.contains("plantimestamp"))
    }
}

impl Declared {
    pub async fn new(
        site: &Site<'_>,
        resource: &ResourceNode,
        setup: Arc<ProviderSetup>,
        config: Value,
    ) -> Attempt<Declared> {
        let meta = site.provider_meta(&setup).await?;
        Ok(Declared { config, block: resource.block.clone(), schema: resource.schema.clone(), setup, meta })
    }

    pub fn provider_config(&self) -> Value {
        self.setup.configured.as_ref().map_or_else(Value::dynamic, |configured| configured.config.clone())
    }

    /// Whether both agree in all that a plan goes by, apart from the arguments of the block and of its provider.
    pub fn has_same_settings(&self, other: &Declared) -> bool {
        fn settings(declared: &Declared) -> impl PartialEq {
            let lifecycle = &declared.block.lifecycle;
            let ignored = Vec::from_iter(lifecycle.ignore_changes.iter().map(|(path, _)| path));
            let provider = declared.setup.configured.as_ref().map(|configured| (&configured.addr, &configured.key));
            let switches = [lifecycle.ignore_all_changes, lifecycle.create_before_destroy, lifecycle.skip_destroy];
            (&declared.block.name.type_name, provider, &declared.meta, ignored, switches)
        }
        settings(self) == settings(other)
    }
}

impl<'a> Past<'a> {
    pub async fn load(job: Job<'_>, since: &'a Since, commit: &'a Commit) -> Result<Past<'a>, String> {
        let head = &job.graph.config;
        let mut snapshot = commit.config.clone();
        for (folder, files) in &head.snapshot.folders {
            snapshot.folders.entry(folder.clone()).or_insert_with(|| files.clone());
        }
        let options = LoadOptions {
            purpose: Purpose::Run,
            workspace: &job.inputs.workspace,
            original_directory: &job.inputs.original_directory,
            host: &EmptyHost,
        };
        let given = vec![VariableSource::Values(commit.variables.clone())];
        let (config, _, diagnostics) = hectare_config::load(&mut SnapshotReader(&snapshot), given, options);
        check(diagnostics, &config)?;

        let config = Arc::new(config);
        let reports = Reports::default();
        let no_state = State::default();
        let schemas = fetch(job.port, job.providers, Some(&config), &no_state, &reports).await;
        let built = reports.conclude(schemas.and_then(|it| Graph::build(config.clone(), it, &no_state, &reports)));
        check(reports.take(), &config)?;
        let (graph, _) = built.ok_or("It cannot be loaded.")?;
        Ok(Past { inputs: inputs_of(commit, &config, job), graph, since, commit })
    }

    pub async fn evaluate(
        &self,
        job: Job<'_>,
        state: &State,
        head: &Version,
        timestamp: u64,
    ) -> Result<Version, String> {
        let reports = Reports::default();
        let survey = self.survey(Job { reports: &reports, ..job }, state, head, planning_at(timestamp)).await;
        check(reports.take(), &self.graph.config)?;
        let mut pinned = None;
        if survey.may_be_impure(&self.graph.config) {
            pinned = Some(self.survey(Job { reports: &reports, ..job }, state, head, PINNED).await);
        }
        Ok(Version { survey, pinned, reads_at_base: FxHashMap::default() })
    }

    async fn survey(&self, job: Job<'_>, state: &State, head: &Version, phase: Phase) -> Survey {
        let reads_at_base = &head.reads_at_base;
        let head = head.pinned.as_ref().filter(|_| matches!(phase, Phase::Apply { .. })).unwrap_or(&head.survey);
        let address_of = moves::destinations(&job.graph.config);
        let value_of: ValueOf = &|addr, resource, config| {
            let stored = reads_at_base.get(addr).cloned().unwrap_or_else(|| stored_value(state, resource, addr));
            match head.instances.get(addr).filter(|head| stored.is_known() && head.config != *config) {
                Some(head) => without_branch(resource, stored, config, &head.config),
                None => stored,
            }
        };
        let job = Job { graph: &self.graph, inputs: &self.inputs, ..job };
        Surveyor { job, past: Some((self.since, self.commit)), phase, address_of: &address_of, value_of }.run().await
    }
}

/// A stored object as it was before the branch's own change was applied to it, if it was. Its dependents must still
/// differ from the base then, since that apply may not have come to them.
fn without_branch(resource: &ResourceNode, stored: Value, past: &Value, head: &Value) -> Value {
    let block = &resource.schema.block;
    let is_stored = |config: &Value, name: &str| {
        is_part_of(&argument(config, name).unmark_deep(), &argument(&stored, name).unmark_deep())
    };
    let is_applied = |name: &Str| {
        let now = argument(head, name);
        let is_set = now.is_wholly_known() && !now.unmark().0.is_null();
        argument(past, name) != now && (!is_stored(past, name) || is_set && is_stored(head, name))
    };
    let applied = Vec::from_iter(super::compare::argument_names(block).filter(|name| is_applied(name)));
    if applied.is_empty() {
        return stored;
    }
    let anew = contract::planned_data(block, past);
    contract::map_members(&stored, |name, member| {
        let is_computed = block.is_computed(name) && argument(past, name).unmark().0.is_null();
        if is_computed || applied.contains(&name) { argument(&anew, name) } else { member.clone() }
    })
}

/// Ephemeral variables are the run's. One that nothing sets is unknown, since the branch may have removed it.
fn inputs_of(commit: &Commit, config: &Config, job: Job) -> Inputs {
    let mut variables = commit.variables.clone();
    for (name, variable) in &config.root().module.variables {
        let is_ephemeral = job.graph.config.root().module.variables.get(name).is_some_and(|now| now.ephemeral);
        let given = job.inputs.variables.get(name).filter(|_| variable.ephemeral || is_ephemeral).cloned();
        let unknown = variable.default.is_none().then(|| InputValue { value: Value::dynamic(), span: None });
        if let Some(input) = given.or(unknown) {
            variables.entry(name.clone()).or_insert(input);
        }
    }
    Inputs { variables, since: None, ..job.inputs.clone() }
}

/// Gives the first error in words.
fn check(diagnostics: Diagnostics, config: &Config) -> Result<(), String> {
    let Some(error) = diagnostics.iter().find(|diagnostic| diagnostic.is_error()) else { return Ok(()) };
    let is_in_sources = |span: &hectare_lang::Span| config.sources.ids().any(|file| file == span.file);
    let place = error.span.filter(is_in_sources).map(|span| format!("{}: ", config.sources.place(span)));
    Err(format!("{}{}. {}", place.unwrap_or_default(), error.summary, error.detail))
}

impl Surveyor<'_> {
    pub async fn run(&self) -> Survey {
        let graph = self.job.graph;
        let environment =
            SurveyEnvironment { run: &*self.job.port.environment, inputs: self.job.inputs, past: self.past };
        let selection = Selection::everything(graph);
        let rules = Rules {
            phase: self.phase,
            unknown_keys: UnknownKeys::StandIn,
            conditions: Conditions::Skip,
            configure: Configure::WhenFirstUsed,
        };
        let mut walk = Walk::new(self.job, &selection, rules);
        walk.environment = &environment;
        let pass = Surveying { surveyor: self, found: RefCell::default() };
        walk.run(&pass).await;
        walk.run_checks(&pass).await;

        let mut survey = pass.found.into_inner();
        for (name, output) in &graph.config.root().module.outputs {
            let sealed = graph.find(0, &Name::Output(name.clone())).and_then(|id| walk.root.sealed(&graph.nodes[id]));
            let Some(value) = sealed.map(|sealed| &sealed.value) else { continue };
            let stored = OutputState { value: value.unmark_deep(), sensitive: output.sensitive };
            survey.outputs.insert(name.clone(), stored.marked().with_marks(value.deep_marks() & Marks::TRACED));
        }
        survey
    }
}

struct Surveying<'a> {
    surveyor: &'a Surveyor<'a>,
    found: RefCell<Survey>,
}

impl Pass for Surveying<'_> {
    fn resource<'a>(&'a self, site: &'a Site<'a>, resource: &'a ResourceNode) -> Sealing<'a> {
        async move {
            match resource.block.name.mode {
                Mode::Managed | Mode::Data => self.instances(site, resource).await,
                Mode::Ephemeral => Ok(Sealed::of(Value::dynamic().with_marks(Marks::EPHEMERAL))),
                Mode::Action | Mode::List => Ok(Sealed::of(Value::dynamic())),
            }
        }
        .boxed_local()
    }

    fn import<'a>(&'a self, site: &'a Site<'a>, import: &'a ImportBlock) -> Sealing<'a> {
        async move {
            for repeat in imports::repeats(site, import).await?.unwrap_or_default() {
                let target = imports::target(&site.scope(&repeat), import).await?;
                self.found.borrow_mut().imports.insert((self.surveyor.address_of)(target));
            }
            Ok(Sealed::empty())
        }
        .boxed_local()
    }
}

impl Surveying<'_> {
    async fn instances(&self, site: &Site<'_>, resource: &ResourceNode) -> Attempt<Sealed> {
        let expansion = site.expand(&resource.block.repetition, 1).await?;
        if !expansion.is_known() || site.frame.is_stand_in() {
            self.found.borrow_mut().undecided.insert(resource.addr.clone());
            return Ok(Sealed::of(Value::dynamic()));
        }
        let mut values = Vec::with_capacity(expansion.instances.len());
        for repeat in &expansion.instances {
            let scope = site.scope(repeat);
            let addr = (self.surveyor.address_of)(site.addr(&resource.block.name, &repeat.key));
            let config = scope.body(&resource.body).await?;
            values.push((self.surveyor.value_of)(&addr, resource, &config));
            let declared = Declared::new(site, resource, scope.provider(resource).await?, config).await?;
            self.found.borrow_mut().instances.insert(addr, declared);
        }
        Ok(Sealed::of(expansion.assemble(values)))
    }
}
