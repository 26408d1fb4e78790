//! Applies the plans of many roots in this process. Each has its own lock, and a failure stops only those that come after it.

use std::cell::Cell;

use hectare_model::{Plan, PlanMode, Tally};
use hectare_run::roots::{NOTHING_APPLIED, check_outputs_read, is_left_out, not_all_applied, stale_state};

use super::planning::{Loaded, Planned};
use crate::backend::Location;
use crate::commands::apply;
use crate::context::Context;
use crate::embedded::{Embedded, OtherStates};
use crate::executor::Executor;
use crate::failure::Result;
use crate::roots::Roots;
use crate::roots::order::{Pass, Reading, Status};

pub async fn apply(estate: &Loaded<'_>, planned: &Planned) -> Result<Tally> {
    let roots = &estate.roots;
    let check = async |root: usize, context: Context<'_>| {
        check_state(&estate.locations[root], &planned.plans[root], context).await
    };
    roots.each(check).await.map_err(|failure| failure.hint(NOTHING_APPLIED))?;
    let pass = match planned.mode() {
        PlanMode::Destroy => roots.pass(planned.edges.reversed(), Reading::IsIgnored),
        PlanMode::Normal | PlanMode::RefreshOnly => roots.pass(planned.edges.clone(), Reading::Waits),
    };
    let total = Cell::new(Tally::default());
    let apply_root = async |root: usize, context: Context<'_>| {
        let plan = &planned.plans[root];
        let project = &estate.projects[root];
        if is_left_out(plan) {
            return Ok(Status::Succeeded(None));
        }
        if planned.mode() != PlanMode::Destroy {
            check_outputs_read(plan, &OtherStates::of(context, project.encryption(context)?)).await?;
        }
        let executor = Embedded::new(context, estate.locations[root].clone());
        let tally = apply::report_applied(context, project, plan, executor.apply(project, plan.clone()).await?)?;
        total.set(total.get() + tally);
        Ok(Status::Succeeded(None))
    };
    roots.run(&pass, apply_root).await;
    check_all_succeeded(roots, &pass)?;
    apply::show_tally(planned.mode(), total.get(), roots.context.ui).map(|()| total.get())
}

/// Each apply checks this again under its lock. Here it keeps plans that cannot all be applied from being begun.
async fn check_state(location: &Location, plan: &Plan, context: Context<'_>) -> Result {
    if is_left_out(plan) {
        return Ok(());
    }
    let state = location.open().store(&context.workdir.workspace)?.read().await?.unwrap_or_default();
    if state.revision == plan.prior.revision { Ok(()) } else { Err(stale_state().into()) }
}

fn check_all_succeeded(roots: &Roots, pass: &Pass) -> Result {
    let describe = |position: usize| match pass.status(position) {
        Status::Succeeded(_) => None,
        Status::Failed | Status::Open => Some("failed".into()),
        Status::Skipped(cause) if cause == position => Some("not started, because of the interrupt".into()),
        Status::Skipped(cause) => Some(format!("not started, because {} failed", roots.all[cause].name)),
    };
    let others = roots.all.iter().enumerate().filter_map(|(at, root)| Some((root.name.as_str(), describe(at)?)));
    let others = Vec::from_iter(others);
    if others.is_empty() { Ok(()) } else { Err(not_all_applied(roots.all.len(), &others).into()) }
}
