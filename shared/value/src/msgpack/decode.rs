//! Reading values from MessagePack.

use rmp::Marker;

use super::{IS_NULL, LENGTH_MAX, LENGTH_MIN, NUMBER_MAX, NUMBER_MIN, REFINED_UNKNOWN, STRING_PREFIX};
use crate::{
    Bound, MAX_DEPTH, Number, ObjectType, PathStep, Refinements, Str, Type, Value, ValueError, convert, normalize,
    quote,
};

type Read<T> = Result<T, ValueError>;

/// Reads what [`super::encode`] writes, or a provider does.
pub fn decode(bytes: &[u8], ty: &Type) -> Read<Value> {
    Reader(bytes).value(&ty.without_optional(), 0)
}

struct Reader<'a>(&'a [u8]);

/// A whole scalar, or the header of an array or map.
enum Item<'a> {
    Nil,
    Bool(bool),
    Number(Number),
    Bytes(&'a [u8]),
    Array(usize),
    Map(usize),
    Extension(i8, &'a [u8]),
}

impl<'a> Reader<'a> {
    fn value(&mut self, ty: &Type, depth: usize) -> Read<Value> {
        // A dynamic wrapper counts as a level, since it can hold another.
        if depth > MAX_DEPTH + 8 {
            return Err(ValueError::too_deep());
        }
        match (self.item()?, ty) {
            (Item::Nil, _) => Ok(Value::Null(ty.clone())),
            (Item::Extension(REFINED_UNKNOWN, body), _) if body.len() > 1 => Reader(body).refined_unknown(ty),
            (Item::Extension(..), _) => Ok(Value::unknown(ty.clone())),
            (Item::Bool(truth), Type::Bool) => Ok(Value::Bool(truth)),
            (Item::Number(number), Type::Number) => Ok(Value::Number(number)),
            (Item::Bytes(bytes), Type::Number) => convert(&text(bytes).into(), ty),
            (Item::Bytes(bytes), Type::String) => Ok(text(bytes).into()),
            (Item::Array(2), Type::Dynamic) => self.wrapped(depth),
            (Item::Array(length), Type::List(_) | Type::Set(_) | Type::Tuple(_)) => self.sequence(length, ty, depth),
            (Item::Map(length), Type::Map(element)) => Value::decoded_map(ty, self.entries(length, element, depth)?),
            (Item::Map(length), Type::Object(object)) => {
                Ok(Value::typed_object(ty, self.attributes(length, object, depth)?))
            }
            _ => Err(ValueError::required(ty)),
        }
    }

    fn wrapped(&mut self, depth: usize) -> Read<Value> {
        let ty = Type::from_json(self.bytes()?)?;
        self.value(&ty.without_optional(), depth + 1)
    }

    fn sequence(&mut self, length: usize, ty: &Type, depth: usize) -> Read<Value> {
        let mut elements = Vec::with_capacity(length.min(1024));
        for index in 0..length {
            let element =
                ty.element().or(ty.children().get(index)).ok_or_else(|| ValueError::new("too many tuple elements"))?;
            elements.push(self.value(element, depth + 1).map_err(|error| error.within(PathStep::Index(index as i64)))?);
        }
        Value::decoded_sequence(ty, elements)
    }

    fn entries(&mut self, length: usize, element: &Type, depth: usize) -> Read<Vec<(Str, Value)>> {
        let mut entries = Vec::with_capacity(length.min(1024));
        for _ in 0..length {
            let key = text(self.bytes()?);
            let value = self.value(element, depth + 1).map_err(|error| error.within(PathStep::Key(key.clone())))?;
            entries.push((key, value));
        }
        Ok(entries)
    }

    fn attributes(&mut self, length: usize, object: &ObjectType, depth: usize) -> Read<Vec<Value>> {
        if length != object.len() {
            return Err(ValueError::new(format!(
                "an object with {} attributes is required ({length} given)",
                object.len()
            )));
        }
        let mut values = vec![None; length];
        for (position, expected) in object.names.iter().enumerate() {
            let name = self.bytes()?;
            let index = if name == expected.as_bytes() { position } else { attribute_position(object, name)? };
            let value = self.value(&object.types[index], depth + 1);
            values[index] = Some(value.map_err(|error| error.within(PathStep::Attr(object.names[index].clone())))?);
        }
        values.into_iter().collect::<Option<_>>().ok_or_else(|| ValueError::new("an attribute is given twice"))
    }

    fn refined_unknown(&mut self, ty: &Type) -> Read<Value> {
        let Item::Map(length) = self.item()? else { return Err(invalid_refinements()) };
        let mut promised = Refinements::default();
        for _ in 0..length {
            let Item::Number(key) = self.item()? else { return Err(invalid_refinements()) };
            match (key.to_i64().and_then(|key| u8::try_from(key).ok()).unwrap_or(0), self.item()?) {
                (IS_NULL, Item::Bool(true)) => return Ok(Value::Null(ty.clone())),
                (IS_NULL, Item::Bool(false)) => promised.not_null = true,
                (STRING_PREFIX, Item::Bytes(prefix)) => promised.prefix = normalize(&text(prefix)).into(),
                (NUMBER_MIN, Item::Array(2)) => promised.min = Some(self.bound()?),
                (NUMBER_MAX, Item::Array(2)) => promised.max = Some(self.bound()?),
                (LENGTH_MIN, Item::Number(length)) => promised.min_length = length.to_usize().unwrap_or(0),
                (LENGTH_MAX, Item::Number(length)) => promised.max_length = length.to_usize(),
                (IS_NULL..=LENGTH_MAX, _) => return Err(invalid_refinements()),
                // The protocol lets later versions add refinements, which it is always safe to ignore.
                (_, other) => self.skip_contents(&other)?,
            }
        }
        Ok(Value::refined(ty.clone(), promised))
    }

    fn bound(&mut self) -> Read<Bound> {
        let number = match self.item()? {
            Item::Number(number) => number,
            Item::Bytes(digits) => Number::parse(&text(digits)).map_err(|_| invalid_refinements())?,
            _ => return Err(invalid_refinements()),
        };
        if let Item::Bool(inclusive) = self.item()? {
            Ok(Bound { number, inclusive })
        } else {
            Err(invalid_refinements())
        }
    }

    fn skip_contents(&mut self, item: &Item<'_>) -> Read<()> {
        let contents = |item: &Item<'_>| match item {
            Item::Array(length) => *length,
            Item::Map(length) => length.saturating_mul(2),
            _ => 0,
        };
        let mut pending = contents(item);
        while pending > 0 {
            pending = (pending - 1).saturating_add(contents(&self.item()?));
        }
        Ok(())
    }

    fn bytes(&mut self) -> Read<&'a [u8]> {
        if let Item::Bytes(bytes) = self.item()? { Ok(bytes) } else { Err(ValueError::required(&Type::String)) }
    }

    fn item(&mut self) -> Read<Item<'a>> {
        let int = |value: i64| Item::Number(value.into());
        let float =
            |value| Number::from_f64(value).map(Item::Number).ok_or_else(|| ValueError::new("NaN is not a number"));
        Ok(match Marker::from_u8(self.take(1)?[0]) {
            Marker::Null => Item::Nil,
            Marker::True => Item::Bool(true),
            Marker::False => Item::Bool(false),
            Marker::FixPos(value) => int(value.into()),
            Marker::FixNeg(value) => int(value.into()),
            Marker::U8 => Item::Number(self.unsigned(1)?.into()),
            Marker::U16 => Item::Number(self.unsigned(2)?.into()),
            Marker::U32 => Item::Number(self.unsigned(4)?.into()),
            Marker::U64 => Item::Number(self.unsigned(8)?.into()),
            Marker::I8 => int((self.unsigned(1)? as i8).into()),
            Marker::I16 => int((self.unsigned(2)? as i16).into()),
            Marker::I32 => int((self.unsigned(4)? as i32).into()),
            Marker::I64 => int(self.unsigned(8)? as i64),
            Marker::F32 => float(f32::from_bits(self.unsigned(4)? as u32).into())?,
            Marker::F64 => float(f64::from_bits(self.unsigned(8)?))?,
            Marker::FixStr(length) => Item::Bytes(self.take(length.into())?),
            Marker::Str8 | Marker::Bin8 => self.sized_bytes(1)?,
            Marker::Str16 | Marker::Bin16 => self.sized_bytes(2)?,
            Marker::Str32 | Marker::Bin32 => self.sized_bytes(4)?,
            Marker::FixArray(length) => Item::Array(length.into()),
            Marker::Array16 => Item::Array(self.unsigned(2)? as usize),
            Marker::Array32 => Item::Array(self.unsigned(4)? as usize),
            Marker::FixMap(length) => Item::Map(length.into()),
            Marker::Map16 => Item::Map(self.unsigned(2)? as usize),
            Marker::Map32 => Item::Map(self.unsigned(4)? as usize),
            Marker::FixExt1 => self.extension(1)?,
            Marker::FixExt2 => self.extension(2)?,
            Marker::FixExt4 => self.extension(4)?,
            Marker::FixExt8 => self.extension(8)?,
            Marker::FixExt16 => self.extension(16)?,
            Marker::Ext8 => self.unsigned(1).and_then(|length| self.extension(length))?,
            Marker::Ext16 => self.unsigned(2).and_then(|length| self.extension(length))?,
            Marker::Ext32 => self.unsigned(4).and_then(|length| self.extension(length))?,
            Marker::Reserved => return Err(ValueError::new("invalid MessagePack data")),
        })
    }

    fn sized_bytes(&mut self, width: usize) -> Read<Item<'a>> {
        let length = self.unsigned(width)?;
        self.take(length as usize).map(Item::Bytes)
    }

    fn extension(&mut self, length: u64) -> Read<Item<'a>> {
        Ok(Item::Extension(self.unsigned(1)? as i8, self.take(length as usize)?))
    }

    fn unsigned(&mut self, width: usize) -> Read<u64> {
        Ok(self.take(width)?.iter().fold(0, |value, byte| value << 8 | u64::from(*byte)))
    }

    fn take(&mut self, length: usize) -> Read<&'a [u8]> {
        self.0.split_off(..length).ok_or_else(|| ValueError::new("unexpected end of MessagePack data"))
    }
}

fn attribute_position(object: &ObjectType, name: &[u8]) -> Read<usize> {
    let name = String::from_utf8_lossy(name);
    object.position(&normalize(&name)).ok_or_else(|| ValueError::new(format!("unsupported attribute {}", quote(&name))))
}

/// Providers do send invalid UTF-8, such as a binary file's content; the peers mend it when they write the state.
fn text(bytes: &[u8]) -> Str {
    match str::from_utf8(bytes) {
        Ok(text) => text.into(),
        Err(_) => bytes
            .utf8_chunks()
            .flat_map(|chunk| chunk.valid().chars().chain(chunk.invalid().iter().map(|_| '\u{fffd}')))
            .collect(),
    }
}

fn invalid_refinements() -> ValueError {
    ValueError::new("invalid refinements of an unknown value")
}
