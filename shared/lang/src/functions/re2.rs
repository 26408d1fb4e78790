//! Rewrites an RE2 pattern for the regex crate, whose syntax is close but reads classes, braces and `\w` differently.

use std::fmt::Write;

use hectare_value::Str;

use super::format::take_while;

const MOST_REPEATS: usize = 1000;

type Parsed<T = ()> = Result<T, &'static str>;

/// The pattern with its groups unnamed, and their names.
pub(super) fn translate(source: &str) -> Parsed<(String, Vec<Option<Str>>)> {
    let mut translator =
        Translator { rest: source, out: String::new(), names: Vec::new(), groups: vec![1], last: Last::Nothing };
    while let Some(c) = translator.next() {
        translator.item(c)?;
    }
    if translator.groups.len() > 1 { Err("missing closing )") } else { Ok((translator.out, translator.names)) }
}

struct Translator<'a> {
    rest: &'a str,
    out: String,
    names: Vec<Option<Str>>,
    /// For each open group, the most times that anything in it so far is repeated.
    groups: Vec<usize>,
    last: Last,
}

enum Last {
    Nothing,
    Operand { repeats: usize },
    Repetition,
}

enum Escape {
    Char(char),
    Class(String),
}

impl<'a> Translator<'a> {
    fn item(&mut self, c: char) -> Parsed {
        let last = std::mem::replace(&mut self.last, Last::Operand { repeats: 1 });
        match c {
            '(' => return self.open_group(),
            ')' => {
                let repeats = self.groups.pop().filter(|_| !self.groups.is_empty()).ok_or("unexpected )")?;
                self.note_repeats(repeats);
                self.last = Last::Operand { repeats };
                self.out.push(c);
            }
            '|' => {
                self.last = Last::Nothing;
                self.out.push(c);
            }
            '*' | '+' | '?' => return self.repeat(&last, c.encode_utf8(&mut [0; 4]), 1),
            '{' => match self.counted_repeat() {
                Some((operator, times)) => return self.repeat(&last, &operator, times),
                None => self.literal(c),
            },
            '.' | '^' | '$' => self.out.push(c),
            '[' => return self.class(),
            '\\' => return self.outer_escape(),
            _ => self.literal(c),
        }
        Ok(())
    }

    fn open_group(&mut self) -> Parsed {
        self.last = Last::Nothing;
        if self.rest.starts_with("?<=") || self.rest.starts_with("?<!") {
            return Err("lookbehind is not supported");
        } else if self.eat("?P<") || self.eat("?<") {
            let name = take_while(&mut self.rest, |c| c.is_ascii_alphanumeric() || c == '_');
            if name.is_empty() || !self.eat(">") {
                return Err("invalid named capture");
            }
            self.names.push(Some(name.into()));
        } else if self.eat("?") {
            return self.flags();
        } else {
            self.names.push(None);
        }
        self.groups.push(1);
        self.out.push('(');
        Ok(())
    }

    fn flags(&mut self) -> Parsed {
        let is_flag = |c| "imsU".contains(c);
        let on = take_while(&mut self.rest, is_flag);
        let off = self.eat("-").then(|| take_while(&mut self.rest, is_flag));
        let end = self
            .next()
            .filter(|end| ":)".contains(*end) && off != Some(""))
            .ok_or("invalid or unsupported Perl syntax")?;
        let off = off.unwrap_or_default();
        let mut flags: String = "imsU".chars().filter(|flag| on.contains(*flag) && !off.contains(*flag)).collect();
        // `x` is off anyway; it keeps the list from being empty.
        flags.extend("-imsUx".chars().filter(|flag| "-x".contains(*flag) || off.contains(*flag)));
        _ = write!(self.out, "(?{flags}{end}");
        self.groups.extend((end == ':').then_some(1));
        Ok(())
    }

    /// After `{`: the operator and its larger count, unless the brace is just a character.
    fn counted_repeat(&mut self) -> Option<(String, usize)> {
        let mut rest = self.rest;
        let counts = take_while(&mut rest, |c| c.is_ascii_digit() || c == ',');
        let rest = rest.strip_prefix('}')?;
        let (least, most) = counts.split_once(',').unwrap_or((counts, ""));
        let count = |text: &str| text.parse::<usize>().ok().filter(|count| count.to_string() == text);
        let times = count(least)?.max(if most.is_empty() { 0 } else { count(most)? });
        self.rest = rest;
        Some((format!("{{{counts}}}"), times))
    }

    fn repeat(&mut self, last: &Last, operator: &str, times: usize) -> Parsed {
        let repeats = match last {
            Last::Nothing => return Err("missing argument to repetition operator"),
            Last::Repetition => return Err("invalid nested repetition operator"),
            Last::Operand { repeats } => repeats.saturating_mul(times),
        };
        if repeats > MOST_REPEATS {
            return Err("invalid repeat count");
        }
        self.note_repeats(repeats);
        self.out.push_str(operator);
        if self.eat("?") {
            self.out.push('?');
        }
        self.last = Last::Repetition;
        Ok(())
    }

    fn note_repeats(&mut self, repeats: usize) {
        if let Some(most) = self.groups.last_mut() {
            *most = repeats.max(*most);
        }
    }

    fn class(&mut self) -> Parsed {
        let opening = if self.eat("^") { "[^" } else { "[" };
        self.out.push_str(opening);
        self.class_member()?;
        while !self.eat("]") {
            self.class_member()?;
        }
        self.out.push(']');
        Ok(())
    }

    fn class_member(&mut self) -> Parsed {
        if let Some((name, rest)) = self.rest.strip_prefix("[:").and_then(|rest| rest.split_once(":]")) {
            const NAMES: &str = "alnum alpha ascii blank cntrl digit graph lower print punct space upper word xdigit";
            if !NAMES.split(' ').any(|known| known == name.strip_prefix('^').unwrap_or(name)) {
                return Err("invalid character class range");
            }
            self.rest = rest;
            _ = write!(self.out, "[:{name}:]");
            return Ok(());
        }
        match self.class_char()? {
            Escape::Class(class) => self.out.push_str(&class),
            Escape::Char(low) if !self.rest.starts_with("-]") && self.eat("-") => {
                let Escape::Char(high) = self.class_char()? else { return Err("invalid character class range") };
                self.literal(low);
                self.out.push('-');
                self.literal(high);
            }
            Escape::Char(c) => self.literal(c),
        }
        Ok(())
    }

    fn class_char(&mut self) -> Parsed<Escape> {
        match self.next().ok_or("missing closing ]")? {
            '\\' => self.escape(),
            c => Ok(Escape::Char(c)),
        }
    }

    fn outer_escape(&mut self) -> Parsed {
        let anchors = [("A", r"\A"), ("z", r"\z"), ("b", r"(?-u:\b)"), ("B", r"(?-u:\B)")];
        if let Some((_, anchor)) = anchors.iter().find(|(letter, _)| self.eat(letter)) {
            self.out.push_str(anchor);
        } else if self.eat("Q") {
            let (quoted, rest) = self.rest.split_once(r"\E").unwrap_or((self.rest, ""));
            quoted.chars().for_each(|c| self.literal(c));
            self.rest = rest;
        } else {
            match self.escape()? {
                Escape::Char(c) => self.literal(c),
                Escape::Class(class) => self.out.push_str(&class),
            }
        }
        Ok(())
    }

    fn escape(&mut self) -> Parsed<Escape> {
        const INVALID: &str = "invalid escape sequence";
        let start = self.rest;
        let letter = self.next().ok_or("trailing backslash at end of expression")?;
        let class = |members| Escape::Class(format!("[{}{members}]", if letter.is_uppercase() { "^" } else { "" }));
        let code = |digits: &str, base| {
            let code = u32::from_str_radix(digits, base).ok().filter(|_| !digits.starts_with('+'));
            code.and_then(char::from_u32).map(Escape::Char).ok_or(INVALID)
        };
        match letter {
            'd' | 'D' => Ok(class("0-9")),
            'w' | 'W' => Ok(class("0-9A-Za-z_")),
            's' | 'S' => Ok(class(r"\t\n\f\r ")),
            'p' | 'P' => self.unicode_class(letter),
            'x' => code(self.braced_or(2).ok_or(INVALID)?, 16),
            '0'..='7' => {
                let length = start.bytes().take(3).take_while(|digit| (b'0'..=b'7').contains(digit)).count();
                self.rest = &start[length..];
                if length == 1 && letter != '0' {
                    Err("backreferences are not supported")
                } else {
                    code(&start[..length], 8)
                }
            }
            _ if letter.is_ascii() && !letter.is_ascii_alphanumeric() => Ok(Escape::Char(letter)),
            _ => {
                "afnrtv".find(letter).map(|index| Escape::Char(char::from(b"\x07\x0c\n\r\t\x0b"[index]))).ok_or(INVALID)
            }
        }
    }

    fn unicode_class(&mut self, letter: char) -> Parsed<Escape> {
        let written =
            self.braced_or(1).filter(|name| !name.contains(['=', ':'])).ok_or("invalid character class range")?;
        let name = written.strip_prefix('^').unwrap_or(written);
        let negated = (letter == 'P') != written.starts_with('^');
        Ok(Escape::Class(format!("\\{}{{{name}}}", if negated { 'P' } else { 'p' })))
    }

    fn braced_or(&mut self, length: usize) -> Option<&'a str> {
        let (taken, rest) =
            if self.eat("{") { self.rest.split_once('}')? } else { self.rest.split_at_checked(length)? };
        self.rest = rest;
        Some(taken)
    }

    fn literal(&mut self, c: char) {
        if c.is_alphanumeric() { self.out.push(c) } else { _ = write!(self.out, "\\x{{{:x}}}", c as u32) }
    }

    fn next(&mut self) -> Option<char> {
        let c = self.rest.chars().next()?;
        self.rest = &self.rest[c.len_utf8()..];
        Some(c)
    }

    fn eat(&mut self, text: &str) -> bool {
        self.rest.strip_prefix(text).map(|rest| self.rest = rest).is_some()
    }
}
