//! From a plan to its message.

use std::hash::Hash;
use std::io::{self, Write};

use bytes::Bytes;
use hectare_model::*;
use prost::Message;
use rustc_hash::FxHashMap;
use serde::Serialize;

use super::enums::Numbered;
use super::wire;

/// Messages written one after another read as one, so the long lists go out in parts and are never held whole.
const PART: usize = 1024;

pub fn plan(plan: &Plan, out: &mut impl Write) -> io::Result<()> {
    let mut encoder = Encoder::default();
    let mut put = |part: wire::Plan| out.write_all(&part.encode_to_vec());
    for changes in plan.changes.chunks(PART) {
        put(wire::Plan { changes: each(changes, |change| encoder.change(change))?, ..Default::default() })?;
    }
    let mut resources = plan.prior.resources.iter().peekable();
    while resources.peek().is_some() {
        let resources = each(resources.by_ref().take(PART), |(addr, resource)| encoder.resource(addr, resource))?;
        put(wire::Plan { prior: Some(wire::State { resources, ..Default::default() }), ..Default::default() })?;
    }
    put(encoder.remainder(plan)?)?;
    put(encoder.tables)
}

#[derive(Default)]
struct Encoder {
    tables: wire::Plan,
    modules: FxHashMap<ModuleInstance, u32>,
    resource_names: FxHashMap<ResourceName, u32>,
    /// With the host, which equal providers may differ in.
    provider_configs: FxHashMap<(ProviderConfig, bool), u32>,
    blocks: FxHashMap<ConfigResource, u32>,
    /// By their address in memory.
    dependency_sets: FxHashMap<(*const ConfigResource, usize), u32>,
}

impl Encoder {
    fn remainder(&mut self, plan: &Plan) -> io::Result<wire::Plan> {
        let module_folders = plan
            .config
            .modules
            .iter()
            .map(|(path, folder)| wire::ModuleFolder { module: self.module_path(path), folder: folder.clone() });
        let module_folders = module_folders.collect();
        let folders = plan.config.folders.iter().map(|(name, files)| wire::Folder {
            name: name.clone(),
            files: files.iter().map(|(name, text)| (name.clone(), text.to_string())).collect(),
        });
        Ok(wire::Plan {
            inputs: Some(inputs(&plan.inputs)?),
            apply_time_variables: texts(&plan.apply_time_variables),
            module_folders,
            folders: folders.collect(),
            backend: plan.backend.clone(),
            timestamp: plan.timestamp,
            schemas: encoded(&plan.schemas)?,
            prior: Some(self.state_without_resources(&plan.prior)?),
            drift: each(&plan.drift, |change| self.change(change))?,
            outputs: each(&plan.outputs, output_change)?,
            module_outputs: each(&plan.module_outputs, |ModuleOutput { module, name, value }| {
                Ok(wire::ModuleOutput { module: self.module(module), name: name.to_string(), value: encoded(value)? })
            })?,
            exposed_secrets: texts(&plan.exposed_secrets),
            relevant_attributes: each(&plan.relevant_attributes, |(addr, path)| {
                Ok(wire::RelevantAttribute { instance: self.instance(addr), path: encoded(path)? })
            })?,
            checks: plan.checks.iter().map(|check| self.check(check)).collect(),
            deferred: each(&plan.deferred, |DeferredChange { reason, change }| {
                Ok(wire::DeferredChange { reason: reason.number(), change: Some(self.change(change)?) })
            })?,
            invocations: each(&plan.invocations, |invocation| self.invocation(invocation))?,
            order: Some(order(&plan.order)),
            errored: plan.errored,
            trusted: plan.trusted,
            oldest_trusted_reading: plan.oldest_trusted_reading,
            since: plan.since.as_ref().map(encoded).transpose()?,
            footprint: plan.footprint.as_ref().map(encoded).transpose()?,
            undoings: each(&plan.undoings, encoded)?,
            delta: plan.delta.as_ref().map(encoded).transpose()?,
            base: plan.base.clone(),
            files: plan.files.clone(),
            ..Default::default()
        })
    }

    fn change(&mut self, change: &Change) -> io::Result<wire::Change> {
        Ok(wire::Change {
            instance: self.instance(&change.addr),
            previous: change.previous_addr.as_ref().and_then(|addr| self.instance(addr)),
            deposed: change.deposed.as_ref().map(ToString::to_string),
            provider_config: self.provider_config(&change.provider),
            provider_key: key(&change.provider_key),
            action: change.action.number(),
            reason: change.reason.map(Numbered::number),
            before: encoded(&change.before)?,
            after: (change.after != change.before).then(|| encoded(&change.after)).transpose()?,
            before_identity: change.before_identity.as_ref().map(encoded).transpose()?,
            after_identity: change.after_identity.as_ref().map(encoded).transpose()?,
            replace_paths: each(&change.replace_paths, encoded)?,
            configured_secrets: each(&change.configured_secrets, encoded)?,
            private: change.private.clone(),
            import: change.import.as_deref().map(import).transpose()?,
        })
    }

    fn invocation(&mut self, invocation: &Invocation) -> io::Result<wire::Invocation> {
        Ok(wire::Invocation {
            instance: self.instance(&invocation.addr),
            provider_config: self.provider_config(&invocation.provider),
            config: encoded(&invocation.config)?,
            trigger: invocation.trigger.as_ref().map(|trigger| wire::invocation::Trigger {
                resource: self.instance(&trigger.resource),
                event: trigger.event.number(),
                block_index: trigger.block_index as u32,
                list_index: trigger.list_index as u32,
                on_failure: trigger.on_failure.number(),
            }),
            caller: invocation.caller.as_ref().and_then(|addr| self.instance(addr)),
        })
    }

    fn state_without_resources(&mut self, state: &State) -> io::Result<wire::State> {
        Ok(wire::State {
            lineage: state.revision.lineage.clone(),
            serial: state.revision.serial,
            journal_position: state.revision.journal_position,
            resources: Vec::new(),
            outputs: each(&state.outputs, |(name, OutputState { value, sensitive })| {
                Ok(wire::state::Output { name: name.to_string(), value: encoded(value)?, sensitive: *sensitive })
            })?,
            checks: state.checks.iter().map(|check| self.check(check)).collect(),
            doubts: each(&state.doubts, |(addr, intent)| {
                Ok(wire::state::Doubt {
                    instance: self.instance(addr),
                    provider_config: self.provider_config(&intent.provider),
                    provider_key: key(&intent.provider_key),
                    sent: encoded(&intent.sent)?,
                    ticket: encoded(&intent.ticket)?,
                })
            })?,
            unknown_fields: fields(&state.unknown_fields),
            unknown_nested_fields: (state.unknown_nested_fields.iter())
                .map(|(place, nested)| wire::state::NestedFields { place: place.clone(), fields: fields(nested) })
                .collect(),
        })
    }

    fn resource(&mut self, addr: &ResourceAddr, resource: &ResourceState) -> io::Result<wire::Resource> {
        let mut objects = Vec::with_capacity(resource.instances.len());
        for (instance_key, instance) in &resource.instances {
            for (deposed, object) in instance.objects() {
                objects.push(wire::Object {
                    key: key(instance_key),
                    deposed: deposed.map(ToString::to_string),
                    provider_key: key(&instance.provider_key),
                    ..self.object(object)?
                });
            }
        }
        Ok(wire::Resource {
            module: self.module(&addr.module),
            resource_name: self.resource_name(&addr.resource),
            provider_config: self.provider_config(&resource.provider),
            objects,
            unknown_fields: fields(&resource.unknown_fields),
        })
    }

    fn object(&mut self, object: &Object) -> io::Result<wire::Object> {
        let data = &object.data;
        let (attributes, flat) = match &data.attributes {
            Attributes::Json(text) => (Some(Bytes::copy_from_slice(text.as_bytes())), Vec::new()),
            Attributes::Flat(flat) => (None, flat.iter().map(|(name, text)| (name.clone(), text.clone())).collect()),
        };
        Ok(wire::Object {
            tainted: object.tainted,
            create_before_destroy: object.create_before_destroy,
            dependency_set: self.dependency_set(&object.dependencies),
            schema_version: data.schema_version,
            attributes,
            flat_attributes: fields(&flat),
            sensitive_paths: each(&data.sensitive_paths, encoded)?,
            private: data.private.clone(),
            identity: data.identity.as_ref().map(|identity| identity.json.to_string()),
            identity_schema_version: data.identity.as_ref().map_or(0, |identity| identity.schema_version),
            unknown_fields: fields(&object.unknown_fields),
            ..Default::default()
        })
    }

    fn check(&mut self, check: &CheckResult) -> wire::CheckResult {
        use wire::check_result::{Checked, Subject};
        let subject = match &check.subject {
            CheckSubject::Resource(name) => Subject::ResourceName(self.resource_name(name)),
            CheckSubject::Output(name) => Subject::Output(name.to_string()),
            CheckSubject::Check(name) => Subject::Check(name.to_string()),
            CheckSubject::Variable(name) => Subject::Variable(name.to_string()),
        };
        let module = self.module_path(&check.module);
        let objects = check.objects.iter().map(|object| Checked {
            module: self.module(&object.module),
            key: key(&object.key),
            status: object.status.number(),
            failures: object.failures.clone(),
        });
        wire::CheckResult { module, subject: Some(subject), status: check.status.number(), objects: objects.collect() }
    }

    fn instance(&mut self, addr: &InstanceAddr) -> Option<wire::Instance> {
        let module = self.module(&addr.module);
        let resource_name = self.resource_name(&addr.resource);
        Some(wire::Instance { module, resource_name, key: key(&addr.key) })
    }

    fn module(&mut self, module: &ModuleInstance) -> u32 {
        let step = |step: &ModuleStep| wire::module::Step { name: step.name.to_string(), key: key(&step.key) };
        let entry = || wire::Module { steps: module.0.iter().map(step).collect() };
        position(&mut self.modules, module, &mut self.tables.modules, entry)
    }

    fn module_path(&mut self, path: &ModulePath) -> u32 {
        let steps = path.0.iter().map(|name| ModuleStep { name: name.clone(), key: Key::None });
        self.module(&ModuleInstance(steps.collect()))
    }

    fn resource_name(&mut self, name: &ResourceName) -> u32 {
        position(&mut self.resource_names, name, &mut self.tables.resource_names, || wire::ResourceName {
            mode: name.mode.number(),
            r#type: name.type_name.to_string(),
            name: name.name.to_string(),
        })
    }

    fn provider_config(&mut self, config: &ProviderConfig) -> u32 {
        let identity = (config.clone(), config.provider.host() == TERRAFORM_REGISTRY);
        if let Some(&known) = self.provider_configs.get(&identity) {
            return known;
        }
        let module = self.module_path(&config.module);
        position(&mut self.provider_configs, &identity, &mut self.tables.provider_configs, || wire::ProviderConfig {
            module,
            source: config.provider.to_string(),
            alias: config.alias.as_ref().map(ToString::to_string),
        })
    }

    fn block(&mut self, block: &ConfigResource) -> u32 {
        if let Some(&known) = self.blocks.get(block) {
            return known;
        }
        let module = self.module_path(&block.module);
        let resource_name = self.resource_name(&block.resource);
        position(&mut self.blocks, block, &mut self.tables.blocks, || wire::Block { module, resource_name })
    }

    fn dependency_set(&mut self, set: &Dependencies) -> u32 {
        let identity = (if set.is_empty() { std::ptr::null() } else { set.as_ptr() }, set.len());
        if let Some(&known) = self.dependency_sets.get(&identity) {
            return known;
        }
        let blocks = set.iter().map(|block| self.block(block)).collect();
        position(&mut self.dependency_sets, &identity, &mut self.tables.dependency_sets, || wire::DependencySet {
            blocks,
        })
    }
}

/// Where `item` stands in its table, to which it is added if it is new.
fn position<K: Clone + Eq + Hash, T>(
    known: &mut FxHashMap<K, u32>,
    item: &K,
    table: &mut Vec<T>,
    entry: impl FnOnce() -> T,
) -> u32 {
    known.get(item).copied().unwrap_or_else(|| {
        let position = table.len() as u32;
        table.push(entry());
        known.insert(item.clone(), position);
        position
    })
}

fn inputs(inputs: &Inputs) -> io::Result<wire::Inputs> {
    let options = &inputs.options;
    let providers = inputs.providers.iter().map(|release| wire::inputs::Release {
        source: release.provider.to_string(),
        version: release.version.clone(),
        hashes: release.hashes.clone(),
    });
    Ok(wire::Inputs {
        mode: options.mode.number(),
        refresh: options.refresh.number(),
        targets: texts(&options.targets),
        excludes: texts(&options.excludes),
        replace: texts(&options.replace),
        invoke: options.invoke.as_ref().map(ToString::to_string),
        allow_deferral: options.allow_deferral,
        shares_state: options.shares_state,
        generate_config: options.generate_config,
        variables: each(&inputs.variables, |(name, value)| {
            Ok(wire::inputs::Variable { name: name.to_string(), value: encoded(value)? })
        })?,
        providers: providers.collect(),
        workspace: inputs.workspace.clone(),
        original_directory: inputs.original_directory.clone(),
        root_directory: inputs.root_directory.clone(),
        home_directory: inputs.home_directory.clone(),
        since: inputs.since.as_deref().map(encoded).transpose()?,
    })
}

fn output_change(output: &OutputChange) -> io::Result<wire::OutputChange> {
    let before = encoded(&output.before)?;
    let after = encoded(&output.after)?;
    Ok(wire::OutputChange { name: output.name.to_string(), action: output.action.number(), before, after })
}

fn import(import: &Import) -> io::Result<wire::change::Import> {
    use wire::change::import::Source;
    let source = match &import.source {
        ImportSource::Id(id) => Source::Id(id.clone()),
        ImportSource::Identity(value) => Source::Identity(encoded(value)?),
    };
    Ok(wire::change::Import { source: Some(source), generated_config: import.generated_config.clone() })
}

fn order(graph: &OperationGraph) -> wire::OperationGraph {
    use wire::operation_graph::operation::Kind;
    let nodes = graph.nodes.iter().map(|node| wire::operation_graph::Operation {
        kind: match *node {
            Operation::Write(change) => Some(Kind::Write(change)),
            Operation::Destroy(change) => Some(Kind::Destroy(change)),
            Operation::Barrier => None,
        },
    });
    let edges = graph.edges.iter().flat_map(|&(first, then)| [first, then]);
    wire::OperationGraph { nodes: nodes.collect(), edges: edges.collect() }
}

fn key(key: &Key) -> Option<wire::Key> {
    use wire::key::Kind;
    let kind = match key {
        Key::None => return None,
        Key::Int(index) => Kind::Index(*index),
        Key::Str(name) => Kind::Name(name.to_string()),
        Key::Unknown => Kind::Unknown(true),
    };
    Some(wire::Key { kind: Some(kind) })
}

fn fields(fields: &UnknownFields) -> Vec<wire::Field> {
    fields.iter().map(|(name, text)| wire::Field { name: name.clone(), text: text.clone() }).collect()
}

fn texts(items: impl IntoIterator<Item = impl ToString>) -> Vec<String> {
    items.into_iter().map(|item| item.to_string()).collect()
}

fn each<T, W>(items: impl IntoIterator<Item = T>, convert: impl FnMut(T) -> io::Result<W>) -> io::Result<Vec<W>> {
    items.into_iter().map(convert).collect()
}

fn encoded<T: Serialize>(value: &T) -> io::Result<Bytes> {
    codec::encode(value).map(Bytes::from).map_err(io::Error::other)
}
