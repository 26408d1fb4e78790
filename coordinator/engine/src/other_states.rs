//! Finds the states that a configuration reads, without planning it. No provider is asked for an object.

use std::cell::RefCell;
use std::sync::Arc;

use futures::FutureExt;
use hectare_config::Config;
use hectare_lang::Diagnostics;
use hectare_lang::functions::Phase;
use hectare_model::{Inputs, State};
use hectare_value::Value;

use crate::Port;
use crate::failure::Reports;
use crate::graph::{Graph, ResourceNode, Selection};
use crate::schemas::{Providers, fetch};
use crate::walk::{Conditions, Configure, Job, Pass, Rules, Sealed, Sealing, Site, UnknownKeys, Walk, stored_resource};

/// Gives the arguments of each `terraform_remote_state` instance. Those that rest on resources are as the state has
/// these, and so may be unknown.
pub async fn other_states(
    port: &Port,
    config: Arc<Config>,
    inputs: &Inputs,
    state: &State,
) -> (Vec<Value>, Diagnostics) {
    let reports = Reports::default();
    let providers = Providers::new(port, &inputs.providers, Some(&config), state);
    let schemas = fetch(port, &providers, Some(&config), state, &reports).await;
    let built = schemas.and_then(|schemas| Graph::build(config, schemas, state, &reports));
    let Some((graph, _)) = built.ok().filter(|_| !reports.has_errors()) else { return (Vec::new(), reports.take()) };
    let reads = (0..graph.nodes.len()).filter(|id| graph.resource(*id).is_some_and(|it| it.block.reads_other_state()));
    let selection = Selection::needed_by(&graph, reads);
    let rules = Rules {
        phase: Phase::Plan { timestamp: port.environment.now() },
        unknown_keys: UnknownKeys::StandIn,
        conditions: Conditions::Skip,
        configure: Configure::WhenFirstUsed,
    };
    let search = Search { state, found: RefCell::default() };
    let job = Job { port, graph: &graph, inputs, providers: &providers, reports: &reports };
    Walk::new(job, &selection, rules).run(&search).await;
    (search.found.into_inner(), reports.take())
}

struct Search<'a> {
    state: &'a State,
    found: RefCell<Vec<Value>>,
}

impl Pass for Search<'_> {
    fn resource<'a>(&'a self, site: &'a Site<'a>, resource: &'a ResourceNode) -> Sealing<'a> {
        async move {
            if !resource.block.reads_other_state() {
                let stored = stored_resource(site, self.state, resource);
                // A block with no instance may only be one that has not been applied yet.
                return Ok(Sealed::of(if stored.children().is_empty() { Value::dynamic() } else { stored }));
            }
            for repeat in &site.expand(&resource.block.repetition, 1).await?.instances {
                let arguments = site.scope(repeat).config(resource).await?;
                self.found.borrow_mut().push(arguments.unmark_deep());
            }
            // The stored outputs may be out of date, and the configuration may use newer ones.
            Ok(Sealed::of(Value::dynamic()))
        }
        .boxed_local()
    }
}
