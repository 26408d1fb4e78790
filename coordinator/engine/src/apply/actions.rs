//! Invoking the actions that a plan holds.

use std::sync::Arc;

use hectare_lang::{Diagnostic, Severity, Span};
use hectare_model::{
    Action, Call, Change, InstanceAddr, InstanceCall, Invocation, Key, Object, OnFailure, Outcome, Reply, Trigger,
    TriggerEvent, Work,
};
use hectare_value::{PathStep, Str, Value};

use super::Applier;
use crate::failure::{Attempt, Failed, diagnose};
use crate::graph::{NodeId, ResourceNode};
use crate::plan::{action_instance, is_before};
use crate::signal::all;
use crate::walk::{Detail, Instance, Repeat, Sealed, Site, stored_value};

impl Applier<'_> {
    pub(super) async fn apply_action(&self, site: &Site<'_>, action: &ResourceNode) -> Attempt<Sealed> {
        let expansion = site.expand(&action.block.repetition, 1).await?;
        for invocation in self.plan.invocations.iter().take_while(|invocation| invocation.trigger.is_none()) {
            let addr = &invocation.addr;
            if let Some(position) =
                expansion.position(&addr.key).filter(|_| *addr == site.addr(&action.block.name, &addr.key))
            {
                let caller = invocation.caller.as_ref().map_or_else(Value::null, |addr| self.current_value(addr));
                self.invoke(
                    invocation,
                    &site.called_by(caller),
                    action,
                    &expansion.instances[position],
                    action.block.span,
                )
                .await?;
            }
        }
        Ok(Sealed { detail: Detail::Instances(expansion.into(), Vec::new()), ..Sealed::empty() })
    }

    pub(super) async fn invoke_after_writes(&self, site: &Site<'_>, id: NodeId) -> Attempt<Sealed> {
        let (resource, sealed) = site.graph().resource(id).zip(site.sealed(id)).ok_or(Failed)?;
        let is_after = |event| matches!(event, TriggerEvent::AfterCreate | TriggerEvent::AfterUpdate);
        let invoked =
            all(sealed.changes().map(|(repeat, _)| self.invoke_around_write(site, resource, repeat, is_after))).await;
        invoked.into_iter().collect::<Attempt<()>>().map(|()| Sealed::empty())
    }

    pub(super) async fn invoke_around_write(
        &self,
        site: &Site<'_>,
        resource: &ResourceNode,
        repeat: &Repeat,
        is_due: fn(TriggerEvent) -> bool,
    ) -> Attempt<()> {
        for (invocation, trigger) in
            self.triggered_by(&site.addr(&resource.block.name, &repeat.key)).filter(|(_, it)| is_due(it.event))
        {
            let block = resource.block.lifecycle.action_triggers.get(trigger.block_index);
            let reference = block.and_then(|block| block.actions.get(trigger.list_index)).ok_or(Failed)?;
            let (action_site, action, repeat) = action_instance(site, reference, invocation.addr.key.clone())?;
            let planned = self.changes.get(&trigger.resource).filter(|_| is_before(trigger.event));
            let caller = planned
                .map_or_else(|| self.current_value(&trigger.resource), |at| self.plan.changes[*at].after.clone());
            Box::pin(self.invoke(invocation, &action_site.called_by(caller), action, &repeat, reference.span)).await?;
        }
        Ok(())
    }

    /// A replacement's `before_create` actions come before its destroy too, unless they need something of this apply.
    pub(super) fn invokes_ahead_of_destroy(&self, change: &Change) -> bool {
        let changing = || self.plan.changes.iter().filter(|it| it.action != Action::NoOp).map(|it| it.addr.config());
        let is_settled = |invocation: &Invocation| {
            let graph = self.job.graph;
            let Some(id) = graph.find_resource(&invocation.addr.config()) else { return false };
            // The plan does not hold what a write-only argument is given.
            graph.resource(id).is_some_and(|action| {
                action.schema.block.write_only_paths(&invocation.config).iter().all(|path| match &path.0[..] {
                    [PathStep::Attr(name)] => !action.body.attributes().contains_key(name),
                    _ => false,
                })
            }) && invocation.config.is_wholly_known()
                && !self.stored_dependencies.by_node[id]
                    .iter()
                    .any(|it| self.changing.get_or_init(|| changing().collect()).contains(it))
        };
        let mut due = self.triggered_by(&change.addr).filter(|(_, it)| it.event == TriggerEvent::BeforeCreate);
        change.action == Action::DeleteThenCreate && due.all(|(invocation, _)| is_settled(invocation))
    }

    /// Around a destroy there may be nothing left to evaluate, so the configuration is the plan's.
    pub(super) async fn invoke_as_planned(&self, site: &Site<'_>, change: &Change, event: TriggerEvent) -> Attempt<()> {
        for (invocation, _) in
            self.triggered_by(&change.addr).filter(|(_, it)| it.event == event && change.deposed.is_none())
        {
            let provider = *self.job.graph.providers.get(&invocation.provider).ok_or(Failed)?;
            let setup = site.walk.stored_provider(provider, &Key::None, &invocation.addr).await?;
            let side_effect = side_effect_of(invocation);
            let outcome = match self.already_run(&side_effect) {
                Some(outcome) => outcome,
                None => {
                    let work = Work::Invoke { side_effect, config: invocation.config.clone() };
                    let call = InstanceCall { addr: invocation.addr.clone(), deposed: None, meta: None, work };
                    self.job.port.call(&setup, Call::Instance(Box::new(call)), 0).await
                }
            };
            self.conclude_invocation(site, invocation, None, outcome)?;
        }
        Ok(())
    }

    async fn invoke(
        &self,
        invocation: &Invocation,
        site: &Site<'_>,
        action: &ResourceNode,
        repeat: &Repeat,
        blamed: Span,
    ) -> Attempt<()> {
        let side_effect = side_effect_of(invocation);
        if let Some(outcome) = self.already_run(&side_effect) {
            return self.conclude_invocation(site, invocation, Some(blamed), outcome);
        }
        let (instance, _admission) = Instance::admit(site, action, repeat).await?;
        let config = instance.config().await?;
        if !config.is_wholly_known() {
            let detail = "It runs before its caller is written, so it can use only what the plan knows of that.";
            return Err(instance.fail(Diagnostic::error("Configuration not known at apply", detail)));
        }
        let call = instance.call(Work::Invoke { side_effect, config }).await?;
        let outcome = self.job.port.call(&instance.setup, call, site.urgency()).await;
        self.conclude_invocation(site, invocation, Some(blamed), outcome)
    }

    /// Reports how an action ended, and does what its trigger's `on_failure` says.
    fn conclude_invocation(
        &self,
        site: &Site,
        invocation: &Invocation,
        blamed: Option<Span>,
        outcome: Outcome,
    ) -> Attempt<()> {
        let addr = &invocation.addr;
        let trigger = invocation.trigger.as_ref().filter(|_| !matches!(outcome.reply, Reply::NotStarted));
        let on_failure = trigger.map_or(OnFailure::Halt, |trigger| trigger.on_failure);
        let goes_on =
            on_failure == OnFailure::Continue || matches!(outcome.reply, Reply::Done) && !outcome.has_errors();
        for finding in outcome.findings {
            let severity = if goes_on { Severity::Warning } else { finding.severity };
            site.report(&addr.key, Diagnostic { severity, ..diagnose(finding) }.at(blamed).address(addr));
        }
        if goes_on {
            self.tally.borrow_mut().invoked += 1;
            return Ok(());
        }
        trigger.filter(|_| on_failure == OnFailure::Taint).inspect(|trigger| self.taint_caller(trigger));
        Err(Failed)
    }

    /// Before a create, and around a destroy, there is no object that the action was for.
    fn taint_caller(&self, trigger: &Trigger) {
        use TriggerEvent::{AfterCreate, AfterUpdate, BeforeUpdate};
        let Some(change) = self.changes.get(&trigger.resource).map(|index| &self.plan.changes[*index]) else { return };
        if let (AfterCreate | BeforeUpdate | AfterUpdate, Some(object)) = (trigger.event, self.objects(change).current)
        {
            self.put_object(change, None, Some(Arc::new(Object { tainted: true, ..Arc::unwrap_or_clone(object) })));
        }
    }

    fn current_value(&self, addr: &InstanceAddr) -> Value {
        let graph = self.job.graph;
        let block = graph.find_resource(&addr.config()).and_then(|id| graph.resource(id));
        block.map_or_else(Value::dynamic, |resource| stored_value(&self.state.borrow(), resource, addr))
    }

    /// In the order in which they run.
    fn triggered_by<'a>(
        &'a self,
        resource: &InstanceAddr,
    ) -> impl Iterator<Item = (&'a Invocation, &'a Trigger)> + use<'a> {
        let invocations = &self.plan.invocations[..];
        let start = invocations.partition_point(|it| it.trigger.as_ref().is_none_or(|it| it.resource < *resource));
        let end = invocations.partition_point(|it| it.trigger.as_ref().is_none_or(|it| it.resource <= *resource));
        invocations[start..end].iter().filter_map(|invocation| Some((invocation, invocation.trigger.as_ref()?)))
    }
}

fn side_effect_of(Invocation { addr, trigger, caller, .. }: &Invocation) -> Str {
    let cause = |it: &Trigger| format!(" for {} {}.{} {}", it.resource, it.block_index, it.list_index, it.event as u8);
    let called = || caller.as_ref().map(|caller| format!(" for {caller}"));
    format!("invoke {addr}{}", trigger.as_ref().map(cause).or_else(called).unwrap_or_default()).into()
}
