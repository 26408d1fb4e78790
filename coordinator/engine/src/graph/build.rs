//! Makes a node of each block, and binds its body to its provider's schema.

use std::collections::BTreeMap;
use std::sync::Arc;

use hectare_config::{Config, ModuleId, ProviderBlock, Provisioner, Resource};
use hectare_lang::schema::Block;
use hectare_lang::{BodyPlan, Diagnostic, Diagnostics};
use hectare_model::{ConfigResource, Mode, ProviderConfig, ResourceSchema, Schemas, State};
use hectare_model::{connection_schema, provisioner_schema};
use hectare_value::{Path, PathStep};

use super::{
    Graph, Kind, ModuleGraph, Name, Node, NodeId, ProviderNode, ProvisionerPlan, ResourceNode, cycles, link,
    resource_context,
};
use crate::failure::{Attempt, Failed, Reports};

impl Graph {
    /// Fails only if the graph cannot be walked at all. Other mistakes are in `reports`, and the nodes that hold them
    /// are returned, so that validation can still look for independent ones.
    pub fn build(
        config: Arc<Config>,
        schemas: Schemas,
        state: &State,
        reports: &Reports,
    ) -> Attempt<(Graph, Vec<NodeId>)> {
        let (mut graph, broken) = Graph::unsorted(config, schemas, state, reports);
        graph.order = cycles::order(&graph).map_err(|cycles| {
            reports.extend(cycles);
            Failed
        })?;
        graph.measure_urgency();
        graph.spread_volatility();
        Ok((graph, broken))
    }

    /// The nodes and their needs, which may form cycles. It cannot be walked.
    pub fn unsorted(config: Arc<Config>, schemas: Schemas, state: &State, reports: &Reports) -> (Graph, Vec<NodeId>) {
        let needs_later_release = config.modules.iter().any(|node| node.module.needs_later_release);
        let modules = config.modules.iter().map(|node| {
            // Of two that are about the same, the first counts.
            let removals = node.module.removals.iter().rev().map(|removal| (removal.from.clone(), removal.clone()));
            ModuleGraph { removals: removals.collect(), ..ModuleGraph::default() }
        });
        let modules = modules.collect();
        let mut graph = Graph {
            config,
            schemas,
            nodes: Vec::new(),
            modules,
            providers: BTreeMap::new(),
            order: Vec::new(),
            needs_later_release,
        };
        let config = graph.config.clone();
        graph.add_providers(&config, state);
        let mut broken = Vec::new();
        for module in 0..config.modules.len() {
            graph.add_values(&config, module);
            graph.add_provider_meta(&config, module, reports);
            for resource in config.modules[module].module.resources.values() {
                graph.add_resource(module, resource, &mut broken, reports);
            }
        }
        broken.extend(link::link(&mut graph, reports));
        (graph, broken)
    }

    pub(super) fn add(&mut self, module: ModuleId, name: Option<Name>, kind: Kind) -> NodeId {
        let id = self.nodes.len();
        let members = &mut self.modules[module];
        let slot = members.nodes.len();
        members.nodes.push(id);
        members.names.extend(name.map(|name| (name, id)));
        let wrong_references = BTreeMap::new();
        self.nodes.push(Node {
            module,
            slot,
            kind,
            needs: Vec::new(),
            watched: Vec::new(),
            urgency: 0,
            is_volatile: false,
            wrong_references,
        });
        id
    }

    fn add_providers(&mut self, config: &Config, state: &State) {
        for (module, node) in config.modules.iter().enumerate() {
            for (name, block) in &node.module.providers {
                let provider = node.module.provider_for(&name.local);
                let addr = ProviderConfig { module: node.path.clone(), provider, alias: name.alias.clone() };
                self.add_provider(module, addr, Some(block));
            }
        }
        let bound = config.modules.iter().flat_map(|node| node.providers.values()).map(|binding| &binding.config);
        // A module that is checked on its own may expect aliases from a caller. A state's alias must have its block.
        let in_doubt = state.doubts.values().map(|intent| &intent.provider);
        let stored = state
            .resources
            .values()
            .map(|resource| &resource.provider)
            .chain(in_doubt)
            .filter(|addr| addr.alias.is_none());
        for addr in bound.chain(stored) {
            if addr.module.is_root() && !self.providers.contains_key(addr) {
                self.add_provider(0, addr.clone(), None);
            }
        }
    }

    fn add_provider(&mut self, module: ModuleId, mut addr: ProviderConfig, block: Option<&Arc<ProviderBlock>>) {
        let Some((provider, schema)) = self.schemas.0.get_key_value(&addr.provider) else { return };
        // The same provider, under the registry host that the lock file gives it.
        addr.provider = provider.clone();
        let (block, mistakes) = match block {
            Some(block) => {
                let (body, mistakes) = BodyPlan::compile(&block.body, &schema.config);
                (Some((block.clone(), body)), if block.is_mock { Diagnostics::default() } else { mistakes })
            }
            None => (None, needs_a_block(&addr, &schema.config)),
        };
        let id = self.add(module, None, Kind::Provider(Box::new(ProviderNode { addr: addr.clone(), block, mistakes })));
        self.providers.insert(addr, id);
    }

    fn add_values(&mut self, config: &Config, id: ModuleId) {
        let node = &config.modules[id];
        let module = &node.module;
        for (name, variable) in &module.variables {
            self.add(id, Some(Name::Variable(name.clone())), Kind::Variable(variable.clone()));
            if !variable.validations.is_empty() {
                self.add(id, Some(Name::Validation(name.clone())), Kind::Validation(variable.clone()));
            }
        }
        for (name, local) in &module.locals {
            self.add(id, Some(Name::Local(name.clone())), Kind::Local(local.clone()));
        }
        for (name, output) in &module.outputs {
            self.add(id, Some(Name::Output(name.clone())), Kind::Output(output.clone()));
        }
        for (name, call) in &module.calls {
            let Some(&child) = node.children.get(name) else { continue };
            let expand = self.add(id, Some(Name::Expand(name.clone())), Kind::Expand(call.clone(), child));
            self.add(id, Some(Name::Close(name.clone())), Kind::Close { expand });
        }
        for check in module.checks.values() {
            self.add(id, Some(Name::Check(check.name.clone())), Kind::Check(check.clone()));
        }
        for import in &module.imports {
            self.add(id, None, Kind::Import(import.clone()));
        }
    }

    fn add_provider_meta(&mut self, config: &Config, id: ModuleId, reports: &Reports) {
        let module = &config.modules[id].module;
        for (local, body) in &module.provider_meta {
            let provider = module.provider_for(local);
            let Some(schema) = self.schemas.0.get(&provider) else { continue };
            let is_used = module.resources.values().any(|resource| resource.provider.name.local == *local);
            match &schema.meta {
                Some(meta) if is_used => {
                    let (plan, mistakes) = BodyPlan::compile(body, meta);
                    reports.extend(mistakes);
                    self.modules[id].provider_meta.insert(provider, plan);
                }
                None if is_used => reports.add(
                    Diagnostic::error("Unsupported provider_meta", format!("{provider} takes no provider_meta."))
                        .at(body.span()),
                ),
                _ => {}
            }
        }
    }

    fn add_resource(&mut self, module: ModuleId, block: &Arc<Resource>, broken: &mut Vec<NodeId>, reports: &Reports) {
        let context = || resource_context(&block.name);
        let (resource, mistakes) = match self.compile_resource(module, block) {
            Ok(compiled) => compiled,
            Err(mistake) => return reports.add(mistake.or_at(block.span).context(context())),
        };
        let id = self.add(module, Some(Name::Resource(block.name.clone())), Kind::Resource(Box::new(resource)));
        if mistakes.has_errors() {
            broken.push(id);
        }
        reports.extend(mistakes.into_iter().map(|mistake| mistake.or_at(block.span).context(context())));
        if !block.lifecycle.action_triggers.is_empty() {
            self.add(module, None, Kind::Triggers(id));
        }
    }

    fn compile_resource(
        &self,
        module: ModuleId,
        block: &Arc<Resource>,
    ) -> Result<(ResourceNode, Diagnostics), Diagnostic> {
        let node = &self.config.modules[module];
        let binding = node.providers.get(&block.provider.name);
        let Some((binding, &provider)) = binding.and_then(|found| Some((found, self.providers.get(&found.config)?)))
        else {
            let detail = format!("{} needs the provider configuration {}.", block.name, block.provider.name);
            return Err(Diagnostic::error("Provider configuration not present", detail).at(block.provider.span));
        };
        let schema = self.schema_of(&binding.config, block)?;
        let (body, mut mistakes) = BodyPlan::compile(&block.body, &schema.block);
        mistakes.extend(check_ignored_paths(block, &schema.block));
        let resource = ResourceNode {
            block: block.clone(),
            addr: ConfigResource { module: node.path.clone(), resource: block.name.clone() },
            provisioners: compile_provisioners(&block.provisioners, &mut mistakes),
            inherited_provider_key: binding.key.clone(),
            schema,
            body,
            provider,
        };
        Ok((resource, mistakes))
    }

    fn schema_of(&self, config: &ProviderConfig, block: &Resource) -> Result<Arc<ResourceSchema>, Diagnostic> {
        if let Some(schema) = self.schemas.resource(&config.provider, &block.name) {
            return Ok(schema.clone());
        }
        let mode = block.name.mode;
        let name = &block.name.type_name;
        let noun = match mode {
            Mode::Managed => "resource type",
            Mode::Data => "data source",
            Mode::Ephemeral => "ephemeral resource type",
            Mode::Action => "action type",
            Mode::List => "list type",
        };
        let known = self.schemas.0.get(&config.provider).map_or(&[][..], |schema| &schema.known_types);
        let detail = format!("The provider {} has no {noun} {name:?}.", config.provider);
        let mistake = Diagnostic::error(format!("Invalid {noun}"), detail);
        Err(match known.iter().find(|(_, other)| other == name) {
            Some((other, _)) => mistake.hint(format!("it has one of that name for a `{}` block", other.keyword())),
            None => mistake.suggest(name, known.iter().filter(|(other, _)| *other == mode).map(|(_, name)| name)),
        })
    }

    /// The value of a managed resource or a data source is the plan's, whatever it was computed from.
    fn spread_volatility(&mut self) {
        let mut passes_on = vec![false; self.nodes.len()];
        for position in 0..self.order.len() {
            let id = self.order[position];
            let mode = self.resource(id).map(|resource| resource.addr.resource.mode);
            let node = &mut self.nodes[id];
            node.is_volatile |= mode == Some(Mode::Ephemeral)
                || matches!(&node.kind, Kind::Variable(variable) if variable.ephemeral)
                || node.needs.iter().any(|need| passes_on[need.node]);
            let has_value = !matches!(node.kind, Kind::Provider(_) | Kind::Import(_));
            passes_on[id] = node.is_volatile && has_value && mode.is_none_or(|mode| mode == Mode::Ephemeral);
        }
    }

    fn measure_urgency(&mut self) {
        for position in (0..self.order.len()).rev() {
            let node = &self.nodes[self.order[position]];
            let above = node.urgency + u32::from(matches!(node.kind, Kind::Resource(_)));
            for needed in node.needs.iter().map(|need| need.node).collect::<Vec<_>>() {
                self.nodes[needed].urgency = self.nodes[needed].urgency.max(above);
            }
        }
    }
}

pub fn compile_provisioners(provisioners: &[Provisioner], mistakes: &mut Diagnostics) -> Vec<ProvisionerPlan> {
    let mut plans = Vec::new();
    for provisioner in provisioners {
        let Some(schema) = provisioner_schema(&provisioner.kind) else {
            let detail = format!("There is no provisioner {:?}.", provisioner.kind);
            mistakes.push(Diagnostic::error("Unknown provisioner", detail).at(provisioner.span));
            break;
        };
        let mut compile = |body, schema: &Arc<Block>| {
            let (plan, found) = BodyPlan::compile(body, schema);
            mistakes.extend(found);
            plan
        };
        let body = compile(&provisioner.body, &schema);
        let connections = provisioner.connections.iter().map(|body| compile(body, &connection_schema())).collect();
        plans.push(ProvisionerPlan { body, connections });
    }
    plans
}

fn needs_a_block(addr: &ProviderConfig, schema: &Block) -> Diagnostics {
    let required = schema.attributes.iter().filter(|(_, attribute)| attribute.required);
    required
        .map(|(name, _)| {
            let detail = format!("The provider {} needs the argument {name:?}.", addr.provider);
            Diagnostic::error("Invalid provider configuration", detail).hint("add a provider block to the root module")
        })
        .collect()
}

fn check_ignored_paths(block: &Resource, schema: &Block) -> Vec<Diagnostic> {
    let check = |(Path(steps), span): &(Path, _)| {
        let (PathStep::Attr(name) | PathStep::Key(name)) = steps.first()? else { return None };
        let attribute = schema.attributes.get(name);
        if attribute.is_some_and(|attribute| attribute.computed && !attribute.optional) {
            let detail = format!("The provider alone decides {name:?}, so ignoring it has no effect.");
            return Some(Diagnostic::warning("Redundant ignore_changes element", detail).at(*span));
        }
        super::link::check_path(schema, steps).filter(Diagnostic::is_error).map(|mistake| mistake.at(*span))
    };
    block.lifecycle.ignore_changes.iter().filter_map(check).collect()
}
