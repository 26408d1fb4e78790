//! Runs one test file: its `run` blocks in order, and then the teardown of the states that they applied to.

mod assertions;
mod failures;
mod run_block;

use std::collections::{BTreeMap, BTreeSet};
use std::sync::Arc;

use hectare_lang::{Diagnostic, DiagnosticKind, Diagnostics};
use hectare_model::{Mode, PlanMode, PlanOptions, Provider, ProviderConfig, Refresh, State};
use hectare_store::{LocalStore, Store};
use hectare_value::Str;

use self::run_block::Attempt;
use crate::config::{Earlier, TestConfig};
use crate::file::{HelperModule, Reading, RunBlock, TestFile};
use crate::host::{Result, TestHost, TestRun};
use crate::mocks::Mocks;
use crate::report::{FileReport, Reporter, RunReport, Verdict};

/// Runs the test files at these paths, and gives a report for each. After an interrupt, the rest have none.
pub async fn run_files<'a>(
    host: &'a dyn TestHost,
    reporter: &'a Reporter<'a>,
    paths: &'a [String],
) -> Result<Vec<FileReport<'a>>> {
    let files: Vec<_> =
        paths.iter().map(|path| (path.as_str(), TestFile::read_alone(host, path, Reading::ToRun))).collect();
    reporter.found(files.iter().map(|(path, (file, _))| (*path, file.as_ref().ok())))?;
    let mut reports = Vec::new();
    for (path, (file, quotable)) in files {
        reporter.file_begins(path)?;
        reporter.output.quote_from(quotable);
        let mut file_run = FileRun::start(host, reporter, path)?;
        let ran = match file {
            Ok(file) => file_run.run_all(&file).await,
            Err(errors) => reporter.add_file_errors(&mut file_run.report, errors),
        };
        // The objects are destroyed even if nobody reads the output any more.
        file_run.clean_up().await.and(ran)?;
        reporter.file_ends(&file_run.report)?;
        reports.push(file_run.report);
        if file_run.is_interrupted {
            break;
        }
    }
    Ok(reports)
}

/// One test file at work.
struct FileRun<'a> {
    host: &'a dyn TestHost,
    path: &'a str,
    reporter: &'a Reporter<'a>,
    report: FileReport<'a>,
    runner: Box<dyn TestRun + 'a>,
    mocks: Arc<Mocks>,
    earlier: Earlier,
    /// What the root module's `required_providers` says, once a run with another module has needed it.
    root_providers: Option<BTreeMap<Str, Provider>>,
    /// Each state that was applied to, the latest last.
    applied: Vec<AppliedState>,
    is_interrupted: bool,
}

struct AppliedState {
    state: TestState,
    /// What the last apply was made with, and what the teardown is.
    tested: TestConfig,
    /// What the last apply left.
    objects: Arc<State>,
}

/// A state of a test file. It is on disk and journalled, so that a test which is killed loses track of nothing.
#[derive(Clone)]
struct TestState {
    key: String,
    folder: Arc<tempfile::TempDir>,
    store: Arc<dyn Store>,
}

impl<'a> FileRun<'a> {
    fn start(host: &'a dyn TestHost, reporter: &'a Reporter<'a>, path: &'a str) -> Result<FileRun<'a>> {
        let mocks = Arc::<Mocks>::default();
        let runner = host.start_run(mocks.clone())?;
        Ok(FileRun {
            host,
            path,
            reporter,
            report: FileReport { path, ..FileReport::default() },
            runner,
            mocks,
            earlier: Earlier::default(),
            root_providers: None,
            applied: Vec::new(),
            is_interrupted: false,
        })
    }

    async fn run_all(&mut self, file: &TestFile) -> Result {
        for (index, run) in file.runs.iter().enumerate() {
            let mut report = RunReport::new(&run.name);
            let mut attempt = Attempt::new(Verdict::Skip);
            if self.report.verdict() != Verdict::Error {
                self.reporter.run_begins(self.path, &run.name)?;
                attempt = self.run_one(index, run, file).await;
            }
            report.verdict = attempt.verdict;
            self.is_interrupted |= attempt.is_interrupted();
            self.earlier.outputs.extend(attempt.outputs.map(|outputs| (run.name.clone(), outputs)));
            self.reporter.run_ends(&mut self.report, report, attempt.details, attempt.diagnostics)?;
        }
        Ok(())
    }

    /// The run's state, and the provider configurations of the objects in it.
    fn state_for(&self, run: &RunBlock) -> Result<(TestState, BTreeSet<ProviderConfig>)> {
        let key = run.state_key.clone().or(run.module.as_ref().map(HelperModule::identity)).unwrap_or_default();
        if let Some(AppliedState { state, objects, .. }) = self.applied.iter().find(|it| it.state.key == key) {
            return Ok((state.clone(), objects.resources.values().map(|it| it.provider.clone()).collect()));
        }
        let folder = self.host.new_state_folder()?;
        let store = Arc::new(LocalStore::new(folder.path().join("terraform.tfstate")).with_backup(None));
        Ok((TestState { key, folder: Arc::new(folder), store }, BTreeSet::new()))
    }

    /// Destroys what the file's runs made. A state that still holds something afterwards is kept, and named.
    async fn clean_up(&mut self) -> Result {
        let mut told = self.reporter.teardown_begins(self.path);
        if self.is_interrupted {
            self.runner = self.host.start_run(self.mocks.clone())?;
        }
        while let Some(AppliedState { state, tested, objects }) = self.applied.pop() {
            // A destroy would read the data sources again, perhaps of objects that are gone by now.
            if !holds_managed_objects(&objects) {
                continue;
            }
            self.reporter.output.quote_from(tested.quotable.clone());
            if let Err(mut errors) = self.destroy(&tested, &state).await {
                let kept = Arc::into_inner(state.folder)
                    .map(tempfile::TempDir::keep)
                    .unwrap_or_default()
                    .join("terraform.tfstate");
                let detail =
                    format!("Objects that {} made could not be destroyed. They are in {}.", self.path, kept.display());
                errors.push(Diagnostic::error("Objects left behind", detail));
                told = told.and(self.reporter.add_file_errors(&mut self.report, errors));
            }
        }
        told
    }

    async fn destroy(&self, tested: &TestConfig, state: &TestState) -> Result {
        let plan_with = async |refresh| {
            let options = PlanOptions { mode: PlanMode::Destroy, refresh, ..PlanOptions::default() };
            let (plan, diagnostics) = self.plan(tested, state, options).await?;
            diagnostics.into_result(plan)
        };
        // A data source may read what another state's teardown has destroyed, and Terraform's teardown reads nothing.
        let plan = match plan_with(Refresh::All).await {
            Err(errors) if !is_interruption(&errors) => plan_with(Refresh::Skip).await,
            planned => planned,
        }?;
        self.runner.apply(&tested.module, Arc::new(plan), state.store.clone()).await?.diagnostics.into_result(())
    }
}

fn holds_managed_objects(state: &State) -> bool {
    !state.doubts.is_empty() || state.instances().any(|(addr, ..)| addr.resource.mode == Mode::Managed)
}

fn is_interruption(diagnostics: &Diagnostics) -> bool {
    diagnostics.iter().any(|diagnostic| diagnostic.kind == DiagnosticKind::Interrupted)
}
