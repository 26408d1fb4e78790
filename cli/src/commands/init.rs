//! `init` and `get`.

use hectare_config::Purpose;
use hectare_model::State;

use crate::context::Context;
use crate::failure::Result;
use crate::flags;
use crate::project::{Project, sources};
use crate::{dispatch, install};

pub async fn init(context: Context<'_>) -> Result {
    let Context { args, ui, workdir, .. } = context;
    let mode = install::init_mode(args)?;
    let project = install_modules(context)?;
    let mut state = State::default();
    if !args.is_off(flags::BACKEND) {
        let backend = dispatch::initialise(context, &project).await?;
        state = backend.store(&workdir.workspace)?.read().await?.unwrap_or_default();
    }
    for release in install::install(context, &install::requirements(Some(&project.config), &state), mode)? {
        ui.say(&format!("- Using {} {}", release.provider, release.version))?;
    }
    match project.require_files() {
        Ok(()) => ui.say_success("Hectare has been successfully initialized!"),
        Err(_) => ui.say("Hectare initialized in a directory with no configuration files."),
    }
}

pub async fn get(context: Context<'_>) -> Result {
    install_modules(context).map(drop)
}

fn install_modules(context: Context) -> Result<Project> {
    let project = Project::load(context, Purpose::Validate)?;
    sources::record(&project.config, context.workdir).map(|()| project)
}
