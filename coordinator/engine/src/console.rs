//! Evaluates expressions in a module against a state, asking providers for nothing but functions.

use std::collections::BTreeMap;
use std::rc::Rc;
use std::sync::Arc;

use futures::FutureExt;
use hectare_config::Config;
use hectare_lang::functions::Phase;
use hectare_lang::{Diagnostic, Diagnostics, Expr};
use hectare_model::{InputValue, Inputs, InstanceAddr, ModuleInstance, Plan, State};
use hectare_value::{Str, Value};
use rustc_hash::FxHashMap;

use crate::Port;
use crate::failure::Reports;
use crate::graph::{Graph, Name, ResourceNode, Selection};
use crate::schemas::{Providers, fetch};
use crate::walk::{
    Conditions, Configure, Flags, Frame, Job, Pass, Repeat, Rules, Sealed, Sealing, Site, UnknownKeys, Walk,
    stored_resource, stored_value,
};

#[derive(Default)]
pub struct Evaluation {
    pub exprs: Vec<Expr>,
    /// Resources are as this plan would leave them, not as the state has them.
    pub planned: Option<Arc<Plan>>,
    /// The module instance that the expressions stand in.
    pub scope: ModuleInstance,
    /// More names that the expressions can use.
    pub names: BTreeMap<Str, Value>,
}

pub async fn evaluate(
    port: &Port,
    config: Arc<Config>,
    mut inputs: Inputs,
    state: &State,
    evaluation: Evaluation,
) -> (Vec<Result<Value, Diagnostics>>, Diagnostics) {
    let reports = Reports::default();
    let providers = Providers::new(port, &inputs.providers, Some(&config), state);
    for variable in config.root().module.variables.values().filter(|variable| variable.default.is_none()) {
        inputs.variables.entry(variable.name.clone()).or_insert(InputValue { value: Value::dynamic(), span: None });
    }
    let schemas = fetch(port, &providers, Some(&config), state, &reports).await;
    let built = schemas.and_then(|schemas| Graph::build(config, schemas, state, &reports));
    let Some((graph, _)) = built.ok().filter(|_| !reports.has_errors()) else { return (Vec::new(), reports.take()) };

    let module = graph.config.find(&evaluation.scope.path()).unwrap_or_default();
    let calls = std::iter::successors(Some(module), |id| graph.config.modules[*id].parent);
    let selection = Selection::needed_by(&graph, calls.flat_map(|id| graph.modules[id].names.values().copied()));
    let rules = Rules {
        phase: Phase::Apply { timestamp: port.environment.now() },
        unknown_keys: UnknownKeys::StandIn,
        conditions: Conditions::Skip,
        configure: Configure::WhenFirstUsed,
    };
    let walk = Walk::new(
        Job { port, graph: &graph, inputs: &inputs, providers: &providers, reports: &reports },
        &selection,
        rules,
    );
    let changes = evaluation.planned.as_ref().map(|plan| plan.changes.iter().filter(|change| change.deposed.is_none()));
    walk.run(&FromState {
        state,
        planned: changes.map(|changes| changes.map(|change| (&change.addr, &change.after)).collect()),
    })
    .await;
    let Some(frame) = frame_at(&walk, &evaluation.scope) else {
        let detail = format!("The configuration has no module instance {}.", evaluation.scope);
        reports.add(Diagnostic::error("Invalid scope", detail));
        return (Vec::new(), reports.take());
    };
    let site = Site::new(&walk, frame, None, Flags::default());
    let single = Repeat::SINGLE;
    let mut values = Vec::new();
    for expr in &evaluation.exprs {
        values.push(site.scope(&single).with_names(&evaluation.names).try_value(expr).await);
    }
    (values, reports.take())
}

fn frame_at(walk: &Walk, addr: &ModuleInstance) -> Option<Rc<Frame>> {
    let graph = walk.job.graph;
    addr.0.iter().try_fold(walk.root.clone(), |frame, step| {
        let call = graph.find(frame.module, &Name::Expand(step.name.clone()))?;
        frame.sealed(&graph.nodes[call])?.frame(&step.key).cloned()
    })
}

struct FromState<'a> {
    state: &'a State,
    planned: Option<FxHashMap<&'a InstanceAddr, &'a Value>>,
}

impl Pass for FromState<'_> {
    fn resource<'a>(&'a self, site: &'a Site<'a>, resource: &'a ResourceNode) -> Sealing<'a> {
        async move {
            let Some(planned) = &self.planned else {
                return Ok(Sealed::of(stored_resource(site, self.state, resource)));
            };
            let expansion = site.expand(&resource.block.repetition, 1).await?;
            let addresses = expansion.instances.iter().map(|repeat| site.addr(&resource.block.name, &repeat.key));
            let value = |addr| {
                planned
                    .get(&addr)
                    .map_or_else(|| stored_value(self.state, resource, &addr), |value| Value::clone(value))
            };
            Ok(Sealed::of(expansion.assemble(addresses.map(value).collect())))
        }
        .boxed_local()
    }
}
