//! What every command, and all that works for it, is given.

use std::cell::Cell;
use std::collections::HashMap;
use std::path::PathBuf;
use std::sync::{Arc, Mutex};

use hectare_model::Provider;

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
    Other,
}

/// What this command has installed or found so far.
#[derive(Default)]
pub struct Installed {
    pub binaries: Arc<Mutex<HashMap<Provider, PathBuf>>>,
    pub warned_of_overrides: Cell<bool>,
}
