//! `test`: runs each `.tftest.hcl` file against states of its own, and destroys what it made.

mod cast;
mod file;
mod mocks;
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

const SUFFIXES: [&str; 4] = [".tftest.hcl", ".tftest.json", ".tofutest.hcl", ".tofutest.json"];

#[derive(Clone, Copy, PartialEq, Eq, PartialOrd, Ord)]
enum Verdict {
    Pass,
    Skip,
    Fail,
    /// The state may be anything now, so the file's later runs are skipped.
    Error,
}

pub async fn test(context: Context<'_>) -> Outcome<u8> {
    let mut verdicts = Vec::new();
    let mut is_clean = true;
    for path in test_files(context)? {
        let mut session = Session::start(context, &path)?;
        let of_file = session.run_all().await?;
        is_clean &= session.clean_up().await?;
        let worst = of_file.iter().max().copied().unwrap_or(Verdict::Pass);
        context.ui.say(&format!("{path}... {}", worst.word()))?;
        verdicts.extend(of_file);
        if session.is_interrupted {
            break;
        }
    }
    let count = |wanted: &[Verdict]| verdicts.iter().filter(|verdict| wanted.contains(verdict)).count();
    let (passed, failed, skipped) =
        (count(&[Verdict::Pass]), count(&[Verdict::Fail, Verdict::Error]), count(&[Verdict::Skip]));
    let skipped = if skipped > 0 { format!(", {skipped} skipped") } else { String::new() };
    let is_success = failed == 0 && is_clean;
    context.ui.say(&format!(
        "\n{} {passed} passed, {failed} failed{skipped}.",
        if is_success { "Success!" } else { "Failure!" }
    ))?;
    Ok(u8::from(!is_success))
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
            runner,
            mocks,
            results: BTreeMap::new(),
            applied: Vec::new(),
            is_interrupted: false,
        })
    }

    async fn run_all(&mut self) -> Outcome<Vec<Verdict>> {
        let ui = self.context.ui;
        ui.say(&format!("{}... in progress", self.path))?;
        let file = match TestFile::read_alone(self.context, self.path) {
            Ok(file) => file,
            Err(failure) => {
                ui.report(failure.0);
                return Ok(vec![Verdict::Error]);
            }
        };
        let mut verdicts: Vec<Verdict> = Vec::new();
        for (index, run) in file.runs.iter().enumerate() {
            let (verdict, diagnostics) = match verdicts.contains(&Verdict::Error) {
                true => (Verdict::Skip, Diagnostics::default()),
                false => self.run_one(index, run).await.unwrap_or_else(|failure| (Verdict::Error, failure.0)),
            };
            ui.say(&format!("  run {:?}... {}", run.name, verdict.word()))?;
            self.is_interrupted |= diagnostics.iter().any(|diagnostic| diagnostic.summary == "Interrupted");
            ui.report(diagnostics);
            verdicts.push(verdict);
        }
        Ok(verdicts)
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

    /// Whether all is gone. A state that still holds something is kept, and named.
    async fn clean_up(&mut self) -> Outcome<bool> {
        self.context.ui.say(&format!("{}... tearing down", self.path))?;
        if self.is_interrupted {
            self.runner = Runner::start_quietly(self.context, self.mocks.clone())?;
        }
        let mut is_clean = true;
        while let Some((state, cast)) = self.applied.pop() {
            self.context.ui.quote_from(cast.quotable.clone());
            let destroyed = async {
                let (plan, diagnostics) =
                    self.plan(&cast, &state, PlanOptions { mode: PlanMode::Destroy, ..PlanOptions::default() }).await?;
                let plan = diagnostics.into_result(plan)?;
                Outcome::Ok(self.apply(&cast, &state, Arc::new(plan)).await?.1.into_result(())?)
            };
            if let Err(mut failure) = destroyed.await {
                is_clean = false;
                let kept = Arc::into_inner(state.folder)
                    .map(tempfile::TempDir::keep)
                    .unwrap_or_default()
                    .join("terraform.tfstate");
                let detail =
                    format!("Objects that {} made could not be destroyed. They are in {}.", self.path, kept.display());
                failure.0.push(Diagnostic::error("Objects left behind", detail));
                self.context.ui.report(failure.0);
            }
        }
        Ok(is_clean)
    }
}

impl Verdict {
    fn word(self) -> &'static str {
        match self {
            Verdict::Pass => "pass",
            Verdict::Skip => "skip",
            Verdict::Fail | Verdict::Error => "fail",
        }
    }
}
