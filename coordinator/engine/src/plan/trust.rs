//! `-refresh=changed`: taking an object for unchanged without asking its provider, and noting those found so.

use hectare_model::{Decoded, Effect, Object, Planned, Proposal, Refresh};
use hectare_value::Value;

use super::Planner;
use crate::failure::Attempt;
use crate::walk::Instance;

impl Planner<'_> {
    /// What the provider said when it was last given the same.
    pub(super) async fn on_trust(
        &self,
        instance: &Instance<'_>,
        config: &Value,
        stored: &Object,
    ) -> Attempt<Option<Planned>> {
        if self.job.inputs.options.refresh != Refresh::Changed {
            return Ok(None);
        }
        let fingerprint = instance.fingerprint(config, &stored.data).await?;
        let is_vouched_for = self.job.port.fingerprints.vouch_for(&instance.addr, fingerprint);
        let planned = is_vouched_for.then(|| unchanged(instance, stored)).flatten();
        self.trusted.set(self.trusted.get() + u64::from(planned.is_some()));
        Ok(planned)
    }

    /// The fingerprint is of the refreshed object. If that has drifted, it matches once an apply has stored it.
    pub(super) async fn note_verdict(&self, instance: &Instance<'_>, config: &Value, planned: &Planned) -> Attempt<()> {
        let fingerprints = &self.job.port.fingerprints;
        let is_unchanged = planned.proposal.as_ref().is_some_and(|proposal| proposal.effect == Effect::NoOp);
        match planned.refreshed.as_ref().filter(|_| is_unchanged && planned.deferred.is_none()) {
            None => fingerprints.forget(&instance.addr),
            Some(object) if self.refreshes() => {
                fingerprints.remember(&instance.addr, instance.fingerprint(config, &object.data).await?);
            }
            Some(_) => {}
        }
        Ok(())
    }
}

fn unchanged(instance: &Instance, Object { data, .. }: &Object) -> Option<Planned> {
    let schema = &instance.resource.schema;
    let value = data.decode(schema).ok()?;
    let identity = data.decode_identity(schema).ok()?;
    let proposal = Proposal {
        effect: Effect::NoOp,
        after: value.clone(),
        identity: identity.clone(),
        replace_paths: Vec::new(),
        private: data.private.clone(),
    };
    Some(Planned {
        refreshed: Some(Decoded { value, data: data.clone() }),
        identity,
        proposal: Some(proposal),
        ..Planned::default()
    })
}
