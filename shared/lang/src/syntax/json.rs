//! Parses JSON into expressions. Unlike a general JSON library, it keeps places, order and repeated keys.

use hectare_value::{Number, Str, Value};

use super::cursor::{Origin, Parsed, Parser};
use super::lexer::Start;
use super::{MAX_NESTING, too_deep};
use crate::expr::Kind;
use crate::{Diagnostic, Diagnostics, Expr, FileId, Span};

pub(super) fn parse(text: &str, file: FileId) -> Parsed<Expr> {
    let at = text.len() - text.strip_prefix('\u{feff}').unwrap_or(text).len();
    let mut reader = Reader { text, file, at, depth: 0 };
    let root = reader.value()?;
    if reader.peek().is_some() {
        return Err(reader.expected("the end of the file"));
    }
    match root.kind() {
        Kind::Object(_) | Kind::Tuple(_) => Ok(root),
        _ => Err(invalid(root.span(), "The file must hold an object, or an array of objects.")),
    }
}

struct Reader<'a> {
    text: &'a str,
    file: FileId,
    at: usize,
    depth: usize,
}

impl Reader<'_> {
    fn value(&mut self) -> Parsed<Expr> {
        let first = self.peek();
        let start = self.at;
        let kind = match first {
            Some(b'"') => return self.string(),
            Some(b'{') => Kind::Object(self.items(b'}', Self::property)?.into()),
            Some(b'[') => Kind::Tuple(self.items(b']', Self::value)?.into()),
            _ => Kind::Literal(self.scalar()?),
        };
        Ok(Expr::new(kind, self.span_from(start)))
    }

    fn items<T>(&mut self, close: u8, item: fn(&mut Self) -> Parsed<T>) -> Parsed<Vec<T>> {
        self.at += 1;
        self.depth += 1;
        let open = self.span_from(self.at - 1);
        if self.depth > MAX_NESTING {
            return Err(too_deep(open).into());
        }
        let mut items = Vec::new();
        while !self.eat(close) {
            if self.peek().is_none() {
                return Err(invalid(open, "This bracket is never closed."));
            }
            if !items.is_empty() {
                self.comma(close)?;
            }
            items.push(item(self)?);
        }
        self.depth -= 1;
        Ok(items)
    }

    fn comma(&mut self, close: u8) -> Parsed<()> {
        if !self.eat(b',') {
            return Err(self.expected(&format!("a comma or `{}`", close as char)));
        }
        let comma = self.span_from(self.at - 1);
        match self.peek() == Some(close) {
            true => Err(invalid(comma, "JSON allows no comma after the last item.")),
            false => Ok(()),
        }
    }

    fn property(&mut self) -> Parsed<(Expr, Expr)> {
        if self.peek() != Some(b'"') {
            return Err(self.expected("a property's name in double quotes"));
        }
        let key = self.string()?;
        if !self.eat(b':') {
            return Err(self.expected("`:` after the property's name"));
        }
        Ok((key, self.value()?))
    }

    fn string(&mut self) -> Parsed<Expr> {
        let start = self.at;
        let bytes = self.text.as_bytes();
        let mut end = start + 1;
        while let Some(&byte) = bytes.get(end).filter(|byte| !matches!(byte, b'"' | b'\n')) {
            end += if byte == b'\\' { 2 } else { 1 };
        }
        self.at = bytes.len().min(end + 1);
        let span = self.span_from(start);
        let text: Str = serde_json::from_str(&self.text[start..self.at])
            .map_err(|_| invalid(span, "This string is unclosed, or holds a bad escape or a control character."))?;
        let template = (text.contains("${") || text.contains("%{")).then(|| {
            let mut parser = Parser::new(&text, Origin::String(span), Start::Template);
            parser.depth = self.depth;
            parser.bare_template().map_err(Diagnostics::from)
        });
        Ok(Expr::new(Kind::JsonString(text, template), span))
    }

    fn scalar(&mut self) -> Parsed<Value> {
        let rest = &self.text[self.at..];
        let length = rest.find(|next: char| !next.is_ascii_alphanumeric() && !"+-.".contains(next));
        let word = &rest[..length.unwrap_or(rest.len())];
        let value = match word {
            "true" | "false" => Some(Value::from(word == "true")),
            "null" => Some(Value::null()),
            _ => serde_json::from_str::<&serde_json::value::RawValue>(word)
                .ok()
                .and_then(|_| Number::parse(word).ok())
                .map(Value::from),
        };
        let value = value.ok_or_else(|| self.expected("a JSON value"))?;
        self.at += word.len();
        Ok(value)
    }

    /// The next byte after white space.
    fn peek(&mut self) -> Option<u8> {
        let rest = self.text[self.at..].trim_start_matches([' ', '\t', '\n', '\r']);
        self.at = self.text.len() - rest.len();
        rest.bytes().next()
    }

    fn eat(&mut self, byte: u8) -> bool {
        let found = self.peek() == Some(byte);
        self.at += usize::from(found);
        found
    }

    fn expected(&self, what: &str) -> Box<Diagnostic> {
        let end = self.text.ceil_char_boundary(self.at + 1) as u32;
        invalid(Span { end, ..self.span_from(self.at) }, &format!("Expected {what}."))
    }

    fn span_from(&self, start: usize) -> Span {
        Span { file: self.file, start: start as u32, end: self.at as u32 }
    }
}

fn invalid(span: Span, detail: &str) -> Box<Diagnostic> {
    Box::new(Diagnostic::error("Invalid JSON", detail).at(span))
}
