//! The configuration that one `run` block tests: the module, with the test's variables, providers and overrides.

use std::collections::BTreeMap;
use std::sync::Arc;

use hectare_config::{
    Config, Module, Output, ProviderBlock, Repetition, Variable, VariableSource, read_test_variables,
};
use hectare_lang::functions::{CallError, Host, Phase};
use hectare_lang::{
    Attribute, BodyReader, Diagnostic, Diagnostics, Expr, Scope, Sources, Span, Traversal, evaluate, evaluate_constant,
    load_file,
};
use hectare_model::{Address, InputValue, ProviderConfig, Variables};
use hectare_render::diagnostic::Quotable;
use hectare_run::EarlyHost;
use hectare_value::{Marks, Str, Value};

use crate::file::{Override, RunBlock, TestFile};
use crate::host::{ModuleUnderTest, Result, TestHost, TestOutput};
use crate::mocks::Mocked;

/// All that is needed to plan and apply one `run` block, and later to destroy what it made.
#[derive(Clone)]
pub struct TestConfig {
    pub module: ModuleUnderTest,
    pub mocked: Arc<Mocked>,
    pub quotable: Quotable,
}

/// What a test file's own expressions can name: `var`, and `run` for the outputs of earlier runs.
struct TestScope<'a> {
    variables: BTreeMap<Str, Value>,
    runs: Value,
    host: EarlyHost<'a>,
}

impl TestConfig {
    /// The file is read again, so that its places lie among those of this configuration.
    pub fn assemble(
        host: &dyn TestHost,
        output: &dyn TestOutput,
        path: &str,
        index: usize,
        outline: &RunBlock,
        results: &BTreeMap<Str, Value>,
    ) -> Result<(TestConfig, RunBlock)> {
        let given = given_for(host, path)?;
        let mut variables: BTreeMap<Str, Value> = given.iter().flat_map(untyped_values).collect();
        let helper = outline.module.as_ref().map(|module| (module.source.as_str(), module.version.as_deref()));
        let (mut config, mut inputs) = host.load(helper, given.clone())?;
        variables.extend(inputs.iter().map(|(name, input)| (name.clone(), input.value.clone())));

        let mut file = TestFile::read(host, path, &mut config.sources)?;
        let declared = declared_variables(&file, given, &mut config.sources);
        let quotable = Quotable { sources: config.sources.clone(), ..output.quotable() };
        output.quote_from(quotable.clone());
        for (name, input) in declared? {
            variables.insert(name.clone(), input.value.clone());
            inputs.entry(name).or_insert(input);
        }
        let run = std::mem::take(
            file.runs
                .get_mut(index)
                .ok_or_else(|| Diagnostic::error("Test file changed", format!("{path} changed as it ran.")))?,
        );
        // A test's variables are evaluated once, so `uuid` and `timestamp` have values.
        let host = host.early_host(Phase::Apply { timestamp: std::time::SystemTime::now() });
        let mut scope = TestScope { variables, runs: Value::object(results.clone()), host };
        for layer in [&file.variables, &run.variables] {
            inputs.extend(scope.set(layer)?);
        }

        let mut root = Module::clone(&config.root().module);
        for (name, value) in
            scope.variables.iter().filter(|(name, _)| !config.root().module.variables.contains_key(*name))
        {
            root.variables.insert(name.clone(), Arc::new(undeclared_variable(name, value)));
        }
        let mut mocked = Mocked::default();
        replace_providers(&mut root, &file, &run, &scope, &mut mocked)?;
        config.modules[0].module = Arc::new(root);
        for replacement in file.overrides.iter().chain(&run.overrides) {
            let (target, values) = scope.replacement(replacement)?;
            match &target.resource {
                None if !target.module.has_keys() => override_module(&mut config, replacement, &values),
                None => config.overrides.push((target, values)),
                Some(_) => mocked.overrides.push((target, values)),
            }
        }
        // No worker reads a remote state, so the engine must know of these.
        config.overrides.extend(mocked.overrides.iter().filter(|(target, _)| is_remote_state(target)).cloned());
        let module = ModuleUnderTest { config: Arc::new(config), variables: inputs };
        Ok((TestConfig { module, mocked: Arc::new(mocked), quotable }, run))
    }
}

/// The variable files beside a test in the test folder win over all that the command is given.
fn given_for(host: &dyn TestHost, path: &str) -> Result<Vec<VariableSource>> {
    // A flag may set a variable that only the test file, or only another module, has.
    let lenient = |source| match source {
        VariableSource::Flag { name, text } => VariableSource::Environment { name, text },
        other => other,
    };
    let mut given: Vec<_> = host.variables()?.into_iter().map(lenient).collect();
    if let Some((folder, _)) = path.rsplit_once('/') {
        given.extend(host.automatic_variables(folder)?);
    }
    Ok(given)
}

/// A source's values as they stand, for the variables that nothing declares. Mistakes in a file are reported when the
/// module's variables are read.
fn untyped_values(source: &VariableSource) -> Vec<(Str, Value)> {
    match source {
        VariableSource::Environment { name, text } => vec![(Str::new(name), Value::string(text))],
        VariableSource::File { name, bytes } => {
            let (body, mut mistakes) = load_file(&mut Sources::default(), name, bytes.clone());
            let attributes = BodyReader::new(&body).all_attributes(&mut mistakes).into_iter();
            attributes.filter_map(|it| Some((it.name.clone(), evaluate_constant(&it.expr).ok()?))).collect()
        }
        VariableSource::Flag { .. } | VariableSource::Values(_) => Vec::new(),
    }
}

/// The values of the file's `variable` blocks.
fn declared_variables(file: &TestFile, given: Vec<VariableSource>, sources: &mut Sources) -> Result<Variables> {
    if file.declarations.is_empty() {
        return Ok(Variables::new());
    }
    let (module, mut values) = read_test_variables(&file.declarations, given, sources)?;
    let mut settled = Variables::new();
    for (name, variable) in &module.variables {
        let value = variable.final_value(values.remove(name).map(|input| input.value)).map_err(|problem| {
            let detail = format!("The test file cannot use var.{name}: {problem}.");
            Diagnostic::error("Invalid value for input variable", detail).at(variable.span)
        })?;
        let marks = if variable.sensitive { Marks::SENSITIVE } else { Marks::NONE };
        settled.insert(name.clone(), InputValue { value: value.with_marks(marks), span: None });
    }
    Ok(settled)
}

fn is_remote_state(target: &Address) -> bool {
    target.resource.as_ref().is_some_and(|resource| resource.type_name == "terraform_remote_state")
}

/// Declares a variable that the module lacks, so that assertions and the test's provider blocks can use it.
fn undeclared_variable(name: &Str, value: &Value) -> Variable {
    Variable {
        name: name.clone(),
        span: Span::default(),
        constraint: None,
        default: Some(value.clone()),
        description: None,
        nullable: true,
        sensitive: false,
        ephemeral: false,
        is_const: None,
        deprecated: None,
        validations: Vec::new(),
    }
}

fn replace_providers(
    root: &mut Module,
    file: &TestFile,
    run: &RunBlock,
    scope: &TestScope,
    mocked: &mut Mocked,
) -> Result {
    let all = || file.providers.iter().map(|provider| (provider.name.clone(), provider.name.clone())).collect();
    for (name, outer) in run.providers.clone().unwrap_or_else(all) {
        let Some(provider) = file.providers.iter().find(|provider| provider.name == outer) else {
            return Err(Diagnostic::error(
                "Missing provider definition",
                format!("The test file has no provider {outer}."),
            )
            .into());
        };
        if let Some(mock) = &provider.mock {
            let addr = ProviderConfig {
                module: Default::default(),
                provider: root.provider_for(&name.local),
                alias: name.alias.clone(),
            };
            let defaults = mock.defaults.iter().map(|(kind, expr)| Ok((kind.clone(), evaluate(expr, scope)?)));
            mocked.providers.insert(addr, defaults.collect::<Result<_>>()?);
            for replacement in &mock.overrides {
                mocked.overrides.push(scope.replacement(replacement)?);
            }
        }
        let block = ProviderBlock {
            name: name.clone(),
            span: provider.span,
            repetition: Repetition::Single,
            version: None,
            body: provider.body.clone(),
        };
        // A mock needs none of the arguments that its provider requires, and with no block none is asked for.
        match provider.mock {
            Some(_) if name.alias.is_none() => root.providers.remove(&name),
            _ => root.providers.insert(name, Arc::new(block)),
        };
    }
    Ok(())
}

/// The module keeps its variables, has constant outputs, and makes nothing.
fn override_module(config: &mut Config, replacement: &Override, values: &Value) {
    let Some(id) = config.find(&replacement.target.module.path()) else { return };
    let node = &mut config.modules[id];
    let constant = |output: &Arc<Output>| Output {
        name: output.name.clone(),
        span: output.span,
        value: Expr::literal(values.get(&output.name).cloned().unwrap_or_else(Value::null), replacement.span),
        constraint: None,
        description: None,
        sensitive: output.sensitive,
        ephemeral: output.ephemeral,
        deprecated: None,
        depends_on: Vec::new(),
        preconditions: Vec::new(),
    };
    let outputs = node.module.outputs.iter().map(|(name, output)| (name.clone(), Arc::new(constant(output)))).collect();
    let variables = node
        .module
        .variables
        .keys()
        .map(|name| (name.clone(), Arc::new(undeclared_variable(name, &Value::null()))))
        .collect();
    node.module = Arc::new(Module { outputs, variables, ..Module::default() });
    node.children.clear();
}

impl TestScope<'_> {
    /// Evaluates one `variables` block, whose expressions see only the blocks that were set before it.
    fn set(&mut self, layer: &[Attribute]) -> Result<Vec<(Str, InputValue)>> {
        let input = |it: &Attribute| {
            Ok((it.name.clone(), InputValue { value: evaluate(&it.expr, self)?, span: Some(it.expr.span()) }))
        };
        let inputs: Vec<_> = layer.iter().map(input).collect::<Result<_>>()?;
        self.variables.extend(inputs.iter().map(|(name, input)| (name.clone(), input.value.clone())));
        Ok(inputs)
    }

    fn replacement(&self, replacement: &Override) -> Result<(Address, Value), Diagnostics> {
        let values = replacement.values.as_ref().map(|expr| evaluate(expr, self)).transpose()?;
        Ok((replacement.target.clone(), values.unwrap_or_else(Value::null)))
    }
}

impl Scope for TestScope<'_> {
    fn resolve(&self, traversal: &Traversal) -> Result<(Value, usize), Diagnostic> {
        let found = match traversal.root.as_str() {
            "run" => Some((self.runs.clone(), 0)),
            "var" => traversal.attr(0).and_then(|name| self.variables.get(name)).map(|value| (value.clone(), 1)),
            _ => None,
        };
        let detail = "Here a test file can name only variables that have a value, and the outputs of earlier runs.";
        found.ok_or_else(|| Diagnostic::error("Invalid reference", detail).at(traversal.span))
    }

    fn host(&self) -> &dyn Host {
        &self.host
    }

    fn call_provider(&self, _: &str, _: &str, _: Vec<Value>) -> Result<Value, CallError> {
        Err(CallError::new("in a test file, only assertions can call a provider's function"))
    }
}
