//! `-recursive`: one plan and one apply for many roots.

mod cluster;
mod finding;
mod generated;
mod order;
mod plans;
mod since;

use hectare_tests::{Folder, Ran};
use serde_json::Value;

const APPLY: [&str; 3] = ["apply", "-recursive", "-auto-approve"];
const IS_SETTLED: [&str; 3] = ["plan", "-recursive", "-detailed-exitcode"];
const BACKEND: &str = "terraform {\n  backend \"local\" {}\n}\n";

fn estate() -> Folder {
    Folder::with_main("")
}

/// Writes a root with a local state. In `body`, `local.NAME` is the outputs of each root that it `reads`.
fn write_root(folder: &Folder, name: &str, reads: &[&str], body: &str) {
    let read = |other: &&str| {
        format!(
            r#"data "terraform_remote_state" "{other}" {{
                 backend = "local"
                 config  = {{ path = "../{other}/terraform.tfstate" }}
               }}
               locals {{ {other} = data.terraform_remote_state.{other}.outputs }}
            "#
        )
    };
    folder.write(
        &format!("{name}/main.tf"),
        &format!("{BACKEND}{}\n{body}\n", String::from_iter(reads.iter().map(read))),
    );
}

/// One object, which `value` replaces, with its id and its value as outputs.
fn object(value: &str) -> String {
    format!(
        r#"resource "terraform_data" "it" {{
             input            = {value}
             triggers_replace = {value}
           }}
           output "id" {{ value = terraform_data.it.id }}
           output "value" {{ value = terraform_data.it.output }}
        "#
    )
}

/// `app` reads `db`, which reads `net`. `other` reads none.
fn chain() -> Folder {
    chain_in(estate())
}

fn chain_in(folder: Folder) -> Folder {
    write_root(&folder, "net", &[], &object("1"));
    write_root(&folder, "db", &["net"], &object("local.net.value"));
    write_root(&folder, "app", &["db"], &object("local.db.value"));
    write_root(&folder, "other", &[], &object("1"));
    folder
}

fn output(folder: &Folder, root: &str, name: &str) -> Value {
    serde_json::from_str(&in_root(folder, root, &["output", "-json", name])).unwrap()
}

/// Runs a command in one root. On a cluster, that has the name which `-recursive` gives it.
fn in_root(folder: &Folder, root: &str, arguments: &[&str]) -> String {
    let mut command = folder.command(&[&[format!("-chdir={root}").as_str()], arguments].concat());
    if let Some((name, prefix)) = folder.environment.iter().find(|(name, _)| *name == "HECTARE_STATE") {
        command.env(name, format!("{prefix}/{root}"));
    }
    Ran::from(command.output().unwrap()).succeeded()
}

fn events(text: &str) -> Vec<Value> {
    text.lines().map(|line| serde_json::from_str(line).unwrap()).collect()
}

#[track_caller]
fn assert_says(text: &str, wanted: &str) {
    let flat = |text: &str| Vec::from_iter(text.split_whitespace().filter(|word| *word != "│")).join(" ");
    assert!(flat(text).contains(&flat(wanted)), "no {wanted:?} in:\n{text}");
}
