//! Functions of maps and objects.

use std::collections::BTreeMap;

use hectare_value::{Marks, Str, Type, Value};

use super::call::{Call, CallError, Function, FunctionResult, any, param, string};

pub(super) fn functions() -> Vec<Function> {
    let lists_by_key = || Type::map(Type::list(Type::String));
    vec![
        Function::new("keys", [any("inputMap").unknown().marked()], Type::Dynamic, keys),
        Function::new("values", [any("mapping").unknown().marked()], Type::Dynamic, values),
        Function::new("lookup", [any("inputMap").unknown().marked(), string("key").unknown()], Type::Dynamic, lookup)
            .variadic(any("default").null().unknown().untyped().marked())
            .nullable()
            .lookup(),
        Function::new("merge", [], Type::Dynamic, merge).variadic(any("maps").null().unknown().untyped().marked()),
        Function::new("transpose", [param("values", lists_by_key()).wholly_known()], lists_by_key(), transpose),
        Function::new(
            "zipmap",
            [param("keys", Type::list(Type::String)), any("values").marked()],
            Type::Dynamic,
            zipmap,
        )
        .typed_by(zipmap_type),
    ]
}

fn not_a_map(argument: usize) -> CallError {
    CallError::at(argument, "must have map or object type")
}

fn keys(call: &Call<'_>) -> FunctionResult {
    let strings = |keys: &[Str]| keys.iter().cloned().map(Value::String).collect();
    let keys = match call.bare(0) {
        Value::Map(entries) => Value::list(Type::String, strings(entries.keys())),
        Value::Object(entries) => Value::tuple(strings(entries.keys())),
        other => match other.type_ref() {
            Type::Object(object) => Value::tuple(strings(object.names())),
            Type::Map(_) => Value::unknown(Type::list(Type::String)),
            _ => return Err(not_a_map(0)),
        },
    };
    Ok(keys.with_marks(call.args[0].marks()))
}

fn values(call: &Call<'_>) -> FunctionResult {
    let values = match call.bare(0) {
        Value::Map(entries) => Value::list(entries.element_type().clone(), entries.values().to_vec()),
        Value::Object(entries) => Value::tuple(entries.values().to_vec()),
        other => match other.type_ref() {
            ty @ Type::Object(_) => return Ok(Value::unknown(Type::tuple(ty.children().iter().cloned()))),
            Type::Map(element) => return Ok(Value::unknown(Type::List(element.clone()))),
            _ => return Err(not_a_map(0)),
        },
    };
    Ok(values.with_marks(call.args[0].marks()))
}

fn lookup(call: &Call<'_>) -> FunctionResult {
    if call.args.len() > 3 {
        return Err(CallError::at(3, format!("lookup() takes two or three arguments, got {}", call.args.len())));
    }
    let map = call.bare(0);
    let key = call.args[1].as_str();
    let element = match map {
        Value::Object(_) => &Type::Dynamic,
        _ if map.type_ref().as_object().is_some() => &Type::Dynamic,
        _ if matches!(map.type_ref(), Type::Map(_)) => &map.type_ref().children()[0],
        _ => return Err(not_a_map(0)),
    };
    let default = call.args.get(2).map(|default| call.cache.convert(default, element)).transpose();
    let default =
        default.map_err(|_| CallError::at(2, "the default value must have the same type as the map elements"))?;
    let missing = |key| CallError::at(0, format!("lookup failed to find key {}", call.quote(key)));
    let found = match (map, key) {
        (Value::Unknown(unknown), Some(key)) if unknown.ty().as_object().is_some() => {
            let ty = unknown.ty().attribute(key).cloned().or(default.map(|default| default.ty()));
            Value::unknown(ty.ok_or_else(|| missing(key))?)
        }
        (Value::Unknown(_), _) | (_, None) => Value::unknown(element.clone()),
        (_, Some(key)) => map.get(key).cloned().or(default).ok_or_else(|| missing(key))?,
    };
    Ok(found.with_marks(call.args[0].marks()))
}

fn merge(call: &Call<'_>) -> FunctionResult {
    check_mergeable(&call.args)?;
    let marks: Marks = call.args.iter().filter(|map| !map.is_null()).map(Value::marks).collect();
    let is_map = |map: &&Value| !matches!(map.unmark().0, Value::Object(_)) && map.type_ref().is_collection();
    let map_type = call.args.first().filter(is_map).map(Value::type_ref);
    let map_type = map_type.filter(|ty| call.args.iter().all(|map| map.type_ref() == *ty));
    if !call.args.iter().all(Value::is_known) {
        return Ok(Value::unknown(map_type.cloned().unwrap_or_else(|| merged_object_type(&call.args))));
    }
    let entries = call.args.iter().filter_map(|map| map.unmark().0.as_entries()).flatten();
    let entries = entries.map(|(key, value)| (key.clone(), value.clone()));
    let merged = match map_type.and_then(Type::element) {
        Some(element) => Value::map(element.clone(), entries),
        None => Value::object(entries),
    };
    Ok(merged.with_marks(marks))
}

fn check_mergeable(maps: &[Value]) -> Result<(), CallError> {
    let mut after_untyped = false;
    for (index, map) in maps.iter().enumerate().filter(|(_, map)| map.unmark().0.as_entries().is_none()) {
        let has_nothing_to_merge = map.is_null() || map.as_seq().is_some_and(|elements| elements.is_empty());
        match map.type_ref() {
            Type::Dynamic => after_untyped = true,
            Type::Map(_) | Type::Object(_) => {}
            // The peers check no type after one that is open.
            _ if after_untyped && (has_nothing_to_merge || !map.is_known()) => {}
            other => {
                return Err(CallError::at(
                    index,
                    format!("arguments must be maps or objects, got {}", other.friendly_name()),
                ));
            }
        }
    }
    match maps.first().filter(|first| first.is_null() && maps.iter().all(|map| map.unmark().0 == first.unmark().0)) {
        Some(null) if null.type_ref().as_object().is_some_and(|object| !object.is_empty()) => {
            Err(CallError::new("cannot merge only null objects"))
        }
        _ => Ok(()),
    }
}

fn merged_object_type(maps: &[Value]) -> Type {
    let mut attributes = Vec::new();
    for map in maps {
        match (map.unmark().0, map.type_ref()) {
            (_, Type::Dynamic) | (Value::Unknown(_), Type::Map(_)) => return Type::Dynamic,
            (Value::Null(_), _) => {}
            (Value::Map(entries), _) => attributes.extend(entries.iter().map(|(key, value)| (key.clone(), value.ty()))),
            (_, Type::Object(object)) => attributes.extend(object.iter().map(|(name, ty)| (name.clone(), ty.clone()))),
            _ => {}
        }
    }
    Type::object(attributes)
}

fn transpose(call: &Call<'_>) -> FunctionResult {
    let mut transposed: BTreeMap<Str, Vec<Value>> = BTreeMap::new();
    for (key, list) in call.entries(0)? {
        for element in list.as_seq().ok_or_else(|| CallError::at(0, "input must not contain null list"))? {
            let text = element.as_str().ok_or_else(|| CallError::at(0, "input list must not contain null string"))?;
            transposed.entry(text.into()).or_default().push(Value::String(key.clone()));
        }
    }
    let lists = transposed.into_iter().map(|(key, keys)| (key, Value::list(Type::String, keys)));
    Ok(Value::map(Type::list(Type::String), lists))
}

fn zipmap_type(call: &Call<'_>) -> Result<Type, CallError> {
    match call.args[1].type_ref() {
        Type::List(element) => Ok(Type::Map(element.clone())),
        Type::Tuple(types) if call.args[0].is_wholly_known() && !call.args[1].is_known() => {
            Ok(Type::object(zipped_keys(call, types.len())?.into_iter().zip(types.iter().cloned())))
        }
        Type::Tuple(_) => Ok(Type::Dynamic),
        _ => Err(CallError::at(1, "values argument must be a list or tuple value")),
    }
}

fn zipped_keys(call: &Call<'_>, values: usize) -> Result<Vec<Str>, CallError> {
    let keys = call.seq(0)?;
    if keys.len() != values {
        return Err(CallError::new(format!(
            "number of keys ({}) does not match number of values ({values})",
            keys.len()
        )));
    }
    let key = |(index, key): (usize, &Value)| match key {
        Value::String(key) => Ok(key.clone()),
        _ => Err(CallError::at(0, format!("keys list has null value at index {index}"))),
    };
    keys.iter().enumerate().map(key).collect()
}

fn zipmap(call: &Call<'_>) -> FunctionResult {
    let values = call.seq(1)?;
    let marks = call.args[1].marks();
    if !call.args[0].is_wholly_known() {
        return Ok(call.unknown().with_marks(marks));
    }
    let entries = zipped_keys(call, values.len())?.into_iter().zip(values.iter().cloned());
    let zipped = match call.returns.element() {
        Some(element) => Value::map(element.clone(), entries),
        None => Value::object(entries),
    };
    Ok(zipped.with_marks(marks))
}
