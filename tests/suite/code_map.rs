//! The code map in `docs/architecture.md` is true: crates and modules depend only in the directions that it gives.

use std::collections::{BTreeMap, BTreeSet};
use std::fs;
use std::path::{Path, PathBuf};
use std::process::Command;

use serde_json::Value;

/// Each crate's folder, with all that it depends on: the folders of our crates, at any depth, and the libraries that
/// any of those name.
type Reach = BTreeMap<String, BTreeSet<String>>;

/// What a crate must not reach. A name that ends in a slash stands for all crates below it.
const FORBIDDEN: [(&str, &[&str]); 15] = [
    ("shared/", &["proto", "proto/", "coordinator/", "worker/", "cli"]),
    ("shared/value", &["shared/lang", "tokio"]),
    ("shared/lang", &["shared/model", "tokio"]),
    ("shared/model", &["tokio"]),
    ("shared/edit", &["shared/store", "tokio"]),
    ("shared/render", &["shared/store", "tokio"]),
    ("shared/telemetry", &["shared/model", "shared/value"]),
    ("proto", &["proto/", "coordinator/", "worker/", "cli"]),
    ("proto/", &["coordinator/", "worker/", "cli"]),
    ("coordinator/", &["worker/", "cli"]),
    ("coordinator/config", &["shared/store", "tokio"]),
    ("coordinator/engine", &["coordinator/scheduler", "shared/store", "tokio"]),
    ("coordinator/scheduler", &["coordinator/engine", "coordinator/config", "tokio"]),
    ("coordinator/run", &["proto", "proto/"]),
    ("worker/", &["coordinator/", "cli"]),
];

#[test]
fn no_crate_reaches_what_it_must_not_know() {
    let is_named = |folder: &str, name: &str| folder == name || name.ends_with('/') && folder.starts_with(name);
    let reach = reach();
    for (name, forbidden) in FORBIDDEN {
        let crates = Vec::from_iter(reach.iter().filter(|(folder, _)| is_named(folder, name)));
        assert!(!crates.is_empty(), "there is no crate {name}");
        for (folder, reached) in crates {
            let wrong = Vec::from_iter(reached.iter().filter(|it| forbidden.iter().any(|name| is_named(it, name))));
            assert!(wrong.is_empty(), "{folder} depends on {wrong:?}");
        }
    }
    let etcd_users = reach.iter().filter(|(_, reached)| reached.contains("etcd-client")).map(|(folder, _)| folder);
    assert_eq!(Vec::from_iter(etcd_users), ["coordinator/server"]);
}

#[test]
fn every_crate_is_in_the_code_map() {
    let map = fs::read_to_string(top().join("docs/architecture.md")).unwrap();
    let is_missing = |folder: &String| !folder.starts_with("tests") && !map.contains(&format!("\n| `{folder}` |"));
    assert_eq!(Vec::from_iter(reach().into_keys().filter(is_missing)), [""; 0]);
}

#[test]
fn no_modules_import_each_other() {
    for folder in ["cli", "coordinator/server", "coordinator/engine", "coordinator/run"] {
        let mut imports = imports_of(&top().join(folder).join("src"));
        assert!(imports.values().any(|used| !used.is_empty()), "no imports were found in {folder}");
        let is_lowest = |used: &BTreeSet<String>, left: &BTreeMap<_, _>| !used.iter().any(|it| left.contains_key(it));
        while let Some((lowest, _)) = imports.iter().find(|(_, used)| is_lowest(used, &imports)) {
            imports.remove(&lowest.clone());
        }
        assert!(imports.is_empty(), "there is a circle among these modules of {folder}: {imports:#?}");
    }
}

fn top() -> PathBuf {
    Path::new(env!("CARGO_MANIFEST_DIR")).parent().unwrap().into()
}

fn reach() -> Reach {
    let arguments = ["metadata", "--no-deps", "--offline", "--format-version=1"];
    let output = Command::new(env!("CARGO")).args(arguments).current_dir(top()).output().unwrap();
    let metadata: Value = serde_json::from_slice(&output.stdout).unwrap();
    let folder = |path: &Path| path.strip_prefix(top()).unwrap().display().to_string();
    let mut reach = Reach::new();
    for package in metadata["packages"].as_array().unwrap() {
        let name = |dependency: &Value| match dependency["path"].as_str() {
            Some(path) => folder(path.as_ref()),
            None => dependency["name"].as_str().unwrap().into(),
        };
        let dependencies = package["dependencies"].as_array().unwrap().iter().filter(|it| it["kind"].is_null());
        let manifest = Path::new(package["manifest_path"].as_str().unwrap());
        reach.insert(folder(manifest.parent().unwrap()), dependencies.map(name).collect());
    }
    for through in reach.clone().keys() {
        let further = reach[through].clone();
        reach.values_mut().filter(|reached| reached.contains(through)).for_each(|it| it.extend(further.clone()));
    }
    reach
}

/// Each top-level module of a crate, with the names that follow `crate::` in its files.
fn imports_of(source: &Path) -> BTreeMap<String, BTreeSet<String>> {
    let mut imports = BTreeMap::<_, BTreeSet<_>>::new();
    for entry in fs::read_dir(source).unwrap() {
        let path = entry.unwrap().path();
        let module = path.file_stem().unwrap().to_str().unwrap().to_owned();
        let text = text_of(&path);
        let used = text.split("crate::").skip(1).flat_map(first_names).filter(|name| *name != module);
        imports.entry(module.clone()).or_default().extend(used.map(String::from));
    }
    imports.retain(|module, _| !["lib", "main"].contains(&module.as_str()));
    imports
}

/// Gives `a` for `a::b`, and `a` and `c` for `{a::b, c}`.
fn first_names(path: &str) -> Vec<&str> {
    let paths = match path.strip_prefix('{') {
        Some(list) => list.split('}').next().unwrap().split(',').collect(),
        None => vec![path],
    };
    paths.into_iter().filter_map(|path| path.trim().split(|c: char| !c.is_alphanumeric() && c != '_').next()).collect()
}

fn text_of(path: &Path) -> String {
    match fs::read_dir(path) {
        Ok(entries) => entries.map(|entry| text_of(&entry.unwrap().path())).collect(),
        Err(_) => fs::read_to_string(path).unwrap(),
    }
}
