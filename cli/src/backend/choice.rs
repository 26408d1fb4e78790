//! A folder's backend settings, worked out without opening the backend: on a cluster they only say where a state is from.

use hectare_store::{BackendKind, Settings};

use super::place::is_same_file;
use super::settings::{Record, declared, needs_init, override_with};
use crate::context::Context;
use crate::failure::{Result, failed};
use crate::flags;
use crate::project::Project;
use crate::workdir::{DEFAULT_WORKSPACE, Workdir};

const STRANDED: &str = "The backend block names another place than the one where this folder has a state.";

/// What an `init` is to settle.
pub struct Choice {
    /// The backend's settings, with `-backend-config` applied.
    pub settings: Settings,
    /// The settings of the last `init`, unless `-reconfigure` sets them aside.
    pub recorded: Option<Settings>,
    declared: Option<Settings>,
    /// The last `init` chose the same settings.
    pub is_settled: bool,
    /// The record already holds these settings. A peer's record is then left as it is, or that peer would ask for
    /// another `init`.
    is_recorded: bool,
}

impl Choice {
    pub fn of_init(context: Context, project: &Project) -> Result<Choice> {
        let Context { args, workdir, .. } = context;
        let declared = declared(project, workdir)?;
        let record = if args.is_on(flags::RECONFIGURE) { None } else { Record::read(workdir)? };
        let overrides: Vec<_> = args.values(flags::BACKEND_CONFIG).filter(|given| !given.is_empty()).collect();
        let (mut settings, is_settled) = match (&declared, &record) {
            (Some(block), Some(record)) if overrides.is_empty() && record.fits(block) => {
                (record.settings.clone(), true)
            }
            (None, _) if !overrides.is_empty() => {
                return Err(failed("Missing backend block", "-backend-config needs a backend block to add to."));
            }
            (None, None) => (Settings::default(), !args.is_on(flags::RECONFIGURE)),
            (block, _) => (block.clone().unwrap_or_default(), false),
        };
        overrides.into_iter().try_for_each(|given| override_with(&mut settings, given, context))?;
        let is_same = |(record, block): (&Record, &Settings)| record.settings == settings && record.fits(block);
        let is_recorded = is_settled || record.as_ref().zip(declared.as_ref()).is_some_and(is_same);
        Ok(Choice { settings, recorded: record.map(|record| record.settings), declared, is_settled, is_recorded })
    }

    /// The settings under which this folder's states have been so far, if they are others.
    pub fn former(&self, context: Context) -> Option<Settings> {
        let old = self.recorded.clone().unwrap_or_default();
        (!context.args.is_on(flags::RECONFIGURE) && !is_same_backend(&old, &self.settings)).then_some(old)
    }

    /// Refuses a change of the recorded settings.
    pub fn require_unchanged(&self, context: Context) -> Result {
        match self.recorded.is_some() && self.former(context).is_some() {
            true => Err(needs_init("The backend's settings differ from those of the last `init`.")),
            false => Ok(()),
        }
    }

    /// Refuses what `require_unchanged` does, and a first use of a block that points away from this folder's local
    /// state.
    pub fn require_nothing_left(&self, context: Context) -> Result {
        self.require_unchanged(context)?;
        match self.recorded.is_none()
            && self.former(context).is_some()
            && strands_a_state(&self.settings, context.workdir)
        {
            true => Err(needs_init(STRANDED)),
            false => Ok(()),
        }
    }

    pub fn record(self, workdir: &Workdir) -> Result {
        if self.is_recorded {
            return Ok(());
        }
        let record = self.declared.map(|block| Record { settings: self.settings, declared: Some(block) });
        Record::write(record.as_ref(), workdir)
    }
}

/// The settings in force, and whether this is their first use. A change that could leave a state behind needs `init`.
pub(super) fn in_force(context: Context, project: &Project) -> Result<(Settings, bool)> {
    match (declared(project, context.workdir)?, Record::read(context.workdir)?) {
        (None, None) => Ok((Settings::default(), false)),
        (Some(block), Some(record)) if record.fits(&block) => Ok((record.settings, false)),
        (Some(_), Some(_)) => Err(needs_init("The backend block has changed since the last `init`.")),
        (None, Some(_)) => Err(needs_init("The backend block has been removed since the last `init`.")),
        (Some(block), None) if strands_a_state(&block, context.workdir) => Err(needs_init(STRANDED)),
        (Some(block), None) => Ok((block, true)),
    }
}

pub(super) fn record_first_use(block: &Settings, workdir: &Workdir) -> Result {
    Record::write(Some(&Record { settings: block.clone(), declared: Some(block.clone()) }), workdir)
}

/// The settings in force, for a submitter that may have no credentials for them.
pub fn origin_settings(context: Context, project: &Project) -> Result<Settings> {
    let (settings, is_first_use) = in_force(context, project)?;
    let is_whole = settings.kind() == BackendKind::Local
        || settings.pinned_in(&context.workdir.folder).remote_address(DEFAULT_WORKSPACE).is_some();
    if is_first_use && is_whole {
        record_first_use(&settings, context.workdir)?;
    }
    Ok(settings)
}

/// The settings of the last `init` that had no `backend "etcd"` block.
pub fn recorded_settings(workdir: &Workdir) -> Result<Settings> {
    Ok(Record::read(workdir)?.map(|record| record.settings).unwrap_or_default())
}

pub fn forget_settings(workdir: &Workdir) -> Result {
    Record::write(None, workdir)
}

/// `settings` of a saved plan with their secret arguments, if this folder's `init` or the plan's own block has them.
pub fn with_secrets(context: Context, project: &Project, settings: Settings) -> Settings {
    let sources = [recorded_settings(context.workdir).ok(), declared(project, context.workdir).ok().flatten()];
    let mut whole = sources.into_iter().flatten().map(|source| source.pinned_in(&context.workdir.folder));
    whole.find(|source| source.without_secrets() == settings).unwrap_or(settings)
}

/// New credentials move no state. An address that holds a credential is secret too, but may move one.
fn is_same_backend(old: &Settings, new: &Settings) -> bool {
    old.without_secrets() == new.without_secrets() && old.arguments().get("address") == new.arguments().get("address")
}

/// Whether the folder has a local state that the backend `block` would not use.
fn strands_a_state(block: &Settings, workdir: &Workdir) -> bool {
    let usual = Settings::default().local_paths(&workdir.folder);
    if block.kind() != BackendKind::Local {
        // The peers leave an empty file when they have moved a state away.
        return usual[0].metadata().is_ok_and(|file| file.len() > 0) || usual[1].exists();
    }
    usual
        .iter()
        .zip(block.local_paths(&workdir.folder))
        .any(|(usual, named)| usual.exists() && !is_same_file(usual, &named))
}
