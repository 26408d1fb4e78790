//! Writes block-style YAML with every string quoted, folded at the same places as the peers fold it.

use std::fmt::Write;

use hectare_value::{Entries, Value};

const INDENT: usize = 2;
/// A quoted string breaks at its first space past this column.
const WIDTH: usize = 80;
const LONGEST_SIMPLE_KEY: usize = 128;

/// `value` is wholly known and has no marks.
pub fn encode(value: &Value) -> String {
    let mut writer = Writer { out: String::new(), column: 0 };
    let is_block = !value.children().is_empty();
    writer.node(value, if is_block { 0 } else { INDENT });
    writer.start_line(0);
    if matches!(value, Value::Null(_) | Value::Bool(_) | Value::Number(_)) {
        writer.put("...\n");
    }
    writer.out
}

struct Writer {
    out: String,
    column: usize,
}

impl Writer {
    /// Writes from where the line has got to; any further lines start at `indent`.
    fn node(&mut self, value: &Value, indent: usize) {
        match value {
            Value::String(text) => self.string(text, indent),
            Value::Bool(truth) => self.put(&truth.to_string()),
            Value::Number(number) => self.put(&number.to_string()),
            Value::Map(entries) | Value::Object(entries) if entries.is_empty() => self.put("{}"),
            Value::Map(entries) | Value::Object(entries) => self.mapping(entries, indent),
            Value::List(items) | Value::Set(items) | Value::Tuple(items) if items.is_empty() => self.put("[]"),
            Value::List(items) | Value::Set(items) | Value::Tuple(items) => {
                for (index, item) in items.iter().enumerate() {
                    if index > 0 {
                        self.start_line(indent);
                    }
                    self.put("- ");
                    self.node(item, indent + INDENT);
                }
            }
            Value::Null(_) | Value::Unknown(_) | Value::Marked(..) => self.put("null"),
        }
    }

    fn mapping(&mut self, entries: &Entries, indent: usize) {
        for (index, (key, value)) in entries.iter().enumerate() {
            if index > 0 {
                self.start_line(indent);
            }
            if key.len() > LONGEST_SIMPLE_KEY || key.contains(is_break) {
                self.put("? ");
                self.string(key, indent + INDENT);
                self.start_line(indent);
                self.put(": ");
                self.node(value, indent + INDENT);
                continue;
            }
            self.quoted(key, None);
            self.put(":");
            let is_block = !value.children().is_empty();
            let inner = if is_block && value.as_seq().is_some() { indent } else { indent + INDENT };
            if is_block {
                self.start_line(inner)
            } else {
                self.put(" ")
            }
            self.node(value, inner);
        }
    }

    fn string(&mut self, text: &str, indent: usize) {
        let has_trailing_space = text.split(is_break).any(|line| line.ends_with(' '));
        if text.contains('\n') && !has_trailing_space && text.chars().all(is_printable) {
            self.literal(text, indent);
        } else {
            self.quoted(text, Some(indent));
        }
    }

    fn literal(&mut self, text: &str, indent: usize) {
        self.put(if text.starts_with(|c| c == ' ' || is_break(c)) { "|2" } else { "|" });
        self.put(match text.strip_suffix(is_break) {
            None => "-\n",
            Some(rest) if rest.is_empty() || rest.ends_with(is_break) => "+\n",
            Some(_) => "\n",
        });
        for line in text.split_inclusive(is_break) {
            if !line.starts_with(is_break) {
                self.start_line(indent);
            }
            self.put(line);
        }
    }

    /// With no `indent`, the string stays on one line.
    fn quoted(&mut self, text: &str, indent: Option<usize>) {
        self.put("\"");
        for (at, c) in text.char_indices() {
            let may_fold =
                c == ' ' && self.column > WIDTH && at > 0 && at + 1 < text.len() && !text[..at].ends_with(' ');
            match indent {
                Some(indent) if may_fold => {
                    self.start_line(indent);
                    self.put(if text[at + 1..].starts_with(' ') { "\\" } else { "" });
                }
                _ if is_printable(c) && !is_break(c) && c != '"' && c != '\\' => {
                    self.out.push(c);
                    self.column += 1;
                }
                _ => self.put(&escape(c)),
            }
        }
        self.put("\"");
    }

    fn start_line(&mut self, indent: usize) {
        if self.column > 0 {
            self.out.push('\n');
        }
        _ = write!(self.out, "{:indent$}", "");
        self.column = indent;
    }

    /// `text` has no line break, unless at its end.
    fn put(&mut self, text: &str) {
        self.out.push_str(text);
        self.column = if text.ends_with(is_break) { 0 } else { self.column + text.chars().count() };
    }
}

fn escape(c: char) -> String {
    let named = "\0\x07\x08\t\n\x0b\x0c\r\x1b\"\\\u{85}\u{2028}\u{2029}".chars().zip("0abtnvfre\"\\NLP".chars());
    match (named.into_iter().find(|(special, _)| *special == c), c as u32) {
        (Some((_, letter)), _) => format!("\\{letter}"),
        (None, code @ ..=0xff) => format!("\\x{code:02X}"),
        (None, code @ ..=0xffff) => format!("\\u{code:04X}"),
        (None, code) => format!("\\U{code:08X}"),
    }
}

fn is_break(c: char) -> bool {
    matches!(c, '\n' | '\r' | '\u{85}' | '\u{2028}' | '\u{2029}')
}

fn is_printable(c: char) -> bool {
    matches!(c, '\n' | ' '..='~' | '\u{a0}'..='\u{fffd}') && c != '\u{feff}'
}
