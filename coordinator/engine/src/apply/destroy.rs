//! Destroying one object. It needs no cell, since its block or its module may be gone.

use std::sync::Arc;

use hectare_config::When;
use hectare_lang::Diagnostics;
use hectare_model::{
    Action, Call, Cause, Change, Decoded, DeposedKey, End, EndOf, InstanceCall, InstanceState, Object, Operation,
    ProviderSetup, Record, Reply, TriggerEvent, Work,
};

use super::Applier;

use crate::failure::{Attempt, Failed};
use crate::graph::compile_provisioners;
use crate::refactoring::removal;
use crate::walk::{Repeat, Site, Walk};

impl Applier<'_> {
    pub(super) async fn destroy(&self, walk: &Walk<'_>, index: usize) {
        let operation = Operation::Destroy(index as u32);
        let destroyed = async {
            self.operations.turn(operation).await?;
            let change = &self.plan.changes[index];
            let provider = *self
                .job
                .graph
                .providers
                .get(&change.provider)
                .ok_or_else(|| self.job.reports.fail(super::unusable()))?;
            let setup = Box::pin(walk.stored_provider(provider, &change.provider_key, &change.addr)).await?;
            let _admission = self.job.port.admit(&setup, self.urgency_of_destroy(index)).await;
            let site = Site::detached(walk, &change.addr);
            Box::pin(self.destroy_object(&site, &setup, index)).await?;
            self.tally.borrow_mut().destroyed += 1;
            Box::pin(self.invoke_as_planned(&site, change, TriggerEvent::AfterDestroy)).await
        };
        let destroyed = self.operations.finish(operation, destroyed.await);
        // One that never got its turn is explained by what it waited for, or by the check that all was done.
        if self.operations.turn(operation).await.is_ok() {
            self.job.reports.conclude(destroyed);
        }
    }

    async fn destroy_object(&self, site: &Site<'_>, setup: &Arc<ProviderSetup>, index: usize) -> Attempt<()> {
        let change = &self.plan.changes[index];
        if self.invokes_ahead_of_destroy(change) {
            self.invoke_as_planned(site, change, TriggerEvent::BeforeCreate).await?;
        }
        let deposed = match change.action {
            Action::CreateThenDelete => Some(self.deposed.borrow_mut().remove(&index).ok_or(Failed)?),
            _ => change.deposed.clone(),
        };
        let end = |error| End { operation: EndOf::Destroy { deposed: deposed.clone() }, error };
        let with = |object| {
            let mut objects = self.objects(change);
            objects.set_object(deposed.as_ref(), object);
            Some(objects)
        };
        // The actions before it have run too, and are only counted.
        if self.already_destroyed(site, change, &deposed)? {
            return self.invoke_as_planned(site, change, TriggerEvent::BeforeDestroy).await;
        }
        let object = self.objects(change).object(deposed.as_ref()).cloned();
        let Some(object) = object else {
            return self.invoke_as_planned(site, change, TriggerEvent::BeforeDestroy).await;
        };
        if self.is_resumed && self.is_gone(site, setup, change, deposed.as_ref(), &object).await? {
            self.invoke_as_planned(site, change, TriggerEvent::BeforeDestroy).await?;
            self.record_end(change, end(None), with(None));
            return Ok(());
        }
        self.invoke_as_planned(site, change, TriggerEvent::BeforeDestroy).await?;
        // An object that is deposed or tainted may never have worked, so nothing is run on it.
        if deposed.is_none() && !object.tainted {
            self.provision_before_destroy(site, change).await?;
        }
        let private =
            if change.action == Action::Delete { change.private.clone() } else { object.data.private.clone() };
        let work =
            Work::Destroy { prior: Decoded { value: change.before.clone(), data: object.data.clone() }, private };
        let call = InstanceCall {
            addr: change.addr.clone(),
            deposed: deposed.clone(),
            meta: site.provider_meta(setup).await?,
            work,
        };
        let outcome = self.job.port.call(setup, Call::Instance(Box::new(call)), self.urgency_of_destroy(index)).await;
        let is_gone = matches!(outcome.reply, Reply::Applied(None)) && !outcome.has_errors();
        match &outcome.reply {
            _ if is_gone => self.record_end(change, end(None), with(None)),
            Reply::NotStarted => {}
            Reply::Applied(Some(left)) => {
                // A deposed object is destroyed last anyway, and the peers drop its flag here.
                let create_before_destroy = object.create_before_destroy && deposed.is_none();
                let left = Object { data: left.data.clone(), create_before_destroy, ..Object::clone(&object) };
                self.record_end(change, end(Some(Cause::of(&outcome))), with(Some(Arc::new(left))));
            }
            _ => self.record_end(change, end(Some(Cause::of(&outcome))), None),
        }
        site.report_findings_of(&change.addr, outcome.findings)?;
        if is_gone { Ok(()) } else { Err(Failed) }
    }

    /// What waits for the new object of a replacement waits for this too.
    fn urgency_of_destroy(&self, index: usize) -> u32 {
        let graph = self.job.graph;
        let change = &self.plan.changes[index];
        let block =
            (change.action == Action::DeleteThenCreate).then(|| graph.find_resource(&change.addr.config())).flatten();
        self.operations.urgency(Operation::Destroy(index as u32)).max(block.map_or(0, |id| graph.nodes[id].urgency + 1))
    }

    /// The destroy provisioners of its block, or of the `removed` block that took that block's place.
    async fn provision_before_destroy(&self, site: &Site<'_>, change: &Change) -> Attempt<()> {
        let graph = self.job.graph;
        let repeat = Repeat { key: change.addr.key.clone(), value: None };
        let scope = site.scope(&repeat).with_self(change.before.clone());
        let mut mistakes = Diagnostics::default();
        let compiled;
        let (blocks, plans) = match site.id().and_then(|id| graph.resource(id)) {
            Some(resource) => (&resource.block.provisioners, &resource.provisioners),
            None => {
                let Some(removal) = removal(graph, &change.addr.config()) else { return Ok(()) };
                compiled = compile_provisioners(&removal.provisioners, &mut mistakes);
                (&removal.provisioners, &compiled)
            }
        };
        scope.keep(mistakes.into_result(hectare_value::Value::null()))?;
        self.provision(
            &scope,
            &change.addr,
            blocks.iter().zip(plans).filter(|(provisioner, _)| provisioner.when == When::Destroy),
        )
        .await
    }

    /// `objects` are all that the instance has afterwards, unless they are as they were.
    pub(super) fn record_end(&self, change: &Change, end: End, objects: Option<InstanceState>) {
        let objects = objects.map(|objects| (change.provider.clone(), objects));
        self.record(Record::Ended { addr: change.addr.clone(), end, objects });
    }

    pub(super) fn put_object(&self, change: &Change, deposed: Option<&DeposedKey>, object: Option<Arc<Object>>) {
        let mut instance = self.objects(change);
        instance.set_object(deposed, object);
        self.record(Record::Objects { addr: change.addr.clone(), provider: change.provider.clone(), instance });
    }
}
