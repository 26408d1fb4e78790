//! What keeps an object from being destroyed: `prevent_destroy`, and `destroy = false`.

use hectare_config::Resource;
use hectare_lang::{Diagnostic, Expr};
use hectare_model::{Change, PlanMode, Reason};
use hectare_value::Type;

use super::Planner;
use super::stored::{Disposition, Stored};
use crate::failure::Attempt;
use crate::graph::NodeId;
use crate::refactoring::removal;
use crate::walk::{Repeat, Site};

const INVALID: &str = "Invalid value for prevent_destroy";

impl Planner<'_> {
    /// An object is forgotten, and not deleted, if its block or the state says `destroy = false`. A `removed` block
    /// overrules the state.
    pub(super) fn spare(&self, site: &Site, stored: &Stored, disposition: Disposition) -> Disposition {
        let graph = self.job.graph;
        let reason = match site.id().and_then(|id| graph.resource(id)) {
            _ if !matches!(disposition, Disposition::Deleted(_)) => return disposition,
            Some(resource) if resource.block.lifecycle.skip_destroy => Reason::ForgotBecauseOfConfig,
            _ if stored.object.skips_destroy() && removal(graph, &stored.addr.config()).is_none() => {
                Reason::ForgotBecauseOfState
            }
            _ => return disposition,
        };
        if self.mode == PlanMode::Normal {
            let detail =
                "It has, or had, `lifecycle { destroy = false }`, so it leaves the state and goes on existing.";
            let warning = Diagnostic::warning("Object will be forgotten", detail).address(&stored.addr);
            site.report(&stored.addr.key, warning.hint("a `removed` block with `destroy = true` destroys it"));
        }
        Disposition::Forgotten(Some(reason))
    }

    /// The blocks that a destroy must evaluate, since their `prevent_destroy` refers to something.
    pub(super) fn guarded_by_expressions(&self) -> Vec<NodeId> {
        let graph = self.job.graph;
        let guarded =
            self.start.resources.iter().filter(|_| self.mode == PlanMode::Destroy).filter_map(|(addr, stored)| {
                let id = graph.find_resource(&addr.config())?;
                graph.resource(id)?.block.lifecycle.prevent_destroy.as_ref().filter(|expr| has_references(expr))?;
                stored.instances.keys().any(|key| self.destroy_set.contains(&addr.instance(key.clone()))).then_some(id)
            });
        guarded.collect()
    }
}

pub async fn check_may_be_destroyed(site: &Site<'_>, block: &Resource, change: &Change) -> Attempt<()> {
    let is_teardown = site.graph().config.is_under_test && site.walk.job.inputs.options.mode == PlanMode::Destroy;
    let is_destroyed = change.action.destroys() && change.deposed.is_none() && !is_teardown;
    let Some(expr) = block.lifecycle.prevent_destroy.as_ref().filter(|_| is_destroyed) else { return Ok(()) };
    let refuse = |mistake: Diagnostic| Err(site.fail(&change.addr.key, mistake.address(&change.addr)));
    let invalid = |detail: &str| Diagnostic::error(INVALID, detail).at(expr.span());
    if site.frame.is_bare() && has_references(expr) {
        let detail = "The instance of its module is gone, so nothing tells whether it may be destroyed.";
        return refuse(invalid(detail).hint("put the module back, and run `hectare destroy -target` on it first"));
    }
    let single = Repeat::SINGLE;
    let value = Box::pin(site.scope(&single).typed(expr, Type::Bool, INVALID)).await?;
    match value.as_bool() {
        Some(false) => Ok(()),
        Some(true) => {
            let detail = "It has lifecycle.prevent_destroy set, and the plan calls for it to be destroyed.";
            let hint = "turn prevent_destroy off, or leave the resource out with -exclude";
            refuse(Diagnostic::error("Instance cannot be destroyed", detail).hint(hint))
        }
        None if value.contains_marks() => refuse(invalid("It can be neither sensitive nor ephemeral.")),
        None => refuse(invalid("It must be known when a destroy is planned.")),
    }
}

fn has_references(expr: &Expr) -> bool {
    !expr.root_names().is_empty()
}
