//! One task from start to outcome: finds its provider and hands it to the steps of its kind.

use std::panic::AssertUnwindSafe;

use futures::FutureExt;
use hectare_model::paths::Recipient;
use hectare_model::{Call, Finding, InstanceCall, Mode, Outcome, Reply, Task, Work};
use hectare_plugin::{CallResult, Exchange, Failure};
use hectare_value::{Str, Value};

use crate::provision;
use crate::secrets::Secrets;
use crate::session::Job;
use crate::steps::TaskContext;

/// What a task has to say beside its reply, and what must not show in that.
pub(crate) struct Notes {
    pub exchange: Exchange,
    pub secrets: Secrets,
}

pub(crate) async fn run(task: Task, job: &Job) -> Outcome {
    let mut notes = Notes { exchange: Exchange::default(), secrets: Secrets::default() };
    let relocation = &job.providers.settings.relocation;
    notes.exchange.translation = relocation.translation(&task.setup);
    let span = crate::span::of(&task);
    let reply = match AssertUnwindSafe(span.around(perform(&task, job, &mut notes))).catch_unwind().await {
        Ok(Ok(reply)) => reply,
        // Steps that change something turn an unanswered call into `Lost` themselves.
        Ok(Err(Failure::Refused | Failure::Unanswered)) => Reply::Failed,
        Err(_) => {
            notes
                .exchange
                .findings
                .push(Finding::error("Internal error", "A task panicked. This is a bug in hectare."));
            if task.is_write() { Reply::Lost } else { Reply::Failed }
        }
    };
    for finding in &mut notes.exchange.findings {
        finding.detail = relocation.for_submitter(&finding.detail).into_owned();
    }
    let outcome = Outcome { id: task.id, reply, findings: notes.secrets.hide_in(notes.exchange.findings) };
    span.fail_if(|| outcome.has_errors());
    outcome
}

async fn perform(task: &Task, job: &Job, notes: &mut Notes) -> CallResult<Reply> {
    if job.stop.is_cancelled() {
        return Ok(Reply::NotStarted);
    }
    match &task.call {
        Call::Schema(types) => Box::pin(schema(task, types, job, &mut notes.exchange)).await,
        Call::ValidateProvider(config) => Box::pin(validate_provider(task, config, job, notes)).await,
        Call::Configure => Box::pin(configure(task, job, notes)).await,
        Call::Function { name, arguments } => Box::pin(function(task, (name, arguments), job, notes)).await,
        Call::Validate { mode, type_name, config } => {
            TaskContext::begin(task, (*mode, type_name), job, notes).await?.validate(config).await.map(|()| Reply::Done)
        }
        // Whatever links this worker to its coordinator reads it.
        Call::RemoteState { .. } => notes.exchange.refuse(Finding::error("No provider reads a remote state", "")),
        Call::Instance(call) => instance(task, call, job, notes).await,
    }
}

async fn instance(task: &Task, call: &InstanceCall, job: &Job, notes: &mut Notes) -> CallResult<Reply> {
    if let Work::Provision { provisioner, config, connection, .. } = &call.work {
        let request = provision::Request { task: task.id, provisioner, config, connection: connection.as_ref() };
        return Box::pin(provision::run(request, job, notes)).await;
    }
    let relocation = &job.providers.settings.relocation;
    let refusal = call.work.config().and_then(|config| relocation.refusal(Recipient::Object(&task.setup), config));
    notes.exchange.absorb(refusal)?;
    let resource = &call.addr.resource;
    let mut context = TaskContext::begin(task, (resource.mode, &resource.type_name), job, notes).await?;
    // Each sequence is boxed, so that a waiting task is no larger than its own needs.
    match &call.work {
        Work::Plan(work) => context.plan(work).boxed_local(),
        Work::Write(work) => context.write(work).boxed_local(),
        Work::Destroy { prior, private } => context.destroy(prior, private).boxed_local(),
        Work::Read { config } => context.read_data(config).boxed_local(),
        Work::Open { config, place } => context.open(config, *place).boxed_local(),
        Work::PlanAction { config } => context.plan_action(config).boxed_local(),
        Work::Invoke { config, .. } => context.invoke(config).boxed_local(),
        Work::List { config, include_resource, limit } => {
            let listed = context.sibling(Mode::Managed)?;
            async move {
                let search = hectare_plugin::Search {
                    config,
                    listed: &listed,
                    include_resource: *include_resource,
                    limit: *limit,
                };
                context.list(search).await
            }
            .boxed_local()
        }
        Work::Provision { .. } => unreachable!("handled above"),
    }
    .await
}

async fn schema(task: &Task, types: &[(Mode, Str)], job: &Job, exchange: &mut Exchange) -> CallResult<Reply> {
    let catalog = job.providers.catalog(&task.setup, exchange).await?;
    Ok(Reply::Schema(Box::new(catalog.select(types).or_else(|finding| exchange.refuse(finding))?)))
}

async fn validate_provider(task: &Task, config: &Value, job: &Job, notes: &mut Notes) -> CallResult<Reply> {
    let guard = job.providers.acquire(&task.setup, &mut notes.exchange).await?;
    notes.secrets.note_under(&guard.catalog.config, config);
    let ty = guard.catalog.config.implied_type();
    guard.provider.validate_provider((&config.unmark_deep(), &ty), &mut notes.exchange).await?;
    Ok(Reply::Done)
}

/// Only this task repeats the provider's warnings about its configuration.
async fn configure(task: &Task, job: &Job, notes: &mut Notes) -> CallResult<Reply> {
    let catalog = job.providers.catalog(&task.setup, &mut notes.exchange).await?;
    let Some(configured) = &task.setup.configured else {
        return job.providers.acquire(&task.setup, &mut notes.exchange).await.map(|_| Reply::Done);
    };
    notes.secrets.note_under(&catalog.config, &configured.config);
    notes
        .exchange
        .absorb(job.providers.settings.relocation.refusal(Recipient::Provider(&task.setup), &configured.config))?;
    let guard = job.providers.acquire(&task.setup, &mut notes.exchange).await?;
    notes.exchange.absorb(guard.configure(configured).await.iter().cloned())?;
    Ok(Reply::Done)
}

async fn function(task: &Task, (name, arguments): (&str, &[Value]), job: &Job, notes: &mut Notes) -> CallResult<Reply> {
    let guard = job.providers.acquire(&task.setup, &mut notes.exchange).await?;
    let Some(schema) = guard.catalog.functions.get(name) else {
        return notes.exchange.refuse(Finding::error("Unknown function", format!("The provider has no {name:?}.")));
    };
    guard.provider.call((name, schema), arguments, &mut notes.exchange).await.map(Reply::Value)
}
