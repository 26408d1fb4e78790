//! Checks the recording of an `.exprs` file. Each expression becomes the `input` of a `terraform_data`, in a file of its own.

use std::collections::{BTreeSet, HashMap};

use anyhow::Context;

use crate::compare::differences;
use crate::engine::{Folder, Ran};
use crate::json::Json;

const PRELUDE: &str = r#"resource "terraform_data" "later" { input = "later" }
locals {
  unknown = terraform_data.later.id == "" ? "never" : "later"
  secret  = sensitive("hunter2")
}
"#;

/// What each expression came to: its value in the plan and in the state, or `"error"`.
type Results<'a> = HashMap<&'a str, Json>;

pub fn check(recording: &[Json]) -> anyhow::Result<Vec<String>> {
    let is_refused = |row: &Json| row["right"].items() == ["error".into()];
    let valid: Vec<_> = recording.iter().filter(|row| !is_refused(row)).map(source).collect::<Result<_, _>>()?;
    let mut results = evaluate(&valid)?;
    let mut problems = Vec::new();
    for row in recording {
        let source = source(row)?;
        // One error can hide another, so each expression that must be refused is tried alone.
        if !results.contains_key(source) {
            results.extend(evaluate(&[source])?);
        }
        let verdicts: Vec<_> = row["right"].items().iter().map(|right| differences(right, &results[source])).collect();
        if !verdicts.iter().any(Vec::is_empty) {
            problems.push(format!("`{source}` {}", verdicts.first().context("no value is right")?[0]));
        }
    }
    Ok(problems)
}

fn source(row: &Json) -> anyhow::Result<&str> {
    row["expression"].text().context("a row of the recording has no expression")
}

/// Evaluates all of a batch in one run. If that fails, it is split until each failure has its expression.
fn evaluate<'a>(batch: &[&'a str]) -> anyhow::Result<Results<'a>> {
    if batch.is_empty() {
        return Ok(Results::new());
    }
    let failed = match apply(batch)? {
        Ok(results) => return Ok(results),
        Err(failed) => failed,
    };
    let index = |place: &String| place.strip_prefix('e')?.split('.').next()?.parse::<usize>().ok();
    let blamed: BTreeSet<_> = failed.error_places()?.iter().filter_map(index).map(|index| batch[index]).collect();
    let parts = match batch {
        [source] if !blamed.is_empty() && failed.code == 1 => return Ok([(*source, "error".into())].into()),
        [source] => return Ok([(*source, Json::Text(format!("exit {}, no error in place", failed.code)))].into()),
        _ if blamed.is_empty() => batch.chunks(batch.len().div_ceil(2)).map(Vec::from).collect(),
        _ => {
            let rest = batch.iter().copied().filter(|source| !blamed.contains(source)).collect();
            blamed.iter().map(|source| vec![*source]).chain([rest]).collect::<Vec<_>>()
        }
    };
    let mut results = Results::new();
    for part in parts {
        results.extend(evaluate(&part)?);
    }
    Ok(results)
}

/// Gives the results, or the plan or apply that failed.
fn apply<'a>(batch: &[&'a str]) -> anyhow::Result<Result<Results<'a>, Ran>> {
    let folder = Folder::new()?;
    let run = |arguments: &[&str]| folder.run(arguments, &Vec::new());
    folder.write("main.tf", PRELUDE)?;
    for (index, source) in batch.iter().enumerate() {
        let resource = format!("resource \"terraform_data\" \"e{index}\" {{\ninput = {source}\n}}\n");
        folder.write(&format!("e{index}.tf"), &resource)?;
    }
    let planned = run(&["plan", "-json", "-input=false", "-out=case.plan"]);
    if planned.code != 0 {
        return Ok(Err(planned));
    }
    let plan = run(&["show", "-json", "case.plan"]).document()?;
    let applied = run(&["apply", "-json", "case.plan"]);
    if applied.code != 0 {
        return Ok(Err(applied));
    }
    let state = run(&["state", "pull"]).document()?;
    let results = batch.iter().enumerate().map(|(index, source)| Ok((*source, result(&plan, &state, index)?)));
    Ok(Ok(results.collect::<anyhow::Result<_>>()?))
}

fn result(plan: &Json, state: &Json, index: usize) -> anyhow::Result<Json> {
    let name = format!("e{index}");
    let is_it = |resource: &&Json| resource["name"].is_text(&name);
    let planned = plan["resource_changes"].items().iter().find(is_it).context("the plan lacks a resource")?;
    let stored = state["resources"].items().iter().find(is_it).context("the state lacks a resource")?;
    let instance = stored["instances"].items().first().context("a resource has no instance")?;
    let mut result = Json::object([("applied", instance["attributes"].required("input")?.clone())]);
    for key in ["after", "after_unknown", "after_sensitive"] {
        result.set(key, planned["change"].required(key)?["input"].clone());
    }
    Ok(result)
}
