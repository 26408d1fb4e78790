//! Finds the root module's test files, and loads the modules that they name.

use std::collections::{BTreeMap, BTreeSet};
use std::path::{Component, Path, PathBuf};
use std::sync::Arc;
use std::{fs, io};

use hectare_config::Config;
use hectare_install::Requirements;
use hectare_lang::Diagnostic;
use hectare_model::State;
use hectare_testing::{HelperModule, Needs, Reading, TestHost, is_hidden};
use hectare_value::Str;

use super::LocalHost;
use crate::context::Context;
use crate::failure::{Result, cannot};
use crate::{flags, install};

const SUFFIXES: [&str; 4] = [".tftest.hcl", ".tftest.json", ".tofutest.hcl", ".tofutest.json"];
const DEFAULT_FOLDER: &str = "tests";

pub struct Suite {
    pub files: Vec<SuiteFile>,
}

pub struct SuiteFile {
    pub path: String,
    /// The name and the module of each run that has a `module` block.
    pub runs: Vec<(Str, Arc<Config>)>,
    /// The local names of the file's `provider` blocks.
    providers: Vec<Str>,
}

impl Suite {
    /// Reads every test file, and installs the modules that are missing. After a failure, diagnostics are quoted from
    /// the files that it is about.
    pub fn read(context: Context, reading: Reading) -> Result<Suite> {
        Suite::read_files(context, &test_files(context)?, reading)
    }

    pub(super) fn read_files(context: Context, paths: &[String], reading: Reading) -> Result<Suite> {
        let host = LocalHost(context);
        let quotable = context.ui.quotable();
        let mut loaded: BTreeMap<HelperModule, Arc<Config>> = BTreeMap::new();
        let mut files = Vec::new();
        for path in paths {
            let Needs { modules, providers } = Needs::read(&host, &host, path, reading)?;
            let mut runs = Vec::new();
            for (name, helper) in modules {
                if !loaded.contains_key(&helper) {
                    let (config, _) = host.load(Some(&helper), host.variables()?)?;
                    loaded.insert(helper.clone(), Arc::new(config));
                }
                runs.push((name, loaded[&helper].clone()));
            }
            files.push(SuiteFile { path: path.clone(), runs, providers });
        }
        context.ui.quote_from(quotable);
        Ok(Suite { files })
    }

    /// Each module that the tests name, once.
    pub fn modules(&self) -> Vec<Arc<Config>> {
        let mut seen = BTreeSet::new();
        let configs = self.files.iter().flat_map(|file| &file.runs).map(|(_, config)| config);
        configs.filter(|config| seen.insert(Arc::as_ptr(config))).cloned().collect()
    }

    /// The providers that belong in the lock file: those of the root module, of the state and of the tests' modules.
    /// Only OpenTofu locks one that just a test file's `provider` block names, so such an entry is kept but not made.
    pub fn requirements(&self, context: Context, root: &Config, state: &State) -> Result<Requirements> {
        let helpers = self.modules();
        let mut required = install::requirements(helpers.iter().map(Arc::as_ref).chain([root]), state);
        let names = self.files.iter().flat_map(|file| &file.providers);
        let configured: BTreeSet<_> = names.map(|name| root.root().module.provider_for(name)).collect();
        if !configured.is_empty() {
            for release in install::locked(context)?.into_iter().filter(|it| configured.contains(&it.provider)) {
                required.entry(release.provider).or_default();
            }
        }
        Ok(required)
    }

    /// A misspelt `-test-directory` would otherwise look like a suite that passes.
    pub fn warn_of_missing_folder(context: Context) -> Option<Diagnostic> {
        let missing = Some(test_folder(context))
            .filter(|folder| *folder != DEFAULT_FOLDER && !context.workdir.path(folder).is_dir())?;
        Some(Diagnostic::warning("Test directory does not exist", format!("There is no folder {missing}.")))
    }
}

pub(super) fn test_folder(context: Context<'_>) -> &str {
    context.args.value(flags::TEST_DIRECTORY).unwrap_or(DEFAULT_FOLDER)
}

/// The test files beside the root module and in the test folder, in the order in which they run.
pub(super) fn test_files(context: Context) -> Result<Vec<String>> {
    let mut paths = BTreeSet::new();
    for folder in [".", test_folder(context)].into_iter().filter(|folder| context.workdir.path(folder).is_dir()) {
        paths.extend(list_folder(context, folder).map_err(|error| cannot("list", folder, error))?);
    }
    let is_test = |path: &String| SUFFIXES.iter().any(|suffix| path.ends_with(suffix)) && !is_hidden(path);
    let is_shadowed = |path: &str| path.contains(".tftest.") && paths.contains(&path.replace(".tftest.", ".tofutest."));
    Ok(paths.iter().filter(|path| is_test(path) && !is_shadowed(path)).cloned().collect())
}

/// The paths of a folder's files.
pub(super) fn list_folder(context: Context, folder: &str) -> io::Result<Vec<String>> {
    let mut paths = Vec::new();
    for entry in fs::read_dir(context.workdir.path(folder))? {
        let entry = entry?;
        if !entry.path().is_dir() {
            paths.push(plainly(&Path::new(folder).join(entry.file_name())));
        }
    }
    Ok(paths)
}

/// The path without `./` and repeated slashes, as reports and `-filter` name it.
pub(super) fn plainly(path: &Path) -> String {
    let path: PathBuf = path.components().filter(|step| *step != Component::CurDir).collect();
    path.to_string_lossy().into_owned()
}
