//! What every command, and all that works for it, is given.

use std::cell::{Cell, RefCell};
use std::collections::HashMap;
use std::path::PathBuf;
use std::process::Output;
use std::rc::Rc;
use std::sync::{Arc, Mutex};

use async_trait::async_trait;
use hectare_client::{Connection, Dialer};
use hectare_config::ModuleCache;
use hectare_model::Provider;
use hectare_run::roots::PlannedOutputs;
use hectare_runtime::MemoryBudget;

use crate::flags::Args;
use crate::process::Environment;
use crate::ui::Ui;
use crate::workdir::Workdir;

#[derive(Clone, Copy)]
pub struct Context<'a> {
    pub command: CommandKind,
    pub args: &'a Args,
    pub environment: &'a Environment,
    pub ui: &'a Ui,
    pub workdir: &'a Workdir,
    pub installed: &'a Installed,
    /// Under `-recursive`, what this root has of the others.
    pub estate: Option<&'a Estate>,
    /// The process ends with the command.
    pub is_program: bool,
}

impl Context<'_> {
    /// For large values at a command's end: freeing a million changes one by one would only delay the exit.
    pub fn discard<T>(self, value: T) {
        if self.is_program {
            std::mem::forget(value);
        }
    }
}

/// What a command does with a state, as far as finding that state depends on it.
#[derive(Clone, Copy, PartialEq, Eq)]
pub enum CommandKind {
    /// `plan`, `apply`, `destroy` and `refresh`, for which even a folder with no configuration is a root module.
    Run,
    /// `output` and the `state` commands, which take `-state=PATH` beside any backend.
    State,
    /// `state push`, which brings a state of its own.
    StatePush,
    /// The `workspace` commands, which need no state.
    Workspace,
    Init,
    Other,
}

pub struct Estate {
    pub other_roots: Arc<dyn OtherRoots>,
    pub shared: Rc<Shared>,
}

/// What all roots of one command have together.
pub struct Shared {
    /// For their providers.
    pub memory: Arc<MemoryBudget>,
    pub modules: ModuleCache,
    pub connection: RefCell<Option<(Dialer, Connection)>>,
    /// By folder and arguments: what git has answered.
    pub git_outputs: RefCell<HashMap<Vec<String>, Output>>,
}

#[async_trait]
pub trait OtherRoots: Send + Sync {
    /// Called before a root reads the state with this identity. If that is another
    /// root's, it waits until that root is planned or applied. Gives none if the stored outputs are the ones to read.
    async fn outputs(&self, identity: &str) -> Result<Option<PlannedOutputs>, String>;
}

/// What this command has installed or found so far.
#[derive(Default)]
pub struct Installed {
    pub binaries: Arc<Mutex<HashMap<Provider, PathBuf>>>,
    pub warned_of_overrides: Cell<bool>,
}
