//! `plan`, `apply` and `destroy` with `-recursive`: all roots are loaded, all are planned, and one approval covers them.

mod applying;
mod on_cluster;
mod planning;
mod saved;
mod summary;

use hectare_model::{PlanMode, PlanOptions, Tally};

use self::on_cluster::ClusterRun;
pub use self::planning::Loaded;
use self::planning::Planned;
pub use self::saved::Saved;
use super::{apply, plan};
use crate::context::Context;
use crate::executor::PlanUse;
use crate::failure::Result;
use crate::flags;
use crate::render::{self, counted};
use crate::ui::Format;

pub async fn plan(context: Context<'_>, options: PlanOptions) -> Result<u8> {
    let Context { args, ui, .. } = context;
    let estate = Loaded::find(context).await?;
    let plan_use = if args.value(flags::OUT).is_some() { PlanUse::Saved } else { PlanUse::Shown };
    let planned = if estate.is_on_cluster() {
        let run = ClusterRun::planning(&estate, &options, Some(plan_use)).await?;
        if args.is_on(flags::DETACH) {
            return run.detach().map(|()| 0);
        }
        run.plans(plan_use).await?
    } else {
        estate.plan(&options).await?
    };
    if let Some(path) = args.value(flags::OUT) {
        saved::write(&estate, &planned, path).await?;
    }
    summary::show(&estate.roots, &planned).await?;
    if ui.format == Format::Text && !ui.is_automated && planned.has_changes() {
        ui.print(&(render::plan::rule(ui.colour) + &plan::next_step(args)))?;
    }
    let has_work = planned.plans.iter().any(|plan| plan::has_work(plan) || !plan.deferred.is_empty());
    context.discard(planned);
    Ok(if args.is_on(flags::DETAILED_EXITCODE) && has_work { 2 } else { 0 })
}

/// It goes on in rounds until nothing is deferred, and each has an approval of its own.
pub async fn plan_and_apply(context: Context<'_>, options: PlanOptions) -> Result {
    let Context { args, ui, .. } = context;
    let estate = Loaded::find(context).await?;
    let review = async |planned: &Planned| {
        summary::show(&estate.roots, planned).await?;
        let changing = planned.plans.iter().filter(|plan| plan.has_changes()).count();
        if changing == 0 || args.is_on(flags::AUTO_APPROVE) {
            return Ok(());
        }
        apply::ask_for_approval(ui, options.mode, &format!(" in {}", counted(changing, "root"))).await
    };
    let mut left_before = None;
    for round in 2.. {
        let (planned, tally) = if estate.is_on_cluster() {
            let run = ClusterRun::planning(&estate, &options, None).await?;
            if args.is_on(flags::DETACH) {
                return run.detach();
            }
            run.review_and_apply(&review).await?
        } else {
            let planned = estate.plan(&options).await?;
            review(&planned).await?;
            applying::apply(&estate, &planned).await.map(|tally| (planned, tally))?
        };
        let left = planned.waiting_for_a_round(&estate.roots);
        if left.is_empty() || options.mode != PlanMode::Normal {
            break;
        }
        if tally == Tally::default() && !planned.has_changes() || left_before.as_ref() == Some(&left) {
            return Err(apply::no_progress(&left));
        }
        ui.say(&format!("\nStarting round {round}, for {}.\n", counted(left.len(), "deferred change")))?;
        left_before = Some(left);
    }
    Ok(())
}
