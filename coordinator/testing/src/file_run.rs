//! Runs one test file: its `run` blocks in order, and then the teardown of the states that they applied to.

mod assertions;
mod failures;
mod news;
mod run_block;

use std::collections::{BTreeMap, BTreeSet};
use std::sync::Arc;

use hectare_lang::{Diagnostic, DiagnosticKind, Diagnostics};
use hectare_model::{Mode, PlanMode, PlanOptions, Provider, ProviderConfig, Refresh, State};
use hectare_render::diagnostic::Quotable;
use hectare_store::{LocalStore, Store};
use hectare_value::Str;

use self::news::News;
use self::run_block::Attempt;
use crate::config::{Earlier, TestConfig, misses_folder_variables};
use crate::file::{Dialect, HelperModule, Reading, RunBlock, TestFile};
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
        match file {
            Ok(file) if file.dialect.is_none() && misses_folder_variables(host, path).unwrap_or(false) => {
                file_run = file_run.run_in_either_dialect(&file).await?;
            }
            Ok(file) => file_run.run_and_clean_up(&file, file.dialect).await?,
            Err(errors) => {
                file_run.tell(News::FileErrors(errors))?;
                file_run.clean_up().await?;
            }
        }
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
    /// While another round may yet take this one's place, its news waits here, with the files that it points into.
    held_news: Option<Vec<(News, Quotable)>>,
    /// How many runs have passed.
    passed: usize,
    /// A run has left objects or outputs that it made by Terraform's rules.
    rests_on_terraform: bool,
    has_left_objects: bool,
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
            held_news: None,
            passed: 0,
            rests_on_terraform: false,
            has_left_objects: false,
            is_interrupted: false,
        })
    }

    /// The test folder's variable files may have been missed by a run that passed, and by the objects that it made. So
    /// a file that fails is run again from nothing, once all of its objects are gone. The better round is reported.
    async fn run_in_either_dialect(mut self, file: &TestFile) -> Result<FileRun<'a>> {
        self.held_news = Some(Vec::new());
        self.run_and_clean_up(file, None).await?;
        let may_pass = self.passed < file.runs.len() && self.rests_on_terraform;
        if may_pass && !self.is_interrupted && !self.has_left_objects {
            let mut second = FileRun::start(self.host, self.reporter, self.path)?;
            second.held_news = Some(Vec::new());
            second.run_and_clean_up(file, Some(Dialect::OpenTofu)).await?;
            if second.passed > self.passed || second.is_interrupted || second.has_left_objects {
                self = second;
            }
        }
        self.tell_held_news().map(|()| self)
    }

    /// With no dialect, each run may pass in either.
    async fn run_and_clean_up(&mut self, file: &TestFile, dialect: Option<Dialect>) -> Result {
        let ran = self.run_all(file, dialect).await;
        // The objects are destroyed even if nobody reads the output any more.
        self.clean_up().await.and(ran)
    }

    async fn run_all(&mut self, file: &TestFile, dialect: Option<Dialect>) -> Result {
        let mut has_erred = false;
        for (index, run) in file.runs.iter().enumerate() {
            let report = RunReport::new(&run.name);
            let mut attempt = Attempt::new(Verdict::Skip);
            if !has_erred {
                self.tell(News::RunBegins(run.name.clone()))?;
                attempt = self.run_one(index, run, file, dialect).await;
            }
            has_erred |= attempt.verdict == Verdict::Error;
            self.passed += usize::from(attempt.verdict == Verdict::Pass);
            self.rests_on_terraform |= attempt.hands_on_terraforms_values();
            self.is_interrupted |= attempt.is_interrupted();
            self.earlier.outputs.extend(attempt.outputs.map(|outputs| (run.name.clone(), outputs)));
            self.tell(News::RunEnds(report.ended(attempt.verdict), attempt.details, attempt.diagnostics))?;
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
        let mut told = self.tell(News::TeardownBegins);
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
                self.has_left_objects = true;
                told = told.and(self.tell(News::FileErrors(errors)));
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
