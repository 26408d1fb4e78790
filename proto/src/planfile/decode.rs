//! From a message to its plan. Every position in a table is checked.

use std::collections::BTreeMap;
use std::mem::take;
use std::str::FromStr;
use std::sync::Arc;

use bytes::Bytes;
use hectare_model::*;
use hectare_value::Value;
use serde::de::DeserializeOwned;

use super::enums::Numbered;
use super::{PlanFileError, damaged, wire};

type Read<T> = Result<T, PlanFileError>;

pub fn plan(mut plan: wire::Plan) -> Read<Plan> {
    let tables = Tables::take_from(&mut plan)?;
    let folders = plan
        .folders
        .into_iter()
        .map(|folder| (folder.name, folder.files.into_iter().map(|(name, text)| (name, text.into())).collect()));
    let config = ConfigSnapshot {
        modules: each(plan.module_folders, |entry| Ok((at(&tables.modules, entry.module)?.path(), entry.folder)))?,
        folders: folders.collect(),
    };
    Ok(Plan {
        inputs: inputs(present(plan.inputs)?)?,
        apply_time_variables: plan.apply_time_variables.into_iter().map(Into::into).collect(),
        config: Arc::new(config),
        backend: plan.backend,
        timestamp: plan.timestamp,
        schemas: decoded(plan.schemas)?,
        prior: tables.state(present(plan.prior)?)?,
        order: order(present(plan.order)?, plan.changes.len())?,
        changes: each(plan.changes, |change| tables.change(change))?,
        drift: each(plan.drift, |change| tables.change(change))?,
        outputs: each(plan.outputs, output_change)?,
        module_outputs: each(plan.module_outputs, |output| {
            let module = at(&tables.modules, output.module)?;
            Ok(ModuleOutput { module, name: output.name.into(), value: decoded(output.value)? })
        })?,
        exposed_secrets: plan.exposed_secrets.into_iter().map(Into::into).collect(),
        relevant_attributes: each(plan.relevant_attributes, |attribute| {
            Ok((tables.instance(attribute.instance)?, decoded(attribute.path)?))
        })?,
        checks: each(plan.checks, |check| tables.check(check))?,
        deferred: each(plan.deferred, |deferred| {
            let reason = Numbered::from_number(deferred.reason)?;
            Ok(DeferredChange { reason, change: tables.change(present(deferred.change)?)? })
        })?,
        invocations: each(plan.invocations, |invocation| tables.invocation(invocation))?,
        errored: plan.errored,
        trusted: plan.trusted,
        oldest_trusted_reading: plan.oldest_trusted_reading,
        since: plan.since.map(decoded).transpose()?,
        footprint: plan.footprint.map(decoded).transpose()?,
        undoings: each(plan.undoings, decoded)?,
        delta: plan.delta.map(decoded).transpose()?,
        base: plan.base,
        files: plan.files,
    })
}

struct Tables {
    modules: Vec<ModuleInstance>,
    resource_names: Vec<ResourceName>,
    provider_configs: Vec<ProviderConfig>,
    dependency_sets: Vec<Dependencies>,
}

impl Tables {
    fn take_from(plan: &mut wire::Plan) -> Read<Tables> {
        let step = |step: wire::module::Step| ModuleStep { name: step.name.into(), key: key(step.key) };
        let module = |module: wire::Module| ModuleInstance(module.steps.into_iter().map(step).collect());
        let modules: Vec<_> = take(&mut plan.modules).into_iter().map(module).collect();
        let resource_names: Vec<_> = each(take(&mut plan.resource_names), |name| {
            let mode = Numbered::from_number(name.mode)?;
            Ok(ResourceName { mode, type_name: name.r#type.into(), name: name.name.into() })
        })?;
        let provider_configs = each(take(&mut plan.provider_configs), |config| {
            let module = at(&modules, config.module)?.path();
            let alias = config.alias.map(Into::into);
            Ok(ProviderConfig { module, provider: parsed(config.source)?, alias })
        })?;
        let blocks: Vec<_> = each(take(&mut plan.blocks), |block| {
            let module = at(&modules, block.module)?.path();
            Ok(ConfigResource { module, resource: at(&resource_names, block.resource_name)? })
        })?;
        let dependency_sets =
            each(take(&mut plan.dependency_sets), |set| each(set.blocks, |block| at(&blocks, block)))?;
        Ok(Tables { modules, resource_names, provider_configs, dependency_sets })
    }

    fn change(&self, change: wire::Change) -> Read<Change> {
        let before: Value = decoded(change.before)?;
        Ok(Change {
            addr: self.instance(change.instance)?,
            previous_addr: change.previous.map(|addr| self.instance(Some(addr)).map(Box::new)).transpose()?,
            deposed: change.deposed.map(Into::into),
            provider: at(&self.provider_configs, change.provider_config)?,
            provider_key: key(change.provider_key),
            action: Numbered::from_number(change.action)?,
            reason: change.reason.map(Numbered::from_number).transpose()?,
            after: change.after.map_or_else(|| Ok(before.clone()), decoded)?,
            before,
            before_identity: change.before_identity.map(decoded).transpose()?,
            after_identity: change.after_identity.map(decoded).transpose()?,
            replace_paths: each(change.replace_paths, decoded)?,
            configured_secrets: each(change.configured_secrets, decoded)?,
            private: detached(&change.private),
            import: change.import.map(import).transpose()?,
        })
    }

    fn invocation(&self, invocation: wire::Invocation) -> Read<Invocation> {
        let trigger = |trigger: wire::invocation::Trigger| {
            Ok(Trigger {
                resource: self.instance(trigger.resource)?,
                event: Numbered::from_number(trigger.event)?,
                block_index: trigger.block_index as usize,
                list_index: trigger.list_index as usize,
                on_failure: Numbered::from_number(trigger.on_failure)?,
            })
        };
        Ok(Invocation {
            addr: self.instance(invocation.instance)?,
            provider: at(&self.provider_configs, invocation.provider_config)?,
            config: decoded(invocation.config)?,
            trigger: invocation.trigger.map(trigger).transpose()?,
            caller: invocation.caller.map(|addr| self.instance(Some(addr))).transpose()?,
        })
    }

    fn state(&self, state: wire::State) -> Read<State> {
        Ok(State {
            revision: Revision {
                lineage: state.lineage,
                serial: state.serial,
                journal_position: state.journal_position,
            },
            resources: each(state.resources, |resource| self.resource(resource))?,
            outputs: each(state.outputs, |output| {
                Ok((output.name.into(), OutputState { value: decoded(output.value)?, sensitive: output.sensitive }))
            })?,
            checks: each(state.checks, |check| self.check(check))?,
            doubts: each(state.doubts, |doubt| {
                let provider = at(&self.provider_configs, doubt.provider_config)?;
                let intent = Intent {
                    provider,
                    provider_key: key(doubt.provider_key),
                    sent: decoded(doubt.sent)?,
                    ticket: decoded(doubt.ticket)?,
                };
                Ok((self.instance(doubt.instance)?, intent))
            })?,
            unknown_fields: fields(state.unknown_fields),
            unknown_nested_fields: each(state.unknown_nested_fields, |it| Ok((it.place, fields(it.fields))))?,
            ..State::default()
        })
    }

    fn resource(&self, resource: wire::Resource) -> Read<(ResourceAddr, ResourceState)> {
        let mut instances = BTreeMap::<Key, InstanceState>::new();
        for mut object in resource.objects {
            let instance = instances.entry(key(object.key.take())).or_default();
            instance.provider_key = key(object.provider_key.take());
            let deposed = object.deposed.take().map(Into::into);
            instance.set_object(deposed.as_ref(), Some(Arc::new(self.object(object)?)));
        }
        let module = at(&self.modules, resource.module)?;
        let addr = ResourceAddr { module, resource: at(&self.resource_names, resource.resource_name)? };
        let provider = at(&self.provider_configs, resource.provider_config)?;
        Ok((
            addr,
            ResourceState { provider, instances: instances.into(), unknown_fields: fields(resource.unknown_fields) },
        ))
    }

    fn object(&self, object: wire::Object) -> Read<Object> {
        let attributes = match &object.attributes {
            Some(json) => Attributes::Json(str::from_utf8(json).map_err(damaged)?.into()),
            None => Attributes::Flat(Arc::new(fields(object.flat_attributes).into_iter().collect())),
        };
        let identity = |json: String| Identity { schema_version: object.identity_schema_version, json: json.into() };
        let data = ObjectData {
            schema_version: object.schema_version,
            attributes,
            sensitive_paths: each(object.sensitive_paths, decoded)?,
            private: detached(&object.private),
            identity: object.identity.map(identity),
        };
        Ok(Object {
            data,
            tainted: object.tainted,
            create_before_destroy: object.create_before_destroy,
            dependencies: at(&self.dependency_sets, object.dependency_set)?,
            unknown_fields: fields(object.unknown_fields),
        })
    }

    fn check(&self, check: wire::CheckResult) -> Read<CheckResult> {
        use wire::check_result::Subject;
        let subject = match present(check.subject)? {
            Subject::ResourceName(name) => CheckSubject::Resource(at(&self.resource_names, name)?),
            Subject::Output(name) => CheckSubject::Output(name.into()),
            Subject::Check(name) => CheckSubject::Check(name.into()),
            Subject::Variable(name) => CheckSubject::Variable(name.into()),
        };
        let objects = each(check.objects, |object| {
            let module = at(&self.modules, object.module)?;
            let status = Numbered::from_number(object.status)?;
            Ok(ObjectCheck { module, key: key(object.key), status, failures: object.failures })
        })?;
        let module = at(&self.modules, check.module)?.path();
        Ok(CheckResult { module, subject, status: Numbered::from_number(check.status)?, objects })
    }

    fn instance(&self, instance: Option<wire::Instance>) -> Read<InstanceAddr> {
        let instance = present(instance)?;
        Ok(InstanceAddr {
            module: at(&self.modules, instance.module)?,
            resource: at(&self.resource_names, instance.resource_name)?,
            key: key(instance.key),
        })
    }
}

fn inputs(inputs: wire::Inputs) -> Read<Inputs> {
    let options = PlanOptions {
        mode: Numbered::from_number(inputs.mode)?,
        refresh: Numbered::from_number(inputs.refresh)?,
        targets: each(inputs.targets, parsed)?,
        excludes: each(inputs.excludes, parsed)?,
        replace: each(inputs.replace, parsed)?,
        invoke: inputs.invoke.map(parsed).transpose()?,
        allow_deferral: inputs.allow_deferral,
        shares_state: inputs.shares_state,
        generate_config: inputs.generate_config,
    };
    Ok(Inputs {
        options,
        variables: each(inputs.variables, |variable| Ok((variable.name.into(), decoded(variable.value)?)))?,
        providers: each(inputs.providers, |release| {
            Ok(ProviderRelease { provider: parsed(release.source)?, version: release.version, hashes: release.hashes })
        })?,
        workspace: inputs.workspace,
        original_directory: inputs.original_directory,
        root_directory: inputs.root_directory,
        home_directory: inputs.home_directory,
        since: inputs.since.map(decoded).transpose()?.map(Arc::new),
    })
}

fn output_change(output: wire::OutputChange) -> Read<OutputChange> {
    let before = decoded(output.before)?;
    let after = decoded(output.after)?;
    Ok(OutputChange { name: output.name.into(), action: Numbered::from_number(output.action)?, before, after })
}

fn import(import: wire::change::Import) -> Read<Box<Import>> {
    use wire::change::import::Source;
    let source = match present(import.source)? {
        Source::Id(id) => ImportSource::Id(id),
        Source::Identity(value) => ImportSource::Identity(decoded(value)?),
    };
    Ok(Box::new(Import { source, generated_config: import.generated_config }))
}

fn order(graph: wire::OperationGraph, changes: usize) -> Read<OperationGraph> {
    use wire::operation_graph::operation::Kind;
    let below = |position: u32, count: usize| present(((position as usize) < count).then_some(position));
    let nodes: Vec<_> = each(graph.nodes, |node| match node.kind {
        Some(Kind::Write(change)) => below(change, changes).map(Operation::Write),
        Some(Kind::Destroy(change)) => below(change, changes).map(Operation::Destroy),
        None => Ok(Operation::Barrier),
    })?;
    let edges =
        each(graph.edges.as_chunks().0, |&[first, then]| Ok((below(first, nodes.len())?, below(then, nodes.len())?)))?;
    Ok(OperationGraph { nodes, edges })
}

fn key(key: Option<wire::Key>) -> Key {
    use wire::key::Kind;
    match key.and_then(|key| key.kind) {
        None => Key::None,
        Some(Kind::Index(index)) => Key::Int(index),
        Some(Kind::Name(name)) => Key::Str(name.into()),
        Some(Kind::Unknown(_)) => Key::Unknown,
    }
}

fn fields(fields: Vec<wire::Field>) -> UnknownFields {
    fields.into_iter().map(|field| (field.name, field.text)).collect()
}

/// A copy, since a slice would keep the whole message in memory.
fn detached(bytes: &[u8]) -> Bytes {
    Bytes::copy_from_slice(bytes)
}

fn each<W, T, C: FromIterator<T>>(items: impl IntoIterator<Item = W>, convert: impl FnMut(W) -> Read<T>) -> Read<C> {
    items.into_iter().map(convert).collect()
}

fn at<T: Clone>(table: &[T], position: u32) -> Read<T> {
    present(table.get(position as usize).cloned())
}

fn present<T>(part: Option<T>) -> Read<T> {
    part.ok_or_else(|| damaged("a part that it refers to is missing"))
}

fn parsed<T: FromStr<Err = AddressError>>(text: String) -> Read<T> {
    text.parse().map_err(damaged)
}

fn decoded<T: DeserializeOwned>(bytes: Bytes) -> Read<T> {
    codec::decode(&bytes).map_err(damaged)
}
