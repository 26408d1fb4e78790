//! `plan`, `apply` and `destroy` with `-recursive`: all roots are loaded, all are planned, and one approval covers them.

mod applying;
mod planning;
mod saved;
mod summary;

use hectare_model::{PlanMode, PlanOptions, Tally};

pub use self::planning::Loaded;
pub use self::saved::Saved;
use super::{apply, plan};
use crate::context::Context;
use crate::failure::Result;
use crate::flags;
use crate::render::{self, counted};
use crate::ui::Format;

pub async fn plan(context: Context<'_>, options: PlanOptions) -> Result<u8> {
    let Context { args, ui, .. } = context;
    let estate = Loaded::find(context).await?;
    let planned = estate.plan(&options).await?;
    if let Some(path) = args.value(flags::OUT) {
        saved::write(&estate.roots, &planned, path)?;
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
    let mut left_before = None;
    for round in 2.. {
        let planned = estate.plan(&options).await?;
        summary::show(&estate.roots, &planned).await?;
        let changing = planned.plans.iter().filter(|plan| plan.has_changes()).count();
        if changing > 0 && !args.is_on(flags::AUTO_APPROVE) {
            apply::ask_for_approval(ui, options.mode, &format!(" in {}", counted(changing, "root"))).await?;
        }
        let tally = applying::apply(&estate, &planned).await?;
        let left = planned.waiting_for_a_round(&estate.roots);
        if left.is_empty() || options.mode != PlanMode::Normal {
            break;
        }
        if tally == Tally::default() && changing == 0 || left_before.as_ref() == Some(&left) {
            return Err(apply::no_progress(&left));
        }
        ui.say(&format!("\nStarting round {round}, for {}.\n", counted(left.len(), "deferred change")))?;
        left_before = Some(left);
    }
    Ok(())
}
