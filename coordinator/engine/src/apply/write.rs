//! Applying the instances that a block declares: creates, updates and reads.

use std::sync::Arc;

use hectare_config::When;
use hectare_lang::Diagnostic;
use hectare_model::{
    Action, Cause, Change, Decoded, End, EndOf, InstanceState, Intent, Mode, Object, Operation, Outcome, PlanMode,
    Record, Reply, Ticket, Work, WriteWork,
};
use hectare_value::{Marks, Str, Value};

use super::Applier;
use crate::failure::{Attempt, Failed};
use crate::graph::ResourceNode;
use crate::plan::data_instance;
use crate::signal::all;
use crate::walk::{
    Deferrable, Detail, Flags, Instance, Repeat, Rule, Sealed, Site, ignored_changes, stored_resource, stored_value,
};

impl Applier<'_> {
    pub(super) async fn apply_resource(&self, site: &Site<'_>, resource: &ResourceNode) -> Attempt<Sealed> {
        // The data source of a check is there to see the finished work.
        if resource.block.check.is_some() && self.job.reports.has_errors() {
            return Err(Failed);
        }
        if self.mode() == PlanMode::Destroy && resource.block.name.mode != Mode::Ephemeral {
            return Ok(Sealed::of(stored_resource(site, &self.plan.prior, resource)));
        }
        let expansion = site.expand(&resource.block.repetition, 1).await?;
        let deferred = self.deferred.contains(&resource.addr);
        let change = |repeat: &Repeat| self.changes.get(&site.addr(&resource.block.name, &repeat.key)).copied();
        let changes: Vec<Option<usize>> = expansion.instances.iter().map(change).collect();
        let apply_one = async |(repeat, change): (&Repeat, &Option<usize>)| {
            let value = self.apply_instance(site, resource, repeat, *change).await;
            let watched = site.node().and_then(|node| site.frame.cell(node)?.instance(node, &repeat.key));
            if let Some(watched) = watched.filter(|_| !deferred) {
                watched.set(value.clone().map(Some));
            }
            value
        };
        let values =
            all(expansion.instances.iter().zip(&changes).map(&apply_one)).await.into_iter().collect::<Attempt<_>>()?;
        let flags = Flags { deferred: deferred && changes.contains(&None), ..Flags::default() };
        Ok(Sealed { value: expansion.assemble(values), flags, detail: Detail::Instances(expansion.into(), changes) })
    }

    async fn apply_instance(
        &self,
        site: &Site<'_>,
        resource: &ResourceNode,
        repeat: &Repeat,
        change: Option<usize>,
    ) -> Attempt<Value> {
        let Some(index) = change.filter(|index| {
            self.plan.changes[*index].action.writes() || self.plan.changes[*index].action == Action::Read
        }) else {
            return Box::pin(self.unchanged(site, resource, repeat, change)).await;
        };
        let operation = Operation::Write(index as u32);
        let applied = async {
            self.operations.turn(operation).await?;
            if !self.plan.invocations.is_empty() && !self.invokes_ahead_of_destroy(&self.plan.changes[index]) {
                Box::pin(self.invoke_around_write(site, resource, repeat, crate::plan::is_before)).await?;
            }
            let (instance, _admission) = Instance::admit(site, resource, repeat).await?;
            self.state.borrow_mut().declare(instance.addr.resource_addr(), &self.plan.changes[index].provider);
            match self.plan.changes[index].action {
                Action::Read => Box::pin(self.read(&instance)).await,
                _ => Box::pin(self.write(&instance, index)).await,
            }
        };
        self.operations.finish(operation, applied.await)
    }

    async fn unchanged(
        &self,
        site: &Site<'_>,
        resource: &ResourceNode,
        repeat: &Repeat,
        change: Option<usize>,
    ) -> Attempt<Value> {
        let block = &resource.block;
        let stored = || stored_value(&self.plan.prior, resource, &site.addr(&block.name, &repeat.key));
        let value = match (change.map(|index| &self.plan.changes[index]), block.name.mode) {
            (Some(change), _) if change.action == Action::NoOp => change.after.clone(),
            (_, Mode::Ephemeral) => {
                let (instance, _admission) = Instance::admit(site, resource, repeat).await?;
                return match instance.open().await? {
                    Deferrable::Now(value) => Ok(value),
                    Deferrable::Later(_) => Ok(Value::dynamic().with_marks(Marks::EPHEMERAL)),
                };
            }
            _ if self.deferred.contains(&resource.addr) && site.upstream.deferred => return Ok(Value::dynamic()),

            // It was read at plan time, or not planned at all.
            _ => return Ok(stored()),
        };
        site.scope(repeat).check(&block.preconditions, Rule::Precondition).await?;
        site.scope(repeat).with_self(value.clone()).check(&block.postconditions, Rule::Postcondition).await?;
        Ok(value)
    }

    async fn read(&self, instance: &Instance<'_>) -> Attempt<Value> {
        instance.preconditions().await?;
        let config = known(instance, instance.config().await?)?;
        let (provider, key) = instance.provider()?;
        let Deferrable::Now(object) = instance.read_or_blank(config).await? else {
            return Err(
                instance.fail(Diagnostic::error("Read put off", "Its provider cannot put it off during an apply."))
            );
        };
        let value = object.value.clone();
        self.record(Record::Objects {
            addr: instance.addr.clone(),
            provider: provider.clone(),
            instance: data_instance(object, key),
        });
        // Another root's sensitive outputs may have been unknown to the plan.
        if provider.provider.is_builtin() {
            self.exposed.borrow_mut().add(self.state.borrow().exposed_secrets());
        }
        instance.postconditions(&value).await.map(|()| value)
    }

    async fn write(&self, instance: &Instance<'_>, index: usize) -> Attempt<Value> {
        let change = &self.plan.changes[index];
        instance.preconditions().await?;
        if let Some(value) = self.already_written(instance, index)? {
            self.keep_from_destroy(instance, index);
            if self.current(change).is_some_and(|object| object.tainted) {
                self.provision_created(instance, change, &value).await?;
            }
            return instance.postconditions(&value).await.map(|()| value);
        }
        let config = known(instance, instance.config().await?)?;
        let prior = self.current(change).filter(|_| change.action == Action::Update);
        let intent = self.intent(instance, change, &config);
        let work = WriteWork {
            prior: prior.as_ref().map(|object| Decoded { value: change.before.clone(), data: object.data.clone() }),
            ignore: ignored_changes(&instance.resource.block),
            planned: change.after.clone(),
            planned_private: change.private.clone(),
            token: intent.as_ref().map(|intent| intent.ticket.token),
            config: config.clone(),
        };
        let call = instance.call(Work::Write(work)).await?;

        let record = intent.clone().map(|intent| Box::new(Record::Intent(change.addr.clone(), intent)));
        let outcome = self.job.port.call_with_intent(&instance.setup, call, instance.site.urgency(), record).await;
        let value = match prior {
            Some(prior) => self.store_update(instance, change, &prior, &outcome),
            None => self.store_create(instance, index, intent, &outcome),
        };
        self.keep_from_destroy(instance, index);
        if change.provider.provider.is_builtin() {
            self.exposed.borrow_mut().add(self.current(change).iter().flat_map(|object| object.data.exposed_secrets()));
        }
        instance.accept(outcome)?;
        let value = value.ok_or(Failed)?;
        if change.action != Action::Update {
            self.provision_created(instance, change, &value).await?;
        }
        if let Some(object) = self.current(change) {
            self.job.port.fingerprints.remember(&change.addr, instance.fingerprint(&config, &object.data).await?);
        }
        instance.postconditions(&value).await.map(|()| value)
    }

    /// For `destroy = false`. The old object of a replacement is forgotten only once the new one is stored, so that a
    /// create that fails loses nothing. An object that was stored from a worker's receipt lacks the mark.
    fn keep_from_destroy(&self, instance: &Instance, index: usize) {
        let change = &self.plan.changes[index];
        if !instance.resource.block.lifecycle.skip_destroy {
            return;
        }
        if let Some(mut object) = self.current(change).filter(|object| !object.skips_destroy()) {
            Arc::make_mut(&mut object).set_skip_destroy(true);
            self.put_object(change, None, Some(object));
        }
        if let Some(old) = self.deposed.borrow().get(&index).filter(|_| change.action == Action::ForgetThenCreate) {
            self.put_object(change, Some(old), None);
            self.tally.borrow_mut().forgotten += 1;
        }
    }

    fn current(&self, change: &Change) -> Option<Arc<Object>> {
        self.state.borrow().instance(&change.addr)?.current.clone()
    }

    pub(super) fn objects(&self, change: &Change) -> InstanceState {
        let objects = self.state.borrow().instance(&change.addr).cloned();
        InstanceState { provider_key: change.provider_key.clone(), ..objects.unwrap_or_default() }
    }

    /// A new object is tainted until it is known to be whole: made without an error, and provisioned.
    fn store_create(
        &self,
        instance: &Instance,
        index: usize,
        intent: Option<Intent>,
        outcome: &Outcome,
    ) -> Option<Value> {
        let change = &self.plan.changes[index];
        let mut objects = self.objects(change);
        let made = match &outcome.reply {
            Reply::Applied(made) => made.as_ref(),
            Reply::Lost => {
                self.state.borrow_mut().doubts.extend(intent.map(|intent| (change.addr.clone(), intent)));
                return None;
            }
            _ if intent.is_none() => return None,
            _ => None,
        };
        let mut deposed = None;
        if let Some(made) = made {
            let tainted = outcome.has_errors() || has_provisioners(instance.resource);
            let object = Object { tainted, ..self.as_configured(instance, Object::new(made.data.clone())) };
            deposed = objects.supersede(object, self.random() as u32);
            self.deposed.borrow_mut().extend(deposed.clone().map(|key| (index, key)));
            self.tally.borrow_mut().added += u64::from(!outcome.has_errors());
        }
        if let Reply::NotStarted = outcome.reply {
            self.record(Record::Settled {
                addr: change.addr.clone(),
                provider: change.provider.clone(),
                instance: objects,
            });
        } else {
            let error = (made.is_none() || outcome.has_errors()).then(|| Cause::of(outcome));
            self.record_end(change, End { operation: EndOf::Create { deposed }, error }, Some(objects));
        }
        if !matches!(outcome.reply, Reply::Applied(_)) {
            self.state.borrow_mut().declare(change.addr.resource_addr(), &change.provider);
        }
        made.map(|made| made.value.clone())
    }

    fn store_update(&self, instance: &Instance, change: &Change, prior: &Object, outcome: &Outcome) -> Option<Value> {
        let end = |error| End { operation: EndOf::Update, error };
        let updated = match &outcome.reply {
            Reply::Applied(Some(updated)) => updated,
            Reply::NotStarted => return None,
            _ => {
                self.record_end(change, end(Some(Cause::of(outcome))), None);
                return None;
            }
        };
        let mut object = Object { data: updated.data.clone(), ..prior.clone() };
        // An update that failed may still rest on what it did before.
        if !outcome.has_errors() {
            object = self.as_configured(instance, object);
            self.tally.borrow_mut().changed += 1;
        }
        let objects = InstanceState { current: Some(Arc::new(object)), ..self.objects(change) };
        self.record_end(change, end(outcome.has_errors().then(|| Cause::of(outcome))), Some(objects));
        Some(updated.value.clone())
    }

    fn as_configured(&self, instance: &Instance, mut object: Object) -> Object {
        let Some(id) = instance.site.id() else { return object };
        object.create_before_destroy = self.eager[id];
        object.set_dependencies(self.stored_dependencies.by_node[id].clone());
        object.set_skip_destroy(instance.resource.block.lifecycle.skip_destroy);
        object
    }

    async fn provision_created(&self, instance: &Instance<'_>, change: &Change, value: &Value) -> Attempt<()> {
        if !has_provisioners(instance.resource) {
            return Ok(());
        }
        let provisioners = instance.resource.provisioners().filter(|(provisioner, _)| provisioner.when == When::Create);
        Box::pin(self.provision(&instance.scope().with_self(value.clone()), &instance.addr, provisioners)).await?;
        self.put_object(
            change,
            None,
            self.current(change).map(|object| Arc::new(Object { tainted: false, ..Object::clone(&object) })),
        );
        Ok(())
    }

    /// Only a create needs one: a refresh finds out what became of anything else.
    fn intent(&self, instance: &Instance, change: &Change, config: &Value) -> Option<Intent> {
        let id = instance
            .site
            .id()
            .filter(|_| change.action != Action::Update && !change.provider.provider.is_effect_free())?;
        let ticket = Ticket {
            token: self.random(),
            tainted: has_provisioners(instance.resource),
            create_before_destroy: self.eager[id] || change.action == Action::ForgetThenCreate,
            dependencies: self.stored_dependencies.by_node[id].clone(),
            ..Ticket::default()
        };
        Some(Intent {
            provider: change.provider.clone(),
            provider_key: change.provider_key.clone(),
            sent: Intent::without_secrets(&completed(&change.after, config)),
            ticket,
        })
    }

    fn random(&self) -> u64 {
        let mut bytes = [0; 8];
        self.job.port.environment.fill_random(&mut bytes);
        u64::from_le_bytes(bytes)
    }
}

/// With the plain arguments that have become known since the plan. What the plan marks stays as it is.
fn completed(planned: &Value, config: &Value) -> Value {
    let Some(attributes) = planned.as_entries() else { return planned.clone() };
    let latest = |(name, value): (&Str, &Value)| {
        let given = config.get(name).filter(|_| matches!(value, Value::Unknown(_)) && value.ty().is_primitive());
        (name.clone(), given.unwrap_or(value).clone())
    };
    Value::object(attributes.into_iter().map(latest))
}

fn has_provisioners(resource: &ResourceNode) -> bool {
    resource.block.provisioners.iter().any(|provisioner| provisioner.when == When::Create)
}

fn known(instance: &Instance, config: Value) -> Attempt<Value> {
    if config.is_wholly_known() {
        return Ok(config);
    }
    let detail = "It depends on an object that this plan does not make, so part of it is still unknown.";
    Err(instance.fail(
        Diagnostic::error("Configuration not known at apply", detail).hint("plan again without -target or -exclude"),
    ))
}
