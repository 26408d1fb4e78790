//! What every pass does with one instance of a resource: evaluate its body, and hand work to its provider.

use std::sync::Arc;

use hectare_config::Resource;
use hectare_lang::Diagnostic;
use hectare_model::paths::Recipient;
use hectare_model::{
    Call, Decoded, DeferralReason, IgnoreChanges, InstanceAddr, InstanceCall, Key, Mode, ObjectData, Outcome,
    ProviderConfig, ProviderSetup, Reply, Work, contract,
};
use hectare_value::{Marks, Value};

use super::{Repeat, Rule, Scope, Site, awaits_values};
use crate::failure::{Attempt, Failed};
use crate::fingerprint_table::Fingerprint;
use crate::graph::ResourceNode;
use crate::signal::Admission;

pub struct Instance<'a> {
    pub site: &'a Site<'a>,
    pub resource: &'a ResourceNode,
    pub repeat: &'a Repeat,
    pub addr: InstanceAddr,
    pub setup: Arc<ProviderSetup>,
}

/// What a provider may put off.
pub enum Deferrable<T> {
    Now(T),
    Later(DeferralReason),
}

impl<'a> Instance<'a> {
    /// Waits for a place in its provider's window. Nothing is evaluated before that, so that memory is bounded by the
    /// slots and not by the estate.
    pub async fn admit(
        site: &'a Site<'a>,
        resource: &'a ResourceNode,
        repeat: &'a Repeat,
    ) -> Attempt<(Box<Instance<'a>>, Admission)> {
        let setup = Box::pin(async { site.scope(repeat).provider(resource).await }).await?;
        let admission = site.walk.job.port.admit(&setup, site.urgency()).await;
        if site.walk.job.port.is_stopped() {
            return Err(Failed);
        }
        Ok((
            Box::new(Instance { site, resource, repeat, addr: site.addr(&resource.block.name, &repeat.key), setup }),
            admission,
        ))
    }

    pub fn scope(&self) -> Scope<'a> {
        self.site.scope(self.repeat)
    }

    pub fn fail(&self, diagnostic: Diagnostic) -> Failed {
        self.site.fail(&self.repeat.key, diagnostic)
    }

    pub fn provider(&self) -> Attempt<(&ProviderConfig, &Key)> {
        self.setup.configured.as_ref().map(|configured| (&configured.addr, &configured.key)).ok_or(Failed)
    }

    pub async fn preconditions(&self) -> Attempt<()> {
        self.scope().check(&self.resource.block.preconditions, Rule::Precondition).await
    }

    pub async fn postconditions(&self, value: &Value) -> Attempt<()> {
        self.scope().with_self(value.clone()).check(&self.resource.block.postconditions, Rule::Postcondition).await
    }

    pub async fn config(&self) -> Attempt<Value> {
        let config = self.scope().config(self.resource).await?;
        let refusal = self.site.walk.job.port.check_paths(Recipient::Object(&self.setup), &config);
        self.site.report_findings(&self.repeat.key, Some(&self.resource.body), Vec::from_iter(refusal))?;
        Ok(config)
    }

    pub async fn call(&self, work: Work) -> Attempt<Call> {
        let meta = self.site.provider_meta(&self.setup).await?;
        Ok(Call::Instance(Box::new(InstanceCall { addr: self.addr.clone(), deposed: None, meta, work })))
    }

    /// Of all that a provider would be given to plan this instance from `stored`.
    pub async fn fingerprint(&self, config: &Value, stored: &ObjectData) -> Attempt<Option<Fingerprint>> {
        let meta = self.site.provider_meta(&self.setup).await?;
        let rest = (&self.addr, stored, meta, ignored_changes(&self.resource.block));
        Ok(self.site.walk.job.port.fingerprints.of(&self.setup, (self.resource, config), &rest))
    }

    /// For work that leaves nothing behind when it fails.
    pub async fn ask(&self, work: Work) -> Attempt<Reply> {
        let call = self.call(work).await?;
        self.accept(self.site.walk.job.port.call(&self.setup, call, self.site.urgency()).await)
    }

    pub fn accept(&self, outcome: Outcome) -> Attempt<Reply> {
        self.site.report_findings(&self.repeat.key, Some(&self.resource.body), outcome.findings).map(|()| outcome.reply)
    }

    pub async fn read(&self, config: Value) -> Attempt<Deferrable<Decoded>> {
        if self.setup.release.provider.is_builtin() {
            return Box::pin(self.read_remote_state(config)).await;
        }
        match self.ask(Work::Read { config }).await? {
            Reply::Read(object) => Ok(Deferrable::Now(*object)),
            Reply::Deferred(reason) => Ok(Deferrable::Later(reason)),
            _ => Err(Failed),
        }
    }

    /// For the value of a data source that no provider has given.
    pub fn stored_form(&self, value: Value) -> Attempt<Decoded> {
        Decoded::from_value(value, &self.resource.schema)
            .map_err(|cause| self.fail(Diagnostic::error("Cannot store a data source", cause)))
    }

    /// The data source of a check leaves a blank object when it cannot be read, and the run goes on.
    pub async fn read_or_blank(&self, config: Value) -> Attempt<Deferrable<Decoded>> {
        match self.read(config.clone()).await {
            Err(Failed) if self.resource.block.check.is_some() && !self.site.walk.job.port.is_stopped() => {
                self.stored_form(contract::planned_data(&self.resource.schema.block, &config)).map(Deferrable::Now)
            }
            read => read,
        }
    }

    /// An ephemeral resource stays unknown, and unopened, while its configuration is.
    pub async fn open(&self) -> Attempt<Deferrable<Value>> {
        self.preconditions().await?;
        let config = self.config().await?;
        let is_ready = config.is_wholly_known() && self.repeat.key != Key::Unknown && !self.site.upstream.deferred;
        let value = if is_ready && !awaits_values(&self.setup) {
            match self.ask(Work::Open { config, place: self.resource.block.span }).await? {
                Reply::Value(value) => value,
                Reply::Deferred(reason) => return Ok(Deferrable::Later(reason)),
                _ => return Err(Failed),
            }
        } else {
            Value::unknown(self.resource.schema.block.implied_type().clone())
        };
        let value = value.with_marks(Marks::EPHEMERAL);
        self.postconditions(&value).await?;
        Ok(Deferrable::Now(value))
    }
}

impl Scope<'_> {
    /// A resource's body, with nothing ephemeral where it would be stored.
    pub async fn config(&self, resource: &ResourceNode) -> Attempt<Value> {
        let config = self.body(&resource.body).await?;
        if config.deep_marks().contains(Marks::EPHEMERAL)
            && matches!(resource.block.name.mode, Mode::Managed | Mode::Data)
        {
            let allowed = resource.schema.block.write_only_paths(&config);
            let mut stored = config.marked_paths(Marks::EPHEMERAL);
            stored.retain(|path| !allowed.iter().any(|prefix| path.starts_with(prefix)));
            for path in &stored {
                let detail = "This argument is stored in the state, so it cannot hold an ephemeral value.";
                let mistake =
                    Diagnostic::error("Invalid use of ephemeral value", detail).at(resource.body.span_of(path));
                self.fail(mistake.hint("only a write-only argument can"));
            }
            if !stored.is_empty() {
                return Err(Failed);
            }
        }
        Ok(config)
    }
}

pub fn ignored_changes(block: &Resource) -> IgnoreChanges {
    if block.lifecycle.ignore_all_changes {
        return IgnoreChanges::All;
    }
    IgnoreChanges::Paths(match &block.lifecycle.ignore_changes[..] {
        [] => Arc::default(),
        paths => paths.iter().map(|(path, _)| path.clone()).collect(),
    })
}
