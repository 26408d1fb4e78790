//! `test`: finds the test files, and gives the test runner this folder, embedded runs and the terminal.

use std::fs::{self, DirEntry};
use std::io::{self, Write};
use std::path::Path;
use std::sync::Arc;

use async_trait::async_trait;
use hectare_config::{Config, VariableSource};
use hectare_lang::functions::Phase;
use hectare_lang::{Diagnostic, Diagnostics};
use hectare_model::{Inputs, Plan, PlanOptions, State, Variables};
use hectare_run::{Applied, EarlyHost, Evaluation};
use hectare_store::Store;
use hectare_testing::{
    Mocks, ModuleUnderTest, ReportFormat, Reporter, TestHost, TestOutput, TestRun, Verdict, junit, run_files,
};
use hectare_value::Value;
use tempfile::TempDir;

use crate::context::Context;
use crate::embedded::Runner;
use crate::failure::{Failure, Result, cannot};
use crate::flags;
use crate::install;
use crate::project::{self, Project};
use crate::render::diagnostic::Quotable;
use crate::ui::Format;

const SUFFIXES: [&str; 4] = [".tftest.hcl", ".tftest.json", ".tofutest.hcl", ".tofutest.json"];

pub async fn test(context: Context<'_>) -> Result<u8> {
    let Context { args, ui, .. } = context;
    let paths = test_files(context)?;
    let host = LocalHost(context);
    let format = if ui.format == Format::Events { ReportFormat::Events } else { ReportFormat::Text(ui.colour) };
    let reporter = Reporter { output: &host, format, is_verbose: args.is_on(flags::VERBOSE) };
    let reports = run_files(&host, &reporter, &paths).await?;
    if let Some(path) = args.value(flags::JUNIT_XML) {
        junit::document(&reports).and_then(|xml| fs::write(path, xml)).map_err(|error| cannot("write", path, error))?;
    }
    Ok(u8::from(reporter.conclude(&reports)? >= Verdict::Fail))
}

fn test_files(context: Context) -> Result<Vec<String>> {
    let mut paths = Vec::new();
    for folder in [".", context.args.value(flags::TEST_DIRECTORY).unwrap_or("tests")]
        .into_iter()
        .filter(|it| Path::new(it).is_dir())
    {
        paths.extend(fs::read_dir(folder).map_err(|error| cannot("list", folder, error))?.flatten().map(path_of));
    }
    let is_shadowed =
        |path: &str| path.contains(".tftest.") && Path::new(&path.replace(".tftest.", ".tofutest.")).exists();
    paths.retain(|path| SUFFIXES.iter().any(|suffix| path.ends_with(suffix)) && !is_shadowed(path));
    paths.sort();
    paths.dedup();
    let chosen: Vec<&str> = context.args.values(flags::FILTER).map(|path| path.trim_start_matches("./")).collect();
    let unknown = chosen.iter().filter(|chosen| !paths.iter().any(|path| path == *chosen));
    context.ui.report(
        unknown
            .map(|path| Diagnostic::warning("Unknown test file", format!("There is no test file {path}.")))
            .collect(),
    );
    paths.retain(|path| chosen.is_empty() || chosen.contains(&path.as_str()));
    Ok(paths)
}

fn path_of(entry: DirEntry) -> String {
    entry.path().to_string_lossy().trim_start_matches("./").to_owned()
}

struct LocalHost<'a>(Context<'a>);

impl TestHost for LocalHost<'_> {
    fn read_file(&self, path: &str) -> io::Result<Vec<u8>> {
        fs::read(path)
    }

    fn list_folder(&self, folder: &str) -> io::Result<Vec<String>> {
        fs::read_dir(folder)?.map(|entry| entry.map(path_of)).collect()
    }

    fn variables(&self) -> Result<Vec<VariableSource>, Diagnostics> {
        Ok(project::given_variables(self.0)?)
    }

    fn automatic_variables(&self, folder: &str) -> Result<Vec<VariableSource>, Diagnostics> {
        Ok(project::automatic_variables(folder)?)
    }

    fn load(
        &self,
        helper: Option<(&str, Option<&str>)>,
        given: Vec<VariableSource>,
    ) -> Result<(Config, Variables), Diagnostics> {
        Ok(Project::read_for_test(self.0, helper, given)?)
    }

    fn early_host(&self, phase: Phase) -> EarlyHost<'_> {
        self.0.workdir.host(phase)
    }

    fn new_state_folder(&self) -> Result<TempDir, Diagnostics> {
        let parent = &self.0.workdir.data;
        let made =
            fs::create_dir_all(parent).and_then(|()| tempfile::Builder::new().prefix("test-state-").tempdir_in(parent));
        Ok(made.map_err(|error| cannot("write in", parent, error))?)
    }

    fn start_run(&self, mocks: Arc<Mocks>) -> Result<Box<dyn TestRun + '_>, Diagnostics> {
        Ok(Box::new(EmbeddedRun { context: self.0, runner: Runner::start_quietly(self.0, mocks)? }))
    }
}

impl TestOutput for LocalHost<'_> {
    fn write(&self, write: &dyn Fn(&mut dyn Write) -> io::Result<()>) -> Result<(), Diagnostics> {
        Ok(self.0.ui.write(write)?)
    }

    fn report(&self, diagnostics: Diagnostics) {
        self.0.ui.report(diagnostics);
    }

    fn quotable(&self) -> Quotable {
        self.0.ui.quotable()
    }

    fn quote_from(&self, quotable: Quotable) {
        self.0.ui.quote_from(quotable);
    }
}

struct EmbeddedRun<'a> {
    context: Context<'a>,
    runner: Runner,
}

impl EmbeddedRun<'_> {
    /// Installs the providers that are missing.
    fn inputs(&self, module: &ModuleUnderTest, options: PlanOptions, state: &State) -> Result<Inputs> {
        let providers = install::providers(self.context, Some(&module.config), state)?;
        let project = Project { config: module.config.clone(), variables: module.variables.clone() };
        Ok(project.inputs(self.context.workdir, options, providers))
    }
}

#[async_trait(?Send)]
impl TestRun for EmbeddedRun<'_> {
    async fn plan(
        &self,
        module: &ModuleUnderTest,
        options: PlanOptions,
        store: &dyn Store,
    ) -> Result<(Plan, Diagnostics), Diagnostics> {
        let state = store.read().await.map_err(Failure::from)?.unwrap_or_default();
        let inputs = self.inputs(module, options, &state)?;
        Ok(self.runner.wait(self.runner.run.plan(module.config.clone(), inputs, state)).await)
    }

    async fn apply(
        &self,
        module: &ModuleUnderTest,
        plan: Arc<Plan>,
        store: Arc<dyn Store>,
    ) -> Result<Applied, Diagnostics> {
        let state = store.read().await.map_err(Failure::from)?.unwrap_or_default();
        let apply = self.runner.run.apply(module.config.clone(), plan, module.variables.clone(), state, store);
        Ok(self.runner.wait(apply).await)
    }

    async fn evaluate(
        &self,
        module: &ModuleUnderTest,
        state: State,
        evaluation: Evaluation,
    ) -> Result<(Vec<Result<Value, Diagnostics>>, Diagnostics), Diagnostics> {
        let inputs = self.inputs(module, PlanOptions::default(), &state)?;
        Ok(self.runner.run.evaluate(module.config.clone(), inputs, state, evaluation).await)
    }
}
