//! Evaluates expressions in a module against a state, asking providers for no stored object.

use std::collections::BTreeMap;
use std::rc::Rc;
use std::sync::Arc;

use futures::FutureExt;
use hectare_config::Config;
use hectare_lang::functions::Phase;
use hectare_lang::{Diagnostic, Diagnostics, Expr, Traversal};
use hectare_model::{InputValue, Inputs, InstanceAddr, Mode, ModuleInstance, Plan, State};
use hectare_value::{Str, Value};
use rustc_hash::FxHashMap;

use crate::Port;
use crate::failure::{Attempt, Reports};
use crate::graph::{Graph, Name, NodeId, Reference, ResourceNode, Selection, Subject};
use crate::schemas::{Providers, fetch};
use crate::walk::{
    Conditions, Configure, Deferrable, Flags, Frame, Instance, Job, Pass, Repeat, Rules, Sealed, Sealing, Site,
    UnknownKeys, Walk, stored_resource, stored_value,
};

#[derive(Default)]
pub struct Evaluation {
    pub exprs: Vec<Expr>,
    /// Resources are as this plan would leave them, not as the state has them.
    pub planned: Option<Arc<Plan>>,
    /// The module instance that the expressions stand in.
    pub scope: ModuleInstance,
    /// Without one, functions such as `uuid` and `plantimestamp` act as in an apply that starts now.
    pub phase: Option<Phase>,
    /// More names that the expressions can use.
    pub names: BTreeMap<Str, Value>,
    /// The ephemeral resources that the expressions rest on are opened. Otherwise they are unknown.
    pub opens_ephemerals: bool,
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
        phase: evaluation.phase.unwrap_or(Phase::Apply { timestamp: port.environment.now() }),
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
        opened: evaluation.opens_ephemerals.then(|| Selection::needed_by(&graph, named_nodes(&graph, &evaluation))),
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

/// The root's locals, resources and module calls that the expressions name.
fn named_nodes(graph: &Graph, evaluation: &Evaluation) -> Vec<NodeId> {
    let node = |traversal: &Traversal| {
        let name = match Reference::parse(traversal).ok()?.subject {
            _ if evaluation.names.contains_key(&traversal.root) => return None,
            Subject::Local(name) => Name::Local(name.clone()),
            Subject::Resource(name) => Name::Resource(name),
            Subject::Module(name) => Name::Close(name.clone()),
            _ => return None,
        };
        graph.find(0, &name)
    };
    let mut nodes = Vec::new();
    for expr in &evaluation.exprs {
        expr.traversals(&mut |traversal| nodes.extend(node(traversal)));
    }
    nodes
}

/// The root's `local` and `module` as a walk has left them, each only if the walk came to all of its parts.
pub(crate) fn root_values(walk: &Walk) -> BTreeMap<Str, Value> {
    let graph = walk.job.graph;
    let value = |name: Name| Some(walk.root.sealed(&graph.nodes[graph.find(0, &name)?])?.value.clone());
    let object = |names: Vec<&Str>, node: fn(Str) -> Name| {
        let parts = names.into_iter().map(|name| Some((name.clone(), value(node(name.clone()))?)));
        parts.collect::<Option<Vec<_>>>().map(Value::object)
    };
    let root = &graph.config.root().module;
    let locals = object(root.locals.keys().collect(), Name::Local).map(|values| ("local".into(), values));
    let modules = object(root.calls.keys().collect(), Name::Close).map(|values| ("module".into(), values));
    locals.into_iter().chain(modules).collect()
}

struct FromState<'a> {
    state: &'a State,
    /// The ephemeral resources among these nodes are opened.
    opened: Option<Selection>,
    planned: Option<FxHashMap<&'a InstanceAddr, &'a Value>>,
}

impl Pass for FromState<'_> {
    fn resource<'a>(&'a self, site: &'a Site<'a>, resource: &'a ResourceNode) -> Sealing<'a> {
        async move {
            let is_needed = site.id().zip(self.opened.as_ref()).is_some_and(|(id, opened)| opened.nodes[id]);
            if is_needed && resource.block.name.mode == Mode::Ephemeral {
                return open(site, resource).await;
            }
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

async fn open(site: &Site<'_>, resource: &ResourceNode) -> Attempt<Sealed> {
    let expansion = site.expand(&resource.block.repetition, 1).await?;
    let mut values = Vec::new();
    for repeat in &expansion.instances {
        let (instance, _admission) = Instance::admit(site, resource, repeat).await?;
        values.push(match instance.open().await? {
            Deferrable::Now(value) => value,
            Deferrable::Later(_) => Value::dynamic(),
        });
    }
    Ok(Sealed::of(expansion.assemble(values)))
}
