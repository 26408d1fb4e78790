//! Types as JSON: `"string"`, `["list","number"]`, `["object",{"a":"bool"},["a"]]`.

use super::push_string;
use super::reader::{Reader, Token};
use crate::{Str, Type, ValueError};

impl Type {
    pub fn to_json(&self) -> String {
        let mut out = String::new();
        push_type(&mut out, self);
        out
    }

    pub fn from_json(json: &[u8]) -> Result<Type, ValueError> {
        Reader::document(json, read_type)
    }
}

pub(super) fn push_type(out: &mut String, ty: &Type) {
    if ty.is_primitive() || ty.is_dynamic() {
        return push_string(out, ty.kind_name());
    }
    out.extend(["[\"", ty.kind_name(), "\","]);
    match ty {
        Type::Tuple(elements) => push_joined(out, ['[', ']'], elements.iter(), push_type),
        Type::Object(object) => {
            push_joined(out, ['{', '}'], object.iter(), |out, (name, ty)| {
                push_string(out, name);
                out.push(':');
                push_type(out, ty);
            });
            if !object.optional().is_empty() {
                out.push(',');
                push_joined(out, ['[', ']'], object.optional().iter(), |out, name| push_string(out, name));
            }
        }
        _ => ty.children().iter().for_each(|element| push_type(out, element)),
    }
    out.push(']');
}

fn push_joined<T>(
    out: &mut String,
    [open, close]: [char; 2],
    items: impl Iterator<Item = T>,
    push: impl Fn(&mut String, T),
) {
    out.push(open);
    for (index, item) in items.enumerate() {
        out.extend((index > 0).then_some(','));
        push(out, item);
    }
    out.push(close);
}

pub(super) fn read_type(reader: &mut Reader<'_>) -> Result<Type, ValueError> {
    match reader.token()? {
        Token::String(name) => {
            let simple = [Type::String, Type::Number, Type::Bool, Type::Dynamic];
            simple.into_iter().find(|ty| ty.kind_name() == name).ok_or_else(invalid)
        }
        Token::Array => read_compound(reader),
        _ => Err(invalid()),
    }
}

fn read_compound(reader: &mut Reader<'_>) -> Result<Type, ValueError> {
    let mut kind = None;
    let mut ty = None;
    reader.elements(|reader| {
        match (kind.as_deref(), &ty) {
            (None, _) => kind = Some(read_name(reader)?),
            (Some("list"), None) => ty = Some(Type::list(reader.deeper(read_type)?)),
            (Some("set"), None) => ty = Some(Type::set(reader.deeper(read_type)?)),
            (Some("map"), None) => ty = Some(Type::map(reader.deeper(read_type)?)),
            (Some("tuple"), None) => ty = Some(Type::tuple(read_array(reader, read_type)?)),
            (Some("object"), None) => ty = Some(read_attributes(reader)?),
            (_, Some(Type::Object(object))) => {
                let attributes = object.iter().map(|(name, ty)| (name.clone(), ty.clone()));
                ty = Some(Type::object_with_optional(attributes, read_array(reader, read_name)?));
            }
            _ => return Err(invalid()),
        }
        Ok(())
    })?;
    ty.ok_or_else(invalid)
}

fn read_attributes(reader: &mut Reader<'_>) -> Result<Type, ValueError> {
    let mut attributes = Vec::new();
    match reader.token()? {
        Token::Object => {
            reader.properties(|reader, name| read_type(reader).map(|ty| attributes.push((name.into(), ty))))?
        }
        Token::Null => {}
        _ => return Err(invalid()),
    }
    Ok(Type::object(attributes))
}

/// Go writes an empty slice that was never allocated as `null`.
fn read_array<T>(
    reader: &mut Reader<'_>,
    read: fn(&mut Reader<'_>) -> Result<T, ValueError>,
) -> Result<Vec<T>, ValueError> {
    let mut items = Vec::new();
    match reader.token()? {
        Token::Array => reader.elements(|reader| read(reader).map(|item| items.push(item)))?,
        Token::Null => {}
        _ => return Err(invalid()),
    }
    Ok(items)
}

fn read_name(reader: &mut Reader<'_>) -> Result<Str, ValueError> {
    if let Token::String(name) = reader.token()? { Ok(name.into()) } else { Err(invalid()) }
}

fn invalid() -> ValueError {
    ValueError::new("invalid type description")
}
