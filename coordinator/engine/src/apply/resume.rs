//! Taking up an apply that was cut off: the state that it came to says which operations are done.

use hectare_model::{Finding, InstanceAddr, Outcome, SideEffectStatus, SideEffects, State, TaskId};
use hectare_value::Str;
use std::sync::Arc;

use hectare_lang::Diagnostic;
use hectare_model::{
    Action, Call, Change, DeposedKey, Goal, InstanceCall, Object, Origin, PlanWork, ProviderSetup, Reply, Work,
};
use hectare_value::Value;

use super::Applier;
use crate::failure::{Attempt, Failed};
use crate::walk::{Instance, Site};

/// What earlier attempts at a plan came to.
pub struct Reached {
    pub state: State,
    pub side_effects: SideEffects,
}

impl Applier<'_> {
    /// The outcome that a provisioner or an action had in an earlier attempt, if that started it.
    pub(super) fn already_run(&self, side_effect: &str) -> Option<Outcome> {
        let before = |what| vec![Finding::error(what, "That was before the apply was resumed.")];
        let (reply, findings) = match self.side_effects.statuses.get(side_effect)? {
            SideEffectStatus::Succeeded => (Reply::Done, Vec::new()),
            SideEffectStatus::Failed => (Reply::Failed, before("It was run, and failed")),
            SideEffectStatus::Unanswered => (Reply::Lost, before("It was started, and never answered")),
        };
        Some(Outcome { id: TaskId(0), reply, findings })
    }

    /// The object's value, if the earlier attempt wrote it; its provisioners may still be due. An update that was cut off
    /// is simply sent again.
    pub(super) fn already_written(&self, instance: &Instance, index: usize) -> Attempt<Option<Value>> {
        if !self.is_resumed {
            return Ok(None);
        }
        let change = &self.plan.changes[index];
        if self.state.borrow().doubts.contains_key(&change.addr) {
            return Err(Failed);
        }
        let (now, before) = (self.objects(change), self.plan.prior.instance(&change.addr));
        let deposed = now.deposed.keys().find(|key| before.is_none_or(|before| !before.deposed.contains_key(*key)));
        // By now the old object of a delete-then-create is gone, so any object here is the new one.
        let is_new = |object: &&Arc<Object>| {
            change.action == Action::DeleteThenCreate
                || deposed.is_some()
                || before.and_then(|it| it.current.as_ref()) != Some(*object)
        };
        let Some(object) = now.current.as_ref().filter(is_new) else { return Ok(None) };
        let was_whole =
            || self.side_effects.statuses.get(&creation(&change.addr)) == Some(&SideEffectStatus::Succeeded);
        if object.tainted && (self.side_effects.may_lack_some || !was_whole()) {
            let detail = "It was made, but with an error or without all its provisioners, so it is tainted.";
            return Err(
                instance.fail(Diagnostic::error("Creation was cut off", detail).hint("the next apply replaces it"))
            );
        }
        self.deposed.borrow_mut().extend(deposed.map(|key| (index, key.clone())));
        let mut tally = self.tally.borrow_mut();
        *(if change.action == Action::Update { &mut tally.changed } else { &mut tally.added }) += 1;
        let value = object.data.decode(&instance.resource.schema);
        value.map(Some).map_err(|cause| instance.fail(Diagnostic::error("Cannot read an object in the state", cause)))
    }

    /// Whether the earlier attempt destroyed the old object, if only without recording it.
    pub(super) async fn already_destroyed(
        &self,
        site: &Site<'_>,
        setup: &Arc<ProviderSetup>,
        change: &Change,
        deposed: Option<&DeposedKey>,
        object: &Arc<Object>,
    ) -> Attempt<bool> {
        let old = self.plan.prior.instance(&change.addr).and_then(|before| before.current.as_ref());
        if change.action == Action::DeleteThenCreate && old != Some(object) {
            return Ok(true);
        }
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
        if planned.refreshed.is_none() {
            self.put_object(change, deposed, None);
        }
        Ok(planned.refreshed.is_none())
    }
}

pub(super) fn creation(addr: &InstanceAddr) -> Str {
    format!("create {addr}").into()
}
