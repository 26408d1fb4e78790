//! Puts a submission together: providers, files and environment.

use std::collections::HashMap;

use globset::{Glob, GlobSet};
use hectare_cluster::is_transient;
use hectare_cluster::tree::{self, Depot, Layout};
use hectare_install::Mode;
use hectare_model::{Inputs, Plan, PlanOptions, Provider, ProviderRelease, State, Variables};
use hectare_proto::cluster::{Operation, Secrets, Submission};
use hectare_proto::planfile;
use hectare_value::Str;

use super::files::{self, Files};
use super::{Cluster, cluster_failed};
use crate::commands::Context;
use crate::engine::{Work, lock_request};
use crate::failure::{Failure, Outcome, failed, sentence};
use crate::install;
use crate::process::Environment;
use crate::project::Project;

/// Gives the run's id, and what following it takes.
pub async fn submit(cluster: &Cluster<'_>, project: &Project, work: Work) -> Outcome<(String, Files, Secrets)> {
    let Context { args, workdir, .. } = cluster.context;
    let mut submission = Submission {
        origin: cluster.origin_for_run().await?,
        lock_timeout_milliseconds: cluster.lock_timeout()?,
        state: Some(cluster.state()),
        approved: args.is_on("auto-approve"),
        detached: args.is_on("detach"),

        parallelism: args.positive_number("parallelism")?.map(|limit| limit.try_into().unwrap_or(u32::MAX)),
        pool: args.value("pool").map(String::from),
        user: lock_request(cluster.context, "")?.who,
        trace_context: hectare_telemetry::trace::carrier(),
        ..Submission::default()
    };
    let is_ephemeral = |name: &Str| project.config.root().module.variables.get(name).is_some_and(|it| it.ephemeral);
    let (variables, lasting) = project.variables.clone().into_iter().partition(|(name, _)| is_ephemeral(name));
    if let Some(options) = describe(work, &mut submission)? {
        let inputs =
            Inputs { variables: lasting, ..project.inputs(workdir, options, providers(cluster, project).await?) };
        let request = Plan { inputs, config: project.config.snapshot.clone(), ..Plan::default() };
        submission.request = planfile::write(&request).map_err(cluster_failed)?.into();
    }
    let secrets = Secrets {
        origin_settings: cluster.target.root.secret_settings(),
        ..secrets(cluster.context.environment, variables)?
    };
    submission.secrets = Some(secrets.clone());

    let connection = &cluster.client.connection;
    let unsendable = |error| failed("Cannot send the files", sentence(format_args!("{error:#}")));
    let depot = Depot { connection: connection.clone(), scope: cluster.target.name.clone() };
    let tree = tree::send(files::choice(cluster.context, project)?, &depot).await.map_err(unsendable)?;
    let layout = Layout::of(&tree).map_err(unsendable)?;
    submission.tree = Some(tree);
    let unanswered = |status: tonic::Status| match is_transient(&status) {
        true => Failure::from(status).hint("the run may have been accepted all the same: see `hectare runs list`"),
        false => status.into(),
    };
    let id = connection.coordinator().submit(submission).await.map_err(unanswered)?.into_inner().id;
    let files = Files::new(cluster.target.name.clone(), layout, workdir, &id);
    Ok((id, files, secrets))
}

/// Gives the options to plan with; none for a saved plan.
fn describe(work: Work, submission: &mut Submission) -> Outcome<Option<PlanOptions>> {
    let (operation, options) = match work {
        Work::Plan(options) => (Operation::Plan, Some(options)),
        Work::PlanAndApply(options) => (Operation::Apply, Some(options)),
        Work::Query(options) => (Operation::Query, Some(options)),
        Work::Apply(plan) => {
            submission.saved_plan = planfile::write(&plan).map_err(cluster_failed)?.into();
            (Operation::Apply, None)
        }
        Work::Import(addr, id) => {
            (submission.import_address, submission.import_id) = (addr.to_string(), id);
            (Operation::Import, Some(PlanOptions::default()))
        }
    };
    submission.set_operation(operation);
    Ok(options)
}

/// The lock file is settled here, and each worker checks what it installs against that.
async fn providers(cluster: &Cluster<'_>, project: &Project) -> Outcome<Vec<ProviderRelease>> {
    let summary = cluster.client.connection.coordinator().summarize_state(cluster.state()).await?.into_inner();
    let stored: Vec<Provider> =
        summary.providers.iter().map(|source| source.parse()).collect::<Result<_, _>>().map_err(cluster_failed)?;
    // The state's come first, since a provider keeps the host that the state names.
    let mut required: hectare_install::Requirements =
        stored.into_iter().filter(|it| !it.is_builtin()).map(|it| (it, Vec::new())).collect();
    for (provider, constraints) in install::requirements(Some(&project.config), &State::default()) {
        required.entry(provider).or_default().extend(constraints);
    }
    if required.is_empty() { Ok(Vec::new()) } else { install::install(cluster.context, &required, Mode::Run) }
}

fn secrets(environment: &Environment, variables: Variables) -> Outcome<Secrets> {
    let mut secrets = Secrets { environment: forwarded_environment(environment)?, ..Secrets::default() };
    if !variables.is_empty() {
        let holder = Plan { inputs: Inputs { variables, ..Inputs::default() }, ..Plan::default() };
        secrets.variables = planfile::write(&holder).map_err(cluster_failed)?.into();
    }
    Ok(secrets)
}

pub fn forwarded_environment(environment: &Environment) -> Outcome<HashMap<String, String>> {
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
