//! Finds the root modules below a folder, and what `root` blocks say of each.

use std::collections::{BTreeMap, BTreeSet};
use std::fs;
use std::path::{Path, PathBuf};

use hectare_config::{RootRule, SETTINGS_FILE, Settings, is_config_file};
use hectare_lang::functions::clean_path;
use hectare_lang::{Diagnostic, Diagnostics, Sources, add_text};
use walkdir::{DirEntry, WalkDir};

use crate::context::Context;
use crate::failure::{Result, cannot, failed, read_file};
use crate::project::{Project, add_inherited_settings};
use crate::render::diagnostic::Quotable;

const EXAMPLES: [&str; 2] = ["example", "examples"];

pub struct Findings {
    /// By folder.
    pub roots: BTreeMap<String, Found>,
    /// The folders that look like roots, each with why it is none.
    pub left_out: BTreeMap<String, String>,
}

pub struct Found {
    /// Why it is taken for a root.
    pub sign: &'static str,
    pub rules: Vec<Rule>,
}

#[derive(Clone)]
pub struct Rule {
    pub block: RootRule,
    /// The absolute path of its file's folder.
    base: PathBuf,
}

/// Folders are named from the working directory, which is itself `.`.
pub fn find(context: Context) -> Result<Findings> {
    let (folders, settings) = search()?;
    let rules = read_rules(context, settings)?;
    let mut findings = Findings { roots: BTreeMap::new(), left_out: BTreeMap::new() };
    let mut calls = Vec::new();
    for folder in folders {
        let rules = Vec::from_iter(rules.iter().filter(|rule| rule.covers(context, &folder)).cloned());
        let module = Project::read_alone(context.workdir, &folder)?;
        let has_backend = module.as_ref().map_or_else(|| mentions_backend(&folder), |module| module.backend.is_some());
        let sign = match () {
            () if !rules.is_empty() => "a root block",
            () if has_backend => "a backend",
            () if has_state(folder.as_ref()) => "a state",
            () => continue,
        };
        let found = Found { sign, rules };
        if folder.split('/').any(|name| EXAMPLES.contains(&name)) && !found.is_named() {
            findings.left_out.insert(folder, "an example".into());
            continue;
        }
        calls.extend(
            module.iter().flat_map(|module| local_calls(&folder, module)).map(|called| (called, folder.clone())),
        );
        findings.roots.insert(folder, found);
    }
    findings.leave_out_child_modules(context, calls);
    if findings.roots.is_empty() {
        let detail = "No folder here has a configuration with a backend block or a state, or is named by a root block.";
        return Err(
            failed("No root modules", detail).hint("add `root \"envs/*\" {}` to hectare.hcl, with your own folders")
        );
    }
    Ok(findings)
}

impl Findings {
    /// Each call is a called folder with the root that it is part of.
    fn leave_out_child_modules(&mut self, context: Context, mut calls: Vec<(String, String)>) {
        let mut seen = BTreeSet::new();
        while let Some((folder, root)) = calls.pop() {
            if !seen.insert(folder.clone()) {
                continue;
            }
            if self.roots.get(&folder).is_some_and(|found| !found.is_named()) && folder != root {
                self.roots.remove(&folder);
                self.left_out.insert(folder.clone(), format!("a child module of {root}"));
            }
            // A folder that cannot be read is reported when its root is loaded.
            let module = Project::read_alone(context.workdir, &folder).ok().flatten();
            calls.extend(
                module.iter().flat_map(|module| local_calls(&folder, module)).map(|called| (called, root.clone())),
            );
        }
    }
}

impl Found {
    /// Whether a `root` block names this very folder, and not only a pattern that it matches.
    fn is_named(&self) -> bool {
        self.rules.iter().any(|rule| !rule.block.pattern.glob().glob().contains(['*', '?', '[']))
    }
}

impl Rule {
    /// The folder as this rule's patterns name it. There is none if it lies outside of the rule's own.
    pub fn name_of(&self, context: Context, folder: &str) -> Option<String> {
        let path = PathBuf::from(clean_path(&format!("{}/{folder}", context.workdir.root)));
        Some(clean_path(&path.strip_prefix(&self.base).ok()?.to_string_lossy()))
    }

    fn covers(&self, context: Context, folder: &str) -> bool {
        self.name_of(context, folder).is_some_and(|name| self.block.pattern.is_match(name))
    }
}

/// Gives the folders that have a configuration, and the settings files. Links to folders are not followed.
fn search() -> Result<(BTreeSet<String>, Vec<String>)> {
    let is_cache = |entry: &DirEntry| {
        let name = entry.file_name().to_string_lossy();
        name.starts_with('.') || name == "node_modules" || entry.path().join("CACHEDIR.TAG").exists()
    };
    let mut folders = BTreeSet::new();
    let mut settings = Vec::new();
    let entries = WalkDir::new(".").min_depth(1).sort_by_file_name().into_iter();
    for entry in entries.filter_entry(|entry| !entry.file_type().is_dir() || !is_cache(entry)) {
        let entry = entry.map_err(|error| failed("Cannot search for root modules", error.to_string()))?;
        let path = clean_path(&entry.path().to_string_lossy());
        match &*entry.file_name().to_string_lossy() {
            _ if entry.file_type().is_dir() => {}
            "terragrunt.hcl" | "terragrunt.stack.hcl" => {
                let detail = format!("{path} belongs to Terragrunt, and -recursive does not read such files.");
                return Err(
                    failed("Terragrunt units", detail).hint("run `terragrunt run --all --tf-path hectare -- plan`")
                );
            }
            SETTINGS_FILE => settings.push(path),
            name if is_config_file(name) => drop(folders.insert(clean_path(&format!("{path}/..")))),
            _ => {}
        }
    }
    Ok((folders, settings))
}

/// The farthest file comes first, so that a nearer one's variable files win.
fn read_rules(context: Context, mut below: Vec<String>) -> Result<Vec<Rule>> {
    let mut above = BTreeMap::new();
    add_inherited_settings(context.workdir.root.as_ref(), &mut above)
        .map_err(|cause| cannot("read", SETTINGS_FILE, cause))?;
    below.sort_by_key(|path| path.matches('/').count());
    let mut sources = Sources::default();
    let mut diagnostics = Diagnostics::default();
    let mut rules = Vec::new();
    for path in above.into_keys().filter(|name| name != SETTINGS_FILE).chain(below) {
        let Some(file) = diagnostics.keep(add_text(&mut sources, &path, read_file(&path)?)) else { continue };
        let mut settings = Settings::default();
        settings.add(sources.text(file), file, "", &mut diagnostics);
        let base = PathBuf::from(clean_path(&format!("{}/{path}/..", context.workdir.root)));
        rules.extend(settings.roots.into_iter().map(|block| Rule { block, base: base.clone() }));
    }
    diagnostics.extend(rules.iter().flat_map(unmatched_dependencies));
    context.ui.quote_from(Quotable { sources, secret: Vec::new() });
    context.ui.check(diagnostics).map(|()| rules)
}

/// A misspelt folder would otherwise quietly give no order.
fn unmatched_dependencies(rule: &Rule) -> impl Iterator<Item = Diagnostic> {
    let names = rule.block.depends_on.iter().map(|pattern| pattern.glob().glob());
    names.filter(|name| !name.contains(['*', '?', '[', '{']) && !rule.base.join(name).is_dir()).map(|name| {
        Diagnostic::error("Invalid setting", format!("depends_on names {name}, and there is no such folder."))
            .at(rule.block.span)
    })
}

fn local_calls(folder: &str, module: &hectare_config::Module) -> Vec<String> {
    let sources = module.calls.values().filter_map(|call| call.source.as_string());
    let local = sources.filter(|source| source.starts_with("./") || source.starts_with("../"));
    // A module may be reached through a link, and the search has seen it under its own name.
    let real = |source: &str| {
        let path = Path::new(folder).join(source).canonicalize().ok()?;
        let inside = path.strip_prefix(std::env::current_dir().ok()?).unwrap_or(&path);
        Some(clean_path(inside.to_str()?))
    };
    local.filter_map(real).collect()
}

/// The peers leave an empty file when they have moved a state away.
fn has_state(folder: &Path) -> bool {
    folder.join("terraform.tfstate").metadata().is_ok_and(|file| file.len() > 0)
        || folder.join("terraform.tfstate.d").is_dir()
}

/// For a folder that cannot be parsed. If it is a root, its mistakes must be shown.
fn mentions_backend(folder: &str) -> bool {
    let files = fs::read_dir(folder).into_iter().flatten().flatten();
    let texts =
        files.filter(|file| is_config_file(&file.file_name().to_string_lossy())).flat_map(|file| fs::read(file.path()));
    // UTF-16 has a zero beside each letter.
    let mut texts = texts.map(|bytes| String::from_utf8_lossy(&bytes).replace('\0', ""));
    texts.any(|text| ["backend \"", "\"backend\"", "cloud {"].iter().any(|word| text.contains(word)))
}
