//! Converting a value to a type.

mod mismatch;
mod unify;

pub use unify::unify;

use crate::{ConvertError, Number, ObjectType, PathStep, Refinements, Type, Unknown, Value};

type Converted = Result<Value, ConvertError>;

/// The value as one of type `want`; itself, at no cost, if it is one.
/// Marks stay where they are, except that a set takes its elements'.
pub fn convert(value: &Value, want: &Type) -> Converted {
    if want.is_dynamic() || value.type_ref().conforms_to(want) {
        return Ok(value.clone());
    }
    if !can_convert(value.type_ref(), want) {
        // An object's keys may be its secret.
        let show_key = if value.contains_marks() { |_: &str| "(hidden)".to_owned() } else { crate::quote };
        return Err(ConvertError::new(mismatch::describe(value.type_ref(), want, show_key)));
    }
    apply(value, want)
}

/// Whether some value of type `from` converts to `to`. A given one may still not: not every string is a number.
pub fn can_convert(from: &Type, to: &Type) -> bool {
    match (from, to) {
        (_, Type::Dynamic) | (Type::Dynamic, _) => true,
        _ if from.is_same(to) => true,
        (Type::String, Type::Number | Type::Bool) | (Type::Number | Type::Bool, Type::String) => true,
        (Type::List(from) | Type::Set(from), Type::List(to) | Type::Set(to)) | (Type::Map(from), Type::Map(to)) => {
            can_convert(from, to)
        }
        (Type::Tuple(from), Type::Tuple(to)) => {
            from.len() == to.len() && from.iter().zip(to.iter()).all(|(from, to)| can_convert(from, to))
        }
        (Type::Tuple(_), Type::List(_) | Type::Set(_)) | (Type::Object(_), Type::Map(_)) => {
            element_type_for(from, to).is_some_and(|to| from.children().iter().all(|from| can_convert(from, &to)))
        }
        (Type::Object(from), Type::Object(to)) => to
            .iter()
            .all(|(name, ty)| from.get(name).map_or_else(|| to.is_optional(name), |from| can_convert(from, ty))),
        (Type::Map(from), Type::Object(to)) => {
            to.iter().all(|(name, ty)| can_convert(from, ty) || to.is_optional(name))
        }
        _ => false,
    }
}

/// The type that the members of a tuple or object take in the collection `to`, which may leave it open.
fn element_type_for(from: &Type, to: &Type) -> Option<Type> {
    let wanted = to.element()?;
    let members = from.children();
    if !wanted.is_dynamic() || members.is_empty() {
        return Some(wanted.clone());
    }
    unify(members)
        .filter(|common| !common.is_dynamic() || matches!(to, Type::Map(_)) || members.iter().all(Type::is_dynamic))
}

/// Converts a value whose type passed [`can_convert`].
fn apply(value: &Value, want: &Type) -> Converted {
    match (value, want) {
        (_, Type::Dynamic) => Ok(value.clone()),
        _ if value.type_ref().conforms_to(want) => Ok(value.clone()),
        (Value::Marked(marks, inner), _) => match apply(inner, want) {
            Ok(converted) => Ok(converted.with_marks(*marks)),
            // The path, or a name that the message quotes, may be part of the secret.
            Err(error) if error.message.contains('"') && !want.is_primitive() => Err(ConvertError::required(want)),
            Err(error) => Err(ConvertError::new(error.message)),
        },
        (Value::Null(ty), _) => Ok(Value::Null(fill_dynamic(ty, &want.without_optional()))),
        (Value::Unknown(unknown), _) => Ok(retype_unknown(unknown, want)),
        (Value::Bool(truth), Type::String) => Ok(Value::string(if *truth { "true" } else { "false" })),
        (Value::Number(number), Type::String) => Ok(Value::String(smol_str::ToSmolStr::to_smolstr(number))),
        (Value::String(text), Type::Number) => {
            Number::parse(text).map(Value::Number).map_err(|error| ConvertError::new(error.to_string()))
        }
        (Value::String(text), Type::Bool) => parse_bool(text),
        (Value::Tuple(_), Type::Tuple(types)) => Ok(Value::tuple(apply_each(value, |index| &types[index])?)),
        (Value::Object(_) | Value::Map(_), Type::Object(object)) => to_object(value, want, object),
        (Value::Set(elements), Type::List(_)) if elements.len() > 1 && !value.is_wholly_known() => {
            Ok(Value::unknown(fill_dynamic(value.type_ref(), &want.without_optional())))
        }
        (_, Type::List(element) | Type::Set(element) | Type::Map(element)) => to_collection(value, want, element),
        _ => Err(ConvertError::required(want)),
    }
}

fn parse_bool(text: &str) -> Converted {
    match text {
        "true" | "1" => Ok(Value::Bool(true)),
        "false" | "0" => Ok(Value::Bool(false)),
        _ if text.eq_ignore_ascii_case("true") || text.eq_ignore_ascii_case("false") => {
            Err(ConvertError::new("a bool is required; to convert from string, use lowercase \"true\" or \"false\""))
        }
        _ => Err(ConvertError::new("a bool is required")),
    }
}

fn apply_each<'a>(value: &Value, want: impl Fn(usize) -> &'a Type) -> Result<Vec<Value>, ConvertError> {
    let children = value.children().iter().enumerate();
    children
        .map(|(index, child)| apply(child, want(index)).map_err(|error| error.within(value.step_to(index))))
        .collect()
}

fn to_object(value: &Value, want: &Type, object: &ObjectType) -> Converted {
    let attributes = object.iter().map(|(name, ty)| match value.get(name) {
        Some(given) if matches!(value, Value::Map(_)) => {
            convert(given, ty).map_err(|e| e.within(PathStep::Key(name.clone())))
        }
        Some(given) => apply(given, ty).map_err(|error| error.within(PathStep::Attr(name.clone()))),
        None if object.is_optional(name) => Ok(Value::Null(ty.without_optional())),
        None => Err(ConvertError::new(format!("map has no element for required attribute {}", crate::quote(name)))),
    });
    Ok(Value::typed_object(want, attributes.collect::<Result<_, _>>()?))
}

fn to_collection(value: &Value, want: &Type, element: &Type) -> Converted {
    let from = value.type_ref();
    let element = match from.element() {
        Some(given) if element.is_dynamic() => given.clone(),
        Some(_) => element.clone(),
        None => element_type_for(from, want).ok_or_else(|| ConvertError::required(want))?,
    };
    let mut elements = apply_each(value, |_| &element)?;
    if element.has_dynamic() {
        elements = make_uniform(elements, want)?;
    }
    let ty = want.with_element(element.without_optional());
    Ok(match value.as_entries() {
        Some(entries) => Value::keyed_map(&ty, entries.0.keys.clone(), elements),
        None => Value::sequence(&ty, elements),
    })
}

/// Elements converted to an open type, such as `list(any)`, may have come out with different ones.
fn make_uniform(mut elements: Vec<Value>, want: &Type) -> Result<Vec<Value>, ConvertError> {
    if !is_uniform(&elements) && !matches!(want, Type::Set(_)) {
        let common = unify(&elements.iter().map(Value::ty).collect::<Vec<_>>())
            .ok_or_else(|| ConvertError::new("cannot find a common base type for all elements"))?;
        elements = elements.iter().map(|element| convert(element, &common)).collect::<Result<_, _>>()?;
    }
    if !is_uniform(&elements) {
        return Err(ConvertError::new(format!("element types must all match for conversion to {}", want.kind_name())));
    }
    Ok(elements)
}

pub(crate) fn is_uniform(elements: &[Value]) -> bool {
    let mut types = elements.iter().map(Value::type_ref).filter(|ty| !ty.is_dynamic());
    types.next().is_none_or(|first| types.all(|ty| ty == first))
}

fn retype_unknown(unknown: &Unknown, want: &Type) -> Value {
    let from = unknown.ty();
    let promised = unknown.refinements();
    let (min_length, max_length) = match from {
        Type::Tuple(_) | Type::Object(_) => (from.children().len(), Some(from.children().len())),
        _ => (promised.min_length, promised.max_length),
    };
    // Elements may prove equal, and a set keeps one of each.
    let min_length = if matches!(want, Type::Set(_)) { min_length.min(1) } else { min_length };
    let refinements = Refinements { not_null: promised.not_null, min_length, max_length, ..Refinements::default() };
    Value::refined(fill_dynamic(from, &want.without_optional()), refinements)
}

/// `want`, with its open parts taken from `from`: the type that a null or an unknown converts to.
fn fill_dynamic(from: &Type, want: &Type) -> Type {
    match (from, want) {
        _ if from.is_dynamic() || !want.has_dynamic() => want.clone(),
        (_, Type::Dynamic) => from.clone(),
        (_, Type::List(element) | Type::Set(element) | Type::Map(element)) => {
            let given = from.element().cloned().or_else(|| unify(from.children())).unwrap_or(Type::Dynamic);
            want.with_element(fill_dynamic(&given, element))
        }
        (_, Type::Object(object)) => {
            let given = |name| from.attribute(name).or(from.element()).unwrap_or(&Type::Dynamic);
            object.with_types(object.iter().map(|(name, ty)| fill_dynamic(given(name), ty)).collect())
        }
        (Type::Tuple(given), Type::Tuple(wanted)) if given.len() == wanted.len() => {
            Type::tuple(given.iter().zip(wanted.iter()).map(|(given, wanted)| fill_dynamic(given, wanted)))
        }
        _ => want.clone(),
    }
}
