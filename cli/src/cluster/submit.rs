//! Puts a submission together: providers, files and environment.

use std::collections::HashMap;
use std::sync::Arc;

use globset::{Glob, GlobSet};
use hectare_client::is_transient;
use hectare_model::{ConfigSnapshot, Inputs, Plan, PlanOptions, Provider, ProviderRelease, State, Variables};
use hectare_proto::cluster::{Operation, Secrets, Submission};
use hectare_proto::planfile;
use hectare_store::RemoteStateSchemes;
use hectare_tree::{self as tree, ChunkClient, Layout, Restorer};
use hectare_value::Str;

use super::Cluster;
use super::client::cluster_failed;
use super::files::{self, Files};
use crate::backend::lock_request;
use crate::context::Context;
use crate::executor::{PlanUse, RunRequest};
use crate::failure::{Failure, Result, failed, sentence};
use crate::flags;
use crate::install;
use crate::process::Environment;
use crate::project::Project;

/// Gives the run's id, and what following it takes.
pub async fn submit(cluster: &Cluster<'_>, project: &Project, request: RunRequest) -> Result<(String, Files, Secrets)> {
    let (submission, layout) = prepare(cluster, project, request).await?;
    let secrets = submission.secrets.clone().unwrap_or_default();
    let id = cluster.client.connection.coordinator().submit(submission).await.map_err(unanswered)?.into_inner().id;
    let restorer = Restorer::new(layout, files::data_folder(cluster.context.workdir), &id);
    Ok((id, Files::new(cluster.target.name.clone(), restorer), secrets))
}

pub fn unanswered(status: tonic::Status) -> Failure {
    match is_transient(&status) {
        true => Failure::from(status).hint("the run may have been accepted all the same: see `hectare runs list`"),
        false => status.into(),
    }
}

/// Sends the run's files, and gives the submission that names them.
pub async fn prepare(cluster: &Cluster<'_>, project: &Project, request: RunRequest) -> Result<(Submission, Layout)> {
    let Context { args, workdir, .. } = cluster.context;
    if !install::attached(cluster.context)?.is_empty() {
        let detail = "The cluster's workers start providers of their own, and cannot use those that run here.";
        return Err(failed("TF_REATTACH_PROVIDERS needs an embedded run", detail));
    }
    let mut submission = Submission {
        origin: cluster.origin_for_run().await?,
        lock_timeout_milliseconds: cluster.lock_timeout()?,
        state: Some(cluster.state()),
        approved: args.is_on(flags::AUTO_APPROVE),
        detached: args.is_on(flags::DETACH),
        parallelism: args.number(flags::PARALLELISM)?.map(|limit| limit.try_into().unwrap_or(u32::MAX)),
        pool: args.value(flags::POOL).map(String::from),
        user: lock_request(cluster.context, "")?.who,
        provenance: Some(super::provenance::provenance(cluster.context)),
        override_reason: args.value(flags::OVERRIDE).map(String::from),
        asks_for_watch: project.config.settings.watch().is_some(),
        trace_context: hectare_telemetry::trace::carrier(),
        ..Submission::default()
    };
    if matches!(request, RunRequest::PlanAndApply(_) | RunRequest::Apply(_)) {
        submission.commits = crate::project::since::recent_commits(cluster.context);
    }
    let is_ephemeral = |name: &Str| project.config.root().module.variables.get(name).is_some_and(|it| it.ephemeral);
    let (variables, lasting) = project.variables.clone().into_iter().partition(|(name, _)| is_ephemeral(name));
    let choice = files::choice(cluster.context, project)?;
    let unsendable = |error| failed("Cannot send the files", sentence(format_args!("{error:#}")));
    if let Some(options) = describe(request, &mut submission)? {
        let options = PlanOptions { shares_state: !project.config.settings.is_state_exclusive, ..options };
        let since = project.earlier.as_ref().map(|earlier| tree::without_withheld(&earlier.since, &choice));
        let since = since.transpose().map_err(unsendable)?.map(Arc::new);
        let inputs = Inputs {
            variables: lasting,
            since,
            ..project.inputs(workdir, options, providers(cluster, project).await?)
        };
        submission.request = PlanRequest { inputs, config: project.config.snapshot.clone() }.encode()?.into();
    }
    let mut secrets = Secrets {
        origin_settings: cluster.target.root.secret_settings(),
        ..secrets(cluster.context.environment, variables)?
    };
    let schemes = &project.encryption(cluster.context)?.remote_states;
    if project.reads_other_states() && *schemes != RemoteStateSchemes::default() {
        let json = serde_json::to_string(schemes).map_err(cluster_failed)?;
        secrets.environment.insert(RemoteStateSchemes::VARIABLE.into(), json);
    }
    submission.secrets = Some(secrets);

    let connection = &cluster.client.connection;
    let chunk_client = ChunkClient { connection: connection.clone(), scope: cluster.target.name.clone() };
    let tree = tree::send(choice, &chunk_client).await.map_err(unsendable)?;
    let layout = Layout::of(&tree).map_err(unsendable)?;
    submission.tree = Some(tree);
    Ok((submission, layout))
}

/// What the coordinator is to plan from. Ephemeral variables travel apart, in a request that holds nothing else.
#[derive(Default)]
struct PlanRequest {
    inputs: Inputs,
    config: Arc<ConfigSnapshot>,
}

impl PlanRequest {
    /// On the wire a request is a plan file that has only these two parts.
    fn encode(self) -> Result<Vec<u8>> {
        planfile::write(&Plan { inputs: self.inputs, config: self.config, ..Plan::default() }).map_err(cluster_failed)
    }
}

/// Writes the request's operation into the submission, and gives the options to plan with. A saved plan has none.
fn describe(request: RunRequest, submission: &mut Submission) -> Result<Option<PlanOptions>> {
    let (operation, options) = match request {
        RunRequest::Plan(options, plan_use) => {
            submission.keeps_base = plan_use != PlanUse::Shown;
            (Operation::Plan, Some(options))
        }
        RunRequest::PlanAndApply(options) => (Operation::Apply, Some(options)),
        RunRequest::Query(options) => (Operation::Query, Some(options)),
        RunRequest::Apply(plan) => {
            submission.saved_plan = planfile::write(&plan).map_err(cluster_failed)?.into();
            (Operation::Apply, None)
        }
        RunRequest::Import(addr, id) => {
            submission.import_address = addr.to_string();
            submission.import_id = id;
            (Operation::Import, Some(PlanOptions::default()))
        }
    };
    submission.set_operation(operation);
    Ok(options)
}

/// The lock file is settled here, and each worker checks what it installs against that.
async fn providers(cluster: &Cluster<'_>, project: &Project) -> Result<Vec<ProviderRelease>> {
    let summary = cluster.client.connection.coordinator().summarize_state(cluster.state()).await?.into_inner();
    let stored: Vec<Provider> =
        summary.providers.iter().map(|source| source.parse()).collect::<Result<_, _>>().map_err(cluster_failed)?;
    // The state's come first, since a provider keeps the host that the state names.
    let mut required: hectare_install::Requirements =
        stored.into_iter().filter(|it| !it.is_builtin()).map(|it| (it, Vec::new())).collect();
    for (provider, constraints) in project.requirements(&State::default()) {
        required.entry(provider).or_default().extend(constraints);
    }
    install::for_run(cluster.context, &required)
}

fn secrets(environment: &Environment, variables: Variables) -> Result<Secrets> {
    let mut secrets = Secrets { environment: forwarded_environment(environment)?, ..Secrets::default() };
    if !variables.is_empty() {
        let inputs = Inputs { variables, ..Inputs::default() };
        secrets.variables = PlanRequest { inputs, ..PlanRequest::default() }.encode()?.into();
    }
    Ok(secrets)
}

pub fn forwarded_environment(environment: &Environment) -> Result<HashMap<String, String>> {
    let patterns = environment.setting("HECTARE_FORWARD_ENV").unwrap_or_default();
    let patterns: Result<Vec<_>, _> =
        patterns.split(',').map(str::trim).filter(|it| !it.is_empty()).map(Glob::new).collect();
    let wanted =
        patterns.and_then(GlobSet::new).map_err(|error| failed("Invalid HECTARE_FORWARD_ENV", sentence(error)))?;
    let variables = environment.all().filter_map(|(name, value)| Some((name.into_string().ok()?, value)));
    let chosen = variables.filter(|(name, _)| wanted.is_match(name) && !name.starts_with("HECTARE_"));
    let not_text =
        |name: &str| failed("Invalid environment", format!("{name} cannot be forwarded, as it is not UTF-8 text."));
    chosen
        .map(|(name, value)| value.into_string().map(|value| (name.clone(), value)).map_err(|_| not_text(&name)))
        .collect()
}
