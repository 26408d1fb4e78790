//! Saying why one type does not convert to another.

use super::can_convert;
use crate::{ObjectType, Type, quote};

pub(super) fn describe(got: &Type, want: &Type, show_key: fn(&str) -> String) -> String {
    let kind = want.kind_name();
    match (got, want) {
        (Type::Object(got), Type::Object(want)) => describe_objects(got, want, show_key),
        (Type::Tuple(_), Type::List(element) | Type::Set(element)) | (Type::Object(_), Type::Map(element)) => {
            match got.children().iter().position(|member| !can_convert(member, element)) {
                Some(index) => {
                    let key = got.as_object().map_or(index.to_string(), |object| show_key(&object.names()[index]));
                    format!("element {key}: {}", describe(&got.children()[index], element, show_key))
                }
                None => format!("all {kind} elements must have the same type"),
            }
        }
        (Type::List(got) | Type::Set(got), Type::List(want) | Type::Set(want)) | (Type::Map(got), Type::Map(want)) => {
            format!("incorrect {kind} element type: {}", describe(got, want, show_key))
        }
        _ if got.kind_name() == kind => format!("{} required", want.constraint_name()),
        _ => format!("{} required, but have {}", want.constraint_name(), got.friendly_name()),
    }
}

fn describe_objects(got: &ObjectType, want: &ObjectType, show_key: fn(&str) -> String) -> String {
    let is_missing = |name: &&crate::Str| got.get(name).is_none() && !want.is_optional(name);
    let missing: Vec<_> = want.names().iter().filter(is_missing).map(|name| quote(name)).collect();
    match missing.as_slice() {
        [only] => format!("attribute {only} is required"),
        [first, second] => format!("attributes {first} and {second} are required"),
        [most @ .., last] => format!("attributes {}, and {last} are required", most.join(", ")),
        [] => want
            .iter()
            .find_map(|(name, wanted)| {
                let given = got.get(name).filter(|given| !can_convert(given, wanted))?;
                Some(format!("attribute {}: {}", quote(name), describe(given, wanted, show_key)))
            })
            .unwrap_or_else(|| "incorrect object attributes".to_owned()),
    }
}
