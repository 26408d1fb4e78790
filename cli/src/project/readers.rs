//! The ways in which a configuration's folders are read from the disk.

use std::collections::BTreeMap;
use std::path::Path;
use std::{fs, io};

use hectare_config::{ModuleCache, ModuleReader, is_config_file};
use hectare_install::Modules;
use hectare_lang::functions::clean_path;
use hectare_model::ModulePath;

use super::settings;
use crate::workdir::Workdir;

/// As on Linux.
const MOST_LINKS: usize = 40;

type Files = BTreeMap<String, Vec<u8>>;

/// Installs the modules that are missing.
pub struct Disk<'a> {
    pub workdir: &'a Workdir,
    pub root: String,
    pub modules: Modules<'a>,
    pub cache: Option<&'a ModuleCache>,
}

impl ModuleReader for Disk<'_> {
    fn cache(&self) -> Option<&ModuleCache> {
        self.cache
    }

    fn root(&self) -> String {
        self.root.clone()
    }

    fn read_folder(&mut self, directory: &str) -> Result<Files, String> {
        let mut files = read_folder(self.workdir.path(directory))?;
        if directory == self.root {
            settings::add_inherited(self.workdir.root.as_ref(), &mut files)?;
        }
        Ok(files)
    }

    fn follow_links(&mut self, _: &ModulePath, directory: String) -> String {
        // What is wrong with the path is told when the folder is read.
        without_links(&self.workdir.folder, &directory).unwrap_or(directory)
    }

    fn locate(&mut self, path: &ModulePath, source: &str, version: Option<&str>) -> Result<String, String> {
        self.modules.locate(&path.0.join("."), source, version).map_err(|error| error.to_string())
    }
}

/// Installs nothing.
pub struct AtHand<'a>(pub Disk<'a>);

impl ModuleReader for AtHand<'_> {
    fn read_folder(&mut self, directory: &str) -> Result<Files, String> {
        read_folder(self.0.workdir.path(directory))
    }

    fn follow_links(&mut self, path: &ModulePath, directory: String) -> String {
        self.0.follow_links(path, directory)
    }

    fn locate(&mut self, path: &ModulePath, _: &str, _: Option<&str>) -> Result<String, String> {
        self.0.modules.installed(&path.0.join(".")).map(|module| module.dir).ok_or("it is not installed".into())
    }
}

/// A root module in another folder, whose calls are installed apart from the working directory's.
pub struct HelperRoot<'a> {
    pub disk: Disk<'a>,
    pub root: String,
    pub prefix: ModulePath,
}

impl ModuleReader for HelperRoot<'_> {
    fn root(&self) -> String {
        self.root.clone()
    }

    fn read_folder(&mut self, directory: &str) -> Result<Files, String> {
        read_folder(self.disk.workdir.path(directory))
    }

    fn follow_links(&mut self, path: &ModulePath, directory: String) -> String {
        self.disk.follow_links(path, directory)
    }

    fn locate(&mut self, path: &ModulePath, source: &str, version: Option<&str>) -> Result<String, String> {
        self.disk.locate(&ModulePath([&self.prefix.0[..], &path.0].concat().into()), source, version)
    }
}

pub struct RootOnly(pub Files);

impl ModuleReader for RootOnly {
    fn read_folder(&mut self, _: &str) -> Result<Files, String> {
        Ok(std::mem::take(&mut self.0))
    }

    fn locate(&mut self, _: &ModulePath, _: &str, _: Option<&str>) -> Result<String, String> {
        Err("only the root module is read".into())
    }
}

pub fn read_folder(directory: impl AsRef<Path>) -> Result<Files, String> {
    let mut files = Files::new();
    for entry in fs::read_dir(directory).map_err(|error| error.to_string())? {
        let entry = entry.map_err(|error| error.to_string())?;
        let name = entry.file_name().to_string_lossy().into_owned();
        if is_config_file(&name) && !entry.path().is_dir() {
            let bytes = fs::read(entry.path()).map_err(|error| format!("{name}: {error}"))?;
            files.insert(name, bytes);
        }
    }
    Ok(files)
}

/// Unlike `canonicalize`, this leaves a relative path relative, unless a link on the way has an absolute target.
/// Such a path starts at `folder`.
pub fn without_links(folder: &Path, path: &str) -> io::Result<String> {
    let mut resolved = path.to_owned();
    for _ in 0..=MOST_LINKS {
        let mut starts = resolved.match_indices('/').map(|(end, _)| end).chain([resolved.len()]);
        let Some(end) = starts.find(|&end| end > 0 && folder.join(&resolved[..end]).is_symlink()) else {
            return Ok(resolved);
        };
        let (link, rest) = resolved.split_at(end);
        let target = Path::new(link).with_file_name(fs::read_link(folder.join(link))?);
        resolved = clean_path(&format!("{}{rest}", target.to_str().ok_or(io::ErrorKind::InvalidFilename)?));
    }
    Err(io::Error::other("too many levels of symbolic links"))
}
