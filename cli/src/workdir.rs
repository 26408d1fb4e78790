//! The working directory, its data folder and its selected workspace.

use std::io::ErrorKind;
use std::path::PathBuf;
use std::sync::Arc;
use std::{env, fs};

use hectare_lang::functions::Phase;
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
    /// `.terraform`, or `TF_DATA_DIR`.
    pub data: PathBuf,
    pub workspace: String,
}

impl Workdir {
    /// Makes `directory` the process's current directory too, so that all relative paths start there.
    pub fn enter(directory: Option<&str>, environment: &Environment) -> Result<Workdir> {
        let original = as_entered(current_directory()?, environment);
        if let Some(directory) = directory {
            env::set_current_dir(directory).map_err(|error| cannot("enter", directory, error))?;
        }
        let data = PathBuf::from(environment.setting("TF_DATA_DIR").unwrap_or(".terraform".into()));
        let selection = data.join(SELECTION_FILE);
        let workspace = match Workdir::forced_workspace(environment).map_or_else(|| fs::read_to_string(&selection), Ok)
        {
            Ok(name) if !name.trim().is_empty() => name.trim().into(),
            Err(error) if !matches!(error.kind(), ErrorKind::NotFound | ErrorKind::NotADirectory) => {
                return Err(cannot("read", selection, error));
            }
            _ => DEFAULT_WORKSPACE.to_string(),
        };
        check_workspace_name(&workspace)?;
        let root = current_directory()?;
        let root_as_entered = as_entered(root.clone(), environment);
        Ok(Workdir { original, root, root_as_entered, home: environment.setting("HOME"), data, workspace })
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
