//! Planning objects from the state's side: refreshing them, and deleting those that no instance stands for.

use std::sync::Arc;

use hectare_model::paths::Recipient;
use hectare_model::{
    Action, Call, Change, DeferralReason, DeposedKey, Goal, InstanceAddr, InstanceCall, Key, Object, Origin, PlanMode,
    PlanWork, Planned, ProviderConfig, Reason, Reply, ResourceAddr, Work,
};
use hectare_value::Value;

use super::managed::filled;
use super::retention::check_may_be_destroyed;
use super::{Decision, Planner, provisioners, seal};
use crate::failure::{Attempt, Failed};
use crate::graph::{NodeId, ResourceNode};
use crate::signal::all;
use crate::walk::{Expansion, Repeat, Rule, Sealed, Shape, Site, awaits_values, stored_resource, stored_value};

/// One object in the previous run's state.
pub struct Stored<'a> {
    pub addr: InstanceAddr,
    pub deposed: Option<&'a DeposedKey>,
    pub object: &'a Arc<Object>,
    pub provider_key: &'a Key,
}

#[derive(Clone, Copy, PartialEq, Eq)]
pub enum Disposition {
    /// Refreshed, and no more. It may be an instance of its block.
    Stays,
    Deleted(Option<Reason>),
    Forgotten(Option<Reason>),
}

/// What a provider said of one object.
pub struct Refreshed<'a> {
    pub addr: &'a InstanceAddr,
    pub deposed: Option<&'a DeposedKey>,
    pub provider: (&'a ProviderConfig, &'a Key),
    pub stored: Option<&'a Arc<Object>>,
    pub planned: Planned,
}

impl<'p> Planner<'p> {
    /// The deposed objects of a block, and those at keys that it no longer has.
    pub(super) async fn plan_undeclared(
        &self,
        site: &Site<'_>,
        resource: &ResourceNode,
        expansion: &Expansion,
    ) -> Vec<Attempt<Decision>> {
        if !expansion.is_known() {
            return Vec::new();
        }
        let addr = ResourceAddr { module: site.frame.addr.clone(), resource: resource.block.name.clone() };
        let undeclared =
            self.stored_objects(&addr, |key, deposed| deposed.is_some() || expansion.position(key).is_none());
        let selected = undeclared
            .filter(|stored| self.is_selected(site, resource, &stored.addr.key) && self.selects_undeclared(stored));
        let decisions = all(selected.map(|stored| {
            let reason = stored.deposed.is_none().then(|| why_undeclared(expansion.shape, &stored.addr.key));
            self.plan_stored(site, resource.provider, stored, Disposition::Deleted(reason))
        }))
        .await;
        self.note_deletions(resource, addr, &decisions);
        decisions
    }

    /// A `resource` block in a plan that only refreshes or destroys.
    pub(super) async fn observe_managed(&self, site: &Site<'_>, resource: &ResourceNode) -> Attempt<Sealed> {
        let expansion = site.expand(&resource.block.repetition, 1).await?;
        let addr = ResourceAddr { module: site.frame.addr.clone(), resource: resource.block.name.clone() };
        let observed = self.stored_objects(&addr, |_, _| true).filter_map(|stored| {
            let disposition = match self.destroy_set.contains(&stored.addr) {
                true => Disposition::Deleted(None),
                false => self.is_selected(site, resource, &stored.addr.key).then_some(Disposition::Stays)?,
            };
            let declared = expansion.position(&stored.addr.key).filter(|_| stored.deposed.is_none());
            Some((declared, self.plan_stored(site, resource.provider, stored, disposition)))
        });
        let (positions, observed): (Vec<_>, Vec<_>) = observed.unzip();
        let others = all(observed).await;
        self.note_deletions(resource, addr.clone(), &others);

        let is_foreseen = self.mode == PlanMode::Destroy
            && !self.needs_only_providers()
            && site.id().is_some_and(|id| self.watched[id]);
        if is_foreseen && expansion.is_known() && !site.frame.is_stand_in() {
            others.iter().try_for_each(|decision| decision.as_ref().map(drop).map_err(|_| Failed))?;
            let foresee = async |repeat: &Repeat| match self.is_selected(site, resource, &repeat.key) {
                true => self.foresee(site, resource, repeat).await,
                false => {
                    Ok(Decision::unchanged(stored_value(self.start, resource, &addr.instance(repeat.key.clone()))))
                }
            };
            let declared = all(expansion.instances.iter().map(&foresee)).await;
            return seal(expansion, declared, Vec::new());
        }

        let mut values = vec![None; expansion.instances.len()];
        for (position, decision) in positions.into_iter().zip(&others) {
            if let (Some(position), Ok(decision)) = (position, decision) {
                values[position] =
                    Some(if decision.value.is_null() { Value::dynamic() } else { decision.value.clone() });
            }
        }
        let mut declared = Vec::new();
        for (repeat, value) in expansion.instances.iter().zip(values) {
            let value = value.unwrap_or_else(|| stored_value(self.start, resource, &addr.instance(repeat.key.clone())));
            declared
                .push(self.check_observed(site, resource, repeat, &value).await.map(|()| Decision::unchanged(value)));
        }
        let is_as_declared = expansion.is_known()
            && declared.iter().flatten().filter(|it| it.value.is_known()).count() == others.len()
            && declared.len() == others.len();
        let mut sealed = seal(expansion, declared, others)?;
        sealed.flags = Default::default();
        if self.mode == PlanMode::RefreshOnly && !is_as_declared {
            sealed.value = stored_resource(site, &self.prior.borrow(), resource);
        }
        Ok(sealed)
    }

    async fn check_observed(
        &self,
        site: &Site<'_>,
        resource: &ResourceNode,
        repeat: &Repeat,
        value: &Value,
    ) -> Attempt<()> {
        let block = &resource.block;
        if self.mode == PlanMode::Destroy || !self.is_selected(site, resource, &repeat.key) {
            return Ok(());
        }
        site.expect_checks([&repeat.key]);
        site.scope(repeat).check(&block.preconditions, Rule::Precondition).await?;
        site.scope(repeat).with_self(value.clone()).check(&block.postconditions, Rule::Postcondition).await
    }

    pub(super) fn stored_objects<F: Fn(&Key, Option<&DeposedKey>) -> bool + Copy>(
        &self,
        addr: &ResourceAddr,
        is_wanted: F,
    ) -> impl Iterator<Item = Stored<'p>> + use<'p, F> {
        self.start.resources.get_key_value(addr).into_iter().flat_map(move |(addr, resource)| {
            resource.instances.iter().flat_map(move |(key, instance)| {
                instance.objects().filter(move |(deposed, _)| is_wanted(key, *deposed)).map(move |(deposed, object)| {
                    Stored { addr: addr.instance(key.clone()), deposed, object, provider_key: &instance.provider_key }
                })
            })
        })
    }

    /// The decision's value is the object as it now is.
    pub(super) async fn plan_stored(
        &self,
        site: &Site<'_>,
        provider: NodeId,
        stored: Stored<'_>,
        disposition: Disposition,
    ) -> Attempt<Decision> {
        let disposition = self.spare(site, &stored, disposition);
        let setup = Box::pin(site.walk.stored_provider(provider, stored.provider_key, &stored.addr)).await?;
        let _admission = self.job.port.admit(&setup, site.urgency()).await;
        Box::pin(self.ask_about_stored(site, &setup, &stored, disposition)).await
    }

    async fn ask_about_stored(
        &self,
        site: &Site<'_>,
        setup: &Arc<hectare_model::ProviderSetup>,
        stored: &Stored<'_>,
        disposition: Disposition,
    ) -> Attempt<Decision> {
        let provider =
            setup.configured.as_ref().map(|configured| (&configured.addr, stored.provider_key)).ok_or(Failed)?;
        let blank = Change { deposed: stored.deposed.cloned(), ..self.change(&stored.addr, provider) };
        if awaits_values(setup) {
            return Ok(match disposition {
                Disposition::Stays => Decision::unchanged(Value::dynamic()),
                Disposition::Forgotten(_) => {
                    self.decide_later(DeferralReason::ProviderConfigUnknown, Change { action: Action::Forget, ..blank })
                }
                Disposition::Deleted(_) => {
                    self.decide_later(DeferralReason::ProviderConfigUnknown, Change { action: Action::Delete, ..blank })
                }
            });
        }
        let goal = if let Disposition::Deleted(_) = disposition { Goal::Destroy } else { Goal::Observe };
        let refresh = self.refreshes() && !matches!(disposition, Disposition::Forgotten(_));
        let work = Work::Plan(PlanWork { origin: self.origin(&stored.addr, stored.object), refresh, goal });
        let meta = site.provider_meta(setup).await?;
        let call = InstanceCall { addr: stored.addr.clone(), deposed: stored.deposed.cloned(), meta, work };
        let outcome = self.job.port.call(setup, Call::Instance(Box::new(call)), site.urgency()).await;
        site.report_findings_of(&stored.addr, outcome.findings)?;
        let Reply::Planned(planned) = outcome.reply else { return Err(Failed) };

        if let Some(before) = &planned.drifted_from {
            self.job.port.fingerprints.forget(&stored.addr);
            // A file that the provider cannot see would pass for one that is gone.
            if setup.release.provider.is_host_bound() {
                let refusal = self.job.port.check_paths(Recipient::Object(setup), before);
                site.report_findings_of(&stored.addr, Vec::from_iter(refusal))?;
            }
        }
        let value = planned.refreshed.as_ref().map_or_else(Value::null, |object| object.value.clone());
        let change = match (disposition, &planned.proposal) {
            (Disposition::Deleted(reason), Some(proposal)) => {
                Some(Change { action: Action::Delete, reason, ..filled(blank, &planned, proposal) })
            }
            (Disposition::Deleted(_), None) if planned.deferred.is_some() => {
                Some(Change { action: Action::Delete, ..blank })
            }
            (Disposition::Deleted(_), None) if self.mode == PlanMode::Normal && stored.deposed.is_some() => Some(blank),
            (Disposition::Forgotten(reason), _) => {
                Some(Change { action: Action::Forget, reason, before: value.clone(), ..blank })
            }
            (Disposition::Deleted(_) | Disposition::Stays, _) => None,
        };
        let deferral = planned.deferred.or(site.upstream.deferred.then_some(DeferralReason::DeferredPrereq));
        let block = site.id().and_then(|id| Some((id, self.job.graph.resource(id)?)));
        let found = Refreshed {
            addr: &stored.addr,
            deposed: stored.deposed,
            provider,
            stored: Some(stored.object),
            planned: *planned,
        };
        self.note_refresh(found, |object| {
            // A refresh-only or destroy plan first looks at a declared object as a normal plan would.
            if let Some((id, resource)) =
                block.filter(|_| self.mode != PlanMode::Normal && stored.deposed.is_none() && self.refreshes())
            {
                object.create_before_destroy = self.eager[id];
                object.set_skip_destroy(object.skips_destroy() || resource.block.lifecycle.skip_destroy);
                self.add_dependencies(object, id);
            }
        });
        let Some(change) = change else { return Ok(Decision::unchanged(value)) };
        let checked = check_deletion(site, &change).await;
        let decision =
            match deferral.filter(|_| self.job.inputs.options.allow_deferral || self.mode == PlanMode::Normal) {
                Some(reason) => self.decide_later(reason, change),
                None => self.decide_now(change),
            };
        checked.map(|()| Decision { value, ..decision })
    }

    pub(super) fn origin(&self, addr: &InstanceAddr, object: &Object) -> Origin {
        let data = object.data.clone();
        match self.moves.former_type(addr) {
            Some((provider, type_name)) => {
                Origin::Moved { provider: provider.clone(), type_name: type_name.clone(), data }
            }
            None => Origin::Stored(data),
        }
    }

    /// Brings the prior state up to date with one object, and notes how it drifted.
    pub(super) fn note_refresh(&self, found: Refreshed, amend: impl FnOnce(&mut Object)) {
        if found.stored.is_none() && found.planned.refreshed.is_none() {
            return;
        }
        if found.stored.is_none()
            && self.doubt_at(found.addr).is_some()
            && let Some(imported) = found.planned.refreshed
        {
            return self.settle_by_import(found.addr, found.provider.0, imported.data);
        }
        self.note_drift(&found);
        let object = found.planned.refreshed.map(|refreshed| {
            let mut object = match found.stored {
                Some(stored) => Object { data: refreshed.data, ..Object::clone(stored) },
                None => self.imported(found.addr, Object::new(refreshed.data)),
            };
            amend(&mut object);
            found.stored.filter(|stored| ***stored == object).cloned().unwrap_or_else(|| Arc::new(object))
        });
        let mut prior = self.prior.borrow_mut();
        let mut instance = prior.instance(found.addr).cloned().unwrap_or_default();
        instance.set_object(found.deposed, object);
        instance.provider_key = found.provider.1.clone();
        prior.insert(found.addr, found.provider.0, instance);
    }

    /// An imported object is under its block's `destroy = false` from the start.
    pub(super) fn imported(&self, addr: &InstanceAddr, mut object: Object) -> Object {
        let graph = self.job.graph;
        let block = graph.find_resource(&addr.config()).and_then(|id| graph.resource(id));
        object.set_skip_destroy(block.is_some_and(|resource| resource.block.lifecycle.skip_destroy));
        object
    }

    fn note_drift(&self, found: &Refreshed) {
        let now = found.planned.refreshed.as_ref().map(|object| object.value.clone());
        let (action, before) = match (&found.planned.drifted_from, &now) {
            _ if found.deposed.is_some() || self.mode == PlanMode::Destroy => return,
            (Some(before), Some(_)) => (Action::Update, before.clone()),
            (Some(before), None) => (Action::Delete, before.clone()),
            (None, Some(same)) if self.mode == PlanMode::RefreshOnly && self.moves.previous(found.addr).is_some() => {
                (Action::NoOp, same.clone())
            }
            (None, _) => return,
        };
        let after = now.unwrap_or_else(Value::null);
        self.drift.borrow_mut().push(Change { action, before, after, ..self.change(found.addr, found.provider) });
    }

    /// Until an object is written, it keeps its old dependencies beside those that its block now has.
    pub(super) fn add_dependencies(&self, object: &mut Object, block: NodeId) {
        let current = &self.stored_dependencies.by_node[block];
        if self.refreshes() {
            object.set_dependencies(self.stored_dependencies.merged(&object.dependencies, current));
        }
    }

    fn note_deletions(&self, resource: &ResourceNode, addr: ResourceAddr, decisions: &[Attempt<Decision>]) {
        if !resource.block.lifecycle.action_triggers.is_empty() {
            self.deletions
                .borrow_mut()
                .insert(addr, decisions.iter().flatten().filter_map(|decision| decision.change).collect());
        }
    }
}

async fn check_deletion(site: &Site<'_>, change: &Change) -> Attempt<()> {
    if let Some(resource) = site.id().and_then(|id| site.graph().resource(id)) {
        check_may_be_destroyed(site, &resource.block, change).await?;
    }
    provisioners::check_before_destroy(site, change).await
}

fn why_undeclared(shape: Shape, key: &Key) -> Reason {
    match shape {
        _ if !shape.fits(key) => Reason::DeleteBecauseWrongRepetition,
        Shape::Count => Reason::DeleteBecauseCountIndex,
        Shape::ForEach => Reason::DeleteBecauseEachKey,
        Shape::Single | Shape::Enabled => Reason::DeleteBecauseEnabledFalse,
    }
}
