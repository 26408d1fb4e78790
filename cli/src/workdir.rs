//! The working directory, its data folder and its selected workspace.

use std::io::ErrorKind;
use std::path::{Path, PathBuf};
use std::sync::Arc;
use std::{env, fs};

use hectare_lang::functions::{Phase, clean_path};
use hectare_run::{DiskFiles, EarlyHost};

use crate::failure::{Result, cannot, failed};
use crate::process::Environment;

pub const DEFAULT_WORKSPACE: &str = "default";

/// This file of the data folder names the selected workspace, as it does for the peers.
const SELECTION_FILE: &str = "environment";

#[derive(Clone)]
pub struct Workdir {
    /// Where the command was started, before `-chdir`, with the links that led there.
    pub original: String,
    /// It has no links.
    pub root: String,
    /// The root as the shell names it, which is where `abspath` starts.
    pub root_as_entered: String,
    pub home: Option<String>,
    /// The way to the root from the current directory. It is empty, except under `-recursive`.
    pub folder: PathBuf,
    /// `.terraform`, or `TF_DATA_DIR`: from the current directory, and from the root.
    pub data: PathBuf,
    pub data_in_root: PathBuf,
    pub workspace: String,
}

impl Workdir {
    /// Makes `directory` the process's current directory too, so that all relative paths start there.
    pub fn enter(directory: Option<&str>, environment: &Environment) -> Result<Workdir> {
        let original = as_entered(current_directory()?, environment);
        if let Some(directory) = directory {
            env::set_current_dir(directory).map_err(|error| cannot("enter", directory, error))?;
        }
        let root = current_directory()?;
        let root_as_entered = as_entered(root.clone(), environment);
        let data = PathBuf::from(environment.setting("TF_DATA_DIR").unwrap_or(".terraform".into()));
        Ok(Workdir {
            original,
            root,
            root_as_entered,
            home: environment.setting("HOME"),
            folder: PathBuf::new(),
            workspace: Workdir::selected_workspace(&data, environment)?,
            data_in_root: data.clone(),
            data,
        })
    }

    /// A root in a folder below this one, as if the command had been started there. The way to it has no links.
    pub fn below(&self, folder: &str, environment: &Environment) -> Result<Workdir> {
        let inside = |outer: &str| clean_path(&format!("{outer}/{folder}"));
        let folder = PathBuf::from(if folder == "." { "" } else { folder });
        let data = folder.join(&self.data_in_root);
        Ok(Workdir {
            original: inside(&self.root_as_entered),
            root: inside(&self.root),
            root_as_entered: inside(&self.root_as_entered),
            workspace: Workdir::selected_workspace(&data, environment)?,
            folder,
            data,
            ..self.clone()
        })
    }

    /// The path, which starts at the root, from the current directory.
    pub fn path(&self, path: impl AsRef<Path>) -> PathBuf {
        self.folder.join(path)
    }

    /// The path, which starts at the current directory, from the root.
    pub fn seen_from_root(&self, path: &str) -> String {
        if path.starts_with('/') { path.into() } else { "../".repeat(self.folder.components().count()) + path }
    }

    fn selected_workspace(data: &Path, environment: &Environment) -> Result<String> {
        let selection = data.join(SELECTION_FILE);
        let workspace = match Workdir::forced_workspace(environment).map_or_else(|| fs::read_to_string(&selection), Ok)
        {
            Ok(name) if !name.trim().is_empty() => name.trim().into(),
            Err(error) if !matches!(error.kind(), ErrorKind::NotFound | ErrorKind::NotADirectory) => {
                return Err(cannot("read", selection, error));
            }
            _ => DEFAULT_WORKSPACE.to_string(),
        };
        check_workspace_name(&workspace).map(|()| workspace)
    }

    pub fn host(&self, phase: Phase) -> EarlyHost<'_> {
        let files = Arc::new(DiskFiles { root: self.root.clone().into() });
        EarlyHost { files, root: &self.root_as_entered, home: self.home.as_deref(), phase }
    }

    pub fn forced_workspace(environment: &Environment) -> Option<String> {
        environment.setting("TF_WORKSPACE")
    }

    pub fn select(&self, workspace: &str) -> Result {
        self.save(SELECTION_FILE, workspace.as_bytes())
    }

    /// Writes a file of the data folder.
    pub fn save(&self, name: &str, bytes: &[u8]) -> Result {
        let path = self.data.join(name);
        fs::create_dir_all(&self.data)
            .and_then(|()| fs::write(&path, bytes))
            .map_err(|error| cannot("write", path, error))
    }
}

/// A name becomes part of a path or a URL.
pub fn check_workspace_name(name: &str) -> Result {
    if name.chars().all(|c| c.is_ascii_alphanumeric() || "-_.~$&+:=@".contains(c)) && !matches!(name, "" | "." | "..") {
        return Ok(());
    }
    Err(failed("Invalid workspace name", format!("{name:?} must hold only characters that are safe in a URL's path.")))
}

fn current_directory() -> Result<String> {
    let path = env::current_dir().map_err(|error| cannot("find", "the working directory", error))?;
    path.into_os_string().into_string().map_err(|path| cannot("work in", path, "its name is not UTF-8 text"))
}

/// As in the peers, `PWD` names the current directory if it is an absolute path that leads there.
fn as_entered(directory: String, environment: &Environment) -> String {
    let leads_there = |path: &String| fs::canonicalize(path).is_ok_and(|real| real.to_str() == Some(&directory));
    environment.setting("PWD").filter(|path| path.starts_with('/') && leads_there(path)).unwrap_or(directory)
}
