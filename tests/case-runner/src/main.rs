//! Holds hectare to what the peers were recorded doing, with one test for each case. `tests/cases/README.md` has the
//! format of a case.
//!
//! The engine is linked into this program, so no other binary of the product is built or started. The rules of comparison
//! are those of `tests/bin/conform --full`, which makes the recordings: a change to one is a change to both.
//!
//! A test is named after the providers that it needs and its file: `builtin::AREA/NAME`, `real::AREA/NAME`, or
//! `fake::AREA/NAME` for the cases of the test provider.

mod compare;
mod engine;
mod expressions;
mod json;
mod players;
mod steps;

use std::collections::BTreeSet;
use std::fs;
use std::path::{Path, PathBuf};
use std::process::ExitCode;
use std::sync::{Arc, LazyLock};

use libtest_mimic::{Arguments, Failed, Trial};
use regex::Regex;
use walkdir::WalkDir;

use crate::players::{Needs, Players};

#[global_allocator]
static ALLOCATOR: mimalloc::MiMalloc = mimalloc::MiMalloc;

fn main() -> ExitCode {
    if players::is_player() {
        players::serve(judge);
        return ExitCode::SUCCESS;
    }
    let tests = Path::new(env!("CARGO_MANIFEST_DIR")).parent().expect("the crate lies in tests");
    let list = fs::read_to_string(tests.join("cases/not-passing.txt")).expect("the list of cases that do not pass");
    let mut not_passing: BTreeSet<&str> = list.lines().filter(|line| !line.starts_with('#')).collect();
    let players = Arc::new(Players::default());
    let mut trials = Vec::new();
    for (name, path) in cases_in(&tests.join("cases")) {
        let needs = needs_of(&path);
        let expectation = if not_passing.remove(name.as_str()) { Expectation::Fails } else { Expectation::Passes };
        trials.push(trial(&players, needs, &name, path, expectation));
    }
    assert!(not_passing.is_empty(), "tests/cases/not-passing.txt names what is no case: {not_passing:?}");
    for (name, path) in cases_in(&tests.join("provider-cases")) {
        trials.push(trial(&players, Needs::TestProvider, &name, path, Expectation::Passes));
    }
    libtest_mimic::run(&Arguments::from_args(), trials).exit_code()
}

enum Expectation {
    Passes,
    Fails,
}

fn trial(players: &Arc<Players>, needs: Needs, name: &str, case: PathBuf, expectation: Expectation) -> Trial {
    let players = players.clone();
    let name = format!("{needs}::{}", Path::new(name).with_extension("").display());
    Trial::test(name, move || match (expectation, players.play(needs, &case)?.as_slice()) {
        (Expectation::Passes, []) | (Expectation::Fails, [_, ..]) => Ok(()),
        (Expectation::Passes, problems) => Err(Failed::from(problems.join("\n"))),
        (Expectation::Fails, []) => Err("this passes now: take it off tests/cases/not-passing.txt".into()),
    })
}

/// Gives each way in which the engine differs from the recording of a case.
fn judge(case: &Path) -> anyhow::Result<Vec<String>> {
    let recording = fs::read_to_string(case.with_extension("jsonl"))?;
    let recording: Vec<_> = recording.lines().map(json::Json::from_recording).collect();
    if case.extension().is_some_and(|extension| extension == "exprs") {
        expressions::check(&recording)
    } else {
        steps::check(&fs::read_to_string(case)?, recording)
    }
}

/// Each case's path below the folder, and its whole path.
fn cases_in(folder: &Path) -> Vec<(String, PathBuf)> {
    let files = WalkDir::new(folder).sort_by_file_name().into_iter();
    let cases: Vec<_> = files
        .map(|file| file.expect("a readable folder of cases").into_path())
        .filter(|path| path.extension().is_some_and(|extension| extension == "case" || extension == "exprs"))
        .map(|path| (path.strip_prefix(folder).expect("a file of the folder").display().to_string(), path))
        .collect();
    assert!(!cases.is_empty(), "{} holds no case", folder.display());
    cases
}

/// A case that uses a real provider without naming it in one of these ways finds none, and fails.
fn needs_of(case: &Path) -> Needs {
    static REAL_PROVIDER: LazyLock<Regex> = LazyLock::new(|| {
        let names = "archive|aws|cloudinit|external|local|null|random|template|time|tls";
        Regex::new(&format!(
            r#"(?-u)(action|resource|data|ephemeral|provider)"?[:\s{{]+"({names})[_"]|(?i:hashicorp)/({names})"#
        ))
        .unwrap()
    });
    let text = fs::read_to_string(case).expect("a readable case");
    if REAL_PROVIDER.is_match(&text) { Needs::RealProviders } else { Needs::Nothing }
}
