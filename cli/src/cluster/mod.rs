//! The executor that submits to a cluster. The configuration, the variables and the lock file are settled here; the
//! state's lock, the planning and the applying are the coordinator's.
//!
//! A cluster keeps each state under a name. The root module's own backend is that state's *origin*: once the cluster
//! has adopted it, it holds only a marked copy. `root` describes the origin, `target` finds the name and says whether
//! the state may be used, and `migration` moves states in and out. A run is put together by `submit`, and its log is
//! read by `follow`. Many roots are submitted and followed together by `parent`.

mod backend;
mod base;
mod client;
mod credentials;
mod files;
mod follow;
mod migration;
mod origin_copy;
mod parent;
mod provenance;
mod pull;
mod root;
mod store;
mod submit;
mod target;

use std::sync::Arc;

use async_trait::async_trait;
use hectare_lang::{BodyReader, Diagnostic, Diagnostics};
use hectare_model::{InstanceAddr, Listed, Plan, PlanOptions, State};
use hectare_proto::cluster::{
    Catalog, CatalogAddition, Listing, LocateRequest, Origin, Resupplying, StateRef, Version,
};
use hectare_run::Applied;
use hectare_store::{Backend, BackendKind, Settings};
use serde::{Deserialize, Serialize};

use self::backend::RootBackend;
pub use self::base::whole_plan;
pub use self::client::{Client, cluster_failed, urls};
pub use self::credentials::Logins;
pub use self::follow::Follower;
pub use self::migration::initialise;
pub use self::parent::ParentRun;
pub use self::pull::pull_files;
use self::root::{Identity, Root};
pub use self::store::{is_readable, read_adopted_state, read_state_of_cluster};
use self::target::{StateStatus, Strictness, Target};
use crate::backend::STATE_FILE_FLAGS;
use crate::context::{CommandKind, Context};
use crate::executor::{Executor, PlanUse, Reviewer, RunRequest};
use crate::failure::{Failure, Result, failed};
use crate::flags::{self, Args, Flag};
use crate::process::Environment;
use crate::project::Project;
use crate::ui::{Format, Ui};

pub const BACKEND: &str = "etcd";

/// One root's state on one cluster.
pub struct Cluster<'a> {
    context: Context<'a>,
    client: Client,
    target: Target,
    /// The status of the selected workspace's state.
    status: StateStatus,
}

/// A saved plan's `backend`.
#[derive(Serialize, Deserialize)]
struct PlannedFor {
    cluster_state: String,
    /// Plans of the first release have neither of these.
    root: Option<Identity>,
    /// The origin's settings, without their secret arguments.
    origin_settings: Option<Settings>,
}

pub fn is_chosen(environment: &Environment) -> bool {
    environment.setting("HECTARE_COORDINATOR").is_some()
}

/// Whether the selected workspace has a state under the name in `HECTARE_STATE`.
pub async fn has_named_state(context: Context<'_>) -> Result<bool> {
    let name = context.environment.setting("HECTARE_STATE").filter(|_| is_chosen(context.environment));
    let Some(name) = name else { return Ok(false) };
    let state = Some(StateRef { name, workspace: context.workdir.workspace.clone() });
    let request = LocateRequest { state, is_lenient: true, ..LocateRequest::default() };
    Ok(Client::connect(context).await?.connection.coordinator().locate(request).await?.into_inner().exists)
}

pub fn refuse_flags_of_init(args: &Args) -> Result {
    let only_for_clusters: [&Flag; 4] = [&flags::LEAVE_CLUSTER, &flags::REBIND, &flags::KEEP, &flags::POOL];
    match only_for_clusters.into_iter().find(|flag| args.is_in_effect(flag)) {
        Some(flag) => Err(needs_cluster(flag)),
        None => Ok(()),
    }
}

impl<'a> Cluster<'a> {
    /// Connects to the cluster that has the project's state. Gives none if the run is to be embedded.
    pub async fn of_project(context: Context<'a>, project: &Project) -> Result<Option<Cluster<'a>>> {
        let own_name = own_name(context, project)?;
        if !is_chosen(context.environment) {
            return refuse_embedded(context, own_name.is_some()).map(|()| None);
        }
        let settings = match own_name {
            Some(_) => crate::backend::recorded_settings(context.workdir),
            None => crate::backend::origin_settings(context, project),
        };
        let root = Root::new(context, project, own_name.as_deref(), settings);
        let name = chosen_name(context, own_name, &root);
        let is_derived = name.is_none();
        if is_derived {
            root.derived_name()?;
        }
        let client = Client::connect(context).await?;
        let mut target = Target::find(client.connection.clone(), name, root, &context.workdir.workspace).await?;
        if is_derived {
            migration::refuse_lost_name(context, &client, &target).await?;
        }
        if let Some(settings) = target.root.settings().ok().filter(|_| !target.root.has_own_block())
            && let Err(refusal) = crate::backend::require_workspace(context, settings)
            && !target.locate(&context.workdir.workspace, Strictness::Lenient).await?.exists
        {
            return Err(refusal);
        }
        target.has_root = root::is_root(&context.workdir.root) || context.command == CommandKind::Run;
        target.needs_no_state = matches!(context.command, CommandKind::StatePush | CommandKind::Workspace);
        Cluster::open(context, client, target).await.map(Some)
    }

    pub async fn of_plan(context: Context<'a>, plan: &Plan, project: &Project) -> Result<Option<Cluster<'a>>> {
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
                (Ok(PlannedFor { cluster_state: name, .. }), Some(other))
                    if other != name && context.estate.is_none() =>
                {
                    return refuse(format!("It was made for the state {name:?}, but HECTARE_STATE names {other:?}."));
                }
                (Ok(planned), _) => planned,
            };
        let mut settings = planned.origin_settings;
        if let Some(remote) = settings.take_if(|settings| settings.kind() != BackendKind::Local) {
            settings = Some(crate::backend::with_secrets(context, project, remote));
        }
        let client = Client::connect(context).await?;
        let target = Target {
            connection: client.connection.clone(),
            name: planned.cluster_state,
            has_root: planned.root.is_some(),
            root: Root::of_plan(context, project, planned.root.unwrap_or_default(), settings),
            needs_no_state: false,
        };
        Cluster::open(context, client, target).await.map(Some)
    }

    async fn open(context: Context<'a>, client: Client, target: Target) -> Result<Cluster<'a>> {
        if let Some(flag) = STATE_FILE_FLAGS.map(|flag| *flag).iter().find(|flag| context.args.has(flag)) {
            return Err(failed(
                "Invalid option",
                format!("{flag} names a file, but on a cluster the state is in etcd."),
            ));
        }
        let status = target.status(&context.workdir.workspace).await?;
        Ok(Cluster { context, client, target, status })
    }

    /// The snapshots that the cluster keeps of the selected workspace's state.
    pub async fn history(&self) -> Result<Vec<Version>> {
        Ok(self.client.connection.coordinator().list_versions(self.state()).await?.into_inner().versions)
    }

    pub async fn hold(&self, reason: String) -> Result {
        let user = crate::backend::lock_request(self.context, "")?.who;
        let request = hectare_proto::cluster::HoldRequest { state: Some(self.state()), reason, user };
        Ok(self.client.connection.coordinator().hold_state(request).await.map(drop)?)
    }

    /// Says whether there was a hold.
    pub async fn release(&self) -> Result<bool> {
        Ok(self.client.connection.coordinator().release_state(self.state()).await?.into_inner().was_held)
    }

    pub async fn add_to_catalog(&self, catalog: Catalog) -> Result {
        let addition = CatalogAddition { state: Some(self.state()), catalog: Some(catalog) };
        Ok(self.client.connection.coordinator().add_to_catalog(addition).await.map(drop)?)
    }

    /// The snapshot with this serial, if the cluster keeps it.
    pub async fn snapshot(&self, serial: u64) -> Result<Option<State>> {
        self.target.read_cluster(&self.context.workdir.workspace, Some(serial)).await
    }

    /// All by which another root can read the selected workspace's state.
    pub fn identities(&self) -> Vec<String> {
        let own = state_identity(&self.target.name, &self.context.workdir.workspace);
        [own].into_iter().chain(self.target.root.origin_identity()).collect()
    }

    fn state(&self) -> StateRef {
        self.target.state(&self.context.workdir.workspace)
    }

    /// Refuses a run on a state that is not this root's, or not on the cluster.
    async fn origin_for_run(&self) -> Result<Option<Origin>> {
        let workspace = &self.context.workdir.workspace;
        self.status.require_usable()?;
        self.target.root.cipher()?;
        self.target.refuse_unrelated(workspace).await?;
        self.target.refuse_remote_runs(workspace).await?;
        Ok(self.target.has_root.then(|| self.target.root.origin(workspace)))
    }

    /// `-lock-timeout` in milliseconds. Without the flag a run waits its turn for as long as that takes.
    fn lock_timeout(&self) -> Result<Option<u64>> {
        let timeout = self.context.args.duration(flags::LOCK_TIMEOUT)?;
        Ok(timeout.map(|timeout| timeout.as_millis().try_into().unwrap_or(u64::MAX)))
    }

    /// Says where the state is, in the form that a saved plan holds and `of_plan` reads back.
    fn describe(&self) -> Result<String> {
        let Target { name, root, has_root, .. } = &self.target;
        let planned = PlannedFor {
            cluster_state: name.clone(),
            root: has_root.then(|| root.identity.clone()),
            origin_settings: root.settings().ok().map(Settings::without_secrets),
        };
        serde_json::to_string(&planned).map_err(cluster_failed)
    }

    /// Submits the request, and has `read` follow its run. Signals cancel the run meanwhile.
    async fn carry_out<T>(
        &self,
        project: &Project,
        request: RunRequest,
        read: impl AsyncFnOnce(&mut Follower) -> Result<T>,
    ) -> Result<T> {
        let may_write = !matches!(request, RunRequest::Plan(..) | RunRequest::Query(_));
        let (id, files, secrets) = submit::submit(self, project, request).await?;
        let secrets = vec![Resupplying { id: id.clone(), secrets: Some(secrets) }];
        let mut run = Follower::new(self.context.ui, self.client.clone(), id).returning(files).holding(secrets);
        let cancel = run.canceller();
        let result = self.context.ui.signals.relay(read(&mut run), cancel).await;
        if may_write {
            self.target.update_origin_copy(self.context).await;
        }
        result
    }
}

#[async_trait(?Send)]
impl Executor for Cluster<'_> {
    fn backend(&self) -> Arc<dyn Backend> {
        let selected = (self.context.workdir.workspace.clone(), self.status.clone());
        Arc::new(RootBackend::new(self.target.clone(), selected, self.context.ui.events()))
    }

    async fn plan(
        &self,
        project: &Project,
        options: PlanOptions,
        plan_use: PlanUse,
    ) -> Result<(Arc<Plan>, Diagnostics)> {
        let read = async |run: &mut Follower| run.plan_and_end().await;
        let (mut plan, diagnostics) = self.carry_out(project, RunRequest::Plan(options, plan_use), read).await?;
        plan.backend = self.describe()?;
        match plan_use {
            PlanUse::Shown => {}
            PlanUse::Saved => base::carry_if_small(&mut plan, &self.client).await?,
            PlanUse::Evaluated => plan = whole_plan(self.context, plan).await?,
        }
        Ok((Arc::new(plan), diagnostics))
    }

    async fn apply(&self, project: &Project, plan: Arc<Plan>) -> Result<Applied> {
        self.carry_out(project, RunRequest::Apply(plan), async |run| run.applied().await).await
    }

    async fn plan_and_apply(
        &self,
        project: &Project,
        options: PlanOptions,
        reviewer: &dyn Reviewer,
    ) -> Result<Applied> {
        let read = async |run: &mut Follower| {
            let (plan, diagnostics) = run.plan().await?;
            let has_failed = plan.errored || diagnostics.has_errors();
            if let Err(refusal) = run.follow_during(reviewer.review(&Arc::new(plan), diagnostics)).await {
                // Once the run has ended, the lock is free. Failing that, the coordinator cancels a run that nobody follows.
                if has_failed || run.cancel().await {
                    let _ = run.end().await;
                }
                return Err(refusal);
            }
            run.approve().await?;
            run.applied().await
        };
        self.carry_out(project, RunRequest::PlanAndApply(options), read).await
    }

    async fn import(&self, project: &Project, addr: InstanceAddr, id: String) -> Result<Diagnostics> {
        let (_, diagnostics) =
            self.carry_out(project, RunRequest::Import(addr, id), async |run| run.end().await).await?;
        if diagnostics.has_errors() { Err(diagnostics.into()) } else { Ok(diagnostics) }
    }

    async fn query(&self, project: &Project) -> Result<(Vec<(InstanceAddr, Vec<Listed>)>, Diagnostics)> {
        let generate_config = self.context.args.value(flags::QUERY_CONFIG_OUT).is_some();
        let request = RunRequest::Query(PlanOptions { generate_config, ..PlanOptions::default() });
        let (finished, diagnostics) = self.carry_out(project, request, async |run| run.end().await).await?;
        let listed: Result<_, _> = finished.listings.into_iter().map(Listing::unpack).collect();
        Ok((listed.map_err(cluster_failed)?, diagnostics))
    }

    async fn detach(&self, project: &Project, request: RunRequest) -> Result {
        let (id, ..) = submit::submit(self, project, request).await?;
        announce_detached(self.context.ui, &id, self.state())
    }
}

fn announce_detached(ui: &Ui, id: &str, StateRef { name, workspace }: StateRef) -> Result {
    let fields = serde_json::json!({"id": id, "state": name, "workspace": workspace});
    ui.write_json(|out| crate::json::events::event("run", format_args!("Started the run {id}"), fields, out))?;
    if ui.format == Format::Events {
        return Ok(());
    }
    ui.remark(&format!("Started the run. To follow it: hectare runs logs -f {id}"));
    ui.print(&format!("{id}\n"))
}

/// `HECTARE_STATE` wins over the name in the cluster's own backend block.
/// Among many roots it cannot name them all, so there it only starts the names of those that have none.
fn chosen_name(context: Context, own_name: Option<String>, root: &Root) -> Option<String> {
    let given = context.environment.setting("HECTARE_STATE");
    if context.estate.is_none() {
        return given.or(own_name);
    }
    let below_given = || given.filter(|_| root.is_local() || root.has_own_block()).map(|it| root.name_below(&it));
    migration::recorded_name(context).or(own_name.filter(|name| !name.is_empty())).or_else(below_given)
}

/// How a `terraform_remote_state` with the cluster's own backend finds a state.
pub fn state_identity(name: &str, workspace: &str) -> String {
    format!("{BACKEND}/{name} {workspace}")
}

/// The name in a `backend "etcd"` block. With `HECTARE_STATE` the block need not give one.
fn own_name(context: Context, project: &Project) -> Result<Option<String>> {
    match name_in_block(context, project) {
        Err(_) if is_chosen(context.environment) && context.environment.setting("HECTARE_STATE").is_some() => {
            Ok(Some(String::new()))
        }
        other => other,
    }
}

fn name_in_block(context: Context, project: &Project) -> Result<Option<String>> {
    let Some(block) = project.config.root().module.backend.as_ref().filter(|block| block.kind == BACKEND) else {
        return Ok(None);
    };
    let mut body = BodyReader::new(&block.body);
    let mut diagnostics = Diagnostics::default();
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

fn refuse_embedded(context: Context, names_a_state: bool) -> Result {
    match context.args.value(flags::POOL) {
        _ if names_a_state => {
            Err(failed("No cluster", "The backend \"etcd\" is a cluster's, and HECTARE_COORDINATOR is not set."))
        }
        Some(_) => Err(needs_cluster(&flags::POOL)),
        None if context.args.has(&flags::OVERRIDE) => Err(needs_cluster(&flags::OVERRIDE)),
        None => Ok(()),
    }
}

fn needs_cluster(flag: &Flag) -> Failure {
    failed("Invalid option", format!("{flag} needs a cluster, and HECTARE_COORDINATOR is not set."))
}

fn no_name() -> Failure {
    failed("The state has no name", "A cluster keeps each state under a name, and a local backend gives none.")
        .hint("set HECTARE_STATE, or add `backend \"etcd\" { name = \"...\" }` to the terraform block")
}
