//! `import` blocks, and the `import` command.

use std::collections::BTreeMap;
use std::sync::Arc;

use hectare_config::{Config, ImportBlock, ImportBy, Repetition};
use hectare_lang::{Diagnostic, Diagnostics, Expr};
use hectare_model::{
    Action, Call, Change, Effect, Goal, Import, ImportSource, Inputs, InstanceAddr, InstanceCall, Key, Mode,
    ModuleInstance, Origin, PlanMode, PlanOptions, PlanWork, Planned, ProviderSetup, Refresh, Reply, State, Work,
};
use hectare_value::{Type, Value};

use super::managed::{as_found, filled};
use super::stored::Refreshed;
use super::{Planner, moves};
use crate::Port;
use crate::failure::{Attempt, Failed, Reports};
use crate::graph::{Graph, Kind, NodeId, Selection};
use crate::schemas::Providers;
use crate::signal::all;
use crate::validate::{note_interruption, valid_graph};
use crate::walk::{Flags, Job, Repeat, Scope, Sealed, Site, Walk};

/// The imports that no instance has claimed yet.
pub type Pending = BTreeMap<InstanceAddr, PendingImport>;

pub struct PendingImport {
    pub source: ImportSource,
    block: NodeId,
}

/// The state with the object in it; none if that failed.
pub async fn import(
    port: &Port,
    config: Arc<Config>,
    mut inputs: Inputs,
    state: State,
    addr: InstanceAddr,
    id: String,
) -> (Option<State>, Diagnostics) {
    let reports = Reports::default();
    let providers = Providers::new(port, &inputs.providers);
    inputs.options = PlanOptions { mode: PlanMode::RefreshOnly, refresh: Refresh::Skip, ..PlanOptions::default() };
    let imported = async {
        let graph = valid_graph(port, config, &inputs, &providers, &state, &reports).await?;
        let job = Job { port, graph: &graph, inputs: &inputs, providers: &providers, reports: &reports };
        import_one(job, &state, &addr, id).await
    };
    let imported = reports.conclude(imported.await);
    note_interruption(port, &reports);
    (imported, reports.take())
}

async fn import_one(job: Job<'_>, state: &State, addr: &InstanceAddr, id: String) -> Attempt<State> {
    let refuse = |summary: &str, detail: String| job.reports.fail(Diagnostic::error(summary, detail));
    let block = job.graph.find_resource(&addr.config()).filter(|_| addr.resource.mode == Mode::Managed);
    let doubt = state.doubts.get(addr);
    // An object in doubt can be settled after its block is gone too, and is then destroyed like any other.
    let declared = block.and_then(|id| job.graph.resource(id)).map(|resource| resource.provider);
    let Some(provider) = declared.or_else(|| job.graph.providers.get(&doubt?.provider).copied()) else {
        return Err(match doubt {
            Some(intent) => {
                refuse("Provider configuration not present", format!("{addr} was sent to {}.", intent.provider))
            }
            None => refuse(
                "Import target not declared",
                format!("Add a resource block for {addr} before importing into it."),
            ),
        });
    };
    if doubt.is_none() && state.instance(addr).is_some_and(|instance| instance.current.is_some()) {
        return Err(refuse("Resource already managed", format!("The state already has an object at {addr}.")));
    }
    let planner = Planner::new(job, state, moves::Moves::default());
    let selection = Selection::needed_by(job.graph, [provider]);
    let walk = Walk::new(job, &selection, planner.rules(0));
    walk.run(&planner).await;
    let setup = walk.stored_provider(provider, doubt.map_or(&Key::None, |intent| &intent.provider_key), addr).await?;
    let planned =
        planner.read_import(&Site::detached(&walk, addr), &setup, addr, ImportSource::Id(id), Goal::Observe).await?;
    if planned.refreshed.as_ref().is_some_and(|found| planner.is_being_replaced(addr, &found.data)) {
        let detail = format!("The state has that object at {addr} already. The create in doubt was to replace it.");
        return Err(refuse("That is the old object", detail));
    }
    if planner.lacks_provisioning(addr) {
        let detail = format!("Its provisioners never ran, so the next apply replaces {addr}.");
        job.reports
            .add(Diagnostic::warning("The object is tainted", detail).hint("`hectare untaint` keeps it as it is"));
    }
    let provider = setup.configured.as_ref().map(|configured| (&configured.addr, &configured.key)).ok_or(Failed)?;
    planner.prior.replace(state.clone());
    planner.note_refresh(Refreshed { addr, deposed: None, provider, stored: None, planned }, |_| {});
    Ok(planner.prior.take())
}

/// The providers that may have to generate a configuration.
pub fn providers_of_undeclared(graph: &Graph) -> impl Iterator<Item = NodeId> {
    let module = &graph.config.root().module;
    let undeclared =
        module.imports.iter().filter(|it| it.to.module.is_empty() && !module.resources.contains_key(&it.to.resource));
    undeclared.filter_map(|import| provider_of(graph, import))
}

fn provider_of(graph: &Graph, import: &ImportBlock) -> Option<NodeId> {
    graph.providers.get(&graph.config.root().providers.get(&import.provider.name)?.config).copied()
}

impl Planner<'_> {
    pub(super) async fn expand_import(&self, site: &Site<'_>, import: &ImportBlock) -> Attempt<Sealed> {
        let mut flags = Flags::default();
        if self.mode != PlanMode::Normal {
            return Ok(Sealed::empty());
        }
        let Some(repeats) = repeats(site, import).await? else {
            return self.cannot_import_yet(site, import.repetition.expr());
        };
        for repeat in &repeats {
            let scope = site.scope(repeat);
            let (ImportBy::Id(expr) | ImportBy::Identity(expr)) = &import.source;
            let addr = target(&scope, import).await?;
            let is_done = self.start.instance(&addr).is_some_and(|instance| instance.current.is_some());
            let source = match source(&scope, &import.source).await? {
                Some(ImportSource::Identity(given)) => ImportSource::Identity(identity(&scope, import, &addr, &given)?),
                Some(source) => source,
                None if is_done => continue,
                None => {
                    flags = self.cannot_import_yet(site, Some(expr))?.flags;
                    continue;
                }
            };
            let pending = PendingImport { source, block: site.id().ok_or(Failed)? };
            if self.imports.borrow_mut().insert(addr.clone(), pending).is_some() {
                let detail = format!("More than one import block has {addr} as its target.");
                return Err(scope.fail(Diagnostic::error("Duplicate import configuration", detail)));
            }
        }
        Ok(Sealed { flags, ..Sealed::empty() })
    }

    /// With deferral the target waits, since creating it instead would make a second object.
    fn cannot_import_yet(&self, site: &Site, expr: Option<&Expr>) -> Attempt<Sealed> {
        if self.job.inputs.options.allow_deferral {
            return Ok(Sealed { flags: Flags { deferred: true, ..Flags::default() }, ..Sealed::empty() });
        }
        let mistake =
            Diagnostic::error("Invalid import argument", "This depends on attributes that are known only after apply.");
        Err(site.fail(
            &Key::None,
            mistake.at(expr.map(Expr::span)).hint("use -allow-deferral, or -target what it depends on"),
        ))
    }

    pub(super) fn claim_import(&self, addr: &InstanceAddr) -> Option<PendingImport> {
        self.imports.borrow_mut().remove(addr)
    }

    pub(super) async fn plan_unclaimed_imports(&self, walk: &Walk<'_>) {
        let deferred: rustc_hash::FxHashSet<_> =
            self.deferred.borrow().iter().map(|it| it.change.addr.config()).collect();
        let pending = self.imports.take().into_iter();
        let unclaimed =
            pending.filter(|(addr, _)| walk.selection.filter.admits(addr) && !deferred.contains(&addr.config()));
        let generated = all(unclaimed.map(async |(addr, import)| Box::pin(self.generate(walk, &addr, import)).await));
        self.job.reports.conclude(generated.await.into_iter().collect::<Attempt<()>>());
    }

    async fn generate(&self, walk: &Walk<'_>, addr: &InstanceAddr, import: PendingImport) -> Attempt<()> {
        let graph = self.job.graph;
        let Kind::Import(block) = &graph.nodes[import.block].kind else { return Err(Failed) };
        let site = Site::new(walk, walk.root.clone(), import.block, Flags::default());
        let can_generate =
            addr.module.is_root() && addr.key == Key::None && graph.find_resource(&addr.config()).is_none();
        if !can_generate || !self.job.inputs.options.generate_config {
            let mistake = Diagnostic::error(
                "Configuration for import target does not exist",
                format!("No block declares {addr}."),
            );
            let hint = if can_generate {
                "declare it, or have it written with -generate-config-out=FILE"
            } else {
                "declare it"
            };
            return Err(site.fail(&Key::None, mistake.at(block.to.span).hint(hint)));
        }
        if self.start.instance(addr).is_some() {
            return Ok(());
        }
        let setup = walk.stored_provider(provider_of(graph, block).ok_or(Failed)?, &Key::None, addr).await?;
        let provider = setup.configured.as_ref().map(|configured| (&configured.addr, &configured.key)).ok_or(Failed)?;
        let planned = self.read_import(&site, &setup, addr, import.source.clone(), Goal::GenerateConfig).await?;
        let proposal = planned.proposal.as_ref().ok_or(Failed)?;
        let action = match proposal.effect {
            Effect::NoOp => Action::NoOp,
            Effect::Update => Action::Update,
            _ => Action::DeleteThenCreate,
        };
        let named = block.provider.span.map(|_| format!("  provider = {}\n", block.provider.name)).unwrap_or_default();
        let name = &addr.resource;
        let body = planned.generated_config.as_deref().unwrap_or_default();
        let generated_config = Some(format!("resource {:?} {:?} {{\n{named}{body}}}", name.type_name, name.name));
        let import = Some(Box::new(Import { source: as_found(import.source, &planned), generated_config }));
        self.decide_now(Change { action, import, ..filled(self.change(addr, provider), &planned, proposal) });
        self.note_refresh(Refreshed { addr, deposed: None, provider, stored: None, planned }, |_| {});
        Ok(())
    }

    async fn read_import(
        &self,
        site: &Site<'_>,
        setup: &Arc<ProviderSetup>,
        addr: &InstanceAddr,
        source: ImportSource,
        goal: Goal,
    ) -> Attempt<Planned> {
        let _admission = self.job.port.admit(setup, 0).await;
        let work = Work::Plan(PlanWork { origin: Origin::Import(source), refresh: true, goal });
        let call = InstanceCall { addr: addr.clone(), deposed: None, meta: site.provider_meta(setup).await?, work };
        let outcome = self.job.port.call(setup, Call::Instance(Box::new(call)), 0).await;
        site.report_findings_of(addr, outcome.findings)?;
        match outcome.reply {
            Reply::Planned(planned) if planned.refreshed.is_some() => Ok(*planned),
            Reply::Planned(_) => Err(site.fail(
                &addr.key,
                Diagnostic::error("Import put off", format!("The provider cannot import {addr} yet.")),
            )),
            _ => Err(Failed),
        }
    }
}

/// Unlike a resource's, an import's `for_each` takes any collection. None if it is not known.
async fn repeats(site: &Site<'_>, import: &ImportBlock) -> Attempt<Option<Vec<Repeat>>> {
    let Repetition::ForEach(expr) = &import.repetition else { return Ok(Some(vec![Repeat::SINGLE])) };
    let single = Repeat::SINGLE;
    let scope = site.scope(&single);
    let repeat = |key: Key, value: &Value| Repeat { key, value: Some(value.clone()) };
    Ok(Some(match scope.value(expr).await? {
        value if !value.is_known() || matches!(value, Value::Set(_)) && !value.is_wholly_known() => return Ok(None),
        Value::Map(entries) | Value::Object(entries) => {
            entries.iter().map(|(key, value)| repeat(Key::Str(key.clone()), value)).collect()
        }
        Value::List(values) | Value::Tuple(values) => {
            values.iter().zip(0..).map(|(value, index)| repeat(Key::Int(index), value)).collect()
        }
        Value::Set(values) => {
            values.iter().map(|value| repeat(Key::from_value(value).unwrap_or_default(), value)).collect()
        }
        _ => {
            let detail = "The \"for_each\" value must be a collection that is neither null nor sensitive.";
            return Err(scope.fail(Diagnostic::error("Invalid for_each argument", detail).at(expr.span())));
        }
    }))
}

async fn target(scope: &Scope<'_>, import: &ImportBlock) -> Attempt<InstanceAddr> {
    let key = async |expr: &Option<Expr>| {
        let Some(expr) = expr else { return Ok(Key::None) };
        Key::from_value(&scope.value(expr).await?).ok_or_else(|| {
            let detail = "A key must be a string or a whole number that is known, and not sensitive.";
            scope.fail(Diagnostic::error("Invalid import target", detail).at(expr.span()))
        })
    };
    let mut module = ModuleInstance::default();
    for (name, expr) in &import.to.module {
        module = module.child(name.clone(), key(expr).await?);
    }
    Ok(InstanceAddr { module, resource: import.to.resource.clone(), key: key(&import.to.key).await? })
}

/// None if it is not known.
async fn source(scope: &Scope<'_>, by: &ImportBy) -> Attempt<Option<ImportSource>> {
    let (expr, value) = match by {
        ImportBy::Id(expr) => (expr, scope.typed(expr, Type::String, "Invalid import id argument").await?),
        ImportBy::Identity(expr) => (expr, scope.value(expr).await?),
    };
    let refuse = |detail: &str| Err(scope.fail(Diagnostic::error("Invalid import argument", detail).at(expr.span())));
    match (by, value.as_str()) {
        _ if value.contains_marks() => refuse("It is shown and stored, so it can be neither sensitive nor ephemeral."),
        _ if !value.is_wholly_known() => Ok(None),
        (ImportBy::Id(_), Some("") | None) => refuse("The id is empty."),
        (ImportBy::Id(_), Some(id)) => Ok(Some(ImportSource::Id(id.to_owned()))),
        (ImportBy::Identity(_), _) if value.as_entries().is_none() => refuse("The identity must be an object."),
        (ImportBy::Identity(_), _) => Ok(Some(ImportSource::Identity(value))),
    }
}

/// The identity as the target's provider describes it, with null for the optional parts that are left out.
fn identity(scope: &Scope<'_>, import: &ImportBlock, addr: &InstanceAddr, given: &Value) -> Attempt<Value> {
    let (ImportBy::Id(expr) | ImportBy::Identity(expr)) = &import.source;
    let graph = scope.site.graph();
    let refuse = |detail: String| scope.fail(Diagnostic::error("Invalid import identity", detail).at(expr.span()));
    let schema = match graph.find_resource(&addr.config()).and_then(|id| graph.resource(id)) {
        Some(resource) => Some(&resource.schema),
        None => (graph.config.root().providers.get(&import.provider.name))
            .and_then(|bound| graph.schemas.resource(&bound.config.provider, &addr.resource)),
    };
    // A target that nothing declares is reported later.
    let Some(schema) = schema else { return Ok(given.clone()) };
    let block =
        &schema.identity.as_ref().ok_or_else(|| refuse("This type has no identity: import it by id.".into()))?.block;
    let part = |name: &str| given.get(name).cloned().unwrap_or_else(Value::null);
    if let Some((name, _)) = block.attributes.iter().find(|(name, found)| found.required && part(name).is_null()) {
        return Err(refuse(format!("It needs a value for {name:?}.")));
    }
    let whole = Value::object(block.attributes.keys().map(|name| (name.clone(), part(name))));
    block
        .coerce(&whole)
        .map_err(|error| refuse(format!("It does not fit the provider's schema: {}.", error.with_path())))
}
