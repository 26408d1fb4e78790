//! How the object to plan from is found: upgraded, converted or imported, and then refreshed.

use hectare_model::contract;
use hectare_model::{Attributes, Finding, ImportSource, ObjectData, Origin};
use hectare_plugin::{CallResult, Failure, Foreign, Remote};
use hectare_value::{Type, Value};

use super::{Object, TaskContext, whole};

impl TaskContext<'_> {
    pub(super) async fn load(&mut self, origin: &Origin) -> CallResult<Object> {
        match origin {
            Origin::Absent => Ok(self.absent()),
            Origin::Stored(data) => self.upgrade(data).await,
            Origin::Moved { provider, type_name, data } => self.convert(Foreign { provider, type_name, data }).await,
            Origin::Import(source) => self.import(source).await,
        }
    }

    /// Keeps the stored marks, and the object as it was if the provider defers.
    pub(super) async fn refresh(&mut self, stored: &Object) -> CallResult<Object> {
        self.secrets.note(&self.marked(stored));
        let mut remote = self.guard.provider.read(&self.kind, &stored.remote, self.exchange).await?;
        if self.exchange.deferred.is_some() {
            return Ok(stored.clone());
        }
        remote.identity = remote.identity.or_else(|| stored.remote.identity.clone());
        self.accept(remote, &stored.sensitive)
    }

    async fn upgrade(&mut self, data: &ObjectData) -> CallResult<Object> {
        if data.schema_version > self.kind.schema.version {
            let detail = format!(
                "The state holds it in version {} of its schema, and this provider knows only version {}. \
                 Select the provider version that wrote it, or a later one.",
                data.schema_version, self.kind.schema.version
            );
            return self.exchange.refuse(Finding::error("Resource instance managed by newer provider version", detail));
        }
        let value = self.upgrade_attributes(data).await?;
        if value.is_null() {
            self.blame("Invalid resource state upgrade", whole("the upgrade returned no object"))?;
        }
        let identity = self.upgrade_identity(data).await?;
        self.accept(Remote { value, private: data.private.clone(), identity }, &data.sensitive_paths)
    }

    /// A provider may drop an attribute without a new schema version, and some then refuse states that still have it.
    async fn upgrade_attributes(&mut self, data: &ObjectData) -> CallResult<Value> {
        let provider = &self.guard.provider;
        let version = data.schema_version;
        let known = self.exchange.findings.len();
        let upgraded = provider.upgrade(&self.kind, version, &data.attributes, self.exchange).await;
        if matches!(upgraded, Err(Failure::Refused))
            && version == self.kind.schema.version
            && let Some(pruned) = without_retired_attributes(&data.attributes, &self.kind.ty)
        {
            self.exchange.findings.truncate(known);
            return provider.upgrade(&self.kind, version, &pruned, self.exchange).await;
        }
        upgraded
    }

    async fn upgrade_identity(&mut self, data: &ObjectData) -> CallResult<Option<Value>> {
        match data.identity.as_ref().zip(self.kind.schema.identity.as_ref()) {
            Some((stored, schema)) if stored.schema_version < schema.version => {
                self.guard.provider.upgrade_identity(&self.kind, stored, self.exchange).await
            }
            Some((stored, schema)) if stored.schema_version > schema.version => {
                let detail = "The state holds its identity in a later version than this provider knows.";
                self.exchange.refuse(Finding::error("Resource instance managed by newer provider version", detail))
            }
            _ => Ok(self.current_identity(data)),
        }
    }

    async fn convert(&mut self, source: Foreign<'_>) -> CallResult<Object> {
        if !self.guard.catalog.capabilities.moves {
            let detail = format!("The provider cannot turn a {} into a {}.", source.type_name, self.kind.name);
            return self.exchange.refuse(Finding::error("Unsupported move across resource types", detail));
        }
        let sensitive = &source.data.sensitive_paths;
        let remote = self.guard.provider.convert(&self.kind, source, self.exchange).await?;
        if remote.value.is_null() {
            self.blame("Provider produced an invalid object", whole("the move returned no object"))?;
        }
        self.accept(remote, sensitive)
    }

    async fn import(&mut self, source: &ImportSource) -> CallResult<Object> {
        let source = match source {
            ImportSource::Identity(identity) => {
                self.secrets.note(identity);
                &ImportSource::Identity(identity.unmark_deep())
            }
            ImportSource::Id(_) => source,
        };
        let mut found = self.guard.provider.import(&self.kind, source, self.exchange).await?;
        if self.exchange.deferred.is_some() {
            return Ok(self.absent());
        }
        if found.len() > 1 {
            let detail = format!("The provider found {} objects, and an instance holds one.", found.len());
            return self.exchange.refuse(Finding::error("Import is ambiguous", detail));
        }
        let object = match found.pop().filter(|stub| !stub.value.is_null()) {
            Some(stub) => {
                let stub = Remote { value: stub.value.unknown_as_null(), ..stub };
                self.refresh(&Object { remote: stub, sensitive: Vec::new() }).await?
            }
            None => self.absent(),
        };
        if object.is_absent() {
            let detail = "The provider found no such object. Check the id, and the provider's region or endpoint.";
            return self.exchange.refuse(Finding::error("Cannot import non-existent remote object", detail));
        }
        Ok(object)
    }

    /// Checks an object that is said to exist, and gives its blocks their usual form.
    fn accept(&mut self, remote: Remote, sensitive: &[hectare_value::Path]) -> CallResult<Object> {
        let value = contract::normalized(self.block(), &remote.value);
        self.blame("Provider produced an invalid object", contract::check_storable(self.block(), &value))?;
        Ok(Object { remote: Remote { value, ..remote }, sensitive: sensitive.to_vec() })
    }
}

/// None if there is nothing to take out.
fn without_retired_attributes(attributes: &Attributes, ty: &Type) -> Option<Attributes> {
    let Attributes::Json(text) = attributes else { return None };
    let pruned = prune(serde_json::from_str(text).ok()?, ty)?;
    (pruned.len() < text.len()).then(|| Attributes::Json(pruned.into()))
}

/// Works on raw text, so that numbers keep all their digits.
fn prune(raw: &serde_json::value::RawValue, ty: &Type) -> Option<String> {
    use std::collections::BTreeMap;

    use serde_json::value::RawValue;
    let text = raw.get();
    let pruned = |raw, ty| RawValue::from_string(prune(raw, ty)?).ok();
    match ty {
        Type::Object(_) | Type::Map(_) if text.starts_with('{') => {
            let members: BTreeMap<String, &RawValue> = serde_json::from_str(text).ok()?;
            let kept =
                members.iter().filter_map(|(name, raw)| Some((name, *raw, ty.element().or(ty.attribute(name))?)));
            let kept: Option<BTreeMap<_, _>> = kept.map(|(name, raw, ty)| Some((name, pruned(raw, ty)?))).collect();
            serde_json::to_string(&kept?).ok()
        }
        Type::List(element) | Type::Set(element) if text.starts_with('[') => {
            let elements: Vec<&RawValue> = serde_json::from_str(text).ok()?;
            serde_json::to_string(&elements.into_iter().map(|raw| pruned(raw, element)).collect::<Option<Vec<_>>>()?)
                .ok()
        }
        _ => Some(text.to_owned()),
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn only_attributes_that_the_schema_lacks_are_pruned() {
        let inner = Type::object([("n".into(), Type::Number)]);
        let ty = Type::object([("any".into(), Type::Dynamic), ("list".into(), Type::list(inner))]);
        let stored = r#"{"any":{"x":1},"gone":1,"list":[{"n":0.10000000000000000000001,"old":2}]}"#;
        let expected = Attributes::Json(r#"{"any":{"x":1},"list":[{"n":0.10000000000000000000001}]}"#.into());
        assert_eq!(without_retired_attributes(&Attributes::Json(stored.into()), &ty), Some(expected.clone()));
        assert_eq!(without_retired_attributes(&expected, &ty), None);
    }
}
