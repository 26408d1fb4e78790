//! The provider `terraform.io/builtin/terraform`, which runs in the worker's own process.
//!
//! It only describes and validates `terraform_remote_state`: the coordinator, which has the backends, does the read.

mod data;
mod functions;
mod store;

use async_trait::async_trait;
use hectare_lang::schema::{Attribute, Block};
use hectare_model::{Attributes, Finding, ImportSource, Mode, ProviderRelease, ResourceSchema};
use hectare_plugin::{
    CallResult, Capabilities, Catalog, Change, Changed, Exchange, Foreign, Function, Kind, Provider, Remote, Typed,
};
use hectare_value::{Path, PathStep, Type, Value};

pub(crate) struct Builtin;

pub(crate) fn catalog(release: &ProviderRelease) -> Catalog {
    let kinds = vec![
        Kind::new(Mode::Managed, "terraform_data".into(), data::schema(release)),
        Kind::new(Mode::Data, "terraform_remote_state".into(), remote_state_schema()),
    ];
    Catalog::fixed(kinds, functions::schemas(), Capabilities { moves: true, ..Capabilities::default() })
}

#[async_trait(?Send)]
impl Provider for Builtin {
    async fn validate_provider(&self, _: Typed<'_>, _: &mut Exchange) -> CallResult<()> {
        Ok(())
    }

    async fn configure(&self, _: Typed<'_>, _: &mut Exchange) -> CallResult<()> {
        Ok(())
    }

    async fn validate(&self, kind: &Kind, config: &Value, exchange: &mut Exchange) -> CallResult<()> {
        let at = |name: &str| Path(vec![PathStep::Attr(name.into())]);
        let is_set = |name: &str| config.get(name).is_some_and(|value| !value.is_null());
        let read_only = kind.schema.block.attributes.iter().filter(|(name, found)| found.computed && is_set(name));
        exchange.absorb(read_only.map(|(name, _)| {
            Finding::error("Value for a read-only attribute", format!("{name} cannot be set.")).at(at(name))
        }))?;
        let is_misshapen = |name: &&str| {
            let ty = config.get(name).filter(|value| !value.is_null()).map(Value::type_ref);
            !matches!(ty, None | Some(Type::Dynamic | Type::Object(_) | Type::Map(_)))
        };
        exchange.absorb(["config", "defaults"].into_iter().filter(is_misshapen).map(|name| {
            Finding::error("Invalid remote state argument", format!("{name} must be an object or a map.")).at(at(name))
        }))
    }

    async fn upgrade(&self, kind: &Kind, _: u64, stored: &Attributes, exchange: &mut Exchange) -> CallResult<Value> {
        data::decode(stored, &kind.ty).or_else(|finding| exchange.refuse(finding))
    }

    async fn read(&self, _: &Kind, current: &Remote, _: &mut Exchange) -> CallResult<Remote> {
        Ok(current.clone())
    }

    async fn plan(&self, _: &Kind, change: Change<'_>, _: &mut Exchange) -> CallResult<Changed> {
        let (value, requires_replace) = data::plan(change);
        Ok(Changed { object: Remote::bare(value), requires_replace, legacy: false })
    }

    async fn apply(&self, _: &Kind, change: Change<'_>, _: &mut Exchange) -> CallResult<Changed> {
        Ok(Changed { object: Remote::bare(data::apply(change)), requires_replace: Vec::new(), legacy: false })
    }

    async fn import(&self, kind: &Kind, source: &ImportSource, _: &mut Exchange) -> CallResult<Vec<Remote>> {
        let id = match source {
            ImportSource::Id(id) => Some(Value::string(id)),
            ImportSource::Identity(identity) => identity.get("id").cloned(),
        };
        Ok(id.into_iter().map(|id| Remote::bare(data::existing(kind, id, Value::null()))).collect())
    }

    async fn convert(&self, kind: &Kind, source: Foreign<'_>, exchange: &mut Exchange) -> CallResult<Remote> {
        data::from_null_resource(kind, &source).map(Remote::bare).or_else(|finding| exchange.refuse(finding))
    }

    async fn call(&self, (name, _): Function<'_>, arguments: &[Value], exchange: &mut Exchange) -> CallResult<Value> {
        functions::call(name, arguments).or_else(|detail| {
            exchange.refuse(Finding::error("Error in function call", detail).at(Path(vec![PathStep::Index(0)])))
        })
    }
}

fn remote_state_schema() -> ResourceSchema {
    let attributes = [
        ("backend".into(), Attribute::required(Type::String)),
        ("config".into(), Attribute::optional(Type::Dynamic)),
        ("defaults".into(), Attribute::optional(Type::Dynamic)),
        ("outputs".into(), Attribute::computed(Type::Dynamic)),
        ("workspace".into(), Attribute::optional(Type::String)),
    ];
    ResourceSchema { version: 0, block: Block::new(attributes, []).into(), identity: None }
}
