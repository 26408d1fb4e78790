//! Planning actions: those that a change triggers, and the one that `-invoke` names.

use std::collections::BTreeMap;

use hectare_config::{ActionTrigger, InstanceRef};
use hectare_lang::Diagnostic;
use hectare_model::{Action, Change, InstanceAddr, Invocation, Key, Reply, ResourceAddr, Trigger, TriggerEvent, Work};
use hectare_value::{Marks, Type, Value};

use super::Planner;
use super::managed::coerce_key;
use crate::failure::{Attempt, Failed};
use crate::graph::{Name, NodeId, ResourceNode};
use crate::signal::all;
use crate::walk::{Detail, Instance, Repeat, Scope, Sealed, Site, stored_value};

/// Why an action runs.
enum Cause {
    Triggered(Trigger),
    /// `-invoke` names it. It has a caller if it uses one.
    Invoked(Option<InstanceAddr>),
}

impl Planner<'_> {
    /// An action's cell only expands it. Its body is evaluated by whatever invokes it.
    pub(super) async fn plan_action(&self, site: &Site<'_>, action: &ResourceNode) -> Attempt<Sealed> {
        let expansion = site.expand(&action.block.repetition, 1).await?;
        if let Some(invoked) = &self.job.inputs.options.invoke {
            for repeat in
                expansion.instances.iter().filter(|it| invoked.contains(&site.addr(&action.block.name, &it.key)))
            {
                self.plan_invoked(site, action, repeat).await?;
            }
        }
        Ok(Sealed { detail: Detail::Instances(expansion.into(), Vec::new()), ..Sealed::empty() })
    }

    /// An action that uses `caller` is invoked once for each instance in the state that triggers it. `-target` chooses
    /// among those.
    async fn plan_invoked(&self, site: &Site<'_>, action: &ResourceNode, repeat: &Repeat) -> Attempt<()> {
        if !action.uses_caller() {
            return self.plan_invocation(site, action, repeat, Cause::Invoked(None)).await;
        }
        let targets = &self.job.inputs.options.targets;
        let mut callers = BTreeMap::new();
        for (resource, reference) in site.graph().callers_of(site.id().ok_or(Failed)?) {
            let addr = ResourceAddr { module: site.frame.addr.clone(), resource: resource.block.name.clone() };
            for stored in self.stored_objects(&addr, |_, deposed| deposed.is_none()) {
                let own = Repeat { key: stored.addr.key.clone(), value: Some(Value::dynamic()) };
                let key = key_of(&site.scope(&own), reference).await?;
                let is_targeted = targets.is_empty() || targets.iter().any(|target| target.contains(&stored.addr));
                if is_targeted && key == repeat.key {
                    callers.insert(stored.addr.clone(), stored_value(self.start, resource, &stored.addr));
                }
            }
        }
        for (addr, value) in callers {
            self.plan_invocation(&site.called_by(value), action, repeat, Cause::Invoked(Some(addr))).await?;
        }
        Ok(())
    }

    pub(super) async fn plan_triggers(&self, site: &Site<'_>, id: NodeId) -> Attempt<Sealed> {
        let (resource, sealed) = site.graph().resource(id).zip(site.sealed(id)).ok_or(Failed)?;
        let addr = ResourceAddr { module: site.frame.addr.clone(), resource: resource.block.name.clone() };
        let mut changed: Vec<(Repeat, usize)> =
            sealed.changes().map(|(repeat, change)| (repeat.clone(), change)).collect();
        for change in self.deletions.borrow_mut().remove(&addr).unwrap_or_default() {
            let key = self.changes.borrow()[change].addr.key.clone();
            let declared = sealed.expansion().and_then(|it| Some(it.instances[it.position(&key)?].clone()));
            changed.push((declared.unwrap_or(Repeat { key, value: Some(Value::dynamic()) }), change));
        }
        let plan_one = async |(repeat, change): &(Repeat, usize)| {
            let change = self.changes.borrow()[*change].clone();
            let triggers = resource.block.lifecycle.action_triggers.iter().filter(|_| change.deposed.is_none());
            for (index, trigger) in triggers.enumerate() {
                Box::pin(self.plan_trigger(&site.scope(repeat), &change, (index, trigger))).await?;
            }
            Ok(())
        };
        all(changed.iter().map(&plan_one)).await.into_iter().collect::<Attempt<()>>().map(|()| Sealed::empty())
    }

    async fn plan_trigger(
        &self,
        scope: &Scope<'_>,
        change: &Change,
        (block_index, trigger): (usize, &ActionTrigger),
    ) -> Attempt<()> {
        let events: Vec<_> = trigger.events.iter().filter(|event| fires(**event, change.action)).collect();
        let resource = &change.addr;
        if events.is_empty() || !holds(scope, trigger).await? {
            return Ok(());
        }
        for (list_index, reference) in trigger.actions.iter().enumerate() {
            let (site, node, repeat) = action_instance(scope.site, reference, key_of(scope, reference).await?)?;
            for &&event in &events {
                let trigger = Trigger {
                    resource: resource.clone(),
                    event,
                    block_index,
                    list_index,
                    on_failure: trigger.on_failure,
                };
                let site =
                    site.called_by(if fires(event, Action::Delete) { &change.before } else { &change.after }.clone());
                self.plan_invocation(&site, node, &repeat, Cause::Triggered(trigger)).await.map_err(|Failed| {
                    let detail = format!("It would be triggered by {resource}.");
                    scope.fail(Diagnostic::error("Cannot plan an action", detail).at(reference.span))
                })?;
            }
        }
        Ok(())
    }

    async fn plan_invocation(
        &self,
        site: &Site<'_>,
        action: &ResourceNode,
        repeat: &Repeat,
        cause: Cause,
    ) -> Attempt<()> {
        let (trigger, caller) = match cause {
            Cause::Triggered(trigger) => (Some(trigger), None),
            Cause::Invoked(caller) => (None, caller),
        };
        let (instance, _admission) = Instance::admit(site, action, repeat).await?;
        let config = instance.config().await?;
        let at_destroy = trigger
            .as_ref()
            .is_some_and(|it| matches!(it.event, TriggerEvent::BeforeDestroy | TriggerEvent::AfterDestroy));
        if at_destroy && (!config.is_wholly_known() || config.deep_marks().contains(Marks::EPHEMERAL)) {
            let detail =
                "An action that runs around a destroy is taken from the plan, so it must be known and not ephemeral.";
            return Err(instance.fail(Diagnostic::error("Invalid action configuration", detail)));
        }
        match instance.ask(Work::PlanAction { config: config.clone() }).await? {
            Reply::Done => {}
            Reply::Deferred(_) => {
                return Err(instance.fail(Diagnostic::error("Action put off", "Its provider cannot plan it yet.")));
            }
            _ => return Err(Failed),
        }
        let config = config
            .transform(&mut |part| if part.marks().contains(Marks::EPHEMERAL) { Value::Null(part.ty()) } else { part });
        let provider = instance.provider()?.0.clone();
        self.invocations.borrow_mut().push(Invocation {
            addr: instance.addr.clone(),
            provider,
            config,
            trigger,
            caller,
        });
        Ok(())
    }
}

/// The instance of an action that a trigger names, and the site where its body is evaluated.
pub fn action_instance<'a>(
    from: &Site<'a>,
    reference: &InstanceRef,
    key: Key,
) -> Attempt<(Site<'a>, &'a ResourceNode, Repeat)> {
    let graph = from.graph();
    let id = graph.find(from.frame.module, &Name::Resource(reference.resource.clone())).ok_or(Failed)?;
    let (node, sealed) = graph.resource(id).zip(from.sealed(id)).ok_or(Failed)?;
    let key = coerce_key(key, sealed);
    let Some(repeat) = sealed.expansion().and_then(|it| Some(it.instances[it.position(&key)?].clone())) else {
        let detail = format!("There is no instance {}{key}.", reference.resource);
        return Err(from.fail(
            &Key::None,
            Diagnostic::error("Reference to non-existent action instance", detail).at(reference.span),
        ));
    };
    Ok((Site::new(from.walk, from.frame.clone(), id, from.upstream), node, repeat))
}

async fn key_of(scope: &Scope<'_>, reference: &InstanceRef) -> Attempt<Key> {
    let Some(key) = &reference.key else { return Ok(Key::None) };
    Ok(Key::from_value(&scope.value(key).await?).unwrap_or(Key::Unknown))
}

async fn holds(scope: &Scope<'_>, trigger: &ActionTrigger) -> Attempt<bool> {
    let Some(condition) = &trigger.condition else { return Ok(true) };
    scope.typed(condition, Type::Bool, "Invalid condition result").await?.unmark().0.as_bool().ok_or_else(|| {
        let detail = "The condition of an action_trigger must be known when the plan is made.";
        scope.fail(Diagnostic::error("Condition must be known", detail).at(condition.span()))
    })
}

fn fires(event: TriggerEvent, action: Action) -> bool {
    match event {
        TriggerEvent::BeforeCreate | TriggerEvent::AfterCreate => action == Action::Create || action.is_replace(),
        TriggerEvent::BeforeUpdate | TriggerEvent::AfterUpdate => action == Action::Update,
        TriggerEvent::BeforeDestroy | TriggerEvent::AfterDestroy => action.destroys(),
    }
}

pub fn is_before(event: TriggerEvent) -> bool {
    matches!(event, TriggerEvent::BeforeCreate | TriggerEvent::BeforeUpdate)
}

pub fn fires_at_destroy(resource: &ResourceNode) -> bool {
    resource
        .block
        .lifecycle
        .action_triggers
        .iter()
        .flat_map(|trigger| &trigger.events)
        .any(|event| fires(*event, Action::Delete))
}

/// Invocations are sorted by resource, and then in the order in which they run.
pub fn rank(invocation: &Invocation) -> impl Ord {
    (
        invocation.trigger.as_ref().map(|it| (&it.resource, it.event, it.block_index, it.list_index)),
        &invocation.addr,
        &invocation.caller,
    )
}
