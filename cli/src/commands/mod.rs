//! The table of commands, from which help and completions are made too.

mod about;
mod apply;
mod console;
mod estate;
mod fmt;
mod graph;
mod history;
mod hold;
mod import;
mod init;
mod login;
mod modules;
mod plan;
mod plan_file;
mod providers;
mod query;
mod recursive;
mod report;
mod rescue;
mod run_plan;
mod runs;
mod show;
mod sql;
mod state;
mod table;
mod test;
mod tokens;
mod tree;
mod unlock;
mod validate;
mod workers;
mod workspace;

use std::pin::Pin;

use crate::context::CommandKind::{self, Init, Other, Run, State, StatePush, Workspace};
use crate::context::Context;
use crate::failure::Result;
use crate::flags::*;
use crate::ui::JsonOutput::{self, Document, Listing, Stream};

pub struct Command {
    pub name: &'static str,
    pub operands: &'static str,
    pub summary: &'static str,
    flags: &'static [&'static [Flag]],
    pub kind: CommandKind,
    pub json: JsonOutput,
    pub run: for<'a> fn(Context<'a>) -> Running<'a>,
}

/// A command at work, which ends with its exit code.
type Running<'a> = Pin<Box<dyn Future<Output = Result<u8>> + 'a>>;

/// The peers have these, and hectare does not.
pub const NOT_BUILT: &[&str] = &["env", "push", "stacks", "state identities", "state migrate", "test cleanup"];

macro_rules! commands {
    ($($name:literal $operands:literal, $kind:ident, $json:ident, $run:path, [$($flags:ident),*], $summary:literal;)*) => {
        pub const COMMANDS: &[Command] = &[$(Command {
            name: $name,
            operands: $operands,
            summary: $summary,
            flags: &[$($flags.all(),)* DISPLAY.all()],
            kind: $kind,
            json: $json,
            run: |context| Box::pin(async move { $run(context).await.map(ExitCode::code) }),
        },)*];
    };
}

commands! {
    "init" "", Init, Stream, init::init,
        [INIT, ROOTS, MIGRATION, POOL, UPGRADE, TEST_DIRECTORY, VARIABLES, LOCKING, INPUT, JSON_OUTPUT],
        "Install modules and providers, and settle where the state lives";
    "validate" "", Other, Document, validate::validate, [VALIDATE, ROOTS, TEST_DIRECTORY, VARIABLES, JSON_OUTPUT],
        "Check the configuration, without a state or variable values";
    "plan" "", Run, Stream, plan::plan,
        [DETACH, POOL, PLAN, ROOTS, MODES, SELECTION, SINCE, VARIABLES, STATE, LOCKING, INPUT, RUN_OUTPUT],
        "Show what an apply would change";
    "apply" "[PLAN]", Run, Stream, apply::apply,
        [APPLY, ROOTS, MODES, SELECTION, SINCE, VARIABLES, STATE, STATE_WRITING, LOCKING, INPUT, RUN_OUTPUT],
        "Make the changes of a saved plan, or of a new one";
    "destroy" "", Run, Stream, apply::destroy,
        [APPLY, ROOTS, SELECTION, VARIABLES, STATE, STATE_WRITING, LOCKING, INPUT, RUN_OUTPUT],
        "Destroy all that the state holds";
    "refresh" "", Run, Stream, apply::refresh,
        [POOL, SELECTION, VARIABLES, STATE, STATE_WRITING, LOCKING, INPUT, RUN_OUTPUT],
        "Bring the state up to date with the remote objects";
    "import" "ADDRESS ID", Other, Stream, import::import,
        [CONFIG, POOL, PARALLELISM, STATE, STATE_WRITING, STATE_EDIT, INPUT],
        "Put an existing object in the state";
    "recover" "[ADDRESS]", Other, Document, import::recover, [POOL, RECOVER, VARIABLES, STATE, LOCKING, INPUT, JSON],
        "List or settle the creates that were sent and never answered";
    "query" "", Other, Stream, query::query, [POOL, QUERY_CONFIG_OUT, VARIABLES, INPUT, JSON_OUTPUT],
        "Run the list blocks of .tfquery.hcl files";
    "test" "", Other, Stream, test::test, [TEST, PARALLELISM, VARIABLES, JSON],
        "Run the .tftest.hcl files, and destroy what they made";
    "show" "[PATH]", Other, Document, show::show, [SHOW, VARIABLES, JSON_OUTPUT],
        "Show the state, a state file or a saved plan";
    "output" "[NAME]", State, Document, show::output, [OUTPUT, STATE, VARIABLES, JSON_OUTPUT],
        "Show the root module's outputs";
    "console" "", Other, Document, console::console, [CONSOLE, VARIABLES, STATE, LOCKING, INPUT],
        "Evaluate expressions against the state";
    "fmt" "[PATH...]", Other, Document, fmt::fmt, [FMT], "Rewrite files in the standard style";
    "get" "", Other, Stream, init::get, [UPDATE, TEST_DIRECTORY, VARIABLES, JSON_OUTPUT], "Install modules";
    "modules" "", Other, Document, modules::list, [VARIABLES, JSON_OUTPUT],
        "List the modules that the configuration calls";
    "graph" "", Other, Document, graph::graph, [GRAPH, ROOTS, VARIABLES],
        "Print the dependencies between resources, for Graphviz";
    "taint" "ADDRESS", Other, Stream, state::taint, [ALLOW_MISSING, STATE, STATE_WRITING, STATE_EDIT],
        "Mark an instance for replacement";
    "untaint" "ADDRESS", Other, Stream, state::untaint, [ALLOW_MISSING, STATE, STATE_WRITING, STATE_EDIT],
        "Clear an instance's mark for replacement";
    "force-unlock" "LOCK_ID", Other, Stream, unlock::force_unlock, [FORCE, VARIABLES, JSON_OUTPUT],
        "Remove the lock that a killed run left on a remote state";
    "state list" "[ADDRESS...]", State, Listing, state::list, [ID, STATE, VARIABLES, JSON_OUTPUT],
        "List the instances in the state";
    "state show" "ADDRESS", State, Document, show::instance, [STATE, SHOW_SENSITIVE, VARIABLES, JSON_OUTPUT],
        "Show one instance";
    "state pull" "[SERIAL]", State, Document, state::pull, [VARIABLES],
        "Print the state file or, on a cluster, an earlier snapshot";
    "state push" "PATH", StatePush, Stream, state::push, [FORCE, STATE_EDIT],
        "Replace the state by a file, or by stdin for -";
    "state mv" "SOURCE DESTINATION", State, Stream, state::mv, [DRY_RUN, STATE, STATE_WRITING, STATE_EDIT],
        "Give instances another address";
    "state rm" "ADDRESS...", State, Stream, state::rm, [DRY_RUN, STATE, BACKUP, STATE_EDIT],
        "Forget instances without destroying them";
    "state replace-provider" "FROM TO", State, Stream, state::replace_provider,
        [AUTO_APPROVE, STATE, BACKUP, STATE_EDIT],
        "Change the provider of resources in the state";
    "state history" "", State, Document, history::list, [VARIABLES, JSON], "On a cluster, list the state's snapshots";
    "state restore" "SERIAL", State, Stream, history::restore, [AUTO_APPROVE, DRY_RUN, VARIABLES, LOCKING],
        "Make an earlier snapshot the state again";
    "state hold" "REASON", State, Stream, hold::hold, [VARIABLES], "On a cluster, refuse every change to the state";
    "state release" "", State, Stream, hold::release, [VARIABLES], "End a hold";
    "workspace list" "", Workspace, Document, workspace::list, [VARIABLES, JSON_OUTPUT], "List the workspaces";
    "workspace show" "", Workspace, Listing, workspace::show, [JSON_OUTPUT], "Print the selected workspace";
    "workspace new" "NAME", Workspace, Stream, workspace::new, [SEED_STATE, VARIABLES, LOCKING, JSON_OUTPUT],
        "Make a workspace and select it";
    "workspace select" "NAME", Workspace, Stream, workspace::select, [OR_CREATE, VARIABLES, JSON_OUTPUT],
        "Select a workspace";
    "workspace delete" "NAME", Workspace, Stream, workspace::delete, [FORCE, VARIABLES, LOCKING, JSON_OUTPUT],
        "Delete a workspace";
    "providers" "", Other, Document, providers::tree, [TEST_DIRECTORY, VARIABLES],
        "Show the providers that each module and the state need";
    "providers schema" "", Other, Document, providers::schema, [VARIABLES, JSON], "Print the providers' schemas";
    "providers lock" "[PROVIDER...]", Other, Stream, providers::lock,
        [PLATFORM, MIRRORS, TEST_DIRECTORY, VARIABLES, JSON_OUTPUT],
        "Write the lock file's checksums for other platforms";
    "providers mirror" "FOLDER", Other, Stream, providers::mirror, [PLATFORM, VARIABLES, JSON_OUTPUT],
        "Save the providers as a mirror";
    "login" "[HOST]", Other, Stream, login::login, [PORT], "Sign in to the cluster through its identity provider";
    "logout" "[HOST]", Other, Stream, login::logout, [], "Forget the token of `login`";
    "workers" "", Other, Document, workers::list, [JSON], "List the cluster's workers";
    "states list" "", Other, Document, estate::states, [WATCHED_STATE, JSON], "List the cluster's states";
    "drift" "", Other, Document, estate::drift, [WATCHED_STATE, DRIFT_EXITCODE, JSON],
        "Show what the cluster has found changed or deleted from outside";
    "sql" "QUERY", Other, Document, sql::sql, [CSV, ROOTS, VARIABLES, JSON],
        "Query the cluster's states with SQL or, without a cluster, this folder's";
    "runs list" "", Other, Document, runs::list, [RUN_FILTERS, JSON], "List the cluster's runs";
    "runs show" "ID", Other, Document, runs::show, [JSON], "Show a run, and its plan";
    "runs plan" "ID", Other, Document, run_plan::plan, [MARKDOWN], "Print a run's plan as `show -json` does";
    "runs logs" "ID", Other, Stream, runs::logs, [FOLLOW], "Show what a run has done";
    "runs pull" "ID", Other, Stream, runs::pull, [], "Write the files that a run has changed into this folder";
    "runs approve" "ID", Other, Stream, runs::approve, [DIGEST], "Let a run apply its plan";
    "runs cancel" "ID", Other, Stream, runs::cancel, [],
        "Start nothing new in a run; a second time, also stop what runs";
    "tokens create" "NAME", Other, Document, tokens::create, [GRANT], "Make a token for the cluster, and print it";
    "tokens list" "", Other, Document, tokens::list, [JSON], "List the cluster's tokens";
    "tokens revoke" "NAME", Other, Stream, tokens::revoke, [], "End a token";
    "metadata functions" "", Other, Document, about::functions, [JSON],
        "Print the signatures of the built-in functions";
    "completions" "SHELL", Other, Document, about::completions, [], "Print the completion script for bash, zsh or fish";
    "version" "", Other, Document, about::version, [JSON], "Print the version, and those of the locked providers";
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
