//! The `store` block of `terraform_data`. It puts its write-only `input`, which may be ephemeral, into the state.

use hectare_lang::schema::{Attribute, Block, NestedBlock, Nesting};
use hectare_model::contract::map_members;
use hectare_value::{Type, Value};

pub(super) const NAME: &str = "store";
const OUTPUT: &str = "output";
const SENSITIVE_OUTPUT: &str = "sensitive_output";

pub(super) fn schema() -> NestedBlock {
    let attributes = [
        ("input".into(), Attribute { write_only: true, ..Attribute::optional(Type::Dynamic) }),
        (OUTPUT.into(), Attribute::computed(Type::Dynamic)),
        ("replace".into(), Attribute::optional(Type::Bool)),
        ("sensitive".into(), Attribute::optional(Type::Bool)),
        (SENSITIVE_OUTPUT.into(), Attribute { sensitive: true, ..Attribute::computed(Type::Dynamic) }),
        ("version".into(), Attribute::optional(Type::Dynamic)),
    ];
    NestedBlock::new(Nesting::Single, Block::new(attributes, []))
}

/// The block as it is stored, and as it is configured. Either is null if it is absent.
pub(super) struct Store {
    prior: Value,
    config: Value,
}

impl Store {
    /// Takes the whole objects.
    pub fn of(prior: &Value, config: &Value) -> Store {
        Store { prior: member(prior, NAME), config: member(config, NAME) }
    }

    pub fn forces_replacement(&self) -> bool {
        let replace = member(&self.config, "replace");
        !self.prior.is_null() && (!replace.is_known() || replace.as_bool() == Some(true)) && self.is_stale()
    }

    /// A value that is to be stored is unknown, since an ephemeral `input` may be another at apply.
    pub fn plan(&self, proposed: &Value) -> Value {
        let value = if self.is_stale() { Value::dynamic() } else { self.stored() };
        let sensitive = member(&self.config, "sensitive");
        let chosen = if sensitive.as_bool() == Some(true) { SENSITIVE_OUTPUT } else { OUTPUT };
        map_members(proposed, |name, given| match name.as_str() {
            OUTPUT | SENSITIVE_OUTPUT if !sensitive.is_known() => Value::dynamic(),
            name if name == chosen => value.clone(),
            OUTPUT | SENSITIVE_OUTPUT => Value::null(),
            _ => given.clone(),
        })
    }

    pub fn apply(&self, planned: &Value) -> Value {
        map_members(planned, |_, part| if part.is_known() { part.clone() } else { member(&self.config, "input") })
    }

    fn is_stale(&self) -> bool {
        let (new, old) = match member(&self.config, "version") {
            Value::Null(_) => (member(&self.config, "input"), self.stored()),
            version => (version, member(&self.prior, "version")),
        };
        self.prior.is_null() || new.try_equals(&old) != Some(true)
    }

    fn stored(&self) -> Value {
        Some(member(&self.prior, OUTPUT)).filter(|it| !it.is_null()).unwrap_or(member(&self.prior, SENSITIVE_OUTPUT))
    }
}

fn member(object: &Value, name: &str) -> Value {
    object.get(name).cloned().unwrap_or_else(Value::null)
}
