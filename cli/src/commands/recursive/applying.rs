//! Applies the plans of many roots in order. Each has its own lock, and a failure stops only those that come after it.

use std::cell::Cell;
use std::collections::BTreeMap;

use hectare_model::{Action, InstanceAddr, Plan, PlanMode, Tally};
use hectare_run::RemoteStates;
use hectare_value::{Str, Type, Value};

use super::planning::{Loaded, Planned, Source};
use super::summary;
use crate::commands::apply;
use crate::context::Context;
use crate::embedded::{Embedded, OtherStates};
use crate::failure::{Failure, Result, failed};
use crate::render::counted;
use crate::roots::Roots;
use crate::roots::order::{Pass, Reading, Status};

pub async fn apply(estate: &Loaded<'_>, planned: &Planned) -> Result<Tally> {
    let roots = &estate.roots;
    roots
        .each(async |root, context: Context<'_>| check_state(estate, root, &planned.plans[root], context).await)
        .await?;
    let pass = match planned.mode() {
        PlanMode::Destroy => roots.pass(planned.edges.reversed(), Reading::IsIgnored),
        PlanMode::Normal | PlanMode::RefreshOnly => roots.pass(planned.edges.clone(), Reading::Waits),
    };
    let total = Cell::new(Tally::default());
    let apply_root = async |root: usize, context: Context<'_>| {
        let (project, location) = &estate.projects[root];
        let plan = &planned.plans[root];
        if planned.mode() != PlanMode::Destroy {
            check_outputs_read(plan, context).await?;
        }
        let tally = apply::carry_out(context, &Embedded::new(context, location.clone()), project, plan).await?;
        total.set(summary::sum(total.get(), tally));
        Ok(Status::Succeeded(None))
    };
    roots.run(&pass, apply_root).await;
    if let Some(failure) = failure_of(roots, &pass) {
        return Err(failure);
    }
    apply::show_tally(planned.mode(), total.get(), roots.context.ui).map(|()| total.get())
}

/// Each apply checks this again under its lock. Here it keeps plans that cannot all be applied from being begun.
async fn check_state(estate: &Loaded<'_>, root: usize, plan: &Plan, context: Context<'_>) -> Result {
    let state = estate.projects[root].1.open().store(&context.workdir.workspace)?.read().await?.unwrap_or_default();
    if state.revision == plan.prior.revision {
        return Ok(());
    }
    Err(failed("Saved plan is stale", "The state has been changed since the plan was made. No root has been applied.")
        .hint("plan again"))
}

/// Refuses a plan that has read an output which is now something else.
async fn check_outputs_read(plan: &Plan, context: Context<'_>) -> Result {
    let states = OtherStates::of(context);
    for (addr, read) in states_read(plan) {
        let Some((source, planned)) = Source::of(&read).zip(read.get("outputs").and_then(Value::as_entries)) else {
            continue;
        };
        let stored = states.read(source.backend, source.config, source.workspace).await;
        let stored = stored.map_err(|cause| failed("Cannot read the remote state", format!("For {addr}: {cause}")))?;
        let outputs = stored.unwrap_or_default().outputs;
        let now =
            |name: &Str| outputs.get(name).map(|output| &output.value).or_else(|| read.get("defaults")?.get(name));
        if let Some((name, _)) =
            planned.iter().find(|(name, planned)| !fits(planned, now(name).unwrap_or(&Value::null())))
        {
            let detail = format!("The plan has read {addr}.outputs.{name}, which has turned out otherwise.");
            return Err(failed("Saved plan is stale", detail).hint("plan again"));
        }
    }
    Ok(())
}

/// Each `terraform_remote_state` as the plan has it, without marks.
fn states_read(plan: &Plan) -> BTreeMap<InstanceAddr, Value> {
    let is_read = |addr: &InstanceAddr| addr.resource.type_name == "terraform_remote_state";
    let resources = plan.prior.resources.iter().filter(|(addr, _)| addr.resource.type_name == "terraform_remote_state");
    let stored = resources.flat_map(|(addr, resource)| {
        let schema = plan.schemas.resource(&resource.provider.provider, &addr.resource);
        resource.instances.iter().filter_map(move |(key, instance)| {
            Some((addr.instance(key.clone()), instance.current.as_ref()?.data.decode(schema?).ok()?))
        })
    });
    let mut read = BTreeMap::from_iter(stored);
    let later = plan.changes.iter().filter(|change| change.action == Action::Read && is_read(&change.addr));
    read.extend(later.map(|change| (change.addr.clone(), change.after.clone())));
    // A deferred read has left what an earlier run stored, and nothing in the plan rests on that.
    let deferred = plan.deferred.iter().map(|deferred| &deferred.change.addr).filter(|addr| is_read(addr));
    let deferred = Vec::from_iter(deferred.map(InstanceAddr::config));
    read.into_iter()
        .filter(|(addr, _)| !deferred.contains(&addr.config()))
        .map(|(addr, value)| (addr, value.unmark_deep()))
        .collect()
}

/// Whether `actual` is `planned` wherever that is known.
fn fits(planned: &Value, actual: &Value) -> bool {
    if planned.is_wholly_known() {
        return planned == actual || planned.try_equals(actual) == Some(true);
    }
    match (planned.as_entries(), planned) {
        (Some(entries), _) => {
            entries.len() == actual.children().len()
                && entries.iter().all(|(name, planned)| actual.get(name).is_some_and(|actual| fits(planned, actual)))
        }
        // The elements of a set have no places, and unknown ones may turn out equal.
        _ if !planned.is_known() || matches!(planned.ty(), Type::Set(_)) => true,
        _ => {
            let (planned, actual) = (planned.children(), actual.children());
            planned.len() == actual.len()
                && planned.iter().zip(actual.iter()).all(|(planned, actual)| fits(planned, actual))
        }
    }
}

fn failure_of(roots: &Roots, pass: &Pass) -> Option<Failure> {
    let line = |(position, root): (usize, &crate::roots::Root)| {
        let why = match pass.status(position) {
            Status::Succeeded(_) => return None,
            Status::Failed | Status::Open => "failed".into(),
            Status::Skipped(cause) if cause == position => "not started, because of the interrupt".into(),
            Status::Skipped(cause) => format!("not started, because {} failed", roots.all[cause].name),
        };
        Some(format!("\n  {}: {why}", root.name))
    };
    let lines = Vec::from_iter(roots.all.iter().enumerate().filter_map(line));
    let detail = format!(
        "{} of {} succeeded. The others:{}",
        roots.all.len() - lines.len(),
        counted(roots.all.len(), "root"),
        lines.concat()
    );
    (!lines.is_empty()).then(|| {
        failed("Not every root was applied", detail).hint("mend the cause, then plan and apply again to end the work")
    })
}
