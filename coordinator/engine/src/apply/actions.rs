//! Invoking the actions that a plan holds.

use hectare_lang::Span;
use hectare_model::{
    Action, Call, Change, InstanceAddr, InstanceCall, Invocation, Key, Outcome, Reply, Trigger, TriggerEvent, Work,
};
use hectare_value::{PathStep, Str};

use super::Applier;
use crate::failure::{Attempt, Failed, diagnose};
use crate::graph::{NodeId, ResourceNode};
use crate::plan::action_instance;
use crate::signal::all;
use crate::walk::{Detail, Instance, Repeat, Sealed, Site};

impl Applier<'_> {
    pub(super) async fn apply_action(&self, site: &Site<'_>, action: &ResourceNode) -> Attempt<Sealed> {
        let expansion = site.expand(&action.block.repetition, 1).await?;
        for invocation in self.plan.invocations.iter().take_while(|invocation| invocation.trigger.is_none()) {
            let addr = &invocation.addr;
            if let Some(position) =
                expansion.position(&addr.key).filter(|_| *addr == site.addr(&action.block.name, &addr.key))
            {
                self.invoke(invocation, site, action, &expansion.instances[position], action.block.span).await?;
            }
        }
        Ok(Sealed { detail: Detail::Instances(Box::new(expansion), Vec::new()), ..Sealed::empty() })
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
            Box::pin(self.invoke(invocation, &action_site, action, &repeat, reference.span)).await?;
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
            self.count_invocation(site, &invocation.addr, None, outcome)?;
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
            return self.count_invocation(site, &invocation.addr, Some(blamed), outcome);
        }
        let (instance, _admission) = Instance::admit(site, action, repeat).await?;
        let call = instance.call(Work::Invoke { side_effect, config: instance.config().await? }).await?;
        self.count_invocation(
            site,
            &instance.addr,
            Some(blamed),
            self.job.port.call(&instance.setup, call, site.urgency()).await,
        )
    }

    fn count_invocation(
        &self,
        site: &Site,
        addr: &InstanceAddr,
        blamed: Option<Span>,
        outcome: Outcome,
    ) -> Attempt<()> {
        let succeeded = matches!(outcome.reply, Reply::Done) && !outcome.has_errors();
        outcome
            .findings
            .into_iter()
            .for_each(|finding| site.report(&addr.key, diagnose(finding).at(blamed).address(addr)));
        self.tally.borrow_mut().invoked += u64::from(succeeded);
        if succeeded { Ok(()) } else { Err(Failed) }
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

fn side_effect_of(Invocation { addr, trigger, .. }: &Invocation) -> Str {
    let cause = |it: &Trigger| format!(" for {} {}.{} {}", it.resource, it.block_index, it.list_index, it.event as u8);
    format!("invoke {addr}{}", trigger.as_ref().map(cause).unwrap_or_default()).into()
}
