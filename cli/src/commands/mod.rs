//! The table of commands, from which help and completions are made too.

mod about;
mod apply;
mod console;
mod flags;
mod fmt;
mod graph;
mod import;
mod init;
pub mod plan;
mod providers;
mod query;
mod report;
mod show;
mod state;
mod validate;
mod workspace;

use std::pin::Pin;

use self::JsonOutput::{Document, Stream};
use self::flags::*;
use crate::args::{Args, Flag};
use crate::cluster::{commands as cluster, history, run_list};
use crate::failure::Outcome;
use crate::install::Installed;
use crate::process::Environment;
use crate::project::Workdir;
use crate::ui::Ui;

/// What every command is given.
#[derive(Clone, Copy)]
pub struct Context<'a> {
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

pub struct Command {
    pub name: &'static str,
    pub operands: &'static str,
    pub summary: &'static str,
    flags: &'static [&'static [Flag]],
    pub json: JsonOutput,
    pub run: for<'a> fn(Context<'a>) -> Running<'a>,
}

/// Ends with the exit code.
type Running<'a> = Pin<Box<dyn Future<Output = Outcome<u8>> + 'a>>;

/// Whether a command tells of its work as it goes, or prints one result.
#[derive(Clone, Copy)]
pub enum JsonOutput {
    Stream,
    Document,
}

/// The peers have these, and hectare does not.
pub const NOT_BUILT: &[&str] = &["env", "login", "logout", "modules", "push", "stacks", "state identities"];

macro_rules! commands {
    ($($name:literal $operands:literal, $json:ident, $run:path, [$($flags:expr),*], $summary:literal;)*) => {
        pub const COMMANDS: &[Command] = &[$(Command {
            name: $name,
            operands: $operands,
            summary: $summary,
            flags: &[$($flags,)* DISPLAY],
            json: $json,
            run: |context| Box::pin(async move { $run(context).await.map(ExitCode::code) }),
        },)*];
    };
}

commands! {
    "init" "", Stream, init::init, [INIT, MOVING, POOL, UPGRADE, VARIABLES, LOCKING, INPUT, JSON],
        "Install modules and providers, and settle where the state lives";
    "validate" "", Document, validate::validate, [VALIDATE, VARIABLES, JSON],
        "Check the configuration, without a state or variable values";
    "plan" "", Stream, plan::plan, [DETACH, POOL, PLAN, MODES, SELECTION, VARIABLES, STATE, LOCKING, INPUT, JSON],
        "Show what an apply would change";
    "apply" "[PLAN]", Stream, apply::apply, [REPORT, DETACH, POOL, APPROVAL, MODES, SELECTION, VARIABLES, STATE, STATE_OUT, LOCKING, INPUT, JSON],
        "Make the changes of a saved plan, or of a new one";
    "destroy" "", Stream, apply::destroy, [REPORT, DETACH, POOL, APPROVAL, SELECTION, VARIABLES, STATE, STATE_OUT, LOCKING, INPUT, JSON],
        "Destroy all that the state holds";
    "refresh" "", Stream, apply::refresh, [POOL, SELECTION, VARIABLES, STATE, STATE_OUT, LOCKING, INPUT, JSON],
        "Bring the state up to date with the remote objects";
    "import" "ADDRESS ID", Stream, import::import, [POOL, PARALLELISM, VARIABLES, STATE, STATE_OUT, LOCKING, INPUT],
        "Put an existing object in the state";
    "recover" "[ADDRESS]", Document, import::recover, [POOL, RECOVER, VARIABLES, STATE, LOCKING, INPUT, JSON],
        "List or settle the creates that were sent and never answered";
    "query" "", Stream, query::query, [POOL, GENERATE, VARIABLES, INPUT, JSON], "Run the list blocks of .tfquery.hcl files";
    "test" "", Stream, crate::testing::test, [TEST, PARALLELISM, VARIABLES, JSON], "Run the .tftest.hcl files, and destroy what they made";
    "show" "[PATH]", Document, show::show, [SHOW, VARIABLES, JSON], "Show the state, a state file or a saved plan";
    "output" "[NAME]", Document, show::output, [OUTPUT, STATE, VARIABLES, JSON], "Show the root module's outputs";
    "console" "", Document, console::console, [VARIABLES, STATE, LOCKING, INPUT], "Evaluate expressions against the state";
    "fmt" "[PATH...]", Document, fmt::fmt, [FMT], "Rewrite files in the standard style";
    "get" "", Stream, init::get, [UPDATE, VARIABLES, JSON], "Install modules";
    "graph" "", Document, graph::graph, [VARIABLES], "Print the dependencies between resources, for Graphviz";
    "taint" "ADDRESS", Stream, state::taint, [ALLOW_MISSING, STATE, STATE_OUT, VARIABLES, LOCKING],
        "Mark an instance for replacement";
    "untaint" "ADDRESS", Stream, state::untaint, [ALLOW_MISSING, STATE, STATE_OUT, VARIABLES, LOCKING],
        "Clear an instance's mark for replacement";
    "force-unlock" "LOCK_ID", Stream, state::force_unlock, [FORCE, VARIABLES], "Remove the lock that a killed run left on a remote state";
    "state list" "[ADDRESS...]", Document, state::list, [ID, STATE, VARIABLES], "List the instances in the state";
    "state show" "ADDRESS", Document, show::instance, [STATE, VARIABLES], "Show one instance";
    "state pull" "[SERIAL]", Document, state::pull, [VARIABLES], "Print the state file or, on a cluster, an earlier snapshot";
    "state push" "PATH", Stream, state::push, [FORCE, VARIABLES, LOCKING], "Replace the state by a file, or by stdin for -";
    "state mv" "SOURCE DESTINATION", Stream, state::mv, [DRY_RUN, STATE, STATE_OUT, VARIABLES, LOCKING],
        "Give instances another address";
    "state rm" "ADDRESS...", Stream, state::rm, [DRY_RUN, STATE, BACKUP, VARIABLES, LOCKING],
        "Forget instances without destroying them";
    "state replace-provider" "FROM TO", Stream, state::replace_provider, [APPROVAL, STATE, BACKUP, VARIABLES, LOCKING],
        "Change the provider of resources in the state";
    "state history" "", Document, history::list, [VARIABLES, JSON], "On a cluster, list the state's snapshots";
    "state restore" "SERIAL", Stream, history::restore, [APPROVAL, DRY_RUN, VARIABLES, LOCKING], "Make an earlier snapshot the state again";
    "workspace list" "", Document, workspace::list, [VARIABLES], "List the workspaces";
    "workspace show" "", Document, workspace::show, [], "Print the selected workspace";
    "workspace new" "NAME", Stream, workspace::new, [SEED_STATE, VARIABLES, LOCKING], "Make a workspace and select it";
    "workspace select" "NAME", Stream, workspace::select, [OR_CREATE, VARIABLES], "Select a workspace";
    "workspace delete" "NAME", Stream, workspace::delete, [FORCE, VARIABLES, LOCKING], "Delete a workspace";
    "providers" "", Document, providers::tree, [VARIABLES], "Show the providers that each module and the state need";
    "providers schema" "", Document, providers::schema, [VARIABLES, JSON], "Print the providers' schemas";
    "providers lock" "[PROVIDER...]", Stream, providers::lock, [PLATFORMS, MIRRORS, VARIABLES],
        "Write the lock file's checksums for other platforms";
    "providers mirror" "FOLDER", Stream, providers::mirror, [PLATFORMS, VARIABLES], "Save the providers as a mirror";
    "workers" "", Document, cluster::workers, [JSON], "List the cluster's workers";
    "runs list" "", Document, run_list::list, [RUN_FILTERS, JSON], "List the cluster's runs";
    "runs show" "ID", Document, cluster::show_run, [JSON], "Show a run, and its plan";
    "runs logs" "ID", Stream, cluster::logs, [FOLLOW], "Show what a run has done";
    "runs pull" "ID", Stream, crate::cluster::files::pull, [], "Write the files that a run has changed into this folder";
    "runs approve" "ID", Stream, cluster::approve, [], "Let a run apply its plan";
    "runs cancel" "ID", Stream, cluster::cancel, [], "Start nothing new in a run; a second time, also stop what runs";
    "tokens create" "NAME", Document, cluster::create_token, [GRANT], "Make a token for the cluster, and print it";
    "tokens list" "", Document, cluster::tokens, [JSON], "List the cluster's tokens";
    "tokens revoke" "NAME", Stream, cluster::revoke_token, [], "End a token";
    "metadata functions" "", Document, about::functions, [JSON], "Print the signatures of the built-in functions";
    "completions" "SHELL", Document, about::completions, [], "Print the completion script for bash, zsh or fish";
    "version" "", Document, about::version, [JSON], "Print the version, and those of the locked providers";
}

impl Command {
    pub fn words(&self) -> Vec<&'static str> {
        self.name.split(' ').collect()
    }

    pub fn all_flags(&self) -> impl Iterator<Item = &'static Flag> + use<> {
        self.flags.iter().copied().flatten()
    }
}

trait ExitCode {
    fn code(self) -> u8;
}

impl ExitCode for () {
    fn code(self) -> u8 {
        0
    }
}

impl ExitCode for u8 {
    fn code(self) -> u8 {
        self
    }
}
