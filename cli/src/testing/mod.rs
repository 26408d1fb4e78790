//! `test`: runs each `.tftest.hcl` file against states of its own, and destroys what it made.

mod cast;
mod file;
mod junit;
mod mocks;
mod report;
mod step;

use std::collections::BTreeMap;
use std::fs;
use std::path::Path;
use std::sync::Arc;

use hectare_lang::{Diagnostic, Diagnostics};
use hectare_model::{PlanMode, PlanOptions};
use hectare_store::{LocalStore, Store};
use hectare_value::{Str, Value};

use crate::commands::Context;
use crate::engine::Runner;
use crate::failure::{Outcome, cannot};
use cast::Cast;
use file::{RunBlock, TestFile};
use mocks::Mocks;
use report::{FileReport, Reporter, RunReport, Verdict};

const SUFFIXES: [&str; 4] = [".tftest.hcl", ".tftest.json", ".tofutest.hcl", ".tofutest.json"];

pub async fn test(context: Context<'_>) -> Outcome<u8> {
    let paths = test_files(context)?;
    let files: Vec<_> = paths.iter().map(|path| (path.as_str(), TestFile::read_alone(path))).collect();
    let reporter = Reporter::new(context);
    reporter.found(files.iter().map(|(path, (file, _))| (*path, file.as_ref().ok())))?;
    let mut reports = Vec::new();
    for (path, (file, quotable)) in files {
        reporter.file_begins(path)?;
        context.ui.quote_from(quotable);
        let mut session = Session::start(context, path)?;
        let ran = match file {
            Ok(file) => session.run_all(&file).await,
            Err(failure) => session.reporter.blame_file(&mut session.report, failure.0),
        };
        // Even if nobody reads our output any more.
        session.clean_up().await.and(ran)?;
        reporter.file_ends(&session.report)?;
        reports.push(session.report);
        if session.is_interrupted {
            break;
        }
    }
    if let Some(path) = context.args.value("junit-xml") {
        junit::write(&reports, path).map_err(|error| cannot("write", path, error))?;
    }
    reporter.conclude(&reports).map(|verdict| u8::from(verdict >= Verdict::Fail))
}

fn test_files(context: Context) -> Outcome<Vec<String>> {
    let mut paths = Vec::new();
    for folder in
        [".", context.args.value("test-directory").unwrap_or("tests")].into_iter().filter(|it| Path::new(it).is_dir())
    {
        for entry in fs::read_dir(folder).map_err(|error| cannot("list", folder, error))?.flatten() {
            paths.push(entry.path().to_string_lossy().trim_start_matches("./").to_owned());
        }
    }
    let is_shadowed =
        |path: &str| path.contains(".tftest.") && Path::new(&path.replace(".tftest.", ".tofutest.")).exists();
    paths.retain(|path| SUFFIXES.iter().any(|suffix| path.ends_with(suffix)) && !is_shadowed(path));
    paths.sort();
    paths.dedup();
    let chosen: Vec<&str> = context.args.values("filter").map(|path| path.trim_start_matches("./")).collect();
    let unknown = chosen.iter().filter(|chosen| !paths.iter().any(|path| path == *chosen));
    context.ui.report(
        unknown
            .map(|path| Diagnostic::warning("Unknown test file", format!("There is no test file {path}.")))
            .collect(),
    );
    paths.retain(|path| chosen.is_empty() || chosen.contains(&path.as_str()));
    Ok(paths)
}

/// One test file at work.
struct Session<'a> {
    context: Context<'a>,
    path: &'a str,
    reporter: Reporter<'a>,
    report: FileReport<'a>,
    runner: Runner,
    mocks: Arc<Mocks>,
    /// The outputs of each run so far.
    results: BTreeMap<Str, Value>,
    /// Each state that was applied to, the latest last, with what is needed to destroy it.
    applied: Vec<(TestState, Cast)>,
    is_interrupted: bool,
}

/// On disk and journalled, so that a test which is killed loses track of nothing.
#[derive(Clone)]
struct TestState {
    key: String,
    folder: Arc<tempfile::TempDir>,
    store: Arc<dyn Store>,
}

impl<'a> Session<'a> {
    fn start(context: Context<'a>, path: &'a str) -> Outcome<Session<'a>> {
        let mocks = Arc::<Mocks>::default();
        let runner = Runner::start_quietly(context, mocks.clone())?;
        Ok(Session {
            context,
            path,
            reporter: Reporter::new(context),
            report: FileReport { path, ..FileReport::default() },
            runner,
            mocks,
            results: BTreeMap::new(),
            applied: Vec::new(),
            is_interrupted: false,
        })
    }

    async fn run_all(&mut self, file: &TestFile) -> Outcome {
        for (index, run) in file.runs.iter().enumerate() {
            let (mut report, mut seen, mut diagnostics) = (RunReport::new(&run.name), None, Diagnostics::default());
            if self.report.verdict() != Verdict::Error {
                self.reporter.run_begins(self.path, &run.name)?;
                let outcome = self.run_one(index, run, &mut seen).await;
                (report.verdict, diagnostics) = outcome.unwrap_or_else(|failure| (Verdict::Error, failure.0));
            }
            self.is_interrupted |= diagnostics.iter().any(|diagnostic| diagnostic.summary == "Interrupted");
            self.reporter.run_ends(&mut self.report, report, seen, diagnostics)?;
        }
        Ok(())
    }

    fn state_for(&self, run: &RunBlock) -> Outcome<TestState> {
        let key = run.state_key.clone().or(run.module.as_ref().map(|module| module.source.clone())).unwrap_or_default();
        if let Some((state, _)) = self.applied.iter().find(|(state, _)| state.key == key) {
            return Ok(state.clone());
        }
        let parent = &self.context.workdir.data;
        let made =
            fs::create_dir_all(parent).and_then(|()| tempfile::Builder::new().prefix("test-state-").tempdir_in(parent));
        let folder = made.map_err(|error| cannot("write in", parent, error))?;
        let store = Arc::new(LocalStore::new(folder.path().join("terraform.tfstate")).with_backup(None));
        Ok(TestState { key, folder: Arc::new(folder), store })
    }

    /// A state that still holds something afterwards is kept, and named.
    async fn clean_up(&mut self) -> Outcome {
        let mut told = self.reporter.teardown_begins(self.path);
        if self.is_interrupted {
            self.runner = Runner::start_quietly(self.context, self.mocks.clone())?;
        }
        while let Some((state, cast)) = self.applied.pop() {
            self.context.ui.quote_from(cast.quotable.clone());
            let destroyed = async {
                let (plan, diagnostics) =
                    self.plan(&cast, &state, PlanOptions { mode: PlanMode::Destroy, ..PlanOptions::default() }).await?;
                let plan = diagnostics.into_result(plan)?;
                Outcome::Ok(self.apply(&cast, &state, Arc::new(plan)).await?.1.into_result(())?)
            };
            if let Err(mut failure) = destroyed.await {
                let kept = Arc::into_inner(state.folder)
                    .map(tempfile::TempDir::keep)
                    .unwrap_or_default()
                    .join("terraform.tfstate");
                let detail =
                    format!("Objects that {} made could not be destroyed. They are in {}.", self.path, kept.display());
                failure.0.push(Diagnostic::error("Objects left behind", detail));
                told = told.and(self.reporter.blame_file(&mut self.report, failure.0));
            }
        }
        told
    }
}
