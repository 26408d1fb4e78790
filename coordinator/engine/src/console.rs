//! Evaluates expressions in the root module against a state, asking providers for nothing but functions.

use std::sync::Arc;

use futures::FutureExt;
use hectare_config::Config;
use hectare_lang::functions::Phase;
use hectare_lang::{Diagnostics, Expr};
use hectare_model::{InputValue, Inputs, State};
use hectare_value::Value;

use crate::Port;
use crate::failure::Reports;
use crate::graph::{Graph, ResourceNode, Selection};
use crate::schemas::{Providers, fetch};
use crate::walk::{
    Conditions, Configure, Flags, Job, Pass, Repeat, Rules, Sealed, Sealing, Site, UnknownKeys, Walk, stored_resource,
};

pub async fn evaluate(
    port: &Port,
    config: Arc<Config>,
    mut inputs: Inputs,
    state: &State,
    exprs: &[Expr],
) -> (Vec<Result<Value, Diagnostics>>, Diagnostics) {
    let (reports, providers) = (Reports::default(), Providers::new(port, &inputs.providers));
    for variable in config.root().module.variables.values().filter(|variable| variable.default.is_none()) {
        inputs.variables.entry(variable.name.clone()).or_insert(InputValue { value: Value::dynamic(), span: None });
    }
    let schemas = fetch(port, &providers, Some(&config), state, &reports).await;
    let built = schemas.and_then(|schemas| Graph::build(config, schemas, state, &reports));
    let Some((graph, _)) = built.ok().filter(|_| !reports.has_errors()) else { return (Vec::new(), reports.take()) };

    let selection = Selection::needed_by(&graph, graph.modules[0].names.values().copied());
    let rules = Rules {
        phase: Phase::Apply { timestamp: port.surroundings.now() },
        unknown_keys: UnknownKeys::StandIn,
        conditions: Conditions::Skip,
        configure: Configure::WhenFirstUsed,
    };
    let walk = Walk::new(
        Job { port, graph: &graph, inputs: &inputs, providers: &providers, reports: &reports },
        &selection,
        rules,
    );
    walk.run(&FromState(state)).await;
    let (site, single) = (Site::new(&walk, walk.root.clone(), None, Flags::default()), Repeat::SINGLE);
    let mut values = Vec::new();
    for expr in exprs {
        values.push(site.scope(&single).try_value(expr).await);
    }
    (values, reports.take())
}

struct FromState<'a>(&'a State);

impl Pass for FromState<'_> {
    fn resource<'a>(&'a self, site: &'a Site<'a>, resource: &'a ResourceNode) -> Sealing<'a> {
        futures::future::ready(Ok(Sealed::of(stored_resource(site, self.0, resource)))).boxed_local()
    }
}
