//! The configuration that one `run` block tests: the module, with the test's variables, providers and overrides.

mod overrides;
mod providers;
mod variables;

use std::collections::{BTreeMap, BTreeSet};
use std::sync::Arc;
use std::time::SystemTime;

use hectare_config::{Config, Module, Output};
use hectare_lang::functions::Phase;
use hectare_lang::{Diagnostic, Diagnostics};
use hectare_model::{Provider, ProviderConfig, Variables};
use hectare_render::diagnostic::Quotable;
use hectare_value::{Marks, Str, Value};

pub use self::providers::root_providers;
pub use self::variables::{Earlier, misses_folder_variables};
use self::variables::{FileVariables, TestScope, declared_variables, given_for, untyped_values};
use crate::file::{Dialect, RunBlock, TestFile};
use crate::host::{ModuleUnderTest, Result, TestHost, TestOutput};
use crate::mocks::Mocked;

/// All that is needed to plan and apply one `run` block, and later to destroy what it made.
#[derive(Clone)]
pub struct TestConfig {
    pub module: ModuleUnderTest,
    pub mocked: Arc<Mocked>,
    pub quotable: Quotable,
}

/// Which run to assemble, and how.
pub struct Request<'a> {
    pub path: &'a str,
    pub index: usize,
    /// The block as it was read before its module, whose places mean nothing in this configuration.
    pub outline: &'a RunBlock,
    pub dialect: Dialect,
    /// The provider configurations of the objects that the run's state holds.
    pub stored: BTreeSet<ProviderConfig>,
    /// For a run with another module: what the root module's local names, and so the test file's, stand for.
    pub root_providers: BTreeMap<Str, Provider>,
}

pub struct Assembled {
    pub tested: TestConfig,
    pub run: RunBlock,
    /// `var` and `run`, for the assertions.
    pub names: BTreeMap<Str, Value>,
    /// The test gives a sensitive value to a variable that is not declared so.
    pub passes_secret: bool,
    pub warnings: Diagnostics,
}

pub fn assemble(
    host: &dyn TestHost,
    output: &dyn TestOutput,
    request: &Request,
    earlier: &mut Earlier,
) -> Result<Assembled> {
    let Loaded { mut config, mut inputs, given, mut file, quotable } = load(host, output, request)?;
    let changed = || Diagnostic::error("Test file changed", format!("{} changed as it ran.", request.path));
    let run = std::mem::take(file.runs.get_mut(request.index).ok_or_else(changed)?);

    let root = config.root().module.clone();
    // A test's variables are evaluated once, so `uuid` and `timestamp` have values.
    let functions = host.early_host(Phase::Apply { timestamp: SystemTime::now() });
    let file_variables = FileVariables::new(&root, &file, given, earlier, functions);
    let scope = TestScope { file: &file_variables, run: &file_variables.evaluate_block(&run.variables)? };
    let set_by_test = scope.inputs()?;
    let in_use =
        std::mem::take(&mut config.unparsed_inputs).into_iter().filter(|(name, _)| !set_by_test.contains_key(name));
    in_use.flat_map(|(_, mistakes)| mistakes).collect::<Diagnostics>().into_result(())?;
    inputs.extend(set_by_test);
    let names = scope.names_for(run.assertions.iter().flat_map(|it| [&it.condition, &it.error_message]))?;

    let mocks = providers::replace(&mut config, &file, &run, scope, request)?;
    let warnings = overrides::warn_of_missing_targets(&config, &run);
    let mocked = overrides::settle(&mut config, &file, &run, mocks, scope)?;
    let mocked = Mocked { dialect: request.dialect, run: request.index, ..mocked };
    earlier.variables.extend(file_variables.lasting());

    let passes_secret = passes_secret(&root, &inputs);
    if passes_secret && request.dialect == Dialect::OpenTofu {
        declare_outputs_sensitive(&mut config);
    }
    let module = ModuleUnderTest { config: Arc::new(Config { is_under_test: true, ..config }), variables: inputs };
    let tested = TestConfig { module, mocked: Arc::new(mocked), quotable };
    Ok(Assembled { tested, run, names, passes_secret, warnings })
}

struct Loaded {
    config: Config,
    /// What the command and the file's `variable` blocks give the module.
    inputs: Variables,
    /// The same, with the variables that the module lacks.
    given: BTreeMap<Str, Value>,
    file: TestFile,
    quotable: Quotable,
}

/// The file is read again, so that its places lie among those of this configuration.
fn load(host: &dyn TestHost, output: &dyn TestOutput, request: &Request) -> Result<Loaded> {
    let sources = given_for(host, request.path, request.dialect)?;
    let mut given: BTreeMap<Str, Value> = sources.iter().flat_map(untyped_values).collect();
    let (mut config, mut inputs) = host.load(request.outline.module.as_ref(), sources.clone())?;
    given.extend(inputs.iter().map(|(name, input)| (name.clone(), input.value.clone())));

    let file = TestFile::read(host, request.path, &mut config.sources)?;
    let declared = declared_variables(&file, sources, &mut config.sources);
    let quotable = Quotable { sources: config.sources.clone(), ..output.quotable() };
    output.quote_from(quotable.clone());
    for (name, input) in declared? {
        given.insert(name.clone(), input.value.clone());
        if config.root().module.variables.contains_key(&name) {
            inputs.entry(name).or_insert(input);
        }
    }
    Ok(Loaded { config, inputs, given, file, quotable })
}

fn passes_secret(root: &Module, inputs: &Variables) -> bool {
    let plain = root.variables.values().filter(|variable| !variable.sensitive);
    plain.filter_map(|it| inputs.get(&it.name)).any(|input| input.value.deep_marks().contains(Marks::SENSITIVE))
}

/// OpenTofu forgets that a run's output was sensitive. This lets the same tests pass, and shows no secret.
fn declare_outputs_sensitive(config: &mut Config) {
    for output in Arc::make_mut(&mut config.modules[0].module).outputs.values_mut() {
        *output = Arc::new(Output { sensitive: true, ..Output::clone(output) });
    }
}
