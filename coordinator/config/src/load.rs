//! Loads the tree of modules, reading each folder once.

use std::cell::OnceCell;
use std::collections::{BTreeMap, HashSet};
use std::sync::Arc;

use hectare_lang::functions::Host;
use hectare_lang::{Diagnostic, Diagnostics, Expr, FileId, Sources, Span, add_text};
use hectare_model::{ConfigSnapshot, ModulePath, Variables};
use hectare_value::Str;

use crate::cache::Key;
use crate::early::{Early, Usable};
use crate::folder::{self, Role, SETTINGS_FILE};
use crate::inputs::RootValues;
use crate::parse::parse_all;
use crate::{Config, Module, ModuleCall, ModuleId, ModuleNode, ModuleReader, ModuleSource, Settings, VariableSource};
use crate::{bindings, calls, decode, inputs, requirements};

const MAX_MODULE_DEPTH: usize = 100;
const MAX_MODULES: usize = 100_000;

#[derive(Clone, Copy)]
pub struct LoadOptions<'a> {
    pub purpose: Purpose,
    /// The rest serves expressions in module sources.
    pub workspace: &'a str,
    /// `path.cwd`.
    pub original_directory: &'a str,
    pub host: &'a dyn Host,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Purpose {
    Run,
    /// The root may be a module that is meant to be called: nobody passes its `configuration_aliases`.
    Validate,
    /// The root is only installed or tested, so it may be any module: a test gives it providers and takes its outputs.
    Test,
    /// The root's `.tfquery.hcl` files are read too.
    Query,
}

/// Always returns a configuration, so that diagnostics can be shown with its sources; with errors it is incomplete.
/// Configuration files get the same `FileId`s whether they come from a disk or from the snapshot.
pub fn load(
    reader: &mut dyn ModuleReader,
    variables: Vec<VariableSource>,
    options: LoadOptions,
) -> (Config, Variables, Diagnostics) {
    let mut loader = Loader {
        reader,
        options,
        variables,
        early_variables: OnceCell::new(),
        sources: Sources::default(),
        snapshot: ConfigSnapshot::default(),
        settings: Settings::default(),
        folders: BTreeMap::new(),
        nodes: Vec::new(),
        diagnostics: Diagnostics::default(),
    };
    let directory = folder::join(&loader.reader.root(), ".");
    let root = loader.folder(&directory, None).unwrap_or_default();
    loader.add_node(ModulePath::default(), None, (directory, ModuleSource::default()), root.clone());
    let mut values = RootValues::default();
    // A module with mistakes may lack declarations, which would make right things look wrong.
    if !loader.diagnostics.has_errors() {
        let outcome = loader.descend(0);
        loader.diagnostics.keep(outcome);
        if !loader.diagnostics.has_errors() {
            calls::check(&loader.nodes, options.purpose, &mut loader.diagnostics);
            bindings::resolve(&mut loader.nodes, options.purpose, &mut loader.diagnostics);
        }
        values = inputs::read(loader.variables, &root, &mut loader.sources, &mut loader.diagnostics);
    }
    let RootValues { values, unparsed } = values;
    if matches!(options.purpose, Purpose::Run | Purpose::Query) {
        loader.diagnostics.extend(unparsed.values().flatten().cloned());
    }
    let Loader { sources, snapshot, settings, nodes, diagnostics, .. } = loader;
    let snapshot = Arc::new(snapshot);
    let config = Config {
        sources,
        snapshot,
        modules: nodes,
        settings,
        is_under_test: false,
        overrides: Vec::new(),
        unparsed_inputs: unparsed,
    };
    (config, values, distinct(diagnostics))
}

struct Loader<'a> {
    reader: &'a mut dyn ModuleReader,
    options: LoadOptions<'a>,
    variables: Vec<VariableSource>,
    /// Read apart, and only if a module's source needs them, so that their files get the last `FileId`s.
    early_variables: OnceCell<Variables>,
    sources: Sources,
    snapshot: ConfigSnapshot,
    settings: Settings,
    folders: BTreeMap<String, Arc<Module>>,
    nodes: Vec<ModuleNode>,
    diagnostics: Diagnostics,
}

impl Loader<'_> {
    /// Loads all that a module calls. An error is a passed limit, which ends the whole walk.
    fn descend(&mut self, parent: ModuleId) -> Result<(), Diagnostic> {
        self.resolve_requirements(parent);
        for call in self.nodes[parent].module.clone().calls.values() {
            let path = self.nodes[parent].path.child(call.name.clone());
            check_limits(&path, self.nodes.len()).map_err(|error| error.at(call.span))?;
            let located = self.locate(parent, &path, call);
            let Some((directory, source)) = self.diagnostics.keep(located) else { continue };
            let Some(module) = self.folder(&directory, Some(call.span)) else { continue };
            let child = self.add_node(path, Some(parent), (directory, source), module);
            self.nodes[parent].children.insert(call.name.clone(), child);
            self.descend(child)?;
        }
        Ok(())
    }

    fn resolve_requirements(&mut self, id: ModuleId) {
        let resolved = requirements::resolved(&self.nodes[id].module, &|it| self.early_text(id, it, Usable::OnlyConst));
        if let Some(module) = self.diagnostics.keep(resolved).flatten() {
            self.nodes[id].module = Arc::new(module);
        }
    }

    fn add_node(
        &mut self,
        path: ModulePath,
        parent: Option<ModuleId>,
        (directory, source): (String, ModuleSource),
        module: Arc<Module>,
    ) -> ModuleId {
        self.snapshot.modules.insert(path.clone(), directory.clone());
        self.nodes.push(ModuleNode {
            path,
            parent,
            children: Default::default(),
            directory,
            source,
            module,
            providers: Default::default(),
        });
        self.nodes.len() - 1
    }

    /// The folder that a call leads to.
    fn locate(
        &mut self,
        parent: ModuleId,
        path: &ModulePath,
        call: &ModuleCall,
    ) -> Result<(String, ModuleSource), Diagnostics> {
        let text = |expr: &Expr| self.early_text(parent, expr, Usable::UnlessBarred);
        let source = text(&call.source)?.ok_or_else(|| {
            Diagnostic::error("Invalid module source", "The source must not be null.").at(call.source.span())
        })?;
        let version = call.version.as_ref().map(|expr| requirements::version(expr, &text)).transpose()?.flatten();
        let is_local = folder::is_local_source(&source);
        let is_installed = !is_local || self.nodes[parent].source.is_installed;
        let found = ModuleSource { address: source.clone(), version: version.clone(), is_installed };
        if is_local {
            if version.is_some() {
                let detail = "A local module has no versions; remove `version`, or use a registry's address.";
                return Err(Diagnostic::error("Invalid module source", detail).at(call.source.span()).into());
            }
            let written = folder::join(&self.nodes[parent].directory, &source);
            return Ok((self.reader.follow_links(path, written), found));
        }
        match self.reader.locate(path, &source, version.as_deref()) {
            Ok(directory) => Ok((folder::join(&directory, "."), found)),
            Err(problem) => {
                let error = Diagnostic::error("Module not available", format!("Cannot get {path}: {problem}"));
                Err(error.at(call.span).into())
            }
        }
    }

    fn early_text(&self, module: ModuleId, expr: &Expr, usable: Usable) -> Result<Option<Str>, Diagnostics> {
        if let Some(text) = expr.as_string() {
            return Ok(Some(text.into()));
        }
        let variables = self.early_variables.get_or_init(|| {
            let mut sources = Default::default();
            let mut repeated = Default::default();
            inputs::read(self.variables.clone(), &self.nodes[0].module, &mut sources, &mut repeated).values
        });
        let value = Early::new(&self.nodes, variables, &self.options, usable).evaluate(module, expr)?;
        let detail = match hectare_value::convert(&value, &hectare_value::Type::String) {
            _ if !value.marks().is_empty() => "A sensitive or ephemeral value cannot choose a module or a provider.",
            Ok(text) if text.is_known() => return Ok(text.as_str().map(Str::new)),
            _ => "A string that is known before the plan is needed here.",
        };
        Err(Diagnostic::error("Invalid source or version", detail).at(expr.span()).into())
    }

    /// The module in a folder; `call` is none for the root.
    fn folder(&mut self, directory: &str, call: Option<Span>) -> Option<Arc<Module>> {
        if let Some(module) = self.folders.get(directory) {
            return Some(module.clone());
        }
        let files = self.reader.read_folder(directory).map_err(|problem| {
            Diagnostic::error("Unreadable module directory", format!("Cannot read {directory}: {problem}")).at(call)
        });
        let mut files = self.diagnostics.keep(files)?;
        folder::drop_shadowed(&mut files);
        self.snapshot.folders.insert(directory.into(), BTreeMap::new());
        if call.is_none() {
            // By name, the farthest comes first.
            files.iter().for_each(|(name, bytes)| self.read_settings(directory, name, bytes));
        }
        let reads_queries = call.is_none() && self.options.purpose == Purpose::Query;
        let first_file = self.sources.ids().count();
        let is_shared = call.is_some() && self.reader.cache().is_some();
        let key = is_shared.then(|| Key { first_file, directory: directory.into(), files: files.clone() });
        let mut added = Vec::new();
        for (name, bytes) in files {
            let Some(role) = folder::role(&name).filter(|role| *role != Role::Query || reads_queries) else { continue };
            self.keep_in_snapshot(directory, &name, &bytes);
            added.push((role, add_text(&mut self.sources, &folder::join(directory, &name), bytes)));
        }
        let cache = self.reader.cache().zip(key);
        let module = cache.as_ref().and_then(|(cache, key)| cache.get(key)).unwrap_or_else(|| {
            let (module, mistakes) = parse_module(&self.sources, added);
            if let Some((cache, key)) = cache.filter(|_| mistakes.is_empty()) {
                cache.insert(key, module.clone());
            }
            self.diagnostics.extend(mistakes);
            module
        });
        Some(self.folders.entry(directory.into()).or_insert(module).clone())
    }

    fn read_settings(&mut self, root: &str, name: &str, bytes: &[u8]) {
        let Some(folder) = name.strip_suffix(SETTINGS_FILE) else { return };
        self.keep_in_snapshot(root, name, bytes);
        if let Some(file) = self.diagnostics.keep(add_text(&mut self.sources, name, bytes.to_vec())) {
            self.settings.add(self.sources.text(file), file, folder, &mut self.diagnostics);
        }
    }

    fn keep_in_snapshot(&mut self, directory: &str, name: &str, bytes: &[u8]) {
        let files = self.snapshot.folders.entry(directory.into()).or_default();
        files.insert(name.into(), String::from_utf8_lossy(bytes).into());
    }
}

fn parse_module(sources: &Sources, files: Vec<(Role, Result<FileId, Diagnostic>)>) -> (Arc<Module>, Diagnostics) {
    let (bodies, mut mistakes) = parse_all(sources, files);
    // Decoding what is left of a broken file would add errors that are only echoes.
    let module =
        if mistakes.has_errors() { Module::default() } else { decode::module(&bodies, sources, &mut mistakes) };
    mistakes.sort_by_key(|mistake| mistake.span);
    (Arc::new(module), mistakes)
}

fn check_limits(path: &ModulePath, loaded: usize) -> Result<(), Diagnostic> {
    if path.0.len() > MAX_MODULE_DEPTH {
        let detail = format!("Module calls nest deeper than the limit of {MAX_MODULE_DEPTH} levels.");
        return Err(Diagnostic::error("Modules nested too deep", detail).hint("does a module call itself?"));
    }
    if loaded > MAX_MODULES {
        let detail = format!("The configuration has more than the limit of {MAX_MODULES} module calls.");
        return Err(Diagnostic::error("Too many modules", detail));
    }
    Ok(())
}

/// A module that is called from several places repeats its mistakes.
fn distinct(diagnostics: Diagnostics) -> Diagnostics {
    let mut seen = HashSet::new();
    diagnostics.into_iter().filter(|diagnostic| seen.insert(diagnostic.clone())).collect()
}
