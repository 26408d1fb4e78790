//! `init` and `get`.

use std::sync::Arc;

use hectare_config::Purpose;
use hectare_model::State;
use hectare_store::Backend;
use hectare_testing::Reading;

use super::test::Suite;
use crate::backend::{only_workspace, workspace_after_init};
use crate::context::Context;
use crate::failure::Result;
use crate::flags;
use crate::project::{Project, sources};
use crate::render::counted;
use crate::roots::{self, Roots};
use crate::workdir::Workdir;
use crate::{cluster, dispatch, install};

pub async fn init(context: Context<'_>) -> Result {
    if !roots::are_wanted(context.args)? {
        return init_root(context).await;
    }
    let roots = Roots::find(context)?;
    // Several workspaces of one folder share its data, and a migration may lock them all.
    let one_at_a_time = tokio::sync::Mutex::new(());
    let init = async |_, context: Context<'_>| {
        let _turn = one_at_a_time.lock().await;
        init_root(context).await
    };
    let done = roots.each(init).await?;
    context.ui.say_success(&format!("\nInitialized {}.", counted(done.len(), "root")))
}

async fn init_root(context: Context<'_>) -> Result {
    let Context { args, ui, .. } = context;
    let mode = install::init_mode(args)?;
    let (project, suite) = install_modules(context)?;
    let mut state = State::default();
    let mut workdir = context.workdir.clone();
    if !args.is_off(flags::BACKEND) {
        let backend = settle_backend(context, &project, &mut workdir).await?;
        state = backend.store(&workdir.workspace)?.read().await?.unwrap_or_default();
    }
    let context = Context { workdir: &workdir, ..context };
    for release in install::install(context, &suite.requirements(context, &project.config, &state)?, mode)? {
        ui.say(&format!("- Using {} {}", release.provider, release.version))?;
    }
    if args.is_on(flags::MIGRATE_STATE) && !args.is_on(flags::LEAVE_CLUSTER) || args.is_on(flags::FORCE_COPY) {
        super::sql::add_to_catalog(context, &state).await;
    }
    match project.require_files() {
        Ok(()) => ui.say_success("Hectare has been successfully initialized!"),
        Err(_) => ui.say("Hectare initialized in a directory with no configuration files."),
    }
}

/// Also selects another workspace in `workdir`, if a hosted backend calls for that.
async fn settle_backend(context: Context<'_>, project: &Project, workdir: &mut Workdir) -> Result<Arc<dyn Backend>> {
    let named = workspace_after_init(context, project, !cluster::is_chosen(context.environment))?;
    select_unless_in_use(context, named, workdir).await?;
    let backend = dispatch::initialise(Context { workdir, ..context }, project).await?;
    let only = only_workspace(Context { workdir, ..context }, &*backend).await;
    select_unless_in_use(context, only, workdir).await?;
    if workdir.workspace != context.workdir.workspace {
        workdir.select(&workdir.workspace)?;
    }
    Ok(backend)
}

/// A state that was pushed to a cluster stays in its workspace, whatever the block calls that.
async fn select_unless_in_use(context: Context<'_>, workspace: Option<String>, workdir: &mut Workdir) -> Result {
    if let Some(workspace) = workspace
        && !cluster::has_named_state(context).await?
    {
        workdir.workspace = workspace;
    }
    Ok(())
}

pub async fn get(context: Context<'_>) -> Result {
    install_modules(context).map(drop)
}

fn install_modules(context: Context) -> Result<(Project, Suite)> {
    let project = Project::load(context, Purpose::Test)?;
    sources::record(&project.config, context.workdir)?;
    context.ui.report(Suite::warn_of_missing_folder(context).into_iter().collect());
    Ok((project, Suite::read(context, Reading::ToInstall)?))
}
