//! Destroying one object. It needs no cell, since its block or its module may be gone.

use std::sync::Arc;

use hectare_config::When;
use hectare_lang::Diagnostics;
use hectare_model::{
    Action, Call, Change, Decoded, DeposedKey, InstanceCall, Object, Operation, ProviderSetup, Record, Reply,
    TriggerEvent, Work,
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
        let _ = self.operations.finish(operation, destroyed.await);
    }

    async fn destroy_object(&self, site: &Site<'_>, setup: &Arc<ProviderSetup>, index: usize) -> Attempt<()> {
        let change = &self.plan.changes[index];
        if self.invokes_ahead_of_destroy(change) {
            self.invoke_as_planned(site, change, TriggerEvent::BeforeCreate).await?;
        }
        let deposed = match change.action {
            Action::CreateThenDelete => match self.deposed.borrow_mut().remove(&index) {
                None => return if self.is_resumed { Ok(()) } else { Err(Failed) },
                key => key,
            },
            _ => change.deposed.clone(),
        };
        let Some(object) = self.objects(change).object(deposed.as_ref()).cloned() else { return Ok(()) };
        if self.is_resumed && self.already_destroyed(site, setup, change, deposed.as_ref(), &object).await? {
            return Ok(());
        }
        self.invoke_as_planned(site, change, TriggerEvent::BeforeDestroy).await?;
        // An object that is deposed or tainted may never have worked, so nothing is run on it.
        if deposed.is_none() && !object.tainted {
            self.provision_doomed(site, change).await?;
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
        if is_gone {
            self.put_object(change, deposed.as_ref(), None);
        } else if let Reply::Applied(Some(left)) = outcome.reply {
            // A deposed object is destroyed last anyway, and the peers drop its flag here.
            let create_before_destroy = object.create_before_destroy && deposed.is_none();
            let left = Object { data: left.data, create_before_destroy, ..Object::clone(&object) };
            self.put_object(change, deposed.as_ref(), Some(Arc::new(left)));
        }
        site.report_findings_of(&change.addr, outcome.findings)?;
        if is_gone { Ok(()) } else { Err(Failed) }
    }

    /// What waits for the new object of a replacement waits for this too.
    fn urgency_of_destroy(&self, index: usize) -> u32 {
        let (graph, change) = (self.job.graph, &self.plan.changes[index]);
        let block =
            (change.action == Action::DeleteThenCreate).then(|| graph.find_resource(&change.addr.config())).flatten();
        self.operations.urgency(Operation::Destroy(index as u32)).max(block.map_or(0, |id| graph.nodes[id].urgency + 1))
    }

    /// The destroy provisioners of its block, or of the `removed` block that took that block's place.
    async fn provision_doomed(&self, site: &Site<'_>, change: &Change) -> Attempt<()> {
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

    pub(super) fn put_object(&self, change: &Change, deposed: Option<&DeposedKey>, object: Option<Arc<Object>>) {
        let mut instance = self.objects(change);
        instance.set_object(deposed, object);
        self.record(Record::Objects { addr: change.addr.clone(), provider: change.provider.clone(), instance });
    }
}
