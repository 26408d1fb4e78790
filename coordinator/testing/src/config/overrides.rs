//! Evaluates a run's mocks and overrides. Those of modules and remote states go into the configuration, since no
//! provider's task is made for them.

use std::collections::BTreeMap;
use std::sync::Arc;

use hectare_config::{Config, ImportTarget, Module, ModuleId, Output, Variable};
use hectare_lang::{Diagnostic, Diagnostics, Expr};
use hectare_model::{Address, Key, Mode, ProviderConfig};
use hectare_value::{Marks, Value};

use super::variables::TestScope;
use crate::file::{GivenValues, Mock, Override, RunBlock, TestFile};
use crate::host::Result;
use crate::mocks::{Given, Level, Mocked, Replacement};

pub fn settle(
    config: &mut Config,
    file: &TestFile,
    run: &RunBlock,
    mocks: BTreeMap<ProviderConfig, &Mock>,
    scope: TestScope,
) -> Result<Mocked> {
    let mut mocked = Mocked::default();
    let mut overrides = Vec::new();
    for (addr, mock) in mocks {
        let defaults = mock.defaults.iter().map(|(kind, it)| Ok((kind.clone(), evaluate(it, Some(kind.0), scope)?)));
        mocked.providers.insert(addr.clone(), defaults.collect::<Result<_>>()?);
        overrides.extend(mock.overrides.iter().map(|it| (it, Level::Provider(addr.clone()))));
    }
    overrides.extend(file.overrides.iter().map(|it| (it, Level::File)));
    overrides.extend(run.overrides.iter().map(|it| (it, Level::Run)));
    // One that is meant for another run's module may name a run that is yet to come.
    overrides.retain(|(it, _)| is_declared(config, &it.target));
    // In the configuration the last that fits wins.
    overrides.sort_by_key(|(it, _)| count_keys(&it.target));
    for (block, level) in overrides {
        let target = block.target.clone();
        let given = evaluate(&block.given, target.resource.as_ref().map(|resource| resource.mode), scope)?;
        match target.resource.clone() {
            None if !target.module.has_keys() => override_module(config, block, &given.values),
            Some(resource) if resource.type_name != "terraform_remote_state" => {
                let replacement = Replacement { keys: count_keys(&target), target, level, given };
                mocked.overrides.entry(resource).or_default().push(replacement);
            }
            _ => config.overrides.push((target, given.values)),
        }
    }
    Ok(mocked)
}

/// Only a run's own overrides are sure to be meant for its module.
pub fn warn_of_missing_targets(config: &Config, run: &RunBlock) -> Diagnostics {
    let missing = run.overrides.iter().filter(|it| !is_declared(config, &it.target));
    let warn = |it: &Override| {
        Diagnostic::warning("Invalid override target", format!("The module has no {}.", it.target)).at(it.span)
    };
    missing.map(warn).collect()
}

fn is_declared(config: &Config, target: &Address) -> bool {
    let module = config.find(&target.module.path()).map(|id| &config.modules[id].module);
    module.is_some_and(|module| target.resource.as_ref().is_none_or(|name| module.resources.contains_key(name)))
}

fn count_keys(target: &Address) -> usize {
    target.module.0.iter().map(|step| &step.key).chain([&target.key]).filter(|key| **key != Key::None).count()
}

/// `mode` is none for a module's outputs.
fn evaluate(given: &GivenValues, mode: Option<Mode>, scope: TestScope) -> Result<Given> {
    let Some(expr) = &given.expr else { return Ok(Given { values: Value::null(), timing: given.timing }) };
    let evaluated = scope.known(expr)?;
    let (bare, marks) = evaluated.unmark();
    let is_stored = matches!(mode, Some(Mode::Managed | Mode::Data));
    let detail = if !bare.is_null() && bare.as_entries().is_none() {
        "An object is needed here."
    } else if is_stored && evaluated.deep_marks().contains(Marks::EPHEMERAL) {
        "These values are stored in the test's state, so none can be ephemeral."
    } else {
        return Ok(Given { values: bare.map_children(|value| value.with_marks(marks)), timing: given.timing });
    };
    Err(Diagnostic::error("Invalid mock values", detail).at(expr.span()).into())
}

/// The module keeps its variables, has constant outputs, and makes nothing.
fn override_module(config: &mut Config, block: &Override, values: &Value) {
    let Some(id) = config.find(&block.target.module.path()) else { return };
    let node = &mut config.modules[id];
    let constant = |output: &Output| Output {
        value: Expr::literal(values.get(&output.name).cloned().unwrap_or_else(Value::null), block.span),
        constraint: None,
        depends_on: Vec::new(),
        preconditions: Vec::new(),
        ..output.clone()
    };
    let unchecked = |variable: &Variable| Variable { validations: Vec::new(), ..variable.clone() };
    let outputs = node.module.outputs.iter().map(|(name, it)| (name.clone(), Arc::new(constant(it)))).collect();
    let variables = node.module.variables.iter().map(|(name, it)| (name.clone(), Arc::new(unchecked(it)))).collect();
    node.module = Arc::new(Module { outputs, variables, ..Module::default() });
    node.children.clear();
    drop_imports_into(config, id);
}

fn drop_imports_into(config: &mut Config, id: ModuleId) {
    let overridden = config.modules[id].path.clone();
    for node in config.modules.iter_mut().filter(|node| !node.module.imports.is_empty()) {
        let Some(below) = overridden.0.strip_prefix(&node.path.0[..]) else { continue };
        let leads_there = |to: &ImportTarget| to.module.iter().map(|(name, _)| name).take(below.len()).eq(below);
        Arc::make_mut(&mut node.module).imports.retain(|import| !leads_there(&import.to));
    }
}
