//! Holds expressions to what the peers were recorded to do, at plan time and once applied, with no engine around them.

use std::cell::Cell;
use std::time::{Duration, SystemTime};
use std::{fs, io};

use hectare_lang::functions::{FileKind, Host, Pattern, Phase};
use hectare_lang::{BodyReader, Diagnostic, FileId, Scope, Traversal, evaluate, parse_file};
use hectare_value::{Marks, Type, Value, json};
use serde_json::Value as Json;

#[test]
fn every_recorded_expression_gives_what_a_peer_gave() {
    let folder = concat!(env!("CARGO_MANIFEST_DIR"), "/../../tests/cases/expressions");
    let cases = fs::read_dir(folder).unwrap().map(|entry| entry.unwrap().path());
    let recordings = cases.filter(|path| path.extension().is_some_and(|end| end == "exprs"));
    let text: String = recordings.map(|path| fs::read_to_string(path.with_extension("jsonl")).unwrap()).collect();
    let problems: Vec<_> = text.lines().filter_map(problem_with).collect();
    assert!(text.lines().count() > 1500);
    assert!(problems.is_empty(), "{} differ:\n{}", problems.len(), problems.join("\n"));
}

fn problem_with(line: &str) -> Option<String> {
    // serde_json would round the numbers.
    let row = json::decode_implied(line.as_bytes()).unwrap();
    let source = serde_json::from_str::<Json>(line).unwrap()["expression"].as_str().unwrap().to_owned();
    let right = row.get("right").unwrap().children();
    let found = observe(&source).unwrap_or_else(|| "error".into());
    let show = |value: &Value| json::encode_plain(value).unwrap();
    let is_right = right.iter().any(|right| comparable(right) == comparable(&found));
    (!is_right).then(|| {
        format!("{source}\n  peers: {}\n  found: {}", right.iter().map(show).collect::<String>(), show(&found))
    })
}

/// The parts of a recording, with the masks reduced to where they are true.
fn comparable(outcome: &Value) -> (Option<&Value>, Vec<String>, Vec<String>, Option<&Value>) {
    let true_paths = |name| {
        let mark_true = &mut |part: Value| if part == true.into() { part.with_marks(Marks::SENSITIVE) } else { part };
        let paths = outcome.get(name).map(|mask| mask.transform(mark_true).marked_paths(Marks::SENSITIVE));
        paths.iter().flatten().map(ToString::to_string).collect()
    };
    (outcome.get("after"), true_paths("after_unknown"), true_paths("after_sensitive"), outcome.get("applied"))
}

/// What a plan and a state would show of the expression as a resource's argument; `None` if it is refused.
fn observe(source: &str) -> Option<Value> {
    let (body, mistakes) = parse_file(&format!("input = {source}\n"), FileId(0));
    let expr = BodyReader::new(&body).attribute("input").filter(|_| mistakes.is_empty())?.expr.clone();
    let timestamp = SystemTime::UNIX_EPOCH + Duration::from_secs(1_800_000_000);
    let [planning, applying] =
        [Phase::Plan { timestamp }, Phase::Apply { timestamp }].map(|phase| Run { phase, random: Cell::new(0) });
    // The engine refuses an undeclared name even where it would not be evaluated.
    let mut all_declared = true;
    expr.traversals(&mut |traversal| all_declared &= planning.resolve(traversal).is_ok());
    let planned = evaluate(&expr, &planning).ok().filter(|_| all_declared)?;
    let applied = evaluate(&expr, &applying).ok()?;
    let stored = json::encode(&applied.unmark_deep(), &Type::Dynamic).ok()?;
    let reread = |text: String| json::decode_implied(text.as_bytes()).unwrap();
    Some(Value::object([
        ("after".into(), reread(json::encode_plain(&known_parts(&planned.unmark_deep())).ok()?)),
        ("after_unknown".into(), mask(&planned.unmark_deep(), |part| !part.is_known())),
        ("after_sensitive".into(), mask(&planned, |part| part.marks().contains(Marks::SENSITIVE))),
        ("applied".into(), reread(stored)),
    ]))
}

/// A plan leaves out an unknown attribute, and shows an unknown element as null.
fn known_parts(value: &Value) -> Value {
    match (value.as_entries(), value.as_seq()) {
        (Some(entries), _) => {
            let known = entries.iter().filter(|(_, part)| part.is_known());
            Value::object(known.map(|(key, part)| (key.clone(), known_parts(part))))
        }
        (_, Some(elements)) => Value::tuple(elements.iter().map(known_parts).collect()),
        _ => value.unknown_as_null(),
    }
}

fn mask(value: &Value, holds: fn(&Value) -> bool) -> Value {
    match value.as_entries() {
        _ if holds(value) => true.into(),
        Some(entries) => Value::object(entries.iter().map(|(key, part)| (key.clone(), mask(part, holds)))),
        None => Value::tuple(value.children().iter().map(|part| mask(part, holds)).collect()),
    }
}

/// The names that the recorded expressions may use.
struct Run {
    phase: Phase,
    random: Cell<u8>,
}

impl Scope for Run {
    fn resolve(&self, traversal: &Traversal) -> Result<(Value, usize), Diagnostic> {
        let is_applying = matches!(self.phase, Phase::Apply { .. });
        let once_applied = |unknown: Value| if is_applying { "later".into() } else { unknown };
        let value = match (traversal.root.as_str(), traversal.attr(0).map(|name| name.as_str())) {
            ("local", Some("unknown")) => once_applied(Value::unknown_not_null(Type::String)),
            ("local", Some("secret")) => Value::from("hunter2").with_marks(Marks::SENSITIVE),
            ("terraform_data", Some("later")) => {
                let id = ("id".into(), once_applied(Value::unknown_not_null(Type::String)));
                let output = ("output".into(), once_applied(Value::unknown(Type::String)));
                Value::object([id, output, ("input".into(), "later".into())])
            }
            ("terraform", Some("applying")) => Value::from(is_applying).with_marks(Marks::EPHEMERAL),
            ("terraform", Some("workspace")) => "default".into(),
            ("path", Some("cwd")) => self.cwd().into(),
            ("path", Some("module" | "root")) => ".".into(),
            _ => return Err(Diagnostic::error("Undeclared", "")),
        };
        Ok((value, 1))
    }

    fn host(&self) -> &dyn Host {
        self
    }
}

impl Host for Run {
    fn read_file(&self, _path: &str) -> io::Result<Vec<u8>> {
        Err(io::ErrorKind::NotFound.into())
    }

    fn file_kind(&self, _path: &str) -> io::Result<FileKind> {
        Err(io::ErrorKind::NotFound.into())
    }

    fn list_files(&self, _directory: &str, _: &Pattern) -> io::Result<Vec<String>> {
        Err(io::ErrorKind::NotFound.into())
    }

    fn cwd(&self) -> &str {
        "/project"
    }

    fn home(&self) -> Option<&str> {
        Some("/home/user")
    }

    fn now(&self) -> SystemTime {
        SystemTime::UNIX_EPOCH + Duration::from_secs(1_800_000_001)
    }

    fn fill_random(&self, bytes: &mut [u8]) {
        bytes.fill(self.random.replace(self.random.get().wrapping_add(1)));
    }

    fn phase(&self) -> Phase {
        self.phase
    }
}
