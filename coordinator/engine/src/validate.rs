//! Finds the mistakes that hold for any variables and any state, in blocks with no instances too.

use std::sync::Arc;

use futures::FutureExt;
use hectare_config::{Config, ImportBlock, ImportBy};
use hectare_lang::functions::Phase;
use hectare_lang::{Diagnostic, Diagnostics};
use hectare_model::provisioner_mistake;
use hectare_model::{Call, Inputs, Key, Mode, ProviderSetup, Refresh, Reply, State};
use hectare_value::{Marks, Value};

use crate::Port;
use crate::failure::{Attempt, Failed, Reports};
use crate::graph::{Graph, NodeId, ResourceNode, Selection};
use crate::refactoring::check_refactoring;
use crate::schemas::{Providers, fetch};
use crate::walk::{Conditions, Configure, Job, Pass, Repeat, Rule, Rules, Sealed, Sealing, Site, UnknownKeys, Walk};

pub async fn validate(port: &Port, config: Arc<Config>, inputs: &Inputs) -> Diagnostics {
    let reports = Reports::default();
    let providers = Providers::new(port, &inputs.providers, Some(&config), &State::default());
    reports.conclude(valid_graph(port, config, inputs, &providers, &State::default(), &reports).await);
    note_interruption(port, &reports);
    reports.take()
}

/// Work that was stopped fails without a cause of its own.
pub fn note_interruption(port: &Port, reports: &Reports) {
    if port.is_stopped() && !reports.has_reported_error() {
        reports.add(Diagnostic::interrupted("The work was stopped before it was complete."));
    }
}

/// The graph of a configuration in which validation found no error.
pub async fn valid_graph(
    port: &Port,
    config: Arc<Config>,
    inputs: &Inputs,
    providers: &Providers,
    state: &State,
    reports: &Reports,
) -> Attempt<Graph> {
    let schemas = fetch(port, providers, Some(&config), state, reports).await?;
    reports.extend(check_refactoring(&config));
    let (graph, broken) = Graph::build(config, schemas, state, reports)?;
    let selection = Selection::everything(&graph);
    let rules = Rules {
        phase: Phase::Validate,
        unknown_keys: UnknownKeys::StandIn,
        conditions: Conditions::Enforce,
        configure: Configure::AtOnce,
    };
    let mut walk = Walk::new(Job { port, graph: &graph, inputs, providers, reports }, &selection, rules);
    walk.broken.extend(broken);
    walk.run(&Validation).await;
    walk.run_checks(&Validation).await;
    drop(walk);
    if reports.has_errors() || port.is_stopped() { Err(Failed) } else { Ok(graph) }
}

struct Validation;

impl Pass for Validation {
    fn resource<'a>(&'a self, site: &'a Site<'a>, resource: &'a ResourceNode) -> Sealing<'a> {
        async move {
            let job = site.walk.job;
            let block = &resource.block;
            let provider = &site.graph().provider(resource.provider).ok_or(Failed)?.addr.provider;
            let setup = job.providers.get(provider).map_err(|missing| job.reports.fail(missing))?;
            let expansion = site.expand(&block.repetition, 1).await;
            let repeat = Repeat::unknown();
            let scope = site.scope(&repeat);
            let config = scope.config(resource).await;
            let others = check_other_expressions(site, resource, &repeat).await;
            let verdict = ask_provider(site, resource, setup, config?).await;
            verdict.and(expansion).and(others)?;
            let marks = if block.name.mode == Mode::Ephemeral { Marks::EPHEMERAL } else { Marks::NONE };
            Ok(Sealed::of(Value::dynamic().with_marks(marks)))
        }
        .boxed_local()
    }

    fn triggers<'a>(&'a self, site: &'a Site<'a>, resource: NodeId) -> Sealing<'a> {
        async move {
            let repeat = Repeat::unknown();
            for trigger in &site.graph().resource(resource).ok_or(Failed)?.block.lifecycle.action_triggers {
                for expr in
                    trigger.condition.iter().chain(trigger.actions.iter().filter_map(|action| action.key.as_ref()))
                {
                    site.scope(&repeat).value(expr).await?;
                }
            }
            Ok(Sealed::empty())
        }
        .boxed_local()
    }

    fn import<'a>(&'a self, site: &'a Site<'a>, import: &'a ImportBlock) -> Sealing<'a> {
        async move {
            let (ImportBy::Id(source) | ImportBy::Identity(source)) = &import.source;
            let repeat = Repeat::unknown();
            site.scope(&repeat).value(source).await.map(|_| Sealed::empty())
        }
        .boxed_local()
    }
}

async fn ask_provider(
    site: &Site<'_>,
    resource: &ResourceNode,
    setup: &Arc<ProviderSetup>,
    config: Value,
) -> Attempt<()> {
    let port = site.walk.job.port;
    let name = &resource.block.name;
    let fingerprint = port.fingerprints.of(setup, (resource, &config), &resource.addr);
    if site.walk.job.inputs.options.refresh == Refresh::Changed
        && port.fingerprints.vouch_for(&resource.addr, fingerprint)
    {
        return Ok(());
    }
    let _admission = port.admit(setup, 0).await;
    let outcome =
        port.call(setup, Call::Validate { mode: name.mode, type_name: name.type_name.clone(), config }, 0).await;
    if matches!(outcome.reply, Reply::Done) && outcome.findings.is_empty() {
        port.fingerprints.remember(&resource.addr, fingerprint);
    }
    site.report_findings(&Key::Unknown, Some(&resource.body), outcome.findings)
}

async fn check_other_expressions(site: &Site<'_>, resource: &ResourceNode, repeat: &Repeat) -> Attempt<()> {
    let block = &resource.block;
    let scope = site.scope(repeat).with_self(Value::dynamic());
    let mut result = scope.check(&block.preconditions, Rule::Precondition).await;
    result = result.and(scope.check(&block.postconditions, Rule::Postcondition).await);
    for (provisioner, plan) in block.provisioners.iter().zip(&resource.provisioners) {
        let refuse = |mistake: Option<&str>| match mistake {
            Some(detail) => Err(scope.fail(Diagnostic::error("Invalid provisioner", detail).at(provisioner.span))),
            None => Ok(()),
        };
        let config = scope.body(&plan.body).await;
        result = result.and(config.and_then(|it| refuse(provisioner_mistake(&provisioner.kind, &it.unmark_deep()))));
        result = result.and(crate::walk::connection(&scope, plan).await.map(drop));
    }
    result
}
