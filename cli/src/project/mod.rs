//! The configuration that a command works on, loaded with its variables from the folder or from a saved plan.

mod encryption;
mod readers;
mod settings;
pub mod since;
pub mod sources;
mod variables;

use std::sync::{Arc, OnceLock};

use hectare_config::{Config, LoadOptions, Module, ModuleReader, Purpose, SnapshotReader, VariableSource};
use hectare_install::{Installer, Requirements};
use hectare_lang::functions::{Phase, clean_path};
use hectare_lang::{DiagnosticKind, Diagnostics, Expr};
use hectare_model::{Inputs, ModulePath, Plan, PlanOptions, ProviderRelease, State, Variables};
use hectare_run::EarlyHost;
use hectare_value::Value;

pub use self::encryption::Encryption;
use self::readers::{AtHand, Disk, HelperRoot, RootOnly, read_folder};
pub use self::settings::add_inherited as add_inherited_settings;
pub use self::variables::{
    automatic as automatic_variables, automatic_names as automatic_variable_files, given as given_variables,
};
use crate::context::Context;
use crate::failure::{Result, cannot, failed};
use crate::render::diagnostic::Quotable;
use crate::workdir::Workdir;
use crate::{flags, install};

pub struct Project {
    pub config: Arc<Config>,
    pub variables: Variables,
    /// The history that `-since` compares with.
    pub earlier: Option<since::Earlier>,
    /// Evaluated once, so that each key is fetched once.
    encryption: OnceLock<Encryption>,
}

impl Project {
    pub fn new(config: Arc<Config>, variables: Variables) -> Project {
        Project { config, variables, earlier: None, encryption: OnceLock::new() }
    }

    /// Loads the folder's configuration, and installs the modules that are missing.
    pub fn load(context: Context, purpose: Purpose) -> Result<Project> {
        let (project, diagnostics) = Project::read(context, purpose, variables::given(context)?)?;
        context.ui.check(diagnostics).map(|()| project)
    }

    /// Loads as `load` does, and asks for the variables that have no value, if questions are allowed.
    pub async fn load_for_run(context: Context<'_>, purpose: Purpose) -> Result<Project> {
        let mut given = variables::given(context)?;
        let (mut project, mut diagnostics) = Project::read(context, purpose, given.clone())?;
        if !diagnostics.has_errors() {
            let answers = variables::ask_for_missing(&project, context.ui).await?;
            if !answers.is_empty() {
                given.extend(answers);
                (project, diagnostics) = Project::read(context, purpose, given.clone())?;
            }
            diagnostics.extend(sources::changed(&project.config, context.workdir));
        }
        context.ui.check(diagnostics)?;
        let earlier =
            context.args.value(flags::SINCE).map(|it| since::load(context, &project, &given, it)).transpose()?;
        Ok(Project { earlier, ..project })
    }

    pub fn read(context: Context, purpose: Purpose, given: Vec<VariableSource>) -> Result<(Project, Diagnostics)> {
        let installer = install::installer(context)?;
        Ok(Project::from_reader(context, &mut disk(context, &installer), given, purpose))
    }

    /// For commands that edit the state. It fails only if the root, or a module that is at hand, asks for another version.
    pub fn check_version(context: Context) -> Result {
        let installer = install::installer(context)?;
        let given = variables::given(context).unwrap_or_default();
        let mut reader = AtHand(disk(context, &installer));
        let (_, mut diagnostics) = Project::from_reader(context, &mut reader, given, Purpose::Validate);
        diagnostics.0.retain(|diagnostic| diagnostic.kind == DiagnosticKind::UnsupportedVersion);
        Ok(diagnostics.into_result(())?)
    }

    /// The root module, or a test's helper module by its source and version, for the test to add to.
    pub fn read_for_test(
        context: Context,
        helper: Option<(&str, Option<&str>)>,
        given: Vec<VariableSource>,
    ) -> Result<(Config, Variables)> {
        let installer = install::installer(context)?;
        let mut disk = disk(context, &installer);
        let key = helper.map(|(source, _)| format!("test-{}", source.replace(|c: char| !c.is_alphanumeric(), "_")));
        let prefix = ModulePath(key.into_iter().map(Into::into).collect());
        let root = match helper {
            None => ".".into(),
            Some((source, _)) if source.starts_with('.') => source.into(),
            Some((source, version)) => {
                disk.locate(&prefix, source, version).map_err(|cause| failed("Module not available", cause))?
            }
        };
        let (project, diagnostics) =
            Project::from_reader(context, &mut HelperRoot { disk, root, prefix }, given, Purpose::Test);
        let config =
            Arc::into_inner(diagnostics.into_result(project.config)?).ok_or_else(crate::failure::Failure::default)?;
        Ok((config, project.variables))
    }

    /// The root module alone, for commands that only need to find the state. It may have mistakes elsewhere.
    pub fn load_root(context: Context) -> Result<Project> {
        if sources::are_recorded(context.workdir) {
            // The variables that choose modules may choose the backend too, so they must be those of `init`.
            let (project, _) = Project::read(context, Purpose::Validate, variables::given(context)?)?;
            sources::changed(&project.config, context.workdir).into_result(())?;
        }
        let mut files = read_folder(context.workdir.path("."))
            .map_err(|cause| failed("Cannot read the working directory", cause))?;
        let mentions = |bytes: &Vec<u8>, word| String::from_utf8_lossy(bytes).contains(word);
        let may_say_where = context.environment.setting(encryption::VARIABLE).is_some()
            || files.values().any(|bytes| ["backend", "cloud", "encryption"].iter().any(|it| mentions(bytes, it)));
        if !may_say_where {
            files.clear();
        }
        let given = if may_say_where { variables::given(context)? } else { Vec::new() };
        let (project, diagnostics) = Project::from_reader(context, &mut RootOnly(files), given, Purpose::Validate);
        // Unless the root has calls, which are left unread here, an error means that a backend block may be unseen.
        let root = &project.config.root().module;
        if may_say_where && root.backend.is_none() && root.calls.is_empty() && diagnostics.has_errors() {
            return Err(diagnostics.into());
        }
        Ok(project)
    }

    /// The module in one folder, without the modules that it calls. There is none if it has a mistake of syntax.
    pub fn read_alone(workdir: &Workdir, folder: &str) -> Result<Option<Arc<Module>>> {
        let files = read_folder(folder).map_err(|cause| cannot("read", folder, cause))?;
        let (config, _, diagnostics) = hectare_config::load(
            &mut RootOnly(files),
            Vec::new(),
            options(workdir, &workdir.host(Phase::Validate), Purpose::Validate),
        );
        let module = &config.root().module;
        let is_unread = diagnostics.has_errors() && module.backend.is_none() && module.calls.is_empty();
        Ok((!is_unread).then(|| module.clone()))
    }

    pub fn encryption(&self, context: Context) -> Result<&Encryption> {
        if let Some(known) = self.encryption.get() {
            return Ok(known);
        }
        Encryption::of(context, self).map(|evaluated| self.encryption.get_or_init(|| evaluated))
    }

    pub fn reads_other_states(&self) -> bool {
        self.config
            .modules
            .iter()
            .flat_map(|node| node.module.resources.values())
            .any(|block| block.reads_other_state())
    }

    /// Loads the configuration that a plan holds. Its warnings were shown when the plan was made.
    pub fn of_plan(context: Context, plan: &Plan) -> Result<Project> {
        let given = vec![VariableSource::Values(variables::without_places(plan.inputs.variables.clone()))];
        let (project, diagnostics) = Project::from_plan(context, plan, given);
        Ok(diagnostics.into_result(project)?)
    }

    /// Loads as `of_plan` does, and adds the ephemeral variables, which a plan does not hold.
    pub async fn of_plan_to_apply(context: Context<'_>, plan: &Plan) -> Result<Project> {
        let mut project = Project::of_plan(context, plan)?;
        let quotable = context.ui.quotable();
        project.variables.extend(variables::given_again(context, plan, &project).await?);
        context.ui.quote_from(quotable);
        Ok(project)
    }

    /// Refuses a folder with no configuration, where a plan would destroy everything.
    pub fn require_files(&self) -> Result {
        let files = self.config.snapshot.folders.get(".").into_iter().flat_map(|files| files.keys());
        if files.filter(|name| !name.ends_with(".hcl")).count() > 0 {
            return Ok(());
        }
        let detail =
            "The working directory has no .tf or .tofu file, so a plan would destroy all that the state holds.";
        Err(failed("No configuration files", detail).hint("if that is what you want, use -destroy"))
    }

    /// The providers that a run needs, with their version constraints.
    pub fn requirements(&self, state: &State) -> Requirements {
        let mut required = install::requirements(Some(&*self.config), state);
        for provider in self.earlier.iter().flat_map(|earlier| &earlier.providers) {
            required.entry(provider.clone()).or_default();
        }
        required
    }

    pub fn inputs(&self, workdir: &Workdir, options: PlanOptions, providers: Vec<ProviderRelease>) -> Inputs {
        Inputs {
            options,
            variables: self.variables.clone(),
            providers,
            workspace: workdir.workspace.clone(),
            original_directory: workdir.original.clone(),
            root_directory: workdir.root_as_entered.clone(),
            home_directory: workdir.home.clone(),
            since: self.earlier.as_ref().map(|earlier| earlier.since.clone()),
        }
    }

    /// The value of an expression that may use only variables and locals.
    pub fn evaluate_early(&self, expr: &Expr, workdir: &Workdir) -> Result<Value, Diagnostics> {
        let host = workdir.host(Phase::Validate);
        hectare_config::evaluate_early(expr, &self.config, &self.variables, &options(workdir, &host, Purpose::Run))
    }

    fn from_plan(context: Context, plan: &Plan, given: Vec<VariableSource>) -> (Project, Diagnostics) {
        let workdir = Workdir { workspace: plan.inputs.workspace.clone(), ..context.workdir.clone() };
        let context = Context { workdir: &workdir, ..context };
        Project::from_reader(context, &mut SnapshotReader(&plan.config), given, Purpose::Run)
    }

    fn from_reader(
        context: Context,
        reader: &mut dyn ModuleReader,
        given: Vec<VariableSource>,
        purpose: Purpose,
    ) -> (Project, Diagnostics) {
        let variable_files = variables::file_names(&given);
        let host = context.workdir.host(Phase::Validate);
        let (config, variables, diagnostics) =
            hectare_config::load(reader, given, options(context.workdir, &host, purpose));
        let sources = config.sources.clone();
        let mut declared = config.modules.iter().flat_map(|node| node.module.variables.values());
        let has_secrets = declared.any(|variable| variable.sensitive || variable.ephemeral);
        let secret =
            sources.ids().filter(|&file| has_secrets && variable_files.iter().any(|name| name == sources.name(file)));
        context.ui.quote_from(Quotable { secret: secret.collect(), sources });
        (Project::new(Arc::new(config), variables), diagnostics)
    }
}

fn disk<'a>(context: Context<'a>, installer: &'a Installer) -> Disk<'a> {
    let root = clean_path(context.args.value(flags::CONFIG).unwrap_or("."));
    Disk {
        workdir: context.workdir,
        root,
        cache: context.estate.map(|estate| &estate.shared.modules),
        modules: installer.modules(&install::project(context), install::mode(context.args)),
    }
}

fn options<'a>(workdir: &'a Workdir, host: &'a EarlyHost, purpose: Purpose) -> LoadOptions<'a> {
    LoadOptions { purpose, workspace: &workdir.workspace, original_directory: &workdir.original, host }
}
