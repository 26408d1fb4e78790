//! Comparing evaluated configurations with each other and with stored objects, argument by argument.

use hectare_lang::schema::Block;
use hectare_model::contract;
use hectare_value::{Marks, Str, Value};

/// The one argument of an output, which is compared as an object is.
pub const OUTPUT_ARGUMENT: &str = "value";

/// A block's arguments as one commit evaluates them against the state.
pub struct Reading {
    pub value: Value,
    /// The same with a fixed clock and no randomness, so that `timestamp()` and `uuid()` are known.
    pub pinned: Value,
}

/// Whether the arguments that the plan has evaluated, `now`, differ from the base's. `head` is how the branch evaluates
/// them before any change is planned. Where the base cannot tell an argument's value, the stored one stands for it.
pub fn differs(base: &Reading, head: Option<&Reading>, now: &Value, is_stored: impl Fn(&Str) -> bool) -> bool {
    let has_changed = |name: &Str| {
        let then = argument(&base.value, name);
        let now = argument(now, name);
        let pinned = argument(&base.pinned, name);
        if then.is_wholly_known() {
            return then != now;
        }
        if now.is_wholly_known() && !pinned.is_wholly_known() {
            return !is_stored(name);
        }
        head.is_none_or(|head| argument(&head.pinned, name) != pinned || argument(&head.value, name) != now)
    };
    now.unmark().0.as_entries().is_none_or(|entries| entries.keys().iter().any(has_changed))
}

/// One argument, with null for its ephemeral parts, since those may differ from run to run.
pub fn argument(object: &Value, name: &str) -> Value {
    let value = object.unmark().0.get(name).cloned().unwrap_or_else(Value::dynamic);
    if !value.deep_marks().contains(Marks::EPHEMERAL) {
        return value;
    }
    value.transform(&mut |part| if part.marks().contains(Marks::EPHEMERAL) { Value::Null(part.ty()) } else { part })
}

/// The names of what a configuration can set and a state holds.
pub fn argument_names(block: &Block) -> impl Iterator<Item = &Str> {
    let settable = block.attributes.iter().filter(|(_, it)| (it.required || it.optional) && !it.write_only);
    settable.map(|(name, _)| name).chain(block.blocks.keys())
}

/// Whether an object could have its argument from this configuration, given what its provider computes.
pub fn is_proposed(block: &Block, name: &str, config: &Value, stored: &Value) -> bool {
    let stored = stored.unmark_deep();
    let proposed = contract::proposed(block, &stored, &config.unmark_deep());
    could_equal(&argument(&proposed, name), &argument(&stored, name))
}

/// Providers may store an empty value for an argument that is not set.
pub fn could_equal(one: &Value, other: &Value) -> bool {
    let is_blank = |value: &Value| match value.unmark().0 {
        Value::String(text) => text.is_empty(),
        Value::List(_) | Value::Set(_) | Value::Map(_) => value.unmark().0.children().is_empty(),
        other => other.is_null(),
    };
    one.try_equals(other) != Some(false) || is_blank(one) && is_blank(other)
}

/// Whether all that a configuration sets is stored so. What it leaves null may be a default. Neither has marks.
pub fn is_part_of(config: &Value, stored: &Value) -> bool {
    let wanted = config.children();
    let found = stored.children();
    match (config, stored) {
        _ if config.is_null() || could_equal(config, stored) => true,
        (Value::Set(_), Value::Set(_)) => {
            wanted.len() == found.len() && wanted.iter().all(|one| found.iter().any(|other| is_part_of(one, other)))
        }
        (Value::List(_) | Value::Tuple(_), Value::List(_) | Value::Tuple(_)) => {
            wanted.len() == found.len() && wanted.iter().zip(found).all(|(one, other)| is_part_of(one, other))
        }
        _ => config.as_entries().zip(stored.as_entries()).is_some_and(|(config, stored)| {
            config.keys() == stored.keys() && wanted.iter().zip(found).all(|(one, other)| is_part_of(one, other))
        }),
    }
}

pub fn output_as_object(value: Value) -> Value {
    Value::object([(OUTPUT_ARGUMENT.into(), value)])
}
