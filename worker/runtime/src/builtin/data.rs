//! `terraform_data`: its `output` repeats its `input` after each apply, and a new `triggers_replace` replaces it.

use hectare_lang::schema::{Attribute, Block};
use hectare_model::contract::map_members;
use hectare_model::{Attributes, Finding, IdentitySchema, Provider, ProviderRelease, ResourceSchema};
use hectare_plugin::{Change, Foreign, Kind};
use hectare_value::{Path, PathStep, Type, Value, json};

use super::store::{self, Store};

const TRIGGERS: &str = "triggers_replace";

/// As in Terraform, the identity serves only to import, and is not stored.
pub(super) fn schema(release: &ProviderRelease) -> ResourceSchema {
    let attributes = [
        ("id".into(), Attribute::computed(Type::String)),
        ("input".into(), Attribute::optional(Type::Dynamic)),
        ("output".into(), Attribute::computed(Type::Dynamic)),
        (TRIGGERS.into(), Attribute::optional(Type::Dynamic)),
    ];
    let identity = Block::new([("id".into(), Attribute::required(Type::String))], []);
    let identity = Some(IdentitySchema { version: 0, block: identity.into() });
    let store = (*release == ProviderRelease::builtin_with_store()).then(|| (store::NAME.into(), store::schema()));
    ResourceSchema { version: 0, block: Block::new(attributes, store).into(), identity }
}

pub(super) fn decode(stored: &Attributes, ty: &Type) -> Result<Value, Finding> {
    let decoded = match stored {
        Attributes::Json(text) => json::decode(text.as_bytes(), ty).map_err(|error| error.with_path()),
        Attributes::Flat(_) => Err("its attributes are in the flat form of Terraform 0.11".into()),
    };
    decoded.map_err(|cause| Finding::error("Invalid object in the state", format!("It cannot be read: {cause}.")))
}

/// The planned value, and the paths that force a replacement.
pub(super) fn plan(Change { prior, next, config }: Change) -> (Value, Vec<Path>) {
    let proposed = &next.value;
    let Some(input) = proposed.get("input") else { return (proposed.clone(), Vec::new()) };
    let store = Store::of(prior, config);
    let causes = [(TRIGGERS, prior.get(TRIGGERS) != proposed.get(TRIGGERS)), (store::NAME, store.forces_replacement())];
    let causes = causes.into_iter().filter(|(_, holds)| *holds && !prior.is_null());
    let replace_paths: Vec<_> = causes.map(|(name, _)| Path(vec![PathStep::Attr(name.into())])).collect();
    let is_new = prior.is_null() || !replace_paths.is_empty();
    let planned = map_members(proposed, |name, member| match name.as_str() {
        "id" if is_new => Value::unknown_not_null(Type::String),
        "output" if is_new && input.is_null() => input.clone(),
        "output" if is_new || prior.get("input") != Some(input) => Value::unknown(input.ty()),
        store::NAME => store.plan(member),
        _ => member.clone(),
    });
    (planned, replace_paths)
}

pub(super) fn apply(Change { prior, next, config }: Change) -> Value {
    let planned = &next.value;
    map_members(planned, |name, member| match (name.as_str(), planned.get("input")) {
        ("id", _) if !member.is_known() => Value::string(new_id()),
        ("output", Some(input)) if !member.is_known() => input.clone(),
        (store::NAME, _) => Store::of(prior, config).apply(member),
        _ => member.clone(),
    })
}

pub(super) fn existing(kind: &Kind, id: Value, triggers: Value) -> Value {
    map_members(&kind.schema.block.empty_value(), |name, null| match name.as_str() {
        "id" => id.clone(),
        TRIGGERS => triggers.clone(),
        _ => null.clone(),
    })
}

pub(super) fn from_null_resource(kind: &Kind, source: &Foreign) -> Result<Value, Finding> {
    let null = Provider::implied("null").with_host(source.provider.host());
    if source.type_name != "null_resource" || *source.provider != null {
        let detail = format!("Only a null_resource can become a terraform_data, and this is a {}.", source.type_name);
        return Err(Finding::error("Unsupported move across resource types", detail));
    }
    let ty = Type::object([("id".into(), Type::String), ("triggers".into(), Type::map(Type::String))]);
    let old = decode(&source.data.attributes, &ty)?;
    // An object, which is what `triggers_replace = { ... }` gives; a map would differ from it and force a replacement.
    let triggers = old.get("triggers").and_then(Value::as_entries).map_or_else(Value::null, |entries| {
        Value::object(entries.iter().map(|(key, value)| (key.clone(), value.clone())))
    });
    Ok(existing(kind, old.get("id").cloned().unwrap_or(Value::Null(Type::String)), triggers))
}

fn new_id() -> String {
    uuid::Builder::from_random_bytes(rand::random()).into_uuid().to_string()
}
