//! Planning data sources and ephemeral resources: read now, or put off to the apply.

use std::sync::Arc;

use hectare_model::paths::Recipient;
use hectare_model::{
    Action, Change, Decoded, DeferralReason, InstanceState, Key, Mode, Object, PlanMode, Reason, ResourceAddr, contract,
};
use hectare_value::{Marks, Value};

use super::managed::deferral_by_others;
use super::{Decision, Planner, seal};
use crate::failure::Attempt;
use crate::graph::{ResourceNode, Via};
use crate::signal::all;
use crate::walk::{Deferrable, Expansion, Flags, Instance, Repeat, Sealed, Site, awaits_values, stored_value};

impl Planner<'_> {
    pub(super) async fn plan_reads(&self, site: &Site<'_>, resource: &ResourceNode) -> Attempt<Sealed> {
        let mode = resource.block.name.mode;
        let expansion = site.expand(&resource.block.repetition, 1).await?;
        let is_read = |repeat: &&Repeat| match mode {
            Mode::Data => self.is_selected(site, resource, &repeat.key) && !self.needs_only_providers(),
            _ => mode == Mode::Ephemeral,
        };
        site.expect_checks(expansion.instances.iter().filter(is_read).map(|repeat| &repeat.key));
        let plan_one = async |repeat: &Repeat| {
            if !is_read(&repeat) {
                return Ok(Decision::unchanged(stored_value(
                    self.start,
                    resource,
                    &site.addr(&resource.block.name, &repeat.key),
                )));
            }
            let (instance, _admission) = Instance::admit(site, resource, repeat).await?;
            match mode {
                Mode::Data => Box::pin(self.plan_data(&instance)).await,
                _ => Box::pin(open(&instance)).await,
            }
        };
        let declared = all(expansion.instances.iter().map(&plan_one)).await;
        self.drop_undeclared(site, resource, &expansion);
        let mut sealed = seal(expansion, declared, Vec::new())?;
        sealed.flags.deferred &= self.mode == PlanMode::Normal;
        Ok(sealed)
    }

    async fn plan_data(&self, instance: &Instance<'_>) -> Attempt<Decision> {
        if let Some(left_out) = Box::pin(self.leave_out(instance)).await? {
            return Ok(left_out);
        }
        instance.preconditions().await?;
        let config = instance.config().await?;
        let blank = Change { action: Action::Read, ..self.change(&instance.addr, instance.provider()?) };
        let unread =
            || Change { after: contract::planned_data(&instance.resource.schema.block, &config), ..blank.clone() };
        let deferral = awaits_values(&instance.setup)
            .then_some(DeferralReason::ProviderConfigUnknown)
            .or(deferral_by_others(instance));
        let wait = why_wait(instance, &config);
        if self.mode != PlanMode::Normal && (wait.is_some() || deferral.is_some()) {
            // What is out of date is dropped, unless a provider needs it to be able to destroy anything.
            if !instance.site.id().is_some_and(|id| self.feeds_provider[id]) {
                self.prior.borrow_mut().remove(&instance.addr);
                return Ok(Decision::unchanged(unread().after));
            }
            return Ok(Decision::unchanged(stored_value(self.start, instance.resource, &instance.addr)));
        }
        if let Some(reason) = deferral {
            return Ok(self.decide_later(reason, unread()));
        }
        if wait.is_some() {
            self.job.port.rely_on_paths(Recipient::Object(&instance.setup), &config);
            self.prior.borrow_mut().remove(&instance.addr);
            let change = Change { reason: wait, ..unread() };
            instance.postconditions(&change.after).await?;
            return Ok(self.decide_now(change));
        }

        let in_check = instance.resource.block.check.is_some() && self.mode == PlanMode::Normal;
        let reread = |after: Value| Change { reason: Some(Reason::ReadBecauseCheckNested), after, ..blank.clone() };
        let object = match instance.read_or_blank(config.clone()).await? {
            Deferrable::Now(object) => object,
            Deferrable::Later(reason) => return Ok(self.decide_later(reason, unread())),
        };
        let value = object.value.clone();
        let (provider, key) = instance.provider()?;
        self.prior.borrow_mut().insert(&instance.addr, provider, data_instance(object, key));
        instance.postconditions(&value).await?;
        if !value.is_wholly_known() && instance.setup.release.provider.is_builtin() {
            // Another root has yet to make these outputs. It is applied first, so nothing here need wait for this read.
            let change = Change { reason: Some(Reason::ReadBecauseDependencyPending), after: value, ..blank };
            return Ok(Decision { flags: Flags::default(), ..self.decide_now(change) });
        }
        Ok(if in_check { self.decide_now(reread(value)) } else { Decision::unchanged(value) })
    }

    /// A data source leaves the state with no change to show for it.
    fn drop_undeclared(&self, site: &Site, resource: &ResourceNode, expansion: &Expansion) {
        let addr = ResourceAddr { module: site.frame.addr.clone(), resource: resource.block.name.clone() };
        for stored in self.stored_objects(&addr, |key, _| expansion.is_known() && expansion.position(key).is_none()) {
            if self.is_selected(site, resource, &stored.addr.key) && self.may_remove(&stored.addr) {
                self.prior.borrow_mut().remove(&stored.addr);
            }
        }
    }
}

async fn open(instance: &Instance<'_>) -> Attempt<Decision> {
    Ok(match instance.open().await? {
        Deferrable::Now(value) => Decision::unchanged(value),
        Deferrable::Later(_) => Decision {
            flags: Flags { deferred: true, ..Flags::default() },
            ..Decision::unchanged(Value::dynamic().with_marks(Marks::EPHEMERAL))
        },
    })
}

fn why_wait(instance: &Instance, config: &Value) -> Option<Reason> {
    let site = instance.site;
    let block = &instance.resource.block;
    // A condition may rest on anything upstream, not only on what the block names.
    let has_conditions = !block.preconditions.is_empty() || !block.postconditions.is_empty();
    if !config.is_wholly_known() {
        return Some(Reason::ReadBecauseConfigUnknown);
    }
    (site.awaits_change(Via::Reference) || has_conditions && site.upstream.upstream_changes)
        .then_some(Reason::ReadBecauseDependencyPending)
}

pub fn data_instance(object: Decoded, provider_key: &Key) -> InstanceState {
    InstanceState {
        current: Some(Arc::new(Object::new(object.data))),
        provider_key: provider_key.clone(),
        ..Default::default()
    }
}
