//! Runs the `list` blocks of a query.

use std::cell::RefCell;
use std::sync::Arc;

use futures::FutureExt;
use hectare_config::Config;
use hectare_lang::functions::Phase;
use hectare_lang::{Diagnostic, Diagnostics, Span};
use hectare_model::{Inputs, InstanceAddr, Listed, Mode, Reply, State, Work};
use hectare_value::{Type, Value};

use crate::Port;
use crate::failure::{Attempt, Failed, Reports};
use crate::graph::{ResourceNode, Selection};
use crate::schemas::Providers;
use crate::signal::all;
use crate::validate::{note_interruption, valid_graph};
use crate::walk::{
    Conditions, Configure, Deferrable, Instance, Job, Pass, Repeat, Rules, Sealed, Sealing, Site, UnknownKeys, Walk,
};

const DEFAULT_LIMIT: i64 = 100;

pub type Found = Vec<(InstanceAddr, Vec<Listed>)>;

pub async fn query(port: &Port, config: Arc<Config>, inputs: &Inputs) -> (Found, Diagnostics) {
    let reports = Reports::default();
    let providers = Providers::new(port, &inputs.providers, Some(&config), &State::default());
    let query = Query::default();
    if let Some(graph) =
        reports.conclude(valid_graph(port, config, inputs, &providers, &State::default(), &reports).await)
    {
        let lists = graph.resources().filter(|(_, resource)| resource.block.name.mode == Mode::List);
        let selection = Selection::needed_by(&graph, lists.map(|(id, _)| id));
        let rules = Rules {
            phase: Phase::Plan { timestamp: port.environment.now() },
            unknown_keys: UnknownKeys::Refuse,
            conditions: Conditions::Enforce,
            configure: Configure::AtOnce,
        };
        Walk::new(Job { port, graph: &graph, inputs, providers: &providers, reports: &reports }, &selection, rules)
            .run(&query)
            .await;
    }
    note_interruption(port, &reports);
    let mut found = query.0.into_inner();
    found.sort_by(|a, b| (a.0, &a.1).cmp(&(b.0, &b.1)));
    (found.into_iter().map(|(_, addr, listed)| (addr, listed)).collect(), reports.take())
}

/// Each list with the place of its block, which orders them.
#[derive(Default)]
struct Query(RefCell<Vec<(Span, InstanceAddr, Vec<Listed>)>>);

impl Pass for Query {
    fn resource<'a>(&'a self, site: &'a Site<'a>, resource: &'a ResourceNode) -> Sealing<'a> {
        async move {
            let expansion = site.expand(&resource.block.repetition, 1).await?;
            let values = all(expansion.instances.iter().map(|repeat| self.instance(site, resource, repeat))).await;
            Ok(Sealed::of(expansion.assemble(values.into_iter().collect::<Attempt<_>>()?)))
        }
        .boxed_local()
    }
}

impl Query {
    /// Data sources and ephemeral resources may configure a provider. A query has no state, so nothing else is known.
    async fn instance(&self, site: &Site<'_>, resource: &ResourceNode, repeat: &Repeat) -> Attempt<Value> {
        let (instance, _admission) = Instance::admit(site, resource, repeat).await?;
        let config = instance.config().await?;
        Ok(match resource.block.name.mode {
            Mode::List => self.list(&instance, config).await?,
            Mode::Data if config.is_wholly_known() => match instance.read(config).await? {
                Deferrable::Now(object) => object.value,
                Deferrable::Later(_) => Value::dynamic(),
            },
            Mode::Ephemeral => match instance.open().await? {
                Deferrable::Now(value) => value,
                Deferrable::Later(_) => Value::dynamic(),
            },
            _ => Value::dynamic(),
        })
    }

    async fn list(&self, instance: &Instance<'_>, config: Value) -> Attempt<Value> {
        let block = &instance.resource.block;
        let scope = instance.scope();
        let include_resource = match &block.include_resource {
            Some(expr) => {
                scope.typed(expr, Type::Bool, "Invalid include_resource argument").await?.unmark().0.as_bool()
            }
            None => Some(false),
        };
        let limit = match &block.limit {
            Some(expr) => scope
                .typed(expr, Type::Number, "Invalid limit argument")
                .await?
                .unmark()
                .0
                .as_number()
                .and_then(|it| it.to_i64()),
            None => Some(DEFAULT_LIMIT),
        };
        let (Some(include_resource), Some(limit @ 0..), true) = (include_resource, limit, config.is_wholly_known())
        else {
            let detail = "Its configuration must be known, and its limit a whole number that is not negative.";
            return Err(instance.fail(Diagnostic::error("Invalid list block", detail)));
        };
        // A block can be generated only from the whole object.
        let include_resource = include_resource || instance.site.walk.job.inputs.options.generate_config;
        let include_resource = include_resource || instance.site.walk.job.inputs.options.generate_config;
        let Reply::Listed(listed) = instance.ask(Work::List { config, include_resource, limit }).await? else {
            return Err(Failed);
        };
        let entry = |found: &Listed| {
            let named = [
                ("display_name".into(), Value::string(&found.display_name)),
                ("identity".into(), found.identity.clone()),
            ];
            Value::object(named.into_iter().chain(found.resource.clone().map(|state| ("state".into(), state))))
        };
        let value = Value::object([("data".into(), Value::tuple(listed.iter().map(entry).collect()))]);
        self.0.borrow_mut().push((block.span, instance.addr.clone(), listed));
        Ok(value)
    }
}
