//! Tells how the tests go, as text or as the peers' JSON events, and keeps the results.

use std::collections::BTreeMap;
use std::sync::Arc;
use std::time::{Duration, Instant};

use hectare_config::Config;
use hectare_json::{self as json, events};
use hectare_lang::Diagnostics;
use hectare_model::{Plan, State};
use hectare_render::{self as render, Colour};
use hectare_value::Str;
use jiff::Timestamp;
use serde::Serialize;
use serde_json::{Value, json};

use crate::file::TestFile;
use crate::host::{Result, TestOutput};

#[derive(Clone, Copy, PartialEq, Eq, PartialOrd, Ord, Serialize)]
#[serde(rename_all = "lowercase")]
pub enum Verdict {
    Skip,
    Pass,
    Fail,
    /// The state may be anything now, so the file's later runs are skipped.
    Error,
}

#[derive(Default)]
pub struct FileReport<'a> {
    pub path: &'a str,
    pub runs: Vec<RunReport>,
    /// Errors of no run: the file cannot be read, or objects were left behind.
    pub errors: String,
}

pub struct RunReport {
    pub name: Str,
    pub verdict: Verdict,
    pub began: Timestamp,
    pub took: Duration,
    /// What the run's first error says.
    pub cause: String,
    /// All of the run's diagnostics, as text.
    pub diagnostics: String,
    clock: Instant,
}

/// The plan of a run and the state that it left, for a verbose report.
pub struct RunDetails {
    pub config: Arc<Config>,
    pub plan: Arc<Plan>,
    pub applied: Option<Arc<State>>,
}

#[derive(Clone, Copy, PartialEq, Eq)]
pub enum ReportFormat {
    Text(Colour),
    /// One JSON event a line.
    Events,
}

pub struct Reporter<'a> {
    pub output: &'a dyn TestOutput,
    pub format: ReportFormat,
    /// Each run's plan is shown, or the state that it leaves.
    pub is_verbose: bool,
}

impl Reporter<'_> {
    pub(crate) fn found<'f>(&self, files: impl Iterator<Item = (&'f str, Option<&'f TestFile>)>) -> Result {
        let names = |file: Option<&'f TestFile>| file.into_iter().flat_map(|file| &file.runs).map(|run| &run.name);
        let files: BTreeMap<_, Vec<_>> = files.map(|(path, file)| (path, names(file).collect())).collect();
        let runs = render::counted(files.values().map(Vec::len).sum(), "run block");
        let message = format!("Found {} and {runs}", render::counted(files.len(), "file"));
        self.event("test_abstract", &message, json!({}), json!(files))
    }

    pub(crate) fn file_begins(&self, path: &str) -> Result {
        self.of_file(path, "in progress", json!({"path": path, "progress": "starting"}))
    }

    pub(crate) fn run_begins(&self, path: &str, name: &str) -> Result {
        let body = json!({"path": path, "run": name, "progress": "starting", "elapsed": 0});
        self.event("test_run", &format!("  {name:?}... in progress"), about_run(path, name), body)
    }

    pub(crate) fn run_ends(
        &self,
        file: &mut FileReport,
        mut run: RunReport,
        details: Option<RunDetails>,
        diagnostics: Diagnostics,
    ) -> Result {
        let first = diagnostics.iter().find(|found| found.is_error());
        run.cause = first.map(|error| format!("{}: {}", error.summary, error.detail)).unwrap_or_default();
        run.diagnostics = self.plain_text(&diagnostics);
        let about = about_run(file.path, &run.name);
        let result = format!("{:?}... {}", run.name, run.verdict.word());
        let body = json!({"path": file.path, "run": run.name, "progress": "complete", "status": run.verdict});
        file.runs.push(run);
        self.event("test_run", &format!("  {result}"), about.clone(), body)?;
        self.text(&format!("  run {result}"))?;
        details.filter(|_| self.is_verbose).map_or(Ok(()), |details| self.show(&details, about.clone()))?;
        self.diagnose(diagnostics, &about)
    }

    pub(crate) fn teardown_begins(&self, path: &str) -> Result {
        self.of_file(path, "tearing down", json!({"path": path, "progress": "teardown"}))
    }

    pub(crate) fn add_file_errors(&self, file: &mut FileReport, errors: Diagnostics) -> Result {
        file.errors += &self.plain_text(&errors);
        self.diagnose(errors, &json!({"@testfile": file.path}))
    }

    pub(crate) fn file_ends(&self, file: &FileReport) -> Result {
        let body = json!({"path": file.path, "progress": "complete", "status": file.verdict()});
        self.of_file(file.path, file.verdict().word(), body)
    }

    pub fn conclude(&self, files: &[FileReport]) -> Result<Verdict> {
        let [passed, failed, errored, skipped] = [Verdict::Pass, Verdict::Fail, Verdict::Error, Verdict::Skip]
            .map(|verdict| files.iter().map(|file| file.count(verdict)).sum::<usize>());
        let verdict = files.iter().map(FileReport::verdict).max().unwrap_or(Verdict::Pass);
        let opening = if verdict == Verdict::Pass { "Success!" } else { "Failure!" };
        let ending = if skipped > 0 { format!(", {skipped} skipped") } else { String::new() };
        let message = format!("{opening} {passed} passed, {} failed{ending}.", failed + errored);
        let body =
            json!({"status": verdict, "passed": passed, "failed": failed, "errored": errored, "skipped": skipped});
        self.event("test_summary", &message, json!({}), body)?;
        self.text(&format!("\n{message}")).map(|()| verdict)
    }

    fn show(&self, RunDetails { config, plan, applied }: &RunDetails, about: Value) -> Result {
        match (self.format, applied) {
            (ReportFormat::Events, Some(state)) => {
                let document = json::state::document(state, &plan.schemas);
                self.event("test_state", "-verbose flag enabled, printing state", about, document)
            }
            (ReportFormat::Events, None) => {
                let document = json::plan::Document { plan, config };
                self.event("test_plan", "-verbose flag enabled, printing plan", about, document)
            }
            (ReportFormat::Text(colour), Some(state)) => {
                self.output.write(&|out| render::state::write(state, &plan.schemas, colour, out))
            }
            (ReportFormat::Text(colour), None) => self.output.write(&|out| render::plan::write(plan, colour, out)),
        }
    }

    fn diagnose(&self, diagnostics: Diagnostics, about: &Value) -> Result {
        if self.format != ReportFormat::Events {
            self.output.report(diagnostics);
            return Ok(());
        }
        let quotable = self.output.quotable();
        self.output.write(&|out| {
            diagnostics.iter().try_for_each(|found| events::diagnostic_with(about.clone(), found, &quotable, out))
        })
    }

    fn plain_text(&self, diagnostics: &Diagnostics) -> String {
        let quotable = self.output.quotable();
        diagnostics.iter().map(|found| render::diagnostic::whole(found, &quotable, Colour::Off)).collect()
    }

    fn of_file(&self, path: &str, news: &str, body: Value) -> Result {
        let message = format!("{path}... {news}");
        self.event("test_file", &message, json!({"@testfile": path}), body).and_then(|()| self.text(&message))
    }

    /// Writes an event, unless the report is text.
    fn event(&self, kind: &'static str, message: &str, about: Value, body: impl Serialize) -> Result {
        #[derive(Serialize)]
        struct Fields<T> {
            #[serde(flatten)]
            about: Value,
            #[serde(flatten)]
            body: T,
        }
        let fields = Fields { about, body: events::Under(kind, body) };
        if self.format == ReportFormat::Events {
            self.output.write(&|out| events::event(kind, message, &fields, out))
        } else {
            Ok(())
        }
    }

    /// Writes a line, if the report is text.
    fn text(&self, line: &str) -> Result {
        if self.format == ReportFormat::Events { Ok(()) } else { self.output.write(&|out| writeln!(out, "{line}")) }
    }
}

fn about_run(path: &str, name: &str) -> Value {
    json!({"@testfile": path, "@testrun": name})
}

impl FileReport<'_> {
    pub fn verdict(&self) -> Verdict {
        let own = if self.errors.is_empty() { Verdict::Pass } else { Verdict::Error };
        self.runs.iter().map(|run| run.verdict).fold(own, Verdict::max)
    }

    pub fn count(&self, verdict: Verdict) -> usize {
        self.runs.iter().filter(|run| run.verdict == verdict).count()
    }
}

impl RunReport {
    /// The report of a run that starts now. Its verdict is `Skip` until one is set.
    pub(crate) fn new(name: &Str) -> RunReport {
        RunReport {
            name: name.clone(),
            verdict: Verdict::Skip,
            began: Timestamp::now(),
            took: Duration::ZERO,
            cause: String::new(),
            diagnostics: String::new(),
            clock: Instant::now(),
        }
    }

    pub(crate) fn ended(self, verdict: Verdict) -> RunReport {
        RunReport { verdict, took: self.clock.elapsed(), ..self }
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
