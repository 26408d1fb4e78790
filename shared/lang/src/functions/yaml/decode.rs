//! Builds a value from YAML events, giving each scalar the type that the peers give it.

use std::sync::LazyLock;

use dashu_int::IBig;
use hectare_value::{MAX_DEPTH, Number, Str, Type, Value, convert, quote};
use regex::Regex;
use rustc_hash::FxHashMap;
use yaml_rust2::parser::{Event, Parser, Tag};
use yaml_rust2::scanner::{Marker, TScalarStyle};

use crate::functions::call::MAX_ELEMENTS;
use crate::functions::encoding::decode_base64;
use crate::functions::time::Moment;

pub fn decode(text: &str) -> Result<Value, String> {
    let parser = Parser::new_from_str(text.strip_prefix('\u{feff}').unwrap_or(text));
    let mut reader = Reader { parser, anchors: FxHashMap::default(), place: None };
    reader.document().map_err(|problem| match reader.place {
        Some(place) => format!("on line {}, column {}: {problem}", place.line(), place.col() + 1),
        None => problem,
    })
}

struct Reader<'a> {
    parser: Parser<std::str::Chars<'a>>,
    anchors: FxHashMap<usize, Value>,
    place: Option<Marker>,
}

impl Reader<'_> {
    fn document(&mut self) -> Result<Value, String> {
        if (self.next()?, self.next()?) != (Event::StreamStart, Event::DocumentStart) {
            return Err("missing start of document".to_owned());
        }
        let value = self.next().and_then(|event| self.node(event, 0))?;
        if (self.next()?, self.next()?) != (Event::DocumentEnd, Event::StreamEnd) {
            return Err("unexpected extra content after value".to_owned());
        }
        Ok(value)
    }

    fn node(&mut self, event: Event, depth: usize) -> Result<Value, String> {
        let too_deep = || format!("nested more than {MAX_DEPTH} levels deep");
        let (value, anchor) = match event {
            _ if depth > MAX_DEPTH => return Err(too_deep()),
            Event::Alias(anchor) => {
                (self.anchors.get(&anchor).cloned().ok_or("cannot refer to an anchor from inside itself")?, 0)
            }
            Event::Scalar(text, style, anchor, tag) => (scalar(&text, style, &tag_name(tag))?, anchor),
            Event::SequenceStart(anchor, tag) => (check_tag(tag, "!!seq").and_then(|()| self.sequence(depth))?, anchor),
            Event::MappingStart(anchor, tag) => (check_tag(tag, "!!map").and_then(|()| self.mapping(depth))?, anchor),
            _ => return Err("a value is required".to_owned()),
        };
        if value.depth() > MAX_DEPTH {
            return Err(too_deep());
        } else if value.size() > MAX_ELEMENTS {
            return Err(format!(
                "with its aliases expanded, the document has more than the limit of {MAX_ELEMENTS} values"
            ));
        } else if anchor != 0 {
            self.anchors.insert(anchor, value.clone());
        }
        Ok(value)
    }

    fn sequence(&mut self, depth: usize) -> Result<Value, String> {
        let mut items = Vec::new();
        loop {
            match self.next()? {
                Event::SequenceEnd => return Ok(Value::tuple(items)),
                event => items.push(self.node(event, depth + 1)?),
            }
        }
    }

    fn mapping(&mut self, depth: usize) -> Result<Value, String> {
        let mut entries: Vec<(Str, Value)> = Vec::new();
        loop {
            let event = self.next()?;
            let is_merge = matches!(&event, Event::Scalar(text, TScalarStyle::Plain, _, None) if text == "<<");
            if event == Event::MappingEnd {
                return Ok(Value::object(entries));
            }
            let Ok(Value::String(key)) = convert(&self.node(event, depth + 1)?, &Type::String) else {
                return Err("only strings are allowed as mapping keys".to_owned());
            };
            let value = self.next().and_then(|event| self.node(event, depth + 1))?;
            if !is_merge {
                entries.push((key, value));
                continue;
            }
            // Of several mappings, the earlier ones win.
            for merged in value.as_seq().map_or(std::slice::from_ref(&value), |several| several).iter().rev() {
                let merged = merged.as_entries().ok_or("only mappings can be merged with <<")?;
                entries.extend(merged.iter().map(|(key, value)| (key.clone(), value.clone())));
            }
        }
    }

    fn next(&mut self) -> Result<Event, String> {
        let token = self.parser.next_token();
        self.place = Some(token.as_ref().map_or_else(|error| *error.marker(), |(_, place)| *place));
        token.map(|(event, _)| event).map_err(|error| error.info().to_owned())
    }
}

/// Empty if there is none; `!!str` for the standard ones, however they were written.
fn tag_name(tag: Option<Tag>) -> String {
    tag.map(|tag| (tag.handle + &tag.suffix).replace("tag:yaml.org,2002:", "!!")).unwrap_or_default()
}

fn check_tag(tag: Option<Tag>, expected: &str) -> Result<(), String> {
    match tag_name(tag) {
        name if name.is_empty() || name == expected => Ok(()),
        name => Err(format!("unsupported tag {}", quote(&name))),
    }
}

fn scalar(text: &str, style: TScalarStyle, tag: &str) -> Result<Value, String> {
    let is_quoted = matches!(style, TScalarStyle::SingleQuoted | TScalarStyle::DoubleQuoted);
    match tag {
        "!!str" => Ok(text.into()),
        "!!binary" => decode_base64(text).map(|_| text.into()).ok_or_else(|| "not valid base64".to_owned()),
        "" | "!!bool" | "!!int" | "!!float" | "!!null" | "!!timestamp" if is_quoted => Ok(text.into()),
        "" if matches!(text, ".nan" | ".NaN" | ".NAN") => Err("floating point NaN is not supported".to_owned()),
        "" => Ok(keyword(text).or_else(|| timestamp(text)).or_else(|| number(text)).unwrap_or_else(|| text.into())),
        "!!bool" | "!!int" | "!!float" | "!!null" | "!!timestamp" => {
            let parsed = match tag {
                "!!int" | "!!float" => number(&text.replace('_', "")),
                "!!timestamp" => timestamp(text),
                "!!null" => Some(Value::null()),
                _ => None,
            };
            keyword(text).or(parsed).ok_or_else(|| format!("cannot parse {} as {tag}", quote(text)))
        }
        _ => Err(format!("unsupported tag {}", quote(tag))),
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

fn number(text: &str) -> Option<Value> {
    let in_base = |prefix, base| {
        let digits = text
            .strip_prefix(prefix)
            .filter(|digits| digits.len() < 200 && digits.chars().all(|c| c.is_digit(base)))?;
        Number::from_integer(IBig::from_str_radix(digits, base).ok()?).ok()
    };
    let decimal = || text.chars().all(|c| "0123456789+-.eE".contains(c)).then(|| Number::parse(text).ok()).flatten();
    in_base("0x", 16).or_else(|| in_base("0o", 8)).or_else(decimal).map(Value::Number)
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
