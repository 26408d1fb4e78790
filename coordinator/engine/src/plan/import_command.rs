//! The `import` command: one object goes into the state, and no more is evaluated than that needs.

use std::sync::Arc;

use futures::FutureExt;
use hectare_config::Config;
use hectare_lang::{Diagnostic, Diagnostics};
use hectare_model::{Goal, ImportSource, Inputs, InstanceAddr, Key, Mode, PlanMode, PlanOptions, Refresh, State};
use hectare_value::Value;

use super::stored::Refreshed;
use super::{Planner, imports, moves};
use crate::Port;
use crate::failure::{Attempt, Failed, Reports};
use crate::graph::{Name, NodeId, ResourceNode, Selection};
use crate::schemas::Providers;
use crate::validate::{note_interruption, valid_graph};
use crate::walk::{Detail, Job, Pass, Sealed, Sealing, Site, Walk};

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
    let providers = Providers::new(port, &inputs.providers, Some(&config), &state);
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
    let target = block.filter(|_| doubt.is_none());
    let selection = Selection::needed_by(job.graph, target.into_iter().chain([provider]));
    let walk = Walk::new(job, &selection, planner.rules(0));
    walk.run(&UpToTarget { planner: &planner, target }).await;
    target.map_or(Ok(()), |block| check_is_declared(&walk, block, addr))?;
    let setup = walk.stored_provider(provider, doubt.map_or(&Key::None, |intent| &intent.provider_key), addr).await?;
    let site = Site::detached(&walk, addr);
    let outcome = planner.ask_for_import(&site, &setup, addr, ImportSource::Id(id), Goal::Observe).await?;
    site.report_findings_of(addr, outcome.findings)?;
    let planned = imports::found(&site, addr, outcome.reply)?;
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
    let mut start = with_data_sources(state.clone(), &planner.prior.take());
    start.note_sensitive_outputs(walk.sensitive_outputs.take());
    planner.prior.replace(start);
    planner.note_refresh(Refreshed { addr, deposed: None, provider, stored: None, planned }, |_| {});
    Ok(planner.prior.take())
}

/// Evaluates what the target's block needs, and of that block only its keys.
struct UpToTarget<'a> {
    planner: &'a Planner<'a>,
    target: Option<NodeId>,
}

impl Pass for UpToTarget<'_> {
    fn resource<'a>(&'a self, site: &'a Site<'a>, resource: &'a ResourceNode) -> Sealing<'a> {
        if site.id() != self.target {
            return self.planner.resource(site, resource);
        }
        async move {
            let expansion = site.expand(&resource.block.repetition, 1).await?;
            Ok(Sealed { detail: Detail::Instances(expansion.into(), Vec::new()), ..Sealed::of(Value::dynamic()) })
        }
        .boxed_local()
    }
}

/// The next plan would destroy an object at a key that the configuration lacks.
fn check_is_declared(walk: &Walk, block: NodeId, addr: &InstanceAddr) -> Attempt<()> {
    let graph = walk.job.graph;
    let check = |sealed: Option<&Sealed>, key: &Key| {
        let expansion = sealed.and_then(Sealed::expansion).ok_or(Failed)?;
        let detail = match expansion.position(key) {
            Some(_) => return Ok(()),
            None if expansion.is_known() => format!("The configuration has no instance {addr}."),
            None => format!("The keys that lead to {addr} depend on objects that are not in the state yet."),
        };
        let mistake = Diagnostic::error("Import target not declared", detail).at(graph.span(block));
        Err(walk.job.reports.fail(mistake.hint("check the count or for_each of the block and of its modules")))
    };
    let mut frame = &walk.root;
    for step in addr.module.0.iter() {
        let call = graph.find(frame.module, &Name::Expand(step.name.clone())).ok_or(Failed)?;
        let sealed = frame.sealed(&graph.nodes[call]);
        check(sealed, &step.key)?;
        frame = sealed.and_then(|sealed| sealed.frame(&step.key)).ok_or(Failed)?;
    }
    check(frame.sealed(&graph.nodes[block]), &addr.key)
}

/// Of all that the walk has found, the state takes only the data sources that it read.
fn with_data_sources(mut state: State, walked: &State) -> State {
    for (addr, resource, instance) in walked.instances().filter(|(addr, ..)| addr.resource.mode == Mode::Data) {
        state.insert(&addr, &resource.provider, instance.clone());
    }
    state
}
