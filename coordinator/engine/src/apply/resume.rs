//! Taking up an apply that was cut off. The journal says which operations have ended, and how.

use std::sync::Arc;

use hectare_lang::Diagnostic;
use hectare_model::{
    Call, Cause, Change, DeposedKey, End, EndOf, Finding, Goal, InstanceCall, Object, Origin, Outcome, PlanWork,
    ProviderSetup, Reply, SideEffectStatus, SideEffects, State, TaskId, Work,
};
use hectare_value::Value;

use super::Applier;
use crate::failure::{Attempt, Failed};
use crate::walk::{Instance, Site};

const BEFORE: &str = "That was before the apply was resumed.";

/// What earlier attempts at a plan came to.
pub struct Reached {
    pub state: State,
    pub side_effects: SideEffects,
}

impl Applier<'_> {
    /// The outcome that a provisioner or an action had in an earlier attempt, if that started it.
    pub(super) fn already_run(&self, side_effect: &str) -> Option<Outcome> {
        let before = |what| vec![Finding::error(what, BEFORE)];
        let (reply, findings) = match self.side_effects.statuses.get(side_effect)? {
            SideEffectStatus::Succeeded => (Reply::Done, Vec::new()),
            SideEffectStatus::Failed => (Reply::Failed, before("It was run, and failed")),
            SideEffectStatus::Unanswered => (Reply::Lost, before("It was started, and never answered")),
        };
        Some(Outcome { id: TaskId(0), reply, findings })
    }

    /// The object's value, if an earlier attempt wrote it; its provisioners may still be due. An update whose end is not
    /// in the journal is sent again.
    pub(super) fn already_written(&self, instance: &Instance, index: usize) -> Attempt<Option<Value>> {
        let change = &self.plan.changes[index];
        if self.is_resumed && self.state.borrow().doubts.contains_key(&change.addr) {
            return Err(Failed);
        }
        let is_write = |end: &&End| !matches!(end.operation, EndOf::Destroy { .. });
        let Some(end) = self.earlier.ends_of(&change.addr).iter().find(is_write) else { return Ok(None) };
        if let Some(cause) = &end.error {
            return Err(instance.fail(earlier_error(cause)));
        }
        let object = self.objects(change).current.ok_or_else(|| instance.fail(super::unusable()))?;
        if object.tainted && self.side_effects.may_lack_some {
            let detail = "It was made, but nobody knows which of its provisioners have run, so it is tainted.";
            return Err(
                instance.fail(Diagnostic::error("Creation was cut off", detail).hint("the next apply replaces it"))
            );
        }
        if let EndOf::Create { deposed } = &end.operation {
            self.deposed.borrow_mut().extend(deposed.clone().map(|key| (index, key)));
            self.tally.borrow_mut().added += 1;
        } else {
            self.tally.borrow_mut().changed += 1;
        }
        let value = object.data.decode(&instance.resource.schema);
        value.map(Some).map_err(|cause| instance.fail(Diagnostic::error("Cannot read an object in the state", cause)))
    }

    /// Whether the journal has the end of this destroy. It fails if that did.
    pub(super) fn already_destroyed(
        &self,
        site: &Site,
        change: &Change,
        deposed: &Option<DeposedKey>,
    ) -> Attempt<bool> {
        let destroy = EndOf::Destroy { deposed: deposed.clone() };
        match self.earlier.ends_of(&change.addr).iter().find(|end| end.operation == destroy) {
            Some(End { error: Some(cause), .. }) => {
                Err(site.fail(&change.addr.key, earlier_error(cause).address(&change.addr)))
            }
            ended => Ok(ended.is_some()),
        }
    }

    /// A destroy may have been carried out without its end reaching the journal, and a second one could fail for that.
    pub(super) async fn is_gone(
        &self,
        site: &Site<'_>,
        setup: &Arc<ProviderSetup>,
        change: &Change,
        deposed: Option<&DeposedKey>,
        object: &Arc<Object>,
    ) -> Attempt<bool> {
        let work =
            Work::Plan(PlanWork { origin: Origin::Stored(object.data.clone()), refresh: true, goal: Goal::Observe });
        let call = InstanceCall {
            addr: change.addr.clone(),
            deposed: deposed.cloned(),
            meta: site.provider_meta(setup).await?,
            work,
        };
        let outcome = self.job.port.call(setup, Call::Instance(Box::new(call)), 0).await;
        site.report_findings_of(&change.addr, outcome.findings)?;
        let Reply::Planned(planned) = outcome.reply else { return Err(Failed) };
        Ok(planned.refreshed.is_none())
    }
}

fn earlier_error(cause: &Cause) -> Diagnostic {
    Diagnostic::error(&cause.summary, format!("{}\n\n{BEFORE}", cause.detail).trim_start())
}
