//! Strings as the language keeps and quotes them.

use std::borrow::Cow;
use std::fmt::Write;

use unicode_normalization::{UnicodeNormalization, is_nfc};
use unicode_segmentation::UnicodeSegmentation;

use crate::Str;

/// The text in Unicode's normal form C, which every string, key and attribute name has.
pub fn normalize(text: &str) -> Cow<'_, str> {
    if text.is_ascii() || is_nfc(text) { Cow::Borrowed(text) } else { Cow::Owned(text.nfc().collect()) }
}

pub(crate) fn normalize_shared(text: Str) -> Str {
    match normalize(&text) {
        Cow::Borrowed(_) => text,
        Cow::Owned(changed) => changed.into(),
    }
}

/// The part of `prefix` that stays whatever follows it: a combining character could change its last one.
pub fn stable_prefix(prefix: &str) -> Str {
    const DELIMITERS: &str = "-_:;/\\,.(){}[]|?!~ \t@#$%^&*+\"'";
    let prefix = normalize(prefix);
    match prefix.grapheme_indices(true).next_back() {
        Some((start, last)) if last.len() > 1 || !DELIMITERS.contains(last) => prefix[..start].into(),
        _ => prefix.as_ref().into(),
    }
}

/// The text in double quotes, escaped as Go's `%q` escapes it.
pub fn quote(text: &str) -> String {
    let mut out = String::with_capacity(text.len() + 2);
    push_quoted(&mut out, text);
    out
}

pub(crate) fn push_quoted(out: &mut String, text: &str) {
    out.push('"');
    for c in text.chars() {
        match c {
            '"' | '\\' => out.extend(['\\', c]),
            ' '..='~' => out.push(c),
            '\x07'..='\r' => out.extend(['\\', char::from(b"abtnvfr"[c as usize - 7])]),
            '\0'..='\x7f' => _ = write!(out, "\\x{:02x}", c as u32),
            _ if is_printable(c) => out.push(c),
            '\0'..='\u{ffff}' => _ = write!(out, "\\u{:04x}", c as u32),
            _ => _ = write!(out, "\\U{:08x}", c as u32),
        }
    }
    out.push('"');
}

/// Rust leaves alone the same categories as Go, except for a combining character that comes first.
fn is_printable(c: char) -> bool {
    String::from_iter(['a', c]).escape_debug().count() == 2
}
