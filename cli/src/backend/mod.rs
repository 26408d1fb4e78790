//! Where an embedded run keeps its states: the backend, and the flags that name a state file.
//!
//! `settings` reads the backend block and the record of the last `init`. `choice` compares the two and says which
//! settings are in force, `place` opens those, and `migrate` copies the states when they change. A [`Location`] is the
//! result, with `-state`, `-state-out` and `-backup` applied.

mod choice;
mod lock;
mod migrate;
mod place;
mod settings;
mod workspace;

use std::path::{Path, PathBuf};
use std::sync::Arc;
use std::sync::atomic::{AtomicBool, Ordering};

use async_trait::async_trait;
use hectare_lang::Diagnostic;
use hectare_model::{Plan, Record, State};
use hectare_run::life::Operation;
use hectare_store::{Backend, Cipher, LocalStore, LockRequest, Marker, Settings, Store, StoreError};
use serde::{Deserialize, Serialize};

pub use self::choice::{Choice, forget_settings, origin_settings, recorded_settings, with_secrets};
pub use self::lock::{acquire, lock, lock_request, locked, read_to_change, unlock};
pub use self::migrate::initialise;
pub use self::place::{Place, state_identity};
pub use self::workspace::{only_workspace, require_workspace, workspace_after_init};
use crate::context::{CommandKind, Context};
use crate::failure::{Result, failed};
use crate::flags::{self, Text};
use crate::project::Project;
use crate::workdir::Workdir;

/// The flags that name a state file.
pub const STATE_FILE_FLAGS: [Text; 3] = [flags::STATE, flags::STATE_OUT, flags::BACKUP];

/// A backend, with the files that flags put in place of its states.
#[derive(Clone)]
pub struct Location {
    settings: Settings,
    place: Place,
    /// For the files that flags name.
    cipher: Cipher,
    /// `-state`, which stands for the state of whatever workspace is selected.
    state: Option<PathBuf>,
    state_out: Option<PathBuf>,
    backup: Option<String>,
    /// Once the source has been copied, all later reads are of the `-state-out` file.
    is_copied: Arc<AtomicBool>,
}

/// A saved plan's `backend`.
#[derive(Serialize, Deserialize)]
struct Origin {
    settings: Settings,
    /// The arguments that were left out, being secret.
    withheld: Vec<String>,
    state: Option<PathBuf>,
}

impl Location {
    pub fn of_project(context: Context, project: &Project) -> Result<Location> {
        let (settings, place) = migrate::settled(context, project)?;
        require_workspace(context, &settings)?;
        let location = Location::new(settings, place, &project.encryption(context)?.state, None).with_flags(context)?;
        let path = location.path(&context.workdir.workspace)?;
        context.ui.report(Vec::from_iter(path.and_then(|path| emptied(&path))).into());
        Ok(location)
    }

    /// `project` is the plan's own.
    pub fn of_plan(context: Context, plan: &Plan, project: &Project) -> Result<Location> {
        let elsewhere = |_| failed("Cannot apply this plan", "It was made for a backend that this hectare lacks.");
        let origin: Origin = serde_json::from_str(&plan.backend).map_err(elsewhere)?;
        let settings = origin.with_secrets(context, project)?;
        let cipher = &project.encryption(context)?.state;
        let place = Place::open(&settings, cipher, context.workdir)?;
        Location::new(settings, place, cipher, origin.state).with_flags(context)
    }

    pub fn of_file(path: &str, cipher: &Cipher) -> Location {
        Location::new(Settings::default(), Place::usual(), cipher, Some(path.into()))
    }

    /// Refuses before any work what would make its results unsafe to use, or impossible to store.
    pub async fn prepare_run(&self, context: Context<'_>, operation: &Operation) -> Result {
        self.place.refuse_remote_runs(&context.workdir.workspace).await?;
        if matches!(operation, Operation::Plan | Operation::Query) {
            return Ok(());
        }
        if self.settings.kind().is_hosted() && context.args.is_off(flags::LOCK) {
            return Err(failed(
                "Invalid option",
                "A hosted workspace takes no state without its lock, so -lock=false cannot work.",
            ));
        }
        Ok(self.cipher.run(Cipher::prepare).await?)
    }

    /// Says where the state is, in the form that a saved plan holds and `of_plan` reads back.
    pub fn describe(&self) -> String {
        let settings = self.settings.without_secrets();
        let withheld = self.settings.secrets();
        serde_json::to_string(&Origin { settings, withheld, state: self.state.clone() }).unwrap_or_default()
    }

    pub fn identity(&self, workdir: &Workdir) -> Option<String> {
        state_identity(&self.settings, &workdir.folder, &workdir.workspace)
    }

    pub fn open(&self) -> Arc<dyn Backend> {
        Arc::new(self.clone())
    }

    fn new(settings: Settings, place: Place, cipher: &Cipher, state: Option<PathBuf>) -> Location {
        let cipher = cipher.clone();
        Location { settings, place, cipher, state, state_out: None, backup: None, is_copied: Arc::default() }
    }

    fn with_flags(self, Context { command, args, .. }: Context) -> Result<Location> {
        let names_file = |flag: &Text| args.value(*flag).is_some_and(|path| path != "-");
        // Beside a remote backend the peers take -state for these commands, and ignore it for the others.
        let edits_file = names_file(&flags::STATE) && matches!(command, CommandKind::State | CommandKind::StatePush);
        if let (Place::Remote(_), false) = (&self.place, edits_file)
            && let Some(flag) = STATE_FILE_FLAGS.into_iter().find(names_file)
        {
            let detail =
                format!("{} names a file, but the state is in the {} backend.", *flag, self.settings.kind().name());
            return Err(failed("Invalid option", detail));
        }
        let state = args.value(flags::STATE).map(PathBuf::from).or(self.state);
        let state_out = args.value(flags::STATE_OUT).map(PathBuf::from);
        let backup = args.value(flags::BACKUP).map(String::from);
        Ok(Location { state, state_out, backup, ..self })
    }

    /// The path of the workspace's state, or none if the state is not a file.
    fn path(&self, workspace: &str) -> Result<Option<PathBuf>, StoreError> {
        match (&self.state, &self.place) {
            (None, Place::Local(files)) => files.state_path(workspace).map(Some),
            (path, _) => Ok(path.clone()),
        }
    }
}

impl Origin {
    /// Adds the withheld arguments from this folder's `init` for the same backend, from the plan's own block, or from
    /// the environment.
    fn with_secrets(&self, context: Context, project: &Project) -> Result<Settings> {
        let mut complete = self.settings.clone();
        if self.withheld.is_empty() {
            return Ok(complete);
        }
        let recorded = settings::Record::read(context.workdir).ok().flatten().map(|record| record.settings);
        let recorded = recorded.filter(|recorded| recorded.without_secrets() == self.settings);
        let sources = [recorded, settings::declared(project, context.workdir).ok().flatten()];
        for name in &self.withheld {
            match sources.iter().flatten().find_map(|source| source.arguments().get(name)) {
                Some(value) => complete.set(name, value.clone()).map_err(settings::invalid)?,
                None if complete.text(name).is_some() => {}
                None => {
                    let detail = format!("It was made with the backend argument {name}, which a plan does not hold.");
                    return Err(failed("Cannot apply this plan", detail)
                        .hint("run `hectare init` here first, with the same -backend-config"));
                }
            }
        }
        Ok(complete)
    }
}

/// An empty file counts as no state, but it is also what the peers leave when they are killed while writing one.
fn emptied(state: &Path) -> Option<Diagnostic> {
    let length = |path: &Path| Some(path.metadata().ok()?.len());
    let backup = state.with_added_extension("backup");
    (length(state)? == 0 && length(&backup)? > 0).then(|| {
        let detail = format!("{} is empty, so it holds no object, but {} is not.", state.display(), backup.display());
        Diagnostic::warning("Empty state file", detail).hint("if the state was lost, start again from the backup")
    })
}

#[async_trait]
impl Backend for Location {
    async fn workspaces(&self) -> Result<Vec<String>, StoreError> {
        self.place.backend().workspaces().await
    }

    async fn create_workspace(&self, name: &str) -> Result<(), StoreError> {
        self.place.backend().create_workspace(name).await
    }

    async fn delete_workspace(&self, name: &str) -> Result<(), StoreError> {
        self.place.backend().delete_workspace(name).await
    }

    fn store(&self, workspace: &str) -> Result<Arc<dyn Store>, StoreError> {
        let Some(path) = self.path(workspace)? else { return self.place.backend().store(workspace) };
        let file = |path: &PathBuf| LocalStore::new(path).with_cipher(self.cipher.clone());
        let written = file(self.state_out.as_ref().unwrap_or(&path));
        let written = match self.backup.as_deref() {
            None => written,
            Some("-") => written.with_backup(None),
            Some(backup) => written.with_backup(Some(backup.into())),
        };
        Ok(match &self.state_out {
            Some(out) if *out != path => {
                Arc::new(Redirected { source: file(&path), written, is_copied: self.is_copied.clone() })
            }
            _ => Arc::new(written),
        })
    }
}

/// The store for `-state-out`. That file starts as a copy of the source, so that its journal has a snapshot to follow.
struct Redirected {
    source: LocalStore,
    written: LocalStore,
    is_copied: Arc<AtomicBool>,
}

#[async_trait]
impl Store for Redirected {
    async fn read(&self) -> Result<Option<State>, StoreError> {
        if self.is_copied.swap(true, Ordering::Relaxed) {
            return self.written.read().await;
        }
        let state = self.source.read().await?;
        if let Some(marker) = state.as_ref().and_then(Marker::of) {
            return Err(StoreError::Refused(marker.claim.note()));
        }
        match (&state, self.written.read().await?) {
            (_, Some(old)) if !old.doubts.is_empty() => {
                return Err(StoreError::Refused(
                    "The -state-out file has objects in doubt; recover them first.".into(),
                ));
            }
            (None, None) => {}
            _ => self.written.write(Arc::new(state.clone().unwrap_or_default())).await?,
        }
        Ok(state)
    }

    async fn lock(&self, request: &LockRequest) -> Result<(), StoreError> {
        self.written.lock(request).await
    }

    async fn unlock(&self) -> Result<(), StoreError> {
        self.written.unlock().await
    }

    async fn append(&self, records: Vec<Record>) -> Result<(), StoreError> {
        self.written.append(records).await
    }

    async fn write(&self, state: Arc<State>) -> Result<(), StoreError> {
        self.written.write(state).await
    }
}
