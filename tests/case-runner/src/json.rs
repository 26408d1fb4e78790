//! JSON as the recorder, which is written in Python, reads and prints it.
//!
//! `serde_json::Value` would round a long integer, and so take two numbers for equal that the recorder tells apart.
//! Recorded lists are sorted by the printed form of their items, so that form is Python's too.

use std::collections::BTreeMap;
use std::fmt::{self, Write};
use std::ops::Index;

use anyhow::Context;

#[derive(Clone, Debug, Default, PartialEq)]
pub enum Json {
    #[default]
    Null,
    Bool(bool),
    /// All digits of an integer; of any other number, the shortest text of the nearest `f64`.
    Number(String),
    Text(String),
    List(Vec<Json>),
    Object(BTreeMap<String, Json>),
}

impl Json {
    pub fn parse(text: &str) -> anyhow::Result<Json> {
        serde_json::from_str::<serde::de::IgnoredAny>(text)?;
        Ok(Json::from_recording(text))
    }

    /// Takes the text to be well-formed. It may hold `Infinity`, as Python writes a number that no `f64` holds.
    pub fn from_recording(text: &str) -> Json {
        Reader { text, at: 0 }.value()
    }

    pub fn object<'a>(members: impl IntoIterator<Item = (&'a str, Json)>) -> Json {
        Json::Object(members.into_iter().map(|(key, value)| (key.to_owned(), value)).collect())
    }

    pub fn lines<'a>(lines: impl Iterator<Item = &'a str>) -> Json {
        Json::List(lines.map(Json::from).collect())
    }

    pub fn get(&self, key: &str) -> Option<&Json> {
        if let Json::Object(members) = self { members.get(key) } else { None }
    }

    pub fn required(&self, key: &str) -> anyhow::Result<&Json> {
        self.get(key).with_context(|| format!("{key:?} is missing in {self}"))
    }

    /// Does nothing unless this is an object.
    pub fn set(&mut self, key: &str, value: Json) {
        if let Json::Object(members) = self {
            members.insert(key.into(), value);
        }
    }

    pub fn take(&mut self, key: &str) -> Json {
        if let Json::Object(members) = self { members.remove(key).unwrap_or_default() } else { Json::Null }
    }

    /// None unless this is a list.
    pub fn items(&self) -> &[Json] {
        if let Json::List(items) = self { items } else { &[] }
    }

    pub fn text(&self) -> Option<&str> {
        if let Json::Text(text) = self { Some(text) } else { None }
    }

    pub fn is_text(&self, text: &str) -> bool {
        self.text() == Some(text)
    }

    /// Whether this is null, or a collection with nothing in it.
    pub fn is_empty(&self) -> bool {
        match self {
            Json::Null => true,
            Json::List(items) => items.is_empty(),
            Json::Object(members) => members.is_empty(),
            _ => false,
        }
    }
}

impl Index<&str> for Json {
    type Output = Json;

    /// Gives null for a member that is not there.
    fn index(&self, key: &str) -> &Json {
        self.get(key).unwrap_or(&Json::Null)
    }
}

impl From<&str> for Json {
    fn from(text: &str) -> Json {
        Json::Text(text.into())
    }
}

impl From<u8> for Json {
    fn from(number: u8) -> Json {
        Json::Number(number.to_string())
    }
}

/// As `json.dumps(value, sort_keys=True)`.
impl fmt::Display for Json {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let separator = |index| if index == 0 { "" } else { ", " };
        match self {
            Json::Null => f.write_str("null"),
            Json::Bool(truth) => truth.fmt(f),
            Json::Number(digits) => f.write_str(digits),
            Json::Text(text) => write_quoted(f, text),
            Json::List(items) => {
                f.write_char('[')?;
                for (index, item) in items.iter().enumerate() {
                    write!(f, "{}{item}", separator(index))?;
                }
                f.write_char(']')
            }
            Json::Object(members) => {
                f.write_char('{')?;
                for (index, (key, value)) in members.iter().enumerate() {
                    f.write_str(separator(index))?;
                    write_quoted(f, key)?;
                    write!(f, ": {value}")?;
                }
                f.write_char('}')
            }
        }
    }
}

/// Writes ASCII only.
fn write_quoted(f: &mut fmt::Formatter<'_>, text: &str) -> fmt::Result {
    let quoted = serde_json::to_string(text).expect("a string can be written");
    if quoted.is_ascii() {
        return f.write_str(&quoted);
    }
    quoted.encode_utf16().try_for_each(|unit| match u8::try_from(unit) {
        Ok(byte) if byte.is_ascii() => f.write_char(byte.into()),
        _ => write!(f, "\\u{unit:04x}"),
    })
}

struct Reader<'a> {
    text: &'a str,
    at: usize,
}

impl Reader<'_> {
    fn value(&mut self) -> Json {
        match self.next_token() {
            b'"' => Json::Text(self.string()),
            b'[' => Json::List(self.until(b']', Reader::value)),
            b'{' => Json::Object(self.until(b'}', |reader| (reader.string(), reader.value())).into_iter().collect()),
            _ => self.word(),
        }
    }

    /// Skips blanks and separators, and gives the byte at which it stops.
    fn next_token(&mut self) -> u8 {
        let bytes = self.text.as_bytes();
        while matches!(bytes[self.at], b' ' | b'\n' | b'\r' | b'\t' | b',' | b':') {
            self.at += 1;
        }
        bytes[self.at]
    }

    fn until<T>(&mut self, closer: u8, item: impl Fn(&mut Self) -> T) -> Vec<T> {
        let mut items = Vec::new();
        self.at += 1;
        while self.next_token() != closer {
            items.push(item(self));
        }
        self.at += 1;
        items
    }

    fn string(&mut self) -> String {
        let bytes = self.text.as_bytes();
        let start = self.at;
        self.at += 1;
        while bytes[self.at] != b'"' {
            self.at += if bytes[self.at] == b'\\' { 2 } else { 1 };
        }
        self.at += 1;
        serde_json::from_str(&self.text[start..self.at]).expect("a well-formed string")
    }

    fn word(&mut self) -> Json {
        let rest = &self.text[self.at..];
        let word = &rest[..rest.find([',', ']', '}', ' ', '\n', '\r', '\t']).unwrap_or(rest.len())];
        self.at += word.len();
        match word {
            "null" => Json::Null,
            "true" => Json::Bool(true),
            "false" => Json::Bool(false),
            number => Json::Number(canonical(number)),
        }
    }
}

/// Gives one text for all spellings of a number, so that `1.0` equals `1`.
fn canonical(number: &str) -> String {
    let nearest: f64 = number.parse().expect("a well-formed number");
    if nearest == 0.0 {
        "0".into()
    } else if number.bytes().all(|byte| byte.is_ascii_digit() || byte == b'-') {
        number.into()
    } else if nearest.fract() == 0.0 {
        format!("{nearest:.0}")
    } else {
        nearest.to_string()
    }
}
