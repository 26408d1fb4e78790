//! Writing values as MessagePack.

use rmp::encode::{self as write, ByteBuf};

use super::{IS_NULL, LENGTH_MAX, LENGTH_MIN, NUMBER_MAX, NUMBER_MIN, REFINED_UNKNOWN, STRING_PREFIX};
use crate::{Number, Refinements, Type, Value, ValueError, convert, stable_prefix};

/// Providers refuse refinements over 1 kB.
const LONGEST_PREFIX: usize = 256;

/// The value as one of type `ty`. Where `ty` is dynamic, the value is wrapped with its own type.
pub fn encode(value: &Value, ty: &Type) -> Result<Vec<u8>, ValueError> {
    let attempt = |value: &Value| {
        let mut out = ByteBuf::with_capacity(256);
        push_value(&mut out, value, ty).map(|()| out.into_vec())
    };
    // Nearly every value has the type already, and trying is cheaper than comparing types.
    attempt(value).or_else(|_| attempt(&convert(value, ty)?))
}

// Writing to a `ByteBuf` cannot fail, so the results of `write` are dropped throughout.
fn push_value(out: &mut ByteBuf, value: &Value, ty: &Type) -> Result<(), ValueError> {
    match (value, ty) {
        (Value::Marked(..), _) => return Err(ValueError::marked()),
        (_, Type::Dynamic) if !value.type_ref().is_dynamic() => {
            _ = write::write_array_len(out, 2);
            _ = write::write_bin(out, value.type_ref().to_json().as_bytes());
            return push_value(out, value, value.type_ref());
        }
        (Value::Null(_), _) => _ = write::write_nil(out),
        (Value::Unknown(unknown), _) if unknown.is_refined() && unknown.ty().conforms_to(ty) => {
            push_refined(out, unknown.refinements());
        }
        (Value::Unknown(_), _) => out.as_mut_vec().extend([0xd4, 0, 0]),
        (Value::Bool(truth), Type::Bool) => _ = write::write_bool(out, *truth),
        (Value::Number(number), Type::Number) => push_number(out, number),
        (Value::String(text), Type::String) => _ = write::write_str(out, text),
        (Value::List(_), Type::List(_)) | (Value::Set(_), Type::Set(_)) | (Value::Map(_), Type::Map(_)) => {
            return push_collection(out, value, ty);
        }
        (Value::Tuple(elements), Type::Tuple(types)) if elements.len() == types.len() => {
            return push_collection(out, value, ty);
        }
        (Value::Object(entries), Type::Object(object))
            if std::ptr::eq(entries.keys(), object.names()) || entries.keys() == object.names() =>
        {
            return push_collection(out, value, ty);
        }
        _ => return Err(ValueError::required(ty)),
    }
    Ok(())
}

fn push_collection(out: &mut ByteBuf, value: &Value, ty: &Type) -> Result<(), ValueError> {
    let children = value.children();
    let entries = value.as_entries();
    match entries {
        Some(_) => _ = write::write_map_len(out, children.len() as u32),
        None => _ = write::write_array_len(out, children.len() as u32),
    }
    for (index, child) in children.iter().enumerate() {
        if let Some(entries) = entries {
            _ = write::write_str(out, &entries.keys()[index]);
        }
        let child_type = ty.element().unwrap_or_else(|| &ty.children()[index]);
        push_value(out, child, child_type).map_err(|error| error.within(value.step_to(index)))?;
    }
    Ok(())
}

fn push_number(out: &mut ByteBuf, number: &Number) {
    if let Some(whole) = number.to_i64() {
        _ = write::write_sint(out, whole);
    } else if let Some(double) = number.to_exact_f64().filter(|_| !number.is_integer()) {
        _ = write::write_f64(out, double);
    } else {
        _ = write::write_str(out, &number.to_string());
    }
}

fn push_refined(out: &mut ByteBuf, promised: &Refinements) {
    // A map of under sixteen entries has its length in its first byte.
    let mut map = ByteBuf::from_vec(vec![0x80]);
    let key = |map: &mut ByteBuf, key: u8| {
        map.as_mut_vec()[0] += 1;
        map.as_mut_vec().push(key);
    };
    if promised.not_null {
        key(&mut map, IS_NULL);
        _ = write::write_bool(&mut map, false);
    }
    if !promised.prefix.is_empty() {
        key(&mut map, STRING_PREFIX);
        let prefix = &promised.prefix;
        let shortened = (prefix.len() > LONGEST_PREFIX)
            .then(|| stable_prefix(&prefix[..prefix.floor_char_boundary(LONGEST_PREFIX - 1)]));
        _ = write::write_str(&mut map, shortened.as_ref().unwrap_or(prefix));
    }
    for (which, bound) in [(NUMBER_MIN, &promised.min), (NUMBER_MAX, &promised.max)] {
        if let Some(bound) = bound {
            key(&mut map, which);
            _ = write::write_array_len(&mut map, 2);
            push_number(&mut map, &bound.number);
            _ = write::write_bool(&mut map, bound.inclusive);
        }
    }
    for (which, length) in
        [(LENGTH_MIN, Some(promised.min_length).filter(|min| *min > 0)), (LENGTH_MAX, promised.max_length)]
    {
        if let Some(length) = length {
            key(&mut map, which);
            _ = write::write_uint(&mut map, length as u64);
        }
    }
    _ = write::write_ext_meta(out, map.as_slice().len() as u32, REFINED_UNKNOWN);
    out.as_mut_vec().extend(map.as_slice());
}
