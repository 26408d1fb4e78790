//! Tells how the tests go, as text or as the peers' JSON events, and keeps the results.

use std::collections::BTreeMap;
use std::sync::Arc;
use std::time::{Duration, Instant};

use hectare_lang::Diagnostics;
use hectare_model::{Plan, State};
use hectare_value::Str;
use jiff::Timestamp;
use serde::Serialize;
use serde_json::{Value, json};

use super::file::TestFile;
use crate::commands::Context;
use crate::failure::Outcome;
use crate::json::{self, events};
use crate::project::Project;
use crate::render::{self, Colour};
use crate::ui::{Format, Ui};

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
    /// What its first error says, and all of its diagnostics.
    pub cause: String,
    pub diagnostics: String,
    clock: Instant,
}

/// What a run came to, for `-verbose`.
pub struct Seen {
    pub project: Arc<Project>,
    pub plan: Arc<Plan>,
    pub applied: Option<Arc<State>>,
}

pub struct Reporter<'a> {
    ui: &'a Ui,
    is_verbose: bool,
}

impl<'a> Reporter<'a> {
    pub fn new(context: Context<'a>) -> Reporter<'a> {
        Reporter { ui: context.ui, is_verbose: context.args.is_on("verbose") }
    }

    pub fn found<'f>(&self, files: impl Iterator<Item = (&'f str, Option<&'f TestFile>)>) -> Outcome {
        let names = |file: Option<&'f TestFile>| file.into_iter().flat_map(|file| &file.runs).map(|run| &run.name);
        let files: BTreeMap<_, Vec<_>> = files.map(|(path, file)| (path, names(file).collect())).collect();
        let runs = render::counted(files.values().map(Vec::len).sum(), "run block");
        let message = format!("Found {} and {runs}", render::counted(files.len(), "file"));
        self.event("test_abstract", &message, json!({}), json!(files))
    }

    pub fn file_begins(&self, path: &str) -> Outcome {
        self.of_file(path, "in progress", json!({"path": path, "progress": "starting"}))
    }

    pub fn run_begins(&self, path: &str, name: &str) -> Outcome {
        let body = json!({"path": path, "run": name, "progress": "starting", "elapsed": 0});
        self.event("test_run", &format!("  {name:?}... in progress"), about_run(path, name), body)
    }

    pub fn run_ends(
        &self,
        file: &mut FileReport,
        mut run: RunReport,
        seen: Option<Seen>,
        diagnostics: Diagnostics,
    ) -> Outcome {
        run.took = run.clock.elapsed();
        let first = diagnostics.iter().find(|found| found.is_error());
        run.cause = first.map(|error| format!("{}: {}", error.summary, error.detail)).unwrap_or_default();
        run.diagnostics = self.plain_text(&diagnostics);
        let (about, result) = (about_run(file.path, &run.name), format!("{:?}... {}", run.name, run.verdict.word()));
        let body = json!({"path": file.path, "run": run.name, "progress": "complete", "status": run.verdict});
        file.runs.push(run);
        self.event("test_run", &format!("  {result}"), about.clone(), body)?;
        self.text(&format!("  run {result}"))?;
        seen.filter(|_| self.is_verbose).map_or(Ok(()), |seen| self.show(&seen, about.clone()))?;
        self.diagnose(diagnostics, &about)
    }

    pub fn teardown_begins(&self, path: &str) -> Outcome {
        self.of_file(path, "tearing down", json!({"path": path, "progress": "teardown"}))
    }

    pub fn blame_file(&self, file: &mut FileReport, errors: Diagnostics) -> Outcome {
        file.errors += &self.plain_text(&errors);
        self.diagnose(errors, &json!({"@testfile": file.path}))
    }

    pub fn file_ends(&self, file: &FileReport) -> Outcome {
        let body = json!({"path": file.path, "progress": "complete", "status": file.verdict()});
        self.of_file(file.path, file.verdict().word(), body)
    }

    pub fn conclude(&self, files: &[FileReport]) -> Outcome<Verdict> {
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

    fn show(&self, Seen { project, plan, applied }: &Seen, about: Value) -> Outcome {
        let colour = self.ui.colour;
        match (self.ui.format, applied) {
            (Format::Events, Some(state)) => {
                let document = json::state::document(state, &plan.schemas);
                self.event("test_state", "-verbose flag enabled, printing state", about, document)
            }
            (Format::Events, None) => {
                let document = json::plan::Document { plan, config: &project.config };
                self.event("test_plan", "-verbose flag enabled, printing plan", about, document)
            }
            (_, Some(state)) => self.ui.write(|out| render::state::write(state, &plan.schemas, colour, out)),
            (_, None) => self.ui.write(|out| render::plan::write(plan, colour, out)),
        }
    }

    fn diagnose(&self, diagnostics: Diagnostics, about: &Value) -> Outcome {
        if self.ui.format != Format::Events {
            self.ui.report(diagnostics);
            return Ok(());
        }
        let quotable = self.ui.quotable();
        self.ui.write(|out| {
            diagnostics.iter().try_for_each(|found| events::diagnostic_with(about.clone(), found, &quotable, out))
        })
    }

    fn plain_text(&self, diagnostics: &Diagnostics) -> String {
        let quotable = self.ui.quotable();
        diagnostics.iter().map(|found| render::diagnostic::whole(found, &quotable, Colour::Off)).collect()
    }

    fn of_file(&self, path: &str, news: &str, body: Value) -> Outcome {
        let message = format!("{path}... {news}");
        self.event("test_file", &message, json!({"@testfile": path}), body).and_then(|()| self.text(&message))
    }

    /// Only with `-json`.
    fn event(&self, kind: &'static str, message: &str, about: Value, body: impl Serialize) -> Outcome {
        #[derive(Serialize)]
        struct Fields<T> {
            #[serde(flatten)]
            about: Value,
            #[serde(flatten)]
            body: T,
        }
        let fields = Fields { about, body: events::Under(kind, body) };
        if self.ui.format == Format::Events {
            self.ui.write(|out| events::event(kind, message, fields, out))
        } else {
            Ok(())
        }
    }

    /// Only without `-json`.
    fn text(&self, line: &str) -> Outcome {
        if self.ui.format == Format::Events { Ok(()) } else { self.ui.say(line) }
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
    /// Of a run that is skipped, until it says otherwise.
    pub fn new(name: &Str) -> RunReport {
        let (took, cause, diagnostics) = Default::default();
        let (began, clock) = (Timestamp::now(), Instant::now());
        RunReport { name: name.clone(), verdict: Verdict::Skip, began, took, cause, diagnostics, clock }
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
