//! A pull reader of JSON. Unlike serde_json it hands over a number's own digits and, as Go does, mends lone surrogates.

use std::borrow::Cow;

use crate::{MAX_DEPTH, ValueError};

type Read<T> = Result<T, ValueError>;

#[derive(Clone)]
pub(super) struct Reader<'a> {
    text: &'a str,
    at: usize,
    depth: usize,
}

/// A whole scalar, or the opening of an array or object.
pub(super) enum Token<'a> {
    Null,
    Bool(bool),
    Number(&'a str),
    String(Cow<'a, str>),
    Array,
    Object,
}

impl<'a> Reader<'a> {
    /// Reads one document with `read`, and refuses anything after it.
    pub fn document<T>(bytes: &'a [u8], read: impl FnOnce(&mut Reader<'a>) -> Read<T>) -> Read<T> {
        let text = str::from_utf8(bytes).map_err(|_| ValueError::new("JSON text is not valid UTF-8"))?;
        let mut reader = Reader { text, at: 0, depth: 0 };
        let result = read(&mut reader)?;
        if reader.peek().is_some() { Err(reader.error("extraneous data after JSON value")) } else { Ok(result) }
    }

    pub fn token(&mut self) -> Read<Token<'a>> {
        let (length, token) = match self.peek() {
            Some(b'"') => return self.string().map(Token::String),
            Some(b'-' | b'0'..=b'9') => return self.number().map(Token::Number),
            Some(b'[') => (1, Token::Array),
            Some(b'{') => (1, Token::Object),
            _ if self.rest().starts_with(b"null") => (4, Token::Null),
            _ if self.rest().starts_with(b"true") => (4, Token::Bool(true)),
            _ if self.rest().starts_with(b"false") => (5, Token::Bool(false)),
            _ => return Err(self.expected("a value")),
        };
        self.at += length;
        Ok(token)
    }

    /// After [`Token::Array`], has `read` consume each element.
    pub fn elements(&mut self, read: impl FnMut(&mut Self) -> Read<()>) -> Read<()> {
        self.deeper(|reader| reader.until(b']', read))
    }

    /// After [`Token::Object`], has `read` consume the value of each property.
    pub fn properties(&mut self, mut read: impl FnMut(&mut Self, Cow<'a, str>) -> Read<()>) -> Read<()> {
        let property = |reader: &mut Self| {
            if reader.peek() != Some(b'"') {
                return Err(reader.expected("a property name in double quotes"));
            }
            let name = reader.string()?;
            if reader.eat(b':') { read(reader, name) } else { Err(reader.expected("a colon")) }
        };
        self.deeper(|reader| reader.until(b'}', property))
    }

    pub fn skip(&mut self) -> Read<()> {
        match self.token()? {
            Token::Array => self.elements(Reader::skip),
            Token::Object => self.properties(|reader, _| reader.skip()),
            _ => Ok(()),
        }
    }

    /// The peers stop reading at a closing bracket too many, so a file with one works there.
    pub fn end_at_stray_bracket(&mut self) {
        if matches!(self.peek(), Some(b']' | b'}')) {
            self.at = self.text.len();
        }
    }

    pub fn depth(&self) -> usize {
        self.depth
    }

    /// Runs `read` one level further down.
    pub fn deeper<T>(&mut self, read: impl FnOnce(&mut Self) -> Read<T>) -> Read<T> {
        // A type takes two levels for each of its own.
        if self.depth > 2 * MAX_DEPTH + 8 {
            return Err(ValueError::too_deep());
        }
        self.depth += 1;
        let result = read(self);
        self.depth -= 1;
        result
    }

    fn until(&mut self, close: u8, mut read: impl FnMut(&mut Self) -> Read<()>) -> Read<()> {
        if !self.eat(close) {
            read(self)?;
            while self.eat(b',') {
                read(self)?;
            }
            if !self.eat(close) {
                return Err(self.expected(&format!("a comma or \"{}\"", char::from(close))));
            }
        }
        Ok(())
    }

    fn number(&mut self) -> Read<&'a str> {
        let start = self.at;
        self.take(b"-");
        if !self.take(b"0") {
            self.digits()?;
        }
        if self.take(b".") {
            self.digits()?;
        }
        if self.take(b"eE") {
            self.take(b"+-");
            self.digits()?;
        }
        Ok(&self.text[start..self.at])
    }

    fn digits(&mut self) -> Read<()> {
        let count = self.rest().iter().take_while(|byte| byte.is_ascii_digit()).count();
        self.at += count;
        if count > 0 { Ok(()) } else { Err(self.expected("a digit")) }
    }

    fn string(&mut self) -> Read<Cow<'a, str>> {
        self.at += 1;
        let mut text = Cow::Borrowed(self.plain_run());
        while self.take(b"\\") {
            text.to_mut().push(self.escape()?);
            text.to_mut().push_str(self.plain_run());
        }
        if self.take(b"\"") { Ok(text) } else { Err(self.expected("the end of the string")) }
    }

    fn plain_run(&mut self) -> &'a str {
        let start = self.at;
        self.at += self.rest().iter().take_while(|byte| !matches!(byte, b'"' | b'\\' | ..b' ')).count();
        &self.text[start..self.at]
    }

    fn escape(&mut self) -> Read<char> {
        if let Some(index) = b"\"\\/bfnrt".iter().position(|letter| self.rest().first() == Some(letter)) {
            self.at += 1;
            return Ok(char::from(b"\"\\/\x08\x0c\n\r\t"[index]));
        }
        let first = self.code_unit("u").ok_or_else(|| self.expected("an escape sequence"))?;
        self.at += 5;
        if let (0xd800..0xdc00, Some(second @ 0xdc00..0xe000)) = (first, self.code_unit("\\u")) {
            self.at += 6;
            return Ok(char::from_u32(0x10000 + ((first - 0xd800) << 10) + (second - 0xdc00)).unwrap_or('\u{fffd}'));
        }
        Ok(char::from_u32(first).unwrap_or('\u{fffd}'))
    }

    fn code_unit(&self, prefix: &str) -> Option<u32> {
        let digits = self.rest().strip_prefix(prefix.as_bytes())?.get(..4)?;
        digits.iter().try_fold(0, |unit, digit| Some(unit * 16 + char::from(*digit).to_digit(16)?))
    }

    fn rest(&self) -> &'a [u8] {
        &self.text.as_bytes()[self.at..]
    }

    fn peek(&mut self) -> Option<u8> {
        while self.take(b" \t\r\n") {}
        self.rest().first().copied()
    }

    fn eat(&mut self, punctuation: u8) -> bool {
        self.peek();
        self.take(&[punctuation])
    }

    fn take(&mut self, any_of: &[u8]) -> bool {
        let found = self.rest().first().is_some_and(|byte| any_of.contains(byte));
        self.at += usize::from(found);
        found
    }

    fn expected(&self, what: &str) -> ValueError {
        match self.rest() {
            [] => ValueError::new(format!("unexpected end of JSON: expected {what}")),
            [0xef, 0xbb, 0xbf, ..] => self.error("invalid JSON: found a byte order mark"),
            _ => self.error(&format!("invalid JSON: expected {what}")),
        }
    }

    /// Gives the place but none of the text, which may be secret.
    fn error(&self, message: &str) -> ValueError {
        let before = &self.text[..self.at];
        let column = before.chars().rev().take_while(|c| *c != '\n').count() + 1;
        ValueError::new(format!("{message} at line {}, column {column}", before.matches('\n').count() + 1))
    }
}
