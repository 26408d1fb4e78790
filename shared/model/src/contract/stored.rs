//! What a state or a plan may hold of an object, and which parts of it are sensitive.

use hectare_lang::schema::{Block, Nesting};
use hectare_value::{Marks, Path, Value};

use super::{Audit, Breach, map_members, map_nested};

/// The value, sensitive at the given paths and wherever the schema says.
pub fn marked(block: &Block, value: &Value, sensitive: &[Path]) -> Value {
    value.mark_paths(&block.sensitive_paths(value), Marks::SENSITIVE).mark_paths(sensitive, Marks::SENSITIVE)
}

/// Where a marked configuration has an ephemeral value outside any write-only attribute.
pub fn misplaced_ephemerals(block: &Block, config: &Value) -> Vec<Path> {
    let mut paths = config.marked_paths(Marks::EPHEMERAL);
    if !paths.is_empty() {
        let allowed = block.write_only_paths(config);
        paths.retain(|path| !allowed.iter().any(|attribute| path.starts_with(attribute)));
    }
    paths
}

pub fn check_write_only(block: &Block, value: &Value) -> Vec<Breach> {
    let is_set = |path: &Path| value.at(path).is_some_and(|found| !found.is_null());
    let paths = block.write_only_paths(value).into_iter().filter(is_set);
    paths.map(|path| Breach { path, problem: "it returned a value for a write-only attribute" }).collect()
}

/// An object that exists is wholly known, and holds no write-only value.
pub fn check_storable(block: &Block, value: &Value) -> Vec<Breach> {
    let mut breaches = check_write_only(block, value);
    breaches.extend(Audit::of(|audit| find_unknowns(audit, value)));
    breaches
}

/// The value with null wherever `check_storable` would object.
pub fn storable(block: &Block, value: &Value) -> Value {
    without_write_only(block, &value.unknown_as_null())
}

/// The old SDK may return null for no blocks, where a configuration has an empty collection.
pub fn normalized(block: &Block, value: &Value) -> Value {
    if block.blocks.is_empty() {
        return value.clone();
    }
    map_members(value, |name, member| match block.blocks.get(name) {
        Some(nested) if member.is_null() && !matches!(nested.nesting, Nesting::Single | Nesting::Map) => {
            nested.empty_value()
        }
        Some(nested) => map_nested(nested.nesting, member, |object| normalized(&nested.block, object)),
        None => member.clone(),
    })
}

fn without_write_only(block: &Block, value: &Value) -> Value {
    map_members(value, |name, member| match (block.attributes.get(name), block.nested(name)) {
        (Some(attribute), _) if attribute.write_only => Value::Null(attribute.ty.clone()),
        (_, Some((nesting, inner))) => map_nested(nesting, member, |object| without_write_only(inner, object)),
        _ => member.clone(),
    })
}

fn find_unknowns(audit: &mut Audit, value: &Value) {
    match value {
        _ if value.is_wholly_known() => {}
        Value::Unknown(_) | Value::Set(_) => audit.report("the value is still unknown"),
        _ => {
            for (at, child) in value.children().iter().enumerate() {
                audit.at(value.step_to(at), |audit| find_unknowns(audit, child));
            }
        }
    }
}
