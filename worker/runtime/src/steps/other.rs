//! The sequences of data sources, ephemeral resources, actions and lists.

use hectare_lang::Span;
use hectare_model::contract;
use hectare_model::{Listed, Reply};
use hectare_plugin::{Answer, Failure, Found, Remote, Search};
use hectare_value::{Marks, Value};

use super::{Job, Object, whole};
use crate::providers::Held;

impl Job<'_> {
    pub async fn read_data(&mut self, config: &Value) -> Answer<Reply> {
        self.validate(config).await?;
        let value = self.lease.provider.read_data(&self.kind, &config.unmark_deep(), self.exchange).await?;
        if let Some(reason) = self.exchange.deferred {
            return Ok(Reply::Deferred(reason));
        }
        let object = self.result(value, config)?;
        Ok(Reply::Read(Box::new(self.decoded(&object)?)))
    }

    pub async fn open(&mut self, config: &Value, place: Span) -> Answer<Reply> {
        self.validate(config).await?;
        let (value, handle) = self.lease.provider.open(&self.kind, &config.unmark_deep(), self.exchange).await?;
        if let Some(reason) = self.exchange.deferred {
            return Ok(Reply::Deferred(reason));
        }
        self.secrets.note(&value.with_marks(Marks::EPHEMERAL));
        let held = Held { kind: self.kind.clone(), handle, place, secrets: self.secrets.clone() };
        self.shift.fleet.hold(&self.lease, held).await;
        let object = self.result(value, config)?;
        Ok(Reply::Value(self.marked(&object).with_marks(Marks::EPHEMERAL)))
    }

    pub async fn plan_action(&mut self, config: &Value) -> Answer<Reply> {
        self.validate(config).await?;
        self.lease.provider.plan_action(&self.kind, &config.unmark_deep(), self.exchange).await?;
        Ok(self.exchange.deferred.map_or(Reply::Done, Reply::Deferred))
    }

    pub async fn invoke(&mut self, config: &Value) -> Answer<Reply> {
        self.secrets.note_under(&self.kind.schema.block, config);
        if self.shift.stop.is_cancelled() {
            return Ok(Reply::NotStarted);
        }
        let progress = |message: &str| self.shift.progress(self.task.id, self.secrets.hide(message));
        match self.lease.provider.invoke(&self.kind, &config.unmark_deep(), &progress, self.exchange).await {
            Err(Failure::Unanswered) => Ok(Reply::Lost),
            other => other.map(|()| Reply::Done),
        }
    }

    pub async fn list(&mut self, search: Search<'_>) -> Answer<Reply> {
        self.secrets.note_under(&self.kind.schema.block, search.config);
        let search = Search { config: &search.config.unmark_deep(), ..search };
        self.lease.provider.validate_list(&self.kind, search, self.exchange).await?;
        let found = self.lease.provider.list(&self.kind, search, self.exchange).await?;
        let identity_version = search.listed.schema.identity.as_ref().map_or(0, |schema| schema.version);
        let mut listed = Vec::with_capacity(found.len());
        for Found { display_name, identity, resource } in found {
            let generated_config = match &resource {
                Some(resource) => Some(self.generate_config(search.listed, resource).await?.1),
                None => None,
            };
            let resource = resource.map(|resource| contract::marked(&search.listed.schema.block, &resource, &[]));
            listed.push(Listed { display_name, identity, identity_version, resource, generated_config });
        }
        Ok(Reply::Listed(listed))
    }

    /// What was read or opened, sensitive where its configuration is.
    fn result(&mut self, value: Value, config: &Value) -> Answer<Object> {
        let breaches = match value {
            Value::Null(_) => whole("it returned no object"),
            _ => contract::check_storable(self.block(), &value),
        };
        self.blame("Provider produced an invalid object", breaches)?;
        Ok(Object { remote: Remote::bare(value), sensitive: config.marked_paths(Marks::SENSITIVE) })
    }
}
