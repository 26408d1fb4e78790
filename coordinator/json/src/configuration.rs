//! The `configuration` of a plan's JSON: each block with the constants and references of its arguments.

use std::collections::BTreeMap;
use std::sync::Arc;

use hectare_config::{Config, Module, ModuleCall, ModuleId, ProviderName, Provisioner, Repetition};
use hectare_lang::schema::{Block, Nesting};
use hectare_lang::{Body, BodyReader, Diagnostics, Expr, Traversal, TraversalStep, evaluate_constant};
use hectare_model::{Mode, Provider, ProviderRelease, Schemas};
use hectare_value::{Str, Type, Value, convert, quote};
use hectare_version::PackageConstraints;

use crate::value::Plain;

/// The document is built as a `Value`, which keeps the exact numbers that `serde_json::Value` would round.
pub fn document(config: &Config, schemas: &Schemas, releases: &[ProviderRelease]) -> Plain {
    let mut writer = Writer { config, schemas, releases, providers: BTreeMap::new() };
    (0..config.modules.len()).for_each(|id| writer.add_providers(id));
    let own = writer.providers.iter().filter(|(_, entry)| entry.origin.is_none());
    let providers = own.map(|(key, entry)| (key.into(), entry.fields.clone()));
    Plain(Fields::new().nested("provider_config", providers).with("root_module", writer.module(0)).done())
}

struct Writer<'a> {
    config: &'a Config,
    schemas: &'a Schemas,
    releases: &'a [ProviderRelease],
    providers: BTreeMap<String, ProviderEntry>,
}

struct ProviderEntry {
    provider: Provider,
    fields: Value,
    /// The key of the entry in an outer module that this one only stands for.
    origin: Option<String>,
}

impl Writer<'_> {
    /// Parents come first, so what a module inherits is already there.
    fn add_providers(&mut self, id: ModuleId) {
        let node = &self.config.modules[id];
        let call = node
            .parent
            .zip(node.path.0.last())
            .and_then(|(parent, name)| Some((parent, self.config.modules[parent].module.calls.get(name)?)));
        for (name, provider) in provider_names(&node.module) {
            let origin = call.filter(|_| !node.module.providers.contains_key(&name)).and_then(|(parent, call)| {
                let passed = call.providers.iter().find(|(inner, _)| *inner == name).map(|(_, outer)| &outer.name);
                let key = self.key(parent, passed.or(Some(&name).filter(|name| name.alias.is_none()))?);
                self.providers.get(&key).is_some_and(|entry| entry.provider == provider).then_some(key)
            });
            let entry = ProviderEntry { fields: self.provider(id, &name, &provider), provider, origin };
            self.providers.insert(self.own_key(id, &name), entry);
        }
    }

    fn provider(&self, id: ModuleId, name: &ProviderName, provider: &Provider) -> Value {
        let node = &self.config.modules[id];
        let block = node.module.providers.get(name);
        let is_declared = block.is_some() || node.module.required_providers.contains_key(&name.local);
        let installed = self.releases.iter().map(|release| &release.provider).find(|installed| *installed == provider);
        let arguments =
            block.zip(self.schemas.0.get(provider)).map(|(block, schema)| body(&block.body, &schema.config));
        Fields::new()
            .with("name", name.local.clone())
            .with("full_name", installed.unwrap_or(provider).to_string())
            .maybe("alias", name.alias.clone())
            .maybe("version_constraint", version_constraint(&node.module, provider).filter(|_| is_declared))
            .maybe("module_address", (!node.path.is_root()).then(|| node.path.to_string()))
            .nested("expressions", arguments.unwrap_or_default())
            .done()
    }

    fn own_key(&self, id: ModuleId, name: &ProviderName) -> String {
        let path = &self.config.modules[id].path;
        if path.is_root() { name.to_string() } else { format!("{path}:{name}") }
    }

    fn key(&self, id: ModuleId, name: &ProviderName) -> String {
        let key = self.own_key(id, name);
        self.providers.get(&key).and_then(|entry| entry.origin.clone()).unwrap_or(key)
    }

    fn module(&self, id: ModuleId) -> Value {
        let node = &self.config.modules[id];
        let module = &node.module;
        let of_mode = |mode| module.resources.values().filter(move |resource| resource.name.mode == mode);
        let resources = [Mode::Managed, Mode::Data, Mode::Ephemeral].into_iter().flat_map(of_mode);
        let calls = node.children.iter().filter_map(|(name, child)| Some((name, module.calls.get(name)?, *child)));
        Fields::new()
            .nested("outputs", module.outputs.iter().map(|(name, it)| (name.clone(), output(it))))
            .list("resources", resources.map(|resource| self.resource(id, resource)))
            .list("actions", of_mode(Mode::Action).map(|action| self.block_header(id, action).done()))
            .nested("module_calls", calls.map(|(name, call, child)| (name.clone(), self.call(call, child))))
            .nested("variables", module.variables.iter().map(|(name, it)| (name.clone(), variable(it))))
            .done()
    }

    fn block_header(&self, id: ModuleId, resource: &hectare_config::Resource) -> Fields {
        Fields::new()
            .with("address", resource.name.to_string())
            .with("type", resource.name.type_name.clone())
            .with("name", resource.name.name.clone())
            .with("provider_config_key", self.key(id, &resource.provider.name))
            .repetition(&resource.repetition)
    }

    fn resource(&self, id: ModuleId, resource: &hectare_config::Resource) -> Value {
        let provider = self.config.modules[id].module.provider_for(&resource.provider.name.local);
        let schema = self.schemas.resource(&provider, &resource.name);
        self.block_header(id, resource)
            .with("mode", resource.name.mode.as_str())
            .list("provisioners", resource.provisioners.iter().map(provisioner))
            .nested("expressions", schema.map(|schema| body(&resource.body, &schema.block)).unwrap_or_default())
            .with("schema_version", Value::int(schema.map_or(0, |schema| schema.version as i64)))
            .depends_on(&resource.depends_on)
            .done()
    }

    fn call(&self, call: &ModuleCall, child: ModuleId) -> Value {
        let text = |expr: &Expr| Str::new(expr.as_string().unwrap_or_else(|| self.config.sources.slice(expr.span())));
        Fields::new()
            .with("source", text(&call.source))
            .maybe("version_constraint", call.version.as_ref().map(text))
            .nested("expressions", call.arguments.iter().map(|(name, it)| (name.clone(), expression(&it.value))))
            .repetition(&call.repetition)
            .with("module", self.module(child))
            .depends_on(&call.depends_on)
            .done()
    }
}

/// A module's provider blocks, its requirements with their aliases, and each provider that it uses under that
/// provider's own name.
fn provider_names(module: &Module) -> BTreeMap<ProviderName, Provider> {
    let mut names = BTreeMap::new();
    let locals = module.resources.values().map(|resource| &resource.provider.name.local);
    let locals = locals.chain(module.providers.keys().map(|name| &name.local)).chain(module.required_providers.keys());
    for provider in locals.map(|local| module.provider_for(local)) {
        names.insert(ProviderName { local: provider.name().into(), alias: None }, provider);
    }
    let required = module.required_providers.iter().flat_map(|(local, required)| {
        let aliases = required.configuration_aliases.iter().cloned().map(Some).chain([None]);
        aliases.map(|alias| ProviderName { local: local.clone(), alias })
    });
    for name in required.chain(module.providers.keys().cloned()) {
        let provider = module.provider_for(&name.local);
        names.insert(name, provider);
    }
    names
}

/// All that the module says of the provider's version, in the lock file's spelling.
fn version_constraint(module: &Module, provider: &Provider) -> Option<String> {
    let required = module.required_providers.values().filter(|it| it.provider == *provider).map(|it| &it.version);
    let blocks = module.providers.values().filter(|it| module.provider_for(&it.name.local) == *provider);
    let texts = required.chain(blocks.map(|block| &block.version)).filter_map(|text| text.as_deref());
    PackageConstraints::parse(texts).ok().map(|constraints| constraints.to_string()).filter(|text| !text.is_empty())
}

fn variable(variable: &hectare_config::Variable) -> Value {
    let ty = variable.constraint.as_ref().map(|constraint| &constraint.ty).filter(|ty| !ty.is_dynamic());
    Fields::new()
        .maybe("type", ty.and_then(|ty| hectare_value::json::decode_implied(ty.to_json().as_bytes()).ok()))
        .maybe("default", variable.default.clone())
        .maybe("description", variable.description.as_deref().filter(|text| !text.is_empty()))
        .maybe("required", variable.default.is_none().then_some(true))
        .maybe("sensitive", variable.sensitive.then_some(true))
        .maybe("ephemeral", variable.ephemeral.then_some(true))
        .maybe("deprecated", variable.deprecated.as_deref())
        .done()
}

fn output(output: &Arc<hectare_config::Output>) -> Value {
    Fields::new()
        .with("expression", expression(&output.value))
        .maybe("description", output.description.as_deref().filter(|text| !text.is_empty()))
        .maybe("sensitive", output.sensitive.then_some(true))
        .maybe("ephemeral", output.ephemeral.then_some(true))
        .maybe("deprecated", output.deprecated.as_deref())
        .depends_on(&output.depends_on)
        .done()
}

fn provisioner(provisioner: &Provisioner) -> Value {
    let arguments = BodyReader::new(&provisioner.body).all_attributes(&mut Diagnostics::default());
    let arguments = arguments.into_iter().map(|argument| (argument.name.clone(), expression(&argument.expr)));
    Fields::new().with("type", provisioner.kind.clone()).nested("expressions", arguments).done()
}

/// As in the peers, `dynamic` blocks are left out.
fn body(source: &Body, schema: &Block) -> Vec<(Str, Value)> {
    let mut reader = BodyReader::new(source);
    let mut found = Vec::new();
    for (name, attribute) in &schema.attributes {
        let mut reached = Vec::new();
        if let Some(constant) = argument(&mut reader, name, &attribute.ty, &mut reached) {
            found.push((name.clone(), described(constant, reached)));
        }
    }
    for (kind, nested) in &schema.blocks {
        let blocks = reader.blocks(kind, if nested.nesting == Nesting::Map { &["key"] } else { &[] });
        let inside = |block: &hectare_lang::Block| Value::object(body(&block.body, &nested.block));
        let Some(first) = blocks.first() else { continue };
        let labelled = blocks.iter().filter_map(|block| Some((block.labels.first()?.text.clone(), inside(block))));
        let value = match nested.nesting {
            Nesting::Single | Nesting::Group => inside(first),
            Nesting::List | Nesting::Set => Value::tuple(blocks.iter().map(inside).collect()),
            Nesting::Map => Value::object(labelled),
        };
        found.push((kind.clone(), value));
    }
    found
}

/// An argument that is set, with its value if that is a constant. A list of objects may be written as blocks.
fn argument<'a>(
    reader: &mut BodyReader<'a>,
    name: &'a str,
    ty: &Type,
    reached: &mut Vec<String>,
) -> Option<Option<Value>> {
    if let Some(argument) = reader.attribute(name) {
        argument.expr.traversals(&mut |traversal| reached.extend(references(traversal)));
        return Some(evaluate_constant(&argument.expr).ok());
    }
    let attributes = ty.element()?.as_object()?;
    let mut object = |block: &hectare_lang::Block| {
        let mut reader = BodyReader::new(&block.body);
        let parts = attributes.iter().map(|(name, ty)| {
            let value = argument(&mut reader, name, ty, reached).unwrap_or(Some(Value::Null(ty.clone())));
            Some((name.clone(), value?))
        });
        parts.collect::<Vec<_>>().into_iter().collect::<Option<Vec<_>>>().map(Value::object)
    };
    let objects: Vec<_> = reader.blocks(name, &[]).iter().map(&mut object).collect();
    let constant = |objects: Vec<_>| convert(&Value::tuple(objects.into_iter().collect::<Option<_>>()?), ty).ok();
    (!objects.is_empty()).then(|| constant(objects))
}

fn expression(expr: &Expr) -> Value {
    let mut reached = Vec::new();
    expr.traversals(&mut |traversal| reached.extend(references(traversal)));
    described(evaluate_constant(expr).ok(), reached)
}

fn described(constant: Option<Value>, reached: Vec<String>) -> Value {
    Fields::new().maybe("constant_value", constant).list("references", reached.into_iter().map(Value::from)).done()
}

/// A reference and each shorter one that it implies, down to the thing that it starts from.
fn references(traversal: &Traversal) -> Vec<String> {
    let keyed = matches!(traversal.steps.get(1), Some(TraversalStep::Index(_)));
    let shortest = match traversal.root.as_str() {
        "self" => 0,
        "data" | "ephemeral" | "action" | "list" | "resource" => 2,
        "module" if keyed && traversal.attr(2).is_some() => 2,
        _ => 1,
    };
    let mut text = traversal.root.to_string();
    let mut prefixes = vec![text.clone()];
    for step in &traversal.steps {
        match step {
            TraversalStep::Index(Value::String(key)) => text += &format!("[{}]", quote(key)),
            step => text += &step.to_string(),
        }
        prefixes.push(text.strip_prefix("resource.").unwrap_or(&text).to_string());
    }
    prefixes.into_iter().skip(shortest).rev().collect()
}

/// The fields of a JSON object. Those that are empty are left out.
struct Fields(Vec<(Str, Value)>);

impl Fields {
    fn new() -> Fields {
        Fields(Vec::new())
    }

    fn with(self, name: &str, value: impl Into<Value>) -> Fields {
        self.maybe(name, Some(value))
    }

    fn maybe(mut self, name: &str, value: Option<impl Into<Value>>) -> Fields {
        self.0.extend(value.map(|value| (name.into(), value.into())));
        self
    }

    fn nested(self, name: &str, entries: impl IntoIterator<Item = (Str, Value)>) -> Fields {
        self.maybe(name, Some(Value::object(entries)).filter(|object| !object.children().is_empty()))
    }

    fn list(self, name: &str, elements: impl Iterator<Item = Value>) -> Fields {
        self.maybe(name, Some(Value::tuple(elements.collect())).filter(|list| !list.children().is_empty()))
    }

    fn repetition(self, repetition: &Repetition) -> Fields {
        let (name, expr) = match repetition {
            Repetition::Count(expr) => ("count_expression", expr),
            Repetition::ForEach(expr) => ("for_each_expression", expr),
            Repetition::Single | Repetition::Enabled(_) => return self,
        };
        self.maybe(name, Some(expression(expr)).filter(|fields| !fields.children().is_empty()))
    }

    fn depends_on(self, traversals: &[Traversal]) -> Fields {
        self.list("depends_on", traversals.iter().map(|traversal| traversal.to_string().into()))
    }

    fn done(self) -> Value {
        Value::object(self.0)
    }
}
