//! Runs one test file: its `run` blocks in order, and then the teardown of the states that they applied to.

mod run_block;

use std::collections::BTreeMap;
use std::sync::Arc;

use hectare_lang::{Diagnostic, DiagnosticKind, Diagnostics};
use hectare_model::{PlanMode, PlanOptions};
use hectare_store::{LocalStore, Store};
use hectare_value::{Str, Value};

use crate::config::TestConfig;
use crate::file::{RunBlock, TestFile};
use crate::host::{Result, TestHost, TestRun};
use crate::mocks::Mocks;
use crate::report::{FileReport, Reporter, RunReport, Verdict};

/// Runs the test files at these paths, and gives a report for each. After an interrupt, the rest have none.
pub async fn run_files<'a>(
    host: &'a dyn TestHost,
    reporter: &'a Reporter<'a>,
    paths: &'a [String],
) -> Result<Vec<FileReport<'a>>> {
    let files: Vec<_> = paths.iter().map(|path| (path.as_str(), TestFile::read_alone(host, path))).collect();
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
    /// The outputs of each run so far.
    results: BTreeMap<Str, Value>,
    /// Each state that was applied to, the latest last, with what is needed to destroy it.
    applied: Vec<(TestState, TestConfig)>,
    is_interrupted: bool,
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
            results: BTreeMap::new(),
            applied: Vec::new(),
            is_interrupted: false,
        })
    }

    async fn run_all(&mut self, file: &TestFile) -> Result {
        for (index, run) in file.runs.iter().enumerate() {
            let mut report = RunReport::new(&run.name);
            let mut details = None;
            let mut diagnostics = Diagnostics::default();
            if self.report.verdict() != Verdict::Error {
                self.reporter.run_begins(self.path, &run.name)?;
                let result = self.run_one(index, run, &mut details).await;
                (report.verdict, diagnostics) = result.unwrap_or_else(|errors| (Verdict::Error, errors));
            }
            self.is_interrupted |= diagnostics.iter().any(|diagnostic| diagnostic.kind == DiagnosticKind::Interrupted);
            self.reporter.run_ends(&mut self.report, report, details, diagnostics)?;
        }
        Ok(())
    }

    fn state_for(&self, run: &RunBlock) -> Result<TestState> {
        let key = run.state_key.clone().or(run.module.as_ref().map(|module| module.source.clone())).unwrap_or_default();
        if let Some((state, _)) = self.applied.iter().find(|(state, _)| state.key == key) {
            return Ok(state.clone());
        }
        let folder = self.host.new_state_folder()?;
        let store = Arc::new(LocalStore::new(folder.path().join("terraform.tfstate")).with_backup(None));
        Ok(TestState { key, folder: Arc::new(folder), store })
    }

    /// Destroys what the file's runs made. A state that still holds something afterwards is kept, and named.
    async fn clean_up(&mut self) -> Result {
        let mut told = self.reporter.teardown_begins(self.path);
        if self.is_interrupted {
            self.runner = self.host.start_run(self.mocks.clone())?;
        }
        while let Some((state, tested)) = self.applied.pop() {
            self.reporter.output.quote_from(tested.quotable.clone());
            let destroyed = async {
                let (plan, diagnostics) = self
                    .plan(&tested, &state, PlanOptions { mode: PlanMode::Destroy, ..PlanOptions::default() })
                    .await?;
                let plan = diagnostics.into_result(plan)?;
                self.apply(&tested, &state, Arc::new(plan)).await?.diagnostics.into_result(())
            };
            if let Err(mut errors) = destroyed.await {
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
}
