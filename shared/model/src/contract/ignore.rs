//! `ignore_changes`: the prior value stands in for the configured one. These functions take and keep marks.

use hectare_lang::schema::Block;
use hectare_value::{Path, PathStep, Str, Type, Value, convert};

use super::{map_members, map_nested};
use crate::IgnoreChanges;

/// The configuration that the provider plans from.
pub fn config_ignoring(block: &Block, prior: &Value, config: &Value, ignore: &IgnoreChanges) -> Value {
    match ignore {
        IgnoreChanges::All if !prior.is_null() => without_computed(block, prior),
        IgnoreChanges::Paths(paths) if !paths.is_empty() => {
            without_computed(block, &plan_ignoring(prior, config, ignore))
        }
        _ => config.clone(),
    }
}

/// A planned value with the ignored parts put back as they were.
pub fn plan_ignoring(prior: &Value, planned: &Value, ignore: &IgnoreChanges) -> Value {
    match ignore {
        _ if prior.is_null() => planned.clone(),
        IgnoreChanges::All => prior.clone(),
        IgnoreChanges::Paths(paths) => {
            paths.iter().fold(planned.clone(), |value, Path(steps)| restore(prior, &value, steps).unwrap_or(value))
        }
    }
}

fn without_computed(block: &Block, value: &Value) -> Value {
    let (bare, marks) = value.unmark();
    let cleared = map_members(bare, |name, member| match (block.attributes.get(name), block.nested(name)) {
        (Some(attribute), _) if attribute.computed && !attribute.optional => Value::Null(attribute.ty.clone()),
        (_, Some((nesting, inner))) => {
            let (bare, marks) = member.unmark();
            map_nested(nesting, bare, |object| without_computed(inner, object)).with_marks(marks)
        }
        _ => member.clone(),
    });
    cleared.with_marks(marks)
}

/// None where the path has no effect. The corners are the peers': an unknown map is never restored, `map.key` names
/// nothing, and `object["name"]` stands for the whole object.
fn restore(prior: &Value, value: &Value, steps: &[PathStep]) -> Option<Value> {
    let is_map = matches!(value.type_ref(), Type::Map(_));
    let (step, rest) = match steps {
        [] | [PathStep::Key(_)] if is_map && !value.is_known() => return None,
        [PathStep::Key(key)] if is_map => return restore_key(prior, value, key),
        [] | [PathStep::Key(_)] => return Some(prior.clone()),
        [step, rest @ ..] => (step, rest),
    };
    let (before, inherited) = prior.unmark();
    let (bare, marks) = value.unmark();
    let (position, old) = (position(bare, step)?, &before.children()[position(before, step)?]);
    let mut children = bare.children().to_vec();
    let restored = restore(&old.with_marks(inherited.without(marks)), &children[position], rest)?;
    if bare.type_ref().element().is_some_and(|element| element != restored.type_ref()) {
        return None;
    }
    children[position] = restored;
    Some(bare.with_children(children).with_marks(marks))
}

fn position(value: &Value, step: &PathStep) -> Option<usize> {
    match (value, step) {
        (Value::Map(_), PathStep::Attr(_)) | (Value::Object(_), PathStep::Key(_)) => None,
        _ => value.position_of(step),
    }
}

fn restore_key(prior: &Value, map: &Value, key: &Str) -> Option<Value> {
    let (before, inherited) = prior.unmark();
    let (bare, marks) = map.unmark();
    let element = bare.type_ref().element()?;
    let old = match before.get(key) {
        Some(old) => Some((key.clone(), convert(old, element).ok()?.with_marks(inherited.without(marks)))),
        None if bare.get(key).is_none() => return None,
        None => None,
    };
    let others = bare.as_entries().into_iter().flatten().filter(|(other, _)| *other != key);
    let entries = others.map(|(key, value)| (key.clone(), value.clone())).chain(old);
    Some(Value::map(element.clone(), entries).with_marks(marks))
}
