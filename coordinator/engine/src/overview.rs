//! What tools ask for besides plans: which block needs which, and the providers' whole schemas.

mod needs;

use std::sync::Arc;

use hectare_config::Config;
use hectare_lang::Diagnostics;
use hectare_model::{Call, Inputs, Mode, Provider, ProviderRelease, Reply, Schemas, State};

pub use self::needs::Needs;
use self::needs::needs;
use crate::Port;
use crate::failure::{Attempt, Failed, Reports, diagnose};
use crate::graph::{Graph, Kind, NodeId, components};
use crate::schemas::{Providers, fetch};
use crate::validate::valid_graph;

pub async fn dependencies(port: &Port, config: Arc<Config>, inputs: &Inputs) -> (Needs, Diagnostics) {
    let reports = Reports::default();
    let providers = Providers::new(port, &inputs.providers, Some(&config), &State::default());
    let graph = valid_graph(port, config, inputs, &providers, &State::default(), &reports).await;
    (graph.map(|graph| needs(&graph)).unwrap_or_default(), reports.take())
}

/// In a plan, the step named `from` waits for the one named `to`.
pub struct Wait {
    pub from: String,
    pub to: String,
    pub is_in_cycle: bool,
}

/// The name of every step that a plan evaluates, and what each waits for. A cycle is no error here.
pub async fn steps(port: &Port, config: Arc<Config>, inputs: &Inputs) -> ((Vec<String>, Vec<Wait>), Diagnostics) {
    let reports = Reports::default();
    let state = State::default();
    let providers = Providers::new(port, &inputs.providers, Some(&config), &state);
    let Some(schemas) = reports.conclude(fetch(port, &providers, Some(&config), &state, &reports).await) else {
        return (Default::default(), reports.take());
    };
    let (graph, _) = Graph::unsorted(config, schemas, &state, &reports);
    let mut component_of = vec![0; graph.nodes.len()];
    for (number, members) in components(&graph).into_iter().enumerate() {
        members.into_iter().for_each(|id| component_of[id] = number);
    }
    let names: Vec<_> = (0..graph.nodes.len()).map(|id| step_name(&graph, id)).collect();
    let edges = graph.nodes.iter().enumerate().flat_map(|(id, node)| node.needs.iter().map(move |it| (id, it.node)));
    let wait = |(from, to): (NodeId, NodeId)| Wait {
        from: names[from].clone(),
        to: names[to].clone(),
        is_in_cycle: component_of[from] == component_of[to],
    };
    let waits = edges.map(wait).collect();
    ((names, waits), reports.take())
}

pub async fn whole_schemas(port: &Port, releases: &[ProviderRelease]) -> (Schemas, Diagnostics) {
    let reports = Reports::default();
    let providers = Providers::new(port, releases, None, &State::default());
    let ask = async |provider: &Provider, types| -> Attempt<_> {
        let setup = providers.get(provider).map_err(|missing| reports.fail(missing))?;
        let outcome = port.call(setup, Call::Schema(types), u32::MAX).await;
        reports.extend(outcome.findings.into_iter().map(diagnose));
        if let Reply::Schema(schema) = outcome.reply { Ok(schema) } else { Err(Failed) }
    };
    let mut schemas = Schemas::default();
    for ProviderRelease { provider, .. } in releases {
        // Asked for a type that it lacks, a provider lists all that it has.
        let Ok(listing) = ask(provider, vec![(Mode::Managed, "".into())]).await else { continue };
        schemas.0.extend(ask(provider, listing.known_types).await.map(|schema| (provider.clone(), Arc::from(schema))));
    }
    (schemas, reports.take())
}

/// Tells the several nodes of one block apart.
fn step_name(graph: &Graph, id: NodeId) -> String {
    let name = graph.name(id);
    match &graph.nodes[id].kind {
        Kind::Validation(_) => format!("{name} (validation)"),
        Kind::Triggers(_) => format!("{name} (actions)"),
        Kind::Expand(..) => format!("{name} (expand)"),
        Kind::Close { .. } => format!("{name} (close)"),
        Kind::CallOutput { output, .. } => format!("{} (all instances)", graph.name(*output)),
        _ => name,
    }
}
