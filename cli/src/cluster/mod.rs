//! The engine that submits to a cluster. The configuration, the variables and the lock file are settled here; the
//! state's lock, the planning and the applying are the coordinator's.

pub mod commands;
pub mod files;
mod follow;
mod migrate;
mod store;
mod submit;

use std::env;
use std::sync::Arc;

use async_trait::async_trait;
use hectare_cluster::{Connection, Dialer, describe};
use hectare_lang::{BodyReader, Diagnostic, Diagnostics};
use hectare_model::{InstanceAddr, Listed, Plan, PlanOptions};
use hectare_proto::cluster::{Listing, StateRef};
use hectare_run::Applied;
use hectare_store::Backend;
use serde::{Deserialize, Serialize};

use self::follow::Followed;
pub use self::migrate::initialise;
use self::store::RemoteBackend;
pub use self::store::read_state_of_cluster;
use crate::commands::Context;
use crate::engine::{Engine, Reviewer, Work};
use crate::failure::{Failure, Outcome, failed, sentence};
use crate::project::Project;

pub const BACKEND: &str = "etcd";

/// One state name on one cluster.
pub struct Cluster<'a> {
    context: Context<'a>,
    client: Client,
    name: String,
}

#[derive(Clone)]
struct Client {
    dialer: Dialer,
    connection: Connection,
}

/// A saved plan's `backend`.
#[derive(Serialize, Deserialize)]
struct Origin {
    cluster_state: String,
}

pub fn is_chosen() -> bool {
    setting("HECTARE_COORDINATOR").is_some()
}

impl<'a> Cluster<'a> {
    /// None if the run is to be embedded.
    pub async fn of_project(context: Context<'a>, project: &Project) -> Outcome<Option<Cluster<'a>>> {
        let name = state_name(context, project)?;
        if !is_chosen() {
            return refuse_embedded(context, name.is_some()).map(|()| None);
        }
        Cluster::open(context, name.ok_or_else(no_name)?).await.map(Some)
    }

    pub async fn of_plan(context: Context<'a>, plan: &Plan) -> Outcome<Option<Cluster<'a>>> {
        let refuse = |why: String| Err(failed("Cannot apply this plan", why));
        match (serde_json::from_str(&plan.backend).map(|origin: Origin| origin.cluster_state), setting("HECTARE_STATE"))
        {
            (Err(_), _) if is_chosen() => {
                refuse("It was made without a cluster, but HECTARE_COORDINATOR is set.".into())
            }
            (Err(_), _) => refuse_embedded(context, false).map(|()| None),
            (Ok(_), _) if !is_chosen() => {
                refuse("It was made on a cluster, but HECTARE_COORDINATOR is not set.".into())
            }
            (Ok(name), Some(other)) if other != name => {
                refuse(format!("It was made for the state {name:?}, but HECTARE_STATE names {other:?}."))
            }
            (Ok(name), _) => Cluster::open(context, name).await.map(Some),
        }
    }

    async fn open(context: Context<'a>, name: String) -> Outcome<Cluster<'a>> {
        if let Some(flag) = ["state", "state-out", "backup"].iter().find(|flag| context.args.value(flag).is_some()) {
            return Err(failed(
                "Invalid option",
                format!("-{flag} names a file, but on a cluster the state is in etcd."),
            ));
        }
        Ok(Cluster { context, client: Client::connect().await?, name })
    }

    fn state(&self) -> StateRef {
        StateRef { name: self.name.clone(), workspace: self.context.workdir.workspace.clone() }
    }

    /// Submits the work, and has `read` follow it. Signals cancel the run meanwhile.
    async fn carry_out<T>(
        &self,
        project: &Project,
        work: Work,
        read: impl AsyncFnOnce(&mut Followed) -> Outcome<T>,
    ) -> Outcome<T> {
        let (id, files, secrets) = submit::submit(self, project, work).await?;
        let mut run = Followed::new(self.context.ui, self.client.clone(), id).returning(files).holding(secrets);
        let cancel = run.canceller();
        crate::interrupt::relay(read(&mut run), cancel).await
    }
}

#[async_trait(?Send)]
impl Engine for Cluster<'_> {
    fn backend(&self) -> Arc<dyn Backend> {
        Arc::new(RemoteBackend { connection: self.client.connection.clone(), name: self.name.clone() })
    }

    async fn plan(&self, project: &Project, options: PlanOptions) -> Outcome<(Arc<Plan>, Diagnostics)> {
        let read = async |run: &mut Followed| {
            let (mut plan, mut diagnostics) = run.plan().await?;
            plan.backend =
                serde_json::to_string(&Origin { cluster_state: self.name.clone() }).map_err(cluster_failed)?;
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
        self.context.ui.say(&format!("Started the run {id}\nTo follow it: hectare runs logs -f {id}"))
    }
}

impl Client {
    async fn connect() -> Outcome<Client> {
        let dialer = Dialer::from_environment("HECTARE_TOKEN").map_err(cluster_failed)?;
        let dialer =
            dialer.ok_or_else(|| failed("No cluster", "This needs a cluster, and HECTARE_COORDINATOR is not set."))?;
        Ok(Client { connection: dialer.connect_patiently().await.map_err(cluster_failed)?, dialer })
    }
}

/// From `HECTARE_STATE` if a cluster is chosen, or else from the backend block.
fn state_name(context: Context, project: &Project) -> Outcome<Option<String>> {
    if let Some(name) = setting("HECTARE_STATE").filter(|_| is_chosen()) {
        return Ok(Some(name));
    }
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
        Some(_) => Err(failed("Invalid option", "-pool needs a cluster, and HECTARE_COORDINATOR is not set.")),
        None => Ok(()),
    }
}

fn no_name() -> Failure {
    failed("The state has no name", "HECTARE_COORDINATOR is set, and a cluster keeps each state under a name.")
        .hint("set HECTARE_STATE, or add `backend \"etcd\" { name = \"...\" }` to the terraform block")
}

fn setting(variable: &str) -> Option<String> {
    env::var(variable).ok().filter(|value| !value.is_empty())
}

fn cluster_failed(cause: impl std::fmt::Display) -> Failure {
    failed("The cluster cannot do this", sentence(format_args!("{cause:#}")))
}

impl From<tonic::Status> for Failure {
    fn from(status: tonic::Status) -> Failure {
        cluster_failed(describe(status))
    }
}
