//! Builds a value from YAML events, giving each scalar the type that the peers give it.

use std::sync::LazyLock;

use hectare_value::{MAX_DEPTH, Number, Str, Type, Value, convert, quote};
use regex::Regex;
use rustc_hash::FxHashMap;

use super::events::{Content, Event, Parser, Style};
use crate::functions::call::MAX_ELEMENTS;
use crate::functions::encoding::decode_base64;
use crate::functions::time::Moment;

pub fn decode(text: &str) -> Result<Value, String> {
    let mut reader = Reader { parser: Parser::new(text), anchors: FxHashMap::default() };
    reader.document().map_err(|problem| {
        let (line, column) = reader.parser.place;
        format!("on line {line}, column {column}: {problem}")
    })
}

struct Reader {
    parser: Parser,
    anchors: FxHashMap<String, Value>,
}

impl Reader {
    fn document(&mut self) -> Result<Value, String> {
        if (self.parser.next()?, self.parser.next()?) != (Event::Stream, Event::Document) {
            return Err("missing start of document".to_owned());
        }
        let value = self.parser.next().and_then(|event| self.node(event, 0))?;
        if (self.parser.next()?, self.parser.next()?) != (Event::Document, Event::Stream) {
            return Err("unexpected extra content after value".to_owned());
        }
        Ok(value)
    }

    fn node(&mut self, event: Event, depth: usize) -> Result<Value, String> {
        let too_deep = || format!("nested more than the limit of {MAX_DEPTH} levels deep");
        let (content, anchor, tag) = match event {
            _ if depth > MAX_DEPTH => return Err(too_deep()),
            Event::Node { content, anchor, tag } => (content, anchor, tag.unwrap_or_default()),
            Event::Alias(anchor) => {
                let undefined = || format!("the anchor {} is not defined, or refers to itself", quote(&anchor));
                return self.anchors.get(&anchor).cloned().ok_or_else(undefined);
            }
            _ => return Err("a value is required".to_owned()),
        };
        if let Some(anchor) = &anchor {
            self.anchors.remove(anchor);
        }
        let value = match (content, tag.replace("tag:yaml.org,2002:", "!!").as_str()) {
            (Content::Scalar(text, style), tag) => scalar(&text, style, tag)?,
            (Content::Sequence, "" | "!!seq") => self.sequence(depth)?,
            (Content::Mapping, "" | "!!map") => self.mapping(depth)?,
            (_, tag) => return Err(format!("unsupported tag {}", quote(tag))),
        };
        if value.depth() > MAX_DEPTH {
            return Err(too_deep());
        } else if value.size() > MAX_ELEMENTS {
            return Err(format!("with its aliases expanded, it has more than the limit of {MAX_ELEMENTS} values"));
        }
        self.anchors.extend(anchor.map(|anchor| (anchor, value.clone())));
        Ok(value)
    }

    fn sequence(&mut self, depth: usize) -> Result<Value, String> {
        let mut items = Vec::new();
        loop {
            match self.parser.next()? {
                Event::End => return Ok(Value::tuple(items)),
                event => items.push(self.node(event, depth + 1)?),
            }
        }
    }

    fn mapping(&mut self, depth: usize) -> Result<Value, String> {
        let mut entries: Vec<(Str, Value)> = Vec::new();
        loop {
            let key = match self.parser.next()? {
                Event::End => return Ok(Value::object(entries)),
                // The peers keep no anchor of a key.
                Event::Node { content, tag, .. } => self.node(Event::Node { content, tag, anchor: None }, depth + 1)?,
                event => self.node(event, depth + 1)?,
            };
            let Ok(Value::String(key)) = convert(&key, &Type::String) else {
                return Err("only strings are allowed as mapping keys".to_owned());
            };
            let value = self.parser.next().and_then(|event| self.node(event, depth + 1))?;
            if key == "<<" {
                let mappings = if value.as_seq().is_some() { value.children() } else { std::slice::from_ref(&value) };
                // Of several mappings, the earlier one wins.
                for mapping in mappings.iter().rev() {
                    let merged = mapping.as_entries().ok_or("only mappings can be merged with <<")?;
                    entries.extend(merged.iter().map(|(key, value)| (key.clone(), value.clone())));
                }
            } else {
                entries.push((key, value));
            }
        }
    }
}

fn scalar(text: &str, style: Style, tag: &str) -> Result<Value, String> {
    let parsed = match tag {
        "!!str" => return Ok(text.into()),
        "!!binary" => return decode_base64(text).map(|_| text.into()).ok_or_else(|| "not valid base64".to_owned()),
        "" | "!!bool" | "!!int" | "!!float" | "!!null" | "!!timestamp" if style == Style::Quoted => {
            return Ok(text.into());
        }
        "" => return untagged(text, style),
        "!!bool" | "!!int" | "!!float" => tagged_number(&text.replace('_', "")),
        "!!timestamp" => timestamp(text),
        "!!null" => Some(Value::null()),
        _ => return Err(format!("unsupported tag {}", quote(tag))),
    };
    keyword(text).or(parsed).ok_or_else(|| format!("cannot parse {} as {tag}", quote(text)))
}

fn untagged(text: &str, style: Style) -> Result<Value, String> {
    if matches!(text, ".nan" | ".NaN" | ".NAN") {
        return Err("floating point NaN is not supported".to_owned());
    }
    let value = match (digits_after(text, "0x", 16).or_else(|| digits_after(text, "0o", 8)), keyword(text)) {
        (Some((digits, base)), _) => {
            integer(digits, base).ok_or_else(|| format!("{text} does not fit in 64 bits"))?.into()
        }
        (_, keyword) => keyword.or_else(|| timestamp(text)).or_else(|| decimal(text)).unwrap_or_else(|| text.into()),
    };
    // The peers read a block like plain text, and only then make a string of it: `y` becomes "true".
    match style {
        Style::Block if !value.is_null() => convert(&value, &Type::String).map_err(|error| error.to_string()),
        _ => Ok(value),
    }
}

fn keyword(text: &str) -> Option<Value> {
    Some(match text {
        "" | "~" | "null" | "Null" | "NULL" => Value::null(),
        "y" | "Y" | "yes" | "Yes" | "YES" | "on" | "On" | "ON" | "true" | "True" | "TRUE" => true.into(),
        "n" | "N" | "no" | "No" | "NO" | "off" | "Off" | "OFF" | "false" | "False" | "FALSE" => false.into(),
        ".inf" | ".Inf" | ".INF" | "+.inf" | "+.Inf" | "+.INF" => Number::INFINITY.into(),
        "-.inf" | "-.Inf" | "-.INF" => Number::NEG_INFINITY.into(),
        _ => return None,
    })
}

fn decimal(text: &str) -> Option<Value> {
    let is_decimal = text.starts_with('.') || text.chars().all(|c| "0123456789+-.eE".contains(c));
    is_decimal.then(|| Number::parse(text).ok().map(Value::Number))?
}

fn tagged_number(text: &str) -> Option<Value> {
    let unsigned = text.strip_prefix(['+', '-']).unwrap_or(text);
    let prefixed = [("0x", 16), ("0o", 8), ("0b", 2), ("0", 8)].into_iter();
    let size = prefixed
        .filter_map(|(prefix, base)| digits_after(unsigned, prefix, base))
        .find_map(|(digits, base)| integer(digits, base));
    size.map(|size| if text.starts_with('-') { -&size } else { size }.into()).or_else(|| decimal(text))
}

fn digits_after<'a>(text: &'a str, prefix: &str, base: u32) -> Option<(&'a str, u32)> {
    let digits = text.strip_prefix(prefix)?;
    (!digits.is_empty() && digits.chars().all(|c| c.is_digit(base))).then_some((digits, base))
}

fn integer(digits: &str, base: u32) -> Option<Number> {
    u64::from_str_radix(digits, base).ok().map(Number::from)
}

fn timestamp(text: &str) -> Option<Value> {
    static SHAPE: LazyLock<Option<Regex>> = LazyLock::new(|| {
        let time = r"(\d\d?):(\d\d?):(\d\d?)(?:[.,](\d+))?(Z|[+-]\d\d:\d\d)?";
        Regex::new(&format!(r"(?-u)^(\d{{4}})-(\d\d?)-(\d\d?)(?:(?:[Tt]| +){time})?$")).ok()
    });
    text.as_bytes().get(4).filter(|byte| **byte == b'-')?;
    let captures = SHAPE.as_ref()?.captures(text)?;
    // A zone goes with a `T`, and only with one.
    (captures.get(8).is_some() == text.contains(['T', 't']))
        .then(|| Some(Moment::from_captures(&captures)?.to_value()))?
}
