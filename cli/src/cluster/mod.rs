//! The engine that submits to a cluster. The configuration, the variables and the lock file are settled here; the
//! state's lock, the planning and the applying are the coordinator's.

mod backend;
pub mod commands;
mod copy_here;
pub mod files;
mod follow;
pub mod history;
mod moving;
mod root;
pub mod run_list;
mod standing;
mod store;
mod submit;

use std::sync::Arc;

use async_trait::async_trait;
use hectare_cluster::{Connection, Dialer, describe};
use hectare_lang::{BodyReader, Diagnostic, Diagnostics};
use hectare_model::{InstanceAddr, Listed, Plan, PlanOptions};
use hectare_proto::cluster::{Listing, Origin, StateRef};
use hectare_run::Applied;
use hectare_store::{Backend, BackendKind, Settings};
use serde::{Deserialize, Serialize};

use self::backend::RootBackend;
use self::follow::Followed;
pub use self::moving::initialise;
use self::root::{Identity, Root};
use self::standing::{Standing, Target};
pub use self::store::{is_readable, read_adopted_state, read_state_of_cluster};
use crate::args::Args;
use crate::commands::Context;
use crate::engine::{Engine, Reviewer, Work};
use crate::failure::{Failure, Outcome, failed, sentence};
use crate::process::Environment;
use crate::project::Project;
use crate::ui::Format;

pub const BACKEND: &str = "etcd";

/// One root's state on one cluster.
pub struct Cluster<'a> {
    context: Context<'a>,
    client: Client,
    target: Target,
    /// Of the selected workspace.
    standing: Standing,
}

#[derive(Clone)]
struct Client {
    dialer: Dialer,
    connection: Connection,
}

/// A saved plan's `backend`.
#[derive(Serialize, Deserialize)]
struct PlannedFor {
    cluster_state: String,
    /// Plans of the first release have neither of these.
    root: Option<Identity>,
    /// Without their secret arguments.
    origin_settings: Option<Settings>,
}

pub fn is_chosen(environment: &Environment) -> bool {
    environment.setting("HECTARE_COORDINATOR").is_some()
}

pub fn refuse_flags_of_init(args: &Args) -> Outcome {
    match moving::FLAGS.iter().find(|flag| args.value(flag).is_some() && !args.is_off(flag)) {
        Some(flag) => Err(needs_cluster(flag)),
        None => Ok(()),
    }
}

impl<'a> Cluster<'a> {
    /// None if the run is to be embedded.
    pub async fn of_project(context: Context<'a>, project: &Project) -> Outcome<Option<Cluster<'a>>> {
        let own_name = own_name(context, project)?;
        if !is_chosen(context.environment) {
            return refuse_embedded(context, own_name.is_some()).map(|()| None);
        }
        let settings = match own_name {
            Some(_) => crate::backend::recorded_settings(context.workdir),
            None => crate::backend::origin_settings(context, project),
        };
        let root = Root::new(context, project, own_name.as_deref(), settings);
        let name = chosen_name(context, own_name);
        let is_derived = name.is_none();
        if is_derived {
            root.derived_name()?;
        }
        let client = Client::connect(context).await?;
        let mut target = Target::find(client.connection.clone(), name, root, &context.workdir.workspace).await?;
        if is_derived {
            moving::refuse_lost_name(context, &client, &target).await?;
        }
        let command = context.args.command;
        target.has_root = root::is_root_here() || ["plan", "apply", "destroy", "refresh"].contains(&command);
        target.needs_no_state = command == "state push" || command.starts_with("workspace ");
        Cluster::open(context, client, target).await.map(Some)
    }

    pub async fn of_plan(context: Context<'a>, plan: &Plan) -> Outcome<Option<Cluster<'a>>> {
        let refuse = |why: String| Err(failed("Cannot apply this plan", why));
        let planned =
            match (serde_json::from_str::<PlannedFor>(&plan.backend), context.environment.setting("HECTARE_STATE")) {
                (Err(_), _) if is_chosen(context.environment) => {
                    return refuse("It was made without a cluster, but HECTARE_COORDINATOR is set.".into());
                }
                (Err(_), _) => return refuse_embedded(context, false).map(|()| None),
                (Ok(_), _) if !is_chosen(context.environment) => {
                    return refuse("It was made on a cluster, but HECTARE_COORDINATOR is not set.".into());
                }
                (Ok(PlannedFor { cluster_state: name, .. }), Some(other)) if other != name => {
                    return refuse(format!("It was made for the state {name:?}, but HECTARE_STATE names {other:?}."));
                }
                (Ok(planned), _) => planned,
            };
        let mut settings = planned.origin_settings;
        if let Some(remote) = settings.take_if(|settings| settings.kind() != BackendKind::Local) {
            let quotable = context.ui.quotable();
            settings = Some(crate::backend::with_secrets(context, &Project::of_plan(context, plan)?, remote));
            context.ui.quote_from(quotable);
        }
        let client = Client::connect(context).await?;
        let target = Target {
            connection: client.connection.clone(),
            name: planned.cluster_state,
            has_root: planned.root.is_some(),
            root: Root::of_plan(context, planned.root.unwrap_or_default(), settings),
            needs_no_state: false,
        };
        Cluster::open(context, client, target).await.map(Some)
    }

    async fn open(context: Context<'a>, client: Client, target: Target) -> Outcome<Cluster<'a>> {
        if let Some(flag) = ["state", "state-out", "backup"].iter().find(|flag| context.args.value(flag).is_some()) {
            return Err(failed(
                "Invalid option",
                format!("-{flag} names a file, but on a cluster the state is in etcd."),
            ));
        }
        let standing = target.standing(&context.workdir.workspace).await?;
        Ok(Cluster { context, client, target, standing })
    }

    fn state(&self) -> StateRef {
        self.target.state(&self.context.workdir.workspace)
    }

    /// Refuses a run on a state that is not this root's, or not on the cluster.
    async fn origin_for_run(&self) -> Outcome<Option<Origin>> {
        let workspace = &self.context.workdir.workspace;
        self.standing.require_usable()?;
        self.target.refuse_unrelated(workspace).await?;
        Ok(self.target.has_root.then(|| self.target.root.origin(workspace)))
    }

    /// In milliseconds. Without the flag a run waits its turn for as long as that takes.
    fn lock_timeout(&self) -> Outcome<Option<u64>> {
        let timeout = self.context.args.duration("lock-timeout")?;
        Ok(self.context.args.value("lock-timeout").map(|_| timeout.as_millis().try_into().unwrap_or(u64::MAX)))
    }

    /// What `of_plan` reads back.
    fn describe(&self) -> Outcome<String> {
        let Target { name, root, has_root, .. } = &self.target;
        let planned = PlannedFor {
            cluster_state: name.clone(),
            root: has_root.then(|| root.identity.clone()),
            origin_settings: root.settings().ok().map(Settings::without_secrets),
        };
        serde_json::to_string(&planned).map_err(cluster_failed)
    }

    /// Also after a run that failed, which may have changed the state all the same.
    async fn write_copy_here(&self) {
        if let Err(failure) = self.target.write_copy_here(&self.context.workdir.workspace).await {
            let warn = |it: Diagnostic| Diagnostic::warning("Cannot write the copy of the state from here", it.detail);
            self.context.ui.report(failure.0.into_iter().map(warn).collect());
        }
    }

    /// Submits the work, and has `read` follow it. Signals cancel the run meanwhile.
    async fn carry_out<T>(
        &self,
        project: &Project,
        work: Work,
        read: impl AsyncFnOnce(&mut Followed) -> Outcome<T>,
    ) -> Outcome<T> {
        let may_write = !matches!(work, Work::Plan(_) | Work::Query(_));
        let (id, files, secrets) = submit::submit(self, project, work).await?;
        let mut run = Followed::new(self.context.ui, self.client.clone(), id).returning(files).holding(secrets);
        let cancel = run.canceller();
        let outcome = self.context.ui.signals.relay(read(&mut run), cancel).await;
        if may_write {
            self.write_copy_here().await;
        }
        outcome
    }
}

#[async_trait(?Send)]
impl Engine for Cluster<'_> {
    fn backend(&self) -> Arc<dyn Backend> {
        let selected = (self.context.workdir.workspace.clone(), self.standing.clone());
        Arc::new(RootBackend::new(self.target.clone(), selected, self.context.ui.events()))
    }

    async fn plan(&self, project: &Project, options: PlanOptions) -> Outcome<(Arc<Plan>, Diagnostics)> {
        let read = async |run: &mut Followed| {
            let (mut plan, mut diagnostics) = run.plan().await?;
            plan.backend = self.describe()?;
            let (_, later) = run.end().await?;
            diagnostics.extend(later.into_iter().filter(|_| !plan.errored));
            Ok((Arc::new(plan), diagnostics))
        };
        self.carry_out(project, Work::Plan(options), read).await
    }

    async fn apply(&self, project: &Project, plan: Arc<Plan>) -> Outcome<Applied> {
        self.carry_out(project, Work::Apply(plan), async |run| run.applied().await).await
    }

    async fn plan_and_apply(
        &self,
        project: &Project,
        options: PlanOptions,
        reviewer: &dyn Reviewer,
    ) -> Outcome<Applied> {
        let read = async |run: &mut Followed| {
            let (plan, diagnostics) = run.plan().await?;
            let has_failed = plan.errored;
            if let Err(refusal) = run.attend(reviewer.review(&Arc::new(plan), diagnostics)).await {
                // Once the run has ended, the lock is free. Failing that, the coordinator cancels a run that nobody follows.
                if has_failed || run.cancel().await {
                    let _ = run.end().await;
                }
                return Err(refusal);
            }
            run.approve().await?;
            run.applied().await
        };
        self.carry_out(project, Work::PlanAndApply(options), read).await
    }

    async fn import(&self, project: &Project, addr: InstanceAddr, id: String) -> Outcome<Diagnostics> {
        let (_, diagnostics) = self.carry_out(project, Work::Import(addr, id), async |run| run.end().await).await?;
        if diagnostics.has_errors() { Err(diagnostics.into()) } else { Ok(diagnostics) }
    }

    async fn query(&self, project: &Project) -> Outcome<(Vec<(InstanceAddr, Vec<Listed>)>, Diagnostics)> {
        let generate_config = self.context.args.value("generate-config-out").is_some();
        let work = Work::Query(PlanOptions { generate_config, ..PlanOptions::default() });
        let (finished, diagnostics) = self.carry_out(project, work, async |run| run.end().await).await?;
        let listed: Result<_, _> = finished.listings.into_iter().map(Listing::unpack).collect();
        Ok((listed.map_err(cluster_failed)?, diagnostics))
    }

    async fn detach(&self, project: &Project, work: Work) -> Outcome {
        let (id, ..) = submit::submit(self, project, work).await?;
        let ui = self.context.ui;
        if ui.format == Format::Events {
            let StateRef { name, workspace } = self.state();
            let fields = serde_json::json!({"id": id, "state": name, "workspace": workspace});
            return ui
                .write(|out| crate::json::events::event("run", format_args!("Started the run {id}"), fields, out));
        }
        ui.remark(&format!("Started the run. To follow it: hectare runs logs -f {id}"));
        ui.print(&format!("{id}\n"))
    }
}

impl Client {
    async fn connect(context: Context<'_>) -> Outcome<Client> {
        let urls = context.environment.setting("HECTARE_COORDINATOR");
        let urls =
            urls.ok_or_else(|| failed("No cluster", "This needs a cluster, and HECTARE_COORDINATOR is not set."))?;
        let token = context.environment.setting("HECTARE_TOKEN");
        let token = token.ok_or_else(|| cluster_failed("HECTARE_COORDINATOR is set, but HECTARE_TOKEN is not"))?;
        let dialer = Dialer::new(&urls, &token).map_err(cluster_failed)?;
        Ok(Client { connection: dialer.connect_patiently().await.map_err(cluster_failed)?, dialer })
    }
}

/// `HECTARE_STATE` wins over the name in the cluster's own backend block.
fn chosen_name(context: Context, own_name: Option<String>) -> Option<String> {
    context.environment.setting("HECTARE_STATE").or(own_name)
}

/// The name in a `backend "etcd"` block. With `HECTARE_STATE` the block need not give one.
fn own_name(context: Context, project: &Project) -> Outcome<Option<String>> {
    match name_in_block(context, project) {
        Err(_) if is_chosen(context.environment) && context.environment.setting("HECTARE_STATE").is_some() => {
            Ok(Some(String::new()))
        }
        other => other,
    }
}

fn name_in_block(context: Context, project: &Project) -> Outcome<Option<String>> {
    let Some(block) = project.config.root().module.backend.as_ref().filter(|block| block.kind == BACKEND) else {
        return Ok(None);
    };
    let (mut body, mut diagnostics) = (BodyReader::new(&block.body), Diagnostics::default());
    let argument = body.required("name");
    body.finish(&mut diagnostics);
    let Some(argument) = diagnostics.into_result(argument)? else { return Ok(None) };
    match project.evaluate_early(&argument.expr, context.workdir)?.as_str() {
        Some(name) => Ok(Some(name.into())),
        None => Err(Diagnostic::error("Invalid state name", "It must be a string that is not sensitive.")
            .at(argument.span())
            .into()),
    }
}

fn refuse_embedded(context: Context, names_a_state: bool) -> Outcome {
    match context.args.value("pool") {
        _ if names_a_state => {
            Err(failed("No cluster", "The backend \"etcd\" is a cluster's, and HECTARE_COORDINATOR is not set."))
        }
        Some(_) => Err(needs_cluster("pool")),
        None => Ok(()),
    }
}

fn needs_cluster(flag: &str) -> Failure {
    failed("Invalid option", format!("-{flag} needs a cluster, and HECTARE_COORDINATOR is not set."))
}

fn no_name() -> Failure {
    failed("The state has no name", "A cluster keeps each state under a name, and a local backend gives none.")
        .hint("set HECTARE_STATE, or add `backend \"etcd\" { name = \"...\" }` to the terraform block")
}

fn cluster_failed(cause: impl std::fmt::Display) -> Failure {
    failed("The cluster cannot do this", sentence(format_args!("{cause:#}")))
}

impl From<tonic::Status> for Failure {
    fn from(status: tonic::Status) -> Failure {
        cluster_failed(describe(status))
    }
}
