//! Which files of a folder make up a module, and where the caller gets them.

use std::collections::BTreeMap;

use hectare_model::{ConfigSnapshot, ModulePath};

/// This crate does no I/O; the caller passes this in.
pub trait ModuleReader {
    /// The modules that other configurations have loaded.
    fn cache(&self) -> Option<&crate::ModuleCache> {
        None
    }

    /// The folder of the root module. It is the working directory, except in a test and under `import -config`.
    fn root(&self) -> String {
        ".".into()
    }

    /// The files of a folder for which [`is_config_file`] holds, by name. With those of the root module come the
    /// settings of the folders above it, under names such as `../hectare.hcl`.
    fn read_folder(&mut self, directory: &str) -> Result<BTreeMap<String, Vec<u8>>, String>;
    /// The folder of a module whose source is a local path. As in the peers, it is named without its links, so that
    /// the module finds the modules beside it.
    fn follow_links(&mut self, _path: &ModulePath, directory: String) -> String {
        directory
    }

    /// The folder of a module whose source is not a local path; installs it if need be.
    fn locate(&mut self, path: &ModulePath, source: &str, version: Option<&str>) -> Result<String, String>;
}

/// Reads a configuration back from a plan or a submitted run.
pub struct SnapshotReader<'a>(pub &'a ConfigSnapshot);

pub const SETTINGS_FILE: &str = "hectare.hcl";

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) enum Role {
    Primary,
    Override,
    Query,
}

pub fn is_config_file(name: &str) -> bool {
    name == SETTINGS_FILE || role(name).is_some()
}

pub(crate) fn role(name: &str) -> Option<Role> {
    if name.starts_with('.') {
        return None;
    }
    if name.ends_with(".tfquery.hcl") || name.ends_with(".tfquery.json") {
        return Some(Role::Query);
    }
    let native = name.strip_suffix(".json").unwrap_or(name);
    let stem = native.strip_suffix(".tf").or_else(|| native.strip_suffix(".tofu"))?;
    Some(if stem == "override" || stem.ends_with("_override") { Role::Override } else { Role::Primary })
}

/// Leaves out each `.tf` or `.tf.json` file that has a `.tofu` or `.tofu.json` twin.
pub(crate) fn drop_shadowed(files: &mut BTreeMap<String, Vec<u8>>) {
    let twin = |name: &String| {
        let native = name.strip_suffix(".tofu").map(|stem| format!("{stem}.tf"));
        native.or_else(|| name.strip_suffix(".tofu.json").map(|stem| format!("{stem}.tf.json")))
    };
    for shadowed in files.keys().filter_map(twin).collect::<Vec<_>>() {
        files.remove(&shadowed);
    }
}

pub(crate) fn is_local_source(source: &str) -> bool {
    ["./", "../", ".\\", "..\\"].iter().any(|prefix| source.starts_with(prefix))
}

/// Joins and cleans two paths without asking a disk, as `path.module` shows them.
pub(crate) fn join(directory: &str, relative: &str) -> String {
    let mut parts = Vec::new();
    for part in directory.split('/').chain(relative.split(['/', '\\'])) {
        match part {
            "" | "." => {}
            ".." if parts.last().is_some_and(|last| *last != "..") => drop(parts.pop()),
            _ => parts.push(part),
        }
    }
    match (directory.starts_with('/'), parts.join("/")) {
        (true, path) => format!("/{path}"),
        (false, path) if path.is_empty() => ".".into(),
        (false, path) => path,
    }
}

impl ModuleReader for SnapshotReader<'_> {
    fn root(&self) -> String {
        self.0.modules.get(&ModulePath::default()).map_or(".", String::as_str).into()
    }

    fn follow_links(&mut self, path: &ModulePath, directory: String) -> String {
        self.0.modules.get(path).cloned().unwrap_or(directory)
    }

    fn read_folder(&mut self, directory: &str) -> Result<BTreeMap<String, Vec<u8>>, String> {
        let files = self.0.folders.get(directory).ok_or("the saved configuration does not hold it")?;
        Ok(files.iter().map(|(name, text)| (name.clone(), text.as_bytes().to_vec())).collect())
    }

    fn locate(&mut self, path: &ModulePath, _source: &str, _version: Option<&str>) -> Result<String, String> {
        self.0.modules.get(path).cloned().ok_or_else(|| "the saved configuration does not hold it".into())
    }
}
