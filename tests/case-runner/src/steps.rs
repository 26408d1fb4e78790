//! Plays a `.case` file: writes its files, runs its steps, and compares what each step shows with the recording.

use std::collections::HashMap;
use std::fs;
use std::sync::LazyLock;

use anyhow::{Context, bail, ensure};
use regex::{Captures, Regex};

use crate::compare::{ANY, MAYBE, differences, unordered};
use crate::engine::{Folder, Ran, Variables};
use crate::json::Json;

/// The parts of `show -json` that say what a plan will do, and those that only describe it.
const DECISIONS: [&str; 5] = ["resource_changes", "resource_drift", "output_changes", "checks", "deferred_changes"];
const REPORTS: [&str; 5] = ["variables", "planned_values", "prior_state", "configuration", "relevant_attributes"];
const STATE: [&str; 3] = ["resources", "outputs", "check_results"];
/// The flags of a plan that its apply is given again.
const REPEATED_FLAGS: [&str; 3] = ["-parallelism=", "-var=", "-allow-deferral"];

const ID_PATTERN: &str = "[0-9a-f]{8}(-[0-9a-f]{4}){3}-[0-9a-f]{12}|[0-9]{14,19}";
static GENERATED_ID: LazyLock<Regex> = LazyLock::new(|| regex(ID_PATTERN));
static WHOLE_GENERATED_ID: LazyLock<Regex> = LazyLock::new(|| regex(&format!("^({ID_PATTERN})$")));
static LINE_OF_DIFF: LazyLock<Regex> = LazyLock::new(|| regex(r"^(( +|[-+/<=]+ )\S|Plan:)"));
/// What differs between engines or between runs, and what stands for it in a recording.
static INCIDENTAL: LazyLock<[(Regex, &str); 4]> = LazyLock::new(|| {
    [
        (regex(r"registry\.(terraform\.io|opentofu\.org)"), "registry"),
        (regex("deposed object [0-9a-f]{8}"), "deposed object"),
        (regex(r"(?-u)\b(Terraform|OpenTofu|[Hh]ectare)\b"), "Engine"),
        (regex(r#""terraform_version": "[^"]*""#), r#""terraform_version": """#),
    ]
});

/// Gives the problems of the first step that has any.
pub fn check(case: &str, recording: Vec<Json>) -> anyhow::Result<Vec<String>> {
    let seen = play(case)?;
    ensure!(seen.len() == recording.len(), "the case has {} steps, and its recording {}", seen.len(), recording.len());
    for (mut wanted, found) in recording.into_iter().zip(seen) {
        // One peer's report has details that the other's lacks.
        if case.contains("\nonly: ") {
            wanted.set("full", MAYBE.into());
        }
        let step = wanted["step"].text().unwrap_or_default().to_owned();
        let problems = check_step(wanted, found);
        if !problems.is_empty() {
            return Ok(problems.iter().map(|problem| format!("`{step}` {problem}")).collect());
        }
    }
    Ok(Vec::new())
}

fn check_step(mut wanted: Json, mut found: Json) -> Vec<String> {
    let wanted_places = wanted.take("errors");
    let found_places = found.take("errors");
    // The peers cannot pull a state beside a broken module.
    if wanted["exit"] == 1.into() && wanted["state"]["resources"].is_empty() {
        wanted.set("state", ANY.into());
    }
    let mut problems = differences(&wanted, &found);
    if !wanted_places.is_empty() && !wanted_places.items().iter().any(|place| found_places.items().contains(place)) {
        problems.push(format!("wanted an error at one of {wanted_places}, found {found_places}"));
    }
    problems
}

/// Gives what each step showed.
fn play(case: &str) -> anyhow::Result<Vec<Json>> {
    let mut play = Play { folder: Folder::new()?, ids: HashMap::new(), is_initialised: false, printed: String::new() };
    let mut seen = Vec::new();
    let is_head = |line: &str| line.strip_prefix("==").or(line.strip_prefix('$')).is_some_and(starts_with_blank);
    let mut lines = case.split_inclusive('\n').peekable();
    while let Some(head) = lines.next() {
        let body: String = std::iter::from_fn(|| lines.next_if(|line| !is_head(line))).collect();
        if let Some(name) = head.strip_prefix("== ") {
            play.folder.write(name.trim(), &body)?;
            play.is_initialised = false;
        } else if let Some(step) = head.trim_end_matches('\n').strip_prefix("$ ") {
            let mut shown = play.step(step).with_context(|| format!("`{step}`"))?;
            shown.set("step", step.into());
            seen.push(shown);
        }
    }
    Ok(seen)
}

/// One pass through a case's steps, in a folder of its own.
struct Play {
    folder: Folder,
    /// The name in the recording of each id that a provider has generated.
    ids: HashMap<String, String>,
    is_initialised: bool,
    /// All that the last step printed.
    printed: String,
}

impl Play {
    fn step(&mut self, line: &str) -> anyhow::Result<Json> {
        let words = shlex::split(line).context("its quotes do not match")?;
        let assignments = words.iter().map_while(|word| word.split_once('='));
        let variables: Variables = assignments.map(|(name, value)| (name.into(), value.into())).collect();
        let words: Vec<&str> = words[variables.len()..].iter().map(String::as_str).collect();
        match words[..] {
            ["rm", name] => {
                fs::remove_file(self.folder.path.join(name))?;
                Ok(Json::object([]))
            }
            ["cat", name] => {
                let path = self.folder.path.join(name);
                let file = if path.exists() { Json::Text(fs::read_to_string(path)?) } else { Json::Null };
                self.stable(&Json::object([("file", file)]))
            }
            [verb @ ("says" | "hides"), ref text @ ..] => {
                let is_said = self.printed.split_whitespace().collect::<Vec<_>>().join(" ").contains(&text.join(" "));
                Ok(Json::object([("holds", Json::Bool(is_said == (verb == "says")))]))
            }
            [verb, ref arguments @ ..] => self.command(verb, arguments, &variables),
            [] => bail!("it has no verb"),
        }
    }

    fn command(&mut self, verb: &str, arguments: &[&str], variables: &Variables) -> anyhow::Result<Json> {
        if !std::mem::replace(&mut self.is_initialised, true) {
            // A module that is broken fails again in the step itself.
            self.folder.run(&["init", "-input=false"], variables);
        }
        let mut seen = match verb {
            "plan" => self.plan(arguments, variables)?,
            "apply" => self.apply(arguments, variables)?,
            "run" | "print" => {
                let ran = self.folder.run(arguments, variables);
                self.printed = ran.printed();
                let mut seen = Json::object([("exit", ran.code.into())]);
                if verb == "print" {
                    let is_json = arguments.contains(&"-json");
                    seen.set(
                        "stdout",
                        if is_json { unordered(ran.document()?) } else { Json::lines(ran.stdout.lines()) },
                    );
                }
                seen
            }
            _ => bail!("there is no such step"),
        };
        let pulled = self.folder.run(&["state", "pull"], variables);
        let state = if pulled.stdout.starts_with('{') { unordered(pulled.document()?) } else { Json::Null };
        seen.set("state", members(&state, &STATE));
        self.stable(&seen)
    }

    fn plan(&mut self, arguments: &[&str], variables: &Variables) -> anyhow::Result<Json> {
        let planned =
            self.folder.run(&[&["plan", "-json", "-input=false", "-out=case.plan"], arguments].concat(), variables);
        self.printed = planned.printed();
        let mut seen = Json::object([("exit", planned.code.into()), ("errors", errors(&planned)?)]);
        if planned.code == 0 {
            let plan = unordered(self.folder.run(&["show", "-json", "case.plan"], variables).document()?);
            let text = self.folder.run(&["show", "-no-color", "case.plan"], variables).stdout;
            self.printed += &text;
            let mut full = members(&plan, &REPORTS);
            full.set("text", Json::lines(text.lines().filter(|line| LINE_OF_DIFF.is_match(line)).map(str::trim_end)));
            seen.set("plan", members(&plan, &DECISIONS));
            seen.set("full", full);
        }
        Ok(seen)
    }

    fn apply(&mut self, arguments: &[&str], variables: &Variables) -> anyhow::Result<Json> {
        let mut seen = self.plan(arguments, variables)?;
        if seen["exit"] == 0.into() {
            let mut command = vec!["apply", "-json"];
            command.extend(arguments.iter().filter(|word| REPEATED_FLAGS.iter().any(|flag| word.starts_with(flag))));
            command.push("case.plan");
            let applied = self.folder.run(&command, variables);
            self.printed += &applied.printed();
            seen.set("apply_exit", applied.code.into());
            seen.set("errors", errors(&applied)?);
        }
        Ok(seen)
    }

    /// Replaces what differs from run to run. Generated ids are numbered in the order of their appearance, so that a kept
    /// object differs from a new one.
    fn stable(&mut self, seen: &Json) -> anyhow::Result<Json> {
        for resource in seen["state"]["resources"].items() {
            let ids = resource.required("instances")?.items().iter().filter_map(|it| it["attributes"]["id"].text());
            for id in ids.filter(|id| WHOLE_GENERATED_ID.is_match(id)) {
                let name = format!("<id{}>", self.ids.len() + 1);
                self.ids.entry(id.into()).or_insert(name);
            }
        }
        let mut text = seen.to_string().replace(&*self.folder.path.to_string_lossy(), "<dir>");
        for (pattern, stand_in) in &*INCIDENTAL {
            text = pattern.replace_all(&text, *stand_in).into_owned();
        }
        let name = |id: &Captures| self.ids.get(&id[0]).map_or(&id[0], String::as_str).to_owned();
        Ok(Json::from_recording(&GENERATED_ID.replace_all(&text, name)))
    }
}

/// These members of a document, with null for each that is missing or empty.
fn members(document: &Json, keys: &[&str]) -> Json {
    let member = |key: &str| Some(&document[key]).filter(|value| !value.is_empty()).cloned().unwrap_or_default();
    Json::object(keys.iter().map(|key| (*key, member(key))))
}

fn errors(ran: &Ran) -> anyhow::Result<Json> {
    Ok(Json::lines(ran.error_places()?.iter().map(String::as_str)))
}

fn starts_with_blank(text: &str) -> bool {
    text.starts_with(char::is_whitespace)
}

fn regex(pattern: &str) -> Regex {
    Regex::new(pattern).expect("a valid pattern")
}
