//! `test`: finds the test files, and gives the test runner this folder, embedded runs and the terminal.

mod suite;

use std::fs;
use std::io::{self, Write};
use std::path::Path;
use std::sync::Arc;

use async_trait::async_trait;
use hectare_config::{Config, VariableSource};
use hectare_install::Mode;
use hectare_lang::functions::Phase;
use hectare_lang::{Diagnostic, Diagnostics};
use hectare_model::{Inputs, Plan, PlanOptions, State, Variables};
use hectare_run::{Applied, EarlyHost, Evaluation};
use hectare_store::Store;
use hectare_testing::{
    HelperModule, Mocks, ModuleUnderTest, Reading, ReportFormat, Reporter, TestHost, TestOutput, TestRun, Verdict,
    junit, run_files,
};
use hectare_value::Value;
use tempfile::TempDir;

pub use self::suite::{Suite, SuiteFile};
use self::suite::{list_folder, plainly, test_files, test_folder};
use crate::context::Context;
use crate::embedded::Runner;
use crate::failure::{Failure, Result, cannot};
use crate::flags;
use crate::install;
use crate::project::{self, Project};
use crate::render::diagnostic::Quotable;
use crate::ui::Format;

pub async fn test(context: Context<'_>) -> Result<u8> {
    let Context { args, ui, .. } = context;
    ui.report(Suite::warn_of_missing_folder(context).into_iter().collect());
    let paths = filtered(context, test_files(context)?);
    lock_together(context, &paths);
    let host = LocalHost(context);
    let format = if ui.format == Format::Events { ReportFormat::Events } else { ReportFormat::Text(ui.colour) };
    let reporter = Reporter { output: &host, format, is_verbose: args.is_on(flags::VERBOSE) };
    let reports = run_files(&host, &reporter, &paths).await?;
    if let Some(path) = args.value(flags::JUNIT_XML) {
        junit::document(&reports).and_then(|xml| fs::write(path, xml)).map_err(|error| cannot("write", path, error))?;
    }
    Ok(u8::from(reporter.conclude(&reports)? >= Verdict::Fail))
}

fn filtered(context: Context, mut paths: Vec<String>) -> Vec<String> {
    let chosen: Vec<String> = context.args.values(flags::FILTER).map(|path| plainly(path.as_ref())).collect();
    let unknown = chosen.iter().filter(|chosen| !paths.contains(chosen));
    context.ui.report(
        unknown
            .map(|path| Diagnostic::warning("Unknown test file", format!("There is no test file {path}.")))
            .collect(),
    );
    paths.retain(|path| chosen.is_empty() || chosen.contains(path));
    paths
}

/// Chooses provider releases that suit every module of the suite, where each run by itself would lock the newest that
/// suit its own. A failure is left for the run that it concerns to report.
fn lock_together(context: Context, paths: &[String]) {
    let Ok(suite) = Suite::read_files(context, paths, Reading::ToInstall) else { return };
    let helpers = suite.modules();
    if helpers.is_empty() {
        return;
    }
    let host = LocalHost(context);
    let root = host.variables().and_then(|given| host.load(None, given)).map(|(config, _)| config);
    let required = install::requirements(helpers.iter().map(Arc::as_ref).chain(root.iter()), &State::default());
    if !required.is_empty() {
        install::install(context, &required, Mode::Run).ok();
    }
}

struct LocalHost<'a>(Context<'a>);

impl TestHost for LocalHost<'_> {
    fn read_file(&self, path: &str) -> io::Result<Vec<u8>> {
        fs::read(self.0.workdir.path(path))
    }

    fn list_folder(&self, folder: &str) -> io::Result<Vec<String>> {
        list_folder(self.0, folder)
    }

    fn variables(&self) -> Result<Vec<VariableSource>, Diagnostics> {
        // A flag may set a variable that only a test file, or only another module, has.
        let lenient = |source| match source {
            VariableSource::Flag { name, text } => VariableSource::Environment { name, text },
            other => other,
        };
        Ok(project::given_variables(self.0)?.into_iter().map(lenient).collect())
    }

    fn test_folder_variables(&self) -> Result<Vec<VariableSource>, Diagnostics> {
        let folder = plainly(&self.0.workdir.path(test_folder(self.0)));
        Ok(if Path::new(&folder).is_dir() { project::automatic_variables(&folder)? } else { Vec::new() })
    }

    fn load(
        &self,
        helper: Option<&HelperModule>,
        given: Vec<VariableSource>,
    ) -> Result<(Config, Variables), Diagnostics> {
        let helper = helper.map(|helper| (helper.source.as_str(), helper.version.as_deref()));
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
        let project = Project::new(module.config.clone(), module.variables.clone());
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
