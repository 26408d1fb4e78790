//! Reading values from JSON.

use std::collections::BTreeMap;

use super::reader::{Reader, Token};
use super::types::read_type;
use crate::{MAX_DEPTH, Number, ObjectType, PathStep, Str, Type, Value, ValueError, convert, normalize, quote};

type Decoded = Result<Value, ValueError>;

/// Reads what [`super::encode`] writes. Attributes that are left out become null.
pub fn decode(json: &[u8], ty: &Type) -> Decoded {
    Reader::document(json, |reader| read_typed(reader, &ty.without_optional()))
}

/// Reads any JSON, as `jsondecode` does: arrays become tuples, and objects objects.
pub fn decode_implied(json: &[u8]) -> Decoded {
    Reader::document(json, |reader| read_implied(reader).inspect(|_| reader.end_at_stray_bracket()))
}

fn read_implied(reader: &mut Reader<'_>) -> Decoded {
    match reader.token()? {
        Token::Array | Token::Object if reader.depth() >= MAX_DEPTH => Err(ValueError::too_deep()),
        Token::Array => {
            let mut elements = Vec::new();
            reader.elements(|reader| read_implied(reader).map(|element| elements.push(element)))?;
            Ok(Value::tuple(elements))
        }
        Token::Object => {
            let mut attributes = BTreeMap::new();
            reader.properties(|reader, name| {
                let value = read_implied(reader)?;
                match attributes.insert(Str::new(&name), value.clone()) {
                    Some(earlier) if earlier.type_ref() != value.type_ref() => {
                        Err(ValueError::new(format!("duplicate {} property in JSON object", quote(&name))))
                    }
                    _ => Ok(()),
                }
            })?;
            Ok(Value::object(attributes))
        }
        token => scalar(token),
    }
}

fn scalar(token: Token<'_>) -> Decoded {
    match token {
        Token::Bool(truth) => Ok(Value::Bool(truth)),
        Token::Number(digits) => {
            Number::parse(digits).map(Value::Number).map_err(|error| ValueError::new(error.to_string()))
        }
        Token::String(text) => Ok(Value::string(text)),
        _ => Ok(Value::null()),
    }
}

fn read_typed(reader: &mut Reader<'_>, ty: &Type) -> Decoded {
    match (reader.token()?, ty) {
        (Token::Null, _) => Ok(Value::Null(ty.clone())),
        (Token::Object, Type::Dynamic) => read_wrapped(reader),
        (Token::Object, Type::Object(object)) => Ok(Value::typed_object(ty, read_attributes(reader, object)?)),
        (Token::Object, Type::Map(element)) => read_map(reader, ty, element),
        (Token::Array, Type::List(_) | Type::Set(_) | Type::Tuple(_)) => read_sequence(reader, ty),
        (_, Type::Dynamic) => {
            Err(ValueError::new("a dynamically typed value must be an object with a value and a type"))
        }
        (Token::Array | Token::Object, _) => Err(ValueError::required(ty)),
        (Token::Number(digits), Type::String) => Ok(Value::string(digits)),
        (token, _) => convert(&scalar(token)?, ty),
    }
}

fn read_wrapped(reader: &mut Reader<'_>) -> Decoded {
    let mut value = None;
    let mut ty = None;
    reader.properties(|reader, name| match &*name {
        "type" => read_type(reader).map(|read| ty = Some(read)),
        "value" => {
            value = Some(reader.clone());
            reader.skip()
        }
        _ => Err(ValueError::new(format!("invalid key {} in dynamically-typed value", quote(&name)))),
    })?;
    let ty = ty.ok_or_else(|| ValueError::new("missing type in dynamically-typed value"))?;
    let mut value = value.ok_or_else(|| ValueError::new("missing value in dynamically-typed value"))?;
    read_typed(&mut value, &ty.without_optional())
}

fn read_attributes(reader: &mut Reader<'_>, object: &ObjectType) -> Result<Vec<Value>, ValueError> {
    let mut values: Vec<_> = object.types.iter().cloned().map(Value::Null).collect();
    reader.properties(|reader, name| {
        let unsupported = || ValueError::new(format!("unsupported attribute {}", quote(&name)));
        let index = object.position(&normalize(&name)).ok_or_else(unsupported)?;
        values[index] =
            read_typed(reader, &object.types[index]).map_err(|error| error.within(PathStep::Attr(name.into())))?;
        Ok(())
    })?;
    Ok(values)
}

fn read_map(reader: &mut Reader<'_>, ty: &Type, element: &Type) -> Decoded {
    let mut entries = Vec::new();
    reader.properties(|reader, key| {
        let key = Str::from(key);
        let value = read_typed(reader, element).map_err(|error| error.within(PathStep::Key(key.clone())))?;
        entries.push((key, value));
        Ok(())
    })?;
    Value::decoded_map(ty, entries)
}

fn read_sequence(reader: &mut Reader<'_>, ty: &Type) -> Decoded {
    let mut elements = Vec::new();
    reader.elements(|reader| {
        let index = elements.len();
        let element =
            ty.element().or(ty.children().get(index)).ok_or_else(|| ValueError::new("too many tuple elements"))?;
        elements.push(read_typed(reader, element).map_err(|error| error.within(PathStep::Index(index as i64)))?);
        Ok(())
    })?;
    Value::decoded_sequence(ty, elements)
}
