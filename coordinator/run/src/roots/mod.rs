//! What an embedded run of many roots and a cluster's have in common: their order, and what one root gives another.

mod edges;
mod outputs;

pub use edges::{Edges, describe_cycle};
use hectare_lang::Diagnostic;
use hectare_model::Plan;
pub use outputs::{PlannedOutputs, Source, check_outputs_read, fits};

/// The hint for a failure of the checks between the approval and the first apply.
pub const NOTHING_APPLIED: &str = "no root has been applied";

/// Under `-since`, a root that the branch does not change is neither checked nor applied.
pub fn is_left_out(plan: &Plan) -> bool {
    plan.since.is_some() && !plan.has_changes()
}

/// The error of a root whose whole state must be the one that was planned.
pub fn stale_state() -> Diagnostic {
    Diagnostic::error("Saved plan is stale", "The state has been changed since the plan was made.").hint("plan again")
}

/// The end of a plan, or of the checks before the applies. The roots' own errors have been shown.
pub fn errors_in(names: &[&str]) -> Diagnostic {
    let listed: String = names.iter().map(|name| format!("\n  {name}")).collect();
    let summary = format!("Errors in {} root{}", names.len(), if names.len() == 1 { "" } else { "s" });
    Diagnostic::error(summary, format!("These have errors of their own:{listed}"))
}

/// `others` has the name of each root that did not succeed, with what became of it.
pub fn not_all_applied(roots: usize, others: &[(&str, String)]) -> Diagnostic {
    let listed: String = others.iter().map(|(name, what)| format!("\n  {name}: {what}")).collect();
    let detail = format!("{} of {roots} succeeded. The others:{listed}", roots - others.len());
    Diagnostic::error("Not every root was applied", detail)
        .hint("mend the cause, then plan and apply again to end the work")
}
