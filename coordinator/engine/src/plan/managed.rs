//! Planning the instances that a `resource` block declares.

use std::sync::Arc;

use futures::future::join;
use hectare_config::InstanceRef;
use hectare_lang::Diagnostic;
use hectare_model::paths::Recipient;
use hectare_model::{
    Action, Change, DeferralReason, Desired, Effect, Goal, Import, ImportSource, Key, Object, ObjectData, Origin,
    PlanWork, Planned, Proposal, Reason, Refresh, Replace, Reply, Work,
};
use hectare_value::{Marks, Path, PathStep, Value};

use super::retention::check_may_be_destroyed;
use super::stored::Refreshed;
use super::{Decision, Planner, provisioners, seal};
use crate::failure::{Attempt, Failed};
use crate::graph::{Name, ResourceNode};
use crate::signal::all;
use crate::walk::{Instance, Repeat, Sealed, Shape, Site, awaits_values, ignored_changes, stored_value};

impl Planner<'_> {
    pub(super) async fn plan_managed(&self, site: &Site<'_>, resource: &ResourceNode) -> Attempt<Sealed> {
        let Some((addr, premises)) = self.premises(site, resource) else { return self.plan_each(site, resource).await };
        if let Some(sealed) = self.reused(site, &addr, &premises) {
            return Ok(sealed);
        }
        let sealed = Box::pin(self.plan_each(site, resource)).await?;
        self.offer_for_reuse(site, addr, premises, &sealed);
        Ok(sealed)
    }

    async fn plan_each(&self, site: &Site<'_>, resource: &ResourceNode) -> Attempt<Sealed> {
        let expansion = site.expand(&resource.block.repetition, 1).await?;
        let is_selected = |repeat: &&Repeat| self.is_selected(site, resource, &repeat.key);
        site.expect_checks(expansion.instances.iter().filter(is_selected).map(|repeat| &repeat.key));
        let plan_one = async |repeat: &Repeat| {
            if !is_selected(&repeat) {
                return Ok(Decision::unchanged(stored_value(
                    self.start,
                    resource,
                    &site.addr(&resource.block.name, &repeat.key),
                )));
            }
            let (instance, _admission) = Instance::admit(site, resource, repeat).await?;
            match Box::pin(self.leave_out(&instance)).await? {
                Some(left_out) => Ok(left_out),
                None => Box::pin(self.plan_instance(&instance)).await,
            }
        };
        let declared = all(expansion.instances.iter().map(&plan_one));
        let (declared, others) = join(declared, self.plan_undeclared(site, resource, &expansion)).await;
        seal(expansion, declared, others)
    }

    pub(super) fn is_selected(&self, site: &Site, resource: &ResourceNode, key: &Key) -> bool {
        let selection = site.walk.selection;
        let is_stand_in = *key == Key::Unknown || site.frame.is_stand_in();
        selection.filter.is_empty()
            || is_stand_in
            || site.id().is_some_and(|id| selection.has_instance(id, &site.addr(&resource.block.name, key)))
    }

    async fn plan_instance(&self, instance: &Instance<'_>) -> Attempt<Decision> {
        let import = self.claim_import(&instance.addr);
        // An import at an address in doubt names what that create made, whatever else the state has there.
        let settles_doubt =
            import.is_some() && self.doubt_at(&instance.addr).is_some() && !awaits_values(&instance.setup);
        let stored = self.start.instance(&instance.addr).and_then(|stored| stored.current.as_ref());
        let stored = stored.filter(|_| !settles_doubt);
        let import = import.filter(|_| stored.is_none());
        if let Some(reason) = self.cannot_ask_provider(instance).filter(|_| !settles_doubt) {
            return self.defer_unseen(instance, reason);
        }
        instance.preconditions().await?;
        let config = instance.config().await?;
        self.reuse.iter().for_each(|reuse| reuse.note_config(instance, &config));

        let forced = self.forced_replacement(instance, stored).await?;
        let origin = match (stored, &import) {
            (Some(object), _) => self.origin(&instance.addr, object),
            (None, Some(import)) => Origin::Import(import.source.clone()),
            (None, None) => Origin::Absent,
        };
        let secrets = config.marked_paths(Marks::SENSITIVE);
        let trusted = match stored.filter(|_| forced.is_none() && matches!(origin, Origin::Stored(_))) {
            Some(stored) => self.on_trust(instance, &config, stored).await?,
            None => None,
        };
        let planned = match trusted {
            Some(planned) => planned,
            None => self.ask_for_plan(instance, origin, config, forced).await?,
        };
        if planned.refreshed.as_ref().is_some_and(|found| self.is_being_replaced(&instance.addr, &found.data)) {
            return self.defer_unseen(instance, DeferralReason::InDoubt);
        }
        let mut change = self.propose(instance, &planned, forced)?;
        if change.action.is_replace() {
            change.configured_secrets = secrets;
        }
        change.import =
            import.map(|import| Box::new(Import { source: as_found(import.source, &planned), generated_config: None }));
        let must_stay = change.action.destroys() && self.needed_by_doubts.contains(&instance.resource.addr);
        let deferral =
            planned.deferred.or(deferral_by_others(instance)).or(must_stay.then_some(DeferralReason::DeferredPrereq));
        if deferral.is_none() {
            self.note_instance(instance, stored, planned, change.action)?;
        }
        // A change that fails the plan is kept too, so that the plan shows it.
        let checked = self.check_change(instance, &change).await;
        let decision = match deferral {
            Some(reason) => self.decide_later(reason, change),
            None => self.decide_now(change),
        };
        checked.map(|()| decision)
    }

    async fn check_change(&self, instance: &Instance<'_>, change: &Change) -> Attempt<()> {
        check_may_be_destroyed(instance.site, &instance.resource.block, change).await?;
        if change.action != Action::NoOp {
            self.job.port.rely_on_paths(Recipient::Object(&instance.setup), &change.after);
        }
        provisioners::check_before_destroy(instance.site, change).await?;
        provisioners::check_after_create(instance, change).await?;
        instance.postconditions(&change.after).await
    }

    async fn ask_for_plan(
        &self,
        instance: &Instance<'_>,
        origin: Origin,
        config: Value,
        forced: Option<Reason>,
    ) -> Attempt<Planned> {
        let work = PlanWork { origin, refresh: self.refreshes(), goal: goal(instance, config.clone(), forced) };
        if let Some(unchanged) = self.without_refresh(instance, &work).await? {
            return Ok(unchanged);
        }
        let Ok(Reply::Planned(planned)) = instance.ask(Work::Plan(work)).await else {
            self.job.port.fingerprints.forget(&instance.addr);
            return Err(Failed);
        };
        self.note_verdict(instance, &config, &planned).await.map(|()| *planned)
    }

    /// `-minimal-refresh`: the plan against the stored object, if that shows no change and needed no upgrade.
    async fn without_refresh(&self, instance: &Instance<'_>, work: &PlanWork) -> Attempt<Option<Planned>> {
        let (Refresh::Minimal, Origin::Stored(stored)) = (self.job.inputs.options.refresh, &work.origin) else {
            return Ok(None);
        };
        let call = instance.call(Work::Plan(PlanWork { refresh: false, ..work.clone() })).await?;
        let outcome = self.job.port.call(&instance.setup, call, instance.site.urgency()).await;
        let versions = |data: &ObjectData| (data.schema_version, data.identity.as_ref().map(|it| it.schema_version));
        let is_unchanged = |planned: &Planned| {
            planned.proposal.as_ref().is_some_and(|proposal| proposal.effect == Effect::NoOp)
                && planned.refreshed.as_ref().is_some_and(|now| versions(&now.data) == versions(stored))
        };
        // An error may come from the object being out of date, so the plan after the refresh decides.
        if !matches!(&outcome.reply, Reply::Planned(planned) if is_unchanged(planned)) {
            return Ok(None);
        }
        let Reply::Planned(planned) = instance.accept(outcome)? else { return Err(Failed) };
        Ok(Some(*planned))
    }

    /// What a normal plan would make of an instance that is already refreshed. Before a destroy, the peers bring
    /// outputs and data sources up to date from that.
    pub(super) async fn foresee(&self, site: &Site<'_>, resource: &ResourceNode, repeat: &Repeat) -> Attempt<Decision> {
        let (instance, _admission) = Instance::admit(site, resource, repeat).await?;
        let foresee = async {
            let stored = self.prior.borrow().instance(&instance.addr).and_then(|stored| stored.current.clone());
            let forced = self.forced_replacement(&instance, stored.as_ref()).await?;
            let origin = stored.map_or(Origin::Absent, |object| Origin::Stored(object.data.clone()));
            let work = Work::Plan(PlanWork {
                origin,
                refresh: false,
                goal: goal(&instance, instance.config().await?, forced),
            });
            let Reply::Planned(planned) = instance.ask(work).await? else { return Err(Failed) };
            let change = self.propose(&instance, &planned, forced)?;
            Ok(Decision { flags: super::flags_of(&change), ..Decision::unchanged(change.after) })
        };
        match self.cannot_ask_provider(&instance) {
            Some(_) => Ok(Decision::unchanged(Value::dynamic())),
            None => Box::pin(foresee).await,
        }
    }

    fn cannot_ask_provider(&self, instance: &Instance) -> Option<DeferralReason> {
        self.deferral_by_doubt(&instance.addr)
            .or(awaits_values(&instance.setup).then_some(DeferralReason::ProviderConfigUnknown))
    }

    fn defer_unseen(&self, instance: &Instance, reason: DeferralReason) -> Attempt<Decision> {
        let before = stored_value(self.start, instance.resource, &instance.addr);
        let (action, before) =
            if before.is_known() { (Action::Update, before) } else { (Action::Create, Value::null()) };
        let after = Value::unknown(instance.resource.schema.block.implied_type().clone());
        Ok(self.decide_later(
            reason,
            Change { action, before, after, ..self.change(&instance.addr, instance.provider()?) },
        ))
    }

    async fn forced_replacement(
        &self,
        instance: &Instance<'_>,
        stored: Option<&Arc<Object>>,
    ) -> Attempt<Option<Reason>> {
        let is_triggered = self.is_triggered(instance).await?;
        Ok(if stored.is_some_and(|object| object.tainted) || self.lacks_provisioning(&instance.addr) {
            Some(Reason::ReplaceBecauseTainted)
        } else if is_triggered {
            Some(Reason::ReplaceByTriggers)
        } else {
            self.forced.contains(&instance.addr).then_some(Reason::ReplaceByRequest)
        })
    }

    pub(super) async fn is_triggered(&self, instance: &Instance<'_>) -> Attempt<bool> {
        let mut is_triggered = false;
        for trigger in &instance.resource.block.lifecycle.replace_triggered_by {
            is_triggered |= self.has_changed(instance, trigger).await?;
        }
        Ok(is_triggered)
    }

    async fn has_changed(&self, instance: &Instance<'_>, trigger: &InstanceRef) -> Attempt<bool> {
        let site = instance.site;
        let id = site.graph().find(site.frame.module, &Name::Resource(trigger.resource.clone()));
        let mistake = site.id().and_then(|own| site.graph().nodes[own].wrong_references.get(&trigger.span)?.first());
        let refuse = |mistake: &Diagnostic| instance.fail(mistake.clone());
        let watched = id.and_then(|id| site.sealed(id)).ok_or_else(|| mistake.map_or(Failed, refuse))?;
        let key = match &trigger.key {
            Some(key) => Key::from_value(&instance.scope().value(key).await?).unwrap_or(Key::Unknown),
            None if trigger.path.0.is_empty() => return Ok(watched.flags.updates),
            None => Key::None,
        };
        let key = coerce_key(key, watched);
        let Some(index) = watched.change(&key) else {
            let was_there = self.start.instance(&site.addr(&trigger.resource, &key)).is_some();
            let is_declared = watched.expansion().is_some_and(|expansion| expansion.position(&key).is_some());
            if was_there || is_declared || site.upstream.deferred || instance.repeat.key == Key::Unknown {
                return Ok(false);
            }
            let detail = format!("There is no instance {}{key}.", trigger.resource);
            return Err(
                instance.fail(Diagnostic::error("Invalid replace_triggered_by reference", detail).at(trigger.span))
            );
        };
        let change = &self.changes.borrow()[index];
        let at_path = |value: &Value| part(&value.unmark_deep(), &trigger.path);
        let is_updated = change.action == Action::Update || change.action.is_replace();
        if let Some(mistake) = mistake.filter(|_| is_updated) {
            return Err(refuse(mistake));
        }
        Ok(is_updated && (trigger.path.0.is_empty() || at_path(&change.before) != at_path(&change.after)))
    }

    fn propose(&self, instance: &Instance, planned: &Planned, forced: Option<Reason>) -> Attempt<Change> {
        let blank = self.change(&instance.addr, instance.provider()?);
        let Some(proposal) = &planned.proposal else {
            let after = Value::unknown(instance.resource.schema.block.implied_type().clone());
            return planned.deferred.map(|_| Change { action: Action::Create, after, ..blank }).ok_or(Failed);
        };
        let replace = match instance.site.id().is_some_and(|id| self.eager[id]) {
            _ if instance.resource.block.lifecycle.skip_destroy => Action::ForgetThenCreate,
            true => Action::CreateThenDelete,
            false => Action::DeleteThenCreate,
        };
        let action = match proposal.effect {
            Effect::Create | Effect::Replace if planned.refreshed.is_some() => replace,
            Effect::Create | Effect::Replace => Action::Create,
            Effect::NoOp => Action::NoOp,
            Effect::Update => Action::Update,
            Effect::Delete => return Err(Failed),
        };
        let reason = action.is_replace().then_some(forced.unwrap_or(Reason::ReplaceBecauseCannotUpdate));
        Ok(Change { action, reason, ..filled(blank, planned, proposal) })
    }

    fn note_instance(
        &self,
        instance: &Instance,
        stored: Option<&Arc<Object>>,
        planned: Planned,
        action: Action,
    ) -> Attempt<()> {
        let found = Refreshed { addr: &instance.addr, deposed: None, provider: instance.provider()?, stored, planned };
        let id = instance.site.id().ok_or(Failed)?;
        self.note_refresh(found, |object| {
            object.create_before_destroy = self.eager[id];
            object.set_skip_destroy(instance.resource.block.lifecycle.skip_destroy);
            match action {
                // Nothing else would bring the dependencies of an unchanged object up to date.
                Action::NoOp => object.set_dependencies(self.stored_dependencies.by_node[id].clone()),
                _ if stored.is_some() => self.add_dependencies(object, id),
                _ => {}
            }
        });
        Ok(())
    }
}

fn goal(instance: &Instance, config: Value, forced: Option<Reason>) -> Goal {
    let replace = match forced {
        Some(Reason::ReplaceBecauseTainted) => Replace::Tainted,
        Some(_) => Replace::Forced,
        None => Replace::IfRequired,
    };
    Goal::Match(Desired { config, ignore: ignored_changes(&instance.resource.block), replace })
}

/// The part of a value at a path as a user wrote it, where a dot and a bracket mean the same.
fn part(value: &Value, path: &Path) -> Option<Value> {
    let step = |value: &'_ Value, step: &PathStep| match step {
        _ if !value.is_known() => Some(Value::dynamic()),
        PathStep::Attr(name) | PathStep::Key(name) => value.get(name).cloned(),
        PathStep::Index(index) => value.as_seq()?.get(usize::try_from(*index).ok()?).cloned(),
        PathStep::Element(_) => None,
    };
    path.0.iter().try_fold(value.clone(), |value, next| step(&value, next))
}

/// An import by identity is shown with the whole identity, of which it may have given only a part.
pub(super) fn as_found(source: ImportSource, planned: &Planned) -> ImportSource {
    match (source, &planned.identity) {
        (ImportSource::Identity(_), Some(whole)) => ImportSource::Identity(whole.clone()),
        (source, _) => source,
    }
}

pub fn filled(blank: Change, planned: &Planned, proposal: &Proposal) -> Change {
    Change {
        before: planned.refreshed.as_ref().map_or_else(Value::null, |object| object.value.clone()),
        after: proposal.after.clone(),
        before_identity: planned.identity.clone(),
        after_identity: proposal.identity.clone(),
        replace_paths: proposal.replace_paths.clone(),
        private: proposal.private.clone(),
        ..blank
    }
}

pub fn deferral_by_others(instance: &Instance) -> Option<DeferralReason> {
    if instance.repeat.key == Key::Unknown || instance.site.frame.is_stand_in() {
        return Some(DeferralReason::InstanceCountUnknown);
    }
    instance.site.upstream.deferred.then_some(DeferralReason::DeferredPrereq)
}

/// `a["0"]` finds `a[0]`, and the reverse, as in any index expression.
pub fn coerce_key(key: Key, resource: &Sealed) -> Key {
    match (&key, resource.expansion().map(|expansion| expansion.shape)) {
        (Key::Str(text), Some(Shape::Count)) => text.parse().map_or(key, Key::Int),
        (Key::Int(index), Some(Shape::ForEach)) => Key::Str(index.to_string().into()),
        _ => key,
    }
}
