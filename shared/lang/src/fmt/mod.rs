//! The canonical layout of native syntax, byte for byte as the peers' `fmt` writes it.

mod layout;
mod modernise;

use std::borrow::Cow;

use crate::syntax::lexer::{Start, Tok, tokenize};
use crate::{Diagnostics, FileId, parse_file};

/// Formats a `.tf`, `.tfvars` or test file. Text that does not parse is refused.
pub fn format(text: &str, file: FileId) -> Result<String, Diagnostics> {
    let (body, diagnostics) = parse_file(text, file);
    diagnostics.into_result(())?;
    let tokens = tokenize(text, Start::Code);
    let mut formatted = layout::write(&modernise::words(text, &tokens, &body));
    // Blanks after the last token are the only ones that the peers keep.
    let end = tokens.iter().rev().nth(1).map_or(0, |last| last.end as usize);
    formatted.push_str(&" ".repeat(text.len() - end));
    Ok(formatted)
}

/// A token to write.
struct Word<'a> {
    kind: Tok,
    text: Cow<'a, str>,
}
