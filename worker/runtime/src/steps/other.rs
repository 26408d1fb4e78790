//! The sequences of data sources, ephemeral resources, actions and lists.

use hectare_lang::Span;
use hectare_model::contract;
use hectare_model::{Listed, Reply};
use hectare_plugin::{CallResult, Failure, Found, Remote, Search};
use hectare_value::{Marks, Value};

use super::{Object, TaskContext, whole};
use crate::providers::OpenEphemeral;

impl TaskContext<'_> {
    pub async fn read_data(&mut self, config: &Value) -> CallResult<Reply> {
        self.validate(config).await?;
        let value = self.guard.provider.read_data(&self.kind, &config.unmark_deep(), self.exchange).await?;
        if let Some(reason) = self.exchange.deferred {
            return Ok(Reply::Deferred(reason));
        }
        let object = self.result(value, config)?;
        Ok(Reply::Read(Box::new(self.decoded(&object)?)))
    }

    pub async fn open(&mut self, config: &Value, place: Span) -> CallResult<Reply> {
        self.validate(config).await?;
        let (value, handle) = self.guard.provider.open(&self.kind, &config.unmark_deep(), self.exchange).await?;
        if let Some(reason) = self.exchange.deferred {
            return Ok(Reply::Deferred(reason));
        }
        self.secrets.note(&value.with_marks(Marks::EPHEMERAL));
        let held = OpenEphemeral { kind: self.kind.clone(), handle, place, secrets: self.secrets.clone() };
        self.job.providers.hold(&self.guard, held).await;
        let object = self.result(value, config)?;
        Ok(Reply::Value(self.marked(&object).with_marks(Marks::EPHEMERAL)))
    }

    pub async fn plan_action(&mut self, config: &Value) -> CallResult<Reply> {
        self.validate(config).await?;
        self.guard.provider.plan_action(&self.kind, &config.unmark_deep(), self.exchange).await?;
        Ok(self.exchange.deferred.map_or(Reply::Done, Reply::Deferred))
    }

    pub async fn invoke(&mut self, config: &Value) -> CallResult<Reply> {
        self.secrets.note_under(&self.kind.schema.block, config);
        if self.job.stop.is_cancelled() {
            return Ok(Reply::NotStarted);
        }
        let progress = |message: &str| self.job.progress(self.task.id, self.secrets.hide(message));
        match self.guard.provider.invoke(&self.kind, &config.unmark_deep(), &progress, self.exchange).await {
            Err(Failure::Unanswered) => Ok(Reply::Lost),
            other => other.map(|()| Reply::Done),
        }
    }

    pub async fn list(&mut self, search: Search<'_>) -> CallResult<Reply> {
        self.secrets.note_under(&self.kind.schema.block, search.config);
        let search = Search { config: &search.config.unmark_deep(), ..search };
        self.guard.provider.validate_list(&self.kind, search, self.exchange).await?;
        let found = self.guard.provider.list(&self.kind, search, self.exchange).await?;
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
    fn result(&mut self, value: Value, config: &Value) -> CallResult<Object> {
        let breaches = match value {
            Value::Null(_) => whole("it returned no object"),
            _ => contract::check_storable(self.block(), &value),
        };
        self.blame("Provider produced an invalid object", breaches)?;
        Ok(Object { remote: Remote::bare(value), sensitive: config.marked_paths(Marks::SENSITIVE) })
    }
}
