//! `import` blocks.

use std::cmp::Ordering;
use std::collections::BTreeMap;
use std::sync::Arc;

use hectare_config::{ImportBlock, ImportBy, Repetition};
use hectare_lang::{Diagnostic, Expr};
use hectare_model::{
    Action, Call, Change, Effect, Goal, Import, ImportSource, InstanceAddr, InstanceCall, Key, Origin, Outcome,
    PlanMode, PlanWork, Planned, ProviderSetup, Reply, Work,
};
use hectare_value::{Marks, Type, Value};

use super::Planner;
use super::managed::{as_found, filled};
use super::stored::Refreshed;
use crate::failure::{Attempt, Failed};
use crate::graph::{Graph, Kind, NodeId};
use crate::signal::all;
use crate::walk::{Flags, Repeat, Scope, Sealed, Site, Walk};

/// The imports that no instance has claimed yet.
pub type Pending = BTreeMap<InstanceAddr, PendingImport>;

pub struct PendingImport {
    pub source: ImportSource,
    block: NodeId,
    /// How many modules lie between the root and its block.
    depth: usize,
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
            let source = match self.source(&scope, &import.source).await? {
                Some(ImportSource::Identity(given)) => ImportSource::Identity(identity(&scope, import, &addr, &given)?),
                Some(source) => source,
                None if is_done => continue,
                None => {
                    flags = self.cannot_import_yet(site, Some(expr))?.flags;
                    continue;
                }
            };
            self.offer(
                &scope,
                addr,
                PendingImport { source, block: site.id().ok_or(Failed)?, depth: site.frame.addr.0.len() },
            )?;
        }
        Ok(Sealed { flags, ..Sealed::empty() })
    }

    /// Of two imports of one instance, that of the outer module counts.
    fn offer(&self, scope: &Scope, addr: InstanceAddr, import: PendingImport) -> Attempt<()> {
        let mut pending = self.imports.borrow_mut();
        match pending.get(&addr).map(|other| other.depth.cmp(&import.depth)) {
            Some(Ordering::Equal) => {
                let detail = format!("More than one import block has {addr} as its target.");
                return Err(scope.fail(Diagnostic::error("Duplicate import configuration", detail)));
            }
            Some(Ordering::Less) => {}
            Some(Ordering::Greater) | None => drop(pending.insert(addr, import)),
        }
        Ok(())
    }

    /// None if it is not known.
    async fn source(&self, scope: &Scope<'_>, by: &ImportBy) -> Attempt<Option<ImportSource>> {
        let (expr, marked) = match by {
            ImportBy::Id(expr) => (expr, scope.typed(expr, Type::String, "Invalid import id argument").await?),
            ImportBy::Identity(expr) => (expr, scope.value(expr).await?),
        };
        let value = marked.unmark_deep();
        let refuse =
            |detail: &str| Err(scope.fail(Diagnostic::error("Invalid import argument", detail).at(expr.span())));
        let secrets = marked.marked_paths(Marks::SENSITIVE);
        self.secret_ids.borrow_mut().extend(secrets.iter().filter_map(|path| value.at(path)?.as_str().map(Into::into)));
        match (by, value.as_str()) {
            _ if marked.deep_marks().contains(Marks::EPHEMERAL) => refuse("It is stored, so it cannot be ephemeral."),
            (ImportBy::Identity(_), _) if marked.contains_marks() => refuse("An identity cannot be sensitive."),
            _ if !value.is_wholly_known() => Ok(None),
            (ImportBy::Id(_), Some("") | None) => refuse("The id is empty."),
            (ImportBy::Id(_), Some(id)) => Ok(Some(ImportSource::Id(id.to_owned()))),
            (ImportBy::Identity(_), _) if value.as_entries().is_none() => refuse("The identity must be an object."),
            (ImportBy::Identity(_), _) => Ok(Some(ImportSource::Identity(value))),
        }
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
        let outcome = self.ask_for_import(&site, &setup, addr, import.source.clone(), Goal::GenerateConfig).await?;
        // A block that its provider refuses is written all the same, to be mended by hand.
        let reported = site.report_findings_of(addr, outcome.findings);
        let planned = found(&site, addr, outcome.reply)?;
        let blank = self.change(addr, provider);
        let change = match &planned.proposal {
            Some(proposal) => {
                let action = match proposal.effect {
                    Effect::NoOp => Action::NoOp,
                    Effect::Update => Action::Update,
                    _ => Action::DeleteThenCreate,
                };
                Change { action, ..filled(blank, &planned, proposal) }
            }
            None => {
                let value = planned.refreshed.as_ref().map_or_else(Value::null, |object| object.value.clone());
                Change { before: value.clone(), after: value, ..blank }
            }
        };
        let is_planned = planned.proposal.is_some();
        let named = block.provider.span.map(|_| format!("  provider = {}\n", block.provider.name)).unwrap_or_default();
        let name = &addr.resource;
        let body = planned.generated_config.as_deref().unwrap_or_default();
        let generated_config = Some(format!("resource {:?} {:?} {{\n{named}{body}}}", name.type_name, name.name));
        let import = Some(Box::new(Import { source: as_found(import.source, &planned), generated_config }));
        self.decide_now(Change { import, ..change });
        self.note_refresh(Refreshed { addr, deposed: None, provider, stored: None, planned }, |_| {});
        if is_planned { reported } else { Err(Failed) }
    }

    pub(super) async fn ask_for_import(
        &self,
        site: &Site<'_>,
        setup: &Arc<ProviderSetup>,
        addr: &InstanceAddr,
        source: ImportSource,
        goal: Goal,
    ) -> Attempt<Outcome> {
        let _admission = self.job.port.admit(setup, 0).await;
        let work = Work::Plan(PlanWork { origin: Origin::Import(source), refresh: true, goal });
        let call = InstanceCall { addr: addr.clone(), deposed: None, meta: site.provider_meta(setup).await?, work };
        Ok(self.job.port.call(setup, Call::Instance(Box::new(call)), 0).await)
    }
}

/// The answer to an import, if it has an object.
pub(super) fn found(site: &Site, addr: &InstanceAddr, reply: Reply) -> Attempt<Planned> {
    match reply {
        Reply::Planned(planned) if planned.refreshed.is_some() => Ok(*planned),
        Reply::Planned(_) => {
            let detail = format!("The provider cannot import {addr} yet.");
            Err(site.fail(&addr.key, Diagnostic::error("Import put off", detail)))
        }
        _ => Err(Failed),
    }
}

/// Unlike a resource's, an import's `for_each` takes any collection. None if it is not known.
pub(super) async fn repeats(site: &Site<'_>, import: &ImportBlock) -> Attempt<Option<Vec<Repeat>>> {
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

pub(super) async fn target(scope: &Scope<'_>, import: &ImportBlock) -> Attempt<InstanceAddr> {
    let key = async |expr: &Option<Expr>| {
        let Some(expr) = expr else { return Ok(Key::None) };
        Key::from_value(&scope.value(expr).await?).ok_or_else(|| {
            let detail = "A key must be a string or a whole number that is known, and not sensitive.";
            scope.fail(Diagnostic::error("Invalid import target", detail).at(expr.span()))
        })
    };
    let mut module = scope.site.frame.addr.clone();
    for (name, expr) in &import.to.module {
        module = module.child(name.clone(), key(expr).await?);
    }
    Ok(InstanceAddr { module, resource: import.to.resource.clone(), key: key(&import.to.key).await? })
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
